"""Scoring out-of-fold predictions against the baseline, for both `learn` and `tune`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.derived_values import append_derived_features
from askwood.data.splitting import Split
from askwood.model.metrics import METRICS, Metric, compute_row_losses
from askwood.model.model import Evaluation, Model
from askwood.model_selection.intervals import (
    CLASS_BALANCED_METRICS,
    NORMAL_QUANTILE,
    SamplingDesign,
)
from askwood.model_selection.results import MIN_VERDICT_ROWS

# The baseline predicts the majority class, whatever the model's threshold.
BASELINE_THRESHOLD = 0.5


class BaselineComparison(NamedTuple):
    evaluation: Evaluation
    has_better_score: bool
    has_lower_loss: bool


def predict_encoded(model: Model, X: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
    """Return class probabilities or regression predictions for the encoded rows `X`.

    `X` may lack the last derived features, which an ensemble adds to those of its training data.
    """
    if X.shape[1] < len(model.schema.features):
        X = append_derived_features(model.schema, X)
    return model.apply_inverse_link(model.compute_raw_scores(X, n_jobs=n_jobs))


def predict_baseline(data: Dataset, split: Split) -> np.ndarray:
    """Predict the class prior or the mean for the test rows of `split`.

    A training fold's prior is anticorrelated with its test fold's, and so too easy to beat. The
    prior of all rows is used instead, except in splits by time, where that would leak the future.
    """
    rows = slice(None) if data.splitter.times is None else split.train
    y = data.y[rows]
    weight = None if data.weight is None else data.weight[rows]
    if not data.target.classes:
        return np.full(len(split.test), np.average(y, weights=weight))
    class_sizes = np.bincount(y, weight, len(data.target.classes))
    return np.tile(class_sizes / class_sizes.sum(), (len(split.test), 1))


class Evaluator:
    """Scores predictions for the concatenated test rows of `splits`."""

    def __init__(
        self, data: Dataset, splits: Sequence[Split], metric: Metric, threshold: float
    ) -> None:
        rows = np.concatenate([split.test for split in splits])
        balanced_y = data.y if metric.name in CLASS_BALANCED_METRICS else None
        self.metric = metric
        self.y = data.y[rows]
        self.row_count = len(np.unique(rows))
        self._threshold = threshold
        self._weight = None if data.weight is None else data.weight[rows]
        self._loss_metric = METRICS["log_loss" if data.target.classes else "rmse"]
        self._design = SamplingDesign.from_splits(splits, data.splitter, balanced_y)
        self._split_starts = np.cumsum([len(split.test) for split in splits])[:-1]
        self._is_unseen_class = np.zeros(len(rows), bool)
        if data.target.classes and len(splits[0].train):
            is_seen = [np.isin(data.y[test], data.y[train]) for train, test in splits]
            self._is_unseen_class = ~np.concatenate(is_seen)

    @classmethod
    def for_test_set(cls, test: Dataset, metric: Metric, threshold: float) -> Evaluator:
        return cls(test, [Split(np.arange(0), np.arange(len(test)))], metric, threshold)

    def estimate_score(
        self, predicted: np.ndarray, is_baseline: bool = False
    ) -> tuple[float, tuple[float, float]]:
        """Return the score and its 95% interval."""
        row_scores = self._score_rows(predicted, is_baseline)
        score = self.metric.transform_mean(float(row_scores.mean()))
        return score, self._design.compute_interval(self.metric, row_scores)

    def estimate_difference(
        self, predicted: np.ndarray, reference: np.ndarray
    ) -> tuple[float, float]:
        """Return the paired 95% interval of the score of `predicted` minus that of `reference`."""
        linearized = []
        for row_scores in map(self._score_rows, (predicted, reference)):
            mean = float(row_scores.mean())
            score = self.metric.transform_mean(mean)
            slope = 0.5 / score if self.metric.name == "rmse" and score else 1.0
            linearized.append(score + slope * (row_scores - mean))
        differences = linearized[0] - linearized[1]
        margin = NORMAL_QUANTILE * self._design.compute_standard_error(differences)
        return float(differences.mean() - margin), float(differences.mean() + margin)

    def compute_loss(self, predicted: np.ndarray) -> float:
        """Return the log loss or the RMSE."""
        return self._loss_metric.transform_mean(float(self._compute_row_losses(predicted).mean()))

    def compare_to_baseline(
        self, predicted: np.ndarray, baseline: np.ndarray
    ) -> BaselineComparison:
        baseline_score = self.estimate_score(baseline, is_baseline=True)[0]
        evaluation = Evaluation(
            self.metric.name, *self.estimate_score(predicted), baseline_score, self.row_count
        )
        if self.row_count < MIN_VERDICT_ROWS:
            return BaselineComparison(evaluation, False, False)
        is_better = self._design.is_significantly_better
        return BaselineComparison(
            evaluation,
            is_better(self.metric, self._score_rows(predicted), self._score_rows(baseline, True)),
            is_better(METRICS["log_loss"], *map(self._compute_row_losses, (predicted, baseline))),
        )

    def _score_rows(self, predicted: np.ndarray, is_baseline: bool = False) -> np.ndarray:
        if self.metric.name == "auc":
            return self._score_auc_within_splits(predicted)
        if self.metric.name == "log_loss":
            return self._compute_row_losses(predicted)
        threshold = BASELINE_THRESHOLD if is_baseline else self._threshold
        return self._apply_weights(self.metric.score_rows(self.y, predicted, threshold))

    def _compute_row_losses(self, predicted: np.ndarray) -> np.ndarray:
        """A class absent from training costs every candidate the same, or it would dominate."""
        losses = compute_row_losses(self.y, predicted)
        return self._apply_weights(np.where(self._is_unseen_class, np.log(self.row_count), losses))

    def _apply_weights(self, row_scores: np.ndarray) -> np.ndarray:
        """Linearise the weighted mean: the result has its value and its standard error."""
        if self._weight is None:
            return row_scores
        mean = np.average(row_scores, weights=self._weight)
        return mean + (row_scores - mean) * self._weight / self._weight.mean()

    def _score_auc_within_splits(self, predicted: np.ndarray) -> np.ndarray:
        """Probabilities from the models of different splits are not comparable in rank."""
        row_scores = np.full(len(self.y), np.nan)
        for rows in np.split(np.arange(len(row_scores)), self._split_starts):
            if np.ptp(self.y[rows]):
                row_scores[rows] = self.metric.score_rows(self.y[rows], predicted[rows], 0.5)
        defined = row_scores[~np.isnan(row_scores)]
        return np.nan_to_num(row_scores, nan=defined.mean() if len(defined) else 0.5)
