"""Boosting a list of terms in every bag, with early stopping on the bags' held-out rows."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from askwood.data.splitting import Split
from askwood.jit.arrays import allocate_aligned
from askwood.jit.compiler import kernel
from askwood.jit.octets import OCTET_LANES, broadcast_octet, load_octet, store_octet
from askwood.jit.simd import select_maximum
from askwood.learners.additive.binning import BinnedTerm
from askwood.learners.additive.derivatives import BagLoss, compute_observation_weights
from askwood.learners.additive.kernels import CELL_COUNT, RoundState, run_round
from askwood.learners.additive.params import AdditiveParams
from askwood.learners.boosting.binned import BinnedDataset
from askwood.learners.boosting.objective import Objective
from askwood.utils.errors import AskwoodError
from askwood.utils.threads import check_cancelled

WORKSPACES = (
    "gradient_sums",
    "hessian_sums",
    "steps",
    "total_steps",
    "shrinkages",
    "cumulative_gradients",
    "cumulative_hessians",
)
INITIAL_CATEGORY_PENALTY = 20.0  # in rows
MIN_L2 = 1e-3
RATE_GROWTH = 1.05  # per round: noisy data stops while steps are small, and clean data ends soon
MAX_RATE = 4.0  # above 1, a round takes several steps on each histogram
# The decrease in total held-out loss, in units of the dispersion, that chance rarely gives.
MIN_MAIN_IMPROVEMENT = 1.0
MIN_PAIR_IMPROVEMENT = 2.0
MIN_LOSS_UNIT = 1e-3  # of the initial dispersion; without noise, the loss decreases indefinitely
STOPPING_ROUNDS = 15
STOPPING_TOLERANCE = 1e-4  # the minimum improvement per row, in units of the dispersion


def _allocate_octets(*shape: int) -> np.ndarray:
    return allocate_aligned((*shape, OCTET_LANES), np.float32)


class Trainer:
    """The bags' scores and tables. There is one bag per split, and at most `OCTET_LANES`.

    Attributes
    ----------
    tables
        The scores of every cell of the current terms, as (outputs, cells, lanes).
    scores
        The raw scores of the rows, as (outputs, rows, lanes).
    unit
        The unit of `tables` and `scores`, as in `BagLoss`.
    dispersion
        The held-out rows' squared gradients over their hessians: the noise variance of a row.
    """

    def __init__(
        self,
        data: BinnedDataset,
        objective: Objective,
        splits: Sequence[Split],
        params: AdditiveParams,
    ) -> None:
        self._params = params
        self._held_out_rows = np.concatenate([split.test for split in splits])
        self._held_out_bags = np.repeat(range(len(splits)), [len(split.test) for split in splits])
        self.bag_count = len(splits)
        # The delete-d jackknife, which turns the bags' spread into a standard error.
        train, test = splits[0]
        self.deviation_scale = math.sqrt(len(train) / len(test))
        self._loss = BagLoss(data, objective, OCTET_LANES)
        self.unit = self._loss.unit
        shape = self._loss.initial_scores.shape[:2]
        self.scores = _allocate_octets(*shape)
        self.scores[...] = self._loss.initial_scores
        self.tables = _allocate_octets(shape[0], 0)
        self._derivatives = _allocate_octets(2, *shape)
        self._weighted = _allocate_octets(2, *shape)
        self._previous_gradients = _allocate_octets(*shape)
        self._changes = _allocate_octets(*shape)
        self._sums = _allocate_octets(3)
        weight = compute_observation_weights(data, objective)
        self._weights = _allocate_octets(2, len(data))  # for training, and for validation
        for lane, split in enumerate(splits):
            for side, rows in enumerate(split):
                self._weights[side, rows, lane] = weight[rows]
        self._held_out_weight = float(self._weights[1].sum(dtype=np.float64))
        # The kernels see derivatives over the initial mean hessian, which keeps them in range.
        self._loss.fill_derivatives(self.scores, self._derivatives)
        mean_hessian = np.average(self._derivatives[1, ..., 0].mean(axis=0), weights=weight)
        self._derivative_scale = 1 / max(float(mean_hessian), 1e-30)
        self.dispersion = self._mean_hessian = 0.0
        self._evaluate()
        self._min_loss_unit = MIN_LOSS_UNIT * self.dispersion

    def split_tables(self, terms: Sequence[BinnedTerm]) -> list[np.ndarray]:
        """Return each term's part of `tables`, as float64 (outputs, cells, bags)."""
        bounds = np.cumsum([0, *(math.prod(term.shape) for term in terms)]).tolist()
        tables = self.tables[..., : self.bag_count].astype(np.float64)
        return [tables[:, start:stop] for start, stop in itertools.pairwise(bounds)]

    def collect_held_out_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the bags' held-out rows, and their raw scores as (rows, outputs)."""
        rows, bags = self._held_out_rows, self._held_out_bags
        return rows, self._loss.convert_scores(self.scores[:, rows, bags], rows).T

    def estimate_benefits(self, terms: Sequence[BinnedTerm], start: int) -> list[float]:
        """Return how much the held-out loss would rise without each of `terms[start:]`.

        This is a quadratic approximation.
        """
        rows, bags = self._held_out_rows, self._held_out_bags
        weights = self._weights[1, rows, bags].astype(np.float64)
        gradients, hessians = self._derivatives[:, :, rows, bags] * weights
        benefits = []
        for term, tables in zip(terms[start:], self.split_tables(terms)[start:], strict=True):
            scores = tables[:, term.cells[rows], bags]
            benefits.append(float((scores * (hessians * scores / 2 - gradients)).sum()))
        return benefits

    def estimate_resolution(self) -> float:
        """Return the smaller of the standard deviations of the fitted scores and of the noise."""
        fitted = self.scores[..., 0] - self._loss.initial_scores[..., 0]
        return min(float(fitted.std(axis=1, dtype=np.float64).mean()), math.sqrt(self.dispersion))

    def measure_gains(self, terms: Sequence[BinnedTerm]) -> np.ndarray:
        """Return the gain of each term's best split at the current scores, as (terms, bags)."""
        states = self._make_states(terms)[0]
        self._run_round(states, 0.0)
        return np.sum([state.gains for state in states], axis=0)[:, : self.bag_count]

    def boost(
        self,
        terms: Sequence[BinnedTerm],
        round_count: int | None,
        is_enabled: np.ndarray | None = None,
    ) -> int:
        """Continue `tables`, whose terms `terms` starts with, and return the number of rounds.

        With `round_count=None`, the round with the lowest held-out loss is kept. `is_enabled`
        says which of the last terms each bag may use, as (terms, bags).
        """
        params = self._params
        states, tables = self._make_states(terms)
        tables[:, : self.tables.shape[1]] = self.tables
        smoothing_rounds = params.smoothing_rounds
        min_improvement = MIN_MAIN_IMPROVEMENT
        if is_enabled is not None:
            smoothing_rounds = 0
            min_improvement = MIN_PAIR_IMPROVEMENT
            for state in states:
                state.is_enabled[-len(is_enabled) :, : self.bag_count] = is_enabled
        self._run_round(states, 0.0)
        self.tables = tables.copy()
        best_scores = self.scores.copy()
        best_round = last_progress_round = 0
        loss = progress_loss = 0.0
        best_loss = -min_improvement * self._loss_unit
        rate = float(params.learning_rate)
        for round_index in range(params.max_rounds if round_count is None else round_count):
            check_cancelled()
            self._run_round(states, rate, round_index < smoothing_rounds)
            rate = min(rate * RATE_GROWTH, MAX_RATE)
            self.scores += self._changes
            loss += self._evaluate()
            if loss < best_loss or round_count is not None:
                best_round, best_loss = round_index + 1, loss
                np.copyto(self.tables, tables)
                np.copyto(best_scores, self.scores)
            if loss < progress_loss - STOPPING_TOLERANCE * self._loss_unit * self._held_out_weight:
                last_progress_round, progress_loss = round_index + 1, loss
            elif round_count is None and round_index >= last_progress_round + STOPPING_ROUNDS:
                break
        np.copyto(self.scores, best_scores)
        self._evaluate()
        return best_round

    @property
    def _loss_unit(self) -> float:
        return max(self.dispersion, self._min_loss_unit)

    def _make_states(self, terms: Sequence[BinnedTerm]) -> tuple[list[RoundState], np.ndarray]:
        """Return each output's state, and their zeroed tables."""
        layouts = np.zeros((len(terms), 5), np.int64)
        cell_count = 0
        for layout, term in zip(layouts, terms, strict=True):
            shape = term.shape
            stride = shape[1] if len(shape) == 2 else 0
            layout[:] = cell_count, math.prod(shape), term.ordered_count, stride, term.direction
            cell_count += math.prod(shape)
        tables = _allocate_octets(len(self.scores), cell_count)
        workspaces = _allocate_octets(len(WORKSPACES), int(layouts[:, CELL_COUNT].max()))
        cells = np.stack([term.cells for term in terms])
        # The outputs run in turn, and share the workspaces.
        states = [
            RoundState(
                cells=cells,
                gradients=self._weighted[0, output],
                hessians=self._weighted[1, output],
                changes=self._changes[output],
                layouts=layouts,
                gains=_allocate_octets(len(terms)),
                is_enabled=_allocate_octets(len(terms)) + 1,
                penalties=_allocate_octets(len(terms)) + INITIAL_CATEGORY_PENALTY,
                tables=tables[output],
                **dict(zip(WORKSPACES, workspaces, strict=True)),
            )
            for output in range(len(self.scores))
        ]
        return states, tables

    def _run_round(self, states: list[RoundState], rate: float, is_smoothing: bool = False) -> None:
        step_count = max(math.ceil(rate), 1)
        l2 = max(float(self._params.l2_regularization) * self._mean_hessian, MIN_L2)
        for state in states:
            run_round(state, rate / step_count, step_count, is_smoothing, l2, self.dispersion)

    def _evaluate(self) -> float:
        """Compute the derivatives, and return the change in held-out loss over the last round."""
        self._loss.fill_derivatives(self.scores, self._derivatives)
        _weigh_derivatives(
            self._derivatives,
            self._weights,
            self._changes,
            self._derivative_scale,
            1 / self._loss.max_step,
            self._previous_gradients,
            self._weighted,
            self._sums,
        )
        loss_change, squared_gradients, hessians = self._sums.sum(axis=1).tolist()
        if not math.isfinite(loss_change + squared_gradients):
            raise AskwoodError(
                "The gradients of `loss` overflowed. Rescale the target, or lower `learning_rate`."
            )
        self._mean_hessian = hessians / max(self._held_out_weight * len(self.scores), 1e-30)
        self.dispersion = squared_gradients / max(hessians, 1e-30)
        return loss_change


