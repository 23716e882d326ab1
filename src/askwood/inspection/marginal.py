"""Raw scores with some features fixed, and all others averaged by their training weights."""

import numpy as np

from askwood.data.derived_values import get_formula
from askwood.data.offsets import make_marginal_rows
from askwood.data.schema import Column
from askwood.model.model import Model

SAMPLE_COUNT = 64  # of the other inputs of a derived feature


def compute_marginal_scores(
    model: Model,
    indices: list[int],
    points: np.ndarray,
    *,
    blend_calendar_parts: bool = False,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Return the raw scores with the features at `indices` set to each row of `points`.

    A feature that is derived from one of them is recomputed, and averaged over samples of its
    other inputs. With `blend_calendar_parts`, a date's parts are averaged like any other feature.
    """
    schema = model.schema
    fixed = {schema.features[i].source for i in indices if not schema.features[i].derived}
    affected = [
        index
        for index in find_dependent_features(model, fixed)
        if index not in indices
        and (schema.features[index].other_sources or not blend_calendar_parts)
    ]
    others = {source for index in affected for source in schema.features[index].sources} - fixed
    sample_count = SAMPLE_COUNT if others else 1
    X = make_marginal_rows(schema, len(points) * sample_count)
    X[:, indices] = points.repeat(sample_count, axis=0)
    inputs = {schema.feature_offsets[s]: X[:, schema.feature_offsets[s]] for s in fixed}
    rng = np.random.default_rng(0)
    for source in sorted(others, key=schema.names.__getitem__):
        samples = rng.permutation(_compute_quantiles(schema.columns[source]))
        inputs[schema.feature_offsets[source]] = np.tile(samples, len(points))
    for index in affected:
        X[:, index] = get_formula(schema, index).evaluate_columns(inputs)
    scores = model.compute_raw_scores(X, missing="blend", n_jobs=n_jobs)
    return scores.reshape(len(points), sample_count, scores.shape[1]).mean(axis=1)


def find_dependent_features(model: Model, sources: set[int]) -> list[int]:
    """Return the indices of the used derived features that read any of the columns `sources`."""
    schema = model.schema
    return [
        index
        for index in schema.derived_indices
        if index in model.used_features and not sources.isdisjoint(schema.features[index].sources)
    ]


def _compute_quantiles(column: Column) -> np.ndarray:
    """Return `SAMPLE_COUNT` encoded values at evenly spaced ranks, or NaN if none are stored."""
    if not any(column.counts):
        return np.full(SAMPLE_COUNT, np.nan)
    values = range(len(column.levels)) if column.levels else column.representative_values
    cumulative = np.cumsum(column.counts)
    ranks = (np.arange(SAMPLE_COUNT) + 0.5) * cumulative[-1] / SAMPLE_COUNT
    return np.array(values, np.float64)[np.searchsorted(cumulative, ranks)]
