"""Boosting on real worker processes gives the model of one process, bit for bit."""

import os
import signal
import threading
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from clusters import (
    assert_same_model,
    make_dask_frame,
    make_mixed_table,
    make_shop_table,
    save_parts,
    start_local_cluster,
)
from distributed import Status, get_client
from sklearn.base import clone

import askwood
from askwood import (
    AskwoodError,
    BoostClassifier,
    BoostRegressor,
    ClusterError,
    ObliviousBoostClassifier,
    ObliviousBoostRegressor,
)
from askwood.distributed.checkpoints import CheckpointReceiver
from askwood.distributed.driver import DaskBackend
from askwood.distributed.errors import WorkerLostError
from askwood.distributed.monitoring import get_thread_counts
from askwood.io import source as data_source
from askwood.model.model import as_model
from askwood.workflows import streaming

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice", "ignore:Sending large graph")

UNEVEN_FRACTIONS = (0, 0.001, 0.6, 0.6, 0.75, 1)
X, AMOUNT = make_mixed_table(6000)
GRADE = pd.cut(AMOUNT, [-99, 0, 2, 99], labels=["low", "mid", "high"]).astype(str)
GRADE.iloc[-3:] = "rare"
WEIGHT = pd.Series(np.random.default_rng(1).choice([0, 0.3, 1, 7], len(X)))
WEIGHT.iloc[:6] = 0  # the whole of a partition


@pytest.fixture(scope="module")
def cluster():
    with start_local_cluster(3) as client, client.as_current():
        yield client


def resize_cluster(client, worker_count):
    """Counting workers is not enough: a survivor may be retiring while a killed one restarts."""
    cluster = client.cluster
    cluster.scale(worker_count)

    def is_settled():
        nannies = list(cluster.workers.values())
        addresses = {nanny.worker_address for nanny in nannies}
        return len(nannies) == worker_count and addresses == client.nthreads().keys()

    wait_until(is_settled)


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_matches_local_fit(estimator, X, y, weight=None, fractions=UNEVEN_FRACTIONS):
    columns = [
        None if item is None else make_dask_frame(item, fractions) for item in (X, y, weight)
    ]
    actual, local = clone(estimator).fit(*columns), clone(estimator).fit(X, y, weight)
    assert_same_model(actual.model_, local.model_)
    assert np.array_equal(actual.validation_loss_, local.validation_loss_)
    assert local.model_.n_leaves > local.model_.trees.n_trees


@pytest.mark.parametrize(
    ("estimator", "y", "weight"),
    [
        (BoostClassifier(n_estimators=4, subsample=0.7, class_weight="balanced"), GRADE, WEIGHT),
        (
            BoostClassifier(n_estimators=4, max_leaf_nodes=9, class_weight={True: 3}),
            AMOUNT > 1,
            None,
        ),
        (
            BoostRegressor(
                learning_rate=1,
                max_depth=1,
                n_iter_no_change=1,
                n_estimators=4,
                early_stopping=True,
            ),
            AMOUNT,
            None,
        ),
        (BoostRegressor(n_estimators=3, loss="quantile", quantile=0.8), AMOUNT, WEIGHT),
        (BoostRegressor(n_estimators=3, loss="huber", monotonic_cst={"size": 1}), AMOUNT, None),
        (ObliviousBoostRegressor(n_estimators=4, loss="poisson"), AMOUNT.abs(), WEIGHT),
    ],
)
def test_options_give_the_local_model(cluster, estimator, y, weight):
    assert_matches_local_fit(estimator, X, y, weight)


def test_more_rows_than_the_bin_edge_sample(cluster):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120_000, 4)).astype(np.float32)
    y = (X[:, 0] * X[:, 1] + rng.normal(size=len(X)) > 0).astype(int)
    booster = BoostClassifier(n_estimators=5, early_stopping=True, random_state=-5)
    chunks = ((70_000, 0, 1, 49_999), (3, 1))
    actual = clone(booster).fit(da.from_array(X, chunks), da.from_array(y, 17_000))
    assert_same_model(actual.model_, booster.fit(X, y).model_)
    assert actual.boosted_.settings == booster.boosted_.settings


def test_fewer_rows_than_workers(cluster):
    X, y = np.array([[0.0], [1.0]]), np.array([3.0, 5.0])
    actual = BoostRegressor(n_estimators=3).fit(da.from_array(X), y)
    assert_same_model(actual.model_, BoostRegressor(n_estimators=3).fit(X, y).model_)


@pytest.mark.parametrize("lazy", [True, False])
def test_stopping_on_validation_rows(cluster, lazy):
    booster = BoostRegressor(learning_rate=1.5, max_depth=2, n_iter_no_change=1)
    validation = {"X_val": X[:500], "y_val": AMOUNT[:500]}
    local = clone(booster).fit(X[500:], AMOUNT[500:], **validation)
    if lazy:
        validation = {name: make_dask_frame(item, [0.3]) for name, item in validation.items()}
    booster.fit(
        make_dask_frame(X[500:], UNEVEN_FRACTIONS),
        make_dask_frame(AMOUNT[500:], UNEVEN_FRACTIONS),
        **validation,
    )
    assert_same_model(booster.model_, local.model_)
    assert np.array_equal(booster.validation_loss_, local.validation_loss_)


