"""Calling a user's Numba function by address, so that no cached kernel contains it."""

from typing import Any

from numba import types
from numba.extending import is_jitted

from askwood.jit.compiler import CompiledFunction, kernel


def find_specialization(function: Any, dimension_count: int) -> str | None:
    """Return the symbol of `function` compiled for two float64 scalars (0) or vectors (1).

    The symbol changes whenever the function is recompiled. The result is None unless `function`
    is a Numba function that then returns a pair of numbers, or of vectors, respectively.
    """
    if not is_jitted(function):
        return None
    argument = types.float64[::1] if dimension_count else types.float64
    try:
        signature = function.typingctx.resolve_function_type(
            types.Dispatcher(function), (argument, argument), {}
        )
        compiled = function.overloads[signature.args]
    except Exception:  # calling it from Python reports any error
        return None
    result = signature.return_type
    if compiled.objectmode or not isinstance(result, types.BaseTuple) or len(result) != 2:
        return None
    for member in result:
        is_array = isinstance(member, types.Array)
        if is_array != bool(dimension_count) or (is_array and member.ndim != 1):
            return None
        if not isinstance(member.dtype if is_array else member, types.Float | types.Integer):
            return None
    return compiled.fndesc.mangled_name


def uncached_kernel(function: CompiledFunction) -> CompiledFunction:
    """Compile a kernel for this process only."""
    return kernel(function, is_cached=False)
