"""Array annotations for `Struct` fields, integer casts for kernels, and aligned allocation."""

import math
from typing import Annotated, Any

import numba
import numpy as np
from numpy.typing import DTypeLike

CACHE_LINE_BYTES = 64
PAGE_BYTES = 4096

# Numba checks every signed index for wraparound, and promotes `int64 + uint64` to float64. Hot
# loops therefore cast explicitly.
int64: Any = numba.int64
uint8: Any = numba.uint8
uint32: Any = numba.uint32
uint64: Any = numba.uint64


def make_array_type(dtype: DTypeLike, ndim: int = 1) -> Any:
    """Return the Numba type of a C-contiguous array, for `Annotated[np.ndarray, ...]`."""
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "C")


Int8Array = Annotated[np.ndarray, make_array_type(np.int8)]
Int64Array = Annotated[np.ndarray, make_array_type(np.int64)]
Int64Array2D = Annotated[np.ndarray, make_array_type(np.int64, 2)]
Int64Array3D = Annotated[np.ndarray, make_array_type(np.int64, 3)]
UInt8Array = Annotated[np.ndarray, make_array_type(np.uint8)]
UInt8Array2D = Annotated[np.ndarray, make_array_type(np.uint8, 2)]
UInt8Array3D = Annotated[np.ndarray, make_array_type(np.uint8, 3)]
UInt16Array = Annotated[np.ndarray, make_array_type(np.uint16)]
UInt32Array = Annotated[np.ndarray, make_array_type(np.uint32)]
Float32Array = Annotated[np.ndarray, make_array_type(np.float32)]
Float64Array = Annotated[np.ndarray, make_array_type(np.float64)]
Float64Array2D = Annotated[np.ndarray, make_array_type(np.float64, 2)]


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike, zeroed: bool = True) -> np.ndarray:
    """Allocate a C-contiguous array that starts on a cache line, uninitialized unless `zeroed`."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = (np.zeros if zeroed else np.empty)(byte_count + CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[start : start + byte_count].view(dtype).reshape(shape)


def allocate_thread_buffers(thread_count: int, length: int, dtype: DTypeLike) -> np.ndarray:
    """Allocate an uninitialized row of at least `length` elements for each thread.

    Several rows are a page apart, because a core prefetches the rest of the page that it reads.
    """
    if thread_count == 1:
        return np.empty((1, length), dtype)
    page_length = PAGE_BYTES // np.dtype(dtype).itemsize
    row_length = (math.ceil(length / page_length) + 1) * page_length
    return allocate_aligned((thread_count, row_length), dtype, zeroed=False)
