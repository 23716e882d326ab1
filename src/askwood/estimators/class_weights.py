"""scikit-learn's `class_weight`, as a factor for each class."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.schema import Label
from askwood.model.model import Link, Model
from askwood.utils.errors import AskwoodError, suggest_name
from askwood.utils.limits import MAX_MAGNITUDE
from askwood.utils.validation import check_number

EXCLUDED_LOGIT = -1000.0  # its exponential underflows to zero


def compute_class_weights(
    class_weight: Any, classes: Sequence[Label], sizes: np.ndarray
) -> np.ndarray:
    """Return each class's weight. `sizes` holds the class row counts, which may include 0."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        return sizes.sum() / np.count_nonzero(sizes) / np.maximum(sizes, 1)
    if not isinstance(class_weight, Mapping):
        raise AskwoodError(
            f"`class_weight` must be 'balanced' or a dict keyed by label, not {class_weight!r}."
        )
    unknown = [label for label in class_weight if label not in classes]
    if unknown and any(label not in class_weight for label in classes):
        hint = suggest_name(str(unknown[0]), map(str, classes))
        raise AskwoodError(f"`class_weight` names {unknown[0]!r}, which is not a class. {hint}")
    factors = np.array(
        [
            check_number(
                f"`class_weight` for {label!r}", class_weight.get(label, 1), 0, MAX_MAGNITUDE
            )
            for label in classes
        ]
    )
    if not factors[sizes > 0].any():
        raise AskwoodError("Every `class_weight` is zero. At least one must be positive.")
    return factors


def count_classes(data: Dataset) -> np.ndarray:
    """Return the number of rows of each class, or no counts for regression or a 2-D `y`."""
    classes = () if data.target.is_multi_output else data.target.classes
    return np.bincount(data.y, minlength=len(classes)) if classes else np.zeros(0, np.int64)


def exclude_empty_classes(model: Model, class_counts: np.ndarray) -> Model:
    """Give probability 0 to classes with no rows of positive weight, as tree leaves already do."""
    if class_counts.all() or model.link not in (Link.LOGISTIC, Link.SOFTMAX):
        return model
    if model.link == Link.SOFTMAX:
        return replace(model, base=np.where(class_counts > 0, model.base, EXCLUDED_LOGIT))
    return replace(model, base=np.array([EXCLUDED_LOGIT if class_counts[0] else -EXCLUDED_LOGIT]))
