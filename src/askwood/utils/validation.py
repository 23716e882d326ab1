"""Parameter constraints, and the declaration of a parameter's default, constraint and description.

A dataclass declares each field with `parameter`. `validate_parameters` then checks an instance
against the class's constraint table, and `format_parameters` writes its numpydoc section.
"""

import math
import textwrap
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cache
from numbers import Integral, Real
from typing import Any

import numpy as np

from askwood.utils.errors import AskwoodError, format_invalid_value


class Constraint(ABC):
    """A set of valid values. `a | b` is the union of two, and `a | None` also accepts None."""

    @abstractmethod
    def accepts(self, value: Any) -> bool: ...

    @abstractmethod
    def describe(self) -> str:
        """Return the phrase that completes "must be" in an error message."""

    @abstractmethod
    def format_type(self) -> str:
        """Return the type as numpydoc writes it."""

    def check(self, name: str, value: Any) -> None:
        if not self.accepts(value):
            raise AskwoodError(format_invalid_value(name, value, self.describe()))

    def __or__(self, other: Constraint | None) -> Constraint:
        return _Union(self, Options(None) if other is None else other)


@dataclass(frozen=True)
class Integer(Constraint):
    """An integer from `minimum` to `maximum` inclusive. A bool is not one."""

    minimum: float = -math.inf
    maximum: int | None = None

    def accepts(self, value: Any) -> bool:
        if isinstance(value, bool) or not isinstance(value, (int, Integral)):
            return False
        return self.minimum <= int(value) and (self.maximum is None or int(value) <= self.maximum)

    def describe(self) -> str:
        if self.maximum is not None:
            return f"an integer, from {self.minimum} to {self.maximum:,}"
        return "an integer" if self.minimum == -math.inf else f"an integer, {self.minimum} or more"

    def format_type(self) -> str:
        return "int"


@dataclass(frozen=True)
class Number(Constraint):
    """A finite number from `minimum` to `maximum`. `above` and `below` exclude those bounds."""

    minimum: float
    maximum: float = math.inf
    _: KW_ONLY
    above: bool = False
    below: bool = False

    def accepts(self, value: Any) -> bool:
        if not isinstance(value, (float, int, Real)):
            return False
        number = float(value)
        if (self.above and number == self.minimum) or (self.below and number == self.maximum):
            return False
        return math.isfinite(number) and self.minimum <= number <= self.maximum

    def describe(self) -> str:
        lower = f"above {self.minimum}" if self.above else f"{self.minimum} or more"
        if self.maximum == math.inf:
            return f"a number, {lower}"
        return f"a number, {lower} and {'below' if self.below else 'at most'} {self.maximum}"

    def format_type(self) -> str:
        return "float"


class Fraction(Constraint):
    """A float in (0, 1], for a parameter where an integer means a count."""

    def accepts(self, value: Any) -> bool:
        return isinstance(value, Real) and not isinstance(value, Integral) and 0 < float(value) <= 1

    def describe(self) -> str:
        return "a fraction above 0 and at most 1.0"

    def format_type(self) -> str:
        return "float"


class Options(Constraint):
    """One of a few scalar values."""

    def __init__(self, *values: Any) -> None:
        self.values = values

    def accepts(self, value: Any) -> bool:
        return not isinstance(value, np.ndarray) and value in self.values

    def describe(self) -> str:
        listed = ", ".join(map(repr, self.values))
        return listed if len(self.values) == 1 else f"one of {listed}"

    def format_type(self) -> str:
        if self.values == (False, True):
            return "bool"
        listed = ", ".join(map(repr, self.values))
        return listed if len(self.values) == 1 else f"{{{listed}}}"


@dataclass(frozen=True)
class Instance(Constraint):
    """An instance of `cls`. With `object`, the code that uses the value validates it."""

    type_name: str
    cls: Any = object

    def accepts(self, value: Any) -> bool:
        return isinstance(value, self.cls)

    def describe(self) -> str:
        return f"a {self.type_name}"

    def format_type(self) -> str:
        return self.type_name


@dataclass(frozen=True)
class _Union(Constraint):
    first: Constraint
    second: Constraint

    def accepts(self, value: Any) -> bool:
        return self.first.accepts(value) or self.second.accepts(value)

    def describe(self) -> str:
        return f"{self.first.describe()}, or {self.second.describe()}"

    def format_type(self) -> str:
        return f"{self.first.format_type()} or {self.second.format_type()}"


BOOLEAN = Options(False, True)
OPEN_UNIT_INTERVAL = Number(0, 1, above=True, below=True)


def parameter(default: Any, constraint: Constraint, doc: str, *, kw_only: bool = True) -> Any:
    """Declare a dataclass field with its valid values and its description for the docstring."""
    return field(default=default, kw_only=kw_only, doc=doc, metadata={"constraint": constraint})


@cache
def get_constraints(cls: Any) -> dict[str, Constraint]:
    """Return the constraint table of a dataclass: an entry for each `parameter` field."""
    return {entry.name: entry.metadata["constraint"] for entry in fields(cls) if entry.metadata}


def validate_parameters(instance: Any) -> None:
    """Raise `AskwoodError` for the first parameter of `instance` that breaks its constraint."""
    cls: Any = type(instance)
    for name, constraint in get_constraints(cls).items():
        value = getattr(instance, name)
        if value is not getattr(cls, name):  # the default is valid
            constraint.check(name, value)


def format_parameters(cls: Any) -> str:
    """Return the numpydoc Parameters section for the `parameter` fields of a dataclass."""
    lines = ["Parameters", "----------"]
    for entry in sorted(fields(cls), key=lambda entry: bool(entry.kw_only)):
        if entry.metadata:
            type_name = entry.metadata["constraint"].format_type()
            lines.append(f"{entry.name} : {type_name}, default={entry.default!r}")
            lines.append(_wrap_description(entry.doc))
    return "\n".join(lines)


@cache
def _wrap_description(text: str) -> str:
    return textwrap.indent(textwrap.fill(text, 76, break_on_hyphens=False), "    ")


def check_integer(name: str, value: Any, minimum: int, maximum: int | None = None) -> int:
    """Validate a function's argument as an `Integer`, and return it as an int."""
    Integer(minimum, maximum).check(name, value)
    return int(value)


def check_number(
    name: str,
    value: Any,
    minimum: float,
    maximum: float = math.inf,
    *,
    above: bool = False,
    below: bool = False,
) -> float:
    """Validate a function's argument as a `Number`, and return it as a float."""
    Number(minimum, maximum, above=above, below=below).check(name, value)
    return float(value)
