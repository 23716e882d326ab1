"""One tree of a model as a diagram shows it: its structure, branch labels and node values."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np

from askwood.data.schema import Feature
from askwood.model.model import Model
from askwood.model.outcomes import compute_node_scores, format_output_predictions
from askwood.model.trees import LEAF
from askwood.model.wording import (
    Condition,
    format_answers,
    format_prompt,
    get_branch_conditions,
    get_display_schema,
    is_satisfiable,
)
from askwood.utils.formatting import format_amount, format_count, format_percent
from askwood.utils.limits import check_limit
from askwood.visualization.diagrams.palette import (
    CLASSES,
    FOREGROUND,
    GREEN,
    HIGH,
    LOW,
    MIDDLE,
    MUTED,
    OTHER,
    get_scale_color,
    mix_colors,
)
from askwood.visualization.diagrams.svg import (
    EMPTY_BLOCK,
    Block,
    make_gauge,
    make_stacked_bar,
    normalize_to_range,
    sanitize_text,
)

MAX_DISPLAYED_LEAVES = 4_096
MAX_DISPLAYED_OUTPUTS = 3

LegendEntries = list[tuple[str, str]]  # (color, description) pairs


class TreeView:
    """The structure of one tree. Node indices are relative to its root, which is 0."""

    def __init__(self, model: Model, tree_index: int) -> None:
        self.model = model
        self.tree_index = tree_index
        self.schema = get_display_schema(model)
        self.tree = model.trees.slice_trees(tree_index, tree_index + 1)
        self.weight: list[float] = self.tree.weight.tolist()
        split_nodes = np.flatnonzero(self.tree.feature != LEAF)
        left_children = zip(split_nodes.tolist(), self.tree.left[split_nodes].tolist(), strict=True)
        self.children = {node: (left, left + 1) for node, left in left_children}
        self.parent = {child: node for node, pair in self.children.items() for child in pair}
        is_weighted = (self.tree.weight % 1).any() or "is_weighted" in model.extras
        self._row_counts = self._get_extra("n_rows") or (None if is_weighted else self.weight)
        self.impurity = self._get_extra("impurity")

    def _get_extra(self, name: str) -> list[float] | None:
        """Return the per-node array `model.extras[name]`, which only some single trees have."""
        values = self.model.extras.get(name)
        return (
            values.tolist() if values is not None and values.shape == (len(self.weight),) else None
        )

    @cached_property
    def leaf_counts(self) -> list[int]:
        counts = [1] * len(self.weight)
        for node, (left, right) in reversed(self.children.items()):
            counts[node] = counts[left] + counts[right]
        return counts

    def get_feature(self, node: int) -> Feature:
        return self.schema.features[self.tree.feature[node]]

    def format_question(self, node: int) -> str:
        return sanitize_text(format_prompt(self.get_feature(node)))

    def format_size(self, node: int) -> str:
        """Format a node's row count, or its fraction of the total weight for weighted rows."""
        weight = self.weight[node]
        if not weight:
            return "no rows"
        if self._row_counts:
            return format_count(round(self._row_counts[node]), "row")
        return f"{format_percent(weight / self.weight[0])} of weight"

    def get_path(self, node: int) -> list[int]:
        """Return the nodes from the root to `node`, inclusive."""
        path = [node]
        while path[-1]:
            path.append(self.parent[path[-1]])
        return path[::-1]

    def get_condition(self, child: int) -> Condition:
        """Return the condition on the branch that leads to `child`."""
        node = self.parent[child]
        return get_branch_conditions(self.schema, self.tree, node)[child - self.children[node][0]]

    def format_branch(self, child: int, narrow: bool = True) -> tuple[str, bool]:
        """Return the label of the branch to `child`, and whether missing values follow it.

        `narrow` omits categories and missing values that ancestor splits exclude.
        """
        feature = self.get_feature(self.parent[child])
        condition = self.get_condition(child)
        for ancestor in self.get_path(child)[1:-1] if narrow else ():
            if self.get_feature(self.parent[ancestor]) is feature:
                ancestor_condition = self.get_condition(ancestor)
                condition &= (
                    ancestor_condition
                    if feature.levels
                    else Condition(includes_missing=ancestor_condition.includes_missing)
                )
        if not is_satisfiable(feature, values := replace(condition, includes_missing=False)):
            return format_answers(feature, condition), False
        takes_missing = condition.includes_missing and self.model.missing != "blend"
        return format_answers(feature, values), takes_missing

    def select_nodes(
        self,
        root: int,
        max_depth: int | None,
        max_leaves: int,
        always_expanded: Collection[int] = (),
    ) -> dict[int, int]:
        """Return the depth below `root` of each node to display, parents first.

        Without `max_depth`, complete levels are expanded while there are at most `max_leaves`
        terminal boxes. Splits in `always_expanded` are expanded at any depth.
        """
        depths = {root: 0}
        frontier = [root]
        depth = 0
        is_collapsing = False
        while split_nodes := [node for node in frontier if node in self.children]:
            leaf_count = (len(depths) + 1) // 2 + len(split_nodes)
            is_collapsing |= leaf_count > max_leaves if max_depth is None else depth >= max_depth
            expanded = [
                node for node in split_nodes if not is_collapsing or node in always_expanded
            ]
            frontier = [child for node in expanded for child in self.children[node]]
            depth += 1
            depths.update(dict.fromkeys(frontier, depth))
            check_limit(
                "leaves to draw", len(depths) // 2 + 1, MAX_DISPLAYED_LEAVES, "Lower `max_depth`."
            )
        return depths

    def route_rows(self, X: np.ndarray, nodes: Collection[int]) -> dict[int, np.ndarray]:
        """Return the indices of the rows of `X` at each of `nodes`, which lists parents first.

        If `model.missing` is "blend", a row with a missing value reaches both children.
        """
        rows = {0: np.arange(len(X))}
        for node in nodes:
            if node in self.children and node in rows:
                left, right = self.children[node]
                x = X[rows[node], self.tree.feature[node]].astype(np.float64)
                condition = self.get_condition(left)
                is_missing = np.isnan(x)
                levels = condition.levels
                goes_left = x <= condition.up_to if levels is None else np.isin(x, list(levels))
                goes_both_ways = is_missing & (self.model.missing == "blend")
                goes_left[is_missing] = condition.includes_missing
                for child, mask in (
                    (left, goes_left | goes_both_ways),
                    (right, ~goes_left | goes_both_ways),
                ):
                    if mask.any():
                        rows[child] = rows[node][mask]
        return rows


