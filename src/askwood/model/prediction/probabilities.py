"""Conversion of raw scores to probabilities. For one row, NumPy would be slower than the trees."""

import math

import numpy as np

from askwood.jit.compiler import inline, kernel
from askwood.utils.threads import parallel_map, split_row_range

VALUES_PER_TASK = 200_000
MAX_EXPONENT = 700.0  # so that the exponential and its inverse are normal numbers
# The leading 32 bits of log(2), whose product with a small integer is exact, and the remainder.
LOG_2_HIGH, LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10
ROUNDING_OFFSET = 1.5 * 2.0**52  # adding it rounds to an integer, in the low bits of the sum
TAYLOR_COEFFICIENTS = np.array([1 / math.factorial(degree) for degree in range(13, 1, -1)])


def compute_probabilities(
    scores: np.ndarray, class_count: int, is_logit: bool, n_jobs: int | None
) -> np.ndarray:
    """Return (rows, classes) probabilities. With over two classes, `scores` must be logits."""
    scores = np.ascontiguousarray(scores, np.float64)
    out = np.empty((len(scores), class_count))
    fill = _fill_binary_probabilities if class_count == 2 else _fill_softmax
    options = (is_logit,) if class_count == 2 else ()
    if out.size < VALUES_PER_TASK:
        fill(scores, *options, out)
    else:
        spans = split_row_range(len(out), 1 + out.size // VALUES_PER_TASK)
        parallel_map(lambda rows: fill(scores[rows], *options, out[rows]), spans, n_jobs)
    return out


@inline
def _compute_exponential(x: float) -> float:
    """Return `exp(x)` to about one unit in the last place, for `abs(x) <= MAX_EXPONENT`.

    Unlike a call to the C library, it lets the loop around it vectorize.
    """
    rounded = x * (1 / math.log(2)) + ROUNDING_OFFSET
    power = rounded - ROUNDING_OFFSET
    remainder = x - power * LOG_2_HIGH - power * LOG_2_LOW
    square = remainder * remainder
    odd = even = 0.0  # two shorter dependency chains, for the terms from degree 2
    for i in range(0, len(TAYLOR_COEFFICIENTS), 2):
        odd = odd * square + TAYLOR_COEFFICIENTS[i]
        even = even * square + TAYLOR_COEFFICIENTS[i + 1]
    total = 1 + (remainder + square * (even + odd * remainder))
    exponent_bits = (np.float64(rounded).view(np.int64) + 1023) << 52
    return total * np.int64(exponent_bits).view(np.float64)


@kernel
def _fill_binary_probabilities(scores: np.ndarray, is_logit: bool, out: np.ndarray) -> None:
    """Fill `out`, (rows, 2), from the second class's logits or probabilities, (rows, 1)."""
    flat_scores, flat_out = scores.reshape(-1), out.reshape(-1)
    for row in range(len(out)):
        score = flat_scores[row]
        if is_logit:
            exponent = max(min(-score, MAX_EXPONENT), -MAX_EXPONENT)
            probability = 1 / (1 + _compute_exponential(exponent))
        else:
            probability = min(score, 1.0)  # a forest's sum can round to slightly more than 1
        flat_out[2 * row] = 1 - probability
        flat_out[2 * row + 1] = probability


@kernel
def _fill_softmax(scores: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with the softmax of each row of `scores`. Both are (rows, classes)."""
    for row in range(len(out)):
        max_score = -np.inf
        for score in scores[row]:
            max_score = max(max_score, score)
        total = 0.0
        for k in range(out.shape[1]):
            out[row, k] = np.exp(scores[row, k] - max_score)
            total += out[row, k]
        for k in range(out.shape[1]):
            out[row, k] /= total
