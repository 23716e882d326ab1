import functools
import json
import math
import shutil
import sqlite3
import subprocess
import warnings
from dataclasses import replace
from datetime import datetime
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from exports import assert_agrees, make_boundary_rows, make_leaf_probe
from hypothesis import given
from hypothesis import strategies as st
from learned import LABELS, LEARNERS, get_fitted_model, make_awkward_table
from oracles import make_mixed_frame, make_random_model

import askwood
from askwood import AskwoodError, TreeClassifier, TreeRegressor
from askwood.data.schema import Column, Kind, Schema, Target
from askwood.interop.exporters.lowering import convert_sets_to_rankings
from askwood.interop.exporters.sql_dialects import DIALECTS
from askwood.model.model import Link
from askwood.model.trees import (
    CATEGORICAL_SPLIT,
    LEAF,
    THRESHOLD_SPLIT,
    concatenate_trees,
    make_trees,
)

DATABASES = ("sqlite", "duckdb", "postgresql")
TARGETS = (*DATABASES, "python", "javascript", "onnx")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_agrees_in_every_target(run_export, learner, target):
    model = get_fitted_model(learner)
    columns, X = make_boundary_rows(model, make_awkward_table()[0])
    for variant in (model, make_leaf_probe(model)):
        assert_agrees(run_export, target, variant, columns, X)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("target", TARGETS)
def test_learned_model_agrees_on_a_real_table(run_export, shared_data, target):
    frame = pl.read_parquet(shared_data / "tables" / "car.parquet")
    assert_agrees_on_frame(
        run_export, target, learn_from_file(shared_data / "tables" / "car.parquet"), frame[::30]
    )


@functools.cache
def learn_from_file(path):
    return askwood.learn(path, "class").model


def assert_agrees_on_frame(run_export, target, model, frame):
    with warnings.catch_warnings(action="ignore"):
        assert_agrees(
            run_export, target, model, frame.to_dict(as_series=False), model.encode(frame)
        )


@pytest.mark.parametrize("target", TARGETS)
def test_close_values_infinities_and_unseen_categories(run_export, target):
    x = [-np.inf, 0, 1e-7, 0.670, 0.671, 20180131, 20180132, 20180133, np.inf, None]
    frame = pl.DataFrame({"x": x, "c": "a"}, strict=False)
    frame = pl.concat([frame, pl.DataFrame({"x": [0.0], "c": ["b"]})])
    model = TreeRegressor().fit(frame, np.arange(11.0) ** 2).model_
    thresholds = model.trees.threshold[model.trees.split_type == THRESHOLD_SPLIT]
    with np.errstate(over="ignore"):
        probes = [
            *thresholds,
            *np.nextafter(thresholds, np.inf),
            *np.nextafter(thresholds, -np.inf),
            np.nan,
        ]
    assert_agrees_on_frame(
        run_export, target, model, pl.concat([frame, pl.DataFrame({"x": probes, "c": "z"})])
    )


@pytest.mark.parametrize("target", TARGETS)
def test_decision_threshold_exp_link_and_extreme_scores(run_export, target):
    frame = make_mixed_frame(80)
    two, three = (make_random_model(frame, n_classes=n) for n in (2, 3))
    for model in (
        replace(two, decision_threshold=0.8, target=Target("y", (0, 2))),
        replace(two, trees=two.trees.scale_values(900), target=Target("y", (False, True))),
        replace(three, trees=three.trees.scale_values(900)),
        replace(make_random_model(frame), link=Link.EXP),
    ):
        assert_agrees_on_frame(run_export, target, model, frame)


@pytest.mark.parametrize("target", TARGETS)
def test_a_forests_probabilities_never_pass_one(run_export, target):
    frame = pl.DataFrame({"x": [0.0, 1, 2] * 30})
    model = askwood.ForestClassifier(9).fit(frame, list("abc") * 30).model_
    assert model.compute_raw_scores(model.encode(frame)).max() > 1
    assert np.max(run_export(target, model, {"x": [0.0, 1.0, 2.0]})[1]) == 1


