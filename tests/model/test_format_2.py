"""Files saved in format 2 must always open and predict as they did. Never write them again.

The models were fitted to synthetic rows.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import askwood

DIRECTORY = Path(__file__).with_name("format-2")
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text("utf-8"))

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")


@pytest.mark.parametrize("name", EXPECTED["results"])
def test_format_2_predictions_are_unchanged(name):
    model = askwood.load(DIRECTORY / f"{name}.askwood")
    for method, expected in EXPECTED["results"][name].items():
        actual = getattr(model, method)(EXPECTED["rows"])
        if actual.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=1e-12)
        else:
            assert actual.tolist() == expected


@pytest.mark.parametrize("path", sorted(DIRECTORY.glob("*.askwood")), ids=lambda path: path.stem)
def test_saving_a_format_2_model_again_loses_no_member(path, tmp_path):
    askwood.load(path).save(tmp_path / "model.askwood")
    with zipfile.ZipFile(path) as original, zipfile.ZipFile(tmp_path / "model.askwood") as copy:
        assert json.loads(original.read("header.json"))["format"] == 2
        assert set(original.namelist()) <= set(copy.namelist())


def test_format_2_derived_features_are_unchanged():
    expected = json.loads((DIRECTORY / "expected-derived.json").read_text("utf-8"))
    model = askwood.load(DIRECTORY / "derived.askwood")
    assert len({feature.operation for feature in model.schema.derived}) == 11
    np.testing.assert_allclose(model.predict(expected["rows"]), expected["predict"], rtol=1e-12)


def test_format_2_words_are_unchanged():
    expected = json.loads((DIRECTORY / "expected-words.json").read_text("utf-8"))
    model = askwood.load(DIRECTORY / "words.askwood")
    assert "refund" in model.schema.columns[1].levels
    np.testing.assert_allclose(model.predict(expected["rows"]), expected["predict"], rtol=1e-12)


def test_format_2_metadata_and_extras_are_preserved():
    survey = askwood.load(DIRECTORY / "learned.askwood")
    assert "kg" in {column.unit for column in survey.schema.columns}
    assert "<html" in askwood.to_quiz(survey)
    assert askwood.Player(askwood.load(DIRECTORY / "game.askwood")).question
