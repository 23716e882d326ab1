"""The optimal tree estimators, on edge cases that break other tree learners."""

import datetime

import numpy as np
import polars as pl
import pytest
from oracles import find_reference_leaf, make_mixed_frame

import askwood
from askwood import AskwoodError, Notice, OptimalTreeClassifier, OptimalTreeRegressor
from askwood.model.trees import CATEGORICAL_SPLIT, MISSING_SPLIT

ESTIMATOR_CLASSES = [OptimalTreeClassifier, OptimalTreeRegressor]


def make_column(*values):
    return np.array(values, float)[:, None]


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([0.670, 0.671], [0, 1]),
        ([20180131, 20180132, 20180133], [0, 1, 0]),
        ([0, 1e-7], [0, 1]),
        ([1.0, np.nextafter(1.0, 2)], [0, 1]),
        ([-np.inf, 0, np.inf], [0, 1, 2]),
        ([1, 2, 3], [0, 2, 0]),
        ([5], [1]),
        ([1, 2], [1, 1]),
    ],
)
def test_adjacent_and_extreme_values_are_separated(estimator_class, x, y):
    tree = estimator_class().fit(make_column(*x), y)
    assert tree.predict(make_column(*x)).tolist() == y
    assert np.isfinite(tree.model_.trees.threshold).all()


def test_thresholds_are_midpoints_within_the_node():
    X = np.array([[0, 60], [0, 85], [1, 75], [1, 76], [1, 77], [1, 90], [1, 50]])
    trees = OptimalTreeClassifier(max_depth=2).fit(X, [0, 1, 2, 2, 2, 2, 2]).model_.trees
    assert trees.threshold[trees.feature >= 0].tolist() == [0.5, 72.5]


def test_unseen_category_goes_to_the_heavier_child():
    tree = OptimalTreeClassifier().fit(pl.DataFrame({"c": list("aaab")}), [0, 0, 0, 1])
    with pytest.warns(Notice, match="'c'"):
        assert tree.predict(pl.DataFrame({"c": ["z"]})).tolist() == [0]


@pytest.mark.parametrize("y", [[0, 1, 1, 1], [1, 1, 1, 0]])
def test_unseen_missing_value_goes_to_the_heavier_child(y):
    assert OptimalTreeClassifier().fit(make_column(0, 10, 11, 12), y).predict(
        make_column(np.nan)
    ) == [1]


def test_missingness_is_a_split():
    tree = OptimalTreeClassifier().fit(make_column(1, 2, np.nan, np.nan), [0, 0, 1, 1])
    assert tree.model_.trees.split_type[0] == MISSING_SPLIT
    assert tree.predict(make_column(1e30, np.nan)).tolist() == [0, 1]


def test_split_that_saves_no_error_is_removed():
    tree = OptimalTreeClassifier().fit(make_column(0, 0, 0, 0, 1, 1, 1), list("AAAAAAB"))
    assert (tree.get_n_leaves(), tree.cost_) == (1, 1)
    assert tree.predict_proba(make_column(1))[0] == pytest.approx([6 / 7, 1 / 7])


def test_dates_and_an_all_missing_column():
    days = [datetime.date(2024, 1, day) for day in (1, 2, 3)]
    X = pl.DataFrame({"nothing": pl.Series([None] * 3, dtype=pl.Float64), "day": days})
    assert OptimalTreeClassifier().fit(X, list("aba")).predict(X).tolist() == list("aba")


def test_a_category_that_decides_the_label():
    X = make_mixed_frame(120, blanks=0)
    tree = OptimalTreeClassifier().fit(X, X["colour"])
    assert (tree.cost_, tree.get_n_leaves()) == (0, 4)


