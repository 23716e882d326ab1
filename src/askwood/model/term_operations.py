"""Operations on one term's table, which the learner, the edits and the views share."""

import numpy as np

from askwood.data.schema import Schema
from askwood.model.terms import Axis, Term

MIN_CELL_FRACTION = 1e-30  # gives a group of empty cells their unweighted mean


def group_bins(term: Term, axis_index: int, groups: np.ndarray) -> Term:
    """Merge the value bins of one axis into their weighted means.

    `groups` has each value bin's new index, from 0 without gaps. On an ordered axis it must be
    non-decreasing.
    """
    axis = term.axes[axis_index]
    if axis.level_bins is not None:
        grouped_axis = Axis(axis.feature, level_bins=groups[axis.level_bins])
    else:
        assert axis.edges is not None
        grouped_axis = Axis(axis.feature, edges=axis.edges[np.diff(groups) > 0])
    groups = np.append(groups, grouped_axis.bin_count - 1)
    order = groups.argsort(kind="stable")
    starts = groups[order].searchsorted(np.arange(grouped_axis.bin_count))
    scores, deviations, weights = (array[order] for array in _move_axis_first(term, axis_index))
    fractions = np.maximum(weights / (weights.sum() or 1.0), MIN_CELL_FRACTION)[..., None]
    fractions /= np.add.reduceat(fractions, starts)[groups[order]]
    arrays = (scores * fractions, deviations * fractions, weights)
    axes = (*term.axes[:axis_index], grouped_axis, *term.axes[axis_index + 1 :])
    return Term(axes, *(np.add.reduceat(array, starts).swapaxes(0, axis_index) for array in arrays))


def fill_unseen_missing_bins(term: Term, schema: Schema) -> None:
    """Set the scores of each axis's missing-value bin if it has no training weight, in place.

    They are the axis's mean, which is 0 in a centred main effect. An empty checkbox means no.
    """
    for axis_index, axis in enumerate(term.axes):
        scores, deviations, weights = _move_axis_first(term, axis_index)
        if weights[-1].any():
            continue
        scores[-1] = deviations[-1] = 0.0
        column = schema.features[axis.feature].column
        if column.checked_text and not column.missing_count:
            scores[-1] = scores[0]
        elif len(term.axes) == 2:
            totals = weights.sum(axis=0)
            fractions = weights / np.where(totals > 0, totals, 1.0)
            scores[-1] = (scores * fractions[..., None]).sum(axis=0)


def _move_axis_first(term: Term, axis_index: int) -> list[np.ndarray]:
    """Return views of the scores, the deviations and the weights."""
    return [array.swapaxes(0, axis_index) for array in (term.scores, term.deviations, term.weights)]
