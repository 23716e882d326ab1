"""Term tables, edits and text, on a synthetic table with each kind of column."""

import functools
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from learned import get_fitted_model, make_awkward_table, make_targets
from sklearn.isotonic import IsotonicRegression

import askwood
from askwood import AskwoodError
from askwood.model.model import Evaluation
from askwood.model.terms import DEVIATIONS_KEY

HEIGHT = 'R&D <"m">'
FRAME = make_awkward_table()[0]
FIXTURE_PATH = Path(__file__).parents[1] / "model" / "format-2" / "additive.askwood"


@functools.cache
def fit_main_effects():
    return askwood.AdditiveRegressor(interactions=0).fit(FRAME, make_targets(0)).model_


def look_up_score(table, value):
    """Find the score of `value` as a reader of the table would."""
    if value is None:
        return table["score"][-1]
    if "levels" in table.columns:
        return table.filter(pl.col("levels").list.contains(value))["score"].item()
    is_above = (pl.col("above") < value).fill_null(True)
    return table[:-1].filter(is_above, (pl.col("up_to") >= value).fill_null(True))["score"].item()


@pytest.mark.parametrize("name", [HEIGHT, "a[0]", "opinion", "joined", "smokes"])
@pytest.mark.filterwarnings("ignore:.*still affects")
def test_table_is_what_dropping_the_term_removes(name):
    model, rows = fit_main_effects(), FRAME[:40]
    table = askwood.term_table(model, name)
    expected = [look_up_score(table, value) for value in rows[name]]
    actual = model.predict(rows) - askwood.drop_term(model, name).predict(rows)
    np.testing.assert_allclose(actual, expected, atol=1e-12)
    assert table["weight"].sum() == len(FRAME)
    assert table["weight"][-1] == FRAME[name].null_count()
    assert table["value"][-1] == "blank"


def test_pair_table_has_a_row_per_cell_and_class():
    X = {"a": [0, 0, 1, 1] * 30, "b": ["p", "q"] * 60}
    model = askwood.AdditiveClassifier().fit(X, list("xyyx" * 25 + "zzyx" * 5)).model_
    table = askwood.term_table(model, ("b", "a"))
    assert table.equals(askwood.term_table(model, "a & b"))
    scores = table.filter(up_to=0.5, value_2="q").sort("class")["score"]
    row = {"a": 0, "b": "q"}
    expected = model.predict_scores(row) - askwood.drop_term(model, "b & a").predict_scores(row)
    np.testing.assert_allclose(scores, expected[0])
    with pytest.warns(askwood.Notice, match="'a' still affects predictions through 'a & b'"):
        askwood.flatten_term(model, "a")
    with pytest.raises(AskwoodError, match="needs a main effect"):
        askwood.flatten_term(model, "a & b")
    with pytest.raises(AskwoodError, match="two classes"):
        askwood.monotonize_term(model, "a")


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [(HEIGHT, 165, 175), ("opinion", "Neutral", None), ("joined", date(2020, 6, 1), "2021-09-01")],
)
def test_flattening_changes_only_its_range_and_keeps_the_mean(name, low, high):
    model = fit_main_effects()
    edited = askwood.flatten_term(model, name, low=low, high=high)
    before, after = (askwood.term_table(each, name) for each in (model, edited))
    is_changed = before["score"] != after["score"]
    assert is_changed.sum() > 1
    assert not is_changed[0]
    assert not is_changed[-1]
    assert after.filter(is_changed)["score"].to_list() == [look_up_score(after, low)] * sum(
        is_changed
    )
    assert after.filter(is_changed)["standard_error"].is_null().all()
    assert edited.predict(FRAME).mean() == pytest.approx(model.predict(FRAME).mean())


@pytest.mark.parametrize("direction", [1, -1, None])
def test_monotonizing_is_weighted_isotonic_regression(direction):
    before = askwood.term_table(fit_main_effects(), HEIGHT)
    edited = askwood.monotonize_term(fit_main_effects(), HEIGHT, direction)
    *scores, missing_score = askwood.term_table(edited, HEIGHT)["score"]
    expected = IsotonicRegression(increasing=direction != -1).fit_transform(
        np.arange(len(scores)), before["score"][:-1], sample_weight=before["weight"][:-1]
    )
    np.testing.assert_allclose(scores, expected, atol=1e-12)
    assert missing_score == before["score"][-1]