@kernel
def _weigh_derivatives(
    derivatives: np.ndarray,
    weights: np.ndarray,
    changes: np.ndarray,
    scale: float,
    inverse_max_step: float,
    previous_gradients: np.ndarray,
    weighted: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Write the training derivatives to `weighted`, and three held-out totals to `sums`.

    They are the change in loss, by the trapezoidal rule, the squared gradients and the hessians.
    """
    zero = broadcast_octet(0.0)
    output_count, row_count, _ = changes.shape
    entry_count = output_count * row_count
    loss_change = squared_gradients = hessians = zero
    for output in range(output_count):
        for row in range(row_count):
            entry = output * row_count + row
            gradient = load_octet(derivatives, entry) * broadcast_octet(scale)
            hessian = load_octet(derivatives, entry_count + entry) * broadcast_octet(scale)
            magnitude = select_maximum(gradient, zero - gradient)
            hessian = select_maximum(hessian, magnitude * broadcast_octet(inverse_max_step))
            weight = load_octet(weights, row)
            store_octet(weighted, entry, weight * gradient)
            store_octet(weighted, entry_count + entry, weight * hessian)
            weight = load_octet(weights, row_count + row)
            mean_gradient = (gradient + load_octet(previous_gradients, entry)) * broadcast_octet(
                0.5
            )
            store_octet(previous_gradients, entry, gradient)
            loss_change = loss_change + weight * mean_gradient * load_octet(changes, entry)
            squared_gradients = squared_gradients + weight * gradient * gradient
            hessians = hessians + weight * hessian
    store_octet(sums, 0, loss_change)
    store_octet(sums, 1, squared_gradients)
    store_octet(sums, 2, hessians)
