"""Inferring a schema from training data."""

import itertools
from collections import Counter
from collections.abc import Mapping
from datetime import date
from typing import Any

import numpy as np

from askwood.data.encoding import MIN_ROWS_FOR_THREADS, encode_column
from askwood.data.frames import Frame, as_frame
from askwood.data.free_text import is_free_text
from askwood.data.numeric_summary import describe_numbers
from askwood.data.parsing.scales import infer_label_order
from askwood.data.parsing.text_types import infer_text_kind
from askwood.data.schema import Column, Kind, Label, Schema
from askwood.data.sparse import SparseMatrix
from askwood.data.sparse_summary import describe_sparse_numbers
from askwood.data.values import CodedValues, Values, as_coded_values
from askwood.data.vocabulary import fold_label, get_word_set, is_non_response, parse_yes_no
from askwood.utils.errors import AskwoodError, emit_warning
from askwood.utils.limits import MAX_CATEGORIES, MAX_COLUMNS, MAX_ROWS, check_limit
from askwood.utils.threads import parallel_map

NUMERIC_KINDS = (Kind.NUMBER, Kind.INTEGER, Kind.DATE)
MIN_IDENTIFIER_COUNT = 50  # of values that occur once


def infer_schema(
    data: Any,
    kinds: Mapping[str, Kind] | None = None,
    n_jobs: int | None = None,
    detects_text: bool = False,
) -> tuple[Schema, np.ndarray]:
    """Return the schema of `data` and its encoded matrix. `kinds` overrides inference by name.

    With `detects_text`, free text has the kind `TEXT`, though no words yet.
    """
    frame = as_frame(data)
    _check_size(frame)
    names = frame.column_names()
    named = frame.names is not None
    column_kinds = list(map((kinds or {}).get, names))
    if frame.sparse is not None:
        return _infer_sparse_schema(frame, frame.sparse, column_kinds, n_jobs)
    if frame.matrix is not None and not kinds:
        X = frame.matrix()
        return Schema(tuple(describe_numbers(X, names, column_kinds, n_jobs)), named), X

    def describe_column(index: int) -> tuple[Column | None, Values]:
        """Return None for a numeric or date column; those are described in one batch."""
        values = frame.column(index)
        name = names[index]
        kind = column_kinds[index] = (
            column_kinds[index] or get_kind_from_dtype(values) or infer_kind_of_text(values)
        )
        if kind is Kind.TEXT or (detects_text and kind is None and is_free_text(name, values)):
            values = as_coded_values(values)
            return Column(name, Kind.TEXT, missing_count=int((values.codes < 0).sum())), values
        if kind in NUMERIC_KINDS or (kind is None and not isinstance(values, CodedValues)):
            return None, values
        values = as_coded_values(values)
        column = describe_labels(name, values, kind)
        if is_identifier := kind is None and _is_identifier(column):
            emit_warning(
                f"Column {name!r} is left out: nearly every value occurs once, "
                "so it is an identifier or free text."
            )
        if is_identifier or not column.levels:
            return Column(name, Kind.NUMBER, missing_count=len(values)), np.full(
                len(values), np.nan
            )
        if column.kind is Kind.MULTI_SELECT:
            check_limit(f"options in {name!r}", len(column.levels), MAX_COLUMNS, "Leave it out.")
        return column, values

    thread_count = n_jobs if frame.shape[0] >= MIN_ROWS_FOR_THREADS else 1
    columns, column_values = zip(
        *parallel_map(describe_column, range(len(names)), thread_count), strict=True
    )
    widths = (
        len(column.levels) if column and column.kind is Kind.MULTI_SELECT else 1
        for column in columns
    )
    feature_offsets = [0, *itertools.accumulate(widths)]
    check_limit("columns and options", feature_offsets[-1], MAX_COLUMNS, "Leave some out.")
    X = np.empty((feature_offsets[-1], frame.shape[0])).T

    def encode_into_matrix(index: int, values: Values) -> None:
        column = columns[index] or Column(names[index], column_kinds[index] or Kind.NUMBER)
        X.T[feature_offsets[index] : feature_offsets[index + 1]] = encode_column(values, column, [])

    parallel_map(
        lambda pair: encode_into_matrix(*pair), list(enumerate(column_values)), thread_count
    )
    del column_values
    numeric_indices = [index for index, column in enumerate(columns) if column is None]
    numeric_matrix = (
        X.T[[feature_offsets[index] for index in numeric_indices]].T
        if len(numeric_indices) < feature_offsets[-1]
        else X
    )
    numeric_names = [names[index] for index in numeric_indices]
    numeric_kinds = [column_kinds[index] for index in numeric_indices]
    numeric_columns = iter(describe_numbers(numeric_matrix, numeric_names, numeric_kinds, n_jobs))
    return Schema(tuple(column or next(numeric_columns) for column in columns), named), X


def _infer_sparse_schema(
    frame: Frame, X: SparseMatrix, kinds: list[Kind | None], n_jobs: int | None
) -> tuple[Schema, Any]:
    """Return the schema and the encoded `SparseMatrix`. Only a column with levels is expanded."""
    names = frame.column_names()
    if frame.is_boolean:
        true_counts = X.matrix.count_nonzero(axis=0).tolist()
        columns = [
            Column(name, Kind.BINARY, (False, True), counts=(len(X) - count, count))
            for name, count in zip(names, true_counts, strict=True)
        ]
    else:
        columns = describe_sparse_numbers(X, names, kinds, n_jobs)
    indices = [index for index, kind in enumerate(kinds) if kind not in (None, *NUMERIC_KINDS)]
    for index in indices:
        column = describe_labels(names[index], as_coded_values(frame.column(index)), kinds[index])
        is_empty = not column.levels
        columns[index] = (
            Column(names[index], Kind.NUMBER, missing_count=len(X)) if is_empty else column
        )
    encoded = X.map_columns(indices, lambda i, values: encode_column(values, columns[i], [])[0])
    return Schema(tuple(columns), named=False), encoded


