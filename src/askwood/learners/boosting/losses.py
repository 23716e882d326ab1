"""The loss functions. To add a per-row loss, add one `Loss` record to `LOSSES`.

Kernels see targets and raw scores divided by `LossScaling.target_unit`. They use the `exp` and
`log` defined here, because libm's do not vectorize and differ between platforms.
"""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from askwood.data.schema import Target, Task
from askwood.jit.arrays import int64
from askwood.jit.compiler import CompiledFunction, inline, kernel, subroutine
from askwood.jit.task_pool import task_kernel
from askwood.learners.boosting.custom_loss import (
    LossFunction,
    call_loss_function,
    compute_derivatives,
    evaluate_custom_loss,
    find_stationary_score,
)
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.reduction import Reducer
from askwood.learners.boosting.state import (
    MODEL_OFFSET,
    MODEL_SCORED_ROWS,
    RowSet,
    TrainingState,
    clip_to_shard,
)
from askwood.model.model import Link
from askwood.utils.errors import AskwoodError, check_choice

LN2 = 0.6931471805599453
LN2_HIGH = 355 / 512  # the leading bits of LN2, whose multiples are exact in a float32
SQRT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))
GRADIENT_BLOCK_ROWS = 4096  # keeps a block's gradients in the L1 cache
ABSENT_CLASS_ROW_COUNT = 0.1  # the pseudo-count of a class that a fold lacks
MAX_POISSON_TARGET = 1e30  # so that a gradient fits in a float32
MIN_GAMMA_TARGET = 1e-30  # within the range of `exp`
OUTLIER_DEVIATIONS = 5.0  # in median absolute deviations
HUBER_CLUSTER_ROWS = 8  # fewer rows with large residuals in one leaf count as outliers
LOG_LOSS_TOLERANCE = 1e-4  # on separable classes, the loss decreases indefinitely

TargetType = Literal["continuous", "binary", "multiclass", "ranking", "survival"]


@dataclass(frozen=True, eq=False)
class TargetSummary:
    """The training target and its statistics over all processes, computed on demand."""

    target: Target
    y: np.ndarray
    weight: np.ndarray | None  # at most 1
    row_ids: np.ndarray
    params: BoostingParams
    reducer: Reducer
    offsets: np.ndarray | None = None  # None too if they were subtracted from `y`

    def sum_weighted(self, values: np.ndarray) -> float:
        return self.reducer.sum_floats(values * (1.0 if self.weight is None else self.weight))

    @cached_property
    def total_weight(self) -> float:
        if self.weight is None:
            return float(self.reducer.sum_count(len(self.y)))
        return self.reducer.sum_floats(self.weight)

    @cached_property
    def mean(self) -> float:
        return self.sum_weighted(self.y) / self.total_weight

    def estimate_quantile(self, level: float) -> float:
        return _compute_weighted_quantile(*self._sample, level)

    def estimate_deviation(self, center: float) -> float:
        """Return the median absolute deviation of the rows that differ from `center`, or 0."""
        y, weight = self._sample
        differs = y != center
        if not differs.any():
            return 0.0
        return _compute_weighted_quantile(np.abs(y - center)[differs], weight[differs], 0.5)

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        weight = np.broadcast_to(1.0 if self.weight is None else self.weight, len(self.y))
        y, weight = self.reducer.gather_sample(self.row_ids, self.y, weight)
        return (y[weight > 0], weight[weight > 0]) if weight.any() else (y[:1], np.ones(1))


def _compute_weighted_quantile(values: np.ndarray, weight: np.ndarray, level: float) -> float:
    """Equal `np.quantile(method="inverted_cdf")`, which is ten times slower on a small array."""
    order = values.argsort(kind="stable")
    cumulative_weight = weight[order].cumsum()
    return float(values[order[cumulative_weight.searchsorted(level * cumulative_weight[-1])]])


@dataclass(frozen=True)
class LossScaling:
    """The constants of a loss that depend on the training target."""

    parameter: float = math.inf  # passed to the gradient and value functions
    target_unit: float = 1.0  # a power of two
    loss_unit: float = 1.0  # the kernels' unit of loss, in the target's units
    min_gain_unit: float = 1.0  # the kernels' unit of split gain, in the units of `min_gain`
    l2_unit: float = 1.0  # the hessian sum that `l2_regularization=1` stands for
    gradient_range: float = 1.0  # the largest gradient over a typical one; sets the precision
    outlier_gradient: float = 1.0  # a larger gradient comes from an outlier
    cluster_row_count: float = math.inf  # see `leaves._compute_leaf_l2`


