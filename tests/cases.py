"""Tiny tables that break other tree tools, and every learner's model of each."""

import functools
import warnings
from dataclasses import replace
from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl

import askwood
from askwood.model.trees import LEAF, THRESHOLD_SPLIT

REPEATS = 12  # of each row, so that learners which sample or hold out rows see every value
SETTINGS = {
    "Tree": {},
    "Forest": {"n_estimators": 9},
    "OptimalTree": {"max_depth": 2},
    "Boost": {"n_estimators": 12, "learning_rate": 0.5, "max_depth": 3},
    "ObliviousBoost": {"n_estimators": 12, "learning_rate": 0.5, "max_depth": 3},
    "ObliviousBoost ordered": {"n_estimators": 12, "learning_rate": 0.5, "ordered": True},
    "Auto": {},
}
NAMES = ['R&D <"m">', "distance, km", "a[0]", "select", "größe", "$x$"]
VALUES = ["O'Brien", "</script>", "=1+1"]


def make_estimator(learner, task="Classifier", **overrides):
    return getattr(askwood, learner.split()[0] + task)(**SETTINGS[learner] | overrides)


class Case(NamedTuple):
    rows: dict
    labels: list
    probes: dict | None = None  # additional rows
    probe_labels: tuple = ()


CASES = {
    "close values": Case({"x": [0.670, 0.671]}, [0, 1]),
    "dates as numbers": Case({"x": [20180131, 20180132, 20180133]}, [0, 1, 0]),
    "a tiny value": Case({"x": [0, 1e-7]}, [0, 1]),
    "an unseen category": Case({"c": list("aaab")}, [0, 0, 0, 1], {"c": ["z"]}, (0,)),
    "infinities": Case({"x": [-np.inf, 0, np.inf]}, [0, 1, 2]),
    "a first blank": Case({"x": [0, 10, 11, 12]}, [0, 1, 1, 1], {"x": [None]}, (1,)),
    "blankness decides": Case(
        {"x": [1, 2, None, None]}, [0, 0, 1, 1], {"x": [1e30, -1e30]}, (0, 0)
    ),
    "labels with a gap": Case({"x": [1, 2]}, [0, 2]),
    "labels like blanks": Case({"x": [1, 2, 3]}, ["None", "NA", "Mild"]),
    "one class": Case({"x": [1, 2]}, ["a", "a"]),
    "a column of blanks": Case({"empty": [None, None], "x": [1, 2]}, ["a", "b"]),
    "a date": Case({"day": [date(2024, 2, 28), date(2024, 2, 29)]}, ["a", "b"]),
    "awkward text": Case({NAMES[0]: VALUES}, VALUES[::-1]),
}


def make_frame(columns):
    frame = pl.DataFrame(columns, strict=False)
    return frame.cast({pl.Null: pl.Float64})


@functools.cache
def fit_case(learner, case):
    rows, labels, *_ = CASES[case]
    frame = pl.concat([make_frame(rows)] * REPEATS)
    return make_estimator(learner).fit(frame, labels * REPEATS).model_


def abridge_model(model):
    """At most the first few trees, which is quicker to export and has the same kinds of split."""
    return replace(model, trees=model.trees.slice_trees(0, min(model.trees.n_trees, 6)))


def make_probe_rows(model, case):
    """A case's rows and probes, then for a number each threshold and the floats beside it."""
    frames = [make_frame(columns) for columns in (CASES[case].rows, CASES[case].probes) if columns]
    if frames[0].columns == ["x"]:
        trees = model.trees
        edges = np.unique(
            trees.threshold[(trees.split_type == THRESHOLD_SPLIT) & (trees.feature != LEAF)]
        )
        with np.errstate(over="ignore"):
            beside = [np.nextafter(edges, side) for side in (-np.inf, np.inf)]
        frames.append(pl.DataFrame({"x": np.concatenate([edges, *beside])}))
    return pl.concat(frames, how="vertical_relaxed")


def encode_frame(model, frame):
    with warnings.catch_warnings(action="ignore"):
        return model.encode(frame)
