"""askwood's text matching rule, compiled to tables that need no Unicode support to apply.

An input matches a level if they are equal, or else if `fold_label` gives the same text for both.
Databases, JavaScript and ONNX disagree about case, normalization and whitespace, so an export does
not call theirs. It maps each character to its folded and decomposed form, collapses and trims
spaces, and looks the result up among the match keys.
"""

import functools
import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from askwood.data.schema import Feature, Kind
from askwood.data.vocabulary import PUNCTUATION_MAP, fold_label, get_word_set

CODE_POINT_LIMIT = 0x30000  # no later character has a case, a decomposition or is whitespace
MAX_MARKS = 4  # the longest run of combining marks that is matched in every order
MAX_MARK_ORDERS = 1024  # for each level


def get_folded_codes(feature: Feature) -> dict[str, int]:
    """Return the level index for each folded spelling that `encode` accepts."""
    codes = {}
    if feature.kind is Kind.BINARY:
        codes = dict.fromkeys(sorted(get_word_set("no")), 0) | dict.fromkeys(
            sorted(get_word_set("yes")), 1
        )
        if feature.column.checked_text:
            codes[fold_label(feature.column.checked_text)] = 1
    return codes | {fold_label(level): code for code, level in enumerate(feature.levels)}


def get_match_keys(feature: Feature) -> dict[str, int]:
    """Return the level index for each text that mapping a matching input's characters can give."""
    return {
        key: code
        for folded, code in get_folded_codes(feature).items()
        for spelling in (folded, folded + ".")
        if fold_label(spelling) == folded
        for key in _iterate_mark_orders(unicodedata.normalize("NFD", spelling))
    }


def _iterate_mark_orders(text: str) -> Iterator[str]:
    """Yield the canonically equivalent orders of combining marks, as in Vietnamese "ệ"."""
    if text.isascii():
        yield text
        return
    alternatives = []
    for is_mark, characters in itertools.groupby(text, lambda c: unicodedata.combining(c) > 0):
        run = "".join(characters)
        orders = itertools.permutations(run) if is_mark and len(run) <= MAX_MARKS else [run]
        distinct = dict.fromkeys(map("".join, orders))
        alternatives.append([o for o in distinct if unicodedata.normalize("NFD", o) == run])
    yield from map("".join, itertools.islice(itertools.product(*alternatives), MAX_MARK_ORDERS))


def get_character_map(keys: Collection[str]) -> dict[str, str]:
    """Return, for each substring of `keys`, the other characters that fold to it."""
    text = " " + " ".join(keys)
    alphabet = set(text)
    return {
        target: sources
        for first in sorted(alphabet)
        for target, sources in _build_character_index().get(first, {}).items()
        if alphabet.issuperset(target) and target in text
    }


@functools.cache
def _build_character_index() -> dict[str, dict[str, str]]:
    """Return every character that folding changes, by its result's first character and result."""
    index: dict[str, dict[str, str]] = defaultdict(lambda: defaultdict(str))
    for character in map(chr, range(CODE_POINT_LIMIT)):
        if (
            unicodedata.normalize("NFKD", character.casefold()) != character
            or character.isspace()
            or ord(character) in PUNCTUATION_MAP
        ):
            # The delimiters stop `fold_label` from trimming.
            target = unicodedata.normalize("NFD", fold_label(f"#{character}#")[1:-1])
            if target != character:
                index[target[0]][target] += character
    return index


def build_patterns(keys: Mapping[str, int]) -> dict[int, str]:
    """Return for each level index an RE2 pattern that fully matches the inputs that fold to it."""
    character_map = get_character_map(keys)
    alternatives = defaultdict(list)
    for key, code in keys.items():
        if keys.get(key + ".") != code:  # otherwise that key's pattern covers this one
            is_period_optional = key.endswith(".") and keys.get(key[:-1]) == code
            alternatives[code].append(_build_pattern(key, is_period_optional, character_map))
    return {code: "|".join(patterns) for code, patterns in alternatives.items()}


def _build_pattern(key: str, is_period_optional: bool, character_map: Mapping[str, str]) -> str:
    text = " " + key
    space = _build_class(" " + character_map[" "])
    atoms = [
        space + "+"
        if character == " "
        else _build_class(character + character_map.get(character, ""))
        for character in text
    ]
    atoms[0] = space + "*"
    atoms[-1] += "?" * is_period_optional
    # The spans of `text` that one character can stand for, as "ß" does for "ss".
    longest = max(map(len, character_map))
    spans = [
        (start, stop)
        for start in range(len(text))
        for stop in range(start + 2, min(start + longest, len(text)) + 1)
        if text[start:stop] in character_map
    ]

    def build_range(low: int, high: int) -> str:
        """Split the range where the fewest spans cross, which keeps the pattern small."""
        inner = [(start, stop) for start, stop in spans if low <= start and stop <= high]
        if not inner:
            return "".join(atoms[low:high])

        def find_crossing(index: int) -> list[tuple[int, int]]:
            return [(start, stop) for start, stop in inner if start < index < stop]

        middle = min(
            range(low + 1, high), key=lambda i: (len(find_crossing(i)), abs(2 * i - low - high))
        )
        options = [build_range(low, middle) + build_range(middle, high)]
        for start, stop in find_crossing(middle):
            padding = space + "*" if text[start] == " " else ""
            atom = padding + _build_class(character_map[text[start:stop]])
            options.append(build_range(low, start) + atom + build_range(stop, high))
        return f"(?:{'|'.join(options)})"

    return build_range(0, len(text)) + space + "*"


@functools.lru_cache(4096)
def _build_class(characters: str) -> str:
    escaped = (f"\\x{ord(c):02x}" if c.isascii() and not c.isalnum() else c for c in characters)
    return f"[{''.join(escaped)}]"
