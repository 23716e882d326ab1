"""The rows that a scorecard is fitted to: real ones, or synthetic ones from a Gaussian copula."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from askwood.data.sampling import select_lowest_hash_rows
from askwood.data.schema import Feature
from askwood.model.model import Model
from askwood.model.points import CORRELATIONS_KEY
from askwood.model.terms import Term, read_terms

MAX_ROWS = 10_000
MAX_CORRELATED_TERMS = 48
CORRELATION_SCALE = 100  # Correlations are stored in hundredths.


class Sample(NamedTuple):
    columns: Mapping[int, np.ndarray]  # the encoded values, by feature index
    scores: np.ndarray  # the additive model's raw scores
    weights: np.ndarray


def list_main_effects(terms: Sequence[Term]) -> list[Term]:
    """Return the terms of one feature, in order of decreasing variance."""
    return sorted((term for term in terms if len(term.axes) == 1), key=_compute_variance)[::-1]


def _compute_variance(term: Term) -> float:
    return float(
        term.weights.ravel() @ term.scores[..., 0].ravel() ** 2 / (term.weights.sum() or 1)
    )


def sample_rows(model: Model, X: np.ndarray, weights: np.ndarray | None) -> Sample:
    """Return up to `MAX_ROWS` of the encoded rows `X`."""
    rows = _select_rows(len(X))
    X = X[rows]
    columns = dict(enumerate(np.asarray(X, np.float64).T))
    scores = model.compute_raw_scores(X, n_jobs=1)[:, 0]
    return Sample(columns, scores, np.ones(len(X)) if weights is None else weights[rows])


def _select_rows(row_count: int) -> np.ndarray:
    if row_count <= MAX_ROWS:
        return np.arange(row_count)
    return np.sort(select_lowest_hash_rows(0, row_count, MAX_ROWS))


def attach_correlations(
    model: Model,
    X: np.ndarray,
    weights: np.ndarray | None = None,
    terms: Sequence[Term] | None = None,
) -> Model:
    """Store how the main effects of an additive model covary on its training rows `X`.

    Each row of the stored matrix has a feature index and then that feature's correlations.
    """
    terms = list_main_effects(read_terms(model) if terms is None else terms)[:MAX_CORRELATED_TERMS]
    if len(model.base) > 1 or len(terms) < 2:
        return model
    rows = _select_rows(len(X))
    features = [term.features[0] for term in terms]
    values = np.asarray(X[rows][:, features], np.float64)
    normal_scores = [
        _compute_normal_scores(term)[term.axes[0].find_bins(column)]
        for term, column in zip(terms, values.T, strict=True)
    ]
    covariances = np.cov(normal_scores, aweights=None if weights is None else weights[rows], ddof=0)
    # Discretization scales a covariance by both variances, to first order in the correlation.
    variances = np.maximum(covariances.diagonal(), 1e-9)
    products = np.outer(variances, variances)
    observed = np.clip(covariances / np.sqrt(products), -1, 1)
    correlations = np.tanh(np.arctanh(0.999 * observed) / np.sqrt(products))
    stored = np.column_stack((features, np.rint(CORRELATION_SCALE * correlations))).astype(np.int32)
    return replace(model, extras={**model.extras, CORRELATIONS_KEY: stored})


def _order_bins(term: Term) -> tuple[np.ndarray, np.ndarray]:
    """Return the bins in order, and their cumulative fractions from 0 to 1.

    Categories are ordered by score, and a missing number follows the bin with the nearest score.
    """
    scores = term.scores[:, 0]
    order = scores.argsort(kind="stable")
    if term.axes[0].edges is not None:
        position = np.abs(scores[:-1] - scores[-1]).argmin() + 1
        order = np.insert(np.arange(len(scores) - 1), position, len(scores) - 1)
    cumulative = np.append(0, term.weights[order].cumsum())
    return order, cumulative / (cumulative[-1] or 1)


def _compute_normal_scores(term: Term) -> np.ndarray:
    """Return the mean of a standard normal variable over the quantiles of each bin."""
    order, cumulative = _order_bins(term)
    densities = np.exp(-(ndtri(cumulative) ** 2) / 2) / np.sqrt(2 * np.pi)
    normal_scores = np.empty(len(order))
    normal_scores[order] = -np.diff(densities) / np.maximum(np.diff(cumulative), 1e-12)
    return normal_scores


def synthesize_rows(model: Model, terms: Sequence[Term]) -> Sample:
    """Draw rows with the terms' bin weights, and the stored correlations if there are any."""
    rng = np.random.default_rng(0)
    main_effects = list_main_effects(terms)[:MAX_CORRELATED_TERMS]
    correlations = _read_correlations(model, [term.features[0] for term in main_effects])
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    root = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 1e-6))) @ eigenvectors.T
    latent = root @ rng.standard_normal((len(root), MAX_ROWS))
    quantiles = ndtr(latent / np.linalg.norm(root, axis=1, keepdims=True))
    columns = {}
    for term, quantile in zip(main_effects, quantiles, strict=True):
        order, cumulative = _order_bins(term)
        bins = order[cumulative[1:-1].searchsorted(quantile, "right")]
        feature = model.schema.features[term.features[0]]
        columns[term.features[0]] = _draw_values(term, feature, bins, rng)
    scores = np.full(MAX_ROWS, model.base[0])
    other_variance = 0.0
    for term in terms:
        if columns.keys() >= set(term.features):
            scores += term.scores[tuple(a.find_bins(columns[a.feature]) for a in term.axes)][:, 0]
        else:
            other_variance += _compute_variance(term)
    scores += math.sqrt(other_variance) * rng.standard_normal(MAX_ROWS)
    return Sample(columns, scores, np.ones(MAX_ROWS))


def _read_correlations(model: Model, features: list[int]) -> np.ndarray:
    correlations = np.zeros((len(features), len(features)))
    if (stored := model.extras.get(CORRELATIONS_KEY)) is not None:
        _, indices, stored_indices = np.intersect1d(features, stored[:, 0], return_indices=True)
        block = stored[:, 1:][np.ix_(stored_indices, stored_indices)]
        correlations[np.ix_(indices, indices)] = block / CORRELATION_SCALE
    np.fill_diagonal(correlations, 1)
    return correlations


def _draw_values(
    term: Term, feature: Feature, bins: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return an encoded value in each of `bins`."""
    [axis] = term.axes
    is_missing = bins == axis.bin_count - 1
    bins = np.where(is_missing, 0, bins)
    if axis.level_bins is not None:
        levels = axis.level_bins.argsort(kind="stable")
        counts = np.maximum(feature.column.counts or np.ones(len(levels)), 1)
        stops = counts[levels].cumsum()
        totals = np.bincount(axis.level_bins, counts)
        draws = totals.cumsum()[bins] - totals[bins] * rng.random(len(bins))
        values = levels[stops.searchsorted(draws)].astype(np.float64)
    else:
        assert axis.edges is not None
        # A rounded threshold stays within half the resolution of the outermost edges.
        gap = feature.column.resolution or 1.0
        edges = axis.edges if len(axis.edges) else np.zeros(1)
        with np.errstate(over="ignore"):  # An infinite value is in the right bin too.
            bounds = np.concatenate([edges[:1] - 2 * gap, edges, edges[-1:] + 2 * gap])
        values = (bounds[:-1] / 2 + bounds[1:] / 2)[bins]
    return np.where(is_missing, np.nan, values)
