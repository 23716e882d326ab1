"""Approximate nearest-neighbour search for near duplicates, by locality-sensitive hashing."""

from dataclasses import dataclass

import numpy as np

from askwood.model_selection.groups import Pairs

BLOCK_SIZE = 512  # rows whose pairwise distances are computed together
NEIGHBOR_COUNT = 24


def compute_squared_distances(queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    distances = queries @ (-2 * points.T)
    distances += np.square(points).sum(axis=1)
    distances += np.square(queries).sum(axis=1)[:, None]
    return np.maximum(distances, 1e-12, out=distances)


@dataclass(frozen=True, eq=False)
class NeighborLinks:
    edges: Pairs  # from each linked point to every neighbour before its gap
    nearest: np.ndarray  # rows: each linked point, its nearest neighbour, the first after the gap
    linked_fraction: float


def link_neighbors(
    points: np.ndarray, rng: np.random.Generator, max_blocks: int | None = None
) -> NeighborLinks:
    """Link each point to the neighbours that precede a gap in its sorted distances.

    Neighbours are searched within blocks of similar points, sorted by a random-hyperplane hash.
    """
    block_count = max(len(points) // BLOCK_SIZE, 1)
    sides = points @ rng.standard_normal((points.shape[1], block_count.bit_length() + 6))
    blocks = np.array_split(np.lexsort((sides > np.median(sides, axis=0)).T), block_count)
    blocks = blocks[:: -(-block_count // (max_blocks or block_count))]
    edges = []
    nearest = []
    for block in blocks:
        distances = compute_squared_distances(points[block], points[block])
        np.fill_diagonal(distances, np.inf)
        neighbors = np.argpartition(distances, NEIGHBOR_COUNT, axis=1)[:, :NEIGHBOR_COUNT]
        distances = np.take_along_axis(distances, neighbors, axis=1)
        neighbors = block[np.take_along_axis(neighbors, distances.argsort(axis=1), axis=1)]
        log_distances = np.log(np.sort(distances, axis=1)) / 2
        # In d dimensions, a gap of g in log distance has probability exp(-d * g) by chance.
        doubling = np.median(log_distances[:, -1] - log_distances[:, NEIGHBOR_COUNT // 2 - 1])
        min_gap = max(np.log(200) * doubling / np.log(2), np.log(2))
        is_gap = np.diff(log_distances, axis=1) > min_gap
        linked = np.flatnonzero(is_gap.any(axis=1))
        sizes = NEIGHBOR_COUNT - 1 - is_gap[linked, ::-1].argmax(axis=1)
        is_member = np.arange(NEIGHBOR_COUNT) < sizes[:, None]
        edges.append([block[linked].repeat(sizes), neighbors[linked][is_member]])
        nearest.append([block[linked], neighbors[linked, 0], neighbors[linked, sizes]])
    first, second = np.hstack(edges)
    triples = np.hstack(nearest)
    return NeighborLinks((first, second), triples, triples.shape[1] / sum(map(len, blocks)))