@pytest.mark.parametrize("target", TARGETS)
def test_arrays_one_class_and_numbers_as_categories(run_export, target):
    X = np.random.default_rng(0).integers(0, 4, (40, 2)) * 2.5
    frame = pl.DataFrame(X, ["x0", "x1"])
    assert_agrees_on_frame(run_export, target, make_random_model(X), frame)
    assert_agrees_on_frame(run_export, target, TreeClassifier().fit(X, ["only"] * 40).model_, frame)
    schema = Schema(tuple(Column(name, Kind.CATEGORY, (5, 0, 2.5)) for name in frame.columns))
    model = make_random_model(pl.DataFrame({name: list("abc") for name in frame.columns}))
    assert_agrees_on_frame(run_export, target, replace(model, schema=schema), frame)


@pytest.mark.parametrize("target", TARGETS)
def test_deep_trees_and_many_trees(run_export, target):
    frame = pl.DataFrame({"x": np.arange(800.0)})
    deep = TreeRegressor().fit(frame, np.arange(800) % 2).model_
    assert deep.depth > 700
    assert_agrees_on_frame(run_export, target, deep, frame)
    assert_agrees_on_frame(
        run_export, target, make_random_model(frame, n_trees=1100, depth=1), frame[:20]
    )


@pytest.mark.parametrize("target", TARGETS)
def test_sets_that_share_an_ordering_are_written_once(run_export, target):
    rng, frame = (
        np.random.default_rng(0),
        pl.DataFrame({"id": [*(f"level {code}" for code in range(300)), "new", None]}),
    )
    stump = {"feature": [0, LEAF, LEAF], "split_type": [CATEGORICAL_SPLIT, 0, 0], "left": [1, 0, 0]}
    stumps = [
        make_trees(
            **stump,
            threshold=[k, 0, 0],
            missing_go_left=[k % 2, 0, 0],
            weight=[2, 1, 1],
            value=rng.random(3),
        )
        for k in range(20)
    ]
    shared = {"sets": np.array([(0, 10 * k + 5) for k in range(20)])}
    trees = concatenate_trees(stumps)._replace(
        **shared, members=rng.permutation(300).astype(np.int32)
    )
    schema = Schema((Column("id", Kind.CATEGORY, tuple(frame["id"][:300])),))
    model = replace(make_random_model(np.eye(2)), schema=schema, trees=trees)
    assert len(convert_sets_to_rankings(model)[1]) == 1
    assert_agrees_on_frame(run_export, target, model, frame)


@pytest.mark.parametrize("target", TARGETS)
def test_consecutive_set_splits_with_equal_leaves(run_export, target):
    """A runtime may merge these, as onnxruntime does wrongly for sets of small numbers."""
    frame = make_mixed_frame(40, blanks=0.2).select("colour")
    model = make_random_model(frame, n_trees=60, depth=3, n_classes=3)
    signs = model.trees._replace(value=np.sign(model.trees.value))
    assert_agrees_on_frame(run_export, target, replace(model, trees=signs), frame)


@pytest.mark.parametrize("target", TARGETS)
def test_missing_blend_is_supported_or_rejected(run_export, target):
    frame = make_mixed_frame(60, blanks=0.3)
    model = replace(make_random_model(frame, n_classes=3), missing="blend")
    if target in ("python", "javascript"):
        assert_agrees_on_frame(run_export, target, model, frame)
    else:
        with pytest.raises(AskwoodError, match="missing='blend'"):
            assert_agrees_on_frame(run_export, target, model, frame)


@pytest.mark.parametrize("target", TARGETS)
def test_levels_match_ignoring_case_and_spacing(run_export, target):
    frame = pl.DataFrame({"c": ["a", "A", "Bb", "Ö", "x"] * 2, "ok": ["yes"] * 5 + ["no"] * 5})
    model = TreeRegressor().fit(frame, np.arange(10.0)).model_
    inputs = frame.with_columns(
        pl.col("c").replace({"Bb": " bB ", "x": "X"}), pl.col("ok") == "yes"
    )
    if target == "onnx":  # its inputs have one type
        inputs = inputs.with_columns(pl.col("ok").cast(pl.String))
    assert_agrees_on_frame(run_export, target, model, inputs)


