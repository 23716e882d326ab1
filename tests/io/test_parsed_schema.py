"""What parsing learns about a column is applied alike to files, frames and single rows."""

import datetime as dt
import itertools
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import askwood
from askwood import AskwoodError, Notice, read_table
from askwood.data.encoding import encode_features
from askwood.data.parsing.rankings import parse_ranking
from askwood.data.parsing.scales import infer_label_order
from askwood.data.schema import Kind
from askwood.data.schema_inference import infer_schema
from askwood.io.by_schema import read_for_schema, read_labelled_rows
from askwood.io.inspection import inspect_table
from askwood.io.options import ReadOptions
from askwood.io.read import load_table

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")
nan = np.nan


@pytest.fixture
def write_csv(tmp_path):
    indices = itertools.count()

    def write(columns, encoding="utf-8"):
        path = tmp_path / f"{next(indices)}.csv"
        pd.DataFrame(columns).assign(group="g").to_csv(path, index=False, encoding=encoding)
        return path

    return write


@pytest.fixture
def learn_schema(write_csv):
    return lambda columns: load_table(write_csv(columns), ignore=["group"]).describe()[0]


@pytest.fixture
def encode_everywhere(write_csv):
    """Encode columns as a file, as a frame and row by row, and check that all three agree."""

    def encode_columns(columns, schema):
        from_file = encode_features(read_for_schema(write_csv(columns), schema)[0], schema)
        frame = pd.DataFrame(columns)
        assert_allclose(encode_features(frame, schema), from_file)
        rows = [encode_features(row, schema)[0] for row in frame.to_dict("records")]
        assert_allclose(rows, from_file)
        return from_file

    return encode_columns


def get_excluded_columns(source):
    return dict(load_table(source).excluded_columns)


RNG = np.random.default_rng(0)
PHONES = RNG.integers(600_000_000, 800_000_000, 60)


@pytest.mark.parametrize(
    "values",
    [
        PHONES,
        np.repeat(PHONES[:15], 4),
        np.where(np.arange(60) % 7, PHONES, nan),
        RNG.integers(10**11, 10**12, 60),
        [f"{number:,}".replace(",", " ") for number in PHONES],
        [f"+44 {number}" for number in np.repeat(PHONES[:15], 4)],
        [f"p{index % 15}@example.org" for index in range(60)],
    ],
)
@pytest.mark.parametrize("name", ["Contact Number", "q7", "score"])
def test_contact_details_are_identifiers_under_any_name(write_csv, name, values):
    assert get_excluded_columns(write_csv({name: values})) == {name: "an identifier"}
    assert get_excluded_columns(pd.DataFrame({name: values})) == {name: "an identifier"}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("population", RNG.lognormal(17, 2, 60).astype(int)),
        ("revenue", RNG.integers(10**6, 10**9, 60)),
        ("band", [f"{k}0000-{k}9999" for k in range(1, 15)] * 4 + ["Don't know"]),
        ("budget", RNG.integers(100, 999, 60) * 10**6),
        ("opened", [20_200_100 + 100 * (index % 12) + index % 28 + 1 for index in range(60)]),
        ("created_at", RNG.integers(1_600_000_000, 1_700_000_000, 60)),
    ],
)
def test_long_measurements_are_kept(name, values):
    assert get_excluded_columns(pd.DataFrame({name: values})) == {}


@pytest.mark.parametrize("frequency", ["D", "7h"])
def test_datetimes_are_read_alike_from_a_file_and_a_frame(write_csv, frequency):
    columns = {"date": pd.date_range("2024-01-01", periods=40, freq=frequency), "group": "g"}
    from_file, from_frame = load_table(write_csv(columns)), load_table(pd.DataFrame(columns))
    assert from_file.excluded_columns == from_frame.excluded_columns
    assert from_file.frame.equals(from_frame.frame)
    assert ("date" in from_frame.feature_names) == (frequency == "D")


@pytest.mark.parametrize("other", [None, "Prefer not to say"])
@pytest.mark.parametrize("answer", ["unknown", "Don't know"])
def test_non_responses_stay_distinct(answer, other):
    labels = ["low", "medium", "high", answer, other]
    X = pd.DataFrame({"risk": pd.Categorical(labels * 20)})
    model = askwood.TreeRegressor(ccp_alpha=0).fit(X, X["risk"].eq(answer).astype(float))
    assert model.predict(X[:5]).tolist() == [0, 0, 0, 1, 0]
    (column,) = infer_schema(X)[0].columns
    assert column.kind is Kind.ORDINAL
    assert column.levels[: -column.off_scale_count] == ("low", "medium", "high")


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (["10", "9", "NA", None], Kind.INTEGER, [10, 9, nan, nan]),
        (["1.5", "-2e1"], Kind.NUMBER, [1.5, -20]),
        (["1970-01-03", "1970-01-01 12:00"], Kind.DATE, [2, 0.5]),
        (["10001", "02134"], Kind.CATEGORY, [1, 0]),
        (["94117", "10001"] * 2, Kind.CATEGORY, [1, 0, 1, 0]),
        (["1", "b"], Kind.CATEGORY, [0, 1]),
    ],
)
def test_text_of_numbers_or_dates_is_parsed(convert, cells, kind, expected):
    frame = convert({"a": cells})
    for schema, X in (infer_schema(frame), load_table(frame).describe()):
        assert schema.columns[0].kind is kind
        assert_array_equal(X[:, 0], expected)
        assert_array_equal(encode_features(frame, schema), X)


