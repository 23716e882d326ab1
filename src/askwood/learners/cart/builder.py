"""Growing trees: depth-first, or best-first under `max_leaf_nodes`.

`TreeBuilder` owns the buffers. The kernel `_grow_trees` keeps all of its state in them, so it can
return to Python for more capacity or a cancellation check, and then resume.
"""

import threading
from typing import NamedTuple

import numpy as np

from askwood.data.bin_edges import compute_midpoint
from askwood.data.dataset import Dataset
from askwood.data.rank_encoding import (
    MAX_BYTE_CODES,
    RankEncoding,
    make_rank_encoding,
)
from askwood.jit.arrays import allocate_aligned
from askwood.jit.compiler import inline, kernel, subroutine
from askwood.jit.indirect import call_by_address
from askwood.learners.cart.callees import link_callees
from askwood.learners.cart.criteria import Criterion, compute_node_stats
from askwood.learners.cart.criterion import compute_tie_margin
from askwood.learners.cart.histogram import RADIX_BITS, prefers_row_major
from askwood.learners.cart.monotonic import MonotonicConstraints, apply_bounds, store_child_bounds
from askwood.learners.cart.params import (
    MAX_EXHAUSTIVE_GROUPS,
    GrowthParams,
    resolve_directions,
    resolve_params,
)
from askwood.learners.cart.sampling import (
    FIRST_NODE_STREAM,
    RowSampler,
    balance_class_weights,
    derive_random_key,
    draw_features,
    draw_rows,
    make_row_sampler,
)
from askwood.learners.cart.sparse_codes import load_codes
from askwood.learners.cart.splitter import find_best_split
from askwood.learners.cart.state import (
    CACHE_FLOOR,
    HISTOGRAM_SIZE,
    MEMBER_COUNT,
    MISSING_LEFT,
    MISSING_RIGHT,
    MISSING_UNSEEN,
    NODE_COUNT,
    OPEN_COUNT,
    SET_COUNT,
    TREE_COUNT,
    FeatureCodes,
    KernelParams,
    NodeBuffers,
    NodeStats,
    SplitInfo,
    Targets,
    Workspace,
)
from askwood.learners.cart.subtree_cache import RowData, allocate_cache, compute_cache_capacity
from askwood.learners.cart.targets import ScaledTargets, compute_scale
from askwood.model.trees import CATEGORICAL_SPLIT, LEAF, THRESHOLD_SPLIT, Trees, make_trees
from askwood.utils.threads import check_cancelled

WORK_PER_CALL = 20_000_000  # rows x features between cancellation checks
MAX_INITIAL_NODE_CAPACITY = 1 << 16
ROW_MAJOR_RATIO = 64  # a node this many times smaller than the dataset reads `bins_by_row`
NODE_DTYPES = {
    **dict.fromkeys(("feature", "right_code", "left", "row_count"), np.int32),
    **dict.fromkeys(("threshold", "weight", "impurity"), np.float64),
    **dict.fromkeys(("split_type", "missing_direction"), np.uint8),
}


class GrownTrees(NamedTuple):
    """Views that are valid until the same thread next calls the same `TreeBuilder`."""

    trees: Trees
    impurity: np.ndarray  # (nodes,)
    row_count: np.ndarray  # (nodes,)


