"""What every kind of split search shares: leaf scores, priorities, random draws and split sums."""

import numpy as np

from askwood.jit.arrays import int64, uint64
from askwood.jit.compiler import inline, subroutine
from askwood.jit.hashing import draw_integer, draw_uniform, hash_counter
from askwood.learners.boosting.interactions import is_split_allowed
from askwood.learners.boosting.objective import soft_threshold
from askwood.learners.boosting.state import (
    HESSIAN,
    NONE,
    HistogramState,
    SplitterState,
    TrainingState,
)

MAX_FEATURE_CANDIDATES = 512
NOISE_PERIOD = 4099
# Each node reads this table from a hashed offset. float32 hides differences between platforms' log.
NOISE = np.random.RandomState(0).exponential(size=NOISE_PERIOD).astype(np.float32)


@inline
def compute_leaf_score(splitter: SplitterState, gradient: int, hessian: int) -> float:
    """Return twice the reduction in loss of a leaf with these sums, in the histograms' units."""
    shrunk_gradient = soft_threshold(float(gradient), splitter.quantized_l1)
    return shrunk_gradient * shrunk_gradient / (hessian + splitter.quantized_l2)


@inline
def encode_priority(score: float) -> int:
    """Return an odd integer that increases with a positive `score`, as do the bits of a float."""
    return 2 * int64(np.float32(score).view(np.int32)) + 1


@inline
def draw_node_key(state: TrainingState, node: int) -> np.uint64:
    """Return the key of all random draws for a node of the current tree."""
    return hash_counter(hash_counter(state.splitter.seed, 2 * state.tree.index + 1), node)


@inline
def locate_noise(key: np.uint64, candidate: int) -> int:
    """Return a candidate's index in `SplitterState.noise`, where a task's later ones follow it."""
    return (draw_integer(key, -2, NOISE_PERIOD) + candidate) % NOISE_PERIOD


@subroutine
def is_feature_searched(state: TrainingState, node: int, key: np.uint64, feature: int) -> bool:
    """Apply `interaction_cst` and `max_features`, which always samples one allowed feature."""
    splitter = state.splitter
    has_constraints = splitter.has_interaction_constraints
    if has_constraints and not is_split_allowed(state, node, feature):
        return False
    if splitter.max_features == 1 or draw_uniform(key, feature) < splitter.max_features:
        return True
    forced_feature = draw_integer(key, -1, len(splitter.candidates.columns))
    if has_constraints and node and not is_split_allowed(state, node, forced_feature):
        parent = state.tree.nodes[state.tree.nodes[node].parent]
        forced_feature = splitter.candidates.features[parent.candidate]
    return feature == forced_feature


@subroutine
def read_split_sums(state: TrainingState, node: int, split: np.record) -> None:
    """Copy the sums of a `BEST_SPLIT` from the node's histogram, or zeros if it has none."""
    histograms = state.histograms
    candidates = state.splitter.candidates
    histogram = int64(state.tree.nodes[node].histogram)
    split.left_count = split.missing_count = split.left_hessian = 0
    if histogram == NONE:
        return
    feature = candidates.features[split.candidate]
    offset = histograms.pool_offsets[feature] - candidates.offsets[feature]
    missing_candidate = candidates.missing_candidates[feature]
    total_index = offset + candidates.offsets[feature + 1] - 1
    split.total_hessian = _read_sum(histograms, histogram, int64(HESSIAN), total_index)
    count_channels = range(2 * len(histograms.segments), histograms.pool.shape[1])
    if missing_candidate != NONE:
        for channel in count_channels:
            split.missing_count += _read_sum(
                histograms, histogram, channel, offset + missing_candidate
            )
    index = offset + split.candidate
    mask = uint64(1)  # each category of a subset has a candidate, from the split's own
    if split.extra_left_bins:
        mask |= uint64(split.extra_left_bins) >> uint64(candidates.first_bins[split.candidate])
    while mask:
        if mask & uint64(1):
            split.left_hessian += _read_sum(histograms, histogram, int64(HESSIAN), index)
            for channel in count_channels:
                split.left_count += _read_sum(histograms, histogram, channel, index)
        mask >>= uint64(1)
        index += 1


@inline
def _read_sum(histograms: HistogramState, histogram: int, channel: int, index: int) -> int:
    if histograms.is_wide:
        return histograms.wide_pool[histogram, channel, index]
    return int64(histograms.pool[histogram, channel, index])
