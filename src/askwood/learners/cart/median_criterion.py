"""The absolute-error criterion, whose nodes predict each output's weighted median.

A node's rows are ranked by target once, and are the leaves of a segment tree of partial sums.
Moving a row to the other child, and finding a child's median and error, each take O(log rows).
`criteria` describes the functions.
"""

import numpy as np

from askwood.jit.arrays import Float64Array, Float64Array2D, uint64
from askwood.jit.compiler import inline
from askwood.jit.simd import add_histogram_row, set_histogram_row
from askwood.jit.struct import Struct
from askwood.learners.cart.criterion import SplitSums
from askwood.learners.cart.histogram import INDEX_MASK, count_bits, sort_keys
from askwood.learners.cart.monotonic import MonotonicConstraints, satisfies_constraints
from askwood.learners.cart.state import (
    HISTOGRAM_SIZE,
    ROW_ENTRY_BITS,
    WEIGHT,
    NodeStats,
    UInt32Array2D,
    Workspace,
)

# The columns of `MedianCriterion.segments`: sums of weights and of weighted, centered targets.
LEFT_WEIGHT, LEFT_SUM, NODE_WEIGHT, NODE_SUM = range(4)
LEFT_CHILD, RIGHT_CHILD, WHOLE_NODE = map(np.int64, range(3))  # sets of rows
WEIGHT_TOLERANCE = 1e-12  # relative; a cumulative weight this close to half equals it


class MedianCriterion(Struct):
    """One thread's state. Arrays are (outputs,) or (outputs, rows), unless stated."""

    y: Float64Array2D  # (rows, outputs)
    output_weights: Float64Array  # multiply each output's impurity
    dataset_ranks: UInt32Array2D  # of the targets, by row of the dataset
    ranks: UInt32Array2D  # of the targets within the node, by row of the node
    sorted_y: Float64Array2D  # the node's targets, by rank
    row_count: int  # of the node
    # (outputs << (height + 1), 4): one segment tree per output, in heap order from index 1. Index 0
    # holds the row being added. The leaf at `(1 << height) + rank` is one row.
    segments: Float64Array2D
    height: int
    gain_bound: float  # an upper bound on the gain of the current partition
    constraints: MonotonicConstraints


def rank_targets(y: np.ndarray) -> np.ndarray:
    """Return the `dataset_ranks` of `y`, (rows, outputs)."""
    ranks = np.empty(y.shape[::-1], np.uint32)
    np.put_along_axis(ranks, y.T.argsort(kind="stable"), np.arange(len(y)), axis=1)
    return ranks


def make_median_criterion(
    y: np.ndarray,
    dataset_ranks: np.ndarray,
    output_weights: np.ndarray,
    constraints: MonotonicConstraints,
) -> MedianCriterion:
    row_count, output_count = y.shape
    return MedianCriterion(
        y=y,
        output_weights=output_weights,
        dataset_ranks=dataset_ranks,
        ranks=np.empty_like(dataset_ranks),
        sorted_y=np.empty(dataset_ranks.shape),
        segments=np.zeros((output_count << ((row_count - 1).bit_length() + 1), 4)),
        constraints=constraints,
    )


@inline
def compute_node_stats(
    criterion: MedianCriterion, workspace: Workspace, rows: np.ndarray, value: np.ndarray
) -> NodeStats:
    criterion.row_count = len(rows)
    criterion.height = count_bits(len(rows) - 1)
    weight = impurity = 0.0
    for i in range(len(rows)):
        set_histogram_row(workspace.sums, HISTOGRAM_SIZE + i, workspace.weight[rows[i]], 0.0, 1.0)
        weight += workspace.weight[rows[i]]
    for output in range(len(value)):
        _build_segment_tree(criterion, workspace, rows, output)
        value[output] = _compute_median(criterion, output, WHOLE_NODE)
        error = 0.0
        for row in rows:
            error += workspace.weight[row] * abs(criterion.y[row, output] - value[output])
        workspace.label_weight[output] = criterion.output_weights[output] * error
        impurity += workspace.label_weight[output] / weight
    return NodeStats(len(rows), weight, impurity, 0, ROW_ENTRY_BITS, len(value), 0.0, 1.0, 0.0)


