"""Benchmark datasets, and the aggregation of losses across them."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl


def make_synthetic_table(
    row_count: int, seed: int, column_count: int = 28, class_count: int = 2
) -> tuple:
    """Return (X, y) with 18 informative normal features. `class_count=0` means regression."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, column_count), dtype=np.float32)
    nonlinear_terms = np.sin(2 * X[:, 2]) + np.abs(X[:, 3]) - 0.8
    interactions = X[:, 0] * X[:, 1] + (X[:, 16] > 0) * X[:, 17]
    signal = (
        nonlinear_terms
        + interactions
        + 0.3 * X[:, 4:16].sum(axis=1)
        + 0.7 * rng.logistic(size=row_count)
    )
    if class_count == 0:
        return X, signal
    if class_count == 2:
        return X, (signal > 0).astype(np.int8)
    return X, np.digitize(signal, np.linspace(-4, 4, class_count - 1))


def make_ratings(row_count: int, seed: int, column_count: int = 60) -> tuple:
    """Return a synthetic survey (X, y): ratings from 1 to 10, five of which predict binary y."""
    rng = np.random.default_rng(seed)
    X = rng.integers(1, 11, (row_count, column_count)).astype(np.float64)
    return X, (X[:, :5].sum(axis=1) + rng.normal(0, 5, row_count) > 27.5).astype(np.int8)


def read_public_tables(data_directory: Path) -> Iterator[tuple[str, pl.DataFrame, pl.Series, bool]]:
    """Yield each table's name, features and target, and whether it is a regression task."""
    for entry in json.loads((data_directory / "tables" / "manifest.json").read_text()):
        frame = pl.read_parquet(data_directory / "tables" / entry["file"])
        name, target = Path(entry["file"]).stem, entry["target"]
        yield name, frame.drop(target), frame[target], entry["task"] == "regression"


def compute_relative_loss(
    losses: Sequence[float], peer_losses: Sequence[float], is_regression: Sequence[bool]
) -> float:
    """Return the geometric mean of loss ratios, offset and clipped so that no table dominates."""
    offset = np.where(is_regression, 0.0, 0.01)
    return float(np.exp(np.log(np.clip((losses + offset) / (peer_losses + offset), 0.5, 2)).mean()))


def sample_small_surveys(
    data_directory: Path,
    target_count: int,
    seed: int = 0,
    respondent_count: int = 120,
    item_count: int = 60,
    is_regression: bool = False,
) -> Iterator[tuple[str, pl.DataFrame, pl.DataFrame]]:
    """Yield a target's name, a small training sample of rated items, and the remaining rows.

    The target is one more item of the young people survey: its rating if `is_regression`, and
    otherwise binarized as evenly as possible.
    """
    table = pl.read_parquet(data_directory / "tables" / "survey_young_people.parquet")
    items = [
        column.name
        for column in table
        if column.dtype.is_numeric() and (column.min(), column.max()) == (1, 5)
    ]
    rng = np.random.default_rng(seed)
    for name in rng.choice(items, target_count, replace=False).tolist():
        features = rng.choice([item for item in items if item != name], item_count, replace=False)
        rows = table.drop_nulls(name)
        threshold = min(
            range(1, 5), key=lambda threshold: abs((rows[name] > threshold).mean() - 0.5)
        )
        target = pl.when(pl.col(name) > threshold).then(pl.lit("high")).otherwise(pl.lit("low"))
        if is_regression:
            target = pl.col(name).cast(pl.Float64)
        rows = rows.select(*features.tolist(), target.alias(name))[rng.permutation(len(rows))]
        yield name, rows[:respondent_count], rows[respondent_count:]
