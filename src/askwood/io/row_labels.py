"""The labels file: a CSV of row numbers and classes, which adds a target column to a table."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from askwood.data.schema import ColumnOptions
from askwood.data.vocabulary import fold_name
from askwood.io.raw_table import RawTable
from askwood.io.readers.content import read_content, translate_read_errors
from askwood.io.write import write_csv
from askwood.utils.errors import AskwoodError
from askwood.utils.files import PathLike


def get_row_numbers(raw_table: RawTable) -> pl.Series:
    """Return each data row's number as a spreadsheet shows it, or else counted from 1."""
    rows = range(1, len(raw_table.cells) + 1) if raw_table.rows is None else raw_table.rows
    return pl.Series(rows).cast(pl.Int64)


def write_labels(path: PathLike, name: str, labels_by_row: Mapping[int, str]) -> None:
    schema = {"row number" if name == "row" else "row": pl.Int64, name: pl.String}
    write_csv(pl.DataFrame(sorted(labels_by_row.items()), schema, orient="row"), path)


def check_label_name(raw_table: RawTable, name: str) -> None:
    if fold_name(name) in map(fold_name, raw_table.cells.columns):
        raise AskwoodError(f"The table has a column {name!r} already. Choose another name.")


def attach_labels(raw_table: RawTable, path: PathLike) -> RawTable:
    """Add the file's labels as a column of classes. A row that it does not list is missing."""
    with translate_read_errors(path):
        cells = pl.read_csv(read_content(path)[:], has_header=False, infer_schema=False)
        if cells.width != 2 or not cells[0, 1]:
            raise AskwoodError("`labels` needs two named columns: row numbers, then labels.")
    texts = cells.to_series(1).str.replace(r"^'([-=+@])", "$1")  # as `write_csv` escapes formulas
    name, labels = texts[0], texts[1:]
    check_label_name(raw_table, name)
    rows = cells.to_series(0)[1:].cast(pl.Int64, strict=False)
    row_numbers = get_row_numbers(raw_table)
    is_invalid = ~rows.is_in(row_numbers.implode()).fill_null(False) | rows.is_duplicated()
    if is_invalid.any():
        raise AskwoodError(
            f"Row {cells.to_series(0)[1:].filter(is_invalid)[0]!r} in {path} is listed twice, or "
            "is not a data row of the table. Use the row numbers that a spreadsheet shows."
        )
    column = row_numbers.replace_strict(rows, labels, default=None, return_dtype=pl.String)
    return replace(
        raw_table,
        cells=raw_table.cells.with_columns(column.alias(name)),
        column_options={**raw_table.column_options, name: ColumnOptions(exact=True)},
    )
