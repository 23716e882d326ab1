"""Branch and bound on one thread, as an explicit stack of frames that can pause after any step."""

import numpy as np

from askwood.jit.compiler import inline, kernel
from askwood.jit.simd import LANE_COUNT
from askwood.learners.optimal.bounds import list_candidates, select_probes
from askwood.learners.optimal.depth_two import compute_child_costs, list_runs, mark_left_rows
from askwood.learners.optimal.orderings import RANK_SHIFT, ROW_BITS, ROW_MASK, filter_orderings
from askwood.learners.optimal.problem import Problem
from askwood.learners.optimal.workspace import (
    BEST_STUMP,
    DESCEND,
    DONE,
    INITIALIZE,
    LEFT,
    NO_SPLIT,
    RIGHT,
    SELECT,
    Workspace,
    get_cached_bound,
    set_cached_bound,
)

STEP_OVERHEAD = 200  # the fixed cost of a step, in entries


@kernel
def advance_search(problem: Problem, workspace: Workspace, quota: int) -> int:
    """Run until level 0 is done or `quota` entries have been scanned, and return their count."""
    level = workspace.level[0]
    scanned_count = 0
    while scanned_count < quota and workspace.frames[0].stage != DONE:
        frame = workspace.frames[level]
        entry_count = workspace.starts[level, workspace.starts.shape[1] - 1]
        scanned_count += STEP_OVERHEAD
        if frame.stage == INITIALIZE:
            _initialize_frame(problem, workspace, level)
            scanned_count += 2 * entry_count
        elif frame.stage == DESCEND:
            if _push_child(problem, workspace, level):
                level += 1
                scanned_count += entry_count // 2
            else:
                _finish_probe(problem, workspace, level)
        elif frame.stage == DONE:
            level -= 1
            _collect_child(workspace, level)
        elif _refill_probes(problem, workspace, level):
            if frame.depth == 2:
                scanned_count += entry_count * _solve_depth_two(problem, workspace, level)
            else:
                _start_probe(problem, workspace, level)
    workspace.level[0] = level
    return scanned_count


@inline
def _evaluate_leaf(problem: Problem, entries: np.ndarray, row_count: int) -> tuple[float, float]:
    """Return the loss and weight of a leaf with the rows of ordering 0, sorted by class."""
    class_weight = max_class_weight = y_sum = base_loss = 0.0
    label = 0
    for i in range(row_count):
        if entries[i] >> ROW_BITS != label:
            label = entries[i] >> ROW_BITS
            max_class_weight = max(max_class_weight, class_weight)
            class_weight = 0.0
        row = problem.rows[entries[i] & ROW_MASK]
        class_weight += row.weight
        y_sum += row.weighted_y
        base_loss += row.base_loss
    if problem.class_count:
        return base_loss - max(max_class_weight, class_weight), base_loss
    return base_loss - y_sum * y_sum / class_weight, class_weight


@inline
def _initialize_frame(problem: Problem, workspace: Workspace, level: int) -> None:
    """Start from a single leaf, and list the candidates.

    The caller sets the frame's `depth`, `upper_bound`, `prior_bound` and `min_child_rows`.
    """
    frame = workspace.frames[level]
    row_count = np.int64(workspace.starts[level, 1])
    loss, weight = _evaluate_leaf(problem, workspace.entries[level], row_count)
    frame.lower_bound = loss + problem.leaf_cost
    is_valid = row_count >= problem.min_samples_leaf and weight >= problem.min_weight_leaf
    frame.cost = frame.lower_bound if is_valid else np.inf
    frame.upper_bound = min(frame.upper_bound, frame.cost)
    frame.prior_bound = max(frame.prior_bound, min(frame.lower_bound, 2 * problem.leaf_cost))
    workspace.best_tree[level, 0] = NO_SPLIT
    frame.stage = SELECT
    if row_count < 2 * problem.min_samples_leaf or _is_gap_closed(problem, frame):
        frame.stage = DONE
        frame.lower_bound = frame.prior_bound
        return
    # A tree of depth d has at least d + 1 leaves, whose cost alone may reach the upper bound.
    while frame.depth > 2 and (frame.depth + 1) * problem.leaf_cost >= frame.upper_bound:
        frame.depth -= 1
        frame.lower_bound = min(frame.lower_bound, frame.upper_bound)
    list_candidates(problem, workspace, level)
    if frame.depth == 2:
        list_runs(problem, workspace, level)


