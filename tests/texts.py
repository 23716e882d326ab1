"""Synthetic tables and models with free text."""

import numpy as np
import polars as pl

from askwood.data.schema import Column, Kind, Schema, Target
from askwood.model.model import Link, Model
from askwood.model.trees import LEAF, THRESHOLD_SPLIT, concatenate_trees, make_trees

FILLER_TEXT = "the a was and it my order shop box late quick price staff help day again very parcel"


def make_survey(row_count=300, seed=0):
    """Return a table in which “refund” in `comment` and a low `rating` predict `left`."""
    rng = np.random.default_rng(seed)
    has_refund = rng.random(row_count) < 0.35
    rating = rng.integers(1, 6, row_count)
    comments = [
        " ".join([*rng.choice(FILLER_TEXT.split(), 6), *["REFUND,"] * int(flag), f"zq{index}x!"])
        for index, flag in enumerate(has_refund)
    ]
    comments[::15] = [None] * len(comments[::15])
    has_refund[::15] = False
    scores = 4 * has_refund - (rating - 1.5) + rng.logistic(size=row_count)
    return pl.DataFrame(
        {
            "rating": rating,
            "comment": comments,
            "plan": rng.choice(["Basic", "Pro"], row_count),
            "left": np.where(scores > 0, "yes", "no"),
        }
    )


def make_word_model(words):
    """Return a model that predicts the sum of 2**index over the `words` in the column c."""
    stumps = [
        make_trees(
            feature=[index, LEAF, LEAF],
            split_type=[THRESHOLD_SPLIT, 0, 0],
            threshold=[0.5, 0, 0],
            missing_go_left=[0, 0, 0],
            left=[1, 0, 0],
            weight=[2, 1, 1],
            value=[0, 0, 2**index],
        )
        for index in range(len(words))
    ]
    schema = Schema((Column("c", Kind.TEXT, tuple(words)),))
    trees = concatenate_trees(stumps)
    return Model(schema, Target("y"), trees, np.zeros(1), Link.IDENTITY, "boost")
