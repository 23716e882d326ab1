"""Boosted trees, as scikit-learn estimators."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.metrics import d2_pinball_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from askwood.data.bin_edges import compute_bin_edges
from askwood.data.calendar import append_known_features, extend_dataset, select_calendar_parts
from askwood.data.dataset import Dataset, make_dataset, make_dataset_from_schema
from askwood.data.offsets import set_offset_column
from askwood.data.schema import Kind, Schema
from askwood.data.target import map_class_indices
from askwood.data.words import set_words
from askwood.estimators.base import (
    Classifier,
    Estimator,
    Regressor,
    declare_cv,
    declare_random_state,
    declare_verbose,
    define_estimator,
    make_learner_params,
)
from askwood.estimators.boost_inputs import (
    collect_callbacks,
    collect_validation_sets,
    load_initial_model,
)
from askwood.estimators.boosting_parameters import (
    declare_classification_loss,
    declare_huber_delta,
    declare_monotonic_cst,
    declare_offset_column,
    declare_regression_loss,
    declare_tweedie_power,
)
from askwood.estimators.class_weights import count_classes, exclude_empty_classes
from askwood.estimators.conformal import IntervalMixin, SetMixin
from askwood.estimators.scoring import InputRows, make_metric, resolve_scorer
from askwood.learners.boosting.binned import BinnedDataset, bin_with_edges
from askwood.learners.boosting.fit import compute_loss_curve, fit_booster, prepare_binned_dataset
from askwood.learners.boosting.monitoring import DEFAULT_SET_NAME, Monitor
from askwood.learners.boosting.params import MAX_DEPTH, MAX_LEAVES, BoostingParams
from askwood.learners.boosting.result import BoostingResult, iterate_staged_scores
from askwood.learners.boosting.vector_params import MIN_VECTOR_CLASSES, MIN_VECTOR_ROWS
from askwood.learners.boosting.warm_start import extend_layout
from askwood.model.model import Model
from askwood.model.prediction.dask import is_dask
from askwood.model_selection.booster_calibration import BoosterCalibrator
from askwood.utils.errors import AskwoodError, emit_warning
from askwood.utils.progress import enable_progress
from askwood.utils.validation import (
    BOOLEAN,
    OPEN_UNIT_INTERVAL,
    Constraint,
    Instance,
    Integer,
    Number,
    Options,
    parameter,
    validate_parameters,
)

POSITIVE = Number(0, above=True)
POSITIVE_FRACTION = Number(0, 1, above=True)
_BOOSTER_ATTRIBUTES = """\
n_estimators_ : int
    The number of rounds in the model.
validation_loss_ : ndarray of shape (n_rounds_run + 1,)
    The mean validation loss after 0, 1, 2... rounds, including those after the best one.
    Empty if there was no validation.
validation_score_ : ndarray of shape (n_rounds_run + 1,)
    The value of `scoring` for the same rounds. Empty if that is 'loss'.
history_ : dict of str to ndarray
    Those two curves for each validation set, as ``"<name>_loss"`` and ``"<name>_score"``.
boosted_ : BoostingResult
    The state that `warm_start` continues. `boosted_.settings` has the resolved parameters.
