import json
import zipfile
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

import askwood
from askwood.data.schema import Column, Kind, Schema, Target
from askwood.model import serialization
from askwood.model.model import Evaluation, Model
from askwood.model.trees import Trees

ARRAY_FIELDS = ("trees", "base", "extras", "deferred_calibration")  # the last is saved as extras
FORMAT_1_FILES = sorted(Path(__file__).with_name("format-1").glob("*.askwood"))


@pytest.mark.parametrize(
    ("record_type", "key_map"),
    [
        (Schema, serialization.SCHEMA_KEYS),
        (Column, serialization.COLUMN_KEYS),
        (Target, serialization.TARGET_KEYS),
        (Evaluation, serialization.EVALUATION_KEYS),
        (Model, serialization.MODEL_KEYS | {name: name for name in ARRAY_FIELDS}),
    ],
)
def test_every_field_has_a_file_key(record_type, key_map):
    assert sorted(key_map.values()) == sorted(field.name for field in fields(record_type))


def test_every_tree_array_has_a_member():
    assert sorted(serialization.TREE_KEYS.values()) == sorted(Trees._fields)


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return json.loads(members.pop("header.json")), members


def assert_contains(actual, expected):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    else:
        assert (type(actual), actual) == (type(expected), expected)


@pytest.mark.parametrize("path", FORMAT_1_FILES, ids=lambda path: path.stem)
def test_migration_keeps_every_value_of_format_1(path, tmp_path):
    header, arrays = askwood.load(path).serialize()
    serialization.write_archive(tmp_path / "model.askwood", header, arrays)
    old_header, old_arrays = read_members(path)
    new_header, new_arrays = read_members(tmp_path / "model.askwood")
    assert (old_header.pop("format"), new_header["format"]) == (1, 2)
    assert_contains(new_header, old_header)
    assert new_arrays == old_arrays


def test_format_2_keys_round_trip(tmp_path):
    model = askwood.load(FORMAT_1_FILES[0])
    columns = (
        Column("mass", Kind.NUMBER, unit="kg", missing_codes=(-99.0,)),
        Column("Drinks [Tea]", Kind.INTEGER, ranking=("Drinks", "Tea")),
        Column("risk", Kind.ORDINAL, ("low", "high", "unknown"), off_scale_count=1),
        Column("limit", Kind.CATEGORY, (1, 2.5, np.inf)),
    )
    model = replace(
        model,
        schema=Schema((*model.schema.columns, *columns)),
        target=replace(model.target, unit="$", missing_codes=(-9.0,)),
    )
    serialization.write_archive(tmp_path / "model.askwood", *model.serialize())
    loaded = askwood.load(tmp_path / "model.askwood")
    assert (loaded.schema, loaded.target) == (model.schema, model.target)
