"""Worked examples, and inputs that are known to break tree learners."""

import numpy as np
import polars as pl
import pytest

from askwood import (
    AskwoodError,
    ForestClassifier,
    ForestRegressor,
    Notice,
    TreeClassifier,
    TreeRegressor,
    decision_path,
    prune,
    rank_questions,
    simplify,
    to_text,
)

NAMES = ("referrer", "location", "read_faq", "pages_viewed")
LEARNERS = [TreeClassifier, lambda: ForestClassifier(3, bootstrap=False, max_bins=255)]


@pytest.fixture(scope="module")
def signups(examples):
    table = pl.read_csv(examples / "signups.csv")
    return table.drop("plan"), table["plan"]


@pytest.fixture(scope="module")
def tree(signups):
    return TreeClassifier(criterion="entropy", categories="one").fit(*signups)


def make_row(*values):
    return dict(zip(NAMES, values, strict=True))


def make_column(values):
    return np.array(values, float)[:, None]


def test_weighted_gini_ranks_two_splits():
    X = pl.DataFrame({"second": [0] * 2 + [1] * 10, "first": [0] + [1] * 5 + [0] * 5 + [1]})
    y = ["a"] * 6 + ["b"] * 6
    ranked = rank_questions(X, y)
    assert ranked["column"].to_list() == ["first", "second"]
    assert ranked["impurity"].to_list() == pytest.approx([5 / 18, 2 / 5])
    assert ranked["yes"].to_list() == [{"a": 1, "b": 5}, {"a": 2, "b": 0}]
    assert ranked["no"].to_list() == [{"a": 5, "b": 1}, {"a": 4, "b": 6}]
    assert TreeClassifier().fit(X, y).model_.trees.feature[0] == 1


def test_thresholds_are_midpoints():
    trees = TreeClassifier().fit(make_column([60, 75, 85]), [0, 1, 2]).model_.trees
    assert sorted(trees.threshold[trees.feature == 0]) == [67.5, 80]


def test_sixty_ratings_give_540_splits():
    X = np.random.default_rng(0).permuted(np.tile(np.arange(120) % 10 + 1, (60, 1)), axis=1).T
    assert len(rank_questions(X, np.arange(120) % 2)) == 540


@pytest.mark.parametrize(("criterion", "impurity"), [("entropy", 1.505241), ("gini", 81 / 128)])
def test_the_signups_tree(signups, criterion, impurity):
    tree = TreeClassifier(criterion=criterion, categories="one").fit(*signups)
    assert (tree.get_n_leaves(), tree.get_depth()) == (7, 4)
    assert tree.model_.extras["impurity"][0] == pytest.approx(impurity, abs=1e-6)
    for values, plan in (("no", 23), "Premium"), (("no", 10), "None"), (("yes", 10), "Basic"):
        assert tree.predict(make_row("google", "USA", *values)) == [plan]
        assert (
            decision_path(tree, make_row("google", "USA", *values)).steps[0] == "referrer is google"
        )


def test_gain_of_the_signups_root_split(signups):
    ranked = rank_questions(*signups, criterion="entropy")
    google = ranked.row(by_predicate=pl.col("question") == "referrer is google", named=True)
    assert google["gain"] == pytest.approx(0.393423, abs=1e-6)
    assert (google["n_yes"], google["yes"]) == (5, {"Basic": 1, "None": 1, "Premium": 3})


def test_pruning_the_signups_tree(tree, signups):
    assert [prune(tree, min_gain=gain).n_leaves for gain in (0.1, 0.9, 1.1)] == [7, 4, 1]
    pruned = TreeClassifier(criterion="entropy", categories="one", min_gain=0.9).fit(*signups)
    assert pruned.get_n_leaves() == 4


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((None, "yes", 25), [0.5, 0.1875, 0.3125]),
        ((None, "yes", 10), [0.8125, 0.1875, 0]),
        ((None, "no", 10), [0, 1, 0]),
        ((None, None, 10), [0.40625, 0.59375, 0]),
        (("google", None, None), [0.2, 0.2, 0.6]),
    ],
)
def test_blending_missing_values(tree, values, expected):
    sample = make_row(values[0], "France", *values[1:])
    assert tree.model_.predict_proba(sample, missing="blend")[0] == pytest.approx(expected)


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("copies", [1, 200])
@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([0.670, 0.671], [0, 1]),
        ([20180131, 20180132, 20180133], [0, 1, 0]),
        ([0, 1e-7], [0, 1]),
        ([1.0, np.nextafter(1.0, 2)], [0, 1]),
        ([-np.inf, 0, np.inf], [0, 1, 2]),
        ([-1.7e308, 1.7e308, np.nan, np.inf], [0, 1, 2, 3]),
        ([3.0], [7]),
    ],
)
def test_adjacent_and_extreme_values_are_separated(learner, copies, x, y):
    fitted = learner().fit(make_column(x * copies), y * copies)
    assert fitted.predict(make_column(x)).tolist() == y
    assert np.isfinite(fitted.model_.trees.threshold).all()


