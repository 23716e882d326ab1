"""Export to an ONNX graph around `TreeEnsemble`, in float64 throughout."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from askwood.data.derived_values import get_formula
from askwood.data.formulas import Primitives, evaluate_expression
from askwood.data.schema import Feature, Kind, Schema
from askwood.interop.exporters.lowering import (
    Ranking,
    ScalarTree,
    convert_sets_to_rankings,
    is_large_integer,
    iterate_scalar_trees,
    reject_blending,
)
from askwood.interop.exporters.minimization import minimize_model
from askwood.interop.exporters.onnx_graph import ML_DOMAIN, GraphBuilder
from askwood.interop.exporters.text_matching import build_patterns, get_match_keys
from askwood.interop.exporters.word_matching import build_word_pattern
from askwood.interop.flat import find_input_features
from askwood.interop.importers.conversion import resolve_model
from askwood.model.model import Link, Model
from askwood.model.trees import (
    CATEGORICAL_SPLIT,
    LEAF,
    MISSING_SPLIT,
    NODE_FIELDS,
    Trees,
    concatenate_trees,
    make_trees,
)
from askwood.utils.files import PathLike, write_bytes
from askwood.utils.limits import MAX_MAGNITUDE, check_limit

BRANCH_LEQ, BRANCH_LT, BRANCH_MEMBER = 0, 1, 6
MAX_NODES = 40_000_000  # an ONNX file holds 2 GB
MAX_TEXT_LEVELS = 200_000  # likewise, as each has a pattern of a few kilobytes
MAX_DEPTH = 1_000  # onnxruntime loads a tree recursively
# Category codes start here. onnxruntime converts sets of numbers up to 64 to bit masks, and in
# doing so merges adjacent splits, which changes the scores.
FIRST_CODE = 100
LIMIT_HINT = "Export to Python or JavaScript, or fit a smaller model."


def to_onnx(model: Any, path: PathLike | None = None) -> Any:
    """Export a model as an ONNX graph.

    Parameters
    ----------
    model : Model or fitted estimator
        The model to export.
    path : path-like, optional
        A file to which the graph is also written.

    Returns
    -------
    onnx.ModelProto
        It has an input for each used column, or one matrix `X` if the model was fitted on a
        numeric array. Its outputs are `prediction` and, for a classifier, `probabilities`.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeClassifier().fit([[1], [2], [3], [4]], ["a", "a", "b", "b"])
    >>> [output.name for output in askwood.to_onnx(tree).graph.output]
    ['prediction', 'probabilities']
    """
    model = resolve_model(model)
    reject_blending(model, "ONNX")
    check_limit("splits on one path", model.depth, MAX_DEPTH, LIMIT_HINT)
    input_schema = model.schema  # minimization changes the types of unused columns
    model = minimize_model(model)
    graph = GraphBuilder()
    trees, rankings = convert_sets_to_rankings(model)
    matrix, column_indices = _add_inputs(graph, model, input_schema, rankings)
    # The base score is a first tree of one leaf, so that sums round as they do in askwood.
    leaf = dict.fromkeys(NODE_FIELDS, (0,)) | {"feature": (LEAF,)}
    trees = concatenate_trees([make_trees(**leaf, value=model.base, width=len(model.base)), trees])
    attributes = _build_ensemble_attributes(trees, column_indices)
    scores = graph.add_node(
        "TreeEnsemble", matrix, domain=ML_DOMAIN, n_targets=len(model.base), **attributes
    )
    if model.schema.offset_feature is not None:
        offsets = graph.add_node(
            "Gather", matrix, column_indices[[model.schema.offset_feature]], axis=1
        )
        is_valid = graph.add_node(
            "LessOrEqual", graph.add_node("Abs", offsets), float(MAX_MAGNITUDE)
        )
        scores = graph.add_node("Add", scores, graph.add_node("Where", is_valid, offsets, np.nan))
    _add_outputs(graph, model, scores)
    proto = graph.build_model()
    if path is not None:
        write_bytes(path, proto.SerializeToString())
    return proto


def _add_inputs(
    graph: GraphBuilder, model: Model, input_schema: Schema, rankings: list[Ranking]
) -> tuple[str, np.ndarray]:
    """Return the encoded matrix, and its column index for each feature and ranking."""
    schema = model.schema
    features = schema.features
    has_dates = any(feature.kind is Kind.DATE for feature in features)
    used = find_input_features(model)
    has_text = any(column.kind is Kind.TEXT for column in schema.columns)
    if not (input_schema.named or input_schema.level_feature_indices or has_dates or has_text):
        matrix = graph.add_input("X", np.float64, schema.source_feature_count)
        matrix = _mask_missing_codes(graph, matrix, schema.source_features)
        if schema.derived:
            inputs = {index: graph.add_node("Gather", matrix, [index], axis=1) for index in used}
            derived = [_add_derived(graph, schema, i, inputs) for i in schema.derived_indices]
            matrix = graph.add_node("Concat", matrix, *derived, axis=1)
        return matrix, np.arange(len(features))
    level_count = sum(len(features[index].levels) for index in used)
    check_limit("categories to write as ONNX", level_count, MAX_TEXT_LEVELS, LIMIT_HINT)
    codes = {}
    encoded: dict[int, str] = {}
    texts: dict[str, str] = {}
    for index in [*used, *schema.derived_indices]:
        feature = features[index]
        if feature.word:
            if (name := feature.input_name) not in texts:
                texts[name] = graph.add_input(name, object)
            pattern = build_word_pattern(feature.word)
            is_mentioned = graph.add_node("RegexFullMatch", texts[name], pattern=pattern)
            encoded[index] = graph.add_node("CastLike", is_mentioned, 0.0)
            continue
        if feature.derived:
            values = _add_derived(graph, schema, index, encoded)
        else:
            values = graph.add_input(feature.name, _get_input_dtype(feature))
        if feature.levels:
            codes[index] = (
                _look_up_keys(graph, schema, index, values)
                if feature.derived
                else _encode_levels(graph, feature, values)
            )
            level_values = np.append(np.arange(len(feature.levels)), np.nan)
            encoded[index] = graph.add_node("Gather", level_values, codes[index])
        elif feature.kind is Kind.DATE:
            encoded[index] = graph.add_node("Div", values, 86_400.0)
        else:
            encoded[index] = _mask_missing_codes(graph, values, [feature])
    columns = [
        graph.add_node("Add", values, float(FIRST_CODE))
        if schema.category_counts[index]
        else values
        for index, values in encoded.items()
    ]
    for index, levels in rankings:
        ranks = np.append(np.full(len(features[index].levels), len(levels)), np.nan)
        ranks[levels] = np.arange(len(levels))
        columns.append(graph.add_node("Gather", ranks, codes[index]))
    column_indices = np.zeros(len(features) + len(rankings), np.int64)
    column_indices[[*encoded, *range(len(features), len(column_indices))]] = np.arange(len(columns))
    if not used:  # a constant model reads only the row count, from its first column
        values = graph.add_input(features[0].name, _get_input_dtype(input_schema.features[0]))
        shape = graph.add_node("Shape", values)
        columns.append(graph.add_node("ConstantOfShape", shape, value=np.zeros(1)))
    vectors = [graph.add_node("Unsqueeze", column, [1]) for column in columns]
    return graph.add_node("Concat", *vectors, axis=1), column_indices


def _add_derived(graph: GraphBuilder, schema: Schema, index: int, inputs: dict[int, str]) -> str:
    """Return the value of a derived feature's expression, given the encoded source features."""
    add_node = graph.add_node

    def divide(a: str, b: str | float) -> str:
        if isinstance(b, str):
            b = add_node("Where", add_node("Equal", b, 0.0), np.nan, b)
        return add_node("Div", a, b)

    def keep_within(a: str, low: float, high: float) -> str:
        tests = add_node("GreaterOrEqual", a, low), add_node("LessOrEqual", a, high)
        return add_node("Where", add_node("And", *tests), a, np.nan)

    def flush_to_zero(a: str, limit: float) -> str:
        return add_node("Where", add_node("Less", add_node("Abs", a), limit), 0.0, a)

    def compute_modulo(a: str, b: float) -> str:
        return add_node("Sub", a, add_node("Mul", b, add_node("Floor", divide(a, b))))

    operators = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "floor": "Floor"}
    primitives: Primitives = {
        **{name: partial(add_node, operator) for name, operator in operators.items()},
        "divide": divide,
        "modulo": compute_modulo,
        "within": keep_within,
        "flush": flush_to_zero,
    }
    return str(evaluate_expression(get_formula(schema, index).expression, inputs, primitives))


