"""Summarizing the columns of each partition, and merging the summaries into one schema."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from askwood.data.encoding import encode_column
from askwood.data.frames import Frame
from askwood.data.numeric_summary import describe_numbers
from askwood.data.schema import Column, Kind, Schema
from askwood.data.schema_inference import (
    NUMERIC_KINDS,
    describe_labels,
    get_kind_from_dtype,
    infer_kind_of_text,
)
from askwood.data.values import CodedValues, Values, as_coded_values
from askwood.data.vocabulary import fold_label, get_word_set
from askwood.utils.errors import AskwoodError
from askwood.utils.limits import MAX_CATEGORIES, check_limit


@dataclass(frozen=True, eq=False)
class ValueCounts(CodedValues):
    """A column's labels and their frequencies. It stands for all rows, but has each code once."""

    frequencies: list[int] = field(default_factory=list)
    row_count: int = 0

    def __len__(self) -> int:
        return self.row_count

    def counts(self) -> list[int]:
        return self.frequencies


type ColumnSummary = Column | ValueCounts  # for numbers and dates, or for labels


def summarize_columns(frame: Frame, sample_schema: Schema | None) -> list[ColumnSummary]:
    """Summarize one partition. `sample_schema`, if given, fixes each column's kind."""
    names = frame.column_names()
    if frame.matrix is not None and sample_schema is None:
        return [*describe_numbers(frame.matrix(), names, [None] * len(names))]
    columns = sample_schema.columns if sample_schema else [None] * len(names)
    return [
        _summarize_column(name, frame.column(index), columns[index])
        for index, name in enumerate(names)
    ]


def merge_summaries(
    name: str,
    summaries: Sequence[ColumnSummary],
    row_counts: list[int],
    sample_column: Column | None,
) -> Column:
    """Describe a whole column. One of numbers or dates still needs `add_value_distribution`."""
    row_count = sum(row_counts)
    labelled = [part for part in summaries if isinstance(part, ValueCounts) and part.labels]
    numeric = [part for part in summaries if isinstance(part, Column)]
    with_range = [part for part in numeric if part.low is not None]
    mixes_labels_and_numbers = with_range and any(any(part.frequencies) for part in labelled)
    mixes_dates_and_numbers = len({part.kind is Kind.DATE for part in with_range}) > 1
    if mixes_labels_and_numbers or mixes_dates_and_numbers:
        raise AskwoodError(
            f"Column {name!r} holds different types of value in different partitions. "
            "Give it one type throughout."
        )
    if sample_column and sample_column.levels:
        return _recount_levels(sample_column, _merge_value_counts(name, labelled, row_count))
    if labelled and not with_range:
        value_counts = _merge_value_counts(name, labelled, row_count)
        if text_kind := infer_kind_of_text(value_counts):
            return _describe_numeric_text(name, value_counts, text_kind)
        column = describe_labels(name, value_counts, get_kind_from_dtype(value_counts))
        if column.levels:
            return column
    with_values = [
        part
        for part, size in zip(summaries, row_counts, strict=True)
        if isinstance(part, Column) and part.missing_count < size
    ]
    kinds = {part.kind for part in with_values or numeric}
    return replace(
        sample_column or Column(name, Kind.NUMBER),
        kind=next((kind for kind in (Kind.DATE, Kind.INTEGER) if kinds == {kind}), Kind.NUMBER),
        low=min((part.low for part in with_range if part.low is not None), default=None),
        high=max((part.high for part in with_range if part.high is not None), default=None),
        missing_count=sum(
            part.missing_count if isinstance(part, Column) else len(part) for part in summaries
        ),
    )


def add_value_distribution(column: Column, sample: np.ndarray, row_count: int) -> Column:
    """Add representative values and their counts, from the column's values in `sample_rows`."""
    if column.low is None:
        return column
    sampled = describe_numbers(sample[:, None], [column.name], [column.kind])[0]
    present_count = row_count - column.missing_count
    if not sampled.representative_values:
        return replace(column, representative_values=(column.low,), counts=(present_count,))
    scale = present_count / (len(sample) - sampled.missing_count)
    return replace(
        column,
        resolution=sampled.resolution,
        representative_values=sampled.representative_values,
        counts=tuple(round(count * scale) for count in sampled.counts),
    )


def _summarize_column(name: str, values: Values, sample_column: Column | None) -> ColumnSummary:
    kind = sample_column.kind if sample_column else get_kind_from_dtype(values)
    if kind in NUMERIC_KINDS or (kind is None and not isinstance(values, CodedValues)):
        numbers = encode_column(values, sample_column or Column(name, kind or Kind.NUMBER), [])
        return describe_numbers(numbers.T, [name], [None if kind is Kind.INTEGER else kind])[0]
    values = as_coded_values(values)
    _check_level_count(name, len(values.labels))
    return ValueCounts(
        values.labels,
        np.arange(len(values.labels)),
        values.ordered,
        frequencies=values.counts(),
        row_count=len(values),
        categorical=values.categorical,
    )


def _describe_numeric_text(name: str, value_counts: ValueCounts, kind: Kind) -> Column:
    """Describe a text column whose values are all numbers or all ISO dates."""
    values = encode_column(value_counts, Column(name, kind), [])[0]
    counts = np.array(value_counts.frequencies)
    is_present = ~np.isnan(values) & (counts > 0)
    column = describe_numbers(values[is_present, None], [name], [kind])[0]
    return replace(column, missing_count=len(value_counts) - int(counts[is_present].sum()))


def _merge_value_counts(name: str, parts: Sequence[ValueCounts], row_count: int) -> ValueCounts:
    ordered = [part for part in parts if part.ordered]
    if any(part.labels != ordered[0].labels for part in ordered):
        raise AskwoodError(
            f"Column {name!r} is ordered, but its categories differ between partitions. "
            "Give every partition the same categories."
        )
    totals: Counter[Any] = Counter()
    for part in parts:
        totals.update(dict(zip(part.labels, part.frequencies, strict=True)))
        _check_level_count(name, len(totals))
    return ValueCounts(
        list(totals),
        np.arange(len(totals)),
        bool(ordered),
        frequencies=list(totals.values()),
        row_count=row_count,
        categorical=any(part.categorical for part in parts),
    )


def _recount_levels(column: Column, value_counts: ValueCounts) -> Column:
    """Count a sampled column's levels in all rows, adding categories that the sample lacked."""
    labels = value_counts.labels
    if column.kind is Kind.CATEGORY:
        # Among spellings of one label, the last and so the most frequent is kept.
        by_frequency = sorted(zip(value_counts.frequencies, map(str, labels), labels, strict=True))
        spellings = {fold_label(label): label for count, _, label in by_frequency if count}
        new_keys = spellings.keys() - column.folded_codes.keys() - get_word_set("blank")
        levels = [*column.levels, *map(spellings.__getitem__, new_keys)]
        column = replace(column, levels=tuple(sorted(levels)))
    encoded = encode_column(value_counts, column, [])
    is_present = ~np.isnan(encoded[0])
    codes = encoded[:, is_present].astype(np.int64)
    frequencies = np.array(value_counts.frequencies, np.int64)[is_present]
    if column.kind is Kind.MULTI_SELECT:
        counts = codes @ frequencies
    else:
        counts = np.bincount(codes[0], frequencies, len(column.levels)).astype(np.int64)
    missing_count = len(value_counts) - int(frequencies.sum())
    return replace(column, counts=tuple(counts.tolist()), missing_count=missing_count)


def _check_level_count(name: str, level_count: int) -> None:
    check_limit(
        f"different values in {name!r}", level_count, MAX_CATEGORIES, "Leave the column out."
    )
