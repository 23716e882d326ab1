"""Boosted proportional hazards for right-censored times, as a scikit-learn estimator."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from askwood.data.dataset import Dataset, check_weights
from askwood.data.multi_output import as_output_frame
from askwood.data.schema import Target, Task
from askwood.data.target import encode_target
from askwood.estimators.base import define_estimator
from askwood.estimators.joint import JointBooster
from askwood.learners.boosting.survival import SurvivalTimes
from askwood.model.model import Model
from askwood.model.ranking_metrics import compute_concordance_index
from askwood.model.survival import BASELINE_KEY, fit_baseline_knots
from askwood.utils.errors import AskwoodError


@define_estimator
class BoostSurvival(JointBooster):
    """Gradient-boosted trees for right-censored times to an event, with the Cox loss.

    `predict` returns risk scores, which are log hazard ratios. A higher one means an earlier event.

    Attributes
    ----------
    n_estimators_ : int
        The number of rounds in the model.
    validation_loss_ : ndarray of shape (n_rounds_run + 1,)
        The negative log partial likelihood per validation row after 0, 1, 2... rounds, including
        those after the best one. Empty if there was no validation.
    history_ : dict of str to ndarray
        The curves that `callbacks` receive, by name.
    boosted_ : BoostingResult
        The training state. `boosted_.settings` has the resolved parameters.

    Examples
    --------
    >>> import askwood
    >>> X = {"load": [1, 1, 1, 9, 9, 9]}
    >>> y = {"failed": [False, True, True, True, True, True], "days": [90, 80, 80, 10, 10, 10]}
    >>> survival = askwood.BoostSurvival().fit(X, y)
    >>> survival.predict_median_time({"load": [1, 9]}).tolist()
    [80.0, 10.0]
    >>> survival.predict_survival({"load": [1, 9]}, times=[5, 30]).shape
    (2, 2)
    """

    _target = Target("risk score", task=Task.SURVIVAL)

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit the trees, and then the baseline hazard.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The training rows. Text, dates and missing values need no preprocessing.
        y : structured array of shape (n_samples,), or data frame of shape (n_samples, 2)
            The event indicator, which is False or 0 for a censored row, and the time.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row. A row of zero weight has no effect.
        groups : array-like of shape (n_samples,), optional
            The folds for early stopping keep the rows of a group together.
        X_val : data frame or array-like of shape (n_validation_samples, n_features), optional
            The validation rows for early stopping. By default they are held out from `X`.
        y_val : structured array or data frame, optional
            The events and times of `X_val`.
        sample_weight_val : array-like of shape (n_validation_samples,), optional
            The weights of `X_val`.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_fit_arguments(X, X_val, y_val)
        target, _ = _encode_survival_times(y, sample_weight)
        validation = None
        if X_val is not None:
            held_out, _ = _encode_survival_times(y_val, sample_weight_val, "y_val")
            validation = (X_val, held_out, sample_weight_val)
        return self._fit_joint_target((X, target, sample_weight), validation, groups)

    def _finish_model(self, model: Model, data: Dataset, joint_target: SurvivalTimes) -> Model:
        """Add the baseline hazard, so that a checkpoint has survival curves too."""
        model = super()._finish_model(model, data, joint_target)
        scores = model.compute_raw_scores(data.X, n_jobs=self.n_jobs)[:, 0]
        weight = np.ones(len(data)) if data.weight is None else data.weight
        knots = fit_baseline_knots(joint_target.events, joint_target.times, scores, weight)
        return replace(model, extras={**model.extras, BASELINE_KEY: knots})

    def predict_survival(self, X: Any, times: Any) -> np.ndarray:
        """Predict survival curves.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows. The columns of a data frame are matched by name.
        times : array-like of shape (n_times,)
            The times at which to evaluate the curves, in the unit of the training times.

        Returns
        -------
        ndarray of shape (n_samples, n_times)
            The probability of no event up to and including each time.
        """
        return self._get_fitted_model().predict_survival(X, times, n_jobs=self.n_jobs)

    def predict_median_time(self, X: Any) -> np.ndarray:
        """Predict the time at which each row's survival curve reaches 0.5.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows. The columns of a data frame are matched by name.

        Returns
        -------
        ndarray of shape (n_samples,)
            The median times. Infinity means later than the last event in training.
        """
        return self._get_fitted_model().predict_median_time(X, n_jobs=self.n_jobs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute Harrell's concordance index (C-index).

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows. The columns of a data frame are matched by name.
        y : structured array of shape (n_samples,), or data frame of shape (n_samples, 2)
            The event indicator and the time.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row. A pair's weight is the product of its rows' weights.

        Returns
        -------
        float
            The fraction of comparable pairs in which the earlier event has the higher risk score.
            Tied scores count as one half.
        """
        target, weight = _encode_survival_times(y, sample_weight)
        risks = self._predict_scored_rows(X, len(weight))
        return compute_concordance_index(target.events, target.times, risks, weight / weight.max())

    def loss_curve(self, X: Any, y: Any, sample_weight: Any = None) -> np.ndarray:
        """Compute the Cox loss before the first round and after each round.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows. The columns of a data frame are matched by name.
        y : structured array of shape (n_samples,), or data frame of shape (n_samples, 2)
            The event indicator and the time.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        ndarray of shape (n_rounds + 1,)
            The negative log partial likelihood per row after 0, 1, 2... rounds.
        """
        target, _ = _encode_survival_times(y, sample_weight)
        return self._compute_loss_curve((X, target, sample_weight))


