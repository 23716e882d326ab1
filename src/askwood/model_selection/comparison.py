"""Comparison of the candidates of `learn`, by nested cross-validation or on one test set."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from askwood.data.cross_validation import (
    Mapper,
    OutOfFoldPredictions,
    SplitResult,
    cross_validate_candidates,
    make_fold,
)
from askwood.data.dataset import Dataset
from askwood.data.derived import convert_dataset
from askwood.data.splitting import DEFAULT_FOLD_COUNT, Split
from askwood.inspection.importance import compute_permutation_losses, pool_permutation_importances
from askwood.learners.scorecard.sampling import attach_correlations
from askwood.model.metrics import Metric, get_metric
from askwood.model.model import Model
from askwood.model.terms import ADDITIVE_LEARNERS
from askwood.model_selection.candidates import (
    BASELINE,
    READABLE_DEPTH,
    TITLES,
    CandidateFitter,
    CandidateSet,
    convert_to_loss,
    get_width,
    is_perfect_tree,
    list_candidates,
    select_smallest,
)
from askwood.model_selection.config import SearchConfig
from askwood.model_selection.evaluation import Evaluator, predict_baseline, predict_encoded
from askwood.model_selection.inner_cv import InnerCV
from askwood.model_selection.results import (
    MIN_VERDICT_ROWS,
    CandidateScore,
    Importance,
    LearnResults,
)
from askwood.model_selection.scorecards import (
    attach_cost,
    compute_cost,
    measure_test_cost,
    predict_stages,
    store_scorecard,
)
from askwood.model_selection.trees import PruningSearch, fit_constant
from askwood.model_selection.verdict import (
    DEFAULT_POPULATION,
    format_method,
    format_too_few_rows,
    format_verdict,
)
from askwood.utils.errors import emit_warning
from askwood.utils.progress import track_progress
from askwood.utils.threads import cancel_at_deadline, check_cancelled

MIN_BUDGETED_TEST_ROWS = 100  # tested whatever the time budget
MIN_TEST_SET_ROWS = 10  # A separate test set is scored even if it is too small for a claim.
IMPORTANCE_ROWS = 2000
HIGH_EFFORT_ROWS = 50_000  # inner splits times rows, at most
# (maximum rows, maximum rows x width, outer splits, inner splits)
SPLIT_COUNTS = (
    (300, 25_000, 10, 5),
    (1500, 200_000, 5, 3),
    (5000, np.inf, 5, 1),
    (12_000, np.inf, 2, 1),
    (np.inf, np.inf, 1, 1),
)


@dataclass(frozen=True, eq=False)
class OuterFit:
    """The candidates fitted to one outer training set, and the selections of its inner CV."""

    models: dict[str, Model]  # the baseline and the selectable candidates
    leaf_counts: dict[str, int]
    selected: str
    readable: str
    training_score: float | None  # of the unpruned tree
    scorecard_stages: list[np.ndarray]  # from `predict_stages`, if a scorecard was fitted


@dataclass(frozen=True, eq=False)
class NestedSearch:
    data: Dataset
    config: SearchConfig
    candidates: CandidateSet
    inner_split_count: int

    @property
    def metric(self) -> Metric:
        return get_metric(self.data.target, self.config.metric)

    def make_fitter(self, data: Dataset) -> CandidateFitter:
        inner_cv = InnerCV(data, DEFAULT_FOLD_COUNT, self.inner_split_count, self.config.n_jobs)
        return CandidateFitter(inner_cv, self.config, self.candidates)

    def fit_predict(
        self, split: Split, deadline: float = np.inf, advance: Callable[[float], None] | None = None
    ) -> SplitResult:
        """Fit one outer split. Past `deadline`, all but the required candidates are skipped."""
        train, test = make_fold(self.data, split)
        fitter = self.make_fitter(train)
        required = {BASELINE, self.candidates.selectable[0], self.candidates.readable[0]}
        if self.config.effort == "high":  # the ensemble keeps to its own part of the budget
            required.add("blend")
        models = {}
        for name in self.candidates.names:
            with cancel_at_deadline(np.inf if name in required else deadline):
                check_cancelled()
                models[name] = fitter[name].model
            if advance:
                advance(1 / len(self.candidates.names))
        predictions = {name: predict_encoded(model, test.X) for name, model in models.items()}
        predictions[BASELINE] = predict_baseline(self.data, split)
        finished = self.candidates.restrict_to(models)
        leaf_counts = {name: model.n_leaves for name, model in models.items()}
        training_score = None
        if (unpruned := models.pop("unpruned", None)) is not None:
            predicted = predict_encoded(unpruned, train.X)
            training_score = self.metric(train.y, predicted, self.config.threshold)
        stages = []
        if "scorecard" in models:
            stages = predict_stages(fitter["additive"].model, fitter.additive.scorecard, test.X)
        selected = fitter.select_model(finished)
        readable = fitter.select_tree(finished.readable)
        return SplitResult(
            predictions, OuterFit(models, leaf_counts, selected, readable, training_score, stages)
        )


def compare_candidates(
    data: Dataset,
    config: SearchConfig,
    test: Dataset | None = None,
    mapper: Mapper | None = None,
    population: str = DEFAULT_POPULATION,
) -> LearnResults:
    """Score the candidates by nested cross-validation, select one, and fit it to all rows."""
    cell_count = max(len(data), 100) * get_width(data)  # fewer than 100 rows are no faster
    outer_split_count, inner_split_count = next(
        counts
        for max_rows, max_cells, *counts in SPLIT_COUNTS
        if len(data) <= max_rows and cell_count <= max_cells
    )
    if config.effort == "high":
        inner_split_count = min(math.ceil(HIGH_EFFORT_ROWS / len(data)), DEFAULT_FOLD_COUNT)
    splits = data.splitter.split(data, DEFAULT_FOLD_COUNT, outer_split_count)
    test_row_count = sum(len(split.test) for split in splits[:DEFAULT_FOLD_COUNT])
    candidates = list_candidates(data, config, test_row_count >= MIN_VERDICT_ROWS)
    search = NestedSearch(data, config, candidates, inner_split_count)
    with track_progress("Comparing models", len(splits) + 1) as advance:
        search, outer_cv = _cross_validate_within_budget(search, splits, mapper, advance)
        return _select_and_refit(search, outer_cv, test, population)


def _cross_validate_within_budget(
    search: NestedSearch,
    splits: list[Split],
    mapper: Mapper | None,
    advance: Callable[[float], None],
) -> tuple[NestedSearch, OutOfFoldPredictions]:
    """Under a time budget, the first split determines how many candidates and splits fit."""
    results = []
    if (budget := search.config.time_budget) is not None:
        min_splits = min(
            DEFAULT_FOLD_COUNT, math.ceil(MIN_BUDGETED_TEST_ROWS / len(splits[0].test))
        )
        start = time.monotonic()
        # The final fit costs about 1.5 splits.
        results.append(search.fit_predict(splits[0], start + budget / (min_splits + 1.5), advance))
        splits = splits[: max(min_splits, int(budget / (time.monotonic() - start)) - 1)]
        finished = results[0].predictions
        if skipped := [name for name in search.candidates.names if name not in finished]:
            emit_warning(
                f"There was no time to try: {', '.join(TITLES[name] for name in skipped)}."
            )
        search = replace(search, candidates=search.candidates.restrict_to(finished))
    results += cross_validate_candidates(
        search.fit_predict if mapper else partial(search.fit_predict, advance=advance),
        splits[len(results) :],
        n_jobs=search.config.n_jobs,
        mapper=mapper,
    ).results
    return search, OutOfFoldPredictions(splits, results)


def _select_and_refit(
    search: NestedSearch, outer_cv: OutOfFoldPredictions, test: Dataset | None, population: str
) -> LearnResults:
    data = search.data
    config = search.config
    candidates = search.candidates
    fits: list[OuterFit] = outer_cv.fitted
    splits = [Split(split.train, split.test) for split in outer_cv.splits]
    evaluator = Evaluator(data, splits, search.metric, config.threshold)
    scores = {}
    for name in candidates.names:
        leaf_count = float(np.mean([fit.leaf_counts[name] for fit in fits]))
        score = _score_candidate(evaluator, name, outer_cv[name], leaf_count)
        scores[name] = replace(score, title=candidates.get_title(name))
    if "unpruned" in scores:
        training_score = float(np.mean([fit.training_score or 0 for fit in fits]))
        scores["unpruned"] = replace(scores["unpruned"], training_score=training_score)

    def get_selection_loss(name: str) -> float:
        if candidates.has_only_trees:
            return convert_to_loss(search.metric, scores[name].score)
        return 0.0 if is_perfect_tree(name, evaluator.y, outer_cv[name]) else scores[name].loss

    selected = select_smallest(
        {name: get_selection_loss(name) for name in candidates.selectable},
        {name: score.n_leaves for name, score in scores.items()},
    )
    fitter = search.make_fitter(data)
    model = fitter[selected].model
    if selected == "additive":
        model = attach_correlations(model, data.X, data.weight, fitter.additive.result.terms)
    if selected in ADDITIVE_LEARNERS and "scorecard" in candidates.names:
        model = _attach_scorecard(fitter, model, data, outer_cv, test)
    readable = selected
    if selected not in candidates.readable:
        readable = fitter.select_tree(candidates.readable)

    def predict_held_out(name: str, inner_selections: Sequence[str]) -> np.ndarray:
        """The best outer score is biased upwards, so use each split's own inner selection."""
        if not fitter[name].model.used_columns:  # even if the fold models have splits
            return (
                outer_cv[BASELINE]
                if test is None
                else predict_encoded(fitter[BASELINE].model, test.X)
            )
        if test is not None:
            return predict_encoded(fitter[name].model, test.X)
        return outer_cv.select(inner_selections)

    if test is not None:
        evaluator = Evaluator.for_test_set(test, search.metric, config.threshold)
    predicted = predict_held_out(selected, [fit.selected for fit in fits])
    readable_predicted = predicted
    if readable != selected:
        readable_predicted = predict_held_out(readable, [fit.readable for fit in fits])
    readable_model = fitter[readable].model
    # Only the first repeat is permuted, so that no row counts twice.
    permuted_name = selected if model.used_columns else BASELINE
    importance_sets = [
        (fit.models[permuted_name], make_fold(data, split).test)
        for fit, split in zip(fits[:DEFAULT_FOLD_COUNT], splits, strict=False)
    ]
    criterion = ""
    if len(candidates.selectable) > 1:
        loss_title = "log loss" if data.target.classes else "RMSE"
        criterion = search.metric.title if candidates.has_only_trees else loss_title
    results = _build_results(
        evaluator,
        data=data,
        model=model,
        selected=scores[selected],
        scores=scores,
        predicted=predicted,
        baseline=predict_held_out(BASELINE, ()),
        readable=readable_model,
        readable_score=_score_candidate(
            evaluator, readable, readable_predicted, readable_model.n_leaves
        ),
        importances=compute_importances(importance_sets, config),
        method=format_method(splits, len(data), data.splitter, test is not None, criterion),
        min_test_rows=MIN_VERDICT_ROWS if test is None else MIN_TEST_SET_ROWS,
        population=population,
    )
    fold_models = zip(splits, (fit.models[selected] for fit in fits), strict=True)
    return replace(results, fold_models=tuple(fold_models))


