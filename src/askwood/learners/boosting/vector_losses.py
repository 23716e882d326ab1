"""The losses of trees with vector leaves, and their kernels over (rows, outputs) matrices.

Each row keeps float32 estimates in a form that a tree updates without any exponential:

| loss kind | estimate                  | update by a leaf's step          |
|-----------|---------------------------|----------------------------------|
| SQUARED   | (raw score - y) / unit    | add it                           |
| PINBALL   | (raw score - y) / unit    | add it                           |
| LOGISTIC  | the odds                  | multiply by its exponential      |
| SOFTMAX   | the class probabilities   | likewise, and then normalize     |

Sums over rows are integers, so they do not depend on how the rows are divided.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from askwood.data.schema import Target
from askwood.jit.compiler import inline, kernel
from askwood.learners.boosting.binned import BinnedDataset
from askwood.learners.boosting.losses import TargetSummary, get_loss
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.reduction import Reducer
from askwood.learners.boosting.vector_params import get_central_quantile
from askwood.model.model import Link

SQUARED, PINBALL, LOGISTIC, SOFTMAX = range(4)
LINKS = (Link.IDENTITY, Link.IDENTITY, Link.LOGISTIC, Link.SOFTMAX)
MAX_LOG_ODDS = 60.0  # keeps the estimates and their products normal float32 numbers
MAX_ODDS = np.float32(np.exp(MAX_LOG_ODDS))
MIN_ODDS = np.float32(np.exp(-MAX_LOG_ODDS))
MAX_RESIDUAL = 1e30  # in an output's unit
MAX_TERM = np.float32(2**30)  # the fixed-point value of the largest gradient or hessian
ONE = np.float32(1)

# Reassociation vectorizes the sums over one row's outputs. No float sum spans rows.
row_kernel = partial(kernel, _nrt=False, fastmath={"reassoc", "nsz"})


@dataclass(frozen=True, eq=False)
class VectorObjective:
    kind: int
    base: np.ndarray  # (outputs,): the initial raw scores
    units: np.ndarray  # (outputs,): dividing by them gives all regression targets one scale

    @property
    def is_multiplicative(self) -> bool:
        return self.kind >= LOGISTIC


class VectorRows(NamedTuple):
    """The training rows or the validation rows."""

    estimates: np.ndarray  # float32 (rows, outputs)
    labels: np.ndarray  # uint16 (rows, outputs) for LOGISTIC, (rows, 1) for SOFTMAX; else empty
    weight: np.ndarray  # float32 (rows,), at most 1
    leaf_indices: np.ndarray  # uint16: each row's leaf in the current tree


def make_vector_objective(
    data: BinnedDataset, params: BoostingParams, reducer: Reducer
) -> VectorObjective:
    target = data.target
    count = target.output_count
    weight = None if data.weight is None else data.weight / reducer.find_unit(data.weight)

    def summarize(scalar_target: Target, y: np.ndarray) -> TargetSummary:
        return TargetSummary(scalar_target, y, weight, data.ids, params, reducer)

    if not target.is_multi_output:
        base = get_loss(None, target).compute_initial_score(summarize(target, data.y))
        return VectorObjective(SOFTMAX, np.array(base), np.ones(count))
    scalar_target = Target(target.name, target.classes)
    if target.quantiles:
        summary = summarize(scalar_target, data.y)
        center = summary.estimate_quantile(get_central_quantile(target))
        unit = summary.estimate_deviation(center) or 1.0
        return VectorObjective(PINBALL, np.full(count, center), np.full(count, unit))
    summaries = [summarize(scalar_target, column) for column in np.ascontiguousarray(data.y.T)]
    compute_initial_score = get_loss(None, scalar_target).compute_initial_score
    base = np.array([compute_initial_score(summary)[0] for summary in summaries])
    if target.classes:
        return VectorObjective(LOGISTIC, base, np.ones(count))
    return VectorObjective(SQUARED, base, np.array(list(map(_compute_deviation, summaries))))


def _compute_deviation(summary: TargetSummary) -> float:
    """Return the standard deviation, or a scale that hides rounding errors if `y` is constant."""
    deviations = summary.y - summary.mean
    unit = summary.reducer.find_unit(deviations)
    if summary.reducer.find_max_abs(summary.y - summary.y[0]) == 0:
        return max(abs(summary.mean), 1.0)
    squares = replace(summary, y=(deviations / unit) ** 2)
    return unit * (squares.mean**0.5 or 1.0)


def make_vector_rows(
    data: BinnedDataset, objective: VectorObjective, weight: np.ndarray, leaf_indices: np.ndarray
) -> VectorRows:
    """`weight` is empty if the rows are unweighted."""
    scores = objective.base[None] if data.initial_scores is None else data.initial_scores.T
    y = data.y if data.y.ndim == 2 else data.y[:, None]
    estimates = np.empty((len(data), len(objective.base)), np.float32)
    labels = np.empty((0, 0), np.uint16)
    if objective.is_multiplicative:
        labels = np.ascontiguousarray(y)
        if objective.kind == SOFTMAX:
            scores = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
        estimates[:] = np.exp(scores.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS))
    else:
        estimates[:] = ((scores - y) / objective.units).clip(-MAX_RESIDUAL, MAX_RESIDUAL)
    weight = weight.astype(np.float32) if len(weight) else np.ones(len(data), np.float32)
    return VectorRows(estimates, labels, weight, leaf_indices)


@inline
def _apply_step(kind: int, rows: VectorRows, row: int, updates: np.ndarray) -> None:
    estimates = rows.estimates[row]
    update = updates[rows.leaf_indices[row]]
    if kind == SOFTMAX:
        total = np.float32(0)
        for k in range(len(estimates)):
            total += estimates[k] * update[k]
        inverse = ONE / total
        for k in range(len(estimates)):
            probability = estimates[k] * update[k] * inverse
            estimates[k] = probability if probability > MIN_ODDS else MIN_ODDS
    elif kind == LOGISTIC:
        for k in range(len(estimates)):
            odds = estimates[k] * update[k]
            odds = odds if odds > MIN_ODDS else MIN_ODDS
            estimates[k] = odds if odds < MAX_ODDS else MAX_ODDS
    else:
        for k in range(len(estimates)):
            estimates[k] += update[k]


@inline
def _fill_derivatives(
    kind: int, rows: VectorRows, row: int, levels: np.ndarray, buffer: np.ndarray
) -> None:
    """Write one row's gradients and hessians to `buffer` (2, outputs).

    Regression leaves the hessians, which are 1, unchanged.
    """
    estimates = rows.estimates[row]
    gradients, hessians = buffer[0], buffer[1]
    if kind == SOFTMAX:
        for k in range(len(estimates)):
            gradients[k] = estimates[k]
            hessians[k] = estimates[k] * abs(ONE - estimates[k])
        gradients[rows.labels[row, 0]] -= ONE
    elif kind == LOGISTIC:
        labels = rows.labels[row]
        for k in range(len(estimates)):
            complement = ONE / (ONE + estimates[k])
            probability = estimates[k] * complement
            gradients[k] = -complement if labels[k] else probability
            hessians[k] = probability * complement
    elif kind == PINBALL:
        for k in range(len(estimates)):
            is_above, is_below = np.float32(estimates[k] > 0), np.float32(estimates[k] < 0)
            gradients[k] = is_above * (ONE - levels[k]) - is_below * levels[k]
    else:
        for k in range(len(estimates)):
            gradients[k] = estimates[k]


@row_kernel
def update_and_project(
    kind: int,
    rows: VectorRows,
    start: int,
    stop: int,
    levels: np.ndarray,
    buffer: np.ndarray,
    updates: np.ndarray,
    direction: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
) -> None:
    """Apply `updates` (nodes, outputs), if any, and write the derivatives along `direction`."""
    for row in range(start, stop):
        if len(updates):
            _apply_step(kind, rows, row, updates)
        _fill_derivatives(kind, rows, row, levels, buffer)
        gradient = hessian = np.float32(0)
        for k in range(len(direction)):
            gradient += buffer[0, k] * direction[k]
            hessian += buffer[1, k] * direction[k] * direction[k]
        gradients[row] = gradient * rows.weight[row]
        hessians[row] = hessian * rows.weight[row]


@row_kernel
def sum_leaf_derivatives(
    kind: int,
    rows: VectorRows,
    start: int,
    stop: int,
    levels: np.ndarray,
    buffer: np.ndarray,
    scales: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the derivatives times `scales` (outputs,) to `sums`, int64 (nodes, channels, outputs)."""
    for row in range(start, stop):
        _fill_derivatives(kind, rows, row, levels, buffer)
        weight = rows.weight[row]
        for channel in range(sums.shape[1]):
            out = sums[rows.leaf_indices[row], channel]
            values = buffer[channel]
            for k in range(len(out)):
                term = values[k] * weight * scales[k]
                term = term if term < MAX_TERM else MAX_TERM
                out[k] += np.int32(term if term > -MAX_TERM else -MAX_TERM)


@row_kernel
def update_and_evaluate(
    kind: int,
    rows: VectorRows,
    start: int,
    stop: int,
    levels: np.ndarray,
    updates: np.ndarray,
    losses: np.ndarray,
) -> None:
    """Apply `updates` (nodes, outputs), if any, and write each row's weighted loss."""
    for row in range(start, stop):
        if len(updates):
            _apply_step(kind, rows, row, updates)
        estimates = rows.estimates[row]
        total = 0.0
        if kind == SOFTMAX:
            total = -np.log(np.float64(estimates[rows.labels[row, 0]])) * len(estimates)
        for k in range(len(estimates) if kind != SOFTMAX else 0):
            estimate = np.float64(estimates[k])
            if kind == LOGISTIC:
                total += np.log1p(1 / estimate if rows.labels[row, k] else estimate)
            elif kind == PINBALL:
                total += estimate * (np.float64(estimate > 0) - levels[k])
            else:
                total += estimate * estimate
        losses[row] = total / len(estimates) * rows.weight[row]
