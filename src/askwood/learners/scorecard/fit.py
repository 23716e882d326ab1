"""Fitting a scorecard to the predictions of an additive model. No labels are used."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from askwood.data.schema import Task
from askwood.learners.scorecard.params import ScorecardParams
from askwood.learners.scorecard.sampling import (
    Sample,
    list_main_effects,
    sample_rows,
    synthesize_rows,
)
from askwood.learners.scorecard.selection import SelectionProblem, select_steps
from askwood.learners.scorecard.steps import Steps
from askwood.model.model import Link, Model
from askwood.model.points import MIN_LINE_ROWS, CreditScale, ScorecardRecord, attach_record
from askwood.model.terms import Axis, Term, build_term_trees, is_additive, read_terms
from askwood.utils.errors import AskwoodError
from askwood.utils.rounding import find_round_number

MIN_LINE_FRACTION = 0.005
CANDIDATE_SURPLUS = 14  # features that are searched, beyond `max_columns`
THRESHOLD_BUDGET = 0.0005  # of the scores' variance, for the rounding of each threshold
POINT_SCALES = np.linspace(1.049, 0.6, 24)  # of `max_points`, for the widest feature
MAX_NEWTON_STEPS = 25
TIE_MARGIN = 1e-9  # A total exactly at the decision threshold must not depend on rounding errors.


class ScorecardFit(NamedTuple):
    model: Model
    build_unrounded: Callable[[], Model]  # the same lines, before their points are rounded


def check_scorecard_source(model: Model) -> None:
    """Raise unless a scorecard can be made from `model`."""
    target = model.target
    if not is_additive(model):
        raise AskwoodError(
            f"A scorecard is made from an additive model, not a {model.learner!r} model. Fit "
            "AdditiveClassifier or AdditiveRegressor, or learn with `model='additive'`."
        )
    if len(model.base) > 1 or target.task not in (Task.CLASSIFICATION, Task.REGRESSION):
        kind = "outputs" if target.is_multi_output else "classes"
        raise AskwoodError(
            f"A scorecard has one total, so it cannot predict the {len(model.base)} {kind} of "
            f"{target.name!r}. Fit a model of one number, or of one class against the rest."
        )
    if len(target.classes) == 1:
        raise AskwoodError(f"A scorecard needs two classes, but {target.name!r} has one.")
    if model.offset_column is not None:
        raise AskwoodError(
            f"A scorecard cannot add the offset {model.offset_column!r}. Fit without "
            "`offset_column`."
        )


def fit_scorecard(
    model: Model,
    params: ScorecardParams,
    X: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    terms: Sequence[Term] | None = None,
) -> ScorecardFit:
    """Approximate `model` on the encoded rows `X`, or else on synthetic rows.

    `terms` are those of `model`, if the caller already has them.
    """
    terms = read_terms(model) if terms is None else terms
    sample = synthesize_rows(model, terms) if X is None else sample_rows(model, X, weights)
    regression = _Regression(model.link, sample)
    selected = _select_lines(model, terms, params, regression)
    selected, coefficients = _fit_signed_steps(selected, regression)
    tables = _split_coefficients(selected, coefficients)
    bins = [steps.axis.find_bins(sample.columns[steps.axis.feature]) for steps in selected]
    build_unrounded = partial(_build_model, model, selected, tables, sample, coefficients[0])
    sign = -1 if params.is_reversed else 1
    scale = None
    base_points = 0
    if params.style == "credit":
        scale = CreditScale(params.base_score, params.base_odds, params.points_to_double)
        step = sign * math.log(2) / params.points_to_double
        points = [_round_points(table / step) for table in tables]
        totals = _sum_tables(points, bins, len(sample.scores))
        [start] = regression.fit(np.ones((1, len(totals))), step * totals)
        intercept = sign * math.log(params.base_odds) - step * params.base_score
        base_points = round((start - intercept) / step)
    else:
        oriented = [sign * table for table in tables]
        points = _select_quiz_points(oriented, bins, regression, params.max_points)
        totals = _sum_tables(points, bins, len(sample.scores))
        intercept, step = _fit_round_scale(totals, regression, sign)
    start = intercept + step * base_points - TIE_MARGIN * bool(model.target.classes)
    card = _build_model(model, selected, [step * table for table in points], sample, start)
    record = ScorecardRecord(
        intercept=intercept,
        step=step,
        base_points=base_points,
        credit_scale=scale,
        explained_variance=regression.compute_explained_variance(totals),
    )
    return ScorecardFit(attach_record(card, record), build_unrounded)


class _Regression:
    """Generalized linear regression on the additive model's predictions for a sample."""

    def __init__(self, link: Link, sample: Sample) -> None:
        self.link = link
        self.sample = sample
        self.weights = sample.weights / sample.weights.sum()
        self.predictions, curvatures = self._invert_link(sample.scores)
        # The square root is between equal weights and those of the loss's quadratic expansion.
        search_weights = self.weights * np.sqrt(curvatures)
        self.search_weights = search_weights / search_weights.sum()
        self.deviations = sample.scores - (self.search_weights * sample.scores).sum()
        self.variance = float((self.search_weights * self.deviations**2).sum())

    def _invert_link(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the predictions and their derivatives."""
        if self.link is Link.IDENTITY:
            return scores, np.ones(len(scores))
        if self.link is Link.EXP:
            return (means := np.exp(scores)), means
        probabilities = expit(scores.clip(-30, 30))
        return probabilities, probabilities * (1 - probabilities)

    def fit(self, design: np.ndarray, offsets: np.ndarray | float = 0.0) -> np.ndarray:
        """Return the coefficients of the rows of `design`, by Newton's method."""
        coefficients = _solve(design, self.search_weights, self.sample.scores - offsets)
        for _ in range(MAX_NEWTON_STEPS * (self.link is not Link.IDENTITY)):
            scores = np.einsum("k,kn->n", coefficients, design) + offsets
            predictions, curvatures = self._invert_link(scores)
            residuals = (self.predictions - predictions) / curvatures
            update = _solve(design, self.weights * curvatures, residuals)
            size = np.abs(np.einsum("k,kn->n", update, design)).max()
            coefficients += update / max(1, size / 2)
            if size < 0.02:
                break
        return coefficients

    def compute_explained_variance(self, totals: np.ndarray) -> float:
        """Return the squared correlation of `totals` with the raw scores."""
        x, y = (v - (self.weights * v).sum() for v in (totals, self.sample.scores))
        y = y / (np.abs(y).max() or 1)
        xy, xx, yy = ((self.weights * a * b).sum() for a, b in ((x, y), (x, x), (y, y)))
        return round(float(xy * xy / (xx * yy)), 4) if xx > 1e-12 and yy else 0.0


def _solve(design: np.ndarray, weights: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Solve weighted least squares. Unlike BLAS, `einsum` sums alike on any number of threads."""
    weighted = design * weights
    gram = np.einsum("in,jn->ij", weighted, design)
    gram.flat[:: len(gram) + 1] += 1e-12 * gram.diagonal().max()
    return np.linalg.solve(gram, np.einsum("in,n->i", weighted, targets))


def _select_lines(
    model: Model, terms: Sequence[Term], params: ScorecardParams, regression: _Regression
) -> list[Steps]:
    """Return the selected steps of each feature, with round thresholds."""
    features = model.schema.features
    sample = regression.sample
    candidates = []
    min_fraction = MIN_LINE_FRACTION
    for term in list_main_effects(terms)[: params.max_columns + CANDIDATE_SURPLUS]:
        if (index := term.features[0]) in sample.columns:
            column = features[index].column
            row_count = max(sum(column.counts) + column.missing_count, 2 * MIN_LINE_ROWS)
            min_fraction = max(MIN_LINE_FRACTION, (MIN_LINE_ROWS - 0.01) / row_count)
            candidates.append(Steps.from_term(term, features[index], min_fraction))
    sizes = [len(steps.cuts) for steps in candidates]
    if not sum(sizes) or not np.ptp(sample.scores):
        return []
    # With small integers, the products are exact, so do not depend on the order of summation.
    roots = np.rint(32 * np.sqrt(regression.search_weights / regression.search_weights.max()))
    unit = np.abs(regression.deviations).max() / 4096
    design = np.vstack([_build_design(candidates, sample), np.rint(regression.deviations / unit)])
    design *= roots
    gram = design @ design.T
    groups = np.repeat(np.arange(len(candidates)), sizes)
    problem = SelectionProblem(
        gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:] / gram[0, 0]),
        groups,
        np.concatenate([steps.signs for steps in candidates]),
        gram[0, 0] * min_fraction / 2,
        params.max_columns,
        params.max_lines,
    )
    indices, coefficients = select_steps(problem)
    offsets = np.cumsum([0, *sizes])
    selected = []
    for group in np.unique(groups[indices]):
        is_member = groups[indices] == group
        steps = candidates[group].take(indices[is_member] - offsets[group])
        budget = THRESHOLD_BUDGET * regression.variance
        feature = features[steps.axis.feature]
        selected.append(steps.round_thresholds(feature, unit * coefficients[is_member], budget))
    return selected


def _build_design(features: Sequence[Steps], sample: Sample) -> np.ndarray:
    """Return a row of ones and then each step's values, with shape (1 + steps, rows)."""
    blocks = [
        steps.tabulate().T[:, steps.axis.find_bins(sample.columns[steps.axis.feature])]
        for steps in features
    ]
    return np.vstack([np.ones(len(sample.scores)), *blocks])


def _fit_signed_steps(
    features: list[Steps], regression: _Regression
) -> tuple[list[Steps], np.ndarray]:
    """Fit the coefficients, dropping steps until none runs against a monotonic term."""
    while True:
        coefficients = regression.fit(_build_design(features, regression.sample))
        signed = coefficients[1:] * np.concatenate([[], *(steps.signs for steps in features)])
        if not (signed < 0).any():
            return features, coefficients
        is_retained = np.arange(len(signed)) != signed.argmin()
        masks = np.split(is_retained, np.cumsum([len(steps.cuts) for steps in features])[:-1])
        features = [s.take(mask) for s, mask in zip(features, masks, strict=True) if mask.any()]


def _split_coefficients(features: Sequence[Steps], coefficients: np.ndarray) -> list[np.ndarray]:
    """Return the score of each bin of each feature."""
    stops = 1 + np.cumsum([len(steps.cuts) for steps in features], dtype=np.intp)
    return [
        (steps.tabulate() * coefficients[stop - len(steps.cuts) : stop]).sum(axis=1)
        for steps, stop in zip(features, stops, strict=True)
    ]


def _round_points(table: np.ndarray) -> np.ndarray:
    """Round each row of `table` to integers from 0."""
    return np.rint(table - table.min(axis=-1, keepdims=True))


def _sum_tables(
    tables: Sequence[np.ndarray], bins: Sequence[np.ndarray], row_count: int
) -> np.ndarray:
    return sum((t[..., b] for t, b in zip(tables, bins, strict=True)), np.zeros(row_count))


def _select_quiz_points(
    tables: list[np.ndarray], bins: list[np.ndarray], regression: _Regression, max_points: int
) -> list[np.ndarray]:
    """Round at several scales, and return the points that best correlate with the raw scores."""
    if not (widest := max(map(np.ptp, tables), default=0)):
        return tables
    scales = POINT_SCALES[:, None] * max_points / widest
    candidates = [np.minimum(_round_points(scales * table), max_points) for table in tables]
    weights = regression.search_weights
    totals = _sum_tables(candidates, bins, len(weights))
    totals -= (totals * weights).sum(axis=1, keepdims=True)
    covariances = (totals * (weights * regression.deviations)).sum(axis=1)
    fits = covariances**2 / np.maximum((totals**2 * weights).sum(axis=1), 1e-12)
    best = (fits >= (1 - 1e-9) * fits.max()).argmax()
    return [points[best] for points in candidates]


def _fit_round_scale(totals: np.ndarray, regression: _Regression, sign: int) -> tuple[float, float]:
    """Return the intercept and the raw score of a point, both with few digits."""
    ones = np.ones((1, len(totals)))
    if not np.ptp(totals):
        return float(regression.fit(ones)[0]), float(sign)
    step = float(regression.fit(np.vstack([ones, totals]))[1])
    step = find_round_number(step - abs(step) / 200, step + abs(step) / 200, step)
    intercept = float(regression.fit(ones, step * totals)[0])
    return find_round_number(
        intercept - abs(step) / 20, intercept + abs(step) / 20, intercept
    ), step


def _build_model(
    source: Model,
    features: Sequence[Steps],
    tables: Sequence[np.ndarray],
    sample: Sample,
    intercept: float,
) -> Model:
    """Return the model of these score tables, with equal bins merged and the terms centered."""
    terms = []
    for steps, table in zip(features, tables, strict=True):
        if not np.ptp(table):
            intercept += table[0]
            continue
        axis, scores = _merge_bins(steps.axis, table)
        merged_bins = axis.find_bins(sample.columns[axis.feature])
        weights = np.bincount(merged_bins, sample.weights, axis.bin_count)
        weights *= steps.term.weights.sum() / weights.sum()
        mean = (scores * weights).sum() / weights.sum()
        intercept += mean
        terms.append(Term((axis,), scores[:, None] - mean, np.zeros((len(scores), 1)), weights))
    terms.sort(key=lambda term: -term.importance)
    return replace(
        source,
        trees=build_term_trees(terms, 1)[0],
        base=np.array([intercept]),
        learner="scorecard",
        missing="learned",
        evaluation=None,
        extras={},
        deferred_calibration=None,
    )


def _merge_bins(axis: Axis, table: np.ndarray) -> tuple[Axis, np.ndarray]:
    """Merge the categories, or the adjacent intervals, that have the same score."""
    if axis.level_bins is not None:
        scores, level_bins = np.unique(table[axis.level_bins], return_inverse=True)
        return Axis(axis.feature, level_bins=level_bins), np.append(scores, table[-1])
    assert axis.edges is not None
    cuts = np.flatnonzero(table[:-2] != table[1:-1])
    return Axis(axis.feature, axis.edges[cuts]), np.append(table[cuts], table[-2:])
