import numpy as np
import pytest

from askwood.jit.arrays import Int64Array
from askwood.jit.compiler import kernel
from askwood.jit.struct import Struct
from askwood.jit.task_pool import (
    TaskAbortedError,
    atomic_add,
    create_task_pool,
    get_kernel_address,
    run_tasks,
    run_with_task_pool,
    task_kernel,
)


class TaskLog(Struct):
    run_counts: Int64Array
    failing_task: int


@task_kernel
def record_task(log, task, thread):
    if task == log.failing_task:
        raise ValueError("task failed")
    atomic_add(log.run_counts, task, 1)


@kernel
def submit_batches(pool, address, log, batch_count):
    for _ in range(batch_count):
        run_tasks(pool, address, log, len(log.run_counts))


def run_batches(thread_count, task_count, batch_count, failing_task=-1):
    pool = create_task_pool(thread_count)
    log = TaskLog(run_counts=np.zeros(task_count, np.int64), failing_task=failing_task)
    address = get_kernel_address(record_task, TaskLog)
    run_with_task_pool(pool, log, lambda: submit_batches(pool, address, log, batch_count))
    return log.run_counts


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize("task_count", [0, 1, 50])
def test_every_task_runs_once_per_batch(thread_count, task_count):
    assert run_batches(thread_count, task_count, batch_count=200).tolist() == [200] * task_count


@pytest.mark.parametrize("thread_count", [1, 3])
def test_failing_task_stops_the_pool(thread_count):
    # The coordinator raises TaskAbortedError if a worker claimed the failing task.
    with pytest.raises((ValueError, TaskAbortedError)):
        run_batches(thread_count, task_count=50, batch_count=2, failing_task=7)
