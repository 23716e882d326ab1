"""The records that the tree builder's kernels read and write.

Splits are searched on codes (see `data.rank_encoding`) and converted to thresholds afterwards.
"""

from typing import Annotated, NamedTuple

import numpy as np

from askwood.jit.arrays import (
    Float64Array,
    Float64Array2D,
    Int64Array,
    Int64Array2D,
    UInt8Array,
    UInt8Array2D,
    UInt16Array,
    UInt32Array,
    make_array_type,
)
from askwood.jit.struct import Struct

BoolArray = Annotated[np.ndarray, make_array_type(np.bool_)]
Int32Array = Annotated[np.ndarray, make_array_type(np.int32)]
UInt32Array2D = Annotated[np.ndarray, make_array_type(np.uint32, 2)]

# Criteria.
SQUARED_ERROR, GINI, ENTROPY, POISSON, ABSOLUTE_ERROR = range(5)

HISTOGRAM_SIZE = 8192
ROW_ENTRY_BITS = HISTOGRAM_SIZE.bit_length()  # as `label_bits`, makes every entry a single row
# The columns of `Workspace.sums`. A fourth is padding, so that a row is one SIMD vector.
WEIGHT, TARGET_SUM, ROW_COUNT = range(3)
# Missing-value routing. MISSING_UNSEEN, for a node without any, later becomes the heavier child.
MISSING_RIGHT, MISSING_LEFT, MISSING_UNSEEN = range(3)
# Indices into `NodeBuffers.counters`.
# CACHE_FLOOR is the OPEN_COUNT at which the subtree cache was filled, or 0 outside that subtree.
TREE_COUNT, NODE_COUNT, OPEN_COUNT, CACHE_FLOOR, SET_COUNT, MEMBER_COUNT = range(6)


class KernelParams(Struct):
    """`GrowthParams` resolved for one dataset: no None, no strings, and counts for fractions."""

    criterion: int
    uses_fast_path: bool  # for numeric features without missing values; see `splitter`
    max_depth: int
    min_samples_split: int
    min_samples_leaf: int
    min_weight_leaf: float
    max_leaf_nodes: int  # 0 for no limit
    min_impurity_decrease: float
    one_vs_rest: bool  # a categorical split tests one category, not a subset
    category_penalty: float
    max_unpenalized_categories: int  # at a node
    max_exhaustive_groups: int  # the most categories whose subsets are all searched
    random_thresholds: bool
    features_per_tree: int
    features_per_split: int
    sample_size: int  # rows drawn for each tree
    bootstrap: bool
    balance_classes: bool  # give each class equal weight in each tree's sample
    seed: int


class Targets(NamedTuple):
    """What a tree's sample is weighted by."""

    y: np.ndarray  # float64 (rows,): the first output's targets or class indices
    weight: np.ndarray  # float64 (rows,), or empty for unit weights
    class_count: int  # 0 for regression


class FeatureCodes(Struct):
    """One thread's view of a `CodeMatrix`, which describes the fields."""

    bins: UInt8Array2D
    bins_by_row: UInt8Array2D
    ranks: UInt32Array2D
    code_counts: Int32Array
    is_categorical: BoolArray
    search_order: UInt32Array
    entry_starts: Int64Array
    entry_rows: UInt32Array
    entry_codes: UInt32Array
    default_codes: UInt32Array
    max_row_major_rows: int  # a node of up to this many rows reads `bins_by_row`


class Workspace(Struct):
    """One thread's buffers.

    A feature is searched as a sorted list of entries. An entry is one row, or one histogram bin:
    the rows that share a code and a label. Its key is `code << 32 | sum_index`, and its statistics
    are `sums[sum_index]`. A group is the run of entries that share a code. A label is a class's
    index among the classes present in the node.
    """

    row_indices: UInt32Array  # each open node owns a contiguous range
    right_rows: UInt32Array  # buffer for partitioning
    weight: Float64Array  # (rows,): sample weight times the number of draws
    features: UInt32Array  # (features,), the current tree's first
    feature_swaps: UInt32Array  # (features,), undo log of a node's partial shuffle
    # (HISTOGRAM_SIZE + rows, 4): the histogram, all zero between searches, then the node's rows.
    sums: Float64Array2D
    is_occupied: UInt8Array  # (HISTOGRAM_SIZE,), all zero between searches
    labels: UInt16Array  # by row of the node
    keys: Int64Array  # by entry
    key_buffer: Int64Array  # buffer for sorting
    bucket_offsets: UInt32Array  # by radix digit
    label_by_class: UInt16Array
    label_weight: Float64Array  # by label, in the node; or each output's weighted impurity
    left_label_weight: Float64Array  # by label, in the left child
    group_start: UInt32Array  # by group, its first entry
    group_score: Float64Array  # by group, the sort key of a categorical split
    group_is_left: BoolArray
    moves: Int64Array  # the low half of each is a group to move to the other child
    left_categories: UInt32Array  # the category set of the best split so far
    category_is_left: BoolArray  # by category, all False between partitions
    open_nodes: Int64Array2D  # (open nodes, 4): node, start, stop, depth; the next to visit is last
    priority: Float64Array  # by open node, ascending: its gain, or infinity if not yet searched
    # The kernels in `callees`, or 0 for one that the fit cannot reach.
    expand_codes_address: int
    search_groups_address: int
    class_stats_address: int
    scan_gini_address: int
    fill_cache_address: int


class NodeBuffers(Struct):
    """Trees under construction, laid out as in `Trees`, with codes in place of thresholds."""

    feature: Int32Array
    split_type: UInt8Array
    threshold: Float64Array
    right_code: Int32Array  # the lowest code in the right child
    missing_direction: UInt8Array
    left: Int32Array
    weight: Float64Array
    value: Float64Array2D  # (nodes, outputs)
    impurity: Float64Array
    row_count: Int32Array
    sets: Int64Array2D
    members: Int32Array
    node_start: Int64Array
    counters: Int64Array


class NodeStats(NamedTuple):
    """The statistics of the node being searched.

    Regression and two-class Gini both reduce to the squared error of one target sum. They have
    `label_count == 0`. Entropy and multi-class Gini track one weight per label. A criterion that
    keeps its own sums has `label_count == 0` and leaves the last three fields unused.
    """

    row_count: int
    weight: float
    impurity: float
    label_count: int
    label_bits: int  # the bits needed to store a label
    # The labels or outputs that categories can be ordered by; 0 if one ordering is exact.
    ordering_count: int
    mean: float  # the target sum divided by the weight
    gain_scale: float  # converts a decrease in squared error to a decrease in impurity
    purity: float  # the sum of `compute_purity_term` over labels


class SplitInfo(NamedTuple):
    """A candidate split of the node being searched."""

    gain: float  # the impurity decrease times the node's weight; negative for no split
    feature: int
    split_type: int
    left_code: int  # the highest code in the left child, or the size of the category set
    right_code: int  # the lowest code in the right child
    missing_direction: int
