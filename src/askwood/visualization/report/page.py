"""`to_report`, which renders the results of `learn` as a page."""

from functools import partial

import numpy as np
from markupsafe import Markup

from askwood.data.schema import Column, Feature, Kind
from askwood.model.metrics import format_score
from askwood.model.model import Model
from askwood.model.points import read_points_table
from askwood.model.terms import is_additive
from askwood.model.trees import LEAF
from askwood.model.wording import format_value, split_title
from askwood.model_selection.results import LearnResults
from askwood.utils.errors import replace_parameters
from askwood.utils.formatting import format_amount, format_count, format_percent
from askwood.visualization.axes import Axis
from askwood.visualization.diagrams.viewer import render_subtree_views
from askwood.visualization.pages import render_page
from askwood.visualization.report import diagnostics
from askwood.visualization.report.effects import (
    EffectFigure,
    build_effect_figures,
    build_term_figures,
)
from askwood.visualization.results_text import get_directions
from askwood.visualization.scorecard import sentences

MAX_IMPORTANCES = 12
MAX_LEVELS = 5
MIN_RELATIVE_IMPORTANCE = 0.0005  # of the baseline error; the smallest value that rounds to 0.1%
METRIC_DESCRIPTIONS = {
    "accuracy": "Accuracy is the share of rows that get the right answer.",
    "balanced_accuracy": "Balanced accuracy is the share of right answers, with every class "
    "counting equally however rare it is.",
    "auc": "AUC is how often a row of one class is rightly ranked against a row of the other.",
    "log_loss": "Log loss punishes a model for giving the true answer a low chance.",
    "rmse": "RMSE is the typical size of an error, with big errors counting extra.",
    "mae": "MAE is the average size of an error.",
}


def to_report(findings: LearnResults) -> str:
    """Render a self-contained HTML page. It has exact counts, so it is not for publication."""
    metric, model = findings.metric, findings.model
    plotted_scores = [
        value
        for candidate in findings.scores
        for value in (candidate.score, *candidate.interval, candidate.training_score)
        if value is not None
    ]
    baseline_error = diagnostics.compute_baseline_error(findings)
    ranked = findings.importances[:MAX_IMPORTANCES]
    importances = [
        importance
        for importance in ranked
        if importance.rise >= MIN_RELATIVE_IMPORTANCE * baseline_error
    ]
    return render_page(
        "visualization/report/report.html",
        findings=findings,
        judged=findings.judged,
        metric=metric,
        metric_description=METRIC_DESCRIPTIONS[metric.name],
        target=model.target.wording or model.target.name,
        evaluation=findings.evaluation,
        chosen=next(
            candidate for candidate in findings.scores if candidate.name == findings.chosen
        ),
        score_axis=Axis.from_values(plotted_scores, metric.name.endswith("accuracy")),
        branches=render_subtree_views(findings.readable),
        smoothing_note=_explain_smoothing(findings.readable),
        is_chosen_best=_is_chosen_best(findings),
        tree_cost=_describe_tree_cost(findings),
        importances=importances,
        directions={
            importance.column: get_directions(model, importance) for importance in importances
        },
        effects=build_effect_figures(model, [importance.column for importance in importances]),
        **_build_model_views(model),
        used_columns={model.schema.names[index] for index in model.used_columns},
        baseline_error=baseline_error,
        importance_axis=Axis.from_values(
            [0, *(importance.interval[1] for importance in importances)]
        ),
        columns=[(column, _format_column_values(column)) for column in model.schema.columns],
        titles={column.name: split_title(Feature(column, 0)) for column in model.schema.columns},
        **_compute_diagnostics(findings),
        score=partial(format_score, metric.name),
        with_code=_render_parameters,
        amount=format_amount,
        count=format_count,
        percent=format_percent,
    )


def _build_model_views(model: Model) -> dict[str, object]:
    """Return the model's size in words, and its points table or its term charts if it has any."""
    points_table = read_points_table(model)
    size = f"{format_count(model.n_leaves, 'leaf', 'leaves')} in all"
    term_figures: list[EffectFigure] = []
    term_scale = ""
    if points_table:
        line_count = sum(len(question.lines) for question in points_table.questions)
        questions = format_count(len(points_table.questions), "question")
        size = f"{questions}, with {format_count(line_count, 'line')}"
    elif is_additive(model):
        size = f"a sum of {format_count(model.trees.n_trees, 'term')}"
        term_figures, term_scale = build_term_figures(model)
    return {
        "model_size": size,
        "points_table": points_table,
        "scorecard_sentences": sentences,
        "term_figures": term_figures,
        "term_scale": term_scale,
    }


def _compute_diagnostics(findings: LearnResults) -> dict[str, object]:
    if findings.model.target.classes:
        return {
            "recalls": diagnostics.compute_recalls(findings),
            "calibration": diagnostics.compute_probability_calibration(findings),
        }
    return {
        "residuals": diagnostics.summarize_residuals(findings),
        "intervals": _format_typical_intervals(findings),
        "calibration": diagnostics.compute_regression_calibration(findings),
    }


