"""Fitting a booster, and selecting its number of rounds by cross-validation."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from askwood.data.cross_validation import cross_validate_losses
from askwood.data.dataset import Dataset
from askwood.data.offsets import set_offset_column
from askwood.data.schema import Target
from askwood.data.splitting import DEFAULT_FOLD_COUNT, Split
from askwood.learners.boosting.binned import BinnedDataset, bin_dataset, bin_with_edges
from askwood.learners.boosting.early_stopping import find_best_round
from askwood.learners.boosting.losses import get_loss
from askwood.learners.boosting.monitoring import Monitor
from askwood.learners.boosting.params import (
    BoostingParams,
    check_boosting_params,
    resolve_defaults,
)
from askwood.learners.boosting.reduction import Allreduce, Reducer
from askwood.learners.boosting.result import BoostingResult, iterate_staged_scores
from askwood.learners.boosting.training import CheckpointCallback, Trainer
from askwood.learners.boosting.vector_params import (
    add_quantile_outputs,
    check_continued_quantiles,
    resolve_vector_leaves,
    schedule_quantile_rounds,
)
from askwood.learners.boosting.vector_training import VectorTrainer
from askwood.utils.errors import AskwoodError
from askwood.utils.progress import track_progress

MIN_EARLY_STOPPING_ROWS = 20
ROUNDS_WITHOUT_VALIDATION = 100
# Enough validation scores (rows * outputs), and rows, to locate the best round.
MIN_VALIDATION_SCORES = 5_000
MIN_VALIDATION_ROWS = 500
MIN_ROWS_WITHOUT_REFIT = (
    100_000  # from this row count, refitting with the validation rows gains too little
)


def fit_booster(
    data: Dataset | BinnedDataset,
    params: BoostingParams,
    validation: Dataset | BinnedDataset | None = None,
    *,
    start: BoostingResult | None = None,
    allreduce: Allreduce | None = None,
    on_checkpoint: CheckpointCallback | None = None,
    monitor: Monitor | None = None,
    on_fold: Callable[[Split, BoostingResult | None], None] = lambda split, fold: None,
) -> BoostingResult:
    """Boost, with early stopping on `validation` if it is given, or else as `params` specify.

    `start` is continued, up to `n_estimators` rounds in total. On the same rows that gives exactly
    the model of an uninterrupted run.

    With `allreduce`, `data` is this process's shard of the rows, which may be empty. Every process
    makes the same call, and each returns the model that one process would fit to all the rows.
    `on_checkpoint` is called every few trees with a function that returns the rounds finished so
    far. A `monitor` evaluates every round, and needs a single process. `on_fold` is called with
    each split of early stopping and its booster, which is None if it is the one returned.
    """
    data = prepare_binned_dataset(data, params, start)
    initial_model = start.initial_model if start else None
    if isinstance(validation, Dataset):
        validation = replace(validation, schema=data.schema)
        validation = bin_with_edges(validation, data.bin_edges, 0, params.n_jobs, initial_model)
    if start and initial_model:
        return _continue_initial_model(
            data, params, validation, start, allreduce, on_checkpoint, monitor
        )
    reducer = Reducer(allreduce)
    row_count = reducer.sum_count(len(data))
    stops_early = params.early_stopping
    if stops_early == "auto":
        stops_early = params.n_estimators is None
    uses_vectors = resolve_vector_leaves(params, data.target, row_count)
    if start and len(start.sizes):  # replayed trees keep their form
        uses_vectors = start.settings.vector_leaves is True
    params = replace(params, vector_leaves=uses_vectors)
    trainer_class: Any = VectorTrainer if uses_vectors else Trainer
    resolved = resolve_defaults(params, data.target, row_count, data.bin_edges.edge_counts + 1)
    resolved = replace(resolved, loss=get_loss(params.loss, data.target).name)
    splits = []
    is_held_out = validation is None
    if stops_early and validation is None:
        splits = _choose_splits(data, resolved, row_count, reducer)
    all_data, all_validation = data, validation
    if validation is None and not splits:
        resolved = replace(resolved, n_estimators=params.n_estimators or ROUNDS_WITHOUT_VALIDATION)
    elif splits and row_count >= MIN_ROWS_WITHOUT_REFIT and _can_skip_refit(data):
        data, validation = map(data.take, splits[0])
        on_fold(splits[0], None)
        splits = []
    if start:
        resolved = replace(resolved, location_round_count=start.settings.location_round_count)
    elif data.target.quantiles and data.initial_scores is None:
        count_rounds = None
        if splits or (validation is not None and params.early_stopping is not False):
            count_rounds = partial(_count_scalar_rounds, all_data, all_validation)
        resolved = schedule_quantile_rounds(resolved, data.target, count_rounds)

    stops_on_loss = monitor is None or monitor.make_metric is None
    with track_progress("Boosting", len(splits) + 1) as advance:
        if not splits:
            trainer = trainer_class(
                data, validation, resolved, reducer, start, stops_on_loss=stops_on_loss
            )
            if monitor is None:
                return trainer.run(advance, on_checkpoint)
            round_count = monitor.run([trainer], advance, on_checkpoint, is_held_out=is_held_out)
            return trainer.build_result().truncate_rounds(round_count)

        def make_fold_trainer(split: Split) -> Trainer:
            train, test = map(data.take, split)
            return trainer_class(train, test, resolved, reducer, stops_on_loss=stops_on_loss)

        def compute_fold_curve(split: Split) -> np.ndarray:
            on_fold(split, fold := make_fold_trainer(split).run(advance))
            return fold.validation_curve

        if monitor is None:
            curve = cross_validate_losses(
                compute_fold_curve,
                splits,
                weights=[reducer.sum_count(len(split.test)) for split in splits],
                n_jobs=1 if allreduce else resolved.n_jobs,
            )
            round_count = find_best_round(curve)
        else:
            trainers = list(map(make_fold_trainer, splits))
            round_count = monitor.run(trainers, advance, on_checkpoint, is_held_out=True)
            for split in splits:
                on_fold(split, trainers.pop(0).build_result())
            curve = np.array(monitor.history[f"{monitor.set_name}_loss"])
        resolved = replace(resolved, n_estimators=round_count)
        boosted = trainer_class(data, None, resolved, reducer, start).run(advance, on_checkpoint)
        return replace(boosted, validation_curve=curve)


def _count_scalar_rounds(
    data: BinnedDataset, validation: BinnedDataset | None, params: BoostingParams
) -> int:
    """Return the best round count for the single quantile of `params`."""
    target = Target(data.target.name)
    validation = None if validation is None else replace(validation, target=target)
    return fit_booster(replace(data, target=target), params, validation).round_count


def _continue_initial_model(
    data: BinnedDataset,
    params: BoostingParams,
    validation: BinnedDataset | None,
    start: BoostingResult,
    allreduce: Allreduce | None,
    on_checkpoint: CheckpointCallback | None,
    monitor: Monitor | None,
) -> BoostingResult:
    """Fit the rounds that follow `start.initial_model`, whose scores the binned rows carry."""
    initial_rounds = start.initial_round_count
    remaining = replace(
        params,
        loss=start.settings.loss,
        quantile=start.settings.quantile,
        tweedie_power=start.settings.tweedie_power,
        n_estimators=params.n_estimators and params.n_estimators - initial_rounds,
    )

    def prepend_initial_model(boosted: BoostingResult) -> BoostingResult:
        curve = boosted.validation_curve
        if len(curve):
            curve = np.concatenate([np.full(initial_rounds, np.nan), curve])
        total = replace(boosted.settings, n_estimators=initial_rounds + boosted.round_count)
        return replace(
            boosted, settings=total, validation_curve=curve, initial_model=start.initial_model
        )

    def checkpoint_all_rounds(get_progress: Callable[[], BoostingResult]) -> None:
        if on_checkpoint:
            on_checkpoint(lambda: prepend_initial_model(get_progress()))

    replayed = replace(start, initial_model=None) if len(start.sizes) else None
    boosted = fit_booster(
        data,
        remaining,
        validation,
        start=replayed,
        allreduce=allreduce,
        on_checkpoint=checkpoint_all_rounds,
        monitor=monitor and replace(monitor, initial_model=start.initial_model),
    )
    return prepend_initial_model(boosted)


def prepare_binned_dataset(
    data: Dataset | BinnedDataset, params: BoostingParams, start: BoostingResult | None
) -> BinnedDataset:
    """Check `params` against the target, and bin the rows for a fit with them."""
    if start:
        check_continued_quantiles(start.target, params)
    else:
        data = replace(data, target=add_quantile_outputs(data.target, params))
    check_boosting_params(params, data.target)
    get_loss(params.loss, data.target)
    if isinstance(data, Dataset):
        data = replace(data, schema=set_offset_column(data.schema, params.offset_column))
    if start and start.schema.offset_column != data.schema.offset_column:
        raise AskwoodError(
            f"`offset_column` must be {start.schema.offset_column!r}, as in the continued model."
        )
    if isinstance(data, BinnedDataset):
        return data
    if start:
        return bin_with_edges(data, start.bin_edges, 0, params.n_jobs, start.initial_model)
    return bin_dataset(data, params.max_bins, params.seed, params.n_jobs)


def compute_loss_curve(boosted: BoostingResult, data: Dataset) -> np.ndarray:
    """Return the mean loss on `data` after 0, 1, 2... rounds."""
    rows = bin_with_edges(data, boosted.bin_edges)
    params = replace(boosted.settings, early_stopping=False)

    def replay_rounds(scores: np.ndarray | None, rounds: BoostingResult) -> np.ndarray:
        """Replay `rounds` on one training row, with all the rows as the validation set."""
        scored = replace(rows, initial_scores=None if scores is None else scores.T)
        limited = replace(params, n_estimators=rounds.round_count)
        return fit_booster(
            scored.take(np.arange(1)), limited, scored, start=rounds
        ).validation_curve

    if (initial := boosted.initial_model) is None:
        return replay_rounds(None, boosted)
    new_rounds = replace(boosted, initial_model=None)
    if callable(params.loss):  # its curve is a change, known only along the rounds that it fitted
        curve = replay_rounds(initial.compute_raw_scores(data.X), new_rounds)
        return np.concatenate([np.full(boosted.initial_round_count, np.nan), curve])
    scores = np.tile(initial.base, (len(data), 1))
    if rows.offsets is not None:
        scores += rows.offsets[:, None]
    losses = []
    for next_scores in iterate_staged_scores(initial, data.X):
        losses.append(replay_rounds(scores, new_rounds.truncate_rounds(1))[0])
        scores = next_scores
    return np.concatenate([losses, replay_rounds(scores, new_rounds)])


def _choose_splits(
    data: BinnedDataset, params: BoostingParams, row_count: int, reducer: Reducer
) -> list[Split]:
    """Return early stopping's splits: several on a small table, where one would be noisy."""
    splitter = replace(data.splitter, seed=params.seed)
    if row_count < MIN_EARLY_STOPPING_ROWS and not splitter.has_explicit_cv:
        return []
    fraction = params.validation_fraction
    split_count = 1
    if fraction is None:
        fraction = 0.1 if row_count >= MIN_ROWS_WITHOUT_REFIT else 1 / DEFAULT_FOLD_COUNT
        required_rows = max(MIN_VALIDATION_SCORES / data.target.output_count, MIN_VALIDATION_ROWS)
        split_count = min(DEFAULT_FOLD_COUNT, int(np.ceil(required_rows / (fraction * row_count))))
    splits = splitter.split_shard(data, data.ids, fraction, split_count)
    return [split for split in splits if all(reducer.sum_count(len(side)) for side in split)]


def _can_skip_refit(data: BinnedDataset) -> bool:
    """Return whether the held-out rows are a random sample that the final model can do without."""
    return data.splitter.times is None and not data.splitter.has_explicit_cv
