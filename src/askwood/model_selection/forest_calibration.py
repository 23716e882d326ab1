"""A forest's held-out predictions: out-of-bag if its rows are independent, else out-of-fold."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from askwood.data.dataset import Dataset
from askwood.jit.compiler import kernel
from askwood.learners.cart.forest import fit_forest
from askwood.learners.cart.params import ForestParams, resolve_params
from askwood.learners.cart.sampling import RowSampler, draw_rows, make_row_sampler
from askwood.learners.cart.state import KernelParams
from askwood.model.conformal import supports_calibration
from askwood.model.model import Model
from askwood.model_selection.conformal import MAX_CALIBRATION_ROWS, HeldOut
from askwood.model_selection.deferred_calibration import (
    TrainingSample,
    defer_calibration,
    draw_row_sample,
)

MIN_OUT_OF_BAG_TREES = 15  # the mean of fewer trees is much noisier than the whole forest


def defer_forest_calibration(
    model: Model, data: Dataset, params: ForestParams, use_out_of_bag: bool = True
) -> Model:
    """Calibrate `model`, which `params` fitted to `data`, on first use."""
    if not supports_calibration(data.target):
        return model
    resolved = resolve_params(data, params)
    row_count = len(data)
    drawn_fraction = resolved.sample_size / row_count
    undrawn_fraction = math.exp(-drawn_fraction) if resolved.bootstrap else 1 - drawn_fraction
    if not (
        use_out_of_bag
        and data.splitter.has_independent_rows
        and not data.splitter.has_explicit_cv
        and undrawn_fraction * model.trees.n_trees >= MIN_OUT_OF_BAG_TREES
    ):
        fit = partial(fit_forest, params=_scale_sample_size(params, drawn_fraction))
        return TrainingSample(data).defer_calibration(model, fit, params.n_jobs)
    rows = draw_row_sample(row_count, MAX_CALIBRATION_ROWS)
    sample = data.take(rows)
    weight = data.weight

    def predict_out_of_bag(forest: Model) -> HeldOut:
        trees = forest.trees
        is_out_of_bag = np.empty((trees.n_trees, len(rows)), bool)
        sampler = make_row_sampler(resolved, weight)
        _mark_out_of_bag_rows(resolved, sampler, row_count, rows, is_out_of_bag)
        leaves = forest.predictor.find_leaves(sample.X, params.n_jobs)
        totals = np.zeros((len(rows), len(forest.base)))
        for tree, mask in enumerate(is_out_of_bag):
            totals[mask] += trees.get_node_values(tree)[leaves[mask, tree]]
        tree_counts = is_out_of_bag.sum(axis=0)
        predicted_rows = np.flatnonzero(tree_counts)
        scores = totals[predicted_rows] * trees.n_trees / tree_counts[predicted_rows, None]
        return HeldOut(sample.take(predicted_rows), forest.apply_inverse_link(scores))

    return defer_calibration(model, predict_out_of_bag, params.n_jobs)


def _scale_sample_size(params: ForestParams, drawn_fraction: float) -> ForestParams:
    """Express `max_samples` as a fraction, since a fold may have fewer rows than it counts."""
    if params.max_samples is None or drawn_fraction > 1:
        return params
    return replace(params, max_samples=drawn_fraction)


@kernel
def _mark_out_of_bag_rows(
    params: KernelParams,
    sampler: RowSampler,
    row_count: int,
    rows: np.ndarray,
    is_out_of_bag: np.ndarray,
) -> None:
    """Repeat each tree's draws from `row_count` rows. `is_out_of_bag` is (trees, `rows`)."""
    draw_counts = np.empty(row_count)
    for tree in range(len(is_out_of_bag)):
        draw_rows(params, sampler, tree, draw_counts)
        for index in range(len(rows)):
            is_out_of_bag[tree, index] = draw_counts[rows[index]] == 0
