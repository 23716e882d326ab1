"""Row sampling by the hash of the row index, which is independent of partitioning."""

import numpy as np

from askwood.jit.compiler import kernel
from askwood.jit.hashing import hash_counter

ROWS_PER_BLOCK = 1 << 20


@kernel
def compute_row_hashes(seed: int, start: int, stop: int) -> np.ndarray:
    """Return the uint64 hashes of the row indices `start` to `stop`."""
    hashes = np.empty(stop - start, np.uint64)
    key = hash_counter(seed, -1)
    for row in range(start, stop):
        hashes[row - start] = hash_counter(key, row)
    return hashes


def select_lowest_hash_rows(seed: int, row_count: int, sample_size: int) -> np.ndarray:
    """Return the indices of the `sample_size` rows with the lowest hashes, in order of hash."""
    rows = np.zeros(0, np.int64)
    hashes = np.zeros(0, np.uint64)
    max_hash = np.uint64(2**64 - 1)
    for start in range(0, row_count, ROWS_PER_BLOCK):
        block_hashes = compute_row_hashes(seed, start, min(start + ROWS_PER_BLOCK, row_count))
        candidates = np.flatnonzero(block_hashes <= max_hash)
        rows = np.append(rows, start + candidates)
        hashes = np.append(hashes, block_hashes[candidates])
        if len(rows) > sample_size:
            selected = np.argpartition(hashes, sample_size)[:sample_size]
            rows = rows[selected]
            hashes = hashes[selected]
            max_hash = hashes.max()
    return rows[hashes.argsort()]
