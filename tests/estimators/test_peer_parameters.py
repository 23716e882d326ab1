"""Another library's parameter name gets an error that names askwood's."""

import inspect

import pytest

import askwood
from askwood.estimators.peer_parameters import PEER_PARAMETERS


@pytest.mark.parametrize(
    ("peer_name", "name"),
    [
        ("eval_set", "validation_sets"),
        ("scale_pos_weight", "class_weight"),
        ("num_leaves", "max_leaf_nodes"),
        ("iterations", "n_estimators"),
        ("cat_features", "categorical_features"),
        ("reg_lambda", "l2_regularization"),
        ("early_stopping_rounds", "n_iter_no_change"),
    ],
)
def test_error_names_our_parameter(peer_name, name):
    booster = askwood.BoostClassifier()
    for call in (type(booster), booster.set_params, lambda **x: booster.fit([[0]], [0], **x)):
        with pytest.raises(askwood.AskwoodError, match=repr(peer_name)) as raised:
            call(**{peer_name: 1})
        assert raised.value.parameters[0] == name


def test_every_translation_names_an_existing_parameter():
    methods = [askwood.BoostRegressor, askwood.ObliviousBoostClassifier, askwood.BoostRegressor.fit]
    names = {name for method in methods for name in inspect.signature(method).parameters}
    assert {name for name, _ in PEER_PARAMETERS.values()} - names == {None}
    assert not PEER_PARAMETERS.keys() & names


def test_error_says_where_the_parameter_belongs():
    with pytest.raises(TypeError, match="Pass `callbacks` to the constructor"):
        askwood.BoostRegressor().fit([[0]], [0], callbacks=[])
    with pytest.raises(TypeError, match="`l2_regularization`, which only other estimators have"):
        askwood.TreeClassifier(reg_lambda=1)
    with pytest.raises(TypeError, match="Use `X_val`"):
        askwood.BoostRanker().fit([[0]], [0], eval_set=[])
    with pytest.raises(TypeError, match="unexpected keyword argument 'colour'"):
        askwood.TreeClassifier(colour=1)
