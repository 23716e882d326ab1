"""The columns that an ensemble member trains on in one fold, and their conversion to features.

A view has a subset of the schema's features, derived ones included. It may replace a category by
numeric encodings: its frequency, its target means or the rank of its effect. In the final model, a
threshold on an encoding is a set of categories.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.derived_values import sum_by_source_column
from askwood.data.offsets import get_offsets
from askwood.data.schema import Column, Kind, Schema
from askwood.learners.boosting.binned import (
    MAX_STATISTIC_BINS,
    MAX_STATISTIC_CLASSES,
    PRIOR_ROW_COUNT,
    BinnedDataset,
    bin_dataset,
)
from askwood.model.model import Model
from askwood.model.trees import CATEGORICAL_SPLIT, LEAF, MISSING_SPLIT, THRESHOLD_SPLIT, Trees

ENCODING_FOLD_COUNT = 10


class ViewColumn(NamedTuple):
    feature: int  # the index in the full schema
    # Of an encoding: the value of each category and then of a missing one, and those of the rows.
    level_values: np.ndarray | None = None
    row_values: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class FeatureView:
    """All rows, binned. `columns` is None if `binned` has the features of `schema` unchanged."""

    schema: Schema
    binned: BinnedDataset
    columns: Sequence[ViewColumn] | None = None

    @property
    def features(self) -> Sequence[int]:
        """The index in `schema` of each column's feature."""
        if self.columns is None:
            return range(len(self.schema.features))
        return [column.feature for column in self.columns]

    def convert_model(self, model: Model) -> Model:
        """Return a model of the view's columns as one of the features of `schema`."""
        if self.columns is None:
            return model
        trees = model.trees
        for index, column in enumerate(self.columns):
            if column.level_values is not None:
                trees = _convert_thresholds_to_sets(trees, index, column.level_values)
        features = np.array([*self.features, LEAF], np.int32)
        gains = np.bincount(features[:-1], model.extras["column_gain"], len(self.schema.features))
        return replace(
            model,
            schema=self.schema,
            trees=trees._replace(feature=features[trees.feature]),
            extras={**model.extras, "column_gain": sum_by_source_column(self.schema, gains)},
        )


def make_view(
    data: Dataset, columns: Sequence[ViewColumn], max_bins: int | None, n_jobs: int | None
) -> FeatureView:
    """Bin the `columns` of dense `data`."""
    X = np.empty((len(columns), len(data))).T
    descriptions = []
    for index, column in enumerate(columns):
        feature = data.schema.features[column.feature]
        if column.row_values is not None:
            X[:, index] = column.row_values
            descriptions.append(Column(f"x{index}", Kind.NUMBER))
            continue
        X[:, index] = data.X[:, column.feature]
        description = feature.column
        if feature.kind is not description.kind:  # one of several features of its column
            description = Column("", feature.kind, feature.levels)
        descriptions.append(replace(description, name=f"x{index}"))
    view_data = replace(data, schema=Schema(tuple(descriptions), named=False), X=X)
    binned = bin_dataset(view_data, max_bins, data.splitter.seed, n_jobs)
    binned = replace(binned, offsets=get_offsets(data.schema, data.X))
    columns = [column._replace(row_values=None) for column in columns]
    return FeatureView(data.schema, binned, columns)


