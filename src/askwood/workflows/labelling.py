"""Labelling a table's rows one at a time. Labels are keyed by row number, as JSON keys."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from askwood.data.vocabulary import fold_label
from askwood.utils.errors import AskwoodError


def parse_class_names(names: Iterable[str]) -> list[str]:
    """Return the non-empty `names`, stripped. There must be at least two, all distinct."""
    classes = [name.strip() for name in names if name.strip()]
    if len(classes) < 2:
        raise AskwoodError("Give at least two labels, one on each line.")
    keys = list(map(fold_label, classes))
    if repeated := [name for name, key in zip(classes, keys, strict=True) if keys.count(key) > 1]:
        raise AskwoodError(f"The label {repeated[-1]!r} is there twice. Each must be different.")
    return classes


def count_labels(classes: Sequence[str], labels: Mapping[str, str]) -> list[tuple[str, int]]:
    counts = Counter(labels.values())
    return [(name, counts[name]) for name in classes]


def find_unlabelled_row(
    row_numbers: pl.Series, labels: Mapping[str, str], start: int
) -> int | None:
    """Return the index of the first unlabelled row from `start` on, wrapping around, or None."""
    indices = (~row_numbers.is_in(list(map(int, labels)))).arg_true()
    if indices.is_empty():
        return None
    return indices[indices.search_sorted(start) % len(indices)]
