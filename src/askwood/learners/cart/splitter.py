"""Finding the best split of a node.

The fast path handles a numeric feature without missing values, in one pass over its entries.
The general path runs one or more scans. A scan starts with every group in the right child and moves
one group at a time to the other child; the partition after each move is a candidate. Missing
values, if any, are the last group.
"""

from typing import NamedTuple

import numpy as np

from askwood.jit.arrays import int64
from askwood.jit.compiler import inline
from askwood.jit.dispatch import dispatch_on_type
from askwood.jit.hashing import draw_integer, draw_uniform, hash_counter
from askwood.jit.indirect import call_by_address, callee_kernel
from askwood.jit.intrinsics import count_trailing_zeros
from askwood.jit.simd import set_histogram_row
from askwood.learners.cart.criteria import (
    Criterion,
    compute_gain,
    compute_group_score,
    move_entry,
    start_scan,
)
from askwood.learners.cart.criterion import (
    EPSILON,
    HistogramCriterion,
    SplitSums,
    compute_tie_margin,
    satisfies_leaf_limits,
)
from askwood.learners.cart.histogram import (
    INDEX_MASK,
    build_entries,
    clear_histogram,
    get_entry_label,
    sort_keys,
)
from askwood.learners.cart.mean_criterion import MeanCriterion
from askwood.learners.cart.median_criterion import MedianCriterion
from askwood.learners.cart.state import (
    HISTOGRAM_SIZE,
    MISSING_LEFT,
    MISSING_RIGHT,
    MISSING_UNSEEN,
    ROW_COUNT,
    TARGET_SUM,
    WEIGHT,
    FeatureCodes,
    KernelParams,
    NodeStats,
    SplitInfo,
    Workspace,
)
from askwood.model.trees import CATEGORICAL_SPLIT, LEAF, MISSING_SPLIT, THRESHOLD_SPLIT

# Where no single ordering is exact, all subsets of up to `max_exhaustive_groups` categories are
# searched. More are ordered by each of the MAX_ORDERINGS heaviest classes or most impure outputs.
MAX_ORDERINGS = 8
SCORE_BITS = 30
NO_SPLIT = SplitInfo(-np.inf, LEAF, THRESHOLD_SPLIT, 0, 0, MISSING_RIGHT)


class FeatureInfo(NamedTuple):
    """The feature that the general path is searching."""

    feature: int
    is_categorical: bool
    has_missing: bool
    group_count: int
    random_key: int


@inline
def find_best_split(
    codes: FeatureCodes,
    criterion: Criterion,
    params: KernelParams,
    workspace: Workspace,
    rows: np.ndarray,
    node: NodeStats,
    random_key: int,
) -> SplitInfo:
    """Search `features_per_split` random features, and more until a valid split is found."""
    best = NO_SPLIT
    features = workspace.features
    is_sampling = params.features_per_split < params.features_per_tree
    searched_count = 0
    while searched_count < params.features_per_tree and (
        searched_count < params.features_per_split or best.gain < 0
    ):
        # One step of a Fisher-Yates shuffle.
        remaining = params.features_per_tree - searched_count
        swap_index = searched_count
        if is_sampling:
            swap_index += draw_integer(random_key, searched_count, remaining)
        feature = int64(features[np.uint64(swap_index)])
        features[np.uint64(swap_index)] = features[searched_count]
        features[searched_count] = feature
        workspace.feature_swaps[searched_count] = swap_index
        searched_count += 1

        entry_count = build_entries(codes, workspace, rows, feature, node.label_bits)
        has_missing = workspace.keys[np.uint64(entry_count - 1)] >> 32 == codes.code_counts[feature]
        is_categorical = codes.is_categorical[feature]
        # Among tied thresholds, the one in the widest gap generalizes best.
        breaks_ties = not (is_sampling or is_categorical) and best.split_type == THRESHOLD_SPLIT
        previous = best
        if breaks_ties:
            min_gain = previous.gain - 2 * compute_tie_margin(node)
            best = SplitInfo(min_gain, LEAF, THRESHOLD_SPLIT, 0, 0, MISSING_RIGHT)
        if has_missing or is_categorical or not params.uses_fast_path:
            group_count = _find_groups(workspace, entry_count)
            feature_key = int64(hash_counter(random_key, -1 - searched_count))
            info = FeatureInfo(feature, is_categorical, has_missing, group_count, feature_key)
            arguments = (criterion, params, workspace, node, info, best)
            best = call_by_address(workspace.search_groups_address, arguments, best)
            clear_histogram(workspace, entry_count)
        else:
            best = _search_thresholds(
                criterion, params, workspace, node, entry_count, feature, best
            )
        is_tied = breaks_ties and best.gain <= previous.gain + compute_tie_margin(node)
        if is_tied and not _has_wider_gap(codes, best, previous):
            best = previous
    while searched_count:  # undo the shuffle, so that draws do not depend on the order of nodes
        searched_count -= 1
        other = workspace.feature_swaps[searched_count]
        features[searched_count], features[other] = features[other], features[searched_count]
    return best


