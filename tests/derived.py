"""A synthetic table with every kind of derived feature, and random models over it."""

import functools
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl
from oracles import random_tree

from askwood.data.dataset import make_dataset
from askwood.data.derived import add_derived_features, make_cross
from askwood.data.schema import CALENDAR_OPERATIONS, DerivedFeature, Operation, Target
from askwood.model.model import Link, Model
from askwood.model.trees import concatenate_trees

SCALE = ["Disagree", "Neutral", "Agree"]
ARITHMETIC = (Operation.SUM, Operation.DIFFERENCE, Operation.PRODUCT, Operation.RATIO)


@functools.cache
def make_derived_table(row_count=400):
    rng = np.random.default_rng(0)

    def draw(values, missing_fraction=0.05):
        indices = rng.integers(len(values), size=row_count)
        return [None if rng.random() < missing_fraction else values[index] for index in indices]

    hours = rng.integers(-600_000, 500_000, 300).tolist()
    times = [datetime(1970, 1, 1) + timedelta(hours=hour) for hour in hours]
    return pl.DataFrame(
        {
            "ordered": draw(times),
            "born": draw([time.date() for time in times]),
            "income": draw(rng.normal(50, 30, 300).round(1).tolist()),
            "person": draw(range(5)),
            "region": [*draw(["North", "South", "O'Neil"])[1:], "Atlantis"],
            "plan": draw(["Basic", "Pro", "Family"]),
            "opinion": draw(SCALE),
            "member": draw([False, True]),
            "renewed": draw([False, True]),
        }
    )


@functools.cache
def make_derived_dataset():
    frame = make_derived_table()
    data = make_dataset(frame, np.linspace(0, 1, len(frame)))
    features = [
        *(DerivedFeature(operation, ("ordered",)) for operation in CALENDAR_OPERATIONS),
        *(DerivedFeature(operation, ("income", "person")) for operation in ARITHMETIC),
        DerivedFeature(Operation.DIFFERENCE, ("ordered", "born")),
        DerivedFeature(Operation.MEAN, ("opinion", "person", "member")),
        DerivedFeature(Operation.RATIO, ("member", "renewed")),
        make_cross(data, ["region", "plan"]),
        make_cross(data, ["region", "opinion", "member"]),
    ]
    return add_derived_features(data, features)


def make_derived_model(tree_count=40, depth=3, classes=(), decay=1.0, **changes):
    data, rng = make_derived_dataset(), np.random.default_rng(1)
    parts = [
        random_tree(rng, data.schema, data.X, depth, 0, 1).scale_values(decay**index)
        for index in range(tree_count)
    ]
    link = Link.LOGISTIC if classes else Link.IDENTITY
    trees = concatenate_trees(parts)
    return replace(
        Model(data.schema, Target("y", classes), trees, np.zeros(1), link, "boost"), **changes
    )
