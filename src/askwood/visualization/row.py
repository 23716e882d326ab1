"""Encoding of the single row whose decision path is displayed."""

from typing import Any

import numpy as np

from askwood.model.model import Model
from askwood.utils.errors import AskwoodError


def encode_row(model: Model, row: Any) -> np.ndarray:
    """Encode a dict, a one-row table or a flat sequence as a matrix of shape (1, n_features)."""
    if hasattr(row, "to_dict") and getattr(row, "ndim", 2) == 1:  # a row taken from a pandas frame
        row = row.to_dict()
    is_flat = isinstance(row, list | tuple | np.ndarray) and np.ndim(row) == 1
    X = model.encode([row] if is_flat else row)
    if len(X) != 1:
        raise AskwoodError(
            f"A path is for one row, not {len(X)}. Use `apply` for many rows' leaves."
        )
    return X
