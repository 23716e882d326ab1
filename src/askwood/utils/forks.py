"""Detection of forks in which polars would deadlock: they inherit its pools without threads."""

import contextlib
import os
import re
import sys

from askwood.utils.errors import AskwoodError

_POOL_THREAD_NAME = re.compile(r"polars-\d|async-executor")

_pools_started = False  # in this process or an ancestor
_pools_lost = False


def is_polars_unusable() -> bool:
    return _pools_lost


def check_polars_usable() -> None:
    """Raise if polars would deadlock. Needed before any operation but reading a series' values."""
    if _pools_lost:
        raise AskwoodError(
            "This needs polars, which cannot work in a process forked from one that has used it. "
            'Start the process with multiprocessing.get_context("spawn") or "forkserver".'
        )


def _detect_started_pools() -> None:
    global _pools_started
    if "polars" in sys.modules and not _pools_started:
        _pools_started = any(map(_is_pool_thread, os.listdir("/proc/self/task")))


def _is_pool_thread(thread_id: str) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/self/task/{thread_id}/comm") as file:
        return bool(_POOL_THREAD_NAME.match(file.read()))
    return False  # the thread has exited


def _mark_pools_lost() -> None:
    global _pools_lost
    _pools_lost = _pools_started


if os.path.isdir("/proc/self/task"):  # Linux, the one system where Python forks by default
    os.register_at_fork(before=_detect_started_pools, after_in_child=_mark_pools_lost)
