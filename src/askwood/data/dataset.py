"""The encoded training data that every learner consumes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from askwood.data.categorical_features import resolve_categorical_features
from askwood.data.encoding import encode_features
from askwood.data.frames import Frame, as_frame
from askwood.data.multi_output import (
    as_output_frame,
    encode_known_outputs,
    encode_outputs,
    select_known_outputs,
)
from askwood.data.schema import Kind, Schema, Target, Task
from askwood.data.schema_inference import infer_schema
from askwood.data.splitting import Splitter
from askwood.data.target import (
    encode_known_target,
    encode_target,
    extract_target,
    find_classes,
    infer_task,
    map_class_indices,
)
from askwood.data.values import CodedValues, Values, as_coded_values
from askwood.data.weights import drop_zero_weight_rows
from askwood.utils.errors import AskwoodError
from askwood.utils.limits import MAX_MAGNITUDE


@dataclass(frozen=True, eq=False)
class Dataset:
    """An encoded feature matrix with its target, sample weights and splitter."""

    schema: Schema
    target: Target
    X: np.ndarray  # (rows, features), float32 or float64 in any layout; may be the user's array
    # int32 indices into `target.classes`, or float64 values; (rows, outputs) for a 2-D `y`
    y: np.ndarray
    weight: np.ndarray | None = None  # float64, all positive
    splitter: Splitter = field(default_factory=Splitter)  # used by every validation on these rows
    # The values of the text columns by name, until `add_words` encodes them.
    texts: Mapping[str, CodedValues] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray) -> Dataset:
        """Return a subset of the rows, with the schema and the classes unchanged."""
        weight = None if self.weight is None else self.weight[rows]
        splitter = self.splitter.take(rows)
        texts = {name: values[rows] for name, values in self.texts.items()}
        return replace(
            self, X=self.X[rows], y=self.y[rows], weight=weight, splitter=splitter, texts=texts
        )


def make_dataset(
    X: Any,
    y: Any,
    task: Task | None = None,
    sample_weight: Any = None,
    kinds: Mapping[str, Kind] | None = None,
    n_jobs: int | None = None,
    allow_multi_output: bool = False,
    categorical_features: Any = None,
    detects_text: bool = False,
) -> Dataset:
    """Validate and encode training data. Zero-weight rows are dropped; their classes are kept."""
    frame = as_frame(X)
    kinds = {**(kinds or {}), **resolve_categorical_features(categorical_features, frame)}
    if allow_multi_output and task and (outputs := as_output_frame(y)):
        frame, rows, weight = _drop_zero_weights(frame, np.arange(outputs.shape[0]), sample_weight)
        schema, matrix = infer_schema(frame, kinds, n_jobs, detects_text)
        target, encoded = encode_outputs(outputs.take(np.asarray(rows)), task)
        return Dataset(schema, target, matrix, encoded, weight, texts=_read_texts(frame, schema))
    name, all_labels = extract_target(y)
    frame, labels, weight = _drop_zero_weights(frame, all_labels, sample_weight)
    schema, matrix = infer_schema(frame, kinds, n_jobs, detects_text)
    target, encoded = encode_target(name, labels, task or infer_task(name, labels))
    if target.classes and len(all_labels) > len(labels):
        all_classes = find_classes(name, all_labels)
        encoded = map_class_indices(target, all_classes)[encoded]
        target = all_classes
    return Dataset(schema, target, matrix, encoded, weight, texts=_read_texts(frame, schema))


def _read_texts(frame: Frame, schema: Schema) -> dict[str, CodedValues]:
    return {
        column.name: as_coded_values(frame.column(index))
        for index, column in enumerate(schema.columns)
        if column.kind is Kind.TEXT
    }


def make_dataset_from_schema(
    schema: Schema,
    target: Target,
    X: Any,
    y: Any,
    sample_weight: Any,
    used_columns: frozenset[int] | None = None,
) -> Dataset:
    """Encode rows with a fixed schema and target. If given, only `used_columns` are read."""
    frame = as_frame(X)
    is_2d = target.is_multi_output and not target.quantiles
    if is_2d:
        outputs = select_known_outputs(target, y)
        name, labels = target.name, cast(Values, np.arange(outputs.shape[0]))
    else:
        name, labels = extract_target(y)
    frame, labels, weight = _drop_zero_weights(frame, labels, sample_weight)
    if not len(labels):
        raise AskwoodError("`X` and `y` have no rows.")
    matrix = encode_features(frame, schema, used_columns)
    if is_2d:
        encoded = encode_known_outputs(target, outputs.take(np.asarray(labels)))
        return Dataset(schema, target, matrix, encoded, weight)
    return Dataset(schema, target, matrix, encode_known_target(target, name, labels), weight)


def _drop_zero_weights(
    frame: Frame, labels: Values, sample_weight: Any
) -> tuple[Frame, Values, np.ndarray | None]:
    if frame.shape[0] != len(labels):
        raise AskwoodError(f"X has {frame.shape[0]} rows but y has {len(labels)}.")
    weight = None if sample_weight is None else check_weights(sample_weight, len(labels))
    return drop_zero_weight_rows(frame, labels, weight)


def check_weights(sample_weight: Any, row_count: int) -> np.ndarray:
    """Validate `sample_weight`, and return it as float64 of shape (row_count,)."""
    try:
        weight = np.array(sample_weight, np.float64)
    except (ValueError, TypeError) as error:
        raise AskwoodError(f"sample_weight must hold numbers: {error}") from error
    if weight.ndim == 0:
        weight = np.full(row_count, weight)
    if weight.shape != (row_count,):
        raise AskwoodError(
            f"sample_weight has shape {weight.shape}, but there are {row_count} rows."
        )
    if (is_invalid := ~((weight >= 0) & (weight <= MAX_MAGNITUDE))).any():
        raise AskwoodError(
            f"sample_weight is {weight[is_invalid][0]} at position {is_invalid.argmax()}. "
            f"Weights must be finite and not negative, and at most {MAX_MAGNITUDE:g}."
        )
    if row_count and not weight.any():
        raise AskwoodError("Every sample_weight is zero. At least one row needs some weight.")
    return weight
