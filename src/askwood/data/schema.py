"""The schema of a table: source columns, the features derived from them, and the target."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

from askwood.data.vocabulary import fold_label
from askwood.utils.state import PortableState

Label = str | int | float | bool


class Kind(StrEnum):
    """The type of a column, which determines its float encoding. A missing value is NaN."""

    NUMBER = "number"  # the value itself
    INTEGER = "whole number"  # the value itself
    DATE = "date"  # days since 1970-01-01, with the time of day as a fraction
    ORDINAL = "ordered scale"  # the index in `levels`; split by thresholds
    BINARY = "yes/no"  # 0 for no and 1 for yes; `levels` holds the two spellings, in that order
    CATEGORY = "category"  # the index in `levels`; split by category sets
    MULTI_SELECT = "multi-select"  # one yes/no feature for each of `levels`
    TEXT = "text"  # one yes/no feature for each word in `levels`, or with none a missing value


class Operation(StrEnum):
    """How a derived feature is computed. `formulas.py` has the definitions."""

    WEEKDAY = "weekday"  # a category, from Monday
    MONTH = "month"  # a category, from January
    DAY_OF_MONTH = "day of month"  # from 1
    DAY_OF_YEAR = "day of year"  # from 1, as in a leap year, so that 1 March is always 61
    HOUR = "hour"  # 0 to 23
    SUM = "sum"  # of two or more columns
    MEAN = "mean"  # likewise
    DIFFERENCE = "difference"
    PRODUCT = "product"
    RATIO = "ratio"
    CROSS = "cross"  # a category: the index in `DerivedFeature.combinations`


CALENDAR_OPERATIONS = (
    Operation.WEEKDAY,
    Operation.MONTH,
    Operation.DAY_OF_MONTH,
    Operation.DAY_OF_YEAR,
    Operation.HOUR,
)
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_SEPARATORS = {
    Operation.SUM: " plus ",
    Operation.DIFFERENCE: " minus ",
    Operation.PRODUCT: " times ",
    Operation.RATIO: " per ",
}
_STATISTICS = ("low", "high", "resolution", "representative_values", "counts", "missing_count")


class Task(StrEnum):
    CLASSIFICATION = "classes"
    REGRESSION = "number"
    RANKING = "ranking"
    SURVIVAL = "survival"


@dataclass(frozen=True)
class Column(PortableState):
    """A source column, described by aggregates only.

    Attributes
    ----------
    name : str
        The column's name in the training data.
    kind : Kind
        The type of its values, which determines their encoding.
    levels : tuple
        The categories, the steps of a scale in order, the options of a multi-select, or the
        words of a text.
    low, high : float or None
        The minimum and maximum finite encoded value of a numeric or date column.
    resolution : float
        The minimum observed distance between two values, or 0 if unknown.
    representative_values : tuple of float
        For a column without levels: the distinct values if few, otherwise one per quantile bin.
    counts : tuple of int
        The training row count of each level, or of each representative value.
    missing_count : int
        The number of training rows with a missing value.
    wording : str or None
        The question text that pages show instead of `name`.
    endpoint_labels : tuple of (str, str) or None
        The labels of the minimum and the maximum of a rating.
    checked_text : str or None
        The text for yes in a checkbox column, where an empty cell means no.
    unit : str or None
        The unit that the numbers were written with, such as "kg" or "%".
    missing_codes : tuple of float
        Input values, such as -99, that are read as missing.
    ranking : tuple of (str, str) or None
        The input column and the item whose rank this column holds.
    off_scale_count : int
        The number of trailing levels of a scale that are non-responses rather than steps.
    """

    name: str
    kind: Kind
    levels: tuple[Label, ...] = ()
    low: float | None = None
    high: float | None = None
    resolution: float = 0.0
    representative_values: tuple[float, ...] = ()
    counts: tuple[int, ...] = ()
    missing_count: int = 0
    wording: str | None = None
    endpoint_labels: tuple[str, str] | None = None
    checked_text: str | None = None
    unit: str | None = None
    missing_codes: tuple[float, ...] = ()
    ranking: tuple[str, str] | None = None
    off_scale_count: int = 0

    @property
    def title(self) -> str:
        return self.wording or self.name

    @property
    def has_words(self) -> bool:
        return self.kind is Kind.TEXT and bool(self.levels)

    @property
    def has_options(self) -> bool:
        """Whether each of `levels` is a yes/no feature of its own."""
        return self.kind is Kind.MULTI_SELECT or self.has_words

    @cached_property
    def codes(self) -> dict[Label, int]:
        """The index of each level."""
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def folded_codes(self) -> dict[str, int]:
        """The index of each level by its `fold_label` form, which ignores case and spacing."""
        return {fold_label(level): code for code, level in enumerate(self.levels)}


@dataclass(frozen=True)
class ColumnOptions:
    """Per-column parsing options, from the file's header or the user. None means undeclared."""

    wording: str | None = None
    endpoint_labels: tuple[str, str] | None = None
    kind: Kind | None = None
    order: tuple[str, ...] | None = None
    use: bool | None = None
    exact: bool | None = None  # keep the cells as written, with no merging of spellings
    checked_text: str | None = None  # as `Column.checked_text`
    exclusion_reason: str | None = None  # why the column is not used as a feature
    categorical: bool | None = None  # its type is categorical, so that digits are labels
    unit: str | None = None  # these three are as in `Column`
    missing_codes: tuple[float, ...] | None = None  # None leaves them to detection
    ranking: tuple[str, str] | None = None


