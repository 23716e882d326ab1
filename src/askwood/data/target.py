"""Inferring the task and the classes of the target, and encoding it."""

import re
import sys
import warnings
from datetime import date
from typing import Any

import numpy as np

from askwood.data.frames import as_frame, as_values
from askwood.data.schema import Target, Task
from askwood.data.values import CodedValues, Values, as_coded_values
from askwood.utils.errors import AskwoodError, Notice
from askwood.utils.limits import MAX_CLASSES, MAX_MAGNITUDE, check_limit

_CLASS_COLUMN_NAME = re.compile(
    r"(?:^|[^a-z])(?:label|class|category|type|kind|group|cluster|species|digit|code)s?$"
)


def infer_task(name: str, values: Values) -> Task:
    """Infer classification for text, and for integers that are few or named like classes."""
    if isinstance(values, CodedValues) or values.dtype.kind == "M":
        return Task.CLASSIFICATION
    distinct = np.unique(values[values == values])
    if (np.floor(distinct) < distinct).any() or len(distinct) > 100:
        return Task.REGRESSION
    are_class_indices = (
        name.casefold() in ("y", "target") and distinct[-1] == len(distinct) - 1 < 10
    )
    if len(distinct) <= 4 or are_class_indices or _CLASS_COLUMN_NAME.search(name.casefold()):
        return Task.CLASSIFICATION
    return Task.REGRESSION


def check_single_target(target: Target, operation: str) -> None:
    """Raise if `target` has several outputs, which `operation` does not support."""
    if names := target.output_names:
        raise AskwoodError(
            f"{operation} needs a single-output model, but this one has {len(names)} outputs. "
            f"Select one in Python, as in model.select_output({names[0]!r})."
        )


def check_observable_target(target: Target, operation: str) -> None:
    """Raise unless the predictions estimate one column of the data."""
    check_single_target(target, operation)
    if target.task in (Task.RANKING, Task.SURVIVAL):
        raise AskwoodError(
            f"{operation} does not support a {target.task} model, whose scores only order rows."
        )


def extract_target(y: Any) -> tuple[str, Values]:
    """Return the name and values of a series, a list, an array or a one-column table."""
    if y is None:
        raise AskwoodError("Learning requires y to be passed, but the target y is None.")
    if isinstance(y, list | tuple):
        y = np.array(y, object)
    elif not hasattr(y, "shape") and not hasattr(y, "to_pylist"):
        y = np.asarray(y)
    shape: tuple[int, ...] = getattr(y, "shape", (0,))
    if len(shape) == 1:
        name = getattr(y, "name", None)
        return "y" if name in (None, "") else str(name), as_values(y)
    if len(shape) != 2 or shape[1] != 1:
        raise AskwoodError(f"y should be a 1d array with one value per row, not of shape {shape}.")
    category = getattr(sys.modules.get("sklearn.exceptions"), "DataConversionWarning", Notice)
    message = "A column-vector y was passed when a 1d array was expected. It is read as one column."
    warnings.warn(message, category, stacklevel=2)
    frame = as_frame(y)
    return (frame.names[0], frame.column(0)) if frame.names else ("y", as_values(np.ravel(y)))


def encode_target(name: str, values: Values, task: Task) -> tuple[Target, np.ndarray]:
    """Validate `values`, and return the target with int32 class indices or float64 values."""
    is_missing = values.codes < 0 if isinstance(values, CodedValues) else values != values
    if is_missing.any():
        raise AskwoodError(
            f"The target {name!r} is blank (NaN) in {is_missing.sum():,} of "
            f"{len(is_missing):,} rows, first at position {is_missing.argmax()}. "
            "Leave those rows out."
        )
    if not isinstance(values, CodedValues) and values.dtype.kind == "f" and np.isinf(values).any():
        raise AskwoodError(f"The target {name!r} contains infinity. Leave those rows out.")
    if task is Task.REGRESSION:
        y = _encode_regression_target(name, values)
        if max(y.max(initial=0), -y.min(initial=0)) > MAX_MAGNITUDE:
            index = np.abs(y).argmax()
            raise AskwoodError(
                f"The target {name!r} is {y[index]:g} at position {index}, "
                f"and the limit is {MAX_MAGNITUDE:g}. Leave such rows out, or use larger units."
            )
        return Target(name, task=task), y
    if not isinstance(values, CodedValues):
        values = _encode_integer_labels(name, values)
    labels = [str(label) if isinstance(label, date | tuple) else label for label in values.labels]
    present = [label for label, count in zip(labels, values.counts(), strict=True) if count]
    hint = "Group them, predict a number, or use identify to tell items apart."
    check_limit(f"classes in {name!r}", len(present), MAX_CLASSES, hint)
    classes = sorted(present, key=lambda label: (isinstance(label, str), label))
    class_indices = {label: class_index for class_index, label in enumerate(classes)}
    y = values.expand_to_rows(
        [np.int32(class_indices.get(label, -1)) for label in labels], np.int32(-1)
    )
    return Target(name, tuple(classes), task=task), y


def find_classes(name: str, values: Values) -> Target:
    """Return the classes among `values`, ignoring missing values."""
    is_present = values.codes >= 0 if isinstance(values, CodedValues) else values == values
    if not is_present.any():
        return Target(name)
    return encode_target(name, values[np.flatnonzero(is_present)], Task.CLASSIFICATION)[0]


def encode_known_target(known: Target, name: str, values: Values) -> np.ndarray:
    """Encode `values` with the task and classes of `known`."""
    local, y = encode_target(name, values, known.task)
    return map_class_indices(local, known)[y] if known.classes else y


def map_class_indices(local: Target, known: Target) -> np.ndarray:
    """Return the index in `known.classes` of each of `local.classes`."""
    if unknown := [label for label in local.classes if label not in known.classes]:
        raise AskwoodError(
            f"The class {unknown[0]!r} is not among those of the first training rows."
        )
    return np.array(list(map(known.classes.index, local.classes)), np.int32)


def _encode_regression_target(name: str, values: Values) -> np.ndarray:
    if not isinstance(values, CodedValues) and values.dtype.kind != "M":
        return np.ascontiguousarray(values, np.float64)
    values = as_coded_values(values)
    numbers = []
    for label in values.labels:
        try:
            numbers.append(float(label))
        except ValueError, TypeError:
            numbers.append(np.nan)
    y = values.expand_to_rows(numbers, np.nan)
    if not np.isfinite(y).all():
        label = values.labels[values.codes[np.isfinite(y).argmin()]]
        raise AskwoodError(
            f"The target {name!r} has {label!r}, which is not a number. "
            "Correct it, or predict classes."
        )
    return y


def _encode_integer_labels(name: str, values: np.ndarray) -> CodedValues:
    if values.dtype.kind == "M":
        return as_coded_values(values)
    minimum, maximum = values.min().item(), values.max().item()
    if values.dtype.kind == "f" and (np.floor(values) < values).any():
        raise AskwoodError(
            f"Unknown label type: continuous. The target {name!r} has fractions, so it does not "
            "hold classes. Predict it as a number, or give the classes as text."
        )
    if maximum - minimum > 4096 or max(-minimum, maximum) > 2**23:
        return as_coded_values(values)
    # Offsets from the minimum avoid sorting the rows.
    labels = [minimum + offset for offset in range(int(maximum - minimum) + 1)]
    return CodedValues(labels, values.astype(np.intp) - int(minimum))
