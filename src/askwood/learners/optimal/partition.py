"""A tree as a recursive partition of the training rows, and its conversion to and from a model."""

from dataclasses import dataclass

import numpy as np

from askwood.data.bin_edges import compute_midpoint
from askwood.data.dataset import Dataset
from askwood.learners.optimal.problem import get_row_weights
from askwood.model.model import Link, Model
from askwood.model.trees import CATEGORICAL_SPLIT, LEAF, MISSING_SPLIT, THRESHOLD_SPLIT, make_trees


@dataclass(eq=False)
class PartitionNode:
    """A set of rows and its split. Thresholds are derived only when a model is built."""

    rows: np.ndarray
    feature: int = LEAF  # ignored without children
    children: tuple[PartitionNode, ...] = ()  # none or two, in either order

    def list_nodes_at_depth(self, depth: int) -> list[PartitionNode]:
        nodes = [self]
        for _ in range(depth):
            nodes = [child for node in nodes for child in node.children]
        return nodes

    def list_leaves(self) -> list[PartitionNode]:
        return [leaf for child in self.children for leaf in child.list_leaves()] or [self]

    def replace_split(self, other: PartitionNode) -> None:
        """Adopt the subtree of `other`, which has the same rows."""
        self.feature = other.feature
        self.children = other.children


def extract_partition(model: Model, X: np.ndarray) -> PartitionNode:
    """Return the partition of the encoded rows `X` by the single tree in `model`."""
    trees = model.trees
    leaves = model.predictor.find_leaves(X, 1)[:, 0]
    nodes: dict[int, PartitionNode] = {}
    for index in reversed(range(len(trees.feature))):
        if trees.feature[index] == LEAF:
            nodes[index] = PartitionNode(np.flatnonzero(leaves == index))
        else:
            children = nodes[trees.left[index]], nodes[trees.left[index] + 1]
            rows = np.concatenate([child.rows for child in children])
            nodes[index] = PartitionNode(rows, int(trees.feature[index]), children)
    return nodes[0]


def build_model(root: PartitionNode, data: Dataset) -> Model:
    """Return the tree that partitions `data` as `root` does, with nodes in breadth-first order."""
    weight = get_row_weights(data)
    nodes = [root]
    splits = []
    sets: list[tuple[int, int]] = []
    members: list[int] = []
    for node in nodes:
        if not node.children:
            splits.append((LEAF, 0, 0.0, False, 0))
            continue
        split_type, threshold, missing_go_left, children = _derive_split(node, data, weight)
        if split_type == CATEGORICAL_SPLIT:
            categories = np.unique(data.X[children[0].rows, node.feature])
            threshold = len(sets)
            start = len(members)
            members += categories[~np.isnan(categories)].astype(int).tolist()
            sets.append((start, len(members)))
        splits.append((node.feature, split_type, threshold, missing_go_left, len(nodes)))
        nodes += children
    split_fields = ("feature", "split_type", "threshold", "missing_go_left", "left")
    stats = [_compute_node_stats(data, weight, np.sort(node.rows)) for node in nodes]
    weights, values, impurities = zip(*stats, strict=True)
    trees = make_trees(
        **dict(zip(split_fields, zip(*splits, strict=True), strict=True)),
        weight=weights,
        value=values,
        width=data.target.output_count,
        sets=sets,
        members=members,
    )
    row_counts = np.array([len(node.rows) for node in nodes], np.int32)
    extras = {"impurity": np.array(impurities), "n_rows": row_counts}
    base = np.zeros(data.target.output_count)
    return Model(data.schema, data.target, trees, base, Link.IDENTITY, "optimal", extras=extras)


def _derive_split(
    node: PartitionNode, data: Dataset, weight: np.ndarray
) -> tuple[int, float, bool, list[PartitionNode]]:
    """Return the split type, threshold, `missing_go_left`, and the left and right child.

    Missing values go to the heavier child unless the lighter has some. A category set names the
    lighter child.
    """
    children = sorted(node.children, key=lambda child: weight[child.rows].sum())
    lighter = children[0]
    values = {child: data.X[child.rows, node.feature] for child in children}
    is_missing = {child: np.isnan(values[child]) for child in children}
    if any(mask.all() for mask in is_missing.values()):
        children.sort(key=lambda child: not is_missing[child].all())
        return MISSING_SPLIT, 0.0, True, children
    split_type = CATEGORICAL_SPLIT
    threshold = 0.0
    if not data.schema.category_counts[node.feature]:
        children.sort(key=lambda child: np.nanmin(values[child]))
        low, high = np.nanmax(values[children[0]]), np.nanmin(values[children[1]])
        split_type = THRESHOLD_SPLIT
        threshold = compute_midpoint(float(low), float(high))
    missing_go_left = (children[0] is lighter) == is_missing[lighter].any()
    return split_type, threshold, missing_go_left, children


def _compute_node_stats(
    data: Dataset, weight: np.ndarray, rows: np.ndarray
) -> tuple[float, np.ndarray, float]:
    """Return a node's weight, its value, and its Gini impurity or variance."""
    y = data.y[rows]
    weight = weight[rows]
    total = weight.sum()
    if not data.target.classes:
        mean = y[0] + (weight / total * (y - y[0])).sum()  # exact where all targets are equal
        return total, np.array([mean]), (weight / total * (y - mean) ** 2).sum()
    class_weights = np.bincount(y, weight, len(data.target.classes))
    fractions = class_weights / class_weights.sum()
    return total, fractions[-data.target.output_count :], 1 - (fractions**2).sum()
