"""A model exported by askwood. It needs only Python's standard library.

A row is a dict with a value for each of COLUMNS: a number, a category, a boolean for yes/no, a date
or datetime, a text, or None for a missing value. A category unseen in training counts as missing.
"""

import functools
import json
import math
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime
from typing import Any

from askwood.data.formulas import evaluate_scalar
from askwood.data.tokenization import is_in_ranges
from askwood.data.vocabulary import fold_label

MODEL = json.loads('{"classes": [], "outputs": [], "features": [], "used": [], "sets": []}')
CLASSES = MODEL["classes"]  # empty if the model predicts a number
OUTPUTS = MODEL["outputs"]  # empty if the model has a single output
_INPUT_NAMES = {  # by feature index; all the words of a text read one column
    index: MODEL["features"][index]["column" if "word" in MODEL["features"][index] else "name"]
    for index in MODEL["used"]
}
COLUMNS = list(dict.fromkeys(_INPUT_NAMES.values()))

Row = Mapping[str, Any]
_CODES = [
    {level: code for code, level in enumerate(feature["levels"])} for feature in MODEL["features"]
]
_DERIVED = {  # by feature index: the expression, and for a cross the level index of each key
    index: (feature["expression"], None if feature["lookup"] is None else dict(feature["lookup"]))
    for index, feature in enumerate(MODEL["features"])
    if "expression" in feature
}
_OFFSETS = {  # sets that start together are prefixes of one ordering
    start: {MODEL["members"][offset]: offset for offset in range(start, stop)}
    for start, stop in dict(sorted(MODEL["sets"])).items()
}


def predict(row: Row) -> Any:
    """The label or the number, or a list with one for each of OUTPUTS."""
    raw = scores(row)
    return [_compute_prediction([score]) for score in raw] if OUTPUTS else _compute_prediction(raw)


def predict_proba(row: Row) -> list[Any]:
    """The probability of each of CLASSES, or a list of those for each of OUTPUTS."""
    if not CLASSES:
        raise ValueError("This model predicts a number, not classes. Use predict.")
    raw = scores(row)
    return [_compute_probabilities([x]) for x in raw] if OUTPUTS else _compute_probabilities(raw)


def _compute_prediction(raw: list[float]) -> Any:
    if not CLASSES:
        return math.exp(min(raw[0], 700)) if MODEL["link"] == "exp" else raw[0]
    if MODEL["link"] == "label":
        return CLASSES[int(raw[0])]
    return CLASSES[raw[0] > MODEL["raw_cutoff"] if len(CLASSES) == 2 else raw.index(max(raw))]


def _compute_probabilities(raw: list[float]) -> list[float]:
    if MODEL["link"] == "label" or len(CLASSES) == 1:
        return [float(k == raw[0] or len(CLASSES) == 1) for k in range(len(CLASSES))]
    if len(CLASSES) == 2:
        logistic = MODEL["link"] == "logistic"
        positive = 1 / (1 + math.exp(min(-raw[0], 700))) if logistic else min(raw[0], 1.0)
        return [1 - positive, positive]
    if MODEL["link"] == "softmax":
        max_score = max(raw)
        total = math.fsum(odds := [math.exp(score - max_score) for score in raw])
        return [value / total for value in odds]
    return [min(score, 1.0) for score in raw]


def scores(row: Row) -> list[float]:
    """The sums of the leaves and any offset, before the link."""
    encoded, sums = _encode_row(row), list(MODEL["base"])
    for tree in MODEL["trees"]:
        for leaf, weight in _traverse_tree(tree, encoded, MODEL["missing"] == "blend"):
            for k, value in enumerate(tree["value"][leaf], tree["output"]):
                sums[k] += weight * value
    if MODEL["offset"] is not None:
        offset = encoded[MODEL["offset"]]
        if offset is None or abs(offset) > MODEL["max_offset"]:
            raise ValueError(f"The offset {MODEL['offset_column']!r} must be finite, not {offset}.")
        sums[0] += offset
    return sums


