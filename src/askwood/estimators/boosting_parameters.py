"""The loss and constraint parameters that the boosters and the `Auto*` estimators share."""

from collections.abc import Callable
from typing import Any

from askwood.utils.validation import OPEN_UNIT_INTERVAL, Instance, Integer, Number, parameter

_CUSTOM_LOSS = "a NumPy or Numba function(y, raw_score) that returns (gradient, hessian)"


def declare_classification_loss() -> Any:
    return parameter(
        "log_loss",
        Instance("str or callable", (str, Callable)),
        f"The loss function: 'log_loss', or {_CUSTOM_LOSS}. `y` holds indices into `classes_`, "
        "and the link stays logistic or softmax.",
    )


def declare_regression_loss() -> Any:
    return parameter(
        "squared_error",
        Instance("str or callable", (str, Callable)),
        "The loss function: 'squared_error', 'absolute_error', 'huber', 'quantile', 'poisson', "
        f"'gamma', 'tweedie', or {_CUSTOM_LOSS}. With a function, `predict` returns the raw score.",
    )


def declare_quantile() -> Any:
    return parameter(0.5, OPEN_UNIT_INTERVAL, "The level of the quantile loss.")


def declare_huber_delta() -> Any:
    return parameter(
        None,
        Number(0, above=True) | None,
        "The residual at which the Huber loss becomes linear. None gives the target's median "
        "absolute deviation.",
    )


def declare_tweedie_power() -> Any:
    return parameter(
        1.5,
        Number(1, 2, above=True, below=True),
        "The variance power of the Tweedie loss, between Poisson (1) and gamma (2).",
    )


def declare_offset_column() -> Any:
    return parameter(
        None,
        Instance("str", str) | Integer(0) | None,
        "The name or index of a column of `X` that is added to the raw score in training and in "
        "prediction, such as the logarithm of exposure. No split uses it. Only for regression "
        "and for two classes.",
    )


def declare_monotonic_cst() -> Any:
    return parameter(
        None,
        Instance("dict, array-like of shape (n_features,) or None"),
        "1 (non-decreasing), -1 (non-increasing) or 0 for each column, by name or in order. "
        "Only for regression and for two classes.",
    )
