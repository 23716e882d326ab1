"""Export to a Python module: python_runtime.py with the model's JSON embedded."""

import inspect
import json
import re
from typing import Any

from askwood.data.formulas import evaluate_scalar
from askwood.data.tokenization import is_in_ranges
from askwood.data.vocabulary import PUNCTUATION_MAP, fold_label
from askwood.interop.exporters import python_runtime
from askwood.interop.exporters.json import build_document
from askwood.interop.exporters.minimization import minimize_model
from askwood.interop.exporters.output import emit_text
from askwood.interop.exporters.text_matching import get_folded_codes
from askwood.interop.flat import find_input_features
from askwood.interop.importers.conversion import resolve_model
from askwood.utils.files import PathLike
from askwood.utils.limits import MAX_MAGNITUDE


def to_python(model: Any, path: PathLike | None = None) -> str:
    """Export a model as a Python module with no dependencies.

    Parameters
    ----------
    model : Model or fitted estimator
        The model to export.
    path : path-like, optional
        A file to which the source is also written.

    Returns
    -------
    str
        The source of a module that defines `predict(row)` and `predict_proba(row)`.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeClassifier().fit([[1], [2], [3], [4]], ["a", "a", "b", "b"])
    >>> module = {}
    >>> exec(askwood.to_python(tree), module)
    >>> module["predict"]({"x0": 4})
    'b'
    """
    model = minimize_model(resolve_model(model))
    document = build_document(model)
    document["used"] = find_input_features(model)
    document |= {"offset": model.schema.offset_feature, "max_offset": MAX_MAGNITUDE}
    for index in document["used"]:
        if not (feature := model.schema.features[index]).word:
            document["features"][index]["folded"] = get_folded_codes(feature)
    source = inspect.getsource(python_runtime).replace(
        "import math\n", "import math\nimport unicodedata\n"
    )
    # The runtime's imports from askwood and its placeholder model are replaced by their content.
    header, body = re.split(r"(?:from askwood\..*\n)+\nMODEL = .*\n", source)
    functions = [inspect.getsource(f) for f in (fold_label, evaluate_scalar, is_in_ranges)]
    imported = f"{PUNCTUATION_MAP = !r}\n\n\n" + "\n\n".join(functions)
    model_json = json.dumps(document, separators=(",", ":"))
    return emit_text(f"{header}{imported}\n\nMODEL = json.loads({model_json!r})\n{body}", path)
