"""Reading CSV, TSV and other delimited text."""

import codecs
import csv
import itertools
import re
import statistics
from collections.abc import Collection, Iterator
from dataclasses import replace

import chardet
import polars as pl

from askwood.data.frames import make_default_names
from askwood.data.parsing.numbers import is_number
from askwood.data.vocabulary import fold_name
from askwood.io.options import ReadOptions
from askwood.io.raw_table import RawTable
from askwood.io.readers.body import make_raw_table
from askwood.io.readers.content import SMALL_BYTES, Content, MappedFile
from askwood.io.readers.layout import HEAD_ROWS, Header, Row, find_header
from askwood.utils.errors import AskwoodError, emit_warning

SEPARATORS = "\t;|,"  # by preference, since a comma is also common inside cells
# What spreadsheets and editors save. Rarer candidates only win short files by accident.
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman"),
    *(f"cp{page}" for page in (*range(1250, 1258), 874, 932, 949)),
    *("gb18030", "big5", "euc-jp", "koi8-r"),
)
SAMPLE_BYTES = 200_000

_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|.+")
_INTEGER = re.compile(r"-?(?:0|[1-9][0-9]{0,14})")
_FLOAT = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_NUMBER_ROW = re.compile(rf"{_FLOAT.pattern}(?: +{_FLOAT.pattern}){{2,}}")
_ONE_COLUMN_OF_DECIMALS = re.compile(rf"[^\n{SEPARATORS}]+(?:\r?\n(?:-?[0-9]+(?:,[0-9]+)?)?)+")
_UNAMBIGUOUS_DECIMAL = re.compile(r"-?(?:0\.|[0-9]{4,}\.|[0-9]+\.(?![0-9]{3}$))")


def read_delimited(
    content: Content, options: ReadOptions, expected: Collection[str], as_text: Collection[str]
) -> RawTable:
    content = _decode_to_utf8(content, options.encoding)
    if re.search(rb"\r[^\n]", content[:SAMPLE_BYTES]):
        content = re.sub(rb"\r+\n|\r", b"\n", content)
    separator = options.separator
    if declared := re.match(rb'(?:\xef\xbb\xbf)?"?sep=([ -~\t])"?\r?\n', content):
        separator = separator or declared[1].decode()
        content = content[declared.end() - 1 :]
    if not separator:
        separator = _detect_separator(text := content[:SAMPLE_BYTES].decode(errors="ignore"))
        if separator == "\t" and _NUMBER_ROW.match(text.lstrip(" ")):  # tabs mixed with spaces
            separator = " "
            content = re.sub(rb"(?m)[ \t]+(?=\r?$)", b"", content).expandtabs(1)
    records = _iter_records(content, separator)
    head = list(itertools.islice(records, HEAD_ROWS))
    header = find_header([row for _, row in head], options.header_row, expected)
    body = None
    # The csv module is more tolerant, and fast enough for a small file.
    if len(content) > SMALL_BYTES and len(head) > header.start > 0:
        sample = [row for _, row in head[header.start :]]
        dtypes = _infer_dtypes(header, sample, as_text, options.decimal)
        body = _read_with_polars(content, separator, head[header.start - 1][0], dtypes)
    if body is None:
        rows = [row for _, row in itertools.chain(head, records)][header.start :]
        body = _rows_to_frame(rows, header, separator)
    return make_raw_table(header, body, separator)


def split_single_column(
    raw_table: RawTable, options: ReadOptions, expected: Collection[str], as_text: Collection[str]
) -> RawTable:
    """Split a single column of whole CSV lines, as saved by a spreadsheet in another locale."""
    cells = raw_table.cells.to_series()
    if cells.dtype != pl.String or len(cells) < 2 or fold_name(cells.name) in expected:
        return raw_table
    has_header = [cells.name] != make_default_names(1)
    lines = cells.fill_null("").str.strip_chars().to_list()
    if has_header:
        lines.insert(0, cells.name)
    if options.header_row is None:
        lines = _strip_preamble(lines)
    head = list(filter(None, lines[:HEAD_ROWS]))
    is_numeric = [all(map(is_number, line.split())) for line in head]
    # Two words may be one value, such as a name or the number 1 234.
    is_number_pair = all(is_numeric[1:]) and not all(map(is_number, head[1:]))
    for separator in f"{SEPARATORS} ":
        minimum_width = 3 if separator == " " and not is_number_pair else 2
        if len(widths := _count_fields(head, separator)) == 1 and min(widths) >= minimum_width:
            emit_warning(f"The table has one column, which is split at each {separator!r}.")
            header_row = options.header_row and 1
            if header_row is None and separator == " " and is_numeric[0]:
                header_row = 0
            options = replace(options, separator=separator, encoding="utf-8", header_row=header_row)
            return read_delimited("\n".join(lines).encode(), options, expected, as_text)
    return raw_table


