"""Rare values, extreme targets, many classes, grouped rows and gain importances."""

import dask.array as da
import numpy as np
import pytest
from sklearn.model_selection import GroupKFold

import askwood
from askwood.data.bin_edges import compute_bin_edges
from askwood.data.dataset import make_dataset
from askwood.data.distinct_values import find_distinct_values, merge_distinct_values
from askwood.data.schema import Task
from askwood.learners.cart import params as forest_settings

REGRESSORS = [askwood.BoostRegressor, askwood.ObliviousBoostRegressor]


@pytest.mark.parametrize("booster", REGRESSORS)
@pytest.mark.parametrize("round_count", [None, 100])
@pytest.mark.parametrize("far_count", [100, 15])
def test_huber_reaches_a_distant_cluster(booster, round_count, far_count):
    x = np.repeat([0.0, 1.0], [300, far_count])
    y = 1000 * x + np.random.default_rng(0).normal(0, 0.01, len(x))
    fitted = booster(loss="huber", n_estimators=round_count).fit(x[:, None], y)
    assert fitted.predict([[0], [1]]) == pytest.approx([0, 1000], abs=0.1)


@pytest.mark.parametrize("booster", REGRESSORS)
def test_poisson_loss_fits_small_rates(booster):
    rates = np.array([1e-4, 2e-4, 9e-4])
    X = np.repeat([0.0, 1, 2], 100)[:, None]
    fitted = booster(loss="poisson", n_estimators=100).fit(X, rates.repeat(100))
    assert fitted.predict([[0], [1], [2]]) == pytest.approx(rates, rel=1e-3)


def make_rare_values(common, rare, other):
    x = np.full(400_010, common, float)
    x[1000:1005] = rare
    x[2000:2005] = other
    return x[:, None], 100.0 * (x == rare)


@pytest.mark.parametrize(
    "regressor", [*(kind() for kind in REGRESSORS), askwood.ForestRegressor(10)], ids=repr
)
@pytest.mark.parametrize("values", [(0, 1, 2), (7.5, 0.25, -3)])
def test_value_missed_by_the_binning_sample_is_learned(regressor, values):
    predictions = regressor.fit(*make_rare_values(*values)).predict(np.array(values)[:, None])
    assert predictions == pytest.approx([0, 100, 0], abs=1)


def test_dominant_value_does_not_share_its_bin():
    x = np.concatenate([np.full(5, -1.0), np.zeros(20_000), np.arange(1, 1000) / 7])
    edges = compute_bin_edges(make_dataset(x[:, None], x, Task.REGRESSION)).values[0]
    assert edges[:2] == pytest.approx([-0.5, 1 / 14])


def test_distinct_values_match_numpy_however_rows_are_partitioned():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, count, 20_000) / 3 for count in (1, 4000, 5000, 10**9)])
    X[::50] = np.nan
    partitions = [find_distinct_values(part, range(4)) for part in np.array_split(X, 7)]
    merged = [merge_distinct_values(values) for values in zip(*partitions, strict=True)]
    for result in (find_distinct_values(X, range(4)), merged):
        assert result[2:] == [None, None]
        for feature in (0, 1):
            assert np.array_equal(result[feature], np.unique(X[:, feature])[:-1])


def test_dask_finds_rare_values_and_continues_as_one_process_does():
    X, y = make_rare_values(0, 1, 2)
    local, sharded = (askwood.BoostRegressor(n_estimators=5, warm_start=True) for _ in range(2))
    for round_count, features in ((5, X), (10, 3 * X)):
        local.set_params(n_estimators=round_count).fit(features, y)
        sharded.set_params(n_estimators=round_count)
        sharded.fit(da.from_array(features, (150_000, 1)), da.from_array(y, 150_000))
        probes = np.arange(7)[:, None]
        assert np.array_equal(sharded.predict(probes), local.predict(probes))


def test_dask_keeps_a_class_of_zero_weight():
    X, y = np.arange(60.0)[:, None], np.repeat([0, 1, 2], 20)
    arrays = (da.from_array(array, 20) for array in (X, y, 1.0 * (y != 1)))
    probabilities = askwood.BoostClassifier(n_estimators=3).fit(*arrays).predict_proba(X)
    expected = askwood.BoostClassifier(n_estimators=3).fit(X, y, y != 1).predict_proba(X)
    assert np.array_equal(probabilities, expected)
    assert not probabilities[:, 1].any()


