"""Formats the values of calendar parts: "on a Saturday", "in December", "from 07:00 to 09:59"."""

from collections.abc import Sequence
from datetime import date, timedelta

from askwood.data.schema import MONTHS, WEEKDAYS, Operation

LEAP_YEAR_START = date(2000, 1, 1)
MIN_RANGE_LENGTH = 3  # fewer consecutive weekdays or months are listed
PART_VALUES = {
    Operation.WEEKDAY: range(7),
    Operation.MONTH: range(12),
    Operation.DAY_OF_MONTH: range(1, 32),
    Operation.DAY_OF_YEAR: range(1, 367),
    Operation.HOUR: range(24),
}


def format_calendar_value(operation: Operation, value: int) -> str:
    """Format one encoded value of a calendar part: "Saturday", "15 March" or "07:00"."""
    if operation is Operation.DAY_OF_YEAR:
        day = LEAP_YEAR_START + timedelta(value - 1)
        return f"{day.day} {MONTHS[day.month - 1]}"
    if operation is Operation.HOUR:
        return f"{value:02}:00"
    if operation is Operation.DAY_OF_MONTH:
        return str(value)
    return (WEEKDAYS if operation is Operation.WEEKDAY else MONTHS)[value]


def format_calendar_values(operation: Operation, values: Sequence[int]) -> str:
    """Format some, but not all, ascending values. Those of an ordered part are consecutive."""
    if operation in (Operation.WEEKDAY, Operation.MONTH):
        return _format_cyclic_values(operation, values)
    first, last = (format_calendar_value(operation, values[index]) for index in (0, -1))
    if operation is Operation.HOUR:
        return f"from {first} to {values[-1]:02}:59"
    if operation is Operation.DAY_OF_MONTH:
        days = f"day {first}" if first == last else f"days {first} to {last}"
        return f"on {days} of the month"
    return f"on {first}" if first == last else f"from {first} to {last}"


def _format_cyclic_values(operation: Operation, values: Sequence[int]) -> str:
    """Format weekdays or months. A range may wrap around, as November to February does."""
    names = WEEKDAYS if operation is Operation.WEEKDAY else MONTHS
    period = len(names)
    runs = []
    for start in (value for value in values if (value - 1) % period not in values):
        length = next(count for count in range(period) if (start + count) % period not in values)
        runs.append([names[(start + offset) % period] for offset in range(length)])
    if len(runs) == 1 and len(values) >= MIN_RANGE_LENGTH:
        return f"from {runs[0][0]} to {runs[0][-1]}"
    texts = []
    for run in runs:
        is_range = operation is Operation.MONTH and len(run) >= MIN_RANGE_LENGTH
        texts += [f"{run[0]} to {run[-1]}"] if is_range else run
    listing = " or ".join(filter(None, (", ".join(texts[:-1]), texts[-1])))
    return f"on a {listing}" if operation is Operation.WEEKDAY else f"in {listing}"
