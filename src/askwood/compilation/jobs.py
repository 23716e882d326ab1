"""Uses of the public API that together reach every kernel. A test checks that none is missed."""

import tempfile
from functools import partial
from typing import Any

import numpy as np

import askwood
from askwood.compilation.tables import LAYOUTS, Layout, TargetType, make_item_table, make_table
from askwood.jit.workers import Job
from askwood.learners.identification.memo import ENTRY, resize_memo

REGRESSION_LOSSES = (
    "squared_error",
    "absolute_error",
    "huber",
    "quantile",
    "poisson",
    "gamma",
    "tweedie",
)
LONG_TABLE_ROWS = 60_000  # enough for threads, sampling and quantized prediction


def list_jobs() -> list[Job]:
    """Return the jobs, with the longest compilations first so that the workers end together."""
    boost = partial(_make_job, n_estimators=3)
    additive = partial(_make_job, layouts=("frame",), max_rounds=30)
    return [
        _make_job("TreeClassifier", "binary", ccp_alpha="cv"),
        boost("BoostClassifier", "binary"),
        _make_job("TreeRegressor", "number", criterion="absolute_error"),
        _make_job("TreeRegressor", "numbers"),
        _make_job("OptimalTreeClassifier", "classes", ("frame",), max_work=1e6),
        _make_job("OptimalTreeRegressor", "number", ("frame",), max_work=1e6),
        _play_games,
        boost("BoostRegressor", "numbers"),
        boost("ObliviousBoostClassifier", "classes", ordered=True),
        additive("AdditiveClassifier", "binary"),
        additive("AdditiveClassifier", "classes"),
        *(additive("AdditiveRegressor", "number", loss=loss) for loss in REGRESSION_LOSSES),
        _fit_ranker,
        _fit_survival,
        *(boost("BoostRegressor", "number", loss=loss) for loss in REGRESSION_LOSSES),
        boost("BoostRegressor", "number", quantile=[0.1, 0.9], loss="quantile"),
        boost("BoostRegressor", "number", loss=_compute_squared_error_gradient),
        boost("BoostClassifier", "binary", scoring="roc_auc"),
        boost("BoostClassifier", "classes", vector_leaves=True),
        boost("BoostClassifier", "labels"),
        _make_job("ForestClassifier", "classes", n_estimators=30, oob_score=True),
        _make_job("ForestRegressor", "number", n_estimators=30, oob_score=True),
        *(partial(_use_long_table, layout) for layout in LAYOUTS),
        *(partial(_explain_models, layout) for layout in LAYOUTS),
        _fit_wide_table,
        _fit_small_table,
        _fit_uneven_weights,
        _learn_example,
    ]


def _make_job(
    name: str, target_type: TargetType, layouts: tuple[Layout, ...] = LAYOUTS, **parameters: Any
) -> Job:
    return partial(_fit_and_predict, name, target_type, layouts, parameters)


def _fit_and_predict(
    name: str, target_type: TargetType, layouts: tuple[Layout, ...], parameters: dict[str, Any]
) -> None:
    for layout in layouts:
        X, y = make_table(layout, target_type)
        estimator = getattr(askwood, name)(**parameters)
        if "early_stopping" in estimator.get_params():
            estimator.set_params(early_stopping=True)
        estimator.fit(X, y).predict(X)
        estimator.fit(X, y, sample_weight=np.linspace(1, 2, len(y))).predict(X[:1])
        if hasattr(estimator, "predict_proba"):
            estimator.predict_proba(X)


def _compute_squared_error_gradient(y: np.ndarray, raw_score: np.ndarray) -> tuple[np.ndarray, ...]:
    return raw_score - y, np.ones_like(raw_score)


def _fit_ranker() -> None:
    X, y = make_table("frame", "classes")
    ranker = askwood.BoostRanker(n_estimators=3, early_stopping=True)
    queries = np.arange(len(y)) // 10
    ranker.fit(X, y, groups=queries).score(X, y, groups=queries)


def _fit_survival() -> None:
    X, times = make_table("frame", "number")
    y = np.rec.fromarrays([np.arange(len(times)) % 4 > 0, times], names=("event", "time"))
    askwood.BoostSurvival(n_estimators=3, early_stopping=True).fit(X, y).score(X, y)


def _use_long_table(layout: Layout) -> None:
    X, y = make_table(layout, "number", LONG_TABLE_ROWS)
    for estimator in (
        askwood.BoostRegressor(n_estimators=5, missing="blend", n_jobs=2),
        askwood.ObliviousBoostRegressor(n_estimators=5, n_jobs=2),
        askwood.ForestRegressor(n_estimators=2, n_jobs=2),
    ):
        estimator.fit(X, y).predict(X)
        estimator.apply(X[:2])


def _explain_models(layout: Layout) -> None:
    X, y = make_table(layout, "number")
    tree = askwood.TreeRegressor(max_depth=12).fit(X, y)
    forest = askwood.ForestRegressor(n_estimators=50, max_depth=8).fit(X, y)
    forest.predict_interval(X)
    for estimator in (tree, forest, askwood.BoostRegressor(n_estimators=5).fit(X, y)):
        askwood.shap_values(estimator, X)
        askwood.shap_values(estimator, X[:1])
        askwood.shap_interaction_values(estimator, X[:2])
        askwood.importances(estimator, X, y)
        askwood.partial_dependence(estimator, 0, X)
    askwood.pruning_path(tree)
    askwood.simplify(tree)
    askwood.rank_questions(X, y)


def _play_games() -> None:
    identify = partial(askwood.identify, make_item_table(), "name", time_limit=1)
    for game in (
        identify(),
        identify(optimal=True, objective="worst"),
        identify(optimal=True, blanks="none"),
    ):
        with tempfile.TemporaryDirectory() as directory:
            game.save(directory)
    resize_memo(np.zeros(1, ENTRY))  # which only a long search needs


def _fit_uneven_weights() -> None:
    """Weights over many orders of magnitude need wider histogram sums."""
    X, y = make_table("frame", "number", LONG_TABLE_ROWS)
    for weight in (None, np.geomspace(1, 1e7, len(y))):
        for estimator in (
            askwood.BoostRegressor(n_estimators=2, n_jobs=2),
            askwood.ObliviousBoostRegressor(n_estimators=2, ordered=True),
        ):
            estimator.fit(X, y, sample_weight=weight)


def _fit_wide_table() -> None:
    X, y = make_table("float64", "binary", 5000, rare_column_count=100)
    askwood.BoostClassifier(n_estimators=3).fit(X != 0, y)
    X, y = make_table("float64", "binary", LONG_TABLE_ROWS, rare_column_count=17)
    askwood.ForestClassifier(n_estimators=1, max_depth=2).fit(X, y)


def _fit_small_table() -> None:
    askwood.AutoRegressor().fit(*make_table("frame", "number", 60))


def _learn_example() -> None:
    X, y = make_table("frame", "binary", 120)
    askwood.learn(X.with_columns(y=y), "y", model="boost")