@pytest.mark.parametrize("repeats", [2, 200])
def test_declared_categoricals_are_not_parsed(repeats):
    frame = pd.DataFrame({"a": pd.Categorical(["10", "9", "7"] * repeats)})
    for data in (frame, pl.from_pandas(frame)):
        assert infer_schema(data)[0].columns[0].levels == ("10", "7", "9")
        assert load_table(data).describe()[0].columns[0].levels == ("10", "7", "9")


def test_estimators_leave_out_identifier_text_unless_it_is_requested():
    frame = pl.DataFrame({"email": [f"p{index}@example.org" for index in range(60)]})
    with pytest.warns(Notice, match="'email' is left out"):
        assert infer_schema(frame)[0].columns[0].levels == ()
    assert len(load_table(frame, use=["email"]).describe()[0].columns[0].levels) == 60


def test_matching_named_columns_by_position_warns():
    X = np.arange(8.0).reshape(4, 2)
    model = askwood.TreeRegressor().fit(X, X[:, 0])
    with pytest.warns(UserWarning, match="fitted without feature names"):
        model.predict(pd.DataFrame(X, columns=["b", "a"]))
    with warnings.catch_warnings(action="error"):
        model.predict(pd.DataFrame(X))


@pytest.mark.parametrize(
    ("pattern", "cells", "expected"),
    [
        ("{} kg", ["130 lb", "60kg", "500 g", "70"], [58.9670081, 60, 0.5, 70]),
        ("{} cm", ["1.8 m", "5'11\""], [180, 180.34]),
        ("{}°F", ["20°C", "70 °F"], [68, 70]),
        ("{} min", ["1.5 hours", "90 s"], [90, 1.5]),
        ("{}%", ["60%"], [0.6]),
        ("${}", ["60 USD"], [60]),
    ],
)
def test_units_are_converted(learn_schema, encode_everywhere, pattern, cells, expected):
    schema = learn_schema({"amount": list(map(pattern.format, range(50, 110)))})
    assert_allclose(encode_everywhere({"amount": cells}, schema)[:, 0], expected)


@pytest.mark.parametrize(
    ("pattern", "cell"), [("{} kg", "130 cm"), ("${}", "60 €"), ("{} / 200", "4 / 5")]
)
def test_other_units_are_refused(learn_schema, write_csv, pattern, cell):
    cells = list(map(pattern.format, range(50, 110)))
    schema = learn_schema({"amount": cells})
    with pytest.raises(AskwoodError, match="cannot be converted"):
        read_for_schema(write_csv({"amount": [*cells, cell]}), schema)
    with pytest.raises(AskwoodError, match="cannot be converted"):
        encode_features({"amount": cell}, schema)


def test_the_unit_may_be_in_the_name(learn_schema, encode_everywhere):
    schema = learn_schema({"Weight (kg)": [70, 80, "100 lb"]})
    assert schema.columns[0].low == 45.359237
    schema = learn_schema({"weight_kg": [70, 80, 90]})
    assert encode_everywhere({"weight_kg": ["100 lb"]}, schema) == 45.359237


def test_prediction_allows_no_more_unparsable_cells_than_learning(learn_schema, write_csv):
    schema = learn_schema({"a": [1.5, 2, 3]})
    with pytest.raises(AskwoodError, match="'lots'"):
        read_for_schema(write_csv({"a": [*range(7), *["lots"] * 3]}), schema)
    assert read_for_schema(write_csv({"a": [*range(9), "lots"]}), schema)[0]["a"].null_count() == 1


@pytest.mark.parametrize("marker", ["#N/A", "NA", "N/A", "NULL", "?"])
def test_missing_markers_in_the_target_are_not_a_class(write_csv, marker):
    table = load_table(write_csv({"y": ["yes", "no", marker, "no", marker]}), target="y")
    with pytest.warns(Notice, match="2 rows are left out"):
        assert table.to_dataset().target.classes == ("no", "yes")


@pytest.mark.parametrize("labels", [("Mild", "NA", "None"), ("AS", "EU", "NA"), ("+", "-")])
def test_labels_that_resemble_missing_markers_are_classes(write_csv, labels):
    assert load_table(write_csv({"y": labels}), target="y").to_dataset().target.classes == labels