@pytest.mark.parametrize("learner", LEARNERS)
def test_unseen_values_go_to_the_heavier_child(learner):
    assert learner().fit(make_column([0, 10, 11, 12]), [0, 1, 1, 1]).predict(
        make_column([np.nan])
    ) == [1]
    fitted = learner().fit(pl.DataFrame({"c": list("aaab")}), [0, 0, 0, 1])
    with pytest.warns(Notice, match="'c'"):
        assert fitted.predict({"c": "z"}) == [0]


@pytest.mark.parametrize("learner", LEARNERS)
def test_missingness_is_a_split(learner):
    fitted = learner().fit(pl.DataFrame({"x": [1, 2, None, None]}), [0, 0, 1, 1])
    assert fitted.predict({"x": 1e30}) == [0]
    assert decision_path(fitted, {"x": None}, tree=0).steps == ("x is blank",)


def test_a_tree_with_one_label_simplifies_to_a_leaf():
    tree = TreeClassifier().fit(make_column([0, 0, 0, 0, 1, 1, 1]), list("AAAAAAB"))
    simple = simplify(tree)
    assert (tree.get_n_leaves(), simple.n_leaves) == (2, 1)
    assert simple.predict_proba(make_column([1]))[0] == pytest.approx([6 / 7, 1 / 7])
    assert to_text(simple).endswith("A (6 of 7)")


@pytest.mark.parametrize("learner", [TreeClassifier, ForestClassifier])
def test_predictive_categorical_feature_is_found_by_default(learner):
    rng = np.random.default_rng(0)
    X = pl.DataFrame(rng.normal(size=(240, 5))).with_columns(c=rng.choice(list("abcd"), 240))
    X = X.with_columns(nothing=pl.lit(None, pl.Float64), day=pl.int_range(240).cast(pl.Date))
    y = X["c"].is_in(["a", "c"])
    assert learner().fit(X[:120], y[:120]).score(X[120:], y[120:]) == 1


@pytest.mark.parametrize("unit", [1e-300, 1e-9, 1e9, 1e98])
def test_targets_and_weights_of_any_size(unit):
    X, y = make_column(range(6)), np.array([1, 1, 2, 2, 7, 7.0])
    tree = TreeRegressor(max_depth=1).fit(X, y * unit, sample_weight=np.full(6, unit))
    assert tree.predict(X) / unit == pytest.approx([1.5] * 4 + [7] * 2)
    assert tree.model_.trees.weight / unit == pytest.approx([6, 4, 2])


def test_small_differences_survive_a_large_offset_and_an_outlier():
    X, y = make_column(range(5)), np.array([1e15, 1e9 + 1e-3, 1e9 + 2e-3, 1e-9, 2e-9])
    assert TreeRegressor().fit(X, y).predict(X).tolist() == y.tolist()


def test_tree_of_depth_2999():
    X, y = make_column(range(3000)), np.arange(3000) % 2
    tree = TreeClassifier().fit(X, y)
    assert tree.get_depth() == 2999
    assert (simplify(tree).predict(X) == y).all()
    assert len(to_text(tree)) < 3000 * 500
    assert len(decision_path(tree, [2999]).steps) == 2999


@pytest.mark.parametrize(
    ("learner", "name", "value"),
    [
        (TreeClassifier, "criterion", "squared_error"),
        (TreeRegressor, "criterion", "gini"),
        (TreeClassifier, "max_depth", -1),
        (TreeClassifier, "max_depth", 2.5),
        (TreeClassifier, "min_samples_leaf", 0),
        (TreeClassifier, "min_samples_leaf", 1.5),
        (TreeClassifier, "min_samples_split", 1),
        (TreeClassifier, "max_leaf_nodes", "many"),
        (TreeClassifier, "max_features", "half"),
        (TreeClassifier, "max_bins", 1000),
        (TreeClassifier, "categories", "all"),
        (TreeClassifier, "ccp_alpha", "auto"),
        (TreeClassifier, "ccp_alpha", float("nan")),
        (TreeClassifier, "min_gain", -1),
        (ForestClassifier, "n_estimators", 0),
        (ForestClassifier, "voting", "loud"),
        (ForestRegressor, "max_samples", 0.0),
    ],
)
def test_invalid_parameter_is_named(learner, name, value):
    with pytest.raises(AskwoodError, match=name):
        learner(**{name: value}).fit(make_column([1, 2, 3]), [0, 1, 0])


def test_uninformative_high_cardinality_feature_is_not_the_root_split():
    rng = np.random.default_rng(0)
    X = pl.DataFrame(
        {"town": [f"town {n}" for n in rng.integers(200, size=600)], "x": rng.normal(size=600)}
    )
    y = X["x"].to_numpy() + rng.normal(0, 2, 600) > 0
    default, unpenalized = (
        TreeClassifier(max_depth=1, category_penalty=p).fit(X, y) for p in (None, 0)
    )
    assert default.feature_importances_.tolist() == [0, 1]
    assert unpenalized.feature_importances_.tolist() == [1, 0]
    assert default.fit(X, X["town"] < "town 15").score(X, X["town"] < "town 15") == 1
