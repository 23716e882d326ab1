import itertools
import math
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from learned import LEARNERS, get_fitted_model, make_awkward_table
from oracles import compute_expected_score, make_mixed_frame, make_random_model

from askwood import ObliviousBoostRegressor, reasons, shap_values
from askwood.data.schema import Column, Kind, Schema, Target
from askwood.inspection.shapley import MAX_ROWS_ONE_BY_ONE, compute_shap_values
from askwood.model.model import Link, Model
from askwood.model.trees import LEAF, make_trees


def compute_brute_force_shap(model, row):
    n = len(model.schema.columns)
    coalitions = [g for size in range(n + 1) for g in itertools.combinations(range(n), size)]
    coalition_values = {
        frozenset(coalition): compute_expected_score(model, row, coalition)
        for coalition in coalitions
    }
    values = np.zeros((n, len(model.base)))
    for coalition, column in itertools.product(coalition_values, range(n)):
        if column not in coalition:
            values[column] += (
                coalition_values[coalition | {column}] - coalition_values[coalition]
            ) / math.comb(n - 1, len(coalition))
    return np.squeeze(values / n), np.squeeze(coalition_values[frozenset()])


def assert_exact(model, data):
    explanation = shap_values(model, pl.concat([data] * MAX_ROWS_ONE_BY_ONE))  # as a block
    for k, row in enumerate(model.encode(data)):
        values, base = compute_brute_force_shap(model, row)
        np.testing.assert_allclose(explanation.values[k], values, atol=1e-11)
        np.testing.assert_allclose(shap_values(model, data[k]).values[0], values, atol=1e-11)
        np.testing.assert_allclose(explanation.base_values[k], base, atol=1e-11)


@given(
    seed=st.integers(0, 10_000),
    n_classes=st.sampled_from([0, 2, 3]),
    missing=st.sampled_from(["learned", "blend"]),
    empty=st.booleans(),
)
def test_values_equal_brute_force(seed, n_classes, missing, empty):
    frame = make_mixed_frame(150, seed, blanks=0.25).select("height", "colour", "town", "opinion")
    model = make_random_model(frame, n_trees=2, depth=5, n_classes=n_classes, seed=seed)
    if empty:
        weight = model.trees.weight * (
            np.random.default_rng(seed).random(len(model.trees.split_type)) > 0.4
        )
        model = replace(model, trees=model.trees._replace(weight=weight))
    assert_exact(replace(model, missing=missing), frame[:3])


def test_a_multi_select_is_one_column():
    X = np.random.default_rng(0).integers(0, 2, (8, 5)).astype(float)
    pets = Column("pets", Kind.MULTI_SELECT, ("cat", "dog", "fish"))
    schema = Schema((Column("a", Kind.INTEGER), pets, Column("b", Kind.INTEGER)))
    model = replace(make_random_model(X, n_trees=4, depth=4), schema=schema)
    X[:3, 1:4] = [[1, 0, 1], [0, 0, 0], [np.nan] * 3]
    explanation = compute_shap_values(model, X)
    for k, row in enumerate(X):
        np.testing.assert_allclose(
            explanation.values[k], compute_brute_force_shap(model, row)[0], atol=1e-12
        )
    assert explanation.display_data[:3, 1].tolist() == ["cat, fish", "none", "blank"]