@inline
def _build_segment_tree(
    criterion: MedianCriterion, workspace: Workspace, rows: np.ndarray, output: int
) -> None:
    """Fill the output's `ranks`, its `sorted_y`, and the node's sums in its `segments`."""
    keys = workspace.keys
    for i in range(len(rows)):
        keys[i] = (np.int64(criterion.dataset_ranks[output, rows[i]]) << 32) | i
    bit_count = count_bits(len(criterion.y))
    sort_keys(keys, workspace.key_buffer, workspace.bucket_offsets, len(rows), bit_count)
    for rank in range(len(rows)):
        index = keys[rank] & INDEX_MASK
        criterion.ranks[output, index] = rank
        criterion.sorted_y[output, rank] = criterion.y[rows[index], output]
    segments = criterion.segments
    base = _get_base(criterion, output)
    leaf_count = 1 << criterion.height
    for rank in range(leaf_count):
        weight = workspace.weight[rows[keys[rank] & INDEX_MASK]] if rank < len(rows) else 0.0
        leaf = uint64(base + leaf_count + rank)
        segments[leaf, NODE_WEIGHT] = weight
        segments[leaf, NODE_SUM] = weight * _get_centered_target(criterion, output, rank)
    for parent in range(leaf_count - 1, 0, -1):
        for column in range(NODE_WEIGHT, NODE_SUM + 1):
            child = base + 2 * parent
            segments[base + parent, column] = segments[child, column] + segments[child + 1, column]


@inline
def _get_base(criterion: MedianCriterion, output: int) -> int:
    return output << (criterion.height + 1)


@inline
def _get_target(criterion: MedianCriterion, output: int, rank: int) -> float:
    return criterion.sorted_y[uint64(output), uint64(min(rank, criterion.row_count - 1))]


@inline
def _get_centered_target(criterion: MedianCriterion, output: int, rank: int) -> float:
    """Subtract the node's middle target, which avoids cancellation in the sums."""
    center = _get_target(criterion, output, criterion.row_count >> 1)
    return _get_target(criterion, output, rank) - center


@inline
def _get_sums(criterion: MedianCriterion, index: int, row_set: int) -> tuple[float, float]:
    """Return the weight and the weighted target sum of `row_set` in one segment."""
    segments = criterion.segments
    segment = uint64(index)
    left_weight, left_sum = segments[segment, LEFT_WEIGHT], segments[segment, LEFT_SUM]
    if row_set == LEFT_CHILD:
        return left_weight, left_sum
    weight, total = segments[segment, NODE_WEIGHT], segments[segment, NODE_SUM]
    return (weight, total) if row_set == WHOLE_NODE else (weight - left_weight, total - left_sum)


@inline
def _find_quantile(
    criterion: MedianCriterion, output: int, row_set: int, fraction: float
) -> tuple[int, float]:
    """Return the rank at `fraction` of the weight of `row_set`, and the absolute error about it."""
    base = _get_base(criterion, output)
    weight, total = _get_sums(criterion, base + 1, row_set)
    remaining = fraction * weight
    lower_total = 0.0
    index = 1
    for _ in range(criterion.height):
        child_weight, child_total = _get_sums(criterion, base + 2 * index, row_set)
        is_below = child_weight < remaining
        remaining -= child_weight if is_below else 0.0
        lower_total += child_total if is_below else 0.0
        index = 2 * index + is_below
    rank = index - (1 << criterion.height)
    lower_weight = fraction * weight - remaining
    quantile = _get_centered_target(criterion, output, rank)
    return rank, total - 2 * lower_total + quantile * (2 * lower_weight - weight)


