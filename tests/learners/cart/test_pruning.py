"""Limits and pruning, against scikit-learn and against refitting."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from oracles import make_mixed_frame, make_random_model
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from askwood import (
    AskwoodError,
    ForestClassifier,
    TreeClassifier,
    TreeRegressor,
    load,
    prune,
    pruning_path,
    rank_questions,
    simplify,
)
from askwood.learners.cart.pruning import compute_leaf_masks, find_terminal_nodes
from askwood.model.trees import LEAF
from askwood.model.validation import check_model

PAIRS = [
    (TreeRegressor, DecisionTreeRegressor, "squared_error"),
    (TreeClassifier, DecisionTreeClassifier, "gini"),
    (TreeClassifier, DecisionTreeClassifier, "entropy"),
]


def make_numeric_data(row_count, criterion, seed=0):
    """Random weights prevent ties, and scikit-learn reads float32 values without rounding."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 4)).astype(np.float32)
    y = X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=row_count)
    y = y if criterion == "squared_error" else np.digitize(y, [-0.7, 0.7])
    return X, y, rng.uniform(0.5, 2, row_count)


def make_mixed_data(class_count, row_count=300):
    X, rng = make_mixed_frame(row_count), np.random.default_rng(0)
    y = X["rating"].fill_null(5).to_numpy() + rng.normal(0, 3, row_count)
    return X, np.digitize(y, np.linspace(4, 7, class_count - 1)) if class_count else y


def predict_outputs(fitted, X):
    return getattr(fitted, "predict_proba", fitted.predict)(X)


@pytest.mark.parametrize(("estimator_class", "reference_class", "criterion"), PAIRS)
@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": 4},
        {"min_samples_leaf": 15},
        {"min_samples_leaf": 0.03, "min_samples_split": 0.2},
        {"max_leaf_nodes": 13},
        {"min_weight_fraction_leaf": 0.04},
        {"min_impurity_decrease": 0.008},
        {"ccp_alpha": 0.01},
        {"ccp_alpha": 0.005, "max_depth": 5},
    ],
)
def test_limits_match_scikit_learn(estimator_class, reference_class, criterion, options):
    X, y, weight = make_numeric_data(600, criterion)
    tree, reference = (
        factory(criterion=criterion, **options).fit(X, y, weight)
        for factory in (estimator_class, reference_class)
    )
    assert tree.get_n_leaves() == reference.get_n_leaves()
    np.testing.assert_allclose(predict_outputs(tree, X), predict_outputs(reference, X), atol=1e-9)


def test_class_weights_match_scikit_learn():
    X, y, weight = make_numeric_data(400, "gini")
    options = {"max_depth": 3, "class_weight": {0: 5, 1: 1, 2: 0.5}}
    tree, reference = (factory(**options).fit(X, y, weight) for factory in PAIRS[1][:2])
    np.testing.assert_allclose(tree.predict_proba(X), reference.predict_proba(X))


@pytest.mark.parametrize(("estimator_class", "reference_class", "criterion"), PAIRS)
def test_the_pruning_path_matches_scikit_learn(estimator_class, reference_class, criterion):
    X, y, weight = make_numeric_data(500, criterion)
    options = {"criterion": criterion, "min_samples_leaf": 4}
    tree = estimator_class(**options).fit(X, y, weight)
    path = pruning_path(tree)
    expected = reference_class(**options).cost_complexity_pruning_path(X, y, weight).ccp_alphas
    # Rounding makes scikit-learn split a few pure nodes.
    np.testing.assert_allclose(path[1:], expected[expected > 1e-15], rtol=1e-7)
    sizes = [prune(tree, ccp_alpha=alpha).n_leaves for alpha in path]
    assert sizes == sorted(set(sizes), reverse=True)
    assert (sizes[0], sizes[-1]) == (tree.get_n_leaves(), 1)


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_leaf_masks_match_refitting(class_count):
    X, y = make_mixed_data(class_count)
    learner = TreeClassifier if class_count else TreeRegressor
    unpruned = learner().fit(X, y).model_
    grid = list(itertools.product([0, 2, 5], [2, 40], [0, 0.01]))
    names = ("max_depth", "min_samples_split", "ccp_alpha")
    masks = compute_leaf_masks(unpruned, **dict(zip(names, zip(*grid, strict=True), strict=True)))
    encoded = unpruned.encode(X)
    for terminal_nodes, values in zip(
        find_terminal_nodes(unpruned, encoded, masks), grid, strict=True
    ):
        options = dict(zip(names, values, strict=True))
        expected = learner(**options).fit(X, y).model_.compute_raw_scores(encoded)
        np.testing.assert_array_equal(unpruned.trees.get_node_values()[terminal_nodes], expected)
        check_model(pruned := prune(unpruned, **options))
        np.testing.assert_array_equal(pruned.compute_raw_scores(encoded), expected)


