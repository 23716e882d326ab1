"""The chart of each term of an additive model: a curve, a list of levels, or a heat map."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from askwood.data.schema import Feature
from askwood.model.model import Model
from askwood.model.outcomes import describe_score_unit
from askwood.model.points import read_record
from askwood.model.terms import Axis as TermAxis
from askwood.model.terms import Term, find_term_index, read_terms
from askwood.model.wording import format_value
from askwood.utils.errors import AskwoodError
from askwood.utils.formatting import format_amount
from askwood.visualization.axes import Axis
from askwood.visualization.diagrams.charts import make_heading
from askwood.visualization.diagrams.effect_charts import (
    CHART_WIDTH,
    MISSING_LABEL,
    TICK_HEIGHT,
    ChartStyle,
    Effects,
    make_chart_title,
    make_curve_chart,
    make_label,
    make_level_chart,
    make_series_legend,
    render_horizontal_ticks,
    select_series,
)
from askwood.visualization.diagrams.feature_axes import (
    NumericScale,
    compute_overlaps,
    select_levels,
)
from askwood.visualization.diagrams.palette import (
    BACKGROUND,
    FOREGROUND,
    HIGH,
    LINE,
    LOW,
    tint_color,
)
from askwood.visualization.diagrams.svg import (
    Block,
    make_caption,
    render_circle,
    render_exact_rect,
    render_rect,
    stack_horizontally,
    stack_vertically,
    wrap_blocks,
)

BAND_DEVIATIONS = 2.0  # the half-width of a band, in standard errors
HEAT_MAP_CELLS = 12  # along a numeric axis
CELL_HEIGHT = 14
MISSING_GAP = 4
MAX_DOT_RADIUS = 4.0
MIN_SHOWN_FRACTION = 0.002  # A bin with fewer rows does not stretch the axis with its band.


MAX_TERMS = 24
CHART_GAP = 36


class TermChart(NamedTuple):
    title: str
    chart: Block

    def to_block(self) -> Block:
        return stack_vertically([make_chart_title(self.title), self.chart], 4, 0)


class TermRenderer:
    """Lays out terms of one model on a shared scale. A scorecard's terms are shown in points."""

    def __init__(
        self, model: Model, names: str | Iterable[str] | None = None, max_count: int = MAX_TERMS
    ) -> None:
        self.model = model
        self.record = read_record(model)
        self.terms = _select_terms(model, read_terms(model), names, max_count)
        if self.record:
            points = [term.scores / self.record.step for term in self.terms]
            self.terms = [
                replace(term, scores=np.rint(table - table.min()))
                for term, table in zip(self.terms, points, strict=True)
            ]
        target = model.target
        output_count = len(model.base)
        self.names = [str(name) for name in target.output_names or target.classes or [target.name]]
        self.names = self.names[-output_count:]
        strengths = sum(map(_compute_output_strengths, self.terms), np.zeros(output_count))
        self.outputs, series = select_series(self.names, strengths)
        limits = [0.0]
        for term in self.terms:
            if len(term.axes) == 1:
                is_common = term.weights >= MIN_SHOWN_FRACTION * term.weights.sum()
                margins = BAND_DEVIATIONS * term.deviations * is_common[:, None]
                limits.append((term.scores - margins)[:, self.outputs].min())
                limits.append((term.scores + margins)[:, self.outputs].max())
        self.style = ChartStyle(Axis.from_values(limits, max_steps=5), series, baseline=0.0)

    def describe_scale(self) -> str:
        """Explain what the charts show, in a few sentences."""
        classes = self.model.target.classes
        if not self.terms:
            return "The model has no terms, so its prediction is constant."
        if self.record:
            return "The points for each answer. Grey bars and percentages show how common it is."
        unit = describe_score_unit(self.model)
        meaning = f"Each chart shows what one term adds to the predicted {unit}."
        if classes:
            outcome = f"“{classes[-1]}”" if len(classes) == 2 else "that class"
            meaning = f"Each term adds to the {unit}: above zero makes {outcome} more likely."
        sentences = [meaning]
        if 1 < len(self.terms) < (term_count := self.model.trees.n_trees):
            sentences.insert(0, f"{len(self.terms)} of the {term_count:,} terms are shown.")
        if len(self.outputs) < len(self.names):
            sentences.append(
                f"The {len(self.outputs)} most affected of {len(self.names)} are shown."
            )
        if any(term.deviations.any() for term in self.terms):
            sentences.append("Pale bands show the uncertainty (two standard errors).")
        sentences.append("Grey bars and percentages show where the training rows are.")
        if any(len(term.axes) > 1 for term in self.terms):
            sentences.append(
                "A grid adds to its two columns’ own charts. Its dots grow with the rows, and are "
                "hollow where the uncertainty includes zero."
            )
        return " ".join(sentences)

    def make_legend(self, width: float) -> Block:
        return make_series_legend(self.style.series, width)

    def make_charts(self) -> list[TermChart]:
        return [
            self._make_main_effect(term) if len(term.axes) == 1 else self._make_pair(term)
            for term in self.terms
        ]

    def _make_main_effect(self, term: Term) -> TermChart:
        [axis] = term.axes
        feature = self.model.schema.features[axis.feature]
        effects = Effects(
            term.scores[:, self.outputs],
            BAND_DEVIATIONS * term.deviations[:, self.outputs],
            term.weights / (term.weights.sum() or 1),
        )
        if not feature.levels:
            assert axis.edges is not None
            chart = make_curve_chart(
                NumericScale.from_values(feature, axis.edges),
                effects.take(slice(-1)),
                self.style,
                edges=axis.edges,
                missing=effects.take(slice(-1, None)),
            )
            return TermChart(feature.title, chart)
        cells = _Cells.from_axis(feature, axis, term.weights, shows_missing=True)
        rows = np.arange(len(cells.labels))
        bins = cells.overlaps.argmax(axis=1)
        if axis.edges is None and feature.derived is None:
            rows[:-1] = np.argsort(-effects.values[bins[:-1], -1], kind="stable")
        fractions = cells.overlaps[rows] @ effects.fractions
        effects = replace(effects.take(bins[rows]), fractions=fractions)
        chart = make_level_chart([cells.labels[row] for row in rows], effects, self.style)
        note = make_caption(cells.note, CHART_WIDTH, centered=False)
        return TermChart(feature.title, stack_vertically([chart, note], 0, 0))

    def _make_pair(self, term: Term) -> TermChart:
        output = int(_compute_output_strengths(term).argmax())
        features = [self.model.schema.features[index] for index in term.features]
        marginals = term.weights.sum(axis=1), term.weights.sum(axis=0)
        rows, columns = (
            _Cells.from_axis(feature, axis, weights, shows_missing=bool(weights[-1]))
            for feature, axis, weights in zip(features, term.axes, marginals, strict=True)
        )
        tables = [term.scores[..., output], term.deviations[..., output], term.weights]
        if len(columns.labels) > len(rows.labels):  # Labels need the room beside the rows.
            rows, columns = columns, rows
            tables = [table.T for table in tables]
        chart = _make_heat_map(rows, columns, *tables)
        title = " & ".join(feature.title for feature in features)
        return TermChart(f"{title}, for {self.names[output]}" if self.names[1:] else title, chart)