AGES = [18 + index * 7 % 60 for index in range(30)]


@pytest.mark.parametrize(
    ("values", "code"),
    [
        ([0, 1] * 10, -9),
        (AGES, -99),
        (AGES, 999),
        ([1, 2, 3, 4, 5] * 4, 99),
        ([-20.5, 3, 31], -999),
        (["Agree", "Disagree", "Neutral"] * 4, -99),
        (["1 - Never", "2", "3", "4 - Always"] * 4, -99),
    ],
)
def test_missing_codes_are_detected(write_csv, encode_everywhere, values, code):
    with pytest.warns(Notice, match=f"treated as missing: {code}"):
        table = load_table(write_csv({"a": [*values, code, code]}), ignore=["group"])
    schema, X = table.describe()
    assert np.isnan(X[:, 0]).tolist() == [False] * len(values) + [True] * 2
    assert_array_equal(encode_everywhere({"a": [values[0], code]}, schema)[:, 0], [X[0, 0], nan])


def test_missing_codes_apply_to_arrays_without_changing_them(learn_schema):
    X = np.array([[-99.0], [30]])
    assert_array_equal(encode_features(X, learn_schema({"a": [*AGES, -99]})), [[nan], [30]])
    assert X[0, 0] == -99


@pytest.mark.parametrize(
    "values", [[*range(-9, 10)], [*AGES, 99, 99], [-1, 0, 1], [-9, *range(30)], [-99, -40, 5]]
)
def test_measurements_are_not_missing_codes(write_csv, values):
    assert read_table(write_csv({"a": values}))["a"].to_list() == values


def test_missing_codes_can_be_declared_or_kept(write_csv, tmp_path):
    path = write_csv({"a": [0, 1, 7, -9]})
    assert read_table(path, missing_codes="none")["a"].to_list() == [0, 1, 7, -9]
    assert read_table(path, missing_codes="7,-9")["a"].to_list() == [0, 1, None, None]
    (wordings := tmp_path / "words.toml").write_text("[columns.a]\nmissing_codes = [7]")
    assert read_table(path, wordings=wordings)["a"].to_list() == [0, 1, None, -9]
    with pytest.raises(AskwoodError, match="`missing_codes` must be"):
        ReadOptions(missing_codes="seven")


@pytest.mark.parametrize("values", [[0, 1, 1], [20.5, 31, 44]])
def test_missing_codes_in_the_target_drop_training_and_test_rows(write_csv, values):
    path = write_csv({"y": [*values, -99]})
    data = load_table(path, target="y").to_dataset()
    assert (
        data.y.tolist() == read_labelled_rows(path, data.schema, data.target).y.tolist() == values
    )


@pytest.mark.parametrize("pattern", ["£{}", "€{}", "¥{}", "{} €", "{}€"])
def test_prices_in_a_legacy_encoding_are_numbers(write_csv, encode_everywhere, pattern):
    prices = list(range(10, 400, 15))
    columns = {"price": list(map(pattern.format, prices))}
    table = load_table(write_csv(columns, "cp1252"), ignore=["group"])
    assert table.frame["price"].to_list() == prices
    assert encode_everywhere(columns, table.describe()[0])[:, 0].tolist() == prices


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("a", ["red", "N/A", "blue", "NA", "None"], ["red", None, "blue", "NA", "None"]),
        ("a", ["red", "NA", "-"], ["red", None, None]),
        ("a", ["57:00", "1:03:00", "9:00"], [0.95, 1.05, 0.15]),
        ("a", ["0:01:07.5", "2:15.0", "4:30"], [0.01875, 0.0375, 0.075]),
        ("a", ["9:00", "14:30:00"], [9, 14.5]),
        ("Age", ["30", "41", "6 months"], [30, 41, 0.5]),
        ("age_months", ["30", "41", "2 years"], [30, 41, 24]),
        ("a", ["8.00 / 10", "10.00 / 10"], [8, 10]),
        ("Birth date", ["1/15/29"], [dt.date(1929, 1, 15)]),
        ("a", ["1/15/29", "3/20/55"], [dt.date(1929, 1, 15), dt.date(1955, 3, 20)]),
        ("a", ["1/15/31", "3/20/26"], [dt.date(2031, 1, 15), dt.date(2026, 3, 20)]),
        ("a", ["1/15/1931", "3/20/2026"], [dt.date(1931, 1, 15), dt.date(2026, 3, 20)]),
        ("a", ["2024-07-01 9:00 PM EDT"], [dt.datetime(2024, 7, 2, 1)]),
        ("a", ["2024-07-01 09:00 (CEST)"], [dt.datetime(2024, 7, 1, 7)]),
        ("a", ["2024-07-01 09:00 America/New_York"], [dt.datetime(2024, 7, 1, 13)]),
    ],
)
def test_cell_values(write_csv, name, cells, expected):
    assert read_table(write_csv({name: cells}))[name].to_list() == expected


