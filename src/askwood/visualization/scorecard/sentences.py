"""The instructions, the scale and the cost of a scorecard in words, for all of its formats."""

import math
from typing import NamedTuple

import numpy as np

from askwood.data.schema import Kind
from askwood.model.metrics import METRICS, format_score
from askwood.model.model import Link
from askwood.model.points import Line, PointsTable, Question
from askwood.model.wording import format_choices
from askwood.utils.formatting import format_amount, format_count, format_percent

MAX_SCALE_ROWS = 72  # If there are more totals, the scale shows evenly spaced ones.
HELD_OUT_ROWS = {
    "test": "On {} test rows",
    "cross-validation": "On {} held-out rows, with the model and the card refitted without them",
    "default cross-validation": (
        "On {} held-out rows, with a default additive model and its card refitted without them"
    ),
}


class ScaleRow(NamedTuple):
    totals: str
    outcome: str
    is_favored: bool  # whether the favored class is predicted


def format_integer(value: float) -> str:
    return f"{value:.0f}".replace("-", "−")


def format_title(question: Question) -> str:
    column = question.feature.column
    if column.endpoint_labels:
        low, high = column.endpoint_labels
        return f"{question.feature.title} (low: {low}; high: {high})"
    has_unit = column.unit and column.unit not in question.feature.title
    return f"{question.feature.title} ({column.unit})" if has_unit else question.feature.title


def format_missing(question: Question, line: Line) -> str:
    """Name what `line` takes besides its own answers, or return "" if it takes nothing else."""
    if not line.takes_missing:
        return ""
    feature = question.feature
    has_unlisted_levels = feature.kind is Kind.CATEGORY and not feature.calendar_part
    text = "anything else or blank" if has_unlisted_levels else "blank"
    codes = () if feature.levels else feature.column.missing_codes
    return (
        f"{text} (also {format_choices([f'{x:g}' for x in codes], len(codes))})" if codes else text
    )


def format_line(question: Question, line: Line) -> str:
    """Format a line's answers as plain text: "red; blue; anything else or blank"."""
    answers = [
        f"“{answer}”" if ";" in answer or "blank" in answer.lower() else answer
        for answer in line.answers
    ]
    return "; ".join(filter(None, [*answers, format_missing(question, line)]))


def format_instructions(table: PointsTable) -> str:
    if not table.questions:
        return "No column is worth any points, so every row has the same total."
    start = table.record.base_points
    prefix = f"Start with {format_integer(start)} points. " if start else ""
    return f"{prefix}For each question, take the points of one line, and add them up."


def format_outcome_title(table: PointsTable) -> str:
    favored = table.favored_class
    return f"Predicted {table.model.target.name}" if favored is None else f"Chance of “{favored}”"


def format_decision(table: PointsTable) -> str:
    """State which totals `predict` gives each class, or the formula of a regression."""
    classes = table.model.target.classes
    if not classes:
        formula = _format_raw_score(table)
        formula = f"exp({formula})" if table.model.link is Link.EXP else formula
        return f"{format_outcome_title(table)} = {formula}."
    totals = table.totals
    is_favored = _find_favored(table, totals)
    other = classes[int(table.record.step < 0)]
    if is_favored.all() or not is_favored.any():
        return f"Every total predicts “{table.favored_class if is_favored[0] else other}”."
    return (
        f"A total of {format_integer(totals[is_favored][0])} or more predicts "
        f"“{table.favored_class}”, and a lower one “{other}”."
    )


def _find_favored(table: PointsTable, totals: np.ndarray) -> np.ndarray:
    if not table.model.target.classes:
        return np.zeros(len(totals), bool)
    class_indices = table.model.predict_class_indices(table.compute_scores(totals))
    return np.asarray(class_indices == int(table.record.step > 0))


