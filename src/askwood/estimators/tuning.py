"""`tune`: hyperparameter search with a nested estimate of the selected model's score."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from askwood.data.cross_validation import Mapper
from askwood.data.dataset import Dataset, make_dataset
from askwood.data.multi_output import as_output_frame
from askwood.data.positive_class import find_positive_class
from askwood.data.schema import Target
from askwood.data.splitting import Split, Splitter, make_splitter
from askwood.data.words import add_words
from askwood.estimators.base import Estimator, resolve_seed
from askwood.estimators.grids import Grid, add_shared_calendar_parts, expand_grid, fit_estimator
from askwood.estimators.joint import JointBooster
from askwood.model.metrics import format_score, get_metric
from askwood.model.model import Model
from askwood.model.prediction.dask import reject_dask_input
from askwood.model_selection.dependence import find_duplicate_groups
from askwood.model_selection.grid_search import GridSearch, run_grid_search
from askwood.model_selection.intervals import CLASS_BALANCED_METRICS
from askwood.model_selection.results import MIN_VERDICT_ROWS
from askwood.utils.errors import AskwoodError, emit_warning
from askwood.utils.progress import enable_progress
from askwood.utils.validation import (
    OPEN_UNIT_INTERVAL,
    check_integer,
    check_number,
    validate_parameters,
)

# (maximum rows, repeats of the k-fold split)
REPEAT_COUNTS = ((1_000, 4), (5_000, 2), (np.inf, 1))

_MULTI_OUTPUT_MESSAGE = (
    "tune needs one output, not a 2-D `y` or a list in `quantile`. Use GridSearchCV."
)


@dataclass(frozen=True, eq=False, repr=False)
class Tuned:
    """The result of `tune`. The names are those of `GridSearchCV`, but no score is negated.

    Attributes
    ----------
    best_estimator_ : estimator
        The best candidate, refitted to all rows.
    best_params_ : dict
        The grid point of the best candidate.
    best_index_ : int
        Its index in `cv_results_`. Index 0 is the constant model, "no split".
    best_score_ : float
        The nested cross-validation estimate of its score. Unlike its mean test score, this has
        no selection bias.
    interval_ : tuple of (float, float)
        The 95% confidence interval of `best_score_`.
    baseline_ : float
        The score of predicting the majority class or the mean.
    beats_baseline_ : bool
        Whether `best_score_` is significantly better than `baseline_`.
    metric_ : str
        The name of the metric.
    n_splits_ : int
        The number of splits that every candidate was scored on.
    cv_results_ : dict
        Each candidate's parameters, scores by split, mean, standard deviation and rank.
    model_ : Model
        The model of `best_estimator_`, with its evaluation.
    table : polars.DataFrame
        A row for each candidate, best first.

    Examples
    --------
    >>> import askwood
    >>> X = [[value] for value in range(40)]
    >>> y = ["low"] * 20 + ["high"] * 20
    >>> tuned = askwood.tune(askwood.TreeClassifier(), X, y, {"max_depth": [1, 2]})
    >>> tuned.table["max_depth"].to_list()
    [1, 2, 0]
    >>> tuned.predict([[3]]).tolist()
    ['low']
    """

    best_estimator_: Any
    best_params_: dict[str, Any]
    best_index_: int
    best_score_: float
    interval_: tuple[float, float]
    baseline_: float
    beats_baseline_: bool
    metric_: str
    n_splits_: int
    cv_results_: dict[str, Any]

    @property
    def model_(self) -> Model:
        return self.best_estimator_.model_

    @property
    def table(self) -> Any:
        """A polars frame with a row for each candidate, best first."""
        import polars as pl

        results = self.cv_results_
        columns = {"rank": results["rank_test_score"]}
        for key in filter(lambda key: key.startswith("param_"), results):
            values = [v.item() if isinstance(v, np.generic) else v for v in results[key]]
            value_types = {type(value) for value in values if value is not None}
            has_one_type = len(value_types) == 1 and value_types <= {int, float, bool, str}
            columns[key.removeprefix("param_")] = values if has_one_type else list(map(str, values))
        scores = {self.metric_: results["mean_test_score"], "std": results["std_test_score"]}
        order = np.argsort(columns["rank"], kind="stable")
        # Sorting a frame takes polars' threads, which hang in a forked process.
        return pl.DataFrame([column.gather(order) for column in pl.DataFrame(columns | scores)])

    def predict(self, X: Any) -> np.ndarray:
        """Predict each row with `best_estimator_`.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows. The columns of a data frame are matched by name.

        Returns
        -------
        ndarray of shape (n_samples,)
            The class labels or the regression predictions.
        """
        return self.best_estimator_.predict(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict class probabilities with `best_estimator_`.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows. The columns of a data frame are matched by name.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probability of each of `best_estimator_.classes_`.
        """
        return self.model_.predict_proba(X, n_jobs=self.best_estimator_.n_jobs)

    def __repr__(self) -> str:
        scores = (self.best_score_, *self.interval_, self.baseline_)
        score, low, high, baseline = (format_score(self.metric_, value) for value in scores)
        best = ", ".join(f"{name}={value!r}" for name, value in self.best_params_.items())
        verdict = (
            "It beats guessing." if self.beats_baseline_ else "It does not clearly beat guessing."
        )
        if self.model_.evaluation and self.model_.evaluation.n_rows < MIN_VERDICT_ROWS:
            verdict = "There are too few rows to judge it by."
        return (
            f"Best of {len(self.cv_results_['params'])} candidates: "
            f"{(best or 'the settings given') if self.best_index_ else 'no split'}. "
            f"On new rows its {self.metric_.replace('_', ' ')} is about {score} "
            f"(likely {low} to {high}), against {baseline} for always guessing. {verdict}"
        )


