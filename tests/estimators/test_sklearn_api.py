"""Every estimator, against scikit-learn's conventions."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import askwood

QUICK_BOOST = {"n_estimators": 20, "learning_rate": 0.3, "max_depth": 3}
OPTIONS = {
    "Tree": {},
    "OptimalTree": {"max_depth": 2},
    "Forest": {"n_estimators": 10},
    "Boost": QUICK_BOOST,
    "ObliviousBoost": QUICK_BOOST,
    "Auto": {},
    "Additive": {},
}
ESTIMATORS = [
    getattr(askwood, learner + task)(**options)
    for learner, options in OPTIONS.items()
    for task in ("Classifier", "Regressor")
]
every_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)


def expected_failures(estimator):
    if type(estimator).__name__.startswith(("Forest", "Auto", "Additive")):
        reason = "rows are drawn at random, and a repeated row has more probabilities"
        return {
            f"check_sample_weight_equivalence_on_{form}_data": reason
            for form in ("dense", "sparse")
        }
    return {}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_every_estimator_is_checked():
    public = {name for name in dir(askwood) if name.endswith(("Classifier", "Regressor"))}
    assert public == {type(each).__name__ for each in ESTIMATORS}


def make_table(estimator):
    """Only `colour` matters. The last column has blanks."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.normal(size=90), "colour": rng.choice(["r", "g", "b"], 90)})
    X["age"] = np.where(rng.random(90) < 0.2, np.nan, rng.integers(0, 9, 90))
    red = X["colour"] == "r"
    return X, np.where(red, "red", "other") if is_classifier(estimator) else 10.0 * red


@every_estimator
def test_search_over_a_pipeline_survives_pickling(estimator):
    X, y = make_table(estimator)
    pipeline = Pipeline([("same", FunctionTransformer()), ("model", estimator)])
    grid = {"model__min_samples_leaf": [90, 2]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, y)
    assert search.best_params_ == {"model__min_samples_leaf": 2}
    assert search.score(X, y) > 0.9
    assert (pickle.loads(pickle.dumps(search)).predict(X) == search.predict(X)).all()
    assert (clone(search.best_estimator_).fit(X, y).predict(X) == search.predict(X)).all()


@every_estimator
def test_feature_importances_follow_the_columns(estimator):
    with pytest.raises(NotFittedError):
        clone(estimator).feature_importances_  # noqa: B018
    fitted = clone(estimator).fit(*make_table(estimator))
    shares = dict(zip(fitted.feature_names_in_, fitted.feature_importances_, strict=True))
    assert sum(shares.values()) == pytest.approx(1)
    assert shares["colour"] > 0.6


@pytest.mark.parametrize("labels", [["0", "1"], [0, 1], [False, True], ["no", "yes"]])
def test_class_weight_is_keyed_by_label(labels):
    X, y = np.zeros((4, 1)), [labels[0]] * 3 + [labels[1]]
    for class_weight, share in (({labels[1]: 9}, 0.75), ("balanced", 0.5), ({labels[0]: 0}, 1)):
        tree = askwood.TreeClassifier(class_weight=class_weight).fit(X, y)
        assert tree.predict_proba(X)[0, 1] == pytest.approx(share)


@pytest.mark.parametrize(
    ("class_weight", "message"),
    [
        ({"yes": -3}, "for 'yes' must be a number"),
        ({"yes": np.nan}, "for 'yes' must be a number"),
        ({"Yes": 2}, "Did you mean 'yes'"),
        ({"yes": 0, "no": 0}, "Every `class_weight` is zero"),
        ([1, 3], "a dict keyed by label"),
    ],
)
def test_invalid_class_weight_is_rejected(class_weight, message):
    with pytest.raises(askwood.AskwoodError, match=message):
        askwood.TreeClassifier(class_weight=class_weight).fit([[0], [1]], ["no", "yes"])


@every_estimator
def test_targets_and_weights_work_up_to_their_limit(estimator, tmp_path):
    X, y = make_table(estimator)
    large = y if is_classifier(estimator) else y * 1e99
    clone(estimator).fit(X, large, np.full(len(y), 1e100)).model_.save(tmp_path / "model")
    predicted = askwood.load(tmp_path / "model").predict(X)
    assert np.array_equal(*((predicted, y) if y is large else (predicted > 5e99, y > 5)))
    with pytest.raises(askwood.AskwoodError, match=r"at most 1e\+100"):
        clone(estimator).fit(X, y, np.full(len(y), 1e101))
    if y is not large:
        with pytest.raises(askwood.AskwoodError, match=r"limit is 1e\+100"):
            clone(estimator).fit(X, large * -10)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("learner", OPTIONS)
def test_scikit_learns_scorers_take_the_default_probabilities(learner, n_classes):
    X, y = load_iris(return_X_y=True)
    fitted = getattr(askwood, f"{learner}Classifier")().fit(X, y % n_classes)
    for name, least in (("neg_log_loss", -0.2), ("neg_brier_score", -0.1), ("roc_auc_ovr", 0.95)):
        assert get_scorer(name)(fitted, X, y % n_classes) > least


def test_search_serves_as_its_best_model():
    tree = askwood.TreeClassifier()
    search = GridSearchCV(tree, {"max_depth": [1]}, cv=2).fit(*make_table(tree))
    assert askwood.to_text(search) == askwood.to_text(search.best_estimator_)
    with pytest.raises(askwood.AskwoodError, match=r"pipeline\[-1\]"):
        askwood.to_text(Pipeline([("tree", search.best_estimator_)]))


@pytest.mark.parametrize(
    ("learned", "given"), [(bool, bool), (float, bool), (int, int), (bool, int)]
)
def test_large_integer_arrays_predict_as_floats_do(learned, given):
    X = np.random.default_rng(0).integers(0, 3, (30_000, 8))
    model = askwood.BoostRegressor(n_estimators=5).fit(X.astype(learned), X[:, 0] * X[:, 1]).model_
    with warnings.catch_warnings(action="ignore"):  # a 2 is neither yes nor no
        expected = model.predict(X.astype(given).astype(float))
        assert np.array_equal(model.predict(X.astype(given)), expected)


def test_refit_resets_feature_names():
    tree = askwood.TreeRegressor().fit(pd.DataFrame({"a": [1, 2]}), [1, 2])
    assert not hasattr(tree.fit([[1], [2]], [1, 2]), "feature_names_in_")
