"""Screening arithmetic pairs and category crosses by the residuals that they explain.

Every function reads only the targets of one fold's training rows, so held-out scores are unbiased.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.derived import LEVEL_KINDS, OPERAND_KINDS, accepts_inputs
from askwood.data.derived_values import append_derived_features
from askwood.data.schema import DerivedFeature, Operation, Schema
from askwood.learners.boosting.binned import PRIOR_ROW_COUNT
from askwood.utils.threads import check_cancelled

MAX_INPUT_COLUMNS = 12
FEATURES_PER_INPUT = 3  # a search for many arithmetic features takes more input columns
MAX_ARITHMETIC_ROWS = 5000
MAX_FEATURES_PER_PAIR = 2
# Beyond this ratio of spreads, a sum or difference is nearly equal to its larger input.
MAX_SPREAD_RATIO = 5.0
EXTENDED_PAIR_COUNT = 5  # the best crosses of two columns, to which a third is added


def select_arithmetic(
    sample: Dataset, residuals: np.ndarray, sources: Sequence[int], count: int
) -> list[DerivedFeature]:
    """Return the `count` pairwise features whose quantile bins explain most of `residuals`.

    `sample` is in random order. `sources` are the eligible columns, the most important first.
    """
    schema = sample.schema
    X, residuals = sample.X[:MAX_ARITHMETIC_ROWS], residuals[:MAX_ARITHMETIC_ROWS]
    max_input_count = max(MAX_INPUT_COLUMNS, count // FEATURES_PER_INPUT)
    spreads: dict[int, float] = {}
    for source in sources:
        if schema.columns[source].kind in OPERAND_KINDS and len(spreads) < max_input_count:
            values = X[:, schema.feature_offsets[source]].astype(np.float64)
            if len(np.unique(values := values[np.isfinite(values)])) > 2:
                with np.errstate(over="ignore", invalid="ignore"):
                    spreads[source] = values.clip(*np.quantile(values, [0.01, 0.99])).std()
    candidates = []
    for first, second in itertools.combinations(_sort_sources(schema, list(spreads)), 2):
        operations = [Operation.PRODUCT, Operation.RATIO]
        smaller, larger = sorted((spreads[first], spreads[second]))
        if larger / MAX_SPREAD_RATIO < smaller:
            operations += [Operation.SUM, Operation.DIFFERENCE]
        inputs = (schema.names[first], schema.names[second])
        candidates += [DerivedFeature(operation, inputs) for operation in operations]
    if not candidates:
        return []
    trial_schema = Schema(schema.columns, schema.named, derived=tuple(candidates))
    columns = append_derived_features(trial_schema, X)[:, schema.source_feature_count :].T
    bin_count = 16 if len(X) > 2000 else 8
    bin_starts = np.arange(bin_count) * len(X) // bin_count
    residuals = residuals - residuals.mean(axis=0)
    gains = [
        np.square(np.add.reduceat(residuals[column.argsort(kind="stable")], bin_starts)).sum()
        for column in columns
    ]
    selected: list[DerivedFeature] = []
    for index in np.argsort(np.negative(gains), kind="stable"):
        candidate = candidates[index]
        same_pair_count = sum(feature.inputs == candidate.inputs for feature in selected)
        if same_pair_count < MAX_FEATURES_PER_PAIR and len(selected) < count:
            selected.append(candidate)
    return selected


def select_crosses(
    sample: Dataset, residuals: np.ndarray, sources: Sequence[int], count: int
) -> list[tuple[str, ...]]:
    """Return the column names of `count` crosses: two thirds of pairs, and a third of triples."""
    schema = sample.schema
    inputs = [source for source in sources if schema.columns[source].kind in LEVEL_KINDS]
    inputs = _sort_sources(schema, inputs[:MAX_INPUT_COLUMNS])
    codes = [
        np.nan_to_num(sample.X[:, schema.feature_offsets[source]] + 1).astype(np.int64)
        for source in inputs
    ]
    residuals = residuals - residuals.mean(axis=0)

    def rank_crosses(crosses: set[tuple[int, ...]]) -> list[tuple[int, ...]]:
        scores = {}
        for cross in sorted(crosses):
            if accepts_inputs(Operation.CROSS, [schema.columns[inputs[i]] for i in cross]):
                check_cancelled()
                shape = [codes[index].max() + 1 for index in cross]
                keys = np.ravel_multi_index([codes[index] for index in cross], shape)
                scores[cross] = _score_grouping(np.unique(keys, return_inverse=True)[1], residuals)
        return sorted(scores, key=scores.__getitem__, reverse=True)

    pairs = rank_crosses(set(itertools.combinations(range(len(inputs)), 2)))
    triples = rank_crosses(
        {
            tuple(sorted((*pair, third)))
            for pair in pairs[:EXTENDED_PAIR_COUNT]
            for third in range(len(inputs))
            if third not in pair
        }
    )
    selected = pairs[: count - count // 3] + triples[: count // 3]
    return [tuple(schema.names[inputs[index]] for index in cross) for cross in selected]


def _score_grouping(groups: np.ndarray, residuals: np.ndarray) -> float:
    """Return the z-score of the covariance between the residuals of distinct rows of a group."""
    squares = np.square(residuals).sum(axis=1)
    square_sums = np.bincount(groups, squares)
    products = sum(np.bincount(groups, column) ** 2 for column in residuals.T) - square_sums
    variances = 2 * (square_sums**2 - np.bincount(groups, squares**2))
    sizes = np.bincount(groups) + PRIOR_ROW_COUNT
    return float((products / sizes).sum() / np.sqrt(max((variances / sizes**2).sum(), 1e-300)))


def _sort_sources(schema: Schema, sources: Sequence[int]) -> list[int]:
    """Sort columns by `Schema.search_order`, so that the result is independent of column order."""
    return sorted(sources, key=lambda s: schema.search_order.index(schema.feature_offsets[s]))
