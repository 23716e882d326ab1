"""What scikit-learn requires of a fitted estimator. It is imported only when it calls a `Model`."""

from collections.abc import Callable
from typing import Any, NoReturn, Self

import numpy as np

from askwood.data.multi_output import as_output_frame, encode_known_outputs, select_known_outputs
from askwood.data.schema import Schema, Target, Task
from askwood.utils.errors import AskwoodError

_ESTIMATOR_TYPES = {Task.CLASSIFICATION: "classifier", Task.REGRESSION: "regressor"}


def align_outputs(target: Target, y: Any) -> Any:
    """Return `y` as an array in the order of `target`'s outputs, if its columns have their names.

    scikit-learn's metrics match columns by position and take no dict. Any other `y` is unchanged.
    """
    outputs = as_output_frame(y) if target.is_multi_output else None
    if outputs is None or set(outputs.names or ()) != set(target.output_names):
        return y
    values = encode_known_outputs(target, select_known_outputs(target, y))
    return np.array(target.classes)[values] if target.classes else values


class FittedEstimatorMixin:
    """Lets scorers, `FrozenEstimator` and the inspection tools of scikit-learn use a `Model`."""

    schema: Schema
    target: Target

    @property
    def classes_(self: Any) -> Any:
        """`classes`, or a list of them for each output. Only defined for classification."""
        if self.classes is None:
            raise AttributeError("A regression model has no `classes_`.")
        return [self.classes for _ in self.target.output_names] or self.classes

    @property
    def n_features_in_(self) -> int:
        """The number of input columns."""
        return len(self.schema.columns)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the input columns. Only defined if the training data had names."""
        if not self.schema.named:
            raise AttributeError("A model that was fitted to an array has no `feature_names_in_`.")
        return np.array(self.schema.names, object)

    @property
    def decision_function(self: Any) -> Callable[[Any], np.ndarray]:
        """A function from rows to raw scores. Only defined for a boosted classifier."""
        if self.link not in ("logistic", "softmax"):
            raise AttributeError("Only a boosted classifier has `decision_function`.")

        def decision_function(X: Any) -> np.ndarray:  # scikit-learn dispatches on this name
            scores = self.predict_scores(X)
            return scores[:, 0] if scores.shape[1] == 1 else scores

        return decision_function

    def score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of a classifier, or the R² of a regressor.

        Parameters
        ----------
        X : data frame, dict or array-like of shape (row_count, column_count)
            The rows, as for `predict`.
        y : array-like of shape (row_count,) or (row_count, output_count)
            The class labels or the regression targets.
        sample_weight : array-like of shape (row_count,), optional
            The weight of each row.

        Returns
        -------
        float
            The score. Greater is better.

        Examples
        --------
        >>> import askwood
        >>> model = askwood.TreeClassifier().fit({"age": [20, 30, 40, 50]}, [0, 0, 1, 1]).model_
        >>> model.score({"age": [25, 45]}, [0, 0])
        0.5
        """
        return self._score_predictions(y, self.predict(X), sample_weight)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> NoReturn:
        """Raise an error. scikit-learn requires this method, but a model is immutable.

        Parameters
        ----------
        X, y, sample_weight : object
            Ignored.

        Raises
        ------
        AskwoodError
            Always, so that cross-validation cannot score a model on its own training rows.
        """
        raise AskwoodError(
            "A Model cannot be fitted again. To use it as it is, wrap it in "
            "sklearn.frozen.FrozenEstimator. To add trees, pass it to a booster as `init_model`."
        )

    def _score_predictions(self, y: Any, predictions: np.ndarray, sample_weight: Any) -> float:
        from sklearn.metrics import accuracy_score, r2_score

        if self.target.task not in _ESTIMATOR_TYPES or self.target.quantiles:
            raise AskwoodError(
                "Accuracy and R² do not apply to this model. Pass its predictions to a metric, "
                "or give `scoring`."
            )
        metric = accuracy_score if self.target.classes else r2_score
        return float(
            metric(align_outputs(self.target, y), predictions, sample_weight=sample_weight)
        )

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        estimator_type = _ESTIMATOR_TYPES.get(self.target.task)
        return Tags(
            estimator_type=estimator_type,
            target_tags=TargetTags(required=True, multi_output=self.target.is_multi_output),
            classifier_tags=ClassifierTags() if estimator_type == "classifier" else None,
            regressor_tags=RegressorTags() if estimator_type == "regressor" else None,
            input_tags=InputTags(allow_nan=True, string=True, categorical=True, sparse=True),
        )
