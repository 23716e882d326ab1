"""Writing CSV that is safe to open in a spreadsheet."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from askwood.utils.files import PathLike, replace_atomically

_FORMULA = r"^(?:\s*[-=+@]|[\t\r])"
_NUMBER = r"^[-+]?[0-9]*[.,]?[0-9]+(?:[eE][-+]?[0-9]+)?%?$"


def write_csv(rows: pl.DataFrame | Iterable[pl.DataFrame], path: PathLike | None = None) -> None:
    """Write to a file, or to standard output. Text like a formula gets an apostrophe before it.

    Several frames with the same columns are written as they come, under one header.
    """
    chunks = _iter_escaped_chunks([rows] if isinstance(rows, pl.DataFrame) else rows)
    if path is None or str(path) == "-":
        sys.stdout.flush()
        for chunk in chunks:
            sys.stdout.buffer.write(chunk.write_csv(**_get_csv_options(chunk)).encode())
        sys.stdout.buffer.flush()
        return
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        for chunk in chunks:
            chunk.write_csv(file, **_get_csv_options(chunk))


def dump_csv_bytes(rows: pl.DataFrame) -> bytes:
    """Return the contents of the file that `write_csv` would write."""
    chunks = _iter_escaped_chunks([rows])
    return "".join(chunk.write_csv(**_get_csv_options(chunk)) for chunk in chunks).encode()


def _get_csv_options(chunk: pl.DataFrame) -> dict[str, Any]:
    """A null in a lone column is quoted, since most readers skip an empty line."""
    return {"include_header": False, "null_value": '""' if chunk.width == 1 else ""}


def _iter_escaped_chunks(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    for frame_index, frame in enumerate(frames):
        if frame_index == 0:
            names = _escape_formulas(pl.Series(frame.columns, dtype=pl.String))
            yield pl.DataFrame([pl.Series(str(index), [name]) for index, name in enumerate(names)])
        yield from pl.DataFrame([_escape_formulas(column) for column in frame]).iter_slices(250_000)


def _escape_formulas(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Date, pl.Datetime, pl.Time):
        return cells
    if cells.dtype not in (pl.String, pl.Enum, pl.Categorical):
        cells = pl.Series(cells.name, list(map(_cell_to_text, cells.to_list())), pl.String)
    cells = cells.cast(pl.String)
    is_formula = cells.str.contains(_FORMULA)
    if not is_formula.any():
        return cells
    return (
        ("'" + cells).zip_with(is_formula & ~cells.str.contains(_NUMBER), cells).alias(cells.name)
    )


def _cell_to_text(cell: object) -> str | None:
    if isinstance(cell, list):
        return ";".join(map(str, cell))
    return None if cell is None else str(cell)
