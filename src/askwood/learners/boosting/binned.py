"""Binning for boosting: the binned dataset, and ordered target statistics of categories.

Feature binning does not use the target, so one `BinnedDataset` serves any parameters and any fold.

Target statistics order the categories of a high-cardinality feature, as in CatBoost. A training
row's statistic comes from the earlier blocks of a random row order, never from its own target. In
the model a category's statistic comes from all rows, so a threshold becomes a set of categories.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol, Self

import numpy as np

from askwood.data.bin_edges import compute_bin_edges
from askwood.data.binning import MAX_BIN_EDGES, BinEdges, bin_columns
from askwood.data.dataset import Dataset
from askwood.data.offsets import get_offsets
from askwood.data.schema import Schema, Target
from askwood.data.sparse import SparseMatrix
from askwood.data.sparse_bins import Bins, bin_sparse_columns
from askwood.data.splitting import Splitter
from askwood.jit.compiler import kernel
from askwood.jit.hashing import draw_uniform, hash_counter
from askwood.jit.struct import Struct
from askwood.learners.boosting.losses import get_loss
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.reduction import Reducer
from askwood.model.model import Link, Model

ROW_ORDER_STREAM = -2  # the hash counter of the row order; trees use the non-negative counters
MAX_STATISTIC_BLOCKS = 64
MAX_STATISTIC_TABLE_SIZE = 2**22  # blocks * categories
MAX_STATISTIC_BINS = 32
MAX_STATISTIC_CLASSES = 8  # each of the most frequent classes gets a statistic
MAX_STATISTIC_OUTPUTS = 32  # as does each of the first columns of a 2-D target
MIN_ROW_WISE_CATEGORIES = 300
PRIOR_ROW_COUNT = 4.0  # the strength of a category's shrinkage towards the mean


class JointTarget(Protocol):
    """The target of a loss that compares rows with each other: queries, or survival times."""

    def take(self, rows: np.ndarray) -> Self:
        """Return a subset. `rows` must be ascending, because the loss relies on the row order."""

    def make_row_set_fields(
        self, data: BinnedDataset, shard_bounds: np.ndarray
    ) -> dict[str, Struct]:
        """Return the `RowSet` fields that the loss's kernels read."""


@dataclass(frozen=True, eq=False)
class BinnedDataset:
    schema: Schema
    target: Target
    bin_edges: BinEdges
    bins: Bins  # uint8 (features, rows); missing values have a feature's highest bin
    codes: dict[int, np.ndarray]  # int32 (rows,) for each feature with too many categories to bin
    y: np.ndarray  # uint16 indices into `target.classes`, or float64 values
    weight: np.ndarray | None
    ids: np.ndarray  # uint32: each row's index in the full table, the key of its random draws
    splitter: Splitter = field(default_factory=Splitter)
    initial_scores: np.ndarray | None = None  # (outputs, rows); they replace the base score
    offsets: np.ndarray | None = None  # (rows,); `initial_scores` already include them
    joint_target: JointTarget | None = (
        None  # with one, `y` serves only target statistics and strata
    )

    def __len__(self) -> int:
        return len(self.y)

    def get_category_codes(self, feature: int) -> np.ndarray:
        """Return each row's category. A missing value has the code after the last category."""
        return self.codes.get(feature, self.bins[feature])

    def take(self, rows: np.ndarray) -> BinnedDataset:
        scores = self.initial_scores
        return replace(
            self,
            bins=self.bins.take(rows, axis=1),
            codes={feature: codes[rows] for feature, codes in self.codes.items()},
            y=self.y[rows],
            weight=None if self.weight is None else self.weight[rows],
            offsets=None if self.offsets is None else self.offsets[rows],
            ids=self.ids[rows],
            splitter=self.splitter.take(rows),
            joint_target=self.joint_target and self.joint_target.take(rows),
            initial_scores=None if scores is None else scores.take(rows, axis=1),
        )


def bin_dataset(
    data: Dataset, max_bins: int | None = None, seed: int = 0, n_jobs: int | None = None
) -> BinnedDataset:
    """Compute bin edges from `data`, and bin it."""
    return bin_with_edges(data, compute_bin_edges(data, max_bins, seed, n_jobs), n_jobs=n_jobs)


