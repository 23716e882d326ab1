"""Prediction against each peer's own model of the same size, through its fastest interface."""

import functools
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import askwood
from benchmarks.data import make_synthetic_table, read_public_tables
from benchmarks.harness import Workload, register_comparison
from benchmarks.peers import convert_for_peer

Predict = Callable[[Any], np.ndarray]  # from rows to probabilities, of each class or of the last
CALL_COUNT = 1000  # in single-row comparisons, so that milliseconds read as microseconds per call


def fit_askwood(X: Any, y: np.ndarray, estimator: type = askwood.BoostClassifier) -> Predict:
    return estimator(n_estimators=100, max_depth=6, learning_rate=0.1).fit(X, y).predict_proba


def fit_xgboost(X: Any, y: np.ndarray, thread_count: int = 0) -> Predict:
    from xgboost import XGBClassifier

    peer = XGBClassifier(max_depth=6, learning_rate=0.1, enable_categorical=True).fit(X, y)
    peer.get_booster().set_param("nthread", thread_count)
    return functools.partial(peer.get_booster().inplace_predict, validate_features=False)


def fit_lightgbm(X: Any, y: np.ndarray, thread_count: int = 0) -> Predict:
    from lightgbm import LGBMClassifier

    peer = LGBMClassifier(max_depth=6, num_leaves=64, verbose=-1).fit(X, y)
    return functools.partial(peer.booster_.predict, num_threads=thread_count)


def fit_catboost(X: Any, y: np.ndarray, thread_count: int = -1) -> Predict:
    from catboost import CatBoostClassifier

    peer = CatBoostClassifier(100, 0.1, 6, verbose=0, allow_writing_files=False).fit(X, y)
    return functools.partial(peer.predict_proba, thread_count=thread_count)


def make_batch_workload(predict: Predict, X: Any, y: np.ndarray) -> Workload:
    def compute_log_loss(probabilities: np.ndarray) -> float:
        if probabilities.ndim == 1:
            probabilities = np.column_stack((1 - probabilities, probabilities))
        return float(-np.log(np.maximum(probabilities[np.arange(len(y)), y], 1e-15)).mean())

    return Workload(lambda: predict(X), compute_log_loss)


@functools.cache
def fit_boosters() -> dict[str, Predict]:
    train = make_synthetic_table(500_000, 0)
    return {
        "askwood": fit_askwood(*train),
        "XGBoost": fit_xgboost(*train),
        "LightGBM": fit_lightgbm(*train),
    }


def compare_boosters(row_count: int, _: Path) -> dict[str, Workload]:
    test = make_synthetic_table(row_count, 1)
    return {
        library: make_batch_workload(predict, *test) for library, predict in fit_boosters().items()
    }


register_comparison("predict/500k-rows", 4)(functools.partial(compare_boosters, 500_000))
register_comparison("predict/100k-rows", 5, repeats=5)(functools.partial(compare_boosters, 100_000))
register_comparison("predict/1000-rows", 2, repeats=20)(functools.partial(compare_boosters, 1000))


def compare_oblivious(row_count: int, _: Path) -> dict[str, Workload]:
    """Column-major rows are CatBoost's best case."""
    train, (X, y) = make_synthetic_table(100_000, 0), make_synthetic_table(row_count, 1)
    predict_with_catboost = fit_catboost(*train)
    return {
        "askwood": make_batch_workload(fit_askwood(*train, askwood.ObliviousBoostClassifier), X, y),
        "CatBoost": make_batch_workload(predict_with_catboost, X, y),
        "CatBoost, by column": make_batch_workload(predict_with_catboost, np.asfortranarray(X), y),
    }


for name, row_count in (("predict/oblivious", 100_000), ("predict/oblivious-500k", 500_000)):
    register_comparison(name, 3, repeats=10)(functools.partial(compare_oblivious, row_count))


@register_comparison("predict/forest", 2, repeats=5)
def compare_forests(_: Path) -> dict[str, Workload]:
    from sklearn.ensemble import RandomForestClassifier
    from sklearnex.ensemble import RandomForestClassifier as OneDal

    train, test = make_synthetic_table(100_000, 0), make_synthetic_table(100_000, 1)
    forests = {
        "askwood": askwood.ForestClassifier(50),
        "oneDAL": OneDal(50, n_jobs=-1, random_state=0),
        "scikit-learn": RandomForestClassifier(50, n_jobs=-1, random_state=0),
    }
    return {
        library: make_batch_workload(estimator.fit(*train).predict_proba, *test)
        for library, estimator in forests.items()
    }