"""


class _IncreasingLevels(Constraint):
    def accepts(self, value: Any) -> bool:
        if not isinstance(value, list | tuple) and getattr(value, "ndim", 0) != 1:
            return False
        are_levels = len(value) > 1 and all(map(OPEN_UNIT_INTERVAL.accepts, value))
        return are_levels and bool((np.diff(value) > 0).all())

    def describe(self) -> str:
        return "a list of two or more such numbers in increasing order"

    def format_type(self) -> str:
        return "sequence of float"


@define_estimator
class _Booster(Estimator):
    n_estimators: int | None = parameter(
        None,
        Integer(1, 10**6) | None,
        "The number of boosting rounds. With three or more classes, see `vector_leaves`. "
        "None selects it by early stopping, up to 2,000.",
    )
    learning_rate: float | None = parameter(
        None,
        POSITIVE | None,
        "The shrinkage of each tree. None gives 0.05 to 0.2, increasing with rows and classes.",
    )
    max_depth: int | None = parameter(
        None,
        Integer(1, MAX_DEPTH) | None,
        "The maximum depth of a tree, at most 12 if it is oblivious. None gives 5 to 8, "
        "increasing with the row count, unless `max_leaf_nodes` is given.",
    )
    min_samples_leaf: int = parameter(1, Integer(1), "The minimum number of rows in a leaf.")
    min_child_weight: float = parameter(0.0, Number(0), "The minimum hessian sum in a leaf.")
    min_gain: float = parameter(0.0, Number(0), "The minimum reduction in summed loss for a split.")
    l1_regularization: float = parameter(
        0.0,
        Number(0),
        "The L1 penalty on leaf values, which shrinks a leaf's gradient sum.",
    )
    l2_regularization: float = parameter(
        1.0, Number(0), "The L2 penalty on leaf values, added to a leaf's hessian sum."
    )
    subsample: float = parameter(
        1.0,
        POSITIVE_FRACTION,
        "The fraction of rows that choose a tree's splits. All rows fit its leaf values.",
    )
    max_features: float = parameter(
        1.0, POSITIVE_FRACTION, "The fraction of features sampled at each node."
    )
    random_thresholds: bool = parameter(
        False, BOOLEAN, "Whether to evaluate only one random split for each feature."
    )
    split_noise: float | None = parameter(
        None,
        Number(0, 1000) | None,
        "The scale of the random noise added to split gains, as a multiple of an uninformative "
        "split's expected gain. 0 always takes the best split. None gives 2, decreasing to 0.75 "
        "for a table with many rows.",
    )
    monotonic_cst: Mapping[str, int] | Sequence[int] | None = declare_monotonic_cst()
    interaction_cst: Any = parameter(
        None,
        Instance("{'pairwise', 'no_interactions'}, list of lists of str or int, or None"),
        "The sets of columns, by name or index, that may share a path from a tree's root. "
        "The columns that no set lists form one more set.",
    )
    offset_column: str | int | None = declare_offset_column()
    max_bins: int | None = parameter(
        None,
        Integer(2, 255) | None,
        "The maximum number of bins of a numeric feature. None gives 255, or as few as 16 for a "
        "table with few rows and many columns.",
    )
    max_one_hot: int = parameter(
        16,
        Integer(2, 255),
        "A feature with more categories is also split by ordered target statistics.",
    )
    early_stopping: bool | str = parameter(
        "auto",
        Options("auto", True, False),
        "Whether to stop when the validation loss stops improving. 'auto' does so if "
        "`n_estimators` is None or `X_val` is given.",
    )
    scoring: Any = parameter(
        "loss",
        Instance("str", str) | Instance("callable", Callable) | None,
        "The metric for early stopping: 'loss', the name of a scikit-learn scorer such as "
        "'roc_auc', a scorer, or a function of (estimator, X, y) for which greater is better. "
        "None is accuracy or R².",
    )
    callbacks: Any = parameter(
        None,
        Instance("list of callable or None"),
        "Functions that receive a `BoostingRound` after each round. Returning True stops training.",
    )
    validation_fraction: float | None = parameter(
        None,
        OPEN_UNIT_INTERVAL | None,
        "The fraction of rows held out for early stopping. With None, a small table uses several "
        "folds.",
    )
    cv: Any = declare_cv("for early stopping and conformal calibration")
    n_iter_no_change: int | None = parameter(
        None,
        Integer(1) | None,
        "The number of rounds without improvement before early stopping. None gives "
        "3 / `learning_rate`, clipped to the range from 10 to 300.",
    )
    warm_start: bool = parameter(
        False,
        BOOLEAN,
        "Whether `fit` continues the fitted trees, up to `n_estimators` rounds in total.",
    )
    verbose: bool = declare_verbose()
    random_state: Any = declare_random_state()

    _oblivious: ClassVar[bool] = False

    _uses_words: ClassVar[bool] = True

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        validation_sets: Mapping[str, tuple] | None = None,
        init_model: Any = None,
    ) -> Self:
        """Fit the booster.

        Parameters
        ----------
        X : data frame, array-like or Dask collection of shape (n_samples, n_features)
            The training rows. Text, dates and missing values need no preprocessing.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The class labels or the regression targets. Several columns must be numbers or binary
            labels.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row. A row of zero weight has no effect.
        groups : array-like of shape (n_samples,), optional
            The folds for early stopping keep the rows of a group together.
        X_val : data frame or array-like of shape (n_validation_samples, n_features), optional
            The validation rows for early stopping. By default they are held out from `X`.
        y_val : array-like of shape (n_validation_samples,), optional
            The targets of `X_val`.
        sample_weight_val : array-like of shape (n_validation_samples,), optional
            The weights of `X_val`.
        validation_sets : dict of str to tuple, optional
            Several validation sets instead of `X_val`, each as (X, y) or (X, y, sample_weight).
            All are evaluated after each round, and the last one decides early stopping.
        init_model : Model, estimator or path, optional
            A fitted booster to continue, which may be another library's. Its trees are kept, and
            `n_estimators` counts only the new rounds.

        Returns
        -------
        self
            The fitted estimator.
        """
        validate_parameters(self)
        if self.scoring != "loss":
            resolve_scorer(self.scoring)
        inputs = collect_validation_sets(
            InputRows(X_val, y_val, sample_weight_val), validation_sets
        )
        params = self._settings()
        if np.ndim(params.quantile) and self.scoring != "loss" and not callable(self.scoring):
            raise AskwoodError(
                "With a list in `quantile`, `predict` returns a column per level, so `scoring` "
                f"must be 'loss' or a function that takes those columns, not {self.scoring!r}."
            )
        start: BoostingResult | None = getattr(self, "boosted_", None) if self.warm_start else None
        if init_model is not None:
            if start:
                raise AskwoodError(
                    "`warm_start` continues this estimator's own trees, so it cannot also take "
                    "`init_model`. Leave out one of them."
                )
            start = load_initial_model(init_model, self._task, params)
            if params.n_estimators:
                params = replace(params, n_estimators=start.round_count + params.n_estimators)
        if start and (params.n_estimators or start.round_count) < start.round_count:
            raise AskwoodError(
                f"With `warm_start`, `n_estimators` counts the {start.round_count} rounds already "
                f"fitted, so it cannot be {self.n_estimators}."
            )
        if start and start.round_count == params.n_estimators:
            return self._set_fitted_model(self.model_)
        if is_dask(X):
            if np.ndim(params.quantile):
                raise AskwoodError("A list in `quantile` is not supported for a Dask collection.")
            if self.categorical_features is not None and not isinstance(
                self.categorical_features, str
            ):
                raise AskwoodError(
                    "`categorical_features` is not supported for a Dask collection. "
                    "Give those columns a categorical dtype."
                )
            for name, value in (("cv", self.cv), ("groups", groups)):
                if value is not None:
                    raise AskwoodError(
                        f"`{name}` is not supported for a Dask collection, whose rows are held out "
                        "one by one. Split the collection yourself, and pass `X_val` and `y_val`."
                    )
            self._reject_monitoring("for a Dask collection")
            if len(inputs) > 1:
                raise AskwoodError("`validation_sets` can have only one set for a Dask collection.")
            rows = next(iter(inputs.values()), InputRows(None, None))
            return self._fit_on_dask(params, (X, y, sample_weight), rows, start)
        if start:
            start = self._extend_layout(start, X, y, sample_weight)
            data = make_dataset_from_schema(start.schema, start.target, X, y, sample_weight)
            data = self._prepare_dataset(data, sample_weight, groups)
        else:
            data = self._make_dataset(X, y, sample_weight, groups)
        validation = {
            name: self._encode_validation_set(data, rows) for name, rows in inputs.items()
        }
        if start and start.initial_model:
            for dataset in (*validation.values(), data):
                start.initial_model._check_sparse_support(dataset.X)
            del dataset
        binned = prepare_binned_dataset(data, params, start)
        class_counts = np.ones(0) if start else count_classes(data)
        calibrator = BoosterCalibrator(data, params, next(reversed(validation.values()), None))
        del data  # a frame's encoded copy is eight times the size of its bins
        return self._fit_binned(
            binned,
            params,
            validation,
            start,
            class_counts,
            calibrator,
            {None: InputRows(X, y, sample_weight)} | inputs,
        )

    def _encode_validation_set(self, data: Dataset, rows: InputRows) -> Dataset:
        # A copy of the schema, so that the fitted model still warns of unseen categories.
        schema = replace(data.schema)
        validation = make_dataset_from_schema(schema, data.target, *rows)
        if (loss := getattr(self, "loss", None)) in ("poisson", "tweedie", "gamma"):
            minimum = validation.y.min(initial=np.inf)
            if minimum < 0 or (minimum == 0 and loss == "gamma"):
                raise AskwoodError(
                    f"A validation target is {minimum:g}, but `loss={loss!r}` needs targets "
                    + ("above 0." if loss == "gamma" else "of 0 or more.")
                )
        return self._apply_class_weight(validation)

    def _fit_binned(
        self,
        data: BinnedDataset,
        params: BoostingParams,
        validation: Mapping[str, Dataset],
        start: BoostingResult | None,
        class_counts: np.ndarray,
        calibrator: BoosterCalibrator,
        inputs: Mapping[str | None, InputRows],
    ) -> Self:
        """Boost and set the fitted attributes."""
        *other_names, set_name = validation or [DEFAULT_SET_NAME]
        initial_model = start.initial_model if start else None

        def finish_model(model: Model) -> Model:
            threshold = float(getattr(self, "threshold", model.decision_threshold))
            model = replace(model, missing=self.missing, decision_threshold=threshold)
            return exclude_empty_classes(model, class_counts)

        monitor = Monitor(
            make_metric=None
            if self.scoring == "loss"
            else partial(make_metric, self.scoring, getattr(self, "class_weight", None), inputs),
            callbacks=collect_callbacks(self.callbacks),
            set_name=set_name,
            other_sets={
                name: bin_with_edges(
                    validation[name], data.bin_edges, 0, self.n_jobs, initial_model
                )
                for name in other_names
            },
            finish_model=finish_model,
        )
        boosted = self._run_rounds(
            data, params, validation.get(set_name), monitor, start, on_fold=calibrator.add_fold
        )
        if monitor.make_metric and not monitor.history:
            emit_warning(
                "`scoring` has no effect, because this fit has no validation rows. Pass `X_val` "
                "and `y_val`, or set `early_stopping=True`."
            )
        boosted = calibrator.calibrate_quantiles(boosted)
        self._store_result(boosted, monitor)
        return self._set_fitted_model(finish_model(calibrator.defer_calibration(boosted)))

    def _run_rounds(
        self,
        data: BinnedDataset,
        params: BoostingParams,
        validation: Dataset | BinnedDataset | None,
        monitor: Monitor,
        start: BoostingResult | None = None,
        **options: Any,
    ) -> BoostingResult:
        """Call `fit_booster`. After an error, the fitted attributes hold the finished rounds."""
        checkpoints: deque[Callable[[], BoostingResult]] = deque(maxlen=1)
        try:
            with enable_progress(self.verbose > 0):
                return fit_booster(
                    data,
                    params,
                    validation,
                    start=start,
                    on_checkpoint=checkpoints.append,
                    monitor=monitor if monitor.is_required else None,
                    **options,
                )
        except Exception as error:
            finished = checkpoints[0]() if checkpoints else None
            if finished and finished.round_count > (start.round_count if start else 0):
                self._set_fitted_model(monitor.finish_model(self._store_result(finished, monitor)))
                note = f"The estimator keeps the {finished.round_count:,} finished rounds."
                if data.joint_target is None:
                    note += " To continue from them, pass it to fit as `init_model`."
                error.add_note(note)
            raise

    def _prepare_dataset(self, data: Dataset, sample_weight: Any, groups: Any) -> Dataset:
        data = replace(data, schema=set_offset_column(data.schema, self.offset_column))
        return super()._prepare_dataset(data, sample_weight, groups)

    def _extend_layout(
        self, start: BoostingResult, X: Any, y: Any, sample_weight: Any
    ) -> BoostingResult:
        words = {
            c.name: list(map(str, c.levels)) for c in start.schema.columns if c.kind is Kind.TEXT
        }
        data = make_dataset(
            X,
            y,
            self._task,
            sample_weight,
            dict.fromkeys(words, Kind.TEXT),
            n_jobs=self.n_jobs,
            categorical_features=self.categorical_features,
            allow_multi_output=start.target.is_multi_output,
        )
        if (
            data.target.classes and data.y.ndim == 1
        ):  # class_weight refers to all the classes of `start`
            y = map_class_indices(data.target, start.target)[data.y]
            data = replace(data, target=start.target, y=y)
        data = self._apply_class_weight(data)
        if start.schema.derived:
            data = extend_dataset(data, partial(self._add_derived_features, start))
        data = set_words(data, {name: words[name] for name in data.texts})
        cuts = compute_bin_edges(data, self.max_bins, start.settings.seed, self.n_jobs)
        return extend_layout(start, data.schema, cuts)

    def _add_derived_features(
        self, start: BoostingResult | None, sample: Dataset, row_count: int
    ) -> Schema:
        """Select the calendar parts from `sample`. A continued model keeps those that it has."""
        if start:
            return append_known_features(sample, row_count, start.schema.derived)
        excluded = self._find_plain_dates(sample.schema, sample.target)
        return select_calendar_parts(sample, row_count, excluded)

    def _fit_on_dask(
        self, params: BoostingParams, train: tuple, validation: tuple, start: BoostingResult | None
    ) -> Self:
        """If the cluster fails, the finished rounds are kept."""
        from askwood.distributed.errors import ClusterError
        from askwood.estimators.on_dask import boost_collection

        if start and (names := [c.name for c in start.schema.columns if c.kind is Kind.TEXT]):
            raise AskwoodError(
                f"A model with the text column {names[0]!r} cannot be continued on a Dask "
                "collection. Pass rows in memory."
            )
        try:
            with enable_progress(self.verbose > 0):
                boosted, class_counts = boost_collection(
                    params,
                    self._task,
                    getattr(self, "class_weight", None),
                    train,
                    validation,
                    start,
                    self._check_prediction_parameters,
                    partial(self._add_derived_features, start),
                )
        except ClusterError as error:
            if (finished := error.finished or start) is None:
                raise
            self._set_fitted_model(self._store_result(finished))
            raise ClusterError(
                f"{error} The estimator keeps the {finished.round_count:,} finished rounds. "
                "To continue from them, call set_params(warm_start=True) and fit again.",
                finished,
            ) from error
        model = self._store_result(boosted)
        return self._set_fitted_model(
            model if start else exclude_empty_classes(model, class_counts)
        )

    def _fit_model(self, data: Dataset) -> Model:
        params = self._settings()
        calibrator = BoosterCalibrator(data, params)
        boosted = fit_booster(data, params, on_fold=calibrator.add_fold)
        self._store_result(boosted)
        return calibrator.defer_calibration(boosted)

    def _settings(self) -> BoostingParams:
        return make_learner_params(self, BoostingParams, oblivious=self._oblivious)

    def _reject_monitoring(self, context: str) -> None:
        for name, is_set in (("scoring", self.scoring != "loss"), ("callbacks", self.callbacks)):
            if is_set:
                raise AskwoodError(f"A booster's `{name}` is not supported {context}.")

    def _store_result(self, boosted: BoostingResult, monitor: Monitor | None = None) -> Model:
        monitor = monitor or Monitor()
        self.history_ = monitor.get_history(boosted)
        self.validation_score_ = self.history_.get(f"{monitor.set_name}_score", np.zeros(0))
        self.boosted_ = boosted
        self.n_estimators_ = boosted.round_count
        self.validation_loss_ = boosted.validation_curve
        return boosted.model

    def _iterate_staged_scores(self, X: Any) -> Iterator[np.ndarray]:
        return iterate_staged_scores(self._get_fitted_model(), self.model_.encode(X))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """Predict after each round.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows. The columns of a data frame are matched by name.

        Returns
        -------
        iterator of ndarray of shape (n_samples,)
            The class labels or the regression predictions after 1, 2, 3... rounds.
        """
        return (self.model_.predict_labels(scores) for scores in self._iterate_staged_scores(X))

    def loss_curve(self, X: Any, y: Any, sample_weight: Any = None) -> np.ndarray:
        """Compute the mean loss before the first round and after each round.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows. The columns of a data frame are matched by name.
        y : array-like of shape (n_samples,)
            The class labels or the regression targets.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        ndarray of shape (n_rounds + 1,)
            The mean loss after 0, 1, 2... rounds.
        """
        check_is_fitted(self, "model_")
        schema, target = self.boosted_.schema, self.boosted_.target
        data = make_dataset_from_schema(
            schema, target, X, y, sample_weight, self.model_.used_columns
        )
        return compute_loss_curve(self.boosted_, self._apply_class_weight(data))

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "boosted_" in state:
            state["boosted_"] = self.boosted_.redact()
        return state


@define_estimator
class _BoostingClassifier(SetMixin, Classifier, _Booster):
    vector_leaves: bool | str = parameter(
        "auto",
        Options("auto", True, False),
        "With three or more classes, whether a round has one tree whose leaves score every class, "
        f"instead of a tree for each. 'auto' does so from {MIN_VECTOR_CLASSES} classes and "
        f"{MIN_VECTOR_ROWS:,} rows, if the rounds, the learning rate and the tree size have their "
        "defaults. A 2-D `y` always has vector leaves.",
    )

    _supports_multi_output: ClassVar[bool] = True
    _attribute_docs: ClassVar[str] = _BOOSTER_ATTRIBUTES

    loss: str | Callable[..., Any] = declare_classification_loss()

    def _has_one_label(self) -> bool:
        """With a `decision_function`, scikit-learn would expect `classes_` to be one array."""
        return not isinstance(getattr(self, "classes_", None), list)

    @available_if(_has_one_label)
    def decision_function(self, X: Any) -> np.ndarray:
        """Compute the raw scores, before the inverse link.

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

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """Predict class probabilities after each round.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows. The columns of a data frame are matched by name.

        Returns
        -------
        iterator of ndarray of shape (n_samples, n_classes)
            The probability of each of `classes_` after 1, 2, 3... rounds.
        """
        return (self.model_.apply_inverse_link(scores) for scores in self._iterate_staged_scores(X))


