"""The library's errors and warnings, with Python parameters replaced by the page's labels."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

from askwood.utils.errors import Notice, replace_parameters

PARAMETER_LABELS = {
    "sheet": "Sheet",
    "decimal": "Decimal mark",
    "dates": "Date order",
    "separator": "Separator",
    "encoding": "Text encoding",
    "header_row": "Row of column names",
    "missing_codes": "Codes for a blank",
    "use": "Always use",
    "ignore": "Use",
    "task": "Predict as",
    "model": "Kind of model",
    "effort": "Effort",
    "positive": "Answer of most interest",
    "max_depth": "Most questions in a row",
    "min_leaf": "Fewest rows in a group",
    "time_budget": "Time limit",
    "metric": "Score by",
    "group": "Keep rows together by",
    "time": "Test on later rows by",
    "independent_rows": "Rows are unrelated",
    "exact_quiz": "Rows are not about people",
    "rare_answers": "List rare answers",
    "name": "Column of names",
    "blanks": "An empty cell means",
}


COMPILING = "Compiling for this computer"  # a progress message, which is stale once it is read
PHRASES = {
    "pass “": "set “",
    "Pass “": "Set “",
    "name it in “Always use”": "tick “Always use” under Columns, Change",
    "it with “Always use”": "it by ticking “Always use” under Columns, Change",
    "out with “Use”": "out under Columns",
    "use 'askwood identify'": "go to Twenty questions",
    "the column's order in the wordings file": "the column's order",
}


def render_labels(message: str) -> str:
    """Rewrite "pass `min_leaf=1`" as "set “Fewest rows in a group” to 1"."""
    message = replace_parameters(message, _format_label)
    for phrase, replacement in PHRASES.items():
        message = message.replace(phrase, replacement)
    return message


def _format_label(name: str, value: str | None) -> str | None:
    if name not in PARAMETER_LABELS:
        return None
    label = f"“{PARAMETER_LABELS[name]}”"
    return label if value is None else f"{label} to {'on' if value == 'True' else value}"


def describe_message(message: Exception) -> dict[str, Any]:
    """Return an error or a warning as JSON data."""
    ambiguity = getattr(message, "ambiguity", None)
    return {"text": render_labels(str(message)), "ambiguity": ambiguity and ambiguity._asdict()}


@contextlib.contextmanager
def record_notices() -> Iterator[list[dict[str, Any]]]:
    """Yield a list that holds the block's distinct `Notice` warnings after it. Not thread-safe."""
    notices: list[dict[str, Any]] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", Notice)
        yield notices
    distinct = {str(w.message): w.message for w in caught if isinstance(w.message, Notice)}
    notices.extend(
        describe_message(notice) for text, notice in distinct.items() if COMPILING not in text
    )
