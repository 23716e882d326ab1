"""Every consumer of a multi-output model is right for it, or refuses it by name."""

import json

import numpy as np
import polars as pl
import pytest

import askwood
from askwood.utils.errors import AskwoodError
from askwood.workflows.predict import predict_table

X = pl.DataFrame({"age": np.arange(40.0), "city": ["north", "south"] * 20})
NUMBERS = X.select(height=1.0 + 2 * (pl.col("age") >= 20), mass=10.0 + 40 * (pl.col("age") >= 20))
LABELS = X.select(is_old=pl.col("age") >= 20, is_north=pl.col("city") == "north")
FITS = {
    "tree": lambda: askwood.TreeRegressor().fit(X, NUMBERS),
    "label tree": lambda: askwood.TreeClassifier().fit(X, LABELS),
    "booster": lambda: askwood.BoostRegressor(n_estimators=5).fit(X, NUMBERS),
    "label booster": lambda: askwood.ObliviousBoostClassifier(n_estimators=5).fit(X, LABELS),
    "quantiles": lambda: askwood.BoostRegressor(
        loss="quantile", quantile=[0.1, 0.9], n_estimators=5
    ).fit(X, NUMBERS["mass"]),
}


@pytest.fixture(scope="module", params=FITS)
def model(request):
    return FITS[request.param]().model_


def test_saved_model_and_selected_outputs_predict_the_same(model, tmp_path):
    model.save(tmp_path / "model.askwood")
    loaded = askwood.load(tmp_path / "model.askwood")
    assert loaded.target == model.target
    columns = [loaded.select_output(name).predict(X) for name in model.target.output_names]
    np.testing.assert_array_equal(np.column_stack(columns), model.predict(X))


def test_shap_values_add_up_to_each_output(model):
    explanation = askwood.shap_values(model, X)
    totals = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(totals, model.predict_scores(X), atol=1e-9)
    assert askwood.importances(model)["importance"].sum() == pytest.approx(1)


def test_views_name_every_output(model):
    views = [
        askwood.to_text(model, tree=0),
        str(askwood.rules(model, 0)[0]),
        askwood.decision_path(model, X[0], tree=0).outcome,
        askwood.draw(model, trees=0, row=X[0], style="detailed").svg,
    ]
    for view in views:
        assert all(name.split()[-1] in view for name in model.target.output_names)


def test_prediction_table_has_a_column_per_output(model):
    table = predict_table(model, X)
    names = model.target.output_names
    predictions = table.select(f"prediction_{name}" for name in names)
    np.testing.assert_array_equal(predictions.to_numpy(), model.predict(X))
    if model.target.classes:
        np.testing.assert_allclose(table["probability_is_north"], model.predict_proba(X)[1][:, 1])


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("reasons", lambda model: askwood.reasons(model, X)),
        ("Permutation importance", lambda model: askwood.importances(model, X, NUMBERS)),
        ("plot_shap", lambda model: askwood.plot_shap(askwood.shap_values(model, X))),
        ("A quiz", lambda model: askwood.to_quiz(model, exact=True)),
        ("distributions", lambda model: askwood.draw(model, data=X, y=NUMBERS)),
    ],
)
def test_single_output_consumers_refuse_by_name(model, name, call):
    with pytest.raises(AskwoodError, match=f"{name}.*select_output"):
        call(model)


def test_leaves_show_their_values():
    assert "height: 3, mass: 50 (20 rows)" in askwood.to_text(FITS["tree"]())
    assert "is_old: True (100%), is_north: False (100%)" in askwood.to_text(FITS["label tree"]())


def test_tune_refuses_several_outputs():
    with pytest.raises(AskwoodError, match="tune needs one output"):
        askwood.tune(askwood.TreeRegressor(), X, NUMBERS)


def test_explain_command_selects_an_output(cli, tmp_path):
    model_path, data_path = tmp_path / "model.askwood", tmp_path / "rows.csv"
    FITS["label tree"]().model_.save(model_path)
    X.hstack(LABELS).write_csv(data_path)
    for output, column in (("is_old", "age"), ("is_north", "city")):
        arguments = ("explain", model_path, data_path, "--select-output", output, "--top", 1)
        for options in ((), ("--shuffle",)):
            rows = json.loads(cli(*arguments, "--json", *options).out)
            assert {row["column"] for row in rows} == {column}
    assert "Add --select-output" in cli("explain", model_path, data_path).err
    error = cli("explain", model_path, "--select-output", "is_tall").err
    assert "--select-output" in error
    assert "'is_north'" in error
