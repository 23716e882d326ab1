"""Time to a proven optimal tree, against the research solvers, which run on one thread."""

from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import polars as pl

import askwood
from benchmarks.data import make_ratings
from benchmarks.harness import measure_wall_time, register_study

NUMERIC = "bank raisin rice wilt segment page fault bidding occupancy room"
BINARY = "binary_anneal binary_tic_tac_toe binary_kr_vs_kp binary_german_credit"
REPEATS = 3
BUDGET_SECONDS = 2.0

Table = tuple[np.ndarray, np.ndarray]
Timing = tuple[float, int]  # seconds and training errors


def _read_tables(data_directory: Path, names: str) -> dict[str, Table]:
    frames = {
        name: pl.read_parquet(data_directory / "optimal" / f"{name}.parquet")
        for name in names.split()
    }
    return {
        name: (frame.drop("label").to_numpy(), frame["label"].to_numpy())
        for name, frame in frames.items()
    }


def _time_fit(make_estimator: Callable[[], Any], X: np.ndarray, y: np.ndarray) -> Timing:
    """Time the fastest of `REPEATS` fits, or of fewer once `BUDGET_SECONDS` is spent."""
    times: list[float] = []
    while len(times) < REPEATS and sum(times) < BUDGET_SECONDS:
        seconds, fitted = measure_wall_time(lambda: make_estimator().fit(X, y))
        times.append(seconds)
    return min(times), int((fitted.predict(X) != y).sum())


def _time_askwood(X: np.ndarray, y: np.ndarray, depth: int, n_jobs: int | None) -> Timing:
    params = {"max_depth": depth, "time_limit": None, "n_jobs": n_jobs}
    return _time_fit(lambda: askwood.OptimalTreeClassifier(**params), X, y)


def _time_contree(X: np.ndarray, y: np.ndarray, depth: int) -> Timing:
    from pycontree import ConTree

    return _time_fit(lambda: ConTree(max_depth=depth), X, y)


def _time_streed(X: np.ndarray, y: np.ndarray, depth: int) -> Timing:
    """STreeD gets one binary feature per threshold, computed outside the timing."""
    from pystreed import STreeDClassifier

    indicators = [x > threshold for x in X.T for threshold in np.unique(x)[:-1]]
    binary = np.column_stack(indicators).astype(np.int32)
    return _time_fit(lambda: STreeDClassifier(max_depth=depth, cost_complexity=0), binary, y)


def _compare_solvers(
    title: str, tables: dict[str, Table], depth: int, peers: list[Callable], target: float
) -> None:
    print(f"{title}, depth {depth}")
    print(f"  {'':22}{'errors':>7}{'fastest peer':>15}{'askwood':>21}{'on one thread':>21}")
    _time_askwood(*next(iter(tables.values())), depth, None)  # compiles
    ratios = []
    for name, (X, y) in tables.items():
        peer_timings = [peer(X, y, depth) for peer in peers]
        own_timings = [_time_askwood(X, y, depth, n_jobs) for n_jobs in (None, 1)]
        fastest, errors = min(peer_timings)
        if any(error_count != errors for _, error_count in peer_timings + own_timings):
            raise SystemExit(f"The solvers disagree on {name}: {peer_timings + own_timings}")
        ratios.append([fastest / seconds for seconds, _ in own_timings])
        figures = "".join(
            f"{seconds * 1e3:10.1f} ms{fastest / seconds:7.1f}x" for seconds, _ in own_timings
        )
        print(f"  {name:22}{errors:7}{fastest * 1e3:12.1f} ms{figures}")
    threaded, single_threaded = map(geometric_mean, zip(*ratios, strict=True))
    print(
        f"  geometric mean {threaded:.1f}x, and {single_threaded:.1f}x on one thread; "
        f"target {target:g}x"
    )


@register_study("optimal/numeric")
def measure_numeric(data_directory: Path) -> None:
    _compare_solvers(
        "optimal/numeric: pycontree", _read_tables(data_directory, NUMERIC), 3, [_time_contree], 3
    )


@register_study("optimal/binary")
def measure_binary(data_directory: Path) -> None:
    _compare_solvers(
        "optimal/binary: pystreed", _read_tables(data_directory, BINARY), 4, [_time_streed], 2
    )


@register_study("optimal/ratings")
def measure_ratings(data_directory: Path) -> None:
    tables = {f"120 x 60, seed {seed}": make_ratings(120, seed) for seed in range(3)}
    _compare_solvers(
        "optimal/ratings: pycontree and pystreed", tables, 3, [_time_contree, _time_streed], 10
    )
