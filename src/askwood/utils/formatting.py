"""Formatting of numbers, percentages and counts for display."""

import math

import numpy as np
from numpy.typing import ArrayLike


def format_number(x: float, sign: str = "", span: float = 0.0) -> str:
    """Format `x` with four significant digits, or its whole integer part. `sign` may be "+".

    More digits are used if they are needed to distinguish numbers within a range of `span`.
    """
    digits = max(4, _count_significant_digits(x, span, 2))
    if 1000 <= abs(x) < 1e15:
        return f"{x:{sign},.{max(digits - 1 - _get_decimal_exponent(x), 0)}f}"
    return f"{x:{sign}.{digits}g}"


def format_amount(amount: float, span: float = 0.0, digits: int = 3) -> str:
    """Format with `digits` significant digits, or enough to distinguish amounts within `span`."""
    if not amount or not math.isfinite(amount):
        return f"{amount + 0.0:g}"
    digits = _count_significant_digits(amount, span, digits)
    decimals = max(digits - 1 - _get_decimal_exponent(amount), 0)
    if decimals > 7 or abs(amount) >= (1e15 if span else 1e9):
        text = f"{amount:.{digits}g}"
    else:
        separator = "," if abs(amount) >= 10_000 else ""
        text = f"{amount:{separator}.{decimals}f}"
        text = text.rstrip("0").rstrip(".") if decimals else text
    return text.replace("-", "−")


def _count_significant_digits(x: float, span: float, digits: int) -> int:
    """Return the significant digits of `x` that give the precision of `digits` digits of `span`."""
    extra_digits = (
        _get_decimal_exponent(x) - _get_decimal_exponent(span)
        if 0 < span < abs(x) < math.inf
        else 0
    )
    return min(digits + extra_digits, 15)  # any more would show rounding errors


def _get_decimal_exponent(x: float) -> int:
    return math.floor(math.log10(abs(x)))


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage that is 0% or 100% only if `fraction` is 0 or 1."""
    if 1e-9 < fraction < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= fraction < 1 - 1e-9 else f"{fraction:.0%}"


def format_count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def choose_number_format(numbers: ArrayLike, sign: str = "") -> str:
    """Return one format specification for `numbers`, with about three digits for the largest."""
    largest = np.abs(numbers).max(initial=0)
    if not 1e-6 < largest < 1e15:
        return f"{sign}.3g"
    return f"{sign}z,.{max(0, 2 - _get_decimal_exponent(largest))}f"
