"""The exact distinct values of low-cardinality features, which a sample of rows can miss."""

from collections.abc import Sequence

import numpy as np

from askwood.data.matrix import StridedMatrix, as_strided_matrix, get_element
from askwood.data.sparse import SparseMatrix
from askwood.jit.compiler import kernel
from askwood.jit.hashing import draw_integer
from askwood.utils.threads import parallel_map, split_row_range

MAX_DISTINCT_VALUES = 4096
TABLE_SIZE = 4 * MAX_DISTINCT_VALUES
FEATURES_PER_TASK = 16  # about a cache line of each row
ROWS_PER_BLOCK = 256

DistinctValues = np.ndarray | None  # sorted, without NaN; None beyond MAX_DISTINCT_VALUES


def find_distinct_values(
    X: np.ndarray, features: Sequence[int], n_jobs: int | None = None
) -> list[DistinctValues]:
    """Return the distinct values of each of `features` over all rows of `X`."""
    if isinstance(X, SparseMatrix):
        return [_find_sparse_distinct_values(x, len(X)) for x in X.iterate_stored_values(features)]
    matrix = as_strided_matrix(X)

    def scan_features(span: slice) -> list[DistinctValues]:
        indices = np.array(features[span], np.int64)
        tables = np.full((len(indices), TABLE_SIZE), np.nan)
        counts = np.zeros(len(indices), np.int64)
        _fill_hash_sets(matrix, len(X), indices, tables, counts)
        return [
            np.sort(table[~np.isnan(table)]) if count <= MAX_DISTINCT_VALUES else None
            for table, count in zip(tables, counts, strict=True)
        ]

    spans = split_row_range(len(features), 1 + len(features) // FEATURES_PER_TASK)
    return [values for part in parallel_map(scan_features, spans, n_jobs) for values in part]


def _find_sparse_distinct_values(stored: np.ndarray, row_count: int) -> DistinctValues:
    values = np.concatenate((stored, np.zeros(int(len(stored) < row_count))))
    values.sort()
    is_first = values == values
    is_first[1:] &= values[1:] > values[:-1]
    distinct = values[is_first] + 0.0  # no negative zero
    return distinct if len(distinct) <= MAX_DISTINCT_VALUES else None


def merge_distinct_values(partitions: Sequence[DistinctValues]) -> DistinctValues:
    """Return what `find_distinct_values` gives for one feature of the concatenated partitions."""
    known = [values for values in partitions if values is not None]
    if len(known) < len(partitions):
        return None
    union = np.unique(np.concatenate(known))
    return union if len(union) <= MAX_DISTINCT_VALUES else None


@kernel
def _fill_hash_sets(
    X: StridedMatrix, row_count: int, features: np.ndarray, tables: np.ndarray, counts: np.ndarray
) -> None:
    """Insert values into one open-addressing table per feature, in which NaN marks a free slot."""
    for start in range(0, row_count, ROWS_PER_BLOCK):
        for index in range(len(features)):
            if counts[index] > MAX_DISTINCT_VALUES:
                continue
            table = tables[index]
            for row in range(start, min(start + ROWS_PER_BLOCK, row_count)):
                value = get_element(X, row, features[index]) + 0.0  # no negative zero
                if value != value:
                    continue
                slot = draw_integer(np.float64(value).view(np.int64), 0, TABLE_SIZE)
                while table[slot] != value:
                    if table[slot] != table[slot]:
                        table[slot] = value
                        counts[index] += 1
                    else:
                        slot = (slot + 1) & (TABLE_SIZE - 1)
