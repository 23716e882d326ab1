"""The quiz's description of each column: its control, its values and their rough frequencies.

The schema's counts, extremes and representative values are personal data, and a rare category can
be a name, so they are masked or rounded before they reach the page.
"""

import math
import re
from collections import Counter
from typing import Any

import numpy as np

from askwood.data.schema import Column, Feature, Kind, Operation
from askwood.interop.flat import find_used_features
from askwood.model.model import Model
from askwood.model.trees import THRESHOLD_SPLIT
from askwood.model.wording import RATING_RANGES, format_value, split_title
from askwood.model_selection.redaction import MIN_SUBJECTS, count_rows
from askwood.visualization.quiz.author import format_display_name
from askwood.visualization.quiz.privacy import compute_masked_fractions

MAX_RATING_STEPS = 11
MAX_QUANTILE_BINS = 32
MIN_SCALE_COLUMNS = 3  # this many columns with the same range define the survey's scale
# The keys of `CONTROL_FACTORIES` in controls.js.
CONTROL_NAMES = {
    Kind.NUMBER: "number",
    Kind.INTEGER: "whole",
    Kind.DATE: "date",
    Kind.ORDINAL: "scale",
    Kind.BINARY: "yes_no",
    Kind.CATEGORY: "category",
    Kind.MULTI_SELECT: "multi_select",
}


def describe_columns(model: Model, visible_levels: dict[int, np.ndarray]) -> list[dict[str, Any]]:
    """Describe the model's used columns. `visible_levels` masks each one's categories."""
    schema, trees = model.schema, model.trees
    ratings = _find_rating_ranges(schema.columns)
    row_count = count_rows(schema)
    flat_indices = {
        feature_index: flat_index
        for flat_index, feature_index in enumerate(find_used_features(model).tolist())
    }
    used = [schema.features[index] for index in flat_indices]
    combined_sources = {source for f in used if f.other_sources for source in f.sources}
    descriptions: dict[int, dict[str, Any]] = {}
    for feature_index in filter(flat_indices.__contains__, schema.search_order):
        feature = schema.features[feature_index]
        column, source = feature.column, feature.source
        if feature.other_sources:  # the page computes its samples from those of its inputs
            continue
        if source not in descriptions:
            control = _describe_control(feature, visible_levels[source], ratings)
            stem, row_title = split_title(Feature(column, source))
            title = row_title if stem else format_display_name(column.wording, column.name)
            common = {"name": column.name, "shared": stem, "title": title}
            descriptions[source] = {
                **common,
                "blank": column.missing_count > 0,
                "features": [],
                "parts": [],  # the features that are derived from this column alone
                **control,
            }
        entry: dict[str, Any] = {"at": flat_indices[feature_index]}
        values: list[Any]
        if feature.option is not None:
            level = column.levels.index(feature.option)
            is_visible = visible_levels[source][level]
            checked_count = column.counts[level] if column.counts else 0
            counts = [max(row_count - column.missing_count - checked_count, 0), checked_count]
            values = [0, 1] if is_visible else [0, 0]
            entry["option"] = int(visible_levels[source][:level].sum()) if is_visible else None
        elif column.levels:
            is_visible = (
                np.ones(len(column.levels), bool) if feature.derived else visible_levels[source]
            )
            values, counts = _count_categories(column, is_visible)
        elif source in combined_sources and not feature.derived and column.counts:
            values, counts = _count_quantile_bins(column)
        else:
            thresholds = trees.threshold[
                (trees.feature == feature_index) & (trees.split_type == THRESHOLD_SPLIT)
            ]
            values, counts = _count_intervals(column, np.unique(thresholds))
        if column.missing_count:
            values, counts = [*values, None], [*counts, column.missing_count]
        descriptions[source]["parts" if feature.derived else "features"].append(
            entry | {"values": values, "shares": compute_masked_fractions(counts)}
        )
        if feature.derived and feature.derived.operation is Operation.HOUR:
            descriptions[source]["timed"] = True
    return list(descriptions.values())


def _describe_control(
    feature: Feature, visible_levels: np.ndarray, ratings: dict[int, range]
) -> dict[str, Any]:
    column = feature.column
    if column.levels:
        column_feature = Feature(column, feature.source)
        labels = [
            format_value(column_feature, code) for code in np.flatnonzero(visible_levels).tolist()
        ]
        step_count = int(visible_levels[: len(visible_levels) - column.off_scale_count].sum())
        choices = {
            "control": CONTROL_NAMES[column.kind],
            "labels": labels,
            "ends": column.endpoint_labels,
        }
        return choices | ({"stepCount": step_count} if column.kind is Kind.ORDINAL else {})
    if rating := ratings.get(feature.source):
        rated = _is_rating_scale(column, rating, list(ratings.values()).count(rating))
        return {
            "control": "rating",
            "steps": list(rating),
            "ends": column.endpoint_labels,
            "rated": rated,
        }
    has_time = column.kind is Kind.DATE and any(day % 1 for day in column.representative_values)
    control = {
        "control": CONTROL_NAMES[column.kind],
        "timed": has_time,
        "ends": column.endpoint_labels,
    }
    return control | _compute_slider_range(column) | ({"unit": column.unit} if column.unit else {})