def leaves(row: Row) -> list[int]:
    """The leaf that the row reaches in each tree."""
    encoded = _encode_row(row)
    return [leaf for tree in MODEL["trees"] for leaf, _ in _traverse_tree(tree, encoded, False)]


def _encode_row(row: Row) -> dict[int, Any]:
    for name in COLUMNS:
        if name not in row:
            raise KeyError(f"The model needs {name!r}. Give None if it is not known.")
    encoded: dict[int, Any] = {}
    words: dict[str, set[str]] = {}
    for index, name in _INPUT_NAMES.items():
        if word := MODEL["features"][index].get("word"):
            if name not in words:
                words[name] = _find_words(row[name])
            encoded[index] = int(word in words[name])
        else:
            encoded[index] = _encode_value(index, row[name])
    inputs = {index: math.nan if x is None else x for index, x in encoded.items()}
    for index, (expression, lookup) in _DERIVED.items():
        value = evaluate_scalar(expression, inputs)
        value = value if lookup is None else lookup.get(value, math.nan)
        encoded[index] = None if math.isnan(value) else value
    return encoded


def _is_missing(value: Any) -> bool:
    return value is None or str(value == value) != "True" or value == ""  # NaN and pandas' NA too


def _find_words(value: Any) -> set[str]:
    return set() if _is_missing(value) else set("".join(map(_map_character, str(value))).split(" "))


@functools.cache
def _map_character(character: str) -> str:
    rule, code = MODEL["word_rule"], ord(character)
    if is_in_ranges(code, rule["ignored"]):
        return ""
    if is_in_ranges(code, rule["separators"]):
        return " "
    if is_in_ranges(code, rule["standalone"]):
        return f" {character} "
    return rule["folded"].get(character, character)


def _encode_value(index: int, value: Any) -> float | None:
    feature = MODEL["features"][index]
    if _is_missing(value):
        return None
    if feature["levels"]:
        return (
            _CODES[index][value]
            if value in _CODES[index]
            else feature["folded"].get(fold_label(value))
        )
    if feature["kind"] != "date":
        try:
            number = float(value)
        except (TypeError, ValueError):  # fmt: skip
            raise TypeError(f"{feature['name']!r} must be a number, not {value!r}.") from None
        return None if number in feature["missing_codes"] else number
    if not isinstance(value, date):
        raise TypeError(f"{feature['name']!r} must be a date or a datetime, not {value!r}.")
    if not isinstance(value, datetime):
        return float((value - date(1970, 1, 1)).days)
    elapsed = value.replace(tzinfo=value.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
    return elapsed // datetime.resolution / 86_400e6


def _traverse_tree(
    tree: dict[str, Any], encoded: dict[int, Any], blend: bool
) -> Iterator[tuple[int, float]]:
    """Yield the leaves a row reaches, with their weights: several only if `blend`."""
    stack = [(0, 1.0)]
    while stack:
        node, weight = stack.pop()
        while tree["feature"][node] >= 0:
            x, left = encoded[tree["feature"][node]], tree["left"][node]
            if x is None and blend:
                total = tree["weight"][left] + tree["weight"][left + 1]
                fraction = tree["weight"][left] / total if total > 0 else 0.5
                stack.append((left + 1, weight * (1 - fraction)))
                node, weight = left, weight * fraction
            else:
                node = left + 1 - _goes_left(tree, node, x)
        yield node, weight


def _goes_left(tree: dict[str, Any], node: int, x: Any) -> bool:
    if x is None:
        return tree["blank_left"][node]
    if tree["ask"][node] == 1:
        start, stop = MODEL["sets"][int(tree["threshold"][node])]
        return _OFFSETS[start].get(x, stop) < stop
    return tree["ask"][node] == 0 and x <= tree["threshold"][node]
