"""The training statistics that an ensemble keeps in `Model.extras`."""

from collections.abc import Sequence

import numpy as np

from askwood.data.derived_values import sum_by_source_column
from askwood.data.schema import Schema
from askwood.model.model import REJECTS_SPARSE_KEY, Model


def make_extras(
    schema: Schema, feature_gains: np.ndarray | None, is_weighted: bool
) -> dict[str, np.ndarray]:
    """Record the total gain of each source column, and whether node weights are not row counts."""
    extras = {"is_weighted": np.ones(1)} if is_weighted else {}
    if feature_gains is not None:
        column_gains = sum_by_source_column(schema, feature_gains)
        extras["column_gain"] = np.nan_to_num(column_gains)
    return extras


def merge_extras(models: Sequence[Model], weights: Sequence[float]) -> dict[str, np.ndarray]:
    """Return the extras of the weighted sum of `models`, which have the same source columns."""
    is_weighted = any("is_weighted" in model.extras for model in models)
    extras = make_extras(models[0].schema, None, is_weighted)
    if any(REJECTS_SPARSE_KEY in model.extras for model in models):
        extras[REJECTS_SPARSE_KEY] = np.ones(1)
    if all("column_gain" in model.extras for model in models):
        pairs = zip(models, weights, strict=True)
        gains = [weight * model.extras["column_gain"] for model, weight in pairs]
        extras["column_gain"] = np.nan_to_num(np.sum(gains, axis=0))
    return extras
