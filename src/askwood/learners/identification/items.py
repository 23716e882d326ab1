"""The item table: its encoding as feature codes, and the text of its questions."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from askwood.data.bin_edges import compute_midpoint
from askwood.data.rank_encoding import rank_column
from askwood.data.sampling import compute_row_hashes
from askwood.data.schema import Feature, Kind, Schema
from askwood.data.vocabulary import parse_yes_no
from askwood.learners.identification.tree import MISSING_CODE, CodedFeatures, goes_left
from askwood.model.wording import (
    Condition,
    format_answers,
    format_choices,
    format_prompt,
    format_value,
    is_yes_no,
)
from askwood.utils.errors import check_choice
from askwood.utils.threads import parallel_map
from askwood.utils.validation import check_integer

MIN_PARALLEL_SIZE = 200_000  # items x features
MAX_LISTED_NAMES = 12  # in one leaf's label


@dataclass(frozen=True)
class EncodingParams:
    """The parameters of `identify` that decide the codes and the search order."""

    numbers: str = "last"
    blanks: str = "unknown"
    ties: str = "first"
    random_state: int = 0

    def __post_init__(self) -> None:
        check_choice("numbers", self.numbers, ("last", "always", "never"))
        check_choice("blanks", self.blanks, ("unknown", "none"))
        check_choice("ties", self.ties, ("first", "last", "random"))
        check_integer("random_state", self.random_state, 0, 2**63 - 1)


@dataclass(frozen=True, eq=False)
class ItemTable:
    """The items to identify, and their features."""

    schema: Schema
    names: np.ndarray  # str (items,)
    weights: np.ndarray  # float64 (items,): relative frequencies
    features: CodedFeatures
    values: np.ndarray  # float64, concatenated by feature: each code's value, or NaN for "none"
    missing_is_value: bool  # whether a missing value was encoded as the value "none"

    @cached_property
    def value_starts(self) -> np.ndarray:
        """Each feature's offset in `values`."""
        return self.features.code_counts.cumsum() - self.features.code_counts

    def get_value(self, feature: int, code: int) -> float:
        return float(self.values[self.value_starts[feature] + code])

    def compute_threshold(self, feature: int, split_code: int) -> float:
        """Return the threshold of a split on an ordered feature, in the column's units."""
        lower = self.get_value(feature, split_code)
        upper = self.get_value(feature, split_code + 1)
        return float(compute_midpoint(lower, upper))

    def is_yes_left(self, feature: int) -> bool:
        """Whether "yes" means the left child. It does not where the lowest code means "no"."""
        metadata = self.schema.features[feature]
        if metadata.kind is Kind.ORDINAL and not math.isnan(self.get_value(feature, 0)):
            return parse_yes_no(metadata.levels[0]) is not False
        return not is_yes_no(metadata)

    def compute_answers(
        self, feature: int, split_code: int, members: np.ndarray | slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return masks of the `members` that answer yes and no. A missing value is in neither."""
        codes = self.features.codes[feature, members]
        is_known = codes != MISSING_CODE
        is_left = goes_left(codes, split_code, self.features.is_ordered[feature])
        is_yes = is_left == self.is_yes_left(feature)
        return is_known & is_yes, is_known & ~is_yes

    def format_question(self, feature: int, split_code: int) -> str:
        """Format a split as a yes/no question."""
        metadata = self.schema.features[feature]
        if is_yes_no(metadata):
            return format_prompt(metadata)
        value = self.get_value(feature, split_code)
        if math.isnan(value):
            return format_prompt(metadata, "none")
        if not self.features.is_ordered[feature]:
            return format_prompt(metadata, format_value(metadata, value))
        threshold = self.compute_threshold(feature, split_code)
        if self.is_yes_left(feature):
            condition = Condition(up_to=threshold, includes_missing=False)
        else:
            condition = Condition(above=threshold, includes_missing=False)
        suffix = ", or none" if math.isnan(self.get_value(feature, 0)) else ""
        return format_prompt(metadata, format_answers(metadata, condition) + suffix)


def format_alternatives(names: list[str]) -> str:
    """Format item names as in "Crocodile or Shark"."""
    return format_choices(sorted(names, key=str.casefold)[:MAX_LISTED_NAMES], len(names))


def make_item_table(
    schema: Schema,
    X: np.ndarray,
    names: np.ndarray,
    weights: np.ndarray,
    column_costs: np.ndarray,
    params: EncodingParams,
) -> ItemTable:
    """Encode `X`, of shape (items, features). `column_costs` has one entry per source column."""
    missing_is_value = params.blanks == "none"
    codes = np.empty(X.shape[::-1], np.int32)
    values = parallel_map(
        lambda index: _encode_feature(
            schema.features[index], X[:, index], missing_is_value, codes[index]
        ),
        range(len(schema.features)),
        None if X.size > MIN_PARALLEL_SIZE else 1,
    )
    is_numeric = np.array([_is_numeric(feature) for feature in schema.features])
    is_deferred = is_numeric & (params.numbers == "last")
    order = np.array(schema.search_order)
    if params.ties == "random":
        order = order[compute_row_hashes(params.random_state, 0, len(order)).argsort()]
    elif params.ties == "last":
        order = order[::-1]
    if params.numbers == "never":
        order = order[~is_numeric[order]]
    features = CodedFeatures(
        codes=codes,
        code_counts=np.array([len(feature_values) for feature_values in values]),
        is_ordered=np.array([feature.kind is not Kind.CATEGORY for feature in schema.features]),
        is_deferred=is_deferred,
        costs=column_costs[[feature.source for feature in schema.features]],
        search_order=order[is_deferred[order].argsort(kind="stable")],
    )
    return ItemTable(schema, names, weights, features, np.concatenate(values), missing_is_value)


def _is_numeric(feature: Feature) -> bool:
    return feature.kind in (Kind.NUMBER, Kind.INTEGER, Kind.DATE) and not is_yes_no(feature)


def _encode_feature(
    feature: Feature, column: np.ndarray, missing_is_value: bool, codes: np.ndarray
) -> np.ndarray:
    """Write one feature's codes into `codes`, and return the value of each code.

    The value "none" is "no" for a binary feature, an extra last category, or the lowest rank.
    """
    is_missing = np.isnan(column)
    none_values = [np.nan] if missing_is_value and is_missing.any() else []
    none_code = 0
    if is_yes_no(feature):
        values = np.arange(2.0)
        codes[:] = column == 1
    elif feature.kind is Kind.CATEGORY:
        none_code = len(feature.levels)
        values = np.append(np.arange(float(none_code)), none_values)
        codes[:] = np.nan_to_num(column)
    else:
        distinct_values, ranks = rank_column(column)
        values = np.append(none_values, distinct_values)
        codes[:] = ranks + len(none_values)
    codes[is_missing] = none_code if missing_is_value else MISSING_CODE
    return values