def _strip_preamble(lines: list[str]) -> list[str]:
    """Remove titles and comments above rows of space-separated numbers, but keep their header."""
    head = lines[:HEAD_ROWS]
    start = next((index for index, line in enumerate(head) if _NUMBER_ROW.fullmatch(line)), 0)
    if not start or len(_count_fields(list(filter(None, head[start:])), " ")) > 1:
        return lines
    # Lines above that have as many values are the header, or rows that also hold text.
    above = (line.lstrip("# ") for line in reversed(head[:start]))
    kept = itertools.takewhile(
        lambda line: len(_count_fields([line, head[start]], " ")) == 1, above
    )
    return [*reversed(list(kept)), *lines[start:]]


def _count_fields(lines: list[str], separator: str) -> set[int]:
    unquoted = (re.sub(r'"[^"]*"', "x", line) for line in lines)
    return {len(line.split(separator.strip(" ") or None)) for line in unquoted}


def _decode_to_utf8(content: Content, requested_encoding: str | None) -> Content:
    encoding = (
        requested_encoding
        or chardet.detect(_sample_non_ascii(content), include_encodings=ENCODINGS)["encoding"]
    )
    if encoding is None:
        raise AskwoodError("it is not text, nor a format that askwood knows. Save it as CSV.")
    try:
        name = codecs.lookup(encoding).name
        if requested_encoding or name not in ("ascii", "utf-8", "utf-8-sig"):
            text = str(content, encoding)
            content = text.encode()
            if not (requested_encoding or name.startswith("utf")) and (
                non_ascii := re.search(r"[^\0-\x7f\s]", text)
            ):
                word = text[max(0, non_ascii.start() - 12) : non_ascii.end() + 6]
                emit_warning(
                    f"The text is read as {encoding}: {word!r}. If that is wrong, pass `encoding`."
                )
    except (LookupError, UnicodeError) as error:
        raise AskwoodError(f"{error}. Pass the correct `encoding`.") from error
    return content


