"""The decorators that compile functions with Numba, and the options that they share."""

import contextlib
import functools
import gc
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import llvmlite.binding as llvm
from numba import njit, typeof
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from askwood.jit.cache import KernelCache
from askwood.jit.workers import start_waiting_workers
from askwood.utils.errors import emit_warning
from askwood.utils.progress import show_activity

# Results are `Any` to the type checker, which cannot follow Numba's integer and array types.
CompiledFunction = Callable[..., Any]

OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_INLINE_OPTIONS = {"forceinline": True, "_nrt": False}


def kernel(function: CompiledFunction, is_cached: bool = True, **options: Any) -> CompiledFunction:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    compiled = njit(nogil=True, **OPTIONS, **options)(function)
    if not is_cached:
        compiled.compile = functools.partial(_run_off_main_thread, compiled.compile)
        return compiled
    compiled._cache = KernelCache(
        function, OPTIONS | options | {"subroutine_compiler": _SubroutineCompiler}
    )
    compiled.compile = functools.partial(_load_or_compile, compiled, compiled.compile)
    return compiled


def is_compiled(function: Any, signature: Any) -> bool:
    """Whether the kernel `function` needs no compilation: it is in memory or in the cache."""
    return signature in function.overloads or function._cache.has_entry(signature)


def compile_unless_locked(function: Any, signature: Any) -> None:
    """Compile the kernel `function`, or return at once if another process is compiling it."""
    if not is_compiled(function, signature):
        function.compile(signature, is_blocking=False)


def _load_or_compile(
    function: Any, compile_function: CompiledFunction, signature: Any, is_blocking: bool = True
) -> Any:
    if is_compiled(function, signature):
        return _run_off_main_thread(compile_function, signature)

    def compile_once() -> Any:
        # A kernel compiles the kernels that it calls, so the locks must be taken in this order.
        with global_compiler_lock, function._cache.lock_entry(signature, is_blocking) as is_free:
            if not (is_free or is_blocking):
                return None
            with _pause_garbage_collection():
                return compile_function(signature)

    _warn_compiling()
    start_waiting_workers()
    with show_activity("Compiling for this computer", "routine"):
        return _run_off_main_thread(compile_once)


@contextlib.contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Collection would take a fifth of the time, scanning Numba's growing graphs."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _run_off_main_thread(function: CompiledFunction, *arguments: Any) -> Any:
    """LLVM's callbacks on the main thread swallow a KeyboardInterrupt and then fail."""
    if threading.current_thread() is not threading.main_thread():
        return function(*arguments)
    pool = ThreadPoolExecutor(1, thread_name_prefix="askwood")
    try:
        return pool.submit(function, *arguments).result()
    finally:
        pool.shutdown(wait=False)


@functools.cache
def _warn_compiling() -> None:
    emit_warning("Compiling for this computer. It takes a little while, and later runs skip it.")


def subroutine(function: CompiledFunction) -> CompiledFunction:
    """Compile a function that only kernels call, which is quicker than compiling a kernel."""
    return _register_subroutine(function)


def inline(function: CompiledFunction) -> CompiledFunction:
    """Compile an always-inlined subroutine. It has no reference counting, so cannot allocate."""
    return _register_subroutine(function, **_INLINE_OPTIONS)


def get_entry_point(function: Any, *arguments: Any) -> CompiledFunction:
    """Return the kernel `function` specialized for the types of `arguments`.

    Calling the result skips Numba's type dispatch, and therefore every type check.
    """
    return function.compile(tuple(map(typeof, arguments)))


def _register_subroutine(function: CompiledFunction, **options: Any) -> CompiledFunction:
    vars(function)["compiler_options"] = options  # read by the cache's fingerprint
    return register_jitable(pipeline_class=_SubroutineCompiler, **options, **OPTIONS)(function)


class _SubroutineLibrary(JITCodeLibrary):
    """Code that is only ever linked into a kernel, and optimised there.

    Numba would also optimise it and emit machine code at each level of nesting. This overrides
    private methods, which is justified by the time of a booster's first fit with an empty cache:
    about 30% longer without them.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        # Numba stores each function's environment at the address of a symbol, which must exist.
        names = [variable.name for variable in self._final_module.global_variables]
        symbols = [f'@"{name}" = common global ptr null' for name in names if "NumbaEnv" in name]
        self._codegen._add_module(llvm.parse_assembly("\n".join(symbols)))
        self._finalized = True


class _SubroutineCompiler(Compiler):
    def __init__(self, typing_context: Any, target: Any, _: Any, *arguments: Any) -> None:
        super().__init__(
            typing_context, target, _SubroutineLibrary(target.codegen(), "subroutine"), *arguments
        )


def get_inline_options() -> dict[str, Any]:
    """Return the options that `inline` compiles with, for use in a Numba overload."""
    return {"pipeline_class": _SubroutineCompiler} | _INLINE_OPTIONS | OPTIONS
