"""Which values of a column favour which outcome, according to its partial dependence."""

import itertools
import math
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from askwood.data.offsets import make_marginal_rows
from askwood.data.schema import Feature, Kind
from askwood.inspection.marginal import compute_marginal_scores, find_dependent_features
from askwood.model.model import Model
from askwood.model.wording import Condition, format_answers, format_choices, format_value

MAX_GRID_SIZE = 64
MAX_OUTCOMES = 4
MAX_PHRASES = 3  # for each outcome
MIN_RELATIVE_EFFECT = 0.25  # of the column's largest effect


class Direction(NamedTuple):
    answers: str  # for example "7 or more"
    outcome: str  # "more likely “yes”", or for regression "higher" or "lower"

    def __str__(self) -> str:
        return f"{self.answers} → {self.outcome}"


class _Effect(NamedTuple):
    answers: str
    outcome_index: int
    strength: float


def find_directions(model: Model, column_name: str, min_variance: float = 0.0) -> list[Direction]:
    """Return the directions of a source column, for the outcomes that it affects most.

    The result is empty if the variance of the partial dependence is at most `min_variance`, as it
    is for a column that acts only through interactions.
    """
    curves = compute_curves(model, column_name)
    if sum(curve.variance for curve in curves) <= min_variance:
        return []
    min_effect = MIN_RELATIVE_EFFECT * max(curve.deviations.max() for curve in curves)
    effects = [effect for curve in curves for effect in _list_effects(curve, min_effect)]
    by_outcome = defaultdict(list)
    for effect in sorted(effects, key=lambda effect: -effect.strength):
        by_outcome[effect.outcome_index].append(effect)
    selected = {
        outcome_index: sorted(group[:MAX_PHRASES], key=effects.index)
        for outcome_index, group in itertools.islice(by_outcome.items(), MAX_OUTCOMES)
    }
    outcomes = [f"more likely “{label}”" for label in model.target.classes] or ["lower", "higher"]
    return [
        Direction(format_choices([effect.answers for effect in group], len(group)), outcomes[k])
        for k, group in sorted(selected.items(), key=lambda item: effects.index(item[1][0]))
    ]


def compute_curves(model: Model, column_name: str) -> list[Curve]:
    """Return the curve of each used feature of a source column, and of its calendar parts.

    A column's own curve includes its effect through the features that combine it with others.
    """
    split_features = set(model.trees.feature.tolist())
    schema = model.schema
    if (source := schema.column_indices.get(column_name)) is None:
        return []
    dependent = find_dependent_features(model, {source})
    parts = [index for index in dependent if schema.features[index].calendar_part]
    indices = [
        index
        for index in range(*schema.feature_offsets[source : source + 2])
        if index in split_features or parts != dependent
    ]
    return [_compute_curve(model, index) for index in indices + parts]


class Curve(NamedTuple):
    """The partial dependence on one feature, centred on its mean over the training rows."""

    feature: Feature
    grid: np.ndarray  # encoded values in ascending order, then NaN if training had missing values
    fractions: np.ndarray  # of the training rows, for each grid value
    deviations: np.ndarray  # (grid, classes), or (grid, 2) for "lower" and "higher"
    predictions: np.ndarray  # `deviations` before centring

    @property
    def variance(self) -> float:
        """In units of squared error: two complementary outputs count once."""
        total = float(self.fractions @ (self.deviations**2).sum(axis=1))
        return total / 2 if self.deviations.shape[1] == 2 else total


def _compute_curve(model: Model, feature_index: int) -> Curve:
    feature = model.schema.features[feature_index]
    grid, counts = _get_distribution(feature)
    scores = compute_marginal_scores(
        model, [feature_index], grid[:, None], blend_calendar_parts=True
    )
    if feature.column.missing_count and feature.option is None and not feature.derived:
        grid = np.append(grid, np.nan)
        counts = np.append(counts, feature.column.missing_count)
        scores = np.vstack([scores, _score_missing_value(model, feature_index)])
    predictions = model.apply_inverse_link(scores)
    if not model.target.classes:
        predictions = np.column_stack([-predictions, predictions])
    fractions = counts / counts.sum()
    return Curve(feature, grid, fractions, predictions - fractions @ predictions, predictions)


