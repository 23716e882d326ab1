"""Offsets and constraints on real worker processes."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from clusters import start_local_cluster
from sklearn.base import clone

import askwood

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")


def test_tweedie_with_an_offset_and_constraints_gives_the_model_of_one_process():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(900, 3)), columns=["age", "power", "log_exposure"])
    X["shop"] = [f"shop {index}" for index in rng.integers(0, 30, 900)]
    y = pd.Series(rng.gamma(rng.poisson(np.exp(X["age"] + X["log_exposure"]))), name="cost")
    booster = askwood.BoostRegressor(
        loss="tweedie",
        offset_column="log_exposure",
        interaction_cst="pairwise",
        l1_regularization=0.5,
        n_estimators=6,
    )
    collections = dd.from_pandas(X, npartitions=3), dd.from_pandas(y, npartitions=3)
    with start_local_cluster(2) as client, client.as_current():
        distributed = clone(booster).fit(*collections)
        with pytest.raises(askwood.AskwoodError, match="function as `loss`"):
            askwood.BoostRegressor(loss=lambda y, raw_score: (y, y)).fit(*collections)
    actual, expected = distributed.model_, booster.fit(X, y).model_
    assert actual.schema == expected.schema
    np.testing.assert_equal((actual.base, actual.trees), (expected.base, expected.trees))
