"""Peer boosters at their defaults on the public tables. Results are cached on disk."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import polars as pl

from benchmarks.data import read_public_tables

TIMEOUT_SECONDS = 120  # of CPU time, after which CatBoost stops with the trees it has
TEST_FRACTION = 0.25
PEERS = {"catboost": "catboost", "lightgbm": "lightgbm", "xgboost": "xgboost-cpu"}


@dataclass(frozen=True)
class Split:
    """A table split into training and test rows. Classes are encoded as indices."""

    name: str
    X: pl.DataFrame
    y: np.ndarray
    X_test: pl.DataFrame
    y_test: np.ndarray
    is_regression: bool

    def loss(self, fitted: Any, X_test: Any) -> float:
        """Return the RMSE or log loss of a scikit-learn-compatible estimator."""
        if self.is_regression:
            return float(np.sqrt(np.mean((fitted.predict(X_test) - self.y_test) ** 2)))
        probabilities = fitted.predict_proba(X_test)[np.arange(len(self.y_test)), self.y_test]
        return float(-np.log(np.maximum(probabilities, 1e-15)).mean())


@dataclass(frozen=True)
class FitResult:
    loss: float
    seconds: float  # of CPU time, fitting on one thread
    timed_out: bool = False  # if so, the loss is worse than the peer would have reached


def split_table(name: str, X: pl.DataFrame, y: pl.Series, is_regression: bool, seed: int) -> Split:
    from sklearn.model_selection import train_test_split

    target = y.to_numpy() if is_regression else np.unique(y.to_numpy(), return_inverse=True)[1]
    strata = None if is_regression else target
    train, test = train_test_split(
        np.arange(len(X)), test_size=TEST_FRACTION, random_state=seed, stratify=strata
    )
    return Split(f"{name}-{seed}", X[train], target[train], X[test], target[test], is_regression)


def split_public_tables(data_directory: Path, seed: int = 0) -> Iterator[Split]:
    return (split_table(*table, seed) for table in read_public_tables(data_directory))


def split_sklearn_tables(seed: int = 0) -> Iterator[Split]:
    """Split scikit-learn's bundled datasets, on which no default was tuned."""
    from sklearn import datasets

    for name in ("iris", "wine", "diabetes", "breast_cancer", "digits"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        yield split_table(name, pl.DataFrame(X), pl.Series(y), name == "diabetes", seed)


def evaluate_askwood(estimator: Any, split: Split) -> FitResult:
    """Fit one of askwood's estimators, which should be set to one thread."""
    seconds = _measure_cpu_time(lambda: estimator.fit(split.X, split.y))
    return FitResult(split.loss(estimator, split.X_test), seconds)


def evaluate_peer(peer: str, split: Split) -> FitResult:
    """Fit and score one of `PEERS`. The split's name is the cache key."""
    directory = platformdirs.user_cache_path("askwood-benchmarks", ensure_exists=True)
    path = directory / f"{peer}-{version(PEERS[peer])}-{split.name}.json"
    if not path.exists():
        path.write_text(json.dumps(asdict(_run_peer(peer, split))))
    return FitResult(**json.loads(path.read_text()))


def convert_for_peer(peer: str, frame: pl.DataFrame) -> Any:
    """Return a pandas frame with text as categories, in which CatBoost allows no missing value."""
    text = pl.col(pl.String).fill_null("(blank)") if peer == "catboost" else pl.col(pl.String)
    converted = frame.with_columns(text, pl.col(pl.Boolean).cast(pl.Float64))
    table = converted.rename({name: f"x{k}" for k, name in enumerate(frame.columns)}).to_pandas()
    return table.astype(
        {f"x{k}": "category" for k, column in enumerate(frame) if column.dtype == pl.String}
    )


def _measure_cpu_time(function: Callable[[], Any]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


class _TimeoutCallback:
    def __init__(self) -> None:
        self.end = time.process_time() + TIMEOUT_SECONDS

    def after_iteration(self, _: Any) -> bool:
        return time.process_time() < self.end


def _run_peer(peer: str, split: Split) -> FitResult:
    table = convert_for_peer(peer, pl.concat([split.X, split.X_test]))
    X, X_test = table[: len(split.X)], table[len(split.X) :]
    estimator_suffix = "Regressor" if split.is_regression else "Classifier"
    module, options = __import__(peer), {}
    if peer == "catboost":
        silent_options = {"verbose": 0, "allow_writing_files": False}
        estimator = getattr(module, f"CatBoost{estimator_suffix}")(thread_count=1, **silent_options)
        options = {
            "cat_features": list(X.select_dtypes("category")),
            "callbacks": [_TimeoutCallback()],
        }
    elif peer == "lightgbm":
        estimator = getattr(module, f"LGBM{estimator_suffix}")(n_jobs=1, verbose=-1)
    else:
        estimator = getattr(module, f"XGB{estimator_suffix}")(n_jobs=1, enable_categorical=True)
    seconds = _measure_cpu_time(lambda: estimator.fit(X, split.y, **options))
    return FitResult(split.loss(estimator, X_test), seconds, seconds >= TIMEOUT_SECONDS)
