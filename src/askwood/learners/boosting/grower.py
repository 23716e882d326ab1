"""Tree growth (level-wise, leaf-wise or oblivious), and the partition of rows between nodes."""

import numpy as np

from askwood.jit.arrays import allocate_thread_buffers, int64, uint8, uint64
from askwood.jit.compiler import subroutine
from askwood.jit.cpu import has_cpu_feature
from askwood.jit.intrinsics import popcount
from askwood.jit.simd import PARTITION_LANES, partition_lanes
from askwood.jit.task_pool import call_task_kernel, task_kernel
from askwood.learners.boosting.gains import read_split_sums
from askwood.learners.boosting.histograms import (
    ROW_INDEX_PADDING,
    build_and_search_histograms,
    quantize_gradients,
)
from askwood.learners.boosting.params import MAX_LEAVES, BoostingParams
from askwood.learners.boosting.splitter import quantize_penalties, update_temperature
from askwood.learners.boosting.state import (
    BEST_SPLIT,
    NONE,
    CurrentTree,
    GrowerState,
    PartitionState,
    RowSet,
    TrainingState,
    compile_task,
    goes_right,
    load_column,
    run_on_shards,
)

CANDIDATES_PER_BATCH = 2**18  # bounds the histograms that level-wise growth holds at once
MAX_SPARSE_POOL_CANDIDATES = 2**22  # over all histograms; 96 MiB
MIN_SPARSE_POOL_SIZE = 4
HAS_LANE_PERMUTATION = has_cpu_feature("avx2")  # without it, the scalar partition is faster


