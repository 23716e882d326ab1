"""Blending boosters by their out-of-fold scores."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.offsets import get_offsets
from askwood.learners.boosting.losses import LeafUpdate, compute_row_derivatives, get_loss
from askwood.learners.boosting.result import BoostingResult
from askwood.learners.ensemble_extras import merge_extras
from askwood.model.model import Link, Model, apply_inverse_link
from askwood.model.trees import CATEGORICAL_SPLIT, NODE_FIELDS, Trees, concatenate_trees, make_trees
from askwood.model_selection.boosters import (
    FoldBoosters,
)
from askwood.model_selection.inner_cv import FittedCandidate, InnerCV
from askwood.utils.threads import parallel_map

# L2 penalties in units of log-likelihood: towards equal weights, and towards a sum of one.
WEIGHT_PENALTY = 40.0
WEIGHT_SUM_PENALTY = 100.0
MIN_WEIGHT = 0.03  # a member below this is dropped
MAX_NEWTON_STEPS = 30
MAX_WEIGHT_STEP = 0.2
WEIGHT_TOLERANCE = 1e-3
MAX_PIVOTS = 200
MIN_DISPERSION = np.finfo(float).tiny ** 0.5
# Below this ratio of RMSE to target range, a fit is nearly exact: any rounding of leaves, or
# deviation of the weights' sum from one, would dominate its error.
NEAR_EXACT_ERROR = 1e-3
MANTISSA_BITS = 16  # Further bits are noise, and would double the size of a page or file.
FULL_MANTISSA_BITS = 53

# From raw scores (rows, outputs) to the loss's gradient and hessian, of the same shape.
type Derivatives = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class WeightedMembers(NamedTuple):
    """The selected members, keyed by their index."""

    weights: dict[int, float]
    models: dict[int, Model]
    raw_scores: np.ndarray  # of the blend, out of fold
    mantissa_bits: int = MANTISSA_BITS


def blend_boosters(
    inner_cv: InnerCV,
    members: Sequence[FoldBoosters],
    refit: Callable[[FoldBoosters], Model],
    max_leaves: float,
) -> FittedCandidate:
    """Weight the members by their out-of-fold scores, and sum the refits of those selected."""
    blender = Blender(inner_cv, members[0].boosters)
    weights, models, raw_scores, mantissa_bits = blender.select_members(
        [member.raw_scores for member in members], lambda index: refit(members[index]), max_leaves
    )
    model = sum_boosters(list(models.values()), list(weights.values()), mantissa_bits)
    return FittedCandidate(model, model.apply_inverse_link(raw_scores))


class Blender:
    """Weights members that have the loss and the base scores of `boosters`, one per fold."""

    def __init__(
        self, inner_cv: InnerCV, boosters: Sequence[BoostingResult], penalty: float = WEIGHT_PENALTY
    ) -> None:
        self._inner_cv = inner_cv
        self._penalty = penalty
        self._derivatives = _make_derivatives(inner_cv.validation, boosters[0])
        self._link = get_loss(boosters[0].settings.loss, inner_cv.data.target).link
        test_sizes = [len(split.test) for split in inner_cv.splits]
        self.base = np.repeat([booster.objective.base for booster in boosters], test_sizes, axis=0)
        if (offsets := get_offsets(inner_cv.data.schema, inner_cv.validation.X)) is not None:
            self.base += offsets[:, None]

    def fit_weights(
        self, raw_scores: Sequence[np.ndarray], prior: np.ndarray | None = None
    ) -> np.ndarray:
        """Return a weight for each member, given its out-of-fold `raw_scores`."""
        contributions = np.array(raw_scores) - self.base
        validation = self._inner_cv.validation
        return fit_blend_weights(
            self._link,
            validation,
            self.base,
            contributions,
            self._derivatives,
            self._penalty,
            prior,
        )

    def select_members(
        self,
        raw_scores: Sequence[np.ndarray],
        refit: Callable[[int], Model],
        max_leaves: float,
        prior: np.ndarray | None = None,
    ) -> WeightedMembers:
        """Refit the members of positive weight, given each one's index.

        While their sum exceeds `max_leaves`, the member with the least weight per leaf is dropped.
        """
        inner_cv = self._inner_cv
        near_exact = [i for i, scores in enumerate(raw_scores) if _is_near_exact(inner_cv, scores)]
        if near_exact and self._derivatives is None:
            best = min(near_exact, key=lambda i: inner_cv.compute_loss(raw_scores[i][:, 0]))
            return WeightedMembers(
                {best: 1.0}, {best: refit(best)}, raw_scores[best], FULL_MANTISSA_BITS
            )
        weights = self.fit_weights(raw_scores, prior)
        selected = np.flatnonzero(weights).tolist()
        models = dict(zip(selected, parallel_map(refit, selected, inner_cv.n_jobs), strict=True))
        while len(selected) > 1 and sum(models[index].n_leaves for index in selected) > max_leaves:
            selected.remove(min(selected, key=lambda i: weights[i] / models[i].n_leaves))
            weights[selected] = self.fit_weights([raw_scores[index] for index in selected])
            selected = [index for index in selected if weights[index]]
        return WeightedMembers(
            {index: float(weights[index]) for index in selected},
            {index: models[index] for index in selected},
            self.base + sum(weights[i] * (raw_scores[i] - self.base) for i in selected),
        )


def _make_derivatives(validation: Dataset, booster: BoostingResult) -> Derivatives | None:
    """Return the derivatives of the booster's loss, or None for the squared error or log loss."""
    loss = get_loss(booster.settings.loss, validation.target)
    if loss is get_loss(None, validation.target):
        return None
    scaling = booster.objective.scaling
    compute = partial(compute_row_derivatives, loss, scaling, validation.y)
    if loss.leaf_update is not LeafUpdate.RESIDUAL_QUANTILE:
        return compute

    def compute_with_expected_hessian(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pinball loss has no curvature. Use that of asymmetric Laplace residuals."""
        gradient = compute(scores)[0]
        row_losses = gradient[:, 0] * (scores[:, 0] - validation.y)
        mean_loss = max(np.average(row_losses, weights=validation.weight), MIN_DISPERSION)
        level = scaling.parameter
        return gradient, np.full_like(gradient, level * (1 - level) / mean_loss)

    return compute_with_expected_hessian


def fit_blend_weights(
    link: Link,
    validation: Dataset,
    base: np.ndarray,
    contributions: np.ndarray,
    derivatives: Derivatives | None = None,
    penalty: float = WEIGHT_PENALTY,
    prior: np.ndarray | None = None,
) -> np.ndarray:
    """Fit non-negative weights by damped Newton steps.

    The sum is not constrained to one, which calibrates the blend. The `penalty` towards the `prior`
    weights, equal by default, dominates on few rows and vanishes on many.
    """
    member_count = len(contributions)
    class_count = len(validation.target.classes)
    output_count = base.shape[1]
    expected = validation.y[:, None]
    if class_count:
        expected = np.eye(class_count)[validation.y][:, -output_count:]
    row_weights = np.ones((len(validation), 1))
    if validation.weight is not None:
        row_weights = validation.weight[:, None] / validation.weight.mean()
    if prior is None:
        prior = np.full(member_count, 1 / member_count)
        scores = base + contributions.mean(axis=0)
    else:
        scores = base + np.einsum("m,mro->ro", prior, contributions)
    weights = prior.copy()
    if derivatives:  # a loss divided by its dispersion is on the scale of log loss
        gradients, hessians = derivatives(scores)
        curvature = max((row_weights * hessians).sum(), MIN_DISPERSION)
        dispersion = (row_weights * gradients**2).sum() / curvature
        row_weights = row_weights / max(dispersion, MIN_DISPERSION)
    elif not class_count:  # squared error divided by its variance is on the scale of log loss
        variance = np.mean(row_weights * (scores - expected) ** 2)
        row_weights = row_weights / max(variance, MIN_DISPERSION)
    penalty_hessian = penalty * np.eye(member_count) + WEIGHT_SUM_PENALTY
    for _ in range(MAX_NEWTON_STEPS):
        if derivatives:
            gradients, hessians = derivatives(scores)
        else:
            predicted = apply_inverse_link(link, scores, class_count)
            predicted = predicted.reshape(len(validation), -1)[:, -output_count:]
            gradients = predicted - expected
            hessians = predicted if class_count else np.ones_like(predicted)
        # Unlike a matrix product, `einsum` does not depend on the thread count of BLAS.
        gradient = np.einsum("mro,ro->m", contributions, row_weights * gradients)
        hessian = np.einsum("mro,nro->mn", contributions * (row_weights * hessians), contributions)
        if class_count and not derivatives:
            means = np.einsum("mro,ro->mr", contributions, predicted)
            hessian -= np.einsum("mr,nr->mn", means * row_weights[:, 0], means)
        hessian += penalty_hessian
        gradient += penalty_hessian @ (weights - prior)
        step = _solve_non_negative(hessian, hessian @ weights - gradient) - weights
        step /= max(np.abs(step).max() / MAX_WEIGHT_STEP, 1.0)
        weights += step
        scores += np.einsum("m,mro->ro", step, contributions)
        if np.abs(step).max() < WEIGHT_TOLERANCE:
            break
    selected = np.where(weights >= min(MIN_WEIGHT, weights.max()), weights, 0.0)
    if not selected.any():
        return np.eye(member_count)[0] * MIN_WEIGHT
    return selected * weights.sum() / selected.sum()


def _solve_non_negative(hessian: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Minimize `x @ hessian @ x / 2 - target @ x` for `x >= 0`, by Murty's principal pivoting."""
    is_free = np.ones(len(target), bool)
    for _ in range(MAX_PIVOTS):
        solution = np.zeros(len(target))
        solution[is_free] = np.linalg.lstsq(hessian[np.ix_(is_free, is_free)], target[is_free])[0]
        is_infeasible = np.where(is_free, solution < 0, hessian @ solution < target)
        if not is_infeasible.any():
            break
        is_free[is_infeasible.argmax()] ^= True
    return solution.clip(0)


def _is_near_exact(inner_cv: InnerCV, raw_scores: np.ndarray) -> bool:
    if inner_cv.data.target.classes:
        return False
    return bool(
        inner_cv.compute_loss(raw_scores[:, 0]) < NEAR_EXACT_ERROR * np.ptp(inner_cv.data.y)
    )


def get_mantissa_bits(inner_cv: InnerCV, raw_scores: np.ndarray) -> int:
    """Return the leaf precision that a booster with these out-of-fold scores needs."""
    return FULL_MANTISSA_BITS if _is_near_exact(inner_cv, raw_scores) else MANTISSA_BITS


def sum_boosters(
    models: Sequence[Model], weights: Sequence[float], mantissa_bits: int = MANTISSA_BITS
) -> Model:
    """Join boosters before the link. The weights scale the trees and average the base scores."""
    pairs = zip(models, weights, strict=True)
    trees = merge_equal_trees(
        concatenate_trees([model.trees.scale_values(weight) for model, weight in pairs])
    )
    base = np.average([model.base for model in models], axis=0, weights=weights)
    extras = merge_extras(models, weights)
    blend = replace(models[0], trees=trees, base=base, learner="blend", extras=extras)
    return round_leaves(blend, mantissa_bits)


def round_leaves(booster: Model, mantissa_bits: int = MANTISSA_BITS) -> Model:
    mantissa, exponent = np.frexp(booster.trees.value)
    value = np.ldexp(np.rint(np.ldexp(mantissa, mantissa_bits)), exponent - mantissa_bits)
    return replace(booster, trees=booster.trees._replace(value=value))


def merge_equal_trees(trees: Trees) -> Trees:
    """Add each of a booster's trees to the first tree with the same splits."""
    starts = trees.node_start
    sizes = np.diff(starts)
    threshold = trees.threshold.copy()
    is_set_split = trees.split_type == CATEGORICAL_SPLIT
    first_set = _find_first_equal(trees.members[start:stop] for start, stop in trees.sets)
    threshold[is_set_split] = first_set[threshold[is_set_split].astype(np.intp)]
    splits = (trees.feature, trees.split_type, threshold, trees.missing_go_left)
    nodes = np.column_stack([*splits, trees.left, trees.output.repeat(sizes)])
    first_tree = _find_first_equal(nodes[start:stop] for start, stop in itertools.pairwise(starts))
    offsets = starts[first_tree] - starts[:-1]
    value = np.bincount(np.arange(len(nodes)) + offsets.repeat(sizes), trees.value, len(nodes))
    tree_mask = offsets == 0
    node_mask = tree_mask.repeat(sizes)
    return make_trees(
        **{name: getattr(trees, name)[node_mask] for name in NODE_FIELDS},
        value=value[node_mask],
        node_start=np.append(0, sizes[tree_mask].cumsum()),
        output=trees.output[tree_mask],
        sets=trees.sets,
        members=trees.members,
    )


def _find_first_equal(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Return, for each array, the index of the first one equal to it."""
    first_indices: dict[bytes, int] = {}
    return np.array(
        [first_indices.setdefault(array.tobytes(), index) for index, array in enumerate(arrays)],
        np.intp,
    )