def _attach_scorecard(
    fitter: CandidateFitter,
    model: Model,
    data: Dataset,
    outer_cv: OutOfFoldPredictions,
    test: Dataset | None,
) -> Model:
    """Measure the scorecard's cost. Return the card if it is `model`, or else store it there."""
    fit = fitter.additive.scorecard
    if test is None or (data.target.classes and not np.ptp(test.y)):
        splits = [Split(split.train, split.test) for split in outer_cv.splits]
        stages = [outer_fit.scorecard_stages for outer_fit in outer_cv.fitted]
        cost = compute_cost("cross-validation", data, splits, stages)
    else:
        cost = measure_test_cost(fitter["additive"].model, fit, test)
    card = attach_cost(fit.model, cost) if cost.row_count >= MIN_TEST_SET_ROWS else fit.model
    return card if model.learner == "scorecard" else store_scorecard(model, card)


def compare_on_test_set(
    booster: Model,
    sample: Dataset,
    test: Dataset,
    config: SearchConfig,
    method: str,
    population: str = DEFAULT_POPULATION,
) -> LearnResults:
    """Compare a fitted booster with the baseline and a small tree, both fitted to `sample`.

    The booster is selected whatever the scores, so its score has no selection bias.
    """
    inner_cv = InnerCV(sample, DEFAULT_FOLD_COUNT, 1, config.n_jobs)
    selected = booster.learner
    models = {
        BASELINE: fit_constant(sample),
        "small_tree": PruningSearch(inner_cv, config).select_tree(READABLE_DEPTH).model,
        selected: replace(booster, decision_threshold=config.threshold),
    }
    metric = get_metric(test.target, config.metric)
    evaluator = Evaluator.for_test_set(test, metric, config.threshold)
    predictions = {name: predict_encoded(model, test.X) for name, model in models.items()}
    scores = {
        name: _score_candidate(evaluator, name, predictions[name], model.n_leaves)
        for name, model in models.items()
    }
    if selected == "oblivious":  # ordered boosting cannot be sharded
        scores[selected] = replace(scores[selected], title="Oblivious boosting")
    return _build_results(
        evaluator,
        data=sample,
        model=models[selected],
        selected=scores[selected],
        scores=scores,
        predicted=predictions[selected],
        baseline=predictions[BASELINE],
        readable=models["small_tree"],
        readable_score=scores["small_tree"],
        importances=compute_importances([(booster, test)], config),
        method=method,
        min_test_rows=MIN_TEST_SET_ROWS,
        population=population,
    )


