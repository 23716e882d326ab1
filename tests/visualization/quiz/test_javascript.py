"""The exported module, run by Node, against Python."""

import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from askwood import to_javascript
from askwood.data.schema import Kind, Target
from askwood.model.model import Link
from askwood.model.trees import LEAF, make_trees


@pytest.fixture
def node(require, tmp_path):
    """Evaluate an expression of `m`, the module, and `rows`, where {ms} stands for a Date."""
    program = require(shutil.which("node"), "node on the PATH")

    def run(model, expression, rows=()):
        to_javascript(model, tmp_path / "model.mjs")
        (tmp_path / "run.mjs").write_text(
            'import * as m from "./model.mjs"; import { readFileSync } from "node:fs";'
            "const rows = JSON.parse(readFileSync(0), (_, v) => v?.ms ? new Date(v.ms) : v);"
            "const attempt = (f) => { try { return f() } catch (error) { return error.message } };"
            f"console.log(JSON.stringify({expression}));"
        )
        command = [program, tmp_path / "run.mjs"]
        return json.loads(subprocess.check_output(command, input=json.dumps(rows).encode()))

    return run


def decode_value(feature, x):
    if np.isnan(x):
        return None
    if feature.kind is Kind.DATE:
        return {"ms": x * 86_400_000}
    if feature.option is not None:
        return bool(x)
    return feature.levels[int(x)] if feature.levels else x


@pytest.mark.parametrize(
    ("n_classes", "link"),
    [(0, Link.IDENTITY), (0, Link.EXP), (2, Link.LOGISTIC), (2, Link.IDENTITY), (5, Link.SOFTMAX)],
)
def test_module_equals_python(node, survey, survey_model, n_classes, link):
    model, X = survey_model(n_classes, link, depth=6, decision_threshold=0.4), survey[1][:300]
    features = model.schema.features
    rows = [
        {f.name: decode_value(f, x) for f, x in zip(features, row, strict=True)}
        for row in X.tolist()
    ]
    predict_function = "m.predictProba" if n_classes else "m.predict"
    calls = (
        f"[m.leaves(r), m.predict(r), {predict_function}(r), "
        f' {predict_function}(r, {{ missing: "blend" }})]'
    )
    leaves, labels, plain, blended = zip(
        *node(model, f"rows.map((r) => {calls})", rows), strict=True
    )
    np.testing.assert_array_equal(leaves, model.predictor.find_leaves(X))
    assert list(labels) == pytest.approx(model.predict_labels(model.compute_raw_scores(X)).tolist())
    for actual, missing in ((plain, "learned"), (blended, "blend")):
        expected = model.apply_inverse_link(model.compute_raw_scores(X, missing=missing))
        np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-14)


def test_awkward_names_and_labels_stay_literal(node, stumps):
    names = ['R&D <"m">', "__proto__", "größe\u2028`${x}`"]
    model = stumps(
        pl.DataFrame({name: [0.0, 1e-7] for name in names}),
        [(f, 5e-8, -1, 1) for f in range(3)],
        classes=("</script>", 2),
    )
    rows = [dict.fromkeys(names, x) for x in (5e-8, float(np.nextafter(5e-8, 1)))]
    assert node(model, "rows.map((r) => m.predict(r))", rows) == ["</script>", 2]
    assert "</script>" not in to_javascript(model)


def test_bad_rows_are_named_and_unseen_categories_are_missing(node, survey_model):
    model = survey_model(depth=6)
    row = dict.fromkeys(feature.name for feature in model.schema.features)
    rows = [row, row | {"colour": "puce", "extra": 1}, row | {"height": "170"}, row | {"joined": 5}]
    rows.append({name: None for name in row if name != "rating"})
    blank, unseen, *errors = node(model, "rows.map((r) => attempt(() => m.predictProba(r)))", rows)
    assert unseen == blank
    assert errors == [
        '"height" must be a number, not this string.',
        '"joined" must be a Date, not this number.',
        'The model needs the column "rating". Use null if it is missing.',
    ]


def test_a_very_deep_tree_of_labels(node, stumps):
    depth = 30_000
    nodes = np.arange(2 * depth + 1)
    split_nodes = (nodes % 2 == 0) & (nodes < 2 * depth)
    trees = make_trees(
        feature=np.where(split_nodes, 0, LEAF),
        split_type=0 * nodes,
        threshold=split_nodes * (nodes // 2 + 0.5),
        missing_go_left=0 * nodes,
        left=split_nodes * (nodes + 1),
        weight=1 + 0 * nodes,
        value=nodes // 2 % 3,
    )
    model = stumps(pl.DataFrame({"x": [0, depth]}), [(0, 0, 0, 0)])
    model = replace(model, trees=trees, link=Link.LABEL, target=Target("item", ("p", "q", "r")))
    rows = [{"x": depth - k} for k in (3, 2, 1)]
    assert node(model, "rows.map((r) => m.predict(r))", rows) == ["p", "q", "r"]
