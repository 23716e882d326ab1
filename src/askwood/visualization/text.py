"""Plain-text rendering of trees and decision paths."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from askwood.model.model import Model, as_model
from askwood.model.outcomes import (
    check_tree_index,
    compute_node_scores,
    describe_node_predictions,
    describe_score_unit,
    get_score_suffixes,
)
from askwood.model.prediction.traversal import compute_node_depths
from askwood.model.terms import is_additive
from askwood.model.trees import CATEGORICAL_SPLIT, LEAF
from askwood.model.wording import (
    Condition,
    format_answers,
    format_condition,
    format_prompt,
    format_titled_text,
    format_value,
    get_branch_conditions,
    get_display_schema,
)
from askwood.utils.errors import AskwoodError
from askwood.utils.formatting import format_count, format_number, format_percent
from askwood.utils.validation import check_integer
from askwood.visualization.row import encode_row
from askwood.visualization.terms_text import list_term_lines

DEFAULT_TREE_COUNT = 3
DEFAULT_ENSEMBLE_DEPTH = 3
MAX_INDENT = 50  # deeper lines print their depth, which keeps the text linear in the node count
# A `str.translate` table that escapes line breaks and terminal control characters in user text.
CONTROL_CHARACTER_ESCAPES = {
    code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160), 0x2028, 0x2029)
}


def to_text(model: Any, *, tree: int | None = None, max_depth: int | None = None) -> str:
    """Format a model's trees as indented text, or an additive model's terms as tables.

    Parameters
    ----------
    model : Model, fitted estimator or result of `learn`
        The model to format.
    tree : int, optional
        The zero-based index of one tree to show. The default is the first three.
    max_depth : int, optional
        Omit the nodes below this depth. The default is no limit for one tree, and 3 for several.

    Returns
    -------
    str
        A heading, then one line per node with its split or prediction and its row count.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeClassifier().fit({"age": [20, 30, 50, 60]}, ["a", "a", "b", "b"])
    >>> print(askwood.to_text(tree))  # doctest: +ELLIPSIS
    y: 2 leaves, depth 1
    <BLANKLINE>
    age? (4 rows)
    ├─ ... or less → a (2 of 2)
    └─ ... or more → b (2 of 2)
    """
    model = as_model(model)
    tree_count = model.trees.n_trees
    if max_depth is not None:
        check_integer("max_depth", max_depth, 0)
    if tree is not None:
        check_tree_index(model, tree)
    if model.learner == "scorecard" and tree is None and max_depth is None:
        from askwood.model.points import read_points_table
        from askwood.visualization.scorecard.formats import list_text_lines

        if table := read_points_table(model):
            lines = list_text_lines(table)
            return "\n".join(line.translate(CONTROL_CHARACTER_ESCAPES) for line in lines)
    if is_additive(model) and tree is None and max_depth is None:
        lines = list_term_lines(model)
        return "\n".join(line.translate(CONTROL_CHARACTER_ESCAPES) for line in lines)
    lines = [_format_heading(model)]
    tree_indices = range(min(tree_count, DEFAULT_TREE_COUNT)) if tree is None else [tree]
    if tree_count > 1 and tree is None and max_depth is None:
        max_depth = DEFAULT_ENSEMBLE_DEPTH
    for tree_index in tree_indices:
        lines += ["", f"Tree {tree_index}"] if tree_count > 1 else [""]
        lines += _format_tree_lines(model, tree_index, max_depth)
    if tree is None and tree_count > len(tree_indices):
        lines += ["", f"... and {format_count(tree_count - len(tree_indices), 'more tree')}"]
    return "\n".join(line.translate(CONTROL_CHARACTER_ESCAPES) for line in lines)


@dataclass(frozen=True)
class Path:
    """One row's path through a tree, as `decision_path` returns it.

    Attributes
    ----------
    nodes : tuple of int
        The node indices from the root to the leaf, relative to the tree's root.
    steps : tuple of str
        The condition that the row satisfies at each split, with the row's value.
    outcome : str
        The leaf's prediction and row count.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeClassifier().fit({"age": [20, 30, 50, 60]}, ["a", "a", "b", "b"])
    >>> askwood.decision_path(tree, {"age": 55}).outcome
    'b (2 of 2)'
    """

    nodes: tuple[int, ...]
    steps: tuple[str, ...]
    outcome: str

    def __str__(self) -> str:
        return "\n".join(
            line.translate(CONTROL_CHARACTER_ESCAPES) for line in (*self.steps, f"→ {self.outcome}")
        )


def decision_path(model: Any, row: Any, *, tree: int | None = None) -> Path:
    """Trace one row from the root of a tree to its leaf.

    A missing value follows the branch that was learned for missing values.

    Parameters
    ----------
    model : Model, fitted estimator or result of `learn`
        The model that holds the tree.
    row : dict, one-row data frame or array-like of shape (n_features,)
        The feature values.
    tree : int, optional
        The zero-based tree index. Required if the model has several trees.

    Returns
    -------
    Path
        The nodes, conditions and prediction. Printing it gives one line per step.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeClassifier().fit({"age": [20, 30, 50, 60]}, ["a", "a", "b", "b"])
    >>> askwood.decision_path(tree, {"age": 55}).nodes
    (0, 2)
    """
    model = as_model(model)
    if tree is None and model.trees.n_trees != 1:
        raise AskwoodError(f"This model has {model.trees.n_trees} trees. Choose one with `tree=0`.")
    check_tree_index(model, tree_index := tree or 0)
    X = encode_row(model, row)
    tree_nodes = model.trees.slice_trees(tree_index, tree_index + 1)
    parent = np.zeros(len(tree_nodes.left), np.intp)
    split_nodes = np.flatnonzero(tree_nodes.feature != LEAF)
    parent[tree_nodes.left[split_nodes]] = parent[tree_nodes.left[split_nodes] + 1] = split_nodes
    nodes = [int(model.predictor.find_leaves(X)[0, tree_index])]  # from the leaf up
    steps = []
    schema = get_display_schema(model)
    while child := nodes[-1]:
        nodes.append(node := int(parent[child]))
        feature = schema.features[tree_nodes.feature[node]]
        clause = format_condition(
            feature, get_branch_conditions(schema, tree_nodes, node)[child - tree_nodes.left[node]]
        )
        value_text = format_value(feature, float(X[0, tree_nodes.feature[node]]))
        steps.append(clause if clause.endswith(f" {value_text}") else f"{clause} ({value_text})")
    return Path(
        tuple(nodes[::-1]),
        tuple(steps[::-1]),
        _format_node_values(model, tree_index, np.array(nodes[:1]))[0],
    )


def _format_heading(model: Model) -> str:
    name = model.target.wording or model.target.name
    tree_count = model.trees.n_trees
    if model.has_label_leaves:
        questions = format_count(model.depth, "question")
        return format_titled_text(
            name, f"{format_count(model.n_leaves, 'answer')}, in at most {questions}"
        )
    size = f"{format_count(model.n_leaves, 'leaf', 'leaves')}, depth {model.depth}"
    if tree_count == 1 and model.offset_column is None:
        return format_titled_text(name, size)
    size = format_titled_text(name, f"{format_count(tree_count, 'tree')}, {size}.")
    if model.learner == "forest":
        return f"{size} The prediction is the trees' average."
    labels = get_score_suffixes(model)
    start = ", ".join(
        format_number(x) + suffix for x, suffix in zip(model.base, labels, strict=True)
    )
    if model.offset_column is not None:
        start += f" plus {model.offset_column}"
    return f"{size} Each tree adds to the {describe_score_unit(model)}, starting from {start}."


def _format_tree_lines(model: Model, tree: int, max_depth: int | None) -> Iterator[str]:
    tree_nodes = model.trees.slice_trees(tree, tree + 1)
    displayed_nodes = np.flatnonzero(
        compute_node_depths(tree_nodes)
        <= (len(tree_nodes.left) if max_depth is None else max_depth)
    )
    node_texts = dict(
        zip(
            displayed_nodes.tolist(), _format_node_values(model, tree, displayed_nodes), strict=True
        )
    )
    # Node, depth, line prefix, children's indent, and the reachable categories by feature index.
    pending: list[tuple[int, int, str, str, dict[int, Condition]]] = [(0, 0, "", "", {})]
    schema = get_display_schema(model)
    while pending:
        node, depth, prefix, indent, constraints = pending.pop()
        if tree_nodes.feature[node] == LEAF or depth == max_depth:
            yield prefix + node_texts[node] + ("" if tree_nodes.feature[node] == LEAF else " ...")
            continue
        left = int(tree_nodes.left[node])
        feature_index = int(tree_nodes.feature[node])
        feature = schema.features[feature_index]
        conditions = get_branch_conditions(schema, tree_nodes, node)
        yield f"{prefix}{format_prompt(feature)} ({_format_size(model, tree, node)})"
        for side, connector, child_indent in ((1, "└─ ", "   "), (0, "├─ ", "│  ")):
            condition = conditions[side] & constraints.get(feature_index, Condition())
            value_text = format_answers(feature, condition)
            child_constraints = (
                constraints | {feature_index: condition}
                if tree_nodes.split_type[node] == CATEGORICAL_SPLIT
                else constraints
            )
            if depth >= MAX_INDENT:
                connector = f"{connector}[depth {depth + 1}] "
                child_indent = ""
            pending.append(
                (
                    left + side,
                    depth + 1,
                    f"{indent}{connector}{value_text} → ",
                    indent + child_indent,
                    child_constraints,
                )
            )


def _format_node_values(model: Model, tree: int, nodes: np.ndarray) -> list[str]:
    """Format each node's value and size: "Basic (4 of 5)" or "+0.12 for yes (30 rows)"."""
    tree_nodes = model.trees.slice_trees(tree, tree + 1)
    classes = model.target.classes
    weights = tree_nodes.weight[nodes].tolist()
    if model.has_label_leaves:
        return [
            str(classes[int(tree_nodes.value[node])])
            if tree_nodes.feature[node] == LEAF
            else _format_size(model, tree, node)
            for node in nodes
        ]
    node_texts = describe_node_predictions(model, tree, nodes)
    scores = compute_node_scores(model, tree)
    if not classes or scores is None or model.target.is_multi_output:
        sizes = (_format_size(model, tree, node) for node in nodes)
        return [f"{text} ({size})" for (_, text), size in zip(node_texts, sizes, strict=True)]
    scores = scores[nodes]
    probabilities = model.apply_inverse_link(scores)[
        np.arange(len(nodes)), model.predict_class_indices(scores)
    ].tolist()
    return [
        f"{label} ({round(probability * weight):,} of {round(weight):,})"
        if weight >= 1
        and not _is_weighted(model, tree, node)
        and abs(probability * weight - round(probability * weight)) < 1e-6
        else f"{label} ({format_percent(probability)}; {_format_size(model, tree, node)})"
        for (label, _), probability, weight, node in zip(
            node_texts, probabilities, weights, nodes, strict=True
        )
    ]


def _is_weighted(model: Model, tree: int, node: int) -> bool:
    """Return whether a node's weight is something other than its number of rows."""
    weight = model.trees.weight[model.trees.node_start[tree] + node]
    if (row_counts := model.extras.get("n_rows")) is not None:
        return bool(weight != row_counts[model.trees.node_start[tree] + node])
    return bool(weight % 1) or "is_weighted" in model.extras


def _format_size(model: Model, tree: int, node: int) -> str:
    """Format a node's size as "30 rows", "weight 4,500" or "30 rows, weight 4,500"."""
    index = model.trees.node_start[tree] + node
    weight = float(model.trees.weight[index])
    if not _is_weighted(model, tree, node):
        return format_count(int(weight), "item" if model.has_label_leaves else "row")
    size = f"weight {format_number(weight)}"
    if (row_counts := model.extras.get("n_rows")) is None:
        return size
    return f"{format_count(int(row_counts[index]), 'row')}, {size}"
