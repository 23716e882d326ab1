"""Detecting and parsing multi-select cells, which list several options."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from askwood.data.schema import Column
from askwood.data.vocabulary import fold_label, map_to_most_common_spelling

MAX_OPTIONS = 60
MAX_FRAGMENTS = 12  # into which its own separators can split one option

_SEPARATORS = [re.compile(rf"{mark}(?![^()]*\))") for mark in (";", r"\|", r",(?!\d{3})")]


def find_options(cell_counts: dict[str, int], is_declared: bool = False) -> tuple[str, ...] | None:
    """Return the options in `cell_counts`, or None if they are not a multi-select."""
    if not is_declared and any(len(cell) > 4000 for cell in cell_counts):
        return None
    for separator in _SEPARATORS:
        if not any(map(separator.search, cell_counts)):
            continue
        options_by_cell = _merge_fragments(
            {cell: separator.split(cell) for cell in cell_counts}, separator, cell_counts
        )
        if is_declared or _is_multi_select(options_by_cell, cell_counts):
            return _select_common_options(options_by_cell, cell_counts)
    return (
        _select_common_options({cell: [cell] for cell in cell_counts}, cell_counts)
        if is_declared
        else None
    )


def _merge_fragments(
    options_by_cell: dict[str, list[str]], separator: re.Pattern[str], cell_counts: dict[str, int]
) -> dict[str, list[str]]:
    """Merge fragments that are always adjacent: they are one option that contains a comma."""
    fragments: Counter[str] = Counter()
    pairs: Counter[tuple[str, str]] = Counter()
    if separator.pattern[0] == ",":
        for cell, parts in options_by_cell.items():
            for part in parts:
                fragments[part.strip()] += cell_counts[cell]
            for pair in itertools.pairwise(map(str.strip, parts)):
                pairs[pair] += cell_counts[cell]
    merged = {}
    for cell, parts in options_by_cell.items():
        options = parts[:1]
        for before, after in itertools.pairwise(parts):
            left, right = before.strip(), after.strip()
            pair_count = pairs[left, right]
            if (
                pair_count > 1
                and pair_count == fragments[right]
                and (pair_count == fragments[left] or (after[1:2].islower() and left[:1].isupper()))
            ):
                options[-1] += f",{after}"
            else:
                options.append(after)
        merged[cell] = list(dict.fromkeys(filter(None, map(str.strip, options))))
    return merged


def _is_multi_select(options_by_cell: dict[str, list[str]], cell_counts: dict[str, int]) -> bool:
    """Whether options occur at varying positions, unlike the parts of "Austin, TX"."""
    option_counts: Counter[str] = Counter()
    positions = defaultdict(set)
    for cell, options in options_by_cell.items():
        for index, option in enumerate(options):
            option_counts[option] += cell_counts[cell]
            positions[option].add((index == 0, index == len(options) - 1))
    movable_counts = [
        count
        for option, count in option_counts.most_common(MAX_OPTIONS)
        if len(positions[option]) > 1
    ]
    multiple_count = sum(
        cell_counts[cell] for cell, options in options_by_cell.items() if len(options) > 1
    )
    return (
        len(movable_counts) >= 2
        and sum(movable_counts) >= 0.6 * option_counts.total()
        and multiple_count >= max(2, 0.03 * sum(cell_counts.values()))
    )


def _select_common_options(
    options_by_cell: dict[str, list[str]], cell_counts: dict[str, int]
) -> tuple[str, ...]:
    """Return the canonical options by frequency, without rare write-ins."""
    spellings: Counter[str] = Counter()
    for cell, options in options_by_cell.items():
        spellings.update(dict.fromkeys(options, cell_counts[cell]))
    canonical = map_to_most_common_spelling(spellings)
    option_counts: Counter[str] = Counter()
    for option, count in spellings.items():
        option_counts[canonical[option]] += count
    min_count = 1 if len(option_counts) <= 8 else max(2, min(sum(cell_counts.values()) // 100, 10))
    ranked = sorted(option_counts, key=lambda option: (-option_counts[option], option))
    return tuple(
        [option for option in ranked[:MAX_OPTIONS] if option_counts[option] >= min_count]
        or ranked[:1]
    )


def parse_selection(cell: Any, column: Column) -> tuple[list[Any], list[Any]]:
    """Return the selected levels and the unknown options of a tuple or of delimited text."""
    known = {}
    unknown = []
    for option in cell if isinstance(cell, tuple) else _split_options(str(cell), column):
        if (code := column.codes.get(option)) is None:
            code = column.folded_codes.get(fold_label(option))
        if code is not None:
            known[code] = column.levels[code]
        elif option is not None and str(option).strip():
            unknown.append(option)
    return list(known.values()), unknown


def _split_options(text: str, column: Column) -> Iterator[str]:
    """Split by longest match, since an option may contain separators."""
    fragments = re.split(r"([;,|\n])", text)
    start = 0
    while start < len(fragments):
        stops = range(min(start + 2 * MAX_FRAGMENTS - 1, len(fragments)), start, -2)
        known = (
            end for end in stops if fold_label("".join(fragments[start:end])) in column.folded_codes
        )
        stop = next(known, start + 1)
        option = "".join(fragments[start:stop]).strip()
        is_known = fold_label(option) in column.folded_codes
        yield from [option] if is_known else _split_on_spaces(option, column) or [option]
        start = stop + 1


def _split_on_spaces(text: str, column: Column) -> list[str] | None:
    """Return the options in "Cat Small dog", or None unless every word belongs to one."""
    tokens = text.split()
    prefixes: dict[int, list[str]] = {
        0: []
    }  # the options that cover each prefix, by its token count
    for stop in range(1, len(tokens) + 1):
        for start, options in list(prefixes.items()):
            if fold_label(option := " ".join(tokens[start:stop])) in column.folded_codes:
                prefixes[stop] = [*options, option]
                break
    return prefixes.get(len(tokens))