class LeafUpdate(enum.Enum):
    NEWTON_STEP = enum.auto()
    RESIDUAL_QUANTILE = enum.auto()  # at the level `LossScaling.parameter`


@dataclass(frozen=True, kw_only=True)
class Loss:
    """Everything that boosting knows about one loss function."""

    name: str | LossFunction  # the value of the `loss` parameter
    target_type: TargetType = "continuous"
    link: Link = Link.IDENTITY
    # Returns the raw score of each output before the first tree.
    compute_initial_score: Callable[[TargetSummary], list[float] | np.ndarray]
    gradient_kernel: CompiledFunction  # see `compile_row_gradient`
    value_kernel: CompiledFunction  # see `compile_row_value`
    # Runs on `active_rows` before each of those two, once a round.
    prepare_kernel: CompiledFunction | None = None
    # Runs on the training rows between `prepare_kernel` and `gradient_kernel`.
    accumulate_kernel: CompiledFunction | None = None
    leaf_update: LeafUpdate = LeafUpdate.NEWTON_STEP
    validate_target: Callable[[TargetSummary], None] = lambda summary: None
    # Takes the summary and the initial score of the first output.
    compute_scaling: Callable[[TargetSummary, float], LossScaling] = lambda *_: LossScaling()
    max_delta_step: float = math.inf  # the bound on a Newton step
    value_factor: float = 1.0  # from `value_kernel` to the conventional form of the loss
    stopping_tolerance: float = 0.0  # the minimum improvement, as a fraction of the initial loss


def get_loss(name: str | LossFunction | None, target: Target) -> Loss:
    """Return the loss called `name` for this type of target. None gives the type's first loss."""
    target_type = "continuous"
    if target.classes:
        target_type = "multiclass" if len(target.classes) > 2 else "binary"
    if target.task in (Task.RANKING, Task.SURVIVAL):
        target_type = target.task.value
    if callable(name):
        return _make_custom_loss(name, target)
    losses = {loss.name: loss for loss in LOSSES if loss.target_type == target_type}
    if name is None:
        return next(iter(losses.values()))
    check_choice("loss", name, tuple(losses))
    return losses[name]


