"""The input of the optimal search: distinct items, and every split as bitsets over them."""

from typing import NamedTuple

import numpy as np

from askwood.jit.compiler import inline, kernel
from askwood.jit.hashing import hash_counter
from askwood.learners.identification.statistics import Components
from askwood.learners.identification.tree import (
    MISSING_CODE,
    CodedFeatures,
    count_splits,
    goes_left,
)

MAX_PROBLEM_SIZE = 30_000_000  # items x splits

# Table rows with equal codes, merged. `row` is one of them. See `Components` for the other fields.
ITEM = np.dtype(
    [
        ("row", int),
        ("weight", float),
        ("component", int),
        ("neighbor_mask", "u8"),
        ("is_representative", bool),
    ],
    align=True,
)
SPLIT = np.dtype([("feature", int), ("split_code", int), ("cost", float)])


class SearchProblem(NamedTuple):
    """Bit `item % 64` of word `item // 64` in a bitset stands for `items[item]`."""

    items: np.ndarray  # ITEM (items,), grouped by component, lightest component first
    splits: np.ndarray  # SPLIT (splits,)
    minority_sets: np.ndarray  # uint64 (splits, words): the smaller known side, as of the root
    missing_sets: np.ndarray  # uint64 (splits, words)
    primary_split_count: int  # the splits after these are on deferred features
    is_worst_case: bool  # minimize the maximum path cost, not the weighted sum
    missing_fraction: float  # of an item's weight, the part that a missing value sends each way
    has_integer_costs: bool  # every tree's cost is an integer, so lower bounds round up


@inline
def get_split_cost(problem: SearchProblem, split: int) -> float:
    return problem.splits[split]["cost"]


def is_searchable(features: CodedFeatures) -> bool:
    return features.codes.shape[1] * _count_all_splits(features) <= MAX_PROBLEM_SIZE


def make_search_problem(
    features: CodedFeatures, weights: np.ndarray, components: Components, is_worst_case: bool
) -> SearchProblem:
    sort_keys = np.zeros((3, len(weights)))
    _fill_sort_keys(features, weights, components.labels, sort_keys)
    items = np.empty(len(weights), ITEM)
    order = np.lexsort(sort_keys)
    items = items[: _merge_duplicates(features, weights, components, order, is_worst_case, items)]
    splits = np.empty(_count_all_splits(features), SPLIT)
    shape = len(splits), (len(items) + 63) // 64
    minority_sets = np.zeros(shape, np.uint64)
    missing_sets = np.zeros(shape, np.uint64)
    primary_split_count, has_integer_costs = _enumerate_splits(
        features, items, is_worst_case, splits, minority_sets, missing_sets
    )
    return SearchProblem(
        items=items,
        splits=splits,
        minority_sets=minority_sets,
        missing_sets=missing_sets,
        primary_split_count=primary_split_count,
        is_worst_case=is_worst_case,
        missing_fraction=1.0 if is_worst_case else 0.5,
        has_integer_costs=has_integer_costs,
    )


def _count_all_splits(features: CodedFeatures) -> int:
    return sum(max(count, 0) for count in count_splits(features, features.search_order).tolist())


@kernel
def _fill_sort_keys(
    features: CodedFeatures, weights: np.ndarray, labels: np.ndarray, keys: np.ndarray
) -> None:
    """Fill zeroed `keys` (3, rows) with a 53-bit row hash, the component and its weight."""
    for feature in features.search_order:
        for row in range(len(weights)):
            row_hash = hash_counter(np.int64(keys[0, row]), features.codes[feature, row])
            keys[0, row] = row_hash >> np.uint64(11)
    for row in range(len(weights)):
        keys[2, labels[row]] += weights[row]
    for row in range(len(weights)):
        keys[1, row] = labels[row]
        keys[2, row] = keys[2, labels[row]]


@kernel
def _merge_duplicates(
    features: CodedFeatures,
    weights: np.ndarray,
    components: Components,
    order: np.ndarray,
    is_worst_case: bool,
    items: np.ndarray,
) -> int:
    """Write one entry of `items` per run of equal rows in `order`, and return their count."""
    item_count = 0
    for row in order:
        if item_count == 0 or _has_different_codes(features, row, items[item_count - 1]["row"]):
            item = items[item_count]
            item["row"] = row
            item["weight"] = 0.0
            item["component"] = components.labels[row]
            item["neighbor_mask"] = components.neighbor_masks[row]
            item["is_representative"] = False
            item_count += 1
        item = items[item_count - 1]
        item["weight"] = 1.0 if is_worst_case else item["weight"] + weights[row]
        item["is_representative"] |= components.is_representative[row]
    return item_count


@inline
def _has_different_codes(features: CodedFeatures, row: int, other_row: int) -> bool:
    is_different = False
    for index in range(len(features.search_order)):
        feature = features.search_order[index]
        is_different |= features.codes[feature, row] != features.codes[feature, other_row]
    return is_different


@kernel
def _enumerate_splits(
    features: CodedFeatures,
    items: np.ndarray,
    is_worst_case: bool,
    splits: np.ndarray,
    minority_sets: np.ndarray,
    missing_sets: np.ndarray,
) -> tuple[int, bool]:
    """Fill `splits` and the zeroed bitsets. Return `primary_split_count`, `has_integer_costs`."""
    index = 0
    primary_split_count = 0
    has_integer_costs = True
    for feature in features.search_order:
        cost = features.costs[feature]
        for split_code in range(count_splits(features, feature)):
            splits[index]["feature"] = feature
            splits[index]["split_code"] = split_code
            splits[index]["cost"] = cost
            is_all_known = _fill_bitsets(
                features, items, feature, split_code, minority_sets[index], missing_sets[index]
            )
            has_integer_costs &= (is_all_known or is_worst_case) and cost == np.floor(cost)
            index += 1
            if not features.is_deferred[feature]:
                primary_split_count += 1
    for item in range(len(items)):
        has_integer_costs &= items[item]["weight"] == np.floor(items[item]["weight"])
    return primary_split_count, has_integer_costs


@inline
def _fill_bitsets(
    features: CodedFeatures,
    items: np.ndarray,
    feature: int,
    split_code: int,
    minority_set: np.ndarray,
    missing_set: np.ndarray,
) -> bool:
    """Set one split's bits, and return whether no item has a missing value."""
    is_ordered = features.is_ordered[feature]
    known_count = 0
    left_count = 0
    for item in range(len(items)):
        code = features.codes[feature, items[item]["row"]]
        known_count += int(code != MISSING_CODE)
        left_count += int((code != MISSING_CODE) & goes_left(code, split_code, is_ordered))
    is_left_majority = 2 * left_count > known_count
    for item in range(len(items)):
        code = features.codes[feature, items[item]["row"]]
        bit = np.uint64(item & 63)
        is_minority = goes_left(code, split_code, is_ordered) != is_left_majority
        minority_set[item >> 6] |= np.uint64(is_minority & (code != MISSING_CODE)) << bit
        missing_set[item >> 6] |= np.uint64(code == MISSING_CODE) << bit
    return known_count == len(items)
