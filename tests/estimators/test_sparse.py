"""A sparse matrix gives the same model and predictions as the dense matrix, bit for bit."""

import numpy as np
import pytest
from scipy import sparse

import askwood
from askwood.learners.boosting import grower

FORMATS = ["csr", "csc", "coo", "lil", "dok", "bsr"]


def make_random_table(seed, row_count=None, column_count=None):
    """Return a dense matrix with columns of varied density, sign and type, and a target."""
    rng = np.random.default_rng(seed)
    row_count = row_count or int(rng.choice([40, 300, 900]))
    shape = (row_count, column_count or int(rng.integers(20, 40)))
    density = rng.choice([0, 0.01, 0.05, 0.1, 0.5, 1], shape[1], p=[0.05, 0.2, 0.3, 0.3, 0.1, 0.05])
    values = rng.normal(size=shape) if seed % 2 else rng.exponential(size=shape)
    is_integer = rng.random(shape[1]) < 0.4
    values[:, is_integer] = np.ceil(3 * values[:, is_integer])
    X = np.where(rng.random(shape) < density, values, 0)
    y = np.tanh(X) @ rng.normal(size=shape[1]) + 0.1 * rng.normal(size=row_count)
    X[(rng.random(shape) < 0.02) & (rng.random(shape[1]) < 0.3)] = np.nan
    X[rng.integers(row_count), 0] = np.inf
    return X.astype(np.float32 if seed % 3 == 0 else np.float64), y


def convert_to_sparse(X, seed):
    matrix_class = sparse.coo_matrix if seed % 2 else sparse.coo_array
    return matrix_class(X).asformat(FORMATS[seed % len(FORMATS)])


def assert_same_model(actual, expected):
    assert actual.schema == expected.schema
    np.testing.assert_array_equal(actual.base, expected.base)
    for actual_array, expected_array in zip(actual.trees, expected.trees, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)


def check_same_fit(estimator, X, X_sparse, y, **options):
    expected = estimator.fit(X, y, **options).model_
    assert_same_model(estimator.fit(X_sparse, y, **options).model_, expected)
    assert expected.n_leaves > expected.trees.n_trees
    for missing in ("learned", "blend"):
        scores = expected.predict_scores(X, missing=missing)
        np.testing.assert_array_equal(expected.predict_scores(X_sparse, missing=missing), scores)
    np.testing.assert_array_equal(estimator.apply(X_sparse), estimator.apply(X))


@pytest.mark.parametrize("seed", range(24))
def test_booster_equals_dense(seed):
    rng = np.random.default_rng(seed)
    X, y = make_random_table(seed)
    params = {
        "n_estimators": 8,
        "early_stopping": bool(rng.integers(2)),
        "max_features": rng.choice([0.5, 1.0]),
        "min_samples_leaf": int(rng.choice([1, 8])),
        "split_noise": rng.choice([0.0, 2.0]),
        "subsample": rng.choice([0.7, 1.0]),
        "max_bins": [None, 8][rng.integers(2)],
        "n_jobs": 2,
    }
    booster = [
        askwood.BoostRegressor(**params),
        askwood.BoostRegressor(max_leaf_nodes=12, **params),
        askwood.BoostRegressor(random_thresholds=True, **params),
        askwood.ObliviousBoostRegressor(**params),
        askwood.ObliviousBoostRegressor(ordered=True, **params),
    ][seed % 5]
    weight = rng.integers(0, 4, len(y)) if rng.integers(2) else None
    check_same_fit(booster, X, convert_to_sparse(X, seed), y, sample_weight=weight)


@pytest.mark.parametrize("shape", [{"max_leaf_nodes": 40}, {"max_depth": 9}])
def test_evicting_histograms_gives_the_same_model(shape, monkeypatch):
    monkeypatch.setattr(grower, "MAX_SPARSE_POOL_CANDIDATES", 0)
    monkeypatch.setattr(grower, "CANDIDATES_PER_BATCH", 0)
    X, y = make_random_table(3, 900)
    booster = askwood.BoostRegressor(n_estimators=5, min_child_weight=3, **shape)
    check_same_fit(booster, X, sparse.csr_array(X), y)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_booster_equals_dense_beyond_sample_size(is_weighted):
    X, y = make_random_table(int(is_weighted), 52_000, 24)
    weight = np.random.default_rng(0).exponential(size=len(y)) if is_weighted else None
    booster = askwood.BoostRegressor(n_estimators=3, n_jobs=2)
    check_same_fit(booster, X, sparse.csr_array(X), y, sample_weight=weight)
    edges = booster.boosted_.bin_edges.values
    np.testing.assert_array_equal(edges, booster.fit(X, y, weight).boosted_.bin_edges.values)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "estimator",
    [
        askwood.TreeRegressor(),
        askwood.TreeRegressor(max_bins=16),
        askwood.ForestRegressor(n_estimators=4, n_jobs=2),
        askwood.OptimalTreeRegressor(max_depth=1),
    ],
)
def test_tree_learner_equals_dense(estimator, seed):
    X, y = make_random_table(seed)
    check_same_fit(estimator, X, convert_to_sparse(X, seed), y)