def compute_row_derivatives(
    loss: Loss, scaling: LossScaling, y: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a per-row loss's gradient and hessian for `scores` (rows, outputs), in user units."""
    if callable(loss.name):
        raw_score = scores[:, 0] if scores.shape[1] == 1 else scores
        gradient, hessian = compute_derivatives(loss.name, y, raw_score)
        return gradient.reshape(scores.shape), hessian.reshape(scores.shape)
    unit = scaling.target_unit
    out = np.empty((2, len(y)))
    ARRAY_KERNELS[loss.gradient_kernel](y / unit, scores[:, 0] / unit, scaling.parameter, out)
    gradient_unit = scaling.loss_unit / unit
    return out[0, :, None] * gradient_unit, out[1, :, None] * (gradient_unit / unit)


# Building a loss's kernels

# For each result of `compile_row_gradient`, the same function as a kernel over plain arrays.
ARRAY_KERNELS: dict[CompiledFunction, CompiledFunction] = {}


def compile_row_gradient(function: CompiledFunction, is_float32: bool = False) -> CompiledFunction:
    """Make a gradient kernel from `function(y, raw_score, parameter) -> (gradient, hessian)`.

    `is_float32` is for a function of class labels that computes in float32. Its arguments are
    converted in a loop of their own, since one float64 in a loop halves the vector lanes.
    """
    compute_row = inline(function)

    def compute_block(state: TrainingState, start: int, stop: int, entry: int) -> None:
        parameter = state.objective.loss_parameter
        raw_scores = state.train.raw_scores[0, entry:]
        gradients = state.objective.gradients[entry:]
        hessians = state.objective.hessians[entry:]
        y = state.train.y[start:stop]
        labels = state.train.labels[start:stop]
        for i in range(len(y)):  # one of `y` and `labels` is empty
            gradients[i], hessians[i] = compute_row(y[i], raw_scores[i], parameter)
        for i in range(len(labels)):
            gradients[i], hessians[i] = compute_row(np.float64(labels[i]), raw_scores[i], parameter)

    def compute_float32_block(state: TrainingState, start: int, stop: int, entry: int) -> None:
        parameter = state.objective.loss_parameter
        raw_scores = state.train.raw_scores[0, entry:]
        gradients = state.objective.gradients[entry:]
        hessians = state.objective.hessians[entry:]
        labels = state.train.labels[start:stop]
        for i in range(len(labels)):
            gradients[i] = raw_scores[i]
        for i in range(len(labels)):
            gradients[i], hessians[i] = compute_row(labels[i], gradients[i], parameter)

    def fill_arrays(y: np.ndarray, scores: np.ndarray, parameter: float, out: np.ndarray) -> None:
        for i in range(len(y)):
            out[0, i], out[1, i] = compute_row(y[i], scores[i], parameter)

    block_function = compute_float32_block if is_float32 else compute_block
    gradient_kernel = compile_block_gradient(_name_closure(block_function, function))
    ARRAY_KERNELS[gradient_kernel] = kernel(_name_closure(fill_arrays, function))
    return gradient_kernel


def compile_block_gradient(function: CompiledFunction) -> CompiledFunction:
    """Make a gradient kernel from `function(state, start, stop, entry)`.

    The function writes the unweighted gradients and hessians of the training rows [start, stop),
    from `entry` on. The kernel weights them and leaves the maximum of each in the shard's sums.
    """
    compute_block = subroutine(function)

    def compute_gradients(state: TrainingState, shard: int, thread: int) -> None:
        train = state.train
        objective = state.objective
        max_gradient = 0
        max_hessian = 0
        for model in range(len(train.models)):
            offset = train.models[model, MODEL_OFFSET]
            scored_rows = train.models[model, MODEL_SCORED_ROWS]
            shard_start, shard_stop = clip_to_shard(train, shard, int64(0), scored_rows)
            for start in range(shard_start, shard_stop, GRADIENT_BLOCK_ROWS):
                stop = min(start + GRADIENT_BLOCK_ROWS, shard_stop)
                compute_block(state, start, stop, offset + start)
                gradients = objective.gradients[offset + start : offset + stop]
                hessians = objective.hessians[offset + start : offset + stop]
                max_gradient = max(max_gradient, apply_weights(train, start, gradients))
                max_hessian = max(max_hessian, apply_weights(train, start, hessians))
        state.sums.values[shard, 0] = max_gradient
        state.sums.values[shard, 1] = max_hessian

    return task_kernel(_name_closure(compute_gradients, function))


def compile_row_value(function: CompiledFunction) -> CompiledFunction:
    """Make a value kernel from `function(y, raw_score, parameter) -> loss`.

    The kernel writes the validation rows' weighted losses, and their maximum to the shard's sums.
    """
    compute_row = inline(function)

    def compute_values(state: TrainingState, shard: int, thread: int) -> None:
        rows = state.validation
        parameter = state.objective.loss_parameter
        start, stop = rows.shard_bounds[shard], rows.shard_bounds[shard + 1]
        raw_scores = rows.raw_scores[0, start:]
        losses = state.early_stopping.row_losses[start:stop]
        y = rows.y[start:stop]
        labels = rows.labels[start:stop]
        for i in range(len(y)):
            losses[i] = compute_row(y[i], raw_scores[i], parameter)
        for i in range(len(labels)):
            losses[i] = compute_row(np.float64(labels[i]), raw_scores[i], parameter)
        state.sums.values[shard, 0] = apply_weights(rows, start, losses)

    return task_kernel(_name_closure(compute_values, function))


def _name_closure(closure: CompiledFunction, function: CompiledFunction) -> CompiledFunction:
    """Give `closure` a unique name, so that the symbols of cached kernels cannot collide."""
    closure.__qualname__ = f"{function.__qualname__}.{closure.__name__}"
    return closure


@subroutine
def apply_weights(rows: RowSet, start: int, values: np.ndarray) -> int:
    """Weight the float32 `values` of the rows from `start`. Return the bits of the max abs."""
    weight = rows.weight[start:]
    if len(weight):
        for i in range(len(values)):
            values[i] *= weight[i]
    max_bits = np.int32(0)
    for i in range(len(values)):
        max_bits = max(max_bits, np.float32(abs(values[i])).view(np.int32))
    return int64(max_bits)


@inline
def decode_maximum(bits: int) -> float:
    """Decode a maximum that a loss's kernel reported. The result is positive, to be a divisor."""
    return max(np.float64(np.int32(bits).view(np.float32)), 1e-45)


@inline
def exp(x: float) -> float:
    """Accurate to eight digits. `x` is clipped so that the result fits in a float32."""
    x = min(max(x, -80.0), 80.0)
    exponent = np.floor(x * (1 / LN2) + 0.5)
    r = x - exponent * LN2
    tail = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * tail)))
    return series * np.int64((int64(np.int32(exponent)) + 1023) << 52).view(np.float64)


