"""Choosing the calendar parts of date columns that help to predict the target.

An additive fit first removes the effects of the other columns. A part is then selected if the
residuals differ between its values, consistently from one cycle to the next, or if it interacts
with another column. The tests are F tests, with a Bonferroni correction.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.derived import convert_dataset, find_applicable_features, summarize_derived
from askwood.data.derived_values import append_derived_features
from askwood.data.schema import CALENDAR_OPERATIONS, DerivedFeature, Kind, Operation, Schema

MIN_ROWS = 30
SAMPLE_ROWS = 20_000
MAX_SAMPLE_CELLS = 2_000_000  # bounds the number of other columns whose effects are removed
MAX_OUTPUTS = 6  # the most frequent classes, or the first columns of a 2-D `y`
MAX_BINS = 32
ROWS_PER_BIN = 25
MAX_INTERACTING_FEATURES = 20
INTERACTION_BINS = 4
MAX_INTERACTING_CELLS = 31
ROWS_PER_TREND_BLOCK = 40
MAX_P_VALUE = 1e-3  # for each test of one date column, over all outputs or interacting features
MAX_CYCLE_P_VALUE = 0.05  # with one observation per cell and cycle
MIN_CYCLES = 1.25  # within fewer, a part says little more than the date itself
MIN_RECURRING_CYCLES = 1.9  # within fewer, a one-off change can look like a pattern
WINSORIZED_FRACTION = 0.005
RESIDUAL_TOLERANCE = 1e-18  # of the target's sum of squares: what remains of an exact fit
YEAR_DAYS = 365.2425
YEARLY_PARTS = frozenset((Operation.MONTH, Operation.DAY_OF_YEAR))
CYCLE_DAYS = {
    Operation.HOUR: 1.0,
    Operation.WEEKDAY: 7.0,
    Operation.MONTH: YEAR_DAYS,
    Operation.DAY_OF_MONTH: YEAR_DAYS / 12,
    Operation.DAY_OF_YEAR: YEAR_DAYS,
}

# Takes a sample of a table's rows and its row count. Returns its schema with more derived features.
type SchemaExtender = Callable[[Dataset, int], Schema]


class _Grouping(NamedTuple):
    """One way to group the rows by a calendar part."""

    operation: Operation
    cells: np.ndarray  # each row's group
    cycles: np.ndarray  # the index of each row's day, week, month or year
    trend_blocks: np.ndarray  # runs of whole cycles, within which the trend counts as constant


class _BinnedFeature(NamedTuple):
    bins: np.ndarray
    values: np.ndarray | None  # of a numeric feature: winsorized, with the mean where missing
    is_date: bool


def add_calendar_parts(data: Dataset, excluded_columns: Collection[str] = ()) -> Dataset:
    """Return `data` with the useful calendar parts of its dates, or else `data` itself."""
    if not find_date_columns(data.schema, excluded_columns):
        return data
    return extend_dataset(data, partial(select_calendar_parts, excluded_columns=excluded_columns))


def extend_dataset(data: Dataset, extend_schema: SchemaExtender) -> Dataset:
    """Return `data` with the derived features that `extend_schema` adds, given a sample of it."""
    if not isinstance(data.X, np.ndarray):
        return data
    schema = extend_schema(_take_sample(data), len(data))
    return data if schema is data.schema else convert_dataset(data, schema)


def find_useful_parts(data: Dataset, column_name: str) -> set[Operation]:
    """Return the parts that `add_calendar_parts` selects for a column; none unless it is a date."""
    others = set(data.schema.names) - {column_name}
    if not (isinstance(data.X, np.ndarray) and find_date_columns(data.schema, others)):
        return set()
    schema = select_calendar_parts(_take_sample(data), len(data), others)
    return {
        feature.calendar_part
        for feature in schema.features
        if feature.calendar_part and schema.names[feature.source] == column_name
    }


def list_recurring_cells(data: Dataset, column_name: str) -> list[np.ndarray]:
    """Return each row's cell in every grouping by a useful part whose cycle was seen twice."""
    if not (parts := find_useful_parts(data, column_name)):
        return []
    found = _list_groupings(data, data.schema.column_indices[column_name], MIN_RECURRING_CYCLES)
    rows, groupings = found or (np.arange(0), [])
    cells = np.zeros((len(groupings), len(data)), np.intp)  # 0 is a missing date
    for row_cells, grouping in zip(cells, groupings, strict=True):
        row_cells[rows] = grouping.cells + 1
    return [c for c, grouping in zip(cells, groupings, strict=True) if grouping.operation in parts]


