"""The parameters of trees and forests, and their resolution for a dataset.

Callers validate the ranges; the estimators' constraint tables document each parameter.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.rank_encoding import MAX_BYTE_CODES
from askwood.learners.cart.state import (
    ABSOLUTE_ERROR,
    ENTROPY,
    GINI,
    POISSON,
    SQUARED_ERROR,
    KernelParams,
)
from askwood.learners.monotonic import MonotonicSpecification, resolve_monotonic_constraints
from askwood.utils.errors import AskwoodError, check_choice
from askwood.utils.limits import MAX_ROWS

# The first criterion of each task is its default.
CLASSIFICATION_CRITERIA = {"gini": GINI, "entropy": ENTROPY, "log_loss": ENTROPY}
REGRESSION_CRITERIA = {
    "squared_error": SQUARED_ERROR,
    "absolute_error": ABSOLUTE_ERROR,
    "poisson": POISSON,
}
MAX_UNPENALIZED_CATEGORIES = 10
# Searching every subset of categories is slower where each move adds rows, not histogram bins.
MAX_EXHAUSTIVE_GROUPS = 10
MAX_EXHAUSTIVE_ROW_GROUPS = 6
# Every node stores a probability per class, so a forest of many classes limits its leaves by
# default. A tree's leaves may hold the larger of these numbers of values.
LEAF_VALUES_PER_TREE = 2**19
LEAF_VALUES_PER_ROW = 32


@dataclass(frozen=True, kw_only=True)
class GrowthParams:
    """The parameters of `TreeBuilder`. A size counts distinct rows, or is a fraction of them."""

    criterion: str | None = None  # None for the task's default
    max_depth: int | None = None
    min_samples_split: int | float = 2
    min_samples_leaf: int | float = 1
    min_weight_fraction_leaf: float = 0.0
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    max_features: int | float | str | None = None  # "auto": "sqrt" for classification, else all
    categories: str = "subset"
    category_penalty: float | None = None  # None for 1, above MAX_UNPENALIZED_CATEGORIES only
    random_thresholds: bool = False
    monotonic_cst: MonotonicSpecification = None
    max_bins: int | None = None
    seed: int = 0
    n_jobs: int | None = None


@dataclass(frozen=True, kw_only=True)
class TreeParams(GrowthParams):
    min_gain: float = 0.0
    ccp_alpha: float | str = 0.0  # "cv" to select it by cross-validation


@dataclass(frozen=True, kw_only=True)
class ForestParams(GrowthParams):
    n_estimators: int = 100
    max_features: int | float | str | None = "auto"
    max_features_per_tree: int | float | str | None = None
    bootstrap: bool = True
    max_samples: int | float | None = None
    voting: str = "soft"
    ccp_alpha: float = 0.0
    balance_classes: bool = False  # class_weight="balanced_subsample"
    category_penalty: float | None = 1.0
    max_bins: int | None = MAX_BYTE_CODES


def resolve_params(data: Dataset, params: GrowthParams) -> KernelParams:
    """Resolve the defaults and fractions in `params` for `data`."""
    row_count, feature_count = data.X.shape
    if not (row_count and feature_count):
        raise AskwoodError(f"Cannot learn from {row_count} rows and {feature_count} columns.")
    sample_size = row_count
    bootstrap = balance_classes = False
    max_leaf_nodes = _resolve_limit(params.max_leaf_nodes)
    if isinstance(params, ForestParams):
        bootstrap = bool(params.bootstrap)
        balance_classes = params.balance_classes
        feature_count = _resolve_feature_count(params.max_features_per_tree, feature_count)
        if params.max_leaf_nodes is None:
            max_leaf_nodes = compute_default_leaf_limit(data)
        if params.max_samples is not None:
            sample_size = _resolve_count(params.max_samples, row_count)
    if not bootstrap:
        sample_size = min(sample_size, row_count)
    max_features = params.max_features
    if max_features == "auto":
        max_features = "sqrt" if data.target.classes else None
    min_samples_leaf = resolve_min_samples_leaf(params.min_samples_leaf, row_count)
    min_samples_split = resolve_min_samples_split(params.min_samples_split, row_count)
    min_weight_fraction = resolve_min_weight_fraction(params.min_weight_fraction_leaf)
    mean_weight = 1.0 if data.weight is None else float(data.weight.mean())
    penalty = params.category_penalty
    criterion = resolve_criterion(data, params.criterion)
    uses_histogram = resolve_directions(data, params) is None
    return KernelParams(
        criterion=criterion,
        uses_fast_path=not (params.random_thresholds or (uses_histogram and criterion == ENTROPY)),
        max_depth=_resolve_limit(params.max_depth),
        min_samples_split=max(min_samples_split, 2 * min_samples_leaf),
        min_samples_leaf=min_samples_leaf,
        min_weight_leaf=min_weight_fraction * mean_weight * sample_size,
        max_leaf_nodes=max_leaf_nodes if max_leaf_nodes < row_count else 0,
        min_impurity_decrease=float(params.min_impurity_decrease),
        one_vs_rest=params.categories == "one",
        category_penalty=1.0 if penalty is None else float(penalty),
        max_unpenalized_categories=MAX_UNPENALIZED_CATEGORIES if penalty is None else 0,
        max_exhaustive_groups=MAX_EXHAUSTIVE_GROUPS
        if uses_histogram
        else MAX_EXHAUSTIVE_ROW_GROUPS,
        random_thresholds=bool(params.random_thresholds),
        features_per_tree=feature_count,
        features_per_split=_resolve_feature_count(max_features, feature_count),
        sample_size=sample_size,
        bootstrap=bootstrap,
        balance_classes=balance_classes,
        seed=params.seed,
    )


def resolve_criterion(data: Dataset, name: str | None) -> int:
    """Return the kernel constant for the criterion `name`, which must suit the task."""
    criteria = CLASSIFICATION_CRITERIA if data.target.classes else REGRESSION_CRITERIA
    if name is None:
        return next(iter(criteria.values()))
    check_choice("criterion", name, criteria)
    return criteria[name]


def resolve_directions(data: Dataset, params: GrowthParams) -> np.ndarray | None:
    """Return each feature's monotonic direction, or None if the `HistogramCriterion` suffices."""
    is_row_based = data.target.is_multi_output or params.criterion in ("absolute_error", "poisson")
    if params.monotonic_cst is None and not is_row_based:
        return None
    directions = resolve_monotonic_constraints(params.monotonic_cst, data.schema, data.target)
    return directions if is_row_based or directions.any() else None


