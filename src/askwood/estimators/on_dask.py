"""Boosting a Dask collection."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from askwood.data.calendar import SchemaExtender
from askwood.data.offsets import set_offset_column
from askwood.data.schema import Target, Task
from askwood.distributed.collections import get_current_backend, make_partitions
from askwood.distributed.passes import (
    BinLayout,
    RowCounts,
    compute_bin_layout,
    count_rows,
    plan_binning,
)
from askwood.estimators.class_weights import compute_class_weights
from askwood.learners.boosting.losses import get_loss
from askwood.learners.boosting.params import BoostingParams, check_boosting_params
from askwood.learners.boosting.result import BoostingResult
from askwood.learners.boosting.warm_start import extend_layout
from askwood.utils.errors import AskwoodError


def boost_collection(
    params: BoostingParams,
    task: Task,
    class_weight: Any,
    train: tuple,
    validation: tuple,
    start: BoostingResult | None,
    check_target: Callable[[Target], None],
    extend_schema: SchemaExtender,
) -> tuple[BoostingResult, np.ndarray]:
    """Return the booster, and each class's number of rows of positive weight.

    `train` and `validation` are each (X, y, sample_weight). `validation` may be three Nones.
    """
    _check_shardable(params, class_weight)
    backend = get_current_backend(params.n_jobs)
    train_counts = count_rows(backend, make_partitions(backend, *train), task)
    validation_counts = None
    if validation[0] is not None:
        validation_counts = count_rows(backend, make_partitions(backend, *validation), task)
    target = start.target if start else train_counts.target
    check_boosting_params(params, target)  # these three checks fail before X is read
    get_loss(params.loss, target)
    check_target(target)
    train_counts = _attach_class_weights(train_counts, class_weight, target)
    layout = compute_bin_layout(backend, train_counts, params, extend_schema=extend_schema)
    if start:
        start = extend_layout(start, layout.schema, layout.bin_edges)
        layout = BinLayout(start.schema, target, start.bin_edges, start.initial_model)
    layout = layout._replace(schema=set_offset_column(layout.schema, params.offset_column))
    validation_plan = None
    if validation_counts:
        validation_counts = _attach_class_weights(validation_counts, class_weight, target)
        validation_plan = plan_binning(backend, validation_counts, layout)
    train_plan = plan_binning(backend, train_counts, layout)
    boosted = backend.boost(train_plan, validation_plan, params, start)
    return boosted, _count_classes(train_counts, target)


def _count_classes(counts: RowCounts, target: Target) -> np.ndarray:
    return np.array([counts.class_sizes.get(label, 0) for label in target.classes])


def _check_shardable(params: BoostingParams, class_weight: Any) -> None:
    if callable(params.loss):
        raise AskwoodError(
            "A function as `loss` is not supported for a Dask collection. Use a built-in loss, "
            "or call .compute() on the table if it fits in memory."
        )
    if params.ordered:
        raise AskwoodError(
            "`ordered=True` cannot be sharded over Dask partitions. Use `ordered=False`, "
            "or call .compute() on the table if it fits in memory."
        )
    if isinstance(class_weight, dict) and 0 in class_weight.values():
        raise AskwoodError(
            "A `class_weight` of zero cannot be sharded over Dask partitions. "
            "Filter that class out, or give its rows a `sample_weight` of zero."
        )


def _attach_class_weights(counts: RowCounts, class_weight: Any, target: Target) -> RowCounts:
    if class_weight is None:
        return counts
    factors = compute_class_weights(
        class_weight, target.classes, _count_classes(counts, target)
    ).tolist()
    return replace(counts, class_weights=dict(zip(target.classes, factors, strict=True)))
