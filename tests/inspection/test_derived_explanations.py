"""Explanations of derived features credit the source columns."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from derived import make_derived_dataset, make_derived_model, make_derived_table

import askwood
from askwood.inspection.permutation import select_permutation_scorer
from askwood.learners.cart.params import TreeParams
from askwood.learners.cart.tree import fit_tree

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")


def fit_stump(name, condition):
    data = make_derived_dataset()
    is_selected = np.array([feature.name == name for feature in data.schema.features])
    y = 1.0 * condition(data.X[:, is_selected.argmax()])
    data = replace(data, X=np.where(is_selected, data.X, np.nan), y=y)
    return fit_tree(data, TreeParams(max_depth=1))


@pytest.mark.parametrize("row_count", [1, 40])
def test_shap_values_and_interactions_sum_to_the_prediction(row_count):
    model, frame = make_derived_model(), make_derived_table()[:row_count]
    explanation = askwood.shap_values(model, frame)
    assert explanation.shape == explanation.data.shape == frame.shape
    totals = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(totals, model.predict(frame), atol=1e-10)
    interactions = askwood.shap_interaction_values(model, frame)
    np.testing.assert_allclose(interactions.sum(axis=2), explanation.values, atol=1e-10)
    np.testing.assert_allclose(interactions, interactions.swapaxes(1, 2), atol=1e-10)


def test_the_inputs_of_a_ratio_share_its_credit():
    model, frame = fit_stump("income per person", lambda x: x > 20), make_derived_table()[:20]
    explanation = askwood.shap_values(model, frame)
    half = (model.predict(frame) - explanation.base_values) / 2
    expected = np.outer(half, np.isin(frame.columns, ["income", "person"]))
    np.testing.assert_allclose(explanation.values, expected, atol=1e-12)
    np.testing.assert_allclose(askwood.shap_interaction_values(model, frame)[:, 2, 3], half / 2)
    assert askwood.importances(model).rows()[:2] == [("income", 0.5), ("person", 0.5)]


@pytest.mark.parametrize("is_calendar", [False, True])
def test_permuting_a_column_recomputes_its_features(is_calendar):
    model = fit_stump("ordered (hour)", lambda x: x > 9) if is_calendar else make_derived_model()
    first, second = make_derived_table()[:30], make_derived_table()[30:60]
    columns = sorted(model.used_columns)
    rows = np.ascontiguousarray(np.stack([model.encode(first), model.encode(second)], axis=1))
    changes = select_permutation_scorer(model, np.array(columns), 30)(rows)
    for index, column in enumerate(columns):
        permuted = first.with_columns(second[:, column])
        expected = model.predict(permuted) - model.predict(first)
        np.testing.assert_allclose(changes[:, 0, index, 0], expected, atol=1e-10)


def test_partial_dependence_recomputes_derived_features():
    model, frame = make_derived_model(), make_derived_table()[:50]
    dependence = askwood.partial_dependence(model, "person", frame)
    expected = [model.predict(frame.with_columns(person=x)).mean() for x in dependence.grid]
    np.testing.assert_allclose(dependence.average, expected)


def test_partial_dependence_without_rows_averages_the_other_input():
    model, frame = fit_stump("income per person", lambda x: x > 20), make_derived_table()
    dependence = askwood.partial_dependence(model, "person")
    complete = frame.filter(pl.col("income").is_not_null())
    expected = askwood.partial_dependence(model, "person", complete).average
    np.testing.assert_allclose(dependence.average[1:], expected[1:], atol=0.05)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("ordered (weekday)", [5], "ordered is on a Saturday"),
        ("ordered (weekday)", [5, 6], "ordered is on a Saturday or Sunday"),
        ("ordered (weekday)", [1, 2, 3], "ordered is from Tuesday to Thursday"),
        ("ordered (month)", [11], "ordered is in December"),
        ("ordered (month)", [0, 1, 10, 11], "ordered is from November to February"),
        ("ordered (month)", [0, 5, 6, 7], "ordered is in January or June to August"),
        ("ordered (hour)", range(18, 24), "ordered is from 18:00 to 23:59"),
        ("ordered (day of month)", range(28, 32), "ordered is on days 28 to 31 of the month"),
        ("region and plan", [0], "region and plan is North + Basic"),
    ],
)
def test_rules_word_derived_features(name, values, expected):
    model = fit_stump(name, lambda x: np.isin(x, values))
    [rule] = [rule for rule in askwood.rules(model) if rule.value == (1.0,)]
    assert rule.conditions == (expected,)


def test_a_reason_names_the_weekday():
    model = fit_stump("ordered (weekday)", lambda x: x == 5)
    [reason] = askwood.reasons(model, {"ordered": "2024-03-02"})["reason"]
    assert reason == "ordered is 2024-03-02, a Saturday"
