"""Contiguous copies of a node's rows, so that its whole subtree is grown from the CPU cache.

In a large dataset, the rows of a small node are far apart, and reading each one is a cache miss at
every depth. Once a node fits, its codes, targets and weights are copied and its rows renumbered.
Their order is kept, so the tree is the same.
"""

import numpy as np

from askwood.data.rank_encoding import MAX_BYTE_CODES, CodeMatrix
from askwood.jit.indirect import callee_kernel
from askwood.jit.intrinsics import prefetch
from askwood.learners.cart.criteria import Criterion
from askwood.learners.cart.criterion import HistogramCriterion
from askwood.learners.cart.state import FeatureCodes, KernelParams, Workspace

CACHE_BYTES = 1 << 19
PREFETCH_DISTANCE = 12  # in rows

type RowData = tuple[FeatureCodes, Criterion, Workspace]


def compute_cache_capacity(codes: CodeMatrix, params: KernelParams, criterion_class: type) -> int:
    """Return the row count of the largest node to copy, or 0 if the fit cannot use the cache."""
    if (
        criterion_class is not HistogramCriterion
        or not len(codes.bins_by_row)
        or codes.code_counts.max() > MAX_BYTE_CODES
        or params.max_leaf_nodes  # best-first growth alternates between subtrees
    ):
        return 0
    return CACHE_BYTES // (len(codes.code_counts) + 16)  # a target and a weight take 16 bytes


def allocate_cache(source: RowData, capacity: int) -> RowData:
    """Return structs like `source`, with their own arrays of `capacity` rows."""
    codes, criterion, workspace = source
    bins_by_row = np.empty((capacity, len(codes.code_counts)), np.uint8)
    return (
        FeatureCodes(**vars(codes) | {"bins_by_row": bins_by_row, "max_row_major_rows": capacity}),
        HistogramCriterion(**vars(criterion) | {"y": np.empty(capacity)}),
        Workspace(**vars(workspace) | {"weight": np.empty(capacity)}),
    )


@callee_kernel
def fill_cache(
    codes: FeatureCodes,
    criterion: HistogramCriterion,
    workspace: Workspace,
    cached_codes: FeatureCodes,
    cached_criterion: HistogramCriterion,
    cached_workspace: Workspace,
    rows: np.ndarray,
) -> None:
    """Copy `rows` to the start of the cached arrays, and replace each with its index there."""
    feature_count = codes.bins_by_row.shape[1]
    for i in range(len(rows)):
        next_row = np.int64(rows[min(i + PREFETCH_DISTANCE, len(rows) - 1)])
        prefetch(codes.bins_by_row, next_row * feature_count)
        prefetch(codes.bins_by_row, (next_row + 1) * feature_count - 1)
        prefetch(criterion.y, next_row)
        prefetch(workspace.weight, next_row)
        row = rows[i]
        for feature in range(feature_count):
            cached_codes.bins_by_row[i, feature] = codes.bins_by_row[row, feature]
        cached_criterion.y[i] = criterion.y[row]
        cached_workspace.weight[i] = workspace.weight[row]
        rows[i] = i
