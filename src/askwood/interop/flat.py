"""A model as the plain arrays that `scorer.js` reads.

They hold only what scoring needs: each split's left fraction instead of training weights, and no
values at internal nodes. Nodes with identical splits refer to one entry.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from askwood.data.derived_values import get_formula
from askwood.model.model import Model
from askwood.model.trees import CATEGORICAL_SPLIT, LEAF, Trees
from askwood.utils.limits import check_limit

MAX_VALUES = 20_000_000  # as text, more would approach the longest string that JavaScript allows


def find_used_features(model: Model) -> np.ndarray:
    """Return the features that some split uses, and the inputs of those that are derived.

    The flat arrays index them in this order, in which the derived features are last.
    """
    schema = model.schema
    used = np.flatnonzero(np.bincount(model.trees.feature + 1)[1:])
    derived = used[used >= schema.source_feature_count].tolist()
    inputs = [schema.feature_offsets[s] for i in derived for s in schema.features[i].sources]
    return np.union1d(used, np.array(inputs, np.intp))


def find_input_features(model: Model) -> list[int]:
    """Return the features that an export reads: the used source features, then any offset."""
    offset = model.schema.offset_feature
    used = find_used_features(model)
    sources: list[int] = used[used < model.schema.source_feature_count].tolist()
    return sources + ([] if offset is None else [offset])


def flatten_model(
    model: Model, level_codes: Mapping[int, np.ndarray] | None = None
) -> dict[str, Any]:
    """Return the arrays of `model`, by the names that `scorer.js` uses.

    `level_codes` maps a categorical feature to a new code for each level, or -1 to omit the level.
    """
    trees = model.trees
    check_limit("values in the model", len(trees.value), MAX_VALUES, "Use fewer or smaller trees.")
    sizes = np.diff(trees.node_start)
    internal_nodes = np.flatnonzero(trees.feature != LEAF)
    left = np.repeat(trees.node_start[:-1], sizes)[internal_nodes] + trees.left[internal_nodes]
    total = trees.weight[left] + trees.weight[left + 1]
    left_fractions = np.divide(trees.weight[left], total, np.full(len(left), 0.5), where=total > 0)
    split_nodes, split_indices = _find_distinct_splits(trees, internal_nodes)
    node_splits = np.full(len(trees.feature), LEAF)
    node_splits[internal_nodes] = split_indices
    return {
        "link": str(model.link),
        "missing": model.missing,
        "classes": list(model.target.classes),
        "rawDecisionThreshold": model.raw_decision_threshold,
        "base": model.base.tolist(),
        "feature": np.searchsorted(find_used_features(model), trees.feature[split_nodes]),
        "splitType": trees.split_type[split_nodes],
        "missingGoLeft": trees.missing_go_left[split_nodes].astype(np.uint8),
        **_encode_thresholds(trees, split_nodes, level_codes or {}),
        "derived": _flatten_derived(model, level_codes or {}),
        "treeSize": sizes,
        "treeOutput": trees.output,
        "treeWidth": trees.width,
        "nodeSplit": node_splits,
        "leftOffset": left - internal_nodes,
        "leftFractions": left_fractions,
        "values": trees.value[np.repeat(trees.feature == LEAF, np.repeat(trees.width, sizes))],
    }


def _flatten_derived(model: Model, level_codes: Mapping[int, np.ndarray]) -> list[dict[str, Any]]:
    """Describe each used derived feature. `flatIndices` maps the inputs of its expression."""
    schema = model.schema
    if not schema.derived:
        return []
    columns = list(schema.columns)
    derived = list(schema.derived)
    for index, codes in level_codes.items():
        feature = schema.features[index]
        if cross := feature.derived:
            derived[index - schema.source_feature_count] = cross.select_combinations(codes >= 0)
        else:
            levels = tuple(compress(feature.levels, codes >= 0))
            columns[feature.source] = replace(feature.column, levels=levels)
    recoded = replace(schema, columns=tuple(columns), derived=tuple(derived))
    flat_indices = {index: flat for flat, index in enumerate(find_used_features(model).tolist())}
    descriptions = []
    for index in filter(flat_indices.__contains__, schema.derived_indices):
        inputs = [schema.feature_offsets[source] for source in schema.features[index].sources]
        descriptions.append(
            {
                "index": flat_indices[index],
                "flatIndices": {feature: flat_indices[feature] for feature in inputs},
                **get_formula(recoded, index).to_json(),
            }
        )
    return descriptions


def _find_distinct_splits(
    trees: Trees, internal_nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return one node for each distinct split, and the split index of each internal node."""
    thresholds, rank = np.unique(trees.threshold[internal_nodes], return_inverse=True)
    keys = trees.feature[internal_nodes].astype(np.int64) * len(thresholds) + rank
    keys = keys * 4 + trees.split_type[internal_nodes]
    keys = keys * 2 + trees.missing_go_left[internal_nodes].astype(np.int64)
    _, first, split_indices = np.unique(keys, return_index=True, return_inverse=True)
    return internal_nodes[first], split_indices


def _encode_thresholds(
    trees: Trees, split_nodes: np.ndarray, level_codes: Mapping[int, np.ndarray]
) -> dict[str, Any]:
    """Encode each category set as a prefix of an ordering, with its length as the threshold."""
    threshold = trees.threshold[split_nodes]
    ordering = np.zeros(len(split_nodes), np.int32)
    groups: dict[tuple[int, int], list[int]] = {}
    for split in np.flatnonzero(trees.split_type[split_nodes] == CATEGORICAL_SPLIT).tolist():
        start = trees.sets[int(threshold[split]), 0]
        groups.setdefault((trees.feature[split_nodes[split]], start), []).append(split)
    orderings: dict[tuple[int, ...], int] = {}
    for (feature, start), splits in groups.items():
        lengths = trees.sets[threshold[splits].astype(np.intp), 1] - start
        levels = trees.members[start : start + lengths.max()]
        if feature in level_codes:
            levels = level_codes[feature][levels]
            lengths = np.searchsorted(np.flatnonzero(levels >= 0), lengths)
            levels = levels[levels >= 0]
        threshold[splits] = lengths
        ordering[splits] = orderings.setdefault(tuple(levels.tolist()), len(orderings))
    return {"threshold": threshold, "ordering": ordering, "orderings": list(map(list, orderings))}
