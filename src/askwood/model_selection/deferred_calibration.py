"""Where each learner's held-out predictions come from, and deferring the work to first use.

A fit only copies a bounded sample of its rows, which the calibration releases.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from askwood.data.cross_validation import SplitResult, cross_validate_candidates
from askwood.data.dataset import Dataset
from askwood.data.sparse import SparseMatrix
from askwood.data.splitting import DEFAULT_FOLD_COUNT, Split
from askwood.model.conformal import DeferredCalibration, supports_calibration
from askwood.model.model import Model
from askwood.model_selection.conformal import (
    MAX_CALIBRATION_ROWS,
    HeldOut,
    compute_calibration,
    predict_held_out,
)
from askwood.model_selection.evaluation import predict_encoded
from askwood.model_selection.membership import FoldModel
from askwood.utils.errors import AskwoodError

MAX_SAMPLE_ROWS = 50_000
MAX_SAMPLE_CELLS = 2**22  # stored values
SUFFICIENT_HELD_OUT_ROWS = 4000


def defer_calibration(
    model: Model,
    get_held_out: Callable[[Model], HeldOut],
    n_jobs: int | None,
    needs_refit: bool = False,
) -> Model:
    """Return `model` with a calibration that calls `get_held_out` on first use."""
    if not supports_calibration(model.target):
        return model
    deferred = DeferredCalibration(
        model.trees,
        lambda final: compute_calibration(final, get_held_out(final), n_jobs),
        needs_refit,
    )
    return replace(model, deferred_calibration=deferred)


def draw_row_sample(row_count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` increasing row indices."""
    if row_count <= max_count:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(0).choice(row_count, max_count, replace=False))


def defer_to_validation_set(model: Model, validation: Dataset, n_jobs: int | None) -> Model:
    """Calibrate on rows that `model` was not fitted to."""
    sample = validation.take(draw_row_sample(len(validation), MAX_CALIBRATION_ROWS))
    return defer_calibration(
        model, lambda final: HeldOut(sample, predict_encoded(final, sample.X, n_jobs)), n_jobs
    )


def defer_to_predictions(
    model: Model, data: Dataset, rows: np.ndarray, predictions: np.ndarray, n_jobs: int | None
) -> Model:
    """Calibrate on the out-of-fold `predictions` of `rows`. A repeated row counts once."""
    first_indices = np.unique(rows, return_index=True)[1]
    selected = first_indices[draw_row_sample(len(first_indices), MAX_CALIBRATION_ROWS)]
    held_out = HeldOut(data.take(rows[selected]), predictions[selected])
    return defer_calibration(model, lambda _: held_out, n_jobs)


class TrainingSample:
    """A copy of some training rows, and the models of any folds that the fit validated on."""

    def __init__(self, data: Dataset) -> None:
        cell_count = data.X.matrix.nnz if isinstance(data.X, SparseMatrix) else data.X.size
        max_rows = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS * len(data) // max(cell_count, 1))
        self._source_row_count = len(data)
        self._rows = draw_row_sample(len(data), max(max_rows, MAX_CALIBRATION_ROWS))
        self.data = data.take(self._rows)
        self._folds: list[tuple[Split, Callable[[Model], Model]]] = []

    def add_fold(self, split: Split, get_fold_model: Callable[[Model], Model]) -> None:
        """Record a split of all the rows, and a function from the final model to the split's."""
        masks = np.zeros((2, self._source_row_count), bool)
        masks[0, split.train] = masks[1, split.test] = True
        self._folds.append((Split(*map(np.flatnonzero, masks[:, self._rows])), get_fold_model))

    def build_fold_models(self, final: Model) -> list[FoldModel]:
        """Return the recorded folds, in an order that does not depend on the threads."""
        recorded = sorted(self._folds, key=lambda fold: fold[0].test.tobytes())
        return [FoldModel(*split, get_model(final)) for split, get_model in recorded]

    def defer_calibration(
        self, model: Model, fit: Callable[[Dataset], Model], n_jobs: int | None
    ) -> Model:
        """Calibrate on the recorded folds or, if there are none, by cross-validating `fit`."""

        def get_held_out(final: Model) -> HeldOut:
            folds = self.build_fold_models(final) or self._fit_folds(fit, n_jobs)
            return predict_held_out(final, self.data, folds)

        return defer_calibration(model, get_held_out, n_jobs, needs_refit=not self._folds)

    def _fit_folds(self, fit: Callable[[Dataset], Model], n_jobs: int | None) -> list[FoldModel]:
        """Return no folds if the rows are too few to fit any, so that `save` still succeeds."""
        data = self.data
        split_count = math.ceil(SUFFICIENT_HELD_OUT_ROWS * DEFAULT_FOLD_COUNT / len(data))

        def fit_fold(split: Split) -> SplitResult:
            return SplitResult({}, FoldModel(*split, fit(data.take(split.train))))

        try:
            splits = data.splitter.split(data, split_count=min(split_count, DEFAULT_FOLD_COUNT))
            return cross_validate_candidates(fit_fold, splits, n_jobs=n_jobs).fitted
        except AskwoodError:
            return []
