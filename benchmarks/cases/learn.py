"""The accuracy of `Auto*`, and the calibration and running time of `learn`."""

import contextlib
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl

import askwood
from askwood.jit.cpu import list_supported_levels
from benchmarks import peers
from benchmarks.data import compute_relative_loss, read_public_tables, sample_small_surveys
from benchmarks.harness import Workload, measure_wall_time, register_comparison, register_study

FRIENDS = Path(__file__).parents[2] / "examples" / "friends.csv"


def compare_with_catboost(name: str, tables: list[list[peers.Split]]) -> np.ndarray:
    """Return each table's loss ratio over its splits, unless CatBoost timed out on it."""
    rows, ratios, times = [], [], []
    askwood.AutoClassifier().fit(
        np.eye(20), np.arange(20) % 2
    )  # excludes compilation from the timings
    for splits in tables:
        peer_results, is_regression = (
            [peers.evaluate_peer("catboost", s) for s in splits],
            splits[0].is_regression,
        )
        if any(result.timed_out for result in peer_results):
            continue
        estimator = askwood.AutoRegressor if is_regression else askwood.AutoClassifier
        own_results = [peers.evaluate_askwood(estimator(n_jobs=1), split) for split in splits]
        rows.append(
            [
                *(
                    np.mean([result.loss for result in results])
                    for results in (own_results, peer_results)
                ),
                is_regression,
            ]
        )
        times.append(
            sum(result.seconds for result in own_results)
            / sum(result.seconds for result in peer_results)
        )
        ratio = compute_relative_loss(*np.array(rows[-1:]).T)
        ratios.append(ratio)
        print(f"  {splits[0].name:30} loss {ratio:.3f}  time {times[-1]:.2f}", flush=True)
    ratio = compute_relative_loss(*np.array(rows).T)
    print(f"{name}, relative to CatBoost: loss {ratio:.4f}, time {np.median(times):.2f}")
    return np.array(ratios)


@register_study("learn/auto-tables")
def measure_auto_on_tables(data_directory: Path) -> None:
    """Tables with few test rows are split ten times, unless CatBoost is slow on them."""
    tables = []
    for table in read_public_tables(data_directory):
        splits = [peers.split_table(*table, seed=0)]
        if len(splits[0].X) < 1000 and peers.evaluate_peer("catboost", splits[0]).seconds < 4:
            splits += [peers.split_table(*table, seed) for seed in range(1, 10)]
        tables.append(splits)
    compare_with_catboost("learn/auto-tables", tables)


def split_surveys(data_directory: Path, is_regression: bool) -> list[peers.Split]:
    splits = []
    surveys = sample_small_surveys(data_directory, 60, is_regression=is_regression)
    for index, (name, rows, test_rows) in enumerate(surveys):
        y, y_test = (
            (part[name] if is_regression else (part[name] == "high").cast(int)).to_numpy()
            for part in (rows, test_rows)
        )
        key = f"120x60-rating-{index}" if is_regression else f"120x60-{index}"
        splits.append(
            peers.Split(key, rows.drop(name), y, test_rows.drop(name), y_test, is_regression)
        )
    return splits


def compare_on_surveys(name: str, splits: list[peers.Split]) -> None:
    """Every third target item is reported apart, because no default was chosen on it."""
    ratios = compare_with_catboost(name, [[split] for split in splits])
    print(f"  held-out third: loss {np.exp(np.log(ratios[2::3]).mean()):.4f}")
    print(f"  better on {(ratios < 1).sum()} of {len(ratios)}; the worst is {ratios.max():.3f}")


@register_study("learn/auto-surveys")
def measure_auto_on_surveys(data_directory: Path) -> None:
    compare_on_surveys("learn/auto-surveys", split_surveys(data_directory, is_regression=False))


@register_study("learn/auto-survey-ratings")
def measure_auto_on_survey_ratings(data_directory: Path) -> None:
    splits = split_surveys(data_directory, is_regression=True)
    compare_on_surveys("learn/auto-survey-ratings", splits)


