"""A booster's held-out predictions: from its validation set or its early stopping folds."""

from dataclasses import replace

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.splitting import Split
from askwood.learners.boosting.fit import fit_booster
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.result import BoostingResult
from askwood.learners.boosting.vector_training import VectorBoostingResult, make_nondecreasing
from askwood.model.conformal import supports_calibration
from askwood.model.model import Model
from askwood.model_selection.deferred_calibration import TrainingSample, defer_to_validation_set
from askwood.model_selection.evaluation import predict_encoded


class BoosterCalibrator:
    """Collects what one fit of `params` to `data` offers for calibrating its model."""

    def __init__(
        self, data: Dataset, params: BoostingParams, validation: Dataset | None = None
    ) -> None:
        self._params = params
        has_quantile_list = np.ndim(params.quantile) > 0
        if has_quantile_list and params.early_stopping is False:
            validation = None  # it is only monitored, so it must not change the predictions
        self._validation = validation
        needs_sample = validation is None and (
            has_quantile_list or supports_calibration(data.target)
        )
        self._sample = TrainingSample(data) if needs_sample else None

    def add_fold(self, split: Split, fold: BoostingResult | None) -> None:
        """Record a split of early stopping. With `fold=None`, the final model is its booster."""

        def get_fold_model(final: Model) -> Model:
            round_count = final.trees.width.sum() // len(final.base)
            return final if fold is None else fold.truncate_rounds(round_count).model

        if self._sample:
            self._sample.add_fold(split, get_fold_model)

    def calibrate_quantiles(self, boosted: BoostingResult) -> BoostingResult:
        """Shift each of several quantiles, so that its level is the fraction of rows below it.

        Held-out rows are used if the fit had any, because training residuals are too small.
        """
        levels = boosted.target.quantiles
        if not levels or boosted.initial_model:
            return boosted
        assert isinstance(boosted, VectorBoostingResult)
        residuals, weights = [], []
        for rows, model in self._find_evaluation_rows(boosted.model):
            residuals.append(rows.y[:, None] - predict_encoded(model, rows.X, self._params.n_jobs))
            weights.append(np.ones(len(rows)) if rows.weight is None else rows.weight)
        weight = np.concatenate(weights)
        if not len(weight):
            return boosted
        shifts = [
            np.quantile(column, level, weights=weight / weight.max(), method="inverted_cdf")
            for column, level in zip(np.concatenate(residuals).T, levels, strict=True)
        ]
        objective = boosted.vector_objective
        base = make_nondecreasing(objective.base + shifts)
        return replace(boosted, vector_objective=replace(objective, base=base))

    def _find_evaluation_rows(self, final: Model) -> list[tuple[Dataset, Model]]:
        """Return sets of rows, each with the model that predicts it."""
        if self._validation is not None:
            return [(self._validation, final)]
        assert self._sample
        data = self._sample.data
        folds = self._sample.build_fold_models(final)
        return [(data.take(fold.test), fold.model) for fold in folds] or [(data, final)]

    def defer_calibration(self, boosted: BoostingResult) -> Model:
        """Return the model of `boosted`, to be calibrated on first use."""
        n_jobs = self._params.n_jobs
        if self._validation is not None:
            return defer_to_validation_set(boosted.model, self._validation, n_jobs)
        if self._sample is None or boosted.initial_model:  # which may have been fitted to any row
            return boosted.model
        params = replace(
            boosted.settings,
            loss=self._params.loss,
            n_estimators=boosted.round_count,
            early_stopping=False,
        )
        return self._sample.defer_calibration(
            boosted.model, lambda train: fit_booster(train, params).model, n_jobs
        )
