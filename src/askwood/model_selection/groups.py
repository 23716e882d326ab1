"""Group codes: an integer per row, equal for the rows that must stay on one side of a split."""

from collections.abc import Iterable, Sequence

import numpy as np

MIN_GROUPS = 10
MAX_GROUP_FRACTION = 0.2  # of the rows, in one group

type Pairs = tuple[np.ndarray, np.ndarray]  # the row indices of the first and second members


def encode_groups(values: np.ndarray) -> np.ndarray:
    """Return the dense rank of each value. NaN values share the last rank."""
    if (
        values.dtype.kind == "i"
        and len(values)
        and 0 <= values.min() <= values.max() < 8 * len(values)
    ):
        return (np.cumsum(np.bincount(values) > 0) - 1)[values]  # linear time
    return np.unique(values, return_inverse=True)[1].astype(np.int64)


def count_groups(groups: np.ndarray) -> int:
    return int(groups.max()) + 1


def is_splittable(groups: np.ndarray, min_groups: int = MIN_GROUPS) -> bool:
    """Whether there are enough groups, none of them dominant, to fill balanced folds."""
    sizes = np.bincount(groups)
    max_fraction = max(MAX_GROUP_FRACTION, 2 / min_groups)
    return len(sizes) >= min_groups and int(sizes.max()) <= max_fraction * len(groups)


def has_small_groups(groups: np.ndarray) -> bool:
    """Whether a typical row's group is small, as subjects are, compared with the table."""
    sizes = np.bincount(groups)
    return bool(sizes @ sizes / len(groups) <= 2.5 * len(groups) ** 0.5)


def merge_groups(groupings: Sequence[np.ndarray]) -> np.ndarray:
    """Return the finest groups that keep every group of every grouping whole."""
    return find_components([pair_rows(groups) for groups in groupings], len(groupings[0]))


def pair_rows(groups: np.ndarray, rows: np.ndarray | None = None) -> Pairs:
    """Chain the rows of each group, in the order of `rows`."""
    rows = np.arange(len(groups)) if rows is None else rows
    keys = groups[rows].astype(np.min_scalar_type(groups.max()))  # narrow keys are radix sorted
    rows = rows[np.argsort(keys, kind="stable")]
    is_same_group = groups[rows[1:]] == groups[rows[:-1]]
    return rows[:-1][is_same_group], rows[1:][is_same_group]


def find_components(edges: Sequence[Pairs], row_count: int) -> np.ndarray:
    """Return each row's connected component in the graph of `edges`."""
    # Imported here because SciPy is slow to load and most tables have nothing to join.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first, second = (np.concatenate(ends) for ends in zip(*edges, strict=True))
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(row_count, row_count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def hash_values(values: np.ndarray, salt: int) -> np.ndarray:
    """Return a 64-bit hash of each number. All NaN values hash alike, as do 0 and -0."""
    bits = np.where(np.isnan(values), np.nan, values + 0.0).astype(np.float64).view(np.uint64)
    bits = bits + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(multiplier)
    return bits ^ (bits >> np.uint64(31))


def hash_rows(columns: Iterable[np.ndarray], row_count: int) -> np.ndarray:
    """Return the sum over `columns` of `hash_values`, salted by the column's index."""
    hashes = np.zeros(row_count, np.uint64)
    for index, column in enumerate(columns):
        hashes += hash_values(column, index)
    return hashes
