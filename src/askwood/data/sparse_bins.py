"""The bins of a sparse matrix, in memory that is proportional to its stored entries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from askwood.data.binning import BinEdges
from askwood.data.sparse import SparseMatrix
from askwood.jit.compiler import inline, kernel
from askwood.utils.threads import parallel_map

ENTRIES_PER_SEARCH = 128
BLOCK_BITS = 16  # a block has 2**16 rows, so that a row's offset in it is a uint16


class EntryArrays(NamedTuple):
    """The attributes of `SparseBins` that kernels read."""

    block_count: int
    starts: np.ndarray
    row_offsets: np.ndarray
    bin_starts: np.ndarray
    entry_bins: np.ndarray


@dataclass(frozen=True, eq=False)
class SparseBins:
    """A uint8 array of shape (columns, rows), which lists the entries outside each default bin.

    Entries are ordered by column, then by row. It has the few array methods that boosting uses.
    """

    row_count: int
    default_bins: np.ndarray  # uint8 (columns,): the bin of the value zero
    starts: np.ndarray  # int64 (columns * blocks + 1,): the first entry of each column's blocks
    row_offsets: np.ndarray  # uint16 (entries,), padded to an even length: the row within its block
    bin_starts: np.ndarray  # int64 (columns + 1,): each column's first element of `entry_bins`
    entry_bins: np.ndarray  # uint8: a bin for each entry, or one for a column whose bins are equal

    def __len__(self) -> int:
        return len(self.default_bins)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.row_count

    @property
    def size(self) -> int:
        """The number of stored entries."""
        return int(self.starts[-1])

    @property
    def block_count(self) -> int:
        return count_blocks(self.row_count)

    @property
    def column_starts(self) -> np.ndarray:
        """Each column's first entry, followed by the number of entries."""
        return self.starts[:: self.block_count]

    @property
    def arrays(self) -> EntryArrays:
        arrays = self.starts, self.row_offsets, self.bin_starts, self.entry_bins
        return EntryArrays(self.block_count, *arrays)

    def __getitem__(self, column: int) -> np.ndarray:
        """Return one column's bins as a dense array."""
        bins = np.full(self.row_count, self.default_bins[column])
        starts = self.starts[column * self.block_count :][: self.block_count + 1]
        block_rows = np.arange(self.block_count) << BLOCK_BITS
        rows = block_rows.repeat(np.diff(starts))
        rows += self.row_offsets[starts[0] : starts[-1]]
        bins[rows] = self.entry_bins[self.bin_starts[column] : self.bin_starts[column + 1]]
        return bins

    def max(self, axis: int, initial: int) -> np.ndarray:
        """Return each column's highest bin. `axis` must be 1."""
        assert axis == 1
        sizes = np.diff(self.column_starts)
        highest = np.where(sizes < self.row_count, self.default_bins, 0)
        nonempty = np.flatnonzero(sizes)
        stored = np.maximum.reduceat(self.entry_bins, self.bin_starts[nonempty])
        highest[nonempty] = np.maximum(highest[nonempty], stored)
        return np.maximum(highest, initial)

    def take(self, rows: np.ndarray, axis: int) -> SparseBins:
        """Return the selected rows. `axis` must be 1."""
        assert axis == 1
        target_starts = np.append(0, np.bincount(rows, minlength=self.row_count).cumsum())
        targets = np.argsort(rows, kind="stable")
        scatter = partial(_scatter_selected_rows, self.arrays, target_starts, targets)
        return _build_sparse_bins(len(rows), self.default_bins, scatter)


Bins = np.ndarray | SparseBins


def append_columns(bins: Bins, columns: Sequence[np.ndarray]) -> Bins:
    """Return `bins` followed by dense `columns`, each uint8 (rows,)."""
    if not columns:
        return bins
    if not isinstance(bins, SparseBins):
        return np.vstack([bins, *columns])
    rows = [np.flatnonzero(column) for column in columns]
    sizes = [np.bincount(indices >> BLOCK_BITS, minlength=bins.block_count) for indices in rows]
    offsets = [bins.row_offsets[: bins.size], *(indices.astype(np.uint16) for indices in rows)]
    padding = np.zeros(sum(map(len, offsets)) % 2, np.uint16)
    return replace(
        bins,
        default_bins=np.append(bins.default_bins, np.zeros(len(columns), np.uint8)),
        starts=np.append(bins.starts, bins.size + np.cumsum(sizes)),
        row_offsets=np.concatenate([*offsets, padding]),
        bin_starts=np.append(bins.bin_starts, len(bins.entry_bins) + np.cumsum([*map(len, rows)])),
        entry_bins=np.concatenate([bins.entry_bins, *map(np.take, columns, rows, strict=True)]),
    )


