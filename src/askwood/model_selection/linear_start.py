"""A ridge-penalized linear or smooth model, as trees, from which a booster starts.

Trees approximate a slope by noisy steps. Starting from the slope leaves them only the departures
from it, which lowers the variance most where rows are few.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from askwood.learners.boosting.binned import BinnedDataset
from askwood.model.model import Link, apply_inverse_link
from askwood.model.terms import Axis, Term, build_term_trees
from askwood.model.trees import Trees
from askwood.utils.threads import check_cancelled

PENALTY_PER_FEATURE = 0.7  # so that the prior variance of the total score is constant
CATEGORY_SCALE = 1.5  # the prior scale of a category's coefficient, relative to that of a slope
SLOPE_SCALE = 0.7
COSINE_COUNT = 10
COSINE_DECAY = 1.3  # the exponent by which the prior scale falls with the frequency
CLIPPED_DEVIATIONS = 3.0
ITERATION_COUNT = 25
MAX_SCORE_STEP = 4.0  # bounds a Newton step on the log loss, whose curvature can vanish


class LinearStart(NamedTuple):
    trees: Trees  # one per feature and output, relative to the base score
    scores: np.ndarray  # (rows, outputs): their sum, for all rows
    bin_scores: dict[int, np.ndarray]  # (bins, outputs) for each feature, before bins are merged


def fit_linear_start(
    data: BinnedDataset,
    train: np.ndarray,
    features: Sequence[int],
    base: np.ndarray,
    *,
    is_smooth: bool,
    max_bins: int,
    min_samples_leaf: int,
) -> LinearStart:
    """Fit `features` to the `train` rows, under the squared error or the log loss."""
    weight = np.ones(len(train)) if data.weight is None else data.weight[train]
    codes = [data.get_category_codes(feature) for feature in features]
    sizes = [
        (data.schema.category_counts[feature] or data.bin_edges.edge_counts[feature] + 1) + 1
        for feature in features
    ]
    bin_weights = [np.bincount(c[train], weight, n) for c, n in zip(codes, sizes, strict=True)]
    bases = [
        _make_basis(data, feature, weights, is_smooth)
        for feature, weights in zip(features, bin_weights, strict=True)
    ]
    starts = np.cumsum([0, *sizes])
    indices = (np.column_stack([column[train] for column in codes]) + starts[:-1]).ravel()
    row_starts = np.arange(len(train) + 1) * len(features)
    indicators = sparse.csr_array(
        (np.ones(len(indices)), indices, row_starts), shape=(len(train), starts[-1])
    )
    tables = _fit_bin_scores(
        data.take(train), indicators, sparse.block_diag(bases, "csr"), base, len(features)
    )
    bin_scores = dict(zip(features, np.split(tables, starts[1:-1]), strict=True))
    return build_linear_start(data, train, bin_scores, max_bins, min_samples_leaf)


def build_linear_start(
    data: BinnedDataset,
    train: np.ndarray,
    bin_scores: dict[int, np.ndarray],
    max_bins: int,
    min_samples_leaf: int,
) -> LinearStart:
    """Convert each feature's scores (bins, outputs) to trees, with the `train` rows' weights."""
    weight = np.ones(len(train)) if data.weight is None else data.weight[train]
    output_count = data.target.output_count
    terms = []
    scores = np.zeros((len(data), output_count))
    for feature, tables in bin_scores.items():
        codes = data.get_category_codes(feature)
        counts = np.bincount(codes[train], minlength=len(tables))
        bin_weights = np.bincount(codes[train], weight, len(tables))
        for output, table in enumerate(tables.T):
            term, groups = _make_term(
                data, feature, table, counts, bin_weights, max_bins, min_samples_leaf
            )
            terms.append(term)
            scores[:, output] += term.scores[groups, 0][codes]
    trees = build_term_trees(terms, 1)[0]
    outputs = np.tile(np.arange(output_count, dtype=np.int32), len(bin_scores))
    return LinearStart(trees._replace(output=outputs), scores, bin_scores)


def _make_basis(
    data: BinnedDataset, feature: int, bin_weights: np.ndarray, is_smooth: bool
) -> sparse.csr_array:
    """Return (bins, functions): an indicator per category, or functions of a number's bins."""
    if data.schema.category_counts[feature]:
        return CATEGORY_SCALE * sparse.eye_array(len(bin_weights), format="csr")
    fractions = bin_weights[:-1] / max(bin_weights[:-1].sum(), 1e-300)

    def center(values: np.ndarray) -> np.ndarray:
        return values - (fractions * values).sum()

    def standardize(values: np.ndarray) -> np.ndarray:
        return center(values) / max(np.sqrt((fractions * center(values) ** 2).sum()), 1e-12)

    ranks = fractions.cumsum() - fractions / 2
    values = ranks
    if len(edges := data.bin_edges.values[feature, : len(fractions) - 1]) > 1:
        edges = edges / np.abs(edges).max()
        bounds = np.concatenate(([2 * edges[0] - edges[1]], edges, [2 * edges[-1] - edges[-2]]))
        values = standardize(bounds[:-1] + bounds[1:])
        values /= np.hypot(1, values / CLIPPED_DEVIATIONS)
    functions = [standardize(values), standardize(ranks)]
    if is_smooth:
        frequencies = range(2, min(COSINE_COUNT + 2, len(fractions)))
        functions += [
            center(np.cos(np.pi * frequency * ranks)) / (frequency / 2) ** COSINE_DECAY
            for frequency in frequencies
        ]
    basis = np.zeros((len(bin_weights), len(functions) + 1))
    basis[:-1, :-1] = SLOPE_SCALE * np.transpose(functions)
    basis[-1, -1] = 1.0  # for missing values
    return sparse.csr_array(basis)


