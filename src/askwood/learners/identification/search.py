"""Resumable depth-first branch and bound over sets of items, with an explicit stack."""

import functools
import math
from typing import Any

import numpy as np

from askwood.jit.compiler import inline, kernel
from askwood.jit.intrinsics import count_trailing_zeros
from askwood.learners.identification.expansion import NO_CANDIDATE, SearchStack, expand_frame
from askwood.learners.identification.memo import find_slot, hash_member, initialize_entry
from askwood.learners.identification.problem import SearchProblem, get_split_cost

FULL_WIDTH = 2**62  # the beam width of an exhaustive search, whose lower bounds are proofs
NOT_STARTED = -1  # the depth of a search before its first step
LARGE_SET_SIZE = 32  # from this size, the entropy bound is too loose to set a sibling's budget
IMPROVEMENT_RATIO = 1 - 1e-10  # a tree must be cheaper by this ratio to count as better


@functools.partial(kernel, _nrt=False)  # reference counting would add a fifth to the time
def advance_search(
    problem: SearchProblem,
    stack: SearchStack,
    memo: np.ndarray,
    budget: float,
    beam_width: int,
    depth: int,
    work_left: int,
    free_slots: int,
) -> tuple[int, int, int, float, float]:
    """Resume at frame `depth`, trying at most `beam_width` candidates per set.

    A frame finishes with a tree cheaper than its budget, or with a lower bound that excludes one.
    The root is frame 1, so a depth of 0 means that the search is done. It pauses when `work_left`
    or `free_slots` runs out. Returns those three counters, then the root's lower and upper bounds.
    """
    if depth == NOT_STARTED:
        depth = 1
        _push_root(problem, stack, budget)
    while depth > 0 and work_left > 0 and free_slots > 0:
        frame = stack.frames[depth]
        entry = memo[find_slot(memo, frame["key"], frame["check"])]
        if not entry["key"]:
            initialize_entry(entry, frame["key"], frame["check"])
            free_slots -= 1
        if not frame["is_expanded"]:
            entry["lower"] = max(entry["lower"], expand_frame(problem, stack, depth))
            frame["is_expanded"] = True
            work_left -= 8 + frame["stop"] - frame["start"]
            if frame["stop"] == frame["start"]:
                entry["upper"] = 0.0
        if _process_frame(problem, stack, memo, depth, entry, beam_width):
            depth += 1
        else:
            depth -= 1
    root = memo[find_slot(memo, stack.frames[1]["key"], stack.frames[1]["check"])]
    return depth, work_left, free_slots, root["lower"], root["upper"] if root["key"] else math.inf


@inline
def _push_root(problem: SearchProblem, stack: SearchStack, budget: float) -> None:
    """Initialize frame 1, and a sentinel frame 0 from which it inherits the primary splits."""
    sentinel = stack.frames[0]
    sentinel["start"], sentinel["stop"] = 0, problem.primary_split_count
    sentinel["uses_deferred"] = False
    for split in range(problem.primary_split_count):
        stack.candidates[split]["split"] = split
    key = check = np.uint64(0)
    for item in range(len(problem.items)):
        weight = problem.items[item]["weight"]
        stack.item_sets[1, item >> 6] |= np.uint64(1) << np.uint64(item & 63)
        stack.weights[1, item] = weight
        member_key, member_check = hash_member(problem.items[item]["row"], weight)
        key += member_key
        check += member_check
    _initialize_frame(stack.frames[1], key, check, budget)


@inline
def _initialize_frame(frame: Any, key: np.uint64, check: np.uint64, budget: float) -> None:
    frame["key"], frame["check"] = key, check
    frame["budget"] = budget
    frame["min_lower"] = math.inf
    frame["current"] = NO_CANDIDATE
    frame["tried_count"] = 0
    frame["is_expanded"] = False


@inline
def _get_lower_bound(entry: Any, beam_width: int) -> float:
    return entry["lower"] if beam_width == FULL_WIDTH else max(entry["lower"], entry["beam_lower"])


@inline
def _raise_lower_bound(entry: Any, bound: float, beam_width: int) -> None:
    entry["beam_lower"] = max(entry["beam_lower"], bound)
    if beam_width == FULL_WIDTH:
        entry["lower"] = max(entry["lower"], bound)


@inline
def _process_frame(
    problem: SearchProblem,
    stack: SearchStack,
    memo: np.ndarray,
    depth: int,
    entry: Any,
    beam_width: int,
) -> bool:
    """Process candidates until a child is pushed (True) or the frame is finished (False)."""
    frame = stack.frames[depth]
    while True:
        limit = min(frame["budget"], entry["upper"])
        # For the worst case, any tree within the budget is as good as the best one.
        if problem.is_worst_case and entry["upper"] < frame["budget"] * IMPROVEMENT_RATIO:
            return False
        if _get_lower_bound(entry, beam_width) >= limit * IMPROVEMENT_RATIO:
            return False
        if frame["current"] == NO_CANDIDATE:
            frame["current"] = _select_candidate(problem, stack, frame, limit, beam_width)
        if frame["current"] == NO_CANDIDATE:
            _raise_lower_bound(entry, min(frame["min_lower"], entry["upper"]), beam_width)
            return False
        if _process_candidate(problem, stack, memo, depth, entry, beam_width):
            return True


