"""Summation of a model's trees over an encoded matrix, with the fastest traversal for the input.

One row, or a few, use `traversal`. Larger inputs are quantized to bytes, and then use
`simd_traversal` if every tree is small and `packed_traversal` otherwise. Each adds the trees in
order in float64, so all give bit-identical scores. Work is counted in paths: rows times trees.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from askwood.data.matrix import as_strided_matrix
from askwood.data.sparse import SparseMatrix
from askwood.jit.arrays import CACHE_LINE_BYTES, allocate_aligned
from askwood.jit.compiler import CompiledFunction, get_entry_point
from askwood.jit.simd import ROWS_PER_BLOCK
from askwood.model.prediction.packed_traversal import add_packed_scores, pack_nodes
from askwood.model.prediction.quantization import (
    QuantizedSplits,
    fill_codes,
    is_quantization_compiled,
    quantize_splits,
)
from askwood.model.prediction.routing import build_set_index
from askwood.model.prediction.simd_traversal import MAX_NODES, add_simd_scores, build_simd_trees
from askwood.model.prediction.traversal import (
    add_blended_values,
    add_leaf_values,
    find_leaves,
    score_single_row,
)
from askwood.model.trees import LEAF, Trees
from askwood.utils.threads import parallel_map, resolve_thread_count, split_row_range

DIRECT_PATHS_PER_TASK = 50_000  # enough to amortize handing a task to another thread
QUANTIZED_PATHS_PER_THREAD = 200_000
MAX_PATHS_PER_TASK = 20_000_000  # so that Ctrl-C is handled promptly
MIN_PARALLEL_FILL_VALUES = 250_000
MIN_QUANTIZED_ROWS = 16
# Compiling the quantized traversals takes seconds. It waits for a batch of this many rows, or until
# the process has spent about a tenth of that time on direct traversal.
MIN_COMPILING_ROWS = 5000
MIN_COMPILING_PATHS = 20_000_000
CODE_BYTES_PER_TASK = 1 << 21  # about half of the code columns are read, and those fit in the cache
MAX_ROWS_PER_TASK = 32768  # each task takes the GIL, and loads every large tree into the cache


class Predictor:
    """Evaluates `trees`, and caches the data structures that the traversals need."""

    _deferred_path_count = 0  # over all instances: traversed directly, to avoid compiling

    def __init__(self, trees: Trees, category_counts: tuple[int, ...]) -> None:
        self.trees = trees
        self.index = build_set_index(trees)
        self._category_counts = category_counts
        # Quantization waits until direct traversal has cost about as much as quantizing would.
        self._paths_before_quantization = 20_000 + len(trees.feature) // 2

    def compute_scores(
        self, base: np.ndarray, X: np.ndarray, blend: bool, n_jobs: int | None
    ) -> np.ndarray:
        """Return `base` plus the sum of the trees, as (rows, outputs).

        With `blend`, a missing value follows both children of a split.
        """
        if len(X) == 1 and not blend:
            return self._score_single_row(
                np.ascontiguousarray(base, float), np.ascontiguousarray(X, float)
            )
        out = np.empty((len(X), len(base)))
        if out.size < MIN_PARALLEL_FILL_VALUES:
            out[:] = base
        else:  # the threads share the page faults
            spans = split_row_range(len(X), resolve_thread_count(n_jobs))
            parallel_map(lambda rows: np.copyto(out[rows], base), spans, n_jobs)
        self.add_scores(X, out, blend, n_jobs)
        return out

    def add_scores(self, X: np.ndarray, out: np.ndarray, blend: bool, n_jobs: int | None) -> None:
        """Add the sum of the trees to `out`, of shape (rows, outputs)."""
        if isinstance(X, SparseMatrix):
            add_scores = self._compact_predictor.add_scores
            self._map_sparse_blocks(
                X, lambda block, rows: add_scores(block, out[rows], blend, 1), n_jobs
            )
        elif blend:
            self._add_blended_scores(X, out, n_jobs)
        elif self._should_quantize(len(X)) and self._quantized_predictor:
            self._quantized_predictor.add_scores(X, out, n_jobs)
        else:
            self._run_direct_traversal(add_leaf_values, X, out, n_jobs)

    def find_leaves(self, X: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
        """Return each row's leaf, relative to its tree's root, as (rows, trees)."""
        out = np.empty((len(X), self.trees.n_trees), np.int32)
        if isinstance(X, SparseMatrix):
            traverse = self._compact_predictor._run_direct_traversal
            self._map_sparse_blocks(
                X, lambda block, rows: traverse(find_leaves, block, out[rows], 1), n_jobs
            )
        else:
            self._run_direct_traversal(find_leaves, X, out, n_jobs)
        return out

    @functools.cached_property
    def _compact_predictor(self) -> Predictor:
        """A predictor for a matrix that has only the used features."""
        features = self._used_features
        category_counts = tuple(self._category_counts[feature] for feature in features)
        return Predictor(reindex_features(self.trees, features), category_counts)

    def _map_sparse_blocks(
        self, X: SparseMatrix, process: Callable[[np.ndarray, slice], None], n_jobs: int | None
    ) -> None:
        """Call `process(block, rows)` with the used features of each range of rows, dense."""
        used = SparseMatrix(X[:, self._used_features].csr)
        parallel_map(
            lambda rows: process(np.asarray(used[rows]), rows), list(used.split_rows()), n_jobs
        )

    @functools.cached_property
    def _score_single_row(self) -> CompiledFunction:
        """The kernel without Numba's type dispatch, which takes longer than the traversal."""
        arguments = (self.trees, self.index, np.empty(1), np.empty((1, 1)))
        entry_point = get_entry_point(score_single_row, *arguments)
        return functools.partial(entry_point, self.trees, self.index)

    @functools.cached_property
    def _used_features(self) -> np.ndarray:
        return np.flatnonzero(np.bincount(self.trees.feature + 1)[1:])

    @functools.cached_property
    def _quantized_predictor(self) -> QuantizedPredictor | None:
        """None if computing the codes would cost more than direct traversal."""
        splits = quantize_splits(self.trees, self.index, np.array(self._category_counts, np.int64))
        if splits is None:
            return None
        # Binning a value costs about one node of direct traversal, and a path has about ten.
        cost = len(splits.bin_edges.values) + len(splits.category_tables.feature) / 3
        return QuantizedPredictor(self.trees, splits) if cost <= 25 * self.trees.n_trees else None

    def _should_quantize(self, row_count: int) -> bool:
        """Count the paths of `row_count` rows, and return whether quantization is amortized."""
        if row_count < MIN_QUANTIZED_ROWS:
            return False
        path_count = row_count * self.trees.n_trees
        self._paths_before_quantization -= path_count
        if self._paths_before_quantization >= 0:
            return False
        if (
            row_count >= MIN_COMPILING_ROWS
            or "_quantized_predictor" in vars(self)
            or is_quantization_compiled(self.trees, self.index)
        ):
            return True
        Predictor._deferred_path_count += path_count
        return Predictor._deferred_path_count >= MIN_COMPILING_PATHS

    def _add_blended_scores(self, X: np.ndarray, out: np.ndarray, n_jobs: int | None) -> None:
        """Use the slow blended traversal only for rows that lack a feature which the trees use."""
        has_missing = np.isnan(X)[:, self._used_features].any(axis=1)
        if not has_missing.any():
            return self.add_scores(X, out, False, n_jobs)
        if has_missing.mean() > 0.8:  # too few complete rows to justify copying
            return self._run_direct_traversal(add_blended_values, X, out, n_jobs)
        incomplete_scores = out[has_missing]
        complete_scores = out[~has_missing]
        self._run_direct_traversal(add_blended_values, X[has_missing], incomplete_scores, n_jobs)
        self.add_scores(X[~has_missing], complete_scores, False, n_jobs)
        out[has_missing] = incomplete_scores
        out[~has_missing] = complete_scores

    def _run_direct_traversal(
        self, traverse: CompiledFunction, X: np.ndarray, out: np.ndarray, n_jobs: int | None
    ) -> None:
        matrix = as_strided_matrix(X)
        task_count = 1 + len(X) * self.trees.n_trees // DIRECT_PATHS_PER_TASK

        def traverse_rows(rows: slice) -> None:
            traverse(self.trees, self.index, matrix, rows.start, rows.stop, out)

        if task_count == 1:
            traverse_rows(slice(0, len(X)))
        else:
            task_count = min(task_count, 1 + len(X) // 256)
            parallel_map(traverse_rows, split_row_range(len(X), task_count), n_jobs)


def reindex_features(trees: Trees, features: np.ndarray) -> Trees:
    """Return `trees` for a matrix of only the ascending `features`, which include all used ones."""
    indices = np.where(trees.feature == LEAF, LEAF, features.searchsorted(trees.feature))
    return trees._replace(feature=indices.astype(trees.feature.dtype))


class QuantizedPredictor:
    """Evaluates `trees` on byte codes, which each task computes for its own rows."""

    def __init__(self, trees: Trees, splits: QuantizedSplits) -> None:
        self._bin_edges = splits.bin_edges
        self._category_tables = splits.category_tables
        self._tree_count = trees.n_trees
        column_count = max(splits.column_count, 1)
        uses_simd = np.diff(trees.node_start).max(initial=0) <= MAX_NODES
        max_rows = min(
            MAX_ROWS_PER_TASK,
            CODE_BYTES_PER_TASK // column_count,
            MAX_PATHS_PER_TASK // trees.n_trees,
        )
        self._rows_per_task = ROWS_PER_BLOCK * max(1, max_rows // ROWS_PER_BLOCK)
        # Without the padding, every code column would map to the same cache sets.
        column_stride = self._rows_per_task + CACHE_LINE_BYTES
        self._codes_shape = (column_count, column_stride)
        self._traverse: Callable[[np.ndarray, np.ndarray], None]
        if uses_simd:
            simd_trees = build_simd_trees(trees, splits.conditions, column_stride)
            self._traverse = lambda codes, out: add_simd_scores(simd_trees, codes.reshape(-1), out)
        else:
            packed = pack_nodes(trees, splits.conditions)
            self._traverse = functools.partial(add_packed_scores, trees, packed)

    def add_scores(self, X: np.ndarray, out: np.ndarray, n_jobs: int | None) -> None:
        """Add the sum of the trees to `out`, of shape (rows, outputs)."""
        matrix = as_strided_matrix(X)
        block_count = math.ceil(len(X) / ROWS_PER_BLOCK)
        max_threads = 1 + len(X) * self._tree_count // QUANTIZED_PATHS_PER_THREAD
        thread_count = min(resolve_thread_count(n_jobs), max_threads) if max_threads > 1 else 1
        tasks_per_thread = math.ceil(len(X) / (self._rows_per_task * thread_count))
        task_count = min(block_count, thread_count * tasks_per_thread)

        def traverse_blocks(blocks: slice) -> None:
            rows = slice(blocks.start * ROWS_PER_BLOCK, min(blocks.stop * ROWS_PER_BLOCK, len(X)))
            codes = allocate_aligned(self._codes_shape, np.uint8, zeroed=False)
            fill_codes(matrix, rows, self._bin_edges, self._category_tables, codes)
            self._traverse(codes, out[rows])

        parallel_map(traverse_blocks, split_row_range(block_count, task_count), thread_count)