def _format_raw_score(table: PointsTable) -> str:
    """Format the raw score, of the favored class if there is one, as a function of the total."""
    record = table.record
    intercept = record.intercept * math.copysign(1, record.step)
    return f"{intercept:z.15g} + {abs(record.step):.15g} × total".replace("-", "−")


def list_notes(table: PointsTable) -> list[str]:
    """Return the rules that make the hand calculation exact."""
    notes = []
    if scale := table.record.credit_scale:
        odds = f"{scale.base_odds:.15g}"
        notes.append(
            f"At {format_integer(scale.base_score)} points the odds of “{table.favored_class}” are "
            f"{odds} to 1, and they double every {format_count(scale.points_to_double, 'point')}."
        )
    elif table.model.target.classes:
        notes.append(f"The chance is 1 / (1 + exp(−z)), where z = {_format_raw_score(table)}.")
    if any(question.feature.kind is Kind.INTEGER for question in table.questions):
        notes.append("Where the lines give whole numbers, round to the nearest; a half goes down.")
    if any(question.feature.kind in (Kind.ORDINAL, Kind.BINARY) for question in table.questions):
        notes.append("An answer that no line lists counts as blank.")
    return notes


def list_scale_rows(table: PointsTable) -> list[ScaleRow]:
    """Return the scale from total to outcome. Adjacent totals that read alike share a row."""
    totals = table.totals
    is_complete = len(totals) <= MAX_SCALE_ROWS
    if not is_complete:
        steps = (mantissa * 10**exponent for exponent in range(7) for mantissa in (1, 2, 5))
        step = next(step for step in steps if len(totals) / step <= MAX_SCALE_ROWS / 2)
        totals = np.unique([totals[0], *totals[totals % step == 0], totals[-1]])
    outcomes = table.compute_outcomes(totals).tolist()
    if table.model.target.classes:
        texts = list(map(_format_probability, outcomes))
    else:
        texts = [format_amount(outcome, np.ptp(outcomes)) for outcome in outcomes]
    keys = list(zip(texts, _find_favored(table, totals).tolist(), strict=True))
    starts = [index for index in range(len(keys)) if not index or keys[index] != keys[index - 1]]
    rows = []
    for start, stop in zip(starts, [*starts[1:], len(keys)], strict=True):
        ends = dict.fromkeys(map(format_integer, totals[[start, stop - 1]]))
        rows.append(ScaleRow(" to ".join(ends), *keys[start]))
    return rows


def _format_probability(probability: float) -> str:
    """Show a decimal near the ends, where credit decisions are made."""
    if (distance := min(probability, 1 - probability)) >= 0.05:
        return format_percent(probability)
    if distance >= 0.001:
        return f"{probability:.1%}"
    return "<0.1%" if probability < 0.5 else ">99.9%"


def format_cost(table: PointsTable) -> str:
    """State what is lost against the additive model, and how that is known."""
    if (cost := table.record.cost) is None:
        return (
            "Not tested on held-out rows. As an estimate from the training data, the total keeps "
            f"{table.record.explained_variance:.0%} of the variance of the additive model’s scores."
        )
    metric = METRICS[cost.metric]
    sign = -1 if metric.higher_is_better else 1
    low, high = sorted(sign * limit for limit in cost.interval)

    def format_loss(loss: float) -> str:
        return f"{loss:z.3f}".replace("-", "−") if sign < 0 else format_amount(loss, digits=2)

    return (
        f"{HELD_OUT_ROWS[cost.method].format(f'{cost.row_count:,}')}, the card’s {metric.title} is "
        f"{format_score(cost.metric, cost.scorecard)}, against "
        f"{format_score(cost.metric, cost.additive)} for the full additive model. That is a cost "
        f"of {format_loss(sign * (cost.scorecard - cost.additive))} (likely {format_loss(low)} to "
        f"{format_loss(high)}): {format_loss(sign * (cost.unrounded - cost.additive))} from "
        f"shortening and {format_loss(sign * (cost.scorecard - cost.unrounded))} from rounding."
    )
