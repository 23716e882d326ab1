"""Validation of a loaded or imported model. Kernels check no bounds, so every index is checked."""

from dataclasses import replace
from typing import Any

import numpy as np

from askwood.data.derived import accepts_input_count, accepts_inputs
from askwood.data.offsets import OFFSET_KINDS
from askwood.data.schema import Column, Kind, Label, Operation, Schema, Target, Task
from askwood.data.tokenization import split_words
from askwood.model.conformal import ARRAY_NAMES, read_calibration
from askwood.model.metrics import METRICS
from askwood.model.model import MISSING_STRATEGIES, Evaluation, Link, Model
from askwood.model.points import CORRELATIONS_KEY
from askwood.model.serialization import is_within_range
from askwood.model.survival import BASELINE_KEY, is_valid_baseline
from askwood.model.terms import DEVIATIONS_KEY, is_additive
from askwood.model.trees import (
    CATEGORICAL_SPLIT,
    DTYPES,
    LEAF,
    MISSING_SPLIT,
    NODE_FIELDS,
    THRESHOLD_SPLIT,
    Trees,
)
from askwood.utils.limits import MAX_CATEGORIES, MAX_COLUMNS

KINDS_WITH_LEVELS = (Kind.ORDINAL, Kind.BINARY, Kind.CATEGORY, Kind.MULTI_SELECT)
MAX_COUNT = 2**53  # float64 represents every integer up to this
PROBABILITY_TOLERANCE = 1e-6


class CorruptModelError(Exception):
    """A model violates an invariant. Callers convert this to an error that names the source."""


def check_invariant(condition: Any, message: str) -> None:
    """Raise `CorruptModelError` unless every element of `condition` is true."""
    if not np.all(condition):
        raise CorruptModelError(message)


def check_model(model: Model) -> None:
    """Raise `CorruptModelError` unless `model` is safe for every consumer."""
    columns = model.schema.columns
    name_count = len({column.name for column in columns})
    check_invariant(0 < name_count == len(columns) <= MAX_COLUMNS, "invalid column names")
    for column in columns:
        _check_column(column)
    _check_derived_features(model.schema)
    _check_target(model.target)
    check_invariant(model.missing in MISSING_STRATEGIES, "invalid missing-value strategy")
    check_invariant(0 < model.decision_threshold < 1, "invalid decision threshold")
    _check_link(model)
    output_count = 1 if model.has_label_leaves else model.target.output_count
    check_invariant(model.base.dtype == np.float64, "invalid base score type")
    check_invariant(model.base.shape == (output_count,), "invalid base score shape")
    _check_layout(model.trees, output_count)
    _check_values(model)
    _check_children(model.trees)
    _check_splits(model.trees, np.array(model.schema.category_counts, np.int64))
    _check_offset(model)
    _check_derived_inputs(model)
    _check_words(model)
    _check_calibration(model)
    _check_ordering_task(model)
    _check_terms(model)
    if model.evaluation:
        _check_evaluation(model.evaluation)
    for name in model.extras.keys() & {"impurity", "n_rows"}:
        array = model.extras[name]
        is_per_node = array.shape == model.trees.feature.shape
        check_invariant(is_per_node and array.dtype.kind in "fiu", f"invalid {name}")
        check_invariant(np.isfinite(array), f"invalid {name}")


def _check_derived_features(schema: Schema) -> None:
    message = "invalid derived feature"
    check_invariant(len(schema.derived) <= MAX_COLUMNS, message)
    for derived in schema.derived:
        inputs, combinations = derived.inputs, derived.combinations
        check_invariant(accepts_input_count(derived.operation, len(inputs)), message)
        check_invariant(set(inputs) <= schema.column_indices.keys(), message)
        check_invariant(schema.offset_column not in inputs, message)
        check_invariant(derived.operation is Operation.CROSS or not combinations, message)
        check_invariant(set(map(len, combinations)) <= {len(inputs)}, message)
        check_invariant(len(set(combinations)) == len(combinations), message)
    for feature in schema.features[schema.source_feature_count :]:
        # The text of two combinations may be equal.
        _check_column(replace(feature.column, levels=tuple(range(len(feature.levels)))))


