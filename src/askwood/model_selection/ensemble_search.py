"""The `Auto*` ensemble: members on several feature sets, weighted out of fold and bagged."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.derived import convert_dataset
from askwood.data.derived_values import append_derived_features
from askwood.data.sparse import SparseMatrix
from askwood.data.splitting import DEFAULT_FOLD_COUNT
from askwood.learners.boosting.fit import MIN_ROWS_WITHOUT_REFIT, fit_booster
from askwood.learners.boosting.losses import get_loss
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.result import BoostingResult
from askwood.learners.cart.params import ForestParams
from askwood.model.derived import drop_unused_derived, move_to_schema
from askwood.model.model import Model
from askwood.model.trees import LEAF
from askwood.model_selection.boosters import (
    MAX_PAGE_LEAVES,
    apply_config,
    get_refit_params,
    is_refit_redundant,
    resize_member,
)
from askwood.model_selection.config import SearchConfig
from askwood.model_selection.deferred_calibration import TrainingSample, defer_to_predictions
from askwood.model_selection.ensemble_folds import EnsembleFold
from askwood.model_selection.ensembling import Blender, WeightedMembers, sum_boosters
from askwood.model_selection.inner_cv import FittedCandidate, InnerCV
from askwood.model_selection.recipes import RECIPES, SOURCE, Member, Recipe, Start
from askwood.model_selection.small_table_blend import fit_small_table_blend
from askwood.model_selection.small_table_members import SMALL_TABLE_ROWS
from askwood.utils.progress import track_progress
from askwood.utils.threads import cancel_at_deadline, check_cancelled

MIN_ROWS_TO_VALIDATE = 10
WEIGHT_PENALTY = 8.0  # per repeat of the folds
FOLD_MODEL_WEIGHT = 0.3  # in a member's average, relative to the refit to all rows
LINEAR_LEAF_FRACTION = 0.2  # of a member's leaves
SEARCH_TIME_FRACTION = 0.75  # of `time_budget`; the rest is for the refits
CANDIDATE_TIME_FRACTION = 0.1  # of the `time_budget` of `learn`, for each fit of the ensemble


class FittedMember(NamedTuple):
    member: Member
    fold_models: list[Model]
    raw_scores: np.ndarray  # out of fold
    refit: Callable[[EnsembleFold], Model]


def fit_auto(data: Dataset, config: SearchConfig) -> Model:
    """Fit the model of the `Auto*` estimators, with its conformal calibration deferred."""
    if len(data) < MIN_ROWS_TO_VALIDATE or (data.y == data.y[0]).all():

        def fit_default(train: Dataset) -> Model:
            return fit_booster(train, apply_config(BoostingParams(), config)).model

        return TrainingSample(data).defer_calibration(fit_default(data), fit_default, config.n_jobs)
    recipe = RECIPES[config.effort]
    if len(data) < SMALL_TABLE_ROWS:
        inner_cv = InnerCV(data, DEFAULT_FOLD_COUNT, DEFAULT_FOLD_COUNT, config.n_jobs)
        max_leaves = min(MAX_PAGE_LEAVES * data.target.output_count, recipe.max_leaves)
        model, out_of_fold = fit_small_table_blend(inner_cv, config, max_leaves)
    else:
        fold_count = recipe.fold_count if len(data) < MIN_ROWS_WITHOUT_REFIT else 10
        split_count = math.ceil(recipe.validation_row_count * fold_count / len(data))
        inner_cv = InnerCV(
            data, fold_count, min(split_count, recipe.max_split_count), config.n_jobs
        )
        model, out_of_fold = EnsembleSearch(inner_cv, config, recipe).fit()
    return defer_to_predictions(
        model,
        convert_dataset(data, model.schema),
        inner_cv.validation_rows,
        out_of_fold,
        config.n_jobs,
    )


def fit_candidate_ensemble(inner_cv: InnerCV, config: SearchConfig) -> FittedCandidate:
    """Fit the blend of `learn` at high effort, which is one of several fits within the budget."""
    recipe = replace(RECIPES["high"], max_leaves=RECIPES["normal"].max_leaves)
    if config.time_budget is not None:
        config = replace(config, time_budget=CANDIDATE_TIME_FRACTION * config.time_budget)
    return EnsembleSearch(inner_cv, config, recipe).fit()


class EnsembleSearch:
    """Cross-validates the members of a recipe in turn, and joins those that receive weight."""

    def __init__(self, inner_cv: InnerCV, config: SearchConfig, recipe: Recipe) -> None:
        self._inner_cv = inner_cv
        self._data = inner_cv.data
        self._config = config
        self._recipe = recipe
        self._max_member_leaves = min(recipe.max_member_leaves, recipe.max_leaves // 2)
        self._folds = [
            self._make_fold(*split, index) for index, split in enumerate(inner_cv.splits)
        ]
        self._fitted: list[FittedMember] = []

    def fit(self) -> FittedCandidate:
        """Return the ensemble, whose schema appends its derived features to those of the data."""
        start_time = time.monotonic()
        budget = self._config.time_budget or math.inf
        first, *others = filter(self._is_applicable, self._recipe.members)
        with track_progress("Fitting the ensemble", len(others) + 2) as advance:
            boosters = self._add_booster(first)
            validation_rows = self._inner_cv.validation_rows
            repeat_count = len(validation_rows) / len(np.unique(validation_rows))
            blender = Blender(self._inner_cv, boosters, WEIGHT_PENALTY * repeat_count)
            for fold, booster in zip(self._folds, boosters, strict=True):
                features = booster.model.trees.feature
                is_split = features != LEAF
                np.add.at(fold.feature_gains, features[is_split], booster.nodes["gain"][is_split])
            with cancel_at_deadline(start_time + SEARCH_TIME_FRACTION * budget):
                for member in others:
                    advance(1)
                    if not self._is_promising(member, blender):
                        continue
                    if isinstance(member.params, ForestParams):
                        self._add_forest(member, member.params, blender)
                    else:
                        self._add_booster(member)
            advance(1)
            full_fold = self._make_fold(np.arange(len(self._data)), None, len(self._folds))
            full_fold.feature_gains = np.sum([fold.feature_gains for fold in self._folds], axis=0)
            selection = blender.select_members(
                [fitted.raw_scores for fitted in self._fitted],
                partial(self._refit_member, full_fold, start_time + budget),
                self._recipe.max_leaves,
            )
            model = self._join_members(selection)
        return FittedCandidate(model, model.apply_inverse_link(selection.raw_scores))

    def _make_fold(self, train: np.ndarray, test: np.ndarray | None, index: int) -> EnsembleFold:
        seed = int(np.random.default_rng([self._config.seed, index]).integers(2**31))
        linear_leaves = int(LINEAR_LEAF_FRACTION * self._max_member_leaves)
        return EnsembleFold(self._inner_cv, self._config, train, test, seed, linear_leaves)

    def _is_applicable(self, member: Member) -> bool:
        """A forest follows no constraint, offset or loss. Sparse rows allow no derived feature."""
        is_dense = not isinstance(self._data.X, SparseMatrix)
        if isinstance(member.params, ForestParams):
            has_constraints = self._config.booster_params.get("monotonic_cst") is not None
            has_offsets = self._data.schema.offset_column is not None
            return self._supports_starts and not (has_constraints or has_offsets)
        return is_dense or not member.features.is_derived

    @property
    def _supports_starts(self) -> bool:
        """A start needs dense rows and the default loss, and ignores the user's tree sizes."""
        config, target = self._config, self._data.target
        return (
            not isinstance(self._data.X, SparseMatrix)
            and get_loss(config.booster_params.get("loss"), target) is get_loss(None, target)
            and (config.max_depth, config.trees) == (None, None)
        )

    def _is_promising(self, member: Member, blender: Blender) -> bool:
        if not member.features.is_derived:
            return True
        is_same_set = [fitted.member.features == member.features for fitted in self._fitted]
        if sum(is_same_set) >= self._recipe.max_failure_count:
            weights = blender.fit_weights([fitted.raw_scores for fitted in self._fitted])
            return bool(weights[is_same_set].any())
        return any(self._inner_cv.fit_folds(lambda i: self._folds[i].has_own_view(member.features)))

    def _add_booster(self, member: Member) -> list[BoostingResult]:
        params = resize_member(member.params, self._data, self._config, self._max_member_leaves)
        params = replace(params, seed=len(self._fitted))
        start = member.start if self._supports_starts else Start.CONSTANT
        features = SOURCE if isinstance(self._data.X, SparseMatrix) else member.features
        fit = partial(EnsembleFold.fit_booster, features=features, start=start)
        results = self._inner_cv.fit_folds(lambda index: fit(self._folds[index], params))
        boosters, models = map(list, zip(*results, strict=True))
        refit_params = replace(get_refit_params(params, boosters), seed=params.seed)
        raw_scores = self._predict_out_of_fold(models)
        self._fitted.append(
            FittedMember(member, models, raw_scores, lambda fold: fit(fold, refit_params)[1])
        )
        return boosters

    def _add_forest(self, member: Member, params: ForestParams, blender: Blender) -> None:
        """Add a forest, whose probabilities are scaled to the raw scores of the first member."""
        tree_count = params.n_estimators * self._data.target.output_count
        params = replace(
            params,
            max_leaf_nodes=max(self._max_member_leaves // tree_count, 2),
            min_samples_leaf=max(params.min_samples_leaf, self._config.min_child_rows),
            seed=len(self._fitted),
            n_jobs=self._config.n_jobs,
        )
        forests = self._inner_cv.fit_folds(
            lambda index: self._folds[index].fit_forest(params, member.features)
        )
        scores = self._predict_out_of_fold(forests) - blender.base
        scale = 1.0
        if self._data.target.classes and scores.any():
            scale = (scores * (self._fitted[0].raw_scores - blender.base)).sum() / (scores**2).sum()

        def scale_forest(forest: Model) -> Model:
            return replace(forest, trees=forest.trees.scale_values(scale))

        self._fitted.append(
            FittedMember(
                member,
                list(map(scale_forest, forests)),
                blender.base + scale * scores,
                lambda fold: scale_forest(fold.fit_forest(params, member.features)),
            )
        )

    def _predict_out_of_fold(self, fold_models: list[Model]) -> np.ndarray:
        def predict_fold(index: int) -> np.ndarray:
            model = replace(fold_models[index])  # a copy, so that its predictor is not retained
            X = test_sets[index].X
            if model.schema.derived != self._data.schema.derived:
                X = append_derived_features(model.schema, X)
            return model.compute_raw_scores(X, n_jobs=self._config.n_jobs)

        test_sets = self._inner_cv.test_sets
        return np.concatenate(self._inner_cv.fit_folds(predict_fold))

    def _refit_member(self, fold: EnsembleFold, deadline: float, index: int) -> Model:
        """Return the member fitted to all rows, or its first fold model if time is up."""
        fitted = self._fitted[index]
        if not is_refit_redundant(self._data):
            with cancel_at_deadline(deadline):
                check_cancelled()
                return fitted.refit(fold)
        return fitted.fold_models[0]

    def _join_members(self, selection: WeightedMembers) -> Model:
        """Average each refit with as many of its fold models as `max_leaves` has room for."""
        bags = {index: [model] for index, model in selection.models.items()}
        splitter = self._data.splitter
        # Such folds may lack the latest rows, or most rows.
        if splitter.times is None and not splitter.predefined:
            free_leaves = self._recipe.max_leaves - sum(bag[0].n_leaves for bag in bags.values())
            # The k-th model of a bag lowers the variance in proportion to weight / k**2, roughly.
            candidates = [
                (selection.weights[index] / (rank + 2) ** 2 / model.n_leaves, index, model)
                for index in bags
                for rank, model in enumerate(self._fitted[index].fold_models)
                if model is not bags[index][0]
            ]
            for _, index, model in sorted(candidates, key=lambda candidate: -candidate[0]):
                if model.n_leaves <= free_leaves:
                    bags[index].append(model)
                    free_leaves -= model.n_leaves
        models: list[Model] = []
        weights: list[float] = []
        for index, bag in bags.items():
            fractions = np.full(len(bag), FOLD_MODEL_WEIGHT)
            if all(bag[0] is not model for model in self._fitted[index].fold_models):
                fractions[0] = 1.0
            models += map(drop_unused_derived, bag)
            weights += (selection.weights[index] * fractions / fractions.sum()).tolist()
        derived = [*self._data.schema.derived, *(f for m in models for f in m.schema.derived)]
        schema = replace(models[0].schema, derived=tuple(dict.fromkeys(derived)))
        models = [move_to_schema(model, schema) for model in models]
        return sum_boosters(models, weights, selection.mantissa_bits)
