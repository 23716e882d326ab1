"""The `Backend` interface, which runs tasks on a table's partitions, and its local version."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from askwood.io.partitions import Partition
from askwood.utils.errors import AskwoodError
from askwood.utils.progress import track_progress

if TYPE_CHECKING:  # prediction needs none of these, which are slow to import
    from askwood.learners.boosting.binned import BinnedDataset
    from askwood.learners.boosting.params import BoostingParams
    from askwood.learners.boosting.result import BoostingResult


class Rows(NamedTuple):
    """The content of a training partition, in any form that an estimator accepts."""

    X: Any
    y: Any
    weight: Any = None


@dataclass(frozen=True)
class Partitions:
    """The partitions of a training table, in row order. Reading one gives `Rows`."""

    with_features: Sequence[Partition]
    labels_only: Sequence[Partition]  # the same rows without `X`, which may be faster to read


class BinningTask(NamedTuple):
    """The arguments of `Backend.map` that bin a table."""

    bin_partition: Callable[[Rows, range], BinnedDataset]
    partitions: Sequence[Partition]
    row_ranges: Sequence[range]  # the global row indices of each partition


class Backend(Protocol):
    """Where tasks on partitions run: this process or a Dask cluster."""

    n_jobs: int | None  # the threads that the task on one partition may use
    max_concurrency: int  # the number of partitions in flight that keeps the backend busy

    def map(
        self,
        description: str,
        function: Callable[..., Any],
        partitions: Sequence[Partition],
        *iterables: Iterable[Any],
    ) -> list[Any]:
        """Call `function` with each partition's content and its item of each of `iterables`.

        `description` labels the progress bar.
        """

    def boost(
        self,
        train: BinningTask,
        validation: BinningTask | None,
        params: BoostingParams,
        warm_start: BoostingResult | None,
    ) -> BoostingResult:
        """Bin the partitions and fit a booster, continuing from `warm_start` if it is given."""


class LocalBackend:
    """A `Backend` in this process, which holds one partition in memory at a time."""

    max_concurrency = 1

    def __init__(self, n_jobs: int | None = None) -> None:
        self.n_jobs = n_jobs

    def map(
        self,
        description: str,
        function: Callable[..., Any],
        partitions: Sequence[Partition],
        *iterables: Iterable[Any],
    ) -> list[Any]:
        results = []
        with track_progress(description, len(partitions)) as advance:
            for partition, *arguments in zip(partitions, *iterables, strict=True):
                results.append(apply_to_partition(function, *partition, *arguments))
                advance(1)
        return results

    def boost(
        self,
        train: BinningTask,
        validation: BinningTask | None,
        params: BoostingParams,
        warm_start: BoostingResult | None,
    ) -> BoostingResult:
        from askwood.learners.boosting.binned import concatenate_binned
        from askwood.learners.boosting.fit import fit_booster

        def bin_table(task: BinningTask) -> BinnedDataset:
            return concatenate_binned(self.map("Binning", *task))

        binned_validation = bin_table(validation) if validation else None
        return fit_booster(bin_table(train), params, binned_validation, start=warm_start)


def split_rows_by_partition(rows: np.ndarray, row_ranges: Sequence[range]) -> list[np.ndarray]:
    """Convert global row indices to ascending offsets within each partition."""
    rows = np.sort(rows)
    groups = np.split(rows, rows.searchsorted([row_range.stop for row_range in row_ranges[:-1]]))
    return [group - row_range.start for group, row_range in zip(groups, row_ranges, strict=True)]


def apply_to_partition(
    function: Callable[..., Any], name: str, source: Any, *arguments: Any
) -> Any:
    """Read a partition and call `function` on it. An error gains the partition's `name`."""
    content = source() if callable(source) else source  # Dask has computed a delayed source
    try:
        return function(content, *arguments)
    except AskwoodError as error:
        raise AskwoodError(f"In {name}: {error}") from error