def _check_derived_inputs(model: Model) -> None:
    """Check the input kinds of the used derived features. Other inputs may have been redacted."""
    for feature in map(model.schema.features.__getitem__, model.used_features):
        if feature.derived:
            columns = [model.schema.columns[source] for source in feature.sources]
            is_valid = accepts_inputs(feature.derived.operation, columns)
            check_invariant(is_valid, f"invalid inputs of the derived feature {feature.name!r}")


def _check_words(model: Model) -> None:
    """Check that each split on a text tests one folded word, which exports compile as it is."""
    for feature in map(model.schema.features.__getitem__, model.used_features):
        if feature.column.kind is Kind.TEXT:
            is_word = isinstance(feature.option, str) and split_words(feature.option) == [
                feature.option
            ]
            check_invariant(is_word, f"invalid word in column {feature.column.name!r}")


def _check_target(target: Target) -> None:
    _check_labels(target.classes, "invalid classes")
    check_invariant(bool(target.classes) == (target.task is Task.CLASSIFICATION), "invalid task")
    names, quantiles = target.output_names, np.array(target.quantiles)
    check_invariant(
        bool(target.classes or names) or target.output_count == 1, "invalid output count"
    )
    check_invariant(len(set(names)) == len(names) != 1, "invalid output names")
    check_invariant(not names or len(target.classes) in (0, 2), "invalid classes")
    if len(quantiles):
        check_invariant(len(quantiles) == len(names) and not target.classes, "invalid quantiles")
        check_invariant(np.diff([0, *quantiles, 1]) > 0, "invalid quantiles")


def _check_ordering_task(model: Model) -> None:
    """Check what is particular to ranking and survival models."""
    task = model.target.task
    if task in (Task.RANKING, Task.SURVIVAL):
        check_invariant(model.link is Link.IDENTITY, "invalid link")
        check_invariant(not model.target.is_multi_output, "invalid output count")
    if (knots := model.extras.get(BASELINE_KEY)) is not None:
        check_invariant(task is Task.SURVIVAL and is_valid_baseline(knots), "invalid baseline")


def _check_terms(model: Model) -> None:
    """Check what is particular to additive models. `read_terms` checks each tree's features."""
    if is_additive(model):
        check_invariant(model.trees.width == len(model.base), "a term lacks an output")
    if (deviations := model.extras.get(DEVIATIONS_KEY)) is not None:
        message = "invalid standard errors"
        check_invariant(deviations.dtype == np.float64, message)
        check_invariant(deviations.shape == model.trees.value.shape, message)
        check_invariant(np.isfinite(deviations) & (deviations >= 0), message)
    if (correlations := model.extras.get(CORRELATIONS_KEY)) is not None:
        message = "invalid term correlations"
        check_invariant(correlations.dtype == np.int32 and correlations.ndim == 2, message)
        check_invariant(correlations.shape[1] == len(correlations) + 1, message)


def _check_link(model: Model) -> None:
    class_count = len(model.target.classes)
    if model.has_label_leaves:
        check_invariant(class_count > 0, "the label link needs classes")
        check_invariant(not model.target.is_multi_output, "the label link needs one output")
    elif class_count != 1:
        nonlinear_link = {0: Link.EXP, 2: Link.LOGISTIC}.get(class_count, Link.SOFTMAX)
        check_invariant(model.link in (Link.IDENTITY, nonlinear_link), "invalid link")


def _check_offset(model: Model) -> None:
    schema = model.schema
    check_invariant(np.isfinite(schema.offset_mean), "invalid offset mean")
    if schema.offset_column is None:
        return
    message = "invalid offset column"
    kinds = {column.name: column.kind for column in schema.columns}
    check_invariant(kinds.get(schema.offset_column) in OFFSET_KINDS, message)
    check_invariant(model.trees.feature != schema.offset_feature, message)
    check_invariant(model.target.output_count == 1, message)
    check_invariant(not model.target.classes or model.link is Link.LOGISTIC, message)


