"""Split search and automatic growth within one node, by CART's own builder and criteria."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from askwood.data.bin_edges import compute_midpoint
from askwood.data.dataset import Dataset
from askwood.data.rank_encoding import NO_BINS, RankEncoding, make_rank_encoding
from askwood.learners.cart.builder import GrownTrees, TreeBuilder
from askwood.learners.cart.criterion import compute_impurities
from askwood.learners.cart.params import GrowthParams, resolve_criterion
from askwood.learners.cart.ranking import (
    build_histogram,
    compute_split_impurities,
    compute_weights,
)
from askwood.learners.manual.tree import FittedTree, Rule
from askwood.model.trees import THRESHOLD_SPLIT
from askwood.utils.threads import parallel_map

MIN_PARALLEL_ROWS = 5000


class ThresholdScan(NamedTuple):
    """Parallel arrays with one entry per threshold, in ascending order."""

    thresholds: np.ndarray
    gains: np.ndarray
    left_counts: np.ndarray


class NodeSearch:
    """Searches subsets of the rows of `data`, which is rank-encoded once."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        self._encoding = make_rank_encoding(data, None, 0, None)

    def grow_subtree(self, rows: np.ndarray, params: GrowthParams) -> GrownTrees:
        """Return the tree that CART grows on `rows`."""
        return self._grow(rows, slice(None), params)

    def grow_stumps(self, rows: np.ndarray, criterion: str) -> list[GrownTrees]:
        """Return the best split of `rows` on each feature that has one, best first.

        Ties keep `Schema.search_order`, as in CART.
        """
        params = GrowthParams(criterion=criterion, max_depth=1, category_penalty=0)

        def grow_stump(feature: int) -> GrownTrees:
            stump = self._grow(rows, slice(feature, feature + 1), params)
            stump.trees.feature[0] = feature
            return stump

        def get_remaining_fraction(stump: GrownTrees) -> float:
            totals = stump.impurity * stump.row_count
            return round(float(totals[1:].sum() / (totals[0] or 1)), 11)

        n_jobs = None if len(rows) >= MIN_PARALLEL_ROWS else 1
        stumps = parallel_map(grow_stump, self._data.schema.search_order, n_jobs)
        return sorted((s for s in stumps if len(s.impurity) > 1), key=get_remaining_fraction)

    def select_missing_side(self, rows: np.ndarray, rule: Rule, criterion: str) -> Rule:
        """Send missing values to the side with the higher gain or, if none, to the larger child."""
        node = self._take_column(rows, rule.feature)
        has_missing = np.isnan(node.X).any()
        local_rule = rule._replace(feature=0)
        right, left = (
            FittedTree(node, {"": local_rule._replace(missing_go_left=side)}, criterion)
            for side in (False, True)
        )
        if not has_missing:
            return rule._replace(missing_go_left=bool(left.row_counts[1] > left.row_counts[2]))
        children = np.stack([build_histogram(node, t.leaves - 1, 2) for t in (right, left)], 1)
        impurities = compute_split_impurities(node, children, criterion)
        return rule._replace(missing_go_left=bool(impurities.argmin()))

    def scan_thresholds(
        self, rows: np.ndarray, rule: Rule, criterion: str, max_count: int
    ) -> ThresholdScan:
        """Evaluate `rule` at each threshold in `rows`, or at `max_count` quantiles if more."""
        assert rule.split_type == THRESHOLD_SPLIT
        node = self._take_column(rows, rule.feature)
        column = node.X[:, 0].astype(np.float64)
        is_missing = np.isnan(column)
        values = np.sort(column[~is_missing])
        last_left = np.flatnonzero(values[:-1] < values[1:])
        if len(last_left) > max_count:
            ranks = np.linspace(last_left[0], last_left[-1], max_count)
            last_left = np.unique(last_left[np.searchsorted(last_left, ranks)])
        if self._data.schema.features[rule.feature].levels:
            thresholds = values[last_left] + 0.5
        else:
            thresholds = np.array([compute_midpoint(*values[i : i + 2]) for i in last_left])
        codes = np.searchsorted(thresholds, column)
        codes[is_missing] = 0 if rule.missing_go_left else len(thresholds)
        cumulative = build_histogram(node, codes, len(thresholds) + 1).cumsum(axis=0)
        left, total = cumulative[:-1], cumulative[-1:]
        impurity = compute_impurities(total, resolve_criterion(node, criterion))
        remaining = compute_split_impurities(node, np.stack((left, total - left)), criterion)
        left_counts = compute_weights(node, left).astype(np.int64)
        return ThresholdScan(thresholds, np.maximum(impurity - remaining, 0), left_counts)

    def _take_column(self, rows: np.ndarray, feature: int) -> Dataset:
        """Return `rows` with `feature` as the only column of `X`. The schema is not narrowed."""
        return replace(self._data, X=self._data.X[rows, feature][:, None], y=self._data.y[rows])

    def _grow(self, rows: np.ndarray, features: slice, params: GrowthParams) -> GrownTrees:
        codes = self._encoding.codes
        code_counts = codes.code_counts[features]
        search_order = codes.search_order if len(code_counts) > 1 else np.zeros(1, np.uint32)
        subset = codes._replace(
            bins=codes.bins[features].take(rows, axis=1),
            bins_by_row=NO_BINS,
            ranks=codes.ranks[features].take(rows, axis=1),
            code_counts=code_counts,
            is_categorical=codes.is_categorical[features],
            search_order=search_order,
        )
        encoding = RankEncoding(
            subset, True, self._encoding.values, self._encoding.value_starts[features]
        )
        # Given an encoding, the builder reads only the shape of `X`.
        shape_only = np.broadcast_to(np.nan, (len(rows), len(code_counts)))
        node = replace(self._data, X=shape_only, y=self._data.y[rows])
        return TreeBuilder(node, params, encoding).grow_trees(range(1))
