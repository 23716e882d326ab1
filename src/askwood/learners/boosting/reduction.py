"""Reductions over rows that may be distributed across processes.

Floats are summed in fixed point, so no result depends on the order or distribution of the rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

# The only operation that boosting needs from a cluster. Every process calls it at the same points
# with a flat int64 array of the same length, which it overwrites with the result.
Allreduce = Callable[[np.ndarray, Literal["sum", "max"]], None]

MAX_SAMPLE_ROWS = 16_384


@dataclass(frozen=True)
class Reducer:
    """Collective operations: every process must call the same methods in the same order."""

    allreduce: Allreduce | None = None

    def sum_integers(self, values: ArrayLike) -> np.ndarray:
        """Return the elementwise sum over processes."""
        return self._reduce(np.array(values, np.int64), "sum")

    def find_max_integers(self, values: ArrayLike) -> np.ndarray:
        """Return the elementwise maximum over processes."""
        return self._reduce(np.array(values, np.int64), "max")

    def sum_count(self, count: int | np.integer) -> int:
        return int(self.sum_integers(count) if self.allreduce else count)

    def find_max_abs(self, values: np.ndarray) -> float:
        local = np.float64(abs(max(float(values.max(initial=0)), -float(values.min(initial=0)))))
        # Non-negative floats have the same order as their bit patterns.
        return float(self.find_max_integers(local.view(np.int64)).view(np.float64))

    def find_unit(self, values: np.ndarray) -> float:
        """Return a power of two above every absolute value. Dividing by it is exact."""
        return math.ldexp(1.0, min(math.frexp(self.find_max_abs(values))[1], 1023))

    def sum_by_group(
        self, values: np.ndarray, groups: np.ndarray | None, group_count: int
    ) -> np.ndarray:
        """Return each group's sum of float `values`. `groups=None` puts all rows in group 0."""
        sums, scale, unit = self.sum_in_fixed_point(values, groups, group_count)
        return sums / scale * unit

    def sum_in_fixed_point(
        self, values: np.ndarray, groups: np.ndarray | None, group_count: int
    ) -> tuple[np.ndarray, float, float]:
        """Return integer sums, a scale and a unit; `sums / scale * unit` is `sum_by_group`."""
        unit = self.find_unit(values)
        scale = compute_fixed_point_scale(self.sum_count(len(values)))
        integers = (values / unit * scale).astype(np.int64)
        sums = np.zeros(group_count, np.int64)
        if groups is None:
            sums[0] = integers.sum()
        else:
            np.add.at(sums, groups, integers)
        return self._reduce(sums, "sum"), scale, unit

    def sum_floats(self, values: np.ndarray) -> float:
        return float(self.sum_by_group(values, None, 1)[0])

    def gather_sample(self, row_ids: np.ndarray, *columns: np.ndarray) -> np.ndarray:
        """Return evenly spaced rows as (columns, rows). A row id that no process has gives 0."""
        last_id = int(self.find_max_integers(row_ids.max(initial=0)))
        stride = last_id // MAX_SAMPLE_ROWS + 1
        rows = np.flatnonzero(row_ids % stride == 0)
        sample = np.zeros((len(columns), last_id // stride + 1))
        sample[:, row_ids[rows] // stride] = [column[rows] for column in columns]
        return self._reduce(sample.view(np.int64), "sum").view(np.float64)

    def _reduce(self, array: np.ndarray, operation: Literal["sum", "max"]) -> np.ndarray:
        if self.allreduce:
            self.allreduce(array.reshape(-1), operation)
        return array


def compute_fixed_point_scale(row_count: int) -> float:
    """Return the largest power of two that `row_count` rows can each add to an int64."""
    return 2.0 ** (62 - row_count.bit_length())
