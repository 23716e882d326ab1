import csv
import datetime as dt
import tomllib
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from askwood import AskwoodError, Notice
from askwood.data.encoding import encode_features
from askwood.data.schema import Column, Kind, Schema, Target
from askwood.io.by_schema import read_for_schema, read_labelled_rows
from askwood.io.options import ReadOptions
from askwood.io.read import load_table
from askwood.io.wordings import apply_wordings, format_wordings_template, read_wordings
from askwood.io.write import write_csv

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")

TRAINING = """zip,size,day,mood,Pets - Cat,y
02134,1.5,2024-01-31,Agree,Cat,None
10001,2.5,2024-02-01,Disagree,,NA
10001,2,2024-02-01,Neutral,Cat,None
"""


@pytest.fixture
def write_file(tmp_path):
    def write(text, name="new.csv"):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def data(write_file):
    return load_table(write_file(TRAINING, "training.csv"), target="y").to_dataset()


def test_one_row_is_parsed_by_the_training_schema(data, write_file):
    path = write_file("ref;MOOD;Pets - Cat;day;size;zip\n0070;agree;;45322;1,500;10001\n")
    frame, kept = read_for_schema(path, data.schema, keep=["ref", "size"])
    assert_array_equal(encode_features(frame, data.schema), [[1, 1.5, 19753, 2, 0]])
    assert kept.rows() == [("0070", "1,500")]


DAYS = {
    "iso": ["2024-01-31", "2024-02-01", "2024-03-13"],
    "written": ["31 Jan 2024", "Feb 1, 2024", "13/03/2024"],
    "serial": [45322, 45323, 45364],
    "digits": [20240131, 20240201, 20240313],
    "mixed": [45322, "2024-02-01", 45364],
}


@pytest.mark.parametrize("prediction_format", DAYS)
@pytest.mark.parametrize("training_format", DAYS)
def test_a_date_means_the_same_in_every_spelling(write_file, training_format, prediction_format):
    def saved(cells):
        return write_file("".join(f'"{cell}",x\n' for cell in ["Start date", *cells]))

    schema, X = load_table(saved(DAYS[training_format]), ignore=["x"]).describe()
    assert (schema.columns[0].kind, X[:, 0].tolist()) == (Kind.DATE, [19753, 19754, 19795])
    assert_array_equal(
        encode_features(read_for_schema(saved(DAYS[prediction_format]), schema)[0], schema), X
    )
    assert_array_equal(
        encode_features(pd.DataFrame({"Start date": DAYS[prediction_format]}), schema), X
    )
    assert_array_equal(encode_features({"Start date": DAYS[prediction_format][0]}, schema), X[:1])


def test_numbers_and_dates_are_not_taken_for_each_other(data, write_file):
    schema, _ = load_table(write_file("sales to date,when\n45322,45322\n45323,45323\n")).describe()
    assert [column.kind for column in schema.columns] == [Kind.INTEGER] * 2
    for source in (
        write_file("when\n2024-01-31\n"),
        pd.DataFrame({"when": pd.to_datetime(["2024"])}),
    ):
        with pytest.raises(AskwoodError, match="'when' held numbers in training, but has dates"):
            encode_features(read_for_schema(source, schema, {1})[0], schema, {1})
    for ambiguous in (2024, 1_706_659_200, "01/02/2024"):
        with pytest.raises(AskwoodError, match="where a date such as"):
            encode_features({"day": [ambiguous]}, data.schema, {2})
    declared = ReadOptions(wordings=write_file('columns.when.kind = "date"', "words.toml"))
    assert load_table(write_file("when\n45322.5\n"), declared).describe()[1] == 19753.5


