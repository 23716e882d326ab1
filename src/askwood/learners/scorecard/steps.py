"""The candidate steps of one term, and the rounding of their thresholds."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from askwood.data.schema import Feature, Kind
from askwood.model.points import MIN_LINE_ROWS
from askwood.model.terms import Axis, Term
from askwood.utils.rounding import find_round_number

MAX_STEPS = 20
MAX_NAMED_LEVELS = 30
MAX_MOVED_FRACTION = 0.03  # of the rows, by the rounding of one threshold
SECONDS_PER_DAY = 86_400


@dataclass(frozen=True, eq=False)
class Steps:
    """Indicator functions of one feature, which are constant on the bins of `axis`.

    Attributes
    ----------
    ranks
        The position of each bin, the missing-value bin included, in the order that steps divide.
    cuts
        Step `k` is `rank > cuts[k]`. A cut of -1 stands for the indicator of a missing value.
    signs
        The sign that each step's coefficient must have to follow the term, or 0 for either.
    """

    term: Term
    axis: Axis
    ranks: np.ndarray
    cuts: np.ndarray
    signs: np.ndarray

    @classmethod
    def from_term(cls, term: Term, feature: Feature, min_fraction: float) -> Self:
        """List the steps of a main effect that leave `min_fraction` of the rows on each side."""
        [axis] = term.axes
        scores = term.scores[:, 0]
        fractions = term.weights / (term.weights.sum() or 1)
        if axis.level_bins is not None:
            axis, scores, fractions = _group_levels(axis, scores, fractions, feature)
            has_own_rank = np.append(np.ones(len(scores) - 1, bool), fractions[-1] >= min_fraction)
            ordered_scores = np.unique(scores[has_own_rank])
            ranks = np.abs(scores[:, None] - ordered_scores).argmin(axis=1)
        else:
            ordered_scores = scores[:-1]
            ranks = np.arange(len(scores))
            ranks[-1] = np.abs(ordered_scores - scores[-1]).argmin()
            if feature.column.checked_text and not feature.column.missing_count:
                ranks[-1] = 0  # An empty checkbox means no.
        jumps = ordered_scores[1:] - ordered_scores[:-1]
        below = np.bincount(ranks, fractions).cumsum()[:-1]
        cuts = np.flatnonzero((jumps != 0) & (below >= min_fraction) & (below <= 1 - min_fraction))
        if len(cuts) > MAX_STEPS:  # Half are spaced by the rows, and half by the term's changes.
            variation = np.diff(np.abs(jumps).cumsum()[cuts], prepend=0).cumsum()
            positions = below[cuts] + variation / variation[-1]
            targets = np.linspace(positions[0], positions[-1], MAX_STEPS)
            cuts = cuts[np.unique(positions.searchsorted(targets))]
        signs = np.full(len(cuts), int((jumps >= 0).all()) - int((jumps <= 0).all()))
        if axis.edges is not None and min_fraction <= fractions[-1] <= 1 - min_fraction:
            cuts, signs = np.append(cuts, -1), np.append(signs, 0)
        return cls(term, axis, ranks, cuts, signs)

    def take(self, indices: np.ndarray) -> Steps:
        return replace(self, cuts=self.cuts[indices], signs=self.signs[indices])

    def tabulate(self) -> np.ndarray:
        """Return each step's value in each bin, as booleans of shape (bins, steps)."""
        table = self.ranks[:, None] > self.cuts
        table[:-1, self.cuts < 0] = False
        return table

    def round_thresholds(self, feature: Feature, coefficients: np.ndarray, budget: float) -> Steps:
        """Keep only the edges of the steps, each moved to a round number at a loss of `budget`."""
        if self.axis.edges is None:
            return self
        cuts = self.cuts[self.cuts >= 0]
        edges = self.axis.edges[cuts]
        if not feature.levels:
            for index, cut in enumerate(cuts):
                low, high = self._find_window(cut, abs(coefficients[index]), budget)
                edges[index] = _round_threshold(feature, low, high, float(edges[index]))
        edges, first = np.unique(edges, return_index=True)
        ranks = np.append(np.arange(len(edges) + 1), cuts[first].searchsorted(self.ranks[-1]))
        is_missing_step = self.cuts < 0
        return Steps(
            self.term,
            Axis(self.axis.feature, edges),
            ranks,
            np.append(np.arange(len(edges)), self.cuts[is_missing_step]),
            np.append(self.signs[first], self.signs[is_missing_step]),
        )

    def _find_window(self, cut: int, height: float, budget: float) -> tuple[float, float]:
        """Return the outermost edges to which a step can move at a squared error of `budget`."""
        edges = self.axis.edges
        assert edges is not None
        scores = self.term.scores[:-1, 0]
        fractions = self.term.weights[:-1] / self.term.weights.sum()
        errors = 2 * height * fractions * np.abs(scores - (scores[cut] + scores[cut + 1]) / 2)
        costs = np.maximum(errors / budget, fractions / MAX_MOVED_FRACTION)
        low = cut - costs[cut:0:-1].cumsum().searchsorted(1)
        high = cut + costs[cut + 1 : -1].cumsum().searchsorted(1)
        return float(edges[low]), float(edges[high])


