"""Imported CatBoost models, compared with CatBoost's own predictions."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import askwood
from askwood import AskwoodError, from_model

catboost = pytest.importorskip("catboost", reason="catboost has no build for Python 3.15")

SMALL = {"iterations": 6, "depth": 4, "verbose": 0, "thread_count": 1, "allow_writing_files": False}
ONE_HOT = {"cat_features": ["city", "code"], "one_hot_max_size": 10}


def make_table(seed=0, row_count=300):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "city": rng.choice(["Évry", "Oslo", "it's", "Lima"], row_count),
            "x": np.where(rng.random(row_count) < 0.2, np.nan, rng.normal(size=row_count)),
            "code": rng.choice([-1, 5, 70], row_count),
            "z": rng.normal(size=row_count),
        }
    )
    signal = 2 * (X.city == "Évry") + X.x.fillna(3) - (X.code == -1) + X.z
    return X, signal.to_numpy()


def make_new_rows():
    X = make_table(1)[0]
    X.loc[:9, "city"] = "unseen"
    X.loc[10:19, "x"] = [np.inf, -np.inf] * 5
    X.loc[20:29, "z"] = np.nan
    return X


@pytest.mark.filterwarnings("ignore::askwood.Notice")
@pytest.mark.parametrize(
    ("labels", "params"),
    [
        (["no", "yes"], {}),
        ([False, True], {"nan_mode": "Max"}),
        ([0, 1], {"loss_function": "CrossEntropy"}),
        (["b", "a"], {"loss_function": "MultiClass"}),
        (["c", "a", "b"], {}),
        ([7, 3, 5], {"grow_policy": "Lossguide"}),
        (["no", "yes"], {"class_names": ["yes", "no"], "grow_policy": "Depthwise"}),
    ],
)
def test_classifier_agrees(labels, params):
    X, signal = make_table()
    y = np.array(labels)[pd.qcut(signal, len(labels), labels=False)]
    peer = catboost.CatBoostClassifier(**SMALL, **ONE_HOT, **params).fit(X, y)
    model = from_model(peer, X)
    rows = make_new_rows()
    np.testing.assert_allclose(model.predict_proba(rows), peer.predict_proba(rows), atol=1e-12)
    assert model.predict(rows).tolist() == peer.predict(rows).ravel().tolist()


@pytest.mark.filterwarnings("ignore::askwood.Notice")
@pytest.mark.parametrize(
    "loss", ["RMSE", "Quantile:alpha=0.8", "Poisson", "Tweedie:variance_power=1.5"]
)
def test_regressor_agrees_after_saving(loss, tmp_path):
    X, signal = make_table()
    peer = catboost.CatBoostRegressor(loss_function=loss, **SMALL, **ONE_HOT)
    peer.fit(X, np.abs(signal)).set_scale_and_bias(0.5, 0.25)
    from_model(peer, pl.from_pandas(X)).save(tmp_path / "model.askwood")
    model = askwood.load(tmp_path / "model.askwood")
    rows = make_new_rows()
    np.testing.assert_allclose(model.predict(rows), peer.predict(rows), rtol=1e-10)
    explanation = askwood.shap_values(model, X[:20])
    expected = peer.predict(X[:20], prediction_type="RawFormulaVal")
    np.testing.assert_allclose(explanation.base_values + explanation.values.sum(axis=1), expected)


def test_loaded_array_model_keeps_its_probability_threshold(tmp_path):
    X, signal = make_table()
    X = X[["x", "z"]].to_numpy()
    peer = catboost.CatBoostClassifier(**SMALL).fit(X, (signal > 1).astype(int))
    peer.set_probability_threshold(0.8)
    peer.save_model(tmp_path / "model.cbm")
    model = from_model(catboost.CatBoost().load_model(tmp_path / "model.cbm"))
    assert model.predict(X).tolist() == peer.predict(X).tolist()
    assert model.predict(X).sum() < (peer.predict_proba(X)[:, 1] > 0.5).sum()


@pytest.mark.parametrize("is_array", [False, True])
def test_boolean_categories_agree(is_array):
    X, signal = make_table()
    X = X.assign(code=X.code == -1)
    X = X.to_numpy(object) if is_array else X
    peer = catboost.CatBoostRegressor(**SMALL, cat_features=[0, 2], one_hot_max_size=9)
    model = from_model(peer.fit(X, signal), X)
    assert 2 in model.used_columns
    np.testing.assert_allclose(model.predict(X), peer.predict(X), atol=1e-12)


def test_ranker_agrees():
    X, signal = make_table()
    X = X[["x", "z"]]
    peer = catboost.CatBoostRanker(**SMALL).fit(X, signal > 1.0, group_id=np.arange(300) // 10)
    np.testing.assert_allclose(from_model(peer).predict(X), peer.predict(X), atol=1e-12)


def test_unsupported_models_are_refused_by_name():
    X, y = make_table()
    one_hot = catboost.CatBoostRegressor(**SMALL, **ONE_HOT).fit(X, y)
    statistics = catboost.CatBoostRegressor(**SMALL, cat_features=["city", "code"]).fit(X, y)
    uncertainty = catboost.CatBoostRegressor(**SMALL, loss_function="RMSEWithUncertainty")
    for peer, data, message in [
        (one_hot, None, "stores as hashes"),
        (one_hot, X[X.city != "Évry"], "'city', which CatBoost stores as hashes"),
        (one_hot, X[["x"]], "lacks its column 'city'"),
        (one_hot, catboost.Pool(X, cat_features=["city", "code"]), "Pool"),
        (statistics, X, "one_hot_max_size"),
        (uncertainty.fit(X[["z"]], y), None, "RMSEWithUncertainty"),
        (catboost.CatBoostRegressor(), None, "not fitted"),
    ]:
        with pytest.raises(AskwoodError, match=message):
            from_model(peer, data)