def test_dask_refuses_cv_and_groups_by_name():
    X, y = da.ones((40, 1)), da.ones(40)
    with pytest.raises(askwood.AskwoodError, match=r"^`cv` is not supported"):
        askwood.BoostRegressor(cv=3).fit(X, y)
    with pytest.raises(askwood.AskwoodError, match=r"^`groups` is not supported"):
        askwood.BoostRegressor().fit(X, y, groups=np.arange(40))


@pytest.mark.parametrize("booster", REGRESSORS)
@pytest.mark.parametrize("cv", [None, 3, GroupKFold(4)])
def test_early_stopping_does_not_memorise_groups(booster, cv):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), 6)
    X, y = rng.random((60, 3))[groups], rng.normal(size=60)[groups]
    assert booster(n_estimators=200, early_stopping=True).fit(X, y).validation_loss_.min() < 0.3
    losses = booster(cv=cv).fit(X, y, groups=groups).validation_loss_
    assert losses.min() > 0.85 * y.var()


@pytest.mark.parametrize("large", [1e8, -1e13])
@pytest.mark.parametrize("max_work", [None, 0])
def test_optimal_tree_resolves_small_differences_beside_large_ones(large, max_work, recwarn):
    X = np.repeat([0.0, 1, 2], 50)[:, None]
    y = np.repeat([0, 10, large], 50)
    tree = askwood.OptimalTreeRegressor(max_depth=2, max_work=max_work).fit(X, y)
    assert tree.predict([[0], [1], [2]]).tolist() == [0, 10, large]
    assert tree.cost_ == tree.lower_bound_ == 0


def test_optimal_tree_refines_after_finding_what_the_greedy_tree_missed():
    X = np.array(np.meshgrid(*[[0, 1]] * 5)).reshape(5, -1).T.repeat(3, axis=0)
    y = 1e9 * (X[:, 3] ^ X[:, 4]) + 10 * X[:, 1] + X[:, 0]
    tree = askwood.OptimalTreeRegressor(max_depth=3).fit(X, y)
    assert tree.cost_ == pytest.approx(len(y) * 0.25)
    assert tree.lower_bound_ == tree.cost_


def test_forest_of_many_classes_limits_its_leaves(monkeypatch):
    monkeypatch.setattr(forest_settings, "LEAF_VALUES_PER_TREE", 0)
    rng = np.random.default_rng(0)
    X, y = rng.random((1000, 3)), np.arange(1000) % 200
    with pytest.warns(Warning, match="limited to 160 leaves"):
        assert askwood.ForestClassifier(3).fit(X, y).model_.n_leaves == 3 * 160
    assert askwood.ForestClassifier(3, max_leaf_nodes=400).fit(X, y).model_.n_leaves == 3 * 400


def make_gain_table():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 8, (2000, 3)).astype(float)
    logits = 6 * (X[:, 0] > 3) + 0.4 * X[:, 1] + 0.15 * X[:, 2] - 3
    return X, rng.random(2000) < 1 / (1 + np.exp(-logits))


def test_booster_importances_match_xgboost_total_gain():
    xgboost = pytest.importorskip("xgboost")
    X, y = make_gain_table()
    shared = {"n_estimators": 15, "max_depth": 2, "learning_rate": 0.3, "min_child_weight": 0}
    ours = askwood.BoostClassifier(**shared, split_noise=0).fit(X, y)
    theirs = xgboost.XGBClassifier(**shared, importance_type="total_gain", base_score=y.mean())
    expected = theirs.fit(X, y).feature_importances_
    assert ours.feature_importances_ == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_forest_importances_are_the_impurity_decrease(criterion, voting, tmp_path):
    X, y = make_gain_table()
    shared = {"criterion": criterion, "max_depth": 4, "max_features": None}
    askwood.ForestClassifier(2, bootstrap=False, voting=voting, **shared).fit(X, y).model_.save(
        tmp_path / "forest.askwood"
    )
    actual = askwood.importances(askwood.load(tmp_path / "forest.askwood"))
    expected = askwood.importances(askwood.TreeClassifier(**shared).fit(X, y))
    assert actual["importance"].to_list() == pytest.approx(expected["importance"].to_list())
