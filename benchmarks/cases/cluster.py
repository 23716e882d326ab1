"""Boosting on two Dask workers against XGBoost and LightGBM, and on tables larger than memory."""

import atexit
import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import askwood
from benchmarks.data import make_synthetic_table
from benchmarks.harness import Workload, measure_wall_time, register_comparison, register_study

ROWS_PER_CHUNK = 250_000
COLUMN_COUNT = 28
TEST_SEED = 10**6


def start_two_workers(memory_limit: int = 0) -> Any:
    """Return a client of two processes that share the cores. They stop when Python exits."""
    from distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=max(1, len(os.sched_getaffinity(0)) // 2),
        memory_limit=memory_limit,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.ERROR,
    )
    client = Client(cluster)
    atexit.register(client.shutdown)
    return client


def make_chunk(seed: int, dtype: type) -> np.ndarray:
    """Synthetic rows, with the label as the last column."""
    return np.column_stack(make_synthetic_table(ROWS_PER_CHUNK, seed)).astype(dtype)


def concatenate_chunks(chunks: list[Any], columns: tuple[int, ...], dtype: type) -> Any:
    import dask.array as da

    return da.concatenate(
        [da.from_delayed(chunk, (ROWS_PER_CHUNK, *columns), dtype) for chunk in chunks]
    )


def distribute_rows(client: Any, row_count: int) -> tuple[Any, Any]:
    """Return X and y, persisted with half of the rows on each worker."""
    from distributed import wait

    workers, parts = list(client.nthreads()), []
    for seed in range(row_count // ROWS_PER_CHUNK):
        placement = {"workers": [workers[seed % 2]], "pure": False}
        pair = client.submit(make_synthetic_table, ROWS_PER_CHUNK, seed, **placement)
        parts.append(
            [client.submit(tuple.__getitem__, pair, index, **placement) for index in (0, 1)]
        )
    X, y = map(list, zip(*parts, strict=True))
    table = client.persist(
        [concatenate_chunks(X, (COLUMN_COUNT,), np.float32), concatenate_chunks(y, (), np.int8)]
    )
    wait(table)
    return tuple(table)


def compute_log_loss(predict_probability: Any) -> float:
    """Return the test loss of a function that predicts the probability of the second class."""
    from sklearn import metrics

    X, y = make_synthetic_table(100_000, TEST_SEED)
    return metrics.log_loss(y, predict_probability(X))


def format_worker_peaks(client: Any) -> str:
    """Each worker's peak resident memory since the last call."""

    def read_peak_megabytes() -> int:
        lines = Path("/proc/self/status").read_text().splitlines()
        Path("/proc/self/clear_refs").write_text("5")
        return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) >> 10

    return (
        " + ".join(f"{megabytes:,}" for megabytes in client.run(read_peak_megabytes).values())
        + " MB"
    )


@register_comparison("cluster/10M-on-two-workers", target=2, repeats=1)
def compare_ten_million_rows(_: Path) -> dict[str, Workload]:
    return compare_on_two_workers(10_000_000)


@register_comparison("cluster/500k-on-two-workers", target=2, repeats=2)
def compare_half_million_rows(_: Path) -> dict[str, Workload]:
    return compare_on_two_workers(500_000)


