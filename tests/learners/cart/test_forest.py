from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from oracles import find_reference_leaf, make_mixed_frame
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from askwood import AskwoodError, ForestClassifier, ForestRegressor, Notice, TreeClassifier
from askwood.data.dataset import make_dataset
from askwood.learners.cart.forest import TreeAccumulator, grow_forest
from askwood.learners.cart.params import ForestParams
from askwood.model.trees import LEAF, concatenate_trees
from askwood.model.validation import check_model


def make_mixed_data(row_count, class_count):
    X, rng = make_mixed_frame(row_count), np.random.default_rng(0)
    y = X["rating"].fill_null(5).to_numpy() + rng.normal(0, 2, row_count)
    return X, np.digitize(y, np.linspace(4, 7, class_count - 1)) if class_count else y


def make_numeric_data(row_count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 9))
    return X, X[:, 0] + X[:, 1] * X[:, 2] + 0.5 * rng.normal(size=row_count)


def list_trees(forest):
    trees = forest.model_.trees
    return [trees.slice_trees(t, t + 1) for t in range(trees.n_trees)]


def assert_trees_equal(first, second):
    for a, b in zip(first, second, strict=True):
        assert a.tobytes() == b.tobytes()


@pytest.mark.parametrize("class_count", [0, 2, 4])
@pytest.mark.parametrize("options", [{}, {"max_leaf_nodes": 9, "random_thresholds": True}])
def test_forest_is_independent_of_threads_and_batches(class_count, options):
    data = make_dataset(*make_mixed_data(3000, class_count))
    params = ForestParams(n_estimators=24, max_samples=0.66, n_jobs=1, **options)
    full_forest = grow_forest(data, params)
    for n_jobs in (2, 5):
        assert_trees_equal(full_forest, grow_forest(data, replace(params, n_jobs=n_jobs)))
    batches = [
        grow_forest(data, params, tree_indices)
        for tree_indices in (range(1), range(1, 10), range(10, 24))
    ]
    assert_trees_equal(full_forest, concatenate_trees(batches))
    assert (
        full_forest.feature.tobytes()
        != grow_forest(data, replace(params, seed=1)).feature.tobytes()
    )


def test_accumulator_concatenates_out_of_order_batches(monkeypatch):
    monkeypatch.setattr("askwood.learners.cart.forest.SMALL_PAGE_BYTE_RANGE", range(100, 2000))
    data = make_dataset(*make_mixed_data(300, 3))
    parts = [grow_forest(data, ForestParams(n_estimators=1, max_depth=d)) for d in range(9)]
    expected = concatenate_trees(parts)
    accumulator = TreeAccumulator(9)
    for batch in (2, 0, 1, 3, 8, 5, 4, 7, 6):
        accumulator.add_batch(batch, parts[batch])
        parts[batch].value[:] = np.nan
    assert_trees_equal(accumulator.build_trees(3), expected)


def test_tree_larger_than_the_initial_capacity():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40_000, 1)), rng.normal(size=40_000)
    forest = ForestRegressor(2, bootstrap=False, max_bins=None).fit(X, y + 1000 * X[:, 0])
    assert forest.model_.n_leaves == 80_000
    assert forest.predict(X) == pytest.approx(y + 1000 * X[:, 0])


@pytest.mark.parametrize("options", [{}, {"random_thresholds": True}, {"max_bins": None}])
def test_accuracy_matches_scikit_learn(options):
    (X, y), (X_test, y_test) = make_numeric_data(1000), make_numeric_data(4000, seed=1)
    for estimator_class, reference_class, transform in (
        (ForestRegressor, RandomForestRegressor, lambda y: y),
        (ForestClassifier, RandomForestClassifier, lambda y: y > 0),
    ):
        reference_score = (
            reference_class(30, random_state=0)
            .fit(X, transform(y))
            .score(X_test, transform(y_test))
        )
        assert (
            estimator_class(30, **options).fit(X, transform(y)).score(X_test, transform(y_test))
            > reference_score - 0.02
        )


def test_forest_without_sampling_equals_a_single_tree():
    X, y = make_mixed_data(200, 3)
    options = {"max_features": None, "category_penalty": 0, "min_samples_leaf": 3}
    forest = ForestClassifier(4, bootstrap=False, **options).fit(X, y)
    check_model(forest.model_)
    tree = TreeClassifier(**options).fit(X, y)
    np.testing.assert_allclose(forest.predict_proba(X), tree.predict_proba(X))


