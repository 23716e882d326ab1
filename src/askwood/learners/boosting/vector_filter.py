"""Shrinking each split's effect towards the combinations of outputs that the features explain.

A split's contrast is the difference between its children's mean residuals. The split suits one
direction in output space, so most of the contrast's other components are noise. Shrinking contrasts
instead of leaves means that a weak split does not dilute the strong ones above it.
"""

import numpy as np

SELECTION_BIAS = 10.0  # about the squared z-score of the best of many uninformative splits
FILTERED_THRESHOLD = 0.3  # see `_shrink_scores`
UNFILTERED_THRESHOLD = 4.0
MIN_ROWS_FOR_FULL_SHRINKAGE = 200  # a squared z-score cannot exceed the row count
MAX_FILTERED_OUTPUTS = 64  # the eigendecomposition takes cubic time
MAX_NOISE_ROWS = 2048
COVARIANCE_DECAY = 0.97  # per round
ROUNDS_PER_DECOMPOSITION = 5
MIN_FILTER_GAIN = 0.15  # lower values delay the fit of the weaker directions
MIN_NOISE = 1e-3  # so that a direction in which collinear outputs cancel has no signal
MIN_VARIANCE = 1e-30


class WienerFilter:
    """Estimates the signal in each principal direction of the recent contrasts' z-scores."""

    def __init__(self, residuals: np.ndarray, weight: np.ndarray) -> None:
        """`residuals` (rows, outputs) is read again by each call of `update`."""
        stride = len(residuals) // MAX_NOISE_ROWS + 1
        self._residuals = residuals[::stride]
        self._fractions = weight[::stride].astype(np.float64)
        self._fractions /= max(self._fractions.sum(), MIN_VARIANCE)
        self._strength = min(len(residuals) / MIN_ROWS_FOR_FULL_SHRINKAGE, 1.0)
        self._round_count = 0
        self._covariance = np.zeros(())
        self._matrix: np.ndarray | None = None
        self.basis: np.ndarray | None = None  # (directions, outputs), scaled by their signal
        self._deviations = np.ones(residuals.shape[1])  # of each output's residuals

    def update(self, split_scores: np.ndarray) -> None:
        """Take one tree's (splits, outputs) contrasts over their errors for unit variance."""
        is_refreshed = self._round_count % ROUNDS_PER_DECOMPOSITION == 0
        fraction = max(1 - COVARIANCE_DECAY, 1 / (self._round_count + 1))
        self._round_count += 1
        if is_refreshed:
            weighted = self._residuals * np.sqrt(self._fractions)[:, None]
            variances = np.einsum("rk,rk->k", weighted, weighted)
            self._deviations = np.sqrt(np.maximum(variances, MIN_VARIANCE))
        if len(self._deviations) > MAX_FILTERED_OUTPUTS:
            return
        scores = split_scores / self._deviations
        covariance = scores.T @ scores / max(len(scores), 1)
        self._covariance = (1 - fraction) * self._covariance + fraction * covariance
        if is_refreshed:
            totals, directions = np.linalg.eigh(self._covariance)
            projections = (weighted / self._deviations) @ directions
            noise = np.einsum("rk,rk->k", projections, projections) + MIN_NOISE
            gains = np.maximum(1 - noise / np.maximum(totals, MIN_VARIANCE), MIN_FILTER_GAIN)
            self.basis = (directions * np.sqrt(gains / gains.max())).T
            self._matrix = self.basis.T @ self.basis

    def apply(self, split_scores: np.ndarray) -> np.ndarray:
        """Return `split_scores`, in the units of `update`, without their likely noise."""
        scores = split_scores / self._deviations
        if self._matrix is None:
            return _shrink_scores(scores, UNFILTERED_THRESHOLD * self._strength) * self._deviations
        filtered = _shrink_scores(scores @ self._matrix, FILTERED_THRESHOLD * self._strength)
        squares = np.maximum(np.einsum("sk,sk->s", filtered, scores), 0)
        threshold = (self._matrix.trace() + SELECTION_BIAS) * self._strength
        return filtered * (squares / (squares + threshold))[:, None] * self._deviations


def _shrink_scores(scores: np.ndarray, threshold: float) -> np.ndarray:
    """Shrink each z-score. One whose square equals `threshold` is halved."""
    squares = scores * scores
    return scores * squares / (squares + threshold)
