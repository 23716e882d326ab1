"""Exports compute derived features from the source columns, exactly as `predict` does."""

import json
from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl
import pytest
from derived import make_derived_dataset, make_derived_model, make_derived_table
from exports import assert_agrees

import askwood
from askwood.data.dataset import make_dataset
from askwood.data.derived import add_derived_features, make_cross
from askwood.data.schema import DerivedFeature, Operation
from askwood.learners.cart.params import TreeParams
from askwood.learners.cart.tree import fit_tree

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")

DATABASES = ("sqlite", "duckdb", "postgresql", "mysql", "snowflake", "bigquery")
NUMBERS = [0.0, -0.0, 3.0, 1e-300, 1e-70, 1e69, 1e200, -1.7e308, np.inf, None]
TIMES = [
    *("0001-01-01", "1582-10-10 12:00", "1900-02-28 23:00", "1900-03-01", "1969-12-31 23:59:59"),
    *("1970-01-01", "2000-02-29 07:00", "2023-12-31 23:00", "2100-03-01 01:00", "9999-12-31 23:00"),
]


def make_hard_rows():
    columns = make_derived_table()[:200].to_dict(as_series=False)
    columns["income"][:100] = [x for x in NUMBERS for _ in NUMBERS]
    columns["person"] = NUMBERS * 10 + [
        None if x is None else float(x) for x in columns["person"][100:]
    ]
    columns["ordered"][100:110] = map(datetime.fromisoformat, TIMES)
    columns["region"][110:113] = "never seen", " north ", "Atlantis"
    return columns


@pytest.mark.parametrize("target", [*DATABASES, "python", "javascript", "onnx"])
def test_every_derived_feature_agrees(run_export, target):
    model, columns = make_derived_model(), make_hard_rows()
    assert model.used_features >= set(model.schema.derived_indices)
    assert_agrees(run_export, target, model, columns, model.encode(pl.DataFrame(columns)))


@pytest.mark.parametrize("target", ["python", "javascript"])
def test_blending_agrees(run_export, target):
    model, columns = make_derived_model(missing="blend"), make_hard_rows()
    predictions, _ = run_export(target, model, columns)
    np.testing.assert_allclose(predictions, model.predict(pl.DataFrame(columns)), atol=1e-12)


@pytest.mark.parametrize("target", ["sqlite", "python", "javascript", "onnx"])
def test_array_columns_that_only_a_ratio_reads(run_export, target):
    X = np.random.default_rng(0).integers(0, 6, (100, 3)).astype(float)
    data = make_dataset(X, X[:, 2] / np.maximum(X[:, 0], 1) + 0.5)
    data = add_derived_features(data, [DerivedFeature(Operation.RATIO, ("x2", "x0"))])
    model = fit_tree(data, TreeParams(max_depth=1))
    assert model.used_features == {3}
    columns = dict(zip(model.schema.names, X.T.tolist(), strict=True))
    assert_agrees(run_export, target, model, columns, data.X)


@pytest.mark.parametrize("target", ["sqlite", "javascript", "onnx"])
def test_only_the_rare_combinations_that_matter_are_exported(run_export, target):
    rng = np.random.default_rng(0)
    columns = {name: rng.choice(list("abcdefghijkl"), 300).tolist() for name in ("u", "v")}
    data = make_dataset(pl.DataFrame(columns), rng.normal(size=300))
    data = add_derived_features(data, [cross := make_cross(data, ["u", "v"], min_rows=1)])
    model = fit_tree(replace(data, y=data.X[:, 2] % 2), TreeParams(max_depth=1))
    with pytest.warns(askwood.Notice, match="in 'u and v'"):
        lookup = json.loads(askwood.to_json(model))["features"][-1]["lookup"]
    assert len(lookup) < len(cross.combinations)
    assert_agrees(run_export, target, model, columns, data.X)


def test_json_has_only_the_used_derived_features():
    data = make_derived_dataset()
    weekday = data.X[:, data.schema.source_feature_count]
    model = fit_tree(replace(data, y=1.0 * (weekday == 5)), TreeParams(max_depth=1))
    document = json.loads(askwood.to_json(model))
    derived = [feature["name"] for feature in document["features"] if "expression" in feature]
    assert (document["format"], derived) == (2, ["ordered (weekday)"])
    assert "North" not in json.dumps(document)
    assert '"on a Saturday"' in askwood.to_dot(model)
