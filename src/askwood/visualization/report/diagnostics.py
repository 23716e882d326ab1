"""Error diagnostics of the out-of-fold predictions. They are aggregates and hold no row."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from askwood.model.metrics import select_class_indices
from askwood.model_selection.intervals import compute_wilson_interval
from askwood.model_selection.results import LearnResults
from askwood.visualization.axes import Axis

MAX_BINS = 10
MIN_BIN_ROWS = 20
RARE_FRACTION = 0.4  # a class is rare below this fraction of the mean class size


class ClassRecall(NamedTuple):
    """One class's row of the normalized confusion matrix."""

    label: str
    row_count: int  # in the whole table
    is_rare: bool
    fractions: list[float]  # of its held-out rows, by the class predicted; empty if it had none
    recall: float
    mistaken_for: str | None


class CalibrationBin(NamedTuple):
    """A bin of similar predictions, with the observed mean and an interval."""

    predicted: float
    actual: float
    low: float
    high: float


@dataclass(frozen=True)
class CalibrationCurve:
    """A calibration curve: predicted against observed values, on one shared axis."""

    bins: list[CalibrationBin]
    axis: Axis


@dataclass(frozen=True)
class Residuals:
    median: float  # of the absolute errors
    percentile_90: float
    heights: list[float]  # of equal-width bins across `axis`, scaled to a maximum of 100
    axis: Axis


def compute_recalls(findings: LearnResults) -> list[ClassRecall]:
    model = findings.model
    actual = findings.actual.astype(np.intp)
    labels = [str(label) for label in model.target.classes]
    class_count = len(labels)
    predicted_classes = select_class_indices(findings.predicted, model.decision_threshold)
    confusion = np.bincount(
        actual * class_count + predicted_classes, minlength=class_count * class_count
    ).reshape(class_count, class_count)
    sizes = np.array(findings.class_sizes)
    class_recalls = []
    for class_index, counts in enumerate(confusion):
        fractions = counts / (counts.sum() or 1)
        error_counts = np.where(np.arange(class_count) == class_index, 0, counts)
        is_rare = sizes[class_index] < RARE_FRACTION * sizes.mean()
        mistaken_for = labels[error_counts.argmax()] if error_counts.any() else None
        tested_fractions = fractions.tolist() if counts.any() else []
        class_recalls.append(
            ClassRecall(
                labels[class_index],
                int(sizes[class_index]),
                bool(is_rare),
                tested_fractions,
                fractions[class_index],
                mistaken_for,
            )
        )
    return class_recalls


def compute_probability_calibration(findings: LearnResults) -> CalibrationCurve:
    """Bin predicted probabilities, with observed frequencies and Wilson 95% intervals.

    The probability is that of the second of two classes, or otherwise of the predicted class.
    """
    predicted = findings.predicted
    class_indices = (
        np.ones(len(predicted), np.intp) if predicted.shape[1] == 2 else predicted.argmax(1)
    )
    probabilities = predicted[np.arange(len(class_indices)), class_indices]
    is_positive = findings.actual == class_indices
    bins = []
    repeats = _count_repeats(findings)
    for rows in _bin_predictions(probabilities, repeats):
        frequency = float(is_positive[rows].mean())
        bins.append(
            CalibrationBin(
                float(probabilities[rows].mean()),
                frequency,
                *compute_wilson_interval(frequency, len(rows) / repeats),
            )
        )
    top = max(max(calibration_bin) for calibration_bin in bins)
    return CalibrationCurve(bins, Axis.from_values((0, 1 if top > 0.5 else top), in_percent=True))


def compute_regression_calibration(findings: LearnResults) -> CalibrationCurve:
    """Bin regression predictions, with the targets' mean and 10th and 90th percentiles."""
    actual, predicted = findings.actual, findings.predicted
    bins = [
        CalibrationBin(
            predicted[rows].mean(), actual[rows].mean(), *np.quantile(actual[rows], (0.1, 0.9))
        )
        for rows in _bin_predictions(predicted, _count_repeats(findings))
    ]
    return CalibrationCurve(
        bins, Axis.from_values(value for calibration_bin in bins for value in calibration_bin)
    )


def summarize_residuals(findings: LearnResults) -> Residuals:
    errors = findings.predicted - findings.actual
    median, percentile_90, percentile_98 = np.quantile(np.abs(errors), (0.5, 0.9, 0.98)).tolist()
    axis = Axis.from_values((-percentile_98, percentile_98) if percentile_98 else (-1, 1))
    bin_count = 25 if findings.n_rows > 300 else 11
    counts, _ = np.histogram(np.clip(errors, axis.low, axis.high), bin_count, (axis.low, axis.high))
    return Residuals(median, percentile_90, (100 * counts / counts.max()).round(1).tolist(), axis)


def compute_baseline_error(findings: LearnResults) -> float:
    """Return the baseline's mean squared error, in the units of permutation importance."""
    y = findings.actual
    class_count = len(findings.model.target.classes)
    error = (
        sum((y == class_index).var() for class_index in range(class_count))
        if class_count > 2
        else y.var()
    )
    return float(error) or 1.0  # a test set may have a constant target


def _count_repeats(findings: LearnResults) -> float:
    """Return the mean number of predictions per row, which does not add to the sample size."""
    return len(findings.actual) / findings.evaluation.n_rows


def _bin_predictions(predicted: np.ndarray, repeats: float) -> list[np.ndarray]:
    """Return row indices in quantile bins of `predicted`, ascending. Ties share a bin."""
    order = np.argsort(predicted)
    min_size = MIN_BIN_ROWS * repeats
    size = max(min_size, len(order) / MAX_BINS)
    ordered = predicted[order]
    starts = [0]
    while (stop := starts[-1] + int(size)) < len(order):
        start = int(np.searchsorted(ordered, ordered[stop - 1], "right"))
        if len(order) - start < min_size / 2:
            break
        starts.append(start)
    return np.split(order, starts[1:])
