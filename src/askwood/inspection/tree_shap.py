"""Path-dependent TreeSHAP by Gauss-Legendre quadrature, for a block of rows.

On the path to a leaf, a column's zero fraction `z` is the fraction of the training weight that its
splits keep. Its one fraction `o` is 1 if the row satisfies all of those splits, and otherwise 0.
With `g(t) = z (1 - t) + o t`, the leaf contributes to the column the integral over t from 0 to 1 of
`value * (o - z) / g(t) * (the product of every column's g(t))`. That is a polynomial, which the
quadrature integrates exactly, with no cancellation at any depth.

Products are built while descending a tree and summed while ascending, so a node's cost does not
depend on its depth. Each split contributes only its change to its column's `(o - z) / g(t)`, which
handles repeated splits on one column. The interaction of two columns is half the same integral with
both columns' `(o - z) / g(t)`, so it is a sum over pairs of splits on one path. Indices are
unsigned, which avoids Numba's check for a negative index.
"""

import functools
from typing import NamedTuple

import numpy as np

from askwood.jit.arrays import int64, uint64
from askwood.jit.compiler import inline, kernel
from askwood.model.prediction.routing import SetIndex, compute_left_fraction, goes_left
from askwood.model.trees import LEAF, Trees

# The side of a split that a row takes.
RIGHT, LEFT, BOTH = 0, 1, 2
# A row's state with respect to a branch's column: it diverged at an earlier branch, diverges at
# this one, or still follows the path. A blended missing value is weighted like an unknown column,
# which is equivalent to having diverged.
DIVERGED, DIVERGES, FOLLOWS = 0, 1, 2


class Quadrature(NamedTuple):
    """A Gauss-Legendre rule on [0, 1]. Each array has shape (points,)."""

    points: np.ndarray
    weights: np.ndarray
    diverged_ratio: np.ndarray  # (o - z) / g(t) where o is 0, which does not depend on z


@functools.cache
def compute_quadrature(point_count: int) -> Quadrature:
    points, weights = np.polynomial.legendre.leggauss(point_count)
    return Quadrature((points + 1) / 2, weights / 2, 2 / (points - 1))


class Path(NamedTuple):
    """The traversal stack. Index 0 is the root, and index d is the branch into depth d."""

    node: np.ndarray  # (depths,)
    column: np.ndarray  # (depths,)
    previous_depth: np.ndarray  # (depths,): of the nearest branch above on the same column, or 0
    column_depth: np.ndarray  # (columns,): of the column's deepest branch, or 0
    zero_fraction: np.ndarray  # (depths,)
    inverse: np.ndarray  # (depths, points): 1 / g(t) for a row that follows the path
    side: np.ndarray  # (depths, rows): RIGHT, LEFT or BOTH
    state: np.ndarray  # (depths, rows): DIVERGED, DIVERGES or FOLLOWS
    product: np.ndarray  # (depths, points, rows): of every column's g(t)
    total: np.ndarray  # (depths, width, points, rows): value * product, summed over leaves below
    has_total: np.ndarray  # (depths, width): false where `total` is zero, and so left unwritten


def allocate_path(
    max_depth: int, column_count: int, width: int, point_count: int, row_count: int
) -> Path:
    length = max_depth + 1
    return Path(
        node=np.zeros(length, np.int64),
        column=np.zeros(length, np.int64),
        previous_depth=np.zeros(length, np.int64),
        column_depth=np.zeros(column_count, np.int64),
        zero_fraction=np.ones(length),
        inverse=np.ones((length, point_count)),
        side=np.empty((length, row_count), np.uint8),
        state=np.full((length, row_count), FOLLOWS, np.uint8),
        product=np.ones((length, point_count, row_count)),
        total=np.empty((length, width, point_count, row_count)),
        has_total=np.zeros((length, width), bool),
    )


