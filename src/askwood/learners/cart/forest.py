"""Random forests: parallel growth, and out-of-bag predictions."""

import mmap
import threading
from dataclasses import replace
from itertools import pairwise

import numpy as np

from askwood.data.dataset import Dataset
from askwood.jit.compiler import kernel
from askwood.learners.cart.builder import GrownTrees, TreeBuilder
from askwood.learners.cart.params import ForestParams, resolve_directions, resolve_params
from askwood.learners.cart.pruning import prune_by_cost
from askwood.learners.cart.sampling import RowSampler, draw_rows, make_row_sampler
from askwood.learners.cart.state import ENTROPY, KernelParams
from askwood.learners.ensemble_extras import make_extras
from askwood.model.model import Link, Model
from askwood.model.trees import (
    CATEGORICAL_SPLIT,
    DTYPES,
    LEAF,
    NODE_FIELDS,
    Trees,
    concatenate_trees,
    make_trees,
)
from askwood.utils.progress import track_progress
from askwood.utils.threads import check_cancelled, parallel_map, split_row_range

WORK_PER_JOB = 50_000  # trees x rows x features per split
LEAF_INDICES_PER_BATCH = 4_000_000
# From 4 MB, NumPy requests 2 MB pages. Partly filled, they waste much of an array of these sizes.
SMALL_PAGE_BYTE_RANGE = range(4 * 2**20, 32 * 2**20)


def fit_forest(data: Dataset, params: ForestParams) -> Model:
    return build_forest_model(data, *grow_forest_with_gains(data, params))


def build_forest_model(data: Dataset, trees: Trees, gains: np.ndarray | None = None) -> Model:
    """Wrap `trees` in a model. `gains` is the second result of `grow_forest_with_gains`."""
    base = np.zeros(data.target.output_count)
    feature_gains = gains.sum(axis=0) if gains is not None and len(gains) else None
    is_weighted = data.weight is not None and bool((data.weight != 1).any())
    extras = make_extras(data.schema, feature_gains, is_weighted)
    return Model(data.schema, data.target, trees, base, Link.IDENTITY, "forest", extras=extras)


def grow_forest(data: Dataset, params: ForestParams, tree_indices: range | None = None) -> Trees:
    """Grow all trees, or a range of them. Concatenating consecutive ranges gives the forest."""
    return grow_forest_with_gains(data, params, tree_indices)[0]


