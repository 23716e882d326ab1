"""One round of cyclic boosting, for eight bags at once: each bag is a SIMD lane.

A round minimizes the loss's quadratic approximation, one term at a time. A step on an ordered term
is the mean of the Newton steps of all its single splits, weighted by their gains. That is smooth
where the data is, and sharp at a real jump. A smoothing round weights all splits equally.
"""

from typing import Annotated, Any

import numpy as np

from askwood.jit.arrays import Int64Array2D, make_array_type
from askwood.jit.compiler import inline, kernel, subroutine
from askwood.jit.octets import broadcast_octet, load_octet, store_octet
from askwood.jit.simd import select_greater_equal, select_maximum
from askwood.jit.struct import Struct

type Octet = Any
OctetArray = Annotated[np.ndarray, make_array_type(np.float32, 2)]
UInt16Array2D = Annotated[np.ndarray, make_array_type(np.uint16, 2)]

# The columns of `RoundState.layouts`.
CELL_START = 0  # the term's first row in `tables`
CELL_COUNT = 1
ORDERED_COUNT = 2  # the leading bins that have an order: 0 for a category
STRIDE = 3  # the bin count of a pair's second axis, or 0 for a main effect
DIRECTION = 4  # the monotonic constraint

TINY = 1e-30
CATEGORY_PENALTY_FACTOR = 0.5  # of the estimated penalty, since early stopping shrinks too
MIN_CATEGORY_PENALTY = 1e-12  # a higher floor would erase the effects of separable classes
MAX_CATEGORY_PENALTY = 4.0  # times the total hessian


class RoundState(Struct):
    """One output's arrays. The last dimension of every float array is the bag."""

    # One row per training row.
    cells: UInt16Array2D  # (terms, rows)
    gradients: OctetArray  # weighted, and zero for the bag's held-out rows
    hessians: OctetArray
    changes: OctetArray  # of the raw scores, in this round
    # One row per term.
    layouts: Int64Array2D
    gains: OctetArray  # at the term's last visit
    is_enabled: OctetArray  # 1 or 0
    penalties: OctetArray  # a category's estimated ridge penalty
    # One row per cell of every term.
    tables: OctetArray
    # Workspaces, with one row per cell of the largest term.
    gradient_sums: OctetArray
    hessian_sums: OctetArray
    steps: OctetArray
    total_steps: OctetArray
    shrinkages: OctetArray
    cumulative_gradients: OctetArray
    cumulative_hessians: OctetArray


@kernel
def run_round(
    state: RoundState,
    rate: float,
    step_count: int,
    is_smoothing: bool,
    l2: float,
    dispersion: float,
) -> None:
    """Take `step_count` steps on each term. With `rate=0`, this only measures `state.gains`.

    A term's rate is `rate` times its gain over the best term's, so weak terms barely change.
    """
    zero = broadcast_octet(0.0)
    best_gain = broadcast_octet(TINY)
    for term in range(len(state.layouts)):
        best_gain = select_maximum(best_gain, load_octet(state.gains, term))
    for row in range(len(state.changes)):
        store_octet(state.changes, row, zero)
    store_octet(state.total_steps, 0, zero)
    previous = -1
    for term in range(len(state.layouts)):
        _build_histogram(state, term, previous)
        previous = term
        cell_start = state.layouts[term, CELL_START]
        cell_count = state.layouts[term, CELL_COUNT]
        for cell in range(cell_count):
            store_octet(state.total_steps, cell, zero)
        for step_index in range(step_count):
            if state.layouts[term, STRIDE]:
                gain = _compute_pair_step(state, term, l2)
            elif state.layouts[term, ORDERED_COUNT]:
                gain = _compute_ordered_step(state, term, is_smoothing, l2)
            else:
                gain = _compute_category_step(state, term, dispersion)
            gain = gain * load_octet(state.is_enabled, term)
            if step_index == 0:
                store_octet(state.gains, term, gain)
            term_rate = broadcast_octet(rate) * load_octet(state.is_enabled, term)
            term_rate = term_rate * (gain / select_maximum(gain, best_gain))
            for cell in range(cell_count):
                step = term_rate * load_octet(state.steps, cell)
                _add_octet(state.total_steps, cell, step)
                _add_octet(state.tables, cell_start + cell, step)
                _add_octet(state.gradient_sums, cell, step * load_octet(state.hessian_sums, cell))
    if previous >= 0:
        for row in range(len(state.changes)):
            step = load_octet(state.total_steps, state.cells[previous, row])
            _add_octet(state.changes, row, step)


