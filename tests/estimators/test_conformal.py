"""Prediction intervals and sets, checked by their coverage of new synthetic rows."""

import gc
import pickle
import weakref
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit

import askwood
from askwood import AskwoodError
from askwood.model.conformal import CALIBRATION_PREFIX
from askwood.model.serialization import write_archive
from askwood.model_selection import booster_calibration

REGRESSORS = {
    "early stopping": askwood.BoostRegressor(learning_rate=0.2, max_depth=3),
    "fixed rounds": askwood.BoostRegressor(n_estimators=40, max_depth=3),
    "out-of-bag": askwood.ForestRegressor(50, min_samples_leaf=10),
    "no bootstrap": askwood.ForestRegressor(5, min_samples_leaf=20, bootstrap=False),
    "auto": askwood.AutoRegressor(),
}


def make_rows(row_count, seed):
    """The mean depends on column 0 and 1, and the noise on column 1."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (row_count, 3))
    return X, 3 * X[:, 0] + X[:, 1] + np.exp(X[:, 1]) * rng.normal(size=row_count)


def find_covered(intervals, y):
    return (intervals[:, 0] <= y) & (y <= intervals[:, 1])


@pytest.fixture(scope="module", params=REGRESSORS)
def regressor(request):
    return clone(REGRESSORS[request.param]).fit(*make_rows(1500, 0))


def test_intervals_cover_each_third_and_follow_the_noise(regressor):
    X, y = make_rows(9000, 1)
    intervals = regressor.predict_interval(X)
    is_covered = find_covered(intervals, y)
    assert is_covered.mean() == pytest.approx(0.9, abs=0.025)
    for third in np.split(is_covered[regressor.predict(X).argsort()], 3):
        assert third.mean() == pytest.approx(0.9, abs=0.04)
    widths = np.diff(intervals)[:, 0]
    assert widths[X[:, 1] > 0.5].mean() > 2 * widths[X[:, 1] < -0.5].mean()
    assert find_covered(regressor.predict_interval(X, 0.5), y).mean() == pytest.approx(
        0.5, abs=0.04
    )


def test_saved_and_pickled_models_give_the_same_intervals(regressor, tmp_path):
    X, _ = make_rows(50, 1)
    regressor.model_.save(tmp_path / "model.askwood")
    expected = regressor.predict_interval(X)
    for copy in (askwood.load(tmp_path / "model.askwood"), pickle.loads(pickle.dumps(regressor))):
        np.testing.assert_array_equal(copy.predict_interval(X), expected)


@pytest.mark.parametrize("name", ["early stopping", "fixed rounds", "out-of-bag"])
def test_a_pickle_holds_no_training_value(name):
    X, y = make_rows(300, 0)
    estimator = clone(REGRESSORS[name]).fit(X, y)
    before = pickle.dumps(estimator)
    estimator.predict_interval(X)
    for content in (before, pickle.dumps(estimator)):
        assert not any(value.tobytes() in content for value in [*X.ravel(), *y])


def test_only_calibration_refits_and_it_uses_a_copy_of_the_rows(monkeypatch):
    X, y = make_rows(300, 0)
    expected = clone(REGRESSORS["fixed rounds"]).fit(X, y).predict_interval(X)
    fit_booster = booster_calibration.fit_booster
    refitted = []

    def record_fit(data, params):
        refitted.append(weakref.ref(data))
        return fit_booster(data, params)

    monkeypatch.setattr(booster_calibration, "fit_booster", record_fit)
    clone(REGRESSORS["early stopping"]).fit(X, y).predict_interval(X)
    overwritten = X.copy()
    estimator = clone(REGRESSORS["fixed rounds"]).fit(overwritten, y)
    overwritten[:] = 0
    unpickled = pickle.loads(pickle.dumps(estimator))
    assert not refitted
    with pytest.raises(AskwoodError, match="Before pickling"):
        unpickled.predict_interval(X)
    np.testing.assert_array_equal(estimator.predict_interval(X), expected)
    gc.collect()
    assert [reference() for reference in refitted] == [None] * 5


@pytest.mark.parametrize(
    "estimator", [askwood.BoostRegressor(n_estimators=60), askwood.ForestRegressor(50)]
)
def test_groups_give_coverage_of_new_groups(estimator):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2200, 4)), rng.normal(size=2200)
    groups = np.repeat(np.arange(200), 5)
    y_train = y[groups] + rng.normal(0, 0.05, len(groups))
    grouped, ungrouped = (
        find_covered(
            clone(estimator).fit(X[groups], y_train, groups=key).predict_interval(X[200:]), y[200:]
        ).mean()
        for key in (groups, None)
    )
    assert grouped == pytest.approx(0.9, abs=0.06)
    assert ungrouped < 0.75


@pytest.mark.parametrize("estimator", [askwood.BoostRegressor(), askwood.ForestRegressor(50)])
def test_a_time_series_split_gives_coverage_of_the_next_period(estimator):
    times = np.arange(700.0)[:, None]
    y = times[:, 0] / 20 + np.random.default_rng(0).normal(0, 0.3, 700)
    fitted = clone(estimator).set_params(cv=TimeSeriesSplit(5)).fit(times[:600], y[:600])
    assert find_covered(fitted.predict_interval(times[600:]), y[600:]).mean() > 0.75


def test_validation_rows_give_the_exact_split_conformal_ranks():
    X, y = make_rows(339, 0)
    booster = askwood.BoostRegressor(n_estimators=20).fit(
        X[39:], y[39:], X_val=X[:39], y_val=y[:39]
    )
    residuals = np.sort(y[:39] - booster.predict(X[:39]))
    expected = booster.predict(X)[:, None] + residuals[[1, -2]]
    np.testing.assert_allclose(booster.predict_interval(X), expected)
    with pytest.raises(AskwoodError, match=r"`coverage=0\.96` needs at least 49 .* on 39\."):
        booster.predict_interval(X, 0.96)


@pytest.mark.parametrize("row_count", [1, 2, 18])
@pytest.mark.parametrize("name", ["early stopping", "out-of-bag", "auto"])
def test_too_few_rows_can_be_saved_but_give_no_interval(name, row_count, tmp_path):
    X, y = make_rows(row_count, 0)
    clone(REGRESSORS[name]).fit(X, y).model_.save(tmp_path / "model.askwood")
    with pytest.raises(AskwoodError, match="needs at least 19 held-out rows"):
        askwood.load(tmp_path / "model.askwood").predict_interval(X)


@pytest.mark.parametrize("coverage", [0, 1, 90, -0.5, float("nan"), "0.9", None])
def test_an_invalid_coverage_is_rejected(coverage):
    X, y = make_rows(40, 0)
    with pytest.raises(AskwoodError, match="`coverage`"):
        askwood.BoostRegressor(n_estimators=3).fit(X, y).predict_interval(X, coverage)


def test_intervals_stay_within_a_rating_scale():
    X, y = make_rows(600, 0)
    booster = clone(REGRESSORS["early stopping"]).fit(X, np.clip(np.rint(y + 3), 1, 5))
    intervals = booster.predict_interval(X)
    assert (intervals.min(), intervals.max()) == (1, 5)


def test_threads_and_sparse_input_give_the_same_intervals():
    X, y = make_rows(600, 0)
    booster = clone(REGRESSORS["early stopping"])
    expected = booster.set_params(n_jobs=1).fit(X, y).predict_interval(X)
    np.testing.assert_array_equal(
        booster.set_params(n_jobs=3).fit(X, y).predict_interval(X), expected
    )
    matrix = sparse.csr_array(X)
    np.testing.assert_allclose(booster.fit(matrix, y).predict_interval(matrix), expected)


def test_the_noise_model_reads_only_the_columns_that_the_model_uses():
    rng = np.random.default_rng(0)
    columns = {"unused": rng.normal(size=900), "kind": rng.choice(["calm", "noisy"], 900)}
    is_noisy = columns["kind"] == "noisy"
    y = 50 * is_noisy + np.where(is_noisy, 5, 1) * rng.normal(size=900)
    model = askwood.BoostRegressor(n_estimators=5, max_depth=1).fit(columns, y).model_
    assert model.used_columns == {1}
    calm, noisy = np.diff(model.predict_interval({"kind": ["calm", "noisy"]}))[:, 0]
    assert noisy > 3 * calm


@pytest.mark.parametrize(
    "classifier",
    [askwood.BoostClassifier(max_depth=3), askwood.ForestClassifier(50, min_samples_leaf=5)],
)
def test_sets_cover_the_true_class_and_include_the_most_probable(classifier):
    (X, y), (X_test, y_test) = make_rows(1200, 0), make_rows(5000, 1)
    fitted = clone(classifier).fit(X, np.digitize(y, [-2, 0, 2]))
    sets = fitted.predict_set(X_test)
    rows = np.arange(len(X_test))
    assert sets[rows, np.digitize(y_test, [-2, 0, 2])].mean() == pytest.approx(0.9, abs=0.03)
    assert sets[rows, fitted.predict_proba(X_test).argmax(axis=1)].all()
    assert sets.sum(axis=1).mean() < 2.3
    with pytest.raises(AskwoodError, match="Use predict_set"):
        fitted.model_.predict_interval(X)


def test_a_model_with_other_trees_or_several_outputs_has_no_interval(tmp_path):
    X, y = make_rows(100, 0)
    model = askwood.BoostRegressor(n_estimators=10).fit(X, y).model_
    for calibrated in (
        model,
        pickle.loads(pickle.dumps(replace(model, extras=model.calibration.to_extras()))),
    ):
        with pytest.raises(AskwoodError, match="needs a calibration"):
            replace(calibrated, trees=calibrated.trees.slice_trees(0, 5)).predict_interval(X)
    with pytest.raises(AskwoodError, match="multi-output"):
        askwood.ForestRegressor(5).fit(X, np.column_stack((y, -y))).predict_interval(X)


@pytest.mark.parametrize(
    ("name", "corrupt"),
    [
        ("scores", lambda array: array[::-1]),
        ("strata", lambda array: array[1:]),
        ("bounds", lambda array: array * np.nan),
        ("trees/feature", lambda array: array + 1000),
        ("trees/left", lambda array: array * 1000),
    ],
)
def test_a_corrupt_calibration_is_rejected_on_load(name, corrupt, tmp_path):
    booster = askwood.BoostRegressor(n_estimators=20, max_depth=2).fit(*make_rows(500, 0))
    header, arrays = booster.model_.serialize()
    key = f"extras/{CALIBRATION_PREFIX}{name}"
    write_archive(tmp_path / "model.askwood", header, arrays | {key: corrupt(arrays[key])})
    with pytest.raises(AskwoodError, match="damaged"):
        askwood.load(tmp_path / "model.askwood")