@inline
def _has_wider_gap(codes: FeatureCodes, split: SplitInfo, other: SplitInfo) -> bool:
    """Return whether the gap of `split` spans a larger fraction of its feature's codes."""
    gap = (split.right_code - split.left_code) * codes.code_counts[other.feature]
    other_gap = (other.right_code - other.left_code) * codes.code_counts[split.feature]
    return split.split_type == THRESHOLD_SPLIT and gap > other_gap


# The fast path. A threshold's score is its squared deviation divided by the product of the child
# weights. The deviation is the left target sum minus its expected value; for Gini, the squares are
# summed over classes. A scan returns the score needed to beat its best threshold and the last entry
# left of that threshold, or -1 if none exceeds `min_score`. It clears the histogram as it goes.


@inline
def _search_histogram_thresholds(
    criterion: HistogramCriterion,
    params: KernelParams,
    workspace: Workspace,
    node: NodeStats,
    entry_count: int,
    feature: int,
    best: SplitInfo,
) -> SplitInfo:
    gain_per_score = node.gain_scale * node.weight
    margin = compute_tie_margin(node) / gain_per_score
    min_score = best.gain / gain_per_score + margin
    if node.label_count:
        arguments = (params, workspace, node, entry_count, min_score, margin)
        min_score, entry = call_by_address(
            workspace.scan_gini_address, arguments, (min_score, entry_count)
        )
    else:
        min_score, entry = _scan_variance(params, workspace, node, entry_count, min_score, margin)
    if entry < 0:
        return best
    gain = max(min_score - margin, 0.0) * gain_per_score
    left_code = workspace.keys[entry] >> 32
    right_code = workspace.keys[entry + 1] >> 32
    return SplitInfo(gain, feature, THRESHOLD_SPLIT, left_code, right_code, MISSING_UNSEEN)


@inline
def _scan_variance(
    params: KernelParams,
    workspace: Workspace,
    node: NodeStats,
    entry_count: int,
    min_score: float,
    margin: float,
) -> tuple[float, int]:
    keys = workspace.keys
    sums = workspace.sums
    best_entry = -1
    uses_histogram = keys[0] & INDEX_MASK < HISTOGRAM_SIZE
    left_weight = left_sum = left_count = 0.0
    for entry in range(entry_count):
        sum_index = keys[entry] & INDEX_MASK
        left_weight += sums[sum_index, WEIGHT]
        left_sum += sums[sum_index, TARGET_SUM]
        left_count += sums[sum_index, ROW_COUNT]
        if uses_histogram:
            set_histogram_row(sums, sum_index, 0.0, 0.0, 0.0)
        deviation = left_sum - node.mean * left_weight
        weight_product = left_weight * max(node.weight - left_weight, node.weight * EPSILON)
        if (
            deviation * deviation > min_score * weight_product
            and satisfies_leaf_limits(params, node, left_count, left_weight)
            and keys[entry] >> 32 != keys[entry + 1] >> 32
        ):
            min_score = deviation * deviation / weight_product + margin
            best_entry = entry
    return min_score, best_entry


