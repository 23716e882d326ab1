"""Calibrating a model's prediction intervals or sets on its held-out predictions."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from askwood.data.cross_validation import (
    SplitResult,
    cross_validate_candidates,
    mask_unseen_categories,
)
from askwood.data.dataset import Dataset
from askwood.data.schema import Schema, Target
from askwood.data.splitting import Split, Splitter
from askwood.model.conformal import (
    DEFAULT_COVERAGE,
    Calibration,
    compute_checksum,
    compute_class_scores,
)
from askwood.model.model import Model
from askwood.model.trees import LEAF, Trees
from askwood.model_selection.evaluation import predict_encoded
from askwood.model_selection.membership import FoldModel, sample_rows

MAX_CALIBRATION_ROWS = 6000
# Stratum count -> minimum rows. Multiples of three calibrate each third of the predictions.
STRATUM_COUNTS = {6: 900, 3: 180}
MIN_BOUND_SUBJECTS = 5  # an extreme target value is a limit if this many subjects have it,
MIN_BOUND_FRACTION = 0.005  # and this fraction of the rows
MIN_NOISE_ROWS = 200
MAX_NOISE_COLUMNS = 64
NOISE_FOLD_COUNT = 3
MIN_NOISE_LEAF_ROWS = 20
NOISE_SHRINKAGES = (0.0, 0.5, 0.75, 1.0)
# The noise model's target and predictions are relative to the mean absolute residual.
MAX_NOISE_TARGET = 8.0
MIN_NOISE_SCALE = 0.15


class HeldOut(NamedTuple):
    """Distinct rows, each with its prediction by a model that was not fitted to it."""

    data: Dataset
    predictions: np.ndarray


def predict_held_out(model: Model, data: Dataset, folds: Iterable[FoldModel]) -> HeldOut:
    """Predict each tested row once, routing missing values as `model` does."""
    folds = list(folds)
    tested = np.concatenate([np.zeros(0, np.intp), *(fold.test for fold in folds)])
    is_pending = np.zeros(len(data), bool)
    is_pending[sample_rows(np.unique(tested), MAX_CALIBRATION_ROWS)] = True
    rows = np.flatnonzero(is_pending)
    class_count = len(model.target.classes)
    predictions = np.empty((len(rows), class_count) if class_count else len(rows))
    for fold in folds:
        if not len(test := fold.test[is_pending[fold.test]]):
            continue
        is_pending[test] = False
        X = mask_unseen_categories(data.X[test], data, fold.train)
        # A constant model has not learned what its fold models may have.
        fold_model = replace(fold.model, missing=model.missing) if model.used_columns else model
        predictions[rows.searchsorted(test)] = predict_encoded(fold_model, X, n_jobs=1)
    return HeldOut(data.take(rows), predictions)


def compute_calibration(model: Model, held_out: HeldOut, n_jobs: int | None = None) -> Calibration:
    """Compute the conformity scores of `held_out` and, for regression, fit the noise model."""
    data, predictions = held_out
    edges = np.zeros(0)
    strata = np.zeros(len(data), np.intp)
    bounds = np.array([-np.inf, np.inf])
    scale = np.ones(2)
    noise_trees = None
    if model.target.classes:
        scores = compute_class_scores(predictions)[np.arange(len(data)), data.y]
    else:
        scores = data.y - predictions
        bounds = find_target_bounds(data)
        if model.used_columns:
            edges = find_stratum_edges(predictions, STRATUM_COUNTS)
            strata = edges.searchsorted(predictions)
            if noise := _fit_noise_model(model, data, np.abs(scores), n_jobs):
                noise_trees, scale, row_scales = noise
                scores = scores / row_scales
    order = np.lexsort((strata, scores))
    return Calibration(
        checksum=compute_checksum(model.base, model.trees),
        scores=scores[order],
        strata=strata[order].astype(np.uint8),
        edges=edges,
        bounds=bounds,
        scale=scale,
        noise_trees=noise_trees,
    )


def attach_calibration(
    model: Model, data: Dataset, folds: Iterable[FoldModel], n_jobs: int | None = None
) -> Model:
    """Return `model` calibrated on the test rows of `folds`."""
    calibration = compute_calibration(model, predict_held_out(model, data, folds), n_jobs)
    return replace(model, extras={**model.extras, **calibration.to_extras()})


def compute_typical_intervals(model: Model, data: Dataset) -> np.ndarray | None:
    """Return the distinct medians of (prediction, low, high) in each third of the predictions."""
    calibration = None if model.target.classes else model.calibration
    if not (calibration and calibration.supports_interval(DEFAULT_COVERAGE)):
        return None
    X = data.X[sample_rows(np.arange(len(data)), MAX_CALIBRATION_ROWS)]
    predictions = predict_encoded(model, X)
    table = np.column_stack((predictions, model.compute_intervals(X, DEFAULT_COVERAGE)))
    thirds = np.array_split(table[predictions.argsort(kind="stable")], 3)
    return np.unique([np.median(third, axis=0) for third in thirds], axis=0)


def find_stratum_edges(predictions: np.ndarray, stratum_counts: Mapping[int, int]) -> np.ndarray:
    """Return the quantiles that divide `predictions` into the first count of strata that fits."""
    for stratum_count, min_rows in stratum_counts.items():
        if len(predictions) >= min_rows:
            return np.unique(np.quantile(predictions, np.arange(1, stratum_count) / stratum_count))
    return np.zeros(0)


def find_target_bounds(data: Dataset) -> np.ndarray:
    """Return the target's (lower, upper) limits: an extreme that repeats, zero, or infinity."""
    bounds = np.array([-np.inf, np.inf])
    if not len(data):
        return bounds
    if data.y.min() >= 0:
        bounds[0] = 0.0
    if data.splitter.times is not None or data.splitter.predefined:
        return bounds  # a target that drifts exceeds its past extremes
    groups = data.splitter.groups
    for side, extreme in enumerate((data.y.min(), data.y.max())):
        rows = np.flatnonzero(data.y == extreme)
        subject_count = len(rows if groups is None else np.unique(groups[rows]))
        if subject_count >= MIN_BOUND_SUBJECTS and len(rows) >= MIN_BOUND_FRACTION * len(data):
            bounds[side] = extreme
    return bounds


