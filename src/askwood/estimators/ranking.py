"""Learning to rank with LambdaMART, as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np

from askwood.data.dataset import check_weights
from askwood.data.schema import Target, Task
from askwood.data.splitting import encode_groups
from askwood.data.target import encode_target, extract_target
from askwood.estimators.base import define_estimator
from askwood.estimators.joint import JointBooster
from askwood.learners.boosting.ranking import Queries
from askwood.model.ranking_metrics import compute_ndcg
from askwood.utils.errors import AskwoodError
from askwood.utils.validation import Integer, Number, Options, parameter, validate_parameters

MAX_EXPONENTIAL_RELEVANCE = 31


@define_estimator
class BoostRanker(JointBooster):
    """Gradient-boosted trees that rank the rows of each query, by LambdaMART.

    `predict` returns scores. Within a query, a higher score is a higher rank.

    Attributes
    ----------
    n_estimators_ : int
        The number of rounds in the model.
    validation_loss_ : ndarray of shape (n_rounds_run + 1,)
        One minus the validation NDCG after 0, 1, 2... rounds, including those after the best one.
        Empty if there was no validation.
    history_ : dict of str to ndarray
        The curves that `callbacks` receive, by name.
    boosted_ : BoostingResult
        The training state. `boosted_.settings` has the resolved parameters.

    Examples
    --------
    >>> import askwood
    >>> X = {"clicks": [1, 9, 5, 8, 2, 4]}
    >>> relevance = [0, 2, 1, 2, 0, 1]
    >>> queries = ["tea", "tea", "tea", "jam", "jam", "jam"]
    >>> ranker = askwood.BoostRanker().fit(X, relevance, groups=queries)
    >>> (-ranker.predict({"clicks": [2, 9, 5]})).argsort().tolist()
    [1, 2, 0]
    >>> ranker.score(X, relevance, groups=queries)
    1.0
    """

    l2_regularization: float = parameter(
        0.1,
        Number(0),
        "The L2 penalty on leaf values. LambdaMART's hessians are small, and so is the default.",
    )
    split_noise: float = parameter(
        1.0, Number(0, 1000), "The scale of the random noise added to split gains. 0 adds none."
    )
    n_iter_no_change: int | None = parameter(
        100,
        Integer(1) | None,
        "The number of rounds without improvement before early stopping. NDCG is noisier than a "
        "smooth loss, so the default is high. None chooses it as `BoostRegressor` does.",
    )
    ndcg_at: int | None = parameter(
        10,
        Integer(1) | None,
        "The number of top ranks that NDCG counts, in early stopping and in `score`. None counts "
        "all ranks.",
    )
    gain: str = parameter(
        "exponential",
        Options("exponential", "linear"),
        "The gain of a row in NDCG: `2 ** y - 1`, or `y` itself.",
    )

    _target = Target("ranking score", task=Task.RANKING)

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
        groups_val: Any = None,
    ) -> Self:
        """Fit the ranker. Queries whose rows all have the same relevance have no effect.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The training rows, in any order.
        y : array-like of shape (n_samples,)
            The relevance of each row, which is 0 or more.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row's query. A row of zero weight has no effect.
        groups : array-like of shape (n_samples,)
            The query id of each row, of any type. Early stopping holds out whole queries.
        X_val : data frame or array-like of shape (n_validation_samples, n_features), optional
            The validation rows for early stopping. By default they are held out from `X`.
        y_val : array-like of shape (n_validation_samples,), optional
            The relevance of `X_val`.
        sample_weight_val : array-like of shape (n_validation_samples,), optional
            The weights of `X_val`.
        groups_val : array-like of shape (n_validation_samples,), optional
            The query ids of `X_val`, which requires them.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_fit_arguments(X, X_val, y_val)
        queries, weight = self._encode_queries(y, groups, sample_weight)
        weight = weight * _find_rankable_rows(queries, weight)
        validation = None
        if X_val is not None:
            held_out, held_out_weight = self._encode_queries(
                y_val, groups_val, sample_weight_val, "_val"
            )
            _find_rankable_rows(held_out, held_out_weight, "_val")
            validation = (X_val, held_out, sample_weight_val)
        train = (X, queries, None if (weight == 1).all() else weight)
        return self._fit_joint_target(train, validation, queries.codes)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> float:
        """Compute the mean NDCG over queries, at the rank `ndcg_at`.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows. The columns of a data frame are matched by name.
        y : array-like of shape (n_samples,)
            The relevance of each row.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row's query.
        groups : array-like of shape (n_samples,)
            The query id of each row.

        Returns
        -------
        float
            From 0 to 1. Rows with tied scores share their mean gain, and a query whose rows all
            have the same relevance counts as 1.
        """
        validate_parameters(self)
        queries, weight = self._encode_queries(y, groups, sample_weight)
        scores = self._predict_scored_rows(X, len(weight))
        rows = np.flatnonzero(weight)
        queries = queries.take(rows)
        return compute_ndcg(queries.gains, scores[rows], queries.codes, weight[rows], self.ndcg_at)

    def loss_curve(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None
    ) -> np.ndarray:
        """Compute one minus the NDCG before the first round and after each round.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows. The columns of a data frame are matched by name.
        y : array-like of shape (n_samples,)
            The relevance of each row.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row's query.
        groups : array-like of shape (n_samples,)
            The query id of each row.

        Returns
        -------
        ndarray of shape (n_rounds + 1,)
            The loss after 0, 1, 2... rounds.
        """
        queries, _ = self._encode_queries(y, groups, sample_weight)
        return self._compute_loss_curve((X, queries, sample_weight))

    def _encode_queries(
        self, y: Any, groups: Any, sample_weight: Any, suffix: str = ""
    ) -> tuple[Queries, np.ndarray]:
        """Return the queries and the row weights. Errors append `suffix` to parameter names."""
        name, values = extract_target(y)
        if not len(values):
            raise AskwoodError(f"`y{suffix}` has no rows.")
        _, relevance = encode_target(name, values, Task.REGRESSION)
        if groups is None:
            raise AskwoodError(f"BoostRanker needs `groups{suffix}`: the query id of each row.")
        if relevance.min() < 0:
            raise AskwoodError(
                f"`y{suffix}` is {relevance.min():g} at position {relevance.argmin()}. "
                "Relevance must be 0 or more, and higher for a better row."
            )
        is_exponential = self.gain == "exponential"
        if is_exponential and relevance.max() > MAX_EXPONENTIAL_RELEVANCE:
            raise AskwoodError(
                f"`y{suffix}` is {relevance.max():g} at position {relevance.argmax()}, and the "
                f"limit for the gain 2 ** y - 1 is {MAX_EXPONENTIAL_RELEVANCE}. "
                "Set `gain='linear'`, or use grades such as 0 to 4."
            )
        codes = encode_groups(f"`groups{suffix}`", groups, len(relevance))
        weight = check_weights(1 if sample_weight is None else sample_weight, len(relevance))
        if (is_mixed := _find_varying_rows(weight, codes, weight > 0)).any():
            raise AskwoodError(
                f"`sample_weight{suffix}` varies within the query of the row at position "
                f"{is_mixed.argmax()}. Give the rows of a query one weight, or 0 to exclude a row."
            )
        gains = np.expm1(relevance * np.log(2)) if is_exponential else relevance
        return Queries(codes, gains, self.ndcg_at), weight


def _find_varying_rows(values: np.ndarray, codes: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return whether each row's query has different non-negative `values` within `mask`."""
    maxima = np.zeros(codes.max() + 1)
    np.maximum.at(maxima, codes[mask], values[mask])
    return (np.bincount(codes, mask & (values < maxima[codes])) > 0)[codes]


def _find_rankable_rows(queries: Queries, weight: np.ndarray, suffix: str = "") -> np.ndarray:
    """Return whether each row's query has different gains. At least one query must."""
    is_rankable = _find_varying_rows(queries.gains, queries.codes, weight > 0)
    if not is_rankable.any():
        raise AskwoodError(
            f"No query in `groups{suffix}` has rows with different values of `y{suffix}`, so there "
            f"is nothing to rank. `groups{suffix}` must hold the query id of each row."
        )
    return is_rankable
