import csv
import datetime as dt
import random

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from askwood import AskwoodError, Notice, read_table
from askwood.data.parsing.dates import parse_date
from askwood.data.parsing.numbers import parse_number
from askwood.data.parsing.scales import infer_label_order
from askwood.data.schema import Kind, Task
from askwood.io.cells.identifiers import find_exclusion_reason
from askwood.io.options import ReadOptions
from askwood.io.read import load_table

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")


@pytest.fixture
def write_file(tmp_path):
    def write(separator=",", **columns):
        columns["other"] = ["x"] * len(next(iter(columns.values())))
        with open(tmp_path / "table.csv", "w", newline="", encoding="utf-8") as out:
            rows = zip(*columns.values(), strict=True)
            csv.writer(out, delimiter=separator).writerows([columns, *rows])
        return tmp_path / "table.csv"

    return write


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "12", "1,000"], [1234.5, 12, 1000]),
        (["1.234,5", "12", "1.000"], [1234.5, 12, 1000]),
        (["1\u00a0234,5", "1'000", "12,34,567"], [1234.5, 1000, 1234567]),
        (["$1,200", "-$5.50", "($3)"], [1200, -5.5, -3]),
        (["12,50 €", "−3 €"], [12.5, -3]),
        (["45%", "7.5 %", "50"], [0.45, 0.075, 0.5]),
        (["1.5", "2,5"], [1.5, 2.5]),
        (["1e3", ".5", "-inf", "１２"], [1000, 0.5, -np.inf, 12]),
        (["3 kg", "4kg", "5"], [3, 4, 5]),
        (["2.0", "#DIV/0!", "NA", "Prefer not to say", "3"], [2, None, None, None, 3]),
        (["02134", "10001"], ["02134", "10001"]),
        (["12345678901234567", "12345678901234568"], ["12345678901234567", "12345678901234568"]),
        (["3 kg", "400 g", "5 kg", "1 lb"], [3, 0.4, 5, 0.45359237]),
        (["3 kg", "4 cm", "5 kg", "6 cm"], ["3 kg", "4 cm", "5 kg", "6 cm"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["Cat", " cat", "Cat.", "Cat", "dog"], ["Cat", "Cat", "Cat", "Cat", "dog"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["yes", "Y", "yes", "no"], ["yes", "yes", "yes", "no"]),
        (["TRUE", "false", ""], [True, False, None]),
        (["None", "NA", "Mild"], ["None", "NA", "Mild"]),
        (["Fr. 14.–", "12.-", "5-"], [14, 12, -5]),
        (["kr 1 234,50", "12,- kr"], [1234.5, 12]),
        (["Rs. 1,23,456", "Rs 500"], [123456, 500]),
        ([" $1,200.00 ", " $-   ", " $(300.00)"], [1200, 0, -300]),
        (["$50k", "$1.2M", "3 million", "75000"], [50_000, 1_200_000, 3_000_000, 75_000]),
        (["5m", "12m"], [5, 12]),
        (["25 years", "30 yrs", "1 year old"], [25, 30, 1]),
        (["1st", "2nd", "10th"], [1, 2, 10]),
        (["7/10", "10/10", "3"], [7, 10, 3]),
        (["★★★☆☆", "★☆☆☆☆"], [3, 1]),
        (["5'11\"", "6' 0"], [71, 72]),
        (["9:15 AM", "12:30 am", "2:45 PM"], [9.25, 0.5, 14.75]),
        (["9:00", "14:30", "9:00", "14:30"], ["9:00", "14:30", "9:00", "14:30"]),
        (["10²", "5"], ["10²", "5"]),
        (["R001", "RM12"], ["R001", "RM12"]),
        (["No", "no", "no"], ["no", "no", "no"]),
        (["18-29", "18–29", "18-29", "30+"], ["18-29", "18-29", "18-29", "30+"]),
        (["x", "", "X"], [True, False, True]),
        (["yes", "Y", "yes", "no", "maybe"], ["yes", "yes", "yes", "no", "maybe"]),
        (["1,3", "2", "1,2,3"], [["1", "3"], ["2"], ["1", "2", "3"]]),
        (["1,3", "2", "1,2", "3"], [["1", "3"], ["2"], ["1", "2"], ["3"]]),
        (["1,5", "2", "2,5", "5"], [1.5, 2, 2.5, 5]),
    ],
)
def test_cells_are_parsed(write_file, cells, values):
    assert read_table(write_file(a=cells))["a"].to_list() == values


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'."]))
def test_formatted_numbers_round_trip(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert parse_number(text).get_value(None) == cents / 100


@given(
    st.datetimes(dt.datetime(1969, 1, 1), dt.datetime(2029, 12, 31)),
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%y", "%d-%b-%y", "%A, %B %d, %Y"]),
    st.sampled_from(["", " %H:%M", "T%H:%M:%S.%fZ", " %I:%M:%S %p GMT"]),
)
def test_formatted_dates_round_trip(timestamp, day, clock):
    text = timestamp.strftime(day + clock)
    assert parse_date(text).get_value("dmy") == dt.datetime.strptime(text, day + clock)


@pytest.mark.parametrize(
    "text",
    [
        "2024年3月15日 13:05",
        "2024. 3. 15. 오후 1:05",
        "2024/03/15 1:05:00 p. m.",
        "15 de marzo de 2024 13:05",
        "Freitag, 15. März 2024 um 13:05 Uhr",
        "15-mrt-24 13:05",
        "15.03.2024 13.05.00",
        "Fri Mar 15 2024 14:05:00 GMT+0100 (Central European Time)",
    ],
)
def test_dates_of_other_countries(write_file, text):
    assert read_table(write_file(a=[text]))["a"][0] == dt.datetime(2024, 3, 15, 13, 5)


@pytest.mark.parametrize("text", ["Mar-24", "03/2024", "2024-03", "March 2024"])
def test_a_month_is_its_first_day(write_file, text):
    assert read_table(write_file(a=[text]))["a"][0] == dt.date(2024, 3, 1)


def test_a_short_year_may_come_first(write_file):
    path = write_file(a=["24-01-05", "24-02-15", "23-12-28"])
    with pytest.raises(AskwoodError, match="`dates='dmy'` or `dates='ymd'`"):
        read_table(path)
    assert read_table(path, dates="ymd")["a"][0] == dt.date(2024, 1, 5)
    assert read_table(write_file(a=["15-01-24", "28-02-24"]))["a"][0] == dt.date(2024, 1, 15)


@pytest.mark.parametrize(
    "cells", [["12.500", "980"], ["1.234 €", "2.345 €"], ["1,200", "2,5", "3,400"]]
)
@pytest.mark.parametrize("separator", ",\t")
def test_thousands_are_not_taken_for_decimals(write_file, cells, separator):
    with pytest.raises(AskwoodError, match=r"could be.*`decimal="):
        read_table(write_file(separator, a=cells))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.234", "980"], "is read as 1.234"),
        (["30", "41", "6 months"], "'6 months'.* treated as missing"),
        (["None", "1", "2"], "If it means zero"),
        ([*range(6), "lots", "many"], "'lots'.* read as text"),
    ],
)
def test_uncertain_values_warn(write_file, cells, message):
    with pytest.warns(Notice, match=message):
        read_table(write_file(a=cells))


