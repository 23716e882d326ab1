"""The options of every command that reads a table."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from askwood.io.options import ReadOptions

_FILE_HELP = "A CSV, Excel, OpenDocument, Parquet, JSON Lines, SPSS or Stata file"
Data = Annotated[
    str, typer.Argument(metavar="DATA", help=f"{_FILE_HELP}, or - for standard input.")
]
DataOrDirectory = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help=f"{_FILE_HELP}, a folder or quoted glob of Parquet files, or - for standard input.",
    ),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Work on this Dask scheduler's workers.")
]
Ignore = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Leave a column out. May be repeated.")
]
Use = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="Use a column that would be left out. May be repeated."),
]

_READ_OPTIONS = {
    "wordings": (Path, "FILE", "A TOML file of column kinds, orders and wordings."),
    "sheet": (str, "NAME", "The sheet of a workbook, by name or number."),
    "decimal": (str, ".|,", "The decimal mark, where 1,234 could mean two things."),
    "dates": (str, "dmy|mdy|ymd", "Whether 01/02/24 has the day, month or year first."),
    "separator": (str, "MARK", "The character between cells, or 'tab'."),
    "encoding": (str, "NAME", "The text encoding, such as cp1252."),
    "header_row": (int, "N", "The row of column names, or 0 if there is none."),
    "missing_codes": (str, "CODES", "Numbers that mean a blank, such as -9,-99, or 'none'."),
    "labels": (Path, "FILE", "A CSV of row numbers and classes, to add as a column."),
}


def add_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reading options, which it receives as one parameter, `options`.

    One that begins with a `model` lacks those that apply only to a training table.
    """
    declared = inspect.signature(command).parameters
    takes_model = next(iter(declared)) == "model"
    excluded = ("wordings", "missing_codes", "labels") if takes_model else ()
    offered = {name: spec for name, spec in _READ_OPTIONS.items() if name not in excluded}

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        options = ReadOptions(**{name: arguments.pop(name) for name in offered})
        command(**arguments, options=options)

    parameters = [parameter for parameter in declared.values() if parameter.name != "options"]
    for name, (value_type, metavar, help_text) in offered.items():
        option = typer.Option(metavar=metavar, help=help_text, rich_help_panel="Reading the table")
        annotation = Annotated[value_type | None, option]  # type: ignore[valid-type]
        parameters.append(
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
            )
        )
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