class TreeBuilder:
    """Grows trees by index. A tree depends only on `data`, `params` and its index.

    Threads may share a builder. `encoding` may be reused from a fit with the same rows, `max_bins`
    and `seed`.
    """

    def __init__(
        self, data: Dataset, params: GrowthParams, encoding: RankEncoding | None = None
    ) -> None:
        resolved = resolve_params(data, params)
        self._encoding = encoding or make_rank_encoding(
            data, params.max_bins, params.seed, params.n_jobs
        )
        self._output_count = data.target.output_count
        self._sampler = make_row_sampler(resolved, data.weight)
        self._scaled = ScaledTargets(data, resolved.criterion)
        self._directions = resolve_directions(data, params)
        weight = np.empty(0)
        self._weight_scale = 1.0
        if data.weight is not None and resolved.bootstrap:  # the draw counts carry the weights
            self._weight_scale = float(data.weight.mean())
        elif data.weight is not None:
            self._weight_scale = compute_scale(data.weight)
            weight = np.maximum(data.weight / self._weight_scale, 1e-60)
        first_output = np.ascontiguousarray(self._scaled.y[:, 0])
        self._targets = Targets(first_output, weight, len(data.target.classes))
        min_impurity_decrease = resolved.min_impurity_decrease
        for factor in self._scaled.impurity_factors:
            min_impurity_decrease /= factor
        self.params = resolved
        if self._weight_scale != 1 or self._scaled.impurity_factors:
            scaled_limits = {
                "min_impurity_decrease": min_impurity_decrease,
                "min_weight_leaf": resolved.min_weight_leaf / self._weight_scale,
            }
            self.params = KernelParams(**vars(resolved) | scaled_limits)
        criterion_class = self._scaled.get_criterion_class(self._directions)
        codes = self._encoding.codes
        self._callee_addresses = link_callees(data, codes, self.params, criterion_class)
        self._cache_capacity = compute_cache_capacity(codes, self.params, criterion_class)
        self._max_set_size = int(codes.code_counts.max(initial=0, where=codes.is_categorical)) + 1
        self._buffers_by_thread: dict[int, tuple[tuple, dict[str, np.ndarray]]] = {}

    def grow_trees(self, tree_indices: range) -> GrownTrees:
        thread = threading.get_ident()
        buffers = self._buffers_by_thread.pop(thread, None)
        inputs, arrays = buffers or (self._make_inputs(), self._allocate_nodes(len(tree_indices)))
        arrays["node_start"] = np.zeros(len(tree_indices) + 1, np.int64)
        arrays["counters"] = np.zeros(MEMBER_COUNT + 1, np.int64)
        while not _grow_trees(*inputs, nodes := NodeBuffers(**arrays), tree_indices.start):
            check_cancelled()
            _ensure_capacity(arrays, self._max_set_size)
        encoding = self._encoding
        _finalize_splits(nodes, encoding.values, encoding.value_starts, encoding.is_exact)
        self._buffers_by_thread[thread] = inputs, arrays
        return self._unscale_trees(nodes)

    def _unscale_trees(self, nodes: NodeBuffers) -> GrownTrees:
        used = slice(nodes.counters[NODE_COUNT])
        if self._weight_scale != 1:
            nodes.weight[used] *= self._weight_scale
        if (self._scaled.scales != 1).any():
            nodes.value[used] *= self._scaled.scales
        for factor in self._scaled.impurity_factors:
            with np.errstate(over="ignore"):
                nodes.impurity[used] = np.nan_to_num(nodes.impurity[used] * factor)
        trees = make_trees(
            feature=nodes.feature[used],
            split_type=nodes.split_type[used],
            threshold=nodes.threshold[used],
            missing_go_left=nodes.missing_direction[used].view(np.bool_),
            left=nodes.left[used],
            weight=nodes.weight[used],
            value=nodes.value[used],
            node_start=nodes.node_start,
            width=self._output_count,
            sets=nodes.sets[: nodes.counters[SET_COUNT]],
            members=nodes.members[: nodes.counters[MEMBER_COUNT]],
        )
        return GrownTrees(trees, nodes.impurity[used], nodes.row_count[used])

    def _make_inputs(self) -> tuple:
        """Return one thread's arguments of `_grow_trees`, up to `nodes`."""
        matrix = self._encoding.codes.copy_buffers()
        max_row_major_rows = len(matrix.bins_by_row) // ROW_MAJOR_RATIO
        codes = FeatureCodes(**matrix._asdict(), max_row_major_rows=max_row_major_rows)
        criterion, constraints = self._scaled.make_criterion(self._directions)
        source = (codes, criterion, self._make_workspace())
        capacity = self._cache_capacity
        cache = allocate_cache(source, capacity) if capacity else source
        return source, cache, capacity, self._targets, self._sampler, constraints, self.params

    def _allocate_nodes(self, tree_count: int) -> dict[str, np.ndarray]:
        """Return the arrays of `NodeBuffers` that `_ensure_capacity` may replace."""
        capacity = min(2 * tree_count * len(self._targets.y) + 3, MAX_INITIAL_NODE_CAPACITY)
        return {
            **{name: np.empty(capacity, dtype) for name, dtype in NODE_DTYPES.items()},
            "value": np.empty((capacity, self._output_count)),
            "sets": np.empty((capacity, 2), np.int64),
            "members": np.empty(capacity + self._max_set_size, np.int32),
        }

    def _make_workspace(self) -> Workspace:
        codes = self._encoding.codes
        feature_count, row_count = len(codes.code_counts), codes.bins.shape[1]
        padded_count = row_count + 16  # branch-free loops write past the last element
        label_capacity = max(self._targets.class_count, self._output_count) + 1
        max_set_size = self._max_set_size
        sums = allocate_aligned((HISTOGRAM_SIZE + row_count, 4), np.float64, zeroed=False)
        max_bin_count = (int(codes.code_counts.max()) + 1) * max(4, 2 * label_capacity)
        sums[: min(max_bin_count, HISTOGRAM_SIZE)] = 0
        return Workspace(
            row_indices=np.empty(padded_count, np.uint32),
            right_rows=np.empty(padded_count, np.uint32),
            weight=np.empty(row_count),
            features=np.empty(feature_count, np.uint32),
            feature_swaps=np.empty(feature_count, np.uint32),
            sums=sums,
            is_occupied=np.zeros(HISTOGRAM_SIZE, np.uint8),
            labels=np.empty(row_count, np.uint16),
            keys=np.empty(padded_count, np.int64),
            key_buffer=np.empty(padded_count, np.int64),
            bucket_offsets=np.empty(1 << RADIX_BITS, np.uint32),
            label_by_class=np.empty(label_capacity, np.uint16),
            label_weight=np.empty(label_capacity),
            left_label_weight=np.empty(label_capacity),
            group_start=np.empty(padded_count, np.uint32),
            group_score=np.empty(max_set_size),
            group_is_left=np.empty(row_count, np.bool_),
            moves=np.empty(padded_count + 4 * max_set_size + 2**MAX_EXHAUSTIVE_GROUPS, np.int64),
            left_categories=np.empty(max_set_size, np.uint32),
            category_is_left=np.zeros(max_set_size, np.bool_),
            open_nodes=np.empty((padded_count, 4), np.int64),
            priority=np.empty(padded_count),
            **self._callee_addresses,
        )


