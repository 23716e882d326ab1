"""Converting the numbers of a column to one unit."""

import functools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping

from askwood.data.parsing.numbers import COMPOUND_UNITS, ParsedNumber, normalize_unit
from askwood.data.vocabulary import load_vocabulary, tokenize_name

CLOCK_UNITS = ("h:m", "h:m:s", "m:s")  # the values of all three are hours
MIN_VALUES_FOR_RANGE = 10  # distinct bare numbers, for their range to be evidence of a unit
RANGE_TOLERANCE = 1.25  # the factor by which a value in the same unit may exceed that range

_UNIT_IN_NAME = re.compile(r"[(\[](?:in )?([°\w]+)[)\]]$|[_ ]([a-z]{2})$", re.I)
_PLURAL_DURATIONS = frozenset(
    ("years", "yrs", "months", "weeks", "days", "hours", "hrs", "minutes", "mins", "seconds")
)
# After these, a duration is the period of observation, as in "Visits in the last 12 months".
_PERIOD_WORDS = frozenset(("last", "past", "next", "first", "per", "previous", "within", "every"))


@functools.cache
def _get_unit_sizes() -> dict[str, tuple[str, float]]:
    """Return each convertible unit's dimension, and its size in that dimension's base unit."""
    durations = load_vocabulary()["units"] | dict.fromkeys(CLOCK_UNITS, 3600)
    dimensions = load_vocabulary()["conversions"] | {"time": durations}
    return {
        unit: (dimension, size)
        for dimension, sizes in dimensions.items()
        for unit, size in sizes.items()
    }


def convert_unit(number: ParsedNumber, unit: str) -> ParsedNumber | None:
    """Return `number` in `unit`, or None if it cannot be converted. A bare number is unchanged."""
    if number.unit in ("", unit):
        return number
    units = {number.unit, unit}
    sizes = _get_unit_sizes()
    if _is_same_currency(*units):
        return number._replace(unit=unit)
    if units == {"°c", "°f"}:
        factor, offset = (1.8, 32.0) if unit == "°f" else (1 / 1.8, -32 / 1.8)
    elif number.unit == "h:m" and unit in ("minute", "second", "sec"):
        return None  # 9:15 could be minutes and seconds
    elif units <= sizes.keys() and sizes[unit][0] == sizes[number.unit][0]:
        factor, offset = sizes[number.unit][1] / sizes[unit][1], 0.0
    else:
        return None
    if (factor, offset) == (1, 0):
        return number._replace(unit=unit)
    point, comma = (
        None if value is None else float(f"{value * factor + offset:.12g}")
        for value in (number.point, number.comma)
    )
    return ParsedNumber(point, comma, unit)


def _is_same_currency(first: str, second: str) -> bool:
    """Whether one unit is a currency sign, and the other is what a wrong code page makes of one."""
    if not all(len(unit) == 1 and "\x80" <= unit < "\u3000" for unit in (first, second)):
        return False
    return (unicodedata.category(first) == "Sc") != (unicodedata.category(second) == "Sc")


def find_unit_in_name(name: str) -> str | None:
    """Return the unit of an age, or of a name like "Height (cm)", "weight_kg" or "Years here"."""
    tokens = tokenize_name(name)
    if "age" in tokens:
        units = (unit for unit in map(normalize_unit, tokens) if unit in load_vocabulary()["units"])
        return next(units, "year")
    durations = [token for token in tokens if token in _PLURAL_DURATIONS]
    if durations and _PERIOD_WORDS.isdisjoint(tokens[: tokens.index(durations[0])]):
        return normalize_unit(durations[0])
    match = _UNIT_IN_NAME.search(name)
    unit = normalize_unit(match[1] or match[2]) if match else None
    return unit if unit in _get_unit_sizes() or unit in ("°c", "°f") else None


def find_incomparable_cells(numbers: Mapping[str, ParsedNumber]) -> list[str]:
    """Return the cells whose unit may differ from the unknown unit of the bare `numbers`.

    That is every duration, since 6 months is as plausible among years as among months, and any
    other convertible quantity that lies outside the range of the bare numbers.
    """
    bare_values = [number.get_value(None) for number in numbers.values() if not number.unit]
    minimum, maximum = -math.inf, math.inf
    if len(bare_values) >= MIN_VALUES_FOR_RANGE and min(bare_values) >= 0:
        minimum, maximum = min(bare_values) / RANGE_TOLERANCE, max(bare_values) * RANGE_TOLERANCE
    convertible_units = _get_unit_sizes().keys() - COMPOUND_UNITS
    return [
        cell
        for cell, number in numbers.items()
        if number.unit in load_vocabulary()["units"]
        or (number.unit in convertible_units and not minimum <= number.get_value(None) <= maximum)
    ]


def find_common_unit(numbers: Mapping[str, ParsedNumber], counts: Mapping[str, int]) -> str:
    """Return the unit that most rows are written with, or "" if none has one."""
    row_counts: Counter[str] = Counter()
    for cell, number in numbers.items():
        if number.unit:
            row_counts[number.unit] += counts[cell]
    return max(sorted(row_counts), key=row_counts.__getitem__, default="")


def resolve_clock_formats(
    numbers: Mapping[str, ParsedNumber], unit: str | None = None, maximum: float | None = None
) -> dict[str, ParsedNumber]:
    """Decide whether 57:08 is hours and minutes, or minutes and seconds.

    `unit` and `maximum` are those of the training data. Without them the other cells decide: a
    stopwatch omits the hours only when they are zero.
    """
    two_part_values = [
        number.get_value(None) for number in numbers.values() if number.unit == "h:m"
    ]
    three_part_values = [
        number.get_value(None) for number in numbers.values() if number.unit == "h:m:s"
    ]
    if not unit and any(number.unit == "m:s" for number in numbers.values()):
        unit = "m:s"
    if unit == "h:m" and maximum and maximum > 24:
        # Training had only values like 57:08, which 1:02:03 now shows to be minutes and seconds.
        return {
            cell: _scale_number(number, 60, unit)
            if number.unit == "h:m:s" and not cell.strip().endswith(":00")
            else number
            for cell, number in numbers.items()
        }
    if not two_part_values or max(two_part_values) >= 60:
        has_minutes = False
    elif unit:
        has_minutes = unit == "m:s" or (
            unit == "h:m:s" and max(two_part_values) > 3 * (maximum or 60)
        )
    else:
        has_minutes = bool(three_part_values) and (
            min(three_part_values) < 2 < max(two_part_values)
            or max(two_part_values) > 24 > max(three_part_values)
        )
        has_minutes = has_minutes and (max(two_part_values) > 24 or max(three_part_values) < 12)
    if not has_minutes:
        return dict(numbers)
    factors = {"h:m": 1 / 60, "h:m:s": 1}
    return {
        cell: _scale_number(number, factors[number.unit], "m:s")
        if number.unit in factors
        else number
        for cell, number in numbers.items()
    }


def _scale_number(number: ParsedNumber, factor: float, unit: str) -> ParsedNumber:
    value = round(number.get_value(None) * factor * 3600, 6) / 3600
    return ParsedNumber(value, value, unit)
