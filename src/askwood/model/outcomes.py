"""Predictions of a model or of a tree's nodes, formatted for display."""

from dataclasses import replace
from numbers import Integral

import numpy as np

from askwood.data.schema import Label, Target
from askwood.model.model import Link, Model
from askwood.utils.errors import AskwoodError
from askwood.utils.formatting import format_number, format_percent


def describe_score_unit(model: Model) -> str:
    """Return the unit of the raw scores."""
    if model.link in (Link.LOGISTIC, Link.SOFTMAX):
        return "log-odds"
    if model.classes is not None:
        return "probability"
    if model.target.is_multi_output:
        return "prediction"
    return f"log of {model.target.name}" if model.link is Link.EXP else model.target.name


def get_score_suffixes(model: Model) -> list[str]:
    """Return for each raw score the text, such as " for yes", that says what it is a score of."""
    names = model.target.output_names or model.target.classes[-len(model.base) :]
    return [f" for {name}" for name in names] or [""]


def format_output_predictions(model: Model, scores: np.ndarray) -> list[list[str]]:
    """Format a multi-output model's raw scores as "mass: 4.2", for each row and each output."""
    scalar_target = Target(model.target.name, model.target.classes)
    scalar_model = replace(model, target=scalar_target)
    columns = [
        [f"{name}: {text}" for text in format_predictions(scalar_model, scores[:, [index]])]
        for index, name in enumerate(model.target.output_names)
    ]
    return list(map(list, zip(*columns, strict=True)))


def format_predictions(model: Model, scores: np.ndarray) -> list[str]:
    """Format (rows, outputs) raw scores as "Premium (67%)" or "4.2"."""
    if model.target.is_multi_output:
        return list(map(", ".join, format_output_predictions(model, scores)))
    if model.classes is None:
        values = model.apply_inverse_link(scores).tolist()
        span = max(values, default=0) - min(values, default=0)
        return [format_number(value, span=span) for value in values]
    class_indices = model.predict_class_indices(scores)
    labels = [str(model.target.classes[index]) for index in class_indices]
    if not model.has_probabilities:
        return labels
    probabilities = model.apply_inverse_link(scores)[np.arange(len(scores)), class_indices]
    pairs = zip(labels, probabilities, strict=True)
    return [f"{label} ({format_percent(probability)})" for label, probability in pairs]


def check_tree_index(model: Model, tree: int) -> None:
    """Raise unless `tree` is a valid tree index."""
    tree_count = model.trees.n_trees
    if not isinstance(tree, Integral):
        raise AskwoodError(f"Trees are chosen by whole numbers, counted from 0, not {tree!r}.")
    if not 0 <= tree < tree_count:
        raise AskwoodError(f"There is no tree {tree}. The model has {tree_count}, counted from 0.")


def compute_node_scores(model: Model, tree: int) -> np.ndarray | None:
    """Return the raw scores that one tree predicts at its nodes, with shape (nodes, outputs).

    A forest's tree is a predictor by itself. A boosted tree is only one term, so it gives None.
    """
    if model.offset_column is not None:  # the score depends on more than the node
        return None
    tree_count = model.trees.n_trees
    values = model.trees.get_node_values(tree)
    if values.shape[1] < len(model.base) or (tree_count > 1 and model.learner != "forest"):
        return None
    return model.base + values * tree_count  # a forest's leaves are divided by its size


def describe_node_predictions(
    model: Model, tree: int, nodes: np.ndarray
) -> list[tuple[Label | None, str]]:
    """Return (prediction, text) for `nodes` of one tree. A boosted tree's prediction is None."""
    if (scores := compute_node_scores(model, tree)) is not None:
        texts = format_predictions(model, scores[nodes])
        return list(zip(model.predict_labels(scores[nodes]).tolist(), texts, strict=True))
    suffixes = get_score_suffixes(model)[model.trees.output[tree] :]
    return [
        (
            None,
            ", ".join(
                format_number(term, "+") + suffix
                for term, suffix in zip(row, suffixes, strict=False)
            ),
        )
        for row in model.trees.get_node_values(tree)[nodes].tolist()
    ]
