"""Reading a table for prediction, with the column types of a fitted model's schema."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import polars as pl

from askwood.data.dataset import Dataset
from askwood.data.encoding import encode_features, match_columns
from askwood.data.parsing.dates import parse_date
from askwood.data.parsing.numbers import parse_number
from askwood.data.schema import Column, Kind, Schema, Target
from askwood.data.target import check_observable_target
from askwood.data.vocabulary import fold_label, fold_name, is_non_response, parse_yes_no
from askwood.io.cells.labels import normalize_label
from askwood.io.cells.parser import MAX_UNPARSABLE_FRACTION, ColumnParser, parse_cells
from askwood.io.cells.series import count_values, downcast_to_integers, recode_cells
from askwood.io.options import ReadOptions
from askwood.io.raw_table import RawTable
from askwood.io.read import find_column_name, get_column_options
from askwood.io.readers.sources import open_raw_table
from askwood.utils.errors import AskwoodError, emit_warning

MIN_PARSED_FRACTION = 1 - MAX_UNPARSABLE_FRACTION
UNIT_WARNING_FACTOR = 20  # values this many times outside the training range suggest another unit


def read_for_schema(
    source: Any,
    schema: Schema,
    required_columns: Collection[int] | None = None,
    keep: Iterable[str] = (),
    options: ReadOptions | None = None,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the feature frame to predict from, and the unparsed `keep` columns.

    Only the source columns in `required_columns` must be present.
    """
    features, kept_columns, raw_table = read_raw_table_for_schema(
        source, schema, required_columns, keep, options
    )
    if raw_table.empty_row_count:
        emit_warning(f"Empty rows get no prediction; the table has {raw_table.empty_row_count:,}.")
    return features, kept_columns


def read_raw_table_for_schema(
    source: Any,
    schema: Schema,
    required_columns: Collection[int] | None = None,
    keep: Iterable[str] = (),
    options: ReadOptions | None = None,
) -> tuple[pl.DataFrame, pl.DataFrame, RawTable]:
    """Return the results of `read_for_schema`, and the raw table that they were read from."""
    keep = list(keep)
    parser = _open_parser(source, schema, keep, options)
    raw_table = parser.raw_table
    options_by_name = get_column_options(raw_table)
    kept_columns = dict.fromkeys(find_column_name(name, options_by_name) for name in keep)
    return (
        _parse_features(parser, schema, required_columns),
        pl.DataFrame(
            [
                raw_table.cells[name]
                if raw_table.is_typed
                else downcast_to_integers(raw_table.cells[name])
                for name in kept_columns
            ]
        ),
        raw_table,
    )


def read_labelled_rows(
    source: Any, schema: Schema, target: Target, options: ReadOptions | None = None
) -> Dataset:
    """Encode test rows like the training rows, dropping those with a missing target."""
    check_observable_target(target, "Testing on labelled rows")
    parser = _open_parser(source, schema, [target.name], options)
    name = find_column_name(target.name, get_column_options(parser.raw_table))
    if target.classes:
        y = _encode_classes(parser, name, target)
    else:
        column = Column(name, Kind.NUMBER, unit=target.unit)
        y = _parse_numeric_column(parser, name, column, 1).cast(pl.Float64).to_numpy()
        y = np.where(np.isin(y, target.missing_codes), np.nan, y)
    X = encode_features(_parse_features(parser, schema, None), schema)
    has_target = np.isfinite(y)
    if not has_target.any():
        raise AskwoodError(f"No row of the test data has a value for the target {name!r}.")
    if not has_target.all():
        emit_warning(f"Test rows with a missing target are left out: {(~has_target).sum():,}.")
    return Dataset(
        schema, target, X[has_target], y[has_target].astype(np.int32 if target.classes else float)
    )


def _open_parser(
    source: Any, schema: Schema, as_text: list[str], options: ReadOptions | None
) -> ColumnParser:
    options = options or ReadOptions()
    text_columns = set(
        map(fold_name, [*as_text, *(column.name for column in schema.columns if column.levels)])
    )
    text_columns |= {fold_name(column.ranking[0]) for column in schema.columns if column.ranking}
    return ColumnParser(
        open_raw_table(
            source, options, {*text_columns, *map(fold_name, schema.names)}, text_columns
        ),
        options,
    )


def _parse_features(
    parser: ColumnParser, schema: Schema, required_columns: Collection[int] | None
) -> pl.DataFrame:
    cells = parser.raw_table.cells
    names = cells.columns
    for name in sorted({*names} & {f"{name} (2)" for name in schema.names} - {*schema.names}):
        emit_warning(
            f"Several columns are called {name.removesuffix(' (2)')!r}. The first is used."
        )
    columns = [
        _parse_feature_column(parser, names[input_index], schema.columns[schema_index]).alias(
            schema.names[schema_index]
        )
        for schema_index, input_index in match_columns(names, schema, required_columns).items()
    ]
    # A model without splits still predicts for each row.
    return pl.DataFrame(columns or [pl.Series(schema.names[0], np.full(len(cells), np.nan))])


