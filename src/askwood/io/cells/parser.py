"""Parsing text columns as numbers or dates. Unresolved ambiguity is an error."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from typing import Any

import polars as pl

from askwood.data.parsing.dates import (
    find_date_orders,
    get_year,
    parse_date,
    parse_known_date,
    resolve_century,
)
from askwood.data.parsing.numbers import COMPOUND_UNITS, ParsedNumber, parse_number
from askwood.data.parsing.units import (
    convert_unit,
    find_common_unit,
    find_incomparable_cells,
    find_unit_in_name,
    resolve_clock_formats,
)
from askwood.data.schema import Column
from askwood.data.vocabulary import fold_label, get_word_set, is_non_response, load_vocabulary
from askwood.io.cells.labels import MAX_DISCRETE_VALUES
from askwood.io.cells.series import (
    SAMPLE_ROWS,
    count_sampled_values,
    count_values,
    downcast_to_integers,
    map_chunks,
    recode_cells,
)
from askwood.io.options import ReadOptions
from askwood.io.raw_table import RawTable
from askwood.utils.errors import Ambiguity, AmbiguityError, AskwoodError, emit_warning

MAX_UNPARSABLE_FRACTION = 0.1  # of the non-missing cells in a numeric or date column

CellParser = Callable[[str], Any]
_GROUPED = re.compile(r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$")
_TRAILING_ZERO = re.compile(r"[.,][0-9]{2}0")
_THREE_DIGITS = re.compile(r"[.,][0-9]{3}")
# Text in place of a value: words without digits, or a bound or an estimate such as <5.
_PLACEHOLDER = re.compile(
    r"\D+|(?:[<>≤≥~≈]=?|about|approx\.?|around|ca\.?|over|under|(?:less|more) than) ?\d[\d.,]*"
    r"|\d[\d.,]*(?: ?[+?]|ish| or (?:more|less))",
    re.IGNORECASE,
)
_ISO_FORMATS = ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f")


@dataclass(frozen=True)
class ParseResult:
    """The distinct cells of a column: the parsed values, and the counts of unparsable ones."""

    values_by_cell: dict[str, Any]
    unparsable: dict[str, int]
    parsed_count: int
    none_cell: str | None  # a cell "None", which may mean missing or zero
    unit: str | None = None  # of numbers, if at least half of them are written with one
    # Cells such as "6 months" among numbers of an unknown unit, which are treated as missing.
    incomparable_cells: Collection[str] = ()

    @property
    def unparsable_count(self) -> int:
        return sum(self.unparsable.values())

    @property
    def is_acceptable(self) -> bool:
        """Whether the column has the parsed type, with its unparsable cells as missing values."""
        if self.unparsable_count == 1 and self.parsed_count >= 5:
            return True
        limit = MAX_UNPARSABLE_FRACTION * (self.parsed_count + self.unparsable_count)
        if self.unparsable_count <= limit:
            return self.parsed_count > 0
        return self._is_continuous and self.unparsable_count - self._placeholder_count <= limit

    @property
    def _is_continuous(self) -> bool:
        """Whether the parsed values are too diverse to be labels, and dominate the other cells."""
        distinct_count = len(self.values_by_cell)
        rarely_repeat = distinct_count >= 8 and distinct_count >= 0.75 * self.parsed_count
        return (distinct_count > MAX_DISCRETE_VALUES or rarely_repeat) and (
            self.parsed_count > self.unparsable_count or distinct_count >= 4 * len(self.unparsable)
        )

    @property
    def _placeholder_count(self) -> int:
        return sum(
            count for cell, count in self.unparsable.items() if _PLACEHOLDER.fullmatch(cell.strip())
        )


def parse_cells(
    counts: Mapping[str, int],
    parse_cell: CellParser,
    name: str = "",
    training_column: Column | None = None,
) -> ParseResult:
    """Parse each distinct cell of the column `name`, converting numbers to one unit.

    That is the unit of the `training_column`, or else the one in `name` or the most frequent one.
    """
    values_by_cell = {}
    unparsable = {}
    none_cell = None
    for cell, count in counts.items():
        if (value := parse_cell(cell)) is not None:
            values_by_cell[cell] = value
        elif fold_label(cell) == "none":
            none_cell = cell
        elif cell.strip() and not is_non_response(cell):
            unparsable[cell] = count
    unit = None
    incomparable_cells = []
    if parse_cell is parse_number and any(value.unit for value in values_by_cell.values()):
        unit, maximum = (
            (training_column.unit, training_column.high) if training_column else (None, None)
        )
        values_by_cell = resolve_clock_formats(values_by_cell, unit, maximum)
        unitless_count = sum(
            counts[cell] for cell, value in values_by_cell.items() if not value.unit
        )
        common_unit = find_common_unit(values_by_cell, counts)
        named_unit = find_unit_in_name(name)
        if not unit and named_unit and (unitless_count or training_column):
            unit = named_unit if convert_unit(ParsedNumber(1, 1, common_unit), named_unit) else None
        converted = {
            cell: convert_unit(value, unit or common_unit) for cell, value in values_by_cell.items()
        }
        unparsable |= {cell: counts[cell] for cell, value in converted.items() if value is None}
        values_by_cell = {cell: value for cell, value in converted.items() if value is not None}
        if not unit and 2 * unitless_count <= sum(map(counts.__getitem__, values_by_cell)):
            unit = common_unit
        elif not unit:
            incomparable_cells = find_incomparable_cells(values_by_cell)
    parsed_count = sum(map(counts.__getitem__, values_by_cell))
    for cell in incomparable_cells:
        del values_by_cell[cell]
    return ParseResult(
        values_by_cell, unparsable, parsed_count, none_cell, unit, incomparable_cells
    )


class ColumnParser:
    """Parses the numbers and dates of a raw table. Other columns resolve ambiguous formats."""

    def __init__(self, raw_table: RawTable, options: ReadOptions) -> None:
        self.raw_table = raw_table
        self.options = options
        self.units: dict[str, str | None] = {}  # of the columns that `parse_numbers` has parsed

    def parse_numbers(
        self,
        name: str,
        min_parsed_fraction: float | None = None,
        training_column: Column | None = None,
    ) -> pl.Series | None:
        """Parse a column as numbers. `training_column` describes it in the training data.

        With too many unparsable cells, return None, or raise if `min_parsed_fraction` is given.
        """
        training_range = None
        if training_column and training_column.low is not None and training_column.high is not None:
            training_range = training_column.low, training_column.high
        cells = self.raw_table.cells[name]
        if (plain := self._cast_plain_numbers(cells)) is not None:
            return downcast_to_integers(plain)
        parsed = self._parse_and_validate(
            cells, parse_number, "a number", min_parsed_fraction, training_column
        )
        if parsed is None:
            return None
        self.units[name] = parsed.unit
        if not (self.raw_table.separator or self.raw_table.is_typed or self.options.decimal):
            # A workbook's own numbers come with a point, whatever is typed as text beside them.
            for cell in [
                cell for cell in parsed.values_by_cell if _GROUPED.match(cell) and cell[-1] != "0"
            ]:
                parsed.values_by_cell[cell] = ParsedNumber(float(cell), float(cell))
        mark = self._infer_decimal_mark(name, parsed.values_by_cell, training_range)
        values = {cell: value.get_value(mark) for cell, value in parsed.values_by_cell.items()}
        unitless = [cell for cell, value in parsed.values_by_cell.items() if not value.unit]
        percents = [cell for cell, value in parsed.values_by_cell.items() if value.unit == "%"]
        if percents and any(abs(values[cell]) > 1 for cell in unitless):  # 45 beside 50%
            values |= {cell: values[cell] / 100 for cell in unitless}
        if percents and training_range and training_column and not training_column.unit:
            # The training data may have had 45 for 45%.
            scaled = {cell: round(value * 100, 12) for cell, value in values.items()}
            values = max(
                values, scaled, key=lambda option: _count_in_range(option.values(), training_range)
            )
        if training_range is None:
            self._warn_of_conversions(name, parsed, values)
        elif training_column and not training_column.unit and not find_unit_in_name(name):
            self._warn_of_unconverted_durations(name, parsed, values)
        return downcast_to_integers(recode_cells(cells, values, pl.Float64))

    def parse_dates(
        self,
        name: str,
        min_parsed_fraction: float | None = None,
        training_column: Column | None = None,
    ) -> pl.Series | None:
        if (cells := self.raw_table.cells[name]).dtype.is_temporal():
            return cells
        cells = downcast_to_integers(cells).cast(pl.String)
        if (datetimes := _cast_iso_dates(cells)) is None:
            parsed = self._parse_and_validate(
                cells, parse_known_date, "a date", min_parsed_fraction
            )
            if parsed is None:
                return None
            if zoned := [
                cell for cell, value in parsed.values_by_cell.items() if value.unknown_zone
            ]:
                location = self.raw_table.format_location(name, min(zoned))
                raise AskwoodError(
                    f"{location} has an unknown or ambiguous time zone. "
                    "Replace it with an offset such as +05:30, or remove it."
                )
            order = (
                self._infer_date_order(name, parsed.values_by_cell) if parsed.values_by_cell else ""
            )
            values = {cell: value.get_value(order) for cell, value in parsed.values_by_cell.items()}
            years = (
                timestamp.year for timestamp in values.values() if not 1930 <= timestamp.year < 1950
            )
            earliest = (
                get_year(training_column.low) if training_column else min(years, default=None)
            )
            values = {
                cell: resolve_century(cell, timestamp, name, earliest)
                for cell, timestamp in values.items()
            }
            datetimes = recode_cells(cells, values, pl.Datetime("us"))
        return narrow_to_dates(datetimes)

    def _parse_and_validate(
        self,
        cells: pl.Series,
        parse_cell: CellParser,
        description: str,
        min_parsed_fraction: float | None,
        training_column: Column | None = None,
    ) -> ParseResult | None:
        parsed = parse_cells(count_values(cells), parse_cell, cells.name, training_column)
        if (
            training_column
            and training_column.unit
            and (inconvertible := list(filter(parse_cell, parsed.unparsable)))
        ):
            location = self.raw_table.format_location(cells.name, min(inconvertible))
            raise AskwoodError(
                f"{location} cannot be converted to {training_column.unit!r}, "
                "the unit of the training data. Write it in that unit."
            )
        if min_parsed_fraction is None and not parsed.is_acceptable:
            self.warn_of_mixed_types(cells.name, parsed, description)
            return None
        if parsed.unparsable:
            location = self.raw_table.format_location(cells.name, min(parsed.unparsable))
            required_count = (min_parsed_fraction or 0) * (
                parsed.parsed_count + parsed.unparsable_count
            )
            if parsed.parsed_count < required_count and (
                min_parsed_fraction == 1 or not parsed.is_acceptable
            ):
                raise AskwoodError(
                    f"{location} is not {description}. Correct it, or leave the cell empty."
                )
            others = (
                f", like {parsed.unparsable_count - 1} more," if parsed.unparsable_count > 1 else ""
            )
            emit_warning(f"{location} is not {description}, and{others} is treated as missing.")
        if parsed.incomparable_cells:
            location = self.raw_table.format_location(cells.name, min(parsed.incomparable_cells))
            emit_warning(
                f"{location} has a unit, but the unit of the column's plain numbers is unknown, so "
                "such cells are treated as missing. To have them converted, end the column's name "
                "with the unit of the plain numbers, in parentheses."
            )
        return parsed

    def warn_of_mixed_types(self, name: str, parsed: ParseResult, description: str) -> None:
        """Warn that a column is read as text although many of its cells were parsed."""
        if len(parsed.values_by_cell) >= 5 and 2 * parsed.parsed_count >= parsed.unparsable_count:
            location = self.raw_table.format_location(name, min(parsed.unparsable))
            total_count = parsed.parsed_count + parsed.unparsable_count
            emit_warning(
                f"{location} is not {description}. Such cells are "
                f"{parsed.unparsable_count / total_count:.0%} of the column, "
                "so it is read as text. "
                "Correct them, or set its kind in a wordings file."
            )

    def _warn_of_conversions(
        self, name: str, parsed: ParseResult, values: dict[str, float]
    ) -> None:
        """Warn of parsed values that may differ from the intended ones."""
        units = {value.unit: cell for cell, value in sorted(parsed.values_by_cell.items())}
        unit = max(units, default="")
        if unit in COMPOUND_UNITS or (unit.isalpha() and "" in units):
            location = self.raw_table.format_location(name, units[unit])
            emit_warning(f"{location} is read as the number {values[units[unit]]:g}.")
        if parsed.none_cell and values and min(values.values()) > 0:
            location = self.raw_table.format_location(name, parsed.none_cell)
            emit_warning(f"{location} is treated as missing. If it means zero, write 0.")

    def _warn_of_unconverted_durations(
        self, name: str, parsed: ParseResult, values: dict[str, float]
    ) -> None:
        """Warn of durations for a model that stores no unit, as none in file format 1 does."""
        if parsed.unit in load_vocabulary()["units"]:
            cell = min(cell for cell, value in parsed.values_by_cell.items() if value.unit)
            emit_warning(
                f"{self.raw_table.format_location(name, cell)} is read as {values[cell]:g}, since "
                "the unit of the training data is unknown. Check that the unit is the same."
            )

    def _cast_plain_numbers(self, cells: pl.Series) -> pl.Series | None:
        """Fast path for a long column of plain numbers and missing values."""
        if len(cells) <= SAMPLE_ROWS:
            return None
        marks = {
            value.inferred_format
            for value in parse_cells(
                count_sampled_values(cells), parse_number
            ).values_by_cell.values()
        } - {None}
        has_decimal_comma = (
            marks == {","}
            and self.options.decimal != "."
            and not cells.str.contains(".", literal=True).any()
        )
        numbers = (cells.str.replace(",", ".", literal=True) if has_decimal_comma else cells).cast(
            pl.Float64, strict=False
        )
        if not all(map(is_non_response, cells.filter(numbers.is_null()).drop_nulls().unique())):
            return None
        has_decimal_point = marks == {"."} and self.options.decimal != ","
        if (
            not (has_decimal_comma or has_decimal_point)
            and cells.str.contains(_GROUPED.pattern).any()
        ):
            return None
        return numbers.fill_nan(None) if numbers.count() else None

    def _infer_decimal_mark(
        self, name: str, values_by_cell: dict[str, Any], training_range: tuple[float, float] | None
    ) -> str | None:
        if self.options.decimal:
            for cell, value in values_by_cell.items():
                if value.inferred_format not in (None, self.options.decimal):
                    raise AskwoodError(
                        f"{self.raw_table.format_location(name, cell)} does not fit "
                        f"`decimal={self.options.decimal!r}`. Correct the cell, or omit the option."
                    )
            return self.options.decimal
        ambiguous = {cell: value for cell, value in values_by_cell.items() if value.is_ambiguous}
        if not ambiguous:
            return None
        cell = min(ambiguous)
        point, comma, unit = ambiguous[cell]
        local_marks = {value.inferred_format for value in values_by_cell.values()} - {None}
        if len(marks := local_marks or self._decimal_marks) == 1 and not _is_mark_likely_typo(
            values_by_cell, ambiguous
        ):
            return next(iter(marks))
        location = self.raw_table.format_location(name, cell)
        separator = self.raw_table.separator
        fitting_mark = (
            _find_mark_in_range(ambiguous.values(), training_range)
            if training_range and not local_marks
            else None
        )
        readings = {".": f"{point:g}", ",": f"{comma:g}"}
        ambiguity = Ambiguity("decimal", f"{location} is which number?", readings)
        if not local_marks and separator != ";":
            # Three decimals would be written in every cell, or else with no zero at the end.
            has_integers = len(ambiguous) < len(values_by_cell)
            is_grouped = unit == "€" or (
                has_integers and any(map(_TRAILING_ZERO.search, ambiguous))
            )
            is_unambiguous_point = unit in ("$", "£") or (
                "," not in cell and not (has_integers or is_grouped)
            )
            if is_unambiguous_point or (separator == "," if "," in cell else not is_grouped):
                if fitting_mark == "," or not (is_unambiguous_point or fitting_mark):
                    hint = f"If it means {comma:g}, pass `decimal=','`."
                    emit_warning(
                        f"{location} is read as {point:g}. {hint}", ambiguity._replace(default=".")
                    )
                return "."
        if fitting_mark:
            value = ambiguous[cell].get_value(fitting_mark)
            emit_warning(
                f"{location} is read as {value:g}, which fits the training range. "
                "If that is wrong, pass `decimal`.",
                ambiguity._replace(default=fitting_mark),
            )
            return fitting_mark
        raise AmbiguityError(
            f"{location} could be {point:g} or {comma:g}. "
            "Pass `decimal='.'` for the first value, or `decimal=','` for the second.",
            ambiguity,
        )

    def _infer_date_order(self, name: str, values_by_cell: dict[str, Any]) -> str:
        cells = sorted(values_by_cell)
        declared_order = self.options.dates
        orders = [declared_order] if declared_order else find_date_orders(values_by_cell.values())
        if not orders or not all(value.get_value(orders[0]) for value in values_by_cell.values()):
            invalid_cell = next(
                cell
                for cell in cells
                if not values_by_cell[cell].get_value(declared_order or "mdy")
            )
            conflict = declared_order or next(
                cell for cell in cells if not values_by_cell[cell].dmy
            )
            reference = f"`dates={conflict!r}`" if declared_order else repr(conflict)
            location = self.raw_table.format_location(name, invalid_cell)
            raise AskwoodError(
                f"{location} has the day and the month in another order than {reference}. "
                "Write all the dates one way."
            )
        ambiguous = (
            cell for cell in cells if len(set(map(values_by_cell[cell].get_value, orders))) > 1
        )
        if (cell := next(ambiguous, None)) is None:
            return orders[0]
        if "ymd" not in orders and len(self._date_orders) == 1:
            return next(iter(self._date_orders))
        datetimes = {values_by_cell[cell].get_value(order): order for order in orders[::-1]}
        year = " %Y" if "ymd" in orders else ""
        readings = {
            order: f"{timestamp.day} {timestamp:%B{year}}"
            for timestamp, order in reversed(datetimes.items())
        }
        options = " or ".join(f"`dates={order!r}`" for order in readings)
        location = self.raw_table.format_location(name, cell)
        raise AmbiguityError(
            f"{location} could be {' or '.join(readings.values())}. Pass {options}.",
            Ambiguity("dates", f"{location} is which date?", readings),
        )

    @cached_property
    def _decimal_marks(self) -> set[str]:
        has_float_column = not self.raw_table.is_typed and pl.Float64 in self.raw_table.cells.dtypes
        return self._collect_formats(parse_number) | (
            {"."} if has_float_column and self.raw_table.separator else set()
        )

    @cached_property
    def _date_orders(self) -> set[str]:
        return self._collect_formats(parse_date)

    def _collect_formats(self, parse_cell: CellParser) -> set[str]:
        columns = (cells for cells in self.raw_table.cells if cells.dtype == pl.String)
        parsed = (parse_cells(count_sampled_values(cells), parse_cell) for cells in columns)
        return {
            value.inferred_format
            for result in parsed
            if result.is_acceptable
            for value in result.values_by_cell.values()
            if value.inferred_format
        }


def _is_mark_likely_typo(values_by_cell: dict[str, Any], ambiguous: dict[str, Any]) -> bool:
    """Whether the evidence for a decimal mark may be a typo, as 2,5 among 1,200 and 3,400."""
    marked_cells = [cell for cell, value in values_by_cell.items() if value.inferred_format]
    if not marked_cells or any(map(_THREE_DIGITS.search, marked_cells)):
        return False
    mark = values_by_cell[marked_cells[0]].inferred_format
    return len(marked_cells) < sum(
        mark in cell and bool(_TRAILING_ZERO.search(cell)) for cell in ambiguous
    )


def narrow_to_dates(datetimes: pl.Series) -> pl.Series:
    """Cast datetimes to dates if they are all at midnight."""
    has_time_of_day = (datetimes.dt.time() != datetime.min.time()).any()
    return datetimes if has_time_of_day else datetimes.cast(pl.Date)


def _find_mark_in_range(
    values_by_cell: Collection[ParsedNumber], training_range: tuple[float, float]
) -> str | None:
    """Return the decimal mark, if only one gives values near the training range."""
    fitting = [
        mark
        for mark in ".,"
        if _count_in_range([value.get_value(mark) for value in values_by_cell], training_range)
    ]
    return fitting[0] if len(fitting) == 1 else None


def _count_in_range(values: Any, training_range: tuple[float, float]) -> int:
    """Count the values within a factor of 3 of the training range."""
    low, high = training_range
    return sum(min(low / 3, low * 3) <= value <= max(high / 3, high * 3) for value in values)


def _to_datetimes(date_format: str, cells: pl.Series) -> pl.Series:
    return cells.str.to_datetime(date_format, time_unit="us", strict=False)


def _cast_iso_dates(cells: pl.Series) -> pl.Series | None:
    """Fast path for a long column in one ISO format."""
    if (
        len(cells) > SAMPLE_ROWS
        and (first := cells.drop_nulls()[:1]).str.contains(r"^\d{4}-").any()
    ):
        for date_format in _ISO_FORMATS:
            if _to_datetimes(date_format, first).count():
                datetimes = pl.concat(map_chunks(partial(_to_datetimes, date_format), cells))
                failed = cells.filter(datetimes.is_null()).drop_nulls().unique()
                if all(fold_label(cell) in get_word_set("blank") for cell in failed):
                    return datetimes
    return None
