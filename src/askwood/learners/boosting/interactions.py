"""Interaction constraints: which source columns may share a path from a tree's root.

As in scikit-learn, the columns on a path must all belong to one of the allowed sets, and the
columns that no set lists form one more set. A target statistic, or a multi-select's option, counts
as its source column.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from askwood.data.offsets import find_column_index
from askwood.data.schema import Schema
from askwood.jit.compiler import subroutine
from askwood.learners.boosting.binned import TargetStatistic
from askwood.learners.boosting.state import (
    NONE,
    InteractionConstraints,
    SplitCandidates,
    TrainingState,
)
from askwood.utils.errors import AskwoodError

MAX_ORDERS = {"no_interactions": 1, "pairwise": 2}
WORD_BITS = 64


def make_interaction_constraints(
    interaction_cst: Any,
    schema: Schema,
    statistics: Sequence[TargetStatistic],
    candidates: SplitCandidates,
) -> InteractionConstraints | None:
    """Return None if every candidate is allowed everywhere."""
    if schema.offset_feature in candidates.columns:  # it stands in for lack of any other feature
        no_sets = np.zeros((1, 0), np.int64)
        return InteractionConstraints(source_columns=candidates.columns, set_bits=no_sets)
    if interaction_cst is None:
        return None
    features = [*schema.features, *(schema.features[statistic.feature] for statistic in statistics)]
    source_columns = np.array([feature.source for feature in features])[candidates.columns]
    max_order = MAX_ORDERS.get(interaction_cst, 0) if isinstance(interaction_cst, str) else 0
    allowed_sets = [] if max_order else _resolve_sets(interaction_cst, schema)
    word_count = -(-len(allowed_sets) // WORD_BITS)
    set_bits = np.zeros((len(schema.columns), word_count), np.uint64)
    for index, columns in enumerate(allowed_sets):
        set_bits[columns, index // WORD_BITS] |= np.uint64(1 << index % WORD_BITS)
    return InteractionConstraints(
        source_columns=source_columns,
        set_bits=set_bits[source_columns].view(np.int64),
        max_order=max_order,
    )


def _resolve_sets(interaction_cst: Any, schema: Schema) -> list[list[int]]:
    """Return each allowed set as source column indices, and last the columns that none lists."""
    if not (_is_collection(interaction_cst) and all(map(_is_collection, interaction_cst))):
        raise AskwoodError(
            "`interaction_cst` must be 'pairwise', 'no_interactions', None, or a list of lists of "
            f"column names or indices, not {interaction_cst!r}."
        )
    allowed_sets = [
        [find_column_index(schema, column, "interaction_cst") for column in columns]
        for columns in interaction_cst
    ]
    unlisted = set(range(len(schema.columns))).difference(*allowed_sets)
    return [*allowed_sets, sorted(unlisted)]


def _is_collection(value: Any) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | dict)


@subroutine
def is_split_allowed(state: TrainingState, node: int, feature: int) -> bool:
    """Return whether `node` may split on `feature`, given the splits of its ancestors."""
    constraints = state.splitter.interactions
    features = state.splitter.candidates.features
    nodes = state.tree.nodes
    for word in range(constraints.set_bits.shape[1]):
        shared_sets = constraints.set_bits[feature, word]
        ancestor = nodes[node].parent
        while ancestor != NONE and shared_sets:
            shared_sets &= constraints.set_bits[features[nodes[ancestor].candidate], word]
            ancestor = nodes[ancestor].parent
        if shared_sets:
            return True
    if not constraints.max_order:
        return False
    other_column = NONE
    ancestor = nodes[node].parent
    while ancestor != NONE:
        column = constraints.source_columns[features[nodes[ancestor].candidate]]
        if column != constraints.source_columns[feature] and column != other_column:
            if other_column != NONE or constraints.max_order == 1:
                return False
            other_column = column
        ancestor = nodes[ancestor].parent
    return True
