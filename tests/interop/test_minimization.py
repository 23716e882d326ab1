"""Exports hold only the training values that their predictions depend on."""

import json
import shutil
import subprocess
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from oracles import make_random_model

import askwood
from askwood.interop.exporters.minimization import minimize_model
from askwood.utils.errors import Notice

EXPORTERS = {
    "sql": askwood.to_sql,
    "python": askwood.to_python,
    "javascript": askwood.to_javascript,
    "json": askwood.to_json,
    "dot": askwood.to_dot,
    "onnx": lambda model: str(askwood.to_onnx(model)),
}
every_exporter = pytest.mark.parametrize("exporter", EXPORTERS)


def fit_city_stump(rare_target):
    """Missing values follow "Paris", which has the most rows."""
    cities = ["Paris"] * 30 + ["Rome"] * 20 + ["Tinyville"]
    y = [0] * 30 + [1] * 20 + [rare_target]
    return askwood.TreeClassifier(max_depth=1).fit({"city": cities}, y).model_


@every_exporter
def test_unused_columns_leave_no_values(exporter):
    frame = pl.DataFrame(
        {
            "x": np.arange(60.0),
            "email": [f"person{index % 20}@example.org" for index in range(60)],
            "pets": [["Axolotl"], ["Quokka"]] * 30,
        }
    )
    source = EXPORTERS[exporter](askwood.TreeClassifier(max_depth=1).fit(frame, frame["x"] > 30))
    assert not [value for value in ("example.org", "Axolotl", "Quokka") if value in source]


@every_exporter
@pytest.mark.filterwarnings("error")
def test_a_rare_level_that_acts_as_unseen_is_not_named(exporter):
    assert "tinyville" not in EXPORTERS[exporter](fit_city_stump(0)).lower()


@every_exporter
def test_a_rare_level_that_predictions_need_is_reported(exporter):
    with pytest.warns(Notice, match="fewer than 5 training rows.*1 in 'city'"):
        EXPORTERS[exporter](fit_city_stump(1))


def test_unused_options_of_a_used_multi_select_are_not_named():
    frame = pl.DataFrame({"pets": [["Cat"], ["Dog"]] * 10 + [["Dog", "Quokka"]]})
    tree = askwood.TreeClassifier(max_depth=1).fit(frame, [0, 1] * 10 + [1])
    assert "Quokka" not in askwood.to_json(tree)


def test_minimization_never_changes_a_prediction():
    levels = [*"abcdefgh", "A", "B"]
    removed_count = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        frame = pl.DataFrame({name: rng.choice(levels, 25) for name in ("first", "second")})
        model = make_random_model(frame, n_trees=1 + seed % 2, depth=1 + seed % 3, seed=seed)
        model = replace(model, missing="learned" if seed % 5 else "blend")
        values = pl.DataFrame({"first": [*levels, None]})
        rows = values.join(values.rename({"first": "second"}), how="cross")
        with warnings.catch_warnings(action="ignore"):
            minimized = minimize_model(model)
            assert np.array_equal(minimized.predict(rows), model.predict(rows))
        removed_count += sum(
            len(model.schema.columns[index].levels) - len(minimized.schema.columns[index].levels)
            for index in model.used_columns
        )
    assert removed_count > 50


def test_the_python_export_runs_on_an_older_interpreter(tmp_path):
    interpreter = next(filter(None, (shutil.which(f"python3.{n}") for n in (11, 12, 13))), None)
    if interpreter is None:
        pytest.skip("needs Python 3.11, 3.12 or 3.13")
    askwood.to_python(fit_city_stump(0), Path(tmp_path, "exported.py"))
    script = "import exported; print([exported.predict({'city': x}) for x in ('ROME', 'Paris')])"
    output = subprocess.check_output([interpreter, "-c", script], cwd=tmp_path)
    assert json.loads(output) == [1, 0]
