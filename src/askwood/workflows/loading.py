"""The load step: a source as a typed table, or as a typed sample if it is streamed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from askwood.data.sampling import select_lowest_hash_rows
from askwood.distributed.backend import Backend, LocalBackend, split_rows_by_partition
from askwood.io.cells.identifiers import find_exclusion_reason
from askwood.io.parquet_dataset import find_parquet_dataset
from askwood.io.read import Table
from askwood.io.source import DataSource, PartitionedTable, get_sample_size
from askwood.utils.errors import AskwoodError, emit_warning

TEST_FRACTION = 0.1
CONSECUTIVE_ROWS = 2000

type TableLoader = Callable[[Any], Table]


@dataclass(frozen=True, eq=False)
class RowSample:
    """A uniform sample of a streamed table, in row order and with untyped cells."""

    frame: pl.DataFrame
    row_indices: np.ndarray
    is_reserved: np.ndarray  # the test rows of a random split; they do not inform the schema


def open_source(origin: Any) -> DataSource:
    return DataSource(origin, find_parquet_dataset(origin))


def read_rows_or_sample(partitioned: PartitionedTable) -> pl.DataFrame:
    if DataSource(None, partitioned).streamed is None:
        return partitioned.read()
    row_count = partitioned.shape[0]
    emit_warning(f"This is a sample of the folder's {row_count:,} rows.")
    return _take_rows(
        LocalBackend(),
        partitioned,
        select_lowest_hash_rows(0, row_count, get_sample_size(partitioned)),
    )


def draw_sample(
    backend: Backend, partitioned: PartitionedTable, seed: int, reserves_test_rows: bool
) -> RowSample:
    row_count = partitioned.shape[0]
    size = get_sample_size(partitioned)
    reserved_count = min(size, int(row_count * TEST_FRACTION)) if reserves_test_rows else 0
    drawn = select_lowest_hash_rows(seed, row_count, reserved_count + size)
    row_indices = np.sort(drawn)
    frame = _take_rows(backend, partitioned, drawn).rechunk()
    return RowSample(frame, row_indices, np.isin(row_indices, drawn[:reserved_count]))


def load_sample(sample: RowSample, partitioned: PartitionedTable, load: TableLoader) -> Table:
    """Type the unreserved rows of `sample`, and drop those whose target is missing."""
    table = load(sample.frame.filter(~sample.is_reserved))
    table = _exclude_row_numbers(table, sample, partitioned)
    if not table.has_target.any():
        raise AskwoodError(
            f"The target {table.target!r} is missing in all of {len(table.frame):,} rows picked at "
            "random. Save the rows that have one, and learn from those."
        )
    return drop_unlabelled_rows(table)


def drop_unlabelled_rows(table: Table) -> Table:
    return replace(table, frame=table.frame.filter(table.has_target))


def _take_rows(backend: Backend, partitioned: PartitionedTable, rows: np.ndarray) -> pl.DataFrame:
    offsets = split_rows_by_partition(rows, partitioned.row_ranges)
    return pl.concat(
        backend.map("Sampling", pl.DataFrame.__getitem__, partitioned.list_partitions(), offsets)
    )


def _exclude_row_numbers(table: Table, sample: RowSample, partitioned: PartitionedTable) -> Table:
    """A row-number column is detectable only in consecutive rows, not in a random sample."""
    names = [
        name
        for name in table.feature_names
        if not (table.column_options[name].use or table.column_options[name].kind)
        and name in sample.frame.columns
        and sample.frame[name].dtype.is_numeric()
    ]
    if not names:
        return table
    largest = int(np.argmax(list(map(len, partitioned.row_ranges))))
    rows = partitioned.list_partitions(names)[largest].source().head(CONSECUTIVE_ROWS)
    reasons = {column.name: find_exclusion_reason(column) for column in rows}
    row_numbers = {name: reason for name, reason in reasons.items() if reason == "a row number"}
    return replace(table, excluded_columns={**table.excluded_columns, **row_numbers})
