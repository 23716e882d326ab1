"""Reading options, which override format detection."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from askwood.utils.errors import AskwoodError, check_choice, suggest_name
from askwood.utils.files import PathLike


def parse_missing_codes(codes: Any) -> tuple[float, ...]:
    elements = codes
    if isinstance(codes, str):
        elements = () if codes.strip().casefold() in ("", "none") else codes.split(",")
    try:
        if all(map(math.isfinite, numbers := tuple(map(float, elements)))):
            return numbers
    except TypeError, ValueError:
        pass
    raise AskwoodError(
        f"`missing_codes` must be a list of finite numbers or 'none', not {codes!r}."
    )


@dataclass(frozen=True)
class ReadOptions:
    """The options of `read_table`. Each one that is None is detected from the file."""

    sheet: str | int | None = None  # a name, or a position counted from 1
    decimal: str | None = None  # "." or ","
    dates: str | None = None  # "dmy", "mdy" or "ymd"
    separator: str | None = None  # one character, or "tab"
    encoding: str | None = None
    header_row: int | None = None  # counted from 1; 0 for a file without column names
    wordings: PathLike | None = None
    # Numbers that stand for a missing value, as a sequence or as "-9,-99". "none" keeps them all.
    missing_codes: Sequence[float] | str | None = None
    labels: PathLike | None = None  # a CSV file of row numbers and classes, added as a column

    @classmethod
    def from_keywords(cls, function: Callable[..., Any], keywords: Mapping[str, Any]) -> Self:
        """Build the options from the extra keyword arguments of the public `function`."""
        options = vars(cls())
        if unknown := [name for name in keywords if name not in options]:
            name = unknown[0]
            parameters = inspect.signature(function).parameters.values()
            known_names = sorted(
                [
                    *(
                        parameter.name
                        for parameter in parameters
                        if parameter.kind is not parameter.VAR_KEYWORD
                    ),
                    *options,
                ]
            )
            hint = suggest_name(
                name,
                [known_name for known_name in known_names if known_name.startswith(name)]
                or known_names,
            )
            raise AskwoodError(f"{function.__name__} has no option {name!r}. {hint}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        if self.decimal is not None:
            check_choice("decimal", self.decimal, ".,")
        if self.dates is not None:
            check_choice("dates", self.dates, ("dmy", "mdy", "ymd"))
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (
            len(self.separator.encode()) != 1 or self.separator in '"\r\n'
        ):
            raise AskwoodError(
                f"`separator` must be one character or 'tab', not {self.separator!r}."
            )
        if self.missing_codes is not None:
            object.__setattr__(self, "missing_codes", parse_missing_codes(self.missing_codes))
        if self.header_row is not None and self.header_row < 0:
            raise AskwoodError(
                "`header_row` counts from 1. Pass `header_row=0` if there is no header."
            )
