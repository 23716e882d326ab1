"""Reader for CatBoost's JSON model format: numeric and one-hot splits."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import catboost
import numpy as np

from askwood.data.frames import make_default_names
from askwood.data.schema import Label
from askwood.interop.importers.source_model import (
    LevelsByColumn,
    SourceModel,
    SourceTree,
    decode_levels,
    make_import_error,
    widen_float32_threshold,
)
from askwood.model.model import Link

_REGRESSION_LOSSES = ("RMSE", "MAE", "MAPE", "Quantile", "Expectile", "Huber", "Lq", "LogCosh")
_RANKING_LOSSES = (
    *("YetiRank", "YetiRankPairwise", "PairLogit", "PairLogitPairwise", "LambdaMart"),
    *("QueryRMSE", "QuerySoftMax", "StochasticRank", "StochasticFilter"),
)
LINKS = {
    **dict.fromkeys((*_REGRESSION_LOSSES, *_RANKING_LOSSES), Link.IDENTITY),
    **dict.fromkeys(("Poisson", "Tweedie"), Link.EXP),
    **dict.fromkeys(("Logloss", "CrossEntropy"), Link.LOGISTIC),
    "MultiClass": Link.SOFTMAX,
}
PREDICTION_TYPES = {Link.IDENTITY: "RawFormulaVal", Link.EXP: "Exponent"}
# CatBoost rejects a missing category, and askwood routes one like an unseen category.
UNSEEN_LEVEL = "askwood: an unseen category"

type Document = dict[str, Any]


def read_model(estimator: Any, data: Any) -> SourceModel:
    _check_supported(estimator, data)
    loss = estimator.get_all_params().get("loss_function", "unknown").partition(":")[0]
    if (link := LINKS.get(loss)) is None:
        raise make_import_error(f"CatBoost's loss {loss}")
    names = estimator.feature_names_
    has_names = names != [str(index) for index in range(len(names))]
    categories = {
        column: [] if data is None else _read_levels(data, column, names[column], has_names)
        for column in estimator.get_cat_feature_indices()
    }
    document = _export_document(estimator, categories)
    splits = _SplitReader(
        document["features_info"],
        categories,
        names if has_names else make_default_names(len(names)),
    )
    scale, bias = document["scale_and_bias"]
    roots = document.get("trees") or map(_nest_oblivious_tree, document["oblivious_trees"])
    is_classifier = link not in PREDICTION_TYPES
    return SourceModel(
        trees=[_read_tree(root, splits, scale, len(bias)) for root in roots],
        base=np.array(bias, np.float64),
        link=link,
        column_count=len(names),
        column_names=names if has_names else None,
        predict=partial(_predict_with_source, estimator, link, categories),
        classes=(np.asarray(estimator.classes_).tolist() or range(2)) if is_classifier else (),
        categories=categories,
        decision_threshold=_get_decision_threshold(estimator, link),
    )


def _check_supported(estimator: Any, data: Any) -> None:
    class_name = type(estimator).__name__
    if not isinstance(estimator, catboost.CatBoost):
        raise make_import_error(f"CatBoost's {class_name}", "Pass a fitted model.")
    if not estimator.is_fitted():
        raise make_import_error(f"a {class_name} that is not fitted", "Call fit first.")
    if estimator.get_text_feature_indices() or estimator.get_embedding_feature_indices():
        raise make_import_error("CatBoost's text_features or embedding_features")
    if isinstance(data, catboost.Pool):
        raise make_import_error("CatBoost's Pool as `data`", "Pass its frame or array.")


def _get_decision_threshold(estimator: Any, link: Link) -> float:
    metadata = dict(estimator.get_metadata()) if link is Link.LOGISTIC else {}
    return float(metadata.get("binclass_probability_threshold", 0.5))


def _read_levels(data: Any, column: int, name: str, has_names: bool) -> list[Label]:
    """Return the distinct values of a categorical column of the training table."""
    try:
        if hasattr(data, "columns"):
            values = data[name if has_names else data.columns[column]].to_list()
        else:
            values = data[name] if isinstance(data, Mapping) else [row[column] for row in data]
    except Exception as error:  # each frame library has its own exception classes
        raise make_import_error(f"this model, as `data` lacks its column {name!r}") from error
    distinct = {x.item() if isinstance(x, np.generic) else x for x in set(values)}
    return sorted(
        (x for x in distinct if isinstance(x, str | int)), key=lambda x: (str(type(x)), x)
    )


def _make_pool(estimator: Any, categories: LevelsByColumn, X: np.ndarray) -> catboost.Pool:
    rows = decode_levels(X, categories, object) if categories else X
    for column, levels in categories.items():
        rows[np.isnan(X[:, column]) | (not levels), column] = UNSEEN_LEVEL
    return catboost.Pool(
        rows, cat_features=list(categories), feature_names=estimator.feature_names_, thread_count=1
    )


def _predict_with_source(
    estimator: Any, link: Link, categories: LevelsByColumn, X: np.ndarray
) -> np.ndarray:
    X = X.copy()
    X[:, [column for column, levels in categories.items() if not levels]] = np.nan
    pool = _make_pool(estimator, categories, X)
    prediction_type = PREDICTION_TYPES.get(link, "Probability")
    return catboost.CatBoost.predict(estimator, pool, prediction_type, thread_count=1)


def _export_document(estimator: Any, categories: LevelsByColumn) -> Document:
    """A model stores hashes of categories. Given a pool, its JSON also lists the pool's values."""
    X = np.full((max([1, *map(len, categories.values())]), len(estimator.feature_names_)), np.nan)
    for column, levels in categories.items():
        X[: len(levels), column] = np.arange(len(levels))
    with tempfile.TemporaryDirectory(prefix="askwood-") as directory:
        path = Path(directory, "model.json")
        estimator.save_model(str(path), format="json", pool=_make_pool(estimator, categories, X))
        return json.loads(path.read_bytes())