def remove_cell_effects(values: np.ndarray, cells: Sequence[np.ndarray]) -> np.ndarray:
    """Subtract the cell means of `values` in each of `cells`, where they differ significantly."""
    for row_cells in cells:
        if _test_means(values, row_cells) <= MAX_P_VALUE:
            values = _subtract_means(values, row_cells)
    return values


def find_date_columns(schema: Schema, excluded_columns: Collection[str] = ()) -> list[int]:
    """Return the indices of the date columns that may have calendar parts, in search order."""
    dates = {
        schema.feature_offsets[source]: source
        for source, column in enumerate(schema.columns)
        if column.kind is Kind.DATE and column.name not in excluded_columns
    }
    return [dates[index] for index in schema.search_order if index in dates] if dates else []


def select_calendar_rows(row_count: int) -> np.ndarray:
    """Return the ascending indices of the rows from which calendar parts are selected."""
    from askwood.data.sampling import select_lowest_hash_rows  # a small table does not need Numba

    return np.sort(select_lowest_hash_rows(0, row_count, SAMPLE_ROWS))


def select_calendar_parts(
    sample: Dataset, row_count: int, excluded_columns: Collection[str] = ()
) -> Schema:
    """Return the schema of `sample`, some of `row_count` rows, with the selected parts added."""
    schema = sample.schema
    groupings = {
        source: found
        for source in find_date_columns(schema, excluded_columns)
        if (found := _list_groupings(sample, source))
    }
    if not groupings:
        return schema
    selected: set[tuple[int, Operation]] = set()
    outputs = _list_outputs(sample)
    binned = _bin_features(sample)
    for y in outputs:
        tolerance = RESIDUAL_TOLERANCE * _sum_squares(y)
        residuals, ranked = _remove_additive_effects(y, binned)
        for source, (rows, column_groupings) in groupings.items():
            index = schema.feature_offsets[source]
            others = [other for other in ranked if other != index][:MAX_INTERACTING_FEATURES]
            test = partial(
                _test_groupings,
                groupings=column_groupings,
                others=[_coarsen_bins(binned[other], rows) for other in others],
                max_p_value=MAX_P_VALUE / len(outputs),
                tolerance=tolerance,
            )
            dates = sample.X[rows, index].astype(np.float64)
            operations = test(_remove_slope(residuals[rows], dates))
            # A step between two years, minus a slope, would pass for a yearly pattern.
            if operations & YEARLY_PARTS and not test(residuals[rows]) & YEARLY_PARTS:
                operations -= YEARLY_PARTS
            selected.update((source, operation) for operation in operations)
    parts = [
        DerivedFeature(operation, (schema.names[source],))
        for source in groupings
        for operation in CALENDAR_OPERATIONS
        if (source, operation) in selected
    ]
    return append_known_features(sample, row_count, parts)


def append_known_features(
    sample: Dataset, row_count: int, features: Sequence[DerivedFeature]
) -> Schema:
    """Return the schema of `sample` with the applicable `features`, counted in `row_count` rows."""
    schema = sample.schema
    applicable = find_applicable_features(schema, features)
    if not (added := tuple(feature for feature in applicable if feature not in schema.derived)):
        return schema
    start = len(schema.derived)
    extended = replace(schema, derived=schema.derived + added)
    summarized = summarize_derived(extended, append_derived_features(extended, sample.X), start)
    scale = row_count / len(sample)
    scaled = (
        replace(
            feature,
            counts=tuple(round(count * scale) for count in feature.counts),
            missing_count=round(feature.missing_count * scale),
        )
        for feature in summarized.derived[start:]
    )
    return replace(schema, derived=(*schema.derived, *scaled))


def _take_sample(data: Dataset) -> Dataset:
    return data if len(data) <= SAMPLE_ROWS else data.take(select_calendar_rows(len(data)))


