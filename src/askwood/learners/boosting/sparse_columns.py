"""Row partition and routing for sparse bins.

`RowSet.bins` then holds only the columns with many entries, followed by one buffer. Any other
column is expanded into that buffer when a split reads it.
"""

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
from askwood.jit.arrays import int64, uint64
from askwood.jit.compiler import inline, subroutine
from askwood.jit.task_pool import task_kernel
from askwood.learners.boosting.state import (
    NONE,
    SparseColumns,
    TrainingState,
    compile_task,
    goes_right,
    load_column,
)

MAX_SPARSE_DENSITY = 0.15  # the fraction of rows outside a column's default bin
MIN_ROWS_PER_ENTRY = 48  # with fewer rows in a node, a partition reads the expanded column


def find_dense_columns(bins: SparseBins) -> np.ndarray:
    """Return a mask of the columns that have enough entries to be stored as dense bytes."""
    return np.diff(bins.column_starts) >= MAX_SPARSE_DENSITY * bins.row_count


def make_bin_fields(bins: Bins) -> dict[str, Any]:
    """Return the fields of `RowSet` that hold `bins`."""
    if not isinstance(bins, SparseBins):
        return {"bins": bins}
    dense_columns = np.flatnonzero(find_dense_columns(bins))
    dense_bins = np.empty((len(dense_columns) + 1, bins.row_count), np.uint8)
    for index, column in enumerate(dense_columns.tolist()):
        dense_bins[index] = bins[column]
    storage_indices = np.full(len(bins), len(dense_columns))
    storage_indices[dense_columns] = np.arange(len(dense_columns))
    columns = SparseColumns(
        storage_indices=storage_indices,
        default_bins=bins.default_bins,
        # `_get_entry_arrays` converts these two back to `EntryArrays`.
        starts=np.concatenate((bins.bin_starts, bins.starts)),
        row_indices=bins.row_offsets.view(np.uint32),
        entry_bins=bins.entry_bins,
        expand_kernel=compile_task(_expand_column),
        partition_kernel=compile_task(_partition_node),
        route_kernel=compile_task(_route_rows),
    )
    return {"bins": dense_bins, "is_sparse": True, "sparse_columns": columns}


@inline
def _get_entry_arrays(sparse: SparseColumns) -> EntryArrays:
    column_count = len(sparse.default_bins)
    bin_starts, starts = sparse.starts[: column_count + 1], sparse.starts[column_count + 1 :]
    block_count = (len(starts) - 1) // column_count
    row_offsets = sparse.row_indices.view(np.uint16)
    return EntryArrays(block_count, starts, row_offsets, bin_starts, sparse.entry_bins)


@inline
def _copy_rows(source: np.ndarray, destination: np.ndarray) -> None:
    """Copy `source` to the start of `destination`, which may overlap it from a lower address."""
    for i in range(len(source)):
        destination[i] = source[i]


@task_kernel
def _partition_node(state: TrainingState, node: int, shard: int) -> None:
    """Set the stop of the left child's range, unless `_partition_by_entries` declines."""
    ranges = state.partition.node_ranges[shard]
    rows = state.partition.row_indices[ranges[node, 0] : ranges[node, 1]]
    right_buffer = state.partition.right_buffer[state.train.shard_bounds[shard] :]
    left_count = _partition_by_entries(state, node, rows, right_buffer)
    if left_count != NONE:
        ranges[state.tree.nodes[node].left, 1] = ranges[node, 0] + left_count


