"""An additive model as plain text: its intercept, and a short table for each term."""

import itertools

import numpy as np

from askwood.model.model import Model
from askwood.model.outcomes import describe_score_unit, get_score_suffixes
from askwood.model.term_operations import group_bins
from askwood.model.terms import Term, read_terms
from askwood.model.wording import format_answers, format_titled_text
from askwood.utils.formatting import (
    choose_number_format,
    format_count,
    format_number,
    format_percent,
)

MAX_TERMS = 20
MAX_TERM_LINES = 11  # a rating from 0 to 10 is shown in full
MAX_LABEL_WIDTH = 40  # longer labels are not aligned


def list_term_lines(model: Model) -> list[str]:
    """Return the lines of the most important terms, unescaped."""
    terms = sorted(read_terms(model), key=lambda term: -term.importance)
    suffixes = get_score_suffixes(model)
    intercept = ", ".join(
        format_number(x) + suffix for x, suffix in zip(model.base, suffixes, strict=True)
    )
    if model.offset_column is not None:
        intercept += f" plus {model.offset_column}"
    size = format_count(len(terms), "term")
    lines = [
        format_titled_text(model.target.wording or model.target.name, f"{size}.")
        + f" Each term adds to the {describe_score_unit(model)}, starting from {intercept}."
    ]
    for term in terms[:MAX_TERMS]:
        lines += ["", *_list_lines(model, term)]
    if len(terms) > MAX_TERMS:
        lines += ["", f"... and {format_count(len(terms) - MAX_TERMS, 'smaller term')}"]
    return lines


def _list_lines(model: Model, term: Term) -> list[str]:
    heading = f"{term.format_name(model.schema)} (importance {term.importance:.3g})"
    if len(term.axes) == 2:
        scores = term.scores[term.weights > 0] if term.weights.any() else term.scores
        score_format = choose_number_format(scores, "+")
        extent = f"{scores.min():{score_format}} to {scores.max():{score_format}}"
        return [heading, f"  {extent}, over {format_count(term.weights.size, 'cell')}"]
    if (value_bin_count := term.axes[0].bin_count - 1) > MAX_TERM_LINES:
        term = group_bins(term, 0, _find_display_groups(term))
        heading += f", averaged from {value_bin_count:,} bins"
    (axis,) = term.axes
    feature = model.schema.features[axis.feature]
    bins = range(axis.bin_count - (not term.weights[-1]))
    labels = [format_answers(feature, axis.get_condition(index)) for index in bins]
    label_width = min(max(map(len, labels)), MAX_LABEL_WIDTH)
    score_format = choose_number_format(term.scores, "+")
    suffixes = get_score_suffixes(model) if len(model.base) > 1 else [""]
    score_texts = [
        ", ".join(f"{x:{score_format}}{suffix}" for x, suffix in zip(row, suffixes, strict=True))
        for row in term.scores[bins]
    ]
    score_width = max(map(len, score_texts))
    fractions = term.weights / (term.weights.sum() or 1.0)
    return [
        heading,
        *(
            f"  {label:{label_width}}  {text:>{score_width}}  ({format_percent(fraction)})"
            for label, text, fraction in zip(labels, score_texts, fractions, strict=False)
        ),
    ]


def _find_display_groups(term: Term) -> np.ndarray:
    """Divide a main effect's value bins into `MAX_TERM_LINES` groups, by greedy least squares."""
    scores = term.scores[:-1] / (np.abs(term.scores).max() or 1.0)
    order = np.arange(len(scores))
    if term.axes[0].level_bins is not None:
        order = scores[:, -1].argsort(kind="stable")
    fractions = term.weights[order, None] / (term.weights.sum() or 1.0) + 1e-9
    cumulative_fractions = np.pad(fractions.cumsum(axis=0), ((1, 0), (0, 0)))
    cumulative_scores = np.pad((scores[order] * fractions).cumsum(axis=0), ((1, 0), (0, 0)))

    def compute_fit(start: int | np.ndarray, stop: int | np.ndarray) -> np.ndarray:
        totals = cumulative_scores[stop] - cumulative_scores[start]
        return (totals**2 / (cumulative_fractions[stop] - cumulative_fractions[start])).sum(axis=-1)

    boundaries = [0, len(scores)]
    for _ in range(MAX_TERM_LINES - 1):
        gains = np.full(len(scores), -np.inf)
        for start, stop in itertools.pairwise(boundaries):
            splits = np.arange(start + 1, stop)
            gains[splits] = compute_fit(start, splits) + compute_fit(splits, stop)
            gains[splits] -= compute_fit(start, stop)
        boundaries = sorted([*boundaries, int(gains.argmax())])
    return np.searchsorted(boundaries[1:], order.argsort(), side="right")
