import numpy as np
import pytest

import askwood
from askwood.data import rank_encoding
from askwood.learners.cart import builder, subtree_cache


@pytest.mark.parametrize("cache_bytes", [50, 2000, 100_000])
@pytest.mark.parametrize("class_count", [0, 2, 4])
def test_cache_does_not_change_a_forest(monkeypatch, cache_bytes, class_count):
    rng = np.random.default_rng(0)
    X = {name: rng.normal(size=1500) for name in "abc"}
    y = X["a"] + X["b"] + rng.normal(size=1500)
    X["b"][::9] = np.nan
    X["colour"] = rng.choice(list("uvwxyz"), 1500)
    weight = rng.uniform(0.5, 2, 1500)
    if class_count:
        y = np.digitize(y, np.arange(class_count - 1))
    forest_class = askwood.ForestClassifier if class_count else askwood.ForestRegressor
    forest = forest_class(3, bootstrap=class_count == 2)
    expected = forest.fit(X, y, sample_weight=weight).model_.trees

    capacities = []

    def allocate_cache(source, capacity):
        capacities.append(capacity)
        return subtree_cache.allocate_cache(source, capacity)

    monkeypatch.setattr(builder, "allocate_cache", allocate_cache)
    monkeypatch.setattr(builder, "MAX_INITIAL_NODE_CAPACITY", 16)  # the kernel must resume
    monkeypatch.setattr(rank_encoding, "MIN_ROW_MAJOR_BYTES", 0)
    monkeypatch.setattr(subtree_cache, "CACHE_BYTES", cache_bytes)
    actual = forest.fit(X, y, sample_weight=weight).model_.trees
    assert set(capacities) == {cache_bytes // 20}
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert np.array_equal(actual_array, expected_array)
