"""`learn` and `predict` on Parquet directories, on this machine."""

import io
import json
import socket
import subprocess
import sys
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from clusters import make_shop_table, save_parts

import askwood
from askwood import AskwoodError
from askwood.io import parquet_dataset
from askwood.io import source as data_source
from askwood.io.parquet_dataset import find_parquet_dataset
from askwood.model.file import dump_model_bytes

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")

TABLE = make_shop_table(20_000)
FAST_OPTIONS = {"trees": 8, "max_depth": 3}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(parquet_dataset, "CELLS_PER_BATCH", 50_000)
    for name, value in {"LARGE_ROWS": 5000, "LARGE_CELLS": 0, "MAX_SAMPLE_ROWS": 1500}.items():
        monkeypatch.setattr(data_source, name, value)


@pytest.fixture
def dataset_path(tmp_path):
    return save_parts(TABLE, tmp_path / "shop", [10, 10, 13_000])


def test_a_large_directory_gives_a_model_a_report_and_a_quiz(cli, dataset_path, tmp_path):
    run = cli(
        "learn", dataset_path, "--target", "Bought", "--trees", 30, "-o", tmp_path / "out", "--json"
    )
    result, model = json.loads(run.out), askwood.load(tmp_path / "out" / "model.askwood")
    missing_count = TABLE["bought"].null_count()
    assert (result["rows"], result["chosen"]) == (len(TABLE) - missing_count, "boost")
    assert result["ignored_reasons"] == {"line": "a row number"}
    assert f"Rows left out because 'bought' is blank: {missing_count:,}." in result["warnings"]
    assert model.target.classes == ("no", "returned", "yes")  # one row is "returned", one "Yes "
    assert next(iter(result["importances"])) == "price"

    new_rows = make_shop_table(20_000, seed=1).drop_nulls("bought")
    accuracy = np.mean(model.predict(new_rows) == new_rows["bought"].to_numpy())
    assert result["baseline"] + 0.1 < result["interval"][0] < accuracy < result["interval"][1]
    assert f"{result['rows']:,} rows" in (tmp_path / "out" / "report.html").read_text()
    assert (tmp_path / "out" / "quiz.html").stat().st_size


def test_the_schema_covers_rows_that_the_sample_missed(dataset_path, tmp_path):
    make_shop_table(20_000, seed=1)[:100].write_parquet(tmp_path / "test.parquet")
    learned = askwood.learn(dataset_path, "price", test=tmp_path / "test.parquet", **FAST_OPTIONS)
    columns = {column.name: column for column in learned.model.schema.columns}
    towns = TABLE["town"].replace("LEEDS", "Leeds").value_counts()
    assert dict(zip(columns["town"].levels, columns["town"].counts, strict=True)) == dict(
        towns.iter_rows()
    )
    assert (columns["visits"].high, columns["visits"].kind) == (99.5, "number")
    assert columns["opinion"].levels == ("Disagree", "Neutral", "Agree")
    assert sum(columns["opinion"].counts) == len(TABLE)
    assert columns["likes"].counts[0] == TABLE["likes"].str.contains("cats").sum()
    assert learned.model.evaluation.n_rows == 100


def test_a_large_directory_is_validated_like_a_file(dataset_path, tmp_path):
    with pytest.raises(AskwoodError, match="test rows are also among those to learn from"):
        askwood.learn(dataset_path, "price", test=TABLE[:500], **FAST_OPTIONS)
    flat = save_parts(TABLE.with_columns(price=3.5), tmp_path / "flat", [10_000])
    with pytest.raises(AskwoodError, match="nothing to predict"):
        askwood.learn(flat, "price", task="number", **FAST_OPTIONS)


def test_the_model_does_not_depend_on_the_files(dataset_path, tmp_path):
    other = save_parts(TABLE, tmp_path / "other", range(1500, 20_000, 1500))  # part.10 and on
    actual, expected = (
        askwood.learn(source, "bought", **FAST_OPTIONS)
        for source in (dataset_path, f"{other}/*.parquet")
    )
    assert dump_model_bytes(actual.model) == dump_model_bytes(expected.model)


