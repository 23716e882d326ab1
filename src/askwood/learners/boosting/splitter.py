"""Split finding: the best split of each new node, or of a whole level of an oblivious tree.

With `split_noise`, a split is drawn with a probability of roughly `exp(gain / temperature)`, where
the temperature is a multiple of an uninformative split's expected gain. Strong splits always win,
while the choice among weak ones varies between trees, so that their errors average out.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from askwood.data.sparse_bins import Bins, count_nonzero_bins
from askwood.jit.arrays import allocate_thread_buffers, int64
from askwood.jit.compiler import inline, subroutine
from askwood.jit.task_pool import call_task_kernel, task_kernel
from askwood.learners.boosting.binned import BinnedDataset, TargetStatistic
from askwood.learners.boosting.category_subsets import (
    MAX_SUBSET_BINS,
    MIN_SUBSET_BINS,
    find_subset_splits,
    find_wide_subset_splits,
)
from askwood.learners.boosting.gains import (
    MAX_FEATURE_CANDIDATES,
    NOISE,
    NOISE_PERIOD,
    compute_leaf_score,
    draw_node_key,
    encode_priority,
    is_feature_searched,
    locate_noise,
    read_split_sums,
)
from askwood.learners.boosting.histograms import subtract_sibling_histogram
from askwood.learners.boosting.objective import Objective, soft_threshold
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.reduction import Reducer
from askwood.learners.boosting.sparse_columns import MAX_SPARSE_DENSITY
from askwood.learners.boosting.state import (
    ALLREDUCE_SUM,
    BEST_SPLIT,
    COUNT,
    GRADIENT,
    HESSIAN,
    NONE,
    HistogramState,
    InteractionConstraints,
    SplitCandidates,
    SplitterState,
    TrainingState,
    compile_task,
    record_task_thread,
    reduce_shards,
    run_on_shards,
)

CANDIDATES_PER_TASK = 4096  # keeps a task's buffers in the CPU cache
MIN_SPARSE_FEATURES = 16  # a smaller sparse group saves no time
MIN_SPARSE_ROWS = 500
MAX_QUANTIZED_L2 = 2.0**60  # so that a sum of two, and a gain, fit in a float32
ROUNDING_OFFSET = 2.0**52  # a float64 of this magnitude has an integer in its low bits
MIN_SUBSET_ROWS = 2000  # in smaller tables, subsets of categories overfit more than they gain


def make_split_candidates(
    data: BinnedDataset,
    bins: Bins,
    statistics: Sequence[TargetStatistic],
    monotonic_directions: np.ndarray,
    reducer: Reducer,
) -> SplitCandidates:
    """List every split of `bins` (columns, rows), which has the features, then the statistics.

    For a feature with n bins and the missing-value bin, the candidates send these bins left:

        ordered, no missing values   0; 0-1; ...; 0-(n-1)
        ordered, missing values      0; 0-1; ...; 0-(n-2); missing; missing and 0; ...; all
        one-hot                      0; 1; ...; n-1; missing; all

    The last candidate of a feature thus holds the node's totals. It is never selected, and its
    elements of `first_bins` and `bin_ranges` have no meaning.
    """
    feature_count = len(data.bins)
    statistic_bin_counts = [statistic.bin_count for statistic in statistics]
    bin_counts = np.array([*(data.bin_edges.edge_counts + 1).tolist(), *statistic_bin_counts])
    has_missing = reducer.find_max_integers(bins.max(axis=1, initial=0)) == bin_counts
    is_one_hot = np.zeros(len(bins), bool)
    is_one_hot[:feature_count] = np.array(data.schema.category_counts) > 2
    directions = np.zeros(len(bins), np.int8)
    directions[:feature_count] = monotonic_directions

    is_splittable = (bin_counts > 1) | has_missing
    is_splittable[list(data.codes)] = False
    if data.schema.offset_feature is not None:
        is_splittable[data.schema.offset_feature] = False
    columns = np.array([*data.schema.search_order, *range(feature_count, len(bins))])
    columns = columns[is_splittable[columns]] if is_splittable.any() else columns[:1]
    is_sparse = _find_sparse_columns(bins, columns, reducer)
    columns = columns[is_sparse.argsort(kind="stable")]
    bin_counts = bin_counts[columns]
    has_missing = has_missing[columns]
    is_one_hot = is_one_hot[columns]
    has_subsets = is_one_hot & (bin_counts + has_missing >= MIN_SUBSET_BINS)
    has_subsets &= bin_counts < MAX_SUBSET_BINS

    sizes = np.where(is_one_hot, bin_counts + 2, np.where(has_missing, 2 * bin_counts, bin_counts))
    offsets = np.zeros(len(columns) + 1, np.int64)
    sizes.cumsum(out=offsets[1:])
    candidate_count = int(offsets[-1])
    # A feature has at most 510 candidates, so 16 bits hold a position even if the range wraps.
    positions = np.arange(candidate_count).astype(np.int16) - offsets[:-1].astype(np.int16).repeat(
        sizes
    )
    is_single_bin = is_one_hot.repeat(sizes)
    missing_bins = bin_counts.astype(np.int16).repeat(sizes)
    first_bins = np.where(positions >= missing_bins - 1, missing_bins, 0)
    first_bins[is_single_bin] = positions[is_single_bin]
    bin_ranges = np.where(positions >= missing_bins, positions - 2 * missing_bins, positions)
    bin_ranges[is_single_bin | (positions == missing_bins - 1)] = 0
    candidate_directions = directions[columns].repeat(sizes)
    candidate_directions[(first_bins == missing_bins) & (bin_ranges == 0)] = 0
    missing_candidates = offsets[:-1] + np.where(is_one_hot, bin_counts, bin_counts - 1)

    return SplitCandidates(
        columns=columns,
        dense_feature_count=len(columns) - np.count_nonzero(is_sparse),
        bin_counts=bin_counts,
        is_one_hot=is_one_hot.view(np.uint8),
        has_subsets=has_subsets.view(np.uint8),
        offsets=offsets,
        missing_candidates=np.where(has_missing, missing_candidates, NONE),
        features=np.arange(len(columns)).repeat(sizes),
        first_bins=first_bins.astype(np.uint8),
        bin_ranges=bin_ranges.astype(np.uint8),
        directions=candidate_directions,
    )


def _divide_features(candidates: SplitCandidates, thread_count: int) -> np.ndarray:
    """Return the first feature of each split-finding task, and then the feature count."""
    candidate_count = len(candidates.features)
    tasks_per_thread = math.ceil(candidate_count / (thread_count * CANDIDATES_PER_TASK))
    task_count = min(thread_count * tasks_per_thread, len(candidates.columns))
    bounds = candidates.offsets.searchsorted(
        np.arange(task_count + 1) * candidate_count // task_count
    )
    return np.array(sorted(set(bounds.tolist())))


def _find_sparse_columns(bins: Bins, columns: np.ndarray, reducer: Reducer) -> np.ndarray:
    row_count = reducer.sum_count(bins.shape[1])
    if row_count >= MIN_SPARSE_ROWS:
        counts = reducer.sum_integers(count_nonzero_bins(bins)[columns])
        is_sparse = counts < MAX_SPARSE_DENSITY * row_count
        if np.count_nonzero(is_sparse) >= MIN_SPARSE_FEATURES:
            return is_sparse
    return np.zeros(len(columns), bool)


def make_splitter_state(
    params: BoostingParams,
    objective: Objective,
    candidates: SplitCandidates,
    histograms: HistogramState,
    total_row_count: int,
    batch_size: int,
    interactions: InteractionConstraints | None = None,
) -> SplitterState:
    assert params.split_noise is not None
    gain_unit = objective.weight_unit * objective.scaling.min_gain_unit
    thread_count = len(histograms.bin_sums)
    task_bounds = histograms.groups.feature_bounds
    if not histograms.is_fused:
        task_bounds = _divide_features(candidates, thread_count)
    search_kernel, subset_kernel = _search_node, find_subset_splits
    if histograms.is_wide:
        search_kernel, subset_kernel = _search_wide_node, find_wide_subset_splits
    if params.ordered:
        search_kernel = _search_wide_ordered_node if histograms.is_wide else _search_ordered_node
    result_shape = (len(task_bounds) - 1, 2 * batch_size)
    buffer_size = int(np.diff(candidates.offsets[task_bounds]).max())
    sizes = candidates.offsets[1:] - candidates.offsets[:-1]
    allows_subsets = not (params.oblivious or params.random_thresholds)
    has_subsets = (
        allows_subsets and total_row_count >= MIN_SUBSET_ROWS and candidates.has_subsets.any()
    )
    return SplitterState(
        candidates=candidates,
        interactions=interactions or 0,
        has_interaction_constraints=interactions is not None,
        l1_regularization=objective.scale_l1_regularization(params.l1_regularization),
        l2_regularization=objective.scale_regularization(params.l2_regularization),
        min_gain=2 * params.min_gain / max(gain_unit, math.ulp(0)),
        min_child_weight=params.min_child_weight / objective.weight_unit,
        min_samples_leaf=min(params.min_samples_leaf, total_row_count),
        max_features=params.max_features,
        random_thresholds=bool(params.random_thresholds),
        split_noise=params.split_noise * objective.observation_weight,
        outlier_gradient=objective.scaling.outlier_gradient,
        seed=params.seed,
        is_plain=not (params.l1_regularization or candidates.directions.any()),
        task_bounds=task_bounds,
        task_threads=np.empty(result_shape[0], np.int64),
        gains=allocate_thread_buffers(thread_count, buffer_size, np.float32),
        scores=allocate_thread_buffers(thread_count, buffer_size, np.int32),
        cosine_terms=allocate_thread_buffers(
            thread_count, 2 * buffer_size if params.ordered else 0, np.float64
        ),
        noise=np.concatenate([NOISE] * (2 + buffer_size // NOISE_PERIOD)),
        # These compensate a feature with fewer candidates for its fewer draws.
        noise_offsets=np.log(MAX_FEATURE_CANDIDATES / sizes).astype(np.float32).repeat(sizes),
        best_splits=np.empty(result_shape, BEST_SPLIT),
        sort_keys=allocate_thread_buffers(thread_count, MAX_SUBSET_BINS, np.int64),
        sum_squares_kernel=compile_task(_sum_squared_gradients if params.split_noise else None),
        find_splits_kernel=compile_task(None if histograms.is_fused else _find_splits),
        search_kernel=compile_task(search_kernel),
        subset_kernel=compile_task(subset_kernel if has_subsets else None),
    )


@inline
def quantize_penalties(state: TrainingState) -> None:
    """Convert the split parameters to the units of the current tree's histograms."""
    splitter = state.splitter
    gradient_scale, hessian_scale = state.histograms.gradient_scale, state.histograms.hessian_scale
    splitter.quantized_l1 = splitter.l1_regularization * gradient_scale
    l2 = splitter.l2_regularization * hessian_scale
    splitter.quantized_l2 = min(max(l2, 1.0), MAX_QUANTIZED_L2)  # at least one quantization step
    splitter.quantized_min_gain = splitter.min_gain * gradient_scale**2 / hessian_scale
    splitter.quantized_min_hessian = splitter.min_child_weight * hessian_scale


