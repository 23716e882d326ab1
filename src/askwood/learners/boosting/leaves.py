"""Leaf values, computed from all training rows at full precision once a tree is grown."""

import numpy as np

from askwood.jit.arrays import int64, uint64
from askwood.jit.compiler import inline, subroutine
from askwood.jit.task_pool import call_task_kernel, task_kernel
from askwood.learners.boosting.losses import LeafUpdate, Loss
from askwood.learners.boosting.objective import Objective, soft_threshold
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.state import (
    ALLREDUCE_SUM,
    GRADIENT,
    HESSIAN,
    MODEL_FITTED_ROWS,
    MODEL_OFFSET,
    NONE,
    CurrentTree,
    LeafState,
    TrainingState,
    clip_to_shard,
    compile_task,
    reduce_shards,
    run_on_shards,
)

WEIGHT = 2  # a node's sums are GRADIENT, HESSIAN and WEIGHT
SUMS_PER_NODE = 3
RADIX = 256
SIGN_BIT = 1 << 31


def make_leaf_state(
    params: BoostingParams, loss: Loss, objective: Objective, model_count: int, max_nodes: int
) -> LeafState:
    uses_quantiles = loss.leaf_update is LeafUpdate.RESIDUAL_QUANTILE
    return LeafState(
        learning_rate=params.learning_rate,
        l1_regularization=objective.scale_l1_regularization(params.l1_regularization),
        l2_regularization=objective.scale_regularization(params.l2_regularization),
        max_delta_step=loss.max_delta_step,
        cluster_weight=objective.scaling.cluster_row_count * objective.observation_weight,
        values=np.empty((model_count, max_nodes)),
        node_buffer=np.empty((2, max_nodes)),
        quantile_prefixes=np.empty(max_nodes, np.int64),
        fit_kernel=compile_task(fit_leaves),
        sum_kernel=compile_task(_sum_leaves),
        quantile_kernel=compile_task(_fit_quantiles if uses_quantiles else None),
        count_bytes_kernel=compile_task(_count_residual_bytes if uses_quantiles else None),
    )


def count_shard_sums(leaves: LeafState) -> int:
    """Return the capacity that this stage needs in each row of `ShardSums.values`."""
    model_count, max_nodes = leaves.values.shape
    return max_nodes * (RADIX if leaves.quantile_kernel else SUMS_PER_NODE * model_count)


@task_kernel
def fit_leaves(state: TrainingState, is_replay: int, thread: int) -> None:
    """Set each model's node values, and the nodes' weights, gains and missing-value directions."""
    leaves = state.leaves
    tree = state.tree
    sums = state.sums.values[0]
    model_count = len(leaves.values)
    run_on_shards(state, leaves.sum_kernel)
    reduce_shards(state.sums, SUMS_PER_NODE * model_count * tree.node_count, int64(ALLREDUCE_SUM))
    for model in range(model_count):
        for node in range(tree.node_count):
            offset = SUMS_PER_NODE * (model * tree.node_count + node)
            gradient, hessian = _decode_sums(state, offset)
            weight = sums[offset + WEIGHT] / state.sums.fixed_point_scale
            step = -gradient / (hessian + _compute_leaf_l2(leaves, hessian, weight))
            step = min(max(step, -leaves.max_delta_step), leaves.max_delta_step)
            leaves.values[model, node] = step
            if model == 0:
                tree.nodes[node].weight = weight
    _record_gains(state)
    for model in range(model_count):
        values = leaves.values[model]
        if leaves.quantile_kernel:
            call_task_kernel(leaves.quantile_kernel, state, model, 0)
        for node in range(tree.node_count):
            values[node] *= leaves.learning_rate
        _average_into_parents(tree, values)
        _enforce_monotonic_constraints(tree, values, leaves.node_buffer)
    if not is_replay:
        _route_unseen_missing_values(tree, leaves.node_buffer[0])


@inline
def _quantize_weight(weights: np.ndarray, row: int, scale: float) -> int:
    """Return a row's weight in fixed point, rounded up so that it is never 0."""
    return int64(np.ceil(weights[row] * scale)) if len(weights) else int64(scale)


