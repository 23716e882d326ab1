"""Every consumer of `Model` serves ranking and survival models, or refuses them by name."""

import pickle
import sqlite3
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import askwood
from askwood import AskwoodError
from askwood.utils.validation import get_constraints

RNG = np.random.default_rng(0)
X = pl.DataFrame({"age": RNG.normal(50, 9, 200), "plan": RNG.choice(["a", "b", "c"], 200)})
SIGNAL = X["age"].to_numpy() / 9 + (X["plan"] == "a").to_numpy() + RNG.normal(size=200)
GRADES = np.digitize(SIGNAL, [6, 7])


@pytest.fixture(scope="module", params=["ranking", "survival"])
def estimator(request):
    options = {"n_estimators": 3, "max_depth": 2, "learning_rate": 0.5}
    if request.param == "ranking":
        return askwood.BoostRanker(**options).fit(X, GRADES, groups=np.arange(200) % 10)
    y = {"event": np.arange(200) % 4 > 0, "time": np.exp(-SIGNAL)}
    return askwood.BoostSurvival(**options).fit(X, y)


def test_every_parameter_is_validated(estimator):
    cls = type(estimator)
    assert get_constraints(cls).keys() >= estimator.get_params().keys()
    for name in estimator.get_params():
        groups = np.arange(200) % 10
        y = GRADES if cls is askwood.BoostRanker else {"event": GRADES > 0, "time": SIGNAL}
        with pytest.raises(AskwoodError, match=name):
            cls(**{name: "invalid"}).fit(X, y, groups=groups)


def test_files_and_pickles_keep_predictions(estimator, tmp_path):
    estimator.model_.save(tmp_path / "model.askwood")
    for copy in (askwood.load(tmp_path / "model.askwood"), pickle.loads(pickle.dumps(estimator))):
        np.testing.assert_array_equal(copy.predict(X), estimator.predict(X))
        if isinstance(estimator, askwood.BoostSurvival):
            expected = estimator.predict_survival(X, [0.001, 0.01])
            np.testing.assert_array_equal(copy.predict_survival(X, [0.001, 0.01]), expected)


@pytest.mark.parametrize("knots", [[[1, 0], [0, 1]], [[0, 1], [0, np.nan]], [0, 1], [[], []]])
def test_a_corrupt_baseline_is_rejected(estimator, knots, tmp_path):
    model = replace(estimator.model_, extras={"baseline_hazard": np.array(knots, float)})
    model.save(tmp_path / "model.askwood")
    with pytest.raises(AskwoodError, match="invalid baseline"):
        askwood.load(tmp_path / "model.askwood")


def test_explanations_describe_the_score(estimator):
    explanation = askwood.shap_values(estimator, X)
    totals = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(totals, estimator.predict(X), atol=1e-9)
    assert askwood.importances(estimator)["column"][0] == "age"
    assert askwood.reasons(estimator, X.head(2))["row"].n_unique() == 2
    assert "age" in askwood.to_text(estimator)
    assert "age" in askwood.to_dot(estimator)


def test_exports_compute_the_score(estimator):
    expected = estimator.predict(X)
    namespace = {}
    exec(askwood.to_python(estimator), namespace)
    np.testing.assert_allclose([namespace["predict"](row) for row in X.to_dicts()], expected)
    connection = sqlite3.connect(":memory:")
    X.to_pandas().to_sql("data", connection, index=False)
    rows = connection.execute(askwood.to_sql(estimator, table="data", dialect="sqlite")).fetchall()
    connection.close()
    np.testing.assert_allclose([row[-1] for row in rows], expected)


def test_command_line(estimator, cli, tmp_path):
    model, data = tmp_path / "model.askwood", tmp_path / "rows.csv"
    estimator.model_.save(model)
    X.write_csv(data)
    table = pl.read_csv(cli("predict", model, data).out.encode())
    np.testing.assert_allclose(table["prediction"], estimator.predict(X))
    if isinstance(estimator, askwood.BoostSurvival):
        np.testing.assert_allclose(table["median_time"], estimator.predict_median_time(X))
    assert "age" in cli("show", model).out
    assert "age" in cli("explain", model, data).out
    assert "--shuffle" not in cli("explain", model).out
    assert "only order rows" in cli("explain", model, data, "--shuffle").err


def test_consumers_that_need_a_target_column_refuse(estimator):
    with pytest.raises(AskwoodError, match="A quiz does not support"):
        askwood.to_quiz(estimator)
    with pytest.raises(AskwoodError, match="Permutation importance does not support"):
        askwood.importances(estimator, X, GRADES)
    with pytest.raises(AskwoodError, match="tune does not support"):
        askwood.tune(estimator, X, GRADES)
    with pytest.raises(AskwoodError, match="predict_interval"):
        estimator.model_.predict_interval(X)
    with pytest.raises(AskwoodError, match="init_model"):
        askwood.BoostRegressor().fit(X, SIGNAL, init_model=estimator)
