"""Running the search within its budget, with the root's probes divided among threads.

The probes are solved in rounds of a fixed size, each using only the results of earlier rounds.
Neither the tree nor the work therefore depends on the number of threads.
"""

import functools
import queue
import time
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from askwood.jit.simd import LANE_COUNT
from askwood.learners.optimal.bounds import compute_unsolved_bound, select_probes
from askwood.learners.optimal.depth_two import find_best_stump
from askwood.learners.optimal.orderings import Orderings, filter_orderings
from askwood.learners.optimal.problem import Problem
from askwood.learners.optimal.search import advance_search
from askwood.learners.optimal.workspace import (
    CACHE_DTYPE,
    DONE,
    FIRST_PROBE,
    INITIALIZE,
    LEFT,
    SELECT,
    Workspace,
    drain_cache,
    make_workspace,
    update_cache,
)
from askwood.utils.progress import ProgressCallback
from askwood.utils.threads import parallel_map, resolve_thread_count

MAX_TASKS_PER_ROUND = 16
MIN_PARALLEL_ENTRIES = 200_000  # at depth two
WORK_BETWEEN_CHECKS = 10_000_000
MAX_WORKSPACE_BYTES = 2**32  # each thread copies the orderings, so large data gets fewer threads


class StopReason(StrEnum):
    """Why a search stopped before it finished."""

    TIME = "its time limit"
    WORK = "its work limit"
    INTERRUPT = "Ctrl-C"


@dataclass
class Budget:
    """The limits that all searches of one fit share."""

    deadline: float  # by `time.monotonic`
    remaining_work: float
    work_per_entry: int
    report_progress: ProgressCallback
    stop_reason: StopReason | None = None


class Solution(NamedTuple):
    tree: np.ndarray | None  # the best encoded tree below the upper bound, if there is one
    lower_bound: float


class _TaskResult(NamedTuple):
    cost: float
    tree: np.ndarray
    cache_records: np.ndarray
    work: int