@inline
def _compute_negative_exp(x: np.float32) -> np.float32:
    """Return `exp(-x)` for a non-negative float32, to seven digits. `x` is clipped as in `exp`."""
    to_float = np.float32
    x = x if x < to_float(80) else to_float(80)
    exponent = np.floor(x * to_float(1 / LN2) + to_float(0.5))
    r = (exponent * to_float(LN2_HIGH) - x) + exponent * to_float(LN2 - LN2_HIGH)
    tail = to_float(1 / 24) + r * (to_float(1 / 120) + r * to_float(1 / 720))
    series = to_float(1) + r * (
        to_float(1) + r * (to_float(1 / 2) + r * (to_float(1 / 6) + r * tail))
    )
    return series * np.int32((127 - np.int32(exponent)) << 23).view(np.float32)


@inline
def log(x: float) -> float:
    """The natural logarithm of a positive, normal `x`."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    z = (mantissa - 1) / (mantissa + 1)
    s = z * z
    return exponent * LN2 + 2 * z * (1 + s * (1 / 3 + s * (1 / 5 + s * (1 / 7 + s * (1 / 9)))))


# Log loss


def _compute_class_log_weights(summary: TargetSummary) -> np.ndarray:
    class_count = max(len(summary.target.classes), 2)
    weights = counts = summary.reducer.sum_integers(np.bincount(summary.y, minlength=class_count))
    if summary.weight is not None:
        weights = summary.reducer.sum_by_group(summary.weight, summary.y, class_count)
    absent_weight = ABSENT_CLASS_ROW_COUNT * weights.sum() / counts.sum()
    return np.array([math.log(weight or absent_weight) for weight in weights])


def _compute_logistic_initial_score(summary: TargetSummary) -> np.ndarray:
    """Return the intercept at which the mean probability is the last class's frequency."""
    log_odds = np.diff(_compute_class_log_weights(summary))
    if (offsets := summary.offsets) is None:
        return log_odds
    frequency = 1 / (1 + math.exp(-log_odds[0]))

    def compute_sums(score: float) -> tuple[float, float]:
        probability = (1 + np.tanh((log_odds + score + offsets) / 2)) / 2
        hessian = probability * (1 - probability)
        return summary.sum_weighted(probability - frequency), summary.sum_weighted(hessian)

    return log_odds + find_stationary_score(compute_sums)


@partial(compile_row_gradient, is_float32=True)
def _compute_logistic_gradient(y: float, raw_score: float, _: float) -> tuple[float, float]:
    one, label, score = np.float32(1), np.float32(y), np.float32(raw_score)
    odds = _compute_negative_exp(abs(score))  # of the less probable class
    larger = one / (one + odds)
    smaller = odds * larger
    positive, negative = (larger, smaller) if score > 0 else (smaller, larger)
    return positive * (one - label) - negative * label, larger * smaller


@compile_row_value
def _compute_logistic_loss(y: float, raw_score: float, _: float) -> float:
    negative_margin = raw_score * (1.0 - 2.0 * y)
    return max(negative_margin, 0.0) + log(1 + exp(-abs(negative_margin)))


def _compute_softmax_initial_score(summary: TargetSummary) -> np.ndarray:
    log_weights = _compute_class_log_weights(summary)
    return log_weights - log_weights.max()


