"""Lower bounds on the depth needed to separate groups of items (see `Components`).

Bounds on the average are totals: the sum over groups of weight times depth.
"""

import math

import numpy as np

from askwood.jit.compiler import inline, kernel


def compute_coding_bound(group_weights: np.ndarray, is_worst_case: bool) -> float:
    """Return the optimum if every subset of the groups were an available split."""
    group_count = len(group_weights)
    if is_worst_case:
        return (group_count - 1).bit_length()
    return _compute_huffman_cost(np.sort(group_weights), group_count, np.empty(group_count))


@inline
def compute_huffman_cost(sorted_weights: np.ndarray, count: int, merged: np.ndarray) -> float:
    """Return the cost of the Huffman code of ascending `sorted_weights[:count]`.

    This is the two-queue algorithm. `merged`, of at least `count` elements, is its second queue.
    """
    total = 0.0
    leaf_index = 0
    merged_index = 0
    for merged_count in range(count - 1):
        pair_weight = 0.0
        for _ in range(2):
            if leaf_index < count and (
                merged_index == merged_count or sorted_weights[leaf_index] <= merged[merged_index]
            ):
                pair_weight += sorted_weights[leaf_index]
                leaf_index += 1
            else:
                pair_weight += merged[merged_index]
                merged_index += 1
        merged[merged_count] = pair_weight
        total += pair_weight
    return total


@kernel
def _compute_huffman_cost(sorted_weights: np.ndarray, count: int, merged: np.ndarray) -> float:
    return compute_huffman_cost(sorted_weights, count, merged)


@inline
def insert_sorted(values: np.ndarray, count: int, value: float) -> None:
    """Insert `value` into ascending `values[:count]`, which is fast for nearly sorted input."""
    while count and values[count - 1] > value:
        values[count] = values[count - 1]
        count -= 1
    values[count] = value


# The heavy-path bounds account for unbalanced splits. A split's capacity is the weight of its
# lighter child. On the path that always takes the heavier child, the kth split detaches a subtree
# no heavier than the kth largest capacity. `negated_capacities[:count]` is sorted ascending.


@inline
def bound_heavy_path_cost(
    negated_capacities: np.ndarray, count: int, total_weight: float, max_group_weight: float
) -> float:
    """Bound the sum of x * (depth + log2 x) over the detached weights x and the path's leaf.

    The result is a Lagrangian dual, valid for any multiplier. Newton's method finds a good one.
    """
    scale = total_weight
    for _ in range(8):
        allocated = 0.0
        slope = 0.0
        fraction = 1.0
        for index in range(count):
            capacity = -negated_capacities[index]
            fraction /= 2
            allocated += min(capacity, scale * fraction)
            slope += fraction if scale * fraction < capacity else 0.0
        residual = total_weight - max_group_weight / 2 - allocated
        if slope == 0 or residual < 0.01 * max_group_weight:
            break
        scale += residual / slope
    multiplier = math.log2(scale * math.e)
    detached_cost = 0.0
    min_cost = math.inf
    minimizer = scale
    for index in range(count):
        minimizer /= 2
        detached_cost += _minimize_term(
            -negated_capacities[index], minimizer, index + 1, multiplier
        )
        leaf_cost = _minimize_term(max_group_weight, minimizer, index + 1, multiplier)
        min_cost = min(min_cost, detached_cost + leaf_cost)
    return multiplier * total_weight + min_cost


@inline
def _minimize_term(capacity: float, minimizer: float, depth: int, multiplier: float) -> float:
    """Minimize x * (depth + log2 x - multiplier) for x <= `capacity`, given the unconstrained x."""
    if minimizer <= capacity:
        return -minimizer / math.log(2)
    return capacity * (depth + math.log2(capacity) - multiplier)


@inline
def bound_heavy_path_depth(negated_capacities: np.ndarray, count: int, group_count: int) -> int:
    """Return the least depth at which the detached subtrees and the leaf can hold all groups."""
    for depth in range(count):
        leaf_count = 1.0
        full_subtree_size = 1.0
        for index in range(depth - 1, -1, -1):
            leaf_count += min(-negated_capacities[index], full_subtree_size)
            full_subtree_size *= 2
        if leaf_count >= group_count:
            return depth
    return count
