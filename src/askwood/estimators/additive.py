"""Additive models, as scikit-learn estimators."""

from functools import partial
from typing import Any

import numpy as np

from askwood.data.binning import MAX_BIN_EDGES
from askwood.data.dataset import Dataset
from askwood.estimators.base import (
    Classifier,
    Estimator,
    Regressor,
    declare_cv,
    declare_random_state,
    define_estimator,
    make_learner_params,
)
from askwood.estimators.boosting_parameters import (
    declare_classification_loss,
    declare_huber_delta,
    declare_monotonic_cst,
    declare_offset_column,
    declare_quantile,
    declare_regression_loss,
    declare_tweedie_power,
)
from askwood.estimators.conformal import IntervalMixin, SetMixin
from askwood.learners.additive.fit import fit_additive, fit_additive_bags
from askwood.learners.additive.params import AdditiveParams
from askwood.learners.scorecard.sampling import attach_correlations
from askwood.model.model import Model
from askwood.model_selection.deferred_calibration import TrainingSample, defer_to_predictions
from askwood.utils.validation import Instance, Integer, Number, parameter

MAX_INTERACTION_BINS = 128


@define_estimator
class Additive(Estimator):
    """A sum of score tables over single features and pairs, fitted by bagged cyclic boosting."""

    interactions: Any = parameter(
        AdditiveParams.interactions,
        Integer(0) | Instance("list of pairs", (list, tuple)),
        "The maximum number of pairs of features to choose, or the pairs themselves, as column "
        "names or indices. A chosen pair is kept only if it helps on held-out rows.",
    )
    monotonic_cst: Any = declare_monotonic_cst()
    offset_column: str | int | None = declare_offset_column()
    learning_rate: float = parameter(
        AdditiveParams.learning_rate,
        Number(0, 1, above=True),
        "The step size of the first round. It grows by 5% a round.",
    )
    max_rounds: int = parameter(
        AdditiveParams.max_rounds,
        Integer(0),
        "The maximum number of passes over the main effects, and then over all terms. Early "
        "stopping usually ends sooner.",
    )
    smoothing_rounds: int = parameter(
        AdditiveParams.smoothing_rounds,
        Integer(0),
        "The number of initial rounds that weight all thresholds equally. More give "
        "smoother curves, and fewer give sharper steps.",
    )
    l2_regularization: float = parameter(
        AdditiveParams.l2_regularization,
        Number(0, 1e15),
        "The number of average rows that shrink each side of a split towards no change.",
    )
    min_samples_leaf: int | None = parameter(
        AdditiveParams.min_samples_leaf,
        Integer(1) | None,
        "The minimum number of rows in a value bin of a main effect. Rarer categories share one "
        "bin. It does not limit the missing-value bin, or the cells of a pair. None gives "
        "up to 4 for ordered features, and 1 for categories.",
    )
    max_bins: int = parameter(
        AdditiveParams.max_bins,
        Integer(2, MAX_BIN_EDGES + 1),
        "The maximum number of value bins in the main effect of an ordered feature.",
    )
    max_interaction_bins: int = parameter(
        AdditiveParams.max_interaction_bins,
        Integer(2, MAX_INTERACTION_BINS),
        "The maximum number of value bins on each axis of a pair.",
    )
    cv: Any = declare_cv("of bagging and early stopping, of which the first eight are used")
    random_state: Any = declare_random_state()

    def _fit_model(self, data: Dataset) -> Model:
        params = make_learner_params(self, AdditiveParams)
        result = fit_additive_bags(data, params)
        self.n_rounds_ = sum(result.round_counts)
        model = attach_correlations(result.model, data.X, data.weight)
        if not len(result.held_out_rows):
            refit = partial(fit_additive, params=params)
            return TrainingSample(data).defer_calibration(model, refit, self.n_jobs)
        predictions = model.apply_inverse_link(result.held_out_scores)
        return defer_to_predictions(model, data, result.held_out_rows, predictions, self.n_jobs)


@define_estimator
class AdditiveClassifier(SetMixin, Classifier, Additive):
    """A classifier whose log odds are a sum of readable terms: one per feature, and a few pairs.

    Attributes
    ----------
    n_rounds_ : int
        The number of boosting rounds that early stopping kept.

    Examples
    --------
    >>> import askwood
    >>> X = {"age": [20, 30, 50, 60] * 10}
    >>> y = ["no", "no", "yes", "yes"] * 10
    >>> askwood.AdditiveClassifier().fit(X, y).predict({"age": [25, 55]}).tolist()
    ['no', 'yes']
    """

    loss: Any = declare_classification_loss()

    def decision_function(self, X: Any) -> np.ndarray:
        """Compute the intercept plus the sum of the terms.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows. The columns of a data frame are matched by name.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, the log odds of the last one. Otherwise, a score for each class.
        """
        scores = self._get_fitted_model().predict_scores(X, n_jobs=self.n_jobs)
        return scores[:, 0] if scores.shape[1] == 1 else scores


@define_estimator
class AdditiveRegressor(IntervalMixin, Regressor, Additive):
    """A regressor that is a sum of readable terms: one per feature, and a few pairs.

    Attributes
    ----------
    n_rounds_ : int
        The number of boosting rounds that early stopping kept.

    Examples
    --------
    >>> import askwood
    >>> X = {"rooms": [1, 1, 2, 2] * 10, "garden": ["no", "yes"] * 20}
    >>> y = [100, 130, 150, 180] * 10
    >>> regressor = askwood.AdditiveRegressor().fit(X, y)
    >>> regressor.predict({"rooms": 2, "garden": "no"}).round().tolist()
    [150.0]
    """

    loss: Any = declare_regression_loss()
    quantile: float = declare_quantile()
    huber_delta: float | None = declare_huber_delta()
    tweedie_power: float = declare_tweedie_power()
