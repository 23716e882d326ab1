"""Single trees and forests, against scikit-learn and oneDAL."""

import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.base import clone, is_classifier
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from askwood import ForestClassifier, ForestRegressor, TreeClassifier, TreeRegressor
from askwood.model.file import dump_model_bytes
from benchmarks.data import make_ratings, make_synthetic_table, read_public_tables
from benchmarks.harness import Workload, measure_peak_memory, register_comparison, register_study

# The features for askwood, the same encoded as numbers for the peers, and the target.
Table = tuple[object, np.ndarray, np.ndarray]


def make_synthetic_loader(
    make_table: Callable, row_count: int, **shape: int
) -> Callable[[Path], list[Table]]:
    return lambda _: [
        (X, X, y) for X, y in (make_table(row_count, seed, **shape) for seed in (0, 1))
    ]


def make_multi_output_table(row_count: int, seed: int, output_count: int) -> tuple:
    """Return a synthetic (X, y) whose standardized targets are noisy mixtures of the features."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, 28), dtype=np.float32)
    mixture = np.random.default_rng(output_count).standard_normal((8, output_count))
    mixture /= np.linalg.norm(mixture, axis=0)
    return X, 1.3 * np.sin(X[:, :8]) @ mixture + rng.normal(0, 0.5, (row_count, output_count))


def make_public_loader(table_name: str) -> Callable[[Path], list[Table]]:
    return lambda data_directory: next(
        split_train_test(X, y)
        for name, X, y, _ in read_public_tables(data_directory)
        if name == table_name
    )


def split_train_test(X: pl.DataFrame, y: pl.Series) -> list[Table]:
    """Training and test rows. Peers get categories as codes, which costs them no time."""
    numeric_frame = X.with_columns(pl.col(pl.String).rank("dense")).cast(pl.Float64).fill_null(-1)
    target = (y if y.dtype.is_numeric() else y.rank("dense")).to_numpy()
    order = np.random.default_rng(0).permutation(len(X))
    parts = np.split(order, [len(X) * 3 // 4])
    return [(X[rows], numeric_frame.to_numpy()[rows], target[rows]) for rows in parts]


def compute_loss(X: object, y: np.ndarray, model: object) -> float:
    """The error rate, the mean absolute error under that criterion, or else the RMSE."""
    predicted = model.predict(X)
    if getattr(model, "criterion", None) == "absolute_error":
        return np.mean(np.abs(predicted - y))
    return np.mean(predicted != y) if is_classifier(model) else np.mean((predicted - y) ** 2) ** 0.5


def make_tree_estimators(is_regression: bool = False, **options: object) -> dict:
    own_class = TreeRegressor if is_regression else TreeClassifier
    peer_class = DecisionTreeRegressor if is_regression else DecisionTreeClassifier
    return {"askwood": own_class(**options), "scikit-learn": peer_class(random_state=0, **options)}


def make_forest_estimators(tree_count: int, is_regression: bool = False) -> dict:
    from sklearnex import ensemble

    peer_class = RandomForestRegressor if is_regression else RandomForestClassifier
    return {
        "askwood": (ForestRegressor if is_regression else ForestClassifier)(tree_count),
        "oneDAL": getattr(ensemble, peer_class.__name__)(tree_count, n_jobs=-1, random_state=0),
        "scikit-learn": peer_class(tree_count, n_jobs=-1, random_state=0),
    }


def make_large_forest_estimators() -> dict:
    """scikit-learn is left out, since it would take minutes."""
    estimators = make_forest_estimators(20)
    return {library: estimators[library] for library in ("askwood", "oneDAL")}


def make_regression_forests(tree_count: int, **options: object) -> dict:
    """For the criteria and targets that oneDAL lacks."""
    return {
        "askwood": ForestRegressor(tree_count, **options),
        "scikit-learn": RandomForestRegressor(tree_count, n_jobs=-1, random_state=0, **options),
    }


def make_small_forest_estimators() -> dict:
    """scikit-learn's threads cost more than they save on so few rows."""
    return {"askwood": ForestClassifier(), "scikit-learn": RandomForestClassifier(random_state=0)}


def compare_fits(
    table: Callable[[Path], list[Table]], models: Callable[[], dict], data_directory: Path
) -> dict:
    train, test = table(data_directory)

    def make_workload(model: object, input_index: int) -> Workload:
        fit = lambda: clone(model).fit(train[input_index], train[2])  # noqa: E731
        return Workload(fit, partial(compute_loss, test[input_index], test[2]))

    return {
        library: make_workload(model, 0 if library == "askwood" else 1)
        for library, model in models().items()
    }


