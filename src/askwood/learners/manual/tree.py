"""A tree as a mapping from node path to split rule, and its statistics on a dataset.

A path is the branches from the root: "" is the root, and "LR" is the right child of its left child.
Unlike a node index, it survives edits elsewhere in the tree.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.schema import Schema
from askwood.learners.cart.criterion import compute_impurities
from askwood.learners.cart.params import resolve_criterion
from askwood.learners.cart.ranking import build_histogram, compute_weights
from askwood.model.model import Link, Model
from askwood.model.prediction.predictor import Predictor
from askwood.model.trees import (
    CATEGORICAL_SPLIT,
    LEAF,
    MISSING_SPLIT,
    THRESHOLD_SPLIT,
    Trees,
    make_trees,
)


class Rule(NamedTuple):
    """One split, in the encoding of `Trees`. `categories` holds the left child's level indices."""

    feature: int
    split_type: int
    threshold: float = 0.0
    categories: tuple[int, ...] = ()
    missing_go_left: bool = False


type Rules = Mapping[str, Rule]  # by path; a node without a rule is a leaf

_LEAF_RULE = Rule(LEAF, THRESHOLD_SPLIT)


def list_paths(rules: Rules) -> list[str]:
    """Return the path of every node, breadth-first, which is the node order of `build_trees`."""
    paths = [""]
    for path in paths:
        if path in rules:
            paths.extend((path + "L", path + "R"))
    return paths


def build_trees(rules: Rules) -> Trees:
    """Return the structure of the tree, with zero weights and values."""
    node_rules = [rules.get(path, _LEAF_RULE) for path in list_paths(rules)]
    feature, split_type, threshold, categories, missing_go_left = zip(*node_rules, strict=True)
    is_split = np.array(feature) != LEAF
    is_categorical = np.array(split_type) == CATEGORICAL_SPLIT
    offsets = np.cumsum([0, *map(len, categories)])
    return make_trees(
        feature=feature,
        split_type=split_type,
        threshold=np.where(is_categorical, is_categorical.cumsum() - 1, threshold),
        missing_go_left=missing_go_left,
        left=np.where(is_split, 2 * is_split.cumsum() - 1, 0),
        weight=np.zeros(len(feature)),
        value=np.zeros(len(feature)),
        sets=np.column_stack((offsets[:-1], offsets[1:]))[is_categorical],
        members=[category for members in categories for category in members],
    )


def extract_rules(schema: Schema, trees: Trees, root_path: str = "") -> dict[str, Rule]:
    """Return the rules of a single tree, with its root placed at `root_path`."""
    paths = {0: root_path}
    rules = {}
    for node in np.flatnonzero(trees.feature != LEAF).tolist():
        left = int(trees.left[node])
        paths[left] = paths[node] + "L"
        paths[left + 1] = paths[node] + "R"
        rules[paths[node]] = extract_rule(schema, trees, node)
    return rules


