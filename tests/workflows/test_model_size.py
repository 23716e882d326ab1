"""Blends stay small enough to export and to publish."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from oracles import make_mixed_frame

import askwood
from askwood.data.encoding import encode_features
from askwood.model_selection import ensembling
from askwood.model_selection.recipes import RECIPES

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")


@pytest.mark.parametrize("n_classes", [2, 3])
def test_sum_of_boosters_predicts_their_sum_with_each_tree_once(n_classes):
    X = make_mixed_frame(150)
    y = X["rating"].fill_null(0).to_numpy().astype(int) % n_classes
    models = [
        askwood.BoostClassifier(n_estimators=40, max_depth=depth, random_state=seed, subsample=0.7)
        .fit(X, y)
        .model_
        for depth, seed in ((1, 0), (1, 1), (2, 0))
    ]
    weights, rows = [0.5, 0.2, 0.3], encode_features(X, models[0].schema)
    joined = ensembling.sum_boosters(models, weights)
    expected = sum(
        w * model.compute_raw_scores(rows) for w, model in zip(weights, models, strict=True)
    )
    np.testing.assert_allclose(joined.compute_raw_scores(rows), expected, atol=1e-4)
    assert ensembling.sum_boosters(models * 2, weights * 2).n_leaves == joined.n_leaves


def test_few_rows_get_a_small_page():
    rng = np.random.default_rng(0)
    X = pl.DataFrame(rng.integers(1, 6, (48, 10)))
    fitted = askwood.AutoRegressor().fit(X, X[:, 0] + X[:, 1] + rng.normal(size=48))
    assert fitted.model_.trees.n_trees < 2000
    assert len(askwood.to_quiz(fitted, exact=True)) < 200_000


@pytest.mark.parametrize("n_classes", [0, 12])
def test_blend_respects_the_leaf_limit_and_stays_accurate(monkeypatch, n_classes):
    monkeypatch.setitem(RECIPES, "normal", replace(RECIPES["normal"], max_leaves=5000))
    X = np.random.default_rng(0).uniform(size=(1500, 3))
    y = X[:, 0] * X[:, 1]
    estimator = askwood.AutoClassifier() if n_classes else askwood.AutoRegressor()
    y = (y * n_classes).astype(int) if n_classes else y
    assert estimator.fit(X[:1000], y[:1000]).model_.n_leaves <= 5000
    assert estimator.score(X[1000:], y[1000:]) > 0.7
