"""The additive learner on synthetic tables whose true terms are known."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit

import askwood
from askwood import AdditiveClassifier, AdditiveRegressor, AskwoodError
from askwood.data.dataset import make_dataset
from askwood.learners.additive.fit import fit_additive_bags
from askwood.learners.additive.params import AdditiveParams
from askwood.learners.additive.summary import merge_bins
from askwood.model.terms import Axis, Term, read_terms

CITY_EFFECTS = np.array([-1.0, 0.0, 0.5, 0.5])


def make_table(row_count=2000, seed=0):
    """Return features, and the sum of a curve, a step, a category, a missing value and a pair."""
    rng = np.random.default_rng(seed)
    wave, step, left, right, noise = rng.uniform(-1, 1, (5, row_count))
    city = rng.integers(4, size=row_count)
    is_missing = rng.random(row_count) < 0.1
    signal = np.sin(3 * wave) + np.where(is_missing, 2.0, step > 0.2) + CITY_EFFECTS[city]
    X = pl.DataFrame(
        {
            "wave": wave,
            "step": np.where(is_missing, np.nan, step),
            "city": np.array(list("abcd"))[city],
            "left": left,
            "right": right,
            "noise": noise,
        }
    )
    return X, signal + np.sign(left) * np.sign(right) / 2, rng


def list_pairs(model):
    return [name for name in askwood.term_importances(model)["term"] if " & " in name]


def test_regressor_recovers_each_term():
    X, signal, rng = make_table()
    fitted = AdditiveRegressor().fit(X, signal + rng.normal(0, 0.3, len(X)))
    X_test, expected, _ = make_table(seed=1)
    assert np.std(fitted.predict(X_test) - expected) < 0.2
    assert list_pairs(fitted)[0] == "left & right"
    city = askwood.term_table(fitted, "city")
    np.testing.assert_allclose(city["score"][:4], CITY_EFFECTS, atol=0.06)
    step = askwood.term_table(fitted, "step")["score"]
    assert step[-1] - step[0] == pytest.approx(2, abs=0.15)
    for term in read_terms(fitted.model_):
        assert np.average(term.scores[..., 0], weights=term.weights) == pytest.approx(0, abs=1e-9)
        assert term.weights.sum() == len(X)


@pytest.mark.parametrize("class_count", [2, 4])
def test_classifier_is_near_the_bayes_loss(class_count):
    def draw_labels(seed):
        X, signal, rng = make_table(3000, seed)
        probabilities = softmax(np.outer(signal - 0.5, np.linspace(-1, 1, class_count)), axis=1)
        return (
            X,
            (rng.random((len(X), 1)) > probabilities.cumsum(axis=1)).sum(axis=1),
            probabilities,
        )

    fitted = AdditiveClassifier().fit(*draw_labels(0)[:2])
    X, y, probabilities = draw_labels(1)
    assert log_loss(y, fitted.predict_proba(X)) < log_loss(y, probabilities) + 0.04
    assert fitted.predict_set(X)[np.arange(len(y)), y].mean() > 0.88


@pytest.mark.parametrize("is_category", [False, True])
def test_merging_bins_keeps_scores_within_the_tolerance(is_category):
    rng = np.random.default_rng(0)
    scores = np.tanh(np.linspace(-5, 5, 201))[:, None]
    axis = Axis(0, edges=np.arange(199) + 0.5)
    if is_category:
        axis = Axis(0, level_bins=rng.permutation(200))
        scores = rng.permutation(scores)
    term = Term((axis,), scores, np.ones_like(scores), rng.integers(0, 5, 201).astype(float))
    merged = merge_bins(term, 0.1)
    X = np.append(np.arange(200.0), np.nan)[:, None]
    assert len(merged.weights) <= 2 / 0.1 + 1
    assert np.abs(merged.compute_scores(X) - term.compute_scores(X)).max() < 0.1
    assert merged.weights @ merged.scores == pytest.approx(term.weights @ term.scores)


def test_standard_errors_match_the_theoretical_ones():
    rng = np.random.default_rng(0)
    levels = np.arange(4000) % 40
    y = 3 * rng.normal(size=40)[levels] + rng.normal(size=4000)
    fitted = AdditiveRegressor().fit({"level": [f"k{level}" for level in levels]}, y)
    errors = askwood.term_table(fitted, "level")["standard_error"][:-1].to_numpy()
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(1 / np.sqrt(100), rel=0.15)


def test_held_out_loss_is_not_optimistic_on_noise():
    losses = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        data = make_dataset(rng.integers(1, 6, (120, 60)), np.arange(120) % 2 == 0)
        result = fit_additive_bags(data, AdditiveParams())
        losses.append(log_loss(data.y[result.held_out_rows], expit(result.held_out_scores[:, 0])))
    assert np.mean(losses) > np.log(2) - 0.02


def test_identifier_like_category_is_shrunk():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    X = {"x": x, "code": [f"c{code}" for code in rng.integers(600, size=1500)]}
    fitted = AdditiveRegressor(interactions=0).fit(X, x + rng.normal(size=1500))
    importances = dict(askwood.term_importances(fitted).select("term", "importance").rows())
    assert importances.get("code", 0) < 0.15 < importances["x"]


@pytest.mark.parametrize("direction", [1, -1])
def test_monotonic_constraint_holds_for_the_whole_model(direction):
    X, signal, _ = make_table(800)
    y = direction * (signal + X["wave"].to_numpy() * X["left"].to_numpy())
    fitted = AdditiveRegressor(monotonic_cst={"wave": direction}).fit(X, y)
    grid = X[:20].drop("wave").join(pl.DataFrame({"wave": np.linspace(-2, 2, 200)}), how="cross")
    curves = direction * fitted.predict(grid).reshape(20, 200)
    assert (np.diff(curves) >= 0).all()
    assert (np.ptp(curves, axis=1) > 1.2).all()


@pytest.mark.parametrize(
    ("params", "statistic"),
    [
        ({"loss": "absolute_error"}, np.median),
        ({"loss": "quantile", "quantile": 0.9}, lambda y: np.quantile(y, 0.9)),
        ({"loss": "huber", "huber_delta": 0.01}, np.median),
        ({"loss": "poisson"}, np.mean),
        ({"loss": "gamma"}, np.mean),
        ({"loss": "tweedie"}, np.mean),
        ({"loss": lambda y, score: (score - y, np.ones_like(score))}, np.mean),
    ],
    ids=["absolute", "quantile", "huber", "poisson", "gamma", "tweedie", "custom"],
)
def test_each_loss_estimates_its_statistic(params, statistic):
    x = np.arange(3000) % 3
    y = np.random.default_rng(0).exponential(np.array([2.0, 30.0, 8.0])[x])
    fitted = AdditiveRegressor(**params).fit({"x": x}, y)
    expected = [statistic(y[x == value]) for value in range(3)]
    np.testing.assert_allclose(fitted.predict({"x": [0, 1, 2]}), expected, rtol=0.1)


def test_offset_is_added_and_has_no_term():
    rng = np.random.default_rng(0)
    X = {"x": np.arange(2000) % 2, "offset": rng.uniform(-2, 1, 2000)}
    y = rng.poisson(np.exp(X["offset"] + 1.0 + X["x"]))
    fitted = AdditiveRegressor(loss="poisson", offset_column="offset").fit(X, y)
    assert askwood.term_importances(fitted)["term"].to_list() == ["x"]
    actual = fitted.predict({"x": [0, 1], "offset": [0.0, 2.0]})
    np.testing.assert_allclose(actual, np.exp([1, 4]), rtol=0.06)


def test_weights_change_the_estimates():
    x, y = np.arange(400) % 2, np.arange(400) // 2 % 2
    weight = np.where((x == 1) & (y == 1), 3.0, 1.0)
    fitted = AdditiveClassifier().fit({"x": x}, y, weight)
    np.testing.assert_allclose(fitted.predict_proba({"x": [0, 1]})[:, 1], [0.5, 0.75], atol=0.03)
    fitted = AdditiveClassifier(class_weight={1: 4}).fit({"x": x}, y)
    np.testing.assert_allclose(fitted.predict_proba({"x": [0, 1]})[:, 1], 0.8, atol=0.01)


@pytest.mark.parametrize(("scale", "shift"), [(1e-30, 0), (1e60, 0), (1, 1e12)])
def test_target_unit_has_no_effect(scale, shift):
    X, y, _ = make_table(400)
    regressor = AdditiveRegressor(interactions=0, max_rounds=60)
    expected = regressor.fit(X, y).predict(X)
    actual = (regressor.fit(X, y * scale + shift).predict(X) - shift) / scale
    np.testing.assert_allclose(actual, expected, atol=0.03)


def test_custom_loss_works_on_large_targets():
    X, y, _ = make_table(200)
    regressor = AdditiveRegressor(loss=lambda y, score: (score - y, np.ones_like(score)))
    assert regressor.fit(X, y * 1e18).score(X, y * 1e18) > 0.9


def test_separable_and_constant_targets_stop_early():
    X = make_table(300)[0]
    assert AdditiveClassifier().fit(X, X["city"] == "a").n_rounds_ < 300
    assert askwood.term_importances(AdditiveClassifier().fit(X, ["a"] * 300)).is_empty()
    assert askwood.term_importances(AdditiveRegressor().fit(X, np.ones(300))).is_empty()


@pytest.mark.parametrize("row_count", [30, 90, 1000])
def test_confidence_on_separable_classes_grows_with_the_row_count(row_count):
    X = make_table(row_count)[0]
    for y in (X["city"] == "a", X["wave"] > 0, X["city"]):
        errors = 1 - AdditiveClassifier().fit(X, y).predict_proba(X).max(axis=1)
        assert errors.min() > 0.01 / row_count
        assert np.median(errors) < 10 / row_count


@pytest.mark.parametrize("row_count", [60, 90, 1000])
@pytest.mark.parametrize("noise", [0.0, 0.01])
def test_pairs_do_not_absorb_a_decisive_category(row_count, noise):
    X, _, rng = make_table(row_count)
    y = (X["city"] == "a").to_numpy() ^ (rng.random(row_count) < noise)
    for estimator in (AdditiveClassifier(), AdditiveRegressor()):
        importances = askwood.term_importances(estimator.fit(X, y * 1))
        assert importances["term"][0] == "city"
        assert (importances["importance"][1:] < importances["importance"][0] / 2).all()


def test_two_groups_are_enough_for_intervals():
    X, y, _ = make_table(300)
    fitted = AdditiveRegressor().fit(X, y, groups=np.arange(300) % 2)
    low, high = fitted.predict_interval(X).T
    assert np.mean((low <= y) & (y <= high)) > 0.85


def test_model_is_independent_of_column_order_and_threads():
    X, y, _ = make_table(500)
    expected = AdditiveRegressor(n_jobs=1).fit(X, y).predict(X)
    actual = AdditiveRegressor(n_jobs=3).fit(X[:, ::-1], y).predict(X)
    np.testing.assert_array_equal(actual, expected)


def test_sparse_and_dense_rows_give_one_model():
    X = sparse.random_array((300, 5), density=0.4, rng=0).tocsr()
    y = X @ np.arange(5.0)
    expected = AdditiveRegressor().fit(X.toarray(), y).predict(X.toarray())
    np.testing.assert_array_equal(AdditiveRegressor().fit(X, y).predict(X), expected)


def test_groups_prevent_memorising_subjects():
    rng = np.random.default_rng(0)
    subjects = np.arange(600) // 10
    X, y = rng.normal(size=(60, 5))[subjects], rng.normal(size=60)[subjects]
    assert AdditiveRegressor().fit(X, y).score(X, y) > 0.9
    assert AdditiveRegressor().fit(X, y, groups=subjects).score(X, y) < 0.5


def test_time_series_cv_still_trains_on_the_latest_rows():
    rng = np.random.default_rng(0)
    X = {"x": rng.normal(size=600), "is_late": np.arange(600) >= 550}
    y = X["x"] + 3 * X["is_late"] + rng.normal(0, 0.2, 600)
    fitted = AdditiveRegressor(cv=TimeSeriesSplit(3)).fit(X, y)
    assert np.diff(fitted.predict({"x": [0, 0], "is_late": [False, True]})) > 2.5


def test_both_features_of_a_pair_are_important():
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]] * 50)
    fitted = AdditiveClassifier().fit(X, X[:, 0] ^ X[:, 1])
    np.testing.assert_allclose(fitted.feature_importances_, 0.5, atol=0.02)


def test_given_pairs_are_the_only_pairs():
    X, y, _ = make_table(600)
    assert list_pairs(AdditiveRegressor(interactions=[("right", 3)]).fit(X, y)) == ["left & right"]
    assert list_pairs(AdditiveRegressor(interactions=1).fit(X, y)) == ["left & right"]
    assert list_pairs(AdditiveRegressor(interactions=0).fit(X, y)) == []


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"interactions": ["left", "right"]}, "list of pairs of columns, but has 'left'"),
        ({"interactions": [("left", "rihgt")]}, "Did you mean 'right'"),
        ({"interactions": [("left", "left")]}, "with itself"),
        ({"interactions": [("left", "wave")], "monotonic_cst": {"wave": 1}}, "cannot include"),
        ({"loss": "poisson"}, "zero or more"),
    ],
)
def test_invalid_parameters_are_named(params, message):
    with pytest.raises(AskwoodError, match=message):
        AdditiveRegressor(**params).fit(*make_table(50)[:2])


def test_min_samples_leaf_bounds_every_value_bin():
    rng = np.random.default_rng(0)
    codes = np.minimum(rng.geometric(0.3, 500), 20)
    X = {"x": rng.normal(size=500), "code": [f"c{code}" for code in codes]}
    fitted = AdditiveRegressor(min_samples_leaf=30, interactions=0).fit(X, X["x"] + codes)
    assert [term.weights[:-1].min() >= 30 for term in read_terms(fitted.model_)] == [True, True]


def test_intervals_cover_new_rows():
    X, signal, rng = make_table()
    y = signal + rng.normal(size=len(X)) * np.where(X["noise"] > 0, 1.0, 0.2)
    low, high = AdditiveRegressor().fit(X[:1000], y[:1000]).predict_interval(X[1000:]).T
    assert 0.86 < np.mean((low <= y[1000:]) & (y[1000:] <= high)) < 0.95
    is_noisy = X["noise"][1000:].to_numpy() > 0
    assert (high - low)[is_noisy].mean() > 1.5 * (high - low)[~is_noisy].mean()


def test_tune_prefers_pairs_where_they_matter():
    X, y, _ = make_table(400)
    tuned = askwood.tune(AdditiveRegressor(), X, y, {"interactions": [0, 1]})
    assert list_pairs(tuned) == ["left & right"]