def _parse_feature_column(parser: ColumnParser, name: str, column: Column) -> pl.Series:
    cells = parser.raw_table.cells[name]
    if column.ranking or column.kind is Kind.TEXT:
        return cells
    if column.kind is Kind.DATE:
        return pl.Series(name, parser.parse_dates(name, MIN_PARSED_FRACTION, column))
    if not column.levels:
        numbers = _parse_numeric_column(
            parser, name, column, MIN_PARSED_FRACTION if column.low is not None else 0
        )
        if not parser.raw_table.is_typed and numbers.dtype.is_numeric():
            _warn_of_magnitude(numbers, column)
        return numbers
    if cells.dtype.is_numeric() and isinstance(column.levels[0], str):
        cells = downcast_to_integers(
            cells.fill_nan(None) if cells.dtype.is_float() else cells
        ).cast(pl.String)
    if cells.dtype != pl.String:
        return cells
    labels = _match_levels(cells, column)
    if column.checked_text:  # missing means no only if every other cell is a check mark
        is_checked = {
            cell: fold_label(label) == fold_label(column.checked_text)
            for cell, label in labels.items()
            if label
        }
        if all(is_checked.values()):
            return recode_cells(cells, is_checked, pl.Boolean).fill_null(False)
    return recode_cells(cells, labels, pl.String)


def _match_levels(cells: pl.Series, column: Column) -> dict[str, str]:
    """Map each distinct cell to a label that encoding can match to a level of `column`."""
    labels = {
        cell: cell if cell in column.codes else normalize_label(cell)
        for cell in count_values(cells)
    }
    unknown = [
        cell for cell, label in labels.items() if fold_label(label) not in column.folded_codes
    ]
    if numeric_keys := {cell: key for cell in unknown if (key := _get_numeric_key(labels[cell]))}:
        levels_by_key: dict[Any, list[str]] = defaultdict(list)
        for level in map(str, column.levels):
            levels_by_key[_get_numeric_key(level)].append(level)
        labels |= {
            cell: levels_by_key[key][0]
            for cell, key in numeric_keys.items()
            if len(levels_by_key[key]) == 1
        }
    return labels


def _get_numeric_key(label: str) -> tuple[float, str] | None:
    """Return a key that survives a spreadsheet rewriting 02134 as 2134, or 9:00 as 09:00:00."""
    if (number := parse_number(label)) is None or number.is_ambiguous:
        return None
    return number.get_value(None), number.unit.removesuffix(":s")


def _warn_of_magnitude(numbers: pl.Series, column: Column) -> None:
    magnitudes = [
        abs(value)
        for value in numbers[:100].to_list()
        if value and value not in column.missing_codes
    ]
    if magnitudes and (training_magnitude := max(abs(column.low or 0), abs(column.high or 0))):
        median_magnitude = statistics.median_low(magnitudes)
        if (
            not (column.low or 0) / UNIT_WARNING_FACTOR
            <= median_magnitude
            <= training_magnitude * UNIT_WARNING_FACTOR
        ):
            emit_warning(
                f"Column {column.name!r} has numbers of the size of {median_magnitude:g}, but ran "
                f"from {column.low:g} to {column.high:g} in training. "
                "Check that the unit is the same."
            )


def _parse_numeric_column(
    parser: ColumnParser, name: str, column: Column, min_parsed_fraction: float
) -> pl.Series:
    cells = parser.raw_table.cells[name]
    if cells.dtype != pl.String:
        return cells
    training_range = (
        None if column.low is None or column.high is None else (column.low, column.high)
    )
    if (
        training_range
        and parse_cells(count_values(cells.drop_nulls()[:5]), parse_date).is_acceptable
    ):
        return pl.Series(name, parser.parse_dates(name, 0))  # encoding then raises
    if training_range == (0, 1) and any(
        parse_yes_no(cell) is not None and cell.isalpha() for cell in count_values(cells)
    ):
        truth_values = {cell: parse_yes_no(cell) for cell in count_values(cells)}
        if all(
            truth_value is not None or is_non_response(cell)
            for cell, truth_value in truth_values.items()
        ):
            return recode_cells(cells, truth_values, pl.Boolean)
    return pl.Series(name, parser.parse_numbers(name, min_parsed_fraction, column))


def _encode_classes(parser: ColumnParser, name: str, target: Target) -> np.ndarray:
    classes = Column(name, Kind.CATEGORY, target.classes)
    cells = downcast_to_integers(parser.raw_table.cells[name]).cast(pl.String)
    codes_by_truth_value = {parse_yes_no(label): code for label, code in classes.codes.items()}
    class_indices = {}
    for cell, label in sorted(_match_levels(cells, classes).items()):
        code = classes.codes.get(label, classes.folded_codes.get(fold_label(label)))
        if code is None and None not in codes_by_truth_value:
            code = codes_by_truth_value.get(parse_yes_no(label))
        is_missing = is_non_response(label) or fold_label(label) in map(
            fold_label, target.missing_codes
        )
        if code is None and label and not is_missing:
            location = parser.raw_table.format_location(name, cell)
            raise AskwoodError(f"{location} is not among the classes of the training data.")
        class_indices[cell] = code
    return recode_cells(cells, class_indices, pl.Float64).to_numpy()
