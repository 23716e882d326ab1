"""Every public operation on extreme table shapes, to detect superlinear running time.

Each line gives CPU milliseconds for a tiny table, a typical one and one ten times as large. With
ten times the classes, a model also has ten times the values in each row and leaf.
"""

import contextlib
import gc
import io
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from scipy.sparse import csr_array

import askwood
from askwood.cli.main import main
from benchmarks.harness import register_study

Operation = Callable[[], Any]

# Tiny, typical and large, as (rows, columns, categories per column, classes).
SHAPES = {
    "long": ((40, 5, 3, 2), (2000, 5, 3, 2), (20_000, 5, 3, 2)),
    "wide": ((60, 5, 3, 2), (60, 200, 3, 2), (60, 2000, 3, 2)),
    "categories": ((40, 3, 8, 2), (1000, 3, 200, 2), (10_000, 3, 2000, 2)),
    "classes": ((40, 5, 3, 3), (1000, 5, 3, 10), (1000, 5, 3, 100)),
}
# An operation is flagged if the large table exceeds both of these.
MIN_FLAGGED_SECONDS = 0.1
MAX_GROWTH_FACTOR = 20


def make_mixed_table(
    row_count: int, column_count: int, category_count: int, class_count: int
) -> pl.DataFrame:
    """Return alternating numeric and categorical columns. The first two determine `y`."""
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(column_count, row_count)).round(3)
    codes = rng.integers(category_count, size=(column_count, row_count))
    signal = numbers[0] + rng.normal(size=category_count)[codes[1]] + rng.normal(0, 0.5, row_count)
    columns = {
        f"q{index}": np.char.add("kind", codes[index].astype(str)) if index % 2 else numbers[index]
        for index in range(column_count)
    }
    label = signal.argsort().argsort() * class_count // row_count
    return pl.DataFrame(columns | {"y": np.char.add("class", label.astype(str))})


def run_command(*arguments: Any) -> None:
    sink = io.TextIOWrapper(io.BytesIO())
    with contextlib.redirect_stdout(sink), contextlib.redirect_stderr(sink):
        try:
            main(list(map(str, arguments)))
        except SystemExit as exit_request:
            if exit_request.code:
                raise


