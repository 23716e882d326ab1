"""Exact SHAP interaction values: each SHAP value divided into a main effect and pair effects."""

from typing import Any

import numpy as np

from askwood.inspection.shapley import compute_shap_values, get_explainer
from askwood.model.model import as_model
from askwood.utils.limits import check_limit

MAX_INTERACTION_VALUES = 2**29  # 4 GiB


def shap_interaction_values(model: Any, data: Any, *, n_jobs: int | None = None) -> np.ndarray:
    """Compute exact path-dependent SHAP interaction values for each pair of source columns.

    Parameters
    ----------
    model : Model or fitted estimator
        The model to explain.
    data : frame, array of shape (n_rows, n_columns), or dict
        The rows to explain. A dict is one row.
    n_jobs : int, optional
        The number of threads. By default, all cores.

    Returns
    -------
    ndarray of shape (n_rows, n_columns, n_columns) or (n_rows, n_columns, n_columns, n_outputs)
        A symmetric matrix for each row. The diagonal holds the main effects, and each pair's
        interaction is halved between its two entries. `sum(axis=2)` is `shap_values(...).values`.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeRegressor().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 8])
    >>> askwood.shap_interaction_values(tree, [[1, 1]]).round(6).tolist()
    [[[2.0, 1.0], [1.0, 2.0]]]
    """
    model = as_model(model)
    X = model.encode(data)
    explainer = get_explainer(model)
    column_count = len(model.schema.columns)
    value_count = X.shape[0] * explainer.group_count**2 * explainer.base_values.shape[1]
    check_limit("interaction values", value_count, MAX_INTERACTION_VALUES, "Pass fewer rows.")
    values = compute_shap_values(model, X, n_jobs).values
    interactions = explainer.compute_interactions(X, n_jobs)
    if values.ndim == 2:
        interactions = interactions[..., 0]
    diagonal = np.arange(column_count)
    interactions[:, diagonal, diagonal] = values - interactions.sum(axis=2)
    return interactions
