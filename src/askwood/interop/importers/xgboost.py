"""Reader for XGBoost's JSON model format."""

import importlib.util
import itertools
import json
from functools import partial
from typing import Any

import numpy as np
import xgboost

from askwood.data.schema import Label
from askwood.interop.importers.source_model import (
    LevelsByColumn,
    SourceModel,
    SourceTree,
    get_declared_categories,
    make_import_error,
    make_pandas_frame,
    widen_float32_threshold,
)
from askwood.model.model import Link

_IDENTITY_LOSSES = ("squared", "squaredlog", "pseudohuber", "absolute", "quantile", "expectile")
LINKS = {
    **{f"reg:{loss}error": Link.IDENTITY for loss in _IDENTITY_LOSSES},
    **dict.fromkeys(("rank:ndcg", "rank:map", "rank:pairwise"), Link.IDENTITY),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie"), Link.EXP),
    **dict.fromkeys(("multi:softprob", "multi:softmax"), Link.SOFTMAX),
    **dict.fromkeys(("binary:logistic", "reg:logistic"), Link.LOGISTIC),
}
# The dtype of integer categories, by the `type` of their encoding.
CATEGORY_DTYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), start=9))


def read_model(estimator: Any, data: Any) -> SourceModel:
    if hasattr(data, "toarray"):
        raise make_import_error(
            "a sparse table, whose gaps XGBoost reads as missing values",
            "Make it dense with NaN in the gaps, not zero, here and whenever you predict.",
        )
    booster = _get_booster(estimator)
    learner = json.loads(booster.save_raw("json"))["learner"]
    gradient_booster = learner["gradient_booster"]
    parameters = learner["learner_model_param"]
    if gradient_booster["name"] == "gblinear":
        raise make_import_error("XGBoost's gblinear, which has no trees")
    if (link := LINKS.get(objective := learner["objective"]["name"])) is None:
        raise make_import_error(f"XGBoost's objective {objective}")
    if int(parameters["num_target"]) > 1:
        raise make_import_error("a model with several targets", "Fit one model for each.")
    model = gradient_booster.get("gbtree", gradient_booster)["model"]
    output_count = max(int(parameters["num_class"]), 1)
    base = np.full(output_count, _parse_float32(json.loads(parameters["base_score"])))
    if link in (Link.LOGISTIC, Link.EXP):
        with np.errstate(divide="ignore"):
            base = np.log(base / (1 - base) if link is Link.LOGISTIC else base)
    names = learner["feature_names"]
    declared = get_declared_categories(data)
    categories = {
        column: _read_levels(model, column, declared.get(names[column], []) if names else [])
        for column, feature_type in enumerate(learner["feature_types"])
        if feature_type == "c"
    }
    # After early stopping, an estimator predicts with the best rounds and a Booster with all.
    best_iteration = None if estimator is booster else booster.attr("best_iteration")
    tree_count = model["iteration_indptr"][int(best_iteration) + 1 if best_iteration else -1]
    # Dropout weights are in the tree model from version 3.4, and beside it before.
    scales = model.get("weight_drop") or gradient_booster.get("weight_drop") or itertools.repeat(1)
    trees = [
        _read_tree(nodes, output, scale, categories)
        for nodes, output, scale in zip(
            model["trees"][:tree_count], model["tree_info"], scales, strict=False
        )
    ]
    return SourceModel(
        trees=trees,
        base=base,
        link=link,
        column_count=int(parameters["num_feature"]),
        column_names=names or None,
        predict=partial(_predict_with_source, estimator, objective, model.get("cats"), categories),
        classes=range({Link.LOGISTIC: 2, Link.SOFTMAX: output_count}.get(link, 0)),
        categories=categories,
        has_midpoint_thresholds=False,
        accepts_sparse=False,
        sum_dtype=np.float32,
    )


def _get_booster(estimator: Any) -> xgboost.Booster:
    class_name = type(estimator).__name__
    if isinstance(estimator, xgboost.Booster):
        return estimator
    if not hasattr(estimator, "get_booster"):
        raise make_import_error(f"XGBoost's {class_name}", "Pass a fitted model.")
    if not estimator.__sklearn_is_fitted__():
        raise make_import_error(f"an {class_name} that is not fitted", "Call fit first.")
    if estimator.missing is not None and not np.isnan(estimator.missing):
        hint = "Use NaN for missing values."
        raise make_import_error(f"a model with missing={estimator.missing}", hint)
    return estimator.get_booster()


