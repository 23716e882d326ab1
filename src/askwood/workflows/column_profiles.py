"""The distribution of each column of a parsed table, and its cells as display text."""

from typing import Any

import numpy as np
import polars as pl

from askwood.io.inspection import inspect_table
from askwood.io.read import Table
from askwood.utils.formatting import format_number

MAX_BIN_COUNT = 16
MAX_CELL_LENGTH = 2000


def profile_table(table: Table) -> dict[str, Any]:
    """Return `inspect_table`'s report, with each column's `distribution` as (label, count) pairs.

    Numbers, dates and scales are in ascending order. Other values are the most frequent ones.
    """
    report = inspect_table(table.include_text_columns())
    for column in report["columns"]:
        values = table.frame[column["name"]].drop_nulls()
        is_scale = column["kind"] == "ordered scale" and bool(column["counts"])
        is_numeric = values.dtype.is_numeric() or values.dtype in (pl.Date, pl.Datetime)
        column["is_ordered"] = is_scale or (is_numeric and not column["n_levels"])
        if column["is_ordered"] and not is_scale:
            column["distribution"] = _compute_histogram(values)
            continue
        pairs = list(zip(map(format_cell, column["levels"]), column["counts"], strict=False))
        if not is_scale:
            pairs = sorted(pairs or _count_cells(values), key=lambda pair: -pair[1])[:MAX_BIN_COUNT]
        column["distribution"] = pairs
    return report


def _count_cells(values: pl.Series) -> list[tuple[str, int]]:
    if values.dtype == pl.Object:
        return []
    counts = values.alias("value").value_counts(sort=True).head(MAX_BIN_COUNT)
    return [(format_cell(value), count) for value, count in counts.iter_rows()]


def _compute_histogram(values: pl.Series) -> list[tuple[str, int]]:
    """Count each distinct value if there are few, and otherwise bins of equal width."""
    if values.dtype.is_numeric() and not values.dtype.is_integer():
        values = values.cast(pl.Float64)
        values = values.filter(values.is_finite())
    if values.n_unique() <= MAX_BIN_COUNT:
        counts = values.alias("value").value_counts().sort("value")
        return [(format_cell(value), count) for value, count in counts.iter_rows()]
    numbers = values.to_physical().cast(pl.Float64).to_numpy()
    low, span = numbers.min(), np.ptp(numbers)
    width = span / MAX_BIN_COUNT
    if not values.dtype.is_float():
        width = np.ceil((span + 1) / MAX_BIN_COUNT)  # every bin holds as many integers
    bin_indices = np.minimum((numbers - low) // width, MAX_BIN_COUNT - 1).astype(np.int64)
    value = pl.col("value")
    bins = (
        pl.DataFrame({"bin": bin_indices, "value": values})
        .group_by("bin")
        .agg(low=value.min(), high=value.max(), count=value.len())
    )
    histogram = [("", 0)] * (int(bin_indices.max()) + 1)
    for index, first, last, count in bins.iter_rows():
        bounds = (
            format_number(x, span=span) if isinstance(x, float) else format_cell(x)
            for x in (first, last)
        )
        histogram[index] = " to ".join(dict.fromkeys(bounds)), count
    return histogram


def format_cell(cell: object, digits: int = 12) -> str:
    match cell:
        case None:
            return ""
        case bool():
            return "yes" if cell else "no"
        case float():
            return f"{cell:.{max(digits, len(f'{cell:.0f}'))}g}"
        case list():
            return "; ".join(map(format_cell, cell))
    return str(cell)[:MAX_CELL_LENGTH]


def format_rows(frame: pl.DataFrame, digits: int = 12) -> list[list[str]]:
    return [[format_cell(cell, digits) for cell in row] for row in frame.iter_rows()]
