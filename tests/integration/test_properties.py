"""What must hold for every learner on any table."""

import pickle
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from cases import SETTINGS, make_estimator
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import compute_reference_scores

import askwood
from askwood.model.file import dump_model_bytes

EXTREMES = [0.0, -0.0, 5e-324, 1e-7, 1, 1 + 2**-52, 1.7e308, -1.7e308, np.inf, -np.inf]
COLUMNS = {
    "number": lambda rng, n: pl.Series(rng.normal(size=n)),
    "skewed": lambda rng, n: pl.Series(np.exp(rng.normal(0, 9, n)), dtype=pl.Float32),
    "extreme": lambda rng, n: pl.Series(rng.choice(EXTREMES, n)),
    "integer": lambda rng, n: pl.Series(rng.integers(-3, 4, n) + 2**40),
    "constant": lambda rng, n: pl.Series(np.ones(n)),
    "yes/no": lambda rng, n: pl.Series(rng.random(n) < 0.3),
    "few categories": lambda rng, n: pl.Series(rng.choice(["a", "B", "é", "None"], n)),
    "many categories": lambda rng, n: pl.Series([f"level {k}" for k in rng.integers(300, size=n)]),
    "scale": lambda rng, n: pl.Series(rng.choice(["lo", "hi"], n)).cast(
        pl.Enum(["lo", "mid", "hi"])
    ),
    "date": lambda rng, n: pl.Series([date(1969, 12, 1) + timedelta(k) for k in range(n)]).shuffle(
        0
    ),
    "multi-select": lambda rng, n: pl.Series(
        [[option for option in "pqr" if rng.random() < 0.5] for _ in range(n)], dtype=pl.List(str)
    ),
}


@st.composite
def generate_tables(draw):
    """A frame, a target that its first column partly explains, and row weights or None."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    row_count = draw(st.sampled_from([1, 2, 3, 17, 64, 130, 700]))
    kinds = draw(st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=5))
    columns = {}
    for index, kind in enumerate(kinds):
        is_present = pl.Series(rng.random(row_count) >= draw(st.sampled_from([0, 0, 0.3, 1])))
        columns[f"{kind} {index}"] = pl.when(is_present).then(COLUMNS[kind](rng, row_count))
    frame = pl.select(**columns)
    cells = list(map(str, frame.to_series().to_list()))
    y = np.unique(cells, return_inverse=True)[1] + (rng.random(row_count) < 0.2)
    class_count = draw(st.sampled_from([0, 2, 2, 5]))
    y = y % class_count if class_count else y * draw(st.sampled_from([1e-9, 0.37, -1e9]))
    weight = np.append(1.0, rng.choice([0, 0.01, 1, 50], row_count - 1))
    return frame, y, draw(st.sampled_from([None, weight]))


@pytest.mark.filterwarnings("ignore::askwood.Notice", "error::RuntimeWarning")
@pytest.mark.parametrize("learner", SETTINGS)
@settings(max_examples=25)
@given(table=generate_tables())
def test_any_table_gives_a_valid_deterministic_model(learner, table, tmp_path_factory):
    frame, y, weight = table
    task = "Regressor" if y.dtype.kind == "f" else "Classifier"
    model, threaded = (
        make_estimator(learner, task, n_jobs=n_jobs).fit(frame, y, weight).model_
        for n_jobs in (1, 3)
    )
    assert dump_model_bytes(model) == dump_model_bytes(threaded)

    X, predicted = model.encode(frame), model.predict(frame)
    checked_rows = slice(2000 // max(model.trees.n_trees, 1) + 1)
    expected = compute_reference_scores(model, X[checked_rows])
    assert np.isfinite(expected).all()
    assert np.array_equal(model.compute_raw_scores(X)[checked_rows], expected)
    tiled = np.tile(
        X[checked_rows], (30_000 // len(expected), 1)
    )  # enough to be scored by the SIMD path
    assert np.array_equal(model.compute_raw_scores(tiled, n_jobs=3)[-len(expected) :], expected)
    assert model.predict(frame.to_dicts()[0] | {"extra": 1}) == predicted[0]

    path = tmp_path_factory.getbasetemp() / "generated.askwood"
    model.save(path)
    for copy in (askwood.load(path), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.predict(frame[frame.columns[::-1]]), predicted)

    reordered_model = (
        make_estimator(learner, task).fit(frame[frame.columns[::-1]], y, weight).model_
    )
    mixed = pl.DataFrame([column.shuffle(seed) for seed, column in enumerate(frame)])  # new rows
    assert np.array_equal(
        *(fitted.compute_raw_scores(fitted.encode(mixed)) for fitted in (model, reordered_model))
    )
