"""Sparse bins and column scans, on matrices with several blocks of rows and of entries."""

import numpy as np
import pytest
from scipy.sparse import csc_array, csr_array

import askwood
from askwood.data import sparse
from askwood.data.binning import bin_columns, make_bin_edges
from askwood.data.distinct_values import find_distinct_values
from askwood.data.sparse_bins import append_columns, bin_sparse_columns, count_nonzero_bins


def make_dense_matrix(row_count):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(row_count, 20)).round(1)
    values[:, :5] = values[:, :5].round()
    values[rng.random(values.shape) < 0.01] = np.nan
    values[:, 10:12] = 1.0, -1.0  # columns whose entries have one bin
    return np.where(rng.random(values.shape) < np.geomspace(1e-4, 0.6, 20), values, 0.0)


@pytest.mark.parametrize("array_class", [csr_array, csc_array])
@pytest.mark.parametrize("row_count", [1, 2**16, 2**17 + 3])
def test_sparse_bins_equal_dense_bins(array_class, row_count):
    X = make_dense_matrix(row_count)
    edges = np.full((20, 256), np.inf)
    for column, count in enumerate([*range(17), 128, 253, 254]):
        edges[column, :count] = np.linspace(-2, 2, count)
    bin_edges = make_bin_edges(edges)
    expected = bin_columns(X, bin_edges)
    bins = bin_sparse_columns(sparse.as_sparse_matrix(array_class(X)), bin_edges, 2)
    bins = append_columns(bins, list(expected[-2:]))
    expected = np.vstack([expected, expected[-2:]])
    rows = np.random.default_rng(1).integers(row_count, size=70_001)
    for actual, dense in ((bins, expected), (bins.take(rows, axis=1), expected[:, rows])):
        np.testing.assert_array_equal([actual[column] for column in range(22)], dense)
        np.testing.assert_array_equal(actual.max(axis=1, initial=0), dense.max(axis=1))
        np.testing.assert_array_equal(count_nonzero_bins(actual), np.count_nonzero(dense, axis=1))


def test_distinct_values_of_column_blocks_equal_dense_values(monkeypatch):
    monkeypatch.setattr(sparse, "VALUES_PER_BLOCK", 10)
    X = make_dense_matrix(3000)
    matrix = sparse.as_sparse_matrix(csr_array(X))
    features = [0, 1, 7, 15, 16, 18, 19]
    np.testing.assert_equal(
        find_distinct_values(matrix, features), find_distinct_values(X, features)
    )
    assert "csc" not in vars(matrix)


@pytest.mark.parametrize("array_class", [csr_array, csc_array])
@pytest.mark.parametrize(
    ("estimator_class", "params"),
    [
        (askwood.BoostClassifier, {"early_stopping": True}),
        (askwood.BoostClassifier, {"max_leaf_nodes": 31}),
        (askwood.ObliviousBoostClassifier, {"ordered": True}),
    ],
)
def test_booster_on_several_row_blocks_equals_dense_booster(array_class, estimator_class, params):
    X = make_dense_matrix(150_000)
    y = np.nansum(X[:, :14], axis=1) > 0  # rare columns, with entries on each side of zero
    booster = estimator_class(n_estimators=3, n_jobs=2, **params)
    expected = booster.fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(booster.fit(array_class(X), y).predict_proba(X), expected)
