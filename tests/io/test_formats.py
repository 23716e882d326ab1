"""Binary formats, unsupported formats, separators and files without a header."""

import datetime as dt
import io
import json
import pickle
import sqlite3
import struct
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter
from pyarrow import orc

from askwood import AskwoodError, Notice, read_table
from askwood.io.parquet_dataset import find_parquet_dataset
from askwood.io.read import load_table

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")


def read_text(text, **options):
    return read_table(io.StringIO(text), **options)


@pytest.mark.parametrize("header_row", [None, 0])
@pytest.mark.parametrize("delimiter", [" ", "   ", "\t"])
@pytest.mark.parametrize(
    "rows",
    [
        [(5.1, 3.5, 0), (4.9, 3.0, 1), (4.7, 3.2, 1)],
        [(1, 0, 1), (0, 0, 1), (1, 0, 1), (1, 1, 0)],
        [(1.5, 20), (2.5, 31), (0.5, 12)],
    ],
)
def test_whitespace_separated_numbers_are_all_data(rows, delimiter, header_row):
    text = "".join(delimiter.join(map(str, row)) + " \n" for row in rows)
    assert read_text(text, header_row=header_row).rows() == rows


@pytest.mark.parametrize(
    "first_row", ["1,?,?,good", "1,2,?,good", "1,,,good", "?,?,?,bad", "2,NA,38,rare", "2,4.5,3,x"]
)
def test_a_first_row_with_missing_or_rare_values_is_data(first_row):
    frame = read_text(f"{first_row}\n2,4.5,35,good\n3,?,38,bad\n1,3.5,?,good\n2,4,4,bad\n")
    assert (len(frame), frame.columns) == (5, ["x0", "x1", "x2", "x3"])


@pytest.mark.parametrize(
    "header", ["name,2000,2010,2015", "name,100m,400m,110m", "name,0.5,1.5,2.5", "name,1,2,3"]
)
def test_numeric_names_are_a_header(header):
    assert read_text(f"{header}\nAl,1,3,2\nBo,2,1,3\nCy,3,2,1\n").columns == header.split(",")


@pytest.mark.parametrize("preamble", ["a b c\n", "# a b c\n", "My results\n\na b c\n"])
def test_a_header_above_space_separated_numbers(preamble):
    frame = read_text(f"{preamble}1 ? 3.5\n4 5 6.5\n7 8 9.5\n")
    assert frame.to_dict(as_series=False) == {
        "a": [1, 4, 7],
        "b": [None, 5, 8],
        "c": [3.5, 6.5, 9.5],
    }


def test_spaces_mixed_with_tabs():
    frame = read_text('18.5   8   307\t"red car"\n15.5   8   350\t"van"\n16.5   4   150\t"van"\n')
    assert frame.rows() == [(18.5, 8, 307, "red car"), (15.5, 8, 350, "van"), (16.5, 4, 150, "van")]


def test_consecutive_numbers_are_names_with_a_warning():
    with pytest.warns(Notice, match="row 1 are taken as column names"):
        assert read_text("1,2,3\n4,5,6\n1,7,2\n").columns == ["1", "2", "3"]


def test_a_last_value_with_a_hash_is_not_a_footnote():
    assert read_text("tag,n\n#a,1\n#b,2\n#c,3\n#d,\n")["n"].to_list() == [1, 2, 3, None]


def test_thousands_separated_by_spaces_are_not_split():
    assert read_text("1 234\n5 678\n12 000\n").to_series().to_list() == [1234, 5678, 12000]


def test_a_column_of_two_word_values_is_not_split():
    assert read_text("full name\nAl Smith\nBo Jones\n").columns == ["full name"]


@pytest.mark.parametrize("template", ["{};{};{};", "{};{};{}", "{}|{}|{}"])
@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("title", ["", "Drinks survey\n"])
def test_a_ranking_does_not_decide_the_separator(template, separator, title):
    rankings = [template.format(*order) for order in ["ACB", "BAC", "CBA", "ABC"] * 10]
    lines = ["age,rank", *(f"{20 + index},{cell}" for index, cell in enumerate(rankings))]
    frame = read_text(title + "\n".join(lines).replace(",", separator))
    assert frame["age"].to_list() == list(range(20, 60))


def test_a_lone_column_of_rankings_keeps_its_header():
    frame = read_text("rank\nA;C;B;\nB;A;C;\nC;B;A;\n")
    assert len(frame) == 3
    assert all(name.startswith("rank") for name in frame.columns)


def test_decimal_commas_below_a_title_with_a_comma():
    frame = read_text("Prices, spring\nitem;price\ntea;1,5\nmilk;2,25\njam;3,5\n")
    assert frame["price"].to_list() == [1.5, 2.25, 3.5]


