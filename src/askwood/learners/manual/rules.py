"""Conversion between a `Rule` and the arguments of an edit, which use names and labels."""

import math
from collections.abc import Iterable
from datetime import date, datetime
from numbers import Real
from typing import Any

from askwood.data.schema import Feature, Kind, Schema
from askwood.learners.manual.tree import Rule
from askwood.model.trees import CATEGORICAL_SPLIT, MISSING_SPLIT, THRESHOLD_SPLIT
from askwood.model.wording import EPOCH, format_value
from askwood.utils.errors import AskwoodError, check_choice, format_invalid_value, suggest_name

MISSING_SIDES = ("left", "right", "only")


def find_feature(schema: Schema, name: Any) -> int:
    names = [feature.name for feature in schema.features]
    if name not in names:
        raise AskwoodError(f"There is no `feature` {name!r}. {suggest_name(str(name), names)}")
    return names.index(name)


def encode_rule(
    schema: Schema, feature_index: int, threshold: Any, categories: Any, missing: str | None
) -> Rule:
    """Validate the arguments of an edit. `missing=None` is encoded as "right"."""
    feature = schema.features[feature_index]
    check_choice("missing", missing, (None, *MISSING_SIDES))
    if missing == "only":
        if threshold is not None or categories is not None:
            raise AskwoodError("`missing='only'` takes no `threshold` or `categories`.")
        return Rule(feature_index, MISSING_SPLIT, missing_go_left=True)
    rule = Rule(feature_index, THRESHOLD_SPLIT, missing_go_left=missing == "left")
    if not schema.category_counts[feature_index]:
        if categories is not None or threshold is None:
            raise AskwoodError(
                f"{feature.name!r} is ordered, so its split takes `threshold` and no `categories`."
            )
        return rule._replace(threshold=_encode_threshold(feature, threshold))
    if threshold is not None or categories is None:
        raise AskwoodError(
            f"{feature.name!r} is unordered, so its split takes `categories` and no `threshold`."
        )
    is_single = isinstance(categories, str) or not isinstance(categories, Iterable)
    codes = {_find_level(feature, label) for label in ([categories] if is_single else categories)}
    if not codes:
        raise AskwoodError("`categories` is empty. Select at least one for the left branch.")
    return rule._replace(split_type=CATEGORICAL_SPLIT, categories=tuple(sorted(codes)))


def decode_rule(schema: Schema, rule: Rule) -> dict[str, Any]:
    """Return the JSON-compatible arguments that `encode_rule` converts back to `rule`."""
    feature = schema.features[rule.feature]
    if rule.split_type == MISSING_SPLIT:
        return {"missing": "only"}
    missing = "left" if rule.missing_go_left else "right"
    if rule.split_type == CATEGORICAL_SPLIT:
        categories = [feature.levels[code] for code in rule.categories]
        return {"categories": categories, "missing": missing}
    threshold = feature.levels[int(rule.threshold)] if feature.levels else rule.threshold
    return {"threshold": threshold, "missing": missing}


def _encode_threshold(feature: Feature, threshold: Any) -> float:
    if feature.levels:
        return _find_level(feature, threshold) + 0.5
    if feature.kind is Kind.DATE and isinstance(threshold, str | date):
        try:
            return (datetime.fromisoformat(str(threshold)) - EPOCH).total_seconds() / 86_400
        except ValueError, TypeError:
            expected = "an ISO date without a time zone"
            raise AskwoodError(format_invalid_value("threshold", threshold, expected)) from None
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not _is_finite(threshold):
        raise AskwoodError(format_invalid_value("threshold", threshold, "a finite number"))
    return float(threshold)


def _is_finite(number: Any) -> bool:
    """Like `math.isfinite`, but false for an integer that overflows a float."""
    return bool(abs(number) <= math.nextafter(math.inf, 0))


def _find_level(feature: Feature, label: Any) -> int:
    if isinstance(label, str | Real) and label in feature.levels:
        return feature.levels.index(label)
    texts = [format_value(feature, code) for code in range(len(feature.levels))]
    if str(label) not in texts:
        raise AskwoodError(
            f"{feature.name!r} has no value {label!r} in the training rows. "
            f"{suggest_name(str(label), texts)}"
        )
    return texts.index(str(label))
