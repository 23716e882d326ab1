"""The gradients and hessians of the boosters' losses, for the scores of several bags at once."""

import numpy as np

from askwood.learners.boosting.binned import BinnedDataset
from askwood.learners.boosting.losses import (
    ARRAY_KERNELS,
    LeafUpdate,
    compute_row_derivatives,
    get_loss,
)
from askwood.learners.boosting.objective import Objective
from askwood.learners.boosting.reduction import Reducer
from askwood.model.model import Link

MAX_TYPICAL_RESIDUAL = 4.0  # in the loss's target unit
QUANTILE_BANDWIDTH = 0.5  # as a fraction of the mean absolute residual
PSEUDO_COUNT = 0.5  # the rows of each class that label smoothing moves to the other classes
MAX_ROW_WEIGHT = 1e9  # in observations, so that squared sums fit in a float32


def compute_observation_weights(data: BinnedDataset, objective: Objective) -> np.ndarray:
    """Return how many observations each row counts as."""
    if data.weight is None:
        return np.ones(len(data))
    weight = data.weight / objective.weight_unit / objective.observation_weight
    return np.minimum(weight, MAX_ROW_WEIGHT)


def _smooth_labels(labels: np.ndarray, weight: np.ndarray, class_count: int) -> np.ndarray:
    """Return the targets of Platt scaling, as (classes, rows).

    They keep the log odds of separable classes near the logarithm of the row count.
    """
    counts = np.maximum(np.bincount(labels, weight, class_count), 1)
    moved = (PSEUDO_COUNT / (counts + 2 * PSEUDO_COUNT))[labels]
    return np.where(labels == np.arange(class_count)[:, None], 1 - moved, moved / (class_count - 1))


class BagLoss:
    """Evaluates a loss at float32 scores of shape (outputs, rows, bags), in `unit`.

    Attributes
    ----------
    initial_scores
        The scores that the bags start from.
    unit
        The raw score that a score of 1 stands for: a power of two.
    """

    def __init__(self, data: BinnedDataset, objective: Objective, bag_count: int) -> None:
        self._loss = loss = get_loss(objective.loss_name, data.target)
        self._scaling = objective.scaling
        self._labels = data.y
        start = np.tile(objective.base[:, None], len(data))
        if data.offsets is not None:
            start += data.offsets
        self.unit = self._scaling.target_unit
        if callable(loss.name) and loss.link is Link.IDENTITY:
            gradients, hessians = compute_row_derivatives(loss, self._scaling, data.y, start.T)
            self.unit = Reducer().find_unit(gradients / hessians.mean())
        y = data.y
        # Where they may be large, the base score and the offsets are kept out of the float32s.
        self._shift = start if loss.link is Link.IDENTITY else np.zeros_like(start)
        if loss.link is Link.IDENTITY:
            y = np.clip((y - start[0]) / self.unit, -1e30, 1e30)
        elif loss.link in (Link.LOGISTIC, Link.SOFTMAX):
            weight = compute_observation_weights(data, objective)
            y = _smooth_labels(y.astype(np.intp), weight, max(len(start), 2))[-len(start) :]
        self._y = np.repeat(np.atleast_2d(y).astype(np.float32)[..., None], bag_count, axis=2)
        self.initial_scores = np.repeat(
            (start - self._shift).astype(np.float32)[..., None], bag_count, axis=2
        )

    @property
    def max_step(self) -> float:
        """The bound on a row's Newton step."""
        return self._loss.max_delta_step

    def convert_scores(self, scores: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        """Convert the (outputs, rows) `scores` of `rows` to the model's raw scores."""
        return scores.astype(np.float64) * self.unit + self._shift[:, rows]

    def fill_derivatives(self, scores: np.ndarray, out: np.ndarray) -> None:
        """Write the gradients to `out[0]` and the hessians to `out[1]`."""
        loss = self._loss
        gradients, hessians = out
        if callable(loss.name):
            for bag in range(scores.shape[2]):
                raw_scores = self.convert_scores(scores[..., bag], slice(None)).T
                first, second = compute_row_derivatives(
                    loss, self._scaling, self._labels, raw_scores
                )
                gradients[..., bag] = first.T / self.unit
                hessians[..., bag] = second.T
        elif loss.link is Link.SOFTMAX:
            np.exp(scores - scores.max(axis=0), out=gradients)
            gradients /= gradients.sum(axis=0)
            damping = len(scores) / (len(scores) - 1)  # because all classes are updated at once
            np.multiply(gradients, damping * (1 - gradients), out=hessians)
            gradients -= self._y
        else:
            ARRAY_KERNELS[loss.gradient_kernel](
                self._y.ravel(), scores.ravel(), self._scaling.parameter, out.reshape(2, -1)
            )
        if loss.leaf_update is LeafUpdate.RESIDUAL_QUANTILE:
            # The pinball loss has no curvature. This is that of its quadratic upper bound.
            residuals = np.abs(self._y - scores)
            bandwidth = QUANTILE_BANDWIDTH * np.minimum(residuals, MAX_TYPICAL_RESIDUAL).mean()
            level = self._scaling.parameter
            hessians[...] = 2 * level * (1 - level) / np.maximum(residuals, bandwidth + 1e-6)