class NodeValues(ABC):
    """Presents a node's value as text, a color and a small chart."""

    legend_entries: LegendEntries

    def __init__(self, view: TreeView) -> None:
        self.view = view

    @abstractmethod
    def format_value(self, node: int) -> str: ...

    @abstractmethod
    def get_color(self, node: int) -> str: ...

    def make_chart(self, node: int, width: float) -> Block:
        return EMPTY_BLOCK

    def format_other_scores(self, node: int) -> str:
        """Format the scores other than the one that `format_value` shows."""
        return ""

    def format_note(self, node: int) -> str:
        return self.view.format_size(node)


class ClassProbabilities(NodeValues):
    """The class probabilities of a classification tree."""

    def __init__(self, view: TreeView, scores: np.ndarray) -> None:
        super().__init__(view)
        model = view.model
        self.probabilities = model.apply_inverse_link(scores)
        self.predicted_classes = model.predict_class_indices(scores).tolist()
        self.colors, self.legend_entries = assign_class_colors(model)

    def format_value(self, node: int) -> str:
        return str(self.view.model.target.classes[self.predicted_classes[node]])

    def get_color(self, node: int) -> str:
        return self.colors[self.predicted_classes[node]]

    def make_chart(self, node: int, width: float) -> Block:
        totals = {color: 0.0 for color, _ in self.legend_entries}
        for color, fraction in zip(self.colors, self.probabilities[node].tolist(), strict=True):
            totals[color] += fraction
        return make_stacked_bar([(fraction, color) for color, fraction in totals.items()], width)

    def format_note(self, node: int) -> str:
        probability = self.probabilities[node, self.predicted_classes[node]]
        return f"{format_percent(probability)} · {super().format_note(node)}"


class RegressionValues(NodeValues):
    """The predictions of a regression tree, on a gauge that spans their range."""

    def __init__(self, view: TreeView, predictions: np.ndarray) -> None:
        super().__init__(view)
        self.predictions: list[float] = predictions.tolist()
        self.low, self.high = min(self.predictions), max(self.predictions)
        self.ranges = [(value, value) for value in self.predictions]
        for node, (left, right) in reversed(view.children.items()):
            ends = (*self.ranges[left], *self.ranges[right])
            self.ranges[node] = min(ends), max(ends)
        range_entries = [
            (LOW, f"lowest, {self._format_prediction(self.low)}"),
            (HIGH, f"highest, {self._format_prediction(self.high)}"),
        ]
        self.legend_entries = range_entries if self.low < self.high else []

    def format_value(self, node: int) -> str:
        return self._format_prediction(self.predictions[node])

    def get_color(self, node: int) -> str:
        return get_scale_color(self._normalize(self.predictions[node]))

    def make_chart(self, node: int, width: float) -> Block:
        low, high, mark = map(self._normalize, (*self.ranges[node], self.predictions[node]))
        return make_gauge((low, high), mark, MUTED, width)

    def _normalize(self, value: float) -> float:
        return normalize_to_range(value, self.low, self.high)

    def _format_prediction(self, value: float) -> str:
        return format_amount(value, self.high - self.low)