class _SplitReader:
    """Resolves a split's feature index and category hash to a column and its level indices."""

    def __init__(self, features: Document, categories: LevelsByColumn, names: Sequence[str]):
        if features.get("ctrs"):
            raise make_import_error(
                "CatBoost's splits on target statistics (CTRs) of categories",
                "Fit with one_hot_max_size at least the number of categories in any column.",
            )
        self._float_features = features.get("float_features", [])
        self._categorical_features = features.get("categorical_features", [])
        self._names = names
        hashes = {x["value"]: x["hash"] for x in features.get("cat_features_hash") or []}
        self._codes = {
            (column, hashes.get(level if isinstance(level, str) else str(int(level)))): code
            for column, levels in categories.items()
            for code, level in enumerate(levels)
        }

    def read_numeric(self, split: Document) -> tuple[int, bool]:
        """Return the column, and whether a missing value fails the test `x > border`."""
        feature = self._float_features[split["float_feature_index"]]
        return feature["flat_feature_index"], feature["nan_value_treatment"] != "AsTrue"

    def read_one_hot(self, split: Document) -> tuple[int, int]:
        """Return the column, and the index of the level that passes the test."""
        if split["split_type"] != "OneHotFeature":
            raise make_import_error(f"CatBoost's split type {split['split_type']}")
        column = self._categorical_features[split["cat_feature_index"]]["flat_feature_index"]
        if (code := self._codes.get((column, split["value"] % 2**32))) is None:
            raise make_import_error(
                f"the categories of {self._names[column]!r}, which CatBoost stores as hashes",
                "Pass the whole table that it was fitted on as `data`.",
            )
        return column, code


def _nest_oblivious_tree(tree: Document) -> Document:
    """Convert to the format of other trees. Bit d of a leaf's index is the result of split d."""
    weights = tree["leaf_weights"]
    values = np.reshape(tree["leaf_values"], (len(weights), -1))
    nodes = [{"value": x, "weight": weight} for x, weight in zip(values, weights, strict=True)]
    for split in reversed(tree["splits"] or []):
        half = len(nodes) // 2
        pairs = zip(nodes[:half], nodes[half:], strict=True)
        nodes = [{"split": split, "left": left, "right": right} for left, right in pairs]
    return nodes[0]


def _read_tree(root: Document, splits: _SplitReader, scale: float, width: int) -> SourceTree:
    nodes = [root]
    for node in nodes:  # breadth first: the list grows during the loop
        if "split" in node:
            node["left_index"] = len(nodes)
            is_numeric = node["split"]["split_type"] == "FloatFeature"
            # CatBoost sends a one-hot split's level right, so swap the children.
            nodes += [node["left"], node["right"]][:: 1 if is_numeric else -1]
    left = np.array([node.get("left_index", -1) for node in nodes])
    feature = np.zeros(len(nodes), np.int64)
    border = np.zeros(len(nodes), np.float32)
    missing_left = np.zeros(len(nodes), bool)
    weight = np.zeros(len(nodes))
    value = np.zeros((len(nodes), width))
    sets = {}
    for index, node in reversed(list(enumerate(nodes))):
        if (split := node.get("split")) is None:
            value[index] = node["value"]
            weight[index] = node["weight"]
            continue
        weight[index] = weight[left[index]] + weight[left[index] + 1]
        if split["split_type"] == "FloatFeature":
            feature[index], missing_left[index] = splits.read_numeric(split)
            border[index] = split["border"]
        else:
            feature[index], code = splits.read_one_hot(split)
            sets[index] = np.array([code])
    threshold = widen_float32_threshold(border)
    return SourceTree(
        left, left + 1, feature, threshold, missing_left, weight, value * scale, sets=sets
    )
