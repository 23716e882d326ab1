"""Changing a model's derived features without changing its predictions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.derived import convert_dataset
from askwood.data.schema import DerivedFeature, Schema
from askwood.model.conformal import CALIBRATION_PREFIX
from askwood.model.model import Model
from askwood.model.trees import LEAF

NOISE_FEATURE_KEY = CALIBRATION_PREFIX + "trees/feature"  # of `Model.extras`


def align_models(models: Sequence[Model]) -> list[Model]:
    """Return equivalent models that share one schema, so that their trees can be concatenated.

    `models` have the same source columns. The schema has the derived features of all of them, in
    order of first occurrence.
    """
    first = models[0].schema
    if all(model.schema.derived == first.derived for model in models):
        return list(models)
    derived = dict.fromkeys(feature for model in models for feature in model.schema.derived)
    schema = replace(first, derived=tuple(derived))
    return [move_to_schema(model, schema) for model in models]


def align_with_dataset(models: Sequence[Model], data: Dataset) -> tuple[list[Model], Dataset]:
    """Give `models` and `data` the derived features of all of them, so that they index alike."""
    schemas = [data.schema, *(model.schema for model in models)]
    derived = tuple(dict.fromkeys(feature for schema in schemas for feature in schema.derived))
    aligned = [
        model
        if model.schema.derived == derived
        else move_to_schema(model, replace(model.schema, derived=derived))
        for model in models
    ]
    if data.schema.derived != derived:
        data = convert_dataset(data, replace(data.schema, derived=derived))
    return aligned, data


def drop_unused_derived(model: Model) -> Model:
    """Return an equivalent model without the derived features that no split uses.

    Feature indices change, so call this before attaching a deferred calibration, and convert any
    encoded rows with `convert_dataset`.
    """
    schema = model.schema
    used = tuple(
        feature
        for index, feature in zip(schema.derived_indices, schema.derived, strict=True)
        if index in model.used_features
    )
    return model if used == schema.derived else move_to_schema(model, replace(schema, derived=used))


def move_to_schema(model: Model, schema: Schema) -> Model:
    """Return `model` under `schema`, which begins with its columns and has its used features."""
    source_count = model.schema.source_feature_count
    indices: dict[DerivedFeature, int] = dict(
        zip(schema.derived, schema.derived_indices, strict=True)
    )
    derived_indices = [indices.get(feature, LEAF) for feature in model.schema.derived]
    mapping = np.array([*range(source_count), *derived_indices, LEAF], np.int32)
    extras = dict(model.extras)
    if NOISE_FEATURE_KEY in extras:
        extras[NOISE_FEATURE_KEY] = mapping[extras[NOISE_FEATURE_KEY]]
    trees = model.trees._replace(feature=mapping[model.trees.feature])
    return replace(model, schema=schema, trees=trees, extras=extras)
