"""Inferring the type of each column of a raw table, and converting its cells."""

import re
from collections.abc import Callable
from dataclasses import replace

import polars as pl

from askwood.data.parsing.dates import are_recent_serials, parse_known_date
from askwood.data.parsing.numbers import COMPOUND_UNITS, is_number, parse_number
from askwood.data.parsing.scales import infer_label_order
from askwood.data.parsing.text_types import are_stored_codes, has_code_format, infer_text_kind
from askwood.data.schema import ColumnOptions, Kind
from askwood.data.vocabulary import (
    fold_label,
    get_word_set,
    is_non_response,
    tokenize_name,
)
from askwood.io.cells.labels import (
    FREE_TEXT,
    MAX_DISCRETE_VALUES,
    ParsedColumn,
    normalize_label,
    parse_labels,
)
from askwood.io.cells.missing_codes import mask_missing_codes
from askwood.io.cells.parser import ColumnParser, ParseResult, narrow_to_dates, parse_cells
from askwood.io.cells.series import (
    count_sampled_values,
    count_values,
    downcast_to_integers,
    get_first_values,
    recode_cells,
)
from askwood.utils.errors import AskwoodError, suggest_name

_LISTED_CODES = re.compile(r"[1-9][0-9]?(?:,[1-9][0-9]?)*")
_TEXT_IN_NUMBER = re.compile(r"(?![eE][-+]?[0-9])[^\W\d]|[:★⭐/]")


def parse_column(
    parser: ColumnParser, name: str, column_options: ColumnOptions, role: str | None
) -> ParsedColumn:
    """Return the typed values of a column, and its options updated with what was detected.

    `role` is "feature", "target", "items", or None if any column may be the target.
    """
    cells, column_options = _parse_values(parser, name, column_options, role)
    if cells.dtype.is_numeric() and role != "items":
        unit = parser.units.get(name)
        return mask_missing_codes(
            cells, replace(column_options, unit=unit) if unit else column_options
        )
    if cells.dtype == pl.String and role in ("feature", None) and _would_be_parsed(cells):
        return cells.cast(pl.Categorical), column_options
    return cells, column_options


def _would_be_parsed(cells: pl.Series) -> bool:
    """Whether schema inference would take text, which was kept as labels, for numbers or dates."""
    first = get_first_values(cells, 1)
    if not (first and (infer_text_kind(first, [1]) or is_non_response(first[0]))):
        return False
    counts = count_values(cells)
    return infer_text_kind(list(counts), list(counts.values())) is not None


def _parse_values(
    parser: ColumnParser, name: str, column_options: ColumnOptions, role: str | None
) -> ParsedColumn:
    cells = parser.raw_table.cells[name]
    if (
        cells.dtype == pl.Datetime
        and role != "target"
        and not getattr(cells.dtype, "time_zone", None)
    ):
        cells = narrow_to_dates(cells)
    if cells.dtype == pl.Float64:
        cells = cells.fill_nan(None) if cells.is_nan().any() else cells
        cells = cells if parser.raw_table.is_typed else downcast_to_integers(cells)
    if column_options.kind is Kind.TEXT:
        if role == "target" or cells.dtype.is_nested():
            raise AskwoodError(f"Column {name!r} cannot be read as free text. Change its kind.")
        return cells.cast(pl.String), replace(column_options, exclusion_reason=FREE_TEXT)
    if column_options.kind in (Kind.NUMBER, Kind.INTEGER, Kind.DATE):
        return _parse_declared_kind(parser, cells, column_options.kind, role), column_options
    if (
        role != "target"
        and not column_options.kind
        and (dates := _parse_numeric_dates(parser, cells)) is not None
    ):
        return dates, column_options
    if cells.dtype != pl.String:
        if getattr(cells.dtype, "inner", cells.dtype) in (pl.Struct, pl.Binary, pl.Object):
            return cells, replace(column_options, exclusion_reason="not plain values")
        if not (column_options.order or role == "items") or cells.dtype.is_nested():
            return cells, column_options
        cells = downcast_to_integers(cells).cast(pl.String)
    if role == "items" or column_options.exact:
        cells = recode_cells(
            cells, {cell: cell.strip() or None for cell in count_values(cells)}, pl.String
        )
        if column_options.order:
            cells = _apply_order(parser, cells, column_options.order, str)
        return cells, column_options
    if column_options.order:
        if not any(map(is_number, column_options.order)) or column_options.missing_codes:
            cells, column_options = mask_missing_codes(cells, column_options)
        return _apply_order(parser, cells, column_options.order or (), fold_label), column_options
    sample = count_sampled_values(cells)
    if not column_options.kind and role != "target" and _is_code_list(sample, parser):
        column_options = replace(column_options, kind=Kind.MULTI_SELECT)
    if column_options.kind is not Kind.MULTI_SELECT:
        parsed = _parse_numbers_or_dates(parser, name, sample, column_options, role)
        if parsed is not None:
            return parsed, column_options
    if any(map(is_number, sample)) and not has_code_format(list(sample)):
        cells, column_options = mask_missing_codes(cells, column_options)
    return parse_labels(cells, sample, column_options, role)


