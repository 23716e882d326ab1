"""Exports of models with an offset, several outputs, or a ranking or survival target."""

import json
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

import askwood
from askwood.data.offsets import set_offset_column
from askwood.data.schema import Target, Task
from askwood.model.model import Link
from askwood.model.trees import concatenate_trees

DATABASES = ("sqlite", "duckdb", "postgresql")
every_target = pytest.mark.parametrize("target", [*DATABASES, "python", "javascript", "onnx"])
RNG = np.random.default_rng(0)
COLUMNS = {
    "log exposure": RNG.normal(size=60).tolist(),
    "x": RNG.normal(size=60).tolist(),
    "city": RNG.choice(["Oslo", "Lima", "Pune"], 60).tolist(),
}
SIGNAL = np.array(COLUMNS["x"]) + (np.array(COLUMNS["city"]) == "Oslo")
OUTPUT_NAMES = ("it's", "Size", "size")


def make_offset_model(link, classes=(), columns=COLUMNS):
    """The offset is the first column, so that its index differs from that among the inputs."""
    first = next(iter(columns))
    training = columns | {first: [0.5] * 60}
    model = askwood.TreeRegressor(max_depth=3).fit(training, SIGNAL).model_
    schema = set_offset_column(model.schema, first)
    return replace(model, schema=schema, link=link, target=Target("y", classes), learner="boost")


def assert_agrees(run_export, target, model, columns=COLUMNS):
    predictions, probabilities = run_export(target, model, columns)
    if model.classes is None:
        np.testing.assert_allclose(predictions, model.predict(columns), rtol=1e-13, strict=True)
        return
    assert predictions == model.predict(columns).tolist()
    expected = model.predict_proba(columns)
    expected = np.stack(expected, axis=1) if model.target.is_multi_output else expected
    np.testing.assert_allclose(probabilities, expected, atol=1e-13, strict=True)


@every_target
@pytest.mark.parametrize(
    ("link", "classes"), [(Link.IDENTITY, ()), (Link.EXP, ()), (Link.LOGISTIC, ("no", "yes"))]
)
def test_offset_is_added(run_export, target, link, classes):
    assert_agrees(run_export, target, make_offset_model(link, classes))


def test_onnx_reads_the_offset_from_a_matrix(run_export):
    columns = {"x0": COLUMNS["log exposure"], "x1": COLUMNS["x"]}
    model = make_offset_model(Link.EXP, columns=columns)
    model = replace(model, schema=replace(model.schema, named=False))
    expected = model.predict(np.column_stack(list(columns.values())))
    np.testing.assert_allclose(run_export("onnx", model, columns)[0], expected, rtol=1e-13)


@every_target
@pytest.mark.parametrize("offset", [None, np.inf])
@pytest.mark.parametrize(("link", "classes"), [(Link.EXP, ()), (Link.LOGISTIC, ("no", "yes"))])
def test_invalid_offset_gives_no_prediction(run_export, target, offset, link, classes):
    model = make_offset_model(link, classes)
    columns = {"log exposure": [offset], "x": [0.0], "city": ["Oslo"]}
    if target in DATABASES:
        assert run_export(target, model, columns) == ([None], [(None, None)] if classes else None)
    elif target == "onnx" and not classes:
        assert np.isnan(run_export(target, model, columns)[0]).all()
    else:
        with pytest.raises(Exception, match=r"must be finite|out of data bounds"):
            run_export(target, model, columns)


def make_multi_output_model(link, classes=()):
    """One tree has vector leaves, and one adds to the last output only."""
    labels = np.digitize(SIGNAL, [-0.3, 0.8])
    model = askwood.TreeClassifier(max_depth=2).fit(COLUMNS, labels).model_
    scalar = askwood.TreeRegressor(max_depth=2).fit(COLUMNS, (SIGNAL > 1) / 9).model_.trees
    trees = concatenate_trees(
        [model.trees.scale_values(0.8), scalar._replace(output=scalar.output + 2)]
    )
    return replace(
        model,
        trees=trees,
        base=np.array([-0.3, 0.1, -0.5]) * (link is not Link.IDENTITY),
        link=link,
        target=Target("y", classes, output_names=OUTPUT_NAMES),
        learner="boost",
        extras={},
    )