# Split noise


@subroutine
def update_temperature(state: TrainingState) -> None:
    """Scale the noise by an uninformative split's expected gain, sum(g**2) / sum(h)."""
    splitter = state.splitter
    run_on_shards(state, splitter.sum_squares_kernel)
    reduce_shards(state.sums, int64(2), int64(ALLREDUCE_SUM))
    sum_of_squares = state.sums.values[0, 0]
    hessian_sum = max(state.sums.values[0, 1], 1)
    gradient_unit = splitter.outlier_gradient * state.histograms.gradient_scale
    hessian_unit = state.objective.max_hessian * state.histograms.hessian_scale
    null_gain = sum_of_squares / hessian_sum * gradient_unit * gradient_unit / hessian_unit
    splitter.temperature = splitter.split_noise * null_gain


@task_kernel
def _sum_squared_gradients(state: TrainingState, shard: int, thread: int) -> None:
    """Sum the squared gradients, clipped at `outlier_gradient`, and the hessians."""
    start, stop = state.train.shard_bounds[shard], state.train.shard_bounds[shard + 1]
    gradients = state.objective.gradients[start:stop]
    hessians = state.objective.hessians[start:stop]
    weights = state.train.weight[start:]
    gradient_scale = 1 / state.splitter.outlier_gradient
    scale = min(state.sums.fixed_point_scale, ROUNDING_OFFSET / 2)
    hessian_scale = scale / state.objective.max_hessian
    sum_of_squares = 0
    hessian_sum = 0
    for i in range(len(gradients)):
        weight = max(weights[i], 1e-30) if len(weights) else 1.0
        magnitude = abs(gradients[i]) * gradient_scale
        magnitude = magnitude if magnitude < weight else weight
        square = magnitude * magnitude / weight if len(weights) else magnitude * magnitude
        sum_of_squares += _round_to_integer(square * scale)
        hessian_sum += _round_to_integer(hessians[i] * hessian_scale)
    state.sums.values[shard, 0] = sum_of_squares
    state.sums.values[shard, 1] = hessian_sum


