"""ROC AUC and average precision of raw scores, fast enough to compute after every round.

Each class is sorted separately, which needs no indices without weights, and one merge pass then
accumulates both metrics. They equal scikit-learn's, including at ties.
"""

import numpy as np

from askwood.jit.compiler import kernel

BINARY_METRICS = ("roc_auc", "average_precision")  # in the order that `_merge_classes` returns


class BinaryMetric:
    """One of `BINARY_METRICS` for fixed labels and weights. It is NaN if a class has no rows."""

    def __init__(self, name: str, is_positive: np.ndarray, weight: np.ndarray | None) -> None:
        self._index = BINARY_METRICS.index(name)
        self._class_rows = (np.flatnonzero(is_positive), np.flatnonzero(~is_positive))
        self._is_weighted = weight is not None
        weight = np.ones(len(is_positive)) if weight is None else weight / weight.max()
        self._class_weights = [weight[rows] for rows in self._class_rows]

    def __call__(self, raw_scores: np.ndarray) -> float:
        if not all(map(len, self._class_rows)):
            return np.nan
        arrays: list[np.ndarray] = []
        for rows, weight in zip(self._class_rows, self._class_weights, strict=True):
            scores = raw_scores[:, 0].take(rows)
            if self._is_weighted:
                order = scores.argsort()
                arrays += scores[order], weight[order]
            else:
                scores.sort()
                arrays += scores, weight
        return _merge_classes(*arrays)[self._index]


@kernel
def _merge_classes(
    positives: np.ndarray,
    positive_weights: np.ndarray,
    negatives: np.ndarray,
    negative_weights: np.ndarray,
) -> tuple[float, float]:
    """Return the AUC and the average precision, given each class's scores in ascending order."""
    true_positives = 0.0
    false_positives = 0.0
    misordered_pairs = 0.0
    precision_sum = 0.0
    i = len(positives) - 1
    j = len(negatives) - 1
    while i >= 0:
        threshold = positives[i]
        tied_weight = positive_weights[i]
        i -= 1
        while i >= 0 and positives[i] == threshold:
            tied_weight += positive_weights[i]
            i -= 1
        while j >= 0 and negatives[j] > threshold:
            false_positives += negative_weights[j]
            j -= 1
        higher_negatives = false_positives
        while j >= 0 and negatives[j] == threshold:
            false_positives += negative_weights[j]
            j -= 1
        true_positives += tied_weight
        misordered_pairs += tied_weight * (higher_negatives + false_positives) / 2
        precision_sum += tied_weight * true_positives / (true_positives + false_positives)
    for index in range(j + 1):
        false_positives += negative_weights[index]
    auc = 1 - misordered_pairs / (true_positives * false_positives)
    return auc, precision_sum / true_positives
