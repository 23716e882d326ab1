"""Changing the words of a model's text columns without changing its predictions."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from askwood.data.schema import Column, Schema
from askwood.model.conformal import Calibration, DeferredCalibration
from askwood.model.derived import NOISE_FEATURE_KEY
from askwood.model.model import Model
from askwood.model.trees import LEAF


def find_text_columns(model: Model) -> list[str]:
    """Return the names of the columns whose words some split uses."""
    columns = map(model.schema.columns.__getitem__, sorted(model.used_columns))
    return [column.name for column in columns if column.has_words]


def drop_unused_words(model: Model) -> Model:
    """Return an equivalent model without the words that no split uses. Feature indices change."""
    schema = model.schema
    if not schema.has_words:
        return model
    columns = list(schema.columns)
    for source, column in enumerate(columns):
        if column.has_words:
            features = range(*schema.feature_offsets[source : source + 2])
            is_used = [index in model.used_features for index in features]
            levels = tuple(compress(column.levels, is_used))
            counts = tuple(compress(column.counts, is_used))
            columns[source] = replace(column, levels=levels, counts=counts)
    return move_to_columns(model, columns)


def move_to_columns(model: Model, columns: Sequence[Column]) -> Model:
    """Return `model` with `columns`, which differ only in their words and have those it uses."""
    if (columns := tuple(columns)) == model.schema.columns:
        return model
    schema = replace(model.schema, columns=columns)
    mapping = _map_features(model.schema, schema)
    extras = dict(model.extras)
    if NOISE_FEATURE_KEY in extras:
        extras[NOISE_FEATURE_KEY] = mapping[extras[NOISE_FEATURE_KEY]]
    trees = model.trees._replace(feature=mapping[model.trees.feature])
    moved = replace(model, schema=schema, trees=trees, extras=extras)
    if (deferred := model.deferred_calibration) is None:
        return moved

    def calibrate(final: Any) -> Calibration:
        """The deferred rows are encoded with the original words."""
        calibration = deferred.resolve(replace(final, schema=model.schema, trees=model.trees))
        if (noise := calibration.noise_trees) is None:
            return calibration
        return replace(calibration, noise_trees=noise._replace(feature=mapping[noise.feature]))

    if deferred.leaf_values is not trees.value:
        return moved
    return replace(
        moved, deferred_calibration=DeferredCalibration(trees, calibrate, deferred.needs_refit)
    )


def _map_features(old: Schema, new: Schema) -> np.ndarray:
    """Return the index in `new` of each feature of `old`, or `LEAF`, and last `LEAF` itself."""
    indices = {(f.source, f.option): index for index, f in enumerate(new.source_features)}
    sources = (indices.get((f.source, f.option), LEAF) for f in old.source_features)
    return np.array([*sources, *new.derived_indices, LEAF], np.int32)
