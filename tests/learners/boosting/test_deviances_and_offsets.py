"""The gamma and Tweedie losses and `offset_column`, against LightGBM and scikit-learn."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_tweedie_deviance

import askwood
from askwood.model.validation import CorruptModelError, check_model

TEXTBOOK = {"n_estimators": 15, "learning_rate": 0.2, "split_noise": 0, "l2_regularization": 0}
REGRESSORS = [askwood.BoostRegressor, askwood.ObliviousBoostRegressor]
POWERS = {"poisson": 1.0, "tweedie": 1.3, "gamma": 2.0}


def make_claims(loss="tweedie", row_count=1500, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(0, 6, (row_count, 3)), columns=["age", "power", "zone"])
    X["log_exposure"] = rng.uniform(-1, 1, row_count)
    mean = np.exp(0.25 * X["age"] - 0.15 * X["power"] + X["log_exposure"]).to_numpy()
    y = {
        "gamma": rng.gamma(4, mean / 4),
        "tweedie": rng.gamma(2 * rng.poisson(mean), 0.5),
        "poisson": rng.poisson(mean),
        "log_loss": rng.random(row_count) < mean / (1 + mean),
        "squared_error": rng.normal(np.log(mean)),
    }[loss]
    return X, y


@pytest.mark.parametrize("loss", ["gamma", "tweedie", "log_loss", "squared_error"])
def test_raw_scores_with_an_offset_match_lightgbm(loss):
    lightgbm = pytest.importorskip("lightgbm")
    X, y = make_claims(loss)
    weight = np.random.default_rng(1).uniform(0.5, 2, len(y))
    params = TEXTBOOK | {"max_depth": 2, "min_samples_leaf": 20, "offset_column": "log_exposure"}
    booster = askwood.BoostClassifier(**params)
    if loss != "log_loss":
        booster = askwood.BoostRegressor(loss=loss, tweedie_power=1.3, **params)
    model = booster.fit(X, y, weight).model_
    initial_scores = model.base[0] + X["log_exposure"]
    peer_params = {
        "objective": {"log_loss": "binary", "squared_error": "l2"}.get(loss, loss),
        "tweedie_variance_power": 1.3,
        "learning_rate": 0.2,
        "max_depth": 2,
        "min_data_in_leaf": 20,
        "num_threads": 1,
        "verbose": -1,
    }
    features = X.drop(columns="log_exposure")
    rows = lightgbm.Dataset(features, y.astype(float), weight=weight, init_score=initial_scores)
    expected = lightgbm.train(peer_params, rows, 15).predict(features, raw_score=True)
    assert model.predict_scores(X)[:, 0] == pytest.approx(expected + initial_scores, abs=1e-4)


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie", "log_loss", "squared_error"])
def test_base_score_is_the_optimal_intercept(loss):
    X, y = make_claims(loss)
    params = {"loss": loss, "n_estimators": 1, "offset_column": 3}
    if loss == "log_loss":
        model = askwood.BoostClassifier(**params).fit(X, y).model_
    else:
        model = askwood.BoostRegressor(tweedie_power=1.3, **params).fit(X, y).model_
    mean = model.apply_inverse_link(model.base + X[["log_exposure"]].to_numpy())
    mean = mean[:, 1] if loss == "log_loss" else mean
    assert np.mean((mean - y) * mean ** (1 - POWERS.get(loss, 1))) == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("loss", ["gamma", "tweedie"])
@pytest.mark.parametrize("regressor", REGRESSORS)
def test_validation_loss_is_the_deviance_of_staged_predictions(regressor, loss):
    X, y = make_claims(loss)
    X_val, y_val = make_claims(loss, 300, seed=1)
    booster = regressor(loss=loss, tweedie_power=1.3, offset_column="log_exposure", max_depth=3)
    stages = list(booster.fit(X, y, X_val=X_val, y_val=y_val).staged_predict(X_val))
    expected = [mean_tweedie_deviance(y_val, stage, power=POWERS[loss]) for stage in stages]
    assert booster.validation_loss_[1 : len(stages) + 1] == pytest.approx(expected, rel=1e-5)
    assert booster.loss_curve(X_val, y_val)[1:] == pytest.approx(expected, rel=1e-5)
    assert stages[-1] == pytest.approx(booster.predict(X_val))


@pytest.mark.parametrize("loss", ["gamma", "tweedie"])
def test_the_unit_of_the_target_has_no_effect(loss):
    X, y = make_claims(loss)
    booster = askwood.BoostRegressor(loss=loss, n_estimators=5, max_depth=2)
    assert booster.fit(X, y * 1e6).predict(X) / 1e6 == pytest.approx(
        booster.fit(X, y).predict(X), rel=1e-4
    )


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
def test_an_additive_offset_equals_fitting_the_residual(loss):
    X, y = make_claims("squared_error")
    X["zone"] = np.random.default_rng(0).integers(0, 40, len(y)).astype(str)
    X["zone"] = "zone " + X["zone"]
    offsets = X.pop("log_exposure").to_numpy() * 50
    params = {"loss": loss, "n_estimators": 5, "max_depth": 3, "split_noise": 0}
    expected = askwood.BoostRegressor(**params).fit(X, y).predict(X) + offsets
    X["offset"] = offsets
    booster = askwood.BoostRegressor(offset_column="offset", **params).fit(X, y + offsets)
    assert booster.predict(X) == pytest.approx(expected, abs=1e-5)


@pytest.fixture(scope="module")
def fitted():
    X, y = make_claims()
    booster = askwood.ObliviousBoostRegressor(
        loss="tweedie", offset_column="log_exposure", n_estimators=10, max_depth=3
    )
    return booster.fit(X, y), X, y


def test_prediction_is_proportional_to_exposure_after_saving(fitted, tmp_path):
    booster, X, _ = fitted
    booster.model_.save(tmp_path / "claims.askwood")
    doubled = X.assign(log_exposure=X["log_exposure"] + np.log(2))
    for model in (askwood.load(tmp_path / "claims.askwood"), pickle.loads(pickle.dumps(booster))):
        assert model.predict(doubled) == pytest.approx(2 * booster.predict(X))
        assert model.predict(doubled.iloc[0].to_dict()) == pytest.approx(2 * booster.predict(X)[0])


def test_explanations_include_the_offset(fitted):
    booster, X, y = fitted
    explanation = askwood.shap_values(booster, X)
    raw_scores = np.log(booster.predict(X))
    assert explanation.base_values + explanation.values.sum(axis=1) == pytest.approx(raw_scores)
    assert explanation.base_values[0] == pytest.approx(raw_scores.mean())
    centered = X["log_exposure"] - X["log_exposure"].mean()
    assert explanation.values[:, 3] == pytest.approx(centered.to_numpy())
    interactions = askwood.shap_interaction_values(booster, X[:3])
    assert interactions.sum(axis=2) == pytest.approx(explanation.values[:3])
    dependence = askwood.partial_dependence(booster, "log_exposure")
    assert np.log(dependence.average) == pytest.approx(
        raw_scores.mean() + dependence.grid - X["log_exposure"].mean()
    )
    assert np.diff(askwood.partial_dependence(booster, "age").average).sum() > 0
    importances = dict(askwood.importances(booster, X[:200], y[:200]).rows_by_key("column"))
    assert importances["log_exposure"][0][0] > 0
    assert "plus log_exposure" in askwood.to_text(booster)
    with pytest.raises(askwood.AskwoodError, match="offset"):
        askwood.to_quiz(booster, exact=True)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_offset_that_is_not_finite_is_rejected(fitted, value):
    booster, X, y = fitted
    invalid = X.copy()
    invalid.loc[7, "log_exposure"] = value
    unfitted = askwood.BoostRegressor(offset_column="log_exposure", n_estimators=1)
    for operation in (
        lambda: booster.predict(invalid),
        lambda: list(booster.staged_predict(invalid)),
        lambda: askwood.shap_values(booster, invalid),
        lambda: unfitted.fit(invalid, y),
        lambda: unfitted.fit(X, y, X_val=invalid, y_val=y),
    ):
        with pytest.raises(askwood.AskwoodError, match=r"'log_exposure' is .* at row index 7"):
            operation()


def test_invalid_parameters_and_targets_are_rejected(fitted):
    booster, X, y = fitted
    with pytest.raises(askwood.AskwoodError, match="needs the column 'log_exposure'"):
        booster.predict(X.drop(columns="log_exposure"))
    for params, features, target, message in (
        ({"loss": "gamma"}, X, y, "positive targets"),
        ({"loss": "tweedie"}, X, -y, "zero or more"),
        ({"tweedie_power": 2}, X, y, "`tweedie_power`"),
        ({"offset_column": "exposure"}, X, y, "names no column"),
        ({"offset_column": "zone"}, X.assign(zone="north"), y, "must be numeric"),
        ({"offset_column": 0, "loss": "poisson"}, X * 365, y, "logarithm of the exposure"),
    ):
        with pytest.raises(askwood.AskwoodError, match=message):
            askwood.BoostRegressor(**params).fit(features, target)
    with pytest.raises(askwood.AskwoodError, match="two classes"):
        askwood.BoostClassifier(offset_column=3).fit(X, X["zone"])
    schema = dataclasses.replace(booster.model_.schema, offset_column="age")
    with pytest.raises(CorruptModelError, match="invalid offset column"):
        check_model(dataclasses.replace(booster.model_, schema=schema))


def test_the_offset_is_not_split_on_even_if_it_is_the_only_column():
    X, y = make_claims("squared_error")
    booster = askwood.BoostRegressor(offset_column=0, n_estimators=3)
    assert booster.fit(X[["log_exposure"]], 5 * y).model_.depth == 0


def test_warm_start_keeps_the_offset():
    X, y = make_claims()
    params = {"loss": "tweedie", "offset_column": "log_exposure", "max_depth": 3}
    expected = askwood.BoostRegressor(n_estimators=8, **params).fit(X, y).predict(X)
    booster = askwood.BoostRegressor(n_estimators=4, warm_start=True, **params).fit(X, y)
    assert np.array_equal(booster.set_params(n_estimators=8).fit(X, y).predict(X), expected)
    X_new, y_new = make_claims(seed=1)
    booster.set_params(n_estimators=60).fit(X_new, y_new)
    assert booster.predict(X_new).mean() == pytest.approx(y_new.mean(), rel=0.03)
    intercept_only = np.exp(booster.model_.base[0] + X["log_exposure"])
    expected_loss = mean_tweedie_deviance(y, intercept_only, power=1.5)
    assert booster.loss_curve(X, y)[0] == pytest.approx(expected_loss, rel=1e-5)
    with pytest.raises(askwood.AskwoodError, match="`offset_column` must be 'log_exposure'"):
        booster.set_params(n_estimators=61, offset_column="age").fit(X, y)


def test_tune_applies_the_offset():
    X, y = make_claims(row_count=200)
    booster = askwood.BoostRegressor(loss="tweedie", offset_column="log_exposure", max_depth=2)
    model = askwood.tune(booster, X, y, grid={"n_estimators": [2, 10]}).model_
    expected = booster.set_params(n_estimators=model.trees.n_trees).fit(X, y).predict(X)
    assert model.predict(X) == pytest.approx(expected)
