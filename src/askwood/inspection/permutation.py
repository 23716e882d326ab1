"""The change in raw scores when one column at a time is permuted, by the faster of two methods.

Rescoring predicts each modified row again. Rerouting traverses only the subtrees in which a
permuted value leaves the row's original path.
"""

import math
from collections.abc import Callable

import numpy as np

from askwood.data.derived_values import update_derived_features
from askwood.inspection.columns import get_source_columns
from askwood.jit.arrays import int64
from askwood.jit.compiler import inline, kernel
from askwood.model.model import Model
from askwood.model.prediction.routing import SetIndex, goes_left
from askwood.model.trees import LEAF, Trees
from askwood.utils.threads import check_cancelled, split_row_range

MAX_BLOCK_VALUES = 2**18  # the floats in a block of rows and their permuted rows
TRAVERSALS_PER_CALL = 500_000  # rows x repeats x trees: worth a thread, yet quick to interrupt

# Takes (rows, 1 + repeats, features): each original row, then its permuted row for each repeat.
# Returns the change in raw score, as (rows, repeats, used columns, outputs).
type PermutationScorer = Callable[[np.ndarray], np.ndarray]


def select_permutation_scorer(
    model: Model, used_columns: np.ndarray, pair_count: int
) -> PermutationScorer:
    """Choose the faster method for `pair_count` pairs of an original and a permuted row."""
    if model.missing == "blend":  # a missing value takes many paths, which rerouting cannot follow
        return make_rescoring_scorer(model, used_columns)
    if any(model.schema.features[index].other_sources for index in model.used_features):
        return make_rescoring_scorer(model, used_columns)  # a value may come from both rows
    tree_count = model.trees.n_trees
    node_count = len(model.trees.feature)
    if pair_count * tree_count < TRAVERSALS_PER_CALL + node_count:  # bulk scoring has a setup cost
        return make_rerouting_scorer(model, used_columns)
    # Approximate nanoseconds per pair. Bulk scoring is faster up to many columns.
    scoring_cost = 0.4 * tree_count + node_count / 128 + 3 * len(model.schema.features)
    rerouting_cost = 15 * tree_count * math.log2(1 + node_count / tree_count)
    if len(used_columns) * scoring_cost < rerouting_cost:
        return make_rescoring_scorer(model, used_columns)
    return make_rerouting_scorer(model, used_columns)


def make_rescoring_scorer(model: Model, used_columns: np.ndarray) -> PermutationScorer:
    """Predict a row again for each permuted value that differs from its original."""
    schema = model.schema
    feature_count = schema.source_feature_count
    column_starts = np.array(schema.feature_offsets[:-1])

    def compute_changes(rows: np.ndarray) -> np.ndarray:
        original, permuted = rows[:, :1], rows[:, 1:]
        differs = (permuted != original) & ~(np.isnan(permuted) & np.isnan(original))
        differs = np.logical_or.reduceat(differs[:, :, :feature_count], column_starts, axis=2)
        differs = differs[:, :, used_columns]
        changes = np.zeros((*differs.shape, len(model.base)))
        original_scores = model.compute_raw_scores(original[:, 0], n_jobs=1)
        swaps = np.nonzero(differs)
        swap_count = len(swaps[0])
        block_count = 1 + swap_count * rows.shape[2] // MAX_BLOCK_VALUES
        for block in split_row_range(swap_count, block_count):
            check_cancelled()
            row, repeat, column = (indices[block] for indices in swaps)
            modified = original[row, 0]
            swap, feature = _expand_to_features(used_columns[column], column_starts, feature_count)
            modified[swap, feature] = permuted[row[swap], repeat[swap], feature]
            update_derived_features(schema, modified)
            scores = model.compute_raw_scores(modified, n_jobs=1)
            changes[row, repeat, column] = scores - original_scores[row]
        return changes

    return compute_changes