def _ensure_capacity(arrays: dict[str, np.ndarray], max_set_size: int) -> None:
    """Double each of the `arrays` of `NodeBuffers` that one more split could overflow."""
    names = []
    if arrays["counters"][NODE_COUNT] + 3 > len(arrays["feature"]):
        names += [*NODE_DTYPES, "value", "sets"]
    if arrays["counters"][MEMBER_COUNT] + max_set_size > len(arrays["members"]):
        names += ["members"]
    for name in names:
        old = arrays[name]
        arrays[name] = np.empty((2 * len(old), *old.shape[1:]), old.dtype)
        arrays[name][: len(old)] = old


@kernel
def _grow_trees(
    source: RowData,
    cache: RowData,
    cache_capacity: int,
    targets: Targets,
    sampler: RowSampler,
    constraints: MonotonicConstraints | None,
    params: KernelParams,
    nodes: NodeBuffers,
    first_tree: int,
) -> bool:
    """Resume from `nodes.counters`, and return whether all `len(node_start) - 1` trees are done.

    After False, call `_ensure_capacity` and then this function again.
    """
    codes, _, workspace = source
    counters = nodes.counters
    budget = WORK_PER_CALL
    while counters[TREE_COUNT] < len(nodes.node_start) - 1:
        members_full = counters[MEMBER_COUNT] + len(workspace.left_categories) > len(nodes.members)
        if budget < 0 or members_full or counters[NODE_COUNT] + 3 > len(nodes.feature):
            return False
        tree = first_tree + counters[TREE_COUNT]
        if not counters[OPEN_COUNT]:
            row_count = _draw_tree_sample(codes, targets, sampler, params, workspace, tree)
            zero = np.int64(0)  # a literal would compile a second specialization
            _push_node(workspace, nodes, zero, row_count, zero)
        row_data = _select_row_data(source, cache, cache_capacity, counters)
        row_count = _visit_next_node(row_data, constraints, params, nodes, tree)
        if counters[OPEN_COUNT] < counters[CACHE_FLOOR]:
            counters[CACHE_FLOOR] = 0
        budget -= row_count * params.features_per_split
        if not counters[OPEN_COUNT]:
            counters[TREE_COUNT] += 1
            nodes.node_start[counters[TREE_COUNT]] = counters[NODE_COUNT]
    return True


