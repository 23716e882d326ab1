"""Boosting with vector leaves: one tree per round for all outputs or classes.

A tree's structure is grown by the scalar kernels, on the gradient matrix projected onto one
direction (a sketch of size one; Iosipoi and Vakhrushev, 2022). Each leaf then gets a step for every
output. The direction is random. In regression it favors the combinations of outputs that the
features still explain; see `vector_filter`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, override

import numpy as np

from askwood.data.schema import Target
from askwood.jit.arrays import CACHE_LINE_BYTES
from askwood.jit.compiler import kernel
from askwood.jit.task_pool import call_task_kernel, task_kernel
from askwood.learners.boosting.binned import BinnedDataset
from askwood.learners.boosting.early_stopping import (
    make_early_stopping_state,
    record_round,
    should_stop,
)
from askwood.learners.boosting.losses import OUTLIER_DEVIATIONS, LossScaling, get_loss
from askwood.learners.boosting.objective import Objective
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.reduction import Reducer
from askwood.learners.boosting.result import BoostingResult
from askwood.learners.boosting.state import NONE, RowSet, TrainingState, run_on_shards
from askwood.learners.boosting.training import Trainer
from askwood.learners.boosting.vector_filter import WienerFilter
from askwood.learners.boosting.vector_losses import (
    LINKS,
    MAX_TERM,
    PINBALL,
    SQUARED,
    VectorObjective,
    VectorRows,
    make_vector_objective,
    make_vector_rows,
    sum_leaf_derivatives,
    update_and_evaluate,
    update_and_project,
)
from askwood.learners.boosting.vector_params import get_central_quantile
from askwood.model.model import Link
from askwood.model.trees import Trees
from askwood.utils.blas import limit_blas_threads
from askwood.utils.threads import parallel_map, resolve_thread_count, split_row_range

MIN_ESTIMATES_PER_THREAD = 1_000_000  # with fewer, waking a thread costs more than it saves
MAX_LOGIT_STEP = 20.0  # after shrinkage; its exponential times `MAX_ODDS` fits in a float32
RESIDUAL_HEADROOM = 4.0  # a residual may grow to this multiple of the largest initial one
ROUNDS_PER_SINGLE_OUTPUT = 4  # a tree for one output, in turn, so that the filter starves none
ROUNDS_PER_DEPTH = 150  # see `BoostingParams.initial_depth`
MIN_POSITIVE = 1e-30


@dataclass(frozen=True, eq=False)
class VectorBoostingResult(BoostingResult):
    """`objective` describes the scalar problem that the trees' structure is grown on."""

    vector_objective: VectorObjective | Any = None
    values: np.ndarray | Any = None  # (nodes, outputs); the model shares this memory

    @override
    def truncate_rounds(self, round_count: int) -> BoostingResult:
        truncated = super().truncate_rounds(round_count)
        return replace(truncated, values=self.values[: len(truncated.nodes)])  # type: ignore[call-arg]

    @override
    def _get_base_and_link(self) -> tuple[np.ndarray, Link]:
        return self.vector_objective.base, LINKS[self.vector_objective.kind]

    @override
    def _build_trees(self) -> Trees:
        trees = super()._build_trees()
        output_count = self.values.shape[1]
        return trees._replace(
            value=self.values[: len(self.nodes)].ravel(),
            value_start=trees.value_start * output_count,
            width=np.full_like(trees.width, output_count),
        )


