"""The schema of a sparse matrix. It equals the schema of the same matrix when dense."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from askwood.data.numeric_summary import (
    BLOCK_VALUE_COUNT,
    MAX_REPRESENTATIVE_VALUES,
    SAMPLE_ROWS,
    Extent,
    describe_block,
    select_sample_rows,
)
from askwood.data.schema import Column, Kind
from askwood.data.sparse import SparseMatrix
from askwood.utils.threads import parallel_map


def describe_sparse_numbers(
    X: SparseMatrix, names: Sequence[str], kinds: Sequence[Kind | None], n_jobs: int | None
) -> list[Column]:
    """Return what `describe_numbers` gives for the dense matrix."""
    extent = _find_extent(X)
    sample = X[select_sample_rows(len(X))] if len(X) > SAMPLE_ROWS else X
    sizes = np.diff(sample.csc.indptr)
    # The order of the rows has no effect, so a column with few entries needs only a few rows.
    short_height = min(MAX_REPRESENTATIVE_VALUES, len(sample))
    blocks = [
        (indices[start : start + BLOCK_VALUE_COUNT // height], height)
        for indices, height in (
            (np.flatnonzero(sizes < short_height), short_height),
            (np.flatnonzero(sizes >= short_height), len(sample)),
        )
        for start in range(0, len(indices), BLOCK_VALUE_COUNT // height)
    ]

    def describe_columns(block: tuple[np.ndarray, int]) -> list[tuple[int, Column]]:
        indices, height = block
        values = np.zeros((len(indices), height), X.dtype)
        values[np.arange(height) < sizes[indices, None]] = sample.csc[:, indices].data
        columns = describe_block(
            values.T,
            len(X),
            Extent(*(statistic[indices] for statistic in extent)),
            [names[index] for index in indices],
            [kinds[index] for index in indices],
            omitted_zeros=len(sample) - height,
        )
        with np.errstate(over="ignore", invalid="ignore"):
            return list(zip(indices.tolist(), columns, strict=True))

    columns = dict(chain.from_iterable(parallel_map(describe_columns, blocks, n_jobs)))
    return [columns[index] for index in range(X.shape[1])]


def _find_extent(X: SparseMatrix) -> Extent:
    row_count, column_count = X.shape
    sizes = np.zeros(column_count, np.int64)
    low = np.full(column_count, np.inf)
    high = np.full(column_count, -np.inf)
    missing_count = np.zeros(column_count, np.int64)
    is_integer = np.ones(column_count, bool)
    for columns, values in map(X.get_entries, X.split_entries()):
        np.add.at(sizes, columns, 1)
        if not (is_finite := np.isfinite(values)).all():
            np.add.at(missing_count, columns[np.isnan(values)], 1)
            is_integer[columns[np.isinf(values)]] = False
            columns, values = columns[is_finite], values[is_finite]
        np.minimum.at(low, columns, values)
        np.maximum.at(high, columns, values)
        is_integer[columns[np.floor(values) != values]] = False
    has_zeros = sizes < row_count
    low[has_zeros & (low >= 0)] = 0.0
    high[has_zeros & (high <= 0)] = 0.0
    return Extent(low, high, missing_count, is_integer)