@dataclass(frozen=True)
class DerivedFeature(PortableState):
    """A feature that is computed from source columns. Equality ignores its training statistics.

    Attributes
    ----------
    operation : Operation
        The function of `inputs`.
    inputs : tuple of str
        The names of the source columns.
    combinations : tuple of tuple
        The levels of a cross, each with one level per input. Any other combination is missing.
    low, high, resolution, representative_values, counts, missing_count
        As in `Column`.
    """

    operation: Operation
    inputs: tuple[str, ...]
    combinations: tuple[tuple[Label, ...], ...] = ()
    low: float | None = field(default=None, compare=False)
    high: float | None = field(default=None, compare=False)
    resolution: float = field(default=0.0, compare=False)
    representative_values: tuple[float, ...] = field(default=(), compare=False)
    counts: tuple[int, ...] = field(default=(), compare=False)
    missing_count: int = field(default=0, compare=False)

    def with_statistics(self, column: Column) -> DerivedFeature:
        """Return a copy with the training statistics of `column`."""
        return replace(self, **{name: getattr(column, name) for name in _STATISTICS})

    def select_combinations(self, mask: Any) -> DerivedFeature:
        """Return a cross with only the combinations where `mask` is true."""
        return replace(
            self,
            combinations=tuple(itertools.compress(self.combinations, mask)),
            counts=tuple(itertools.compress(self.counts, mask)),
        )

    def format_name(self, input_names: Sequence[str]) -> str:
        """Return a name such as "income per person", given a name or title for each input."""
        if self.operation in CALENDAR_OPERATIONS:
            return f"{input_names[0]} ({self.operation})"
        if self.operation in _SEPARATORS:
            return _SEPARATORS[self.operation].join(input_names)
        listing = f"{', '.join(input_names[:-1])} and {input_names[-1]}"
        return f"mean of {listing}" if self.operation is Operation.MEAN else listing

    def describe_values(self, inputs: Sequence[Column]) -> Column:
        """Return a `Column` that describes the computed values."""
        operation = self.operation
        levels = {Operation.WEEKDAY: WEEKDAYS, Operation.MONTH: MONTHS}.get(operation) or tuple(
            " + ".join(map(_format_level, combination)) for combination in self.combinations
        )
        is_integer = operation in CALENDAR_OPERATIONS or (
            operation not in (Operation.RATIO, Operation.MEAN)
            and all(column.kind is Kind.INTEGER or column.levels for column in inputs)
        )
        kind = Kind.CATEGORY if levels else Kind.INTEGER if is_integer else Kind.NUMBER
        units = {"days" if column.kind is Kind.DATE else column.unit for column in inputs}
        keeps_unit = operation in (Operation.SUM, Operation.MEAN, Operation.DIFFERENCE)
        has_wording = any(column.wording for column in inputs)
        return Column(
            self.format_name(self.inputs),
            kind,
            levels,
            wording=self.format_name([column.title for column in inputs]) if has_wording else None,
            unit=units.pop() if keeps_unit and len(units) == 1 else None,
            **{name: getattr(self, name) for name in _STATISTICS},
        )