@task_kernel
def _compute_log_sum_exp(state: TrainingState, shard: int, thread: int) -> None:
    """Compute the log of softmax's denominator, which all trees of a round share."""
    rows = state.active_rows
    for model in range(len(rows.models)):
        offset = rows.models[model, MODEL_OFFSET]
        start, stop = clip_to_shard(rows, shard, int64(0), rows.models[model, MODEL_SCORED_ROWS])
        result = rows.log_sum_exp[0, offset + start : offset + stop]
        total = rows.log_sum_exp[1, offset + start :]
        for i in range(len(result)):
            result[i] = -np.inf
            total[i] = 0.0
        for output in range(len(rows.raw_scores)):
            raw_scores = rows.raw_scores[output, offset + start :]
            for i in range(len(result)):
                result[i] = max(result[i], raw_scores[i])
        for output in range(len(rows.raw_scores)):
            raw_scores = rows.raw_scores[output, offset + start :]
            for i in range(len(result)):
                total[i] += exp(raw_scores[i] - result[i])
        for i in range(len(result)):
            result[i] += log(total[i])


@compile_block_gradient
def _compute_softmax_gradient(state: TrainingState, start: int, stop: int, entry: int) -> None:
    train = state.train
    output = state.tree.output
    labels = train.labels[start:stop]
    raw_scores = train.raw_scores[output, entry:]
    log_sum_exp = train.log_sum_exp[0, entry:]
    gradients = state.objective.gradients[entry:]
    hessians = state.objective.hessians[entry:]
    class_count = len(train.raw_scores)
    damping = class_count / (class_count - 1)  # because all classes are updated at once
    for i in range(len(labels)):
        probability = min(exp(raw_scores[i] - log_sum_exp[i]), 1.0)
        gradients[i] = probability - np.float64(labels[i] == output)
        hessians[i] = damping * probability * (1 - probability)


@task_kernel
def _compute_softmax_loss(state: TrainingState, shard: int, thread: int) -> None:
    rows = state.validation
    start, stop = rows.shard_bounds[shard], rows.shard_bounds[shard + 1]
    labels = rows.labels[start:]
    losses = state.early_stopping.row_losses[start:stop]
    for i in range(len(losses)):
        losses[i] = rows.log_sum_exp[0, start + i] - rows.raw_scores[labels[i], start + i]
    state.sums.values[shard, 0] = apply_weights(rows, start, losses)


# Squared error and Huber loss. Half the squared error is the Huber loss with an infinite delta.


@compile_row_gradient
def _compute_huber_gradient(y: float, raw_score: float, delta: float) -> tuple[float, float]:
    error = raw_score - y
    irls_weight = delta / abs(error) if abs(error) > delta else 1.0
    return error * irls_weight, irls_weight


@compile_row_value
def _compute_huber_loss(y: float, raw_score: float, delta: float) -> float:
    error = abs(raw_score - y)
    clipped = min(error, delta)
    return min(clipped * (error - clipped / 2), 1e38)


def _estimate_spread(summary: TargetSummary) -> tuple[float, float]:
    """Return the median absolute deviation, and the ratio of the largest deviation to it."""
    median = summary.estimate_quantile(0.5)
    deviation = summary.estimate_deviation(median)
    if not deviation:
        return 0.0, 1.0
    return deviation, summary.reducer.find_max_abs(summary.y - median) / deviation


def _find_robust_unit(summary: TargetSummary, center: float, deviation: float) -> float:
    """Return a target unit that outliers do not inflate, for a loss with bounded gradients."""
    return summary.reducer.find_unit(np.array([deviation]) if deviation else summary.y - center)


def _scale_squared_error(summary: TargetSummary, mean: float) -> LossScaling:
    deviation, gradient_range = _estimate_spread(summary)
    unit = summary.reducer.find_unit(summary.y - mean)
    return LossScaling(
        target_unit=unit,
        loss_unit=unit * unit,
        min_gain_unit=unit * unit,
        gradient_range=gradient_range,
        outlier_gradient=OUTLIER_DEVIATIONS * (deviation / unit) if deviation else 1.0,
    )


