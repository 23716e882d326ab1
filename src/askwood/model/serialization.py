"""The keys of the model file, and writing one from plain data. See docs/file-format.md.

File keys are fixed by the format. Each map below takes a file key to a Python field name, so a
field is renamed by changing the value in its map and nothing else.
"""

import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from askwood.model.trees import Trees
from askwood.utils.errors import AskwoodError

FORMAT_VERSION = 2
HEADER_MEMBER = "header.json"
EXTRAS_PREFIX = "extras/"
MAX_MAGNITUDE = 1e150  # of a summed score or a weight, so that the product of two is finite

type KeyMap = Mapping[str, str]

MODEL_KEYS = {
    "schema": "schema",
    "target": "target",
    "link": "link",
    "learner": "learner",
    "missing": "missing",
    "cutoff": "decision_threshold",
    "evaluation": "evaluation",
    "texts": "texts",
}
SCHEMA_KEYS = {
    "columns": "columns",
    "named": "named",
    "offset_column": "offset_column",
    "offset_mean": "offset_mean",
    "derived": "derived",
}
DERIVED_KEYS = {
    "operation": "operation",
    "inputs": "inputs",
    "combinations": "combinations",
    "low": "low",
    "high": "high",
    "gap": "resolution",
    "answers": "representative_values",
    "counts": "counts",
    "n_blank": "missing_count",
}
COLUMN_KEYS = {
    "name": "name",
    "kind": "kind",
    "levels": "levels",
    "low": "low",
    "high": "high",
    "gap": "resolution",
    "answers": "representative_values",
    "counts": "counts",
    "n_blank": "missing_count",
    "wording": "wording",
    "ends": "endpoint_labels",
    "tick": "checked_text",
    "unit": "unit",
    "missing_codes": "missing_codes",
    "ranking": "ranking",
    "off_scale_count": "off_scale_count",
}
TARGET_KEYS = {
    "name": "name",
    "classes": "classes",
    "wording": "wording",
    "unit": "unit",
    "missing_codes": "missing_codes",
    "task": "task",
    "output_count": "output_count",
    "output_names": "output_names",
    "quantiles": "quantiles",
}
EVALUATION_KEYS = {
    "metric": "metric",
    "score": "score",
    "interval": "interval",
    "baseline": "baseline",
    "n_rows": "n_rows",
}
TREE_KEYS = {
    "trees/feature": "feature",
    "trees/ask": "split_type",
    "trees/threshold": "threshold",
    "trees/blank_left": "missing_go_left",
    "trees/left": "left",
    "trees/weight": "weight",
    "trees/value": "value",
    "trees/node_start": "node_start",
    "trees/value_start": "value_start",
    "trees/output": "output",
    "trees/width": "width",
    "trees/sets": "sets",
    "trees/members": "members",
}
# The file keys whose values are records, or lists of records.
RECORD_KEYS = {
    "schema": SCHEMA_KEYS,
    "columns": COLUMN_KEYS,
    "derived": DERIVED_KEYS,
    "target": TARGET_KEYS,
    "evaluation": EVALUATION_KEYS,
}


def build_header(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the header as JSON values, given the values of the fields in `MODEL_KEYS`."""
    return {"format": FORMAT_VERSION, **_to_file_keys(values, MODEL_KEYS)}


def collect_arrays(
    base: np.ndarray, trees: Trees, extras: Mapping[str, np.ndarray], target_name: str
) -> dict[str, np.ndarray]:
    """Return the arrays by member name. Reject magnitudes that `load` would reject."""
    if not is_within_range(base, trees):
        raise AskwoodError(
            f"A model with scores or weights beyond {MAX_MAGNITUDE:g} cannot be saved. "
            f"Express {target_name!r} and any weights in larger units, and fit again."
        )
    return {
        "base": base,
        **{key: getattr(trees, field_name) for key, field_name in TREE_KEYS.items()},
        **{EXTRAS_PREFIX + name: array for name, array in extras.items()},
    }


def write_archive(file: Any, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Write the zip to a path or a binary file, adding the arrays' layouts to the header."""
    arrays = {name: np.asarray(a, a.dtype.newbyteorder("<"), "C") for name, a in arrays.items()}
    layouts = {name: {"dtype": a.dtype.str, "shape": a.shape} for name, a in arrays.items()}
    members: dict[str, Any] = {HEADER_MEMBER: json.dumps({**header, "arrays": layouts}).encode()}
    members |= {name: array.reshape(-1).view(np.uint8).data for name, array in arrays.items()}
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            # A ZipInfo has a fixed date, so the same model always gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)


def is_within_range(base: np.ndarray, trees: Trees) -> bool:
    """Whether every weight, and any sum of leaves, is at most `MAX_MAGNITUDE`."""
    terms = ((base, 1), (trees.value, max(trees.n_trees, 1)), (trees.weight, 1))
    return all(np.abs(values).max(initial=0) <= MAX_MAGNITUDE / count for values, count in terms)


def _to_file_keys(values: Mapping[str, Any], key_map: KeyMap) -> dict[str, Any]:
    result = {key: values[field_name] for key, field_name in key_map.items()}
    for key in result.keys() & RECORD_KEYS.keys():
        result[key] = _encode_record(result[key], RECORD_KEYS[key])
    return result


def _encode_record(record: Any, key_map: KeyMap) -> Any:
    if record is None:
        return None
    if isinstance(record, tuple):
        return [_encode_record(element, key_map) for element in record]
    return _to_file_keys({name: getattr(record, name) for name in key_map.values()}, key_map)


def to_field_names(record: Any, key_map: KeyMap) -> Any:
    """Rename the keys of decoded JSON to Python field names. An unknown key is a KeyError."""
    if isinstance(record, list):
        return [to_field_names(element, key_map) for element in record]
    if not isinstance(record, dict):
        return record
    return {
        key_map[key]: to_field_names(value, RECORD_KEYS[key]) if key in RECORD_KEYS else value
        for key, value in record.items()
    }


def migrate_format_1(header: dict[str, Any]) -> dict[str, Any]:
    """Return a format 1 header as format 2, which only adds keys."""
    added: dict[str, Any] = {"unit": None, "missing_codes": []}
    columns = [
        {**added, "ranking": None, "off_scale_count": 0, **column}
        for column in header["schema"]["columns"]
    ]
    return header | {
        "format": 2,
        "schema": header["schema"] | {"columns": columns},
        "target": added | header["target"],
    }
