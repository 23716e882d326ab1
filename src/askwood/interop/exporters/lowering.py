"""Simpler forms of a model's trees, for targets that evaluate only static expressions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from askwood.data.schema import Label
from askwood.model.model import Model
from askwood.model.prediction.traversal import compute_node_depths
from askwood.model.trees import CATEGORICAL_SPLIT, LEAF, THRESHOLD_SPLIT, Trees
from askwood.utils.errors import AskwoodError

MIN_RANKED_LEVELS = 32  # smaller sets are always listed


class Ranking(NamedTuple):
    """A derived feature: the rank of a category's level in an ordering that many sets share."""

    feature: int
    levels: np.ndarray  # in order; any other level ranks after them all


class ScalarTree(NamedTuple):
    """A tree's contribution to one output."""

    output: int
    tree: Trees
    value: np.ndarray  # by node; valid where `is_constant`
    is_constant: np.ndarray  # by node: all leaves of its subtree have the same value


def reject_blending(model: Model, target: str) -> None:
    if model.missing == "blend":
        raise AskwoodError(
            f"{target} cannot follow both branches for a missing value, as this model's "
            "missing='blend' does. Export to Python or JavaScript, or fit with missing='learned'."
        )


def is_large_integer(level: Label) -> bool:
    """Whether float64 cannot distinguish `level` from a neighbouring integer."""
    return type(level) is int and abs(level) >= 2**53


def convert_sets_to_rankings(model: Model) -> tuple[Trees, list[Ranking]]:
    """Replace long prefixes of one ordering by thresholds on rankings, indexed after features."""
    trees = model.trees
    nodes = np.flatnonzero(trees.split_type == CATEGORICAL_SPLIT)
    start, stop = trees.sets[trees.threshold[nodes].astype(np.int64)].T
    keys = np.column_stack((trees.feature[nodes], start))
    orderings, ordering_index = np.unique(keys, axis=0, return_inverse=True)
    member_count = np.bincount(ordering_index, stop - start)
    max_length = np.zeros(len(orderings), np.int64)
    np.maximum.at(max_length, ordering_index, stop - start)
    is_ranked = (max_length > MIN_RANKED_LEVELS) & (member_count > 2 * max_length)
    rankings = [
        Ranking(feature, trees.members[offset : offset + length])
        for (feature, offset), length in zip(
            orderings[is_ranked].tolist(), max_length[is_ranked], strict=True
        )
    ]
    mask = is_ranked[ordering_index]
    ranking_features = len(model.schema.features) + np.cumsum(is_ranked) - 1
    trees = trees._replace(
        feature=trees.feature.copy(),
        split_type=trees.split_type.copy(),
        threshold=trees.threshold.copy(),
    )
    trees.feature[nodes[mask]] = ranking_features[ordering_index[mask]]
    trees.split_type[nodes[mask]] = THRESHOLD_SPLIT
    trees.threshold[nodes[mask]] = (stop - start - 1)[mask]
    return trees, rankings


def iterate_scalar_trees(trees: Trees) -> Iterator[ScalarTree]:
    """Yield each tree once for each of its outputs, in summation order."""
    all_depths = compute_node_depths(trees)
    for index in range(trees.n_trees):
        tree = trees.slice_trees(index, index + 1)
        value = tree.get_node_values().copy()
        is_constant = np.repeat((tree.feature == LEAF)[:, None], value.shape[1], axis=1)
        depths = all_depths[trees.node_start[index] : trees.node_start[index + 1]]
        for depth in range(depths.max() - 1, -1, -1):
            nodes = np.flatnonzero((depths == depth) & (tree.feature != LEAF))
            left = tree.left[nodes]
            value[nodes] = value[left]
            is_constant[nodes] = (
                is_constant[left] & is_constant[left + 1] & (value[left] == value[left + 1])
            )
        for offset in range(value.shape[1]):
            output = int(tree.output[0]) + offset
            yield ScalarTree(output, tree, value[:, offset], is_constant[:, offset])
