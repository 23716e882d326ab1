"""Continuing a booster on rows with new ranges, categories and columns."""

import pickle

import numpy as np
import pandas as pd
import pytest

import askwood
from askwood.model.validation import check_model

BOOSTERS = [
    (askwood.BoostRegressor, {}),
    (askwood.ObliviousBoostRegressor, {}),
    (askwood.ObliviousBoostRegressor, {"ordered": True}),
]


def continue_fit(booster, X, y, round_count=200):
    total = booster.n_estimators_ + round_count
    booster.set_params(warm_start=True, n_estimators=total).fit(X, y)
    assert booster.n_estimators_ == total
    check_model(booster.model_)
    return booster


@pytest.mark.parametrize(("estimator_class", "options"), BOOSTERS)
def test_new_numeric_range_is_learned(estimator_class, options):
    narrow, wide = np.linspace(0, 1, 500)[:, None], np.linspace(0, 2, 1000)[:, None]
    booster = estimator_class(n_estimators=100, **options).fit(narrow, 10 * narrow[:, 0])
    before = booster.predict(wide)
    continue_fit(booster, wide, 10 * wide[:, 0])
    assert booster.predict([[1.2], [1.5], [1.9]]) == pytest.approx([12, 15, 19], abs=0.15)
    stages = list(booster.staged_predict(wide))
    assert stages[99] == pytest.approx(before)
    errors = [np.mean((stage - 10 * wide[:, 0]) ** 2) for stage in stages]
    assert booster.loss_curve(wide, 10 * wide[:, 0])[1:] == pytest.approx(errors, rel=1e-3)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["b", "d", "f"], ["a", "b", "c", "d", "f"]),
        (["no", "yes"], ["no", "maybe", "yes"]),
        (["Disagree", "Neutral", "Agree"], ["Strongly disagree", "Disagree", "Neutral", "Agree"]),
        (["Disagree", "Neutral", "Agree"], ["Disagree", "Neutral", "Agree", "Banana", "Kiwi"]),
        ([f"town {c}" for c in "abcdefghijklmnopqr"], [f"town {c}" for c in "efghijklmnopqrstuvw"]),
        ([("a",), ("c",), ("a", "c")], [("a",), ("b",), ("c",), ("a", "c")]),
        ([None], ["a", "b", "c"]),
        ([np.nan], [0.5, 1.5, 2.5]),
    ],
)
@pytest.mark.parametrize("is_pickled", [False, True])
def test_new_categories_and_formerly_empty_columns_are_learned(first, second, is_pickled):
    effects = {level: float(index) for index, level in enumerate(dict.fromkeys(first + second))}

    def make_table(levels):
        X = pd.DataFrame({"level": levels * 200, "flag": np.repeat([0, 1], 100 * len(levels))})
        return X, np.array([effects[level] for level in levels] * 200) + 5 * X["flag"]

    X, y = make_table(first)
    booster = askwood.BoostRegressor(n_estimators=50, max_depth=3).fit(X, y)
    before = booster.predict(X)
    if is_pickled:
        booster = pickle.loads(pickle.dumps(booster))
    new_X, new_y = make_table(second)
    continue_fit(booster, new_X, new_y)
    assert list(booster.staged_predict(X))[49] == pytest.approx(before)
    assert booster.predict(new_X) == pytest.approx(new_y, abs=0.3)


def test_early_stopping_continues_a_classifier_over_several_batches():
    rng = np.random.default_rng(0)
    booster = askwood.BoostClassifier(warm_start=True)
    round_counts = []
    for upper in (3, 6, 9):
        X = rng.uniform(0, upper, (900, 1))
        round_counts.append(booster.fit(X, X[:, 0].astype(int) % 3).n_estimators_)
    assert round_counts == sorted(set(round_counts))
    assert booster.predict(np.arange(9)[:, None] + 0.5).tolist() == [0, 1, 2] * 3
    assert np.nanargmin(booster.validation_loss_) == booster.n_estimators_


def test_unpickled_booster_continues_exactly_on_the_same_rows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.random(200), "colour": rng.choice(["red", "green", "blue"], 200)})
    y = 10 * (X["x"] > 0.5) + (X["colour"] == "red")
    booster = askwood.BoostRegressor(n_estimators=2, max_depth=1).fit(X, y)
    payload = pickle.dumps(booster)
    assert b"green" not in payload
    restored = pickle.loads(payload)
    assert np.array_equal(restored.loss_curve(X, y), booster.loss_curve(X, y))
    expected = askwood.BoostRegressor(n_estimators=60, max_depth=1).fit(X, y).predict(X)
    assert np.array_equal(continue_fit(restored, X, y, 58).predict(X), expected)
