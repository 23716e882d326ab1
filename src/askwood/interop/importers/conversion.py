"""`from_model`: another library's fitted model as a verified askwood `Model`."""

import importlib
from dataclasses import replace
from typing import Any

import numpy as np

from askwood.data.encoding import encode_features
from askwood.data.frames import make_default_names
from askwood.data.schema import Column, Kind, Schema, Target
from askwood.data.schema_inference import infer_schema
from askwood.data.values import is_missing
from askwood.interop.importers.source_model import SourceModel, convert_trees, make_import_error
from askwood.interop.importers.verification import verify_import
from askwood.model.model import REJECTS_SPARSE_KEY, Link, Model, as_model
from askwood.model.trees import LEAF, THRESHOLD_SPLIT, Trees
from askwood.model.validation import CorruptModelError, check_model

# The reader module of each package. Other packages' estimators also derive from the last's.
READER_MODULES = {
    "xgboost": "xgboost",
    "lightgbm": "lightgbm",
    "catboost": "catboost",
    "sklearn": "scikit_learn",
}


def from_model(peer: Any, data: Any = None, *, target: str = "y") -> Model:
    """Convert a fitted scikit-learn, XGBoost, LightGBM or CatBoost model.

    The result is compared with `peer` on probe rows built from its thresholds and levels.

    Parameters
    ----------
    peer : estimator or Booster
        The fitted model. A parameter search gives its best estimator. A
        `CalibratedClassifierCV` with ``method="sigmoid"`` may hold an askwood estimator.
    data : frame or array, optional
        The training table. It adds column ranges, integer types and value counts, which improve
        pictures and quizzes. A frame also names the columns of a model fitted on an array.
    target : str, default="y"
        The name of the predicted column.

    Returns
    -------
    Model
        A model that routes every row as `peer` does.

    Raises
    ------
    AskwoodError
        If `peer` is unsupported, or any prediction on the probe rows differs.

    Examples
    --------
    >>> import askwood
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> estimator = DecisionTreeClassifier().fit([[1], [2], [3], [4]], ["a", "a", "b", "b"])
    >>> askwood.from_model(estimator).predict([[4]]).tolist()
    ['b']
    """
    estimator = getattr(peer, "best_estimator_", peer)
    if _is_calibrated(estimator):
        from askwood.interop.importers.calibration import convert_calibrated_classifier

        return convert_calibrated_classifier(
            estimator, lambda inner: _convert_inner_estimator(inner, data, target)
        )
    class_name = type(estimator).__name__
    source = _read_source_model(estimator, data)
    if len(source.base) == 2:
        source = _convert_softmax_to_logistic(source)
    names = list(getattr(data, "columns", ()))
    has_names = len(names) == source.column_count and set(map(type, names)) == {str}
    if source.column_names is None and has_names:
        source = replace(source, column_names=names)
    trees = convert_trees(source.trees)
    schema = _build_schema(source, trees)
    classes = tuple(source.classes)
    model = Model(schema, Target(target, classes), trees, source.base, source.link, source.learner)
    extras = {} if source.accepts_sparse else {REJECTS_SPARSE_KEY: np.ones(1)}
    model = replace(model, decision_threshold=source.decision_threshold, extras=extras)
    try:
        check_model(model)
    except CorruptModelError as error:
        raise make_import_error(f"this {class_name}: {error}") from None
    verify_import(model, source, class_name)
    if data is None:
        return model
    schema = _add_statistics(schema, encode_features(data, schema), source.has_midpoint_thresholds)
    return replace(model, schema=schema)


def resolve_model(source: Any) -> Model:
    """Return `as_model(source)`, or the converted model of a `CalibratedClassifierCV`."""
    is_calibrated = _is_calibrated(getattr(source, "best_estimator_", source))
    return from_model(source) if is_calibrated else as_model(source)


def _is_calibrated(estimator: Any) -> bool:
    """Compare names, since importing scikit-learn would slow every export."""
    return any(base.__name__ == "CalibratedClassifierCV" for base in type(estimator).__mro__)


def _convert_inner_estimator(estimator: Any, data: Any, target: str) -> Model:
    estimator = getattr(estimator, "best_estimator_", estimator)
    if "askwood" in _get_packages(estimator):
        return as_model(estimator)
    return from_model(estimator, data, target=target)


def _get_packages(estimator: Any) -> set[str]:
    return {base.__module__.partition(".")[0] for base in type(estimator).__mro__}


