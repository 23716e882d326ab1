"""Direct traversal of `Trees` on unquantized values: valid for any model, and needs no setup.

Kernels that take `start` and `stop` process those rows of `X`, and write the same rows of `out`.
"""

import numpy as np

from askwood.data.matrix import StridedMatrix, get_element
from askwood.jit.compiler import inline, kernel
from askwood.model.prediction.routing import SetIndex, compute_left_fraction, goes_left
from askwood.model.trees import LEAF, Trees

ROWS_PER_BLOCK = 64


@inline
def add_tree_values(
    values: np.ndarray, leaves: np.ndarray, output: int, width: int, out: np.ndarray
) -> None:
    """Add one tree's `values`, flat (nodes, width), at `leaves[row]` to `out[row, output:]`."""
    first_output = np.uint64(output)
    value_count = np.uint64(width)
    if width == 1:
        for row in range(len(out)):
            out[row, first_output] += values[leaves[row]]
        return
    for row in range(len(out)):
        for k in range(value_count):
            out[row, first_output + k] += values[leaves[row] * value_count + k]


@inline
def _find_block_leaves(
    trees: Trees,
    index: SetIndex,
    tree: int,
    X: StridedMatrix,
    first_row: int,
    nodes: np.ndarray,
    active_rows: np.ndarray,
) -> None:
    """Fill `nodes` with the leaves of the rows from `first_row`. `active_rows` is a workspace.

    The rows are interleaved, one depth at a time, to hide memory latency.
    """
    root = np.uint64(trees.node_start[tree])
    for row in range(len(nodes)):
        nodes[row] = 0
        active_rows[row] = row
    active_count = np.uint64(len(nodes) if trees.feature[root] != LEAF else 0)
    while active_count:
        remaining_count = np.uint64(0)
        for k in range(active_count):
            row = active_rows[k]
            node = root + nodes[row]
            value = get_element(X, first_row + row, trees.feature[node])
            is_left = goes_left(trees, index, node, value)
            nodes[row] = trees.left[node] + 1 - np.int64(is_left)
            active_rows[remaining_count] = row
            remaining_count += np.uint64(trees.feature[root + nodes[row]] != LEAF)
        active_count = remaining_count


@kernel
def find_leaves(
    trees: Trees, index: SetIndex, X: StridedMatrix, start: int, stop: int, out: np.ndarray
) -> None:
    """Write each row's leaf, relative to its tree's root, to `out`, of shape (rows, trees)."""
    leaves = np.empty(ROWS_PER_BLOCK, np.uint32)
    workspace = np.empty(ROWS_PER_BLOCK, np.uint32)
    for tree in range(len(trees.output)):
        for first_row in range(start, stop, ROWS_PER_BLOCK):
            row_count = min(ROWS_PER_BLOCK, stop - first_row)
            _find_block_leaves(trees, index, tree, X, first_row, leaves[:row_count], workspace)
            for row in range(row_count):
                out[first_row + row, tree] = leaves[row]


@kernel
def add_leaf_values(
    trees: Trees, index: SetIndex, X: StridedMatrix, start: int, stop: int, out: np.ndarray
) -> None:
    """Add each tree's leaf values, in tree order, to `out`, of shape (rows, outputs)."""
    leaves = np.empty(ROWS_PER_BLOCK, np.uint32)
    workspace = np.empty(ROWS_PER_BLOCK, np.uint32)
    for tree in range(len(trees.output)):
        values = trees.value[trees.value_start[tree] :]
        for first_row in range(start, stop, ROWS_PER_BLOCK):
            block = out[first_row : min(first_row + ROWS_PER_BLOCK, stop)]
            _find_block_leaves(trees, index, tree, X, first_row, leaves[: len(block)], workspace)
            add_tree_values(values, leaves, trees.output[tree], trees.width[tree], block)


@kernel
def add_blended_values(
    trees: Trees, index: SetIndex, X: StridedMatrix, start: int, stop: int, out: np.ndarray
) -> None:
    """As `add_leaf_values`, but a missing value follows both children, by their training weight."""
    for tree in range(len(trees.output)):
        root = trees.node_start[tree]
        stack_nodes = np.empty(trees.node_start[tree + 1] - root, np.int64)
        stack_weights = np.empty(len(stack_nodes))
        for row in range(start, stop):
            stack_nodes[0] = root
            stack_weights[0] = 1.0
            stack_size = 1
            while stack_size:
                stack_size -= 1
                node = stack_nodes[stack_size]
                weight = stack_weights[stack_size]
                while trees.feature[node] != LEAF:
                    value = get_element(X, row, trees.feature[node])
                    left = root + trees.left[node]
                    if value != value:
                        left_fraction = compute_left_fraction(trees, left)
                        stack_nodes[stack_size] = left + 1
                        stack_weights[stack_size] = weight * (1 - left_fraction)
                        stack_size += 1
                        node = left
                        weight *= left_fraction
                    else:
                        node = left + 1 - np.int64(goes_left(trees, index, node, value))
                offset = trees.value_start[tree] + (node - root) * trees.width[tree]
                for k in range(trees.width[tree]):
                    out[row, trees.output[tree] + k] += weight * trees.value[offset + k]


@kernel
def score_single_row(trees: Trees, index: SetIndex, base: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Return the (1, outputs) scores of the one row of `X`, interleaving trees instead of rows."""
    tree_count = len(trees.output)
    out = np.empty((1, len(base)))
    workspace = np.empty((2, tree_count), np.uint64)
    nodes = workspace[0]
    active_trees = workspace[1]
    active_count = np.uint64(0)
    for tree in range(tree_count):
        nodes[tree] = trees.node_start[tree]
        active_trees[active_count] = tree
        active_count += np.uint64(trees.feature[nodes[tree]] != LEAF)
    while active_count:
        remaining_count = np.uint64(0)
        for k in range(active_count):
            tree = active_trees[k]
            node = nodes[tree]
            is_left = goes_left(trees, index, node, X[0, np.uint64(trees.feature[node])])
            nodes[tree] = trees.node_start[tree] + trees.left[node] + 1 - np.int64(is_left)
            active_trees[remaining_count] = tree
            remaining_count += np.uint64(trees.feature[nodes[tree]] != LEAF)
        active_count = remaining_count
    for k in range(len(base)):
        out[0, k] = base[k]
    for tree in range(tree_count):
        leaf = np.int64(nodes[tree]) - trees.node_start[tree]
        width = trees.width[tree]
        for k in range(width):
            value = trees.value[np.uint64(trees.value_start[tree] + leaf * width + k)]
            out[0, np.uint64(trees.output[tree] + k)] += value
    return out


@kernel
def compute_node_depths(trees: Trees) -> np.ndarray:
    """Return the depth of every node, where a root has depth 0."""
    depths = np.zeros(len(trees.feature), np.int32)
    for tree in range(len(trees.output)):
        root = trees.node_start[tree]
        for node in range(root, trees.node_start[tree + 1]):
            if trees.feature[node] != LEAF:
                left = root + trees.left[node]
                depths[left] = depths[left + 1] = depths[node] + 1
    return depths
