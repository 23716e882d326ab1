from dataclasses import replace

import numpy as np
import pytest
from oracles import compute_reference_scores, make_random_model
from scipy.special import softmax

from askwood.data.binning import bin_columns, make_bin_edges
from askwood.model.prediction import predictor, probabilities
from askwood.model.prediction.predictor import QuantizedPredictor
from askwood.model.prediction.quantization import is_quantization_compiled, quantize_splits
from askwood.model.trees import LEAF, concatenate_trees, make_trees


def assert_bins_match_binary_search(X, edge_lists, features):
    values = np.full((len(edge_lists), 256), np.inf)
    for row, edges in zip(values, edge_lists, strict=True):
        row[: len(edges)] = edges
    columns = X.T[features].astype(np.float64)
    expected = [
        np.where(np.isnan(column), 255, np.searchsorted(edges, column))
        for edges, column in zip(edge_lists, columns, strict=True)
    ]
    assert np.array_equal(bin_columns(X, make_bin_edges(values, features, 255)), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("row_count", [1, 9, 31, 33, 261, 300])
def test_bins_of_values_adjacent_to_edges(dtype, order, row_count):
    rng = np.random.default_rng(row_count)
    pool = np.append(rng.normal(size=30), [0, 1e-45, 3e38, -3e38]).astype(dtype)
    exact = pool.astype(np.float64)
    candidates = np.concatenate(
        [exact, np.nextafter(exact, np.inf), np.nextafter(exact, -np.inf), [1e300, -1e300, -1e-300]]
    )
    X = rng.choice(np.append(pool, [np.nan, np.inf, -np.inf]), (row_count, 19))
    edge_counts = [0, 1, 5, 32, 33, 64, 65, 20, 20]
    edge_lists = [np.unique(rng.choice(candidates, count, replace=False)) for count in edge_counts]
    features = np.array([0, 0, 7, 8, 3, 18, 11, 10, 17])
    assert_bins_match_binary_search(X.astype(dtype, order=order), edge_lists, features)


@pytest.mark.parametrize("dtype", [np.bool_, np.int32])
def test_integers_are_binned_without_rounding(dtype):
    X = np.random.default_rng(0).choice([0, 1, 2**24, 2**24 + 1], (70, 9)).astype(dtype)
    assert_bins_match_binary_search(X, [[0.5, 2**24 + 0.5]] * 9, np.arange(9))


def make_oblivious_tree(depth, rng):
    node_count = 2 ** (depth + 1) - 1
    depths = np.log2(np.arange(1, node_count + 1)).astype(int)
    is_internal = depths < depth
    return make_trees(
        feature=np.where(is_internal, rng.integers(0, 2, depth + 1)[depths], LEAF),
        split_type=np.zeros(node_count),
        threshold=is_internal * rng.normal(size=depth + 1)[depths],
        missing_go_left=is_internal & (rng.random(depth + 1) < 0.5)[depths],
        left=is_internal * (2 * np.arange(node_count) + 1),
        weight=np.zeros(node_count),
        value=rng.normal(size=node_count),
    )


def test_oblivious_trees_of_every_depth_in_several_groups():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(403, 2))
    trees = concatenate_trees([make_oblivious_tree(index % 9, rng) for index in range(150)])
    model = replace(make_random_model(X), trees=trees)
    X[::7, 0] = np.nan
    splits = quantize_splits(trees, model.predictor.index, np.zeros(2, np.int64))
    scores = np.tile(model.base, (len(X), 1))
    QuantizedPredictor(trees, splits).add_scores(X, scores, 1)
    assert np.array_equal(scores[-60:], compute_reference_scores(model, X[-60:]))
    assert np.array_equal(scores, [model.compute_raw_scores(row[None])[0] for row in X])


def test_logistic_function_is_accurate_and_independent_of_batch_size():
    logits = np.append(np.linspace(-700, 700, 150_001), np.linspace(-2, 2, 1001))[:, None]
    actual = probabilities.compute_probabilities(logits, 2, True, 2)
    np.testing.assert_allclose(actual[:, 1:], 1 / (1 + np.exp(-logits)), rtol=1e-15)
    for row in range(0, len(logits), 499):
        single = probabilities.compute_probabilities(logits[row : row + 1], 2, True, 1)
        assert np.array_equal(single[0], actual[row])


def test_logistic_function_of_special_values():
    logits = np.array([[0], [np.inf], [-np.inf], [np.nan]])
    actual = probabilities.compute_probabilities(logits, 2, True, 1)[:, 1]
    np.testing.assert_allclose(actual, [0.5, 1, 0, np.nan], rtol=0, atol=1e-300)


def test_softmax_on_several_threads():
    logits = np.random.default_rng(0).normal(size=(50_001, 5))
    actual = probabilities.compute_probabilities(logits, 5, False, 2)
    np.testing.assert_allclose(actual, softmax(logits, axis=1), rtol=1e-14)


def test_small_batches_compile_quantization_only_after_many_paths(monkeypatch):
    X = np.random.default_rng(0).normal(size=(1000, 2))
    model = make_random_model(X, n_trees=30)
    monkeypatch.setattr(predictor, "is_quantization_compiled", lambda *_: False)
    monkeypatch.setattr(predictor, "MIN_COMPILING_PATHS", 50_000)
    monkeypatch.setattr(predictor.Predictor, "_deferred_path_count", 0)
    expected = model.compute_raw_scores(X)
    assert "_quantized_predictor" not in vars(model.predictor)
    assert np.array_equal(model.compute_raw_scores(X), expected)
    assert vars(model.predictor)["_quantized_predictor"]
    assert is_quantization_compiled(model.trees, model.predictor.index)
