"""Rank encoding: each value is replaced by its index among its feature's sorted distinct values.

That index is the value's code. A missing value has the code after the last, `code_counts[feature]`.
"""

from typing import NamedTuple

import numpy as np

from askwood.data.bin_edges import compute_bin_edges
from askwood.data.binning import BinEdges, bin_columns
from askwood.data.dataset import Dataset
from askwood.data.sparse import SparseMatrix
from askwood.jit.compiler import inline, kernel
from askwood.utils.threads import check_cancelled, parallel_map

MAX_BYTE_CODES = 255  # the largest code count whose missing code still fits in a uint8
VALUES_PER_JOB = 200_000
MAX_COUNTING_RANGE = 1 << 17
MIN_ROW_MAJOR_BYTES = 1 << 20  # a smaller matrix stays in the CPU cache
MAX_ROW_MAJOR_FEATURES = 128
NO_BINS = np.empty((0, 0), np.uint8)


class CodeMatrix(NamedTuple):
    """The codes of a feature matrix. Each feature is stored in either `bins` or `ranks`.

    For sparse input those two have one row each, a buffer that a learner fills from the entries.
    """

    bins: np.ndarray  # uint8 (features, rows), for features with up to MAX_BYTE_CODES codes
    bins_by_row: np.ndarray  # a row-major copy of `bins`, or empty where it would be no faster
    ranks: np.ndarray  # uint32 (features, rows), for the other features
    code_counts: np.ndarray  # int32 (features,), excluding the missing code
    is_categorical: np.ndarray  # bool (features,); a category's code is its index in the schema
    search_order: np.ndarray  # uint32 (features,), as in the schema
    # The remaining fields are a CSC matrix of codes, and are empty for dense input.
    entry_starts: np.ndarray = np.empty(0, np.int64)  # (features + 1,)
    entry_rows: np.ndarray = np.empty(0, np.uint32)  # ascending within a feature
    entry_codes: np.ndarray = np.empty(0, np.uint32)
    default_codes: np.ndarray = np.empty(0, np.uint32)  # (features,): of the rows with no entry

    def copy_buffers(self) -> CodeMatrix:
        """Return the same codes, with separate buffers for one more thread."""
        if not len(self.entry_starts):
            return self
        return self._replace(bins=np.empty_like(self.bins), ranks=np.empty_like(self.ranks))


class RankEncoding(NamedTuple):
    """Codes, and the values needed to convert a split on codes to a threshold."""

    codes: CodeMatrix
    is_exact: bool  # False if the codes are quantile bins
    values: np.ndarray  # each code's value if exact, else its upper bin edge
    value_starts: np.ndarray  # int64 (features,): the index in `values` of a feature's code 0

    def get_values(self, feature: int) -> np.ndarray:
        """Return a view of the value of each code of a numeric `feature`."""
        return self.values[self.value_starts[feature] :][: self.codes.code_counts[feature]]

    def get_codes(self, feature: int) -> np.ndarray:
        """Return a copy of the codes of `feature`, as intp (rows,)."""
        codes = self.codes
        if len(codes.entry_starts):
            column = np.full(codes.bins.shape[1], codes.default_codes[feature], np.intp)
            entries = slice(*codes.entry_starts[feature : feature + 2])
            column[codes.entry_rows[entries]] = codes.entry_codes[entries]
            return column
        is_wide = codes.code_counts[feature] > MAX_BYTE_CODES
        return (codes.ranks if is_wide else codes.bins)[feature].astype(np.intp)