@callee_kernel
def scan_gini(
    params: KernelParams,
    workspace: Workspace,
    node: NodeStats,
    entry_count: int,
    min_score: float,
    margin: float,
) -> tuple[float, int]:
    """The squared deviation is expanded into two sums that each entry updates in constant time."""
    keys = workspace.keys
    sums = workspace.sums
    best_entry = -1
    for label in range(node.label_count):
        workspace.left_label_weight[label] = 0.0
    uses_histogram = keys[0] & INDEX_MASK < HISTOGRAM_SIZE
    inverse_weight = 1 / node.weight
    left_weight = left_count = square_sum = product_sum = 0.0
    for entry in range(entry_count):
        sum_index = keys[entry] & INDEX_MASK
        weight = sums[sum_index, WEIGHT]
        label = get_entry_label(workspace.labels, sum_index, node.label_bits)
        left_weight += weight
        left_count += sums[sum_index, ROW_COUNT]
        if uses_histogram:
            set_histogram_row(sums, sum_index, 0.0, 0.0, 0.0)
        square_sum += weight * (2 * workspace.left_label_weight[label] + weight)
        product_sum += weight * workspace.label_weight[label]
        workspace.left_label_weight[label] += weight
        fraction = left_weight * inverse_weight
        right_weight = max(node.weight - left_weight, node.weight * EPSILON)
        squared_deviation = square_sum - fraction * (2 * product_sum - fraction * node.purity)
        # Clipping to the exact bounds limits the rounding error.
        squared_deviation = min(max(squared_deviation, 0.0), 2 * right_weight * right_weight)
        ends_group = keys[entry] >> 32 != keys[entry + 1] >> 32
        numerator = squared_deviation if ends_group else -np.inf
        is_better = numerator > min_score * left_weight * right_weight
        if is_better and satisfies_leaf_limits(params, node, left_count, left_weight):
            min_score = squared_deviation / (left_weight * right_weight) + margin
            best_entry = entry
    return min_score, best_entry


@inline
def _search_row_thresholds(
    criterion: Criterion,
    params: KernelParams,
    workspace: Workspace,
    node: NodeStats,
    entry_count: int,
    feature: int,
    best: SplitInfo,
) -> SplitInfo:
    """The fast path of a criterion that keeps its own sums. Each entry is one row."""
    keys = workspace.keys
    if keys[0] >> 32 == keys[entry_count - 1] >> 32:
        return best
    start_scan(criterion, workspace, node, feature)
    margin = compute_tie_margin(node)
    min_gain = best.gain + margin
    left_weight = 0.0
    for entry in range(entry_count - 1):
        sum_index = keys[entry] & INDEX_MASK
        left_weight += workspace.sums[sum_index, WEIGHT]
        move_entry(criterion, workspace, node, sum_index, 1.0, (0.0, 0.0))
        left_code, right_code = keys[entry] >> 32, keys[entry + 1] >> 32
        left_count = entry + 1.0
        if left_code != right_code and satisfies_leaf_limits(params, node, left_count, left_weight):
            gain = compute_gain(criterion, node, (left_count, left_weight, 0.0, 0.0), min_gain)
            if gain > min_gain:
                gain = max(gain, 0.0)
                min_gain = gain + margin
                best = SplitInfo(
                    gain, feature, THRESHOLD_SPLIT, left_code, right_code, MISSING_UNSEEN
                )
    return best


_search_thresholds = dispatch_on_type(
    {
        HistogramCriterion: _search_histogram_thresholds,
        MeanCriterion: _search_row_thresholds,
        MedianCriterion: _search_row_thresholds,
    },
    is_inlined=True,
)


# The general path.


@callee_kernel
def search_groups(
    criterion: Criterion,
    params: KernelParams,
    workspace: Workspace,
    node: NodeStats,
    info: FeatureInfo,
    best: SplitInfo,
) -> SplitInfo:
    group_count = info.group_count
    if group_count < 2:
        return best
    penalty = _compute_cardinality_penalty(params, node, info)
    for scan in range(_count_scans(params, node, info)):
        start_scan(criterion, workspace, node, info.feature)
        if info.is_categorical:
            move_count = _list_category_moves(criterion, params, workspace, node, info, scan)
        else:
            move_count = _list_threshold_moves(workspace.moves, group_count, scan)
        start, stop = 0, move_count
        if params.random_thresholds:
            start = _draw_move(params, info) + scan
            stop = min(start + 1, move_count)
        gain, last_move, left_weight = _scan_moves(
            criterion, params, workspace, node, group_count, start, stop, best.gain
        )
        gain = max(gain - penalty, gain * 1e-6)  # a penalized split still beats no split
        if last_move >= 0 and gain > best.gain + compute_tie_margin(node):
            if info.is_categorical:
                # The set names the lighter child, so that unseen categories join the heavier.
                swaps_children = 2 * left_weight > node.weight and not params.one_vs_rest
                best = _make_categorical_split(workspace, info, last_move, swaps_children, gain)
            else:
                best = _make_threshold_split(workspace, info, last_move, scan, gain)
    return best


@inline
def _find_groups(workspace: Workspace, entry_count: int) -> int:
    """Fill `workspace.group_start`, and return the group count."""
    group_count = 0
    previous_code = -1
    for entry in range(entry_count):
        code = workspace.keys[entry] >> 32
        workspace.group_start[np.uint64(group_count)] = entry
        group_count += int(code != previous_code)
        previous_code = code
    workspace.group_start[group_count] = entry_count
    return group_count


