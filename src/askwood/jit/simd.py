"""SIMD operations as portable LLVM vector IR, for loops that LLVM does not vectorize well itself.

There are four groups: a general vector type of `LANE_COUNT` lanes, updates of four-column
histograms, the partition of row indices, and the routing of a block of rows through a tree. Arrays
must be C-contiguous, and no operation checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from askwood.jit.cpu import has_cpu_feature
from askwood.jit.intrinsics import BYTE, INT32, INT64, get_element_pointer

LANE_COUNT = 32

_BYTE_VECTOR = ir.VectorType(BYTE, 64)
_HISTOGRAM_ROW = ir.VectorType(ir.DoubleType(), 4)

# Enough vectors to hide the latency of each, and few enough to stay in registers.
_HAS_AVX512 = has_cpu_feature("avx512bw")
_VECTORS_PER_BLOCK = 6 if _HAS_AVX512 else 4
ROWS_PER_BLOCK = _BYTE_VECTOR.count * _VECTORS_PER_BLOCK


def _get_vector_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, vector_type: Any
) -> Any:
    """Return a pointer to element `index` of `array` viewed as a flat array of `vector_type`."""
    offset = builder.mul(index, index.type(vector_type.count))
    pointer = get_element_pointer(context, builder, array_type, array, offset)
    return builder.bitcast(pointer, vector_type.as_pointer())


def _broadcast_scalar(builder: Any, scalar: Any, lane_count: int) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, lane_count)(None), scalar, INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT32, lane_count)(None))


# The general vector type


class VectorType(types.Type):
    """`LANE_COUNT` values of one dtype, with `+`, `-`, `*` and, for floats, `/`.

    Integers wrap on overflow.
    """

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.is_float = isinstance(dtype, types.Float)
        super().__init__(f"Vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, LANE_COUNT))


def _register_operator(
    function: Callable[..., Any], integer_opcode: str, float_opcode: str
) -> None:
    @type_callable(function)
    def infer_result_type(_: Any) -> Any:
        return lambda left, right: left if isinstance(left, VectorType) and left == right else None

    @lower_builtin(function, VectorType, VectorType)
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        opcode = float_opcode if signature.return_type.is_float else integer_opcode
        return getattr(builder, opcode)(*args)


def _register_operators() -> None:
    _register_operator(operator.add, "add", "fadd")
    _register_operator(operator.sub, "sub", "fsub")
    _register_operator(operator.mul, "mul", "fmul")
    _register_operator(operator.truediv, "sdiv", "fdiv")


_register_operators()


def _compare_greater_equal(builder: Any, vector_type: VectorType, left: Any, right: Any) -> Any:
    compare = builder.fcmp_ordered if vector_type.is_float else builder.icmp_signed
    return compare(">=", left, right)


@intrinsic
def load_vector(_: Any, array: Any, row: Any) -> Any:
    """Return `array[row]` as a vector, for an array of shape (rows, LANE_COUNT)."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type = context.get_value_type(signature.return_type)
        pointer = _get_vector_pointer(context, builder, array, args[0], args[1], vector_type)
        return builder.load(pointer, align=1)

    return VectorType(array.dtype)(array, types.intp), codegen


@intrinsic
def store_vector(_: Any, array: Any, row: Any, vector: Any) -> Any:
    """Assign `array[row] = vector`, for an array of shape (rows, LANE_COUNT)."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _get_vector_pointer(context, builder, array, args[0], args[1], args[2].type)
        builder.store(args[2], pointer, align=1)

    return types.void(array, types.intp, VectorType(array.dtype)), codegen


@intrinsic
def broadcast_scalar(_: Any, array: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane and the dtype of `array`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast_scalar(builder, args[1], LANE_COUNT)

    return VectorType(array.dtype)(array, array.dtype), codegen


@intrinsic
def select_by_mask(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` in the lanes whose bit of the uint32 `mask` is set, else `if_false`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        condition = builder.bitcast(args[0], ir.VectorType(ir.IntType(1), LANE_COUNT))
        return builder.select(condition, args[1], args[2])

    return if_true(types.uint32, if_true, if_false), codegen


@intrinsic
def select_greater_equal(_: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` in the lanes where `left >= right`, else `if_false`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        condition = _compare_greater_equal(builder, left, args[0], args[1])
        return builder.select(condition, args[2], args[3])

    return if_true(left, right, if_true, if_false), codegen


@intrinsic
def select_maximum(_: Any, left: Any, right: Any) -> Any:
    """Return the maximum in each lane, or `left` where either value is NaN."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        condition = _compare_greater_equal(builder, left, args[1], args[0])
        return builder.select(condition, args[1], args[0])

    return left(left, right), codegen


