"""Comparison of an imported model with its source library on generated probe rows."""

import warnings

import numpy as np

from askwood.interop.importers.source_model import SourceModel, make_import_error
from askwood.model.model import Link, Model
from askwood.model.trees import LEAF, THRESHOLD_SPLIT

MIN_PROBE_ROWS = 500
MAX_PROBE_ROWS = 4_000
MAX_PROBE_VALUES = 4_000_000
MISSING_FRACTION = 0.1
MAX_MAGNITUDE = 1e38  # the source libraries reject values that overflow float32
HINT = "askwood may not support this version or option of the library. Upgrade askwood."


def verify_import(model: Model, source: SourceModel, class_name: str) -> None:
    """Raise unless `model` and the source library agree on every probe row."""
    X = make_probe_rows(model, source.accepts_missing)
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = np.asarray(source.predict(X), np.float64).reshape(len(X), -1)
    except Exception as error:  # each library has its own exception classes
        subject = f"this {class_name}, as it failed on the rows that verify the import ({error})"
        raise make_import_error(subject, HINT) from error
    scores = model.compute_raw_scores(X)
    with np.errstate(over="ignore"):
        actual = model.apply_inverse_link(scores).reshape(len(X), -1)
    actual = actual[:, -expected.shape[1] :]  # a binary Booster gives only the last class
    # Each addition may round, in proportion to the largest partial sum.
    magnitude = sum(np.abs(terms).max() for terms in (model.base, model.trees.value, scores))
    magnitude += model.link is not Link.IDENTITY  # the inverse link rounds too
    epsilon = max(float(np.finfo(source.sum_dtype).eps), 2.0**-39)  # forest votes have 41 bits
    tolerance = epsilon * (model.trees.n_trees / len(model.base) + 8) * magnitude
    relative_tolerance = tolerance if model.link is Link.EXP else 0
    differs = ~np.isclose(actual, expected, relative_tolerance, tolerance).all(axis=1)
    if differs.any():
        raise make_import_error(
            f"this {class_name}, as the imported model's predictions differ from its own on "
            f"{differs.sum():,} of {len(X):,} probe rows, "
            f"by up to {np.abs(actual - expected).max():.3g}",
            HINT,
        )


def make_probe_rows(model: Model, include_missing: bool) -> np.ndarray:
    """Return an encoded matrix of levels, values on both sides of thresholds, and NaNs."""
    trees = model.trees
    nodes = np.flatnonzero((trees.feature != LEAF) & (trees.split_type == THRESHOLD_SPLIT))
    nodes = nodes[np.argsort(trees.feature[nodes], kind="stable")]
    bounds = np.searchsorted(trees.feature[nodes], range(1, len(model.schema.columns)))
    candidates = [
        np.arange(len(column.levels)) if column.levels else _get_boundary_values(thresholds)
        for column, thresholds in zip(
            model.schema.columns, np.split(trees.threshold[nodes], bounds), strict=True
        )
    ]
    row_count = np.clip(2 * max(map(len, candidates)), MIN_PROBE_ROWS, MAX_PROBE_ROWS)
    row_count = min(row_count, MAX_PROBE_VALUES // len(candidates))
    rng = np.random.default_rng(0)
    X = np.column_stack(
        [rng.permutation(np.resize(rng.permutation(values), row_count)) for values in candidates]
    ).astype(np.float64)
    if include_missing:
        X[rng.random(X.shape) < MISSING_FRACTION] = np.nan
    return X


def _get_boundary_values(thresholds: np.ndarray) -> np.ndarray:
    thresholds = np.unique(thresholds[np.abs(thresholds) < MAX_MAGNITUDE])
    return np.concatenate(([0.0], thresholds, np.nextafter(thresholds, np.inf)))