@inline
def _compute_median(criterion: MedianCriterion, output: int, row_set: int) -> float:
    """Return the midpoint of the lower and upper weighted medians."""
    lower = _find_quantile(criterion, output, row_set, 0.5 - WEIGHT_TOLERANCE)[0]
    upper = _find_quantile(criterion, output, row_set, 0.5 + WEIGHT_TOLERANCE)[0]
    return (_get_target(criterion, output, lower) + _get_target(criterion, output, upper)) / 2


@inline
def _add_to_left_child(criterion: MedianCriterion, output: int, rank: int, weight: float) -> None:
    base = _get_base(criterion, output)
    total = weight * _get_centered_target(criterion, output, rank)
    set_histogram_row(criterion.segments, base, weight, total, 0.0)
    leaf = (1 << criterion.height) + rank
    for level in range(criterion.height + 1):
        add_histogram_row(criterion.segments, base + (leaf >> level), base)


@inline
def start_scan(
    criterion: MedianCriterion, workspace: Workspace, node: NodeStats, feature: int
) -> None:
    criterion.constraints.direction = criterion.constraints.directions[feature]
    criterion.gain_bound = 0.0
    for index in range(_get_base(criterion, criterion.y.shape[1])):
        criterion.segments[index, LEFT_WEIGHT] = criterion.segments[index, LEFT_SUM] = 0.0


@inline
def move_entry(
    criterion: MedianCriterion,
    workspace: Workspace,
    node: NodeStats,
    sum_index: int,
    sign: float,
    totals: tuple[float, float],
) -> tuple[float, float]:
    weight = workspace.sums[sum_index, WEIGHT]
    for output in range(criterion.y.shape[1]):
        rank = np.int64(criterion.ranks[output, uint64(sum_index - HISTOGRAM_SIZE)])
        _add_to_left_child(criterion, output, rank, sign * weight)
        # Moving a row lowers the error by at most its own error about any median.
        target = _get_target(criterion, output, rank)
        minimum = criterion.sorted_y[output, 0]
        maximum = _get_target(criterion, output, criterion.row_count)
        max_error = weight * max(target - minimum, maximum - target)
        criterion.gain_bound += criterion.output_weights[output] * max_error
    return totals


@inline
def compute_gain(
    criterion: MedianCriterion, node: NodeStats, sums: SplitSums, min_gain: float
) -> float:
    if criterion.gain_bound < min_gain:
        return -np.inf
    gain = node.impurity * node.weight
    for output in range(criterion.y.shape[1]):
        left_error = _find_quantile(criterion, output, LEFT_CHILD, 0.5)[1]
        right_error = _find_quantile(criterion, output, RIGHT_CHILD, 0.5)[1]
        gain -= criterion.output_weights[output] * (left_error + right_error)
    criterion.gain_bound = gain
    if criterion.constraints.direction and gain >= min_gain:
        left = _compute_median(criterion, 0, LEFT_CHILD)
        right = _compute_median(criterion, 0, RIGHT_CHILD)
        if not satisfies_constraints(criterion.constraints, left, right):
            return -np.inf
    return gain


@inline
def compute_group_score(
    criterion: MedianCriterion, workspace: Workspace, node: NodeStats, group: int, ordering: int
) -> float:
    """Return the group's median. Uses the left child, which must be empty."""
    median = 0.0
    for sign in (1.0, -1.0):
        for entry in range(workspace.group_start[group], workspace.group_start[group + 1]):
            sum_index = workspace.keys[entry] & INDEX_MASK
            rank = np.int64(criterion.ranks[ordering, sum_index - HISTOGRAM_SIZE])
            _add_to_left_child(criterion, ordering, rank, sign * workspace.sums[sum_index, WEIGHT])
        if sign > 0:
            median = _compute_median(criterion, ordering, LEFT_CHILD)
    return median
