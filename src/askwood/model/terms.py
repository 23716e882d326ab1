"""The terms of an additive model: score tables over one or two features, stored one per tree.

The trees are the only copy of the scores and weights, so a term cannot disagree with `predict`.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from askwood.data.schema import Schema
from askwood.model.model import Model
from askwood.model.trees import (
    CATEGORICAL_SPLIT,
    LEAF,
    MISSING_SPLIT,
    THRESHOLD_SPLIT,
    Trees,
    make_trees,
)
from askwood.model.wording import Condition
from askwood.utils.errors import AskwoodError, suggest_name

ADDITIVE_LEARNERS = ("additive", "scorecard")
DEVIATIONS_KEY = "term_deviations"  # of `Model.extras`; parallel to `Trees.value`
MAX_TERM_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class Axis:
    """The bins of one feature in a term. The last bin holds missing values and unseen categories.

    Attributes
    ----------
    feature : int
        The index in `Schema.features`.
    edges : ndarray or None
        Of an ordered feature, the increasing thresholds: bin `b` is `edges[b - 1] < x <= edges[b]`.
    level_bins : ndarray or None
        Of an unordered category, the bin of each level. Every value bin has at least one level.
    """

    feature: int
    edges: np.ndarray | None = None
    level_bins: np.ndarray | None = None

    @functools.cached_property
    def bin_count(self) -> int:
        """The number of bins, including the missing-value bin."""
        if self.level_bins is not None:
            return int(self.level_bins.max()) + 2
        assert self.edges is not None
        return len(self.edges) + 2

    def count_ordered_bins(self, schema: Schema) -> int:
        """Return how many leading bins have an order: not categories, or a scale's non-steps."""
        if self.edges is None:
            return 0
        column = schema.features[self.feature].column
        if not column.off_scale_count:
            return len(self.edges) + 1
        return int(self.edges.searchsorted(len(column.levels) - column.off_scale_count - 1)) + 1

    def find_bins(self, x: np.ndarray) -> np.ndarray:
        """Return the bin of each encoded value in `x`."""
        is_missing = np.isnan(x)
        if self.level_bins is not None:
            bins = self.level_bins[np.where(is_missing, 0, x).astype(np.intp)]
        else:
            assert self.edges is not None
            bins = self.edges.searchsorted(x)
        return np.where(is_missing, self.bin_count - 1, bins)

    def get_condition(self, bin_index: int) -> Condition:
        """Return the predicate of one bin, which `wording.format_answers` formats."""
        if bin_index == self.bin_count - 1:
            return Condition(levels=frozenset())
        if self.level_bins is not None:
            levels = frozenset(np.flatnonzero(self.level_bins == bin_index).tolist())
            return Condition(levels=levels, includes_missing=False)
        assert self.edges is not None
        above = float(self.edges[bin_index - 1]) if bin_index else -np.inf
        up_to = float(self.edges[bin_index]) if bin_index < len(self.edges) else np.inf
        return Condition(above, up_to, includes_missing=False)


@dataclass(frozen=True, eq=False)
class Term:
    """A table that adds to the raw score, indexed by the bins of one or two features.

    Attributes
    ----------
    axes : tuple of Axis
        One for a main effect, two for a pair.
    scores : ndarray of shape (*bin_counts, output_count)
        The contribution to the raw score.
    deviations : ndarray of shape (*bin_counts, output_count)
        The standard deviation of `scores`, or zeros if it is unknown.
    weights : ndarray of shape bin_counts
        The training weight in each bin.
    """

    axes: tuple[Axis, ...]
    scores: np.ndarray
    deviations: np.ndarray
    weights: np.ndarray

    @property
    def features(self) -> tuple[int, ...]:
        return tuple(axis.feature for axis in self.axes)

    @property
    def importance(self) -> float:
        """The mean absolute score over the training rows and the outputs."""
        total_weight = self.weights.sum() or 1.0
        return float((np.abs(self.scores).mean(axis=-1) * self.weights).sum() / total_weight)

    def compute_scores(self, X: np.ndarray) -> np.ndarray:
        """Return the term's scores for the dense encoded matrix `X`, as (rows, outputs)."""
        return self.scores[tuple(axis.find_bins(X[:, axis.feature]) for axis in self.axes)]

    def format_name(self, schema: Schema) -> str:
        """Return the feature's name, or the two names joined by " & "."""
        return " & ".join(schema.features[feature].name for feature in self.features)


def is_additive(model: Model) -> bool:
    """Return whether each tree of `model` is one term."""
    return model.learner in ADDITIVE_LEARNERS