@register_study("learn/shuffled")
def measure_false_positives(data_directory: Path) -> None:
    claims = [
        askwood.learn(rows.with_columns(pl.col(name).shuffle(k)), name).summary()["beats_baseline"]
        for k, (name, rows, _) in enumerate(sample_small_surveys(data_directory, 100))
    ]
    print(f"learn/shuffled: {sum(claims)} of 100 runs claim to beat guessing; target at most 9")


@register_study("learn/coverage")
def measure_coverage(data_directory: Path) -> None:
    warnings.simplefilter("ignore", askwood.Notice)
    covered, biases = [], []
    for name, rows, test_rows in sample_small_surveys(data_directory, 100):
        learned = askwood.learn(rows, name)
        test_accuracy = np.mean(learned.model.predict(test_rows) == test_rows[name].to_numpy())
        result = learned.model.evaluation
        covered.append(result.interval[0] <= test_accuracy <= result.interval[1])
        biases.append(result.score - test_accuracy)
    print(f"learn/coverage: {sum(covered)} of 100 intervals cover the others' score; target 90")
    print(f"  the reported accuracy less the true one: {np.mean(biases):+.1%} on average")
    table = pl.read_parquet(data_directory / "tables" / "survey_young_people.parquet")
    samples = (table.sample(120, seed=seed) for seed in range(5))
    detection_count = sum(
        askwood.learn(rows, "Gender").summary()["beats_baseline"] for rows in samples
    )
    print(f"  Gender is recognised in {detection_count} of 5 samples of 120 people")


def run_askwood(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "askwood", *arguments], check=True, capture_output=True)


def run_learn(directory: str) -> None:
    run_askwood("learn", FRIENDS, "--target", "vibe", "-o", directory)


@register_comparison("learn/friends", target=1)
def compare_learn_command(_: Path) -> dict[str, Workload]:
    """The whole command, from start-up to files, against CatBoost's fits alone."""
    from catboost import CatBoostClassifier

    table, directory = pl.read_csv(FRIENDS), tempfile.TemporaryDirectory()
    X, y = table.drop("vibe").to_numpy(), table["vibe"].to_numpy()
    peer = CatBoostClassifier(verbose=0, allow_writing_files=False)
    return {
        "askwood": Workload(lambda: run_learn(directory.name)),
        "25 CatBoost fits": Workload(lambda: [peer.fit(X, y) for _ in range(25)]),
    }


@register_study("learn/first-run")
def measure_first_run(_: Path) -> None:
    with use_empty_cache() as directory:
        first, *later = (measure_wall_time(lambda: run_learn(directory))[0] for _ in range(3))
    print(f"learn/first-run: {first:.1f} s, {first / min(later):.2f}x a warm {min(later):.1f} s")


@register_study("learn/first-run-after-compile")
def measure_first_run_after_compile(_: Path) -> None:
    with use_empty_cache() as directory:
        level = list_supported_levels()[-1]
        compile_time = measure_wall_time(lambda: run_askwood("compile", "--cpu", level))[0]
        entries = list(Path(directory).glob("*.kernel"))
        first, *later = (measure_wall_time(lambda: run_learn(directory))[0] for _ in range(3))
        new_count = len(list(Path(directory).glob("*.kernel"))) - len(entries)
        megabytes = sum(entry.stat().st_size for entry in entries) / 1e6
    print(
        f"learn/first-run-after-compile: {first:.1f} s, {first / min(later):.2f}x a warm run, with "
        f"{new_count} new kernels. {len(entries)} kernels for {level}, {megabytes:.0f} MB, took "
        f"{compile_time:.0f} s"
    )


@contextlib.contextmanager
def use_empty_cache() -> Iterator[str]:
    with (
        tempfile.TemporaryDirectory() as directory,
        patch.dict(os.environ, ASKWOOD_CACHE_DIR=directory),
    ):
        yield directory
