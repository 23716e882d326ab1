"""Converting Dask DataFrames and Arrays to `Partitions`."""

import itertools
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import get_client

from askwood.distributed.backend import Backend, LocalBackend, Partitions, Rows
from askwood.distributed.driver import DaskBackend
from askwood.io.partitions import Partition
from askwood.model.prediction.dask import is_dask
from askwood.utils.errors import AskwoodError


def get_current_backend(n_jobs: int | None) -> Backend:
    """Return the current client's workers or, as Dask does without a client, this process."""
    try:
        client = get_client()
    except ValueError:
        return LocalBackend(n_jobs)
    return DaskBackend(client)


def make_partitions(backend: Backend, X: Any, y: Any, sample_weight: Any) -> Partitions:
    """Align `y` and `sample_weight` with the partitions of `X`. An in-memory `X` has only one."""
    if y is None:
        raise AskwoodError("Learning requires y to be passed, but the target y is None.")
    features = _convert_to_delayed(X)
    labels = _align_column("y", y, X, len(features))
    weights = [sample_weight] * len(features)
    if not (sample_weight is None or np.isscalar(sample_weight)):
        weights = _align_column("sample_weight", sample_weight, X, len(features))

    def list_partitions(feature_parts: Sequence[Any]) -> list[Partition]:
        tasks = map(dask.delayed(Rows, pure=False), feature_parts, labels, weights, strict=False)
        sources = (task.compute if isinstance(backend, LocalBackend) else task for task in tasks)
        return [Partition(f"partition {index}", source) for index, source in enumerate(sources)]

    return Partitions(list_partitions(features), list_partitions([None] * len(features)))


def _convert_to_delayed(data: Any) -> list[Any]:
    if not is_dask(data):
        return [dask.delayed(data, traverse=False)]
    if isinstance(data, da.Array):
        data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
    # Optimised separately, X and y could have their files merged or rows shuffled differently.
    return list(np.ravel(data.to_delayed(optimize_graph=False)))


def _align_column(name: str, column: Any, X: Any, partition_count: int) -> list[Any]:
    """Partition `column` like `X`. The partitions' lengths are checked when they are read."""
    if _has_known_chunks(X) and (_has_known_chunks(column) or not is_dask(column)):
        if len(column) != len(X):
            raise AskwoodError(f"X has {len(X)} rows but {name} has {len(column)}.")
        if not is_dask(column):
            rows = getattr(column, "iloc", column)
            bounds = itertools.pairwise(itertools.accumulate(X.chunks[0], initial=0))
            return [dask.delayed(rows[start:stop], traverse=False) for start, stop in bounds]
        column = column.rechunk({0: X.chunks[0]})
    partitions = _convert_to_delayed(column)
    if len(partitions) != partition_count:
        mismatch = f"has {len(partitions)}" if is_dask(column) else "is not a Dask collection"
        raise AskwoodError(
            f"X has {partition_count} partitions but {name} {mismatch}. "
            "Take both from the same Dask frame."
        )
    return partitions


def _has_known_chunks(data: Any) -> bool:
    return isinstance(data, da.Array) and not np.isnan(data.shape[0])
