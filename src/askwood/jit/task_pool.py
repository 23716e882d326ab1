"""A fork-join thread pool for short tasks that never leaves compiled code.

Thread 0, the coordinator, submits a task kernel with a task count, and runs tasks itself until none
is left. Each thread's queue gets the same range of tasks in every call, so their data stays in one
core's cache. A thread that finishes steals from the other queues, so a descheduled worker delays
only the task that it has started. Task kernels are called by address, so each compiles separately
and on demand.
"""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from askwood.jit.arrays import Int64Array
from askwood.jit.compiler import CompiledFunction, kernel, subroutine
from askwood.jit.intrinsics import INT32, INT64, get_element_pointer
from askwood.jit.struct import Struct
from askwood.utils.cpu_limits import count_available_cpus
from askwood.utils.threads import get_cancellation_flag, parallel_map

# Indices into `TaskPool.state`, spread over cache lines to avoid false sharing.
_IS_RUNNING = 0
_COMPLETED_COUNT = 16  # the tasks that workers have ever completed
_DELEGATED_COUNT = 32  # the value of `_COMPLETED_COUNT` once the workers are idle
_FIRST_QUEUE = 48
_QUEUE_STRIDE = 16
_PENDING_COUNT, _KERNEL_ADDRESS, _STOP_TASK = range(3)  # the offsets within a thread's queue

_SPINS_BEFORE_YIELD = 100_000  # about 50 microseconds; a yield can lose the core for milliseconds
_OVERSUBSCRIBED_SPINS = 4000
_YIELDS_BEFORE_SLEEP = 2000  # about a millisecond, longer than most serial sections


class TaskAbortedError(Exception):
    """Raised in a kernel that waits for another thread or process which has failed."""


class TaskPool(Struct):
    """The state that the threads of one pool share."""

    size: int  # the thread count, including the coordinator
    state: Int64Array
    spins_before_yield: int
    spins_before_sleep: int
    yield_function: int  # the address of a C function
    sleep_function: int  # likewise; it takes `sleep_duration`
    sleep_duration: int


def task_kernel(function: CompiledFunction) -> CompiledFunction:
    """Compile a kernel that cannot allocate. `run_tasks` passes (struct, task, thread) to it."""
    return kernel(function, _nrt=False)


@functools.cache
def get_task_signature(struct_class: Any) -> tuple[Any, ...]:
    return struct_class._numba_type_, types.int64, types.int64


@functools.cache
def get_kernel_address(function: Any, struct_class: Any) -> int:
    """Compile the task kernel `function` for `struct_class`, and return its address."""
    signature = get_task_signature(struct_class)
    function.compile(signature)
    compiled = function.overloads[signature]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@functools.cache
def _get_system_calls() -> dict[str, int | None]:
    """Return the `TaskPool` fields for yielding the core and for sleeping briefly."""
    if sys.platform == "win32":
        library = ctypes.windll.kernel32
        yield_function, sleep_function = library.SwitchToThread, library.Sleep
        sleep_duration = 1  # milliseconds
    else:
        library = ctypes.CDLL(None)
        yield_function, sleep_function = library.sched_yield, library.usleep
        sleep_duration = 500  # microseconds
    return {
        "yield_function": ctypes.cast(yield_function, ctypes.c_void_p).value,
        "sleep_function": ctypes.cast(sleep_function, ctypes.c_void_p).value,
        "sleep_duration": sleep_duration,
    }


def create_task_pool(size: int) -> TaskPool:
    # With more threads than CPUs, a thread that spins takes the core of one that has work.
    is_oversubscribed = size > 1 and size > count_available_cpus()
    spin_count = _OVERSUBSCRIBED_SPINS if is_oversubscribed else _SPINS_BEFORE_YIELD
    return TaskPool(
        size=size,
        state=np.zeros(_FIRST_QUEUE + size * _QUEUE_STRIDE, np.int64),
        spins_before_yield=spin_count,
        spins_before_sleep=spin_count + (0 if is_oversubscribed else _YIELDS_BEFORE_SLEEP),
        **_get_system_calls(),
    )


def run_with_task_pool(pool: TaskPool, shared: Struct, coordinator: Callable[[], Any]) -> Any:
    """Return `coordinator()`, while the workers run the tasks that it submits with `run_tasks`."""

    def run_thread(thread: int) -> Any:
        try:
            if thread == 0:
                return coordinator()
            return _run_worker(pool, shared, thread, get_cancellation_flag())
        finally:
            pool.state[_IS_RUNNING] = 0

    pool.state.fill(0)  # an exception may have left tasks behind
    pool.state[_IS_RUNNING] = 1
    return parallel_map(run_thread, range(pool.size), pool.size)[0]


