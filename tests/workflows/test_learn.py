"""`learn` and `Auto` from Python."""

import numpy as np
import polars as pl
import pytest
from sklearn.calibration import calibration_curve

import askwood
from askwood.data.dataset import make_dataset
from askwood.data.splitting import Splitter
from askwood.model.file import dump_model_bytes
from askwood.model.trees import LEAF
from askwood.model_selection.candidates import TITLES, list_candidates
from askwood.model_selection.comparison import NestedSearch
from askwood.model_selection.config import MODELS, SearchConfig


def make_survey(row_count, seed=0):
    """Synthetic: `a` and `b` determine `y`, with noise."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.integers(1, 11, (3, row_count))
    signal = a - 5.5 + 3 * (b > 5) - 1.5
    y = np.where(signal + rng.logistic(size=row_count) > 0, "yes", "no")
    town = rng.choice(["Oslo", "Lima", "Pune"], row_count)
    return pl.DataFrame({"a": a, "b": b, "c": c, "town": town, "y": y})


@pytest.fixture(scope="module")
def learned():
    return askwood.learn(make_survey(120), "y")


def test_all_candidates_are_scored_and_overfitting_shows(learned):
    scores = {row["model"]: row for row in learned.scores.to_dicts()}
    assert set(scores) == set(TITLES) - {"small_tree"}
    assert scores["unpruned"]["training_score"] > 0.97 > scores["unpruned"]["score"]
    losses = {name: row["loss"] for name, row in scores.items() if name != "unpruned"}
    within_tolerance = [name for name in losses if losses[name] <= 1.01 * min(losses.values())]
    sizes = {name: row["leaves"] for name, row in scores.items()}
    sizes |= {"scorecard": min(sizes["scorecard"], 30), "additive": min(sizes["additive"], 31)}
    assert learned.summary()["chosen"] == min(within_tolerance, key=sizes.get)


def test_interval_covers_the_score_on_new_rows(learned):
    summary, new = learned.summary(), make_survey(5000, seed=1)
    low, high = summary["interval"]
    assert low < np.mean(learned.model.predict(new) == new["y"].to_numpy()) < high
    assert summary["beats_baseline"]
    assert list(summary["importances"])[:2] == ["a", "b"]


def test_noise_does_not_beat_baseline():
    learned = askwood.learn(make_survey(120).with_columns(pl.col("y").shuffle(0)), "y")
    assert not learned.summary()["beats_baseline"]
    assert learned.verdict.startswith("Nothing")


def test_no_candidate_sees_the_labels_of_its_test_rows():
    table, config = make_survey(60), SearchConfig()
    data = make_dataset(table.drop("y"), table["y"])
    split = Splitter().split(data, 5)[0]
    other = data.take(np.arange(60))
    other.y[split.test] = 1 - other.y[split.test]
    first, second = (
        NestedSearch(dataset, config, list_candidates(dataset, config, True), 3).fit_predict(split)
        for dataset in (data, other)
    )
    assert first.fitted.selected == second.fitted.selected
    assert first.fitted.readable == second.fitted.readable
    for name in first.predictions.keys() - {"guess"}:  # the baseline is the whole table's
        assert np.array_equal(first.predictions[name], second.predictions[name]), name


def test_no_leaf_that_may_be_published_is_fitted_to_under_five_rows():
    table, config = make_survey(90), SearchConfig()
    data = make_dataset(table.drop("y"), table["y"])
    candidates = list_candidates(data, config, True)
    fitter = NestedSearch(data, config, candidates, 2).make_fitter(data)
    for name in candidates.selectable:
        model = fitter[name].model
        leaves = model.apply(table) + model.trees.node_start[:-1]
        counts = np.bincount(leaves.ravel(), minlength=len(model.trees.feature))
        fitted = (model.trees.feature == LEAF) & (model.trees.weight > 0)
        assert counts[fitted].min() >= 5, name


def test_result_is_independent_of_thread_count():
    one, three = (askwood.learn(make_survey(40), "y", n_jobs=n) for n in (1, 3))
    assert one.summary() == three.summary()
    assert dump_model_bytes(one.model) == dump_model_bytes(three.model)


@pytest.mark.parametrize("model", MODELS)
def test_each_model_learns_a_categorical_effect_in_regression(model):
    table = make_survey(120).with_columns(
        y=pl.col("town").str.contains("o") * 10.5 + pl.col("c") / 10
    )
    with pytest.warns(askwood.Notice, match="'town' alone gives"):
        summary = askwood.learn(table, "y", model=model, exact_quiz=True).summary()
    assert summary["metric"] == "rmse"
    assert summary["score"] < 0.3 * summary["baseline"]
    assert model in ("auto", summary["chosen"])


def test_sizes_are_used_as_given():
    table = make_survey(400)
    tree = askwood.learn(table, "y", model="tree", max_depth=2, min_leaf=30).model
    plain = askwood.TreeClassifier(max_depth=2, min_samples_leaf=30).fit(
        table.drop("y"), table["y"]
    )
    assert np.array_equal(tree.predict(table), plain.predict(table))
    for model in ("forest", "boost", "oblivious"):
        fitted = askwood.learn(table, "y", model=model, trees=7, max_depth=2, exact_quiz=True).model
        assert (fitted.trees.n_trees, fitted.depth) == (7, 2)


def test_group_prevents_subject_leakage():
    rng = np.random.default_rng(0)
    once = pl.DataFrame(rng.normal(size=(40, 3))).with_row_index("who")
    table = pl.concat([once.with_columns(y=rng.choice(["p", "q"], 40))] * 10).drop("column_2")
    leaky = askwood.learn(table.drop("who"), "y", model="forest", independent_rows=True).summary()
    with pytest.warns(askwood.Notice, match="decides the splits"):
        grouped = askwood.learn(table, "y", model="forest", group="who").summary()
    assert leaky["beats_baseline"]
    assert not grouped["beats_baseline"]
    assert "who" in grouped["ignored_columns"]


def test_baseline_is_unbiased_with_single_class_groups():
    site = np.repeat(np.arange(6), 20)
    table = make_survey(120).with_columns(site=site, y=np.where(site % 2, "p", "q"))
    with pytest.warns(askwood.Notice, match="decides the splits"):
        summary = askwood.learn(table, "y", model="forest", group="site").summary()
    assert (summary["baseline"], summary["beats_baseline"]) == (0.5, False)


def test_time_split_reveals_concept_drift():
    table = make_survey(400).with_row_index("day")
    flipped = (
        pl.when(pl.col("day") < 333)
        .then("y")
        .otherwise(pl.col("y").replace({"no": "yes", "yes": "no"}))
    )
    table = table.with_columns(flipped)
    with pytest.warns(askwood.Notice, match="decides the splits"):
        by_time = askwood.learn(table, "y", model="tree", time="day").findings
    latest = by_time.predicted[:60].argmax(axis=1) == by_time.actual[:60]
    assert latest.mean() < 0.3
    assert "later" in by_time.method


def test_test_table_is_scored_at_the_positive_class_threshold():
    new = make_survey(300, seed=2)
    learned = askwood.learn(
        make_survey(120), "y", model="forest", test=new, positive="NO", threshold=0.2
    )
    assert learned.model.classes.tolist() == ["yes", "no"]
    predicted = np.where(learned.model.predict_proba(new)[:, 1] > 0.2, "no", "yes")
    assert np.array_equal(predicted, learned.model.predict(new))
    assert learned.summary()["score"] == pytest.approx(np.mean(predicted == new["y"].to_numpy()))


def test_time_budget_warns_of_skipped_candidates():
    with pytest.warns(askwood.Notice, match="no time to try.*Blend"):
        learned = askwood.learn(make_survey(200), "y", time_budget=1e-9)
    assert learned.scores["model"].to_list() == ["guess", "question"]


def test_too_few_rows_get_a_plain_message():
    learned = askwood.learn(make_survey(12), "y")
    assert learned.verdict.startswith("12 rows are too few")
    assert not learned.summary()["beats_baseline"]


@pytest.mark.filterwarnings("ignore::askwood.Notice")
def test_singleton_class_is_retained():
    table = make_survey(40).with_columns(y=pl.Series(["a"] * 20 + ["b"] * 19 + ["c"]))
    learned = askwood.learn(table, "y", trees=20)
    assert learned.model.classes.tolist() == ["a", "b", "c"]
    assert learned.model.predict_proba(table).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("row_count", [200, 4000])
def test_autos_probabilities_are_calibrated(row_count):
    table, new = make_survey(row_count), make_survey(20_000, seed=3)
    auto = askwood.AutoClassifier().fit(table.drop("y"), table["y"])
    observed, predicted = calibration_curve(
        new["y"] == "yes", auto.predict_proba(new)[:, 1], n_bins=5, strategy="quantile"
    )
    assert np.abs(observed - predicted).max() < 2 / row_count**0.5


@pytest.mark.parametrize("task", ["ranking", "survival"])
def test_tasks_that_learn_does_not_compare_are_refused(task, examples):
    with pytest.raises(askwood.AskwoodError, match="must be one of 'classes', 'number', not"):
        askwood.learn(examples / "signups.csv", "plan", task=task)
