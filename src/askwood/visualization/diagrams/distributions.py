"""Histograms of the rows that reach each node."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from askwood.data.encoding import encode_features
from askwood.data.frames import Frame, as_frame
from askwood.data.schema import Column, Feature, Kind, Schema, Target
from askwood.data.target import extract_target
from askwood.model.model import Model
from askwood.model.wording import MAX_EXACT_INTEGER, format_value
from askwood.utils.errors import AskwoodError
from askwood.utils.formatting import format_amount
from askwood.visualization.diagrams.palette import FOREGROUND, LINE, OTHER
from askwood.visualization.diagrams.svg import (
    EMPTY_BLOCK,
    Block,
    make_caption,
    normalize_to_range,
    render_exact_rect,
    stack_vertically,
)
from askwood.visualization.diagrams.tree_view import TreeView, assign_class_colors

WIDTH = 132
HEIGHT = 38
MAX_BINS = 20


def make_target_column(target: Target) -> Column:
    """Describe the target as a `Column`, so that it can be read and encoded like a feature."""
    return Column(target.name, Kind.CATEGORY if target.classes else Kind.NUMBER, target.classes)


@dataclass(frozen=True)
class Sample:
    """Encoded rows, with `y` as class indices or regression targets. NaN is a missing target."""

    X: np.ndarray
    y: np.ndarray

    @classmethod
    def from_data(cls, model: Model, data: Any, y: Any) -> Self:
        frame = as_frame(data)
        target = model.target
        X = model.encode(frame)
        names = frame.names or []
        if model.has_label_leaves or (y is None and target.name not in names):
            return cls(X, np.full(len(X), np.nan))
        values = frame.column(names.index(target.name)) if y is None else extract_target(y)[1]
        if len(values) != len(X):
            raise AskwoodError(f"`data` has {len(X)} rows but `y` has {len(values)}.")
        labels = Frame([target.name], (len(X), 1), lambda _: values)
        return cls(X, encode_features(labels, Schema((make_target_column(target),)))[:, 0])


class Distributions:
    """The histograms of one tree.

    For classification, a split node shows its feature, stacked by class. For regression, every node
    shows the target, on a shared axis.
    """

    def __init__(self, view: TreeView, sample: Sample, nodes: dict[int, int]) -> None:
        self.view = view
        self.sample = sample
        self.displayed_nodes = nodes
        self.rows = view.route_rows(sample.X, nodes)
        self.colors = [*assign_class_colors(view.model)[0], OTHER]
        finite_targets = sample.y[np.isfinite(sample.y)]
        self.axis = (
            _compute_range(finite_targets)
            if len(finite_targets) and not view.model.target.classes
            else None
        )
        self.is_integer_target = not (finite_targets % 1).any()

    @property
    def description(self) -> str:
        if self.axis:
            return f"bars show {self.view.model.target.name}, and the line its mean"
        return "bars show the column asked about, and the line where it is cut"

    def make_histogram(self, node: int, color: str) -> Block:
        if node not in self.rows:
            return EMPTY_BLOCK
        y = self.sample.y[self.rows[node]]
        if self.axis is None:
            is_expanded = any(
                child in self.displayed_nodes for child in self.view.children.get(node, ())
            )
            return self._make_feature_histogram(node, y) if is_expanded else EMPTY_BLOCK
        low, high = self.axis
        axis_labels = format_amount(low, high - low), format_amount(high, high - low)
        low, high, bin_count = _choose_bins(low, high, self.is_integer_target)
        y = y[np.isfinite(y)]
        counts = np.bincount(_assign_bins(y, low, high, bin_count), minlength=bin_count)[:, None]
        mean = (
            normalize_to_range(np.clip((y / len(y)).sum(), low, high), low, high)
            if len(y)
            else None
        )
        return _layout_histogram(counts, [color], mean, axis_labels)

    def _make_feature_histogram(self, node: int, y: np.ndarray) -> Block:
        feature = self.view.get_feature(node)
        x = self.sample.X[self.rows[node], self.view.tree.feature[node]].astype(np.float64)
        x, y = x[np.isfinite(x)], y[np.isfinite(x)]
        if not len(x):
            return EMPTY_BLOCK
        bin_feature = self._bin_categorical if feature.kind is Kind.CATEGORY else self._bin_numeric
        bins, bin_count, marker, axis_labels = bin_feature(node, feature, x)
        counts = np.zeros((bin_count, len(self.colors)))
        np.add.at(counts, (bins, np.where(np.isnan(y), -1, y).astype(np.intp)), 1)
        return _layout_histogram(counts, self.colors, marker, axis_labels)

    def _bin_numeric(self, node: int, feature: Feature, x: np.ndarray) -> tuple:
        """Return the bin indices, bin count, threshold position and axis labels."""
        threshold = self.view.get_condition(self.view.children[node][0]).up_to
        low, high = _compute_range(x)
        axis_labels = format_value(feature, low), format_value(feature, high)
        if feature.kind is Kind.NUMBER:
            axis_labels = format_amount(low, high - low), format_amount(high, high - low)
        low, high, bin_count = _choose_bins(low, high, feature.kind not in (Kind.NUMBER, Kind.DATE))
        marker = normalize_to_range(threshold, low, high) if low < threshold < high else None
        return _assign_bins(x, low, high, bin_count), bin_count, marker, axis_labels

    def _bin_categorical(self, node: int, feature: Feature, x: np.ndarray) -> tuple:
        """Bin by category, left branch first. On each side, the rarest share the last bin."""
        members = self.view.get_condition(self.view.children[node][0]).levels or ()
        levels, inverse, counts = np.unique(x, return_inverse=True, return_counts=True)
        left = np.isin(levels, list(members))
        bins = np.zeros(len(levels), np.intp)
        bin_offsets = [0]
        for side in (left, ~left):
            ranks = np.argsort(np.argsort(-counts[side], kind="stable"))
            bins[side] = bin_offsets[-1] + np.minimum(ranks, MAX_BINS // 2 - 1)
            bin_offsets.append(bin_offsets[-1] + min(len(ranks), MAX_BINS // 2))
        edge_categories = (levels[bins == end] for end in (0, bin_offsets[2] - 1))
        axis_labels = [
            "others" if len(codes) > 1 else format_value(feature, codes[0])
            for codes in edge_categories
        ]
        return bins[inverse], bin_offsets[2], bin_offsets[1] / bin_offsets[2], axis_labels


def _compute_range(x: np.ndarray) -> tuple[float, float]:
    """Return the 1st and 99th percentiles, or the full range if those are equal."""
    low, high = np.quantile(x, (0.01, 0.99), method="nearest").tolist()
    return (low, high) if low < high else (float(x.min()), float(x.max()))


def _choose_bins(low: float, high: float, is_integer: bool) -> tuple[float, float, int]:
    """Return the axis limits and bin count. Integer bins each span equally many integers."""
    if not is_integer or max(-low, high) >= MAX_EXACT_INTEGER:
        return low, high, MAX_BINS
    step = math.ceil((high - low + 1) / MAX_BINS)
    bin_count = math.ceil((high - low + 1) / step)
    return low - 0.5, low - 0.5 + bin_count * step, bin_count


def _assign_bins(x: np.ndarray, low: float, high: float, bin_count: int) -> np.ndarray:
    return np.minimum(
        normalize_to_range(x.clip(low, high), low, high) * bin_count, bin_count - 1
    ).astype(np.intp)


def _layout_histogram(
    counts: np.ndarray, colors: list[str], marker: float | None, axis_labels: tuple[str, str]
) -> Block:
    """Lay out `counts` of shape (bins, colors), with a line at `marker`, from 0 to 1."""
    heights = counts * HEIGHT / max(counts.sum(axis=1).max(), 1)
    tops = HEIGHT - heights.cumsum(axis=1)
    step = WIDTH / len(counts)
    first, last = (make_caption(end, WIDTH / 2 - 6) for end in axis_labels)
    width = max(WIDTH, first.width + last.width + 8)

    def render(x: float, y: float) -> str:
        parts = [
            render_exact_rect(
                x + b * step + 0.5, y + tops[b, k], step - 1, heights[b, k], colors[k]
            )
            for b, k in np.argwhere(heights >= 0.1)
        ]
        parts.append(render_exact_rect(x, y + HEIGHT, WIDTH, 1, LINE))
        if marker is not None:
            parts.append(
                render_exact_rect(x + marker * WIDTH - 0.75, y - 2, 1.5, HEIGHT + 5, FOREGROUND)
            )
        return "".join(parts)

    labels = Block(
        width,
        max(first.height, last.height),
        lambda x, y: first.render(x, y) + last.render(x + width - last.width, y),
    )
    return stack_vertically([Block(WIDTH, HEIGHT + 2, render), labels], 1)
