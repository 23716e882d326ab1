"""`learn` uses a date's calendar pattern, and tells it apart from drift."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import askwood
from askwood.io.read import load_table
from askwood.workflows.validation import SPLIT_KEY_REASON, plan_validation

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")
DAY = pl.col("day").dt
PATTERNS = {"weekend": DAY.weekday() >= 6, "december": DAY.month() == 12}


def make_sales(effect, trend=0.0, day_count=1250, seed=0, row_count=800):
    rng = np.random.default_rng(seed)
    offsets = np.sort(rng.integers(day_count, size=row_count))
    x, noise = rng.normal(size=(2, row_count))
    days = [date(2021, 1, 1) + timedelta(offset) for offset in offsets.tolist()]
    frame = pl.DataFrame({"day": days, "x": x, "y": x + noise + trend * offsets / day_count})
    return frame.with_columns(pl.col("y") + 5 * effect)


def make_plan(frame, **options):
    table = load_table(frame, target="y")
    return plan_validation(table, table.to_dataset(), **options)


@pytest.mark.parametrize("is_classification", [False, True])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_calendar_pattern_is_drift_only_with_a_trend(pattern, is_classification):
    for seed in range(3):
        for trend, expected in [(0, None), (4, "day")]:
            frame = make_sales(PATTERNS[pattern], trend, seed=seed)
            if is_classification:
                frame = frame.with_columns(pl.col("y") > 2)
            assert make_plan(frame).time_column == expected


def test_change_that_was_seen_once_is_drift():
    frame = make_sales(DAY.month().is_between(6, 8), day_count=500)
    assert make_plan(frame).time_column == "day"


@pytest.mark.parametrize("options", [{}, {"time": "day"}], ids=["detected", "declared"])
@pytest.mark.parametrize("trend", [0, 3])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_learn_predicts_the_pattern_on_later_dates(pattern, trend, options):
    results = askwood.learn(make_sales(PATTERNS[pattern], trend), "y", model="tree", **options)
    future = pl.DataFrame({"day": pl.date_range(date(2025, 1, 1), date(2025, 12, 31), eager=True)})
    predicted = results.model.predict(future.with_columns(x=0.0))
    is_peak = future.select(PATTERNS[pattern]).to_series().to_numpy()
    assert predicted[is_peak].mean() - predicted[~is_peak].mean() > 3


def test_time_column_without_a_pattern_is_left_out():
    plan = make_plan(make_sales(0, trend=3), time="day")
    assert plan.table.excluded_columns == {"day": SPLIT_KEY_REASON}
