"""Per-column minimum, maximum, missing count and integrality, in one pass over a matrix."""

import numpy as np

from askwood.data.matrix import as_strided_matrix
from askwood.jit.compiler import kernel
from askwood.utils.threads import parallel_map, split_row_range

MIN_BLOCK_WIDTH = 128  # minimum length of the vectorized inner loop
VALUES_PER_TASK = 1 << 21

# Per column: the finite minimum and maximum, the missing count, and whether all are integers.
Extents = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def find_extents(X: np.ndarray, n_jobs: int | None) -> Extents:
    flat, row_stride, _ = as_strided_matrix(X)
    row_count, column_count = X.shape
    if row_stride == 1:
        columns = flat.reshape(column_count, row_count)
        thread_count = n_jobs if X.size > VALUES_PER_TASK else 1
        partial_extents = parallel_map(
            lambda column: _scan_blocks(column, MIN_BLOCK_WIDTH), list(columns), thread_count
        )
        statistics = [np.array(statistic).T for statistic in zip(*partial_extents, strict=True)]
    else:
        rows = flat.reshape(X.shape)
        width = column_count * -(-MIN_BLOCK_WIDTH // column_count)
        row_ranges = split_row_range(row_count, 1 + X.size // VALUES_PER_TASK)
        partial_extents = parallel_map(
            lambda row_range: _scan_blocks(rows[row_range].ravel(), width), row_ranges, n_jobs
        )
        statistics = [
            np.reshape(statistic, (-1, column_count))
            for statistic in zip(*partial_extents, strict=True)
        ]
    minimum, maximum, missing_count, non_integer_count = statistics
    return (
        minimum.min(axis=0),
        maximum.max(axis=0),
        missing_count.sum(axis=0),
        non_integer_count.sum(axis=0) == 0,
    )


def _scan_blocks(values: np.ndarray, width: int) -> Extents:
    """Treat `values` as blocks of `width`, and return the statistics of each block offset."""
    minimum, maximum = (np.full(width, initial, values.dtype) for initial in (np.inf, -np.inf))
    statistics = minimum, maximum, np.zeros(width, np.int32), np.zeros(width, np.int32)
    _accumulate_extents(values, *statistics)
    return statistics


@kernel
def _accumulate_extents(
    values: np.ndarray,
    minimum: np.ndarray,
    maximum: np.ndarray,
    missing_count: np.ndarray,
    non_integer_count: np.ndarray,
) -> None:
    """Update the four statistics, each of shape (width,), with the blocks of 1-D `values`.

    The last block may be partial. The loop is branch-free so that it vectorizes.
    """
    for start in range(0, len(values), len(minimum)):
        row = values[start : start + len(minimum)]
        for index in range(len(row)):
            value = row[index]
            current_minimum = minimum[index]
            current_maximum = maximum[index]
            is_finite = value - value == 0
            minimum[index] = value if is_finite & (value < current_minimum) else current_minimum
            maximum[index] = value if is_finite & (value > current_maximum) else current_maximum
            missing_count[index] += np.int32(value != value)
            non_integer_count[index] += np.int32(
                (value == value) & (value - np.floor(value) != 0)
            )  # or infinite
