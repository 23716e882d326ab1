"""`l1_regularization` and `interaction_cst`, against LightGBM, scikit-learn and the tree paths."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

import askwood
from askwood.model.trees import LEAF

TEXTBOOK = {"learning_rate": 0.3, "max_depth": 3, "min_samples_leaf": 20, "l2_regularization": 0}
BOOSTERS = [
    askwood.BoostRegressor(max_depth=4),
    askwood.BoostRegressor(max_leaf_nodes=12, max_features=0.5),
    askwood.ObliviousBoostRegressor(max_depth=4),
    askwood.ObliviousBoostRegressor(max_depth=4, ordered=True),
]


def make_rows(row_count=1000):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 6, (row_count, 5)).astype(float)
    y = X[:, 0] * X[:, 1] + X[:, 1] * X[:, 2] + X[:, 3] * X[:, 4] + rng.normal(size=row_count)
    return X, y


def list_path_columns(model):
    """Return the set of source column names on each path from a root to a leaf."""
    paths = set()
    for tree in range(model.trees.n_trees):
        nodes = model.trees.slice_trees(tree, tree + 1)
        columns = {0: frozenset()}
        for node in np.flatnonzero(nodes.feature != LEAF):
            path = columns[node] | {model.schema.features[nodes.feature[node]].column.name}
            columns[nodes.left[node]] = columns[nodes.left[node] + 1] = path
        paths.update(columns.values())
    return paths


@pytest.mark.parametrize("loss", ["squared_error", "log_loss"])
def test_l1_matches_lightgbm(loss):
    lightgbm = pytest.importorskip("lightgbm")
    X, y = make_rows()
    penalty = 300.0
    booster_class, peer_class = askwood.BoostRegressor, lightgbm.LGBMRegressor
    if loss == "log_loss":
        y, penalty = y > 18, 6.0
        booster_class, peer_class = askwood.BoostClassifier, lightgbm.LGBMClassifier
    booster = booster_class(n_estimators=6, split_noise=0, **TEXTBOOK | {"min_samples_leaf": 1})
    unpenalized = booster.fit(X, y).model_.predict_scores(X)[:, 0]
    scores = booster.set_params(l1_regularization=penalty).fit(X, y).model_.predict_scores(X)[:, 0]
    peer = peer_class(n_estimators=6, learning_rate=0.3, max_depth=3, reg_alpha=penalty)
    peer.set_params(min_child_samples=1, verbose=-1, n_jobs=1).fit(X, y)
    assert scores == pytest.approx(peer.predict(X, raw_score=True), abs=1e-4)
    assert np.abs(scores - unpenalized).max() > 0.1


def test_l1_on_an_oblivious_tree_matches_brute_force():
    X, y = make_rows()
    residuals = y - y.mean()

    def fit_leaves(leaves):
        sums = np.bincount(leaves, residuals)
        shrunk = np.sign(sums) * np.maximum(np.abs(sums) - 400, 0)
        values = shrunk / (np.bincount(leaves) + 1)
        return shrunk @ values, values[leaves]

    leaves = np.zeros(len(y), int)
    for _ in range(2):
        options = [2 * leaves + (column > value) for column in X.T for value in range(5)]
        leaves = max(options, key=lambda option: fit_leaves(option)[0])
    booster = askwood.ObliviousBoostRegressor(
        n_estimators=1, learning_rate=1, max_depth=2, split_noise=0, l1_regularization=400
    )
    assert booster.fit(X, y).predict(X) == pytest.approx(y.mean() + fit_leaves(leaves)[1], abs=1e-4)


@pytest.mark.parametrize("booster", BOOSTERS)
def test_a_large_l1_penalty_gives_a_constant(booster):
    X, y = make_rows()
    booster = type(booster)(**booster.get_params() | {"n_estimators": 2, "l1_regularization": 1e5})
    assert booster.fit(X, y).model_.depth == 0


@pytest.mark.parametrize(
    "constraint", ["pairwise", "no_interactions", [[0, 1], {1, 2}], [(0, 1, 3)]]
)
def test_interaction_constraints_match_scikit_learn(constraint):
    X, y = make_rows()
    params = TEXTBOOK | {"interaction_cst": constraint}
    booster = askwood.BoostRegressor(n_estimators=8, split_noise=0, **params).fit(X, y)
    expected = HistGradientBoostingRegressor(max_iter=8, **params).fit(X, y).predict(X)
    assert booster.predict(X) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("booster", BOOSTERS)
def test_paths_respect_named_sets_with_target_statistics(booster):
    X, y = make_rows()
    frame = pd.DataFrame(X[:, :3], columns=["a", "b", "c"])
    frame["shop"] = [f"shop {first:g}-{second:g}" for first, second in X[:, 3:]]
    booster = type(booster)(**booster.get_params() | {"n_estimators": 15})
    allowed_sets = [{"a", "shop"}, *[{"a"}] * 70, {"b", "c"}]  # more sets than a word has bits
    paths = list_path_columns(booster.set_params(interaction_cst=allowed_sets).fit(frame, y).model_)
    assert len(booster.boosted_.statistics) == 1
    assert {path for path in paths if len(path) > 1} == {
        frozenset({"a", "shop"}),
        frozenset({"b", "c"}),
    }
    paths = list_path_columns(booster.set_params(interaction_cst="pairwise").fit(frame, y).model_)
    assert max(map(len, paths)) == 2


@pytest.mark.parametrize("constraint", ["all", [0, 1], [[0, 9]], [["x7"]], ["x0"], 3, [[-1]]])
def test_invalid_interaction_constraints_are_rejected(constraint):
    with pytest.raises(askwood.AskwoodError, match="`interaction_cst`"):
        askwood.BoostRegressor(interaction_cst=constraint, n_estimators=1).fit(*make_rows(30))