def test_an_ambiguous_time_zone_is_refused(write_csv):
    with pytest.raises(AskwoodError, match="ambiguous time zone"):
        read_table(write_csv({"a": ["2024-07-01 09:00 IST"]}))


def test_one_cell_is_read_as_in_training(learn_schema, encode_everywhere):
    schema = learn_schema({"time": ["57:08", "1:02:03"], "when": ["1/15/29", "3/20/55"]})
    X = encode_everywhere({"time": ["45:00"], "when": ["2/15/29"]}, schema)
    assert X.tolist() == [[0.75, (dt.date(1929, 2, 15) - dt.date(1970, 1, 1)).days]]


PETS = {
    "Pets": ["Cat Small dog", "Small dog", "Cat", None],
    "Pets/Cat": [1, 0, 1, None],
    "Pets/Small dog": [1, 1, 0, None],
}


def test_option_columns_become_one_multi_select(learn_schema, encode_everywhere):
    schema = learn_schema(PETS)
    assert [(c.name, c.kind, c.levels) for c in schema.columns] == [
        ("Pets", Kind.MULTI_SELECT, ("Cat", "Small dog"))
    ]
    assert_array_equal(encode_everywhere(PETS, schema), [[1, 1], [0, 1], [1, 0], [nan, nan]])


def test_a_multi_select_does_not_predict_its_own_option(write_csv):
    assert load_table(write_csv(PETS), target="Pets/Cat").feature_names == [
        "Pets/Small dog",
        "group",
    ]


@pytest.mark.parametrize(
    "cells",
    [
        ["A;C;B;", "B;A;C;", None],
        ["A, C, B", "B, A, C", None],
        ["A=>1,B=>3,C=>2", "C=>3,B=>1,A=>2", None],
    ],
)
def test_a_ranking_gives_a_rank_for_each_item(write_csv, learn_schema, encode_everywhere, cells):
    schema, expected = learn_schema({"Q": cells}), [[1, 3, 2], [2, 1, 3], [nan] * 3]
    assert schema.names == ["Q [A]", "Q [B]", "Q [C]"]
    assert_array_equal(encode_everywhere({"Q": cells}, schema), expected)
    path = write_csv({"Q": cells})
    assert_array_equal(encode_features(read_table(path), schema), expected)
    assert load_table(path, ignore=["Q"]).feature_names == ["group"]


@given(st.permutations(["Tea", "Hot milk", "Fish, chips", "7up"]))
def test_both_spellings_of_a_ranking_agree(items):
    expected = {item: index + 1 for index, item in enumerate(items)}
    assert parse_ranking(";".join(items) + ";") == expected
    assert parse_ranking(",".join(f"{i}=>{expected[i]}" for i in sorted(items))) == expected


@pytest.mark.parametrize(
    "scale",
    [
        "Less than 1 year|1 ~ 3 years|4 ~ 9 years|10 ~ 15 years",
        "year 1|Year 2|year 10",
        "Stage I|Stage II|Stage IV",
        "1st year|2nd year|10th year",
        "Nicht wichtig|Weniger wichtig|Wichtig|Sehr wichtig",
        "Sehr unwichtig|Eher unwichtig|Teils/teils|Eher wichtig|Sehr wichtig",
        "Pas du tout important|Peu important|Assez important|Très important",
        "Nada útil|Poco útil|Bastante útil|Muy útil",
    ],
)
def test_scales_are_ordered(learn_schema, scale):
    steps = tuple(scale.split("|"))
    (column,) = learn_schema({"a": steps[::-1] * 4}).columns
    assert (column.kind, column.levels) == (Kind.ORDINAL, steps)


def test_a_scale_may_have_one_custom_non_response(learn_schema):
    levels = ("Never", "Sometimes", "Often", "Always", "I have no car")
    (column,) = learn_schema({"a": levels[::-1] * 4}).columns
    assert (column.kind, column.levels, column.off_scale_count) == (Kind.ORDINAL, levels, 1)


@pytest.mark.parametrize("labels", ["Store 1|Store 2|Store 3", "Primary|Graduate|Masters|PhD"])
def test_names_and_unlisted_steps_are_not_ordered(labels):
    assert infer_label_order(labels.split("|")) is None


def test_inspection_reports_what_parsing_learned(write_csv):
    risk = ["low", "medium", "high", "unknown", None]
    path = write_csv({"mass": ["5 kg", "6 kg", "7 kg", "8 kg", "-99"], "risk": risk})
    mass, risk, _ = inspect_table(load_table(path))["columns"]
    assert (mass["unit"], mass["missing_codes"], risk["off_scale_count"]) == ("kg", [-99], 1)
