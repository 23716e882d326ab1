"""The criteria whose nodes predict a mean, for any number of outputs and with constraints.

They are squared error, Poisson deviance, and the Gini impurity and entropy of binary labels.
`criteria` describes the functions.
"""

import math

import numpy as np

from askwood.jit.arrays import Float64Array, Float64Array2D, uint64
from askwood.jit.compiler import inline
from askwood.jit.simd import add_histogram_row, set_histogram_row
from askwood.jit.struct import Struct
from askwood.learners.cart.criterion import SplitSums, compute_child_weights
from askwood.learners.cart.histogram import INDEX_MASK
from askwood.learners.cart.monotonic import MonotonicConstraints, satisfies_constraints
from askwood.learners.cart.state import (
    ENTROPY,
    GINI,
    HISTOGRAM_SIZE,
    POISSON,
    ROW_ENTRY_BITS,
    SQUARED_ERROR,
    WEIGHT,
    NodeStats,
    Workspace,
)

BLOCK_SIZE = 4  # the values that `add_histogram_row` adds
MIN_POISSON_FRACTION = 1e-12  # a child with a smaller fraction of the target sum would predict 0


class MeanCriterion(Struct):
    """One thread's state. The one-dimensional arrays are (outputs,)."""

    kind: int
    is_quadratic: bool  # squared error or Gini impurity
    y: Float64Array2D  # (rows, outputs)
    factors: Float64Array  # multiply each output's impurity, or its deviations if `is_quadratic`
    means: Float64Array
    totals: Float64Array
    offsets: Float64Array  # the means minus the targets of the node's first row
    # (1 + rows, outputs padded to whole blocks): the left child's sums, then the weighted targets
    # of each row of the node. If `is_quadratic`, they are centered and multiplied by `factors`.
    vectors: Float64Array2D
    constraints: MonotonicConstraints


def make_mean_criterion(
    kind: int, y: np.ndarray, output_weights: np.ndarray, constraints: MonotonicConstraints
) -> MeanCriterion:
    row_count, output_count = y.shape
    is_quadratic = kind in (SQUARED_ERROR, GINI)
    # Binary Gini impurity is twice the variance, and entropy is in bits.
    factors = output_weights * {GINI: 2.0, ENTROPY: 1 / math.log(2)}.get(kind, 1.0)
    return MeanCriterion(
        kind=kind,
        is_quadratic=is_quadratic,
        y=y,
        factors=np.sqrt(factors) if is_quadratic else factors,
        means=np.empty(output_count),
        totals=np.empty(output_count),
        offsets=np.empty(output_count),
        vectors=np.zeros((1 + row_count, math.ceil(output_count / BLOCK_SIZE) * BLOCK_SIZE)),
        constraints=constraints,
    )


@inline
def compute_node_stats(
    criterion: MeanCriterion, workspace: Workspace, rows: np.ndarray, value: np.ndarray
) -> NodeStats:
    y = criterion.y
    first = rows[0]
    output_count = len(value)
    impurities = workspace.label_weight
    for output in range(output_count):
        criterion.totals[output] = criterion.offsets[output] = impurities[output] = 0.0
    weight = 0.0
    for i in range(len(rows)):
        row = rows[i]
        row_weight = workspace.weight[row]
        set_histogram_row(workspace.sums, HISTOGRAM_SIZE + i, row_weight, 0.0, 1.0)
        weight += row_weight
        for output in range(output_count):
            criterion.totals[output] += row_weight * y[row, output]
            criterion.offsets[output] += row_weight * (y[row, output] - y[first, output])
    for output in range(output_count):
        criterion.offsets[output] /= weight
        mean = criterion.totals[output] / weight
        if criterion.kind == SQUARED_ERROR or criterion.offsets[output] == 0:
            mean = y[first, output] + criterion.offsets[output]  # exact for a constant target
        value[output] = criterion.means[output] = mean
    for i in range(len(rows)):
        _store_row(criterion, uint64(1 + i), rows[i], first, workspace.weight[rows[i]], impurities)
    impurity = 0.0
    for output in range(output_count):
        impurity += impurities[output] / weight
    ordering_count = output_count if output_count > 1 else 0
    return NodeStats(len(rows), weight, impurity, 0, ROW_ENTRY_BITS, ordering_count, 0.0, 1.0, 0.0)


