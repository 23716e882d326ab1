"""Computing the derived features of an encoded matrix from its source features."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from askwood.data.formulas import (
    ARRAY_PRIMITIVES,
    Expression,
    build_expression,
    evaluate_expression,
    evaluate_scalar,
    get_cross_keys,
)
from askwood.data.schema import Operation, Schema
from askwood.utils.errors import AskwoodError


class Formula(NamedTuple):
    """How to compute one derived feature. A cross looks up the value of its `expression`."""

    expression: Expression
    levels_by_key: dict[int, int] | None = None
    sorted_keys: Any = None  # with a final infinity, for `np.searchsorted`
    sorted_levels: Any = None

    def evaluate_columns(self, columns: Any) -> np.ndarray:
        """Return the feature's values, given float64 arrays indexed by source feature."""
        values: np.ndarray = evaluate_expression(self.expression, columns, ARRAY_PRIMITIVES)
        if self.levels_by_key is None:
            return values
        indices = np.searchsorted(self.sorted_keys[:-1], values)
        return np.where(self.sorted_keys[indices] == values, self.sorted_levels[indices], np.nan)

    def evaluate_row(self, row: list[float]) -> float:
        """Return the feature's value, given the source features of one row."""
        value = evaluate_scalar(self.expression, row)
        return value if self.levels_by_key is None else self.levels_by_key.get(value, math.nan)

    def to_json(self) -> dict[str, Any]:
        """Return the expression and, for a cross, its (key, level index) pairs."""
        lookup = None if self.levels_by_key is None else list(self.levels_by_key.items())
        return {"expression": self.expression, "lookup": lookup}


def get_formula(schema: Schema, feature_index: int) -> Formula:
    """Return the formula of a derived feature, which is built once per schema."""
    if (formula := schema.formula_cache.get(feature_index)) is None:
        feature = schema.features[feature_index]
        formula = Formula(build_expression(schema, feature))
        if feature.derived and feature.derived.operation is Operation.CROSS:
            levels_by_key = get_cross_keys(schema, feature)
            keys, levels = np.array([*sorted(levels_by_key.items()), (np.inf, np.nan)]).T.copy()
            formula = Formula(formula.expression, levels_by_key, keys, levels)
        schema.formula_cache[feature_index] = formula
    return formula


def append_derived_features(schema: Schema, X: np.ndarray) -> np.ndarray:
    """Return the matrix of all features of `schema`, from the source features that begin `X`."""
    source_count = schema.source_feature_count
    if not schema.derived:
        return X if X.shape[1] == source_count else X[:, :source_count]
    if not isinstance(X, np.ndarray):
        raise AskwoodError(
            f"The derived feature {schema.features[source_count].name!r} cannot be computed from "
            "a sparse `X`. Pass dense rows."
        )
    if len(X) == 1:
        row = X[0, :source_count].astype(np.float64).tolist()
        formulas = [get_formula(schema, index) for index in schema.derived_indices]
        return np.array([row + [formula.evaluate_row(row) for formula in formulas]])
    result = np.empty((len(schema.features), len(X))).T
    result[:, :source_count] = X[:, :source_count]
    update_derived_features(schema, result)
    return result


def update_derived_features(
    schema: Schema, X: np.ndarray, changed_columns: Iterable[int] | None = None
) -> None:
    """Recompute in place the derived features of float64 `X` that read `changed_columns`.

    With None, all are recomputed.
    """
    changed = None if changed_columns is None else set(changed_columns)
    for index in schema.derived_indices:
        if changed is None or not changed.isdisjoint(schema.features[index].sources):
            X[:, index] = get_formula(schema, index).evaluate_columns(X.T)


def sum_by_source_column(schema: Schema, feature_values: np.ndarray) -> np.ndarray:
    """Sum one value per feature by source column. The inputs of a feature share its equally."""
    sources = [source for feature in schema.features for source in feature.sources]
    input_counts = np.array([len(feature.sources) for feature in schema.features])
    fractions = np.repeat(feature_values / input_counts, input_counts)
    return np.bincount(sources, fractions, len(schema.columns))
