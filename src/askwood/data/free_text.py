"""Recognising free text, and encoding which words each text mentions."""

import heapq
import zlib

import numpy as np

from askwood.data.schema import Column
from askwood.data.tokenization import STANDALONE, is_in_ranges, split_words
from askwood.data.values import CodedValues, Values, as_coded_values
from askwood.data.vocabulary import get_word_set, tokenize_name

MIN_UNIQUE_TEXTS = 20  # that occur once, unless `MIN_DISTINCT_TEXTS` differ
MIN_DISTINCT_TEXTS = 100
MIN_DISTINCT_FRACTION = 0.2  # of the rows with a text
MIN_MEAN_WORDS = 2.5
MAX_NAME_WORDS = 8  # a longer text is not a name or an address
MAX_NAME_FRACTION = 0.7  # of the tokens, that are capitalised or contain a digit or @
STANDALONE_PER_WORD = 3  # in text without spaces
SAMPLE_SIZE = 500


def is_free_text(name: str, values: Values) -> bool:
    """Whether a column is prose in which few values repeat, and not names or addresses."""
    if not isinstance(values, CodedValues) or values.ordered or values.categorical:
        return False
    if len(values.labels) < MIN_UNIQUE_TEXTS or set(map(type, values.labels)) != {str}:
        return False
    counts = np.array(values.counts())
    codes = np.flatnonzero(counts)
    if len(codes) < MIN_DISTINCT_TEXTS and np.sum(counts == 1) < max(
        MIN_UNIQUE_TEXTS, len(codes) / 2
    ):
        return False
    if len(codes) < MIN_DISTINCT_FRACTION * counts.sum():
        return False
    sample = heapq.nsmallest(SAMPLE_SIZE, (values.labels[code] for code in codes), key=_hash_text)
    texts = [text[:200] for text in sample]
    joined = " ".join(texts)
    tokens = joined.split()
    standalone_count = sum(is_in_ranges(ord(c), STANDALONE) for c in joined if not c.isascii())
    mean_word_count = (len(tokens) + standalone_count / STANDALONE_PER_WORD) / len(texts)
    if mean_word_count >= MAX_NAME_WORDS:
        return True
    header_words = get_word_set("personal") | get_word_set("naming") | get_word_set("identifier")
    if mean_word_count < MIN_MEAN_WORDS or not header_words.isdisjoint(tokenize_name(name)[-2:]):
        return False
    return sum(map(_is_name_token, tokens)) <= MAX_NAME_FRACTION * len(tokens)


def _hash_text(text: str) -> int:
    """Return a key for a sample that does not depend on the order of the labels."""
    return zlib.crc32(text[:200].encode(errors="replace"))


def _is_name_token(token: str) -> bool:
    letters = token.lstrip("\"'([")
    return letters[:1].isupper() or "@" in token or not any(map(str.isalpha, token))


def encode_words(values: Values, column: Column) -> np.ndarray:
    """Return whether each row mentions each word of `column`, with shape (word_count, row_count).

    A missing text mentions no word.
    """
    values = as_coded_values(values)
    codes, inverse = np.unique(values.codes, return_inverse=True)
    is_mentioned = np.zeros((len(codes), len(column.levels)), bool)
    for row, code in zip(is_mentioned, codes.tolist(), strict=True):
        if code >= 0:
            row[find_word_codes(values.labels[code], column)] = True
    return is_mentioned[inverse].T


def find_word_codes(text: object, column: Column) -> list[int]:
    """Return the indices in `column.levels` of the words that `text` mentions."""
    codes = column.codes
    return [codes[word] for word in codes.keys() & split_words(str(text))]