def extract_rule(schema: Schema, trees: Trees, node: int) -> Rule:
    """Return the rule of a split node. A threshold on levels is halfway to the next level."""
    feature = int(trees.feature[node])
    split_type = int(trees.split_type[node])
    rule = Rule(feature, split_type, missing_go_left=bool(trees.missing_go_left[node]))
    if split_type == MISSING_SPLIT:
        return rule
    if split_type == CATEGORICAL_SPLIT:
        return rule._replace(categories=tuple(sorted(trees.get_set_members(node).tolist())))
    threshold = float(trees.threshold[node])
    has_levels = bool(schema.features[feature].levels)
    return rule._replace(threshold=threshold // 1 + 0.5 if has_levels else threshold)


def remove_subtree(rules: Rules, path: str) -> dict[str, Rule]:
    """Return the rules with the node at `path` as a leaf."""
    return {other: rule for other, rule in rules.items() if not other.startswith(path)}


@dataclass(frozen=True, eq=False)
class FittedTree:
    """The tree of `rules`, with node statistics from the unweighted rows of `data`."""

    data: Dataset
    rules: Rules
    criterion: str

    @cached_property
    def node_indices(self) -> dict[str, int]:
        return {path: index for index, path in enumerate(list_paths(self.rules))}

    @cached_property
    def row_counts(self) -> np.ndarray:
        return compute_weights(self.data, self._sums).astype(np.int32)

    @cached_property
    def leaves(self) -> np.ndarray:
        """The node index of the leaf of each row of `data`."""
        return self.find_leaves(self.data.X)

    @cached_property
    def model(self) -> Model:
        """The tree as CART would return it. Every node must have rows."""
        data = self.data
        output_count = data.target.output_count
        if data.target.classes:
            totals = self._sums[:, -output_count:]
        else:  # from uncentered targets, so that a pure leaf of integers is exact
            totals = self._sum_subtrees(np.bincount(self.leaves, data.y, len(self._sums))[:, None])
        values = totals / self.row_counts[:, None]
        trees = self._predictor.trees._replace(
            weight=self.row_counts.astype(np.float64),
            value=values.ravel(),
            value_start=np.array([0, values.size], np.int64),
            width=np.array([output_count], np.int32),
        )
        impurity = compute_impurities(self._sums, resolve_criterion(data, self.criterion))
        extras = {"impurity": impurity, "n_rows": self.row_counts}
        base = np.zeros(output_count)
        return Model(data.schema, data.target, trees, base, Link.IDENTITY, "tree", extras=extras)

    @cached_property
    def node_predictions(self) -> np.ndarray:
        """Each node's class probabilities or mean target."""
        return self.model.apply_inverse_link(self.model.trees.get_node_values().copy())

    def find_leaves(self, X: np.ndarray) -> np.ndarray:
        return self._predictor.find_leaves(X)[:, 0].astype(np.intp)

    def find_rows(self, path: str) -> np.ndarray:
        """Return the indices of the rows of `data` that reach the node at `path`."""
        is_descendant = np.array([other.startswith(path) for other in self.node_indices])
        return np.flatnonzero(is_descendant[self.leaves])

    def iterate_impure_leaves(self, path: str) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the path and the row indices of each impure leaf at or below `path`."""
        rows_by_leaf = np.argsort(self.leaves, kind="stable")
        stops = np.bincount(self.leaves, minlength=len(self.node_indices)).cumsum()
        for leaf_path, node in self.node_indices.items():
            if leaf_path.startswith(path) and leaf_path not in self.rules:
                rows = rows_by_leaf[stops[node] - self.row_counts[node] : stops[node]]
                if np.ptp(self.data.y[rows]):
                    yield leaf_path, rows

    def remove_empty_nodes(self) -> FittedTree:
        """Replace each split that has a child without rows by the subtree of its other child."""
        if self.row_counts.all():
            return self
        rules = {}
        pending = [("", "")]
        while pending:
            old_path, new_path = pending.pop()
            if old_path not in self.rules:
                continue
            branches = [b for b in "LR" if self.row_counts[self.node_indices[old_path + b]]]
            if len(branches) == 1:
                pending.append((old_path + branches[0], new_path))
            else:
                rules[new_path] = self.rules[old_path]
                pending += [(old_path + branch, new_path + branch) for branch in branches]
        return FittedTree(self.data, rules, self.criterion)

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(build_trees(self.rules), self.data.schema.category_counts)

    @cached_property
    def _sums(self) -> np.ndarray:
        return self._sum_subtrees(build_histogram(self.data, self.leaves, len(self.node_indices)))

    def _sum_subtrees(self, sums: np.ndarray) -> np.ndarray:
        """Fill in the internal nodes of `sums`, (nodes, width), from its leaves."""
        left = self._predictor.trees.left
        depths = np.array(list(map(len, self.node_indices)))
        for depth in reversed(range(depths[-1])):
            nodes = np.flatnonzero((depths == depth) & (left > 0))
            sums[nodes] = sums[left[nodes]] + sums[left[nodes] + 1]
        return sums
