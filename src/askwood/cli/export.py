"""`askwood export`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from askwood.cli.outputs import check_not_input, check_suffix
from askwood.utils.errors import AskwoodError


class Format(StrEnum):
    SQL = "sql"
    PYTHON = "python"
    JAVASCRIPT = "javascript"
    ONNX = "onnx"
    DOT = "dot"
    JSON = "json"


SUFFIXES = {f".{member}": member for member in (Format.SQL, Format.ONNX, Format.DOT, Format.JSON)}
SUFFIXES |= {".py": Format.PYTHON, ".js": Format.JAVASCRIPT, ".mjs": Format.JAVASCRIPT}


def export(
    model: Annotated[Path, typer.Argument(help="A model file.")],
    to: Annotated[
        Format | None,
        typer.Option(case_sensitive=False, help="By default, what the output's extension says."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A file, in place of standard output.")
    ] = None,
    dialect: Annotated[
        str | None,
        typer.Option(
            help="SQL: sqlite (default), duckdb, postgresql, mysql, spark, snowflake or bigquery."
        ),
    ] = None,
    table: Annotated[str | None, typer.Option(help="SQL: the table to read; else data.")] = None,
    keep: Annotated[
        list[str] | None, typer.Option(help="SQL: a column to copy to the result. Repeatable.")
    ] = None,
    tree: Annotated[int | None, typer.Option(help="DOT: which tree, counted from 0.")] = None,
) -> None:
    """Write a model as SQL, Python, JavaScript, ONNX, DOT or JSON."""
    import askwood

    output = None if str(output) == "-" else output
    to = to or (SUFFIXES.get(output.suffix.lower()) if output else None)
    if to is None:
        raise AskwoodError(f"Say which format with --to: {', '.join(Format)}.")
    if to is Format.ONNX and output is None:
        raise AskwoodError("ONNX is not text, so it needs a file. Add -o model.onnx.")
    provided = {"dialect": dialect, "table": table, "keep": keep or None, "tree": tree}
    options: dict[str, Any] = {name: value for name, value in provided.items() if value is not None}
    for name in options:
        if to is not (required_format := Format.DOT if name == "tree" else Format.SQL):
            raise AskwoodError(f"--{name} is only for --to {required_format}.")
    loaded = askwood.load(model)
    check_not_input(output, model)
    check_suffix(output, *(suffix for suffix in SUFFIXES if SUFFIXES[suffix] is to))
    exported = getattr(askwood, f"to_{to}")(loaded, output, **options)
    if output is None:
        sys.stdout.buffer.write(exported.encode())
        sys.stdout.flush()
