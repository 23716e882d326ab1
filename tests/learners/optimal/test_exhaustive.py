"""Branch and bound compared with an exhaustive search, on small synthetic datasets."""

import functools
import itertools

import numpy as np
import pytest
from oracles import compute_reference_scores, find_reference_leaf

from askwood.data.dataset import Dataset
from askwood.data.schema import Column, Kind, Schema, Target
from askwood.learners.optimal import solver as rounds
from askwood.learners.optimal.fit import OptimalTreeParams, fit_optimal_tree
from askwood.model.validation import check_model


def make_random_dataset(rng, row_count, is_regression, max_categories=5, max_values=8):
    columns, X = [], np.empty((row_count, rng.integers(1, 4)))
    for k in range(X.shape[1]):
        if rng.random() < 0.3:
            categories = tuple("abcdefg"[: rng.integers(2, max_categories + 1)])
            columns.append(Column(f"x{k}", Kind.CATEGORY, categories))
            X[:, k] = rng.integers(len(categories), size=row_count)
        else:
            columns.append(Column(f"x{k}", Kind.NUMBER))
            X[:, k] = rng.choice(rng.normal(size=rng.integers(1, max_values + 1)), row_count)
        X[rng.random(row_count) < rng.choice([0, 0, 0.25]), k] = np.nan
    class_count = rng.integers(2, 5)
    y = rng.integers(class_count, size=row_count).astype(np.int32)
    if rng.random() < 0.5:  # long runs of one class
        smooth = np.argsort(np.argsort(X[:, 0])) * 5 // row_count % class_count
        y = np.where(rng.random(row_count) < 0.8, smooth, y).astype(np.int32)
    target = Target("y", () if is_regression else tuple(range(class_count)))
    if is_regression:
        y = y + rng.choice([0.0, 1.0]) * rng.normal(size=row_count)
    weights = [None, rng.integers(1, 5, row_count) * 1.0, rng.uniform(0.01, 3, row_count)]
    return Dataset(Schema(tuple(columns)), target, X, y, weights[rng.integers(3)])


def list_splits(data):
    """Return each split as a bit set of the rows that it sends left."""
    masks = []
    for x, category_count in zip(data.X.T, data.schema.category_counts, strict=True):
        if category_count:
            choices = itertools.product([False, True], repeat=category_count)
            left_masks = [np.isin(x, np.flatnonzero(chosen)) for chosen in choices]
        else:
            left_masks = [x <= value for value in np.unique(x)]
        masks += left_masks + [mask | np.isnan(x) for mask in left_masks]
    return {sum(1 << int(row) for row in np.flatnonzero(mask)) for mask in masks}


def search_exhaustively(data, params):
    """Return the minimum cost, and the minimum leaf count at that cost."""
    splits = list_splits(data)
    labels = data.y.tolist()
    weights = [1.0] * len(data) if data.weight is None else data.weight.tolist()

    @functools.cache
    def compute_leaf_loss(rows):
        pairs = [(labels[r], weights[r]) for r in range(len(labels)) if rows >> r & 1]
        total = sum(w for _, w in pairs)
        if data.target.classes:
            return total - max(sum(w for y, w in pairs if y == c) for c in data.target.classes)
        mean = sum(y * w for y, w in pairs) / total
        return sum(w * (y - mean) ** 2 for y, w in pairs)

    @functools.cache
    def is_valid_leaf(rows):
        fraction = sum(w for r, w in enumerate(weights) if rows >> r & 1) / sum(weights)
        min_fraction = params.min_weight_fraction_leaf - 1e-12
        return rows.bit_count() >= params.min_samples_leaf and fraction >= min_fraction

    @functools.cache
    def solve_subtree(rows, depth):
        cost, leaf_count = compute_leaf_loss(rows) + params.leaf_cost, 1
        for left in {rows & split for split in splits} if depth else ():
            if is_valid_leaf(left) and is_valid_leaf(rows ^ left):
                (a, m), (b, n) = (
                    solve_subtree(left, depth - 1),
                    solve_subtree(rows ^ left, depth - 1),
                )
                if a + b < cost - 1e-10 or (a + b < cost + 1e-10 and m + n < leaf_count):
                    cost, leaf_count = a + b, m + n
        return cost, leaf_count

    return solve_subtree(2 ** len(data) - 1, params.max_depth)


def compute_cost(model, data, leaf_cost):
    scores = compute_reference_scores(model, data.X)
    losses = (
        model.predict_labels(scores) != data.y
        if data.target.classes
        else (scores[:, 0] - data.y) ** 2
    )
    return (losses * (1 if data.weight is None else data.weight)).sum() + leaf_cost * model.n_leaves


def check_optimum(data, params):
    result = fit_optimal_tree(data, params)
    cost, leaf_count = search_exhaustively(data, params)
    check_model(result.model)
    assert result.proven
    assert result.cost == result.lower_bound == pytest.approx(cost, abs=1e-9)
    assert compute_cost(result.model, data, params.leaf_cost) == pytest.approx(cost, abs=1e-9)
    assert result.model.n_leaves == leaf_count
    assert result.model.depth <= params.max_depth
    leaves, counts = np.unique(
        [find_reference_leaf(result.model.trees, x) for x in data.X], return_counts=True
    )
    assert len(leaves) == leaf_count
    assert leaf_count == 1 or counts.min() >= params.min_samples_leaf
    return cost


def make_random_params(rng, depth):
    return OptimalTreeParams(
        max_depth=depth,
        leaf_cost=rng.choice([0, 0, 0.5, 1, 1.7]),
        min_samples_leaf=rng.choice([1, 1, 2, 3, 5]),
        cache_megabytes=rng.choice([0, 1]),
        min_weight_fraction_leaf=rng.choice([0, 0, 0.1, 0.25]),
        n_jobs=1,
    )


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize("depth", [1, 2, 3, 4, 5])
def test_small_tables(depth, is_regression):
    for seed in range(50):
        rng = np.random.default_rng([seed, depth, is_regression])
        check_optimum(
            make_random_dataset(rng, rng.integers(1, 26), is_regression),
            make_random_params(rng, depth),
        )


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize(("depth", "max_values"), [(2, 150), (3, 25)])
def test_lower_bounds_prune_many_thresholds_correctly(
    monkeypatch, depth, max_values, is_regression
):
    for seed in range(12):
        monkeypatch.setattr(rounds, "MIN_PARALLEL_ENTRIES", seed % 2 * 10**9)
        rng = np.random.default_rng([seed, depth, is_regression, 1])
        data = make_random_dataset(rng, 90 if depth == 2 else 50, is_regression, 6, max_values)
        check_optimum(data, make_random_params(rng, depth))


@pytest.mark.parametrize("is_regression", [False, True])
def test_a_stopped_search_brackets_the_optimum(is_regression):
    stopped_count = 0
    for seed in range(10):
        rng = np.random.default_rng([seed, is_regression, 2])
        data = make_random_dataset(rng, 40, is_regression, max_values=15)
        params = make_random_params(rng, 2 + seed % 2)
        cost, work = check_optimum(data, params), fit_optimal_tree(data, params).work
        for fraction in (0, 0.2, 0.5, 0.9):
            result = fit_optimal_tree(
                data, OptimalTreeParams(**vars(params) | {"max_work": fraction * work})
            )
            assert result.lower_bound - 1e-9 <= cost <= result.cost + 1e-9
            assert result.cost == pytest.approx(compute_cost(result.model, data, params.leaf_cost))
            stopped_count += int(not result.proven)
    assert stopped_count > 20
