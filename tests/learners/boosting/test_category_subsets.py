"""Splits on subsets of categories, against an enumeration of all subsets."""

import itertools

import numpy as np
import polars as pl
import pytest

from askwood.data.dataset import make_dataset
from askwood.data.schema import Task
from askwood.learners.boosting.fit import fit_booster
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.splitter import MIN_SUBSET_ROWS
from askwood.model.validation import check_model

ROW_COUNT = MIN_SUBSET_ROWS
GREEDY = {"learning_rate": 1.0, "l2_regularization": 0.0, "split_noise": 0.0, "max_one_hot": 255}


def make_data(category_count, seed, row_count=ROW_COUNT):
    """Return a regression on one categorical column, and its codes. Code 0 is a missing value."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, category_count + 1, row_count)
    y = rng.normal(size=category_count + 1)[codes] + rng.normal(size=row_count)
    frame = pl.DataFrame({"kind": [f"kind {code}" if code else None for code in codes]})
    return make_dataset(frame, y, Task.REGRESSION), codes


def compute_squared_error(y, goes_left):
    return sum(y[side].var() * side.sum() for side in (goes_left, ~goes_left))


@pytest.mark.parametrize("seed", range(6))
def test_stump_has_the_best_of_all_subsets(seed):
    data, codes = make_data(3 + seed, seed)
    model = fit_booster(data, BoostingParams(**GREEDY, n_estimators=1, max_depth=1)).model
    check_model(model)
    masks = list(itertools.product([False, True], repeat=4 + seed))[1:-1]
    expected = min(compute_squared_error(data.y, np.array(mask)[codes]) for mask in masks)
    residuals = data.y - model.compute_raw_scores(data.X)[:, 0]
    assert residuals @ residuals == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("category_count", [7, 63, 64])
@pytest.mark.parametrize("min_samples_leaf", [1, 300])
def test_model_training_and_validation_route_rows_alike(category_count, min_samples_leaf):
    data, _ = make_data(category_count, 0)
    params = BoostingParams(
        **GREEDY, n_estimators=3, max_depth=3, min_samples_leaf=min_samples_leaf
    )
    boosted = fit_booster(data, params, data)
    model = boosted.model
    residuals = data.y - model.compute_raw_scores(data.X)[:, 0]
    assert boosted.validation_curve[-1] == pytest.approx(np.mean(residuals**2), rel=1e-5)
    leaves = model.predictor.find_leaves(data.X) + model.trees.node_start[:-1]
    nodes, counts = np.unique(leaves, return_counts=True)
    assert model.trees.weight[nodes].tolist() == counts.tolist()
    assert counts.min() >= min_samples_leaf
    assert boosted.nodes["extra_left_bins"].any() == (category_count < 64)


@pytest.mark.parametrize(
    ("row_count", "options"),
    [(ROW_COUNT - 1, {}), (ROW_COUNT, {"oblivious": True}), (ROW_COUNT, {"random_thresholds": 1})],
)
def test_small_tables_and_other_searches_split_off_single_categories(row_count, options):
    data, _ = make_data(8, 0, row_count)
    trees = fit_booster(data, BoostingParams(n_estimators=5, **options)).model.trees
    assert set(np.diff(trees.sets).ravel()) == {1}


def test_split_noise_rarely_selects_a_subset_of_uninformative_categories():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"kind": [f"kind {code}" for code in rng.integers(0, 40, ROW_COUNT)]})
    data = make_dataset(frame, rng.normal(size=ROW_COUNT), Task.REGRESSION)

    def count_subset_splits(split_noise):
        params = BoostingParams(n_estimators=20, max_depth=1, split_noise=split_noise)
        return np.count_nonzero(fit_booster(data, params).nodes["extra_left_bins"])

    assert count_subset_splits(0.0) > 16
    assert count_subset_splits(2.0) < 4
