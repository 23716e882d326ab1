"""Single-tree candidates: growth, smoothing, and selection of the pruning by inner CV."""

import itertools
from dataclasses import replace
from functools import cached_property

import numpy as np

from askwood.data.dataset import Dataset
from askwood.learners.cart.params import TreeParams
from askwood.learners.cart.pruning import (
    compute_leaf_masks,
    find_terminal_nodes,
    prune,
    pruning_path,
    simplify,
)
from askwood.learners.cart.tree import fit_tree, sum_squared_errors
from askwood.learners.optimal.fit import OptimalTreeParams, fit_optimal_tree
from askwood.learners.optimal.solver import StopReason
from askwood.model.metrics import get_metric
from askwood.model.model import Model
from askwood.model_selection.config import SearchConfig
from askwood.model_selection.inner_cv import FittedCandidate, InnerCV

DEPTHS = (0, 1, 2, 3, 4, 6, 9, 16)
ALPHA_COUNT = 16
MAX_OPTIMAL_WORK = 2e8  # per fit; nested CV makes dozens


def smooth_probabilities(model: Model) -> Model:
    """Shrink each node's class probabilities towards the class prior (m-estimate, m=1).

    This cannot change a majority. A forest is already an average, so m=1 applies to all its rows.
    """
    trees = model.trees
    if not model.target.classes:
        return model
    values = trees.value.reshape(len(trees.weight), -1)
    prior = values[trees.node_start[:-1]].mean(axis=0)
    row_counts = trees.weight[:, None] if trees.n_trees == 1 else trees.weight[0]
    values = values + (prior - values) / (row_counts + 1)
    return replace(model, trees=trees._replace(value=values.ravel()))


def finalize_tree(model: Model, config: SearchConfig) -> Model:
    """Smooth a tree, and merge leaves of equal label unless the metric uses probabilities."""
    model = replace(smooth_probabilities(model), decision_threshold=config.threshold)
    uses_probabilities = get_metric(model.target, config.metric).name in ("auc", "log_loss")
    return model if uses_probabilities else simplify(model)


def fit_constant(data: Dataset) -> Model:
    return fit_tree(data, TreeParams(max_depth=0))


def grow_tree(
    data: Dataset, config: SearchConfig, max_depth: int | None, penalize_categories: bool = True
) -> Model:
    params = TreeParams(
        max_depth=max_depth,
        min_samples_leaf=config.min_samples_leaf,
        min_samples_split=config.min_node or 2,
        category_penalty=float(penalize_categories),
        n_jobs=config.n_jobs,
    )
    return fit_tree(data, params)


def search_optimal_tree(data: Dataset, config: SearchConfig, depth: int) -> Model:
    """Fit the optimal tree within a work limit, which is higher for `model="optimal"`."""
    params = OptimalTreeParams(
        max_depth=depth,
        min_samples_leaf=config.min_child_rows,
        time_limit=None,
        max_work=MAX_OPTIMAL_WORK * (25 if config.model == "optimal" else 1),
        n_jobs=config.n_jobs,
    )
    return fit_optimal_or_raise(data, params)


def fit_optimal_or_raise(data: Dataset, params: OptimalTreeParams) -> Model:
    """Re-raise `KeyboardInterrupt`, which must end the whole search and not only this fit."""
    result = fit_optimal_tree(data, params)
    if result.stopped_by is StopReason.INTERRUPT:
        raise KeyboardInterrupt
    return result.model


def _encode_votes(values: np.ndarray, threshold: float) -> np.ndarray:
    """Replace each node's probabilities by the one-hot encoding of its predicted class."""
    width = values.shape[1]
    if width == 1:
        return (values > threshold).astype(np.float64)
    return np.eye(width)[values.argmax(axis=1)]


class PruningSearch:
    """Grows one tree per fold and leaf size, and scores every pruning of it."""

    def __init__(self, inner_cv: InnerCV, config: SearchConfig) -> None:
        self._inner_cv = inner_cv
        self._max_depth = config.limit_depth(DEPTHS[-1])
        leaf_sizes = [config.min_samples_leaf]
        if not config.min_leaf:
            leaf_sizes.append(max(2 * leaf_sizes[0], round(len(inner_cv.data) ** 0.5 / 3)))
        self._configs = [replace(config, min_leaf=size) for size in leaf_sizes]

    def select_tree(self, max_depth: int = DEPTHS[-1]) -> FittedCandidate:
        depths, alphas = self._grid
        fold_trees, errors = self._fold_results
        allowed_errors = np.where(depths <= max_depth, errors, np.inf)
        grid_index, size_index = divmod(int(allowed_errors.T.argmin()), len(errors))

        def apply_pruning(trees: list[Model]) -> Model:
            pruned = prune(
                trees[size_index],
                max_depth=int(depths[grid_index]),
                ccp_alpha=float(alphas[grid_index]),
            )
            return finalize_tree(pruned, self._configs[size_index])

        out_of_fold = self._inner_cv.predict_out_of_fold(list(map(apply_pruning, fold_trees)))
        return FittedCandidate(apply_pruning(self._full_trees), out_of_fold)

    def _grow_trees(self, data: Dataset) -> list[Model]:
        return [grow_tree(data, config, self._max_depth) for config in self._configs]

    @cached_property
    def _full_trees(self) -> list[Model]:
        return self._grow_trees(self._inner_cv.data)

    @cached_property
    def _grid(self) -> tuple[np.ndarray, np.ndarray]:
        """The `max_depth` and `ccp_alpha` of each pruning, simplest first."""
        path = pruning_path(self._full_trees[0])
        steps = np.unique(np.geomspace(1, len(path), ALPHA_COUNT).round().astype(int))
        pairs = itertools.product(DEPTHS, path[-steps] * 1.01)
        depths, alphas = map(np.array, zip(*pairs, strict=True))
        return depths, alphas

    @cached_property
    def _fold_results(self) -> tuple[list[list[Model]], np.ndarray]:
        """Each fold's trees, and the total error by (leaf size, pruning).

        The error counts both labels and probabilities. Labels alone are noisy, and small leaves are
        so overconfident that probabilities alone would prune splits that improve the labels.
        """
        depths, alphas = self._grid
        threshold = self._configs[0].threshold
        train_sets = self._inner_cv.train_sets
        test_sets = self._inner_cv.test_sets

        def compute_errors(tree: Model, test: Dataset) -> np.ndarray:
            masks = compute_leaf_masks(tree, max_depth=depths, ccp_alpha=alphas)
            leaves = find_terminal_nodes(tree, test.X, masks)
            values = tree.trees.get_node_values()
            errors = sum_squared_errors(values, leaves, test)
            if test.target.classes:
                errors += sum_squared_errors(_encode_votes(values, threshold), leaves, test)
            return errors

        def fit_fold(index: int) -> tuple[list[Model], list[np.ndarray]]:
            trees = self._grow_trees(train_sets[index])
            return trees, [compute_errors(tree, test_sets[index]) for tree in trees]

        trees, fold_errors = zip(*self._inner_cv.fit_folds(fit_fold), strict=True)
        return list(trees), np.sum(fold_errors, axis=0)
