import pickle

import numpy as np
import polars as pl
import pytest
from oracles import make_mixed_frame
from sklearn import metrics

import askwood
from askwood import (
    AskwoodError,
    BoostClassifier,
    BoostRegressor,
    ObliviousBoostClassifier,
    ObliviousBoostRegressor,
)

QUICK = {"n_estimators": 20, "learning_rate": 0.3, "max_depth": 3}


@pytest.fixture(scope="module")
def regression_data():
    frame = make_mixed_frame(1500)
    noise = np.random.default_rng(1).normal(size=1500)
    town = frame["town"].str.slice(5).cast(int).fill_null(0)
    y = (frame["rating"].fill_null(5) + 2 * (town % 2)).to_numpy() + 2 * noise
    return frame, y


def test_stopping_keeps_the_best_round_of_the_validation_rows(regression_data):
    X, y = regression_data
    labels = np.where(y > 8, "high", np.where(y > 5, "middle", "low"))
    fitted = BoostClassifier(learning_rate=0.3, n_iter_no_change=7)
    fitted.fit(X[:1000], labels[:1000], X_val=X[1000:, ::-1], y_val=labels[1000:])
    staged = [metrics.log_loss(labels[1000:], p) for p in fitted.staged_predict_proba(X[1000:])]
    assert len(staged) == fitted.n_estimators_ == fitted.validation_loss_.argmin() > 1
    curve = fitted.validation_loss_
    assert curve[-8] == curve[:-7].min() < 1.001 * curve[-7:].min()  # seven rounds of no progress
    assert staged == pytest.approx(fitted.validation_loss_[1 : len(staged) + 1], rel=1e-5)
    assert list(fitted.staged_predict(X))[-1].tolist() == fitted.predict(X).tolist()


def test_rounds_are_found_by_folds_and_then_fitted_to_every_row(regression_data):
    fitted = ObliviousBoostRegressor(learning_rate=0.2).fit(*regression_data)
    assert fitted.n_estimators_ == fitted.validation_loss_.argmin() > 5
    assert fitted.model_.trees.weight[0] == 1500


@pytest.mark.parametrize(
    ("loss", "metric"),
    [
        ("squared_error", metrics.mean_squared_error),
        ("absolute_error", metrics.mean_absolute_error),
        ("quantile", lambda *args, **kwargs: metrics.mean_pinball_loss(*args, **kwargs, alpha=0.8)),
        ("poisson", metrics.mean_poisson_deviance),
    ],
)
def test_loss_curve_matches_the_sklearn_metric(regression_data, loss, metric):
    X, y, weight = regression_data[0], regression_data[1].clip(0) * 100, np.arange(1500) % 4
    fitted = BoostRegressor(**QUICK, loss=loss, quantile=0.8).fit(X, y)
    expected = [metric(y, staged, sample_weight=weight) for staged in fitted.staged_predict(X)]
    curve = fitted.loss_curve(X, y, weight)
    assert curve[1:] == pytest.approx(expected, rel=1e-5)
    assert curve[-1] < 0.7 * curve[0]


def test_a_warm_start_continues_exactly_and_can_move_to_new_rows(regression_data):
    X, y = regression_data
    expected = ObliviousBoostRegressor(**QUICK, ordered=True).fit(X, y)
    warm = ObliviousBoostRegressor(**QUICK | {"n_estimators": 8}, ordered=True, warm_start=True)
    warm = pickle.loads(pickle.dumps(warm.fit(X, y))).set_params(n_estimators=20).fit(X, y)
    assert warm.predict(X).tolist() == expected.predict(X).tolist()
    warm.set_params(n_estimators=40, max_depth=1).fit(X[:700], y[:700] + 50, np.full(700, 1e6))
    assert list(warm.staged_predict(X))[19] == pytest.approx(expected.predict(X))
    assert np.mean(warm.predict(X) - y) == pytest.approx(50, abs=1)
    with pytest.raises(AskwoodError, match="40 rounds already fitted"):
        warm.set_params(n_estimators=10).fit(X, y)


@pytest.mark.parametrize(
    "estimator",
    [
        BoostRegressor(max_leaf_nodes=20),
        BoostRegressor(loss="absolute_error"),
        ObliviousBoostRegressor(),
        ObliviousBoostRegressor(ordered=True),
    ],
)
def test_monotonic_constraints_hold_for_every_row(regression_data, estimator):
    X, y = regression_data
    estimator.set_params(
        n_estimators=40, learning_rate=0.2, monotonic_cst={"rating": 1, "height": -1}
    )
    estimator.fit(X, y - 0.1 * X["height"].fill_null(170).to_numpy())
    for name, values in (("rating", range(1, 11)), ("height", range(200, 140, -3))):
        curves = [estimator.predict(X[:200].with_columns(pl.lit(v).alias(name))) for v in values]
        assert np.diff(curves, axis=0).min() >= -1e-12
        assert np.mean(curves[-1] - curves[0]) > 1


