"""The baseline hazard of a survival model: `S(t | x) = exp(-H(t) * exp(raw score of x))`.

`H` is piecewise linear between knots, 0 before the first and constant after the last. A repeated
knot time is a jump.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from askwood.utils.errors import AskwoodError

BASELINE_KEY = "baseline_hazard"  # in `Model.extras`: the times and the values of the knots
MAX_KNOT_TIMES = 128
MIN_EVENTS_PER_KNOT = 5
MAX_LOG_HAZARD = 300.0  # raw scores are clipped to this, so that sums of hazards stay finite


class BaselineHazard(NamedTuple):
    times: np.ndarray
    cumulative_hazards: np.ndarray

    def compute_survival(self, raw_scores: np.ndarray, times: Any) -> np.ndarray:
        """Return the probability of no event up to and including each time, as (rows, times)."""
        hazards = _interpolate_curve(
            _check_times(times), self.times, self.cumulative_hazards, "right"
        )
        return np.exp(-np.outer(_compute_relative_hazards(raw_scores), hazards))

    def compute_median_times(self, raw_scores: np.ndarray) -> np.ndarray:
        """Return the first time at which survival is at most 0.5, or infinity if there is none."""
        hazards = np.log(2) / _compute_relative_hazards(raw_scores)
        times = _interpolate_curve(hazards, self.cumulative_hazards, self.times, "left")
        return np.where(hazards > self.cumulative_hazards[-1], np.inf, times)


def get_baseline_hazard(extras: Mapping[str, np.ndarray]) -> BaselineHazard:
    if BASELINE_KEY not in extras:
        raise AskwoodError("This model has no survival curves. Fit a BoostSurvival to get them.")
    return BaselineHazard(*extras[BASELINE_KEY])


def is_valid_baseline(knots: np.ndarray) -> bool:
    """Whether `knots` is (2, knot count), finite, non-negative and sorted, from a hazard of 0."""
    if knots.dtype != np.float64 or knots.ndim != 2 or len(knots) != 2 or knots.shape[1] < 2:
        return False
    if not np.isfinite(knots).all():
        return False
    return bool(knots[1, 0] == 0 and (np.diff(knots, prepend=0) >= 0).all())


def compute_breslow_hazard(
    events: np.ndarray, times: np.ndarray, raw_scores: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's index among the sorted distinct times, and Breslow's `H` at each time."""
    time_indices = np.unique(times, return_inverse=True)[1]
    risks = np.bincount(time_indices, weight * _compute_relative_hazards(raw_scores))
    increments = np.bincount(time_indices, weight * events) / risks[::-1].cumsum()[::-1]
    return time_indices, increments.cumsum()


def fit_baseline_knots(
    events: np.ndarray, times: np.ndarray, raw_scores: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Return Breslow's estimate at the first and last event times and at quantiles between them."""
    time_indices, hazards = compute_breslow_hazard(events, times, raw_scores, weight)
    event_indices, event_counts = np.unique(time_indices[events], return_counts=True)
    event_times = np.unique(times[events])
    hazards = hazards[event_indices]
    for stride in (MIN_EVENTS_PER_KNOT, -(-event_counts.sum() // (MAX_KNOT_TIMES - 2))):
        is_knot = np.diff(event_counts.cumsum() // stride, prepend=0) > 0
        is_knot[[0, -1]] = True
        if is_knot.sum() <= MAX_KNOT_TIMES:
            break
    is_jump = is_knot & (event_counts > 1)
    is_jump[0] = True
    # Each event time has two candidate knots: the hazard just before it, and the hazard at it.
    values = np.column_stack((np.concatenate(([0.0], hazards[:-1])), hazards))
    is_selected = np.column_stack((is_jump, is_knot))
    return np.array([event_times.repeat(is_selected.sum(axis=1)), values[is_selected]])


def _compute_relative_hazards(raw_scores: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(raw_scores, -MAX_LOG_HAZARD, MAX_LOG_HAZARD))


def _check_times(times: Any) -> np.ndarray:
    array = np.atleast_1d(times)
    if array.dtype.kind not in "iuf" or array.ndim != 1 or not (array >= 0).all():
        raise AskwoodError("`times` must be a number or a 1-D array of numbers, each 0 or more.")
    return array.astype(np.float64)


def _interpolate_curve(
    x: np.ndarray, knot_x: np.ndarray, knot_y: np.ndarray, side: Any
) -> np.ndarray:
    """Equal `np.interp`, but allow a repeated `knot_x`, where `side` selects the limit."""
    indices = knot_x.searchsorted(x, side)
    lower, upper = np.maximum(indices - 1, 0), np.minimum(indices, len(knot_x) - 1)
    width = knot_x[upper] - knot_x[lower]
    fraction = np.divide(x - knot_x[lower], width, out=np.zeros(len(x)), where=width > 0)
    return knot_y[lower] + fraction * (knot_y[upper] - knot_y[lower])
