"""Checks of the target and the test table: errors that stop `learn`, and warnings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.parsing.dates import parse_date
from askwood.data.schema import Target
from askwood.io.by_schema import read_labelled_rows
from askwood.io.cells.labels import MAX_DISCRETE_VALUES
from askwood.io.options import ReadOptions
from askwood.model_selection.dependence import MIN_ROWS
from askwood.model_selection.leakage import check_test_overlap
from askwood.utils.errors import AskwoodError, emit_warning
from askwood.utils.formatting import format_number

MIN_TRAINING_ROWS = 4  # one to test, one to tune on, and two to split
MIN_CLASS_SIZE = 5
MAX_LISTED_CLASSES = 3
MAX_OUTLIER_FRACTION = 0.7  # of the baseline's squared error, in one row


def check_learnable(data: Dataset, task: str | None) -> None:
    """Raise if `data` has too few rows, or a target that no model could predict."""
    name = data.target.name
    classes = data.target.classes
    if len(data) < MIN_TRAINING_ROWS:
        raise AskwoodError(
            f"There are too few rows to learn from: {len(data)}, where at least "
            f"{MIN_TRAINING_ROWS} are needed, and {MIN_ROWS} to judge the result."
        )
    if len(classes) == 1 or not (classes or np.ptp(data.y)):
        value = classes[0] if classes else data.y[0].item()
        raise AskwoodError(f"{name!r} is {value!r} in every row, so there is nothing to predict.")
    if not task and len(classes) > MAX_DISCRETE_VALUES and all(map(parse_date, map(str, classes))):
        raise AskwoodError(
            f"{name!r} holds dates, which cannot be predicted as they are. Add a column with the "
            "number of days, such as those until then, and predict that."
        )
    if len(classes) > max(len(data) * 0.9, 2):
        raise AskwoodError(
            f"{name!r} is different in nearly every row, so there is no pattern to learn. "
            "To tell the rows apart, use 'askwood identify'."
        )


def read_test_table(test: Any, sample: Dataset, row_count: int, options: ReadOptions) -> Dataset:
    """Read and encode `test`. `sample` holds all `row_count` training rows, or a random subset."""
    try:
        data = read_labelled_rows(test, sample.schema, sample.target, options)
    except AskwoodError as error:
        raise AskwoodError(f"In the test table: {error}") from error
    check_test_overlap(sample, data, len(sample) / row_count)
    return data


def warn_about_target(data: Dataset, class_sizes: Sequence[int]) -> list[str]:
    """Warn about rare classes or a dominant outlier, and return the messages."""
    messages = []
    if sum(class_sizes) >= MIN_ROWS and min(class_sizes) < MIN_CLASS_SIZE:
        messages.append(_format_rare_class_warning(data.target, class_sizes))
    if not data.target.classes and len(data) >= MIN_ROWS:
        squared_errors = np.square(data.y - data.y.mean())
        if squared_errors.max() > MAX_OUTLIER_FRACTION * squared_errors.sum():
            messages.append(_format_outlier_warning(data.target, data.y[squared_errors.argmax()]))
    for message in messages:
        emit_warning(message)
    return messages


def format_missing_target_warning(target: Target, row_count: int) -> str:
    return f"Rows left out because {target.name!r} is blank: {row_count:,}."


def _format_outlier_warning(target: Target, value: float) -> str:
    return (
        f"One value of {target.name!r}, {format_number(value)}, lies so far from the rest that it "
        "decides the scores. If it is a mistake, correct it or clear it."
    )


def _format_rare_class_warning(target: Target, class_sizes: Sequence[int]) -> str:
    sizes = zip(target.classes, class_sizes, strict=True)
    rare = [label for label, size in sizes if size < MIN_CLASS_SIZE]
    unlisted_count = len(rare) - MAX_LISTED_CLASSES
    suffix = f" and {unlisted_count:,} more" if unlisted_count > 0 else ""
    return (
        f"Answers to {target.name!r} with under {MIN_CLASS_SIZE} rows can hardly be learned: "
        f"{', '.join(map(repr, rare[:MAX_LISTED_CLASSES]))}{suffix}. Correct any that are "
        "misspelt, or merge them with others."
    )
