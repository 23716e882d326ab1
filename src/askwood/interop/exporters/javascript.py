"""Export to a JavaScript module with no dependencies."""

import json
from importlib import resources
from typing import Any

import numpy as np

from askwood.data.schema import Kind, Label
from askwood.data.tokenization import describe_word_rule
from askwood.interop.exporters.lowering import is_large_integer
from askwood.interop.exporters.minimization import minimize_model
from askwood.interop.exporters.output import emit_text
from askwood.interop.exporters.text_matching import get_character_map, get_match_keys
from askwood.interop.flat import find_input_features, flatten_model
from askwood.interop.importers.conversion import resolve_model
from askwood.utils.files import PathLike
from askwood.utils.limits import MAX_MAGNITUDE

RUNTIME_FILES = ("scorer.js", "exporters/javascript_runtime.js")


def to_javascript(model: Any, path: PathLike | None = None) -> str:
    """Export a model as an ES module for browsers and Node.

    Parameters
    ----------
    model : Model or fitted estimator
        The model to export.
    path : path-like, optional
        A file to which the source is also written.

    Returns
    -------
    str
        A module that exports `predict(row)`, `predictProba(row)`, `leaves(row)`, `classes`,
        `outputs` and `columns`. A row maps column names to numbers, levels, booleans, `Date`s or
        null. An integer class label of magnitude 2**53 or more is a `BigInt`.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeClassifier().fit([[1], [2], [3], [4]], ["a", "a", "b", "b"])
    >>> "export function predict(" in askwood.to_javascript(tree, "model.mjs")
    True
    """
    model = minimize_model(resolve_model(model))
    features = [model.schema.features[index] for index in find_input_features(model)]
    match_keys = [{} if feature.word else get_match_keys(feature) for feature in features]
    words = [feature.word for feature in features]
    entries = {
        "features": [
            {"name": feature.input_name, "kind": Kind.TEXT, "levels": []}
            if feature.word
            else {
                "name": feature.name,
                "kind": feature.kind,
                "levels": [str(x) if is_large_integer(x) else x for x in feature.levels],
            }
            for feature in features
        ],
        "missingCodes": [feature.column.missing_codes for feature in features],
        "matchKeys": [list(keys.items()) for keys in match_keys],
        "characterMap": list(get_character_map(set().union(*match_keys)).items()),
        "words": words,
        "wordRule": describe_word_rule(filter(None, words)) if any(words) else None,
        "outputs": model.target.output_names,
        "hasOffset": model.offset_column is not None,  # it is the last of the features
        "maxOffset": MAX_MAGNITUDE,
        **flatten_model(model),
    }
    literals = {name: _format_literal(value) for name, value in entries.items()}
    literals["classes"] = f"[{','.join(map(_format_label, model.target.classes))}]"
    lines = [f"  {name}: {literal},\n" for name, literal in literals.items()]
    package = resources.files("askwood.interop")
    source = "\n".join(
        (
            "// Made by askwood. The functions to call are at the end.\n",
            f"const model = {{\n{''.join(lines)}}};\n",
            *(package.joinpath(name).read_text("utf-8") for name in RUNTIME_FILES),
        )
    )
    return emit_text(source, path)


def _format_label(label: Label) -> str:
    """Write an integer that a JavaScript number cannot hold exactly as a BigInt."""
    return f"{label}n" if is_large_integer(label) else _format_literal(label)


def _format_literal(value: Any) -> str:
    """Return JSON that is also safe inside an HTML script element."""
    text = json.dumps(value, separators=(",", ":"), default=np.ndarray.tolist)
    return text.replace("<", "\\u003c")
