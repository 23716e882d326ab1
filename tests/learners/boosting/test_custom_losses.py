"""A function as `loss`, against the built-in losses and LightGBM."""

import numba
import numpy as np
import pytest
from scipy.special import expit, softmax

import askwood
from askwood.learners.boosting.custom_loss import find_stationary_score, make_custom_loss_state

PARAMS = {"n_estimators": 12, "max_depth": 3, "learning_rate": 0.2}


def make_rows(row_count=600, seed=0, column_count=4):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 8, (row_count, column_count)).astype(float)
    return X, X[:, 0] - 0.5 * X[:, 1] + rng.normal(size=row_count)


def compute_squared_error(y, raw_score):
    return raw_score - y, np.ones_like(y)


def compute_asymmetric_error(y, raw_score):
    factor = np.where(y > raw_score, 9.0, 1.0)
    return factor * (raw_score - y), factor


@numba.njit
def compute_scalar_asymmetric_error(y, raw_score):
    factor = 9.0 if y > raw_score else 1.0
    return factor * (raw_score - y), factor


def compute_log_loss(y, raw_score):
    if raw_score.ndim == 1:
        probability = expit(raw_score)
        return probability - y, probability * (1 - probability)
    probability = softmax(raw_score, axis=1)
    return probability - np.eye(3)[y], 1.5 * probability * (1 - probability)


@pytest.mark.parametrize("params", [{}, {"ordered": True}])
def test_squared_error_matches_the_built_in_loss_with_weights_and_an_offset(params):
    X, y = make_rows()
    weight = np.random.default_rng(0).integers(1, 4, len(y))
    booster = askwood.ObliviousBoostRegressor(offset_column=3, split_noise=0, **PARAMS, **params)
    expected = booster.fit(X, y, weight).predict(X)
    booster.set_params(loss=compute_squared_error).fit(X, y, weight)
    assert booster.predict(X) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("bin_edges", [[2], [0, 3]])
def test_log_loss_matches_the_built_in_loss(bin_edges):
    X, y = make_rows()
    labels = np.array(["low", "middle", "high"])[np.digitize(y, bin_edges)]
    rows = {"X": X[:400], "y": labels[:400], "X_val": X[400:], "y_val": labels[400:]}
    expected = askwood.BoostClassifier(**PARAMS).fit(**rows)
    booster = askwood.BoostClassifier(loss=compute_log_loss, **PARAMS).fit(**rows)
    assert booster.predict_proba(X) == pytest.approx(expected.predict_proba(X), abs=1e-4)
    expected_changes = expected.validation_loss_ - expected.validation_loss_[0]
    assert booster.validation_loss_ == pytest.approx(expected_changes, abs=3e-3)


def test_asymmetric_loss_matches_lightgbm_and_survives_saving(tmp_path):
    lightgbm = pytest.importorskip("lightgbm")
    X, y = make_rows()
    params = PARAMS | {"split_noise": 0, "l2_regularization": 0, "max_depth": 2}
    model = askwood.BoostRegressor(loss=compute_asymmetric_error, **params).fit(X, y).model_
    assert compute_asymmetric_error(y, model.base[0])[0].mean() == pytest.approx(0, abs=1e-7)
    peer = lightgbm.LGBMRegressor(
        objective=compute_asymmetric_error, min_child_samples=1, verbose=-1, n_jobs=1, **PARAMS
    )
    peer.set_params(max_depth=2).fit(X, y, init_score=np.full(len(y), model.base[0]))
    expected = peer.predict(X) + model.base[0]
    model.save(tmp_path / "model.askwood")
    assert askwood.load(tmp_path / "model.askwood").predict(X) == pytest.approx(expected, abs=1e-4)
    explanation = askwood.shap_values(model, X[:5])
    total = explanation.base_values + explanation.values.sum(axis=1)
    assert total == pytest.approx(expected[:5], abs=1e-4)


def test_early_stopping_minimizes_the_custom_loss():
    X, y = make_rows(300)
    X_val, y_val = make_rows(300, seed=1)
    booster = askwood.BoostRegressor(loss=compute_asymmetric_error, learning_rate=0.1)
    curve = booster.fit(X, y, X_val=X_val, y_val=y_val).validation_loss_
    assert booster.n_estimators_ < len(curve) < 200
    complete = askwood.BoostRegressor(**booster.get_params() | {"n_estimators": len(curve) - 1})
    stages = np.array([np.full(300, complete.fit(X, y).model_.base[0])])
    errors = np.vstack([stages, list(complete.staged_predict(X_val))]) - y_val
    losses = (np.where(errors < 0, 9, 1) * errors**2 / 2).mean(axis=1)
    assert curve == pytest.approx(losses - losses[0], abs=0.005 * losses[0])
    assert losses[booster.n_estimators_] == pytest.approx(losses.min(), rel=1e-3)


