"""Greedy split selection: maximize the weight that is eliminated in the worst case.

An item with a missing value stays in both children, so the worse answer eliminates the lighter of
the two known sides. A split's score is that weight divided by the feature's cost.
"""

from typing import Any

import numpy as np

from askwood.jit.compiler import inline, kernel, subroutine
from askwood.learners.identification.tree import (
    MISSING_CODE,
    NO_SPLIT,
    CodedFeatures,
    Frontier,
    GameTree,
    GrowthBudget,
    grow_levels,
    grow_tree,
    make_root_frontier,
)

TIE_RATIO = 1 + 1e-10  # scores closer than this ratio differ only by rounding
MAX_SCAN_RATIO = 32  # of all codes to present codes, up to which a scan beats a sort


def grow_greedy_tree(features: CodedFeatures, weights: np.ndarray) -> GameTree:
    return grow_tree(_grow_batch, features, make_root_frontier(np.arange(len(weights)), weights))


def find_greedy_split(
    features: CodedFeatures, members: np.ndarray, weights: np.ndarray
) -> tuple[int, int]:
    """Return the best (feature, split code) for one node, or NO_SPLIT if nothing separates it."""
    split = np.empty((2, 1), int)
    _choose_root_split(features, make_root_frontier(members, weights), split[0], split[1])
    return int(split[0, 0]), int(split[1, 0])


@kernel
def _grow_batch(
    features: CodedFeatures,
    frontier: Frontier,
    budget: GrowthBudget,
    node_features: np.ndarray,
    node_codes: np.ndarray,
) -> Any:
    return grow_levels(
        _choose_splits, features, features, 0.5, frontier, budget, node_features, node_codes
    )


@kernel
def _choose_root_split(
    features: CodedFeatures, frontier: Frontier, node_features: np.ndarray, node_codes: np.ndarray
) -> None:
    _choose_splits(features, frontier, node_features, node_codes)


@subroutine
def _choose_splits(
    features: CodedFeatures, frontier: Frontier, node_features: np.ndarray, node_codes: np.ndarray
) -> None:
    """Write each frontier node's best split into the two arrays of shape (nodes,)."""
    node_count = len(node_features)
    capacity = 0
    for feature in features.search_order:
        capacity = max(capacity, features.code_counts[feature] + 1)
    histogram = np.zeros(capacity, np.float64)  # all zero between uses
    present_codes = np.empty(capacity, np.int64)
    best_scores = np.zeros(node_count, np.float64)
    upper_bounds = np.empty(node_count, np.float64)
    for node in range(node_count):
        node_features[node] = NO_SPLIT
        node_codes[node] = 0
        upper_bounds[node] = _bound_eliminated_weight(frontier, node)
    for feature in features.search_order:  # the outer loop, so that its codes stay in the cache
        codes = features.codes[feature]
        for node in range(node_count):
            weight_to_beat = best_scores[node] * features.costs[feature] * TIE_RATIO
            if upper_bounds[node] <= weight_to_beat:
                continue
            best = node_features[node]
            if (
                features.is_deferred[feature]
                and best != NO_SPLIT
                and not features.is_deferred[best]
            ):
                continue
            if features.code_counts[feature] == 2:
                eliminated = _evaluate_binary_split(codes, frontier, node)
                split_code = 0
            else:
                count = _build_histogram(codes, frontier, node, histogram, present_codes)
                _sort_codes(present_codes, count, histogram, features.code_counts[feature])
                eliminated, split_code = _scan_histogram(
                    histogram, present_codes, count, features.is_ordered[feature]
                )
            if eliminated > weight_to_beat:
                node_features[node] = feature
                node_codes[node] = split_code
                best_scores[node] = eliminated / features.costs[feature]


@inline
def _bound_eliminated_weight(frontier: Frontier, node: int) -> float:
    """Return the weight that a perfectly balanced split would eliminate."""
    start, stop = frontier.starts[node], frontier.starts[node + 1]
    total = 0.0
    is_uniform = True
    for index in range(start, stop):
        total += frontier.weights[index]
        is_uniform &= frontier.weights[index] == frontier.weights[start]
    return (stop - start) // 2 * frontier.weights[start] if is_uniform else total / 2


@inline
def _evaluate_binary_split(codes: np.ndarray, frontier: Frontier, node: int) -> float:
    left_weight = 0.0
    right_weight = 0.0
    for index in range(np.uint64(frontier.starts[node]), np.uint64(frontier.starts[node + 1])):
        code = codes[np.uint64(frontier.members[index])]
        left_weight += frontier.weights[index] * np.float64(code == 0)
        right_weight += frontier.weights[index] * np.float64(code == 1)
    return min(left_weight, right_weight)


@inline
def _build_histogram(
    codes: np.ndarray,
    frontier: Frontier,
    node: int,
    histogram: np.ndarray,
    present_codes: np.ndarray,
) -> int:
    """Sum the node's weight by code, list the codes that occur, and return their count."""
    count = 0
    for index in range(frontier.starts[node], frontier.starts[node + 1]):
        code = codes[frontier.members[index]]
        if code != MISSING_CODE and frontier.weights[index] > 0:
            present_codes[count] = code
            count += int(histogram[code] == 0)
            histogram[code] += frontier.weights[index]
    return count


@inline
def _sort_codes(
    present_codes: np.ndarray, count: int, histogram: np.ndarray, code_count: int
) -> None:
    """Sort `present_codes[:count]`: by scanning a dense histogram, and otherwise by Shellsort."""
    if code_count <= MAX_SCAN_RATIO * count:
        index = 0
        for code in range(code_count):
            present_codes[index] = code
            index += int(histogram[code] > 0)
        return
    gap = count
    while gap > 1:
        gap = gap // 3 | 1
        for end in range(gap, count):
            code = present_codes[end]
            index = end
            while index >= gap and present_codes[index - gap] > code:
                present_codes[index] = present_codes[index - gap]
                index -= gap
            present_codes[index] = code


@inline
def _scan_histogram(
    histogram: np.ndarray, present_codes: np.ndarray, count: int, is_ordered: bool
) -> tuple[float, int]:
    """Return the largest eliminated weight and its split code, and zero the histogram."""
    total = 0.0
    for index in range(count):
        total += histogram[present_codes[index]]
    left_weight = 0.0
    max_eliminated = 0.0
    best_code = 0
    for index in range(count - np.int64(is_ordered) if count > 1 else 0):
        code = present_codes[index]
        next_code = present_codes[index + 1 if index + 1 < count else 0]
        left_weight = (left_weight if is_ordered else 0.0) + histogram[code]
        # Beside a much heavier item, the subtraction can cancel to zero.
        right_weight = max(total - left_weight, histogram[next_code])
        if min(left_weight, right_weight) > max_eliminated * TIE_RATIO:
            max_eliminated = min(left_weight, right_weight)
            best_code = (code + next_code - 1) // 2 if is_ordered else code
    for index in range(count):
        histogram[present_codes[index]] = 0.0
    return max_eliminated, best_code
