"""Encoding input data as the float matrix that kernels read, according to a schema."""

import contextlib
import difflib
import math
from collections.abc import Collection, Mapping
from datetime import date, datetime
from typing import Any

import numpy as np

from askwood.data.derived_values import append_derived_features
from askwood.data.frames import Frame, as_frame, is_row
from askwood.data.free_text import encode_words, find_word_codes
from askwood.data.parsing.dates import get_year, parse_known_date, resolve_century
from askwood.data.parsing.multi_select import parse_selection
from askwood.data.parsing.numbers import parse_number
from askwood.data.parsing.rankings import get_rank
from askwood.data.parsing.units import convert_unit, find_unit_in_name, resolve_clock_formats
from askwood.data.schema import Column, Feature, Kind, Schema
from askwood.data.sparse import SparseMatrix
from askwood.data.values import (
    CodedValues,
    Values,
    as_coded_values,
    as_floats,
    get_epoch_days,
    is_missing,
    to_python_value,
)
from askwood.data.vocabulary import (
    fold_label,
    fold_name,
    get_word_set,
    is_non_response,
    parse_yes_no,
)
from askwood.utils.errors import AskwoodError, emit_warning
from askwood.utils.threads import parallel_map

UnseenValues = list[tuple[str, Any]]  # (column name, value not seen in training)
MIN_ROWS_FOR_THREADS = 20_000
_PRIMITIVE_TYPES = frozenset((float, int, type(None), np.float64, np.float32, np.int64))