@kernel
def add_block_shap(
    trees: Trees,
    set_index: SetIndex,
    source_columns: np.ndarray,
    tree_indices: np.ndarray,
    features: np.ndarray,
    blend: bool,
    quadrature: Quadrature,
    path: Path,
    out: np.ndarray,
    pair_out: np.ndarray | None,
) -> None:
    """Add the SHAP values of the trees in `tree_indices` to `out` (columns, outputs, rows).

    `features` has shape (features, rows), and `source_columns` (features,). `quadrature` must have
    at least half as many points as any path has distinct columns. `pair_out` (columns, columns,
    outputs, rows) gets each pair's whole interaction, divided between its two off-diagonal entries
    in no particular proportion.
    """
    for tree in tree_indices:
        _add_tree_shap(
            trees, set_index, tree, source_columns, features, blend, quadrature, path, out, pair_out
        )


@inline
def _add_tree_shap(
    trees: Trees,
    set_index: SetIndex,
    tree: int,
    source_columns: np.ndarray,
    features: np.ndarray,
    blend: bool,
    quadrature: Quadrature,
    path: Path,
    out: np.ndarray,
    pair_out: np.ndarray | None,
) -> None:
    """Traverse one tree depth first, left child before right."""
    root = trees.node_start[tree]
    first_output = trees.output[tree]
    width = trees.width[tree]
    row_count = features.shape[1]
    path.node[0] = root
    depth = 0
    while True:
        _initialize_totals(trees, tree, path, depth, len(quadrature.points), row_count)
        node = uint64(path.node[uint64(depth)])
        next_side = LEFT
        if trees.feature[node] != LEAF:
            values = features[uint64(trees.feature[node])]
            sides = path.side[uint64(depth)]
            for row in range(uint64(row_count)):
                if blend and values[row] != values[row]:
                    sides[row] = BOTH
                else:
                    sides[row] = int64(goes_left(trees, set_index, node, values[row]))
        else:
            # Ascend to the nearest node whose right child is still unvisited.
            while depth > 0 and next_side == LEFT:
                column = uint64(path.column[uint64(depth)])
                for k in range(width):
                    if path.has_total[uint64(depth), uint64(k)]:
                        if pair_out is not None:
                            _add_interactions(path, depth, k, quadrature, pair_out, first_output)
                        column_out = out[column, uint64(first_output + k)]
                        _ascend_branch(path, depth, k, quadrature, column_out, row_count)
                path.column_depth[column] = path.previous_depth[uint64(depth)]
                node = uint64(path.node[uint64(depth - 1)])
                if path.node[uint64(depth)] == root + trees.left[node]:
                    next_side = RIGHT
                depth -= 1
            if next_side == LEFT:
                return
        left_child = root + trees.left[node]
        left_fraction = compute_left_fraction(trees, left_child)
        fraction = left_fraction if next_side == LEFT else 1 - left_fraction
        depth += 1
        path.node[uint64(depth)] = left_child if next_side == LEFT else left_child + 1
        split_column = source_columns[uint64(trees.feature[node])]
        _descend_branch(
            path, depth, split_column, next_side, fraction, quadrature.points, row_count
        )


@inline
def _initialize_totals(
    trees: Trees, tree: int, path: Path, depth: int, point_count: int, row_count: int
) -> None:
    """Set a leaf's totals. An internal node's are left empty until its children add theirs."""
    current = uint64(depth)
    width = trees.width[uint64(tree)]
    node = path.node[current]
    local_node = node - trees.node_start[uint64(tree)]
    value_offset = uint64(trees.value_start[uint64(tree)] + local_node * width)
    for k in range(uint64(width)):
        value = trees.value[value_offset + k]
        path.has_total[current, k] = trees.feature[uint64(node)] == LEAF and value != 0
        for point in range(uint64(point_count if path.has_total[current, k] else 0)):
            for row in range(uint64(row_count)):
                path.total[current, k, point, row] = value * path.product[current, point, row]