@inline
def _store_row(
    criterion: MeanCriterion,
    index: int,
    row: int,
    first_row: int,
    weight: float,
    impurities: np.ndarray,
) -> None:
    """Fill `vectors[index]`, and add the row's weighted loss to `impurities`, (outputs,)."""
    y = criterion.y
    if criterion.is_quadratic:
        for output in range(y.shape[1]):
            deviation = y[row, output] - y[first_row, output] - criterion.offsets[output]
            deviation *= criterion.factors[output]
            criterion.vectors[index, output] = weight * deviation
            impurities[output] += weight * deviation * deviation
        return
    for output in range(y.shape[1]):
        criterion.vectors[index, output] = weight * y[row, output]
        loss = _compute_divergence(criterion.kind, y[row, output], 1.0, criterion.means[output])
        impurities[output] += weight * criterion.factors[output] * loss


@inline
def _compute_divergence(kind: int, total: float, weight: float, mean: float) -> float:
    """Return `weight` times the Kullback-Leibler divergence of `total / weight` from `mean`."""
    expected = weight * mean
    divergence = total * math.log(total / expected) if min(total, expected) > 0 else 0.0
    if kind == POISSON:
        divergence += expected - total
    elif weight > max(total, expected):
        divergence += (weight - total) * math.log((weight - total) / (weight - expected))
    return max(divergence, 0.0)


@inline
def start_scan(
    criterion: MeanCriterion, workspace: Workspace, node: NodeStats, feature: int
) -> None:
    criterion.constraints.direction = criterion.constraints.directions[feature]
    for output in range(criterion.y.shape[1]):
        criterion.vectors[0, output] = 0.0


@inline
def move_entry(
    criterion: MeanCriterion,
    workspace: Workspace,
    node: NodeStats,
    sum_index: int,
    sign: float,
    totals: tuple[float, float],
) -> tuple[float, float]:
    vectors = criterion.vectors
    index = 1 + sum_index - HISTOGRAM_SIZE
    if sign > 0:
        block_count = vectors.shape[1] // BLOCK_SIZE
        for block in range(block_count):
            add_histogram_row(vectors, block, index * block_count + block)
    else:
        for output in range(criterion.y.shape[1]):
            vectors[0, output] -= vectors[index, output]
    return totals


@inline
def compute_gain(
    criterion: MeanCriterion, node: NodeStats, sums: SplitSums, min_gain: float
) -> float:
    left_weight, right_weight = compute_child_weights(node, sums[1])
    if criterion.is_quadratic:
        numerator = node.weight * _sum_left_squares(criterion.vectors)
        if numerator < min_gain * left_weight * right_weight:
            return -np.inf
        gain = numerator / (left_weight * right_weight)
    else:
        gain = _sum_divergences(criterion, left_weight, right_weight)
    if criterion.constraints.direction and gain >= min_gain:
        left_total = criterion.vectors[0, 0]
        if criterion.is_quadratic:
            deviation = left_total / criterion.factors[0]
            left = criterion.means[0] + deviation / left_weight
            right = criterion.means[0] - deviation / right_weight
        else:
            left = left_total / left_weight
            right = (criterion.totals[0] - left_total) / right_weight
        if not satisfies_constraints(criterion.constraints, left, right):
            return -np.inf
    return gain


@inline
def _sum_left_squares(vectors: np.ndarray) -> float:
    """Use one accumulator per lane of a block, so that the additions run in parallel."""
    first = second = third = fourth = 0.0
    for block in range(vectors.shape[1] // BLOCK_SIZE):
        start = BLOCK_SIZE * block
        first += vectors[0, uint64(start)] ** 2
        second += vectors[0, uint64(start + 1)] ** 2
        third += vectors[0, uint64(start + 2)] ** 2
        fourth += vectors[0, uint64(start + 3)] ** 2
    return (first + second) + (third + fourth)


@inline
def _sum_divergences(criterion: MeanCriterion, left_weight: float, right_weight: float) -> float:
    """Return the gain under entropy or Poisson deviance, which forbids a prediction of zero."""
    gain = 0.0
    for output in range(criterion.y.shape[1]):
        total = criterion.totals[output]
        left = criterion.vectors[0, output]
        is_degenerate = min(left, total - left) <= total * MIN_POISSON_FRACTION
        if criterion.kind == POISSON and total > 0 and is_degenerate:
            return -np.inf
        mean = criterion.means[output]
        gain += criterion.factors[output] * (
            _compute_divergence(criterion.kind, left, left_weight, mean)
            + _compute_divergence(criterion.kind, total - left, right_weight, mean)
        )
    return gain


@inline
def compute_group_score(
    criterion: MeanCriterion, workspace: Workspace, node: NodeStats, group: int, ordering: int
) -> float:
    weight = total = 0.0
    for entry in range(workspace.group_start[group], workspace.group_start[group + 1]):
        sum_index = workspace.keys[entry] & INDEX_MASK
        weight += workspace.sums[sum_index, WEIGHT]
        total += criterion.vectors[1 + sum_index - HISTOGRAM_SIZE, ordering]
    return total / weight