def test_a_target_of_a_few_worded_numbers_keeps_its_labels(write_file):
    table = load_table(write_file(y=["5K", "10K", "5K"]), target="y")
    assert table.to_dataset().target.classes == ("10K", "5K")


def test_offsets_are_converted_to_utc():
    assert parse_date("2024-01-01T00:30:00+01:00").dmy == dt.datetime(2023, 12, 31, 23, 30)


def test_an_ambiguous_number_names_the_cell_and_the_option(write_file):
    path = write_file(";", a=["12", "1,563"])
    with pytest.raises(AskwoodError, match=r"'1,563' in column 'a', row 3.*`decimal="):
        read_table(path)
    assert read_table(path, decimal=",")["a"][1] == 1.563
    assert read_table(path, decimal=".")["a"][1] == 1563
    assert read_table(write_file(";", a=["12", "1,563"], b=["0,5", "1"]))["a"][1] == 1.563
    with pytest.raises(AskwoodError, match="does not fit `decimal="):
        read_table(write_file(a=["0,5", "1"]), decimal=".")


def test_an_ambiguous_date_names_the_cell_and_the_option(write_file):
    path = write_file(a=["01/02/2024", "03/04/2024"])
    with pytest.raises(AskwoodError, match=r"row 2, could be 1 February or 2 January.*`dates="):
        read_table(path)
    assert read_table(path, dates="mdy")["a"][0] == dt.date(2024, 1, 2)
    assert load_table(path, ignore=["a"]).feature_names == ["other"]
    assert read_table(write_file(a=["01/02/2024", "13/04/2024"]))["a"][0] == dt.date(2024, 2, 1)
    with pytest.raises(AskwoodError, match="another order"):
        read_table(write_file(a=["01/13/2024", "13/04/2024"]))


