"""`askwood inspect`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from askwood.cli.flags import render_flags
from askwood.cli.options import DataOrDirectory, Ignore, Use, add_read_options
from askwood.io.options import ReadOptions


@add_read_options
def inspect(
    data: DataOrDirectory,
    *,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Read this column as the one to predict.")
    ] = None,
    ignore: Ignore = None,
    use: Use = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    template: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a new wordings file to edit.")
    ] = None,
    options: ReadOptions,
) -> None:
    """Show how each column of a table is understood, and whether it will be used."""
    from askwood.io.inspection import inspect_table, write_template
    from askwood.io.parquet_dataset import find_parquet_dataset
    from askwood.io.read import load_table

    source: Any = data
    if dataset := find_parquet_dataset(data):
        from askwood.workflows.loading import read_rows_or_sample

        source = read_rows_or_sample(dataset)
    table = load_table(source, options, target=target, ignore=ignore or (), use=use or ())
    is_sample = dataset is not None and len(source) < dataset.shape[0]
    report = inspect_table(table if is_sample else table.include_text_columns())
    for column in report["columns"]:
        column["reason"] = column["reason"] and render_flags(column["reason"])
    if template:
        write_template(table, template)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _print_table(report)


def _print_table(report: dict[str, Any]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from askwood.utils.formatting import format_count

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("column", overflow="fold")
    table.add_column("kind", no_wrap=True)
    table.add_column("blanks", justify="right", no_wrap=True)
    table.add_column("used", no_wrap=True)
    table.add_column("values", overflow="fold")
    for column in report["columns"]:
        used = "target" if column["target"] else "yes" if column["used"] else "no"
        cells = (
            _format_title(column),
            column["kind"],
            f"{column['blanks']:,}",
            used,
            _format_values(column),
        )
        printable = ("".join(c if c.isprintable() else " " for c in cell) for cell in cells)
        table.add_row(*map(Text, printable), style=None if column["used"] else "dim")
    console = Console()
    console.width = console.width if console.is_terminal else 140
    console.print(table)
    excluded_count = sum(not column["used"] for column in report["columns"])
    suffix = f"; {excluded_count} left out (--use COLUMN keeps one)" if excluded_count else ""
    rows = format_count(report["rows"], "row")
    columns = format_count(len(report["columns"]), "column")
    print(f"\n{rows} and {columns}{suffix}.")


def _format_title(column: dict[str, Any]) -> str:
    name, wording = column["name"], column["wording"]
    if not wording or wording == name:
        return name
    return f"{name}: {wording}" if len(name) < 30 else wording  # which names the column as well


def _format_values(column: dict[str, Any]) -> str:
    if column["reason"]:
        return f"left out: {column['reason']}"
    if column["word_count"]:
        return f"{column['word_count']:,} common words, for boosters; never in a quiz"
    if column["low"] is not None:
        bounds = (column["low"], column["high"])
        return " to ".join(f"{x:.6g}" if isinstance(x, float) else str(x) for x in bounds)
    levels = [("no", "yes")[x] if isinstance(x, bool) else str(x) for x in column["levels"]]
    if column["kind"] == "ordered scale":
        missing_labels = ", ".join(column["read_as_blank"])
        step_count = len(levels) - column["off_scale_count"]
        description = "; ".join([" < ".join(levels[:step_count]), *levels[step_count:]])
        return description + (f" (as blank: {missing_labels})" if missing_labels else "")
    if column["n_levels"] > 6:
        by_frequency = sorted(zip(column["counts"], levels, strict=True), key=lambda pair: -pair[0])
        shown = "".join(f"{level}; " for _, level in by_frequency[:4])
        return f"{column['n_levels']:,} levels" + (f": {shown}..." if shown else "")
    return "; ".join(levels)
