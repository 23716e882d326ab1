"""Histogram construction and histogram subtraction, on quantized gradients.

Sums are integers, so the order of the rows has no effect. A row's gradient, hessian and a count of
1 are packed into one 64-bit word, which makes a histogram update one addition. Words are added for
a bounded block of rows, then unpacked into three sums that cannot overflow. If one word is too
coarse for the range of the gradients, further words hold further digits. The sums have 32 bits
wherever that is enough, which doubles the lanes of every later pass.

Bins are read from row-major feature groups, whose bin sums fit in the CPU cache. A dense group
holds a byte for each row and feature, but features with few bins are bundled into one byte as
mixed-radix digits, so that one addition updates them all. A sparse group, for features that are
nearly always in one default bin, lists only the other bins of each row.
"""

import itertools
import math
from typing import Any

import numpy as np

from askwood.data.sparse_bins import (
    BLOCK_BITS,
    Bins,
    EntryArrays,
    SparseBins,
    bisect_left,
    get_entry_bin,
)
from askwood.jit.arrays import allocate_aligned, allocate_thread_buffers, int64, uint32, uint64
from askwood.jit.compiler import inline, kernel, subroutine
from askwood.jit.hashing import hash_counter, hash_counter_32
from askwood.jit.intrinsics import prefetch
from askwood.jit.task_pool import atomic_swap, call_task_kernel, spin_wait, task_kernel
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.sparse_columns import find_dense_columns
from askwood.learners.boosting.state import (
    ALLREDUCE_HISTOGRAMS,
    GRADIENT,
    HESSIAN,
    NONE,
    FeatureGroups,
    GrowerState,
    HistogramState,
    RowSet,
    SplitCandidates,
    TrainingState,
    call_allreduce,
    clip_to_shard,
    compile_task,
    load_column,
    record_task_thread,
    run_on_shards,
    run_stage,
)
from askwood.utils.limits import check_limit

MAX_GROUP_BYTES = 32  # of one row of a dense group
BYTE_STRIDE = 256 + 8  # between two bytes' bin sums; the extra cache line avoids set conflicts
MAX_GROUP_BINS = MAX_GROUP_BYTES * BYTE_STRIDE
CACHED_BINS = 4096  # the packed sums that a 32 kB L1 cache holds
MAX_SPARSE_GROUP_BINS = 2**16
MIN_GROUP_ENTRIES_PER_ROW = 8
TRANSPOSE_BLOCK_ROWS = 512
PREFETCH_DISTANCE = 24  # in rows
ROW_INDEX_PADDING = PREFETCH_DISTANCE + 1
MAX_GRADIENT_BITS = 30  # of a quantized gradient, over all its digits
MAX_POOL_MEGABYTES = 16_384
MIN_COUNT_BITS, MAX_COUNT_BITS = 11, 15  # for a table with that many rows
MIN_QUANTIZED_MAXIMUM = 1e-28  # keeps the scale of the gradients within a float32
DRAW_BITS = 16  # one 32-bit hash gives two draws
PACKING_BLOCK_ROWS = 1024
# Between two threads' parts of a histogram. Without it, each core prefetches the other's part.
THREAD_PADDING = 1024
CANDIDATE_COST = 1.5  # of building and searching a candidate, relative to adding a row's byte
UNWRITTEN, LOCKED, WRITTEN = range(3)  # the values of a lock
SEGMENT_START, SEGMENT_STOP, SEGMENT_OFFSET = range(3)  # the columns of `HistogramState.segments`


