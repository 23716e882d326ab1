"""Splits that send a subset of a feature's categories left, chosen separately at each node.

Among all subsets, the best is a prefix of the categories sorted by their leaf values (Fisher,
1958). A feature of k categories has 2**(k - 1) subsets, and the best of so many overfits. Split
noise therefore divides the feature's probability of selection among all of them.
"""

import math

import numpy as np

from askwood.jit.arrays import int64
from askwood.jit.compiler import inline, subroutine
from askwood.jit.task_pool import task_kernel
from askwood.learners.boosting.gains import (
    MAX_FEATURE_CANDIDATES,
    compute_leaf_score,
    draw_node_key,
    encode_priority,
    is_feature_searched,
    locate_noise,
)
from askwood.learners.boosting.state import COUNT, GRADIENT, HESSIAN, SplitterState, TrainingState

MIN_SUBSET_BINS = 4  # with fewer, every subset is one category against the rest
MAX_SUBSET_BINS = 64  # including the missing-value bin; a subset is a 64-bit mask
LOG_FEATURE_CANDIDATES = math.log(MAX_FEATURE_CANDIDATES)
LN2 = math.log(2)
BOUND_MARGIN = 1 + 1e-9  # exceeds the rounding error of a sum of scores


@task_kernel
def find_subset_splits(state: TrainingState, task: int, node: int) -> None:
    _find_subset_splits(state, state.histograms.pool, task, node)


@task_kernel
def find_wide_subset_splits(state: TrainingState, task: int, node: int) -> None:
    _find_subset_splits(state, state.histograms.wide_pool, task, node)


@inline
def _find_subset_splits(state: TrainingState, pool: np.ndarray, task: int, node: int) -> None:
    """Replace a task's best split of `node` with a subset split, if one has a higher priority."""
    splitter = state.splitter
    candidates = splitter.candidates
    histogram = pool[state.tree.nodes[node].histogram]
    best = splitter.best_splits[task, node - state.tree.first_new_node]
    key = draw_node_key(state, node)
    l2 = splitter.quantized_l2
    for feature in range(splitter.task_bounds[task], splitter.task_bounds[task + 1]):
        if not (candidates.has_subsets[feature] and is_feature_searched(state, node, key, feature)):
            continue
        first_candidate = candidates.offsets[feature]
        start = state.histograms.pool_offsets[feature]
        total = start + candidates.bin_counts[feature] + 1  # the index of the node's sums
        parent_score = compute_leaf_score(
            splitter, histogram[GRADIENT, total], histogram[HESSIAN, total]
        )
        # A leaf for each category scores at least as much as any two leaves. If even that loses,
        # the sort is skipped.
        max_score = 0.0
        bin_count = 0
        shared_l2 = l2 / (total - start)
        for index in range(start, total):
            gradient = float(histogram[GRADIENT, index])
            max_score += gradient * gradient / (histogram[HESSIAN, index] + shared_l2)
            bin_count += int64(histogram[COUNT, index] > 0)
        log_subset_count = (bin_count - 1) * LN2
        noise = splitter.noise[locate_noise(key, first_candidate + total - start)]
        bonus = splitter.temperature * (noise + LOG_FEATURE_CANDIDATES - log_subset_count)
        max_priority = encode_priority(max_score * BOUND_MARGIN - parent_score + bonus)
        if bin_count < MIN_SUBSET_BINS or max_priority <= best.priority:
            continue
        sort_keys = splitter.sort_keys[splitter.task_threads[task], :bin_count]
        _sort_bins(histogram, start, total, l2, sort_keys)
        score, left_bins = _find_best_prefix(splitter, histogram, start, total, sort_keys)
        # Subtracting 1 prevents ties with other splits, whose order depends on the task bounds.
        priority = encode_priority(score - parent_score + bonus) - 1
        if score - parent_score > splitter.quantized_min_gain and priority > best.priority:
            first_bin = 0
            while not (left_bins >> first_bin) & 1:
                first_bin += 1
            best.priority = priority
            best.candidate = first_candidate + first_bin
            best.extra_left_bins = left_bins & (left_bins - 1)


@inline
def _sort_bins(histogram: np.ndarray, start: int, stop: int, l2: float, out: np.ndarray) -> None:
    """Sort the non-empty bins by leaf value. A key's lowest bits are its bin."""
    length = 0
    for index in range(start, stop):
        if histogram[COUNT, index]:
            value = histogram[GRADIENT, index] / (histogram[HESSIAN, index] + l2)
            bits = int64(np.float64(abs(value)).view(np.int64)) & -MAX_SUBSET_BINS
            key = (bits if value > 0 else -bits) + index - start
            position = length
            while position and out[position - 1] > key:
                out[position] = out[position - 1]
                position -= 1
            out[position] = key
            length += 1


@subroutine
def _find_best_prefix(
    splitter: SplitterState, histogram: np.ndarray, start: int, total: int, sort_keys: np.ndarray
) -> tuple[float, int]:
    """Return the best sum of both children's scores, or 0, and the bit mask of the left child.

    The left child is the smaller one, so that categories without rows here follow the larger.
    """
    gradient = hessian = count = seen_bins = best_bins = best_count = int64(0)
    best_score = 0.0
    for position in range(len(sort_keys)):
        bin_index = sort_keys[position] & (MAX_SUBSET_BINS - 1)
        seen_bins |= 1 << bin_index
        gradient += histogram[GRADIENT, start + bin_index]
        hessian += histogram[HESSIAN, start + bin_index]
        count += histogram[COUNT, start + bin_index]
        right_hessian = histogram[HESSIAN, total] - hessian
        if (
            0 < position < len(sort_keys) - 2
            and min(count, histogram[COUNT, total] - count) >= splitter.min_samples_leaf
            and min(hessian, right_hessian) >= splitter.quantized_min_hessian
        ):
            score = compute_leaf_score(splitter, gradient, hessian) + compute_leaf_score(
                splitter, histogram[GRADIENT, total] - gradient, right_hessian
            )
            if score > best_score:
                best_score = score
                best_bins = seen_bins
                best_count = count
    is_smaller = 2 * best_count <= histogram[COUNT, total]
    return best_score, best_bins if is_smaller else seen_bins & ~best_bins
