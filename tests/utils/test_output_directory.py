import stat
from pathlib import Path

import pytest

from askwood import AskwoodError
from askwood.utils.files import write_text
from askwood.utils.output_directory import write_outputs

FORMAT_1_MODEL = next((Path(__file__).parents[1] / "model" / "format-1").glob("*.askwood"))
# The part of the head by which a page of the first release is recognised.
RELEASED_PAGE = (
    '<!doctype html><link rel="icon" href="data:image/svg+xml,%3Csvg viewBox=\'0 0 32 32\'%3E'
    "%3Cpath d='M16 30V17L8 9m8 8 8-8' fill='none'"
)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def run_identify(cli, examples, tmp_path):
    return lambda: cli("identify", examples / "animals.csv", "--name", "animal", "-o", tmp_path)


@pytest.mark.parametrize("name", ["report.html", "game.html", "model.askwood"])
def test_a_users_file_is_not_replaced(run_identify, tmp_path, name):
    (tmp_path / name).write_bytes(b"<h1>My notes on askwood</h1>")
    run = run_identify()
    assert run.code == 1
    assert f"{name} exists and is not an output of askwood" in run.err
    assert read_directory(tmp_path) == {name: b"<h1>My notes on askwood</h1>"}


def test_learn_does_not_replace_a_users_report(cli, examples, tmp_path):
    (tmp_path / "report.html").write_bytes(b"mine")
    run = cli("learn", examples / "signups.csv", "--target", "plan", "-o", tmp_path)
    assert "report.html exists and is not an output of askwood" in run.err
    assert read_directory(tmp_path) == {"report.html": b"mine"}


def test_write_outputs_writes_nothing_if_one_file_is_the_users(tmp_path):
    (tmp_path / "report.html").write_bytes(b"mine")
    with pytest.raises(AskwoodError, match="not an output of askwood"):
        write_outputs(tmp_path, {"model.askwood": b"new", "report.html": b"new"})
    assert read_directory(tmp_path) == {"report.html": b"mine"}


def test_released_outputs_are_replaced_and_stale_ones_deleted(run_identify, tmp_path):
    (tmp_path / "model.askwood").write_bytes(FORMAT_1_MODEL.read_bytes())
    (tmp_path / "public").mkdir()
    for name in ("report.html", "quiz.html", "public/index.html", "published.html"):
        (tmp_path / name).write_text(RELEASED_PAGE)
    assert run_identify().code == 0
    contents = read_directory(tmp_path)
    assert contents.keys() == {"model.askwood", "report.html", "game.html", "published.html"}
    assert b"animals" in contents["report.html"]


def test_a_second_run_keeps_modes_and_the_users_quiz(run_identify, tmp_path):
    assert run_identify().code == 0
    (tmp_path / "quiz.html").write_text("mine")
    modes = {"model.askwood": 0o600, "report.html": 0o640, "game.html": 0o444}
    for name, mode in modes.items():
        (tmp_path / name).chmod(mode)
    assert run_identify().code == 0
    assert {name: stat.S_IMODE((tmp_path / name).stat().st_mode) for name in modes} == modes
    assert (tmp_path / "quiz.html").read_text() == "mine"


def test_a_new_file_has_the_default_mode(tmp_path):
    write_text(tmp_path / "written", "text")
    (tmp_path / "expected").touch()
    assert (tmp_path / "written").stat().st_mode == (tmp_path / "expected").stat().st_mode