def make_histogram_state(
    params: BoostingParams,
    train: RowSet,
    row_ids: np.ndarray,
    candidates: SplitCandidates,
    groups: FeatureGroups,
    grower: GrowerState,
    *,
    total_row_count: int,
    gradient_range: float,
    thread_count: int,
    is_fused: bool,
) -> HistogramState:
    segments = []
    for offset, fitted_rows, scored_rows in train.models[1:]:
        segments += [(0, fitted_rows, offset), (fitted_rows, scored_rows, offset)]
    segments = segments or [(0, len(row_ids), 0)]
    gradient_bits = math.ceil(min(math.log2(max(gradient_range, 1.0)) + 2, 27))
    count_bits, digit_bits = choose_word_layout(total_row_count, gradient_bits)
    digit_count = math.ceil(gradient_bits / digit_bits)
    is_wide = digit_count > 1 or total_row_count << digit_bits > 2**31
    group_sizes = np.diff(candidates.offsets[groups.feature_bounds])
    channel_count = 2 * len(segments) + min(len(segments), 2)
    padding = THREAD_PADDING if is_fused and 1 < len(group_sizes) <= 2 * thread_count else 0
    feature_groups = np.arange(len(group_sizes)).repeat(np.diff(groups.feature_bounds))
    channel_size = len(candidates.features) + padding * len(group_sizes)
    pool_shape = (len(grower.free_histograms), channel_count, channel_size)
    empty_shape = (0, *pool_shape[1:])
    hint = "Lower `max_depth` or `max_bins`."
    check_limit("megabytes of histograms", math.prod(pool_shape) >> 17, MAX_POOL_MEGABYTES, hint)
    max_bin_offset = max(MAX_GROUP_BINS, 8 * math.ceil(groups.bin_offsets.max() / 8))
    return HistogramState(
        groups=groups,
        segments=np.array(segments),
        pool=np.empty(empty_shape if is_wide else pool_shape, np.int32),
        wide_pool=np.empty(pool_shape if is_wide else empty_shape, np.int64),
        pool_offsets=candidates.offsets[:-1] + padding * feature_groups,
        is_wide=is_wide,
        is_fused=is_fused,
        packed_gradients=np.empty((digit_count, train.raw_scores.shape[1]), np.int64),
        rounded_gradients=allocate_thread_buffers(thread_count, 2 * PACKING_BLOCK_ROWS, np.int32),
        digit_bits=digit_bits,
        count_bits=count_bits,
        row_ids=row_ids,
        seed=params.seed,
        subsample=params.subsample,
        locks=np.empty(2 * grower.batch_size * len(segments) * len(group_sizes), np.int64),
        bin_sums=allocate_aligned((thread_count, max_bin_offset + BYTE_STRIDE), np.int64),
        candidate_sums=allocate_thread_buffers(thread_count, group_sizes.max() + 8, np.int64),
        fill_groups_kernel=compile_task(fill_dense_groups),
        quantize_kernel=compile_task(_pack_gradients),
        build_kernel=compile_task(_build_wide_group if is_wide else _build_group),
    )


# Feature groups