@pytest.mark.parametrize("target", ["python", "javascript"])
def test_levels_match_across_unicode_forms(run_export, target):
    levels = ["Don't - ever", "größe", "ΟΔΟΣ", "a b", "Fine", "7"]
    model = TreeRegressor().fit(pl.DataFrame({"c": [*levels, None]}), np.arange(7.0)).model_
    inputs = ["don’t – ever", "GRÖSSE", "οδος", "a \t b", "ﬁne.", 7]
    assert run_export(target, model, {"c": inputs})[0] == list(range(6))
    assert model.predict({"c": inputs}).tolist() == list(range(6))


@pytest.mark.parametrize(
    ("column", "cell"),
    [("height", "1,200"), ("height", "NA"), ("joined", "31/12/2020"), ("joined", 1600000000)],
)
def test_sqlite_raises_on_unparsable_values(column, cell):
    query = askwood.to_sql(make_random_model(make_mixed_frame().select(column)))
    database = sqlite3.connect(":memory:")
    database.execute(f"CREATE TABLE data AS SELECT ? AS {column}", [cell])
    with pytest.raises(sqlite3.OperationalError, match=f"not an? .*: {cell}"):
        database.execute(query)


@pytest.mark.parametrize("kind", ["TIMESTAMP", "TIMESTAMP_NS", "TIMESTAMPTZ"])
def test_duckdbs_time_zone_changes_nothing(kind):
    import duckdb

    timestamps = [datetime(2024, 1, 1, hour) for hour in range(24)]
    query = askwood.to_sql(TreeRegressor().fit({"at": timestamps}, range(24)), dialect="duckdb")
    database = duckdb.connect()
    database.execute("SET TimeZone = 'Asia/Tokyo'")
    database.execute(f"CREATE TABLE data AS SELECT {kind} '2024-01-01 03:00:00+00' AS \"at\"")
    assert database.execute(query).fetchall() == [(3,)]


@given(st.floats(allow_nan=False, allow_infinity=False).filter(lambda x: not 0 < abs(x) < 1e-290))
def test_sqlite_reads_each_number_exactly(x):
    neighbours = [x, *np.random.default_rng(0).normal(size=200) * math.fmod(x, 1e300)]
    query = "SELECT " + ", ".join(
        DIALECTS["sqlite"].format_float(float(variant)) for variant in neighbours
    )
    assert sqlite3.connect(":memory:").execute(query).fetchone() == tuple(neighbours)


def test_sqlite_names_a_missing_column_and_reads_imported_text():
    model = TreeRegressor().fit(pl.DataFrame({"x": [2.0, 10, 11, 12]}), [0, 1, 1, 1])
    database = sqlite3.connect(":memory:")
    database.executescript(
        "CREATE TABLE data (x TEXT); INSERT INTO data VALUES ('2'), ('10'), ('');"
        "CREATE TABLE other (z)"
    )
    actual = database.execute(askwood.to_sql(model, table="main.data")).fetchall()
    assert actual == [(0,), (1,), (1,)]
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        database.execute(askwood.to_sql(model, table="other"))


@pytest.mark.parametrize(
    ("dialect", "names"), [("sqlite", "aA"), ("postgresql", ["q" * 70 + "1", "q" * 70 + "2"])]
)
def test_names_that_a_database_confuses_are_refused(dialect, names):
    model = make_random_model(pl.DataFrame({name: [1.0, 2.0] for name in names}))
    with pytest.raises(AskwoodError, match="cannot tell the columns"):
        askwood.to_sql(model, dialect=dialect)


def test_models_too_large_for_a_target_are_refused(monkeypatch):
    X = np.arange(1100.0)[:, None]
    with pytest.raises(AskwoodError, match="1,099 splits on one path"):
        askwood.to_onnx(TreeRegressor().fit(X, np.arange(1100) % 2))
    X = np.arange(2.0**14)[:, None]
    with pytest.raises(AskwoodError, match="14 nested CASEs for SQLite"):
        askwood.to_sql(TreeRegressor().fit(X, X[:, 0]))
    small = replace(DIALECTS["sqlite"], max_leaves=get_fitted_model("tree").n_leaves)
    monkeypatch.setitem(DIALECTS, "sqlite", small)
    with pytest.raises(AskwoodError, match="leaves or more to write for SQLite"):
        askwood.to_sql(get_fitted_model("tree"))