def encode_categories(
    data: Dataset, features: Sequence[int], train: np.ndarray, rng: np.random.Generator
) -> list[ViewColumn]:
    """Return the frequency and the target means of each of `features`, from the `train` rows.

    A training row's means exclude its own inner fold, which holds all rows of its group.
    """
    groups = data.splitter.groups
    groups = np.arange(len(train)) if groups is None else groups[train]
    inner_folds = rng.integers(ENCODING_FOLD_COUNT, size=groups.max() + 1)[groups]
    weight = np.ones(len(train))
    if data.weight is not None:
        weight = data.weight[train] / data.weight[train].mean()
    targets = [data.y[train]]
    if data.target.output_count > 1:
        labels = np.argsort(-np.bincount(data.y[train]), kind="stable")[:MAX_STATISTIC_CLASSES]
        targets = [data.y[train] == label for label in labels]
    deviations = [weight * (target - np.average(target, weights=weight)) for target in targets]
    columns = []
    for feature in features:
        level_count = len(data.schema.features[feature].levels)
        codes = _get_codes(data, feature)
        sum_by_level = partial(_sum_by_level, codes[train], inner_folds, level_count + 1)
        level_weights, row_weights = sum_by_level(weight)
        columns.append(_discretize(feature, level_weights, codes, train, row_weights))
        for deviation in deviations:
            level_sums, row_sums = sum_by_level(deviation)
            level_means = level_sums / (level_weights + PRIOR_ROW_COUNT)
            row_means = row_sums / (row_weights + PRIOR_ROW_COUNT)
            columns.append(_discretize(feature, level_means, codes, train, row_means))
    return columns


def order_categories(data: Dataset, feature: int, level_scores: np.ndarray) -> ViewColumn:
    """Encode a category by the rank of its score. The last of `level_scores` is for missing."""
    ranks = np.unique(level_scores, return_inverse=True)[1]
    return ViewColumn(feature, ranks, ranks[_get_codes(data, feature)])


def _get_codes(data: Dataset, feature: int) -> np.ndarray:
    """Return each row's level. A missing value has the code after the last level."""
    return np.fmin(data.X[:, feature], len(data.schema.features[feature].levels)).astype(np.intp)


def _sum_by_level(
    codes: np.ndarray, inner_folds: np.ndarray, code_count: int, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each level's total, and for each row that total without the row's inner fold."""
    totals = np.bincount(codes, values, code_count)
    cells = codes * ENCODING_FOLD_COUNT + inner_folds
    return totals, totals[codes] - np.bincount(cells, values)[cells]


def _discretize(
    feature: int,
    level_values: np.ndarray,
    codes: np.ndarray,
    train: np.ndarray,
    train_values: np.ndarray,
) -> ViewColumn:
    """Replace an encoding's values by quantile bins, whose edges lie between the levels' values."""
    distinct = np.unique(level_values)
    quantiles = np.quantile(train_values, np.arange(1, MAX_STATISTIC_BINS) / MAX_STATISTIC_BINS)
    gaps = np.unique(distinct.searchsorted(quantiles, "right"))
    gaps = gaps[(gaps > 0) & (gaps < len(distinct))]
    edges = distinct[gaps - 1] / 2 + distinct[gaps] / 2
    level_bins = edges.searchsorted(level_values).astype(np.uint8)
    row_bins = level_bins[codes]
    row_bins[train] = edges.searchsorted(train_values)
    return ViewColumn(feature, level_bins, row_bins)


def _convert_thresholds_to_sets(trees: Trees, column: int, level_values: np.ndarray) -> Trees:
    """Rewrite the splits on an encoding as prefixes of one ordering of the categories."""
    nodes = np.flatnonzero((trees.feature == column) & (trees.split_type == THRESHOLD_SPLIT))
    if not len(nodes):
        return trees
    ordering = level_values[:-1].argsort(kind="stable").astype(np.int32)
    sizes = level_values[ordering].searchsorted(trees.threshold[nodes], "right")
    sizes, set_indices = np.unique(sizes, return_inverse=True)
    sets = len(trees.members) + np.column_stack((np.zeros_like(sizes), sizes))
    split_type, threshold = trees.split_type.copy(), trees.threshold.copy()
    missing_go_left = trees.missing_go_left.copy()
    missing_go_left[nodes] = level_values[-1] <= threshold[nodes]
    is_empty = sizes[set_indices] == 0
    split_type[nodes] = np.where(is_empty, MISSING_SPLIT, CATEGORICAL_SPLIT)
    threshold[nodes] = np.where(is_empty, 0, len(trees.sets) + set_indices)
    return trees._replace(
        split_type=split_type,
        threshold=threshold,
        missing_go_left=missing_go_left,
        sets=np.concatenate([trees.sets, sets]),
        members=np.concatenate([trees.members, ordering[: max(sizes[-1], 1)]]),
    )