def _read_source_model(estimator: Any, data: Any) -> SourceModel:
    subject = f"this {type(estimator).__name__}"
    packages = _get_packages(estimator)
    module = next((READER_MODULES[name] for name in READER_MODULES if name in packages), None)
    if module is None or "askwood" in packages:
        hint = "It takes fitted models from scikit-learn, XGBoost, LightGBM and CatBoost."
        raise make_import_error(subject, hint)
    source = importlib.import_module(f"{__package__}.{module}").read_model(estimator, data)
    if not source.trees:
        raise make_import_error("a model with no trees", "Fit it first.")
    # CatBoost checks the objective itself, and its regressors have `classes_` too.
    is_estimator = hasattr(estimator, "fit") and module != "catboost"
    if is_estimator and hasattr(estimator, "classes_") != _is_classifier(source):
        raise make_import_error(
            f"{subject}, as its objective is for another kind of target",
            "Pass its Booster, which is imported as the objective says.",
        )
    return source


def _is_classifier(source: SourceModel) -> bool:
    """A booster is a classifier only if its link yields probabilities."""
    if source.learner != "boost":
        return bool(source.classes)
    return source.link in (Link.LOGISTIC, Link.SOFTMAX)


def _convert_softmax_to_logistic(source: SourceModel) -> SourceModel:
    """A softmax of two scores is the logistic function of their difference."""
    signs = np.array([-1.0, 1.0])
    trees = [
        replace(
            tree, value=tree.value @ signs[tree.output :][: tree.value.shape[1], None], output=0
        )
        for tree in source.trees
    ]
    return replace(source, trees=trees, base=source.base @ signs[:, None], link=Link.LOGISTIC)


def _build_schema(source: SourceModel, trees: Trees) -> Schema:
    names = source.column_names or make_default_names(source.column_count)
    gaps = _estimate_gaps(source, trees).tolist()
    columns = []
    for index, name in enumerate(map(str, names)):
        kind = Kind.CATEGORY if source.categories.get(index) else Kind.NUMBER
        kind = Kind.ORDINAL if index in source.ordered_categories else kind
        levels = tuple(source.categories.get(index) or source.ordered_categories.get(index, ()))
        if blank_levels := list(filter(is_missing, levels)):
            raise make_import_error(
                f"the category {blank_levels[0]!r} in {name!r}, which it would read as missing",
                "Give it a name, or make it NaN in a pandas frame, and fit again.",
            )
        if not set(map(type, levels)) <= {str, int, float, bool}:
            raise make_import_error(f"the categories of {name!r}", "Give them as text or numbers.")
        wording = source.wordings.get(name)
        columns.append(Column(name, kind, levels, resolution=gaps[index], wording=wording))
    return Schema(tuple(columns), source.column_names is not None)


def _estimate_gaps(source: SourceModel, trees: Trees) -> np.ndarray:
    """Return for each column twice the distance by which a displayed threshold may be rounded.

    A midpoint may lose its float32 noise. A threshold just below a value must stay below it.
    Tiny thresholds represent zero, and do not indicate a column's scale.
    """
    is_numeric = (trees.feature != LEAF) & (trees.split_type == THRESHOLD_SPLIT)
    is_numeric &= np.abs(trees.threshold) > 1e-30
    gaps = np.full(source.column_count, np.inf)
    np.minimum.at(gaps, trees.feature[is_numeric], np.abs(trees.threshold[is_numeric]))
    precision = 2.0**-18 if source.has_midpoint_thresholds else 2.0**-24
    return np.where(gaps < np.inf, gaps, 1e-15) * precision


def _add_statistics(schema: Schema, X: np.ndarray, has_midpoint_thresholds: bool) -> Schema:
    columns = []
    summaries = infer_schema(X)[0].columns
    for index, (column, summary) in enumerate(zip(schema.columns, summaries, strict=True)):
        if column.levels:
            values = X[:, index]
            codes = values[~np.isnan(values)].astype(int)
            counts = np.bincount(codes, minlength=len(column.levels))
            columns.append(
                replace(column, counts=tuple(counts.tolist()), missing_count=summary.missing_count)
            )
        else:
            gap = summary.resolution if has_midpoint_thresholds else column.resolution
            columns.append(
                replace(summary, name=column.name, wording=column.wording, resolution=gap)
            )
    return replace(schema, columns=tuple(columns))
