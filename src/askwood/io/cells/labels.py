"""Parsing text as a category, a scale, a checkbox, a multi-select or free text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import polars as pl

from askwood.data.parsing.multi_select import find_options, parse_selection
from askwood.data.parsing.scales import MAX_STEPS, infer_label_order
from askwood.data.schema import Column, ColumnOptions, Kind
from askwood.data.vocabulary import (
    fold_label,
    get_word_set,
    is_non_response,
    map_to_most_common_spelling,
    parse_yes_no,
)
from askwood.io.cells.series import count_values, recode_cells
from askwood.utils.errors import emit_warning

FREE_TEXT = "free text"
MAX_DISCRETE_VALUES = 12  # up to this many distinct numbers may be labels, as card ranks are

_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00\u200b\ufeff]|^'(?=[-=+@])")
_WRITE_IN = re.compile(r"(?: - other \(please specify\)| - text|_text)(?: \(\d+\))?$")


ParsedColumn = tuple[pl.Series, ColumnOptions]


def parse_labels(
    cells: pl.Series, sample: dict[str, int], column_options: ColumnOptions, role: str | None
) -> ParsedColumn:
    if len(cells) > 20_000 and len(sample) > 0.98 * sum(sample.values()) > 400:
        # Nearly every cell differs, so no spellings are worth merging.
        if not column_options.kind and _is_free_text(cells.name, sample, len(cells)):
            column_options = replace(
                column_options, exclusion_reason=column_options.exclusion_reason or FREE_TEXT
            )
        return cells, column_options
    counts = count_values(cells)
    canonical = _canonicalize_labels(counts, role)
    label_counts: Counter[str] = Counter()
    for cell, label in canonical.items():
        label_counts[label] += counts[cell]
    order = infer_label_order(list(label_counts))
    if role != "target":
        title = column_options.wording or cells.name
        is_sparse_constant = len(label_counts) == 1 and label_counts.total() < len(cells)
        if is_sparse_constant and _is_checkbox(title, checked_text := next(iter(label_counts))):
            checked = recode_cells(cells, dict.fromkeys(canonical, True), pl.Boolean).fill_null(
                False
            )
            return checked, replace(column_options, checked_text=checked_text)
        if (
            not column_options.kind
            and label_counts
            and {fold_label(label) for label in label_counts} <= {"true", "false"}
        ):
            return recode_cells(
                cells, {cell: parse_yes_no(label) for cell, label in canonical.items()}, pl.Boolean
            ), column_options
        is_declared = column_options.kind is Kind.MULTI_SELECT
        if (is_declared or not (column_options.kind or order)) and (
            options := find_options(label_counts, is_declared)
        ):
            column = Column(cells.name, Kind.MULTI_SELECT, options)
            selections = {
                cell: parse_selection(label, column)[0] for cell, label in canonical.items()
            }
            return recode_cells(cells, selections, pl.List(pl.String)), column_options
        if not (column_options.kind or order) and _is_free_text(
            cells.name, label_counts, len(cells)
        ):
            column_options = replace(
                column_options, exclusion_reason=column_options.exclusion_reason or FREE_TEXT
            )
    if order and len(order) == len(label_counts) and role != "target" and not column_options.kind:
        return recode_cells(cells, canonical, pl.Enum(order)), column_options
    is_unchanged = len(canonical) == len(counts) and all(
        cell == label for cell, label in canonical.items()
    )
    return cells if is_unchanged else recode_cells(cells, canonical, pl.String), column_options


def normalize_label(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", cell)).split())


def _canonicalize_labels(counts: Mapping[str, int], role: str | None) -> dict[str, str]:
    """Map each non-missing cell to the most frequent spelling of its label."""
    labels = {cell: label for cell in counts if (label := normalize_label(cell))}
    others = {label for label in labels.values() if fold_label(label) not in get_word_set("blank")}
    if role != "target" or len(others) > 1:
        # NA is a label beside the likes of EU and AS. Where labels are returned to the user, it is
        # also one beside None.
        are_codes = len(others) > 1 and all(len(label) == 2 and label.isupper() for label in others)
        are_codes = are_codes and not all(parse_yes_no(label) is not None for label in others)
        if are_codes or (role != "feature" and "none" in map(fold_label, others)):
            others.add("NA")
        others |= {"-", "--"} if "+" in others else set()
        labels = {cell: label for cell, label in labels.items() if label in others}
    totals: Counter[str] = Counter()
    for cell, label in labels.items():
        totals[label] += counts[cell]
    canonical = map_to_most_common_spelling(totals, _select_key_function(totals))
    if role == "target":
        originals = {
            labels[cell]: cell.strip()
            for cell in sorted(labels, key=lambda cell: (counts[cell], cell))
        }
        if merged := sorted(label for label in canonical if canonical[label] != label):
            emit_warning(
                f"In the target, {merged[0]!r} counts as {canonical[merged[0]]!r}. "
                "To keep such spellings apart, set exact = true for it in a wordings file."
            )
        canonical = {label: originals[common] for label, common in canonical.items()}
    return {cell: canonical[label] for cell, label in labels.items()}


def _select_key_function(labels: Collection[str]) -> Callable[[str], object]:
    """Return the key function under which equivalent labels compare equal."""
    if len(labels) <= MAX_STEPS and set(map(parse_yes_no, labels)) == {False, True}:
        return parse_yes_no
    if len(labels) <= MAX_DISCRETE_VALUES and {"yes", "no"} <= set(map(fold_label, labels)):
        return lambda label: {"y": "yes", "n": "no"}.get(fold_label(label), fold_label(label))
    if all(len(label) <= 2 for label in labels):
        folded_count = len(set(map(fold_label, labels)))
        are_genotypes = folded_count == 1 and all(
            fold_label(label) == fold_label(label[0]) * 2 for label in labels
        )
        if are_genotypes or len(labels) - folded_count >= 10:  # AA, Aa and aa, or an alphabet twice
            return str
    return fold_label


def _is_checkbox(title: str, text: str) -> bool:
    """Whether a column's only label is a check mark, a yes, or the suffix of its title."""
    word = fold_label(text)
    title = fold_label(title)
    is_named_option = title == word or title.endswith((f" - {word}", f"[{word}]"))
    return is_named_option or word in get_word_set("ticks") or word in get_word_set("yes")


def _is_free_text(name: str, label_counts: dict[str, int], row_count: int) -> bool:
    """Whether a column is a write-in field, or prose in which few values repeat."""
    if _WRITE_IN.search(fold_label(name)):
        return True
    informative = {text: count for text, count in label_counts.items() if not _is_filler(text)}
    return _is_mostly_unique_prose(label_counts, row_count) or (
        len(informative) >= 5 and _is_mostly_unique_prose(informative, row_count)
    )


def _is_filler(text: str) -> bool:
    """Whether the text is a stock reply to an open question, such as "nothing"."""
    word = fold_label(text).rstrip("!")
    return word in get_word_set("nothing") or word in get_word_set("no") or is_non_response(word)


def _is_mostly_unique_prose(label_counts: Mapping[str, int], row_count: int) -> bool:
    response_count = sum(label_counts.values())
    if not label_counts or len(label_counts) <= 0.6 * response_count:
        return False
    mean_word_count = sum(text.count(" ") + 1 for text in label_counts) / len(label_counts)
    is_optional = len(label_counts) == response_count < row_count / 2
    return mean_word_count >= (2.5 if response_count >= 10 or is_optional else 12)
