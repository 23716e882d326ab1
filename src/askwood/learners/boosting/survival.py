"""The Cox partial likelihood, with Breslow's treatment of tied times.

With the rows sorted by time, a risk set's total is a suffix sum of relative hazards, and the
cumulative baseline hazard is a prefix sum. Each is computed within blocks of a fixed size and then
offset by the other blocks' totals, so the result does not depend on the thread count.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from askwood.jit.compiler import inline, subroutine
from askwood.jit.struct import Struct
from askwood.jit.task_pool import task_kernel
from askwood.learners.boosting.binned import BinnedDataset
from askwood.learners.boosting.losses import LOSSES, Loss, apply_weights, exp, log
from askwood.learners.boosting.state import RiskSetState, RowSet, TrainingState
from askwood.model.ranking_metrics import find_run_bounds
from askwood.model.survival import compute_breslow_hazard

BLOCK_ROWS = 4096
RISK, HAZARD = range(2)  # the rows of `RiskSetState.row_sums` and `block_sums`


@dataclass(frozen=True, eq=False)
class SurvivalTimes:
    """Each row's event indicator and time. Boosting needs the rows in the order of `sort_key`."""

    events: np.ndarray  # bool; False if the row is censored at its time
    times: np.ndarray

    @property
    def sort_key(self) -> np.ndarray:
        return self.times

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, events=self.events[rows], times=self.times[rows])

    def compute_residuals(self) -> np.ndarray:
        """Return the martingale residuals of a constant model, for target statistics and strata."""
        ones = np.ones(len(self.times))
        time_indices, hazards = compute_breslow_hazard(self.events, self.times, 0 * ones, ones)
        return self.events - hazards[time_indices]

    def make_row_set_fields(
        self, data: BinnedDataset, shard_bounds: np.ndarray
    ) -> dict[str, Struct]:
        row_count = len(self.times)
        weights = np.ones(row_count) if data.weight is None else data.weight / data.weight.mean()
        first_rows = find_run_bounds(self.times)[:-1]
        tied_event_weights = np.zeros(row_count)
        tied_event_weights[first_rows] = np.add.reduceat(weights * self.events, first_rows)
        state = RiskSetState(
            events=self.events.astype(np.uint8),
            weights=weights,
            tied_event_weights=tied_event_weights,
            row_sums=np.empty((2, row_count)),
            block_sums=np.empty((2, -(-row_count // BLOCK_ROWS))),
        )
        return {"risk_sets": state}


@inline
def _get_shard_blocks(rows: RowSet, shard: int) -> tuple[int, int]:
    """Return the range of the blocks whose first row is in `shard`."""
    bounds = rows.shard_bounds
    return -(-bounds[shard] // BLOCK_ROWS), -(-bounds[shard + 1] // BLOCK_ROWS)


@subroutine
def _sum_blocks(block_sums: np.ndarray) -> float:
    total = 0.0
    for block in range(len(block_sums)):
        total += block_sums[block]
    return total


@task_kernel
def _sum_risk_sets(state: TrainingState, shard: int, thread: int) -> None:
    """Compute the suffix sums of the weighted relative hazards within each block."""
    rows = state.active_rows
    risk_sets = rows.risk_sets
    for block in range(*_get_shard_blocks(rows, shard)):
        start = block * BLOCK_ROWS
        risks = risk_sets.row_sums[RISK][start : start + BLOCK_ROWS]
        raw_scores = rows.raw_scores[0, start:]
        weights = risk_sets.weights[start:]
        for i in range(len(risks)):
            risks[i] = weights[i] * exp(raw_scores[i])
        total = 0.0
        for i in range(len(risks) - 1, -1, -1):
            total += risks[i]
            risks[i] = total
        risk_sets.block_sums[RISK, block] = total


@task_kernel
def _accumulate_hazards(state: TrainingState, shard: int, thread: int) -> None:
    """Compute the prefix sums of Breslow's baseline hazard within each block."""
    risk_sets = state.train.risk_sets
    for block in range(*_get_shard_blocks(state.train, shard)):
        start = block * BLOCK_ROWS
        hazards = risk_sets.row_sums[HAZARD][start : start + BLOCK_ROWS]
        risks = risk_sets.row_sums[RISK, start:]
        event_weights = risk_sets.tied_event_weights[start:]
        later_risk = _sum_blocks(risk_sets.block_sums[RISK, block + 1 :])
        total = 0.0
        for i in range(len(hazards)):
            total += event_weights[i] / (risks[i] + later_risk)
            hazards[i] = total
        risk_sets.block_sums[HAZARD, block] = total


@task_kernel
def _compute_cox_gradients(state: TrainingState, shard: int, thread: int) -> None:
    """The hessian is that of a fixed baseline hazard, which bounds the exact one from above."""
    train = state.train
    risk_sets = train.risk_sets
    maxima = state.sums.values[shard]
    maxima[0] = maxima[1] = 0
    for block in range(*_get_shard_blocks(train, shard)):
        start = block * BLOCK_ROWS
        gradients = state.objective.gradients[start : start + BLOCK_ROWS]
        hessians = state.objective.hessians[start : start + BLOCK_ROWS]
        raw_scores = train.raw_scores[0, start:]
        hazards = risk_sets.row_sums[HAZARD, start:]
        events = risk_sets.events[start:]
        earlier_hazard = _sum_blocks(risk_sets.block_sums[HAZARD, :block])
        for i in range(len(gradients)):
            expected_events = exp(raw_scores[i]) * (hazards[i] + earlier_hazard)
            gradients[i] = expected_events - events[i]
            hessians[i] = expected_events
        maxima[0] = max(maxima[0], apply_weights(train, start, gradients))
        maxima[1] = max(maxima[1], apply_weights(train, start, hessians))


@task_kernel
def _compute_cox_loss(state: TrainingState, shard: int, thread: int) -> None:
    """Write the negative log partial likelihood. A time's first row takes its risk set's term."""
    rows = state.validation
    risk_sets = rows.risk_sets
    maxima = state.sums.values[shard]
    maxima[0] = 0
    for block in range(*_get_shard_blocks(rows, shard)):
        start = block * BLOCK_ROWS
        losses = state.early_stopping.row_losses[start : start + BLOCK_ROWS]
        later_risk = _sum_blocks(risk_sets.block_sums[RISK, block + 1 :])
        for i in range(len(losses)):
            row = start + i
            weight = risk_sets.weights[row]
            log_risk = log(risk_sets.row_sums[RISK, row] + later_risk)
            score_term = weight * risk_sets.events[row] * rows.raw_scores[0, row]
            loss = risk_sets.tied_event_weights[row] * log_risk - score_term
            losses[i] = loss * (rows.weight[row] / weight if len(rows.weight) else 1.0)
            maxima[0] = max(maxima[0], np.float32(abs(losses[i])).view(np.int32))


LOSSES.append(
    Loss(
        name="cox",
        target_type="survival",
        compute_initial_score=lambda _: [0.0],
        prepare_kernel=_sum_risk_sets,
        accumulate_kernel=_accumulate_hazards,
        gradient_kernel=_compute_cox_gradients,
        value_kernel=_compute_cox_loss,
        max_delta_step=2.0,
    )
)
