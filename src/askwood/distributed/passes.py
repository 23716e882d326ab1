"""The passes over a table's partitions that precede boosting.

They count the rows, summarize the columns, find rare values if the table is large, and bin the
rows. Every sample is drawn by global row index, so the schema and the bin edges are those that the
table would get in memory.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from askwood.data.bin_edges import SAMPLE_ROWS, compute_bin_edges_from_sample
from askwood.data.binning import BinEdges
from askwood.data.calendar import SchemaExtender, select_calendar_parts, select_calendar_rows
from askwood.data.dataset import Dataset, check_weights
from askwood.data.derived_values import append_derived_features
from askwood.data.distinct_values import (
    DistinctValues,
    find_distinct_values,
    merge_distinct_values,
)
from askwood.data.encoding import encode_features
from askwood.data.frames import Frame, as_frame
from askwood.data.numeric_summary import select_sample_rows
from askwood.data.sampling import select_lowest_hash_rows
from askwood.data.schema import Label, Schema, Target, Task
from askwood.data.target import (
    encode_known_target,
    encode_target,
    extract_target,
    find_classes,
    map_class_indices,
)
from askwood.data.values import CodedValues, Values
from askwood.data.weights import apply_class_weights, drop_zero_weight_rows
from askwood.distributed.backend import (
    Backend,
    BinningTask,
    Partitions,
    Rows,
    split_rows_by_partition,
)
from askwood.distributed.column_summaries import (
    ColumnSummary,
    add_value_distribution,
    merge_summaries,
    summarize_columns,
)
from askwood.io.partitions import compute_row_ranges
from askwood.learners.boosting.binned import BinnedDataset, bin_with_edges
from askwood.learners.boosting.params import BoostingParams
from askwood.model.model import Model
from askwood.utils.errors import AskwoodError
from askwood.utils.limits import MAX_ROWS, check_limit


@dataclass(frozen=True)
class RowCounts:
    """A partitioned table with its counts, which exclude rows of zero weight."""

    partitions: Partitions
    row_ranges: Sequence[range]
    target: Target
    class_sizes: Mapping[Label, int]
    class_weights: Mapping[Label, float] | None = None

    @property
    def row_count(self) -> int:
        return self.row_ranges[-1].stop


class BinLayout(NamedTuple):
    """Everything that a worker needs to bin its rows as all other workers do."""

    schema: Schema
    target: Target
    bin_edges: BinEdges
    initial_model: Model | None = None  # a warm start continues from its raw scores


class _PartitionSummary(NamedTuple):
    column_names: list[str]
    has_names: bool
    columns: list[ColumnSummary]
    sample: list[Values]  # one entry per column
    sample_weight: np.ndarray | None
    sample_labels: Values

    def make_sample_frame(self) -> Frame:
        shape = (len(self.sample[0]), len(self.column_names))
        return Frame(self.column_names, shape, self.sample.__getitem__)


def count_rows(backend: Backend, partitions: Partitions, task: Task) -> RowCounts:
    """Count the rows of each partition and class, reading only the labels and weights."""
    results = backend.map("Counting rows", partial(_count_partition, task), partitions.labels_only)
    target_names, row_counts, class_counts = zip(*results, strict=True)
    if not sum(row_counts):
        raise AskwoodError("The table has no rows to learn from, or none with any weight.")
    check_limit("rows", sum(row_counts), MAX_ROWS, "Learn from a sample.")
    target = Target(target_names[0])
    class_sizes: Counter[Label] = Counter()
    for counts in class_counts:
        class_sizes.update(counts)  # unlike addition, this keeps counts of zero
    if task is Task.CLASSIFICATION:
        labels = CodedValues(list(class_sizes), np.arange(len(class_sizes)))
        target = encode_target(target.name, labels, task)[0]
    return RowCounts(partitions, compute_row_ranges(row_counts), target, class_sizes)


def compute_bin_layout(
    backend: Backend,
    table: RowCounts,
    params: BoostingParams,
    sample_schema: Schema | None = None,
    extend_schema: SchemaExtender = select_calendar_parts,
) -> BinLayout:
    """Infer the schema and the bin edges.

    `sample_schema`, if given, fixes each column's kind. `extend_schema` adds the derived features.
    """
    edge_rows = select_lowest_hash_rows(params.seed, table.row_count, SAMPLE_ROWS)
    distribution_rows = select_sample_rows(table.row_count)
    calendar_rows = select_calendar_rows(table.row_count)
    sampled_rows = np.unique(np.concatenate((edge_rows, distribution_rows, calendar_rows)))
    partitions = table.partitions.with_features
    results = backend.map(
        "Reading the columns",
        partial(_summarize_partition, table.class_weights, sample_schema),
        partitions,
        table.row_ranges,
        split_rows_by_partition(sampled_rows, table.row_ranges),
    )
    summaries = [summary for summary in results if summary]
    schema = _merge_schema(summaries, table, sample_schema)

    sampled = [summary for summary in summaries if len(summary.sample[0])]
    X = np.concatenate([encode_features(part.make_sample_frame(), schema) for part in sampled])
    columns = list(schema.columns)
    distribution_sample = X[sampled_rows.searchsorted(distribution_rows)]
    for feature, values in zip(schema.features, distribution_sample.T, strict=True):
        columns[feature.source] = add_value_distribution(feature.column, values, table.row_count)
    target = table.target
    y = np.concatenate(
        [encode_known_target(target, target.name, part.sample_labels) for part in sampled]
    )
    sample = Dataset(Schema(tuple(columns), schema.named), target, X, y)
    schema = extend_schema(sample.take(sampled_rows.searchsorted(calendar_rows)), table.row_count)
    X = append_derived_features(schema, X)

    def scan_table(features: list[int]) -> list[DistinctValues]:
        scan = partial(_find_partition_values, schema, features, backend.n_jobs)
        by_partition = backend.map("Finding rare values", scan, partitions, table.row_ranges)
        return [merge_distinct_values(values) for values in zip(*by_partition, strict=True)]

    edge_indices = sampled_rows.searchsorted(np.sort(edge_rows))
    weights = [part.sample_weight for part in sampled if part.sample_weight is not None]
    bin_edges = compute_bin_edges_from_sample(
        schema,
        X[edge_indices],
        np.concatenate(weights)[edge_indices] if weights else None,
        params.max_bins,
        params.n_jobs,
        scan_table if table.row_count > SAMPLE_ROWS else None,
    )
    return BinLayout(schema, table.target, bin_edges)


def plan_binning(backend: Backend, table: RowCounts, layout: BinLayout) -> BinningTask:
    """Return the task that bins the non-empty partitions."""
    map_class_indices(table.target, layout.target)  # rejects a new class before X is read
    indices = [index for index, row_range in enumerate(table.row_ranges) if row_range]
    return BinningTask(
        partial(_bin_partition, layout, table.class_weights, backend.n_jobs),
        [table.partitions.with_features[index] for index in indices],
        [table.row_ranges[index] for index in indices],
    )


def encode_partition(rows: Rows, row_range: range, schema: Schema, target: Target) -> Dataset:
    frame, target_name, labels, weight = _read_partition(rows, row_range)
    X = encode_features(frame, schema)
    return Dataset(schema, target, X, encode_known_target(target, target_name, labels), weight)


def _merge_schema(
    summaries: Sequence[_PartitionSummary], table: RowCounts, sample_schema: Schema | None
) -> Schema:
    names = summaries[0].column_names
    if any(summary.column_names != names for summary in summaries):
        raise AskwoodError("The table's partitions have different columns. Give each the same.")
    row_counts = [len(row_range) for row_range in table.row_ranges if row_range]
    columns = (
        merge_summaries(
            name,
            [summary.columns[index] for summary in summaries],
            row_counts,
            sample_schema.columns[index] if sample_schema else None,
        )
        for index, name in enumerate(names)
    )
    return Schema(tuple(columns), summaries[0].has_names)


def _count_partition(task: Task, rows: Rows) -> tuple[str, int, Counter[Label]]:
    """Return the target's name, the row count and the class sizes."""
    name, all_labels = extract_target(rows.y)
    weight = _check_partition_weights(rows.weight, len(all_labels))
    labels = drop_zero_weight_rows(None, all_labels, weight)[1]
    class_sizes: Counter[Label] = Counter()
    if len(labels) < len(all_labels) and task is Task.CLASSIFICATION:
        # A class may have only rows of zero weight.
        class_sizes.update(dict.fromkeys(find_classes(name, all_labels).classes, 0))
    if len(labels):
        target, y = encode_target(name, labels, task)
        sizes = np.bincount(y).tolist() if target.classes else []
        class_sizes.update(dict(zip(target.classes, sizes, strict=True)))
    return name, len(labels), class_sizes


