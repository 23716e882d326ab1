"""The parameter grids of `tune`, grouped into fits that several grid points share."""

import copy
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from sklearn.model_selection import ParameterGrid

from askwood.data.calendar import add_calendar_parts
from askwood.data.dataset import Dataset
from askwood.data.splitting import make_splitter
from askwood.estimators import boost
from askwood.estimators.additive import Additive
from askwood.estimators.base import Estimator, make_learner_params, resolve_seed
from askwood.estimators.forest import Forest
from askwood.estimators.optimal import OptimalTree
from askwood.estimators.tree import CartEstimator, Tree
from askwood.learners.cart.params import ForestParams, TreeParams
from askwood.learners.optimal.fit import OptimalTreeParams
from askwood.model.model import Model
from askwood.model_selection.shared_fits import (
    BoostingStages,
    ForestPrefixes,
    SharedFit,
    SingleFit,
    TreePrunings,
)
from askwood.model_selection.trees import fit_optimal_or_raise
from askwood.utils.errors import AskwoodError, suggest_name
from askwood.utils.validation import validate_parameters

Grid = Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Sequence[Any]]]

BOOSTERS = (
    boost.BoostClassifier,
    boost.BoostRegressor,
    boost.ObliviousBoostClassifier,
    boost.ObliviousBoostRegressor,
)
# Simpler settings come first, and so win ties.
DEFAULT_GRIDS: dict[Any, Grid] = {
    Tree: {
        "max_depth": [1, 2, 3, 4, 6, 9, None],
        "min_samples_leaf": [20, 5, 1],
        "min_samples_split": [50, 2],
    },
    OptimalTree: {"max_depth": [1, 2, 3], "min_samples_leaf": [20, 5, 1]},
    Forest: {"max_features": ["sqrt", 0.5, 1.0], "min_samples_leaf": [10, 3, 1]},
    Additive: {"interactions": [0, 5, 30], "smoothing_rounds": [0, 40]},
    BOOSTERS: {
        "learning_rate": [0.03, 0.1],
        "max_depth": [1, 3, 6],
        "n_estimators": [25, 50, 100, 200, 400],
    },
}


class ExpandedGrid(NamedTuple):
    params: list[dict[str, Any]]  # the constant model, then the grid in scikit-learn's order
    shared_fits: list[SharedFit]
    order: list[int]  # the index in `params` of each member of each shared fit


def expand_grid(
    estimator: Estimator, grid: Grid | None, data: Dataset, n_jobs: int | None
) -> ExpandedGrid:
    base = estimator.get_params(deep=False) | {"n_jobs": n_jobs}
    if "random_state" in base:
        base["random_state"] = resolve_seed(base["random_state"])
    params = [_get_constant_params(estimator, len(data)), *_list_grid_points(estimator, grid)]
    if unknown := [name for point in params for name in point if name not in base]:
        raise AskwoodError(
            f"{type(estimator).__name__} has no parameter {unknown[0]!r}. "
            f"{suggest_name(str(unknown[0]), base)}"
        )
    if any("threshold" in point for point in params):
        raise AskwoodError(
            "`threshold` cannot be in the grid. Pass it to tune, or search for one with "
            "scikit-learn's TunedThresholdClassifierCV."
        )
    for name in ("categorical_features", "calendar_parts"):
        if any(name in point for point in params):
            raise AskwoodError(
                f"`{name}` cannot be in the grid, since all candidates share one encoding of `X`. "
                "Set it on the estimator."
            )
    groups: dict[bytes, tuple[SharedFit, list[int]]] = {}
    for index, point in enumerate(params):
        candidate = type(estimator)(**base | point)
        validate_parameters(candidate)
        fit_class, member = _get_fit_class(candidate)
        if (sharing_key := fit_class.get_sharing_key(member)) is None:
            fit_class = SingleFit
            member = _get_fit_function(candidate)
            sharing_key = index
        class_weight = getattr(candidate, "class_weight", None)
        key = pickle.dumps((sharing_key, candidate.missing, class_weight))  # some are unhashable
        apply_class_weight = None if class_weight is None else candidate._apply_class_weight
        shared_fit, indices = groups.setdefault(
            key, (fit_class([], candidate.missing, apply_class_weight), [])
        )
        shared_fit.members.append(member)
        indices.append(index)
    order = [index for _, indices in groups.values() for index in indices]
    return ExpandedGrid(params, [shared_fit for shared_fit, _ in groups.values()], order)


def add_shared_calendar_parts(estimator: Estimator, grid: Grid | None, data: Dataset) -> Dataset:
    """Add the calendar parts of the date columns that no candidate constrains."""
    excluded = estimator._find_plain_dates(data.schema, data.target)
    for point in _list_grid_points(estimator, grid):
        if "monotonic_cst" in point:
            candidate = copy.copy(estimator).set_params(monotonic_cst=point["monotonic_cst"])
            excluded |= candidate._find_plain_dates(data.schema, data.target)
    return add_calendar_parts(data, excluded)


def fit_estimator(estimator: Estimator, data: Dataset) -> Model:
    """Fit to encoded rows, applying the estimator's own `cv` to them."""
    if (cv := getattr(estimator, "cv", None)) is not None:
        splitter = make_splitter(data, cv, data.splitter.groups, data.splitter.times)
        data = replace(data, splitter=splitter)
    return copy.copy(estimator)._fit_model(data)  # folds run on threads, and a fit sets attributes


def _list_grid_points(estimator: Estimator, grid: Grid | None) -> list[dict[str, Any]]:
    if grid is None:
        defaults = (grid for cls, grid in DEFAULT_GRIDS.items() if isinstance(estimator, cls))
        grid = next(defaults, {})
    try:
        points = list(ParameterGrid(grid))
    except (TypeError, ValueError) as error:
        raise AskwoodError(
            f"`grid` has a list of values for each name, as in {{'max_depth': [2, 4]}}. {error}"
        ) from error
    return points or [{}]


def _get_constant_params(estimator: Estimator, row_count: int) -> dict[str, Any]:
    """Return the parameters that make `estimator` predict a constant."""
    params: dict[str, Any] = {"min_samples_leaf": row_count}
    if isinstance(estimator, CartEstimator):
        params = {"max_depth": 0}
    elif isinstance(estimator, Additive):
        params = {"max_rounds": 0}
    elif isinstance(estimator, BOOSTERS):
        params["n_estimators"] = 1
    if getattr(estimator, "class_weight", None) is not None:
        params["class_weight"] = None
    return params


def _get_fit_function(estimator: Estimator) -> Callable[[Dataset], Model]:
    if isinstance(estimator, OptimalTree):
        return partial(
            fit_optimal_or_raise, params=make_learner_params(estimator, OptimalTreeParams)
        )
    return partial(fit_estimator, estimator)


def _get_fit_class(estimator: Estimator) -> tuple[type[SharedFit], Any]:
    if isinstance(estimator, Tree):
        return TreePrunings, make_learner_params(estimator, TreeParams)
    if isinstance(estimator, Forest):
        return ForestPrefixes, make_learner_params(estimator, ForestParams)
    if isinstance(estimator, BOOSTERS):
        estimator._reject_monitoring("in `tune`. Use GridSearchCV")
        return BoostingStages, estimator._settings()
    return SingleFit, None
