"""Compile-time dispatch on the class of an argument."""

from typing import Any

from numba.extending import overload

from askwood.jit.compiler import CompiledFunction, get_inline_options


def dispatch_on_type(
    implementations: dict[type, CompiledFunction], *, is_inlined: bool = False
) -> CompiledFunction:
    """Return a function that calls the implementation for the class of its first argument.

    The keys are `NamedTuple` or `Struct` classes. A kernel compiles only the implementation that
    it selects. Implementations take positional arguments and cannot allocate. With `is_inlined`,
    they are compiled as `inline` functions are.
    """
    options = get_inline_options() if is_inlined else {"_nrt": False, "error_model": "numpy"}

    def call_implementation(*arguments: Any) -> Any:
        # The closure also makes `implementations` part of each calling kernel's fingerprint.
        return implementations[type(arguments[0])](*arguments)

    @overload(call_implementation, jit_options=options, strict=False)
    def select_implementation(*argument_types: Any) -> CompiledFunction:
        return implementations[argument_types[0].instance_class]

    return call_implementation
