"""The kernels that `_grow_trees` calls by address. A fit compiles only those that it can reach."""

import functools

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.rank_encoding import CodeMatrix
from askwood.data.sparse import SparseMatrix
from askwood.jit.indirect import compile_callee
from askwood.learners.cart.criterion import EMPTY_NODE, HistogramCriterion, compute_class_stats
from askwood.learners.cart.sparse_codes import expand_codes
from askwood.learners.cart.splitter import NO_SPLIT, FeatureInfo, scan_gini, search_groups
from askwood.learners.cart.state import ENTROPY, FeatureCodes, KernelParams, Workspace
from askwood.learners.cart.subtree_cache import compute_cache_capacity, fill_cache

_ROWS = np.empty(0, np.uint32)


def link_callees(
    data: Dataset, codes: CodeMatrix, params: KernelParams, criterion_class: type
) -> dict[str, int]:
    """Return the address fields of `Workspace` that growing trees on `data` needs."""
    is_sparse = len(codes.entry_starts) > 0
    values = data.X.csc.data if isinstance(data.X, SparseMatrix) else data.X
    needs_groups = (
        not params.uses_fast_path
        or bool(codes.is_categorical.any())
        or bool(np.isnan(values.min(initial=0)))
    )
    tracks_labels = criterion_class is HistogramCriterion and (
        len(data.target.classes) > 2 or params.criterion == ENTROPY
    )
    uses_cache = compute_cache_capacity(codes, params, criterion_class) > 0
    return _compile_callees(criterion_class, is_sparse, needs_groups, tracks_labels, uses_cache)


@functools.cache
def _compile_callees(
    criterion: type,
    is_sparse: bool,
    needs_groups: bool,
    tracks_labels: bool,
    uses_cache: bool,
) -> dict[str, int]:
    addresses = {}
    if is_sparse:
        addresses["expand_codes_address"] = compile_callee(expand_codes, FeatureCodes, _ROWS, 0)
    if needs_groups:
        info = FeatureInfo(0, False, False, 0, 0)
        addresses["search_groups_address"] = compile_callee(
            search_groups, criterion, KernelParams, Workspace, EMPTY_NODE, info, NO_SPLIT
        )
    if tracks_labels:
        addresses["class_stats_address"] = compile_callee(
            compute_class_stats, criterion, Workspace, _ROWS, np.empty(0)
        )
        addresses["scan_gini_address"] = compile_callee(
            scan_gini, KernelParams, Workspace, EMPTY_NODE, 0, 0.0, 0.0
        )
    if uses_cache:
        row_data = (FeatureCodes, criterion, Workspace)
        addresses["fill_cache_address"] = compile_callee(fill_cache, *row_data, *row_data, _ROWS)
    return addresses