def make_chain_model(depth, n_columns):
    """Each split sends a small fraction of the rows to a leaf on its left."""
    rng, n = np.random.default_rng(0), 2 * depth + 1
    is_internal = (np.arange(n) % 2 == 0) & (np.arange(n) < n - 1)
    weight = np.ones(n)
    weight[0::2] = np.arange(depth + 1, 0, -1)
    trees = make_trees(
        feature=np.where(is_internal, np.arange(n) // 2 % n_columns, LEAF),
        split_type=np.zeros(n),
        threshold=np.where(is_internal, rng.uniform(-3.5, -1.5, n), 0),
        missing_go_left=np.zeros(n),
        left=np.where(is_internal, np.arange(n) + 1, 0),
        weight=weight,
        value=rng.normal(size=n),
    )
    schema = Schema(tuple(Column(f"x{k}", Kind.NUMBER) for k in range(n_columns)), named=False)
    return Model(schema, Target("y"), trees, np.zeros(1), Link.IDENTITY, "tree")


@pytest.mark.parametrize(("depth", "n_columns"), [(40, 40), (40, 7), (200, 200), (3000, 30)])
def test_values_sum_to_the_score_at_any_depth(depth, n_columns):
    model, X = (
        make_chain_model(depth, n_columns),
        np.random.default_rng(1).normal(size=(50, n_columns)),
    )
    explanation = shap_values(model, X)
    total = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(total, model.predict(X), atol=1e-11)
    np.testing.assert_allclose(shap_values(model, X[:1]).values, explanation.values[:1], atol=1e-11)


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learners_values_sum_to_its_scores(learner):
    model = get_fitted_model(learner)
    explanation = shap_values(model, make_awkward_table()[0][:40])
    scores = model.compute_raw_scores(explanation.encoded)
    expected = model.apply_inverse_link(scores) if model.has_label_leaves else np.squeeze(scores)
    total = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(total, expected, atol=1e-12)
    single_row = shap_values(model, make_awkward_table()[0][7])
    np.testing.assert_allclose(single_row.values[0], explanation.values[7], atol=1e-12)


def test_rows_that_reach_empty_oblivious_leaves():
    frame, y = (
        make_mixed_frame(40).select("height", "rating", "colour", "joined"),
        np.arange(40) % 7,
    )
    model = (
        ObliviousBoostRegressor(n_estimators=3, max_depth=6, min_samples_leaf=1)
        .fit(frame, y)
        .model_
    )
    new_rows = make_mixed_frame(12, seed=1)
    assert (model.trees.weight[model.apply(new_rows) + model.trees.node_start[:-1]] == 0).any()
    assert_exact(model, new_rows)


@pytest.mark.parametrize("learner", ["tree", "booster", "regression tree"])
def test_reasons_are_the_largest_values_for_the_prediction(learner, monkeypatch):
    monkeypatch.setattr("askwood.inspection.reasons.MAX_BLOCK_VALUES", 400)
    model, frame = get_fitted_model(learner), make_awkward_table()[0][:30]
    explanation, actual = shap_values(model, frame), reasons(model, frame, top=2)
    for row, predicted in enumerate(model.predict(frame)):
        values = explanation.values[row]
        if model.classes is not None:
            by_class = values if values.ndim == 2 else np.column_stack((-values, values))
            values = by_class[:, model.target.classes.index(predicted)]
        first, strongest = actual.filter(row=row).row(0, named=True), np.abs(values).argmax()
        assert (first["column"], first["effect"]) == (frame.columns[strongest], values[strongest])
        text, cell = (
            first["reason"].removeprefix(f"{first['column']} is "),
            frame[row, int(strongest)],
        )
        if isinstance(cell, float | None):
            assert text == ("blank" if cell is None else f"{cell:g}")
        elif isinstance(cell, str):
            assert text == cell


def test_threads_and_blocks_give_identical_values():
    frame = make_mixed_frame(700)
    model = make_random_model(frame, n_trees=20, depth=6, n_classes=3)
    expected = shap_values(model, frame, n_jobs=1).values
    assert np.array_equal(shap_values(model, frame, n_jobs=5).values, expected)
    assert np.array_equal(shap_values(model, frame[3:13]).values, expected[3:13])


def test_a_single_leaf_and_no_rows():
    frame = pl.DataFrame({"x": [1.0, 2.0]})
    leaf = make_random_model(frame, n_trees=1, depth=0)
    explanation = shap_values(leaf, frame)
    assert not explanation.values.any()
    assert np.array_equal(explanation.base_values, leaf.predict(frame))
    assert shap_values(make_random_model(frame), frame[:0]).shape == (0, 1)
