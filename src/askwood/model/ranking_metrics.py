"""Metrics of the order of scores: NDCG within queries, and the concordance index."""

from collections.abc import Sequence

import numpy as np

from askwood.jit.compiler import kernel, subroutine
from askwood.utils.errors import AskwoodError


def find_run_bounds(*keys: np.ndarray) -> np.ndarray:
    """Return the start of each run of rows that are equal in all `keys`, then the row count."""
    is_change = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return np.flatnonzero(np.concatenate(([True], is_change, [True])))


def compute_discounts(ranks: np.ndarray, cutoff: int | None) -> np.ndarray:
    """Return the DCG discount of each zero-based rank, which is 0 from `cutoff` on."""
    return (ranks < (cutoff or np.inf)) / np.log2(ranks + 2.0)


def _compute_ranks(row_bounds: np.ndarray) -> np.ndarray:
    return np.arange(row_bounds[-1]) - row_bounds[:-1].repeat(np.diff(row_bounds))


def compute_ideal_dcg(
    gains: np.ndarray, row_bounds: np.ndarray, cutoffs: Sequence[int | None]
) -> np.ndarray:
    """Return the maximum DCG as (cutoffs, queries). `row_bounds` delimits the queries."""
    sizes = np.diff(row_bounds)
    levels, level_indices = np.unique(-gains, return_inverse=True)
    keys = np.arange(len(sizes)).repeat(sizes) * len(levels) + level_indices
    descending_gains = -levels[np.sort(keys) % len(levels)]
    ranks = _compute_ranks(row_bounds)
    discounts = (compute_discounts(np.arange(sizes.max()), cutoff)[ranks] for cutoff in cutoffs)
    return np.array(
        [np.add.reduceat(descending_gains * discount, row_bounds[:-1]) for discount in discounts]
    )


def compute_ndcg(
    gains: np.ndarray,
    scores: np.ndarray,
    query_codes: np.ndarray,
    weight: np.ndarray,
    cutoff: int | None,
) -> float:
    """Return the mean NDCG over queries. `weight` is constant within a query.

    Rows with tied scores share their mean gain. A query whose gains are all 0 counts as 1.
    """
    order = np.lexsort((-scores, query_codes))
    gains, scores, query_codes = gains[order], scores[order], query_codes[order]
    row_bounds = find_run_bounds(query_codes)
    tie_bounds = find_run_bounds(query_codes, scores)
    tie_sizes = np.diff(tie_bounds)
    shared_gains = (np.add.reduceat(gains, tie_bounds[:-1]) / tie_sizes).repeat(tie_sizes)
    discounts = compute_discounts(_compute_ranks(row_bounds), cutoff)
    dcg = np.add.reduceat(shared_gains * discounts, row_bounds[:-1])
    (ideal_dcg,) = compute_ideal_dcg(gains, row_bounds, [cutoff])
    ndcg = np.divide(dcg, ideal_dcg, out=np.ones_like(dcg), where=ideal_dcg > 0)
    return float(np.average(np.minimum(ndcg, 1.0), weights=weight[order[row_bounds[:-1]]]))


def compute_concordance_index(
    events: np.ndarray, times: np.ndarray, risks: np.ndarray, weight: np.ndarray
) -> float:
    """Return Harrell's C: the fraction of comparable pairs in which the earlier event is riskier.

    An event is comparable with each later row, and with each row censored at the same time. Tied
    risks count as one half. A pair's weight is the product of its rows' weights.
    """
    order = np.lexsort((events, -times))
    events = events[order]
    risk_ranks = np.unique(risks[order], return_inverse=True)[1]
    run_bounds = find_run_bounds(times[order], events)
    concordant, comparable = _sum_pair_weights(events, risk_ranks, weight[order], run_bounds)
    if not comparable:
        raise AskwoodError("The C-index needs an event in `y` that another row outlasts.")
    return concordant / comparable


@kernel
def _sum_pair_weights(
    events: np.ndarray, risk_ranks: np.ndarray, weight: np.ndarray, run_bounds: np.ndarray
) -> tuple[float, float]:
    """Compare each event with the rows of all earlier runs, whose weights are in a Fenwick tree."""
    tree = np.zeros(len(events) + 1)
    concordant = comparable = inserted_weight = 0.0
    for run in range(len(run_bounds) - 1):
        for row in range(run_bounds[run], run_bounds[run + 1]):
            if events[row]:
                below = _sum_prefix(tree, risk_ranks[row])
                below_or_tied = _sum_prefix(tree, risk_ranks[row] + 1)
                concordant += weight[row] * (below + below_or_tied) / 2
                comparable += weight[row] * inserted_weight
        for row in range(run_bounds[run], run_bounds[run + 1]):
            inserted_weight += weight[row]
            index = risk_ranks[row] + 1
            while index < len(tree):
                tree[index] += weight[row]
                index += index & -index
    return concordant, comparable


@subroutine
def _sum_prefix(tree: np.ndarray, length: int) -> float:
    total = 0.0
    while length > 0:
        total += tree[length]
        length -= length & -length
    return total
