"""Branch-free traversal of small trees: every split is evaluated for a whole block of rows.

The cost is proportional to the number of splits, not to the depth, but one SIMD instruction handles
up to 64 rows. The input is the code columns of `quantization`.
"""

from typing import NamedTuple

import numpy as np

from askwood.jit.blocks import ROWS_PER_LOOKUP, add_table_entries, route_block_oblivious_unmasked
from askwood.jit.compiler import inline, kernel
from askwood.jit.simd import (
    ROWS_PER_BLOCK,
    route_block,
    route_block_oblivious,
    route_block_unmasked,
)
from askwood.model.trees import LEAF, Trees

MAX_NODES = 511  # per tree, so that a leaf index fits in a byte
MAX_TREES_PER_GROUP = 25  # so that their leaf indices and values fit in the L1 cache


class SimdTrees(NamedTuple):
    """Trees in the form that `route_block` takes. An oblivious tree has one split per depth."""

    split_start: np.ndarray  # (trees + 1,) offsets into the next two arrays
    code_offsets: np.ndarray  # (splits,) the start of each split's code column in the flat codes
    splits: np.ndarray  # uint8 (splits, 4)
    is_oblivious: np.ndarray  # (trees,)
    leaf_counts: np.ndarray  # (trees,)
    value_start: np.ndarray  # (trees + 1,) offsets into `value`
    value: np.ndarray  # for each tree, (width, leaves), with the leaves from left to right
    output: np.ndarray  # (trees,) as in `Trees`
    width: np.ndarray
    tree_order: np.ndarray  # of summation; trees that share an output keep their relative order
    # (groups + 1,) offsets into `tree_order`. The trees of a group have the same outputs, and their
    # values are added in one pass over the rows.
    group_start: np.ndarray
    has_categorical_splits: bool


def build_simd_trees(trees: Trees, conditions: np.ndarray, column_stride: int) -> SimdTrees:
    """Convert trees of at most `MAX_NODES` nodes, for code columns `column_stride` bytes apart."""
    max_split_count = len(conditions) // 2
    leaf_counts = (np.diff(trees.node_start) + 1) // 2
    value_start = np.concatenate(([0], np.cumsum(leaf_counts * trees.width)))
    has_unit_width = bool((trees.width == 1).all())
    tree_count = len(trees.output)
    tree_order = trees.output.argsort(kind="stable") if has_unit_width else np.arange(tree_count)
    result = SimdTrees(
        split_start=np.zeros(tree_count + 1, np.int64),
        code_offsets=np.empty(max_split_count, np.int64),
        splits=np.empty((max_split_count, 4), np.uint8),
        is_oblivious=np.empty(tree_count, np.bool_),
        leaf_counts=leaf_counts,
        value_start=value_start,
        value=np.empty(value_start[-1]),
        output=trees.output,
        width=trees.width,
        tree_order=tree_order,
        group_start=_find_group_starts(trees.output[tree_order], trees.width[tree_order]),
        has_categorical_splits=len(trees.sets) > 0,
    )
    _fill_simd_trees(trees, conditions, column_stride, np.empty((3, MAX_NODES), np.int64), result)
    return result


