"""The booster's parameters, and their data-dependent defaults."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from askwood.data.schema import Target
from askwood.utils.errors import AskwoodError

MAX_LEAVES = 2**15  # a node index must fit in 16 bits
MAX_DEPTH = 64
MAX_OBLIVIOUS_DEPTH = 12
MIN_SPLIT_NOISE, MAX_SPLIT_NOISE = 0.75, 2.0  # the range of the default
MAX_ROWS_AT_FULL_NOISE = 4000
INITIAL_DEPTH = 4


@dataclass(frozen=True)
class BoostingParams:
    """The estimators document and validate these. `resolve_defaults` replaces None."""

    oblivious: bool = False
    ordered: bool = False
    loss: str | Callable[..., Any] | None = None
    quantile: Any = 0.5  # a level, or a sequence of levels
    huber_delta: float | None = None
    tweedie_power: float = 1.5
    offset_column: str | int | None = None
    n_estimators: int | None = None  # rounds; a round has a tree for each output
    learning_rate: float | None = None
    max_depth: int | None = None
    max_leaf_nodes: int | None = None
    min_samples_leaf: int = 1
    min_child_weight: float = 0.0
    min_gain: float = 0.0
    l1_regularization: float = 0.0
    l2_regularization: float = 1.0
    subsample: float = 1.0
    max_features: float = 1.0
    random_thresholds: bool = False
    split_noise: float | None = None
    monotonic_cst: Mapping[str, int] | Sequence[int] | None = None
    interaction_cst: Any = None
    max_bins: int | None = None
    max_one_hot: int = 16
    early_stopping: bool | str = "auto"
    validation_fraction: float | None = None
    n_iter_no_change: int | None = None
    vector_leaves: bool | str = False
    location_round_count: int = 0  # these two are set by `schedule_quantile_rounds`
    spread_rate_factor: float = 1.0
    initial_depth: int | None = None  # vector leaves: the depth grows from this to `max_depth`
    seed: int = 0
    n_jobs: int | None = None


def resolve_defaults(
    params: BoostingParams, target: Target, row_count: int, bin_counts: np.ndarray
) -> BoostingParams:
    """Replace each None that has a default. `bin_counts` has an element for each feature."""
    rate = params.learning_rate or _choose_learning_rate(params, row_count * target.output_count)
    defaults: dict[str, Any] = {
        "n_estimators": 2000,
        "learning_rate": rate,
        "max_depth": MAX_DEPTH if params.max_leaf_nodes else _choose_depth(row_count, bin_counts),
        "split_noise": _choose_split_noise(row_count),
        "n_iter_no_change": min(max(10, round(3 / rate)), 300),
    }
    has_numeric_outputs = target.is_multi_output and not (target.classes or target.quantiles)
    limits = (params.n_estimators, params.max_depth, params.max_leaf_nodes)
    if has_numeric_outputs and params.early_stopping is not False and not any(limits):
        defaults["initial_depth"] = INITIAL_DEPTH  # noisy targets stop before the trees are deep
    unset = {name: value for name, value in defaults.items() if getattr(params, name) is None}
    return replace(params, **unset)


def _choose_learning_rate(params: BoostingParams, score_count: int) -> float:
    """Use a higher rate where rounds cost more, or where a fixed number may be too few."""
    has_fixed_rounds = params.n_estimators is not None or params.early_stopping is False
    rate = round(0.05 * (score_count / 1000) ** (1 / 6), 3)
    return min(max(rate, 0.1 if has_fixed_rounds else 0.05), 0.2)


def _choose_split_noise(row_count: int) -> float:
    """Use less noise with more rows, where more of the weak splits are real."""
    factor = MAX_ROWS_AT_FULL_NOISE / max(row_count, MAX_ROWS_AT_FULL_NOISE)
    return max(round(MAX_SPLIT_NOISE * factor, 2), MIN_SPLIT_NOISE)


def _choose_depth(row_count: int, bin_counts: np.ndarray) -> int:
    """Grow deeper with more rows, as long as histograms cost little relative to the rows."""
    total_bins = max(int(bin_counts.sum()), 1)
    leaf_count = min(
        row_count // 16, 2 * row_count * len(bin_counts) // total_bins, 2**24 // total_bins
    )
    return min(max(leaf_count.bit_length() - 1, 5), 8)


def check_boosting_params(params: BoostingParams, target: Target) -> None:
    """Check the constraints between parameters."""
    if params.ordered and not params.oblivious:
        raise AskwoodError("`ordered=True` needs oblivious trees.")
    if params.oblivious and params.max_leaf_nodes is not None:
        raise AskwoodError("An oblivious tree's size is set by `max_depth`, not `max_leaf_nodes`.")
    if params.oblivious and (params.max_depth or 0) > MAX_OBLIVIOUS_DEPTH:
        raise AskwoodError(f"`max_depth` can be at most {MAX_OBLIVIOUS_DEPTH} for oblivious trees.")