def _expand_to_features(
    columns: np.ndarray, column_starts: np.ndarray, feature_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return every pair of an index into `columns` and a feature of that source column."""
    widths = np.diff(column_starts, append=feature_count)[columns]
    indices = np.repeat(np.arange(len(columns)), widths)
    offsets = column_starts[columns] + widths - np.cumsum(widths)
    return indices, np.arange(len(indices)) + offsets[indices]


def make_rerouting_scorer(model: Model, used_columns: np.ndarray) -> PermutationScorer:
    """Traverse only the subtrees into which a permuted value diverts a row."""
    trees = model.trees
    set_index = model.predictor.index
    max_depth = model.depth
    feature_columns = np.searchsorted(used_columns, get_source_columns(model))

    def compute_changes(rows: np.ndarray) -> np.ndarray:
        changes = np.zeros((len(rows), rows.shape[1] - 1, len(used_columns), len(model.base)))
        path = np.empty(max_depth + 1, np.int64)
        visited = np.full(len(used_columns), -1)
        call_count = 1 + rows[:, :, 0].size * trees.n_trees // TRAVERSALS_PER_CALL
        for batch in split_row_range(trees.n_trees, call_count):
            check_cancelled()
            _add_rerouted_changes(
                trees,
                set_index,
                batch.start,
                batch.stop,
                feature_columns,
                rows,
                path,
                visited,
                changes,
            )
        if (offset := model.schema.offset_feature) is not None:
            changes[:, :, feature_columns[offset], 0] = rows[:, 1:, offset] - rows[:, :1, offset]
        return changes

    return compute_changes


@inline
def _select_child(trees: Trees, set_index: SetIndex, root: int, node: int, value: float) -> int:
    return root + trees.left[node] + 1 - int64(goes_left(trees, set_index, node, value))


@kernel
def _add_rerouted_changes(
    trees: Trees,
    set_index: SetIndex,
    start_tree: int,
    stop_tree: int,
    feature_columns: np.ndarray,
    rows: np.ndarray,
    path: np.ndarray,
    visited: np.ndarray,
    changes: np.ndarray,
) -> None:
    """Add the changes in raw score of trees `start_tree:stop_tree` to `changes`.

    `rows` and `changes` have the shapes of a `PermutationScorer`. `feature_columns` (features,)
    maps a feature to its used column. `path` (max depth + 1,) is a buffer. `visited` (used
    columns,) starts at -1, and holds the last traversal in which the column diverted its row: only
    the first diversion on a path counts.
    """
    for tree in range(start_tree, stop_tree):
        root = trees.node_start[tree]
        width = trees.width[tree]
        value_offset = trees.value_start[tree] - root * width
        for row in range(len(rows)):
            leaf = root
            depth = 0
            path[0] = root
            while trees.feature[leaf] != LEAF:
                value = rows[row, 0, trees.feature[leaf]]
                leaf = _select_child(trees, set_index, root, leaf, value)
                depth += 1
                path[depth] = leaf
            for repeat in range(1, rows.shape[1]):
                traversal_id = (tree * len(rows) + row) * rows.shape[1] + repeat
                for level in range(depth):
                    feature = trees.feature[path[level]]
                    value = rows[row, repeat, feature]
                    node = _select_child(trees, set_index, root, path[level], value)
                    column = feature_columns[feature]
                    if node == path[level + 1] or visited[column] == traversal_id:
                        continue
                    visited[column] = traversal_id
                    while trees.feature[node] != LEAF:
                        feature = trees.feature[node]
                        source_row = repeat * int64(feature_columns[feature] == column)
                        value = rows[row, source_row, feature]
                        node = _select_child(trees, set_index, root, node, value)
                    for k in range(width):
                        new_value = trees.value[value_offset + node * width + k]
                        old_value = trees.value[value_offset + leaf * width + k]
                        output = trees.output[tree] + k
                        changes[row, repeat - 1, column, output] += new_value - old_value
