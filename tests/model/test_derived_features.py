"""The values of derived features, and models that have them."""

import calendar
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from derived import make_derived_dataset, make_derived_model, make_derived_table

import askwood
from askwood.data.dataset import make_dataset
from askwood.data.derived import add_derived_features, make_cross
from askwood.data.schema import CALENDAR_OPERATIONS, DerivedFeature, Operation
from askwood.learners.cart.params import TreeParams
from askwood.learners.cart.tree import fit_tree
from askwood.model.derived import align_models, drop_unused_derived
from askwood.model.serialization import write_archive
from askwood.model.trees import concatenate_trees

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")


def compute_features(columns, features):
    frame = pl.DataFrame(columns, strict=False)
    data = add_derived_features(make_dataset(frame, np.linspace(0, 1, len(frame))), features)
    return data.X[:, frame.width :]


def test_calendar_parts_equal_the_standard_librarys():
    rng = np.random.default_rng(0)
    hours = rng.integers(0, 24 * 3_652_059, 3000).tolist()
    times = [datetime.min + timedelta(hours=hour) for hour in hours]
    times += [datetime(1899, 1, 1, 23, 59, 59, 999_000) + timedelta(day) for day in range(2200)]
    expected = [
        (t.weekday(), t.month - 1, t.day, t.replace(year=2000).timetuple().tm_yday, t.hour)
        for t in times
    ]
    assert any(calendar.isleap(t.year) and (t.month, t.day) == (2, 29) for t in times)
    parts = [DerivedFeature(operation, ("t",)) for operation in CALENDAR_OPERATIONS]
    np.testing.assert_array_equal(compute_features({"t": times}, parts), expected)


def test_undefined_arithmetic_is_missing():
    columns = {"a": [6, 1, 0, 1e200, np.inf, None, 1.0], "b": [4, 0, 0, 1e200, 1, 1, 1e-300]}
    operations = (Operation.RATIO, Operation.PRODUCT, Operation.DIFFERENCE)
    actual = compute_features(columns, [DerivedFeature(o, ("a", "b")) for o in operations])
    missing = [np.nan] * 3
    expected = [[1.5, 24, 2], [np.nan, 0, 1], [np.nan, 0, 0], *[missing] * 3, [np.nan, 0, 1]]
    np.testing.assert_array_equal(actual, expected)


def test_a_scale_counts_from_one_and_a_non_response_is_missing():
    columns = {"a": ["Disagree", "Neutral", "Agree", "Don't know", None], "b": [True] * 5}
    actual = compute_features(columns, [DerivedFeature(Operation.SUM, ("a", "b"))])
    np.testing.assert_array_equal(actual[:, 0], [2, 3, 4, np.nan, np.nan])


def test_a_cross_stores_no_rare_combination_by_default():
    frame = pl.DataFrame({"a": [*"ppppp", *"qqqqq", *"pppp"], "b": [*"u" * 10, *"vvvv"]})
    cross = make_cross(make_dataset(frame, np.linspace(0, 1, 14)), ["a", "b"])
    assert cross.combinations == (("p", "u"), ("q", "u"))
    expected = [0] * 5 + [1] * 5 + [np.nan] * 4
    np.testing.assert_array_equal(compute_features(frame, [cross])[:, 0], expected)


def test_single_rows_are_encoded_like_frames():
    model, frame = make_derived_model(), make_derived_table()
    rows = [model.encode(row)[0] for row in frame[:100].iter_rows(named=True)]
    np.testing.assert_array_equal(rows, make_derived_dataset().X[:100])


def test_models_of_different_features_join_and_drop_the_unused():
    frame, derived = make_derived_table(), make_derived_dataset().schema.derived
    data = make_dataset(frame, np.random.default_rng(0).normal(size=len(frame)))
    models = [
        fit_tree(add_derived_features(data, features), TreeParams(max_depth=3))
        for features in (derived[:8], derived[:4:-1], ())
    ]
    aligned = align_models(models)
    joined = replace(aligned[0], trees=concatenate_trees([m.trees for m in aligned]), extras={})
    compact = drop_unused_derived(joined)
    assert 0 < len(compact.schema.derived) < len(joined.schema.derived) == len(derived)
    np.testing.assert_allclose(compact.predict(frame), sum(m.predict(frame) for m in models))


def test_a_file_holds_no_values_of_an_unused_derived_feature(tmp_path):
    data = make_derived_dataset()
    model = fit_tree(replace(data, y=1.0 * (data.X[:, 2] > 50)), TreeParams(max_depth=1))
    model.save(tmp_path / "model.askwood")
    loaded = askwood.load(tmp_path / "model.askwood")
    assert not any(f.combinations or f.counts or f.low for f in loaded.schema.derived)
    frame = make_derived_table()["income"].to_frame()
    np.testing.assert_array_equal(loaded.predict(frame), model.predict(frame))


@pytest.mark.parametrize(
    ("index", "changes"),
    [
        (0, {"operation": "sine"}),
        (0, {"inputs": []}),
        (0, {"inputs": ["absent"]}),
        (0, {"inputs": ["income"]}),
        (0, {"counts": [1]}),
        (0, {"combinations": [["a"]]}),
        (8, {"inputs": ["income", "region"]}),
        (8, {"inputs": ["income", "person", "person"]}),
        (12, {"combinations": [["North", "Pro"]], "counts": [9]}),
        (12, {"combinations": [["North"]] * 9}),
    ],
)
def test_an_invalid_derived_feature_is_rejected(tmp_path, index, changes):
    header, arrays = make_derived_model().serialize()
    header["schema"]["derived"][index] |= changes
    write_archive(tmp_path / "model.askwood", header, arrays)
    with pytest.raises(askwood.AskwoodError, match="damaged"):
        askwood.load(tmp_path / "model.askwood")