def compute_default_leaf_limit(data: Dataset) -> int:
    """Return the maximum leaves per tree of a forest. It never binds with up to 32 classes."""
    value_count = max(LEAF_VALUES_PER_TREE, LEAF_VALUES_PER_ROW * len(data))
    return value_count // data.target.output_count


def resolve_min_samples_leaf(min_samples_leaf: int | float, row_count: int) -> int:
    return _resolve_count(min_samples_leaf, row_count)


def resolve_min_samples_split(min_samples_split: int | float, row_count: int) -> int:
    return max(2, _resolve_count(min_samples_split, row_count))


def resolve_min_weight_fraction(min_weight_fraction_leaf: float) -> float:
    """Lower the fraction slightly, so that a leaf of exactly that weight survives rounding."""
    return float(min_weight_fraction_leaf) * (1 - 1e-12)


def _resolve_limit(value: int | None) -> int:
    return MAX_ROWS if value is None else min(int(value), MAX_ROWS)


def _resolve_count(
    value: int | float, total: int, round_count: Callable[[float], int] = math.ceil
) -> int:
    """Return a positive count, given as an integer or as a fraction of `total`."""
    count = int(value) if isinstance(value, Integral) else round_count(value * total)
    return min(max(count, 1), MAX_ROWS)


def _resolve_feature_count(value: int | float | str | None, total: int) -> int:
    if value is None:
        return total
    if isinstance(value, str):
        return max(1, int(math.sqrt(total) if value == "sqrt" else math.log2(total)))
    return min(total, _resolve_count(value, total, math.floor))
