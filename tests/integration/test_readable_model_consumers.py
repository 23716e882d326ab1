"""Additive models and scorecards with calendar parts, through the consumers of a `Model`."""

import calendar
import pickle
import sqlite3
from contextlib import closing
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import askwood

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")

ROW_COUNT = 600
rng = np.random.default_rng(0)
OFFSETS = rng.integers(1200, size=ROW_COUNT).tolist()
X = pl.DataFrame(
    {
        "day": [date(2021, 1, 1) + timedelta(offset) for offset in OFFSETS],
        "income": rng.uniform(10, 100, ROW_COUNT).round(1),
        "region": rng.choice(["north", "south", "west"], ROW_COUNT),
    }
)
DAY = pl.col("day").dt
SLOPE = pl.when(pl.col("region") == "west").then(0.06).otherwise(0.01)
SIGNAL = 3 * (DAY.weekday() > 5) + 4 * (DAY.month() == 12) + SLOPE * pl.col("income")
Y = X.select(SIGNAL).to_series().to_numpy() + rng.normal(0, 0.3, ROW_COUNT)
X = X.with_columns(pl.when(pl.int_range(ROW_COUNT) % 23 > 0).then(pl.col("day", "income")))
KINDS = ["additive", "edited", "scorecard"]


@pytest.fixture(scope="module")
def models():
    additive = askwood.AdditiveRegressor(interactions=[("income", "region")]).fit(X, Y).model_
    edited = askwood.monotonize_term(askwood.drop_term(additive, "day (weekday)"), "income", 1)
    return {"additive": additive, "edited": edited, "scorecard": askwood.to_scorecard(additive)}


@pytest.mark.parametrize("kind", KINDS)
def test_copies_single_rows_and_sql_reproduce_predictions(models, kind, tmp_path):
    model = models[kind]
    model.save(tmp_path / "model.askwood")
    for copy in (askwood.load(tmp_path / "model.askwood"), pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.predict(X), model.predict(X))
    for missing in ("learned", "blend"):
        predictions = [model.predict(row, missing=missing)[0] for row in X[:3].to_dicts()]
        assert_allclose(predictions, model.predict(X[:3], missing=missing))
    with closing(sqlite3.connect(":memory:")) as database:
        X.cast({"day": pl.String}).to_pandas().to_sql("data", database, index=False)
        predictions = pl.read_database(askwood.to_sql(model), database)["prediction"]
    assert_allclose(predictions, model.predict(X), atol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_shap_values_sum_to_predictions(models, kind):
    explained = askwood.shap_values(models[kind], X)
    totals = explained.base_values + explained.values.sum(axis=1)
    assert_allclose(totals.ravel(), models[kind].predict(X), atol=1e-9)


def test_views_name_every_weekday_and_month_and_no_other_level(models):
    lines = models["scorecard"].to_frame()
    for part, names in [("weekday", calendar.day_name), ("month", calendar.month_name[1:])]:
        answers = "; ".join(lines.filter(column=f"day ({part})")["text"]).split("; ")
        assert sorted(answers) == sorted([*names, "blank"])
        assert "or new" not in askwood.draw(models["additive"], terms=[f"day ({part})"]).svg
