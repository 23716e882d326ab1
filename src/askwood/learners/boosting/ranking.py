"""The LambdaMART loss (Burges, 2010), and NDCG as its validation metric.

One thread processes a whole query, and pair terms are summed in fixed point, so the gradients do
not depend on the thread count or on the SIMD width.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from askwood.jit.arrays import int64
from askwood.jit.compiler import subroutine
from askwood.jit.struct import Struct
from askwood.jit.task_pool import task_kernel
from askwood.learners.boosting.binned import BinnedDataset
from askwood.learners.boosting.losses import LOSSES, Loss, apply_weights, exp, log
from askwood.learners.boosting.state import QueryState, TrainingState
from askwood.model.ranking_metrics import compute_discounts, compute_ideal_dcg, find_run_bounds

MIN_PAIR_CUTOFF = 32  # a pair has a gradient if either row is within this many top ranks
PAIR_SCALE = 2.0**30  # from a pair's terms, which are at most 1, to int32
SCORE_GAP_OFFSET = 0.01  # a pair's weight is divided by this plus the difference of its scores


@dataclass(frozen=True, eq=False)
class Queries:
    """Each row's query and gain. Boosting needs the rows in the order of `sort_key`."""

    codes: np.ndarray  # non-negative integers
    gains: np.ndarray
    ndcg_cutoff: int | None

    @property
    def sort_key(self) -> np.ndarray:
        return self.codes

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, codes=self.codes[rows], gains=self.gains[rows])

    def compute_residuals(self) -> np.ndarray:
        """Return each gain's difference from its query's mean, for target statistics."""
        row_counts = np.maximum(np.bincount(self.codes), 1)
        return self.gains - (np.bincount(self.codes, self.gains) / row_counts)[self.codes]

    def make_row_set_fields(
        self, data: BinnedDataset, shard_bounds: np.ndarray
    ) -> dict[str, Struct]:
        row_bounds = find_run_bounds(self.codes)
        sizes = np.diff(row_bounds)
        max_size = int(sizes.max())
        ndcg_cutoff = min(self.ndcg_cutoff or max_size, max_size)
        pair_cutoff = max(ndcg_cutoff, MIN_PAIR_CUTOFF)
        # NDCG does not depend on the scale of a query's gains, and this one fits a float32.
        max_gains = np.maximum.reduceat(self.gains, row_bounds[:-1])
        gains = (self.gains / np.where(max_gains, max_gains, 1).repeat(sizes)).astype(np.float32)
        ideal_dcg = compute_ideal_dcg(gains, row_bounds, (ndcg_cutoff, pair_cutoff))
        shard_count = len(shard_bounds) - 1
        state = QueryState(
            row_bounds=row_bounds,
            shard_bounds=row_bounds.searchsorted(shard_bounds),
            gains=gains,
            inverse_ideal_dcg=1 / np.where(ideal_dcg, ideal_dcg, np.inf),
            discounts=compute_discounts(np.arange(max_size), pair_cutoff),
            ndcg_cutoff=ndcg_cutoff,
            pair_cutoff=pair_cutoff,
            ranking=np.arange(len(gains), dtype=np.uint32),
            buffers=np.empty((shard_count, 4, max_size), np.float32),
            pair_sums=np.empty((shard_count, 2, max_size), np.int64),
        )
        return {"queries": state}


@subroutine
def _sort_top_ranks(ranking: np.ndarray, raw_scores: np.ndarray, cutoff: int) -> None:
    """Move the `cutoff` highest-scoring rows to the front of `ranking`, in descending order.

    This is a partial insertion sort, which is fast because `ranking` holds the last round's order.
    """
    for rank in range(1, len(ranking)):
        row = ranking[rank]
        score = raw_scores[row]
        index = min(rank, cutoff) - 1
        if raw_scores[ranking[index]] < score:
            ranking[rank] = ranking[index]
            while index > 0 and raw_scores[ranking[index - 1]] < score:
                ranking[index] = ranking[index - 1]
                index -= 1
            ranking[index] = row


@subroutine
def _add_pair_terms(buffers: np.ndarray, sums: np.ndarray, rank: int, size: int) -> int:
    """Add the gradients and hessians of the pairs of `rank` with each lower rank to `sums`.

    `buffers` holds the scores, their exponentials, the normalized gains and the discounts, by rank.
    Return the total magnitude of the pairs' gradients.
    """
    score, odds, gain, discount = (
        buffers[0, rank],
        buffers[1, rank],
        buffers[2, rank],
        buffers[3, rank],
    )
    lower_scores = buffers[0, rank + 1 : size]
    lower_odds = buffers[1, rank + 1 :]
    lower_gains = buffers[2, rank + 1 :]
    lower_discounts = buffers[3, rank + 1 :]
    gradients = sums[0, rank + 1 :]
    hessians = sums[1, rank + 1 :]
    gradient_sum = hessian_sum = magnitude = 0
    for i in range(len(lower_scores)):
        ndcg_change = (gain - lower_gains[i]) * (discount - lower_discounts[i])
        score_gap = np.float32(SCORE_GAP_OFFSET) + (score - lower_scores[i])
        weight = ndcg_change * np.float32(PAIR_SCALE * SCORE_GAP_OFFSET) / score_gap
        swap_probability = lower_odds[i] / (odds + lower_odds[i])
        keep_probability = np.float32(1) - swap_probability
        error_probability = swap_probability if ndcg_change > 0 else keep_probability
        gradient = int64(np.int32(weight * error_probability))
        hessian = int64(np.int32(abs(weight) * swap_probability * keep_probability))
        gradients[i] += gradient
        hessians[i] += hessian
        gradient_sum += gradient
        hessian_sum += hessian
        magnitude += int64(np.int32(abs(weight * error_probability)))
    sums[0, rank] -= gradient_sum
    sums[1, rank] += hessian_sum
    return magnitude


