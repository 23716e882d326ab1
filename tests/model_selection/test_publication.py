"""The publication step: what a quiz page holds, and what it must not."""

import json
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from oracles import make_mixed_frame, make_random_model

import askwood
from askwood import AskwoodError, to_quiz
from askwood.model.model import Link
from askwood.model.trees import LEAF
from askwood.model.validation import check_model
from askwood.model_selection.leaf_merging import merge_small_leaves
from askwood.model_selection.membership import compute_membership_auc
from askwood.model_selection.publication import attach_publication, find_publication
from askwood.model_selection.publication_table import publish_with_table
from askwood.model_selection.redaction import select_classes
from askwood.visualization.quiz.privacy import select_quiz_model

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")


def read_page(page):
    return json.loads(re.search(r'id="quiz">(.*?)</script>', page)[1])


def make_survey(row_count, seed, signal=1.0):
    rng = np.random.default_rng(seed)
    X = rng.integers(1, 6, (row_count, 20))
    is_high = signal * (X[:, :3].sum(axis=1) - 9) + rng.normal(0, 2.5, row_count) > 0
    return pl.DataFrame(X).with_columns(label=pl.Series(np.where(is_high, "high", "low")))


def make_patients():
    """Forty synthetic people with six rows each, and a score that is mostly their own."""
    rng = np.random.default_rng(0)
    first = ["Ada", "Bram", "Cleo", "Dov", "Edda", "Finn", "Gus", "Hana"]
    names = [f"{a} {b}" for a in first for b in ("Okoro", "Lind", "Sato", "Varga", "Quist")]
    dose = rng.normal(0, 1, 240)
    score = np.repeat(rng.normal(50, 10, 40), 6) + 8 * dose
    return names, pl.DataFrame({"Patient": np.repeat(names, 6), "dose": dose, "score": score})


def fit_on(estimator, table, target="label"):
    return estimator.fit(table.drop(target), table[target])


def compute_losses(model, table):
    is_low = (table["label"] == "low").to_numpy().astype(int)
    return -np.log(model.predict_proba(table)[np.arange(len(table)), is_low].clip(1e-6))


def count_leaf_subjects(model, table, subjects):
    leaves = model.apply(table) + model.trees.node_start[:-1]
    reached = [set() for _ in model.trees.feature]
    for subject, row in zip(subjects, leaves, strict=True):
        for leaf in row:
            reached[leaf].add(subject)
    return np.array(list(map(len, reached)))[model.trees.feature == LEAF]


def test_membership_auc_matches_scikit_learn():
    from sklearn.metrics import roc_auc_score

    members, others = np.random.default_rng(0).integers(0, 9, (2, 50)) + np.array([[0], [2]])
    expected = roc_auc_score([0] * 50 + [1] * 40, [*members, *others[:40]])
    assert compute_membership_auc(members, others[:40]) == pytest.approx(expected)