def test_numba_functions_match_numpy_on_any_number_of_threads():
    X, y = make_rows(9000, column_count=10)
    booster = askwood.BoostRegressor(loss=compute_asymmetric_error, n_jobs=1, **PARAMS)
    expected = booster.fit(X, y).predict(X)
    vector_function = numba.njit(compute_asymmetric_error)
    for function in (vector_function, compute_scalar_asymmetric_error):
        assert make_custom_loss_state(function, y, np.zeros((1, len(y)))).compiled_kernel
    for function in (compute_asymmetric_error, vector_function, compute_scalar_asymmetric_error):
        booster.set_params(loss=function, n_jobs=2)
        assert np.array_equal(booster.fit(X, y).predict(X), expected)


def test_a_numba_function_that_is_not_row_wise_gets_all_rows():
    @numba.njit
    def compute_centered_error(y, raw_score):
        return raw_score - (y - y.sum() / len(y)), np.ones(len(y))

    X, y = make_rows(5000)
    order = y.argsort()
    X, y = X[order], y[order]
    booster = askwood.BoostRegressor(loss=compute_centered_error, **PARAMS).fit(X, y)
    expected = askwood.BoostRegressor(loss=compute_centered_error.py_func, **PARAMS)
    assert booster.predict(X) == pytest.approx(expected.fit(X, y).predict(X), abs=1e-4)


def test_a_recompiled_function_is_not_served_stale_code():
    shift = 0.0
    function = numba.njit(lambda y, raw_score: (raw_score - y - shift, 1.0))
    X, y = make_rows()
    booster = askwood.BoostRegressor(loss=function, split_noise=0, **PARAMS)
    expected = booster.fit(X, y).predict(X) + 10
    shift = 10.0
    function.recompile()
    assert booster.fit(X, y).predict(X) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda gradient: (gradient[1:], gradient), r"gradient of shape \(599,\)"),
        (lambda gradient: (gradient, gradient * np.nan), "hessian of nan"),
        (lambda gradient: gradient, "two numeric arrays"),
        (lambda gradient: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_failure_is_reported_and_keeps_the_finished_trees(fail, message):
    X, y = make_rows()
    calls = []

    def compute_until_failure(y, raw_score):
        calls.append(None)
        gradient, hessian = compute_log_loss(y, raw_score)
        return (gradient, hessian) if len(calls) <= 5 else fail(gradient)

    booster = askwood.BoostClassifier(loss=compute_until_failure, **PARAMS)
    with pytest.raises(askwood.AskwoodError, match=message):
        booster.fit(X, y > 2)
    expected = askwood.BoostClassifier(**PARAMS | {"n_estimators": 5}).fit(X, y > 2)
    assert booster.n_estimators_ == 5
    assert booster.predict_proba(X) == pytest.approx(expected.predict_proba(X), abs=1e-4)


def test_a_numba_failure_is_reported_from_any_thread():
    @numba.njit
    def compute_until_failure(y, raw_score):
        if raw_score > 4:
            raise ValueError("too large")
        return raw_score - y, 1.0

    X, y = make_rows(9000, column_count=10)
    booster = askwood.BoostRegressor(loss=compute_until_failure, n_jobs=2, **PARAMS)
    with pytest.raises(askwood.AskwoodError, match="raised ValueError: too large"):
        booster.fit(X, y)
    *_, previous, last = booster.staged_predict(X)
    assert previous.max() <= 4 < last.max()


def test_a_loss_without_curvature_is_rejected():
    booster = askwood.BoostRegressor(loss=lambda y, raw_score: (np.sign(raw_score - y), 0 * y))
    with pytest.raises(askwood.AskwoodError, match="no positive hessian"):
        booster.fit(*make_rows())


@pytest.mark.parametrize(
    ("compute_sums", "expected"),
    [
        (lambda score: (np.exp(score) - 5000, np.exp(score)), np.log(5000)),
        (lambda score: (np.exp(score) - 1e-6, np.exp(score)), np.log(1e-6)),
        (lambda score: (np.sign(score - 123456.7), 1.0), 123456.7),
        (lambda score: (score + 3e-9, 1.0), -3e-9),
        (lambda score: (1.0, 1.0), 0.0),
    ],
)
def test_initial_score_search_finds_the_root(compute_sums, expected):
    with np.errstate(all="ignore"):
        assert find_stationary_score(compute_sums) == pytest.approx(expected, rel=1e-7)