def bin_with_edges(
    data: Dataset,
    bin_edges: BinEdges,
    first_row: int = 0,
    n_jobs: int | None = None,
    initial_model: Model | None = None,
) -> BinnedDataset:
    """Bin by existing bin edges. `first_row` is a partition's offset in the full table.

    Boosting on the result starts from the raw scores of `initial_model`, if there is one.
    """
    codes = {
        feature: np.fmin(data.X[:, feature], category_count).astype(np.int32)  # fmin replaces NaN
        for feature, category_count in enumerate(data.schema.category_counts)
        if category_count > MAX_BIN_EDGES + 1
    }
    bin_matrix: Any = bin_sparse_columns if isinstance(data.X, SparseMatrix) else bin_columns
    initial_scores = None
    if initial_model is not None:
        initial_scores = initial_model.compute_raw_scores(data.X, n_jobs=n_jobs).T
    return BinnedDataset(
        schema=data.schema,
        target=data.target,
        bin_edges=bin_edges,
        bins=bin_matrix(data.X, bin_edges, n_jobs),
        codes=codes,
        y=np.ascontiguousarray(data.y, np.uint16 if data.target.classes else np.float64),
        weight=data.weight,
        ids=np.arange(first_row, first_row + len(data), dtype=np.uint32),
        splitter=data.splitter,
        initial_scores=initial_scores,
        offsets=get_offsets(data.schema, data.X),
    )


def concatenate_binned(partitions: Sequence[BinnedDataset]) -> BinnedDataset:
    """Concatenate one or more partitions that have the same bin edges."""
    first = partitions[0]
    weights = [part.weight for part in partitions if part.weight is not None]
    offsets = [part.offsets for part in partitions if part.offsets is not None]
    scores = [part.initial_scores for part in partitions if part.initial_scores is not None]
    return replace(
        first,
        bins=np.concatenate([part.bins for part in partitions], axis=1),
        codes={
            feature: np.concatenate([part.codes[feature] for part in partitions])
            for feature in first.codes
        },
        y=np.concatenate([part.y for part in partitions]),
        weight=np.concatenate(weights) if weights else None,
        offsets=np.concatenate(offsets) if offsets else None,
        ids=np.concatenate([part.ids for part in partitions]),
        initial_scores=np.concatenate(scores, axis=1) if scores else None,
    )


@kernel
def draw_row_order(seed: int, row_ids: np.ndarray) -> np.ndarray:
    """Return each row's position in a random order, as a uniform draw from [0, 1)."""
    draws = np.empty(len(row_ids))
    key = hash_counter(seed, ROW_ORDER_STREAM)
    for row in range(len(row_ids)):
        draws[row] = draw_uniform(key, row_ids[row])
    return draws


@dataclass(frozen=True, eq=False)
class TargetStatistic:
    feature: int
    label: int | None  # the class or the output that it averages, or None for the only output
    bin_edges: np.ndarray
    category_bins: np.ndarray  # uint8 (categories + 1,), from all rows; the last is for missing

    @property
    def bin_count(self) -> int:
        return len(self.bin_edges) + 1

    def bin_rows(self, data: BinnedDataset) -> np.ndarray:
        """Return the bins of rows that were not used for training."""
        return self.category_bins[data.get_category_codes(self.feature)]


