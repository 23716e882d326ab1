"""Each kind of model through each consumer: a correct result, or an error naming the cause."""

import pickle
import sqlite3
from contextlib import closing
from functools import cache

import numpy as np
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import r2_score

import askwood
from askwood import AskwoodError, BoostClassifier, BoostRanker, BoostRegressor, BoostSurvival
from askwood.cli.main import main

ROW_COUNT = 300
rng = np.random.default_rng(0)
X = pl.DataFrame(
    {
        "age": rng.normal(size=ROW_COUNT).round(2),
        "income": [None if value > 1.2 else value for value in rng.normal(size=ROW_COUNT)],
        "region": rng.choice(["north", "south", "west"], ROW_COUNT),
        "offset": np.log(rng.uniform(0.1, 1, ROW_COUNT)),
    }
)
SIGNAL = (X["age"] + X["income"].fill_null(2) + (X["region"] == "west")).to_numpy()
VALUES = SIGNAL + rng.normal(size=ROW_COUNT)
COSTS = rng.gamma(rng.poisson(np.exp(SIGNAL / 2 + X["offset"].to_numpy())), 50)
GRADES = np.digitize(VALUES, [-1, 0, 1])
OUTPUTS = pl.DataFrame({"small": VALUES, "large": 1000 * X["age"] + 50_000})
LABELS = pl.DataFrame({"first": VALUES > 0, "second": X["age"] > 0.3})
EVENTS = {"event": rng.random(ROW_COUNT) < 0.7, "time": rng.exponential(np.exp(-SIGNAL))}
SMALL = {"n_estimators": 6, "max_depth": 3, "learning_rate": 0.3}
OFFSET = SMALL | {"offset_column": "offset"}


def penalize_underestimates(y, raw_score):
    factor = np.where(y > raw_score, 3.0, 1.0)
    return factor * (raw_score - y), factor


KINDS = {
    "tweedie": (BoostRegressor(**OFFSET, loss="tweedie", monotonic_cst={"age": 1}), COSTS),
    "custom": (BoostRegressor(**OFFSET, loss=penalize_underestimates), VALUES),
    "binary": (askwood.ObliviousBoostClassifier(**OFFSET), (VALUES > 0).astype(int)),
    "outputs": (BoostRegressor(**SMALL), OUTPUTS),
    "labels": (BoostClassifier(**SMALL), LABELS.cast(int)),
    "quantiles": (BoostRegressor(**SMALL, loss="quantile", quantile=[0.1, 0.5, 0.9]), VALUES),
    "vector_leaves": (BoostClassifier(**SMALL, vector_leaves=True), GRADES),
    "ranking": (BoostRanker(**OFFSET), GRADES),
    "survival": (BoostSurvival(**OFFSET), EVENTS),
    "forest_labels": (askwood.ForestClassifier(n_estimators=5, max_depth=3), LABELS.cast(int)),
    "tree_outputs": (askwood.TreeRegressor(max_depth=3), OUTPUTS),
}
MULTI_OUTPUT_KINDS = {"outputs", "labels", "quantiles", "forest_labels", "tree_outputs"}
MONITORED_KINDS = sorted(KINDS.keys() - {"quantiles", "forest_labels", "tree_outputs"})


