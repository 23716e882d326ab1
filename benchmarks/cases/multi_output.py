"""Vector leaves against XGBoost, LightGBM and CatBoost, which all stop on one validation set."""

import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import askwood
from benchmarks.harness import Workload, register_comparison, register_study

TARGET_COUNT = 20
FACTOR_COUNT = 6
CLASS_COUNT = 100
HELD_OUT_ROWS = 5_000  # for validation, and as many for the test
MAX_ROUNDS = 2000
STOPPING_ROUNDS = 10
TIME_LIMIT_FACTOR = 5  # each peer's time limit on many classes, as a multiple of askwood's time
CLASS_PARAMS: dict[str, Any] = {"n_estimators": MAX_ROUNDS, "learning_rate": 0.2}
CATBOOST_PARAMS: dict[str, Any] = {"verbose": 0, "allow_writing_files": False}


def make_related_targets(row_count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return synthetic targets that are noisy mixtures of a few nonlinear factors."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, 20))
    a, b, c, d = X.T[[rng.choice(20, 4, replace=False) for _ in range(FACTOR_COUNT)]].swapaxes(0, 1)
    factors = np.sin(1.5 * a) + 0.5 * b * c + 0.7 * np.abs(d)
    mixing = rng.standard_normal((FACTOR_COUNT, TARGET_COUNT)) / np.sqrt(FACTOR_COUNT)
    return X, factors.T @ mixing + 0.7 * rng.standard_normal((row_count, TARGET_COUNT))


def split_rows(X: np.ndarray, y: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the training, validation and test rows."""
    bounds = [-2 * HELD_OUT_ROWS, -HELD_OUT_ROWS]
    return list(zip(np.split(X, bounds), np.split(y, bounds), strict=True))


def make_lightgbm_options(X_val: np.ndarray, y_val: np.ndarray) -> dict[str, Any]:
    import lightgbm

    stopping = lightgbm.early_stopping(STOPPING_ROUNDS, verbose=False)
    return {"eval_X": X_val, "eval_y": y_val, "callbacks": [stopping]}


@register_comparison("boost/20-targets", target=2.5, repeats=1)
def compare_targets(_: Path, row_count: int = 15_000, seed: int = 1) -> dict[str, Workload]:
    """LightGBM has no multi-output model, so it is fitted once per target."""
    import catboost
    import lightgbm
    import xgboost

    train, validation, (X_test, y_test) = split_rows(
        *make_related_targets(row_count + 2 * HELD_OUT_ROWS, seed)
    )
    X_val, y_val = validation
    params = {"n_estimators": MAX_ROUNDS, "learning_rate": 0.15}
    stopping = params | {"early_stopping_rounds": STOPPING_ROUNDS}

    def compute_rmse(predictions: np.ndarray) -> float:
        return float(np.sqrt(((predictions - y_test) ** 2).mean(axis=0)).mean())

    def fit_lightgbm_target(target: int) -> Any:
        options = make_lightgbm_options(X_val, y_val[:, target])
        booster = lightgbm.LGBMRegressor(**params, verbose=-1)
        return booster.fit(train[0], train[1][:, target], **options)

    xgb = xgboost.XGBRegressor(multi_strategy="multi_output_tree", **stopping)
    cat = catboost.CatBoostRegressor(loss_function="MultiRMSE", **stopping, **CATBOOST_PARAMS)
    fits = {
        "askwood": lambda: askwood.BoostRegressor().fit(*train, X_val=X_val, y_val=y_val),
        "xgboost": lambda: xgb.fit(*train, eval_set=[validation], verbose=False),
        "catboost": lambda: cat.fit(*train, eval_set=validation),
    }
    return {
        name: Workload(fit, lambda fitted: compute_rmse(fitted.predict(X_test)))
        for name, fit in fits.items()
    } | {
        "lightgbm": Workload(
            lambda: list(map(fit_lightgbm_target, range(TARGET_COUNT))),
            lambda fitted: compute_rmse(np.column_stack([one.predict(X_test) for one in fitted])),
        )
    }


type Rows = tuple[np.ndarray, np.ndarray]
type TimeLimit = Callable[[], bool]  # returns whether the limit is exceeded


def fit_xgboost(train: Rows, validation: Rows, is_timed_out: TimeLimit) -> tuple[Any, int]:
    """Return the classifier and its best round count, as do the next two functions."""
    import xgboost

    class TimeoutCallback(xgboost.callback.TrainingCallback):
        def after_iteration(self, *_: Any) -> bool:
            return is_timed_out()

    stopping = xgboost.callback.EarlyStopping(rounds=STOPPING_ROUNDS)
    booster = xgboost.XGBClassifier(**CLASS_PARAMS, callbacks=[stopping, TimeoutCallback()])
    booster.fit(*train, eval_set=[validation], verbose=False)
    return booster, booster.best_iteration + 1


def fit_lightgbm(train: Rows, validation: Rows, is_timed_out: TimeLimit) -> tuple[Any, int]:
    """LightGBM diverges on rare classes without an L2 penalty, so it gets XGBoost's."""
    import lightgbm

    results = []

    def check_timeout(state: Any) -> None:
        results.append(state.evaluation_result_list)
        if is_timed_out():
            best = int(np.argmin([result[0][2] for result in results]))
            raise lightgbm.callback.EarlyStopException(best, results[best])

    options = make_lightgbm_options(*validation)
    options["callbacks"].append(check_timeout)
    booster = lightgbm.LGBMClassifier(**CLASS_PARAMS, reg_lambda=1.0, verbose=-1)
    return booster.fit(*train, **options), booster.best_iteration_


def fit_catboost(train: Rows, validation: Rows, is_timed_out: TimeLimit) -> tuple[Any, int]:
    import catboost

    booster = catboost.CatBoostClassifier(
        **CLASS_PARAMS, early_stopping_rounds=STOPPING_ROUNDS, **CATBOOST_PARAMS
    )
    timeout = SimpleNamespace(after_iteration=lambda _: not is_timed_out())
    return booster.fit(*train, eval_set=validation, callbacks=[timeout]), booster.tree_count_


@register_study("boost/100-classes")
def study_many_classes(
    _: Path, row_count: int = 100_000, clock: Callable[[], float] = time.perf_counter
) -> None:
    """A peer that reaches its time limit keeps its best round, and its ratio is a lower bound."""
    from sklearn.datasets import make_classification
    from sklearn.metrics import log_loss

    X, y = make_classification(
        row_count + 2 * HELD_OUT_ROWS,
        n_informative=12,
        n_classes=CLASS_COUNT,
        class_sep=2,
        random_state=1,
    )
    train, validation, (X_test, y_test) = split_rows(X, y)
    options = {"X_val": validation[0], "y_val": validation[1]}
    askwood.BoostClassifier(n_estimators=2, vector_leaves=True).fit(*train, **options)  # compiles
    start = clock()
    booster = askwood.BoostClassifier().fit(*train, **options)
    seconds = clock() - start

    def print_result(name: str, fitted: Any, round_count: int, elapsed: float) -> None:
        loss = log_loss(y_test, fitted.predict_proba(X_test))
        ratio = elapsed / seconds
        status = "stopped at the time limit" if ratio > TIME_LIMIT_FACTOR else "converged"
        figures = f"{elapsed:7.1f} s {ratio:6.2f}x  loss {loss:.4f} {round_count:5} rounds"
        print(f"  {name:10}{figures}, {status}", flush=True)

    print_result("askwood", booster, booster.n_estimators_, seconds)
    peers = {"xgboost": fit_xgboost, "lightgbm": fit_lightgbm, "catboost": fit_catboost}
    for name, fit in peers.items():
        start = clock()
        deadline = start + TIME_LIMIT_FACTOR * seconds
        result = fit(train, validation, lambda deadline=deadline: clock() > deadline)
        print_result(name, *result, clock() - start)
    print("  target: 4x the fastest peer, at no more log loss")
