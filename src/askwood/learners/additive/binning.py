"""Each row's cell in each term's table: fine bins for main effects, and coarse bins for pairs."""

from typing import NamedTuple

import numpy as np

from askwood.learners.boosting.binned import BinnedDataset
from askwood.model.terms import Axis

MAX_LEVEL_BINS = 2**16 - 1  # with the missing-value bin, a cell index fits in 16 bits
MIN_PAIR_BIN_ROWS = 20
DEFAULT_MIN_BIN_ROWS = 4  # for ordered features; a rare category is shrunk instead
ROWS_PER_MIN_BIN_ROW = 100  # the default is lower in a small table


class BinnedTerm(NamedTuple):
    """A term to be fitted."""

    axes: tuple[Axis, ...]
    cells: np.ndarray  # uint16 (rows,), indexing the flattened table
    ordered_count: int = 0  # of a main effect: the leading bins that have an order
    direction: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.bin_count for axis in self.axes)


def bin_main_effect(
    data: BinnedDataset, feature: int, direction: int, min_bin_rows: int | None
) -> BinnedTerm:
    """Return the term of one feature. Its value bins have at least `min_bin_rows` rows."""
    if level_count := data.schema.category_counts[feature]:
        codes = data.get_category_codes(feature)
        level_bins = np.arange(level_count)
        if min_bin_rows or level_count > MAX_LEVEL_BINS:
            counts = np.bincount(codes, minlength=level_count)[:level_count]
            level_bins = _group_rare_levels(counts, min_bin_rows or 1, MAX_LEVEL_BINS)
        axis = Axis(feature, level_bins=level_bins)
        return BinnedTerm((axis,), _regroup_cells(codes, level_bins))
    edges = data.bin_edges.values[feature, : data.bin_edges.edge_counts[feature]]
    cells = data.bins[feature].astype(np.uint16)
    min_bin_rows = min_bin_rows or min(DEFAULT_MIN_BIN_ROWS, len(data) // ROWS_PER_MIN_BIN_ROW)
    if min_bin_rows > 1:
        counts = np.bincount(cells, minlength=len(edges) + 1)[: len(edges) + 1]
        groups = _group_small_bins(counts, min_bin_rows)
        edges = edges[np.diff(groups) > 0]
        cells = _regroup_cells(cells, groups)
    axis = Axis(feature, edges=edges)
    return BinnedTerm((axis,), cells, axis.count_ordered_bins(data.schema), direction)


def coarsen_term(term: BinnedTerm, scores: np.ndarray, max_bins: int) -> BinnedTerm:
    """Merge the bins of a main effect into at most `max_bins` for values, to be a pair's axis.

    Frequent categories are ordered by their main effect `scores`. The rare ones share a bin,
    because their scores would leak held-out targets into the order.
    """
    (axis,) = term.axes
    counts = np.bincount(term.cells, minlength=axis.bin_count)[:-1]
    if axis.level_bins is not None:
        groups = _group_rare_levels(counts, MIN_PAIR_BIN_ROWS, max_bins)
        means = np.bincount(groups, scores[:-1] * counts) / np.bincount(groups, counts).clip(1)
        groups = means.argsort(kind="stable").argsort()[groups]
        coarse = Axis(axis.feature, level_bins=groups[axis.level_bins])
    else:
        assert axis.edges is not None
        groups = np.arange(len(counts))
        bin_count = min(max_bins, max(len(term.cells) // MIN_PAIR_BIN_ROWS, 2))
        if len(counts) > bin_count:
            centers = (counts.cumsum() - counts / 2) / (counts.sum() + 1)
            groups = np.unique((centers * bin_count).astype(np.intp), return_inverse=True)[1]
        coarse = Axis(axis.feature, edges=axis.edges[np.diff(groups) > 0])
    return BinnedTerm((coarse,), _regroup_cells(term.cells, groups))


def cross_terms(first: BinnedTerm, second: BinnedTerm) -> BinnedTerm:
    """Return the pair of two coarsened main effects."""
    return BinnedTerm(first.axes + second.axes, first.cells * second.shape[0] + second.cells)


def _regroup_cells(cells: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Map each value bin to its group, and the missing-value bin to the one after the groups."""
    return np.append(groups, groups.max() + 1).astype(np.uint16)[cells]


def _group_rare_levels(counts: np.ndarray, min_rows: int, max_bins: int) -> np.ndarray:
    """Give each frequent level a bin, and the others one last bin of at least `min_rows` rows."""
    ranks = np.argsort(-counts, kind="stable").argsort()
    frequent_count = min(int(np.count_nonzero(counts >= min_rows)), max_bins - 1)
    if frequent_count < len(counts) and counts[ranks >= frequent_count].sum() < min_rows:
        frequent_count = max(frequent_count - 1, 0)
    return np.minimum(ranks, frequent_count)


def _group_small_bins(counts: np.ndarray, min_rows: int) -> np.ndarray:
    """Group consecutive bins until each group has `min_rows` rows."""
    groups = []
    group = row_count = 0
    for count in counts.tolist():
        groups.append(group)
        row_count += count
        if row_count >= min_rows:
            group += 1
            row_count = 0
    return np.minimum(groups, max(group - 1, 0))
