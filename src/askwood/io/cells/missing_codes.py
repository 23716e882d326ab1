"""Detecting numbers, such as -99, that stand for a missing value."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import polars as pl

from askwood.data.schema import ColumnOptions, Kind
from askwood.io.cells.labels import MAX_DISCRETE_VALUES
from askwood.io.cells.series import count_values

_NINES = (99, 999, 9999, 99_999, 999_999)
_POSITIVE_CODES = frozenset(nines - offset for nines in _NINES for offset in range(3))
_NEGATIVE_CODES = frozenset(
    -code for code in (7, 8, 9, 66, 77, 88, 666, 777, 888, 7777, 8888, *_POSITIVE_CODES)
)


def mask_missing_codes(
    cells: pl.Series, column_options: ColumnOptions
) -> tuple[pl.Series, ColumnOptions]:
    """Replace the declared or detected codes with nulls, and record them in the options."""
    is_text = cells.dtype == pl.String
    if not (is_text or cells.dtype.is_integer() or cells.dtype.is_float()):
        return cells, column_options
    codes = column_options.missing_codes
    if codes is None and not (
        column_options.exact or column_options.categorical or column_options.kind is Kind.CATEGORY
    ):
        codes = _detect_among_labels(cells) if is_text else _detect_among_numbers(cells)
    if not codes:
        return cells, column_options
    is_code = cells.cast(pl.Float64, strict=False).is_in(list(codes)).fill_null(False)
    return cells.set(is_code, None), replace(column_options, missing_codes=codes)


def _detect_among_labels(cells: pl.Series) -> tuple[float, ...]:
    numbers = cells.cast(pl.Float64, strict=False)
    if not 0 < numbers.count() < cells.count():
        return ()
    values = set(count_values(numbers))
    if values <= _NEGATIVE_CODES | _POSITIVE_CODES and 2 * numbers.count() < cells.count():
        return tuple(sorted(values))
    negative = {value for value in values if value < 0}
    return tuple(sorted(negative)) if negative <= _NEGATIVE_CODES else ()


def _detect_among_numbers(cells: pl.Series) -> tuple[float, ...]:
    """Return the conventional codes that lie far outside the range of the other values."""
    minimum: Any = cells.min()
    maximum: Any = cells.max()
    candidates: Collection[int] = frozenset().union(
        _NEGATIVE_CODES if minimum in _NEGATIVE_CODES else (),
        range(int(maximum) - 2, int(maximum) + 1) if maximum in _NINES else (),
    )
    # The first values rule out most columns, which avoids counting all rows.
    head = set(cells.head(100).to_list()) - {None, *candidates} if candidates else set()
    if not any(not head or _is_outlying(code, head) for code in candidates):
        return ()
    counts = count_values(cells.cast(pl.Float64))
    others = [value for value in counts if value not in candidates]
    if not others:
        return ()
    is_discrete = len(others) <= MAX_DISCRETE_VALUES and all(value.is_integer() for value in others)
    codes = []
    for value in sorted(counts.keys() & candidates):
        if value < 0:
            # A single digit may well be a measurement, and -7 and -8 usually accompany -9.
            is_plausible = value < -9 or (counts[value] >= 3 and is_discrete)
            is_plausible = is_plausible or counts.get(-9, 0) >= (1 if is_discrete else 3)
        else:
            is_plausible = len(others) > 1 and 2 <= counts[maximum] < cells.count() / 2
        if is_plausible and _is_outlying(value, others):
            codes.append(float(value))
    return tuple(codes)


def _is_outlying(code: float, values: Collection[float]) -> bool:
    return code < 5 * min(*values, 0) if code < 0 else code > 8 * max(values)
