"""Specialized solvers for the last two levels of a tree.

The depth-two solver gives each of 32 root splits a SIMD lane. One scan of the orderings then finds
the best stump for both children of them all. It scans runs: a run is a range of an ordering with
one class and no useful split inside it.
"""

from typing import Any

import numpy as np

from askwood.jit.compiler import inline, kernel
from askwood.jit.dispatch import dispatch_on_type
from askwood.jit.simd import (
    LANE_COUNT,
    broadcast_scalar,
    load_vector,
    select_by_mask,
    select_greater_equal,
    select_maximum,
    store_vector,
)
from askwood.learners.optimal.orderings import (
    CLASS_BITS,
    CLASS_MASK,
    RANK_SHIFT,
    ROW_BITS,
    ROW_MASK,
)
from askwood.learners.optimal.problem import ClassificationProblem, Problem, RegressionProblem
from askwood.learners.optimal.workspace import (
    ACCUMULATORS_PER_CLASS,
    LEFT,
    NO_SPLIT,
    RESULT_ACCUMULATORS,
    RIGHT,
    Workspace,
)

# Rows of `Workspace.accumulators`. Each is a pair, for the left child and then the right.
BASE_LOSS, WEIGHT, ROW_COUNT, LEAF_SCORE, STUMP_SCORE = range(0, RESULT_ACCUMULATORS, 2)
# Offsets within the rows of one class.
CLASS_TOTAL, CLASS_PREFIX, CLASS_MARGIN = range(0, ACCUMULATORS_PER_CLASS, 2)
# A run is packed as its end, its class, and a low bit that is set if a split follows it.
END_SHIFT = CLASS_BITS + 1

Vector = Any  # one value per lane


@inline
def mark_left_rows(workspace: Workspace, level: int, first: int, stop: int) -> None:
    """Set bit i of `workspace.left_masks` for the rows that probe `first + i` sends left."""
    entries = workspace.entries[level]
    starts = workspace.starts[level]
    probes = workspace.probes[level]
    for i in range(starts[1]):
        workspace.left_masks[entries[i] & ROW_MASK] = 0
    bits = 0
    for index in range(stop - 1, first - 1, -1):
        probe, previous = probes[index], probes[index - 1]
        bits |= 1 << (index - first)
        # Ascending probes in one ordering have nested prefixes, and share a single pass.
        nested = index > first and previous.ordering == probe.ordering and previous.end < probe.end
        start = previous.end if nested else np.int64(starts[probe.ordering])
        for i in range(np.uint64(start), np.uint64(probe.end)):
            workspace.left_masks[entries[i] & ROW_MASK] |= bits
        bits = bits if nested else 0


@inline
def list_runs(problem: Problem, workspace: Workspace, level: int) -> None:
    """Fill `workspace.runs` and `workspace.run_starts` from the level's orderings."""
    entries = workspace.entries[level]
    starts = workspace.starts[level]
    runs = workspace.runs
    # A split between two pure ranks of the same class can only help to satisfy a leaf limit.
    can_merge = problem.class_count > 0 and not problem.has_leaf_limits
    count = workspace.run_starts[0] = 0
    for ordering in range(len(starts) - 1):
        end, stop = np.int64(starts[ordering]), np.int64(starts[ordering + 1])
        previous_pure_label = -1
        starts_rank = True
        while end < stop:
            key = entries[np.uint64(end)] >> ROW_BITS
            end = _find_key_end(entries, end, stop)
            next_key = entries[np.uint64(end)] >> ROW_BITS if end < stop else -1
            label = key & CLASS_MASK
            ends_rank = key >> CLASS_BITS != next_key >> CLASS_BITS
            is_pure = starts_rank & ends_rank & can_merge
            count -= int(is_pure & (label == previous_pure_label))  # extend the previous run
            runs[np.uint64(count)] = end << END_SHIFT | label << 1 | np.int64(ends_rank)
            count += 1
            previous_pure_label = label if is_pure else -1
            starts_rank = ends_rank
        workspace.run_starts[ordering + 1] = count


@inline
def _find_key_end(entries: np.ndarray, index: int, stop: int) -> int:
    """Return the end of the entries with the same rank and class as `entries[index]`."""
    max_entry = entries[np.uint64(index)] | ROW_MASK
    if entries[np.uint64(stop - 1)] <= max_entry:
        return stop
    if entries[np.uint64(index + 1)] > max_entry:
        return index + 1
    size = stop - index
    while size > 1:  # a branch-free binary search
        half = size >> 1
        index += half & ~((max_entry - entries[np.uint64(index + half)]) >> 63)
        size -= half
    return index + 1


