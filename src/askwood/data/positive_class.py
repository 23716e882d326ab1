"""Resolving the user's name for a class, such as the positive class of a binary target."""

from typing import Any

from askwood.data.schema import Label, Target
from askwood.data.vocabulary import fold_label, parse_yes_no
from askwood.utils.errors import AskwoodError, suggest_name


def find_positive_class(target: Target, positive: Any, threshold: float | None) -> Label | None:
    """Return the class that matches `positive`, ignoring case and the spelling of yes or no."""
    if (positive is not None or threshold is not None) and len(target.classes) != 2:
        raise AskwoodError(f"`positive` and `threshold` need two classes in {target.name!r}.")
    if positive is None:
        return None
    return target.classes[find_class_index(target, positive)]


def find_class_index(target: Target, name: Any) -> int:
    """Return the index of the class that matches `name`, in any case if that is unambiguous."""
    if not target.classes:
        raise AskwoodError(f"{target.name!r} is a number, so it has no class {name!r}.")
    for key in (lambda label: label, str, fold_label, parse_yes_no):
        matches = [index for index, label in enumerate(target.classes) if key(label) == key(name)]
        if len(matches) == 1 and key(name) is not None:
            return matches[0]
    hint = suggest_name(str(name), map(str, target.classes))
    raise AskwoodError(f"{target.name!r} has no class {name!r}. {hint}")