def test_held_out_rows_are_not_learned_from(tmp_path):
    """With noise for a target, deep trees are right about every row that they have seen."""
    rng = np.random.default_rng(0)
    noise = pl.DataFrame(rng.normal(size=(6000, 8))).with_columns(y=rng.integers(0, 2, 6000))
    directory = save_parts(noise, tmp_path / "noise", [2500])
    learned = askwood.learn(directory, "y", trees=40, max_depth=30, min_leaf=1, positive=0)
    assert learned.model.target.classes == (1, 0)
    assert np.mean(learned.model.predict(noise) == noise["y"].to_numpy()) > 0.85
    assert learned.model.evaluation.score < 0.56
    assert not learned.summary()["beats_baseline"]


def test_a_small_directory_is_learned_like_one_file(tmp_path):
    directory = save_parts(TABLE[:300], tmp_path / "few", [100])
    actual, expected = (
        askwood.learn(source, "bought", model="tree") for source in (directory, TABLE[:300])
    )
    assert dump_model_bytes(actual.model) == dump_model_bytes(expected.model)


@pytest.mark.parametrize("option", [("--model", "forest"), ("--time-budget", 9)])
def test_options_that_cannot_be_sharded_are_refused_by_name(cli, dataset_path, monkeypatch, option):
    monkeypatch.setattr(parquet_dataset.Batch, "read", None)
    run = cli("learn", dataset_path, "--target", "bought", *option)
    assert run.code == 1
    assert run.err.startswith(f"Error: {option[0]} ")
    assert "cannot be sharded" in run.err


@pytest.fixture
def model_file(tmp_path):
    rows = TABLE[:2000].drop_nulls("bought")
    fitted = askwood.BoostClassifier(n_estimators=5).fit(rows[["price", "town"]], rows["bought"])
    fitted.model_.save(tmp_path / "model.askwood")
    return tmp_path / "model.askwood"


def test_a_directory_is_predicted_like_one_file(cli, dataset_path, model_file, tmp_path):
    TABLE.write_parquet(tmp_path / "whole.parquet")
    actual, expected = (
        cli("predict", model_file, source, "--keep", "line")
        for source in (dataset_path, tmp_path / "whole.parquet")
    )
    assert actual.out == expected.out
    assert pl.read_csv(io.StringIO(actual.out))["line"].equals(TABLE["line"])
    assert "Values not seen in training" in actual.err


def test_a_bad_file_leaves_the_output_and_the_inputs_intact(
    cli, dataset_path, model_file, tmp_path
):
    first = dataset_path / "part.0.parquet"
    assert "would overwrite an input" in cli("predict", model_file, dataset_path, "-o", first).err
    output = tmp_path / "predictions.csv"
    output.write_text("earlier")
    TABLE[:9].with_columns(price=pl.lit("dear")).write_parquet(dataset_path / "part.9.parquet")
    run = cli("predict", model_file, dataset_path, "-o", output)
    assert run.code == 1
    assert "part.9.parquet" in run.err
    assert "'price'" in run.err
    assert output.read_text() == "earlier"


def test_directories_as_other_programs_save_them(tmp_path):
    for year, values in {2023: [1, 2], 2024: [2.5]}.items():
        (inner := tmp_path / "sales [old]" / f"year={year}").mkdir(parents=True)
        part = pl.DataFrame({"*": values}).with_columns(
            pl.lit("a", pl.Categorical).alias("^shop$"), __null_dask_index__=0
        )
        part[part.columns[:: 1 if year == 2023 else -1]].write_parquet(inner / "000000_0")
        for record in ("_SUCCESS", ".000000_0.crc", "notes.txt"):
            (inner / record).write_text("")
    assert find_parquet_dataset(tmp_path / "sales [old]").read().to_dict(as_series=False) == {
        "*": [1, 2, 2.5],
        "^shop$": ["a"] * 3,
        "year": [2023, 2023, 2024],
    }


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_bytes(b""), r"Cannot read .*part.7.parquet: it seems damaged"),
        (TABLE.drop("town").write_parquet, r"has the column 'town' and .*part.7.parquet does not"),
        (TABLE.with_columns(day=1).write_parquet, r"'day' holds Int32 in .*part.7.parquet"),
    ],
)
def test_a_file_that_does_not_belong_is_named(dataset_path, write, message):
    write(dataset_path / "part.7.parquet")
    with pytest.raises(AskwoodError, match=message):
        askwood.learn(dataset_path, "bought")


