"""Formats splits, conditions and feature values in plain language, for every view of a model."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from askwood.data.schema import Feature, Kind, Schema
from askwood.model.calendar_wording import (
    PART_VALUES,
    format_calendar_value,
    format_calendar_values,
)
from askwood.model.model import Model
from askwood.model.trees import CATEGORICAL_SPLIT, THRESHOLD_SPLIT, Trees

MAX_LISTED = 6
MAX_EXACT_INTEGER = 2.0**53  # above this, float64 cannot represent consecutive integers
ALL_BUT = "anything but "
RATING_RANGES = (
    (0, 1),
    (1, 5),
    (1, 7),
    (0, 10),
    (1, 10),
)  # (minimum, maximum) of common rating scales
EPOCH = datetime(1970, 1, 1)
QUESTION_MARKS = ("?", "？", "؟")
TERMINAL_PUNCTUATION = (".", ":", "!", "。", "：", "！", "…")
# How survey tools name one row of a grid: "How do you like these? [Tea]" or "... these? - Tea".
GRID_ROW = re.compile(r"(.+?[?.:？。؟]) +(?:\[ *([^\[\]]+?) *\]|- +(.+))")


@dataclass(frozen=True)
class Condition:
    """A predicate on one feature.

    A present value satisfies it if `above < x <= up_to` and its code is in `levels`. A missing
    value satisfies it if `includes_missing` is true.
    """

    above: float = -math.inf
    up_to: float = math.inf
    levels: frozenset[int] | None = None  # None allows every category; empty allows no value
    includes_missing: bool = True

    def __and__(self, other: Condition) -> Condition:
        category_sets = [levels for levels in (self.levels, other.levels) if levels is not None]
        return Condition(
            max(self.above, other.above),
            min(self.up_to, other.up_to),
            frozenset.intersection(*category_sets) if category_sets else None,
            self.includes_missing and other.includes_missing,
        )


@dataclass(frozen=True)
class SplitText:
    """A split as text: the feature's title and the labels of the two branches."""

    subject: str
    left: str
    right: str


def get_branch_conditions(schema: Schema, trees: Trees, node: int) -> tuple[Condition, Condition]:
    """Return the conditions of the left and right branches of a split node."""
    missing_go_left = bool(trees.missing_go_left[node])
    if trees.split_type[node] == THRESHOLD_SPLIT:
        threshold = float(trees.threshold[node])
        left, right = Condition(up_to=threshold), Condition(above=threshold)
    elif trees.split_type[node] == CATEGORICAL_SPLIT:
        members = frozenset(trees.get_set_members(node).tolist())
        all_codes = frozenset(range(len(schema.features[trees.feature[node]].levels)))
        left, right = Condition(levels=members), Condition(levels=all_codes - members)
    else:
        left, right = Condition(levels=frozenset()), Condition()
    return (
        replace(left, includes_missing=missing_go_left),
        replace(right, includes_missing=not missing_go_left),
    )


def get_display_schema(model: Model) -> Schema:
    """Return the schema for labelling branches. A game's 0/1 features read "no" and "yes"."""
    if not model.has_label_leaves:
        return model.schema
    columns = tuple(
        replace(column, kind=Kind.BINARY, levels=("no", "yes"))
        if is_yes_no(Feature(column, index))
        else column
        for index, column in enumerate(model.schema.columns)
    )
    return replace(model.schema, columns=columns)


def is_yes_no(feature: Feature) -> bool:
    """Return whether the feature is binary, or an integer column of 0 and 1."""
    bounds = {feature.column.low, feature.column.high}
    return feature.kind is Kind.BINARY or (feature.kind is Kind.INTEGER and bounds <= {0, 1})


def describe_split(schema: Schema, trees: Trees, node: int) -> SplitText:
    """Format the feature title and the branch labels of a split node."""
    feature = schema.features[trees.feature[node]]
    left, right = get_branch_conditions(schema, trees, node)
    return SplitText(
        _format_title(feature), format_answers(feature, left), format_answers(feature, right)
    )


def format_prompt(feature: Feature, claim: str | None = None) -> str:
    """Format a feature as a question: "age?", or with a `claim`, "legs: 2 or less?"."""
    title = _format_title(feature).rstrip()
    if claim is not None:
        return f"{format_titled_text(title, claim)}?"
    return title if _ends_with_punctuation(title) or is_question(title) else f"{title}?"


