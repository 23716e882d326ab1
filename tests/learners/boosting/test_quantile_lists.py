"""The coverage of several quantiles, and their fit with `scoring` and `callbacks`."""

import numpy as np
import pytest
from sklearn.metrics import make_scorer

from askwood import BoostRegressor

LEVELS = [0.1, 0.5, 0.9]
RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (8000, 6))
Y = 3 * X[:, 0] + 2 * X[:, 2] * X[:, 3] + (0.2 + np.abs(X[:, 1])) * RNG.normal(size=len(X))
TRAIN, VALIDATION, TEST = slice(1000), slice(1000, 2000), slice(2000, None)
VALIDATION_OPTIONS = {"X_val": X[VALIDATION], "y_val": Y[VALIDATION]}


def fit_quantiles(fit_options=None, **params):
    booster = BoostRegressor(loss="quantile", quantile=LEVELS, learning_rate=0.2, **params)
    return booster.fit(X[TRAIN], Y[TRAIN], **fit_options or {})


def assert_covers_levels(booster):
    predictions = booster.predict(X[TEST])
    assert (np.diff(predictions) >= 0).all()
    np.testing.assert_allclose((Y[TEST, None] < predictions).mean(axis=0), LEVELS, atol=0.035)


@pytest.mark.parametrize("fit_options", [None, VALIDATION_OPTIONS], ids=["folds", "X_val"])
def test_quantiles_cover_their_levels(fit_options):
    assert_covers_levels(fit_quantiles(fit_options))


@pytest.mark.parametrize("params", [{}, {"n_estimators": 50}], ids=["folds", "no validation"])
def test_fit_stopped_by_a_callback_covers_its_levels(params):
    booster = fit_quantiles(callbacks=[lambda state: state.round_count == 3], **params)
    assert booster.n_estimators_ == 3
    assert_covers_levels(booster)


def test_scoring_cannot_stop_before_the_quantiles_separate():
    def compute_coverage(y, predictions):
        return np.mean((predictions[:, 0] < y) & (y < predictions[:, -1]))

    scoring = make_scorer(compute_coverage)
    booster = fit_quantiles(VALIDATION_OPTIONS, scoring=scoring, n_iter_no_change=3)
    assert booster.n_estimators_ == booster.validation_score_.argmax()
    assert booster.validation_score_.max() > 0.5
    assert_covers_levels(booster)


def test_validation_rows_have_no_effect_without_early_stopping():
    first, second = (
        fit_quantiles(options, n_estimators=10, early_stopping=False).predict(X[TEST])
        for options in (None, VALIDATION_OPTIONS)
    )
    np.testing.assert_array_equal(first, second)
