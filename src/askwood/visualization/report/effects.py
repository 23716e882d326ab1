"""The report's chart and sentence for each important column, from its partial dependence.

They use only the model's trees and its schema's aggregates, so no training row reaches the page.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from askwood.data.schema import Kind
from askwood.inspection.directions import Curve, compute_curves
from askwood.model.model import Model
from askwood.model.wording import format_value, split_title
from askwood.model_selection.redaction import MIN_SUBJECTS, count_rows
from askwood.utils.formatting import format_amount, format_percent
from askwood.utils.rounding import find_round_number
from askwood.visualization.axes import Axis
from askwood.visualization.diagrams.effect_charts import (
    CHART_WIDTH,
    MISSING_LABEL,
    ChartStyle,
    Effects,
    make_curve_chart,
    make_level_chart,
    make_series_legend,
    select_series,
)
from askwood.visualization.diagrams.feature_axes import MAX_LEVELS, NumericScale, select_levels
from askwood.visualization.diagrams.svg import Block, render_document, stack_vertically
from askwood.visualization.diagrams.term_charts import TermRenderer

MAX_TERM_FIGURES = 12
MAX_CHARTS_PER_COLUMN = 2
MAX_REVERSAL = 0.15  # of a curve's range, for it to be described as rising or falling
PLATEAU_TOLERANCE = 0.03  # of a curve's range
MIN_SECOND_CHART_VARIANCE = 0.1  # relative to the column's first chart


class EffectFigure(NamedTuple):
    stem: str  # the question that a grid's columns share, or ""
    title: str
    sentence: str
    svg: Markup


class _Profile(NamedTuple):
    """What one chart shows. A missing value, if there is one, has the last row of the arrays."""

    curve: Curve
    labels: list[str]
    predictions: np.ndarray  # (labels, outputs)
    fractions: np.ndarray
    has_missing: bool

    @property
    def variances(self) -> np.ndarray:
        """The variance of each output."""
        weights = self.fractions / (self.fractions.sum() or 1)
        return np.asarray(weights @ (self.predictions - weights @ self.predictions) ** 2)


def build_effect_figures(model: Model, column_names: Sequence[str]) -> list[EffectFigure]:
    """Return the figures of the columns that `model` uses. They share one axis of predictions."""
    profiles: dict[str, _Profile] = {}  # by name, because a derived feature has several columns
    for name in column_names:
        profiles |= {profile.curve.feature.name: profile for profile in _list_profiles(model, name)}
    if not profiles:
        return []
    names = [str(label) for label in model.target.classes] or [model.target.name]
    names = names[-model.target.output_count :]
    outputs, series = select_series(names, np.sum([p.variances for p in profiles.values()], axis=0))
    values = np.concatenate([profile.predictions[:, outputs] for profile in profiles.values()])
    axis = Axis.from_values([values.min(), values.max()], bool(model.target.classes))
    style = ChartStyle(axis, series)
    figures = []
    for profile in profiles.values():
        feature = profile.curve.feature
        stem, title = ("", feature.column.title) if feature.option else split_title(feature)
        output = outputs[profile.variances[outputs].argmax()]
        sentence = _describe_profile(model, profile, output, names[output], axis)
        svg = _render_chart(title, make_series_legend(series), _make_chart(profile, outputs, style))
        figures.append(EffectFigure(stem, title, sentence, svg))
    return figures


def build_term_figures(model: Model) -> tuple[list[EffectFigure], str]:
    """Return the figures of an additive model's most important terms, and how to read them."""
    renderer = TermRenderer(model, max_count=MAX_TERM_FIGURES)
    legend = renderer.make_legend(CHART_WIDTH)
    figures = [
        EffectFigure("", title, "", _render_chart(title, legend, chart))
        for title, chart in renderer.make_charts()
    ]
    return figures, renderer.describe_scale()


def _render_chart(title: str, legend: Block, chart: Block) -> Markup:
    content = stack_vertically([legend, chart], 4, 0)
    return Markup(render_document(content, f"Chart of {title}", margin=8))