def _look_up_keys(graph: GraphBuilder, schema: Schema, index: int, keys: str) -> str:
    """Return each row's level index in a derived category, or -1 for a missing value."""
    levels_by_key = get_formula(schema, index).levels_by_key
    if levels_by_key is None:
        levels_by_key = {level: level for level in range(schema.category_counts[index])}
    key_array, levels = np.array([(-1, -1), *levels_by_key.items()]).T
    return _add_label_encoder(graph, keys, key_array.astype(np.float64), levels)


def _add_label_encoder(graph: GraphBuilder, values: str, keys: np.ndarray, codes: Any) -> str:
    return graph.add_node(
        "LabelEncoder",
        values,
        domain=ML_DOMAIN,
        keys_tensor=keys,
        values_tensor=codes,
        default_tensor=np.array([-1]),
    )


def _get_input_dtype(feature: Feature) -> type:
    if feature.column.kind is Kind.TEXT:
        return object
    if feature.option is None and feature.levels and isinstance(feature.levels[0], str):
        return object
    return np.int64 if any(map(is_large_integer, feature.levels)) else np.float64


def _mask_missing_codes(graph: GraphBuilder, values: str, features: Sequence[Feature]) -> str:
    """Replace with NaN each feature's codes for a missing value, such as -99."""
    code_lists = (feature.column.missing_codes for feature in features)
    for codes in itertools.zip_longest(*code_lists, fillvalue=np.nan):
        is_missing = graph.add_node("Equal", values, np.array(codes, np.float64))
        values = graph.add_node("Where", is_missing, np.nan, values)
    return values