def list_operations(table: pl.DataFrame, directory: Path) -> Iterator[tuple[str, Operation]]:
    """Yield named operations, which depend on the results of earlier ones."""
    X, y, file, output_directory = (
        table.drop("y"),
        table["y"],
        directory / "table.csv",
        directory / "out",
    )
    table.write_csv(file)
    pandas = X.to_pandas()
    yield "read_table", partial(askwood.read_table, file)
    yield "askwood inspect", partial(run_command, "inspect", file)
    learn = partial(run_command, "learn", file, "--target", "y", "-o", output_directory)
    yield "askwood learn, a tree", partial(learn, "--model", "tree")
    estimators = {
        "tree": askwood.TreeClassifier(),
        "optimal": askwood.OptimalTreeClassifier(max_depth=1),
        "forest": askwood.ForestClassifier(n_estimators=10, max_depth=6),
        "boost": askwood.BoostClassifier(n_estimators=10, max_depth=3),
        "oblivious": askwood.ObliviousBoostClassifier(n_estimators=10, max_depth=3),
    }
    for name, estimator in estimators.items():
        yield f"fit {name}", partial(estimator.fit, X, y)
    yield "fit tree, pandas", partial(askwood.TreeClassifier().fit, pandas, y.to_pandas())
    array, array_tree = X.select(pl.selectors.float()).to_numpy(order="c"), askwood.TreeClassifier()
    yield "fit tree, NumPy", partial(array_tree.fit, array, y.to_numpy())
    yield "predict from NumPy, tree", partial(array_tree.predict, array)
    yield "tune", partial(askwood.tune, askwood.TreeClassifier(), X, y, {"max_depth": [1, 2, 4]})
    yield "rank_questions", partial(askwood.rank_questions, X, y)
    items = X[: len(X) // 5].with_row_index("item")
    yield "identify", partial(askwood.identify, items, "item")

    tree = estimators["tree"].model_
    for operation in (askwood.prune, askwood.pruning_path, askwood.simplify):
        yield operation.__name__, partial(operation, tree)
    yield "decision_path", partial(askwood.decision_path, tree, X[:1])
    for name in ("tree", "boost"):
        model, model_path = estimators[name].model_, directory / f"{name}.askwood"
        for title, operation in list_model_operations(model, model_path, file, X, y):
            yield f"{title}, {name}", operation
        yield f"predict from pandas, {name}", partial(model.predict, pandas)
    booster = estimators["boost"]
    yield (
        "plot_importances",
        lambda: askwood.plot_importances(askwood.importances(booster), create_axes()),
    )
    yield (
        "plot_shap",
        lambda: askwood.plot_shap(askwood.shap_values(booster, X[:200]), create_axes()),
    )
    dependence = askwood.partial_dependence(booster, "q1")
    yield "plot_dependence", lambda: askwood.plot_dependence(dependence, create_axes())
    yield "shap_interaction_values", partial(askwood.shap_interaction_values, booster, X[:2])
    yield from list_task_operations(X, y)
    yield from list_readable_operations(table, file, directory)


def list_task_operations(X: pl.DataFrame, y: pl.Series) -> Iterator[tuple[str, Operation]]:
    """Yield the boosters' other targets and inputs."""
    small: dict[str, Any] = {"n_estimators": 10, "max_depth": 3}
    index = np.arange(len(X))
    number = y.rank("dense").to_numpy() + X["q0"].to_numpy() ** 2
    regressor = askwood.BoostRegressor(**small)
    yield "fit gamma", partial(askwood.BoostRegressor(loss="gamma", **small).fit, X, number)
    yield "fit a number", partial(regressor.fit, X, number)
    yield "predict_interval", partial(regressor.predict_interval, X)
    outputs = np.column_stack([number, X["q0"]])
    yield "fit two targets", partial(askwood.BoostRegressor(**small).fit, X, outputs)
    ranker = askwood.BoostRanker(**small)
    yield "fit ranker", partial(ranker.fit, X, number.astype(int) % 4, groups=index // 10)
    times = np.rec.fromarrays([index % 4 > 0, number], names=("event", "time"))
    yield "fit survival", partial(askwood.BoostSurvival(**small).fit, X, times)
    sparse = csr_array(X.select(pl.selectors.float()).to_numpy().clip(1) - 1)
    yield "fit sparse", partial(askwood.BoostRegressor(**small).fit, sparse, number)
    remarks = [f"the order {k} came {k % 17} days late, part{k % 50} broken" for k in index]
    extended = X.with_columns(
        day=np.datetime64("2024-01-01") + index % 700, remark=np.array(remarks)
    )
    derived = askwood.BoostRegressor(**small)
    target = number + 5 * (index % 700 % 7 == 0) + 5 * (index % 50 == 0)
    yield "fit dates and text", partial(derived.fit, extended, target)
    yield "predict dates and text", partial(derived.predict, extended)
    yield "to_sql, dates and text", partial(askwood.to_sql, derived)


def list_readable_operations(
    table: pl.DataFrame, file: Path, directory: Path
) -> Iterator[tuple[str, Operation]]:
    """Yield the operations on additive models, scorecards and trees that are edited by hand."""
    X = table.drop("y")
    additive = askwood.AdditiveClassifier()
    yield "fit additive", partial(additive.fit, X, table["y"])
    model_path = directory / "additive.askwood"
    yield "save, additive", lambda: additive.model_.save(model_path)
    yield "predict, additive", partial(additive.predict, X)
    for name in ("to_text", "draw", "term_importances", "to_sql", "to_scorecard"):
        yield f"{name}, additive", partial(getattr(askwood, name), additive)
    yield "askwood show, additive", partial(run_command, "show", model_path)
    editors = []
    yield "open TreeEditor", lambda: editors.append(askwood.TreeEditor(file, "y"))
    yield "grow in TreeEditor", lambda: editors[0].grow()


def create_axes() -> Any:
    return Figure().subplots()


def list_model_operations(
    model: askwood.Model, model_path: Path, file: Path, X: pl.DataFrame, y: pl.Series
) -> Iterator[tuple[str, Operation]]:
    yield "save", partial(model.save, model_path)
    yield "load", partial(askwood.load, model_path)
    yield "predict", partial(model.predict, X)
    yield (
        "askwood predict",
        partial(run_command, "predict", model_path, file, "-o", model_path.with_name("p")),
    )
    yield "askwood explain", partial(run_command, "explain", model_path)
    views = ("to_text", "draw", "rules", "importances")
    yield "to_quiz", partial(askwood.to_quiz, model, exact=True)
    for name in (*views, "to_sql", "to_python", "to_javascript", "to_onnx", "to_json"):
        yield name, partial(getattr(askwood, name), model)
    yield "to_dot", partial(askwood.to_dot, model, tree=0)
    yield "reasons", partial(askwood.reasons, model, X[:40])
    yield "importances by shuffling", partial(askwood.importances, model, X, y)
    yield "partial_dependence", partial(askwood.partial_dependence, model, "q1", X)


def measure_cpu_seconds(shape: tuple[int, ...]) -> dict[str, float]:
    """Return each operation's CPU time, or NaN if it rejects the table as too large."""
    seconds = {}
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings():
        warnings.simplefilter("ignore", askwood.Notice)
        for name, operation in list_operations(make_mixed_table(*shape), Path(directory)):
            gc.freeze()  # otherwise an arbitrary operation pays for a full garbage collection
            start = time.process_time()
            try:
                operation()
                seconds[name] = time.process_time() - start
            except askwood.AskwoodError:
                seconds[name] = np.nan
    gc.unfreeze()
    return seconds


def measure_scaling(name: str, _: Path) -> None:
    tiny, typical, large = SHAPES[name]
    measure_cpu_seconds(typical)  # excludes imports and compilation from the timings
    times = [measure_cpu_seconds(shape) for shape in (tiny, typical, large)]
    print(f"everywhere/{name}: (rows, columns, levels, classes) of {tiny}, {typical}, {large}")
    for operation in times[0]:
        row = [timings[operation] for timings in times]
        is_superlinear = row[2] > max(MIN_FLAGGED_SECONDS, MAX_GROWTH_FACTOR * row[1])
        figures = "".join(f"{seconds * 1e3:10.1f}" for seconds in row)
        print(f"  {operation:34}{figures}{'  superlinear' if is_superlinear else ''}", flush=True)


@register_study("everywhere/learn")
def measure_learn_time(_: Path) -> None:
    askwood.learn(make_mixed_table(40, 2, 3, 2), "y")  # excludes compilation from the timings
    for name, (_tiny, typical, _large) in SHAPES.items():
        start = time.process_time()
        askwood.learn(make_mixed_table(*typical), "y")
        print(f"everywhere/learn, {name} {typical}: {time.process_time() - start:.1f} CPU seconds")


for shape_name in SHAPES:
    register_study(f"everywhere/{shape_name}")(partial(measure_scaling, shape_name))
