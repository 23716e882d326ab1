"""SHAP values and permutation importance, each against the peers on the same model."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

import askwood
from benchmarks.data import make_ratings, make_synthetic_table
from benchmarks.harness import Comparison, Workload, register_comparison


@functools.cache
def fit_peer(name: str) -> Any:
    """Boosters have 100 trees, of depth 6 or 63 leaves. The forest has 30 fully grown trees."""
    from lightgbm import LGBMClassifier, LGBMRegressor
    from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
    from xgboost import XGBClassifier

    peers = {
        "xgboost": XGBClassifier(max_depth=6, learning_rate=0.1),
        "lightgbm": LGBMClassifier(num_leaves=63, verbose=-1),
        "histogram": HistGradientBoostingClassifier(max_leaf_nodes=63, early_stopping=False),
        "forest": RandomForestClassifier(30, n_jobs=-1, random_state=0),
        "lightgbm forest": LGBMRegressor(
            boosting_type="rf",
            n_estimators=30,
            num_leaves=2000,
            min_child_samples=1,
            feature_fraction_bynode=0.2,
            max_bin=63,
            subsample=0.63,
            subsample_freq=1,
            verbose=-1,
        ),
    }
    return peers[name].fit(*make_synthetic_table(20_000, 0))


def make_shap_comparison(name: str, row_count: int) -> Comparison:
    def prepare_workloads(_: Path) -> dict[str, Workload]:
        import shap
        import xgboost

        peer, X = fit_peer(name), make_synthetic_table(row_count, 1)[0]
        model, explainer = askwood.from_model(peer), shap.TreeExplainer(peer)
        workloads = {
            "askwood": Workload(lambda: askwood.shap_values(model, X)),
            "shap": Workload(lambda: explainer.shap_values(X, check_additivity=False)),
        }
        if name == "xgboost":
            booster, matrix = peer.get_booster(), xgboost.DMatrix(X)
            workloads["XGBoost"] = Workload(lambda: booster.predict(matrix, pred_contribs=True))
        elif name.startswith("lightgbm"):
            workloads["LightGBM"] = Workload(lambda: peer.booster_.predict(X, pred_contrib=True))
        return workloads

    return prepare_workloads


register_comparison("explain/shap-booster", 3)(make_shap_comparison("xgboost", 2000))
register_comparison("explain/shap-booster-one-row", 3, repeats=30)(
    make_shap_comparison("xgboost", 1)
)
register_comparison("explain/shap-deep-forest", 3, repeats=2)(make_shap_comparison("forest", 50))
register_comparison("explain/shap-deep-forest-threaded-peer", 3, repeats=2)(
    make_shap_comparison("lightgbm forest", 50)
)


def compare_permutation_importance(peer: Any, X: np.ndarray, y: np.ndarray) -> dict[str, Workload]:
    from sklearn.inspection import permutation_importance

    model = askwood.from_model(peer)
    return {
        "askwood": Workload(lambda: askwood.importances(model, X, y, n_repeats=5)),
        "scikit-learn": Workload(
            lambda: permutation_importance(peer, X, y, scoring="neg_brier_score", n_repeats=5)
        ),
    }


@register_comparison("explain/permutation-booster", 5, repeats=2)
def compare_permutation_booster(_: Path) -> dict[str, Workload]:
    return compare_permutation_importance(fit_peer("histogram"), *make_synthetic_table(5000, 1))


@register_comparison("explain/permutation-xgboost", 5)
def compare_permutation_xgboost(_: Path) -> dict[str, Workload]:
    """scikit-learn's function again, but around a model that predicts faster than its own."""
    return compare_permutation_importance(fit_peer("xgboost"), *make_synthetic_table(5000, 1))


@register_comparison("explain/permutation-deep-forest", 5, repeats=2)
def compare_permutation_forest(_: Path) -> dict[str, Workload]:
    return compare_permutation_importance(fit_peer("forest"), *make_synthetic_table(5000, 1))


@register_comparison("explain/permutation-survey", 5, repeats=2)
def compare_permutation_survey(_: Path) -> dict[str, Workload]:
    from sklearn.ensemble import RandomForestClassifier

    return compare_permutation_importance(
        RandomForestClassifier().fit(*make_ratings(96, 0)), *make_ratings(24, 1)
    )
