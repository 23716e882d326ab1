"""One small model from every learner, on a synthetic table with each kind of column."""

import functools
from dataclasses import replace

import numpy as np
import polars as pl
from oracles import make_mixed_frame, make_random_model

import askwood
from askwood.model.trees import concatenate_trees

LABELS = np.array(["O'Brien", "</script>", '=1+1 "\\'])


@functools.cache
def make_awkward_table():
    """Return a table whose names and values need quoting, and a numeric target for it."""
    rng, frame = np.random.default_rng(1), make_mixed_frame(400)
    pets = [[p for p in ("cat", "dog's") if rng.random() < 0.5] for _ in range(len(frame))]
    colors = {"red": "O'Brien", "green": "</script>", "blue": "=1+1", "grey": 'Größe \\"%s'}
    frame = frame.with_columns(
        pl.col("colour").replace(colors),
        pl.Series("select", rng.random(len(frame)) < 0.5),
        pl.Series(
            "$x$", rng.integers(16 * 10**8, 17 * 10**8, len(frame)).astype("M8[s]").astype("M8[us]")
        ),
        pl.Series("pets", [selection if rng.random() < 0.9 else None for selection in pets]),
    ).rename({"height": 'R&D <"m">', "rating": "distance, km", "colour": "a[0]", "town": "größe"})
    effects = (
        frame['R&D <"m">'].fill_null(190) > 171,
        frame["distance, km"] > 6,
        frame["a[0]"].is_in(["=1+1", "O'Brien"]),
        frame["größe"].str.contains("[135]$"),
        frame["opinion"] >= "Agree",
        frame["smokes"] == "yes",
        frame["joined"].dt.year() > 2020,
        frame["select"],
        frame["$x$"].dt.year() > 2021,
        frame["pets"].list.contains("cat"),
    )
    signal = sum(effect.fill_null(False).to_numpy() * 1.0 for effect in effects)
    return frame, signal + rng.normal(0, 0.3, len(frame))


def make_targets(n_classes):
    number = make_awkward_table()[1]
    if not n_classes:
        return np.abs(number)
    return LABELS[np.digitize(number, np.quantile(number, np.arange(1, n_classes) / n_classes))]


def _make_fitter(estimator, n_classes, **settings):
    name = estimator + ("Classifier" if n_classes else "Regressor")
    return lambda frame: (
        getattr(askwood, name)(**settings).fit(frame, make_targets(n_classes)).model_
    )


def _import_xgboost(frame):
    from xgboost import XGBRegressor

    plain = frame.select(pl.col(pl.String).cast(pl.Categorical), "distance, km").drop("a[0]")
    source_model = XGBRegressor(
        n_estimators=5, objective="count:poisson", enable_categorical=True, n_jobs=1
    )
    return askwood.from_model(source_model.fit(plain.to_pandas(), make_targets(0)))


def _fit_blend(frame):
    """Return twelve evenly spaced trees of a blend, which has thousands."""
    model = _make_fitter("Auto", 2)(frame)
    tree_indices = np.linspace(0, model.trees.n_trees - 1, 12).astype(int)
    return replace(
        model, trees=concatenate_trees([model.trees.slice_trees(k, k + 1) for k in tree_indices])
    )


def _fit_game(frame):
    names = pl.Series("name", [f"{LABELS[k % 3]} {k}" for k in range(40)])
    return askwood.identify(frame[:40].with_columns(names), "name").model


LEARNERS = {
    "tree": _make_fitter("Tree", 3),
    "regression tree": _make_fitter("Tree", 0, max_depth=6),
    "forest": _make_fitter("Forest", 2, n_estimators=4),
    "forest of three classes": _make_fitter("Forest", 3, n_estimators=3),
    "optimal tree": _make_fitter("OptimalTree", 2, max_depth=2),
    "booster": _make_fitter("Boost", 2, n_estimators=8, early_stopping=False),
    "booster of three classes": _make_fitter("Boost", 3, n_estimators=3, early_stopping=False),
    "oblivious": _make_fitter(
        "ObliviousBoost", 0, n_estimators=4, max_depth=7, early_stopping=False
    ),
    "additive": _make_fitter("Additive", 2, max_bins=8, max_interaction_bins=4, interactions=2),
    "blend": _fit_blend,
    "game": _fit_game,
    "imported": _import_xgboost,
    "random": lambda frame: make_random_model(frame, 12, 5, n_classes=3),
    "lone leaf": lambda frame: make_random_model(frame, 1, 0, n_classes=2),
}


@functools.cache
def get_fitted_model(name):
    return LEARNERS[name](make_awkward_table()[0])
