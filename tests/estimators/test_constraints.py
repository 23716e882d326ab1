"""Every estimator parameter has a constraint, which `fit` enforces."""

import pytest
from cases import SETTINGS, make_estimator

from askwood import AskwoodError
from askwood.utils.validation import get_constraints

ESTIMATORS = [
    make_estimator(learner, task) for learner in SETTINGS for task in ("Classifier", "Regressor")
]


@pytest.mark.parametrize("instance", ESTIMATORS, ids=lambda instance: type(instance).__name__)
def test_every_parameter_has_a_constraint_that_fit_enforces(instance):
    cls = type(instance)
    constraints = get_constraints(cls)
    assert constraints.keys() == instance.get_params().keys()
    for name, constraint in constraints.items():
        assert constraint.accepts(getattr(cls, name)), name  # validation skips the default
        with pytest.raises(AskwoodError, match=name):
            cls(**{name: "invalid"}).fit([[0], [1], [2], [3]], [0, 0, 1, 1])
