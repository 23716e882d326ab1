"""Each stage of one boosting iteration, against NumPy."""

from types import SimpleNamespace

import numpy as np
import pytest

from askwood.data.dataset import make_dataset
from askwood.data.schema import Task
from askwood.jit.task_pool import task_kernel
from askwood.learners.boosting.binned import bin_dataset
from askwood.learners.boosting.early_stopping import (
    compute_validation_loss,
    record_round,
    should_stop,
)
from askwood.learners.boosting.grower import grow_tree, route_rows
from askwood.learners.boosting.histograms import fill_dense_groups, subtract_sibling_histogram
from askwood.learners.boosting.leaves import fit_leaves
from askwood.learners.boosting.objective import update_gradients
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.reduction import Reducer
from askwood.learners.boosting.state import COUNT, GRADIENT, HESSIAN, NODE
from askwood.learners.boosting.training import Trainer

ROW_COUNT = 200
L2 = 0.5
LEARNING_RATE = 0.3


@task_kernel
def run_objective_stage(state):
    """Compute the gradients, and return the validation loss."""
    update_gradients(state)
    return compute_validation_loss(state)


@task_kernel
def get_histogram_scales(state):
    return state.histograms.gradient_scale, state.histograms.hessian_scale


def make_state(max_depth):
    """Return the state after the first gradients, for a weighted binary problem."""
    rng = np.random.default_rng(0)
    X = rng.integers(0, 8, (ROW_COUNT, 3)).astype(float)
    y = X[:, 0] + X[:, 1] + rng.normal(0, 2, ROW_COUNT) > 6
    X[rng.random(ROW_COUNT) < 0.2, 0] = np.nan
    data = bin_dataset(make_dataset(X, y, Task.CLASSIFICATION, rng.choice([1.0, 2.0], ROW_COUNT)))
    params = BoostingParams(
        n_estimators=1,
        max_depth=max_depth,
        learning_rate=LEARNING_RATE,
        l2_regularization=L2,
        split_noise=0.0,
    )
    state = Trainer(data, data, params, Reducer()).state
    fill_dense_groups(state, 0, 0)
    run_objective_stage(state)
    return state


def get_left_masks(state):
    """Return which rows each split candidate sends left, as (candidates, rows)."""
    candidates = state.splitter.candidates
    bins = state.train.bins[candidates.columns[candidates.features]]
    masks = bins - candidates.first_bins[:, None] <= candidates.bin_ranges[:, None]
    masks[candidates.offsets[1:] - 1] = True  # each feature's last candidate holds the totals
    return masks


def test_objective_computes_weighted_gradients():
    state = make_state(1)
    labels, weight = state.train.labels, state.train.weight
    prior = np.average(labels, weights=weight)
    assert state.objective.gradients == pytest.approx((prior - labels) * weight, rel=1e-6)
    assert state.objective.hessians == pytest.approx(prior * (1 - prior) * weight, rel=1e-6)


def test_histogram_holds_the_left_sums_of_every_candidate():
    state = make_state(1)
    grow_tree(state, 0, 0)
    gradient_scale, hessian_scale = get_histogram_scales(state)
    histogram = state.histograms.pool[0]
    masks = get_left_masks(state)
    assert histogram[COUNT].tolist() == masks.sum(axis=1).tolist()
    gradients, hessians = state.objective.gradients, state.objective.hessians
    assert histogram[GRADIENT] / gradient_scale == pytest.approx(masks @ gradients, abs=1e-3)
    assert histogram[HESSIAN] / hessian_scale == pytest.approx(masks @ hessians, abs=1e-3)


def test_histogram_subtraction_changes_only_the_derived_child():
    pool = np.arange(24).reshape(2, 3, 4) ** 2
    expected = pool.copy()
    expected[1, :, 1:3] -= expected[0, :, 1:3]
    nodes = np.zeros(3, NODE).view(np.recarray)
    nodes.histogram = [1, 0, 1]
    nodes.is_built_from_rows = [True, True, False]
    for node in range(3):
        subtract_sibling_histogram(pool, nodes, node, 1, 3)
    assert pool.tolist() == expected.tolist()


def test_splitter_selects_the_candidate_with_the_highest_gain():
    state = make_state(1)
    grow_tree(state, 0, 0)
    masks = get_left_masks(state)
    l2 = state.splitter.l2_regularization
    scores = sum(
        (side @ state.objective.gradients) ** 2 / (side @ state.objective.hessians + l2)
        for side in (masks, ~masks)
    )
    assert state.tree.nodes[0]["candidate"] == scores.argmax()


def test_partition_is_stable_and_agrees_with_routing():
    state = make_state(2)
    grow_tree(state, 0, 0)
    fit_leaves(state, 0, 0)
    goes_left = get_left_masks(state)[state.tree.nodes[0]["candidate"]]
    row_indices = state.partition.row_indices[:ROW_COUNT]
    assert row_indices.tolist() == np.argsort(~goes_left, kind="stable").tolist()
    left_count = goes_left.sum()
    ranges = state.partition.node_ranges[0, 1:3]
    assert ranges.tolist() == [[0, left_count], [left_count, ROW_COUNT]]

    route_rows(state, 0, 0)  # `active_rows` is the validation set, which has the same rows
    leaf_indices = state.train.leaf_indices[:ROW_COUNT]
    assert set(leaf_indices) == {3, 4, 5, 6}
    assert state.validation.leaf_indices[:ROW_COUNT].tolist() == leaf_indices.tolist()


def test_leaf_values_are_shrunken_newton_steps():
    state = make_state(2)
    grow_tree(state, 0, 0)
    fit_leaves(state, 0, 0)
    leaf_indices = state.train.leaf_indices[:ROW_COUNT]
    gradients = np.bincount(leaf_indices, state.objective.gradients)[3:]
    hessians = np.bincount(leaf_indices, state.objective.hessians)[3:]
    l2 = L2 * state.train.weight.min()
    assert state.leaves.values[0, 3:] == pytest.approx(-LEARNING_RATE * gradients / (hessians + l2))


def test_validation_loss_is_the_weighted_sum_of_row_losses():
    state = make_state(1)
    labels, weight = state.validation.labels, state.validation.weight
    prior = np.average(labels, weights=weight)
    expected = -weight @ np.log(np.where(labels, prior, 1 - prior))
    assert run_objective_stage(state) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("tolerance", "expected_round"), [(0.0, 6), (0.05, 4)])
def test_early_stopping_counts_rounds_since_the_last_improvement(tolerance, expected_round):
    stopping = SimpleNamespace(n_iter_no_change=2, tolerance=tolerance)
    curve = np.array([10, 11, 8, 8.5, 7.9, 7.9, 8, 1])
    for round_count in range(1, len(curve)):
        record_round(stopping, curve, round_count)
        if should_stop(stopping, round_count):
            break
    assert round_count == expected_round
