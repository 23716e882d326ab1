"""The TabArena tables: their split 0, their metrics, and the errors that TabArena publishes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

BASELINE_METHOD = "CAT (default)"
RATIO_LIMITS = (0.5, 2.0)


@dataclass(frozen=True)
class Table:
    """One table's split. Categorical columns are strings, and classes are indices from 0."""

    name: str
    task: str  # "binary", "multiclass" or "regression"
    is_held_out: bool  # excluded from all tuning
    X_train: pl.DataFrame
    y_train: np.ndarray
    X_test: pl.DataFrame
    y_test: np.ndarray
    published_errors: Mapping[str, float]  # by method

    @property
    def is_regression(self) -> bool:
        return self.task == "regression"

    def compute_error(self, predictions: np.ndarray) -> float:
        """Return RMSE, 1 - AUC or log loss. Class probabilities have one column per class."""
        if self.is_regression:
            return float(root_mean_squared_error(self.y_test, predictions))
        if self.task == "binary":
            return float(1 - roc_auc_score(self.y_test, predictions[:, 1]))
        return float(log_loss(self.y_test, predictions, labels=range(predictions.shape[1])))

    def compute_ratio(self, estimator: Any) -> float:
        """Return a fitted estimator's test error divided by that of `BASELINE_METHOD`."""
        predict = estimator.predict if self.is_regression else estimator.predict_proba
        return self.compute_error(predict(self.X_test)) / self.published_errors[BASELINE_METHOD]


def read_tables(data_directory: Path, *, held_out: bool | None = None) -> list[Table]:
    """Return the tables by name. `held_out` selects every third one, or the tuning tables."""
    directory = data_directory / "tabarena"
    entries = json.loads((directory / "manifest.json").read_text())
    published = pl.read_csv(directory / "published.csv")
    tables = []
    for index, entry in enumerate(sorted(entries, key=lambda entry: entry["name"].lower())):
        name, target, is_held_out = entry["name"], entry["target"], index % 3 == 2
        if held_out not in (None, is_held_out):
            continue
        frame = pl.read_parquet(directory / f"{name}.parquet")
        X, y = frame.drop(target, "fold"), frame[target].to_numpy()
        if entry["task"] != "regression":
            y = np.unique(y, return_inverse=True)[1]
        is_test = frame["fold"].to_numpy() == 0
        split = (X.filter(~is_test), y[~is_test], X.filter(is_test), y[is_test])
        errors = dict(published.filter(dataset=name).select("method", "error").rows())
        tables.append(Table(name, entry["task"], is_held_out, *split, errors))
    return tables


def compute_mean_ratio(ratios: Any) -> float:
    """Return the geometric mean of the error ratios, each clipped to `RATIO_LIMITS`."""
    return float(np.exp(np.log(np.clip(ratios, *RATIO_LIMITS)).mean()))
