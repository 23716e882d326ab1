"""Groups, times and duplicates reach every validation, in memory and in streamed directories."""

from typing import ClassVar

import numpy as np
import polars as pl
import pytest
from clusters import save_parts
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, KFold

import askwood
from askwood.data.cross_validation import make_fold
from askwood.data.dataset import make_dataset
from askwood.data.schema import Task
from askwood.data.splitting import Split, Splitter, make_splitter
from askwood.io import source
from askwood.model_selection.candidates import BOOSTERS, list_candidates
from askwood.model_selection.comparison import NestedSearch
from askwood.model_selection.config import SearchConfig

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")


def make_subjects(subject_count=60, rows_per_subject=5):
    """Synthetic: the features identify the subject, and the label is random per subject."""
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(subject_count), rows_per_subject)
    X = rng.normal(size=(subject_count, 4))[subjects]
    return X, rng.permutation(subject_count)[subjects] % 2, subjects


def make_duplicated_ratings(row_count, column_count=8):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.integers(1, 11, (row_count, column_count)))
    return pl.concat([frame.with_columns(y=rng.integers(0, 2, row_count))] * 2)


@given(st.integers(0, 99), st.booleans())
def test_groups_and_times_together_separate_both(seed, is_panel):
    rng = np.random.default_rng(seed)
    times = rng.integers(0, 30, 200)
    groups = rng.integers(0, 20, 200) if is_panel else (times + rng.integers(0, 2, 200)) // 2
    data = make_dataset(rng.normal(size=(200, 1)), np.arange(200) % 2)
    splits = Splitter(groups, times, seed).split(data)
    assert len(splits) >= 4
    for train, test in splits:
        assert times[train].max() < times[test].min()
        assert not set(groups[train]) & set(groups[test])


def test_hashed_splits_do_not_depend_on_sharding():
    data = make_dataset(np.zeros((1000, 1)), np.arange(1000) % 2)
    row_ids = np.arange(1000, dtype=np.uint32)
    [whole] = Splitter().split_shard(data, row_ids, 0.2, 1)
    [shard] = Splitter().split_shard(data.take(np.arange(600, 1000)), row_ids[600:], 0.2, 1)
    assert np.array_equal(shard.test + 600, whole.test[whole.test >= 600])
    assert 160 < len(whole.test) < 240


def test_index_pairs_follow_their_rows_into_a_subset():
    data = make_dataset(np.zeros((6, 1)), np.arange(6) % 2)
    splitter = make_splitter(data, [([0, 1, 2], [3, 4, 5])]).take(np.array([1, 2, 5]))
    [(train, test)] = splitter.split(data)
    assert (train.tolist(), test.tolist()) == ([0, 1], [2])


@pytest.mark.parametrize("cv", [None, 3, GroupKFold(4)])
def test_pruning_with_groups_does_not_memorise_subjects(cv):
    X, y, subjects = make_subjects()
    assert askwood.TreeClassifier(ccp_alpha="cv").fit(X, y).score(X, y) > 0.95
    grouped = askwood.TreeClassifier(ccp_alpha="cv", cv=cv).fit(X, y, groups=subjects)
    assert grouped.score(X, y) < 0.75


def test_auto_with_groups_is_less_confident_about_new_subjects():
    X, y, subjects = make_subjects()
    X_new = np.random.default_rng(1).normal(size=(500, 4))
    leaky = askwood.AutoClassifier().fit(X, y)
    grouped = askwood.AutoClassifier().fit(X, y, groups=subjects)
    y_new = np.arange(500) % 2
    assert log_loss(y_new, grouped.predict_proba(X_new)) < 0.8  # chance is 0.69
    assert log_loss(y_new, leaky.predict_proba(X_new)) > 1.2


def test_tune_passes_groups_to_the_candidates_own_validation():
    X, y, subjects = make_subjects()
    estimator = askwood.TreeClassifier(ccp_alpha="cv")
    tuned = askwood.tune(estimator, X, y, {}, groups=subjects, n_splits=2, metric="log_loss")
    assert tuned.cv_results_["mean_test_score"][1] < 1.5  # an unpruned tree has about 6


def test_tune_keeps_duplicates_in_one_fold():
    table = make_duplicated_ratings(200)
    arguments = askwood.TreeClassifier(), table.drop("y"), table["y"], {"max_depth": [None]}
    assert askwood.tune(*arguments, independent_rows=True).best_score_ > 0.8
    with pytest.warns(askwood.Notice, match="200 rows are exact or near copies"):
        assert not askwood.tune(*arguments).beats_baseline_


def test_tuned_threshold_survives_clone_and_refit():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = (X[:, 0] + rng.logistic(size=200) > 0).astype(int)
    tuned = askwood.tune(
        askwood.TreeClassifier(), X, y, {"max_depth": [2]}, cv=KFold(3), threshold=0.2
    )
    refitted = clone(tuned.best_estimator_).fit(X, y)
    assert refitted.threshold == 0.2
    assert np.array_equal(refitted.predict(X), refitted.predict_proba(X)[:, 1] > 0.2)
    assert np.array_equal(refitted.predict(X), tuned.predict(X))


