"""The integral of `tree_shap` for a single row, in linear passes over each tree's arrays.

With only one row, a depth-first traversal would cost far more than the arithmetic.
"""

from typing import NamedTuple

import numpy as np

from askwood.inspection.tree_shap import Quadrature
from askwood.jit.arrays import int64, uint64
from askwood.jit.compiler import inline, kernel
from askwood.model.prediction.routing import SetIndex, compute_left_fraction, goes_left
from askwood.model.trees import LEAF, Trees

# The rows of the workspace, which holds for each node the terms of the branch into it. In the
# notation of `tree_shap` they are z, o, g(t), 1 / g(t), (o - z) / g(t), the product of every
# column's g(t), and value * product summed over the leaves below.
WORKSPACE_FIELD_COUNT = 7
ZERO_FRACTION, ONE_FRACTION, FACTOR, INVERSE, RATIO, PRODUCT, TOTAL = range(WORKSPACE_FIELD_COUNT)
# The columns of `SplitTable.splits`. PREVIOUS is the node into which the nearest branch above on
# the same column leads, or else the root.
NODE, LEFT_CHILD, PREVIOUS, COLUMN = range(4)


class SplitTable(NamedTuple):
    """Every split, parents first. Node indices are relative to their tree's root."""

    start: np.ndarray  # (trees + 1,): offsets into `splits`
    splits: np.ndarray  # (splits, 4)


def build_split_table(trees: Trees, source_columns: np.ndarray) -> SplitTable:
    nodes = np.flatnonzero(trees.feature != LEAF)
    roots = np.repeat(trees.node_start[:-1], np.diff(trees.node_start))[nodes]
    left_children = trees.left[nodes]
    columns = source_columns[trees.feature]
    parents = np.arange(len(columns))
    parents[roots + left_children] = parents[roots + left_children + 1] = nodes
    previous = nodes.copy()
    unresolved = np.arange(len(nodes))
    while len(unresolved):
        ancestors = previous[unresolved]
        is_other_column = columns[parents[ancestors]] != columns[nodes[unresolved]]
        unresolved = unresolved[(ancestors > roots[unresolved]) & is_other_column]
        previous[unresolved] = parents[previous[unresolved]]
    splits = np.column_stack((nodes - roots, left_children, previous - roots, columns[nodes]))
    return SplitTable(np.searchsorted(nodes, trees.node_start), splits.astype(np.uint32))


@kernel
def add_row_shap(
    trees: Trees,
    set_index: SetIndex,
    table: SplitTable,
    tree_indices: np.ndarray,
    row: np.ndarray,
    blend: bool,
    quadrature: Quadrature,
    workspace: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the SHAP values of the trees in `tree_indices` to `out` (columns, outputs).

    `row` has shape (features,). `workspace` has shape (WORKSPACE_FIELD_COUNT, nodes of the largest
    tree), and must start filled with ones.
    """
    for tree in tree_indices:
        root = trees.node_start[tree]
        width = trees.width[tree]
        splits = table.splits[table.start[tree] : table.start[tree + 1]]
        _compute_fractions(trees, set_index, root, splits, row, blend, workspace)
        for point in range(len(quadrature.points)):
            _compute_products(splits, quadrature.points[point], workspace)
            weight = quadrature.weights[point]
            for k in range(width):
                values = trees.value[trees.value_start[tree] + k :]
                for node in range(uint64(2 * len(splits) + 1)):
                    value = values[node * uint64(width)]
                    workspace[TOTAL, node] = weight * workspace[PRODUCT, node] * value
                _add_contributions(splits, workspace, out[:, trees.output[tree] + k])


@inline
def _compute_fractions(
    trees: Trees,
    set_index: SetIndex,
    root: int,
    splits: np.ndarray,
    row: np.ndarray,
    blend: bool,
    workspace: np.ndarray,
) -> None:
    """A blended missing value follows each side by its training fraction, and so has no effect."""
    for split in range(len(splits)):
        node = uint64(root + splits[split, NODE])
        left = uint64(splits[split, LEFT_CHILD])
        right = left + uint64(1)
        previous = splits[split, PREVIOUS]
        value = row[uint64(trees.feature[node])]
        training_fraction = compute_left_fraction(trees, root + splits[split, LEFT_CHILD])
        if blend and value != value:
            row_fraction = training_fraction
        else:
            row_fraction = float(int64(goes_left(trees, set_index, node, value)))
        zero_fraction = workspace[ZERO_FRACTION, previous]
        one_fraction = workspace[ONE_FRACTION, previous]
        workspace[ZERO_FRACTION, left] = zero_fraction * training_fraction
        workspace[ZERO_FRACTION, right] = zero_fraction * (1 - training_fraction)
        workspace[ONE_FRACTION, left] = one_fraction * row_fraction
        workspace[ONE_FRACTION, right] = one_fraction * (1 - row_fraction)


@inline
def _compute_products(splits: np.ndarray, t: float, workspace: np.ndarray) -> None:
    for node in range(uint64(2 * len(splits) + 1)):
        zero_fraction = workspace[ZERO_FRACTION, node]
        difference = workspace[ONE_FRACTION, node] - zero_fraction
        factor = zero_fraction + difference * t
        inverse = 1 / max(factor, 1e-300)  # where g(t) is 0, so is every product below
        workspace[FACTOR, node] = factor
        workspace[INVERSE, node] = inverse
        workspace[RATIO, node] = difference * inverse
    for split in range(len(splits)):
        left = uint64(splits[split, LEFT_CHILD])
        right = left + uint64(1)
        parent_product = workspace[PRODUCT, splits[split, NODE]]
        other_columns_product = parent_product * workspace[INVERSE, splits[split, PREVIOUS]]
        workspace[PRODUCT, left] = other_columns_product * workspace[FACTOR, left]
        workspace[PRODUCT, right] = other_columns_product * workspace[FACTOR, right]


@inline
def _add_contributions(splits: np.ndarray, workspace: np.ndarray, out: np.ndarray) -> None:
    """Sum the totals from the leaves up, and add each split's contribution to `out` (columns,)."""
    for index in range(len(splits) - 1, -1, -1):
        split = uint64(index)
        left = uint64(splits[split, LEFT_CHILD])
        right = left + uint64(1)
        previous_ratio = workspace[RATIO, splits[split, PREVIOUS]]
        left_term = workspace[TOTAL, left] * (workspace[RATIO, left] - previous_ratio)
        right_term = workspace[TOTAL, right] * (workspace[RATIO, right] - previous_ratio)
        out[splits[split, COLUMN]] += left_term + right_term
        workspace[TOTAL, splits[split, NODE]] = workspace[TOTAL, left] + workspace[TOTAL, right]