def _check_values(model: Model) -> None:
    trees = model.trees
    class_count = len(model.target.classes)
    check_invariant(is_within_range(model.base, trees), "a score or a weight is out of range")
    if model.has_label_leaves:
        check_invariant(trees.n_trees == 1 and model.base[0] == 0, "the label link needs one tree")
        check_invariant((trees.value >= 0) & (trees.value < class_count), "invalid class index")
    elif model.link is Link.IDENTITY and class_count > 1:
        for values in (model.base, trees.value * trees.n_trees):
            is_valid = (values > -PROBABILITY_TOLERANCE) & (values < 1 + PROBABILITY_TOLERANCE)
            check_invariant(is_valid, "a probability is out of range")


def _check_calibration(model: Model) -> None:
    if (calibration := read_calibration(model.extras)) is None:
        return
    message = "invalid calibration"
    for name in ARRAY_NAMES:
        array = getattr(calibration, name)
        dtype = {"checksum": np.int64, "strata": np.uint8}.get(name, np.float64)
        check_invariant(array.ndim == 1 and array.dtype == dtype, message)
        check_invariant(name == "bounds" or np.isfinite(array), message)
    sizes = map(
        len, (calibration.checksum, calibration.bounds, calibration.scale, calibration.strata)
    )
    check_invariant(tuple(sizes) == (1, 2, 2, len(calibration.scores)), message)
    for values in (calibration.scores, calibration.edges, calibration.bounds):
        check_invariant(values[:-1] <= values[1:], message)
    check_invariant(calibration.scale[1] > 0 and len(calibration.edges) < 256, message)
    if (trees := calibration.noise_trees) is not None:
        _check_layout(trees, 1)
        _check_children(trees)
        _check_splits(trees, np.array(model.schema.category_counts, np.int64))
        check_invariant(is_within_range(calibration.scale, trees), message)
        check_invariant(replace(model, trees=trees).used_columns <= model.used_columns, message)


def _check_evaluation(evaluation: Evaluation) -> None:
    message = "invalid evaluation"
    scores = [evaluation.score, evaluation.baseline, *evaluation.interval]
    check_invariant(evaluation.metric in METRICS and 0 <= evaluation.n_rows <= MAX_COUNT, message)
    check_invariant(np.isfinite(scores), message)


def _check_labels(labels: tuple[Label, ...], message: str) -> None:
    numeric_labels = np.array([label for label in labels if not isinstance(label, str)], float)
    check_invariant(len(set(labels)) == len(labels), message)
    check_invariant(~np.isnan(numeric_labels), message)


def _check_column(column: Column) -> None:
    message = f"invalid metadata for column {column.name!r}"
    level_count = len(column.levels)
    has_levels = column.kind in KINDS_WITH_LEVELS or column.has_words
    check_invariant((level_count > 0) == has_levels, message)
    check_invariant(level_count <= MAX_CATEGORIES, message)
    check_invariant(column.kind is not Kind.BINARY or level_count == 2, message)
    _check_labels(column.levels, message)
    check_invariant(len({isinstance(level, str) for level in column.levels}) <= 1, message)

    bounds = (0, 0) if column.low is None and column.high is None else (column.low, column.high)
    values = np.array([*bounds, column.resolution, *column.representative_values], float)
    check_invariant(np.isfinite(values), message)
    check_invariant(values[0] <= values[1] and column.resolution >= 0, message)
    check_invariant(np.isfinite(column.missing_codes), message)

    counts = (*column.counts, column.missing_count)
    check_invariant(all(0 <= count <= MAX_COUNT for count in counts), message)
    valid_lengths = (0, level_count) if level_count else (len(column.representative_values),)
    check_invariant(len(column.counts) in valid_lengths, message)
    step_count = level_count if column.kind is Kind.ORDINAL else 1
    check_invariant(0 <= column.off_scale_count < step_count, message)
    check_invariant(not column.ranking or column.kind in (Kind.NUMBER, Kind.INTEGER), message)


