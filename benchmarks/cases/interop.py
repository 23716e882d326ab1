"""Imported models against the libraries that they came from."""

from pathlib import Path

import numpy as np

import askwood
from benchmarks.cases.explain import fit_peer, make_shap_comparison
from benchmarks.data import make_synthetic_table
from benchmarks.harness import Comparison, Workload, register_comparison


def make_prediction_comparison(name: str, title: str) -> Comparison:
    def prepare_workloads(_: Path) -> dict[str, Workload]:
        peer, (X, y) = fit_peer(name), make_synthetic_table(100_000, 1)
        model = askwood.from_model(peer)

        def compute_log_loss(probabilities: np.ndarray) -> float:
            return float(-np.log(probabilities[np.arange(len(y)), y]).mean())

        return {
            "askwood": Workload(lambda: model.predict_proba(X), compute_log_loss),
            title: Workload(lambda: peer.predict_proba(X), compute_log_loss),
        }

    return prepare_workloads


register_comparison("interop/predict-xgboost", 4, repeats=5)(
    make_prediction_comparison("xgboost", "XGBoost")
)
register_comparison("interop/predict-lightgbm", 10)(
    make_prediction_comparison("lightgbm", "LightGBM")
)
register_comparison("interop/shap-xgboost", 3)(make_shap_comparison("xgboost", 200))
register_comparison("interop/shap-lightgbm", 3)(make_shap_comparison("lightgbm", 2000))
