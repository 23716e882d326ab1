"""The page, the text and the CSV of a scorecard."""

import json
import textwrap
from typing import TYPE_CHECKING, Any

from askwood.model.points import PointsTable
from askwood.visualization.scorecard import sentences

if TYPE_CHECKING:
    import polars as pl

TEXT_WIDTH = 80


def render_scorecard_page(table: PointsTable) -> str:
    """Render a self-contained page that prints on one sheet."""
    from askwood.visualization.pages import render_page

    return render_page("visualization/scorecard/page.html", table=table, sentences=sentences)


def list_text_lines(table: PointsTable) -> list[str]:
    """Return the lines of the plain text. The caller escapes their control characters."""
    target = table.model.target
    lines = [f"Scorecard for {target.wording or target.name}"]
    lines += textwrap.wrap(sentences.format_instructions(table), TEXT_WIDTH)
    for question in table.questions:
        lines += ["", sentences.format_title(question)]
        lines += [
            f"{line.points:5}  {sentences.format_line(question, line)}" for line in question.lines
        ]
    rows = sentences.list_scale_rows(table)
    width = max(len(row.totals) for row in rows)
    outcome_width = max(len(row.outcome) for row in rows)
    cells = [f"{row.totals:>{width}}: {row.outcome:<{outcome_width}}" for row in rows]
    column_count = max(1, TEXT_WIDTH // (len(cells[0]) + 3))
    row_count = -(-len(cells) // column_count)
    lines += ["", f"{sentences.format_outcome_title(table)}, by total"]
    lines += ["  " + "   ".join(cells[row::row_count]).rstrip() for row in range(row_count)]
    rules = " ".join([sentences.format_decision(table), *sentences.list_notes(table)])
    for paragraph in (rules, sentences.format_cost(table)):
        lines += ["", *textwrap.wrap(paragraph, TEXT_WIDTH)]
    return lines


def build_scorecard_frame(table: PointsTable) -> pl.DataFrame:
    """Return the rows of the CSV: the starting points, each line, each total, and the notes."""
    import polars as pl

    rows: list[dict[str, Any]] = [{"section": "start", "points": table.record.base_points}]
    for question in table.questions:
        for line in question.lines:
            has_levels = question.feature.levels or not line.answers
            rows.append(
                {
                    "section": "line",
                    "column": question.feature.name,
                    "text": sentences.format_line(question, line),
                    "points": line.points,
                    "above": line.above,
                    "up_to": line.up_to,
                    "levels": json.dumps(line.answers, ensure_ascii=False) if has_levels else None,
                    "takes_missing": line.takes_missing,
                }
            )
    totals = table.totals
    labels = table.model.predict_labels(table.compute_scores(totals)).tolist()
    is_regression = table.favored_class is None
    title = sentences.format_outcome_title(table)
    for total, outcome, label in zip(
        totals.tolist(), table.compute_outcomes(totals).tolist(), labels, strict=True
    ):
        result = {"prediction": label}
        if not is_regression:
            result = {"probability": outcome, "prediction": str(label)}
        rows.append({"section": "total", "text": title, "points": total} | result)
    notes = [sentences.format_instructions(table), sentences.format_decision(table)]
    notes += [*sentences.list_notes(table), sentences.format_cost(table)]
    rows += [{"section": "note", "text": note} for note in notes]
    schema = {
        **dict.fromkeys(("section", "column", "text"), pl.String),
        "points": pl.Int64,
        **dict.fromkeys(("above", "up_to"), pl.Float64),
        "levels": pl.String,
        "takes_missing": pl.Boolean,
        **({} if is_regression else {"probability": pl.Float64}),
        "prediction": pl.Float64 if is_regression else pl.String,
    }
    return pl.DataFrame(rows, schema=schema)
