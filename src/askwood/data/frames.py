"""A uniform view of dataframes, arrays, rows and dicts. Dataframe libraries load lazily."""

import functools
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from askwood.data.sparse import SparseMatrix, as_sparse_matrix, check_dense_size, is_scipy_sparse
from askwood.data.values import (
    CodedValues,
    Values,
    as_floats,
    convert_array,
    convert_objects,
    make_coded_values,
)
from askwood.utils.errors import AskwoodError
from askwood.utils.forks import check_polars_usable, is_polars_unusable

MIN_ROWS_FOR_LIBRARY_CALL = 300  # below this, a Python loop is faster than the library call
MAX_BATCHED_COLUMN_BYTES = 50_000  # per column
MAX_BATCH_CELLS = 2**24


@dataclass(frozen=True)
class Frame:
    """A table whose columns are converted on demand."""

    names: list[str] | None  # None for an array
    shape: tuple[int, int]
    column: Callable[[int], Values]
    matrix: Callable[[], np.ndarray] | None = None  # set if every column is numeric
    sparse: SparseMatrix | None = None  # set instead of `matrix` for sparse input
    is_boolean: bool = False  # the values of `sparse` were booleans

    def column_names(self) -> list[str]:
        return self.names or make_default_names(self.shape[1])

    def take(self, rows: np.ndarray) -> Frame:
        if self.sparse is not None:
            return _wrap_sparse(self.sparse[rows], self.is_boolean)
        get_full_matrix = self.matrix
        matrix = None if get_full_matrix is None else lambda: get_full_matrix()[rows]
        shape = (len(rows), self.shape[1])
        return Frame(self.names, shape, lambda index: self.column(index)[rows], matrix)


def make_default_names(column_count: int) -> list[str]:
    """Return the names x0, x1, ... of unnamed columns."""
    return [f"x{index}" for index in range(column_count)]


def as_frame(data: Any) -> Frame:
    """Wrap a dataframe, an array, a list of rows, a dict of columns or a dict of one row."""
    if isinstance(data, Frame):
        return data
    if isinstance(data, np.ndarray):
        return _wrap_array(data)
    if _is_instance(data, "pandas", "DataFrame"):
        return _wrap_pandas(data)
    if _is_instance(data, "polars", "DataFrame"):
        return _wrap_polars(data)
    if isinstance(data, SparseMatrix):
        return _wrap_sparse(data, is_boolean=False)
    if is_scipy_sparse(data):
        return _wrap_sparse(as_sparse_matrix(data), is_boolean=data.dtype == bool)
    if _is_instance(data, "pandas", "Series") and data.index.inferred_type == "string":
        data = data.to_dict()  # one row, as from .iloc[0]
    if isinstance(data, Mapping):
        return _wrap_columns(
            {key: [value] for key, value in data.items()} if is_row(data) else data
        )
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        keys = dict.fromkeys(key for row in data for key in row)
        return _wrap_columns({key: [row.get(key) for row in data] for key in keys})
    if _has_columns(data):
        return _wrap_polars(to_polars(data))
    return _wrap_array(np.asarray(data, object if isinstance(data, list | tuple) else None))


def split_into_batches(data: Any, feature_count: int) -> list[Frame]:
    """Return consecutive rows in batches whose encoded matrices are small, or none for one row."""
    if isinstance(data, Mapping) and is_row(data):
        return []
    frame = as_frame(data)
    frame = replace(frame, column=functools.cache(frame.column))
    batch_count = 1 + frame.shape[0] * feature_count // MAX_BATCH_CELLS
    return list(map(frame.take, np.array_split(np.arange(frame.shape[0]), batch_count)))


def is_row(data: Mapping[Any, Any]) -> bool:
    """Whether a dict holds one row rather than columns."""
    are_scalars = (
        isinstance(value, str | bytes) or not hasattr(value, "__len__") for value in data.values()
    )
    return any(are_scalars) and not hasattr(data, "toarray")  # a sparse matrix may be a dict


def as_values(series: Any) -> Values:
    """Convert a series, a 1-D array or a list to `Values`."""
    if _is_instance(series, "pandas", "Categorical"):
        series = sys.modules["pandas"].Series(series)
    if _is_instance(series, "pandas", "Series"):
        return _read_pandas_column(series)
    if _is_instance(series, "polars", "Series"):
        return _read_polars_column(series)
    if hasattr(series, "to_pylist"):
        series = series.to_pylist()
    if isinstance(series, list | tuple):
        return convert_objects(series)
    return convert_array(np.asarray(series))