def test_parity_which_greedy_trees_miss():
    X = np.random.default_rng(0).integers(2, size=(300, 12))
    tree = OptimalTreeClassifier().fit(X, X[:, [3, 7, 9]].sum(axis=1) % 2)
    assert (tree.cost_, tree.proven_, tree.model_.used_columns) == (0, True, {3, 7, 9})


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_many_categories_get_one_vs_rest_and_target_ordered_splits(estimator_class):
    category, x = np.divmod(np.arange(120), 4)
    X = pl.DataFrame({"town": [f"town {k}" for k in category], "x": x % 2})
    # One town reverses the rule, which leaves its average like that of all others.
    assert estimator_class(max_depth=2).fit(X, (x % 2) ^ (category == 17)).cost_ == pytest.approx(
        0, abs=1e-9
    )
    # Ten scattered towns differ a little, and x far more. Splitting on x first needs more leaves.
    y = np.where(category % 3 == 0, 1, 2 * (x % 2) * 5)
    tree = estimator_class(max_depth=2).fit(X, y)
    assert tree.get_n_leaves() == 3
    assert tree.predict(X).tolist() == y.tolist()
    assert len(tree.model_.trees.get_set_members(0)) == 10


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_node_statistics_match_their_rows(estimator_class, tmp_path):
    rng = np.random.default_rng(3)
    X, y, weight = make_mixed_frame(80), rng.integers(2, size=80), rng.uniform(0.1, 3, 80)
    model = estimator_class(min_samples_leaf=0.05).fit(X, y, weight).model_
    trees, leaves = (
        model.trees,
        np.array([find_reference_leaf(model.trees, x) for x in model.encode(X)]),
    )
    rows = {}
    for node in reversed(range(len(trees.feature))):
        left = trees.left[node]
        mask = rows[node] = rows[left] | rows[left + 1] if left else leaves == node
        mean = np.average(y[mask], weights=weight[mask])
        impurity = mean * (1 - mean) * (2 if estimator_class is OptimalTreeClassifier else 1)
        assert model.extras["n_rows"][node] == mask.sum() >= 4
        assert model.extras["impurity"][node] == pytest.approx(impurity)
        assert (trees.weight[node], trees.value[node]) == pytest.approx((weight[mask].sum(), mean))
        if left and trees.split_type[node] == CATEGORICAL_SPLIT:
            assert trees.weight[left] <= trees.weight[left + 1]
    model.save(tmp_path / "tree.askwood")
    assert np.array_equal(askwood.load(tmp_path / "tree.askwood").predict(X), model.predict(X))


def test_class_weights_count_as_errors():
    X, y = make_column(0, 0, 0, 1, 1), [0, 0, 1, 0, 0]
    tree = OptimalTreeClassifier(class_weight={0: 1, 1: 5}).fit(X, y)
    assert (tree.cost_, tree.predict(X).tolist()) == (2, [1, 1, 1, 0, 0])


@pytest.mark.parametrize(("offset", "scale"), [(1e12, 1), (0, 1e-100), (0, 1e95)])
def test_result_is_invariant_to_target_units(offset, scale):
    X, y = make_mixed_frame(60), np.random.default_rng(0).integers(1000, size=60) * 1.0
    original, transformed = (
        OptimalTreeRegressor().fit(X, target) for target in (y, offset + scale * y)
    )
    assert transformed.cost_ == pytest.approx(original.cost_ * scale**2, rel=1e-6, abs=0)
    assert transformed.get_n_leaves() == original.get_n_leaves()


def test_outlier_does_not_mask_small_differences():
    y = [0, 0, 1, 1, 2, 2, 1e5]
    assert (
        OptimalTreeRegressor()
        .fit(make_column(*range(7)), y)
        .predict(make_column(*range(7)))
        .tolist()
        == y
    )


def test_unfinished_search_warns():
    X, y = make_mixed_frame(60), np.arange(60) % 3
    with pytest.warns(Notice, match="its time limit, so this tree is not proven"):
        tree = OptimalTreeClassifier(time_limit=0).fit(X, y)
    assert not tree.proven_
    assert tree.lower_bound_ < tree.cost_ == (tree.predict(X) != y).sum()


@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": None},
        {"max_depth": 0},
        {"max_depth": 11},
        {"leaf_cost": -1},
        {"leaf_cost": np.nan},
        {"min_samples_leaf": 0},
        {"time_limit": "long"},
        {"max_work": -1},
        {"cache_megabytes": -1},
        {"n_jobs": 0},
    ],
)
def test_invalid_parameter_is_named(params):
    with pytest.raises(AskwoodError, match=next(iter(params))):
        OptimalTreeClassifier(**params).fit(make_column(0, 1), [0, 1])
