"""Encoding a 2-D `y`, whose columns are several regression targets or several binary labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from askwood.data.frames import Frame, as_frame, is_row
from askwood.data.schema import Label, Target, Task
from askwood.data.target import encode_target, map_class_indices
from askwood.utils.errors import AskwoodError
from askwood.utils.limits import MAX_CLASSES, check_limit


def as_output_frame(y: Any) -> Frame | None:
    """Return `y` as a table if it has two or more columns, and None otherwise."""
    if isinstance(y, Mapping) and not hasattr(y, "toarray"):
        return as_frame(y) if len(y) > 1 and not is_row(y) else None
    if isinstance(y, list | tuple):
        if not y or not isinstance(y[0], list | tuple | np.ndarray):
            return None
        y = np.array(y, object)
    elif not hasattr(y, "shape") and hasattr(y, "__array__"):
        y = np.asarray(y)
    shape: tuple[int, ...] = getattr(y, "shape", ())
    if len(shape) != 2 or shape[1] < 2:
        return None
    return as_frame(y.toarray() if hasattr(y, "toarray") else y)


def encode_outputs(outputs: Frame, task: Task) -> tuple[Target, np.ndarray]:
    """Return the target, and (rows, outputs) float64 values or int32 class indices."""
    check_limit("columns in `y`", outputs.shape[1], MAX_CLASSES, "Fit several models.")
    names = tuple(outputs.names or (f"y{index}" for index in range(outputs.shape[1])))
    columns = _encode_columns(outputs, names, task)
    classes = _find_shared_classes([column for column, _ in columns])
    target = Target("y", classes, task=task, output_names=names)
    return target, _stack_columns(columns, target)


def select_known_outputs(known: Target, y: Any) -> Frame:
    """Return the columns of `y` in the order of `known`. Named columns are matched by name."""
    outputs = as_output_frame(y)
    names = list(known.output_names)
    if outputs is None or outputs.shape[1] != len(names):
        raise AskwoodError(f"`y` must have {len(names)} columns, one per output of the model.")
    provided = outputs.names or names
    if absent := [name for name in names if name not in provided]:
        raise AskwoodError(f"`y` has no column {absent[0]!r}, which is an output of the model.")
    return Frame(names, outputs.shape, lambda index: outputs.column(provided.index(names[index])))


def encode_known_outputs(known: Target, outputs: Frame) -> np.ndarray:
    """Encode the result of `select_known_outputs` with the task and classes of `known`."""
    return _stack_columns(_encode_columns(outputs, known.output_names, known.task), known)


def _encode_columns(
    outputs: Frame, names: tuple[str, ...], task: Task
) -> list[tuple[Target, np.ndarray]]:
    return [encode_target(name, outputs.column(index), task) for index, name in enumerate(names)]


def _stack_columns(columns: list[tuple[Target, np.ndarray]], target: Target) -> np.ndarray:
    return np.column_stack(
        [map_class_indices(local, target)[y] if target.classes else y for local, y in columns]
    )


def _find_shared_classes(columns: list[Target]) -> tuple[Label, ...]:
    """Return the two labels that all columns use, or no labels for regression."""
    labels: set[Label] = set()
    for column in columns:
        labels.update(column.classes)
        if len(labels) > 2:
            raise AskwoodError(
                "A classifier's 2-D `y` must use the same two labels, such as 0 and 1, in every "
                f"column, but column {column.name!r} brings the count to {len(labels)}. "
                "Fit one classifier per column."
            )
    if len(labels) == 1:
        (label,) = labels
        if label not in (0, 1):
            raise AskwoodError(f"Every entry of the 2-D `y` is {label!r}. It needs two labels.")
        labels.add(type(label)(not label))
    return tuple(sorted(labels, key=lambda label: (isinstance(label, str), label)))
