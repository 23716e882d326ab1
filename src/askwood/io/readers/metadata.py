"""Detecting a survey tool's metadata columns and test responses, by headers and values.

The patterns and their rules are in surveys.toml.
"""

import functools
import itertools
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from askwood.data.schema import ColumnOptions
from askwood.data.vocabulary import fold_label
from askwood.io.cells.series import downcast_to_integers
from askwood.io.raw_table import RawTable
from askwood.io.readers.surveys import SURVEY_METADATA
from askwood.utils.errors import emit_warning

SAMPLE_SIZE = 200  # cells per column that are matched against a value pattern
MAX_HEADER_LENGTH = 1_000  # longer headers are not matched

_FEEDBACK = re.compile(r"(?i)(.+) \[feedback\]|feedback - (.+)")
_RESPONSE_TYPE_HEADERS = ("status", "response type", "distributionchannel", "distribution channel")
# Qualtrics writes the response type as words or as a sum of flags: 1 preview, 2 test, 8 spam.
_TEST_RESPONSE = r"(?i)^(?:[1289]|1[27]|40)$|\b(?:preview|test|spam)\b"


@dataclass(frozen=True)
class Field:
    role: str  # "signature", "block" or "derived"
    value_pattern: str


@dataclass(frozen=True)
class SurveyTool:
    header_pattern: re.Pattern[str]  # with one named group for each of `fields`
    fields: Mapping[str, Field]
    block_size: int | None
    first_column: str | None

    def match_header(self, name: str, wording: str | None) -> Field | None:
        for header in filter(None, (name, wording)):
            if len(header) <= MAX_HEADER_LENGTH and (
                match := self.header_pattern.fullmatch(header)
            ):
                field = self.fields[str(match.lastgroup)]
                return None if field.role == "block" and "?" in (wording or "") else field
        return None


def mark_metadata(raw_table: RawTable) -> RawTable:
    """Set `ColumnOptions.exclusion_reason` for each metadata column."""
    names = {name for tool in _load_tools() for name in _find_tool_columns(raw_table, tool)}
    if not names:
        return raw_table
    all_names = set(raw_table.cells.columns)
    for name in all_names:  # a quiz's feedback column is named after its question's column
        if (match := _FEEDBACK.fullmatch(name)) and (match[1] or match[2]) in all_names:
            names.add(name)
    options_by_name = {
        name: replace(
            raw_table.column_options.get(name, ColumnOptions()), exclusion_reason=SURVEY_METADATA
        )
        for name in names
    }
    return replace(raw_table, column_options={**raw_table.column_options, **options_by_name})


def drop_test_responses(raw_table: RawTable) -> RawTable:
    """Drop the rows that a metadata column marks as preview, test or spam, unless all are."""
    masks = [
        _cast_to_text(raw_table.cells[name]).str.contains(_TEST_RESPONSE).fill_null(False)
        for name, column_options in raw_table.column_options.items()
        if column_options.exclusion_reason == SURVEY_METADATA
        and any(
            fold_label(header) in _RESPONSE_TYPE_HEADERS
            for header in (name, column_options.wording)
        )
    ]
    if not masks:
        return raw_table
    is_test = functools.reduce(pl.Series.__or__, masks)
    if is_test.all() or not is_test.any():
        return raw_table
    emit_warning(
        f"Preview, test and spam responses are skipped: {is_test.sum():,} of {len(is_test):,}."
    )
    row_numbers = pl.Series(
        range(1, len(is_test) + 1) if raw_table.rows is None else raw_table.rows
    )
    return replace(
        raw_table, cells=raw_table.cells.filter(~is_test), rows=row_numbers.filter(~is_test)
    )


def _find_tool_columns(raw_table: RawTable, tool: SurveyTool) -> Iterator[str]:
    names = raw_table.cells.columns
    default_options = ColumnOptions()
    fields = {
        name: tool.match_header(name, raw_table.column_options.get(name, default_options).wording)
        for name in names
    }
    roles = {}  # of the columns whose values match too
    for name, field in fields.items():
        if (
            field
            and raw_table.column_options.get(name, default_options).exclusion_reason
            == SURVEY_METADATA
        ):
            roles[name] = "signature"  # marked by the export's own header rows
        elif field and _match_values(raw_table.cells[name], field.value_pattern):
            is_first_column = name == names[0] and fold_label(name) == tool.first_column
            roles[name] = "signature" if is_first_column else field.role
    is_recognised = "signature" in roles.values()
    for _, group in itertools.groupby(names, lambda name: fields[name] is None) if roles else ():
        run = list(group)
        matches = [name for name in run if name in roles]
        if (
            any(roles[name] == "signature" for name in matches)
            or (is_recognised and run[0] == names[0])
            or (tool.block_size and len(matches) >= tool.block_size)
        ):
            is_recognised = True
            yield from matches
    if is_recognised:
        yield from (name for name, role in roles.items() if role == "derived")


def _match_values(cells: pl.Series, pattern: str) -> bool:
    sample = _cast_to_text(cells.drop_nulls().head(SAMPLE_SIZE))
    sample = sample.filter(sample != "")
    return sample.is_empty() or 2 * sample.str.contains(f"(?is)^(?:{pattern})$").sum() > len(sample)


def _cast_to_text(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_nested() or cells.dtype in (pl.Duration, pl.Binary, pl.Object):
        return pl.Series(list(map(str, cells.to_list())), dtype=pl.String)
    return downcast_to_integers(cells).cast(pl.String).str.strip_chars()


@functools.cache
def _load_tools() -> list[SurveyTool]:
    config = tomllib.loads(Path(__file__).with_name("surveys.toml").read_text("utf-8"))
    return [_compile_tool(tool, config["values"]) for tool in config["tools"].values()]


def _compile_tool(tool: Mapping[str, Any], value_patterns: Mapping[str, str]) -> SurveyTool:
    alternatives: list[str] = []
    fields: dict[str, Field] = {}
    for role in ("signature", "block", "derived"):
        for header, value_kind in tool.get(role, {}).items():
            fields[group := f"field{len(fields)}"] = Field(role, value_patterns[value_kind])
            alternatives.append(f"(?P<{group}>{header.replace(' ', r'[\W_]*')})")
    header_pattern = re.compile("|".join(alternatives), re.IGNORECASE)
    return SurveyTool(header_pattern, fields, tool.get("block_size"), tool.get("first_column"))
