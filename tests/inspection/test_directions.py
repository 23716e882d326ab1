import itertools

import numpy as np
import polars as pl
import pytest

from askwood import BoostRegressor, ObliviousBoostRegressor, TreeClassifier, TreeRegressor
from askwood.inspection.directions import find_directions

RATINGS = np.tile(np.arange(1, 11), 20)


def describe_directions(estimator, values, y):
    model = estimator.fit(pl.DataFrame({"x": values}), y).model_
    return list(map(str, find_directions(model, "x")))


def test_a_negative_effect_names_the_low_answers():
    assert describe_directions(TreeClassifier(), RATINGS, np.where(RATINGS <= 4, "yes", "no")) == [
        "4 or less → more likely “yes”",
        "5 or more → more likely “no”",
    ]


def test_a_non_monotonic_effect_names_both_ends():
    assert describe_directions(TreeRegressor(), RATINGS, (abs(RATINGS - 5.5) > 3) * 1.5) == [
        "2 or less or 9 or more → higher",
        "3 to 8 → lower",
    ]


def test_each_class_gets_its_categories():
    colours = np.tile(["red", "green", "blue", "grey"], 30)
    assert sorted(describe_directions(TreeClassifier(), colours, np.tile(list("abcc"), 30))) == [
        "blue or grey → more likely “c”",
        "green → more likely “b”",
        "red → more likely “a”",
    ]


@pytest.mark.parametrize("estimator", [TreeRegressor, BoostRegressor, ObliviousBoostRegressor])
def test_a_missing_value_follows_its_learned_side(estimator):
    values = pl.Series([*RATINGS.tolist(), *[None] * 100])
    assert describe_directions(estimator(), values, values.is_null() * 2.5) == [
        "any answer → lower",
        "blank → higher",
    ]


def test_a_multi_select_names_its_options():
    pets = pl.Series([[], ["cat"], ["dog"], ["cat", "dog"]] * 20)
    assert describe_directions(TreeRegressor(), pets, [0, 1.5, -1, 0.5] * 20) == [
        "choosing cat → higher",
        "choosing dog → lower",
    ]


def test_a_pure_interaction_has_no_direction():
    X = np.array(list(itertools.product((0, 1), repeat=2)) * 20)
    model = TreeClassifier().fit(X, X[:, 0] ^ X[:, 1]).model_
    assert model.n_leaves == 4
    assert find_directions(model, "x0", 1e-9) == find_directions(model, "x1", 1e-9) == []