def test_labels_stay_with_their_rows_through_a_shuffle(cluster):
    x = np.random.default_rng(0).integers(0, 2, 3000)
    table = pd.DataFrame({"key": np.arange(3000), "x": x, "y": x})
    shuffled = dd.from_pandas(table, npartitions=6).shuffle("key")
    booster = BoostRegressor(n_estimators=1, learning_rate=1).fit(shuffled[["x"]], shuffled["y"])
    assert booster.predict(table) == pytest.approx(x, abs=0.01)


def test_two_fits_at_once(cluster):
    boosters = [BoostRegressor(n_estimators=2, random_state=k, subsample=0.5) for k in (1, 2)]

    def fit(booster):
        with cluster.as_current():
            booster.fit(
                make_dask_frame(X, UNEVEN_FRACTIONS), make_dask_frame(AMOUNT, UNEVEN_FRACTIONS)
            )

    threads = [threading.Thread(target=fit, args=[booster]) for booster in boosters]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    for booster in boosters:
        assert_same_model(booster.model_, clone(booster).fit(X, AMOUNT).model_)


def test_bad_rows_on_a_worker_raise_askwood_error(cluster):
    y = AMOUNT.mask(AMOUNT.index == 4000)
    with pytest.raises(AskwoodError, match=r"In partition 1: The target 'amount' is blank"):
        BoostRegressor().fit(make_dask_frame(X, [0.5]), make_dask_frame(y, [0.5]))
    with pytest.raises(AskwoodError, match="`monotonic_cst` names no column"):
        BoostRegressor(monotonic_cst={"z": 1}).fit(
            make_dask_frame(X, []), make_dask_frame(AMOUNT, [])
        )


def test_mapper_distributes_tasks_and_forests(cluster):
    mapper = askwood.DaskMapper(cluster)
    assert len(set(mapper(lambda _: time.sleep(0.2) or os.getpid(), range(6))) - {os.getpid()}) > 1
    forest = askwood.ForestClassifier(7, max_depth=5, oob_score=True, max_samples=100)
    remote = clone(forest).fit(X, GRADE, mapper=mapper)
    assert_same_model(remote.model_, forest.fit(X, GRADE).model_)
    assert remote.oob_score_ == forest.oob_score_


def test_mapper_distributes_searches(cluster):
    mapper, rows, y = askwood.DaskMapper(cluster), X[:400], GRADE[:400]
    tuned = [
        askwood.tune(askwood.TreeClassifier(), rows, y, {"max_depth": [1, 3]}, mapper=item)
        for item in (mapper, None)
    ]
    assert_same_model(*(as_model(item) for item in tuned))
    table = rows.assign(y=y)
    learned = [askwood.learn(table, "y", model="tree", mapper=item) for item in (mapper, None)]
    assert learned[0].summary() == learned[1].summary()


def test_the_commands_on_a_scheduler(cluster, cli, monkeypatch, tmp_path):
    """The second fit is interrupted after some trees, and resumes from them."""
    monkeypatch.setattr(data_source, "LARGE_ROWS", 0)
    monkeypatch.setattr(data_source, "LARGE_CELLS", 0)
    monkeypatch.setattr("askwood.distributed.connection.CONNECT_TIMEOUT_SECONDS", 300)
    parts = save_parts(make_shop_table(3000), tmp_path / "shop", [5, 5, 2000])
    learn, boost, starts = (
        ("learn", parts, "--target", "bought", "--trees", 4),
        DaskBackend.boost,
        [],
    )

    def lose_a_worker_once(backend, train, validation, params, start):
        starts.append(start and start.round_count)
        boosted = boost(backend, train, validation, params, start)
        if start is None:
            raise WorkerLostError("A worker was lost.", boosted.truncate_rounds(2))
        return boosted

    monkeypatch.setattr(DaskBackend, "boost", lose_a_worker_once)
    scheduler = ("--scheduler", cluster.scheduler.address)
    assert cli(*learn, "-o", tmp_path / "here").code == 0
    assert "Continuing from 2 finished" in cli(*learn, "-o", tmp_path / "there", *scheduler).err
    assert starts == [None, 2]
    local_path, remote_path = (tmp_path / name / "model.askwood" for name in ("here", "there"))
    assert local_path.read_bytes() == remote_path.read_bytes()

    monkeypatch.setattr(streaming, "MAX_WORKER_LOSSES", 1)
    assert "unfinished.askwood" in cli(*learn, "-o", tmp_path, *scheduler).err
    assert askwood.load(tmp_path / "unfinished.askwood").trees.n_trees == 2 * 3

    make_shop_table(50).with_columns(town=pl.lit("Bath")).write_parquet(parts / "part.9.parquet")
    local, remote = (cli("predict", local_path, parts, *options) for options in ((), scheduler))
    assert (remote.out, remote.code) == (local.out, 0)
    assert "'Bath'" in remote.err


