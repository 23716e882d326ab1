"""Scalar processor instructions that Numba does not expose, as portable LLVM IR."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

BYTE = ir.IntType(8)
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)


def get_element_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """Emit a pointer to `array.flat[index]`, for a C-contiguous array."""
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array.flat[index]` into the cache. An out-of-bounds `index` is harmless."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = get_element_pointer(context, builder, signature.args[0], *args)
        function_type = ir.FunctionType(ir.VoidType(), [BYTE.as_pointer(), INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        options = [INT32(0), INT32(3), INT32(1)]  # read access, highest locality, data cache
        builder.call(function, [builder.bitcast(pointer, BYTE.as_pointer()), *options])

    return types.void(array, index), codegen


@intrinsic
def popcount(_: Any, word: Any) -> Any:
    """Return the number of set bits in a 64-bit word."""
    return types.int64(types.uint64), lambda context, builder, _, args: builder.ctpop(args[0])


@intrinsic
def count_trailing_zeros(_: Any, word: Any) -> Any:
    """Return the index of the lowest set bit in a 64-bit word, or 64 if `word` is zero."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.int64(types.uint64), codegen
