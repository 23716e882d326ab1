"""Errors that translate a parameter name of XGBoost, LightGBM, CatBoost or scikit-learn."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from askwood.utils.errors import AskwoodError

# Each row has askwood's parameter or None, the other libraries' names, and any difference.
_TRANSLATIONS = (
    ("n_estimators", "iterations max_iter num_iterations num_boost_round num_round num_trees", ""),
    ("learning_rate", "eta shrinkage_rate", ""),
    ("max_depth", "depth", ""),
    ("max_leaf_nodes", "num_leaves max_leaves", ""),
    ("max_leaf_nodes", "grow_policy", "Giving it selects leaf-wise growth."),
    ("min_samples_leaf", "min_child_samples min_data_in_leaf min_data", ""),
    ("min_child_weight", "min_sum_hessian_in_leaf", ""),
    ("min_gain", "gamma min_split_loss min_split_gain min_gain_to_split", "Halve the value."),
    ("l2_regularization", "reg_lambda lambda lambda_l2 l2_leaf_reg", ""),
    ("l1_regularization", "reg_alpha lambda_l1", ""),
    ("subsample", "bagging_fraction bagging_freq subsample_freq", "It applies to every tree."),
    (
        "max_features",
        "colsample_bytree colsample_bylevel colsample_bynode feature_fraction "
        "feature_fraction_bynode rsm",
        "It samples at each node.",
    ),
    ("random_thresholds", "extra_trees splitter", "It is True or False."),
    ("split_noise", "random_strength", "Its scale differs."),
    ("max_bins", "max_bin border_count", ""),
    ("max_one_hot", "max_cat_to_onehot one_hot_max_size", ""),
    ("monotonic_cst", "monotone_constraints", ""),
    ("interaction_cst", "interaction_constraints", ""),
    ("n_iter_no_change", "early_stopping_rounds early_stopping_round od_wait", ""),
    ("early_stopping", "use_best_model od_type", ""),
    ("loss", "objective loss_function obj fobj", ""),
    ("tweedie_power", "tweedie_variance_power", ""),
    ("quantile", "quantile_alpha", ""),
    ("huber_delta", "huber_slope", ""),
    ("scoring", "eval_metric metric custom_metric feval", "It takes a scikit-learn scorer."),
    ("class_weight", "scale_pos_weight", "A dict gives the weight of each class label."),
    ("class_weight", "class_weights", ""),
    ("class_weight", "is_unbalance auto_class_weights", "Its value for that is 'balanced'."),
    ("ordered", "boosting_type", "Its default is plain boosting, and there is no dart or GOSS."),
    ("n_jobs", "thread_count nthread num_threads", ""),
    ("random_state", "seed random_seed", ""),
    ("verbose", "verbosity silent logging_level verbose_eval", ""),
    (
        "categorical_features",
        "cat_features categorical_feature enable_categorical",
        "Text and categorical columns need not be listed.",
    ),
    ("offset_column", "base_margin init_score baseline", "It names a column of `X`."),
    (
        "validation_sets",
        "eval_set evals valid_sets eval_X eval_y eval_names eval_sample_weight "
        "sample_weight_eval_set",
        "It is a dict from a name to (X, y). For one set, pass `X_val` and `y_val`.",
    ),
    ("init_model", "xgb_model", ""),
    ("groups", "qid group_id", ""),
    ("groups", "group", "It has the identifier of each row's group, not the group sizes."),
    (None, "tree_method booster device device_type task_type", "It has one CPU algorithm."),
    (None, "num_class", "The classes come from `y`."),
    (None, "importance_type", "See askwood.importances."),
)
PEER_PARAMETERS = {
    peer_name: (name, note)
    for name, peer_names, note in _TRANSLATIONS
    for peer_name in peer_names.split()
}
_OWN_PARAMETERS = {"warm_start", *(name for name, _, _ in _TRANSLATIONS)}


class UnknownParameterError(AskwoodError, TypeError):
    """Python raises `TypeError` for an unknown keyword, and `set_params` raises `ValueError`."""


def check_parameter_names(estimator_class: Any, method_name: str, names: Iterable[str]) -> None:
    """Raise for the first of `names` that has another name, or belongs to another method."""
    constructor_names = inspect.signature(estimator_class.__init__).parameters
    fit_names = inspect.signature(estimator_class.fit).parameters
    accepted_names = fit_names if method_name == "fit" else constructor_names
    for provided in names:
        if provided in accepted_names:
            continue
        name, note = PEER_PARAMETERS.get(provided, (provided, ""))
        if name == "validation_sets" and name not in fit_names and "X_val" in fit_names:
            name, note = "X_val", "This estimator takes one validation set, with `y_val`."
        if name in accepted_names:
            hint = f"Use `{name}`. {note}"
        elif name in constructor_names:
            hint = f"Pass `{name}` to the constructor. {note}"
        elif name in fit_names:
            hint = f"Pass `{name}` to fit. {note}"
        elif name is None:
            hint = f"Leave it out. {note}"
        elif name != provided:
            hint = f"askwood's name for it is `{name}`, which only other estimators have."
        elif name in _OWN_PARAMETERS:
            hint = "Only other estimators support it."
        else:
            continue  # the method reports an unknown name in the usual way
        subject = estimator_class.__name__ + (".fit" if method_name == "fit" else "")
        raise UnknownParameterError(f"{subject} has no parameter {provided!r}. {hint}".rstrip())


def translate_parameter_errors(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap an estimator's `__init__` or `fit` to check the names of its keyword arguments."""
    accepted_names = frozenset(inspect.signature(method).parameters)

    @wraps(method)
    def call_method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if not accepted_names.issuperset(keywords):
            check_parameter_names(type(self), method.__name__, keywords)
        return method(self, *arguments, **keywords)

    return call_method