@inline
def _add_octet(array: np.ndarray, row: int, octet: Octet) -> None:
    store_octet(array, row, load_octet(array, row) + octet)


@subroutine
def _build_histogram(state: RoundState, term: int, previous: int) -> None:
    """Apply the `previous` term's steps to the rows, and sum their derivatives by cell."""
    gradients = state.gradients
    hessians = state.hessians
    changes = state.changes
    total_steps = state.total_steps
    gradient_sums = state.gradient_sums
    hessian_sums = state.hessian_sums
    for cell in range(state.layouts[term, CELL_COUNT]):
        store_octet(gradient_sums, cell, broadcast_octet(0.0))
        store_octet(hessian_sums, cell, broadcast_octet(0.0))
    cells = state.cells[term]
    previous_cells = state.cells[max(previous, 0)]
    previous_mask = -1 if previous >= 0 else 0
    for row in range(len(cells)):
        change = load_octet(changes, row)
        change = change + load_octet(total_steps, previous_cells[row] & previous_mask)
        store_octet(changes, row, change)
        hessian = load_octet(hessians, row)
        cell = cells[row]
        _add_octet(gradient_sums, cell, load_octet(gradients, row) + hessian * change)
        _add_octet(hessian_sums, cell, hessian)


@subroutine
def _compute_ordered_step(state: RoundState, term: int, is_smoothing: bool, l2: float) -> Octet:
    """Fill `state.steps` for an ordered feature, and return the gain of its best split."""
    zero = broadcast_octet(0.0)
    one = broadcast_octet(1.0)
    penalty = broadcast_octet(l2)
    ordered_count = state.layouts[term, ORDERED_COUNT]
    direction = state.layouts[term, DIRECTION]
    cell_start = state.layouts[term, CELL_START]
    steps = state.steps
    gradient_sums = state.gradient_sums
    hessian_sums = state.hessian_sums
    total_gradient = zero
    total_hessian = broadcast_octet(TINY)
    for cell in range(ordered_count):
        total_gradient = total_gradient + load_octet(gradient_sums, cell)
        total_hessian = total_hessian + load_octet(hessian_sums, cell)
    mean = total_gradient / total_hessian

    left_gradient = zero
    left_hessian = zero
    best_gain = broadcast_octet(TINY)
    total_weight = broadcast_octet(TINY)
    level = zero  # the weighted sum of the jumps of the splits so far
    weighted_levels = zero
    store_octet(steps, 0, zero)
    for cell in range(1, ordered_count):
        hessian = load_octet(hessian_sums, cell - 1)
        left_gradient = left_gradient + load_octet(gradient_sums, cell - 1) - mean * hessian
        left_hessian = left_hessian + hessian
        right_hessian = select_maximum(total_hessian - left_hessian, zero)
        variance = one / (left_hessian + penalty) + one / (right_hessian + penalty)
        jump = left_gradient * variance
        if direction:  # it may at most cancel the table's current jump
            sign = broadcast_octet(direction)
            reverse = load_octet(state.tables, cell_start + cell - 1)
            reverse = reverse - load_octet(state.tables, cell_start + cell)
            jump = sign * select_maximum(sign * jump, sign * reverse)
        gain = select_maximum(jump * left_gradient, zero)
        best_gain = select_maximum(best_gain, gain)
        weight = one if is_smoothing else gain
        total_weight = total_weight + weight
        level = level + weight * jump
        weighted_levels = weighted_levels + level * load_octet(hessian_sums, cell)
        store_octet(steps, cell, level)

    # The other bins, such as the missing values, compete with the best split.
    term_gain = best_gain
    for cell in range(ordered_count, state.layouts[term, CELL_COUNT]):
        gradient = load_octet(gradient_sums, cell)
        gain = gradient * gradient / (load_octet(hessian_sums, cell) + penalty)
        term_gain = select_maximum(term_gain, gain)
    scale = best_gain / term_gain / total_weight
    shift = weighted_levels / total_hessian * scale + total_gradient / (total_hessian + penalty)
    for cell in range(ordered_count):
        store_octet(steps, cell, load_octet(steps, cell) * scale - shift)
    for cell in range(ordered_count, state.layouts[term, CELL_COUNT]):
        gradient = load_octet(gradient_sums, cell)
        step = gradient / (load_octet(hessian_sums, cell) + penalty)
        store_octet(steps, cell, zero - step * (step * gradient / term_gain))
    return term_gain