def _parse_declared_kind(
    parser: ColumnParser, cells: pl.Series, kind: Kind, role: str | None
) -> pl.Series:
    if cells.dtype == pl.String or kind is Kind.DATE:
        parse = parser.parse_dates if kind is Kind.DATE else parser.parse_numbers
        cells = pl.Series(cells.name, parse(cells.name, 1 if role == "target" else 0.5))
    if cells.dtype.is_temporal() != (kind is Kind.DATE):
        raise AskwoodError(f"Column {cells.name!r} cannot be read as a {kind}. Change its kind.")
    if kind is Kind.INTEGER and cells.dtype.is_float() and (cells != cells.floor()).any():
        raise AskwoodError(f"Column {cells.name!r} has fractions. Change its kind to 'number'.")
    return cells


def _parse_numeric_dates(parser: ColumnParser, cells: pl.Series) -> pl.Series | None:
    """Parse 45322 or 20240131 as a date, in a column named like "Start date" or "joined"."""
    tokens = set(tokenize_name(cells.name))
    has_date_name = bool(tokens & get_word_set("dated")) and "to" not in tokens
    events = tokens & get_word_set("events")
    has_event_name = bool(events) and tokens - events <= get_word_set("event_qualifiers")
    if parser.raw_table.is_typed or not (has_date_name or has_event_name):
        return None
    sample = count_sampled_values(cells.cast(pl.String))
    dates = parse_cells(sample, parse_known_date)
    numbers = [
        number.get_value(None) for cell in dates.values_by_cell if (number := parse_number(cell))
    ]
    if not (numbers and dates.is_acceptable):
        return None
    if not has_date_name:
        # An event's name may also head a count or an amount, so the values must agree with it.
        serials = [number for number in numbers if number < 100_000]
        is_birth_date = bool(tokens & get_word_set("birth"))
        if any(map(is_number, dates.unparsable)) or (
            serials and not are_recent_serials(serials, is_birth_date)
        ):
            return None
    return parser.parse_dates(cells.name)


def _is_code_list(sample: dict[str, int], parser: ColumnParser) -> bool:
    """Whether cells such as "1,3" list the codes of selected options."""
    cells = []
    for cell in filter(None, map(str.strip, sample)):
        if _LISTED_CODES.fullmatch(cell):
            cells.append(cell)
        elif not is_non_response(cell):
            return False
    lists = [list(map(int, cell.split(","))) for cell in cells if "," in cell]
    if any(len(set(codes)) < len(codes) for codes in lists):
        return False
    if any(len(codes) > 2 for codes in lists):
        return True
    if parser.raw_table.separator == ";" or parser.options.decimal == ",":
        return False
    # Unlike decimals, code lists ascend, and their second codes also occur alone.
    single_codes = {int(cell) for cell in cells if "," not in cell}
    second_codes = {second for _, second in lists}
    return len(second_codes & single_codes) >= 2 and all(first < second for first, second in lists)


