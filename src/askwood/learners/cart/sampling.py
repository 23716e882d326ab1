"""Row and feature sampling for each tree, hashed from the seed and the tree index."""

from typing import NamedTuple

import numpy as np

from askwood.jit.compiler import inline
from askwood.jit.hashing import draw_integer, draw_uniform, hash_counter
from askwood.learners.cart.state import KernelParams

# The independent random streams of a tree. Each node has its own, from FIRST_NODE_STREAM on.
ROW_STREAM, FEATURE_STREAM, FIRST_NODE_STREAM = range(3)


class RowSampler(NamedTuple):
    """The inverse distribution function of a weighted bootstrap. Empty arrays mean uniform."""

    cumulative: np.ndarray  # (rows,): the fraction of the weight up to and including each row
    guide_table: np.ndarray  # (rows,): the first possible row for each equal interval of [0, 1)


def make_row_sampler(params: KernelParams, weight: np.ndarray | None) -> RowSampler:
    """Build a sampler that draws a bootstrap in proportion to `weight`."""
    if not params.bootstrap or weight is None or weight.min() == weight.max():
        return RowSampler(np.empty(0), np.empty(0, np.int64))
    cumulative = weight.cumsum()
    cumulative /= cumulative[-1]
    guide_table = cumulative.searchsorted(np.arange(len(weight)) / len(weight), "right")
    return RowSampler(cumulative, guide_table)


@inline
def derive_random_key(params: KernelParams, tree: int, stream: int) -> np.int64:
    return np.int64(hash_counter(hash_counter(params.seed, tree), stream))


@inline
def _draw_weighted_row(sampler: RowSampler, fraction: float) -> int:
    row_count = len(sampler.guide_table)
    row = sampler.guide_table[min(int(fraction * row_count), row_count - 1)]
    while sampler.cumulative[row] <= fraction:
        row += 1
    return row


@inline
def draw_rows(params: KernelParams, sampler: RowSampler, tree: int, counts: np.ndarray) -> None:
    """Set `counts`, float64 (rows,), to the number of times that `tree` draws each row."""
    key = derive_random_key(params, tree, ROW_STREAM)
    # Selection sampling without replacement. For a bootstrap this loop only zeroes `counts`.
    remaining = 0 if params.bootstrap else params.sample_size
    for row in range(len(counts)):
        is_drawn = remaining > 0 and draw_integer(key, row, len(counts) - row) < remaining
        counts[row] = np.float64(is_drawn)
        remaining -= int(is_drawn)
    if len(sampler.guide_table):
        for draw in range(params.sample_size):
            counts[_draw_weighted_row(sampler, draw_uniform(key, draw))] += 1
    elif params.bootstrap:
        for draw in range(params.sample_size):
            counts[np.uint64(draw_integer(key, draw, len(counts)))] += 1


@inline
def draw_features(
    params: KernelParams, tree: int, search_order: np.ndarray, features: np.ndarray
) -> None:
    """Fill `features[:params.features_per_tree]` with a random subsequence of `search_order`."""
    key = derive_random_key(params, tree, FEATURE_STREAM)
    drawn_count = 0
    for i in range(len(search_order)):
        features[drawn_count] = search_order[i]
        remaining = params.features_per_tree - drawn_count
        drawn_count += int(draw_integer(key, i, len(search_order) - i) < remaining)


@inline
def balance_class_weights(
    y: np.ndarray, class_count: int, weight: np.ndarray, class_totals: np.ndarray
) -> None:
    """Rescale `weight` so that the drawn classes have equal totals and the sum is unchanged."""
    for class_index in range(class_count):
        class_totals[class_index] = 0.0
    for row in range(len(weight)):
        class_totals[np.int64(y[row])] += weight[row]
    total = 0.0
    drawn_class_count = 0
    for class_index in range(class_count):
        total += class_totals[class_index]
        drawn_class_count += int(class_totals[class_index] > 0)
    for row in range(len(weight)):
        if weight[row] > 0:
            weight[row] *= total / (drawn_class_count * class_totals[np.int64(y[row])])
