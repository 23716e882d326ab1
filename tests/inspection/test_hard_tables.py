"""The tables of tests/cases.py in every explanation."""

import re

import numpy as np
import polars as pl
import pytest
from cases import CASES, NAMES, REPEATS, SETTINGS, VALUES, fit_case, make_estimator, make_frame

import askwood
from askwood import AskwoodError, Notice
from askwood.visualization.explanation import format_overview, format_reasons

EXPLAINERS = {
    "shap": lambda model, rows, _: askwood.shap_values(model, rows).values,
    "reasons": lambda model, rows, _: askwood.reasons(model, rows).rows(),
    "permutation": lambda model, rows, y: askwood.importances(model, rows, y).rows(),
    "dependence": lambda model, rows, _: askwood.partial_dependence(model, 0, rows).average,
}


@pytest.mark.parametrize("learner", SETTINGS)
def test_every_explanation_identifies_the_predictive_column(learner):
    for case, (rows, labels, *_) in CASES.items():
        model, frame, name = fit_case(learner, case), make_frame(rows), list(rows)[-1]
        reasons = askwood.reasons(model, frame, top=1)
        ranking = askwood.importances(model, pl.concat([frame] * REPEATS), labels * REPEATS)
        dependence = askwood.partial_dependence(model, name)
        assert dependence.average.sum(axis=1) == pytest.approx(1), case
        for text in (format_reasons(model, reasons), format_overview(model, ranking, 5)):
            assert not re.search(r"\bnan\b", text, re.IGNORECASE), case
        if case != "one class":
            assert reasons["column"].to_list() == [name] * len(frame), case
            assert [prediction.split()[0] for prediction in reasons["prediction"]] == list(
                map(str, labels)
            )
            assert (reasons["effect"] > 0).all(), case
            assert (ranking["column"][0], ranking["low"][0] > 0) == (name, True), case


@pytest.mark.parametrize(
    ("case", "conditions"),
    [
        ("close values", ["x is 0.6705 or less", "x is over 0.6705"]),
        ("a tiny value", ["x is 5e-08 or less", "x is over 5e-08"]),
        ("dates as numbers", ["x is 20180131 or less", "x is 20180132", "x is 20180133 or more"]),
        ("blankness decides", ["x is blank", "x is not blank"]),
        ("a date", ["day is 2024-02-28 or earlier", "day is 2024-02-29 or later"]),
    ],
)
def test_rule_conditions_distinguish_the_rows(case, conditions):
    assert [rule.conditions[0] for rule in askwood.rules(fit_case("Tree", case))] == conditions


@pytest.mark.parametrize("explainer", EXPLAINERS)
def test_an_unseen_category_gives_one_warning(explainer):
    model = fit_case.__wrapped__("Tree", "an unseen category")  # a cached one may have warned
    with pytest.warns(Notice, match="'c'") as notices:
        EXPLAINERS[explainer](model, pl.DataFrame({"c": list("zab")}), [0, 0, 1])
    assert len(notices) == 1


@pytest.mark.parametrize("explainer", EXPLAINERS)
def test_columns_are_found_by_name_and_an_absent_one_is_named(explainer):
    frame, y = pl.DataFrame({"first": [1.0, 1, 2, 2], "second": list("abab")}), list("wxyz")
    tree, reordered = (
        askwood.TreeClassifier().fit(frame, y),
        frame.select("second", "first", extra=1),
    )
    np.testing.assert_equal(
        EXPLAINERS[explainer](tree, reordered, y), EXPLAINERS[explainer](tree, frame, y)
    )
    with pytest.raises(AskwoodError, match="'second'"):
        EXPLAINERS[explainer](tree, frame.drop("second"), y)


@pytest.mark.parametrize("name", NAMES)
def test_names_and_values_stay_literal(name, cli, tmp_path):
    frame = pl.DataFrame({name: VALUES})
    askwood.TreeClassifier().fit(frame, VALUES[::-1]).model_.save(tmp_path / "m")
    frame.write_csv(tmp_path / "rows.csv")
    for arguments in ([], ["--rules"], [tmp_path / "rows.csv"]):
        printed = cli("explain", tmp_path / "m", *arguments).out
        assert all(f"{name} is {value}" in printed for value in VALUES)


def test_a_monotonic_quantile_has_monotonic_dependence():
    X, y = np.tile([1.0, 2, 3, 4], 25)[:, None], np.tile([1.0, 5, 2, 6], 25)
    booster = make_estimator("Boost", "Regressor", loss="quantile", quantile=0.9, monotonic_cst=[1])
    for data in (None, X):
        average = askwood.partial_dependence(booster.fit(X, y), 0, data).average
        assert (np.diff(average) >= 0).all()
        assert average[0] < average[-1]