@task_kernel
def _sum_leaves(state: TrainingState, shard: int, thread: int) -> None:
    """Fill the shard's sums, as (models, nodes, SUMS_PER_NODE), from each model's fitted rows."""
    train = state.train
    objective = state.objective
    weights = train.weight
    size = SUMS_PER_NODE * state.tree.node_count
    scale = state.sums.fixed_point_scale
    gradient_scale = scale / objective.max_gradient
    hessian_scale = scale / objective.max_hessian
    for model in range(len(train.models)):
        sums = state.sums.values[shard, model * size : (model + 1) * size]
        for index in range(size):
            sums[index] = 0
        start, stop = clip_to_shard(train, shard, int64(0), train.models[model, MODEL_FITTED_ROWS])
        entry = train.models[model, MODEL_OFFSET] + start
        leaf_indices = train.leaf_indices[start:stop]
        gradients = objective.gradients[entry:]
        hessians = objective.hessians[entry:]
        for i in range(len(leaf_indices)):
            offset = uint64(SUMS_PER_NODE) * leaf_indices[i]
            sums[offset + uint64(GRADIENT)] += int64(gradients[i] * gradient_scale)
            sums[offset + uint64(HESSIAN)] += int64(hessians[i] * hessian_scale)
            sums[offset + uint64(WEIGHT)] += _quantize_weight(weights, uint64(start + i), scale)


@inline
def _decode_sums(state: TrainingState, offset: int) -> tuple[float, float]:
    """Return the L1-shrunk gradient sum and the positive hessian sum of the node at `offset`."""
    sums = state.sums.values
    scale = state.sums.fixed_point_scale
    gradient = sums[0, offset + GRADIENT] * (state.objective.max_gradient / scale)
    hessian = max(sums[0, offset + HESSIAN], 1) * (state.objective.max_hessian / scale)
    return soft_threshold(gradient, state.leaves.l1_regularization), hessian


@inline
def _compute_leaf_l2(leaves: LeafState, hessian: float, weight: float) -> float:
    """Return the L2 penalty for a leaf with these sums of hessians and of weights.

    The Huber loss scales a row's hessian by `delta / |residual|`, so the plain penalty keeps a leaf
    of outliers near zero. A leaf with many such rows is a cluster that must be fitted, and its
    penalty is scaled like its hessians.
    """
    if weight >= leaves.cluster_weight:
        return leaves.l2_regularization * hessian / weight
    return leaves.l2_regularization


@inline
def _compute_node_score(state: TrainingState, node: int) -> float:
    gradient, hessian = _decode_sums(state, SUMS_PER_NODE * node)
    return gradient * gradient / (hessian + state.leaves.l2_regularization)


@subroutine
def _record_gains(state: TrainingState) -> None:
    """Sum the main model's gradients and hessians bottom-up, and set each split's gain."""
    nodes = state.tree.nodes
    sums = state.sums.values[0]
    for node in range(state.tree.node_count - 1, -1, -1):
        left = int64(nodes[node].left)
        gain = 0.0
        if left != NONE:
            for channel in range(WEIGHT):
                left_sum = sums[SUMS_PER_NODE * left + channel]
                right_sum = sums[SUMS_PER_NODE * (left + 1) + channel]
                sums[SUMS_PER_NODE * node + channel] = left_sum + right_sum
            child_score = _compute_node_score(state, left) + _compute_node_score(state, left + 1)
            gain = max(child_score - _compute_node_score(state, node), 0.0)
        nodes[node].gain = gain


@subroutine
def _average_into_parents(tree: CurrentTree, values: np.ndarray) -> None:
    """Set each internal node's weight, and its value to the weighted mean of its children's."""
    nodes = tree.nodes
    for node in range(tree.node_count - 1, -1, -1):
        left = nodes[node].left
        if left != NONE:
            weight = nodes[left].weight + nodes[left + 1].weight
            total = nodes[left].weight * values[left] + nodes[left + 1].weight * values[left + 1]
            nodes[node].weight = weight
            values[node] = total / weight if weight else 0.0