def test_directories_and_globs_without_parquet(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    for source in (tmp_path, f"{tmp_path}/*.parquet"):
        with pytest.raises(AskwoodError, match="There are no Parquet files in"):
            askwood.learn(source, "y")
    with pytest.raises(AskwoodError, match=r"a\.csv, but only Parquet files can be joined"):
        askwood.learn(f"{tmp_path}/*", "y")


def test_an_unreachable_scheduler_gives_a_one_line_error(cli, dataset_path, monkeypatch):
    monkeypatch.setattr("askwood.distributed.connection.CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        run = cli("learn", dataset_path, "--target", "bought", "--scheduler", address)
    assert run.code == 1
    assert run.err.startswith(f"Error: Cannot reach a Dask scheduler at '{address}'")
    assert run.err.count("\n") == 1


def test_directories_need_no_dask(dataset_path, tmp_path):
    script = """
import sys
sys.modules.update(dask=None, distributed=None)
import askwood
from askwood.distributed.connection import connect_to_scheduler
from askwood.workflows import batch_prediction
from askwood.io import source
source.LARGE_ROWS = source.LARGE_CELLS = 0
model = askwood.learn(sys.argv[1], "bought", trees=2).model
print(model.learner, sum(map(len, batch_prediction.predict_batches(model, sys.argv[1]))))
connect_to_scheduler("anywhere").__enter__()
"""
    run = subprocess.run(
        [sys.executable, "-c", script, dataset_path], capture_output=True, text=True
    )
    assert run.stdout.split() == ["boost", str(len(TABLE))]
    assert "pip install 'askwood[dask]'" in run.stderr


def test_names_of_subdirectories_give_typed_columns(tmp_path):
    keys = {"town": ["a/b c", 'q",é', None], "price": [1.5, 2, None], "ok": [True, False, True]}
    frame = pl.DataFrame({"n": [1, 2, 3], **keys}).with_columns(day=pl.col("n").cast(pl.Date))
    frame.write_parquet(tmp_path, partition_by=[*keys, "day"])
    for path in tmp_path.rglob("*.parquet"):  # as Spark and pandas write them
        pl.read_parquet(path.read_bytes(), columns=["n"]).write_parquet(path)
    assert find_parquet_dataset(tmp_path).read().sort("n").equals(frame)


def test_directory_names_add_columns_as_they_are_spelled_and_replace_none(tmp_path):
    for code, day in (("02134", "2024-01-31"), ("10001", "2024-02-01")):
        directory = tmp_path / "year=2024" / "export" / f"zip={code}" / f"day={day}" / "size=7"
        directory.mkdir(parents=True)
        pl.DataFrame({"year": [1999]}).write_parquet(directory / "part.parquet")
    result = find_parquet_dataset(tmp_path / "year=2024" / "export").read()
    assert result.rows() == [
        (1999, "02134", date(2024, 1, 31), 7),
        (1999, "10001", date(2024, 2, 1), 7),
    ]


def test_a_directory_keeps_the_order_of_categories(tmp_path):
    order = ["zinc", "iron", "tin"]
    metals = pd.DataFrame({"metal": pd.Categorical(["tin", "zinc", "iron"], order, ordered=True)})
    for index, rows in enumerate((metals[:0], metals[:1], metals[1:])):
        rows.to_parquet(tmp_path / f"{index}.parquet")
    result = find_parquet_dataset(tmp_path).read()["metal"]
    assert (result.dtype, result.to_list()) == (pl.Enum(order), ["tin", "zinc", "iron"])
