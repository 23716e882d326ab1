"""Real clusters of worker processes on loopback, and tables to give them."""

import contextlib
import itertools
import logging
from dataclasses import replace

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
from distributed import Client, LocalCluster

from askwood.model.conformal import remove_calibration
from askwood.model.file import dump_model_bytes


@contextlib.contextmanager
def start_local_cluster(worker_count, **options):
    options = {"threads_per_worker": 1, "memory_limit": 0, **options}
    with (
        # This long after any worker's loss, Dask closes its nanny if the worker is absent. That
        # would permanently remove one that restarts slowly, or that a later test has just killed.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(
            n_workers=worker_count,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
            **options,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def make_mixed_table(row_count, seed=0):
    """Synthetic, with every kind of column. Some values occur only in the last few rows."""
    rng = np.random.default_rng(seed)
    scale = ["Disagree", "Neutral", "Agree"]
    X = pd.DataFrame(
        {
            "size": rng.normal(size=row_count),
            "count": rng.integers(0, 9, row_count).astype(float),
            "skewed": rng.lognormal(0, 3, row_count).astype(np.float32),
            "colour": rng.choice(["red", "green", "blue", None], row_count),
            "shop": [f"shop {k}" for k in rng.integers(0, 400, row_count)],
            "opinion": rng.choice(scale, row_count),
            "grade": pd.Categorical(rng.choice([*"cab"], row_count), [*"cabd"], ordered=True),
            "member": rng.random(row_count) < 0.3,
            "day": np.datetime64("2024-01-01") + rng.integers(0, 700, row_count).astype("m8[D]"),
            "late": pd.array([None] * (row_count - 2) + ["x", "y"], "str"),
            "void": np.nan,
        }
    )
    X.loc[rng.random(row_count) < 0.1, "size"] = np.nan
    X.loc[row_count - 1, ["count", "colour", "size"]] = 0.5, "mauve", np.inf
    signal = X["size"].fillna(1).clip(-3, 3) + (X["colour"] == "red") + (X["shop"] < "shop 2")
    signal += (X["opinion"] == "Agree") * X["count"] / 4 + rng.normal(size=row_count)
    return X, signal.rename("amount")


def make_dask_frame(table, fractions):
    """Split a frame or series at these fractions of its rows. A repeat gives an empty partition."""
    offsets = [round(len(table) * fraction) for fraction in (0, *fractions, 1)]
    parts = [dask.delayed(table.iloc[a:b]) for a, b in itertools.pairwise(offsets)]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(parts, meta=table.iloc[:0], verify_meta=False)


def drop_calibration(model):
    """Only a fit to rows in memory has one."""
    return replace(model, extras=remove_calibration(model.extras), deferred_calibration=None)


def assert_same_model(actual, expected):
    assert actual.schema == expected.schema
    assert actual.target == expected.target
    assert dump_model_bytes(drop_calibration(actual)) == dump_model_bytes(
        drop_calibration(expected)
    )


def make_shop_table(row_count, seed=0):
    """Synthetic, as a person might save it. The last rows hold values that no others do."""
    rng = np.random.default_rng(seed)
    price, town = rng.uniform(0, 100, row_count), rng.choice(["Leeds", "York", "Hull"], row_count)
    bought = np.where(
        price + 30 * (town == "York") + rng.normal(0, 20, row_count) < 60, "yes", "no"
    )
    bought = np.where(rng.random(row_count) < 0.02, None, bought).tolist()
    return pl.DataFrame(
        {
            "line": np.arange(row_count),
            "price": price,
            "town": [*town[:-2].tolist(), "LEEDS", "Ripon"],
            "visits": [*rng.integers(0, 9, row_count - 1).astype(float), 99.5],
            "opinion": rng.choice(["Disagree", "Neutral", "Agree"], row_count),
            "likes": rng.choice(["cats;dogs", "dogs;fish", "cats", "cats;fish", "dogs"], row_count),
            "day": np.datetime64("2024-01-01") + rng.integers(0, 700, row_count).astype("m8[D]"),
            "bought": [*bought[:-2], "Yes ", "returned"],
        }
    )


def save_parts(table, directory, offsets):
    directory.mkdir()
    for index, (start, stop) in enumerate(itertools.pairwise([0, *offsets, len(table)])):
        table[start:stop].write_parquet(directory / f"part.{index}.parquet")
    return directory