FRAME = pd.DataFrame({"A": [1.5, 2.0, 4.0], "B": ["x", "y", "x"]})


@pytest.mark.parametrize(
    "write",
    [
        lambda path: pyreadstat.write_por(FRAME, path),
        lambda path: FRAME.to_stata(path, version=114, write_index=False),
        lambda path: FRAME.to_stata(path, version=114, write_index=False, byteorder=">"),
        lambda path: pl.from_pandas(FRAME).write_ipc_stream(path),
    ],
    ids=["por", "stata 114", "stata 114 big-endian", "arrow stream"],
)
def test_formats_are_detected_without_a_name(tmp_path, write):
    write(path := tmp_path / "table")
    frame = read_table(io.BytesIO(path.read_bytes()))
    assert frame.to_dict(as_series=False) == FRAME.to_dict("list")


def write_sqlite(path):
    connection = sqlite3.connect(path)
    FRAME.to_sql("items", connection)
    connection.close()


ARFF = "% comment, with commas\n" * 100 + "\n@RELATION r\n@attribute a {x,y}\n@data\nx\ny\n"
UNSUPPORTED_WRITERS = {
    "ARFF": lambda path: path.write_text(ARFF),
    "SAS": lambda path: pyreadstat.write_xport(FRAME, path),
    "SQLite": write_sqlite,
    "ORC": lambda path: orc.write_table(pa.table(FRAME), path),
    "pickle": lambda path: path.write_bytes(pickle.dumps(FRAME)),
    "NumPy": lambda path: np.save(path, np.eye(2)),
}


@pytest.mark.parametrize("format_name", UNSUPPORTED_WRITERS)
def test_unsupported_formats_are_refused_by_name(tmp_path, format_name):
    UNSUPPORTED_WRITERS[format_name](path := tmp_path / "table.npy")
    with pytest.raises(AskwoodError, match=f"it is an? (Python )?{format_name}"):
        read_table(path)