# Histograms: float64 arrays of shape (rows, 4)


@intrinsic
def add_histogram_row(_: Any, histogram: Any, target_row: Any, source_row: Any) -> Any:
    """Compute `histogram[target_row] += histogram[source_row]`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = (
            _get_vector_pointer(context, builder, histogram, args[0], row, _HISTOGRAM_ROW)
            for row in args[1:]
        )
        total = builder.fadd(builder.load(target, align=8), builder.load(source, align=8))
        builder.store(total, target, align=8)

    return types.void(histogram, types.int64, types.int64), codegen


@intrinsic
def set_histogram_row(_: Any, histogram: Any, row: Any, first: Any, second: Any, third: Any) -> Any:
    """Assign `histogram[row] = first, second, third, 0` with one store."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = _HISTOGRAM_ROW(None)
        for lane, value in enumerate(args[2:]):
            vector = builder.insert_element(vector, value, INT32(lane))
        pointer = _get_vector_pointer(context, builder, histogram, args[0], args[1], _HISTOGRAM_ROW)
        builder.store(vector, pointer, align=8)

    return types.void(histogram, types.int64, *[types.float64] * 3), codegen


@intrinsic
def pop_flag_word(_: Any, flags: Any, word_index: Any) -> Any:
    """Clear the 64 bytes from `flags[64 * word_index]` and return a bitmask of the nonzero ones."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _get_vector_pointer(context, builder, flags, args[0], args[1], _BYTE_VECTOR)
        is_set = builder.icmp_unsigned("!=", builder.load(pointer, align=1), _BYTE_VECTOR(None))
        builder.store(_BYTE_VECTOR(None), pointer, align=1)
        return builder.bitcast(is_set, INT64)

    return types.uint64(flags, types.int64), codegen


# Partitioning row indices

PARTITION_LANES = 8
_INDEX_VECTOR = ir.VectorType(INT32, PARTITION_LANES)
_LANE_ORDER = ir.VectorType(BYTE, PARTITION_LANES)


def _compress_lanes(builder: Any, vector: Any, mask: Any) -> Any:
    """Move the lanes whose bit of the byte `mask` is set to the front. The rest are unspecified.

    LLVM's own compress is scalar without AVX-512, whereas this pattern becomes one permutation.
    """
    lanes = range(PARTITION_LANES)
    orders = bytearray(
        lane
        for bits in range(2**PARTITION_LANES)
        for lane in sorted(lanes, key=lambda lane: not bits >> lane & 1)
    )
    table = cgutils.global_constant(builder, "lane_orders", cgutils.make_bytearray(orders))
    pointer = builder.gep(
        builder.bitcast(table, _LANE_ORDER.as_pointer()), [builder.zext(mask, INT64)]
    )
    order = builder.zext(builder.load(pointer, align=1), _INDEX_VECTOR)
    result = _INDEX_VECTOR(None)
    for lane in map(INT32, lanes):
        element = builder.extract_element(vector, builder.extract_element(order, lane))
        result = builder.insert_element(result, element, lane)
    return result


@intrinsic
def partition_lanes(
    _: Any, rows: Any, start: Any, mask: Any, right_buffer: Any, right_count: Any
) -> Any:
    """Stably partition `PARTITION_LANES` elements of the uint32 `rows`, from `start`.

    Those whose bit of `mask` is set go to `right_buffer[right_count:]`, and the others to
    `rows[start - right_count:]`. `PARTITION_LANES` elements of each are overwritten.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def get_pointer(array: Any, index: Any) -> Any:
            pointer = get_element_pointer(context, builder, rows, array, index)
            return builder.bitcast(pointer, _INDEX_VECTOR.as_pointer())

        indices, first, bits, buffer, count = args
        vector = builder.load(get_pointer(indices, first), align=4)
        left = _compress_lanes(builder, vector, builder.not_(bits))
        builder.store(left, get_pointer(indices, builder.sub(first, count)), align=4)
        builder.store(_compress_lanes(builder, vector, bits), get_pointer(buffer, count), align=4)

    return types.void(rows, types.uint64, types.uint8, rows, types.uint64), codegen


