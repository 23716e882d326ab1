import warnings
from dataclasses import replace

import numpy as np
import pytest
from oracles import make_mixed_frame, random_tree
from pages import open_page

from askwood import Notice, to_quiz
from askwood.data.schema import Column, Kind, Schema, Target
from askwood.data.schema_inference import infer_schema
from askwood.model.model import Link, Model
from askwood.model.trees import LEAF, concatenate_trees, make_trees


@pytest.fixture
def open_quiz(browser, tmp_path):
    def open_model(model, width=1280, scheme="light", **options):
        with warnings.catch_warnings(action="ignore", category=Notice):
            to_quiz(model, tmp_path / "quiz.html", **{"exact": True} | options)
        return open_page(browser, tmp_path / "quiz.html", width=width, scheme=scheme)

    return open_model


@pytest.fixture(scope="session")
def survey():
    """A synthetic schema with a column of every kind, and its encoded rows."""
    schema, X = infer_schema(make_mixed_frame(800))
    rng = np.random.default_rng(0)
    ticks = rng.integers(0, 2, (len(X), 3)).astype(float)
    ticks[::10] = np.nan
    counts = tuple(np.nansum(ticks, axis=0).astype(int).tolist())
    pets = Column(
        "pets", Kind.MULTI_SELECT, ("cat", "dog", "newt"), counts=counts, missing_count=80
    )
    return Schema((*schema.columns, pets)), np.column_stack([X, ticks])


@pytest.fixture(scope="session")
def survey_model(survey):
    """Random trees over the survey, of both widths, with any link."""

    def make(n_classes=2, link=Link.LOGISTIC, n_trees=12, depth=3, **changes):
        (schema, X), rng = survey, np.random.default_rng(n_classes)
        target = Target("y", tuple(f"class {k}" for k in range(n_classes)))
        n = target.output_count
        shapes = [(t % n, 1) if t % 2 else (0, n) for t in range(n_trees)]
        parts = [random_tree(rng, schema, X, depth, *shape) for shape in shapes]
        trees = concatenate_trees([part.scale_values(0.7**t) for t, part in enumerate(parts)])
        model = Model(schema, target, trees, np.zeros(n), link, "boost")
        return replace(model, **changes)

    return make


@pytest.fixture(scope="session")
def stumps():
    """A model of one-question trees, each (feature, threshold, left value, right value)."""

    def make(frame, questions, classes=("a", "b"), **changes):
        parts = [
            make_trees(
                feature=[feature, LEAF, LEAF],
                split_type=[0, 0, 0],
                threshold=[threshold, 0, 0],
                missing_go_left=[False] * 3,
                left=[1, 0, 0],
                weight=[40, 10, 30],
                value=[0, *values],
            )
            for feature, threshold, *values in questions
        ]
        link = Link.LOGISTIC if classes else Link.IDENTITY
        schema, target = infer_schema(frame)[0], Target("y", classes)
        return replace(
            Model(schema, target, concatenate_trees(parts), np.zeros(1), link, "boost"), **changes
        )

    return make
