"""From a model and a table to a table of predictions."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from askwood.data.frames import split_into_batches
from askwood.io.by_schema import read_raw_table_for_schema
from askwood.io.options import ReadOptions
from askwood.io.raw_table import RawTable
from askwood.model.conformal import DEFAULT_COVERAGE
from askwood.model.model import Model
from askwood.model.survival import BASELINE_KEY, get_baseline_hazard
from askwood.utils.errors import AskwoodError, emit_warning


def predict_table(
    model: Model,
    source: Any,
    keep: Iterable[str] = (),
    missing: str | None = None,
    options: ReadOptions | None = None,
    *,
    interval: bool = True,
    coverage: float | None = None,
) -> pl.DataFrame:
    """Return the `keep` columns, `prediction`, and a `probability_...` column for each class.

    With `interval`, a calibrated regression model adds `prediction_low` and `prediction_high`.
    There is one row for each row below the header of `source`, null where that holds no data.
    """
    features, kept_columns, raw_table = read_raw_table_for_schema(
        source, model.schema, model.used_columns, keep, options
    )
    coverage = _resolve_coverage(model, interval, coverage)
    batches: list[Any] = [features]
    if model.schema.has_words:
        batches = split_into_batches(features, len(model.schema.features))
    score_blocks = []
    interval_blocks = []
    for X in map(model.encode, batches):
        score_blocks.append(model.compute_raw_scores(X, missing=missing))
        if coverage is not None:
            interval_blocks.append(model.compute_intervals(X, coverage, missing=missing))
    scores = np.concatenate(score_blocks)
    if model.target.is_multi_output:
        columns = _make_output_columns(model, scores)
    elif labels := model.target.classes:
        columns = {"prediction": _make_label_series(model, model.predict_class_indices(scores))}
        if model.has_probabilities:
            probabilities = zip(labels, model.apply_inverse_link(scores).T, strict=True)
            columns |= {
                f"probability_{label}": pl.Series(values) for label, values in probabilities
            }
    else:
        columns = {"prediction": pl.Series(model.apply_inverse_link(scores))}
    if BASELINE_KEY in model.extras:
        median_times = get_baseline_hazard(model.extras).compute_median_times(scores[:, 0])
        columns["median_time"] = pl.Series(median_times)
    if interval_blocks:
        low, high = np.concatenate(interval_blocks).T
        columns |= {"prediction_low": pl.Series(low), "prediction_high": pl.Series(high)}
    copied = {f"{c.name} (kept)" if c.name in columns else c.name: c for c in kept_columns}
    return _restore_skipped_rows(pl.DataFrame(copied | columns), raw_table)


def _make_label_series(model: Model, class_indices: np.ndarray) -> pl.Series:
    labels = model.target.classes
    has_one_type = len(set(map(type, labels))) == 1
    return pl.Series(labels if has_one_type else list(map(str, labels))).gather(class_indices)


def _make_output_columns(model: Model, scores: np.ndarray) -> dict[str, pl.Series]:
    """Return each output's prediction and, for labels, the probability of the last class."""
    names = model.target.output_names
    values = dict(zip(names, map(pl.Series, model.apply_inverse_link(scores).T), strict=True))
    if not model.target.classes:
        return {f"prediction_{name}": values[name] for name in names}
    pairs = zip(names, model.predict_class_indices(scores).T, strict=True)
    columns = {f"prediction_{name}": _make_label_series(model, indices) for name, indices in pairs}
    return columns | {f"probability_{name}": values[name] for name in names}


def _resolve_coverage(model: Model, interval: bool, coverage: float | None) -> float | None:
    """Return the coverage of the interval columns, or None to omit them."""
    if not interval:
        return None
    if coverage is not None:
        if model.target.classes or model.calibration is None:
            raise AskwoodError(
                "`coverage` needs a calibrated model that predicts one number, as learn fits."
            )
        return coverage
    calibration = None if model.target.classes else model.calibration
    has_interval = calibration and calibration.supports_interval(DEFAULT_COVERAGE)
    return DEFAULT_COVERAGE if has_interval else None


def _restore_skipped_rows(predictions: pl.DataFrame, raw_table: RawTable) -> pl.DataFrame:
    """Insert a null row for each empty row, total or repeated header that the reader skipped."""
    if raw_table.body_rows is None or len(raw_table.body_rows) == len(predictions):
        return predictions
    skipped_count = len(raw_table.body_rows) - len(predictions)
    emit_warning(
        "Rows without data, such as empty rows and totals, are left empty in the output so that "
        f"it lines up with the input: {skipped_count:,}."
    )
    indices = pl.repeat(None, len(raw_table.body_rows), dtype=pl.UInt32, eager=True)
    if len(predictions):
        indices.scatter(
            pl.Series(raw_table.rows) - raw_table.body_rows.start, range(len(predictions))
        )
    return pl.DataFrame([column.gather(indices) for column in predictions])