class Solver:
    """Solves any subset of a dataset's rows, to any depth up to `max_depth`."""

    def __init__(
        self,
        problem: Problem,
        orderings: Orderings,
        max_depth: int,
        cache_bytes: int,
        n_jobs: int | None,
    ) -> None:
        self.problem = problem
        self.orderings = orderings
        max_thread_count = MAX_WORKSPACE_BYTES // (max_depth * orderings.entries.nbytes) + 1
        self._thread_count = min(resolve_thread_count(n_jobs), max_thread_count)
        # A third each for the shared cache, the local caches, and the records being merged.
        max_records = max(1, cache_bytes // (3 * CACHE_DTYPE.itemsize))
        split_count = int(orderings.split_counts.sum())
        branching_factor = 2 * min(split_count, 4 * len(orderings.starts))
        records_per_probe = 8 * branching_factor ** max(max_depth - 3, 0) + 1
        self._make_workspace = functools.partial(
            make_workspace,
            orderings.starts,
            split_count,
            max_depth,
            problem.weight,
            problem.class_count,
            np.zeros(min(max_records, records_per_probe * len(orderings.starts)), CACHE_DTYPE),
            min(max_records // (MAX_TASKS_PER_ROUND + 1) + 1, records_per_probe),
        )
        self._root = self._make_workspace()
        self._idle_workspaces: queue.SimpleQueue[Workspace] = queue.SimpleQueue()
        # Compile now, so that the time limit does not count it.
        advance_search(problem, self._root, 0)
        self.solve_stump(np.zeros(1, np.intp))

    def solve_stump(self, rows: np.ndarray) -> int:
        """Return the id of the best single split of `rows`, or NO_SPLIT."""
        self._load_rows(rows)
        sums = np.zeros((3, max(self.problem.class_count, 1) + 1))
        return find_best_stump(self.problem, self._root.entries[0], self._root.starts[0], sums)

    def solve(self, rows: np.ndarray, depth: int, upper_bound: float, budget: Budget) -> Solution:
        """Find the best tree of `rows`, within `depth`, that costs less than `upper_bound`."""
        self._load_rows(rows)
        root = self._root
        root.level[0] = 0
        frame = root.frames[0]
        frame["stage"] = INITIALIZE
        frame["depth"] = depth
        frame["min_child_rows"] = self.problem.min_samples_leaf
        frame["upper_bound"] = upper_bound
        frame["prior_bound"] = 0.0
        budget.remaining_work -= advance_search(self.problem, root, 1) * budget.work_per_entry
        try:
            if frame["depth"] == 2 and root.starts[0, -1] < MIN_PARALLEL_ENTRIES:
                budget.remaining_work -= self._run_search(root, budget.remaining_work, budget)
            while frame["stage"] != DONE and not budget.stop_reason:
                self._run_round(budget)
        except KeyboardInterrupt:
            budget.stop_reason = StopReason.INTERRUPT
        lower_bound = float(frame["upper_bound"])
        if frame["stage"] != DONE:
            unsolved_bound = compute_unsolved_bound(frame, root.probes[0], root.intervals[0])
            lower_bound = min(lower_bound, unsolved_bound)
        is_better = frame["cost"] < upper_bound - self.problem.tolerance
        return Solution(root.best_tree[0, :-1].copy() if is_better else None, lower_bound)

    def _load_rows(self, rows: np.ndarray) -> None:
        """Fill level 0 of the root workspace with the orderings of `rows`."""
        root = self._root
        root.left_masks[:] = 0
        root.left_masks[rows] = 1
        entries, starts = self.orderings.entries, self.orderings.starts
        filter_orderings(entries, starts, root.left_masks, LEFT, root.entries[0], root.starts[0])

    def _run_search(self, workspace: Workspace, max_work: float, budget: Budget) -> int:
        """Advance until the search is done or reaches a limit, and return the work done."""
        work = 0
        while workspace.frames[0]["stage"] != DONE:
            if work >= max_work:
                budget.stop_reason = StopReason.WORK
                break
            if time.monotonic() >= budget.deadline:
                budget.stop_reason = StopReason.TIME
                break
            quota = int(min(max_work - work, WORK_BETWEEN_CHECKS)) // budget.work_per_entry + 1
            new_work = advance_search(self.problem, workspace, quota) * budget.work_per_entry
            budget.report_progress(new_work)
            work += new_work
        return work

    def _run_round(self, budget: Budget) -> None:
        """Select the root's next probes, solve them in parallel, and merge the results in order."""
        root = self._root
        tolerance = self.problem.tolerance
        frame = root.frames[0]
        task_count = MAX_TASKS_PER_ROUND
        task_size = 1
        if frame["depth"] == 2:
            task_count //= 4
            task_size = LANE_COUNT
        elif frame["depth"] > 3 and len(root.candidates[0]) < 4 * MAX_TASKS_PER_ROUND:
            task_count //= 2  # a round's tasks share no cache, which matters with few candidates
        select_probes(
            root.frames,
            root.candidates[0],
            root.probes[0],
            root.intervals[0],
            tolerance,
            task_count * task_size,
        )
        pending = root.probes[0, frame["next_probe"] : frame["probe_count"]]
        tasks = [pending[start : start + task_size] for start in range(0, len(pending), task_size)]
        if not tasks:
            frame["stage"] = DONE
            return
        solve_task = functools.partial(
            self._solve_probes, max_work=budget.remaining_work / len(tasks), budget=budget
        )
        for result in parallel_map(solve_task, tasks, self._thread_count):
            update_cache(root.shared_cache, result.cache_records)
            budget.remaining_work -= result.work
            if result.cost < frame["upper_bound"] - tolerance:
                root.best_tree[0] = result.tree
                frame["upper_bound"] = frame["cost"] = result.cost
        if not budget.stop_reason:
            frame["next_probe"] = frame["probe_count"]

    def _solve_probes(self, probes: np.ndarray, max_work: float, budget: Budget) -> _TaskResult:
        """Solve `probes` in a copy of the root that has no others, and update them in place."""
        root = self._root
        try:
            workspace = borrowed = self._idle_workspaces.get_nowait()
        except queue.Empty:
            workspace = borrowed = self._make_workspace()
        if root.frames[0]["depth"] == 2:  # with no deeper level, the orderings are only read
            shared_fields = ("entries", "starts", "runs", "run_starts")
            workspace = workspace._replace(**{name: getattr(root, name) for name in shared_fields})
        else:
            entry_count = root.starts[0, -1]
            workspace.entries[0, :entry_count] = root.entries[0, :entry_count]
            workspace.starts[0] = root.starts[0]
        probe_range = slice(FIRST_PROBE, FIRST_PROBE + len(probes))
        workspace.level[0] = 0
        workspace.frames[0] = root.frames[0]
        workspace.probes[0, probe_range] = probes
        frame = workspace.frames[0]
        frame["stage"] = SELECT
        frame["cost"] = np.inf
        frame["queue_head"] = frame["queue_tail"]
        frame["next_probe"], frame["probe_count"] = probe_range.start, probe_range.stop
        work = self._run_search(workspace, max_work, budget)
        probes[:] = workspace.probes[0, probe_range]
        cache_records = drain_cache(workspace.local_cache)
        result = _TaskResult(frame["cost"], workspace.best_tree[0].copy(), cache_records, work)
        self._idle_workspaces.put(borrowed)
        return result
