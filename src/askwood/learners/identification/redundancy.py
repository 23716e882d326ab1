"""Redundant columns: those whose removal leaves every separable pair of items separable."""

from typing import NamedTuple

import numpy as np

from askwood.jit.compiler import inline, kernel
from askwood.jit.hashing import hash_counter
from askwood.learners.identification.items import ItemTable
from askwood.learners.identification.tree import MISSING_CODE
from askwood.utils.threads import check_cancelled

MAX_PAIRS = 200_000_000  # pairwise comparisons in total, which missing values make necessary


class PairLimitError(Exception):
    pass


class Redundancy(NamedTuple):
    droppable: list[str]  # the columns of which any one can be removed
    minimal: list[str]  # a sufficient set of columns, none of which can be removed


def find_redundant_columns(items: ItemTable) -> Redundancy | None:
    """Return None if the answer needs more than `MAX_PAIRS` comparisons."""
    features = items.features
    order = features.search_order
    sources = np.array([feature.source for feature in items.schema.features])[order]
    checker = _SeparationChecker(features.codes[order], sources)
    # Deferred and costly columns are removed first, so the minimal set is cheap to ask about.
    removal_order = np.lexsort((features.costs[order], features.is_deferred[order]))[::-1]
    candidates = list(dict.fromkeys(sources[removal_order].tolist()))
    try:
        droppable = checker.find_removable(candidates, is_cumulative=False)
        minimal = set(candidates) - set(checker.find_removable(droppable, is_cumulative=True))
    except PairLimitError:
        return None
    names = {source: items.schema.columns[source].name for source in sources.tolist()}
    return Redundancy(
        droppable=[name for source, name in names.items() if source in droppable],
        minimal=[name for source, name in names.items() if source in minimal],
    )


def _find_distinct_items(codes: np.ndarray) -> np.ndarray:
    """Return the first index of each distinct column of `codes`, of shape (features, items)."""
    rows = np.ascontiguousarray(codes.T).view(f"V{codes.itemsize * len(codes)}").ravel()
    return np.unique(rows, return_index=True)[1]


class _SeparationChecker:
    """Tests subsets of the features. `sources` holds each feature's source column."""

    def __init__(self, codes: np.ndarray, sources: np.ndarray) -> None:
        self.codes = codes.take(_find_distinct_items(codes), axis=1)
        self.rows = np.ascontiguousarray(self.codes.T)
        self.sources = sources
        self.has_no_missing = (codes != MISSING_CODE).all(axis=1)
        # Items with different hashes differ in a retained feature that has no missing values.
        self.hashes = np.zeros(len(self.rows), np.uint64)
        self.is_hashed = np.zeros(len(codes), bool)
        self.pairs_left = MAX_PAIRS

    def find_removable(self, candidates: list[int], is_cumulative: bool) -> list[int]:
        """Return the columns that can be removed singly or, if `is_cumulative`, all together.

        This is group testing by bisection: a wholly removable batch takes only one test.
        """
        removable: list[int] = []
        batches = [candidates]
        while batches:
            batch = batches.pop()
            removed = batch + removable if is_cumulative else batch
            if not self._loses_separation(~np.isin(self.sources, removed)):
                removable += batch
            elif len(batch) > 1:
                middle = len(batch) // 2
                batches += [batch[middle:], batch[:middle]]
        return removable

    def _loses_separation(self, is_retained: np.ndarray) -> bool:
        check_cancelled()
        is_hashed = is_retained & self.has_no_missing
        for feature in np.flatnonzero(is_hashed != self.is_hashed):
            _toggle_feature_hash(self.codes[feature], feature, self.hashes)
        self.is_hashed = is_hashed
        has_merged_pair, self.pairs_left = _find_merged_pair(
            self.rows,
            self.hashes,
            self.hashes.argsort(),
            np.flatnonzero(is_retained),
            np.flatnonzero(~is_retained),
            self.pairs_left,
        )
        if self.pairs_left < 0:
            raise PairLimitError
        return bool(has_merged_pair)


@kernel
def _toggle_feature_hash(codes: np.ndarray, feature: int, hashes: np.ndarray) -> None:
    """Add one feature's `codes` (items,) to `hashes` (items,), or remove them, by XOR."""
    salt = hash_counter(feature, 0)
    for item in range(len(codes)):
        hashes[item] ^= hash_counter(salt, codes[item])


@kernel
def _find_merged_pair(
    rows: np.ndarray,
    hashes: np.ndarray,
    order: np.ndarray,
    retained: np.ndarray,
    removed: np.ndarray,
    pairs_left: int,
) -> tuple[bool, int]:
    """Return whether only `removed` features separate some pair, and the remaining pair budget.

    `rows` has shape (items, features), and `order` sorts `hashes`.
    """
    for first in range(len(order)):
        second = first + 1
        while second < len(order) and hashes[order[second]] == hashes[order[first]]:
            row, other = rows[order[first]], rows[order[second]]
            if not _is_separable(row, other, retained) and _is_separable(row, other, removed):
                return True, pairs_left
            second += 1
        pairs_left -= second - first - 1
        if pairs_left < 0:
            break
    return False, pairs_left


@inline
def _is_separable(row: np.ndarray, other: np.ndarray, features: np.ndarray) -> bool:
    for feature in features:
        code, other_code = row[feature], other[feature]
        if code != other_code and code != MISSING_CODE and other_code != MISSING_CODE:
            return True
    return False
