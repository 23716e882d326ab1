"""Pruning a single tree: by gain, by cost-complexity, or where a split changes no prediction."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from askwood.jit.compiler import kernel
from askwood.model.model import Model, as_model
from askwood.model.trees import CATEGORICAL_SPLIT, LEAF, Trees, make_trees
from askwood.utils.errors import AskwoodError
from askwood.utils.limits import MAX_ROWS

NODE_EXTRAS = ("impurity", "n_rows")
RELATIVE_TOLERANCE = 1e-12  # for comparing a gain with a limit that is meant to equal it


def prune(
    model: Any,
    *,
    min_gain: float = 0.0,
    ccp_alpha: float = 0.0,
    max_depth: int | None = None,
    min_samples_split: int = 2,
) -> Model:
    """Return a pruned copy of a single tree.

    The size limits apply first, then `min_gain`, then `ccp_alpha`.

    Parameters
    ----------
    model : Model or fitted estimator
        A single tree.
    min_gain : float, default=0.0
        Repeatedly merge two sibling leaves whose split decreases the impurity of its own rows by
        less than this.
    ccp_alpha : float, default=0.0
        Keep the subtree that minimizes total impurity plus `ccp_alpha` for each leaf.
    max_depth : int or None, default=None
        Remove the nodes below this depth.
    min_samples_split : int, default=2
        Make a leaf of each node with fewer training rows than this.

    Returns
    -------
    Model
        The pruned tree. A new leaf predicts from all the training rows that reach it.

    Examples
    --------
    >>> import askwood
    >>> table = askwood.read_table("examples/signups.csv")
    >>> tree = askwood.TreeClassifier(criterion="entropy", categories="one")
    >>> tree = tree.fit(table.drop("plan"), table["plan"])
    >>> tree.get_n_leaves(), askwood.prune(tree, min_gain=0.9).n_leaves
    (7, 4)
    """
    tree = as_model(model)
    masks = compute_leaf_masks(
        tree,
        min_gain=min_gain,
        ccp_alpha=ccp_alpha,
        max_depth=MAX_ROWS if max_depth is None else max_depth,
        min_samples_split=min_samples_split,
    )
    return apply_leaf_mask(tree, masks[0])


def simplify(model: Any) -> Model:
    """Return a copy of a single tree in which each subtree with only one prediction is a leaf.

    `predict` does not change. `predict_proba` becomes that of the merged leaf, so a different
    decision threshold, or ``missing="blend"`` on a row with missing values, can give a different
    label. In regression, only subtrees that predict one value are merged.

    Parameters
    ----------
    model : Model or fitted estimator
        A single tree.

    Returns
    -------
    Model
        The simplified tree.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeClassifier().fit([[0], [0], [1], [1], [1]], ["a", "a", "a", "a", "b"])
    >>> tree.get_n_leaves(), askwood.simplify(tree).n_leaves
    (2, 1)
    """
    tree = _as_single_tree(model, "simplify")
    values = tree.trees.get_node_values()
    if tree.classes is None:
        node_predictions = values
    else:
        scores = np.tile(tree.base, (len(values), 1))
        scores[:, tree.trees.output[0] :][:, : values.shape[1]] += values
        node_predictions = tree.predict_class_indices(scores).reshape(len(values), -1)
    # Nodes that agree in every output share an identifier.
    identifiers = np.unique(node_predictions, axis=0, return_inverse=True)[1].astype(np.float64)
    subtree_identifiers = identifiers.copy()
    leftmost_leaf = _propagate_predictions(tree.trees.left, subtree_identifiers)
    is_uniform = ~np.isnan(subtree_identifiers)
    # A node's mean can round across a tie that its leaves do not cross. Use a leaf's value then.
    disagrees = is_uniform & (subtree_identifiers != identifiers)
    source = np.where(disagrees, leftmost_leaf, np.arange(len(values)))
    trees = tree.trees._replace(value=values[source].ravel())
    return apply_leaf_mask(replace(tree, trees=trees), is_uniform)


def pruning_path(model: Any) -> np.ndarray:
    """Compute the minimal cost-complexity pruning path of a single tree.

    Parameters
    ----------
    model : Model or fitted estimator
        A single tree that records its impurities.

    Returns
    -------
    ndarray of shape (n_alphas,)
        Zero, then each `ccp_alpha` at which the tree gets smaller, in ascending order.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeRegressor().fit([[0], [1], [2], [3]], [0, 0, 4, 6])
    >>> askwood.pruning_path(tree).tolist()
    [0.0, 0.5, 6.25]
    """
    tree = _as_single_tree(model, "pruning_path")
    trees = tree.trees
    risk = trees.weight / trees.weight[0] * _get_impurities(tree)
    return np.unique(np.append(_compute_effective_alphas(trees.left, risk), 0.0))


def compute_leaf_masks(
    model: Model,
    *,
    min_gain: ArrayLike = 0.0,
    ccp_alpha: ArrayLike = 0.0,
    max_depth: ArrayLike = MAX_ROWS,
    min_samples_split: ArrayLike = 2,
) -> np.ndarray:
    """Return which nodes each candidate pruning turns into leaves, as (candidates, nodes).

    The parameters are those of `prune`, each as a scalar or with one value per candidate.
    """
    trees = _as_single_tree(model, "prune").trees
    params = {
        "min_gain": min_gain,
        "ccp_alpha": ccp_alpha,
        "max_depth": max_depth,
        "min_samples_split": min_samples_split,
    }
    for name, value in params.items():
        if np.asarray(value).dtype.kind not in "iuf" or not np.all(np.asarray(value) >= 0):
            raise AskwoodError(f"`{name}` must be a number, 0 or more, not {value!r}.")
    limits = np.column_stack(np.broadcast_arrays(*params.values())).astype(np.float64, order="C")
    impurity = _get_impurities(model) if limits[:, :2].any() else np.zeros(len(trees.left))
    row_counts = np.asarray(model.extras.get("n_rows", trees.weight), np.float64)
    masks = np.empty((len(limits), len(trees.left)), np.bool_)
    _mark_leaves(trees.left, trees.weight / trees.weight[0], impurity, row_counts, limits, masks)
    return masks


def find_terminal_nodes(model: Model, X: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Return the leaf of each encoded row of `X` under each mask, as (candidates, rows).

    Indexing the node values with it gives every candidate's raw scores without refitting.
    """
    return _map_to_terminal_nodes(model.trees, masks)[:, model.predictor.find_leaves(X)[:, 0]]