def test_sqlite_takes_the_deepest_nesting_allowed_and_many_classes(run_export):
    frame = pl.DataFrame({"x": np.arange(2.0 ** DIALECTS["sqlite"].max_nesting)})
    assert_agrees_on_frame(
        run_export, "sqlite", TreeRegressor().fit(frame, frame["x"]).model_, frame[::99]
    )
    assert_agrees_on_frame(
        run_export, "sqlite", make_random_model(frame, 2, 1, n_classes=1000), frame[::999]
    )


@pytest.mark.parametrize("learner", LEARNERS)
def test_json_scores_as_documented(learner):
    model = get_fitted_model(learner)
    X, actual = model.encode(make_awkward_table()[0][:30]), json.loads(askwood.to_json(model))
    expected = model.compute_raw_scores(X)
    names = [feature.name for feature in model.schema.features]
    indices = [  # The export renames unused options, and drops unused derived features.
        names.index(feature["name"]) if feature["name"] in names else index
        for index, feature in enumerate(actual["features"])
    ]
    X = X[:, indices]
    for column, index in enumerate(indices):
        if (levels := model.schema.features[index].levels) and index in model.trees.feature:
            codes = {level: code for code, level in enumerate(actual["features"][column]["levels"])}
            X[:, column] = [
                x if x != x else codes.get(levels[int(x)], np.nan) for x in X[:, column]
            ]
    scores = np.tile(actual["base"], (len(X), 1))
    for row, x in enumerate(X):
        for tree in actual["trees"]:
            node = 0
            while tree["feature"][node] >= 0:
                value, threshold = x[tree["feature"][node]], tree["threshold"][node]
                if math.isnan(value):
                    left = tree["blank_left"][node]
                elif tree["ask"][node] == 1:
                    left = value in actual["members"][slice(*actual["sets"][int(threshold)])]
                else:
                    left = tree["ask"][node] == 0 and value <= threshold
                node = tree["left"][node] + (not left)
            scores[row, tree["output"] :][: len(tree["value"][node])] += tree["value"][node]
    assert np.array_equal(scores, expected)


@pytest.mark.parametrize("learner", LEARNERS)
def test_dot_renders_every_node_label(require, learner):
    dot, model = require(shutil.which("dot"), "Graphviz"), get_fitted_model(learner)
    process = subprocess.run(
        [dot, "-Tsvg"], input=askwood.to_dot(model).encode(), capture_output=True
    )
    picture = ElementTree.fromstring(process.stdout)
    assert len(picture.findall(".//*[@class='node']")) == model.trees.node_start[1]
    if learner == "tree":
        text = "".join(picture.itertext())
        assert all(label in text for label in ('R&D <"m">', "größe", *LABELS))


def test_the_command_writes_each_format(cli, tmp_path):
    get_fitted_model("tree").save(saved := tmp_path / "m.askwood")
    for name, export in (("python", askwood.to_python), ("dot", askwood.to_dot)):
        assert cli("export", saved, "--to", name).out == export(get_fitted_model("tree"))
    for suffix in ("sql", "py", "mjs", "onnx", "dot", "json"):
        assert cli("export", saved, "-o", tmp_path / f"m.{suffix}").code == 0
    assert (tmp_path / "m.onnx").read_bytes() == askwood.to_onnx(
        get_fitted_model("tree")
    ).SerializeToString()
    assert (tmp_path / "m.mjs").read_text() == askwood.to_javascript(get_fitted_model("tree"))
    query = cli(
        "export", saved, "--to", "sql", "--dialect", "duckdb", "--table", "t", "--keep", "id"
    )
    assert query.out == askwood.to_sql(
        get_fitted_model("tree"), dialect="duckdb", table="t", keep=["id"]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--to"),
        (["--to", "onnx"], "-o model.onnx"),
        (["--to", "dot", "--tree", "3"], "no tree 3"),
        (["--to", "sql", "--dialect", "oracle"], "'sqlite', 'duckdb'"),
        (["--to", "python", "--table", "t"], "--table is only for --to sql"),
        (["--to", "json", "-o", "m.askwood"], "overwrite"),
    ],
)
def test_the_command_explains_what_is_wrong(cli, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    get_fitted_model("tree").save("m.askwood")
    run = cli("export", "m.askwood", *options)
    assert (run.code, run.out) == (1, "")
    assert message in run.err
