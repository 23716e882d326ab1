"""The estimators' `predict_interval` and `predict_set`."""

from typing import Any

import numpy as np

from askwood.model.conformal import DEFAULT_COVERAGE


class IntervalMixin:
    """Adds `predict_interval` to a regressor whose model is calibrated."""

    def predict_interval(self: Any, X: Any, coverage: float = DEFAULT_COVERAGE) -> np.ndarray:
        """Predict a conformal interval for each row, which is wider where the data is noisier.

        The first call calibrates the model on held-out predictions, which respect `cv` and
        `groups`. If `fit` made none, that call cross-validates the model.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows. The columns of a data frame are matched by name.
        coverage : float, default=0.9
            The fraction of new rows whose target is in its interval.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            The lower and upper limits.

        Examples
        --------
        >>> import askwood
        >>> X = [[value % 10] for value in range(300)]
        >>> y = [10 * (value % 10) + value % 3 for value in range(300)]
        >>> askwood.BoostRegressor().fit(X, y).predict_interval([[4]]).round().tolist()
        [[40.0, 42.0]]
        """
        return self._get_fitted_model().predict_interval(X, coverage, n_jobs=self.n_jobs)


class SetMixin:
    """Adds `predict_set` to a classifier whose model is calibrated."""

    def predict_set(self: Any, X: Any, coverage: float = DEFAULT_COVERAGE) -> np.ndarray:
        """Predict a conformal set of classes for each row, which includes the most probable one.

        The first call calibrates the model on held-out predictions, which respect `cv` and
        `groups`. If `fit` made none, that call cross-validates the model.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows. The columns of a data frame are matched by name.
        coverage : float, default=0.9
            The minimum fraction of new rows whose class is in its set.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Whether each of `classes_` is in the row's set.

        Examples
        --------
        >>> import askwood
        >>> X, y = [[0], [0], [1], [1]] * 50, ["a", "b", "c", "c"] * 50
        >>> askwood.BoostClassifier().fit(X, y).predict_set([[1]]).tolist()
        [[False, False, True]]
        """
        return self._get_fitted_model().predict_set(X, coverage, n_jobs=self.n_jobs)
