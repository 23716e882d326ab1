"""Warm starts, pruning, the criteria and a 2-D `y` in forests."""

import pickle

import numpy as np
import pytest
from oracles import make_mixed_frame
from sklearn.base import clone
from sklearn.metrics import accuracy_score, r2_score

import askwood
from askwood import ForestClassifier, ForestRegressor, TreeRegressor
from askwood.utils.errors import AskwoodError

X = make_mixed_frame(200)
SIGNAL = (
    X["rating"].fill_null(5).to_numpy() + 3 * (X["colour"] == "red").fill_null(False).to_numpy()
)
Y = SIGNAL[:, None] + np.random.default_rng(0).exponential(size=(len(X), 3))
CASES = {
    "regression": (ForestRegressor(max_features=0.5), Y[:, 0]),
    "entropy": (ForestClassifier(criterion="entropy"), np.digitize(Y[:, 0], [5, 9])),
    "median": (ForestRegressor(criterion="absolute_error", ccp_alpha=0.01), Y[:, 0]),
    "monotonic": (ForestRegressor(criterion="poisson", monotonic_cst={"rating": 1}), Y[:, 0]),
    "targets": (ForestRegressor(), Y * [1, 1e6, 1e-6]),
    "labels": (ForestClassifier(voting="hard"), np.where(Y > [5, 7, 9], "yes", "no")),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*drawn for every tree")


def assert_same_trees(first, second):
    for actual, expected in zip(first.model_.trees, second.model_.trees, strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("case", CASES)
def test_warm_start_gives_the_forest_of_one_fit(case):
    forest, y = CASES[case]
    expected = clone(forest).set_params(n_estimators=11, oob_score=True, n_jobs=1).fit(X, y)
    warm = clone(forest).set_params(warm_start=True, n_jobs=3)
    for tree_count in (3, 7, 11):
        warm = pickle.loads(pickle.dumps(warm))
        warm.set_params(n_estimators=tree_count, oob_score=tree_count > 3).fit(X, y)
    assert_same_trees(warm, expected)
    assert warm.oob_score_ == expected.oob_score_
    np.testing.assert_array_equal(warm.feature_importances_, expected.feature_importances_)


def test_warm_start_keeps_old_trees_and_adds_trees_of_new_rows():
    forest = ForestRegressor(3, random_state=None).fit(X[:120], Y[:120, 0])
    old_predictions = forest.predict(X[:120])
    forest.set_params(warm_start=True, n_estimators=4).fit(X[:50], np.full(50, 100.0))
    np.testing.assert_allclose(forest.predict(X[:120]), 0.75 * old_predictions + 25)
    with pytest.warns(UserWarning, match="adds no trees"):
        forest.fit(X[:120], Y[:120, 0])
    with pytest.raises(AskwoodError, match="counts the 4 trees"):
        forest.set_params(n_estimators=3).fit(X, Y[:, 0])
    with pytest.raises(AskwoodError, match="`oob_score` needs the same rows"):
        forest.set_params(n_estimators=9, oob_score=True).fit(X[:120], Y[:120, 0])
    assert forest.model_.trees.n_trees == 4
    forest.set_params(warm_start=False, oob_score=False, random_state=0).fit(X, Y[:, 0])
    assert_same_trees(forest, ForestRegressor(9).fit(X, Y[:, 0]))


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "poisson"])
def test_ccp_alpha_prunes_each_tree_as_it_prunes_a_single_tree(criterion):
    params = {"criterion": criterion, "ccp_alpha": 0.01, "category_penalty": 1.0}
    tree = TreeRegressor(**params).fit(X, Y[:, 0])
    forest = ForestRegressor(3, bootstrap=False, **params).fit(X, Y[:, 0])
    assert 3 < tree.get_n_leaves() < 50
    assert forest.model_.n_leaves == 3 * tree.get_n_leaves()
    np.testing.assert_allclose(forest.predict(X), tree.predict(X))
    np.testing.assert_allclose(forest.feature_importances_, tree.feature_importances_)


@pytest.mark.parametrize("is_regression", [True, False])
def test_out_of_bag_predictions_of_a_repeated_output_match_one_output(is_regression):
    y = Y[:, 0] if is_regression else (Y[:, 0] > 7).astype(int)
    weight = np.arange(len(y)) % 10 > 0
    forest_class = ForestRegressor if is_regression else ForestClassifier
    forest = forest_class(25, oob_score=True, max_depth=3, min_samples_leaf=9)
    numeric = X.select("height", "rating")
    single = clone(forest).fit(numeric, y, weight)
    double = clone(forest).fit(numeric, np.column_stack((y, y)), weight)
    attribute = "oob_prediction_" if is_regression else "oob_decision_function_"
    expected = np.stack([getattr(single, attribute)] * 2, axis=-1)
    np.testing.assert_allclose(getattr(double, attribute), expected)
    assert double.oob_score_ == pytest.approx(single.oob_score_)


def test_out_of_bag_score_of_several_outputs_matches_sklearn_metrics():
    forest = ForestRegressor(30, oob_score=True).fit(X, Y)
    assert forest.oob_score_ == pytest.approx(r2_score(Y, forest.oob_prediction_))
    labels = (Y > [5, 7, 9]).astype(int)
    forest = ForestClassifier(30, oob_score=True).fit(X, labels)
    predicted = forest.oob_decision_function_.argmax(axis=1)
    assert forest.oob_score_ == pytest.approx(accuracy_score(labels, predicted))


@pytest.mark.parametrize("case", ["median", "monotonic", "targets", "labels"])
def test_saved_forest_predicts_and_explains_as_fitted(case, tmp_path):
    forest, y = CASES[case]
    forest = clone(forest).set_params(n_estimators=3).fit(X, y)
    forest.model_.save(tmp_path / "forest.askwood")
    model = askwood.load(tmp_path / "forest.askwood")
    np.testing.assert_array_equal(model.predict(X), forest.predict(X))
    explanation = askwood.shap_values(model, X)
    totals = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(
        totals.reshape(len(X), -1), model.compute_raw_scores(model.encode(X)), atol=1e-12
    )


def test_warm_start_continues_a_forest_saved_by_skops():
    skops_io = pytest.importorskip("skops.io")
    saved = skops_io.dumps(ForestRegressor(2, warm_start=True).fit(X, Y[:, 0]))
    forest = skops_io.loads(saved, trusted=skops_io.get_untrusted_types(data=saved))
    forest.set_params(n_estimators=3).fit(X, Y[:, 0])
    assert_same_trees(forest, ForestRegressor(3).fit(X, Y[:, 0]))
