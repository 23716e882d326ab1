"""BoostSurvival, against direct sums over risk sets and over pairs."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GridSearchCV

from askwood import AskwoodError, BoostRegressor, BoostSurvival


def make_times(row_count=300, seed=0, resolution=1.0):
    """Return X and a structured y. Times are multiples of `resolution`, so many are tied."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 3))
    event_times = 5 * rng.exponential(size=row_count) / np.exp(X[:, 0])
    censoring_times = rng.uniform(0, 8, row_count)
    times = np.minimum(event_times, censoring_times) // resolution * resolution
    return X, np.rec.fromarrays([event_times <= censoring_times, times], names="event,time")


def compute_expected_hazard(y, scores, weight, time):
    """Return Breslow's cumulative baseline hazard at `time`."""
    return sum(
        weight[y.event & (y.time == t)].sum() / (weight * np.exp(scores))[y.time >= t].sum()
        for t in np.unique(y.time[y.time <= time])
    )


def compute_expected_loss(y, scores, weight):
    weight = weight / weight.mean()
    risks = {t: (weight * np.exp(scores))[y.time >= t].sum() for t in np.unique(y.time)}
    return np.mean(weight * y.event * (np.log([risks[t] for t in y.time]) - scores))


@pytest.mark.parametrize("row_count", [200, 9000])  # 9,000 rows span three blocks
def test_leaves_are_newton_steps_on_the_partial_likelihood(row_count):
    X, y = make_times(row_count)
    weight = np.random.default_rng(1).uniform(0.5, 2, row_count)
    options = {"n_estimators": 3, "max_depth": 2, "learning_rate": 0.5, "l2_regularization": 0}
    estimator = BoostSurvival(**options).fit(X, y, weight)
    stages = [np.zeros(row_count), *estimator.staged_predict(X)]
    for (before, after), leaves in zip(
        itertools.pairwise(stages), estimator.apply(X).T, strict=True
    ):
        hazards = {t: compute_expected_hazard(y, before, weight, t) for t in np.unique(y.time)}
        hessians = weight * np.exp(before) * [hazards[t] for t in y.time]
        for leaf in np.unique(leaves):
            mask = leaves == leaf
            losses = [compute_expected_loss(y, before + s * mask, weight) for s in (-1e-5, 1e-5)]
            gradient = (losses[1] - losses[0]) / 2e-5 * weight.sum()
            step = np.clip(-gradient / hessians[mask].sum(), -2, 2)
            np.testing.assert_allclose((after - before)[mask], 0.5 * step, atol=1e-5)
    expected = [compute_expected_loss(y, scores, weight) for scores in stages]
    np.testing.assert_allclose(estimator.loss_curve(X, y, weight), expected, rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_score_is_the_concordance_of_all_comparable_pairs(seed):
    X, y = make_times(80, seed)
    weight = np.random.default_rng(seed).integers(0, 3, 80)
    estimator = BoostSurvival(n_estimators=2, max_depth=2).fit(X, y)
    risks = estimator.predict(X)
    first, second = np.indices((80, 80))
    outlasts = y.time[second] > y.time[first]
    outlasts |= (y.time[second] == y.time[first]) & ~y.event[second]
    pair_weights = y.event[first] * outlasts * weight[first] * weight[second]
    expected = np.average((1 + np.sign(risks[first] - risks[second])) / 2, weights=pair_weights)
    assert estimator.score(X, y, weight) == pytest.approx(expected)


def test_curves_of_tied_times_equal_the_breslow_estimate():
    X, y = make_times(2000)
    weight = np.random.default_rng(1).integers(0, 3, len(y))
    estimator = BoostSurvival(n_estimators=30, max_depth=2).fit(X, y, weight)
    scores = estimator.predict(X)
    times = np.arange(0, 10, 0.5)
    hazards = [
        compute_expected_hazard(y[weight > 0], scores[weight > 0], weight[weight > 0], t)
        for t in times
    ]
    expected = np.exp(-np.outer(np.exp(scores), hazards))
    np.testing.assert_allclose(estimator.predict_survival(X, times), expected, atol=1e-12)
    medians = np.where(expected[:, -1] <= 0.5, times[(expected <= 0.5).argmax(axis=1)], np.inf)
    assert 0 < np.isinf(medians).sum() < len(y)
    np.testing.assert_array_equal(estimator.predict_median_time(X), medians)


@pytest.mark.parametrize("row_count", [300, 3000])
def test_baseline_of_distinct_times_is_compact_and_close(row_count):
    X, y = make_times(row_count, resolution=1e-9)
    estimator = BoostSurvival(n_estimators=30, max_depth=2).fit(X, y)
    knot_times = np.unique(estimator.model_.extras["baseline_hazard"][0])
    assert len(knot_times) <= min(128, y.event.sum() // 5 + 2)
    times = [0.3, 1, 3]
    scores = estimator.predict(X)
    hazards = [compute_expected_hazard(y, scores, np.ones(row_count), t) for t in times]
    expected = np.exp(-np.outer(np.exp(scores), hazards))
    np.testing.assert_allclose(estimator.predict_survival(X, times), expected, atol=0.03)
    medians = estimator.predict_median_time(X)
    rows = np.flatnonzero(np.isfinite(medians))
    np.testing.assert_allclose(estimator.predict_survival(X[rows], medians[rows]).diagonal(), 0.5)


def test_defaults_recover_the_true_curves():
    estimator = BoostSurvival().fit(*make_times(3000, resolution=1e-9))
    X, _ = make_times(seed=1)
    expected = np.exp(-np.outer(np.exp(X[:, 0]), [1, 3, 5]) / 5)
    assert np.abs(estimator.predict_survival(X, [1, 3, 5]) - expected).mean() < 0.04


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        lambda y: pl.DataFrame({"days": y.time, "died": y.event.astype(int)}),
        lambda y: pd.DataFrame({"died": y.event, "after": pd.to_timedelta(y.time, "D")}),
        lambda y: np.column_stack((y.event, y.time)),
        lambda y: y.tolist(),
    ],
)
def test_forms_of_y_give_the_same_scores(convert):
    X, y = make_times(60)
    expected = BoostSurvival(n_estimators=3).fit(X, y).predict(X)
    actual = BoostSurvival(n_estimators=3).fit(X, convert(y)).predict(X)
    np.testing.assert_array_equal(actual, expected)


