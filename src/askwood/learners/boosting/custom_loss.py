"""Evaluating a user's loss, `function(y, raw_score) -> (gradient, hessian)`, once a round.

A row-wise Numba function runs on all threads without leaving compiled code. Any other function is
called back in Python with all the rows. Both fill the buffers of a `CustomLossState`.
"""

import ctypes
import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from askwood.jit.arrays import int64
from askwood.jit.compiler import CompiledFunction
from askwood.jit.task_pool import (
    TaskAbortedError,
    call_c_function,
    call_task_kernel,
    get_kernel_address,
    task_kernel,
)
from askwood.jit.user_functions import find_specialization, uncached_kernel
from askwood.learners.boosting.state import (
    MODEL_OFFSET,
    MODEL_SCORED_ROWS,
    CustomLossState,
    RowSet,
    TrainingState,
    clip_to_shard,
)
from askwood.utils.errors import AskwoodError

MAX_DERIVATIVE = 1e30  # so that it fits in a float32
BLOCK_ROWS = 2048  # keeps a vector function's temporary arrays in the CPU cache
PROBE_ROWS = 256
MAX_ROOT_ITERATIONS = 200
ROOT_TOLERANCE = 1e-9

type LossFunction = Callable[..., Any]

RangeCallback = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 3)
_compilation_lock = threading.Lock()  # folds are set up concurrently


# Evaluation from Python


