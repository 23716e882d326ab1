"""The results of `learn`, for printing and for the report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from askwood.data.splitting import Split
from askwood.model.metrics import Metric
from askwood.model.model import Evaluation, Model

MIN_VERDICT_ROWS = 30  # the minimum number of test rows for a verdict


@dataclass(frozen=True)
class CandidateScore:
    """One candidate's out-of-fold score."""

    name: str  # a short key, such as "guess", "tree" or "forest"
    title: str
    score: float
    interval: tuple[float, float]  # 95%
    loss: float  # log loss or RMSE, by which the model is chosen
    n_leaves: int
    training_score: float | None = None  # given where it shows overfitting


@dataclass(frozen=True)
class Importance:
    """How much the held-out squared error rises when a column is shuffled."""

    column: str
    rise: float
    interval: tuple[float, float]


@dataclass(frozen=True, eq=False)
class LearnResults:
    """Everything that `learn` fitted and measured."""

    n_rows: int
    class_sizes: tuple[int, ...]  # empty for regression
    model: Model  # the chosen one
    metric: Metric
    chosen: str  # the name of a candidate
    judged: bool  # whether enough rows were tested for the scores to be shown
    beats_baseline: bool
    verdict: str  # a few plain sentences
    method: str  # how the scores were measured, in a sentence or two
    scores: tuple[CandidateScore, ...]  # simplest first, starting with the baseline
    readable: Model  # the best small tree, simplified
    readable_score: CandidateScore
    importances: tuple[Importance, ...]  # largest first
    # The encoded targets and the predictions of the held-out rows behind the reported score.
    actual: np.ndarray
    predicted: np.ndarray
    ignored_columns: Mapping[str, str] = field(default_factory=dict)  # the reason for each
    warnings: tuple[str, ...] = ()  # such as a near copy of the target, or rows left out
    # The chosen candidate as fitted to each outer split. Emptied once it has been published.
    fold_models: tuple[tuple[Split, Model], ...] = ()
    # (strata, 3): the typical prediction, lower limit and upper limit in each third of the rows.
    typical_intervals: np.ndarray | None = None
    publication: Any = None  # a `Publication`: the quiz's model and its measured risk

    @property
    def evaluation(self) -> Evaluation:
        assert self.model.evaluation is not None
        return self.model.evaluation

    def map_messages(self, rewrite: Callable[[str], str]) -> LearnResults:
        """Return a copy with `rewrite` applied to each text that may name a parameter."""
        return replace(
            self,
            verdict=rewrite(self.verdict),
            ignored_columns={name: rewrite(text) for name, text in self.ignored_columns.items()},
            warnings=tuple(map(rewrite, self.warnings)),
        )

    def is_clear(self, importance: Importance) -> bool:
        """Return whether the column's importance is significantly above zero."""
        return self.beats_baseline and importance.interval[0] > 0
