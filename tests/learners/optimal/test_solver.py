"""Known optima, threads, and searches that stop early."""

import signal
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from oracles import make_mixed_frame

from askwood import AskwoodError
from askwood.data.dataset import make_dataset
from askwood.data.schema import Task
from askwood.learners.cart.params import TreeParams
from askwood.learners.cart.tree import fit_tree
from askwood.learners.optimal import orderings, work
from askwood.learners.optimal import solver as rounds
from askwood.learners.optimal.fit import OptimalTreeParams, fit_optimal_tree
from askwood.learners.optimal.solver import StopReason
from askwood.model.file import dump_model_bytes

# The fewest errors by depth, as pycontree 1.0.8 and pystreed 1.4.0 find them.
OPTIMA = {
    "bank": {2: 82, 3: 19},
    "raisin": {2: 91, 3: 76},
    "rice": {2: 203, 3: 189},
    "wilt": {2: 37, 3: 18},
    "segment": {2: 786, 3: 208},
    "page": {2: 200, 3: 125},
    "fault": {2: 647, 3: 494},
    "bidding": {2: 95, 3: 37},
    "occupancy": {2: 86, 3: 47},
    "room": {2: 441, 3: 62},
    "binary_anneal": {4: 91},
    "binary_tic_tac_toe": {4: 137},
    "binary_kr_vs_kp": {4: 144},
    "binary_german_credit": {4: 204},
}


def load_dataset(directory, name):
    frame = pl.read_parquet(directory / "optimal" / f"{name}.parquet")
    return make_dataset(frame.drop("label"), frame["label"], Task.CLASSIFICATION)


def make_noise_dataset(task, row_count=150, weighted=False):
    rng = np.random.default_rng(1)
    y = (
        rng.integers(3, size=row_count)
        if task is Task.CLASSIFICATION
        else rng.normal(size=row_count)
    )
    weight = rng.uniform(0.5, 2, row_count) if weighted else None
    return make_dataset(make_mixed_frame(row_count), y, task, weight)


def compute_loss(model, data):
    predicted = model.predict_labels(model.compute_raw_scores(data.X))
    return (predicted != data.y if data.target.classes else (predicted - data.y) ** 2).sum()


@pytest.mark.parametrize("name", OPTIMA)
def test_known_optima(shared_data, name):
    data = load_dataset(shared_data, name)
    for depth, errors in OPTIMA[name].items():
        result = fit_optimal_tree(data, OptimalTreeParams(max_depth=depth, time_limit=None))
        assert result.proven
        assert result.cost == result.lower_bound == compute_loss(result.model, data) == errors
    assert 1 / 30 < result.work / work.estimate_work(data, depth) < 3


def test_weights_beyond_int16(shared_data):
    data = load_dataset(shared_data, "bank")
    for weight in (29.0, 30.0, 1e-300, 1e100):
        result = fit_optimal_tree(
            replace(data, weight=np.full(len(data), weight)), OptimalTreeParams()
        )
        assert compute_loss(result.model, data) == 19
        assert result.cost == pytest.approx(19 * weight, rel=1e-9, abs=0)


@pytest.mark.parametrize("task", [Task.CLASSIFICATION, Task.REGRESSION])
@pytest.mark.parametrize(("depth", "max_work"), [(2, None), (3, None), (3, 2e6), (4, 1e8)])
def test_threads_change_neither_the_tree_nor_the_work(monkeypatch, task, depth, max_work):
    monkeypatch.setattr(rounds, "MIN_PARALLEL_ENTRIES", 0)
    data = make_noise_dataset(task, weighted=True)
    params = OptimalTreeParams(max_depth=depth, max_work=max_work, time_limit=None)
    results = [fit_optimal_tree(data, replace(params, n_jobs=n_jobs)) for n_jobs in (1, 2, 5)]
    assert (
        len(
            {
                (dump_model_bytes(result.model), result.work, result.lower_bound)
                for result in results
            }
        )
        == 1
    )
    assert results[0].stopped_by is (max_work and StopReason.WORK)
    assert results[0].work < 1.3 * (max_work or np.inf)


@pytest.mark.parametrize("task", [Task.CLASSIFICATION, Task.REGRESSION])
def test_more_work_never_gives_a_worse_tree_than_greedy(task):
    data = make_noise_dataset(task)
    greedy = compute_loss(fit_tree(data, TreeParams(max_depth=5)), data)
    costs = []
    for limit in ({"time_limit": 0}, {"max_work": 1e5}, {"max_work": 1e8}):
        result = fit_optimal_tree(data, OptimalTreeParams(max_depth=5, **limit))
        assert result.stopped_by is (StopReason.TIME if "time_limit" in limit else StopReason.WORK)
        assert (
            0 <= result.lower_bound < result.cost == pytest.approx(compute_loss(result.model, data))
        )
        costs.append(result.cost)
    assert greedy + 1e-9 >= costs[0] >= costs[1] > costs[2]


def test_lower_bound_increases_with_work(shared_data):
    data = load_dataset(shared_data, "raisin")
    total_work = fit_optimal_tree(data, OptimalTreeParams()).work
    early, late = (
        fit_optimal_tree(data, OptimalTreeParams(max_work=k * total_work)) for k in (0.2, 0.9)
    )
    assert early.lower_bound < late.lower_bound <= 76 <= late.cost <= early.cost
    assert late.lower_bound > 60


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize("step_count", [3, 6, 60])
def test_ctrl_c_keeps_the_best_tree_so_far(monkeypatch, n_jobs, step_count):
    data, advance, steps = (
        make_noise_dataset(Task.CLASSIFICATION),
        rounds.advance_search,
        iter(range(10**9)),
    )

    def advance_with_interrupt(*arguments):
        if next(steps) == step_count:
            signal.raise_signal(signal.SIGINT)
        return advance(*arguments)

    monkeypatch.setattr(rounds, "advance_search", advance_with_interrupt)
    result = fit_optimal_tree(data, OptimalTreeParams(max_depth=6, n_jobs=n_jobs))
    assert result.stopped_by is StopReason.INTERRUPT
    assert (
        result.cost
        == compute_loss(result.model, data)
        <= compute_loss(fit_tree(data, TreeParams(max_depth=6)), data)
    )


def test_cache_saves_work_within_its_size_limit(shared_data, monkeypatch):
    data, workspaces, make = (
        load_dataset(shared_data, "binary_tic_tac_toe"),
        [],
        rounds.make_workspace,
    )
    large_cache = fit_optimal_tree(data, OptimalTreeParams(max_depth=5))
    monkeypatch.setattr(
        rounds, "make_workspace", lambda *a: workspaces.append(make(*a)) or workspaces[-1]
    )
    small_cache = fit_optimal_tree(data, OptimalTreeParams(max_depth=5, cache_megabytes=0.01))
    assert (
        workspaces[0].shared_cache.nbytes
        + sum(workspace.local_cache.nbytes for workspace in workspaces)
        < 0.01 * 2**20
    )
    assert small_cache.cost == large_cache.cost
    assert small_cache.work > 1.5 * large_cache.work


def test_exceeding_the_size_limit_raises(monkeypatch):
    data = make_noise_dataset(Task.CLASSIFICATION)
    monkeypatch.setattr(work, "MAX_ENTRIES", 500)
    assert work.estimate_work(data, 2) == np.inf
    monkeypatch.setattr(orderings, "MAX_ENTRIES", 500)
    with pytest.raises(AskwoodError, match="fewer rows or columns"):
        fit_optimal_tree(data, OptimalTreeParams())
