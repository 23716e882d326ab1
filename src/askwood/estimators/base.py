"""The base classes of the scikit-learn estimators."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from askwood.data.calendar import add_calendar_parts, find_date_columns
from askwood.data.dataset import Dataset, make_dataset
from askwood.data.multi_output import as_output_frame
from askwood.data.schema import Schema, Target, Task
from askwood.data.splitting import make_splitter
from askwood.data.weights import apply_class_weights
from askwood.data.words import add_words
from askwood.estimators.class_weights import (
    compute_class_weights,
    count_classes,
    exclude_empty_classes,
)
from askwood.estimators.peer_parameters import check_parameter_names, translate_parameter_errors
from askwood.learners.monotonic import resolve_monotonic_constraints
from askwood.model.estimator_protocol import align_outputs
from askwood.model.model import MISSING_STRATEGIES, Model
from askwood.model.prediction.dask import reject_dask_input
from askwood.model.words import drop_unused_words
from askwood.utils.errors import AskwoodError
from askwood.utils.validation import (
    BOOLEAN,
    OPEN_UNIT_INTERVAL,
    Instance,
    Integer,
    Options,
    format_parameters,
    parameter,
    validate_parameters,
)

# Parameters that the estimator classes apply themselves; a learner's settings hold all the others.
ESTIMATOR_PARAMETERS = frozenset(
    {
        "calendar_parts",
        "callbacks",
        "categorical_features",
        "class_weight",
        "cv",
        "gain",
        "missing",
        "ndcg_at",
        "oob_score",
        "scoring",
        "threshold",
        "verbose",
        "warm_start",
    }
)

_ATTRIBUTES_HEADING = "Attributes\n----------\n"
_COMMON_ATTRIBUTES = """\
model_ : Model
    The fitted model, which can be saved, drawn, explained and exported.
n_features_in_ : int
    The number of columns seen in `fit`.
feature_names_in_ : ndarray of shape (n_features,)
    The names of the columns seen in `fit`. Only defined if they had names.
feature_importances_ : ndarray of shape (n_features,)
    Each column's fraction of the total split gain.
"""
_CLASSIFIER_ATTRIBUTES = """\
classes_ : ndarray of shape (n_classes,)
    The class labels, in the order of the columns of `predict_proba`.
