"""Export of one tree to Graphviz's DOT language."""

import textwrap
from dataclasses import replace
from typing import Any

import numpy as np

from askwood.interop.exporters.minimization import minimize_model
from askwood.interop.exporters.output import emit_text
from askwood.interop.importers.conversion import resolve_model
from askwood.model.outcomes import check_tree_index, describe_node_predictions
from askwood.model.trees import LEAF
from askwood.model.wording import describe_split
from askwood.utils.files import PathLike

HEADER = """digraph askwood {
  graph [ordering=out];
  node [shape=box, style="rounded,filled", fillcolor=white, fontname=Helvetica];
  edge [fontname=Helvetica, fontsize=11];
"""
ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\0": " "})


def to_dot(model: Any, path: PathLike | None = None, *, tree: int = 0) -> str:
    """Export one tree as a Graphviz digraph.

    Parameters
    ----------
    model : Model or fitted estimator
        The model to export.
    path : path-like, optional
        A file to which the source is also written.
    tree : int, default=0
        The index of the tree.

    Returns
    -------
    str
        A graph with splits on the nodes and conditions on the edges, numbered as by `apply`.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeClassifier().fit([[1], [2], [3], [4]], ["a", "a", "b", "b"])
    >>> askwood.to_dot(tree).startswith("digraph")
    True
    """
    model = resolve_model(model)
    check_tree_index(model, tree)
    minimized = minimize_model(replace(model, trees=model.trees.slice_trees(tree, tree + 1)))
    nodes = minimized.trees
    lines = []
    for node in np.flatnonzero(nodes.feature != LEAF).tolist():
        wording = describe_split(minimized.schema, nodes, node)
        left = nodes.left[node]
        lines += [
            f"{node} [label={_format_label(wording.subject)}]",
            f"{node} -> {left} [label={_format_label(wording.left)}]",
            f"{node} -> {left + 1} [label={_format_label(wording.right)}]",
        ]
    leaves = np.flatnonzero(nodes.feature == LEAF)
    for leaf, (_, outcome) in zip(
        leaves, describe_node_predictions(model, tree, leaves), strict=True
    ):
        fraction = f"{nodes.weight[leaf] / (nodes.weight[0] or 1):.1%} of rows"
        lines.append(f'{leaf} [label={_format_label(outcome, fraction)}, fillcolor="#e8f0e4"]')
    return emit_text(HEADER + "".join(f"  {line};\n" for line in lines) + "}\n", path)


def _format_label(*texts: str) -> str:
    lines = [line for text in texts for line in textwrap.wrap(text, 36, max_lines=40)]
    return '"' + "\\n".join(line.translate(ESCAPES) for line in lines) + '"'
