"""SHAP interaction values, two-column partial dependence and reasons for a class."""

import itertools
import math
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from oracles import compute_expected_score, make_mixed_frame, make_random_model

import askwood


def compute_brute_force_interaction(model, row, first, second):
    column_count = len(model.schema.columns)
    others = set(range(column_count)) - {first, second}
    total = 0
    for size in range(len(others) + 1):
        for known in itertools.combinations(others, size):
            both, only_first, only_second, neither = (
                compute_expected_score(model, row, {*known, *extra})
                for extra in ((first, second), (first,), (second,), ())
            )
            weight = 1 / (2 * (column_count - 1) * math.comb(column_count - 2, size))
            total += weight * (both - only_first - only_second + neither)
    return np.squeeze(total)


@settings(max_examples=12)
@given(st.integers(0, 10_000), st.sampled_from([0, 2, 3]), st.sampled_from(["learned", "blend"]))
def test_interactions_equal_brute_force(seed, class_count, missing):
    frame = make_mixed_frame(150, seed, blanks=0.25).select("height", "colour", "town", "opinion")
    model = make_random_model(frame, n_trees=2, depth=5, n_classes=class_count, seed=seed)
    model = replace(model, missing=missing)
    interactions = askwood.shap_interaction_values(model, frame[:2])
    for matrix, row in zip(interactions, model.encode(frame[:2]), strict=True):
        for first, second in itertools.combinations(range(4), 2):
            expected = compute_brute_force_interaction(model, row, first, second)
            np.testing.assert_allclose(matrix[first, second], expected, atol=1e-11)
            np.testing.assert_allclose(matrix[second, first], expected, atol=1e-11)


def test_interactions_equal_xgboosts():
    X = np.random.default_rng(0).normal(size=(600, 5)).astype(np.float32)
    peer = xgboost.XGBRegressor(n_estimators=8).fit(X, X[:, 0] * X[:, 1] + X[:, 2])
    expected = peer.get_booster().predict(xgboost.DMatrix(X), pred_interactions=True)[:, :-1, :-1]
    interactions = askwood.shap_interaction_values(askwood.from_model(peer), X)
    np.testing.assert_allclose(interactions, expected, atol=1e-4)


def test_too_many_interaction_values_are_refused():
    X = np.eye(1000)[:600]
    tree = askwood.TreeRegressor(max_depth=1).fit(X, X[:, 0])
    with pytest.raises(askwood.AskwoodError, match="interaction values"):
        askwood.shap_interaction_values(tree, X)


@pytest.fixture(scope="module")
def applicants():
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {
            "debt": rng.integers(0, 5, 500),
            "home": rng.choice(["owns", "rents", "$x$"], 500),
            "income": rng.normal(size=500),
        }
    )
    risk = table["debt"] * (table["home"] == "rents") - table["income"]
    y = np.where(risk > 1, "declined", "approved")
    return table, askwood.BoostClassifier(n_estimators=20).fit(table, y)


def test_joint_dependence_is_the_mean_prediction_at_each_pair(applicants):
    table, booster = applicants
    dependence = askwood.partial_dependence(booster, ("debt", "home"), table)
    assert dependence.average.shape == (5, 3, 2)
    for (i, debt), (j, home) in itertools.product(*map(enumerate, dependence.labels)):
        rows = table.with_columns(debt=int(debt), home=pl.lit(home))
        np.testing.assert_allclose(dependence.average[i, j], booster.predict_proba(rows).mean(0))
    ax = askwood.plot_dependence(dependence, Figure().subplots(), label="approved")
    np.testing.assert_array_equal(ax.images[0].get_array(), dependence.average[:, :, 0].T)
    with pytest.raises(askwood.AskwoodError, match="two different"):
        askwood.partial_dependence(booster, ("debt", "debt"))


@pytest.mark.parametrize(("label", "sign"), [("declined", 1), ("Approved", -1)])
def test_reasons_for_a_class_are_its_largest_positive_shap_values(applicants, label, sign):
    table, booster = applicants
    reasons = askwood.reasons(booster, table[:60], top=2, label=label).drop_nulls("column")
    for row, values in enumerate(sign * askwood.shap_values(booster, table[:60]).values):
        expected = [table.columns[index] for index in np.argsort(-values)[:2] if values[index] > 0]
        assert reasons.filter(row=row)["column"].to_list() == expected


def test_the_command_takes_a_label(applicants, cli, tmp_path):
    table, booster = applicants
    booster.model_.save(tmp_path / "model.askwood")
    table[:30].write_csv(tmp_path / "rows.csv")
    arguments = ("explain", tmp_path / "model.askwood", tmp_path / "rows.csv", "--label")
    assert "no answer favours 'declined'" in cli(*arguments, "declined").out
    assert "Did you mean 'declined'?" in cli(*arguments, "decline").err