"""


@dataclass_transform(kw_only_default=True)
def define_estimator(cls: Any) -> Any:
    """Generate an estimator's `__init__` from its own and inherited `parameter` fields.

    If the docstring has an Examples section, the Parameters section and the attributes that all
    estimators have, and those in `_attribute_docs`, are inserted into it.
    """
    head, heading, examples = (cls.__doc__ or "").partition("Examples\n--------\n")
    cls = dataclass(kw_only=True, repr=False, eq=False)(cls)
    for name in ("__init__", "fit"):
        if name in vars(cls):
            setattr(cls, name, translate_parameter_errors(vars(cls)[name]))
    if heading:
        summary, _, attributes = head.partition(_ATTRIBUTES_HEADING)
        common = _COMMON_ATTRIBUTES
        if issubclass(cls, ClassifierMixin):
            common += _CLASSIFIER_ATTRIBUTES
        attributes = (_ATTRIBUTES_HEADING + common + cls._attribute_docs + attributes).rstrip()
        cls.__doc__ = f"{summary}{format_parameters(cls)}\n\n{attributes}\n\n{heading}{examples}"
    return cls


def declare_random_state() -> Any:
    return parameter(
        0,
        Integer() | Instance("RandomState", np.random.RandomState) | None,
        "The seed of all random draws. The same data and seed give the same model for any "
        "`n_jobs`. None draws a seed from NumPy's global generator.",
    )


def declare_cv(purpose: str) -> Any:
    return parameter(
        None,
        Instance("int, cross-validation splitter, iterable or None"),
        f"The folds {purpose}: a number of folds, a scikit-learn splitter, or (train, test) pairs "
        "of row indices. None chooses the number of folds automatically.",
    )


def declare_verbose() -> Any:
    return parameter(False, BOOLEAN | Integer(), "Whether to show a progress bar.")


@define_estimator
class Estimator(BaseEstimator, ABC):
    """Subclasses declare their `parameter` fields and fit a `Model` to a `Dataset`."""

    categorical_features: Any = parameter(
        None,
        Instance("array-like of int, str or bool, 'from_dtype' or None"),
        "The columns whose values are unordered categories even if they are numbers: indices, "
        "names or a boolean mask. Text and categorical columns need not be listed. None and "
        "'from_dtype' list no column.",
    )
    calendar_parts: bool = parameter(
        True,
        BOOLEAN,
        "Whether splits may use the weekday, month, day of month, day of year and hour of a date "
        "column, where the training rows show an effect. Never for a column in `monotonic_cst`.",
    )
    missing: str = parameter(
        "learned",
        Options(*MISSING_STRATEGIES),
        "How a missing value is routed in prediction: to the side learned in training, or to "
        "both sides, blended by training weight.",
    )
    n_jobs: int | None = parameter(
        None,
        Integer() | None,
        "The number of threads. None uses the available cores, and a negative number counts back "
        "from them, as in scikit-learn.",
    )

    _task: ClassVar[Task]
    _supports_multi_output: ClassVar[bool] = False
    _uses_words: ClassVar[bool] = False  # of free-text columns
    _attribute_docs: ClassVar[str] = ""  # numpydoc entries that the subclasses share

    @abstractmethod
    def _fit_model(self, data: Dataset) -> Model:
        """Fit the learner to encoded rows. The caller has validated the parameters."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit the estimator.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The training rows. Text, dates and missing values need no preprocessing.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The class labels or the regression targets. Trees, forests and boosters accept several
            columns of numbers or of binary labels.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row. A row of zero weight has no effect.
        groups : array-like of shape (n_samples,), optional
            Internal validation, if there is any, keeps the rows of a group in one fold.

        Returns
        -------
        self
            The fitted estimator.
        """
        data = self._make_dataset(X, y, sample_weight, groups)
        return self._set_fitted_model(
            exclude_empty_classes(self._fit_model(data), count_classes(data))
        )

    def set_params(self, **params: Any) -> Self:
        """Set parameters by name.

        Parameters
        ----------
        **params : dict
            The new values, which the next `fit` validates.

        Returns
        -------
        self
            The estimator.
        """
        if not vars(self).keys() >= params.keys():
            check_parameter_names(type(self), "set_params", params)
        return super().set_params(**params)

    def predict(self, X: Any) -> np.ndarray:
        """Predict each row.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows. The columns of a data frame are matched by name.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The class labels or the regression predictions.
        """
        return self._get_fitted_model().predict(X, n_jobs=self.n_jobs)

    def apply(self, X: Any) -> np.ndarray:
        """Return the leaf that each row reaches in each tree.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows. The columns of a data frame are matched by name.

        Returns
        -------
        ndarray of shape (n_samples, n_trees)
            The node index of each leaf.
        """
        return self._get_fitted_model().apply(X, n_jobs=self.n_jobs)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's fraction of the total split gain. `importances` has unbiased measures."""
        from askwood.inspection.gain import compute_gain_importances

        return compute_gain_importances(self._get_fitted_model())

    def _make_dataset(self, X: Any, y: Any, sample_weight: Any, groups: Any = None) -> Dataset:
        validate_parameters(self)
        reject_dask_input(X, type(self).__name__)
        if not self._supports_multi_output and (outputs := as_output_frame(y)):
            raise AskwoodError(
                f"{type(self).__name__} predicts one output, so y should be a 1d array, not of "
                f"shape {outputs.shape}. Use a tree, a forest or a booster for a 2-D `y`."
            )
        data = make_dataset(
            X,
            y,
            self._task,
            sample_weight,
            n_jobs=self.n_jobs,
            allow_multi_output=True,
            categorical_features=self.categorical_features,
            detects_text=self._uses_words,
        )
        data = self._prepare_dataset(data, sample_weight, groups)
        return add_words(add_calendar_parts(data, self._find_plain_dates(data.schema, data.target)))

    def _find_plain_dates(self, schema: Schema, target: Target) -> set[str]:
        """Return the names of the date columns that get no calendar parts."""
        sources = find_date_columns(schema)
        if sources and self.calendar_parts:
            constraints = getattr(self, "monotonic_cst", None)
            directions = resolve_monotonic_constraints(constraints, schema, target)
            sources = [source for source in sources if directions[schema.feature_offsets[source]]]
        return {schema.names[source] for source in sources}

    def _prepare_dataset(self, data: Dataset, sample_weight: Any, groups: Any) -> Dataset:
        """Attach the splitter for `cv` and `groups`, and apply `class_weight`."""
        self._check_prediction_parameters(data.target)
        cv = getattr(self, "cv", None)
        splitter = make_splitter(data, cv, groups, sample_weight=sample_weight)
        return self._apply_class_weight(replace(data, splitter=splitter))

    def _check_prediction_parameters(self, target: Target) -> None:
        """Validate the parameters whose valid values depend on the target."""

    def _apply_class_weight(self, data: Dataset) -> Dataset:
        if (class_weight := getattr(self, "class_weight", None)) is None:
            return data
        if data.target.is_multi_output:
            raise AskwoodError("`class_weight` needs a 1-D `y`. Pass `sample_weight` instead.")
        factors = compute_class_weights(class_weight, data.target.classes, count_classes(data))
        weight = apply_class_weights(data.weight, factors, data.y)
        return replace(data, weight=weight).take(np.flatnonzero(weight))

    def _get_derived_params(self) -> dict[str, Any]:
        """Return the learner's settings that are not parameters of the same name."""
        return {}

    def _set_fitted_model(self, model: Model) -> Self:
        """Set the fitted attributes from `model`."""
        self.model_ = drop_unused_words(replace(model, missing=self.missing))
        self.n_features_in_ = len(model.schema.columns)
        if model.schema.named:
            self.feature_names_in_ = np.array(model.schema.names, object)
        elif hasattr(self, "feature_names_in_"):  # from an earlier fit
            del self.feature_names_in_
        if model.classes is not None:
            self.classes_ = model.classes_
        return self

    def _get_fitted_model(self) -> Model:
        if "model_" not in vars(self):  # check_is_fitted costs more than predicting one row
            check_is_fitted(self, "model_")
        return self.model_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        tags.input_tags.categorical = True
        tags.target_tags.multi_output = self._supports_multi_output
        return tags