@intrinsic
def call_task_kernel(_: Any, function: Any, shared: Any, task: Any, thread: Any) -> Any:
    """Call the task kernel at the address `function`, and propagate its exception."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        convention = context.call_conv
        argument_types = signature.args[1:]
        function_type = convention.get_function_type(types.none, argument_types)
        callee = builder.inttoptr(args[0], function_type.as_pointer())
        callee.args = [function_type.args[0](None)]  # Numba reads the return type from this
        status, _ = convention.call_function(builder, callee, types.none, argument_types, args[1:])
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)

    return types.void(types.int64, shared, types.int64, types.int64), codegen


@intrinsic
def call_c_function(_: Any, function: Any, first: Any, second: Any, third: Any) -> Any:
    """Call the C function at the address `function`: up to three integers in, an int out."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(INT32, [INT64] * 3)
        return builder.call(builder.inttoptr(args[0], function_type.as_pointer()), args[1:])

    return types.int32(*[types.int64] * 4), codegen


def _make_atomic_operation(operation: str) -> Any:
    def update_element(_: Any, array: Any, index: Any, value: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = get_element_pointer(context, builder, signature.args[0], args[0], args[1])
            return builder.atomic_rmw(operation, pointer, args[2], "acq_rel")

        return types.int64(array, types.int64, types.int64), codegen

    return intrinsic(update_element)


# Each takes (array, index, value) and returns the previous `array[index]`.
atomic_add = _make_atomic_operation("add")
atomic_swap = _make_atomic_operation("xchg")


@intrinsic
def atomic_read(_: Any, array: Any, index: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = get_element_pointer(context, builder, signature.args[0], *args)
        return builder.load_atomic(pointer, "acquire", 8, typ=INT64)

    return types.int64(array, types.int64), codegen


@subroutine
def spin_wait(pool: TaskPool, spin_count: int) -> int:
    """Run one iteration of a busy wait for another thread, and return `spin_count + 1`."""
    if not atomic_read(pool.state, _IS_RUNNING):
        raise TaskAbortedError
    if spin_count > pool.spins_before_yield:
        call_c_function(pool.yield_function, 0, 0, 0)
    return spin_count + 1


@subroutine
def _drain_queue(pool: TaskPool, shared: Struct, owner: int, thread: int) -> int:
    """Claim and run tasks from the queue of `owner` until it is empty. Return their count."""
    state = pool.state
    queue = _FIRST_QUEUE + owner * _QUEUE_STRIDE
    task_count = 0
    while atomic_read(state, queue + _PENDING_COUNT) > 0:
        pending_count = atomic_add(state, queue + _PENDING_COUNT, -1)
        if pending_count > 0:  # the coordinator cannot refill the queue until this task is counted
            task = state[queue + _STOP_TASK] - pending_count
            call_task_kernel(state[queue + _KERNEL_ADDRESS], shared, task, thread)
            task_count += 1
    return task_count


@subroutine
def run_tasks(pool: TaskPool, function: int, shared: Struct, task_count: int) -> None:
    """Run the task kernel at the address `function` for each task. For the coordinator only."""
    state = pool.state
    queue_count = min(task_count, pool.size)
    for owner in range(queue_count - 1, -1, -1):
        queue = _FIRST_QUEUE + owner * _QUEUE_STRIDE
        start, stop = task_count * owner // queue_count, task_count * (owner + 1) // queue_count
        state[queue + _KERNEL_ADDRESS] = function
        state[queue + _STOP_TASK] = stop
        atomic_swap(state, queue + _PENDING_COUNT, stop - start)
    state[_DELEGATED_COUNT] += task_count
    for owner in range(queue_count):
        state[_DELEGATED_COUNT] -= _drain_queue(pool, shared, owner, np.int64(0))
    spin_count = np.int64(0)
    while atomic_read(state, _COMPLETED_COUNT) < state[_DELEGATED_COUNT]:
        spin_count = spin_wait(pool, spin_count)


@task_kernel
def _run_worker(pool: TaskPool, shared: Struct, thread: int, cancellation_flag: np.ndarray) -> None:
    spin_count = 0
    while atomic_read(pool.state, _IS_RUNNING) and not cancellation_flag[0]:
        spin_count += 1
        task_count = _drain_queue(pool, shared, thread, thread)
        if task_count > 1:  # with one task each, only the coordinator looks for a late thread
            for offset in range(1, pool.size):
                task_count += _drain_queue(pool, shared, (thread + offset) % pool.size, thread)
        if task_count:
            atomic_add(pool.state, _COMPLETED_COUNT, task_count)
            spin_count = 0
        if spin_count > pool.spins_before_sleep:
            call_c_function(pool.sleep_function, pool.sleep_duration, 0, 0)
        elif spin_count > pool.spins_before_yield:
            call_c_function(pool.yield_function, 0, 0, 0)