def _render_parameters(message: str) -> Markup:
    """Escape `message`, and put the parameters that it names in backticks in code elements."""
    delimited = replace_parameters(
        message.replace("\0", ""),
        lambda name, value: f"\0{name}\0" if value is None else f"\0{name}={value}\0",
    )
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part
        for index, part in enumerate(delimited.split("\0"))
    )


def _format_typical_intervals(findings: LearnResults) -> list[tuple[str, ...]]:
    """Format each (prediction, low, high) to about two significant digits of its width."""
    formatted = []
    for values in () if findings.typical_intervals is None else findings.typical_intervals:
        width = values[2] - values[1]
        if width:
            decimals = 1 - int(np.floor(np.log10(width)))
            is_integer = not (findings.actual % 1).any()
            values = values.round(min(decimals, 0) if is_integer else decimals)
        formatted.append(tuple(format_amount(value, width) for value in values.tolist()))
    return list(dict.fromkeys(formatted))


def _format_column_values(column: Column) -> str:
    feature = Feature(column, 0)
    levels = range(len(column.levels))
    if column.kind is Kind.TEXT:
        if not levels:
            return "free text, of which the chosen model uses no word"
        return f"whether it mentions each of {format_count(len(levels), 'word')}; not in the quiz"
    if not levels:
        ends = dict.fromkeys(end for end in (column.low, column.high) if end is not None)
        return " to ".join(format_value(feature, float(end)) for end in ends) or "all blank"
    if column.kind is Kind.ORDINAL:
        labels = [format_value(feature, level) for level in levels]
        step_count = len(labels) - column.off_scale_count
        return "; also ".join([" → ".join(labels[:step_count]), *labels[step_count:]])
    by_frequency = (
        sorted(levels, key=lambda level: -column.counts[level]) if column.counts else levels
    )
    listed = ", ".join(format_value(feature, level) for level in by_frequency[:MAX_LEVELS])
    return listed + (f" and {len(levels) - MAX_LEVELS:,} more" if len(levels) > MAX_LEVELS else "")


def _is_chosen_best(findings: LearnResults) -> bool:
    scores = {candidate.name: candidate.score for candidate in findings.scores}
    best_score = (max if findings.metric.higher_is_better else min)(scores.values())
    return scores[findings.chosen] == best_score


def _explain_smoothing(tree: Model) -> str:
    """Why leaf probabilities differ from the observed class fractions, or "" if they do not.

    The example inverts the m-estimate (m=1) that `learn` applies, on the smallest leaf.
    """
    if not tree.target.classes or tree.n_leaves == 1:
        return ""
    probabilities = tree.apply_inverse_link(tree.base + tree.trees.get_node_values())
    weights = tree.trees.weight
    leaves = np.flatnonzero(tree.trees.feature == LEAF)
    unsmoothed_counts = probabilities[leaves] * weights[leaves, None]
    if np.allclose(unsmoothed_counts, unsmoothed_counts.round(), rtol=0, atol=1e-6):
        return ""
    note = (
        "The percentage in a box is the chance for a new row. It is pulled a little towards the "
        "overall share, because a few rows prove little"
    )
    for leaf in leaves[np.argsort(weights[leaves], kind="stable")]:
        probability = probabilities[leaf].max()
        row_count = weights[leaf]
        count = probability * (row_count + 1) - probabilities[0, probabilities[leaf].argmax()]
        observed, shown = format_percent(count / row_count), format_percent(probability)
        if abs(count - round(count)) < 1e-6 and observed != shown:
            return f"{note}: {count:,.0f} of {row_count:,.0f} rows is shown as {shown}."
    return f"{note}."


def _describe_tree_cost(findings: LearnResults) -> str:
    """Describe the score that the readable tree loses against the chosen model."""
    metric = findings.metric
    tree_result = findings.readable_score
    headline = findings.evaluation
    tree_score, headline_score = (
        format_score(metric.name, result.score) for result in (tree_result, headline)
    )
    if not findings.judged or not findings.model.used_columns:
        return ""
    if tree_result.name == findings.chosen:
        return "It is the chosen kind of model, so reading it costs nothing."
    comparison = (
        f"Tested like the score at the top, its {metric.title} is {tree_score}, "
        f"against {headline_score}"
    )
    gap = (headline.score - tree_result.score) * (1 if metric.higher_is_better else -1)
    if gap <= 0 or tree_score == headline_score:
        return f"{comparison}, so by this measure it costs nothing."
    cost = format_amount(gap)
    if metric.name.endswith("accuracy"):  # the difference of the two figures as they are shown
        cost = f"{float(headline_score.rstrip('%')) - float(tree_score.rstrip('%')):.1f} points"
    return f"{comparison}: being this simple costs about {cost}."
