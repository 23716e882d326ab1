"""The state of one thread's search, and its cache of lower bounds.

The search is a stack of frames. Level 0 is the node being solved, level 1 one of its children.
"""

from typing import NamedTuple

import numpy as np

from askwood.jit.arrays import allocate_aligned
from askwood.jit.compiler import inline
from askwood.jit.simd import LANE_COUNT

LEFT, RIGHT = range(2)
# The next step of a frame.
INITIALIZE, SELECT, DESCEND, DONE = range(4)

# A tree is encoded as split ids in preorder, padded to a complete tree. A split id is
# `rank << 32 | ordering`, or one of these. BEST_STUMP stands for a whole subtree of depth up to 1.
NO_SPLIT = 0
BEST_STUMP = -1

# Lower bounds ignore the leaf size limits. Only then does a set of rows cost at least as much as
# each of its subsets.
FRAME_DTYPE = np.dtype(
    [
        ("stage", np.int64),
        ("depth", np.int64),
        ("min_child_rows", np.int64),  # splits with a smaller child are not listed
        ("upper_bound", np.float64),  # only trees that cost less are accepted
        ("cost", np.float64),  # of the best tree found, or infinity
        ("prior_bound", np.float64),  # a known lower bound; a tree that meets it ends the search
        ("lower_bound", np.float64),  # on every tree evaluated or pruned so far
        ("queue_head", np.int64),  # the ring buffer of intervals
        ("queue_tail", np.int64),
        ("next_probe", np.int64),
        ("probe_count", np.int64),
        # The progress of the current probe.
        ("side", np.int64),  # the child to solve next
        ("solved_count", np.int64),  # of children
        ("solved_cost", np.float64),
        ("cache_keys", np.int64, (2, 2)),  # by child
    ]
)
# A candidate split sends the entries of its ordering before `end` left. `prefix_loss` is the sum of
# their `max_loss`.
CANDIDATE_DTYPE = np.dtype([("end", np.int64), ("prefix_loss", np.float64)])
# A probe is a candidate selected for solving. Its children are solved up to `slack` beyond the
# upper bound, which yields lower bounds high enough to prune its neighbors.
PROBE_DTYPE = np.dtype(
    [
        ("ordering", np.int64),
        ("end", np.int64),
        ("prefix_loss", np.float64),
        ("slack", np.float64),
        ("lower_bound", np.float64, 2),  # by child
    ]
)
# Two sentinel probes bound every ordering. START_PROBE sends no rows left. It is solved like any
# other, which prunes the splits whose left child is too small to make a difference.
END_PROBE, START_PROBE, FIRST_PROBE = range(3)
# The unsolved candidates `start:stop` of an ordering, between the probes `before` and `after`.
INTERVAL_DTYPE = np.dtype(
    [(name, np.uint32) for name in ("ordering", "start", "stop", "before", "after")]
)
CACHE_DTYPE = np.dtype([("key", np.int64, 2), ("lower_bound", np.float64)])
# The rows of `Workspace.accumulators`; `depth_two` names them.
RESULT_ACCUMULATORS = 10
ACCUMULATORS_PER_CLASS = 6


class Workspace(NamedTuple):
    # The first axis of these is the level.
    frames: np.ndarray
    entries: np.ndarray  # with `starts`, the orderings of the node's rows
    starts: np.ndarray
    candidates: np.ndarray
    probes: np.ndarray
    intervals: np.ndarray
    best_tree: np.ndarray
    probe_tree: np.ndarray  # the tree of the current probe
    # These belong to the deepest active level.
    level: np.ndarray  # (1,)
    left_masks: np.ndarray  # uint32 (rows,): a bit for each lane whose probe sends the row left
    runs: np.ndarray
    run_starts: np.ndarray
    accumulators: np.ndarray  # (accumulators, lanes), with the dtype of `Problem.weight`
    child_costs: np.ndarray  # (2, lanes)
    # Threads only read the shared cache, so no result depends on their relative speed.
    shared_cache: np.ndarray
    local_cache: np.ndarray


def make_workspace(
    starts: np.ndarray,
    split_count: int,
    depth: int,
    weight: np.ndarray,
    class_count: int,
    shared_cache: np.ndarray,
    local_cache_size: int,
) -> Workspace:
    """Allocate for the worst case. Pages that the search never touches use no memory."""
    level_count = max(depth - 1, 1)
    entry_count = int(starts[-1]) + 1
    accumulator_count = RESULT_ACCUMULATORS + ACCUMULATORS_PER_CLASS * class_count
    return Workspace(
        frames=np.zeros(level_count, FRAME_DTYPE),
        entries=np.empty((level_count, entry_count), np.int64),
        starts=np.empty((level_count, len(starts)), np.uint32),
        candidates=np.empty((level_count, split_count + 1), CANDIDATE_DTYPE),
        probes=np.empty((level_count, split_count + FIRST_PROBE + 1), PROBE_DTYPE),
        intervals=np.empty((level_count, split_count + 1), INTERVAL_DTYPE),
        best_tree=np.zeros((level_count, 2**depth), np.int64),
        probe_tree=np.zeros((level_count, 2**depth), np.int64),
        level=np.zeros(1, np.int64),
        left_masks=np.zeros(len(weight), np.uint32),
        runs=np.empty(entry_count, np.int64),
        run_starts=np.empty(len(starts), np.uint32),
        accumulators=allocate_aligned((accumulator_count, LANE_COUNT), weight.dtype),
        child_costs=np.empty((2, LANE_COUNT)),
        shared_cache=shared_cache,
        local_cache=np.zeros(local_cache_size, CACHE_DTYPE),
    )


# The caches are direct-mapped: a key has one possible index, and evicts whatever is there.


@inline
def get_cached_bound(cache: np.ndarray, key: np.ndarray) -> float:
    """Return the lower bound stored under `key`, int64 (2,), or 0."""
    record = cache[key[0] % len(cache)]
    return record.lower_bound if record.key[0] == key[0] and record.key[1] == key[1] else 0.0


@inline
def set_cached_bound(cache: np.ndarray, key: np.ndarray, lower_bound: float) -> None:
    record = cache[key[0] % len(cache)]
    record.key[0], record.key[1] = key[0], key[1]
    record.lower_bound = lower_bound


def drain_cache(cache: np.ndarray) -> np.ndarray:
    """Empty `cache`, and return its records."""
    used = np.flatnonzero(cache["lower_bound"])
    records = cache[used]
    cache["lower_bound"][used] = 0.0
    return records


def update_cache(cache: np.ndarray, records: np.ndarray) -> None:
    cache[records["key"][:, 0] % len(cache)] = records
