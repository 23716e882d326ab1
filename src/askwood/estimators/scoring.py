"""A booster's `scoring` parameter, as a metric of the validation rows' raw scores."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils import Tags, _safe_indexing

from askwood.data.dataset import check_weights
from askwood.data.schema import Target
from askwood.learners.boosting.binary_metrics import BINARY_METRICS, BinaryMetric
from askwood.learners.boosting.binned import BinnedDataset
from askwood.learners.boosting.monitoring import Metric
from askwood.model.estimator_protocol import align_outputs
from askwood.model.model import Model
from askwood.utils.errors import AskwoodError, suggest_name

# Other libraries' metric names, and scikit-learn's scorer for each.
_PEER_METRICS = {
    "auc": "roc_auc",
    "aucpr": "average_precision",
    "prauc": "average_precision",
    "logloss": "neg_log_loss",
    "log_loss": "neg_log_loss",
    "mlogloss": "neg_log_loss",
    "binary_logloss": "neg_log_loss",
    "multi_logloss": "neg_log_loss",
    "error": "accuracy",
    "rmse": "neg_root_mean_squared_error",
    "mse": "neg_mean_squared_error",
    "l2": "neg_mean_squared_error",
    "mae": "neg_mean_absolute_error",
    "l1": "neg_mean_absolute_error",
    "mape": "neg_mean_absolute_percentage_error",
}


class InputRows(NamedTuple):
    """Rows as the user passed them to `fit`."""

    X: Any
    y: Any
    sample_weight: Any = None


def resolve_scorer(scoring: Any) -> Callable[..., Any]:
    """Return `scoring` as a function of (estimator, X, y). None is the estimator's `score`."""
    if scoring is None:
        return lambda estimator, X, y, **options: estimator.score(X, y, **options)
    if isinstance(scoring, str):
        if scoring not in (names := get_scorer_names()):
            hint = suggest_name(_PEER_METRICS.get(scoring.casefold(), scoring), ["loss", *names])
            raise AskwoodError(f"`scoring` names no scikit-learn scorer: {scoring!r}. {hint}")
        return get_scorer(scoring)
    if not _accepts_arguments(scoring, None, None, None):
        raise AskwoodError(
            "A `scoring` function takes (estimator, X, y), and greater must be better. Wrap a "
            "metric of (y_true, y_pred) in sklearn.metrics.make_scorer, which states its direction."
        )
    return scoring


def make_metric(
    scoring: Any,
    class_weight: Any,
    inputs: Mapping[str | None, InputRows],
    set_name: str | None,
    rows: BinnedDataset,
    build_model: Callable[[], Model],
) -> Metric:
    """A `MetricFactory` once the first three arguments are bound. `inputs[None]` is for training.

    As in scikit-learn's model selection, `sample_weight` weights the metric and `class_weight`
    does not.
    """
    X, y, sample_weight = inputs[set_name]
    weight = None if sample_weight is None else check_weights(sample_weight, _count_rows(y))
    indices = _find_weighted_rows(y, weight, class_weight)[rows.ids]
    weight = None if weight is None else weight[indices]
    if scoring in BINARY_METRICS and _is_binary(rows.target):
        return BinaryMetric(scoring, rows.y == 1, weight)
    if scoring == "roc_auc" and len(rows.target.classes) > 2:
        raise AskwoodError(
            f"`scoring='roc_auc'` needs two classes, but {rows.target.name!r} has "
            f"{len(rows.target.classes)}. Use 'roc_auc_ovr' or 'roc_auc_ovo'."
        )
    scorer = resolve_scorer(scoring)
    if type(scorer).__module__.startswith("sklearn."):  # a user's function gets `y` as passed
        y = align_outputs(rows.target, y)
    if weight is not None:
        if not _accepts_arguments(scorer, None, None, None, sample_weight=None):
            raise AskwoodError(
                "The validation rows have weights, so the `scoring` function must take "
                "`sample_weight` as a keyword argument."
            )
        scorer = partial(scorer, sample_weight=weight)
    X = _take_rows(X, indices)
    y = _take_rows(y, indices)
    y = np.asarray(y) if isinstance(y, list) else y
    estimator = _CurrentEstimator(X, build_model)

    def compute_score(raw_scores: np.ndarray) -> float:
        estimator.raw_scores = raw_scores
        try:
            score = scorer(estimator, X, y)
        except Exception as error:
            error.add_note(f"`scoring={scoring!r}` raised this on the validation rows.")
            raise
        if np.ndim(score) or np.asarray(score).dtype.kind not in "biuf":
            raise AskwoodError(f"`scoring` must return one number, not {score!r}.")
        return float(score)

    return compute_score


class _CurrentEstimator:
    """The booster after its latest round. The raw scores of the validation rows are reused."""

    raw_scores: np.ndarray

    def __init__(self, validation_X: Any, build_model: Callable[[], Model]) -> None:
        self._validation_X = validation_X
        self._build_model = build_model
        self._initial_model = build_model()  # it has the link, the classes and the threshold

    @property
    def model_(self) -> Model:
        return self._build_model()

    @property
    def classes_(self) -> Any:
        return self._initial_model.classes_

    def predict(self, X: Any) -> np.ndarray:
        return self._initial_model.predict_labels(self._predict_scores(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        self._check_is_classifier()
        return self._initial_model.apply_inverse_link(self._predict_scores(X))

    def decision_function(self, X: Any) -> np.ndarray:
        self._check_is_classifier()
        scores = self._predict_scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return self._initial_model._score_predictions(y, self.predict(X), sample_weight)

    def _check_is_classifier(self) -> None:
        if self._initial_model.classes is None:
            raise AskwoodError("This `scoring` is for classifiers, but the target is a number.")

    def _predict_scores(self, X: Any) -> np.ndarray:
        return self.raw_scores if X is self._validation_X else self.model_.predict_scores(X)

    def __sklearn_tags__(self) -> Tags:
        return self._initial_model.__sklearn_tags__()


def _is_binary(target: Target) -> bool:
    return len(target.classes) == 2 and target.output_count == 1


def _accepts_arguments(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> bool:
    try:
        inspect.signature(function).bind_partial(*arguments, **keywords)
    except TypeError:
        return False
    return True


def _find_weighted_rows(y: Any, weight: np.ndarray | None, class_weight: Any) -> np.ndarray:
    """Return the input index of each row that the fit keeps, which `BinnedDataset.ids` count."""
    is_kept = np.ones(_count_rows(y), bool) if weight is None else weight > 0
    for label, factor in class_weight.items() if isinstance(class_weight, Mapping) else ():
        if factor == 0:
            is_kept &= np.asarray(y, object).ravel() != label
    return np.flatnonzero(is_kept)


def _count_rows(y: Any) -> int:
    return len(next(iter(y.values())) if isinstance(y, Mapping) else y)


def _take_rows(table: Any, indices: np.ndarray) -> Any:
    if isinstance(table, Mapping):
        return {name: _safe_indexing(column, indices) for name, column in table.items()}
    if hasattr(table, "tocsr"):
        table = table.tocsr()
    elif hasattr(table, "collect"):  # a lazy frame
        table = table.collect()
    return _safe_indexing(table, indices)