def test_category_only_in_the_test_fold_is_missing_as_in_deployment():
    towns = ["a"] * 20 + ["b"] * 20 + [None] * 20 + ["c"] * 10
    y = np.repeat([0.0, 10.0, 0.0, 5.0], [20, 20, 20, 10])
    split = Split(np.arange(60), np.arange(60, 70))
    for target in (y, 10 - y, np.repeat([0.0, 10.0, 10.0, 5.0], [20, 20, 20, 10])):
        X = pl.DataFrame({"town": towns})
        data = make_dataset(X, target, Task.REGRESSION)
        assert np.isnan(make_fold(data, split).test.X).all()
        config = SearchConfig(model="tree", max_depth=2)
        search = NestedSearch(data, config, list_candidates(data, config, True), 1)
        deployed = askwood.TreeRegressor(max_depth=2).fit(X[:60], target[:60]).predict(X[60:])
        assert search.fit_predict(split).predictions["tree"] == pytest.approx(deployed)


@pytest.mark.parametrize("rows_per_group", [30, 200])
def test_auto_regressor_resolves_small_targets_beside_huge_ones(rows_per_group):
    X = np.repeat([0.0, 1.0, 2.0], rows_per_group)[:, None]
    y = np.repeat([0.0, 10.0, 1e8], rows_per_group)
    predicted = askwood.AutoRegressor().fit(X, y).predict([[0.0], [1.0], [2.0]])
    assert predicted == pytest.approx([0, 10, 1e8], abs=0.05)


def test_boosters_are_skipped_with_very_many_classes():
    data = make_dataset(np.zeros((2000, 2)), np.arange(2000) % 1000, Task.CLASSIFICATION)
    names = list_candidates(data, SearchConfig(), True).names
    assert "forest" in names
    assert not set(names) & set(BOOSTERS)


class TestStreamedDirectory:
    OPTIONS: ClassVar = {"trees": 20, "max_depth": 20, "min_leaf": 1}

    @pytest.fixture(autouse=True)
    def stream_small_tables(self, monkeypatch):
        monkeypatch.setattr(source, "LARGE_ROWS", 0)
        monkeypatch.setattr(source, "LARGE_CELLS", 0)
        monkeypatch.setattr(source, "MAX_SAMPLE_ROWS", 1000)

    def test_duplicates_stay_on_one_side(self, tmp_path):
        directory = save_parts(make_duplicated_ratings(4000, 10), tmp_path / "data", [3000])
        leaky = askwood.learn(directory, "y", independent_rows=True, **self.OPTIONS).summary()
        summary = askwood.learn(directory, "y", **self.OPTIONS).summary()
        assert leaky["score"] > 0.7
        assert summary["interval"][0] < 0.5 < summary["interval"][1]
        assert summary["rows"] == 8000

    @pytest.mark.parametrize("group", [None, "patient_id"])
    def test_subjects_stay_on_one_side(self, tmp_path, group):
        X, y, subjects = make_subjects(2000, 4)
        noise = np.random.default_rng(1).normal(size=len(y))
        table = pl.DataFrame(X).with_columns(patient_id=subjects, y=y, noise=noise)
        directory = save_parts(
            table.sample(fraction=1, shuffle=True, seed=0), tmp_path / "data", [3000]
        )
        summary = askwood.learn(directory, "y", group=group, **self.OPTIONS).summary()
        assert summary["interval"][0] < 0.5 < summary["interval"][1]
        assert "patient_id" in summary["ignored_columns"]
        assert "new patients" in summary["verdict"]

    def test_rankings_and_missing_codes_are_read_as_in_a_file(self, tmp_path):
        rng = np.random.default_rng(0)
        rankings = [";".join(rng.permutation(["Tea", "Milk", "Juice"])) for _ in range(3000)]
        y = np.array([ranking.startswith("Tea") for ranking in rankings]) ^ (rng.random(3000) < 0.2)
        y = np.where(np.arange(3000) % 30, y, -9)
        table = pl.DataFrame({"drinks": rankings, "x": rng.normal(size=3000), "y": y})
        learned = askwood.learn(save_parts(table, tmp_path / "data", [1000]), "y")
        assert learned.model.target.classes == (0, 1)
        assert learned.summary()["rows"] == 2900
        assert learned.summary()["score"] > 0.73

    @pytest.mark.parametrize("dtype", [pl.Date, pl.String])
    def test_time_holds_out_the_latest_rows(self, tmp_path, dtype):
        x = np.random.default_rng(0).normal(size=3000)
        days = np.arange(3000)
        y = (x > 0) ^ (days >= 2600)
        table = pl.DataFrame({"day": days, "x": x, "y": y})
        table = table.with_columns(pl.col("day").cast(pl.Date).cast(dtype))
        directory = save_parts(table, tmp_path / "data", [1000])
        learned = askwood.learn(directory, "y", time="day")
        assert learned.summary()["score"] < 0.1
        assert "later" in learned.findings.method
