"""`askwood learn` on files."""

import io
import json
import sys
import warnings

import numpy as np
import polars as pl
import pytest

import askwood
from askwood.cli.main import main

FILES = ["model.askwood", "quiz.html", "report.html"]


@pytest.fixture
def learn(cli, tmp_path):
    def run(table, *options):
        path = tmp_path / "data.csv"
        path.write_text(table if isinstance(table, str) else table.write_csv())
        return cli("learn", path, "-o", tmp_path / "out", *options)

    return run


def make_ratings(n):
    return pl.DataFrame(np.random.default_rng(0).integers(1, 6, (n, 2)), ["tea", "rain"])


def test_readme_command_writes_all_outputs(cli, examples, tmp_path):
    run = cli("learn", examples / "friends.csv", "--target", "vibe", "-o", tmp_path)
    assert run.code == 0
    assert "Always guessing" in run.out
    assert ") beats guessing." in run.out
    assert "The columns that matter most:" in run.out
    assert max(map(len, run.out.splitlines())) <= 80
    expected_names = [*FILES, "public", "terms.svg"]  # the additive model is chosen
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(expected_names)
    assert [path.name for path in (tmp_path / "public").iterdir()] == ["index.html"]
    assert 0.65 < askwood.load(tmp_path / "model.askwood").evaluation.score < 0.85


def test_row_order_columns_are_excluded(learn):
    n = 60
    table = make_ratings(n).with_columns(
        pl.int_range(1, n + 1).alias("row"),
        pl.format("R_{}x", pl.int_range(n).hash() % 10**9).alias("Respondent ID"),
        pl.format("2024-03-01 10:{}:00", pl.int_range(n).cast(str).str.zfill(2)).alias("Timestamp"),
        label=pl.Series(["a"] * 30 + ["b"] * 30),
    )
    run = learn(table, "--target", "label", "--model", "tree", "--json")
    found, cheats = json.loads(run.out), ["row", "Respondent ID", "Timestamp"]
    assert sorted(found["ignored_columns"]) == sorted(cheats)
    assert all(name in run.err for name in cheats)
    assert not found["beats_baseline"]
    allowed = learn(
        table,
        "--target",
        "label",
        "--model",
        "tree",
        "--json",
        "--use",
        "row",
        "--independent-rows",
    )
    assert json.loads(allowed.out)["score"] > 0.9


def test_near_copy_of_target_is_excluded_unless_used(learn):
    label = ["won", "lost"] * 30
    table = make_ratings(60).with_columns(
        result=pl.Series(label), prize=pl.Series([0, 0] + [9, 0] * 29)
    )
    options = ("--target", "result", "--model", "tree", "--json")
    summary = json.loads(learn(table, *options).out)
    assert summary["ignored_reasons"] == {"prize": "a near copy of the target"}
    assert "alone it would have scored" in summary["verdict"]
    allowed = json.loads(learn(table, *options, "--use", "prize").out)
    assert (allowed["warnings"], allowed["ignored_columns"]) == ([], [])
    assert allowed["score"] > 0.9


def test_none_and_na_are_labels_and_missing_targets_are_counted(learn, tmp_path):
    rows = "".join(f"{k % 4},{['None', 'NA', 'Mild', ''][k % 4]}\n" for k in range(48))
    run = learn("dose,pain\n" + rows, "--target", "pain", "--model", "tree", "--json")
    assert json.loads(run.out)["rows"] == 36
    assert "12" in run.err
    assert set(askwood.load(tmp_path / "out" / FILES[0]).classes) == {"None", "NA", "Mild"}


@pytest.mark.parametrize("model", ["tree", "boost", "oblivious"])
def test_missing_checkbox_is_predicted_as_unchecked(learn, tmp_path, model):
    rows = "".join(
        f"{k % 7},{'x' if k % 4 else ''},{'cat' if k % 4 else 'dog'}\n" for k in range(60)
    )
    learn("day,Tea,pet\n" + rows, "--target", "pet", "--model", model, "--use", "Tea")
    fitted = askwood.load(tmp_path / "out" / FILES[0])
    said = [fitted.predict({"day": 1, "Tea": tea})[0] for tea in (None, False, "x")]
    assert said == ["dog", "dog", "cat"]


GOOD = "tea,mood\n" + "1,low\n5,high\n" * 10


