"""Sample weights and class weights in every learner."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.metrics import recall_score, roc_auc_score

import askwood

CLASSIFIERS = [
    askwood.TreeClassifier(max_depth=3),
    askwood.ForestClassifier(10, max_depth=3),
    askwood.BoostClassifier(),
    askwood.ObliviousBoostClassifier(),
    askwood.OptimalTreeClassifier(max_depth=2),
    askwood.AutoClassifier(cv=2),
]


def make_imbalanced(row_count, intercept, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 8))
    logits = X[:, 0] + 0.8 * X[:, 1] + 0.6 * X[:, 2] * X[:, 3] + 0.5 * np.abs(X[:, 4]) + intercept
    return X, rng.random(row_count) < 1 / (1 + np.exp(-logits))


@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=repr)
@pytest.mark.parametrize("kind", ["uniform", "integer", "lognormal"])
def test_scaling_all_weights_leaves_the_model_unchanged(classifier, kind):
    X, y = make_imbalanced(300, 0)
    rng = np.random.default_rng(1)
    weight = {
        "uniform": np.ones(300),
        "integer": rng.integers(1, 5, 300),
        "lognormal": rng.lognormal(0, 0.5, 300),
    }[kind]
    expected = clone(classifier).fit(X, y, weight).predict_proba(X)
    for factor in (1024, 1 / 1024):  # powers of two, so that rounding is identical too
        actual = clone(classifier).fit(X, y, weight * factor).predict_proba(X)
        assert actual == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("classifier", CLASSIFIERS[:5], ids=repr)
def test_text_labels_weights_apart_from_rows(classifier):
    X, y = make_imbalanced(200, 0)
    weighted = askwood.to_text(clone(classifier).fit(X, y, np.full(200, 1000)))
    assert "weight 200,000" in weighted
    assert "000 rows" not in weighted
    assert "000 of" not in weighted
    assert "(200 rows)" in askwood.to_text(clone(classifier).fit(X, y))


@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=repr)
@pytest.mark.parametrize(("labels", "excluded"), [("abc", "b"), ("ab", "a"), ("ab", "b")])
def test_class_of_zero_weight_is_kept_with_probability_zero(classifier, labels, excluded):
    X = np.arange(60.0)[:, None]
    y = np.repeat(list(labels), 60 // len(labels))
    fitted = clone(classifier).fit(X, y, y != excluded)
    probabilities = fitted.predict_proba(X)
    assert fitted.classes_.tolist() == list(labels)
    assert probabilities[:, labels.index(excluded)] == pytest.approx(0, abs=1e-15)
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert np.array_equal(fitted.predict(X)[y != excluded], y[y != excluded])


def test_soft_voting_accepts_a_class_of_zero_weight():
    X, y = np.arange(60.0)[:, None], np.repeat([0, 1, 2], 20)
    members = [("ours", askwood.BoostClassifier()), ("theirs", RandomForestClassifier(5))]
    voting = VotingClassifier(members, voting="soft").fit(X, y, sample_weight=1.0 * (y != 1))
    assert voting.predict([[5], [55]]).tolist() == [0, 2]


def test_label_of_a_zero_weight_row_may_be_missing():
    fitted = askwood.TreeClassifier().fit([[0], [1], [2]], [0, 1, np.nan], [1, 1, 0])
    assert fitted.classes_.tolist() == [0, 1]


def test_balanced_forest_raises_minority_recall_as_scikit_learn_does():
    X, y = make_imbalanced(12_000, -4.2)

    def measure_recall(forest):
        return recall_score(y[3000:], forest.fit(X[:3000], y[:3000]).predict(X[3000:]))

    balanced = measure_recall(askwood.ForestClassifier(40, class_weight="balanced"))
    expected = measure_recall(RandomForestClassifier(40, class_weight="balanced", random_state=0))
    assert balanced > 1.3 * measure_recall(askwood.ForestClassifier(40))
    assert balanced == pytest.approx(expected, abs=0.03)


def test_balanced_subsample_balances_every_tree():
    X, y = make_imbalanced(300, -3)
    forest = askwood.ForestClassifier(8, class_weight="balanced_subsample").fit(X, y)
    trees = forest.model_.trees
    assert trees.value[trees.value_start[:-1]] * 8 == pytest.approx(0.5)


def test_out_of_bag_rows_match_the_weighted_bootstrap():
    rng = np.random.default_rng(0)
    X, y = rng.random((600, 2)), rng.integers(0, 2, 600)
    forest = askwood.ForestClassifier(60, oob_score=True).fit(X, y, rng.uniform(1, 3, 600))
    assert forest.oob_score_ == pytest.approx(0.5, abs=0.07)  # in-bag rows would score near 1


@pytest.mark.parametrize("booster", [askwood.BoostClassifier, askwood.ObliviousBoostClassifier])
def test_balanced_booster_ranks_rare_positives_as_well_as_lightgbm(booster):
    lightgbm = pytest.importorskip("lightgbm")
    X, y = make_imbalanced(200_000, -7.8)

    def measure_auc(model):
        model.fit(X[:100_000], y[:100_000])
        return roc_auc_score(y[100_000:], model.predict_proba(X[100_000:])[:, 1])

    peer = lightgbm.LGBMClassifier(class_weight="balanced", verbose=-1)
    assert measure_auc(booster(class_weight="balanced")) >= measure_auc(peer)


def test_out_of_bag_predictions_line_up_with_rows_of_zero_weight():
    y = np.tile([0, 1, 2], 40)
    weight = np.arange(120) % 7 > 0
    forest = askwood.ForestClassifier(40, oob_score=True, class_weight={1: 0})
    predictions = forest.fit(y[:, None], y, weight).oob_decision_function_
    is_used = weight & (y != 1)
    assert np.isnan(predictions[~is_used]).all()
    assert np.array_equal(predictions[is_used].argmax(axis=1), y[is_used])


@pytest.mark.parametrize("classifier", CLASSIFIERS[:3], ids=repr)
def test_rules_label_weights_apart_from_rows(classifier):
    X, y = make_imbalanced(100, 0)
    for weight, suffix in ((None, "of rows]"), (1 + 999 * y, "of weight]")):
        assert str(askwood.rules(clone(classifier).fit(X, y, weight), 0)[0]).endswith(suffix)