def _list_groupings(
    sample: Dataset, source: int, min_cycles: float = MIN_CYCLES
) -> tuple[np.ndarray, list[_Grouping]] | None:
    """Return the rows that have a date, and their groupings in order of testing, if any."""
    column = sample.schema.columns[source]
    parts = tuple(DerivedFeature(operation, (column.name,)) for operation in CYCLE_DAYS)
    dates = sample.X[:, [sample.schema.feature_offsets[source]]]
    X = append_derived_features(Schema((column,), derived=parts), dates)
    rows = np.flatnonzero(~np.isnan(X[:, 1]))
    if len(rows) < MIN_ROWS:
        return None
    days = X[rows, 0]
    first, last = np.quantile(days, [0.01, 0.99])  # a placeholder such as 9999-12-31 is no cycle
    groupings = []
    for (operation, length), values in zip(CYCLE_DAYS.items(), X[rows, 1:].T, strict=True):
        if last - first < min_cycles * length or not np.ptp(values):
            continue
        cycles = _encode_keys((np.floor(days) + 0.5) // length)
        blocks = _encode_keys(np.bincount(cycles).cumsum()[cycles] // ROWS_PER_TREND_BLOCK)
        widths = {Operation.DAY_OF_YEAR: (10, 1), Operation.HOUR: (1, 4)}.get(operation, (1,))
        for width in widths:  # wide cells find a smooth effect in fewer rows
            groupings.append(_Grouping(operation, _encode_keys(values // width), cycles, blocks))
    return (rows, groupings) if groupings else None


def _test_groupings(
    residuals: np.ndarray,
    groupings: list[_Grouping],
    others: list[np.ndarray],
    max_p_value: float,
    tolerance: float,
) -> set[Operation]:
    """Return the parts with a main effect, or an interaction with one of the `others` or a part."""
    selected: set[Operation] = set()
    for grouping in groupings * 2:  # a weak effect shows once a strong one is removed
        cells = grouping.cells
        detrended = _subtract_means(residuals, grouping.trend_blocks)
        if _sum_squares(detrended) <= tolerance:
            continue
        if _test_means(detrended, cells, grouping.trend_blocks.max()) > max_p_value:
            continue
        _, rows, units = np.unique(
            grouping.cycles * len(cells) + cells, return_index=True, return_inverse=True
        )
        counts = np.bincount(units)
        means = np.bincount(units, detrended) / counts
        if _test_means(means, cells[rows], weights=counts) <= MAX_CYCLE_P_VALUE:
            selected.add(grouping.operation)
            residuals = residuals - (detrended - _subtract_means(detrended, cells))
    hours = [grouping.cells for grouping in groupings if grouping.operation is Operation.HOUR]
    for grouping in groupings:
        detrended = _subtract_means(residuals, grouping.trend_blocks)
        is_fine = grouping.cells.max() >= MAX_INTERACTING_CELLS
        if is_fine or _sum_squares(detrended) <= tolerance:
            continue
        test = partial(_test_interaction, detrended, grouping.cells)
        if any(test(other) * len(others) <= max_p_value for other in others):
            selected.add(grouping.operation)
        if (
            grouping.operation is Operation.WEEKDAY
            and min(map(test, hours), default=1) <= max_p_value
        ):
            selected |= {Operation.HOUR, Operation.WEEKDAY}
    return selected


def _list_outputs(sample: Dataset) -> list[np.ndarray]:
    """Return the numeric columns to test: class indicators, or winsorized targets."""
    y = sample.y.reshape(len(sample), -1)[:, :MAX_OUTPUTS]
    if not sample.target.classes:
        limits = np.quantile(y, [WINSORIZED_FRACTION, 1 - WINSORIZED_FRACTION], axis=0)
        spread = limits[1] - limits[0]  # a margin keeps a rare peak, such as a holiday
        y = np.where(spread > 0, y.clip(limits[0] - spread, limits[1] + spread), y)
        return list((y / np.maximum(np.abs(y).max(axis=0), np.finfo(float).tiny)).T)
    if len(sample.target.classes) <= 2:
        return list(y.T.astype(np.float64))
    frequent = np.argsort(-np.bincount(sample.y), kind="stable")[:MAX_OUTPUTS]
    return [(sample.y == label).astype(np.float64) for label in frequent]


def _bin_features(sample: Dataset) -> dict[int, _BinnedFeature]:
    """Return each source feature as quantile bins or frequent levels, in search order."""
    schema = sample.schema
    bin_count = int(np.clip(len(sample) // ROWS_PER_BIN, 2, MAX_BINS))
    indices = [index for index in schema.search_order if index < schema.source_feature_count]
    binned = {}
    for index in indices[: MAX_SAMPLE_CELLS // len(sample)]:
        feature, x = schema.features[index], sample.X[:, index].astype(np.float64)
        if not (is_present := np.isfinite(x)).any():
            continue
        if feature.levels:
            codes = _encode_keys(np.where(is_present, x, -1))
            ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
            bins = np.minimum(ranks[codes], len(sample) // ROWS_PER_BIN + 1)
            binned[index] = _BinnedFeature(bins, None, False)
            continue
        fractions = np.linspace(WINSORIZED_FRACTION, 1 - WINSORIZED_FRACTION, bin_count + 1)
        edges = np.sort(x[is_present])[(fractions * (is_present.sum() - 1)).astype(np.intp)]
        bins = _encode_keys(np.where(is_present, np.searchsorted(edges[1:-1], x), -1))
        values = x.clip(edges[0], edges[-1]) / (np.abs(edges).max() or 1)
        values = np.where(is_present, values, values[is_present].mean())
        binned[index] = _BinnedFeature(bins, values, feature.kind is Kind.DATE)
    return binned


def _remove_additive_effects(
    y: np.ndarray, binned: dict[int, _BinnedFeature]
) -> tuple[np.ndarray, list[int]]:
    """Backfit the features that matter. Return the residuals, and the features by significance.

    A date's effect is left in, since its bins would absorb a seasonal pattern.
    """
    residuals = y - y.mean()
    p_values = dict.fromkeys(binned, 1.0)
    for _ in range(2):
        for index, (bins, values, is_date) in binned.items():
            p_values[index] = min(p_values[index], _test_means(residuals, bins))
            if p_values[index] <= MAX_P_VALUE and not is_date:
                residuals = residuals if values is None else _remove_slope(residuals, values)
                residuals = _subtract_means(residuals, bins)
    return residuals, sorted(binned, key=p_values.__getitem__)


def _coarsen_bins(feature: _BinnedFeature, rows: np.ndarray) -> np.ndarray:
    """Merge adjacent bins, or the rarer levels, into `INTERACTION_BINS` groups."""
    bins = feature.bins[rows]
    if feature.values is None:
        return np.minimum(bins, INTERACTION_BINS - 1)
    return bins * INTERACTION_BINS // (int(bins.max()) + 1)


def _test_interaction(residuals: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """Return the p-value that the pairs of two groupings explain no more than both alone."""
    remaining = _subtract_means(_subtract_means(residuals, first), second)
    pairs = first * (int(second.max()) + 1) + second
    counts = [np.count_nonzero(np.bincount(groups)) for groups in (first, second, pairs)]
    additive_count = counts[0] + counts[1] - 1
    unexplained = _sum_squares(_subtract_means(remaining, pairs))
    return _compute_p_value(
        _sum_squares(remaining), unexplained, counts[2] - additive_count, len(pairs) - counts[2]
    )


def _test_means(
    values: np.ndarray, groups: np.ndarray, fitted_count: int = 0, weights: np.ndarray | None = None
) -> float:
    """Return the p-value of a one-way ANOVA, after `fitted_count` parameters were fitted."""
    weights = np.ones(len(values)) if weights is None else weights
    totals = np.bincount(groups, weights)
    group_count = np.count_nonzero(totals)
    centered = values - (weights * values).sum() / totals.sum()
    means = np.bincount(groups, weights * centered) / np.maximum(totals, 1)
    return _compute_p_value(
        (weights * centered**2).sum(),
        (weights * (centered - means[groups]) ** 2).sum(),
        group_count - 1,
        len(values) - group_count - fitted_count,
    )


def _compute_p_value(total: Any, unexplained: Any, added_count: Any, residual_count: Any) -> float:
    """Return the p-value of an F test, from sums of squares and degrees of freedom."""
    from scipy.special import betainc

    if min(added_count, residual_count) < 1 or not unexplained < total:
        return 1.0
    return float(betainc(residual_count / 2, added_count / 2, unexplained / total))


def _subtract_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return values - (np.bincount(groups, values) / np.maximum(np.bincount(groups), 1))[groups]


def _remove_slope(values: np.ndarray, x: np.ndarray) -> np.ndarray:
    x = x - x.mean()
    return values - x * ((x * values).sum() / (_sum_squares(x) or 1))


def _sum_squares(values: np.ndarray) -> float:
    """Unlike a dot product, this does not depend on the number of threads."""
    return float(np.square(values).sum())


def _encode_keys(keys: np.ndarray) -> np.ndarray:
    return np.unique(keys, return_inverse=True)[1]