def _scale_huber(summary: TargetSummary, median: float) -> LossScaling:
    deviation = summary.estimate_deviation(median)
    unit = _find_robust_unit(summary, median, deviation)
    delta = (summary.params.huber_delta or deviation or math.inf) / unit
    return LossScaling(
        parameter=delta,
        target_unit=unit,
        loss_unit=unit * unit,
        min_gain_unit=unit * unit,
        outlier_gradient=OUTLIER_DEVIATIONS * (deviation / unit) if deviation else 1.0,
        cluster_row_count=HUBER_CLUSTER_ROWS if math.isfinite(delta) else math.inf,
    )


# Pinball loss. Half the absolute error is the pinball loss at the level 0.5.


@compile_row_gradient
def _compute_pinball_gradient(y: float, raw_score: float, level: float) -> tuple[float, float]:
    return np.float64(raw_score > y) * (1 - level) - np.float64(raw_score < y) * level, 1.0


@compile_row_value
def _compute_pinball_loss(y: float, raw_score: float, level: float) -> float:
    return (y - raw_score) * (level - np.float64(y < raw_score))


def _scale_pinball(summary: TargetSummary, center: float, level: float) -> LossScaling:
    unit = _find_robust_unit(summary, center, summary.estimate_deviation(center))
    return LossScaling(parameter=level, target_unit=unit, loss_unit=unit)


# Poisson, gamma and Tweedie deviances. Their variance powers are 1, 2 and `tweedie_power`.


def _compute_log_mean(summary: TargetSummary, power: float) -> list[float]:
    """Return the intercept that minimizes the deviance."""
    if (offsets := summary.offsets) is None:
        return [math.log(summary.mean)]
    observed = summary.sum_weighted(summary.y * np.exp((1 - power) * offsets))
    return [math.log(observed / summary.sum_weighted(np.exp((2 - power) * offsets)))]


@compile_row_gradient
def _compute_poisson_gradient(y: float, raw_score: float, _: float) -> tuple[float, float]:
    mean = exp(raw_score)
    return mean - y, mean


@compile_row_value
def _compute_half_poisson_deviance(y: float, raw_score: float, _: float) -> float:
    return exp(raw_score) - y + y * (log(max(y, 1e-300)) - raw_score)


def _validate_nonnegative_target(summary: TargetSummary, loss_title: str) -> None:
    is_invalid = (summary.y < 0) | (summary.y > MAX_POISSON_TARGET)
    if summary.reducer.sum_count(np.count_nonzero(is_invalid)) or summary.mean == 0:
        raise AskwoodError(
            f"The {loss_title} loss needs targets of zero or more, up to {MAX_POISSON_TARGET:g}, "
            "and not all zero."
        )


def _compute_positive_mean(summary: TargetSummary) -> float:
    return summary.mean * summary.total_weight / summary.sum_weighted(summary.y > 0)


def _scale_poisson(summary: TargetSummary, _: float) -> LossScaling:
    deviation, gradient_range = _estimate_spread(summary)
    # Positive counts are at least 1. Smaller targets are rates, in arbitrary units.
    return LossScaling(
        l2_unit=min(_compute_positive_mean(summary), 1.0),
        gradient_range=gradient_range,
        outlier_gradient=OUTLIER_DEVIATIONS * (deviation or summary.mean),
    )


@compile_row_gradient
def _compute_gamma_gradient(y: float, raw_score: float, _: float) -> tuple[float, float]:
    ratio = y * exp(-raw_score)
    return 1 - ratio, ratio


@compile_row_value
def _compute_half_gamma_deviance(y: float, raw_score: float, _: float) -> float:
    return raw_score - log(y) + y * exp(-raw_score) - 1


def _validate_gamma_target(summary: TargetSummary) -> None:
    is_invalid = (summary.y < MIN_GAMMA_TARGET) | (summary.y > MAX_POISSON_TARGET)
    if invalid_count := summary.reducer.sum_count(np.count_nonzero(is_invalid)):
        raise AskwoodError(
            f"The gamma loss needs positive targets, from {MIN_GAMMA_TARGET:g} to "
            f"{MAX_POISSON_TARGET:g}. Values of {summary.target.name!r} outside that range: "
            f"{invalid_count:,}. If there are zeros, use `loss='tweedie'`."
        )


@compile_row_gradient
def _compute_tweedie_gradient(y: float, raw_score: float, power: float) -> tuple[float, float]:
    observed = y * exp((1 - power) * raw_score)
    expected = exp((2 - power) * raw_score)
    return expected - observed, (2 - power) * expected + (power - 1) * observed


