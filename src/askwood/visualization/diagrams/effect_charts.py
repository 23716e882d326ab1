"""Charts of how a feature moves a score: curves for numbers, and a row for each level."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from askwood.utils.formatting import format_percent
from askwood.visualization.axes import Axis
from askwood.visualization.diagrams.feature_axes import NumericScale, compute_overlaps
from askwood.visualization.diagrams.palette import (
    BACKGROUND,
    CELL_FILL,
    CLASSES,
    LINE,
    MUTED,
    tint_color,
)
from askwood.visualization.diagrams.svg import (
    EMPTY_BLOCK,
    Block,
    make_caption,
    make_text,
    render_circle,
    render_exact_rect,
    render_polyline,
    stack_horizontally,
    stack_vertically,
    wrap_blocks,
)

CHART_WIDTH = 280  # with its margins, a chart fits a phone without scaling
PLOT_HEIGHT = 116
DENSITY_HEIGHT = 20
DENSITY_BINS = 24
TICK_HEIGHT = 17
MISSING_WIDTH = 40
LABEL_WIDTH = 104
MAX_LABEL_LENGTH = 48
FRACTION_WIDTH = 34
MAX_SERIES = 4
BAND_TINT = 0.25
MISSING_LABEL = "blank"


class Series(NamedTuple):
    name: str
    color: str


@dataclass(frozen=True, eq=False)
class Effects:
    """A value for each bin and series, with its uncertainty and the bin's share of the rows."""

    values: np.ndarray  # (bins, series)
    margins: np.ndarray  # (bins, series): the half-width of the band, or zeros
    fractions: np.ndarray  # (bins,)

    def take(self, bins: slice | np.ndarray) -> Effects:
        return Effects(self.values[bins], self.margins[bins], self.fractions[bins])


@dataclass(frozen=True)
class ChartStyle:
    axis: Axis  # of the values
    series: Sequence[Series]
    baseline: float | None = None  # the value at which a reference line is drawn


def select_series(names: Sequence[str], strengths: np.ndarray) -> tuple[np.ndarray, list[Series]]:
    """Return the indices of the strongest outputs, and their series in the class colors."""
    indices = np.sort(np.argsort(-strengths, kind="stable")[:MAX_SERIES])
    colors = indices if len(names) <= len(CLASSES) else range(len(indices))
    return indices, [Series(names[i], CLASSES[c]) for i, c in zip(indices, colors, strict=True)]


def make_series_legend(series: Sequence[Series], width: float = CHART_WIDTH) -> Block:
    if len(series) < 2:
        return EMPTY_BLOCK
    entries = (
        stack_horizontally([_make_marker(entry.color), make_label(entry.name, 200)], 4)
        for entry in series
    )
    return wrap_blocks(entries, width, 12, 2)


def _make_marker(color: str) -> Block:
    return Block(9, 9, lambda x, y: render_circle(x + 4.5, y + 4.5, 4, color, color))


def make_label(text: str, width: float = LABEL_WIDTH) -> Block:
    """Lay out a level's name, truncated so that it fits in `width`."""
    for length in (MAX_LABEL_LENGTH, 32, 24, 16, 12, 8, 4):
        shortened = text if len(text) <= length else f"{text[: length - 1]}…"
        label = make_text(shortened, width, 11, centered=False)
        if label.width <= width:
            break
    return label


def render_horizontal_ticks(ticks: Sequence[tuple[float, str]], y: float, limit: float) -> str:
    """Render each (x, label) below `y`, up to x = `limit`. An overlapping label is skipped."""
    parts = []
    previous_end = -np.inf
    for x, text in ticks:
        label = make_caption(text, 200)
        start = min(x - label.width / 2, limit - label.width)
        if start >= previous_end + 5:
            parts += [render_exact_rect(x - 0.5, y, 1, 3, MUTED), label.render(start, y + 3)]
            previous_end = start + label.width
    return "".join(parts)


