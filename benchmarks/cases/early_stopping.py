"""Early stopping on the validation AUC, against XGBoost and LightGBM at equal settings."""

from pathlib import Path
from typing import Any

import askwood
from benchmarks.data import make_synthetic_table
from benchmarks.harness import Workload, register_comparison

ROUNDS_WITHOUT_IMPROVEMENT = 20


@register_comparison("boost/auc-early-stopping", target=2.5, repeats=2)
def compare_auc_early_stopping(
    _: Path, seed: int = 0, row_count: int = 200_000, n_jobs: int | None = None
) -> dict[str, Workload]:
    """The loss is 1 - AUC on separate test rows."""
    import lightgbm
    import xgboost
    from sklearn.metrics import roc_auc_score

    X, y = make_synthetic_table(row_count, 3 * seed)
    X_val, y_val = make_synthetic_table(row_count // 4, 3 * seed + 1)
    X_test, y_test = make_synthetic_table(100_000, 3 * seed + 2)
    common: dict[str, Any] = {"n_estimators": 2000, "learning_rate": 0.2, "max_depth": 6}
    common |= {"min_child_weight": 1.0, "n_jobs": n_jobs}
    booster = askwood.BoostClassifier(
        **common, split_noise=0.0, scoring="roc_auc", n_iter_no_change=ROUNDS_WITHOUT_IMPROVEMENT
    )
    common |= {"reg_lambda": 1.0, "early_stopping_rounds": ROUNDS_WITHOUT_IMPROVEMENT}
    xgb = xgboost.XGBClassifier(**common, eval_metric="auc")
    lgb = lightgbm.LGBMClassifier(
        **common, metric="auc", num_leaves=64, min_child_samples=1, verbose=-1
    )

    def compute_loss(fitted: Any) -> float:
        return 1 - roc_auc_score(y_test, fitted.predict_proba(X_test)[:, 1])

    fits = {
        "askwood": lambda: booster.fit(X, y, X_val=X_val, y_val=y_val),
        "xgboost": lambda: xgb.fit(X, y, eval_set=[(X_val, y_val)], verbose=False),
        "lightgbm": lambda: lgb.fit(X, y, eval_X=X_val, eval_y=y_val),
    }
    return {library: Workload(fit, compute_loss) for library, fit in fits.items()}
