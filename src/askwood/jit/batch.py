"""Compiling the task kernels of a struct together, on all cores."""

import contextlib
import pkgutil
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

from askwood.jit.compiler import compile_unless_locked, is_compiled
from askwood.jit.struct import PendingWord
from askwood.jit.task_pool import get_kernel_address, get_task_signature
from askwood.jit.workers import compile_ahead
from askwood.utils.threads import resolve_thread_count

MIN_KERNELS_PER_PROCESS = 3  # Starting a worker takes as long as compiling about two.

type _Task = tuple[Any, Any]


class _ThreadState(threading.local):
    pending: dict[_Task, PendingWord] | None = None


_state = _ThreadState()


def request_kernel_address(function: Any, struct_class: Any) -> int | PendingWord:
    """Return `get_kernel_address` as the value of a struct field, to be filled by the batch."""
    if _state.pending is None or is_compiled(function, get_task_signature(struct_class)):
        return get_kernel_address(function, struct_class)
    return _state.pending.setdefault((function, struct_class), PendingWord())


@contextlib.contextmanager
def batch_compilation(n_jobs: int | None) -> Iterator[None]:
    """Compile the kernels that the block requests at its end. It must not run any of them."""
    pending: dict[_Task, PendingWord] = {}
    _state.pending = pending
    try:
        yield
    finally:
        _state.pending = None
    if not pending:
        return
    jobs = [
        partial(_compile_by_name, f"{function.__module__}:{function.__qualname__}", struct_class)
        for function, struct_class in reversed(pending)
        if "<locals>" not in function.__qualname__
    ]
    process_count = max(1, min(resolve_thread_count(n_jobs), len(jobs) // MIN_KERNELS_PER_PROCESS))
    with compile_ahead(lambda: jobs, process_count):
        for function, struct_class in pending:
            compile_unless_locked(function, get_task_signature(struct_class))
        for task, word in pending.items():
            word.fill(get_kernel_address(*task))


def _compile_by_name(name: str, struct_class: Any) -> None:
    compile_unless_locked(pkgutil.resolve_name(name), get_task_signature(struct_class))