def _encode_levels(graph: GraphBuilder, feature: Feature, values: str) -> str:
    """Return each row's level index, or -1 for a missing or unseen value."""
    dtype = _get_input_dtype(feature)
    levels = feature.levels if feature.option is None else (False, True)
    # An empty string is missing. Giving it the index after the last spares it the pattern search.
    keys: np.ndarray = np.array([*levels, ""] if dtype is object else levels, dtype)
    exact_codes = _add_label_encoder(graph, values, keys, np.arange(len(keys)))
    if dtype is not object:
        return exact_codes
    is_unmatched = graph.add_node("Less", exact_codes, 0)

    def match_folded_text(branch: GraphBuilder) -> str:
        distinct, _, inverse = branch.add_multi_output_node("Unique", 3, values)
        row = branch.add_node("Unsqueeze", distinct, [0])
        patterns = build_patterns(get_match_keys(feature)) | {-1: "(?s).*"}
        matches = [branch.add_node("RegexFullMatch", row, pattern=p) for p in patterns.values()]
        stacked = branch.add_node(
            "CastLike", branch.add_node("Concat", *matches, axis=0), np.int32(0)
        )
        first_match = branch.add_node("ArgMax", stacked, axis=0, keepdims=0)
        codes = branch.add_node("Gather", list(patterns), first_match)
        folded_codes = branch.add_node("Gather", codes, inverse)
        return branch.add_node("Where", is_unmatched, folded_codes, exact_codes)

    unmatched_count = graph.add_node(
        "ReduceSum", graph.add_node("CastLike", is_unmatched, 0), keepdims=0
    )
    return graph.add_node(
        "If",
        graph.add_node("Greater", unmatched_count, 0),
        then_branch=graph.build_branch(match_folded_text, np.int64),
        else_branch=graph.build_branch(lambda _: exact_codes, np.int64),
    )


def _build_ensemble_attributes(trees: Trees, column_indices: np.ndarray) -> dict[str, Any]:
    """Return the attributes of `TreeEnsemble`, which lists splits and leaves separately."""
    parts = []
    roots = []
    split_count = leaf_count = 0
    for scalar in iterate_scalar_trees(trees):
        parts.append(_build_tree_attributes(scalar, column_indices, split_count, leaf_count))
        roots.append(split_count)
        split_count += len(parts[-1]["nodes_modes"])
        leaf_count += len(parts[-1]["leaf_weights"])
        check_limit("nodes to write as ONNX", split_count + leaf_count, MAX_NODES, LIMIT_HINT)
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    tensor_names = ("nodes_modes", "nodes_splits", "leaf_weights", "membership_values")
    return {"tree_roots": roots} | {
        name: array if name in tensor_names else array.astype(np.int64).tolist()
        for name, array in arrays.items()
        if len(array)
    }


