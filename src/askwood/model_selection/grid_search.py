"""Grid search with a nested estimate of the selected candidate's score.

The best mean score is biased upwards by selection. So for each of the first few outer splits, the
selection is repeated on that split's training rows alone. Its inner splits are the neighbouring
outer splits minus its own test rows. Two folds that exclude each other train on the same rows, so
five folds need ten more fits, not twenty.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import monotonic
from typing import NamedTuple

import numpy as np

from askwood.data.cross_validation import (
    Mapper,
    OutOfFoldPredictions,
    SplitResult,
    cross_validate_candidates,
    make_fold,
)
from askwood.data.dataset import Dataset
from askwood.data.splitting import DEFAULT_FOLD_COUNT, Split
from askwood.model.metrics import Metric
from askwood.model_selection.evaluation import BaselineComparison, Evaluator, predict_baseline
from askwood.model_selection.intervals import CLASS_BALANCED_METRICS
from askwood.model_selection.shared_fits import SharedFit, TrainingCache
from askwood.utils.progress import track_progress
from askwood.utils.threads import cancel_at_deadline, check_cancelled

MIN_NESTED_SPLITS = 5
NEIGHBOUR_OFFSETS = (-2, -1, 1, 2)


class FitTask(NamedTuple):
    """One fit of every candidate, scored on each of `test_sets`."""

    train: np.ndarray
    test_sets: list[np.ndarray]
    retained: Sequence[int] = ()  # the candidates whose predictions are returned

    @property
    def test(self) -> np.ndarray:
        return np.concatenate(self.test_sets)


@dataclass(frozen=True, eq=False)
class GridSearch:
    """Candidates are indexed through `shared_fits` in order. The first is the constant model."""

    data: Dataset
    shared_fits: Sequence[SharedFit]
    metric: Metric
    threshold: float

    def fit_predict(self, task: FitTask, deadline: float = np.inf) -> SplitResult:
        """Return scores by (test set, candidate) as `fitted`. At least two candidates finish."""
        train, test = make_fold(self.data, Split(task.train, task.test))
        cache = TrainingCache(train)
        blocks: list[np.ndarray] = []
        for shared_fit in self.shared_fits:
            with cancel_at_deadline(deadline if sum(map(len, blocks)) > 1 else np.inf):
                check_cancelled()
                blocks.append(shared_fit.predict(cache, test.X))
        predicted = np.concatenate(blocks)
        boundaries = np.cumsum([len(rows) for rows in task.test_sets])[:-1]
        pairs = zip(task.test_sets, np.split(predicted, boundaries, axis=1), strict=True)
        return SplitResult(
            {index: predicted[index].copy() for index in task.retained if index < len(predicted)},
            np.array([self._score_candidates(*pair) for pair in pairs]),
        )

    def rank_candidates(self, scores: np.ndarray) -> np.ndarray:
        """Rank from 1 by the mean of `scores`, shaped (candidates, splits). Ties share a rank."""
        losses = scores.mean(axis=1) * (-1 if self.metric.higher_is_better else 1)
        return 1 + np.searchsorted(np.sort(losses), losses - 1e-12 * np.abs(losses))

    def _score_candidates(self, rows: np.ndarray, predicted: np.ndarray) -> list[float]:
        y = self.data.y[rows]
        if self.metric.name in CLASS_BALANCED_METRICS:
            return [self.metric(y, candidate, self.threshold) for candidate in predicted]
        stacked = predicted.reshape(-1, *predicted.shape[2:])
        row_scores = self.metric.score_rows(np.tile(y, len(predicted)), stacked, self.threshold)
        weight = None if self.data.weight is None else self.data.weight[rows]
        means = np.average(row_scores.reshape(-1, len(y)), axis=1, weights=weight)
        return list(map(self.metric.transform_mean, means.tolist()))


@dataclass(frozen=True, eq=False)
class InnerSchedule:
    tasks: list[FitTask]
    locations: list[list[tuple[int, int]]]  # per nested split: (task, test set) of its inner splits


class GridSearchResult(NamedTuple):
    scores: np.ndarray  # (candidates, splits); a time budget may truncate either axis
    ranks: np.ndarray
    comparison: BaselineComparison  # of the nested selection


def run_grid_search(
    search: GridSearch,
    splits: Sequence[Split],
    tie_order: Sequence[int],
    *,
    time_budget: float | None = None,
    mapper: Mapper | None = None,
    n_jobs: int | None = None,
) -> GridSearchResult:
    """Score every candidate on `splits`. Ties go to the candidate lowest in `tie_order`."""
    results: list[SplitResult] = []
    if time_budget is not None:
        search, splits, first_result = _trim_to_budget(search, splits, time_budget)
        results.append(first_result)
    schedule = schedule_inner_fits(search.data, splits)
    with track_progress("Tuning", len(schedule.tasks) + len(splits) - len(results)) as advance:

        def fit_and_advance(task: FitTask) -> SplitResult:
            result = search.fit_predict(task)
            advance(1)
            return result

        def run_tasks(tasks: Sequence[FitTask]) -> OutOfFoldPredictions:
            fit_predict = search.fit_predict if mapper else fit_and_advance
            return cross_validate_candidates(fit_predict, tasks, n_jobs=n_jobs, mapper=mapper)

        inner_scores = run_tasks(schedule.tasks).fitted
        selections = []
        for locations in schedule.locations:
            scores = np.column_stack([inner_scores[task][test] for task, test in locations])
            ranks = search.rank_candidates(scores)
            selections.append(int(np.lexsort(np.array([tie_order[: len(ranks)], ranks]))[0]))
        outer_tasks = [
            FitTask(train, [test], selections[index : index + 1])
            for index, (train, test) in enumerate(splits)
        ]
        results += run_tasks(outer_tasks[len(results) :]).results
    nested_splits = splits[: len(selections)]
    predicted = OutOfFoldPredictions(nested_splits, results[: len(selections)]).select(selections)
    baseline = np.concatenate([predict_baseline(search.data, split) for split in nested_splits])
    evaluator = Evaluator(search.data, nested_splits, search.metric, search.threshold)
    scores = np.column_stack([result.fitted[0] for result in results])
    return GridSearchResult(
        scores, search.rank_candidates(scores), evaluator.compare_to_baseline(predicted, baseline)
    )


def _trim_to_budget(
    search: GridSearch, splits: Sequence[Split], budget: float
) -> tuple[GridSearch, Sequence[Split], SplitResult]:
    """Time the first split, then keep the candidates that it finished and the splits that fit."""
    sizes = np.cumsum([len(shared_fit.members) for shared_fit in search.shared_fits]).tolist()
    start = monotonic()
    task = FitTask(splits[0].train, [splits[0].test], range(sizes[-1]))
    result = search.fit_predict(task, start + budget / 4)
    max_fits = budget / max(monotonic() - start, 1e-9) - 1  # the final fit costs up to one
    finished_count = sizes.index(len(result.predictions)) + 1
    search = replace(search, shared_fits=search.shared_fits[:finished_count])
    while (
        len(splits) > 1
        and len(splits) + len(schedule_inner_fits(search.data, splits).tasks) > max_fits
    ):
        splits = splits[: min(len(splits) - 1, max(1, int(max_fits)))]
    return search, splits, result


def schedule_inner_fits(data: Dataset, splits: Sequence[Split]) -> InnerSchedule:
    """List the inner splits of the first outer splits, with one task per distinct training set."""
    tasks: list[FitTask] = []
    task_indices: dict[bytes, int] = {}

    def add_split(split: Split) -> tuple[int, int]:
        index = task_indices.setdefault(hashlib.sha256(split.train.tobytes()).digest(), len(tasks))
        if index == len(tasks):
            tasks.append(FitTask(split.train, []))
        tasks[index].test_sets.append(split.test)
        return index, len(tasks[index].test_sets) - 1

    outer = splits[: max(MIN_NESTED_SPLITS, _count_disjoint_splits(splits, len(data)))]
    locations = [
        list(map(add_split, _make_inner_splits(data, outer, index))) for index in range(len(outer))
    ]
    return InnerSchedule(tasks, locations)


def _count_disjoint_splits(splits: Sequence[Split], row_count: int) -> int:
    """Count the leading splits in which no row is tested twice."""
    is_tested = np.zeros(row_count, bool)
    for index, split in enumerate(splits):
        if is_tested[split.test].any():
            return index
        is_tested[split.test] = True
    return len(splits)


def _make_inner_splits(data: Dataset, outer: Sequence[Split], index: int) -> list[Split]:
    rows = outer[index].train
    is_allowed = np.zeros(len(data), bool)
    is_allowed[rows] = True
    neighbours = sorted({(index + offset) % len(outer) for offset in NEIGHBOUR_OFFSETS})
    narrowed = (Split(*(side[is_allowed[side]] for side in outer[other])) for other in neighbours)
    inner = [split for split in narrowed if len(split.train) and len(split.test)]
    if sum(len(split.test) for split in inner) * DEFAULT_FOLD_COUNT >= len(rows):
        return inner
    subset = data.take(rows)
    splitter = replace(subset.splitter, fold_count=None, predefined=())
    [(train, test)] = splitter.split(subset, DEFAULT_FOLD_COUNT, 1)
    return [Split(rows[train], rows[test])]
