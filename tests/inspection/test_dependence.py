import numpy as np
import polars as pl
import pytest
from learned import get_fitted_model, make_awkward_table
from sklearn.ensemble import RandomForestRegressor
from sklearn.inspection import partial_dependence as sklearn_partial_dependence

import askwood
from askwood import AskwoodError, from_model, partial_dependence


@pytest.mark.parametrize("method", ["brute", "recursion"])
def test_averages_match_scikit_learn(method):
    X = np.random.default_rng(0).normal(size=(100, 3)).round(2)
    forest = RandomForestRegressor(4, random_state=0).fit(X, X[:, 0] * X[:, 1] + X[:, 1])
    actual = partial_dependence(
        from_model(forest, X), 1, X if method == "brute" else None, n_points=9
    )
    grid = {1: actual.grid}
    expected = sklearn_partial_dependence(forest, X, [1], custom_values=grid, method=method)[
        "average"
    ][0]
    assert len(actual.grid) == 9
    np.testing.assert_allclose(actual.average, expected, atol=1e-12)


def test_grid_labels_are_decoded_values():
    model, frame = get_fitted_model("tree"), make_awkward_table()[0]
    dependence = partial_dependence(model, "smokes", frame)
    assert dependence.labels == ["no", "yes"]
    all_smokers = frame.with_columns(smokes=np.array(["yes"] * len(frame)))
    np.testing.assert_allclose(dependence.average[1], model.predict_proba(all_smokers).mean(axis=0))
    assert len(partial_dependence(model, "größe", n_points=5).grid) == 5
    assert partial_dependence(model, "pets: cat").labels == ["no", "yes"]
    assert partial_dependence(get_fitted_model("imported"), "distance, km").average.min() > 0
    with pytest.raises(AskwoodError, match="Did you mean 'smokes'"):
        partial_dependence(model, "smoke")


def test_a_column_that_is_mostly_zero_is_sampled_where_the_model_changes():
    x = np.concatenate([np.zeros(2000), np.arange(1, 101)])
    fitted = askwood.TreeRegressor().fit(pl.DataFrame({"x": x}), x // 10)
    dependence = askwood.partial_dependence(fitted, "x")
    assert np.array_equal(dependence.average, dependence.grid // 10)
    assert np.diff(dependence.average).max() == 1
