"""Folding scikit-learn's sigmoid calibration into the leaf values of the calibrated model."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator

from askwood.interop.importers.source_model import make_import_error
from askwood.interop.importers.verification import HINT
from askwood.model.model import REJECTS_SPARSE_KEY, Link, Model
from askwood.model.trees import LEAF

# The extras that describe the training rows. Any other describes the uncalibrated predictions.
TRAINING_EXTRAS = ("impurity", "n_rows", "is_weighted", "column_gain", REJECTS_SPARSE_KEY)
PROBE_SCORES = np.linspace(-10, 10, 41)[:, None]


class _ScoreClassifier(ClassifierMixin, BaseEstimator):
    """Takes a model's raw scores as its input, so that a calibrator can be applied to them."""

    def __init__(self, model: Model, has_decision_function: bool) -> None:
        self.model = model
        self.classes_ = model.classes
        if has_decision_function:  # older versions of scikit-learn prefer it to predict_proba
            self.decision_function = np.ravel

    def predict_proba(self, scores: np.ndarray) -> np.ndarray:
        return self.model.apply_inverse_link(scores)


def convert_calibrated_classifier(estimator: Any, convert: Callable[[Any], Model]) -> Model:
    """Return the model of a `CalibratedClassifierCV`. `convert` converts its inner estimator."""
    calibrated = _get_calibrated_classifier(estimator)
    inner = calibrated.estimator
    inner = inner.estimator if isinstance(inner, FrozenEstimator) else inner
    model = convert(inner)
    if model.offset_column is not None:
        raise make_import_error(
            "a CalibratedClassifierCV over a model with an `offset_column`, "
            "as the calibration would scale the offset"
        )
    if list(model.target.classes) != calibrated.classes.tolist():
        raise make_import_error(
            f"a CalibratedClassifierCV with the classes {calibrated.classes.tolist()} "
            f"over a model with the classes {list(model.target.classes)}"
        )
    calibrator = copy.copy(calibrated)
    # Another library's decision function may differ from the imported raw score by a factor.
    is_native = type(inner).__module__.startswith("askwood.")
    calibrator.estimator = _ScoreClassifier(
        model, is_native and hasattr(inner, "decision_function")
    )
    if model.link is Link.LOGISTIC:
        model = _rescale_scores(model, calibrator)
    elif model.link is Link.IDENTITY and model.trees.n_trees == 1 and model.missing == "learned":
        model = _calibrate_leaves(model, calibrator)
    else:
        subject = "a forest" if model.trees.n_trees > 1 else "a tree with `missing='blend'`"
        subject = "a booster of 3 or more classes" if model.link is Link.SOFTMAX else subject
        raise make_import_error(
            f"a CalibratedClassifierCV over {subject}, as its probabilities are not a link "
            "function of a sum of trees",
            "Calibrate a booster of two classes, or a single tree.",
        )
    extras = {name: array for name, array in model.extras.items() if name in TRAINING_EXTRAS}
    return replace(
        model, decision_threshold=0.5, evaluation=None, extras=extras, deferred_calibration=None
    )


def _get_calibrated_classifier(estimator: Any) -> Any:
    if not hasattr(estimator, "calibrated_classifiers_"):
        raise make_import_error("a CalibratedClassifierCV that is not fitted", "Call fit first.")
    calibrated, *others = estimator.calibrated_classifiers_
    if calibrated.method != "sigmoid":
        raise make_import_error(
            f"a CalibratedClassifierCV with method={calibrated.method!r}", "Use method='sigmoid'."
        )
    if others:
        raise make_import_error(
            f"a CalibratedClassifierCV that averages {len(others) + 1} calibrated models",
            "Fit it with ensemble=False, or over a FrozenEstimator.",
        )
    return calibrated


def _rescale_scores(model: Model, calibrator: Any) -> Model:
    """The calibrated log odds are `-(a * score + b)`."""
    sigmoid = calibrator.calibrators[0]
    slope = -float(sigmoid.a_)
    intercept = -float(sigmoid.b_)
    expected = calibrator.predict_proba(PROBE_SCORES)
    if not np.allclose(model.apply_inverse_link(slope * PROBE_SCORES + intercept), expected):
        raise make_import_error("a calibration that is not linear in the log odds", HINT)
    trees = model.trees.scale_values(slope)
    return replace(model, trees=trees, base=slope * model.base + intercept)


def _calibrate_leaves(model: Model, calibrator: Any) -> Model:
    """Calibrate each leaf's probabilities, and give each internal node the mean of its leaves."""
    tree = model.trees
    value = calibrator.predict_proba(model.base + tree.get_node_values())[:, -len(model.base) :]
    for node in np.flatnonzero(tree.feature != LEAF)[::-1].tolist():
        children = slice(tree.left[node], tree.left[node] + 2)
        weights = tree.weight[children]
        value[node] = np.average(value[children], 0, weights if weights.any() else None)
    return replace(
        model, trees=tree._replace(value=value.flatten()), base=np.zeros_like(model.base)
    )
