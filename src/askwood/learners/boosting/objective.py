"""The objective: a loss applied to one dataset, with its base score, units and gradients.

Targets and weights are divided by powers of two. That is exact, so their scale has no effect.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from askwood.data.sparse_bins import Bins
from askwood.jit.arrays import int64
from askwood.jit.compiler import inline, subroutine
from askwood.jit.task_pool import task_kernel
from askwood.learners.boosting.binned import BinnedDataset
from askwood.learners.boosting.custom_loss import LossFunction, make_custom_loss_state
from askwood.learners.boosting.losses import (
    Loss,
    LossScaling,
    TargetSummary,
    decode_maximum,
    get_loss,
)
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.reduction import Reducer
from askwood.learners.boosting.sparse_columns import make_bin_fields
from askwood.learners.boosting.state import (
    ALLREDUCE_MAX,
    MODEL_OFFSET,
    MODEL_SCORED_ROWS,
    ObjectiveState,
    RowSet,
    TrainingState,
    clip_to_shard,
    compile_task,
    reduce_shards,
    run_on_shards,
)
from askwood.model.model import Link
from askwood.utils.errors import AskwoodError

MAX_REPEAT_COUNT = 20
WINSORIZED_FRACTION = 0.01
WEIGHT_OCTAVES = 64
MAX_LOG_OFFSET = 50.0  # leaves room for the trees within the range of `losses.exp`


@dataclass(frozen=True)
class Objective:
    loss_name: str | LossFunction  # not a `Loss`, which holds compiled code and cannot be pickled
    base: np.ndarray  # (outputs,): the initial raw score
    scaling: LossScaling
    weight_unit: float
    observation_weight: float  # in `weight_unit`; it scales the regularization and the noise
    is_weighted: bool
    gradient_range: float  # the largest weighted gradient over a typical one
    offset_mean: float = 0.0

    def scale_regularization(self, penalty: float) -> float:
        """Convert a penalty from observations to the kernels' unit of hessian."""
        return penalty * self.observation_weight * self.scaling.l2_unit

    def scale_l1_regularization(self, penalty: float) -> float:
        """Convert a penalty from observations to the kernels' unit of gradient."""
        gradient_unit = self.scaling.min_gain_unit
        if gradient_unit != 1:  # the gradient has the unit of the target
            gradient_unit /= self.scaling.target_unit
        return self.scale_regularization(penalty) / max(gradient_unit, math.ulp(0))


def make_objective(
    data: BinnedDataset, params: BoostingParams, reducer: Reducer, previous: Objective | None
) -> Objective:
    """A warm start keeps the loss, base score and scaling of the `previous` objective."""
    weight = None
    weight_unit = observation_weight = weight_range = 1.0
    is_weighted = False
    if data.weight is not None:
        weight_unit = reducer.find_unit(data.weight)
        weight = data.weight / weight_unit
        weight_range = reducer.find_max_abs(1 / np.maximum(weight, 1e-30))
        observation_weight = _find_observation_weight(data, weight, weight_range, reducer)
        is_weighted = reducer.sum_count(np.sum(data.weight != 1)) > 0
    summary = TargetSummary(data.target, data.y, weight, data.ids, params, reducer, data.offsets)
    if previous:
        offset_mean = previous.offset_mean
        loss_name = previous.loss_name
        base = previous.base
        scaling = previous.scaling
        gradient_range = max(weight_range, previous.gradient_range)
    else:
        loss = get_loss(params.loss, data.target)
        offset_mean = 0.0
        if data.offsets is not None:
            _check_offsets(data.offsets, data, loss, reducer)
            offset_mean = summary.sum_weighted(data.offsets) / summary.total_weight
            if loss.link is Link.IDENTITY and not callable(loss.name):
                summary = replace(summary, y=data.y - data.offsets, offsets=None)
        loss.validate_target(summary)
        loss_name = loss.name
        base = np.array(loss.compute_initial_score(summary), np.float64)
        scaling = loss.compute_scaling(summary, float(base[0]))
        gradient_range = weight_range * scaling.gradient_range
    return Objective(
        loss_name,
        base,
        scaling,
        weight_unit,
        observation_weight,
        is_weighted,
        gradient_range,
        offset_mean,
    )


def _check_offsets(offsets: np.ndarray, data: BinnedDataset, loss: Loss, reducer: Reducer) -> None:
    if data.target.output_count > 1:
        raise AskwoodError("`offset_column` needs a single regression output or two classes.")
    if loss.link is Link.EXP and (maximum := reducer.find_max_abs(offsets)) > MAX_LOG_OFFSET:
        raise AskwoodError(
            f"With `loss={loss.name!r}`, `offset_column` is added to the logarithm of the "
            f"prediction, but {data.schema.offset_column!r} reaches a magnitude of {maximum:g}. "
            "Pass the logarithm of the exposure."
        )


def _find_observation_weight(
    data: BinnedDataset, weight: np.ndarray, inverse_minimum: float, reducer: Reducer
) -> float:
    """Return the weight that counts as one observation. It scales with `weight`, which is <= 1.

    Small integer multiples of the minimum are repeat counts. Other weights are sampling weights,
    and one observation is their total over Kish's effective sample size.
    """
    multiples = weight * inverse_minimum
    are_small = reducer.find_max_abs(multiples) < MAX_REPEAT_COUNT + 0.5
    if are_small and reducer.find_max_abs(multiples - multiples.round()) < 1e-6:
        return 1 / inverse_minimum
    capped = _winsorize_weights(data, weight, reducer)
    return reducer.sum_floats(capped * capped) / reducer.sum_floats(capped)


