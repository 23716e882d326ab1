"""Using a model on new cases: the inputs that it needs, and its predictions with reasons."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from askwood.data.schema import Column, Feature, Kind
from askwood.data.vocabulary import fold_name
from askwood.inspection.importance import importances
from askwood.inspection.reasons import reasons
from askwood.io.options import ReadOptions
from askwood.io.readers.sources import open_raw_table
from askwood.model.conformal import DEFAULT_COVERAGE
from askwood.model.model import Model
from askwood.model.outcomes import format_predictions
from askwood.model.wording import format_value
from askwood.utils.files import PathLike
from askwood.utils.formatting import format_number, format_percent
from askwood.workflows.column_profiles import format_cell
from askwood.workflows.predict import predict_table

REASON_COUNT = 5
MAX_LISTED_CLASSES = 8


def describe_inputs(model: Model) -> list[dict[str, Any]]:
    """Describe the columns that `model` uses, the most important first, with a typical value."""
    columns = [model.schema.columns[source] for source in sorted(model.used_columns)]
    ranks = {name: rank for rank, name in enumerate(importances(model)["column"])}
    columns.sort(key=lambda column: ranks.get(column.name, len(ranks)))
    return list(map(_describe_input, columns))


def _describe_input(column: Column) -> dict[str, Any]:
    feature = Feature(column, 0)
    levels = () if column.has_words else column.levels
    return {
        "name": column.name,
        "title": column.title,
        "kind": column.kind.value,
        "unit": column.unit,
        "levels": levels,
        "labels": [format_value(feature, code) for code in range(len(levels))],
        "low": column.low,
        "high": column.high,
        "typical": _find_typical_value(column),
    }


def _find_typical_value(column: Column) -> Any:
    """Return the most frequent level or about the median, as `Model.predict` takes it."""
    if column.kind is Kind.MULTI_SELECT:
        return []
    if column.has_words or not column.counts:
        return None
    if column.levels:
        return column.levels[int(np.argmax(column.counts))]
    cumulative_counts = np.cumsum(column.counts)
    index = np.searchsorted(cumulative_counts, cumulative_counts[-1] / 2)
    median = column.representative_values[index]
    if not math.isfinite(median):
        return None
    if column.kind is Kind.DATE:
        return format_value(Feature(column, 0), math.floor(median))
    return round(median) if column.kind is Kind.INTEGER else median


def explain_case(model: Model, case: Mapping[str, Any]) -> dict[str, Any]:
    """Return the prediction for one row, its probabilities or interval, and its main reasons."""
    row = dict.fromkeys(model.schema.names) | dict(case)
    X = model.encode(row)
    scores = model.compute_raw_scores(X)
    explanation: dict[str, Any] = {"probabilities": [], "interval": None}
    if classes := model.target.classes:
        explanation["prediction"] = format_cell(classes[model.predict_class_indices(scores)[0]])
        probabilities = model.apply_inverse_link(scores)[0].tolist()
        listed = sorted(np.argsort(probabilities)[-MAX_LISTED_CLASSES:])
        explanation["probabilities"] = [
            (
                format_cell(classes[index]),
                probabilities[index],
                format_percent(probabilities[index]),
            )
            for index in listed
        ]
    else:
        explanation["prediction"] = format_predictions(model, scores)[0]
        if model.calibration and model.calibration.supports_interval(DEFAULT_COVERAGE):
            bounds = model.compute_intervals(X, DEFAULT_COVERAGE)[0].tolist()
            explanation["interval"] = [
                *map(format_number, bounds),
                format_percent(DEFAULT_COVERAGE),
            ]
    listed_reasons = reasons(model, row, top=REASON_COUNT).drop_nulls("reason")
    explanation["reasons"] = [
        (reason, effect, format_number(effect, "+"))
        for reason, effect in listed_reasons["reason", "effect"].iter_rows()
    ]
    return explanation


def predict_table_with_inputs(
    model: Model, path: PathLike, options: ReadOptions
) -> tuple[pl.DataFrame, list[str]]:
    """Return `predict_table` with all of the file's columns kept, and the names of those."""
    names = open_raw_table(path, options, set(map(fold_name, model.schema.names))).cells.columns
    return predict_table(model, path, names, options=options), names
