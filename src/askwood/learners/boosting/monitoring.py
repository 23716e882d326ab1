"""Boosting one round at a time, for a validation metric, several validation sets or callbacks.

A fit that has none of these never enters this module, and stays in the compiled loop.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import zip_longest

import numpy as np

from askwood.learners.boosting.binned import BinnedDataset
from askwood.learners.boosting.early_stopping import find_best_round
from askwood.learners.boosting.result import BoostingResult
from askwood.learners.boosting.training import CheckpointCallback, Trainer
from askwood.model.model import Model
from askwood.utils.errors import AskwoodError
from askwood.utils.progress import ProgressCallback

DEFAULT_SET_NAME = "validation"
TIE_TOLERANCE = 1e-4  # at equal scores, the loss must decrease by this fraction of its first value

# From raw scores (rows, outputs) to a score. Greater is better, and NaN means undefined.
Metric = Callable[[np.ndarray], float]
# Takes a validation set's name (None for held-out training rows), its rows, and a function that
# returns the current model.
MetricFactory = Callable[[str | None, BinnedDataset, Callable[[], Model]], Metric]


@dataclass(frozen=True, eq=False)
class BoostingRound:
    """The state of a booster's fit after one round, which each of its `callbacks` receives.

    While folds select the number of rounds, each metric is the mean over the folds, and `model`
    is that of the first fold.

    Attributes
    ----------
    round_count : int
        The number of finished rounds, including those of `init_model` or a warm start.
    loss : float or None
        The mean loss on the rows that decide early stopping, or None without validation.
    score : float or None
        The value of `scoring` on those rows, or None without it. Greater is better.
    metrics : dict of str to float
        ``"<name>_loss"`` and ``"<name>_score"`` for each validation set.
    model : Model
        The finished rounds. It is built on first access, in time proportional to its size.

    Examples
    --------
    >>> import askwood
    >>> def stop_after_three(state: askwood.BoostingRound) -> bool:
    ...     return state.round_count == 3
    >>> booster = askwood.BoostRegressor(n_estimators=50, callbacks=[stop_after_three])
    >>> booster.fit([[1], [2], [3], [4]], [10, 10, 30, 30]).n_estimators_
    3
    """

    round_count: int
    loss: float | None
    score: float | None
    metrics: Mapping[str, float]
    _build_model: Callable[[], Model] = field(repr=False)

    @cached_property
    def model(self) -> Model:
        """The finished rounds as a model, which can be saved and passed as `init_model`."""
        return self._build_model()


@dataclass(frozen=True, eq=False)
class Monitor:
    """What to evaluate and call after each round. `run` fills `history`."""

    make_metric: MetricFactory | None = None  # early stopping then maximizes the metric
    callbacks: Sequence[Callable[[BoostingRound], object]] = ()
    set_name: str = DEFAULT_SET_NAME  # of the validation set that decides early stopping
    other_sets: Mapping[str, BinnedDataset] = field(default_factory=dict)
    finish_model: Callable[[Model], Model] = lambda model: model  # applies the estimator's options
    initial_model: Model | None = None  # the rounds before the trainers' first
    history: dict[str, list[float]] = field(default_factory=dict)  # after 0, 1, 2... rounds

    @property
    def is_required(self) -> bool:
        return bool(self.make_metric or self.callbacks or self.other_sets)

    def get_history(self, boosted: BoostingResult) -> dict[str, np.ndarray]:
        """Return the curves of the fit of `boosted`, with NaN for its initial model's rounds."""
        if not self.history and len(boosted.validation_curve):
            return {f"{self.set_name}_loss": boosted.validation_curve}
        padding = np.full(boosted.initial_round_count, np.nan)
        return {name: np.concatenate([padding, curve]) for name, curve in self.history.items()}

    def run(
        self,
        trainers: Sequence[Trainer],
        advance: ProgressCallback,
        on_checkpoint: CheckpointCallback | None,
        *,
        is_held_out: bool,
    ) -> int:
        """Advance one trainer, or one for each fold, in lockstep. Return the rounds to keep.

        `is_held_out` says that the trainers validate on rows that come from the training data.
        """
        first = trainers[0]
        set_name = None if is_held_out else self.set_name
        evaluators = [_Evaluator(self, trainer, set_name) for trainer in trainers]
        initial = replace(first.build_result(), initial_model=self.initial_model)
        rule = _ScoreStoppingRule(first.n_iter_no_change) if self.make_metric else None
        if on_checkpoint:
            on_checkpoint(first.build_result)
        round_count = 0
        rounds = zip_longest(*(trainer.iterate_rounds() for trainer in trainers))
        for round_count, fractions in enumerate(rounds, 1):
            advance(sum(filter(None, fractions)))
            if round_count == 1:
                self._record_metrics(evaluators, 0)
            metrics = self._record_metrics(evaluators, round_count)
            state = BoostingRound(
                initial.initial_round_count + round_count,
                metrics.get(f"{self.set_name}_loss"),
                metrics.get(f"{self.set_name}_score"),
                metrics,
                partial(self.build_model, first, round_count),
            )
            # Several quantiles are equal in the location rounds, so their score is ignored.
            should_stop = False
            if rule and round_count > initial.settings.location_round_count:
                should_stop = rule.record_round(round_count, state)
            if round_count > first.replayed_round_count:
                should_stop |= self._run_callbacks(state)
                if should_stop:
                    break
        if first.n_iter_no_change is None:
            return round_count
        if rule:
            return rule.best_round or round_count
        return find_best_round(np.array(self.history[f"{self.set_name}_loss"]))

    def build_model(self, trainer: Trainer, round_count: int | None = None) -> Model:
        """Return `initial_model` with the first `round_count` rounds of `trainer`, or all."""
        result = trainer.build_result()
        if round_count is not None:
            result = result.truncate_rounds(round_count)
        return self.finish_model(replace(result, initial_model=self.initial_model).model)

    def _record_metrics(
        self, evaluators: Sequence[_Evaluator], round_count: int
    ) -> dict[str, float]:
        results = [evaluator.evaluate_round(round_count) for evaluator in evaluators]
        weights = [evaluator.row_count for evaluator in evaluators]
        metrics = {
            name: _average_defined([result[name] for result in results], weights)
            for name in results[0]
        }
        for name, value in metrics.items():
            self.history.setdefault(name, []).append(value)
        return metrics

    def _run_callbacks(self, state: BoostingRound) -> bool:
        """Call every callback, and return whether any of them returned True."""
        should_stop = False
        for index, callback in enumerate(self.callbacks):
            try:
                result = callback(state)
            except Exception as error:  # the type must not change: Optuna prunes by an exception
                name = getattr(callback, "__name__", type(callback).__name__)
                error.add_note(
                    f"`callbacks`[{index}] ({name}) raised this after round {state.round_count:,}."
                )
                raise
            should_stop |= result is True or result is np.True_
        return should_stop