def _build_tree_attributes(
    scalar: ScalarTree, column_indices: np.ndarray, split_offset: int, leaf_offset: int
) -> dict[str, np.ndarray]:
    tree = scalar.tree
    is_leaf = scalar.is_constant
    splits = np.flatnonzero(~is_leaf)
    left = tree.left[splits]
    right = left + 1
    split_type = tree.split_type[splits]
    feature = tree.feature[splits]
    if is_leaf[0]:  # a single leaf is written as a split with that leaf on both sides
        splits = left = right = feature = np.zeros(1, np.int64)
        split_type = np.array([MISSING_SPLIT])
    leaves = np.union1d(left[is_leaf[left]], right[is_leaf[right]])
    node_ids = np.zeros(len(is_leaf), np.int64)
    node_ids[splits] = split_offset + np.arange(len(splits))
    node_ids[leaves] = leaf_offset + np.arange(len(leaves))
    is_set = split_type == CATEGORICAL_SPLIT
    sets = [np.append(FIRST_CODE + tree.get_set_members(node), np.nan) for node in splits[is_set]]
    is_always_false = split_type == MISSING_SPLIT  # written as x < -inf
    is_always_false[is_set] = [len(members) == 1 for members in sets]
    modes = np.select([is_always_false, is_set], [BRANCH_LT, BRANCH_MEMBER], BRANCH_LEQ)
    return {
        "nodes_featureids": column_indices[feature],
        "nodes_modes": modes.astype(np.uint8),
        "nodes_splits": np.where(is_always_false, -np.inf, tree.threshold[splits]),
        "nodes_missing_value_tracks_true": tree.missing_go_left[splits],
        "nodes_truenodeids": node_ids[left],
        "nodes_trueleafs": is_leaf[left],
        "nodes_falsenodeids": node_ids[right],
        "nodes_falseleafs": is_leaf[right],
        "membership_values": np.concatenate([[], *(codes for codes in sets if len(codes) > 1)]),
        "leaf_targetids": np.full(len(leaves), scalar.output),
        "leaf_weights": scalar.value[leaves],
    }


def _add_outputs(graph: GraphBuilder, model: Model, scores: str) -> None:
    add_node = graph.add_node
    classes = model.target.classes
    output_shape = [len(model.base)] if model.target.is_multi_output else []
    if output_shape:  # as (rows, outputs, 1), each output is converted like a single one
        scores = add_node("Unsqueeze", scores, [-1])
    if not classes:
        values = add_node("Exp", scores) if model.link is Link.EXP else scores
        graph.add_output("prediction", add_node("Squeeze", values, [-1]), np.float64, *output_shape)
        return
    if model.has_label_leaves:
        class_index = add_node("CastLike", add_node("Squeeze", scores, [1]), 0)
    elif len(classes) == 2:
        score = add_node("Squeeze", scores, [-1])
        is_positive = add_node("Greater", score, model.raw_decision_threshold)
        class_index = add_node("CastLike", is_positive, 0)
        if model.offset_column is not None:  # no label is NaN, so fail on an out-of-range index
            class_index = add_node("Where", add_node("IsNaN", score), len(classes), class_index)
    else:
        class_index = add_node("ArgMax", scores, axis=1, keepdims=0)
    labels = np.asarray(model.classes)
    labels = np.array(list(map(str, classes)), object) if labels.dtype.kind in "OU" else labels
    graph.add_output(
        "prediction", add_node("Gather", labels, class_index), labels.dtype, *output_shape
    )
    if model.has_label_leaves:
        return
    if len(classes) == 2:
        if model.link is Link.LOGISTIC:
            inverse_odds = add_node("Exp", add_node("Neg", scores))
            positive = add_node("Reciprocal", add_node("Add", inverse_odds, 1.0))
        else:
            positive = add_node("Min", scores, 1.0)
        probabilities = add_node("Concat", add_node("Sub", 1.0, positive), positive, axis=-1)
    elif model.link is Link.SOFTMAX or len(classes) == 1:
        probabilities = add_node("Softmax", scores, axis=1)
    else:
        probabilities = add_node("Min", scores, 1.0)
    graph.add_output("probabilities", probabilities, np.float64, *output_shape, len(classes))