@pytest.fixture(scope="module")
def earlier_outputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("earlier")
    (directory / "table.csv").write_text(GOOD)
    with warnings.catch_warnings(action="ignore", category=askwood.Notice):
        askwood.learn(directory / "table.csv", "mood", model="tree").save(directory)
    return {name: (directory / name).read_bytes() for name in FILES}


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        (GOOD, ["--target", "mod"], "Did you mean 'mood'?"),
        ("", [], "empty"),
        ("tea,mood\n", [], "no rows"),
        ("tea,mood\n1,low\n", [], "too few rows"),
        ("tea,mood\n" + "1,low\n2,low\n" * 5, [], "nothing to predict"),
        ("mood\n" + "low\nhigh\n" * 5, [], "column"),
        (GOOD, ["--model", "bush"], "'forest'"),
        (GOOD, ["--metric", "rmse"], "'accuracy'"),
        (GOOD, ["--positive", "hihg"], "Did you mean 'high'?"),
        (GOOD, ["--threshold", "70"], "above 0 and below 1"),
        (GOOD, ["--threshold", "0.2"], "--positive: 'high' or 'low'"),
        (GOOD, ["--model", "tree", "--trees", "5"], "Leave out --trees"),
        ("tea,mood\n" + "".join(f"1,2024-03-{d}\n" for d in range(10, 30)) * 2, [], "holds dates"),
        (GOOD, ["--model", "boost", "--max-depth", "0"], "max-depth"),
        (GOOD, ["--min-leaf", "0"], "1 or more"),
        (GOOD, ["--group", "mood"], "is the target"),
        (GOOD, ["--task", "number"], "low"),
        (GOOD, ["--test", "absent.csv"], "absent.csv"),
    ],
)
def test_invalid_input_prints_one_line_and_preserves_outputs(
    learn, earlier_outputs, tmp_path, table, options, words
):
    (tmp_path / "out").mkdir()
    for name in FILES:
        (tmp_path / "out" / name).write_bytes(earlier_outputs[name])
    run = learn(table, "--target", "mood", *options)
    errors = [line for line in run.err.splitlines() if not line.startswith("Note:")]
    assert (run.code, run.out, len(errors)) == (1, "", 1)
    assert words in errors[0]
    assert {
        path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()
    } == earlier_outputs


def test_missing_file_is_named(cli, tmp_path):
    run = cli("learn", tmp_path / "absent.csv", "--target", "y", "-o", tmp_path / "out")
    assert (run.code, run.err.count("\n")) == (1, 1)
    assert "absent.csv" in run.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("command", [("learn", "--target"), ("identify", "--name")])
@pytest.mark.parametrize("folder", ["taken", "taken/deeper"])
def test_unwritable_directory_is_rejected_before_fitting(cli, tmp_path, command, folder):
    (tmp_path / "taken").write_text("a file")
    run = cli(*command, "y", tmp_path / "never-read.csv", "-o", tmp_path / folder)
    assert run.code == 1
    assert run.err.startswith(f"Error: Cannot write in {tmp_path / folder}: Not a directory")


def test_version_is_printed(cli):
    assert cli("--version").out == f"askwood {askwood.__version__}\n"


def test_too_few_rows_print_the_tree_and_no_scores(learn):
    run = learn("tea,mood\n" + "1,low\n5,high\n" * 5, "--target", "mood")
    assert "tea" in run.out
    assert "interval" not in run.out
    assert "--min-leaf 1" in learn("tea,mood\n" + "1,low\n5,high\n" * 4, "--target", "mood").err


def test_table_lines_up_with_large_numbers(learn):
    table = make_ratings(60).with_columns(price=(pl.col("tea") + pl.col("rain")) * 1.37e10)
    lines = learn(table, "--target", "price", "--model", "tree", "--metric", "mae").out.splitlines()
    assert lines[0].split() == ["MAE", "95%", "interval", "RMSE", "leaves"]
    assert len(set(map(len, lines[:3]))) == 1


def test_memory_error_prints_one_line(learn, monkeypatch):
    monkeypatch.setattr(
        "askwood.workflows.pipeline.compare_candidates", lambda *_: np.empty(2**58, np.uint8)
    )
    run = learn(GOOD, "--target", "mood")
    assert (run.code, run.err.count("\n")) == (1, 1)
    assert "not enough memory" in run.err


class FullDisk(io.BytesIO):
    def write(self, content):
        if content:
            raise OSError(28, "No space left on device")
        return 0


def test_output_is_utf_8_and_a_full_disk_gets_one_line(learn, tmp_path, monkeypatch, capfd):
    learn(GOOD, "--target", "mood")

    def show(into):
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(into, "cp1252", write_through=True))
        with pytest.raises(SystemExit) as stopped:
            main(["show", str(tmp_path / "out" / FILES[0])])
        return stopped.value.code

    assert show(written := io.BytesIO()) == 0
    assert "→ low" in written.getvalue().decode()
    assert show(FullDisk()) == 1
    assert capfd.readouterr().err == "Error: [Errno 28] No space left on device\n"
