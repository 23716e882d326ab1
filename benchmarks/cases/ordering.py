"""Ranking and survival boosters against XGBoost, LightGBM and CatBoost.

LightGBM has no survival loss. Every library is scored by the same NDCG@10 or C-index.
"""

from collections import defaultdict
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import askwood
from askwood.model.ranking_metrics import compute_concordance_index, compute_ndcg
from benchmarks.data import read_public_tables
from benchmarks.harness import Workload, register_comparison, register_study

CATBOOST_SILENT = {"verbose": 0, "allow_writing_files": False}
FEATURE_COUNT = 40
SURVIVAL_TABLES = ("aids", "breast_cancer", "flchain", "gbsg2", "veterans_lung_cancer", "whas500")
SEED_COUNT = 3
QUERY_SIZE = 25
SMALL_TABLE_ROWS = 150  # a smaller survival table is split `SMALL_TABLE_SEED_COUNT` times
SMALL_TABLE_SEED_COUNT = 40
MSLR_FILES = ("msn1.fold1.train.5k.txt", "msn1.fold1.test.5k.txt")
MSLR_FOLD_COUNT = 3

type Rows = tuple[np.ndarray, np.ndarray, np.ndarray]


def compute_signal(X: np.ndarray) -> np.ndarray:
    """Return a nonlinear function of 16 columns, with a standard deviation of about 1."""
    linear = X[:, :10] @ np.linspace(0.5, 0.1, 10)
    nonlinear = X[:, 10] * X[:, 11] + np.sin(2 * X[:, 12]) + np.abs(X[:, 13])
    return (linear + 0.6 * nonlinear + (X[:, 14] > 0.5) * X[:, 15]) / 1.4


def make_queries(query_count: int, seed: int, mean_size: int = 100) -> Rows:
    """Return synthetic features, grades from 0 to 4, and sorted query ids."""
    rng = np.random.default_rng(seed)
    groups = np.arange(query_count).repeat(rng.integers(2, 2 * mean_size, query_count))
    X = rng.normal(size=(len(groups), FEATURE_COUNT))
    X += 0.4 * rng.normal(size=(query_count, FEATURE_COUNT))[groups]
    X = X.astype(np.float32)
    utility = compute_signal(X) + rng.normal(0, 0.5, query_count)[groups]
    return X, np.digitize(utility + rng.normal(size=len(X)), [0.5, 1.8, 3, 3.8]), groups


