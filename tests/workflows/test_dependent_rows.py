"""`learn` on tables whose rows are dependent: the verdict must hold on truly new rows."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import askwood

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")
SUBJECTS = np.arange(60).repeat(6)
SMALL_FOREST = {"model": "forest", "trees": 20}
FAST = {**SMALL_FOREST, "exact_quiz": True}  # skips distillation, which changes no score


def make_visits(**columns):
    rng = np.random.default_rng(1)
    return pl.DataFrame(
        {
            **columns,
            "age": rng.integers(20, 80, 60)[SUBJECTS],
            "weight": (rng.normal(75, 12, 60)[SUBJECTS] + rng.normal(size=360)).round(1),
            "y": rng.permutation(["yes", "no"] * 30)[SUBJECTS],
        }
    )


@pytest.mark.parametrize(
    ("columns", "population"),
    [
        ({"patient_id": SUBJECTS + 1}, "new patients"),
        ({"patient_id": [f"P{k:03}" for k in SUBJECTS]}, "new patients"),
        ({"email": [f"user{k}@example.org" for k in SUBJECTS]}, "new people"),
        ({}, "new subjects"),
    ],
    ids=["numeric id", "text id", "email", "no id"],
)
def test_random_label_per_subject_does_not_beat_baseline(columns, population):
    summary = askwood.learn(make_visits(**columns), "y", **FAST).summary()
    assert not summary["beats_baseline"]
    assert summary["interval"][0] < 0.5 < summary["interval"][1]
    assert summary["ignored_columns"] == list(columns)
    assert population in summary["verdict"]
    assert "`independent_rows=True`" in summary["verdict"]


def test_independent_rows_option_restores_random_splits():
    frame = make_visits(patient_id=SUBJECTS + 1)
    summary = askwood.learn(frame, "y", independent_rows=True, **FAST).summary()
    assert summary["beats_baseline"]
    assert "`group='patient_id'`" in summary["verdict"]


def test_names_of_repeated_subjects_reach_no_saved_file(tmp_path):
    rng, subjects = np.random.default_rng(0), SUBJECTS[:240]
    frame = pl.DataFrame(
        {
            "Patient": [f"Quill{chr(97 + k % 26)} Zorb{chr(97 + k // 26)}" for k in subjects],
            "x": rng.normal(size=240),
            "y": rng.normal(50, 10, 40)[subjects],
        }
    )
    learned = askwood.learn(frame, "y", **SMALL_FOREST)
    learned.save(tmp_path)
    assert learned.model.schema.names == ["x"]
    pages = list(tmp_path.rglob("*.html"))
    assert pages
    assert not any("Zorb" in page.read_text() for page in pages)


def test_random_walk_is_tested_on_later_dates_in_a_file_and_in_a_frame(tmp_path):
    rng = np.random.default_rng(0)
    dates = [date(2022, 1, 1) + timedelta(days) for days in range(536)]
    y = rng.normal(size=536).cumsum().round(3)
    frame = pl.DataFrame({"date": dates, "x": rng.normal(size=536).round(3), "y": y})
    frame[:460].write_csv(path := tmp_path / "walk.csv")
    learned = askwood.learn(path, "y", **FAST)
    summary = learned.summary()
    later_score = np.sqrt(np.mean((learned.model.predict(frame[460:]) - y[460:]) ** 2))
    assert 0 < summary["interval"][0] < later_score < summary["interval"][1]
    assert "later dates" in summary["verdict"]
    with_datetimes = frame[:460].to_pandas().astype({"date": "datetime64[ns]"})
    assert askwood.learn(with_datetimes, "y", **FAST).summary() == summary


def test_concatenated_random_ratings_do_not_beat_baseline():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.integers(1, 6, (200, 8))).with_columns(y=rng.permutation(200) % 2)
    summary = askwood.learn(pl.concat([frame, frame]), "y", **FAST).summary()
    assert not summary["beats_baseline"]
    assert "200 rows are exact or near copies" in summary["warnings"][0]


def test_edited_copies_do_not_inflate_the_score(shared_data):
    frame = pl.read_parquet(shared_data / "tables" / "credit_g.parquet")
    doubled = pl.concat([frame[:200], frame[:200].with_columns(pl.col("credit_amount") + 1)])
    learned = askwood.learn(doubled, "class", min_leaf=1, **FAST)
    low, high = learned.summary()["interval"]
    assert (
        low < np.mean(learned.model.predict(frame[200:]) == frame["class"][200:].to_numpy()) < high
    )


def test_verdict_states_the_score_of_a_near_copy():
    rng = np.random.default_rng(0)
    y = rng.permutation(200) % 2 == 0
    frame = pl.DataFrame({"x": rng.normal(size=200), "paid": y ^ (np.arange(200) < 4), "y": y})
    summary = askwood.learn(frame, "y", **FAST).summary()
    assert (summary["ignored_columns"], summary["beats_baseline"]) == (["paid"], False)
    assert "would have scored 98.0%" in summary["verdict"]
    assert askwood.learn(frame, "y", use=["paid"], **FAST).summary()["score"] > 0.95