CLASSIFICATION = make_synthetic_loader(make_synthetic_table, 100_000)
LARGE_CLASSIFICATION = make_synthetic_loader(make_synthetic_table, 500_000)
REGRESSION = make_synthetic_loader(make_synthetic_table, 30_000, class_count=0)
WIDE = make_synthetic_loader(make_synthetic_table, 5_000, column_count=1_000)
SMALL_REGRESSION = make_synthetic_loader(make_synthetic_table, 15_000, class_count=0)
MULTI_OUTPUT = make_synthetic_loader(make_multi_output_table, 20_000, output_count=20)
make_regression_trees = partial(make_tree_estimators, is_regression=True)
for name, target, repeats, table, models in (
    ("exact", 5, 2, CLASSIFICATION, make_tree_estimators),
    ("exact-depth-8", 5, 2, CLASSIFICATION, partial(make_tree_estimators, max_depth=8)),
    ("regression", 2, 2, REGRESSION, make_regression_trees),
    (
        "absolute-error",
        2,
        2,
        SMALL_REGRESSION,
        partial(make_regression_trees, criterion="absolute_error"),
    ),
    ("20-targets", 2, 2, MULTI_OUTPUT, make_regression_trees),
    ("26-classes", 2, 5, make_public_loader("letter"), make_tree_estimators),
    ("categories", 2, 5, make_public_loader("adult"), make_tree_estimators),
    ("1000-columns", 2, 1, WIDE, make_tree_estimators),
    ("forest", 4, 1, CLASSIFICATION, partial(make_forest_estimators, 50)),
    ("forest-500k", 5, 1, LARGE_CLASSIFICATION, make_large_forest_estimators),
    (
        "forest-small",
        20,
        10,
        make_synthetic_loader(make_ratings, 120),
        make_small_forest_estimators,
    ),
    (
        "forest-regression",
        2,
        1,
        REGRESSION,
        partial(make_forest_estimators, 20, is_regression=True),
    ),
    (
        "forest-absolute-error",
        2,
        1,
        SMALL_REGRESSION,
        partial(make_regression_forests, 8, criterion="absolute_error"),
    ),
    ("forest-20-targets", 2, 1, MULTI_OUTPUT, partial(make_regression_forests, 10)),
    ("forest-26-classes", 2, 3, make_public_loader("letter"), partial(make_forest_estimators, 50)),
    ("forest-categories", 2, 3, make_public_loader("adult"), partial(make_forest_estimators, 50)),
    ("forest-1000-columns", 2, 2, WIDE, partial(make_forest_estimators, 50)),
):
    register_comparison(f"trees/{name}", target, repeats)(partial(compare_fits, table, models))


@register_study("trees/forest-size")
def measure_forest_size(data_directory: Path) -> None:
    X, y = make_synthetic_table(100_000, 0)
    ForestClassifier(2).fit(X, y)
    own_memory, forest = measure_peak_memory(lambda: ForestClassifier(50).fit(X, y))
    peer_memory, peer = measure_peak_memory(lambda: RandomForestClassifier(50, n_jobs=-1).fit(X, y))
    files = len(dump_model_bytes(forest.model_)) / 2**20, len(pickle.dumps(peer)) / 2**20
    print("trees/forest-size (target: half of scikit-learn's)")
    for quantity, (own_size, peer_size) in (
        ("peak memory", (own_memory, peer_memory)),
        ("file", files),
    ):
        print(
            f"  {quantity:12}{own_size:7.1f} MB "
            f"against {peer_size:.1f} MB: {own_size / peer_size:.2f}"
        )


@register_study("trees/forest-quality")
def measure_forest_loss(data_directory: Path) -> None:
    print("trees/forest-quality (test loss of askwood, then scikit-learn, with 50 trees)")
    for name, X, y, is_regression in read_public_tables(data_directory):
        models = make_forest_estimators(50, is_regression)
        workloads = compare_fits(
            lambda _, X=X, y=y: split_train_test(X, y), models.copy, data_directory
        )
        losses = (
            workloads[library].loss(workloads[library].run())
            for library in ("askwood", "scikit-learn")
        )
        print(f"  {name:26}", *(f"{value:10.5g}" for value in losses))