def test_a_worker_that_stays_paused(cluster, monkeypatch):
    def set_status(dask_worker, status):
        dask_worker.status = status

    monkeypatch.setattr("askwood.distributed.monitoring.PAUSED_TIMEOUT_SECONDS", 0.1)
    paused = max(cluster.nthreads())
    cluster.run(set_status, status=Status.paused, workers=[paused])
    try:
        with pytest.raises(ClusterError, match=f"{paused} has paused because it is low on memory"):
            BoostRegressor().fit(da.ones((9, 1)), np.arange(9))
    finally:
        cluster.run(set_status, status=Status.running)


def make_long_fit():
    """Too many rounds to finish, on enough rows for trees to be reported a few at a time."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400_000, 3))
    y = X[:, 0] * X[:, 1] + rng.normal(size=len(X))
    return BoostRegressor(n_estimators=10**6, learning_rate=0.1, max_depth=3, subsample=0.8), X, y


def run_after_first_checkpoint(monkeypatch, action):
    receive_pending = CheckpointReceiver.receive_pending
    pending_actions = [action]

    def receive_then_act(receiver):
        if (fraction := receive_pending(receiver)) and pending_actions:
            pending_actions.pop()()
        return fraction

    monkeypatch.setattr(CheckpointReceiver, "receive_pending", receive_then_act)


def test_ctrl_c_stops_the_workers(cluster, monkeypatch):
    booster, X, y = make_long_fit()
    run_after_first_checkpoint(monkeypatch, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        booster.fit(da.from_array(X, (100_000, 3)), y)
    wait_until(
        lambda: not any(cluster.run(lambda dask_worker: len(dask_worker.state.tasks)).values())
    )


@pytest.mark.parametrize("worker_count", [3, 2, 1])
def test_any_number_of_workers_and_losing_one(cluster, monkeypatch, worker_count):
    resize_cluster(cluster, worker_count)
    assert_matches_local_fit(BoostClassifier(n_estimators=3, max_features=0.6), X, GRADE)
    assert_matches_local_fit(ObliviousBoostClassifier(n_estimators=3), X, AMOUNT > 1, fractions=[])

    booster, rows, y = make_long_fit()
    chunked = da.from_array(rows, (150_000, 3))
    processes = cluster.run(os.getpid)
    killed_address = (max if worker_count == 3 else min)(processes)  # rank 0 sends the checkpoints
    run_after_first_checkpoint(
        monkeypatch, lambda: os.kill(processes[killed_address], signal.SIGKILL)
    )
    with pytest.raises(ClusterError, match=r"lost.*keeps the \d+ finished rounds.*warm_start"):
        booster.fit(chunked, y)
    assert booster.n_estimators_ > 0
    uninterrupted = clone(booster.set_params(n_estimators=booster.n_estimators_ + 5)).fit(rows, y)
    assert_same_model(
        booster.model_, uninterrupted.boosted_.truncate_rounds(booster.n_estimators_).model
    )

    wait_until(lambda: killed_address not in cluster.nthreads() and cluster.nthreads())
    booster.set_params(warm_start=True).fit(chunked, y)
    assert_same_model(booster.model_, uninterrupted.model_)


def test_fit_submitted_as_a_task_uses_all_seven_single_thread_workers():
    rows = np.random.default_rng(0).normal(size=(700, 2))

    def fit_in_task():
        booster = BoostRegressor(n_estimators=2).fit(da.from_array(rows, (100, 2)), rows[:, 0])
        return booster.predict(rows), len(get_thread_counts(get_client()))

    with start_local_cluster(7, processes=False, protocol="tcp") as client:
        predictions, worker_count = client.submit(fit_in_task).result(timeout=200)
    assert worker_count == 7
    expected = BoostRegressor(n_estimators=2).fit(rows, rows[:, 0]).predict(rows)
    assert np.array_equal(predictions, expected)


def test_a_scheduler_with_no_workers(cluster, monkeypatch):
    resize_cluster(cluster, 0)
    monkeypatch.setattr("askwood.distributed.monitoring.NO_WORKERS_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(ClusterError, match="has no workers"):
        BoostRegressor().fit(make_dask_frame(X, []), make_dask_frame(AMOUNT, []))


def test_losing_the_scheduler(monkeypatch):
    booster, rows, y = make_long_fit()
    with start_local_cluster(2, processes=False, protocol="tcp") as client, client.as_current():

        def stop_the_scheduler():
            timeouts = dask.config.get("distributed.comm.timeouts")
            monkeypatch.setitem(timeouts, "connect", "0.5s")  # for which closing down would retry
            client.cluster.sync(client.cluster.scheduler.close)

        run_after_first_checkpoint(monkeypatch, stop_the_scheduler)
        with pytest.raises(ClusterError, match=r"lost.*keeps the \d+ finished rounds"):
            booster.fit(da.from_array(rows), y)
    expected = clone(booster).set_params(n_estimators=booster.n_estimators_).fit(rows, y)
    assert_same_model(booster.model_, expected.model_)
