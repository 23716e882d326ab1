"""The boosters against brute-force float64 implementations that try every split."""

import itertools

import numpy as np
import pytest

from askwood.data.dataset import make_dataset
from askwood.data.schema import Task
from askwood.learners.boosting.binned import draw_row_order
from askwood.learners.boosting.fit import fit_booster
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.training import ORDERED_BLOCK_BOUNDS
from askwood.model.validation import check_model

RATE, L2, ROUNDS, DEPTH, MIN_ROWS = 0.3, 0.7, 4, 3, 3
TEXTBOOK = {
    "n_estimators": ROUNDS,
    "learning_rate": RATE,
    "l2_regularization": L2,
    "max_depth": DEPTH,
    "min_samples_leaf": MIN_ROWS,
    "min_child_weight": 0.0,
    "subsample": 1.0,
    "max_features": 1.0,
    "random_thresholds": False,
    "split_noise": 0.0,
}


def make_data(loss, seed, n=110):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4)).round(1)
    signal = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=n)
    X[rng.random(n) < 0.2, 2] = np.nan
    y = {
        "logistic": signal > 0,
        "softmax": np.digitize(signal, [-0.6, 0.6]),
        "poisson": rng.poisson(np.exp(signal.clip(-1, 1))),
    }.get(loss, signal)
    task = Task.CLASSIFICATION if loss in ("logistic", "softmax") else Task.REGRESSION
    weight = rng.uniform(0.5, 2, n)
    weight *= weight.sum() / (weight**2).sum()  # so that one observation weighs 1
    return make_dataset(X, y, task, weight)


def enumerate_splits(X):
    """Return which rows each split sends left, as (splits, rows)."""
    return np.array(
        [
            (x <= threshold) | (np.isnan(x) & missing_go_left)
            for x in X.T
            for threshold in (-np.inf, *np.unique(x[~np.isnan(x)]))
            for missing_go_left in (False, True)
        ]
    )


def compute_gradients(loss, scores, data, k):
    s, y = scores[:, k], data.y
    if loss == "logistic":
        p = 1 / (1 + np.exp(-s))
        g, h = p - y, p * (1 - p)
    elif loss == "softmax":
        p = np.exp(s) / np.exp(scores).sum(axis=1)
        g, h = p - (y == k), 1.5 * p * (1 - p)
    elif loss == "poisson":
        g, h = np.exp(s) - y, np.exp(s)
    elif loss == "huber":
        g, h = (s - y).clip(-0.5, 0.5), 0.5 / np.maximum(abs(s - y), 0.5)
    elif loss == "quantile":
        g, h = 0.2 * (s > y) - 0.8 * (s < y), 1.0
    else:
        g, h = s - y, 1.0
    return g * data.weight, h * data.weight


def compute_gains(left_masks, rows, g, h):
    left, right = left_masks & rows, ~left_masks & rows
    scores = [(side @ g) ** 2 / (side @ h + L2) for side in (left, right, rows)]
    smaller_count = np.minimum(left.sum(axis=1), right.sum(axis=1))
    return np.select(
        [smaller_count == 0, smaller_count < MIN_ROWS],
        [0, -np.inf],
        scores[0] + scores[1] - scores[2],
    )


def grow_best_first(left_masks, g, h, max_leaves):
    leaves = [(np.ones(len(g), bool), 0)]
    while len(leaves) < max_leaves:
        options = [
            compute_gains(left_masks, rows, g, h) * 1.0 if d < DEPTH else np.zeros(1)
            for rows, d in leaves
        ]
        best = int(np.argmax([option.max() for option in options]))
        if options[best].max() <= 0:
            break
        (rows, depth), left_mask = leaves.pop(best), left_masks[options[best].argmax()]
        leaves += [(rows & left_mask, depth + 1), (rows & ~left_mask, depth + 1)]
    return [rows for rows, _ in leaves]


def grow_oblivious(left_masks, score_splits):
    leaves = [np.ones(left_masks.shape[1], bool)]
    for _ in range(DEPTH):
        if (split_scores := score_splits(leaves)).max() <= 1e-12:
            break
        left_mask = left_masks[split_scores.argmax()]
        leaves = [rows & side for rows in leaves for side in (left_mask, ~left_mask)]
    return [rows for rows in leaves if rows.any()]


SHAPES = {"level-wise": {}, "best-first": {"max_leaf_nodes": 5}, "oblivious": {"oblivious": True}}
LOSSES = ("logistic", "softmax", "squared_error", "huber", "poisson", "quantile")


