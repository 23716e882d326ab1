"""Applying sample weights and class weights, to a whole table or to one of its partitions."""

import numpy as np

from askwood.data.frames import Frame
from askwood.data.values import Values


def apply_class_weights(
    sample_weight: np.ndarray | None, class_weights: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """Multiply each row's weight by that of its class. `y` holds indices into `class_weights`."""
    return class_weights[y] if sample_weight is None else class_weights[y] * sample_weight


def drop_zero_weight_rows[F: (Frame, None)](
    frame: F, labels: Values, sample_weight: np.ndarray | None
) -> tuple[F, Values, np.ndarray | None]:
    """Return the rows of positive weight. `frame` is None if only the labels are needed."""
    if sample_weight is None or sample_weight.all():
        return frame, labels, sample_weight
    rows = np.flatnonzero(sample_weight)
    return None if frame is None else frame.take(rows), labels[rows], sample_weight[rows]
