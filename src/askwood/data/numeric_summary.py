"""Vectorized summaries of numeric columns.

The range, missing count and integrality are exact. The other statistics come from the rows with the
lowest index hashes, so that the summaries of shards can be merged into the same result.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from askwood.data.schema import Column, Kind
from askwood.utils.threads import parallel_map, resolve_thread_count

MAX_REPRESENTATIVE_VALUES = 32
SAMPLE_ROWS = 4096
BLOCK_VALUE_COUNT = 1 << 17  # a block stays in the cache through the several passes over it


@functools.lru_cache(maxsize=8)
def select_sample_rows(row_count: int) -> np.ndarray:
    """Return the `SAMPLE_ROWS` row indices with the lowest hashes, sorted."""
    from askwood.data.sampling import select_lowest_hash_rows  # a small table does not need Numba

    return np.sort(select_lowest_hash_rows(0, row_count, SAMPLE_ROWS))


class Extent(NamedTuple):
    """Exact statistics over all rows. Each array has shape (column_count,)."""

    low: np.ndarray  # of the finite values
    high: np.ndarray
    missing_count: np.ndarray
    is_integer: np.ndarray  # False if any value is fractional or infinite


def describe_numbers(
    X: np.ndarray, names: Sequence[str], kinds: Sequence[Kind | None], n_jobs: int | None = None
) -> list[Column]:
    """Return a `Column` per column of a float matrix. A kind of None is inferred."""
    thread_count = resolve_thread_count(n_jobs) if X.size > 4 * BLOCK_VALUE_COUNT else 1
    sample = X
    extent = None
    if len(X) > SAMPLE_ROWS and X.size:
        from askwood.data.extents import find_extents

        sample = X[select_sample_rows(len(X))]
        extent = Extent(*find_extents(X, n_jobs))
    block_width = max(1, BLOCK_VALUE_COUNT // len(sample))

    def describe_columns(start: int) -> list[Column]:
        block = slice(start, start + block_width)
        block_extent = extent and Extent(*(statistic[block] for statistic in extent))
        with np.errstate(over="ignore", invalid="ignore"):
            return list(
                describe_block(sample[:, block], len(X), block_extent, names[block], kinds[block])
            )

    parts = parallel_map(describe_columns, range(0, X.shape[1], block_width), thread_count)
    return [column for part in parts for column in part]


def describe_block(
    sample: np.ndarray,
    row_count: int,
    extent: Extent | None,
    names: Sequence[str],
    kinds: Sequence[Kind | None],
    omitted_zeros: int = 0,
) -> Iterator[Column]:
    """Describe the columns of `sample`. `extent` is None if the sample holds all rows.

    `omitted_zeros` further rows of the sample are all zero. Every column must then have a zero, and
    at most `MAX_REPRESENTATIVE_VALUES` distinct values.
    """
    sorted_values = np.array(sample.T, order="C")
    missing_count = np.isnan(sorted_values).sum(axis=1)
    sorted_values[np.isinf(sorted_values)] = np.nan
    sorted_values.sort(axis=1)  # NaN goes last
    sorted_values = sorted_values.astype(np.float64, copy=False)
    finite_counts = (sorted_values == sorted_values).sum(axis=1)
    if extent is None:
        are_integers = (np.floor(sorted_values) == sorted_values).sum(
            axis=1
        ) + missing_count == len(sample)
        extent = Extent(
            sorted_values[:, 0],
            sorted_values[np.arange(len(sorted_values)), finite_counts - 1],
            missing_count,
            are_integers,
        )
    scale = (row_count - extent.missing_count) / np.maximum(
        len(sample) + omitted_zeros - missing_count, 1
    )
    differences = sorted_values[:, 1:] - sorted_values[:, :-1]
    is_increase = differences > 0
    resolutions = np.where(is_increase, differences, np.inf).min(axis=1, initial=np.inf)
    resolutions[np.isinf(resolutions)] = 0.0
    statistics = zip(*(statistic.tolist() for statistic in (*extent, resolutions)), strict=True)
    histograms = _iter_histograms(sorted_values, is_increase, finite_counts, scale, omitted_zeros)
    for name, kind, (representatives, counts), statistic in zip(
        names, kinds, histograms, statistics, strict=True
    ):
        minimum, maximum, column_missing_count, is_integer, resolution = statistic
        if not minimum <= maximum:
            yield Column(name, kind or Kind.NUMBER, missing_count=column_missing_count)
            continue
        if not representatives:  # the sample missed every non-missing value
            representatives, counts = (minimum + 0.0,), (row_count - column_missing_count,)
        kind = kind or (Kind.INTEGER if is_integer else Kind.NUMBER)
        yield Column(
            name,
            kind,
            (),
            minimum + 0.0,
            maximum + 0.0,
            resolution,
            representatives,
            counts,
            column_missing_count,
        )


def _iter_histograms(
    sorted_values: np.ndarray,
    is_increase: np.ndarray,
    finite_counts: np.ndarray,
    scale: np.ndarray,
    omitted_zeros: int,
) -> Iterator[tuple[tuple[float, ...], tuple[int, ...]]]:
    """Yield each column's representative values and their estimated row counts.

    `sorted_values` has shape (column_count, sample_size), with NaN last. A column gets one bin per
    distinct value if it has few, otherwise equal-frequency bins.
    """
    quantile_columns = np.flatnonzero(is_increase.sum(axis=1) >= MAX_REPRESENTATIVE_VALUES)
    is_bin_start = np.ones(sorted_values.shape, bool)
    is_bin_start[:, 1:] = is_increase
    is_bin_start[quantile_columns] = False
    is_bin_start[
        quantile_columns[:, None],
        finite_counts[quantile_columns, None]
        * np.arange(MAX_REPRESENTATIVE_VALUES)
        // MAX_REPRESENTATIVE_VALUES,
    ] = True
    is_bin_start[finite_counts == 0] = False
    column, start = np.divmod(np.flatnonzero(is_bin_start), sorted_values.shape[1])
    stop = np.roll(start, -1)
    stop = np.where(stop > 0, stop, finite_counts[column])
    medians = sorted_values[column, (start + stop) // 2] + 0.0
    representatives = tuple(medians.tolist())
    sizes = stop - start + omitted_zeros * (medians == 0)
    counts = tuple(np.rint(sizes * scale[column]).astype(np.int64).tolist())
    offset = 0
    for next_offset in is_bin_start.sum(axis=1).cumsum().tolist():
        yield representatives[offset:next_offset], counts[offset:next_offset]
        offset = next_offset
