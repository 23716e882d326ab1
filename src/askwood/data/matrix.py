"""A zero-copy view of a C- or Fortran-contiguous matrix, for kernels."""

from typing import NamedTuple

import numpy as np

from askwood.jit.compiler import inline


class StridedMatrix(NamedTuple):
    """Numba compiles a kernel for each array layout. With this, it compiles one for each dtype."""

    flat: np.ndarray
    row_stride: int  # in elements
    column_stride: int


def as_strided_matrix(X: np.ndarray) -> StridedMatrix:
    """Wrap `X`, which is copied only if it is not contiguous."""
    if not X.flags.forc:
        X = np.ascontiguousarray(X)
    flat = X.ravel("K")
    flat.flags.writeable = False
    if X.flags.c_contiguous:
        return StridedMatrix(flat, X.shape[1], 1)
    return StridedMatrix(flat, 1, X.shape[0])


@inline
def get_element(matrix: StridedMatrix, row: int, column: int) -> np.float64:
    offset = np.int64(row) * matrix.row_stride + np.int64(column) * matrix.column_stride
    return np.float64(matrix.flat[np.uint64(offset)])
