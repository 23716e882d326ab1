import warnings

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, tree
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier, XGBRegressor

from askwood import AskwoodError, from_model, load, rules, shap_values
from askwood.interop.importers import conversion
from askwood.interop.importers.source_model import widen_float32_threshold
from askwood.model.trees import MISSING_SPLIT, THRESHOLD_SPLIT

SMALL_ENSEMBLE = {"n_estimators": 6, "random_state": 0}
XGB = SMALL_ENSEMBLE | {"n_jobs": 1, "max_depth": 4, "enable_categorical": True}
LGB = SMALL_ENSEMBLE | {"n_jobs": 1, "verbose": -1, "min_data_per_group": 5, "min_child_samples": 5}
CATEGORICAL = {"categorical_features": "from_dtype", "random_state": 0}
HGB = {"max_iter": 6, "min_samples_leaf": 5}

# Each estimator, its class count, and its inputs: 0 numbers, 1 missing values, 2 categories.
ESTIMATORS = {
    "tree": (tree.DecisionTreeClassifier(random_state=0), 3, 1),
    "regression tree": (tree.DecisionTreeRegressor(random_state=0), 0, 1),
    "forest": (ensemble.RandomForestClassifier(20, random_state=0), 2, 1),
    "extra trees": (ensemble.ExtraTreesClassifier(**SMALL_ENSEMBLE), 3, 0),
    "regression forest": (ensemble.RandomForestRegressor(**SMALL_ENSEMBLE), 0, 1),
    "categorical tree": (tree.DecisionTreeClassifier(**CATEGORICAL), 2, 2),
    "categorical forest": (ensemble.RandomForestRegressor(6, **CATEGORICAL), 0, 2),
    "categorical extra trees": (ensemble.ExtraTreesClassifier(6, **CATEGORICAL), 3, 2),
    "monotonic tree": (tree.DecisionTreeRegressor(monotonic_cst=[1, 0, 0]), 0, 0),
    "xgboost dropout": (XGBRegressor(rate_drop=0.5, **XGB), 0, 2),
    "xgboost expectile": (
        XGBRegressor(objective="reg:expectileerror", expectile_alpha=0.8, **XGB),
        0,
        1,
    ),
    "xgboost softmax": (XGBClassifier(objective="multi:softmax", **XGB), 3, 1),
    "booster": (ensemble.GradientBoostingClassifier(**SMALL_ENSEMBLE), 3, 0),
    "exponential": (
        ensemble.GradientBoostingClassifier(loss="exponential", **SMALL_ENSEMBLE),
        2,
        0,
    ),
    "huber": (ensemble.GradientBoostingRegressor(loss="huber", **SMALL_ENSEMBLE), 0, 0),
    "histogram": (ensemble.HistGradientBoostingClassifier(**HGB), 3, 2),
    "histogram poisson": (ensemble.HistGradientBoostingRegressor(loss="poisson", **HGB), 0, 1),
    "xgboost": (XGBClassifier(**XGB), 2, 2),
    "xgboost classes": (XGBClassifier(**XGB), 3, 2),
    "xgboost softmax of two": (XGBClassifier(objective="multi:softprob", num_class=2, **XGB), 2, 1),
    "xgboost vectors": (XGBClassifier(multi_strategy="multi_output_tree", **XGB), 3, 1),
    "xgboost dart": (XGBRegressor(booster="dart", rate_drop=0.5, **XGB), 0, 2),
    "xgboost pruned": (
        XGBRegressor(tree_method="exact", gamma=3, **SMALL_ENSEMBLE, n_jobs=1),
        0,
        1,
    ),
    "xgboost gamma": (XGBRegressor(objective="reg:gamma", num_parallel_tree=2, **XGB), 0, 2),
    "lightgbm": (LGBMClassifier(**LGB), 2, 2),
    "lightgbm sigmoid": (LGBMClassifier(sigmoid=0.5, **LGB), 2, 0),
    "lightgbm classes": (LGBMClassifier(**LGB), 3, 2),
    "lightgbm rf": (
        LGBMRegressor(boosting_type="rf", subsample=0.6, subsample_freq=1, **LGB),
        0,
        2,
    ),
    "xgboost logistic": (XGBClassifier(objective="reg:logistic", **XGB), 2, 1),
    "lightgbm cross entropy": (LGBMClassifier(objective="cross_entropy", **LGB), 2, 1),
    "lightgbm custom": (LGBMRegressor(objective=lambda y, p: (p - y, p * 0 + 1), **LGB), 0, 1),
    "lightgbm tweedie": (LGBMRegressor(objective="tweedie", **LGB), 0, 1),
}