class VectorTrainer(Trainer):
    """The base class sees a regression whose gradients this class overwrites before each tree."""

    def __init__(
        self,
        data: BinnedDataset,
        validation: BinnedDataset | None,
        params: BoostingParams,
        reducer: Reducer,
        start: VectorBoostingResult | None = None,
        **options: Any,
    ) -> None:
        target = data.target
        objective = (
            start.vector_objective if start else make_vector_objective(data, params, reducer)
        )
        self._vector_objective = objective
        self._vector_data = data
        is_pinball = objective.kind == PINBALL
        if is_pinball:
            scalar_params = replace(params, loss="quantile", quantile=0.5)
        else:  # the projection randomizes the splits too, and more so with more outputs
            assert params.split_noise is not None
            split_noise = params.split_noise / target.output_count
            scalar_params = replace(params, loss="squared_error", split_noise=split_noise)
        scalar_validation = None if validation is None else _make_scalar_dataset(validation)
        super().__init__(
            _make_scalar_dataset(data), scalar_validation, scalar_params, reducer, start, **options
        )
        self._data, self.validation, self._params = data, validation, params
        self._train_rows = self._make_rows(data, self.state.train)
        if validation is not None:
            self._validation_rows = self._make_rows(validation, self.state.validation)
        self._levels = np.array(target.quantiles, np.float32)
        self._scales = np.full(target.output_count, MAX_TERM)
        assert params.learning_rate
        self._rate = params.learning_rate
        self._thread_count = resolve_thread_count(params.n_jobs)  # before any BLAS limit applies
        self._filter = None
        if objective.kind == SQUARED:
            self._filter = WienerFilter(self._train_rows.estimates, self._train_rows.weight)
            bounds = np.abs(self._train_rows.estimates).max(axis=0, initial=1.0)
            self._scales /= np.float32(RESIDUAL_HEADROOM) * bounds
        self._vector_loss = get_loss(params.loss, target)
        rounds_without_change = self.n_iter_no_change if self._stops_on_loss else None
        self._stopping = make_early_stopping_state(self._vector_loss, None, rounds_without_change)
        self._stopping.best_round = 0
        self._values: list[np.ndarray] = []  # (nodes, outputs) for each finished tree
        self._replayed_values = np.split(start.values, start.sizes.cumsum()) if start else []

    def _make_rows(self, data: BinnedDataset, rows: RowSet) -> VectorRows:
        return make_vector_rows(data, self._vector_objective, rows.weight, rows.leaf_indices)

    @override
    def _make_objective(self, data: BinnedDataset) -> Objective:
        objective = super()._make_objective(data)
        vector = self._vector_objective
        if self._start or vector.kind != SQUARED:
            return objective
        deviations = np.abs(self._vector_data.y - vector.base) / vector.units
        residual_range = deviations.max() / max(deviations.mean(), MIN_POSITIVE)
        return replace(
            objective,
            scaling=LossScaling(outlier_gradient=OUTLIER_DEVIATIONS),
            gradient_range=objective.gradient_range * max(residual_range, 1.0),
        )

    @override
    def _get_statistic_rows(self, data: BinnedDataset) -> BinnedDataset:
        return self._vector_data

    @override
    def _compute_curve_unit(self, validation: BinnedDataset) -> float:
        weight = self.state.validation.weight
        total = self._reducer.sum_floats(weight if len(weight) else np.ones(len(validation)))
        objective = self._vector_objective
        return float(objective.units[0] if objective.kind == PINBALL else 1.0) / total

    @override
    def _choose_chunk_size(self) -> int:
        return max(1, super()._choose_chunk_size() // 4)

    @override
    def get_validation_scores(self) -> np.ndarray:
        assert self.validation is not None
        objective = self._vector_objective
        estimates = self._validation_rows.estimates.astype(np.float64)
        if objective.is_multiplicative:
            return np.log(estimates)
        return estimates * objective.units + self.validation.y.reshape(len(estimates), -1)

    @override
    def replay_latest_round(self, leader: Any) -> None:
        self._replayed_values = leader._values
        super().replay_latest_round(leader)

    @override
    def build_result(self) -> BoostingResult:
        objective = self._vector_objective
        values = np.concatenate([np.empty((0, len(objective.base))), *self._values])
        fields = vars(super().build_result())
        return VectorBoostingResult(**fields, vector_objective=objective, values=values)

    @override
    @limit_blas_threads()
    def _add_trees(self, nodes: np.ndarray, sizes: np.ndarray) -> int:
        if not self._values:
            no_updates = np.empty((0, len(self._scales)), np.float32)
            self._update_rows(no_updates)
        offset = 0
        for index, replayed_size in enumerate(sizes.tolist()):
            round_count = len(self._values)
            can_stop = not replayed_size and round_count > self._params.location_round_count
            if can_stop and should_stop(self._stopping, round_count):
                return index
            sizes[index] = self._add_tree(nodes[offset:], replayed_size)
            offset += sizes[index]
            record_round(self._stopping, self._curve, round_count + 1)
        return len(sizes)

    def _add_tree(self, out: np.ndarray, replayed_size: int) -> int:
        """Grow a tree into `out`, or replay its first `replayed_size`. Return the node count."""
        state = self.state
        state.tree.nodes[:replayed_size] = out[:replayed_size]
        maxima = [
            max(self._reducer.find_max_abs(values), MIN_POSITIVE)
            for values in (state.objective.gradients, state.objective.hessians)
        ]
        index = len(self._values)
        size = self._run_kernel(_grow_structure, index, self._get_depth(), replayed_size, *maxima)
        nodes = state.tree.nodes[:size]
        gradients, hessians = self._sum_derivatives(nodes)
        l2 = self._objective.scale_regularization(self._params.l2_regularization)
        hessians = np.maximum(hessians + l2, MIN_POSITIVE)
        objective = self._vector_objective
        if self._filter:  # a replay must update it too
            steps = self._fit_filtered_steps(self._filter, nodes, gradients, hessians)
        if replayed_size:
            values = self._replayed_values[index]
        else:
            if objective.kind == PINBALL:
                steps = self._fit_quantile_steps(nodes)
            elif objective.is_multiplicative:
                steps = self._fit_logit_steps(gradients, hessians)
            _average_into_parents(nodes, steps)
            _record_gains(nodes, gradients, hessians)
            out[:size] = nodes
            values = steps * objective.units
        self._values.append(values)
        updates = np.exp(values) if objective.is_multiplicative else values / objective.units
        self._update_rows(updates.astype(np.float32))
        return size

    def _get_depth(self) -> int:
        """Return the maximum depth of the next tree."""
        max_depth = self._params.max_depth
        assert max_depth
        initial_depth = self._params.initial_depth or max_depth
        return min(initial_depth + len(self._values) // ROUNDS_PER_DEPTH, max_depth)

    def _sum_derivatives(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient sums (nodes, outputs), and hessian sums that broadcast to them."""
        has_hessians = self._vector_objective.is_multiplicative

        def sum_rows(*arguments: Any) -> np.ndarray:
            sums = np.zeros((len(nodes), 1 + has_hessians, len(self._scales)), np.int64)
            sum_leaf_derivatives(*arguments, self._make_buffer(), self._scales, sums)
            return sums

        partial_sums = self._map_rows(sum_rows, self._train_rows)
        sums = self._reducer.sum_integers(sum(partial_sums[1:], partial_sums[0]))
        _sum_into_parents(nodes, sums.reshape(len(nodes), -1))
        totals = sums / self._scales.astype(np.float64)
        return totals[:, 0], totals[:, 1] if has_hessians else nodes["weight"][:, None]

    def _compute_newton_steps(self, gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
        if l1 := self._objective.scale_l1_regularization(self._params.l1_regularization):
            gradients = gradients - gradients.clip(-l1, l1)
        return -gradients / hessians

    def _fit_logit_steps(self, gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
        bound = min(self._vector_loss.max_delta_step, MAX_LOGIT_STEP / self._rate)
        return self._compute_newton_steps(gradients, hessians).clip(-bound, bound) * self._rate

    def _fit_filtered_steps(
        self, wiener: WienerFilter, nodes: np.ndarray, gradients: np.ndarray, hessians: np.ndarray
    ) -> np.ndarray:
        """Return regression steps: the root's, plus the filtered contrasts of a node's splits."""
        means = self._compute_newton_steps(gradients, hessians)
        left = nodes["left"][nodes["left"] != NONE]
        left = left[(nodes["weight"][left] > 0) & (nodes["weight"][left + 1] > 0)]
        left_hessians, right_hessians = hessians[left], hessians[left + 1]
        variances = (1 / left_hessians + 1 / right_hessians) * self._objective.observation_weight
        errors = np.sqrt(variances)
        scores = (means[left] - means[left + 1]) / errors
        wiener.update(scores)
        contrasts = wiener.apply(scores) * (errors * self._rate / (left_hessians + right_hessians))
        steps = np.zeros_like(means)
        steps[0] = means[0] * self._rate
        steps[left] = contrasts * right_hessians
        steps[left + 1] = contrasts * -left_hessians
        _add_parents_to_children(nodes, steps)
        return steps

    def _fit_quantile_steps(self, nodes: np.ndarray) -> np.ndarray:
        """Return steps that never decrease with the level, so that no sum of them can cross.

        Such steps can only widen the quantiles. The first `location_round_count` rounds therefore
        move all of them together, until the residuals have shrunk to their final spread.
        """
        steps = np.empty((len(nodes), len(self._levels)))
        is_location_round = self._is_location_round()
        for output, level in enumerate(self._get_levels()[: 1 if is_location_round else None]):
            np.negative(self._train_rows.estimates[:, output], out=self.state.train.y)
            self._run_kernel(_fit_residual_quantile, float(level))
            steps[:, output:] = self.state.leaves.values[0, : len(nodes), None]
        if is_location_round:
            return steps
        return make_nondecreasing(steps * self._params.spread_rate_factor)

    def _is_location_round(self) -> bool:
        return len(self._values) < self._params.location_round_count

    def _get_levels(self) -> np.ndarray:
        """Return the quantile levels that the next tree is fitted to."""
        if self._is_location_round():
            return np.full_like(self._levels, get_central_quantile(self._data.target))
        return self._levels

    def _draw_direction(self) -> np.ndarray:
        """Return the random unit vector that the next tree's gradients are projected onto."""
        rng = np.random.default_rng([self._params.seed, len(self._values)])
        direction = rng.standard_normal(len(self._scales))
        cycle, phase = divmod(len(self._values), ROUNDS_PER_SINGLE_OUTPUT)
        if self._filter and phase == ROUNDS_PER_SINGLE_OUTPUT - 1:
            direction = np.arange(len(direction)) == cycle % len(direction)
        elif self._filter and self._filter.basis is not None:
            direction = direction @ self._filter.basis
        return (direction / np.sqrt((direction * direction).sum())).astype(np.float32)

    def _update_rows(self, updates: np.ndarray) -> None:
        """Apply `updates` (nodes, outputs), project the gradients, and validate."""
        direction = self._draw_direction()
        objective = self.state.objective
        outputs = (objective.gradients, objective.hessians)
        self._map_rows(
            lambda *rows: update_and_project(
                *rows, self._make_buffer(), updates, direction, *outputs
            ),
            self._train_rows,
        )
        if self.validation is not None:
            losses = np.empty(len(self.validation))
            self._map_rows(
                lambda *rows: update_and_evaluate(*rows[:-1], self._levels, updates, losses),
                self._validation_rows,
            )
            self._curve[len(self._values)] = self._reducer.sum_floats(losses)

    def _make_buffer(self) -> np.ndarray:
        """Return a thread's buffer for one row's derivatives, padded against false sharing."""
        return np.ones((2, len(self._scales) + CACHE_LINE_BYTES // 4), np.float32)

    def _map_rows(self, function: Callable[..., Any], rows: VectorRows) -> list[Any]:
        """Return `function(kind, rows, start, stop, levels)` for each thread's range of rows."""
        max_threads = 1 + rows.estimates.size // MIN_ESTIMATES_PER_THREAD
        thread_count = min(self._thread_count, max_threads)
        call = partial(function, self._vector_objective.kind, rows)
        levels = self._get_levels()
        ranges = split_row_range(len(rows.estimates), thread_count)
        return parallel_map(lambda part: call(part.start, part.stop, levels), ranges, thread_count)


def make_nondecreasing(values: np.ndarray) -> np.ndarray:
    """Return the mean of the non-decreasing envelopes above and below, along the last axis."""
    upper = np.maximum.accumulate(values, axis=-1)
    lower = np.minimum.accumulate(values[..., ::-1], axis=-1)[..., ::-1]
    return lower / 2 + upper / 2


def _make_scalar_dataset(data: BinnedDataset) -> BinnedDataset:
    return replace(
        data, target=Target(data.target.name), y=np.zeros(len(data)), initial_scores=None
    )


@task_kernel
def _grow_structure(
    state: TrainingState,
    index: int,
    max_depth: int,
    replayed_size: int,
    max_gradient: float,
    max_hessian: float,
) -> int:
    """Grow or replay `state.tree`, set the leaf of every row, and return the node count."""
    if index == 0:
        run_on_shards(state, state.histograms.fill_groups_kernel)
    state.tree.index = index
    state.grower.max_depth = max_depth
    state.objective.max_gradient = max_gradient
    state.objective.max_hessian = max_hessian
    state.active_rows = state.train
    if replayed_size:
        state.tree.node_count = replayed_size
        run_on_shards(state, state.partition.route_kernel)
    else:
        call_task_kernel(state.grower.grow_kernel, state, 0, 0)
    # This sets the nodes' weights and missing-value directions.
    call_task_kernel(state.leaves.fit_kernel, state, np.int64(replayed_size > 0), 0)
    if state.early_stopping.has_validation:
        state.active_rows = state.validation
        run_on_shards(state, state.partition.route_kernel)
    return state.tree.node_count


@task_kernel
def _fit_residual_quantile(state: TrainingState, level: float) -> None:
    """Set each scalar leaf to the learning rate times this quantile of its rows' `train.y`."""
    state.objective.loss_parameter = level
    call_task_kernel(state.leaves.fit_kernel, state, 1, 0)


@kernel
def _sum_into_parents(nodes: np.ndarray, sums: np.ndarray) -> None:
    for node in range(len(nodes) - 1, 0, -1):
        for k in range(sums.shape[1]):
            sums[nodes[node].parent, k] += sums[node, k]


@kernel
def _average_into_parents(nodes: np.ndarray, steps: np.ndarray) -> None:
    """Set internal nodes to their children's weighted mean, and empty nodes to their parent's."""
    for node in range(len(nodes) - 1, -1, -1):
        left = nodes[node].left
        if left != NONE and nodes[node].weight:
            fraction = nodes[left].weight / nodes[node].weight
            for k in range(steps.shape[1]):
                steps[node, k] = fraction * steps[left, k] + (1 - fraction) * steps[left + 1, k]
    for node in range(1, len(nodes)):
        for k in range(0 if nodes[node].weight else steps.shape[1]):
            steps[node, k] = steps[nodes[node].parent, k]


@kernel
def _add_parents_to_children(nodes: np.ndarray, steps: np.ndarray) -> None:
    for node in range(1, len(nodes)):
        for k in range(steps.shape[1]):
            steps[node, k] += steps[nodes[node].parent, k]


def _record_gains(nodes: np.ndarray, gradients: np.ndarray, hessians: np.ndarray) -> None:
    """Set each split's gain, which is summed over the outputs."""
    scores = np.einsum("nk,nk->n", gradients, gradients / hessians)
    left = nodes["left"]
    gains = np.maximum(scores[left] + scores[left + 1] - scores, 0.0)
    nodes["gain"] = np.where(left == NONE, 0.0, gains)
