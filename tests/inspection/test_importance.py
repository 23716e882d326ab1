from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from learned import LEARNERS, get_fitted_model
from oracles import compute_reference_scores, make_mixed_frame, make_random_model

import askwood
from askwood import AskwoodError, Notice, importances
from askwood.data.dataset import Dataset
from askwood.data.schema import Column, Kind, Schema
from askwood.inspection import importance
from askwood.inspection.importance import (
    _draw_permutations,
    compute_permutation_losses,
    pool_permutation_importances,
)
from askwood.inspection.permutation import make_rerouting_scorer, make_rescoring_scorer


def make_held_out_data(model, frame, seed=0):
    rng, n_classes = np.random.default_rng(seed), len(model.target.classes)
    y = rng.integers(n_classes, size=len(frame)) if n_classes else rng.normal(size=len(frame))
    return Dataset(model.schema, model.target, model.encode(frame), y)


@pytest.mark.parametrize(
    ("missing", "make_scorer"),
    [("learned", make_rerouting_scorer), ("learned", make_rescoring_scorer), ("blend", None)],
)
@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_losses_equal_scoring_permuted_tables(monkeypatch, n_classes, missing, make_scorer):
    if make_scorer:
        monkeypatch.setattr(
            importance, "select_permutation_scorer", lambda model, used, _: make_scorer(model, used)
        )
    frame = make_mixed_frame(60)
    model = replace(make_random_model(frame, 6, 6, n_classes), missing=missing)
    data = make_held_out_data(model, frame)

    def compute_losses(X):
        predictions = model.apply_inverse_link(
            model.compute_raw_scores(X)
            if missing == "blend"
            else compute_reference_scores(model, X)
        )
        if not n_classes:
            return (predictions - data.y) ** 2
        return ((predictions - np.eye(n_classes)[data.y]) ** 2).sum(axis=1) / (1 + (n_classes == 2))

    expected = np.zeros(data.X.shape)
    for permutation in _draw_permutations(len(data), 2, 7).T[1:]:
        assert sorted(permutation) == list(range(len(data)))
        for column in range(data.X.shape[1]):
            X = data.X.copy()
            X[:, column] = X[permutation, column]
            expected[:, column] += (compute_losses(X) - compute_losses(data.X)) / 2
    np.testing.assert_allclose(
        compute_permutation_losses(model, data, 2, 7).increases, expected, atol=1e-10
    )


@pytest.mark.parametrize("make_scorer", [make_rerouting_scorer, make_rescoring_scorer])
def test_a_multi_select_is_permuted_as_one_column(make_scorer):
    rows = np.random.default_rng(0).integers(0, 2, (30, 2, 6)).astype(float)
    pets = Column("pets", Kind.MULTI_SELECT, ("cat", "dog", "fish"))
    columns = (
        Column("a", Kind.INTEGER),
        pets,
        Column("b", Kind.INTEGER),
        Column("c", Kind.INTEGER),
    )
    model = replace(make_random_model(rows[:, 0], n_trees=9, depth=4), schema=Schema(columns))
    actual, original = make_scorer(model, np.arange(4))(rows), rows[:, 0]
    for column in range(4):
        modified = np.where(np.array([0, 1, 1, 1, 2, 3]) == column, rows[:, 1], original)
        expected = compute_reference_scores(model, modified) - compute_reference_scores(
            model, original
        )
        assert expected.any()
        np.testing.assert_allclose(actual[:, 0, column], expected, atol=1e-12)


@pytest.mark.parametrize("learner", ["TreeClassifier", "ForestClassifier", "BoostClassifier"])
def test_high_cardinality_noise_does_not_outrank_a_binary_signal(learner):
    rng, n = np.random.default_rng(0), 3000
    real = rng.random(n) < 0.5
    noise = {"number": rng.integers(1000, size=n), "name": rng.integers(1000, size=n).astype(str)}
    frame, y = pl.DataFrame({**noise, "real": real}), rng.random(n) < 0.3 + 0.4 * real
    fitted = getattr(askwood, learner)().fit(frame[:2000], y[:2000])
    actual = importances(fitted, frame[2000:], y[2000:])
    assert actual["column"][0] == "real"
    assert actual["low"][0] > 0
    if learner == "TreeClassifier":
        assert importances(fitted)["column"][0] != "real"  # which is why reports do not use gain


