"""The posterior mean of a sum of one-feature trees, for tables of few rows.

The prior expects a few features with large effects, and small effects that correlated features
share. The latter are coefficients of *scale totals*: one per feature, the sum of all features
weighted by their correlations with it. A total is linear, so its coefficient is distributed to
its features' trees, and the model needs no derived feature.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from askwood.learners.boosting.binned import BinnedDataset
from askwood.model.terms import Axis
from askwood.model_selection.expectation_propagation import Prior, fit_posterior_mean

CATEGORY_SCALE = 1.5  # of an indicator, relative to a standardized number
MISSING_SCALE = 2.0
CLIPPED_DEVIATIONS = 3.0
COSINE_COUNT = 4


class FamilyPrior(NamedTuple):
    """The prior of a family of columns, independent of their number."""

    spike_variance: float  # summed over the columns, in units of the noise variance
    slab_count: float  # the expected number of large effects


SLOPES, CURVATURES, DETAILS, SLOPE_TOTALS, CURVATURE_TOTALS = range(5)
FAMILY_PRIORS = (
    FamilyPrior(0.03, 1.5),
    FamilyPrior(0.01, 0.1),
    FamilyPrior(0.005, 0.1),
    FamilyPrior(0.08, 1.0),
    FamilyPrior(0.02, 0.01),
)


class BayesianAdditive:
    """Basis functions of the `features` of `data`, which do not depend on the target."""

    def __init__(self, data: BinnedDataset, features: Sequence[int]) -> None:
        self._data = data
        self._features = features
        bases, families = zip(*(_make_basis(data, feature) for feature in features), strict=True)
        self._bases = bases
        self._families = np.concatenate(families)
        self._columns = np.hstack(
            [basis[data.get_category_codes(f)] for f, basis in zip(features, bases, strict=True)]
        )

    def estimate_work(self) -> int:
        """Return the multiply-adds of one iteration on all rows, or 0 if no feature varies."""
        row_count, column_count = self._columns.shape
        if not column_count:
            return 0
        column_count += int(np.count_nonzero(self._families != DETAILS))
        return row_count**2 * (row_count + column_count) * self._data.target.output_count

    def fit_bin_scores(self, train: np.ndarray, base: np.ndarray) -> dict[int, np.ndarray]:
        """Return each feature's scores (bins, outputs), which add to `base` and the offsets."""
        data = self._data.take(train)
        weight = np.ones(len(data)) if data.weight is None else data.weight / data.weight.max()
        means = np.average(self._columns[train], axis=0, weights=weight)
        columns = self._columns[train] - means
        masks = [self._families == family for family in (SLOPES, CURVATURES)]
        totals, scales = zip(*(_compute_totals(columns[:, m], weight) for m in masks), strict=True)
        sizes = [total.shape[1] for total in totals]
        families = np.append(self._families, np.repeat([SLOPE_TOTALS, CURVATURE_TOTALS], sizes))
        per_column = np.array(FAMILY_PRIORS)[families] / np.bincount(families)[families, None]
        base_scores = np.tile(base, (len(data), 1))
        if data.offsets is not None:
            base_scores += data.offsets[:, None]
        fitted = fit_posterior_mean(
            np.hstack([columns, *totals]),
            data.y,
            weight,
            base_scores,
            Prior(*per_column.T),
            len(data.target.classes),
        ).T
        intercept, coefficients = fitted[0], fitted[1 : 1 + len(means)]
        for family, mask, scale in zip(
            (SLOPE_TOTALS, CURVATURE_TOTALS), masks, scales, strict=True
        ):
            projected = np.einsum("rc,co->ro", columns[:, mask], fitted[1:][families == family])
            coefficients[mask] += scale * np.einsum(
                "rc,r,ro->co", columns[:, mask], weight, projected
            )
        bin_scores = {}
        start = 0
        for feature, basis in zip(self._features, self._bases, strict=True):
            block = slice(start, start + basis.shape[1])
            scores = np.einsum("bc,co->bo", basis - means[block], coefficients[block])
            bin_scores[feature] = scores + intercept / len(self._features)
            start = block.stop
        return bin_scores


def _compute_totals(columns: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, float]:
    """Return `columns` times their covariance matrix, at a mean variance of 1, and the factor."""
    gram = np.einsum("rc,sc->rs", columns, columns)
    totals = np.einsum("rs,sc->rc", gram * weight, columns)
    variance = np.average((totals**2).sum(axis=1), weights=weight) / max(columns.shape[1], 1)
    scale = variance**-0.5 if variance > 1e-12 else 0.0
    return totals * scale, scale


def _make_basis(data: BinnedDataset, feature: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the feature's functions (bins, functions), and the family of each."""
    category_count = data.schema.category_counts[feature]
    edges = data.bin_edges.values[feature, : data.bin_edges.edge_counts[feature]]
    bin_count = (category_count or len(edges) + 1) + 1
    counts = np.bincount(data.get_category_codes(feature), minlength=bin_count)
    ordered_count = bin_count - 1
    if category_count > 2:
        ordered_count = 0
    elif category_count:
        edges = np.zeros(category_count - 1)
    else:
        ordered_count = Axis(feature, edges).count_ordered_bins(data.schema)
    curves = _make_curves(edges[: max(ordered_count - 1, 0)], counts[:ordered_count])
    # Categories, a scale's non-responses and missing values get indicators.
    indicated = ordered_count + np.flatnonzero(counts[ordered_count:] > 1)
    is_category = indicated < category_count
    basis = np.zeros((bin_count, curves.shape[1] + len(indicated)))
    basis[: len(curves), : curves.shape[1]] = curves
    basis[indicated, curves.shape[1] + np.arange(len(indicated))] = np.where(
        is_category, CATEGORY_SCALE, MISSING_SCALE
    )
    curve_families = np.minimum(np.arange(curves.shape[1]), DETAILS)
    return basis, np.append(curve_families, np.where(is_category, SLOPES, DETAILS))


def _make_curves(edges: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return uncorrelated functions of ordered bins: a slope, a curvature and finer details."""
    function_count = np.count_nonzero(counts)
    if function_count < 2:
        return np.empty((len(counts), 0))
    fractions = np.maximum(counts, 0.1) / counts.sum()
    values = np.arange(2.0)
    if len(edges) > 1:
        edges = edges / np.abs(edges).max()
        bounds = np.concatenate(([2 * edges[0] - edges[1]], edges, [2 * edges[-1] - edges[-2]]))
        values = bounds[:-1] + bounds[1:]
    values -= np.average(values, weights=fractions)
    values /= np.sqrt((fractions * values**2).sum()) or 1.0
    values /= np.hypot(1, values / CLIPPED_DEVIATIONS)
    ranks = fractions.cumsum() - fractions / 2
    cosines = np.cos(np.pi * np.outer(ranks, np.arange(1, COSINE_COUNT + 1)))
    functions = np.column_stack((np.vander(values, 3, increasing=True), cosines))
    roots = np.sqrt(fractions)[:, None]
    curves = (np.linalg.qr(functions[:, :function_count] * roots)[0] / roots)[:, 1:]
    return curves / np.sqrt(np.maximum(np.arange(curves.shape[1]) - 1, 1))
