"""Trees as parallel arrays, concatenated so that many small trees have no per-tree overhead."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

LEAF = -1

# The values of `Trees.split_type`. A row that satisfies a split goes to the left child.
THRESHOLD_SPLIT = 0  # x <= threshold
CATEGORICAL_SPLIT = 1  # x is in the category set with index `threshold`
MISSING_SPLIT = 2  # no value satisfies it, and `missing_go_left` is true


class Trees(NamedTuple):
    """One or more trees. Kernels accept this type directly; its arrays must not be modified.

    Tree t owns nodes `node_start[t]` to `node_start[t + 1]`, root first. Siblings are adjacent
    and follow their parent, so a loop over nodes visits parents first and needs no recursion.
    """

    # One entry per node. A leaf has LEAF as its feature, and zero in the next four arrays.
    feature: np.ndarray
    split_type: np.ndarray
    threshold: np.ndarray
    missing_go_left: np.ndarray
    left: np.ndarray  # relative to the tree's root; the right child is `left + 1`
    weight: np.ndarray  # of the training rows that reached the node
    # `width[t]` entries per node from `value_start[t]`, for internal nodes too.
    value: np.ndarray
    # One entry per tree, and a final end offset in the two `_start` arrays.
    node_start: np.ndarray
    value_start: np.ndarray
    output: np.ndarray  # the first of the model's outputs that the tree adds to
    width: np.ndarray
    # Set s is `members[sets[s, 0] : sets[s, 1]]`, as level indices. Sets with the same start
    # offset are prefixes of one ordering, which is how many nodes share thousands of levels.
    sets: np.ndarray
    members: np.ndarray

    @property
    def n_trees(self) -> int:
        return len(self.output)

    @property
    def n_leaves(self) -> int:
        return (len(self.feature) + self.n_trees) // 2

    def get_node_values(self, tree: int = 0) -> np.ndarray:
        """Return one tree's values, as (nodes, width)."""
        flat = self.value[self.value_start[tree] : self.value_start[tree + 1]]
        return flat.reshape(-1, self.width[tree])

    def get_set_members(self, node: int) -> np.ndarray:
        start, stop = self.sets[int(self.threshold[node])]
        return self.members[start:stop]

    def slice_trees(self, start: int, stop: int) -> Trees:
        """Return views of trees `start:stop`, with nodes indexed from zero."""
        nodes = slice(self.node_start[start], self.node_start[stop])
        return self._replace(
            **{name: getattr(self, name)[nodes] for name in NODE_FIELDS},
            value=self.value[self.value_start[start] : self.value_start[stop]],
            node_start=self.node_start[start : stop + 1] - self.node_start[start],
            value_start=self.value_start[start : stop + 1] - self.value_start[start],
            output=self.output[start:stop],
            width=self.width[start:stop],
        )

    def select_output(self, output: int) -> Trees:
        """Return the trees that add to `output`, each with only that output's values."""
        is_selected = (self.output <= output) & (output < self.output + self.width)
        sizes = np.diff(self.node_start)
        nodes = np.flatnonzero(np.repeat(is_selected, sizes))
        tree = np.repeat(np.arange(self.n_trees), sizes)[nodes]
        offsets = (nodes - self.node_start[tree]) * self.width[tree] + output - self.output[tree]
        return make_trees(
            **{name: getattr(self, name)[nodes] for name in NODE_FIELDS},
            value=self.value[self.value_start[tree] + offsets],
            node_start=np.cumsum([0, *sizes[is_selected]]),
            sets=self.sets,
            members=self.members,
        )

    def scale_values(self, factor: float) -> Trees:
        return self._replace(value=self.value * factor)


NODE_FIELDS = ("feature", "split_type", "threshold", "missing_go_left", "left", "weight")
DTYPES: dict[str, type] = {
    **dict.fromkeys(("feature", "left", "output", "width", "members"), np.int32),
    **dict.fromkeys(("threshold", "weight", "value"), np.float64),
    **dict.fromkeys(("node_start", "value_start", "sets"), np.int64),
    "split_type": np.uint8,
    "missing_go_left": np.bool_,
}


def make_trees(
    *,
    feature: ArrayLike,
    split_type: ArrayLike,
    threshold: ArrayLike,
    missing_go_left: ArrayLike,
    left: ArrayLike,
    weight: ArrayLike,
    value: ArrayLike,
    node_start: ArrayLike | None = None,
    output: ArrayLike = 0,
    width: ArrayLike = 1,
    sets: ArrayLike = (),
    members: ArrayLike = (),
) -> Trees:
    """Build `Trees`, copying only to convert a dtype. Without `node_start`, there is one tree."""
    starts = np.asarray([0, np.size(feature)] if node_start is None else node_start, np.int64)
    outputs = np.full(len(starts) - 1, output, np.int32)
    widths = np.full(len(starts) - 1, width, np.int32)
    value_start = np.concatenate(([0], np.cumsum(np.diff(starts) * widths)))
    nodes = (feature, split_type, threshold, missing_go_left, left, weight, np.ravel(value))
    arrays = (*nodes, starts, value_start, outputs, widths, np.reshape(sets, (-1, 2)), members)
    return Trees(
        *map(np.ascontiguousarray, arrays, (DTYPES[name] for name in Trees._fields), strict=False)
    )


def concatenate_trees(parts: Sequence[Trees]) -> Trees:
    """Concatenate groups of trees, renumbering their category sets."""
    set_offsets = np.cumsum([0, *(len(part.sets) for part in parts)])
    member_offsets = np.cumsum([0, *(len(part.members) for part in parts)])
    shifted = [
        part._replace(
            threshold=np.where(
                part.split_type == CATEGORICAL_SPLIT,
                part.threshold + set_offsets[index],
                part.threshold,
            ),
            sets=part.sets + member_offsets[index],
        )
        if len(part.sets)
        else part
        for index, part in enumerate(parts)
    ]
    names = (*NODE_FIELDS, "value", "output", "width", "sets", "members")
    joined = {name: np.concatenate([getattr(part, name) for part in shifted]) for name in names}
    sizes = np.concatenate([[0], *(np.diff(part.node_start) for part in parts)])
    return make_trees(**joined, node_start=np.cumsum(sizes))