def read_terms(model: Model) -> list[Term]:
    """Return the terms of an additive model, in the order of its trees."""
    if not is_additive(model):
        raise AskwoodError(
            f"A {model.learner!r} model has no terms. Fit AdditiveClassifier or AdditiveRegressor."
        )
    trees = model.trees
    deviations = model.extras.get(DEVIATIONS_KEY)
    if deviations is None or deviations.shape != trees.value.shape:
        deviations = np.zeros(len(trees.value))
    return [
        _read_term(
            trees.slice_trees(index, index + 1),
            deviations[trees.value_start[index] : trees.value_start[index + 1]],
            model.schema,
        )
        for index in range(trees.n_trees)
    ]


def find_term_index(terms: Sequence[Term], schema: Schema, name: str | Sequence[str]) -> int:
    """Return the index of the term with this name, or with these features in either order."""
    for index, term in enumerate(terms):
        names = [schema.features[feature].name for feature in term.features]
        for ordering in (names, names[::-1]):
            if name in (" & ".join(ordering), ordering, tuple(ordering)):
                return index
    hint = suggest_name(str(name), [term.format_name(schema) for term in terms])
    if any(name == feature.name for feature in schema.features):
        hint = "That feature has no main effect."
    raise AskwoodError(f"The model has no term {name!r}. {hint}".rstrip())


def build_term_trees(terms: Sequence[Term], output_count: int) -> tuple[Trees, np.ndarray]:
    """Return one balanced tree per term, and the array to store under `DEVIATIONS_KEY`."""
    layouts = [_lay_out_tree(term.weights.shape) for term in terms]
    cell_offsets = np.cumsum([0, *(term.weights.size for term in terms)])
    node_counts = [len(layout.left) for layout in layouts]
    axis_index, split_bin, left, start, stop = (
        np.concatenate([np.empty(0, np.int64), *(layout[field] for layout in layouts)])
        for field in range(len(_Layout._fields))
    )
    start, stop = (bound + np.repeat(cell_offsets[:-1], node_counts) for bound in (start, stop))
    is_leaf = axis_index == LEAF

    # An internal node holds the weighted mean of its cells. The extra row bounds `reduceat`.
    cell_weights = np.concatenate([*(term.weights.ravel() for term in terms), [0.0]])
    padding = np.zeros((1, output_count))
    scores = np.concatenate([*(term.scores.reshape(-1, output_count) for term in terms), padding])
    deviations = np.concatenate(
        [*(term.deviations.reshape(-1, output_count) for term in terms), padding]
    )
    bounds = np.column_stack((start, stop)).ravel()
    weight = np.add.reduceat(cell_weights, bounds)[::2]
    totals = np.add.reduceat(scores * cell_weights[:, None], bounds)[::2]
    means = np.add.reduceat(scores, bounds)[::2] / (stop - start)[:, None]
    np.divide(totals, weight[:, None], out=means, where=(~is_leaf & (weight > 0))[:, None])

    axes = [axis for term in terms for axis in term.axes]
    thresholds, sets, members = _list_thresholds(axes)
    axis_offsets = np.cumsum([0, *(len(term.axes) for term in terms)])[:-1]
    node_axis = np.repeat(axis_offsets, node_counts) + np.maximum(axis_index, 0)
    threshold_offsets = np.cumsum([0, *(axis.bin_count - 2 for axis in axes)])
    is_missing_split = ~is_leaf & (split_bin < 0)
    is_value_split = ~is_leaf & ~is_missing_split
    threshold = np.zeros(len(left))
    threshold[is_value_split] = thresholds[
        (threshold_offsets[node_axis] + split_bin)[is_value_split]
    ]
    is_categorical = np.array([axis.edges is None for axis in axes], bool)[node_axis]
    split_type = np.where(is_value_split & is_categorical, CATEGORICAL_SPLIT, THRESHOLD_SPLIT)
    trees = make_trees(
        feature=np.where(is_leaf, LEAF, np.array([axis.feature for axis in axes])[node_axis]),
        split_type=np.where(is_missing_split, MISSING_SPLIT, split_type),
        threshold=threshold,
        missing_go_left=is_missing_split,
        left=left,
        weight=weight,
        value=means,
        node_start=np.cumsum([0, *node_counts]),
        width=output_count,
        sets=sets,
        members=members,
    )
    return trees, (deviations[start] * is_leaf[:, None]).ravel()


class _Layout(NamedTuple):
    """The nodes of a term's tree, which depend only on the shape of its table."""

    axis_index: np.ndarray  # LEAF for a leaf
    split_bin: np.ndarray  # the last bin that goes left, or -1 for a missing-value split
    left: np.ndarray
    start: np.ndarray  # the node covers the cells [start, stop) of the flattened table
    stop: np.ndarray


