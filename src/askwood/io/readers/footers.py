"""Detecting totals, subtotals, footnotes and second tables below or within a table."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from askwood.data.parsing.numbers import is_number, parse_number
from askwood.data.vocabulary import fold_label, get_word_set, is_non_response
from askwood.io.cells.series import count_values, get_first_values
from askwood.io.readers.layout import Row
from askwood.utils.errors import emit_warning

MAX_FOOTER_ROWS = 12
MAX_SUMMED_ROWS = 20_000  # of a table whose last row is checked by adding up the others
MAX_SEARCHED_GAPS = 20  # empty rows below which a second table is searched for

_FOOTNOTE = re.compile(
    r"```|[#*©]|(?:sources?|notes?|quelle|fuente)\b.*:|exported|generated|\(?\d+ rows"
)
# The statistics that a word in a row's label names. Any other label is a mean or a sum.
_STATISTICS: dict[str, tuple[Callable[[list[float]], Any], ...]] = {
    "median": (np.median,),
    "dev": (np.std, partial(np.std, ddof=1)),
    "highest": (max,),
    "maximum": (max,),
    "lowest": (min,),
    "minimum": (min,),
}
_SUBTOTAL = r"(?i)^\s*(?:sub-?total|sous-total|zwischensumme|.+ (?:total|ergebnis)|total .+):?\s*$"


def find_end_of_data(cells: pl.DataFrame, end: int, skipped: np.ndarray) -> int:
    """Return the index of the first footer row before row `end`, or `end` if there is none."""
    result = end
    unconfirmed_index = None  # of a row labelled as a statistic that its numbers do not match
    for index in range(end - 1, max(end - MAX_FOOTER_ROWS, 1), -1):
        row = _get_row_text(cells, index)
        filled = [cell for cell in row if cell]
        if not filled:
            continue
        is_detached = index - 1 in skipped
        if _is_note(cells, index, row, is_detached) or _is_summary_row(cells[:index], row):
            result = index
        elif not _has_summary_label(cells, index, row, filled):
            break
        elif is_detached or _matches_named_statistic(cells[:index], row, filled[0]):
            result = index
        else:
            unconfirmed_index = index
    if unconfirmed_index is not None and unconfirmed_index < result:
        label = next(filter(None, _get_row_text(cells, unconfirmed_index)))
        emit_warning(
            f"The row labelled {label!r} at the end of the table is read as data, since its "
            "numbers do not summarize the rows above. If it is a summary, delete it."
        )
    return result


def _is_note(cells: pl.DataFrame, index: int, row: Row, is_detached: bool) -> bool:
    """Whether a row is a single cell of text that is unlike the values in its column."""
    if not row[0] or len(row) == 1 or any(row[1:]):
        return False
    text = fold_label(row[0])
    values = list(map(fold_label, get_first_values(cells.to_series(0)[:index], 50)))
    # A value such as #12 is no footnote if the column's first value has the same form.
    if _FOOTNOTE.match(text) and not any(map(_FOOTNOTE.match, values[:1])):
        return True
    has_prose_column = 4 * sum(map(_is_prose, values)) > len(values)
    return is_detached and _is_prose(text) and not has_prose_column


def _is_prose(text: str) -> bool:
    return text.count(" ") > 2


def _get_row_text(cells: pl.DataFrame, index: int) -> Row:
    return ["" if cell is None else str(cell).strip() for cell in cells.row(index)]


def _is_summary_label(text: str) -> bool:
    label = fold_label(text).removesuffix(":")
    return label in get_word_set("totals") or label.endswith((" average", " median", " total"))


def _has_summary_label(cells: pl.DataFrame, index: int, row: Row, filled: Row) -> bool:
    if not _is_summary_label(filled[0]) or not all(map(is_number, filled[1:])):
        return False
    above = cells.to_series(row.index(filled[0]))[:index].cast(pl.String).str.strip_chars()
    # "Average" may also be an answer, so it counts only where the row lacks other answers.
    return filled[0] not in above and ("total" in filled[0].casefold() or len(filled) < len(row))


def _matches_named_statistic(above: pl.DataFrame, row: Row, label: str) -> bool:
    """Whether a number in `row` is the statistic of its column that `label` names.

    A total is not checked, since it may hold rates or include rows that are not shown.
    """
    numbers = {index: number for index, cell in enumerate(row) if (number := parse_number(cell))}
    name = label.casefold()
    if "total" in name or not numbers or len(above) > MAX_SUMMED_ROWS:
        return True
    labels = above.to_series(row.index(label)).cast(pl.String).fill_null("")
    summary_labels = list(filter(_is_summary_label, labels[-MAX_FOOTER_ROWS:]))
    # A label that occurs only among the last rows belongs to another summary row.
    summary_labels = [text for text in summary_labels if (labels == text).sum() == 1]
    above = above.filter(~(labels.is_in(summary_labels) | labels.str.contains(_SUBTOTAL)))
    statistics = next(
        (functions for word, functions in _STATISTICS.items() if word in name), (np.mean, np.sum)
    )
    for index, number in numbers.items():
        cells = above.to_series(index).cast(pl.String).drop_nulls()
        parsed = list(filter(None, map(parse_number, cells)))
        for mark in ".," if len(parsed) > 1 else "":
            values = [value.get_value(mark) for value in parsed]
            expected = number.get_value(mark)
            if any(_equals_rounded(float(compute(values)), expected) for compute in statistics):
                return True
    return False


def _equals_rounded(exact: float, written: float) -> bool:
    """Whether `written` is `exact` rounded to two or more significant digits."""
    return math.isclose(exact, written, rel_tol=5e-3) or math.isclose(
        float(f"{exact:.2g}"), written
    )


def _is_summary_row(above: pl.DataFrame, row: Row) -> bool:
    """Whether each number in a row is the sum of its column, or in a row so named its mean."""
    numbers = {index: number for index, cell in enumerate(row) if (number := parse_number(cell))}
    labels = [index for index, cell in enumerate(row) if cell and index not in numbers]
    if not 4 <= len(above) <= MAX_SUMMED_ROWS or not numbers or len(labels) > 1:
        return False
    has_total_label = any(
        fold_label(row[index]).removesuffix(":") in get_word_set("totals") for index in labels
    )
    if len(numbers) == 1 and all(row) and not has_total_label:  # 1, 2, 3, 4, 10 may well be data
        return False
    if has_total_label and row[labels[0]] in above.to_series(labels[0]).cast(pl.String):
        return False
    for index, total in numbers.items():
        counts = count_values(above.to_series(index).cast(pl.String))
        parts = [
            (number, count) for cell, count in counts.items() if (number := parse_number(cell))
        ]
        columns = {
            mark: [(number.get_value(mark), count) for number, count in parts] for mark in ".,"
        }
        if len(parts) < 3 or not any(
            _equals_sum_or_mean(columns[mark], total.get_value(mark), has_total_label)
            for mark in ".,"
        ):
            return False
    return True


def _equals_sum_or_mean(
    value_counts: list[tuple[float, int]], total: float, allows_mean: bool
) -> bool:
    column_sum = sum(value * count for value, count in value_counts)
    if allows_mean and math.isclose(
        column_sum / sum(count for _, count in value_counts), total, rel_tol=5e-3
    ):
        return True
    return 0 < max(value_counts)[0] < total and math.isclose(column_sum, total, rel_tol=1e-4)


def find_subtotals(cells: pl.DataFrame) -> np.ndarray:
    """Return the indices of the labelled subtotal rows of a table that ends with a total."""
    result = set()
    for column in cells.select(pl.selectors.string()).get_columns()[:3]:
        for index in column.str.contains(_SUBTOTAL).arg_true()[:MAX_SUMMED_ROWS]:
            label, *rest = filter(None, row := _get_row_text(cells, index))
            is_partial = len(rest) + 1 < len(row) or "subtotal" in fold_label(label).replace(
                "-", ""
            )
            if rest and all(map(is_number, rest)) and is_partial:
                result.add(index)
    return np.array(sorted(result), np.intp)


def find_running_totals(cells: pl.DataFrame) -> np.ndarray:
    """Return the indices of the subtotal rows that are detected by summing the rows above."""
    if len(cells) > MAX_SUMMED_ROWS:
        return np.zeros(0, np.intp)
    text = cells.select(pl.selectors.string()).get_columns()
    labels = next(
        (column for column in text if not any(map(is_number, count_values(column[:20])))), None
    )
    if labels is None:
        return np.zeros(0, np.intp)
    result: list[int] = []
    for index in labels.str.contains(rf"{_SUBTOTAL}|^\s*$").fill_null(True).arg_true():
        if not any(row := _get_row_text(cells, index)):
            continue
        group = cells[result[-1] + 1 if result else 0 : index]
        if not (
            _is_summary_row(group, row)
            or _is_summary_row(cells[np.delete(np.arange(index), result)], row)
        ):
            break
        result.append(index)
    return np.array(result if len(result) > 1 else [], np.intp)  # one alone may be chance


def find_second_table(cells: pl.DataFrame, skipped: np.ndarray) -> int | None:
    """Return the index of a row after a gap that has text in every numeric column, or None."""
    for index in np.setdiff1d(skipped + 1, skipped)[:MAX_SEARCHED_GAPS].tolist():
        if not 3 < index < len(cells) - 2 or any(_get_row_text(cells, index - 1)):
            continue
        if sum(map(bool, _get_row_text(cells, index))) == 1:  # its title
            index += 1
        before = [
            _get_row_text(cells, previous_index)
            for previous_index in range(max(0, index - 10), index)
            if previous_index not in skipped
        ][:-1]
        headings = [
            cell
            for cell, *above in zip(_get_row_text(cells, index), *before, strict=True)
            if cell and sum(map(is_number, above)) == sum(map(bool, above)) > 1
        ]
        if (
            index not in skipped
            and headings
            and not any(is_number(cell) or is_non_response(cell) for cell in headings)
        ):
            return index
    return None