def make_rank_encoding(
    data: Dataset, max_bins: int | None, seed: int, n_jobs: int | None
) -> RankEncoding:
    """Encode `data.X` as exact ranks or, with more than `max_bins` rows, as quantile bins."""
    category_counts = np.array(data.schema.category_counts, np.int32)
    search_order = np.array(data.schema.search_order, np.uint32)
    is_exact = max_bins is None or len(data) <= max_bins
    if isinstance(data.X, SparseMatrix):
        edges = None if is_exact else compute_bin_edges(data, max_bins, seed, n_jobs)
        return _encode_sparse(data.X, category_counts, search_order, edges)
    if is_exact:
        return _encode_exactly(data.X, category_counts, search_order, n_jobs)
    edges = compute_bin_edges(data, max_bins, seed, n_jobs)
    is_wide = category_counts > MAX_BYTE_CODES
    ranks = np.empty((len(category_counts), len(data) if is_wide.any() else 0), np.uint32)
    for feature in np.flatnonzero(is_wide):
        ranks[feature] = np.fmin(data.X[:, feature], category_counts[feature])
    code_counts = np.where(is_wide, category_counts, edges.edge_counts + 1).astype(np.int32)
    bins = bin_columns(data.X, edges, n_jobs)
    codes = CodeMatrix(bins, NO_BINS, ranks, code_counts, category_counts > 0, search_order)
    return RankEncoding(_add_row_major_copy(codes), False, *_flatten_values(edges.values))


