"""Expansion of one search frame: its candidate splits, and a lower bound on its cost."""

import math
from typing import Any, NamedTuple

import numpy as np

from askwood.jit.compiler import inline
from askwood.jit.intrinsics import count_trailing_zeros, popcount
from askwood.learners.identification.bounds import (
    bound_heavy_path_cost,
    bound_heavy_path_depth,
    compute_huffman_cost,
    insert_sorted,
)
from askwood.learners.identification.memo import hash_member
from askwood.learners.identification.problem import SearchProblem, get_split_cost


def _make_record_type(**fields: Any) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


class MemberSums(NamedTuple):
    """Sums over a subset of a frame's members.

    Over the whole frame, `xlogx` is the sum of g * log2(g) over its group weights g. Over a subset
    it is at least the subset's own sum, because the function is convex.
    """

    key: np.uint64
    check: np.uint64
    weight: float
    xlogx: float
    size: int


NO_CANDIDATE = -1
MEMBER = _make_record_type(key="u8", check="u8", weight="f8", xlogx="f8")
# A split that eliminates an item on both sides. `capacity` is the weight of its lighter child.
CANDIDATE = _make_record_type(split="i8", score="f8", capacity="f8", is_tried="?")
CHILD = _make_record_type(key="u8", check="u8", lower="f8", upper="f8", size="i8")
FRAME = _make_record_type(
    key="u8",
    check="u8",
    budget="f8",  # only cheaper trees are of interest
    min_lower="f8",  # the minimum lower bound of the finished candidates
    weight="f8",
    start="i8",  # the frame's candidates are `SearchStack.candidates[start:stop]`
    stop="i8",
    current="i8",  # the candidate being searched, or NO_CANDIDATE
    tried_count="i8",
    uses_deferred="?",  # whether the candidates are on deferred features
    is_expanded="?",
)


class SearchStack(NamedTuple):
    """The state of a resumable depth-first search. Each frame is a set of items."""

    frames: np.ndarray  # FRAME (frames,)
    item_sets: np.ndarray  # uint64 (frames, words)
    weights: np.ndarray  # (frames, items), valid only for a frame's own items
    candidates: np.ndarray  # CANDIDATE (frames * splits,)
    children: np.ndarray  # CHILD: candidate k's minority child at 2k, and its other at 2k + 1
    # Workspaces of the frame being expanded.
    members: np.ndarray  # MEMBER (items,), cached until an item's weight changes
    item_indices: np.ndarray  # (items,)
    group_weights: np.ndarray  # (items,), ascending
    huffman_queue: np.ndarray  # (items,)
    negated_capacities: np.ndarray  # (splits,), ascending
    buckets: np.ndarray  # a hash table of candidate indices, to find duplicate partitions


def make_search_stack(problem: SearchProblem) -> SearchStack:
    item_count = len(problem.items)
    split_count = len(problem.splits)
    frame_count = min(item_count, split_count) + 3
    return SearchStack(
        frames=np.empty(frame_count, FRAME),
        item_sets=np.zeros((frame_count, problem.minority_sets.shape[1]), np.uint64),
        weights=np.empty((frame_count, item_count)),
        candidates=np.empty(frame_count * split_count, CANDIDATE),
        children=np.empty(2 * frame_count * split_count, CHILD),
        members=np.zeros(item_count, MEMBER),
        item_indices=np.empty(item_count, int),
        group_weights=np.empty(item_count),
        huffman_queue=np.empty(item_count),
        negated_capacities=np.empty(split_count),
        buckets=np.empty(8 * split_count + 32, int),
    )


