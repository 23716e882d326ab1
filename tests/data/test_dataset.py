import datetime as dt
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from askwood import AskwoodError, Notice
from askwood.data.dataset import make_dataset
from askwood.data.encoding import encode_features
from askwood.data.frames import to_polars
from askwood.data.schema import Kind, Schema, Task
from askwood.data.schema_inference import infer_schema
from askwood.data.target import extract_target, infer_task

nan = np.nan
COLUMNS = {
    "size": [1.5, None, 3.0],
    "n": [1, 2, None],
    "town": ["b", None, "a"],
    "ok": [True, None, False],
    "day": [dt.datetime(1970, 1, 2, 12), None, dt.datetime(1969, 12, 31)],
    "mood": ["Agree", "Strongly disagree", "Neutral"],
    "pets": [["cat", "dog"], [], None],
}
ENCODED = [
    [1.5, 1, 1, 1, 1.5, 2, 1, 1],
    [nan, 2, nan, nan, nan, 0, 0, 0],
    [3, nan, 0, 0, -1, 1, nan, nan],
]
TABLE_FORMATS = {
    "dict": dict,
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "arrow": pa.table,
    "pandas": pd.DataFrame,
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas to polars": lambda columns: to_polars(pd.DataFrame(columns)),
    "dicts": lambda columns: pl.DataFrame(columns).to_dicts(),
}


@pytest.mark.parametrize("repeats", [1, 150])
@pytest.mark.parametrize("table_format", TABLE_FORMATS)
def test_every_library_gives_the_same_schema_and_matrix(table_format, repeats):
    columns = {name: cells * repeats for name, cells in COLUMNS.items()}
    data = TABLE_FORMATS[table_format](columns)
    schema, X = infer_schema(data)
    assert [column.kind for column in schema.columns] == [
        Kind.NUMBER,
        Kind.INTEGER,
        Kind.CATEGORY,
        Kind.BINARY,
        Kind.DATE,
        Kind.ORDINAL,
        Kind.MULTI_SELECT,
    ]
    assert schema == infer_schema(columns)[0]
    assert_array_equal(X, ENCODED * repeats)
    assert_array_equal(encode_features(data, schema), X)


def test_one_row_as_a_dict():
    schema, X = infer_schema(COLUMNS)
    for row, expected in zip(pl.DataFrame(COLUMNS).to_dicts(), X, strict=True):
        assert_array_equal(encode_features(row, schema)[0], expected)
    typed = {"size": "1.5", "N": np.int8(1), "town": " B", "ok": "yes", "day": "1970-01-02 12:00"}
    assert_array_equal(
        encode_features({**typed, "mood": "agree", "pets": "dog; cat"}, schema), X[:1]
    )


@pytest.mark.parametrize("convert", [list, np.array, lambda rows: np.array(rows, object)])
def test_mixed_rows(convert):
    schema, X = infer_schema(convert([[1.5, "b"], [2, "a"]]))
    assert [(column.name, column.levels) for column in schema.columns] == [
        ("x0", ()),
        ("x1", ("a", "b")),
    ]
    assert_array_equal(X, [[1.5, 1], [2, 0]])


def test_declared_order_is_kept():
    frame = pd.DataFrame({7: pd.Categorical(["b", "z"], ["z", "m", "b"], ordered=True)})
    for data in (frame, pa.Table.from_pandas(frame.rename(columns=str)), to_polars(frame)):
        (column,) = infer_schema(data)[0].columns
        assert (column.name, column.kind, column.levels) == ("7", Kind.ORDINAL, ("z", "m", "b"))