def _is_identifier(column: Column) -> bool:
    if column.kind is not Kind.CATEGORY or not (column.levels and type(column.levels[0]) is str):
        return False
    return column.counts.count(1) >= max(MIN_IDENTIFIER_COUNT, 0.9 * sum(column.counts))


def _check_size(frame: Frame) -> None:
    row_count, column_count = frame.shape
    if not row_count:
        raise AskwoodError("The table has no rows to learn from.")
    if not column_count:
        raise AskwoodError(
            f"The table has no columns to learn from: 0 feature(s) (shape={frame.shape}) "
            "while a minimum of 1 is required."
        )
    check_limit("rows", row_count, MAX_ROWS, "Learn from a sample.")
    check_limit("columns", column_count, MAX_COLUMNS, "Leave some out.")


def get_kind_from_dtype(values: Values) -> Kind | None:
    """Return the kind that the type of `values` implies, or None."""
    if not isinstance(values, CodedValues):
        return Kind.DATE if values.dtype.kind == "M" else None
    if values.labels and all(isinstance(label, date) for label in values.labels):
        return Kind.DATE
    return Kind.MULTI_SELECT if tuple in set(map(type, values.labels)) else None


def infer_kind_of_text(values: Values) -> Kind | None:
    """Return the kind of text that is all numbers or all ISO dates, unless declared categorical."""
    if not isinstance(values, CodedValues) or values.ordered or values.categorical:
        return None
    if not (values.labels and isinstance(values.labels[0], str)):
        return None
    if not any(label[:1] in "0123456789+-. " for label in map(str, values.labels[:50])):
        return None  # avoids counting the rows of non-numeric text
    return infer_text_kind(values.labels, values.counts())


def describe_labels(name: str, values: CodedValues, kind: Kind | None) -> Column:
    """Return the `Column` of categorical values. A `kind` of None is inferred."""
    labels = values.labels
    counts = values.counts()
    check_limit(
        f"different values in {name!r}", len(labels), MAX_CATEGORIES, "Leave the column out."
    )
    label_counts: Counter[Any] = Counter()
    off_scale: tuple[Label, ...] = ()
    if kind is Kind.MULTI_SELECT:
        for label, count in zip(labels, counts, strict=True):
            options = label if isinstance(label, tuple) else (label,)
            label_counts.update({str(option): count for option in options if option is not None})
        levels = tuple(sorted(option for option in label_counts if label_counts[option]))
        missing_count = len(values) - sum(counts)
    else:
        types = set(map(type, labels))
        has_uniform_type = types <= {int, float} or types in ({str}, {bool})
        for label, count in zip(
            labels if has_uniform_type else map(str, labels), counts, strict=True
        ):
            if count or values.ordered:
                label_counts[label] += count
        kind, levels = _infer_kind_and_levels(name, list(label_counts), values.ordered, kind)
        if kind is Kind.ORDINAL:
            off_scale = _find_off_scale_levels(label_counts, levels, len(values))
            levels += off_scale
        missing_count = len(values) - sum(map(label_counts.__getitem__, levels))
    level_counts = tuple(map(label_counts.__getitem__, levels))
    return Column(
        name,
        kind,
        levels,
        counts=level_counts,
        missing_count=missing_count,
        off_scale_count=len(off_scale),
    )


def _find_off_scale_levels(
    counts: Mapping[Any, int], steps: tuple[Label, ...], row_count: int
) -> tuple[Label, ...]:
    """Return the non-answers beside a scale that need levels of their own.

    A lone "Don't know" is encoded as missing, unless that would merge it with missing values.
    """
    others = [
        label for label in counts.keys() - steps if fold_label(label) not in get_word_set("blank")
    ]
    is_complete = sum(counts[label] for label in (*steps, *others)) == row_count
    if is_complete and len(others) == 1 and is_non_response(others[0]):
        return ()
    return tuple(sorted(others))


def _infer_kind_and_levels(
    name: str, labels: list[Any], ordered: bool, kind: Kind | None
) -> tuple[Kind, tuple[Label, ...]]:
    """Return the kind of a column of labels, and its levels in order."""
    if kind in (None, Kind.BINARY) and (pair := _find_binary_levels(labels)):
        return Kind.BINARY, pair
    if kind is Kind.BINARY and len(labels) != 2:
        raise AskwoodError(f"Column {name!r} has {len(labels)} levels, so it cannot be yes/no.")
    if kind is not Kind.CATEGORY and ordered:
        return kind or Kind.ORDINAL, tuple(labels)
    is_text = bool(labels) and isinstance(labels[0], str)
    if kind is not Kind.CATEGORY and is_text and (order := infer_label_order(labels)):
        return kind or Kind.ORDINAL, order
    return kind or Kind.CATEGORY, tuple(sorted(labels))


def _find_binary_levels(labels: list[Any]) -> tuple[Label, Label] | None:
    """Return the labels for no and for yes, or None if `labels` is not such a pair."""
    if labels and isinstance(labels[0], bool):
        return False, True
    if len(labels) > 4:
        return None
    present = [label for label in labels if fold_label(label) not in get_word_set("blank")]
    labels_by_truth_value = {parse_yes_no(label): label for label in present}
    if len(present) == 2 and labels_by_truth_value.keys() == {False, True}:
        return labels_by_truth_value[False], labels_by_truth_value[True]
    return None