@inline
def expand_frame(problem: SearchProblem, stack: SearchStack, depth: int) -> float:
    """List the candidates of frame `depth`, and return a lower bound on its cost."""
    frame = stack.frames[depth]
    total, group_count, excess_entropy = _summarize_frame(problem, stack, depth)
    frame["weight"] = 1.0 if problem.is_worst_case else total.weight
    _list_candidates(problem, stack, depth, total)
    if frame["stop"] == frame["start"]:
        return 0.0
    # Descendants may use deferred splits that are not among this frame's candidates.
    deferred_start = problem.primary_split_count
    unlisted_count = 0 if frame["uses_deferred"] else len(problem.splits) - deferred_start
    min_cost = math.inf
    for index in range(frame["start"], frame["stop"]):
        min_cost = min(min_cost, get_split_cost(problem, stack.candidates[index]["split"]))
    for split in range(deferred_start, deferred_start + unlisted_count):
        min_cost = min(min_cost, get_split_cost(problem, split))
    for index in range(2 * frame["start"], 2 * frame["stop"]):
        child = stack.children[index]
        child["lower"] = _round_bound(problem, child["lower"] * min_cost)
    if problem.is_worst_case:
        bound = np.ceil(math.log2(group_count))
        if unlisted_count == 0:
            count = _sort_capacities(stack, frame)
            bound = max(bound, bound_heavy_path_depth(stack.negated_capacities, count, group_count))
    else:
        bound = compute_huffman_cost(stack.group_weights, group_count, stack.huffman_queue)
        xlogx = total.xlogx - excess_entropy
        if excess_entropy != 0:
            bound = max(bound, _compute_xlogx(total.weight) - xlogx)
        if unlisted_count == 0 and group_count > 4:
            count = _sort_capacities(stack, frame)
            path_cost = bound_heavy_path_cost(
                stack.negated_capacities, count, total.weight, stack.group_weights[group_count - 1]
            )
            bound = max(bound, path_cost - xlogx)
    return _round_bound(problem, bound * min_cost)


@inline
def _round_bound(problem: SearchProblem, bound: float) -> float:
    bound = max(bound, 0.0)
    return np.ceil(bound * (1 - 1e-9) - 1e-9) if problem.has_integer_costs else bound


@inline
def _sort_capacities(stack: SearchStack, frame: Any) -> int:
    for index in range(frame["start"], frame["stop"]):
        capacity = stack.candidates[index]["capacity"]
        insert_sorted(stack.negated_capacities, index - frame["start"], -capacity)
    return frame["stop"] - frame["start"]


@inline
def _make_empty_sums() -> MemberSums:
    return MemberSums(np.uint64(0), np.uint64(0), 0.0, 0.0, 0)


@inline
def _add_member(sums: MemberSums, member: Any) -> MemberSums:
    return MemberSums(
        sums.key + member["key"],
        sums.check + member["check"],
        sums.weight + member["weight"],
        sums.xlogx + member["xlogx"],
        sums.size + 1,
    )


@inline
def _compute_xlogx(weight: float) -> float:
    return weight * math.log2(weight) if weight > 0 else 0.0


@inline
def _summarize_frame(
    problem: SearchProblem, stack: SearchStack, depth: int
) -> tuple[MemberSums, int, float]:
    """Fill `group_weights`, and return the frame's sums, group count and excess entropy."""
    item_count = _list_members(problem, stack, depth)
    indices = stack.item_indices
    total = _make_empty_sums()
    group_count = 0
    excess_entropy = 0.0
    while total.size < item_count:  # one component per iteration
        start, stop = total.size, total.size + 1
        first = problem.items[indices[start]]
        while stop < item_count and problem.items[indices[stop]]["component"] == first["component"]:
            stop += 1
        if stop == start + 1 and first["is_representative"]:
            insert_sorted(stack.group_weights, group_count, stack.members[indices[start]]["weight"])
            group_count += 1
        else:
            group_count, excess = _add_groups(problem, stack, indices[start:stop], group_count)
            excess_entropy += excess
        for index in range(start, stop):
            total = _add_member(total, stack.members[indices[index]])
    return total, group_count, excess_entropy


@inline
def _list_members(problem: SearchProblem, stack: SearchStack, depth: int) -> int:
    """Fill `item_indices`, refresh those items' `members`, and return their count."""
    item_count = 0
    for word in range(stack.item_sets.shape[1]):
        bits = stack.item_sets[depth, word]
        while bits:
            item = 64 * word + count_trailing_zeros(bits)
            bits &= bits - np.uint64(1)
            stack.item_indices[item_count] = item
            item_count += 1
            member = stack.members[item]
            weight = stack.weights[depth, item]
            if member["weight"] != weight:
                member["key"], member["check"] = hash_member(problem.items[item]["row"], weight)
                member["weight"] = weight
                member["xlogx"] = _compute_xlogx(weight)
    return item_count