@pytest.mark.parametrize(("loss", "shape"), list(itertools.product(LOSSES, SHAPES)))
def test_each_tree_matches_the_reference(loss, shape):
    data = make_data(loss, seed=len(shape))
    loss_name = None if data.target.classes else loss
    params = BoostingParams(
        **TEXTBOOK, **SHAPES[shape], loss=loss_name, quantile=0.8, huber_delta=0.5
    )
    model = fit_booster(data, params).model
    check_model(model)
    left_masks, leaf_indices = enumerate_splits(data.X), model.predictor.find_leaves(data.X)
    scores = np.tile(model.base, (len(data), 1))
    assert model.trees.n_trees == ROUNDS * len(model.base)
    for t in range(model.trees.n_trees):
        k, tree = t % len(model.base), model.trees.slice_trees(t, t + 1)
        at_round_start = scores.copy() if k == 0 else at_round_start  # noqa: F821
        g, h = compute_gradients(loss, at_round_start, data, k)
        if shape == "oblivious":
            leaves = grow_oblivious(
                left_masks, lambda ls, g=g, h=h: sum(compute_gains(left_masks, r, g, h) for r in ls)
            )
        else:
            leaves = grow_best_first(
                left_masks, g, h, SHAPES[shape].get("max_leaf_nodes", 2**DEPTH)
            )
        assert len(leaves) == len(set(leaf_indices[:, t]))
        for rows in leaves:
            (leaf,) = set(leaf_indices[rows, t])
            leaf_weight = data.weight[rows].sum()
            is_huber_cluster = loss == "huber" and leaf_weight >= 8
            penalty = L2 * h[rows].sum() / leaf_weight if is_huber_cluster else L2
            step = -g[rows].sum() / (h[rows].sum() + penalty)
            step = np.clip(step, -2, 2) if loss == "poisson" else step
            if loss == "quantile":
                residuals, weights = (data.y - scores[:, 0])[rows], data.weight[rows]
                step = np.quantile(residuals, 0.8, weights=weights, method="inverted_cdf")
            assert tree.value[leaf] == pytest.approx(RATE * step, abs=1e-6)
            assert tree.weight[leaf] == pytest.approx(data.weight[rows].sum())
            scores[rows, k] += tree.value[leaf]


def test_the_base_score_is_the_best_constant():
    def fit_base_score(loss, data, **options):
        return fit_booster(data, BoostingParams(n_estimators=1, loss=loss, **options)).model.base

    data = make_data("poisson", 0)
    mean = np.average(data.y, weights=data.weight)
    assert fit_base_score("squared_error", data) == pytest.approx([mean])
    assert np.exp(fit_base_score("poisson", data)) == pytest.approx([mean])
    assert (
        data.weight[data.y <= fit_base_score("quantile", data, quantile=0.9)].sum()
        >= 0.9 * data.weight.sum()
    )
    data = make_data("softmax", 0)
    odds, class_weights = np.exp(fit_base_score(None, data)), np.bincount(data.y, data.weight)
    assert odds / odds.sum() == pytest.approx(class_weights / class_weights.sum())


def test_ordered_boosting_scores_splits_on_unseen_rows():
    data = make_data("squared_error", 3, n=125)
    params = BoostingParams(**TEXTBOOK | {"min_samples_leaf": 1}, oblivious=True, ordered=True)
    model = fit_booster(data, params).model
    left_masks, leaf_indices = enumerate_splits(data.X), model.predictor.find_leaves(data.X)
    block = np.searchsorted(
        ORDERED_BLOCK_BOUNDS, draw_row_order(0, np.arange(125, dtype=np.uint32))
    )
    seen = [block < b for b in (1, 2, 3, 4)]  # by each supporting model, and lastly the main one
    scores = np.full((4, len(data)), model.base)
    h = data.weight

    def score_splits(leaves):
        def score_sides(sides):
            dot_product = squared_norm = 0.0
            for m, side in itertools.product(range(3), sides):
                g, fitted, unseen = (
                    (scores[m] - data.y) * h,
                    side & seen[m],
                    side & (block == m + 1),
                )
                step = (fitted @ g) / (fitted @ h + L2)
                dot_product, squared_norm = (
                    dot_product + step * (unseen @ g),
                    squared_norm + step**2 * (unseen @ h),
                )
            return np.maximum(dot_product, 0) ** 2 / squared_norm

        return score_sides(
            [rows & side for rows in leaves for side in (left_masks, ~left_masks)]
        ) - score_sides(leaves)

    for t in range(ROUNDS):
        leaves = grow_oblivious(left_masks, score_splits)
        assert [len(set(leaf_indices[rows, t])) for rows in leaves] == [1] * len(
            set(leaf_indices[:, t])
        )
        for m, rows in itertools.product(range(4), leaves):
            fitted = rows & seen[m]
            scores[m, rows] -= RATE * (fitted @ ((scores[m] - data.y) * h)) / (fitted @ h + L2)
    assert model.n_leaves > 2 * ROUNDS
    assert model.compute_raw_scores(data.X)[:, 0] == pytest.approx(scores[3], abs=1e-6)
