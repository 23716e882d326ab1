"""Splits, intervals and blend weights, against independent answers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from sklearn import metrics

from askwood.data.dataset import make_dataset
from askwood.data.schema import Task
from askwood.data.splitting import Split, Splitter
from askwood.model.metrics import METRICS
from askwood.model.model import Link
from askwood.model_selection import ensembling
from askwood.model_selection.candidates import select_smallest
from askwood.model_selection.intervals import SamplingDesign


def make_labelled_dataset(y, task=Task.CLASSIFICATION):
    return make_dataset(np.arange(len(y), dtype=float)[:, None], y, task)


@given(st.lists(st.integers(0, 2), min_size=5, max_size=60), st.integers(0, 99))
def test_folds_are_disjoint_and_stratified(y, seed):
    splits, y = Splitter(seed=seed).split(make_labelled_dataset(y), 5), np.array(y)
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(len(y)))
    for train, test in splits:
        assert sorted([*train, *test]) == list(range(len(y)))
    counts = np.array([np.bincount(y[test], minlength=3) for _, test in splits])
    assert np.ptp(counts, axis=0).max() <= 1


@given(st.lists(st.integers(0, 9), min_size=8, max_size=60).filter(lambda k: len(set(k)) > 1))
def test_groups_stay_whole_and_tests_come_later(keys):
    keys = np.array(keys)
    data = make_labelled_dataset(np.arange(len(keys)) % 2)
    for train, test in Splitter(groups=keys).split(data, 5, 10):
        assert not set(keys[train]) & set(keys[test])
    for train, test in Splitter(times=keys).split(data, 5, 10):
        assert keys[train].max() < keys[test].min()


def test_metrics_equal_scikit_learns():
    rng = np.random.default_rng(0)
    y, chance = (rng.random(200) < 0.3).astype(int), rng.integers(1, 10, 200) / 10
    said = np.column_stack([1 - chance, chance])
    expected = {
        "accuracy": metrics.accuracy_score(y, chance > 0.5),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, chance > 0.5),
        "auc": metrics.roc_auc_score(y, chance),
        "log_loss": metrics.log_loss(y, chance),
        "rmse": metrics.root_mean_squared_error(y, chance),
        "mae": metrics.mean_absolute_error(y, chance),
    }
    for name, metric in METRICS.items():
        given = said if metric.task is Task.CLASSIFICATION else chance
        assert metric(y, given) == pytest.approx(expected[name])


def one_split(n):
    return SamplingDesign.from_splits([Split(np.arange(0), np.arange(n))], Splitter())


@pytest.mark.parametrize("n_right", [0, 150, 197, 200])
def test_one_splits_accuracy_has_wilsons_interval(n_right):
    found = one_split(200).compute_interval(METRICS["accuracy"], 1.0 * (np.arange(200) < n_right))
    wilson = stats.binomtest(n_right, 200).proportion_ci(method="wilson")
    assert found == pytest.approx(tuple(wilson), abs=1e-3)


def test_standard_error_of_huge_losses_does_not_overflow():
    losses = np.random.default_rng(0).exponential(size=40)
    assert one_split(40).compute_standard_error(losses * 1e200) == pytest.approx(
        stats.sem(losses) * 1e200
    )


def test_baseline_comparison_matches_paired_t_test():
    rng = np.random.default_rng(0)
    for _ in range(200):
        ours, guess = rng.normal(1, 1, 40), rng.normal(1.35, 1, 40)
        expected = stats.ttest_rel(ours, guess, alternative="less").pvalue < 0.05
        assert one_split(40).is_significantly_better(METRICS["mae"], ours, guess) == expected


def test_repeated_folds_or_group_rows_barely_narrow_the_interval():
    data, right = make_labelled_dataset(np.arange(100) % 2), 1.0 * (np.arange(100) < 70)

    def error(splits, groups=None, scores=right):
        return SamplingDesign.from_splits(splits, Splitter(groups)).compute_standard_error(
            np.concatenate([scores[t] for _, t in splits])
        )

    plain = stats.sem(right)
    assert plain < error(Splitter().split(data, 5, 100)) < error(Splitter().split(data, 5))
    thrice = [Split(np.arange(0), np.arange(300))]
    assert error(thrice, np.arange(300) % 100, np.tile(right, 3)) == pytest.approx(plain)


def test_smallest_model_within_one_percent_is_chosen():
    sizes = {"big": 900, "middle": 50, "small": 2}
    assert select_smallest({"big": 1.0, "middle": 1.009, "small": 1.011}, sizes) == "middle"


def test_blend_weights_minimise_the_penalised_loss():
    rng = np.random.default_rng(0)
    truth = rng.normal(0, 2, 3000)
    y = (rng.logistic(size=3000) < truth).astype(int)
    parts = np.array([truth + rng.normal(0, 1, 3000), truth + rng.normal(0, 2, 3000), -truth])

    def penalised(w):
        fit = np.logaddexp(0, -(w @ parts) * (2 * y - 1)).sum()
        return (
            fit
            + (
                ensembling.WEIGHT_PENALTY * ((w - 1 / 3) ** 2).sum()
                + ensembling.WEIGHT_SUM_PENALTY * (w.sum() - 1) ** 2
            )
            / 2
        )

    best = optimize.minimize(penalised, np.full(3, 1 / 3), bounds=[(0, None)] * 3).x
    found = ensembling.fit_blend_weights(
        Link.LOGISTIC, make_labelled_dataset(y), np.zeros((3000, 1)), parts[:, :, None]
    )
    assert found == pytest.approx(best, abs=0.02)
