"""Dask collections with no client, where partitions are read one at a time."""

from datetime import date

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from clusters import assert_same_model, make_dask_frame, make_mixed_table
from hypothesis import given, settings
from hypothesis import strategies as st

import askwood
from askwood import AskwoodError, BoostClassifier, BoostRegressor

X, AMOUNT = make_mixed_table(300)
VALUES_BY_COLUMN = {
    "number": [0.0, 1.0, -2.5, np.inf, np.nan],
    "integer": [1.0, 2.0, -np.inf, np.nan],
    "yes or no": ["Yes", "no", "N/A", None],
    "scale": ["Never", "Sometimes", "Always", "Don't know", " ", None],
    "flag": [True, False, None],
    "day": [date(2024, 1, 1), date(2020, 2, 29), None],
    "options": [("a", "b"), ("c",), (), None],
}


def make_uncomputable(collection):
    return collection.map_partitions(lambda part: 1 / 0, meta=collection._meta)


@settings(max_examples=25)
@given(
    rows=st.lists(
        st.tuples(*map(st.sampled_from, VALUES_BY_COLUMN.values())), min_size=1, max_size=8
    ),
    fractions=st.lists(st.floats(0, 1), max_size=3).map(sorted),
)
def test_the_schema_does_not_depend_on_the_partitions(rows, fractions):
    table = pd.DataFrame(rows, columns=list(VALUES_BY_COLUMN), dtype=object)
    y, booster = pd.Series(np.arange(len(rows)) ** 2.0), BoostRegressor(n_estimators=1)
    actual = booster.fit(make_dask_frame(table, fractions), make_dask_frame(y, fractions)).model_
    assert_same_model(actual, booster.fit(table, y).model_)


def test_sparse_column_absent_from_the_sample_gives_the_local_model():
    rows = np.full((30_000, 2), np.nan)
    rows[[3, 29_000], 0], rows[:, 1] = [4, 9], np.arange(30_000) % 7
    booster = BoostRegressor(n_estimators=1)
    actual = booster.fit(da.from_array(rows, (11_000, 2)), rows[:, 1]).model_
    assert_same_model(actual, booster.fit(rows, rows[:, 1]).model_)


@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        (askwood.ObliviousBoostClassifier(ordered=True), "`ordered=True`"),
        (BoostClassifier(class_weight={True: 0}), "`class_weight` of zero"),
        (askwood.TreeClassifier(), "TreeClassifier"),
        (askwood.OptimalTreeClassifier(), "OptimalTreeClassifier"),
        (askwood.ForestClassifier(), "ForestClassifier"),
        (askwood.AutoClassifier(), "AutoClassifier"),
    ],
)
def test_unshardable_estimators_are_rejected_before_any_work(estimator, name):
    with pytest.raises(AskwoodError, match=f"{name} cannot be sharded"):
        estimator.fit(
            *(make_uncomputable(make_dask_frame(item, [0.5])) for item in (X, AMOUNT > 1))
        )


def test_learn_and_tune_do_not_gather_a_dask_frame():
    lazy = make_uncomputable(make_dask_frame(X, [0.5]))
    with pytest.raises(AskwoodError, match=r"learn cannot be sharded.*to_parquet"):
        askwood.learn(lazy, "size")
    with pytest.raises(AskwoodError, match="cannot be sharded"):
        askwood.tune(BoostRegressor(), lazy, make_dask_frame(AMOUNT, [0.5]), {"max_depth": [2, 3]})


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (make_dask_frame(AMOUNT, [0.4]), "In partition 0: X has 150 rows but y has 120"),
        (make_dask_frame(AMOUNT, []), "X has 2 partitions but y has 1"),
        (AMOUNT, "y is not a Dask collection"),
    ],
)
def test_misaligned_labels_are_rejected(y, message):
    with pytest.raises(AskwoodError, match=message):
        BoostRegressor().fit(make_dask_frame(X, [0.5]), y)


def test_column_type_that_differs_between_partitions_is_rejected():
    table = pd.DataFrame({"x": [1, 2, "a", "b"]})
    with pytest.raises(AskwoodError, match="Column 'x' holds different types"):
        BoostRegressor().fit(make_dask_frame(table, [0.5]), make_dask_frame(AMOUNT[:4], [0.5]))


def test_rows_that_change_between_passes_are_rejected():
    sizes = iter(range(10, 99))
    table = make_dask_frame(X.assign(y=AMOUNT), []).map_partitions(
        lambda part: part[: next(sizes)], meta=X.assign(y=AMOUNT)
    )
    with pytest.raises(AskwoodError, match="rows changed between two passes"):
        BoostRegressor().fit(table[["size"]], table["y"])


@pytest.mark.parametrize("learner", [BoostClassifier(n_estimators=5), askwood.TreeClassifier()])
def test_frames_are_predicted_lazily_with_their_index(learner):
    table, y = X.set_axis(np.arange(300) * 2), np.where(AMOUNT > 1, "much", "little")
    fitted, lazy = learner.fit(table, y), make_dask_frame(table[table.columns[::-1]], [0, 0.3, 0.3])
    assert dask.is_dask_collection(fitted.predict(make_uncomputable(lazy)))
    labels, probabilities = dask.compute(fitted.predict(lazy), fitted.model_.predict_proba(lazy))
    assert labels.tolist() == fitted.predict(table).tolist()
    assert labels.index.equals(table.index)
    assert probabilities.columns.tolist() == ["little", "much"]
    assert np.array_equal(probabilities, fitted.predict_proba(table))
    with pytest.raises(AskwoodError, match="needs the column 'size'"):
        fitted.predict(make_uncomputable(lazy.drop(columns="size")))


def test_arrays_are_predicted_lazily():
    rows = np.random.default_rng(0).normal(size=(200, 3))
    y, lazy = np.digitize(rows[:, 0], [-0.5, 0.5]), da.from_array(rows, ((50, 0, 150), (1, 2)))
    fitted = BoostClassifier(n_estimators=5).fit(rows, y)
    assert fitted.predict_proba(lazy).shape == (200, 3)
    assert np.array_equal(fitted.predict_proba(lazy).compute(), fitted.predict_proba(rows))
    assert np.array_equal(fitted.predict(lazy).compute(), fitted.predict(rows))
    assert fitted.score(lazy, da.from_array(y)) == fitted.score(rows, y)
    with pytest.raises(AskwoodError, match="expecting 3 features"):
        fitted.predict(lazy[:, :2])
