"""Conversion between a game and a `Model`, the form in which it is saved, drawn and exported.

The model's tree has label leaves, which name the remaining items. Its `extras` hold the item table
and the tree over codes. See docs/file-format.md.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from askwood.data.schema import Target
from askwood.learners.identification.items import ItemTable, format_alternatives
from askwood.learners.identification.statistics import TreeStatistics
from askwood.learners.identification.tree import (
    MISSING_CODE,
    NO_SPLIT,
    CodedFeatures,
    GameTree,
    count_splits,
)
from askwood.model.model import Link, Model
from askwood.model.trees import CATEGORICAL_SPLIT, MISSING_SPLIT, THRESHOLD_SPLIT, Trees, make_trees
from askwood.model.validation import CorruptModelError, check_invariant
from askwood.utils.errors import AskwoodError


class ExtraLayout(NamedTuple):
    """An array in `Model.extras`. In `shape`, a string names a dimension and None allows any."""

    field_name: str
    dtype: type
    shape: tuple[int | str | None, ...]


# The keys are fixed by the file format.
EXTRA_LAYOUTS = {
    "codes": ExtraLayout("codes", np.int32, ("features", "items")),
    "n_codes": ExtraLayout("code_counts", np.int64, ("features",)),
    "ordered": ExtraLayout("is_ordered", np.bool_, ("features",)),
    "late": ExtraLayout("is_deferred", np.bool_, ("features",)),
    "cost": ExtraLayout("costs", np.float64, ("features",)),
    "order": ExtraLayout("search_order", np.int64, (None,)),
    "names": ExtraLayout("names", np.str_, ("items",)),
    "weights": ExtraLayout("weights", np.float64, ("items",)),
    "values": ExtraLayout("values", np.float64, (None,)),
    "blank_is_none": ExtraLayout("missing_is_value", np.bool_, (1,)),
    "plan": ExtraLayout("tree", np.int64, (2, None)),
    "noun": ExtraLayout("noun", np.str_, (1,)),
}


@dataclass(frozen=True, eq=False, repr=False)
class GameDefinition:
    """Everything that play needs."""

    items: ItemTable
    tree: GameTree
    noun: str  # what the items are called, in the plural


def encode_game(game: GameDefinition, statistics: TreeStatistics, target_name: str) -> Model:
    items = game.items
    tree = game.tree
    labels = np.empty(len(tree.feature), object)
    labels[statistics.path_leaves] = items.names[statistics.path_items]
    for leaf, group in statistics.group_shared_leaves().items():
        labels[leaf] = format_alternatives(items.names[group].tolist())
    is_leaf = tree.feature == NO_SPLIT
    classes: dict[str, int] = {}
    class_indices = np.zeros(len(labels))
    class_indices[is_leaf] = [classes.setdefault(label, len(classes)) for label in labels[is_leaf]]
    node_values = class_indices[_find_heavy_path_leaves(tree, statistics.node_weights)]
    arrays = {
        **items.features._asdict(),
        "names": items.names,
        "weights": items.weights,
        "values": items.values,
        "missing_is_value": np.array([items.missing_is_value]),
        "tree": np.array([tree.feature, tree.split_code]),
        "noun": np.array([game.noun]),
    }
    return Model(
        schema=items.schema,
        target=Target(target_name, tuple(classes)),
        trees=_convert_tree(items, tree, statistics.node_weights, node_values),
        base=np.zeros(1),
        link=Link.LABEL,
        learner="identify",
        extras={key: arrays[layout.field_name] for key, layout in EXTRA_LAYOUTS.items()},
    )


def _find_heavy_path_leaves(tree: GameTree, node_weights: np.ndarray) -> np.ndarray:
    """Return the leaf that each node reaches by always taking the heavier child."""
    left = tree.left
    right = (left + 1) % len(left)  # in range even for a single leaf
    heavier_child = np.where(node_weights[left] < node_weights[right], right, left)
    descendants = np.where(tree.feature == NO_SPLIT, np.arange(len(left)), heavier_child)
    for _ in range(len(left).bit_length()):  # pointer jumping
        descendants = descendants[descendants]
    return descendants


def _convert_tree(
    items: ItemTable, tree: GameTree, node_weights: np.ndarray, node_values: np.ndarray
) -> Trees:
    """Convert splits on codes to splits on feature values."""
    left = tree.left
    nodes = np.flatnonzero(tree.feature != NO_SPLIT)
    features = tree.feature[nodes]
    codes = tree.split_code[nodes]
    value_indices = items.value_starts[features] + codes
    types = np.where(items.features.is_ordered[features], THRESHOLD_SPLIT, CATEGORICAL_SPLIT)
    types[np.isnan(items.values[value_indices])] = MISSING_SPLIT
    split_type, threshold, missing_go_left = np.zeros((3, len(left)))
    split_type[nodes] = types

    is_categorical = types == CATEGORICAL_SPLIT
    categories, set_indices = np.unique(codes[is_categorical], return_inverse=True)
    threshold[nodes[is_categorical]] = set_indices
    numeric = np.flatnonzero(types == THRESHOLD_SPLIT)
    _, first, inverse = np.unique(value_indices[numeric], return_index=True, return_inverse=True)
    thresholds = [items.compute_threshold(features[k], codes[k]) for k in numeric[first]]
    threshold[nodes[numeric]] = np.array(thresholds)[inverse]

    if items.missing_is_value:
        missing_go_left[nodes] = ~is_categorical
    else:  # an item with a missing value is in both children, so either is correct
        missing_go_left[nodes] = node_weights[left[nodes]] >= node_weights[left[nodes] + 1]
    return make_trees(
        feature=tree.feature,
        split_type=split_type,
        threshold=threshold,
        missing_go_left=missing_go_left,
        left=left,
        weight=node_weights,
        value=node_values,
        sets=np.arange(len(categories))[:, None] + np.arange(2),
        members=categories,
    )


def decode_game(model: Model) -> GameDefinition:
    """Return the game in `model`. It may come from a file, so every index is validated."""
    if not model.has_label_leaves:
        raise AskwoodError("This model is not a game of twenty questions. Make one with identify.")
    try:
        arrays = _read_extras(model)
        items = ItemTable(
            schema=model.schema,
            names=arrays["names"],
            weights=arrays["weights"],
            features=CodedFeatures(*(arrays[name] for name in CodedFeatures._fields)),
            values=arrays["values"],
            missing_is_value=bool(arrays["missing_is_value"][0]),
        )
        tree = GameTree(arrays["tree"][0], arrays["tree"][1])
        _check_items(items)
        _check_tree(tree, items.features)
    except (CorruptModelError, KeyError, ValueError) as error:
        raise AskwoodError(
            "The game's table of items is damaged. Make it again with identify."
        ) from error
    return GameDefinition(items, tree, str(arrays["noun"][0]))


def _read_extras(model: Model) -> dict[str, np.ndarray]:
    """Return the game's arrays by field name, after checking their dtypes and shapes."""
    sizes = {"features": len(model.schema.features), "items": model.extras["names"].size}
    arrays = {}
    for key, layout in EXTRA_LAYOUTS.items():
        array = model.extras[key]
        check_invariant(array.dtype.type is layout.dtype, f"invalid type of {key}")
        for dimension, size in zip(layout.shape, array.shape, strict=True):
            expected = sizes[dimension] if isinstance(dimension, str) else dimension
            check_invariant(expected in (None, size), f"invalid shape of {key}")
        arrays[layout.field_name] = array
    return arrays


