"""The candidate splits of the search, each as a prefix of an ordering of the rows.

A feature has several orderings if it has missing values or categories. An entry is one row in one
ordering, packed into an int64 as (rank, class, row), so that sorting orders by rank, then class.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.rank_encoding import rank_column
from askwood.jit.compiler import kernel
from askwood.utils.limits import check_limit
from askwood.utils.threads import check_cancelled

ROW_BITS = 26
CLASS_BITS = 11
RANK_SHIFT = ROW_BITS + CLASS_BITS
ROW_MASK = (1 << ROW_BITS) - 1
CLASS_MASK = (1 << CLASS_BITS) - 1

MAX_ENTRIES = 50_000_000
MAX_EXHAUSTIVE_CATEGORIES = 7  # counting the missing value as a category
MAX_CLASS_ORDERINGS = 5


class Orderings(NamedTuple):
    """Ordering i is `entries[starts[i] : starts[i + 1]]`, sorted. A split sends a prefix left.

    Ordering 0 lists every row and has no splits. The others omit the rows of their last rank, which
    no split sends left; for a binary feature that is most of the rows.
    """

    entries: np.ndarray  # int64
    starts: np.ndarray  # uint32 (orderings + 1,)
    feature: np.ndarray  # (orderings,)
    split_counts: np.ndarray  # (orderings,)

    def get_left_rows(self, ordering: int, rank: int) -> np.ndarray:
        """Return the rows whose rank in `ordering` is at most `rank`."""
        entries = self.entries[self.starts[ordering] : self.starts[ordering + 1]]
        return entries[: np.searchsorted(entries, (rank + 1) << RANK_SHIFT)] & ROW_MASK


def make_orderings(data: Dataset) -> Orderings:
    """List the distinct orderings of every feature, and enforce MAX_ENTRIES."""
    row_keys = np.arange(len(data))  # entries without a rank
    if data.target.classes:
        row_keys |= data.y.astype(np.int64) << ROW_BITS
    feature_by_ordering = {np.sort(row_keys).tobytes(): -1}
    entry_count = len(row_keys)
    split_counts = [0]
    for feature in data.schema.search_order:
        check_cancelled()
        values, ranks = rank_column(data.X[:, feature])
        if data.schema.category_counts[feature]:
            orderings = _iterate_categorical_orderings(ranks, row_keys, data)
        else:
            orderings = _iterate_numeric_orderings(ranks, len(values), row_keys)
        for ordering in orderings:
            if len(ordering) and (key := ordering.tobytes()) not in feature_by_ordering:
                feature_by_ordering[key] = feature
                entry_count += len(ordering)
                split_counts.append((ordering[-1] >> RANK_SHIFT) + 1)
        hint = "Use fewer rows or columns, or a greedy tree."
        check_limit("cells to search for an optimal tree", entry_count, MAX_ENTRIES, hint)
    lengths = [len(key) // row_keys.itemsize for key in feature_by_ordering]
    return Orderings(
        entries=np.frombuffer(bytearray().join(feature_by_ordering), np.int64),
        starts=np.cumsum([0, *lengths], dtype=np.uint32),
        feature=np.array(list(feature_by_ordering.values())),
        split_counts=np.array(split_counts),
    )


def _sort_entries(ranks: np.ndarray, row_keys: np.ndarray) -> np.ndarray:
    """Build an ordering from dense `ranks`, in the direction that needs fewer entries."""
    last_rank = ranks.max()
    first_count = np.count_nonzero(ranks == 0)
    last_count = np.count_nonzero(ranks == last_rank)
    if (first_count, ranks[0]) > (last_count, last_rank - ranks[0]):
        ranks = last_rank - ranks
    return np.sort(ranks << RANK_SHIFT | row_keys)[: len(ranks) - max(first_count, last_count)]


def _iterate_numeric_orderings(
    ranks: np.ndarray, missing_rank: int, row_keys: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the ordering with missing values last and, if there are any, with them first."""
    yield _sort_entries(ranks, row_keys)
    if ranks.max() == missing_rank:
        yield _sort_entries((ranks + 1) % (missing_rank + 1), row_keys)


def _iterate_categorical_orderings(
    categories: np.ndarray, row_keys: np.ndarray, data: Dataset
) -> Iterator[np.ndarray]:
    """Cover every subset of a few categories, or else one-vs-rest and target-ordered splits."""

    def sort_by_score(scores: np.ndarray) -> np.ndarray:
        return _sort_entries(np.unique(scores, return_inverse=True)[1][categories], row_keys)

    category_count = int(categories.max()) + 1
    if category_count <= MAX_EXHAUSTIVE_CATEGORIES:
        for chain in _list_subset_chains(category_count - 1):
            exclusion_counts = [
                sum(category not in subset for subset in chain)
                for category in range(category_count)
            ]
            yield sort_by_score(np.array(exclusion_counts))
        return
    keys_by_category = np.sort(categories << RANK_SHIFT | row_keys) & ((1 << RANK_SHIFT) - 1)
    yield from np.split(keys_by_category, np.cumsum(np.bincount(categories))[:-1])
    weight = np.ones(len(data)) if data.weight is None else data.weight
    for y in _list_ordering_targets(data, weight):
        yield sort_by_score(np.bincount(categories, weight * y) / np.bincount(categories, weight))


def _list_ordering_targets(data: Dataset, weight: np.ndarray) -> list[np.ndarray]:
    """Return the target or, for three or more classes, an indicator of each of the heaviest."""
    if len(data.target.classes) <= 2:
        return [data.y]
    heaviest = np.argsort(-np.bincount(data.y, weight), kind="stable")[:MAX_CLASS_ORDERINGS]
    return [data.y == label for label in heaviest]


def _list_subset_chains(size: int) -> list[list[set[int]]]:
    """Return a symmetric chain decomposition: all subsets, in the fewest nested sequences."""
    chains: list[list[set[int]]] = [[set()]]
    for element in range(size):
        longer = [[*chain, chain[-1] | {element}] for chain in chains]
        shorter = [[subset | {element} for subset in chain[:-1]] for chain in chains]
        chains = longer + [chain for chain in shorter if chain]
    return chains


@kernel
def filter_orderings(
    entries: np.ndarray,
    starts: np.ndarray,
    left_masks: np.ndarray,
    side: int,
    child_entries: np.ndarray,
    child_starts: np.ndarray,
) -> None:
    """Copy the entries of the left (`side` 0) or right (1) child, emptying constant orderings.

    `left_masks` is (rows,), 1 for the left child and 0 for the right. `child_entries` needs one
    element of padding.
    """
    count = child_starts[0] = np.uint64(0)
    for ordering in range(len(starts) - 1):
        first = count
        for i in range(np.uint64(starts[ordering]), np.uint64(starts[ordering + 1])):
            entry = child_entries[count] = entries[i]
            count += np.uint64(left_masks[entry & ROW_MASK] ^ side)
        if ordering > 0 and count - first == child_starts[1]:  # it lists every row of the child
            last = count - np.uint64(1)
            if child_entries[first] >> RANK_SHIFT == child_entries[last] >> RANK_SHIFT:
                count = first
        child_starts[ordering + 1] = count
