"""Opening a file, standard input or a dataframe as a `RawTable`."""

import io
import json
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import polars as pl

from askwood.data.frames import to_polars
from askwood.data.schema import ColumnOptions
from askwood.io.options import ReadOptions
from askwood.io.raw_table import RawTable
from askwood.io.readers.content import Content, is_file, read_content, translate_read_errors
from askwood.io.readers.delimited import read_delimited, split_single_column
from askwood.io.readers.metadata import drop_test_responses, mark_metadata
from askwood.io.readers.spss import detect_statistical_format, read_statistical_file
from askwood.utils.errors import AskwoodError
from askwood.utils.forks import check_polars_usable

_JSON = re.compile(rb'(?:\xef\xbb\xbf)?\s*\[?\s*\{\s*"')
_JSON_CONSTANT = re.compile(rb"[:,\[]\s*(?:NaN|-?Infinity)\s*[,}\]]")
_SAVE_AS_CSV = "Save it as CSV or Parquet."
# The signature of each format that is recognised but not read, and the error message for it.
_UNSUPPORTED_FORMATS = {
    rb"\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd|BZh\d1AY|7z\xbc\xaf|Rar!\x1a": (
        "compressed. Unpack it first."
    ),
    rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:\?xml|!doctype|html|table)\b": (
        "HTML or XML. Open it in a spreadsheet, and save it as xlsx."
    ),
    rb"(?i)(?:\xef\xbb\xbf)?(?:\s*%[^\n]*+)*+\s*@relation\s": f"an ARFF file. {_SAVE_AS_CSV}",
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}": f"a SAS file. {_SAVE_AS_CSV}",
    rb"RD[AX][23]\n|X\n\0\0\0": f"an R data file. {_SAVE_AS_CSV}",
    rb"SQLite format 3\0": f"an SQLite database. {_SAVE_AS_CSV}",
    rb"(?s).{8}DUCK.\0": f"a DuckDB database. {_SAVE_AS_CSV}",
    rb"ORC[\0-\x08\x11]|ORC\n[\0-\x08]": f"an ORC file. {_SAVE_AS_CSV}",
    rb"Obj\x01": f"an Avro file. {_SAVE_AS_CSV}",
    rb"FEA1\0": f"a Feather version 1 file. {_SAVE_AS_CSV}",
    rb"\x89HDF": f"an HDF5 file. {_SAVE_AS_CSV}",
    rb"\x93NUMPY": f"a NumPy file. {_SAVE_AS_CSV}",
    rb"\x80[\2-\5]": f"a Python pickle. {_SAVE_AS_CSV}",
    rb"%PDF-": "a PDF document. Save the table as CSV or xlsx.",
}


def open_raw_table(
    source: Any,
    options: ReadOptions,
    expected: Collection[str] = (),
    as_text: Collection[str] = (),
) -> RawTable:
    """Read `source` and mark its metadata columns.

    `expected` holds the columns of the model that the rows are read for. They locate the header,
    and with them a survey's test responses are kept. `as_text` columns are not parsed. Both hold
    folded names.
    """
    check_polars_usable()
    if is_file(source):
        with translate_read_errors(source):
            raw_table = _read_by_format(read_content(source), options, expected, as_text)
            if raw_table.cells.width == 1 and not (raw_table.is_typed or options.separator):
                raw_table = split_single_column(raw_table, options, expected, as_text)
    else:
        raw_table = _wrap_frame(to_polars(source))
    raw_table = mark_metadata(raw_table)
    return raw_table if expected else drop_test_responses(raw_table)


def _read_by_format(
    content: Content, options: ReadOptions, expected: Collection[str], as_text: Collection[str]
) -> RawTable:
    """Dispatch on the first bytes, since standard input has no name and suffixes can be wrong."""
    start = content[:1000]
    # A Parquet file ends as it begins, unless it is truncated. \x15 opens its first page.
    if start[:4] == content[-4:] == b"PAR1" or start.startswith(b"PAR1\x15"):
        from askwood.io.readers.columnar import read_parquet

        return _wrap_frame(read_parquet(content))
    if start.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
        from askwood.io.readers.columnar import read_arrow

        return _wrap_frame(read_arrow(content))
    if start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        from askwood.io.readers.workbooks import read_workbook

        return read_workbook(content[:], options, expected)
    if file_format := detect_statistical_format(start):
        return read_statistical_file(content[:], file_format)
    if _JSON.match(start):
        return replace(_wrap_frame(_read_json(content)), is_typed=False)  # numbers may be quoted
    for signature, message in _UNSUPPORTED_FORMATS.items():
        if re.match(signature, content):
            raise AskwoodError(f"it is {message}")
    return read_delimited(content, options, expected, as_text)


def _read_json(content: Content) -> pl.DataFrame:
    """Read a list of objects, one object, or an object on each line."""
    text = content[:].removeprefix(b"\xef\xbb\xbf")
    is_json_lines = bool(re.match(rb"\s*\{.*\}\s*\n", text))
    if (b"NaN" in text or b"Infinity" in text) and _JSON_CONSTANT.search(text):
        documents = filter(bytes.strip, text.splitlines()) if is_json_lines else [text]
        text = "\n".join(map(_replace_json_constants, documents)).encode()
    read = pl.read_ndjson if is_json_lines else pl.read_json
    frame = read(io.BytesIO(text), infer_schema_length=None)
    is_wrapped = any(getattr(dtype, "inner", None) == pl.Struct for dtype in frame.dtypes)
    if len(frame) == 1 and (is_wrapped or all(dtype.is_nested() for dtype in frame.dtypes)):
        raise AskwoodError('JSON needs an object for each row. In pandas, orient="records".')
    return frame


def _replace_json_constants(document: bytes) -> str:
    """Replace the NaN and Infinity that Python writes, and that polars rejects as invalid JSON."""
    constants = {"NaN": None, "Infinity": "inf", "-Infinity": "-inf"}
    try:
        return json.dumps(json.loads(document, parse_constant=constants.get))
    except (ValueError, RecursionError) as error:
        raise AskwoodError(f"it seems damaged ({error}).") from error


def _wrap_frame(frame: pl.DataFrame) -> RawTable:
    names = [name for name, dtype in frame.schema.items() if dtype in (pl.Categorical, pl.Null)]
    if not names:
        return RawTable(frame)
    options_by_name = {
        name: ColumnOptions(categorical=True) for name in names if frame[name].dtype != pl.Null
    }
    return RawTable(
        frame.with_columns(frame[name].cast(pl.String) for name in names), options_by_name
    )
