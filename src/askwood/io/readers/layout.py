"""Finding the header of a table in a grid of cells, below any titles."""

import itertools
import statistics
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from askwood.data.frames import make_default_names
from askwood.data.parsing.numbers import is_number, parse_number
from askwood.data.schema import ColumnOptions
from askwood.data.vocabulary import fold_label, fold_name, get_word_set, is_non_response
from askwood.io.readers.surveys import parse_survey_header
from askwood.utils.errors import AskwoodError, emit_warning
from askwood.utils.limits import MAX_COLUMNS, check_limit

HEAD_ROWS = 200  # the number of rows searched for a header

Row = list[str]


@dataclass(frozen=True)
class Header:
    start: int  # the first row of data, counted from 0
    names: list[str]  # "" where a column has none
    column_options: dict[int, ColumnOptions] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)  # as written, to detect repeated headers


def find_header(head: list[Row], header_row: int | None, expected: Collection[str]) -> Header:
    """Locate and parse the header among the first rows.

    `expected` holds the folded names of columns that the caller knows the file to have.
    """
    head = [[" ".join(cell.split()) for cell in row] for row in head]
    if not any(map(any, head)):
        raise AskwoodError("it is empty. It needs a row of column names, then rows of data.")
    median_length = statistics.median_high(len(row) for row in head if any(row))
    for index, row in enumerate(head[:-1] if header_row is None else ()):
        if not "".join(row).startswith("#") or len(row) == median_length:
            break
        head[index] = [" ".join(row)]  # the commas of a comment do not make columns
    width = max(map(len, head))
    check_limit("columns", width, MAX_COLUMNS, "Check the separator, or leave some out.")
    if header_row == 0:
        return Header(0, make_default_names(width))
    if header_row is not None and header_row > len(head):
        raise AskwoodError(
            f"row {header_row} cannot be the header. Set `header_row` to at most {len(head)}."
        )
    if header_row is not None and not any(head[header_row - 1]):
        raise AskwoodError(f"row {header_row} is empty, so it cannot be the header.")
    header_index = _find_first_full_row(head, expected) if header_row is None else header_row - 1
    for start in (
        [header_index - 1, header_index] if header_row is None and header_index else [header_index]
    ):
        if survey := parse_survey_header(head[start : start + 3]):
            row_count, names, options_by_index = survey
            return Header(
                start + row_count, names, options_by_index, head[start : start + row_count]
            )
        if grouped := _join_grouped_names(head[start:]):
            emit_warning(
                f"The column names are put together from rows {start + 1} and {start + 2}."
            )
            return Header(start + 2, grouped, rows=head[start : start + 2])
    names = head[header_index]
    body = [row for row in head[header_index + 1 :] if any(row)]
    if header_row is None:
        if not set(map(fold_name, names)) & set(expected) and _is_data(names, body):
            while (
                header_index
                and sum(map(bool, head[header_index - 1])) > 1
                and _is_data(head[header_index - 1], body)
            ):
                header_index -= 1  # a row with many missing values is not a title
            emit_warning(
                f"Row {header_index + 1} looks like data, so the columns are called x0, x1 "
                f"and so on. If it holds their names, pass `header_row={header_index + 1}`."
            )
            return Header(header_index, make_default_names(width))
        if all(map(is_number, names)) and not set(map(fold_name, names)) & set(expected):
            emit_warning(
                f"The numbers in row {header_index + 1} are taken as column names. "
                "If they are data, pass `header_row=0`."
            )
        if title := next((cell for row in head[:header_index] for cell in row if cell), None):
            emit_warning(
                f"The column names are taken from row {header_index + 1}, below {title[:40]!r}. "
                "If they are in another row, pass `header_row`."
            )
    if (
        body
        and head[header_index + 1] is body[0]
        and (second := _parse_second_header_row(names, body))
    ):
        emit_warning(f"Row {header_index + 2} holds {second[0]}, so it is not read as data.")
        return Header(header_index + 2, names, second[1], head[header_index : header_index + 2])
    return Header(header_index + 1, names, rows=[names])


def _join_grouped_names(rows: list[Row]) -> Row | None:
    """Return names such as "Autumn Maths" if spanning headings disambiguate the row below."""
    if len(rows) < 3 or len(rows[0]) != len(rows[1]) or all(rows[0]):
        return None
    parts = [cell for cell in rows[1] if cell]
    if len(set(parts)) == len(parts) or any(map(is_number, parts)):
        return None
    spans = itertools.accumulate(rows[0], _forward_fill)
    names = [
        " ".join(dict.fromkeys(filter(None, (spanning, subheading)))) if subheading else above
        for spanning, above, subheading in zip(spans, rows[0], rows[1], strict=True)
    ]
    are_distinct = len(set(filter(None, names))) == sum(map(bool, names))
    recurs_in_body = any(
        cell and cell in row[index : index + 1]
        for row in rows[2:]
        for index, cell in enumerate(rows[1])
    )
    return (
        names
        if are_distinct and not recurs_in_body and _has_text_above_numbers(rows[1], rows[2:])
        else None
    )


def _forward_fill(left: str, cell: str) -> str:
    return cell or left


def _parse_second_header_row(
    names: Row, body: list[Row]
) -> tuple[str, dict[int, ColumnOptions]] | None:
    """Return a description of a second header row and its wordings, or None if it is data."""
    # A name that is merged over both rows says nothing more in the second.
    row = ["" if [cell] == names[index : index + 1] else cell for index, cell in enumerate(body[0])]
    if _is_question_row(row, body[1:]):
        return "the questions", {
            index: ColumnOptions(question) for index, question in enumerate(row) if question
        }
    if any(row) and _is_unit_row(row, body[1:]):
        units = enumerate(zip(names, (cell.strip("()[]-–:") for cell in row), strict=False))
        return "units or descriptions", {
            index: ColumnOptions(f"{name} ({unit})") for index, (name, unit) in units if unit
        }
    return None