@pytest.mark.parametrize("dtype", [bool, np.int8])
def test_indicator_matrix_equals_dense(dtype):
    X, y = make_random_table(2, 600)
    X = (X > 0).astype(dtype)
    check_same_fit(askwood.BoostRegressor(n_estimators=5), X, sparse.csr_array(X), y)


def test_categorical_features_equal_dense():
    X, y = make_random_table(1, 600)
    X[:, 1] = np.random.default_rng(0).integers(-10, 20, len(X))  # zero is not the first level
    X[:, 2] = np.arange(len(X)) % 300
    y = y + X[:, 1] % 2
    booster = askwood.BoostRegressor(
        n_estimators=5, early_stopping=True, categorical_features=[1, 2]
    )
    check_same_fit(booster, X, sparse.csr_array(X), y)
    for max_bins in (None, 16):
        tree = askwood.TreeRegressor(max_bins=max_bins, categorical_features=[1, 2])
        check_same_fit(tree, X, sparse.csr_array(X), y)


def test_duplicate_and_unsorted_entries_are_summed_in_a_copy():
    arrays = np.array([2.0, 1.0, 3.0, 0.0, 4.0]), np.array([1, 0, 1, 0, 0]), np.array([0, 3, 4, 5])
    X = sparse.csr_array(tuple(array.copy() for array in arrays), shape=(3, 2))
    check_same_fit(askwood.TreeRegressor(), np.array([[1.0, 5], [0, 0], [4, 0]]), X, [1, 2, 3])
    for actual, expected in zip((X.data, X.indices, X.indptr), arrays, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_validation_rows_and_warm_start_may_differ_in_format():
    X, y = make_random_table(5, 900)
    curves = []
    for train, validation in [(X, X), (sparse.csr_array(X), X), (X, sparse.csr_array(X))]:
        booster = askwood.BoostRegressor(n_estimators=4, warm_start=True, early_stopping=False)
        booster.fit(train[:600], y[:600], X_val=validation[600:], y_val=y[600:])
        booster.set_params(n_estimators=8).fit(train[300:], y[300:])
        staged = np.ravel(list(booster.staged_predict(validation)))
        curves.append(np.concatenate([booster.loss_curve(validation, y), staged]))
    np.testing.assert_array_equal(curves[1], curves[0])
    np.testing.assert_array_equal(curves[2], curves[0])


def test_auto_and_tune_equal_dense():
    X, y = make_random_table(4, 150)
    X, y = np.vstack([X, X[:60]]), np.append(y, y[:60])
    X_sparse = sparse.csr_array(X)
    check_same_fit(askwood.AutoRegressor(), X[:40], X_sparse[:40], y[:40])
    with pytest.warns(UserWarning, match="copies"):
        actual, expected = (
            askwood.tune(askwood.TreeRegressor(), data, y, {"max_depth": [1, 3]}, n_splits=3)
            for data in (X_sparse, X)
        )
    assert actual.best_score_ == expected.best_score_
    assert_same_model(actual.model_, expected.model_)


def test_explanations_equal_dense():
    X, y = make_random_table(7, 300)
    X_sparse = sparse.csc_array(X)
    booster = askwood.BoostRegressor(n_estimators=3, max_depth=2).fit(X_sparse, y)
    for rows in (slice(2), slice(None)):
        actual, expected = (askwood.shap_values(booster, data[rows]) for data in (X_sparse, X))
        np.testing.assert_array_equal(actual.values, expected.values)
        np.testing.assert_array_equal(actual.data, expected.data)
    assert askwood.reasons(booster, X_sparse).equals(askwood.reasons(booster, X))
    actual, expected = (askwood.importances(booster, data, y) for data in (X_sparse, X))
    assert actual["column"].equals(expected["column"])
    np.testing.assert_allclose(actual.drop("column"), expected.drop("column"), rtol=1e-12)
    column = min(booster.model_.used_columns)
    actual, expected = (askwood.partial_dependence(booster, column, data) for data in (X_sparse, X))
    np.testing.assert_array_equal(actual.average, expected.average)


def test_learners_fit_a_matrix_too_large_to_densify():
    row_count, column_count = 400_000, 3_000
    columns = np.arange(row_count) % column_count
    X = sparse.csr_array((np.ones(row_count), columns, np.arange(row_count + 1)))
    y = (columns == 7).astype(float)
    booster = askwood.BoostRegressor(n_estimators=1, learning_rate=1.0).fit(X, y)
    np.testing.assert_array_equal(booster.predict(X).round(), y)
    assert askwood.importances(booster, X, y, n_repeats=1)["column"][0] == "x7"
    forest = askwood.ForestRegressor(n_estimators=1, max_depth=1, max_features=5).fit(X, columns)
    assert forest.model_.n_leaves == 2
    with pytest.raises(askwood.AskwoodError, match="SHAP needs a dense array of 400,000 x 3,000"):
        askwood.shap_values(booster, X)


def test_invalid_sparse_input_is_rejected():
    X = sparse.csr_array(np.eye(3))
    tree = askwood.TreeRegressor().fit(X, [1, 2, 3])
    with pytest.raises(askwood.AskwoodError, match="X has 2 features"):
        tree.predict(X[:, :2])
    with pytest.raises(askwood.AskwoodError, match="2-D sparse matrix"):
        tree.predict(X[0])
    X.indices[0] = 9
    with pytest.raises(askwood.AskwoodError, match="malformed"):
        tree.predict(X)
