"""Chart axes with round ticks. Marks are positioned by percentages along them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from askwood.utils.formatting import format_amount

MAX_STEPS = 4  # before the limits are rounded outwards


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    step: float
    in_percent: bool = False

    @classmethod
    def from_values(
        cls, values: Iterable[float], in_percent: bool = False, max_steps: int = MAX_STEPS
    ) -> Self:
        """Return the shortest axis with round ticks that contains the finite `values`."""
        finite = [float(value) for value in values if math.isfinite(value)] or [0.0]
        low, high = min(finite), max(finite)
        min_step = (
            max((high - low) / max_steps, abs(high) * 1e-9) if low < high else abs(high) / 10 or 0.1
        )
        power = 10.0 ** math.floor(math.log10(min_step))
        step = next(
            power * multiple
            for multiple in (1, 2, 2.5, 5, 10)
            if power * multiple >= min_step * 0.999
        )
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        return cls(min(first, last - 1) * step, last * step, step, in_percent)

    def to_percent(self, value: float) -> float:
        """Return the position of `value` along the axis, clipped to [0, 100]."""
        return round(100 * float(self.to_fraction(float(value))), 2)

    def to_fraction(self, values: np.ndarray | float) -> np.ndarray:
        """Return the positions of `values` along the axis, clipped to [0, 1]."""
        return np.asarray(np.clip((values - self.low) / (self.high - self.low), 0, 1))

    @property
    def tick_values(self) -> list[float]:
        tick_indices = range(round(self.low / self.step), round(self.high / self.step) + 1)
        return [index * self.step for index in tick_indices]

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(self.to_percent(value), self._format_tick(value)) for value in self.tick_values]

    def _format_tick(self, value: float) -> str:
        if self.in_percent:
            return f"{format_amount(100 * value, 100 * self.step)}%"
        for unit, suffix in ((1e9, "bn"), (1e6, "m"), (1e3, "k")):
            if value and self.step >= unit:
                return format_amount(value / unit, self.step / unit) + suffix
        return format_amount(value, self.step)
