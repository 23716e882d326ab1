"""The default criteria: squared error, Gini impurity and entropy of one unconstrained output.

Their sums fit in the histogram. `criteria` describes the functions.
"""

import functools
import math

import numpy as np

from askwood.jit.arrays import Float64Array
from askwood.jit.compiler import inline, kernel
from askwood.jit.indirect import call_by_address, callee_kernel
from askwood.jit.simd import set_histogram_row
from askwood.jit.struct import Struct
from askwood.learners.cart.histogram import INDEX_MASK, count_bits, get_entry_label
from askwood.learners.cart.state import (
    ENTROPY,
    GINI,
    HISTOGRAM_SIZE,
    SQUARED_ERROR,
    TARGET_SUM,
    WEIGHT,
    KernelParams,
    NodeStats,
    Workspace,
)

TIE_TOLERANCE = 1e-11  # gains that differ by this fraction of the node's impurity are equal
EPSILON = 1e-16  # the smallest fraction of a sum that subtraction can distinguish from zero
EMPTY_NODE = NodeStats(0, 0.0, 0.0, 0, 0, 0, 0.0, 0.0, 0.0)

# The left child's row count and weight. Then its target sum and an unused value if
# `NodeStats.label_count` is 0, and otherwise the purities of the left and right children.
SplitSums = tuple[float, float, float, float]


class HistogramCriterion(Struct):
    kind: int
    y: Float64Array  # (rows,): regression targets or class indices
    class_count: int  # 0 for regression
    xlogx: Float64Array  # lookup table of x * log2(x) for small integers


@functools.cache
def make_xlogx_table() -> np.ndarray:
    x = np.arange(1 << 14, dtype=np.float64)
    return x * np.log2(np.maximum(x, 1))


@inline
def compute_node_stats(
    criterion: HistogramCriterion, workspace: Workspace, rows: np.ndarray, value: np.ndarray
) -> NodeStats:
    kind = criterion.kind
    if criterion.class_count > 2 or kind == ENTROPY:
        arguments = (criterion, workspace, rows, value)
        return call_by_address(workspace.class_stats_address, arguments, EMPTY_NODE)
    # Centering on a target in the node keeps integers exact and avoids cancellation.
    origin = criterion.y[rows[0]]
    weight = target_sum = square_sum = 0.0
    for i in range(len(rows)):
        row_weight = workspace.weight[rows[i]]
        offset = criterion.y[rows[i]] - origin
        set_histogram_row(workspace.sums, HISTOGRAM_SIZE + i, row_weight, row_weight * offset, 1.0)
        weight += row_weight
        target_sum += row_weight * offset
        square_sum += row_weight * offset * offset
    mean = target_sum / weight
    gain_scale = 2.0 if kind == GINI else 1.0  # two-class Gini is twice the variance
    value[0] = (origin * weight + target_sum) / weight if kind == GINI else origin + mean
    squared_error = _compute_squared_error(weight, target_sum, square_sum)
    impurity = gain_scale * max(squared_error, square_sum * EPSILON) / weight
    return NodeStats(len(rows), weight, impurity, 0, 0, 0, mean, gain_scale, 0.0)


@callee_kernel
def compute_class_stats(
    criterion: HistogramCriterion, workspace: Workspace, rows: np.ndarray, value: np.ndarray
) -> NodeStats:
    """Also fills `workspace.labels` and `workspace.label_weight`."""
    class_weight = workspace.left_label_weight  # unused until the split search
    for class_index in range(criterion.class_count):
        class_weight[class_index] = 0.0
    for row in rows:
        class_weight[np.uint32(criterion.y[row])] += workspace.weight[row]
    label_count = 0
    weight = purity = 0.0
    for class_index in range(criterion.class_count):
        workspace.label_by_class[class_index] = label_count
        workspace.label_weight[np.uint64(label_count)] = class_weight[class_index]
        label_count += int(class_weight[class_index] > 0)
        weight += class_weight[class_index]
        purity += compute_purity_term(criterion.xlogx, criterion.kind, class_weight[class_index])
    for output in range(len(value)):  # with two classes, the only output is the second
        value[output] = (
            class_weight[np.uint64(criterion.class_count - len(value) + output)] / weight
        )
    if label_count == 1:
        return NodeStats(len(rows), weight, 0.0, 0, 0, 0, 0.0, 0.0, 0.0)
    for i in range(len(rows)):
        row_weight = workspace.weight[rows[i]]
        label = workspace.label_by_class[np.uint32(criterion.y[rows[i]])]
        set_histogram_row(workspace.sums, HISTOGRAM_SIZE + i, row_weight, row_weight * label, 1.0)
        workspace.labels[i] = label
    weighted_impurity = _compute_weighted_impurity(criterion.xlogx, criterion.kind, weight, purity)
    impurity = max(weighted_impurity / weight, EPSILON)
    mean = workspace.label_weight[1] / weight
    if label_count == 2 and criterion.kind == GINI:  # faster as one target sum
        return NodeStats(len(rows), weight, impurity, 0, 0, 0, mean, 2.0, purity)
    label_bits = count_bits(label_count - 1)
    ordering_count = label_count if label_count > 2 else 0
    return NodeStats(
        len(rows), weight, impurity, label_count, label_bits, ordering_count, mean, 1.0, purity
    )


@inline
def _compute_squared_error(weight: float, target_sum: float, square_sum: float) -> float:
    return square_sum - target_sum * (target_sum / weight)


