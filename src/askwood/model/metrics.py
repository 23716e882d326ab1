"""Evaluation metrics, of class probabilities (rows, classes) or predicted numbers (rows,)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from askwood.data.schema import Target, Task
from askwood.utils.errors import AskwoodError, suggest_name

# A pure leaf predicts a probability of 0, which would make the log loss of one error infinite.
MIN_PROBABILITY = 1e-6


def compute_row_losses(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return each row's log loss for classes, or squared error for numbers."""
    if predicted.ndim == 1:
        return (predicted - y) ** 2
    return -np.log(np.maximum(predicted[np.arange(len(y)), y], MIN_PROBABILITY))


def compute_loss(y: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None = None) -> float:
    """Return the log loss for classes, or the root mean squared error for numbers."""
    mean = float(np.average(compute_row_losses(y, predicted), weights=weight))
    return mean**0.5 if predicted.ndim == 1 else mean


def select_class_indices(predicted: np.ndarray, threshold: float = 0.5) -> np.ndarray:
    """Apply the decision threshold to two classes, or take the most probable of more."""
    if predicted.shape[1] == 2:
        return (predicted[:, 1] > threshold).astype(np.intp)
    return predicted.argmax(axis=1)


RowScores = Callable[[np.ndarray, np.ndarray, float], np.ndarray]


@dataclass(frozen=True)
class Metric:
    """A function of the mean of per-row scores, so that it can have a confidence interval."""

    name: str
    title: str
    task: Task
    higher_is_better: bool
    score_rows: RowScores  # of (y, predicted, decision threshold)
    transform_mean: Callable[[float], float] = float  # from the mean to the metric
    bounds: tuple[float, float] = (0.0, np.inf)  # of the mean

    def __call__(self, y: np.ndarray, predicted: np.ndarray, threshold: float = 0.5) -> float:
        return self.transform_mean(float(self.score_rows(y, predicted, threshold).mean()))


def _score_accuracy(y: np.ndarray, predicted: np.ndarray, threshold: float) -> np.ndarray:
    return (select_class_indices(predicted, threshold) == y).astype(np.float64)


def _balance_classes(y: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Rescale row scores to have the mean, and standard error, of the mean of class means."""
    counts = np.bincount(y)
    means = np.bincount(y, scores) / np.maximum(counts, 1)
    class_count = np.count_nonzero(counts)
    return means.sum() / class_count + (scores - means[y]) * len(y) / (class_count * counts[y])


def _score_balanced_accuracy(y: np.ndarray, predicted: np.ndarray, threshold: float) -> np.ndarray:
    return _balance_classes(y, _score_accuracy(y, predicted, threshold))


def _score_auc(y: np.ndarray, predicted: np.ndarray, threshold: float) -> np.ndarray:
    """Return DeLong's placements: the fraction of the other class ranked correctly with a row."""
    placements = np.full(len(y), 0.5)
    for label in (0, 1):
        class_scores = predicted[y == label, label]
        other_scores = np.sort(predicted[y != label, label])
        if len(other_scores):
            below = np.searchsorted(other_scores, class_scores, "left")
            below_or_tied = np.searchsorted(other_scores, class_scores, "right")
            placements[y == label] = (below + below_or_tied) / (2 * len(other_scores))
    rows = _balance_classes(y, placements)
    return 2 * rows - rows.mean()


def _score_loss(y: np.ndarray, predicted: np.ndarray, threshold: float) -> np.ndarray:
    return compute_row_losses(y, predicted)


_UNIT_INTERVAL = (0.0, 1.0)
METRICS = {
    metric.name: metric
    for metric in (
        Metric(
            "accuracy",
            "accuracy",
            Task.CLASSIFICATION,
            True,
            _score_accuracy,
            bounds=_UNIT_INTERVAL,
        ),
        Metric(
            "balanced_accuracy",
            "balanced accuracy",
            Task.CLASSIFICATION,
            True,
            _score_balanced_accuracy,
            bounds=_UNIT_INTERVAL,
        ),
        Metric("auc", "AUC", Task.CLASSIFICATION, True, _score_auc, bounds=_UNIT_INTERVAL),
        Metric("log_loss", "log loss", Task.CLASSIFICATION, False, _score_loss),
        Metric("rmse", "RMSE", Task.REGRESSION, False, _score_loss, lambda mean: mean**0.5),
        Metric("mae", "MAE", Task.REGRESSION, False, lambda y, predicted, _: np.abs(predicted - y)),
    )
}


def list_applicable_metrics(target: Target) -> list[Metric]:
    """Return the metrics that can score `target`, the default first."""
    metrics = [metric for metric in METRICS.values() if metric.task is target.task]
    return [metric for metric in metrics if metric.name != "auc" or len(target.classes) <= 2]


def get_metric(target: Target, name: str | None = None) -> Metric:
    """Return the named metric, or by default accuracy for classes and RMSE for numbers."""
    applicable = [metric.name for metric in list_applicable_metrics(target)]
    key = applicable[0] if name is None else name.casefold().replace("-", "_").replace(" ", "_")
    if key not in applicable:
        raise AskwoodError(
            f"{name!r} is no metric for {target.name!r}. {suggest_name(key, applicable)}"
        )
    return METRICS[key]


def format_score(metric: str, score: float) -> str:
    """Format a score for display: "74%", "0.512" or "46,210"."""
    if metric.endswith("accuracy"):
        return f"{score:.1%}"
    return f"{score:,.0f}" if abs(score) >= 1000 else f"{score:#.4g}"
