"""The rows below a header: naming the columns, and dropping the rows that are not data."""

import re

import numpy as np
import polars as pl

from askwood.data.parsing.numbers import is_number
from askwood.io.raw_table import RawTable, check_column_names
from askwood.io.readers.footers import (
    find_end_of_data,
    find_running_totals,
    find_second_table,
    find_subtotals,
)
from askwood.io.readers.layout import Header, Row
from askwood.utils.errors import AskwoodError, emit_warning


def make_raw_table(header: Header, body: pl.DataFrame, separator: str | None = None) -> RawTable:
    """Name the columns, and drop empty rows, repeated headers, totals and footnotes."""
    missing_indices = range(body.width, len(header.names))
    body = body.with_columns(
        pl.Series(f" {index}", [None] * len(body), pl.String) for index in missing_indices
    )
    raw_names = [*header.names, *[""] * (body.width - len(header.names))]
    kept_indices = [
        index
        for index, name in enumerate(raw_names)
        if name or _is_filled(body.to_series(index)).any()
    ]
    names = deduplicate_names([raw_names[index] or f"Unnamed: {index}" for index in kept_indices])
    check_column_names(names)
    cells = pl.DataFrame(
        [body.to_series(index).alias(name) for index, name in zip(kept_indices, names, strict=True)]
    )
    options_by_name = {
        name: header.column_options[index]
        for index, name in zip(kept_indices, names, strict=True)
        if index in header.column_options
    }
    skipped = _find_empty_rows(cells)
    is_trailing = len(cells) - len(skipped) + np.arange(len(skipped)) == skipped
    if cells.width == 1:  # in a single column, an empty line is a missing value
        skipped, is_trailing = skipped[is_trailing], is_trailing[is_trailing]
    empty_row_count = int((~is_trailing).sum())
    body_end = len(cells) - int(is_trailing.sum())
    # A single column may hold unsplit lines, whose first one is data that can recur.
    is_unsplit = cells.width == 1 and re.search(r"[ ,;|]", names[0])
    for row in [] if is_unsplit else header.rows:
        skipped = np.union1d(
            skipped,
            _find_repeated_headers(
                cells, [(row[index : index + 1] or [""])[0] for index in kept_indices]
            ),
        )
    subtotal_indices = find_running_totals(cells)
    if (data_end := find_end_of_data(cells, body_end, skipped)) < body_end:
        emit_warning(
            f"Row {header.start + data_end + 1} and any below hold totals or notes, "
            "and are skipped."
        )
        subtotal_indices = np.union1d(
            subtotal_indices[subtotal_indices < data_end], find_subtotals(cells[:data_end])
        )
    if len(subtotal_indices):
        emit_warning(
            f"Subtotals are skipped, first in row {header.start + subtotal_indices[0] + 1}."
        )
    skipped = np.union1d(skipped, np.append(subtotal_indices, np.arange(data_end, body_end)))
    if (second_table_index := find_second_table(cells[:data_end], skipped)) is not None:
        raise AskwoodError(
            f"row {header.start + second_table_index + 1} seems to begin a second table. "
            "Keep one table in a sheet. If the row is data, remove the empty row above it."
        )
    rows: range | pl.Series = range(header.start + 1, header.start + 1 + len(cells))
    if len(skipped):
        data_indices = np.delete(np.arange(len(cells)), skipped)
        cells = cells[data_indices]
        rows = pl.Series(data_indices + header.start + 1)
    body_rows = range(header.start + 1, header.start + 1 + body_end)
    return RawTable(cells, options_by_name, False, separator, rows, empty_row_count, body_rows)


def deduplicate_names(names: list[str]) -> list[str]:
    """Rename duplicates to "name (2)", "name (3)" and so on."""
    used_names = set(names)
    counts = dict.fromkeys(names, 0)
    result = []
    for name in names:
        counts[name] += 1
        unique_name = name
        while counts[name] > 1 and (unique_name := f"{name} ({counts[name]})") in used_names:
            counts[name] += 1
        used_names.add(unique_name)
        result.append(unique_name)
    return result


def _is_filled(cells: pl.Series) -> pl.Series:
    if cells.dtype != pl.String:
        return cells.is_not_null()
    return cells.str.strip_chars().fill_null("") != ""


def _find_empty_rows(cells: pl.DataFrame) -> np.ndarray:
    first, *others = sorted(cells.get_columns(), key=lambda column: column.dtype == pl.String)
    rows = (~_is_filled(first)).arg_true()
    for column in others:
        if len(rows):
            rows = rows.filter(~_is_filled(column.gather(rows)))
    return rows.to_numpy().astype(np.intp)


def _find_repeated_headers(cells: pl.DataFrame, row: Row) -> np.ndarray:
    """Return the indices of the rows that repeat the header, as in concatenated files."""
    named = [(column, name) for column, name in zip(cells, row, strict=True) if name]
    if any(column.dtype != pl.String for column, _ in named) or all(map(is_number, row)):
        return np.zeros(0, np.intp)
    rows = pl.int_range(len(cells) if named else 0, eager=True)
    for column, name in named:
        if len(rows):
            normalized = column.gather(rows).str.replace_all(r"[\s\ufeff]+", " ").str.strip_chars()
            rows = rows.filter(normalized == name)
    return rows.to_numpy().astype(np.intp)
