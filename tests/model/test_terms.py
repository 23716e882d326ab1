"""Terms convert to trees and back without loss, and the trees compute the tables' sum."""

import numpy as np
import pytest

import askwood
from askwood.data.schema import Column, Kind, Schema, Target
from askwood.model.model import Link, Model
from askwood.model.terms import DEVIATIONS_KEY, Axis, Term, build_term_trees, read_terms

SCHEMA = Schema(
    (
        Column("age", Kind.NUMBER),
        Column("city", Kind.CATEGORY, tuple("abcdef")),
        Column("size", Kind.ORDINAL, ("S", "M", "L")),
    )
)


def make_random_term(rng, features, output_count):
    candidates = (
        Axis(0, edges=np.sort(rng.normal(size=rng.integers(12)))),
        Axis(1, level_bins=np.unique(rng.integers(0, rng.integers(1, 7), 6), False, True)[1]),
        Axis(2, edges=np.array([0.5, 1.5])),
    )
    axes = tuple(candidates[feature] for feature in features)
    shape = tuple(axis.bin_count for axis in axes)
    scores, deviations = rng.random((2, *shape, output_count))
    return Term(axes, scores, deviations, rng.integers(0, 4, shape).astype(float))


@pytest.mark.parametrize("seed", range(12))
def test_terms_round_trip_through_a_file(seed, tmp_path):
    rng = np.random.default_rng(seed)
    output_count = 3 if seed % 2 else 1
    term_features = [(0,), (1,), (2,), (1, 0), (0, 2), (2, 1)][: 6 if seed else 0]
    terms = [make_random_term(rng, features, output_count) for features in term_features]
    trees, deviations = build_term_trees(terms, output_count)
    target, link = (Target("y", (0, 1, 2)), Link.SOFTMAX) if seed % 2 else (Target("y"), Link.EXP)
    extras = {DEVIATIONS_KEY: deviations}
    model = Model(SCHEMA, target, trees, np.ones(output_count), link, "additive", extras=extras)
    model.save(tmp_path / "terms.askwood")
    loaded = askwood.load(tmp_path / "terms.askwood")

    X = np.column_stack((rng.normal(size=200), rng.integers(0, 6, 200), rng.integers(0, 3, 200)))
    X[rng.random(X.shape) < 0.2] = np.nan
    expected = sum((term.compute_scores(X) for term in terms), np.ones((200, output_count)))
    np.testing.assert_array_equal(model.compute_raw_scores(X), expected)
    for actual, term in zip(read_terms(loaded), terms, strict=True):
        assert actual.features == term.features
        np.testing.assert_array_equal(actual.compute_scores(X), term.compute_scores(X))
        for name in ("scores", "deviations", "weights"):
            np.testing.assert_array_equal(getattr(actual, name), getattr(term, name))