@subroutine
def _draw_tree_sample(
    codes: FeatureCodes,
    targets: Targets,
    sampler: RowSampler,
    params: KernelParams,
    workspace: Workspace,
    tree: int,
) -> int:
    """Fill `workspace.features`, `.weight` and `.row_indices`, and return the root's row count."""
    draw_features(params, tree, codes.search_order, workspace.features)
    draw_rows(params, sampler, tree, workspace.weight)
    row_count = 0
    for row in range(len(workspace.weight)):
        workspace.row_indices[np.uint64(row_count)] = row
        row_count += int(workspace.weight[row] > 0)
        if len(targets.weight):
            workspace.weight[row] *= targets.weight[row]
    if params.balance_classes:
        balance_class_weights(
            targets.y, targets.class_count, workspace.weight, workspace.label_weight
        )
    return row_count


@inline
def _push_node(workspace: Workspace, nodes: NodeBuffers, start: int, stop: int, depth: int) -> None:
    """Allocate a node for `row_indices[start:stop]`, to be visited next."""
    index = nodes.counters[OPEN_COUNT]
    record = workspace.open_nodes[index]
    record[0], record[1], record[2], record[3] = nodes.counters[NODE_COUNT], start, stop, depth
    workspace.priority[index] = np.inf
    nodes.counters[NODE_COUNT] += 1
    nodes.counters[OPEN_COUNT] += 1


@inline
def _select_row_data(
    source: RowData, cache: RowData, cache_capacity: int, counters: np.ndarray
) -> RowData:
    """Return the structs that hold the next node's rows. Fill the cache if they first fit in it."""
    if not counters[CACHE_FLOOR]:
        workspace = source[2]
        record = workspace.open_nodes[counters[OPEN_COUNT] - 1]
        rows = workspace.row_indices[record[1] : record[2]]
        if len(rows) > cache_capacity:
            return source
        call_by_address(workspace.fill_cache_address, (*source, *cache, rows), None)
        counters[CACHE_FLOOR] = counters[OPEN_COUNT]
    return cache


