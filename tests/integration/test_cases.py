"""Inputs that break other tree tools, on every learner and in every view.

The exports and the quiz take the same models in tests/interop and tests/visualization/quiz.
"""

import csv
import io
import re
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from cases import (
    CASES,
    NAMES,
    SETTINGS,
    VALUES,
    fit_case,
    make_estimator,
    make_frame,
    make_probe_rows,
)
from sklearn.model_selection import cross_val_predict

import askwood
from askwood import AskwoodError, Notice
from askwood.model.file import dump_model_bytes

every_learner = pytest.mark.parametrize("learner", SETTINGS)
pytestmark = pytest.mark.filterwarnings("ignore:Values not seen")


def get_picture_text(model, **options):
    return " ".join(ElementTree.fromstring(askwood.draw(model, **options).svg).itertext())


@pytest.mark.parametrize("case", CASES)
@every_learner
def test_labels_are_correct_before_and_after_saving(learner, case, tmp_path):
    rows, labels, probe_rows, probe_labels = CASES[case]
    fit_case(learner, case).save(tmp_path / "model")
    for model in (fit_case(learner, case), askwood.load(tmp_path / "model")):
        assert model.predict(make_frame(rows)).tolist() == labels
        assert model.classes.tolist() == sorted(set(labels))
        assert np.isfinite(model.trees.threshold).all()
        if probe_rows:
            assert model.predict(make_frame(probe_rows)).tolist() == list(probe_labels)


@pytest.mark.parametrize("case", CASES)
@every_learner
def test_visualization_and_inspection_accept_the_model(learner, case):
    model = fit_case(learner, case)
    frame = make_probe_rows(model, case)
    shap = askwood.shap_values(model, frame)
    scores = model.compute_raw_scores(model.encode(frame))
    explained = shap.values.sum(axis=1) + shap.base_values
    assert explained.reshape(scores.shape) == pytest.approx(scores)
    has_split = model.trees.feature[0] >= 0
    name = model.schema.features[model.trees.feature[0]].name if has_split else ""
    for text in (askwood.to_text(model, tree=0), get_picture_text(model, trees=[0])):
        assert name in text
        assert not re.search(r"\bnan\b", text, re.IGNORECASE)
    assert askwood.rules(model, tree=0)
    assert askwood.importances(model)["importance"].sum() == pytest.approx(min(model.depth, 1))


@every_learner
def test_printed_threshold_lies_between_the_values(learner):
    model = fit_case(learner, "a tiny value")
    for text in (askwood.to_text(model, tree=0), get_picture_text(model, trees=[0])):
        numbers = map(float, re.findall(r"\d+(?:\.\d+)?(?:e-\d+)?", text))
        assert any(0 < number < 1e-7 for number in numbers)


@every_learner
def test_unseen_category_gets_one_warning_that_names_its_column(learner):
    model = fit_case.__wrapped__(learner, "an unseen category")  # a cached one may have warned
    with pytest.warns(Notice, match="'c'") as caught:
        model.predict(pl.DataFrame({"c": ["z", "y", "a"]}))
    assert len(caught) == 1


@every_learner
def test_missing_value_split_is_described(learner):
    model = fit_case(learner, "blankness decides")
    trees = range(min(model.trees.n_trees, 50 if learner == "Auto" else 1))  # some split at random
    paths = [askwood.decision_path(model, {"x": None}, tree=tree) for tree in trees]
    assert ("x is blank",) in [path.steps[:1] for path in paths]


def make_survey(row_count, seed=0):
    """Noise, and a feature of four categories that determines the label."""
    rng = np.random.default_rng(seed)
    X = pl.DataFrame(rng.normal(size=(row_count, 5))).with_columns(
        c=rng.choice(list("abcd"), row_count)
    )
    return X, X["c"].is_in(["a", "c"]).to_numpy()


@every_learner
def test_columns_are_matched_by_name(learner):
    X, y = make_survey(120)
    model = make_estimator(learner).fit(X, y).model_
    shuffled = X.select(pl.lit("text").alias("extra"), *X.columns[::-1])
    for frame in (shuffled, shuffled.to_pandas(), shuffled.to_dicts()):
        assert np.array_equal(model.predict_proba(frame), model.predict_proba(X))
    assert np.array_equal(
        model.predict_proba(shuffled.row(0, named=True)), model.predict_proba(X[0])
    )
    for incomplete in (X.drop("c"), X.drop("c").row(0, named=True)):
        with pytest.raises(AskwoodError, match="needs the column 'c'"):
            model.predict(incomplete)


@every_learner
def test_categorical_effect_is_learned_with_defaults(learner):
    options = {"ordered": True} if "ordered" in learner else {}
    default = type(make_estimator(learner))(**options)
    assert default.fit(*make_survey(120)).score(*make_survey(200, seed=1)) == 1


