"""Preparing a dataset's targets for a criterion: validation, scaling and output weights."""

import math

import numpy as np
from scipy.special import kl_div

from askwood.data.dataset import Dataset
from askwood.learners.cart.criteria import Criterion
from askwood.learners.cart.criterion import HistogramCriterion, make_xlogx_table
from askwood.learners.cart.mean_criterion import MeanCriterion, make_mean_criterion
from askwood.learners.cart.median_criterion import (
    MedianCriterion,
    make_median_criterion,
    rank_targets,
)
from askwood.learners.cart.monotonic import MonotonicConstraints, make_monotonic_constraints
from askwood.learners.cart.state import ABSOLUTE_ERROR, POISSON, SQUARED_ERROR
from askwood.utils.errors import AskwoodError


class ScaledTargets:
    """The targets as `y`, float64 (rows, columns), divided by `scales` so that squares are finite.

    A node's impurity is the sum over columns, times `output_weights`. Each of several regression
    targets is weighted by the inverse of its impurity in the whole dataset, so that its unit does
    not matter.
    """

    def __init__(self, data: Dataset, kind: int) -> None:
        self.kind = kind
        self.y = data.y.astype(np.float64, order="C").reshape(len(data), -1)
        column_count = self.y.shape[1]
        self.scales = np.ones(column_count)
        self.output_weights = np.full(column_count, 1 / column_count)
        # The impurity in the units of `data.y` is the scaled impurity times each of these.
        self.impurity_factors: tuple[float, ...] = ()
        self._class_count = len(data.target.classes)
        if kind == POISSON and self.y.min() < 0:
            raise AskwoodError(
                f"`criterion='poisson'` needs `y` to be 0 or more, but it holds {self.y.min():g}."
            )
        if not self._class_count:
            self.scales = np.array([compute_scale(column) for column in self.y.T])
            self.y /= self.scales
            if column_count > 1:
                impurities = self._compute_impurities(data.weight)
                self.output_weights /= np.where(impurities > 0, impurities, 1.0)
            elif (scale := float(self.scales[0])) != 1:
                self.impurity_factors = (scale, scale) if kind == SQUARED_ERROR else (scale,)
        if kind == ABSOLUTE_ERROR:
            self._ranks = rank_targets(self.y)

    def _compute_impurities(self, weight: np.ndarray | None) -> np.ndarray:
        weight = None if weight is None else weight / weight.max()
        if self.kind == ABSOLUTE_ERROR:
            center = np.quantile(self.y, 0.5, axis=0, weights=weight, method="inverted_cdf")
        else:
            center = np.average(self.y, axis=0, weights=weight)
        return np.average(compute_losses(self.kind, self.y, center), axis=0, weights=weight)

    def get_criterion_class(self, directions: np.ndarray | None) -> type[Criterion]:
        """Return the class of the criterion that `make_criterion` returns."""
        if directions is None:
            return HistogramCriterion
        return MedianCriterion if self.kind == ABSOLUTE_ERROR else MeanCriterion

    def make_criterion(
        self, directions: np.ndarray | None
    ) -> tuple[Criterion, MonotonicConstraints | None]:
        """Allocate one thread's state. `directions` is None for the `HistogramCriterion`."""
        if directions is None:
            return HistogramCriterion(
                kind=self.kind,
                y=self.y.ravel(),
                class_count=self._class_count,
                xlogx=make_xlogx_table(),
            ), None
        constraints = make_monotonic_constraints(directions, len(self.y))
        criterion: Criterion
        if self.kind == ABSOLUTE_ERROR:
            criterion = make_median_criterion(self.y, self._ranks, self.output_weights, constraints)
        else:
            criterion = make_mean_criterion(self.kind, self.y, self.output_weights, constraints)
        return criterion, constraints


def compute_losses(kind: int, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Return the elementwise absolute error, half Poisson deviance, or else squared error."""
    if kind == ABSOLUTE_ERROR:
        return np.abs(y - predictions)
    if kind == POISSON:
        return kl_div(y, np.maximum(predictions, 1e-100))
    return np.square(y - predictions)


def compute_scale(values: np.ndarray) -> float:
    """Return a divisor that keeps the squares of `values` finite: a power of two, so lossless."""
    exponent = math.frexp(max(values.max(), -values.min()))[1] - 1
    return 1.0 if abs(exponent) < 40 else math.ldexp(1.0, exponent)
