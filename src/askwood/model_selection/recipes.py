"""The members of the `Auto*` ensemble, and the extent of the search at each effort.

Members that see the data differently gain far more together than do tuned tree parameters.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from askwood.learners.boosting.params import BoostingParams
from askwood.learners.cart.params import ForestParams
from askwood.model_selection.boosters import LARGE_TABLE_MEMBERS


class Start(Enum):
    """The model that a booster's first tree corrects."""

    CONSTANT = auto()
    LINEAR = auto()
    SMOOTH = auto()


class FeatureSet(NamedTuple):
    """The numbers of derived features that each fold selects."""

    arithmetic_count: int = 0
    cross_count: int = 0
    orders_categories: bool = False  # so that one split can separate any of their effects

    @property
    def is_derived(self) -> bool:
        return bool(self.arithmetic_count or self.cross_count)


SOURCE = FeatureSet()


@dataclass(frozen=True)
class Member:
    params: BoostingParams | ForestParams
    features: FeatureSet = SOURCE
    start: Start = Start.CONSTANT


@dataclass(frozen=True)
class Recipe:
    members: tuple[Member, ...]  # the most useful first; the first is a plain booster
    fold_count: int
    validation_row_count: int  # folds are fitted until they have tested this many rows
    max_split_count: int
    # A feature set is abandoned once this many of its members have all received no weight.
    max_failure_count: int
    max_member_leaves: int
    max_leaves: int


ARITHMETIC = FeatureSet(arithmetic_count=24)
WIDE_ARITHMETIC = FeatureSet(arithmetic_count=54, orders_categories=True)
CROSSES = FeatureSet(cross_count=18)
ORDERED = FeatureSet(orders_categories=True)

_SHALLOW, _GREEDY, _MEDIUM, _DEEP, _OBLIVIOUS = (
    LARGE_TABLE_MEMBERS[name] for name in ("shallow", "greedy", "medium", "deep", "oblivious")
)
_EXTRA_TREES = ForestParams(
    n_estimators=40, bootstrap=False, random_thresholds=True, max_features=0.5, min_samples_leaf=2
)

_NORMAL_MEMBERS = (
    Member(_GREEDY),
    Member(_OBLIVIOUS, ARITHMETIC, Start.LINEAR),
    Member(_MEDIUM, SOURCE, Start.SMOOTH),
    Member(_MEDIUM, CROSSES),
    Member(_OBLIVIOUS, ORDERED, Start.LINEAR),
    Member(_DEEP),
    Member(_MEDIUM, ARITHMETIC),
    Member(_OBLIVIOUS, CROSSES),
    Member(_OBLIVIOUS, ARITHMETIC),
    Member(_SHALLOW),
)
_FURTHER_MEMBERS = (
    Member(_EXTRA_TREES),
    Member(replace(_MEDIUM, max_leaf_nodes=48, max_features=0.2), WIDE_ARITHMETIC, Start.SMOOTH),
    Member(replace(_GREEDY, max_leaf_nodes=40, max_features=0.3), ORDERED),
    Member(replace(_SHALLOW, max_depth=2), SOURCE, Start.LINEAR),
    Member(replace(_EXTRA_TREES, max_features=0.25), ARITHMETIC),
)

RECIPES = {
    "normal": Recipe(
        _NORMAL_MEMBERS,
        fold_count=5,
        validation_row_count=5000,
        max_split_count=5,
        max_failure_count=1,
        max_member_leaves=48_000,
        max_leaves=240_000,  # the limit of the SQL export for DuckDB
    ),
    "high": Recipe(
        _NORMAL_MEMBERS + _FURTHER_MEMBERS,
        fold_count=8,
        validation_row_count=24_000,
        max_split_count=8,
        max_failure_count=2,
        max_member_leaves=96_000,
        max_leaves=1_000_000,  # the limit for SQLite and PostgreSQL
    ),
}