@dataclass(frozen=True)
class Feature:
    """One column of the encoded matrix: a source column, an option, a word or a derived one."""

    column: Column  # of a derived feature, this describes its values and is not a source column
    source: int  # the index in `Schema.columns`; of a derived feature, that of its first input
    option: Label | None = None  # of a multi-select, or the word of a text
    derived: DerivedFeature | None = None
    other_sources: tuple[int, ...] = ()  # the further inputs of a derived feature

    @property
    def sources(self) -> tuple[int, ...]:
        """The indices in `Schema.columns` of all the columns that this feature reads."""
        return (self.source, *self.other_sources)

    @property
    def calendar_part(self) -> Operation | None:
        """The operation, if this feature is a part of a date."""
        operation = self.derived.operation if self.derived else None
        return operation if operation in CALENDAR_OPERATIONS else None

    @property
    def word(self) -> str | None:
        """The word, if this feature is whether a text mentions it."""
        return str(self.option) if self.option is not None and self.column.has_words else None

    @property
    def input_name(self) -> str:
        """The name of the value that an export computes this source feature from."""
        return self.column.name if self.word else self.name

    @property
    def name(self) -> str:
        return self.column.name if self.option is None else f"{self.column.name}: {self.option}"

    @property
    def title(self) -> str:
        if self.word:
            return f"{self.column.title} mentions “{self.word}”"
        return self.column.title if self.option is None else f"{self.column.title}: {self.option}"

    @property
    def kind(self) -> Kind:
        return self.column.kind if self.option is None else Kind.BINARY

    @property
    def levels(self) -> tuple[Label, ...]:
        return self.column.levels if self.option is None else ("no", "yes")


@dataclass(frozen=True)
class Schema(PortableState):
    """The source columns of a model, and the features derived from them.

    Attributes
    ----------
    columns : tuple of Column
        The source columns, in training order.
    named : bool
        False if the training data was an array, whose columns are named x0, x1, ...
    offset_column : str or None
        The name of the numeric column that is added to the raw score. No split uses it.
    offset_mean : float
        The weighted mean of `offset_column` in training, which explanations are relative to.
    derived : tuple of DerivedFeature
        The features that are computed from `columns`. They come last in the encoded matrix.
    """

    columns: tuple[Column, ...]
    named: bool = True
    offset_column: str | None = None
    offset_mean: float = 0.0
    derived: tuple[DerivedFeature, ...] = ()

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        return self.source_features + tuple(map(self._make_derived_feature, self.derived))

    def _make_derived_feature(self, derived: DerivedFeature) -> Feature:
        sources = [self.column_indices[name] for name in derived.inputs]
        column = derived.describe_values([self.columns[source] for source in sources])
        return Feature(column, sources[0], None, derived, tuple(sources[1:]))

    @cached_property
    def source_features(self) -> tuple[Feature, ...]:
        """The leading `features`, which are not derived."""
        return tuple(
            Feature(column, source, option)
            for source, column in enumerate(self.columns)
            for option in (column.levels if column.has_options else (None,))
        )

    @property
    def source_feature_count(self) -> int:
        return len(self.source_features)

    @property
    def derived_indices(self) -> range:
        """The feature indices of `derived`."""
        return range(self.source_feature_count, self.source_feature_count + len(self.derived))

    @cached_property
    def source_schema(self) -> Schema:
        """A copy without derived features."""
        return replace(self, derived=())

    @cached_property
    def feature_offsets(self) -> list[int]:
        """The index of each source column's first feature, and then `source_feature_count`."""
        widths = (len(column.levels) if column.has_options else 1 for column in self.columns)
        return [0, *itertools.accumulate(widths)]

    @cached_property
    def has_words(self) -> bool:
        return any(column.has_words for column in self.columns)

    @cached_property
    def column_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def formula_cache(self) -> dict[int, Any]:
        """The results of `get_formula`, by feature index."""
        return {}

    @cached_property
    def offset_feature(self) -> int | None:
        """The feature index of `offset_column`, or None."""
        if self.offset_column is None:
            return None
        return [feature.column.name for feature in self.features].index(self.offset_column)

    @cached_property
    def category_counts(self) -> tuple[int, ...]:
        """For each feature, the level count if it is an unordered category, else 0."""
        return tuple(
            len(feature.levels) if feature.kind is Kind.CATEGORY else 0 for feature in self.features
        )

    @cached_property
    def search_order(self) -> tuple[int, ...]:
        """The feature indices sorted by name, and then the derived ones by operation.

        Tie-breaking and random draws use this order, so the model is independent of column order.
        """
        if not self.named:
            return tuple(range(len(self.features)))
        ranks = {None: -1} | {operation: rank for rank, operation in enumerate(Operation)}
        keys = [
            (
                ranks[f.derived.operation if f.derived else None],
                _make_natural_sort_key(f.column.name),
            )
            for f in self.features
        ]
        return tuple(sorted(range(len(keys)), key=keys.__getitem__))

    @cached_property
    def emitted_warnings(self) -> set[tuple[str, ...]]:
        """The keys of the warnings that encoding has given, so that a loop does not repeat them."""
        return set()

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def row_codes(self) -> list[tuple[str, dict[Label | None, int | None] | None]] | None:
        """Each column's name and level codes, for the single-row fast path.

        None if any column requires parsing.
        """
        if any(column.kind in (Kind.MULTI_SELECT, Kind.TEXT, Kind.DATE) for column in self.columns):
            return None
        missing: dict[Label | None, int | None] = {None: None}
        return [
            (column.name, missing | column.codes if column.levels else None)
            for column in self.columns
        ]

    @cached_property
    def missing_codes(self) -> tuple[tuple[int, tuple[float, ...]], ...]:
        """The index and the missing-value codes of each numeric feature that has any."""
        return tuple(
            (index, feature.column.missing_codes)
            for index, feature in enumerate(self.features)
            if feature.column.missing_codes and not feature.levels
        )

    @cached_property
    def level_feature_indices(self) -> tuple[int, ...]:
        """The indices of the source features that are encoded as level indices."""
        return tuple(index for index, feature in enumerate(self.source_features) if feature.levels)


