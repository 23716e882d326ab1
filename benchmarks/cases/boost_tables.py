"""Boosting on mid-sized real tables, against XGBoost and LightGBM with native categories."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.metrics import log_loss, root_mean_squared_error

import askwood
from benchmarks.harness import measure_wall_time, register_study
from benchmarks.peers import convert_for_peer
from benchmarks.tabarena import Table, read_tables

MIN_ROW_COUNT = 9_000
REPEAT_COUNT = 3
DEPTH = 6
COMMON_PARAMS = {"n_estimators": 300, "max_depth": DEPTH, "learning_rate": 0.05}


def read_large_tables(data_directory: Path) -> list[Table]:
    tables = read_tables(data_directory)
    return [table for table in tables if len(table.y_train) + len(table.y_test) >= MIN_ROW_COUNT]


def make_estimators(is_regression: bool) -> dict[str, Any]:
    """Return each library's booster. Parameters outside `COMMON_PARAMS` keep their defaults."""
    import lightgbm
    import xgboost

    suffix = "Regressor" if is_regression else "Classifier"
    make_lightgbm = partial(
        getattr(lightgbm, f"LGBM{suffix}"), **COMMON_PARAMS, num_leaves=2**DEPTH, verbose=-1
    )
    return {
        "askwood": getattr(askwood, f"Boost{suffix}")(**COMMON_PARAMS),
        "xgboost": getattr(xgboost, f"XGB{suffix}")(**COMMON_PARAMS, enable_categorical=True),
        "lightgbm": make_lightgbm(),
        "lightgbm quantized": make_lightgbm(use_quantized_grad=True),
    }


def make_frames(table: Table) -> tuple[Any, Any]:
    """Return the training and test rows as pandas frames with categories, for every library."""
    frame = convert_for_peer("lightgbm", pl.concat([table.X_train, table.X_test]))
    return frame[: len(table.y_train)], frame[len(table.y_train) :]


def compute_test_loss(fitted: Any, table: Table, X_test: Any) -> float:
    """Return the RMSE or the log loss."""
    if table.is_regression:
        return float(root_mean_squared_error(table.y_test, fitted.predict(X_test)))
    return float(log_loss(table.y_test, fitted.predict_proba(X_test)))


@register_study("boost/real-tables")
def measure_real_tables(data_directory: Path) -> None:
    """Targets: 3.5x in geometric mean and 2.5x on each table, with a loss at most 1% higher."""
    speedups = []
    for table in read_large_tables(data_directory):
        X, X_test = make_frames(table)
        estimators = make_estimators(table.is_regression)
        seconds = dict.fromkeys(estimators, np.inf)
        for _ in range(REPEAT_COUNT):
            for library, estimator in estimators.items():
                elapsed, _ = measure_wall_time(partial(estimator.fit, X, table.y_train))
                seconds[library] = min(seconds[library], elapsed)
        losses = {name: compute_test_loss(one, table, X_test) for name, one in estimators.items()}
        own_seconds, own_loss = seconds.pop("askwood"), losses.pop("askwood")
        fastest_peer = min(seconds, key=seconds.__getitem__)
        speedups.append(seconds[fastest_peer] / own_seconds)
        print(
            f"{table.name[:32]:33}{X.shape[0]:7,} x {X.shape[1]:<3}{own_seconds * 1e3:6.0f} ms "
            f"{speedups[-1]:5.2f}x {fastest_peer:19}loss {own_loss:<8.5g}"
            f"{own_loss / min(losses.values()) - 1:+7.2%} from the best peer's",
            flush=True,
        )
    print(f"geometric mean {np.exp(np.log(speedups).mean()):.2f}x, minimum {min(speedups):.2f}x")