def _score_candidate(
    evaluator: Evaluator, name: str, predicted: np.ndarray, leaf_count: float
) -> CandidateScore:
    score, interval = evaluator.estimate_score(predicted, is_baseline=name == BASELINE)
    loss = evaluator.compute_loss(predicted)
    return CandidateScore(name, TITLES[name], score, interval, loss, round(leaf_count))


def _build_results(
    evaluator: Evaluator,
    *,
    data: Dataset,
    model: Model,
    selected: CandidateScore,
    scores: Mapping[str, CandidateScore],
    predicted: np.ndarray,
    baseline: np.ndarray,
    readable: Model,
    readable_score: CandidateScore,
    importances: tuple[Importance, ...],
    method: str,
    min_test_rows: int,
    population: str,
) -> LearnResults:
    comparison = evaluator.compare_to_baseline(predicted, baseline)
    has_enough_rows = evaluator.row_count >= min_test_rows
    verdict = format_too_few_rows(evaluator.row_count)
    if has_enough_rows:
        verdict = format_verdict(model, selected, comparison, population)
    return LearnResults(
        n_rows=len(data),
        class_sizes=tuple(np.bincount(data.y).tolist()) if data.target.classes else (),
        model=replace(model, evaluation=comparison.evaluation),
        metric=evaluator.metric,
        chosen=selected.name,
        judged=has_enough_rows,
        beats_baseline=comparison.has_better_score,
        verdict=verdict,
        method=method,
        scores=tuple(scores.values()),
        readable=readable,
        readable_score=readable_score,
        importances=importances,
        actual=evaluator.y,
        predicted=predicted,
    )


def compute_importances(
    test_sets: Sequence[tuple[Model, Dataset]], config: SearchConfig
) -> tuple[Importance, ...]:
    """Pool permutation importances over disjoint test sets, each with its own model."""
    rng = np.random.default_rng(config.seed)
    repeat_count = 5 if sum(len(test) for _, test in test_sets) < IMPORTANCE_ROWS else 1
    results = []
    for model, test in test_sets:
        sample = test.take(rng.permutation(len(test))[: IMPORTANCE_ROWS // len(test_sets)])
        sample = convert_dataset(sample, model.schema)
        results.append(
            compute_permutation_losses(model, sample, repeat_count, n_jobs=config.n_jobs)
        )
    return tuple(
        Importance(column, increase, (low, high))
        for column, increase, low, high in pool_permutation_importances(results).iter_rows()
    )
