"""Completes a quiz in a browser, once for each row of an encoded matrix."""

from pathlib import Path

import numpy as np

from askwood.data.schema import Kind
from askwood.model.wording import format_value

DONT_KNOW = "?"


def decode_answers(model, X, missing_answer=None):
    """Decode each row into the answers to enter. A missing value becomes `missing_answer`."""
    respondents = [{} for _ in X]
    for feature, values in zip(model.schema.features, X.T.tolist(), strict=True):
        for respondent, x in zip(respondents, values, strict=True):
            name = feature.column.name
            if np.isnan(x):
                respondent[name] = missing_answer
            elif feature.option is not None:
                respondent.setdefault(name, []).extend([str(feature.option)] * int(x))
            elif feature.kind is Kind.BINARY:
                respondent[name] = bool(x)
            else:
                is_text = feature.levels or feature.kind is Kind.DATE
                respondent[name] = format_value(feature, x) if is_text else x
    return respondents


def play_quiz(page, answers, answer_all=True, render=False):
    """Return, per respondent, the columns `asked` and the `first`, `certain` and `last` results.

    Pass `render=True` to include layout and history entries in each step's `milliseconds`.
    """
    page.wait_for_selector("#start:enabled")
    return page.evaluate(
        Path(__file__).with_suffix(".js").read_text(), [answers, answer_all, render]
    )
