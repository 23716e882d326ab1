"""Plain-text rendering of importances, rules and per-row contributions, for `askwood explain`."""

from collections.abc import Iterator

import polars as pl

from askwood.data.schema import Task
from askwood.inspection.rules import rules
from askwood.model.model import Model
from askwood.model.outcomes import describe_score_unit
from askwood.utils.formatting import choose_number_format
from askwood.visualization.text import CONTROL_CHARACTER_ESCAPES

BAR_WIDTH = 20
MAX_RULES = 20


def format_overview(model: Model, importances: pl.DataFrame, top: int) -> str:
    """Format the `top` importances and, for a single tree, the rules with most support."""
    lines = list(_format_importance_lines(model, importances, top))
    if model.trees.n_trees == 1:
        sorted_rules = sorted(rules(model), key=lambda rule: -rule.support)
        lines += [
            "",
            "Rules, commonest first:",
            *(f"  {rule}" for rule in sorted_rules[:MAX_RULES]),
        ]
        lines += _format_omitted(len(sorted_rules) - MAX_RULES, "--rules lists them all")
    return _join_lines(lines)


def format_rules(model: Model) -> str:
    if model.trees.n_trees == 1:
        return _join_lines([str(rule) for rule in rules(model)])
    return _join_lines([f"Tree {rule.tree}. {rule}" for rule in rules(model)])


def format_reasons(
    model: Model, reasons: pl.DataFrame, names: pl.Series | None = None, label: str | None = None
) -> str:
    """Format each row's contributions under its entry in `names`, or its one-based number."""
    subject = describe_score_unit(model)
    if model.target.classes:
        subject += " of the predicted class" if label is None else f" of {label!r}"
    no_reason = "  as on average" if label is None else f"  no answer favours {label!r}"
    lines = [f"Each figure is how far an answer moved the {subject} from the average."]
    previous_row = None
    format_spec = choose_number_format(reasons["effect"].to_numpy(), "+").replace(",", "8,")
    for row, prediction, _, reason, effect in reasons.iter_rows():
        if row != previous_row:
            name = None if names is None else names[row]
            lines += ["", f"{f'Row {row + 1}' if name is None else name}: {prediction}"]
        lines.append(f"  {effect:>{format_spec}}  {reason}" if reason else no_reason)
        previous_row = row
    return _join_lines(lines)


def _format_importance_lines(model: Model, importances: pl.DataFrame, top: int) -> Iterator[str]:
    is_permutation = "low" in importances.columns
    name = model.target.wording or model.target.name
    used_columns = {
        model.schema.columns[index].name: model.schema.columns[index]
        for index in model.used_columns
    }
    ranked = importances.filter(pl.col("column").is_in(list(used_columns))).rows()
    if not ranked:
        yield f"The model asks nothing: it always predicts the same {name}."
        return
    if is_permutation:
        error = "Brier score" if model.target.classes else "squared error"
        yield f"What matters for {name}: the rise in {error} when shuffled, with a 95% interval."
    else:
        yield f"What the model relies on for {name}: each column's share of the gain."
    format_spec = choose_number_format([row[1:] for row in ranked]) if is_permutation else ".1%"
    value_texts = [
        f"{importance:{format_spec}}"
        + (f" ({interval[0]:{format_spec}} to {interval[1]:{format_spec}})" if interval else "")
        for _, importance, *interval in ranked[:top]
    ]
    for (column, importance, *_), value_text in zip(ranked, value_texts, strict=False):
        bar = "█" * round(BAR_WIDTH * importance / ranked[0][1]) if importance > 0 else ""
        value_width = max(map(len, value_texts))
        yield f"  {bar:{BAR_WIDTH}}  {value_text:{value_width}}  {used_columns[column].title}"
    yield from _format_omitted(len(ranked) - top, "--top shows more")
    if model.target.task in (Task.RANKING, Task.SURVIVAL):  # these refuse --shuffle
        yield "Gain flatters columns with many values."
    elif not is_permutation:
        yield "Gain flatters columns with many values. Held-out data with --shuffle is fairer."


def _format_omitted(count: int, hint: str) -> list[str]:
    return [f"  ... and {count:,} more ({hint})"] if count > 0 else []


def _join_lines(lines: list[str]) -> str:
    return "\n".join(line.translate(CONTROL_CHARACTER_ESCAPES) for line in lines)
