"""A loaded `Model` gives the same results in scikit-learn as the estimator that fitted it."""

import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.metrics import get_scorer
from sklearn.model_selection import FixedThresholdClassifier, cross_val_score

import askwood


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=150), "city": rng.choice(["x", "y", "z"], 150)})
    return X, (X["a"] + (X["city"] == "x") + rng.normal(size=150)).to_numpy()


def save_and_load(estimator, directory):
    estimator.model_.save(directory / "model.askwood")
    return askwood.load(directory / "model.askwood")


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("estimator_class", [askwood.BoostClassifier, askwood.ForestClassifier])
def test_classifier(estimator_class, class_count, rows, tmp_path):
    X, signal = rows
    y = np.array(["low", "mid", "top"])[np.digitize(signal, [0, 1][: class_count - 1])]
    estimator = estimator_class(n_estimators=5).fit(X, y)
    model = save_and_load(estimator, tmp_path)
    for name in ("accuracy", "neg_log_loss", "roc_auc" if class_count == 2 else "roc_auc_ovr"):
        assert get_scorer(name)(model, X, y) == get_scorer(name)(estimator, X, y)
    wrappers = [CalibratedClassifierCV, FixedThresholdClassifier][: 4 - class_count]
    for wrapper in wrappers:
        actual, expected = (wrapper(FrozenEstimator(each)).fit(X, y) for each in (model, estimator))
        assert (actual.predict_proba(X) == expected.predict_proba(X)).all()
        assert (actual.predict(X) == expected.predict(X)).all()
    actual, expected = (
        permutation_importance(source, X, y, n_repeats=2, random_state=0).importances
        for source in (model, estimator)
    )
    assert (actual == expected).all()


def test_regressor(rows, tmp_path):
    X, y = rows
    estimator = askwood.BoostRegressor(n_estimators=5).fit(X, y)
    model = save_and_load(estimator, tmp_path)
    assert model.score(X, y) == get_scorer("r2")(model, X, y) == estimator.score(X, y)
    actual, expected = (
        partial_dependence(source, X, ["a"], grid_resolution=3).average
        for source in (model, estimator)
    )
    assert (actual == expected).all()
    assert len(cross_val_score(FrozenEstimator(model), X, y, cv=2)) == 2
    with pytest.raises(askwood.AskwoodError, match="FrozenEstimator"):
        cross_val_score(model, X, y, error_score="raise")


def test_command_line_prediction_does_not_import_scikit_learn(rows, tmp_path):
    X, y = rows
    save_and_load(askwood.BoostClassifier(n_estimators=2).fit(X, y > 0), tmp_path)
    X.to_csv(tmp_path / "rows.csv", index=False)
    command = [sys.executable, "-X", "importtime", "-m", "askwood", "predict"]
    process = subprocess.run(
        [*command, "model.askwood", "rows.csv"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "askwood.model.estimator_protocol" in process.stderr
    assert "sklearn" not in process.stderr


def test_repeated_warning_is_given_once_for_each_model(rows):
    X, y = rows
    X["size"] = np.where(y > 0, "wide", "narrow")
    for _ in range(2):
        model = askwood.BoostRegressor(n_estimators=30).fit(X, y).model_
        with warnings.catch_warnings(record=True, action="always") as caught:
            for index in range(5):
                model.predict({"a": 0, "city": f"city {index}", "size": "wide"})
            model.predict({"a": 0, "city": "another", "size": "huge"})
        assert [str(warning.message).partition(", in ")[2] for warning in caught] == [
            "'city' (such as 'city 0').",
            "'size' (such as 'huge').",
        ]