@pytest.mark.parametrize(
    "estimator",
    [
        askwood.ForestClassifier(),
        askwood.BoostClassifier(n_estimators=200),
        askwood.ObliviousBoostClassifier(n_estimators=200),
        askwood.TreeClassifier(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_memorising_model_is_distilled(estimator):
    train, new = make_survey(200, 0), make_survey(1500, 1)
    model = fit_on(estimator, train).model_
    publication = publish_with_table(model, train)
    published = publication.model
    check_model(published)
    assert publication.method == "distilled"
    assert compute_membership_auc(compute_losses(model, train), compute_losses(model, new)) > 0.6
    losses = compute_losses(published, train), compute_losses(published, new)
    assert compute_membership_auc(*losses) < 0.58
    assert publication.membership_auc < 0.58 < publication.original_membership_auc
    assert losses[1].mean() < np.log(2)
    assert count_leaf_subjects(published, train, range(200)).min() >= 5
    low, high = published.evaluation.interval
    assert low < np.mean(published.predict(new) == new["label"].to_numpy()) < high


def test_ensemble_without_table_is_rejected_with_both_hints(cli, tmp_path):
    train = make_survey(120, 0)
    forest = fit_on(askwood.ForestClassifier(min_samples_leaf=5), train)
    with pytest.raises(AskwoodError, match=r"`data`.*`exact=True`"):
        to_quiz(forest, tmp_path / "quiz.html")
    forest.model_.save(path := tmp_path / "forest.askwood")
    run = cli("quiz", path, "-o", tmp_path / "quiz.html")
    assert run.code == 1
    assert re.search(r"--data.*--exact", run.err, re.DOTALL)
    assert not (tmp_path / "quiz.html").exists()
    train.write_csv(tmp_path / "train.csv")
    run = cli("quiz", path, "-o", tmp_path / "quiz.html", "--data", tmp_path / "train.csv")
    assert "Membership risk" in run.err
    assert (tmp_path / "quiz.html").read_text("utf-8") == to_quiz(forest, data=train)


def test_imported_model_is_distilled_from_arrays():
    from sklearn.ensemble import RandomForestClassifier

    train = make_survey(150, 0)
    X, y = train.drop("label").to_numpy(), train["label"].to_numpy()
    model = askwood.from_model(RandomForestClassifier(20, random_state=0).fit(X, y))
    assert publish_with_table(model, (X, y)).method == "distilled"
    with pytest.raises(AskwoodError, match="X has 150 rows but y has 149"):
        to_quiz(model, data=(X, y[1:]))
    with pytest.raises(AskwoodError, match="no column 'y'"):
        to_quiz(model, data=pl.DataFrame(X, schema=model.schema.names))


def test_other_rows_than_the_training_table_do_not_clear_a_model():
    model = fit_on(askwood.ForestClassifier(), make_survey(200, 0)).model_
    for row_count in (200, 300):
        assert publish_with_table(model, make_survey(row_count, 1)).method == "distilled"


def test_model_that_does_not_memorise_is_retained():
    train = make_survey(3000, 0)
    model = fit_on(askwood.TreeClassifier(max_depth=2), train).model_
    publication = publish_with_table(model, train)
    assert publication.method == "original"
    assert publication.model.predict(train).tolist() == model.predict(train).tolist()


def test_model_of_noise_is_published_as_constant():
    train = make_survey(150, 0, signal=0)
    page = read_page(to_quiz(fit_on(askwood.BoostClassifier(n_estimators=99), train), data=train))
    assert (page["columns"], page["beats_baseline"]) == ([], False)


@pytest.mark.parametrize("has_table", [True, False])
def test_repeated_names_are_not_published(has_table):
    names, table = make_patients()
    tree = fit_on(askwood.TreeRegressor(min_samples_leaf=5), table, "score")
    assert any(name in to_quiz(tree, exact=True) for name in names)
    data = table if has_table else None
    page, published = to_quiz(tree, data=data), select_quiz_model(tree.model_, data)
    assert not [name for name in names if name in page or name in repr(published.schema)]
    if has_table:
        assert published.used_columns == {1}
        assert count_leaf_subjects(published, table, table["Patient"]).min() >= 5


@pytest.mark.parametrize("has_table", [True, False])
@pytest.mark.parametrize("outlier", [5, 9, 10])
def test_rare_label_rare_category_and_outlier_are_not_published(has_table, outlier):
    rng = np.random.default_rng(0)
    children, job = rng.integers(0, 3, 150), rng.choice(["baker", "nurse", "pilot"], 150).tolist()
    label = np.where((children > 0) ^ np.equal(job, "pilot"), "yes", "no").tolist()
    children[0], label[1], job[2] = outlier, "ask my wife Edda", "valet to Lord Quimby"
    table = pl.DataFrame({"children": children, "job": job, "label": label})
    tree = fit_on(askwood.TreeClassifier(), table)
    page = to_quiz(tree, data=table if has_table else None)
    quiz = read_page(page)
    assert "Edda" not in page
    assert "Quimby" not in page
    assert [outcome["label"] for outcome in quiz["outcomes"]] == ["no", "yes"]
    column = quiz["columns"][0]
    assert max([*column.get("steps", []), column.get("high", 0)]) < 3
    assert max(column["features"][0]["values"]) < 3
    published = select_quiz_model(tree.model_, table if has_table else None)
    check_model(published)
    assert published.predict(table[3:]).tolist() == label[3:]


def test_rating_retains_its_scale_when_an_end_is_rare():
    table = make_survey(120, 0).with_columns(column_0=pl.col("column_0").clip(2, 5))
    table[0, "column_0"] = 1
    page = read_page(to_quiz(fit_on(askwood.ForestClassifier(), table), data=table))
    assert {tuple(column["steps"]) for column in page["columns"]} == {(1, 2, 3, 4, 5)}


def test_page_of_a_tree_does_not_determine_its_counts():
    def render(left_counts, right_counts):
        counts = [*left_counts, *right_counts]
        x, y = np.repeat([1, 1, 2, 2], counts), np.repeat(["a", "b", "a", "b"], counts)
        return to_quiz(askwood.TreeClassifier().fit(pl.DataFrame({"x": x}), y))

    assert render((30, 10), (16, 64)) == render((31, 10), (16, 63)) != render((20, 20), (16, 64))


@pytest.mark.parametrize("seed", range(4))
def test_merging_leaves_every_leaf_five_subjects(seed):
    frame = make_mixed_frame(300)
    model = make_random_model(frame, n_classes=3, seed=seed)
    groups = np.random.default_rng(seed).integers(0, 40, 300)
    merged = merge_small_leaves(model, model.encode(frame), groups)
    check_model(merged)
    assert merged.n_leaves < model.n_leaves
    assert count_leaf_subjects(merged, frame, groups).min() >= 5


@pytest.mark.parametrize("is_retained", [(1, 0, 1, 0), (0, 1, 1, 1)])
@pytest.mark.parametrize("estimator", [askwood.BoostClassifier, askwood.TreeClassifier])
def test_selecting_classes_conditions_the_probabilities(estimator, is_retained):
    frame, is_retained = make_mixed_frame(300), np.array(is_retained, bool)
    y = np.random.default_rng(0).integers(0, 4, 300)
    model = estimator(min_samples_leaf=30, max_depth=2).fit(frame, y).model_
    selected = select_classes(model, is_retained)
    check_model(selected)
    expected = model.predict_proba(frame)[:, is_retained]
    assert selected.predict_proba(frame) == pytest.approx(expected / expected.sum(1)[:, None])


def test_multiclass_and_count_targets_are_distilled():
    table = make_survey(300, 0).drop("label")
    total = table["column_0"] + table["column_1"]
    booster = askwood.BoostRegressor(loss="poisson", n_estimators=50).fit(table[:250], total[:250])
    published = publish_with_table(booster.model_, (table, total)).model
    assert published.link is Link.EXP
    assert np.corrcoef(published.predict(table), total)[0, 1] > 0.9
    forest = askwood.ForestClassifier().fit(table, total // 3)
    published = publish_with_table(forest.model_, (table, total // 3)).model
    check_model(published)
    assert np.mean(published.predict(table) == (total // 3).to_numpy()) > 0.7


def test_stored_publication_is_reworded_without_the_table(cli, tmp_path):
    train = make_survey(120, 0)
    model = fit_on(askwood.ForestClassifier(), train).model_
    publication = publish_with_table(model, train)
    stored = attach_publication(model, publication)
    stored.save(tmp_path / "m.askwood")
    assert to_quiz(askwood.load(tmp_path / "m.askwood")) == to_quiz(publication.model)
    (tmp_path / "w.toml").write_text('title = "Tea?"\n[columns.column_0]\nwording = "Milk?"')
    arguments = ("-o", tmp_path / "q.html", "--wordings", tmp_path / "w.toml")
    assert cli("quiz", tmp_path / "m.askwood", *arguments).code == 0
    reworded = read_page((tmp_path / "q.html").read_text("utf-8"))
    assert reworded["columns"][0]["title"] == "Milk?"
    assert reworded["model"] == read_page(to_quiz(publication.model))["model"]
    assert find_publication(replace(stored, trees=stored.trees.scale_values(0.5))) is None


def test_learn_publishes_no_name_and_counts_subjects(tmp_path):
    names, table = make_patients()
    learned = askwood.learn(table, "score", model="boost", use=["Patient"])
    learned.save(tmp_path)
    page = (tmp_path / "quiz.html").read_text("utf-8")
    assert not [name for name in names if name in page]
    assert learned.summary()["quiz"]["subjects"] == 40
    assert count_leaf_subjects(learned.quiz_model, table, table["Patient"]).min() >= 5
    assert [path.read_text("utf-8") for path in (tmp_path / "public").iterdir()] == [page]
    assert to_quiz(askwood.load(tmp_path)) == to_quiz(learned.quiz_model) == page


def test_learn_publishes_no_empty_leaf_of_an_oblivious_model(shared_data):
    survey = pl.read_parquet(shared_data / "tables" / "survey_young_people.parquet")
    survey = survey.drop_nulls("Gender").select(*survey.columns[:40], "Gender")
    members, others = survey[:120], survey[120:]
    model = askwood.learn(members, "Gender", model="oblivious").quiz_model
    assert model.used_columns
    assert count_leaf_subjects(model, members, range(120)).min() >= 5
    assert model.trees.weight.min() > 0
    log_weights = np.log(model.trees.weight)
    member_weights, other_weights = (
        log_weights[model.apply(rows) + model.trees.node_start[:-1]] for rows in (members, others)
    )
    for reduce in (np.min, np.mean):
        signals = -reduce(member_weights, axis=1), -reduce(other_weights, axis=1)
        assert compute_membership_auc(*signals) < 0.62


def test_learn_publishes_a_model_of_noise_only_on_request():
    table = make_survey(120, 0, signal=0)
    options = {"model": "tree", "max_depth": 4}
    assert not askwood.learn(table, "label", **options).quiz_model.used_columns
    learned = askwood.learn(table, "label", exact_quiz=True, **options)
    assert learned.quiz_model.n_leaves == learned.model.n_leaves > 1
    assert learned.summary()["quiz"]["membership_auc"] > 0.6
    assert read_page(to_quiz(learned))["beats_baseline"] is False


def test_learn_withholds_a_label_and_an_option_of_one_person():
    table = make_survey(200, 0, signal=3)
    table[0, "label"] = "ask my wife Edda"
    pets = [["cat", "dog"] if label == "high" else ["cat"] for label in table["label"]]
    pets[1:40] = [["axolotl Bram"], *[["dog"]] * 38]
    table = table.with_columns(pets=pl.Series(pets))
    learned = askwood.learn(table, "label", model="forest")
    page = to_quiz(learned)
    check_model(learned.quiz_model)
    assert learned.quiz_model.target.classes == ("high", "low")
    assert '"dog"' in page
    assert not re.search("Edda|axolotl", page + repr(learned.quiz_model.schema))
    assert np.mean(learned.quiz_model.predict(table) == table["label"].to_numpy()) > 0.8


def test_random_splits_do_not_hide_what_a_model_knows_of_its_subjects():
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {
            "patient_id": np.repeat(np.arange(60), 6),
            "age": np.repeat(rng.uniform(20, 80, 60), 6),
            "score": np.repeat(rng.normal(50, 10, 60), 6),
        }
    )
    learned = askwood.learn(table, "score", model="tree", independent_rows=True)
    assert learned.summary()["beats_baseline"]
    assert learned.summary()["quiz"]["original_membership_auc"] > 0.7
    assert learned.summary()["quiz"]["method"] == "baseline"


def test_many_classes_are_distilled_into_one_tree():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 8, (1200, 2))
    y = np.where(rng.random(1200) < 0.8, X.astype(int) @ [8, 1], rng.integers(0, 64, 1200))
    y[0] = 99
    published = publish_with_table(askwood.ForestClassifier(10).fit(X, y).model_, (X, y)).model
    check_model(published)
    assert (published.trees.n_trees, len(published.target.classes)) == (1, 64)
    assert np.mean(published.predict(X) == y) > 0.5