def make_terms_page(model: Model, names: str | Iterable[str] | None, title: str) -> Block:
    """Lay out the charts of the named terms, or of the most important, under a heading."""
    renderer = TermRenderer(model, names)
    panels = [chart.to_block() for chart in renderer.make_charts()]
    panels = [panel._replace(width=max(panel.width, CHART_WIDTH)) for panel in panels]
    grid = wrap_blocks(panels, 3 * (CHART_WIDTH + CHART_GAP), CHART_GAP, 24)
    width = max(grid.width, CHART_WIDTH)
    header = [make_heading(title, renderer.describe_scale(), width), renderer.make_legend(width)]
    return stack_vertically([stack_vertically(header, 6, 0), grid], 16, 0)


def _select_terms(
    model: Model, terms: list[Term], names: str | Iterable[str] | None, max_count: int
) -> list[Term]:
    if names is None:
        return sorted(terms, key=lambda term: -term.importance)[:max_count]
    names = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not names:
        raise AskwoodError("`terms` is empty. Pass at least one term's name.")
    return [terms[find_term_index(terms, model.schema, name)] for name in names]


def _compute_output_strengths(term: Term) -> np.ndarray:
    return np.asarray(term.weights.ravel() @ np.abs(term.scores).reshape(term.weights.size, -1))