def test_an_unparsable_word_among_numbers_is_reported(write_file):
    path = write_file(a=[*range(20), "twenty"])
    with pytest.warns(Notice, match="'twenty' in column 'a', row 22"):
        assert read_table(path)["a"].to_list() == [*range(20), None]
    with pytest.raises(AskwoodError, match="'twenty'"):
        load_table(path, target="a")


@pytest.mark.parametrize(
    "scale",
    [
        "Strongly disagree|Somewhat disagree|Neither agree nor disagree|Agree|Agree strongly",
        "Very dissatisfied|Dissatisfied|Neutral|Satisfied|Extremely satisfied",
        "Very unlikely|Unlikely|Likely",
        "Not at all likely|Not so likely|Somewhat likely|Very likely|Extremely likely",
        "Never|Rarely|Sometimes|Often|Always",
        "Never|Monthly|Weekly|Daily",
        "1 - Not at all|2|3|10 - Very much",
        "Cold (1)|Warm (2)|Hot (3)",
        "Under 18|18-29|30 to 44|45 or older",
        "< $25,000|$25,000 - $49,999|$50k-$100k|$100,000+",
        "Less than 6 months|6 months - 1 year|1-2 years|More than 2 years",
        "None|1|2|3 or more",
        "strongly_disagree|disagree|agree",
        "Stimme gar nicht zu|Teils/teils|Stimme eher zu",
        "Jamais|Parfois|Toujours",
        "En desacuerdo|De acuerdo|Totalmente de acuerdo",
    ],
)
def test_scales_are_put_in_order(scale):
    steps = scale.split("|")
    shuffled = random.Random(0).sample([*steps, "Don't know"], len(steps) + 1)
    assert infer_label_order(shuffled) == tuple(steps)


@pytest.mark.parametrize(
    "labels",
    [
        "red|green|blue",
        "2-1|0-3|1-2",
        "A1|A2|B1",
        "Yes|No|Don't know",
        "Agree|Likely|Blue",
        "S|C|Q",
    ],
)
def test_other_labels_have_no_order(labels):
    assert infer_label_order(labels.split("|")) is None


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["a;b", "b", "c;a", "a"], ("a", "b", "c")),
        (["Tea, Milk", "Milk", "Tea", "Tea, Juice"], ("Juice", "Milk", "Tea")),
        (
            ["Tea, Fish, chips", "Fish, chips", "Tea", "Fish, chips, Soup"],
            ("Fish, chips", "Soup", "Tea"),
        ),
        (["Austin, TX", "Dallas, TX", "Reno, NV", "Austin, TX"], None),
        (["Yes, often", "Yes, once", "No", "Yes", "No, never"], None),
    ],
)
def test_multi_select(write_file, cells, options):
    column = load_table(write_file(a=cells * 3)).describe()[0].columns[0]
    assert (column.levels if column.kind is Kind.MULTI_SELECT else None) == options