@inline
def _visit_next_node(
    row_data: RowData,
    constraints: MonotonicConstraints | None,
    params: KernelParams,
    nodes: NodeBuffers,
    tree: int,
) -> int:
    """Pop the open node of highest priority, make it a leaf or split it, and return its row count.

    Best-first growth visits a node twice: once to find its gain, and once to split it.
    """
    codes, criterion, workspace = row_data
    counters = nodes.counters
    root = nodes.node_start[counters[TREE_COUNT]]
    counters[OPEN_COUNT] -= 1
    record = workspace.open_nodes[counters[OPEN_COUNT]]
    is_first_visit = workspace.priority[counters[OPEN_COUNT]] == np.inf
    node, start, stop, depth = record[0], record[1], record[2], record[3]
    rows = workspace.row_indices[start:stop]
    stats = compute_node_stats(criterion, workspace, rows, nodes.value[node])
    if constraints is not None and constraints.is_active:  # compiled out for None
        apply_bounds(constraints, start, depth, nodes.value[node])
    _store_leaf(nodes, node, stats)
    max_node_count = 2 * params.max_leaf_nodes - 1
    if (
        (params.max_leaf_nodes > 0 and counters[NODE_COUNT] - root >= max_node_count)
        or stats.impurity == 0
        or depth >= params.max_depth
        or len(rows) < params.min_samples_split
    ):
        return len(rows)
    random_key = derive_random_key(params, tree, FIRST_NODE_STREAM + (start << 31) + depth)
    split = find_best_split(codes, criterion, params, workspace, rows, stats, random_key)
    if split.gain + compute_tie_margin(stats) < params.min_impurity_decrease * nodes.weight[root]:
        return len(rows)
    if params.max_leaf_nodes and is_first_visit:
        _requeue_node(workspace, counters, split.gain)
        return len(rows)
    _store_split(workspace, nodes, node, split)
    nodes.left[node] = counters[NODE_COUNT] - root
    middle = start + _partition_rows(codes, workspace, rows, split)
    if constraints is not None and constraints.is_active:
        _bound_children(criterion, constraints, workspace, nodes, split, (start, middle, stop))
    _push_node(workspace, nodes, start, middle, depth + 1)
    _push_node(workspace, nodes, middle, stop, depth + 1)
    return len(rows)


@inline
def _bound_children(
    criterion: Criterion,
    constraints: MonotonicConstraints,
    workspace: Workspace,
    nodes: NodeBuffers,
    split: SplitInfo,
    offsets: tuple[int, int, int],
) -> None:
    """Store the bounds of the next two nodes, whose row ranges `offsets` delimits."""
    direction = constraints.directions[split.feature] if split.split_type == THRESHOLD_SPLIT else 0
    midpoint = 0.0
    for child in range(2 if direction else 0):
        value = nodes.value[nodes.counters[NODE_COUNT] + child]
        rows = workspace.row_indices[offsets[child] : offsets[child + 1]]
        compute_node_stats(criterion, workspace, rows, value)
        midpoint += value[0] / 2
    store_child_bounds(constraints, offsets[0], offsets[1], direction, midpoint)


@inline
def _requeue_node(workspace: Workspace, counters: np.ndarray, gain: float) -> None:
    """Insert the node just popped back into `open_nodes`, with `gain` as its priority."""
    index = counters[OPEN_COUNT]
    records = workspace.open_nodes
    while index and workspace.priority[index - 1] >= gain:
        for i in range(4):
            records[index, i], records[index - 1, i] = records[index - 1, i], records[index, i]
        workspace.priority[index] = workspace.priority[index - 1]
        index -= 1
    workspace.priority[index] = gain
    counters[OPEN_COUNT] += 1


@inline
def _store_leaf(nodes: NodeBuffers, node: int, stats: NodeStats) -> None:
    nodes.weight[node] = stats.weight
    nodes.impurity[node] = stats.impurity
    nodes.row_count[node] = stats.row_count
    nodes.feature[node] = LEAF
    nodes.split_type[node] = 0
    nodes.threshold[node] = 0.0
    nodes.missing_direction[node] = MISSING_RIGHT
    nodes.left[node] = 0


