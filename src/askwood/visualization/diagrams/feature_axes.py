"""The axis of a feature in an effect chart: a numeric scale, or a list of labelled levels."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Self

import numpy as np

from askwood.data.schema import Feature, Kind
from askwood.model.wording import EPOCH, format_value
from askwood.utils.formatting import format_amount
from askwood.utils.rounding import find_round_number
from askwood.visualization.axes import Axis
from askwood.visualization.diagrams.svg import normalize_to_range

MAX_LEVELS = 12
MIN_BULK_FRACTION = 0.08  # A scale is compressed if the interquartile range is less of it.
PADDING = 0.03  # at each end, as a fraction of the range
MAX_DAYS = 700_000  # from 1970, for a date that `datetime` can hold
MAX_VALUE = 1e150


@dataclass(frozen=True)
class NumericScale:
    """Maps a feature's values to [0, 1]: linearly, or by asinh if the feature has a long tail."""

    feature: Feature
    low: float
    high: float
    center: float = 0.0
    softness: float = 0.0  # the half-width of the linear part of asinh, or 0 for a linear scale

    @classmethod
    def from_values(cls, feature: Feature, values: np.ndarray) -> Self:
        """Cover `values` and the feature's representative values, which omit its extremes."""
        column = feature.column
        typical = np.clip(column.representative_values, -MAX_VALUE, MAX_VALUE)
        covered = np.concatenate([np.clip(values, -MAX_VALUE, MAX_VALUE), typical])
        low, high = (float(covered.min()), float(covered.max())) if len(covered) else (0.0, 0.0)
        if low == high or (feature.kind is Kind.INTEGER and high - low < 20):
            margin = max(0.5, abs(low) * 1e-9)
            return cls(feature, low - margin, high + margin)
        if len(typical) < 3 or feature.kind is Kind.DATE or not column.counts:
            return cls(feature, low, high)
        first, median, last = np.quantile(
            typical, [0.25, 0.5, 0.75], weights=column.counts, method="inverted_cdf"
        )
        if last - first >= MIN_BULK_FRACTION * (high - low):
            return cls(feature, low, high)
        return cls(feature, low, high, median, (last - first) / 2 or (high - low) / 50)

    def _transform(self, x: Any) -> Any:
        return np.arcsinh((x - self.center) / self.softness) if self.softness else x

    def to_position(self, x: Any) -> Any:
        """Return the position of `x`, which is 0 or 1 for a value beyond the padded range."""
        x = np.clip(x, -MAX_VALUE, MAX_VALUE)
        limits = self._transform(self.low), self._transform(self.high)
        fraction = normalize_to_range(self._transform(x), *limits)
        return np.clip(PADDING + (1 - 2 * PADDING) * fraction, 0, 1)

    def to_value(self, fraction: float) -> float:
        """Return the value at `fraction` of the unpadded range."""
        x = (1 - fraction) * self._transform(self.low) + fraction * self._transform(self.high)
        return float(self.center + self.softness * np.sinh(x) if self.softness else x)

    @property
    def title(self) -> str:
        """The unit or a rating's end labels, and a warning if the scale is not linear."""
        column = self.feature.column
        ends = " → ".join(column.endpoint_labels or ())
        notes = (column.unit, ends, "compressed scale" if self.softness else "")
        return ", ".join(filter(None, notes))

    def list_ticks(self) -> list[tuple[float, str]]:
        """Return the position and the label of each tick, in increasing order."""
        if self.feature.kind is Kind.DATE and max(-self.low, self.high) < MAX_DAYS:
            ticks = self._list_date_ticks()
        elif self.softness:
            ticks = {x: _format_compact(x) for x in self._list_compressed_values()}
        elif self.feature.kind is Kind.INTEGER and self.high - self.low <= 11:
            integers = range(math.ceil(self.low), math.floor(self.high) + 1)
            ticks = {float(x): str(x) for x in integers}
        else:
            axis = Axis.from_values([self.low, self.high], max_steps=6)
            ticks = {
                value: label
                for value, (_, label) in zip(axis.tick_values, axis.ticks, strict=True)
                if self.feature.kind is not Kind.INTEGER or value % 1 == 0
            }
        positions = {label: float(self.to_position(x)) for x, label in ticks.items()}
        return [(position, label) for label, position in positions.items() if 0 < position < 1]

    def _list_compressed_values(self) -> list[float]:
        values = [
            find_round_number(*(self.to_value(fraction + shift) for shift in (-0.07, 0.07, 0)))
            for fraction in (0.03, 0.26, 0.5, 0.73, 0.95)
        ]
        return [float(round(x)) for x in values] if self.feature.kind is Kind.INTEGER else values

    def _list_date_ticks(self) -> dict[float, str]:
        first, last = (EPOCH + timedelta(days) for days in (self.low, self.high))
        day_count = self.high - self.low
        if day_count > 1000:
            step = math.ceil((last.year - first.year) / 5)
            years = range(first.year + 1, last.year + 1, step)
            return {float((datetime(year, 1, 1) - EPOCH).days): str(year) for year in years}
        steps_per_day = 1 if day_count > 3 else 1440
        values = (
            round(self.to_value(x) * steps_per_day) / steps_per_day for x in (0.15, 0.5, 0.85)
        )
        return {x: format_value(self.feature, x)[:16] for x in values}


def _format_compact(value: float) -> str:
    for unit, suffix in ((1e9, "bn"), (1e6, "m"), (1e3, "k")):
        if unit <= abs(value) < 1e12:
            return format_amount(value / unit, digits=6) + suffix
    return format_amount(value, digits=6)


def compute_overlaps(bounds: np.ndarray, cell_count: int) -> np.ndarray:
    """Return the fraction of each interval of `bounds` in each of equal cells of [0, 1].

    The shape is (cell_count, len(bounds) - 1). An empty interval is in the cell that contains it.
    """
    starts = np.minimum(bounds[:-1], 1 - 1e-9)
    widths = np.maximum(bounds[1:] - starts, 1e-9)
    cell_bounds = np.linspace(0, 1, cell_count + 1)[:, None]
    return np.diff(np.clip((cell_bounds - starts) / widths, 0, 1), axis=0)


def select_levels(feature: Feature, counts: np.ndarray) -> np.ndarray:
    """Return the indices of the levels to show: a whole scale, or the most frequent categories."""
    limit = 2 * MAX_LEVELS if feature.kind is Kind.ORDINAL else MAX_LEVELS
    return np.sort(np.argsort(-counts, kind="stable")[:limit])
