import numpy as np
import pytest

from askwood.jit import simd
from askwood.jit.arrays import CACHE_LINE_BYTES, allocate_aligned
from askwood.jit.compiler import kernel
from askwood.jit.simd import LANE_COUNT


@kernel
def apply_vector_operations(operands, mask, out):
    left = simd.load_vector(operands, 0)
    right = simd.load_vector(operands, 1)
    three = simd.broadcast_scalar(operands, 3)
    simd.store_vector(out, 0, left * right + three - left)
    simd.store_vector(out, 1, simd.select_maximum(left, right))
    simd.store_vector(out, 2, simd.select_by_mask(mask, left, right))
    simd.store_vector(out, 3, simd.select_greater_equal(left, right, three, left))


@kernel
def update_histogram(histogram, flags):
    simd.set_histogram_row(histogram, 2, 1.0, 2.0, 3.0)
    simd.add_histogram_row(histogram, 0, 2)
    return simd.pop_flag_word(flags, 1)


@pytest.mark.parametrize("dtype", [np.int16, np.float64])
def test_vector_operations_match_numpy(dtype):
    operands = np.random.default_rng(0).integers(-4, 5, (2, LANE_COUNT)).astype(dtype)
    left, right = operands
    mask = 0x9E3779B9
    out = np.zeros((4, LANE_COUNT), dtype)
    apply_vector_operations(operands, np.uint32(mask), out)
    expected = [
        left * right + 3 - left,
        np.maximum(left, right),
        np.where(mask >> np.arange(LANE_COUNT) & 1, left, right),
        np.where(left >= right, 3, left),
    ]
    np.testing.assert_array_equal(out, expected)


def test_histogram_operations_modify_only_their_row_and_word():
    histogram = np.ones((3, 4))
    flags = np.zeros(192, np.uint8)
    flags[[63, 64, 69, 127, 128]] = 1
    assert update_histogram(histogram, flags) == 1 | 1 << 5 | 1 << 63
    assert histogram.tolist() == [[2, 3, 4, 1], [1, 1, 1, 1], [1, 2, 3, 0]]
    assert np.flatnonzero(flags).tolist() == [63, 128]


@pytest.mark.parametrize("shape", [(1,), (5, 3), (2, 7, 4)])
def test_aligned_array_is_zeroed_and_starts_on_a_cache_line(shape):
    array = allocate_aligned(shape, np.float64)
    assert array.ctypes.data % CACHE_LINE_BYTES == 0
    np.testing.assert_array_equal(array, np.zeros(shape), strict=True)
