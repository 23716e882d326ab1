"""A report of how each column of a table was parsed."""

from typing import Any

import numpy as np
import polars as pl

from askwood.data.frames import as_values
from askwood.data.schema import Column, Kind
from askwood.data.schema_inference import infer_schema
from askwood.data.values import as_coded_values
from askwood.data.words import find_common_words
from askwood.io.cells.labels import FREE_TEXT
from askwood.io.read import Table
from askwood.io.wordings import format_wordings_template
from askwood.utils.files import PathLike, check_file_absent, write_text

MAX_LISTED_LEVELS = 100


def inspect_table(table: Table) -> dict[str, Any]:
    """Return the report as JSON data. Levels are omitted if many or if the column is excluded."""
    used_names = [name for name in table.frame.columns if name not in table.excluded_columns]
    columns = (
        {column.name: column for column in table.describe(used_names)[0].columns}
        if used_names
        else {}
    )
    return {
        "rows": len(table.frame),
        "columns": [
            _summarize_column(table, name, columns.get(name)) for name in table.frame.columns
        ],
    }


def _summarize_column(table: Table, name: str, column: Column | None) -> dict[str, Any]:
    values = table.frame[name]
    reason = table.excluded_columns.get(name)
    if name == table.target and not values.dtype.is_numeric() and column and column.missing_count:
        column = _describe_series(values, Kind.CATEGORY)  # in a target, NA may be a label
    if column is None:
        kind = table.kinds.get(name) if values.dtype == pl.String else None
        column = _describe_series(values, kind)
    lists_levels = reason is None and len(column.levels) <= MAX_LISTED_LEVELS
    word_count = 0
    if column.kind is Kind.TEXT and reason is None:
        word_count = len(find_common_words(as_coded_values(as_values(values))))
    observed_labels = (
        set(map(str, values.drop_nulls().unique()))
        if lists_levels and column.kind is Kind.ORDINAL and not values.dtype.is_numeric()
        else set()
    )
    return {
        "name": name,
        "kind": "text" if reason == FREE_TEXT else column.kind.value,
        "wording": table.column_options[name].wording,
        "used": reason is None,
        "target": name == table.target,
        "reason": reason,
        "blanks": column.missing_count,
        "read_as_blank": sorted(observed_labels - set(map(str, column.levels))),
        "off_scale_count": column.off_scale_count,
        "unit": column.unit,
        "missing_codes": list(column.missing_codes),
        "n_levels": len(column.levels),
        "word_count": word_count,
        "levels": list(column.levels) if lists_levels else [],
        "counts": list(column.counts) if lists_levels and column.levels else [],
        "low": _decode_bound(column, column.low),
        "high": _decode_bound(column, column.high),
    }


def _describe_series(values: pl.Series, kind: Kind | None) -> Column:
    schema, _ = infer_schema(values.to_frame(), {values.name: kind} if kind else None)
    return schema.columns[0]


def _decode_bound(column: Column, bound: float | None) -> str | float | None:
    if bound is None or column.kind is Kind.NUMBER:
        return bound
    if column.kind is Kind.INTEGER:
        return int(bound)
    return (
        str(np.datetime64(round(bound * 86_400), "s")).replace("T", " ").removesuffix(" 00:00:00")
    )


def write_template(table: Table, path: PathLike) -> None:
    """Write a wordings file for a table."""
    check_file_absent(path)
    data = table.to_dataset() if table.target else None
    schema = data.schema if data else table.describe()[0]
    write_text(path, format_wordings_template(schema, data.target if data else None, table.texts))
