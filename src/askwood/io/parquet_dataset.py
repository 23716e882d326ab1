"""A directory or glob of Parquet files, as batches of rows."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import polars as pl

from askwood.io.partitions import Partition, compute_row_ranges
from askwood.io.readers.content import translate_read_errors
from askwood.utils.errors import AskwoodError
from askwood.utils.forks import check_polars_usable

CELLS_PER_BATCH = 4_000_000
MAX_BATCHES_PER_ROW_GROUP = 4  # a row group is decoded from its start for each batch
SUFFIXES = (".parquet", ".parq", ".pq")
_TABLE_FORMAT_MARKERS = {
    "_delta_log": "Delta Lake",
    "metadata/*.metadata.json": "Apache Iceberg",
    ".hoodie": "Apache Hudi",
}
_INDEX_COLUMN_PATTERN = re.compile(
    r"__index_level_\d+__|__null_dask_index__"
)  # from pandas and Dask


@dataclass(frozen=True)
class Batch:
    """A range of rows of one file."""

    path: Path  # absolute, so that workers which share the disk can read it too
    rows: range
    dtypes: pl.Schema  # of the whole dataset
    hive_values: dict[str, pl.Series]  # from directory names, for columns not in the file

    def read(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        from askwood.io.readers.columnar import read_rows

        names = list(columns or self.dtypes)
        constants = self.hive_values
        with translate_read_errors(self.path):
            stored = read_rows(
                self.path, self.rows, [name for name in names if name not in constants]
            )
            series = stored.to_dict() | {
                name: value.new_from_index(0, len(self.rows)) for name, value in constants.items()
            }
            return pl.DataFrame(
                [series[name].cast(self.dtypes[name]).alias(name) for name in names]
            )

    def make_partition(self, columns: Sequence[str] | None = None) -> Partition:
        offset_text = f", counting from row {self.rows.start + 1:,}" if self.rows.start else ""
        return Partition(f"{self.path}{offset_text}", partial(self.read, columns))


@dataclass(frozen=True)
class ParquetDataset:
    """Parquet files with the same columns, read as one `PartitionedTable`."""

    files: Sequence[Path]

    @cached_property
    def batches(self) -> list[Batch]:
        """The batches in row order. There is at least one, which may be empty."""
        check_polars_usable()
        schemas, row_group_sizes = zip(*map(_read_metadata, self.files), strict=True)
        hive_values = [
            {name: value for name, value in constants.items() if name not in stored}
            for constants, stored in zip(_parse_hive_partitions(self.files), schemas, strict=True)
        ]
        for schema, constants in zip(schemas, hive_values, strict=True):
            schema.update({name: value.dtype for name, value in constants.items()})
        dtypes = _unify_schemas(self.files, schemas)
        batches = []
        for path, sizes, constants in zip(self.files, row_group_sizes, hive_values, strict=True):
            rows = range(sum(sizes))
            batch_size = max(
                CELLS_PER_BATCH // max(len(dtypes), 1),
                max(sizes, default=0) // MAX_BATCHES_PER_ROW_GROUP,
                1,
            )
            batches += [
                Batch(path, rows[start : start + batch_size], dtypes, constants)
                for start in rows[::batch_size]
            ]
        return batches or [Batch(self.files[0], range(0), dtypes, hive_values[0])]

    @cached_property
    def row_ranges(self) -> list[range]:
        return compute_row_ranges([len(batch.rows) for batch in self.batches])

    @property
    def shape(self) -> tuple[int, int]:
        return self.row_ranges[-1].stop, len(self.batches[0].dtypes)

    def list_partitions(self, columns: Sequence[str] | None = None) -> list[Partition]:
        """Return a lazy reader of `columns`, as a polars frame, for each batch."""
        return [batch.make_partition(columns) for batch in self.batches]

    def read(self) -> pl.DataFrame:
        return pl.concat([batch.read() for batch in self.batches], rechunk=True)


def find_parquet_dataset(source: Any) -> ParquetDataset | None:
    """Return the Parquet files under a directory or matching a glob, or None for other sources."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = os.path.expanduser(source)
    if os.path.isfile(path) or not (os.path.isdir(path) or re.search(r"[*?[]", path)):
        return None
    files: list[Path] = []
    for match in map(Path, [path] if os.path.isdir(path) else glob.glob(path, recursive=True)):
        if match.is_dir():
            files += filter(is_parquet, _iter_visible_files(match))
        elif is_parquet(match):
            files.append(match)
        elif not match.name.startswith("_"):
            raise AskwoodError(f"{source} matches {match}, but only Parquet files can be joined.")
    if not files:
        raise AskwoodError(f"There are no Parquet files in {source}. Check the name.")
    paths = sorted({file.absolute() for file in files}, key=_get_natural_sort_key)
    _refuse_table_formats(paths)
    return ParquetDataset(paths)


