"""The 32-bit and vector forms of boosting's stages, against float64 and NumPy."""

import numpy as np
import pytest
from scipy.special import expit

from askwood.data.dataset import make_dataset
from askwood.data.schema import Task
from askwood.jit.compiler import kernel
from askwood.jit.hashing import hash_counter_32
from askwood.learners.boosting import grower
from askwood.learners.boosting.binned import bin_dataset
from askwood.learners.boosting.fit import fit_booster
from askwood.learners.boosting.histograms import _divide_bytes
from askwood.learners.boosting.losses import LossScaling, compute_row_derivatives, get_loss
from askwood.learners.boosting.params import BoostingParams, resolve_defaults
from askwood.learners.boosting.reduction import Reducer
from askwood.learners.boosting.training import Trainer


@kernel
def partition_rows(rows, right_buffer, bins, bin_sides):
    return grower._partition_rows(rows, right_buffer, bins, bin_sides)


@kernel
def fill_hashes(key, out):
    for counter in range(len(out)):
        out[counter] = hash_counter_32(np.uint32(key), np.uint32(counter))


def make_trainer(X, y, **options):
    data = bin_dataset(make_dataset(X, y, Task.REGRESSION))
    params = resolve_defaults(
        BoostingParams(n_estimators=1, **options), data.target, len(y), data.bin_edges.edge_counts
    )
    return Trainer(data, None, params, Reducer())


@pytest.mark.parametrize("row_count", [0, 1, 7, 8, 9, 64, 5003])
@pytest.mark.parametrize("right_fraction", [0.0, 0.5, 1.0])
def test_partition_equals_a_stable_sort_and_writes_only_its_range(row_count, right_fraction):
    rng = np.random.default_rng(row_count)
    bins = rng.integers(0, 256, 20_000).astype(np.uint8)
    bin_sides = (rng.random(256) < right_fraction).astype(np.uint8)
    rows = np.sort(rng.choice(len(bins), row_count + 8, replace=False)).astype(np.uint32)
    sides = bin_sides[bins[rows[:row_count]]]
    expected = [*rows[sides.argsort(kind="stable")], *rows[row_count:]]
    buffer = np.zeros(row_count + 8, np.uint32)
    assert partition_rows(rows[:row_count], buffer, bins, bin_sides) == row_count - sides.sum()
    assert rows.tolist() == expected
    assert not buffer[row_count:].any()


def test_both_halves_of_the_32_bit_hash_are_uniform_and_uncorrelated():
    hashes = np.empty((2, 100_000), np.uint32)
    for key, out in zip((12_345, 2**31 + 7), hashes, strict=True):
        fill_hashes(key, out)
    draws = np.concatenate([hashes & 0xFFFF, hashes >> 16]) / 2**16
    assert draws.mean(axis=1) == pytest.approx([0.5] * 4, abs=0.004)
    correlations = np.corrcoef([*draws[:, 1:], *draws[:, :-1]])
    assert correlations == pytest.approx(np.eye(8), abs=0.015)


def test_logistic_derivatives_are_accurate_in_both_tails():
    scores = np.tile(np.linspace(-75, 75, 3001, dtype=np.float32), 2).astype(float)
    y = np.repeat([0.0, 1.0], 3001)
    loss = get_loss("log_loss", make_dataset(scores[:, None], y, Task.CLASSIFICATION).target)
    gradients, hessians = compute_row_derivatives(loss, LossScaling(), y, scores[:, None])
    expected = np.where(y, -expit(-scores), expit(scores))
    np.testing.assert_allclose(gradients[:, 0], expected, rtol=1e-6)
    np.testing.assert_allclose(hessians[:, 0], expit(scores) * expit(-scores), rtol=1e-6)


@pytest.mark.parametrize(("outlier", "is_wide"), [(10, False), (3000, False), (1e6, True)])
def test_a_small_step_is_found_beside_an_outlier(outlier, is_wide):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 50, (20_000, 3)).astype(float)
    y = (X[:, 1] > 30) + rng.normal(0, 0.5, len(X))
    X[:20, 0], y[:20] = 99, outlier * np.repeat([1, -1], 10)
    X[:10, 0], X[:20, 1:] = 98, 0
    trainer = make_trainer(X, y, max_depth=1, split_noise=0.0, min_samples_leaf=3000)
    assert trainer.state.histograms.is_wide == is_wide
    trees = trainer.run(lambda _: None).model.trees
    assert (trees.feature[0], trees.threshold[0]) == (1, 30.5)


def test_a_weak_split_is_found_under_a_large_common_gradient():
    """The parent's score is 10**8 times the gain, which a difference of float32 scores loses."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(120) % 2, rng.normal(size=120)])
    y = 1e4 * X[:, 0] + (X[:, 1] > 0.3)
    params = BoostingParams(
        n_estimators=1, max_depth=2, learning_rate=1.0, l2_regularization=0.0, split_noise=0.0
    )
    data = make_dataset(X, y, Task.REGRESSION)
    predictions = fit_booster(data, params).model.compute_raw_scores(data.X)[:, 0]
    assert predictions == pytest.approx(y, abs=0.01)


@pytest.mark.parametrize("byte_count", [0, 1, 5, 32, 33, 64, 65, 1000])
@pytest.mark.parametrize("thread_count", [1, 2, 7])
def test_dense_groups_cover_all_bytes_and_fit_the_kernel(byte_count, thread_count):
    costs = np.random.default_rng(0).lognormal(0, 2, byte_count)
    bounds = _divide_bytes(costs, 32, thread_count)
    assert (bounds[0], bounds[-1]) == (0, byte_count)
    assert set(np.diff(bounds)) <= set(range(1, 33))
    assert len(bounds) - 1 == byte_count or (len(bounds) - 1) % thread_count == 0