@dataclass(frozen=True, eq=False)
class _Cells:
    """The displayed cells of one axis of a term: levels, or equal parts of a numeric scale."""

    feature: Feature
    overlaps: np.ndarray  # (cells, bins): the fraction of each bin's weight in each cell
    labels: list[str]  # of each cell, if the feature has levels
    scale: NumericScale | None
    shows_missing: bool  # as the last cell
    note: str = ""

    @classmethod
    def from_axis(
        cls, feature: Feature, axis: TermAxis, weights: np.ndarray, shows_missing: bool
    ) -> Self:
        missing = np.zeros((int(shows_missing), axis.bin_count))
        missing[:, -1] = 1
        if not feature.levels:
            assert axis.edges is not None
            scale = NumericScale.from_values(feature, axis.edges)
            bounds = np.concatenate([[0], scale.to_position(axis.edges), [1]])
            overlaps = np.pad(compute_overlaps(bounds, HEAT_MAP_CELLS), ((0, 0), (0, 1)))
            return cls(feature, np.vstack([overlaps, missing]), [], scale, shows_missing)
        level_count = len(feature.levels)
        level_bins = axis.find_bins(np.arange(float(level_count)))
        has_counts = feature.option is None and feature.column.counts
        counts = np.maximum(feature.column.counts if has_counts else np.ones(level_count), 1e-9)
        bin_fractions = counts / np.bincount(level_bins, counts)[level_bins]
        levels = select_levels(feature, bin_fractions * weights[level_bins])
        overlaps = np.zeros((len(levels), axis.bin_count))
        overlaps[np.arange(len(levels)), level_bins[levels]] = bin_fractions[levels]
        labels = [format_value(feature, level) for level in levels]
        has_fixed_levels = axis.level_bins is None or feature.calendar_part
        labels += [MISSING_LABEL if has_fixed_levels else "blank or new"] * shows_missing
        note = f"The {len(levels)} most common of {level_count:,}." * (len(levels) < level_count)
        return cls(feature, np.vstack([overlaps, missing]), labels, None, shows_missing, note)

    def lay_out(self, sizes: np.ndarray) -> np.ndarray:
        """Return the offset at which each cell starts, with a gap before a missing-value cell."""
        starts = sizes.cumsum() - sizes
        starts[-1] += MISSING_GAP * self.shows_missing
        return starts


