"""Reading a table's cells as text, for editing."""

import io
from dataclasses import replace
from typing import Any

import polars as pl

from askwood.data.vocabulary import fold_name
from askwood.io.options import ReadOptions
from askwood.io.readers.sources import open_raw_table


def read_text_cells(source: Any, options: ReadOptions) -> tuple[pl.DataFrame, ReadOptions]:
    """Return the stripped cells as strings or nulls, and the options that parse those strings."""
    if hasattr(source, "read"):  # a stream can be read only once
        content = source.read()
        source = io.BytesIO(content.encode() if isinstance(content, str) else content)
    raw_table = open_raw_table(source, options)
    if not raw_table.is_typed:  # again, so that "007" and "1.50" keep their digits
        if isinstance(source, io.BytesIO):
            source.seek(0)
        names = set(map(fold_name, raw_table.cells.columns))
        raw_table = open_raw_table(source, options, as_text=names)
    if any(dtype.is_float() for dtype in raw_table.cells.dtypes):
        options = replace(options, decimal=options.decimal or ".")
    columns = [
        pl.Series(
            column.name, [_format_cell(cell, options) for cell in column.to_list()], pl.String
        )
        for column in raw_table.cells
    ]
    return pl.DataFrame(columns), options


def _format_cell(cell: Any, options: ReadOptions) -> str | None:
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, list):
        return ";".join(map(str, cell)) or None
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0").replace(".", options.decimal or ".")
        return text if cell == cell else None
    return None if cell is None else str(cell).strip() or None