@task_kernel
def _compute_lambda_gradients(state: TrainingState, shard: int, thread: int) -> None:
    train = state.train
    queries = train.queries
    raw_scores = train.raw_scores[0]
    gradients = state.objective.gradients
    hessians = state.objective.hessians
    buffers = queries.buffers[shard]
    sums = queries.pair_sums[shard]
    first_query, stop_query = queries.shard_bounds[shard], queries.shard_bounds[shard + 1]
    for query in range(first_query, stop_query):
        ranking = queries.ranking[queries.row_bounds[query] : queries.row_bounds[query + 1]]
        size = len(ranking)
        _sort_top_ranks(ranking, raw_scores, queries.pair_cutoff)
        for rank in range(size):
            buffers[0, rank] = raw_scores[ranking[rank]] - raw_scores[ranking[0]]
            buffers[2, rank] = queries.gains[ranking[rank]] * queries.inverse_ideal_dcg[1, query]
        for rank in range(size):
            buffers[1, rank] = exp(np.float64(buffers[0, rank]))
            buffers[3, rank] = queries.discounts[rank]
            sums[0, rank] = sums[1, rank] = 0
        magnitude = 0
        for rank in range(min(queries.pair_cutoff, size - 1)):
            magnitude += _add_pair_terms(buffers, sums, rank, size)
        # The query's total gradient becomes log2(1 + total), so that no query dominates a tree.
        total = 2 * magnitude / (PAIR_SCALE * SCORE_GAP_OFFSET)
        scale = log(1 + total) / (log(2.0) * 2 * max(magnitude, 1))
        for rank in range(size):
            gradients[ranking[rank]] = sums[0, rank] * scale
            hessians[ranking[rank]] = sums[1, rank] * scale
    start, stop = queries.row_bounds[first_query], queries.row_bounds[stop_query]
    state.sums.values[shard, 0] = apply_weights(train, start, gradients[start:stop])
    state.sums.values[shard, 1] = apply_weights(train, start, hessians[start:stop])


@subroutine
def _compute_dcg(queries: QueryState, ranking: np.ndarray, raw_scores: np.ndarray) -> float:
    """Return one query's DCG at `ndcg_cutoff`. Rows with tied scores share their mean gain."""
    cutoff = min(queries.ndcg_cutoff, len(ranking))
    _sort_top_ranks(ranking, raw_scores, cutoff)
    dcg = 0.0
    rank = 0
    while rank < cutoff:
        score = raw_scores[ranking[rank]]
        gain_sum = discount_sum = 0.0
        tied_count = 0
        for index in range(rank, len(ranking)):  # ranks beyond `cutoff` are unordered
            if raw_scores[ranking[index]] == score:
                gain_sum += queries.gains[ranking[index]]
                discount_sum += queries.discounts[index] if index < cutoff else 0.0
                tied_count += 1
            elif index < cutoff:
                break
        dcg += gain_sum / tied_count * discount_sum
        rank += max(tied_count, 1)  # NaN equals no score
    return dcg


@task_kernel
def _compute_ndcg_loss(state: TrainingState, shard: int, thread: int) -> None:
    """Write 1 - NDCG to each query's first row, scaled so that the row mean is the query mean."""
    rows = state.validation
    queries = rows.queries
    bounds = queries.row_bounds
    losses = state.early_stopping.row_losses
    row_weight = query_weight = 0.0
    for query in range(len(bounds) - 1):
        weight = rows.weight[bounds[query]] if len(rows.weight) else 1.0
        row_weight += weight * (bounds[query + 1] - bounds[query])
        query_weight += weight
    first_query, stop_query = queries.shard_bounds[shard], queries.shard_bounds[shard + 1]
    start, stop = bounds[first_query], bounds[stop_query]
    for row in range(start, stop):
        losses[row] = 0.0
    for query in range(first_query, stop_query):
        inverse_ideal_dcg = queries.inverse_ideal_dcg[0, query]
        if inverse_ideal_dcg > 0:
            ranking = queries.ranking[bounds[query] : bounds[query + 1]]
            ndcg = _compute_dcg(queries, ranking, rows.raw_scores[0]) * inverse_ideal_dcg
            losses[bounds[query]] = (1 - ndcg) * row_weight / query_weight
    state.sums.values[shard, 0] = apply_weights(rows, start, losses[start:stop])


LOSSES.append(
    Loss(
        name="lambdarank",
        target_type="ranking",
        compute_initial_score=lambda _: [0.0],
        gradient_kernel=_compute_lambda_gradients,
        value_kernel=_compute_ndcg_loss,
        max_delta_step=10.0,
    )
)
