"""Decision rules: the conditions on the path to each leaf."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from askwood.data.schema import Label
from askwood.model.model import Model, as_model
from askwood.model.outcomes import check_tree_index, describe_node_predictions
from askwood.model.trees import LEAF
from askwood.model.wording import Condition, format_condition, get_branch_conditions, is_satisfiable
from askwood.utils.limits import check_limit

MAX_RULES = 1_000_000


@dataclass(frozen=True)
class Rule:
    """One leaf of a tree, as listed by `rules`. `str` gives it as a sentence.

    Attributes
    ----------
    tree : int
        The index of the tree.
    leaf : int
        The node index of the leaf, as `Model.apply` returns it.
    conditions : tuple of str
        One condition for each feature on the path, in order of first use.
    outcome : str
        The leaf's prediction, as display text.
    support : float
        The number of training rows that reached the leaf, or their weight.
    share : float
        `support` as a fraction of the root's.
    value : tuple of float
        What the leaf adds to the raw scores.
    prediction : label, float or None
        None for a booster's leaf, which only adds to a score.
    is_weighted : bool
        Whether `support` and `share` measure weight, not rows.
    """

    tree: int
    leaf: int
    conditions: tuple[str, ...]
    outcome: str
    support: float
    share: float
    value: tuple[float, ...]
    prediction: Label | None
    is_weighted: bool = False

    def __str__(self) -> str:
        separator = "; and " if any(", " in text for text in self.conditions) else " and "
        premise = f"If {separator.join(self.conditions)}" if self.conditions else "Always"
        percentage = "<0.1%" if 0 < self.share < 0.0005 else f"{self.share:.1%}"
        unit = "weight" if self.is_weighted else "rows"
        return f"{premise}: {self.outcome} [{percentage} of {unit}]"


def rules(model: Any, tree: int | None = None) -> list[Rule]:
    """List a rule for each reachable leaf, from left to right.

    Parameters
    ----------
    model : Model or fitted estimator
        The model to explain.
    tree : int, optional
        The index of one tree. By default, all trees, up to a million leaves.

    Returns
    -------
    list of Rule
        Splits on the same feature are merged into one condition.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeClassifier().fit([[1], [2], [3], [4]], ["a", "a", "b", "b"])
    >>> print(*askwood.rules(tree), sep="\\n")
    If x0 is 2 or less: a (100%) [50.0% of rows]
    If x0 is 3 or more: b (100%) [50.0% of rows]
    """
    model = as_model(model)
    if tree is not None:
        return list(_iter_tree_rules(model, tree))
    check_limit("leaves", model.n_leaves, MAX_RULES, "Ask for one tree at a time.")
    return [rule for index in range(model.trees.n_trees) for rule in _iter_tree_rules(model, index)]


def _iter_tree_rules(model: Model, tree_index: int) -> Iterator[Rule]:
    check_tree_index(model, tree_index)
    tree = model.trees.slice_trees(tree_index, tree_index + 1)
    leaves = np.flatnonzero(tree.feature == LEAF)
    descriptions = describe_node_predictions(model, tree_index, leaves)
    outcomes = dict(zip(leaves.tolist(), descriptions, strict=True))
    values = tree.get_node_values()
    root_weight = float(tree.weight[0]) or 1.0
    row_counts = model.extras.get("n_rows")
    is_weighted = "is_weighted" in model.extras or (
        row_counts is not None and not np.array_equal(row_counts, model.trees.weight)
    )
    # Each entry is a node and, by feature index, the conditions on its path with their text.
    stack: list[tuple[int, dict[int, tuple[Condition, str]]]] = [(0, {})]
    while stack:
        node, conditions = stack.pop()
        if node in outcomes:
            prediction, outcome = outcomes[node]
            support = float(tree.weight[node])
            yield Rule(
                tree=tree_index,
                leaf=node,
                conditions=tuple(text for _, text in conditions.values()),
                outcome=outcome,
                support=support,
                share=support / root_weight,
                value=tuple(values[node].tolist()),
                prediction=prediction,
                is_weighted=is_weighted,
            )
            continue
        feature_index = int(tree.feature[node])
        feature = model.schema.features[feature_index]
        left_child = int(tree.left[node])
        left, right = get_branch_conditions(model.schema, tree, node)
        for child, branch in ((left_child + 1, right), (left_child, left)):
            previous = conditions.get(feature_index)
            merged = branch & previous[0] if previous else branch
            if tree.weight[child] or is_satisfiable(feature, merged):
                text = format_condition(feature, merged)
                stack.append((child, conditions | {feature_index: (merged, text)}))
