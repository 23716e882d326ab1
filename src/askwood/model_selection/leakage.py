"""Leakage that inflates a score: a copy of the target, or test rows that are also training rows."""

from dataclasses import dataclass, replace

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.schema import Schema
from askwood.learners.cart.params import TreeParams
from askwood.learners.cart.tree import fit_tree
from askwood.model.metrics import Metric, select_class_indices
from askwood.model_selection.dependence import MIN_ROWS
from askwood.model_selection.evaluation import predict_encoded
from askwood.model_selection.groups import encode_groups, hash_rows
from askwood.utils.errors import AskwoodError

SAMPLE_ROWS = 1000
MAX_RELATIVE_ERROR = 0.1  # of the baseline's error rate or, in regression, its absolute error
# A column that is right this often may leave twice that relative error, for imbalanced classes.
HIGH_ACCURACY = 0.965
MAX_OVERLAP = 0.5  # of the test rows, beyond the fraction of training rows that repeat by chance


@dataclass(frozen=True)
class DominantColumn:
    """A column that alone predicts held-out rows almost perfectly."""

    name: str
    score: float  # of a tree on this column alone
    is_copy: bool  # whether the target determines the column too, unlike in a many-to-one rule


def find_dominant_columns(
    data: Dataset, metric: Metric, groups: np.ndarray | None = None
) -> list[DominantColumn]:
    """Score a tree on each column alone, by two-fold cross-validation that keeps `groups` whole."""
    if len(data) < MIN_ROWS:
        return []
    rows = np.random.default_rng(0).permutation(len(data))[:SAMPLE_ROWS]
    rows = rows[np.argsort(data.y[rows], kind="stable")]
    units = np.arange(len(rows))
    if groups is not None:
        _, first_rows, inverse = np.unique(groups[rows], return_index=True, return_inverse=True)
        units = encode_groups(first_rows)[inverse]
    halves = [data.take(rows[units % 2 == fold]) for fold in (0, 1)]
    if not len(halves[1]):
        return []
    sources = np.array([feature.source for feature in data.schema.features])

    def predict_held_out(source: int, params: TreeParams, fold: int) -> np.ndarray:
        schema = Schema((data.schema.columns[source],))
        train = replace(halves[1 - fold], schema=schema, X=halves[1 - fold].X[:, sources == source])
        return predict_encoded(fit_tree(train, params), halves[fold].X[:, sources == source])

    y = np.concatenate([half.y for half in halves])
    baseline = np.concatenate([predict_held_out(0, TreeParams(max_depth=0), k) for k in (0, 1)])
    baseline_error = _sum_errors(y, baseline)
    max_error = MAX_RELATIVE_ERROR * baseline_error
    if data.target.classes:
        max_error = float(np.clip((1 - HIGH_ACCURACY) * len(y), max_error, 2 * max_error))
    params = TreeParams(max_leaf_nodes=len(data.target.classes) * 2 or None, n_jobs=1)
    dominant = []
    for source, column in enumerate(data.schema.columns):
        predictions = predict_held_out(source, params, 0)
        if _sum_errors(halves[0].y, predictions) >= max_error:
            continue
        predictions = np.concatenate([predictions, predict_held_out(source, params, 1)])
        if _sum_errors(y, predictions) < max_error:
            sample = data.take(rows)
            features = np.flatnonzero(sources == source).tolist()
            is_copy = all(_is_determined_by_target(sample, feature) for feature in features)
            dominant.append(DominantColumn(column.name, metric(y, predictions), is_copy))
    return dominant


def check_test_overlap(sample: Dataset, test: Dataset, sample_fraction: float) -> None:
    """Raise if many rows of `test` are training rows, of which `sample` is `sample_fraction`."""
    hashes, counts = np.unique(_hash_labelled_rows(sample), return_counts=True)
    chance_fraction = counts[counts > 1].sum() / len(sample) * (2 - sample_fraction)
    overlap_count = np.isin(_hash_labelled_rows(test), hashes).sum()
    max_fraction = chance_fraction + MAX_OVERLAP * sample_fraction
    if overlap_count >= max(10 * sample_fraction, 3) and overlap_count / len(test) > max_fraction:
        estimate = min(overlap_count / sample_fraction, len(test))
        qualifier = "About " if sample_fraction < 1 else ""
        raise AskwoodError(
            f"{qualifier}{estimate:,.0f} of the {len(test):,} test rows are "
            "also among those to learn from, which would inflate the score. Remove them from one "
            "table, or omit `test`."
        )


def _hash_labelled_rows(data: Dataset) -> np.ndarray:
    return hash_rows([*data.X.T, data.y], len(data))


def _sum_errors(y: np.ndarray, predictions: np.ndarray) -> float:
    errors = (
        select_class_indices(predictions) != y if predictions.ndim > 1 else abs(predictions - y)
    )
    return float(errors.sum())


def _is_determined_by_target(data: Dataset, feature: int) -> bool:
    """Whether a feature that predicts the target is also predicted by it."""
    values = data.X[:, feature].astype(np.float64)
    y = data.y
    is_category = bool(data.schema.category_counts[feature])
    is_finite = np.isfinite(values)
    if not data.target.classes:
        if is_category:  # a level with its own mean is a group effect, unless it spells the number
            return _compute_mode_error(encode_groups(y), encode_groups(values)) < 0.01
        ranks = [encode_groups(column[is_finite]) for column in (values, y)]
        return min(map(np.ptp, ranks)) > 0 and abs(np.corrcoef(np.stack(ranks))[0, 1]) > 0.98
    if _compute_mode_error(y, encode_groups(values)) < 2 * MAX_RELATIVE_ERROR:
        return True
    # A column that is filled in for one outcome only, such as a cancellation date or a refund.
    is_empty = ~is_finite if data.schema.features[feature].levels else ~is_finite | (values == 0)
    if _compute_mode_error(is_empty.astype(np.int64), y) < 2 * MAX_RELATIVE_ERROR:
        return True
    if is_category or not is_finite.any():
        return False
    values = values[is_finite]
    y = y[is_finite]
    class_means = np.bincount(y, values) / np.maximum(np.bincount(y), 1)
    return bool(np.var(values - class_means[y]) < 0.045 * np.var(values))


def _compute_mode_error(keys: np.ndarray, codes: np.ndarray) -> float:
    """Return the errors of predicting `codes` by the mode for each key, relative to one mode."""
    code_count = int(codes.max()) + 1
    cells, counts = np.unique(keys.astype(np.int64) * code_count + codes, return_counts=True)
    mode_counts = np.zeros(keys.max() + 1)
    np.maximum.at(mode_counts, cells // code_count, counts)
    baseline_errors = len(codes) - np.bincount(codes).max()
    return (len(codes) - mode_counts.sum()) / baseline_errors if baseline_errors else 1.0