@inline
def _round_to_integer(value: float) -> Any:
    """Round a `value` in [0, 2**52). Unlike a cast, this vectorizes without AVX-512."""
    bits = np.float64(value + ROUNDING_OFFSET).view(np.int64)
    return bits - np.float64(ROUNDING_OFFSET).view(np.int64)


# Split gains. Each function handles one task's candidates, in the histograms' units.


@task_kernel
def _find_splits(state: TrainingState, task: int, thread: int) -> None:
    record_task_thread(state.splitter, task, thread)
    for node in range(state.tree.first_new_node, state.tree.node_count):
        call_task_kernel(state.splitter.search_kernel, state, task, node)


@task_kernel
def _search_node(state: TrainingState, task: int, node: int) -> None:
    _search_histogram(state, state.histograms.pool, task, node)


@task_kernel
def _search_wide_node(state: TrainingState, task: int, node: int) -> None:
    _search_histogram(state, state.histograms.wide_pool, task, node)


@subroutine
def _search_histogram(state: TrainingState, pool: np.ndarray, task: int, node: int) -> None:
    """Search one task's features. An oblivious level's result is stored for its first node."""
    tree = state.tree
    splitter = state.splitter
    start, stop = _get_pool_range(state, task)
    gains = splitter.gains[splitter.task_threads[task], : stop - start]
    is_searched = tree.nodes[node].histogram != NONE and tree.nodes[node].is_splittable
    if tree.is_oblivious and node == tree.first_new_node:
        _fill_with_zeros(gains)
    if is_searched:
        subtract_sibling_histogram(pool, tree.nodes, node, start, stop)
        histogram = pool[tree.nodes[node].histogram]
        if splitter.is_plain:  # a constant argument gives each case a loop of its own
            _compute_gains(state, histogram, task, np.bool_(True), gains)
        else:
            _compute_gains(state, histogram, task, np.bool_(False), gains)
    if node == tree.node_count - 1 if tree.is_oblivious else is_searched:
        _store_best_split(state, task, tree.first_new_node if tree.is_oblivious else node)
        if splitter.subset_kernel:
            call_task_kernel(splitter.subset_kernel, state, task, node)
    if is_searched and not tree.is_oblivious:
        best = splitter.best_splits[task, node - tree.first_new_node]
        if best.priority:
            read_split_sums(state, node, best)