def _fit_bin_scores(
    data: BinnedDataset,
    indicators: sparse.csr_array,
    basis: sparse.csr_array,
    base: np.ndarray,
    feature_count: int,
) -> np.ndarray:
    """Return the scores (bins, outputs), by preconditioned nonlinear conjugate gradients.

    Sparse products are single-threaded, unlike those of BLAS, so the result is reproducible.
    """
    class_count = len(data.target.classes)
    link = Link.SOFTMAX if class_count > 2 else Link.LOGISTIC
    weight = np.ones((len(data), 1))
    if data.weight is not None:
        weight = data.weight[:, None] / data.weight.mean()
    scores = np.tile(base, (len(data), 1))
    if data.offsets is not None:
        scores += data.offsets[:, None]
    unit = 1.0
    if class_count:
        expected = data.y[:, None] == np.arange(class_count)[-len(base) :]
    else:
        expected = data.y[:, None] - scores
        unit = np.abs(expected).max() or 1.0
        expected, scores = expected / unit, np.zeros_like(scores)
    # The intercept is a function that is constant over the bins of every feature.
    basis = sparse.hstack([basis, np.full((basis.shape[0], 1), 10 / feature_count)], "csr")
    penalty = PENALTY_PER_FEATURE * feature_count
    diagonal = basis.power(2).T @ (indicators.T @ weight) * (0.15 if class_count else 1.0)
    diagonal[-1] *= feature_count
    coefficients = np.zeros((basis.shape[1], len(base)))
    direction = previous_step = np.zeros_like(coefficients)
    previous_norm = 1.0
    for _ in range(ITERATION_COUNT):
        check_cancelled()
        predicted = scores
        if class_count:
            predicted = apply_inverse_link(link, scores, class_count)[:, -len(base) :]
        gradient = basis.T @ (indicators.T @ (weight * (predicted - expected)))
        gradient += penalty * coefficients
        step = gradient / (diagonal + penalty)
        if (norm := (gradient * step).sum()) < 1e-20:
            break
        momentum = max((gradient * (step - previous_step)).sum() / previous_norm, 0.0)
        direction = momentum * direction - step
        previous_step, previous_norm = step, norm
        change = indicators @ (basis @ direction)
        curvature = (weight * _compute_row_curvatures(change, predicted, class_count)).sum()
        length = -(gradient * direction).sum() / (curvature + penalty * (direction**2).sum())
        if class_count:
            length /= max(np.abs(length * change).max() / MAX_SCORE_STEP, 1.0)
        coefficients += length * direction
        scores = scores + length * change
    return basis @ coefficients * unit


def _compute_row_curvatures(
    change: np.ndarray, predicted: np.ndarray, class_count: int
) -> np.ndarray:
    """Return each row's second derivative of the loss along a `change` of the raw scores."""
    if not class_count:
        return change**2
    weighted = predicted * change
    return (weighted * change).sum(1, keepdims=True) - weighted.sum(1, keepdims=True) ** 2


def _make_term(
    data: BinnedDataset,
    feature: int,
    scores: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray,
    max_bins: int,
    min_samples_leaf: int,
) -> tuple[Term, np.ndarray]:
    """Merge neighbouring bins, or categories of similar scores. Return each bin's group too."""
    is_category = bool(data.schema.category_counts[feature])
    order = scores[:-1].argsort(kind="stable") if is_category else np.arange(len(scores) - 1)
    # Each group spans an equal part of the total variation of the scores.
    variation = np.abs(np.diff(scores[order], prepend=scores[order[0]])).cumsum()
    steps = (variation / (variation[-1] or 1.0) * (max_bins - 1)).astype(np.intp)
    row_counts = counts[order].cumsum()
    is_last = np.zeros(len(order), bool)
    previous_count = 0
    for index in np.flatnonzero(np.diff(steps)).tolist():
        sides = (row_counts[index] - previous_count, row_counts[-1] - row_counts[index])
        if min(sides) >= min_samples_leaf:
            is_last[index] = True
            previous_count = row_counts[index]
    groups = np.full(len(scores), is_last.sum() + 1)
    groups[order] = is_last.cumsum() - is_last
    group_weights = np.bincount(groups, weights)
    group_scores = np.bincount(groups, weights * scores) / np.maximum(group_weights, 1e-300)
    if counts[-1] < min_samples_leaf:  # too few missing values for a score of their own
        group_scores[-1] = (weights * scores).sum() / weights.sum()
    axis = Axis(feature, level_bins=groups[:-1])
    if not is_category:
        axis = Axis(feature, edges=data.bin_edges.values[feature, np.flatnonzero(is_last)])
    group_scores = group_scores[:, None]
    return Term((axis,), group_scores, np.zeros_like(group_scores), group_weights), groups
