import itertools

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import askwood
from askwood.data.dataset import make_dataset
from askwood.model_selection import expectation_propagation as propagation
from askwood.model_selection import small_table_blend
from askwood.model_selection.config import SearchConfig
from askwood.model_selection.inner_cv import InnerCV
from askwood.model_selection.small_table_blend import fit_small_table_blend


def make_survey(row_count, seed=0):
    """Return 24 synthetic ratings of two traits, every other one reverse-keyed, and one trait."""
    rng = np.random.default_rng(seed)
    traits = rng.normal(size=(row_count, 2))
    items = traits.repeat(12, axis=1) * np.tile([0.6, -0.6], 12) + rng.normal(size=(row_count, 24))
    return pl.DataFrame(np.rint(items + 3).clip(1, 5)), traits[:, 0]


def compute_rmse(estimator, X, y):
    return np.sqrt(np.mean((estimator.predict(X) - y) ** 2))


def test_orthonormalization_equals_a_cholesky_solve():
    rng = np.random.default_rng(0)
    matrix = np.hstack([rng.normal(size=(7, 11)), np.diag(rng.uniform(0.5, 2, 7))])
    values = rng.normal(size=7)
    expected = np.linalg.solve(np.linalg.cholesky(matrix @ matrix.T), np.c_[matrix, values])
    propagation.orthonormalize_rows(matrix, values)
    np.testing.assert_allclose(np.c_[matrix, values], expected, atol=1e-12)


def test_posterior_mean_is_near_that_of_enumerating_the_mixture(monkeypatch):
    monkeypatch.setattr(propagation, "WEAK_SIGNAL_RATIO", np.inf)
    rng = np.random.default_rng(1)
    design = rng.normal(size=(80, 3))
    y = 0.5 * design[:, 0] + rng.normal(size=80)
    prior = propagation.Prior(np.full(3, 0.001), np.full(3, 0.2))
    variances = 0.001 + np.append(0.0, propagation.SLAB_VARIANCES)
    odds = np.append(1.0, 0.2 * propagation.SLAB_PROBABILITIES)
    means, masses = [], []
    for components in map(list, itertools.product(range(6), repeat=3)):
        scaled = design * variances[components]
        covariance = scaled @ design.T + propagation.INTERCEPT_VARIANCE + np.eye(80)
        dual = np.linalg.solve(covariance, y)
        means.append(scaled.T @ dual)
        masses.append(
            odds[components].prod() * np.linalg.det(covariance) ** -0.5 * (y @ dual) ** -40
        )
    fitted = propagation.fit_posterior_mean(design, y, np.ones(80), np.zeros((80, 1)), prior, 0)
    np.testing.assert_allclose(fitted[0, 1:], np.average(means, 0, masses), atol=0.015)


def test_logistic_posterior_mean_is_near_that_of_quadrature(monkeypatch):
    monkeypatch.setattr(propagation, "WEAK_SIGNAL_RATIO", np.inf)
    rng = np.random.default_rng(2)
    x, offsets = rng.normal(size=(2, 60))
    y = (rng.random(60) < expit(x + offsets)).astype(int)
    intercept, slope = np.meshgrid(*[np.linspace(-3, 3, 81)] * 2)
    scores = intercept[..., None] + slope[..., None] * x + offsets
    mass = expit((2 * y - 1) * scores).prod(axis=-1) * np.exp(-(intercept**2) / 32 - slope**2 / 0.8)
    prior = propagation.Prior(np.array([0.1]), np.array([1e-9]))
    fitted = propagation.fit_posterior_mean(x[:, None], y, np.ones(60), offsets[:, None], prior, 2)
    expected = [np.average(grid, weights=mass) for grid in (intercept, slope)]
    np.testing.assert_allclose(fitted[0], expected, atol=0.02)


def test_scale_with_reverse_keyed_items_is_predicted_better_than_by_boosters(monkeypatch):
    X, trait = make_survey(2100)
    y = trait + np.random.default_rng(1).normal(0, 0.7, 2100)
    auto = askwood.AutoRegressor().fit(X[:100], y[:100])
    monkeypatch.setattr(small_table_blend, "MAX_BAYESIAN_WORK", 0)
    boosters = askwood.AutoRegressor().fit(X[:100], y[:100])
    assert compute_rmse(auto, X[100:], y[100:]) < compute_rmse(boosters, X[100:], y[100:])
    assert not auto.model_.schema.derived
    assert auto.feature_importances_[:12].sum() > 0.7


def test_out_of_fold_predictions_of_noise_do_not_beat_the_base_rate():
    X, _ = make_survey(80)
    data = make_dataset(X, np.random.default_rng(3).permutation(80) % 2 == 0)
    inner_cv = InnerCV(data, 5, 5)
    _, out_of_fold = fit_small_table_blend(inner_cv, SearchConfig(min_leaf=1), 60_000)
    assert 0.66 < inner_cv.compute_loss(out_of_fold) < 0.75


def test_mixed_columns_give_one_model_for_any_thread_count_and_column_order(tmp_path):
    rng = np.random.default_rng(4)
    X = pl.DataFrame(
        {
            "number": np.where(rng.random(60) < 0.2, np.nan, rng.lognormal(size=60)),
            "category": rng.choice(list("abcd"), 60),
            "scale": rng.choice(["Disagree", "Neutral", "Agree", "Don't know"], 60),
            "flag": rng.random(60) < 0.5,
            "constant": np.ones(60),
        }
    )
    y = np.digitize(X["number"].fill_nan(0) + X["flag"] + rng.normal(0, 0.3, 60), [1, 2])
    weight = rng.lognormal(size=60)
    first = askwood.AutoClassifier(n_jobs=1).fit(X, y, weight)
    second = askwood.AutoClassifier(n_jobs=2).fit(X[:, ::-1], y, weight)
    np.testing.assert_array_equal(first.predict_proba(X), second.predict_proba(X))
    assert first.score(X, y) > 0.7
    first.model_.save(tmp_path / "model.askwood")
    loaded = askwood.load(tmp_path / "model.askwood")
    np.testing.assert_array_equal(loaded.predict_proba(X), first.predict_proba(X))


@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_predictions_follow_the_unit_of_the_target(unit):
    X, y = make_survey(40)
    X = X[:, :4]
    expected = askwood.AutoRegressor().fit(X, y).predict(X)
    np.testing.assert_allclose(
        askwood.AutoRegressor().fit(X, y * unit).predict(X) / unit, expected, atol=0.1
    )