@compile_row_value
def _compute_half_tweedie_deviance(y: float, raw_score: float, power: float) -> float:
    saturated = exp((2 - power) * log(max(y, 1e-300))) if y > 0 else 0.0
    observed = y * exp((1 - power) * raw_score)
    expected = exp((2 - power) * raw_score)
    return (observed - saturated) / (power - 1) + (expected - saturated) / (2 - power)


def _scale_tweedie(summary: TargetSummary, power: float) -> LossScaling:
    """Measure the penalties in positive targets, so that the target's unit has no effect."""
    deviation, gradient_range = _estimate_spread(summary)
    typical_gradient = (deviation or summary.mean) * summary.mean ** (1 - power)
    return LossScaling(
        parameter=power,
        l2_unit=_compute_positive_mean(summary) ** (2 - power),
        gradient_range=gradient_range,
        outlier_gradient=OUTLIER_DEVIATIONS * typical_gradient,
    )


# A user's function. `evaluate_custom_loss` calls it, and these kernels read its results.


@compile_block_gradient
def _copy_custom_gradient(state: TrainingState, start: int, stop: int, entry: int) -> None:
    custom = state.train.custom_loss
    source_gradients = custom.gradients[state.tree.output, entry:]
    source_hessians = custom.hessians[state.tree.output, entry:]
    gradients = state.objective.gradients[entry:]
    hessians = state.objective.hessians[entry:]
    for i in range(stop - start):
        gradients[i] = source_gradients[i]
        hessians[i] = source_hessians[i]


@task_kernel
def _integrate_custom_gradient(state: TrainingState, shard: int, thread: int) -> None:
    """Compute the change in loss since the initial scores, by the trapezoidal rule."""
    rows = state.validation
    custom = rows.custom_loss
    start, stop = rows.shard_bounds[shard], rows.shard_bounds[shard + 1]
    changes = custom.loss_changes[start:stop]
    for output in range(len(custom.raw_scores)):
        scores = custom.raw_scores[output, start:]
        gradients = custom.gradients[output, start:]
        previous_scores = custom.previous_scores[output, start:]
        previous_gradients = custom.previous_gradients[output, start:]
        for i in range(len(changes)):
            mean_gradient = 0.5 * gradients[i] + 0.5 * previous_gradients[i]
            changes[i] += mean_gradient * (scores[i] - previous_scores[i])
            previous_scores[i] = scores[i]
            previous_gradients[i] = gradients[i]
    losses = state.early_stopping.row_losses[start:stop]
    for i in range(len(losses)):
        losses[i] = min(max(changes[i], -1e38), 1e38)
    state.sums.values[shard, 0] = apply_weights(rows, start, losses)


def _make_custom_loss(function: LossFunction, target: Target) -> Loss:
    """A classifier keeps the link, the initial score and the step bound of the log loss."""
    if target.is_multi_output or target.task not in (Task.REGRESSION, Task.CLASSIFICATION):
        raise AskwoodError("A function as `loss` needs one column of numbers or of class labels.")
    loss = replace(
        get_loss(None, target),
        name=function,
        prepare_kernel=evaluate_custom_loss,
        gradient_kernel=_copy_custom_gradient,
        value_kernel=_integrate_custom_gradient,
        value_factor=1.0,
    )
    if target.classes:
        return loss

    def add_offsets(summary: TargetSummary, score: float) -> np.ndarray:
        return score + (np.zeros(len(summary.y)) if summary.offsets is None else summary.offsets)

    def compute_initial_score(summary: TargetSummary) -> list[float]:
        def compute_sums(score: float) -> tuple[float, float]:
            evaluate = call_loss_function if score else compute_derivatives
            with np.errstate(all="ignore"):  # the search may overshoot
                derivatives = evaluate(function, summary.y, add_offsets(summary, score))
                gradient, hessian = np.average(derivatives, axis=1, weights=summary.weight)
            return float(gradient), float(hessian)

        return [find_stationary_score(compute_sums)]

    def compute_scaling(summary: TargetSummary, score: float) -> LossScaling:
        gradient, hessian = compute_derivatives(function, summary.y, add_offsets(summary, score))
        if not hessian.any():
            raise AskwoodError(
                "The `loss` function returned no positive hessian, so a Newton step is undefined. "
                "For a loss without curvature, return a hessian of ones."
            )
        deviation, gradient_range = _estimate_spread(replace(summary, y=-gradient))
        return LossScaling(
            gradient_range=gradient_range,
            outlier_gradient=OUTLIER_DEVIATIONS * deviation or 1.0,
        )

    return replace(
        loss, compute_initial_score=compute_initial_score, compute_scaling=compute_scaling
    )


