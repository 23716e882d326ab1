"""Every export matches inputs to levels exactly as askwood does."""

import sqlite3
import warnings
from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from exports import FRAGMENTS, make_lookup_model, make_variants
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeRegressor

import askwood
from askwood.data.schema import Schema

DATABASES = ("sqlite", "duckdb", "postgresql")
every_target = pytest.mark.parametrize("target", [*DATABASES, "python", "javascript", "onnx"])
TEXTS = st.lists(
    st.sampled_from(FRAGMENTS) | st.characters(min_codepoint=1, exclude_categories=["Cs"]),
    max_size=6,
).map("".join)


@every_target
@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.lists(TEXTS.filter(str.strip), min_size=4, max_size=12, unique=True))
@example(["ῇ", "Η\u0342\u0345ς"])
@example([fragment for fragment in FRAGMENTS if fragment.strip()])
@example(
    ["Évry", "I agree.", "Việt Nam", "Viê\u0323t", "don´t", "office", "oﬃcer", "sßs", "㏂", "a.m"]
)
def test_exports_match_text_as_askwood_does(run_export, target, levels):
    model = make_lookup_model(levels)
    inputs = [None, "", *(variant for level in levels for variant in make_variants(level))]
    with warnings.catch_warnings(action="ignore"):
        expected = model.predict({"c": inputs}).tolist()
    actual = run_export(target, model, {"c": inputs})[0]
    assert list(zip(inputs, actual, strict=True)) == list(zip(inputs, expected, strict=True))


COLLATION_LEVELS = ["Évry", "I agree.", "a", "A", "ı"]
COLLATION_CASES = {" Évry ": 1, "I AGREE.": 2, "a": 3, "A": 4, "Evry": 0, "I": 0, "ı ": 5}


@pytest.mark.parametrize(
    ("dialect", "column_type"),
    [
        ("sqlite", "TEXT COLLATE NOCASE"),
        ("sqlite", "TEXT COLLATE RTRIM"),
        ("duckdb", "TEXT COLLATE NOCASE.NOACCENT"),
        ("postgresql", 'TEXT COLLATE "tr-x-icu"'),
        ("postgresql", "TEXT COLLATE insensitive"),
    ],
)
def test_a_columns_collation_changes_nothing(request, dialect, column_type):
    if dialect == "postgresql":
        connection = request.getfixturevalue(dialect)
        connection.execute(
            "CREATE COLLATION IF NOT EXISTS insensitive "
            "(provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
        )
    else:
        connection = (sqlite3 if dialect == "sqlite" else duckdb).connect(":memory:")
        request.addfinalizer(connection.close)
    connection.execute("DROP TABLE IF EXISTS data")
    connection.execute(f"CREATE TABLE data (c {column_type})")
    connection.execute("INSERT INTO data VALUES " + ", ".join(f"('{x}')" for x in COLLATION_CASES))
    query = askwood.to_sql(make_lookup_model(COLLATION_LEVELS), dialect=dialect, keep="c")
    assert dict(connection.execute(query).fetchall()) == COLLATION_CASES


@every_target
def test_integer_levels_beyond_float64_stay_distinct(run_export, target):
    levels = [2**53, 2**53 + 1, 7]
    inputs = {"c": [*levels, 2**53 + 2, None]}
    assert run_export(target, make_lookup_model(levels), inputs)[0] == [1, 2, 3, 0, 0]


@pytest.mark.parametrize("target", [*DATABASES, "python", "javascript"])
def test_an_imported_model_takes_booleans(run_export, target):
    estimator = DecisionTreeRegressor().fit(pd.DataFrame({"flag": [False, True]}), [3, 4])
    assert run_export(target, askwood.from_model(estimator), {"flag": [True, False]})[0] == [4, 3]


def test_postgresql_probability_columns_are_distinct(postgresql):
    labels = ["x" * 51 + "a", "x" * 51 + "b"]
    model = askwood.TreeClassifier().fit(pl.DataFrame({"x": [0.0, 1.0]}), labels)
    postgresql.execute("CREATE TEMPORARY TABLE long_labels AS SELECT 1.0 AS x")
    query = askwood.to_sql(model, dialect="postgresql", table="long_labels")
    postgresql.execute(f"CREATE TEMPORARY TABLE scored AS {query}")
    assert postgresql.execute("SELECT * FROM scored").fetchall() == [(labels[1], 0, 1)]


@every_target
@pytest.mark.parametrize("is_named", [True, False])
def test_missing_codes_are_missing(run_export, target, is_named):
    X = np.array([[1.0, 0], [2, 0], [3, 0], [np.nan, 0]])
    model = askwood.TreeRegressor().fit(X, [1, 2, 3, 4]).model_
    first, second = model.schema.columns
    schema = Schema((replace(first, missing_codes=(-99.0, 999.0)), second), is_named)
    inputs = {"x0": [-99.0, 999.0, -98.0, 3.0], "x1": [0.0] * 4}
    assert run_export(target, replace(model, schema=schema), inputs)[0] == [4, 4, 1, 3]


@pytest.mark.parametrize("dialect", DATABASES)
def test_sql_reads_an_empty_checkbox_as_no(run_export, dialect):
    model = askwood.TreeRegressor().fit({"c": [True, True, True, False]}, [1, 1, 1, 0]).model_
    model = replace(model, schema=Schema((replace(model.schema.columns[0], checked_text="Cat"),)))
    inputs = {"c": ["Cat", None, ""]}
    assert run_export(dialect, model, inputs)[0] == model.predict(inputs).tolist() == [1, 0, 0]
