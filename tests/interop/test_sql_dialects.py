"""MySQL on MariaDB, Spark on Spark, and Snowflake and BigQuery transpiled to DuckDB."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sqlglot
from exports import (
    FRAGMENTS,
    assert_agrees,
    make_boundary_rows,
    make_leaf_probe,
    make_lookup_model,
    make_variants,
)
from learned import get_fitted_model, make_awkward_table
from sklearn.tree import DecisionTreeRegressor

import askwood
from askwood import AskwoodError, TreeClassifier, TreeRegressor
from askwood.model.trees import concatenate_trees

every_dialect = pytest.mark.parametrize("dialect", ["mysql", "spark", "snowflake", "bigquery"])
SPECIAL_TEXTS = [
    "it's",
    "a\\",
    "\\'",
    'b"`',
    "${env:HOME}",
    "$$",
    "c\\n",
    "d\ne",
    "\\%_",
    "😀",
    "-- /*",
]


@every_dialect
def test_every_column_kind_agrees(run_export, dialect):
    model = get_fitted_model("tree")
    columns, X = make_boundary_rows(model, make_awkward_table()[0])
    for variant in (model, make_leaf_probe(model)):
        assert_agrees(run_export, dialect, variant, columns, X)


@every_dialect
def test_softmax_over_several_steps_agrees(run_export, dialect):
    X = np.random.default_rng(0).normal(size=(90, 2))
    booster = askwood.BoostClassifier(n_estimators=105, max_depth=1, early_stopping=False)
    model = booster.fit(X, np.digitize(X.sum(axis=1), [-1, 1])).model_
    assert_agrees(run_export, dialect, model, {"x0": X[:, 0].tolist(), "x1": X[:, 1].tolist()}, X)


@every_dialect
def test_text_is_matched_as_askwood_does(run_export, dialect):
    levels = ["Évry", "Evry", "I agree.", "Việt Nam", "a", "A", *SPECIAL_TEXTS, *FRAGMENTS]
    levels = [level for level in dict.fromkeys(levels) if level.strip()]
    model = make_lookup_model(levels)
    inputs = [None, "", *(variant for level in levels for variant in make_variants(level))]
    inputs = list(dict.fromkeys([*inputs, "a" + " " * 400 + "b", "i" + " " * 400 + "agree"]))
    with warnings.catch_warnings(action="ignore"):
        expected = model.predict({"c": inputs}).tolist()
    actual = run_export(dialect, model, {"c": inputs})[0]
    assert list(zip(inputs, actual, strict=True)) == list(zip(inputs, expected, strict=True))


@every_dialect
def test_offset_is_added_and_required(run_export, dialect):
    columns = {"exposure": [0.0, -9.0, 9.0, 0.0], "x": [1.0, 1.0, 2.0, 2.0]}
    booster = askwood.BoostClassifier(
        n_estimators=2, offset_column="exposure", early_stopping=False
    )
    model = booster.fit(columns, ["no", "no", "yes", "yes"]).model_
    assert_agrees(run_export, dialect, model, columns, model.encode(columns))
    assert run_export(dialect, model, {"exposure": [None], "x": [1.0]}) == ([None], [(None, None)])


@every_dialect
def test_labels_and_names_stay_text(run_export, dialect):
    columns = {"a`b'c\"d\\": [float(index) for index in range(len(SPECIAL_TEXTS))]}
    model = TreeClassifier().fit(columns, SPECIAL_TEXTS).model_
    assert run_export(dialect, model, columns)[0] == SPECIAL_TEXTS


@every_dialect
def test_booleans_and_nan_are_read_as_numbers(run_export, dialect):
    frame = pd.DataFrame({"flag": [False, True, True], "x": [5.0, 5.0, np.nan]})
    model = askwood.from_model(DecisionTreeRegressor().fit(frame, [3, 4, 9]))
    columns = {"flag": [False, True, True], "x": [5.0, 5.0, None if dialect == "mysql" else np.nan]}
    assert run_export(dialect, model, columns)[0] == [3, 4, 9]


@pytest.mark.parametrize("dialect", ["mysql", "spark"])
def test_text_that_is_no_number_is_an_error(request, run_export, dialect):
    if dialect == "spark":
        settings = request.getfixturevalue("spark").conf
        settings.set("spark.sql.ansi.enabled", "false")
        request.addfinalizer(lambda: settings.unset("spark.sql.ansi.enabled"))
    model = TreeRegressor().fit({"x": [1.0, 2000.0]}, [3, 4]).model_
    assert run_export(dialect, model, {"x": ["1.2e3", "7"]})[0] == [4, 3]
    with pytest.raises(Exception, match="not a number"):
        run_export(dialect, model, {"x": ["1,200"]})


def test_mysql_rejects_text_that_is_no_date(run_export):
    model = TreeRegressor().fit({"day": pd.date_range("2020-01-01", periods=2)}, [3, 4]).model_
    assert run_export("mysql", model, {"day": ["2020-01-02", "2019-01-01"]})[0] == [4, 3]
    with pytest.raises(Exception, match="not a date"):
        run_export("mysql", model, {"day": ["next week"]})


@pytest.mark.parametrize("sql_mode", ["ANSI,NO_BACKSLASH_ESCAPES", "TRADITIONAL"])
@pytest.mark.parametrize("charset", ["latin1", "utf8mb4 COLLATE utf8mb4_turkish_ci"])
def test_mysql_settings_change_nothing(request, mysql, sql_mode, charset):
    cases = {"ÉVRY": 1, "EVRY": 0, "évry": 1, "a": 2, "A": 3, "b\\": 4, "B\\ ": 4, "I": 5}
    mysql.execute(f"CREATE OR REPLACE TABLE data (c VARCHAR(9) CHARACTER SET {charset})")
    mysql.executemany("INSERT INTO data VALUES (%s)", list(cases))
    mysql.execute(f"SET sql_mode = '{sql_mode}'")
    request.addfinalizer(lambda: mysql.execute("SET sql_mode = DEFAULT"))
    model = make_lookup_model(["Évry", "a", "A", "b\\", "i"])
    mysql.execute(askwood.to_sql(model, dialect="mysql", keep="c"))
    assert dict(mysql.fetchall()) == cases


def test_mysql_runs_the_most_steps_that_it_is_given(run_export):
    stump = TreeRegressor().fit({"x": [1.0, 2.0]}, [0, 1]).model_
    model = replace(stump, trees=concatenate_trees([stump.trees] * 5900))
    assert run_export("mysql", model, {"x": [1.0, 2.0]})[0] == [0, 5900]
    with pytest.raises(AskwoodError, match="steps of up to 100 trees"):
        askwood.to_sql(
            replace(stump, trees=concatenate_trees([stump.trees] * 5901)), dialect="mysql"
        )


def test_spark_ignores_collation_and_session_time_zone(spark):
    spark.sql(
        "SELECT c COLLATE UNICODE_CI_AI AS c, TIMESTAMP '2020-01-01 02:00:00Z' AS instant "
        "FROM VALUES ('ÉVRY'), ('Evry') AS source(c)"
    ).createOrReplaceTempView("data")
    query = askwood.to_sql(make_lookup_model(["Évry"]), dialect="spark")
    assert [row[0] for row in spark.sql(query).collect()] == [1, 0]
    hours = pd.DataFrame({"instant": pd.date_range("2019-12-31 12:00", periods=24, freq="h")})
    query = askwood.to_sql(TreeRegressor().fit(hours, range(24)), dialect="spark")
    assert spark.sql(query).first()[0] == 14


def test_spark_refuses_a_name_that_it_would_substitute():
    with pytest.raises(AskwoodError, match="as a variable"):
        askwood.to_sql(TreeRegressor().fit({"${x}": [1, 2]}, [0, 1]), dialect="spark")


def test_bigquery_result_names_are_valid_and_distinct():
    model = TreeClassifier().fit({"x": [1, 2]}, ["1.5", "1/5"])
    query = sqlglot.parse_one(askwood.to_sql(model, dialect="bigquery"), "bigquery")
    assert query.named_selects == ["prediction", "probability_0_1_5", "probability_1_1_5"]
