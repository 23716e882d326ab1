"""Interleaved traversal of large trees whose nodes are packed into one 64-bit word each.

The cost is proportional to the depth. A block of rows descends together, which overlaps their cache
misses. The input is the code columns of `quantization`.
"""

from typing import NamedTuple

import numpy as np

from askwood.jit.arrays import uint64
from askwood.jit.compiler import inline, kernel
from askwood.jit.intrinsics import prefetch
from askwood.model.prediction.traversal import add_tree_values
from askwood.model.trees import LEAF, Trees

ROWS_PER_BLOCK = 512
IMPURE_LEAF = -1


class PackedNodes(NamedTuple):
    # uint64 (nodes,): `left << 32 | condition`. A leaf is its own left child, and its condition
    # sends every row left.
    words: np.ndarray
    # A pure leaf has one nonzero value, so it updates one output. Both arrays are by node, or empty
    # if every tree has width 1.
    pure_output: np.ndarray  # or IMPURE_LEAF
    pure_value: np.ndarray


def pack_nodes(trees: Trees, conditions: np.ndarray) -> PackedNodes:
    pure_length = len(conditions) if trees.width.max() > 1 else 0
    packed = PackedNodes(
        words=np.empty(len(conditions), np.uint64),
        pure_output=np.empty(pure_length, np.int32),
        pure_value=np.empty(pure_length),
    )
    _fill_packed_nodes(trees, conditions, packed)
    return packed


@kernel
def _fill_packed_nodes(trees: Trees, conditions: np.ndarray, out: PackedNodes) -> None:
    for tree in range(len(trees.output)):
        root = trees.node_start[tree]
        width = trees.width[tree]
        for node in range(root, trees.node_start[tree + 1]):
            is_leaf = trees.feature[node] == LEAF
            left = node - root if is_leaf else trees.left[node]
            out.words[node] = uint64(left) << uint64(32) | uint64(conditions[node])
            if is_leaf and width > 1:
                values = trees.value[trees.value_start[tree] + (node - root) * width :]
                nonzero_count = 0
                last_nonzero = 0
                for k in range(width):
                    if values[k] != 0:
                        nonzero_count += 1
                        last_nonzero = k
                is_pure = nonzero_count == 1
                out.pure_output[node] = (
                    trees.output[tree] + last_nonzero if is_pure else IMPURE_LEAF
                )
                out.pure_value[node] = values[last_nonzero]


@inline
def _select_child(word: np.uint64, codes: np.ndarray, row: np.uint64) -> np.uint64:
    masked_code = np.uint8(codes[np.uint16(word >> uint64(16)), row] & np.uint8(word >> uint64(8)))
    return (word >> uint64(32)) + uint64(masked_code > np.uint8(word))


@inline
def _find_leaves(
    words: np.ndarray, codes: np.ndarray, active_count: int, workspace: np.ndarray, out: np.ndarray
) -> None:
    """Set `out[row]` to the leaf, for `active_count` (row, node) columns of `workspace`."""
    rows = workspace[0]
    nodes = workspace[1]
    while active_count:
        for _ in range(3):  # rows that reached a leaf are removed only at every fourth depth
            for k in range(active_count):
                nodes[k] = _select_child(words[nodes[k]], codes, uint64(rows[k]))
        remaining_count = uint64(0)
        for k in range(active_count):
            row = rows[k]
            node = nodes[k]
            word = words[node]
            child = _select_child(word, codes, uint64(row))
            rows[remaining_count] = row
            nodes[remaining_count] = child
            out[row] = node
            remaining_count += uint64(word >> uint64(32) != node)
        active_count = int(np.int64(remaining_count))


@inline
def _add_leaf_values(
    trees: Trees, packed: PackedNodes, tree: int, leaves: np.ndarray, out: np.ndarray
) -> None:
    values = trees.value[trees.value_start[tree] :]
    root = uint64(trees.node_start[tree])
    first_output = trees.output[tree]
    width = trees.width[tree]
    if width == 1:
        return add_tree_values(values, leaves, first_output, width, out)
    for row in range(len(out)):
        output = packed.pure_output[root + leaves[row]]
        if output == IMPURE_LEAF:
            add_tree_values(values, leaves[row:], first_output, width, out[row : row + 1])
        else:
            out[row, uint64(output)] += packed.pure_value[root + leaves[row]]


@kernel
def add_packed_scores(
    trees: Trees, packed: PackedNodes, codes: np.ndarray, out: np.ndarray
) -> None:
    """Add every tree to `out`, of shape (rows, outputs). `codes` is (code columns, >= rows).

    The outer loop is over trees, so that each stays in the cache while all rows traverse it.
    """
    workspace = np.empty((2, ROWS_PER_BLOCK), np.uint32)
    leaves = np.empty(len(out), np.uint32)
    for tree in range(len(trees.output)):
        words = packed.words[trees.node_start[tree] : trees.node_start[tree + 1]]
        for node in range(0, min(len(words), 32 * len(out)), 8):  # eight words per cache line
            prefetch(words, node)
        for start in range(0, len(out), ROWS_PER_BLOCK):
            row_count = min(ROWS_PER_BLOCK, len(out) - start)
            for k in range(row_count):
                workspace[0, k] = start + k
                workspace[1, k] = 0
            _find_leaves(words, codes, row_count, workspace, leaves)
        _add_leaf_values(trees, packed, tree, leaves, out)