def rank_column(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct values of a non-empty `column`, and each row's code.

    The values are float64 and exclude NaN. The codes are intp, and `len(values)` where NaN.
    """
    encoding = _encode_exactly(column[:, None], np.zeros(1, np.int32), np.zeros(1, np.uint32), 1)
    return encoding.get_values(0).copy(), encoding.get_codes(0)


def _encode_exactly(
    X: np.ndarray, category_counts: np.ndarray, search_order: np.ndarray, n_jobs: int | None
) -> RankEncoding:
    shape = X.shape[::-1]  # pages that no feature writes to use no memory
    values = np.empty(shape, np.float64)
    codes = CodeMatrix(
        bins=np.empty(shape, np.uint8),
        bins_by_row=NO_BINS,
        ranks=np.empty(shape, np.uint32),
        code_counts=category_counts.copy(),
        is_categorical=category_counts > 0,
        search_order=search_order,
    )
    block_width = max(1, VALUES_PER_JOB // len(X))

    def encode_block(first_feature: int) -> None:
        block = X[:, first_feature : first_feature + block_width]
        columns = np.array(block.T, np.float64, order="C")
        needs_sort = np.empty(len(columns), np.bool_)
        _encode_by_counting(columns, first_feature, codes, values, needs_sort)
        remaining = columns if needs_sort.all() else columns[needs_sort]
        row_orders = np.fmin(remaining, np.inf).argsort(axis=1)  # NaN would slow the sort tenfold
        features = first_feature + np.flatnonzero(needs_sort)
        _encode_by_sorting(remaining, row_orders, features, codes, values)

    parallel_map(encode_block, range(0, X.shape[1], block_width), n_jobs)
    return RankEncoding(_add_row_major_copy(codes), True, *_flatten_values(values))


def _flatten_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `RankEncoding.values` and `value_starts` for an array of shape (features, codes)."""
    return values.reshape(-1), np.arange(len(values)) * values.shape[1]


def _encode_sparse(
    X: SparseMatrix, category_counts: np.ndarray, search_order: np.ndarray, edges: BinEdges | None
) -> RankEncoding:
    """Give the stored entries the codes of the dense matrix: exact ranks if `edges` is None."""
    row_count, feature_count = X.shape
    codes = CodeMatrix(
        bins=np.empty((1, row_count), np.uint8),
        bins_by_row=NO_BINS,
        ranks=np.empty((1, row_count), np.uint32),
        code_counts=category_counts.copy(),
        is_categorical=category_counts > 0,
        search_order=search_order,
        entry_starts=X.csc.indptr.astype(np.int64),
        entry_rows=X.csc.indices.astype(np.uint32),
        entry_codes=np.empty(len(X.csc.data), np.uint32),
        default_codes=np.zeros(feature_count, np.uint32),
    )
    value_starts = codes.entry_starts[:-1] + np.arange(feature_count)
    values = np.empty(0 if edges else len(codes.entry_codes) + feature_count)
    for feature, category_count in enumerate(category_counts.tolist()):
        check_cancelled()
        stored = X.get_stored_column(feature)[1]
        column = np.concatenate((stored, np.zeros(int(len(stored) < row_count))))
        if category_count and (edges is None or category_count > MAX_BYTE_CODES):
            column_codes = np.fmin(column, category_count)
        elif edges:
            code_count = codes.code_counts[feature] = edges.edge_counts[feature] + 1
            bins = edges.values[feature].searchsorted(column)
            column_codes = np.where(np.isnan(column), code_count, bins)
        else:
            distinct, column_codes = np.unique(column, return_inverse=True)  # NaN is last
            codes.code_counts[feature] = len(distinct) - np.isnan(distinct[-1])
            values[value_starts[feature] :][: len(distinct)] = distinct + 0.0
        codes.entry_codes[codes.entry_starts[feature] :][: len(stored)] = column_codes[
            : len(stored)
        ]
        codes.default_codes[feature] = column_codes[-1]
    if edges:
        return RankEncoding(codes, False, *_flatten_values(edges.values))
    return RankEncoding(codes, True, values, value_starts)


def _add_row_major_copy(codes: CodeMatrix) -> CodeMatrix:
    """Fill `bins_by_row` for a large matrix, which small nodes read with fewer cache misses."""
    feature_count, row_count = codes.bins.shape
    byte_count = np.count_nonzero(codes.code_counts <= MAX_BYTE_CODES) * row_count
    if feature_count > MAX_ROW_MAJOR_FEATURES or byte_count < MIN_ROW_MAJOR_BYTES:
        return codes
    return codes._replace(bins_by_row=np.ascontiguousarray(codes.bins.T))


@kernel
def _encode_by_counting(
    columns: np.ndarray,
    first_feature: int,
    codes: CodeMatrix,
    values: np.ndarray,
    needs_sort: np.ndarray,
) -> None:
    """Encode categorical and small-integer columns, and flag the others in `needs_sort`.

    `columns` is float64 (block features, rows). Encoded columns are overwritten with their codes.
    """
    code_by_value = np.empty(min(columns.shape[1] + 16, MAX_COUNTING_RANGE), np.int64)
    for index in range(len(columns)):
        feature = first_feature + index
        column = columns[index]
        is_numeric = not codes.is_categorical[feature]
        needs_sort[index] = is_numeric and not _mark_integers(column, code_by_value)
        if is_numeric and not needs_sort[index]:
            code_count = 0
            for value in range(len(code_by_value)):
                if code_by_value[value]:
                    values[feature, code_count] = value
                    code_by_value[value] = code_count
                    code_count += 1
            codes.code_counts[feature] = code_count
            for row in range(len(column)):
                if not np.isnan(column[row]):
                    column[row] = code_by_value[np.uint64(column[row])]
        if not needs_sort[index]:
            _store_codes(column, feature, codes)


@inline
def _mark_integers(column: np.ndarray, occurs: np.ndarray) -> bool:
    """Set `occurs[value]` for each value. Return False if one is not a valid index."""
    for index in range(len(occurs)):
        occurs[index] = 0
    for value in column:
        if not np.isnan(value):
            if not (0 <= value < len(occurs) and np.int64(value) == value):
                return False
            occurs[np.uint64(value)] = 1
    return True


@kernel
def _encode_by_sorting(
    columns: np.ndarray,
    row_orders: np.ndarray,
    features: np.ndarray,
    codes: CodeMatrix,
    values: np.ndarray,
) -> None:
    """Encode and overwrite `columns`, (len(features), rows), whose argsort is `row_orders`."""
    for index in range(len(columns)):
        feature = features[index]
        column = columns[index]
        code_count = 0
        previous = np.nan
        for row in row_orders[index]:
            value = column[row]
            if not np.isnan(value):
                code_count += int(value != previous)
                previous = value + 0.0  # converts -0.0 to 0.0
                values[feature, code_count - 1] = previous
                column[row] = code_count - 1
        codes.code_counts[feature] = code_count
        _store_codes(column, feature, codes)


@inline
def _store_codes(column: np.ndarray, feature: int, codes: CodeMatrix) -> None:
    """Copy the codes in `column`, where NaN is a missing value, to `codes.bins` or `.ranks`."""
    missing_code = codes.code_counts[feature]
    for row in range(len(column)):
        code = missing_code if np.isnan(column[row]) else np.int64(column[row])
        if missing_code > MAX_BYTE_CODES:
            codes.ranks[feature, row] = code
        else:
            codes.bins[feature, row] = code
