"""The memo table of the optimal search: open addressing, keyed by 128-bit hashes of item sets.

A set's hash is the sum of its members' hashes, so a split's children cost only a few additions.
The two 64-bit halves are `key`, which selects the slot, and `check`.
"""

from typing import Any

import numpy as np

from askwood.jit.compiler import inline, kernel
from askwood.jit.hashing import hash_counter
from askwood.learners.identification.problem import SearchProblem
from askwood.learners.identification.tree import (
    NO_SPLIT,
    CodedFeatures,
    Frontier,
    GameTree,
    GrowthBudget,
    grow_levels,
    grow_tree,
    make_root_frontier,
)

ENTRY = np.dtype(
    [
        ("key", np.uint64),  # zero in an empty slot
        ("check", np.uint64),
        ("lower", np.float64),  # a lower bound on the cost of any tree for the set
        ("beam_lower", np.float64),  # the same, among the trees within the current beam width
        ("upper", np.float64),  # the cost of the best tree found
        ("split", np.int64),  # that tree's root, as an index into `SearchProblem.splits`
    ],
    align=True,
)
MAX_SLOTS = 2**23


@inline
def hash_member(row: int, weight: float) -> tuple[np.uint64, np.uint64]:
    """Return (key, check). They depend on the weight, because missing values halve it."""
    weight_bits = np.float64(weight).view(np.int64)
    key = hash_counter(hash_counter(2 * row, 0), weight_bits)
    check = hash_counter(hash_counter(2 * row + 1, 0), weight_bits)
    return key, check


@inline
def find_slot(memo: np.ndarray, key: np.uint64, check: np.uint64) -> np.uint64:
    """Return a set's slot, or the empty slot for it. `len(memo)` is a power of two."""
    mask = np.uint64(len(memo) - 1)
    slot = key & mask
    while memo[slot]["key"] and (memo[slot]["key"] != key or memo[slot]["check"] != check):
        slot = (slot + np.uint64(1)) & mask
    return slot


@inline
def initialize_entry(entry: Any, key: np.uint64, check: np.uint64) -> None:
    entry["key"], entry["check"] = key, check
    entry["upper"] = np.inf
    entry["split"] = NO_SPLIT


def resize_memo(memo: np.ndarray) -> tuple[np.ndarray, int]:
    """Return a larger table and its entry count. At `MAX_SLOTS`, evict the sets with no tree."""
    resized = np.zeros(min(4 * len(memo), MAX_SLOTS), ENTRY)
    return resized, _rehash_entries(memo, resized, len(resized) > len(memo))


@kernel
def _rehash_entries(source: np.ndarray, destination: np.ndarray, keep_all: bool) -> int:
    count = 0
    for slot in range(len(source)):
        entry = source[slot]
        if entry["key"] and (keep_all or entry["upper"] < np.inf):
            destination[find_slot(destination, entry["key"], entry["check"])] = entry
            count += 1
    return count


def extract_best_tree(
    memo: np.ndarray, problem: SearchProblem, features: CodedFeatures
) -> GameTree:
    root = make_root_frontier(problem.items["row"].copy(), problem.items["weight"].copy())
    return grow_tree(_grow_batch, (memo, problem, features), root)


@kernel
def _grow_batch(
    context: Any,
    frontier: Frontier,
    budget: GrowthBudget,
    node_features: np.ndarray,
    node_codes: np.ndarray,
) -> Any:
    memo, problem, features = context
    return grow_levels(
        _look_up_splits,
        (memo, problem.splits),
        features,
        problem.missing_fraction,
        frontier,
        budget,
        node_features,
        node_codes,
    )


@inline
def _look_up_splits(
    context: Any, frontier: Frontier, node_features: np.ndarray, node_codes: np.ndarray
) -> None:
    """Write the root split of the best tree found for each frontier node's set."""
    memo, splits = context
    for node in range(len(node_features)):
        key = check = np.uint64(0)
        for index in range(frontier.starts[node], frontier.starts[node + 1]):
            member_key, member_check = hash_member(frontier.members[index], frontier.weights[index])
            key += member_key
            check += member_check
        entry = memo[find_slot(memo, key, check)]
        node_features[node] = NO_SPLIT
        node_codes[node] = 0
        if entry["key"] and entry["split"] != NO_SPLIT:
            node_features[node] = splits[entry["split"]]["feature"]
            node_codes[node] = splits[entry["split"]]["split_code"]
