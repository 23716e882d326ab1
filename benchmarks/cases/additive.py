"""Additive models against the explainable boosting machine: TabArena's, and `interpret` itself."""

import time
from pathlib import Path
from typing import Any

import numpy as np

import askwood
from benchmarks.harness import register_study
from benchmarks.tabarena import Table, compute_mean_ratio, read_tables

PUBLISHED_METHOD = "EBM (default)"
PEER_TABLE_COUNT = 3
MIN_PEER_ROWS = 1000


def make_estimator(table: Table) -> Any:
    is_regression = table.is_regression
    return (askwood.AdditiveRegressor if is_regression else askwood.AdditiveClassifier)(n_jobs=1)


def measure_fit(estimator: Any, table: Table, *, as_pandas: bool = False) -> tuple[float, float]:
    """Return the CPU seconds of a fit, and its test error."""
    X_train, X_test = (X.to_pandas() if as_pandas else X for X in (table.X_train, table.X_test))
    start = time.process_time()
    estimator.fit(X_train, table.y_train)
    seconds = time.process_time() - start
    predict = estimator.predict if table.is_regression else estimator.predict_proba
    return seconds, table.compute_error(predict(X_test))


def compile_kernels(tables: list[Table]) -> None:
    for table in tables:
        make_estimator(table).set_params(max_rounds=1).fit(table.X_train, table.y_train)


@register_study("additive/tabarena")
def study_tabarena(data_directory: Path) -> None:
    """The targets are an error ratio of at most 1, and a median fit of at most 3 s on one core."""
    tables = read_tables(data_directory)
    compile_kernels(tables)
    results = []
    for table in tables:
        estimator = make_estimator(table)
        seconds, error = measure_fit(estimator, table)
        ratio = error / table.published_errors[PUBLISHED_METHOD]
        results.append((ratio, seconds))
        size = f"{estimator.model_.trees.n_trees:4} terms {estimator.model_.n_leaves:7,} cells"
        print(f"{table.name:46}{ratio:6.3f} {seconds:6.2f} s {size}{' *' * table.is_held_out}")
    is_held_out = np.array([table.is_held_out for table in tables])
    subsets = {
        "tuning": ~is_held_out,
        "held out (*)": is_held_out,
        "all": np.full(len(tables), True),
    }
    for name, subset in subsets.items():
        ratios, fit_seconds = np.array(results)[subset].T
        print(
            f"{name}: error {compute_mean_ratio(ratios):.3f} of the published EBM's (median "
            f"{np.median(ratios):.3f}, no higher on {np.sum(ratios <= 1)} of {len(ratios)}), "
            f"median fit {np.median(fit_seconds):.2f} s"
        )


@register_study("additive/interpret")
def study_interpret(data_directory: Path) -> None:
    """Both with defaults on one core, on the smallest tables of 1,000 rows. The target is 20x."""
    from interpret import glassbox

    tables = [table for table in read_tables(data_directory) if len(table.y_train) >= MIN_PEER_ROWS]
    tables.sort(key=lambda table: table.X_train.height * table.X_train.width)
    compile_kernels(tables[:PEER_TABLE_COUNT])
    for table in tables[:PEER_TABLE_COUNT]:
        peer_class = glassbox.ExplainableBoostingClassifier
        if table.is_regression:
            peer_class = glassbox.ExplainableBoostingRegressor
        seconds, error = measure_fit(make_estimator(table), table, as_pandas=True)
        peer_seconds, peer_error = measure_fit(peer_class(n_jobs=1), table, as_pandas=True)
        print(
            f"{table.name:40} askwood {seconds:5.2f} s, error {error:.4g}; interpret "
            f"{peer_seconds:5.1f} s, error {peer_error:.4g}; {peer_seconds / seconds:.0f}x",
            flush=True,
        )
