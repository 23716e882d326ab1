"""Operations on a few consecutive rows that keep every row's result in a register.

They are portable LLVM IR. Arrays must be C-contiguous, and no operation checks bounds.
"""

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from askwood.jit.intrinsics import BYTE, INT32, INT64, get_element_pointer
from askwood.jit.simd import ROWS_PER_BLOCK

ROWS_PER_LOOKUP = 8  # enough independent sums to hide the latency of an addition
ROWS_PER_SEARCH = 32
TILE_SIZE = 8
_WORD_BYTES = 4  # the indices per load, which balances loads against arithmetic


def _get_pointer(context: Any, builder: Any, signature: Any, args: Any, index: int) -> Any:
    """Emit a pointer to the first element of the array `args[index]`."""
    return get_element_pointer(context, builder, signature.args[index], args[index], INT64(0))


def _load_as(builder: Any, pointer: Any, value_type: Any) -> Any:
    return builder.load(builder.bitcast(pointer, value_type.as_pointer()), align=1)


def _broadcast(builder: Any, scalar: Any, lane_count: int = ROWS_PER_SEARCH) -> Any:
    vector_type = ir.VectorType(scalar.type, lane_count)
    vector = builder.insert_element(vector_type(None), scalar, INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT32, lane_count)(None))


@intrinsic
def add_table_entries(
    _: Any, values: Any, offsets: Any, indices: Any, table_count: Any, first_row: Any, sums: Any
) -> Any:
    """Compute `sums[row] += values[offsets[k] + indices[k, row]]` for ascending `k < table_count`.

    It covers `ROWS_PER_LOOKUP` rows from `first_row`. `indices` is uint8 (tables, rows).
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        all_values, all_offsets, all_indices, all_sums = (
            _get_pointer(context, builder, signature, args, index) for index in (0, 1, 2, 5)
        )
        shape = context.make_array(indices)(context, builder, args[2]).shape
        row_stride = builder.extract_value(shape, 1)
        first_index, first_sum = (
            builder.gep(start, [args[4]]) for start in (all_indices, all_sums)
        )
        pointers = [builder.gep(first_sum, [INT64(row)]) for row in range(ROWS_PER_LOOKUP)]
        totals = [cgutils.alloca_once_value(builder, builder.load(pointer)) for pointer in pointers]
        with cgutils.for_range(builder, args[3]) as loop:
            table = builder.gep(all_values, [builder.load(builder.gep(all_offsets, [loop.index]))])
            row_indices = builder.gep(first_index, [builder.mul(loop.index, row_stride)])
            for row, total in enumerate(totals):
                byte = row % _WORD_BYTES
                pointer = builder.gep(row_indices, [INT64(row - byte)])
                word = builder.zext(_load_as(builder, pointer, ir.IntType(8 * _WORD_BYTES)), INT64)
                shift = 8 * (byte if sys.byteorder == "little" else _WORD_BYTES - 1 - byte)
                index = builder.and_(builder.lshr(word, INT64(shift)), INT64(255))
                value = builder.load(builder.gep(table, [index]))
                builder.store(builder.fadd(builder.load(total), value), total)
        for total, pointer in zip(totals, pointers, strict=True):
            builder.store(builder.load(total), pointer)

    return types.void(values, offsets, indices, types.int64, types.int64, sums), codegen


@intrinsic
def route_block_oblivious_unmasked(
    _: Any, codes: Any, offsets: Any, splits: Any, start: Any, stop: Any, out: Any
) -> Any:
    """Compute `simd.route_block_oblivious` where every mask is 255, in fewer instructions.

    The rounded-up average of a byte and 0 or 255 shifts one bit into its top.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        all_codes, all_offsets, all_splits, first_out = (
            _get_pointer(context, builder, signature, args, index) for index in (0, 1, 2, 5)
        )
        byte_vector = ir.VectorType(BYTE, ROWS_PER_BLOCK)
        word_vector = ir.VectorType(ir.IntType(16), ROWS_PER_BLOCK)
        one = _broadcast(builder, word_vector.element(1), ROWS_PER_BLOCK)
        bits = cgutils.alloca_once_value(builder, byte_vector(None))
        depth = builder.sub(args[4], args[3])
        with cgutils.for_range(builder, depth) as loop:
            split = builder.sub(builder.sub(args[4], INT64(1)), loop.index)  # the root is last
            field = builder.add(builder.mul(split, INT64(4)), INT64(1))
            min_right_code = builder.add(builder.load(builder.gep(all_splits, [field])), BYTE(1))
            offset = builder.load(builder.gep(all_offsets, [split]))
            code = _load_as(builder, builder.gep(all_codes, [offset]), byte_vector)
            limit = _broadcast(builder, min_right_code, ROWS_PER_BLOCK)
            goes_right = builder.sext(builder.icmp_unsigned(">=", code, limit), byte_vector)
            terms = (builder.zext(term, word_vector) for term in (builder.load(bits), goes_right))
            average = builder.lshr(builder.add(builder.add(*terms), one), one)
            builder.store(builder.trunc(average, byte_vector), bits)
        # A tree of depth 0 has no bit set, and a shift by 8 would be undefined.
        shift = builder.and_(builder.trunc(builder.sub(INT64(8), depth), BYTE), BYTE(7))
        leaves = builder.lshr(builder.load(bits), _broadcast(builder, shift, ROWS_PER_BLOCK))
        builder.store(leaves, builder.bitcast(first_out, byte_vector.as_pointer()), align=1)

    return types.void(codes, offsets, splits, types.int64, types.int64, out), codegen


