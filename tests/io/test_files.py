import csv
import datetime as dt
import io
import json
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter
from odf import table as odf
from odf.opendocument import OpenDocumentSpreadsheet
from polars.testing import assert_frame_equal

from askwood import AskwoodError, Notice, read_table
from askwood.data.schema import Kind
from askwood.io.read import load_table
from askwood.io.readers.columnar import read_parquet_metadata, read_rows

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")

HEADER = ["town", "price", "n", "day", "pets"]
ROWS = [
    ["Zürich", "1234.5", "3", "2024-01-31", "cat;dog"],
    ["Málaga, Spain", "20.25", "", "2024-02-01", "dog"],
    ["Besançon", "-7", "12", "2023-12-25", "cat"],
    ["Zürich", "0.125", "5", "2024-03-04", "dog;fish"],
]
TYPED = pl.DataFrame(
    {
        "town": [row[0] for row in ROWS],
        "price": [1234.5, 20.25, -7, 0.125],
        "n": [3, None, 12, 5],
        "day": [dt.date.fromisoformat(row[3]) for row in ROWS],
        "pets": [row[4].split(";") for row in ROWS],
    }
)


def format_csv(rows=(HEADER, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def force_large_file_path(monkeypatch):
    """Read every file through the large-file code path."""
    monkeypatch.setattr("askwood.io.readers.content.SMALL_BYTES", 0)
    monkeypatch.setattr("askwood.io.readers.delimited.SMALL_BYTES", 0)
    monkeypatch.setattr("askwood.io.cells.series.ROWS_PER_CHUNK", 100)


CSV_VARIANTS = {
    "clean": format_csv(),
    "bom": format_csv().encode("utf-8-sig"),
    "utf-16 tabs": format_csv(delimiter="\t").encode("utf-16"),
    "crlf": format_csv(lineterminator="\r\n"),
    "cr": format_csv(lineterminator="\r"),
    "bars": format_csv(delimiter="|"),
    "decimal comma": format_csv(delimiter=";").replace(".", ","),
    "sep line": "sep=;\n" + format_csv(delimiter=";"),
    "all quoted": format_csv(quoting=csv.QUOTE_ALL),
    "padded": format_csv(quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "titles": "Prices, spring\nExported:,today\n\n" + format_csv(),
    "groups": format_csv([["Place", "Sale", "", "", "Home"], HEADER, *ROWS]),
    "units": format_csv([HEADER, ["", "EUR", "(items)", "", ""], *ROWS]),
    "empty rows": format_csv([HEADER, ROWS[0], [], [""] * 5, ["  "], *ROWS[1:], [""] * 5]),
    "empty columns": format_csv(["", *row, ""] for row in (HEADER, *ROWS)),
    "repeated header": format_csv([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "totals": format_csv([HEADER, *ROWS, ["Total", "1247.875", "20"], [], ["Source: our shops"]]),
    "unnamed total": format_csv([HEADER, *ROWS, ["", "1247.875", "20", "", ""]]),
    "subtotals": format_csv(
        [HEADER, *ROWS[:2], ["Subtotal", "1254.75"], *ROWS[2:], ["Summe", "1247"]]
    ),
    "comments": "# one, two, three, four, five, six\n# more\n" + format_csv(),
    "questions": format_csv([HEADER, ["Which town?", "How much?", "How many?", "", "Pets"], *ROWS]),
    "a line in each cell": format_csv([line] for line in format_csv().splitlines()),
    "fenced": f"```csv\n{format_csv()}```\n",
    "no answer": format_csv().replace(",,", ",N/A,"),
    "spellings": format_csv().replace("Zürich,0", " zu\u0308rich  ,0").replace(";fish", "; fish"),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
@pytest.mark.parametrize("long", [False, True])
def test_every_csv_variant_gives_the_same_table(request, write_file, variant, long):
    if long:
        request.getfixturevalue("force_large_file_path")
    assert_frame_equal(read_table(write_file(CSV_VARIANTS[variant], "table[1].csv")), TYPED)


@pytest.mark.parametrize(
    "variant", ["clean", "crlf", "decimal comma", "titles", "no answer", "padded"]
)
def test_large_file_path_matches_small_file_path(write_file, force_large_file_path, variant):
    body = "".join(CSV_VARIANTS[variant].splitlines(keepends=True)[-4:])
    assert_frame_equal(
        read_table(write_file(CSV_VARIANTS[variant] + body * 599)), pl.concat([TYPED] * 600)
    )


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "I don’t know – “maybe”"),
        ("cp1252", "Größe für Käse"),
        ("mac_roman", "Größe für Käse"),
        ("cp1251", "Москва и Казань"),
        ("shift_jis", "東京都の山田さん"),
    ],
)
def test_older_encodings_are_detected_and_reported(write_file, encoding, text):
    with pytest.warns(Notice, match="`encoding`"):
        assert read_table(write_file(f"a,b\n{text},1\n".encode(encoding)))["a"][0] == text


def test_the_encoding_can_be_given(write_file):
    path = write_file(format_csv().encode("cp850"))
    assert_frame_equal(read_table(path, encoding="cp850"), TYPED)
    with pytest.raises(AskwoodError, match="correct `encoding`"):
        read_table(path, encoding="utf-8")


def test_type_changes_late_in_a_large_file(write_file, force_large_file_path):
    start, end = "a,b\n" + "1,plain\n" * 40_000, "a,b\n,\n2.5,Größe für Käse\n"
    frame = read_table(write_file((start + end).encode("cp1252")))
    assert (len(frame), frame.row(-1)) == (40_001, (2.5, "Größe für Käse"))
    with pytest.raises(AskwoodError, match="row 40002 has 3 cells"):
        read_table(write_file(start + "1,x,y\n"))


@pytest.mark.parametrize("suffix", ["xlsx", "ods", "parquet", "jsonl", "json", "arrow"])
def test_other_formats(tmp_path, force_large_file_path, suffix):
    path = tmp_path / f"table.{suffix}"
    if suffix in ("xlsx", "ods"):
        frame = TYPED.with_columns(pl.col("pets").list.join(";")).to_pandas()
        with pd.ExcelWriter(path) as book:
            pd.DataFrame([["Prices"], ["Exported today"]]).to_excel(
                book, sheet_name="Notes", header=False, index=False
            )
            frame.to_excel(book, sheet_name="Prices", index=False, startrow=2, startcol=1)
        assert_frame_equal(read_table(path, sheet="prices"), read_table(path, sheet=2))
        with pytest.raises(AskwoodError, match="Did you mean 'Prices'"):
            read_table(path, sheet="Price")
    else:
        getattr(TYPED, "write_" + {"jsonl": "ndjson", "arrow": "ipc"}.get(suffix, suffix))(path)
    assert_frame_equal(read_table(path), TYPED)


def test_a_workbook_with_mixed_columns(tmp_path):
    columns = {
        "label": [1, "None", 2, "NA"],
        "size": [1.234, "1,5", 1e-12, "n/a"],
        "mass": [5.97e24, 3, 1.9e27, None],
        "code": ["007", "123456789012345678", "010", "007"],
        "day": [dt.date(2024, 1, 2), "13/02/2024", None, "?"],
        "took": [dt.timedelta(hours=30), dt.timedelta(minutes=15), "?", None],
        "ends": [0.5, 1.25, 1, None],
        "born": [dt.date(1900, 1, 5), dt.date(1950, 1, 2), None, None],
    }
    formats = {"day": "d/m/yy", "born": "d/m/yy", "took": "[h]:mm", "ends": "h:mm"}
    with xlsxwriter.Workbook(tmp_path / "mixed.xlsx") as book:
        sheet = book.add_worksheet()
        for index, (name, cells) in enumerate(columns.items()):
            displayed = formats.get(name, "General")
            sheet.write_column(0, index, [name, *cells], book.add_format({"num_format": displayed}))
    assert load_table(tmp_path / "mixed.xlsx", target="label").frame.to_dict(as_series=False) == {
        **columns,
        "label": ["1", "None", "2", "NA"],
        "size": [1.234, 1.5, 1e-12, None],
        "day": [dt.date(2024, 1, 2), dt.date(2024, 2, 13), None, None],
        "took": [30, 0.25, None, None],
        "ends": [12, 30, 24, None],
    }


def write_merged_ods(path, rows, spans):
    book, table = OpenDocumentSpreadsheet(), odf.Table(name="Sheet")
    table.addElement(odf.TableRow(numberrowsrepeated=2))
    for number, row in enumerate(rows):
        table.addElement(line := odf.TableRow())
        line.addElement(odf.TableCell(numbercolumnsrepeated=2))
        for index, value in enumerate(row):
            if isinstance(value, dt.timedelta):
                hours, minutes = divmod(abs(value) // dt.timedelta(minutes=1), 60)
                written = f"{'-' * (value.days < 0)}PT{hours:02}H{minutes:02}M00S"
                cell = odf.TableCell(valuetype="time", timevalue=written)
            elif value is None:
                cell = odf.CoveredTableCell()
            else:
                cell = odf.TableCell(valuetype="string", stringvalue=value)
            if (number, index) in spans:
                cell.setAttribute("numberrowsspanned", spans[number, index])
            line.addElement(cell)
    book.spreadsheet.addElement(table)
    book.save(path)


def write_merged_xlsx(path, rows, spans):
    with xlsxwriter.Workbook(path) as book:
        sheet, hours = book.add_worksheet(), book.add_format({"num_format": "[h]:mm"})
        for (top, index), row_count in spans.items():
            sheet.merge_range(top + 2, index + 2, top + row_count + 1, index + 2, "")
        for number, row in enumerate(rows):
            sheet.write_row(number + 2, 2, row, hours)


@pytest.mark.parametrize("save", [write_merged_ods, write_merged_xlsx])
@pytest.mark.parametrize(
    "header",
    [
        [["team", "took", "note"], [None, "(h)", None]],
        [["team", "Race", None], [None, "took", "note"]],
    ],
)
def test_merged_cells_and_long_durations(tmp_path, save, header):
    hours = [30.25, 0.5, 24, -2, 1200]
    teams, options_by_name = ["Red", None, None, "Blue", None], ["a", None, "b", None, "a"]
    rows = [
        *header,
        *zip(teams, (dt.timedelta(hours=h) for h in hours), options_by_name, strict=True),
    ]
    rows += [[], ["Timed with a stopwatch by the coach"], [None]]
    save(path := tmp_path / "book", rows, {(0, 0): 2, (2, 0): 3, (5, 0): 2, (4, 2): 2, (8, 0): 2})
    assert read_table(path).to_dict(as_series=False) == {
        "team": ["Red", "Red", "Red", "Blue", "Blue"],
        "took": hours,
        "note": ["a", None, "b", "b", "a"],
    }


def test_a_duration_out_of_range_is_refused(tmp_path):
    write_merged_xlsx(tmp_path / "book", [["took"], [1e300]], {})
    with pytest.raises(AskwoodError, match="not a readable workbook"):
        read_table(tmp_path / "book")


def test_a_cell_in_the_far_corner_of_a_sheet_is_refused(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["a", 1])
        sheet.write("XFD1048576", "x")
    with pytest.raises(AskwoodError, match="far from the table"):
        read_table(tmp_path / "far.xlsx")


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_the_order_of_categories_survives_a_file(tmp_path, suffix):
    order, path = ["z", "m", "a"], tmp_path / f"table.{suffix}"
    frame = pd.DataFrame({"c": pd.Categorical(["a", None, "z"], order, ordered=True)})
    getattr(frame, f"to_{suffix}")(path)
    expected = pl.DataFrame({"c": ["a", None, "z"]}, {"c": pl.Enum(order)})
    assert_frame_equal(read_table(path), expected)
    (expected.write_parquet if suffix == "parquet" else expected.write_ipc)(path)
    assert_frame_equal(read_table(path), expected)


@pytest.mark.parametrize("rows", [range(0), range(3), range(5, 6), range(9, 31), range(37, 50)])
def test_any_row_range_of_a_parquet_file(tmp_path, rows):
    frame = pl.DataFrame({"a.b": range(50), "a": [{"b": 1}] * 50, "*": list(map(str, range(50)))})
    frame.write_parquet(path := tmp_path / "rows.parquet", row_group_size=10)
    assert read_parquet_metadata(path) == (frame.schema, [10] * 5)
    assert read_rows(path, rows, ["*", "a.b"]).rows() == [(str(row), row) for row in rows]


def test_space_aligned_columns(write_file):
    frame = read_table(write_file('name  n  town\nAl    3  Leeds\nBo   14  "New York"\n'))
    assert frame.rows() == [("Al", 3, "Leeds"), ("Bo", 14, "New York")]


def test_json_may_quote_its_numbers(write_file):
    assert read_table(write_file('{"a": "1"}\n{"a": "20"}\n'))["a"].to_list() == [1, 20]


def test_one_json_object_is_one_row(write_file):
    assert read_table(write_file(json.dumps({"a": 1, "b": "x"}, indent=2))).rows() == [(1, "x")]


def test_open_files(write_file):
    with write_file(CSV_VARIANTS["utf-16 tabs"]).open("rb") as binary:
        for source in (binary, io.StringIO(format_csv())):
            assert_frame_equal(read_table(source), TYPED)


@pytest.mark.parametrize("large", [False, True])
def test_inspect_accepts_a_directory(cli, tmp_path, monkeypatch, large):
    monkeypatch.setattr("askwood.io.source.LARGE_ROWS", 0 if large else 10**9)
    monkeypatch.setattr("askwood.io.source.LARGE_CELLS", 0)
    monkeypatch.setattr("askwood.io.source.MAX_SAMPLE_ROWS", 1000)
    for name in "ab":
        pl.concat([TYPED] * 200).write_parquet(tmp_path / f"{name}.parquet")
    run = cli("inspect", tmp_path)
    assert f"{1000 if large else 1600:,} rows and 5 columns" in run.out
    assert ("sample of the folder's 1,600 rows" in run.err) == large


def test_stata_labels(tmp_path):
    frame = pd.DataFrame({"q": [1, 2, 3], "r": [1, 3, 5]})
    labels = {"q": {1: "Never", 2: "Sometimes", 3: "Always"}, "r": {1: "Hate it", 5: "Love it"}}
    path = tmp_path / "survey.dta"
    pyreadstat.write_dta(
        frame, path, column_labels=["How often?", "Rain?"], variable_value_labels=labels
    )
    q, r = load_table(path).describe()[0].columns
    assert (q.wording, q.levels) == ("How often?", ("Never", "Sometimes", "Always"))
    assert (r.kind, r.endpoint_labels) == (Kind.INTEGER, ("Hate it", "Love it"))


def test_standard_input(cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CSV_VARIANTS["utf-16 tabs"])))
    account = json.loads(cli("inspect", "-", "--json").out)
    assert account["rows"] == 4
    kinds = ["category", "number", "whole number", "date", "multi-select"]
    assert [(c["name"], c["kind"]) for c in account["columns"]] == list(
        zip(HEADER, kinds, strict=True)
    )


def test_inspect_prints_users_text_as_text(cli, write_file):
    run = cli(
        "inspect",
        write_file(
            "id,[bold]x\n1,\x1b[2Jb\n2,[/red]\n3,[/red]\n"
            + "".join(f"{k},plain\n" for k in range(4, 30))
        ),
    )
    assert run.code == 0
    assert all(text in run.out for text in ("[bold]x", "[/red]", "left out: a row number"))
    assert "\x1b" not in run.out


@pytest.mark.parametrize(
    ("last", "row_count"), [("Mean,4.33", 6), ("Average,6", 7), ("Gus,4.33", 7)]
)
def test_a_full_last_row_is_skipped_if_it_equals_the_column_means(write_file, last, row_count):
    assert (
        len(read_table(write_file(f"who,n\nAl,3\nBo,4\nCy,5\nDi,1\nEd,6\nFay,7\n{last}\n")))
        == row_count
    )


def test_a_file_without_column_names(write_file):
    with pytest.warns(Notice, match="looks like data"):
        frame = read_table(write_file("5.1,a\n4.9,b\n4.7,a\n"))
    assert frame.to_dict(as_series=False) == {"x0": [5.1, 4.9, 4.7], "x1": ["a", "b", "a"]}
    assert read_table(write_file("Al,yes,UK\nBo,no,US\nCy,yes,UK\n")).columns == ["x0", "x1", "x2"]
    assert read_table(write_file("size\n1,5\n2\n3,25\n"))["size"].to_list() == [1.5, 2, 3.25]
    assert read_table(write_file("2020,2021\n1,2\n3,4\n")).columns == ["2020", "2021"]
    assert read_table(write_file("1,5\n1,2\n3,4\n"), header_row=1).shape == (2, 2)


@pytest.mark.parametrize(
    "content",
    [
        "a,b\n1,Good\n2,Bad\n3,Good\n4,Average\n",
        "a,b,c\nx,,\ny,2,3\nz,4,5\nw,,\n",
        "respondent_id,a,b\n,1,2\n2,3,4\n3,5,6\n4,7,8\n",
        ",a\n0,x\n1,y\n2,x\n3,y\n",
        "a,b\nw,1\nx,2\n\ny,3\nz,6\n",
        "# of pets,b\n1,x\n2,y\n3,x\n4,y\n",
        "a\n1\n\n3\n4\n\n",
        "Name:,Age:\nAl,3\nBo,4\n\nCy,5\nDi,6\n",
    ],
)
def test_rows_of_data_are_not_mistaken_for_layout(write_file, content):
    assert len(read_table(write_file(content))) == 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "row 3 has 3 cells"),
        ('a,b\n1,"open\n2,x\n', "line 2"),
        (b"PK\3\4 not a workbook", "workbook"),
        (b"PAR1 damaged PAR1", "damaged"),
        (b"PAR1\x15\0 cut short", "damaged"),
        ('{"rows": [{"a": 1}, {"a": 2}], "n": 2}', "an object for each row"),
        (b"$FL2 damaged", "Cannot read"),
        ('{"a": 1}\n{"a"', "damaged"),
        ('{"a": [1, 2], "b": [3, 4]}', "an object for each row"),
        ("<html><table><tr><td>a", "HTML"),
        (b"\x1f\x8b\x08 packed", "compressed"),
        ("a,b\nx,1\ny,3\nx,4\n\nc,d\nq,r\ns,t\n", "row 6 seems to begin a second table"),
        (bytes(range(256)) * 9, "not text"),
    ],
)
def test_invalid_files_give_a_one_line_error(cli, write_file, content, message):
    run = cli("inspect", write_file(content))
    assert (run.code, run.out, run.err.count("\n")) == (1, "", 1)
    assert message in run.err