@inline
def _is_gap_closed(problem: Problem, frame: np.record) -> bool:
    return frame.upper_bound <= frame.prior_bound + problem.tolerance


@inline
def _refill_probes(problem: Problem, workspace: Workspace, level: int) -> bool:
    """Select more probes, and return whether any is pending. If none is, the frame is done."""
    frame = workspace.frames[level]
    if _is_gap_closed(problem, frame):
        frame.stage = DONE
        frame.lower_bound = frame.prior_bound
        return False
    select_probes(
        workspace.frames[level:],
        workspace.candidates[level],
        workspace.probes[level],
        workspace.intervals[level],
        problem.tolerance,
        LANE_COUNT if frame.depth == 2 else 1,
    )
    if frame.next_probe == frame.probe_count:
        frame.stage = DONE
        frame.lower_bound = max(frame.lower_bound, frame.prior_bound)
    return frame.stage != DONE


@inline
def _get_split_id(workspace: Workspace, level: int, probe: np.record) -> int:
    return (workspace.entries[level, probe.end - 1] >> RANK_SHIFT) << 32 | probe.ordering


@inline
def _get_right_offset(workspace: Workspace, level: int) -> int:
    """Return the index of the right subtree in this level's encoded tree. The left one is at 1."""
    return workspace.best_tree.shape[1] >> (level + 1)


@inline
def _solve_depth_two(problem: Problem, workspace: Workspace, level: int) -> int:
    """Solve every pending probe of a frame of depth two, and return the number of scans.

    The first scan ignores the leaf limits, and gives lower bounds. A second enforces them, if there
    are any and some probe could still improve on the upper bound.
    """
    frame = workspace.frames[level]
    costs = workspace.child_costs
    best_tree = workspace.best_tree[level]
    first = frame.next_probe
    frame.next_probe = frame.probe_count
    mark_left_rows(workspace, level, first, frame.probe_count)
    for scan_count in range(1, 3):
        compute_child_costs(problem, workspace, level, scan_count == 2)
        needs_rescan = False
        for lane in range(frame.probe_count - first):
            probe = workspace.probes[level, first + lane]
            cost = costs[LEFT, lane] + costs[RIGHT, lane]
            if scan_count == 1:
                probe.lower_bound[LEFT] = costs[LEFT, lane]
                probe.lower_bound[RIGHT] = costs[RIGHT, lane]
                frame.lower_bound = min(frame.lower_bound, cost)
            if cost < frame.upper_bound - problem.tolerance and probe.end > 0:
                needs_rescan = problem.has_leaf_limits and scan_count == 1
                if not needs_rescan:
                    frame.upper_bound = frame.cost = cost
                    best_tree[0] = _get_split_id(workspace, level, probe)
                    best_tree[1] = best_tree[_get_right_offset(workspace, level)] = BEST_STUMP
        if not needs_rescan:
            break
    return scan_count


@inline
def _hash_rows(problem: Problem, entries: np.ndarray, start: int, end: int) -> tuple[int, int]:
    low = high = 0
    for i in range(np.uint64(start), np.uint64(end)):
        row_hash = problem.rows[entries[i] & ROW_MASK].hash
        low, high = low + row_hash[0], high + row_hash[1]
    return low, high


