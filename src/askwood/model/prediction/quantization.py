"""Quantization of a model's splits to byte comparisons, for predicting many rows.

A code column holds one byte per row, and a row goes right where `(code & mask) > threshold`. The
code columns come in three groups, in this order:

1. Bin indices among up to 254 thresholds of one feature, with 255 for a missing value.
2. The same plus one, modulo 256, so that a missing value is 0 and goes left.
3. The outcomes of up to eight categorical splits of one feature, one bit each.
"""

from typing import NamedTuple

import numpy as np

from askwood.data.binning import MAX_BIN_EDGES, BinEdges, bin_rows, make_bin_edges
from askwood.data.matrix import StridedMatrix, get_element
from askwood.jit.compiler import inline, kernel
from askwood.jit.hashing import hash_counter
from askwood.jit.indirect import is_compiled_for
from askwood.model.prediction.routing import EMPTY_SLOT, SetIndex, goes_left
from askwood.model.trees import CATEGORICAL_SPLIT, LEAF, THRESHOLD_SPLIT, Trees

MAX_UNIQUE_SPLITS = 1 << 19
MAX_LOOKUP_TABLE_BYTES = 1 << 24
MAX_CODE_COLUMNS = 1 << 12


class CategoryTables(NamedTuple):
    """One lookup table, from category to code, for each code column of the third group."""

    feature: np.ndarray  # (tables,)
    start: np.ndarray  # (tables + 1,) offsets into `codes`
    codes: np.ndarray  # uint8; in each table, the code of a missing value and then of each category


class QuantizedSplits(NamedTuple):
    bin_edges: BinEdges
    category_tables: CategoryTables
    conditions: np.ndarray  # uint32 (nodes,): `code_column << 16 | mask << 8 | threshold`, or 0

    @property
    def column_count(self) -> int:
        return 2 * len(self.bin_edges.values) + len(self.category_tables.feature)