@inline
def _get_pool_range(state: TrainingState, task: int) -> tuple[int, int]:
    """Return the range of a task's candidates in each channel of a histogram."""
    bounds, offsets = state.splitter.task_bounds, state.splitter.candidates.offsets
    start = state.histograms.pool_offsets[bounds[task]]
    return start, start + offsets[bounds[task + 1]] - offsets[bounds[task]]


@inline
def _get_first_candidate(splitter: SplitterState, task: int) -> int:
    return splitter.candidates.offsets[splitter.task_bounds[task]]


@inline
def _fill_with_zeros(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = 0


@inline
def _compute_gains(
    state: TrainingState, histogram: np.ndarray, task: int, is_plain: bool, gains: np.ndarray
) -> None:
    """Set each candidate's gain at one node: -inf if a child is too small, but 0 if it is empty.

    An oblivious level adds its nodes' gains. With gradient sums L and R, and hessian sums a and b
    that include the L2 penalty, the children's scores are

        L**2 / a + R**2 / b  =  (L * b - R * a)**2 / (a * b * (a + b))  +  (L + R)**2 / (a + b)

    The last term nearly cancels the parent's score. Their difference is computed apart, so that
    float32 is accurate enough for the rest.
    """
    splitter = state.splitter
    to_sum, to_float = histogram.dtype.type, np.float32
    start, stop = _get_pool_range(state, task)
    gradients = histogram[GRADIENT, start:stop]
    hessians = histogram[HESSIAN, start:]
    counts = histogram[COUNT, start:]
    directions = splitter.candidates.directions[_get_first_candidate(splitter, task) :]
    total_gradient = histogram[GRADIENT, stop - 1]
    total_hessian = histogram[HESSIAN, stop - 1]
    total_count = histogram[COUNT, stop - 1]
    min_count = to_sum(splitter.min_samples_leaf)
    min_hessian = to_sum(min(np.ceil(splitter.quantized_min_hessian), total_hessian + 1.0))
    l1, l2 = to_float(splitter.quantized_l1), to_float(splitter.quantized_l2)
    hessian_sum = total_hessian + 2 * splitter.quantized_l2  # a + b
    parent_gradient = soft_threshold(to_float(total_gradient), l1)
    parent_score = compute_leaf_score(splitter, total_gradient, total_hessian)
    base_gain = to_float(-parent_score * splitter.quantized_l2 / hessian_sum)
    inverse_sum = to_float(1 / hessian_sum)
    is_added = state.tree.is_oblivious
    zero = to_float(0)
    for i in range(len(gradients)):
        left_gradient = to_float(gradients[i])
        right_gradient = to_float(to_sum(total_gradient - gradients[i]))
        gain = base_gain
        if not is_plain:
            left_gradient = soft_threshold(left_gradient, l1)
            right_gradient = soft_threshold(right_gradient, l1)
            gradient = left_gradient + right_gradient if l1 else parent_gradient
            gain += (gradient - parent_gradient) * inverse_sum * (gradient + parent_gradient)
        right_hessian = to_sum(total_hessian - hessians[i])
        a = to_float(hessians[i]) + l2
        b_fraction = (to_float(right_hessian) + l2) * inverse_sum
        difference = left_gradient * b_fraction - right_gradient * (a * inverse_sum)
        gain += difference * difference / (a * b_fraction)
        if not is_plain:
            gain = gain if to_float(directions[i]) * difference >= zero else zero
        smaller_count = min(counts[i], to_sum(total_count - counts[i]))
        is_valid = (smaller_count >= min_count) & (min(hessians[i], right_hessian) >= min_hessian)
        gain = gain if is_valid else to_float(-np.inf)
        gain = gain if smaller_count > 0 else zero
        gains[i] = gains[i] + gain if is_added else gain


@task_kernel
def _search_ordered_node(state: TrainingState, task: int, node: int) -> None:
    _search_ordered_histogram(state, state.histograms.pool, task, node)


@task_kernel
def _search_wide_ordered_node(state: TrainingState, task: int, node: int) -> None:
    _search_ordered_histogram(state, state.histograms.wide_pool, task, node)


@inline
def _search_ordered_histogram(state: TrainingState, pool: np.ndarray, task: int, node: int) -> None:
    """Search for ordered boosting, which scores a split only on rows outside its leaves' fit.

    The gain is the reduction in those rows' loss at the best step size, which ranks splits as does
    the cosine similarity in algorithm 2 of Prokhorenkova et al. (2018).
    """
    tree = state.tree
    start, stop = _get_pool_range(state, task)
    thread = state.splitter.task_threads[task]
    dot_products = state.splitter.cosine_terms[thread, : stop - start]
    squared_norms = state.splitter.cosine_terms[thread, stop - start : 2 * (stop - start)]
    if node == tree.first_new_node:
        _fill_with_zeros(dot_products)
        _fill_with_zeros(squared_norms)
    if tree.nodes[node].histogram != NONE:
        subtract_sibling_histogram(pool, tree.nodes, node, start, stop)
        histogram = pool[tree.nodes[node].histogram]
        for segment in range(0, len(state.histograms.segments), 2):
            _add_cosine_terms(state, histogram, segment, task, dot_products, squared_norms)
        _reject_small_leaves(state, histogram, start, dot_products)
    if node == tree.node_count - 1:
        gains = state.splitter.gains[thread, : stop - start]
        parent_score = max(dot_products[-1], 0.0) ** 2 / (squared_norms[-1] + 1e-300)
        for i in range(len(gains)):
            gains[i] = max(dot_products[i], 0.0) ** 2 / (squared_norms[i] + 1e-300) - parent_score
        _store_best_split(state, task, tree.first_new_node)


@subroutine
def _add_cosine_terms(
    state: TrainingState,
    histogram: np.ndarray,
    segment: int,
    task: int,
    dot_products: np.ndarray,
    squared_norms: np.ndarray,
) -> None:
    """Fit each candidate's leaves to `segment`, and evaluate them on the segment after it."""
    start, stop = _get_pool_range(state, task)
    l2 = state.splitter.quantized_l2
    directions = state.splitter.candidates.directions[_get_first_candidate(state.splitter, task) :]
    gradients = histogram[2 * segment + GRADIENT, start:stop]
    hessians = histogram[2 * segment + HESSIAN, start:stop]
    test_gradients = histogram[2 * (segment + 1) + GRADIENT, start:stop]
    test_hessians = histogram[2 * (segment + 1) + HESSIAN, start:stop]
    total_gradient, total_hessian = float(gradients[-1]), float(hessians[-1])
    total_test_gradient, total_test_hessian = float(test_gradients[-1]), float(test_hessians[-1])
    l1 = state.splitter.quantized_l1
    parent_step = soft_threshold(total_gradient, l1) / (total_hessian + l2)
    for i in range(len(gradients)):
        left_gradient = float(gradients[i])
        right_gradient = total_gradient - left_gradient
        if l1:
            left_gradient = soft_threshold(left_gradient, l1)
            right_gradient = soft_threshold(right_gradient, l1)
        left = left_gradient / (hessians[i] + l2)
        right = right_gradient / (total_hessian - hessians[i] + l2)
        is_monotonic = directions[i] * (left - right) >= 0
        left = left if is_monotonic else parent_step
        right = right if is_monotonic else parent_step
        right_test_gradient = total_test_gradient - test_gradients[i]
        dot_products[i] += left * test_gradients[i] + right * right_test_gradient
        right_test_hessian = total_test_hessian - test_hessians[i]
        squared_norms[i] += left * left * test_hessians[i] + right * right * right_test_hessian


@subroutine
def _reject_small_leaves(
    state: TrainingState, histogram: np.ndarray, start: int, dot_products: np.ndarray
) -> None:
    """Apply the leaf size limits to the last two segments, which together hold every row."""
    count_channel = 2 * len(state.histograms.segments)
    hessian_channel = count_channel - 4 + HESSIAN
    min_hessian = state.splitter.quantized_min_hessian
    stop = start + len(dot_products)
    for first_channel, second_channel, minimum in (
        (hessian_channel, hessian_channel + 2, min_hessian),
        (count_channel, count_channel + 1, float(state.splitter.min_samples_leaf)),
    ):
        if minimum > 1:
            first = histogram[first_channel, start:stop]
            second = histogram[second_channel, start:stop]
            total = first[-1] + second[-1]
            for i in range(len(first)):
                smaller = min(first[i] + second[i], total - first[i] - second[i])
                is_too_small = (smaller > 0) & (smaller < minimum)
                dot_products[i] = -np.inf if is_too_small else dot_products[i]


# Selecting the best split


@subroutine
def _store_best_split(state: TrainingState, task: int, node: int) -> None:
    """Store a task's best candidate. Ties go to the first, so the task bounds have no effect."""
    splitter = state.splitter
    candidates = splitter.candidates
    key = draw_node_key(state, node)
    first_feature, stop_feature = splitter.task_bounds[task], splitter.task_bounds[task + 1]
    first_candidate = _get_first_candidate(splitter, task)
    gains = splitter.gains[splitter.task_threads[task]]
    scores = splitter.scores[splitter.task_threads[task]]
    noise = splitter.noise[locate_noise(key, first_candidate) :]
    noise_offsets = splitter.noise_offsets[first_candidate:]
    best_index = NONE  # relative to `first_candidate`
    best_priority = 0
    is_sampled = splitter.max_features < 1 or splitter.has_interaction_constraints
    step = 1 if is_sampled or splitter.random_thresholds else stop_feature - first_feature
    for feature in range(first_feature, stop_feature, step):
        if not is_sampled or is_feature_searched(state, node, key, feature):
            start = candidates.offsets[feature] - first_candidate
            stop = candidates.offsets[feature + step] - first_candidate
            index, priority = _select_candidate(
                splitter, gains[start:stop], noise[start:], noise_offsets[start:], scores
            )
            if priority > best_priority:
                best_index = start + index
                best_priority = priority
    if best_priority and not (splitter.temperature or splitter.random_thresholds):
        # Empty bins give a run of equivalent thresholds. Take the middle one.
        last = best_index
        while gains[last + 1] == gains[best_index]:
            last += 1
        best_index = (best_index + last) // 2
    best = splitter.best_splits[task, node - state.tree.first_new_node]
    best.priority = best_priority
    best.candidate = first_candidate + best_index
    best.extra_left_bins = 0


@inline
def _select_candidate(
    splitter: SplitterState,
    gains: np.ndarray,
    noise: np.ndarray,
    noise_offsets: np.ndarray,
    scores: np.ndarray,
) -> tuple[Any, int]:
    """Return the index of the best or a random gain above `min_gain` and its priority, or 0."""
    min_gain = np.float32(splitter.quantized_min_gain)
    temperature = np.float32(splitter.temperature)
    gain_factor = np.float32(0 if splitter.random_thresholds else 1)
    noise_factor = np.float32(1) if splitter.random_thresholds else temperature
    max_score = np.int32(0)
    for i in range(len(gains)):
        score = gains[i]
        if noise_factor:
            score = gain_factor * score + noise_factor * (noise[i] + noise_offsets[i])
        bits = np.float32(score).view(np.int32) if gains[i] > min_gain else np.int32(0)
        scores[i] = bits
        max_score = max(max_score, bits)
    if not max_score:
        return NONE, 0
    best = np.int32(len(gains))
    for i in range(len(gains)):
        best = min(best, np.int32(i) if scores[i] == max_score else np.int32(len(gains)))
    return best, encode_priority(gains[best] + temperature * (noise[best] + noise_offsets[best]))
