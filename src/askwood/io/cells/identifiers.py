"""Identifier detection: columns that identify a row instead of describing it.

In a file sorted or collected by outcome they leak the target, and they do not generalise.
"""

import re

import numpy as np
import polars as pl

from askwood.data.parsing.scales import infer_label_order
from askwood.data.vocabulary import get_word_set, tokenize_name
from askwood.io.cells.series import drop_nulls

UNDECIDED = "possibly an identifier: long integers of one width, spread evenly over a narrow range"
MIN_LOG_LIKELIHOOD_RATIO = 4  # uniform codes exceed it with a probability below 2%
MIN_ROW_COUNT = 10  # to classify a column from its values alone
_EMAIL_OR_PHONE = re.compile(r"[^@\s]+@[^@\s]+\.[^@\s]+|\+?(?:[ ().-]{0,2}[0-9]){9,15}")


def find_exclusion_reason(values: pl.Series) -> str | None:
    """Return the reason to exclude a parsed column, or None."""
    tokens = tokenize_name(values.name)
    values = drop_nulls(values)
    if tokens in (["index", "level"], ["null", "dask", "index"]):
        return "the index of a saved frame"
    if len(values) < 3:
        return None
    if values.dtype in (pl.Date, pl.Datetime):
        return "a submission time" if _is_submission_time(values, tokens) else None
    if values.dtype in (pl.String, pl.Categorical):
        if _has_contact_details(values):
            return "an identifier"
        if _is_person_header(tokens) and values[:2000].n_unique() >= MIN_ROW_COUNT:
            return "an identifier"  # however often a name recurs
        has_identifier_header = _is_identifier_header(tokens) or bool(
            set(tokens[-2:]) & get_word_set("personal")
        )
        has_evidence = has_identifier_header or len(values) >= MIN_ROW_COUNT
        return (
            "an identifier"
            if has_evidence and _is_mostly_unique(values, 0.8 if has_identifier_header else 0.95)
            else None
        )
    if values.dtype.is_numeric():
        return _classify_numeric_identifier(values, tokens)
    return None


def _has_contact_details(values: pl.Series) -> bool:
    """Whether the text is email addresses or phone numbers, however often each recurs."""
    distinct = set(values.head(2000).to_list())
    if len(distinct) < MIN_ROW_COUNT:
        return False
    match_count = sum(bool(_EMAIL_OR_PHONE.fullmatch(text.strip())) for text in distinct)
    # An interval such as 10000-19999 also matches the phone pattern.
    return match_count > 0.8 * len(distinct) and not infer_label_order(list(distinct))


def _has_fixed_width_codes(numbers: np.ndarray, tokens: list[str]) -> bool:
    """Whether integers look like phone or account numbers: long, of one width, and not round."""
    distinct = np.unique(numbers[:2000]).astype(np.float64)
    if len(distinct) < MIN_ROW_COUNT or not 0 <= distinct[0] <= distinct[-1] < np.inf:
        return False
    widths = np.floor(np.log10(np.maximum(distinct, 1))).astype(np.int64) + 1
    width = np.bincount(widths).argmax()
    # A name such as "revenue" calls for stronger evidence. Other codes may have lost leading zeros.
    min_width, min_fraction = (
        (8, 0.75) if get_word_set("measured").isdisjoint(tokens) else (9, 0.97)
    )
    if width < min_width or np.mean(widths == width) < min_fraction:
        return False
    if np.mean(distinct % 10 == 0) > 0.5 or _follows_benford_law(distinct):
        return False
    leading = distinct / 10.0 ** (width - 1)
    if (
        not (get_word_set("epoch") | get_word_set("dated")).isdisjoint(tokens)
        and leading.max() < 2.2
    ):
        return False
    month_and_day = np.floor(leading * 1e7) % 10_000  # as in 20240131 and 202401311200
    return not (leading.min() >= 1.9 and leading.max() < 2.1 and month_and_day.max() <= 1231)


