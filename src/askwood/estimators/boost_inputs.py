"""Validating the `validation_sets`, `callbacks` and `init_model` of a booster's fit."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from askwood.data.frames import make_default_names
from askwood.data.offsets import set_offset_column
from askwood.data.schema import Column, Kind, Task
from askwood.estimators.scoring import InputRows
from askwood.learners.boosting.losses import get_loss
from askwood.learners.boosting.monitoring import DEFAULT_SET_NAME
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.result import BoostingResult
from askwood.learners.boosting.warm_start import wrap_initial_model
from askwood.model.derived import drop_unused_derived, move_to_schema
from askwood.model.file import load
from askwood.model.model import Link, Model, as_model
from askwood.utils.errors import AskwoodError

BOOSTER_LEARNERS = ("boost", "oblivious", "blend")
PEER_PACKAGES = ("xgboost", "lightgbm", "catboost", "sklearn")


def collect_validation_sets(single_set: InputRows, validation_sets: Any) -> dict[str, InputRows]:
    """Return the validation sets by name. The last one decides early stopping."""
    if (single_set.X is None) != (single_set.y is None):
        raise AskwoodError("Give both `X_val` and `y_val`, or neither.")
    if validation_sets is None:
        return {} if single_set.X is None else {DEFAULT_SET_NAME: single_set}
    if any(value is not None for value in single_set):
        raise AskwoodError(
            "Give either `validation_sets` or `X_val`, `y_val` and `sample_weight_val`, not both."
        )
    if not isinstance(validation_sets, Mapping) or not all(
        isinstance(name, str) and isinstance(rows, tuple | list) and len(rows) in (2, 3)
        for name, rows in validation_sets.items()
    ):
        raise AskwoodError(
            "`validation_sets` must be a dict from a name to (X, y) or (X, y, sample_weight), "
            "as in {'train': (X, y), 'validation': (X_val, y_val)}."
        )
    return {name: InputRows(*rows) for name, rows in validation_sets.items()}


def collect_callbacks(callbacks: Any) -> Sequence[Callable[..., Any]]:
    """Return `callbacks`, which may be None or one function, as a sequence of functions."""
    if not isinstance(callbacks, list | tuple):
        callbacks = [] if callbacks is None else [callbacks]
    for index, callback in enumerate(callbacks):
        if type(callback).__module__.partition(".")[0] in PEER_PACKAGES or not callable(callback):
            raise AskwoodError(
                f"`callbacks`[{index}] must be a function of one askwood.BoostingRound, "
                f"not this {type(callback).__name__}."
            )
    return callbacks


def load_initial_model(init_model: Any, task: Task, params: BoostingParams) -> BoostingResult:
    """Return `init_model` as the start of a fit, if these `params` can continue it."""
    model = _resolve_model(init_model)
    if model.learner not in BOOSTER_LEARNERS:
        raise AskwoodError(f"`init_model` must be a booster, but its learner is {model.learner!r}.")
    if model.target.task is not task:
        raise AskwoodError(
            f"`init_model` is a {model.target.task.name.lower()} model, so a "
            f"{task.name.lower()} estimator cannot continue it."
        )
    if (link := get_loss(params.loss, model.target).link) is not model.link:
        example = "'poisson'" if model.link is Link.EXP else "'squared_error'"
        raise AskwoodError(
            f"`init_model` has the {model.link.value!r} link, but this `loss` has the "
            f"{link.value!r} link. Set the `loss` that it was fitted with, such as {example}."
        )
    model = drop_unused_derived(model).redact()
    if params.offset_column is not None:
        model = _add_offset_column(model, params.offset_column)
    return wrap_initial_model(replace(model, missing="learned"), params)


def _add_offset_column(model: Model, offset_column: str | int) -> Model:
    """Give `model` this offset. Other libraries keep theirs outside the model and its columns."""
    schema = model.schema
    column_count = len(schema.columns)
    if model.offset_column is None:
        if isinstance(offset_column, str) and schema.named and offset_column not in schema.names:
            schema = replace(schema, columns=(*schema.columns, Column(offset_column, Kind.NUMBER)))
        elif offset_column == column_count and not schema.named:
            name = make_default_names(column_count + 1)[-1]
            schema = replace(schema, columns=(*schema.columns, Column(name, Kind.NUMBER)))
    schema = set_offset_column(schema, offset_column)
    if model.offset_column == schema.offset_column:
        return model
    if model.offset_column is not None:
        raise AskwoodError(
            f"`offset_column` is {schema.offset_column!r}, but that of `init_model` is "
            f"{model.offset_column!r}. A continued model keeps its offset."
        )
    if schema.column_indices[str(schema.offset_column)] in model.used_columns:
        raise AskwoodError(
            f"`offset_column` cannot be {schema.offset_column!r}, as `init_model` splits on it."
        )
    extras = dict(model.extras)
    if "column_gain" in extras:
        extras["column_gain"] = np.pad(
            extras["column_gain"], (0, len(schema.columns) - column_count)
        )
    return move_to_schema(replace(model, extras=extras), schema)


def _resolve_model(source: Any) -> Model:
    if isinstance(source, str | os.PathLike):
        return load(source)
    source = getattr(source, "best_estimator_", source)
    packages = {base.__module__.partition(".")[0] for base in type(source).__mro__}
    if "askwood" not in packages and not packages.isdisjoint(PEER_PACKAGES):
        from askwood.interop.importers.conversion import from_model

        try:
            return from_model(source)
        except AskwoodError as error:
            error.add_note("This is from askwood.from_model, whose result `init_model` accepts.")
            raise
    try:
        return as_model(source)
    except AskwoodError as error:
        raise AskwoodError(
            "`init_model` must be a Model, a fitted booster or the path of a model file, not "
            f"this {'unfitted ' if hasattr(source, 'fit') else ''}{type(source).__name__}."
        ) from error
