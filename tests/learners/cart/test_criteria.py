"""Absolute error, Poisson deviance, monotonic constraints and a 2-D `y`, against oracles."""

import itertools

import numpy as np
import polars as pl
import pytest
from scipy.special import kl_div
from scipy.stats import entropy
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import askwood
from askwood import ForestClassifier, ForestRegressor, TreeClassifier, TreeRegressor
from askwood.utils.errors import AskwoodError

REGRESSION_CRITERIA = ["squared_error", "absolute_error", "poisson"]
CRITERIA = [*REGRESSION_CRITERIA, "gini", "entropy"]


def make_data(criterion, seed=0, row_count=300, output_count=None):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 4)).astype(np.float32).astype(np.float64)
    signal = np.sin(2 * X) @ rng.normal(size=(4, output_count or 1))
    y = signal + rng.normal(size=signal.shape)
    y = np.exp(y / 2) if criterion in REGRESSION_CRITERIA else (y > 0).astype(int)
    return X, y if output_count else y[:, 0], rng.uniform(0.2, 3, row_count)


def make_tree(criterion, **params):
    cls = TreeRegressor if criterion in REGRESSION_CRITERIA else TreeClassifier
    return cls(criterion=criterion, **params)


def make_sklearn_tree(criterion, **params):
    cls = DecisionTreeRegressor if criterion in REGRESSION_CRITERIA else DecisionTreeClassifier
    return cls(criterion=criterion, random_state=0, **params)


def predict_values(estimator, X):
    return np.array(getattr(estimator, "predict_proba", estimator.predict)(X))


def compute_cost(criterion, y, weight):
    """Return one output's impurity times its weight, from the definition."""
    mean = np.average(y, weights=weight)
    match criterion:
        case "absolute_error":
            return (np.abs(y - y[:, None]) @ weight).min()
        case "poisson":
            return kl_div(y, mean) @ weight if mean > 0 else np.inf
        case "entropy":
            return entropy([mean, max(1 - mean, 0)], base=2) * weight.sum()
    return np.square(y - mean) @ weight * (2 if criterion == "gini" else 1)


def compute_output_scales(criterion, y, weight):
    if criterion not in REGRESSION_CRITERIA or y.shape[1] == 1:
        return np.ones(y.shape[1])
    return np.array([compute_cost(criterion, column, weight) / weight.sum() for column in y.T])


@pytest.mark.parametrize("criterion", ["absolute_error", "poisson"])
@pytest.mark.parametrize("params", [{"max_depth": 5}, {"max_leaf_nodes": 9}, {"ccp_alpha": 0.01}])
def test_tree_matches_sklearn(criterion, params):
    X, y, weight = make_data(criterion)
    own = make_tree(criterion, min_samples_leaf=6, **params).fit(X, y, weight)
    peer = make_sklearn_tree(criterion, min_samples_leaf=6, **params).fit(X, y, weight)
    np.testing.assert_allclose(own.predict(X), peer.predict(X))
    np.testing.assert_allclose(np.sort(own.model_.extras["impurity"]), np.sort(peer.tree_.impurity))


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("output_count", [1, 3])
@pytest.mark.parametrize("is_categorical", [False, True])
def test_root_split_matches_brute_force(criterion, output_count, is_categorical):
    for seed in range(4):
        _, y, weight = make_data(criterion, seed, 40, output_count)
        rng = np.random.default_rng(seed)
        if criterion in REGRESSION_CRITERIA:
            y = np.round(y + 0.5) * 100.0 ** np.arange(output_count)
        weight = np.ceil(weight) if seed % 2 else weight
        level_count = 5 if is_categorical else 25
        codes = rng.integers(-1, level_count, len(y))  # -1 is missing
        levels = range(level_count)
        if is_categorical:
            column = [f"level {chr(97 + code)}" if code >= 0 else None for code in codes]
            subsets = [set(c) for size in range(6) for c in itertools.combinations(levels, size)]
        else:
            column = [float(code) if code >= 0 else None for code in codes]
            subsets = [set(range(stop)) for stop in range(level_count + 1)]
        scales = compute_output_scales(criterion, y, weight)

        def compute_split_cost(is_left, y=y, weight=weight, scales=scales):
            return np.mean(
                [
                    sum(compute_cost(criterion, y[s, k], weight[s]) for s in (is_left, ~is_left))
                    / scales[k]
                    for k in range(output_count)
                ]
            )

        masks = [np.isin(codes, [*subset, extra]) for subset in subsets for extra in (-1, -2)]
        expected = min(compute_split_cost(mask) for mask in masks if 0 < mask.sum() < len(y))
        X = pl.DataFrame({"x": column})
        tree = make_tree(criterion, max_depth=1).fit(X, y.squeeze(), weight)
        assert compute_split_cost(tree.apply(X) == 1) == pytest.approx(expected)
        recorded = tree.model_.trees.weight * tree.model_.extras["impurity"]
        assert recorded[1:].sum() == pytest.approx(expected)


