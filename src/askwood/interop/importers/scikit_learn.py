"""Reader for scikit-learn's fitted trees, forests and gradient boosters."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import ensemble, tree
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.utils import get_tags

from askwood.interop.importers.source_model import (
    LevelsByColumn,
    SourceModel,
    SourceTree,
    decode_levels,
    make_import_error,
    unpack_bitset,
    widen_float32_threshold,
)
from askwood.model.model import Link

TREES = (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor)
FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
BOOSTERS = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)
HISTOGRAM_BOOSTERS = (
    ensemble.HistGradientBoostingClassifier,
    ensemble.HistGradientBoostingRegressor,
)
# Each link class, with the factor by which its raw scores are scaled.
LINKS = {
    "IdentityLink": (Link.IDENTITY, 1.0),
    "LogLink": (Link.EXP, 1.0),
    "LogitLink": (Link.LOGISTIC, 1.0),
    "HalfLogitLink": (Link.LOGISTIC, 2.0),
    "MultinomialLogit": (Link.SOFTMAX, 1.0),
}
VOTE_BITS = 41
BITSET_SPLIT, HASH_SPLIT = 1, 2  # values of a node's `split_kind`


def read_model(estimator: Any, data: Any) -> SourceModel:
    _check_supported(estimator)
    names = getattr(estimator, "feature_names_in_", None)
    categories = _get_categories(estimator)
    source = SourceModel(
        trees=[],
        base=np.zeros(1),
        link=Link.IDENTITY,
        column_count=estimator.n_features_in_,
        column_names=None if names is None else names.tolist(),
        predict=partial(_predict_with_source, estimator, categories),
        classes=np.asarray(getattr(estimator, "classes_", ())).tolist(),
        categories=categories,
        accepts_missing=get_tags(estimator).input_tags.allow_nan,
    )
    if isinstance(estimator, BOOSTERS):
        return _read_booster(estimator, source)
    if isinstance(estimator, HISTOGRAM_BOOSTERS):
        return _read_histogram_booster(estimator, source)
    members = estimator.estimators_ if isinstance(estimator, FORESTS) else [estimator]
    width = len(source.classes) if len(source.classes) > 2 else 1
    scale = _get_vote_weight(len(members)) if source.classes else 1 / len(members)
    return replace(
        source,
        trees=[_read_tree(member.tree_, categories, scale, width) for member in members],
        base=np.zeros(width),
        learner="forest" if len(members) > 1 else "tree",
    )


def _check_supported(estimator: Any) -> None:
    class_name = type(estimator).__name__
    if not isinstance(estimator, (*TREES, *FORESTS, *BOOSTERS, *HISTOGRAM_BOOSTERS)):
        hint = "It takes decision trees, their forests and gradient boosters."
        if hasattr(estimator, "steps"):
            hint = (
                "Pass its last step, pipeline[-1], which takes rows as the others transform them."
            )
        raise make_import_error(f"scikit-learn's {class_name}", hint)
    if not hasattr(estimator, "n_features_in_"):
        raise make_import_error(f"a {class_name} that is not fitted", "Call fit first.")
    if getattr(estimator, "n_outputs_", 1) > 1:
        raise make_import_error("a model with several targets", "Fit one model for each.")


def _get_categories(estimator: Any) -> LevelsByColumn:
    if getattr(estimator, "is_categorical_", None) is None:
        return {}
    step = "encoder" if isinstance(estimator, HISTOGRAM_BOOSTERS) else "categorical"
    encoder = estimator._preprocessor.named_transformers_[step]
    columns = np.flatnonzero(estimator.is_categorical_).tolist()
    return {
        column: [level for level in levels.tolist() if level == level]
        for column, levels in zip(columns, encoder.categories_, strict=True)
    }


def _predict_with_source(estimator: Any, categories: LevelsByColumn, X: np.ndarray) -> np.ndarray:
    rows = decode_levels(X, categories, object if categories else float)
    return getattr(estimator, "predict_proba", estimator.predict)(rows)


def _get_vote_weight(tree_count: int) -> float:
    """Return 1 / `tree_count`, truncated so that votes add up exactly and ties are preserved."""
    fraction, exponent = math.frexp(1 / tree_count)
    return math.ldexp(math.floor(math.ldexp(fraction, VOTE_BITS)), exponent - VOTE_BITS)


def _read_tree(
    nodes: Any, categories: LevelsByColumn, scale: float, width: int = 1, output: int = 0
) -> SourceTree:
    sets = {}
    if categories:
        records = nodes.__getstate__()["nodes"]
        is_categorical = np.isin(records["split_kind"], (BITSET_SPLIT, HASH_SPLIT))
        for node in np.flatnonzero(is_categorical & (nodes.children_left >= 0)).tolist():
            sets[node] = _get_left_levels(records[node], len(categories[nodes.feature[node]]))
    return SourceTree(
        nodes.children_left,
        nodes.children_right,
        nodes.feature,
        widen_float32_threshold(nodes.threshold),
        nodes.missing_go_to_left,
        nodes.weighted_n_node_samples,
        nodes.value[:, 0, -width:] * scale,
        output,
        sets,
    )


def _get_left_levels(record: np.void, level_count: int) -> np.ndarray:
    """A random split stores a seed, and sends left the levels whose lowbias32 hash is odd."""
    if record["split_kind"] == BITSET_SPLIT:
        members = unpack_bitset(record["left_cat_bitset"])
        return members[members < level_count]
    hashes = np.arange(level_count, dtype=np.uint32) ^ record["left_cat_bitset"][0]
    for shift, multiplier in ((16, 0x7FEB352D), (15, 0x846CA68B), (16, 1)):
        hashes = (hashes ^ (hashes >> shift)) * np.uint32(multiplier)
    return np.flatnonzero(hashes & 1)


def _get_link(estimator: Any) -> tuple[Link, float]:
    if (name := type(estimator._loss.link).__name__) not in LINKS:
        raise make_import_error(f"a loss with the link {name}")
    return LINKS[name]


def _read_booster(estimator: Any, source: SourceModel) -> SourceModel:
    if not isinstance(estimator.init_, str | DummyClassifier | DummyRegressor):
        raise make_import_error(f"a booster that starts from a {type(estimator.init_).__name__}")
    link, scale = _get_link(estimator)
    trees = [
        _read_tree(member.tree_, source.categories, scale * estimator.learning_rate, output=output)
        for (_, output), member in np.ndenumerate(estimator.estimators_)
    ]
    base = estimator._raw_predict_init(np.zeros((1, source.column_count), np.float32))[0]
    return replace(source, trees=trees, base=scale * base, link=link)


def _read_histogram_booster(estimator: Any, source: SourceModel) -> SourceModel:
    # Its preprocessor moves the categorical columns to the front.
    is_numeric = ~np.isin(range(source.column_count), list(source.categories))
    columns = np.argsort(is_numeric, kind="stable")
    link, scale = _get_link(estimator)

    def read_predictor(predictor: Any, output: int) -> SourceTree:
        nodes = predictor.nodes
        set_nodes = np.flatnonzero((nodes["is_categorical"] == 1) & (nodes["is_leaf"] == 0))
        bitsets = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][set_nodes]]
        return SourceTree(
            np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64)),
            nodes["right"].astype(np.int64),
            columns[nodes["feature_idx"]],
            nodes["num_threshold"],
            nodes["missing_go_to_left"],
            nodes["count"],
            nodes["value"][:, None] * scale,
            output,
            dict(zip(set_nodes.tolist(), map(unpack_bitset, bitsets), strict=True)),
        )

    trees = [
        read_predictor(predictor, output)
        for iteration in estimator._predictors
        for output, predictor in enumerate(iteration)
    ]
    base = scale * estimator._baseline_prediction[0].astype(np.float64)
    return replace(source, trees=trees, base=base, link=link)
