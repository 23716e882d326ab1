"""Subset selection of step functions by least squares, under limits on features and lines.

The state is the swept Gram matrix of the steps and the target. From it, the gain of adding any
step, and of exchanging it for any selected one, follows in closed form.
"""

from dataclasses import dataclass

import numpy as np

MIN_GAIN = 0.0005  # of the target's variance, for each line
MIN_EXCHANGE_GAIN = 0.0001
MAX_EXCHANGES = 40


@dataclass(frozen=True, eq=False)
class SelectionProblem:
    """A feature with `k` selected steps has `k + 1` lines."""

    gram: np.ndarray  # (steps + 1, steps + 1), centered; the target is last
    groups: np.ndarray  # the feature of each step, counted from 0
    signs: np.ndarray  # the sign that each step's coefficient must have, or 0 for either
    min_pivot: float  # the least residual sum of squares of a step, which excludes tiny lines
    max_groups: int
    max_lines: int


def select_steps(problem: SelectionProblem) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and coefficients of the steps that forward selection and exchange find."""
    search = _Search(problem)
    for _ in range(MAX_EXCHANGES):
        while search.add_step():
            pass
        if not search.exchange_step():
            break
    selected = np.flatnonzero(search.is_selected)
    return selected, search.matrix[selected, -1]


class _Search:
    def __init__(self, problem: SelectionProblem) -> None:
        self.problem = problem
        self.matrix = problem.gram.copy()
        self.total = problem.gram[-1, -1]
        self.is_selected = np.zeros(len(problem.groups), bool)
        self.step_counts = np.zeros(problem.groups.max() + 1, np.intp)  # by group

    def add_step(self) -> bool:
        """Add the step with the highest gain per line. Return whether any was worth adding."""
        is_new_group = self.step_counts[self.problem.groups] == 0
        gains = self._compute_gains(self.matrix[:-1, -1], self.matrix.diagonal()[:-1])
        gains = gains * self._is_within_limits(1, is_new_group) / (1 + is_new_group)
        if gains[best := int(gains.argmax())] <= MIN_GAIN * self.total:
            return False
        self._sweep(best)
        return True

    def exchange_step(self) -> bool:
        """Make the best exchange of a selected step for another. Return whether any helped."""
        if not len(selected := np.flatnonzero(self.is_selected)):
            return False
        groups = self.problem.groups
        pivots = -self.matrix[selected, selected][:, None]
        coefficients = self.matrix[selected, -1:]
        rows = self.matrix[selected, :-1]
        gains = self._compute_gains(
            self.matrix[:-1, -1] + rows * (coefficients / pivots),
            self.matrix.diagonal()[:-1] + rows * rows / pivots,
        )
        is_emptied = (self.step_counts[groups[selected]] == 1)[:, None]
        is_emptied = is_emptied & (groups[selected, None] != groups)
        group_changes = (self.step_counts[groups] == 0).astype(np.intp) - is_emptied
        gains = gains * self._is_within_limits(0, group_changes) - coefficients**2 / pivots
        removed, added = np.unravel_index(gains.argmax(), gains.shape)
        if gains[removed, added] <= MIN_EXCHANGE_GAIN * self.total:
            return False
        self._sweep(int(selected[removed]))
        self._sweep(int(added))
        return True

    def _compute_gains(self, covariances: np.ndarray, pivots: np.ndarray) -> np.ndarray:
        min_pivot = self.problem.min_pivot
        is_allowed = (pivots > min_pivot) & (covariances * self.problem.signs >= 0)
        return covariances**2 / np.maximum(pivots, min_pivot) * (is_allowed & ~self.is_selected)

    def _is_within_limits(self, step_change: int, group_changes: np.ndarray) -> np.ndarray:
        group_count = np.count_nonzero(self.step_counts)
        spare_lines = self.problem.max_lines - group_count - self.step_counts.sum() - step_change
        return np.asarray(group_changes <= min(spare_lines, self.problem.max_groups - group_count))

    def _sweep(self, step: int) -> None:
        """Add `step` to the regression, or remove it if it is selected."""
        matrix = self.matrix
        pivot = matrix[step, step]
        row = matrix[step].copy()
        matrix -= row[:, None] * (row / pivot)
        matrix[step] = matrix[:, step] = row / abs(pivot)
        matrix[step, step] = -1 / pivot
        self.is_selected[step] ^= True
        self.step_counts[self.problem.groups[step]] += 1 if self.is_selected[step] else -1
