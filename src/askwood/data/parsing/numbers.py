"""Parsing localized numbers: 1,234.5 or 1.234,5, with a currency, a percent sign or a unit."""

import functools
import re
import unicodedata
from typing import NamedTuple

from askwood.data.vocabulary import load_vocabulary

# Any non-ASCII character that does not qualify the number. A currency sign may be any of them,
# since the wrong code page turns £ into a letter.
_SYMBOL = r"[^\x00-\x7f\s\d°±×÷≈≠≤≥≦≧〜…]"
_CURRENCY = (
    rf"(?:[A-Z]{{1,2}})?\$|{_SYMBOL}|USD|EUR|GBP|CHF"
    r"|(?:AUD|CAD|NZD|INR|SEK|NOK|DKK|PLN|[kK]r|Rs|S?Fr|Rp|RM|R)(?:\.|(?= ))"
)
_POWERS = {"k": 3, "K": 3, "thousand": 3, "lakh": 5, "m": 6, "M": 6, "million": 6, "Mio": 6}
_POWERS |= {"crore": 7, "bn": 9, "B": 9, "billion": 9}
_NUMBER = re.compile(
    rf"(?P<sign>[-+(])? ?(?P<before>{_CURRENCY})? ?(?P<inner>[-+(])?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?)(?P<exponent>[eE][-+]?[0-9]+)?(?P<trailing>-)?"
    # Without a currency, 5m is a length and 5B a seat.
    r"(?P<power>(?:K| ?(?:k|thousand|lakh|million|Mio|crore|bn|billion)|(?(before)[mMB]|(?!)))\b)?"
    rf"(?: ?(?P<after>%|{_CURRENCY}|°[CF]?|[kcm]?[gml]\b|lbs?\b|/(?:5|10|20|100)|(?<= )/ [0-9]+)"
    r"|(?P<ordinal>st|nd|rd|th)| (?P<unit>[^\W\d][\w/]{0,11})(?: old|\.)?)?(?P<close>\))?"
)
_NO_CENTS = re.compile(r"(?<=[0-9])[.,]--?(?![0-9])")  # 12,- or 12.-
_ACCOUNTING_ZERO = re.compile(rf"({_CURRENCY}) *-|- *({_CURRENCY})")
_CLOCK = re.compile(
    r"(-?)([0-9]{1,5}):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))? ?(?:([ap])\.? ?m\.?)?", re.I
)
_STOPWATCH = re.compile(r"([0-9]{1,3}):([0-5][0-9]\.[0-9]+)")  # only seconds have fractions
_HEIGHT = re.compile(r"([1-8]) ?(?:'|′|ft) ?(1[01]|[0-9]) ?(?:\"|”|''|′′|in)?")
_STARS = re.compile("[★⭐]+☆*")
_SUPERSCRIPT = re.compile(r"[0-9][⁰¹²³⁴-⁹]")

# Units whose parsed value differs from the written digits, as 9:15 is 9.25.
COMPOUND_UNITS = ("h:m", "h:m:s", "m:s", "ft in")

_SIGNS = str.maketrans({"−": "-", "–": "-", "’": "'", "\ufe0f": None})
_DIGIT_PATTERNS = {
    mark: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}([{group}' ])(?:[0-9]{{2,3}}\1)*[0-9]{{3}})"
        rf"(?:[{mark}][0-9]*)?"
    )
    for mark, group in (".,", ",.")
}
_INFINITE = re.compile(r"[-+]?inf(?:inity)?", re.I)


class ParsedNumber(NamedTuple):
    """A cell's value under each decimal mark, or None under a mark that does not fit it."""

    point: float | None
    comma: float | None
    unit: str = ""

    @property
    def is_ambiguous(self) -> bool:
        return None not in (self.point, self.comma) and self.point != self.comma

    @property
    def inferred_format(self) -> str | None:
        """The decimal mark, if only one fits."""
        return "," if self.point is None else "." if self.comma is None else None

    def get_value(self, mark: str | None) -> float:
        """Return the value under the decimal `mark`, or under the other mark if only that fits.

        A percentage is a fraction, as workbooks store it.
        """
        candidates = [self.comma, self.point] if mark == "," else [self.point, self.comma]
        return next(value for value in candidates if value is not None)


@functools.lru_cache(maxsize=4096)  # a column is parsed several times, and surveys repeat cells
def parse_number(cell: str) -> ParsedNumber | None:
    if len(cell := cell.strip()) > 60:
        return None
    if not cell.isascii():
        if _SUPERSCRIPT.search(cell):
            return None
        cell = unicodedata.normalize("NFKC", cell).translate(_SIGNS)
    match = _NUMBER.fullmatch(_NO_CENTS.sub("", cell.removeprefix("'")))
    if not match:
        return _parse_special_format(cell)
    signs = (match["sign"], match["inner"], match["trailing"])
    if ("(" in signs) != bool(match["close"]):
        return None
    unit = match["before"] or match["after"] or match["unit"] or ("th" if match["ordinal"] else "")
    exponent = int((match["exponent"] or "e0")[1:]) - (2 if unit == "%" else 0)
    sign = "-" if "-" in signs or "(" in signs else ""
    exponent += _POWERS[match["power"].strip()] if match["power"] else 0
    values: list[float | None] = []
    for mark, pattern in _DIGIT_PATTERNS.items():
        if digits_match := pattern.fullmatch(match["digits"]):
            digits = match["digits"].replace(digits_match[1] or "_", "").replace(mark, ".")
            values.append(float(f"{sign}{digits}e{exponent}"))
        else:
            values.append(None)
    if values == [None, None]:
        return _parse_special_format(cell)
    return ParsedNumber(values[0], values[1], normalize_unit(unit))


def normalize_unit(unit: str) -> str:
    """Return the one spelling of a unit, in lower case and in the singular."""
    unit = unit.casefold().replace(" ", "").removesuffix(".")
    unit = unit.removesuffix("s") if len(unit) > 2 else unit
    return load_vocabulary()["same_units"].get(unit, unit)


def _parse_special_format(cell: str) -> ParsedNumber | None:
    """Parse a time, a height, a star rating or infinity: 9:15 is 9.25, and 5'11" is 71."""
    if match := _CLOCK.fullmatch(cell):
        sign, hours, minutes, seconds, meridiem = match.groups("")
        hour = int(hours) % 12 + (12 if meridiem in "pP" else 0) if meridiem else int(hours)
        value = int(f"{sign}1") * (3600 * hour + 60 * int(minutes) + float(seconds or 0)) / 3600
        unit = "h:m:s" if seconds and not meridiem else "h:m"
    elif match := _STOPWATCH.fullmatch(cell):
        value = (60 * int(match[1]) + float(match[2])) / 3600
        unit = "m:s"
    elif match := _HEIGHT.fullmatch(cell):
        value = 12.0 * int(match[1]) + int(match[2])
        unit = "ft in"
    elif match := _ACCOUNTING_ZERO.fullmatch(cell):
        return parse_number(f"{match[1] or match[2]}0")
    elif _STARS.fullmatch(cell):
        value = float(len(cell.rstrip("☆")))
        unit = "star"
    elif _INFINITE.fullmatch(cell):
        value = float(cell)
        unit = ""
    else:
        return None
    return ParsedNumber(value, value, unit)


def is_number(cell: str) -> bool:
    return parse_number(cell) is not None