def compute_target_statistics(
    data: BinnedDataset,
    params: BoostingParams,
    reducer: Reducer,
    fitted: Sequence[TargetStatistic] | None = None,
) -> tuple[Sequence[TargetStatistic], list[np.ndarray]]:
    """Return the statistics, or the `fitted` ones, and the training rows' bins for each."""
    category_counts = data.schema.category_counts
    if fitted is None:
        features = [f for f in data.schema.search_order if category_counts[f] > params.max_one_hot]
        labels = _select_labels(data, reducer) if features else []
        pairs = [(feature, label) for feature in features for label in labels]
    else:
        pairs = [(statistic.feature, statistic.label) for statistic in fitted]
    if not pairs:
        return (), []
    data = _remove_offsets(data, params)
    row_order = draw_row_order(params.seed, data.ids)
    statistics = []
    columns = []
    for index, (feature, label) in enumerate(pairs):
        if index == 0 or feature != pairs[index - 1][0]:
            code_count = category_counts[feature] + 1
            block_count = min(MAX_STATISTIC_BLOCKS, MAX_STATISTIC_TABLE_SIZE // code_count)
            shape = (block_count + 1, code_count)  # the extra block has the sums over all rows
            blocks = (row_order * block_count).astype(np.intp)
            flat_indices = blocks * code_count + data.get_category_codes(feature)
            # With more cells than rows, only the rows' cells and the last block are evaluated.
            cell_count = shape[0] * code_count
            if len(data) + code_count < cell_count:
                cells = np.concatenate(
                    (flat_indices, np.arange(cell_count - code_count, cell_count))
                )
            else:
                cells = np.arange(cell_count)
            sum_cells = partial(
                _sum_earlier_blocks, flat_indices + code_count, shape, cells, reducer
            )
            counts, total_counts = sum_cells(np.ones(len(data)))
            weights, total_weights = (
                (counts, total_counts) if data.weight is None else sum_cells(data.weight)
            )
            prior_weight = PRIOR_ROW_COUNT * total_weights[-1] / total_counts[-1]
        y = data.y
        if label is not None:
            y = y[:, label] if y.ndim == 2 else (y == label).view(np.uint8)
        sums, totals = sum_cells(y if data.weight is None else y * data.weight)
        means = totals / np.maximum(total_weights, 1e-300)
        deviations = (sums - weights * means[cells // code_count]) / (weights + prior_weight)
        if fitted is None:
            bin_edges = _compute_statistic_edges(deviations[-code_count:-1], counts[-code_count:-1])
        else:
            bin_edges = fitted[index].bin_edges
        bins = np.empty(shape, np.uint8)
        bins.ravel()[cells] = np.searchsorted(bin_edges, deviations)
        bins[:, -1] = len(bin_edges) + 1
        statistics.append(TargetStatistic(feature, label, bin_edges, bins[-1].copy()))
        columns.append(bins.ravel()[flat_indices])
    return statistics if fitted is None else fitted, columns


def _remove_offsets(data: BinnedDataset, params: BoostingParams) -> BinnedDataset:
    """Return a regression target net of its offsets: a residual, or an exposure-weighted rate."""
    if data.offsets is None or data.target.classes:
        return data
    if get_loss(params.loss, data.target).link is not Link.EXP:
        return replace(data, y=data.y - data.offsets)
    exposure = np.exp(data.offsets)
    weight = exposure if data.weight is None else exposure * data.weight
    return replace(data, y=data.y / exposure, weight=weight)


def _select_labels(data: BinnedDataset, reducer: Reducer) -> list[int | None]:
    if data.target.output_count == 1 or data.target.quantiles:
        return [None]
    if data.target.is_multi_output:
        return list(range(min(data.target.output_count, MAX_STATISTIC_OUTPUTS)))
    counts = reducer.sum_integers(np.bincount(data.y, minlength=data.target.output_count))
    return np.argsort(-counts, kind="stable")[:MAX_STATISTIC_CLASSES].tolist()


def _sum_earlier_blocks(
    next_cells: np.ndarray,
    shape: tuple[int, int],
    cells: np.ndarray,
    reducer: Reducer,
    values: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums of `values` in earlier blocks: for each of `cells`, and for each block.

    A cell is a flat index into (blocks, categories). `next_cells` has each row's category in the
    block after its own.
    """
    table, scale, unit = reducer.sum_in_fixed_point(values, next_cells, shape[0] * shape[1])
    table = table.reshape(shape)
    if shape[1] < MIN_ROW_WISE_CATEGORIES:
        table.cumsum(axis=0, out=table)
    else:  # `cumsum` takes one column at a time, which is slow for a wide table
        for block in range(1, len(table)):
            table[block] += table[block - 1]
    return table.ravel()[cells] / scale * unit, table.sum(axis=1) / scale * unit


def _compute_statistic_edges(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return midpoints between the categories' `values` that give bins of similar row counts."""
    distinct, inverse = np.unique(values[counts > 0], return_inverse=True)
    cumulative_counts = np.cumsum(np.bincount(inverse, counts[counts > 0]))
    gaps = np.arange(len(distinct) - 1)
    if len(distinct) > MAX_STATISTIC_BINS:
        ranks = cumulative_counts[-1] * np.arange(1, MAX_STATISTIC_BINS) / MAX_STATISTIC_BINS
        gaps = np.unique(np.minimum(np.searchsorted(cumulative_counts, ranks), gaps[-1]))
    return distinct[gaps] / 2 + distinct[gaps + 1] / 2
