"""Editing an additive model's terms. Each edit returns a new model."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from askwood.data.encoding import encode_features
from askwood.data.schema import Feature, Schema
from askwood.model.model import Model, as_model
from askwood.model.points import CORRELATIONS_KEY
from askwood.model.term_operations import MIN_CELL_FRACTION, fill_unseen_missing_bins
from askwood.model.terms import DEVIATIONS_KEY, Term, build_term_trees, find_term_index, read_terms
from askwood.utils.errors import AskwoodError, Notice, check_choice, emit_warning

# The extras that describe the training rows. All others describe the unedited scores.
RETAINED_EXTRAS = ("is_weighted", CORRELATIONS_KEY)


def drop_term(model: Any, term: str | tuple[str, str]) -> Model:
    """Remove a term from an additive model. Terms are centred, so the mean score stays the same.

    Parameters
    ----------
    model : Model, fitted estimator or result of `learn`
        An additive model.
    term : str or tuple of two str
        A name from `term_importances`, or the two features of a pair. Dropping a main effect
        keeps the pairs that have its feature, with a warning.

    Returns
    -------
    Model
        The edited model, without the original's evaluation, calibration and quiz.

    Examples
    --------
    >>> import askwood
    >>> X = {"rooms": [1, 1, 2, 2] * 10, "garden": ["no", "yes"] * 20}
    >>> regressor = askwood.AdditiveRegressor().fit(X, [100, 130, 150, 180] * 10)
    >>> askwood.drop_term(regressor, "garden").predict({"rooms": 2}).round().tolist()
    [165.0]
    """
    model, terms, index = _select_term(model, term)
    _warn_about_pairs(model.schema, terms, terms[index])
    return _replace_terms(model, terms[:index] + terms[index + 1 :])


def flatten_term(model: Any, term: str, *, low: Any = None, high: Any = None) -> Model:
    """Give a range of a feature's values one score: the weighted mean of their scores.

    The score of a missing value does not change. A warning names any pairs that have the feature.

    Parameters
    ----------
    model : Model, fitted estimator or result of `learn`
        An additive model.
    term : str
        The name of a main effect.
    low, high : number, date or step of a scale, optional
        The inclusive ends of the range, which extends to whole bins. By default it is open at
        that end. An unordered category has no range, and is flattened as a whole.

    Returns
    -------
    Model
        The edited model, without the original's evaluation, calibration and quiz.

    Examples
    --------
    >>> import askwood
    >>> regressor = askwood.AdditiveRegressor().fit({"rooms": [1, 2, 3] * 20}, [10, 20, 40] * 20)
    >>> edited = askwood.flatten_term(regressor, "rooms", low=2)
    >>> edited.predict({"rooms": [1, 2, 3]}).round().tolist()
    [10.0, 30.0, 30.0]
    """
    model, terms, index = _select_main_effect(model, term, "flatten_term")
    selected = terms[index]
    (axis,) = selected.axes
    start, stop = 0, axis.bin_count - 1
    if low is not None or high is not None:
        feature = model.schema.features[axis.feature]
        if not (stop := axis.count_ordered_bins(model.schema)):
            raise AskwoodError(f"`low` and `high` cannot apply to {term!r}, which has no order.")
        bounds = np.array([-np.inf, np.inf])
        for side, (name, value) in enumerate((("low", low), ("high", high))):
            if value is not None:
                bounds[side] = _encode_bound(feature, name, value)
        if bounds[0] > bounds[1]:
            raise AskwoodError(f"`low={low!r}` is above `high={high!r}`.")
        start, last = axis.find_bins(bounds).tolist()
        stop = min(stop, last + 1)
    fractions = _compute_fractions(selected)[start:stop]
    scores = np.average(selected.scores[start:stop], axis=0, weights=fractions)
    return _replace_scores(model, terms, index, slice(start, stop), scores)


def monotonize_term(model: Any, term: str, direction: int | None = None) -> Model:
    """Replace a feature's scores with the nearest monotonic ones, by weighted least squares.

    The score of a missing value does not change. A warning names any pairs that have the feature,
    since they can still break monotonicity. `monotonic_cst` constrains the whole model.

    Parameters
    ----------
    model : Model, fitted estimator or result of `learn`
        An additive model of a number or of two classes.
    term : str
        The name of the main effect of an ordered feature.
    direction : {1, -1} or None, default=None
        1 for non-decreasing, or -1 for non-increasing. None takes the closer fit.

    Returns
    -------
    Model
        The edited model, without the original's evaluation, calibration and quiz.

    Examples
    --------
    >>> import askwood
    >>> regressor = askwood.AdditiveRegressor().fit({"rooms": [1, 2, 3] * 20}, [10, 40, 20] * 20)
    >>> edited = askwood.monotonize_term(regressor, "rooms", 1)
    >>> edited.predict({"rooms": [1, 2, 3]}).round().tolist()
    [10.0, 30.0, 30.0]
    """
    from scipy.optimize import isotonic_regression

    check_choice("direction", direction, (1, -1, None))
    model, terms, index = _select_main_effect(model, term, "monotonize_term")
    if len(model.base) > 1:
        raise AskwoodError("monotonize_term needs a regression target or two classes.")
    selected = terms[index]
    if not (stop := selected.axes[0].count_ordered_bins(model.schema)):
        raise AskwoodError(f"monotonize_term cannot apply to {term!r}, which has no order.")
    original = selected.scores[:stop, 0]
    fractions = _compute_fractions(selected)[:stop]
    candidates = [
        isotonic_regression(original, weights=fractions, increasing=sign > 0).x
        for sign in ((direction,) if direction else (1, -1))
    ]
    scores = min(candidates, key=lambda fitted: fractions @ (fitted - original) ** 2)
    return _replace_scores(model, terms, index, slice(0, stop), scores[:, None])


def _select_term(source: Any, name: str | tuple[str, str]) -> tuple[Model, list[Term], int]:
    model = as_model(source)
    terms = read_terms(model)
    return model, terms, find_term_index(terms, model.schema, name)


def _select_main_effect(source: Any, name: str, operation: str) -> tuple[Model, list[Term], int]:
    model, terms, index = _select_term(source, name)
    if len(terms[index].axes) > 1:
        raise AskwoodError(f"{operation} needs a main effect, not a pair. Use drop_term.")
    return model, terms, index


def _compute_fractions(term: Term) -> np.ndarray:
    return np.maximum(term.weights / (term.weights.sum() or 1.0), MIN_CELL_FRACTION)


def _encode_bound(feature: Feature, name: str, value: Any) -> float:
    """Encode `value` as a cell of the feature's column would be."""
    column = replace(feature.column, kind=feature.kind, levels=feature.levels, ranking=None)
    with warnings.catch_warnings(action="ignore", category=Notice):
        encoded = float(encode_features({column.name: [value]}, Schema((column,)))[0, 0])
    is_off_scale = column.off_scale_count and encoded >= len(column.levels) - column.off_scale_count
    if np.isnan(encoded) or is_off_scale:
        raise AskwoodError(f"`{name}={value!r}` is not an ordered value of {feature.name!r}.")
    return encoded


