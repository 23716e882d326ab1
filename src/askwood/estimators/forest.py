"""Random forests, as scikit-learn estimators."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.metrics import r2_score

from askwood.data.dataset import Dataset, check_weights, make_dataset, make_dataset_from_schema
from askwood.data.multi_output import as_output_frame
from askwood.data.target import encode_known_target, extract_target
from askwood.distributed.forest import grow_forest_distributed
from askwood.distributed.mapper import DaskMapper
from askwood.estimators.base import (
    Classifier,
    Regressor,
    declare_cv,
    define_estimator,
    make_learner_params,
)
from askwood.estimators.class_weights import count_classes
from askwood.estimators.conformal import IntervalMixin, SetMixin
from askwood.estimators.tree import (
    CartEstimator,
    declare_category_penalty,
    declare_criterion,
    declare_max_bins,
    declare_max_features,
)
from askwood.learners.cart.forest import (
    build_forest_model,
    compute_out_of_bag_scores,
    grow_forest_with_gains,
)
from askwood.learners.cart.params import (
    REGRESSION_CRITERIA,
    ForestParams,
    compute_default_leaf_limit,
)
from askwood.learners.cart.warm_start import (
    ForestState,
    compute_sample_key,
    extend_forest,
    merge_schemas,
)
from askwood.model.model import Model
from askwood.model_selection.forest_calibration import defer_forest_calibration
from askwood.utils.errors import AskwoodError, emit_warning
from askwood.utils.validation import (
    BOOLEAN,
    Fraction,
    Instance,
    Integer,
    Number,
    Options,
    parameter,
    validate_parameters,
)


def _compute_subset_accuracy(y_true: np.ndarray, y_pred: np.ndarray) -> float:
    """Return the fraction of rows whose labels are all correct."""
    return float((y_true == y_pred).reshape(len(y_true), -1).all(axis=1).mean())


@define_estimator
class Forest(CartEstimator):
    """Bagged CART trees."""

    n_estimators: int = parameter(100, Integer(1), "The number of trees.", kw_only=False)
    category_penalty: float | None = declare_category_penalty(1.0)
    max_bins: int | None = declare_max_bins(255)
    max_features_per_tree: int | float | str | None = parameter(
        None,
        Integer(1) | Fraction() | Options("sqrt", "log2") | None,
        "The number of features drawn for each tree, from which its splits draw `max_features`. "
        "None uses all.",
    )
    bootstrap: bool = parameter(
        True,
        BOOLEAN,
        "Whether each tree's rows are drawn with replacement. A row's probability in the bootstrap "
        "is proportional to its weight.",
    )
    max_samples: int | float | None = parameter(
        None,
        Integer(1) | Fraction() | None,
        "The number or fraction of rows drawn for each tree, with or without `bootstrap`. None "
        "draws as many as there are rows.",
    )
    oob_score: bool | Callable[..., float] = parameter(
        False,
        BOOLEAN | Instance("callable", Callable),
        "Whether to compute the out-of-bag score: accuracy or R squared, or else the given "
        "`metric(y_true, y_pred)`.",
    )
    ccp_alpha: float = parameter(
        0.0, Number(0), "The cost per leaf in the cost-complexity pruning of each tree."
    )
    cv: Any = declare_cv("for conformal calibration, in place of the out-of-bag rows")
    warm_start: bool = parameter(
        False,
        BOOLEAN,
        "Whether `fit` keeps the fitted trees and adds more, up to `n_estimators` in total.",
    )

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        mapper: DaskMapper | None = None,
    ) -> Self:
        """Fit the forest.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The training rows. Text, dates and missing values need no preprocessing.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The class labels or the regression targets. Several columns hold numbers or binary
            labels.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row. A row of zero weight has no effect.
        groups : array-like of shape (n_samples,), optional
            Conformal calibration keeps the rows of a group in one fold.
        mapper : DaskMapper, optional
            Grows the trees on the workers of a Dask cluster.

        Returns
        -------
        self
            The fitted estimator.
        """
        start = getattr(self, "_forest_state", None) if self.warm_start else None
        if start:
            self._check_tree_count(start.trees.n_trees)
            inferred = make_dataset(
                X,
                y,
                self._task,
                sample_weight,
                n_jobs=self.n_jobs,
                allow_multi_output=True,
                categorical_features=self.categorical_features,
            )
            schema = merge_schemas(self.model_, inferred.schema)
            data = make_dataset_from_schema(schema, self.model_.target, X, y, sample_weight)
            data = self._prepare_dataset(data, sample_weight, groups)
        else:
            data = self._make_dataset(X, y, sample_weight, groups)
        self._set_fitted_model(self._fit_model(data, mapper, start))
        if self.oob_score and data.weight is not None:
            self._align_out_of_bag_predictions(data, y, sample_weight)
        return self

    def _check_tree_count(self, fitted_count: int) -> None:
        validate_parameters(self)
        if self.n_estimators < fitted_count:
            raise AskwoodError(
                f"With `warm_start`, `n_estimators` counts the {fitted_count} trees already "
                f"fitted, so it cannot be {self.n_estimators}."
            )
        if self.n_estimators == fitted_count:
            emit_warning("With `warm_start`, `fit` adds no trees unless `n_estimators` increases.")

    def _align_out_of_bag_predictions(self, data: Dataset, y: Any, sample_weight: Any) -> None:
        """Insert NaN for the rows of zero weight, so that the predictions line up with `y`."""
        outputs = as_output_frame(y)
        row_count = outputs.shape[0] if outputs else len(extract_target(y)[1])
        weight = check_weights(1 if sample_weight is None else sample_weight, row_count)
        rows = np.flatnonzero(weight)
        attribute = "oob_decision_function_" if data.target.classes else "oob_prediction_"
        if data.target.classes and not outputs:
            name, labels = extract_target(y)
            rows = rows[
                count_classes(data)[encode_known_target(data.target, name, labels[rows])] > 0
            ]
        predictions = getattr(self, attribute)
        aligned = np.full((row_count, *predictions.shape[1:]), np.nan)
        aligned[rows] = predictions
        setattr(self, attribute, aligned)

    def _fit_model(
        self, data: Dataset, mapper: DaskMapper | None = None, start: ForestState | None = None
    ) -> Model:
        params = make_learner_params(self, ForestParams)
        if start and not isinstance(self.random_state, Integral):
            params = replace(params, seed=start.seed)
        repeats_draws = not start or start.sample_keys == {compute_sample_key(data, params)}
        if self.oob_score and not repeats_draws:
            raise AskwoodError(
                "With `warm_start`, `oob_score` needs the same rows, weights, `random_state`, "
                "`bootstrap` and `max_samples` in every fit. Set one of the two to False."
            )
        grow_trees = partial(grow_forest_distributed, mapper=mapper) if mapper else None
        state = extend_forest(
            data, params, start, grow_trees or grow_forest_with_gains, self.warm_start
        )
        model = build_forest_model(data, state.trees, state.gains)
        leaf_limit = compute_default_leaf_limit(data)
        if (
            self.max_leaf_nodes is None
            and np.diff(model.trees.node_start).max() >= 2 * leaf_limit - 1
        ):
            emit_warning(
                f"Each node stores {data.target.output_count:,} values, so trees were "
                f"limited to {leaf_limit:,} leaves to bound memory. "
                "Set `max_leaf_nodes` to override."
            )
        if self.oob_score:
            self._score_out_of_bag(model, data, compute_out_of_bag_scores(model, data, params))
        self._forest_state = state
        return defer_forest_calibration(model, data, params, use_out_of_bag=repeats_draws)

    def _score_out_of_bag(self, model: Model, data: Dataset, scores: np.ndarray) -> None:
        has_prediction = ~np.isnan(scores[:, 0])
        if not has_prediction.any():
            raise AskwoodError(
                "`oob_score` needs rows that some tree did not see. "
                "Use `bootstrap=True`, or `max_samples` below 1.0."
            )
        if not has_prediction.all():
            emit_warning(
                f"{np.count_nonzero(~has_prediction):,} rows were drawn for every tree, so they "
                "have no out-of-bag prediction and are left out of oob_score_. "
                "Raise `n_estimators`."
            )
        model = replace(
            model, decision_threshold=getattr(self, "threshold", model.decision_threshold)
        )
        y_true = data.y[has_prediction]
        y_pred = model.predict_labels(scores[has_prediction])
        if model.classes is None:
            self.oob_prediction_ = model.apply_inverse_link(scores)
            default_metric = r2_score
        else:
            probabilities = model.apply_inverse_link(scores)
            if data.target.is_multi_output:
                probabilities = np.stack((1 - probabilities, probabilities), axis=1)
            self.oob_decision_function_ = probabilities
            default_metric = _compute_subset_accuracy
            y_true = model.classes[y_true]
        metric = self.oob_score if callable(self.oob_score) else default_metric
        self.oob_score_ = metric(y_true, y_pred)


@define_estimator
class ForestClassifier(SetMixin, Classifier, Forest):
    """A random forest classifier.

    Attributes
    ----------
    oob_score_ : float
        The out-of-bag score. Only defined with `oob_score`.
    oob_decision_function_ : ndarray of shape (n_samples, n_classes)
        The out-of-bag probabilities, or NaN for a row without any. Only defined with `oob_score`.
        A 2-D `y` adds a last axis of outputs.

    Examples
    --------
    >>> import askwood
    >>> X = [[value] for value in range(20)]
    >>> forest = askwood.ForestClassifier(20).fit(X, ["low"] * 10 + ["high"] * 10)
    >>> forest.predict([[2], [17]]).tolist()
    ['low', 'high']
    """

    criterion: str = declare_criterion("gini", "entropy", "log_loss")
    max_features: int | float | str | None = declare_max_features("sqrt")
    voting: str = parameter(
        "soft",
        Options("soft", "hard"),
        "Average the trees' class probabilities ('soft'), or count their votes ('hard').",
    )
    class_weight: Any = parameter(
        None,
        Instance("dict, 'balanced', 'balanced_subsample' or None"),
        "Weights by class label, which multiply `sample_weight`. 'balanced' makes them inversely "
        "proportional to the class frequencies, and 'balanced_subsample' does so within each "
        "tree's sample.",
    )

    @property
    def _balances_each_tree(self) -> bool:
        return isinstance(self.class_weight, str) and self.class_weight == "balanced_subsample"

    def _apply_class_weight(self, data: Dataset) -> Dataset:
        if self._balances_each_tree and not data.target.is_multi_output:
            return data
        return super()._apply_class_weight(data)

    def _get_derived_params(self) -> dict[str, Any]:
        return {"balance_classes": self._balances_each_tree}


@define_estimator
class ForestRegressor(IntervalMixin, Regressor, Forest):
    """A random forest regressor.

    Attributes
    ----------
    oob_score_ : float
        The out-of-bag score. Only defined with `oob_score`.
    oob_prediction_ : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        The out-of-bag predictions, or NaN for a row without one. Only defined with `oob_score`.

    Examples
    --------
    >>> import askwood
    >>> X = [[value] for value in range(20)]
    >>> forest = askwood.ForestRegressor(20).fit(X, [10.0] * 10 + [20.0] * 10)
    >>> forest.predict([[2], [17]]).round().tolist()
    [10.0, 20.0]
    """

    criterion: str = declare_criterion(*REGRESSION_CRITERIA)
    max_features: int | float | str | None = declare_max_features(1.0)
