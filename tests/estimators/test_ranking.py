"""BoostRanker, against scikit-learn's NDCG and pair-by-pair gradients."""

import itertools
import uuid
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GroupKFold, cross_val_score

from askwood import AskwoodError, BoostRanker
from askwood.learners.boosting import fit


def make_queries(query_count=30, max_size=50, seed=0):
    """Return rows in random order. Every query has at least two grades."""
    rng = np.random.default_rng(seed)
    groups = np.arange(query_count).repeat(rng.integers(2, max_size, query_count))
    X = rng.normal(size=(len(groups), 4))
    y = np.digitize(X[:, 0] + X[:, 1] + rng.normal(0, 0.5, len(X)), [0, 1, 2])
    first_rows = np.unique(groups, return_index=True)[1]
    y[first_rows + 1] = (y[first_rows] + 1) % 4
    order = rng.permutation(len(X))
    return X[order], y[order], groups[order]


def compute_expected_ndcg(gains, scores, groups, k, query_weights=None):
    masks = [groups == query for query in np.unique(groups)]
    values = [ndcg_score([gains[mask]], [scores[mask]], k=k) for mask in masks]
    return np.average(values, weights=query_weights)


def compute_expected_lambdas(gains, scores):
    """Swap each pair of one query's rows, and measure the change in NDCG@32."""
    ranks = np.argsort(np.argsort(-scores, kind="stable"))

    def compute_dcg(values, ranks):
        return (values * (ranks < 32) / np.log2(ranks + 2)).sum()

    ideal_dcg = compute_dcg(np.sort(gains)[::-1], np.arange(len(gains)))
    gradients, hessians = np.zeros((2, len(gains)))
    total = 0.0
    for better, worse in itertools.permutations(range(len(gains)), 2):
        if gains[better] > gains[worse]:
            swapped = ranks.copy()
            swapped[[better, worse]] = ranks[[worse, better]]
            change = abs(compute_dcg(gains, swapped) - compute_dcg(gains, ranks)) / ideal_dcg
            margin = scores[better] - scores[worse]
            weight = change / (0.01 + abs(margin))
            probability = 1 / (1 + np.exp(margin))
            gradients[[better, worse]] += weight * probability * np.array([-1, 1])
            hessians[[better, worse]] += weight * probability * (1 - probability)
            total += 2 * weight * probability
    return np.array([gradients, hessians]) * np.log2(1 + total) / total


@pytest.fixture
def trainers(monkeypatch):
    """Record each `Trainer` that a fit creates, with its training and validation rows."""
    records = []
    trainer_class = fit.Trainer

    def make_trainer(data, validation, *arguments, **options):
        trainer = trainer_class(data, validation, *arguments, **options)
        records.append((trainer, data, validation))
        return trainer

    monkeypatch.setattr(fit, "Trainer", make_trainer)
    return records


def test_gradients_match_pairwise_swaps(trainers, monkeypatch):
    X, y, groups = make_queries(8)
    scores = np.random.default_rng(1).normal(size=len(y))
    prepare = fit.prepare_binned_dataset

    def add_initial_scores(data, *arguments):
        return fit.replace(prepare(data, *arguments), initial_scores=scores[None, data.ids])

    monkeypatch.setattr(fit, "prepare_binned_dataset", add_initial_scores)
    BoostRanker(n_estimators=1).fit(X, y, 1.0 + groups % 2, groups=groups)
    ((trainer, data, _),) = trainers
    actual = np.empty((2, len(y)))
    actual[:, data.ids] = trainer.state.objective.gradients, trainer.state.objective.hessians
    assert np.bincount(groups).max() > 32
    for query in range(8):
        mask = groups == query
        expected = compute_expected_lambdas(2.0 ** y[mask] - 1, scores[mask]) * (1 + query % 2) / 4
        np.testing.assert_allclose(actual[:, mask], expected, rtol=2e-3, atol=1e-5)


@pytest.mark.parametrize(("k", "gain"), [(10, "exponential"), (1, "linear"), (None, "linear")])
def test_score_and_validation_loss_match_scikit_learn(k, gain):
    X, y, groups = make_queries()
    X_val, y_val, groups_val = make_queries(seed=1)
    query_weights = np.linspace(1, 3, 30)
    weight = query_weights[groups_val]
    ranker = BoostRanker(n_estimators=4, max_depth=2, ndcg_at=k, gain=gain, early_stopping=False)
    held_out = {"X_val": X_val, "y_val": y_val, "groups_val": groups_val}
    ranker.fit(X, y, groups=groups, sample_weight_val=weight, **held_out)
    gains = y_val if gain == "linear" else 2**y_val - 1
    stages = [np.zeros(len(y_val)), *ranker.staged_predict(X_val)]  # with many tied scores
    expected = [compute_expected_ndcg(gains, s, groups_val, k, query_weights) for s in stages]
    np.testing.assert_allclose(1 - ranker.validation_loss_, expected, atol=1e-6)
    curve = ranker.loss_curve(X_val, y_val, weight, groups=groups_val)
    np.testing.assert_allclose(1 - curve, expected, atol=1e-6)
    assert ranker.score(X_val, y_val, weight, groups=groups_val) == pytest.approx(expected[-1])


