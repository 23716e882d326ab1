"""Counting and recoding the cells of one polars column."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import polars as pl

from askwood.utils.threads import parallel_map, resolve_thread_count, split_row_range

MIN_CELLS_FOR_POLARS = 2000  # below this, a Python loop is quicker than polars
ROWS_PER_CHUNK = 50_000
SAMPLE_ROWS = 500


def map_chunks[Result](function: Callable[[pl.Series], Result], cells: pl.Series) -> list[Result]:
    """Apply `function` to chunks in parallel, which polars does not do for one series."""
    chunk_count = max(1, min(resolve_thread_count(), len(cells) // ROWS_PER_CHUNK))
    return parallel_map(
        lambda row_range: function(cells[row_range]), split_row_range(len(cells), chunk_count)
    )


def count_values(cells: pl.Series) -> dict[Any, int]:
    """Count each non-null value."""
    if len(cells) < MIN_CELLS_FOR_POLARS:
        counts = Counter(cells.to_list())
    else:
        counts = Counter()
        for chunk in map_chunks(lambda chunk: chunk.alias("").value_counts(), cells):
            counts.update(dict(chunk.iter_rows()))
    counts.pop(None, None)
    return dict(counts)


def get_first_values(cells: pl.Series, count: int) -> list[Any]:
    """Return up to `count` leading non-null values."""
    return drop_nulls(cells)[:count].to_list()


def drop_nulls(cells: pl.Series) -> pl.Series:
    """Drop nulls, skipping the polars query, which is costly per column, if there are none."""
    return cells.drop_nulls() if cells.has_nulls() else cells


def recode_cells(cells: pl.Series, mapping: Mapping[str, Any], dtype: Any) -> pl.Series:
    """Replace each cell by its value in `mapping`, or by null if it has none."""
    if len(cells) < MIN_CELLS_FOR_POLARS or not mapping:
        return pl.Series(cells.name, list(map(mapping.get, cells.to_list())), dtype)
    keys_dtype = pl.Enum(list(mapping))
    indices = pl.concat(
        map_chunks(lambda chunk: chunk.cast(keys_dtype, strict=False).to_physical(), cells)
    )
    return pl.Series(cells.name, list(mapping.values()), dtype).gather(indices)


def count_sampled_values(cells: pl.Series) -> dict[str, int]:
    """Count the values in an evenly spaced sample of the cells."""
    if len(cells) > SAMPLE_ROWS:
        cells = cells if 2 * cells.count() > len(cells) else cells.drop_nulls()
        cells = cells.gather_every(max(1, cells.count() // SAMPLE_ROWS))
    return count_values(cells)


def downcast_to_integers(numbers: pl.Series) -> pl.Series:
    """Cast floats to integers if that loses nothing."""
    if numbers.dtype != pl.Float64 or not all(
        value is None or value.is_integer() for value in numbers[:20].to_list()
    ):
        return numbers
    values = drop_nulls(numbers).to_numpy()
    are_integers = ((values == np.floor(values)) & (np.abs(values) <= 2**53)).all()
    return numbers.cast(pl.Int64) if are_integers else numbers
