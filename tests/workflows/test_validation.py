"""The validation step on synthetic tables: what it finds, and what it leaves alone."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import askwood
from askwood.io.read import load_table
from askwood.model_selection.dependence import find_duplicate_groups
from askwood.workflows.validation import plan_validation

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")
SUBJECTS = np.arange(60).repeat(6)


def make_plan(frame, target="y", use=(), ignore=(), **options):
    table = load_table(frame, target=target, use=use, ignore=ignore)
    return plan_validation(table, table.to_dataset(), **options)


def make_labels(latent):
    return np.where(latent > 0, "yes", "no")


def make_visits(seed=0, **columns):
    """60 subjects with 6 rows each: a constant age, a noisy weight and a random label."""
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            **columns,
            "age": rng.integers(20, 80, 60)[SUBJECTS],
            "weight": (rng.normal(75, 12, 60)[SUBJECTS] + rng.normal(size=360)).round(1),
            "y": make_labels(rng.normal(size=60))[SUBJECTS],
        }
    )


def make_ratings(seed=0, row_count=200):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(rng.integers(1, 6, (row_count, 8)))
    return frame.with_columns(y=make_labels(rng.normal(size=row_count)))


def make_random_walk(seed=0):
    rng = np.random.default_rng(seed)
    dates = [date(2022, 1, 1) + timedelta(days) for days in range(460)]
    steps = rng.normal(size=460)
    return pl.DataFrame({"date": dates, "x": rng.normal(size=460), "y": steps.cumsum()})


def make_signal(seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=300)
    return pl.DataFrame({"x": x, "y": make_labels(x + rng.normal(size=300))})


def assert_kept_together(groups, expected):
    assert groups is not None
    assert len(set(zip(expected, groups, strict=True))) == len(set(expected))
    assert len(set(groups)) >= 0.5 * len(set(expected))


@pytest.mark.parametrize(
    ("name", "template", "population"),
    [
        ("patient_id", None, "new patients"),
        ("customerID", "C-{}", "new customers"),
        ("email", "user{}@example.org", "new people"),
        ("contact", "user{}@example.org", "new people"),
        ("Patient", "Ann{} Smith", "new patients"),
        ("ref", "P{:03}", "new values of 'ref'"),
        ("k", None, "new values of 'k'"),
    ],
)
def test_subject_column_defines_groups_and_is_no_feature(name, template, population):
    ids = [template.format(k) if template else k + 1001 for k in SUBJECTS.tolist()]
    plan = make_plan(make_visits(**{name: ids}).sample(fraction=1, shuffle=True, seed=0))
    assert np.bincount(plan.groups).tolist() == [6] * 60
    assert plan.data.schema.names == ["age", "weight"]
    assert plan.data.X.shape == (360, 2)
    assert (plan.population, plan.key_columns) == (population, (name,))
    assert "`independent_rows=True`" in plan.verdict_notes[0]


def test_ignored_column_still_defines_groups():
    plan = make_plan(make_visits(patient_id=SUBJECTS), ignore=["patient_id"])
    assert_kept_together(plan.groups, SUBJECTS)


def test_missing_ids_and_targets_keep_groups_aligned():
    frame = make_visits(patient_id=SUBJECTS)
    frame[[0, 1], "patient_id"] = None
    frame[[6, 7, 8], "y"] = None
    plan = make_plan(frame)
    assert len(plan.groups) == len(plan.data) == 357
    assert sorted(np.bincount(plan.groups)) == [1, 1, 3, 4, *[6] * 58]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("has_height", [False, True])
def test_subjects_are_found_through_constant_attributes(seed, has_height):
    heights = np.random.default_rng(seed + 9).integers(150, 195, 60)[SUBJECTS]
    plan = make_plan(make_visits(seed, **({"height": heights} if has_height else {})))
    assert_kept_together(plan.groups, SUBJECTS)
    assert plan.population == "new subjects"
    assert not plan.table.excluded_columns


@pytest.mark.parametrize(
    ("name", "level_count", "row_count"),
    [("region", 8, 400), ("product", 40, 400), ("store_id", 40, 400), ("flavour", 8, 400)],
)
def test_ordinary_category_stays_a_feature(name, level_count, row_count):
    rng = np.random.default_rng(0)
    levels = rng.integers(level_count, size=row_count)
    frame = pl.DataFrame(
        {
            name: [f"{chr(97 + k % 26)}{chr(97 + k // 26)}x" for k in levels],
            "price": rng.integers(5, 500, level_count)[levels],
            "x": rng.normal(size=row_count),
            "y": 2 * rng.normal(size=level_count)[levels] + rng.normal(size=row_count),
        }
    )
    plan = make_plan(frame)
    assert (plan.groups, plan.population) == (None, "new rows")
    assert name in plan.data.schema.names
    assert any(f"`group={name!r}`" in note for note in plan.verdict_notes) == (level_count == 40)


@pytest.mark.parametrize("seed", range(10))
def test_independent_rows_are_split_at_random(seed):
    rng = np.random.default_rng(seed)
    ratings, age = rng.integers(1, 6, (300, 2 + seed)), rng.integers(18, 70, 300)
    latent = ratings[:, 0] - 3 + 2 * np.sin(age / 8) + 0.1 * seed * rng.normal(size=300)
    frame = pl.DataFrame(ratings).with_columns(
        age=age,
        date=make_random_walk()["date"][:300],
        y=make_labels(latent) if seed % 2 else latent,
    )
    plan = make_plan(frame)
    assert (plan.groups, plan.times, plan.verdict_notes, plan.table.excluded_columns) == (
        None,
        None,
        (),
        {},
    )


@pytest.mark.parametrize("copied_count", [20, 200])
def test_exact_duplicates_share_a_group(copied_count):
    ratings = make_ratings()
    plan = make_plan(pl.concat([ratings, ratings[:copied_count]]))
    assert np.array_equal(plan.groups[200:], plan.groups[:copied_count])


@pytest.mark.parametrize("row_count", [150, 1500])
def test_jittered_duplicates_share_a_group(row_count):
    rng = np.random.default_rng(0)
    X = np.tile(rng.normal(size=(row_count, 8)), (2, 1)) + rng.normal(0, 0.02, (2 * row_count, 8))
    frame = pl.DataFrame(X).with_columns(y=np.tile(rng.normal(size=row_count), 2))
    groups = find_duplicate_groups(load_table(frame, target="y").to_dataset())
    assert np.mean(groups[:row_count] == groups[row_count:]) > 0.99
    assert len(set(groups)) > 0.95 * row_count


@pytest.mark.parametrize(
    "column",
    [
        pl.col("date"),
        pl.col("date").cast(pl.Datetime),
        pl.col("date").dt.strftime("%Y%m%d").cast(int).alias("k"),
        (pl.int_range(460) // 5).alias("week"),
        (100 + 5 * pl.int_range(460)).alias("k"),
    ],
    ids=["date", "datetime", "compact date", "week", "counter"],
)
def test_drift_orders_the_rows(column):
    plan = make_plan(make_random_walk().select(column, "x", "y"))
    assert plan.population.startswith("later")
    assert plan.groups is None
    assert (np.diff(plan.times) >= 0).all()


def test_drift_is_found_in_shuffled_rows_but_not_along_birth_dates():
    frame = make_random_walk().sample(fraction=1, shuffle=True, seed=0)
    assert np.array_equal(make_plan(frame).times, frame["date"].rank("dense") - 1)
    assert make_plan(frame.rename({"date": "Date of birth"})).times is None


def test_reversed_relationship_is_drift():
    frame = make_random_walk().with_columns(y=pl.col("x") * (pl.int_range(460) // 230 - 0.5))
    assert make_plan(frame).population == "later dates"


def test_previous_value_of_a_drifting_target_is_no_copy():
    frame = make_random_walk().with_columns(pl.col("y") + pl.int_range(460))
    plan = make_plan(frame.with_columns(previous=pl.col("y").shift(1)))
    assert "previous" in plan.data.schema.names


@pytest.mark.parametrize(
    "copy",
    [
        pl.when((pl.col("y") == "yes") ^ (pl.int_range(300) < 5))
        .then(pl.lit("won"))
        .otherwise(pl.lit("lost")),
        pl.when(pl.col("y") == "yes").then(10 + pl.int_range(300) % 97).otherwise(0),
        pl.when(pl.col("y") == "yes").then(pl.col("x") * 3),
        (pl.col("y") == "yes") + pl.col("x") / 20,
    ],
    ids=["relabelled", "zero unless yes", "missing unless yes", "noisy"],
)
def test_near_copy_is_excluded_unless_used(copy):
    frame = make_signal().with_columns(copy=copy)
    assert make_plan(frame).table.excluded_columns == {"copy": "a near copy of the target"}
    used = make_plan(frame, use=["copy"])
    assert (used.data.schema.names, used.verdict_notes, used.warnings) == (["x", "copy"], (), ())


def test_rescaled_numeric_target_is_excluded():
    frame = make_signal().select("x", y=pl.col("x") + pl.col("x").shuffle(0))
    assert make_plan(frame.with_columns(gross=pl.col("y") * 1.2)).data.schema.names == ["x"]


def test_threshold_rule_is_kept_with_a_warning():
    frame = make_signal().with_columns(y=pl.col("x") > 0, z=pl.col("x").shuffle(0))
    plan = make_plan(frame)
    assert plan.data.schema.names == ["x", "z"]
    assert "'x' alone gives" in plan.warnings[0]


@pytest.mark.parametrize(
    "name", ["mushroom", "house_votes", "titanic", "soybean", "car", "credit_g"]
)
def test_public_table_keeps_its_columns_and_random_splits(shared_data, name):
    frame = pl.read_parquet(shared_data / "tables" / f"{name}.parquet")
    plan = make_plan(frame, frame.columns[-1])
    assert (plan.groups, plan.times, plan.table.excluded_columns) == (None, None, {})


def test_independent_rows_option_still_leaves_people_out():
    plan = make_plan(make_visits(patient_id=SUBJECTS), independent_rows=True)
    assert (plan.groups, plan.population) == (None, "new rows")
    assert "patient_id" not in plan.data.schema.names
    assert_kept_together(plan.subjects, SUBJECTS)


def test_independent_rows_option_conflicts_with_group():
    with pytest.raises(askwood.AskwoodError, match="`independent_rows` cannot be combined"):
        make_plan(make_visits(patient_id=SUBJECTS), independent_rows=True, group="patient_id")
