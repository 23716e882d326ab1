"""Waiting for Dask tasks with failure detection. Dask alone waits forever for a lost worker."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from distributed import Client, Future, KilledWorker, get_worker, worker_client
from distributed.comm import CommClosedError

from askwood.distributed.errors import DISCONNECTED_MESSAGE, ClusterError, WorkerLostError

POLL_INTERVAL_SECONDS = 0.25  # between requests for the scheduler's list of workers
NO_WORKERS_TIMEOUT_SECONDS = 10.0  # allows a worker to start or restart
PAUSED_TIMEOUT_SECONDS = 30.0  # allows a worker that is low on memory to spill to disk

type WorkerInfo = dict[str, Any]  # an entry of `Client.scheduler_info()["workers"]`


def get_thread_counts(client: Client) -> dict[str, int]:
    """Return the thread count of each usable worker, sorted by address."""
    workers = _wait_for_workers(client)
    return {address: workers[address]["nthreads"] for address in sorted(workers)}


@contextlib.contextmanager
def _release_worker_thread() -> Iterator[None]:
    """Inside a Dask task, free the task's thread slot, which the awaited tasks may need."""
    try:
        get_worker()
    except ValueError:
        yield
        return
    with worker_client():
        yield


@_release_worker_thread()
def wait_for_futures(
    client: Client,
    futures: Sequence[Future],
    required_workers: Collection[str] = (),
    on_progress: Callable[[int], None] = lambda finished_count: None,
) -> None:
    """Wait for `futures`. Raise the first task's error, or `ClusterError` if they cannot finish.

    `required_workers` are the addresses to which the tasks are pinned, if any. `on_progress` is
    called periodically with the number of tasks that finished since its last call.
    """
    start_time = last_poll_time = last_active_time = time.monotonic()
    pending = list(futures)
    while pending:
        time.sleep(min(0.002 + (time.monotonic() - start_time) / 50, 0.1))
        _check_connected(client)
        previous_count = len(pending)
        pending = [future for future in pending if not _has_succeeded(future)]
        is_poll_due = time.monotonic() - last_poll_time > POLL_INTERVAL_SECONDS
        if is_poll_due or len(pending) < previous_count:
            on_progress(previous_count - len(pending))
        if is_poll_due and pending:
            blocking_worker = _poll_workers(client, required_workers)
            last_poll_time = time.monotonic()
            if blocking_worker is None:
                last_active_time = last_poll_time
            elif last_poll_time - last_active_time > PAUSED_TIMEOUT_SECONDS:
                raise ClusterError(
                    f"The worker {blocking_worker} has paused because it is low on memory. "
                    "Give the workers more memory, or add workers."
                )


@contextlib.contextmanager
def release_on_exit() -> Iterator[list[Future]]:
    """Yield a list for futures, which are released and so cancelled however the block exits."""
    futures: list[Future] = []
    try:
        yield futures
    except CommClosedError as error:
        raise ClusterError(DISCONNECTED_MESSAGE) from error
    finally:
        for future in futures:
            future.release()


def _has_succeeded(future: Future) -> bool:
    """Return whether `future` has finished, or raise if it has failed."""
    if future.status == "cancelled":
        raise ClusterError(
            "Dask cancelled the tasks, as it does when a worker is lost with its data."
        )
    if future.status == "error":
        try:
            future.result()
        except KilledWorker as error:
            raise ClusterError(
                "Workers repeatedly died on the same task, most likely out of memory. "
                "Give them more memory, or make the table's partitions smaller."
            ) from error
    return future.status == "finished"


def _poll_workers(client: Client, required_workers: Collection[str]) -> str | None:
    """Raise if a required worker is lost. Return a paused worker that blocks progress, if any."""
    workers = _fetch_workers(client) if required_workers else _wait_for_workers(client)
    if lost := sorted(set(required_workers) - workers.keys()):
        raise WorkerLostError(f"The worker {lost[0]} was lost.")
    stalled = [address for address in required_workers or workers if _is_stalled(workers[address])]
    is_blocked = bool(stalled) if required_workers else len(stalled) == len(workers)
    return min(stalled) if is_blocked else None


def _is_stalled(worker: WorkerInfo) -> bool:
    task_states = worker["metrics"].get("task_counts", {}).keys()
    return worker["status"] == "paused" and not task_states & {"executing", "long-running"}


def _wait_for_workers(client: Client) -> dict[str, WorkerInfo]:
    deadline = time.monotonic() + NO_WORKERS_TIMEOUT_SECONDS
    while not (workers := _fetch_usable_workers(client)):
        if time.monotonic() > deadline:
            raise ClusterError("The Dask scheduler has no workers. Start some with 'dask worker'.")
        time.sleep(POLL_INTERVAL_SECONDS)
    return workers


def _fetch_usable_workers(client: Client) -> dict[str, WorkerInfo]:
    """Omit workers that are starting or being retired: the scheduler gives them no tasks."""
    workers = _fetch_workers(client).items()
    return {address: info for address, info in workers if info["status"] in ("running", "paused")}


def _fetch_workers(client: Client) -> dict[str, WorkerInfo]:
    _check_connected(client)
    workers = client.scheduler_info(n_workers=-1)["workers"]
    _check_connected(client)  # a disconnected client lists no workers instead of raising
    return workers


def _check_connected(client: Client) -> None:
    if client.status != "running":
        raise ClusterError(DISCONNECTED_MESSAGE)