def to_polars(data: Any) -> Any:
    """Convert any table to a polars frame, preserving the order of ordered categories."""
    import polars as pl

    check_polars_usable()
    if isinstance(data, pl.DataFrame):
        return data
    if _is_instance(data, "pyarrow", "Table") or _is_instance(data, "pyarrow", "RecordBatch"):
        from askwood.data.arrow_types import cast_for_polars

        _check_names(data.schema.names)
        data = cast_for_polars(data)
        return pl.DataFrame(
            list(map(_restore_category_order, pl.DataFrame(data), data.columns, strict=False))
        )
    if _is_instance(data, "pandas", "DataFrame") or not _has_columns(data):
        frame = as_frame(data)
        if frame.sparse is not None:
            hint = "Use an estimator, such as AutoClassifier, which keeps it sparse."
            check_dense_size("Conversion to a table", frame.shape, hint)
        names = frame.column_names()
        return pl.DataFrame(
            {name: _to_polars_series(frame.column(index)) for index, name in enumerate(names)}
        )
    import narwhals as nw

    try:
        return nw.from_native(data).lazy().collect().to_polars()
    except TypeError as error:
        raise AskwoodError(f"Expected a table, not this {type(data).__name__}.") from error


def _restore_category_order(series: Any, arrow: Any) -> Any:
    """Cast an ordered Arrow dictionary column to an Enum, since polars drops its order."""
    import polars as pl

    if series.dtype == pl.Enum or not getattr(arrow.type, "ordered", False):
        return series
    levels = pl.Series(arrow.unique().dictionary).cast(pl.String).drop_nulls()
    return series.cast(pl.String).cast(pl.Enum(levels))


def _is_instance(data: Any, library: str, name: str) -> bool:
    """Like `isinstance` for a class of `library`, without importing the library."""
    return isinstance(data, getattr(sys.modules.get(library), name, ()))


def _has_columns(data: Any) -> bool:
    return hasattr(type(data), "columns") or hasattr(type(data), "schema")


def _check_names(keys: Sequence[Any]) -> list[str]:
    names = list(map(str, keys))
    if len(set(names)) < len(names):
        name, count = Counter(names).most_common(1)[0]
        raise AskwoodError(f"{count} columns are called {name!r}. Give each its own name.")
    return names


def _wrap_array(array: np.ndarray) -> Frame:
    if array.dtype.names:
        return _wrap_columns({name: array[name] for name in array.dtype.names})
    if array.ndim != 2:
        raise AskwoodError(
            f"Expected a table with rows of equal length, but got shape {array.shape}. Reshape "
            "your data with .reshape(-1, 1) for one column, or .reshape(1, -1) for one row."
        )
    if isinstance(array, np.ma.MaskedArray):
        array = np.where(np.ma.getmaskarray(array), np.array(None), array.data)
    array = np.asarray(array)
    if array.dtype.kind in "fiu":
        return Frame(None, array.shape, lambda index: array[:, index], lambda: as_floats(array))
    if array.dtype.kind == "b":
        array = np.asfortranarray(array)
    read = _read_text_array if array.dtype.kind in "UST" else convert_array
    return Frame(None, array.shape, lambda index: read(array[:, index]))


def _wrap_sparse(matrix: SparseMatrix, is_boolean: bool) -> Frame:
    def read_column(index: int) -> Values:
        return convert_array(matrix[:, index] != 0) if is_boolean else matrix[:, index]

    return Frame(None, matrix.shape, read_column, sparse=matrix, is_boolean=is_boolean)


def _read_text_array(array: np.ndarray) -> Values:
    """Read a string array, recovering the numbers that NumPy cast to text in a mixed table."""
    values = convert_array(array)
    try:
        if isinstance(values, CodedValues):
            return values.expand_to_rows([float(label) for label in values.labels], np.nan)
    except ValueError:
        pass
    return values


def _wrap_columns(columns: Mapping[Any, Any]) -> Frame:
    series = list(columns.values())
    lengths = sorted(set(map(len, series))) or [0]
    if len(lengths) > 1:
        raise AskwoodError(f"The columns differ in length, from {lengths[0]} to {lengths[-1]}.")
    shape = (lengths[0], len(series))
    return Frame(_check_names(list(columns)), shape, lambda index: as_values(series[index]))


def _wrap_pandas(data: Any) -> Frame:
    dtypes = data.dtypes.tolist()
    keys = data.columns.tolist()
    numeric_dtypes = {
        dtype for dtype in set(dtypes) if isinstance(dtype, np.dtype) and dtype.kind in "fiu"
    }
    # Creating a series costs more than copying a short column, so those are batched by dtype.
    batched_dtypes = {
        dtype
        for dtype, count in Counter(dtypes).items()
        if (dtype in numeric_dtypes or dtype == np.dtype(bool))
        and count > 8
        and dtype.itemsize * len(data) < MAX_BATCHED_COLUMN_BYTES
    }

    @functools.cache
    def read_batch(dtype: np.dtype) -> dict[int, np.ndarray]:
        indices = [index for index, other in enumerate(dtypes) if other == dtype]
        return dict(zip(indices, data.take(indices, axis=1).to_numpy().T, strict=True))

    def read_column(index: int) -> Values:
        if dtypes[index] in batched_dtypes:
            return convert_array(read_batch(dtypes[index])[index])
        return _read_pandas_column(
            data[keys[index]] if type(keys[index]) is str else data.iloc[:, index]
        )

    matrix = (lambda: as_floats(data.to_numpy())) if numeric_dtypes >= set(dtypes) else None
    return Frame(_check_names(keys), data.shape, read_column, matrix)