def _fit_noise_model(
    model: Model, data: Dataset, errors: np.ndarray, n_jobs: int | None
) -> tuple[Trees, np.ndarray, np.ndarray] | None:
    """Regress the absolute `errors` on the columns that `model` uses.

    Return `Calibration.noise_trees`, `Calibration.scale`, and each row's out-of-fold scale; or
    None if a constant scale fits as well.
    """
    if len(data) < MIN_NOISE_ROWS or not 0 < errors.mean() < np.inf:
        return None
    sources = np.array([feature.source for feature in data.schema.source_features])
    columns = _select_noise_columns(model)
    features = np.flatnonzero(np.isin(sources, columns))
    X = np.asarray(data.X[:, features])
    if data.schema.has_words:  # a word that `model` does not use is not stored
        is_word = [bool(data.schema.features[index].word) for index in features]
        X[:, is_word & ~np.isin(features, list(model.used_features))] = 0
    noise = Dataset(
        Schema(tuple(data.schema.columns[index] for index in columns)),
        Target("noise"),
        X,
        np.minimum(errors / errors.mean(), MAX_NOISE_TARGET),
        splitter=Splitter(data.splitter.groups),
    )
    fit = _get_noise_learner(model, n_jobs)

    def fit_predict(split: Split) -> SplitResult:
        fold_model = fit(noise.take(split.train))
        return SplitResult({"scale": predict_encoded(fold_model, noise.X[split.test], n_jobs=1)})

    splits = noise.splitter.split(noise, NOISE_FOLD_COUNT)
    out_of_fold = cross_validate_candidates(fit_predict, splits, n_jobs=n_jobs)
    mean = noise.y.mean()
    # With fewer groups than folds, some rows are tested twice.
    deviations = out_of_fold["scale"][np.unique(out_of_fold.rows, return_index=True)[1]] - mean
    scales = np.maximum(mean + np.outer(NOISE_SHRINKAGES, deviations), MIN_NOISE_SCALE * mean)
    best = int((noise.y / scales + np.log(scales)).mean(axis=1).argmin())  # Laplace log loss
    if not (shrinkage := NOISE_SHRINKAGES[best]):
        return None
    fitted = fit(noise)
    scale = np.array([mean + shrinkage * (fitted.base[0] - mean), MIN_NOISE_SCALE * mean])
    trees = fitted.trees.scale_values(shrinkage)
    feature = np.where(trees.feature == LEAF, LEAF, features[trees.feature])
    return trees._replace(feature=feature.astype(trees.feature.dtype)), scale, scales[best]


def _select_noise_columns(model: Model) -> np.ndarray:
    """Return the indices of the used columns whose splits the most training weight reaches."""
    trees = model.trees
    sources = np.array([feature.source for feature in model.schema.features])
    is_split = trees.feature != LEAF
    weights = np.bincount(
        sources[trees.feature[is_split]], trees.weight[is_split], len(model.schema.columns)
    ).astype(np.float64)
    if model.schema.offset_feature is not None:
        weights[sources[model.schema.offset_feature]] = np.inf
    used = np.array(sorted(model.used_columns))
    return np.sort(used[np.argsort(-weights[used], kind="stable")[:MAX_NOISE_COLUMNS]])


def _get_noise_learner(model: Model, n_jobs: int | None) -> Callable[[Dataset], Model]:
    """Return a small learner of the family of `model`, whose kernels are already compiled."""
    if model.learner in ("forest", "tree", "optimal"):
        from askwood.learners.cart.forest import fit_forest
        from askwood.learners.cart.params import ForestParams

        forest_params = ForestParams(
            n_estimators=20,
            max_leaf_nodes=32,
            min_samples_leaf=MIN_NOISE_LEAF_ROWS,
            max_features=0.5,
            n_jobs=n_jobs,
        )
        return partial(fit_forest, params=forest_params)
    if model.learner == "additive":
        from askwood.learners.additive.fit import fit_additive
        from askwood.learners.additive.params import AdditiveParams

        additive_params = AdditiveParams(
            interactions=0, max_bins=32, min_samples_leaf=MIN_NOISE_LEAF_ROWS, n_jobs=n_jobs
        )
        return partial(fit_additive, params=additive_params)
    from askwood.learners.boosting.fit import fit_booster
    from askwood.learners.boosting.params import BoostingParams

    params = BoostingParams(
        n_estimators=30,
        learning_rate=0.12,
        max_depth=4,
        min_samples_leaf=MIN_NOISE_LEAF_ROWS,
        max_bins=32,
        n_jobs=n_jobs,
    )
    return lambda data: fit_booster(data, params).model