def test_early_stopping_holds_out_whole_queries(trainers):
    X, y, groups = make_queries(60)
    ranker = BoostRanker().fit(X, y, groups=groups)
    *folds, (_, refit_rows, _) = trainers
    assert len(folds) == 5
    for _, train, validation in folds:
        assert not set(groups[train.ids]) & set(groups[validation.ids])
    assert len(refit_rows) == len(y)
    assert ranker.n_estimators_ == ranker.validation_loss_[1:].argmin() + 1
    X_test, y_test, groups_test = make_queries(seed=1)
    best = compute_expected_ndcg(2**y_test - 1, X_test[:, :2].sum(axis=1), groups_test, 10)
    assert ranker.score(X_test, y_test, groups=groups_test) > best - 0.03


@pytest.mark.parametrize(
    "convert",
    [
        lambda ids: [f"query {i}" for i in ids],
        lambda ids: ids + 2**60,
        lambda ids: [2**70 + int(i) for i in ids],
        lambda ids: -ids / 7,
        lambda ids: [(int(i) // 3, "abc"[i % 3]) for i in ids],
        lambda ids: [uuid.UUID(int=int(i)) for i in ids],
        lambda ids: [date(2020, 1, 1 + i) for i in ids],
        lambda ids: [int(i) if i % 2 else str(i - 1) for i in ids],
        lambda ids: pd.Series(ids, dtype="category"),
        lambda ids: pl.Series(ids).cast(pl.String),
    ],
)
def test_query_ids_of_any_type_give_the_same_model(convert):
    X, y, groups = make_queries(12, 10)
    expected = BoostRanker(n_estimators=3).fit(X, y, groups=groups).predict(X)
    actual = BoostRanker(n_estimators=3).fit(X, y, groups=convert(groups)).predict(X)
    np.testing.assert_array_equal(actual, expected)


def test_interleaved_queries_equal_consecutive_queries():
    X, y, groups = make_queries()
    order = groups.argsort(kind="stable")
    expected = BoostRanker(n_estimators=5).fit(X[order], y[order], groups=groups[order])
    actual = BoostRanker(n_estimators=5).fit(X, y, groups=groups)
    np.testing.assert_array_equal(actual.predict(X), expected.predict(X))


def test_queries_without_an_order_have_no_effect_and_score_one():
    X, y, groups = make_queries(10)
    X_extra = np.full((6, 4), 9.0)
    y_extra, groups_extra = [3, 0, 0, 0, 2, 2], [100, 101, 102, 102, 103, 103]
    expected = BoostRanker().fit(X, y, groups=groups)
    actual = BoostRanker().fit([*X_extra, *X], [*y_extra, *y], groups=[*groups_extra, *groups])
    np.testing.assert_array_equal(actual.predict(X), expected.predict(X))
    assert actual.score(X_extra, y_extra, groups=groups_extra) == pytest.approx(1)


@pytest.mark.parametrize("query_count", [1, 2, 3])
def test_few_queries_are_learned(query_count):
    x = np.arange(60.0)
    groups = x % query_count
    ranker = BoostRanker().fit(x[:, None], x // 20, groups=groups)
    assert ranker.score(x[:, None], x // 20, groups=groups) > 0.95


def test_many_categories_are_ordered_by_relevance_within_queries():
    rng = np.random.default_rng(0)
    brands, groups = rng.integers(0, 40, 2000), np.arange(2000) // 20
    X, y = {"brand": [f"brand {b}" for b in brands]}, brands % 2 + groups % 3
    ranker = BoostRanker(n_estimators=5).fit(X, y, groups=groups)
    assert ranker.score(X, y, groups=groups) > 0.99


def test_thread_count_has_no_effect():
    X, y, groups = make_queries(400, 160)
    options = {"n_estimators": 4, "early_stopping": True}
    first, second = (BoostRanker(n_jobs=n, **options).fit(X, y, groups=groups) for n in (1, 3))
    np.testing.assert_array_equal(first.validation_loss_, second.validation_loss_)
    np.testing.assert_array_equal(first.predict(X), second.predict(X))


def test_cross_validation_routes_groups_to_fit_and_score():
    X, y, groups = make_queries()
    with sklearn.config_context(enable_metadata_routing=True):
        ranker = BoostRanker(n_estimators=20).set_fit_request(groups=True)
        ranker.set_score_request(groups=True)
        scores = cross_val_score(ranker, X, y, cv=GroupKFold(2), params={"groups": groups})
    assert scores.min() > 0.7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": None}, "needs `groups`"),
        ({"groups": [1, 1, 2]}, "`groups` needs one value for each of the 4 rows"),
        ({"groups": [1, 1, None, 2]}, "`groups` is blank"),
        ({"groups": [1, 2, 3, 4]}, "nothing to rank"),
        ({"y": [1, 1, 0, 0]}, "nothing to rank"),
        ({"y": [0, -1, 0, 1]}, "-1 at position 1"),
        ({"y": [0, 500, 0, 1]}, "gain='linear'"),
        ({"y": [0, np.nan, 0, 1]}, "blank"),
        ({"X": [[1], [2]]}, "X has 2 rows but y has 4"),
        ({"sample_weight": [1, 1, 1, 2]}, "varies within the query of the row at position 2"),
        ({"X_val": [[1], [2]], "y_val": [0, 1]}, "needs `groups_val`"),
    ],
)
def test_invalid_input_is_named(arguments, message):
    valid = {"X": [[1], [2], [3], [4]], "y": [0, 1, 0, 1], "groups": [1, 1, 2, 2]}
    with pytest.raises(AskwoodError, match=message):
        BoostRanker().fit(**valid | arguments)
