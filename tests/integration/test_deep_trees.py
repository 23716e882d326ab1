"""A tree far deeper than Python's stack. Pictures and exports run deep trees in their own tests."""

import copy
import pickle

import numpy as np
import pytest

import askwood

DEPTH = 2999
X = np.arange(DEPTH + 1.0)[:, None]
Y = np.arange(DEPTH + 1) % 2


@pytest.fixture(scope="module")
def model():
    return askwood.TreeClassifier().fit(X, Y).model_


def test_deep_tree_predicts_after_serialization(model, tmp_path):
    model.save(tmp_path / "m")
    for each in (
        askwood.load(tmp_path / "m"),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    ):
        assert each.depth == DEPTH
        assert np.array_equal(each.predict(X), Y)
        assert each.predict(X[-1:]) == Y[-1]
        assert each.predict_proba([[np.nan]], missing="blend")[0] == pytest.approx([0.5, 0.5])


def test_deep_tree_is_pruned_and_explained(model):
    assert askwood.prune(model, max_depth=5).depth <= 5
    assert askwood.simplify(model).n_leaves == len(askwood.rules(model)) == DEPTH + 1
    shap = askwood.shap_values(model, X[[0, 1, -2, -1]])
    assert shap.values[:, 0] + shap.base_values == pytest.approx(Y[[0, 1, -2, -1]], abs=1e-9)
    assert askwood.importances(model, X, Y)["importance"][0] > 0


@pytest.mark.parametrize(
    "view", ["to_text", "to_quiz", "to_dot", "to_json", "to_python", "to_javascript"]
)
def test_deep_tree_is_exported(model, view):
    options = {"exact": True} if view == "to_quiz" else {}
    assert len(getattr(askwood, view)(model, **options)) > 3 * DEPTH