LOSSES = [
    Loss(
        name="log_loss",
        target_type="binary",
        link=Link.LOGISTIC,
        compute_initial_score=_compute_logistic_initial_score,
        gradient_kernel=_compute_logistic_gradient,
        value_kernel=_compute_logistic_loss,
        max_delta_step=10.0,
        stopping_tolerance=LOG_LOSS_TOLERANCE,
    ),
    Loss(
        name="log_loss",
        target_type="multiclass",
        link=Link.SOFTMAX,
        compute_initial_score=_compute_softmax_initial_score,
        gradient_kernel=_compute_softmax_gradient,
        value_kernel=_compute_softmax_loss,
        prepare_kernel=_compute_log_sum_exp,
        max_delta_step=10.0,
        stopping_tolerance=LOG_LOSS_TOLERANCE,
    ),
    Loss(
        name="squared_error",
        compute_initial_score=lambda summary: [summary.mean],
        gradient_kernel=_compute_huber_gradient,
        value_kernel=_compute_huber_loss,
        compute_scaling=_scale_squared_error,
        value_factor=2.0,
    ),
    Loss(
        name="absolute_error",
        compute_initial_score=lambda summary: [summary.estimate_quantile(0.5)],
        gradient_kernel=_compute_pinball_gradient,
        value_kernel=_compute_pinball_loss,
        leaf_update=LeafUpdate.RESIDUAL_QUANTILE,
        compute_scaling=lambda summary, median: _scale_pinball(summary, median, 0.5),
        value_factor=2.0,
    ),
    Loss(
        name="huber",
        compute_initial_score=lambda summary: [summary.estimate_quantile(0.5)],
        gradient_kernel=_compute_huber_gradient,
        value_kernel=_compute_huber_loss,
        compute_scaling=_scale_huber,
    ),
    Loss(
        name="quantile",
        compute_initial_score=lambda summary: [summary.estimate_quantile(summary.params.quantile)],
        gradient_kernel=_compute_pinball_gradient,
        value_kernel=_compute_pinball_loss,
        leaf_update=LeafUpdate.RESIDUAL_QUANTILE,
        compute_scaling=lambda summary, center: _scale_pinball(
            summary, center, summary.params.quantile
        ),
    ),
    Loss(
        name="poisson",
        link=Link.EXP,
        compute_initial_score=lambda summary: _compute_log_mean(summary, 1.0),
        gradient_kernel=_compute_poisson_gradient,
        value_kernel=_compute_half_poisson_deviance,
        validate_target=lambda summary: _validate_nonnegative_target(summary, "Poisson"),
        compute_scaling=_scale_poisson,
        max_delta_step=2.0,
        value_factor=2.0,
    ),
    Loss(
        name="gamma",
        link=Link.EXP,
        compute_initial_score=lambda summary: _compute_log_mean(summary, 2.0),
        gradient_kernel=_compute_gamma_gradient,
        value_kernel=_compute_half_gamma_deviance,
        validate_target=_validate_gamma_target,
        compute_scaling=lambda summary, _: _scale_tweedie(summary, 2.0),
        max_delta_step=2.0,
        value_factor=2.0,
    ),
    Loss(
        name="tweedie",
        link=Link.EXP,
        compute_initial_score=lambda summary: _compute_log_mean(
            summary, summary.params.tweedie_power
        ),
        gradient_kernel=_compute_tweedie_gradient,
        value_kernel=_compute_half_tweedie_deviance,
        validate_target=lambda summary: _validate_nonnegative_target(summary, "Tweedie"),
        compute_scaling=lambda summary, _: _scale_tweedie(summary, summary.params.tweedie_power),
        max_delta_step=2.0,
        value_factor=2.0,
    ),
]
