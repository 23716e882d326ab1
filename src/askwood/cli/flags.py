"""Rewriting the Python parameters in a message as the flags of the running command."""

from collections.abc import Iterable
from typing import Any

from askwood.utils.errors import replace_parameters

# Python parameter -> the command's parameter, used if the command has none of the same name.
PARAMETER_ALIASES = {
    "costs": "cost",
    "directory": "output",
    "exact": "exact_quiz",
    "mapper": "scheduler",
    "min_samples_leaf": "min_leaf",
    "min_samples_split": "min_node",
    "n_estimators": "trees",
    "path": "output",
    "random_state": "seed",
    "terms": "term",
    "trees": "tree",
}

# Not a context variable, because worker threads emit warnings too.
_options: dict[str, Any] = {}


def register_options(parameters: Iterable[Any]) -> None:
    """Record the options among the running command's Typer parameters."""
    _options.clear()
    _options.update({entry.name: entry for entry in parameters if entry.opts[0].startswith("--")})


def render_flags(message: str) -> str:
    """Rewrite `min_leaf=1` as --min-leaf 1. Quoted text and other parameters are unchanged."""
    return replace_parameters(message, _format_flag)


def _format_flag(name: str, value: str | None) -> str | None:
    option = _options.get(name) or _options.get(PARAMETER_ALIASES.get(name, name))
    if option is None:
        return None
    flag = option.opts[0]
    if value is None or value == "True":
        return flag
    if value in ("False", "None"):
        return f"no {flag}"
    if option.metavar != "COLUMN" and value.strip("'\"").isidentifier():
        value = value.strip("'\"")
    return f"{flag} {value}"