def make_table(class_count, input_complexity, seed=0):
    rng, n = np.random.default_rng(seed), 300
    X = pd.DataFrame({"a b": rng.normal(size=n), "count": rng.integers(-3, 4, n) * 1.0})
    X["large"] = 20180100.0 + rng.integers(0, 60, n)
    signal = X["a b"] + (X["count"] != 0) + (X["large"] % 7 > 3) + rng.normal(size=n) / 2
    if input_complexity > 0:
        missing = rng.random(n) < 0.2
        X.loc[missing, "a b"], signal = np.nan, signal + 3 * missing
    if input_complexity > 1:
        X.insert(1, "town", pd.Categorical(rng.choice([*"abcdefgh", None], n), [*"hgfedcba"]))
        X["code"] = pd.Categorical(rng.choice([30, 10, 20], n))
        signal += 2 * X["town"].isin([*"aceg"]) + (X["code"] == 20)
    return X, pd.qcut(signal, class_count, labels=False) if class_count else np.exp(signal / 3)


def make_boundary_rows(model, X):
    """Rows at every threshold, and at the floats of both widths on either side of it."""
    trees, parts = model.trees, [X]
    for index, name in enumerate(X):
        thresholds = np.unique(
            trees.threshold[(trees.feature == index) & (trees.split_type == THRESHOLD_SPLIT)]
        )
        thresholds = thresholds[np.abs(thresholds) < 1e30]
        if len(thresholds) and X[name].dtype != "category":
            neighbours = [np.nextafter(thresholds, side) for side in (-np.inf, np.inf)]
            values = np.concatenate([thresholds, *neighbours, thresholds.astype(np.float32)] * 4)
            parts.append(
                X.sample(len(values), replace=True, random_state=0).assign(**{name: values})
            )
    return pd.concat(parts, ignore_index=True)


def fit_estimator(name):
    estimator, class_count, input_complexity = ESTIMATORS[name]
    X, y = make_table(class_count, input_complexity)
    return estimator.fit(X, y), X, input_complexity


@pytest.mark.parametrize("name", ESTIMATORS)
def test_predictions_equal_the_source_library(name, tmp_path):
    estimator, X, input_complexity = fit_estimator(name)
    from_model(estimator, X if len(name) % 2 else None).save(tmp_path / "m.askwood")
    model = load(tmp_path / "m.askwood")
    rows = make_boundary_rows(model, X)
    if input_complexity:
        rows.loc[::7, "count"] = np.nan  # which had no missing values in training
    tolerance = 2e-5 if "xgboost" in name else 1e-12
    if model.classes is None:
        np.testing.assert_allclose(model.predict(rows), estimator.predict(rows), rtol=tolerance)
    else:
        expected = estimator.predict_proba(rows)
        np.testing.assert_allclose(model.predict_proba(rows), expected, atol=tolerance)
        assert np.array_equal(model.predict(rows), estimator.classes_[expected.argmax(axis=1)])


@pytest.mark.parametrize("name", ["xgboost", "xgboost classes", "xgboost gamma", "xgboost pruned"])
def test_shap_values_are_xgboosts_own(name):
    estimator, X, _ = fit_estimator(name)
    expected = estimator.get_booster().predict(
        xgboost.DMatrix(X, enable_categorical=True), pred_contribs=True
    )
    assert_same_shap(estimator, X, np.moveaxis(expected, 1, -1), 1e-5)


@pytest.mark.parametrize("name", ["lightgbm", "lightgbm classes", "lightgbm tweedie"])
def test_shap_values_are_lightgbms_own(name):
    estimator, X, _ = fit_estimator(name)
    expected = estimator.predict(X, pred_contrib=True).reshape(len(X), -1, X.shape[1] + 1)
    assert_same_shap(estimator, X, np.squeeze(np.moveaxis(expected, 1, -1)), 1e-10)


def assert_same_shap(estimator, X, expected, tolerance):
    actual = shap_values(from_model(estimator), X)
    np.testing.assert_allclose(actual.values, expected[:, :-1], atol=tolerance)
    np.testing.assert_allclose(actual.base_values, expected[:, -1], atol=tolerance)


