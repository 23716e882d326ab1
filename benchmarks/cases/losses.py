"""Tweedie regression with an offset against LightGBM and XGBoost, and the cost of a custom loss."""

from pathlib import Path
from typing import Any

import numpy as np

import askwood
from benchmarks.cases.boost import make_train_and_test, make_workload
from benchmarks.data import make_synthetic_table
from benchmarks.harness import Workload, register_comparison

POWER = 1.5
SHARED_PARAMS: dict[str, Any] = {"n_estimators": 100, "learning_rate": 0.1, "max_depth": 6}


def make_claims(row_count: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return synthetic policies: features, log exposure, and compound Poisson-gamma claim costs."""
    X, risk = make_synthetic_table(row_count, seed, class_count=0)
    rng = np.random.default_rng([seed, 1])
    offset = np.log(rng.uniform(0.1, 1, row_count)).astype(np.float32)
    claim_counts = rng.poisson(0.2 * np.exp(0.3 * risk + offset))
    return X, offset, rng.gamma(2 * claim_counts, 0.5)


@register_comparison("boost/tweedie-offset", target=2.5, repeats=2)
def compare_tweedie(_: Path, row_count: int = 400_000, seed: int = 0) -> dict[str, Workload]:
    """The peers get askwood's intercept in their offset, since they fit none beside an offset."""
    import lightgbm
    import xgboost
    from sklearn.metrics import mean_tweedie_deviance

    X, offset, y = make_claims(row_count, 2 * seed)
    X_test, test_offset, y_test = make_claims(100_000, 2 * seed + 1)
    observed = np.sum(y * np.exp((1 - POWER) * offset))
    intercept = np.log(observed / np.exp((2 - POWER) * offset).sum())
    margin, test_margin = offset + intercept, test_offset + intercept

    def compute_deviance(predicted: np.ndarray) -> float:
        return mean_tweedie_deviance(y_test, predicted, power=POWER)

    params = SHARED_PARAMS | {"min_child_weight": 100.0}
    booster = askwood.BoostRegressor(
        loss="tweedie", tweedie_power=POWER, offset_column=X.shape[1], split_noise=0.0, **params
    )
    with_offset = np.column_stack((X, offset))
    params |= {"tweedie_variance_power": POWER, "reg_lambda": 1.0}
    xgb = xgboost.XGBRegressor(objective="reg:tweedie", **params)
    params |= {"objective": "tweedie", "num_leaves": 64, "min_child_samples": 1, "verbose": -1}

    def make_lightgbm_workload(**options: Any) -> Workload:
        return Workload(
            lambda: lightgbm.LGBMRegressor(**params, **options).fit(X, y, init_score=margin),
            lambda fitted: compute_deviance(fitted.predict(X_test) * np.exp(test_margin)),
        )

    return {
        "askwood": Workload(
            lambda: booster.fit(with_offset, y),
            lambda fitted: compute_deviance(fitted.predict(np.column_stack((X_test, test_offset)))),
        ),
        "xgboost": Workload(
            lambda: xgb.fit(X, y, base_margin=margin),
            lambda fitted: compute_deviance(fitted.predict(X_test, base_margin=test_margin)),
        ),
        "lightgbm": make_lightgbm_workload(),
        "lightgbm quantized": make_lightgbm_workload(use_quantized_grad=True),
    }


def compute_log_loss_derivatives(y: Any, raw_score: Any) -> tuple[Any, Any]:
    probability = 1 / (1 + np.exp(-raw_score))
    return probability - y, probability * (1 - probability)


@register_comparison("boost/numba-loss", target=1 / 1.2)
def compare_numba_loss(_: Path, row_count: int = 500_000) -> dict[str, Workload]:
    """The log loss as a Numba function, against the built-in one. The first call compiles it."""
    import numba

    train, test = make_train_and_test(row_count)
    losses = {"askwood": numba.njit(compute_log_loss_derivatives), "built-in": "log_loss"}
    return {
        name: make_workload(askwood.BoostClassifier(loss=loss, **SHARED_PARAMS), train, test)
        for name, loss in losses.items()
    }
