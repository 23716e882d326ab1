"""The error and the warning that askwood raises, and the parameters that their messages name.

A message names a Python parameter in backticks, alone or with a value: `use`, `min_leaf=1`.
It quotes a user's text with `repr`. A front end can then rewrite the former and keep the latter.
"""

import difflib
import re
import warnings
from collections.abc import Callable, Iterable
from typing import NamedTuple

_STRING_LITERAL = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
# Quoted text is matched first, so that backticks inside it are skipped. A quote that follows a
# letter is an apostrophe.
_QUOTED_TEXT_OR_PARAMETER = re.compile(
    rf"(?<!\w)(?:{_STRING_LITERAL})"
    rf"|`(?P<name>[A-Za-z_]\w*)(?:=(?P<value>{_STRING_LITERAL}|[^`\n]+))?`"
)


class AskwoodError(ValueError):
    """Invalid input. The message says what is wrong, where, and how to correct it.

    Attributes
    ----------
    parameters : tuple of str
        The names of the parameters that the message refers to.

    Examples
    --------
    >>> import askwood
    >>> try:
    ...     askwood.TreeClassifier(max_depth=-1).fit([[0], [1]], ["no", "yes"])
    ... except askwood.AskwoodError as error:
    ...     print(error.parameters)
    ('max_depth',)
    """

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters that the message refers to, in order of appearance."""
        matches = _QUOTED_TEXT_OR_PARAMETER.finditer(str(self))
        return tuple(dict.fromkeys(match["name"] for match in matches if match["name"]))


class Notice(UserWarning):
    """The category of askwood's warnings: conditions to know about that do not stop the work.

    Examples
    --------
    >>> import warnings
    >>> import askwood
    >>> with warnings.catch_warnings(action="ignore", category=askwood.Notice):
    ...     table = askwood.read_table("examples/signups.csv")
    """


class Ambiguity(NamedTuple):
    """The possible readings of a file, for a front end to offer as choices."""

    parameter: str  # the reading option that selects one
    question: str
    choices: dict[str, str]  # the description of each value of `parameter`
    default: str | None = None  # the value that was assumed, if reading continued


class AmbiguityError(AskwoodError):
    def __init__(self, message: str, ambiguity: Ambiguity | None = None) -> None:
        super().__init__(message)
        self.ambiguity = ambiguity


def emit_warning(message: str, ambiguity: Ambiguity | None = None) -> None:
    notice = Notice(message)
    vars(notice)["ambiguity"] = ambiguity
    warnings.warn(notice, stacklevel=3)


def replace_parameters(message: str, render: Callable[[str, str | None], str | None]) -> str:
    """Replace each parameter in `message` with `render(name, value)`, unless that is None.

    `value` is the source text after the equals sign, or None if there is no such sign.
    """

    def replace_match(match: re.Match[str]) -> str:
        return (match["name"] and render(match["name"], match["value"])) or match[0]

    return _QUOTED_TEXT_OR_PARAMETER.sub(replace_match, message)


def format_invalid_value(name: str, value: object, expected: str) -> str:
    """Describe an invalid value. `name` is a parameter's name, or a phrase that is used as is."""
    subject = f"`{name}`" if name.isidentifier() else name
    return f"{subject} must be {expected}, not {value!r}."


def suggest_name(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match to `name`, or else lists a few names."""
    by_folded = {option.casefold(): option for option in known}
    if matches := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[matches[0]]!r}?"
    listed = ", ".join(repr(option) for option in list(by_folded.values())[:8])
    return f"Choose from {listed}{', ...' if len(by_folded) > 8 else '.'}"


def check_choice(name: str, value: object, choices: Iterable[object]) -> None:
    allowed = list(choices)
    if value not in allowed:
        expected = f"one of {', '.join(map(repr, allowed))}"
        raise AskwoodError(format_invalid_value(name, value, expected))
