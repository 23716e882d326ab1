"""Remove the leaves of few subjects, and round the weights and values that reveal counts."""

from dataclasses import replace

import numpy as np

from askwood.model.model import Link, Model
from askwood.model.prediction.traversal import compute_node_depths
from askwood.model.terms import is_additive
from askwood.model.trees import CATEGORICAL_SPLIT, LEAF, Trees, make_trees
from askwood.model_selection.redaction import MIN_SUBJECTS, count_rows, count_subjects

MAX_LEAF_INDICES_PER_BATCH = 1 << 22
FRACTION_STEP = 1 / 16  # A power of two, so that the products and their ratios are exact.
MIN_FRACTION = 1 / 64
RAW_SCORE_STEP = 1 / 32


def estimate_row_counts(model: Model) -> np.ndarray:
    """Return each node's number of training rows, from its weight if the model stores no count."""
    if "n_rows" in model.extras:
        return model.extras["n_rows"]
    weight = model.trees.weight
    row_count = count_rows(model.schema)
    if not (row_count and weight.any()):
        return weight / weight.min(where=weight > 0, initial=1)
    mean_weight = weight.max() / row_count
    return weight / mean_weight if mean_weight > 1.5 or (weight % 1).any() else weight


def merge_small_leaves(model: Model, X: np.ndarray, groups: np.ndarray | None) -> Model:
    """Return a model in which `MIN_SUBJECTS` subjects of `X` reach every leaf but a root."""
    while True:
        counts = _count_leaf_subjects(model, X, groups)
        merged = remove_small_nodes(model, counts)
        # A subject can be in two sibling leaves, so the sum for their parent is an upper bound.
        if groups is None or merged.n_leaves == model.n_leaves:
            return merged
        model = merged