def apply_leaf_mask(model: Model, mask: np.ndarray) -> Model:
    """Turn the nodes in `mask` into leaves, and remove their descendants."""
    pruned, nodes = _remove_descendants(model.trees, mask)
    extras = {
        name: array[nodes] if name in NODE_EXTRAS else array for name, array in model.extras.items()
    }
    # A held-out evaluation is valid only for the tree that was evaluated.
    evaluation = model.evaluation if len(nodes) == len(mask) else None
    return replace(model, trees=pruned, extras=extras, evaluation=evaluation)


def _remove_descendants(trees: Trees, mask: np.ndarray) -> tuple[Trees, np.ndarray]:
    """Return the pruned tree, and the old index of each of its nodes."""
    nodes = np.flatnonzero(_map_to_terminal_nodes(trees, mask[None])[0] == np.arange(len(mask)))
    is_split = (trees.feature[nodes] != LEAF) & ~mask[nodes]
    split_type = np.where(is_split, trees.split_type[nodes], 0)
    threshold = np.where(is_split, trees.threshold[nodes], 0.0)
    is_categorical = split_type == CATEGORICAL_SPLIT
    used_sets, threshold[is_categorical] = np.unique(threshold[is_categorical], return_inverse=True)
    sets = [trees.members[start:stop] for start, stop in trees.sets[used_sets.astype(np.intp)]]
    offsets = np.cumsum([0, *map(len, sets)])
    pruned = make_trees(
        feature=np.where(is_split, trees.feature[nodes], LEAF),
        split_type=split_type,
        threshold=threshold,
        missing_go_left=trees.missing_go_left[nodes] & is_split,
        left=np.where(is_split, np.searchsorted(nodes, trees.left[nodes]), 0),
        weight=trees.weight[nodes],
        value=trees.get_node_values()[nodes],
        output=trees.output,
        width=trees.width,
        sets=np.column_stack((offsets[:-1], offsets[1:])),
        members=np.concatenate([trees.members[:0], *sets]),
    )
    return pruned, nodes


def prune_by_cost(tree: Trees, impurity: np.ndarray, ccp_alpha: float) -> tuple[Trees, np.ndarray]:
    """Prune one tree by cost-complexity. Return it, and the old index of each of its nodes."""
    limits = np.array([[0.0, ccp_alpha, MAX_ROWS, 2]])
    masks = np.empty((1, len(tree.left)), np.bool_)
    _mark_leaves(tree.left, tree.weight / tree.weight[0], impurity, tree.weight, limits, masks)
    return _remove_descendants(tree, masks[0])


def _as_single_tree(source: Any, function_name: str) -> Model:
    model = as_model(source)
    if (tree_count := model.trees.n_trees) != 1:
        raise AskwoodError(f"{function_name} needs a single tree; this model has {tree_count}.")
    if model.has_label_leaves:
        raise AskwoodError(
            f"{function_name} cannot change a game: it needs every split to identify its items."
        )
    return model


def _get_impurities(model: Model) -> np.ndarray:
    if "impurity" not in model.extras:
        raise AskwoodError(
            "This tree does not record its impurities, so it cannot be pruned by gain. "
            "Pass `max_depth`, or use simplify."
        )
    return np.array(model.extras["impurity"], np.float64)


