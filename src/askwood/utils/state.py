"""Dataclass state that survives serializers which do not preserve object identity."""

from dataclasses import fields
from enum import Enum
from typing import Any


class PortableState:
    """Mixin that pickles a dataclass's fields, without cached properties, and restores its enums.

    skops stores a `StrEnum` member as a plain `str`, which would fail every `is` comparison.
    """

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for field in fields(self):  # type: ignore[arg-type]
            if isinstance(field.type, type) and issubclass(field.type, Enum):
                vars(self)[field.name] = field.type(state[field.name])