def make_feature_groups(
    bins: Bins, candidates: SplitCandidates, max_leaves: int, thread_count: int = 1
) -> FeatureGroups:
    """Group the features of `bins` (columns, rows). `fill_dense_groups` fills the dense groups.

    The groups are such that `thread_count` threads can divide them evenly.
    """
    feature_count = len(candidates.columns)
    dense_count = candidates.dense_feature_count
    row_count = bins.shape[1]
    default_bins = np.zeros(feature_count, np.uint8)
    entry_counts = np.full(feature_count, MIN_GROUP_ENTRIES_PER_ROW * row_count)
    if isinstance(bins, SparseBins):
        default_bins = bins.default_bins[candidates.columns]
        entry_counts = np.diff(bins.column_starts)[candidates.columns]
        if not find_dense_columns(bins)[candidates.columns[:dense_count]].all():
            dense_count = 0

    # Unbundling a byte's sums pays only while a node has more rows than the byte has values.
    radices = (candidates.bin_counts + (candidates.missing_candidates != NONE))[:dense_count]
    place_values = np.ones(feature_count, np.int64)
    place_values[:dense_count] = _bundle_features(radices.tolist(), row_count // max_leaves)
    ends_byte = place_values[:dense_count] == 1
    byte_indices = ends_byte.cumsum() - ends_byte
    first_features = byte_indices.searchsorted(np.arange(np.count_nonzero(ends_byte) + 1))
    added_rows = row_count * (1 + math.log2(max_leaves) / 4)  # the root, then the smaller children
    candidate_counts = np.diff(candidates.offsets[first_features])
    byte_costs = added_rows + CANDIDATE_COST * max_leaves * candidate_counts
    value_counts = (place_values[:dense_count] * radices)[first_features[:-1]]
    max_bytes = min(CACHED_BINS * len(value_counts) // max(value_counts.sum(), 1), MAX_GROUP_BYTES)
    byte_bounds = _divide_bytes(byte_costs, max_bytes, thread_count)
    dense_group_count = len(byte_bounds) - 1
    pair_count = math.ceil(np.diff(byte_bounds).max(initial=1) / 2)
    feature_bounds = first_features[byte_bounds].tolist()
    bin_offsets = np.empty(feature_count, np.int64)
    first_bytes = byte_bounds[:-1].repeat(np.diff(feature_bounds))
    bin_offsets[:dense_count] = (byte_indices - first_bytes) * BYTE_STRIDE

    used_bins = 0
    entry_count = 0
    for feature, bin_count in enumerate(candidates.bin_counts[dense_count:].tolist(), dense_count):
        # Each group costs a pass over the rows, so one with few entries may outgrow the cache.
        has_few_entries = entry_count < MIN_GROUP_ENTRIES_PER_ROW * row_count
        if used_bins + bin_count + 1 > (
            MAX_SPARSE_GROUP_BINS if has_few_entries else MAX_GROUP_BINS
        ):
            feature_bounds.append(feature)
            used_bins = 0
            entry_count = 0
        bin_offsets[feature] = used_bins
        used_bins += bin_count + 1
        entry_count += int(entry_counts[feature])
    if used_bins:
        feature_bounds.append(feature_count)

    sparse_groups = [
        slice(*pair) for pair in itertools.pairwise(feature_bounds[dense_group_count:])
    ]
    row_starts = np.zeros(len(sparse_groups) * row_count + 1, np.int64)
    for index, features in enumerate(sparse_groups):
        counts = row_starts[1 + index * row_count :][:row_count]
        columns = candidates.columns[features]
        if isinstance(bins, SparseBins):
            _count_entries(bins.arrays, columns, counts)
        else:
            _count_nonzero_bins(bins, columns, counts)
    row_starts.cumsum(out=row_starts)
    indices = np.empty(row_starts[-1], np.uint16)
    for index, features in enumerate(sparse_groups):
        cursors = row_starts[index * row_count :][:row_count].copy()
        columns = candidates.columns[features]
        if isinstance(bins, SparseBins):
            _write_entries(bins.arrays, columns, bin_offsets[features], cursors, indices)
        else:
            _write_nonzero_bins(bins, columns, bin_offsets[features], cursors, indices)
    return FeatureGroups(
        feature_bounds=np.array(feature_bounds),
        bin_offsets=bin_offsets,
        place_values=place_values,
        dense_bins=allocate_aligned((dense_group_count, row_count, pair_count), np.uint16),
        default_bins=default_bins,
        sparse_indices=indices,
        sparse_row_starts=row_starts,
    )


def _divide_bytes(byte_costs: np.ndarray, max_bytes: int, thread_count: int) -> np.ndarray:
    """Return the first byte of each dense group, and then the byte count."""
    byte_count = len(byte_costs)
    groups_per_thread = math.ceil(byte_count / max(max_bytes * thread_count, 1))
    group_count = min(groups_per_thread * thread_count, byte_count)
    if group_count > 1 and groups_per_thread == 1:
        midpoints = byte_costs.cumsum() - byte_costs / 2
        bounds = midpoints.searchsorted(np.linspace(0, byte_costs.sum(), group_count + 1))
        if np.diff(bounds).min() >= 1 and np.diff(bounds).max() <= MAX_GROUP_BYTES:
            return bounds
    return np.arange(group_count + 1) * byte_count // max(group_count, 1)


def _bundle_features(radices: list[int], max_value_count: int) -> list[int]:
    """Return each feature's place value in its byte. It is 1 for the last feature of a byte."""
    max_value_count = min(max_value_count, 256)
    place_values = []
    value_count = 1
    for radix in reversed(radices):
        if value_count * radix > max_value_count:
            value_count = 1
        place_values.append(value_count)
        value_count *= radix
    return place_values[::-1]


@task_kernel
def fill_dense_groups(state: TrainingState, shard: int, thread: int) -> None:
    """Transpose and bundle a shard's bins into `dense_bins`, which must be all zeros."""
    groups = state.histograms.groups
    train = state.train
    columns = state.splitter.candidates.columns
    shard_stop = train.shard_bounds[shard + 1]
    for start in range(train.shard_bounds[shard], shard_stop, TRANSPOSE_BLOCK_ROWS):
        stop = min(start + TRANSPOSE_BLOCK_ROWS, shard_stop)
        for group in range(len(groups.dense_bins)):
            out = groups.dense_bins[group, start:]
            for feature in range(groups.feature_bounds[group], groups.feature_bounds[group + 1]):
                bins = train.bins[load_column(state, columns[feature], shard), start:stop]
                byte = groups.bin_offsets[feature] // BYTE_STRIDE
                place_value = groups.place_values[feature] << 8 * (byte & 1)
                for row in range(len(bins)):
                    out[row, uint64(byte >> 1)] += bins[row] * place_value


@kernel
def _count_nonzero_bins(bins: np.ndarray, columns: np.ndarray, counts: np.ndarray) -> None:
    """Add to `counts` (rows,) the number of `columns` in which each row's bin is not 0."""
    for start in range(0, len(counts), TRANSPOSE_BLOCK_ROWS):
        out = counts[start : start + TRANSPOSE_BLOCK_ROWS]
        for column in columns:
            column_bins = bins[column, start:]
            for row in range(len(out)):
                out[row] += int64(column_bins[row] > 0)


@kernel
def _write_nonzero_bins(
    bins: np.ndarray,
    columns: np.ndarray,
    bin_offsets: np.ndarray,
    cursors: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Write each row's CSR `indices`, starting at and advancing `cursors` (rows,)."""
    nonzero_rows = np.empty(TRANSPOSE_BLOCK_ROWS + 1, np.uint16)
    for start in range(0, len(cursors), TRANSPOSE_BLOCK_ROWS):
        block_cursors = cursors[start : start + TRANSPOSE_BLOCK_ROWS]
        for feature in range(len(columns)):
            column_bins = bins[columns[feature], start:]
            nonzero_count = uint64(0)
            for row in range(len(block_cursors)):  # branch-free: every row is written
                nonzero_rows[nonzero_count] = row
                nonzero_count += uint64(column_bins[row] > 0)
            for row in nonzero_rows[:nonzero_count]:
                indices[block_cursors[row]] = bin_offsets[feature] + column_bins[row]
                block_cursors[row] += 1


@kernel
def _count_entries(entries: EntryArrays, columns: np.ndarray, counts: np.ndarray) -> None:
    """Like `_count_nonzero_bins`, for the arrays of `SparseBins`."""
    block_count, starts, row_offsets, _, _ = entries
    for block in range(block_count):
        block_counts = counts[block << BLOCK_BITS :]
        for column in columns:
            index = column * block_count + block
            for row in row_offsets[starts[index] : starts[index + 1]]:
                block_counts[row] += 1


@kernel
def _write_entries(
    entries: EntryArrays,
    columns: np.ndarray,
    bin_offsets: np.ndarray,
    cursors: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Like `_write_nonzero_bins`, for the arrays of `SparseBins`."""
    block_count, starts, row_offsets, _, _ = entries
    for block in range(block_count):
        block_cursors = cursors[block << BLOCK_BITS :]
        for feature, column in enumerate(columns):
            index = column * block_count + block
            for entry in range(starts[index], starts[index + 1]):
                row = row_offsets[entry]
                bin_index = get_entry_bin(entries, column, entry)
                indices[block_cursors[row]] = bin_offsets[feature] + bin_index
                block_cursors[row] += 1


# Gradient quantization


def choose_word_layout(row_count: int, gradient_bits: int) -> tuple[int, int]:
    """Return the bits of a word's count, which bounds a block of rows, and of a digit.

    From the lowest bit, a word has the count, the hessian and the signed gradient. Each of the last
    two has `count_bits` of headroom for a block's sum. Smaller blocks are cheaper than a second
    digit, and are used if one digit then holds `gradient_bits`.
    """
    count_bits = min(row_count.bit_length(), MAX_COUNT_BITS)
    if (max_count_bits := (63 - 2 * gradient_bits) // 3) >= MIN_COUNT_BITS:
        count_bits = min(count_bits, max_count_bits)
    return count_bits, (63 - 3 * count_bits) // 2


@inline
def quantize_gradients(state: TrainingState) -> None:
    """Choose the current tree's scales, and fill `packed_gradients`."""
    histograms = state.histograms
    objective = state.objective
    max_level = _get_max_level(histograms)
    histograms.gradient_scale = max_level / max(objective.max_gradient, MIN_QUANTIZED_MAXIMUM)
    histograms.hessian_scale = max_level / max(objective.max_hessian, MIN_QUANTIZED_MAXIMUM)
    run_on_shards(state, histograms.quantize_kernel)


@inline
def _get_max_level(histograms: HistogramState) -> int:
    """Return the largest quantized gradient or hessian."""
    bits = min(histograms.digit_bits * len(histograms.packed_gradients), MAX_GRADIENT_BITS)
    return (1 << bits) - 1


@inline
def _round_stochastically(value: np.float32, random_bits: int, max_level: np.int32) -> np.int32:
    draw = np.float32(np.int32(random_bits & (2**DRAW_BITS - 1))) + np.float32(0.5)
    return min(np.int32(np.floor(value + draw * np.float32(2.0**-DRAW_BITS))), max_level)


@task_kernel
def _pack_gradients(state: TrainingState, shard: int, thread: int) -> None:
    """Round and pack in separate loops, so that the first has only 32-bit lanes."""
    histograms = state.histograms
    segments = histograms.segments
    buffer = histograms.rounded_gradients[thread]
    for segment in range(len(segments)):
        first_row, stop_row = clip_to_shard(
            state.train, shard, segments[segment, SEGMENT_START], segments[segment, SEGMENT_STOP]
        )
        for start in range(first_row, stop_row, PACKING_BLOCK_ROWS):
            row_ids = histograms.row_ids[start : min(start + PACKING_BLOCK_ROWS, stop_row)]
            entry = segments[segment, SEGMENT_OFFSET] + start
            gradients, hessians = buffer[: len(row_ids)], buffer[PACKING_BLOCK_ROWS:]
            _round_block(state, row_ids, entry, gradients, hessians)
            _pack_block(histograms, gradients, hessians, entry)


@inline
def _round_block(
    state: TrainingState,
    row_ids: np.ndarray,
    entry: int,
    out_gradients: np.ndarray,
    out_hessians: np.ndarray,
) -> None:
    """Round stochastically, for unbiased sums. A row outside `subsample` gets zeros."""
    histograms = state.histograms
    key = hash_counter(histograms.seed, 2 * state.tree.index)
    rounding_key, sampling_key = uint32(key), uint32(key >> uint64(32))
    gradient_scale = np.float32(histograms.gradient_scale)
    hessian_scale = np.float32(histograms.hessian_scale)
    max_level = np.int32(_get_max_level(histograms))
    gradients, hessians = state.objective.gradients[entry:], state.objective.hessians[entry:]
    for i in range(len(row_ids)):
        draws = hash_counter_32(rounding_key, row_ids[i])
        gradient, hessian = gradients[i] * gradient_scale, hessians[i] * hessian_scale
        out_gradients[i] = _round_stochastically(gradient, draws, max_level)
        out_hessians[i] = _round_stochastically(hessian, draws >> DRAW_BITS, max_level)
    if histograms.subsample < 1:
        threshold = uint32(histograms.subsample * 2**32)
        for i in range(len(row_ids)):
            mask = -np.int32(hash_counter_32(sampling_key, row_ids[i]) < threshold)
            out_gradients[i] &= mask
            out_hessians[i] &= mask


@inline
def _pack_block(
    histograms: HistogramState, gradients: np.ndarray, hessians: np.ndarray, entry: int
) -> None:
    """Write each digit's words. The first digit's also count the row."""
    hessian_shift = histograms.count_bits
    gradient_shift = 2 * histograms.count_bits + histograms.digit_bits
    digit_count = len(histograms.packed_gradients)
    for digit in range(digit_count):
        out = histograms.packed_gradients[digit, entry:]
        digit_shift = digit * histograms.digit_bits
        mask = -1 if digit == digit_count - 1 else (1 << histograms.digit_bits) - 1
        count = int64(digit == 0)
        for i in range(len(gradients)):
            word = ((gradients[i] >> digit_shift) & mask) << gradient_shift
            out[i] = (
                word
                + (((int64(uint32(hessians[i])) >> digit_shift) & mask) << hessian_shift)
                + count
            )


# Histogram construction


@inline
def build_and_search_histograms(state: TrainingState) -> None:
    """Build the histograms, over all processes, of the new nodes, and search their splits."""
    histograms = state.histograms
    tree = state.tree
    splitter = state.splitter
    task_count = len(histograms.groups.feature_bounds) - 1
    if not histograms.is_fused:
        for lock in range(_locate_lock(state, tree.node_count, int64(0), int64(0))):
            histograms.locks[lock] = UNWRITTEN
        task_count *= len(state.sums.values)
    run_stage(state, histograms.build_kernel, task_count)
    if not histograms.is_fused:
        call_allreduce(
            state.sums, int64(ALLREDUCE_HISTOGRAMS), tree.first_new_node, tree.node_count
        )
        run_stage(state, splitter.find_splits_kernel, len(splitter.best_splits))


@inline
def _locate_lock(state: TrainingState, node: int, segment: int, group: int) -> int:
    histograms = state.histograms
    index = (node - state.tree.first_new_node) * len(histograms.segments) + segment
    return index * (len(histograms.groups.feature_bounds) - 1) + group


@task_kernel
def _build_group(state: TrainingState, task: int, thread: int) -> None:
    _build_group_histograms(state, state.histograms.pool, task, thread)


@task_kernel
def _build_wide_group(state: TrainingState, task: int, thread: int) -> None:
    _build_group_histograms(state, state.histograms.wide_pool, task, thread)


@inline
def _build_group_histograms(state: TrainingState, pool: np.ndarray, task: int, thread: int) -> None:
    """Add the rows of one shard, or of all, to one feature group of the new nodes' histograms."""
    tree = state.tree
    is_fused = state.histograms.is_fused
    group, first_shard, stop_shard = task, int64(0), len(state.sums.values)
    if is_fused:
        record_task_thread(state.splitter, task, thread)
    else:
        first_shard, group = divmod(task, len(state.histograms.groups.feature_bounds) - 1)
        stop_shard = first_shard + 1
    for node in range(tree.first_new_node, tree.node_count):
        if tree.nodes[node].is_built_from_rows:
            for segment in range(len(state.histograms.segments)):
                _build_segment(state, pool, node, segment, group, first_shard, stop_shard, thread)
        if is_fused and not node & 1:  # both siblings are ready, and are still in the CPU cache
            for sibling in range(max(node - 1, 0), node + 1):
                call_task_kernel(state.splitter.search_kernel, state, group, sibling)


@inline
def _get_row_range(state: TrainingState, node: int, segment: int, shard: int) -> tuple[int, int]:
    """Return the range of `row_indices` that holds a node's rows of one segment and shard."""
    start, stop = (
        state.partition.node_ranges[shard, node, 0],
        state.partition.node_ranges[shard, node, 1],
    )
    segments = state.histograms.segments
    if len(segments) == 1:
        return start, stop
    rows = state.partition.row_indices[start:stop]
    return (
        start + bisect_left(rows, segments[segment, SEGMENT_START]),
        start + bisect_left(rows, segments[segment, SEGMENT_STOP]),
    )


@inline
def _build_segment(
    state: TrainingState,
    pool: np.ndarray,
    node: int,
    segment: int,
    group: int,
    first_shard: int,
    stop_shard: int,
    thread: int,
) -> None:
    """Sum blocks of rows into packed words, and unpack each block into the node's histogram."""
    histograms = state.histograms
    groups = histograms.groups
    candidates = state.splitter.candidates
    pool_offset = histograms.pool_offsets[groups.feature_bounds[group]]
    bin_sums = histograms.bin_sums[thread]
    candidate_sums = histograms.candidate_sums[thread]
    histogram = pool[state.tree.nodes[node].histogram]
    lock = _locate_lock(state, node, segment, group)
    is_dense = group < len(groups.dense_bins)
    is_written: Any = np.bool_(False)  # a literal would compile `_unpack_sums` twice
    for digit in range(len(histograms.packed_gradients)):
        words = histograms.packed_gradients[digit, histograms.segments[segment, SEGMENT_OFFSET] :]
        shard = first_shard
        added_count = 0  # of the shard's rows
        while shard < stop_shard:  # a node without rows takes one block, which clears its histogram
            capacity = (1 << histograms.count_bits) - 1
            total = 0
            while capacity and shard < stop_shard:
                start, stop = _get_row_range(state, node, segment, shard)
                start += added_count
                block_size = min(capacity, stop - start)
                rows = state.partition.row_indices[start:]
                if is_dense:
                    _add_dense_rows(groups, group, words, rows, block_size, bin_sums)
                else:
                    total += _add_sparse_rows(groups, group, words, rows[:block_size], bin_sums)
                capacity -= block_size
                added_count += block_size
                if start + block_size == stop:
                    shard += 1
                    added_count = 0
            if not is_dense:
                _fill_default_bins(groups, candidates, group, total, bin_sums)
            size = _accumulate_bins(groups, candidates, group, bin_sums, candidate_sums)
            if not histograms.is_fused:
                is_written = _acquire_lock(state, lock) == WRITTEN
            sums = candidate_sums[:size]
            _unpack_sums(histograms, sums, digit, histogram, segment, pool_offset, is_written)
            is_written = True
            if not histograms.is_fused:
                atomic_swap(histograms.locks, lock, WRITTEN)


@inline
def _acquire_lock(state: TrainingState, lock: int) -> int:
    """Wait for a histogram that shards share, and return the lock's previous value."""
    spin_count = int64(0)
    previous = atomic_swap(state.histograms.locks, lock, LOCKED)
    while previous == LOCKED:
        spin_count = spin_wait(state.task_pool, spin_count)
        previous = atomic_swap(state.histograms.locks, lock, LOCKED)
    return previous


@subroutine
def _add_dense_rows(
    groups: FeatureGroups,
    group: int,
    words: np.ndarray,
    rows: np.ndarray,
    row_count: int,
    bin_sums: np.ndarray,
) -> None:
    """Add `words[rows[:row_count]]` to `bin_sums`, two rows at a time.

    `rows` must continue for `ROW_INDEX_PADDING` valid indices, which are prefetched. An odd last
    row is paired with the next of them, for which 0 is added.
    """
    dense_bins = groups.dense_bins[group]
    stride = uint64(dense_bins.shape[1])
    # Testing a bit, unlike a loop bound, keeps LLVM from adding a costly loop for the remainder.
    last_byte_bit = 1 << groups.bin_offsets[groups.feature_bounds[group + 1] - 1] // BYTE_STRIDE
    one = uint64(1)
    for step in range(uint64(row_count + 1) >> one):
        first = step + step
        for position in (first, first + one):
            upcoming_row = uint64(rows[position + uint64(PREFETCH_DISTANCE)])
            prefetch(dense_bins, upcoming_row * stride)
            prefetch(dense_bins, upcoming_row * stride + stride - one)
            prefetch(words, upcoming_row)
        first_row, second_row = rows[first], rows[first + one]
        first_word = words[first_row]
        second_word = words[second_row] if first + one < uint64(row_count) else 0
        first_bins, second_bins = dense_bins[first_row], dense_bins[second_row]
        for byte in range(0, MAX_GROUP_BYTES, 2):
            first_pair, second_pair = first_bins[byte >> 1], second_bins[byte >> 1]
            bin_sums[byte * BYTE_STRIDE + (first_pair & 255)] += first_word
            bin_sums[byte * BYTE_STRIDE + (second_pair & 255)] += second_word
            if (last_byte_bit >> byte) & 1:
                break
            bin_sums[(byte + 1) * BYTE_STRIDE + (first_pair >> 8)] += first_word
            bin_sums[(byte + 1) * BYTE_STRIDE + (second_pair >> 8)] += second_word
            if (last_byte_bit >> byte) & 2:
                break


@subroutine
def _add_sparse_rows(
    groups: FeatureGroups, group: int, words: np.ndarray, rows: np.ndarray, bin_sums: np.ndarray
) -> int:
    """Add `words[rows]` to `bin_sums`, except to the default bins, and return their total."""
    dense_group_count, row_count, _ = groups.dense_bins.shape
    row_starts = groups.sparse_row_starts[(group - dense_group_count) * row_count :]
    indices = groups.sparse_indices
    total = 0
    last = len(rows) - 1
    for i in range(len(rows)):
        upcoming_row = uint64(rows[uint64(min(i + PREFETCH_DISTANCE, last))])
        prefetch(row_starts, upcoming_row)
        prefetch(words, upcoming_row)
        prefetch(indices, row_starts[rows[uint64(min(i + PREFETCH_DISTANCE // 2, last))]])
        row = uint64(rows[i])
        word = words[row]
        position, stop = uint64(row_starts[row]), uint64(row_starts[row + uint64(1)])
        total += word
        while position < stop:
            bin_sums[indices[position]] += word
            position += uint64(1)
    return total


@subroutine
def _fill_default_bins(
    groups: FeatureGroups, candidates: SplitCandidates, group: int, total: int, bin_sums: np.ndarray
) -> None:
    """Set each default bin of a sparse group to `total` minus the feature's other bins."""
    for feature in range(groups.feature_bounds[group], groups.feature_bounds[group + 1]):
        feature_sums = bin_sums[groups.bin_offsets[feature] :]
        remainder = total
        for bin_index in range(candidates.bin_counts[feature] + 1):
            remainder -= feature_sums[bin_index]
        feature_sums[groups.default_bins[feature]] = remainder


@inline
def _unbundle_feature(bin_sums: np.ndarray, offset: int, place_value: int, radix: int) -> None:
    """Marginalize a byte's leading digit into `bin_sums[MAX_GROUP_BINS:]`.

    The sums of the remaining digits are left at `offset`.
    """
    for bin_index in range(radix):
        total = 0
        start = offset + uint64(bin_index * place_value)
        for remainder in range(uint64(place_value)):
            word = bin_sums[start + remainder]
            bin_sums[start + remainder] = 0
            bin_sums[offset + remainder] += word
            total += word
        bin_sums[MAX_GROUP_BINS + bin_index] = total


@subroutine
def _accumulate_bins(
    groups: FeatureGroups,
    candidates: SplitCandidates,
    group: int,
    bin_sums: np.ndarray,
    out: np.ndarray,
) -> int:
    """Write each split candidate's left-side sum to `out`, and zero `bin_sums`.

    Returns the group's number of candidates. `make_split_candidates` defines their order.
    """
    position = uint64(0)
    one = uint64(1)
    for feature in range(groups.feature_bounds[group], groups.feature_bounds[group + 1]):
        offset = uint64(groups.bin_offsets[feature])
        has_missing = candidates.missing_candidates[feature] != NONE
        if groups.place_values[feature] > 1:
            radix = candidates.bin_counts[feature] + int64(has_missing)
            _unbundle_feature(bin_sums, offset, groups.place_values[feature], radix)
            offset = uint64(MAX_GROUP_BINS)
        bin_count = uint64(candidates.bin_counts[feature])
        is_one_hot = candidates.is_one_hot[feature]
        missing_sum = bin_sums[offset + bin_count]
        total = 0
        for bin_index in range(bin_count):
            total += bin_sums[offset + bin_index]
            out[position + bin_index] = total
        if is_one_hot:
            for bin_index in range(bin_count + one):
                out[position + bin_index] = bin_sums[offset + bin_index]
            out[position + bin_count + one] = missing_sum + total
        elif has_missing:
            for bin_index in range(bin_count):
                out[position + bin_count + bin_index] = missing_sum + out[position + bin_index]
            out[position + bin_count - one] = missing_sum
        for bin_index in range(bin_count + one):
            bin_sums[offset + bin_index] = 0
        position += uint64(candidates.offsets[feature + 1] - candidates.offsets[feature])
    return int64(position)


@subroutine
def _unpack_sums(
    histograms: HistogramState,
    words: np.ndarray,
    digit: int,
    histogram: np.ndarray,
    segment: int,
    pool_offset: int,
    is_written: bool,
) -> None:
    """Add a block's packed sums to `histogram` (channels, candidates), or else overwrite it."""
    count_bits = histograms.count_bits
    hessian_bits = count_bits + histograms.digit_bits
    digit_shift = digit * histograms.digit_bits
    remaining_segments = len(histograms.segments) - segment
    gradients = histogram[2 * segment + GRADIENT, pool_offset:]
    hessians = histogram[2 * segment + HESSIAN, pool_offset:]
    counts = histogram[len(histogram) - remaining_segments, pool_offset:]
    for i in range(len(words)):
        word = words[i]
        count = word & ((1 << count_bits) - 1)
        hessian = (word >> count_bits) & ((1 << hessian_bits) - 1)
        gradient = word >> (count_bits + hessian_bits)
        if is_written:
            count += counts[i]
            hessian = hessians[i] + (hessian << digit_shift)
            gradient = gradients[i] + (gradient << digit_shift)
        if remaining_segments <= 2:
            counts[i] = count
        hessians[i] = hessian
        gradients[i] = gradient


@subroutine
def subtract_sibling_histogram(
    pool: np.ndarray, nodes: np.ndarray, node: int, start: int, stop: int
) -> None:
    """Histogram subtraction, for the candidates [start, stop).

    The larger child inherits its parent's histogram, and subtracts that of the smaller child.
    """
    sibling = nodes[node + 1 if node & 1 else max(node - 1, 0)]  # left children have odd indices
    if sibling.is_built_from_rows and not nodes[node].is_built_from_rows:
        for channel in range(pool.shape[1]):
            sums = pool[nodes[node].histogram, channel, start:stop]
            sibling_sums = pool[sibling.histogram, channel, start:]
            for i in range(len(sums)):
                sums[i] -= sibling_sums[i]
