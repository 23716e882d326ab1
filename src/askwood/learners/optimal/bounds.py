"""Selecting the candidate splits of a node to solve, and pruning the others by lower bounds.

Moving a threshold to the right cannot make the left child cheaper, and makes the right child
cheaper by at most the `max_loss` of the rows moved. Two probes in one ordering therefore give a
lower bound for every candidate between them. Intervals of unsolved candidates wait in a queue, and
are bisected until their bounds prune them.
"""

import numpy as np

from askwood.jit.compiler import inline, kernel
from askwood.learners.optimal.orderings import RANK_SHIFT, ROW_MASK
from askwood.learners.optimal.problem import Problem
from askwood.learners.optimal.workspace import (
    END_PROBE,
    FIRST_PROBE,
    LEFT,
    RIGHT,
    START_PROBE,
    Workspace,
)


@inline
def list_candidates(problem: Problem, workspace: Workspace, level: int) -> None:
    """Fill the level's candidates and sentinel probes, and queue one interval per ordering."""
    frame = workspace.frames[level]
    entries = workspace.entries[level]
    starts = workspace.starts[level]
    candidates = workspace.candidates[level]
    frame.queue_head = frame.queue_tail = 0
    frame.next_probe = START_PROBE
    frame.probe_count = FIRST_PROBE
    for index in range(FIRST_PROBE):
        probe = workspace.probes[level, index]
        probe.ordering = probe.end = 0
        probe.slack = np.inf
        probe.prefix_loss = np.inf if index == END_PROBE else 0.0
        probe.lower_bound[LEFT] = probe.lower_bound[RIGHT] = problem.leaf_cost
    count = 0
    for ordering in range(1, len(starts) - 1):
        start, stop = np.int64(starts[ordering]), np.int64(starts[ordering + 1])
        if start == stop:
            continue
        first = count
        prefix_loss = 0.0
        if entries[start] >> RANK_SHIFT == entries[stop - 1] >> RANK_SHIFT:
            prefix_loss = (stop - start - 1) * problem.max_row_loss  # one candidate: skip the sum
        else:
            for end in range(start + 1, stop):
                prefix_loss += problem.rows[entries[end - 1] & ROW_MASK].max_loss
                candidates[count].end = end
                candidates[count].prefix_loss = prefix_loss
                count += int(entries[end - 1] >> RANK_SHIFT != entries[end] >> RANK_SHIFT)
        prefix_loss += problem.rows[entries[stop - 1] & ROW_MASK].max_loss
        candidates[count].end = stop
        candidates[count].prefix_loss = prefix_loss
        count += 1
        min_rows = frame.min_child_rows
        while first < count and candidates[first].end - start < min_rows:
            first += 1
        while first < count and starts[1] - (candidates[count - 1].end - start) < min_rows:
            count -= 1
        intervals = workspace.intervals[level]
        _push_interval(intervals, frame, ordering, first, count, START_PROBE, END_PROBE)


@inline
def _push_interval(
    intervals: np.ndarray,
    frame: np.record,
    ordering: int,
    start: int,
    stop: int,
    before: int,
    after: int,
) -> None:
    # Intervals are disjoint and not empty, so a ring with a record per candidate cannot overflow.
    if start < stop:
        interval = intervals[frame.queue_tail % len(intervals)]
        interval.ordering = ordering
        interval.start, interval.stop = start, stop
        interval.before, interval.after = before, after
        frame.queue_tail += 1


@inline
def _compute_interval_bound(before: np.record, after: np.record) -> float:
    """Return a lower bound on the cost of every split between two probes."""
    outer = before.lower_bound[LEFT] + after.lower_bound[RIGHT]
    overlapping = after.lower_bound[LEFT] + before.lower_bound[RIGHT]
    return max(outer, overlapping - (after.prefix_loss - before.prefix_loss))


@kernel
def select_probes(
    frames: np.ndarray,
    candidates: np.ndarray,
    probes: np.ndarray,
    intervals: np.ndarray,
    tolerance: float,
    batch_size: int,
) -> None:
    """Add probes to `frames[0]` until `batch_size` are pending, pruning intervals on the way.

    The other arrays are those of the frame's level. Only the intervals queued so far are visited.
    """
    frame = frames[0]
    remaining = batch_size - (frame.probe_count - frame.next_probe)
    upper_bound = frame.upper_bound - tolerance
    queue_tail = frame.queue_tail
    while frame.queue_head < queue_tail and remaining > 0:
        interval = intervals[frame.queue_head % len(intervals)]
        ordering = np.int64(interval.ordering)
        start, stop = np.int64(interval.start), np.int64(interval.stop)
        previous_probe, last_probe = np.int64(interval.before), np.int64(interval.after)
        before, after = probes[previous_probe], probes[last_probe]
        frame.queue_head += 1
        lower_bound = _compute_interval_bound(before, after)
        if lower_bound >= upper_bound:
            frame.lower_bound = min(frame.lower_bound, lower_bound)
            continue

        # Prune the candidates too close to either probe to get below the upper bound.
        before_bounds, after_bounds = before.lower_bound, after.lower_bound
        limit = before.prefix_loss + before_bounds[LEFT] + before_bounds[RIGHT] - upper_bound
        while start < stop and candidates[start].prefix_loss <= limit:
            start += 1
            frame.lower_bound = min(frame.lower_bound, frame.upper_bound)
        limit = after.prefix_loss - (after_bounds[LEFT] + after_bounds[RIGHT] - upper_bound)
        while start < stop and candidates[stop - 1].prefix_loss >= limit:
            stop -= 1
            frame.lower_bound = min(frame.lower_bound, frame.upper_bound)

        # Divide the rest at evenly spaced probes.
        new_count = min(stop - start, max(1, remaining // (queue_tail - frame.queue_head + 1)))
        part_start = start
        for i in range(1, new_count + 1):
            selected = start + i * (stop - start + 1) // (new_count + 1) - 1
            prefix_loss = candidates[selected].prefix_loss
            loss_range = candidates[stop - 1].prefix_loss - candidates[start].prefix_loss
            probe = probes[frame.probe_count]
            probe.ordering = ordering
            probe.end = candidates[selected].end
            probe.prefix_loss = prefix_loss
            probe.slack = loss_range / (new_count + 1)
            probe.lower_bound[LEFT] = max(
                before_bounds[LEFT], after_bounds[LEFT] - (after.prefix_loss - prefix_loss)
            )
            probe.lower_bound[RIGHT] = max(
                after_bounds[RIGHT], before_bounds[RIGHT] - (prefix_loss - before.prefix_loss)
            )
            _push_interval(
                intervals, frame, ordering, part_start, selected, previous_probe, frame.probe_count
            )
            part_start = selected + 1
            previous_probe = frame.probe_count
            frame.probe_count += 1
        _push_interval(intervals, frame, ordering, part_start, stop, previous_probe, last_probe)
        remaining -= new_count


def compute_unsolved_bound(frame: np.record, probes: np.ndarray, intervals: np.ndarray) -> float:
    """Return a lower bound on the cost of every pending probe and queued candidate."""
    bounds = probes["lower_bound"]
    pending = bounds[frame["next_probe"] : frame["probe_count"]].sum(axis=1)
    queued = intervals[np.arange(frame["queue_head"], frame["queue_tail"]) % len(intervals)]
    outer = bounds[queued["before"], LEFT] + bounds[queued["after"], RIGHT]
    return float(min(pending.min(initial=np.inf), outer.min(initial=np.inf)))