# Routing a block of rows through a tree


def _make_block_router(is_oblivious: bool, uses_masks: bool) -> Any:
    """Make an intrinsic that writes the leaf index of `ROWS_PER_BLOCK` rows to the uint8 `out`.

    Leaves are numbered from the left, and every row starts at leaf 0. For each `s` in
    `range(start, stop)`, `splits[s]` is four bytes: (mask, threshold, first_leaf, left_leaf_count).
    A row at `first_leaf` whose byte in `codes[offsets[s]:]` has `(byte & mask) > threshold` moves
    right by `left_leaf_count` leaves. `first_leaf` is the leftmost leaf under the split, so parents
    must precede their children. An oblivious tree has one split per depth, applied to every row.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def get_pointer(argument: int, index: Any) -> Any:
            array_type = signature.args[argument]
            return get_element_pointer(context, builder, array_type, args[argument], index)

        def get_vector(first_byte: Any, index: int) -> Any:
            vectors = builder.bitcast(first_byte, _BYTE_VECTOR.as_pointer())
            return builder.gep(vectors, [intp(index)])

        def load_field(split: Any, field: int) -> Any:
            index = builder.add(builder.mul(split, intp(4)), intp(field))
            byte = builder.load(get_pointer(splits, index))
            return _broadcast_scalar(builder, byte, _BYTE_VECTOR.count)

        codes, offsets, splits, start, stop, out = range(6)  # positions in `args`
        intp = args[start].type
        leaf_variables = [
            cgutils.alloca_once_value(builder, _BYTE_VECTOR(None))
            for _ in range(_VECTORS_PER_BLOCK)
        ]
        with cgutils.for_range_slice(builder, args[start], args[stop], intp(1)) as (split, _):
            mask, threshold, first_leaf, left_leaf_count = (load_field(split, k) for k in range(4))
            first_code = get_pointer(codes, builder.load(get_pointer(offsets, split)))
            for index, variable in enumerate(leaf_variables):
                code = builder.load(get_vector(first_code, index), align=1)
                leaf = builder.load(variable)
                if uses_masks:
                    code = builder.and_(code, mask)
                goes_right = builder.icmp_unsigned(">", code, threshold)
                if not is_oblivious:
                    # No row is at `right_leaf` yet, so comparing with it is always false. This
                    # form makes only one comparison depend on the previous split.
                    right_leaf = builder.add(first_leaf, left_leaf_count)
                    required_leaf = builder.select(goes_right, first_leaf, right_leaf)
                    goes_right = builder.icmp_unsigned("==", leaf, required_leaf)
                leaf = builder.select(goes_right, builder.add(leaf, left_leaf_count), leaf)
                builder.store(leaf, variable)
        for index, variable in enumerate(leaf_variables):
            pointer = get_vector(get_pointer(out, intp(0)), index)
            builder.store(builder.load(variable), pointer, align=1)

    @intrinsic
    def route(
        _: Any, codes: Any, offsets: Any, splits: Any, start: Any, stop: Any, out: Any
    ) -> Any:
        return types.void(codes, offsets, splits, types.intp, types.intp, out), codegen

    return route


route_block = _make_block_router(is_oblivious=False, uses_masks=True)
route_block_unmasked = _make_block_router(is_oblivious=False, uses_masks=False)  # every mask is 255
route_block_oblivious = _make_block_router(is_oblivious=True, uses_masks=True)