@inline
def _get_group_code(workspace: Workspace, group: int) -> int:
    return workspace.keys[workspace.group_start[group]] >> 32


@inline
def _compute_cardinality_penalty(params: KernelParams, node: NodeStats, info: FeatureInfo) -> float:
    """Estimate the excess gain of the best subset of uninformative categories over one split."""
    searches_subsets = info.is_categorical and not (params.one_vs_rest or params.random_thresholds)
    if not searches_subsets or info.group_count <= params.max_unpenalized_categories:
        return 0.0
    scale = params.category_penalty * (info.group_count - 2)
    return scale * node.impurity * node.weight / node.row_count


@inline
def _count_scans(params: KernelParams, node: NodeStats, info: FeatureInfo) -> int:
    if not info.is_categorical:
        return 2 if info.has_missing else 1
    if params.one_vs_rest or params.random_thresholds:
        return 1
    if not node.ordering_count or info.group_count <= params.max_exhaustive_groups:
        return 1
    return 1 + min(node.ordering_count, MAX_ORDERINGS)


@inline
def _list_threshold_moves(moves: np.ndarray, group_count: int, scan: int) -> int:
    """List the groups in order of code, and return the move count.

    Scan 0 keeps the missing values right. Scan 1 moves them left first.
    """
    moves[0] = group_count - 1
    for group in range(group_count - 1):
        moves[np.uint64(group + scan)] = group
    return group_count - 1


@inline
def _list_category_moves(
    criterion: Criterion,
    params: KernelParams,
    workspace: Workspace,
    node: NodeStats,
    info: FeatureInfo,
    scan: int,
) -> int:
    """Fill `workspace.moves`, and return the move count.

    Ordering by mean target finds the best subset, except with three or more classes, several
    outputs or absolute error.
    """
    group_count = info.group_count
    is_inexact = node.ordering_count > 0 and not params.random_thresholds
    is_exhaustive = is_inexact and group_count <= params.max_exhaustive_groups
    if params.one_vs_rest or (is_inexact and not is_exhaustive and scan == 0):
        return _list_one_vs_rest_moves(workspace.moves, info)
    if is_exhaustive:
        move_count = (1 << (group_count - 1)) - 1
        for move in range(move_count):
            workspace.moves[move] = count_trailing_zeros(np.uint64(move + 1))  # a Gray code
        return move_count
    label = int(node.label_count > 0)
    if is_inexact:
        label = _find_label_by_rank(workspace.label_weight, node.ordering_count, scan - 1)
    for group in range(group_count):
        if params.random_thresholds:
            workspace.group_score[group] = draw_uniform(info.random_key, group + 1)
        else:
            workspace.group_score[group] = compute_group_score(
                criterion, workspace, node, group, label
            )
    _sort_groups_by_score(workspace, group_count)
    return group_count - 1


@inline
def _count_categories(info: FeatureInfo) -> int:
    return info.group_count - int(info.has_missing)


@inline
def _list_one_vs_rest_moves(moves: np.ndarray, info: FeatureInfo) -> int:
    """Move each category left and back, each time followed by the missing values, if any."""
    stride = 4 if info.has_missing else 2
    for group in range(_count_categories(info)):
        for i in range(stride):
            moves_missing = info.has_missing and i & 1 == 1
            moves[stride * group + i] = info.group_count - 1 if moves_missing else group
    return stride * _count_categories(info)


@inline
def _draw_move(params: KernelParams, info: FeatureInfo) -> int:
    """Draw the index of the one move to evaluate under `random_thresholds`."""
    if info.is_categorical and params.one_vs_rest:
        stride = 4 if info.has_missing else 2
        return draw_integer(info.random_key, 0, _count_categories(info)) * stride
    return draw_integer(info.random_key, 0, info.group_count - 1)


@inline
def _find_label_by_rank(label_weight: np.ndarray, label_count: int, rank: int) -> int:
    """Return the label at `rank` in a stable sort by descending weight."""
    for label in range(label_count):
        heavier_count = 0
        for other in range(label_count):
            difference = label_weight[other] - label_weight[label]
            heavier_count += int(difference > 0 or (difference == 0 and other < label))
            if heavier_count > rank:
                break
        if heavier_count == rank:
            return label
    return 0


