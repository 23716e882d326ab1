"""Early stopping: the validation loss after each round, and the stopping rule."""

import numpy as np

from askwood.jit.arrays import int64
from askwood.jit.compiler import inline, subroutine
from askwood.jit.task_pool import task_kernel
from askwood.learners.boosting.losses import Loss, decode_maximum
from askwood.learners.boosting.state import (
    ALLREDUCE_MAX,
    ALLREDUCE_SUM,
    EarlyStoppingState,
    RowSet,
    TrainingState,
    compile_task,
    reduce_shards,
    run_on_shards,
)

IMPROVEMENT_FACTOR = 1 - 1e-4  # an improvement must lower the best loss by this factor
UNLIMITED_ROUNDS = 2**62


def make_early_stopping_state(
    loss: Loss, validation: RowSet | None, n_iter_no_change: int | None
) -> EarlyStoppingState:
    """With `n_iter_no_change=None`, the validation loss is recorded but never stops training."""
    return EarlyStoppingState(
        has_validation=validation is not None,
        n_iter_no_change=min(n_iter_no_change or UNLIMITED_ROUNDS, UNLIMITED_ROUNDS),
        tolerance=loss.stopping_tolerance,
        row_losses=np.empty(validation.bins.shape[1] if validation else 0, np.float32),
        value_kernel=compile_task(loss.value_kernel if validation else None),
        sum_kernel=compile_task(_sum_row_losses if validation else None),
    )


@subroutine
def compute_validation_loss(state: TrainingState) -> float:
    """Return the weighted sum of the validation losses of all processes, or 0 without any rows."""
    stopping = state.early_stopping
    if not stopping.has_validation:
        return 0.0
    state.active_rows = state.validation
    if state.objective.prepare_kernel:
        run_on_shards(state, state.objective.prepare_kernel)
    run_on_shards(state, stopping.value_kernel)
    reduce_shards(state.sums, int64(1), int64(ALLREDUCE_MAX))
    stopping.loss_scale = 2.0**31 / decode_maximum(state.sums.values[0, 0])
    run_on_shards(state, stopping.sum_kernel)
    reduce_shards(state.sums, int64(1), int64(ALLREDUCE_SUM))
    return state.sums.values[0, 0] / stopping.loss_scale


@task_kernel
def _sum_row_losses(state: TrainingState, shard: int, thread: int) -> None:
    bounds = state.validation.shard_bounds
    losses = state.early_stopping.row_losses[bounds[shard] : bounds[shard + 1]]
    scale = state.early_stopping.loss_scale
    total = 0
    for i in range(len(losses)):
        total += int64(losses[i] * scale)
    state.sums.values[shard, 0] = total


@inline
def record_round(stopping: EarlyStoppingState, curve: np.ndarray, round_count: int) -> None:
    """Record `curve[round_count]` if it is an improvement. The first round always is."""
    if round_count == 1 or curve[round_count] < stopping.loss_threshold:
        stopping.best_round = round_count
        min_improvement = stopping.tolerance * curve[0]
        loss = curve[round_count]  # negative for a custom loss, which is measured from round 0
        factor = IMPROVEMENT_FACTOR if loss >= 0 else 1 / IMPROVEMENT_FACTOR
        stopping.loss_threshold = loss * factor - min_improvement


@inline
def should_stop(stopping: EarlyStoppingState, round_count: int) -> bool:
    return round_count - stopping.best_round >= stopping.n_iter_no_change


def find_best_round(curve: np.ndarray) -> int:
    """Return the round count, at least 1, with the lowest loss. `curve[0]` is the initial loss."""
    return int(curve[1:].argmin()) + 1
