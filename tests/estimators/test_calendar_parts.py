"""Every learner uses the calendar parts of a date where they help."""

import pickle
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import askwood
from askwood.data.calendar import add_calendar_parts
from askwood.data.dataset import make_dataset

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")

WEEKEND = pl.col("day").dt.weekday() > 5


def make_table(effect=WEEKEND, row_count=400, days=1100, seed=0):
    rng = np.random.default_rng(seed)
    hours = rng.integers(0, 24 * days, row_count).tolist()
    times = [datetime(1968, 1, 1) + timedelta(hours=hour) for hour in hours]
    X = pl.DataFrame({"day": times, "x": rng.normal(size=row_count)})
    signal = X.select(effect.cast(pl.Float64)).to_series().to_numpy()
    return X, signal + rng.normal(0, 0.1, row_count)


def list_parts(schema):
    return [str(feature.operation) for feature in schema.derived]


@pytest.mark.parametrize(
    ("effect", "expected"),
    [
        (pl.col("x"), []),
        (pl.col("day").dt.epoch("d") / 100, []),
        (pl.col("day").dt.year() > 1968, []),
        (WEEKEND, ["weekday"]),
        (10 * pl.col("x") + 0.3 * WEEKEND, ["weekday"]),
        (pl.col("x").sign() * WEEKEND, ["weekday"]),
        (pl.col("day").dt.month() == 12, ["month"]),
        (pl.col("day").dt.day() > 27, ["day of month"]),
        ((pl.col("day").dt.ordinal_day() / 58.1).sin(), ["month", "day of year"]),
        ((pl.col("day").dt.hour() > 11) ^ WEEKEND, ["weekday", "hour"]),
    ],
)
def test_only_parts_with_an_effect_are_selected(effect, expected):
    data = add_calendar_parts(make_dataset(*make_table(effect, 1500)))
    assert list_parts(data.schema) == expected


def test_a_single_year_has_no_month():
    X, y = make_table(pl.col("day").dt.month() == 6, days=365)
    assert "month" not in list_parts(add_calendar_parts(make_dataset(X, y)).schema)


@pytest.mark.parametrize(
    "estimator",
    [
        askwood.TreeRegressor(max_depth=1),
        askwood.OptimalTreeRegressor(max_depth=1),
        askwood.ForestRegressor(n_estimators=10),
        askwood.BoostRegressor(),
        askwood.ObliviousBoostRegressor(),
        askwood.AutoRegressor(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_learners_predict_a_weekly_pattern(estimator, tmp_path):
    estimator.fit(*make_table())
    X, y = make_table(days=2000, seed=1)
    assert estimator.score(X, y) > 0.9
    assert (estimator.n_features_in_, estimator.feature_importances_.shape) == (2, (2,))
    assert estimator.feature_importances_[0] > 0.9
    estimator.model_.save(tmp_path / "model.askwood")
    for model in (askwood.load(tmp_path / "model.askwood"), pickle.loads(pickle.dumps(estimator))):
        np.testing.assert_array_equal(model.predict(X), estimator.predict(X))
    assert estimator.predict(X.row(0, named=True)) == estimator.predict(X)[:1]


def test_calendar_parts_can_be_turned_off():
    assert not askwood.TreeRegressor(calendar_parts=False).fit(*make_table()).model_.schema.derived


@pytest.mark.parametrize("constraints", [{"day": 1}, [1, 0]])
def test_a_monotonic_date_stays_monotonic(constraints):
    X, y = make_table(WEEKEND + pl.col("day").dt.epoch("d") / 500)
    booster = askwood.BoostRegressor(monotonic_cst=constraints).fit(X, y)
    steps = np.diff(booster.predict(X.sort("day").with_columns(x=0.0)))
    assert steps.min() >= 0 < steps.max()


def test_interaction_constraints_apply_to_the_parts_of_a_column():
    X, y = make_table(pl.col("x") * WEEKEND + WEEKEND)
    booster = askwood.BoostRegressor(interaction_cst=[["day"], ["x"]]).fit(X, y)
    assert 2 in booster.model_.used_features
    assert not askwood.shap_interaction_values(booster, X[:20])[:, 0, 1].any()


@pytest.mark.parametrize("learner", [askwood.BoostRegressor, askwood.ForestRegressor])
def test_warm_start_equals_an_uninterrupted_fit(learner):
    X, y = make_table()
    options = {"warm_start": True}
    if learner is askwood.BoostRegressor:
        options |= {"early_stopping": False, "learning_rate": 0.3}
    resumed = pickle.loads(pickle.dumps(learner(n_estimators=4, **options).fit(X, y)))
    resumed.set_params(n_estimators=8).fit(X, y)
    expected = learner(n_estimators=8, **options).fit(X, y).predict(X)
    np.testing.assert_allclose(resumed.predict(X), expected, rtol=1e-12)


def test_init_model_keeps_its_parts_on_new_rows():
    options = {"early_stopping": False, "learning_rate": 0.3}
    first = askwood.BoostRegressor(n_estimators=2, **options).fit(*make_table())
    X, y = make_table(days=2000, seed=1)
    X = X.select("x", "day", exposure=0.0)
    continued = askwood.BoostRegressor(n_estimators=20, offset_column="exposure", **options)
    continued.fit(X, y, init_model=first.model_)
    np.testing.assert_array_equal(continued.apply(X)[:, :2], first.apply(X))
    assert first.score(X, y) < 0.8 < 0.9 < continued.score(X, y)


def test_tune_scores_calendar_parts_unless_a_candidate_is_monotonic():
    X, y = make_table()
    tree = askwood.TreeRegressor(max_depth=1)
    assert askwood.tune(tree, X, y, {"max_depth": [1]}, metric="rmse").best_score_ < 0.15
    assert askwood.tune(tree, X, y, {"monotonic_cst": [[1, 0]]}, metric="rmse").best_score_ > 0.4


def test_a_dask_collection_gives_the_same_model():
    import dask.dataframe as dd

    X, y = make_table()
    frame = X.with_columns(y=y).to_pandas()
    collection = dd.from_pandas(frame, npartitions=3)
    options = {"n_estimators": 5, "early_stopping": False}
    sharded = askwood.BoostRegressor(**options).fit(collection[["day", "x"]], collection["y"])
    assert list_parts(sharded.model_.schema) == ["weekday"]
    expected = askwood.BoostRegressor(**options).fit(X, y).predict(X)
    np.testing.assert_array_equal(sharded.predict(collection).compute(), expected)


def test_sparse_rows_are_refused():
    from scipy import sparse

    tree = askwood.TreeRegressor(max_depth=1).fit(*make_table())
    with pytest.raises(askwood.AskwoodError, match=r"'day \(weekday\)' cannot be computed"):
        tree.predict(sparse.csr_array(np.ones((2, 2))))
