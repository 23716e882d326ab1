"""The largest SHAP values of each row, as readable reasons."""

from typing import Any

import numpy as np
import polars as pl

from askwood.data.positive_class import find_class_index
from askwood.data.schema import Label
from askwood.inspection.columns import format_row_values
from askwood.inspection.shapley import ShapValues, compute_shap_values
from askwood.model.model import as_model, check_single_output
from askwood.model.outcomes import format_predictions
from askwood.utils.errors import AskwoodError
from askwood.utils.threads import split_row_range

MAX_BLOCK_VALUES = 2**24  # SHAP values in memory at once; only the predicted class's are kept
ROUNDING_TOLERANCE = 1e-9  # relative to the row's largest effect


def reasons(
    model: Any, data: Any, *, top: int = 3, label: Label | None = None, n_jobs: int | None = None
) -> pl.DataFrame:
    """List the columns that contribute most to each row's prediction.

    Parameters
    ----------
    model : Model or fitted estimator
        The model to explain.
    data : frame, array of shape (n_rows, n_columns), or dict
        The rows to explain. A dict is one row.
    top : int, default=3
        The maximum number of reasons for each row.
    label : class label, optional
        List only the columns that favour this class, whichever class is predicted. With the class
        that is declined, these are adverse-action reasons.
    n_jobs : int, optional
        The number of threads. By default, all cores.

    Returns
    -------
    polars.DataFrame
        `row`, `prediction`, `column`, `reason` and `effect`. The effect is the column's SHAP value,
        which is positive if it raises the predicted number or favours the predicted class, or
        `label`. A row that has no such column gets one line, with a null reason.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeClassifier().fit([[1], [2], [3], [4]], ["a", "a", "b", "b"])
    >>> askwood.reasons(tree, [[4]])["reason"].to_list()
    ['x0 is 4']
    """
    if top < 1:
        raise AskwoodError(f"`top` must be at least 1, not {top}.")
    model = as_model(model)
    check_single_output(model, "reasons")
    X = model.encode(data, n_jobs)
    scores = model.compute_raw_scores(X, n_jobs=n_jobs)
    label_index = None if label is None else find_class_index(model.target, label)
    column_count = len(model.schema.columns)
    effects = np.empty((len(X), min(top, column_count)))
    top_columns = np.empty(effects.shape, np.intp)
    tolerance = np.empty((len(X), 1))
    block_count = 1 + len(X) * column_count * model.target.output_count // MAX_BLOCK_VALUES
    for block in split_row_range(len(X), block_count):
        explanation = compute_shap_values(model, X[block], n_jobs)
        values = _select_output(explanation, scores[block], label_index)
        tolerance[block] = ROUNDING_TOLERANCE * np.abs(values).max(axis=1, keepdims=True, initial=0)
        if label is not None:
            values = values.clip(min=0)
        top_columns[block] = np.argsort(-np.abs(values), axis=1, kind="stable")[:, :top]
        effects[block] = np.take_along_axis(values, top_columns[block], axis=1)
    is_nonzero = np.abs(effects) > tolerance
    rows, ranks = np.nonzero(is_nonzero | (np.arange(effects.shape[1]) == 0))
    columns = top_columns[rows, ranks]
    without_reason = np.flatnonzero(~is_nonzero[rows, ranks])
    predictions = pl.Series(format_predictions(model, scores), dtype=pl.String).gather(rows)
    names = pl.Series(model.schema.names, dtype=pl.String).gather(columns)
    clauses = pl.Series(format_row_values(model, X, rows, columns), dtype=pl.String)
    return pl.DataFrame(
        {
            "row": rows,
            "prediction": predictions,
            "column": names.scatter(without_reason, None),
            "reason": clauses.scatter(without_reason, None),
            "effect": effects[rows, ranks],
        }
    )


def _select_output(
    explanation: ShapValues, scores: np.ndarray, label_index: int | None
) -> np.ndarray:
    """Return the SHAP values of each row's number, or of the given or else the predicted class."""
    values = explanation.values
    if len(explanation.model.target.classes) < 2:
        return values
    class_indices = explanation.model.predict_class_indices(scores)
    if label_index is not None:
        class_indices = np.full_like(class_indices, label_index)
    if values.ndim == 2:
        return values * (2 * class_indices[:, None] - 1)
    return values[np.arange(len(values)), :, class_indices]
