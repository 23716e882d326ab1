"""Reading a worksheet of an Excel or OpenDocument workbook.

A column of mixed cell types is returned as text, and parsed as in a CSV file.
"""

import io
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any
from xml.etree import ElementTree

import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from askwood.data.vocabulary import fold_label, fold_name
from askwood.io.options import ReadOptions
from askwood.io.raw_table import RawTable
from askwood.io.readers.body import make_raw_table
from askwood.io.readers.layout import HEAD_ROWS, find_header
from askwood.utils.errors import Ambiguity, AskwoodError, emit_warning, suggest_name

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_DURATION = re.compile(r"(-?)P(?:(\d{1,6})D)?T(\d{1,6})H(?:(\d\d?)M)?(?:(\d\d?(?:\.\d+)?)S)?")
_EPOCH = datetime(1899, 12, 31)  # a time of more than 24 hours may be shown as a date after it
_CORRUPTION_ERRORS = (
    CalamineError,
    OverflowError,
    zipfile.BadZipFile,
    zlib.error,
    ElementTree.ParseError,
)

Grid = list[list[Any]]


def read_workbook(content: bytes, options: ReadOptions, expected: Collection[str]) -> RawTable:
    try:
        grid = _read_grid(content, options.sheet, expected)
    except _CORRUPTION_ERRORS as error:
        reason = str(error).partition("\n")[0]
        hint = "Save it again, or unpack it if it is a zip."
        if reason.startswith("Cell limit"):
            hint = "Delete any cell that is far from the table."
        raise AskwoodError(f"it is not a readable workbook ({reason}). {hint}") from error
    head = [[_cell_to_text(cell) or "" for cell in row] for row in grid[:HEAD_ROWS]]
    header = find_header(head, options.header_row, expected)
    columns = enumerate(zip(*grid[header.start :], strict=True))
    return make_raw_table(
        header, pl.DataFrame({str(index): _cells_to_series(cells) for index, cells in columns})
    )


def _read_grid(content: bytes, requested: str | int | None, expected: Collection[str]) -> Grid:
    """Read a worksheet, copying each vertically merged cell to the non-empty rows it spans."""
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    is_ods = b"opendocument" in content[:100]
    name = _choose_sheet(book, requested, expected)
    sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
    grid: Grid = sheet.to_python(skip_empty_area=False, empty_as_none=True)
    while grid and {*grid[-1]} <= {None, "", " "}:  # a formula may be filled down a million rows
        grid.pop()
    if is_ods:
        grid = [
            [_parse_ods_duration(cell) if type(cell) is str else cell for cell in row]
            for row in grid
        ]
        merged = list(_iter_ods_merges(content, book.sheet_names.index(name)))
    else:
        merged = [(top, bottom, left) for (top, left), (bottom, _) in sheet.merged_cell_ranges]
    for top, bottom, left in merged:
        for row in grid[top + 1 : bottom + 1]:
            if row.count(None) < len(row):
                row[left : left + 1] = grid[top][left : left + 1]
    return grid


def _iter_ods_merges(content: bytes, sheet_index: int) -> Iterator[tuple[int, int, int]]:
    """Yield the first row, last row and first column of each merged cell; calamine omits them."""
    xml = zipfile.ZipFile(io.BytesIO(content)).read("content.xml")
    if not re.search(rb'number-rows-spanned="(?!1")', xml):
        return
    top = 0
    tables = ElementTree.fromstring(xml).findall(f"*/*/{_TABLE}table")
    for row in tables[sheet_index].iter(f"{_TABLE}table-row"):
        left = 0
        for cell in row:
            if (row_count := _get_count_attribute(cell, "rows-spanned")) > 1:
                yield top, top + row_count - 1, left
            left += _get_count_attribute(cell, "columns-repeated")
        top += _get_count_attribute(row, "rows-repeated")


def _get_count_attribute(element: ElementTree.Element, attribute: str) -> int:
    text = element.get(f"{_TABLE}number-{attribute}", "")
    return int(text) if text.isdecimal() else 1