def _make_heat_map(
    rows: _Cells, columns: _Cells, scores: np.ndarray, deviations: np.ndarray, weights: np.ndarray
) -> Block:
    """Lay out a pair's weighted mean score in each cell, under a dot for the cell's rows."""

    def sum_cells(table: np.ndarray) -> np.ndarray:
        return np.asarray(rows.overlaps @ table @ columns.overlaps.T)

    cell_weights = sum_cells(weights)
    smoothed = weights / (weights.max() or 1) + 1e-9  # An empty cell has its unweighted mean.
    totals = np.maximum(sum_cells(smoothed), 1e-300)
    values, margins = (sum_cells(table * smoothed) / totals for table in (scores, deviations))
    limit = float(np.abs(values).max()) or 1.0
    radii = MAX_DOT_RADIUS * np.sqrt(cell_weights / (cell_weights.max() or 1))
    is_uncertain = np.abs(values) < BAND_DEVIATIONS * margins

    labels = [make_label(label, 84) for label in rows.labels]
    heights = np.array(
        [max(label.height + 2.0, 18.0) for label in labels] or [float(CELL_HEIGHT)] * len(values)
    )
    tops = rows.lay_out(heights)
    side_labels = list(zip(tops + heights / 2, labels, strict=False))
    if rows.scale:  # Higher values go up, and the missing-value cell stays at the bottom.
        tops[:HEAT_MAP_CELLS] = tops[:HEAT_MAP_CELLS][::-1].copy()
        side_labels = [
            ((1 - position) * HEAT_MAP_CELLS * CELL_HEIGHT, make_caption(text))
            for position, text in rows.scale.list_ticks()
        ]
        if rows.shows_missing:
            side_labels.append((tops[-1] + CELL_HEIGHT / 2, make_caption(MISSING_LABEL)))
    left = round(max((label.width for _, label in side_labels), default=0)) + 6
    width = (CHART_WIDTH - left - MISSING_GAP - 8) // values.shape[1]
    starts = left + columns.lay_out(np.full(values.shape[1], float(width)))
    ticks, key = _label_columns(columns, starts, width)
    height = tops.max() + heights[-1]

    def render(x: float, y: float) -> str:
        x, y = round(x), round(y)
        parts = [
            label.render(x + left - 6 - label.width, y + center - label.height / 2)
            for center, label in side_labels
        ]
        for (row, column), value in np.ndenumerate(values):
            cell_x, cell_y = x + starts[column], y + tops[row]
            color = _get_heat_color(value / limit)
            parts.append(render_rect(cell_x, cell_y, width, heights[row], color))
            if cell_weights[row, column] >= 1e-4 * cell_weights.sum() > 0:
                radius = round(max(radii[row, column], 1.2), 1)
                fill = BACKGROUND if is_uncertain[row, column] else FOREGROUND
                center = cell_x + width / 2, cell_y + heights[row] / 2
                parts.append(render_circle(*center, radius, fill, FOREGROUND))
        shifted = [(x + offset, text) for offset, text in ticks]
        parts.append(render_horizontal_ticks(shifted, y + height, x + CHART_WIDTH))
        return "".join(parts)

    blocks = [
        make_caption(f"Side: {_format_axis_title(rows)}", CHART_WIDTH, centered=False),
        Block(CHART_WIDTH, height + TICK_HEIGHT, render),
        make_caption(f"Across: {_format_axis_title(columns)}", CHART_WIDTH, centered=False),
        *([wrap_blocks(key, CHART_WIDTH, 10, 0)] if key else []),
        _make_color_key(limit),
    ]
    return stack_vertically(blocks, 4, 0)


def _label_columns(
    columns: _Cells, starts: np.ndarray, width: float
) -> tuple[list[tuple[float, str]], list[Block]]:
    """Return the ticks below a heat map, and a key if its levels are too long and get letters."""
    centers = (starts + width / 2).tolist()
    if columns.scale:
        ticks = [
            (starts[0] + position * HEAT_MAP_CELLS * width, text)
            for position, text in columns.scale.list_ticks()
            if not (columns.shows_missing and position > 0.88)
        ]
        return ticks + [(centers[-1], MISSING_LABEL)] * columns.shows_missing, []
    if all(make_caption(label, 200).width <= width - 6 for label in columns.labels):
        return list(zip(centers, columns.labels, strict=True)), []
    letters = [chr(ord("a") + index) for index in range(len(centers))]
    pairs = zip(letters, columns.labels, strict=True)
    key = [make_label(f"{letter}: {label}", CHART_WIDTH) for letter, label in pairs]
    return list(zip(centers, letters, strict=True)), key


def _format_axis_title(cells: _Cells) -> str:
    title = cells.feature.title
    title = title if len(title) <= 80 else f"{title[:39]}…{title[-39:]}"
    note = cells.scale.title if cells.scale else cells.note.lower().removesuffix(".")
    return f"{title} ({note})" if note else title


def _get_heat_color(value: float) -> str:
    """Map [-1, 1] to blue, white and orange."""
    return tint_color(HIGH if value > 0 else LOW, round(min(abs(value), 1.0) * 0.85, 2))


def _make_color_key(limit: float) -> Block:
    def render(x: float, y: float) -> str:
        swatches = (
            render_exact_rect(x + 10 * index, y, 10, 9, _get_heat_color(index / 4 - 1))
            for index in range(9)
        )
        return "".join(swatches) + render_rect(x, y, 90, 9, "none", f' stroke="{LINE}"')

    amount = format_amount(limit, digits=2)
    return stack_horizontally(
        [make_caption(f"−{amount}"), Block(90, 9, render), make_caption(f"+{amount}")], 5
    )