def split_title(feature: Feature) -> tuple[str, str]:
    """Return the stem that a grid's features share, or "", and this feature's own title."""
    if feature.option is not None:
        return feature.column.title, format_mention(feature.word) if feature.word else str(
            feature.option
        )
    match = GRID_ROW.fullmatch(feature.title)
    return (match[1], match[2] or match[3]) if match else ("", feature.title)


def format_mention(word: str, is_mentioned: bool = True) -> str:
    return f"mentions “{word}”" if is_mentioned else f"does not mention “{word}”"


def is_question(text: str) -> bool:
    """Return whether `text` has a question mark anywhere: "Which films? (Tick all)"."""
    return any(mark in text for mark in QUESTION_MARKS)


def _format_title(feature: Feature) -> str:
    if feature.calendar_part:  # its conditions name the part: "on a Saturday"
        return feature.title.removesuffix(f" ({feature.calendar_part})")
    if feature.word:
        return feature.title
    return feature.title if feature.option is None else format_titled_text(*split_title(feature))


def format_titled_text(title: str, text: str) -> str:
    """Join a title and text: "plan: Basic", but "Which plan? Basic"."""
    return f"{title}{' ' if _ends_with_punctuation(title) else ': '}{text}"


def _ends_with_punctuation(title: str) -> bool:
    return title.endswith(QUESTION_MARKS + TERMINAL_PUNCTUATION)


def format_condition(feature: Feature, condition: Condition) -> str:
    """Format a condition with its feature: "age is 30 to 45" or "Do you smoke? yes"."""
    answers = format_answers(feature, condition)
    if feature.word and answers in feature.levels:
        return f"{feature.column.title} {format_mention(feature.word, answers == 'yes')}"
    return format_clause(_format_title(feature), answers)


def format_clause(title: str, answers: str) -> str:
    """Join `title` and `answers`, with "is" only after a title of at most three words."""
    if _ends_with_punctuation(title):
        return f"{title} {answers}"
    return f"{title}: {answers}" if title.count(" ") >= 3 else f"{title} is {answers}"


def format_answers(feature: Feature, condition: Condition) -> str:
    """Format a condition's values: "7 or more". Adds "or blank" if training had any."""
    if (text := _format_values(feature, condition)) is None:
        return "blank" if condition.includes_missing else "impossible"
    if not text:
        return "anything" if condition.includes_missing else "not blank"
    if feature.word or not (condition.includes_missing and feature.column.missing_count):
        return text
    return f"blank, or {text}" if text.startswith(ALL_BUT) else f"{text}, or blank"


def is_satisfiable(feature: Feature, condition: Condition) -> bool:
    """Return whether any value of `feature`, including a missing one, satisfies `condition`."""
    return condition.includes_missing or _format_values(feature, condition) is not None


def format_value(feature: Feature, x: float) -> str:
    """Decode and format the encoded value `x`."""
    if math.isnan(x):
        return "blank"
    if feature.calendar_part:
        return format_calendar_value(feature.calendar_part, int(x))
    if feature.levels:
        level = feature.levels[int(x)]
        return ("yes" if level else "no") if isinstance(level, bool) else str(level)
    if feature.kind is Kind.DATE and abs(x) < 700_000:
        timestamp = EPOCH + timedelta(seconds=round(x * 86_400))
        return timestamp.isoformat(" ").removesuffix(" 00:00:00")
    return _format_shortest(x, feature.column.resolution / 2e6)


def _format_values(feature: Feature, condition: Condition) -> str | None:
    """Format the present values that satisfy `condition`: None for none, and "" for all."""
    if part := feature.calendar_part:
        allowed = PART_VALUES[part] if condition.levels is None else sorted(condition.levels)
        values = [value for value in allowed if condition.above < value <= condition.up_to]
        if not values or len(values) == len(PART_VALUES[part]):
            return "" if values else None
        return format_calendar_values(part, values)
    return (
        _format_categories(feature, condition)
        if feature.levels
        else _format_range(feature, condition)
    )