@pytest.mark.parametrize("form", [dict, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("cell", [dt.timedelta(minutes=550), dt.time(9, 10)])
def test_times_and_durations_are_hours_in_files_and_in_frames(write_file, form, cell):
    schema, X = load_table(write_file("took\n9:10\n30:00\n")).describe()
    assert (
        encode_features(form({"took": [cell]}), schema)
        == encode_features({"took": cell}, schema)
        == X[0]
        == 55 / 6
    )


@pytest.mark.parametrize("cells", [[], [""], ["N/A", " "]])
@pytest.mark.parametrize("index", range(5))
def test_any_column_may_be_entirely_missing(data, write_file, index, cells):
    path = write_file("".join(f"{cell},7\n" for cell in [data.schema.names[index], *cells]))
    X = encode_features(read_for_schema(path, data.schema, {index})[0], data.schema, {index})
    assert len(X) == len(cells)
    assert np.isnan(X).all() or (data.schema.columns[index].checked_text and 1 not in X)


def test_duplicate_and_misspelt_columns_are_reported(data, write_file):
    with pytest.warns(Notice, match="Several columns are called 'size'"):
        assert read_for_schema(write_file("size,size\n1,2\n"), data.schema, {1})[0].item() == 1
    with pytest.raises(AskwoodError, match="If it is 'Sizes', rename that"):
        read_for_schema(write_file("Sizes,other\n1,2\n"), data.schema, {1})


@pytest.mark.parametrize(
    ("levels", "cells", "codes"),
    [
        (("02134", "10001"), [2134, 10001.0], [0, 1]),
        (("9:00", "14:00"), ["09:00:00", "2:00 PM"], [0, 1]),
        (("007", "07", "8 kg"), [7, 8], [np.nan, np.nan]),
    ],
)
def test_levels_are_found_after_a_spreadsheet_has_rewritten_them(write_file, levels, cells, codes):
    schema = Schema((Column("c", Kind.CATEGORY, levels),))
    for source in (write_file("\n".join(map(str, ["c", *cells]))), pd.DataFrame({"c": cells})):
        assert_array_equal(encode_features(read_for_schema(source, schema)[0], schema)[:, 0], codes)


@pytest.mark.parametrize(
    ("cell", "expects_warning"), [("150", True), ("0.02", True), ("9", False), ("0", False)]
)
def test_numbers_in_another_unit_warn(data, write_file, cell, expects_warning):
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        read_for_schema(write_file(f"size\n{cell}\n"), data.schema, {1})
    assert ["ran from 1.5 to 2.5" in str(warning.message) for warning in caught_warnings] == [
        True
    ] * expects_warning


def test_only_required_columns_must_be_present(data, write_file):
    path = write_file("size\n1\n2\n")
    assert read_for_schema(path, data.schema, {1})[0].rows() == [(1,), (2,)]
    assert len(read_for_schema(path, data.schema, set())[0]) == 2
    with pytest.raises(AskwoodError, match="needs the column 'zip'"):
        read_for_schema(path, data.schema, {0, 1})
    with pytest.raises(AskwoodError, match="'big' in column 'size', row 2, is not a number"):
        read_for_schema(write_file("size\nbig\n"), data.schema, {1})


def test_a_test_file_is_encoded_like_the_training_rows(data, write_file):
    test = read_labelled_rows(
        write_file(TRAINING + "10001,2,2024-02-01,Agree,,\n"), data.schema, data.target
    )
    assert_array_equal(test.X, data.X)
    assert_array_equal(test.y, data.y)
    with pytest.raises(AskwoodError, match=r"'Gold'.*not among the classes"):
        read_labelled_rows(write_file(TRAINING.replace("NA", "Gold")), data.schema, data.target)


def test_written_text_is_never_a_formula(tmp_path):
    labels = ["=1+1", "@SUM(A1)", "-2+3", "+x", "-5", "O'Brien, Jr"]
    frame = pl.DataFrame({"=name": labels, "x": [-1.5] * 6})
    write_csv(frame, path := tmp_path / "out.csv")
    header, *rows = csv.reader(path.read_text().splitlines())
    assert header == ["'=name", "x"]
    assert rows == [[cell, "-1.5"] for cell in [f"'{label}" for label in labels[:4]] + labels[4:]]
    schema, X = load_table(frame).describe()
    assert_array_equal(encode_features(read_for_schema(path, schema)[0], schema), X)


def test_several_frames_are_written_under_one_header(tmp_path):
    write_csv((pl.DataFrame({"a": [cell]}) for cell in ("x", "=y")), path := tmp_path / "out.csv")
    assert path.read_text() == "a\nx\n'=y\n"


WORDINGS = """
title = "Which plan?"
[outcomes]
None = "No plan"
[columns.y]
wording = "Your plan"
[columns.mood]
order = ["Agree", "Neutral", "Disagree"]
wording = "I like rain"
[columns.size]
kind = "category"
[columns.zip]
kind = "number"
ends = ["East", "West"]
[columns.day]
use = false
"""


def test_wordings_set_kind_order_and_words(write_file):
    options = ReadOptions(wordings=write_file(WORDINGS, "words.toml"))
    table = load_table(write_file(TRAINING), options, target="y")
    data = table.to_dataset()
    code, size, mood, _ = data.schema.columns
    assert (code.kind, code.low, code.endpoint_labels) == (Kind.NUMBER, 2134, ("East", "West"))
    assert (size.kind, size.levels) == (Kind.CATEGORY, (1.5, 2, 2.5))
    assert (mood.title, mood.levels) == ("I like rain", ("Agree", "Neutral", "Disagree"))
    assert data.target.wording == "Your plan"
    assert table.texts == {"title": "Which plan?", "outcomes": {"None": "No plan"}}
    frame, _ = read_for_schema(write_file(TRAINING.replace("2.5", "2.50")), data.schema)
    assert_array_equal(encode_features(frame, data.schema), data.X)


def test_a_trained_model_takes_only_the_words(data, write_file):
    with pytest.warns(Notice, match="learn again"):
        schema, target = apply_wordings(
            read_wordings(write_file(WORDINGS)), data.schema, data.target
        )
    mood = schema.columns[3]
    assert (mood.title, mood.levels) == ("I like rain", ("Disagree", "Neutral", "Agree"))
    assert target.wording == "Your plan"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("titel = 'x'", "Did you mean 'title'"),
        ("title = ", "line 1|end of document"),
        ("[columns.mod]\nuse = true", "Did you mean 'mood'"),
        ("[columns.mood]\nkind = 'catgory'", "category"),
        ("[columns.mood]\nkind = 'number'", "'Agree' in column 'mood'"),
        ("[columns.mood]\nkind = 'yes/no'", "cannot be yes/no"),
        ("[columns.mood]\norder = ['Agree', 'Disagree']", "'Neutral' in column 'mood', row 4"),
        ("[columns.mood]\nends = ['one']", "two labels"),
        ("[columns.mood]\nwording = 3", "must be text"),
    ],
)
def test_mistakes_in_wordings_are_named(write_file, text, message):
    with pytest.raises(AskwoodError, match=message):
        load_table(
            write_file(TRAINING), ReadOptions(wordings=write_file(text, "words.toml"))
        ).describe()


@given(st.text(min_size=1), st.text(min_size=1))
def test_a_template_keeps_any_text(name, wording):
    schema = Schema((Column(name, Kind.ORDINAL, (wording,), wording=wording),))
    content = tomllib.loads(
        format_wordings_template(schema, Target(name + "y", (name,)), {"title": wording})
    )
    assert content["columns"][name] == {"wording": wording}
    assert (content["title"], content["outcomes"]) == (wording, {name: ""})


def test_inspect_writes_a_template_that_changes_nothing(cli, data, write_file, tmp_path):
    path, words = write_file(TRAINING), tmp_path / "words.toml"
    assert cli("inspect", path, "--target", "y", "--template", words).code == 0
    reloaded = load_table(path, ReadOptions(wordings=words), target="y").to_dataset()
    assert np.array_equal(reloaded.X, data.X)
    assert "exists already" in cli("inspect", path, "--template", words).err
