"""A thread pool for `nogil` kernels, with cancellation. Numba's own pools abort after a fork."""

import contextlib
import functools
import itertools
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from time import monotonic

import numpy as np

from askwood.utils.cpu_limits import get_default_thread_count
from askwood.utils.errors import AskwoodError


class JobCancelledError(Exception):
    """Raised in a task of `parallel_map` after another task failed or the user pressed Ctrl-C."""


class _DeadlineExceededError(Exception):
    pass


class _ThreadState(threading.local):
    thread_limit: int | None = None
    deadline = math.inf
    cancellation_flag: np.ndarray | None = None  # set while the thread runs parallel tasks


_state = _ThreadState()


@functools.cache
def _get_executor() -> ThreadPoolExecutor:
    # Threads start on demand, so the high limit only ensures that no task waits in a queue.
    return ThreadPoolExecutor(4096, thread_name_prefix="askwood")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_executor.cache_clear)


@contextlib.contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    """Make `thread_count` the default of `resolve_thread_count` in the block, on this thread."""
    previous_limit = _state.thread_limit
    _state.thread_limit = thread_count
    try:
        yield
    finally:
        _state.thread_limit = previous_limit


@contextlib.contextmanager
def cancel_at_deadline(deadline: float) -> Iterator[None]:
    """Exit the block at this thread's first `check_cancelled` after the `monotonic` `deadline`."""
    previous_deadline = _state.deadline
    _state.deadline = deadline
    try:
        with contextlib.suppress(_DeadlineExceededError):
            yield
    finally:
        _state.deadline = previous_deadline


def resolve_thread_count(n_jobs: int | None = None) -> int:
    """Return the thread count for `n_jobs`: all CPUs for None or -1, and 1 in a parallel task."""
    if n_jobs == 0:
        raise AskwoodError("`n_jobs` cannot be 0. Pass a thread count, or omit it to use all CPUs.")
    if _state.cancellation_flag is not None:
        return 1
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    default_count = _state.thread_limit or get_default_thread_count()
    return max(1, default_count + 1 + (n_jobs or -1))


def get_cancellation_flag() -> np.ndarray:
    """Return one byte that becomes 1 when the current task is cancelled. Kernels may poll it."""
    flag = _state.cancellation_flag
    return np.zeros(1, np.uint8) if flag is None else flag


def check_cancelled() -> None:
    """Raise if the current task is cancelled or past its deadline. Call it often in long loops."""
    if get_cancellation_flag()[0]:
        raise JobCancelledError
    if monotonic() > _state.deadline:
        raise _DeadlineExceededError


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None = None
) -> list[Result]:
    """Return `function` of each item, in order. The calling thread is one of the workers."""
    thread_count = 1
    if len(items) > 1 or n_jobs == 0:  # 0 is rejected whatever the number of items
        thread_count = min(resolve_thread_count(n_jobs), len(items))
    results: dict[int, Result] = {}
    indices = itertools.count()
    cancellation_flag = get_cancellation_flag()

    def process_items() -> None:
        while (index := next(indices)) < len(items):
            check_cancelled()
            results[index] = function(items[index])

    def run_worker() -> None:
        _state.cancellation_flag = cancellation_flag
        try:
            process_items()
        except JobCancelledError:
            pass
        except BaseException:
            cancellation_flag[0] = 1
            raise
        finally:
            _state.cancellation_flag = None

    if thread_count <= 1:
        process_items()
    else:
        futures = [_get_executor().submit(run_worker) for _ in range(thread_count - 1)]
        try:
            run_worker()
            for future in futures:
                future.result()
        except BaseException:
            cancellation_flag[0] = 1
            wait(futures)
            raise
    return [results[index] for index in range(len(items))]


def split_row_range(row_count: int, part_count: int) -> list[slice]:
    """Split `range(row_count)` into `part_count` consecutive slices of nearly equal length."""
    return [
        slice(row_count * k // part_count, row_count * (k + 1) // part_count)
        for k in range(part_count)
    ]
