"""From the bags' tables to one centred term, with standard errors and without redundant bins."""

import math

import numpy as np

from askwood.learners.additive.binning import BinnedTerm
from askwood.model.term_operations import group_bins
from askwood.model.terms import Term

MAX_UNMERGED_BINS = 16  # every step of a rating scale keeps its own bin
MAX_UNMERGED_CATEGORIES = 64


def summarize_bags(
    binned: BinnedTerm, tables: np.ndarray, weight: np.ndarray | None, deviation_scale: float
) -> tuple[Term, np.ndarray]:
    """Average `tables` (outputs, cells, bags). Return the centred term and its former mean."""
    shape = binned.shape
    weights = np.bincount(binned.cells, weight, math.prod(shape)).astype(np.float64)
    means = (tables * (weights / weights.sum())[:, None]).sum(axis=1)
    centered = tables - means[:, None]
    if len(tables) > 1:  # softmax ignores a shift of all classes
        centered -= centered.mean(axis=0)
    scores = centered.mean(axis=2)
    variances = np.square((centered - scores[..., None]) * deviation_scale).mean(axis=2)
    term = Term(
        binned.axes,
        scores.T.reshape(*shape, -1),
        np.sqrt(variances).T.reshape(*shape, -1),
        weights.reshape(shape),
    )
    return term, means.mean(axis=1)


def merge_bins(term: Term, tolerance: float) -> Term:
    """Merge adjacent bins whose scores span less than `tolerance`, into their weighted mean."""
    for axis_index, axis in enumerate(term.axes):
        limit = MAX_UNMERGED_BINS if axis.level_bins is None else MAX_UNMERGED_CATEGORIES
        if axis.bin_count - 1 > limit:
            term = group_bins(term, axis_index, _find_groups(term, axis_index, tolerance))
    return term


def _find_groups(term: Term, axis_index: int, tolerance: float) -> np.ndarray:
    """Start a group at each multiple of `tolerance` in the scores' cumulative variation."""
    scores = term.scores.swapaxes(0, axis_index)[:-1]
    scores = scores.reshape(len(scores), -1)
    order = np.arange(len(scores))
    if term.axes[axis_index].level_bins is not None:
        order = scores[:, -1].argsort(kind="stable")
    variation = np.abs(np.diff(scores[order], axis=0)).max(axis=1).cumsum()
    is_boundary = np.diff(variation // tolerance, prepend=0.0) > 0
    return np.append(0, is_boundary.cumsum())[order.argsort()]
