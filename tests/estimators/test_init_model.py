"""Continuing a saved or imported booster with `init_model`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss, mean_tweedie_deviance

import askwood
from askwood.distributed.errors import ClusterError
from askwood.workflows.streaming import save_unfinished_on_failure


def make_rows(seed, cities=("b", "d", "f"), class_count=2):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.normal(size=400), "flag": rng.integers(0, 2, 400), "late": np.nan})
    X["city"] = pd.Categorical(rng.choice(cities, 400))
    signal = X["a"] + 2 * X["flag"] + 2 * X["city"].isin(["a", "d"]) + rng.normal(size=400)
    return X, np.digitize(signal, [1.5, 3][: class_count - 1])


def get_initial_scores(booster, X, tree_count):
    model = booster.model_
    return replace(model, trees=model.trees.slice_trees(0, tree_count)).predict_scores(X)


@pytest.mark.parametrize("class_count", [2, 3])
def test_every_source_equals_a_warm_start_on_new_rows(class_count, tmp_path):
    first = askwood.BoostClassifier(n_estimators=5).fit(*make_rows(0, class_count=class_count))
    first.model_.save(path := tmp_path / "first.askwood")
    X, y = make_rows(1, ("a", "b", "d", "f"), class_count)
    X["late"] = y + np.random.default_rng(0).normal(size=400)
    results = [
        askwood.BoostClassifier(n_estimators=7).fit(X, y, init_model=source)
        for source in (first, first.model_, path, str(path))
    ]
    assert first.n_estimators_ == 5
    expected = first.set_params(warm_start=True, n_estimators=12).fit(X, y).predict_proba(X)
    for booster in results:
        assert booster.n_estimators_ == 12
        assert booster.predict_proba(X) == pytest.approx(expected, abs=1e-12)


def fit_peer(name, X, y):
    if name == "sklearn":
        return HistGradientBoostingClassifier(max_iter=4).fit(X, y)
    module = pytest.importorskip(name)
    if name == "xgboost":
        return module.XGBClassifier(n_estimators=4, enable_categorical=True, n_jobs=1).fit(X, y)
    if name == "lightgbm":
        return module.LGBMClassifier(n_estimators=4, verbose=-1, n_jobs=1).fit(X, y)
    options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return module.CatBoostClassifier(4, 0.1, one_hot_max_size=9, **options).fit(
        X, y, cat_features=["city"]
    )


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("name", ["sklearn", "xgboost", "lightgbm", "catboost"])
def test_imported_booster_is_continued(name, class_count, tmp_path):
    X_old, y_old = make_rows(0, class_count=class_count)
    X_old["late"] = 0.0
    peer = fit_peer(name, X_old, y_old)
    imported = askwood.from_model(peer, X_old)
    source = imported if name == "catboost" else peer  # its categories come from the table
    X, y = make_rows(1, ("a", "b", "d", "f"), class_count)
    booster = askwood.ObliviousBoostClassifier(n_estimators=20).fit(X, y, init_model=source)
    initial_scores = get_initial_scores(booster, X_old, imported.trees.n_trees)
    assert imported.apply_inverse_link(initial_scores) == pytest.approx(
        peer.predict_proba(X_old), abs=1e-6
    )
    model = booster.model_
    new_features = set(model.trees.feature[imported.trees.node_start[-1] :])
    assert new_features >= {0, 1, 3}
    assert "a" in model.schema.columns[3].levels
    assert booster.n_estimators_ == 24
    stages = list(booster.staged_predict_proba(X))
    assert len(stages) == 24
    assert stages[-1] == pytest.approx(booster.predict_proba(X))
    assert log_loss(y, stages[-1]) < 0.9 * log_loss(y, stages[3])
    model.save(tmp_path / "continued.askwood")
    loaded = askwood.load(tmp_path / "continued.askwood")
    assert (loaded.predict_proba(X) == booster.predict_proba(X)).all()


def test_unfinished_model_is_continued_with_monitoring(tmp_path):
    X, y = make_rows(0)
    finished = askwood.BoostClassifier(n_estimators=3).fit(X, y).boosted_
    with pytest.raises(ClusterError), save_unfinished_on_failure(tmp_path):
        raise ClusterError("A worker was lost.", finished)
    logged = []
    booster = askwood.BoostClassifier(
        scoring="roc_auc", callbacks=[logged.append], n_iter_no_change=3
    )
    X_val, y_val = make_rows(1)
    sets = {"train": (X, y), "holdout": (X_val, y_val)}
    booster.fit(X, y, validation_sets=sets, init_model=tmp_path / "unfinished.askwood")
    assert logged[0].round_count == logged[0].model.trees.n_trees == 4
    assert np.isnan(booster.validation_score_[:3]).all()
    assert np.nanmax(booster.validation_score_) == booster.validation_score_[booster.n_estimators_]
    assert booster.history_["train_loss"][3] == pytest.approx(
        log_loss(y, finished.model.predict_proba(X)), rel=1e-5
    )


def test_poisson_model_needs_a_loss_with_its_link():
    X, y = make_rows(0)
    first = askwood.BoostRegressor(loss="poisson", n_estimators=3).fit(X, y)
    with pytest.raises(askwood.AskwoodError, match="'exp' link"):
        askwood.BoostRegressor().fit(X, y, init_model=first)
    booster = askwood.BoostRegressor(loss="poisson").fit(X, y, init_model=first)
    assert booster.score(X, y) > first.score(X, y)


def test_invalid_initial_models_are_rejected():
    X, y = make_rows(0)
    fitted = askwood.BoostClassifier(n_estimators=2).fit(X, y)
    for booster, source, labels, message in [
        (askwood.BoostClassifier(), askwood.TreeClassifier().fit(X, y), y, "must be a booster"),
        (askwood.BoostClassifier(), askwood.BoostClassifier(), y, "unfitted BoostClassifier"),
        (askwood.BoostRegressor(), fitted, y, "is a classification model"),
        (askwood.BoostClassifier(), fitted, y + 1, "The class 2 is not among"),
        (fitted.set_params(warm_start=True), fitted, y, "`warm_start`"),
    ]:
        with pytest.raises(askwood.AskwoodError, match=message):
            booster.fit(X, labels, init_model=source)


def test_offset_is_applied_once(tmp_path):
    X, y = make_rows(0)
    X["log_exposure"] = np.linspace(-1, 0, len(X))
    params = {"loss": "tweedie", "n_estimators": 4}
    askwood.BoostRegressor(offset_column="log_exposure", **params).fit(X, y).model_.save(
        path := tmp_path / "first.askwood"
    )
    sets = {"first": (X, y), "second": (X, y)}
    booster = askwood.BoostRegressor(early_stopping=False, **params)
    booster.fit(X, y, init_model=path, validation_sets=sets)
    assert booster.model_.offset_column == "log_exposure"
    assert booster.model_.trees.feature.max() < 4
    expected = mean_tweedie_deviance(y, booster.predict(X), power=1.5)
    for curve in (*booster.history_.values(), booster.loss_curve(X, y)):
        assert curve[8] == pytest.approx(expected, rel=1e-5)
    with pytest.raises(askwood.AskwoodError, match="keeps its offset"):
        booster.set_params(offset_column="a").fit(X, y, init_model=path)


@pytest.mark.parametrize("is_named", [True, False])
def test_model_gains_an_offset_that_was_outside_it(is_named, tmp_path):
    lightgbm = pytest.importorskip("lightgbm")
    X, y = make_rows(0)
    X = X[["a", "flag"]].assign(log_exposure=np.linspace(-1, 0, len(X)))
    offsets = X["log_exposure"].to_numpy()
    features = X[["a", "flag"]]
    if not is_named:
        X, features = X.to_numpy(), features.to_numpy()
    peer = lightgbm.LGBMRegressor(objective="tweedie", n_estimators=3, verbose=-1, n_jobs=1)
    peer.fit(features, y, init_score=offsets)
    booster = askwood.BoostRegressor(
        loss="tweedie", n_estimators=5, offset_column="log_exposure" if is_named else 2
    )
    booster.fit(X, y, init_model=peer).model_.save(tmp_path / "continued.askwood")
    expected = peer.predict(features, raw_score=True) + offsets
    assert get_initial_scores(booster, X, 3)[:, 0] == pytest.approx(expected)
    loaded = askwood.load(tmp_path / "continued.askwood")
    assert (loaded.predict(X) == booster.predict(X)).all()
    assert loaded.schema.offset_mean == pytest.approx(-0.5)
    with pytest.raises(askwood.AskwoodError, match="splits on it"):
        booster.set_params(offset_column=0).fit(X, y, init_model=peer)
