"""Questions whose columns in a file do not correspond one to one with the model's columns."""

import re
from collections.abc import Collection
from dataclasses import replace

import polars as pl

from askwood.data.parsing.multi_select import parse_selection
from askwood.data.parsing.rankings import find_ranked_items, get_rank
from askwood.data.schema import Column, ColumnOptions, Kind
from askwood.data.vocabulary import fold_name, is_non_response, parse_yes_no
from askwood.io.cells.series import (
    count_sampled_values,
    count_values,
    get_first_values,
    recode_cells,
)
from askwood.io.raw_table import RawTable

RANKED = "replaced by a rank for each item"
DUPLICATED = "the same answers are in other columns"

_SEPARATOR = re.compile("[;,|>]")


def expand_rankings(raw_table: RawTable, excluded: Collection[str]) -> RawTable:
    """Add a rank column for each item of each ranking. `excluded` holds folded column names."""
    rank_columns = []
    options_by_name = dict(raw_table.column_options)
    for name, dtype in raw_table.cells.schema.items():
        column_options = options_by_name.get(name, ColumnOptions())
        if dtype != pl.String or column_options.exclusion_reason or fold_name(name) in excluded:
            continue
        cells = raw_table.cells[name]
        first_cells = "".join(get_first_values(cells, 5))
        if not (_SEPARATOR.search(first_cells) and find_ranked_items(count_sampled_values(cells))):
            continue
        counts = count_values(cells)
        items = {f"{name} [{item}]": item for item in find_ranked_items(counts)}
        if not items or not items.keys().isdisjoint(raw_table.cells.columns):
            continue
        options_by_name[name] = replace(column_options, exclusion_reason=RANKED, exact=True)
        for rank_name, item in items.items():
            ranks = {cell: get_rank(cell, item) for cell in counts}
            rank_columns.append(recode_cells(cells, ranks, pl.Int64).alias(rank_name))
            wording = f"{column_options.wording or name} [rank of {item}]"
            options_by_name[rank_name] = ColumnOptions(
                wording, kind=Kind.INTEGER, ranking=(name, item)
            )
    if not rank_columns:
        return raw_table
    return replace(
        raw_table, cells=raw_table.cells.hstack(rank_columns), column_options=options_by_name
    )


def merge_option_columns(raw_table: RawTable, excluded: Collection[str]) -> RawTable:
    """Make one multi-select of `Pets` and its indicator columns `Pets/Cat`, `Pets/Small dog`.

    Where a column of the group is in `excluded`, as the target is, the other form is left out.
    """
    names = dict.fromkeys(raw_table.cells.columns)
    groups: dict[str, list[str]] = {}
    for name in names:
        prefixes = (name[:index] for index, character in enumerate(name) if character == "/")
        parent = max((prefix for prefix in prefixes if prefix in names), key=len, default=None)
        if parent and _is_indicator(raw_table.cells[name]):
            groups.setdefault(parent, []).append(name)
    frame = raw_table.cells
    options_by_name = dict(raw_table.column_options)
    for parent, children in groups.items():
        if len(children) < 2 or frame[parent].dtype != pl.String:
            continue
        options = tuple(child[len(parent) + 1 :] for child in children)
        column = Column(parent, Kind.MULTI_SELECT, options)
        parsed = {
            cell: parse_selection(cell, column)
            for cell in count_values(frame[parent])
            if cell.strip() and (cell in options or not is_non_response(cell))
        }
        if fold_name(parent) in excluded:
            duplicates = children
        elif any(fold_name(child) in excluded for child in children):
            duplicates = [parent]
        elif any(unknown for _, unknown in parsed.values()):
            if not any(" " in cell.strip() for cell in parsed):
                continue  # nothing shows that the parent lists options
            duplicates = [parent]
        else:
            selections = {cell: selected for cell, (selected, _) in parsed.items()}
            frame = frame.with_columns(recode_cells(frame[parent], selections, pl.List(pl.String)))
            duplicates = children
        options_by_name |= {
            name: replace(options_by_name.get(name, ColumnOptions()), exclusion_reason=DUPLICATED)
            for name in duplicates
        }
    return replace(raw_table, cells=frame, column_options=options_by_name) if groups else raw_table


def _is_indicator(cells: pl.Series) -> bool:
    if cells.dtype.is_nested():
        return False
    labels = (str(cell).removesuffix(".0") for cell in count_sampled_values(cells))
    return all(parse_yes_no(label) is not None or is_non_response(label) for label in labels)