def _format_level(level: Label) -> str:
    return ("yes" if level else "no") if isinstance(level, bool) else str(level)


def _make_natural_sort_key(name: str) -> tuple[str, str]:
    """Return a key that sorts Q2 before q10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name.casefold()), name


@dataclass(frozen=True)
class Target(PortableState):
    """The predicted variable.

    Attributes
    ----------
    name : str
        The target column's name.
    classes : tuple
        The user's class labels. Empty unless `task` is classification.
    wording, unit, missing_codes
        As in `Column`.
    task : Task
        The learning task. Defaults to classification if there are `classes`, else regression.
    output_count : int
        The number of raw scores per row. For classification it always follows from `classes`:
        one per class, or one in all for two classes, which is the score of the last class.
        A multi-output target has one per output.
    output_names : tuple of str
        The columns of a 2-D `y`, or the names of several quantiles. Empty for a single output.
        In classification, each output is a binary label, and all share the two `classes`.
    quantiles : tuple of float
        The increasing quantile levels, if the outputs are several quantiles of one column.
    """

    name: str
    classes: tuple[Label, ...] = ()
    wording: str | None = None
    unit: str | None = None
    missing_codes: tuple[float, ...] = ()
    task: Task = None  # type: ignore[assignment]  # `__post_init__` sets the default
    output_count: int = 1
    output_names: tuple[str, ...] = ()
    quantiles: tuple[float, ...] = ()

    @property
    def is_multi_output(self) -> bool:
        return bool(self.output_names)

    def __post_init__(self) -> None:
        if self.task is None:
            default_task = Task.CLASSIFICATION if self.classes else Task.REGRESSION
            object.__setattr__(self, "task", default_task)
        if self.output_names:
            object.__setattr__(self, "output_count", len(self.output_names))
        elif self.task is Task.CLASSIFICATION:
            class_count = len(self.classes)
            object.__setattr__(self, "output_count", class_count if class_count > 2 else 1)