@inline
def _add_groups(
    problem: SearchProblem, stack: SearchStack, component: np.ndarray, group_count: int
) -> tuple[int, float]:
    """Insert one component's group weights. Return the new group count and its excess entropy.

    The groups put all items that are not representatives in one leaf. But an item adjacent to k
    representatives reaches at least k leaves, and its weight is halved at each fork, for an entropy
    of at least 2 - 4 / 2**k. Entropy is concave, so the component's leaves have at least that of
    the representatives plus that of each other item. The excess is over the groups' entropy.
    """
    representative_weight = 0.0
    max_weight = 0.0
    other_weight = 0.0
    representative_mask = np.uint64(0)
    for index in range(len(component)):
        item = problem.items[component[index]]
        weight = stack.members[component[index]]["weight"]
        if item["is_representative"]:
            if representative_weight != 0:
                insert_sorted(stack.group_weights, group_count, min(weight, max_weight))
                group_count += 1
            representative_weight += weight
            max_weight = max(max_weight, weight)
            representative_mask |= item["neighbor_mask"]
        else:
            other_weight += weight
    insert_sorted(stack.group_weights, group_count, max_weight + other_weight)
    group_count += 1
    if other_weight == 0:
        return group_count, 0.0
    other_xlogx = _compute_xlogx(max_weight + other_weight) - _compute_xlogx(max_weight)
    fork_entropy = 0.0
    for index in range(len(component)):
        item = problem.items[component[index]]
        member = stack.members[component[index]]
        if not item["is_representative"]:
            member["xlogx"] = member["weight"] * (other_xlogx / other_weight)
            leaf_count = min(max(popcount(item["neighbor_mask"] & representative_mask), 1), 32)
            fork_entropy += member["weight"] * (2 - 4 / (1 << leaf_count))
    excess = fork_entropy + _compute_xlogx(representative_weight) + other_xlogx
    return group_count, max(excess - _compute_xlogx(representative_weight + other_weight), 0.0)


@inline
def _list_candidates(
    problem: SearchProblem, stack: SearchStack, depth: int, total: MemberSums
) -> None:
    """Filter the parent's candidates or, if none separates the frame, the deferred splits."""
    frame = stack.frames[depth]
    parent = stack.frames[depth - 1]
    frame["start"] = frame["stop"] = parent["stop"]
    frame["uses_deferred"] = parent["uses_deferred"]
    start, stop = parent["start"], parent["stop"]
    is_inherited = True
    while True:
        bucket_mask = 31
        while bucket_mask < 4 * (stop - start):
            bucket_mask = 2 * bucket_mask + 1
        for bucket in range(bucket_mask + 1):
            stack.buckets[bucket] = NO_CANDIDATE
        for index in range(start, stop):
            split = stack.candidates[index]["split"] if is_inherited else index
            if _is_separating(problem, stack, depth, split):
                _add_candidate(problem, stack, depth, total, split, bucket_mask)
        if frame["stop"] > frame["start"] or frame["uses_deferred"]:
            return
        start, stop = problem.primary_split_count, len(problem.splits)
        is_inherited = False
        frame["uses_deferred"] = True


@inline
def _is_separating(problem: SearchProblem, stack: SearchStack, depth: int, split: int) -> bool:
    """Whether both sides of `split` hold an item of the frame whose value is known."""
    minority_bits = majority_bits = np.uint64(0)
    for word in range(stack.item_sets.shape[1]):
        known_bits = stack.item_sets[depth, word] & ~problem.missing_sets[split, word]
        minority_bits |= known_bits & problem.minority_sets[split, word]
        majority_bits |= known_bits & ~problem.minority_sets[split, word]
    return (minority_bits != 0) & (majority_bits != 0)