def test_a_weighted_class_may_be_absent_from_the_validation_rows():
    X, y = np.arange(60.0)[:, None], np.repeat(["a", "b", "c"], 20)
    validation = {"n_estimators": 3, "early_stopping": False}, {"X_val": X[:40], "y_val": y[:40]}
    by_class = BoostClassifier(**validation[0], class_weight={"c": 5}).fit(X, y, **validation[1])
    by_row = BoostClassifier(**validation[0]).fit(X, y, np.where(y == "c", 5, 1), **validation[1])
    assert by_class.validation_loss_ == pytest.approx(by_row.validation_loss_)


def test_weights_count_as_repeats_and_class_weights_as_weights(regression_data):
    X, y = regression_data[0].select("rating", "opinion", "smokes"), regression_data[1] > 9
    plain = QUICK | {"max_depth": 1}
    rows = np.repeat(np.arange(len(y)), 1 + 2 * y)
    repeated = BoostClassifier(**plain).fit(X[rows], y[rows]).predict_proba(X)
    by_class = BoostClassifier(**plain, class_weight={True: 3, False: 1}).fit(X, y)
    assert by_class.predict_proba(X) == pytest.approx(repeated, abs=1e-5)


def test_limits_on_a_leaf_and_on_gain(regression_data):
    X, y = regression_data[0].drop("town"), regression_data[1]

    def fit_trees(**limits):
        params = {
            "n_estimators": 1,
            "learning_rate": 1.0,
            "l2_regularization": 0.0,
            "subsample": 1.0,
        }
        return BoostRegressor(**params, **limits).fit(X, y).model_.trees

    assert fit_trees(min_child_weight=200).weight.min() >= 200 > fit_trees().weight.min()
    pruned = fit_trees(min_gain=40)
    internal, scores = np.flatnonzero(pruned.left), pruned.weight * pruned.value**2 / 2
    assert (
        scores[pruned.left[internal]] + scores[pruned.left[internal] + 1] - scores[internal]
    ).min() > 40
    assert 1 < pruned.n_leaves < fit_trees().n_leaves


@pytest.mark.parametrize(
    "option",
    [{"subsample": 0.5}, {"max_features": 0.3}, {"random_thresholds": True}, {"split_noise": 0.9}],
)
def test_each_kind_of_randomness_follows_the_seed(regression_data, option):
    X, y = regression_data[0].select("rating", "height", "joined")[:100], regression_data[1][:100]
    fixed = {"subsample": 1.0, "max_features": 1.0, "random_thresholds": False, "split_noise": 0.0}

    def fit_predict(seed, options):
        return (
            BoostRegressor(**QUICK, **fixed | options, random_state=seed)
            .fit(X, y)
            .predict(X)
            .tolist()
        )

    assert fit_predict(1, option) == fit_predict(1, option) != fit_predict(2, option)
    assert fit_predict(1, {}) == fit_predict(2, {})


def test_a_saved_model_predicts_the_same(regression_data, tmp_path):
    fitted = ObliviousBoostClassifier(**QUICK).fit(regression_data[0], regression_data[1] > 6)
    fitted.model_.save(tmp_path / "m.askwood")
    loaded = askwood.load(tmp_path / "m.askwood").predict_proba(regression_data[0])
    assert loaded.tolist() == fitted.predict_proba(regression_data[0]).tolist()


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (BoostRegressor(learning_rate=0), "`learning_rate` must be a number, above 0"),
        (BoostRegressor(n_estimators=2.5), "`n_estimators` must be an integer"),
        (BoostRegressor(subsample=float("nan")), "`subsample` must be"),
        (BoostRegressor(loss="l1"), "absolute_error"),
        (BoostRegressor(loss="poisson"), "zero or more"),
        (BoostRegressor(monotonic_cst={"ratings": 1}), "Did you mean 'rating'"),
        (BoostRegressor(monotonic_cst={"town": 1}), "has no order"),
        (BoostRegressor(monotonic_cst=[1]), "each of the 7 columns"),
        (ObliviousBoostRegressor(max_depth=20), "at most 12"),
    ],
)
def test_invalid_parameter_is_named(regression_data, estimator, message):
    with pytest.raises(AskwoodError, match=message):
        estimator.fit(*regression_data)


def test_a_validation_class_that_training_lacks_is_named(regression_data):
    X = regression_data[0][:4]
    with pytest.raises(AskwoodError, match="'c'"):
        BoostClassifier().fit(X, list("abab"), X_val=X, y_val=list("abca"))
