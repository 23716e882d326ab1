"""Default type inference on columns and rows that resemble something else."""

import datetime as dt
import io

import numpy as np
import polars as pl
import pytest

from askwood.data.parsing.numbers import parse_number
from askwood.io.by_schema import read_for_schema
from askwood.io.cells.identifiers import UNDECIDED
from askwood.io.read import load_table, read_table
from askwood.utils.errors import Notice

pytestmark = pytest.mark.filterwarnings("error::askwood.utils.errors.Notice")

QUANTITIES = [index * 1.5 for index in range(40)]


def make_csv(name, cells):
    rows = (f'"{cell}",{"ab"[index % 2]}' for index, cell in enumerate(cells))
    return io.StringIO("\n".join([f"{name},group", *rows]))


def get_exclusion_reason(name, values):
    return load_table(pl.DataFrame({name: values})).excluded_columns.get(name)


@pytest.mark.parametrize("count", [6, 25, 60])
@pytest.mark.parametrize("placeholder", ["pending", "not measured", "<5", "about 30"])
def test_placeholders_among_quantities_are_missing(placeholder, count):
    cells = QUANTITIES + [placeholder] * count
    expected = QUANTITIES + [None] * count
    with pytest.warns(Notice, match=f"'{placeholder}'.*treated as missing"):
        table = load_table(make_csv("dose", cells))
    assert table.frame["dose"].to_list() == expected
    with pytest.warns(Notice, match="treated as missing"):
        features, _ = read_for_schema(make_csv("dose", cells), table.describe()[0])
    assert features["dose"].to_list() == expected


def test_placeholders_among_dates_are_missing():
    dates = [dt.date(2024, 1, day) for day in range(1, 21)]
    with pytest.warns(Notice, match="'ongoing'.*treated as missing"):
        table = read_table(make_csv("finish", dates + ["ongoing"] * 15))
    assert table["finish"].to_list() == dates + [None] * 15


@pytest.mark.parametrize(
    "cells",
    [
        [*range(100, 130), *(f"PC {index}" for index in range(8))],
        [*range(100, 130), *(f"PC {index}" for index in range(30))],
        [*range(2, 11), "Jack", "Queen", "King", "Ace"] * 4,
    ],
)
def test_codes_and_labels_that_include_numbers_are_text_with_a_warning(cells):
    with pytest.warns(Notice, match="is not a number.*read as text"):
        assert read_table(make_csv("item", cells))["item"].to_list() == list(map(str, cells))


@pytest.mark.parametrize(
    ("values", "cell"),
    [([3, 10, 7, 1], "6 months"), ([6, 18, 24], "2 years"), (range(60, 80), "150 lb")],
)
def test_a_unit_among_numbers_of_unknown_unit_is_missing(values, cell):
    with pytest.warns(Notice, match=f"'{cell}'.*unit.*unknown"):
        assert read_table(make_csv("q3", [*values, cell]))["q3"].to_list() == [*values, None]


def test_a_duration_warns_if_the_training_unit_is_unknown():
    schema, _ = load_table(make_csv("q3", [3, 10, 7, 1])).describe()
    with pytest.warns(Notice, match="'6 months'.*unit of the training data is unknown"):
        read_for_schema(make_csv("q3", ["6 months"]), schema)


@pytest.mark.parametrize(
    ("name", "cell", "expected"),
    [
        ("Tenure (years)", "6 months", 0.5),
        ("years_experience", "6 months", 0.5),
        ("How many months have you waited?", "2 years", 24),
        ("Hours per week", "30 min", 0.5),
        ("weight", "21 kg", 21),
    ],
)
def test_a_unit_is_resolved_by_the_name_or_the_range(name, cell, expected):
    with pytest.warns(Notice, match="is read as the number"):
        assert read_table(make_csv(name, [*range(1, 21), cell]))[name][-1] == expected


@pytest.mark.parametrize("seed", range(5))
def test_long_quantities_are_told_from_identifiers(seed):
    rng = np.random.default_rng(seed)
    log_uniform = (10 ** rng.uniform(8, 9, 200)).astype(int)
    uniform = rng.integers(10**8, 10**9, 200)
    assert get_exclusion_reason("q7", log_uniform) is None
    assert get_exclusion_reason("q7", uniform) == "an identifier"
    assert get_exclusion_reason("sales phone", uniform) == "an identifier"
    for values in (log_uniform, uniform, rng.normal(5e8, 3e7, 200).astype(int)):
        assert get_exclusion_reason("revenue", values) is None
    assert get_exclusion_reason("revenue", rng.integers(6 * 10**8, 8 * 10**8, 200)) == UNDECIDED


RATINGS = "rating,minutes,comment\nGood,12,a\nPoor,45,b\nGood,20,c\nPoor,33,d\nGood,15,e\n"


@pytest.mark.parametrize("label", ["Average", "Above average", "Highest", "Median"])
def test_a_last_row_that_is_not_the_named_statistic_is_data(label):
    with pytest.warns(Notice, match="read as data"):
        table = read_table(io.StringIO(f"{RATINGS}{label},38,\n"))
    assert table.row(-1) == (label, 38, None)


@pytest.mark.parametrize(
    "footer", ["Average,25,", "Median,20,", "Highest,45,\nLowest,12,\nStd dev,13.8,", "\nMean,38,"]
)
def test_a_last_row_that_is_the_named_statistic_is_skipped(footer):
    with pytest.warns(Notice, match="totals or notes"):
        assert len(read_table(io.StringIO(f"{RATINGS}{footer}\n"))) == 5


def test_detached_prose_is_data_only_in_a_prose_column():
    last_row = "\nthe parcel came very late,\n"
    reviews = "".join(f"it was a {word} day out,{len(word)}\n" for word in ("fine", "bad", "great"))
    assert len(read_table(io.StringIO(f"review,stars\n{reviews}{last_row}"))) == 4
    with pytest.warns(Notice, match="totals or notes"):
        assert len(read_table(io.StringIO(f"town,stars\nAyr,1\nEly,4\nRye,2\n{last_row}"))) == 3


@pytest.mark.parametrize("name", ["joined", "Hired on", "last_login", "q1"])
def test_date_serials_are_dates_under_the_name_of_an_event(name):
    values = read_table(make_csv(name, [45322, 44927, 45000]))[name]
    assert values[0] == (45322 if name == "q1" else dt.date(2024, 1, 31))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("joined", [2019, 2020, 2021]),
        ("shipped", [12_000, 45_322, 70_500]),
        ("amount due", [45_322, 44_927, 45_000]),
        ("start salary", [45_322, 44_927, 45_000]),
    ],
)
def test_other_numbers_under_the_name_of_an_event_stay_numbers(name, values):
    assert read_table(make_csv(name, values))[name].to_list() == values


@pytest.mark.parametrize("cell", ["US$12.50", "A$12.50"])
def test_a_dollar_sign_may_have_a_country_prefix(cell):
    assert parse_number(cell).get_value(".") == 12.5
