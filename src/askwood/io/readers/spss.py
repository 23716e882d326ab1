"""Reading SPSS and Stata files, with their labels and declared missing values."""

import io
import re
from collections import Counter
from datetime import datetime
from typing import Any

import polars as pl

from askwood.data.schema import ColumnOptions
from askwood.data.vocabulary import fold_label, is_non_response
from askwood.io.cells.series import downcast_to_integers
from askwood.io.raw_table import RawTable
from askwood.io.readers.surveys import strip_choice_label
from askwood.utils.errors import AskwoodError

# What pyreadstat raises on a corrupt file, besides its own exceptions.
_CORRUPTION_ERRORS = (ValueError, TypeError, LookupError, ArithmeticError, MemoryError)

_SIGNATURES = {
    "sav": rb"\$FL[23]",
    "por": rb"(?s).{440,480}SPSSPORT",
    "dta": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",  # before version 117: version, byte order, 1
}
_SPSS_EPOCH, _STATA_EPOCH = datetime(1582, 10, 14), datetime(1960, 1, 1)
_MONTHS_PER_PERIOD = {"m": 1, "q": 3, "h": 6}


def detect_statistical_format(start: bytes) -> str | None:
    """Return "sav", "por" or "dta" if `start` has that format's signature."""
    return next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, start)), None)


def read_statistical_file(content: bytes, file_format: str) -> RawTable:
    try:
        import pyreadstat
    except ImportError as error:
        raise AskwoodError("SPSS and Stata files need: pip install 'askwood[spss]'") from error
    read = getattr(pyreadstat, f"read_{file_format}")
    try:
        # pyreadstat's own conversion wraps durations at 24 hours and skips most Stata formats.
        frame, metadata = read(
            io.BytesIO(content), output_format="polars", disable_datetime_conversion=True
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, *_CORRUPTION_ERRORS) as error:
        raise AskwoodError(f"it seems damaged ({error}). Save it again.") from error
    convert_times = _convert_stata_times if file_format == "dta" else _convert_spss_times
    columns = []
    options_by_name = {}
    for cells in pl.DataFrame(frame):
        name = cells.name
        if cells.dtype.is_numeric():
            cells = convert_times(cells, metadata.original_variable_types.get(name) or "")
        labels = metadata.variable_value_labels.get(name, {})
        is_ordered = metadata.variable_measure.get(name) in ("ordinal", "scale")
        values, endpoint_labels = _apply_labels(downcast_to_integers(cells), labels, is_ordered)
        columns.append(values.alias(name))
        wording = strip_choice_label(metadata.column_names_to_labels.get(name) or "")
        options_by_name[name] = ColumnOptions(wording, endpoint_labels)
    return RawTable(pl.DataFrame(columns), options_by_name)


def _convert_spss_times(seconds: pl.Series, display_format: str) -> pl.Series:
    """Convert to dates, datetimes or hours, if `display_format` is temporal."""
    match display_format.rstrip("0123456789."):
        case "TIME" | "DTIME" | "MTIME":
            return seconds / 3600
        case "DATETIME" | "YMDHMS":
            return _add_seconds(_SPSS_EPOCH, seconds)
        case "DATE" | "ADATE" | "EDATE" | "JDATE" | "SDATE" | "MOYR" | "QYR" | "WKYR":
            return _add_seconds(_SPSS_EPOCH, seconds).dt.date()
    return seconds


def _convert_stata_times(values: pl.Series, display_format: str) -> pl.Series:
    """Convert periods since 1960 to their first days. Years (%ty) stay numbers."""
    if not (match := re.match(r"%-?(?:t([cCdwmqh])|d)(.*)", display_format)):
        return values
    unit = match[1] or "d"
    details = match[2]
    values = values.cast(pl.Float64)
    if unit in "cC":
        if details and not re.search("YY|yy|DD|dd|NN|nn|[Mm]on|JJJ|jjj", details):
            return values / 3_600_000  # only a time is displayed
        return _add_seconds(_STATA_EPOCH, values / 1000)
    if unit == "d":
        return _add_seconds(_STATA_EPOCH, values * 86_400).dt.date()
    periods = values.floor()
    if unit == "w":  # every year has 52 weeks, the first of which begins on 1 January
        months, days = periods // 52 * 12, periods % 52 * 7
    else:
        months, days = periods * _MONTHS_PER_PERIOD[unit], periods * 0
    years = (_STATA_EPOCH.year + months // 12).cast(pl.Int32)
    first_days = pl.select(
        pl.date(pl.lit(years), pl.lit(months % 12 + 1).cast(pl.Int8), 1)
    ).to_series()
    return (first_days.to_physical() + days.cast(pl.Int32)).cast(pl.Date)


def _add_seconds(epoch: datetime, seconds: pl.Series) -> pl.Series:
    milliseconds = (seconds * 1000).round().cast(pl.Int64)
    datetimes = (milliseconds.cast(pl.Duration("ms")) + epoch).cast(pl.Datetime("us"))
    if datetimes.dt.year().is_between(1, 9999).sum() < seconds.count():
        raise AskwoodError(f"column {seconds.name!r} has a date outside the years 1 to 9999.")
    return datetimes


def _apply_labels(
    cells: pl.Series, labels: dict[Any, str], ordered: bool
) -> tuple[pl.Series, tuple[str, str] | None]:
    """Replace codes with value labels. A rating labelled only at its endpoints stays numeric."""
    if not labels or not (cells.dtype.is_numeric() or cells.dtype == pl.String):
        return cells, None
    observed_codes = sorted(set(cells.drop_nulls().unique()) - {""})
    answer_codes = sorted(
        code for code in labels if not is_non_response(labels[code]) and type(code) is not str
    )
    if cells.dtype.is_numeric() and not set(observed_codes) <= labels.keys():
        missing_codes = [
            code for code in observed_codes if code in labels and code not in answer_codes
        ]
        is_within_scale = len(answer_codes) > 1 and all(
            answer_codes[0] <= code <= answer_codes[-1]
            for code in set(observed_codes) - set(missing_codes)
        )
        endpoint_labels = (
            (labels[answer_codes[0]], labels[answer_codes[-1]]) if is_within_scale else None
        )
        return cells.replace(missing_codes, None) if missing_codes else cells, endpoint_labels
    label_counts = Counter(map(fold_label, labels.values()))
    names = {code: labels.get(code, code) for code in observed_codes}
    names |= {
        code: f"{name} ({code})"
        for code, name in names.items()
        if label_counts[fold_label(name)] > 1
    }
    dtype: Any = pl.String
    if ordered:
        names = {code: name for code, name in names.items() if not is_non_response(name)}
        dtype = pl.Enum(list(names.values()))
    return cells.replace_strict(names, default=None, return_dtype=pl.String).cast(dtype), None
