"""The unparsed cells of a table, with column names and spreadsheet row numbers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import polars as pl

from askwood.data.schema import ColumnOptions
from askwood.utils.errors import AskwoodError


def check_column_names(names: Iterable[str]) -> None:
    """Reject the names that polars takes for a regular expression, even in a series."""
    for name in names:
        if name.startswith("^") and name.endswith("$"):
            raise AskwoodError(f"Column {name!r} cannot start with ^ and end with $. Rename it.")


@dataclass(frozen=True, eq=False)
class RawTable:
    cells: pl.DataFrame
    column_options: Mapping[str, ColumnOptions] = field(default_factory=dict)
    is_typed: bool = True  # the format stores types, so digits stored as text are meant as text
    separator: str | None = None
    rows: pl.Series | range | None = None  # the row numbers that a spreadsheet would show
    empty_row_count: int = 0  # the empty rows skipped between data rows
    body_rows: range | None = None  # the row numbers below the header, skipped rows included

    def __post_init__(self) -> None:
        check_column_names(self.cells.columns)

    def format_location(self, name: str, cell: str) -> str:
        """Format the first occurrence of `cell` in column `name` as the subject of a message."""
        index = self.cells[name].cast(pl.String).str.strip_chars().index_of(cell.strip()) or 0
        row = index + 1 if self.rows is None else self.rows[index]
        return f"{cell!r} in column {name!r}, row {row},"
