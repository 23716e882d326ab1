"""Export to JSON. See docs/exporting.md."""

import json
from typing import Any

from askwood.data.derived_values import get_formula
from askwood.data.tokenization import describe_word_rule
from askwood.interop.exporters.minimization import minimize_model
from askwood.interop.exporters.output import emit_text
from askwood.interop.importers.conversion import resolve_model
from askwood.model.model import Model
from askwood.model.trees import Trees
from askwood.utils.files import PathLike

NODE_KEYS = {  # JSON key: field of `Trees`
    "feature": "feature",
    "ask": "split_type",
    "threshold": "threshold",
    "blank_left": "missing_go_left",
    "left": "left",
    "weight": "weight",
}


def to_json(model: Any, path: PathLike | None = None) -> str:
    """Export all that a program in any language needs to score a row.

    Parameters
    ----------
    model : Model or fitted estimator
        The model to export.
    path : path-like, optional
        A file to which the JSON is also written.

    Returns
    -------
    str
        A JSON document of the features, the link and each tree's node arrays.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeClassifier().fit([[1], [2], [3], [4]], ["a", "a", "b", "b"])
    >>> import json
    >>> json.loads(askwood.to_json(tree))["classes"]
    ['a', 'b']
    """
    document = build_document(minimize_model(resolve_model(model)))
    return emit_text(json.dumps(document, separators=(",", ":")) + "\n", path)


def build_document(model: Model) -> dict[str, Any]:
    trees = model.trees
    schema = model.schema
    is_extended = model.offset_column is not None or model.target.is_multi_output or schema.derived
    words = [feature.word for feature in schema.features if feature.word]
    return {
        "format": 2 if is_extended or words else 1,  # a reader of format 1 would misread these
        "learner": model.learner,
        "target": model.target.name,
        "classes": model.target.classes,
        "outputs": model.target.output_names,
        "offset_column": model.offset_column,
        "link": model.link,
        "base": model.base.tolist(),
        "raw_cutoff": model.raw_decision_threshold,
        "missing": model.missing,
        "features": [
            {
                "name": feature.name,
                "column": feature.column.name,
                "kind": feature.kind,
                "levels": feature.levels,
                "unit": feature.column.unit,
                "missing_codes": feature.column.missing_codes,
            }
            | ({"word": feature.word} if feature.word else {})
            | (get_formula(schema, index).to_json() if feature.derived else {})
            for index, feature in enumerate(schema.features)
        ],
        **({"word_rule": describe_word_rule(words)} if words else {}),
        "sets": trees.sets.tolist(),
        "members": trees.members.tolist(),
        "trees": [
            _serialize_tree(trees.slice_trees(index, index + 1)) for index in range(trees.n_trees)
        ],
    }


def _serialize_tree(tree: Trees) -> dict[str, Any]:
    arrays = {key: getattr(tree, field).tolist() for key, field in NODE_KEYS.items()}
    return {"output": int(tree.output[0]), **arrays, "value": tree.get_node_values().tolist()}
