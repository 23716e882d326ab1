"""Subjects, categories and time are found under headers that are not the usual English ones."""

import numpy as np
import polars as pl
import pytest

import askwood
from askwood.data.vocabulary import get_word_set, tokenize_name

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")
FIRST_NAMES = [f"{letter}ulia" for letter in "BCDFJKLMNSVZ"]
ROWS = np.arange(240)


def make_effects(name, values):
    """A target with a separate mean for each of `values`."""
    rng = np.random.default_rng(0)
    codes = ROWS % len(values)
    y = rng.normal(50, 10, len(values))[codes] + rng.normal(size=len(ROWS))
    return pl.DataFrame({name: np.array(values)[codes], "x": rng.normal(size=len(ROWS)), "y": y})


def test_each_translation_is_one_token_with_one_meaning():
    words = [word for entry in get_word_set("header_translations") for word in entry.split("|")]
    assert len(words) == len(set(words))
    assert [word for word in words if tokenize_name(word) != [word]] == []


@pytest.mark.parametrize("header", ["Schüler", "Élève", "paciente", "Teacher"])
def test_first_names_are_not_published(header):
    learned = askwood.learn(make_effects(header, FIRST_NAMES), "y", model="tree")
    page = askwood.to_quiz(learned)
    assert header not in learned.model.schema.names
    assert [name for name in FIRST_NAMES if name in page] == []


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("First name", FIRST_NAMES[:7]),
        ("Sales rep", [f"{name} Berger" for name in FIRST_NAMES]),
    ],
)
def test_few_people_with_many_rows_are_subjects(header, names):
    learned = askwood.learn(make_effects(header, names), "y", model="tree")
    page = askwood.to_quiz(learned)
    assert "new people" in learned.verdict
    assert [name for name in names if name in page] == []


def test_full_names_without_an_effect_are_left_out():
    names = [f"{first} {last}" for first in FIRST_NAMES for last in ("Adler", "Dorn", "Fuchs")]
    noise = np.random.default_rng(1).normal(size=len(ROWS))
    frame = make_effects("Wer", names).with_columns(y=pl.col("x") + noise)
    assert "Wer" not in askwood.learn(frame, "y", model="tree").model.schema.names
    assert "Wer" in askwood.learn(frame, "y", model="tree", use="Wer").model.schema.names


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("Wohnort", [f"Bad {letter}dorf" for letter in "ABCDEFGHIJKLMNOPQRSTUV"]),
        ("Mitarbeiter", [count**2 for count in range(1, 13)]),
    ],
)
def test_categories_and_counts_stay_features(header, values):
    learned = askwood.learn(make_effects(header, values), "y", model="tree")
    assert header in learned.model.schema.names
    assert "On new rows" in learned.verdict


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("Woche", ROWS // 3),
        ("Season", 1960 + ROWS // 4),
        ("Abrechnung", 200_001 + ROWS // 12 * 100 + ROWS % 12),
    ],
)
def test_random_walk_is_tested_on_later_rows(header, times):
    rng = np.random.default_rng(1)
    steps, x = rng.normal(size=(2, len(ROWS)))
    frame = pl.DataFrame({header: times, "x": x, "y": steps.cumsum()})
    assert f"drifts with {header!r}" in askwood.learn(frame, "y", model="tree").verdict


def test_empty_quiz_of_few_groups_states_its_cause():
    frame = make_effects("Land", ["AT", "CH", "DE"]).with_columns(y=pl.col("x") > 0)
    learned = askwood.learn(frame, "y", model="tree", group="Land", use="x")
    assert learned.summary()["beats_baseline"]
    assert "3 people or groups" in learned.findings.publication.summary
