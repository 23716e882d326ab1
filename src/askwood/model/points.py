"""A scorecard's table of points, which is read from its trees and a small record in its extras."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np

from askwood.data.schema import Feature, Label
from askwood.model.conformal import compute_checksum
from askwood.model.model import Model
from askwood.model.terms import Term, read_terms
from askwood.model.wording import Condition, format_answers, format_value
from askwood.utils.errors import AskwoodError

# Keys of `Model.extras`.
RECORD_KEY = "scorecard"  # a `ScorecardRecord` as JSON
CORRELATIONS_KEY = "term_correlations"
MAX_TOTAL_RANGE = 1_000_000
MIN_LINE_ROWS = 5  # also of a category that is named
MAX_OTHER_LEVELS = 6  # named in the line that also takes unseen categories


class CreditScale(msgspec.Struct, frozen=True):
    base_score: int
    base_odds: Annotated[float, msgspec.Meta(gt=0)]
    points_to_double: int


class ScorecardCost(msgspec.Struct, frozen=True):
    """Scores on rows that neither the scorecard nor the additive model was fitted to."""

    method: Literal["test", "cross-validation", "default cross-validation"]
    metric: Literal["auc", "rmse"]
    row_count: int
    additive: float
    unrounded: float  # of the scorecard's lines, before their points are rounded
    scorecard: float
    interval: tuple[float, float]  # 95%, of `scorecard - additive`


class ScorecardRecord(msgspec.Struct, frozen=True, kw_only=True):
    """The raw score is `intercept + step * total`, and a total starts at `base_points`."""

    intercept: float
    step: float
    base_points: Annotated[int, msgspec.Meta(ge=-(10**15), le=10**15)]
    credit_scale: CreditScale | None
    explained_variance: float  # of the additive model's raw scores, on the rows of the fit
    cost: ScorecardCost | None = None
    checksum: int = 0  # of the trees that the record describes


def attach_record(model: Model, record: ScorecardRecord) -> Model:
    checksum = int(compute_checksum(model.base, model.trees)[0])
    content = msgspec.json.encode(msgspec.structs.replace(record, checksum=checksum))
    return replace(model, extras={**model.extras, RECORD_KEY: np.frombuffer(content, np.uint8)})


def read_record(model: Model) -> ScorecardRecord | None:
    """Return the record of a scorecard, or None for another model, such as an edited scorecard."""
    if model.learner != "scorecard" or RECORD_KEY not in model.extras:
        return None
    try:
        record = msgspec.json.decode(model.extras[RECORD_KEY].tobytes(), type=ScorecardRecord)
    except msgspec.DecodeError as error:
        raise AskwoodError(f"The model's scorecard record is invalid: {error}") from error
    return record if record.checksum == compute_checksum(model.base, model.trees)[0] else None


class Line(NamedTuple):
    """One line of a scorecard. Every value of a feature is in exactly one of its lines."""

    answers: tuple[str, ...]  # the levels, or one range in words
    points: int
    takes_missing: bool  # a missing value, and any level that no line of the feature lists
    above: float | None = None  # the range is `above < x <= up_to`
    up_to: float | None = None


class Question(NamedTuple):
    feature: Feature
    lines: tuple[Line, ...]


@dataclass(frozen=True, eq=False)
class PointsTable:
    """Everything that a printed scorecard shows."""

    model: Model
    record: ScorecardRecord
    questions: tuple[Question, ...]

    @property
    def totals(self) -> np.ndarray:
        """Every integer from the lowest possible total to the highest."""
        highest = sum(max(line.points for line in question.lines) for question in self.questions)
        return self.record.base_points + np.arange(highest + 1)

    @property
    def favored_class(self) -> Label | None:
        """The class that more points make more likely, or None for regression."""
        classes = self.model.target.classes
        return classes[int(self.record.step > 0)] if classes else None

    def compute_scores(self, totals: np.ndarray) -> np.ndarray:
        """Return the model's raw scores for `totals`, with shape (totals, 1)."""
        lowest = np.min if self.record.step > 0 else np.max
        start = self.model.base[0] + sum(lowest(term.scores) for term in read_terms(self.model))
        return np.asarray(start + self.record.step * (totals[:, None] - self.record.base_points))

    def compute_outcomes(self, totals: np.ndarray) -> np.ndarray:
        """Return the probability of `favored_class`, or the predicted number, for `totals`."""
        outcomes = self.model.apply_inverse_link(self.compute_scores(totals))
        return outcomes[:, int(self.record.step > 0)] if outcomes.ndim > 1 else outcomes


def read_points_table(model: Model) -> PointsTable | None:
    """Return the table of a scorecard, or None for any other model."""
    if (record := read_record(model)) is None:
        return None
    terms = read_terms(model)
    width = sum(float(np.ptp(term.scores)) for term in terms)
    if not width < MAX_TOTAL_RANGE * abs(record.step) or any(len(t.axes) > 1 for t in terms):
        raise AskwoodError("The model's scorecard record does not match its trees.")
    features = model.schema.features
    questions = (_read_question(term, features[term.features[0]], record.step) for term in terms)
    return PointsTable(model, record, tuple(questions))


def _read_question(term: Term, feature: Feature, step: float) -> Question:
    [axis] = term.axes
    scaled = term.scores[:, 0] / step
    *points, missing_points = np.rint(scaled - scaled.min()).astype(int).tolist()
    # Of several lines with a missing value's points, it joins the one with the most rows.
    matches = [index for index, value in enumerate(points) if value == missing_points]
    missing_bin = max(matches, key=lambda index: term.weights[index], default=None)
    level_bins = axis.find_bins(np.arange(float(len(feature.levels))))
    # Without statistics, a threshold is written in full, and an outer range is open-ended.
    column = replace(feature.column, low=None, high=None, resolution=0.0)
    lines = []
    for index, value in enumerate(points):
        if feature.levels:
            codes = np.flatnonzero(level_bins == index).tolist()
            if index == missing_bin and axis.edges is None and not feature.calendar_part:
                codes = _select_other_levels(feature, codes)
            answers = tuple(format_value(feature, code) for code in codes)
            lines.append(Line(answers, value, index == missing_bin))
        else:
            condition = axis.get_condition(index)
            text = _format_range(replace(feature, column=column), condition)
            bounds = (x if math.isfinite(x) else None for x in (condition.above, condition.up_to))
            lines.append(Line((text,), value, index == missing_bin, *bounds))
    if axis.edges is None:
        lines.sort(key=lambda line: (line.takes_missing, -line.points))
    if missing_bin is None:
        lines.append(Line((), missing_points, True))
    return Question(feature, tuple(lines))


def _select_other_levels(feature: Feature, codes: list[int]) -> list[int]:
    """Return the levels to name as examples of "anything else": none that few rows have."""
    counts = feature.column.counts
    frequent = [code for code in codes if not counts or counts[code] >= MIN_LINE_ROWS]
    return frequent if len(frequent) <= MAX_OTHER_LEVELS else []


def _format_range(feature: Feature, condition: Condition) -> str:
    if math.isinf(condition.above) and math.isinf(condition.up_to):
        return "any value"
    return format_answers(feature, condition)
