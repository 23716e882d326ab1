"""Detecting ordinal scales, and sorting their labels."""

import functools
import itertools
import math
import re
from collections.abc import Sequence

from askwood.data.vocabulary import fold_label, get_word_set, is_non_response, load_vocabulary

MAX_STEPS = 40
MAX_STEPS_BESIDE_CUSTOM = 11

_NUMBERED = re.compile(
    r"\(?([-+]?\d+)(?:\)?$|\s*[-–—=:.)(]\s*[^\d\s$€£])|.*\D[(\[]([-+]?\d+)[)\]]$"
)
_AMOUNT = re.compile(
    r"((?:(?<![\w%])(?<![\w%] )-)?\d+(?:\.\d+)?)(k\b|m\b)?(?:\+? ?(?:or \w+ )?([a-z]+))?"
)
_THOUSANDS = re.compile(r"(?<=\d)[,.' ](?=\d{3}(?!\d))|[$€£¥]")
_BELOW = re.compile(r"<|≤|\b(?:less|fewer|under|below|younger|up to|at most|before|earlier)\b")
_ABOVE = re.compile(
    r">|≥|\+|\b(?:more|over|above|older|up|plus|greater|higher|least|after|later)\b"
)
_BETWEEN = re.compile(r"[-–—~〜<,]|\.\.|\b(?:to|and|through|bis)\b|\sà\s")
# A phrase, a negation or a code. Any other single word is more likely an unlisted step.
_NON_RESPONSE = re.compile(r"\D+[ _/]\D+|(?:un|ir|ina|no|other|skip|sonst|autre|otr)\D*|-\d+")
_ROMAN = ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x")
_INDEXED = re.compile(
    rf"(?P<word>[^\W\d]+)(?: ?(?P<digits>\d+)| (?P<roman>{'|'.join(_ROMAN)}))"
    r"|(?P<ordinal>\d+)(?:st|nd|rd|th) (?P<noun>\w+)"
)
_CONNECTIVE = re.compile(r"\b(?:to|and|or|than|at|between|from|through|but|old|x)\b|[^a-z]")


def infer_label_order(labels: Sequence[str]) -> tuple[str, ...] | None:
    """Return the labels in ascending order without non-answers, or None if unordered."""
    return _find_order(frozenset(labels)) if 2 <= len(labels) <= MAX_STEPS else None


@functools.lru_cache(maxsize=1024)  # a survey repeats its scales, and tuning repeats its table
def _find_order(labels: frozenset[str]) -> tuple[str, ...] | None:
    steps = [label for label in labels if not is_non_response(label)]
    if len(steps) < (2 if len(steps) == len(labels) else 3):
        return None
    if order := _sort_steps(steps):
        return order
    if not 3 < len(steps) <= MAX_STEPS_BESIDE_CUSTOM + 1:
        return None
    # One label may be the survey's own non-answer, such as "I don't use it".
    candidates = [step for step in steps if _NON_RESPONSE.fullmatch(fold_label(step))]
    orders = [_sort_steps([step for step in steps if step != other]) for other in candidates]
    orders = list(filter(None, orders))
    return orders[0] if len(orders) == 1 else None


def _sort_steps(steps: list[str]) -> tuple[str, ...] | None:
    folded = [fold_label(step.replace("_", " ")).rstrip(".!") for step in steps]
    for rank_steps in (
        _rank_by_number,
        _rank_by_known_scale,
        _rank_by_degree,
        _rank_by_index,
        _rank_by_interval,
    ):
        ranks = rank_steps(folded)
        if ranks is not None and len(set(ranks)) == len(steps):
            return tuple(step for _, step in sorted(zip(ranks, steps, strict=True)))
    return None


def _rank_by_index(steps: list[str]) -> list[float] | None:
    """Rank labels such as "Year 2", "Stage II" or "2nd year"."""
    matches = [match for step in steps if (match := _INDEXED.fullmatch(step))]
    nouns = {match["word"] or match["noun"] for match in matches}
    if len(matches) < len(steps) or len(nouns) > 1:
        return None
    if not (nouns <= get_word_set("sequential") or all(match["ordinal"] for match in matches)):
        return None
    return [
        int(match["digits"] or match["ordinal"] or _ROMAN.index(match["roman"]) + 1)
        for match in matches
    ]


