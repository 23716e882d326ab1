"""The statistics of a node and a split, with the impurity calculation written out."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.schema import Label
from askwood.learners.cart.builder import GrownTrees
from askwood.learners.manual.rules import decode_rule
from askwood.learners.manual.tree import extract_rule
from askwood.model.wording import describe_split
from askwood.utils.formatting import format_amount

CRITERION_TITLES = {"gini": "Gini", "entropy": "Entropy", "squared_error": "Variance"}
MAX_TERMS = 6  # the classes that an expression writes out
DIGITS = 4


class Step(NamedTuple):
    """One line of a calculation: `label`: `expression` = `result`."""

    label: str
    expression: str
    result: str


@dataclass(frozen=True)
class NodeStatistics:
    """The training rows of one node.

    Attributes
    ----------
    row_count : int
        The number of rows.
    class_counts : dict
        The number of rows by class label. Empty in regression.
    prediction : label or float
        The most frequent class, or the mean target.
    impurity : float
        The Gini impurity, the entropy in bits, or the variance.
    """

    row_count: int
    class_counts: dict[Label, int]
    prediction: Any
    impurity: float


@dataclass(frozen=True)
class SplitReport:
    """A split of a node's training rows. `str()` gives its calculation.

    Attributes
    ----------
    feature : str
        The name of the feature.
    arguments : dict
        The `threshold` or `categories`, and `missing`, as `TreeEditor.split` takes them.
    subject, left_text, right_text : str
        The wording of the feature and of the two branches.
    parent, left, right : NodeStatistics
        The statistics of the node and of its children.
    criterion : str
        The measure of impurity.
    """

    feature: str
    arguments: dict[str, Any]
    subject: str
    left_text: str
    right_text: str
    parent: NodeStatistics
    left: NodeStatistics
    right: NodeStatistics
    criterion: str

    @property
    def impurity(self) -> float:
        """The mean impurity of the children, weighted by their row counts."""
        total = sum(child.row_count * child.impurity for child in (self.left, self.right))
        return total / self.parent.row_count

    @property
    def gain(self) -> float:
        """The decrease in impurity. A difference within rounding error is 0."""
        gain = self.parent.impurity - self.impurity
        return gain if gain > 1e-12 * self.parent.impurity else 0.0

    @property
    def steps(self) -> list[Step]:
        """The calculation of `gain`."""
        title = CRITERION_TITLES[self.criterion]
        nodes = (
            (f"{title} before", self.parent),
            (f"{title} if {self.left_text}", self.left),
            (f"{title} if {self.right_text}", self.right),
        )
        steps = [
            Step(label, _format_formula(node, self.criterion), self.format_impurity(node.impurity))
            for label, node in nodes
        ]
        weighted_mean = " + ".join(
            f"({child.row_count}/{self.parent.row_count}) × {step.result}"
            for child, step in zip((self.left, self.right), steps[1:], strict=True)
        )
        after = Step(f"{title} after", weighted_mean, self.format_impurity(self.impurity))
        difference = f"{steps[0].result} − {after.result}"
        return [*steps, after, Step("Gain", difference, self.format_impurity(self.gain))]

    def format_impurity(self, value: float) -> str:
        """Format `value` with as many decimals as the parent's impurity, so that the sums agree."""
        if not 1e-4 < self.parent.impurity < 1e9:
            return format_amount(value, abs(value), DIGITS)
        decimals = max(DIGITS - 1 - math.floor(math.log10(self.parent.impurity)), 0)
        if self.criterion != "squared_error":
            decimals = max(decimals, DIGITS)
        return f"{value:,.{decimals}f}"

    def __str__(self) -> str:
        lines = [f"  {step.label}: {step.expression} = {step.result}" for step in self.steps]
        return "\n".join([self.subject, *lines])


def summarize_node(data: Dataset, tree: GrownTrees, node: int) -> NodeStatistics:
    row_count = int(tree.row_count[node])
    value = tree.trees.get_node_values()[node]
    impurity = float(tree.impurity[node])
    if not (classes := data.target.classes):
        return NodeStatistics(row_count, {}, float(value[0]), impurity)
    counts = np.rint(value * row_count).astype(int).tolist()
    if len(counts) < len(classes):  # a binary tree stores the probability of the last class
        counts.insert(0, row_count - sum(counts))
    prediction = classes[counts.index(max(counts))]
    return NodeStatistics(row_count, dict(zip(classes, counts, strict=True)), prediction, impurity)


def summarize_split(data: Dataset, tree: GrownTrees, node: int, criterion: str) -> SplitReport:
    rule = extract_rule(data.schema, tree.trees, node)
    text = describe_split(data.schema, tree.trees, node)
    left = int(tree.trees.left[node])
    return SplitReport(
        feature=data.schema.features[rule.feature].name,
        arguments=decode_rule(data.schema, rule),
        subject=text.subject,
        left_text=text.left,
        right_text=text.right,
        parent=summarize_node(data, tree, node),
        left=summarize_node(data, tree, left),
        right=summarize_node(data, tree, left + 1),
        criterion=criterion,
    )


def _format_formula(node: NodeStatistics, criterion: str) -> str:
    total = node.row_count
    if criterion == "squared_error":
        mean = format_amount(abs(node.prediction), node.impurity**0.5, DIGITS)
        deviation = f"y {'+' if node.prediction < 0 else '−'} {mean}"
        sum_of_squares = node.impurity * total
        squared_error = format_amount(sum_of_squares, sum_of_squares, DIGITS + 1)
        return f"Σ({deviation})² ÷ {total} = {squared_error} ÷ {total}"
    fractions = [f"({count}/{total})" for count in node.class_counts.values() if count]
    terms = [f"{p}²" if criterion == "gini" else f"{p} × log₂{p}" for p in fractions]
    if len(terms) > MAX_TERMS:
        terms[MAX_TERMS - 2 : -1] = ["…"]
    return ("1 − " if criterion == "gini" else "−") + " − ".join(terms)