@inline
def _sum_partition(
    problem: SearchProblem, stack: SearchStack, depth: int, split: int
) -> tuple[MemberSums, MemberSums, Any]:
    """Sum the minority and the missing members, and hash the latter at their weight in a child."""
    minority = _make_empty_sums()
    missing = _make_empty_sums()
    copied_key = copied_check = np.uint64(0)
    for word in range(stack.item_sets.shape[1]):
        bits = stack.item_sets[depth, word] & problem.minority_sets[split, word]
        while bits:
            minority = _add_member(minority, stack.members[64 * word + count_trailing_zeros(bits)])
            bits &= bits - np.uint64(1)
        bits = stack.item_sets[depth, word] & problem.missing_sets[split, word]
        while bits:
            item = 64 * word + count_trailing_zeros(bits)
            bits &= bits - np.uint64(1)
            missing = _add_member(missing, stack.members[item])
            weight = stack.members[item]["weight"] * problem.missing_fraction
            key, check = hash_member(problem.items[item]["row"], weight)
            copied_key += key
            copied_check += check
    return minority, missing, (copied_key, copied_check)


@inline
def _add_candidate(
    problem: SearchProblem,
    stack: SearchStack,
    depth: int,
    total: MemberSums,
    split: int,
    bucket_mask: int,
) -> None:
    """Add `split` to the frame's candidates, unless one as cheap has the same two children."""
    minority, missing, (copied_key, copied_check) = _sum_partition(problem, stack, depth, split)
    frame = stack.frames[depth]
    index = frame["stop"]
    first, second = stack.children[2 * index], stack.children[2 * index + 1]
    first["key"] = minority.key + copied_key
    first["check"] = minority.check + copied_check
    first["size"] = minority.size + missing.size
    second["key"] = total.key - minority.key - missing.key + copied_key
    second["check"] = total.check - minority.check - missing.check + copied_check
    second["size"] = total.size - minority.size

    bucket = np.int64(min(first["key"], second["key"]) & np.uint64(bucket_mask))
    duplicate = stack.buckets[bucket]
    while duplicate != NO_CANDIDATE and not _has_same_children(stack.children, duplicate, index):
        bucket = (bucket + 1) & bucket_mask
        duplicate = stack.buckets[bucket]
    cost = get_split_cost(problem, split)
    if duplicate == NO_CANDIDATE:
        stack.buckets[bucket] = index
        frame["stop"] += 1
    elif cost < get_split_cost(problem, stack.candidates[duplicate]["split"]):
        index = duplicate
        stack.children[2 * index], stack.children[2 * index + 1] = first, second
    else:
        return

    majority_weight = max(total.weight - minority.weight - missing.weight, 0.0)
    majority_xlogx = total.xlogx - minority.xlogx - missing.xlogx
    copied_weight = missing.weight * problem.missing_fraction
    copied_xlogx = missing.xlogx * problem.missing_fraction
    eliminated_weight = min(minority.weight, majority_weight)
    candidate = stack.candidates[index]
    candidate["split"] = split
    candidate["is_tried"] = False
    candidate["score"] = eliminated_weight / cost
    candidate["capacity"] = eliminated_weight + copied_weight
    stack.children[2 * index]["lower"] = _compute_entropy_bound(
        problem, minority.weight + copied_weight, minority.xlogx + copied_xlogx
    )
    stack.children[2 * index + 1]["lower"] = _compute_entropy_bound(
        problem, majority_weight + copied_weight, majority_xlogx + copied_xlogx
    )


@inline
def _has_same_children(children: np.ndarray, candidate: int, other_candidate: int) -> bool:
    """Whether two candidates have the same pair of children, in either order."""
    swap = np.int64(children[2 * candidate]["key"] != children[2 * other_candidate]["key"])
    is_same = True
    for side in range(2):
        child = children[2 * candidate + side]
        other_child = children[2 * other_candidate + (side ^ swap)]
        is_same &= child["key"] == other_child["key"] and child["check"] == other_child["check"]
    return is_same


@inline
def _compute_entropy_bound(problem: SearchProblem, weight: float, xlogx: float) -> float:
    """Return a cheap lower bound for a child at unit cost: the entropy of its groups."""
    entropy = _compute_xlogx(weight) - xlogx
    return np.ceil(entropy / weight - 1e-9) if problem.is_worst_case else entropy