@define_estimator
class _BoostingRegressor(IntervalMixin, Regressor, _Booster):
    loss: str | Callable[..., Any] = declare_regression_loss()
    quantile: float | Sequence[float] = parameter(
        0.5,
        OPEN_UNIT_INTERVAL | _IncreasingLevels(),
        "The level of the quantile loss. With several levels, `predict` returns a column for "
        "each, and the columns never cross.",
    )
    huber_delta: float | None = declare_huber_delta()
    tweedie_power: float = declare_tweedie_power()

    _supports_multi_output: ClassVar[bool] = True
    _attribute_docs: ClassVar[str] = _BOOSTER_ATTRIBUTES

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute R², or for several quantiles the mean of their D² pinball scores.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows. The columns of a data frame are matched by name.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        float
            1 for perfect predictions, and 0 for the best constant.
        """
        if not (levels := self._get_fitted_model().target.quantiles):
            return super().score(X, y, sample_weight)
        scores = [
            d2_pinball_score(y, predictions, sample_weight=sample_weight, alpha=level)
            for level, predictions in zip(levels, self.predict(X).T, strict=True)
        ]
        return float(np.mean(scores))


def _declare_max_leaf_nodes() -> Any:
    return parameter(
        None,
        Integer(2, MAX_LEAVES) | None,
        "Grow trees leaf-wise (best first) up to this many leaves. None grows them level-wise.",
    )


def _declare_ordered() -> Any:
    return parameter(
        False,
        BOOLEAN,
        "Whether to use ordered boosting, which scores splits only on rows whose targets the "
        "scoring model has not seen.",
    )


@define_estimator
class BoostClassifier(_BoostingClassifier):
    """Histogram-based gradient-boosted trees for classification.

    Examples
    --------
    >>> import askwood
    >>> X = [[1], [2], [3], [4]]
    >>> y = ["no", "no", "yes", "yes"]
    >>> booster = askwood.BoostClassifier(n_estimators=20).fit(X, y)
    >>> booster.predict([[1], [4]]).tolist()
    ['no', 'yes']
    """

    max_leaf_nodes: int | None = _declare_max_leaf_nodes()


@define_estimator
class BoostRegressor(_BoostingRegressor):
    """Histogram-based gradient-boosted trees for regression.

    Examples
    --------
    >>> import askwood
    >>> X = [[1], [2], [3], [4]]
    >>> y = [10, 10, 30, 30]
    >>> booster = askwood.BoostRegressor(n_estimators=100).fit(X, y)
    >>> booster.predict([[1], [4]]).round().tolist()
    [10.0, 30.0]
    """

    max_leaf_nodes: int | None = _declare_max_leaf_nodes()


@define_estimator
class ObliviousBoostClassifier(_BoostingClassifier):
    """Gradient-boosted oblivious trees, which have one split per level, for classification.

    Examples
    --------
    >>> import askwood
    >>> X = [[1], [2], [3], [4]]
    >>> y = ["no", "no", "yes", "yes"]
    >>> booster = askwood.ObliviousBoostClassifier(n_estimators=20).fit(X, y)
    >>> booster.predict([[1], [4]]).tolist()
    ['no', 'yes']
    """

    ordered: bool = _declare_ordered()
    _oblivious: ClassVar[bool] = True


@define_estimator
class ObliviousBoostRegressor(_BoostingRegressor):
    """Gradient-boosted oblivious trees, which have one split per level, for regression.

    Examples
    --------
    >>> import askwood
    >>> X = [[1], [2], [3], [4]]
    >>> y = [10, 10, 30, 30]
    >>> booster = askwood.ObliviousBoostRegressor(n_estimators=100).fit(X, y)
    >>> booster.predict([[1], [4]]).round().tolist()
    [10.0, 30.0]
    """

    ordered: bool = _declare_ordered()
    _oblivious: ClassVar[bool] = True
