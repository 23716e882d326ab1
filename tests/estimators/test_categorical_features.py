"""`categorical_features` gives the model of a frame whose columns have a categorical dtype."""

import numpy as np
import pandas as pd
import pytest

import askwood

CODES = np.random.default_rng(0).choice([3, 10, 20, 45, 70], 120)
X = np.column_stack([np.arange(120) % 7, CODES]).astype(float)
Y = np.isin(CODES, [10, 45])
FRAME = pd.DataFrame({"day": X[:, 0], "store": CODES})


@pytest.mark.parametrize(
    ("data", "selection"),
    [
        (X, [1]),
        (X, np.array([False, True])),
        (X.astype(int), np.array([1])),
        (FRAME, ["store"]),
        (FRAME, FRAME.columns[1:]),
        (FRAME, [1]),
    ],
)
def test_one_split_separates_categories(data, selection):
    tree = askwood.TreeClassifier(max_depth=1, categorical_features=selection).fit(data, Y)
    assert tree.model_.schema.category_counts == (0, 5)
    np.testing.assert_array_equal(tree.predict(data), Y)


def test_booster_matches_categorical_dtype():
    expected = askwood.BoostClassifier(n_estimators=5).fit(FRAME.astype({"store": "category"}), Y)
    actual = askwood.BoostClassifier(n_estimators=5, categorical_features=[1]).fit(X, Y)
    np.testing.assert_array_equal(actual.predict_proba(X), expected.predict_proba(FRAME))


def test_tune_uses_selection():
    tree = askwood.TreeClassifier(categorical_features=[1])
    tuned = askwood.tune(tree, X, Y, {"max_depth": [1]}, independent_rows=True)
    assert tuned.best_score_ == 1
    with pytest.raises(askwood.AskwoodError, match="cannot be in the grid"):
        askwood.tune(tree, X, Y, {"categorical_features": [[0]]}, independent_rows=True)


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ([2], "index 2"),
        ([-1], "index -1"),
        ([True], "mask of length 1"),
        (["stor"], "'store'"),
        ("store", "must be a list"),
        ([0, "store"], "only column indices"),
        ([0.5], "only column indices"),
    ],
)
def test_invalid_selection_is_rejected(selection, message):
    with pytest.raises(askwood.AskwoodError, match=f"`categorical_features`.*{message}"):
        askwood.TreeClassifier(categorical_features=selection).fit(FRAME, Y)