@every_target
@pytest.mark.parametrize(
    ("link", "classes"),
    [(Link.IDENTITY, ()), (Link.EXP, ()), (Link.IDENTITY, (0, 1)), (Link.LOGISTIC, ("no", "yes"))],
)
def test_every_output_agrees(run_export, target, link, classes):
    assert_agrees(run_export, target, make_multi_output_model(link, classes))


@every_target
@pytest.mark.parametrize("task", [Task.RANKING, Task.SURVIVAL])
def test_ranking_and_risk_scores_agree(run_export, target, task):
    model = askwood.TreeRegressor(max_depth=3).fit(COLUMNS, SIGNAL).model_
    assert_agrees(run_export, target, replace(model, target=Target("y", task=task)))


def test_json_marks_what_format_1_cannot_express():
    offset_model = make_offset_model(Link.EXP)
    plain_model = replace(offset_model, schema=replace(offset_model.schema, offset_column=None))
    models = [plain_model, offset_model, make_multi_output_model(Link.EXP)]
    documents = [json.loads(askwood.to_json(model)) for model in models]
    assert [(x["format"], x["offset_column"], x["outputs"]) for x in documents] == [
        (1, None, []),
        (2, "log exposure", []),
        (2, None, list(OUTPUT_NAMES)),
    ]


def test_kept_column_cannot_shadow_an_output():
    with pytest.raises(askwood.AskwoodError, match="makes its own column 'prediction_1_size'"):
        askwood.to_sql(make_multi_output_model(Link.EXP), keep="prediction_1_size")


SMALL = {"n_estimators": 8, "max_depth": 2, "early_stopping": False}
TARGET_TABLE = {"sum": SIGNAL, "cost": 1000 * SIGNAL**2}
LABEL_TABLE = {"high": SIGNAL > 0.5, "low": SIGNAL < 0}
EVENTS = np.rec.fromarrays([SIGNAL > -0.5, np.exp(-SIGNAL)], names=["event", "time"])
# The estimator's class name, its parameters, and the arguments of `fit` that follow `X`.
FITS = {
    "Tweedie with an offset": (
        "BoostRegressor",
        SMALL | {"loss": "tweedie", "offset_column": "log exposure"},
        {"y": np.maximum(SIGNAL, 0)},
    ),
    "classes with an offset": (
        "BoostClassifier",
        SMALL | {"offset_column": "log exposure"},
        {"y": SIGNAL > 0.5},
    ),
    "quantiles": (
        "BoostRegressor",
        SMALL | {"loss": "quantile", "quantile": [0.1, 0.9]},
        {"y": SIGNAL},
    ),
    "boosted targets": ("BoostRegressor", SMALL, {"y": TARGET_TABLE}),
    "boosted labels": ("BoostClassifier", SMALL, {"y": LABEL_TABLE}),
    "tree of targets": ("TreeRegressor", {"max_depth": 3}, {"y": TARGET_TABLE}),
    "forest of labels": ("ForestClassifier", {"n_estimators": 4}, {"y": LABEL_TABLE}),
    "ranker": (
        "BoostRanker",
        SMALL,
        {"y": np.digitize(SIGNAL, [0, 1]), "groups": np.arange(60) // 10},
    ),
    "survival": ("BoostSurvival", SMALL, {"y": EVENTS}),
}


@pytest.mark.parametrize("name", FITS)
def test_fitted_model_agrees_in_every_export(run_export, name):
    class_name, params, arguments = FITS[name]
    model = getattr(askwood, class_name)(**params).fit(COLUMNS, **arguments).model_
    assert model.depth > 0
    for target in (
        "sqlite",
        "mysql",
        "python",
        "javascript",
        "onnx" if find_spec("onnxruntime") else "duckdb",
    ):
        assert_agrees(run_export, target, model)
    assert json.loads(askwood.to_json(model))["base"] == model.base.tolist()
    graph = askwood.to_dot(model).replace("\\n", " ")
    assert all(output in graph for output in model.target.output_names)