def _winsorize_weights(data: BinnedDataset, weight: np.ndarray, reducer: Reducer) -> np.ndarray:
    """Cap each class's largest weights, so that a few rows cannot over-regularize the others."""
    class_count = max(len(data.target.classes), 1)
    labels = data.y.astype(np.intp) if data.target.classes else np.zeros(len(weight), np.intp)
    maximum = reducer.find_max_abs(weight)
    exponents = np.frexp(np.maximum(weight / maximum, 2.0**-WEIGHT_OCTAVES))[1]
    bins = labels * WEIGHT_OCTAVES + np.clip(-exponents, 0, WEIGHT_OCTAVES - 1)
    counts = reducer.sum_integers(np.bincount(bins, minlength=class_count * WEIGHT_OCTAVES))
    heavier_counts = counts.reshape(class_count, WEIGHT_OCTAVES).cumsum(axis=1)
    octaves = (heavier_counts > WINSORIZED_FRACTION * heavier_counts[:, -1:]).argmax(axis=1)
    return np.minimum(weight, np.ldexp(maximum, -octaves)[labels])


def make_row_set(
    data: BinnedDataset,
    bins: Bins,
    objective: Objective,
    shard_count: int,
    block_stops: Sequence[int] = (),
) -> RowSet:
    """Scale the rows' targets and weights, and initialize their raw scores.

    `block_stops` end ordered boosting's blocks of rows. Each block but the first is scored by a
    supporting model that is fitted to the blocks before it.
    """
    row_count = len(data)
    models = [(row_count, row_count), *itertools.pairwise(block_stops)]  # (fitted, scored) rows
    *offsets, entry_count = itertools.accumulate((scored for _, scored in models), initial=0)
    shard_bounds = np.arange(shard_count + 1) * row_count // shard_count
    if block_stops and shard_count > 1:  # early rows are in more models, so balance the entries
        rows = (0, *block_stops)
        entries = [sum(min(row, scored) for _, scored in models) for row in rows]
        even_entries = np.linspace(0, entry_count, shard_count + 1)
        shard_bounds = np.interp(even_entries, entries, rows).astype(np.int64)

    unit = objective.scaling.target_unit
    output_count = len(objective.base)
    raw_scores = np.empty((output_count, entry_count))
    if data.initial_scores is None:
        raw_scores[:] = objective.base[:, None] / unit
        if data.offsets is not None:
            raw_scores += np.concatenate([data.offsets[:scored] for _, scored in models]) / unit
    else:
        prefixes = [data.initial_scores[:, :scored] for _, scored in models]
        np.concatenate(prefixes, axis=1, out=raw_scores)
        raw_scores /= unit
    y = np.empty(0)
    if not data.target.classes:
        y = data.y if unit == 1 else data.y / unit
    custom_loss = {}
    if callable(objective.loss_name):
        entry_y = np.concatenate([data.y[:scored] for _, scored in models], dtype=np.float64)
        custom_loss["custom_loss"] = make_custom_loss_state(
            objective.loss_name, entry_y, raw_scores
        )
    return RowSet(
        **make_bin_fields(bins),
        **custom_loss,
        y=y,
        labels=data.y if data.target.classes else np.empty(0, np.uint16),
        weight=np.empty(0) if data.weight is None else data.weight / objective.weight_unit,
        shard_bounds=shard_bounds,
        models=np.column_stack((offsets, models)),
        raw_scores=raw_scores,
        log_sum_exp=np.empty((2, entry_count if output_count > 1 else 0)),
        leaf_indices=np.empty(2 * row_count, np.uint16),
        **(data.joint_target.make_row_set_fields(data, shard_bounds) if data.joint_target else {}),
    )


def make_objective_state(loss: Loss, objective: Objective, train: RowSet) -> ObjectiveState:
    entry_count = train.raw_scores.shape[1]
    return ObjectiveState(
        gradients=np.empty(entry_count, np.float32),
        hessians=np.empty(entry_count, np.float32),
        loss_parameter=objective.scaling.parameter,
        prepare_kernel=compile_task(loss.prepare_kernel),
        accumulate_kernel=compile_task(loss.accumulate_kernel),
        gradient_kernel=compile_task(loss.gradient_kernel),
        update_scores_kernel=compile_task(update_raw_scores),
    )


@inline
def soft_threshold(gradient: float, l1: float) -> float:
    """Move a gradient sum towards 0 by the L1 penalty."""
    clipped = gradient if gradient < l1 else l1
    return gradient - (clipped if clipped > -l1 else -l1)


@subroutine
def update_gradients(state: TrainingState) -> None:
    """Compute the current tree's gradients and hessians, and their maxima over all processes."""
    objective = state.objective
    state.active_rows = state.train
    if objective.prepare_kernel and state.tree.output == 0:
        run_on_shards(state, objective.prepare_kernel)
    if objective.accumulate_kernel:
        run_on_shards(state, objective.accumulate_kernel)
    run_on_shards(state, objective.gradient_kernel)
    reduce_shards(state.sums, int64(2), int64(ALLREDUCE_MAX))
    objective.max_gradient = decode_maximum(state.sums.values[0, 0])
    objective.max_hessian = decode_maximum(state.sums.values[0, 1])


@task_kernel
def update_raw_scores(state: TrainingState, shard: int, thread: int) -> None:
    """Add the current tree's leaf values to the raw scores of `active_rows`."""
    rows = state.active_rows
    for model in range(len(rows.models)):
        start, stop = clip_to_shard(rows, shard, int64(0), rows.models[model, MODEL_SCORED_ROWS])
        leaf_indices = rows.leaf_indices[start:stop]
        values = state.leaves.values[model]
        raw_scores = rows.raw_scores[state.tree.output, rows.models[model, MODEL_OFFSET] + start :]
        for i in range(len(leaf_indices)):
            raw_scores[i] += values[leaf_indices[i]]