@pytest.mark.parametrize("name", ["tree", "extra trees", "huber", "histogram poisson"])
def test_shap_values_are_the_shap_packages(name):
    import shap

    estimator, X, _ = fit_estimator(name)
    X = X.dropna()[:40]
    expected = shap.TreeExplainer(estimator).shap_values(X)
    np.testing.assert_allclose(shap_values(from_model(estimator), X), expected, atol=1e-10)


@given(st.floats(-1e38, 1e38))
def test_a_threshold_is_the_last_value_to_pass_as_float32(threshold):
    last = widen_float32_threshold(np.array([threshold]))[0]
    assert float(np.float32(last)) <= threshold < float(np.float32(np.nextafter(last, np.inf)))


@pytest.mark.parametrize("class_count", [2, 5])
def test_tied_votes_go_the_same_way(class_count):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 3)), rng.integers(class_count, size=3000)
    duplicates = np.tile(X[:200], (2, 1))  # so that leaves hold halves
    estimator = ensemble.ExtraTreesClassifier(20, random_state=0).fit(duplicates, y[:400])
    probabilities = np.sort(estimator.predict_proba(X))
    assert (probabilities[:, -1] == probabilities[:, -2]).sum() > 50
    assert np.array_equal(from_model(estimator).predict(X), estimator.predict(X))


def test_lightgbm_rounds_an_integer_array_to_float32():
    X, y = 1_700_000_000 + np.arange(1500)[:, None], np.arange(1500.0)
    estimator = LGBMRegressor(**LGB).fit(X, y)
    np.testing.assert_allclose(
        from_model(estimator, X).predict(X), estimator.predict(X), rtol=1e-12
    )
    with pytest.raises(AskwoodError, match="Pass the array"):
        from_model(estimator)
    estimator.fit(X := X.astype(float), y)
    np.testing.assert_allclose(from_model(estimator).predict(X), estimator.predict(X), rtol=1e-12)


def test_early_stopping_keeps_the_best_rounds():
    (X, y), validation_sets = make_table(0, 1), [make_table(0, 1, seed=1)]
    settings = {"n_estimators": 50, "learning_rate": 0.9}
    estimators = [
        XGBRegressor(**XGB | settings, early_stopping_rounds=3).fit(
            X, y, eval_set=validation_sets, verbose=False
        ),
        LGBMRegressor(**LGB | settings, early_stopping_rounds=3).fit(
            X, y, eval_X=validation_sets[0][0], eval_y=validation_sets[0][1]
        ),
    ]
    for estimator in estimators:
        np.testing.assert_allclose(
            from_model(estimator).predict(X), estimator.predict(X), atol=1e-5
        )


def test_native_boosters_on_arrays_with_coded_categories():
    X, y = make_table(2, 1)
    X = X.assign(count=(X["count"] + 3) * 11).to_numpy()
    data = lightgbm.Dataset(X, y, categorical_feature=[1], params={"verbose": -1})
    settings = {"objective": "binary", "verbose": -1, "min_data_per_group": 5, "num_threads": 1}
    estimator = lightgbm.train(settings, data, 8)
    X[::9, 1] = 5  # unseen
    with pytest.warns(match="not seen"):
        np.testing.assert_allclose(
            from_model(estimator).predict_proba(X)[:, 1], estimator.predict(X)
        )
    estimator = xgboost.train({"nthread": 1}, xgboost.DMatrix(X, y), 3)
    np.testing.assert_allclose(
        from_model(estimator).predict(X), estimator.inplace_predict(X), atol=1e-6
    )


def test_lightgbms_ordered_categories_come_from_the_frame():
    X, y = make_table(0, 2)
    X["town"] = X["town"].cat.as_ordered()
    estimator = LGBMRegressor(**LGB).fit(X, y)
    with pytest.raises(AskwoodError, match="Pass the pandas frame"):
        from_model(estimator)
    np.testing.assert_allclose(from_model(estimator, X).predict(X), estimator.predict(X), atol=1e-5)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_xgboost_non_ascii_levels(library):
    X, y = make_table(0, 2)
    levels = ["Köln", "Zürich", *"éb東京fg"]
    X = X.drop(columns="code").assign(town=X["town"].cat.rename_categories(levels))
    if library == "polars":
        X = pl.from_pandas(X).with_columns(pl.col("town").cast(pl.String).cast(pl.Enum(levels)))
    estimator = XGBRegressor(**XGB).fit(X, y)
    for model in (from_model(estimator), from_model(estimator, X)):
        np.testing.assert_allclose(model.predict(X), estimator.predict(X), atol=1e-5)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64"])
