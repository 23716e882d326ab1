"""Routing all items through a tree: path costs, node weights, and the items that share leaves."""

from typing import NamedTuple

import numpy as np

from askwood.jit.compiler import inline, kernel
from askwood.learners.identification.tree import (
    MISSING_CODE,
    NO_SPLIT,
    CodedFeatures,
    GameTree,
    goes_left,
)

# A node's left child, and the known codes nearest to its split on each side.
NODE = np.dtype([("left", int), ("max_left_code", int), ("min_right_code", int)])
# A path that remains to be followed, after a missing value.
PATH = np.dtype([("node", int), ("fraction", float), ("depth", float), ("cost", float)])
MASK_BITS = 64


class TreeStatistics(NamedTuple):
    """The result of routing. At a missing value, half of an item's weight goes each way."""

    mean_depths: np.ndarray  # (items,)
    node_weights: np.ndarray  # (nodes,)
    item_counts: np.ndarray  # (nodes,)
    centered_codes: np.ndarray  # (nodes,): an equivalent split code with the widest margin
    path_leaves: np.ndarray  # (paths,), with one entry per (item, leaf) pair, sorted by item
    path_items: np.ndarray  # (paths,)
    total_cost: float = 0.0  # the sum over paths of weight times cost
    max_cost: float = 0.0

    def group_shared_leaves(self) -> dict[int, list[int]]:
        """Return the items of each leaf that holds more than one."""
        is_shared = self.item_counts[self.path_leaves] > 1
        leaves = self.path_leaves[is_shared].tolist()
        groups: dict[int, list[int]] = {}
        for leaf, item in zip(leaves, self.path_items[is_shared].tolist(), strict=True):
            groups.setdefault(leaf, []).append(item)
        return groups


class Components(NamedTuple):
    """Connected components of the graph that joins inseparable items. Lower bounds rest on them.

    Two items that no split separates share a leaf in every tree, so any one tree gives the graph.
    With missing values, a component can still hold separable items. Its representatives are an
    independent set: no two share a leaf. No tree does better than one leaf per representative,
    with a component's other items at its heaviest representative. Those leaves are the groups.
    """

    labels: np.ndarray  # int64 (items,): the lowest item index in the component
    is_representative: np.ndarray  # bool (items,)
    neighbor_masks: np.ndarray  # uint64 (items,): which of the first 64 representatives it meets

    def compute_group_weights(self, weights: np.ndarray) -> np.ndarray:
        representatives = np.flatnonzero(self.is_representative)
        order = np.lexsort((-weights[representatives], self.labels[representatives]))
        representatives = representatives[order]
        labels = self.labels[representatives]
        is_heaviest = np.append(True, labels[1:] != labels[:-1])
        other_weights = np.bincount(self.labels, np.where(self.is_representative, 0.0, weights))
        return weights[representatives] + np.where(is_heaviest, other_weights[labels], 0.0)


def compute_tree_statistics(
    features: CodedFeatures, weights: np.ndarray, tree: GameTree
) -> TreeStatistics:
    node_count = len(tree.feature)
    path_count = len(weights)
    while True:  # if missing values add paths, a second pass has arrays of the right size
        result = TreeStatistics(
            mean_depths=np.zeros(len(weights)),
            node_weights=np.zeros(node_count),
            item_counts=np.zeros(node_count, int),
            centered_codes=np.empty(node_count, int),
            path_leaves=np.empty(path_count, int),
            path_items=np.empty(path_count, int),
        )
        path_count, total_cost, max_cost = _route_items(
            features, weights, tree, np.empty(node_count, NODE), np.empty(node_count, PATH), result
        )
        if path_count == len(result.path_leaves):
            return result._replace(total_cost=total_cost, max_cost=max_cost)