def read_public_table(table_name: str, data_directory: Path) -> tuple[pl.DataFrame, np.ndarray]:
    X, y = next(
        table[1:3] for table in read_public_tables(data_directory) if table[0] == table_name
    )
    return X, np.unique(y.to_numpy(), return_inverse=True)[1]


def compare_on_frames(
    table_name: str, frame_library: str, data_directory: Path
) -> dict[str, Workload]:
    """Fit a public table and predict 100,000 resampled rows. Peers get pandas categories."""
    X, y = read_public_table(table_name, data_directory)
    rows = np.random.default_rng(0).integers(len(y), size=100_000)
    peer_input = convert_for_peer("xgboost", X)
    peer_test = peer_input.iloc[rows]
    own_input, X_test = (peer_input, peer_test) if frame_library == "pandas" else (X, X[rows])
    return {
        "askwood": make_batch_workload(fit_askwood(own_input, y), X_test, y[rows]),
        "XGBoost": make_batch_workload(fit_xgboost(peer_input, y), peer_test, y[rows]),
        "LightGBM": make_batch_workload(fit_lightgbm(peer_input, y), peer_test, y[rows]),
    }


register_comparison("predict/categories-pandas", 2, repeats=5)(
    functools.partial(compare_on_frames, "adult", "pandas")
)
register_comparison("predict/text-polars", 2, repeats=5)(
    functools.partial(compare_on_frames, "adult", "polars")
)
register_comparison("predict/26-classes", 2, repeats=1)(
    functools.partial(compare_on_frames, "letter", "pandas")
)


def make_single_row_workload(predict: Predict, rows: list) -> Workload:
    return Workload(lambda: [predict(row) for row in rows])


def compare_single_rows(as_dicts: bool, _: Path) -> dict[str, Workload]:
    """Peers take no dicts, so they get arrays in both comparisons, and one thread."""
    X, y = make_synthetic_table(20_000, 0)
    arrays = list(make_synthetic_table(CALL_COUNT, 1)[0][:, None])
    dicts = pl.DataFrame(np.concatenate(arrays)).to_dicts()
    own_input = (
        (fit_askwood(pl.DataFrame(X), y), dicts) if as_dicts else (fit_askwood(X, y), arrays)
    )
    peers = {"XGBoost": fit_xgboost, "LightGBM": fit_lightgbm, "CatBoost": fit_catboost}
    return {"askwood": make_single_row_workload(*own_input)} | {
        library: make_single_row_workload(fit(X, y, thread_count=1), arrays)
        for library, fit in peers.items()
    }


register_comparison("predict/one-row-array", 2, repeats=10)(
    functools.partial(compare_single_rows, False)
)
register_comparison("predict/one-row-dict", 2, repeats=10)(
    functools.partial(compare_single_rows, True)
)

SCRIPT = """
import pickle, sys, numpy
with open(sys.argv[1], "rb") as file:
    forest = pickle.load(file)
rows = numpy.loadtxt(sys.argv[2], delimiter=",", skiprows=1)
numpy.savetxt(sys.stdout, forest.predict_proba(rows), delimiter=",")
"""


@register_comparison("predict/whole-process", 1, repeats=5)
def compare_whole_process(_: Path) -> dict[str, Workload]:
    """A forest of 100 trees from a file, on a CSV of 200 rows. Memory is not measured."""
    from sklearn.ensemble import RandomForestClassifier

    directory = tempfile.TemporaryDirectory()  # deleted when the workloads are released
    X, y = make_synthetic_table(1000, 0)
    askwood.ForestClassifier().fit(pl.DataFrame(X), y).model_.save(f"{directory.name}/model")
    Path(directory.name, "pickle").write_bytes(pickle.dumps(RandomForestClassifier().fit(X, y)))
    pl.DataFrame(make_synthetic_table(200, 1)[0]).write_csv(f"{directory.name}/rows.csv")

    def make_process_workload(*arguments: str) -> Workload:
        command = [sys.executable, *arguments, "rows.csv"]
        return Workload(
            lambda: subprocess.run(command, cwd=directory.name, check=True, capture_output=True)
        )

    return {
        "askwood": make_process_workload("-m", "askwood", "predict", "model"),
        "scikit-learn": make_process_workload("-c", SCRIPT, "pickle"),
    }