@inline
def compute_purity_term(xlogx: np.ndarray, criterion: int, weight: float) -> float:
    """Return one class's term of the purity: `w * log2(w)` for entropy, `w * w` for Gini."""
    if criterion != ENTROPY:
        return weight * weight
    if weight <= 0.0:
        return 0.0
    if weight < len(xlogx) and np.uint32(weight) == weight:
        return xlogx[np.uint32(weight)]
    return weight * math.log2(weight)


@inline
def _compute_weighted_impurity(
    xlogx: np.ndarray, criterion: int, weight: float, purity: float
) -> float:
    """Return Gini impurity or entropy, times `weight`, from the sum of the purity terms."""
    if criterion == ENTROPY:
        return max(compute_purity_term(xlogx, criterion, weight) - purity, 0.0)
    return min(max(weight - purity / weight, 0.0), weight)


@inline
def start_scan(
    criterion: HistogramCriterion, workspace: Workspace, node: NodeStats, feature: int
) -> None:
    for label in range(node.label_count):
        workspace.left_label_weight[label] = 0.0


@inline
def move_entry(
    criterion: HistogramCriterion,
    workspace: Workspace,
    node: NodeStats,
    sum_index: int,
    sign: float,
    totals: tuple[float, float],
) -> tuple[float, float]:
    if not node.label_count:
        return totals[0] + sign * workspace.sums[sum_index, TARGET_SUM], totals[1]
    label = get_entry_label(workspace.labels, sum_index, node.label_bits)
    total = workspace.label_weight[label]
    old = workspace.left_label_weight[label]
    new = old + sign * workspace.sums[sum_index, WEIGHT]
    workspace.left_label_weight[label] = new
    return (
        totals[0] + _compute_purity_change(criterion.xlogx, criterion.kind, old, new),
        totals[1]
        + _compute_purity_change(criterion.xlogx, criterion.kind, total - old, total - new),
    )


@inline
def _compute_purity_change(xlogx: np.ndarray, criterion: int, old: float, new: float) -> float:
    return compute_purity_term(xlogx, criterion, new) - compute_purity_term(xlogx, criterion, old)


@inline
def compute_group_score(
    criterion: HistogramCriterion, workspace: Workspace, node: NodeStats, group: int, ordering: int
) -> float:
    """Return the group's mean target or, if the node tracks labels, its fraction of `ordering`."""
    weight = total = 0.0
    for entry in range(workspace.group_start[group], workspace.group_start[group + 1]):
        sum_index = workspace.keys[entry] & INDEX_MASK
        weight += workspace.sums[sum_index, WEIGHT]
        if not node.label_count:
            total += workspace.sums[sum_index, TARGET_SUM]
        elif get_entry_label(workspace.labels, sum_index, node.label_bits) == ordering:
            total += workspace.sums[sum_index, WEIGHT]
    return total / weight


@inline
def compute_child_weights(node: NodeStats, left_weight: float) -> tuple[float, float]:
    """Return the weights of both children, kept positive despite rounding."""
    min_weight = node.weight * EPSILON
    return max(left_weight, min_weight), max(node.weight - left_weight, min_weight)


@inline
def compute_gain(
    criterion: HistogramCriterion, node: NodeStats, sums: SplitSums, min_gain: float
) -> float:
    left_weight, right_weight = compute_child_weights(node, sums[1])
    if not node.label_count:
        deviation = sums[2] - node.mean * sums[1]
        return node.gain_scale * node.weight * deviation * deviation / (left_weight * right_weight)
    left = _compute_weighted_impurity(criterion.xlogx, criterion.kind, left_weight, sums[2])
    right = _compute_weighted_impurity(criterion.xlogx, criterion.kind, right_weight, sums[3])
    return node.impurity * node.weight - left - right


@inline
def compute_tie_margin(node: NodeStats) -> float:
    """Return the difference below which two gains at `node` are equal."""
    return TIE_TOLERANCE * node.impurity * node.weight


@inline
def satisfies_leaf_limits(
    params: KernelParams, node: NodeStats, left_count: float, left_weight: float
) -> bool:
    """Return whether both children reach `min_samples_leaf` and `min_weight_leaf`."""
    if min(left_count, node.row_count - left_count) < params.min_samples_leaf:
        return False
    min_weight = params.min_weight_leaf
    return min_weight == 0 or min(left_weight, node.weight - left_weight) >= min_weight


def compute_impurities(sums: np.ndarray, criterion: int) -> np.ndarray:
    """Return the impurity of each set of rows in `sums`, reducing its last axis.

    That axis holds the weight of each class or, for squared error, the sums of `w`, `w * y` and
    `w * y * y`. An empty set has impurity 0.
    """
    impurities = np.zeros(sums.shape[:-1])
    flat_sums = np.ascontiguousarray(sums, np.float64).reshape(-1, sums.shape[-1])
    _fill_impurities(flat_sums, criterion, make_xlogx_table(), impurities.reshape(-1))
    return impurities


@kernel
def _fill_impurities(
    sums: np.ndarray, criterion: int, xlogx: np.ndarray, impurities: np.ndarray
) -> None:
    for i in range(len(sums)):
        weight = sums[i, 0] if criterion == SQUARED_ERROR else sums[i].sum()
        if weight <= 0:
            continue
        if criterion == SQUARED_ERROR:
            impurities[i] = max(_compute_squared_error(weight, sums[i, 1], sums[i, 2]), 0) / weight
            continue
        purity = 0.0
        for class_weight in sums[i]:  # as fractions, whose squares cannot overflow
            purity += compute_purity_term(xlogx, criterion, class_weight / weight)
        impurities[i] = _compute_weighted_impurity(xlogx, criterion, 1.0, purity)