@inline
def _process_candidate(
    problem: SearchProblem,
    stack: SearchStack,
    memo: np.ndarray,
    depth: int,
    entry: Any,
    beam_width: int,
) -> bool:
    """Push an unresolved child of the current candidate (True), or record its result (False)."""
    frame = stack.frames[depth]
    offset = 2 * frame["current"]
    split = stack.candidates[frame["current"]]["split"]
    split_cost = get_split_cost(problem, split) * frame["weight"]
    minority, majority = stack.children[offset], stack.children[offset + 1]
    is_memoized = (
        _refresh_bounds(memo, minority, beam_width),
        _refresh_bounds(memo, majority, beam_width),
    )
    upper = _combine_costs(problem, split_cost, minority["upper"], majority["upper"])
    if upper < entry["upper"] * IMPROVEMENT_RATIO:
        entry["upper"] = upper
        entry["split"] = split
        return False
    limit = min(frame["budget"], entry["upper"])
    lower = _combine_costs(problem, split_cost, minority["lower"], majority["lower"])
    if lower < limit * IMPROVEMENT_RATIO:
        # For the average, the smaller child is first: it is quick, and tightens the other's budget.
        first = np.int64((minority["size"] > majority["size"]) != problem.is_worst_case)
        second = 1 - first
        if not is_memoized[second] and stack.children[offset + second]["size"] >= LARGE_SET_SIZE:
            _push_child(problem, stack, depth, split, second, 0.0)  # expands it, for its bound
            return True
        for step in range(2):
            side = first ^ step
            child = stack.children[offset + side]
            budget = limit - split_cost if problem.is_worst_case else limit - lower + child["lower"]
            is_solved = problem.is_worst_case and child["upper"] < budget * IMPROVEMENT_RATIO
            if not is_solved and child["lower"] < min(child["upper"], budget) * IMPROVEMENT_RATIO:
                _push_child(problem, stack, depth, split, side, budget)
                return True
        lower = limit  # the sum and its terms disagree only by rounding
    frame["min_lower"] = min(frame["min_lower"], lower)
    frame["current"] = NO_CANDIDATE
    return False


@inline
def _combine_costs(problem: SearchProblem, split_cost: float, first: float, second: float) -> float:
    return split_cost + (max(first, second) if problem.is_worst_case else first + second)


@inline
def _refresh_bounds(memo: np.ndarray, child: Any, beam_width: int) -> bool:
    """Update a child's bounds from the memo, and return whether it is there or is a singleton."""
    if child["size"] == 1:
        child["lower"] = child["upper"] = 0.0
        return True
    entry = memo[find_slot(memo, child["key"], child["check"])]
    child["upper"] = entry["upper"] if entry["key"] else math.inf
    child["lower"] = min(max(child["lower"], _get_lower_bound(entry, beam_width)), child["upper"])
    return entry["key"] != 0


@inline
def _select_candidate(
    problem: SearchProblem, stack: SearchStack, frame: Any, limit: float, beam_width: int
) -> int:
    """Return the untried candidate with the highest score, pruning those that reach `limit`."""
    best = NO_CANDIDATE
    for index in range(frame["start"], frame["stop"]):
        candidate = stack.candidates[index]
        if candidate["is_tried"]:
            continue
        split_cost = get_split_cost(problem, candidate["split"]) * frame["weight"]
        minority, majority = stack.children[2 * index], stack.children[2 * index + 1]
        lower = _combine_costs(problem, split_cost, minority["lower"], majority["lower"])
        if lower >= limit * IMPROVEMENT_RATIO:
            frame["min_lower"] = min(frame["min_lower"], lower)
            candidate["is_tried"] = True
        elif best == NO_CANDIDATE or candidate["score"] > stack.candidates[best]["score"]:
            best = index
    if best == NO_CANDIDATE or frame["tried_count"] == beam_width:
        return NO_CANDIDATE
    stack.candidates[best]["is_tried"] = True
    frame["tried_count"] += 1
    return best


@inline
def _push_child(
    problem: SearchProblem, stack: SearchStack, depth: int, split: int, side: int, budget: float
) -> None:
    """Initialize frame `depth + 1` as the minority (`side` 0) or majority (1) child of `split`."""
    child = stack.children[2 * stack.frames[depth]["current"] + side]
    _initialize_frame(stack.frames[depth + 1], child["key"], child["check"], budget)
    for word in range(stack.item_sets.shape[1]):
        minority_bits = problem.minority_sets[split, word]
        missing_bits = problem.missing_sets[split, word]
        child_bits = minority_bits | missing_bits if side == 0 else ~minority_bits
        bits = stack.item_sets[depth, word] & child_bits
        stack.item_sets[depth + 1, word] = bits
        while bits:
            bit = count_trailing_zeros(bits)
            bits &= bits - np.uint64(1)
            is_missing = (missing_bits >> np.uint64(bit)) & np.uint64(1) != 0
            fraction = problem.missing_fraction if is_missing else 1.0
            item = 64 * word + bit
            stack.weights[depth + 1, item] = stack.weights[depth, item] * fraction
