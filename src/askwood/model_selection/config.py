"""The user's constraints on the search for a model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from askwood.learners.boosting.params import MAX_DEPTH, MAX_OBLIVIOUS_DEPTH
from askwood.learners.optimal.fit import MAX_DEPTH as MAX_OPTIMAL_DEPTH
from askwood.model.terms import ADDITIVE_LEARNERS
from askwood.utils.errors import AskwoodError
from askwood.utils.validation import (
    OPEN_UNIT_INTERVAL,
    Integer,
    Number,
    Options,
    parameter,
    validate_parameters,
)

MODELS = ("auto", "tree", "optimal", "forest", "boost", "oblivious", "additive", "scorecard")
EFFORTS = ("normal", "high")
MAX_DEPTHS = {"optimal": MAX_OPTIMAL_DEPTH, "boost": MAX_DEPTH, "oblivious": MAX_OBLIVIOUS_DEPTH}
DEFAULT_MIN_LEAF = 5  # Default minimum rows per leaf: a smaller leaf could identify its rows.


@dataclass(frozen=True, kw_only=True)
class SearchConfig:
    """The options of `learn`. A size that is None is tuned, or derived from the table."""

    model: str = parameter("auto", Options(*MODELS), "The kind of model, or all kinds.")
    effort: str = parameter("normal", Options(*EFFORTS), "The extent of the search.")
    max_depth: int | None = parameter(None, Integer(0) | None, "The maximum depth of a tree.")
    min_leaf: int | None = parameter(None, Integer(1) | None, "The minimum rows in a leaf.")
    min_node: int | None = parameter(None, Integer(2) | None, "The minimum rows in a split node.")
    trees: int | None = parameter(None, Integer(1, 10**6) | None, "The number of trees or rounds.")
    metric: str | None = None
    threshold: float = parameter(0.5, OPEN_UNIT_INTERVAL, "The decision threshold.")
    time_budget: float | None = parameter(None, Number(0, above=True) | None, "In seconds.")
    booster_params: Mapping[str, Any] = field(default_factory=dict, hash=False)  # for every booster
    seed: int = 0
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        validate_parameters(self)
        if self.model in ADDITIVE_LEARNERS and (names := self.list_tree_sizes()):
            raise AskwoodError(f"`model={self.model!r}` has no such size. Leave out `{names[0]}`.")
        if self.max_depth is not None and self.model != "tree":
            Integer(1, MAX_DEPTHS.get(self.model)).check("max_depth", self.max_depth)
        if self.trees is not None and self.model in ("tree", "optimal"):
            raise AskwoodError(f"`model={self.model!r}` is one tree. Leave out `trees`.")

    @property
    def min_samples_leaf(self) -> int:
        return self.min_leaf or DEFAULT_MIN_LEAF

    @property
    def min_child_rows(self) -> int:
        """`min_samples_leaf` for learners that have no `min_samples_split` to take `min_node`."""
        return max(self.min_samples_leaf, math.ceil((self.min_node or 0) / 2))

    @property
    def is_fixed_size_tree(self) -> bool:
        sizes = (self.max_depth, self.min_leaf, self.min_node)
        return self.model == "tree" and sizes != (None, None, None)

    def list_tree_sizes(self) -> list[str]:
        """Return the names of the given sizes that an additive model could not honor."""
        names = ("max_depth", "min_node", "trees")
        return [name for name in names if getattr(self, name) is not None]

    def limit_depth(self, depth: int) -> int:
        return depth if self.max_depth is None else min(depth, self.max_depth)
