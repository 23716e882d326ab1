"""The `Auto*` estimators' `loss`, `monotonic_cst` and `offset_column`."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import norm
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance

import askwood
from askwood.data.dataset import make_dataset
from askwood.model.model import Link
from askwood.model_selection.ensembling import fit_blend_weights


def make_rows(row_count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (row_count, 3))
    return X, np.exp(1 + X[:, 0] + 0.4 * np.sin(7 * X[:, 0]) + X[:, 2]), rng


def test_tweedie_blend_is_monotonic_and_proportional_to_exposure():
    X, mean, rng = make_rows(400)
    y = rng.gamma(2 * rng.poisson(mean), 0.5)
    regressor = askwood.AutoRegressor(loss="tweedie", monotonic_cst=[1, 0, 0], offset_column=2)
    regressor.fit(X, y)
    X_test, mean, _ = make_rows(500, seed=1)
    predicted = regressor.predict(X_test)
    assert regressor.model_.learner == "blend"
    assert mean_tweedie_deviance(mean, predicted, power=1.5) < 0.12
    assert predicted.mean() == pytest.approx(mean.mean(), rel=0.1)
    assert regressor.predict(X_test + np.array([0, 0, 1])) == pytest.approx(np.e * predicted)
    assert (regressor.predict(X_test + np.array([0.05, 0, 0])) >= predicted).all()


def test_quantile_blend_approaches_the_loss_of_the_true_quantile():
    X, mean, rng = make_rows(2400)
    y = rng.normal(np.log(mean)) * 1000
    regressor = askwood.AutoRegressor(loss="quantile", quantile=0.8).fit(X[:400], y[:400])
    true_quantile = norm.ppf(0.8, np.log(mean[400:])) * 1000
    optimal_loss = mean_pinball_loss(y[400:], true_quantile, alpha=0.8)
    assert mean_pinball_loss(y[400:], regressor.predict(X[400:]), alpha=0.8) < 1.07 * optimal_loss


def test_classifier_takes_a_custom_loss_and_a_constraint():
    def compute_log_loss(y, raw_score):
        probability = 1 / (1 + np.exp(-raw_score))
        return probability - y, probability * (1 - probability)

    X, mean, rng = make_rows(300)
    y = rng.poisson(mean) > 2
    classifier = askwood.AutoClassifier(monotonic_cst=[1, 0, 0])
    expected = classifier.fit(X, y).predict_proba(X)[:, 1]
    predicted = classifier.set_params(loss=compute_log_loss).fit(X, y).predict_proba(X)[:, 1]
    assert np.abs(predicted - expected).mean() < 0.02
    assert (classifier.predict_proba(X + np.array([0.05, 0, 0]))[:, 1] >= predicted).all()


def test_blend_weights_minimize_the_deviance_on_many_rows():
    rng = np.random.default_rng(0)
    contributions = rng.normal(size=(2, 20_000, 1))
    y = rng.gamma(4, np.exp(0.8 * contributions[0, :, 0] + 0.3 * contributions[1, :, 0]) / 4)

    def compute_derivatives(scores):
        ratio = y[:, None] * np.exp(-scores)
        return 1 - ratio, ratio

    def compute_deviance(weights):
        return mean_tweedie_deviance(y, np.exp(weights @ contributions[:, :, 0]), power=2)

    validation = make_dataset(contributions[0], y)
    base = np.zeros((len(y), 1))
    weights = fit_blend_weights(Link.EXP, validation, base, contributions, compute_derivatives)
    assert weights == pytest.approx(minimize(compute_deviance, [0.5, 0.5]).x, abs=0.002)
