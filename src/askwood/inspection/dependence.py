"""Partial dependence: the average prediction as a function of one feature or of two."""

import itertools
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from askwood.data.derived_values import update_derived_features
from askwood.data.schema import Feature, Kind, Target
from askwood.data.sparse import SparseMatrix
from askwood.inspection.marginal import compute_marginal_scores
from askwood.model.model import Model, as_model, check_single_output
from askwood.model.trees import THRESHOLD_SPLIT
from askwood.model.wording import format_value
from askwood.utils.errors import AskwoodError, suggest_name
from askwood.utils.progress import track_progress


@dataclass(frozen=True, eq=False)
class Dependence:
    """The result of `partial_dependence`.

    Attributes
    ----------
    feature : Feature
        The feature that was varied.
    target : Target
        The model's target, with its classes.
    grid : ndarray of shape (n_points,)
        The feature's encoded values: numbers, level indices, or days since 1970.
    average : ndarray of shape (n_points,) or (n_points, n_classes)
        The average prediction, or class probabilities, at each grid value.
    over_rows : bool
        True if predictions were averaged over given rows. False if raw scores were averaged by
        training weight, before the inverse link.
    """

    feature: Feature
    target: Target
    grid: np.ndarray
    average: np.ndarray
    over_rows: bool

    @property
    def labels(self) -> list[str]:
        """The grid values as display text."""
        return _format_grid(self.feature, self.grid)


@dataclass(frozen=True, eq=False)
class JointDependence:
    """The result of `partial_dependence` for two columns.

    Attributes
    ----------
    features : tuple of two Feature
        The features that were varied.
    target : Target
        The model's target, with its classes.
    grids : tuple of two ndarray
        Each feature's encoded values.
    average : ndarray of shape (n_first, n_second) or (n_first, n_second, n_classes)
        The average prediction, or class probabilities, at each pair of grid values.
    over_rows : bool
        As in `Dependence`.
    """

    features: tuple[Feature, ...]
    target: Target
    grids: tuple[np.ndarray, ...]
    average: np.ndarray
    over_rows: bool

    @property
    def labels(self) -> tuple[list[str], ...]:
        """Each grid's values as display text."""
        return tuple(map(_format_grid, self.features, self.grids, strict=True))


def _format_grid(feature: Feature, grid: np.ndarray) -> list[str]:
    return [format_value(feature, x) for x in grid.tolist()]


@overload
def partial_dependence(
    model: Any, column: str | int, data: Any = ..., *, n_points: int = ..., n_jobs: int | None = ...
) -> Dependence: ...


@overload
def partial_dependence(
    model: Any,
    column: tuple | list,
    data: Any = ...,
    *,
    n_points: int = ...,
    n_jobs: int | None = ...,
) -> JointDependence: ...


def partial_dependence(
    model: Any,
    column: str | int | tuple | list,
    data: Any = None,
    *,
    n_points: int = 32,
    n_jobs: int | None = None,
) -> Dependence | JointDependence:
    """Compute the average prediction with `column` set to each value of a grid.

    Parameters
    ----------
    model : Model or fitted estimator
        The model to explain.
    column : str, int, or a pair of them
        The name or index of a feature, or of two. Name a multi-select's option as "column: option".
        A derived feature is named as in the model's schema, such as "date (weekday)".
    data : frame or array of shape (n_rows, n_columns), optional
        The rows to average over. Without them, the other columns are averaged by training weight,
        before the inverse link.
    n_points : int, default=32
        The maximum grid size. A column with more categories is shown by its most frequent.
    n_jobs : int, optional
        The number of threads. By default, all cores.

    Returns
    -------
    Dependence or JointDependence
        The `grid`, its `labels` and the `average` prediction at each point. For two columns,
        `grids` and `labels` are pairs, and `average` has an axis for each.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeRegressor().fit([[1], [2], [3], [4]], [10, 10, 20, 20])
    >>> dependence = askwood.partial_dependence(tree, 0)
    >>> dependence.labels, dependence.average.tolist()
    (['1', '2', '3', '4'], [10.0, 10.0, 20.0, 20.0])
    """
    model = as_model(model)
    check_single_output(model, "partial_dependence")
    if n_points < 2:
        raise AskwoodError(f"`n_points` must be at least 2, not {n_points}.")
    is_pair = isinstance(column, tuple | list)
    columns = column if isinstance(column, tuple | list) else [column]
    indices = [_find_feature_index(model, name) for name in columns]
    if is_pair and not len(indices) == len(set(indices)) == 2:
        raise AskwoodError(f"`column` must be one column or two different ones, not {column!r}.")
    features = tuple(model.schema.features[index] for index in indices)
    grids = tuple(_make_grid(model, index, n_points) for index in indices)
    points = np.array(list(itertools.product(*grids)))
    over_rows = data is not None
    if over_rows:
        average = _average_over_rows(model, indices, points, data, n_jobs)
    else:
        model = model.expand_label_leaves()
        scores = compute_marginal_scores(model, indices, points, n_jobs=n_jobs)
        average = model.apply_inverse_link(scores)
    if not is_pair:
        return Dependence(features[0], model.target, grids[0], average, over_rows)
    average = average.reshape(*map(len, grids), *average.shape[1:])
    return JointDependence(features, model.target, grids, average, over_rows)