@subroutine
def _compute_category_step(state: RoundState, term: int, dispersion: float) -> Octet:
    """Fill `state.steps` with the change to the levels' random effects, and return its gain.

    Each call makes one of MacKay's updates towards the ridge penalty that maximizes the marginal
    likelihood. That penalty is large for a feature without signal.
    """
    cell_start = state.layouts[term, CELL_START]
    penalty = load_octet(state.penalties, term)
    _, squared_effects, degrees_of_freedom, total_hessian = _fit_effects(state, term, penalty)
    penalty = broadcast_octet(dispersion) * degrees_of_freedom / squared_effects
    limit = total_hessian * broadcast_octet(MAX_CATEGORY_PENALTY)
    penalty = select_greater_equal(limit, penalty, penalty, limit)
    penalty = select_maximum(penalty, broadcast_octet(MIN_CATEGORY_PENALTY))
    store_octet(state.penalties, term, penalty)

    mean = _fit_effects(state, term, penalty * broadcast_octet(CATEGORY_PENALTY_FACTOR))[0]
    gain = broadcast_octet(0.0)
    for cell in range(state.layouts[term, CELL_COUNT]):
        step = mean + load_octet(state.steps, cell) - load_octet(state.tables, cell_start + cell)
        gain = gain + step * step * load_octet(state.hessian_sums, cell)
        store_octet(state.steps, cell, step)
    return gain


@subroutine
def _fit_effects(state: RoundState, term: int, penalty: Octet) -> tuple[Octet, Octet, Octet, Octet]:
    """Write each level's shrunken deviation from the mean to `state.steps`.

    Return the mean, the deviations' sum of squares and degrees of freedom, and the total hessian.
    """
    cell_start = state.layouts[term, CELL_START]
    cell_count = state.layouts[term, CELL_COUNT]
    total_hessian = total_shrinkage = squared_effects = broadcast_octet(TINY)
    total_squared_shrinkage = total_effect = broadcast_octet(0.0)
    for cell in range(cell_count):
        hessian = load_octet(state.hessian_sums, cell)
        inverse = broadcast_octet(1.0) / (hessian + penalty)
        shrinkage = hessian * inverse
        effect = load_octet(state.tables, cell_start + cell) * shrinkage
        effect = effect - load_octet(state.gradient_sums, cell) * inverse
        total_hessian = total_hessian + hessian
        total_shrinkage = total_shrinkage + shrinkage
        total_squared_shrinkage = total_squared_shrinkage + shrinkage * shrinkage
        total_effect = total_effect + effect
        store_octet(state.steps, cell, effect)
        store_octet(state.shrinkages, cell, shrinkage)
    mean = total_effect / total_shrinkage
    for cell in range(cell_count):
        effect = load_octet(state.steps, cell) - mean * load_octet(state.shrinkages, cell)
        squared_effects = squared_effects + effect * effect
        store_octet(state.steps, cell, effect)
    degrees_of_freedom = total_shrinkage - total_squared_shrinkage / total_shrinkage
    return mean, squared_effects, degrees_of_freedom, total_hessian