@pytest.mark.parametrize("criterion", REGRESSION_CRITERIA)
@pytest.mark.parametrize("output_count", [1, 10])
def test_many_categories_are_separated_by_their_targets(criterion, output_count):
    codes = np.arange(300) % 30
    X = pl.DataFrame({"town": [f"town {code * 7 % 30}" for code in codes]})
    y = (1.0 + 4 * (codes < 14))[:, None] * np.arange(1, output_count + 1)
    tree = make_tree(criterion, max_depth=1).fit(X, y.squeeze())
    np.testing.assert_array_equal(tree.predict(X), y.squeeze())


def test_absolute_error_leaves_are_medians():
    X, y, _ = make_data("absolute_error")
    tree = TreeRegressor(criterion="absolute_error", min_samples_leaf=4).fit(X, y)
    for model in (tree.model_, askwood.prune(tree, ccp_alpha=0.01)):
        leaves = model.apply(X)[:, 0]
        expected = [np.median(y[leaves == leaf]) for leaf in leaves]
        np.testing.assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("criterion", ["absolute_error", "poisson"])
@pytest.mark.parametrize("scale", [2.0**-300, 2.0**300])
def test_criteria_are_equivariant_to_scale(criterion, scale):
    X, y, _ = make_data(criterion)
    expected, scaled = (
        make_tree(criterion, min_impurity_decrease=0.002 * factor, ccp_alpha=0.004 * factor)
        .fit(X, y * factor)
        .predict(X)
        for factor in (1, scale)
    )
    np.testing.assert_array_equal(scaled, expected * scale)


def test_poisson_never_predicts_zero_and_rejects_invalid_targets():
    X, y, weight = make_data("poisson")
    counts = np.floor(y)
    assert TreeRegressor(criterion="poisson").fit(X, counts, weight).predict(X).min() > 1e-3
    with pytest.raises(AskwoodError, match="0 or more, but it holds -1"):
        TreeRegressor(criterion="poisson").fit(X, counts - 1)
    with pytest.raises(AskwoodError, match="positive value"):
        ForestRegressor(criterion="poisson").fit(X, 0 * counts)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("output_count", [None, 2])
def test_cross_validated_pruning_removes_noise(criterion, output_count):
    X, noise, _ = make_data(criterion, output_count=output_count)
    noise = np.random.default_rng(0).permutation(noise)
    is_high = X[:, :1] > 0 if output_count else X[:, 0] > 0
    y = noise + 20 * is_high if criterion in REGRESSION_CRITERIA else noise | is_high
    assert 2 <= make_tree(criterion, ccp_alpha="cv").fit(X, y).get_n_leaves() <= 10


