"""The tables of tests/cases.py in every program, and as other libraries learn them."""

from importlib.util import find_spec

import numpy as np
import polars as pl
import pytest
from cases import (
    CASES,
    NAMES,
    REPEATS,
    SETTINGS,
    VALUES,
    abridge_model,
    encode_frame,
    fit_case,
    make_estimator,
    make_frame,
    make_probe_rows,
)
from lightgbm import LGBMClassifier
from sklearn import ensemble, tree
from xgboost import XGBClassifier

import askwood

every_target = pytest.mark.parametrize(
    "target", ["sqlite", "duckdb", "postgresql", "python", "javascript", "onnx"]
)
SOURCE_ESTIMATORS = {
    "tree": tree.DecisionTreeClassifier(),
    "forest": ensemble.RandomForestClassifier(5, random_state=0),
    "histogram": ensemble.HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=1),
    "xgboost": XGBClassifier(n_estimators=5, n_jobs=1, enable_categorical=True),
    "lightgbm": LGBMClassifier(
        n_estimators=5, n_jobs=1, verbose=-1, min_child_samples=1, min_data_per_group=1
    ),
}


def assert_agrees(run_export, target, model, frame, case):
    scores = model.compute_raw_scores(encode_frame(model, frame))
    labels, probabilities = run_export(target, model, frame.to_dict(as_series=False))
    assert labels == model.predict_labels(scores).tolist(), case
    np.testing.assert_allclose(
        probabilities, model.apply_inverse_link(scores), atol=1e-13, err_msg=case
    )


@every_target
@pytest.mark.parametrize("learner", SETTINGS)
def test_exports_agree_on_hard_cases(run_export, learner, target):
    for case in CASES:
        model = abridge_model(fit_case(learner, case))
        assert_agrees(run_export, target, model, make_probe_rows(model, case), case)


@every_target
def test_columns_are_found_by_name_and_an_absent_one_is_named(run_export, target):
    frame = pl.DataFrame({"first": [1.0, 1, 2, 2], "second": list("abab"), "idle": 0.0})
    model = askwood.TreeClassifier().fit(frame, list("wxyz")).model_
    inputs = {"extra": ["?"] * 4, "second": list("abab"), "first": [1.0, 1.0, 2.0, 2.0]}
    assert run_export(target, model, inputs)[0] == list("wxyz")
    del inputs["second"]
    with pytest.raises(Exception, match="second"):
        run_export(target, model, inputs)


@every_target
def test_a_tree_simplified_to_a_leaf_and_a_model_of_one_row(run_export, target):
    frame = pl.DataFrame({"x": [0.0] * 4 + [1.0] * 3})
    leaf = askwood.simplify(askwood.TreeClassifier().fit(frame, list("AAAAAAB")))
    for model in (leaf, make_estimator("Boost").fit(frame[:1], ["A"]).model_):
        assert run_export(target, model, {"x": [0.0, 1.0]})[0] == ["A", "A"]


@every_target
def test_every_special_name_at_once(run_export, target):
    cells = np.random.default_rng(0).choice(VALUES, (200, len(NAMES) + 1))
    frame = pl.DataFrame(dict(zip(NAMES, cells.T, strict=False)))
    model = askwood.TreeClassifier().fit(frame, cells[:, -1]).model_
    assert len(model.used_columns) == len(NAMES)
    assert_agrees(run_export, target, model, frame, "names")


def test_graphviz_words_a_blank_and_a_tiny_threshold():
    assert '[label="blank"]' in askwood.to_dot(fit_case("Tree", "blankness decides"))
    assert '[label="5e-08 or less"]' in askwood.to_dot(fit_case("Tree", "a tiny value"))


def convert_to_pandas(frame, training_frame=None):
    """Text as pandas categories. Given the training frame, a level that it lacks is missing."""
    table = frame.to_pandas()
    for name in frame.select(pl.col(pl.String)).columns:
        levels = (
            table[name].astype("category").dtype
            if training_frame is None
            else training_frame[name].dtype
        )
        table[name] = table[name].where(table[name].isin(levels.categories)).astype(levels)
    return table


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SOURCE_ESTIMATORS)
def test_imported_models_agree_with_their_library_on_hard_cases(run_export, name):
    source, fitted_cases = SOURCE_ESTIMATORS[name], []
    for case, (rows, labels, *_) in CASES.items():
        frame = pl.concat([make_frame(rows)] * REPEATS)
        X = convert_to_pandas(frame)
        y = np.unique(labels, return_inverse=True)[1].tolist() if name == "xgboost" else labels
        if len(set(y)) == 1 or "day" in X:
            continue
        try:
            source.fit(X, y * REPEATS)
        except Exception:
            continue  # each library refuses some of these tables
        fitted_cases.append(case)
        model = askwood.from_model(source, X)
        probe_rows = make_probe_rows(model, case)
        if "x" in X:  # thresholds are finite, so the last float stands in for minus infinity
            probe_rows = probe_rows.remove(x=np.finfo(float).min)
        pandas_rows = convert_to_pandas(probe_rows, X)
        np.testing.assert_allclose(
            model.predict_proba(probe_rows),
            source.predict_proba(pandas_rows),
            atol=1e-6,
            err_msg=case,
        )
        assert model.classes.tolist() == source.classes_.tolist()
        explained = askwood.shap_values(model, probe_rows)
        total = explained.base_values + explained.values.sum(axis=1)
        assert total == pytest.approx(np.squeeze(model.compute_raw_scores(explained.encoded))), case
        assert askwood.rules(model)
        for target in ("sqlite", "onnx" if find_spec("onnxruntime") else "duckdb"):
            assert_agrees(run_export, target, model, probe_rows, case)
    assert len(fitted_cases) >= 7


@pytest.mark.parametrize("name", ["tree", "histogram", "lightgbm"])
def test_an_imported_question_about_blanks_says_so(name):
    X = pl.DataFrame({"x": [-1.0, 2.0, None, None] * REPEATS}).to_pandas()
    model = askwood.from_model(SOURCE_ESTIMATORS[name].fit(X, [0, 0, 1, 1] * REPEATS))
    assert askwood.rules(model)[0].conditions == ("x is blank",)
