"""The prediction interval that a quiz page may hold: a few rounded residual quantiles."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from askwood.data.dataset import Dataset
from askwood.model.conformal import compute_checksum, compute_tail_rank
from askwood.model.model import Model
from askwood.model_selection.conformal import find_stratum_edges, find_target_bounds
from askwood.model_selection.redaction import MIN_SUBJECTS

COVERAGES = (0.9, 0.8)  # the first whose tails hold enough subjects is published
STRATUM_COUNTS = {3: 450}  # the minimum rows for three strata
# Keys of `Model.extras`.
SETTINGS_KEY = "published_interval"  # checksum, coverage, display step, lower and upper bound
STRATA_KEY = "published_strata"  # (strata, 3): highest prediction, lower and upper offset


def attach_published_interval(
    published: Model, data: Dataset, rows: np.ndarray, predictions: np.ndarray
) -> Model:
    """Calibrate on `predictions` for `rows`, by models that were published without those rows.

    `published` is returned unchanged for classes, or if any offset would describe fewer than
    `MIN_SUBJECTS` subjects.
    """
    if data.target.classes:
        return published
    rows, first_indices = np.unique(rows, return_index=True)
    predictions = predictions[first_indices]
    residuals = data.y[rows] - predictions
    subjects = rows if data.splitter.groups is None else data.splitter.groups[rows]
    thirds = find_stratum_edges(predictions, STRATUM_COUNTS if published.used_columns else {})
    for coverage in COVERAGES:
        for edges in (thirds, thirds[:0]):
            masks = edges.searchsorted(predictions) == np.arange(len(edges) + 1)[:, None]
            offsets = np.array(
                [_find_offsets(residuals[mask], subjects[mask], coverage) for mask in masks]
            )
            if not np.isnan(offsets).any():
                extras = _round_interval(published, data, coverage, edges, offsets)
                return replace(published, extras={**published.extras, **extras})
    return published


def describe_published_interval(model: Model) -> dict[str, Any] | None:
    """Return the interval of a published model as JSON values, in which None is unbounded."""
    settings, strata = (model.extras.get(key, np.zeros(0)) for key in (SETTINGS_KEY, STRATA_KEY))
    has_layout = settings.shape == (5,) and strata.shape[1:] == (3,) and len(strata) > 0
    if not (has_layout and settings.dtype == strata.dtype == np.float64):
        return None
    if settings[0] != compute_checksum(model.base, model.trees):
        return None

    def to_json(values: np.ndarray) -> list:
        return np.where(np.isfinite(values), values, np.array(None)).tolist()

    coverage, step, *bounds = to_json(settings[1:])
    return {"coverage": coverage, "step": step, "bounds": bounds, "strata": to_json(strata)}


def _find_offsets(
    residuals: np.ndarray, subjects: np.ndarray, coverage: float
) -> tuple[float, float]:
    """Return the conformal (lower, upper) residuals, or NaN if a tail has too few subjects."""
    order = residuals.argsort(kind="stable")
    rank = compute_tail_rank(len(order), (1 - coverage) / 2)
    tails = (order[:rank], order[::-1][:rank])
    if any(len(np.unique(subjects[tail])) < MIN_SUBJECTS for tail in tails):
        return np.nan, np.nan
    return residuals[tails[0][-1]], residuals[tails[1][-1]]


def _round_interval(
    published: Model, data: Dataset, coverage: float, edges: np.ndarray, offsets: np.ndarray
) -> dict[str, np.ndarray]:
    """Round the offsets outwards, so that none is a subject's own residual."""
    widths = np.diff(offsets)[:, 0]
    if not widths.any():
        return {}
    width = widths[widths > 0].min()
    resolution = 10.0 ** math.floor(math.log10(width / 20))
    step = 10.0 ** math.floor(math.log10(width / 10))
    if not (data.y % 1).any():
        step = max(step, 1.0)
    strata = resolution * np.column_stack(
        (
            np.append(np.rint(edges / resolution), np.inf),
            np.floor(offsets[:, 0] / resolution),
            np.ceil(offsets[:, 1] / resolution),
        )
    )
    [checksum] = compute_checksum(published.base, published.trees)
    settings = np.array([checksum, coverage, step, *find_target_bounds(data)])
    return {SETTINGS_KEY: settings, STRATA_KEY: strata}