@intrinsic
def transpose_tile(_: Any, source: Any, start: Any, stride: Any, out: Any, out_column: Any) -> Any:
    """Assign `out[k, out_column + i] = source[start + i * stride + k]` for `i, k < TILE_SIZE`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def shuffle(first: Any, second: Any, lanes: list[int]) -> Any:
            return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(lanes))(lanes))

        def load_half(row: int, column: int) -> Any:
            offset = builder.add(builder.mul(args[2], INT64(row)), INT64(column))
            return _load_as(builder, builder.gep(first_source, [offset]), half_type)

        first_source = get_element_pointer(context, builder, source, args[0], args[1])
        first_out = get_element_pointer(context, builder, out, args[3], args[4])
        out_stride = builder.extract_value(
            context.make_array(out)(context, builder, args[3]).shape, 1
        )
        half_type = ir.VectorType(context.get_data_type(source.dtype), 4)
        interleavings = [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]
        for column in (0, 4):
            # Two 4 x 4 transpositions side by side, since shuffles across halves are slow.
            vectors = [
                shuffle(load_half(row, column), load_half(row + 4, column), list(range(8)))
                for row in range(4)
            ]
            for _ in range(2):
                vectors = [
                    shuffle(vectors[i], vectors[i + 2], lanes)
                    for i in range(2)
                    for lanes in interleavings
                ]
            for k, vector in enumerate(vectors):
                pointer = builder.gep(first_out, [builder.mul(out_stride, INT64(column + k))])
                builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)

    return types.void(source, types.int64, types.int64, out, types.int64), codegen


@intrinsic
def count_edges_below(_: Any, x: Any, edges: Any, missing_count: Any, start: Any, out: Any) -> Any:
    """Set `out[i]` to the number of `edges` below `x[i]`, or to `missing_count` if that is NaN.

    It covers `ROWS_PER_SEARCH` rows from `start`. `x` and `edges` have the same float dtype, and
    `out` is uint8.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        all_edges = _get_pointer(context, builder, signature, args, 1)
        first_x = get_element_pointer(context, builder, x, args[0], args[3])
        first_out = get_element_pointer(context, builder, out, args[4], args[3])
        vector_type = ir.VectorType(context.get_data_type(x.dtype), ROWS_PER_SEARCH)
        values = _load_as(builder, first_x, vector_type)
        # Counts as wide as the values need no shuffles in the loop.
        count_type = ir.VectorType(ir.IntType(x.dtype.bitwidth), ROWS_PER_SEARCH)
        missing_counts = _broadcast(builder, builder.zext(args[2], count_type.element))
        is_missing = builder.fcmp_unordered("uno", values, values)
        initial_counts = builder.select(is_missing, missing_counts, count_type(None))
        counts = cgutils.alloca_once_value(builder, initial_counts)
        edge_count = context.make_array(edges)(context, builder, args[1]).nitems
        with cgutils.for_range(builder, edge_count) as loop:
            edge = _broadcast(builder, builder.load(builder.gep(all_edges, [loop.index])))
            is_below = builder.zext(builder.fcmp_ordered("<", edge, values), count_type)
            builder.store(builder.add(builder.load(counts), is_below), counts)
        result = builder.trunc(builder.load(counts), ir.VectorType(BYTE, ROWS_PER_SEARCH))
        builder.store(result, builder.bitcast(first_out, result.type.as_pointer()), align=1)

    return types.void(x, x, types.uint8, types.int64, out), codegen
