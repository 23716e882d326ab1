"""Processes that fill the kernel cache. Numba compiles under one lock, so threads cannot.

A job is any picklable function that uses kernels. Its result is discarded: only the cache entries
that it leaves matter. `multiprocessing` is unsuitable, because it runs the user's script again.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO

from askwood.utils.threads import limit_threads, resolve_thread_count

type Job = Callable[[], object]

MAX_WORKERS = 8  # Each takes about 400 MB, and with more the longest kernel sets the time.

_waiting_starters: list[Callable[[], None]] = []


@contextlib.contextmanager
def run_in_workers(
    jobs: Sequence[Job], worker_count: int, environment: Mapping[str, str] | None = None
) -> Iterator[list[Future[str | None]]]:
    """Run `jobs` in order of position, and yield the future traceback, or None, of each.

    The end of the block stops the workers.
    """
    futures: list[Future[str | None]] = [Future() for _ in jobs]
    queue = deque(zip(map(pickle.dumps, jobs), futures, strict=True))
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **(environment or {})}
    with contextlib.ExitStack() as stack:
        for _ in range(min(worker_count, len(jobs), MAX_WORKERS)):
            worker = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__}; {__name__}.serve_jobs()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=variables,
            )
            feeder = threading.Thread(target=_feed_worker, args=(worker, queue), daemon=True)
            feeder.start()
            stack.callback(feeder.join)
            stack.callback(worker.kill)
        yield futures


@contextlib.contextmanager
def compile_ahead(list_jobs: Callable[[], Sequence[Job]], n_jobs: int | None) -> Iterator[None]:
    """From the block's first compilation on, run jobs on the other cores.

    The jobs should use the kernels that the block needs later. If they fail, the block compiles
    those itself.
    """
    worker_count = resolve_thread_count(n_jobs) - 1
    with contextlib.ExitStack() as stack:

        def start_workers() -> None:
            with contextlib.suppress(OSError):
                stack.enter_context(run_in_workers(list_jobs(), worker_count))

        if worker_count:
            _waiting_starters.append(start_workers)
        try:
            yield
        finally:
            with contextlib.suppress(ValueError):
                _waiting_starters.remove(start_workers)


def start_waiting_workers() -> None:
    """Start the workers of every active `compile_ahead` that has none yet."""
    while True:
        try:
            start_workers = _waiting_starters.pop()
        except IndexError:
            return
        start_workers()


def serve_jobs() -> None:
    """Run the jobs from standard input, and exit at once when it closes or the parent dies."""
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    executor = ThreadPoolExecutor(1)
    try:
        while True:
            executor.submit(_run_job, pickle.load(sys.stdin.buffer), replies)
    finally:
        os._exit(0)


def _run_job(payload: bytes, replies: IO[bytes]) -> None:
    failure = None
    try:
        with limit_threads(1):
            pickle.loads(payload)()
    except BaseException:
        failure = traceback.format_exc()
    pickle.dump(failure, replies)


def _feed_worker(
    worker: subprocess.Popen[bytes], queue: deque[tuple[bytes, Future[str | None]]]
) -> None:
    assert worker.stdin
    assert worker.stdout
    with contextlib.suppress(IndexError, OSError), worker:
        while True:
            payload, future = queue.popleft()
            try:
                pickle.dump(payload, worker.stdin)
                worker.stdin.flush()
                future.set_result(pickle.load(worker.stdout))
            except OSError, EOFError, pickle.UnpicklingError:
                future.set_result(f"The compiling process exited with status {worker.wait()}.")