@pytest.mark.parametrize(("learner", "_", "criterion"), PAIRS)
def test_cross_validated_pruning_beats_the_unpruned_tree(learner, _, criterion):
    (X, y, _), (X_test, y_test, _) = (
        make_numeric_data(1500, criterion),
        make_numeric_data(3000, criterion, seed=1),
    )
    unpruned, tuned = (learner(criterion=criterion, ccp_alpha=a).fit(X, y) for a in (0, "cv"))
    assert 2 < tuned.get_n_leaves() < unpruned.get_n_leaves() / 4
    assert tuned.score(X_test, y_test) > unpruned.score(X_test, y_test) + 0.03
    assert prune(unpruned, ccp_alpha=tuned.ccp_alpha_).n_leaves == tuned.get_n_leaves()


def test_cross_validated_pruning_removes_a_tree_of_noise():
    X, y, _ = make_numeric_data(500, "gini")
    tree = TreeClassifier(ccp_alpha="cv").fit(X, np.random.default_rng(1).permutation(y))
    assert tree.get_n_leaves() == 1


@pytest.mark.parametrize(("class_count", "decision_threshold"), [(2, 0.5), (2, 0.2), (4, 0.5)])
def test_simplify_keeps_labels_and_removes_redundant_splits(
    class_count, decision_threshold, tmp_path
):
    X, y = make_mixed_data(class_count)
    tree = replace(
        TreeClassifier(min_samples_leaf=7).fit(X, y).model_, decision_threshold=decision_threshold
    )
    simplify(tree).save(tmp_path / "simple.askwood")
    simple, X_missing = load(tmp_path / "simple.askwood"), make_mixed_frame(300, seed=0, blanks=0.5)
    assert simple.n_leaves < tree.n_leaves
    assert (simple.predict(X_missing) == tree.predict(X_missing)).all()
    labels, is_leaf = (
        simple.predict_labels(simple.trees.get_node_values()),
        simple.trees.feature == LEAF,
    )
    for left in simple.trees.left[~is_leaf]:
        assert not (is_leaf[left] and is_leaf[left + 1] and labels[left] == labels[left + 1])


@pytest.mark.parametrize("seed", range(5))
def test_simplify_keeps_labels_for_any_internal_node_values(seed):
    X = make_mixed_frame()
    tree = make_random_model(X, n_trees=1, depth=6, n_classes=2, seed=seed)
    assert (simplify(tree).predict(X) == tree.predict(X)).all()


def test_invalid_pruning_raises():
    X, y = make_mixed_data(2)
    with pytest.raises(AskwoodError, match="single tree"):
        simplify(ForestClassifier(2).fit(X, y))
    with pytest.raises(AskwoodError, match="impurities"):
        prune(make_random_model(X, n_trees=1), min_gain=0.1)
    with pytest.raises(AskwoodError, match="ccp_alpha"):
        prune(TreeClassifier().fit(X, y), ccp_alpha="cv")


@pytest.mark.parametrize(
    ("class_count", "criterion"), [(0, "squared_error"), (2, "gini"), (3, "entropy")]
)
@pytest.mark.parametrize("name", make_mixed_frame(5).columns)
def test_top_ranked_split_is_the_root(class_count, criterion, name):
    X, y = make_mixed_data(class_count)
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    learner = (TreeClassifier if class_count else TreeRegressor)(criterion=criterion, max_depth=1)
    stump = learner.fit(X[[name]], y, weight).model_
    ranked = rank_questions(X[[name]], y, criterion=criterion, sample_weight=weight)
    sizes, impurity = stump.trees.weight, stump.extras["impurity"]
    assert ranked["impurity"][0] == pytest.approx(sizes[1:] @ impurity[1:] / sizes[0])
    assert (ranked["impurity"] + ranked["gain"]).to_numpy() == pytest.approx(impurity[0])
    assert sorted((ranked["n_yes"][0], ranked["n_no"][0])) == pytest.approx(sorted(sizes[1:]))