@inline
def _descend_branch(
    path: Path,
    depth: int,
    column: int,
    side: int,
    fraction: float,
    points: np.ndarray,
    row_count: int,
) -> None:
    """Push a branch that takes `fraction` of its parent's weight, and update the products."""
    current = uint64(depth)
    parent = uint64(depth - 1)
    previous = uint64(path.column_depth[uint64(column)])
    path.column[current] = column
    path.previous_depth[current] = previous
    path.column_depth[uint64(column)] = depth
    zero_fraction = path.zero_fraction[previous] * fraction
    path.zero_fraction[current] = zero_fraction
    for row in range(uint64(row_count)):
        row_side = path.side[parent, row]
        is_on_path = (path.state[previous, row] == FOLLOWS) & (row_side != BOTH)
        path.state[current, row] = int64(is_on_path) * (DIVERGES + int64(row_side == side))
    for point in range(uint64(len(points))):
        t = points[point]
        previous_inverse = path.inverse[previous, point]
        path.inverse[current, point] = 1 / (zero_fraction * (1 - t) + t)
        diverging_factor = zero_fraction * (1 - t) * previous_inverse
        following_factor = (zero_fraction * (1 - t) + t) * previous_inverse
        for row in range(uint64(row_count)):
            state = path.state[current, row]
            factor = diverging_factor if state == DIVERGES else fraction
            factor = following_factor if state == FOLLOWS else factor
            path.product[current, point, row] = path.product[parent, point, row] * factor


@inline
def _compute_changes(
    path: Path, depth: int, point: int, quadrature: Quadrature
) -> tuple[float, float]:
    """Return a branch's change to `(o - z) / g(t)`, for diverging and following rows."""
    previous = uint64(path.previous_depth[depth])
    previous_ratio = (1 - path.zero_fraction[previous]) * path.inverse[previous, point]
    following_ratio = (1 - path.zero_fraction[depth]) * path.inverse[depth, point]
    return quadrature.diverged_ratio[point] - previous_ratio, following_ratio - previous_ratio


@inline
def _select_change(state: int, diverging_change: float, following_change: float) -> float:
    change = diverging_change if state == DIVERGES else 0.0
    return following_change if state == FOLLOWS else change


@inline
def _add_interactions(
    path: Path, depth: int, k: int, quadrature: Quadrature, pair_out: np.ndarray, first_output: int
) -> None:
    """Add a branch's interaction with each branch above it that splits on another column."""
    current = uint64(depth)
    column = uint64(path.column[current])
    for ancestor in range(uint64(1), current):
        other_column = uint64(path.column[ancestor])
        if other_column == column:
            continue
        out = pair_out[column, other_column, uint64(first_output + k)]
        for point in range(uint64(len(quadrature.points))):
            weight = quadrature.weights[point]
            diverging, following = _compute_changes(path, current, point, quadrature)
            other_diverging, other_following = _compute_changes(path, ancestor, point, quadrature)
            for row in range(uint64(len(out))):
                change = _select_change(path.state[current, row], diverging, following)
                other = _select_change(path.state[ancestor, row], other_diverging, other_following)
                out[row] += weight * change * other * path.total[current, uint64(k), point, row]


@inline
def _ascend_branch(
    path: Path, depth: int, k: int, quadrature: Quadrature, out: np.ndarray, row_count: int
) -> None:
    """Add a branch's contribution for output `k` to `out` (rows,), and its total to the parent."""
    current = uint64(depth)
    parent = uint64(depth - 1)
    output = uint64(k)
    parent_has_total = path.has_total[parent, output]
    path.has_total[parent, output] = True
    for point in range(uint64(len(quadrature.points))):
        weight = quadrature.weights[point]
        diverging_change, following_change = _compute_changes(path, current, point, quadrature)
        diverging_change *= weight
        following_change *= weight
        for row in range(uint64(row_count)):
            state = path.state[current, row]
            total = path.total[current, output, point, row]
            out[row] += total * _select_change(state, diverging_change, following_change)
            parent_total = path.total[parent, output, point, row]
            path.total[parent, output, point, row] = (
                parent_total + total if parent_has_total else total
            )
