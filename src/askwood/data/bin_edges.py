"""Selection of bin edges: between all distinct values if they fit, and otherwise by quantile."""

import math
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from askwood.data.binning import MAX_BIN_EDGES, BinEdges, make_bin_edges
from askwood.data.dataset import Dataset
from askwood.data.distinct_values import FEATURES_PER_TASK, DistinctValues, find_distinct_values
from askwood.data.sampling import select_lowest_hash_rows
from askwood.data.schema import Feature, Kind, Schema
from askwood.data.sparse import SparseMatrix
from askwood.jit.arrays import int64
from askwood.jit.compiler import inline, kernel
from askwood.utils.threads import parallel_map, split_row_range
from askwood.utils.validation import check_integer

MAX_FLOAT = sys.float_info.max
SAMPLE_ROWS = 50_000
VALUES_PER_TASK = 200_000
VALUES_PER_SORT = 40_000  # so that they stay in the cache
ROWS_PER_BIN = 64
MIN_TOTAL_BINS = 4096  # the default budget over all features, however few the rows
INTEGER_BIN_EDGES = np.arange(MAX_BIN_EDGES) + 0.5  # the edges between the integers from 0


@inline
def compute_midpoint(low: float, high: float) -> float:
    """Return a finite threshold with `low <= threshold < high`, halfway if representable."""
    low = max(np.float64(low), -MAX_FLOAT)
    high = min(np.float64(high), MAX_FLOAT)
    midpoint = low / 2 + high / 2
    return midpoint if low <= midpoint < high else low


def compute_bin_edges(
    data: Dataset, max_bins: int | None = None, seed: int = 0, n_jobs: int | None = None
) -> BinEdges:
    """Compute the edges of every feature. Up to 255 categories get one bin each."""
    X = data.X
    weight = data.weight
    scan_table = None
    if len(X) > SAMPLE_ROWS:
        scan_table = partial(find_distinct_values, X, n_jobs=n_jobs)
        rows = np.sort(select_lowest_hash_rows(seed, len(X), SAMPLE_ROWS))
        X = X[rows]
        weight = None if weight is None else weight[rows]
    return compute_bin_edges_from_sample(data.schema, X, weight, max_bins, n_jobs, scan_table)