def _check_layout(trees: Trees, output_count: int) -> None:
    """Check each array's dtype and shape, and the offsets that delimit the trees."""
    for name, array in trees._asdict().items():
        has_valid_shape = array.ndim > 0 and array.shape[1:] == ((2,) if name == "sets" else ())
        check_invariant(array.dtype == DTYPES[name] and has_valid_shape, f"invalid type of {name}")
    node_count = len(trees.feature)
    starts = trees.node_start
    lengths = {len(getattr(trees, name)) for name in NODE_FIELDS}
    check_invariant(lengths == {node_count}, "node arrays differ in length")
    check_invariant(
        len(starts) - 1 == len(trees.width) == trees.n_trees, "tree arrays differ in length"
    )
    check_invariant(starts[0] == 0 and starts[-1] == node_count, "invalid node offsets")
    check_invariant(starts[1:] > starts[:-1], "a tree has no nodes")
    output_stop = trees.output.astype(np.int64) + trees.width
    check_invariant(
        (trees.output >= 0) & (trees.width > 0) & (output_stop <= output_count),
        "an output index is out of range",
    )
    value_start = np.concatenate(([0], np.cumsum(np.diff(starts) * trees.width)))
    check_invariant(np.array_equal(trees.value_start, value_start), "invalid value offsets")
    check_invariant(len(trees.value) == value_start[-1], "invalid value count")
    check_invariant(trees.weight >= 0, "a weight is negative or NaN")


def _check_children(trees: Trees) -> None:
    """Check that children follow their parent in its tree, and that no node has two parents."""
    check_invariant(trees.left[trees.feature == LEAF] == 0, "a leaf has children")
    parents = np.flatnonzero(trees.feature != LEAF)
    tree_indices = np.searchsorted(trees.node_start, parents, side="right") - 1
    left = trees.node_start[tree_indices] + trees.left[parents]
    check_invariant(
        (left > parents) & (left + 1 < trees.node_start[tree_indices + 1]),
        "a child index is out of range",
    )
    references = np.concatenate((trees.node_start[:-1], left, left + 1))
    reference_counts = np.bincount(references, minlength=len(trees.feature))
    check_invariant(reference_counts == 1, "the nodes do not form trees")


def _check_splits(trees: Trees, category_counts: np.ndarray) -> None:
    """Check every split. `category_counts` has one entry per feature, 0 if it is numeric."""
    is_leaf = trees.feature == LEAF
    check_invariant(
        (trees.feature >= LEAF) & (trees.feature < len(category_counts)),
        "a feature index is out of range",
    )
    check_invariant(trees.split_type <= MISSING_SPLIT, "invalid split type")
    check_invariant(trees.missing_go_left.view(np.uint8) <= 1, "invalid missing-value direction")
    check_invariant(trees.split_type[is_leaf] == 0, "a leaf has a split")
    check_invariant(
        trees.missing_go_left[trees.split_type == MISSING_SPLIT], "a split sends no value left"
    )
    check_invariant(np.isfinite(trees.threshold), "a threshold is not finite")
    numeric_features = trees.feature[(trees.split_type == THRESHOLD_SPLIT) & ~is_leaf]
    check_invariant(category_counts[numeric_features] == 0, "a threshold on a categorical feature")
    _check_category_sets(trees, category_counts)


def _check_category_sets(trees: Trees, category_counts: np.ndarray) -> None:
    member_count = len(trees.members)
    start, stop = trees.sets.T
    check_invariant((start >= 0) & (start <= stop) & (stop <= member_count), "invalid set offsets")
    check_invariant(
        (trees.members >= 0) & (trees.members < MAX_CATEGORIES), "invalid category index"
    )
    # Sets with the same start are prefixes of one segment, and segments may not overlap.
    segment_starts, segment_indices = np.unique(start, return_inverse=True)
    segment_stops = np.append(segment_starts[1:], member_count)
    check_invariant(stop <= segment_stops[segment_indices], "category sets overlap")
    # An increasing offset per segment restarts the running maximum at each segment.
    offsets = (
        np.searchsorted(segment_starts, np.arange(member_count), side="right") * MAX_CATEGORIES
    )
    prefix_maxima = np.append(np.maximum.accumulate(trees.members + offsets) - offsets, 0)
    set_maxima = np.where(stop > start, prefix_maxima[stop - 1], 0)

    is_categorical = trees.split_type == CATEGORICAL_SPLIT
    set_indices = trees.threshold[is_categorical]
    check_invariant((set_indices >= 0) & (set_indices < len(start)), "invalid set index")
    check_invariant(
        set_maxima[set_indices.astype(np.int64)] < category_counts[trees.feature[is_categorical]],
        "invalid category index",
    )
