"""Robustness to extreme scales, outliers, rare classes, high cardinality and tiny tables."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import find_reference_leaf, make_mixed_frame
from sklearn.metrics import log_loss

import askwood
from askwood.data.dataset import make_dataset
from askwood.data.schema import Task
from askwood.learners.boosting.binned import bin_dataset, compute_target_statistics
from askwood.learners.boosting.fit import fit_booster
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.reduction import Reducer
from askwood.model.trees import LEAF, MISSING_SPLIT
from askwood.model.validation import check_model

CLASSIFIERS = [askwood.BoostClassifier, askwood.ObliviousBoostClassifier]
REGRESSORS = [askwood.BoostRegressor, askwood.ObliviousBoostRegressor]
COMMON_PARAMS = {"n_estimators": 50, "learning_rate": 0.3, "max_depth": 4, "n_jobs": 1}
XGBOOST_DEFAULTS = COMMON_PARAMS | {
    "l2_regularization": 1.0,
    "min_child_weight": 1.0,
    "min_samples_leaf": 1,
}


def make_smooth_data(row_count, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 5))
    return X, X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3] + 0.5 * rng.normal(size=row_count)


@pytest.fixture(scope="module")
def xgboost():
    return pytest.importorskip("xgboost")


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
@pytest.mark.parametrize("scale", [1e-9, 1e9, 1e-150])
def test_the_scale_of_the_target_does_not_matter(scale, loss):
    (X, y), (X_test, y_test) = make_smooth_data(3000, 0), make_smooth_data(3000, 1)
    default, scaled = (
        askwood.BoostRegressor(**XGBOOST_DEFAULTS, loss=loss).fit(X, y * k).predict(X_test) / k
        for k in (1, scale)
    )
    assert np.std(scaled - y_test) == pytest.approx(np.std(default - y_test), rel=0.04)
    assert np.std(scaled - y_test) < 0.55 * np.std(y_test)


@pytest.mark.parametrize("outlier", [1e4, 1e7])
def test_a_huge_outlier_hurts_no_more_than_in_xgboost(xgboost, outlier):
    (X, y), (X_test, y_test) = make_smooth_data(20_000, 0), make_smooth_data(5000, 1)
    X[:30, 4], y[:30] = 100, outlier
    actual, reference, robust = (
        np.median(abs(estimator.fit(X, y).predict(X_test) - y_test))
        for estimator in (
            askwood.BoostRegressor(**XGBOOST_DEFAULTS),
            xgboost.XGBRegressor(**COMMON_PARAMS),
            askwood.BoostRegressor(**XGBOOST_DEFAULTS, loss="huber"),
        )
    )
    assert actual < 1.05 * reference
    assert robust < 0.45


def test_light_rows_are_learned_beside_rows_a_million_times_heavier(xgboost):
    (X, y), (X_test, y_test) = make_smooth_data(20_000, 0), make_smooth_data(5000, 1)
    X[:, 4], X_test[:, 4] = np.arange(len(X)) < 50, 0
    y[:50], weight = 0, np.where(X[:, 4], 1e6, 1)
    actual, reference = (
        np.std(estimator.fit(X, y, sample_weight=weight).predict(X_test) - y_test)
        for estimator in (
            askwood.BoostRegressor(**XGBOOST_DEFAULTS),
            xgboost.XGBRegressor(**COMMON_PARAMS),
        )
    )
    assert actual < 1.03 * reference


def test_a_class_of_one_row_in_a_thousand(xgboost):
    (X, y), (X_test, y_test) = make_smooth_data(60_000, 0), make_smooth_data(200_000, 1)
    threshold = np.quantile(y, 0.999)
    actual, reference = (
        log_loss(y_test > threshold, estimator.fit(X, y > threshold).predict_proba(X_test))
        for estimator in (
            askwood.BoostClassifier(**XGBOOST_DEFAULTS),
            xgboost.XGBClassifier(**COMMON_PARAMS),
        )
    )
    assert actual < 1.1 * reference


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_target_statistic_does_not_leak_the_rows_own_label(class_count):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"town": [f"t{k}" for k in rng.integers(0, 30, 400)]})
    y, task = (
        rng.integers(0, class_count or 9, 400),
        Task.CLASSIFICATION if class_count else Task.REGRESSION,
    )
    params, statistics, changes = BoostingParams(max_one_hot=2), None, 0

    def compute_bins(labels):
        data = bin_dataset(make_dataset(frame, labels, task))
        return compute_target_statistics(data, params, Reducer(), statistics)

    statistics, before = compute_bins(y)
    for row in range(0, 400, 20):
        after = compute_bins(np.where(np.arange(400) == row, (y + 1) % (class_count or 9), y))[1]
        assert [column[row] for column in after] == [column[row] for column in before]
        changes += not np.array_equal(before, after)
    assert changes > 10


@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
def test_5000_categories_are_used_only_if_informative(estimator_class):
    X, y = make_smooth_data(30_000, 0)
    codes = np.random.default_rng(1).integers(0, 5000, len(y))
    frame = pl.DataFrame(X).with_columns(code=np.array([f"c{code}" for code in codes]))

    def compute_loss(frame, labels):
        fitted = estimator_class(**COMMON_PARAMS).fit(frame[:20_000], labels[:20_000])
        assert len(fitted.model_.trees.members) <= 5000
        with pytest.warns(askwood.Notice) if fitted.model_.used_columns >= {5} else np.errstate():
            return log_loss(labels[20_000:], fitted.predict_proba(frame[20_000:]))

    assert compute_loss(frame, y > 0) < 1.02 * compute_loss(frame.drop("code"), y > 0)
    labels = y + 4 * (codes % 2) > 2
    assert compute_loss(frame, labels) < 0.6 * compute_loss(frame.drop("code"), labels)


@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
def test_defaults_find_a_category_that_decides_the_label(estimator_class):
    frame = make_mixed_frame(240, blanks=0)
    y = frame["colour"].is_in(["red", "grey"])
    assert (
        estimator_class()
        .fit(frame[:120], y[:120])
        .score(frame[120:].with_columns(town=None), y[120:])
        == 1
    )


@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
def test_defaults_beat_the_baseline_and_greedy_splits_on_120_rows(estimator_class):
    def compute_loss(seed, **options):
        rng = np.random.default_rng(seed)
        X = rng.integers(1, 11, (1120, 60))
        y = X[:, :8].sum(axis=1) + rng.normal(0, 5, len(X)) > 44
        return log_loss(
            y[120:], estimator_class(**options).fit(X[:120], y[:120]).predict_proba(X[120:])
        )

    default, greedy = (
        np.mean([compute_loss(seed, **options) for seed in range(6)])
        for options in ({}, {"split_noise": 0})
    )
    assert default < 0.97 * greedy
    assert default < 0.9 * np.log(2)


def test_split_noise_keeps_strong_splits_and_has_no_cardinality_bias():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 2, 2000), rng.normal(size=2000)])

    def get_root_features(y):
        stump = BoostingParams(n_estimators=1, max_depth=1)
        return [
            fit_booster(
                make_dataset(X, y(), Task.REGRESSION), replace(stump, seed=seed)
            ).model.trees.feature[0]
            for seed in range(100)
        ]

    assert set(get_root_features(lambda: X[:, 0] + rng.normal(size=2000))) == {0}
    assert 0.3 < np.mean(get_root_features(lambda: rng.normal(size=2000))) < 0.75


@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
def test_separable_classes_stop_early(estimator_class):
    X = np.random.default_rng(0).integers(0, 4, (1000, 3))
    fitted = estimator_class().fit(X, X[:, 0] > 1)
    assert fitted.n_estimators_ < 1000
    assert fitted.predict_proba(X).max(axis=1).min() > 0.99


@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
@pytest.mark.parametrize(
    ("x", "y", "probe", "expected"),
    [
        ([20180131, 20180132, 20180133], [0, 1, 0], None, None),
        ([0, 1e-7], [0, 1], None, None),
        ([-np.inf, 0, np.inf], [0, 1, 2], None, None),
        ([0, 10, 11, 12], [0, 1, 1, 1], [np.nan], [1]),
        ([1, 2, np.nan, np.nan], [0, 0, 1, 1], [1e30, np.nan], [0, 1]),
        ([5], [1], [7], [1]),
        ([np.nan] * 3, [2, 0, 2], [1], [2]),
    ],
)
def test_tiny_tables(estimator_class, x, y, probe, expected):
    fitted = estimator_class().fit(np.array([x], float).T, y)
    check_model(fitted.model_)
    assert fitted.predict(np.array([probe or x], float).T).tolist() == (expected or y)
    if expected == [0, 1]:
        assert (
            estimator_class(split_noise=0).fit(np.array([x]).T, y).model_.trees.split_type[0]
            == MISSING_SPLIT
        )


@pytest.mark.parametrize("estimator_class", REGRESSORS)
def test_a_monotone_quantile_never_falls(estimator_class):
    X, y = np.tile([1.0, 2, 3, 4], 25)[:, None], np.tile([1, 5, 2, 6], 25)
    fitted = estimator_class(loss="quantile", quantile=0.9, monotonic_cst=[1], **COMMON_PARAMS).fit(
        X, y
    )
    predictions = fitted.predict(X[:4])
    assert (np.diff(predictions) >= 0).all()
    assert predictions[1:] == pytest.approx([5, 5, 6], abs=0.01)


@given(
    seed=st.integers(0, 1000),
    row_count=st.integers(1, 300),
    class_count=st.sampled_from([0, 2, 4]),
    shape=st.sampled_from(
        [{}, {"max_leaf_nodes": 7}, {"oblivious": True}, {"oblivious": True, "ordered": True}]
    ),
    min_samples_leaf=st.sampled_from([1, 5]),
    subsample=st.sampled_from([0.5, 1.0]),
)
def test_weights_leaf_sizes_and_validation_match_a_naive_traversal(
    seed, row_count, class_count, shape, min_samples_leaf, subsample
):
    rng = np.random.default_rng(seed)
    y = rng.integers(0, class_count or 50, 350)
    dataset = make_dataset(
        make_mixed_frame(350, seed), y, Task.CLASSIFICATION if class_count else Task.REGRESSION
    )
    data, validation = dataset.take(np.arange(row_count)), dataset.take(np.arange(300, 350))
    params = BoostingParams(
        **shape,
        n_estimators=3,
        min_samples_leaf=min_samples_leaf,
        subsample=subsample,
        early_stopping=False,
        max_one_hot=255,
    )
    boosted = fit_booster(data, params, validation)
    model = boosted.model
    check_model(model)
    for t in range(model.trees.n_trees):
        tree = model.trees.slice_trees(t, t + 1)
        counts = np.bincount(
            [find_reference_leaf(tree, row) for row in data.X], minlength=len(tree.left)
        )
        leaves = tree.feature == LEAF
        assert tree.weight[leaves].tolist() == counts[leaves].tolist()
        assert counts[counts > 0].min() >= min(min_samples_leaf, row_count)
        assert tree.value[0] * row_count == pytest.approx(tree.value @ counts, abs=1e-9)
        if shape.get("oblivious"):
            depth = np.log2(np.arange(len(leaves)) + 1).astype(int)
            splits = zip(
                depth,
                tree.feature,
                tree.split_type,
                tree.threshold,
                tree.missing_go_left,
                strict=True,
            )
            assert len(set(splits)) == depth[-1] + 1
    predictions = model.apply_inverse_link(model.compute_raw_scores(validation.X))
    losses = (
        -np.log(predictions[np.arange(50), validation.y])
        if class_count
        else (predictions - validation.y) ** 2
    )
    assert boosted.validation_curve[-1] == pytest.approx(losses.mean(), rel=1e-5)


@pytest.mark.parametrize("unit", [2.0**-9, 2.0**-700])
def test_weights_that_sum_to_one_or_less_give_the_model_of_ordinary_ones(unit):
    X = np.random.default_rng(0).normal(size=(512, 3))
    y, booster = X[:, 0] * X[:, 1], askwood.BoostRegressor(n_estimators=30)
    ordinary = booster.fit(X, y, np.ones(512)).predict(X)
    assert booster.fit(X, y, np.full(512, unit)).predict(X) == pytest.approx(ordinary)


def test_min_gain_prevents_all_splits_on_a_tiny_target():
    X = np.arange(9.0)[:, None]
    assert (
        askwood.BoostRegressor(n_estimators=2, min_gain=1).fit(X, X[:, 0] * 1e-200).model_.depth
        == 0
    )


def test_poisson_loss_rejects_huge_targets():
    with pytest.raises(askwood.AskwoodError, match=r"up to 1e\+30"):
        askwood.BoostRegressor(loss="poisson").fit([[0], [1]], [0, 1e40])