@inline
def _start_probe(problem: Problem, workspace: Workspace, level: int) -> None:
    """Look both children up in the caches. Start with the larger, unless its bound was cached."""
    frame = workspace.frames[level]
    probe = workspace.probes[level, frame.next_probe]
    keys = frame.cache_keys
    entries = workspace.entries[level]
    start = np.int64(workspace.starts[level, probe.ordering])
    row_count = np.int64(workspace.starts[level, 1])
    left_hash = _hash_rows(problem, entries, start, probe.end)
    node_hash = _hash_rows(problem, entries, 0, row_count)
    for word in range(2):
        keys[LEFT, word] = left_hash[word] + frame.depth
        keys[RIGHT, word] = node_hash[word] - left_hash[word] + frame.depth
    frame.side = RIGHT if 2 * (probe.end - start) < row_count else LEFT
    for side in range(2):
        lower_bound = max(
            get_cached_bound(workspace.shared_cache, keys[side]),
            get_cached_bound(workspace.local_cache, keys[side]),
        )
        if lower_bound > probe.lower_bound[side]:
            probe.lower_bound[side] = lower_bound
            frame.side = 1 - side
    frame.stage = DESCEND
    frame.solved_count = 0
    frame.solved_cost = 0.0
    if probe.end == 0:  # START_PROBE has no left child, so it gives a bound but no tree
        frame.side = RIGHT
        frame.solved_count = 1
        frame.solved_cost = np.inf


@inline
def _push_child(problem: Problem, workspace: Workspace, level: int) -> bool:
    """Set up the next level for the probe's next child. Return False if none needs solving."""
    frame = workspace.frames[level]
    side = frame.side
    probe = workspace.probes[level, frame.next_probe]
    upper_bound = frame.upper_bound + probe.slack - probe.lower_bound[1 - side]
    if not (frame.solved_count < 2 and probe.lower_bound[side] < upper_bound - problem.tolerance):
        return False
    mark_left_rows(workspace, level, frame.next_probe, frame.next_probe + 1)
    entries = workspace.entries
    starts = workspace.starts
    masks = workspace.left_masks
    filter_orderings(
        entries[level], starts[level], masks, side, entries[level + 1], starts[level + 1]
    )
    child = workspace.frames[level + 1]
    child.stage = INITIALIZE
    child.depth = frame.depth - 1
    child.min_child_rows = 1
    child.upper_bound = upper_bound
    child.prior_bound = probe.lower_bound[side]
    return True


@inline
def _collect_child(workspace: Workspace, level: int) -> None:
    """Record the lower bound and the tree of the finished frame at `level + 1`."""
    frame, child = workspace.frames[level], workspace.frames[level + 1]
    side = frame.side
    workspace.probes[level, frame.next_probe].lower_bound[side] = child.lower_bound
    set_cached_bound(workspace.local_cache, frame.cache_keys[side], child.lower_bound)
    right_offset = _get_right_offset(workspace, level)
    offset = right_offset if side == RIGHT else 1
    for i in range(right_offset - 1):
        workspace.probe_tree[level, offset + i] = workspace.best_tree[level + 1, i]
    frame.side = 1 - side
    frame.solved_count += 1
    frame.solved_cost += child.cost


@inline
def _finish_probe(problem: Problem, workspace: Workspace, level: int) -> None:
    """Keep the probe's tree if it is the best so far, and move on to the next probe."""
    frame = workspace.frames[level]
    probe = workspace.probes[level, frame.next_probe]
    frame.lower_bound = min(frame.lower_bound, probe.lower_bound[LEFT] + probe.lower_bound[RIGHT])
    if frame.solved_count == 2 and frame.solved_cost < frame.upper_bound - problem.tolerance:
        frame.upper_bound = frame.cost = frame.solved_cost
        workspace.probe_tree[level, 0] = _get_split_id(workspace, level, probe)
        for i in range(2 * _get_right_offset(workspace, level)):
            workspace.best_tree[level, i] = workspace.probe_tree[level, i]
    frame.stage = SELECT
    frame.next_probe += 1