class Contributions(NodeValues):
    """One tree's contributions to the raw score of a single-output ensemble."""

    def __init__(self, view: TreeView) -> None:
        super().__init__(view)
        self.contributions: list[float] = view.tree.get_node_values().max(axis=1).tolist()
        self.max_magnitude = max(map(abs, self.contributions)) or 1.0
        descriptions = [f"towards {label}" for label in view.model.target.classes]
        down, up = (
            descriptions if len(descriptions) == 2 else ("lowers the score", "raises the score")
        )
        self.legend_entries = [(LOW, f"− {down}"), (HIGH, f"+ {up}")]

    def format_value(self, node: int) -> str:
        return _format_signed(self.contributions[node])

    def get_color(self, node: int) -> str:
        return get_scale_color(0.5 + self.contributions[node] / self.max_magnitude / 2)

    def make_chart(self, node: int, width: float) -> Block:
        span = 0.5, 0.5 + self.contributions[node] / self.max_magnitude / 2
        return make_gauge(span, None, mix_colors(self.get_color(node), FOREGROUND, 0.15), width)


class ClassContributions(Contributions):
    """One tree's contributions to a multiclass ensemble's raw scores, largest first."""

    def __init__(self, view: TreeView) -> None:
        super().__init__(view)
        self.values = view.tree.get_node_values()
        self.first_output = int(view.tree.output[0])
        self.colors, self.legend_entries = assign_class_colors(view.model)

    def format_value(self, node: int) -> str:
        return self._format_ranked_scores(node)[0]

    def get_color(self, node: int) -> str:
        top_class = self.first_output + int(self.values[node].argmax())
        return self.colors[top_class] if self.contributions[node] > 0 else MIDDLE

    def format_other_scores(self, node: int) -> str:
        rest = self._format_ranked_scores(node)[1:]
        return " · ".join(rest) if len(rest) < 4 else ""

    def _format_ranked_scores(self, node: int) -> list[str]:
        values = self.values[node]
        classes = self.view.model.target.classes
        order = np.argsort(-values, kind="stable")[:5]
        return [
            f"{classes[self.first_output + class_index]}: {_format_signed(values[class_index])}"
            for class_index in order
        ]


class OutputValues(NodeValues):
    """The predictions or contributions of a multi-output tree. No one color describes them."""

    def __init__(self, view: TreeView) -> None:
        super().__init__(view)
        self.legend_entries = []
        names = view.model.target.output_names
        if (scores := compute_node_scores(view.model, view.tree_index)) is not None:
            self.texts = format_output_predictions(view.model, scores)
        else:
            names = names[view.tree.output[0] :]
            self.texts = [
                [
                    f"{name}: {_format_signed(value)}"
                    for name, value in zip(names, row, strict=False)
                ]
                for row in view.tree.get_node_values().tolist()
            ]

    def format_value(self, node: int) -> str:
        return self.texts[node][0]

    def get_color(self, node: int) -> str:
        return MIDDLE

    def format_other_scores(self, node: int) -> str:
        texts = self.texts[node]
        omitted = [f"{len(texts) - MAX_DISPLAYED_OUTPUTS:,} more"]
        return "\n".join(
            texts[1:MAX_DISPLAYED_OUTPUTS] + omitted * (len(texts) > MAX_DISPLAYED_OUTPUTS)
        )


class GameItems(NodeValues):
    """The item names at the leaves of a twenty-questions game."""

    def __init__(self, view: TreeView) -> None:
        super().__init__(view)
        self.legend_entries = []

    def format_value(self, node: int) -> str:
        return str(self.view.model.target.classes[int(self.view.tree.value[node])])

    def get_color(self, node: int) -> str:
        return GREEN

    def format_note(self, node: int) -> str:
        return ""


def create_node_values(view: TreeView) -> NodeValues:
    """Return the presentation that suits the tree's model."""
    model = view.model
    if model.has_label_leaves:
        return GameItems(view)
    if model.target.is_multi_output:
        return OutputValues(view)
    scores = compute_node_scores(model, view.tree_index)
    if scores is None:
        return ClassContributions(view) if len(model.base) > 1 else Contributions(view)
    if model.target.classes:
        return ClassProbabilities(view, scores)
    return RegressionValues(view, model.apply_inverse_link(scores))


def assign_class_colors(model: Model) -> tuple[list[str], LegendEntries]:
    """Return each class's color and the legend entries.

    If the palette is too small, the classes that the first tree predicts least often are gray.
    """
    classes = model.target.classes
    colored_classes = list(range(len(classes)))
    if len(classes) > len(CLASSES):
        tree = model.trees.slice_trees(0, 1)
        predicted_weight = np.bincount(
            tree.get_node_values().argmax(axis=1), tree.weight * (tree.left == 0), len(classes)
        )
        colored_classes = sorted(
            np.argsort(-predicted_weight, kind="stable")[: len(CLASSES)].tolist()
        )
    color_by_class = dict(zip(colored_classes, CLASSES, strict=False))
    legend_entries = [
        (color, str(classes[class_index])) for class_index, color in color_by_class.items()
    ]
    if len(color_by_class) < len(classes):
        legend_entries.append((OTHER, "the others"))
    return [
        color_by_class.get(class_index, OTHER) for class_index in range(len(classes))
    ], legend_entries


def _format_signed(value: float) -> str:
    return ("+" if value > 0 else "") + format_amount(value, digits=2)
