"""Parsing dates in ISO, numeric and localised formats."""

import functools
import re
import zoneinfo
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple

from askwood.data.vocabulary import fold_label, get_word_set, load_vocabulary, tokenize_name

ORDERS = ("dmy", "mdy", "ymd")

_TIME_OF_DAY = re.compile(
    r"(?:t|,? (?:at|à|um) |,? )(?P<meridiem_before>午前|午後|上午|下午|오전|오후)? ?"
    r"(?P<hours>\d{1,2})(?P<mark>[:.])(?P<minutes>\d\d)"
    r"(?:(?P=mark)(?P<seconds>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)? ?"
    r"(?:(?P<meridiem_after>[ap])\.? ?m(?![a-z]*/)\.?)?"
    r" ?(?P<zone>[a-z]+/[a-z_/-]+|[a-z]{1,5})?"
    r"(?:(?P<sign>[-+])(?P<offset_hours>\d{1,2}):?(?P<offset_minutes>\d\d)?)?"
    r"(?: ?[(\[](?P<comment>\D+)[)\]])?$"
)
_AFTERNOON = ("p", "午後", "下午", "오후")
_WEEKDAY = re.compile(
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? |^\w{3,10}, (?=\d\d?\W+[^\W\d])"
)
_YEAR_FIRST = [
    re.compile(r"(?P<year>\d{4})([-/]|\. ?)(?P<month>\d\d?)\2(?P<day>\d\d?)\.?"),
    re.compile(r"(?P<year>\d{4})[年년] ?(?P<month>\d\d?)[月월](?: ?(?P<day>\d\d?)[日일])?"),
]
_MONTH_ONLY = [
    re.compile(r"(?P<year>[12]\d{3})[-/](?P<month>\d\d)(?P<day>)"),
    re.compile(r"(?P<month>\d\d?)[-/](?P<year>(?:19|20)\d\d)(?P<day>)"),
]
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er)?"
_MONTH = r"(?P<month>[^\W\d]{3,10})"
_NAMED = [
    re.compile(rf"{_DAY}(?:[-/. ]*| of | de ){_MONTH}(?:[-/., ]*| de )(?P<year>\d{{4}}|\d\d)"),
    re.compile(rf"{_MONTH}[-/. ]+{_DAY}[-/, ]+(?P<year>\d{{4}}|\d\d)"),
    re.compile(rf"(?P<year>\d{{4}})[-/ ]{_MONTH}[-/ ]{_DAY}"),
    re.compile(rf"{_MONTH}(?:[-., ]+(?=\d{{4}})|\.?-| ')(?P<year>\d{{4}}|\d\d)(?P<day>)"),
]
_UNAMBIGUOUS = (*_YEAR_FIRST, *_MONTH_ONLY, *_NAMED)
_DIGITS_ONLY = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)|([1-7]\d{4}(?:[.,]\d+)?)")
_SERIAL_EPOCH = datetime(1899, 12, 30)  # from which spreadsheets count days
_AMBIGUOUS = re.compile(r"(\d\d?)([-/]|\. ?)(\d\d?)\2(\d{4}|\d\d)")


class ParsedDate(NamedTuple):
    """A cell's datetime in each of the `ORDERS`, or None where that order does not fit it."""

    dmy: datetime | None
    mdy: datetime | None
    ymd: datetime | None
    unknown_zone: str | None = None  # the name of a time zone that could not be applied

    @property
    def inferred_format(self) -> str | None:
        """The order of day and month, if only one fits."""
        return None if bool(self.dmy) == bool(self.mdy) else "dmy" if self.dmy else "mdy"

    def get_value(self, order: str) -> datetime:
        return getattr(self, order)


def parse_date(cell: str) -> ParsedDate | None:
    """Parse a date. One with an offset or a named time zone is converted to UTC."""
    if not 6 <= len(cell) <= 80:
        return None
    text = _WEEKDAY.sub("", fold_label(cell))
    time = timedelta()
    zone = None
    if (time_match := _TIME_OF_DAY.search(text)) and (
        time_match["mark"] == ":" or time_match.start() >= 8
    ):
        text = text[: time_match.start()]
        time = _parse_time(time_match)
        zone = None if time_match["sign"] else time_match["zone"] or time_match["comment"]
    if match := _AMBIGUOUS.fullmatch(text):
        first, separator, second, last = match.groups()
        if separator[0] == "." and len(first + second + last) < 6:  # a version, such as 1.2.10
            return None
        dmy = _make_datetime(last, second, first, time)
        mdy = _make_datetime(last, first, second, time)
        mdy = (
            dmy if separator[0] == "." and dmy else mdy
        )  # points are not used with the month first
        ymd = _make_datetime(first, second, last, time) if len(first) == 2 == len(last) else None
    elif match := next(filter(None, (pattern.fullmatch(text) for pattern in _UNAMBIGUOUS)), None):
        month = (
            match["month"]
            if match["month"].isdecimal()
            else _get_month_numbers().get(match["month"], 0)
        )
        dmy = mdy = ymd = _make_datetime(match["year"], month, match["day"] or 1, time)
    else:
        return None
    if not (dmy or mdy or ymd):
        return None
    if not zone or zone in get_word_set("clock_suffixes"):
        return ParsedDate(dmy, mdy, ymd)
    try:
        return ParsedDate(_to_utc(dmy, zone), _to_utc(mdy, zone), _to_utc(ymd, zone))
    except KeyError, OverflowError:
        return ParsedDate(dmy, mdy, ymd, zone)


