"""The objective of the search: a tree's training loss, plus a cost for each leaf."""

from typing import NamedTuple

import numpy as np

from askwood.data.dataset import Dataset

# Each leaf costs this fraction of the total base loss on top of `leaf_cost`, so that the smallest
# of equally accurate trees wins. It is well above the rounding error in a cost.
TIE_BREAK = 2.0**-40

# A leaf's loss is the sum of its rows' `base_loss` minus its score. The score is the weight of the
# heaviest class or, in regression, the squared sum of `weighted_y` divided by the total weight.
ROW_DTYPE = np.dtype(
    [
        ("weight", np.float64),
        ("weighted_y", np.float64),
        ("base_loss", np.float64),  # the weight, times the squared target in regression
        ("max_loss", np.float64),  # the most that the row can add to the loss of any tree
        ("hash", np.int64, 2),  # 128 random bits; a set of rows is identified by their sum
    ]
)


class Problem(NamedTuple):
    """Kernels dispatch on the two subclasses, and compile only what the task needs."""

    rows: np.ndarray  # ROW_DTYPE (rows,)
    weight: np.ndarray  # as in `rows`, but int16 where sums fit, which is four times faster
    class_count: int  # up to the highest class present; 0 for regression
    max_row_loss: float
    min_samples_leaf: int
    min_weight_leaf: float
    has_leaf_limits: bool  # whether those two minimums exclude any leaf
    leaf_cost: float
    tolerance: float  # costs this close are equal


class ClassificationProblem(Problem):
    pass


class RegressionProblem(Problem):
    pass


def get_row_weights(data: Dataset) -> np.ndarray:
    return np.ones(len(data)) if data.weight is None else data.weight


def has_int16_scores(data: Dataset) -> bool:
    """Return whether every leaf score is an integer that fits in 16 bits."""
    weight = get_row_weights(data)
    is_integral = np.array_equal(weight, weight.round())
    return bool(data.target.classes and is_integral and weight.sum() < 2**15)


def make_problem(
    data: Dataset, min_samples_leaf: int, min_weight_fraction: float, leaf_cost: float
) -> tuple[Problem, float]:
    """Return the normalized problem, and the factor from its costs to the units of the loss."""
    y = data.y
    is_classification = bool(data.target.classes)
    uses_int16 = has_int16_scores(data)
    rows = np.zeros(len(y), ROW_DTYPE)
    rows["hash"] = np.random.default_rng(0).integers(-(2**63), 2**63, (len(y), 2))
    weight = get_row_weights(data)
    loss_scale = 1.0 if uses_int16 else float(weight.max())
    weight = weight / loss_scale
    rows["weight"] = weight = np.maximum(_quantize_values(weight), _compute_quantum(weight))
    if is_classification:
        rows["base_loss"] = rows["max_loss"] = weight
    else:
        y = y - np.average(y, weights=weight)
        y_scale = float(np.abs(y).max()) or 1.0
        y = y / y_scale
        loss_scale = loss_scale * y_scale * y_scale
        rows["weighted_y"] = _quantize_values(weight * y)
        rows["base_loss"] = weight * y * y
        rows["max_loss"] = weight * np.maximum(y - y.min(), y.max() - y) ** 2
    base_loss = float(rows["base_loss"].sum()) or 1.0
    scaled_cost = min(leaf_cost / loss_scale, 2 * base_loss) if leaf_cost and loss_scale else 0.0
    min_weight = min_weight_fraction * float(weight.sum())
    problem = (ClassificationProblem if is_classification else RegressionProblem)(
        rows=rows,
        weight=weight.astype(np.int16 if uses_int16 else np.float64),
        class_count=int(y.max()) + 1 if is_classification else 0,
        max_row_loss=float(rows["max_loss"].max()),
        min_samples_leaf=min_samples_leaf,
        min_weight_leaf=float(np.ceil(min_weight)) if uses_int16 else min_weight,
        has_leaf_limits=bool(min_samples_leaf > 1 or min_weight > weight.min()),
        leaf_cost=scaled_cost + base_loss * TIE_BREAK,
        tolerance=base_loss * TIE_BREAK / 4,
    )
    return problem, loss_scale


def narrow_target_gaps(data: Dataset, upper_bound: float) -> np.ndarray:
    """Return the regression target with its widest gaps narrowed, which keeps the optimum.

    A leaf with rows on both sides of a narrowed gap still costs more than `upper_bound`, and every
    other leaf costs what it did. The search's tolerance is relative to the target's variance, so
    this lets it resolve small differences beside very large ones.
    """
    values, inverse = np.unique(data.y, return_inverse=True)
    gaps = np.diff(values)
    min_weight = 1.0 if data.weight is None else float(data.weight.min())
    # Two rows at distance d in one leaf cost at least min_weight * d**2 / 2.
    max_gap = max(2 * (upper_bound / min_weight) ** 0.5, gaps.min(initial=np.inf))
    if not (gaps > max_gap).any():
        return data.y
    return np.concatenate(([0.0], np.minimum(gaps, max_gap).cumsum()))[inverse]


def _compute_quantum(values: np.ndarray) -> float:
    return float(np.spacing(2 * np.abs(values).sum() or 1.0))


def _quantize_values(values: np.ndarray) -> np.ndarray:
    """Round `values` so that every sum or difference of them is exact in float64."""
    quantum = _compute_quantum(values)
    return np.round(values / quantum) * quantum


def compute_leaf_loss(problem: Problem, y: np.ndarray, rows: np.ndarray) -> float:
    weight = problem.rows["weight"][rows]
    if problem.class_count:
        return float(weight.sum() - np.bincount(y[rows], weight).max())
    score = problem.rows["weighted_y"][rows].sum() ** 2 / weight.sum()
    return float(problem.rows["base_loss"][rows].sum() - score)
