"""Label normalization, and the word lists in vocabulary.toml."""

import functools
import re
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

PUNCTUATION_MAP = str.maketrans("‘’“”‐–—−", "''\"\"----")


def fold_label(label: Any) -> str:
    """Normalize a label's case, spacing, Unicode form, quotes, dashes and final period."""
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    text = str(label)
    if not text.isascii():
        # Case is folded on both sides of the decomposition, so that each character folds the
        # same in any context. Exports rely on that.
        text = unicodedata.normalize("NFKD", text.casefold()).casefold()
        text = unicodedata.normalize("NFKC", text).translate(PUNCTUATION_MAP)
    text = " ".join(text.casefold().split())
    return text[:-1] if text.endswith(".") and text[-2:-1].isalpha() else text


def fold_name(name: str) -> str:
    """Apply `fold_label` to a column name, treating underscores as spaces."""
    return fold_label(name.replace("_", " "))


def tokenize_name(name: str) -> list[str]:
    """Split a column name such as startDate, start_date or "Start date" into lower-case words."""
    return re.findall(r"[^\W\d_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def map_to_most_common_spelling(
    counts: Mapping[str, int], key: Callable[[str], Any] = fold_label
) -> dict[str, str]:
    """Map each label to the most frequent label that has the same `key`."""
    canonical: dict[Any, str] = {}
    ranked = sorted(counts, key=lambda label: (-counts[label], label.isupper(), label))
    return {label: canonical.setdefault(key(label), label) for label in ranked}


@functools.cache
def load_vocabulary() -> dict[str, Any]:
    import tomllib

    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


@functools.cache
def get_word_set(name: str) -> frozenset[str]:
    return frozenset(load_vocabulary()[name])


def parse_yes_no(label: Any) -> bool | None:
    word = fold_label(label)
    return True if word in get_word_set("yes") else False if word in get_word_set("no") else None


def is_non_response(label: Any) -> bool:
    """Whether a label is a missing-value marker ("N/A") or a non-response ("Don't know")."""
    word = fold_label(label)
    return word in get_word_set("blank") or word in get_word_set("declined") or "(n/a)" in word