@subroutine
def _partition_by_entries(
    state: TrainingState, node_index: int, rows: np.ndarray, right_buffer: np.ndarray
) -> int:
    """Stably partition a node's ascending `rows` in place, and return the left count.

    The rows between two entries of the split's column are in its default bin, and move together.
    If the column has too many entries for that to be faster, return NONE and change nothing.
    """
    node = state.tree.nodes[node_index]
    sparse = state.train.sparse_columns
    column = int64(node.column)
    entries = _get_entry_arrays(sparse)
    starts = entries.starts[column * entries.block_count :]
    if not len(rows):
        return 0
    first_block, stop_block = rows[0] >> BLOCK_BITS, (rows[-1] >> BLOCK_BITS) + 1
    if (starts[stop_block] - starts[first_block]) * MIN_ROWS_PER_ENTRY > len(rows):
        return NONE
    split = node.first_bin, node.bin_range, node.extra_left_bins
    default_goes_right = goes_right(sparse.default_bins[column], *split)
    left_count, right_count, start = int64(0), int64(0), int64(0)
    for block in range(first_block, stop_block):
        for entry in range(starts[block], starts[block + 1]):
            row = (block << BLOCK_BITS) + entries.row_offsets[entry]
            bin_index = get_entry_bin(entries, column, entry)
            follows_default = goes_right(bin_index, *split) == default_goes_right
            if follows_default or start == len(rows) or row < rows[start]:
                continue
            stop = start + bisect_left(rows[start : start + row - rows[start]], row)
            is_in_node = stop < len(rows) and rows[stop] == row
            if default_goes_right:
                _copy_rows(rows[start:stop], right_buffer[right_count:])
                right_count += stop - start
                if is_in_node:
                    rows[left_count] = row
                    left_count += 1
            else:
                _copy_rows(rows[start:stop], rows[left_count:])
                left_count += stop - start
                if is_in_node:
                    right_buffer[right_count] = row
                    right_count += 1
            start = stop + int64(is_in_node)
    if not default_goes_right:
        _copy_rows(rows[start:], rows[left_count:])
        left_count += len(rows) - start
    _copy_rows(right_buffer[:right_count], rows[left_count:])
    return left_count


@task_kernel
def _expand_column(state: TrainingState, column: int, shard: int) -> None:
    """Write a shard's part of a column of `active_rows` to the buffer."""
    rows = state.active_rows
    sparse = rows.sparse_columns
    buffer = rows.bins[len(rows.bins) - 1]
    start, stop = rows.shard_bounds[shard], rows.shard_bounds[shard + 1]
    shard_buffer = buffer[start:stop]
    default_bin = sparse.default_bins[column]
    for i in range(len(shard_buffer)):
        shard_buffer[i] = default_bin
    entries = _get_entry_arrays(sparse)
    block_count, starts, row_offsets, _, _ = entries
    for block in range(start >> BLOCK_BITS, (stop >> BLOCK_BITS) + 1):
        index = column * block_count + block
        for entry in range(starts[index], starts[index + 1]):
            row = (block << BLOCK_BITS) + row_offsets[uint64(entry)]
            if start <= row < stop:
                buffer[uint64(row)] = get_entry_bin(entries, column, entry)


@task_kernel
def _route_rows(state: TrainingState, shard: int, thread: int) -> None:
    """Set the leaf of each of `active_rows`, with one vectorized pass for each split."""
    rows = state.active_rows
    start = rows.shard_bounds[shard]
    leaf_indices = rows.leaf_indices[start : rows.shard_bounds[shard + 1]]
    for i in range(len(leaf_indices)):
        leaf_indices[i] = 0
    for index in range(state.tree.node_count):
        node = state.tree.nodes[index]
        if node.column == NONE:
            continue
        bins = rows.bins[load_column(state, int64(node.column), shard), start:]
        parent, left = np.uint16(index), np.uint16(node.left)
        split = node.first_bin, node.bin_range, node.extra_left_bins
        missing_bin = node.missing_bin
        missing_goes_right = not node.missing_go_left
        for i in range(len(leaf_indices)):
            is_outside = goes_right(bins[i], *split)
            is_right = missing_goes_right if bins[i] == missing_bin else is_outside
            leaf = leaf_indices[i]
            leaf_indices[i] = np.uint16(left + is_right) if leaf == parent else leaf