def test_integer_weights_equal_repeated_rows():
    X, y = make_times(100)
    counts = np.arange(100) % 3
    options = {"n_estimators": 5, "max_depth": 2, "split_noise": 0}
    weighted = BoostSurvival(**options).fit(X, y, counts)
    repeated = BoostSurvival(**options).fit(X.repeat(counts, axis=0), y.repeat(counts))
    curves = [estimator.predict_survival(X, [1, 3]) for estimator in (weighted, repeated)]
    np.testing.assert_allclose(*curves, atol=1e-6)


@pytest.mark.parametrize("row_count", [1, 2, 50])
def test_one_event_gives_finite_results(row_count):
    X = np.arange(row_count)[:, None]
    estimator = BoostSurvival().fit(X, {"event": X[:, 0] == 0, "time": X[:, 0] + 1})
    curves = estimator.predict_survival(X, [0, 1, 99])
    assert (curves[:, 0] == 1).all()
    assert ((curves[:, 1] > 0) & (curves[:, 1] < 1) & (curves[:, 1] == curves[:, 2])).all()


def test_thread_count_has_no_effect():
    X, y = make_times(45_000, resolution=0.01)
    options = {"n_estimators": 4, "early_stopping": True}
    first, second = (BoostSurvival(n_jobs=n, **options).fit(X, y) for n in (1, 3))
    np.testing.assert_array_equal(first.validation_loss_, second.validation_loss_)
    np.testing.assert_array_equal(first.predict_median_time(X), second.predict_median_time(X))


def test_grid_search_and_callbacks():
    calls = []
    X, y = make_times()
    search = GridSearchCV(BoostSurvival(n_estimators=10), {"max_depth": [1, 2]}, cv=2).fit(X, y)
    assert search.best_score_ > 0.65
    BoostSurvival(n_estimators=3, callbacks=[calls.append]).fit(X, y, X_val=X, y_val=y)
    assert len(calls) == 3


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ({"event": [1, 0, 1], "time": [3, -2, 1]}, r"negative \(-2\) at position 1"),
        ({"event": [0, 0, 0], "time": [3, 2, 1]}, "no events"),
        ({"event": [1, 2, 0], "time": [3, 2, 1]}, "'event' of `y` is 2 at position 1"),
        ({"event": [1, 0, 1], "time": [3, None, 1]}, "'time' is blank"),
        ({"event": ["dead", "alive", "dead"], "time": [3, 2, 1]}, "'dead', which is not a number"),
        ({"event": [1, 0], "time": [3, 2]}, "X has 3 rows but y has 2"),
        ([3, 2, 1], "an event indicator and a time"),
    ],
)
def test_invalid_y_is_named(y, message):
    with pytest.raises(AskwoodError, match=message):
        BoostSurvival().fit([[1], [2], [3]], y)


def test_invalid_curve_requests_are_named():
    X, y = make_times(30)
    with pytest.raises(AskwoodError, match="`times` must be"):
        BoostSurvival(n_estimators=1).fit(X, y).predict_survival(X, [1, -1])
    with pytest.raises(AskwoodError, match="no survival curves"):
        BoostRegressor(n_estimators=1).fit(X, y.time).model_.predict_median_time(X)


def test_an_offset_enters_the_loss_and_the_baseline():
    X, y = make_times(1000)
    estimator = BoostSurvival(n_estimators=2, offset_column=0).fit(X, y)
    scores = estimator.predict(X)
    ones = np.ones(len(y))
    assert np.abs(scores - X[:, 0]).mean() < 0.1
    expected = [compute_expected_loss(y, stage, ones) for stage in (X[:, 0], scores)]
    np.testing.assert_allclose(estimator.loss_curve(X, y)[[0, -1]], expected, rtol=1e-5)
    expected = np.exp(-np.exp(scores) * compute_expected_hazard(y, scores, ones, 2))
    np.testing.assert_allclose(estimator.predict_survival(X, 2)[:, 0], expected)