def test_the_target_keeps_its_labels_and_drops_missing_values(write_file):
    table = load_table(
        write_file(y=["None", "NA", "Mild", " "], a=["p", "NA", "q", "p"]), target="Y"
    )
    with pytest.warns(Notice, match="1 row is left out"):
        data = table.to_dataset()
    assert (data.target.classes, data.y.tolist()) == (("Mild", "NA", "None"), [2, 1, 0])
    assert data.schema.columns[0].levels == ("p", "q")
    ratings = load_table(write_file(y=[1, 2, 3, 4, 5, "NA"]), target="y")
    assert ratings.to_dataset().target.task is Task.REGRESSION
    assert ratings.to_dataset(Task.CLASSIFICATION).target.classes == (1, 2, 3, 4, 5)
    with pytest.raises(AskwoodError, match="Did you mean 'other'"):
        load_table(write_file(y=[1, 2]), target="othre")


def test_two_prices_are_a_number_to_predict(write_file):
    assert load_table(
        write_file(y=["9.99", "19.99"], a=[1, 2]), target="y"
    ).to_dataset().y.tolist() == [
        9.99,
        19.99,
    ]


def test_frames_are_read_like_files():
    frame = pd.DataFrame({"day": ["2024-01-01", None], "code": ["1", "2"], 3: ["$5", "$6"]})
    assert load_table(frame).frame.rows() == [(dt.date(2024, 1, 1), 1, 5), (None, 2, 6)]


def test_free_text_is_excluded_with_a_warning(write_file):
    path = write_file(why=[f"because of reason {index}" for index in range(12)])
    with pytest.warns(Notice, match=r"'why' \(free text\)"):
        assert load_table(path).describe()[0].names == ["other"]
    assert load_table(path, ReadOptions(), use=["why"]).feature_names == ["why", "other"]


ROWS = np.arange(50)
SHUFFLED = np.random.default_rng(0).permutation(50)
TIMESTAMPS = np.datetime64("2024-01-01", "us") + ROWS * np.timedelta64(4321, "s")


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("n", ROWS + 1, "a row number"),
        ("Unnamed: 0", SHUFFLED, "a row number"),
        ("__index_level_0__", SHUFFLED * 3, "the index of a saved frame"),
        ("customerID", SHUFFLED * 7, "an identifier"),
        ("Case no.", ROWS * 3 + 100, "an identifier"),
        ("ref", 3_292_879_998 - ROWS * 977, "an identifier"),
        ("token", [f"R_{index}" for index in SHUFFLED], "an identifier"),
        ("submitted_at", TIMESTAMPS[SHUFFLED], "a submission time"),
        ("when", TIMESTAMPS, "a submission time"),
        ("flight number", SHUFFLED * 7, None),
        ("store_id", ROWS % 5, None),
        ("founded", ROWS + 1970, None),
        ("age", ROWS + 18, None),
        ("mass", ROWS**2, None),
        ("lipid", ROWS * 3, None),
        ("width", ROWS * 0.5, None),
        ("born", TIMESTAMPS[SHUFFLED], None),
        ("day", np.datetime64("2024-01-01") + ROWS, None),
        ("a", [1, 2, 3, 4], None),
    ],
)
def test_identifier_detection(name, values, reason):
    assert find_exclusion_reason(pl.Series(name, values)) == reason


def test_no_real_predictor_is_excluded(shared_data):
    for path in (shared_data / "tables").glob("*.parquet"):
        assert load_table(path).excluded_columns == {}, path


def test_a_game_keeps_its_names_and_its_numbering(write_file):
    path = write_file(name=["007", "Polish", "polish", "NA"], id=[1, 2, 3, 4])
    assert "id" in load_table(path).excluded_columns
    table = load_table(path, items="name")
    assert table.frame["name"].to_list() == ["007", "Polish", "polish", "NA"]
    assert table.feature_names == ["id", "other"]