@pytest.mark.parametrize("pattern", ["", "year=2024", "*/*.parquet"])
@pytest.mark.parametrize(
    ("marker", "format_name"),
    [("_delta_log/0.json", "Delta Lake"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_versioned_tables_are_refused_by_name(tmp_path, pattern, marker, format_name):
    pl.DataFrame({"year": [2024], "a": [1]}).write_parquet(tmp_path, partition_by="year")
    (tmp_path / marker).parent.mkdir()
    (tmp_path / marker).write_text("{}")
    with pytest.raises(AskwoodError, match=format_name):
        find_parquet_dataset(tmp_path / pattern)


def write_xlsb_with_chart_sheet(path):
    """Write a chart sheet, then a worksheet with the column a = 1.5, 2.5 (MS-XLSB records)."""

    def pack_record(kind, payload=b""):
        prefix = [kind] if kind < 128 else [kind & 127 | 128, kind >> 7]
        return bytes([*prefix, len(payload)]) + payload

    def pack_text(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    sheets = {"Chart": "chartsheets/sheet1.bin", "Data": "worksheets/sheet1.bin"}
    cells = [(6, pack_text("a")), (5, struct.pack("<d", 1.5)), (5, struct.pack("<d", 2.5))]
    rows = b"".join(
        pack_record(0, struct.pack("<I", index) + bytes(21)) + pack_record(kind, bytes(8) + value)
        for index, (kind, value) in enumerate(cells)
    )
    entries = b"".join(pack_record(156, bytes(8) + pack_text(name) * 2) for name in sheets)
    links = "".join(f'<Relationship Id="{name}" Target="{part}"/>' for name, part in sheets.items())
    dimensions = pack_record(148, struct.pack("<4I", 0, 2, 0, 0))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("xl/workbook.bin", entries + pack_record(144) + pack_record(132))
        archive.writestr("xl/_rels/workbook.bin.rels", f"<Relationships>{links}</Relationships>")
        archive.writestr(f"xl/{sheets['Chart']}", pack_record(129) + pack_record(130))
        sheet_data = pack_record(145) + rows + pack_record(146)
        archive.writestr(f"xl/{sheets['Data']}", dimensions + sheet_data + pack_record(130))


def test_chart_sheets_are_skipped(tmp_path):
    write_xlsb_with_chart_sheet(path := tmp_path / "book.xlsb")
    for sheet in (None, 2, "Data"):
        assert read_table(path, sheet=sheet)["a"].to_list() == [1.5, 2.5]
    with pytest.raises(AskwoodError, match="no sheet 'Chart' that holds cells"):
        read_table(path, sheet="Chart")


def test_workbook_durations_keep_fractions_of_a_second(tmp_path):
    seconds = [62.35, 60.4, 59.0]
    with xlsxwriter.Workbook(path := tmp_path / "laps.xlsx") as book:
        cells = ["lap", *(value / 86_400 for value in seconds)]
        book.add_worksheet().write_column(0, 0, cells, book.add_format({"num_format": "mm:ss.00"}))
    np.testing.assert_allclose(read_table(path)["lap"] * 3600, seconds)


@pytest.mark.parametrize("is_json_lines", [False, True])
def test_json_nan_is_missing(is_json_lines):
    rows = [{"a": np.nan, "b": "x: NaN, y"}, {"a": 1.234, "b": "z"}, {"a": 2.5, "b": np.nan}]
    text = "\n".join(map(json.dumps, rows)) if is_json_lines else json.dumps(rows)
    assert read_text(text).rows() == [(None, "x: NaN, y"), (1.234, "z"), (2.5, None)]


def write_arrow_column(values, data_type, **options):
    table = pa.table({"a": pa.array(values, data_type)})
    return lambda path: pq.write_table(table, path, **options)


FAR_DATES = [dt.datetime(9999, 12, 31), dt.datetime(1500, 1, 2, 3)]
INSTANT = dt.datetime(2024, 1, 1, 20, tzinfo=dt.UTC)
PARQUET_COLUMNS = {
    "int96": (
        write_arrow_column(
            FAR_DATES, pa.timestamp("us"), use_deprecated_int96_timestamps=True, store_schema=False
        ),
        FAR_DATES,
    ),
    "offset": (write_arrow_column([INSTANT], pa.timestamp("us", "+05:30")), [INSTANT]),
    "decimal256": (
        write_arrow_column([Decimal("1.25"), None], pa.decimal256(50, 2)),
        [1.25, None],
    ),
    "int128": (pl.DataFrame({"a": [1, 2**100]}, {"a": pl.Int128}).write_parquet, [1, 2**100]),
}


@pytest.mark.parametrize("type_name", PARQUET_COLUMNS)
def test_rare_parquet_types(tmp_path, type_name):
    write, expected = PARQUET_COLUMNS[type_name]
    write(path := tmp_path / "part.parquet")
    assert read_table(path)["a"].to_list() == expected
    assert find_parquet_dataset(tmp_path).read()["a"].to_list() == expected
    encoded = load_table(path, use=["a"]).describe()[1]
    assert np.isfinite(encoded[:, 0]).tolist() == [value is not None for value in expected]


def test_rare_arrow_types_in_memory():
    decimals = pa.array([Decimal("1.25")], pa.decimal256(50, 2))
    table = pa.table({"a": decimals, "b": pa.array([INSTANT], pa.timestamp("us", "-03:30"))})
    assert read_table(table).rows() == [(1.25, INSTANT)]


def test_spss_durations_and_dates(tmp_path):
    day = (dt.date(2024, 4, 1) - dt.date(1582, 10, 14)).days * 86_400.0
    columns = {
        "TIME8": (30 * 3600.0, 30),
        "DTIME11": (49.5 * 3600, 49.5),
        "ADATE10": (day, dt.date(2024, 4, 1)),
        "QYR8": (day, dt.date(2024, 4, 1)),
        "DATETIME20": (day + 3661, dt.datetime(2024, 4, 1, 1, 1, 1)),
        "F8": (day, day),
    }
    frame = pd.DataFrame({name: [stored, None] for name, (stored, _) in columns.items()})
    pyreadstat.write_sav(frame, path := tmp_path / "a.sav", variable_format={n: n for n in columns})
    assert read_table(path).rows() == [tuple(value for _, value in columns.values()), (None,) * 6]


@pytest.mark.parametrize(
    ("unit", "display_format"),
    [
        *((unit, f"%{unit}") for unit in ("tc", "td", "tw", "tm", "tq", "th")),
        ("td", "%tdDD/NN/CCYY"),
        ("td", "%-td"),
        ("tm", "%tmMon_CCYY"),
        ("tc", "%tcCCYY-NN-DD_HH:MM"),
    ],
)
def test_stata_dates_match_pandas(tmp_path, unit, display_format):
    frame = pd.DataFrame({"a": [-53.0, -1, 0, 257, 103, None]})
    for name, variable_format in {"plain": f"%{unit}", "shown": display_format}.items():
        pyreadstat.write_dta(frame, tmp_path / name, variable_format={"a": variable_format})
    expected = pl.from_pandas(pd.read_stata(tmp_path / "plain"))["a"].cast(pl.Datetime("us"))
    actual = read_table(tmp_path / "shown")["a"]
    assert actual.dtype.is_temporal()
    assert actual.cast(pl.Datetime("us")).to_list() == expected.to_list()