def test_xgboost_integer_levels(dtype):
    X = pd.DataFrame({"code": pd.Categorical(np.array([30, 10, 20] * 20, dtype))})
    estimator = XGBRegressor(**XGB).fit(X, [1, 5, 2] * 20)
    np.testing.assert_allclose(from_model(estimator).predict(X), estimator.predict(X), atol=1e-5)


@pytest.mark.parametrize("levels", [[*"abc"], [2, 1, 0], [10, 20, 30]])
def test_lightgbm_levels_that_fit_two_columns_need_the_frame(levels):
    codes = np.random.default_rng(0).integers(3, size=(2, 200))
    X = pd.DataFrame({"level": pd.Categorical.from_codes(codes[0], levels), "code": codes[1]})
    estimator = LGBMRegressor(**LGB).fit(
        X, codes[0] + 3 * (codes[1] == 1), categorical_feature=["code"]
    )
    with pytest.raises(AskwoodError, match="Pass the pandas frame"):
        from_model(estimator)
    np.testing.assert_allclose(from_model(estimator, X).predict(X), estimator.predict(X))


MISREADINGS = {
    "leaf values": lambda trees: trees.scale_values(0.99),
    "missing values": lambda trees: trees._replace(
        missing_go_left=trees.missing_go_left
        ^ ((trees.feature >= 0) & (trees.split_type != MISSING_SPLIT))
    ),
    "strict thresholds": lambda trees: trees._replace(
        threshold=np.where(
            trees.split_type == THRESHOLD_SPLIT,
            np.nextafter(trees.threshold, -np.inf),
            trees.threshold,
        )
    ),
    "level order": lambda trees: trees._replace(members=np.zeros_like(trees.members)),
}


@pytest.mark.parametrize("misreading", MISREADINGS)
@pytest.mark.parametrize("name", ["categorical forest", "histogram", "xgboost", "lightgbm"])
def test_a_misread_model_is_refused(monkeypatch, name, misreading):
    convert_trees = conversion.convert_trees
    monkeypatch.setattr(
        conversion, "convert_trees", lambda trees: MISREADINGS[misreading](convert_trees(trees))
    )
    with pytest.raises(AskwoodError, match="predictions differ from its own"):
        from_model(fit_estimator(name)[0])


@pytest.mark.parametrize("missing", ["", " "])
@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "histogram"])
def test_a_category_that_would_be_read_as_blank_is_refused(name, missing):
    X, y = make_table(2, 2)
    X["town"] = X["town"].cat.rename_categories({"a": missing})
    with pytest.raises(AskwoodError, match=f"category '{missing}' in 'town'"):
        from_model(ESTIMATORS[name][0].fit(X, y), X)


@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "histogram"])
def test_the_table_may_have_other_columns_in_another_order(name):
    estimator, X, _ = fit_estimator(name)
    model = from_model(estimator, X.iloc[:, ::-1].assign(y=X["town"]))
    np.testing.assert_allclose(model.predict_proba(X), estimator.predict_proba(X), atol=1e-6)


def test_lightgbms_levels_are_not_given_to_a_column_of_codes():
    X, y = make_table(2, 2)
    X = X[["large", "town"]].assign(large=X["large"] % 100)
    estimator = LGBMClassifier(**LGB).fit(X, y, categorical_feature=["large"])
    with pytest.raises(AskwoodError, match="Pass the pandas frame"):
        from_model(estimator)
    np.testing.assert_allclose(
        from_model(estimator, X).predict_proba(X), estimator.predict_proba(X)
    )


def test_a_search_gives_its_best_and_a_frame_names_an_arrays_columns():
    X, y = make_table(2, 0)
    search = GridSearchCV(tree.DecisionTreeClassifier(), {"max_depth": [1, 3]}).fit(X.values, y)
    model = from_model(search, X)
    assert model.schema.names == list(X)
    for rows in (X.values, X.iloc[:, ::-1]):
        assert np.array_equal(model.predict(rows), search.predict(X.values))


def test_the_advice_for_a_sparse_table_gives_xgboosts_predictions():
    X, y = make_table(0, 0)
    sparse = scipy.sparse.csr_matrix(X.values)
    estimator, dense = XGBRegressor(**XGB).fit(sparse, y), X.mask(X == 0).values
    with pytest.raises(AskwoodError, match="NaN in the gaps"):
        from_model(estimator, sparse)
    np.testing.assert_allclose(
        from_model(estimator, dense).predict(dense), estimator.predict(sparse), 1e-5
    )