def _check_items(items: ItemTable) -> None:
    features = items.features
    counts = features.code_counts
    order = features.search_order
    check_invariant((counts >= 0) & (counts <= len(items.values)), "invalid code count")
    check_invariant(counts.sum() == len(items.values), "invalid value count")
    check_invariant(
        (features.codes >= MISSING_CODE) & (features.codes < counts[:, None]), "invalid code"
    )
    check_invariant((order >= 0) & (order < len(counts)), "invalid feature index")
    for array in (features.costs, items.weights):
        check_invariant(array.size > 0, "no features or no items")
        check_invariant(np.isfinite(array) & (array > 0), "invalid weight or cost")
    values_by_feature = np.split(items.values, items.value_starts[1:])
    for feature, values in zip(items.schema.features, values_by_feature, strict=True):
        if feature.levels:
            is_valid = np.isnan(values) | ((values >= 0) & (values < len(feature.levels)))
            check_invariant(is_valid, "invalid category index")


def _check_tree(tree: GameTree, features: CodedFeatures) -> None:
    nodes = np.flatnonzero(tree.feature != NO_SPLIT)
    check_invariant(len(tree.feature) == 2 * len(nodes) + 1, "invalid node count")
    check_invariant(tree.left[nodes] > nodes, "a child precedes its parent")
    check_invariant(np.isin(tree.feature[nodes], features.search_order), "invalid feature index")
    codes = tree.split_code[nodes]
    split_counts = count_splits(features, tree.feature[nodes])
    check_invariant((codes >= 0) & (codes < split_counts), "invalid split code")
