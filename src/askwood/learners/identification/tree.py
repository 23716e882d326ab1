"""The identification tree over feature codes, and its breadth-first growth.

A split is a feature and a split code. An item goes left if its code is at most the split code
(ordered features) or equal to it (unordered features). An item with a missing value goes both ways.
"""

from typing import Any, NamedTuple

import numpy as np

from askwood.jit.compiler import CompiledFunction, inline, subroutine
from askwood.utils.threads import check_cancelled

MISSING_CODE = -1
NO_SPLIT = -1  # the feature of a leaf

# Missing values copy items into both children, so without limits a tree could grow exponentially.
MAX_EXTRA_NODES = 100_000
MAX_EXTRA_MEMBERS = 400_000
MAX_DEPTH = 5_000
WORK_PER_BATCH = 5_000_000  # members x features, between checks for cancellation


class CodedFeatures(NamedTuple):
    """The items' features as integer codes. Features are indexed as in the schema."""

    codes: np.ndarray  # int32 (features, items): a rank, a category index or MISSING_CODE
    code_counts: np.ndarray  # int64 (features,)
    is_ordered: np.ndarray  # bool (features,)
    is_deferred: np.ndarray  # bool (features,): used only where no other feature splits a node
    costs: np.ndarray  # float64 (features,)
    search_order: np.ndarray  # the usable features, deferred ones last; the earlier wins a tie


class Frontier(NamedTuple):
    """The nodes at one depth. Node k holds `members[starts[k] : starts[k + 1]]`."""

    starts: np.ndarray  # int64 (nodes + 1,)
    members: np.ndarray  # int64 item indices
    weights: np.ndarray  # per member: its frequency, scaled at each missing value on its path


class GameTree(NamedTuple):
    """A full binary tree in breadth-first order, so child indices are implicit."""

    feature: np.ndarray  # int64 (nodes,), NO_SPLIT at a leaf
    split_code: np.ndarray  # int64 (nodes,)
    is_complete: bool = True  # False if a size limit left separable items in one leaf

    @property
    def left(self) -> np.ndarray:
        """Each node's left child, or 0 at a leaf. The right child is the next node."""
        is_split = self.feature != NO_SPLIT
        return np.where(is_split, 2 * is_split.cumsum() - 1, 0)


class GrowthBudget(NamedTuple):
    """The remaining size limits of a growing tree."""

    node_count: int
    member_count: int  # per frontier
    depth: int


@inline
def goes_left(code: int, split_code: int, is_ordered: bool) -> bool:
    return code <= split_code if is_ordered else code == split_code


@inline
def count_splits(features: CodedFeatures, feature: Any) -> Any:
    """Return the number of split codes of one feature or, outside kernels, of an array of them."""
    return features.code_counts[feature] - np.int64(features.is_ordered[feature])


def make_root_frontier(members: np.ndarray, weights: np.ndarray) -> Frontier:
    return Frontier(np.array([0, len(members)]), members, weights)


def grow_tree(grow_batch: CompiledFunction, context: Any, frontier: Frontier) -> GameTree:
    """Grow a tree from a root frontier. `grow_batch` is a kernel that wraps `grow_levels`."""
    item_count = len(frontier.members)
    budget = GrowthBudget(
        2 * item_count + MAX_EXTRA_NODES, item_count + MAX_EXTRA_MEMBERS, MAX_DEPTH
    )
    batches = []
    is_within_budget = True
    while len(frontier.members) and is_within_budget:
        check_cancelled()
        buffer = np.empty((2, 2 * len(frontier.members)), int)
        node_count, depth, is_within_budget, next_frontier = grow_batch(
            context, frontier, budget, buffer[0], buffer[1]
        )
        batches.append(buffer[:, :node_count].copy())
        frontier = Frontier(*next_frontier)
        budget = GrowthBudget(
            budget.node_count - node_count, budget.member_count, budget.depth - depth
        )
    splits = np.concatenate(batches, axis=1)
    return GameTree(splits[0], splits[1], not len(frontier.members))


@subroutine
def grow_levels(
    choose_splits: CompiledFunction,
    context: Any,
    features: CodedFeatures,
    missing_fraction: float,
    frontier: Frontier,
    budget: GrowthBudget,
    node_features: np.ndarray,
    node_codes: np.ndarray,
) -> tuple[int, int, bool, tuple[np.ndarray, ...]]:
    """Add whole levels until `WORK_PER_BATCH` is spent or the two output arrays are full.

    `choose_splits(context, frontier, level_features, level_codes)` writes one split per node. A
    level whose children would exceed `budget` becomes leaves. Returns the node count, the depth
    added, whether the budget held, and the next frontier's arrays.
    """
    start = 0
    stop = len(frontier.starts) - 1
    depth = 0
    work = 0
    is_within_budget = True
    while is_within_budget and start < stop <= len(node_features) and work < WORK_PER_BATCH:
        level_features = node_features[start:stop]
        level_codes = node_codes[start:stop]
        choose_splits(context, frontier, level_features, level_codes)
        work += len(frontier.members) * len(features.search_order)
        frontier = _partition_items(
            features, frontier, level_features, level_codes, missing_fraction
        )
        start = stop
        stop += len(frontier.starts) - 1
        depth += 1
        is_within_budget = (
            stop <= budget.node_count
            and len(frontier.members) <= budget.member_count
            and depth <= budget.depth
        )
        if not is_within_budget:
            for node in range(len(level_features)):
                level_features[node] = NO_SPLIT
    return start, depth, is_within_budget, (frontier.starts, frontier.members, frontier.weights)


@subroutine
def _partition_items(
    features: CodedFeatures,
    frontier: Frontier,
    node_features: np.ndarray,
    node_codes: np.ndarray,
    missing_fraction: float,
) -> Frontier:
    """Return the next frontier. A missing value sends `missing_fraction` of a weight each way."""
    starts = np.empty(2 * len(node_features) + 1, np.int64)
    members = np.empty(2 * len(frontier.members) + 1, np.int64)
    weights = np.empty(len(members), np.float64)
    starts[0] = 0
    child_count = 0
    member_count = 0
    for node in range(len(node_features)):
        feature = node_features[node]
        if feature == NO_SPLIT:
            continue
        for side in range(2):
            for index in range(frontier.starts[node], frontier.starts[node + 1]):
                code = features.codes[feature, frontier.members[index]]
                is_missing = code == MISSING_CODE
                is_left = goes_left(code, node_codes[node], features.is_ordered[feature])
                fraction = missing_fraction if is_missing else 1.0
                # Branch-free: always write, and advance only for a member of this child.
                members[member_count] = frontier.members[index]
                weights[member_count] = frontier.weights[index] * fraction
                member_count += int(is_missing | (is_left == (side == 0)))
            child_count += 1
            starts[child_count] = member_count
    return Frontier(starts[: child_count + 1], members[:member_count], weights[:member_count])
