import io
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from learned import LEARNERS, get_fitted_model, make_awkward_table

import askwood
from askwood.workflows.predict import predict_table

PEOPLE = pl.DataFrame(
    {"age": [20, 30, 60, 70] * 5, "town": ["Ayr", "Rye"] * 10, "code": ["007", "08"] * 10}
)
LABELS = ["young", "young", "old in Ayr", "old in Rye"] * 5


@pytest.fixture
def folder(tmp_path, monkeypatch):
    askwood.TreeClassifier().fit(PEOPLE.drop("code"), LABELS).model_.save(tmp_path / "model")
    PEOPLE.write_csv(tmp_path / "people.csv")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_it_prints_kept_columns_the_label_and_each_probability(cli, folder):
    run = cli("predict", "model", "people.csv", "--keep", "code")
    assert (run.code, run.err) == (0, "")
    assert run.out.splitlines()[:2] == [
        "code,prediction,probability_old in Ayr,probability_old in Rye,probability_young",
        "007,young,0.0,0.0,1.0",
    ]
    assert pl.read_csv(io.StringIO(run.out))["prediction"].to_list() == LABELS
    assert cli("predict", "model", "people.csv", "--keep", "code", "-o", "new/out.csv").out == ""
    assert (folder / "new" / "out.csv").read_text() == run.out


def test_output_directory_resolves_to_its_model(cli, folder):
    askwood.load("model").save("out/model.askwood")
    assert cli("predict", "out", "people.csv") == cli("predict", "model", "people.csv")
    for command in ("predict out people.csv", "export out --to json", "quiz out"):
        assert "overwrite" in cli(*command.split(), "-o", "out/model.askwood").err


def test_missing_blend_option_and_unseen_category_warning(cli, folder):
    (folder / "new.csv").write_text("town,age\nAyr,\nLooe,65\n")
    run = cli("predict", "model", "new.csv", "--missing", "blend")
    probabilities = pl.read_csv(io.StringIO(run.out)).drop("prediction").to_numpy()
    assert probabilities.sum(axis=1).tolist() == [1, 1]
    assert probabilities[0, 2] == 0.5


@pytest.mark.filterwarnings("ignore::askwood.Notice")
@pytest.mark.parametrize("name", LEARNERS)
def test_file_and_frame_predictions_match(name, tmp_path):
    model, frame = get_fitted_model(name), make_awkward_table()[0]
    frame.write_parquet(tmp_path / "rows.parquet")
    frame.with_columns(pl.col("pets").list.join(";").replace("", "none")).write_csv(
        tmp_path / "rows.csv"
    )
    for file in ("rows.parquet", "rows.csv"):
        found = predict_table(model, tmp_path / file)["prediction"]
        assert np.array_equal(found.to_numpy(), model.predict(frame)), file


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("nothing people.csv", "Cannot open the model nothing"),
        (". people.csv", "Cannot open the model"),
        ("people.csv model", "people.csv is damaged or is not an askwood model"),
        ("cut people.csv", "cut is damaged"),
        ("model nothing.csv", "nothing.csv"),
        ("model empty.csv", "empty"),
        ("model towns.csv", "needs the column 'age'"),
        ("model words.csv", "in column 'age', row"),
        ("model people.csv --keep cod", "Did you mean 'code'?"),
        ("model people.csv --missing guess", "--missing must be one of"),
        ("model people.csv -o people.csv", "would overwrite an input"),
        ("model people.csv -o out.xlsx", "not a .xlsx file. Give -o out.csv"),
        ("model people.csv -o ./model", "would overwrite an input"),
        ("model people.csv -o people.csv/out.csv", "Cannot write"),
    ],
)
def test_invalid_input_prints_one_line_and_changes_no_file(cli, folder, arguments, named):
    (folder / "cut").write_bytes((folder / "model").read_bytes()[:-30])
    (folder / "empty.csv").touch()
    (folder / "towns.csv").write_text("town,code\nAyr,1\nRye,2\n")
    (folder / "words.csv").write_text("age,town\ntwenty,Ayr\nthirty,Rye\n")
    (folder / "out.csv").write_text("earlier")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    run = cli("predict", "-o", "out.csv", *arguments.split())
    assert (run.code, run.out) == (1, "")
    (line,) = run.err.splitlines()
    assert line.startswith("Error: ")
    assert named in line
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_it_loads_no_heavy_library_and_a_closed_pipe_is_no_error(folder):
    pl.concat([PEOPLE] * 2000).write_csv("many.csv")
    command = [sys.executable, "-X", "importtime", "-m", "askwood", "predict", "model", "many.csv"]
    with (
        open("err", "w") as err,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=err) as run,
    ):
        assert run.stdout.readline().startswith(b"prediction,")
        run.stdout.close()
    said = (folder / "err").read_text()
    imported = {line.split("|")[-1].strip() for line in said.splitlines()}
    assert "polars" in imported
    assert not imported & {"sklearn", "pandas", "matplotlib", "jinja2"}
    assert "Error" not in said


@pytest.mark.parametrize(
    "command", [("predict", "rows.csv"), ("quiz",), ("export", "--to", "sql"), ("show",)]
)
@pytest.mark.parametrize("name", ["book.xlsx", "other.askwood"])
def test_output_with_wrong_suffix_is_rejected(cli, tmp_path, monkeypatch, command, name):
    monkeypatch.chdir(tmp_path)
    askwood.TreeClassifier().fit({"x": [1, 2]}, ["a", "b"]).model_.save("model.askwood")
    (tmp_path / "rows.csv").write_text("x\n1\n")
    (tmp_path / name).write_text("precious")
    assert cli(command[0], "model.askwood", *command[1:], "-o", name).code == 1
    assert (tmp_path / name).read_text() == "precious"


def test_dash_is_standard_output_and_the_model_comes_first(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    askwood.TreeRegressor().fit({"x": [1, 2]}, [5, 7]).model_.save("model.askwood")
    (tmp_path / "rows.csv").write_text("x\n2\n")
    assert cli("predict", "model.askwood", "rows.csv", "-o", "-").out == "prediction\n7.0\n"
    assert "SELECT" in cli("export", "model.askwood", "--to", "sql", "-o", "-").out
    assert "file first" in cli("predict", "rows.csv", "model.askwood").err
