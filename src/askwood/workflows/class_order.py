"""The order of a target's classes. Of two, models and metrics refer to the last."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from askwood.data.dataset import Dataset
from askwood.data.parsing.scales import infer_label_order
from askwood.data.positive_class import find_positive_class
from askwood.data.vocabulary import parse_yes_no
from askwood.io.read import Table
from askwood.utils.errors import AskwoodError


def order_classes(data: Dataset, table: Table, positive: Any, threshold: float | None) -> Dataset:
    """Sort a scale's classes ascending, and yes after no. `positive` overrides the last class."""
    classes = data.target.classes
    dtype = table.frame[data.target.name].dtype
    if (last := find_positive_class(data.target, positive, threshold)) is not None:
        order = sorted(classes, key=lambda label: label == last)
    elif len(classes) == 2 and set(map(parse_yes_no, classes)) == {False, True}:
        order = sorted(classes, key=lambda label: bool(parse_yes_no(label)))
    elif threshold is not None:
        raise AskwoodError(
            f"Say which class `threshold` is for, with `positive`: {classes[0]!r} or "
            f"{classes[1]!r}."
        )
    else:
        is_text = all(isinstance(label, str) for label in classes)
        declared = isinstance(dtype, pl.Enum) and dtype.categories.to_list()
        levels = declared or (is_text and infer_label_order(list(map(str, classes)))) or ()
        ranks = {level: rank for rank, level in enumerate(levels)}
        order = sorted(classes, key=lambda label: ranks.get(str(label), len(ranks)))
    if tuple(order) == classes:
        return data
    new_codes = np.array([order.index(label) for label in classes], np.int32)
    return replace(data, target=replace(data.target, classes=tuple(order)), y=new_codes[data.y])