def tune(
    estimator: Any,
    X: Any,
    y: Any,
    grid: Grid | None = None,
    *,
    cv: Any = 5,
    n_splits: int | None = None,
    groups: Any = None,
    times: Any = None,
    independent_rows: bool = False,
    metric: str | None = None,
    positive: Any = None,
    threshold: float | None = None,
    sample_weight: Any = None,
    time_budget: float | None = None,
    mapper: Mapper | None = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: bool = False,
) -> Tuned:
    """Cross-validate each grid point and a constant model, and refit the best to all rows.

    Candidates share work, such as the prunings of one tree or the rounds of one booster.

    Parameters
    ----------
    estimator : askwood estimator
        Supplies the parameters that `grid` does not. It is not modified.
    X : data frame or array-like of shape (n_samples, n_features)
        The training rows.
    y : array-like of shape (n_samples,)
        The class labels or the regression targets.
    grid : dict of lists, or list of such dicts, optional
        As `param_grid` in `GridSearchCV`. The default covers the estimator's main size and rate
        parameters.
    cv : int, cross-validation splitter or iterable, default=5
        A number of stratified folds, a scikit-learn splitter, or (train, test) pairs of row
        indices.
    n_splits : int, optional
        The total number of splits. The rows are reshuffled after every `cv` folds. By default,
        smaller tables get more repeats.
    groups : array-like of shape (n_samples,), optional
        The rows of a group stay on one side of every split.
    times : array-like of shape (n_samples,), optional
        The test rows of every split are later than its training rows.
    independent_rows : bool, default=False
        Skip the detection of duplicate rows, which otherwise share a fold.
    metric : str, optional
        'accuracy' (the default), 'balanced_accuracy', 'auc' or 'log_loss' for a classifier;
        'rmse' (the default) or 'mae' for a regressor.
    positive : label, optional
        The class that `threshold` refers to. The default is the last of the two.
    threshold : float, optional
        With two classes, `positive` is predicted when its probability exceeds this.
    sample_weight : array-like of shape (n_samples,), optional
        The weight of each row, in both fitting and scoring.
    time_budget : float, optional
        The approximate time limit in seconds. Splits are dropped to meet it, and then the last
        candidates.
    mapper : callable, optional
        Runs the fits, with the signature of `map`: an executor's `map`, or a `DaskMapper`.
    n_jobs : int, optional
        The number of threads. The default is that of `estimator`.
    random_state : int, RandomState or None, default=0
        The seed of the splits.
    verbose : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    Tuned
        The best estimator, its nested score, and the scores of all candidates.

    Examples
    --------
    >>> import askwood
    >>> X = [[value] for value in range(40)]
    >>> y = ["low"] * 20 + ["high"] * 20
    >>> tuned = askwood.tune(askwood.TreeClassifier(), X, y, {"max_depth": [1, 2]})
    >>> tuned.best_params_, tuned.beats_baseline_
    ({'max_depth': 1}, True)
    """
    if not isinstance(estimator, Estimator):
        raise AskwoodError(
            f"tune needs an askwood estimator, such as TreeClassifier(), not {estimator!r}. "
            "For a pipeline or another library's model, use GridSearchCV."
        )
    if isinstance(estimator, JointBooster):
        raise AskwoodError(f"tune does not support {type(estimator).__name__}. Use GridSearchCV.")
    if time_budget is not None:
        check_number("time_budget", time_budget, 0, above=True)
    if as_output_frame(y) or np.ndim(getattr(estimator, "quantile", 0)):
        raise AskwoodError(_MULTI_OUTPUT_MESSAGE)
    reject_dask_input(X, "tune", "Fit a booster for each setting.")
    n_jobs = estimator.n_jobs if n_jobs is None else n_jobs
    data = make_dataset(
        X,
        y,
        estimator._task,
        sample_weight,
        n_jobs=n_jobs,
        categorical_features=estimator.categorical_features,
        detects_text=estimator._uses_words,
    )
    scoring = get_metric(data.target, metric)
    if data.weight is not None and scoring.name in CLASS_BALANCED_METRICS:
        raise AskwoodError(f"{scoring.title} takes no `sample_weight`. Use accuracy or log_loss.")
    estimator = clone(estimator)
    if positive is not None or threshold is not None:
        requested = getattr(estimator, "threshold", None) if threshold is None else threshold
        estimator.set_params(threshold=_convert_threshold(data.target, positive, requested))
    validate_parameters(estimator)
    estimator._check_prediction_parameters(data.target)
    if cv is None:
        check_integer("cv", cv, 2)
    splitter = make_splitter(
        data, cv, groups, times, sample_weight=sample_weight, seed=resolve_seed(random_state)
    )
    if groups is None and not splitter.predefined and not independent_rows:
        splitter = replace(splitter, groups=_group_duplicates(data))
    # The candidates' own validation inherits the groups and times, but not this search's folds.
    data = replace(data, splitter=replace(splitter, fold_count=None, predefined=()))
    data = add_words(add_shared_calendar_parts(estimator, grid, data))
    splits = _make_outer_splits(data, splitter, n_splits)
    params, shared_fits, order = expand_grid(estimator, grid, data, n_jobs)
    if any(np.ndim(point.get("quantile", 0)) for point in params):
        raise AskwoodError(_MULTI_OUTPUT_MESSAGE)
    search = GridSearch(data, shared_fits, scoring, getattr(estimator, "threshold", 0.5))
    with enable_progress(verbose > 0):
        scores, ranks, comparison = run_grid_search(
            search, splits, order, time_budget=time_budget, mapper=mapper, n_jobs=n_jobs
        )
    if scores.shape != (len(params), len(splits)):
        emit_warning(
            f"There was time for {len(scores)} of the {len(params)} candidates, on "
            f"{scores.shape[1]} of the {len(splits)} splits. Raise `time_budget` to try the rest."
        )
    grid_order = np.argsort(order[: len(scores)])
    params = [params[order[index]] for index in grid_order]
    scores = scores[grid_order]
    ranks = ranks[grid_order]
    best_index = int(ranks.argmin())
    best = clone(estimator).set_params(**params[best_index])
    if data.splitter.has_independent_rows or (times is None and groups is not None):
        best.fit(X, y, sample_weight, groups=groups)
    else:  # `fit` takes neither times nor the detected duplicates
        best._set_fitted_model(fit_estimator(best, best._apply_class_weight(data)))
    evaluation = comparison.evaluation
    best.model_ = replace(best.model_, evaluation=evaluation)
    return Tuned(
        best_estimator_=best,
        best_params_=params[best_index],
        best_index_=best_index,
        best_score_=evaluation.score,
        interval_=evaluation.interval,
        baseline_=evaluation.baseline,
        beats_baseline_=comparison.has_better_score,
        metric_=scoring.name,
        n_splits_=scores.shape[1],
        cv_results_=_build_cv_results(estimator, params, scores, ranks),
    )


