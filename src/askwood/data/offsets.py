"""The offset column: an input that is added to the raw score, and is never split on."""

from dataclasses import replace
from typing import Any

import numpy as np

from askwood.data.schema import Kind, Schema
from askwood.utils.errors import AskwoodError, suggest_name
from askwood.utils.limits import MAX_MAGNITUDE

OFFSET_KINDS = (Kind.NUMBER, Kind.INTEGER)


def find_column_index(schema: Schema, column: Any, parameter_name: str) -> int:
    """Return the index of the source column that `column` gives by name or by index."""
    names = schema.names
    if isinstance(column, str) and column in names:
        return names.index(column)
    is_integer = isinstance(column, int | np.integer) and not isinstance(column, bool)
    if is_integer and 0 <= column < len(names):
        return int(column)
    hint = f"Indices are from 0 to {len(names) - 1}."
    if not is_integer:
        hint = suggest_name(str(column), names)
    raise AskwoodError(f"`{parameter_name}` names no column: {column!r}. {hint}".rstrip())


def set_offset_column(schema: Schema, offset_column: str | int | None) -> Schema:
    """Return `schema` with this offset column, or unchanged if `offset_column` is None."""
    if offset_column is None:
        return schema
    column = schema.columns[find_column_index(schema, offset_column, "offset_column")]
    if column.kind not in OFFSET_KINDS:
        raise AskwoodError(
            f"`offset_column` must be numeric, but {column.name!r} has the kind '{column.kind}'."
        )
    return replace(schema, offset_column=column.name)


def get_offsets(schema: Schema, X: Any) -> np.ndarray | None:
    """Return the validated offsets of the encoded matrix `X`, or None if `schema` has none."""
    if schema.offset_feature is None:
        return None
    offsets = X[:, schema.offset_feature].astype(np.float64)
    if (is_invalid := ~(np.abs(offsets) <= MAX_MAGNITUDE)).any():
        index = is_invalid.argmax()
        value = "missing" if np.isnan(offsets[index]) else offsets[index]
        raise AskwoodError(
            f"The offset {schema.offset_column!r} is {value} at row index {index}. Every row needs "
            "a finite offset: remove such rows, or set it to 0 for no adjustment."
        )
    return offsets


def make_marginal_rows(schema: Schema, row_count: int) -> np.ndarray:
    """Return encoded rows whose features are all missing, and whose offset is the training mean."""
    X = np.full((row_count, len(schema.features)), np.nan)
    if schema.offset_feature is not None:
        X[:, schema.offset_feature] = schema.offset_mean
    return X
