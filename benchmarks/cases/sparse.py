"""Fitting boosters to synthetic sparse matrices, against XGBoost and LightGBM."""

from pathlib import Path
from typing import Any

import numpy as np

import askwood
from benchmarks.cases.boost import make_workload
from benchmarks.harness import Workload, register_comparison

TEST_ROW_COUNT = 20_000


def make_tfidf_matrix(row_count: int, column_count: int) -> Any:
    """Return documents of about 100 words, drawn from a Zipf distribution."""
    from scipy.sparse import csr_array
    from sklearn.feature_extraction.text import TfidfTransformer

    rng = np.random.default_rng(0)
    frequencies = rng.permutation(1 / (np.arange(column_count) + 10))
    rows = np.arange(row_count, dtype=np.int32).repeat(rng.integers(20, 180, row_count))
    words = rng.choice(column_count, len(rows), p=frequencies / frequencies.sum()).astype(np.int32)
    counts = csr_array((np.ones(len(rows)), (rows, words)), (row_count, column_count))
    return TfidfTransformer().fit_transform(counts)


def make_one_hot_matrix(row_count: int, level_counts: list[int]) -> Any:
    """Return the indicators of one skewed categorical variable for each of `level_counts`."""
    from scipy.sparse import csr_array

    rng = np.random.default_rng(0)
    offsets = np.cumsum([0, *level_counts], dtype=np.int32)
    levels = (rng.random((row_count, len(level_counts))) ** 3 * level_counts).astype(np.int32)
    starts = np.arange(0, levels.size + 1, len(level_counts), dtype=np.int32)
    arrays = np.ones(levels.size), (levels + offsets[:-1]).ravel(), starts
    return csr_array(arrays, (row_count, offsets[-1]))


def split_with_labels(X: Any) -> tuple[tuple, tuple]:
    """Draw labels from a logistic model on a tenth of the columns, and hold out the last rows."""
    from scipy.sparse import csr_matrix

    X = csr_matrix(X)  # LightGBM would convert a sparse array
    rng = np.random.default_rng(1)
    scores = X @ (rng.normal(size=X.shape[1]) * (rng.random(X.shape[1]) < 0.1))
    y = (3 * (scores - np.median(scores)) / scores.std() > rng.logistic(size=len(scores))) * 1
    return (X[:-TEST_ROW_COUNT], y[:-TEST_ROW_COUNT]), (X[-TEST_ROW_COUNT:], y[-TEST_ROW_COUNT:])


def compare_boosters(X: Any, rounds: int, max_bins: int = 255) -> dict[str, Workload]:
    """Give every library the same best-first trees of 31 leaves, and the same bin count."""
    from lightgbm import LGBMClassifier
    from xgboost import XGBClassifier

    common: dict[str, Any] = {"n_estimators": rounds, "learning_rate": 0.1, "min_child_weight": 1.0}
    peer_params = common | {"reg_lambda": 1.0, "max_bin": max_bins}
    boosters = {
        "askwood": askwood.BoostClassifier(
            **common, max_leaf_nodes=31, split_noise=0.0, max_bins=max_bins
        ),
        "lightgbm": LGBMClassifier(**peer_params, num_leaves=31, min_child_samples=1, verbose=-1),
        "xgboost": XGBClassifier(
            **peer_params, grow_policy="lossguide", max_leaves=31, max_depth=0
        ),
    }
    train, test = split_with_labels(X)
    return {name: make_workload(booster, train, test) for name, booster in boosters.items()}


@register_comparison("sparse/tf-idf", target=2, repeats=1)
def compare_tfidf(_: Path, row_count: int = 100_000, rounds: int = 5) -> dict[str, Workload]:
    return compare_boosters(make_tfidf_matrix(row_count + TEST_ROW_COUNT, 30_000), rounds)


@register_comparison("sparse/tf-idf-32-bins", target=2, repeats=1)
def compare_coarse_tfidf(
    _: Path, row_count: int = 100_000, rounds: int = 15
) -> dict[str, Workload]:
    return compare_boosters(make_tfidf_matrix(row_count + TEST_ROW_COUNT, 30_000), rounds, 32)


@register_comparison("sparse/one-hot", target=2, repeats=1)
def compare_one_hot(_: Path, row_count: int = 1_000_000, rounds: int = 100) -> dict[str, Workload]:
    level_counts = [5, 10, 15, 20, 50, 100, 300, 500, 1000, 3000]
    return compare_boosters(make_one_hot_matrix(row_count + TEST_ROW_COUNT, level_counts), rounds)
