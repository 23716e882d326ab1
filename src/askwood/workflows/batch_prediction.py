"""Predicting a directory of Parquet files, a few batches at a time."""

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from askwood.distributed.mapper import DaskMapper, get_backend
from askwood.io.options import ReadOptions
from askwood.io.parquet_dataset import ParquetDataset, find_parquet_dataset, is_parquet
from askwood.model.model import Model
from askwood.utils.errors import AskwoodError, Notice, emit_warning
from askwood.utils.progress import track_progress
from askwood.workflows.predict import predict_table

MAX_WARNINGS = 3  # each batch may have its own example of the same fault

_warnings_lock = threading.Lock()  # Python has one record of warnings for all of a worker's threads


def predict_batches(
    model: Model,
    source: Any,
    keep: Iterable[str] = (),
    missing: str | None = None,
    options: ReadOptions | None = None,
    mapper: DaskMapper | None = None,
    *,
    interval: bool = True,
    coverage: float | None = None,
) -> Iterable[pl.DataFrame]:
    """Apply `predict_table` to a file, or to each batch of a directory or glob in turn."""
    predict = partial(
        predict_table,
        model,
        keep=tuple(keep),
        missing=missing,
        options=options,
        interval=interval,
        coverage=coverage,
    )
    dataset = find_parquet_dataset(source)
    if dataset is None and mapper:
        if source == "-" or not is_parquet(path := Path(source).expanduser().absolute()):
            raise AskwoodError("`mapper` predicts only Parquet files. Leave it out for others.")
        dataset = ParquetDataset([path])
    if dataset is None:
        return [predict(source)]
    return _predict_partitions(predict, dataset, mapper)


def _predict_partitions(
    predict: Callable[[Any], pl.DataFrame], dataset: ParquetDataset, mapper: DaskMapper | None
) -> Iterator[pl.DataFrame]:
    backend = get_backend(mapper)
    partitions = dataset.list_partitions()
    reported: set[str] = set()
    with track_progress("Predicting", len(partitions)) as advance:
        for start in range(0, len(partitions), backend.max_concurrency):
            chunk = partitions[start : start + backend.max_concurrency]
            for frame, messages in backend.map(
                "Predicting", partial(_predict_recording_warnings, predict), chunk
            ):
                for text in messages:
                    if text not in reported and len(reported) < MAX_WARNINGS:
                        emit_warning(text)
                        reported.add(text)
                yield frame
                advance(1)


def _predict_recording_warnings(
    predict: Callable[[Any], pl.DataFrame], batch: pl.DataFrame
) -> tuple[pl.DataFrame, list[str]]:
    with _warnings_lock, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", Notice)
        return predict(batch), [
            str(warning.message) for warning in caught if warning.category is Notice
        ]