@inline
def compute_child_costs(
    problem: Problem, workspace: Workspace, level: int, enforces_limits: bool
) -> None:
    """Fill `workspace.child_costs` with each child's cost as the best leaf or stump.

    Requires `list_runs` and `mark_left_rows`. Without `enforces_limits`, the leaf size limits are
    ignored and the costs are lower bounds.
    """
    sums = workspace.accumulators
    entries = workspace.entries[level]
    if enforces_limits:
        left, right = _count_rows(workspace, entries, 0, np.int64(workspace.starts[level, 1]))
        _store_pair(sums, ROW_COUNT, left, right)
    _scan_orderings(problem, workspace, entries, enforces_limits)
    for side in range(2):
        for lane in range(LANE_COUNT):
            leaf_score = sums[LEAF_SCORE + side, lane] - problem.leaf_cost
            stump_score = sums[STUMP_SCORE + side, lane] - 2 * problem.leaf_cost
            cost = sums[BASE_LOSS + side, lane] - max(leaf_score, stump_score)
            is_valid = not enforces_limits or (
                sums[ROW_COUNT + side, lane] >= problem.min_samples_leaf
                and sums[WEIGHT + side, lane] >= problem.min_weight_leaf
            )
            workspace.child_costs[side, lane] = cost if is_valid else np.inf


@inline
def _store_pair(sums: np.ndarray, index: int, left: Vector, right: Vector) -> None:
    store_vector(sums, index + LEFT, left)
    store_vector(sums, index + RIGHT, right)


@inline
def _count_rows(
    workspace: Workspace, entries: np.ndarray, start: int, end: int
) -> tuple[Vector, Vector]:
    """Count the rows of `entries[start:end]` in each lane's left and right child."""
    left = broadcast_scalar(workspace.accumulators, 0)
    one = broadcast_scalar(workspace.accumulators, 1)
    for i in range(np.uint64(start), np.uint64(end)):
        left = select_by_mask(workspace.left_masks[entries[i] & ROW_MASK], left + one, left)
    return left, broadcast_scalar(workspace.accumulators, end - start) - left


@inline
def _sum_rows(
    values: np.ndarray, left_masks: np.ndarray, entries: np.ndarray, start: int, end: int
) -> tuple[Vector, Vector]:
    """Sum `values`, (rows,), over `entries[start:end]` for each lane's left and right child."""
    left = total = broadcast_scalar(values, 0)
    for i in range(np.uint64(start), np.uint64(end)):
        row = entries[i] & ROW_MASK
        value = broadcast_scalar(values, values[row])
        left = select_by_mask(left_masks[row], left + value, left)
        total = total + value
    return left, total - left


@inline
def _select_valid(
    problem: Problem,
    sums: np.ndarray,
    side: int,
    prefix_count: Vector,
    prefix_weight: Vector,
    if_valid: Vector,
    otherwise: Vector,
) -> Vector:
    """Select `if_valid` where splitting child `side` after the prefix satisfies the leaf limits."""
    min_count = broadcast_scalar(sums, problem.min_samples_leaf)
    min_weight = broadcast_scalar(sums, problem.min_weight_leaf)
    suffix_count = load_vector(sums, ROW_COUNT + side) - prefix_count
    suffix_weight = load_vector(sums, WEIGHT + side) - prefix_weight
    result = select_greater_equal(prefix_count, min_count, if_valid, otherwise)
    result = select_greater_equal(suffix_count, min_count, result, otherwise)
    result = select_greater_equal(prefix_weight, min_weight, result, otherwise)
    return select_greater_equal(suffix_weight, min_weight, result, otherwise)


@inline
def _get_class_offset(run: int) -> int:
    return RESULT_ACCUMULATORS + ACCUMULATORS_PER_CLASS * ((run >> 1) & CLASS_MASK)


@inline
def _add_run(
    sums: np.ndarray, offset: int, weight: Vector, at_split: Vector, majority: Vector
) -> Vector:
    """Update one class's margin and prefix weight for one child, and return the new majority."""
    prefix = load_vector(sums, offset + CLASS_PREFIX)
    margin = select_maximum(load_vector(sums, offset + CLASS_MARGIN), at_split - prefix)
    store_vector(sums, offset + CLASS_MARGIN, margin)
    store_vector(sums, offset + CLASS_PREFIX, prefix + weight)
    return select_maximum(majority, prefix + weight)