def encode_features(
    data: Any,
    schema: Schema,
    required_columns: Collection[int] | None = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Return a float matrix of shape (row_count, feature_count) with valid level codes.

    Source columns whose index is not in `required_columns` may be absent. The result may be the
    caller's own array.
    """
    if schema.derived:
        X = encode_features(data, schema.source_schema, required_columns, n_jobs)
        return append_derived_features(schema, X)
    if (encoded := _encode_fast_path(data, schema)) is not None:
        return _mask_missing_codes(encoded, schema) if schema.missing_codes else encoded
    unseen: UnseenValues = []
    if isinstance(data, Mapping) and is_row(data):
        X = _encode_row(data, schema, required_columns, unseen)
    elif (frame := as_frame(data)).sparse is not None:
        X = _encode_sparse(frame.sparse, schema, required_columns, unseen)
    else:
        X = _encode_frame(frame, schema, required_columns, unseen, n_jobs)
    if unseen := [pair for pair in unseen if ("unseen", pair[0]) not in schema.emitted_warnings]:
        examples = [f"{name!r} (such as {value!r})" for name, value in dict(unseen[::-1]).items()]
        example_list = ", ".join(examples[::-1][:10]) + (", ..." if len(examples) > 10 else "")
        emit_warning(f"Values not seen in training are treated as missing, in {example_list}.")
        schema.emitted_warnings.update(("unseen", name) for name, _ in unseen)
    return _mask_missing_codes(X, schema)


def _mask_missing_codes(X: np.ndarray, schema: Schema) -> np.ndarray:
    """Replace missing-value codes with NaN, in a copy, since `X` may be the caller's array."""
    if isinstance(X, SparseMatrix):
        codes_by_index = dict(schema.missing_codes)
        return X.map_columns(
            codes_by_index, lambda i, x: np.where(np.isin(x, codes_by_index[i]), np.nan, x)
        )
    result = X
    for index, codes in schema.missing_codes:
        if (is_code := np.isin(X[:, index], codes)).any():
            result = X.copy("K") if result is X else result
            result[is_code, index] = np.nan
    return result


def _encode_fast_path(data: Any, schema: Schema) -> np.ndarray | None:
    """Encode a float array, or a dict of numbers and exact levels. Return None for other data."""
    if type(data) is np.ndarray and not schema.level_feature_indices:
        has_expected_shape = data.ndim == 2 and data.shape[1] == len(schema.names)
        return data if has_expected_shape and data.dtype in (np.float64, np.float32) else None
    if type(data) is not dict or schema.row_codes is None:
        return None
    try:
        values = [
            data[name] if codes is None else codes[data[name]] for name, codes in schema.row_codes
        ]
    except KeyError, TypeError:
        return None
    return (
        np.array([values], np.float64) if _PRIMITIVE_TYPES.issuperset(map(type, values)) else None
    )


def _encode_row(
    row: Mapping[Any, Any],
    schema: Schema,
    required_columns: Collection[int] | None,
    unseen: UnseenValues,
) -> np.ndarray:
    input_indices = match_columns(list(map(str, row)), schema, required_columns)
    row_values = list(row.values())
    encoded: list[float] = []
    for index, column in enumerate(schema.columns):
        value = row_values[input_indices[index]] if index in input_indices else None
        if column.kind is Kind.MULTI_SELECT:
            encoded += _encode_selection(to_python_value(value), column, unseen)
        elif column.kind is Kind.TEXT:
            encoded += _encode_text(to_python_value(value), column)
        elif value is None:
            encoded.append(math.nan)
        elif type(value) in (float, int) and column.kind in (Kind.NUMBER, Kind.INTEGER):
            encoded.append(value)
        else:
            encoded.append(
                _encode_value(
                    value if type(value) is str else to_python_value(value), column, unseen
                )
            )
    return np.array([encoded], np.float64)


def _encode_frame(
    frame: Frame,
    schema: Schema,
    required_columns: Collection[int] | None,
    unseen: UnseenValues,
    n_jobs: int | None,
) -> np.ndarray:
    row_count, column_count = frame.shape
    names = (
        frame.names
        if frame.names is not None and _should_match_by_name(frame.names, schema)
        else None
    )
    if names is None and frame.names and column_count == len(schema.columns):
        _warn_of_positional_match(frame.names, schema)
    if frame.matrix is not None and not schema.has_words:
        if names is None and column_count == len(schema.features):
            return _validate_level_codes(frame.matrix(), schema, unseen)
        if names == schema.names and {column.kind for column in schema.columns} <= {
            Kind.NUMBER,
            Kind.INTEGER,
        }:
            return frame.matrix()
    input_indices = (
        _match_by_position(column_count, schema, required_columns)
        if names is None
        else match_columns(names, schema, required_columns)
    )
    X = np.empty((len(schema.features), row_count))
    feature_offsets = schema.feature_offsets

    def encode_into_matrix(index: int) -> UnseenValues:
        column_unseen: UnseenValues = []
        X[feature_offsets[index] : feature_offsets[index + 1]] = (
            encode_column(frame.column(input_indices[index]), schema.columns[index], column_unseen)
            if index in input_indices
            else np.nan
        )
        return column_unseen

    thread_count = n_jobs if row_count >= MIN_ROWS_FOR_THREADS else 1
    for column_unseen in parallel_map(encode_into_matrix, range(len(schema.columns)), thread_count):
        unseen += column_unseen
    return X.T


def _encode_sparse(
    X: SparseMatrix, schema: Schema, required_columns: Collection[int] | None, unseen: UnseenValues
) -> Any:
    """Return the encoded `SparseMatrix`. Like an array, `X` has one column for each feature."""
    features = schema.features
    if X.shape[1] != len(features):
        raise AskwoodError(
            f"X has {X.shape[1]} features, but askwood is expecting {len(features)} "
            "features as input. Pass the training columns, in the same order."
        )
    indices = [
        index
        for index in schema.level_feature_indices
        if required_columns is None or features[index].source in required_columns
    ]
    return X.map_columns(indices, lambda i, values: _encode_levels(values, features[i], unseen))


def match_columns(
    names: list[str], schema: Schema, required_columns: Collection[int] | None
) -> dict[int, int]:
    """Map each required schema column's index to its index in `names`.

    A name matches exactly, or else by its folded form, the column's wording or its ranking column.
    """
    if not _should_match_by_name(names, schema):
        indices = _match_by_position(len(names), schema, required_columns)
        _warn_of_positional_match(names, schema)
        return indices
    input_indices = {name: input_index for input_index, name in enumerate(names)}
    required = range(len(schema.columns)) if required_columns is None else sorted(required_columns)
    matches = {index: input_indices.get(schema.names[index], -1) for index in required}
    if -1 in matches.values():
        unmatched = {
            fold_name(name): input_indices[name]
            for name in sorted(input_indices.keys() - schema.names)
        }
        for index in (index for index in required if matches[index] < 0):
            column = schema.columns[index]
            matches[index] = unmatched.get(
                fold_name(column.name), unmatched.get(fold_name(column.title), -1)
            )
            if matches[index] < 0 and column.ranking:
                matches[index] = unmatched.get(fold_name(column.ranking[0]), -1)
            if matches[index] < 0:
                close_names = difflib.get_close_matches(fold_name(column.name), unmatched, 1, 0.75)
                hint = (
                    f"If it is {names[unmatched[close_names[0]]]!r}, rename that. Else add"
                    if close_names
                    else "Add"
                )
                content = "missing values where it is unknown"
                if column.name == schema.offset_column:
                    content = "each row's offset, or 0 for no adjustment"
                raise AskwoodError(
                    f"The model needs the column {column.name!r}, which the data does not have. "
                    f"{hint} it, with {content}."
                )
    return matches


def _should_match_by_name(names: list[str], schema: Schema) -> bool:
    """Whether to match by name. A model fitted on an array does so only for x0, x1, ..."""
    return schema.named or {*names} <= {*schema.names} or {*names} >= {*schema.names}


def _warn_of_positional_match(names: list[str], schema: Schema) -> None:
    if (key := ("positional", *names)) in schema.emitted_warnings:
        return
    if not all(map(str.isdecimal, names)):  # pandas numbers the columns that have no names
        emit_warning(
            "X has feature names, but the model was fitted without feature names. "
            "Its columns are matched by position."
        )
        schema.emitted_warnings.add(key)


def _match_by_position(
    column_count: int, schema: Schema, required_columns: Collection[int] | None
) -> dict[int, int]:
    if column_count != len(schema.columns):
        raise AskwoodError(
            f"X has {column_count} features, but askwood is expecting {len(schema.columns)} "
            "features as input. Pass the training columns, in the same order."
        )
    return {
        index: index
        for index in range(column_count)
        if required_columns is None or index in required_columns
    }


def _validate_level_codes(X: np.ndarray, schema: Schema, unseen: UnseenValues) -> np.ndarray:
    """Encode the level features of a numeric array, copying it only if a value changes.

    The array holds numeric levels by value and other levels by index. An invalid index becomes NaN.
    """
    original = X
    for index in schema.level_feature_indices:
        values = original[:, index]
        codes = _encode_levels(values, schema.features[index], unseen)
        if codes is not values and not np.array_equal(codes, values, equal_nan=True):
            X = original.copy("K") if X is original else X
            X[:, index] = codes
    return X


def _encode_levels(values: np.ndarray, feature: Feature, unseen: UnseenValues) -> np.ndarray:
    """Return the level indices of one column of a numeric array, which may be `values` itself."""
    if type(feature.levels[0]) in (int, float):
        return encode_column(values, feature.column, unseen)[0]
    is_invalid = (values < 0) | (values > len(feature.levels) - 1)
    if feature.kind is Kind.CATEGORY:
        is_invalid |= np.floor(values) < values
    if not is_invalid.any():
        return values
    unseen.append((feature.name, values[is_invalid][0].item()))
    return np.where(is_invalid, np.nan, values)


def encode_column(values: Values, column: Column, unseen: UnseenValues) -> np.ndarray:
    """Encode one source column with shape (feature_count, row_count), appending to `unseen`."""
    if column.kind is Kind.TEXT:
        return encode_words(values, column) if column.levels else np.full((1, len(values)), np.nan)
    if not column.levels and not isinstance(values, CodedValues):
        if (values.dtype.kind == "M") == (column.kind is Kind.DATE) or _was_all_missing(column):
            return as_floats(values)[None]
        if column.kind is not Kind.DATE:
            raise AskwoodError(
                f"Column {column.name!r} held numbers in training, but has dates. Give it numbers, "
                "or learn again with its kind set to date in a wordings file."
            )
    values = as_coded_values(values)
    column_unseen: UnseenValues = []
    if column.kind is Kind.MULTI_SELECT:
        indicators = [_encode_selection(label, column, unseen) for label in values.labels]
        return values.expand_to_rows(indicators, _encode_selection(None, column, unseen)).T
    if column.checked_text and set(values.labels) == {column.checked_text}:
        return values.expand_to_rows([1.0], 0.0)[None]
    codes: list[Any] = list(map(column.codes.get, values.labels))
    if codes == [0, 1] and values.codes.min(initial=0) == 0:
        return values.codes[None].astype(np.float64)
    if None in codes:
        for index, count in enumerate(values.counts()):  # a categorical may have unused labels
            if codes[index] is None:
                codes[index] = (
                    _encode_value(values.labels[index], column, column_unseen)
                    if count
                    else math.nan
                )
    unseen += column_unseen[:1]
    return values.expand_to_rows(codes, math.nan)[None]


def _encode_value(value: Any, column: Column, unseen: UnseenValues) -> float:
    if (code := column.codes.get(value)) is not None:
        return code
    if is_missing(value):
        return math.nan
    if not column.levels:
        return _encode_numeric_value(value, column)
    if (code := column.folded_codes.get(fold_label(value))) is not None:
        return code
    if column.checked_text and fold_label(value) == fold_label(column.checked_text):
        return 1.0
    if column.kind is Kind.BINARY and (is_yes := parse_yes_no(value)) is not None:
        return float(is_yes)
    if column.missing_codes and fold_label(value) in map(fold_label, column.missing_codes):
        return math.nan
    if not (
        is_non_response(value)
        if column.kind is Kind.ORDINAL
        else fold_label(value) in get_word_set("blank")
    ):
        unseen.append((column.name, value))
    return math.nan


def _encode_numeric_value(value: Any, column: Column) -> float:
    is_date = column.kind is Kind.DATE
    try:
        return get_epoch_days(_parse_single_date(value, column)) if is_date else float(value)
    except ValueError, TypeError:
        if is_non_response(value) or _was_all_missing(column):
            return math.nan
    if column.ranking:
        return get_rank(value, column.ranking[1]) or math.nan
    if not is_date and (unit := column.unit or find_unit_in_name(column.name)):
        return _convert_to_unit(str(value), column, unit)
    expected = "a date such as 2024-12-31" if is_date else "a number"
    raise AskwoodError(f"Column {column.name!r} has {value!r} where {expected} is needed.")


def _convert_to_unit(text: str, column: Column, unit: str) -> float:
    if parsed := parse_number(text):
        parsed = resolve_clock_formats({text: parsed}, unit, column.high)[text]
        parsed = convert_unit(parsed, unit)
    if parsed is None or parsed.is_ambiguous:
        raise AskwoodError(
            f"Column {column.name!r} has {text!r}, which cannot be converted to {unit!r}, the unit "
            "of the training data. Give a plain number in that unit."
        )
    return parsed.get_value(None)


def _was_all_missing(column: Column) -> bool:
    """Whether every training value was missing. Imported columns have no range either."""
    return column.missing_count > 0 and column.low is None


def _parse_single_date(value: Any, column: Column) -> date:
    """Parse one value as a date. Raise ValueError if its day/month order is ambiguous."""
    if isinstance(value, date):
        return value
    if isinstance(value, str) and value[4:5] == "-" == value[7:8]:
        with contextlib.suppress(ValueError):  # fast path for ISO 8601
            return datetime.fromisoformat(value)
    parsed = parse_known_date(fold_label(value))
    candidates = (
        {candidate for candidate in (parsed.dmy, parsed.mdy) if candidate} if parsed else set()
    )
    if len(candidates) != 1 or (parsed and parsed.unknown_zone):
        raise ValueError(value)
    return resolve_century(fold_label(value), candidates.pop(), column.name, get_year(column.low))


def _encode_text(value: Any, column: Column) -> list[float]:
    """Return a 0/1 indicator per word, or one missing value for a column without words."""
    indicators = [0.0] * len(column.levels)
    for code in () if is_missing(value) else find_word_codes(value, column):
        indicators[code] = 1.0
    return indicators or [math.nan]


def _encode_selection(value: Any, column: Column, unseen: UnseenValues) -> list[float]:
    """Return a 0/1 indicator per option of a multi-select, or NaNs if `value` is missing."""
    if is_missing(value) or (isinstance(value, str) and fold_label(value) in get_word_set("blank")):
        return [math.nan] * len(column.levels)
    selected, unknown = parse_selection(value, column)
    unseen += [(column.name, option) for option in unknown[:1]]
    indicators = [0.0] * len(column.levels)
    for option in selected:
        indicators[column.codes[option]] = 1.0
    return indicators