@inline
def _store_split(workspace: Workspace, nodes: NodeBuffers, node: int, split: SplitInfo) -> None:
    nodes.feature[node] = split.feature
    nodes.split_type[node] = split.split_type
    nodes.missing_direction[node] = split.missing_direction
    nodes.threshold[node] = max(split.left_code, 0)
    nodes.right_code[node] = split.right_code
    if split.split_type == CATEGORICAL_SPLIT:
        set_index = nodes.counters[SET_COUNT]
        set_size = split.left_code
        start = nodes.counters[MEMBER_COUNT]
        nodes.threshold[node] = set_index
        nodes.sets[set_index, 0], nodes.sets[set_index, 1] = start, start + set_size
        for i in range(set_size):
            nodes.members[start + i] = workspace.left_categories[i]
        nodes.counters[SET_COUNT] += 1
        nodes.counters[MEMBER_COUNT] += set_size


@inline
def _partition_rows(
    codes: FeatureCodes, workspace: Workspace, rows: np.ndarray, split: SplitInfo
) -> int:
    """Stably partition `rows` in place, and return the left child's row count."""
    code_count = codes.code_counts[split.feature]
    is_categorical = split.split_type == CATEGORICAL_SPLIT
    is_wide = code_count > MAX_BYTE_CODES
    left_missing_code = code_count if split.missing_direction == MISSING_LEFT else -1
    column = load_codes(codes, workspace, rows, split.feature)
    bins = codes.bins_by_row[:, column] if prefers_row_major(codes, rows) else codes.bins[column]
    set_size = split.left_code if is_categorical else 0
    left_count = 0
    for i in range(set_size):
        workspace.category_is_left[workspace.left_categories[i]] = True
    if is_wide or is_categorical or left_missing_code >= 0:
        for i in range(len(rows)):
            code = np.int64(codes.ranks[column, rows[i]]) if is_wide else np.int64(bins[rows[i]])
            if is_categorical:
                goes_left = workspace.category_is_left[np.uint64(code)]
            else:
                goes_left = code <= split.left_code
            _append_to_both_children(workspace, rows, i, left_count)
            left_count += int(goes_left | (code == left_missing_code))
    else:
        for i in range(len(rows)):
            goes_left = bins[rows[i]] <= split.left_code
            _append_to_both_children(workspace, rows, i, left_count)
            left_count += int(goes_left)
    for i in range(len(rows) - left_count):
        rows[np.uint64(left_count + i)] = workspace.right_rows[i]
    for i in range(set_size):
        workspace.category_is_left[workspace.left_categories[i]] = False
    return left_count


@inline
def _append_to_both_children(
    workspace: Workspace, rows: np.ndarray, index: int, left_count: int
) -> None:
    """Write `rows[index]` without a branch. Only the child whose count then increases keeps it."""
    rows[np.uint64(left_count)] = workspace.right_rows[np.uint64(index - left_count)] = rows[index]


@kernel
def _finalize_splits(
    nodes: NodeBuffers, values: np.ndarray, value_starts: np.ndarray, is_exact: bool
) -> None:
    """Convert codes to midpoint thresholds, and route unseen missing values to the heavier child.

    `values`, `value_starts` and `is_exact` are those of the `RankEncoding`.
    """
    for tree in range(len(nodes.node_start) - 1):
        root = nodes.node_start[tree]
        for node in range(root, nodes.node_start[tree + 1]):
            feature = nodes.feature[node]
            if feature == LEAF:
                continue
            if nodes.missing_direction[node] == MISSING_UNSEEN:
                left = root + nodes.left[node]
                is_left_heavier = nodes.weight[left] > nodes.weight[left + 1]
                nodes.missing_direction[node] = MISSING_LEFT if is_left_heavier else MISSING_RIGHT
            if nodes.split_type[node] == THRESHOLD_SPLIT:
                low, high = int(nodes.threshold[node]), nodes.right_code[node]
                start = value_starts[feature]
                if is_exact:
                    threshold = compute_midpoint(values[start + low], values[start + high])
                else:
                    threshold = values[start + (low + high - 1) // 2]
                nodes.threshold[node] = threshold
