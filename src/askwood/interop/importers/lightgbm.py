"""Reader for LightGBM's text model format."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from askwood.interop.importers.source_model import (
    LevelsByColumn,
    SourceModel,
    SourceTree,
    decode_levels,
    get_declared_categories,
    make_import_error,
    make_pandas_frame,
    unpack_bitset,
    widen_float32_threshold,
)
from askwood.model.model import Link

_IDENTITY_LOSSES = ("regression", "regression_l1", "huber", "fair", "quantile", "mape")
LINKS = {
    **dict.fromkeys((*_IDENTITY_LOSSES, "lambdarank", "rank_xendcg", "custom"), Link.IDENTITY),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), Link.EXP),
    **dict.fromkeys(("binary", "cross_entropy"), Link.LOGISTIC),
    "multiclass": Link.SOFTMAX,
}
ZERO_THRESHOLD = float(np.float32(1e-35))  # LightGBM reads any smaller magnitude as zero
CATEGORICAL_FLAG, DEFAULT_LEFT_FLAG = 1, 2  # in `decision_type`
MISSING_AS_ZERO, ZERO_AS_MISSING = 0, 1  # its next two bits


def read_model(estimator: Any, data: Any) -> SourceModel:
    booster = getattr(estimator, "booster_", estimator)
    if not hasattr(booster, "model_to_string"):
        raise make_import_error(f"this {type(estimator).__name__}", "Pass a fitted model.")
    text, _, parameters = booster.model_to_string().partition("\nend of trees")
    header, *blocks = map(_parse_fields, re.split(r"\nTree=\d+\n", text))
    objective, *options = header.get("objective", "custom").split()
    if objective not in LINKS or "sqrt" in options:
        raise make_import_error(f"LightGBM's objective {header.get('objective', 'custom')}")
    link = LINKS[objective]
    output_count = int(header["num_tree_per_iteration"])
    if output_count > 1 and link is not Link.SOFTMAX:
        raise make_import_error("LightGBM's custom objective for several classes")
    scale = float(options[0].removeprefix("sigmoid:")) if objective == "binary" else 1.0
    if "average_output" in header:
        scale *= output_count / len(blocks)
    # LightGBM replaces spaces in names with underscores. A frame may have either spelling.
    frame_names = {str(name).replace(" ", "_"): str(name) for name in getattr(data, "columns", ())}
    names = [frame_names.get(name, name) for name in booster.feature_name()]
    has_default_names = names == [f"Column_{column}" for column in range(len(names))]

    feature_infos = header["feature_infos"].split(" ")
    observed_codes = {
        column: np.setdiff1d(np.array(info.split(":"), np.int64), [-1]).tolist()
        for column, info in enumerate(feature_infos)
        if info != "none" and not info.startswith("[")
    }
    declared = get_declared_categories(data)
    frame_levels = _assign_pandas_levels(
        booster.pandas_categorical or [],
        [column for column, name in enumerate(names) if name in declared],
        parameters,
        feature_infos,
        observed_codes,
    )
    ordered = {
        column: levels
        for column, levels in frame_levels.items()
        if feature_infos[column].startswith("[")
    }
    bare_codes = {
        column: codes for column, codes in observed_codes.items() if column not in frame_levels
    }
    unordered = {column: levels for column, levels in frame_levels.items() if column not in ordered}
    codes = bare_codes | {column: range(len(levels)) for column, levels in unordered.items()}

    trees = [
        _read_tree(block, index % output_count, scale, codes) for index, block in enumerate(blocks)
    ]
    input_dtype: type = np.float64
    if isinstance(data, np.ndarray) and data.dtype.kind in "iu":  # which LightGBM reads as float32
        trees = [replace(tree, threshold=widen_float32_threshold(tree.threshold)) for tree in trees]
        input_dtype = np.float32
    elif data is None and has_default_names and _has_rounded_integers(trees):
        raise make_import_error(
            "this LightGBM model alone, as it may have rounded large integers to float32",
            "Pass the array that it was fitted on: from_model(model, array).",
        )
    class_count = {Link.LOGISTIC: 2, Link.SOFTMAX: output_count}.get(link, 0)
    return SourceModel(
        trees=trees,
        base=np.zeros(output_count),
        link=link,
        column_count=len(names),
        column_names=None if has_default_names else names,
        predict=partial(_predict_with_source, booster, bare_codes, frame_levels, input_dtype),
        classes=np.asarray(getattr(estimator, "classes_", range(class_count))).tolist(),
        categories=bare_codes | unordered,
        ordered_categories=ordered,
        wordings={
            name: name.replace("_", " ") for name in names if "_" in name and not frame_names
        },
    )


def _has_rounded_integers(trees: list[SourceTree]) -> bool:
    """Whether there are thresholds beyond 2^24, and all are midpoints of float32 values."""
    thresholds = np.abs([threshold for tree in trees for threshold in tree.threshold])
    thresholds = thresholds[(thresholds > 2**24) & (thresholds < 2**64)]
    half_steps = np.spacing(thresholds.astype(np.float32)) / 2
    # LightGBM stores the float64 just above a midpoint.
    offsets = np.abs(thresholds - np.round(thresholds / half_steps) * half_steps)
    return len(thresholds) > 0 and bool((offsets <= np.spacing(thresholds)).all())


def _predict_with_source(
    booster: Any,
    bare_codes: LevelsByColumn,
    frame_levels: LevelsByColumn,
    dtype: type,
    X: np.ndarray,
) -> np.ndarray:
    rows = decode_levels(X, bare_codes, dtype)
    return booster.predict(make_pandas_frame(rows, None, frame_levels) if frame_levels else rows)


def _parse_fields(block: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in block.split("\n"))


def _assign_pandas_levels(
    level_lists: list[list[Any]],
    frame_columns: list[int],
    parameters: str,
    feature_infos: list[str],
    observed_codes: dict[int, list[int]],
) -> LevelsByColumn:
    """Match the levels of the training frame's categoricals to their columns.

    LightGBM stores `level_lists` without column indices. `frame_columns` gives them if the user
    passed the frame. Otherwise they are `categorical_feature`, unless that is ambiguous.
    """
    if not level_lists:
        return {}
    requested = re.search(r"\[categorical_feature: ([\d,]+)\]", parameters)
    columns = frame_columns or sorted(
        map(int, requested[1].split(",")) if requested else observed_codes
    )
    assigned = dict(zip(columns, level_lists, strict=False))
    max_codes = {column: max(observed_codes.get(column, ()), default=0) for column in assigned}
    is_consistent = len(columns) == len(level_lists) and all(
        max_codes[column] < len(levels) for column, levels in assigned.items()
    )
    if not is_consistent or (
        not frame_columns
        and any(
            _may_be_codes(info, levels, max_codes[column])
            for column, levels in assigned.items()
            for info in feature_infos
        )
    ):
        raise make_import_error(
            "this LightGBM model alone, as it does not say which columns were categorical",
            "Pass the pandas frame that it was fitted on: from_model(model, frame).",
        )
    return assigned


def _may_be_codes(feature_info: str, levels: list[Any], max_observed_code: int) -> bool:
    """Whether a numeric feature could be the categorical that `levels` really belongs to.

    A text categorical that is mistaken for a number fails on prediction, so only a range that fits
    as well as the assigned column's counts. A numeric one would not fail, so any valid range does.
    """
    if not (bounds := re.fullmatch(r"\[\d+:(\d+)\]", feature_info)):
        return False
    minimum = max_observed_code if isinstance(levels[0], str) else 0
    return minimum <= int(bounds[1]) < len(levels)


def _read_tree(
    fields: dict[str, str], output: int, scale: float, codes: LevelsByColumn
) -> SourceTree:
    """Leaves are listed apart from internal nodes, and numbered from -1 downwards."""
    if fields.get("is_linear") == "1":
        raise make_import_error("LightGBM's linear trees")

    def parse_array(name: str, dtype: type = np.int64) -> np.ndarray:
        return np.array(fields.get(name, "").split(), dtype)

    feature = parse_array("split_feature")
    decision_type = parse_array("decision_type")
    threshold = parse_array("threshold", np.float64)
    internal_count = len(feature)
    is_categorical = (decision_type & CATEGORICAL_FLAG) > 0
    missing_type = (decision_type >> 2) & 3
    if (missing_type[~is_categorical] == ZERO_AS_MISSING).any():
        raise make_import_error("LightGBM's zero_as_missing", "Use NaN for missing values.")
    bitset_bounds = parse_array("cat_boundaries")
    bitsets = parse_array("cat_threshold")
    sets = {}
    for node in np.flatnonzero(is_categorical).tolist():
        start, stop = bitset_bounds[int(threshold[node]) :][:2]
        left_codes = unpack_bitset(bitsets[start:stop])
        sets[node] = np.flatnonzero(np.isin(codes[feature[node]], left_codes))
    missing_left = ~is_categorical & np.where(
        missing_type == MISSING_AS_ZERO, threshold >= 0, decision_type & DEFAULT_LEFT_FLAG > 0
    )
    zero_bound = np.where(threshold < 0, np.nextafter(-ZERO_THRESHOLD, -1), ZERO_THRESHOLD)
    threshold = np.where(np.abs(threshold) <= ZERO_THRESHOLD, zero_bound, threshold)
    leaf_values = parse_array("leaf_value", np.float64) * scale
    left, right = (
        np.append(np.where(child < 0, internal_count + ~child, child), [-1] * len(leaf_values))
        for child in (parse_array("left_child"), parse_array("right_child"))
    )
    feature, threshold, missing_left = (
        np.pad(array, (0, len(leaf_values))) for array in (feature, threshold, missing_left)
    )
    weight = np.append(parse_array("internal_count"), parse_array("leaf_count"))
    value = np.pad(leaf_values, (internal_count, 0))[:, None]
    return SourceTree(left, right, feature, threshold, missing_left, weight, value, output, sets)