def make_survival_times(row_count: int, seed: int) -> Rows:
    """Return synthetic features, event indicators, and times in whole days."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, FEATURE_COUNT)).astype(np.float32)
    event_times = 1000 * (rng.exponential(size=row_count) / np.exp(compute_signal(X))) ** 0.7
    censoring_times = rng.uniform(0, 2000, row_count)
    return X, event_times <= censoring_times, np.ceil(np.minimum(event_times, censoring_times))


def make_settings(round_count: int | None) -> dict[str, dict[str, Any]]:
    """Return equal settings for each library, or its defaults if `round_count` is None."""
    if round_count is None:
        return {"askwood": {}, "xgboost": {}, "lightgbm": {}, "catboost": {}}
    common = {"n_estimators": round_count, "learning_rate": 0.1, "max_depth": 6}
    return {
        "askwood": common,
        "xgboost": common,
        "lightgbm": common | {"num_leaves": 64},
        "catboost": common,
    }


def make_ranking_workloads(train: Rows, test: Rows, round_count: int | None) -> dict[str, Workload]:
    import catboost
    import lightgbm
    import xgboost

    X, y, groups = train
    settings = make_settings(round_count)
    fits = {
        "askwood": lambda: askwood.BoostRanker(**settings["askwood"]).fit(X, y, groups=groups),
        "xgboost": lambda: xgboost.XGBRanker(**settings["xgboost"]).fit(X, y, qid=groups),
        "lightgbm": lambda: lightgbm.LGBMRanker(**settings["lightgbm"], verbose=-1).fit(
            X, y, group=np.bincount(groups)
        ),
        "catboost": lambda: catboost.CatBoostRanker(**settings["catboost"], **CATBOOST_SILENT).fit(
            X, y, group_id=groups
        ),
    }

    def compute_loss(ranker: Any) -> float:
        scores = ranker.predict(test[0])
        return 1 - compute_ndcg(2.0 ** test[1] - 1, scores, test[2], np.ones(len(scores)), 10)

    return {library: Workload(fit, compute_loss) for library, fit in fits.items()}


def make_survival_workloads(
    train: Rows, test: Rows, round_count: int | None
) -> dict[str, Workload]:
    import catboost
    import xgboost

    X, events, times = train
    y = {"event": events, "time": times}
    signed_times = np.where(events, 1, -1) * (times + 1)  # the peers' encoding has no time 0
    settings = make_settings(round_count)
    fits = {
        "askwood": lambda: askwood.BoostSurvival(**settings["askwood"]).fit(X, y),
        "xgboost": lambda: xgboost.XGBRegressor(
            **settings["xgboost"], objective="survival:cox"
        ).fit(X, signed_times),
        "catboost": lambda: catboost.CatBoostRegressor(
            **settings["catboost"], loss_function="Cox", **CATBOOST_SILENT
        ).fit(X, signed_times),
    }

    def compute_loss(estimator: Any) -> float:
        risks = estimator.predict(test[0])
        return 1 - compute_concordance_index(test[1], test[2], risks, np.ones(len(risks)))

    return {library: Workload(fit, compute_loss) for library, fit in fits.items()}


@register_comparison("boost/ranking", target=2.5, repeats=1)
def compare_ranking(_: Path) -> dict[str, Workload]:
    """The loss is 1 - NDCG@10."""
    return make_ranking_workloads(make_queries(1000, 10), make_queries(2000, 11), 100)


@register_comparison("boost/survival", target=2.5, repeats=1)
def compare_survival(_: Path) -> dict[str, Workload]:
    """The loss is 1 - C-index."""
    train, test = make_survival_times(200_000, 10), make_survival_times(100_000, 11)
    return make_survival_workloads(train, test, 100)


def read_ranking_tables(data_directory: Path, seed: int) -> Iterator[tuple[str, Rows, Rows]]:
    """Split public regression tables into random queries, with five grades from the target."""
    for name, frame, target, is_regression in read_public_tables(data_directory):
        if is_regression and len(frame) > 1000:
            order = np.random.default_rng(seed).permutation(len(frame))
            X = frame.to_dummies(pl.selectors.string()).to_numpy().astype(float)[order]
            values = target.to_numpy()[order]
            y = np.digitize(values, np.quantile(values, [0.4, 0.7, 0.9, 0.97]), right=True)
            groups = np.arange(len(y)) // QUERY_SIZE
            is_test = groups % 3 == 0
            train, test = ((X[m], y[m], groups[m]) for m in (~is_test, is_test))
            yield name, train, test
            training_rows = {row.tobytes() for row in train[0]}
            is_new = np.array([row.tobytes() not in training_rows for row in test[0]])
            if not is_new.all():  # a repeated row rewards memorization
                yield (
                    f"{name}, new rows",
                    train,
                    (test[0][is_new], test[1][is_new], test[2][is_new]),
                )


@register_study("boost/ranking-accuracy")
def study_ranking_accuracy(data_directory: Path) -> None:
    """Print the mean test NDCG@10 after 100 rounds at equal settings, over random splits."""
    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for seed in range(SEED_COUNT):
        for name, train, test in read_ranking_tables(data_directory, seed):
            record_scores(scores[name], make_ranking_workloads(train, test, 100))
    for name, table_scores in scores.items():
        print_mean_scores(name, table_scores)


@register_study("boost/ranking-mslr")
def study_search_ranking(data_directory: Path) -> None:
    """Cross-validate on the 86 queries of MSLR-WEB10K in rankeval's source distribution.

    `data_directory` must be its `rankeval/test/data`. The settings are equal, with 100 rounds.
    """
    from sklearn.datasets import load_svmlight_files

    paths = [data_directory / name for name in MSLR_FILES]
    if not all(path.exists() for path in paths):
        print("Skipped: pass rankeval/test/data, of rankeval's source distribution, as --data.")
        return
    arrays = load_svmlight_files(paths, query_id=True)
    groups = np.unique(np.concatenate(arrays[2::3]), return_inverse=True)[1]
    order = groups.argsort(kind="stable")
    X = np.vstack([matrix.toarray() for matrix in arrays[::3]])[order]
    y, groups = np.concatenate(arrays[1::3])[order], groups[order]
    scores: dict[str, list[float]] = defaultdict(list)
    for seed in range(SEED_COUNT):
        folds = np.random.default_rng(seed).permutation(groups[-1] + 1)[groups] % MSLR_FOLD_COUNT
        for fold in range(MSLR_FOLD_COUNT):
            train, test = ((X[m], y[m], groups[m]) for m in (folds != fold, folds == fold))
            record_scores(scores, make_ranking_workloads(train, test, 100))
    print_mean_scores("MSLR-WEB10K sample", scores)


def record_scores(scores: dict[str, list[float]], workloads: dict[str, Workload]) -> None:
    from catboost import CatBoostError

    for library, workload in workloads.items():
        assert workload.loss
        try:
            scores[library].append(1 - workload.loss(workload.run()))
        except CatBoostError:  # its Cox loss fails on flchain
            scores[library].append(np.nan)


def print_mean_scores(name: str, scores: dict[str, list[float]]) -> None:
    """Also print askwood's lead over the best peer, and its standard error over the splits."""
    means = (f"{library} {np.mean(values):.4f} " for library, values in scores.items())
    peers = np.array([values for library, values in scores.items() if library != "askwood"])
    best = peers[np.nanargmax(peers.mean(axis=1))]
    leads = (scores["askwood"] - best) / best.mean()
    error = leads.std(ddof=1) / np.sqrt(len(leads))
    print(f"  {name:24}", *means, f"lead {leads.mean():+.1%} ± {error:.1%}", flush=True)


def read_survival_tables() -> Iterator[tuple[str, Rows]]:
    """Read the public tables that scikit-survival bundles, with categories one-hot encoded."""
    import pandas as pd
    from sksurv import datasets

    for name in SURVIVAL_TABLES:
        frame, y = getattr(datasets, f"load_{name}")()
        # flchain's `chapter` is the cause of death, which reveals the event.
        X = pd.get_dummies(frame.drop(columns="chapter", errors="ignore")).to_numpy(float)
        yield name, (X, *(y[field] for field in y.dtype.names))


@register_study("boost/survival-accuracy")
def study_survival_accuracy(_: Path) -> None:
    """Print the mean test C-index at each library's defaults, over random 75/25 splits."""
    if not find_spec("sksurv"):
        print("Skipped: the tables come from scikit-survival, which is not installed.")
        return
    for name, rows in read_survival_tables():
        scores: dict[str, list[float]] = defaultdict(list)
        is_small = len(rows[0]) < SMALL_TABLE_ROWS
        for seed in range(SMALL_TABLE_SEED_COUNT if is_small else SEED_COUNT):
            is_test = np.random.default_rng(seed).random(len(rows[0])) < 0.25
            train, test = ((rows[0][m], rows[1][m], rows[2][m]) for m in (~is_test, is_test))
            record_scores(scores, make_survival_workloads(train, test, None))
        print_mean_scores(name, scores)