def count_nonzero_bins(bins: Bins) -> np.ndarray:
    """Return each column's number of rows outside bin 0."""
    if not isinstance(bins, SparseBins):
        return np.array([np.count_nonzero(column) for column in bins])
    sizes = np.diff(bins.column_starts)
    zero_counts = np.diff(np.flatnonzero(bins.entry_bins == 0).searchsorted(bins.bin_starts))
    zero_counts = np.where(np.diff(bins.bin_starts) == 1, zero_counts * sizes, zero_counts)
    return np.where(bins.default_bins, bins.row_count - zero_counts, sizes)


def bin_sparse_columns(X: SparseMatrix, bin_edges: BinEdges, n_jobs: int | None) -> SparseBins:
    """Return what `bin_columns` gives for the dense matrix. List k must apply to column k."""
    matrix = X.matrix
    is_csr = matrix.format == "csr"
    starts = matrix.indptr.astype(np.int64)
    indices = np.ascontiguousarray(matrix.indices).view()
    indices.flags.writeable = False  # one signature for writable and read-only input
    bins = np.zeros(matrix.nnz, np.uint8)
    max_edge_count = int(bin_edges.edge_counts.max(initial=0))

    def bin_range(span: slice) -> None:
        _bin_entries(*X.get_entries(span), bin_edges, max_edge_count.bit_length(), bins[span])

    parallel_map(bin_range, X.split_entries(), n_jobs)
    default_bins = np.count_nonzero(bin_edges.values < 0, axis=1).astype(np.uint8)
    scatter = partial(_scatter_matrix_entries, bins, indices, starts, is_csr, default_bins)
    return _build_sparse_bins(len(X), default_bins, scatter)


def _build_sparse_bins(
    row_count: int, default_bins: np.ndarray, scatter: Callable[..., None]
) -> SparseBins:
    """Counting sort, in two calls of `scatter(block_count, cursors, row_offsets, entry_bins)`.

    It must call `_append_entry` for each entry. The first call has empty outputs, and only counts.
    """
    block_count = count_blocks(row_count)
    starts = np.zeros(len(default_bins) * block_count + 1, np.int64)
    scatter(block_count, starts[1:], np.empty(0, np.uint16), np.empty(0, np.uint8))
    starts.cumsum(out=starts)
    row_offsets = np.zeros(starts[-1] + starts[-1] % 2, np.uint16)
    entry_bins = np.empty(starts[-1], np.uint8)
    scatter(block_count, starts.copy(), row_offsets, entry_bins)
    _sort_blocks(starts, row_offsets, entry_bins)
    bin_starts = starts[::block_count].copy()
    _compact_uniform_columns(bin_starts, entry_bins)
    entry_bins = entry_bins[: bin_starts[-1]].copy()
    return SparseBins(row_count, default_bins, starts, row_offsets, bin_starts, entry_bins)


def count_blocks(row_count: int) -> int:
    return (row_count >> BLOCK_BITS) + 1


@inline
def bisect_left(rows: np.ndarray, row: int) -> int:
    """Return the index of the first element of the ascending `rows` that is at least `row`."""
    low, high = 0, len(rows)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if rows[middle] < row else (low, middle)
    return low


@inline
def get_entry_bin(entries: EntryArrays, column: int, entry: int) -> int:
    """Return the bin of the entry at index `entry` of `row_offsets`, which is in `column`."""
    index = entries.bin_starts[column] + entry - entries.starts[column * entries.block_count]
    return entries.entry_bins[np.uint64(min(index, entries.bin_starts[column + 1] - 1))]


