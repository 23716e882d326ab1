"""An additive model's terms as frames."""

from typing import Any

import numpy as np
import polars as pl

from askwood.data.schema import Feature, Kind
from askwood.model.model import as_model
from askwood.model.terms import Axis, find_term_index, read_terms
from askwood.model.wording import format_answers, format_value

MICROSECONDS_PER_DAY = 86_400e6


def term_importances(model: Any) -> pl.DataFrame:
    """List the terms of an additive model, the most important first.

    Parameters
    ----------
    model : Model, fitted estimator or result of `learn`
        An additive model.

    Returns
    -------
    polars.DataFrame
        ``term``, its name; ``importance``, its mean absolute score over the training rows; and
        ``cell_count``, the size of its table.

    Examples
    --------
    >>> import askwood
    >>> X = {"rooms": [1, 1, 2, 2] * 10, "garden": ["no", "yes"] * 20}
    >>> regressor = askwood.AdditiveRegressor().fit(X, [100, 130, 150, 180] * 10)
    >>> askwood.term_importances(regressor)["term"].to_list()
    ['rooms', 'garden']
    """
    model = as_model(model)
    terms = sorted(read_terms(model), key=lambda term: -term.importance)
    return pl.DataFrame(
        [(term.format_name(model.schema), term.importance, term.weights.size) for term in terms],
        {"term": pl.String, "importance": pl.Float64, "cell_count": pl.Int64},
        orient="row",
    )


def term_table(model: Any, term: str | tuple[str, str]) -> pl.DataFrame:
    """Return one term of an additive model, with a row for each bin and for a missing value.

    Parameters
    ----------
    model : Model, fitted estimator or result of `learn`
        An additive model.
    term : str or tuple of two str
        A name from `term_importances`, or the two features of a pair in either order.

    Returns
    -------
    polars.DataFrame
        ``value`` is the bin in words. A number or a date has the bounds ``above`` and ``up_to``,
        which are null at an open end; other features have the list ``levels``. The second
        feature of a pair has these columns with the suffix ``_2``. With three or more classes,
        each bin has a row per ``class``. ``score`` adds to the raw score, ``standard_error`` is
        null where it is unknown, and ``weight`` and ``fraction`` give the bin's training rows.

    Examples
    --------
    >>> import askwood
    >>> X = {"rooms": [1, 1, 2, 2] * 10, "garden": ["no", "yes"] * 20}
    >>> regressor = askwood.AdditiveRegressor().fit(X, [100, 130, 150, 180] * 10)
    >>> table = askwood.term_table(regressor, "garden")
    >>> table["value"].to_list(), table["score"].round().to_list()
    (['no', 'yes', 'blank'], [-15.0, 15.0, 0.0])
    """
    model = as_model(model)
    terms = read_terms(model)
    selected = terms[find_term_index(terms, model.schema, term)]
    *bin_indices, output_indices = np.indices(selected.scores.shape).reshape(
        selected.scores.ndim, -1
    )
    columns = {}
    for axis, bins, suffix in zip(selected.axes, bin_indices, ("", "_2"), strict=False):
        for name, series in _describe_bins(axis, model.schema.features[axis.feature]).items():
            columns[name + suffix] = series.gather(bins)
    if len(model.base) > 1:
        columns["class"] = pl.Series(model.target.classes, strict=False).gather(output_indices)
    deviations = selected.deviations.ravel()
    weights = selected.weights[tuple(bin_indices)]
    return pl.DataFrame(
        {
            **columns,
            "score": selected.scores.ravel(),
            "standard_error": np.where(deviations > 0, deviations, np.nan),
            "weight": weights,
            "fraction": weights / (selected.weights.sum() or 1.0),
        },
        nan_to_null=True,
    )


def _describe_bins(axis: Axis, feature: Feature) -> dict[str, pl.Series]:
    """Return the columns that identify each bin of `axis`."""
    conditions = map(axis.get_condition, range(axis.bin_count))
    columns = {"value": pl.Series([format_answers(feature, bounds) for bounds in conditions])}
    if feature.levels:
        levels: list[list[str]] = [[] for _ in range(axis.bin_count)]
        for code, bin_index in enumerate(axis.find_bins(np.arange(float(len(feature.levels))))):
            levels[bin_index].append(format_value(feature, code))
        return columns | {"levels": pl.Series(levels, dtype=pl.List(pl.String))}
    assert axis.edges is not None
    for name, padding in (("above", (1, 1)), ("up_to", (0, 2))):
        bounds = pl.Series(np.pad(axis.edges, padding, constant_values=np.nan), nan_to_null=True)
        if feature.kind is Kind.DATE:
            microseconds = (bounds * MICROSECONDS_PER_DAY).cast(pl.Int64, strict=False)
            bounds = microseconds.cast(pl.Datetime("us"))
        columns[name] = bounds
    return columns