@functools.lru_cache(maxsize=1024)
def _lay_out_tree(shape: tuple[int, ...]) -> _Layout:
    """Split off each axis's missing-value bin, and then bisect its other bins."""
    pending = [(0, 0, 0, shape[0])]  # the axis, the offset of its first cell, and a range of bins
    nodes = []
    for axis_index, offset, low, high in pending:
        stride = shape[1] if axis_index + 1 < len(shape) else 1
        cells = (offset + low * stride, offset + high * stride)
        if high - low == 1 and axis_index + 1 < len(shape):
            axis_index, offset, low, high = 1, cells[0], 0, shape[1]
        if high - low == 1:
            nodes.append((LEAF, 0, 0, *cells))
        elif high == shape[axis_index]:
            nodes.append((axis_index, -1, len(pending), *cells))
            pending += [(axis_index, offset, high - 1, high), (axis_index, offset, low, high - 1)]
        else:
            middle = (low + high) // 2
            nodes.append((axis_index, middle - 1, len(pending), *cells))
            pending += [(axis_index, offset, low, middle), (axis_index, offset, middle, high)]
    return _Layout(*np.array(nodes, np.int64).T)


def _list_thresholds(axes: Sequence[Axis]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the threshold or set index of every bin boundary, and `Trees.sets` and `members`."""
    thresholds = [np.empty(0)]
    sets = [np.empty((0, 2), np.int64)]
    members = [np.empty(0, np.int64)]
    set_count = member_count = 0
    for axis in axes:
        if axis.edges is not None:
            thresholds.append(axis.edges)
            continue
        assert axis.level_bins is not None
        stops = np.bincount(axis.level_bins).cumsum()[:-1]
        if len(stops):
            thresholds.append(set_count + np.arange(len(stops), dtype=np.float64))
            sets.append(member_count + np.column_stack((np.zeros_like(stops), stops)))
            members.append(axis.level_bins.argsort(kind="stable")[: stops[-1]])
            set_count += len(stops)
            member_count += stops[-1]
    return np.concatenate(thresholds), np.concatenate(sets), np.concatenate(members)


def _read_term(tree: Trees, deviations: np.ndarray, schema: Schema) -> Term:
    """Tabulate one tree. A leaf that spans several cells divides its weight evenly."""
    features = list(dict.fromkeys(tree.feature[tree.feature != LEAF].tolist()))
    if len(features) not in (1, 2):
        raise AskwoodError(f"A term must split on one or two features, not {len(features)}.")
    split_bins = np.full(len(tree.feature), -1)
    axes = tuple(_read_axis(tree, feature, schema, split_bins) for feature in features)
    shape = tuple(axis.bin_count for axis in axes)
    if np.prod(shape) > MAX_TERM_CELLS:
        raise AskwoodError(f"A term may have at most {MAX_TERM_CELLS:,} cells.")
    cell_bins = np.indices(shape).reshape(len(shape), -1)
    nodes = np.zeros(cell_bins.shape[1], np.intp)
    while len(cells := np.flatnonzero(tree.feature[nodes] != LEAF)):
        parents = nodes[cells]
        axis_indices = (tree.feature[parents] != features[0]).astype(np.intp)
        bins = cell_bins[axis_indices, cells]
        is_missing = bins == np.array(shape)[axis_indices] - 1
        goes_left = np.where(is_missing, tree.missing_go_left[parents], bins <= split_bins[parents])
        nodes[cells] = tree.left[parents] + ~goes_left
    values = tree.get_node_values()
    return Term(
        axes,
        values[nodes].reshape(*shape, -1),
        deviations.reshape(values.shape)[nodes].reshape(*shape, -1),
        (tree.weight[nodes] / np.bincount(nodes)[nodes]).reshape(shape),
    )


def _read_axis(tree: Trees, feature: int, schema: Schema, split_bins: np.ndarray) -> Axis:
    """Return the bins of `feature`, and write the last bin that goes left to `split_bins`."""
    nodes = np.flatnonzero((tree.feature == feature) & (tree.split_type != MISSING_SPLIT))
    level_count = schema.category_counts[feature]
    if not level_count:
        edges, split_bins[nodes] = np.unique(tree.threshold[nodes], return_inverse=True)
        return Axis(feature, edges=edges)
    level_bins = np.zeros(level_count, np.int64)
    if len(nodes):
        starts, stops = tree.sets[tree.threshold[nodes].astype(np.intp)].T
        if np.ptp(starts):
            raise AskwoodError("The category sets of a term must be prefixes of one ordering.")
        sizes, split_bins[nodes] = np.unique(stops - starts, return_inverse=True)
        level_bins[:] = len(sizes)
        ordering = tree.members[starts[0] : stops.max()]
        level_bins[ordering] = sizes.searchsorted(np.arange(len(ordering)), side="right")
        if not np.bincount(level_bins, minlength=len(sizes) + 1).all():
            raise AskwoodError("Every bin of a term must have a category.")
    return Axis(feature, level_bins=level_bins)
