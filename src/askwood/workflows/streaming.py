"""The fit step for a streamed table: boost all training rows, one partition at a time."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from askwood.data.dataset import Dataset
from askwood.data.schema import Schema, Target
from askwood.distributed.backend import Backend, BinningTask, Partitions, Rows
from askwood.distributed.errors import ClusterError, WorkerLostError
from askwood.distributed.passes import (
    compute_bin_layout,
    count_rows,
    encode_partition,
    plan_binning,
)
from askwood.io.by_schema import read_for_schema
from askwood.io.options import ReadOptions
from askwood.io.partitions import Partition
from askwood.io.source import PartitionedTable
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.result import BoostingResult
from askwood.model.model import Model
from askwood.model_selection.boosters import apply_config
from askwood.model_selection.config import SearchConfig
from askwood.utils.errors import AskwoodError, Notice, emit_warning
from askwood.utils.limits import MAX_CATEGORIES, check_limit
from askwood.workflows.holdout import TEST, TRAIN, VALIDATION, HoldoutRule
from askwood.workflows.loading import RowSample, TableLoader

MAX_WORKER_LOSSES = 3
UNFINISHED_FILE = "unfinished.askwood"


class LabelMap(NamedTuple):
    """Every distinct cell of a text target, and the label that it is read as."""

    cells: pl.Series
    labels: pl.Series


@dataclass(frozen=True)
class PartitionReader:
    """Reads a partition as prediction would, and drops the rows whose target is missing."""

    schema: Schema
    target: Target
    label_map: LabelMap | None
    options: ReadOptions

    def read_target(self, frame: pl.DataFrame) -> pl.Series:
        y = frame[self.target.name]
        if self.label_map:
            dtype = self.label_map.labels.dtype
            y = y.replace_strict(*self.label_map, default=None, return_dtype=dtype)
        if self.target.missing_codes and y.dtype.is_numeric():
            y = y.set(y.cast(pl.Float64).is_in(list(map(float, self.target.missing_codes))), None)
        return y.fill_nan(None) if y.dtype.is_float() else y

    def read_rows(self, frame: pl.DataFrame, with_features: bool = True) -> Rows:
        y = self.read_target(frame)
        if y.has_nulls():
            frame = frame.filter(y.is_not_null())
            y = y.drop_nulls()
        if with_features and len(y):
            return Rows(read_for_schema(frame, self.schema, options=self.options)[0], y)
        return Rows(frame, y)


class StreamedTraining:
    """Counts and describes a streamed table, then boosts its training rows.

    The column types come from `schema`, which was inferred from the sample. The passes over the
    partitions only extend its ranges, categories and counts.
    """

    def __init__(
        self,
        backend: Backend,
        partitioned: PartitionedTable,
        sample: RowSample,
        rule: HoldoutRule,
        reader: PartitionReader,
        config: SearchConfig,
        order_classes: Callable[[Dataset], Dataset],
    ) -> None:
        self._backend = backend
        self._partitioned = partitioned
        self._sample = sample
        self._rule = rule
        self._reader = reader
        self._params = apply_config(BoostingParams(oblivious=config.model == "oblivious"), config)
        target = reader.target
        all_rows = count_rows(backend, self._select_partitions(None), target.task)
        target = replace(target, classes=all_rows.target.classes)
        target = order_classes(self._encode_sample(TRAIN, reader.schema, target)).target
        train_rows = count_rows(backend, self._select_partitions(TRAIN), target.task)
        self._train_rows = replace(train_rows, target=target)
        self._layout = compute_bin_layout(backend, self._train_rows, self._params, reader.schema)
        self.row_count = all_rows.row_count
        self.train_row_count = train_rows.row_count
        self.class_sizes = tuple(all_rows.class_sizes[label] for label in target.classes)

    def get_train_sample(self) -> Dataset:
        return self._encode_sample(TRAIN, self._layout.schema, self._layout.target)

    def get_test_set(self) -> Dataset:
        return self._encode_sample(TEST, self._layout.schema, self._layout.target)

    def fit_booster(self) -> Model:
        backend = self._backend
        validation = None
        if self._rule.max_validation_key > self._rule.max_test_key:
            counts = count_rows(
                backend, self._select_partitions(VALIDATION), self._layout.target.task
            )
            validation = plan_binning(backend, counts, self._layout)
        train = plan_binning(backend, self._train_rows, self._layout)
        return _boost_with_retries(backend, train, validation, self._params).model

    def _encode_sample(self, role: int, schema: Schema, target: Target) -> Dataset:
        frame = self._sample.frame
        with warnings.catch_warnings(action="ignore", category=Notice):  # about unseen values
            has_role = self._rule.assign_roles(frame, self._sample.row_indices) == role
            frame = frame.filter(
                has_role & self._reader.read_target(frame).is_not_null().to_numpy()
            )
            if frame.is_empty():
                raise AskwoodError(
                    f"Too few rows have a value for {target.name!r} to test a model."
                )
            data = encode_partition(
                self._reader.read_rows(frame), range(len(frame)), schema, target
            )
            return replace(data, splitter=self._rule.make_splitter(frame))

    def _select_partitions(self, role: int | None) -> Partitions:
        """Return lazy readers of the rows with `role`, or of all rows for None."""

        def list_readers(feature_names: list[str]) -> list[Partition]:
            columns = dict.fromkeys([*feature_names, self._reader.target.name, *self._rule.columns])
            if not columns.keys() <= set(self._sample.frame.columns):  # some are derived
                columns = dict.fromkeys(self._sample.frame.columns)
            read = partial(_read_partition, self._reader, self._rule, role, bool(feature_names))
            pairs = zip(
                self._partitioned.list_partitions([*columns]),
                self._partitioned.row_ranges,
                strict=True,
            )
            return [
                Partition(partition.name, partial(read, partition.source, rows))
                for partition, rows in pairs
            ]

        return Partitions(list_readers(list(self._reader.schema.names)), list_readers([]))


def _read_partition(
    reader: PartitionReader,
    rule: HoldoutRule,
    role: int | None,
    with_features: bool,
    read: Callable[[], pl.DataFrame],
    rows: range,
) -> Rows:
    frame = read()
    if role is not None:
        frame = frame.filter(rule.assign_roles(frame, np.arange(rows.start, rows.stop)) == role)
    return reader.read_rows(frame, with_features)


def check_streamable(partitioned: PartitionedTable, config: SearchConfig) -> None:
    if config.time_budget is not None:
        option = "`time_budget`"
    elif config.effort != "normal":
        option = f"`effort={config.effort!r}`"
    elif config.model not in ("auto", "boost", "oblivious"):
        option = f"`model={config.model!r}`"
    else:
        return
    raise AskwoodError(
        f"{option} cannot be sharded, and a directory of {partitioned.shape[0]:,} rows is learned "
        "a batch at a time. Leave it out, or save the rows as one file if they fit in memory."
    )


def read_label_map(
    backend: Backend, partitioned: PartitionedTable, sample: RowSample, name: str, load: TableLoader
) -> LabelMap | None:
    """List every cell of a text target, however rare. Other targets need no map."""
    if sample.frame[name].dtype != pl.String:
        return None
    partial_lists = backend.map(
        "Listing the classes", _list_distinct, partitioned.list_partitions([name])
    )
    cells = _list_distinct(pl.concat(partial_lists))
    with warnings.catch_warnings(action="ignore", category=Notice):  # already given for the sample
        typed = load(pl.concat([sample.frame, cells], how="diagonal")).frame[name]
    return LabelMap(cells[name], typed.tail(len(cells)))


def _list_distinct(column: pl.DataFrame) -> pl.DataFrame:
    cells = column.to_series().drop_nulls().unique()
    check_limit(
        f"different values in {cells.name!r}", len(cells), MAX_CATEGORIES, "Save it as numbers."
    )
    return cells.sort().to_frame()


def _boost_with_retries(
    backend: Backend, train: BinningTask, validation: BinningTask | None, params: BoostingParams
) -> BoostingResult:
    """After a worker is lost, the others reread its rows and resume from the finished rounds."""
    start = None
    loss_count = 0
    while True:
        try:
            return backend.boost(train, validation, params, start)
        except ClusterError as error:
            error.finished = start = error.finished or start
            loss_count += 1
            if not isinstance(error, WorkerLostError) or loss_count == MAX_WORKER_LOSSES:
                raise
            emit_warning(
                f"{error} Continuing from {start.round_count if start else 0:,} finished rounds."
            )


@contextlib.contextmanager
def save_unfinished_on_failure(output_directory: Path) -> Iterator[None]:
    """If the cluster fails permanently, save the finished rounds as a model."""
    try:
        yield
    except ClusterError as error:
        if error.finished is None:
            raise
        error.finished.model.save(path := output_directory / UNFINISHED_FILE)
        round_count = error.finished.round_count
        raise ClusterError(f"{error} The {round_count:,} finished rounds are in {path}.") from error