@inline
def _sort_groups_by_score(workspace: Workspace, group_count: int) -> None:
    """Fill `workspace.moves` in order of `group_score`, quantized to SCORE_BITS."""
    scores = workspace.group_score
    low = high = scores[0]
    for group in range(group_count):
        low = min(low, scores[group])
        high = max(high, scores[group])
    for group in range(group_count):
        fraction = (scores[group] - low) / (high - low) if high > low else 0.0
        workspace.moves[group] = (np.int64(fraction * ((1 << SCORE_BITS) - 1)) << 32) | group
    bit_count = np.int64(SCORE_BITS)  # a literal would compile a second specialization
    sort_keys(
        workspace.moves, workspace.key_buffer, workspace.bucket_offsets, group_count, bit_count
    )


@inline
def _scan_moves(
    criterion: Criterion,
    params: KernelParams,
    workspace: Workspace,
    node: NodeStats,
    group_count: int,
    start: int,
    stop: int,
    min_gain: float,
) -> tuple[float, int, float]:
    """Apply `moves[:stop]`, and evaluate the partition after each of `moves[start:stop]`.

    Returns the best one's gain, move index (-1 if none is valid) and left weight. A partition that
    gains less than `min_gain` may count as invalid.
    """
    for group in range(group_count):
        workspace.group_is_left[group] = False
    best_gain = -np.inf
    best_move = -1
    best_left_weight = 0.0
    margin = compute_tie_margin(node)
    sums = (0.0, 0.0, 0.0, node.purity)
    for move in range(stop):
        group = workspace.moves[move] & INDEX_MASK
        sums = _move_group(criterion, workspace, node, group, sums)
        if move >= start and satisfies_leaf_limits(params, node, sums[0], sums[1]):
            gain = compute_gain(criterion, node, sums, max(min_gain, best_gain))
            if gain > best_gain + margin:
                best_gain = gain
                best_move = move
                best_left_weight = sums[1]
    return max(best_gain, 0.0), best_move, best_left_weight


@inline
def _move_group(
    criterion: Criterion,
    workspace: Workspace,
    node: NodeStats,
    group: int,
    sums: SplitSums,
) -> SplitSums:
    """Move `group` to the other child, and return the updated `sums`."""
    left_count, left_weight = sums[0], sums[1]
    totals = (sums[2], sums[3])
    sign = -1.0 if workspace.group_is_left[group] else 1.0
    workspace.group_is_left[group] = sign > 0
    for entry in range(workspace.group_start[group], workspace.group_start[group + 1]):
        sum_index = workspace.keys[np.uint64(entry)] & INDEX_MASK
        left_count += sign * workspace.sums[sum_index, ROW_COUNT]
        left_weight += sign * workspace.sums[sum_index, WEIGHT]
        totals = move_entry(criterion, workspace, node, sum_index, sign, totals)
    return left_count, left_weight, totals[0], totals[1]


@inline
def _make_threshold_split(
    workspace: Workspace, info: FeatureInfo, last_move: int, scan: int, gain: float
) -> SplitInfo:
    group = last_move - scan  # the last non-missing group in the left child
    if group < 0 or (info.has_missing and group == info.group_count - 2):
        return SplitInfo(gain, info.feature, MISSING_SPLIT, -1, 0, MISSING_LEFT)
    direction = MISSING_UNSEEN
    if info.has_missing:
        direction = MISSING_LEFT if scan == 1 else MISSING_RIGHT
    left_code = _get_group_code(workspace, group)
    right_code = _get_group_code(workspace, group + 1)
    return SplitInfo(gain, info.feature, THRESHOLD_SPLIT, left_code, right_code, direction)


@inline
def _make_categorical_split(
    workspace: Workspace, info: FeatureInfo, last_move: int, swaps_children: bool, gain: float
) -> SplitInfo:
    """Replay the scan up to `last_move`, and fill `workspace.left_categories`."""
    is_left = workspace.group_is_left
    for group in range(info.group_count):
        is_left[group] = swaps_children
    for move in range(last_move + 1):
        is_left[workspace.moves[move] & INDEX_MASK] ^= True
    set_size = 0
    for group in range(_count_categories(info)):
        workspace.left_categories[set_size] = _get_group_code(workspace, group)
        set_size += int(is_left[group])
    if set_size == 0 or set_size == _count_categories(info):
        return SplitInfo(gain, info.feature, MISSING_SPLIT, -1, 0, MISSING_LEFT)
    direction = MISSING_UNSEEN
    if info.has_missing:
        direction = MISSING_LEFT if is_left[info.group_count - 1] else MISSING_RIGHT
    return SplitInfo(gain, info.feature, CATEGORICAL_SPLIT, set_size, 0, direction)
