from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from learned import LEARNERS, get_fitted_model, make_awkward_table
from oracles import (
    compute_reference_scores,
    find_reference_leaf,
    make_mixed_frame,
    make_random_model,
)

import askwood
from askwood.model.prediction.predictor import QuantizedPredictor
from askwood.model.prediction.quantization import quantize_splits
from askwood.model.trees import LEAF, NODE_FIELDS, make_trees


def predict_quantized(model, X):
    splits = quantize_splits(
        model.trees, model.predictor.index, np.array(model.schema.category_counts)
    )
    scores = np.tile(model.base, (len(X), 1))
    QuantizedPredictor(model.trees, splits).add_scores(X, scores, None)
    return scores


@given(
    seed=st.integers(0, 10_000),
    row_count=st.sampled_from([1, 40, 513]),
    n_trees=st.integers(1, 11),
    depth=st.sampled_from([0, 1, 4, 7, 13]),
    n_classes=st.sampled_from([0, 2, 5]),
)
def test_every_traversal_matches_the_reference(seed, row_count, n_trees, depth, n_classes):
    frame = make_mixed_frame(600, seed)
    model = make_random_model(frame, n_trees, depth, n_classes, seed)
    X = model.encode(frame)[:row_count]
    expected = compute_reference_scores(model, X)
    assert np.array_equal(model.compute_raw_scores(X), expected)
    assert np.array_equal(predict_quantized(model, X), expected)
    last_tree = model.trees.slice_trees(n_trees - 1, n_trees)
    assert model.predictor.find_leaves(X)[:, -1].tolist() == [
        find_reference_leaf(last_tree, row) for row in X
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", ["C", "F"])
def test_many_thresholds_on_skewed_and_infinite_values(dtype, order):
    X = np.exp(np.random.default_rng(0).normal(0, 8, (20_000, 2))).astype(dtype, order=order)
    model = make_random_model(X[:900], n_trees=60, depth=6)
    X[1000:1003] = [[np.inf, -np.inf], [np.nan, np.inf], [-np.inf, np.nan]]
    scores = model.compute_raw_scores(X)
    assert np.array_equal(scores[:1100], compute_reference_scores(model, X[:1100]))
    assert np.array_equal(scores[-50:], compute_reference_scores(model, X[-50:]))
    assert np.array_equal(scores, model.compute_raw_scores(X, n_jobs=5))


@pytest.mark.parametrize("name", LEARNERS)
def test_traversals_agree_on_the_models_of_every_learner(name):
    model = get_fitted_model(name)
    frame = make_awkward_table()[0]
    X = model.encode(frame)
    expected = compute_reference_scores(model, X)
    assert np.array_equal(predict_quantized(model, X), expected)
    for row, scores in zip(frame.head(20).to_dicts(), expected, strict=False):
        assert np.array_equal(model.compute_raw_scores(model.encode(row)), [scores])


@pytest.mark.parametrize("depth", [3, None])
def test_multiclass_trees_with_pure_and_impure_leaves(depth):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 12, (2000, 3)).astype(float)
    y = rng.integers(0, 5, 2000)
    forest = askwood.ForestClassifier(3, max_depth=depth).fit(X, y)
    booster = askwood.BoostClassifier(n_estimators=6, early_stopping=False).fit(X, y)
    for model in (forest.model_, booster.model_):
        assert np.array_equal(
            predict_quantized(model, X[:500]), compute_reference_scores(model, X[:500])
        )


def test_dict_row_is_encoded_like_a_frame_row():
    frame = make_mixed_frame(60).drop("joined")
    model = make_random_model(frame, n_trees=30)
    rows = frame.to_dicts()
    assert np.array_equal(
        np.concatenate([model.encode(row) for row in rows]), model.encode(frame), equal_nan=True
    )
    unnormalized = rows[0] | {"colour": " RED", "height": "171.5", "extra": object()}
    assert model.predict(unnormalized) == model.predict(
        rows[0] | {"colour": "red", "height": 171.5}
    )


def test_oblivious_trees():
    X = np.random.default_rng(1).normal(size=(700, 5))
    depths = np.log2(np.arange(1, 64)).astype(int)
    is_internal = depths < 5
    trees = make_trees(
        feature=np.where(is_internal, depths, LEAF),
        split_type=np.zeros(63),
        threshold=is_internal * depths / 10,
        missing_go_left=is_internal & (depths % 2 == 1),
        left=is_internal * (2 * np.arange(63) + 1),
        weight=np.zeros(63),
        value=np.arange(63.0),
    )
    model = replace(make_random_model(X), trees=trees)
    X[::7, 1:3] = np.nan
    assert np.array_equal(predict_quantized(model, X), compute_reference_scores(model, X))


@pytest.mark.parametrize("missing_fraction", [0, 0.05, 0.5])
def test_blending_averages_both_children_by_weight(missing_fraction):
    def blend(tree, row, node=0):
        if tree.feature[node] == LEAF:
            return tree.get_node_values()[node, 0]
        left = tree.left[node]
        if np.isnan(row[tree.feature[node]]):
            child_values = [blend(tree, row, left), blend(tree, row, left + 1)]
            return np.average(child_values, weights=tree.weight[left : left + 2])
        stump = tree._replace(**{name: getattr(tree, name)[[node] * 3] for name in NODE_FIELDS})
        stump.feature[1:] = LEAF
        stump.left[0] = 1
        return blend(tree, row, left + find_reference_leaf(stump, row) - 1)

    frame = make_mixed_frame(60, blanks=missing_fraction)
    model = make_random_model(frame, n_trees=1, depth=6)
    expected = [model.base[0] + blend(model.trees, row) for row in model.encode(frame)]
    assert model.predict(frame, missing="blend") == pytest.approx(expected)


def test_empty_input():
    frame = make_mixed_frame()
    assert make_random_model(frame, n_classes=3).predict_proba(frame.head(0)).shape == (0, 3)
