"""The two internal representations of an input column: an array, or dictionary-encoded labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from askwood.utils.errors import AskwoodError

EPOCH = datetime(1970, 1, 1)
HOUR = np.timedelta64(1, "h")  # the unit of durations and times of day, as 9:15 in a file is 9.25
NUMBER_TYPES = (int, float, Decimal, np.integer, np.floating)


@dataclass(frozen=True, eq=False)
class CodedValues:
    """A dictionary-encoded column, so that each distinct value is processed once."""

    labels: list[Any]  # Python scalars; a tuple holds the selected options of a multi-select
    codes: np.ndarray  # indices into `labels`, or -1 for a missing value
    ordered: bool = False  # the user declared that `labels` is in order
    # The user declared that they are labels, even if they are digits.
    categorical: bool = field(default=False, kw_only=True)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: np.ndarray) -> CodedValues:
        return replace(self, codes=self.codes[rows])

    def counts(self) -> list[int]:
        if len(self.labels) == 2:  # fast path for tables of many binary columns
            return [int(np.count_nonzero(self.codes == code)) for code in (0, 1)]
        return np.bincount(self.codes + 1, minlength=len(self.labels) + 1)[1:].tolist()

    def expand_to_rows(self, values_by_label: Sequence[Any], missing_value: Any) -> np.ndarray:
        """Expand one value per label to one per row, with `missing_value` for missing rows."""
        return np.array([*values_by_label, missing_value]).take(self.codes, axis=0)


Values = np.ndarray | CodedValues  # an array holds numbers or datetime64


def is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or type(value).__name__ == "NAType" or value != value


def to_python_value(value: Any) -> Any:
    """Convert a cell to a hashable Python value. Times and durations become hours."""
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        return tuple(map(to_python_value, value))
    if isinstance(value, np.datetime64):
        return value.astype("M8[us]").item()
    if isinstance(value, time):
        value = datetime.combine(EPOCH, value, None) - EPOCH
    if isinstance(value, timedelta | np.timedelta64):
        return float(value / HOUR)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, complex):
        raise AskwoodError("Complex data not supported. Give the real and imaginary parts apart.")
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, str | int | float | date):
        return value
    return None if is_missing(value) else str(value)


def make_coded_values(
    labels: Sequence[Any], codes: np.ndarray, ordered: bool = False
) -> CodedValues:
    """Normalize a library's factorization, whose `labels` may include missing values."""
    if set(map(type, labels)) <= {str} and all(map(str.strip, labels)):
        return CodedValues(list(labels), codes, ordered)
    label_indices: dict[Any, int] = {}
    new_codes = [
        -1 if is_missing(label) else label_indices.setdefault(label, len(label_indices))
        for label in map(to_python_value, labels)
    ]
    return CodedValues(list(label_indices), np.array([*new_codes, -1])[codes], ordered)


def convert_objects(cells: Sequence[Any]) -> Values:
    """Convert Python objects to an array if all are numbers, otherwise to `CodedValues`."""
    types = set(map(type, cells)) - {type(None)}
    if types.isdisjoint((bool, np.timedelta64)) and all(
        issubclass(cell_type, NUMBER_TYPES) for cell_type in types
    ):
        return np.array(cells, None if types == {int} and None not in cells else np.float64)
    if not types <= {str, bool, int, float}:
        cells = list(map(to_python_value, cells))
        if all(type(cell) in (int, float) or is_missing(cell) for cell in cells):
            return np.array([math.nan if is_missing(cell) else cell for cell in cells])
    label_indices = {label: index for index, label in enumerate(dict.fromkeys(cells))}
    return make_coded_values(
        list(label_indices), np.fromiter(map(label_indices.__getitem__, cells), np.intp, len(cells))
    )


def convert_array(array: np.ndarray) -> Values:
    match array.dtype.kind:
        case "f" | "i" | "u" | "M":
            return array
        case "b":
            return CodedValues([False, True], array.astype(np.int8))
        case "m":
            return array / HOUR
    return convert_objects(array.tolist())


def as_coded_values(values: Values) -> CodedValues:
    if isinstance(values, CodedValues):
        return values
    distinct, codes = np.unique(values, return_inverse=True)
    return make_coded_values(list(distinct), codes)


def as_floats(values: np.ndarray) -> np.ndarray:
    """Convert numbers to floats, and datetimes to days since 1970."""
    if values.dtype.kind == "M":
        return (values.astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    return values if values.dtype == np.float32 else values.astype(np.float64, copy=False)


def get_epoch_days(timestamp: date) -> float:
    """Return the days since 1970, bit-identical to `as_floats`."""
    if not isinstance(timestamp, datetime):
        return float((timestamp - EPOCH.date()).days)
    if timestamp.tzinfo is not None:
        timestamp = timestamp.astimezone(UTC).replace(tzinfo=None)
    return (timestamp - EPOCH) // datetime.resolution / 86_400e6