def compute_bin_edges_from_sample(
    schema: Schema,
    X: np.ndarray,
    weight: np.ndarray | None,
    max_bins: int | None,
    n_jobs: int | None,
    scan_table: Callable[[list[int]], list[DistinctValues]] | None = None,
) -> BinEdges:
    """Compute edges from `X`: up to `SAMPLE_ROWS` of `select_lowest_hash_rows`, in table order.

    If the table has more rows, `scan_table(features)` returns their distinct values over all rows.
    """
    max_bins = _choose_max_bins(*X.shape) if max_bins is None else max_bins
    check_integer("max_bins", max_bins, 2, MAX_BIN_EDGES + 1)
    edges = np.full((X.shape[1], 256), np.inf)
    features_to_sort = []
    for index, feature in enumerate(schema.features):
        if (integers := _get_integer_range(feature, max_bins)) is None:
            features_to_sort.append(index)
        else:
            edges[index, : len(integers) - 1] = (
                INTEGER_BIN_EDGES[: len(integers) - 1] + integers.start
            )
    if weight is not None:  # integers, whose sums do not depend on the order of tied rows
        weight = np.ceil(np.ldexp(weight, 30 - math.frexp(weight.max())[1]))

    def fill_edges(span: slice) -> None:
        features = features_to_sort[span]
        columns = [schema.features[index].column for index in features]
        extrema = [(column.low, column.high) for column in columns] if len(X) == SAMPLE_ROWS else []
        if isinstance(X, SparseMatrix):
            _fill_sparse_quantile_edges(X, features, extrema, weight, max_bins, edges)
        else:
            edges[features] = _compute_quantile_edges(X, features, extrema, weight, max_bins)

    if feature_count := len(features_to_sort):
        value_count = X.matrix.nnz if isinstance(X, SparseMatrix) else len(X) * feature_count
        task_count = 1 + min(feature_count // FEATURES_PER_TASK, value_count // VALUES_PER_TASK)
        parallel_map(fill_edges, split_row_range(feature_count, task_count), n_jobs)
    # A feature with unused bins has few values in the sample, which may have missed rare ones.
    features_to_scan = [
        index
        for index in features_to_sort
        if np.isinf(edges[index, max_bins - 2]) and not schema.category_counts[index]
    ]
    if scan_table and features_to_scan:
        for index, distinct in zip(features_to_scan, scan_table(features_to_scan), strict=True):
            if distinct is not None and len(distinct):
                edges[index] = _compute_distinct_value_edges(distinct, X, index, max_bins)
    return make_bin_edges(edges)


def _choose_max_bins(row_count: int, feature_count: int) -> int:
    """Return the default `max_bins`. In a short, wide table more bins add time, not accuracy."""
    budget = max(row_count // ROWS_PER_BIN, MIN_TOTAL_BINS // max(feature_count, 1))
    minimum = min(max(row_count // 8, 16), 64)
    return min(max(budget, minimum), MAX_BIN_EDGES + 1)


def _get_integer_range(feature: Feature, max_bins: int) -> range | None:
    """Return the values of `feature` if the schema shows consecutive integers that fit the bins."""
    column = feature.column
    if feature.levels:
        limit = MAX_BIN_EDGES + 1 if feature.kind is Kind.CATEGORY else max_bins
        has_gaps = feature.kind is Kind.ORDINAL and not all(column.counts)
        return range(len(feature.levels)) if len(feature.levels) <= limit and not has_gaps else None
    if column.kind is not Kind.INTEGER or column.low is None or column.high is None:
        return None
    value_count = len({column.low, *column.representative_values, column.high})
    if value_count == column.high - column.low + 1 <= max_bins and abs(column.low) < 2**51:
        return range(int(column.low), int(column.low) + value_count)
    return None


def _compute_distinct_value_edges(
    distinct: np.ndarray, sample: np.ndarray | SparseMatrix, feature: int, max_bins: int
) -> np.ndarray:
    """Return edges between all `distinct` values if they fit, else by their counts in `sample`."""
    counts = np.ones(len(distinct))
    if len(distinct) > max_bins:
        if isinstance(sample, SparseMatrix):
            values = sample.get_stored_column(feature)[1]
        else:
            values = sample[:, feature]
        counts[distinct == 0] += len(sample) - len(values)  # implicit zeros
        indices = distinct.searchsorted(values[~np.isnan(values)])
        counts += np.bincount(indices, minlength=len(distinct))
    edges = np.full((1, 256), np.inf)
    _fill_edges(distinct[None], counts.cumsum()[None], max_bins, edges)
    return edges[0]


def _compute_quantile_edges(
    X: np.ndarray,
    features: list[int],
    extrema: list[tuple],
    weight: np.ndarray | None,
    max_bins: int,
) -> np.ndarray:
    """Return the edges of the ascending `features`, as (features, 256).

    If `X` is a sample, each feature's (minimum, maximum) in `extrema` replaces its first two
    values. Otherwise the sample could miss every value but the most common one.
    """
    block = X[:, features[0] : features[-1] + 1]
    if len(features) < block.shape[1]:
        block = X[:, features]
    if not block.flags.f_contiguous:  # a contiguous block is faster to transpose
        block = np.ascontiguousarray(block)
    edges = np.full((len(features), 256), np.inf)
    batch_size = 1 + VALUES_PER_SORT // max(len(X), 1)
    cumulative_weights = np.arange(1.0, len(X) + 1)[None]
    for start in range(0, len(features), batch_size):
        columns = block[:, start : start + batch_size].T.copy()
        if extrema:
            columns[:, :2] = np.array(extrema[start : start + batch_size], np.float64)
        if weight is None:
            columns.sort(axis=1)
        else:
            order = columns.argsort(axis=1)
            columns = np.take_along_axis(columns, order, axis=1)
            cumulative_weights = weight[order].cumsum(axis=1)
        columns = columns.astype(np.float64, copy=False)
        _fill_edges(columns, cumulative_weights, max_bins, edges[start:])
    return edges


def _fill_sparse_quantile_edges(
    X: SparseMatrix,
    features: list[int],
    extrema: list[tuple],
    weight: np.ndarray | None,
    max_bins: int,
    out: np.ndarray,
) -> None:
    """Write what `_compute_quantile_edges` gives for the dense matrix to `out[features]`.

    Edges depend only on each distinct value's weight, so one entry stands for all implicit zeros.
    """
    total_weight = len(X) if weight is None else weight.sum()
    extrema_rows = np.arange(2 if extrema else 0)
    for index, feature in enumerate(features):
        rows, values = X.get_stored_column(feature)
        if extrema:
            start = rows.searchsorted(2)
            rows = np.concatenate((extrema_rows, rows[start:]))
            values = np.concatenate((np.array(extrema[index], np.float64), values[start:]))
        has_zeros = len(rows) < len(X)
        values = np.concatenate((values, np.zeros(int(has_zeros))))
        if weight is None:
            values.sort()
            cumulative_weights = np.arange(1.0, len(values) + 1)
            if has_zeros:
                cumulative_weights[values.searchsorted(0.0) :] += len(X) - len(values)
        else:
            order = values.argsort()
            values = values[order]
            stored_weights = weight[rows]
            weights = np.append(stored_weights, total_weight - stored_weights.sum())
            cumulative_weights = weights[order].cumsum()
        _fill_edges(values[None], cumulative_weights[None], max_bins, out[feature:])


@kernel
def _fill_edges(
    columns: np.ndarray, cumulative_weights: np.ndarray, max_bins: int, out: np.ndarray
) -> None:
    """`columns` is (features, rows). `cumulative_weights` has that shape, or one shared row."""
    for k in range(len(columns)):
        column_weights = cumulative_weights[k % len(cumulative_weights)]
        _fill_column_edges(columns[k], column_weights, max_bins, out[k])


@inline
def _fill_column_edges(
    x: np.ndarray, cumulative_weights: np.ndarray, max_bins: int, out: np.ndarray
) -> None:
    """Put an edge in every gap of the sorted `x` if they fit, else make bins of similar weight.

    Each bin takes an equal part of the remaining weight, so that one very frequent value wastes no
    bins. Such a value gets a bin of its own.
    """
    successors = x[1:]
    last = 0  # the index of the last value; missing values sort after it
    gap_count = 0
    for i in range(len(successors)):
        last += int64(successors[i] == successors[i])
        gap_count += int64(successors[i] > x[i])
    edge_count = 0
    binned_weight = 0.0
    for i in range(last):
        if successors[i] > x[i]:
            remaining_edges = max_bins - 1 - edge_count
            next_run_end = i + 1
            while next_run_end < last and successors[next_run_end] == x[next_run_end]:
                next_run_end += 1
            bin_weight = cumulative_weights[i] - binned_weight
            next_run_weight = cumulative_weights[next_run_end] - cumulative_weights[i]
            larger_weight = max(bin_weight, next_run_weight if remaining_edges > 1 else 0.0)
            remaining_weight = cumulative_weights[last] - binned_weight
            is_full = larger_weight * (remaining_edges + 1) >= remaining_weight
            if remaining_edges > 0 and (gap_count <= remaining_edges or is_full):
                out[edge_count] = compute_midpoint(x[i], successors[i])
                edge_count += 1
                binned_weight = cumulative_weights[i]
            gap_count -= 1