@pytest.mark.parametrize(
    ("options", "sample_size", "distinct_count"),
    [
        ({}, 1000, 632),
        ({"max_samples": 0.5}, 500, 393),
        ({"max_samples": 300, "bootstrap": False}, 300, 300),
    ],
)
def test_sample_size_and_distinct_row_count(options, sample_size, distinct_count):
    forest = ForestRegressor(20, max_bins=None, **options).fit(*make_numeric_data(1000))
    assert {tree.weight[0] for tree in list_trees(forest)} == {sample_size}
    assert forest.model_.n_leaves / 20 == pytest.approx(distinct_count, abs=8)


def test_min_samples_leaf_counts_distinct_rows():
    X, y = make_numeric_data(400)
    forest = ForestRegressor(10, min_samples_leaf=5).fit(X, y)
    for tree, leaves in zip(list_trees(forest), forest.apply(X).T, strict=True):
        assert np.bincount(leaves, minlength=len(tree.left))[tree.feature == LEAF].min() >= 5


def test_features_are_sampled_per_tree_or_per_split():
    X, y = make_numeric_data(300)
    by_tree = ForestRegressor(30, max_features_per_tree=3, max_features=2).fit(X, y)
    used = [set(tree.feature.tolist()) - {LEAF} for tree in list_trees(by_tree)]
    assert {len(features) for features in used} == {3}
    assert set().union(*used) == set(range(9))
    stumps = ForestRegressor(900, max_features=1, max_depth=1).fit(X, y).model_.trees
    assert np.bincount(stumps.feature[::3]) == pytest.approx([100] * 9, abs=35)


@pytest.mark.parametrize("class_count", [2, 3])
def test_hard_voting_counts_the_trees_labels(class_count):
    X, y = make_mixed_data(200, class_count)
    soft, hard = (ForestClassifier(7, max_depth=2, voting=v).fit(X, y) for v in ("soft", "hard"))
    votes = np.zeros((200, class_count))
    for tree, leaves in zip(list_trees(soft), soft.apply(X).T, strict=True):
        votes[
            np.arange(200), soft.model_.predict_class_indices(tree.get_node_values()[leaves] * 7)
        ] += 1
    np.testing.assert_allclose(hard.predict_proba(X), votes / 7, atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"bootstrap": False, "max_samples": 0.5}])
def test_out_of_bag_predictions_exclude_trees_that_drew_the_row(options):
    X, y = make_numeric_data(100)
    forest = ForestRegressor(32, oob_score=True, **options).fit(X, y)
    predictions = 32 * np.array(
        [[t.value[find_reference_leaf(t, x)] for x in X] for t in list_trees(forest)]
    )
    is_out_of_bag = predictions != y  # a fully grown tree reproduces its training rows
    np.testing.assert_allclose(
        forest.oob_prediction_, predictions.mean(axis=0, where=is_out_of_bag)
    )
    assert forest.oob_score_ == pytest.approx(
        1 - np.mean((forest.oob_prediction_ - y) ** 2) / y.var()
    )


def test_out_of_bag_score_estimates_the_test_score():
    (X, y), (X_test, y_test) = make_numeric_data(2000), make_numeric_data(4000, seed=1)
    forest = ForestClassifier(60, oob_score=True).fit(X, np.where(y > 0, "up", "down"))
    expected = forest.score(X_test, np.where(y_test > 0, "up", "down"))
    assert forest.oob_score_ == pytest.approx(expected, abs=0.025)
    assert forest.oob_decision_function_.sum(axis=1) == pytest.approx(1)


def test_rows_with_no_out_of_bag_prediction():
    X, y = make_numeric_data(100)
    with pytest.warns(Notice, match="Raise `n_estimators`"):
        forest = ForestRegressor(2, oob_score=True).fit(X, y)
    assert np.isnan(forest.oob_prediction_).any()
    assert np.isfinite(forest.oob_score_)
    with pytest.raises(AskwoodError, match="bootstrap"):
        ForestRegressor(2, oob_score=True, bootstrap=False).fit(X, y)


def test_category_penalty_reduces_overfitting():
    X, y = make_numeric_data(3000)
    towns = np.random.default_rng(1).integers(0, 300, 3000)
    X = pl.DataFrame(X).with_columns(town=pl.Series([f"town {k}" for k in towns]))
    unpenalized, penalized = (
        ForestRegressor(20, category_penalty=penalty).fit(X[:2000], y[:2000]) for penalty in (0, 1)
    )
    assert penalized.score(X[2000:], y[2000:]) > unpenalized.score(X[2000:], y[2000:]) + 0.1
