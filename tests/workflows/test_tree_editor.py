"""`TreeEditor`, against brute force and scikit-learn."""

import itertools
import json
import math
import re
from collections import Counter
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, root_mean_squared_error
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import askwood
from askwood import AskwoodError, TreeEditor

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")

CASES = [("label", "gini"), ("label", "entropy"), ("grade", "gini"), ("amount", "squared_error")]
TARGETS = ("label", "grade", "amount")
SCALE = ["Never", "Rarely", "Sometimes", "Often", "Always"]


def make_table(target, row_count=150, seed=0):
    """Return a synthetic table in which `serial` identifies each row."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=row_count).round(2)
    color = rng.choice(["red", "green", "blue", "gray"], row_count)
    signal = x + (color == "red") + rng.normal(size=row_count)
    targets = {
        "label": np.where(signal > 0, "yes", "no"),
        "grade": np.array(["ash", "elm", "oak"])[np.digitize(signal, [-0.5, 0.7])],
        "amount": (signal * 10 + 50).round(1),
    }
    return pl.DataFrame(
        {
            "x": pl.Series(np.where(rng.random(row_count) < 0.15, np.nan, x), nan_to_null=True),
            "serial": rng.permutation(row_count) + 0.25,
            "color": color,
            "cooks": rng.choice(SCALE, row_count),
            target: targets[target],
        }
    )


def compute_impurity(values, criterion):
    if criterion == "squared_error":
        return float(np.var(values))
    fractions = np.array(list(Counter(values).values())) / len(values)
    return 1 - fractions @ fractions if criterion == "gini" else -fractions @ np.log2(fractions)


def compute_gain(y, is_left, criterion):
    children = (y[is_left], y[~is_left])
    remaining = sum(len(child) * compute_impurity(child, criterion) for child in children)
    return compute_impurity(y, criterion) - remaining / len(y)


def route_left(column, threshold=None, categories=None, missing=None):
    def goes_left(value):
        if value is None or missing == "only":
            return value is None and missing != "right"
        if categories is not None:
            return value in categories
        return (
            SCALE.index(value) <= SCALE.index(threshold) if value in SCALE else value <= threshold
        )

    return np.array([goes_left(value) for value in column])


def list_all_splits(column):
    values = column.drop_nulls().unique().to_list()
    if column.name == "color":
        sizes = range(1, len(values))
        splits = [{"categories": c} for size in sizes for c in itertools.combinations(values, size)]
    else:
        splits = [{"threshold": value} for value in values]
    return [{**split, "missing": side} for split in splits for side in ("left", "right")]


def check_against_brute_force(editor, target):
    """Route the training rows in Python, and compare every node and the training score."""
    rows = {"": editor.get_rows()}
    predictions = {}
    for path in editor.paths:
        node = editor.get_node(path)
        y = rows[path][target].to_numpy()
        assert editor.get_rows(path).equals(rows[path])
        assert node.statistics.row_count == len(y) > 0
        assert node.statistics.impurity == pytest.approx(
            compute_impurity(y, editor.criterion), abs=1e-9
        )
        if target == "amount":
            assert node.statistics.prediction == pytest.approx(y.mean())
        else:
            assert Counter(node.statistics.class_counts) == Counter(y)
        if node.split:
            is_left = route_left(rows[path][node.split.feature], **node.split.arguments)
            rows[path + "L"] = rows[path].filter(is_left)
            rows[path + "R"] = rows[path].filter(~is_left)
        else:
            predictions |= dict.fromkeys(rows[path]["serial"], node.statistics.prediction)
    expected = [predictions[serial] for serial in rows[""]["serial"]]
    assert editor.model.predict(rows[""]).tolist() == expected
    assert editor.scores.training == pytest.approx(score_model(editor.model, rows[""]))


def score_model(model, rows):
    metric = root_mean_squared_error if model.classes is None else accuracy_score
    return metric(rows[model.target.name].to_numpy(), model.predict(rows))


def get_held_out_rows(editor, table, name):
    """Look the rows of a hidden set up by their encoded `serial`."""
    data = getattr(editor._sets, name)
    serials = data.X[:, [feature.name for feature in data.schema.features].index("serial")]
    return table.filter(pl.col("serial").is_in(serials.tolist()))


def assert_same_tree(first, second):
    for name, array in first.trees._asdict().items():
        np.testing.assert_array_equal(array, getattr(second.trees, name), name)


@pytest.mark.parametrize(("target", "criterion"), CASES)
def test_candidates_are_the_best_split_of_each_feature(target, criterion):
    editor = TreeEditor(make_table(target), target, criterion=criterion)
    editor.split("", "serial", threshold=100)
    for path in ("", "L", "R"):
        rows = editor.get_rows(path)
        y = rows[target].to_numpy()
        ranking = editor.rank_splits(path)
        assert {split.feature for split in ranking} == {"x", "serial", "color", "cooks"}
        gains = [round(split.gain, 9) for split in ranking]
        assert gains == sorted(gains, reverse=True)
        for split in ranking:
            column = rows[split.feature]
            masks = [route_left(column, **arguments) for arguments in list_all_splits(column)]
            best = max(compute_gain(y, mask, criterion) for mask in masks if 0 < mask.mean() < 1)
            is_left = route_left(column, **split.arguments)
            assert split.gain == pytest.approx(best)
            assert split.gain == pytest.approx(compute_gain(y, is_left, criterion))
            assert split.left.row_count == is_left.sum()


def test_best_candidate_matches_rank_questions(examples):
    editor = TreeEditor(examples / "signups.csv", "plan", criterion="entropy")
    rows = editor.get_rows()
    assert editor.row_counts == {"training": 16, "validation": 0, "test": 0}
    expected = askwood.rank_questions(rows.drop("plan"), rows["plan"], criterion="entropy")
    assert editor.rank_splits()[0].gain == pytest.approx(expected["gain"][0])
    assert editor.scores.validation is None
    for method in (editor.evaluate, editor.prune_by_validation):
        with pytest.raises(AskwoodError, match="holdout=True"):
            method()


@pytest.mark.parametrize(("target", "criterion"), CASES)
def test_written_arithmetic_evaluates_to_its_results(target, criterion):
    editor = TreeEditor(make_table(target), target, criterion=criterion)
    for split in editor.rank_splits():
        for step in split.steps:
            source = step.expression.split(" = ")[-1]
            for symbol, code in {"−": "-", "×": "*", "÷": "/", "²": "**2", "log₂": "log2"}.items():
                source = source.replace(symbol, code)
            value = eval(source.replace(",", ""), {"log2": math.log2})
            assert value == pytest.approx(float(step.result), abs=2e-3 * split.parent.impurity)
        assert float(split.steps[-1].result) == pytest.approx(
            split.gain, abs=5e-4 * split.parent.impurity
        )


def test_entropy_of_the_textbook_example():
    table = {"windy": ["no"] * 8 + ["yes"] * 6, "play": list("yyyyyynnyyynnn")}
    [split] = TreeEditor(pl.DataFrame(table), "play", criterion="entropy").rank_splits()
    assert str(split).splitlines() == [
        "windy",
        "  Entropy before: −(5/14) × log₂(5/14) − (9/14) × log₂(9/14) = 0.9403",
        "  Entropy if no: −(2/8) × log₂(2/8) − (6/8) × log₂(6/8) = 0.8113",
        "  Entropy if yes: −(3/6) × log₂(3/6) − (3/6) × log₂(3/6) = 1.0000",
        "  Entropy after: (8/14) × 0.8113 + (6/14) × 1.0000 = 0.8922",
        "  Gain: 0.9403 − 0.8922 = 0.0481",
    ]


@pytest.mark.parametrize(("target", "criterion"), CASES)
def test_growth_and_pruning_match_scikit_learn(target, criterion):
    table = make_table(target, 400).drop_nulls().drop("color", "cooks")
    editor = TreeEditor(table, target, criterion=criterion)
    editor.grow(depth=1, min_samples_leaf=12)
    editor.grow(depth=3, min_samples_leaf=12)
    train = editor.get_rows()
    validation = get_held_out_rows(editor, table, "validation")
    X, y = train.drop(target), train[target].to_numpy()
    peer_class = DecisionTreeRegressor if target == "amount" else DecisionTreeClassifier
    peer = peer_class(criterion=criterion, max_depth=4, min_samples_leaf=12, random_state=0)
    peer.fit(X, y)
    assert editor.scores.leaf_count == peer.get_n_leaves()
    assert editor.scores.training == pytest.approx(score_peer(peer, train, target))
    assert editor.scores.validation == pytest.approx(score_peer(peer, validation, target))

    sign = 1 if target == "amount" else -1
    prunings = []
    for alpha in peer.cost_complexity_pruning_path(X, y).ccp_alphas:
        peer.set_params(ccp_alpha=alpha * (1 + 1e-9)).fit(X, y)
        prunings.append(
            (round(sign * score_peer(peer, validation, target), 9), peer.get_n_leaves())
        )
    scores = editor.prune_by_validation()
    assert (round(sign * scores.validation, 9), scores.leaf_count) == min(prunings)


def score_peer(peer, rows, target):
    metric = root_mean_squared_error if target == "amount" else accuracy_score
    return metric(rows[target].to_numpy(), peer.predict(rows.drop(target)))


@pytest.mark.parametrize(("target", "criterion"), CASES)
@pytest.mark.parametrize("feature", ["x", "cooks"])
def test_threshold_scan_matches_adjusting(target, criterion, feature):
    editor = TreeEditor(make_table(target), target, criterion=criterion)
    editor.split("", feature)
    assert len(editor.scan_thresholds()) == editor.get_rows()[feature].drop_nulls().n_unique() - 1
    for threshold, text, left_count, gain in editor.scan_thresholds(max_count=6).rows():
        editor.adjust("", threshold=threshold)
        split = editor.get_node().split
        assert (split.left.row_count, split.gain) == (left_count, pytest.approx(gain))
        assert split.left_text.startswith(text)


def test_default_missing_side_has_the_higher_gain_or_more_rows():
    editor = TreeEditor(make_table("amount"), "amount")
    for threshold in (-1.2, 0, 1.2):
        gains = []
        for missing in ("left", "right", None):
            editor.split("", "x", threshold=threshold, missing=missing)
            gains.append(editor.get_node().split.gain)
        assert gains[2] == max(gains[:2]) > min(gains[:2])
    for threshold, expected in ((20, "right"), (130, "left")):
        editor.split("", "serial", threshold=threshold)
        assert editor.get_node().split.arguments["missing"] == expected


def test_adjust_keeps_subtrees_and_removes_splits_without_rows():
    editor = TreeEditor(make_table("label"), "label")
    editor.split("", "serial", threshold=100)
    editor.split("L", "serial", threshold=50)
    editor.split("LL", "color", categories="red")
    assert editor.adjust("", threshold=90).leaf_count == 4
    assert editor.adjust("", threshold=40).leaf_count == 3
    assert editor.get_node("L").split.arguments["categories"] == ["red"]
    assert editor.count_categories("L") == Counter(editor.get_rows("L")["color"])
    # An amended drag starts from the tree before it, so the removed split returns.
    edit = {"method": "adjust", "path": "", "threshold": 95}
    assert editor.apply(edit, amend=True).leaf_count == 4
    assert len(editor.history) == 6
    with pytest.raises(AskwoodError, match="one side"):
        editor.apply({**edit, "threshold": -5}, amend=True)
    assert editor.get_node().split.arguments["threshold"] == 95


def test_dates_and_multi_select_options_are_split_by_name():
    days = [date(2024, 1, 1) + timedelta(index) for index in range(24)]
    pets = ["cat;dog", "dog;fish", "cat", "fish", "cat;fish", "dog"] * 4
    table = pl.DataFrame({"day": days, "pets": pets, "label": list("aab") * 8})
    editor = TreeEditor(table, "label", use=["day"], independent_rows=True)
    editor.split("", "day", threshold=date(2024, 1, 10))
    assert editor.get_rows("L")["day"].to_list() == days[:10]
    editor.split("R", "pets: cat", threshold="no")
    assert editor.get_node("RL").statistics.row_count == sum("cat" not in p for p in pets[10:])
    for split in editor.rank_splits():
        editor.split("", split.feature, **split.arguments)
        assert editor.get_node().split.gain == pytest.approx(split.gain)


def test_calendar_parts_are_candidates():
    offsets = np.random.default_rng(0).choice(900, 300, replace=False).tolist()
    days = [date(2022, 1, 1) + timedelta(offset) for offset in offsets]
    labels = ["closed" if day.weekday() > 4 else "open" for day in days]
    table = pl.DataFrame({"day": days, "label": labels})
    editor = TreeEditor(table, "label", independent_rows=True)
    assert editor.rank_splits()[0].feature == "day (weekday)"
    assert editor.split("", "day (weekday)", categories=["Saturday", "Sunday"]) == (2, 1, 1)
    assert editor.model.predict(table).tolist() == labels


@pytest.mark.parametrize("target", TARGETS)
def test_test_rows_affect_nothing_but_the_final_score(target):
    table = make_table(target)
    editor = TreeEditor(table, target)
    assert editor.row_counts == {"training": 90, "validation": 30, "test": 30}
    is_test = pl.col("serial").is_in(get_held_out_rows(editor, table, "test")["serial"].to_list())
    altered = table.with_columns(
        x=pl.when(is_test).then(pl.col("serial") + 1000).otherwise("x"),
        color=pl.when(is_test).then(pl.lit("purple")).otherwise("color"),
    )
    other = TreeEditor(altered, target)
    for edited in (editor, other):
        edited.grow(depth=4, min_samples_leaf=2)
    assert editor.history == other.history
    assert editor.model.schema == other.model.schema
    for path in editor.paths:
        assert editor.rank_splits(path) == other.rank_splits(path)
        assert editor.get_rows(path).rows() == other.get_rows(path).rows()
    evaluation = editor.evaluate().evaluation
    test = table.filter(is_test)
    assert evaluation.score == pytest.approx(score_model(editor.model, test))
    assert evaluation.interval[0] < evaluation.score < evaluation.interval[1]
    assert evaluation.n_rows == 30
    assert other.evaluate().evaluation.score == pytest.approx(
        score_model(other.model, altered.filter(is_test))
    )
    editor.prune()
    assert evaluation.baseline == pytest.approx(score_model(editor.model, test))


def test_only_the_first_tested_tree_has_an_unbiased_score():
    table = make_table("label")
    editor = TreeEditor(table, "label")
    editor.grow()
    assert editor.final_score is editor.model.evaluation is None
    first = editor.evaluate()
    assert first.is_unbiased
    assert editor.model.evaluation == first.evaluation
    editor.grow()
    assert editor.final_score is editor.model.evaluation is None

    restored = TreeEditor(table, "label")
    restored.set_state(editor.get_state())
    second = restored.evaluate()
    assert (second.is_unbiased, second.tested_tree_count) == (False, 2)
    assert restored.model.evaluation is None
    restored.undo()
    assert restored.model.evaluation == first.evaluation
    restored.set_state({})
    assert not restored.evaluate().is_unbiased


def test_replay_on_a_changed_table():
    table = make_table("label")
    editor = TreeEditor(table, "label")
    editor.split("", "x")
    editor.split("L", "color")
    narrower = TreeEditor(table, "label", ignore="color")
    with pytest.warns(askwood.Notice, match="only 1 of the tree's 2 edits"):
        narrower.set_state(editor.get_state(), strict=False)
    assert narrower.history == editor.history[:2]
    assert narrower.evaluate().is_unbiased

    # Some test rows of a shorter table were training rows of the first editor.
    state = editor.get_state()
    for _ in range(2):
        shorter = TreeEditor(table[:140], "label")
        shorter.set_state(state)
        assert not shorter.evaluate().is_unbiased
        state = shorter.get_state()


@pytest.mark.parametrize("dependence", ["group", "time", "duplicates"])
def test_three_sets_respect_dependent_rows(dependence):
    table = make_table("amount", 120)
    options = {}
    if dependence == "duplicates":
        table = pl.concat([table] * 3).with_columns(key=pl.col("serial"))
    else:
        table = table.with_columns(key=pl.col("serial") // 4)
        options = {dependence: "key"}
    editor = TreeEditor(table, "amount", ignore="key" if not options else (), **options)
    train, validation, test = (
        set(get_held_out_rows(editor, table, name)["key"])
        for name in ("train", "validation", "test")
    )
    assert len(train | validation | test) == len(train) + len(validation) + len(test)
    assert min(len(train), len(validation), len(test)) > 3
    if dependence == "time":
        assert max(train) < min(validation) <= max(validation) < min(test)


def test_result_is_an_ordinary_model(tmp_path):
    table = make_table("grade", 400)
    editor = TreeEditor(table, "grade")
    editor.split("", "x", missing="only")
    editor.split("R", "color", categories=["red", "blue"])
    editor.grow(depth=2)
    editor.evaluate()
    editor.model.save(tmp_path / "tree.askwood")
    model = askwood.load(tmp_path / "tree.askwood")
    assert model.evaluation == editor.model.evaluation
    np.testing.assert_array_equal(model.predict_proba(table), editor.model.predict_proba(table))
    assert "blank" in askwood.to_text(model)
    assert askwood.prune(model, max_depth=1).n_leaves == 2
    assert "<html" in askwood.to_quiz(editor.publish())


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"method": "split", "path": "LL", "feature": "x"}, "`path` must be"),
        ({"method": "split", "path": 0, "feature": "x"}, "`path` must be"),
        ({"method": "split", "path": "L", "feature": "colour"}, "Did you mean 'color'"),
        ({"method": "split", "path": "L", "feature": "color", "threshold": 1}, "is unordered"),
        ({"method": "split", "path": "L", "feature": "x", "categories": [1]}, "is ordered"),
        ({"method": "split", "path": "L", "feature": "color", "categories": []}, "is empty"),
        ({"method": "split", "path": "L", "feature": "color", "categories": "rad"}, "'red'"),
        ({"method": "split", "path": "L", "feature": "serial", "missing": "only"}, "one side"),
        ({"method": "adjust", "path": "", "threshold": math.nan}, "a finite number"),
        ({"method": "adjust", "path": "", "threshold": 10**400}, "a finite number"),
        ({"method": "adjust", "path": "", "threshold": "3"}, "a finite number"),
        ({"method": "adjust", "path": "", "missing": "up"}, "`missing` must be"),
        ({"method": "adjust", "path": "L", "threshold": 1}, "is a leaf"),
        ({"method": "grow", "depth": 0}, "`depth` must be"),
        ({"method": "grow", "criterion": "squared_error"}, "`criterion` must be"),
        ({"method": "grow", "levels": 2}, "does not match the parameters"),
        ({"method": "evaluate"}, "`method` must be"),
    ],
)
def test_invalid_edit_changes_nothing(edit, message):
    editor = TreeEditor(make_table("label", 40), "label")
    editor.split("", "x")
    state = editor.get_state()
    with pytest.raises(AskwoodError, match=re.escape(message)):
        editor.apply(edit)
    with pytest.raises(AskwoodError, match=re.escape(message)):
        editor.set_state({"edits": [*state["edits"], edit]})
    assert editor.get_state() == state
    assert editor.paths == ["", "L", "R"]


def draw_edit(editor, draw):
    path = draw(st.sampled_from(editor.paths))
    split = editor.get_node(path).split
    method = draw(st.sampled_from(["split", "adjust", "adjust", "grow", "grow", "prune", "auto"]))
    if method == "auto":
        return {"method": "prune_by_validation"}
    if method == "grow":
        return {"method": "grow", "path": path, "depth": 2, "min_samples_leaf": 2}
    if method == "prune":
        return {"method": "prune", "path": path}
    if method == "adjust" and split:
        edit, feature = {"method": "adjust", "path": path}, split.feature
    else:
        feature = draw(st.sampled_from(["x", "serial", "color", "cooks"]))
        edit = {"method": "split", "path": path, "feature": feature}
    column = editor.get_rows()[feature].sort()
    splits = sorted(list_all_splits(column), key=repr)
    return edit | draw(st.sampled_from([*splits, {"missing": "only"}]))


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(CASES), st.data())
def test_any_edit_sequence_is_consistent_and_reproducible(case, data):
    target, criterion = case
    table = make_table(target, 80)
    editor = TreeEditor(table, target, criterion=criterion)
    editor.grow(depth=2)
    editor.undo()
    models = [editor.model]
    for _ in range(8):
        if editor.can_undo and data.draw(st.integers(0, 4)) == 4:
            editor.undo()
            assert_same_tree(editor.model, models[-2])
            editor.redo()
            assert_same_tree(editor.model, models.pop())
            editor.undo()
            continue
        try:
            editor.apply(draw_edit(editor, data.draw))
        except AskwoodError as error:
            assert "to one side" in str(error)  # noqa: PT017
        if len(editor.history) > len(models):
            models.append(editor.model)
        assert_same_tree(editor.model, models[-1])
        check_against_brute_force(editor, target)
    validation = get_held_out_rows(editor, table, "validation")
    assert editor.scores.validation == pytest.approx(score_model(editor.model, validation))

    restored = TreeEditor(table, target)
    restored.set_state(json.loads(json.dumps(editor.get_state())))
    assert (restored.history, restored.can_redo) == (editor.history, editor.can_redo)
    assert_same_tree(restored.model, editor.model)
    variables = {"table": table}
    exec(editor.to_script(), variables)
    assert_same_tree(variables["model"], editor.model)