class _AlignedScoreMixin:
    def score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of a classifier, or the R² of a regressor.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows. The columns of a data frame are matched by name.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The class labels or the regression targets. Named outputs are matched by name.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        float
            The score. Greater is better.
        """
        y = align_outputs(self._get_fitted_model().target, y)
        return super().score(X, y, sample_weight)  # type: ignore[misc]


@define_estimator
class Classifier(_AlignedScoreMixin, ClassifierMixin, Estimator):
    """The base of all classifiers."""

    threshold: float = parameter(
        0.5,
        OPEN_UNIT_INTERVAL,
        "The decision threshold. With two classes, `predict` returns the last of `classes_` if "
        "its probability exceeds this.",
    )
    class_weight: Any = parameter(
        None,
        Instance("dict, 'balanced' or None"),
        "Weights by class label, which multiply `sample_weight`. 'balanced' makes them inversely "
        "proportional to the class frequencies.",
    )

    _task = Task.CLASSIFICATION

    def _check_prediction_parameters(self, target: Target) -> None:
        if self.threshold != 0.5 and len(target.classes) > 2:
            raise AskwoodError(
                f"`threshold={self.threshold}` needs two classes, but {target.name!r} has "
                f"{len(target.classes)}. Use `class_weight` instead."
            )

    def _set_fitted_model(self, model: Model) -> Self:
        return super()._set_fitted_model(replace(model, decision_threshold=float(self.threshold)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self._supports_multi_output
        return tags

    def predict_proba(self, X: Any) -> Any:
        """Predict class probabilities.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows. The columns of a data frame are matched by name.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), or list of ndarray
            The probability of each of `classes_`. A 2-D `y` gives one array per output.
        """
        return self._get_fitted_model().predict_proba(X, n_jobs=self.n_jobs)

    def predict_log_proba(self, X: Any) -> Any:
        """Predict the natural logarithms of the class probabilities.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows. The columns of a data frame are matched by name.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), or list of ndarray
            The log probability of each of `classes_`. A 2-D `y` gives one array per output.
        """
        probabilities = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            logarithms = np.log(probabilities)
        return list(logarithms) if isinstance(probabilities, list) else logarithms


class Regressor(_AlignedScoreMixin, RegressorMixin, Estimator):
    """The base of all regressors."""

    _task = Task.REGRESSION


class SingleTree(Estimator):
    """An estimator whose model is one tree."""

    def get_depth(self) -> int:
        """Return the largest number of splits from the root to a leaf."""
        return self._get_fitted_model().depth

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        return self._get_fitted_model().n_leaves

    def apply(self, X: Any) -> np.ndarray:
        """Return the leaf that each row reaches.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows. The columns of a data frame are matched by name.

        Returns
        -------
        ndarray of shape (n_samples,)
            The node index of each leaf.
        """
        return super().apply(X)[:, 0]


def make_learner_params[Params](
    estimator: Any, params_class: type[Params], **overrides: Any
) -> Params:
    """Copy an estimator's parameters into a learner's. An unknown name raises `TypeError`."""
    names = {entry.name for entry in fields(estimator)} - ESTIMATOR_PARAMETERS
    values = {name: getattr(estimator, name) for name in names}
    values |= estimator._get_derived_params() | overrides
    if "random_state" in values:
        values["seed"] = resolve_seed(values.pop("random_state"))
    return params_class(**values)


def resolve_seed(random_state: Any) -> int:
    """Convert scikit-learn's `random_state` to the seed that all draws are hashed from."""
    if isinstance(random_state, int | np.integer):
        return int(random_state) % 2**63
    return int(check_random_state(random_state).randint(2**31))