def quantize_splits(
    trees: Trees, index: SetIndex, category_counts: np.ndarray
) -> QuantizedSplits | None:
    """Quantize every split of `trees`, or return None if that exceeds one of the limits above."""
    capacity = min(len(trees.feature) // 2 + 1, MAX_UNIQUE_SPLITS)
    split_ids = np.empty(len(trees.feature), np.int32)
    nodes = np.empty(capacity, np.int64)
    hash_table = np.full(2 << capacity.bit_length(), EMPTY_SLOT, np.int32)
    split_count = _deduplicate_splits(trees, index, category_counts, hash_table, split_ids, nodes)
    if split_count < 0:
        return None
    nodes = nodes[:split_count]
    is_categorical = trees.split_type[nodes] == CATEGORICAL_SPLIT
    categorical_nodes = nodes[is_categorical]
    if category_counts[trees.feature[categorical_nodes]].sum() > 8 * MAX_LOOKUP_TABLE_BYTES:
        return None
    bin_edges, numeric = _quantize_numeric_splits(trees, nodes[~is_categorical])
    tables, categorical = _quantize_categorical_splits(
        trees, index, categorical_nodes, category_counts
    )
    conditions = np.zeros(split_count + 1, np.uint32)  # leaves have split id -1: the last entry
    conditions[:-1][~is_categorical] = numeric
    conditions[:-1][is_categorical] = categorical + (2 * len(bin_edges.values) << 16)
    splits = QuantizedSplits(bin_edges, tables, conditions[split_ids])
    return splits if splits.column_count <= MAX_CODE_COLUMNS else None


def is_quantization_compiled(trees: Trees, index: SetIndex) -> bool:
    """Return whether `quantize_splits` has run before, in this process or with this disk cache."""
    indices, table = np.empty(0, np.int64), np.empty(0, np.int32)
    return is_compiled_for(_deduplicate_splits, trees, index, indices, table, table, indices)


def fill_codes(
    X: StridedMatrix, rows: slice, bin_edges: BinEdges, tables: CategoryTables, out: np.ndarray
) -> None:
    """Write the codes of `rows` to the start of each code column in `out`, (columns, >= rows)."""
    row_count = rows.stop - rows.start
    group_size = len(bin_edges.values)
    bin_rows(X, rows.start, rows.stop, bin_edges, out, 0)
    np.add(out[:group_size, :row_count], 1, out=out[group_size : 2 * group_size, :row_count])
    if len(tables.feature):
        _fill_categorical_codes(X, rows.start, rows.stop, tables, out[2 * group_size :])


def _assign_code_columns(
    features: np.ndarray, splits_per_column: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Divide splits, given by their sorted `features`, among code columns of one feature each.

    Return each split's column, each split's position in its column, and each column's feature.
    """
    positions = (np.arange(len(features)) - np.searchsorted(features, features)) % splits_per_column
    return np.cumsum(positions == 0) - 1, positions, features[positions == 0]


def _quantize_numeric_splits(trees: Trees, nodes: np.ndarray) -> tuple[BinEdges, np.ndarray]:
    """Return the bin edges and the conditions of the threshold and missing-value splits `nodes`."""
    has_threshold = trees.split_type[nodes] == THRESHOLD_SPLIT
    # A missing-value split needs a code column but no edge, and infinity is the padding anyway.
    thresholds = np.where(has_threshold, trees.threshold[nodes], np.inf)
    order = np.lexsort((thresholds, trees.feature[nodes]))
    thresholds = thresholds[order]
    features = trees.feature[nodes[order]]
    is_new = np.ones(len(nodes), bool)
    is_new[1:] = (thresholds[1:] != thresholds[:-1]) | (features[1:] != features[:-1])
    ranks = np.empty(len(nodes), np.int64)
    ranks[order] = np.cumsum(is_new) - 1
    columns, positions, column_features = _assign_code_columns(features[is_new], MAX_BIN_EDGES)
    edges = np.full((len(column_features), 256), np.inf)
    edges[columns, positions] = thresholds[is_new]
    group = trees.missing_go_left[nodes].astype(np.int64)  # the second group's codes are shifted
    byte_thresholds = np.where(has_threshold, positions[ranks] + group, 0)
    conditions = (columns[ranks] + group * len(edges)) << 16 | 0xFF00 | byte_thresholds
    return make_bin_edges(edges, column_features, missing_bin=255), conditions


def _quantize_categorical_splits(
    trees: Trees, index: SetIndex, nodes: np.ndarray, category_counts: np.ndarray
) -> tuple[CategoryTables, np.ndarray]:
    """Return the tables and the conditions of `nodes`, with columns counted within their group."""
    order = np.argsort(trees.feature[nodes], kind="stable")
    columns, bits, column_features = _assign_code_columns(trees.feature[nodes][order], 8)
    start = np.concatenate(([0], np.cumsum(category_counts[column_features] + 1)))
    tables = CategoryTables(column_features, start, np.zeros(start[-1], np.uint8))
    conditions = np.empty(len(nodes), np.int64)
    conditions[order] = columns << 16 | 256 << bits
    if len(nodes):
        _fill_category_tables(trees, index, nodes[order], columns, bits, tables)
    return tables, conditions


@inline
def _get_split_key(trees: Trees, index: SetIndex, category_counts: np.ndarray, node: int) -> tuple:
    """Return two words that are equal only for nodes with the same split."""
    feature = trees.feature[node]
    split_type = trees.split_type[node]
    operand = np.float64(trees.threshold[node]).view(np.uint64)
    if split_type == CATEGORICAL_SPLIT and category_counts[feature] <= 64:
        operand = index.masks[int(trees.threshold[node])]
    return np.int64(feature) * 8 + split_type * 2 + np.int64(trees.missing_go_left[node]), operand


@kernel
def _deduplicate_splits(
    trees: Trees,
    index: SetIndex,
    category_counts: np.ndarray,
    hash_table: np.ndarray,
    split_ids: np.ndarray,
    first_nodes: np.ndarray,
) -> int:
    """Fill `split_ids` by node (-1 for a leaf) and `first_nodes` by split id.

    Return the number of unique splits, or -1 if `first_nodes` is too short. The length of
    `hash_table` is a power of two greater than that of `first_nodes`.
    """
    split_count = 0
    slot_mask = len(hash_table) - 1
    for node in range(len(split_ids)):
        split_ids[node] = -1
        if trees.feature[node] == LEAF:
            continue
        key = _get_split_key(trees, index, category_counts, node)
        slot = np.int64(hash_counter(key[1], key[0]) & np.uint64(slot_mask))
        while (
            hash_table[slot] != EMPTY_SLOT
            and _get_split_key(trees, index, category_counts, first_nodes[hash_table[slot]]) != key
        ):
            slot = (slot + 1) & slot_mask
        if hash_table[slot] == EMPTY_SLOT:
            if split_count == len(first_nodes):
                return -1
            hash_table[slot] = split_count
            first_nodes[split_count] = node
            split_count += 1
        split_ids[node] = hash_table[slot]
    return split_count


@kernel
def _fill_category_tables(
    trees: Trees,
    index: SetIndex,
    nodes: np.ndarray,
    columns: np.ndarray,
    bits: np.ndarray,
    tables: CategoryTables,
) -> None:
    """Set bit `bits[k]` in table `columns[k]` for each category that goes right at `nodes[k]`."""
    for k in range(len(nodes)):
        start = tables.start[columns[k]]
        for offset in range(start, tables.start[columns[k] + 1]):
            value = offset - start - 1.0 if offset > start else np.nan
            goes_right = not goes_left(trees, index, nodes[k], value)
            tables.codes[offset] |= np.int64(goes_right) << bits[k]


@kernel
def _fill_categorical_codes(
    X: StridedMatrix, start: int, stop: int, tables: CategoryTables, out: np.ndarray
) -> None:
    table_indices = np.empty(stop - start, np.uint32)
    for column in range(len(tables.feature)):
        feature = tables.feature[column]
        if column == 0 or feature != tables.feature[column - 1]:
            for i in range(len(table_indices)):
                value = get_element(X, start + i, feature)
                table_indices[i] = int(value) + 1 if value == value else 0
        table = tables.codes[tables.start[column] :]
        codes = out[column]
        for i in range(len(table_indices)):
            codes[i] = table[table_indices[i]]