def compare_on_two_workers(row_count: int) -> dict[str, Workload]:
    """50 trees of depth 6, from rows that the workers already hold to the fitted model.

    LightGBM's quantized gradients are left out: on Dask they give a model worse than the baseline.
    """
    import lightgbm
    from sklearn.base import clone
    from xgboost.collective import Config
    from xgboost.dask import DaskXGBClassifier

    client = start_two_workers()
    common_params = {
        "n_estimators": 50,
        "learning_rate": 0.1,
        "max_depth": 6,
        "min_child_weight": 1.0,
    }
    lgb = common_params | {
        "reg_lambda": 1.0,
        "num_leaves": 64,
        "min_child_samples": 1,
        "verbose": -1,
    }
    standard_params = {"l2_regularization": 1.0, "split_noise": 0.0, "max_bins": 255}
    loopback_config = Config(tracker_host_ip="127.0.0.1")
    estimators = {
        "askwood": askwood.BoostClassifier(**common_params, **standard_params),
        "xgboost.dask": DaskXGBClassifier(
            **common_params, reg_lambda=1.0, coll_cfg=loopback_config
        ),
        "lightgbm.dask": lightgbm.DaskLGBMClassifier(**lgb),
    }
    warmup_table = distribute_rows(client, 2 * ROWS_PER_CHUNK)
    for estimator in estimators.values():  # so that every library is loaded on the workers
        clone(estimator).set_params(n_estimators=1).fit(*warmup_table)
    X, y = distribute_rows(client, row_count)

    def make_workload(name: str, estimator: Any) -> Workload:
        def loss(fitted: Any) -> float:
            print(f"  {name}: workers' peaks {format_worker_peaks(client)}, with the raw rows")
            if name == "askwood":
                return compute_log_loss(lambda rows: fitted.predict_proba(rows)[:, 1])
            is_xgboost = name.startswith("xgboost")
            predict = (
                fitted.get_booster().inplace_predict if is_xgboost else fitted.booster_.predict
            )
            return compute_log_loss(predict)

        return Workload(lambda: clone(estimator).fit(X, y), loss)

    return {name: make_workload(name, estimator) for name, estimator in estimators.items()}


@register_study("cluster/larger-than-the-workers")
def measure_out_of_core_fit(_: Path) -> None:
    """The rows are regenerated in each pass, as they would be read from files."""
    import dask

    row_count, limit = 20_000_000, 1_750_000_000
    client = start_two_workers(limit)
    chunks = [
        dask.delayed(make_chunk)(seed, np.float64) for seed in range(row_count // ROWS_PER_CHUNK)
    ]
    table, processes = (
        concatenate_chunks(chunks, (COLUMN_COUNT + 1,), np.float64),
        client.run(os.getpid),
    )
    booster = askwood.BoostClassifier(n_estimators=10, learning_rate=0.3, early_stopping=True)
    seconds, _ = measure_wall_time(lambda: booster.fit(table[:, :-1], table[:, -1]))
    loss = compute_log_loss(lambda rows: booster.predict_proba(rows)[:, 1])
    killed_count = len(set(processes.values()) - set(client.run(os.getpid).values()))
    print(f"cluster/larger-than-the-workers: {table.nbytes >> 20:,} MB raw, 2 x {limit >> 20:,} MB")
    print(
        f"  peaks {format_worker_peaks(client)}, {killed_count} killed, "
        f"{seconds:.0f} s, loss {loss:.4f}"
    )
    client.shutdown()


@register_study("cluster/folder")
def measure_parquet_directory(_: Path) -> None:
    """`askwood learn` and `askwood predict` on Parquet files, each in a new process."""
    row_count = 10_000_000
    with tempfile.TemporaryDirectory() as output_directory:
        (directory := Path(output_directory, "rows")).mkdir()
        for seed in range(row_count // ROWS_PER_CHUNK):
            part = pl.DataFrame(
                make_chunk(seed, np.float64), [*map("x{}".format, range(COLUMN_COUNT)), "y"]
            )
            part.write_parquet(directory / f"part.{seed}.parquet")
        print(f"cluster/folder: {row_count * (COLUMN_COUNT + 1) * 8 >> 20:,} MB raw")
        for command in (
            ["learn", directory, "--target", "y", "--trees", "50", "-o", output_directory],
            [
                "predict",
                Path(output_directory, "model.askwood"),
                directory,
                "-o",
                Path(output_directory, "out.csv"),
            ],
        ):
            process = subprocess.Popen([sys.executable, "-m", "askwood", *command])
            seconds, (_, status, usage) = measure_wall_time(
                lambda pid=process.pid: os.wait4(pid, 0)
            )
            print(f"  {command[0]}: {seconds:.1f} s, {usage.ru_maxrss >> 10:,} MB, status {status}")