def test_sparse_rows_are_refused_only_where_the_library_reads_them_differently(tmp_path):
    X, y = make_table(0, 0)
    sparse = scipy.sparse.csr_matrix(X.values)
    from_model(XGBRegressor(**XGB).fit(sparse, y)).save(tmp_path / "model.askwood")
    model = load(tmp_path / "model.askwood")
    for function in (type(model).predict, shap_values):
        with pytest.raises(AskwoodError, match="XGBoost takes no sparse rows"):
            function(model, sparse)
    estimator = LGBMRegressor(**LGB).fit(sparse, y)
    predictions = from_model(estimator, sparse).predict(sparse)
    np.testing.assert_allclose(predictions, estimator.predict(sparse))


def test_a_model_that_could_not_be_saved_is_refused():
    with pytest.raises(AskwoodError, match="out of range"):
        from_model(XGBClassifier(**XGB).fit(np.eye(9), np.zeros(9)))


def test_rules_of_imported_models_are_true_of_the_threshold_itself():
    X, y = pd.DataFrame({"x": [1.0, 2, 3, 4] * 9}), [0, 0, 1, 1] * 9
    first = lambda *args: rules(from_model(*args))[0].conditions[0]  # noqa: E731
    estimator = XGBClassifier(n_estimators=1, n_jobs=1).fit(X, y)
    assert (first(estimator), first(estimator, X)) == ("x is 2.9999999 or less", "x is 2 or less")
    assert first(tree.DecisionTreeClassifier().fit(X, y)) == "x is 2.5 or less"


def test_a_model_with_no_split():
    X, y = np.zeros((30, 2)), np.arange(30.0)
    for estimator in (LGBMRegressor(**LGB), XGBRegressor(**XGB), tree.DecisionTreeRegressor()):
        np.testing.assert_allclose(from_model(estimator.fit(X, y)).predict(X), 14.5)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (LinearRegression(), "LinearRegression"),
        (make_pipeline(tree.DecisionTreeRegressor()), "Pipeline"),
        (
            ensemble.GradientBoostingRegressor(init=LinearRegression(), **SMALL_ENSEMBLE),
            "starts from a Lin",
        ),
        (XGBRegressor(booster="gblinear", **SMALL_ENSEMBLE), "gblinear"),
        (XGBRegressor(missing=0, **XGB), "missing=0"),
        (XGBRegressor(objective="binary:hinge", **XGB), "binary:hinge"),
        (XGBRegressor(objective="binary:logistic", **XGB), "another kind of target"),
        (LGBMRegressor(objective="binary", **LGB), "another kind of target"),
        (LGBMClassifier(objective="regression", **LGB), "another kind of target"),
        (LGBMRegressor(linear_tree=True, **LGB), "linear trees"),
        (LGBMRegressor(zero_as_missing=True, **LGB), "zero_as_missing"),
        (LGBMRegressor(reg_sqrt=True, **LGB), "sqrt"),
        (LGBMClassifier(objective="multiclassova", num_class=2, **LGB), "multiclassova"),
    ],
)
def test_what_cannot_be_kept_is_refused_by_name(estimator, message):
    with warnings.catch_warnings(action="ignore"):
        estimator.fit(*make_table(2, 0))
    with pytest.raises(AskwoodError, match=message):
        from_model(estimator)


@pytest.mark.parametrize(
    "estimator", [XGBRegressor(), LGBMRegressor(), tree.ExtraTreeRegressor(), "m"]
)
def test_unfitted_models_are_refused(estimator):
    with pytest.raises(AskwoodError, match="fit"):
        from_model(estimator)


def test_dates_are_refused_for_a_column_fitted_as_integers():
    days = pd.DataFrame({"day": pd.to_datetime(["2024-01-01", "2024-06-01"])})
    estimator = tree.DecisionTreeClassifier().fit(days.astype("int64"), [0, 1])
    with pytest.raises(AskwoodError, match="held numbers in training, but has dates"):
        from_model(estimator).predict(days)


def test_a_zero_threshold_is_displayed_as_zero():
    estimator = LGBMRegressor(n_estimators=1, verbose=-1).fit(
        np.array([[0.0], [1.5]] * 20), [0, 1] * 20
    )
    assert {rule.conditions for rule in rules(from_model(estimator))} == {
        ("x0 is 0 or less",),
        ("x0 is over 0",),
    }
