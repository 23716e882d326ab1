"""Fitting a single CART tree, with optional cross-validated pruning."""

from dataclasses import replace

import numpy as np

from askwood.data.cross_validation import cross_validate_losses, make_fold
from askwood.data.dataset import Dataset
from askwood.data.rank_encoding import RankEncoding
from askwood.data.splitting import Split
from askwood.learners.cart.builder import TreeBuilder
from askwood.learners.cart.params import TreeParams, resolve_criterion
from askwood.learners.cart.pruning import (
    compute_leaf_masks,
    find_terminal_nodes,
    prune,
    pruning_path,
)
from askwood.learners.cart.state import SQUARED_ERROR
from askwood.learners.cart.targets import ScaledTargets, compute_losses
from askwood.model.model import Link, Model
from askwood.model.trees import Trees

MAX_ALPHAS = 100


def fit_tree(data: Dataset, params: TreeParams, encoding: RankEncoding | None = None) -> Model:
    """Grow a tree, then prune it. Its extras hold each node's "impurity" and "n_rows"."""
    grown = TreeBuilder(data, params, encoding).grow_trees(range(1))
    trees = Trees(*(array.copy() for array in grown.trees))
    extras = {"impurity": grown.impurity.copy(), "n_rows": grown.row_count.copy()}
    base = np.zeros(data.target.output_count)
    model = Model(data.schema, data.target, trees, base, Link.IDENTITY, "tree", extras=extras)
    if params.min_gain:
        model = prune(model, min_gain=float(params.min_gain))
    ccp_alpha = params.ccp_alpha
    if isinstance(ccp_alpha, str):
        ccp_alpha = _select_ccp_alpha(model, data, params)
        model = replace(model, extras={**model.extras, "ccp_alpha": np.array([ccp_alpha])})
    return prune(model, ccp_alpha=ccp_alpha) if ccp_alpha else model


def list_ccp_alphas(model: Model) -> np.ndarray:
    """Return one `ccp_alpha` for each of up to `MAX_ALPHAS` prunings, in no particular order."""
    path = pruning_path(model)
    # Each interval of the pruning path is represented by the geometric mean of its ends.
    roots = np.sqrt(path)
    alphas = np.append(roots[:-1] * roots[1:], 2 * path[-1])
    if len(alphas) > MAX_ALPHAS:  # subsample the large trees, which differ least
        alphas = alphas[-np.unique(np.geomspace(1, len(path), MAX_ALPHAS).astype(int))]
    return alphas


def _select_ccp_alpha(model: Model, data: Dataset, params: TreeParams) -> float:
    """Return the largest `ccp_alpha` with the lowest out-of-fold loss under the criterion.

    For classes it is the Brier score, which varies less between folds than accuracy does.
    """
    alphas = list_ccp_alphas(model)
    if len(alphas) == 1:
        return 0.0
    unpruned = replace(params, ccp_alpha=0.0)
    kind = resolve_criterion(data, params.criterion)
    is_squared_error = bool(data.target.classes) or kind == SQUARED_ERROR
    scaled = None if is_squared_error and data.y.ndim == 1 else ScaledTargets(data, kind)

    def compute_errors(split: Split) -> np.ndarray:
        train, test = make_fold(data, split)
        tree = fit_tree(train, unpruned)
        leaves = find_terminal_nodes(tree, test.X, compute_leaf_masks(tree, ccp_alpha=alphas))
        values = tree.trees.get_node_values()
        if scaled is None:
            return sum_squared_errors(values, leaves, test)
        return _sum_losses(scaled, values, leaves, test)

    splits = replace(data.splitter, seed=params.seed).split(data)
    errors = cross_validate_losses(compute_errors, splits, n_jobs=params.n_jobs)
    return float(alphas[errors <= errors.min() * (1 + 1e-12)].max())


def _sum_losses(
    scaled: ScaledTargets, values: np.ndarray, leaves: np.ndarray, test: Dataset
) -> np.ndarray:
    """Return each pruning's loss, weighted by row and by output. `leaves` is (prunings, rows)."""
    y = test.y.reshape(len(test), -1) / scaled.scales
    values = values / scaled.scales
    weights = scaled.output_weights * (1.0 if test.weight is None else test.weight[:, None])
    return np.array(
        [(compute_losses(scaled.kind, y, values[nodes]) * weights).sum() for nodes in leaves]
    )


def sum_squared_errors(values: np.ndarray, leaves: np.ndarray, test: Dataset) -> np.ndarray:
    """Return the weighted squared error of each pruning. `leaves` is (prunings, rows)."""
    if values.shape[1] == 1:
        errors = np.square(values[leaves, 0] - test.y)
    else:
        errors = np.square(values).sum(axis=1)[leaves] - 2 * values[leaves, test.y] + 1
    return (errors if test.weight is None else errors * test.weight).sum(axis=1)