@kernel
def _route_items(
    features: CodedFeatures,
    weights: np.ndarray,
    tree: GameTree,
    nodes: np.ndarray,
    stack: np.ndarray,
    result: TreeStatistics,
) -> tuple[int, float, float]:
    """Fill the arrays of `result`, and return the path count, total cost and maximum cost.

    `nodes` (NODE) and `stack` (PATH) are workspaces of shape (nodes,). Paths beyond the length of
    `result.path_leaves` are counted but not stored.
    """
    next_child = 1
    for node in range(len(nodes)):
        nodes[node]["left"] = next_child
        nodes[node]["max_left_code"] = 0
        nodes[node]["min_right_code"] = len(weights) + 1
        if tree.feature[node] != NO_SPLIT:
            next_child += 2
    path_count = 0
    total_cost = 0.0
    max_cost = 0.0
    for item in range(len(weights)):
        stack_size = _push_path(stack, 0, 0, 1.0, 0.0, 0.0)
        while stack_size:
            stack_size -= 1
            node = stack[stack_size]["node"]
            fraction = stack[stack_size]["fraction"]
            depth = stack[stack_size]["depth"]
            cost = stack[stack_size]["cost"]
            while True:
                result.node_weights[node] += weights[item] * fraction
                result.item_counts[node] += 1
                feature = tree.feature[node]
                if feature == NO_SPLIT:
                    break
                record = nodes[node]
                left = record["left"]
                code = features.codes[feature, item]
                depth += 1
                cost += features.costs[feature]
                if code == MISSING_CODE:
                    fraction /= 2
                    stack_size = _push_path(stack, stack_size, left + 1, fraction, depth, cost)
                    node = left
                elif goes_left(code, tree.split_code[node], features.is_ordered[feature]):
                    record["max_left_code"] = max(record["max_left_code"], code)
                    node = left
                else:
                    record["min_right_code"] = min(record["min_right_code"], code)
                    node = left + 1
            result.mean_depths[item] += fraction * depth
            total_cost += weights[item] * fraction * cost
            max_cost = max(max_cost, cost)
            if path_count < len(result.path_leaves):
                result.path_leaves[path_count] = node
                result.path_items[path_count] = item
            path_count += 1
    for node in range(len(nodes)):
        center = (nodes[node]["max_left_code"] + nodes[node]["min_right_code"] - 1) // 2
        is_ordered = tree.feature[node] != NO_SPLIT and features.is_ordered[tree.feature[node]]
        result.centered_codes[node] = center if is_ordered else tree.split_code[node]
    return path_count, total_cost, max_cost


@inline
def _push_path(
    stack: np.ndarray, size: int, node: int, fraction: float, depth: float, cost: float
) -> int:
    stack[size]["node"] = node
    stack[size]["fraction"] = fraction
    stack[size]["depth"] = depth
    stack[size]["cost"] = cost
    return size + 1


def find_components(statistics: TreeStatistics) -> Components:
    item_count = len(statistics.mean_depths)
    node_count = len(statistics.item_counts)
    leaves = statistics.path_leaves
    items = statistics.path_items
    has_forked_paths = len(leaves) > item_count
    if has_forked_paths:  # low-degree items first, for a large independent set
        order = np.bincount(items, statistics.item_counts[leaves])[items].argsort(kind="stable")
        leaves = leaves[order]
        items = items[order]
    components = Components(
        np.arange(item_count), np.empty(item_count, bool), np.zeros(item_count, np.uint64)
    )
    _label_components(leaves, items, np.empty((2, node_count), int), components)
    if has_forked_paths:
        leaf_masks = np.zeros(node_count, np.uint64)
        _fill_neighbor_masks(leaves, items, np.zeros(item_count, int), leaf_masks, components)
    return components


@kernel
def _label_components(
    leaves: np.ndarray, items: np.ndarray, workspace: np.ndarray, components: Components
) -> None:
    """Label components by union-find, and choose the representatives greedily in the same pass.

    `leaves` and `items` have shape (paths,), with each item's paths adjacent, and `workspace` has
    shape (2, nodes). Importing `scipy.sparse.csgraph` would take far longer than most searches.
    """
    first_items = workspace[0]
    leaf_representatives = workspace[1]
    parents = components.labels
    for path in range(len(leaves)):
        first_items[leaves[path]] = -1
        leaf_representatives[leaves[path]] = -1
        components.is_representative[items[path]] = True
    for path in range(len(leaves)):
        leaf = leaves[path]
        item = items[path]
        neighbor = leaf_representatives[leaf]
        if neighbor >= 0 and components.is_representative[neighbor]:
            components.is_representative[item] = False
        else:
            leaf_representatives[leaf] = item
        if first_items[leaf] < 0:
            first_items[leaf] = item
        first_root = _find_root(parents, first_items[leaf])
        item_root = _find_root(parents, item)
        parents[max(first_root, item_root)] = min(first_root, item_root)
    for item in range(len(parents)):  # a parent has a lower index, so it is already resolved
        parents[item] = parents[parents[item]]


@inline
def _find_root(parents: np.ndarray, item: int) -> int:
    while parents[item] != item:
        parents[item] = parents[parents[item]]
        item = parents[item]
    return item


@kernel
def _fill_neighbor_masks(
    leaves: np.ndarray,
    items: np.ndarray,
    bit_counts: np.ndarray,
    leaf_masks: np.ndarray,
    components: Components,
) -> None:
    """Fill `neighbor_masks`. `bit_counts` (items,) and `leaf_masks` (nodes,) must be zeroed."""
    masks = components.neighbor_masks
    for item, label in enumerate(components.labels):
        if components.is_representative[item] and bit_counts[label] < MASK_BITS:
            masks[item] = np.uint64(1) << np.uint64(bit_counts[label])
            bit_counts[label] += 1
    for path in range(len(leaves)):
        leaf_masks[leaves[path]] |= masks[items[path]]
    for path in range(len(leaves)):
        masks[items[path]] |= leaf_masks[leaves[path]]
