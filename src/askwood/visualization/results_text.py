"""Plain-text rendering of the results of `learn`."""

import textwrap

from askwood.inspection.directions import Direction, find_directions
from askwood.model.metrics import format_score
from askwood.model.model import Model
from askwood.model_selection.results import Importance, LearnResults
from askwood.visualization.text import CONTROL_CHARACTER_ESCAPES, to_text

LINE_WIDTH = 80
MAX_COLUMNS = 5
MIN_MAIN_EFFECT = 0.02  # of the permutation importance; a purely additive column has 0.5
_COLUMN_ALIGNERS = (str.ljust, str.rjust, str.ljust, str.rjust, str.rjust)


def format_findings(findings: LearnResults) -> str:
    """Format the scores, the importances and, last so that it stays on screen, the verdict."""
    verdict = textwrap.fill(findings.verdict, LINE_WIDTH, break_on_hyphens=False)  # keeps flags
    if not findings.judged:
        return f"{to_text(findings.readable)}\n\n{verdict}"
    notes = ["A star marks the model that is saved.", findings.method]
    notes += [
        f"The {candidate.title.lower()} scores "
        f"{format_score(findings.metric.name, candidate.training_score)} "
        "on the rows it learned from."
        for candidate in findings.scores
        if candidate.training_score is not None
    ]
    parts = [
        _format_score_table(findings),
        textwrap.fill(" ".join(notes), LINE_WIDTH),
        to_text(findings.model) if findings.chosen == "scorecard" else "",
        _format_importances(findings),
        verdict,
    ]
    return "\n\n".join(filter(None, parts))


def get_directions(model: Model, importance: Importance) -> list[Direction]:
    """Return a column's directions, or none if its main effect is negligible."""
    min_variance = MIN_MAIN_EFFECT * max(importance.rise, 0.0)
    return find_directions(model, importance.column, min_variance)


def _format_importances(findings: LearnResults) -> str:
    importances = [
        importance for importance in findings.importances if findings.is_clear(importance)
    ][:MAX_COLUMNS]
    lines = []
    for rank, importance in enumerate(importances, 1):
        lines.append(f"  {rank}. {importance.column}")
        lines += [f"       {direction}" for direction in get_directions(findings.model, importance)]
    lines = [line.translate(CONTROL_CHARACTER_ESCAPES) for line in lines]
    return "\n".join(["The columns that matter most:", *lines]) if lines else ""


def _format_score_table(findings: LearnResults) -> str:
    metric = findings.metric
    loss = "log loss" if findings.model.target.classes else "RMSE"
    rows = [["", metric.title, "95% interval", loss, "leaves"]]
    for candidate in findings.scores:
        score, low, high = (
            format_score(metric.name, x) for x in (candidate.score, *candidate.interval)
        )
        rows.append(
            [
                f"{'*' if candidate.name == findings.chosen else ' '} {candidate.title}",
                score,
                f"{low} to {high}",
                format_score("rmse", candidate.loss) if loss == "RMSE" else f"{candidate.loss:.3f}",
                f"{candidate.n_leaves:,}",
            ]
        )
    columns = [
        [align(cell, max(map(len, cells))) for cell in cells]
        for align, cells in zip(_COLUMN_ALIGNERS, zip(*rows, strict=True), strict=True)
    ]
    if loss == metric.title:
        del columns[3]
    return "\n".join("  ".join(row) for row in zip(*columns, strict=True))