@pytest.mark.filterwarnings("ignore:The least populated class", "ignore:Number of classes")
@every_learner
def test_singleton_class_is_retained_in_cross_validation(learner):
    X, y = np.arange(7.0)[:, None], np.array(list("aaabbbc"))
    probabilities = cross_val_predict(make_estimator(learner), X, y, cv=3, method="predict_proba")
    assert probabilities.shape == (7, 3)
    assert probabilities.sum(axis=1) == pytest.approx(1)
    refitted = make_estimator(learner).fit(X, y)
    assert refitted.classes_.tolist() == ["a", "b", "c"]
    assert np.array_equal(
        refitted.classes_[refitted.predict_proba(X).argmax(axis=1)], refitted.predict(X)
    )


@pytest.mark.parametrize("name", NAMES)
@every_learner
def test_names_and_values_stay_literal(learner, name, cli, tmp_path):
    frame = pl.DataFrame({name: VALUES * 12})
    make_estimator(learner).fit(frame, VALUES[::-1] * 12).model_.save(tmp_path / "model")
    model = askwood.load(tmp_path / "model")
    for text in (askwood.to_text(model, tree=0), get_picture_text(model, trees=[0])):
        assert name in text
        assert any(value in text for value in VALUES)
    frame[:3].write_csv(tmp_path / "rows.csv")
    printed = cli("predict", tmp_path / "model", tmp_path / "rows.csv", "--keep", name).out
    header, *rows = csv.reader(io.StringIO(printed))
    assert header[:2] == [name, "prediction"]
    escaped = ["O'Brien", "</script>", "'=1+1"]  # the apostrophe stops a spreadsheet running it
    assert [tuple(row[:2]) for row in rows] == list(zip(escaped, escaped[::-1], strict=True))


@pytest.mark.parametrize("task", ["Classifier", "Regressor"])
@every_learner
def test_sampled_rows_give_one_model_on_any_number_of_threads(learner, task):
    X, y = make_survey(400 if learner == "Auto" else 6000)
    y = y ^ (X["column_0"] > 1).to_numpy() if task == "Classifier" else y + X["column_0"].to_numpy()
    X = X.with_columns(pl.selectors.float().round(1))
    supported = make_estimator(learner, task).get_params()
    options = {name: 0.66 for name in ("subsample", "max_samples") if name in supported}
    models = [
        make_estimator(learner, task, n_jobs=n, **options).fit(X, y).model_ for n in (1, 2, 5)
    ]
    assert len(set(map(dump_model_bytes, models))) == 1


@pytest.mark.parametrize("learner", ["Tree", "OptimalTree"])
def test_tree_with_one_label_becomes_a_leaf_that_still_draws(learner):
    X = np.array([[0.0]] * 4 + [[1.0]] * 3)
    leaf = askwood.simplify(make_estimator(learner).fit(X, list("AAAAAAB")))
    assert leaf.n_leaves == 1
    assert leaf.predict(X).tolist() == ["A"] * 7
    assert re.search(r"\bA\b", get_picture_text(leaf))


@pytest.mark.parametrize("learner", [name for name in SETTINGS if "Boost" in name])
def test_quantile_loss_respects_monotonic_constraint(learner):
    X, y = np.tile([1.0, 2, 3, 4], 25)[:, None], np.tile([1.0, 5, 2, 6], 25)
    booster = make_estimator(learner, "Regressor", loss="quantile", quantile=0.9, monotonic_cst=[1])
    predicted = booster.set_params(n_estimators=100).fit(X, y).predict(X[:4])
    assert (np.diff(predicted) >= 0).all()
    assert predicted[0] < predicted[3]


@pytest.mark.parametrize(
    ("task", "y"),
    [
        ("Classifier", ["a", "b", None, "a"]),
        ("Classifier", np.array(["a", "b", np.nan, "a"], object)),
        ("Classifier", [0, 1, np.nan, 0]),
        ("Regressor", [0.5, 1, np.nan, 0]),
    ],
)
@every_learner
def test_missing_target_is_rejected(learner, task, y):
    with pytest.raises(AskwoodError, match="blank"):
        make_estimator(learner, task).fit(np.arange(4.0)[:, None], y)


@pytest.mark.parametrize(("task", "y"), [("Classifier", "a"), ("Regressor", 2.5)])
@every_learner
def test_one_row_is_enough(learner, task, y):
    fitted = make_estimator(learner, task).fit(pl.DataFrame({"x": [1.0], "c": ["u"]}), [y])
    predicted = fitted.predict({"x": 7.0, "c": "u"}).tolist()
    assert predicted == [y if task == "Classifier" else pytest.approx(y)]