def _encode_survival_times(
    y: Any, sample_weight: Any, parameter_name: str = "y"
) -> tuple[SurvivalTimes, np.ndarray]:
    """Return the validated events and times, and the row weights."""
    (event_name, events), (time_name, times) = _read_event_and_time(y, parameter_name)
    if (is_invalid := (events != 0) & (events != 1)).any():
        raise AskwoodError(
            f"The event column {event_name!r} of `{parameter_name}` is {events[is_invalid][0]:g} "
            f"at position {is_invalid.argmax()}. Use 1 for an event and 0 for a censored row."
        )
    if times.min() < 0:
        raise AskwoodError(
            f"The time {time_name!r} of `{parameter_name}` is negative ({times.min():g}) at "
            f"position {times.argmin()}. Give durations of 0 or more, also for censored rows."
        )
    weight = check_weights(1 if sample_weight is None else sample_weight, len(times))
    if not events[weight > 0].any():
        raise AskwoodError(
            f"`{parameter_name}` has no events: every row is censored. {event_name!r} must be "
            "True or 1 where the event was observed."
        )
    return SurvivalTimes(events == 1, times), weight


def _read_event_and_time(y: Any, parameter_name: str) -> list[tuple[str, np.ndarray]]:
    """Return the name and values of the event column, which is the binary one, and of the time."""
    if isinstance(y, np.ndarray) and y.dtype.names:
        y = {name: y[name] for name in y.dtype.names}
    frame = as_output_frame(y)
    if frame is None or frame.shape[1] != 2 or not frame.shape[0]:
        raise AskwoodError(
            f"`{parameter_name}` must have an event indicator and a time for each row: a "
            "structured array with two fields, or a table with two columns."
        )
    columns = []
    for index, name in enumerate(frame.names or (f"column {index}" for index in range(2))):
        try:
            columns.append((name, encode_target(name, frame.column(index), Task.REGRESSION)[1]))
        except AskwoodError as error:
            raise AskwoodError(
                f"`{parameter_name}` must hold event indicators (0 or 1) and durations. "
                + str(error).removesuffix(" Correct it, or predict classes.")
            ) from error
    return sorted(
        columns,
        key=lambda column: (not np.isin(column[1], (0, 1)).all(), column[0].casefold() == "time"),
    )
