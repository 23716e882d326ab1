"""Cost-complexity pruning, with the complexity selected on a validation set."""

import numpy as np

from askwood.data.dataset import Dataset
from askwood.learners.cart.pruning import apply_leaf_mask, compute_leaf_masks, find_terminal_nodes
from askwood.learners.cart.tree import list_ccp_alphas
from askwood.model.metrics import Metric
from askwood.model.model import Model


def prune_to_best_score(model: Model, validation: Dataset, metric: Metric) -> Model:
    """Return the smallest of `model` and its prunings that has the best `metric`."""
    masks = compute_leaf_masks(model, ccp_alpha=np.union1d(0.0, list_ccp_alphas(model)))
    predictions = model.apply_inverse_link(model.trees.get_node_values().copy())
    scores = np.array(
        [
            metric(validation.y, predictions.take(leaves, axis=0))
            for leaves in find_terminal_nodes(model, validation.X, masks)
        ]
    )
    best_score = scores.max() if metric.higher_is_better else scores.min()
    is_best = np.isclose(scores, best_score, rtol=1e-12, atol=0)
    return apply_leaf_mask(model, masks[np.flatnonzero(is_best)[-1]])
