"""Reading Parquet and Arrow files.

pyarrow decodes them, because polars trusts the sizes in a file and aborts the process when a
corrupt one requests more memory than is available.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from askwood.data.arrow_types import cast_for_polars
from askwood.data.frames import to_polars
from askwood.io.readers.content import Content
from askwood.utils.errors import AskwoodError

ROWS_PER_BATCH = 1 << 16


def read_parquet(content: Content) -> pl.DataFrame:
    with _translate_arrow_errors():
        try:
            return _to_frame(_open_parquet(pa.BufferReader(content)).read(), to_polars)
        except pa.ArrowNotImplementedError as error:
            _reraise_unless_int128(error)
            return pl.read_parquet(content[:])


def read_arrow(content: Content) -> pl.DataFrame:
    """Read the IPC file or stream format from a copy, or the frame would change with the file."""
    data = content[:]
    is_stream = not data.startswith(b"ARROW1")
    with _translate_arrow_errors():
        try:
            table = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(data).read_all()
        except pa.ArrowNotImplementedError as error:
            _reraise_unless_int128(error)
            return (pl.read_ipc_stream if is_stream else pl.read_ipc)(data)
        return _to_frame(table, to_polars)


def read_parquet_metadata(path: Path) -> tuple[pl.Schema, list[int]]:
    """Return a Parquet file's schema and the size of each row group."""
    with path.open("rb") as source, _translate_arrow_errors():
        try:
            file = _open_parquet(source)
        except pa.ArrowNotImplementedError as error:
            _reraise_unless_int128(error)
            scan = _scan_parquet(path)
            return scan.collect_schema(), [scan.select(pl.len()).collect().item()]
        schema = _to_frame(file.schema_arrow.empty_table(), pl.DataFrame).schema
        if ordered := [
            field.name for field in file.schema_arrow if getattr(field.type, "ordered", False)
        ]:
            schema.update(_to_frame(file.read(ordered), to_polars).schema)  # levels are in the rows
        return schema, _get_row_group_sizes(file)


def read_rows(path: Path, rows: range, names: Sequence[str]) -> pl.DataFrame:
    """Read a range of rows of a Parquet file. A row group can be decoded only from its start."""
    with _translate_arrow_errors(), pa.memory_map(str(path)) as source:
        try:
            file = _open_parquet(source)
        except pa.ArrowNotImplementedError as error:
            _reraise_unless_int128(error)
            return _scan_parquet(path).slice(rows.start, len(rows)).collect()[list(names)]
        offsets = [0, *itertools.accumulate(_get_row_group_sizes(file))]
        group_indices = [
            index
            for index, (start, stop) in enumerate(itertools.pairwise(offsets))
            if start < rows.stop and rows.start < stop
        ]
        offset = offsets[group_indices[0]] if group_indices else 0
        batches = []
        for batch in file.iter_batches(min(len(rows), ROWS_PER_BATCH) or 1, group_indices, names):
            if len(selected := batch[max(rows.start - offset, 0) : rows.stop - offset]):
                batches.append(selected)
            if (offset := offset + len(batch)) >= rows.stop:
                break
        table = pa.Table.from_batches(batches) if batches else file.schema_arrow.empty_table()
        if len(table) != len(rows):
            raise pa.ArrowInvalid("rows are missing")
        return _to_frame(table.select(names), pl.DataFrame)


def _open_parquet(source: object) -> pq.ParquetFile:
    """INT96 timestamps are read as microseconds: nanoseconds overflow after the year 2262."""
    return pq.ParquetFile(source, page_checksum_verification=True, coerce_int96_timestamp_unit="us")


def _scan_parquet(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def _reraise_unless_int128(error: pa.ArrowNotImplementedError) -> None:
    """128-bit integers are an extension of polars, which alone can read such a file."""
    if "more than 64 bits" not in str(error):
        raise error


def _get_row_group_sizes(file: pq.ParquetFile) -> list[int]:
    sizes = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]
    if sum(sizes) != file.metadata.num_rows:
        raise pa.ArrowInvalid("its counts of rows disagree")
    return sizes


def _to_frame(table: pa.Table, convert: Callable[[pa.Table], pl.DataFrame]) -> pl.DataFrame:
    """Validate and convert `table`. Polars accepts invalid UTF-8 and out-of-range dates."""
    table.validate(full=True)
    for cells in (frame := convert(cast_for_polars(table))):
        if cells.dtype in (pl.Date, pl.Datetime) and cells.dt.year().count() < cells.count():
            raise pa.ArrowInvalid(f"column {cells.name!r} has a date beyond any calendar")
    return frame


@contextlib.contextmanager
def _translate_arrow_errors() -> Iterator[None]:
    try:
        yield
    except pa.ArrowNotImplementedError as error:
        raise AskwoodError(f"it is damaged, or has a rare type of column: {error}.") from error
    except AskwoodError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise AskwoodError(f"it seems damaged ({reason[:200]}). Save it again.") from error
