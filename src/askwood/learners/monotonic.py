"""The `monotonic_cst` parameter of trees, forests and boosters."""

from collections.abc import Mapping, Sequence

import numpy as np

from askwood.data.schema import Schema, Target
from askwood.utils.errors import AskwoodError, check_choice, suggest_name

type MonotonicSpecification = Mapping[str, int] | Sequence[int] | None


def resolve_monotonic_constraints(
    constraints: MonotonicSpecification, schema: Schema, target: Target
) -> np.ndarray:
    """Return each feature's constraint: 1 for non-decreasing, -1 for non-increasing, else 0."""
    directions = np.zeros(len(schema.features), np.int8)
    if constraints is None:
        return directions
    names = [column.name for column in schema.columns]
    if not isinstance(constraints, Mapping):
        if np.shape(constraints) != (len(names),):
            raise AskwoodError(
                f"`monotonic_cst` needs a value for each of the {len(names)} columns."
            )
        constraints = dict(zip(names, constraints, strict=True))
    for name, direction in constraints.items():
        if name not in names:
            raise AskwoodError(
                f"`monotonic_cst` names no column: {name!r}. {suggest_name(str(name), names)}"
            )
        check_choice(f"`monotonic_cst` for {name!r}", direction, (-1, 0, 1))
    for index, feature in enumerate(schema.features):
        directions[index] = constraints.get(feature.column.name, 0)
        if directions[index] < 0 and index == schema.offset_feature:
            raise AskwoodError(
                f"`monotonic_cst` cannot be -1 for the offset {feature.name!r}, which is added "
                "to the raw score."
            )
        if directions[index] and schema.category_counts[index]:
            raise AskwoodError(
                f"`monotonic_cst` cannot apply to {feature.name!r}, which has no order."
            )
    if directions.any() and target.output_count > 1:
        raise AskwoodError(
            "`monotonic_cst` needs a regression target or two classes, and a 1-D `y`."
        )
    return directions
