"""Read a labelled table for a model that was not made by `learn`, and publish the model."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from askwood.data.dataset import Dataset
from askwood.data.derived_values import update_derived_features
from askwood.data.schema import Schema
from askwood.data.vocabulary import fold_name
from askwood.io.by_schema import read_labelled_rows
from askwood.io.options import ReadOptions
from askwood.io.read import Table, load_table, read_table
from askwood.model.model import Model
from askwood.model_selection.publication import Publication, publish_model
from askwood.model_selection.subjects import Dependence, find_dependence
from askwood.utils.errors import AskwoodError, Notice


def publish_with_table(model: Model, data: Any, options: ReadOptions | None = None) -> Publication:
    """Detect the subjects in `data` (a path, a frame or a pair `(X, y)`), and publish `model`."""
    table = load_labelled_table(model, data, options)
    dependence = find_table_dependence(model, table)
    dataset = encode_table_rows(model, table)
    is_identifier = [f.column.name in dependence.identifier_columns for f in model.schema.features]
    dataset.X[:, is_identifier] = np.nan
    update_derived_features(model.schema, dataset.X)
    return publish_model(model, dataset, groups=dependence.groups, times=dependence.times)


def find_table_dependence(model: Model, table: Table) -> Dependence:
    """Detect repeated subjects and drift in the training table of `model`."""
    with warnings.catch_warnings(action="ignore", category=Notice):  # They concern training.
        return find_dependence(table, table.to_dataset(model.target.task))


def load_labelled_table(
    model: Model, data: Any, options: ReadOptions | None, parameter: str = "data"
) -> Table:
    """Load a path, a frame or a pair `(X, y)`. Errors call it `parameter`."""
    if isinstance(data, tuple) and len(data) == 2:
        X, y = data
        if not hasattr(X, "columns"):
            X = np.asarray(X)
            if X.shape[1:] != (column_count := len(model.schema.columns),):
                raise AskwoodError(
                    f"X in `{parameter}` has shape {X.shape}, not {column_count} columns."
                )
            X = pl.DataFrame(dict(zip(model.schema.names, X.T.tolist(), strict=True)), strict=False)
        X = read_table(X)
        labels = np.ravel(y).tolist()
        if len(labels) != len(X):
            raise AskwoodError(
                f"In `{parameter}`, X has {len(X):,} rows but y has {len(labels):,}."
            )
        if model.target.name in model.schema.names:
            model = replace(model, target=replace(model.target, name="(target)"))
        data = X.with_columns(pl.Series(model.target.name, labels, strict=False))
    with warnings.catch_warnings():  # Publishing has no `missing_codes` option to advise.
        warnings.filterwarnings("ignore", ".*`missing_codes=", Notice)
        table = load_table(data, options)
    features = set(map(fold_name, model.schema.names))
    others = [name for name in table.frame.columns if fold_name(name) not in features]
    # A model fitted to an array of labels does not know the name of its target.
    matches = [name for name in others if fold_name(name) == fold_name(model.target.name)] or others
    if len(matches) != 1:
        raise AskwoodError(
            f"`{parameter}` has no column {model.target.name!r}, the target of the model. Pass the "
            "table with its target column."
        )
    used = [model.schema.names[source] for source in model.used_columns]
    table = replace(table, target=matches[0])
    return replace(
        table, excluded_columns={k: v for k, v in table.excluded_columns.items() if k not in used}
    )


def encode_table_rows(model: Model, table: Table, parameter: str = "data") -> Dataset:
    """Encode the labelled rows by the model's schema. Unused columns are missing throughout."""
    schema = model.schema
    sources = sorted(model.used_columns)
    frame = table.frame.filter(table.has_target)
    target = replace(model.target, name=str(table.target))
    used_schema = Schema(tuple(schema.columns[source] for source in sources or [0]))
    encoded = read_labelled_rows(frame, used_schema, target)
    if len(encoded) != len(frame):
        raise AskwoodError(
            f"Column {table.target!r} of `{parameter}` has labels unknown to the model."
        )
    X = np.full((len(frame), len(schema.features)), np.nan)
    if sources:
        is_used = [feature.source in model.used_columns for feature in schema.source_features]
        X[:, np.flatnonzero(is_used)] = encoded.X
        update_derived_features(schema, X)
    return Dataset(schema, model.target, X, encoded.y)