def _find_first_full_row(head: list[Row], expected: Collection[str]) -> int:
    filled_counts = [sum(map(bool, row)) for row in head]
    width = max(filled_counts)
    median_length = statistics.median_high(len(row) for row in head if any(row))
    if expected:
        match_counts = [sum(fold_name(cell) in expected for cell in row) for row in head[:30]]
        if max(match_counts):
            return match_counts.index(max(match_counts))
    for index, row in enumerate(head[:-1]):
        below = head[index + 1]
        if filled_counts[index] == width and not (width == 2 and _is_key_value_row(head, index)):
            return index
        if 2 * filled_counts[index] <= width and not (width == len(row) == 2 and row[1]):
            continue
        has_names_below = filled_counts[index + 1] == width and not any(map(is_number, below))
        if (
            _is_key_value_row(head, index)
            or not any(below)
            or (has_names_below and len(row) < median_length)
        ):
            continue
        if not (
            has_names_below
            and _has_text_above_numbers(below, head[index + 2 :])
            and not all(row[1:])
        ):
            return index
    return filled_counts.index(width)


def _is_key_value_row(head: list[Row], index: int) -> bool:
    """Whether a row is like "Exported:, 3 May" in a block that ends with an empty row."""
    return [cell.endswith(":") for cell in head[index][:2]] == [True, False] and not all(
        map(any, head[index + 1 : index + 8])
    )


def _find_numeric_columns(body: list[Row], width: int) -> list[int]:
    def is_numeric(index: int) -> bool:
        cells = [row[index] for row in body[:30] if index < len(row) and row[index]]
        cells = [cell for cell in cells if not is_non_response(cell)]
        return len(cells) > 1 and all(map(is_number, cells))

    return list(filter(is_numeric, range(width)))


def _has_text_above_numbers(row: Row, body: list[Row]) -> bool:
    return any(
        row[index] and not is_non_response(row[index])
        for index in _find_numeric_columns(body, len(row))
    )


def _is_question_row(row: Row, body: list[Row]) -> bool:
    question_indices = [index for index, cell in enumerate(row) if "?" in cell and " " in cell]
    if not body or len(question_indices) < 2 or 2 * len(question_indices) < sum(map(bool, row)):
        return False
    return not any(
        "?" in cell
        for other in body[:5]
        for index in question_indices
        for cell in other[index : index + 1]
    )


def _is_unit_row(row: Row, body: list[Row]) -> bool:
    if not "".join(row).strip("-–:"):
        return len(row) > 1
    if any(
        is_number(cell) or fold_label(cell) in get_word_set("blank") - {"-"} for cell in row if cell
    ):
        return False
    if any(
        cell and cell == other[index]
        for other in body
        for index, cell in enumerate(row[: len(other)])
    ):
        return False
    numeric = [row[index] for index in _find_numeric_columns(body, len(row))]
    units = [cell for cell in numeric if cell and not is_non_response(cell)]
    has_only_units = len(units) == sum(cell not in ("", "-") for cell in row)
    return bool(units) and (has_only_units or len(numeric) == len(units) > 1)


def _is_data(row: Row, body: list[Row]) -> bool:
    """Whether a first row is like those below it. Years or 1, 2, 3 in order are names."""
    if not body:
        return False
    numbers = [number.get_value(".") for cell in row if (number := parse_number(cell))]
    if not numbers:
        return _is_text_data(row, body)
    has_data_value = has_unseen_text = has_outlier = False
    for index, cell in enumerate(row):
        column = [other[index] for other in body if index < len(other) and other != row]
        values = [value for value in column[:30] if value and not is_non_response(value)]
        is_numeric = all(map(is_number, values))
        if is_number(cell):
            has_unseen_text |= not is_numeric and cell not in column
            has_outlier |= not (is_numeric and _is_near_range(cell, values))
        elif fold_label(cell) in get_word_set("blank"):
            has_data_value = True
        elif cell and cell in column:
            has_data_value |= len(set(values)) > 1  # a checkbox column repeats its own name
        elif cell and values and is_numeric:
            return False
        elif cell:
            has_unseen_text = True
    steps = np.diff(numbers)
    if has_unseen_text:  # a name above text, or else an identifier or a rare category
        is_monotonic = (steps > 0).all() or (steps < 0).all()
        has_fraction = not all(float(number).is_integer() for number in numbers)
        return has_data_value or (not is_monotonic and (has_fraction or not has_outlier))
    return has_data_value or len(numbers) == 1 or not (steps == 1).all()


def _is_near_range(cell: str, values: list[str]) -> bool:
    """Whether `cell` is within one range's width of the range of `values`."""
    number, *others = (
        parsed.get_value(".") for parsed in map(parse_number, [cell, *values]) if parsed
    )
    low, high = min(others, default=number), max(others, default=number)
    return 2 * low - high <= number <= 2 * high - low


def _is_text_data(row: Row, body: list[Row]) -> bool:
    """Whether all cells of `row` but one also occur in their columns."""
    others = [other for other in body if other != row and len(other) == len(row)]
    column_values = [set(cells) - {""} for cells in zip(*others, strict=True)]
    known_count = sum(
        (cell in seen and len(seen) > 1) or fold_label(cell) in get_word_set("blank")
        for cell, seen in zip(row, column_values, strict=False)
    )
    return known_count >= max(2, len(row) - 1) and not _has_text_above_numbers(row, body)
