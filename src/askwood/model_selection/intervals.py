"""Confidence intervals and significance tests for out-of-fold scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from askwood.data.splitting import Split, Splitter, assign_periods
from askwood.model.metrics import Metric

NORMAL_QUANTILE = NormalDist().inv_cdf(0.975)
# In these metrics, classes count equally, so a row's score depends on the other test rows.
CLASS_BALANCED_METRICS = ("balanced_accuracy", "auc")
TIME_BLOCK_COUNT = 10
# With about this many groups or fewer, the fitted model varies as much as the test rows do.
FEW_GROUPS = 15


def compute_wilson_interval(
    fraction: float, row_count: float, z: float = NORMAL_QUANTILE
) -> tuple[float, float]:
    """Return the Wilson score interval of a proportion."""
    shrinkage = z**2 / row_count
    half_width = (shrinkage * max(fraction * (1 - fraction), 0) + shrinkage**2 / 4) ** 0.5
    center = fraction + shrinkage / 2
    return (center - half_width) / (1 + shrinkage), (center + half_width) / (1 + shrinkage)


@dataclass(frozen=True, eq=False)
class SamplingDesign:
    """The dependence among the concatenated test rows of some splits."""

    clusters: np.ndarray  # per test row: its independent unit (row, group or block of time)
    variance_inflation: float  # caused by training rows shared between splits
    unit_count: int  # distinct rows or groups
    effective_row_count: float | None = None  # for `CLASS_BALANCED_METRICS`
    # Widens the interval, but not the paired test, for dependent rows; None for independent ones.
    prediction_inflation: float | None = None

    @classmethod
    def from_splits(
        cls, splits: Sequence[Split], splitter: Splitter, balanced_y: np.ndarray | None = None
    ) -> SamplingDesign:
        """`balanced_y` is the whole table's labels, for a metric that weights classes equally."""
        rows = np.concatenate([split.test for split in splits])
        distinct_rows = np.unique(rows)
        units = rows if splitter.groups is None else splitter.groups[rows]
        clusters = units
        if splitter.times is not None:  # errors are autocorrelated
            clusters = assign_periods(splitter.times[rows], TIME_BLOCK_COUNT)
            clusters = clusters if np.ptp(clusters) else units
        inflation = 1.0
        if len(splits) > 1:
            # Nadeau and Bengio (2003): one split's variance times (1/splits + test/train).
            test_size = len(rows) / len(splits)
            train_size = np.mean([len(split.train) for split in splits])
            inflation = (1 / len(splits) + test_size / train_size) * len(distinct_rows) / test_size
        effective_row_count = None
        if balanced_y is not None:  # the sample variance of a rare class can be zero by chance
            class_sizes = np.unique(balanced_y[distinct_rows], return_counts=True)[1]
            effective_row_count = len(class_sizes) ** 2 / (1 / class_sizes).sum() / inflation
        clusters = np.unique(clusters, return_inverse=True)[1]
        unit_count = len(np.unique(units))
        prediction_inflation = None
        if splitter.times is not None:
            # A prediction interval: the next period varies as much as one test period does.
            prediction_inflation = max((1 + len(splits)) / inflation, 1.0)
        elif splitter.groups is not None:
            prediction_inflation = 1 + FEW_GROUPS / unit_count
        return cls(clusters, inflation, unit_count, effective_row_count, prediction_inflation)

    def compute_standard_error(self, row_scores: np.ndarray) -> float:
        """Return the cluster-robust standard error of the mean of `row_scores`."""
        sums = np.bincount(self.clusters, row_scores - row_scores.mean())
        norm = np.hypot.reduce(sums, initial=0.0) / len(row_scores)  # squares could overflow
        return float(norm * np.sqrt(self.variance_inflation * len(sums) / max(len(sums) - 1, 1)))

    def compute_interval(self, metric: Metric, row_scores: np.ndarray) -> tuple[float, float]:
        """Return the 95% interval of the metric on new rows."""
        mean = float(row_scores.mean())
        error = self.compute_standard_error(row_scores)
        quantile = self._get_t_quantile(0.975)
        bounds = mean - quantile * error, mean + quantile * error
        if self.prediction_inflation is not None:
            # A few clusters can agree by chance, so their spread may not undercut the rows' own.
            row_error = np.hypot.reduce(row_scores - mean, initial=0.0) / len(row_scores)
            error = max(error, row_error * self.variance_inflation**0.5)
            error *= self.prediction_inflation**0.5
            # On the log scale, because the mean loss of a few clusters is skewed.
            factor = np.exp(quantile * error / mean) if mean > 0 else 1.0
            bounds = mean / factor, mean * factor
        if metric.bounds == (0, 1):  # at the number of independent rows that gives this error
            size = self.unit_count / self.variance_inflation
            if error > 1e-12 and 0 < mean < 1:
                size = mean * (1 - mean) / error**2
            bounds = compute_wilson_interval(
                mean, min(size, self.effective_row_count or size), quantile
            )
        low, high = np.clip(bounds, *metric.bounds)
        return metric.transform_mean(float(low)), metric.transform_mean(float(high))

    def is_significantly_better(
        self, metric: Metric, row_scores: np.ndarray, baseline_scores: np.ndarray
    ) -> bool:
        """Run a one-sided paired t-test at the 5% level."""
        gains = (row_scores - baseline_scores) * (1 if metric.higher_is_better else -1)
        error = self.compute_standard_error(gains)
        baseline = float(baseline_scores.mean())
        if self.effective_row_count and metric.bounds == (0, 1):
            error = max(
                error, (max(baseline * (1 - baseline), 0) / self.effective_row_count) ** 0.5
            )
        return bool(gains.mean() > self._get_t_quantile(0.95) * error + 1e-12 * abs(baseline))

    def _get_t_quantile(self, probability: float) -> float:
        from scipy.special import stdtrit

        return float(stdtrit(max(int(self.clusters.max()), 1), probability))