def call_loss_function(
    function: LossFunction, y: np.ndarray, raw_score: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and the hessian, which have the shape of `raw_score`.

    The function gets copies. `raw_score` is (rows,), or (rows, classes) for three or more classes.
    """
    if raw_score.ndim == 1 and (symbol := find_specialization(function, 0)):
        function = _compile_over_rows(function, symbol)
    y = y.astype(np.float64 if raw_score.ndim == 1 else np.int64)
    try:
        result = function(y, raw_score.copy())
    except Exception as error:
        raise AskwoodError(f"The `loss` function raised {type(error).__name__}: {error}") from error
    try:
        gradient, hessian = (np.asarray(values, np.float64) for values in result)
    except (TypeError, ValueError) as error:
        raise AskwoodError(
            "The `loss` function must return two numeric arrays, (gradient, hessian), "
            f"but it returned this {type(result).__name__}: {result!r:.60}."
        ) from error
    for name, values in (("gradient", gradient), ("hessian", hessian)):
        if values.shape != raw_score.shape:
            raise AskwoodError(
                f"The `loss` function returned a {name} of shape {values.shape}. "
                f"It must have the shape of `raw_score`, {raw_score.shape}."
            )
    return gradient, hessian


def compute_derivatives(
    function: LossFunction, y: np.ndarray, raw_score: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the finite gradient and the hessian, whose negative values are raised to 0."""
    gradient, hessian = call_loss_function(function, y, raw_score)
    for name, values in (("gradient", gradient), ("hessian", hessian)):
        if not (is_valid := np.abs(values) <= MAX_DERIVATIVE).all():
            index = np.unravel_index(is_valid.argmin(), values.shape)
            raise AskwoodError(
                f"The `loss` function returned a {name} of {values[index]:g} for y={y[index[0]]:g} "
                f"and raw_score={raw_score[index]:g}. It must not be NaN, and its magnitude must "
                f"be at most {MAX_DERIVATIVE:g}."
            )
    return gradient, np.maximum(hessian, 0.0)


def find_stationary_score(compute_sums: Callable[[float], tuple[float, float]]) -> float:
    """Return the score at which the gradient sum changes sign, or 0 if it never does.

    `compute_sums` gives the sums of the gradients and of the hessians. This is Newton's method
    from 0. Where that converges slowly, it doubles its step until the root is bracketed, and then
    bisects. A sum that is not finite counts as an overshoot.
    """
    lower, upper = -math.inf, math.inf
    score = 0.0
    previous_step = 0.5
    previous_newton_step = math.inf
    for _ in range(MAX_ROOT_ITERATIONS):
        gradient, hessian = compute_sums(score)
        if gradient == 0:
            return score
        if not math.isfinite(gradient):
            gradient, hessian = math.copysign(1.0, score), 0.0
        lower, upper = (lower, score) if gradient > 0 else (score, upper)
        step = -gradient / hessian if 0 < hessian < math.inf else math.nan
        is_converging = abs(step) < abs(previous_newton_step) / 2 and lower <= score + step <= upper
        previous_newton_step = step
        if is_converging and abs(step) <= ROOT_TOLERANCE * abs(score):
            return score + step
        if not is_converging and math.isfinite(upper - lower):
            step = (lower + upper) / 2 - score
            if abs(step) <= ROOT_TOLERANCE * abs(score):
                return score + step
        elif not is_converging:
            step = math.copysign(2 * previous_step, -gradient)
        score += step
        previous_step = step
    return score if math.isfinite(upper - lower) else 0.0


# Evaluation from kernels


def make_custom_loss_state(
    function: LossFunction, y: np.ndarray, raw_scores: np.ndarray
) -> CustomLossState:
    """`y` has an element for each entry of `raw_scores`, which is (outputs, entries)."""
    gradients = np.zeros(raw_scores.shape, np.float32)
    hessians = np.zeros(raw_scores.shape, np.float32)
    errors: list[BaseException] = []

    def evaluate_range(start: int, stop: int, _: int) -> int:
        try:
            scores = raw_scores[:, start:stop].T
            gradient, hessian = compute_derivatives(
                function, y[start:stop], scores[:, 0] if len(raw_scores) == 1 else scores
            )
            gradients[:, start:stop] = gradient.T
            hessians[:, start:stop] = hessian.T
        except BaseException as error:  # it cannot pass through a kernel
            errors.append(error)
        return int(bool(errors))

    callback = RangeCallback(evaluate_range)
    return CustomLossState(
        y=y,
        raw_scores=raw_scores,
        gradients=gradients,
        hessians=hessians,
        previous_scores=raw_scores.copy(),
        previous_gradients=np.zeros(raw_scores.shape, np.float32),
        loss_changes=np.zeros(len(y)),
        callback=ctypes.cast(callback, ctypes.c_void_p).value,
        compiled_kernel=_find_kernel(function, y, raw_scores[0]) if len(raw_scores) == 1 else 0,
        callback_object=callback,  # keeps the C function alive
        errors=errors,
    )


def get_custom_loss_error(*row_sets: RowSet) -> BaseException | None:
    """Return the exception with which the loss function aborted the kernels, if it did."""
    states = (vars(rows).get("custom_loss") for rows in row_sets)
    return next((error for state in states if state for error in state.errors), None)


def _find_kernel(function: LossFunction, y: np.ndarray, raw_score: np.ndarray) -> int:
    """Return the address of a kernel that calls `function`, or 0 if Python must call it."""
    with _compilation_lock:
        if symbol := find_specialization(function, 0):
            return _compile_range_kernel(_compile_over_rows(function, symbol), symbol)
        symbol = find_specialization(function, 1)
        if symbol and _is_row_wise(function, y, raw_score):
            return _compile_range_kernel(function, symbol)
    return 0


def _is_row_wise(function: LossFunction, y: np.ndarray, raw_score: np.ndarray) -> bool:
    """Return whether a sample of rows gives the same results whole and in two parts."""
    stride = len(y) // PROBE_ROWS + 1
    y = y[::stride]
    scores = raw_score[::stride] + np.linspace(-0.5, 0.5, len(y))
    parts = (slice(None, len(y) // 3), slice(len(y) // 3, None))
    try:
        expected = call_loss_function(function, y, scores)
        results = [call_loss_function(function, y[part], scores[part]) for part in parts]
    except AskwoodError:
        return False
    return np.array_equal(expected, np.concatenate(results, axis=1))


@functools.cache
def _compile_over_rows(function: LossFunction, symbol: str) -> CompiledFunction:
    """Turn a function of scalars into one of vectors. `symbol` is part of the cache key."""

    @uncached_kernel
    def evaluate_rows(y: np.ndarray, raw_score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradient = np.empty(len(y))
        hessian = np.empty(len(y))
        for i in range(len(y)):
            gradient[i], hessian[i] = function(y[i], raw_score[i])
        return gradient, hessian

    return evaluate_rows


@functools.cache
def _compile_range_kernel(function: LossFunction, symbol: str) -> int:
    """Return the address of a `CustomLossState.compiled_kernel` for a function of vectors."""

    @uncached_kernel
    def evaluate_range(state: CustomLossState, start: int, stop: int) -> None:
        try:
            # Copies, because the function may write to its arguments.
            gradient, hessian = function(
                state.y[start:stop].copy(), state.raw_scores[0, start:stop].copy()
            )
        except Exception:
            state.has_failed = True
            return
        gradients = state.gradients[0, start:stop]
        hessians = state.hessians[0, start:stop]
        is_valid = len(gradient) == len(gradients) == len(hessian)
        for i in range(len(gradients) if is_valid else 0):
            is_valid &= (abs(gradient[i]) <= MAX_DERIVATIVE) & (abs(hessian[i]) <= MAX_DERIVATIVE)
            gradients[i] = gradient[i]
            hessians[i] = max(hessian[i], 0.0)
        if not is_valid:
            state.has_failed = True

    return get_kernel_address(evaluate_range, CustomLossState)


@task_kernel
def evaluate_custom_loss(state: TrainingState, shard: int, thread: int) -> None:
    """Fill the gradients and hessians of `active_rows`, for every output."""
    rows = state.active_rows
    custom = rows.custom_loss
    if not custom.compiled_kernel:
        if shard == 0 and call_c_function(custom.callback, 0, len(custom.y), 0):
            raise TaskAbortedError
        return
    for model in range(len(rows.models)):
        offset = rows.models[model, MODEL_OFFSET]
        first, last = clip_to_shard(rows, shard, int64(0), rows.models[model, MODEL_SCORED_ROWS])
        for start in range(offset + first, offset + last, BLOCK_ROWS):
            stop = min(start + BLOCK_ROWS, offset + last)
            call_task_kernel(custom.compiled_kernel, custom, start, stop)
            # Python evaluates the block again, to describe the error.
            if custom.has_failed and call_c_function(custom.callback, start, stop, 0):
                raise TaskAbortedError