def test_time_zones_are_converted_to_utc():
    timestamp = pd.Timestamp("1970-01-02 07:00", tz="America/New_York")
    frame = pd.DataFrame({"t": [timestamp]})
    schema, X = infer_schema(frame)
    assert (
        X
        == encode_features({"t": timestamp}, schema)
        == encode_features(pl.from_pandas(frame), schema)
        == 1.5
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_arrays_are_not_copied(dtype):
    data = np.ones((5, 3), dtype)
    schema, X = infer_schema(data)
    assert X is data
    assert encode_features(data, schema) is data


def test_columns_match_by_name_and_categories_by_value():
    schema, _ = infer_schema({"a": [1, 2], "c": ["x", "y"], "unused": [0, 1]})
    frame = pd.DataFrame({"extra": 0, "c": pd.Categorical(["y"], ["y", "q", "x"]), "a": 5})
    with warnings.catch_warnings(action="error"):
        assert_array_equal(encode_features(frame, schema, {0, 1}), [[5, 1, nan]])
    with pytest.raises(AskwoodError, match="'unused'"):
        encode_features(frame, schema)
    with pytest.raises(AskwoodError, match="'a' has 'many'"):
        encode_features({"a": "many"}, schema, {0})


def test_a_model_of_an_array_matches_other_names_by_position():
    schema, X = infer_schema(np.array([[1.0, 2, 3]]))
    for names in (["x1", "x2", "x3"], ["a", "b", "c"]):
        frame = pd.DataFrame(X, columns=names)
        for data in (frame, frame.astype(object), frame.iloc[0].to_dict()):
            schema = Schema(schema.columns, named=False)  # each schema warns once
            with pytest.warns(Notice, match="matched by position") as caught:  # noqa: PT031
                for _ in range(2):
                    assert encode_features(data, schema, {1, 2})[0, 1:].tolist() == [2, 3]
            assert len(caught) == 1
    assert encode_features({"x2": 3, "x1": 2}, schema, {1, 2})[0, 1:].tolist() == [2, 3]
    with pytest.raises(AskwoodError, match="X has 4 features"):
        encode_features(frame.set_axis(["x1", "x2", "x3"], axis=1).assign(y=0), schema, {1, 2})


def test_a_row_may_hold_bytes():
    assert encode_features({"c": b"B"}, infer_schema({"c": [b"A", b"B"]})[0]) == 1


def test_many_binary_columns():
    indicators = np.random.default_rng(0).random((300, 12)) < 0.3
    for data in (
        indicators,
        pd.DataFrame(indicators),
        pl.DataFrame(indicators),
        to_polars(indicators),
    ):
        schema, X = infer_schema(data)
        assert [column.counts for column in schema.columns] == [
            (300 - n, n) for n in indicators.sum(0)
        ]
        assert_array_equal(X, indicators)
        assert_array_equal(encode_features(data, schema), indicators)


def test_unseen_categories_are_missing_with_one_warning():
    schema, _ = infer_schema({"c": ["a", "b"], "d": ["a", "b"]})
    with pytest.warns(Notice, match="'c'.*'z'.*'d'") as caught_warnings:
        X = encode_features({"c": ["z", "a"], "d": ["q", "r"]}, schema)
    assert len(caught_warnings) == 1
    assert_array_equal(X, [[nan, nan], [0, nan]])


def test_a_bare_array_cannot_hold_a_code_out_of_range():
    schema, _ = infer_schema({"c": ["a", "b"], "zip": pd.Categorical([90, 10])})
    data = np.array([[1, 90], [2, 10], [-1, 1], [0.5, nan], [np.inf, 10]])
    before = data.copy()
    with pytest.warns(Notice):
        X = encode_features(data, schema)
    assert_array_equal(X, [[1, 1], [nan, 0], [nan, nan], [nan, nan], [nan, 0]])
    assert_array_equal(data, before)


cells = st.sampled_from([nan, np.inf, -np.inf, 0.5]) | st.integers(-60, 60).map(float)


@given(arrays(np.float64, st.tuples(st.integers(1, 90), st.integers(1, 3)), elements=cells))
def test_summaries_agree_with_counting(X):
    for column, values in zip(infer_schema(X)[0].columns, X.T, strict=True):
        distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        assert column.missing_count == np.isnan(values).sum()
        assert sum(column.counts) == counts.sum()
        assert (column.low, column.high) == (
            min(distinct, default=None),
            max(distinct, default=None),
        )
        assert column.resolution == min(np.diff(distinct), default=0)
        full_table = len(distinct) > 0 and 0.5 not in distinct and not np.isinf(values).any()
        assert (column.kind is Kind.INTEGER) == full_table
        if len(distinct) <= 32:
            assert (column.representative_values, column.counts) == (tuple(distinct), tuple(counts))


@pytest.mark.parametrize("order", "CF")
def test_kind_and_range_hold_for_rows_outside_the_sample(order):
    X = np.random.default_rng(0).integers(0, 5, (70_001, 5)).astype(np.float32, order=order)
    X[:, 3:] = nan
    X[-1, :4], X[5, 1], X[9, 2] = (2.5, 99, nan, 7), -np.inf, -3
    actual = [
        (column.kind, column.low, column.high, column.missing_count)
        for column in infer_schema(X)[0].columns
    ]
    assert actual == [
        (Kind.NUMBER, 0, 4, 0),
        (Kind.NUMBER, 0, 99, 0),
        (Kind.INTEGER, -3, 4, 1),
        (Kind.INTEGER, 7, 7, 70_000),
        (Kind.NUMBER, None, None, 70_001),
    ]


def test_rows_of_zero_weight_have_no_effect():
    X = pd.DataFrame({"a": [1, 2, 99.5], "c": pd.Categorical(["x", "y", "z"])})
    data = make_dataset(X, ["p", "q", None], Task.CLASSIFICATION, [1, 2, 0])
    assert data.schema == infer_schema({"a": [1, 2], "c": ["x", "y"]})[0]
    assert data.target.classes == ("p", "q")
    assert data.weight.tolist() == [1, 2]


@pytest.mark.parametrize(
    "labels", [[2, 0], [2.0, -1.0], [True, False], ["None", "NA"], [10**12, 3]]
)
@pytest.mark.parametrize("convert", [list, np.array, pd.Series, pl.Series, pa.array])
def test_class_labels_are_preserved(labels, convert):
    data = make_dataset([[0], [1]], convert(labels), Task.CLASSIFICATION)
    assert repr(data.target.classes) == repr(tuple(labels[::-1]))
    assert (data.y.tolist(), data.y.dtype) == ([1, 0], np.int32)


TWO_ROWS = [[1.0], [2.0]]


@pytest.mark.parametrize(
    ("X", "y", "weight", "message"),
    [
        (scipy.sparse.coo_array([1, 2]), [0, 1], None, "2-D sparse matrix"),
        (np.array(TWO_ROWS) * 1j, [0, 1], None, "Complex data not supported"),
        ([1.0, 2.0], [0, 1], None, "Reshape your data"),
        ([[1, 2], [3]], [0, 1], None, "equal length"),
        (np.zeros((0, 2)), [], None, "no rows"),
        (np.zeros((2, 0)), [0, 1], None, r"0 feature\(s\)"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), [0], None, "2 columns are called 'a'"),
        (TWO_ROWS, None, None, "y is None"),
        (TWO_ROWS, [0], None, "2 rows but y has 1"),
        (TWO_ROWS, [0.5, 1], None, "Unknown label type"),
        (TWO_ROWS, ["a", nan], None, "blank"),
        (TWO_ROWS, pd.array(["a", pd.NA]), None, "blank"),
        (TWO_ROWS, [1, np.inf], None, "infinity"),
        (TWO_ROWS, [[0, 1], [1, 0]], None, "1d array"),
        (TWO_ROWS, [0, 1], [0, 0], "weight is zero"),
        (TWO_ROWS, [0, 1], [1, -1], "not negative"),
        (TWO_ROWS, [0, 1], [1], "shape"),
        (np.zeros((1001, 1)), range(1001), None, "limit is 1,000"),
    ],
)
def test_invalid_input_raises(X, y, weight, message):
    with pytest.raises(AskwoodError, match=message):
        make_dataset(X, y, Task.CLASSIFICATION, weight)