def _average_over_rows(
    model: Model, indices: list[int], points: np.ndarray, data: Any, n_jobs: int | None
) -> np.ndarray:
    """Return the mean prediction with the features at `indices` set to each row of `points`."""
    X = model.encode(data)
    if isinstance(X, SparseMatrix):
        X = SparseMatrix(X.csc.astype(np.float64))
    else:
        X = np.array(X, np.float64, order="F")
    if not len(X):
        raise AskwoodError("The data has no rows to average over.")
    averages = []
    with track_progress("Averaging", len(points)) as advance:
        for point in points:
            scores = model.compute_raw_scores(
                _fill_features(model, X, indices, point), n_jobs=n_jobs
            )
            averages.append(model.apply_inverse_link(scores).mean(axis=0))
            advance(1)
    return np.array(averages)


def _fill_features(model: Model, X: np.ndarray, indices: list[int], point: np.ndarray) -> Any:
    """Return `X` with the features at `indices` set to `point`. A dense `X` is modified."""
    if isinstance(X, SparseMatrix):
        return X.map_columns(indices, lambda i, x: np.full(len(x), point[indices.index(i)]))
    X[:, indices] = point
    if model.schema.derived:
        features = [model.schema.features[index] for index in indices]
        update_derived_features(model.schema, X, [f.source for f in features if not f.derived])
        X[:, indices] = point  # one of a pair may be derived from the other
    return X


def _find_feature_index(model: Model, column: str | int) -> int:
    names = [feature.name for feature in model.schema.features]
    if column in names:
        return names.index(str(column))
    if isinstance(column, int | np.integer) and 0 <= column < len(names):
        return int(column)
    if parts := [f.name for f in model.schema.features if f.option and f.column.name == column]:
        raise AskwoodError(
            f"Column {column!r} has a feature per option or word. Name one, as in {parts[0]!r}."
        )
    raise AskwoodError(f"The model has no column {column!r}. {suggest_name(str(column), names)}")


def _make_grid(model: Model, feature_index: int, max_size: int) -> np.ndarray:
    feature = model.schema.features[feature_index]
    if feature.levels:
        if feature.kind is Kind.CATEGORY and len(feature.column.counts) > max_size:
            most_frequent = np.argsort(np.negative(feature.column.counts), kind="stable")[:max_size]
            return np.sort(most_frequent).astype(np.float64)
        return np.arange(float(len(feature.levels)))
    trees = model.trees
    values = np.unique(feature.column.representative_values)
    is_split = (trees.feature == feature_index) & (trees.split_type == THRESHOLD_SPLIT)
    thresholds = np.unique(trees.threshold[is_split])
    if not len(values):  # an imported model may have only a column's thresholds
        if not len(thresholds):  # a saved model keeps no values of an unused column
            if feature.column.missing_count:
                return np.array([np.nan])
            raise AskwoodError(f"The model stores no values of {feature.name!r}.")
        values = np.append(thresholds, thresholds[-1] + (np.ptp(thresholds) or 1) / 20)
    elif len(values) < max_size and feature.kind is not Kind.DATE:
        # A column dominated by one value has few representative values. Add the midpoint of each
        # interval between thresholds that has none.
        inner = thresholds[(values[0] < thresholds) & (thresholds < values[-1])]
        is_unsampled = np.diff(np.searchsorted(values, inner, "right")) == 0
        midpoints = (inner[:-1] / 2 + inner[1:] / 2)[is_unsampled]
        if feature.kind is Kind.INTEGER:
            midpoints = midpoints.round()
        values = np.union1d(values, _select_evenly(midpoints, max_size - len(values)))
    return _select_evenly(values, max_size)


def _select_evenly(sorted_values: np.ndarray, max_count: int) -> np.ndarray:
    """Return up to `max_count` values, evenly spaced in rank."""
    ranks = np.linspace(0, len(sorted_values) - 1, min(max_count, len(sorted_values)))
    return sorted_values[ranks.round().astype(int)]
