"""Sigmoid-calibrated classifiers, compared with scikit-learn's own predictions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.frozen import FrozenEstimator

import askwood
from askwood import AskwoodError, BoostClassifier, ForestClassifier, TreeClassifier, from_model


def make_table(class_count, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=240), "z": rng.normal(size=240)})
    codes = pd.qcut(X.x + X.z + rng.normal(size=240), class_count, labels=False)
    return X, np.array(["no", "yes", "maybe"])[codes]


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize(
    ("estimator", "class_count"),
    [
        (BoostClassifier(n_estimators=10, early_stopping=False), 2),
        (TreeClassifier(max_depth=4), 2),
        (TreeClassifier(max_depth=4), 3),
        (GradientBoostingClassifier(n_estimators=5), 2),
    ],
)
def test_calibrated_model_agrees(estimator, class_count, is_frozen, run_export, tmp_path):
    if is_frozen:
        estimator = FrozenEstimator(estimator.fit(*make_table(class_count, seed=1)))
    calibrated = CalibratedClassifierCV(estimator, cv=2, ensemble=False)
    calibrated.fit(*make_table(class_count))
    rows = make_table(class_count, seed=2)[0]
    expected = calibrated.predict_proba(rows)
    from_model(calibrated).save(tmp_path / "model.askwood")
    model = askwood.load(tmp_path / "model.askwood")
    np.testing.assert_allclose(model.predict_proba(rows), expected, atol=1e-12)
    labels, probabilities = run_export("sqlite", calibrated, rows.to_dict("list"))
    assert labels == calibrated.predict(rows).tolist()
    np.testing.assert_allclose(probabilities, expected, atol=1e-12)


def test_frozen_model_loses_what_describes_its_old_probabilities():
    X, y = make_table(2)
    booster = BoostClassifier(n_estimators=10, early_stopping=False).fit(X, y)
    inner = replace(booster.model_, decision_threshold=0.9)
    calibrated = CalibratedClassifierCV(FrozenEstimator(inner)).fit(*make_table(2, seed=1))
    model = from_model(calibrated)
    np.testing.assert_allclose(model.predict_proba(X), calibrated.predict_proba(X), atol=1e-12)
    assert model.predict(X).tolist() == calibrated.predict(X).tolist()
    with pytest.raises(AskwoodError, match="needs a calibration"):
        model.predict_set(X)


@pytest.mark.parametrize("name", ["sql", "python", "javascript", "onnx", "json", "dot"])
def test_every_export_takes_a_calibrated_classifier(name):
    calibrated = CalibratedClassifierCV(TreeClassifier(max_depth=2), cv=2, ensemble=False)
    calibrated.fit(*make_table(2))
    export = getattr(askwood, f"to_{name}")
    assert export(calibrated) == export(from_model(calibrated))
    assert export(calibrated) != export(calibrated.calibrated_classifiers_[0].estimator)


@pytest.mark.parametrize(
    ("estimator", "class_count", "params", "message"),
    [
        (TreeClassifier(), 2, {"ensemble": True}, "averages 2 calibrated models"),
        (TreeClassifier(), 2, {"method": "isotonic"}, "method='isotonic'"),
        (BoostClassifier(n_estimators=3, offset_column="z"), 2, {}, "offset_column"),
        (ForestClassifier(n_estimators=3), 2, {}, "over a forest"),
        (BoostClassifier(n_estimators=3, early_stopping=False), 3, {}, "3 or more classes"),
    ],
)
def test_other_calibrations_are_refused_by_name(estimator, class_count, params, message):
    calibrated = CalibratedClassifierCV(estimator, cv=2, **{"ensemble": False} | params)
    with pytest.raises(AskwoodError, match="not fitted"):
        from_model(calibrated)
    with pytest.raises(AskwoodError, match=message):
        askwood.to_sql(calibrated.fit(*make_table(class_count)))