def make_curve_chart(
    scale: NumericScale,
    effects: Effects,
    style: ChartStyle,
    *,
    edges: np.ndarray,
    points: np.ndarray | None = None,
    missing: Effects | None = None,
) -> Block:
    """Lay out a numeric feature's curves above a histogram of its rows.

    `edges` separate the bins. The curves are steps, or pass through one of `points` in each bin.
    """
    labels = [(percent, make_caption(text)) for percent, text in style.axis.ticks]
    left = max(label.width for _, label in labels) + 6
    width = CHART_WIDTH - left - (0 if missing is None else MISSING_WIDTH)
    bounds = np.concatenate([[0], scale.to_position(edges), [1]])
    positions = bounds.repeat(2)[1:-1] if points is None else scale.to_position(points)
    vertex_bins = np.arange(len(effects.values)).repeat(2 if points is None else 1)
    density = compute_overlaps(bounds, DENSITY_BINS) @ effects.fractions
    missing_fraction = 0.0 if missing is None else float(missing.fractions[0])
    density_scale = DENSITY_HEIGHT / (max(density.max(), missing_fraction) or 1)
    axis_top = 8 + PLOT_HEIGHT + 6 + DENSITY_HEIGHT

    def render(x: float, y: float) -> str:
        def to_y(values: np.ndarray | float) -> np.ndarray:
            return y + 8 + PLOT_HEIGHT * (1 - style.axis.to_fraction(values))

        parts = []
        for percent, label in labels:
            tick_y = y + 8 + PLOT_HEIGHT * (1 - percent / 100)
            parts += [
                render_exact_rect(x + left, tick_y - 0.5, CHART_WIDTH - left, 1, CELL_FILL),
                label.render(x + left - 6 - label.width, tick_y - label.height / 2),
            ]
        xs = x + left + width * positions
        values, margins = effects.values[vertex_bins].T, effects.margins[vertex_bins].T
        for series, value, margin in zip(style.series, values, margins, strict=True):
            if margin.any():
                outline = to_y(np.append(value + margin, (value - margin)[::-1]))
                fill = tint_color(series.color, BAND_TINT)
                parts.append(render_polyline(np.append(xs, xs[::-1]), outline, fill=fill))
        if style.baseline is not None:
            baseline_y = float(to_y(style.baseline))
            parts.append(
                render_exact_rect(x + left, baseline_y - 0.5, CHART_WIDTH - left, 1, MUTED)
            )
        for series, value in zip(style.series, values, strict=True):
            parts.append(render_polyline(xs, to_y(value), series.color, 2))
        bottom = y + axis_top
        bar_bounds = (x + left + np.linspace(0, width, DENSITY_BINS + 1)).repeat(2)
        bar_tops = bottom - np.pad((density * density_scale).repeat(2), 1)
        ticks = [(x + left + width * position, text) for position, text in scale.list_ticks()]
        parts += [
            render_polyline(bar_bounds, bar_tops, fill=LINE),
            render_exact_rect(x + left, bottom - 0.5, width, 1, MUTED),
            render_horizontal_ticks(ticks, bottom, x + left + width + 4),
        ]
        if missing is not None:
            center = x + CHART_WIDTH - MISSING_WIDTH / 2 + 4
            for index, series in enumerate(style.series):
                value, margin = missing.values[0, index], missing.margins[0, index]
                top, middle, base = to_y(np.array([value + margin, value, value - margin]))
                mark_x = center + 7 * (index - (len(style.series) - 1) / 2)
                fill = tint_color(series.color, BAND_TINT)
                parts += [
                    render_exact_rect(mark_x - 3, top, 6, base - top, fill),
                    render_circle(mark_x, middle, 3.5, series.color, BACKGROUND),
                ]
            height = missing_fraction * density_scale
            parts += [
                render_exact_rect(center - 6, bottom - height, 12, height, LINE),
                render_horizontal_ticks([(center, MISSING_LABEL)], bottom, x + CHART_WIDTH),
            ]
        return "".join(parts)

    plot = Block(CHART_WIDTH, axis_top + TICK_HEIGHT, render)
    return stack_vertically([plot, make_caption(scale.title, CHART_WIDTH)])


def make_level_chart(labels: Sequence[str], effects: Effects, style: ChartStyle) -> Block:
    """Lay out a row for each label: a dot with its band, and the label's share of the rows."""
    blocks = [make_label(label) for label in labels]
    left = max(block.width for block in blocks) + 14
    width = CHART_WIDTH - left - FRACTION_WIDTH - 8
    series_count = len(style.series)
    heights = [max(block.height + 5, 6 * series_count + 10) for block in blocks]
    header = make_caption("rows")
    plot_height = sum(heights)

    def render(x: float, y: float) -> str:
        def to_x(values: np.ndarray | float) -> np.ndarray:
            return x + left + width * style.axis.to_fraction(values)

        parts = [header.render(x + CHART_WIDTH - header.width, y)]
        y += header.height
        ticks = [(x + left + width * percent / 100, text) for percent, text in style.axis.ticks]
        parts += [render_exact_rect(tick - 0.5, y, 1, plot_height, CELL_FILL) for tick, _ in ticks]
        if style.baseline is not None:
            baseline_x = float(to_x(style.baseline))
            parts.append(render_exact_rect(baseline_x - 0.5, y, 1, plot_height, MUTED))
        for row, (block, height) in enumerate(zip(blocks, heights, strict=True)):
            fraction = make_caption(format_percent(effects.fractions[row]))
            parts += [
                render_exact_rect(x, y, CHART_WIDTH, 0.5, CELL_FILL),
                block.render(x, y + (height - block.height) / 2),
                fraction.render(
                    x + CHART_WIDTH - fraction.width, y + (height - fraction.height) / 2
                ),
            ]
            for index, series in enumerate(style.series):
                value, margin = effects.values[row, index], effects.margins[row, index]
                start, middle, stop = to_x(np.array([value - margin, value, value + margin]))
                mark_y = round(y + height / 2 + 6 * (index - (series_count - 1) / 2))
                if margin:
                    fill = tint_color(series.color, BAND_TINT + 0.1)
                    parts.append(render_exact_rect(start, mark_y - 3, stop - start, 6, fill))
                parts.append(render_circle(middle, mark_y, 4, series.color, BACKGROUND))
            y += height
        parts += [
            render_exact_rect(x + left, y - 0.5, width, 1, MUTED),
            render_horizontal_ticks(ticks, y, x + CHART_WIDTH),
        ]
        return "".join(parts)

    return Block(CHART_WIDTH, header.height + plot_height + TICK_HEIGHT, render)


def make_chart_title(text: str) -> Block:
    """Lay out a heading that is no wider than a chart."""
    text = text if len(text) <= 110 else f"{text[:54]}…{text[-54:]}"
    return make_text(text, CHART_WIDTH, 13, bold=True, centered=False)
