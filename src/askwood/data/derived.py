"""Defining derived features from training data, and adding them to a dataset."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.derived_values import append_derived_features
from askwood.data.numeric_summary import describe_numbers
from askwood.data.schema import (
    CALENDAR_OPERATIONS,
    Column,
    DerivedFeature,
    Kind,
    Operation,
    Schema,
)

MIN_COMBINATION_ROWS = 5  # a rarer combination would describe individual rows
MAX_COMBINATIONS = 16_384
MAX_KEY_COUNT = 2**53  # float64 represents every key of a cross below this
MAX_INPUTS = 200  # bounds the depth of an expression
NUMBER_KINDS = frozenset((Kind.NUMBER, Kind.INTEGER))
LEVEL_KINDS = frozenset((Kind.CATEGORY, Kind.ORDINAL, Kind.BINARY))
OPERAND_KINDS = NUMBER_KINDS | {Kind.ORDINAL, Kind.BINARY}


def accepts_input_count(operation: Operation, count: int) -> bool:
    """Return whether `operation` takes `count` source columns."""
    if operation in CALENDAR_OPERATIONS:
        return count == 1
    maximum = {Operation.CROSS: 3, Operation.SUM: MAX_INPUTS, Operation.MEAN: MAX_INPUTS}
    return 2 <= count <= maximum.get(operation, 2)


def accepts_inputs(operation: Operation, columns: Sequence[Column]) -> bool:
    """Return whether `operation` is defined for these source columns."""
    kinds = {column.kind for column in columns}
    if not accepts_input_count(operation, len(columns)):
        return False
    if operation in CALENDAR_OPERATIONS:
        return kinds == {Kind.DATE}
    if operation is Operation.CROSS:
        key_count = math.prod(len(column.levels) for column in columns)
        return kinds <= LEVEL_KINDS and key_count <= MAX_KEY_COUNT
    return kinds <= OPERAND_KINDS or (operation is Operation.DIFFERENCE and kinds == {Kind.DATE})


def make_cross(
    data: Dataset,
    names: Sequence[str],
    min_rows: int = MIN_COMBINATION_ROWS,
    max_combinations: int = MAX_COMBINATIONS,
) -> DerivedFeature | None:
    """Return the cross of two or three columns with levels, or None if it would be constant.

    It stores the `max_combinations` most frequent combinations with at least `min_rows` rows. Any
    other is a missing value. Exports and quizzes treat a rare combination like a rare category.
    """
    schema = data.schema
    sources = [schema.column_indices[name] for name in names]
    columns = [schema.columns[source] for source in sources]
    if not accepts_inputs(Operation.CROSS, columns):
        return None
    codes = data.X[:, [schema.feature_offsets[source] for source in sources]]
    codes = codes[~np.isnan(codes).any(axis=1)].astype(np.int64)
    shape = [len(column.levels) for column in columns]
    keys, counts = np.unique(np.ravel_multi_index(tuple(codes.T), shape), return_counts=True)
    frequent = np.argsort(-counts, kind="stable")[:max_combinations]
    keys = np.sort(keys[frequent[counts[frequent] >= min_rows]])
    if len(keys) < 2:
        return None
    labels = (
        [column.levels[code] for code in column_codes.tolist()]
        for column, column_codes in zip(columns, np.unravel_index(keys, shape), strict=True)
    )
    return DerivedFeature(Operation.CROSS, tuple(names), tuple(zip(*labels, strict=True)))


def add_derived_features(data: Dataset, features: Iterable[DerivedFeature]) -> Dataset:
    """Return `data` with those of `features` that it lacks appended, and summarized on its rows."""
    schema = data.schema
    added = tuple(feature for feature in dict.fromkeys(features) if feature not in schema.derived)
    if not added:
        return data
    for feature in set(added).difference(find_applicable_features(schema, added)):
        raise ValueError(f"The {feature.operation} of {feature.inputs} is not defined.")
    extended = replace(schema, derived=schema.derived + added)
    X = append_derived_features(extended, data.X)
    return replace(data, schema=summarize_derived(extended, X, len(schema.derived)), X=X)


def find_applicable_features(
    schema: Schema, features: Iterable[DerivedFeature]
) -> list[DerivedFeature]:
    """Return those of `features` whose inputs `schema` has, with suitable kinds."""
    columns = dict(zip(schema.names, schema.columns, strict=True))
    return [
        feature
        for feature in features
        if all(name in columns and name != schema.offset_column for name in feature.inputs)
        and accepts_inputs(feature.operation, [columns[name] for name in feature.inputs])
    ]


def summarize_derived(schema: Schema, X: np.ndarray, start: int = 0) -> Schema:
    """Return `schema` with the statistics of its derived features from `start` taken from `X`."""
    derived = list(schema.derived)
    for offset, index in enumerate(schema.derived_indices[start:], start):
        feature, values = schema.features[index], X[:, index]
        if feature.levels:
            codes = values[~np.isnan(values)].astype(np.intp)
            counts = tuple(np.bincount(codes, minlength=len(feature.levels)).tolist())
            column = replace(feature.column, counts=counts, missing_count=len(X) - len(codes))
        else:
            [column] = describe_numbers(values[:, None], [feature.name], [feature.kind], 1)
        derived[offset] = derived[offset].with_statistics(column)
    return replace(schema, derived=tuple(derived))


def convert_dataset(data: Dataset, schema: Schema) -> Dataset:
    """Return the rows of `data` under `schema`, which differs only in its derived features."""
    if data.schema.derived == schema.derived:
        return replace(data, schema=schema)
    return replace(data, schema=schema, X=append_derived_features(schema, data.X))
