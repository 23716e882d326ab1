"""Files saved in format 1 must always open and predict as they did. Never write them again."""

import json
import re
import zipfile
from pathlib import Path

import pytest

import askwood
from askwood.model.file import dump_model_bytes

DIRECTORY = Path(__file__).with_name("format-1")
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text("utf-8"))
PAGE = Path(__file__).parents[2] / "docs" / "file-format.md"

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")


@pytest.mark.parametrize("name", EXPECTED["predictions"])
def test_format_1_predictions_are_unchanged(name):
    model, expected = askwood.load(DIRECTORY / f"{name}.askwood"), EXPECTED["predictions"][name]
    rows = EXPECTED["rows"]
    assert model.compute_raw_scores(model.encode(rows)).tolist() == expected["scores"]
    assert model.predict(rows).tolist() == pytest.approx(expected["predicted"])
    assert model.target.name in askwood.to_text(model)


def test_format_1_metadata_and_extras_are_preserved():
    survey = askwood.load(DIRECTORY / "learned.askwood")
    assert survey.evaluation.n_rows == 400
    assert survey.texts["title"] == "Größe & co"
    assert {column.checked_text for column in survey.schema.columns} == {None, "x"}
    assert askwood.prune(askwood.load(DIRECTORY / "tree.askwood"), ccp_alpha=1).n_leaves == 1
    assert askwood.Player(askwood.load(DIRECTORY / "game.askwood")).question


def collect_keys(value):
    if isinstance(value, list):
        return set().union(*map(collect_keys, value))
    return (
        set(value).union(*map(collect_keys, value.values())) if isinstance(value, dict) else set()
    )


@pytest.mark.parametrize("name", ["learned", "tree", "game"])
def test_manual_documents_every_key_and_member(name, tmp_path):
    (tmp_path / "m").write_bytes(dump_model_bytes(askwood.load(DIRECTORY / f"{name}.askwood")))
    with zipfile.ZipFile(tmp_path / "m") as archive:
        header = json.loads(archive.read("header.json"))
    written = {key.removeprefix("extras/") for key in collect_keys(header)}
    assert written <= set(re.findall(r"`([^`]+)`", PAGE.read_text("utf-8")))