def _to_utc(local: datetime | None, zone: str) -> datetime | None:
    """Raise KeyError for a `zone` that is neither a known abbreviation nor an IANA name."""
    if local is None:
        return None
    if "/" not in zone:
        return local - timedelta(hours=load_vocabulary()["time_zones"][zone])
    return local - (zoneinfo.ZoneInfo(_get_iana_names()[zone]).utcoffset(local) or timedelta())


@functools.cache
def _get_iana_names() -> dict[str, str]:
    return {name.casefold(): name for name in zoneinfo.available_timezones()}


def resolve_century(
    cell: str, timestamp: datetime, name: str, earliest_year: int | None
) -> datetime:
    """Move a date with a two-digit year to the century that suits its column.

    Birth dates, and those of a column whose `earliest_year` is before 1980, are in the past. In a
    column of later dates, 31 is 2031.
    """
    if not 1930 <= timestamp.year < 1950 and not datetime.now() < timestamp < datetime(2030, 1, 1):
        return timestamp
    if re.search(r"\d{4}", re.sub(r"[-+]\d{4}$|(?<=:\d\d)\.\d+", "", cell)):
        return timestamp
    is_birth_date = not get_word_set("birth").isdisjoint(tokenize_name(name))
    if is_birth_date or (earliest_year and earliest_year < 1980):
        return timestamp.replace(year=1900 + timestamp.year % 100)
    return timestamp.replace(year=2000 + timestamp.year % 100) if earliest_year else timestamp


def get_year(days: float | None) -> int | None:
    """Return the year of a date that is encoded as days since 1970."""
    return None if days is None else int(1970 + days / 365.2425)


def parse_known_date(cell: str) -> ParsedDate | None:
    """Parse a cell where a date is expected, also accepting 20240131 and the serial 45322."""
    if not (match := _DIGITS_ONLY.fullmatch(cell.strip())):
        return parse_date(cell)
    year, month, day, serial = match.groups()
    if serial:
        timestamp = _SERIAL_EPOCH + timedelta(
            seconds=round(float(serial.replace(",", ".")) * 86_400)
        )
        return ParsedDate(timestamp, timestamp, timestamp)
    return parse_date(f"{year}-{month}-{day}")


def are_recent_serials(serials: Collection[float], is_birth_date: bool) -> bool:
    """Whether numbers, read as spreadsheet date serials, fall in the years of typical records."""
    first_year, last_year = (
        _SERIAL_EPOCH.year + 1 + serial / 365.2425 for serial in (min(serials), max(serials))
    )
    if is_birth_date:
        return last_year < 2050
    return first_year >= 1950 and 1990 <= last_year < 2050


def find_date_orders(dates: Collection[ParsedDate]) -> list[str]:
    """Return the orders that fit every date; ymd only if it gives a much narrower range."""
    timestamps = {order: [parsed.get_value(order) for parsed in dates] for order in ORDERS}
    spans = {
        order: max(values) - min(values) for order, values in timestamps.items() if all(values)
    }
    year_last_orders = [order for order in spans if order != "ymd"]
    is_year_first_plausible = "ymd" in spans and all(
        3 * spans["ymd"] < spans[order] for order in year_last_orders
    )
    return list(spans) if is_year_first_plausible else year_last_orders


@functools.cache
def _get_month_numbers() -> dict[str, int]:
    names = enumerate(load_vocabulary()["months"], 1)
    return {name: number for number, spellings in names for name in spellings.split("|")}


def _parse_time(time_match: re.Match[str]) -> timedelta:
    groups = time_match.groupdict("")
    hour = int(groups["hours"])
    meridiem = groups["meridiem_before"] or groups["meridiem_after"]
    if meridiem:
        hour = hour % 12 + (12 if meridiem in _AFTERNOON else 0)
    offset = int(f"{groups['sign']}1") * (
        60 * int(groups["offset_hours"] or 0) + int(groups["offset_minutes"] or 0)
    )
    minutes = int(groups["minutes"]) - offset
    microseconds = int(groups["fraction"][:6].ljust(6, "0"))
    return timedelta(0, int(groups["seconds"] or 0), microseconds, minutes=minutes, hours=hour)


def _make_datetime(year: str, month: str | int, day: str | int, time: timedelta) -> datetime | None:
    century = 0 if len(year) == 4 else 2000 if int(year) < 30 else 1900  # Excel's rule
    try:
        return datetime(century + int(year), int(month), int(day)) + time
    except ValueError, OverflowError:
        return None
