"""The partitions of a table that is too large to read at once."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple


class Partition(NamedTuple):
    """Consecutive rows of a table, which are read again in each pass and never cached."""

    name: str  # for error messages, such as "partition 3"
    source: Any  # a function that reads the rows or, on a cluster, a `dask.delayed` of them


def compute_row_ranges(row_counts: Iterable[int]) -> list[range]:
    """Return the global row indices of consecutive partitions with these sizes."""
    offsets = itertools.accumulate(row_counts, initial=0)
    return [range(start, stop) for start, stop in itertools.pairwise(offsets)]
