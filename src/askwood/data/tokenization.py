"""The one definition of a word in free text, which every export compiles.

Each character is mapped on its own, and the result is split at spaces:

- An ignored character (an apostrophe, a combining accent, an invisible one) is removed.
- A separator (whitespace, punctuation, most symbols) becomes a space.
- A standalone character (a Han character or an emoji) is a word by itself.
- Any other loses its case, accents and width, if that leaves one character.

The classes are fixed ranges of code points, so that no target needs Unicode tables of its own.
"""

import functools
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

type Ranges = tuple[tuple[int, int], ...]  # of code points, with both ends included

IGNORED: Ranges = (
    *((0x27, 0x27), (0xAD, 0xAD), (0x300, 0x36F), (0x200B, 0x200F), (0x2019, 0x2019)),
    *((0xFE00, 0xFE0F), (0xFEFF, 0xFEFF)),
)
SEPARATORS: Ranges = (
    *((0x00, 0x26), (0x28, 0x2F), (0x3A, 0x40), (0x5B, 0x60), (0x7B, 0xAC), (0xAE, 0xBF)),
    *((0xD7, 0xD7), (0xF7, 0xF7)),
    # The punctuation of Greek, Armenian, Hebrew, Arabic, Devanagari, Ethiopic and Ogham.
    *((0x37E, 0x37E), (0x387, 0x387), (0x55A, 0x55F), (0x589, 0x589), (0x5BE, 0x5BE)),
    *((0x60C, 0x60C), (0x61B, 0x61F), (0x66A, 0x66D), (0x6D4, 0x6D4), (0x964, 0x965)),
    *((0x1361, 0x1368), (0x1680, 0x1680)),
    *((0x2000, 0x200A), (0x2010, 0x2018), (0x201A, 0x25FF), (0x27C0, 0x2BFF), (0x2E00, 0x2E7F)),
    *((0x3000, 0x303F), (0x30FB, 0x30FB), (0xD800, 0xDFFF), (0xFE10, 0xFE6F), (0xFF00, 0xFF0F)),
    *((0xFF1A, 0xFF20), (0xFF3B, 0xFF40), (0xFF5B, 0xFF65), (0xFFE0, 0xFFFF)),
)
STANDALONE: Ranges = (
    *((0x2600, 0x27BF), (0x3400, 0x9FFF), (0xF900, 0xFAFF), (0x1F000, 0x1FAFF)),
    (0x20000, 0x3FFFF),
)
FOLDED_LIMIT = 0x10000  # no later character is folded


def is_in_ranges(code: int, ranges: Any) -> bool:
    return any(low <= code <= high for low, high in ranges)


def _map_character(code: int) -> str:
    character = chr(code)
    if is_in_ranges(code, IGNORED):
        return ""
    if is_in_ranges(code, SEPARATORS):
        return " "
    if is_in_ranges(code, STANDALONE):
        return f" {character} "
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).lower())
    folded = [c for c in decomposed.replace("ς", "σ") if not is_in_ranges(ord(c), IGNORED)]
    if code >= FOLDED_LIMIT or len(folded) != 1:
        return character
    return character if is_in_ranges(ord(folded[0]), SEPARATORS + STANDALONE) else folded[0]


class _TranslationTable(dict[int, str | None]):
    def __missing__(self, code: int) -> str | None:
        self[code] = _map_character(code) or None
        return self[code]


_TRANSLATION_TABLE = _TranslationTable()


def split_words(text: str) -> list[str]:
    """Return the folded words of `text`, in order."""
    return text.translate(_TRANSLATION_TABLE).split()


def get_spellings(words: Iterable[str]) -> dict[str, str]:
    """Return, for each character of `words`, all the characters that fold to it."""
    index = _build_spelling_index()
    return {target: target + index.get(target, "") for target in sorted(set().union(*words))}


@functools.cache
def _build_spelling_index() -> dict[str, str]:
    index: dict[str, str] = defaultdict(str)
    for code, character in enumerate(map(chr, range(FOLDED_LIMIT))):
        if unicodedata.normalize("NFKD", character.casefold()) != character:
            index[_map_character(code)] += character
    return {target: sources.replace(target, "") for target, sources in index.items()}


def describe_word_rule(words: Iterable[str]) -> dict[str, Any]:
    """Return, as JSON values, all that a program needs to find `words` in a text."""
    return {
        "ignored": IGNORED,
        "separators": SEPARATORS,
        "standalone": STANDALONE,
        "folded": {
            source: target
            for target, sources in get_spellings(words).items()
            for source in sources[1:]
        },
    }
