"""Conformal prediction intervals and sets, from the scores of held-out rows."""

import math
import threading
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from askwood.data.schema import Target, Task
from askwood.model.serialization import TREE_KEYS
from askwood.model.trees import Trees
from askwood.utils.errors import AskwoodError
from askwood.utils.validation import OPEN_UNIT_INTERVAL

DEFAULT_COVERAGE = 0.9
CALIBRATION_PREFIX = "calibration/"  # of the keys in `Model.extras`
ARRAY_NAMES = ("checksum", "scores", "strata", "edges", "bounds", "scale")


@dataclass(frozen=True, eq=False)
class Calibration:
    """The conformity scores of held-out rows, without their features or their order.

    Attributes
    ----------
    checksum : ndarray of shape (1,)
        `compute_checksum` of the calibrated model. A model derived from it has other errors.
    scores : ndarray of shape (row_count,)
        In increasing order: each residual divided by its noise scale or, in classification, the
        probability of each true class, which is replaced by 1 if it is the highest.
    strata : ndarray of shape (row_count,)
        For each score, the number of `edges` below the prediction for its row.
    edges : ndarray of shape (stratum_count - 1,)
        The increasing predictions that separate the strata.
    bounds : ndarray of shape (2,)
        The limits of the target, which may be infinite.
    scale : ndarray of shape (2,)
        The base score of `noise_trees`, and the minimum noise scale.
    noise_trees : Trees or None
        Their sum estimates the noise scale of a row. With None, the scale is constant.
    """

    checksum: np.ndarray
    scores: np.ndarray
    strata: np.ndarray
    edges: np.ndarray
    bounds: np.ndarray
    scale: np.ndarray
    noise_trees: Trees | None = None

    def to_extras(self) -> dict[str, np.ndarray]:
        """Return the arrays by their keys in `Model.extras`."""
        arrays = {name: getattr(self, name) for name in ARRAY_NAMES}
        if self.noise_trees is not None:
            arrays |= {key: getattr(self.noise_trees, name) for key, name in TREE_KEYS.items()}
        return {CALIBRATION_PREFIX + key: array for key, array in arrays.items()}

    def supports_interval(self, coverage: float) -> bool:
        """Return whether there are enough scores for an interval with this `coverage`."""
        return compute_tail_rank(len(self.scores), (1 - coverage) / 2) > 0

    def compute_intervals(
        self, predictions: np.ndarray, scales: np.ndarray, coverage: float
    ) -> np.ndarray:
        """Return equal-tailed (rows, 2) intervals. A stratum with too few scores uses them all."""
        tail_probability = self._check_coverage(coverage, tail_count=2)
        offsets = np.empty((len(self.edges) + 1, 2))
        for stratum in range(len(offsets)):
            scores = self.scores[self.strata == stratum]
            if not compute_tail_rank(len(scores), tail_probability):
                scores = self.scores
            rank = compute_tail_rank(len(scores), tail_probability)
            offsets[stratum] = scores[rank - 1], scores[-rank]
        row_offsets = offsets[np.searchsorted(self.edges, predictions)]
        scales = np.maximum(scales, self.scale[1])
        return np.clip(predictions[:, None] + scales[:, None] * row_offsets, *self.bounds)

    def compute_sets(self, probabilities: np.ndarray, coverage: float) -> np.ndarray:
        """Return a (rows, classes) mask that always includes the most probable class."""
        rank = compute_tail_rank(len(self.scores), self._check_coverage(coverage, tail_count=1))
        return compute_class_scores(probabilities) >= self.scores[rank - 1]

    def _check_coverage(self, coverage: float, tail_count: int) -> float:
        """Return the probability of each tail, or raise if there are too few scores for it."""
        OPEN_UNIT_INTERVAL.check("coverage", coverage)
        tail_probability = (1 - float(coverage)) / tail_count
        if not compute_tail_rank(len(self.scores), tail_probability):
            required_count = math.ceil(round(1 / tail_probability, 6)) - 1
            raise AskwoodError(
                f"`coverage={coverage}` needs at least {required_count:,} held-out rows, but this "
                f"model was calibrated on {len(self.scores):,}. Lower `coverage`, or fit the "
                "model to more rows."
            )
        return tail_probability


class DeferredCalibration:
    """A calibration that is computed on first use, so that a fit does not pay for it.

    Until then `calibrate` holds training rows, so this object is never pickled or saved.
    """

    def __init__(
        self, trees: Trees, calibrate: Callable[[Any], Calibration], needs_refit: bool
    ) -> None:
        self.leaf_values = trees.value  # identifies the model that this calibrates
        self.needs_refit = needs_refit
        self._state: Callable[[Any], Calibration] | Calibration = calibrate
        self._lock = threading.Lock()

    def resolve(self, model: Any) -> Calibration:
        """Return the calibration of `model`, and release the training rows."""
        with self._lock:
            if not isinstance(self._state, Calibration):
                self._state = self._state(model)
                self.needs_refit = False
            return self._state


def supports_calibration(target: Target) -> bool:
    """Return whether `target` is one number or one class per row."""
    return target.task in (Task.REGRESSION, Task.CLASSIFICATION) and not target.is_multi_output


def check_calibration_target(target: Target, method: str, task: Task) -> None:
    """Raise unless `method`, which is for `task`, applies to a model of `target`."""
    if not supports_calibration(target):
        kind = "multi-output" if target.is_multi_output else target.task.name.lower()
        raise AskwoodError(
            f"{method} is not supported for a {kind} model. It needs one number or class per row."
        )
    if target.task is not task:
        raise AskwoodError(
            "This model predicts classes, not a number. Use predict_set."
            if target.classes
            else "This model predicts a number, not classes. Use predict_interval."
        )


def compute_tail_rank(score_count: int, tail_probability: float) -> int:
    """Return the largest rank, from 1, below which a new score falls with `tail_probability`."""
    return math.floor(round((score_count + 1) * tail_probability, 9))


def compute_class_scores(probabilities: np.ndarray) -> np.ndarray:
    """Replace each row's highest probability with 1, so that no prediction set is empty."""
    return np.where(probabilities == probabilities.max(axis=1, keepdims=True), 1.0, probabilities)


def compute_checksum(base: np.ndarray, trees: Trees) -> np.ndarray:
    """Return the CRC-32 of a model's base score and node values, with shape (1,)."""
    checksum = 0
    for values in (base, trees.value):
        checksum = zlib.crc32(np.ascontiguousarray(values, "<f8").data, checksum)
    return np.array([checksum], np.int64)


def read_calibration(extras: Mapping[str, np.ndarray]) -> Calibration | None:
    """Invert `Calibration.to_extras`. A missing array raises `KeyError`."""
    arrays = {
        key.removeprefix(CALIBRATION_PREFIX): array
        for key, array in extras.items()
        if key.startswith(CALIBRATION_PREFIX)
    }
    if not arrays:
        return None
    noise_trees = None
    if arrays.keys() & TREE_KEYS.keys():
        noise_trees = Trees(**{name: arrays[key] for key, name in TREE_KEYS.items()})
    return Calibration(**{name: arrays[name] for name in ARRAY_NAMES}, noise_trees=noise_trees)


def remove_calibration(extras: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return `extras` without the arrays of a calibration."""
    return {key: array for key, array in extras.items() if not key.startswith(CALIBRATION_PREFIX)}
