"""The selection of steps and the rounding of thresholds, against brute force."""

import itertools

import numpy as np
import pytest

from askwood.learners.scorecard.selection import SelectionProblem, select_steps
from askwood.utils.rounding import find_round_number


@pytest.mark.parametrize("seed", range(10))
def test_no_single_exchange_improves_the_selection(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(200, 4)) + rng.normal(size=(200, 1))
    design = (values[:, :, None] > [-1, 0, 1]).reshape(200, -1).astype(float)
    target = np.tanh(values) @ rng.normal(size=4)
    groups = np.repeat(np.arange(4), 3)
    matrix = np.column_stack([design, target])
    matrix -= matrix.mean(axis=0)
    problem = SelectionProblem(matrix.T @ matrix, groups, np.zeros(12), 1e-6, 3, 7)

    def is_feasible(steps):
        group_count = len(set(groups[steps]))
        return group_count <= 3 and group_count + len(steps) <= 7

    def fit_least_squares(steps):
        return np.linalg.lstsq(matrix[:, steps], matrix[:, -1])[:2]

    selected, coefficients = select_steps(problem)
    expected, [error] = fit_least_squares(selected)
    assert is_feasible(selected)
    np.testing.assert_allclose(coefficients, expected)
    for removed, added in itertools.product(selected, set(range(12)) - set(selected)):
        if is_feasible(steps := [added, *set(selected) - {removed}]):
            assert fit_least_squares(steps)[1][0] > error - 1e-4 * problem.gram[-1, -1]


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(-1, 2, 0), (41, 56, 50), (0.61, 0.67, 0.65), (-0.33, -0.29, -0.3), (1e308, 1.7e308, 1e308)],
)
def test_the_roundest_number_is_found(low, high, expected):
    assert find_round_number(low, high, low / 2 + high / 2) == expected