def _count_leaf_subjects(model: Model, X: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    trees = model.trees
    batch_size = max(1, MAX_LEAF_INDICES_PER_BATCH // len(X))
    counts = []
    for start in range(0, trees.n_trees, batch_size):
        batch = trees.slice_trees(start, min(start + batch_size, trees.n_trees))
        leaves = replace(model, trees=batch).predictor.find_leaves(X, 1) + batch.node_start[:-1]
        subjects = None if groups is None else groups[:, None]
        counts.append(count_subjects(leaves, subjects, len(batch.feature)))
    return np.concatenate([np.zeros(0), *counts])


def _list_splits_by_depth(trees: Trees) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the split nodes of each depth, with the indices of their left children."""
    left = np.repeat(trees.node_start[:-1], np.diff(trees.node_start)) + trees.left
    nodes = np.flatnonzero(trees.feature != LEAF)
    depths = compute_node_depths(trees)[nodes]
    nodes_by_depth = np.split(
        nodes[depths.argsort(kind="stable")], np.bincount(depths).cumsum()[:-1]
    )
    return [(depth_nodes, left[depth_nodes]) for depth_nodes in nodes_by_depth]


def remove_small_nodes(model: Model, leaf_counts: np.ndarray) -> Model:
    """Remove each split that has a child with fewer than `MIN_SUBJECTS` in `leaf_counts`.

    A split between two leaves becomes a leaf. Otherwise the larger child's subtree replaces it.
    """
    model = _convert_terms_to_trees(model)
    trees = model.trees
    counts = np.array(leaf_counts, np.float64)
    is_leaf = trees.feature == LEAF
    replacement = np.arange(len(counts))
    children = np.zeros((len(counts), 2), np.int64)
    for nodes, left in reversed(_list_splits_by_depth(trees)):
        counts[nodes] = counts[left] + counts[left + 1]
        children[nodes] = replacement[np.column_stack((left, left + 1))]
        larger = replacement[np.where(counts[left + 1] > counts[left], left + 1, left)]
        is_small = np.minimum(counts[left], counts[left + 1]) < MIN_SUBJECTS - 1e-9
        has_empty_child = np.minimum(trees.weight[left], trees.weight[left + 1]) == 0
        is_leaf[nodes] = is_small & is_leaf[larger] & ~has_empty_child
        replacement[nodes] = np.where(is_small & ~is_leaf[nodes], larger, nodes)

    nodes_by_depth = [replacement[trees.node_start[:-1]]]
    while len(parents := nodes_by_depth[-1][~is_leaf[nodes_by_depth[-1]]]):
        nodes_by_depth.append(children[parents].ravel())
    tree_of_node = np.repeat(np.arange(trees.n_trees), np.diff(trees.node_start))
    order = np.concatenate(nodes_by_depth)
    order = order[tree_of_node[order].argsort(kind="stable")]
    tree_indices = tree_of_node[order]
    is_split = ~is_leaf[order]
    node_start = np.searchsorted(tree_indices, np.arange(trees.n_trees + 1))
    new_index = np.zeros(len(counts), np.int64)
    new_index[order] = np.arange(len(order)) - node_start[tree_indices]
    widths = trees.width[tree_indices]
    offsets = trees.value_start[tree_indices] + (order - trees.node_start[tree_indices]) * widths
    value_indices = np.repeat(offsets - widths.cumsum() + widths, widths) + np.arange(widths.sum())
    has_sets = (trees.split_type[order][is_split] == CATEGORICAL_SPLIT).any()
    merged = make_trees(
        feature=np.where(is_split, trees.feature[order], LEAF),
        split_type=np.where(is_split, trees.split_type[order], 0),
        threshold=np.where(is_split, trees.threshold[order], 0.0),
        missing_go_left=trees.missing_go_left[order] & is_split,
        left=np.where(is_split, new_index[children[order, 0]], 0),
        weight=trees.weight[order],
        value=trees.value[value_indices],
        node_start=node_start,
        output=trees.output,
        width=trees.width,
        sets=trees.sets if has_sets else (),
        members=trees.members if has_sets else (),
    )
    return replace(model, trees=merged, extras={})


def _convert_terms_to_trees(model: Model) -> Model:
    """Return an additive model as an equivalent booster, whose leaves may be merged.

    A term's missing-value leaf is removed if it is small. Missing values then reach the other
    splits, where they must take the heavier side.
    """
    if not is_additive(model):
        return model
    trees = model.trees
    left = np.repeat(trees.node_start[:-1], np.diff(trees.node_start)) + trees.left
    is_left_heavier = trees.weight[left] >= trees.weight[left + 1]
    missing_go_left = trees.missing_go_left | (is_left_heavier & (trees.feature != LEAF))
    return replace(model, learner="boost", trees=trees._replace(missing_go_left=missing_go_left))


def round_statistics(model: Model) -> Model:
    """Round the split fractions, leaf values and base score, from which counts would follow.

    Afterwards a node's weight is the rounded row count times the rounded fractions above it.
    """
    trees = model.trees
    weight = np.full(len(trees.weight), max(1.0, float(f"{count_rows(model.schema):.2g}")))
    for nodes, left in _list_splits_by_depth(trees):
        total = trees.weight[left] + trees.weight[left + 1]
        fraction = np.divide(trees.weight[left], total, np.full(len(left), 0.5), where=total > 0)
        fraction = np.rint(fraction / FRACTION_STEP) * FRACTION_STEP
        fraction = fraction.clip(MIN_FRACTION, 1 - MIN_FRACTION)
        weight[left], weight[left + 1] = weight[nodes] * fraction, weight[nodes] * (1 - fraction)
    value = trees.value
    base = model.base
    if model.link is Link.IDENTITY and model.target.classes:
        probabilities = value.reshape(len(weight), -1) * trees.n_trees
        value = (
            _round_probabilities(probabilities, model.decision_threshold).ravel() / trees.n_trees
        )
    elif model.link is Link.IDENTITY:
        spread = np.ptp(value) or np.abs(value).max(initial=0)
        if model.learner in ("tree", "optimal", "forest"):
            value = _round_to_scale(value, spread / 100)
        base = _round_to_scale(base, spread / 100)
    else:
        base = np.rint(base / RAW_SCORE_STEP) * RAW_SCORE_STEP
    return replace(model, trees=trees._replace(weight=weight, value=value), base=base)


def _round_to_scale(values: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    """Round to the largest power of ten that is at most `scale`."""
    step = 10.0 ** np.floor(np.log10(np.where(np.greater(scale, 1e-300), scale, 1)))
    return np.where(np.greater(scale, 1e-300), np.rint(values / step) * step, values)


def _round_probabilities(probabilities: np.ndarray, threshold: float) -> np.ndarray:
    """Round to a multiple of 0.02, or near 0 and 1 to one digit, keeping the predicted class."""
    distance = np.minimum(probabilities, 1 - probabilities)
    rounded = np.where(
        distance < 0.02, _round_to_scale(probabilities, distance), np.rint(probabilities * 50) / 50
    )
    if probabilities.shape[1] == 1:
        is_positive = probabilities > threshold
        margin = min(0.01, threshold / 2, (1 - threshold) / 2)
        nearest = np.where(is_positive, threshold + margin, threshold - margin)
        return np.where((rounded > threshold) == is_positive, rounded, nearest)
    predicted = probabilities.argmax(axis=1)
    tied = np.flatnonzero(rounded.argmax(axis=1) != predicted)
    rounded[tied, predicted[tied]] += 0.01
    return rounded / rounded.sum(axis=1, keepdims=True)
