"""A SciPy sparse matrix as an encoded feature matrix.

Implicit entries are zeros and a stored NaN is a missing value. SciPy is imported only once the
caller has passed one of its matrices.
"""

import functools
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from askwood.utils.errors import AskwoodError

MAX_DENSE_VALUES = 2**28  # of any dense array that is computed from sparse input: 2 GiB of float64
VALUES_PER_BLOCK = 2**20
ENTRIES_PER_BLOCK = 2**16
COLUMN_BLOCK_COUNT = 8  # each block of a CSR matrix's columns costs a pass over all entries


class SparseMatrix:
    """A CSR or CSC float matrix with sorted, unique indices, which is never modified.

    It is indexed like a 2-D array. Selecting rows or columns gives a `SparseMatrix`, and selecting
    one row, one column or single elements gives a dense array. NumPy converts it to a dense array,
    up to `MAX_DENSE_VALUES`.
    """

    ndim = 2

    def __init__(self, matrix: Any) -> None:
        matrix.sort_indices()  # a selection may permute them; the user's matrix is already sorted
        self.matrix = matrix
        self.shape: tuple[int, int] = matrix.shape
        self.dtype: np.dtype = matrix.dtype
        self.size = math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseMatrix, (self.matrix,)

    @functools.cached_property
    def csc(self) -> Any:
        return self.matrix.tocsc()

    @functools.cached_property
    def csr(self) -> Any:
        return self.matrix.tocsr()

    @property
    def T(self) -> np.ndarray:
        """The dense transpose, for a block of rows or columns."""
        return np.asarray(self).T

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        check_dense_size("This operation", self.shape, "Pass fewer rows or columns.")
        return np.asarray(self.matrix.toarray(), dtype)

    def __getitem__(self, key: Any) -> Any:
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        if isinstance(columns, int | np.integer):
            return self._get_dense_column(range(self.shape[1])[columns])[rows]
        selects_all_rows = isinstance(rows, slice) and rows == slice(None)
        if selects_all_rows:
            is_block = isinstance(columns, slice)  # blocks are read repeatedly
            return SparseMatrix((self.csc if is_block else self.matrix)[:, columns])
        if not (isinstance(columns, slice) and columns == slice(None)):
            if isinstance(rows, slice) or isinstance(columns, slice):
                return self[rows][:, columns]
            rows, columns = np.broadcast_arrays(rows, columns)
            return self.matrix[rows.ravel(), columns.ravel()].reshape(rows.shape)
        if isinstance(rows, slice):
            return SparseMatrix(self.csr[rows])
        if np.ndim(rows) == 1:
            return SparseMatrix(self.matrix[rows])
        return np.asarray(SparseMatrix(self.csr[np.ravel(rows)])).reshape(*np.shape(rows), -1)

    def get_stored_column(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the ascending row indices and the values of a column's stored entries."""
        csc = self.csc
        start, stop = csc.indptr[index : index + 2].tolist()
        return csc.indices[start:stop], csc.data[start:stop]

    def split_entries(self) -> list[slice]:
        """Return consecutive ranges of at most `ENTRIES_PER_BLOCK` stored entries."""
        entry_count = self.matrix.nnz
        starts = range(0, entry_count, ENTRIES_PER_BLOCK)
        return [slice(start, min(start + ENTRIES_PER_BLOCK, entry_count)) for start in starts]

    def get_entries(self, span: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return the column indices and the float64 values of a range of stored entries."""
        matrix = self.matrix
        values = matrix.data[span].astype(np.float64)
        if matrix.format == "csr":
            return matrix.indices[span].astype(np.intp), values
        sizes = np.diff(matrix.indptr.clip(span.start, span.stop))
        return np.arange(self.shape[1]).repeat(sizes), values

    def iterate_stored_values(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        """Yield the stored values of each column in `indices`, transposing one block at a time."""
        if self.matrix.format == "csc" or self.matrix.nnz <= VALUES_PER_BLOCK:
            yield from (self.get_stored_column(index)[1] for index in indices)
            return
        sizes = np.zeros(self.shape[1], np.int64)
        for columns, _ in map(self.get_entries, self.split_entries()):
            np.add.at(sizes, columns, 1)
        blocks = sizes[indices].cumsum() * COLUMN_BLOCK_COUNT // (self.matrix.nnz + 1)
        for columns in np.split(np.asarray(indices), np.flatnonzero(np.diff(blocks)) + 1):
            block = self.matrix[:, columns].tocsc()
            yield from np.split(block.data, block.indptr[1:-1])

    def _get_dense_column(self, index: int) -> np.ndarray:
        column = np.zeros(len(self), self.dtype)
        rows, values = self.get_stored_column(index)
        column[rows] = values
        return column

    def split_rows(self) -> Iterator[slice]:
        """Yield consecutive row ranges that have at most `VALUES_PER_BLOCK` values when dense."""
        block_size = max(1, VALUES_PER_BLOCK // max(self.shape[1], 1))
        return (slice(start, start + block_size) for start in range(0, len(self), block_size))

    def map_columns(
        self, indices: Iterable[int], transform: Callable[[int, np.ndarray], np.ndarray]
    ) -> SparseMatrix:
        """Apply the elementwise `transform(index, values)` to the columns at `indices`.

        A column stays sparse unless `transform` changes its zeros.
        """
        replaced = {}
        for index in indices:
            rows, stored = self.get_stored_column(index)
            values = stored if len(stored) == len(self) else np.append(stored, self.dtype.type(0))
            result = transform(index, values)
            if len(values) > len(stored) and result[-1] != 0:
                column = np.full(len(self), result[-1])
                column[rows] = result[:-1]
                rows = np.flatnonzero(column)
                replaced[index] = rows, column[rows]
            elif not np.array_equal(result, values, equal_nan=True):
                replaced[index] = rows, result[: len(stored)]
        if not replaced:
            return self
        row_arrays, value_arrays = zip(
            *(replaced.get(i) or self.get_stored_column(i) for i in range(self.shape[1])),
            strict=True,
        )
        starts = np.cumsum([0, *map(len, row_arrays)])
        arrays = np.concatenate(value_arrays, dtype=self.dtype), np.concatenate(row_arrays), starts
        return SparseMatrix(type(self.csc)(arrays, self.shape))


def is_scipy_sparse(data: Any) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(data)


def as_sparse_matrix(data: Any) -> SparseMatrix:
    """Wrap a 2-D SciPy matrix or array of any format. Duplicate entries are summed, in a copy."""
    from scipy.sparse import csc_array, csr_array

    if data.ndim != 2:
        raise AskwoodError(
            f"Expected a 2-D sparse matrix, but got shape {data.shape}. Reshape your data with "
            ".reshape(-1, 1) for one column, or .reshape(1, -1) for one row."
        )
    if data.dtype.kind == "c":
        raise AskwoodError("Complex data not supported. Give the real and imaginary parts apart.")
    if data.format not in ("csr", "csc"):
        data = data.tocsr()
    array_class = csr_array if data.format == "csr" else csc_array
    try:  # a new object, because the user's caches flags that an in-place edit can outdate
        matrix = array_class((data.data, data.indices, data.indptr), data.shape)
        matrix.check_format()  # kernels do not check bounds
    except ValueError as error:
        raise AskwoodError(f"The sparse matrix is malformed: {error}") from error
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if matrix.dtype != np.float32:
        matrix.data = matrix.data.astype(np.float64, copy=False)
    return SparseMatrix(matrix)


def check_dense_size(subject: str, shape: tuple[int, ...], hint: str) -> None:
    """Raise if `subject` needs a dense array of `shape` that exceeds `MAX_DENSE_VALUES`."""
    if math.prod(shape) > MAX_DENSE_VALUES:
        raise AskwoodError(
            f"{subject} needs a dense array of {' x '.join(f'{size:,}' for size in shape)} values "
            f"for this sparse matrix, and the limit is {MAX_DENSE_VALUES:,} values. {hint}"
        )