REAL_EXPORTS = {
    "google_forms_dask_2020.csv": (238, 25),
    "qualtrics_cats_salami.csv": (42, 34),
    "surveymonkey_star_wars.csv": (1186, 38),
    "surveymonkey_steak.csv": (550, 15),
    "surveymonkey_thanksgiving.csv": (1058, 65),
    "mac_roman_cr_food_world_cup.csv": (1373, 48),
    "utf16_somerville_happiness.csv": (143, 7),
    "semicolon_decimal_comma_synchronous_machine.csv": (557, 5),
    "title_row_residential_building.xlsx": (372, 109),
    "spss_electric.sav": (240, 13),
    "spss_labels_and_missing.sav": (5, 16),
}


@pytest.mark.parametrize("name", REAL_EXPORTS)
def test_real_exports_read_the_same_for_learning_and_predicting(shared_data, name):
    from askwood.data.encoding import encode_features
    from askwood.io.by_schema import read_for_schema

    path = shared_data / "raw" / name
    table = load_table(path)
    assert read_table(path).shape == table.frame.shape == REAL_EXPORTS[name]
    schema, X = table.describe()
    features, kept_columns = read_for_schema(path, schema, keep=["Status"] * ("qualtrics" in name))
    if kept_columns.width:  # preview and spam responses are predicted, but not learned from
        features = features.filter(kept_columns["Status"] == "IP Address")
    np.testing.assert_array_equal(encode_features(features, schema), X)


