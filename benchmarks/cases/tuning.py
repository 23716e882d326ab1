"""A search of 30 settings on 20 splits, against `GridSearchCV` with the matching peers.

Each library gets the same splits, and refits its best candidate. askwood also evaluates a constant
baseline, and runs ten outer folds of nested cross-validation to score its selection.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.model_selection import GridSearchCV, RepeatedStratifiedKFold
from sklearn.tree import DecisionTreeClassifier

import askwood
from benchmarks.data import make_ratings, make_synthetic_table
from benchmarks.harness import Workload, register_comparison

TREE_GRID = {
    "max_depth": [2, 3, 4, 6, None],
    "min_samples_leaf": [1, 5, 10],
    "min_samples_split": [2, 30],
}
BOOST_GRID = {
    "learning_rate": [0.03, 0.1, 0.3],
    "max_depth": [2, 4],
    "n_estimators": [25, 50, 100, 150, 200],
}


def make_tree_estimators() -> tuple:
    peers = {"scikit-learn": DecisionTreeClassifier(random_state=0)}
    return askwood.TreeClassifier(), peers, TREE_GRID


def make_boosters() -> tuple:
    """The search has every core, so each of its fits has one."""
    from lightgbm import LGBMClassifier
    from xgboost import XGBClassifier

    peers = {"XGBoost": XGBClassifier(n_jobs=1), "LightGBM": LGBMClassifier(n_jobs=1, verbose=-1)}
    return askwood.BoostClassifier(), peers, BOOST_GRID


def compare_searches(
    make_estimators: Callable[[], tuple], make_table: Callable, row_count: int, _: Path
) -> dict:
    (X, y), (X_test, y_test) = make_table(row_count, 0), make_table(20_000, 1)
    splits = list(RepeatedStratifiedKFold(n_splits=5, n_repeats=4, random_state=0).split(X, y))
    estimator, peers, grid = make_estimators()

    def compute_error_rate(search: GridSearchCV) -> float:
        return np.mean(search.predict(X_test) != y_test)

    workloads = {
        "askwood": Workload(
            lambda: askwood.tune(estimator, X, y, grid, cv=splits), compute_error_rate
        )
    }
    for name, peer in peers.items():
        GridSearchCV(peer, {"max_depth": [1, 2]}, n_jobs=-1).fit(X, y)  # starts the workers
        search = GridSearchCV(peer, grid, cv=splits, n_jobs=-1)
        workloads[name] = Workload(partial(search.fit, X, y), compute_error_rate)
    return workloads


for name, repeats, *arguments in (
    ("tree", 3, make_tree_estimators, make_ratings, 120),
    ("tree-2000-rows", 1, make_tree_estimators, make_synthetic_table, 2_000),
    ("boost", 3, make_boosters, make_ratings, 120),
    ("boost-2000-rows", 1, make_boosters, make_synthetic_table, 2_000),
):
    register_comparison(f"tuning/{name}", 10, repeats)(partial(compare_searches, *arguments))