def _format_categories(feature: Feature, condition: Condition) -> str | None:
    category_count = len(feature.levels)
    allowed = range(category_count) if condition.levels is None else sorted(condition.levels)
    codes = [code for code in allowed if condition.above < code <= condition.up_to]
    if not codes or len(codes) == category_count:
        return "" if codes else None
    if feature.kind is Kind.ORDINAL:
        step_count = category_count - feature.column.off_scale_count
        steps = [code for code in codes if code < step_count]
        if interval := _format_scale_interval(feature, steps, step_count):
            off_scale = codes[len(steps) :]
            return f"{interval}, or {_format_codes(feature, off_scale)}" if off_scale else interval
    if len(codes) > 3 and category_count - len(codes) < len(codes):
        return ALL_BUT + _format_codes(feature, sorted(set(range(category_count)) - set(codes)))
    return _format_codes(feature, codes)


def _format_scale_interval(feature: Feature, steps: list[int], step_count: int) -> str | None:
    """Format consecutive ordinal `steps` as an interval, or return None if a list is clearer."""
    if len(steps) < 2 or steps[-1] - steps[0] >= len(steps):
        return None
    low, high = format_value(feature, steps[0]), format_value(feature, steps[-1])
    is_numeric = all(re.search(r"\d", str(level)) for level in feature.levels[:step_count])
    if is_numeric and (steps[0] == 0) != (steps[-1] == step_count - 1):  # not "30-44 to > 60"
        return f"{low} or more" if steps[0] else f"{high} or less"
    return " to ".join(_quote_if_ambiguous([low, high])) if len(steps) > 2 else None


def _format_codes(feature: Feature, codes: Sequence[int]) -> str:
    if len(codes) > MAX_LISTED and feature.column.counts:
        codes = sorted(codes, key=lambda code: -feature.column.counts[code])
    names = _quote_if_ambiguous([format_value(feature, code) for code in codes[:MAX_LISTED]])
    return format_choices(names, len(codes))


def format_choices(names: list[str], total: int) -> str:
    """Join `names` as "ash, elm or oak". If `total` is larger, the last becomes "4 others"."""
    last = names[-1] if total == len(names) else f"{total - len(names) + 1:,} others"
    return " or ".join(filter(None, (", ".join(names[:-1]), last)))


def _quote_if_ambiguous(names: list[str]) -> list[str]:
    """Quote all `names` if any contains a separator."""
    is_ambiguous = len(names) > 1 and any(re.search(", | or | to ", name) for name in names)
    return [f"“{name}”" for name in names] if is_ambiguous else names


def _format_range(feature: Feature, condition: Condition) -> str | None:
    above, up_to = condition.above, condition.up_to
    column = feature.column
    if condition.levels is not None or above >= up_to:
        return None
    has_low, has_high = above > -math.inf, up_to < math.inf
    if not (has_low or has_high):
        return ""
    if feature.kind is Kind.NUMBER or any(
        MAX_EXACT_INTEGER <= abs(x) < math.inf for x in (above, up_to)
    ):
        low, high = (_format_shortest(x, column.resolution / 2) for x in (above, up_to))
        if has_low:
            return f"over {low}, up to {high}" if has_high else f"over {low}"
        return f"{high} or less"
    # Integers and dates are discrete, so both bounds can be formatted as inclusive.
    has_time = feature.kind is Kind.DATE and any(day % 1 for day in column.representative_values)
    steps_per_unit = 86_400 if has_time else 1
    low = format_value(feature, (_floor_finite(above * steps_per_unit) + 1) / steps_per_unit)
    high = format_value(feature, _floor_finite(up_to * steps_per_unit) / steps_per_unit)
    less, more = ("earlier", "later") if feature.kind is Kind.DATE else ("less", "more")
    if has_low and has_high:
        return low if low == high else f"{low} to {high}"
    if (column.low, column.high) in RATING_RANGES and (
        _floor_finite(above) + 1 == column.high or _floor_finite(up_to) == column.low
    ):
        return low if has_low else high
    return f"{low} or {more}" if has_low else f"{high} or {less}"


def _floor_finite(x: float) -> float:
    return float(math.floor(x)) if math.isfinite(x) else x


def _format_shortest(x: float, tolerance: float) -> str:
    """Format `x` with the fewest digits within `tolerance`, so it splits the data alike."""
    if x.is_integer() and abs(x) < 1e16:
        return str(int(x))
    if 0 < x < tolerance * 1e-9:  # other libraries' threshold for a split at zero
        return "0"
    for digits in range(4, 17):
        rounded = float(f"{x:.{digits}g}")
        if abs(rounded - x) <= max(tolerance * 0.99, 0 if tolerance else 4 * math.ulp(x)):
            return repr(rounded).removesuffix(".0")
    return repr(x)
