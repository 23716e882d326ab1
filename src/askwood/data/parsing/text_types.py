"""Recognising text that holds plain numbers or ISO dates. This module does not need polars."""

import re
import statistics
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from askwood.data.schema import Kind
from askwood.data.vocabulary import fold_label, get_word_set

MIN_CODE_VALUE = 10_000

_CODE = re.compile(r"0[0-9]{2,}|[0-9]{16,}")  # a postcode, or an id too long for a float
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ].+)?")


def has_code_format(cells: Sequence[str]) -> bool:
    """Whether the cells are all digits, and some would not survive conversion to a number."""
    return any(map(_CODE.fullmatch, cells)) and all(cell.isdecimal() for cell in cells)


def are_stored_codes(counts: Mapping[str, int]) -> bool:
    """Whether digits stored as text are codes: long, recurring, and not round as amounts are."""
    if not counts or not all(cell.isdecimal() for cell in counts):
        return False
    if has_code_format(list(counts)):
        return True
    values = list(map(int, counts))
    is_round = sum(value % 10 == 0 for value in values) > len(values) / 2
    recurs = 2 * len(values) <= sum(counts.values())
    return statistics.median(values) >= MIN_CODE_VALUE and recurs and not is_round


def infer_text_kind(labels: Sequence[Any], counts: Sequence[int]) -> Kind | None:
    """Return the kind of text labels that are all numbers or all ISO dates, otherwise None."""
    numbers = {}
    has_dates = False
    for label, count in zip(labels, counts, strict=True):
        if not count:
            continue
        if not isinstance(label, str):
            return None
        if _NUMBER.fullmatch(text := label.strip()):
            numbers[text] = count
        elif _is_iso_date(text):
            has_dates = True
        elif fold_label(text) not in get_word_set("blank"):
            return None
    if has_dates:
        return None if numbers else Kind.DATE
    if not numbers or numbers.keys() == {"0", "1"} or are_stored_codes(numbers):
        return None
    return Kind.INTEGER if all(float(text).is_integer() for text in numbers) else Kind.NUMBER


def _is_iso_date(text: str) -> bool:
    try:
        return bool(_ISO_DATE.fullmatch(text) and datetime.fromisoformat(text))
    except ValueError:
        return False