def fit_estimator(kind, estimator=None, **params):
    template, y = KINDS[kind]
    groups = {"groups": np.arange(ROW_COUNT) // 10} if kind == "ranking" else {}
    estimator = clone(template) if estimator is None else estimator
    return estimator.set_params(**params).fit(X, y, **groups)


get_fitted_estimator = cache(fit_estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_copies_and_exports_reproduce_predictions(kind, tmp_path):
    estimator = get_fitted_estimator(kind)
    expected = estimator.predict(X)
    model_path, data_path, output_path = (
        str(tmp_path / name) for name in ("model.askwood", "data.csv", "output.csv")
    )
    estimator.model_.save(model_path)
    copies = [askwood.load(model_path), pickle.loads(pickle.dumps(estimator))]
    for copy in [*copies, fit_estimator(kind, n_jobs=3)]:
        assert_array_equal(copy.predict(X), expected)

    X.write_csv(data_path)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["predict", model_path, data_path, "-o", output_path])
    with closing(sqlite3.connect(":memory:")) as database:
        X.to_pandas().to_sql("data", database, index=False)
        sql_table = pl.read_database(askwood.to_sql(estimator), database)
    for table in (pl.read_csv(output_path), sql_table):
        table = table.select("^prediction.*$").drop("^.*_(low|high)$", strict=False)
        assert_allclose(table.to_numpy().reshape(expected.shape), expected, rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_explanations_sum_to_raw_scores(kind):
    model = get_fitted_estimator(kind).model_
    scores = model.predict_scores(X)
    explained = askwood.shap_values(model, X)
    totals = explained.base_values + explained.values.sum(axis=1)
    assert_allclose(totals.reshape(scores.shape), scores, atol=1e-6)
    interactions = askwood.shap_interaction_values(model, X[:5])
    assert_allclose(interactions.sum(axis=2), explained.values[:5], atol=1e-6)
    assert sum(rule.support for rule in askwood.rules(model, tree=0)) == ROW_COUNT
    if kind in MULTI_OUTPUT_KINDS:
        with pytest.raises(AskwoodError, match="select_output"):
            askwood.partial_dependence(model, "age", X)
        model = model.select_output(1)
    dependence = askwood.partial_dependence(model, "age", X, n_points=4)
    predict = model.predict if model.classes is None else model.predict_proba
    expected = predict(X.with_columns(age=float(dependence.grid[1]))).mean(axis=0)
    assert np.ravel(dependence.average[1])[-1] == pytest.approx(np.ravel(expected)[-1])


@pytest.mark.parametrize("kind", MONITORED_KINDS)
def test_checkpoint_and_interrupted_fit_equal_a_shorter_fit(kind):
    checkpoints = []

    def interrupt_fit(state):
        if state.round_count == 4:
            checkpoints.append(state.model)
            raise KeyError("interrupted")

    interrupted = clone(KINDS[kind][0])
    with pytest.raises(KeyError, match="keeps the 4 finished rounds"):
        fit_estimator(kind, interrupted, callbacks=[interrupt_fit], missing="blend")
    expected = fit_estimator(kind, n_estimators=4, missing="blend").model_
    for model in (checkpoints[0], interrupted.model_):
        assert_array_equal(model.predict_scores(X), expected.predict_scores(X))
        if kind == "survival":
            assert_array_equal(model.predict_median_time(X), expected.predict_median_time(X))


@pytest.mark.parametrize("kind", ["outputs", "labels", "forest_labels", "tree_outputs"])
def test_score_matches_outputs_by_name(kind):
    estimator, y = get_fitted_estimator(kind), KINDS[kind][1]
    predictions = estimator.predict(X)
    is_correct = (predictions == y.to_numpy()).all(axis=1)
    expected = is_correct.mean() if "labels" in kind else r2_score(y, predictions)
    reordered = y[y.columns[::-1]]
    for provided in (y.to_numpy(), reordered, reordered.to_dict(as_series=False)):
        assert estimator.score(X, provided) == pytest.approx(expected)
        assert estimator.model_.score(X, provided) == pytest.approx(expected)
        if kind == "outputs":
            booster = BoostRegressor(**SMALL, scoring="r2").fit(X, y, X_val=X, y_val=provided)
            assert booster.validation_score_[-1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("quantiles", {"scoring": "r2"}),
        ("ranking", {"scoring": "r2"}),
        ("survival", {"loss": "gamma"}),
        ("survival", {"warm_start": True}),
        ("tweedie", {"monotonic_cst": {"offset": -1}}),
        ("outputs", {"offset_column": "offset"}),
    ],
)
def test_unsupported_parameter_is_named(kind, params):
    with pytest.raises(AskwoodError, match=next(iter(params))):
        fit_estimator(kind, **params)


@pytest.mark.parametrize(("loss", "invalid"), [("gamma", 0), ("tweedie", -1), ("poisson", -1)])
def test_validation_targets_must_be_in_the_domain_of_the_loss(loss, invalid):
    booster = BoostRegressor(**SMALL, loss=loss)
    with pytest.raises(AskwoodError, match=f"validation target is {invalid}"):
        booster.fit(X, COSTS + 1, X_val=X[:2], y_val=[5, invalid])


def test_tune_rejects_a_quantile_list_in_the_grid():
    with pytest.raises(AskwoodError, match="a list in `quantile`"):
        askwood.tune(BoostRegressor(loss="quantile"), X, VALUES, {"quantile": [[0.1, 0.9]]})


def test_continued_xgboost_model_rejects_sparse_rows():
    xgboost = pytest.importorskip("xgboost")
    dense = X.select("age", "offset").to_numpy()
    sparse = scipy.sparse.csr_array(dense)
    peer = xgboost.XGBRegressor(n_estimators=2, n_jobs=1).fit(sparse, VALUES)
    booster = BoostRegressor(**SMALL)
    with pytest.raises(AskwoodError, match="no sparse rows"):
        booster.fit(sparse, VALUES, init_model=peer)
    booster.fit(dense, VALUES, init_model=peer)
    with pytest.raises(AskwoodError, match="no sparse rows"):
        booster.predict(sparse)