@inline
def _finish_class(sums: np.ndarray, offset: int, at_split: Vector, best: Vector) -> Vector:
    """Reset one class for the next ordering, and return `best` updated with its best score."""
    last_margin = at_split - load_vector(sums, offset + CLASS_PREFIX)
    margin = select_maximum(load_vector(sums, offset + CLASS_MARGIN), last_margin)
    store_vector(sums, offset + CLASS_MARGIN, broadcast_scalar(sums, 0))
    store_vector(sums, offset + CLASS_PREFIX, broadcast_scalar(sums, 0))
    return select_maximum(best, margin + load_vector(sums, offset + CLASS_TOTAL))


def _scan_classification(
    problem: Problem, workspace: Workspace, entries: np.ndarray, enforces_limits: bool
) -> None:
    """A stump whose second leaf predicts class c scores `majority - prefix[c] + total[c]`.

    `majority` is the largest class weight in the prefix, and `at_split` its value at the last
    valid split. It never decreases, so its best margin over `prefix[c]` needs updating only just
    before `prefix[c]` increases: constant time per run, for any number of classes.
    """
    sums = workspace.accumulators
    runs = workspace.runs
    zero = broadcast_scalar(sums, 0)
    present_class_count = np.int64(workspace.run_starts[1])  # ordering 0 has a run per class
    start = 0
    left_total = right_total = left_best = right_best = zero
    for run_index in range(present_class_count):
        offset = _get_class_offset(runs[run_index])
        end = runs[run_index] >> END_SHIFT
        left, right = _sum_rows(problem.weight, workspace.left_masks, entries, start, end)
        _store_pair(sums, offset + CLASS_TOTAL, left, right)
        left_total, right_total = left_total + left, right_total + right
        left_best, right_best = select_maximum(left_best, left), select_maximum(right_best, right)
        start = end
    _store_pair(sums, BASE_LOSS, left_total, right_total)
    _store_pair(sums, WEIGHT, left_total, right_total)
    _store_pair(sums, LEAF_SCORE, left_best, right_best)
    for ordering in range(1, len(workspace.run_starts) - 1):
        first_run = np.uint64(workspace.run_starts[ordering])
        stop_run = np.uint64(workspace.run_starts[ordering + 1])
        if first_run == stop_run:
            continue
        left_majority = right_majority = left_at_split = right_at_split = zero
        left_count = right_count = left_weight = right_weight = zero
        for run_index in range(first_run, stop_run):
            run = runs[run_index]
            offset = _get_class_offset(run)
            end = run >> END_SHIFT
            left, right = _sum_rows(problem.weight, workspace.left_masks, entries, start, end)
            left_majority = _add_run(sums, offset + LEFT, left, left_at_split, left_majority)
            right_majority = _add_run(sums, offset + RIGHT, right, right_at_split, right_majority)
            if enforces_limits:
                left_weight, right_weight = left_weight + left, right_weight + right
                left, right = _count_rows(workspace, entries, start, end)
                left_count, right_count = left_count + left, right_count + right
                if run & 1:
                    left_at_split = _select_valid(
                        problem, sums, LEFT, left_count, left_weight, left_majority, left_at_split
                    )
                    right_at_split = _select_valid(
                        problem,
                        sums,
                        RIGHT,
                        right_count,
                        right_weight,
                        right_majority,
                        right_at_split,
                    )
            else:
                mask = -(run & 1)  # all lanes if a split follows the run, else none
                left_at_split = select_by_mask(mask, left_majority, left_at_split)
                right_at_split = select_by_mask(mask, right_majority, right_at_split)
            start = end
        for class_run in range(present_class_count):
            offset = _get_class_offset(runs[class_run])
            left_best = _finish_class(sums, offset + LEFT, left_at_split, left_best)
            right_best = _finish_class(sums, offset + RIGHT, right_at_split, right_best)
    _store_pair(sums, STUMP_SCORE, left_best, right_best)


@inline
def _divide_by_weight(sums: np.ndarray, numerator: Vector, weight: Vector) -> Vector:
    """Divide so that an empty leaf, whose numerator and weight are zero, scores zero."""
    return numerator / select_maximum(weight, broadcast_scalar(sums, 1e-300))


@inline
def _compute_stump_score(
    sums: np.ndarray, weight: Vector, y_sum: Vector, total_weight: Vector, y_total: Vector
) -> Vector:
    """Return the sum of both leaves' scores, with one division, from the sums of a prefix."""
    suffix_weight = total_weight - weight
    suffix_sum = y_total - y_sum
    numerator = y_sum * y_sum * suffix_weight + suffix_sum * suffix_sum * weight
    return _divide_by_weight(sums, numerator, weight * suffix_weight)


