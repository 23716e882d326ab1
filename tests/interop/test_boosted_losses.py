"""Exports of boosters that were fitted with each loss, an offset and constraints."""

import numpy as np
import pytest

import askwood

RNG = np.random.default_rng(0)
COLUMNS = {
    "age": RNG.normal(size=200).tolist(),
    "log exposure": RNG.uniform(-1, 0, 200).tolist(),
    "shop": [f"shop {index}" for index in RNG.integers(0, 20, 200)],
}
AMOUNTS = RNG.gamma(3, np.exp(np.add(COLUMNS["age"], COLUMNS["log exposure"])))
LOSSES = ["gamma", "tweedie", lambda y, raw_score: (raw_score - y, np.ones_like(y))]


@pytest.mark.parametrize("target", ["sqlite", "duckdb", "python", "javascript", "onnx"])
@pytest.mark.parametrize("loss", LOSSES)
def test_export_agrees_with_the_booster(run_export, target, loss):
    booster = askwood.ObliviousBoostRegressor(
        loss=loss,
        offset_column="log exposure",
        interaction_cst="no_interactions",
        l1_regularization=0.5,
        n_estimators=8,
        max_depth=2,
    )
    model = booster.fit(COLUMNS, AMOUNTS).model_
    assert run_export(target, model, COLUMNS)[0] == pytest.approx(model.predict(COLUMNS), rel=1e-12)
