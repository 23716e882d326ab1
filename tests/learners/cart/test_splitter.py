"""Every split of a fitted tree, compared with an exhaustive search."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import find_reference_leaf

from askwood import TreeClassifier
from askwood.data import rank_encoding
from askwood.data.dataset import Dataset
from askwood.data.schema import Column, Kind, Schema, Target
from askwood.learners.cart.params import TreeParams
from askwood.learners.cart.tree import fit_tree
from askwood.model.trees import CATEGORICAL_SPLIT, LEAF, THRESHOLD_SPLIT
from askwood.model.validation import check_model


def make_random_dataset(
    seed,
    row_count,
    class_count,
    missing_fraction=0.0,
    weighted=False,
    category_counts=(2, 6),
    value_counts=(4, 999),
):
    rng = np.random.default_rng(seed)
    X = np.column_stack(
        [rng.integers(0, n, row_count) for n in (*value_counts, *category_counts)]
    ).astype(float)
    X[rng.random(X.shape) < missing_fraction] = np.nan
    columns = [Column(f"x{k}", Kind.NUMBER) for k in range(len(value_counts))]
    columns += [
        Column(f"c{k}", Kind.CATEGORY, tuple(range(n))) for k, n in enumerate(category_counts)
    ]
    y = (
        rng.integers(0, class_count, row_count, np.int32)
        if class_count
        else rng.normal(size=row_count)
    )
    weight = rng.uniform(0.1, 3, row_count) if weighted else np.ones(row_count)
    return Dataset(Schema(tuple(columns)), Target("y", tuple(range(class_count))), X, y, weight)


def compute_cost(data, rows, criterion):
    """Impurity times weight."""
    y, weight = data.y[rows], data.weight[rows]
    if criterion == "squared_error":
        return weight @ (y - weight @ y / weight.sum()) ** 2
    fractions = np.bincount(y, weight) / weight.sum()
    fractions = fractions[fractions > 0]
    return weight.sum() * (
        1 - fractions @ fractions if criterion == "gini" else -fractions @ np.log2(fractions)
    )


def iterate_left_masks(data, one_category):
    for x, category_count in zip(data.X.T, data.schema.category_counts, strict=True):
        is_missing = np.isnan(x)
        values = np.unique(x[~is_missing])
        if category_count:
            sizes = [1] if one_category else range(1, len(values))
            masks = [np.isin(x, s) for n in sizes for s in itertools.combinations(values, n)]
        else:
            masks = [x <= value for value in values]
        yield from masks
        if is_missing.any():
            yield from (is_missing, *(mask | is_missing for mask in masks))


def compute_min_cost(data, params):
    costs = [
        compute_cost(data, mask, params.criterion) + compute_cost(data, ~mask, params.criterion)
        for mask in iterate_left_masks(data, params.categories == "one")
        if min(mask.sum(), (~mask).sum()) >= params.min_samples_leaf
    ]
    return min(costs, default=None)


def compute_node_masks(tree, X):
    leaves = np.array([find_reference_leaf(tree, row) for row in X])
    rows = [leaves == node for node in range(len(tree.left))]
    for node in np.flatnonzero(tree.feature != LEAF)[::-1]:
        rows[node] = rows[tree.left[node]] | rows[tree.left[node] + 1]
    return rows


def check_against_brute_force(data, params):
    model = fit_tree(data, params)
    check_model(model)
    tree, rows = model.trees, compute_node_masks(model.trees, data.X)
    for node, mask in enumerate(rows):
        node_data = data.take(mask)
        weight, node_cost = node_data.weight.sum(), compute_cost(data, mask, params.criterion)
        outcomes = (
            np.eye(len(data.target.classes))[node_data.y]
            if data.target.classes
            else node_data.y[:, None]
        )
        mean = (node_data.weight @ outcomes / weight)[-tree.width[0] :]
        assert tree.get_node_values()[node] == pytest.approx(mean)
        assert tree.weight[node] == pytest.approx(weight)
        assert model.extras["n_rows"][node] == len(node_data) >= params.min_samples_leaf
        assert model.extras["impurity"][node] == pytest.approx(node_cost / weight, abs=1e-9)
        if tree.feature[node] == LEAF:
            assert (
                params.max_depth or node_cost < 1e-9 or compute_min_cost(node_data, params) is None
            )
            continue
        left, right = tree.left[node], tree.left[node] + 1
        split_cost = sum(
            compute_cost(data, rows[child], params.criterion) for child in (left, right)
        )
        assert split_cost == pytest.approx(compute_min_cost(node_data, params), abs=1e-8)
        x = data.X[:, tree.feature[node]]
        if tree.split_type[node] == THRESHOLD_SPLIT:
            assert (
                tree.threshold[node] == (np.nanmax(x[rows[left]]) + np.nanmin(x[rows[right]])) / 2
            )
        if tree.split_type[node] == CATEGORICAL_SPLIT and params.categories == "subset":
            assert tree.weight[left] <= tree.weight[right]
        if not np.isnan(x[mask]).any():
            assert tree.missing_go_left[node] == (tree.weight[left] > tree.weight[right])


TASKS = [(0, "squared_error"), (2, "gini"), (2, "entropy"), (3, "gini"), (5, "entropy")]


@settings(max_examples=120)
@given(
    seed=st.integers(0, 10**6),
    row_count=st.integers(3, 40),
    task=st.sampled_from(TASKS),
    missing_fraction=st.sampled_from([0, 0.2, 0.7]),
    weighted=st.booleans(),
    categories=st.sampled_from(["subset", "one"]),
    min_leaf=st.integers(1, 3),
)
def test_every_node_has_the_best_split(
    seed, row_count, task, missing_fraction, weighted, categories, min_leaf
):
    data = make_random_dataset(seed, row_count, task[0], missing_fraction, weighted)
    min_leaf = min_leaf if categories == "one" else 1  # ordering is exact only for 1
    params = TreeParams(criterion=task[1], categories=categories, min_samples_leaf=min_leaf)
    check_against_brute_force(data, params)


@pytest.mark.parametrize(("class_count", "criterion"), [*TASKS, (70, "gini")])
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_columns_with_hundreds_of_values(class_count, criterion, missing_fraction):
    data = make_random_dataset(
        1,
        500,
        class_count,
        missing_fraction,
        weighted=True,
        category_counts=[300],
        value_counts=(200, 10**6),
    )
    params = TreeParams(criterion=criterion, categories="one", max_depth=3, min_samples_leaf=2)
    check_against_brute_force(data, params)


@pytest.mark.parametrize(("class_count", "category_count"), [(0, 11), (2, 11), (4, 9)])
def test_best_subset_of_many_categories(class_count, category_count):
    data = make_random_dataset(
        2, 200, class_count, 0.05, weighted=True, category_counts=[category_count], value_counts=()
    )
    criterion = "gini" if class_count else "squared_error"
    check_against_brute_force(data, TreeParams(criterion=criterion, max_depth=1))


@pytest.mark.parametrize("category_count", [40, 255, 256, 3000])
@pytest.mark.parametrize("max_bins", [None, 32])
def test_high_cardinality_feature_separates_three_classes_in_two_splits(category_count, max_bins):
    data = make_random_dataset(3, 6000, 3, category_counts=[category_count], value_counts=[5])
    data = replace(data, y=(data.X[:, 1] % 3).astype(np.int32))
    data.X[:50, 1], data.y[:50] = np.nan, 1
    model = fit_tree(data, TreeParams(max_bins=max_bins))
    assert model.n_leaves == 3
    assert (model.compute_raw_scores(data.X).argmax(axis=1) == data.y).all()


@pytest.mark.parametrize(("class_count", "criterion"), TASKS)
def test_ties_do_not_depend_on_row_order_or_on_weights_for_repeats(class_count, criterion):
    data = make_random_dataset(4, 200, class_count, 0.1, value_counts=(3, 4, 5, 999))
    repeats = np.random.default_rng(0).integers(1, 4, len(data))
    shuffled = np.random.default_rng(1).permutation(np.repeat(np.arange(len(data)), repeats))
    weighted, repeated = (
        fit_tree(dataset, TreeParams(criterion=criterion)).trees
        for dataset in (replace(data, weight=repeats.astype(float)), data.take(shuffled))
    )
    for name in (
        "feature",
        "split_type",
        "threshold",
        "missing_go_left",
        "left",
        "weight",
        "members",
    ):
        np.testing.assert_array_equal(getattr(weighted, name), getattr(repeated, name))


@pytest.mark.parametrize(("class_count", "criterion"), TASKS)
@pytest.mark.parametrize("categories", ["subset", "one"])
def test_random_thresholds_separate_all_rows(class_count, criterion, categories):
    data = make_random_dataset(5, 150, class_count, 0.1, value_counts=(3, 10**6, 10**6, 10**6))
    params = TreeParams(criterion=criterion, categories=categories, random_thresholds=True)
    model = fit_tree(data, params)
    check_model(model)
    assert model.predict_labels(model.compute_raw_scores(data.X)) == pytest.approx(data.y)
    assert model.n_leaves >= fit_tree(data, replace(params, random_thresholds=False)).n_leaves
    other = fit_tree(data, replace(params, seed=1))
    assert other.trees.threshold[:20].tolist() != model.trees.threshold[:20].tolist()


@pytest.mark.parametrize(("class_count", "criterion"), TASKS)
def test_row_major_codes_give_the_same_tree(monkeypatch, class_count, criterion):
    data, params = make_random_dataset(6, 2000, class_count, 0.05), TreeParams(criterion=criterion)
    by_columns = fit_tree(data, params).trees
    monkeypatch.setattr(rank_encoding, "MIN_ROW_MAJOR_BYTES", 0)
    assert rank_encoding.make_rank_encoding(data, None, 0, 1).codes.bins_by_row.size
    for actual, expected in zip(fit_tree(data, params).trees, by_columns, strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("class_count", [2, 4])
def test_weights_of_very_different_sizes(class_count):
    data = make_random_dataset(7, 80, class_count, category_counts=())
    data = replace(data, weight=10.0 ** np.random.default_rng(0).integers(-20, 1, 80))
    check_against_brute_force(data, TreeParams(criterion="gini", max_depth=1))
    assert fit_tree(data, TreeParams()).compute_raw_scores(data.X).max() <= 1


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_ties_prefer_the_widest_gap_then_the_first_feature(criterion):
    """The root split separates the last two rows, which leaves a gap in the wide columns."""
    narrow, wide, first = [0, 1, 2, 3, 9, 9], [0, 1, 4, 5, 2, 3], [0, 0, 0, 0, 1, 1]
    X, y = np.column_stack([first, narrow, wide, wide]), [0, 0, 1, 1, 2, 2]
    tree = TreeClassifier(criterion=criterion).fit(X, y, sample_weight=[1, 1, 1, 1, 5, 5])
    assert tree.model_.trees.feature[:2].tolist() == [0, 2]
