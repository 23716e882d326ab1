"""Monotonic constraints, enforced by bounds on the node values.

A threshold split on a constrained feature must order its children's values. Their midpoint then
bounds every value below them, from above in one subtree and from below in the other. A split on
another feature is free, but its children's values are clipped to the bounds. A split that only
separates missing values leaves all other values in one child, so it adds no bound.
"""

import numpy as np

from askwood.jit.arrays import Float64Array2D, Int8Array
from askwood.jit.compiler import inline
from askwood.jit.struct import Struct

VALUE_TOLERANCE = 1e-13  # relative; child values that differ by rounding error are equal


class MonotonicConstraints(Struct):
    """One thread's state of the constraints. A constrained tree has one output."""

    is_active: bool
    directions: Int8Array  # by feature: 1 for non-decreasing, -1 for non-increasing, else 0
    bounds: Float64Array2D  # (rows, 2): an open node's bounds, by the start of its row range
    lower: float  # the bounds of the node being searched
    upper: float
    direction: int  # of the feature being searched


def make_monotonic_constraints(directions: np.ndarray, row_count: int) -> MonotonicConstraints:
    bounds = np.empty((row_count, 2))
    return MonotonicConstraints(
        is_active=bool(directions.any()), directions=directions, bounds=bounds
    )


@inline
def apply_bounds(
    constraints: MonotonicConstraints, start: int, depth: int, value: np.ndarray
) -> None:
    """Load the bounds of the node whose row range begins at `start`, and clip `value` to them."""
    constraints.lower = constraints.bounds[start, 0] if depth else -np.inf
    constraints.upper = constraints.bounds[start, 1] if depth else np.inf
    value[0] = min(max(value[0], constraints.lower), constraints.upper)


@inline
def satisfies_constraints(constraints: MonotonicConstraints, left: float, right: float) -> bool:
    """Return whether the child values are within the bounds, and ordered as `direction` says."""
    tolerance = VALUE_TOLERANCE * (abs(left) + abs(right))
    return (
        min(left, right) >= constraints.lower - tolerance
        and max(left, right) <= constraints.upper + tolerance
        and (left - right) * constraints.direction <= tolerance
    )


@inline
def store_child_bounds(
    constraints: MonotonicConstraints,
    left_start: int,
    right_start: int,
    direction: int,
    midpoint: float,
) -> None:
    """Copy the node's bounds to its children and, unless `direction` is 0, divide them."""
    bounds = constraints.bounds
    bounds[left_start, 0] = bounds[right_start, 0] = constraints.lower
    bounds[left_start, 1] = bounds[right_start, 1] = constraints.upper
    if direction:
        midpoint = min(max(midpoint, constraints.lower), constraints.upper)
        bounds[left_start if direction > 0 else right_start, 1] = midpoint
        bounds[right_start if direction > 0 else left_start, 0] = midpoint
