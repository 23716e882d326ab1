"""The metrics of a solved game."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from askwood.learners.identification.bounds import compute_coding_bound
from askwood.learners.identification.greedy import find_greedy_split
from askwood.learners.identification.player import Player
from askwood.learners.identification.redundancy import Redundancy, find_redundant_columns
from askwood.learners.identification.serialization import GameDefinition
from askwood.learners.identification.solver import SearchConfig, Solution
from askwood.learners.identification.statistics import find_components
from askwood.learners.identification.tree import NO_SPLIT
from askwood.model.model import Model
from askwood.utils.threads import check_cancelled

SAMPLED_GAME_COUNT = 500


class GameCost(NamedTuple):
    """The mean and the maximum cost of a game."""

    average: float
    worst: float


class RootSplit(NamedTuple):
    """A candidate first question, and the number of items that give each answer."""

    question: str
    yes_count: int
    no_count: int
    missing_count: int
    remaining_fraction: float  # of the total weight, after the worse answer
    is_deferred: bool


@dataclass(frozen=True, eq=False, repr=False)
class SolvedGame(GameDefinition):
    """A game with its metrics. The public subclass `Game` documents the attributes."""

    model: Model
    config: SearchConfig
    solution: Solution

    @property
    def average(self) -> float:
        """The mean cost of a game, with items weighted by frequency."""
        return self._cost.average

    @property
    def worst(self) -> float:
        """The maximum cost of a game."""
        return self._cost.worst

    @property
    def lower_bound(self) -> float:
        """A lower bound on the objective of any tree."""
        return getattr(self, self.objective) if self.proven else self.solution.lower_bound

    @property
    def proven(self) -> bool:
        """Whether the tree is proven to be optimal."""
        return self.solution.is_proven

    @property
    def objective(self) -> str:
        """The attribute that `lower_bound` bounds: "average" or "worst"."""
        return "worst" if self.config.is_worst_case else "average"

    @property
    def complete(self) -> bool:
        """False past the cap on tree size, where `average` and `worst` come from sampled games."""
        return self.tree.is_complete

    @property
    def has_costs(self) -> bool:
        """Whether some question costs other than 1."""
        return bool((self.items.features.costs != 1).any())

    @cached_property
    def information_bound(self) -> float:
        """The entropy, in bits, of the separable groups of items."""
        probabilities = self._group_probabilities
        return abs(float((probabilities * np.log2(probabilities)).sum()))

    @property
    def depth_bound(self) -> int:
        """The information bound on the worst case."""
        return int(compute_coding_bound(self._group_probabilities, is_worst_case=True))

    @cached_property
    def guess_counts(self) -> np.ndarray:
        """Each item's cost if items are guessed by descending frequency. The last is implied."""
        ranks = (-self.items.weights).argsort(kind="stable").argsort()
        return np.minimum(ranks + 1, len(ranks) - 1)

    @property
    def one_at_a_time(self) -> GameCost:
        """The average and worst cost of guessing items by descending frequency."""
        average = (self.guess_counts * self._probabilities).sum()
        return GameCost(float(average), int(self.guess_counts.max()))

    @cached_property
    def questions(self) -> dict[str, float]:
        """Each item's question count, or its mean over missing values. Empty if not `complete`."""
        if not self.complete:
            return {}
        counts = map(_narrow_to_int, self.solution.statistics.mean_depths.tolist())
        return dict(zip(self.items.names.tolist(), counts, strict=True))

    @cached_property
    def inseparable(self) -> list[list[str]]:
        """The maximal groups in which no question separates any two items, largest first."""
        groups = set(map(frozenset, self.solution.statistics.group_shared_leaves().values()))
        if not self.complete:
            groups = {group for group in groups if self._is_inseparable(np.array(list(group)))}
        groups_by_item: dict[int, list[frozenset[int]]] = {}
        for group in groups:
            for item in group:
                groups_by_item.setdefault(item, []).append(group)

        def is_maximal(group: frozenset[int]) -> bool:
            overlapping = min((groups_by_item[item] for item in group), key=len)
            return not any(group < other for other in overlapping)

        name_lists = [
            sorted(self.items.names[list(group)].tolist(), key=str.casefold)
            for group in filter(is_maximal, groups)
        ]
        return sorted(name_lists, key=lambda names: (-len(names), names))

    @property
    def droppable(self) -> list[str] | None:
        """Columns of which any one can be removed without merging items. None past the limit."""
        return None if self._redundancy is None else self._redundancy.droppable

    @property
    def enough(self) -> list[str] | None:
        """A minimal set of columns that separates the same items. None past the limit."""
        return None if self._redundancy is None else self._redundancy.minimal

    @cached_property
    def openings(self) -> list[RootSplit]:
        """The tree's root split and each feature's best, by ascending `remaining_fraction`."""
        features = self.items.features.search_order
        splits = [self._find_root_split(np.array([feature])) for feature in features]
        return sorted(
            filter(None, dict.fromkeys([self.first_opening, *splits])),
            key=lambda split: (split.is_deferred, round(split.remaining_fraction, 10)),
        )

    @cached_property
    def first_opening(self) -> RootSplit | None:
        """The tree's root split, or None if the tree is a single leaf."""
        return self._describe_root_split(self.tree.feature[0], self.tree.split_code[0])

    @property
    def is_first_question_greedy(self) -> bool:
        """Whether the tree's root split is the greedy one."""
        return self._find_root_split(self.items.features.search_order) == self.first_opening

    def _find_root_split(self, search_order: np.ndarray) -> RootSplit | None:
        features = self.items.features._replace(search_order=search_order)
        members = np.arange(len(self.items.names))
        return self._describe_root_split(*find_greedy_split(features, members, self.items.weights))

    def _describe_root_split(self, feature: int, split_code: int) -> RootSplit | None:
        if feature == NO_SPLIT:
            return None
        is_yes, is_no = self.items.compute_answers(feature, split_code)
        eliminated = min(self._probabilities[is_yes].sum(), self._probabilities[is_no].sum())
        return RootSplit(
            question=self.items.format_question(feature, split_code),
            yes_count=int(is_yes.sum()),
            no_count=int(is_no.sum()),
            missing_count=int((~(is_yes | is_no)).sum()),
            remaining_fraction=1 - float(eliminated),
            is_deferred=bool(self.items.features.is_deferred[feature]),
        )

    @cached_property
    def _probabilities(self) -> np.ndarray:
        return self.items.weights / self.items.weights.sum()

    @cached_property
    def _group_probabilities(self) -> np.ndarray:
        return find_components(self.solution.statistics).compute_group_weights(self._probabilities)

    @cached_property
    def _redundancy(self) -> Redundancy | None:
        return find_redundant_columns(self.items)

    @cached_property
    def _cost(self) -> GameCost:
        statistics = self.solution.statistics
        average = statistics.total_cost / self.items.weights.sum()
        worst = statistics.max_cost
        if not self.complete:
            costs = self._sample_game_costs()
            average = costs.mean()
            worst = max(worst, costs.max())
        return GameCost(float(average), _narrow_to_int(float(worst)))

    def _is_inseparable(self, members: np.ndarray) -> bool:
        feature, _ = find_greedy_split(self.items.features, members, self.items.weights[members])
        return feature == NO_SPLIT

    def _sample_game_costs(self) -> np.ndarray:
        """Play truthfully for a systematic sample of items, answering missing values at random."""
        player = Player(self)
        rng = np.random.default_rng(0)
        quantiles = (np.arange(SAMPLED_GAME_COUNT) + 0.5) / SAMPLED_GAME_COUNT
        costs = np.zeros(SAMPLED_GAME_COUNT)
        for index, item in enumerate(self._probabilities.cumsum().searchsorted(quantiles)):
            check_cancelled()
            player.restart()
            while (feature := player.state.feature) != NO_SPLIT:
                is_yes, is_no = self.items.compute_answers(feature, player.state.split_code, item)
                player.answer(bool(is_yes) if is_yes or is_no else rng.random() < 0.5)
                costs[index] += self.items.features.costs[feature]
        return costs


def _narrow_to_int(value: float) -> float:
    return int(value) if value.is_integer() else value
