"""Parameters that the estimator base classes handle."""

from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.base import clone

import askwood
from askwood.estimators.base import make_learner_params

CLASSIFIERS = [
    askwood.TreeClassifier(max_depth=2),
    askwood.ForestClassifier(5, max_depth=2),
    askwood.BoostClassifier(n_estimators=5),
    askwood.ObliviousBoostClassifier(n_estimators=5),
    askwood.OptimalTreeClassifier(max_depth=1),
    askwood.AutoClassifier(),
]


@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=repr)
def test_threshold_survives_clone_and_refit(classifier):
    rng = np.random.default_rng(0)
    X = rng.random((80, 1))
    y = rng.random(80) < X[:, 0]
    fitted = clone(clone(classifier).set_params(threshold=0.1)).fit(X, y)
    probabilities = fitted.predict_proba(X)[:, 1]
    assert np.array_equal(fitted.predict(X), probabilities > 0.1)
    assert not np.array_equal(fitted.predict(X), probabilities > 0.5)


@pytest.mark.parametrize(("threshold", "class_count"), [(0.3, 3), (1.0, 2), ("high", 2)])
def test_invalid_threshold_is_rejected(threshold, class_count):
    X, y = np.arange(6.0)[:, None], np.arange(6) % class_count
    with pytest.raises(askwood.AskwoodError, match="threshold"):
        askwood.TreeClassifier(threshold=threshold).fit(X, y)


def test_parameter_without_matching_setting_is_an_error():
    @dataclass
    class IncompleteSettings:
        max_depth: int = 3

    with pytest.raises(TypeError, match="unexpected keyword"):
        make_learner_params(askwood.OptimalTreeRegressor(), IncompleteSettings)
