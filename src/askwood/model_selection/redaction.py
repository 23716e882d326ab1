"""Disclosure control: suppress the categories, classes, extremes and counts of few subjects.

This is for a model that is published. `askwood.model.redaction` only drops unused columns.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from askwood.data.numeric_summary import describe_numbers
from askwood.data.schema import Column, DerivedFeature, Kind, Schema
from askwood.model.model import Link, Model
from askwood.model.trees import (
    CATEGORICAL_SPLIT,
    LEAF,
    NODE_FIELDS,
    THRESHOLD_SPLIT,
    concatenate_trees,
    make_trees,
)
from askwood.model.wording import RATING_RANGES

MIN_SUBJECTS = 5  # Nothing that is published describes fewer subjects.
MAX_FIXED_LIST_LENGTH = 8
MAX_RATING_STEPS = 11
MIN_COLUMNS_PER_SCALE = 3  # This many columns with one range make it the survey's rating scale.
# Without the table, a column of many levels with few rows each may name repeated subjects.
MIN_IDENTIFIER_LEVELS = 20
MAX_ROWS_PER_IDENTIFIER = 100
NAMED_KINDS = (Kind.CATEGORY, Kind.MULTI_SELECT)


@dataclass(frozen=True, eq=False)
class Redaction:
    """What may be published of each column.

    Attributes
    ----------
    schema
        Has the original levels, with rounded subject counts. A withheld level has the count 0.
    low, high
        For each feature, the bounds beyond which fewer than `MIN_SUBJECTS` subjects lie.
    """

    schema: Schema
    low: np.ndarray
    high: np.ndarray

    def mask_withheld_levels(self, X: np.ndarray) -> np.ndarray:
        """Return a copy of `X` with withheld categories missing and withheld options unticked."""
        masked = np.array(X, np.float64)
        for index, feature in enumerate(self.schema.features):
            column = feature.column
            values = masked[:, index]
            if column.kind is Kind.CATEGORY:
                values[np.isin(values, np.flatnonzero(np.equal(column.counts, 0)))] = np.nan
            elif feature.option is not None and not column.counts[column.codes[feature.option]]:
                values[values == 1] = 0
        return masked

    def clip_thresholds(self, model: Model) -> Model:
        """Move each threshold that lies among the extreme values to the nearest bound."""
        trees = model.trees
        is_numeric = (trees.feature != LEAF) & (trees.split_type == THRESHOLD_SPLIT)
        low, high = np.nextafter(self.low, -np.inf)[trees.feature], self.high[trees.feature]
        threshold = np.where(is_numeric, trees.threshold.clip(low, high), trees.threshold)
        return replace(model, schema=self.schema, trees=trees._replace(threshold=threshold))


def count_subjects(codes: np.ndarray, groups: np.ndarray | None, code_count: int) -> np.ndarray:
    """Return the number of distinct subjects for each code. `groups=None` counts rows."""
    if groups is not None:
        codes = np.unique(groups.astype(np.int64) * code_count + codes) % code_count
    return np.bincount(codes.ravel(), minlength=code_count)


def count_rows(schema: Schema) -> int:
    """Return about how many rows `schema` describes, or 0 for an imported model."""
    single_valued = (column for column in schema.columns if not column.has_options)
    return max((sum(column.counts) + column.missing_count for column in single_valued), default=0)


def find_publishable_labels(subject_counts: Collection[float]) -> np.ndarray:
    """Return a mask of the levels or classes that may be named.

    In a tiny table every label is rare, so one from a short fixed list needs only two subjects.
    """
    counts = np.array(subject_counts)
    is_fixed_list = len(counts) <= min(MAX_FIXED_LIST_LENGTH, counts.sum() / 2)
    return (counts >= MIN_SUBJECTS) | (is_fixed_list & (counts >= max(2, counts.sum() / 20)))


def plan_redaction(
    schema: Schema, X: np.ndarray | None = None, groups: np.ndarray | None = None
) -> Redaction:
    """Decide what to publish of each column, from the encoded rows `X` or else from `schema`."""
    columns = list(schema.columns)
    first_features = schema.feature_offsets[:-1]
    low, high = np.full(len(schema.features), -np.inf), np.full(len(schema.features), np.inf)
    if X is not None:
        columns = [
            _recount_column(column, X[:, first:], groups)
            for column, first in zip(columns, first_features, strict=True)
        ]
    scales = _find_rating_scales(columns)
    for source, (column, first) in enumerate(zip(columns, first_features, strict=True)):
        if column.levels:
            columns[source] = _redact_levels(column, has_subject_counts=X is not None)
        elif column.representative_values:
            bounds = _find_bounds(column, None if X is None else X[:, first], groups)
            columns[source], bounds = _redact_range(column, bounds, scales)
            if X is not None:  # The schema's quantiles are too coarse to move thresholds by.
                low[first], high[first] = bounds
    derived = []
    for index, definition in zip(schema.derived_indices, schema.derived, strict=True):
        feature = schema.features[index]
        column = feature.column
        column = column if X is None else _recount_column(column, X[:, index:], groups)
        if definition.combinations:
            inputs = [columns[source] for source in feature.sources]
            column = _redact_cross(definition, column, inputs, has_subject_counts=X is not None)
        elif column.levels:  # weekdays and months are vocabulary, like a scale
            column = _redact_levels(replace(column, kind=Kind.ORDINAL), X is not None)
        elif column.representative_values:
            bounds = _find_bounds(column, None if X is None else X[:, index], groups)
            column, bounds = _redact_range(column, bounds, [])
            if X is not None:
                low[index], high[index] = bounds
        derived.append(definition.with_statistics(column))
    return Redaction(replace(schema, columns=tuple(columns), derived=tuple(derived)), low, high)


def _redact_cross(
    cross: DerivedFeature, column: Column, inputs: list[Column], has_subject_counts: bool
) -> Column:
    """Withhold every combination of few subjects, or with a withheld level of redacted `inputs`."""
    redacted = _redact_levels(column, has_subject_counts)
    named = [set(compress(source.levels, source.counts)) for source in inputs]
    counts = (
        rounded
        if count >= MIN_SUBJECTS and all(map(set.__contains__, named, labels, strict=True))
        else 0
        for rounded, count, labels in zip(
            redacted.counts, column.counts or redacted.counts, cross.combinations, strict=True
        )
    )
    return replace(redacted, counts=tuple(counts))


def is_training_table(model: Model, X: np.ndarray) -> bool:
    """Return whether `X` has the answer counts that the model stores for the columns it uses."""
    columns = model.schema.columns
    first_features = model.schema.feature_offsets
    return all(
        _recount_column(columns[source], X[:, first_features[source] :], None) == columns[source]
        for source in model.used_columns
    )


def _recount_column(column: Column, X: np.ndarray, groups: np.ndarray | None) -> Column:
    """Describe by subject the column whose features begin at the first column of `X`."""
    values = np.asarray(X[:, 0], np.float64)
    is_missing = np.isnan(values)
    missing_count = int(count_subjects(is_missing.astype(np.intp), groups, 2)[1])
    if column.kind is Kind.MULTI_SELECT:
        rows, codes = np.nonzero(X[:, : len(column.levels)] == 1)
    elif column.levels:
        rows = np.flatnonzero(~is_missing)
        codes = values[rows].astype(np.intp)
    else:
        if groups is not None:
            values = np.unique(np.column_stack((groups, values))[~is_missing], axis=0)[:, 1]
        values = values if len(values) else np.full(1, np.nan)
        [summary] = describe_numbers(values[:, None], [column.name], [column.kind])
        fields = {
            name: getattr(summary, name)
            for name in ("low", "high", "representative_values", "counts")
        }
        return replace(column, **fields, missing_count=missing_count)
    counts = count_subjects(codes, None if groups is None else groups[rows], len(column.levels))
    return replace(column, counts=tuple(counts.tolist()), missing_count=missing_count)


def _round_count(count: float) -> int:
    return MIN_SUBJECTS * max(1, round(count / MIN_SUBJECTS))


def _redact_levels(column: Column, has_subject_counts: bool) -> Column:
    counts = np.array(column.counts or [0] * len(column.levels))
    is_named = np.ones(len(counts), bool)  # Scales and yes/no are vocabulary, not anyone's words.
    if column.kind in NAMED_KINDS:
        is_named = find_publishable_labels(counts)
        median = np.median(counts)
        may_identify = len(counts) >= MIN_IDENTIFIER_LEVELS and median <= MAX_ROWS_PER_IDENTIFIER
        if may_identify and not has_subject_counts:
            is_named &= counts >= MIN_SUBJECTS * median
    missing_count = column.missing_count
    if column.kind is Kind.CATEGORY and missing_count:
        missing_count += counts[~is_named].sum()
    return replace(
        column,
        counts=tuple(np.where(is_named, [_round_count(count) for count in counts], 0).tolist()),
        missing_count=missing_count and _round_count(missing_count),
    )


def _find_bounds(
    column: Column, values: np.ndarray | None, groups: np.ndarray | None
) -> tuple[float, float]:
    """Return the lowest and highest values that `MIN_SUBJECTS` subjects reach or pass."""
    if values is None:
        ranked = np.repeat(column.representative_values, np.minimum(column.counts, MIN_SUBJECTS))
        subjects = None
    else:
        rows = np.flatnonzero(np.isfinite(values))
        rows = rows[values[rows].argsort()]
        ranked = values[rows]
        subjects = None if groups is None else groups[rows]
    bounds = []
    for step in (1, -1):
        extremes = ranked[::step]
        if subjects is not None:
            extremes = extremes[np.sort(np.unique(subjects[::step], return_index=True)[1])]
        bounds.append(float(extremes[:MIN_SUBJECTS][-1]) if len(extremes) else 0.0)
    return min(bounds), max(bounds)


def _get_short_range(column: Column) -> tuple[float, float] | None:
    if column.kind is not Kind.INTEGER or column.low is None or column.high is None:
        return None
    return (column.low, column.high) if column.high - column.low < MAX_RATING_STEPS else None


def _find_rating_scales(columns: list[Column]) -> list[tuple[float, float]]:
    """Return the integer ranges that several columns share, commonest first."""
    ranges = Counter(sorted(filter(None, map(_get_short_range, columns))))
    return [scale for scale, count in ranges.most_common() if count >= MIN_COLUMNS_PER_SCALE]


def _redact_range(
    column: Column, bounds: tuple[float, float], scales: list[tuple[float, float]]
) -> tuple[Column, tuple[float, float]]:
    """Give a rating the ends of its scale, and any other column the trimmed `bounds`."""
    original = _get_short_range(column)
    is_complete = bounds == original
    if original:
        has_gap = len(column.representative_values) <= original[1] - original[0]
        for low, high in [
            *scales,
            *([original] if original in RATING_RANGES and not has_gap else []),
        ]:
            span = np.ptp(bounds if has_gap else original)
            if low <= original[0] and original[1] <= high and 2 * span >= high - low:
                bounds = (low, high)
                is_complete = True
                break
    clipped_values, inverse = np.unique(
        np.clip(column.representative_values, *bounds), return_inverse=True
    )
    # A short range becomes a row of buttons, which must not exclude valid larger clipped_values.
    is_open = not is_complete and bounds[1] - bounds[0] < MAX_RATING_STEPS
    has_range = not (is_open and column.kind is Kind.INTEGER)
    redacted = replace(
        column,
        low=bounds[0] if has_range else None,
        high=bounds[1] if has_range else None,
        representative_values=tuple(clipped_values.tolist()),
        counts=tuple(map(_round_count, np.bincount(inverse, column.counts))),
        missing_count=column.missing_count and _round_count(column.missing_count),
    )
    return redacted, bounds


def find_withheld_columns(schema: Schema) -> list[int]:
    """Return the indices of the columns of a redacted schema that have a withheld level."""
    return [
        source
        for source, column in enumerate(schema.columns)
        if column.kind in NAMED_KINDS and 0 in column.counts
    ]


def remove_withheld_levels(model: Model) -> Model:
    """Delete the levels that a redacted schema counts as 0. They become unseen categories.

    No split may use a withheld option of a multi-select, or a column with no level left.
    """
    schema = model.schema
    trees = model.trees
    sources = find_withheld_columns(schema)
    if not (sources or any(cross.combinations and 0 in cross.counts for cross in schema.derived)):
        return model
    columns = list(schema.columns)
    for source in sources:
        column = columns[source]
        retained = np.flatnonzero(column.counts)
        columns[source] = replace(
            column,
            kind=column.kind if len(retained) else Kind.NUMBER,
            levels=tuple(column.levels[code] for code in retained),
            counts=tuple(column.counts[code] for code in retained),
        )
    derived = (
        feature.select_combinations(feature.counts) if feature.combinations else feature
        for feature in schema.derived
    )
    reduced = replace(schema, columns=tuple(columns), derived=tuple(derived))
    indices = {(f.source, f.option): index for index, f in enumerate(reduced.source_features)}
    new_sources = (indices.get((f.source, f.option), 0) for f in schema.source_features)
    new_features = np.array([*new_sources, *reduced.derived_indices, LEAF])

    # Sets that are prefixes of one ordering of one feature's levels stay so.
    nodes = np.flatnonzero(trees.split_type == CATEGORICAL_SPLIT)
    starts, stops = trees.sets[trees.threshold[nodes].astype(np.intp)].T
    sets = np.zeros((len(nodes), 2), np.int64)
    members = [trees.members[:0]]
    member_count = 0
    for feature, start in np.unique(np.column_stack((trees.feature[nodes], starts)), axis=0):
        selected = (trees.feature[nodes] == feature) & (starts == start)
        is_named = np.array(schema.features[feature].column.counts) > 0
        ordering = trees.members[start : stops[selected].max()]
        positions = np.flatnonzero(is_named[ordering])
        sets[selected] = member_count
        sets[selected, 1] += np.searchsorted(positions, stops[selected] - start)
        members.append(is_named.cumsum()[ordering[positions]] - 1)
        member_count += len(positions)
    threshold = trees.threshold.copy()
    sets, threshold[nodes] = np.unique(sets, axis=0, return_inverse=True)
    trees = trees._replace(
        feature=new_features[trees.feature].astype(np.int32),
        threshold=threshold,
        sets=sets,
        members=np.concatenate(members).astype(np.int32),
    )
    return replace(model, schema=reduced, trees=trees)


def select_classes(model: Model, is_retained: np.ndarray) -> Model:
    """Return the model conditioned on two or more of its classes."""
    if is_retained.all():
        return model
    retained = np.flatnonzero(is_retained)
    target = replace(model.target, classes=tuple(model.target.classes[k] for k in retained))
    projection = np.eye(len(is_retained))[:, retained]
    link = model.link
    if link is Link.SOFTMAX and len(retained) == 2:
        projection = projection[:, 1:] - projection[:, :1]
        link = Link.LOGISTIC
    parts = []
    for index in range(model.trees.n_trees):
        tree = model.trees.slice_trees(index, index + 1)
        block = projection[tree.output[0] : tree.output[0] + tree.width[0]]
        if not len(outputs := np.flatnonzero(block.any(axis=0))):
            continue
        if link is not Link.IDENTITY:
            values = tree.get_node_values() @ block[:, outputs[0] : outputs[-1] + 1]
        else:
            values = tree.get_node_values()[:, retained]
            values[values.sum(axis=1) == 0] = 1.0
            values *= (tree.get_node_values().sum(axis=1) / values.sum(axis=1))[:, None]
            values = values[:, -target.output_count :]
        nodes = {name: getattr(tree, name) for name in NODE_FIELDS}
        parts.append(make_trees(**nodes, value=values, output=outputs[0], width=values.shape[1]))
    # The parts have no sets of their own, so their set numbers still refer to the model's.
    trees = concatenate_trees(parts)._replace(sets=model.trees.sets, members=model.trees.members)
    base = (model.base @ projection)[-target.output_count :]
    return replace(model, target=target, trees=trees, base=base, link=link)
