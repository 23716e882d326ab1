"""The word rule of `data/tokenization.py`, compiled to SQL and to RE2 patterns."""

from collections.abc import Sequence

from askwood.data.tokenization import (
    IGNORED,
    SEPARATORS,
    STANDALONE,
    Ranges,
    get_spellings,
    is_in_ranges,
)
from askwood.interop.exporters.sql_dialects import Dialect

SURROGATES = (0xD800, 0xDFFF)  # which UTF-8 cannot encode


def format_word_list(dialect: Dialect, name: str, words: Sequence[str]) -> str:
    """Return SQL for the folded text of the column `name`, with a space on each side of a word.

    A character that none of `words` has becomes a question mark.
    """
    spellings = get_spellings(words)
    standalone = "".join(c for c in spellings if is_in_ranges(ord(c), STANDALONE))
    letters = {target: sources for target, sources in spellings.items() if target not in standalone}

    def test_membership(characters: str) -> str:
        return dialect.contains_character.format(dialect.format_literal(characters))

    def test_ranges(ranges: Ranges) -> str:
        return " OR ".join(f"{dialect.code_point} BETWEEN {low} AND {high}" for low, high in ranges)

    branches = [(test_membership("".join(letters)), "askwood_character")] if letters else []
    branches += [(test_ranges(SEPARATORS), "' '"), (test_ranges(IGNORED), "''")]
    branches += [
        (test_membership(sources[1:]), dialect.format_literal(target))
        for target, sources in letters.items()
        if sources[1:]
    ]
    if standalone:
        branches.append((test_membership(standalone), dialect.padded.format("askwood_character")))
    branches.append((test_ranges(STANDALONE), "' '"))
    cases = " ".join(f"WHEN {condition} THEN {result}" for condition, result in branches)
    text = dialect.text_cast.format(f"t.{dialect.quote_name(name)}")
    mapped = dialect.map_characters.format(text=text, expression=f"CASE {cases} ELSE '?' END")
    return dialect.padded.format(f"COALESCE({mapped}, '')")


def format_word_test(dialect: Dialect, word_list: str, word: str) -> str:
    """Return SQL that is 1 if the result of `format_word_list` has `word`, and otherwise 0."""
    condition = dialect.contains_text.format(word_list, dialect.format_literal(f" {word} "))
    return f"CASE WHEN {condition} THEN 1 ELSE 0 END"


def build_word_pattern(word: str) -> str:
    """Return an RE2 pattern that fully matches the texts that mention `word`."""
    if is_in_ranges(ord(word[0]), STANDALONE):
        return f"(?s).*{word}.*"
    spellings = get_spellings([word])
    boundary = _build_range_class(SEPARATORS + STANDALONE)
    ignored = _build_range_class(IGNORED) + "*"
    letters = "".join(f"[{spellings[character]}]{ignored}" for character in word)
    return f"(?s)(?:.*{boundary})?{ignored}{letters}(?:{boundary}.*)?"


def _build_range_class(ranges: Ranges) -> str:
    spans = (f"\\x{{{low:x}}}-\\x{{{high:x}}}" for low, high in ranges if (low, high) != SURROGATES)
    return f"[{''.join(spans)}]"
