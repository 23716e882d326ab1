"""The split step for a streamed table: a rule that each partition applies to its own rows."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from askwood.data.schema import Schema
from askwood.data.splitting import Splitter, draw_hashed_fractions
from askwood.distributed.backend import Backend
from askwood.io.by_schema import read_for_schema
from askwood.io.options import ReadOptions
from askwood.io.read import IGNORED, Table
from askwood.io.source import PartitionedTable, get_sample_size
from askwood.utils.errors import AskwoodError, Notice, emit_warning
from askwood.workflows.loading import TEST_FRACTION, RowSample, TableLoader, drop_unlabelled_rows
from askwood.workflows.validation import ValidationPlan

TRAIN = 0
VALIDATION = 1
TEST = 2
UNUSED = 3
MIN_HELD_OUT_GROUPS = 30
MAX_PROBED_KEYS = 3
MIN_DISTINCT_FRACTION = 0.25  # of a sampled column, for it to be probed as a subject identifier
PROBE_ROWS = 20_000


def hash_columns(frame: pl.DataFrame, columns: Sequence[str], seed: int) -> np.ndarray:
    """Return a uniform draw from [0, 1) per row, equal for rows that are equal in `columns`."""
    return draw_hashed_fractions(seed, frame[list(columns)].hash_rows().to_numpy())


@dataclass(frozen=True, eq=False)
class HoldoutRule:
    """Assigns each row to `TRAIN`, `VALIDATION` or `TEST`, however the table is partitioned.

    Independent rows are tested if they are in `test_rows`, and early stopping makes its own hashed
    split. Dependent rows have a key, the hash of their group or their negated time. The lowest keys
    are tested, and the next lowest are the validation set of early stopping.
    """

    test_rows: np.ndarray
    seed: int
    options: ReadOptions
    group_columns: tuple[str, ...] = ()
    time_schema: Schema | None = None
    max_test_key: float = -np.inf
    max_validation_key: float = -np.inf

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.group_columns, *(self.time_schema.names if self.time_schema else ()))

    def assign_roles(self, frame: pl.DataFrame, row_indices: np.ndarray) -> np.ndarray:
        if not self.columns:
            return np.where(np.isin(row_indices, self.test_rows), TEST, TRAIN)
        keys = self.compute_keys(frame)
        limits = [keys <= self.max_test_key, keys <= self.max_validation_key]
        roles = np.select(limits, [TEST, VALIDATION], TRAIN)
        if self.time_schema and self.group_columns:
            # A held-out row is late and in a held-out group; other rows of those are unused.
            is_held_out_group = (
                hash_columns(frame, self.group_columns, self.seed) < 2 * TEST_FRACTION
            )
            roles = np.where((roles != TRAIN) == is_held_out_group, roles, UNUSED)
        return roles

    def compute_keys(self, frame: pl.DataFrame) -> np.ndarray:
        if self.time_schema is None:
            return hash_columns(frame, self.group_columns, self.seed)
        [name] = self.time_schema.names
        times = frame[name]
        if times.dtype == pl.String:
            times = read_for_schema(frame[[name]], self.time_schema, options=self.options)[0][name]
        return -times.to_physical().cast(pl.Float64).fill_null(-np.inf).to_numpy()

    def make_splitter(self, frame: pl.DataFrame) -> Splitter:
        """Return the splitter for in-memory validation of the rows of `frame`."""
        splitter = Splitter(seed=self.seed)
        if self.group_columns:
            hashes = hash_columns(frame, self.group_columns, self.seed)
            splitter = replace(splitter, groups=np.unique(hashes, return_inverse=True)[1])
        if self.time_schema:
            ranks = np.unique(-self.compute_keys(frame), return_inverse=True)[1]
            splitter = replace(splitter, times=ranks)
        return splitter


def make_holdout_rule(
    plan: ValidationPlan,
    sample: RowSample,
    options: ReadOptions,
    seed: int,
    needs_validation_set: bool,
) -> HoldoutRule:
    """Set the key limits from `sample`. If it has no reserved rows, no test set is held out."""
    group_columns = plan.key_columns
    if plan.groups is not None and not group_columns:
        group_columns = tuple(plan.data.schema.names)
        emit_warning(
            "No column identifies the nearly equal rows, so only exactly equal rows can be kept "
            "together in a table this large, and the score may be too high. Name one in `group`."
        )
    group_columns = tuple(_select_stored_columns(group_columns, sample.frame))
    rule = HoldoutRule(sample.row_indices[sample.is_reserved], seed, options, group_columns)
    if plan.time_column is not None:
        with warnings.catch_warnings(action="ignore", category=Notice):
            rule = replace(rule, time_schema=plan.table.describe([plan.time_column])[0])
    if not rule.columns:
        return rule
    keys = np.sort(rule.compute_keys(sample.frame))
    limit = -np.inf
    limits = []
    for is_needed in (sample.is_reserved.any(), needs_validation_set):
        if is_needed:
            limit = _find_key_limit(keys[keys > limit], rule)
        limits.append(limit)
    return replace(rule, max_test_key=limits[0], max_validation_key=limits[1])


def _find_key_limit(keys: np.ndarray, rule: HoldoutRule) -> float:
    """Return the limit that holds out `TEST_FRACTION` of the sorted `keys`, or enough groups."""
    distinct = np.unique(keys)
    if len(distinct) < 2:
        unit = "times" if rule.time_schema else "groups"
        raise AskwoodError(
            f"There are too few {unit} to hold any out. Add more, or pass `independent_rows=True`."
        )
    limit = keys[int(TEST_FRACTION * len(keys))]
    if rule.time_schema is None:
        group_count = min(MIN_HELD_OUT_GROUPS, math.ceil(len(distinct) / 4))
        limit = max(limit, distinct[group_count - 1])
    return float(min(limit, distinct[-2]))


def probe_sparse_groups(
    backend: Backend,
    partitioned: PartitionedTable,
    sample: RowSample,
    plan: ValidationPlan,
    load: TableLoader,
    validate: Callable[[Table], ValidationPlan],
) -> ValidationPlan:
    """Detect the duplicates and repeated subjects that a uniform sample mostly separates.

    If a nearly unique key repeats in `sample`, draw a second sample by the hash of that key, which
    keeps its groups whole, and validate that one. Return `plan` with any groups found.
    """
    fraction = min(PROBE_ROWS, get_sample_size(partitioned)) / partitioned.shape[0]
    for columns in _list_repeating_keys(sample.frame, plan.table):
        select = partial(_select_by_hash, columns, fraction)
        frame = pl.concat(
            backend.map("Looking for repeated rows", select, partitioned.list_partitions())
        )
        with warnings.catch_warnings(action="ignore", category=Notice):
            table = drop_unlabelled_rows(load(frame))
            excluded = {**table.excluded_columns, **plan.table.excluded_columns}
            probed = validate(replace(table, excluded_columns=excluded))
        if probed.groups is None:
            continue
        for warning in probed.warnings:
            emit_warning(f"In a sample of {len(frame):,} rows: {warning}")
        excluded = {**plan.table.excluded_columns, **probed.table.excluded_columns}
        return replace(
            probed,
            table=replace(plan.table, excluded_columns=excluded),
            time_column=None,
            warnings=tuple(f"In a sample of {len(frame):,} rows: {w}" for w in probed.warnings),
        )
    return plan


def _list_repeating_keys(frame: pl.DataFrame, table: Table) -> list[list[str]]:
    """List single columns, then the whole row, that are mostly distinct but repeat."""
    identifiers = [
        [column.name]
        for column in frame
        if (column.dtype.is_integer() or column.dtype == pl.String)
        and column.name != table.target
        and table.excluded_columns.get(column.name) != IGNORED
    ]

    def repeats_rarely(columns: list[str]) -> bool:
        return MIN_DISTINCT_FRACTION * len(frame) < frame[columns].n_unique() < len(frame)

    keys = list(filter(repeats_rarely, identifiers))[:MAX_PROBED_KEYS]
    whole_row = _select_stored_columns(table.feature_names, frame)
    return [*keys, whole_row] if whole_row and repeats_rarely(whole_row) else keys


def _select_stored_columns(names: Sequence[str], frame: pl.DataFrame) -> list[str]:
    """Omit the columns that loading derives, such as the ranks of a ranking."""
    return [name for name in names if name in frame.columns]


def _select_by_hash(columns: list[str], fraction: float, frame: pl.DataFrame) -> pl.DataFrame:
    return frame.filter(hash_columns(frame, columns, 0) < fraction)