def _get_distribution(feature: Feature) -> tuple[np.ndarray, np.ndarray]:
    """Return at most `MAX_GRID_SIZE` encoded values, and the training row count of each."""
    column = feature.column
    if feature.option is not None:
        return np.arange(2.0), np.ones(2)  # an option is compared with its own absence
    values = (
        np.arange(float(len(column.levels)))
        if column.levels
        else np.array(column.representative_values)
    )
    counts = np.array(column.counts or [1] * len(values), float)
    if column.kind is Kind.CATEGORY:
        indices = np.argsort(-counts, kind="stable")[:MAX_GRID_SIZE]
        return values[np.sort(indices)], counts[np.sort(indices)]
    starts = np.arange(0, len(values), math.ceil(len(values) / MAX_GRID_SIZE) or 1)
    return values[starts], np.add.reduceat(counts, starts)


def _score_missing_value(model: Model, feature_index: int) -> np.ndarray:
    """Return raw scores with this feature missing, on its learned side, and all others blended."""
    trees = model.trees
    weight = trees.weight.copy()
    dependent = find_dependent_features(model, {model.schema.features[feature_index].source})
    nodes = np.flatnonzero(np.isin(trees.feature, [feature_index, *dependent]))
    roots = trees.node_start[np.searchsorted(trees.node_start, nodes, "right") - 1]
    left_children = roots + trees.left[nodes]
    weight[left_children] = np.where(trees.missing_go_left[nodes], 1.0, 0.0)
    weight[left_children + 1] = 1.0 - weight[left_children]
    X = make_marginal_rows(model.schema, 1)
    reweighted = replace(model, trees=trees._replace(weight=weight))
    return reweighted.compute_raw_scores(X, missing="blend")


def _list_effects(curve: Curve, min_effect: float) -> list[_Effect]:
    """List the levels, or the runs of ordered values, that each favour one outcome."""
    feature = curve.feature
    grid = curve.grid
    sizes = curve.deviations.max(axis=1)
    outcome_indices = curve.deviations.argmax(axis=1)
    step_count = int(np.count_nonzero(~np.isnan(grid))) - feature.column.off_scale_count
    if feature.kind in (Kind.CATEGORY, Kind.BINARY):
        step_count = 0

    is_cyclic = bool(feature.calendar_part and feature.levels)

    def get_run_key(index: int) -> tuple[int, int]:
        if is_cyclic:
            return int(outcome_indices[index]), -1
        return int(outcome_indices[index]), max(index - step_count, -1)

    effects = []
    order = sorted(range(len(grid)), key=get_run_key) if is_cyclic else range(len(grid))
    for (outcome_index, _), run in itertools.groupby(order, get_run_key):
        indices = [index for index in run if sizes[index] >= min_effect]
        if not indices or (feature.option is not None and indices == [0]):
            continue
        first, last = indices[0], indices[-1]
        if feature.option is not None:
            answers = (
                f"mentioning “{feature.word}”" if feature.word else f"choosing {feature.option}"
            )
        elif is_cyclic:
            condition = Condition(levels=frozenset(indices), includes_missing=False)
            answers = format_answers(feature, condition)
        elif first >= step_count:
            answers = format_value(feature, float(grid[first]))
        else:
            answers = _describe_interval(feature, grid[:step_count].tolist(), first, last)
        strength = float(curve.fractions[indices] @ sizes[indices] ** 2)
        effects.append(_Effect(answers, outcome_index, strength))
    return effects


def _describe_interval(feature: Feature, values: list[float], first: int, last: int) -> str:
    """Name `values[first:last + 1]`, as open-ended where it includes an end of `values`."""
    if first == 0 and last == len(values) - 1:
        return "any answer"
    bounds = (feature.column.low, feature.column.high)
    above = values[first - 1] if first else -math.inf
    up_to = values[last] if last < len(values) - 1 or feature.levels else math.inf
    text = format_answers(feature, Condition(above, up_to, includes_missing=False))
    if first == last and feature.kind is Kind.INTEGER and values[first] in bounds:
        is_only_value = any(abs(values[first] - value) == 1 for value in values)
        text = format_value(feature, values[first]) if is_only_value else text
    if feature.column.endpoint_labels and (first == 0 or last == len(values) - 1):
        return f"{text} (towards “{feature.column.endpoint_labels[1 if first else 0]}”)"
    return text
