"""The result of boosting: trees that split on bins, and their conversion to a `Model`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, pairwise

import numpy as np

from askwood.data.binning import BinEdges, make_bin_edges
from askwood.data.matrix import as_strided_matrix
from askwood.data.offsets import get_offsets
from askwood.data.schema import Schema, Target
from askwood.data.sparse import SparseMatrix
from askwood.learners.boosting.binned import TargetStatistic
from askwood.learners.boosting.losses import get_loss
from askwood.learners.boosting.objective import Objective
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.state import NONE
from askwood.learners.ensemble_extras import make_extras, merge_extras
from askwood.model.model import Link, Model
from askwood.model.prediction.predictor import Predictor
from askwood.model.prediction.routing import build_set_index
from askwood.model.prediction.traversal import add_blended_values, add_leaf_values
from askwood.model.trees import (
    CATEGORICAL_SPLIT,
    LEAF,
    MISSING_SPLIT,
    THRESHOLD_SPLIT,
    Trees,
    concatenate_trees,
    make_trees,
)


@dataclass(frozen=True, eq=False)
class BoostingResult:
    schema: Schema
    target: Target
    settings: BoostingParams  # with the defaults filled in
    bin_edges: BinEdges
    statistics: Sequence[TargetStatistic]
    objective: Objective
    nodes: np.ndarray  # of every tree, consecutively, as `state.NODE`
    sizes: np.ndarray  # each tree's node count
    # The mean loss after 0, 1, 2... rounds, including those after the best. It may be empty.
    validation_curve: np.ndarray
    # The rounds from before a warm start on other rows. `nodes` holds only the later ones.
    initial_model: Model | None = None

    @property
    def initial_round_count(self) -> int:
        initial = self.initial_model
        return int(np.count_nonzero(initial.trees.output == 0)) if initial else 0

    @property
    def round_count(self) -> int:
        return self.initial_round_count + len(self.sizes) // len(self.objective.base)

    def truncate_rounds(self, round_count: int) -> BoostingResult:
        """Return the first `round_count` rounds, which include all those of `initial_model`."""
        sizes = self.sizes[
            : max(round_count - self.initial_round_count, 0) * len(self.objective.base)
        ]
        return replace(self, nodes=self.nodes[: sizes.sum()], sizes=sizes)

    def redact(self) -> BoostingResult:
        """Return an equivalent booster that holds no value of a column that no split uses."""
        model = self.model
        is_used = np.array([f.source in model.used_columns for f in self.schema.features])
        keeps_statistic = [is_used[statistic.feature] for statistic in self.statistics]
        keeps_column = np.concatenate([np.ones_like(is_used), np.array(keeps_statistic, bool)])
        nodes = self.nodes
        if not keeps_column.all():  # a statistic's index in the binned matrix may change
            nodes = nodes.copy()
            is_split = nodes["column"] != NONE
            nodes["column"][is_split] = (keeps_column.cumsum() - 1)[nodes["column"][is_split]]
        return replace(
            self,
            schema=model.redact().schema,
            bin_edges=make_bin_edges(np.where(is_used[:, None], self.bin_edges.values, np.inf)),
            statistics=list(compress(self.statistics, keeps_statistic)),
            nodes=nodes,
        )

    @cached_property
    def model(self) -> Model:
        objective = self.objective
        base, link = self._get_base_and_link()
        trees = self._build_trees()
        learner = "oblivious" if self.settings.oblivious else "boost"
        gains = np.bincount(trees.feature - LEAF, self.nodes["gain"], len(self.schema.features) + 1)
        with np.errstate(over="ignore"):
            extras = make_extras(
                self.schema, gains[1:] * objective.scaling.loss_unit, objective.is_weighted
            )
        schema = self.schema
        if schema.offset_column is not None:
            schema = replace(schema, offset_mean=objective.offset_mean or schema.offset_mean)
        model = Model(schema, self.target, trees, base, link, learner, extras=extras)
        if (initial := self.initial_model) is None:
            return model
        trees = concatenate_trees([initial.trees, trees])
        extras = merge_extras([initial, model], [1.0, 1.0])
        return replace(model, trees=trees, base=initial.base, extras=extras)

    def _get_base_and_link(self) -> tuple[np.ndarray, Link]:
        return self.objective.base, get_loss(self.objective.loss_name, self.target).link

    def _build_trees(self) -> Trees:
        nodes = self.nodes
        internal = np.flatnonzero(nodes["column"] != NONE)
        columns = nodes["column"][internal]
        first_bins = nodes["first_bin"][internal]
        bin_ranges = nodes["bin_range"][internal]
        last_bins = first_bins + bin_ranges  # uint8, so modulo 256, like the split
        statistic_features = [statistic.feature for statistic in self.statistics]
        features = np.array([*range(len(self.schema.features)), *statistic_features])[columns]
        is_categorical = np.array(self.schema.category_counts)[features] > 0
        split_types = np.where(is_categorical, CATEGORICAL_SPLIT, THRESHOLD_SPLIT)
        is_missing_test = (first_bins == nodes["missing_bin"][internal]) & (bin_ranges == 0)
        split_types[is_missing_test] = MISSING_SPLIT
        edges = self.bin_edges.values[features, last_bins]
        thresholds = np.where(split_types == THRESHOLD_SPLIT, edges, 0.0)
        sets = np.zeros((0, 2))
        members = np.zeros(0)
        if (uses_set := split_types == CATEGORICAL_SPLIT).any():
            extra_bins = nodes["extra_left_bins"][internal]
            thresholds[uses_set], sets, members = self._build_category_sets(
                columns[uses_set], last_bins[uses_set], extra_bins[uses_set]
            )

        def scatter_to_nodes(values: np.ndarray, leaf_value: int = 0) -> np.ndarray:
            result = np.full(len(nodes), leaf_value, values.dtype)
            result[internal] = values
            return result

        return make_trees(
            feature=scatter_to_nodes(features, LEAF),
            split_type=scatter_to_nodes(split_types),
            threshold=scatter_to_nodes(thresholds),
            missing_go_left=scatter_to_nodes(nodes["missing_go_left"][internal]),
            left=np.maximum(nodes["left"], 0),
            weight=nodes["weight"],
            value=nodes["value"],
            node_start=np.concatenate(([0], self.sizes.cumsum())),
            output=np.arange(len(self.sizes)) % len(self.objective.base),
            sets=sets,
            members=members,
        )

    def _build_category_sets(
        self, columns: np.ndarray, last_bins: np.ndarray, extra_bins: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each split's set index, `Trees.sets` and `Trees.members`.

        A feature's column gives single categories and subsets. A statistic's gives prefixes of one
        ordering.
        """
        masks, mask_indices = np.unique(extra_bins, return_inverse=True)
        keys = (columns.astype(np.int64) * 256 + last_bins) * len(masks) + mask_indices
        keys, set_indices = np.unique(keys, return_inverse=True)
        columns, last_bins = np.divmod(keys // len(masks), 256)
        extra_bins = masks[keys % len(masks)]
        feature_count = len(self.schema.features)
        sets = []
        members = []
        offset = 0
        for column in np.unique(columns):
            bins = last_bins[columns == column]
            if column < feature_count:
                # The range excludes the missing-value bin. Only a mask of 0 is shifted past 63.
                shifts = np.arange(self.schema.category_counts[column])
                is_member = extra_bins[columns == column, None] >> shifts & 1
                is_member[np.arange(len(bins)), bins] = 1
                categories = is_member.nonzero()[1]
                stops = is_member.sum(axis=1).cumsum()
                starts = np.concatenate(([0], stops[:-1]))
            else:
                category_bins = self.statistics[column - feature_count].category_bins[:-1]
                stops = np.bincount(category_bins, minlength=256).cumsum()[bins]
                starts = np.zeros_like(stops)
                categories = category_bins.argsort(kind="stable")[: stops[-1]]
            sets.append(offset + np.column_stack((starts, stops)))
            members.append(categories)
            offset += len(categories)
        return set_indices, np.concatenate(sets), np.concatenate(members)


def iterate_staged_scores(
    model: Model,
    X: np.ndarray,
    round_counts: Iterable[int] | None = None,
    n_jobs: int | None = None,
) -> Iterator[np.ndarray]:
    """Yield a booster's raw scores (rows, outputs) for the encoded matrix `X`, stage by stage.

    The stages are the increasing `round_counts`, by default 1, 2, 3 and so on to the last round.
    """
    output_count = len(model.base)
    round_starts = [*np.flatnonzero(model.trees.output == 0), model.trees.n_trees]
    if round_counts is None:
        round_counts = range(1, len(round_starts))
    blends = model.missing == "blend"
    add_values = add_blended_values if blends else add_leaf_values
    set_index = build_set_index(model.trees)
    matrix = None if isinstance(X, SparseMatrix) else as_strided_matrix(X)
    scores = np.full((len(X), output_count), model.base)
    offsets = get_offsets(model.schema, X)
    for start, stop in pairwise([0, *round_counts]):
        trees = model.trees.slice_trees(round_starts[start], round_starts[stop])
        if matrix and stop - start == 1:  # too few trees to repay the setup of a `Predictor`
            add_values(trees, set_index, matrix, 0, len(X), scores)
        else:
            Predictor(trees, model.schema.category_counts).add_scores(X, scores, blends, n_jobs)
        yield scores.copy() if offsets is None else scores + offsets[:, None]
