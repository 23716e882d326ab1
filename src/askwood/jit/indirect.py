"""Calls from one kernel to another by address, so that the callee is compiled only on demand.

Nothing checks the types of such a call. The caller's arguments and result must have the types of
the examples that `compile_callee` was given.
"""

from typing import Any

from numba import typeof, types
from numba.core import cgutils
from numba.extending import intrinsic

from askwood.jit.compiler import CompiledFunction, is_compiled, kernel


def callee_kernel(function: CompiledFunction) -> CompiledFunction:
    """Compile a kernel that only `call_by_address` calls. It can neither allocate nor raise."""
    return kernel(function, _nrt=False, no_cpython_wrapper=True)


def _get_signature(examples: tuple) -> tuple:
    return tuple(getattr(value, "_numba_type_", None) or typeof(value) for value in examples)


def is_compiled_for(function: Any, *examples: Any) -> bool:
    """Whether the kernel `function` is in memory or in the cache for the types of `examples`."""
    return is_compiled(function, _get_signature(examples))


def compile_callee(function: Any, *examples: Any) -> int:
    """Compile a `callee_kernel` for the types of `examples`, and return its address.

    A `Struct` class stands for its instances.
    """
    signature = _get_signature(examples)
    function.compile(signature)
    compiled = function.overloads[signature]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@intrinsic
def call_by_address(_: Any, address: Any, arguments: Any, example_result: Any) -> Any:
    """Call the kernel at `address` with the tuple `arguments`.

    Only the type of `example_result` is used. It must be the kernel's return type.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convention = context.call_conv
        function_type = convention.get_function_type(example_result, arguments.types)
        callee = builder.inttoptr(args[0], function_type.as_pointer())
        callee.args = [function_type.args[0](None)]  # Numba reads the return type from this
        values = cgutils.unpack_tuple(builder, args[1])
        return convention.call_function(builder, callee, example_result, arguments.types, values)[1]

    return example_result(types.int64, arguments, example_result), codegen
