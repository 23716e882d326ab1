"""`Auto*` on TabArena: its test error relative to that of the benchmark's default CatBoost."""

import time
import warnings
from pathlib import Path

import numpy as np

import askwood
from benchmarks.harness import register_study
from benchmarks.tabarena import BASELINE_METHOD, Table, compute_mean_ratio, read_tables

WARM_UP_ROWS = 400


def make_estimator(table: Table, effort: str) -> askwood.AutoClassifier | askwood.AutoRegressor:
    estimator_class = askwood.AutoRegressor if table.is_regression else askwood.AutoClassifier
    return estimator_class(effort=effort, n_jobs=1)


def measure_auto(tables: list[Table], effort: str) -> None:
    """Print each table's ratio and CPU time, their summaries, and the published methods' means."""
    warnings.simplefilter("ignore", askwood.Notice)  # test rows have unseen categories
    for table in {table.task: table for table in tables}.values():  # excludes compilation
        estimator = make_estimator(table, effort).set_params(cv=2)
        estimator.fit(table.X_train[:WARM_UP_ROWS, :3], table.y_train[:WARM_UP_ROWS])
    ratios, seconds = np.zeros((2, len(tables)))
    for index, table in enumerate(tables):
        start = time.process_time()
        estimator = make_estimator(table, effort).fit(table.X_train, table.y_train)
        seconds[index] = time.process_time() - start
        ratios[index] = table.compute_ratio(estimator)
        print(
            f"  {table.name:44}{'held out' if table.is_held_out else 'tuning':9}"
            f"{ratios[index]:.4f} {seconds[index]:7.1f} s {estimator.model_.n_leaves:9,} leaves",
            flush=True,
        )
    is_held_out = np.array([table.is_held_out for table in tables])
    for label, mask in (("tuning", ~is_held_out), ("held-out", is_held_out), ("all", slice(None))):
        if len(ratios[mask]):
            print(
                f"effort={effort}, {label} tables ({len(ratios[mask])}): "
                f"error {compute_mean_ratio(ratios[mask]):.4f}, worst {ratios[mask].max():.3f}, "
                f"median CPU time {np.median(seconds[mask]):.1f} s"
            )
    for method in sorted(tables[0].published_errors):
        errors = [
            table.published_errors[method] / table.published_errors[BASELINE_METHOD]
            for table in tables
        ]
        print(f"  published: {method:36}{compute_mean_ratio(errors):.4f}")


@register_study("tabarena/auto")
def measure_normal_effort(data_directory: Path) -> None:
    measure_auto(read_tables(data_directory), "normal")


@register_study("tabarena/auto-high")
def measure_high_effort(data_directory: Path) -> None:
    measure_auto(read_tables(data_directory), "high")