def _map_to_terminal_nodes(trees: Trees, masks: np.ndarray) -> np.ndarray:
    """Map each node to its highest masked ancestor, or to itself. The shape is that of `masks`."""
    terminal_nodes = np.empty(masks.shape, np.int32)
    _fill_terminal_nodes(trees.left, np.ascontiguousarray(masks), terminal_nodes)
    return terminal_nodes


# In these kernels, arrays are (nodes,) unless stated, a leaf is a node whose `left` is zero, and
# children follow their parent.


@kernel
def _fill_terminal_nodes(left: np.ndarray, masks: np.ndarray, terminal_nodes: np.ndarray) -> None:
    for candidate in range(len(masks)):
        terminal_nodes[candidate, 0] = 0
        for node in range(len(left)):
            child = left[node]
            if child:
                terminal = terminal_nodes[candidate, node]
                is_pruned = masks[candidate, terminal]
                terminal_nodes[candidate, child] = terminal if is_pruned else child
                terminal_nodes[candidate, child + 1] = terminal if is_pruned else child + 1


@kernel
def _mark_leaves(
    left: np.ndarray,
    weight_fraction: np.ndarray,
    impurity: np.ndarray,
    row_counts: np.ndarray,
    limits: np.ndarray,
    masks: np.ndarray,
) -> None:
    """Fill `masks`, (candidates, nodes), in one bottom-up pass per row of `limits`."""
    depth = np.zeros(len(left))
    cost = np.zeros(len(left))
    is_merged = np.zeros(len(left), np.bool_)  # a leaf before cost-complexity pruning
    for node in range(len(left)):
        if left[node]:
            depth[left[node]] = depth[left[node] + 1] = depth[node] + 1
    for candidate in range(len(limits)):
        min_gain = limits[candidate, 0]
        ccp_alpha = limits[candidate, 1]
        max_depth = limits[candidate, 2]
        min_samples_split = limits[candidate, 3]
        for node in range(len(left) - 1, -1, -1):
            child, sibling = left[node], left[node] + 1
            risk = weight_fraction[node] * impurity[node]
            is_too_small = 2 < min_samples_split > row_counts[node]
            is_leaf = child == 0 or depth[node] >= max_depth or is_too_small
            if not is_leaf and min_gain > 0 and is_merged[child] and is_merged[sibling]:
                gain = risk - weight_fraction[child] * impurity[child]
                gain -= weight_fraction[sibling] * impurity[sibling]
                is_leaf = gain < min_gain * weight_fraction[node] * (1 - RELATIVE_TOLERANCE)
            is_merged[node] = is_leaf
            if not is_leaf and ccp_alpha > 0:
                split_cost = cost[child] + cost[sibling]
                is_leaf = risk + ccp_alpha <= split_cost * (1 + RELATIVE_TOLERANCE)
            masks[candidate, node] = is_leaf
            cost[node] = risk + ccp_alpha if is_leaf else cost[child] + cost[sibling]


@kernel
def _propagate_predictions(left: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Set each node to its leaves' common prediction, or NaN. Return each node's leftmost leaf."""
    leftmost_leaf = np.empty(len(left), np.int64)
    for node in range(len(left) - 1, -1, -1):
        leftmost_leaf[node] = node
        child = left[node]
        if child:
            is_uniform = predictions[child] == predictions[child + 1]
            predictions[node] = predictions[child] if is_uniform else np.nan
            leftmost_leaf[node] = leftmost_leaf[child]
    return leftmost_leaf


@kernel
def _compute_effective_alphas(left: np.ndarray, risk: np.ndarray) -> np.ndarray:
    """Return the alpha at which each split is the weakest link, or 0 if an ancestor goes first.

    A subtree's splits are kept in a skew heap, highest alpha first. A node absorbs the splits below
    it whose alpha exceeds its own mean gain per split, since they cannot be pruned before it is.
    """
    alpha = np.zeros(len(left))
    gain = np.zeros(len(left))
    split_count = np.zeros(len(left))
    heap_children = np.empty((len(left) + 1, 2), np.int64)
    empty = len(left)
    for node in range(len(left) - 1, -1, -1):
        heap_children[node, 0] = heap_children[node, 1] = empty
        child: Any = np.int64(left[node])
        if not child:
            continue
        gain[node] = max(risk[node] - risk[child] - risk[child + 1], 0.0)
        split_count[node] = 1
        first = child if left[child] else empty
        second = child + 1 if left[child + 1] else empty
        while True:
            parent = node  # merge the heaps `first` and `second` under `node`
            while first != empty and second != empty:
                if alpha[first] < alpha[second]:
                    first, second = second, first
                heap_children[parent, 0] = first
                parent = first
                first = heap_children[parent, 1]
                heap_children[parent, 1] = heap_children[parent, 0]
            heap_children[parent, 0] = min(first, second)
            alpha[node] = gain[node] / split_count[node]
            top = heap_children[node, 0]
            if top == empty or alpha[top] < alpha[node]:
                break
            gain[node] += gain[top]
            split_count[node] += split_count[top]
            alpha[top] = 0.0
            first, second = heap_children[top, 0], heap_children[top, 1]
    return alpha
