"""Estimating a search's work: a machine-independent count of steps of roughly a nanosecond."""

import math

import numpy as np

from askwood.data.dataset import Dataset
from askwood.jit.simd import LANE_COUNT
from askwood.learners.optimal.orderings import MAX_ENTRIES, Orderings, make_orderings
from askwood.learners.optimal.problem import has_int16_scores

MAX_SAMPLE_ROWS = 2_000
MAX_SAMPLE_VALUES = 500_000
MAX_CACHED_ROWS = 100_000  # with more rows, a scan is limited by memory latency


def compute_work_per_entry(data: Dataset) -> int:
    if has_int16_scores(data):
        return 1
    return (2 if data.target.classes else 6) * (3 if len(data) > MAX_CACHED_ROWS else 1)


def estimate_work(data: Dataset, max_depth: int) -> float:
    """Return the expected work of a complete search, or infinity beyond the size limit.

    It depends only on the shape of the data. Data that a small tree fits takes several times less.
    """
    row_count = min(len(data), MAX_SAMPLE_ROWS, MAX_SAMPLE_VALUES // max(data.X.shape[1], 1))
    sample = data.take(np.arange(row_count) * len(data) // row_count)
    return extrapolate_work(data, make_orderings(sample), max_depth)


def extrapolate_work(data: Dataset, orderings: Orderings, max_depth: int) -> float:
    """Return `estimate_work` from the orderings of `data` or of a sample of it."""
    row_count = int(orderings.starts[1])
    scale = len(data) / row_count
    if len(orderings.entries) * scale > MAX_ENTRIES:
        return math.inf
    # The fewer repeats a feature has in the sample, the faster its split count grows.
    split_counts = orderings.split_counts * scale ** (orderings.split_counts / row_count)
    # Lower bounds prune most splits of a long ordering, and more of them in classification.
    exponent = 0.33 if data.target.classes else 0.45
    probe_count = np.minimum(split_counts, 3 * split_counts**exponent).sum()
    scan_count = probe_count / LANE_COUNT + 3 if max_depth > 1 else 3
    for depth in range(3, max_depth + 1):
        scan_count *= max(1, probe_count / (depth - 2))  # the cache merges permutations of splits
    return float(scan_count * len(orderings.entries) * scale * compute_work_per_entry(data))
