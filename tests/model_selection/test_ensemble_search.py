"""The `Auto*` ensemble: derived features, linear starts, bagging and effort."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.optimize import nnls
from sklearn.linear_model import LogisticRegression, Ridge

import askwood
from askwood.data.dataset import make_dataset
from askwood.data.derived import convert_dataset
from askwood.data.schema import DerivedFeature, Operation
from askwood.learners.boosting.binned import bin_dataset
from askwood.learners.boosting.fit import fit_booster
from askwood.learners.boosting.params import BoostingParams
from askwood.model.model import Link, Model
from askwood.model_selection import ensemble_search, linear_start
from askwood.model_selection.config import SearchConfig
from askwood.model_selection.ensemble_folds import EnsembleFold
from askwood.model_selection.ensembling import _solve_non_negative
from askwood.model_selection.feature_search import select_arithmetic, select_crosses
from askwood.model_selection.feature_views import ViewColumn, encode_categories, make_view
from askwood.model_selection.inner_cv import InnerCV
from askwood.model_selection.recipes import ARITHMETIC, CROSSES, RECIPES

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")


@pytest.fixture(autouse=True)
def shorten_recipes(monkeypatch):
    for name, recipe in RECIPES.items():
        shortened = replace(recipe, max_split_count=2, max_member_leaves=2000)
        monkeypatch.setitem(RECIPES, name, shortened)


def make_shops(row_count, seed=0):
    """The target depends on a ratio, and on a pair of categories with no main effects."""
    rng = np.random.default_rng(seed)
    region, product = rng.integers(6, size=(2, row_count))
    X = pl.DataFrame(
        {
            "income": rng.lognormal(0, 1, row_count),
            "people": rng.lognormal(0, 1, row_count),
            "age": rng.normal(size=row_count),
            "region": np.array(list("ABCDEF"))[region],
            "product": np.array(list("uvwxyz"))[product],
            "channel": rng.choice(["mail", "shop", "web"], row_count),
        }
    )
    y = 2.0 * (X["income"] / X["people"]).is_between(0.5, 2).to_numpy() + (region + product) % 3
    return X, y + rng.normal(0, 0.2, row_count)


def test_screening_ranks_the_true_interactions_first():
    X, y = make_shops(600)
    data = make_dataset(X, y)
    residuals = (y - y.mean())[:, None]
    assert select_arithmetic(data, residuals, range(6), 1) == [
        DerivedFeature(Operation.RATIO, ("income", "people"))
    ]
    assert select_crosses(data, residuals, range(6), 2)[0] == ("product", "region")


@pytest.mark.parametrize("features", [ARITHMETIC, CROSSES])
def test_view_ignores_the_targets_of_test_rows(features):
    X, y = make_shops(400)
    train, test = np.arange(300), np.arange(300, 400)
    views = []
    for target in (y, np.append(y[train], y[test][::-1] * 50)):
        inner_cv = InnerCV(make_dataset(X, target), 5, 1)
        views.append(EnsembleFold(inner_cv, SearchConfig(), train, test, 0, 500).get_view(features))
    assert views[0].schema.derived
    assert views[0].schema.derived == views[1].schema.derived
    np.testing.assert_array_equal(views[0].binned.bins, views[1].binned.bins)


@pytest.mark.parametrize("class_count", [0, 3])
def test_category_sets_predict_as_the_encodings_do(class_count):
    rng = np.random.default_rng(0)
    codes = rng.zipf(1.3, 600) % 90
    X = pl.DataFrame(
        {"x": rng.normal(size=600), "city": [f"c{code}" if code != 2 else None for code in codes]}
    )
    y = codes % 3 + (rng.random(600) < 0.2)
    data = make_dataset(
        X, (y % 3).astype(str) if class_count else y + 0.5, categorical_features=["city"]
    )
    train, test = np.arange(400), np.arange(400, 600)
    encodings = encode_categories(data, [1], train, rng)
    view = make_view(data, [ViewColumn(0), *encodings], None, 1)
    model = fit_booster(view.binned.take(train), BoostingParams(n_estimators=20)).model
    encoded = np.column_stack([data.X[:, 0], *(column.row_values for column in encodings)])
    converted = view.convert_model(model)
    assert 1 in converted.used_features
    np.testing.assert_allclose(
        converted.compute_raw_scores(data.X[test]), model.compute_raw_scores(encoded[test])
    )


@pytest.mark.parametrize("is_regression", [True, False])
def test_linear_start_of_categories_matches_scikit_learn(is_regression):
    X, y = make_shops(300)
    X = X.select("region", "product")
    y = y + 2.0 * (X["region"] == "A").to_numpy()
    y = y if is_regression else y > np.median(y)
    weight = np.random.default_rng(0).integers(1, 4, 300)
    data = make_dataset(X, y, sample_weight=weight)
    start = linear_start.fit_linear_start(
        bin_dataset(data),
        np.arange(300),
        [0, 1],
        np.array([np.average(y, weights=weight) if is_regression else 0.0]),
        is_smooth=False,
        max_bins=1000,
        min_samples_leaf=1,
    )
    penalty = 2 * linear_start.PENALTY_PER_FEATURE / linear_start.CATEGORY_SCALE**2
    indicators = X.to_dummies().to_numpy()
    peer = Ridge(penalty) if is_regression else LogisticRegression(alpha=penalty, tol=1e-8)
    peer.fit(indicators, y, weight / weight.mean())
    expected = (
        peer.predict(indicators) - np.average(y, weights=weight)
        if is_regression
        else peer.decision_function(indicators)
    )
    assert start.scores[:, 0] == pytest.approx(expected, abs=0.01)


def test_linear_start_trees_give_its_scores_with_large_enough_leaves():
    X, y = make_shops(300)
    X = X.with_columns(pl.when(pl.col("age") < 1).then("age"))
    data = make_dataset(X, (y.astype(int) % 3).astype(str))
    start = linear_start.fit_linear_start(
        bin_dataset(data),
        np.arange(250),
        range(6),
        np.zeros(3),
        is_smooth=True,
        max_bins=16,
        min_samples_leaf=7,
    )
    model = Model(data.schema, data.target, start.trees, np.zeros(3), Link.SOFTMAX, "boost")
    np.testing.assert_allclose(model.compute_raw_scores(data.X), start.scores, atol=1e-12)
    assert start.trees.weight[start.trees.weight > 0].min() >= 7


@pytest.mark.parametrize("seed", range(5))
def test_non_negative_solver_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    A, b = rng.normal(size=(30, 12)) + 2 * rng.normal(size=(30, 1)), rng.normal(size=30)
    assert _solve_non_negative(A.T @ A, A.T @ b) == pytest.approx(nnls(A, b)[0], abs=1e-8)


def test_derived_features_lower_the_error_and_survive_saving(tmp_path):
    X, y = make_shops(500)
    X_test, y_test = make_shops(500, seed=1)
    regressor = askwood.AutoRegressor().fit(X, y)
    booster = askwood.BoostRegressor().fit(X, y)
    assert 1 - regressor.score(X_test, y_test) < (1 - booster.score(X_test, y_test)) / 2
    low, high = regressor.predict_interval(X_test, 0.9).T
    assert 0.84 < np.mean((low <= y_test) & (y_test <= high)) < 0.98
    regressor.model_.save(tmp_path / "shops.askwood")
    loaded = askwood.load(tmp_path / "shops.askwood")
    np.testing.assert_array_equal(loaded.predict(X_test), regressor.predict(X_test))


def test_high_effort_is_independent_of_threads_and_column_order():
    X, y = make_shops(300)
    y = y.round().astype(int).clip(1, 3).astype(str)
    expected = askwood.AutoClassifier(effort="high", n_jobs=1).fit(X, y).predict_proba(X)
    reordered = X.select(X.columns[::-1])
    actual = askwood.AutoClassifier(effort="high", n_jobs=3).fit(reordered, y).predict_proba(X)
    np.testing.assert_array_equal(actual, expected)


def test_out_of_fold_loss_is_not_optimistic_on_noise():
    X, _ = make_shops(400)
    data = make_dataset(X, np.random.default_rng(1).normal(size=400))
    inner_cv = InnerCV(data, 5, 5)
    search = ensemble_search.EnsembleSearch(inner_cv, SearchConfig(), RECIPES["normal"])
    model, out_of_fold = search.fit()
    assert inner_cv.compute_loss(out_of_fold) > 0.97 * data.y.std()
    assert model.compute_raw_scores(convert_dataset(data, model.schema).X).std() < 0.4


def test_constrained_column_is_no_input_of_a_derived_feature():
    X, y = make_shops(300)
    y += np.log(X["income"].to_numpy())
    regressor = askwood.AutoRegressor(effort="high", monotonic_cst={"income": 1}).fit(X, y)
    richer = X.with_columns(pl.col("income") * 1.5)
    assert regressor.model_.schema.derived
    assert (regressor.predict(richer) >= regressor.predict(X) - 1e-12).all()


def test_constant_and_empty_columns_are_not_used():
    X, y = make_shops(300)
    y += 3 * X["age"].to_numpy()
    padded = X.with_columns(constant=1.0, empty=np.nan)
    assert askwood.AutoRegressor().fit(padded, y).model_.used_columns <= set(range(X.width))


def test_spent_time_budget_leaves_the_first_member():
    X, y = make_shops(300)
    regressor = askwood.AutoRegressor(effort="high", time_budget=1e-9).fit(X, y)
    assert not regressor.model_.schema.derived
    assert regressor.score(X, y) > 0.3


def test_unknown_effort_is_refused():
    with pytest.raises(askwood.AskwoodError, match=r"effort.*high"):
        askwood.AutoRegressor(effort="max").fit(*make_shops(20))


def test_learn_at_high_effort_saves_a_blend_of_derived_features(tmp_path, monkeypatch):
    monkeypatch.setitem(
        RECIPES, "high", replace(RECIPES["high"], members=RECIPES["high"].members[:4])
    )
    monkeypatch.setattr("askwood.model_selection.comparison.HIGH_EFFORT_ROWS", 1)
    monkeypatch.setattr("askwood.model_selection.comparison.SPLIT_COUNTS", [(np.inf, np.inf, 1, 1)])
    X, _ = make_shops(450)
    y = np.sin(3 * np.log(X["income"] / X["people"]))  # too fine for a table of the two columns
    learned = askwood.learn(X.with_columns(y=y), "y", effort="high")
    assert learned.summary()["chosen"] == "blend"
    assert learned.model.schema.derived
    assert not learned.tree.schema.derived
    assert set(learned.summary()["importances"]) <= set(X.columns)
    learned.save(tmp_path)
    assert askwood.load(tmp_path / "model.askwood").predict_interval(X).shape == (450, 2)
