"""The read-only part of `TreeEditor`: the nodes, their rows and their candidate splits."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from askwood.learners.cart.builder import GrownTrees
from askwood.learners.manual.arithmetic import (
    NodeStatistics,
    SplitReport,
    summarize_node,
    summarize_split,
)
from askwood.learners.manual.rules import decode_rule
from askwood.learners.manual.search import NodeSearch
from askwood.learners.manual.tree import (
    FittedTree,
    Rule,
)
from askwood.model.trees import THRESHOLD_SPLIT
from askwood.model.wording import Condition, format_answers
from askwood.utils.errors import AskwoodError, check_choice, format_invalid_value
from askwood.utils.validation import check_integer
from askwood.workflows.three_way_split import ThreeWaySplit

MAX_CACHED_RANKINGS = 64


@dataclass(frozen=True)
class Node:
    """One node of an edited tree.

    Attributes
    ----------
    path : str
        The branches from the root, such as "LR". The root is "".
    statistics : NodeStatistics
        The row count, class counts, prediction and impurity of its training rows.
    split : SplitReport or None
        The node's split, or None for a leaf.
    """

    path: str
    statistics: NodeStatistics
    split: SplitReport | None


class TreeInspector:
    """A tree on the training rows of `sets`. It has one leaf until a subclass replaces `_tree`."""

    def __init__(self, sets: ThreeWaySplit, criterion: str | None) -> None:
        self._sets = sets
        self._train = sets.train
        self._search = NodeSearch(self._train)
        self._rankings: dict[tuple, list[SplitReport]] = {}
        self._tree = FittedTree(self._train, {}, self._check_criterion(criterion))

    @property
    def criterion(self) -> str:
        """The impurity that ranks splits. Assigning it does not change the tree."""
        return self._tree.criterion

    @criterion.setter
    def criterion(self, criterion: str) -> None:
        self._tree = replace(self._tree, criterion=self._check_criterion(criterion))

    @property
    def paths(self) -> list[str]:
        """The path of every node, breadth-first."""
        return list(self._tree.node_indices)

    def get_node(self, path: str = "") -> Node:
        """Return a node's training statistics and its split.

        Parameters
        ----------
        path : str, default=""
            The path of the node.

        Returns
        -------
        Node
            Its `path`, its `statistics`, and its `split`, which is None for a leaf.
        """
        index = self._find_node(path)
        model = self._tree.model
        tree = GrownTrees(model.trees, model.extras["impurity"], self._tree.row_counts)
        if path not in self._tree.rules:
            return Node(path, summarize_node(self._train, tree, index), None)
        split = summarize_split(self._train, tree, index, self.criterion)
        return Node(path, split.parent, split)

    def get_rows(self, path: str = "", limit: int | None = None) -> pl.DataFrame:
        """Return the training rows that reach a node, in table order.

        Parameters
        ----------
        path : str, default=""
            The path of the node.
        limit : int, optional
            The maximum number of rows. If the node has more, they are sampled at even intervals.

        Returns
        -------
        polars.DataFrame
            The target, then the columns that the tree can use.
        """
        rows = self._find_rows(path)
        if limit is not None and len(rows) > check_integer("limit", limit, 1):
            rows = rows[np.arange(limit) * len(rows) // limit]
        return self._sets.train_frame[rows]

    def rank_splits(self, path: str = "") -> list[SplitReport]:
        """Return the best split of a node on each feature, by descending gain.

        Parameters
        ----------
        path : str, default=""
            The path of the node.

        Returns
        -------
        list of SplitReport
            Empty if the node is pure, or no feature varies in it.
        """
        self._find_node(path)
        ancestors = (self._tree.rules[path[:depth]] for depth in range(len(path)))
        key = (self.criterion, path, *ancestors)
        if (ranking := self._rankings.pop(key, None)) is None:
            stumps = self._search.grow_stumps(self._find_rows(path), self.criterion)
            ranking = [summarize_split(self._train, stump, 0, self.criterion) for stump in stumps]
        self._rankings[key] = ranking
        if len(self._rankings) > MAX_CACHED_RANKINGS:
            del self._rankings[next(iter(self._rankings))]
        return list(ranking)

    def scan_thresholds(self, path: str = "", max_count: int = 200) -> pl.DataFrame:
        """Evaluate the other thresholds of a node's split, with its missing side unchanged.

        Parameters
        ----------
        path : str, default=""
            The path of a node with a threshold split.
        max_count : int, default=200
            The maximum number of thresholds. If there are more, they are sampled at quantiles.

        Returns
        -------
        polars.DataFrame
            In ascending order: `threshold` as `adjust` takes it, the left branch's `text` and
            `left_count`, and the `gain`.
        """
        rule = self._get_rule(path)
        if rule.split_type != THRESHOLD_SPLIT:
            raise AskwoodError(f"The split at `path={path!r}` has no threshold.")
        max_count = check_integer("max_count", max_count, 2)
        scan = self._search.scan_thresholds(self._find_rows(path), rule, self.criterion, max_count)
        schema = self._train.schema
        thresholds = scan.thresholds.tolist()
        conditions = [Condition(up_to=x, includes_missing=False) for x in thresholds]
        arguments = [decode_rule(schema, rule._replace(threshold=x)) for x in thresholds]
        texts = [format_answers(schema.features[rule.feature], c) for c in conditions]
        return pl.DataFrame(
            {
                "threshold": pl.Series([entry["threshold"] for entry in arguments], strict=False),
                "text": pl.Series(texts, dtype=pl.String),
                "left_count": scan.left_counts,
                "gain": scan.gains,
            }
        )

    def count_categories(self, path: str = "") -> dict[Any, int]:
        """Count a node's training rows by the categories of its split's feature.

        Parameters
        ----------
        path : str, default=""
            The path of a node that is split on an unordered feature.

        Returns
        -------
        dict
            The row count of each category that occurs in the node, in descending order.
        """
        index = self._get_rule(path).feature
        if not self._train.schema.category_counts[index]:
            raise AskwoodError(f"The split at `path={path!r}` has no categories.")
        column = self._train.X[self._find_rows(path), index]
        counts = np.bincount(column[~np.isnan(column)].astype(np.intp))
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        return {self._train.schema.features[index].levels[i]: int(counts[i]) for i in order}

    def _check_criterion(self, criterion: str | None) -> str:
        choices = ("gini", "entropy") if self._train.target.classes else ("squared_error",)
        if criterion is not None:
            check_choice("criterion", criterion, choices)
        return criterion or choices[0]

    def _find_node(self, path: str) -> int:
        if not isinstance(path, str) or path not in self._tree.node_indices:
            expected = "the path of a node in the current tree, such as '' or 'LR'"
            raise AskwoodError(format_invalid_value("path", path, expected))
        return self._tree.node_indices[path]

    def _find_rows(self, path: str) -> np.ndarray:
        self._find_node(path)
        return self._tree.find_rows(path)

    def _get_rule(self, path: str) -> Rule:
        self._find_node(path)
        if path not in self._tree.rules:
            raise AskwoodError(f"The node at `path={path!r}` is a leaf. Split it first.")
        return self._tree.rules[path]
