"""Exports of trees whose internal values are not the means of their leaves."""

import numpy as np
import pytest
from oracles import make_mixed_frame

from askwood import ForestClassifier, ForestRegressor, TreeRegressor

CONSTRAINTS = {"rating": 1, "height": -1}
ESTIMATORS = {
    "median": TreeRegressor(criterion="absolute_error", ccp_alpha=0.01),
    "poisson": ForestRegressor(3, criterion="poisson", max_depth=4, monotonic_cst=CONSTRAINTS),
    "monotonic": ForestClassifier(3, max_depth=4, monotonic_cst=CONSTRAINTS),
}


@pytest.mark.parametrize("target", ["sqlite", "python", "javascript", "onnx"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_export_agrees_with_the_estimator(run_export, name, target):
    X = make_mixed_frame(150).drop("joined")
    y = X["rating"].fill_null(5).to_numpy() + np.random.default_rng(0).exponential(3, len(X))
    is_classifier = name == "monotonic"
    estimator = ESTIMATORS[name].fit(X, y > 8 if is_classifier else y)
    predictions, probabilities = run_export(target, estimator.model_, X.to_dict(as_series=False))
    if is_classifier:
        np.testing.assert_allclose(probabilities, estimator.predict_proba(X), atol=1e-9)
    else:
        np.testing.assert_allclose(np.ravel(predictions), estimator.predict(X))