@subroutine
def _enforce_monotonic_constraints(
    tree: CurrentTree, values: np.ndarray, buffer: np.ndarray
) -> None:
    """Clip `values` top-down, so that a constrained split's value separates its two subtrees."""
    lower, upper = buffer[0], buffer[1]
    lower[0], upper[0] = -np.inf, np.inf
    for index in range(tree.node_count):
        node = tree.nodes[index]
        if node.weight == 0:  # an empty node of an oblivious tree
            values[index] = values[node.parent]
        values[index] = min(max(values[index], lower[index]), upper[index])
        left = node.left
        if left != NONE:
            lower[left] = lower[left + 1] = lower[index]
            upper[left] = upper[left + 1] = upper[index]
            if node.direction > 0:
                upper[left] = lower[left + 1] = values[index]
            elif node.direction < 0:
                lower[left] = upper[left + 1] = values[index]


@subroutine
def _route_unseen_missing_values(tree: CurrentTree, left_excess: np.ndarray) -> None:
    """Send missing values to the heavier child of each split whose training rows had none.

    All nodes of one level of an oblivious tree take the same direction.
    """
    nodes = tree.nodes
    for index in range(tree.node_count):
        left_excess[index] = 0.0
        left = nodes[index].left
        if left != NONE:
            split = nodes[index].depth if tree.is_oblivious else index
            left_excess[split] += nodes[left].weight - nodes[left + 1].weight
    for index in range(tree.node_count):
        if not nodes[index].has_missing:
            split = nodes[index].depth if tree.is_oblivious else index
            nodes[index].missing_go_left = left_excess[split] >= 0


# Quantile leaves. Radix selection needs only integer sums, which shards and processes can reduce.


@task_kernel
def _fit_quantiles(state: TrainingState, model: int, thread: int) -> None:
    """Set each leaf to the weighted quantile of its float32 residuals, selected byte by byte."""
    leaves = state.leaves
    tree = state.tree
    prefixes = leaves.quantile_prefixes
    ranks = leaves.node_buffer[0]  # the weight below the quantile, among rows with the prefix
    leaves.quantile_model = model
    for node in range(tree.node_count):
        prefixes[node] = 0
    for shift in range(24, -1, -8):
        leaves.quantile_shift = shift
        run_on_shards(state, leaves.count_bytes_kernel)
        reduce_shards(state.sums, tree.node_count * RADIX, int64(ALLREDUCE_SUM))
        for node in range(tree.node_count):
            if tree.nodes[node].left != NONE:
                continue
            weights = state.sums.values[0, node * RADIX :]
            total = 0
            for index in range(RADIX):
                total += weights[index]
            if shift == 24:
                ranks[node] = total * state.objective.loss_parameter
            ranks[node] = min(ranks[node], total)
            byte = 0
            while byte < RADIX - 1 and weights[byte] < ranks[node]:
                ranks[node] -= weights[byte]
                byte += 1
            prefixes[node] = prefixes[node] * RADIX + byte
            is_complete = shift == 0 and total != 0
            leaves.values[model, node] = _decode_sort_key(prefixes[node]) if is_complete else 0.0


@task_kernel
def _count_residual_bytes(state: TrainingState, shard: int, thread: int) -> None:
    """Sum weights by (node, next byte), over the rows that match their leaf's prefix."""
    train = state.train
    model = state.leaves.quantile_model
    shift = state.leaves.quantile_shift
    prefixes = state.leaves.quantile_prefixes
    scale = state.sums.fixed_point_scale
    sums = state.sums.values[shard]
    for index in range(state.tree.node_count * RADIX):
        sums[index] = 0
    start, stop = clip_to_shard(train, shard, int64(0), train.models[model, MODEL_FITTED_ROWS])
    raw_scores = train.raw_scores[0, train.models[model, MODEL_OFFSET] :]
    for row in range(start, stop):
        prefix, byte = divmod(_encode_sort_key(train.y[row] - raw_scores[row]) >> shift, RADIX)
        leaf = train.leaf_indices[row]
        if prefix == prefixes[leaf]:
            sums[leaf * RADIX + byte] += _quantize_weight(train.weight, row, scale)


@inline
def _encode_sort_key(value: float) -> int:
    """Return an unsigned 32-bit key with the same order as the float32 `value`."""
    bits = int64(np.float32(value).view(np.int32))
    return ~bits if bits < 0 else bits + SIGN_BIT


@inline
def _decode_sort_key(key: int) -> float:
    return float(np.int32(key - SIGN_BIT if key >= SIGN_BIT else ~key).view(np.float32))
