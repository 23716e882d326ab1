"""Building the greedy or the optimal tree, with a lower bound on the cost of any tree."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple

import numpy as np

from askwood.learners.identification.bounds import compute_coding_bound
from askwood.learners.identification.expansion import SearchStack, make_search_stack
from askwood.learners.identification.greedy import grow_greedy_tree
from askwood.learners.identification.memo import ENTRY, extract_best_tree, resize_memo
from askwood.learners.identification.problem import (
    SearchProblem,
    is_searchable,
    make_search_problem,
)
from askwood.learners.identification.search import (
    FULL_WIDTH,
    IMPROVEMENT_RATIO,
    NOT_STARTED,
    advance_search,
)
from askwood.learners.identification.statistics import (
    TreeStatistics,
    compute_tree_statistics,
    find_components,
)
from askwood.learners.identification.tree import CodedFeatures, GameTree
from askwood.utils.errors import emit_warning
from askwood.utils.progress import track_progress

PROOF_RATIO = 1 - 1e-8  # a bound within this ratio of a cost differs from it only by rounding
INITIAL_SLOTS = 1024
MAX_EVICTIONS = 20
WORK_PER_SLICE = 200_000  # candidates evaluated in one time slice: tens of milliseconds


@dataclass(frozen=True)
class SearchConfig:
    optimal: bool = False
    is_worst_case: bool = False  # minimize the maximum path cost, not the average
    time_limit: float = 10.0


class Solution(NamedTuple):
    tree: GameTree
    statistics: TreeStatistics
    lower_bound: float  # on the average or the maximum path cost, as configured
    is_proven: bool


class SearchResult(NamedTuple):
    tree: GameTree | None  # None if no tree beat the initial upper bound
    lower_bound: float


def solve_game(features: CodedFeatures, weights: np.ndarray, config: SearchConfig) -> Solution:
    """Grow the greedy tree and, if `config.optimal`, search for a cheaper one."""

    def get_cost(statistics: TreeStatistics) -> float:
        return statistics.max_cost if config.is_worst_case else statistics.total_cost

    tree = grow_greedy_tree(features, weights)
    statistics = compute_tree_statistics(features, weights, tree)
    components = find_components(statistics)
    lower_bound = 0.0
    if config.optimal and not (tree.is_complete and is_searchable(features)):
        emit_warning(
            "This table is too large to search for the best tree, so this is the greedy one."
        )
    elif config.optimal:
        problem = make_search_problem(features, weights, components, config.is_worst_case)
        search = AnytimeSearch(problem, features)
        best_tree, lower_bound = search.run(get_cost(statistics), config.time_limit)
        if best_tree is not None and best_tree.is_complete:
            statistics = compute_tree_statistics(features, weights, best_tree)
            tree = GameTree(best_tree.feature, statistics.centered_codes)

    cost = get_cost(statistics)
    if lower_bound < cost * PROOF_RATIO:
        group_weights = components.compute_group_weights(weights)
        depth_bound = compute_coding_bound(group_weights, config.is_worst_case)
        lower_bound = max(lower_bound, depth_bound * features.costs[features.search_order].min())
    is_proven = bool(tree.is_complete and lower_bound >= cost * PROOF_RATIO)
    if is_proven:
        lower_bound = cost
    if not config.is_worst_case:
        lower_bound /= statistics.node_weights[0]
    return Solution(tree, statistics, float(lower_bound), is_proven)


class AnytimeSearch:
    """Two searches that share a memo and alternate time slices, one for each bound.

    Costs are weighted totals for the average objective, and path costs for the worst case.
    """

    def __init__(self, problem: SearchProblem, features: CodedFeatures) -> None:
        self.problem = problem
        self.features = features
        self.memo = np.zeros(INITIAL_SLOTS, ENTRY)
        self.entry_count = 0
        self.evictions_left = MAX_EVICTIONS
        self.lower_bound = 0.0
        self.upper_bound = math.inf

    @property
    def is_proven(self) -> bool:
        return self.lower_bound >= self.upper_bound * IMPROVEMENT_RATIO

    @property
    def free_slots(self) -> int:
        """The entries that fit before the memo's load factor reaches 2/3."""
        return len(self.memo) * 2 // 3 - self.entry_count

    def run(self, initial_upper_bound: float, time_limit: float) -> SearchResult:
        self.upper_bound = initial_upper_bound
        start_time = current_time = monotonic()
        searches = itertools.cycle((self._raise_lower_bound(), self._reduce_upper_bound()))
        with track_progress("Searching for the best tree", time_limit) as report_progress:
            while (
                not self.is_proven
                and current_time - start_time < time_limit
                and self._reserve_slots()
            ):
                next(next(searches), None)
                previous_time = current_time
                current_time = monotonic()
                report_progress(current_time - previous_time)
        tree = None
        if self.upper_bound < initial_upper_bound:
            tree = extract_best_tree(self.memo, self.problem, self.features)
        return SearchResult(tree, self.upper_bound if self.is_proven else self.lower_bound)

    def _raise_lower_bound(self) -> Iterator[None]:
        """Iterative deepening: prove that no tree is under a budget, for increasing budgets.

        The first slice attempts the whole proof, which is all that an easy table needs.
        """
        stack = make_search_stack(self.problem)
        next(self._search_root(stack, FULL_WIDTH, self.upper_bound))
        yield
        step = (self.upper_bound - self.lower_bound) / 32
        previous_slice_count = 1
        while True:
            budget = self.lower_bound + step
            if self.problem.has_integer_costs:
                budget = math.ceil(budget)
            slice_count = 0
            for _ in self._search_root(stack, FULL_WIDTH, min(budget, self.upper_bound)):
                slice_count += 1
                yield
            if slice_count < 1.5 * previous_slice_count:
                step *= 2
            elif slice_count > 4 * previous_slice_count:
                step /= 2
            previous_slice_count = slice_count

    def _reduce_upper_bound(self) -> Iterator[None]:
        """Iterative broadening: try the few best candidates of each set, and then more."""
        stack = make_search_stack(self.problem)
        beam_width = 2
        while True:
            budget = self.upper_bound
            yield from self._search_root(stack, beam_width, budget)
            # A worst-case search stops at its first improvement, so it retries the same width.
            if not (self.problem.is_worst_case and self.upper_bound < budget):
                self.memo["beam_lower"] = 0.0
                beam_width += 1 + beam_width // 4

    def _search_root(self, stack: SearchStack, beam_width: int, budget: float) -> Iterator[None]:
        """Run one search from the root, yielding after each time slice."""
        depth = NOT_STARTED
        while depth != 0:
            work_left = WORK_PER_SLICE
            while depth != 0 and work_left > 0 and self._reserve_slots():
                depth, work_left, free_slots, lower_bound, upper_bound = advance_search(
                    self.problem,
                    stack,
                    self.memo,
                    float(budget),
                    beam_width,
                    depth,
                    work_left,
                    self.free_slots,
                )
                self.entry_count += self.free_slots - free_slots
                self.lower_bound = max(self.lower_bound, lower_bound)
                self.upper_bound = min(self.upper_bound, upper_bound)
            yield

    def _reserve_slots(self) -> bool:
        """Resize a full memo. Return False once it has had `MAX_EVICTIONS` at its maximum size."""
        while self.free_slots <= 0 and self.evictions_left > 0:
            slot_count = len(self.memo)
            self.memo, self.entry_count = resize_memo(self.memo)
            if len(self.memo) == slot_count:
                self.evictions_left -= 1
        return self.free_slots > 0
