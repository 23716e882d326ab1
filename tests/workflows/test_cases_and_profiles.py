import datetime
import json
import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import askwood
from askwood.io.read import load_table
from askwood.workflows.cases import describe_inputs, explain_case
from askwood.workflows.column_profiles import MAX_BIN_COUNT, profile_table
from askwood.workflows.labelling import find_unlabelled_row, parse_class_names


def profile_values(values):
    return profile_table(load_table(pl.DataFrame({"x": values}), use="x"))["columns"][0]


@given(
    st.lists(st.floats(-1e300, 1e300), min_size=1)
    | st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1)
    | st.lists(st.dates(datetime.date(1900, 1, 1), datetime.date(2100, 1, 1)), min_size=1)
)
def test_a_distribution_counts_every_value_once(values):
    column = profile_values(values)
    assert len(column["distribution"]) <= MAX_BIN_COUNT
    assert sum(count for _, count in column["distribution"]) == len(values) - column["blanks"]


def test_integer_bins_are_equally_wide():
    distribution = profile_values(list(range(32)) * 2)["distribution"]
    assert distribution == [(f"{low} to {low + 1}", 4) for low in range(0, 32, 2)]


def test_a_scale_is_in_order_and_categories_are_by_frequency():
    scale = profile_values(["Often"] * 3 + ["Never"] + ["Sometimes"] * 2)["distribution"]
    assert scale == [("Never", 1), ("Sometimes", 2), ("Often", 3)]
    assert profile_values(["ant", "bee", "bee"])["distribution"] == [("bee", 2), ("ant", 1)]


@pytest.mark.parametrize("is_regression", [True, False])
def test_the_typical_case_is_predicted_after_a_json_round_trip(is_regression):
    generator = np.random.default_rng(0)
    X = pl.DataFrame(
        {
            "size": generator.normal(size=200),
            "is_new": generator.random(200) < 0.7,
            "joined": np.datetime64("2024-01-01") + generator.integers(300, size=200),
            "pets": [
                [["cat"], ["dog"], ["cat", "dog"]][i] for i in generator.integers(3, size=200)
            ],
        }
    )
    y = 5 * X["size"].to_numpy() + generator.normal(size=200)
    if is_regression:
        model = askwood.TreeRegressor().fit(X, y).model_
    else:
        model = askwood.TreeClassifier().fit(X, generator.integers(3, size=200)).model_
    inputs = json.loads(json.dumps(describe_inputs(model)))
    case = {entry["name"]: entry["typical"] for entry in inputs}
    assert set(case) == set(X.columns)
    assert case["is_new"] is True
    assert abs(case["size"] - X["size"].median()) < 0.2

    explanation = explain_case(model, case)
    frame = pl.DataFrame([case | {"joined": datetime.date.fromisoformat(case["joined"])}], X.schema)
    assert math.isclose(float(explanation["prediction"]), model.predict(frame)[0], rel_tol=1e-3)
    expected = askwood.reasons(model, frame, top=5)["reason"].to_list()
    assert [reason for reason, *_ in explanation["reasons"]] == expected


def test_the_next_unlabelled_row_wraps_around():
    row_numbers = pl.Series([2, 3, 5, 6])
    labels = {"2": "a", "5": "b", "6": "a"}
    assert [find_unlabelled_row(row_numbers, labels, start) for start in range(4)] == [1] * 4
    assert find_unlabelled_row(row_numbers, {"3": "a"}, 1) == 2
    assert find_unlabelled_row(row_numbers, labels | {"3": "a"}, 0) is None


@pytest.mark.parametrize("names", [["yes", " "], ["Yes", "no", "yes "]])
def test_class_names_must_be_several_and_distinct(names):
    with pytest.raises(askwood.AskwoodError, match="label"):
        parse_class_names(names)