def test_column_kinds_of_real_exports(shared_data):
    def columns(name):
        table = load_table(shared_data / "raw" / name)
        return table, {column.name: column for column in table.describe()[0].columns}

    table, cats = columns("qualtrics_cats_salami.csv")
    assert cats["Q2.1"].wording == "For how long have you worked at Delicious Salami Co?"
    assert cats["Q2.1"].levels[::4] == ("Less than 1 year", "10+ years")
    assert cats["Q35_1"].checked_text == "Ropes Course"
    assert {
        "StartDate",
        "Progress",
        "Q3.4",
        "Q3.8",
        "Q3.8 - Sentiment",
    } <= table.excluded_columns.keys()
    table, steak = columns("surveymonkey_steak.csv")
    assert list(table.excluded_columns) == ["RespondentID"]
    assert "<br>" not in next(iter(steak.values())).wording
    assert steak["Age"].levels == ("18-29", "30-44", "45-60", "> 60")
    _, dask = columns("google_forms_dask_2020.csv")
    assert dask["Dask APIs"].kind is Kind.MULTI_SELECT
    assert columns("spss_electric.sav")[1]["DAYOFWK"].missing_count == 130
    with warnings.catch_warnings(action="error"):
        metadata_columns = read_table(
            shared_data / "raw/semicolon_decimal_comma_synchronous_machine.csv"
        )
    assert metadata_columns["If"][0] == 1.563


def test_a_mistyped_option_is_named(examples):
    with pytest.raises(AskwoodError, match=r"no option 'sep'.* 'separator'"):
        read_table(examples / "signups.csv", sep=",")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_column_name_that_polars_takes_for_a_pattern_is_refused(tmp_path, suffix):
    path = tmp_path / f"table.{suffix}"
    getattr(pl.DataFrame({"^a.*$": [0.5, 1.5], "ab": ["x", "y"]}), f"write_{suffix}")(path)
    with pytest.raises(AskwoodError, match=r"Column '\^a\.\*\$' cannot start with \^"):
        read_table(path)
