"""Limiting BLAS to one thread, because its idle threads spin and take cores from the kernels."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

from threadpoolctl import ThreadpoolController


class _SharedLimit:
    """The limit is process-wide, so only the last of the concurrent blocks may restore it."""

    lock = threading.Lock()
    block_count = 0
    limiter: Any = None


@functools.cache
def _get_controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run BLAS on one thread in the block. Threads may enter and exit blocks in any order."""
    with _SharedLimit.lock:
        if not _SharedLimit.block_count:
            _SharedLimit.limiter = _get_controller().limit(limits=1, user_api="blas")
        _SharedLimit.block_count += 1
    try:
        yield
    finally:
        with _SharedLimit.lock:
            _SharedLimit.block_count -= 1
            if not _SharedLimit.block_count:
                _SharedLimit.limiter.restore_original_limits()