@pytest.mark.parametrize("criterion", CRITERIA)
def test_multi_output_tree_matches_sklearn_on_normalized_targets(criterion):
    X, y, weight = make_data(criterion, output_count=5)
    scales = compute_output_scales(criterion, y, weight)
    scales = np.sqrt(scales) if criterion == "squared_error" else scales
    is_regression = criterion in REGRESSION_CRITERIA
    units = np.array([1e-100, 1e-3, 1, 1e6, 1e90]) if is_regression else 1
    params = {"max_depth": 4, "min_samples_leaf": 8, "ccp_alpha": 0.005}
    own = make_tree(criterion, **params).fit(X, y * units, weight)
    peer = make_sklearn_tree(criterion, **params).fit(X, y / scales, weight)
    expected = predict_values(peer, X) * (scales * units if is_regression else 1)
    np.testing.assert_allclose(predict_values(own, X), expected, atol=0 if is_regression else 1e-12)
    np.testing.assert_array_equal(askwood.simplify(own).predict(X), own.predict(X))


@pytest.mark.parametrize("criterion", REGRESSION_CRITERIA)
def test_constant_output_changes_nothing(criterion):
    X, y, weight = make_data(criterion)
    tree = make_tree(criterion, max_depth=3)
    expected = np.column_stack((tree.fit(X, y, weight).predict(X), np.full(len(y), 0.1)))
    both = np.column_stack((y, expected[:, 1]))
    np.testing.assert_allclose(tree.fit(X, both, weight).predict(X), expected)


@pytest.mark.parametrize("criterion", ["squared_error", "poisson", "gini", "entropy"])
@pytest.mark.parametrize("params", [{"max_depth": 5}, {"max_leaf_nodes": 8}])
def test_monotonic_tree_matches_sklearn(criterion, params):
    X, y, weight = make_data(criterion)
    params = params | {"monotonic_cst": [1, -1, 0, 1], "min_samples_leaf": 8}
    own = make_tree(criterion, **params).fit(X, y, weight)
    peer = make_sklearn_tree(criterion, **params).fit(X, y, weight)
    np.testing.assert_allclose(predict_values(own, X), predict_values(peer, X), atol=1e-12)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"missing": "blend", "ccp_alpha": 0.002},
        {"random_thresholds": True, "max_leaf_nodes": 30},
    ],
)
def test_predictions_are_monotonic_with_missing_values_and_categories(criterion, params):
    X, y, weight = make_data(criterion, seed=1)
    rng = np.random.default_rng(0)
    X[rng.random(X.shape) < 0.15] = np.nan
    frame = pl.DataFrame(X, ["a", "b", "c", "d"]).with_columns(
        town=rng.choice(list("pqrstuvwxyz"), len(X))
    )
    constraints = {"a": 1, "c": -1}
    forest_class = ForestRegressor if criterion in REGRESSION_CRITERIA else ForestClassifier
    for estimator in (make_tree(criterion), forest_class(3, criterion=criterion)):
        estimator.set_params(monotonic_cst=constraints, **params).fit(frame, y, weight)
        assert estimator.model_.n_leaves > 3
        for name, direction in constraints.items():
            grid = pl.DataFrame({name: np.linspace(-3, 3, 25)})
            values = predict_values(estimator, frame.drop(name).join(grid, how="cross"))
            curves = values.reshape(len(frame), len(grid), -1)[:, :, -1]
            assert (direction * np.diff(curves)).min() >= -1e-12


def test_unsupported_combinations_are_refused_by_name():
    X, y, _ = make_data("gini", output_count=2)
    for estimator, target, message in [
        (TreeClassifier(monotonic_cst=[1, 0, 0, 0]), y, "monotonic_cst"),
        (ForestClassifier(monotonic_cst=[1, 0, 0, 0]), y.sum(axis=1), "monotonic_cst"),
        (TreeRegressor(monotonic_cst=[1, 0]), y[:, 0], "each of the 4 columns"),
        (ForestClassifier(class_weight="balanced_subsample"), y, "class_weight"),
        (askwood.OptimalTreeRegressor(), y, "OptimalTreeRegressor"),
        (askwood.OptimalTreeClassifier(), y, "OptimalTreeClassifier"),
    ]:
        with pytest.raises(AskwoodError, match=message):
            estimator.fit(X, target)
    with pytest.raises(AskwoodError, match="criterion"):
        askwood.rank_questions(X, y[:, 0], criterion="poisson")
