"""Removing the training values that no prediction depends on from a schema."""

from collections.abc import Collection
from dataclasses import replace

from askwood.data.schema import Column, DerivedFeature, Kind, Schema


def redact_schema(
    schema: Schema, used_columns: Collection[int], used_features: Collection[int] | None = None
) -> Schema:
    """Describe every column outside `used_columns` as one that was empty in training.

    Likewise for a derived feature that reads such a column, or is outside `used_features`.
    Column names and feature indices do not change, so trees and encoded matrices stay valid.
    """
    columns = (
        _redact_words(schema, index, used_features if index in used_columns else ())
        if column.has_words
        else column
        if index in used_columns
        else _redact_column(column)
        for index, column in enumerate(schema.columns)
    )
    derived = list(schema.derived)
    for offset, index in enumerate(schema.derived_indices):
        has_inputs = all(source in used_columns for source in schema.features[index].sources)
        if not has_inputs or (used_features is not None and index not in used_features):
            derived[offset] = DerivedFeature(derived[offset].operation, derived[offset].inputs)
    return replace(schema, columns=tuple(columns), derived=tuple(derived))


def _redact_words(schema: Schema, source: int, used_features: Collection[int] | None) -> Column:
    """Replace each unused word by a placeholder, which no text mentions as it has a space."""
    column = schema.columns[source]
    if used_features is None:
        return column
    start = schema.feature_offsets[source]
    is_used = [start + code in used_features for code in range(len(column.levels))]
    words = (word if is_used[k] else f"(unused {k})" for k, word in enumerate(column.levels))
    counts = (count * is_used[code] for code, count in enumerate(column.counts))
    return replace(column, levels=tuple(words), counts=tuple(counts))


def _redact_column(column: Column) -> Column:
    if column.kind is Kind.MULTI_SELECT:  # each option occupies a feature index
        options = tuple(f"option {index + 1}" for index in range(len(column.levels)))
        return Column(column.name, column.kind, options, wording=column.wording)
    if column.kind is Kind.TEXT:
        return column
    kind = Kind.NUMBER if column.levels else column.kind
    row_count = max(sum(column.counts) + column.missing_count, 1)
    return Column(
        column.name, kind, missing_count=row_count, wording=column.wording, ranking=column.ranking
    )
