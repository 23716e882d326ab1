"""Vectors of eight float32 lanes, which fill one AVX register.

They have the operators and the `select_*` functions of `simd.VectorType`. Arrays must be
C-contiguous with a last dimension of `OCTET_LANES`, and no operation checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from askwood.jit.intrinsics import INT32, INT64, get_element_pointer
from askwood.jit.simd import VectorType

OCTET_LANES = 8
_OCTET = ir.VectorType(ir.FloatType(), OCTET_LANES)


class OctetType(VectorType):
    def __init__(self) -> None:
        super().__init__(types.float32)
        self.name = "Octet"


@register_model(OctetType)
class _OctetModel(models.PrimitiveModel):
    def __init__(self, manager: Any, octet_type: OctetType) -> None:
        super().__init__(manager, octet_type, _OCTET)


def _get_octet_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    offset = builder.mul(args[1], INT64(OCTET_LANES))
    pointer = get_element_pointer(context, builder, signature.args[0], args[0], offset)
    return builder.bitcast(pointer, _OCTET.as_pointer())


@intrinsic
def load_octet(_: Any, array: Any, row: Any) -> Any:
    """Return `array.reshape(-1, OCTET_LANES)[row]`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_octet_pointer(context, builder, signature, args), align=4)

    return OctetType()(array, types.int64), codegen


@intrinsic
def store_octet(_: Any, array: Any, row: Any, octet: Any) -> Any:
    """Assign `array.reshape(-1, OCTET_LANES)[row] = octet`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _get_octet_pointer(context, builder, signature, args), align=4)

    return types.void(array, types.int64, OctetType()), codegen


@intrinsic
def broadcast_octet(_: Any, scalar: Any) -> Any:
    """Return an octet with `scalar` in every lane."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        octet = builder.insert_element(_OCTET(None), args[0], INT32(0))
        return builder.shuffle_vector(octet, octet, ir.VectorType(INT32, OCTET_LANES)(None))

    return OctetType()(types.float32), codegen