def _parse_numbers_or_dates(
    parser: ColumnParser,
    name: str,
    sample: dict[str, int],
    column_options: ColumnOptions,
    role: str | None,
) -> pl.Series | None:
    """Return the column as numbers or dates, or None if it holds neither."""
    numbers = parse_cells(sample, parse_number)
    is_numeric = numbers.parsed_count > 2 * numbers.unparsable_count or numbers.is_acceptable
    is_inferred = not column_options.kind and role != "target"
    if is_inferred and numbers.unparsable:
        dates = parse_cells(sample, parse_known_date)
        has_dates = dates.parsed_count > 2 * dates.unparsable_count or dates.is_acceptable
        if has_dates and dates.unparsable_count < numbers.unparsable_count:
            return parser.parse_dates(name)
    if not is_numeric:
        if is_inferred and numbers.parsed_count and not _is_scale(sample):
            parser.warn_of_mixed_types(name, numbers, "a number")
        return None
    cells = [cell.strip() for cell in numbers.values_by_cell]
    if has_code_format(cells):
        return None
    if parser.raw_table.is_typed and all(cell.lstrip("-").isdecimal() for cell in cells):
        if (
            column_options.categorical
            or column_options.kind
            or role == "target"
            or set(cells) == {"0", "1"}
        ):
            return None
        if are_stored_codes(count_values(parser.raw_table.cells[name])):
            return None
    if numbers.unparsable and (column_options.kind or _is_scale(sample)):
        return None
    if role != "target":
        if column_options.kind or not (
            slots := _find_time_slots(parser.raw_table.cells[name], numbers)
        ):
            return parser.parse_numbers(name)
        return recode_cells(
            parser.raw_table.cells[name], slots, pl.Enum([*dict.fromkeys(slots.values())])
        )
    # An unparsable target value is a class among few distinct values, and an error among many.
    all_counts = count_values(parser.raw_table.cells[name])
    full_result = parse_cells(all_counts, parse_number)
    has_text = any(map(_TEXT_IN_NUMBER.search, full_result.values_by_cell))
    has_text_label = full_result.unparsable or any(
        fold_label(cell) == "none" for cell in all_counts
    )
    if (has_text_label and len(all_counts) <= MAX_DISCRETE_VALUES) or (
        has_text and len(all_counts) <= 4
    ):
        return None
    return parser.parse_numbers(name, 1)


def _is_scale(sample: dict[str, int]) -> bool:
    return infer_label_order(list(map(normalize_label, sample))) is not None


def _find_time_slots(cells: pl.Series, sample_result: ParseResult) -> dict[str, str]:
    """Map a few recurring times of day to ordered labels, which read better than hours."""
    if not all(number.unit in COMPOUND_UNITS for number in sample_result.values_by_cell.values()):
        return {}
    full_result = parse_cells(count_values(cells), parse_number)
    if full_result.unparsable or len(full_result.values_by_cell) > min(
        MAX_DISCRETE_VALUES, full_result.parsed_count / 2
    ):
        return {}
    ranked = sorted(
        (number.get_value(None), cell) for cell, number in full_result.values_by_cell.items()
    )
    spellings = {value: normalize_label(cell) for value, cell in ranked}
    return {cell: spellings[value] for value, cell in ranked}


def _apply_order(
    parser: ColumnParser, cells: pl.Series, order: tuple[str, ...], key: Callable[[str], str]
) -> pl.Series:
    levels = {key(level): level for level in order}
    mapping = {}
    for cell in sorted(count_values(cells)):
        if key(cell) in levels:
            mapping[cell] = levels[key(cell)]
        elif cell.strip() and not is_non_response(cell):
            location = parser.raw_table.format_location(cells.name, cell)
            raise AskwoodError(
                f"{location} is not in the column's order in the wordings file. "
                f"Add it there. {suggest_name(cell, order)}"
            )
    return recode_cells(cells, mapping, pl.Enum(order))