def _sample_non_ascii(content: Content) -> bytes:
    """Return the first chunk that is not all ASCII, or else the start of the file."""
    chunks = (
        content[index : index + SAMPLE_BYTES] for index in range(0, len(content), SAMPLE_BYTES // 2)
    )
    non_ascii_chunks = (chunk for chunk in chunks if not chunk[: SAMPLE_BYTES // 2].isascii())
    return next(non_ascii_chunks, content[:SAMPLE_BYTES])


def _detect_separator(text: str) -> str:
    """Detect the separator with `csv.Sniffer`, given only the candidates in the table's lines."""
    if _ONE_COLUMN_OF_DECIMALS.fullmatch(text):
        return ";"
    lines = re.sub(rf'"[^"]*"|[^"\n{SEPARATORS}]+|"', "", text).split("\n")[:60]
    median_length = statistics.median([len(line) for line in lines if line] or [0])
    sample = "\n".join(line for line in lines if 2 * len(line) > median_length)
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    try:
        separator = sniffer.sniff(sample, SEPARATORS).delimiter
    except csv.Error:  # one column, or rows of uneven length
        separator = max(
            SEPARATORS[::-1], key=lambda character: sum(character in line for line in lines)
        )
    # A character inside cells, as in the ranking A;C;B, can be as regular as the separator. The
    # separator is the one that divides the header too.
    for candidate in SEPARATORS:
        if _find_regular_lines(lines, candidate) > _find_regular_lines(lines, separator):
            separator = candidate
    if not lines[0] and _is_ranking_column(text.splitlines()[1:60], separator):
        return next(
            (character for character in SEPARATORS[::-1] if character not in text), separator
        )
    return separator


def _find_regular_lines(lines: list[str], separator: str) -> set[int]:
    """Return the indices of the lines that have the commonest non-zero count of `separator`."""
    counts = [line.count(separator) for line in lines]
    mode = statistics.mode([count for count in counts if count] or [1])
    return {index for index, count in enumerate(counts) if count == mode}


def _is_ranking_column(lines: list[str], separator: str) -> bool:
    """Whether `lines` are different permutations of the same items."""
    distinct_lines = set(filter(None, lines))
    item_lists = {tuple(sorted(line.split(separator))) for line in distinct_lines}
    return len(item_lists) == 1 < len(distinct_lines)


def _iter_records(content: Content, separator: str) -> Iterator[tuple[int, Row]]:
    """Yield each row with the number of its last line."""
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))
    padding = re.compile(rf'" +(?={re.escape(separator)}|\r?$)')
    lines = codecs.iterdecode((line[0] for line in _LINE.finditer(content)), "utf-8-sig")
    unpadded_lines = (padding.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(unpadded_lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 0
    try:
        for row in reader:
            yield (line := reader.line_num), row
    except UnicodeError as error:
        raise AskwoodError(f"it is not UTF-8 text after line {line}. Pass `encoding`.") from error
    except csv.Error as error:
        raise AskwoodError(
            f"a quote in the row at line {line + 1} is not closed properly ({error}). "
            'Inside a quoted cell, write a quote twice: "".'
        ) from error


def _rows_to_frame(rows: list[Row], header: Header, separator: str) -> pl.DataFrame:
    width = len(header.names)
    short_row_numbers = []
    for row_number, row in enumerate(rows, header.start + 1):
        if len(row) > width and any(map(str.strip, row[width:])):
            raise AskwoodError(
                f"row {row_number} has {len(row)} cells, but there are {width} column names. Put "
                f"quotes around any cell that holds {separator!r}, or pass `separator` or "
                "`header_row`."
            )
        if len(row) < width and sum(map(bool, row)) > 1:
            short_row_numbers.append(row_number)
    if short_row_numbers:
        emit_warning(
            f"Row {short_row_numbers[0]} has fewer cells than the header "
            f"({len(short_row_numbers)} such in all). The last columns are missing there."
        )
    columns = itertools.zip_longest([""] * width, *rows)
    return pl.DataFrame(
        [
            pl.Series(str(index), [cell or None for cell in cells[1:]], pl.String)
            for index, cells in zip(range(width), columns, strict=False)
        ]
    )


def _infer_dtypes(
    header: Header, sample: list[Row], as_text: Collection[str], decimal: str | None
) -> list[type[pl.DataType]]:
    """Return a numeric dtype for each column whose sample is plain numbers, else String."""
    types: list[type[pl.DataType]] = []
    for index, name in enumerate(header.names):
        cells = [row[index] for row in sample if index < len(row) and row[index]]
        if not cells or fold_name(name) in as_text or not all(map(_FLOAT.fullmatch, cells)):
            types.append(pl.String)
        elif all(map(_INTEGER.fullmatch, cells)):
            types.append(pl.Int64)
        else:
            has_decimal_point = decimal != "," and any(map(_UNAMBIGUOUS_DECIMAL.match, cells))
            types.append(pl.Float64 if has_decimal_point else pl.String)
    return types


def _read_with_polars(
    content: Content, separator: str, header_line_count: int, types: list[type[pl.DataType]]
) -> pl.DataFrame | None:
    """Return None for a file that polars cannot read, or would read unlike the csv module."""
    as_text: list[type[pl.DataType]] = [pl.String] * len(types)
    source = content.path if isinstance(content, MappedFile) else content
    for attempt in [types] if types == as_text else [types, as_text]:
        schema = {str(index): dtype for index, dtype in enumerate(attempt)}
        try:
            body = pl.read_csv(
                source,
                has_header=False,
                separator=separator,
                skip_lines=header_line_count,
                schema=schema,
                glob=False,
            )
        except pl.exceptions.PolarsError:
            continue
        padded = pl.selectors.string().str.starts_with(' "').any()
        return None if content.find(b'"') >= 0 and any(map(any, body.select(padded))) else body
    return None