def _warn_about_pairs(schema: Schema, terms: Sequence[Term], edited: Term) -> None:
    """Name the other terms through which the feature of a main effect still acts."""
    if len(edited.axes) > 1:
        return
    feature = schema.features[edited.features[0]]

    def depends_on_feature(index: int) -> bool:
        other = schema.features[index]
        is_derived = other.derived and not feature.derived and feature.source in other.sources
        return index == edited.features[0] or bool(is_derived)

    names = [
        repr(term.format_name(schema))
        for term in terms
        if term is not edited and any(map(depends_on_feature, term.features))
    ]
    if names:
        emit_warning(
            f"{feature.name!r} still affects predictions through {', '.join(names)}. Remove "
            "those terms with drop_term, or fit with `interactions=0` or `monotonic_cst`."
        )


def _replace_scores(
    model: Model, terms: list[Term], index: int, bins: slice, scores: np.ndarray
) -> Model:
    """Assign `scores` to `bins` of a main effect. A changed bin's standard error is unknown."""
    term = terms[index]
    term.deviations[bins][term.scores[bins] != scores] = 0.0
    term.scores[bins] = scores
    fill_unseen_missing_bins(term, model.schema)
    _warn_about_pairs(model.schema, terms, term)
    return _replace_terms(model, terms)


def _replace_terms(model: Model, terms: Sequence[Term]) -> Model:
    trees, deviations = build_term_trees(terms, len(model.base))
    extras = {name: model.extras[name] for name in RETAINED_EXTRAS if name in model.extras}
    return replace(
        model,
        trees=trees,
        learner="additive",  # an edited scorecard's scores are no longer whole points
        evaluation=None,
        extras=extras | {DEVIATIONS_KEY: deviations},
        deferred_calibration=None,
    )
