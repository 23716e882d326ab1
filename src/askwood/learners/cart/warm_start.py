"""Adding trees to a fitted forest. A tree depends only on the data, the seed and its index."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.schema import Column, Schema
from askwood.learners.cart.params import ForestParams
from askwood.model.model import Model
from askwood.model.trees import Trees, concatenate_trees

type GrowFunction = Callable[[Dataset, ForestParams, range], tuple[Trees, np.ndarray]]


class ForestState(NamedTuple):
    """A forest, with what is needed to add trees to it."""

    trees: Trees
    gains: np.ndarray  # as `grow_forest_with_gains` returns them
    # The node values before division by the tree count, which rounds them. None if not kept.
    undivided_values: np.ndarray | None
    seed: int
    sample_keys: frozenset[tuple]  # one per distinct way in which the trees drew their rows


def extend_forest(
    data: Dataset,
    params: ForestParams,
    start: ForestState | None,
    grow_trees: GrowFunction,
    keeps_values: bool,
) -> ForestState:
    """Grow the trees that `start` lacks. `keeps_values` makes a later extension bit-exact."""
    tree_indices = range(start.trees.n_trees if start else 0, params.n_estimators)
    sample_keys = frozenset({compute_sample_key(data, params)})
    if start and not tree_indices:
        return start
    if not (start or keeps_values):
        return ForestState(*grow_trees(data, params, tree_indices), None, params.seed, sample_keys)
    trees, gains = grow_trees(data, replace(params, n_estimators=1), tree_indices)
    if start:
        values = start.undivided_values
        if values is None:
            values = start.trees.value * start.trees.n_trees
        trees = concatenate_trees([start.trees._replace(value=values), trees])
        gains = np.concatenate((start.gains, gains))
        if len(gains) < trees.n_trees:  # only some trees recorded theirs
            gains = gains[:0]
        sample_keys |= start.sample_keys
    averaged = trees._replace(value=trees.value / params.n_estimators)
    return ForestState(averaged, gains, trees.value, params.seed, sample_keys)


def merge_schemas(model: Model, inferred: Schema) -> Schema:
    """Keep the columns that `model` uses, and take the others from `inferred`.

    A pickled model has lost the levels of the columns that it does not use.
    """
    inferred_columns = {column.name: column for column in inferred.columns}
    columns = list(model.schema.columns)
    for index, column in enumerate(columns):
        candidate = inferred_columns.get(column.name, column)
        keeps_indices = _count_features(candidate) == _count_features(column)
        if keeps_indices and index not in model.used_columns:
            columns[index] = candidate
    return replace(model.schema, columns=tuple(columns))


def _count_features(column: Column) -> int:
    return len(Schema((column,)).features)


def compute_sample_key(data: Dataset, params: ForestParams) -> tuple:
    """Identify the rows, by their targets and weights, and the parameters that draw them."""
    arrays = (array for array in (data.y, data.weight) if array is not None)
    checksums = (zlib.crc32(np.ascontiguousarray(array).data) for array in arrays)
    return (params.seed, params.bootstrap, params.max_samples, len(data), *checksums)