def _group_duplicates(data: Dataset) -> np.ndarray | None:
    groups = find_duplicate_groups(data)
    if groups is not None:
        emit_warning(
            f"{len(groups) - len(np.unique(groups)):,} rows are exact or near copies of others, so "
            "each stays in the fold of its original. "
            "For random folds, pass `independent_rows=True`."
        )
    return groups


def _make_outer_splits(data: Dataset, splitter: Splitter, split_count: int | None) -> list[Split]:
    if split_count is not None:
        check_integer("n_splits", split_count, 1)
    if splitter.fold_count is None:
        return data.splitter.exclude_reserved(list(splitter.predefined[:split_count]))
    repeat_count = next(count for max_rows, count in REPEAT_COUNTS if len(data) <= max_rows)
    return data.splitter.split(
        data, splitter.fold_count, split_count or splitter.fold_count * repeat_count
    )


def _convert_threshold(target: Target, positive: Any, threshold: float | None) -> float:
    """Convert a threshold on the probability of `positive` to one on that of the last class."""
    label = find_positive_class(target, positive, threshold)
    threshold = 0.5 if threshold is None else threshold
    OPEN_UNIT_INTERVAL.check("threshold", threshold)
    if label is None or label == target.classes[-1]:
        return threshold
    return (1 - threshold) * (1 - 1e-12)  # a probability equal to `threshold` is not positive


def _build_cv_results(
    estimator: Estimator, params: list[dict[str, Any]], scores: np.ndarray, ranks: np.ndarray
) -> dict[str, Any]:
    names = dict.fromkeys(name for point in [*params[1:], params[0]] for name in point)
    return {
        "params": params,
        **{
            f"param_{name}": [point.get(name, getattr(estimator, name)) for point in params]
            for name in names
        },
        **{f"split{index}_test_score": column for index, column in enumerate(scores.T)},
        "mean_test_score": scores.mean(axis=1),
        "std_test_score": scores.std(axis=1),
        "rank_test_score": ranks,
    }
