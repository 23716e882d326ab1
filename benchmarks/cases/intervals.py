"""Prediction intervals against MAPIE's conformalized quantile regression with LightGBM."""

import json
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

import askwood
from benchmarks.data import read_public_tables
from benchmarks.harness import register_study

COVERAGE = 0.9
FOLD_COUNT = 4
SUFFICIENT_TEST_ROWS = 3000

# From (training features, training target, test features) to (predictions, intervals).
type Method = Callable[[pl.DataFrame, np.ndarray, pl.DataFrame], tuple[np.ndarray, np.ndarray]]


def read_regression_tables(data_directory: Path) -> Iterator[tuple[str, pl.DataFrame, np.ndarray]]:
    for name, features, target, is_regression in read_public_tables(data_directory):
        if is_regression:
            yield name, features, target.cast(pl.Float64).to_numpy()
    for entry in json.loads((data_directory / "tabarena" / "manifest.json").read_text()):
        if entry["task"] == "regression":
            frame = pl.read_parquet(data_directory / "tabarena" / f"{entry['name']}.parquet")
            y = frame[entry["target"]].cast(pl.Float64).to_numpy()
            yield f"tabarena/{entry['name']}", frame.drop(entry["target"]), y


def predict_with_askwood(train: pl.DataFrame, y: np.ndarray, test: pl.DataFrame) -> tuple:
    booster = askwood.BoostRegressor().fit(train, y)
    return booster.predict(test), booster.predict_interval(test, COVERAGE)


def predict_with_fast_settings(train: pl.DataFrame, y: np.ndarray, test: pl.DataFrame) -> tuple:
    """Use the settings of docs/intervals.md: one holdout, and at most 100 rounds."""
    booster = askwood.BoostRegressor(n_estimators=100, early_stopping=True, validation_fraction=0.3)
    return booster.fit(train, y).predict(test), booster.predict_interval(test, COVERAGE)


def count_fitted_rows(row_count: int) -> int:
    """Return 75% of the rows, but leave the 21 that MAPIE needs to calibrate 90% intervals."""
    return min(int(0.75 * row_count), row_count - 21)


def predict_with_equal_work(train: pl.DataFrame, y: np.ndarray, test: pl.DataFrame) -> tuple:
    """Use MAPIE's calibration rows, and its LightGBM models' 100 rounds."""
    count = count_fitted_rows(len(y))
    booster = askwood.BoostRegressor(n_estimators=100)
    booster.fit(train[:count], y[:count], X_val=train[count:], y_val=y[count:])
    return booster.predict(test), booster.predict_interval(test, COVERAGE)


def predict_with_mapie(train: pl.DataFrame, y: np.ndarray, test: pl.DataFrame) -> tuple:
    """Fit three default LightGBM quantile models to 75% of the rows, and calibrate on the rest."""
    from lightgbm import LGBMRegressor
    from mapie.regression import ConformalizedQuantileRegressor

    frame = pl.concat([train, test]).to_pandas()
    frame.columns = [f"x{index}" for index in range(frame.shape[1])]
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    fit_count = count_fitted_rows(len(y))
    mapie = ConformalizedQuantileRegressor(
        LGBMRegressor(objective="quantile", alpha=0.5, verbose=-1), confidence_level=COVERAGE
    )
    mapie.fit(frame[:fit_count], y[:fit_count])
    mapie.conformalize(frame[fit_count : len(y)], y[fit_count:])
    predictions, intervals = mapie.predict_interval(frame[len(y) :])
    return predictions, intervals[:, :, 0]


def evaluate_method(method: Method, features: pl.DataFrame, y: np.ndarray) -> list[float]:
    """Return the coverage, that in each third of the predictions, the mean width and the time."""
    folds = np.array_split(np.random.default_rng(0).permutation(len(y)), FOLD_COUNT)
    results = []
    seconds = 0.0
    for index in range(min(FOLD_COUNT, -(-SUFFICIENT_TEST_ROWS // len(folds[0])))):
        test = folds[index]
        train = np.concatenate(folds[:index] + folds[index + 1 :])
        start = time.perf_counter()
        predictions, intervals = method(features[train], y[train], features[test])
        seconds += time.perf_counter() - start
        results.append(np.column_stack((y[test], predictions, intervals)))
    actual, predicted, low, high = np.concatenate(results).T
    is_covered = (low <= actual) & (actual <= high)
    thirds = np.array_split(is_covered[predicted.argsort(kind="stable")], 3)
    return [is_covered.mean(), *map(np.mean, thirds), np.abs(high - low).mean(), seconds]


def compare_with_mapie(method: Method, data_directory: Path) -> None:
    print(f"  {'':32}{'rows':>7}{'covered':>9}{'by third':>21}{'MAPIE':>8}{'width':>7}{'time':>7}")
    ratios = []
    with warnings.catch_warnings(action="ignore"):
        for name, features, y in read_regression_tables(data_directory):
            for warm_up in () if ratios else (method, predict_with_mapie):
                warm_up(features[:2000], y[:2000], features[:2000])
            *coverages, width, seconds = evaluate_method(method, features, y)
            peer_coverage, *_, peer_width, peer_seconds = evaluate_method(
                predict_with_mapie, features, y
            )
            ratios.append((width / peer_width, seconds / peer_seconds))
            print(
                f"  {name[:32]:32}{len(y):7}  "
                + "".join(f"{coverage:7.1%}" for coverage in coverages)
                + "{:8.1%}{:7.2f}{:7.2f}".format(peer_coverage, *ratios[-1]),
                flush=True,
            )
    width_ratio, time_ratio = np.exp(np.log(ratios).mean(axis=0))
    print(f"  geometric means, relative to MAPIE: width {width_ratio:.2f}, time {time_ratio:.2f}")
    print("  targets: 88% to 93% covered, also by third; width at most 1.00; time at most 0.33")


@register_study("intervals/default")
def measure_default_booster(data_directory: Path) -> None:
    compare_with_mapie(predict_with_askwood, data_directory)


@register_study("intervals/fast")
def measure_fast_settings(data_directory: Path) -> None:
    compare_with_mapie(predict_with_fast_settings, data_directory)


@register_study("intervals/equal-work")
def measure_equal_work(data_directory: Path) -> None:
    compare_with_mapie(predict_with_equal_work, data_directory)
