"""Office and school spreadsheets, with names, comments, subtotals and grouped headings."""

import csv

import numpy as np
import polars as pl
import pytest

from askwood import Notice, read_table
from askwood.io.by_schema import read_for_schema
from askwood.io.read import load_table

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")


@pytest.fixture
def write_sheet(tmp_path):
    def write(*rows):
        with open(tmp_path / "sheet.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
        return tmp_path / "sheet.csv"

    return write


@pytest.mark.parametrize(
    ("title", "kept"),
    [("First name", False), ("What is your name?", False), ("E-mail", False), ("Team name", True)],
)
def test_peoples_names_are_excluded_even_if_they_recur(title, kept):
    frame = pl.DataFrame({title: [f"Ab{letter}" for letter in "cdefghijklmn"] * 10})
    assert load_table(frame).feature_names == [title] * kept


def test_comments_are_free_text_beside_many_replies_of_no():
    comments = [
        f"The {product} could be much better" for product in ("pay", "tea", "desk", "car", "lift")
    ]
    frame = pl.DataFrame(
        {
            "Anything else?": [*comments, *["No", "Nope", "None", "no thanks!"] * 6],
            "Travel": [
                *comments,
                *["By bus", "By car", "On foot"] * 8,
            ],  # options, and a few write-ins
        }
    )
    assert load_table(frame).excluded_columns == {"Anything else?": "free text"}


@pytest.mark.parametrize("label", ["", "{} total"])
@pytest.mark.parametrize("last", [None, "", "Total"])
def test_subtotals_are_detected_by_summing(write_sheet, label, last):
    units = np.random.default_rng(0).integers(1, 40, (3, 5))
    rows = []
    for region, sold in zip("NSW", units, strict=True):
        rows += [(region, n, 10 * n) for n in sold]
        rows.append((label.format(region), sold.sum(), 10 * sold.sum()))
    rows += [(last, units.sum(), 10 * units.sum())] * (last is not None)
    with pytest.warns(Notice, match="Subtotals are skipped, first in row 7"):
        actual = read_table(write_sheet(("region", "units", "profit"), *rows))
    assert actual["units"].to_list() == units.ravel().tolist()


def test_rows_that_only_lack_a_label_stay(write_sheet):
    rows = [("a", 1), ("b", 2), ("c", 3), ("d", 4), ("", 10), ("e", 5), ("", 6), ("f", 7)]
    assert read_table(write_sheet(("who", "n"), *rows))["n"].to_list() == [n for _, n in rows]


def test_a_mark_sheet_has_grouped_headings_and_summary_rows(write_sheet):
    marks = np.random.default_rng(0).integers(20, 99, (8, 4)).tolist()
    actual = read_table(
        write_sheet(
            ("Pupil", "Autumn", "", "Spring", "", "Passed"),
            ("", "Maths", "English", "Maths", "English", ""),
            *((f"P{index}", *row, "YN"[index % 2]) for index, row in enumerate(marks)),
            ("Class average", *np.mean(marks, axis=0).round(), ""),
            ("Highest", *np.max(marks, axis=0), ""),
        )
    )
    subjects = ["Autumn Maths", "Autumn English", "Spring Maths", "Spring English"]
    assert actual.columns == ["Pupil", *subjects, "Passed"]
    assert actual[subjects].to_numpy().tolist() == marks


def test_a_column_of_only_yes_is_a_checkbox(write_sheet):
    actual = read_table(
        write_sheet(("name", "flies"), ("Bat", "yes"), ("Dog", ""), ("Duck", "Yes"))
    )
    assert actual["flies"].to_list() == [True, False, True]


@pytest.mark.parametrize(
    ("cells", "values"), [(["2.125"], [2.125]), (["980", "2.900"], [980, 2900])]
)
def test_the_training_range_resolves_a_decimal_mark_only_with_a_warning(write_sheet, cells, values):
    schema = load_table(pl.DataFrame({"spend": [104.5, 2991.7]})).describe()[0]
    with pytest.warns(Notice, match=f"is read as {values[-1]}"):
        actual = read_for_schema(
            write_sheet(("spend", "n"), *((cell, 1) for cell in cells)), schema
        )[0]
    assert actual["spend"].to_list() == values
