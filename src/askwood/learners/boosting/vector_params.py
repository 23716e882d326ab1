"""Which fits use vector leaves, and the parameters that depend on it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from askwood.data.schema import Target
from askwood.learners.boosting.params import BoostingParams
from askwood.utils.errors import AskwoodError

# From these sizes, vector leaves reach a lower log loss than a tree per class, in less time.
MIN_VECTOR_CLASSES = 20
MIN_VECTOR_ROWS = 500
MAX_LOCATION_FRACTION = 2 / 3  # of the rounds of a fit with several quantiles
SPREAD_RATE_SUM = 4.0  # rates that add up to this bring quantiles within 2% of their spread


def add_quantile_outputs(target: Target, params: BoostingParams) -> Target:
    """Return `target` with an output for each level, if `quantile` is a list of levels."""
    if np.ndim(params.quantile) == 0:
        return target
    if params.loss != "quantile":
        raise AskwoodError(f"A list in `quantile` needs `loss='quantile'`, not {params.loss!r}.")
    if target.is_multi_output and not target.quantiles:
        raise AskwoodError("A list in `quantile` needs a 1-D `y`.")
    levels = tuple(map(float, np.ravel(params.quantile)))
    names = tuple(f"{target.name} q{level}" for level in levels)
    return replace(target, output_names=names, quantiles=levels)


def check_continued_quantiles(target: Target, params: BoostingParams) -> None:
    """Raise unless `params` has the several quantiles, or none, of the model being continued."""
    if add_quantile_outputs(target, params).quantiles != target.quantiles or (
        target.quantiles and np.ndim(params.quantile) == 0
    ):
        levels = list(target.quantiles) or "a single level"
        raise AskwoodError(f"`quantile` must be {levels}, as in the model that this fit continues.")


def get_central_quantile(target: Target) -> float:
    """Return the level nearest to the median within the range of `target.quantiles`."""
    return min(max(0.5, target.quantiles[0]), target.quantiles[-1])


def resolve_vector_leaves(params: BoostingParams, target: Target, row_count: int) -> bool:
    """Return whether one tree per round predicts all outputs. Reject what such trees cannot do."""
    if target.output_count == 1:
        return False
    unsupported = _find_unsupported_parameter(params, target)
    if target.is_multi_output or params.vector_leaves is True:
        if unsupported:
            raise AskwoodError(
                f"{unsupported} is not supported with vector leaves, which a 2-D `y`, a list in "
                "`quantile` and `vector_leaves=True` use. Fit one model per output, or omit it."
            )
        return True
    is_large = target.output_count >= MIN_VECTOR_CLASSES and row_count >= MIN_VECTOR_ROWS
    is_automatic = params.vector_leaves == "auto" and not unsupported
    return is_automatic and is_large and _has_default_capacity(params)


def _has_default_capacity(params: BoostingParams) -> bool:
    """Vector leaves need more rounds, so they would underfit within limits chosen without them."""
    limits = (params.n_estimators, params.learning_rate, params.max_depth, params.max_leaf_nodes)
    has_split_limits = params.min_gain or params.min_child_weight or params.oblivious
    return params.early_stopping is not False and not any(limits) and not has_split_limits


def _find_unsupported_parameter(params: BoostingParams, target: Target) -> str | None:
    if callable(params.loss):
        return "A function in `loss`"
    if not target.quantiles and params.loss not in (None, "squared_error", "log_loss"):
        return f"`loss={params.loss!r}`"
    if params.monotonic_cst is not None:
        return "`monotonic_cst`"
    if params.ordered:
        return "`ordered=True`"
    return None if params.offset_column is None else "`offset_column`"


def schedule_quantile_rounds(
    params: BoostingParams, target: Target, count_rounds: Callable[[BoostingParams], int] | None
) -> BoostingParams:
    """Divide the rounds between locating several quantiles and spreading them apart.

    With early stopping, `count_rounds` returns the best round count of a single-quantile fit.
    """
    assert params.n_estimators
    assert params.learning_rate
    location_count = int(MAX_LOCATION_FRACTION * params.n_estimators)
    if count_rounds and location_count:
        central = get_central_quantile(target)
        location_count = count_rounds(
            replace(params, quantile=central, n_estimators=location_count, early_stopping=True)
        )
    spread_rate = min(SPREAD_RATE_SUM / (params.n_estimators - location_count), 1.0)
    factor = max(spread_rate / params.learning_rate, 1.0)
    return replace(params, location_round_count=location_count, spread_rate_factor=factor)