def _is_rating_scale(column: Column, rating: range, same_range_count: int) -> bool:
    """Return whether the range is a low-to-high rating, not a count or a "1 is best" grade."""
    low, high = rating[0], rating[-1]
    is_common_scale = (low, high) in RATING_RANGES or (
        low in (0, 1) and same_range_count >= MIN_SCALE_COLUMNS
    )
    return is_common_scale and high > 3 and not re.search(rf"\b{low}\b.*\b{high}\b", column.title)


def _find_rating_ranges(columns: tuple[Column, ...]) -> dict[int, range]:
    """Return the button values of each integer column with a small range.

    A column that nearly spans the survey's most common scale gets that whole scale.
    """
    spans = {
        source: (int(column.low), int(column.high))
        for source, column in enumerate(columns)
        if column.kind is Kind.INTEGER and column.low is not None and column.high is not None
        if column.high - column.low < MAX_RATING_STEPS and column.low > -100 and column.high < 100
    }
    for (low, high), column_count in Counter(sorted(spans.values())).most_common(1):
        for source, (first, last) in spans.items():
            nearly_spans = low <= first and last <= high and 3 * (last - first) >= 2 * (high - low)
            if column_count >= MIN_SCALE_COLUMNS and nearly_spans:
                spans[source] = (low, high)
    return {source: range(low, high + 1) for source, (low, high) in spans.items()}


def _compute_slider_range(column: Column) -> dict[str, float]:
    """Return rounded slider bounds that exclude the `MIN_SUBJECTS` most extreme values."""
    values = column.representative_values
    counts = np.array(column.counts)
    if counts.sum() < 2 * MIN_SUBJECTS:
        return {}
    low = values[np.searchsorted(counts.cumsum(), MIN_SUBJECTS)]
    high = values[-1 - np.searchsorted(counts[::-1].cumsum(), MIN_SUBJECTS)]
    if not 1e-15 < high - low < 1e15:
        return {}
    if column.kind is Kind.DATE and high - low > 20:
        one_period = np.timedelta64(1, "Y" if high - low > 2000 else "M")
        period = f"M8[{np.datetime_data(one_period.dtype)[0]}]"
        first, last = np.floor([low, high]).astype(np.int64).astype("M8[D]").astype(period)
        start, stop = np.array([first, last + one_period]).astype("M8[D]").astype(np.int64).tolist()
        return {"low": start, "high": stop - 1, "step": 1}
    power = math.floor(math.log10((high - low) / 2))
    unit = 10.0 ** (power if column.kind is Kind.NUMBER else max(power, 0))
    return {
        "low": round(math.floor(low / unit) * unit, -power if power < 0 else 0),
        "high": round(math.ceil(high / unit) * unit, -power if power < 0 else 0),
        "step": 10.0 ** (power - 1 if column.kind is Kind.NUMBER else max(power - 1, 0)),
    }


def _count_categories(column: Column, visible_levels: np.ndarray) -> tuple[list[Any], list[int]]:
    """Return category codes and counts. Hidden categories are pooled as a missing value."""
    counts = np.array(column.counts or [0] * len(visible_levels))
    values: list[Any] = list(range(visible_levels.sum()))
    if visible_levels.all():
        return values, counts.tolist()
    return [*values, None], [*counts[visible_levels].tolist(), counts[~visible_levels].sum()]


def _count_quantile_bins(column: Column) -> tuple[list[Any], list[int]]:
    """Return the rounded median and the row count of bins of about `MIN_SUBJECTS` rows or more."""
    cumulative = np.cumsum(column.counts)
    bin_count = int(np.clip(cumulative[-1] // (2 * MIN_SUBJECTS), 1, MAX_QUANTILE_BINS))
    ranks = (np.arange(bin_count) + 0.5) * cumulative[-1] / bin_count
    medians = np.array(column.representative_values)[np.searchsorted(cumulative, ranks)]
    values, repeats = np.unique(medians, return_counts=True)
    gap = np.diff(values).min() if len(values) > 1 else abs(values[0]) or 1.0
    decimals = -math.floor(math.log10(gap))
    rounded = [round(value, decimals) for value in values.tolist()]
    return rounded, (repeats * cumulative[-1] // bin_count).tolist()


def _count_intervals(column: Column, thresholds: np.ndarray) -> tuple[list[Any], list[int]]:
    """Return the upper bound and row count of each interval between `thresholds`."""
    interval_indices = np.searchsorted(thresholds, column.representative_values)
    counts = np.bincount(interval_indices, column.counts, minlength=len(thresholds) + 1)
    values = np.append(thresholds, np.nextafter(thresholds[-1], np.inf) if len(thresholds) else 0.0)
    is_selected = (counts > 0) | (not column.representative_values)
    is_selected[[0, -1]] = True
    return values[is_selected].clip(max=np.finfo(float).max).tolist(), counts[is_selected].tolist()