def _summarize_partition(
    class_weights: Mapping[Label, float] | None,
    sample_schema: Schema | None,
    rows: Rows,
    row_range: range,
    sample_offsets: np.ndarray,
) -> _PartitionSummary | None:
    frame, target_name, labels, weight = _read_partition(rows, row_range)
    if not row_range:
        return None
    if not frame.shape[1]:
        raise AskwoodError("The table has no columns to learn from.")
    weight = None if weight is None else weight[sample_offsets]
    if class_weights:
        local_target, y = encode_target(target_name, labels, Task.CLASSIFICATION)
        factors = _order_class_weights(class_weights, local_target)
        weight = apply_class_weights(weight, factors, y[sample_offsets])
    return _PartitionSummary(
        column_names=frame.column_names(),
        has_names=frame.names is not None,
        sample=[frame.column(index)[sample_offsets] for index in range(frame.shape[1])],
        columns=summarize_columns(frame, sample_schema),
        sample_weight=weight,
        sample_labels=labels[sample_offsets],
    )


def _find_partition_values(
    schema: Schema, features: list[int], n_jobs: int | None, rows: Rows, row_range: range
) -> list[DistinctValues]:
    if not row_range:
        return [np.empty(0)] * len(features)
    columns = frozenset(source for index in features for source in schema.features[index].sources)
    X = encode_features(_read_partition(rows, row_range)[0], schema, columns)
    return find_distinct_values(X, features, n_jobs)


