"""A table as a sequence of partitions. A file or a frame is a single partition."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

LARGE_ROWS = 50_000
LARGE_CELLS = 10_000_000
MAX_SAMPLE_ROWS = 100_000
MAX_SAMPLE_CELLS = 5_000_000
MIN_SAMPLE_ROWS = 1000


class PartitionedTable(Protocol):
    """A table whose partitions can be read separately, such as a directory of Parquet files."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def row_ranges(self) -> list[range]:
        """The global row indices of each partition."""

    def list_partitions(self, columns: Sequence[str] | None = None) -> list[Any]:
        """Return a lazy reader of `columns` for each partition."""

    def read(self) -> Any: ...


@dataclass(frozen=True, eq=False)
class DataSource:
    """The input of `learn`: the user's path or frame, and its partitions if it has several."""

    origin: Any
    partitioned: PartitionedTable | None = None

    @property
    def streamed(self) -> PartitionedTable | None:
        """The partitions, if they are too large to be read into memory together."""
        if self.partitioned is None:
            return None
        row_count, column_count = self.partitioned.shape
        is_large = row_count > LARGE_ROWS and row_count * column_count > LARGE_CELLS
        return self.partitioned if is_large else None

    def read(self) -> Any:
        """Return the whole table in a form that `load_table` accepts."""
        return self.origin if self.partitioned is None else self.partitioned.read()


def get_sample_size(table: PartitionedTable) -> int:
    """Return the number of rows of a streamed table to hold in memory."""
    return max(min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS // table.shape[1]), MIN_SAMPLE_ROWS)
