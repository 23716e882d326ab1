"""The additive learner's parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from askwood.learners.monotonic import MonotonicSpecification


@dataclass(frozen=True)
class AdditiveParams:
    """The estimators document and validate these."""

    loss: str | Callable[..., Any] | None = None
    quantile: float = 0.5
    huber_delta: float | None = None
    tweedie_power: float = 1.5
    offset_column: str | int | None = None
    interactions: int | Sequence[Sequence[str | int]] = 30
    max_bins: int = 255
    min_samples_leaf: int | None = None
    max_interaction_bins: int = 32
    learning_rate: float = 0.1
    max_rounds: int = 1000
    smoothing_rounds: int = 40
    l2_regularization: float = 5.0
    monotonic_cst: MonotonicSpecification = None
    seed: int = 0
    n_jobs: int | None = None
