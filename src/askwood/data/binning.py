"""Mapping of feature values to one-byte bin indices."""

from typing import NamedTuple

import numpy as np

from askwood.data.matrix import StridedMatrix, as_strided_matrix
from askwood.jit.arrays import int64
from askwood.jit.blocks import ROWS_PER_SEARCH, TILE_SIZE, count_edges_below, transpose_tile
from askwood.jit.compiler import inline, kernel
from askwood.jit.intrinsics import prefetch
from askwood.utils.threads import parallel_map, split_row_range

MAX_BIN_EDGES = 254  # 255 bins for values, and one for missing values
# For edges of up to this size in the matrix's dtype, comparing with each is faster than the grid.
MAX_LINEAR_SEARCH_BYTES = 256
GRID_CELLS_PER_EDGE = 16
MAX_GRID_BYTES = 2**23  # over all lists; a coarser grid needs more binary searches
VALUES_PER_TASK = 400_000
ROWS_PER_BLOCK = 256  # binned together, so that they stay in the cache
TILE_PADDING = 16  # so that the columns of a tile map to different cache sets


class BinEdges(NamedTuple):
    """Sorted lists of bin edges, usually one per feature.

    A value's bin is the number of edges below it: `x <= values[k, b]` if and only if `bin <= b`.
    A uniform grid over the range of each list replaces most binary searches with one lookup.
    """

    values: np.ndarray  # (lists, 256), ascending, padded with infinity
    edge_counts: np.ndarray  # (lists,)
    feature: np.ndarray  # (lists,) the matrix column that each list applies to
    missing_bin: np.ndarray  # (lists,)
    grid_scale: np.ndarray  # (lists,) grid cells per unit of the feature
    grid_bins: np.ndarray  # (lists, cells + 1) the lowest bin in each cell, and then `missing_bin`
    needs_binary_search: np.ndarray  # (lists,) a cell has several edges, as in a skewed feature


