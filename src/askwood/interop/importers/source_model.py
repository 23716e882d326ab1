"""The library-independent form of an imported model, and its conversion to `Trees`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from askwood.data.schema import Label
from askwood.model.model import Link
from askwood.model.trees import (
    CATEGORICAL_SPLIT,
    LEAF,
    MISSING_SPLIT,
    THRESHOLD_SPLIT,
    Trees,
    make_trees,
)
from askwood.utils.errors import AskwoodError

type LevelsByColumn = Mapping[int, Sequence[Label]]


@dataclass(frozen=True)
class SourceTree:
    """Parallel node arrays, root first. `x <= threshold`, or set membership, goes left."""

    left: np.ndarray  # negative at a leaf
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    weight: np.ndarray
    value: np.ndarray  # (nodes, width); read only at leaves
    output: int = 0
    sets: Mapping[int, np.ndarray] = field(default_factory=dict)  # level indices by node


@dataclass(frozen=True, kw_only=True)
class SourceModel:
    trees: Sequence[SourceTree]
    base: np.ndarray
    link: Link
    column_count: int
    column_names: Sequence[str] | None
    # The source library's predictions or probabilities for a matrix of numbers and level indices.
    predict: Callable[[np.ndarray], np.ndarray]
    learner: str = "boost"
    classes: Sequence[Label] = ()
    categories: LevelsByColumn = field(default_factory=dict)
    ordered_categories: LevelsByColumn = field(default_factory=dict)
    wordings: Mapping[str, str] = field(default_factory=dict)
    has_midpoint_thresholds: bool = True  # False if each lies just below a training value
    accepts_missing: bool = True
    accepts_sparse: bool = True  # False if the library reads implicit entries as missing
    decision_threshold: float = 0.5
    sum_dtype: type[np.floating] = np.float64  # in which the source library adds leaf values


def make_import_error(subject: str, hint: str = "") -> AskwoodError:
    return AskwoodError(f"askwood cannot import {subject}. {hint}".strip())


def get_declared_categories(data: Any) -> dict[str, list[Label]]:
    """Return the levels of a pandas frame's categorical columns, in code order."""
    dtypes = zip(getattr(data, "columns", ()), getattr(data, "dtypes", ()), strict=False)
    return {
        str(name): dtype.categories.tolist() for name, dtype in dtypes if str(dtype) == "category"
    }


def decode_levels(X: np.ndarray, levels_by_column: LevelsByColumn, dtype: type) -> np.ndarray:
    """Return a copy of `X` in which level indices are replaced by the levels."""
    decoded: np.ndarray = X.astype(dtype)
    for column, levels in levels_by_column.items():
        decoded[:, column] = np.array([*levels, np.nan], dtype)[_get_codes(X[:, column])]
    return decoded


def make_pandas_frame(X: np.ndarray, names: Sequence[str] | None, categories: Mapping) -> Any:
    """Return `X` as a frame in which the level indices of `categories` form categoricals."""
    import pandas as pd

    columns = {
        name: pd.Categorical.from_codes(_get_codes(values), categories[index])
        if index in categories
        else values
        for index, (name, values) in enumerate(zip(names or range(X.shape[1]), X.T, strict=True))
    }
    return pd.DataFrame(columns)


def _get_codes(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values, nan=-1).astype(np.intp)


def widen_float32_threshold(threshold: np.ndarray) -> np.ndarray:
    """Return the largest float64 that is at most `threshold` after rounding to float32."""
    with np.errstate(over="ignore"):
        below = threshold.astype(np.float32)
        below = np.where(below > threshold, np.nextafter(below, np.float32(-np.inf)), below)
        midpoint = (below.astype(np.float64) + np.nextafter(below, np.float32(np.inf))) / 2
        return np.where(
            midpoint.astype(np.float32) == below, midpoint, np.nextafter(midpoint, -np.inf)
        )


def unpack_bitset(words: np.ndarray) -> np.ndarray:
    """Return the indices of the set bits in an array of 32-bit words."""
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))


def convert_trees(source_trees: Sequence[SourceTree]) -> Trees:
    """Renumber nodes breadth first, and give each internal node the mean of its leaves."""
    starts = np.cumsum([0, *(len(tree.left) for tree in source_trees)])
    tree_index = np.repeat(np.arange(len(source_trees)), np.diff(starts))
    left, right, feature, threshold, missing_left, weight, value = (
        np.concatenate([getattr(tree, name) for tree in source_trees])
        for name in ("left", "right", "feature", "threshold", "missing_left", "weight", "value")
    )
    is_internal = left >= 0
    missing_left = missing_left.astype(bool)
    children = np.column_stack((left, right)) + starts[tree_index, None]
    sets = {
        start + node: members
        for start, tree in zip(starts, source_trees, strict=False)
        for node, members in tree.sets.items()
    }
    split_type = np.full(len(left), THRESHOLD_SPLIT)
    split_type[list(sets)] = CATEGORICAL_SPLIT
    threshold[list(sets)] = np.arange(len(sets))
    # An infinite threshold separates only missing values from the rest.
    tests_missing = (threshold == np.inf) & ~missing_left
    split_type[tests_missing] = MISSING_SPLIT
    threshold[tests_missing] = 0.0
    missing_left[tests_missing] = True
    children[tests_missing] = children[tests_missing, ::-1]

    nodes_by_depth = [starts[:-1]]
    while len(parents := nodes_by_depth[-1][is_internal[nodes_by_depth[-1]]]):
        nodes_by_depth.append(children[parents].ravel())
    value = value.astype(np.float64)
    weight = weight.astype(np.float64)
    for nodes in reversed(nodes_by_depth):
        parents = nodes[is_internal[nodes]]
        weights = weight[children[parents], None]
        weights[weights.sum(axis=(1, 2)) == 0] = 1.0
        value[parents] = (weights * value[children[parents]]).sum(axis=1) / weights.sum(axis=1)

    order = np.concatenate(nodes_by_depth)
    order = order[np.argsort(tree_index[order], kind="stable")]
    node_start = np.searchsorted(tree_index[order], np.arange(len(source_trees) + 1))
    new_index = np.zeros(len(left), np.int64)
    new_index[order] = np.arange(len(order)) - node_start[tree_index[order]]
    set_bounds = np.cumsum([0, *map(len, sets.values())])
    return make_trees(
        feature=np.where(is_internal, feature, LEAF)[order],
        split_type=(split_type * is_internal)[order],
        threshold=np.where(is_internal, np.nan_to_num(threshold), 0.0)[order],
        missing_go_left=(missing_left & is_internal)[order],
        left=(new_index[children[:, 0] * is_internal] * is_internal)[order],
        weight=weight[order],
        value=value[order],
        node_start=node_start,
        output=[tree.output for tree in source_trees],
        width=value.shape[1],
        sets=np.column_stack((set_bounds[:-1], set_bounds[1:])),
        members=np.concatenate([[], *sets.values()]),
    )
