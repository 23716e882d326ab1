"""Gain importance: each column's fraction of the total split gain in training."""

import numpy as np
from scipy.special import xlogy

from askwood.data.derived_values import sum_by_source_column
from askwood.model.model import Model
from askwood.model.terms import read_terms
from askwood.model.trees import LEAF, Trees


def compute_gain_importances(model: Model) -> np.ndarray:
    """Return each source column's fraction of the gain, as recorded or else from the nodes."""
    column_count = len(model.schema.columns)
    recorded = model.extras.get("column_gain")
    if recorded is not None and recorded.shape == (column_count,) and recorded.max() > 0:
        relative = np.maximum(recorded / recorded.max(), 0)
        return relative / relative.sum()
    if model.learner == "additive":
        return _compute_term_variance_fractions(model)
    trees = model.trees
    nodes = np.flatnonzero(trees.feature != LEAF)
    tree_indices = np.searchsorted(trees.node_start, nodes, "right") - 1
    left_children = trees.node_start[tree_indices] + trees.left[nodes]
    impurity = model.extras.get("impurity")
    if model.has_label_leaves:  # the information gain about which item it is
        gains = _compute_cost_decrease(xlogy(trees.weight, trees.weight), nodes, left_children)
    elif impurity is not None:
        gains = _compute_cost_decrease(trees.weight * impurity, nodes, left_children)
    else:
        gains = _compute_squared_error_gains(trees, tree_indices, left_children)
    feature_count = len(model.schema.features)
    feature_gains = np.bincount(trees.feature[nodes], np.maximum(gains, 0), feature_count)
    totals = sum_by_source_column(model.schema, feature_gains)
    return totals / (totals.sum() or 1.0)


def _compute_term_variance_fractions(model: Model) -> np.ndarray:
    """Divide each term's variance equally. Its tree would credit a pair to the second feature."""
    variances = np.zeros(len(model.schema.features))
    for term in read_terms(model):
        fractions = term.weights / (term.weights.sum() or 1.0)
        variance = (np.square(term.scores).sum(axis=-1) * fractions).sum()
        variances[list(term.features)] += variance / len(term.features)
    totals = sum_by_source_column(model.schema, variances)
    return totals / (totals.sum() or 1.0)


def _compute_cost_decrease(
    cost: np.ndarray, parents: np.ndarray, left_children: np.ndarray
) -> np.ndarray:
    return cost[parents] - cost[left_children] - cost[left_children + 1]


def _compute_squared_error_gains(
    trees: Trees, tree_indices: np.ndarray, left_children: np.ndarray
) -> np.ndarray:
    """Return the decrease in squared error from giving each split's children separate values.

    This is the training gain of a Gini or squared-error forest, and otherwise an estimate.
    """
    widths = trees.width[tree_indices]
    local_children = left_children - trees.node_start[tree_indices]
    left_offsets = trees.value_start[tree_indices] + local_children * widths
    squared_distances = np.zeros(len(tree_indices))
    for output in range(widths.max(initial=0)):
        has_output = widths > output
        offsets = left_offsets[has_output] + output
        differences = trees.value[offsets] - trees.value[offsets + widths[has_output]]
        squared_distances[has_output] += differences**2
    left_weights = trees.weight[left_children]
    right_weights = trees.weight[left_children + 1]
    total_weights = np.maximum(left_weights + right_weights, np.finfo(float).tiny)
    return squared_distances * left_weights * (right_weights / total_weights)
