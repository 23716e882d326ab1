"""The same model, bit for bit, for any threads, processes, memory layout or interruption."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from oracles import make_mixed_frame

from askwood.data.dataset import make_dataset
from askwood.data.schema import Task
from askwood.learners.boosting import fit as fit_module
from askwood.learners.boosting import histograms, splitter, training
from askwood.learners.boosting.binned import bin_dataset, bin_with_edges, concatenate_binned
from askwood.learners.boosting.fit import fit_booster
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.reduction import Reducer, compute_fixed_point_scale
from askwood.utils.limits import MAX_ROWS

RANDOMIZED = {"n_estimators": 6, "subsample": 0.66, "max_features": 0.7, "split_noise": 0.3}
CASES = {
    "level-wise": (2, BoostingParams(**RANDOMIZED, max_depth=5)),
    "best-first": (3, BoostingParams(**RANDOMIZED, max_leaf_nodes=9, random_thresholds=True)),
    "quantile": (0, BoostingParams(**RANDOMIZED, loss="quantile", quantile=0.3, max_depth=3)),
    "stopping": (0, BoostingParams(**RANDOMIZED, loss="huber", early_stopping=True, max_depth=2)),
    "oblivious": (0, BoostingParams(**RANDOMIZED, oblivious=True, min_samples_leaf=5)),
    "ordered": (3, BoostingParams(**RANDOMIZED, oblivious=True, ordered=True)),
    "vector": (3, BoostingParams(**RANDOMIZED, vector_leaves=True, early_stopping=True)),
}


def make_data(class_count, row_count=3000):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 300, row_count)
    frame = make_mixed_frame(row_count).with_columns(code=np.array([f"c{code}" for code in codes]))
    y = frame["rating"].fill_null(0).to_numpy() + 3 * (codes % 2) + rng.normal(size=row_count)
    y, task = (
        (y.astype(int) // 4 % class_count, Task.CLASSIFICATION)
        if class_count
        else (y, Task.REGRESSION)
    )
    return make_dataset(frame, y, task, rng.lognormal(0, 2, row_count))


def assert_same_model(one, other):
    assert one.model.n_leaves > one.model.trees.n_trees
    for a, b in zip(
        (one.model.base, *one.model.trees), (other.model.base, *other.model.trees), strict=True
    ):
        np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("case", CASES)
def test_model_is_independent_of_thread_count(case, monkeypatch):
    monkeypatch.setattr(training, "MIN_BINS_PER_THREAD", 100)
    monkeypatch.setattr(training, "MIN_SHARD_ROWS", 100)
    data, params = make_data(CASES[case][0]), CASES[case][1]
    expected = fit_booster(data, replace(params, n_jobs=1))
    for n_jobs, min_rows in ((2, 0), (2, np.inf), (5, 0), (5, np.inf)):  # by rows, or by features
        monkeypatch.setattr(training, "MIN_SHARED_ROWS_PER_CANDIDATE", min_rows)
        assert_same_model(expected, fit_booster(data, replace(params, n_jobs=n_jobs)))


def test_model_is_independent_of_thread_count_with_several_blocks_and_groups():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(70_000, 37)).astype(np.float32)
    data = make_dataset(X, X[:, 0] * X[:, 1] + X[:, 36] > 0, Task.CLASSIFICATION)
    one, three = (fit_booster(data, BoostingParams(n_estimators=3, n_jobs=n)) for n in (1, 3))
    assert_same_model(one, three)
    assert one.model.trees.feature[0] == 36


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("dense_count", [0, 5])
def test_sparse_and_dense_groups_give_the_same_model(case, dense_count, monkeypatch):
    monkeypatch.setattr(training, "MIN_SHARD_ROWS", 100)
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(3000, 60))
    X[:, dense_count:] *= rng.random((3000, 60 - dense_count)) < 0.1
    X[rng.random(X.shape) < 0.01] = np.nan
    y = np.nansum(X[:, 3::7], axis=1)
    class_count, params = CASES[case][0], replace(CASES[case][1], max_bins=255, n_jobs=2)
    y, task = (
        (y.astype(int) % class_count, Task.CLASSIFICATION) if class_count else (y, Task.REGRESSION)
    )
    data = make_dataset(X, y, task)
    binned = bin_dataset(data, 255)
    groups = histograms.make_feature_groups(
        binned.bins,
        splitter.make_split_candidates(binned, binned.bins, (), np.zeros(60), Reducer()),
        64,
    )
    assert (len(groups.dense_bins), len(groups.feature_bounds) - 1 - len(groups.dense_bins)) == (
        dense_count > 0,
        2,
    )
    sparse = fit_booster(data, params)
    partitions = [binned.take(np.arange(*span)) for span in ((0, 9), (9, 9), (9, 3000))]
    assert_same_model(sparse, fit_on_workers(partitions, params)[1])
    monkeypatch.setattr(splitter, "MAX_SPARSE_DENSITY", 0)
    assert_same_model(sparse, fit_booster(data, params))


@pytest.mark.parametrize("case", CASES)
def test_feature_bundling_does_not_change_the_model(case, monkeypatch):
    rng = np.random.default_rng(0)
    value_counts = np.concatenate([[2] * 9, [4] * 4, [16, 16, 1, 255], rng.integers(2, 7, 130)])
    X = rng.integers(0, value_counts, (9000, len(value_counts))).astype(float)
    X[:, 20::3][rng.random(X[:, 20::3].shape) < 0.1] = np.nan
    y = np.nansum(X / value_counts, axis=1) + 3 * X[:, 1] * X[:, 8]
    class_count, params = CASES[case][0], replace(CASES[case][1], max_bins=255, n_jobs=2)
    y, task = (
        (y.astype(int) // 4 % class_count, Task.CLASSIFICATION)
        if class_count
        else (y, Task.REGRESSION)
    )
    data, groups = make_dataset(X, y, task, rng.lognormal(0, 2, len(y))), []

    def fit_with_layout_for(max_leaves):
        def make_feature_groups(bins, candidates, *_):
            groups.append(histograms.make_feature_groups(bins, candidates, max_leaves))
            return groups[-1]

        monkeypatch.setattr(training, "make_feature_groups", make_feature_groups)
        return fit_booster(data, params)

    assert_same_model(fit_with_layout_for(2), fit_with_layout_for(len(y)))
    assert (
        groups[0].place_values.max(),
        len(groups[0].dense_bins),
        groups[-1].place_values.max(),
    ) == (128, 2, 1)


def fit_on_workers(partitions, params, **options):
    """Simulate a cluster with one thread for each partition, and an all-reduce at a barrier."""
    barrier, contributions = (
        threading.Barrier(len(partitions), timeout=120),
        [None] * len(partitions),
    )

    def run_worker(rank):
        def allreduce(array, operation):
            contributions[rank] = array.copy()
            barrier.wait()
            array[:] = getattr(np, operation)(contributions, axis=0)
            barrier.wait()

        return fit_booster(partitions[rank], params, allreduce=allreduce, **options)

    with ThreadPoolExecutor(len(partitions)) as pool:
        return list(pool.map(run_worker, range(len(partitions))))


@pytest.mark.parametrize("case", CASES)
def test_uneven_and_empty_shards_do_not_change_the_model(case):
    data, params = make_data(CASES[case][0]), CASES[case][1]
    binned = bin_dataset(data)

    def bin_partition(start, stop):
        return bin_with_edges(data.take(np.arange(start, stop)), binned.bin_edges, start)

    partitions = [
        concatenate_binned([bin_partition(2000, 3000), bin_partition(0, 7)]),
        bin_partition(7, 7),
        bin_partition(7, 2000),
    ]
    expected = fit_booster(binned, params)
    for result in fit_on_workers(partitions, params):
        assert_same_model(expected, result)


@pytest.mark.parametrize("case", CASES)
def test_resuming_gives_the_model_of_an_uninterrupted_run(case, monkeypatch):
    monkeypatch.setattr(training, "WORK_PER_CALL", 0)
    monkeypatch.setattr(fit_module, "MIN_ROWS_WITHOUT_REFIT", 100)
    data, params, stages = make_data(CASES[case][0]), CASES[case][1], []
    expected = fit_booster(
        data, params, on_checkpoint=lambda get_result: stages.append(get_result())
    )
    for stage in (stages[0], stages[len(stages) // 2]):
        assert stage.round_count < expected.round_count
        assert_same_model(expected, fit_booster(data, params, start=stage))


def test_allreduce_error_propagates_through_the_kernels():
    def allreduce(array, operation):
        if len(array) > 1000:
            raise ConnectionError("lost a worker")

    X = np.random.default_rng(0).normal(size=(50_000, 4))
    data = bin_dataset(make_dataset(X, X[:, 0] > 0, Task.CLASSIFICATION))
    with pytest.raises(ConnectionError, match="lost a worker"):
        fit_booster(data, BoostingParams(n_estimators=3, n_jobs=2), allreduce=allreduce)


@pytest.mark.parametrize("row_count", [1, 2, 127, 128, 4095, 32_767, 32_768, 10**7, MAX_ROWS])
@pytest.mark.parametrize("gradient_bits", [2, 10, 15, 27])
def test_sums_cannot_overflow_up_to_the_row_limit(row_count, gradient_bits):
    count_bits, digit_bits = histograms.choose_word_layout(row_count, gradient_bits)
    assert digit_bits >= gradient_bits or gradient_bits > 15  # one digit is enough
    block, digit = 2**count_bits - 1, 2**digit_bits
    assert block * digit < 2 ** (count_bits + digit_bits)  # the hessian's field
    assert (block * digit + 1) << (2 * count_bits + digit_bits) <= 2**63  # the gradient's, on top
    assert row_count * 2**histograms.MAX_GRADIENT_BITS < 2**63
    assert row_count * int(compute_fixed_point_scale(row_count)) < 2**63


def test_full_blocks_of_the_largest_gradient_sum_exactly():
    x = np.arange(140_000) >= 70_000
    data = make_dataset(x[:, None] * 1.0, np.where(x, 1.0, -1.0), Task.REGRESSION)
    params = BoostingParams(n_estimators=1, learning_rate=1.0, l2_regularization=0.0)
    trees = fit_booster(data, params).model.trees
    assert trees.weight.tolist() == [140_000, 70_000, 70_000]
    assert trees.value == pytest.approx([0, -1, 1])