def _group_levels(
    axis: Axis, scores: np.ndarray, fractions: np.ndarray, feature: Feature
) -> tuple[Axis, np.ndarray, np.ndarray]:
    """Give a bin to each of the levels that matter most. The rest get the missing-value bin."""
    assert axis.level_bins is not None
    counts = np.array(feature.column.counts or np.ones(len(axis.level_bins)), float)
    bin_counts = np.bincount(axis.level_bins, counts)[axis.level_bins]
    level_fractions = fractions[axis.level_bins] * counts / np.maximum(bin_counts, 1)
    level_scores = scores[axis.level_bins]
    is_frequent = counts >= MIN_LINE_ROWS
    named = np.lexsort((-level_fractions * level_scores**2, ~is_frequent))
    named = named[: np.clip(is_frequent.sum(), 1, MAX_NAMED_LEVELS)]
    level_bins = np.full(len(counts), len(named))
    level_bins[named] = np.arange(len(named))
    is_other = level_bins == len(named)
    other_fractions = np.append(level_fractions[is_other], fractions[-1] + 1e-12)
    other_score = np.average(np.append(level_scores[is_other], scores[-1]), weights=other_fractions)
    return (
        _PooledAxis(axis.feature, level_bins=level_bins, named_count=len(named)),
        np.append(level_scores[named], other_score),
        np.append(level_fractions[named], other_fractions.sum()),
    )


@dataclass(frozen=True, eq=False)
class _PooledAxis(Axis):
    """A categorical axis whose missing-value bin may hold levels too."""

    named_count: int = 0

    @property
    def bin_count(self) -> int:
        return self.named_count + 1


def _round_threshold(feature: Feature, low: float, high: float, threshold: float) -> float:
    """Return a threshold that divides the training values like one in [`low`, `high`]."""
    margin = 0.999 * feature.column.resolution / 2
    if feature.kind is Kind.NUMBER:
        return find_round_number(low - margin / 0.998, high + margin, threshold)
    # Of discrete values, it is the first one above the threshold that should be round.
    if feature.kind is Kind.INTEGER:
        first, last, preferred = (
            float(math.floor(x) + 1) for x in (low - margin, high + margin, threshold)
        )
        return find_round_number(first, last, preferred) - 0.5
    has_time = any(day % 1 for day in feature.column.representative_values)
    for seconds in (SECONDS_PER_DAY, 3600, 60, 1):
        start = (math.floor(threshold * SECONDS_PER_DAY / seconds) + 1) * seconds
        if not has_time or start / SECONDS_PER_DAY <= high + margin:
            break
    return (start - 0.5) / SECONDS_PER_DAY