def _read_pandas_column(series: Any) -> Values:
    dtype, array = series.dtype, series.array
    if isinstance(dtype, np.dtype):
        if (
            dtype.kind != "O"
            or len(series) < MIN_ROWS_FOR_LIBRARY_CALL
            or not isinstance(array[0], str)
        ):
            return convert_array(np.asarray(array))
    elif dtype.name == "category":
        values = make_coded_values(
            array.categories.tolist(), array.codes.astype(np.intp), bool(dtype.ordered)
        )
        return replace(values, categorical=True)
    elif dtype.kind in "fiu":
        is_integer = dtype.kind != "f" and not series.hasnans
        return (
            array.to_numpy(np.int64) if is_integer else array.to_numpy(np.float64, na_value=np.nan)
        )
    elif dtype.kind == "M" and getattr(dtype, "tz", None):
        return series.dt.tz_convert(None).to_numpy()
    try:
        codes, labels = array.factorize()
    except TypeError, NotImplementedError:  # cells that are lists
        return convert_objects(series.tolist())
    values = make_coded_values(np.asarray(labels, object).tolist(), codes)
    is_numeric = set(map(type, values.labels)) <= {int, float}
    return values.expand_to_rows(values.labels, np.nan) if is_numeric else values


def _wrap_polars(data: Any) -> Frame:
    import polars as pl

    dtypes = set(data.dtypes)
    is_numeric = all(dtype.is_float() or dtype.is_integer() for dtype in dtypes)
    needs_no_cast = dtypes <= {pl.Float64, pl.Int64} or dtypes == {pl.Float32}
    return Frame(
        data.columns,
        data.shape,
        lambda index: _read_polars_column(data.to_series(index)),
        (lambda: as_floats((data if needs_no_cast else data.cast(pl.Float64)).to_numpy()))
        if is_numeric and not is_polars_unusable()
        else None,
    )


def _read_polars_column(series: Any) -> Values:
    import polars as pl

    dtype = series.dtype
    if dtype.is_decimal() or dtype == pl.Int128:
        return series.cast(pl.Float64).to_numpy()
    if dtype == pl.Time:
        return convert_array(series.to_physical().cast(pl.Duration("ns")).to_numpy())
    if dtype.is_numeric() or dtype.is_temporal():
        return convert_array(series.to_numpy())
    if dtype == pl.Boolean:
        return CodedValues([False, True], _get_polars_codes(series))
    if isinstance(dtype, pl.Enum):
        return make_coded_values(
            dtype.categories.to_list(), _get_polars_codes(series), ordered=True
        )
    values = _read_polars_labels(series)
    is_categorical = dtype == pl.Categorical and isinstance(values, CodedValues)
    return replace(values, categorical=True) if is_categorical else values  # type: ignore[type-var]


def _read_polars_labels(series: Any) -> Values:
    import polars as pl

    dtype = series.dtype
    if (
        len(series) < MIN_ROWS_FOR_LIBRARY_CALL
        or dtype not in (pl.String, pl.Categorical)
        or is_polars_unusable()
    ):
        return convert_objects(series.to_list())
    labels = series.unique().drop_nulls().sort()  # their order would differ from run to run
    if dtype == pl.String:
        return make_coded_values(labels.to_list(), _get_polars_codes(series.cast(pl.Enum(labels))))
    used_codes = _get_polars_codes(
        labels
    )  # the codes of a categorical are shared with other columns
    local_codes = np.full(used_codes.max(initial=0) + 2, -1)
    local_codes[used_codes] = np.arange(len(used_codes))
    return make_coded_values(labels.to_list(), local_codes[_get_polars_codes(series)])


def _get_polars_codes(series: Any) -> np.ndarray:
    codes = series.to_physical().cast(int).to_numpy()
    return np.fmax(codes, -1).astype(np.int64) if series.has_nulls() else codes


def _to_polars_series(values: Values) -> Any:
    import polars as pl

    if not isinstance(values, CodedValues):
        is_datetime = values.dtype.kind == "M"
        return pl.Series(values.astype("M8[us]") if is_datetime else values, nan_to_null=True)
    labels = values.labels
    if values.ordered or len(set(map(type, labels))) > 1:
        labels = list(map(str, labels))
    dtype: Any = pl.Enum(labels) if values.ordered else None
    if values.categorical and not values.ordered and set(map(type, labels)) == {str}:
        dtype = pl.Categorical
    return pl.Series([*labels, None], dtype=dtype, strict=False).gather(values.codes)