def _follows_benford_law(distinct: np.ndarray) -> bool:
    """Whether sorted values are log-uniform, as Benford's law implies, rather than uniform."""
    minimum, maximum = distinct[0], distinct[-1]
    if not 0 < 3 * minimum <= maximum:
        return False
    leading_digits = distinct // 10 ** np.floor(np.log10(distinct))
    if leading_digits.min() > 1 or len(np.unique(leading_digits)) < 4:
        return False  # phone numbers have few leading digits
    density_ratios = (maximum - minimum) / (distinct * np.log(maximum / minimum))
    return bool(np.log(density_ratios).sum() > MIN_LOG_LIKELIHOOD_RATIO)


def _classify_fixed_width_codes(numbers: np.ndarray, tokens: list[str]) -> str | None:
    """Return the exclusion reason of code-like integers, unless name and values suggest amounts."""
    code_words = get_word_set("identifier") | get_word_set("numbering") | get_word_set("telephone")
    if get_word_set("large_quantities").isdisjoint(tokens) or tokens[-1] in code_words:
        return "an identifier"
    value_range = float(numbers.max()) - float(numbers.min())
    is_wide = value_range >= numbers.min()
    is_peaked = numbers.std() < 0.25 * value_range  # a uniform distribution has 0.29
    return None if is_wide or is_peaked else UNDECIDED


def _is_mostly_unique(values: pl.Series, min_fraction: float) -> bool:
    head = values[:2000]  # early exit for a long column with many duplicates
    if head.n_unique() < 0.7 * min_fraction * len(head):
        return False
    unique_count = (values.hash() if len(values) > len(head) else values).n_unique()
    return unique_count >= min_fraction * len(values)


def _is_person_header(tokens: list[str]) -> bool:
    """Whether a header is like "First name" or "What is your email?", but not "Team name"."""
    name_words = get_word_set("naming")
    return not name_words.isdisjoint(tokens) and set(tokens) <= name_words | get_word_set("person")


def _is_identifier_header(tokens: list[str]) -> bool:
    """Whether a header is like "customer id" or "case no", but not "flight number"."""
    if not tokens or len(tokens) > 4:
        return False
    entities = get_word_set("identified")
    is_compound = any(tokens[-1] == f"{entity}id" for entity in entities)
    if is_compound or {tokens[0], tokens[-1]} & get_word_set("identifier"):
        return True
    return set(tokens) <= entities | get_word_set("numbering") and tokens != ["number"]


def _is_submission_time(values: pl.Series, tokens: list[str]) -> bool:
    if set(tokens) & get_word_set("submission"):
        return True
    if values.dtype == pl.Date or not _is_mostly_unique(values, 0.9):
        return False
    is_monotonic = values.is_sorted() or values.is_sorted(descending=True)
    return bool(set(tokens) & {"start", "end"}) or (is_monotonic and len(values) >= MIN_ROW_COUNT)


def _classify_numeric_identifier(values: pl.Series, tokens: list[str]) -> str | None:
    numbers = values.to_numpy()
    minimum, maximum = float(numbers.min()), float(numbers.max())
    row_count = len(numbers)
    if set(tokens) & get_word_set("submission") and minimum > 1e9:  # seconds since 1970
        return "a submission time"
    if not values.dtype.is_integer() and not (values == values.cast(pl.Float64).floor()).all():
        return None
    is_consecutive = maximum - minimum == row_count - 1 and _is_mostly_unique(values, 1)
    if _is_identifier_header(tokens) and (is_consecutive or _is_mostly_unique(values, 0.8)):
        return "a row number" if is_consecutive and minimum in (0, 1) else "an identifier"
    if maximum >= 1e7 and _has_fixed_width_codes(numbers, tokens):
        return _classify_fixed_width_codes(numbers, tokens)
    if (
        row_count < MIN_ROW_COUNT
        or set(tokens) & get_word_set("measured")
        or 1500 <= minimum <= maximum <= 2200
    ):
        return None
    is_monotonic = values.is_sorted() or values.is_sorted(descending=True)
    if is_consecutive and (row_count >= 30 or (is_monotonic and minimum in (0, 1))):
        return "a row number"
    is_date = 1e7 < minimum <= maximum < 3e7  # such as 20240131
    is_serial_number = minimum >= 1e7 and maximum - minimum < 0.02 * minimum and not is_date
    return (
        "an identifier"
        if is_serial_number and is_monotonic and _is_mostly_unique(values, 1)
        else None
    )
