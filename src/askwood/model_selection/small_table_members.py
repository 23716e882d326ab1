"""The boosters for tables of few rows, and the choice of their round count."""

from dataclasses import replace
from typing import Any

import numpy as np

from askwood.learners.boosting.early_stopping import find_best_round
from askwood.learners.boosting.params import BoostingParams
from askwood.model_selection.inner_cv import InnerCV

SMALL_TABLE_ROWS = 300
TYPICAL_ROUNDS = 350
SHARED_ROUND_LIMITS = (450, 1500)  # the second applies if the loss is still falling at the first
# Log-likelihood penalties per e-fold deviation of the stopping round from `TYPICAL_ROUNDS`.
EARLY_STOP_PENALTY = 5.0
LATE_STOP_PENALTY = 2.0

RANDOMIZED: Any = BoostingParams(
    subsample=0.7,
    max_features=0.5,
    random_thresholds=True,
    split_noise=0.0,
    l2_regularization=1.0,
    max_one_hot=4,
)
_REGULARIZED = replace(RANDOMIZED, subsample=0.22, max_features=1.0, l2_regularization=10.0)

# Subsampling and shrinkage matter more than tree shape. The learning rates put each optimum near
# `TYPICAL_ROUNDS`.
SMALL_TABLE_MEMBERS = {
    "stumps": replace(_REGULARIZED, learning_rate=0.09, max_depth=1, max_features=0.2),
    "sparse": replace(_REGULARIZED, learning_rate=0.1, max_depth=1),
    "shallow": replace(_REGULARIZED, learning_rate=0.046, max_depth=2, l2_regularization=5.0),
    "oblivious": BoostingParams(
        oblivious=True, learning_rate=0.013, max_depth=4, l2_regularization=2.0
    ),
}


def select_round_count(inner_cv: InnerCV, curve: np.ndarray, params: BoostingParams) -> int:
    """Return the MAP round count under a prior centred on `TYPICAL_ROUNDS`."""
    if callable(params.loss):  # its curve has no known relation to a log-likelihood
        return find_best_round(curve)
    row_loss = curve if inner_cv.data.target.classes else np.log(np.maximum(curve, 1e-300)) / 2
    log_ratio = np.log(np.arange(len(curve)).clip(1) / TYPICAL_ROUNDS)
    penalty = np.maximum(-EARLY_STOP_PENALTY * log_ratio, LATE_STOP_PENALTY * log_ratio)
    return find_best_round(row_loss * len(inner_cv.validation_rows) + penalty)