def _parse_ods_duration(cell: str) -> timedelta | str:
    """Parse a duration such as PT30H15M00S, which calamine returns as text beyond 24 hours."""
    if not (match := _DURATION.fullmatch(cell)):
        return cell
    days, hours, minutes, seconds = map(float, match.groups("0")[1:])
    return timedelta(days, seconds, minutes=minutes, hours=hours) * (-1 if match[1] else 1)


def _cells_to_series(cells: Sequence[Any]) -> pl.Series:
    types = set(map(type, cells))
    if str in types and "" in cells:  # as errors such as #N/A are read
        return _cells_to_series([None if cell == "" else cell for cell in cells])
    types.discard(type(None))
    if types <= {str} or types == {bool}:
        return pl.Series(cells, dtype=pl.Boolean if bool in types else pl.String)
    if types <= {int, float}:
        return pl.Series(cells, dtype=pl.Float64)
    if types & {date, datetime} and all(
        cell.year == 1900 for cell in cells if isinstance(cell, date)
    ):
        durations_by_date = {
            cell: datetime.fromisoformat(str(cell)) - _EPOCH
            for cell in cells
            if isinstance(cell, date)
        }
        return _cells_to_series([durations_by_date.get(cell, cell) for cell in cells])
    texts = pl.Series(list(map(_cell_to_text, cells)), dtype=pl.String)
    if datetime in types:  # so that midnight is written like other times
        texts = texts.str.replace(r"^(\d{4}-\d\d-\d\d)$", "$1 00:00:00")
    if (
        types & {time, timedelta}
        and not texts.str.contains(r"^-?\d+:\d\d:(?:0[1-9]|[1-5]|00\.)").any()
    ):
        return texts.str.replace(r"^(-?\d+:\d\d):00$", "$1")
    return texts


def _cell_to_text(cell: Any) -> str | None:
    match cell:
        case None | str():
            return cell
        case bool():
            return str(cell).lower()
        case float() if cell.is_integer():
            return f"{cell:.0f}"
        case time():
            return _cell_to_text(datetime.combine(_EPOCH, cell) - _EPOCH)
        case timedelta():
            total_milliseconds = round(cell / timedelta(milliseconds=1))
            minutes, milliseconds = divmod(abs(total_milliseconds), 60_000)
            seconds = f"{milliseconds / 1000:06.3f}".removesuffix(".000")
            sign = "-" if total_milliseconds < 0 else ""
            return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds}"
    return str(cell)


def _choose_sheet(
    book: CalamineWorkbook, requested: str | int | None, expected: Collection[str]
) -> str:
    """Return the name of a worksheet. Chart and macro sheets hold no table."""
    sheets = book.sheets_metadata
    indices = [index for index, sheet in enumerate(sheets) if sheet.typ == SheetTypeEnum.WorkSheet]
    if not (names := [sheets[index].name for index in indices]):
        raise AskwoodError("it has no worksheets.")
    if requested is not None:
        known = {str(index + 1): sheets[index].name for index in indices}
        known |= {fold_label(name): name for name in names}
        if fold_label(requested) not in known:
            hint = suggest_name(str(requested), names)
            raise AskwoodError(f"it has no sheet {requested!r} that holds cells. {hint}")
        return known[fold_label(requested)]
    if len(names) == 1:
        return names[0]
    name = sheets[max(indices, key=lambda index: _score_sheet(book, index, expected))].name
    others = ", ".join(repr(other) for other in names if other != name)
    emit_warning(
        f"Reading the sheet {name!r}. For another ({others}), pass `sheet`.",
        Ambiguity("sheet", "Which sheet holds the table?", {sheet: sheet for sheet in names}, name),
    )
    return name


def _score_sheet(book: CalamineWorkbook, index: int, expected: Collection[str]) -> tuple[bool, ...]:
    """Return a sort key that ranks a data table above a cover or a page of notes."""
    is_visible = book.sheets_metadata[index].visible == SheetVisibleEnum.Visible
    sheet = book.get_sheet_by_index(index, load_merged_cells=False)
    has_expected_name = any(
        fold_name(str(cell)) in expected for row in sheet.to_python(nrows=30) for cell in row
    )
    return is_visible, sheet.height > 1, sheet.width > 1, has_expected_name, sheet.height > 3