def _bin_partition(
    layout: BinLayout,
    class_weights: Mapping[Label, float] | None,
    n_jobs: int | None,
    rows: Rows,
    row_range: range,
) -> BinnedDataset:
    data = encode_partition(rows, row_range, layout.schema, layout.target)
    if class_weights:
        factors = _order_class_weights(class_weights, data.target)
        data = replace(data, weight=apply_class_weights(data.weight, factors, data.y))
    return bin_with_edges(data, layout.bin_edges, row_range.start, n_jobs, layout.initial_model)


def _read_partition(rows: Rows, row_range: range) -> tuple[Frame, str, Values, np.ndarray | None]:
    """Return the features, target name, labels and weights of the rows of positive weight."""
    frame = as_frame(rows.X)
    target_name, labels = extract_target(rows.y)
    if frame.shape[0] != len(labels):
        raise AskwoodError(
            f"X has {frame.shape[0]} rows but y has {len(labels)}. Partition them alike."
        )
    weight = _check_partition_weights(rows.weight, len(labels))
    frame, labels, weight = drop_zero_weight_rows(frame, labels, weight)
    if len(labels) != len(row_range):
        raise AskwoodError(
            "The rows changed between two passes over them. "
            "Persist or save the table, and try again."
        )
    return frame, target_name, labels, weight


def _check_partition_weights(sample_weight: Any, row_count: int) -> np.ndarray | None:
    """Like `check_weights`, except that all of one partition's weights may be zero."""
    if sample_weight is None:
        return None
    weight = np.asarray(sample_weight)
    if weight.shape == (row_count,) and (weight == 0).all():
        return weight
    return check_weights(weight, row_count)


def _order_class_weights(class_weights: Mapping[Label, float], target: Target) -> np.ndarray:
    return np.array([class_weights.get(label, 0.0) for label in target.classes])