class _Evaluator:
    """The validation sets of one trainer. Each of `Monitor.other_sets` replays its trees."""

    def __init__(self, monitor: Monitor, trainer: Trainer, set_name: str | None) -> None:
        self._trainer = trainer
        self._trainers = {
            name: trainer.make_follower(rows) for name, rows in monitor.other_sets.items()
        }
        self._metrics: dict[str, Metric] = {}
        self._initial_scores: dict[str, float] = {}
        self.row_count = 1
        if trainer.validation is not None:
            self._trainers[monitor.set_name] = trainer
            self.row_count = len(trainer.validation)
        if monitor.make_metric is None:
            return
        for name, source in self._trainers.items():
            assert source.validation is not None
            self._metrics[name] = monitor.make_metric(
                set_name if source is trainer else name,
                source.validation,
                partial(monitor.build_model, trainer),
            )
            self._initial_scores[name] = self._metrics[name](source.get_validation_scores())

    def evaluate_round(self, round_count: int) -> dict[str, float]:
        """Evaluate the trainer's latest round, or round 0. That too needs a first round."""
        metrics = {}
        for name, trainer in self._trainers.items():
            if trainer is not self._trainer and trainer.round_count < self._trainer.round_count:
                trainer.replay_latest_round(self._trainer)
            metrics[f"{name}_loss"] = trainer.get_validation_loss(round_count)
            if metric := self._metrics.get(name):
                metrics[f"{name}_score"] = (
                    metric(trainer.get_validation_scores())
                    if round_count
                    else self._initial_scores[name]
                )
        return metrics


class _ScoreStoppingRule:
    """Maximizes the score. The loss breaks ties, as a metric such as F1 can stay constant long."""

    def __init__(self, n_iter_no_change: int | None) -> None:
        self.best_round = 0
        self._n_iter_no_change = n_iter_no_change
        self._best_score = -np.inf
        self._best_loss = np.inf
        self._loss_tolerance = 0.0

    def record_round(self, round_count: int, state: BoostingRound) -> bool:
        """Return whether to stop."""
        if state.score is None or state.loss is None or self._n_iter_no_change is None:
            return False
        if round_count == 1:
            self._loss_tolerance = TIE_TOLERANCE * abs(state.loss)
        has_lower_loss = state.loss < self._best_loss - self._loss_tolerance
        if state.score > self._best_score or (state.score == self._best_score and has_lower_loss):
            self.best_round = round_count
            self._best_score = state.score
            self._best_loss = state.loss
        if np.isnan(state.score):
            raise AskwoodError(
                f"`scoring` is NaN on the validation rows after round {state.round_count:,}. "
                "A ranking metric such as 'roc_auc' needs rows of both classes."
            )
        return round_count - self.best_round >= self._n_iter_no_change


def _average_defined(values: Iterable[float], weights: Iterable[int]) -> float:
    """Return the weighted mean of the values that are not NaN, or NaN if there are none."""
    pairs = [pair for pair in zip(values, weights, strict=True) if not np.isnan(pair[0])]
    total_weight = sum(weight for _, weight in pairs)
    return sum(value * (weight / total_weight) for value, weight in pairs) if pairs else np.nan