@kernel
def _sort_blocks(starts: np.ndarray, row_offsets: np.ndarray, entry_bins: np.ndarray) -> None:
    """Sort each block's entries by row. Only a selection that permutes the rows needs it."""
    for index in range(len(starts) - 1):
        offsets = row_offsets[starts[index] : starts[index + 1]]
        successors = offsets[1:]
        is_sorted = True
        for i in range(len(successors)):
            is_sorted &= offsets[i] < successors[i]
        if not is_sorted:
            bins = entry_bins[starts[index] :]
            keys = np.empty(len(offsets), np.int64)
            for i in range(len(keys)):
                keys[i] = np.int64(offsets[i]) << 8 | bins[i]
            keys.sort()
            for i in range(len(keys)):
                offsets[i], bins[i] = keys[i] >> 8, keys[i] & 255


@kernel
def _compact_uniform_columns(starts: np.ndarray, entry_bins: np.ndarray) -> None:
    """Keep one element of each column whose `entry_bins` are equal, and update `starts`."""
    size = 0
    for column in range(len(starts) - 1):
        bins = entry_bins[starts[column] : starts[column + 1]]
        is_uniform = True
        for i in range(len(bins)):
            is_uniform &= bins[i] == bins[0]
        starts[column] = size
        for i in range(min(len(bins), 1) if is_uniform else len(bins)):
            entry_bins[size] = bins[i]
            size += 1
    starts[-1] = size


@kernel
def _bin_entries(
    columns: np.ndarray, values: np.ndarray, bin_edges: BinEdges, bit_count: int, bins: np.ndarray
) -> None:
    """Fill the zeroed `bins` by branch-free binary searches of `bit_count` steps.

    The searches of a batch are interleaved, so that their cache misses overlap.
    """
    edges = bin_edges.values  # its padding is infinite
    for start in range(0, len(bins), ENTRIES_PER_SEARCH):
        entries = range(np.uint64(start), np.uint64(min(start + ENTRIES_PER_SEARCH, len(bins))))
        for bit in range(bit_count - 1, -1, -1):
            stride = 1 << bit
            for i in entries:
                pivot = edges[np.uint64(columns[i]), np.uint64(bins[i] + stride - 1)]
                bins[i] += stride * np.int64(values[i] > pivot)
        for i in entries:
            if values[i] != values[i]:
                bins[i] = bin_edges.missing_bin[columns[i]]


@inline
def _append_entry(
    cursors: np.ndarray,
    first_block: int,
    row: int,
    bin_index: int,
    row_offsets: np.ndarray,
    entry_bins: np.ndarray,
) -> None:
    """Advance the cursor of `row`'s block, and write the entry unless the outputs are empty."""
    block = np.uint64(first_block + (row >> BLOCK_BITS))
    cursor = cursors[block]
    cursors[block] = cursor + 1
    if len(entry_bins):
        row_offsets[np.uint64(cursor)] = np.uint16(row)
        entry_bins[np.uint64(cursor)] = bin_index


@kernel
def _scatter_matrix_entries(
    bins: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    is_csr: bool,
    default_bins: np.ndarray,
    block_count: int,
    cursors: np.ndarray,
    row_offsets: np.ndarray,
    entry_bins: np.ndarray,
) -> None:
    """Append the entries of a CSR or CSC matrix of `bins` that are outside the default bins."""
    for major in range(len(starts) - 1):
        for entry in range(starts[major], starts[major + 1]):
            minor = np.int64(indices[entry])
            row, column = (major, minor) if is_csr else (minor, major)
            if bins[entry] != default_bins[column]:
                first_block = column * block_count
                _append_entry(cursors, first_block, row, bins[entry], row_offsets, entry_bins)


@kernel
def _scatter_selected_rows(
    source: EntryArrays,
    target_starts: np.ndarray,
    targets: np.ndarray,
    block_count: int,
    cursors: np.ndarray,
    row_offsets: np.ndarray,
    entry_bins: np.ndarray,
) -> None:
    """Append each entry of row r to the rows `targets[target_starts[r] : target_starts[r + 1]]`."""
    starts = source.starts
    for index in range(len(starts) - 1):
        column, block = divmod(index, source.block_count)
        first_block = column * block_count
        for entry in range(starts[index], starts[index + 1]):
            row = (block << BLOCK_BITS) + source.row_offsets[entry]
            bin_index = get_entry_bin(source, column, entry)
            for i in range(target_starts[row], target_starts[row + 1]):
                _append_entry(cursors, first_block, targets[i], bin_index, row_offsets, entry_bins)
