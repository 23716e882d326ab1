"""Booster candidates: their hyperparameters, their fold models, and the refit to all rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from askwood.data.dataset import Dataset
from askwood.learners.boosting.fit import MIN_ROWS_WITHOUT_REFIT, fit_booster
from askwood.learners.boosting.params import MAX_DEPTH, BoostingParams
from askwood.learners.boosting.result import BoostingResult
from askwood.model.model import Model
from askwood.model_selection.config import SearchConfig
from askwood.model_selection.inner_cv import InnerCV
from askwood.model_selection.small_table_members import (
    RANDOMIZED,
    SHARED_ROUND_LIMITS,
    SMALL_TABLE_MEMBERS,
    SMALL_TABLE_ROWS,
    TYPICAL_ROUNDS,
    select_round_count,
)

LARGE_TABLE_ROUNDS = 600  # a typical stopping round
MIN_ROUNDS = 40
MAX_ROUNDS = 2000
MAX_LEARNING_RATE = 0.35
MAX_PAGE_LEAVES = 60_000  # keeps a quiz under one megabyte
REFIT_ROUND_FACTOR = 1.1

_OBLIVIOUS = BoostingParams(oblivious=True)

# Members differ in tree shape, so that their errors differ. They were selected across many public
# tables.
LARGE_TABLE_MEMBERS = {
    "stumps": replace(RANDOMIZED, learning_rate=0.15, max_depth=1, subsample=0.5),
    "shallow": replace(RANDOMIZED, learning_rate=0.09, max_depth=3, subsample=0.6, max_one_hot=12),
    "greedy": BoostingParams(learning_rate=0.05, max_leaf_nodes=16, max_features=0.5),
    "medium": replace(RANDOMIZED, learning_rate=0.06, max_leaf_nodes=24, max_features=0.4),
    "deep": replace(RANDOMIZED, learning_rate=0.06, max_leaf_nodes=128, subsample=0.9),
    "oblivious": replace(_OBLIVIOUS, learning_rate=0.07, max_depth=6),
}


def configure_members(
    data: Dataset, config: SearchConfig, max_leaves: int
) -> dict[str, BoostingParams]:
    """Return the members for a table of this size, each limited to half of `max_leaves`."""
    members = SMALL_TABLE_MEMBERS if len(data) < SMALL_TABLE_ROWS else LARGE_TABLE_MEMBERS
    return {
        name: resize_member(member, data, config, max_leaves // 2)
        for name, member in members.items()
    }


def resize_member(
    member: Any, data: Dataset, config: SearchConfig, max_leaves: int
) -> BoostingParams:
    """Limit a booster to `max_leaves`: by a higher rate, and then by smaller trees."""
    rate = member.learning_rate
    typical_rounds = TYPICAL_ROUNDS
    if len(data) >= SMALL_TABLE_ROWS:  # more rows tolerate higher rates, and rounds cost more
        rate *= min((len(data) / 3000) ** 0.2, 2.5)
        typical_rounds = LARGE_TABLE_ROUNDS
    leaves_per_output = max_leaves // data.target.output_count
    max_tree_leaves = max(leaves_per_output // MIN_ROUNDS, 2)
    if member.max_leaf_nodes:
        member = replace(member, max_leaf_nodes=min(member.max_leaf_nodes, max_tree_leaves))
    else:
        member = replace(member, max_depth=min(member.max_depth, max_tree_leaves.bit_length() - 1))
    leaf_count = min(
        member.max_leaf_nodes or 2**member.max_depth, len(data) // config.min_samples_leaf + 1
    )
    rounds = config.trees or min(max(leaves_per_output // leaf_count, MIN_ROUNDS), MAX_ROUNDS)
    rate = max(rate, min(rate * typical_rounds / rounds, MAX_LEARNING_RATE))
    member = replace(member, learning_rate=rate, n_estimators=rounds, early_stopping=True)
    return apply_config(member, config)


def apply_config(params: BoostingParams, config: SearchConfig) -> BoostingParams:
    """Override `params` with the user's constraints."""
    params = replace(
        params, min_samples_leaf=config.min_child_rows, seed=config.seed, n_jobs=config.n_jobs
    )
    params = replace(params, **config.booster_params)
    if config.trees is not None:
        params = replace(params, n_estimators=config.trees, early_stopping=False)
    if config.max_depth is not None:
        depth = config.limit_depth(params.max_depth or MAX_DEPTH)
        params = replace(params, max_depth=depth if config.model == "auto" else config.max_depth)
    return params


@dataclass(frozen=True, eq=False)
class FoldBoosters:
    """One booster per inner fold."""

    params: BoostingParams  # as requested, before defaults are filled in
    boosters: list[BoostingResult]
    raw_scores: np.ndarray  # out-of-fold, for `InnerCV.validation`


def fit_fold_boosters(inner_cv: InnerCV, params: BoostingParams) -> FoldBoosters:
    """Fit each fold, stopping early on its test rows.

    On a small table that would overfit the test rows, so all folds stop at one shared round.
    """
    folds = inner_cv.binned_folds

    def fit_all(params: BoostingParams, starts: Sequence[BoostingResult]) -> list[BoostingResult]:
        def fit_fold(index: int) -> BoostingResult:
            train, test = folds[index]
            return fit_booster(train, params, test, start=starts[index] if starts else None)

        return inner_cv.fit_folds(fit_fold)

    boosters: list[BoostingResult] = []
    if params.early_stopping and len(inner_cv.data) < SMALL_TABLE_ROWS:
        for limit in sorted({min(n, params.n_estimators or n) for n in SHARED_ROUND_LIMITS}):
            boosters = fit_all(replace(params, early_stopping=False, n_estimators=limit), boosters)
            curve = np.mean([booster.validation_curve for booster in boosters], axis=0)
            round_count = select_round_count(inner_cv, curve, params)
            if round_count < 0.9 * limit:
                break
        boosters = [booster.truncate_rounds(round_count) for booster in boosters]
    else:
        boosters = fit_all(params, ())
    raw_scores = [
        booster.model.compute_raw_scores(test.X, n_jobs=inner_cv.n_jobs)
        for booster, test in zip(boosters, inner_cv.test_sets, strict=True)
    ]
    return FoldBoosters(params, boosters, np.concatenate(raw_scores))


def is_refit_redundant(data: Dataset) -> bool:
    """A fold of many rows is as good as a refit, unless it lacks the latest rows."""
    return len(data) >= MIN_ROWS_WITHOUT_REFIT and data.splitter.times is None


def get_refit_params(params: BoostingParams, boosters: Sequence[BoostingResult]) -> BoostingParams:
    """Return the parameters for all rows, which support slightly more rounds than a fold does."""
    rounds = round(REFIT_ROUND_FACTOR * np.mean([booster.round_count for booster in boosters]))
    rounds = min(rounds, params.n_estimators or rounds)
    return replace(boosters[0].settings, n_estimators=rounds, early_stopping=False)


def refit_booster(inner_cv: InnerCV, folds: FoldBoosters) -> Model:
    """Fit one booster to all rows."""
    if folds.params.early_stopping and is_refit_redundant(inner_cv.data):
        return folds.boosters[0].model
    return fit_booster(inner_cv.binned, get_refit_params(folds.params, folds.boosters)).model
