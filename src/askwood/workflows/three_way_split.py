"""The training, validation and test sets of `TreeEditor`, split by the same plan as in `learn`."""

import hashlib
import warnings
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from askwood.data.calendar import add_calendar_parts
from askwood.data.dataset import Dataset
from askwood.data.encoding import encode_features
from askwood.data.splitting import Splitter
from askwood.model_selection.dependence import MIN_ROWS
from askwood.utils.errors import Notice
from askwood.workflows.validation import ValidationPlan

TEST_FOLD_COUNT = 5  # 20% of the rows
VALIDATION_FOLD_COUNT = 4  # 25% of the remaining rows


@dataclass(frozen=True, eq=False)
class ThreeWaySplit:
    """Disjoint sets of rows, encoded with a schema that describes only the training rows."""

    train: Dataset
    validation: Dataset  # empty without a holdout, as is `test`
    test: Dataset
    train_frame: pl.DataFrame  # the target and the source columns of the rows of `train`
    train_subjects: np.ndarray | None
    digest: str  # of the positions of the test rows in the table


def split_three_ways(plan: ValidationPlan, holdout: bool | None, seed: int) -> ThreeWaySplit:
    """Split the rows of `plan`. `holdout=None` holds none out of fewer than `MIN_ROWS`."""
    data = replace(plan.data, splitter=Splitter(plan.groups, plan.times, seed))
    train_rows = np.arange(len(data))
    validation_rows = test_rows = train_rows[:0]
    if len(data) >= MIN_ROWS if holdout is None else holdout:
        [(remaining_rows, test_rows)] = data.splitter.split(data, TEST_FOLD_COUNT, 1)
        # Not `Splitter.take`, which would drop a constant key and then split one group at random.
        groups, times = (k if k is None else k[remaining_rows] for k in (plan.groups, plan.times))
        splitter = Splitter(groups, times, seed)
        [inner] = splitter.split(data.take(remaining_rows), VALIDATION_FOLD_COUNT, 1)
        train_rows, validation_rows = remaining_rows[inner.train], remaining_rows[inner.test]

    target = data.target.name
    frame = plan.table.frame.filter(plan.table.has_target)
    train_table = replace(plan.table, frame=frame[train_rows])
    # The plan has given the table's warnings, and new ones would quote held-out values.
    with warnings.catch_warnings(action="ignore", category=Notice):
        schema = add_calendar_parts(train_table.to_dataset(data.target.task)).schema
        X = np.ascontiguousarray(encode_features(frame[schema.names], schema), np.float64)
    schema.emitted_warnings.clear()
    data = replace(data, schema=schema, X=X)
    test_positions = np.flatnonzero(plan.table.has_target)[test_rows]
    return ThreeWaySplit(
        train=data.take(train_rows),
        validation=data.take(validation_rows),
        test=data.take(test_rows),
        train_frame=train_table.frame[[target, *schema.names]],
        train_subjects=None if plan.subjects is None else plan.subjects[train_rows],
        digest=hashlib.sha256(test_positions.astype("<i8").tobytes()).hexdigest()[:16],
    )