def _scan_regression(
    problem: Problem, workspace: Workspace, entries: np.ndarray, enforces_limits: bool
) -> None:
    sums = workspace.accumulators
    masks = workspace.left_masks
    zero = broadcast_scalar(sums, 0)
    start = workspace.runs[0] >> END_SHIFT  # ordering 0 is a single run
    left_total, right_total = _sum_rows(problem.weight, masks, entries, 0, start)
    left_y_total, right_y_total = _sum_rows(problem.rows["weighted_y"], masks, entries, 0, start)
    _store_pair(sums, WEIGHT, left_total, right_total)
    left, right = _sum_rows(problem.rows["base_loss"], masks, entries, 0, start)
    _store_pair(sums, BASE_LOSS, left, right)
    left_best = _divide_by_weight(sums, left_y_total * left_y_total, left_total)
    right_best = _divide_by_weight(sums, right_y_total * right_y_total, right_total)
    _store_pair(sums, LEAF_SCORE, left_best, right_best)
    for ordering in range(1, len(workspace.run_starts) - 1):
        left_weight = right_weight = left_y = right_y = left_count = right_count = zero
        for run_index in range(workspace.run_starts[ordering], workspace.run_starts[ordering + 1]):
            end = workspace.runs[run_index] >> END_SHIFT
            left, right = _sum_rows(problem.weight, masks, entries, start, end)
            left_weight, right_weight = left_weight + left, right_weight + right
            left, right = _sum_rows(problem.rows["weighted_y"], masks, entries, start, end)
            left_y, right_y = left_y + left, right_y + right
            left_score = _compute_stump_score(sums, left_weight, left_y, left_total, left_y_total)
            right_score = _compute_stump_score(
                sums, right_weight, right_y, right_total, right_y_total
            )
            if enforces_limits:
                left, right = _count_rows(workspace, entries, start, end)
                left_count, right_count = left_count + left, right_count + right
                left_score = _select_valid(
                    problem, sums, LEFT, left_count, left_weight, left_score, zero
                )
                right_score = _select_valid(
                    problem, sums, RIGHT, right_count, right_weight, right_score, zero
                )
            left_best = select_maximum(left_best, left_score)
            right_best = select_maximum(right_best, right_score)
            start = end
    _store_pair(sums, STUMP_SCORE, left_best, right_best)


# Fills the BASE_LOSS, WEIGHT, LEAF_SCORE and STUMP_SCORE accumulators.
_scan_orderings = dispatch_on_type(
    {ClassificationProblem: _scan_classification, RegressionProblem: _scan_regression}
)


@kernel
def find_best_stump(
    problem: Problem, entries: np.ndarray, starts: np.ndarray, sums: np.ndarray
) -> int:
    """Return the id of the best single split, or NO_SPLIT if none saves the cost of a leaf.

    `sums` is zeros of shape (3, max(class_count, 1) + 1): class weights, then `weighted_y`.
    """
    total, left, right = sums[0], sums[1], sums[2]
    row_count = np.int64(starts[1])
    for i in range(row_count):
        _add_entry(problem, total, entries[i])
    best_split = NO_SPLIT
    best_score = _compute_leaf_score(problem, total) + problem.leaf_cost
    for ordering in range(1, len(starts) - 1):
        start, stop = np.int64(starts[ordering]), np.int64(starts[ordering + 1])
        for i in range(len(left)):
            left[i] = 0.0
        for end in range(start + 1, stop + 1):
            _add_entry(problem, left, entries[end - 1])
            rank = entries[end - 1] >> RANK_SHIFT
            is_tied = end < stop and entries[end] >> RANK_SHIFT == rank
            if is_tied or min(end - start, row_count - (end - start)) < problem.min_samples_leaf:
                continue
            for i in range(len(left)):
                right[i] = total[i] - left[i]
            if min(_sum_class_weights(left), _sum_class_weights(right)) < problem.min_weight_leaf:
                continue
            score = _compute_leaf_score(problem, left) + _compute_leaf_score(problem, right)
            if score > best_score + problem.tolerance:
                best_split = rank << 32 | ordering
                best_score = score
    return best_split


@inline
def _add_entry(problem: Problem, sums: np.ndarray, entry: int) -> None:
    row = problem.rows[entry & ROW_MASK]
    sums[(entry >> ROW_BITS) & CLASS_MASK] += row.weight
    sums[len(sums) - 1] += row.weighted_y


@inline
def _compute_leaf_score(problem: Problem, sums: np.ndarray) -> float:
    if problem.class_count == 0:
        return sums[1] * sums[1] / sums[0]
    score = 0.0
    for label in range(problem.class_count):
        score = max(score, sums[label])
    return score


@inline
def _sum_class_weights(sums: np.ndarray) -> float:
    weight = 0.0
    for label in range(len(sums) - 1):
        weight += sums[label]
    return weight