def _rank_by_number(steps: list[str]) -> list[float] | None:
    """Rank labels such as "1 - Not at all", "2" and "3 - Very much"."""
    matches = [match for step in steps if (match := _NUMBERED.match(step))]
    if len(matches) < len(steps) or all(step.lstrip("+-").isdigit() for step in steps):
        return None
    return [int(match[1] or match[2]) for match in matches]


@functools.cache
def _get_known_scales() -> list[dict[str, int]]:
    return [
        {word: rank for rank, step in enumerate(scale) for word in step.split("|")}
        for scale in load_vocabulary()["scales"]
    ]


def _rank_by_known_scale(steps: list[str]) -> list[float] | None:
    for scale in _get_known_scales():
        if all(step in scale for step in steps):
            return [scale[step] for step in steps]
    return None


def _rank_by_degree(steps: list[str]) -> list[float] | None:
    """Rank labels that apply words of degree to one stem, or to a pair of opposites."""
    parts = [_split_degree_and_stem(step) for step in steps]
    stems = sorted({stem for _, stem in parts if stem}, key=len)
    if len(stems) == 2:
        if stems[1] in (prefix + stems[0] for prefix in ("un", "dis", "in", "im")):
            negative = stems[1]
        elif pairs := [pair for pair in load_vocabulary()["opposites"] if set(pair) == set(stems)]:
            negative = pairs[0][0]
        else:
            return None
        return [-degree if stem == negative else degree for degree, stem in parts]
    if len(stems) != 1 or len(steps) < 3:
        return None
    return [degree for degree, _ in parts]


@functools.lru_cache(maxsize=1024)
def _split_degree_and_stem(step: str) -> tuple[float, str]:
    step = re.sub(r"^(?:yes|no), |^i ", "", step)
    if step in get_word_set("neutral") or step.startswith("neither "):
        return 0, ""
    degrees = load_vocabulary()["degrees"]
    for word in sorted(degrees, key=len, reverse=True):
        if step == word or step.startswith(f"{word} "):
            return degrees[word], step[len(word) + 1 :]
        if step.startswith("not ") and step.endswith(" at all"):
            return degrees["not at all"], step[4:-7]
        if step.endswith(f" {word}"):
            return degrees[word], step[: -len(word) - 1]
    return degrees[""], step


def _rank_by_interval(steps: list[str]) -> list[float] | None:
    """Rank disjoint intervals of one quantity, such as "Under 18", "18-29" and "30+"."""
    intervals = []
    subjects = set()
    for step in steps:
        if step in ("none", "never"):
            intervals.append((-math.inf, -math.inf))
        elif interval := _parse_interval(step):
            intervals.append(interval)
            rest = _CONNECTIVE.sub(" ", _ABOVE.sub("", _BELOW.sub("", step))).split()
            subjects |= (
                {word.removesuffix("s") for word in rest} - {"k", "m"} - get_word_set("units")
            )
        else:
            return None
    ordered = sorted(intervals)
    if all(low == high for low, high in intervals) or len(subjects) > 3:
        return None
    if any(before[1] > after[0] for before, after in itertools.pairwise(ordered)):
        return None
    return [ordered.index(interval) for interval in intervals]


def _parse_interval(step: str) -> tuple[float, float] | None:
    step = _THOUSANDS.sub("", step)
    matches = list(_AMOUNT.finditer(step))
    if not 1 <= len(matches) <= 2 or re.search(r"[a-z]\d", step):
        return None
    units = [
        load_vocabulary()["units"].get((match[3] or "").removesuffix("s")) for match in matches
    ]
    multipliers = [{"k": 1e3, "m": 1e6}.get(match[2], 1) for match in matches]
    amounts = [
        float(match[1]) * multiplier * (unit or units[-1] or 1)
        for match, multiplier, unit in zip(matches, multipliers, units, strict=True)
    ]
    if len(matches) == 1:
        if _BELOW.search(step):
            return -math.inf, amounts[0]
        return amounts[0], math.inf if _ABOVE.search(step) else amounts[0]
    if multipliers[0] == 1 and amounts[0] * multipliers[1] < amounts[1]:  # "25-50k"
        amounts[0] *= multipliers[1]
    connective = _BETWEEN.search(step, matches[0].end(1), matches[1].start(1))
    return (amounts[0], amounts[1]) if connective and amounts[0] < amounts[1] else None