def make_grower_state(
    params: BoostingParams, total_row_count: int, candidate_count: int, is_sparse: bool = False
) -> GrowerState:
    assert params.max_depth is not None
    max_leaves = min(params.max_leaf_nodes or MAX_LEAVES, 2**params.max_depth)
    batch_size = max_leaves // 2
    if not params.oblivious:
        max_leaves = max(2, min(max_leaves, total_row_count // params.min_samples_leaf))
        batch_size = min(CANDIDATES_PER_BATCH // candidate_count, max_leaves // 2)
    is_best_first = params.max_leaf_nodes is not None
    batch_size = 1 if is_best_first else max(batch_size, 1)
    histogram_count = min(max_leaves, 2 ** (params.max_depth - 1))
    if not is_best_first:
        histogram_count = min(histogram_count, 2 * batch_size * params.max_depth)
    if is_sparse and batch_size == 1 and not params.oblivious:
        # A histogram can be larger than the sparse input, and is cheap to rebuild from a few rows.
        pool_size = MAX_SPARSE_POOL_CANDIDATES // candidate_count
        if is_best_first:  # at most half of the pending nodes can still be split
            pool_size = min(pool_size, max_leaves // 2)
        histogram_count = min(histogram_count, max(pool_size, MIN_SPARSE_POOL_SIZE))
    return GrowerState(
        max_depth=params.max_depth,
        max_leaves=max_leaves,
        batch_size=batch_size,
        is_best_first=is_best_first,
        pending_nodes=np.empty(max_leaves, np.int64),
        free_histograms=np.empty(histogram_count, np.int64),
        splits=np.empty(2 * max_leaves, BEST_SPLIT),
        grow_kernel=compile_task(grow_tree),
    )


@task_kernel
def grow_tree(state: TrainingState, task: int, thread: int) -> None:
    """Grow `state.tree` from the current gradients, and set the training rows' `leaf_indices`."""
    grower = state.grower
    tree = state.tree
    splitter = state.splitter
    grower.pending_count = 0
    grower.free_count = len(grower.free_histograms)
    for index in range(grower.free_count):  # low indices first, so the rest are never paged in
        grower.free_histograms[index] = grower.free_count - 1 - index
    tree.node_count = 0
    tree.first_new_node = 0
    _add_node(tree, int64(NONE), int64(0), tree.row_count)
    _allocate_histogram(grower, tree, int64(0))
    quantize_gradients(state)
    quantize_penalties(state)
    if splitter.split_noise:
        update_temperature(state)
    has_splittable_nodes = True
    while has_splittable_nodes:
        run_on_shards(state, state.partition.partition_kernel)
        build_and_search_histograms(state)
        _queue_new_nodes(state)
        has_splittable_nodes = False
        while grower.pending_count and not has_splittable_nodes:
            has_splittable_nodes = _split_batch(state)
    run_on_shards(state, state.partition.assign_leaves_kernel)


@subroutine
def _add_node(tree: CurrentTree, parent: int, depth: int, row_count: int) -> None:
    node = tree.nodes[tree.node_count]
    node.parent = parent
    node.depth = depth
    node.row_count = row_count
    node.column = NONE
    node.left = NONE
    node.histogram = NONE
    node.direction = 0
    node.extra_left_bins = 0
    node.is_splittable = True
    node.is_built_from_rows = False
    node.is_partitioned = False
    tree.node_count += 1


@subroutine
def _allocate_histogram(grower: GrowerState, tree: CurrentTree, node: int) -> None:
    if not grower.free_count:
        _evict_histogram(grower, tree)
    grower.free_count -= 1
    tree.nodes[node].histogram = grower.free_histograms[grower.free_count]
    tree.nodes[node].is_built_from_rows = True


@subroutine
def _release_histogram(grower: GrowerState, tree: CurrentTree, node: int) -> None:
    if tree.nodes[node].histogram != NONE:
        grower.free_histograms[grower.free_count] = tree.nodes[node].histogram
        grower.free_count += 1


@subroutine
def _evict_histogram(grower: GrowerState, tree: CurrentTree) -> None:
    """Free the histogram of the pending node with the fewest rows."""
    smallest = int64(NONE)
    for index in grower.pending_nodes[: grower.pending_count]:
        node = tree.nodes[index]
        if node.histogram != NONE and (
            smallest == NONE or node.row_count < tree.nodes[smallest].row_count
        ):
            smallest = index
    _release_histogram(grower, tree, smallest)
    tree.nodes[smallest].histogram = NONE


@subroutine
def _queue_new_nodes(state: TrainingState) -> None:
    """Give each new node the best split of all tasks, and queue it if it has one."""
    grower = state.grower
    tree = state.tree
    splitter = state.splitter
    for index in range(tree.first_new_node, tree.node_count):
        node = tree.nodes[index]
        node.priority = 0
        if tree.is_oblivious or (node.histogram != NONE and node.is_splittable):
            result_index = 0 if tree.is_oblivious else index - tree.first_new_node
            for task in range(len(splitter.best_splits)):
                best = splitter.best_splits[task, result_index]
                if best.priority > node.priority:
                    node.priority = best.priority
                    grower.splits[index] = best
        if node.priority:
            node.candidate = grower.splits[index].candidate
            node.extra_left_bins = grower.splits[index].extra_left_bins
            if tree.is_oblivious:  # otherwise the task has read them, from its own core's cache
                read_split_sums(state, index, grower.splits[index])
            grower.pending_nodes[grower.pending_count] = index
            grower.pending_count += 1
        else:
            _release_histogram(grower, tree, index)


@subroutine
def _split_batch(state: TrainingState) -> bool:
    """Split the top `batch_size` pending nodes. Return whether any child is splittable."""
    grower = state.grower
    tree = state.tree
    pending = grower.pending_nodes
    stop = grower.pending_count
    if grower.is_best_first:  # move the highest priority to the top
        for i in range(stop - 1):
            if tree.nodes[pending[i]].priority > tree.nodes[pending[stop - 1]].priority:
                pending[i], pending[stop - 1] = pending[stop - 1], pending[i]
    grower.pending_count = max(stop - grower.batch_size, 0)
    tree.first_new_node = tree.node_count
    has_splittable_nodes = False
    for i in range(grower.pending_count, stop):
        if tree.node_count < 2 * grower.max_leaves - 1:
            _split_node(state, pending[i])
            has_splittable_nodes |= tree.nodes[pending[i]].is_partitioned
    return has_splittable_nodes


@subroutine
def _split_node(state: TrainingState, index: int) -> None:
    """Apply a node's best split, and give its children histograms if either is splittable."""
    grower = state.grower
    tree = state.tree
    candidates = state.splitter.candidates
    node = tree.nodes[index]
    left = tree.node_count
    right = left + 1
    histogram_index = int64(node.histogram)
    feature = candidates.features[node.candidate]
    node.left = left
    node.column = candidates.columns[feature]
    node.first_bin = candidates.first_bins[node.candidate]
    node.bin_range = candidates.bin_ranges[node.candidate]
    node.direction = candidates.directions[node.candidate]
    node.missing_bin = candidates.bin_counts[feature]
    node.missing_go_left = node.first_bin == node.missing_bin or (
        (node.extra_left_bins >> (node.missing_bin & 63)) & 1 == 1
    )
    missing_candidate = candidates.missing_candidates[feature]
    if tree.is_oblivious:
        node.has_missing = missing_candidate != NONE
    else:
        node.has_missing = grower.splits[index].missing_count > 0

    left_count = grower.splits[index].left_count
    right_count = node.row_count - left_count
    _add_node(tree, index, node.depth + 1, left_count)
    _add_node(tree, index, node.depth + 1, right_count)
    _mark_splittable_children(state, index)
    can_grow = node.depth + 1 < grower.max_depth and tree.node_count < 2 * grower.max_leaves - 1
    has_splittable_child = tree.nodes[left].is_splittable or tree.nodes[right].is_splittable
    node.is_partitioned = can_grow and has_splittable_child
    if not node.is_partitioned:
        _release_histogram(grower, tree, index)
        return
    if histogram_index == NONE:  # it was evicted
        for child in range(left, right + 1):
            if tree.nodes[child].is_splittable:
                _allocate_histogram(grower, tree, child)
        return
    # Only the smaller child is built from rows. The larger is derived by histogram subtraction.
    smaller, larger = (left, right) if left_count < right_count else (right, left)
    tree.nodes[larger].histogram = histogram_index
    if min(left_count, right_count):
        _allocate_histogram(grower, tree, smaller)


@subroutine
def _mark_splittable_children(state: TrainingState, index: int) -> None:
    """Check that each child is large enough for two leaves. An oblivious one needs only a row."""
    tree = state.tree
    node = tree.nodes[index]
    min_hessian = 2 * state.splitter.min_child_weight * state.histograms.hessian_scale
    for side in range(2):
        child = tree.nodes[node.left + side]
        if tree.is_oblivious:
            child.is_splittable = child.row_count >= 1
        else:
            split = state.grower.splits[index]
            hessian = split.total_hessian - split.left_hessian if side else split.left_hessian
            has_enough_rows = child.row_count >= 2 * state.splitter.min_samples_leaf
            child.is_splittable = has_enough_rows and hessian + 1 >= min_hessian


# Row partition and missing-value routing


def make_partition_state(train: RowSet, max_nodes: int) -> PartitionState:
    return PartitionState(
        row_indices=np.zeros(train.bins.shape[1] + ROW_INDEX_PADDING, np.uint32),
        node_ranges=np.empty((len(train.shard_bounds) - 1, max_nodes, 2), np.int64),
        right_buffer=train.leaf_indices.view(np.uint32),
        bin_sides=allocate_thread_buffers(len(train.shard_bounds) - 1, 256, np.uint8),
        partition_kernel=compile_task(partition_new_nodes),
        assign_leaves_kernel=compile_task(assign_leaves),
        route_kernel=compile_task(route_rows),
    )


@subroutine
def _fill_bin_sides(node: np.record, out: np.ndarray) -> None:
    """Set `out[bin]` to 1 if the node's split sends the bin right, and otherwise to 0."""
    first_bin, bin_range, extra_left_bins = node.first_bin, node.bin_range, node.extra_left_bins
    for bin_index in range(256):
        out[bin_index] = uint8(bin_index - first_bin) > bin_range
    if extra_left_bins:
        for bin_index in range(int64(node.missing_bin) + 1):
            out[bin_index] &= ~(extra_left_bins >> bin_index) & 1


@subroutine
def _partition_rows(
    rows: np.ndarray, right_buffer: np.ndarray, bins: np.ndarray, bin_sides: np.ndarray
) -> int:
    """Stably partition `rows` in place by the side of their `bins`, and return the left count."""
    right_count = uint64(0)
    vector_count = len(rows) // PARTITION_LANES if HAS_LANE_PERMUTATION else 0
    for vector in range(vector_count):
        start = uint64(vector * PARTITION_LANES)
        mask = uint64(0)
        for lane in range(PARTITION_LANES - 1, -1, -1):
            mask += mask + bin_sides[bins[rows[start + uint64(lane)]]]
        partition_lanes(rows, start, uint8(mask), right_buffer, right_count)
        right_count += uint64(popcount(mask))
    # Branch-free: each row is written to both sides.
    for i in range(uint64(vector_count * PARTITION_LANES), uint64(len(rows))):
        row = rows[i]
        rows[i - right_count] = row
        right_buffer[right_count] = row
        right_count += bin_sides[bins[row]]
    right_rows = rows[len(rows) - int64(right_count) :]
    for index in range(len(right_rows)):
        right_rows[index] = right_buffer[index]
    return len(rows) - len(right_rows)


@task_kernel
def partition_new_nodes(state: TrainingState, shard: int, thread: int) -> None:
    """Give each new node its range of a shard's `row_indices`."""
    partition = state.partition
    train = state.train
    tree = state.tree
    ranges = partition.node_ranges[shard]
    shard_start, shard_stop = train.shard_bounds[shard], train.shard_bounds[shard + 1]
    if tree.node_count == 1:
        ranges[0, 0], ranges[0, 1] = shard_start, shard_stop
        rows = partition.row_indices[shard_start:shard_stop]
        for i in range(len(rows)):
            rows[i] = shard_start + i
    for left in range(max(tree.first_new_node, 1), tree.node_count, 2):
        parent_index = tree.nodes[left].parent
        parent = tree.nodes[parent_index]
        if parent.is_partitioned:
            start, stop = ranges[parent_index, 0], ranges[parent_index, 1]
            ranges[left, 0], ranges[left, 1] = start, NONE
            if train.is_sparse:
                call_task_kernel(train.sparse_columns.partition_kernel, state, parent_index, shard)
            if ranges[left, 1] == NONE:
                rows = partition.row_indices[start:stop]
                right_buffer = partition.right_buffer[shard_start:]
                bins = train.bins[load_column(state, int64(parent.column), shard)]
                bin_sides = partition.bin_sides[shard]
                _fill_bin_sides(parent, bin_sides)
                ranges[left, 1] = start + _partition_rows(rows, right_buffer, bins, bin_sides)
            ranges[left + 1, 0], ranges[left + 1, 1] = ranges[left, 1], stop


@task_kernel
def assign_leaves(state: TrainingState, shard: int, thread: int) -> None:
    """Set each training row's leaf. A branch's last split is applied here, without a partition."""
    nodes = state.tree.nodes
    leaf_indices = state.train.leaf_indices
    ranges = state.partition.node_ranges[shard]
    for index in range(state.tree.node_count):
        node = nodes[index]
        has_range = index == 0 or nodes[node.parent].is_partitioned
        if node.row_count and has_range and not node.is_partitioned:
            rows = state.partition.row_indices[ranges[index, 0] : ranges[index, 1]]
            if node.column == NONE:
                for i in range(len(rows)):
                    leaf_indices[rows[i]] = index
            else:
                bins = state.train.bins[load_column(state, int64(node.column), shard)]
                left = node.left
                bin_sides = state.partition.bin_sides[shard]
                _fill_bin_sides(node, bin_sides)
                for i in range(len(rows)):
                    leaf_indices[rows[i]] = left + bin_sides[bins[rows[i]]]


@task_kernel
def route_rows(state: TrainingState, shard: int, thread: int) -> None:
    """Set the leaf of each of `active_rows` by traversing the tree, one level at a time.

    Missing-value routing follows `missing_go_left`, because these rows can have missing values
    where the rows that grew the tree had none.
    """
    nodes = state.tree.nodes
    rows = state.active_rows
    if rows.is_sparse:
        call_task_kernel(rows.sparse_columns.route_kernel, state, shard, thread)
        return
    bins = rows.bins
    start = rows.shard_bounds[shard]
    leaf_indices = rows.leaf_indices[start : rows.shard_bounds[shard + 1]]
    depth = 0
    for index in range(state.tree.node_count):
        depth = max(depth, nodes[index].depth)
    for i in range(len(leaf_indices)):
        leaf_indices[i] = 0
    for _ in range(depth):
        for i in range(len(leaf_indices)):
            node = nodes[leaf_indices[i]]
            bin_index = bins[uint64(max(node.column, 0)), uint64(start + i)]
            is_missing = bin_index == node.missing_bin
            is_outside = goes_right(bin_index, node.first_bin, node.bin_range, node.extra_left_bins)
            side = int64((is_missing & ~node.missing_go_left) | (~is_missing & is_outside))
            # A leaf's `left` is NONE, so its rows stay in it.
            leaf_indices[i] = max(leaf_indices[i], node.left + side)