def _find_group_starts(outputs: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Return `SimdTrees.group_start`, given each tree's first output and width in that order."""
    is_start = np.arange(len(outputs) + 1) % MAX_TREES_PER_GROUP == 0
    is_start[1:-1] |= (outputs[1:] != outputs[:-1]) | (widths[1:] != widths[:-1])
    is_start[-1] = True
    return np.flatnonzero(is_start)


@inline
def _analyze_tree(trees: Trees, tree: int, conditions: np.ndarray, workspace: np.ndarray) -> bool:
    """Fill the three rows of `workspace` by node, and return whether the tree is oblivious."""
    leaf_counts = workspace[0]
    first_leaves = workspace[1]
    leftmost_nodes = workspace[2]  # the leftmost node at the same depth, while still oblivious
    root = trees.node_start[tree]
    node_count = trees.node_start[tree + 1] - root
    for node in range(node_count - 1, -1, -1):
        left = trees.left[root + node]
        is_leaf = trees.feature[root + node] == LEAF
        leaf_counts[node] = 1 if is_leaf else leaf_counts[left] + leaf_counts[left + 1]
    first_leaves[0] = leftmost_nodes[0] = 0
    is_oblivious = True
    for node in range(node_count):
        leftmost = root + leftmost_nodes[node]
        is_oblivious = is_oblivious and conditions[root + node] == conditions[leftmost]
        if trees.feature[root + node] != LEAF:
            left = trees.left[root + node]
            first_leaves[left] = first_leaves[node]
            first_leaves[left + 1] = first_leaves[node] + leaf_counts[left]
            leftmost_child = trees.left[leftmost] if is_oblivious else 0
            leftmost_nodes[left] = leftmost_nodes[left + 1] = leftmost_child
    return is_oblivious


@kernel
def _fill_simd_trees(
    trees: Trees, conditions: np.ndarray, column_stride: int, workspace: np.ndarray, out: SimdTrees
) -> None:
    leaf_counts = workspace[0]
    first_leaves = workspace[1]
    split = 0
    for tree in range(len(trees.output)):
        root = trees.node_start[tree]
        width = trees.width[tree]
        out.is_oblivious[tree] = _analyze_tree(trees, tree, conditions, workspace)
        for node in range(trees.node_start[tree + 1] - root):
            first_leaf = first_leaves[node]
            if trees.feature[root + node] == LEAF:
                for k in range(width):
                    value = trees.value[trees.value_start[tree] + node * width + k]
                    out.value[out.value_start[tree] + k * leaf_counts[0] + first_leaf] = value
            elif first_leaf == 0 or not out.is_oblivious[tree]:
                condition = conditions[root + node]
                out.code_offsets[split] = np.int64(condition >> 16) * column_stride
                out.splits[split, 0] = (condition >> 8) & 255
                out.splits[split, 1] = condition & 255
                out.splits[split, 2] = first_leaf
                out.splits[split, 3] = leaf_counts[trees.left[root + node]]
                split += 1
        out.split_start[tree + 1] = split


@inline
def _find_leaves(trees: SimdTrees, tree: int, codes: np.ndarray, leaves: np.ndarray) -> None:
    start, stop = trees.split_start[tree], trees.split_start[tree + 1]
    if trees.is_oblivious[tree] and not trees.has_categorical_splits:
        route_block_oblivious_unmasked(codes, trees.code_offsets, trees.splits, start, stop, leaves)
    elif trees.is_oblivious[tree]:
        route_block_oblivious(codes, trees.code_offsets, trees.splits, start, stop, leaves)
    elif trees.has_categorical_splits:
        route_block(codes, trees.code_offsets, trees.splits, start, stop, leaves)
    else:
        route_block_unmasked(codes, trees.code_offsets, trees.splits, start, stop, leaves)


@inline
def _add_group_scores(
    trees: SimdTrees,
    group: np.ndarray,
    codes: np.ndarray,
    leaves: np.ndarray,
    value_offsets: np.ndarray,
    scores: np.ndarray,
    row_count: int,
) -> None:
    """Add the trees in `group` to `scores`, (outputs, ROWS_PER_BLOCK).

    `leaves` and `value_offsets` are workspaces with a row per tree.
    """
    for i in range(len(group)):
        _find_leaves(trees, group[i], codes, leaves[i])
    for k in range(trees.width[group[0]]):
        for i in range(len(group)):
            value_offsets[i] = trees.value_start[group[i]] + k * trees.leaf_counts[group[i]]
        output_scores = scores[trees.output[group[0]] + k]
        for row in range(0, row_count, ROWS_PER_LOOKUP):
            add_table_entries(trees.value, value_offsets, leaves, len(group), row, output_scores)


@kernel
def add_simd_scores(trees: SimdTrees, codes: np.ndarray, out: np.ndarray) -> None:
    """Add every tree to `out`, of shape (rows, outputs).

    `codes` is flat, and each of its code columns is padded to a multiple of `ROWS_PER_BLOCK`.
    """
    leaves = np.empty((MAX_TREES_PER_GROUP, ROWS_PER_BLOCK), np.uint8)
    value_offsets = np.empty(MAX_TREES_PER_GROUP, np.int64)
    scores = np.zeros((out.shape[1], ROWS_PER_BLOCK))
    for start in range(0, len(out), ROWS_PER_BLOCK):
        block = out[start : start + ROWS_PER_BLOCK]
        for k in range(out.shape[1]):
            for row in range(len(block)):
                scores[k, row] = block[row, k]
        for index in range(len(trees.group_start) - 1):
            group = trees.tree_order[trees.group_start[index] : trees.group_start[index + 1]]
            _add_group_scores(
                trees, group, codes[start:], leaves, value_offsets, scores, len(block)
            )
        for k in range(out.shape[1]):
            for row in range(len(block)):
                block[row, k] = scores[k, row]
