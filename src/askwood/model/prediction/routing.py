"""The decision rule at a node, shared by every kernel that traverses a tree."""

from typing import NamedTuple

import numpy as np

from askwood.jit.compiler import inline, kernel
from askwood.jit.hashing import hash_counter
from askwood.model.trees import MISSING_SPLIT, THRESHOLD_SPLIT, Trees

EMPTY_SLOT = -1


class SetIndex(NamedTuple):
    """Constant-time membership tests for `Trees.sets`, in space proportional to `Trees.members`.

    Sets with the same start in `Trees.members` are prefixes of one category ordering.
    """

    masks: np.ndarray  # uint64 (sets,): one bit for each of the categories 0 to 63
    # An open-addressing hash table for higher categories, with a length that is a power of two.
    keys: np.ndarray  # `ordering_start << 24 | category`, or EMPTY_SLOT
    positions: np.ndarray  # of that category in `Trees.members`


def build_set_index(trees: Trees) -> SetIndex:
    if not len(trees.sets):
        return SetIndex(np.zeros(0, np.uint64), np.full(1, EMPTY_SLOT), np.zeros(1, np.int64))
    set_order = np.lexsort((trees.sets[:, 1], trees.sets[:, 0]))
    slot_count = 1 << int(2 * np.count_nonzero(trees.members >= 64)).bit_length()
    index = SetIndex(
        masks=np.zeros(len(set_order), np.uint64),
        keys=np.full(slot_count, EMPTY_SLOT),
        positions=np.zeros(slot_count, np.int64),
    )
    _fill_set_index(trees.sets, trees.members, set_order, index)
    return index


@inline
def _find_slot(keys: np.ndarray, ordering_start: int, category: int) -> tuple[int, int]:
    """Return the key of `category`, and the slot that holds it or else the empty slot for it."""
    key = (ordering_start << 24) | category
    slot = np.int64(hash_counter(key, 0) & np.uint64(len(keys) - 1))
    while keys[slot] != key and keys[slot] != EMPTY_SLOT:
        slot = (slot + 1) & (len(keys) - 1)
    return key, int(slot)


@kernel
def _fill_set_index(
    sets: np.ndarray, members: np.ndarray, set_order: np.ndarray, index: SetIndex
) -> None:
    """Fill `index`, given the `set_order` that sorts `sets` by start and then by stop."""
    ordering_start = -1
    position = 0
    mask = np.uint64(0)
    for set_id in set_order:
        start, stop = sets[set_id, 0], sets[set_id, 1]
        if start != ordering_start:
            ordering_start = position = start
            mask = np.uint64(0)
        while position < stop:
            category = members[position]
            if category < 64:
                mask |= np.uint64(1) << np.uint64(category)
            else:
                key, slot = _find_slot(index.keys, start, category)
                if index.keys[slot] == EMPTY_SLOT:
                    index.keys[slot] = key
                    index.positions[slot] = position
            position += 1
        index.masks[set_id] = mask


@inline
def goes_left(trees: Trees, index: SetIndex, node: int, value: float) -> bool:
    """Return whether `value` goes to the left child of `node`, an index across all trees."""
    if value != value:
        return trees.missing_go_left[node]
    if trees.split_type[node] == THRESHOLD_SPLIT:
        return value <= trees.threshold[node]
    if trees.split_type[node] == MISSING_SPLIT:
        return False
    set_id = int(trees.threshold[node])
    category = int(value)
    if category < 64:
        return bool((index.masks[set_id] >> np.uint64(category)) & np.uint64(1))
    key, slot = _find_slot(index.keys, trees.sets[set_id, 0], category)
    return index.keys[slot] == key and index.positions[slot] < trees.sets[set_id, 1]


@inline
def compute_left_fraction(trees: Trees, left_child: int) -> float:
    """Return the fraction of the parent's training weight in `left_child`, or 0.5 if that is 0."""
    total = trees.weight[left_child] + trees.weight[left_child + 1]
    return trees.weight[left_child] / total if total > 0 else 0.5
