"""Edits as JSON values, which an editor saves and replays."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import msgspec

from askwood.utils.errors import AskwoodError, check_choice, format_invalid_value


def bind_edit(editor: object, edit: Any, method_names: Iterable[str]) -> Callable[..., Any]:
    """Return the method of `editor` named by `edit["method"]`, with the other entries bound."""
    if not isinstance(edit, Mapping):
        raise AskwoodError(format_invalid_value("edit", edit, "a mapping with a 'method'"))
    arguments = dict(edit)
    check_choice("method", name := arguments.pop("method", ""), method_names)
    method = getattr(editor, name)
    try:
        inspect.signature(method).bind(**arguments)
    except TypeError as error:
        raise AskwoodError(f"`edit` does not match the parameters of {name}: {error}.") from None
    return partial(method, **arguments)


def decode_state[State](state: Any, state_type: type[State]) -> State:
    try:
        return msgspec.convert(state, state_type)
    except msgspec.ValidationError as error:
        raise AskwoodError(f"`state` is not a result of get_state: {error}.") from None
