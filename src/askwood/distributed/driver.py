"""The driver of a fit on Dask, which submits tasks and never handles bins or histograms."""

import contextlib
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask
from distributed import Client, Future

from askwood.distributed.backend import BinningTask, apply_to_partition
from askwood.distributed.checkpoints import CheckpointReceiver
from askwood.distributed.errors import ClusterError, WorkerLostError
from askwood.distributed.monitoring import get_thread_counts, release_on_exit, wait_for_futures
from askwood.distributed.worker import boost_shard, gather_shard
from askwood.io.partitions import Partition, compute_row_ranges
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.result import BoostingResult
from askwood.utils.progress import track_progress

type ShardAssignment = list[tuple[int, range]]  # partition indices, each with a range of its rows


class DaskBackend:
    """A `Backend` that runs on the workers of a Dask client."""

    n_jobs: int | None = 1  # Dask already runs one task per thread

    def __init__(self, client: Client) -> None:
        self._client = client
        self.max_concurrency = 2 * sum(get_thread_counts(client).values())

    def map(
        self,
        description: str,
        function: Callable[..., Any],
        partitions: Sequence[Partition],
        *iterables: Iterable[Any],
    ) -> list[Any]:
        with release_on_exit() as futures:
            self._compute_partitions(futures, description, function, partitions, *iterables)
            return self._client.gather(futures)

    def boost(
        self,
        train: BinningTask,
        validation: BinningTask | None,
        params: BoostingParams,
        warm_start: BoostingResult | None,
    ) -> BoostingResult:
        client = self._client
        fit_id = f"askwood-{uuid.uuid4().hex}"
        thread_counts = get_thread_counts(client)
        addresses = list(thread_counts)
        with (
            release_on_exit() as futures,
            contextlib.closing(CheckpointReceiver(fit_id, client)) as receiver,
        ):
            try:
                shards = [
                    self._build_shards(futures, task, thread_counts)
                    for task in (train, validation)
                    if task
                ]
                boost = partial(boost_shard, fit_id, addresses, params, warm_start)
                fits = [
                    client.submit(boost, *local_shards, key=(fit_id, rank), workers=[address])
                    for rank, (address, *local_shards) in enumerate(
                        zip(addresses, *shards, strict=True)
                    )
                ]
                futures += fits
                result = self._wait_for_result(fits, addresses, receiver)
            except ClusterError as error:
                checkpoint = receiver.assemble_checkpoint()  # begins with `warm_start`'s rounds
                if checkpoint and checkpoint.round_count > (
                    warm_start.round_count if warm_start else 0
                ):
                    error.finished = checkpoint
                raise
        return replace(result, settings=replace(result.settings, n_jobs=params.n_jobs))

    def _compute_partitions(
        self,
        futures: list[Future],
        description: str,
        function: Callable[..., Any],
        partitions: Sequence[Partition],
        *iterables: Iterable[Any],
    ) -> None:
        """Append a future per partition to the empty list `futures`, and wait for them."""
        shared_function = dask.delayed(function, traverse=False)  # sent once, not with every task
        make_task = dask.delayed(apply_to_partition, pure=False)
        tasks = [
            make_task(shared_function, *partition, *arguments)
            for partition, *arguments in zip(partitions, *iterables, strict=True)
        ]
        futures += self._client.compute(tasks)
        with track_progress(description, len(futures)) as advance:
            wait_for_futures(self._client, futures, on_progress=advance)

    def _build_shards(
        self, futures: list[Future], task: BinningTask, thread_counts: Mapping[str, int]
    ) -> list[Future]:
        """Bin the partitions on any workers, then rebalance the bins into one shard per worker."""
        client = self._client
        with release_on_exit() as binned:
            self._compute_partitions(binned, "Binning", *task)
            workers_by_key = client.who_has(binned)
            locations = [min(workers_by_key.get(future.key, ()), default=None) for future in binned]
            assignments = assign_shards(list(map(len, task.row_ranges)), locations, thread_counts)
            shards = []
            for address, assignment in assignments.items():
                partitions = [binned[index] for index, _ in assignment]
                row_ranges = [rows for _, rows in assignment]
                shards.append(
                    client.submit(
                        gather_shard, partitions, row_ranges, workers=[address], pure=False
                    )
                )
            futures += shards
            wait_for_futures(client, shards, thread_counts)
        return shards

    def _wait_for_result(
        self, fits: list[Future], addresses: list[str], receiver: CheckpointReceiver
    ) -> BoostingResult:
        try:
            with track_progress("Boosting", 1) as advance:
                wait_for_futures(
                    self._client, fits, addresses, lambda _: advance(receiver.receive_pending())
                )
        except WorkerLostError:
            receiver.receive_pending()
            if receiver.result is None:
                raise
        if receiver.result is None:
            raise WorkerLostError("A worker was lost, or disconnected from the others.")
        return receiver.result


def assign_shards(
    row_counts: Sequence[int], locations: Sequence[str | None], thread_counts: Mapping[str, int]
) -> dict[str, ShardAssignment]:
    """Assign rows to workers in proportion to their threads, moving as few rows as possible.

    Every step of a fit waits for the slowest worker. `row_counts` and `locations` give each
    partition's size and the address of the worker that holds it.
    """
    total_rows = sum(row_counts)
    total_threads = sum(thread_counts.values())
    thread_ranges = compute_row_ranges(thread_counts.values())
    capacity = {
        worker: total_rows * threads.stop // total_threads
        - total_rows * threads.start // total_threads
        for worker, threads in zip(thread_counts, thread_ranges, strict=True)
    }
    assignments: dict[str, ShardAssignment] = {worker: [] for worker in thread_counts}
    unassigned = [range(row_count) for row_count in row_counts]

    def assign_rows(worker: str, partition: int) -> None:
        if rows := unassigned[partition][: capacity[worker]]:
            assignments[worker].append((partition, rows))
            unassigned[partition] = unassigned[partition][len(rows) :]
            capacity[worker] -= len(rows)

    for partition, worker in enumerate(locations):
        if worker in capacity:
            assign_rows(worker, partition)
    for partition in range(len(row_counts)):
        while unassigned[partition]:
            assign_rows(max(capacity, key=capacity.__getitem__), partition)
    # A worker with no rows gets an empty range, since it still needs the bin layout.
    return {
        worker: sorted(assignment, key=lambda entry: entry[0]) or [(0, range(0))]
        for worker, assignment in assignments.items()
    }