def make_bin_edges(
    values: np.ndarray, feature: np.ndarray | None = None, missing_bin: int | None = None
) -> BinEdges:
    """Build `BinEdges` from its `values`.

    By default, list k applies to column k, and `missing_bin` follows the list's last value bin.
    """
    list_count = len(values)
    edge_counts = np.count_nonzero(values < np.inf, axis=1).astype(np.int32)
    cell_count = GRID_CELLS_PER_EDGE * int(edge_counts.max(initial=1))
    cell_count = min(cell_count, max(MAX_GRID_BYTES // max(list_count, 1), GRID_CELLS_PER_EDGE))
    missing_bins = edge_counts + 1 if missing_bin is None else missing_bin
    bin_edges = BinEdges(
        values=values,
        edge_counts=edge_counts,
        feature=np.asarray(np.arange(list_count) if feature is None else feature, np.int32),
        missing_bin=np.full(list_count, missing_bins, np.uint8),
        grid_scale=np.zeros(list_count),
        grid_bins=np.zeros((list_count, cell_count + 1), np.uint8),
        needs_binary_search=np.zeros(list_count, np.bool_),
    )
    _fill_grid(bin_edges)
    return bin_edges


def bin_columns(X: np.ndarray, bin_edges: BinEdges, n_jobs: int | None = None) -> np.ndarray:
    """Return the bins of the encoded matrix `X`, as uint8 (lists, rows)."""
    matrix = as_strided_matrix(X)
    out = np.empty((len(bin_edges.values), len(X)), np.uint8)
    parallel_map(
        lambda rows: bin_rows(matrix, rows.start, rows.stop, bin_edges, out, rows.start),
        split_row_range(len(X), 1 + out.size // VALUES_PER_TASK),
        n_jobs,
    )
    return out


@inline
def _find_grid_cell(x: float, first_edge: float, scale: float, cell_count: float) -> np.int32:
    """Return the cell of `x`, clipped to the grid, or `cell_count` if `x` is missing."""
    position = (x - first_edge) * scale
    position = position if position > 0 else 0.0  # also for NaN, which infinities can produce
    position = position if position < cell_count - 1 else cell_count - 1
    return np.int32(position if x == x else cell_count)


@kernel
def _fill_grid(bin_edges: BinEdges) -> None:
    cell_count = bin_edges.grid_bins.shape[1] - 1
    for k in range(len(bin_edges.values)):
        edges = bin_edges.values[k]
        edge_count = bin_edges.edge_counts[k]
        scale = cell_count / (edges[edge_count - 1] - edges[0]) if edge_count > 1 else 0.0
        bin_edges.grid_scale[k] = scale
        grid_bins = bin_edges.grid_bins[k]  # first each cell's edge count, then their prefix sums
        for edge in edges[:edge_count]:
            cell = _find_grid_cell(edge, edges[0], scale, cell_count)
            bin_edges.needs_binary_search[k] |= grid_bins[cell] > 0
            grid_bins[cell] += 1
        lowest_bin = 0
        for cell in range(cell_count):
            next_bin = lowest_bin + grid_bins[cell]
            grid_bins[cell] = lowest_bin
            lowest_bin = next_bin
        grid_bins[cell_count] = bin_edges.missing_bin[k]


@inline
def _correct_by_binary_search(
    edges: np.ndarray, x: np.ndarray, indices: np.ndarray, out: np.ndarray
) -> None:
    """Recompute the bins in `out` that are too low, without branches. `indices` is a workspace."""
    count = np.uint64(0)
    for i in range(len(out)):
        indices[count] = i
        count += np.uint64(x[i] > edges[out[i]])
    for i in indices[:count]:
        out[i] = 0
    stride = np.uint64(128)
    while stride:
        pivots = edges[stride - np.uint64(1) :]
        for i in indices[:count]:
            out[i] += stride * np.uint64(x[i] > pivots[out[i]])
        stride >>= np.uint64(1)


@inline
def _round_edges_down(edges: np.ndarray, out: np.ndarray) -> None:
    """Convert `edges` to the dtype of `out`, such that `x > edge` is unchanged for that dtype."""
    for i in range(len(edges)):
        out[i] = edges[i]
        if out[i] > edges[i]:
            out[i] = np.nextafter(out[i], np.float32(-np.inf))


@inline
def _bin_by_grid(
    bin_edges: BinEdges,
    k: int,
    x: np.ndarray,
    cells: np.ndarray,
    upper_edges: np.ndarray,
    out: np.ndarray,
) -> None:
    """Bin `x` with list `k`. `cells` and `upper_edges` are workspaces.

    Arithmetic and lookups have separate loops, so that the arithmetic vectorizes.
    """
    edges = bin_edges.values[k]
    grid_bins = bin_edges.grid_bins[k]
    first_edge = edges[0]
    scale = bin_edges.grid_scale[k]
    cell_count = len(grid_bins) - 1.0
    for i in range(len(out)):
        cells[i] = _find_grid_cell(x[i], first_edge, scale, cell_count)
    for i in range(len(out)):
        lowest_bin = grid_bins[cells[i]]
        upper_edge = edges[lowest_bin]
        out[i] = lowest_bin
        upper_edges[i] = upper_edge
    for i in range(len(out)):
        out[i] += np.uint8(x[i] > upper_edges[i])
    if bin_edges.needs_binary_search[k]:
        _correct_by_binary_search(edges, x, cells, out)


@inline
def _prefetch_rows(X: StridedMatrix, start: int, row_count: int, feature: int) -> None:
    """Prefetch `feature` in every eighth row. Other features cover the rows in between."""
    for i in range(row_count // 8):
        prefetch(X.flat, (start + 8 * i) * X.row_stride + feature * X.column_stride)


@inline
def _load_column(
    X: StridedMatrix,
    start: int,
    row_count: int,
    column: int,
    tile_start: int,
    tile: np.ndarray,
    out: np.ndarray,
) -> int:
    """Copy `row_count` values of `column`, from row `start`, to `out`. Return the new `tile_start`.

    For a row-major `X`, `tile` caches the transposed columns from index `tile_start`.
    """
    if X.column_stride != 1 or min(X.row_stride, row_count) < TILE_SIZE:
        first = start * X.row_stride + column * X.column_stride
        for i in range(row_count):
            out[i] = X.flat[np.uint64(first + i * X.row_stride)]
        return tile_start
    if not tile_start <= column < tile_start + TILE_SIZE:
        tile_start = min(int64(column), X.row_stride - TILE_SIZE)
        for row in range(0, row_count, TILE_SIZE):
            first_row = min(row, row_count - TILE_SIZE)
            first = (start + first_row) * X.row_stride + tile_start
            transpose_tile(X.flat, first, X.row_stride, tile, first_row)
    for i in range(row_count):
        out[i] = tile[np.uint64(column - tile_start), i]
    return tile_start


@kernel
def bin_rows(
    X: StridedMatrix, start: int, stop: int, bin_edges: BinEdges, out: np.ndarray, out_start: int
) -> None:
    """Bin rows `start` to `stop` of `X` into `out[:, out_start:]`, which has a row per list."""
    index_workspace = np.empty(ROWS_PER_BLOCK, np.uint32)
    float_workspace = np.empty(ROWS_PER_BLOCK)
    # As in NumPy, the product is float32 only if that represents every value of the dtype.
    x = np.empty(ROWS_PER_BLOCK, type(X.flat.dtype.type(0) * np.float32(0)))
    max_linear_edges = MAX_LINEAR_SEARCH_BYTES // x.itemsize
    rounded_edges = np.empty((len(bin_edges.values), max_linear_edges), x.dtype)
    tile = np.empty((TILE_SIZE, ROWS_PER_BLOCK + TILE_PADDING), X.flat.dtype)
    for block_start in range(start, stop, ROWS_PER_BLOCK):
        offset = out_start + block_start - start
        row_count = min(ROWS_PER_BLOCK, stop - block_start)
        next_start = block_start + ROWS_PER_BLOCK
        tile_start = np.int64(-TILE_SIZE)
        for k in range(len(bin_edges.values)):
            feature = bin_edges.feature[k]
            tile_start = _load_column(X, block_start, row_count, feature, tile_start, tile, x)
            bins = out[k, offset : offset + row_count]
            edge_count = bin_edges.edge_counts[k]
            if edge_count > max_linear_edges or row_count < ROWS_PER_SEARCH:
                _prefetch_rows(X, next_start + k % 8, np.int64(ROWS_PER_BLOCK), feature)
                _bin_by_grid(bin_edges, k, x, index_workspace, float_workspace, bins)
                continue
            edges = rounded_edges[k, :edge_count]
            if block_start == start:
                _round_edges_down(bin_edges.values[k, :edge_count], edges)
            for row in range(0, row_count, ROWS_PER_SEARCH):
                _prefetch_rows(X, next_start + row + k % 8, np.int64(ROWS_PER_SEARCH), feature)
                first_row = min(row, row_count - ROWS_PER_SEARCH)
                count_edges_below(x, edges, bin_edges.missing_bin[k], first_row, bins)
