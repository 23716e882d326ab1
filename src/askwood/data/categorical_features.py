"""The `categorical_features` parameter, in the forms that scikit-learn accepts."""

from typing import Any

import numpy as np

from askwood.data.frames import Frame
from askwood.data.schema import Kind
from askwood.utils.errors import AskwoodError, suggest_name


def resolve_categorical_features(selection: Any, frame: Frame) -> dict[str, Kind]:
    """Map the name of each column in `selection` (indices, a mask or names) to its kind."""
    if selection is None or (isinstance(selection, str) and selection == "from_dtype"):
        return {}
    if isinstance(selection, str | bytes | dict) or not np.iterable(selection):
        raise AskwoodError(
            "`categorical_features` must be a list of column indices, of column names or of "
            f"booleans, not {selection!r}."
        )
    entries = [entry.item() if isinstance(entry, np.generic) else entry for entry in selection]
    entry_types = set(map(type, entries))
    names = frame.column_names()
    if entry_types == {bool}:
        if len(entries) != len(names):
            raise AskwoodError(
                f"`categorical_features` is a mask of length {len(entries)}, but `X` has "
                f"{len(names)} columns."
            )
        entries = [name for name, is_selected in zip(names, entries, strict=True) if is_selected]
    elif entry_types == {int}:
        if invalid := [index for index in entries if not 0 <= index < len(names)]:
            raise AskwoodError(
                f"`categorical_features` has the index {invalid[0]}, but the columns of `X` have "
                f"the indices 0 to {len(names) - 1}."
            )
        entries = [names[index] for index in entries]
    elif not entry_types <= {str}:
        raise AskwoodError(
            "`categorical_features` must hold only column indices, only column names or only "
            f"booleans, not {entries[:5]!r}."
        )
    elif unknown := sorted(set(entries) - set(names)):
        hint = suggest_name(unknown[0], names) if frame.names else "Use indices for an array."
        raise AskwoodError(f"`categorical_features` names no column of `X`: {unknown[0]!r}. {hint}")
    return dict.fromkeys(entries, Kind.CATEGORY)