def _refuse_table_formats(paths: Sequence[Path]) -> None:
    """The Parquet files of a versioned table include rows that were deleted or overwritten."""
    for directory in {parent for path in paths for parent in path.parents}:
        for marker, format_name in _TABLE_FORMAT_MARKERS.items():
            if glob.glob(marker, root_dir=directory):
                raise AskwoodError(
                    f"{directory} is a table in {format_name} format, whose Parquet files also "
                    "hold deleted rows. Export its current version to Parquet, and give that."
                )


def is_parquet(path: Path) -> bool:
    """Test the suffix, so that a corrupt file is reported, or else the magic bytes."""
    if path.suffix.lower() in SUFFIXES:
        return True
    with translate_read_errors(path), path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _iter_visible_files(directory: Path) -> Iterator[Path]:
    """Skip the metadata of Spark and Dask, with names such as _SUCCESS and .part.crc."""
    with translate_read_errors(directory):
        entries = [item for item in directory.iterdir() if not item.name.startswith(("_", "."))]
    for entry in entries:
        yield from _iter_visible_files(entry) if entry.is_dir() else [entry]


def _get_natural_sort_key(path: Path) -> list[Any]:
    """Sort part.2 before part.10."""
    return [
        int(token) if index % 2 else token
        for index, token in enumerate(re.split(r"(\d+)", str(path)))
    ]


def _parse_hive_partitions(paths: Sequence[Path]) -> list[dict[str, pl.Series]]:
    """Return each file's Hive partition values (as in year=2024), as series of one row."""
    if not any("=" in str(path.parent) for path in paths):
        return [{} for _ in paths]
    import pyarrow as pa
    import pyarrow.dataset as ds
    from pyarrow.fs import LocalFileSystem

    posix_paths = [path.as_posix() for path in paths]
    options = ds.FileSystemFactoryOptions(partitioning=ds.HivePartitioning.discover())
    try:
        factory = ds.FileSystemDatasetFactory(
            LocalFileSystem(), posix_paths, ds.ParquetFileFormat(), options
        )
        names = factory.inspect(fragments=0).names
        # Values are parsed as text, since pyarrow would infer 2134 from 02134.
        partitioning = ds.HivePartitioning(pa.schema(dict.fromkeys(names, pa.string())))
        values = [ds.get_partition_keys(partitioning.parse(path)) for path in posix_paths]
    except pa.ArrowException as error:
        raise AskwoodError(f"Cannot read the partition directory names: {error}.") from error
    columns = {name: _infer_type([keys.get(name) or None for keys in values]) for name in names}
    return [
        {name: columns[name][[index]] for name in names if name in keys}
        for index, keys in enumerate(values)
    ]


def _infer_type(texts: list[str | None]) -> pl.Series:
    """Convert to numbers or dates if that changes no spelling, as it would for 02134."""
    cells = pl.Series(texts, dtype=pl.String)
    candidates = [cells.cast(dtype, strict=False) for dtype in (pl.Int64, pl.Float64)]
    candidates.append(cells.str.to_date("%F", strict=False))
    return next((typed for typed in candidates if typed.cast(pl.String).equals(cells)), cells)


def _read_metadata(path: Path) -> tuple[pl.Schema, list[int]]:
    from askwood.io.readers.columnar import read_parquet_metadata

    with translate_read_errors(path):
        return read_parquet_metadata(path)


def _unify_schemas(files: Sequence[Path], schemas: Sequence[pl.Schema]) -> pl.Schema:
    """Return types that hold every file's values, such as floats for integers and floats."""
    common = None
    for path, schema in zip(files, schemas, strict=True):
        normalized = {
            name: pl.String() if dtype == pl.Categorical else dtype
            for name, dtype in schema.items()
            if not _INDEX_COLUMN_PATTERN.fullmatch(name)
        }
        common = common or pl.Schema(normalized)
        if unshared_names := sorted(normalized.keys() ^ common.keys()):
            with_column, without_column = (
                (path, files[0]) if unshared_names[0] in normalized else (files[0], path)
            )
            raise AskwoodError(
                f"{with_column} has the column {unshared_names[0]!r} and {without_column} "
                "does not. Give every file the same columns, or choose files with a glob."
            )
        for name in (name for name in normalized if normalized[name] != common[name]):
            common[name] = _unify_dtypes(name, path, common[name], normalized[name])
    return common or pl.Schema()


def _unify_dtypes(name: str, path: Path, earlier: pl.DataType, current: pl.DataType) -> pl.DataType:
    if isinstance(earlier, pl.Enum) and isinstance(current, pl.Enum):
        shorter, longer = sorted(
            (item.categories.to_list() for item in (earlier, current)), key=len
        )
        return (
            pl.Enum(longer)
            if [item for item in longer if item in shorter] == shorter
            else pl.String()
        )
    empty = [pl.DataFrame(schema={"values": dtype}) for dtype in (earlier, current)]
    with contextlib.suppress(pl.exceptions.PolarsError):
        if pl.Null in (earlier, current) or earlier.is_temporal() == current.is_temporal():
            return pl.concat(empty, how="vertical_relaxed").dtypes[0]
    raise AskwoodError(
        f"Column {name!r} holds {current} in {path}, but {earlier} in the files before it. "
        "Give it one type."
    )