@inline
def _accumulate_grid(source: np.ndarray, target: np.ndarray, cell_count: int, stride: int) -> None:
    """Write the two-dimensional cumulative sums of `source` to `target`, which may be the same."""
    for row_start in range(0, cell_count, stride):
        total = broadcast_octet(0.0)
        for cell in range(row_start, row_start + stride):
            total = total + load_octet(source, cell)
            above = load_octet(target, cell - stride) if row_start else broadcast_octet(0.0)
            store_octet(target, cell, total + above)


@inline
def _sum_quadrants(
    cumulative: np.ndarray, row_start: int, column: int, cell_count: int, stride: int
) -> tuple[Octet, Octet, Octet, Octet]:
    """Return the sums of the (low, low), (low, high), (high, low) and (high, high) quadrants."""
    corner = load_octet(cumulative, row_start + column)
    low_rows = load_octet(cumulative, row_start + stride - 1)
    high_low = load_octet(cumulative, cell_count - stride + column) - corner
    high_high = load_octet(cumulative, cell_count - 1) - low_rows - high_low
    return corner, low_rows - corner, high_low, high_high


@subroutine
def _compute_pair_step(state: RoundState, term: int, l2: float) -> Octet:
    """Fill `state.steps` for a pair, and return the gain of its best split into quadrants.

    A split's step is only the quadrants' interaction contrast, which no main effect can express.
    """
    zero = broadcast_octet(0.0)
    one = broadcast_octet(1.0)
    penalty = broadcast_octet(l2)
    cell_count = state.layouts[term, CELL_COUNT]
    stride = state.layouts[term, STRIDE]
    steps = state.steps
    gradients = state.cumulative_gradients
    hessians = state.cumulative_hessians
    _accumulate_grid(state.gradient_sums, gradients, cell_count, stride)
    _accumulate_grid(state.hessian_sums, hessians, cell_count, stride)
    for cell in range(cell_count):
        store_octet(steps, cell, zero)
    best_gain = broadcast_octet(TINY)
    total_weight = broadcast_octet(TINY)
    for row_start in range(0, cell_count - stride, stride):
        for column in range(stride - 1):
            g00, g01, g10, g11 = _sum_quadrants(gradients, row_start, column, cell_count, stride)
            h00, h01, h10, h11 = _sum_quadrants(hessians, row_start, column, cell_count, stride)
            inverse00 = one / (select_maximum(h00, zero) + penalty)
            inverse01 = one / (select_maximum(h01, zero) + penalty)
            inverse10 = one / (select_maximum(h10, zero) + penalty)
            inverse11 = one / (select_maximum(h11, zero) + penalty)
            contrast = g00 * inverse00 - g01 * inverse01 - g10 * inverse10 + g11 * inverse11
            variance = inverse00 + inverse01 + inverse10 + inverse11
            multiplier = contrast / variance
            gain = contrast * multiplier
            best_gain = select_maximum(best_gain, gain)
            total_weight = total_weight + gain
            # These are mixed differences, whose cumulative sums are the four quadrants' values.
            multiplier = multiplier * gain
            _add_octet(steps, 0, multiplier * inverse00)
            _add_octet(steps, column + 1, zero - multiplier * (inverse00 + inverse01))
            _add_octet(steps, row_start + stride, zero - multiplier * (inverse00 + inverse10))
            store_octet(steps, row_start + stride + column + 1, gain * contrast)
    _accumulate_grid(steps, steps, cell_count, stride)
    scale = broadcast_octet(-1.0) / total_weight
    for cell in range(cell_count):
        store_octet(steps, cell, load_octet(steps, cell) * scale)
    return best_gain