@pytest.mark.parametrize("model", ["auto", "forest"])
def test_the_report_ranks_a_binary_signal_above_high_cardinality_noise(model):
    rng, n = np.random.default_rng(0), 2000
    real = rng.random(n) < 0.5
    noise, y = rng.permutation(n) % 1000 / 7, rng.random(n) < 0.35 + 0.3 * real
    result = askwood.learn(pl.DataFrame({"noise": noise, "real": real, "y": y}), "y", model=model)
    increases = result.summary()["importances"]
    assert increases["real"] > 3 * abs(increases["noise"])


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_gain_matches_scikit_learn(n_classes):
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    X = np.random.default_rng(0).normal(size=(200, 4))
    y = np.argsort(X @ [4, 3, 2, 1]).argsort() * (n_classes or 200) // 200
    sklearn_tree = (DecisionTreeClassifier if n_classes else DecisionTreeRegressor)(
        max_depth=5
    ).fit(X, y)
    actual = importances(askwood.from_model(sklearn_tree)).sort("column")["importance"]
    np.testing.assert_allclose(actual, sklearn_tree.feature_importances_, atol=1e-12)


@pytest.mark.parametrize("learner", LEARNERS)
def test_gain_sums_to_one_over_the_used_columns(learner):
    model = get_fitted_model(learner)
    actual = importances(model).filter(pl.col("importance") > 0)
    assert set(actual["column"]) <= {model.schema.names[index] for index in model.used_columns}
    assert actual["importance"].sum() == pytest.approx(float(learner != "lone leaf"))


def test_pooled_intervals_match_students_t():
    from scipy.stats import ttest_1samp

    frame = make_mixed_frame(40)
    models = [make_random_model(frame, 9, seed=seed) for seed in (0, 1)]
    folds = [
        compute_permutation_losses(model, make_held_out_data(model, frame)) for model in models
    ]
    actual = pool_permutation_importances(folds).row(by_predicate=pl.col("column") == "height")
    increases = np.concatenate([fold.increases[:, 0] for fold in folds])
    assert actual[1:] == pytest.approx(
        (increases.mean(), *ttest_1samp(increases, 0).confidence_interval())
    )


def test_targets_come_from_y_or_the_frame():
    frame = make_mixed_frame(3000)
    model = make_random_model(frame, 40, n_classes=3)
    y = model.predict(frame)
    actual = importances(model, frame, y, n_jobs=1)
    assert actual["low"][0] > 0
    assert actual.equals(importances(model, frame.with_columns(y=y), n_jobs=3))
    padded = pl.concat([frame, frame[:2]])
    with pytest.warns(Notice, match="'y' is blank: 1"):
        with_ignored_rows = importances(
            model, padded, [*y, None, y[0]], sample_weight=[1] * 3001 + [0]
        )
    assert actual.equals(with_ignored_rows)


@pytest.mark.parametrize(
    ("y", "message"),
    [(None, "no 'y'"), (["class 0"], "equally long"), (["clas 1"] * 5, "Did you mean 'class 1'")],
)
def test_invalid_targets_are_rejected(y, message):
    frame = make_mixed_frame(5)
    with pytest.raises(AskwoodError, match=message):
        importances(make_random_model(frame, n_classes=2), frame, y)


def test_intervals_scale_with_the_largest_targets():
    X = np.arange(20.0)[:, None]
    unscaled, scaled = (
        importances(askwood.TreeRegressor().fit(X, y), X, y).row(0)[1:]
        for y in (X[:, 0], X[:, 0] * 1e95)
    )
    assert np.array(scaled) / 1e190 == pytest.approx(unscaled)