@pytest.mark.parametrize("edit", ["drop_term", "flatten_term", "monotonize_term"])
def test_edit_of_a_loaded_model_discards_held_out_results(edit, tmp_path):
    path = tmp_path / "model.askwood"
    evaluation = Evaluation("rmse", 1.0, (0.5, 1.5), 2.0, 100)
    replace(fit_main_effects(), evaluation=evaluation).save(path)
    loaded = askwood.load(path)
    expected = loaded.predict_interval(FRAME)
    for original in (fit_main_effects(), loaded):
        edited = getattr(askwood, edit)(original, HEIGHT)
        edited.save(path)
        for model in (edited, askwood.load(path)):
            assert model.evaluation is None
            np.testing.assert_array_equal(model.predict(FRAME), edited.predict(FRAME))
            with pytest.raises(AskwoodError, match="needs a calibration"):
                model.predict_interval(FRAME)
        np.testing.assert_array_equal(original.predict_interval(FRAME), expected)


@pytest.mark.parametrize(
    ("edit", "options", "message"),
    [
        ("drop_term", {"term": "opinoin"}, "no term 'opinoin'. Did you mean 'opinion'"),
        ("flatten_term", {"term": "a[0]", "low": "blue"}, "has no order"),
        ("flatten_term", {"term": "opinion", "low": "Maybe"}, "`low='Maybe'` is not an ordered"),
        ("flatten_term", {"term": HEIGHT, "low": 180, "high": 160}, "is above `high=160`"),
        ("monotonize_term", {"term": "a[0]"}, "has no order"),
        ("monotonize_term", {"term": HEIGHT, "direction": 2}, "direction"),
    ],
)
def test_invalid_edits_are_named(edit, options, message):
    with pytest.raises(AskwoodError, match=message):
        getattr(askwood, edit)(fit_main_effects(), **options)


def test_other_models_have_no_terms():
    with pytest.raises(AskwoodError, match="A 'tree' model has no terms"):
        askwood.term_importances(get_fitted_model("tree"))


def test_text_lists_terms_and_not_trees():
    model = fit_main_effects()
    names = askwood.term_importances(model)["term"].to_list()
    heading, *sections = askwood.to_text(model).split("\n\n")
    assert f"{len(names)} terms" in heading
    assert f"terms={len(names)}" in repr(model)
    assert [section.partition(" (importance")[0] for section in sections] == names
    assert max(section.count("\n") for section in sections) <= 11 + 1
    assert "Tree 0" in askwood.to_text(model, tree=0)


@pytest.mark.filterwarnings("ignore::askwood.Notice")
def test_published_copy_can_be_printed():
    from askwood.visualization.quiz.privacy import select_quiz_model

    rng = np.random.default_rng(0)
    table = pl.DataFrame({"x": rng.normal(size=1500), "z": rng.choice(list("abc"), 1500)})
    table = table.with_columns(y=pl.col("x") + (pl.col("z") == "a") + rng.normal(size=1500))
    model = askwood.AdditiveRegressor().fit(table.drop("y"), table["y"]).model_
    published = select_quiz_model(model, table)
    assert np.std(published.predict(table) - model.predict(table)) < 0.2
    assert askwood.to_text(published).startswith("y: ")


def test_format_2_terms_are_unchanged():
    table = askwood.term_table(askwood.load(FIXTURE_PATH), "colour")
    assert table["value"].to_list() == ["blue", "green", "red", "blank"]
    np.testing.assert_allclose(table["score"][:3], [-1, 0, 1], atol=0.15)
    assert table["standard_error"][:3].is_between(0.005, 0.1).all()


@pytest.mark.parametrize("corrupt", [lambda array: array[1:], lambda array: array - 1])
def test_invalid_standard_errors_are_rejected_on_load(corrupt, tmp_path):
    model = askwood.load(FIXTURE_PATH)
    extras = {DEVIATIONS_KEY: corrupt(model.extras[DEVIATIONS_KEY])}
    replace(model, extras=extras).save(tmp_path / "model.askwood")
    with pytest.raises(AskwoodError, match="invalid standard errors"):
        askwood.load(tmp_path / "model.askwood")