def grow_forest_with_gains(
    data: Dataset, params: ForestParams, tree_indices: range | None = None
) -> tuple[Trees, np.ndarray]:
    """Return the trees, and their impurity decrease as (trees, features).

    The second array has no rows where node values determine it exactly: for one unconstrained
    output, under squared error or under Gini impurity with soft voting.
    """
    builder = TreeBuilder(data, params)
    indices = range(params.n_estimators) if tree_indices is None else tree_indices
    work = len(indices) * len(data) * builder.params.features_per_split
    spans = split_row_range(len(indices), min(len(indices), 1 + work // WORK_PER_JOB))
    accumulator = TreeAccumulator(len(indices))
    output_count = data.target.output_count
    uses_hard_voting = params.voting == "hard" and bool(data.target.classes)
    uses_histogram = resolve_directions(data, params) is None
    records_gains = uses_hard_voting or builder.params.criterion == ENTROPY or not uses_histogram
    vote_width = 1 if data.target.is_multi_output else output_count
    gains = np.zeros((len(indices) if records_gains else 0, data.X.shape[1]))

    def grow_batch(batch: int) -> None:
        grown = builder.grow_trees(indices[spans[batch]])
        if params.ccp_alpha:
            grown = _prune_trees(grown, params.ccp_alpha)
        trees = grown.trees
        if records_gains:
            _add_gains(grown, gains[spans[batch]])
        if uses_hard_voting:
            _convert_to_votes(trees.value.reshape(-1, vote_width))
        trees.value[:] /= params.n_estimators
        accumulator.add_batch(batch, trees)
        report_progress(trees.n_trees)

    with track_progress("Growing a forest", len(indices)) as report_progress:
        parallel_map(grow_batch, range(len(spans)), params.n_jobs)
    return accumulator.build_trees(output_count), gains


def _prune_trees(grown: GrownTrees, ccp_alpha: float) -> GrownTrees:
    parts, kept_nodes = [], []
    for tree, (start, stop) in enumerate(pairwise(grown.trees.node_start)):
        unpruned = grown.trees.slice_trees(tree, tree + 1)
        pruned, nodes = prune_by_cost(unpruned, grown.impurity[start:stop], ccp_alpha)
        parts.append(pruned)
        kept_nodes.append(start + nodes)
    nodes = np.concatenate(kept_nodes)
    return GrownTrees(concatenate_trees(parts), grown.impurity[nodes], grown.row_count[nodes])


def _add_gains(grown: GrownTrees, gains: np.ndarray) -> None:
    trees = grown.trees
    nodes = np.flatnonzero(trees.feature != LEAF)
    tree_indices = np.searchsorted(trees.node_start, nodes, "right") - 1
    left = trees.node_start[tree_indices] + trees.left[nodes]
    cost = trees.weight * grown.impurity
    decrease = np.maximum(cost[nodes] - cost[left] - cost[left + 1], 0)
    np.add.at(gains, (tree_indices, trees.feature[nodes]), decrease)


def _convert_to_votes(values: np.ndarray) -> None:
    """Replace probabilities, (nodes, outputs), with a one-hot encoding of the likeliest class."""
    if values.shape[1] == 1:
        values[:] = values > 0.5
    else:
        values[:] = values.argmax(axis=1, keepdims=True) == np.arange(values.shape[1])


def compute_out_of_bag_scores(model: Model, data: Dataset, params: ForestParams) -> np.ndarray:
    """Return each training row's raw scores from the trees that did not draw it.

    The result is (rows, outputs), with NaN for a row that every tree drew.
    """
    resolved = resolve_params(data, params)
    sampler = make_row_sampler(resolved, data.weight)
    tree_count = model.trees.n_trees
    totals = np.zeros((len(data), len(model.base)))
    vote_counts = np.zeros(len(data))
    batch_count = min(tree_count, 1 + tree_count * len(data) // LEAF_INDICES_PER_BATCH)
    for span in split_row_range(tree_count, batch_count):
        check_cancelled()
        trees = model.trees.slice_trees(span.start, span.stop)
        leaves = replace(model, trees=trees).predictor.find_leaves(data.X, params.n_jobs)
        _add_out_of_bag_values(
            resolved,
            sampler,
            span.start,
            leaves,
            trees.value_start,
            trees.value,
            totals,
            vote_counts,
        )
    return totals * tree_count / np.where(vote_counts, vote_counts, np.nan)[:, None]


@kernel
def _add_out_of_bag_values(
    params: KernelParams,
    sampler: RowSampler,
    first_tree: int,
    leaves: np.ndarray,
    value_start: np.ndarray,
    value: np.ndarray,
    totals: np.ndarray,
    vote_counts: np.ndarray,
) -> None:
    """Repeat each tree's draws. `leaves` is (rows, trees) and `totals` is (rows, outputs)."""
    draw_counts = np.empty(len(leaves))
    output_count = totals.shape[1]
    for tree in range(leaves.shape[1]):
        draw_rows(params, sampler, first_tree + tree, draw_counts)
        for row in range(len(leaves)):
            if draw_counts[row] == 0:
                vote_counts[row] += 1
                offset = value_start[tree] + leaves[row, tree] * output_count
                for output in range(output_count):
                    totals[row, output] += value[offset + output]


class TreeAccumulator:
    """Concatenates batches of trees in order as threads finish them.

    `concatenate_trees` would hold the forest in memory twice.
    """

    def __init__(self, tree_count: int) -> None:
        names = (*NODE_FIELDS, "value", "sets", "members")
        self._buffers = {name: _GrowableBuffer(DTYPES[name]) for name in names}
        self._node_counts = [np.zeros(1, np.int64)]
        self._tree_count = tree_count
        self._added_tree_count = 0
        self._next_batch = 0
        self._pending: dict[int, Trees] = {}
        self._lock = threading.Lock()

    def add_batch(self, batch: int, trees: Trees) -> None:
        """Add batch number `batch`. May overwrite `trees`, and keeps no reference to its arrays."""
        if batch != self._next_batch:
            trees = Trees(*(array.copy() for array in trees))
        copies = []
        with self._lock:
            self._pending[batch] = trees
            while self._next_batch in self._pending:
                copies += self._reserve_batch(self._pending.pop(self._next_batch))
        for destination, source in copies:  # outside the lock, because page faults are slow
            destination[:] = source

    def _reserve_batch(self, trees: Trees) -> list[tuple[np.ndarray, np.ndarray]]:
        """Offset the category sets of `trees`, and return a (destination, source) per array."""
        self._next_batch += 1
        if len(trees.sets):
            set_offset = self._buffers["sets"].length // 2
            trees.threshold[:] += np.where(trees.split_type == CATEGORICAL_SPLIT, set_offset, 0)
            trees.sets[:] += self._buffers["members"].length
        self._node_counts.append(trees.node_start[1:] - trees.node_start[:-1])
        self._added_tree_count += trees.n_trees
        progress = self._added_tree_count / self._tree_count
        sources = ((buffer, getattr(trees, name).ravel()) for name, buffer in self._buffers.items())
        return [(buffer.reserve_view(len(source), progress), source) for buffer, source in sources]

    def build_trees(self, output_count: int) -> Trees:
        arrays = {name: buffer.to_array() for name, buffer in self._buffers.items()}
        node_start = np.concatenate(self._node_counts).cumsum()
        return make_trees(**arrays, node_start=node_start, width=output_count)


class _GrowableBuffer:
    """An array that grows without moving. It predicts its final size, so usually has one chunk."""

    def __init__(self, dtype: type) -> None:
        self.length = 0
        self._full_chunks: list[np.ndarray] = []
        self._chunk: np.ndarray = np.empty(0, dtype)
        self._chunk_length = 0

    def reserve_view(self, size: int, progress: float) -> np.ndarray:
        """Append `size` uninitialized elements, reaching about `progress` of the final length."""
        if self._chunk_length + size > len(self._chunk):
            if self._chunk_length:
                self._full_chunks.append(self._chunk[: self._chunk_length])
            capacity = int(1.5 * (self.length + size) / progress)  # untouched pages use no memory
            self._chunk = _allocate_chunk(capacity, self._chunk.dtype)
            self._chunk_length = 0
        self._chunk_length += size
        self.length += size
        return self._chunk[self._chunk_length - size : self._chunk_length]

    def to_array(self) -> np.ndarray:
        last = self._chunk[: self._chunk_length]
        return np.concatenate([*self._full_chunks, last]) if self._full_chunks else last


def _allocate_chunk(size: int, dtype: np.dtype) -> np.ndarray:
    if size * dtype.itemsize not in SMALL_PAGE_BYTE_RANGE:
        return np.empty(size, dtype)
    return np.frombuffer(mmap.mmap(-1, size * dtype.itemsize, access=mmap.ACCESS_COPY), dtype)
