"""The `Loss` records, and the registration of a new one."""

import math
import pickle

import numpy as np
import pytest
from sklearn.metrics import mean_gamma_deviance

import askwood
from askwood.learners.boosting import losses
from askwood.learners.boosting.losses import Loss, compile_row_gradient, compile_row_value, exp, log
from askwood.model.model import Link


@compile_row_gradient
def compute_gamma_gradient(y, raw_score, parameter):
    ratio = y * exp(-raw_score)
    return 1 - ratio, ratio


@compile_row_value
def compute_gamma_deviance(y, raw_score, parameter):
    return 2 * (raw_score - log(y) + y * exp(-raw_score) - 1)


def validate_positive_target(summary):
    if summary.reducer.sum_count(np.count_nonzero(summary.y <= 0)):
        raise askwood.AskwoodError("The target must be positive.")


def test_one_record_registers_a_new_loss(monkeypatch):
    record = Loss(
        name="test_gamma",
        link=Link.EXP,
        compute_initial_score=lambda summary: [math.log(summary.mean)],
        gradient_kernel=compute_gamma_gradient,
        value_kernel=compute_gamma_deviance,
        validate_target=validate_positive_target,
    )
    monkeypatch.setattr(losses, "LOSSES", [*losses.LOSSES, record])
    rng = np.random.default_rng(0)
    X = rng.integers(0, 3, (600, 1))
    y = rng.gamma(5, 1 + 2 * X[:, 0])
    booster = askwood.BoostRegressor(loss="test_gamma", n_estimators=40, learning_rate=0.5)
    booster = pickle.loads(pickle.dumps(booster.fit(X, y)))

    group_means = [y[X[:, 0] == value].mean() for value in range(3)]
    assert booster.predict([[0], [1], [2]]) == pytest.approx(group_means, rel=1e-3)
    expected_curve = [mean_gamma_deviance(y, stage) for stage in booster.staged_predict(X)]
    assert booster.loss_curve(X, y)[1:] == pytest.approx(expected_curve, rel=1e-5)
    with pytest.raises(askwood.AskwoodError, match="must be positive"):
        booster.fit(X, -y)


def test_loss_for_another_target_type_is_rejected():
    with pytest.raises(askwood.AskwoodError, match="`loss` must be one of 'squared_error'"):
        askwood.BoostRegressor(loss="log_loss").fit([[0], [1]], [0, 1])