def _predict_with_source(
    estimator: Any, objective: str, encoder: Any, categories: LevelsByColumn, X: np.ndarray
) -> np.ndarray:
    booster = _get_booster(estimator)
    rows: Any = X  # XGBoost reads category codes from an array, and matches a frame's by name
    if categories and importlib.util.find_spec("pandas"):
        typed_categories = {
            column: np.array(levels, CATEGORY_DTYPES.get(encoder["enc"][column].get("type"), "O"))
            for column, levels in categories.items()
        }
        rows = make_pandas_frame(X, booster.feature_names, typed_categories)
    round_count = 0 if estimator is booster else getattr(estimator, "best_iteration", -1) + 1
    predict = partial(
        booster.inplace_predict, rows, iteration_range=(0, round_count), validate_features=False
    )
    if objective != "multi:softmax":
        return predict()
    from scipy.special import softmax

    return softmax(predict(predict_type="margin"), axis=1)  # this objective predicts only labels


def _parse_float32(numbers: Any) -> np.ndarray:
    """The JSON holds the shortest decimal that identifies each float32."""
    return np.array(numbers, np.float32).astype(np.float64)


def _read_levels(model: dict[str, Any], column: int, declared_levels: list[Label]) -> list[Label]:
    """Return a categorical column's levels. `declared_levels` are those of the user's frame."""
    if not (encodings := model.get("cats", {}).get("enc")):
        raise make_import_error(
            "XGBoost's categories when they are bare codes",
            "Fit on a pandas frame with categorical columns, with XGBoost 3.1 or later.",
        )
    encoding = encodings[column]
    if "offsets" not in encoding:
        return encoding["values"]
    key = "utf8_bytes" if "utf8_bytes" in encoding else "values"  # renamed in XGBoost 3.5
    buffer = np.array(encoding[key]).astype(np.uint8).tobytes()
    names = [buffer[start:stop] for start, stop in itertools.pairwise(encoding["offsets"])]
    # Before version 3.4, the offsets of pandas categories count characters, not bytes, so the
    # buffer is truncated and its boundaries are wrong.
    declared_offsets = [0, *itertools.accumulate(len(str(level)) for level in declared_levels)]
    declared_buffer = "".join(map(str, declared_levels)).encode()
    if encoding["offsets"] == declared_offsets and declared_buffer.startswith(buffer):
        return declared_levels
    if buffer.isascii() or tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 4):
        return [name.decode(errors="replace") for name in names]
    raise make_import_error(
        "categories with non-ASCII names from XGBoost before 3.4",
        "Pass the pandas frame that it was fitted on: from_model(model, frame).",
    )


def _read_tree(
    nodes: dict[str, Any], output: int, scale: float, categories: LevelsByColumn
) -> SourceTree:
    left = np.array(nodes["left_children"])
    right = np.array(nodes["right_children"])
    conditions = np.array(nodes["split_conditions"], np.float32)
    value = _parse_float32(conditions)[:, None]
    if (width := int(nodes["tree_param"]["size_leaf_vector"])) > 1:
        if "leaf_weights" not in nodes:
            raise make_import_error("multi_output_tree from XGBoost before 3.2")
        leaf_values = _parse_float32(nodes["leaf_weights"]).reshape(-1, width)
        value = leaf_values[np.where(left < 0, right, 0)]
    feature = np.array(nodes["split_indices"])
    missing_left = np.array(nodes["default_left"], bool)
    sets = {}
    for node, start, size in zip(
        *(nodes[f"categories_{suffix}"] for suffix in ("nodes", "segments", "sizes")), strict=True
    ):
        if left[node] >= 0:  # XGBoost sends a set's members right, so swap the children
            members = np.array(nodes["categories"][start : start + size], np.int64)
            sets[node] = members[members < len(categories[feature[node]])]
            left[node], right[node] = right[node], left[node]
            missing_left[node] = ~missing_left[node]
    # XGBoost tests x < threshold.
    threshold = widen_float32_threshold(np.nextafter(conditions, np.float32(-np.inf)))
    weight = _parse_float32(nodes["sum_hessian"])
    return SourceTree(
        left, right, feature, threshold, missing_left, weight, value * scale, output, sets
    )