def _list_profiles(model: Model, column_name: str) -> list[_Profile]:
    outputs = slice(-model.target.output_count, None)
    curves = sorted(compute_curves(model, column_name), key=lambda curve: -curve.variance)
    options = [curve for curve in curves if curve.feature.option is not None]
    others = [curve for curve in curves if curve.feature.option is None and len(curve.grid)]
    profiles = [_combine_options(model, options[: MAX_LEVELS // 2], outputs)] if options else []
    return profiles + [
        _make_profile(curve, outputs)
        for curve in others[:MAX_CHARTS_PER_COLUMN]
        if curve.variance >= MIN_SECOND_CHART_VARIANCE * others[0].variance
    ]


def _make_profile(curve: Curve, outputs: slice) -> _Profile:
    feature = curve.feature
    has_missing = bool(np.isnan(curve.grid[-1]))
    rows = np.arange(len(curve.grid) - has_missing)
    if feature.levels:
        rows = select_levels(feature, curve.fractions[rows])
    if feature.kind is Kind.CATEGORY and feature.derived is None:
        counts = np.array(feature.column.counts or [MIN_SUBJECTS] * len(feature.levels))
        is_common = counts[curve.grid[rows].astype(np.intp)] >= MIN_SUBJECTS
        rows = rows[is_common] if is_common.sum() > 1 else rows
        rows = rows[np.argsort(-curve.predictions[rows, -1], kind="stable")]
    labels = [_format_grid_value(curve, row) for row in rows.tolist()]
    if has_missing:
        rows = np.append(rows, -1)
        labels.append(MISSING_LABEL)
    return _Profile(
        curve, labels, curve.predictions[rows, outputs], curve.fractions[rows], has_missing
    )


def _format_grid_value(curve: Curve, row: int) -> str:
    """A measurement is rounded, since a grid value may be the exact answer of one respondent."""
    feature = curve.feature
    value = float(curve.grid[row])
    if feature.kind is Kind.DATE:
        return format_value(feature, np.floor(value))
    if feature.levels:
        return format_value(feature, value)
    distances = np.abs(curve.grid - value)
    tolerance = distances[distances > 0].min(initial=abs(value) / 10 or 1) / 2.01
    text = format_value(feature, find_round_number(value - tolerance, value + tolerance, value))
    unit = feature.column.unit
    return f"{text}{'' if unit == '%' else ' '}{unit}" if unit else text


def _combine_options(model: Model, curves: Sequence[Curve], outputs: slice) -> _Profile:
    """Give each option of a multi-select two rows: with it and without it."""
    # Without a single-valued column, only the trees know about how many rows there were.
    row_count = count_rows(model.schema) or round(
        model.trees.weight[model.trees.node_start[:-1]].max()
    )
    row_count = max(row_count, *curves[0].feature.column.counts, 1)
    labels = []
    fractions = []
    for curve in curves:
        column, option = curve.feature.column, curve.feature.option
        assert option is not None
        label = f"“{option}”" if curve.feature.word else option
        labels += [f"with {label}", f"without {label}"]
        count = column.counts[column.codes[option]] if column.counts else 0
        fractions += [count, row_count - count]
    predictions = np.concatenate([curve.predictions[::-1, outputs] for curve in curves])
    return _Profile(curves[0], labels, predictions, np.divide(fractions, row_count), False)


def _make_chart(profile: _Profile, outputs: np.ndarray, style: ChartStyle) -> Block:
    values = profile.predictions[:, outputs]
    effects = Effects(values, np.zeros_like(values), profile.fractions)
    feature = profile.curve.feature
    point_count = len(values) - profile.has_missing
    if feature.levels or point_count < 3:
        return make_level_chart(profile.labels, effects, style)
    points = profile.curve.grid[:point_count]
    return make_curve_chart(
        NumericScale.from_values(feature, points),
        effects.take(slice(point_count)),
        style,
        edges=points[:-1] / 2 + points[1:] / 2,
        points=points,
        missing=effects.take(slice(point_count, None)) if profile.has_missing else None,
    )


def _describe_profile(model: Model, profile: _Profile, output: int, name: str, axis: Axis) -> str:
    """Describe one output: "The chance of “yes” rises from 12% (at 20) to 55% (at 70)"."""
    feature = profile.curve.feature
    subject = f"The chance of “{name}”" if model.target.classes else "The prediction"
    texts = [
        format_percent(value)
        if model.target.classes
        else format_amount(value, axis.high - axis.low)
        for value in profile.predictions[:, output].tolist()
    ]
    if len(set(texts)) == 1:
        return "On average, this column hardly moves the prediction."
    if feature.option is not None:
        return f"{subject} is {texts[0]} with “{feature.option}” and {texts[1]} without it."
    count = len(texts) - profile.has_missing
    if len(set(texts[:count])) < 2:
        return f"{subject} is {texts[-1]} for a blank, and otherwise {texts[0]}."
    values = profile.predictions[:count, output]

    def describe_point(row: int) -> str:
        label = profile.labels[row]
        preposition = "on" if feature.kind is Kind.DATE else "at"
        where = f"for “{label}”" if feature.levels else f"({preposition} {label})"
        return f"{texts[row]} {where}"

    lowest, highest = int(values.argmin()), int(values.argmax())
    is_ordered = feature.kind is not Kind.CATEGORY and not feature.column.off_scale_count
    oriented = values if lowest < highest else -values
    reversal = (np.maximum.accumulate(oriented) - oriented).max()
    if is_ordered and count > 2 and reversal <= MAX_REVERSAL * np.ptp(values):
        tolerance = PLATEAU_TOLERANCE * np.ptp(values)
        stop = int(np.flatnonzero(oriented >= oriented.max() - tolerance)[0])
        start = int(np.flatnonzero(oriented[:stop] <= oriented.min() + tolerance)[-1])
        verb = "rises" if lowest < highest else "falls"
        sentence = f"{subject} {verb} from {describe_point(start)} to {describe_point(stop)}."
    else:
        sentence = f"{subject} ranges from {describe_point(lowest)} to {describe_point(highest)}."
    return f"{sentence} A blank gives {texts[-1]}." if profile.has_missing else sentence