def test_tasks_of_the_public_tables(shared_data):
    for table in pl.read_json(shared_data / "tables/manifest.json").to_dicts():
        y = pl.read_parquet(shared_data / "tables" / table["file"])[table["target"]]
        assert (infer_task(*extract_target(y)) is Task.REGRESSION) == (
            table["task"] == "regression"
        ), table
    for path in (shared_data / "optimal").glob("*.parquet"):
        assert infer_task(*extract_target(pl.read_parquet(path)["label"])) is Task.CLASSIFICATION


def test_arrays_need_no_frame_library():
    script = """
import sys, numpy as np
from askwood.data.dataset import make_dataset
from askwood.data.encoding import encode_features
encode_features({"x0": 1, "x1": "a"}, make_dataset([[1, "a"], [2, "b"]], np.arange(2)).schema)
assert not {"polars", "narwhals", "pandas", "sklearn"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_long_text_columns_are_described_alike_on_any_number_of_threads(dtype):
    rng = np.random.default_rng(0)
    cells = [rng.choice(np.array(labels), 30_000) for labels in (["z", None, "y"], ["b", "z", "a"])]
    frame = pl.DataFrame({"p": cells[0].tolist(), "x": rng.random(30_000), "q": cells[1]})
    frame = frame.cast({"p": dtype, "q": dtype})
    (schema, X), (restored, same) = (infer_schema(frame, n_jobs=n_jobs) for n_jobs in (1, 3))
    assert schema == restored
    np.testing.assert_array_equal(X, same)
    for index, written in zip((0, 2), cells, strict=True):
        levels = np.array([*schema.columns[index].levels, None])
        np.testing.assert_array_equal(
            levels[np.nan_to_num(X[:, index], nan=-1).astype(int)], written
        )
