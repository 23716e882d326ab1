"""Whatever the bytes, a file is read or refused with a message."""

import contextlib
import io
import random

import pandas as pd
import polars as pl
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from askwood import AskwoodError, read_table
from askwood.data.encoding import encode_features
from askwood.io.by_schema import read_for_schema
from askwood.io.inspection import inspect_table
from askwood.io.read import load_table
from askwood.io.readers import delimited
from askwood.io.readers.columnar import read_parquet_metadata, read_rows
from askwood.io.readers.content import translate_read_errors

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")

CORRUPT_FILE_COUNT = 60  # files of each format
CELLS = [
    *("", " ", "a", "B", "é", "1", "-2", "007", "2,5", "1.500", "1e999", "inf", "5%", "$3", "4 kg"),
    *(
        "NA",
        "None",
        "Total",
        "Response",
        "x",
        "yes",
        "no",
        "Agree",
        "a;b",
        "1,2,3",
        "9:15",
        "18-29",
    ),
    *("1/2/2024", "24-01-15", "2024-02-30", "0001-01-01 00:00+01:00", "# note", "Is it?"),
]
SAMPLE = pl.DataFrame(
    {
        "town": ["Zürich", "Leeds", None, "Leeds"] * 3,
        "price": [1.5, 20.25, -7, None] * 3,
        "day": pl.Series([19_000, 19_001, 19_400, 20_000] * 3).cast(pl.Date),
    }
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "table"


def read_or_refuse(path):
    """Read and encode the file as for training and prediction, and return its row count."""
    try:
        table = load_table(path)
        row_count = inspect_table(table)["rows"]
        schema, X = table.describe()
        assert encode_features(read_for_schema(path, schema)[0], schema).shape[1] == X.shape[1]
    except AskwoodError:
        return None
    return row_count


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*',,,,,,;;\t|\n\n\n\n\n\n\r\0""', *CELLS]), max_size=40))
def test_any_text(path, fragments):
    path.write_bytes("".join(fragments).encode())
    assert (read_or_refuse(path) or 0) <= sum(fragment in "\r\n" for fragment in fragments) + 1


def make_random_grid(draw, row_count):
    pools = [draw.sample(CELLS, draw.randint(1, 4)) for _ in range(draw.randint(2, 4))]
    return pl.DataFrame(
        {f"c{offset}": draw.choices(p, k=row_count) for offset, p in enumerate(pools)}
    )


def test_any_cells(path):
    draw, read_count = random.Random(0), 0
    for _ in range(200):
        make_random_grid(draw, draw.randint(1, 12)).write_csv(path, separator=draw.choice(",;\t"))
        read_count += read_or_refuse(path) is not None
    assert read_count > 100


def test_polars_reader_agrees_with_csv_module(path, monkeypatch):
    def outcome(small_bytes):
        monkeypatch.setattr(delimited, "SMALL_BYTES", small_bytes)
        try:
            return read_table(path)
        except AskwoodError as error:
            return pl.DataFrame({"error": [str(error)]})

    draw = random.Random(0)
    for _ in range(60):
        grid = make_random_grid(draw, 600)
        grid[draw.randrange(300, 600), 0] = draw.choice(CELLS)
        grid.write_csv(
            path, separator=draw.choice(",;\t"), line_terminator=draw.choice(["\n", "\r\n"])
        )
        assert_frame_equal(outcome(0), outcome(1 << 20))


def write_sample(suffix, path):
    if suffix in ("xlsx", "ods"):
        engine = "xlsxwriter" if suffix == "xlsx" else "odf"
        SAMPLE.to_pandas().to_excel(book := io.BytesIO(), index=False, engine=engine)
        return book.getvalue()
    if suffix in ("sav", "dta"):
        getattr(pyreadstat, f"write_{suffix}")(pd.DataFrame(SAMPLE.to_dict(as_series=False)), path)
    else:
        getattr(SAMPLE, f"write_{suffix}")(path)
    return path.read_bytes()


@pytest.mark.parametrize(
    "suffix", ["csv", "ndjson", "json", "parquet", "ipc", "xlsx", "ods", "sav", "dta"]
)
def test_corrupt_files(path, suffix):
    path.write_bytes(original := write_sample(suffix, path))
    assert read_or_refuse(path) == len(SAMPLE)
    draw, outcomes = random.Random(0), set()
    for _ in range(CORRUPT_FILE_COUNT):
        content = bytearray(original)
        for _ in range(draw.randint(1, 4)):
            offset = draw.randrange(len(content))
            content[offset : offset + draw.choice([0, 1, 1, 1, 8])] = draw.randbytes(1)
        path.write_bytes(content[: draw.choice([None, None, None, draw.randrange(len(content))])])
        outcomes.add(read_or_refuse(path))
    assert None in outcomes


@pytest.mark.parametrize(("suffix", "compression"), [("parquet", "zstd"), ("ipc", "uncompressed")])
def test_corrupt_sizes_in_a_columnar_file_do_not_abort(path, suffix, compression, capfd):
    frame = SAMPLE.with_columns(pets=pl.Series([["cat"], ["cat", "dog"], None] * 4))
    getattr(frame, f"write_{suffix}")(path, compression=compression)
    original, outcomes = path.read_bytes(), set()
    for offset in range(8, len(original) - 8):
        path.write_bytes(original[:offset] + b"\x7f" + original[offset + 1 :])
        outcomes.add(read_or_refuse(path))
        if suffix == "parquet":
            with contextlib.suppress(AskwoodError), translate_read_errors(path):
                schema, sizes = read_parquet_metadata(path)
                assert len(read_rows(path, range(sum(sizes))[2:], schema.names())) == len(frame) - 2
    assert {None, len(frame)} <= outcomes
    assert not capfd.readouterr().err
