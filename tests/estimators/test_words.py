"""Boosters learn from the words of free text."""

import pickle
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from texts import make_survey, make_word_model

import askwood
from askwood.data import frames, words
from askwood.data.dataset import make_dataset
from askwood.data.frames import as_values
from askwood.data.free_text import is_free_text
from askwood.data.schema import Kind
from askwood.data.splitting import Splitter
from askwood.data.tokenization import split_words

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")

SURVEY = make_survey()
X, Y = SURVEY.drop("left"), SURVEY["left"]


@pytest.fixture(scope="module")
def booster():
    return askwood.BoostClassifier(n_estimators=10, max_depth=2).fit(X, Y)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don’t REFUND; it's 100%_fine", "dont refund its 100 fine"),
        ("Café cafe\u0301 ＣＡＦＥ", "cafe cafe cafe"),
        ("ΟΔΟΣ οδός İyi Straße", "οδοσ οδοσ iyi straße"),
        ("很好ok👍。한글", "很 好 ok 👍 한글"),
        (" \t...\n", ""),
    ],
)
def test_the_definition_of_a_word(text, expected):
    assert split_words(text) == expected.split()


def test_every_word_folds_to_itself():
    found = split_words(" ".join(map(chr, range(0x11000))))
    assert split_words(" ".join(found)) == found


@pytest.mark.parametrize(
    ("name", "template", "expected"),
    [
        ("comment", "it came {} days late", True),
        ("email", "Dear all, the meeting about item {} has moved to another room", True),
        ("评论", "这个东西真的非常好用{}", True),
        ("passenger", "Smith{}, Mr. John Henry", False),
        ("full name", "ann van der{}", False),
        ("contact", "ann.lee{}@example.com", False),
        ("where", "{} Oak Street, Springfield", False),
        ("key", "3f2a-77b1-{}-aa01", False),
    ],
)
def test_prose_is_told_from_names_and_identifiers(name, template, expected):
    assert is_free_text(name, as_values(list(map(template.format, range(100))))) == expected


def test_repeated_sentences_stay_a_category():
    sentences = [f"this is stock reply number {index % 36}" for index in range(len(Y))]
    model = askwood.BoostClassifier(n_estimators=2).fit({"reply": sentences}, Y).model_
    assert model.schema.columns[0].kind is Kind.CATEGORY


def test_only_used_words_are_stored(booster):
    schema = booster.model_.schema
    assert "refund" in schema.columns[1].levels
    assert all(k in booster.model_.used_features for k, f in enumerate(schema.features) if f.word)
    unused = set(booster.boosted_.schema.columns[1].levels) - set(schema.columns[1].levels)
    stored = pickle.loads(pickle.dumps(booster)).boosted_.schema.columns[1].levels
    assert unused
    assert unused.isdisjoint(stored)


def test_words_are_counted_by_subject():
    texts = pl.Series([f"{text} {'secret' * (k < 12)}" for k, text in enumerate(X["comment"])])
    for groups, expected in ((None, True), (np.arange(len(Y)) // 3, False)):
        fitted = askwood.BoostClassifier(n_estimators=1).fit({"c": texts}, Y, groups=groups)
        assert ("secret" in fitted.boosted_.schema.columns[0].levels) == expected


@pytest.mark.parametrize("name", ["Tree", "Forest", "Additive"])
def test_other_learners_leave_text_out(name):
    assert 1 not in getattr(askwood, f"{name}Classifier")().fit(X, Y).model_.used_columns


def test_all_prediction_paths_agree(booster, tmp_path, monkeypatch):
    model = booster.model_
    expected = model.predict_proba(X)
    model.save(tmp_path / "model.askwood")
    np.testing.assert_array_equal(
        askwood.load(tmp_path / "model.askwood").predict_proba(X), expected
    )
    np.testing.assert_array_equal(model.predict_proba(X.to_pandas()), expected)
    rows = [model.predict_proba(row)[0] for row in X[:20].to_dicts()]
    np.testing.assert_array_equal(rows, expected[:20])
    np.testing.assert_allclose(list(booster.staged_predict_proba(X))[-1], expected)
    monkeypatch.setattr(frames, "MAX_BATCH_CELLS", 200)
    np.testing.assert_array_equal(model.predict_proba(X), expected)


def test_column_order_has_no_effect(booster):
    reordered = askwood.BoostClassifier(n_estimators=10, max_depth=2).fit(X[:, ::-1], Y)
    np.testing.assert_array_equal(reordered.predict_proba(X), booster.predict_proba(X))


def test_explanations_credit_the_text_column(booster):
    assert set(askwood.importances(booster)["column"][:2]) == {"comment", "rating"}
    assert len(booster.feature_importances_) == X.width
    assert "comment mentions “refund”" in askwood.to_text(booster, tree=0)
    row = {"rating": 3, "plan": "Pro", "comment": "I want a refund"}
    assert askwood.reasons(booster, row)["reason"][0] == "comment mentions “refund”"


def test_a_continued_booster_keeps_its_words(booster):
    table = make_survey(seed=1)
    continued = askwood.BoostClassifier(n_estimators=3, max_depth=1)
    continued.fit(table.drop("left"), table["left"], init_model=booster.model_)
    assert continued.model_.schema.columns[1].levels == booster.model_.schema.columns[1].levels
    assert continued.loss_curve(X, Y)[-4] == pytest.approx(booster.loss_curve(X, Y)[-1])


def test_intervals_widen_with_a_word(tmp_path):
    table = make_survey(900).drop("left")
    has_refund = table["comment"].str.contains("REFUND").fill_null(False).to_numpy()
    y = np.where(has_refund, 30, 0) + np.random.default_rng(0).normal(0, 1 + 6 * has_refund)
    model = askwood.BoostRegressor(max_depth=1).fit(table, y).model_
    model.save(tmp_path / "model.askwood")
    intervals = askwood.load(tmp_path / "model.askwood").predict_interval(table)
    np.testing.assert_array_equal(intervals, model.predict_interval(table))
    widths = np.ptp(intervals, axis=1)
    assert widths[has_refund].mean() > 3 * widths[~has_refund].mean()


@pytest.mark.parametrize("groups", [None, np.arange(2000) // 4])
def test_words_chosen_by_the_target_are_never_tested_on_their_rows(monkeypatch, groups):
    monkeypatch.setattr(words, "MAX_WORD_CELLS", 1)
    monkeypatch.setattr(words, "MIN_WORD_LIMIT", 2)
    table = make_survey(2000)
    texts = table["comment"].str.replace("zq.*", "shop the and was")
    data = make_dataset({"c": texts}, table["left"], kinds={"c": Kind.TEXT})
    data = replace(data, splitter=Splitter(groups))
    result = words.add_words(data)
    assert result.schema.columns[0].levels[0] == "refund"
    splitter = result.splitter
    splits = splitter.split(result) + splitter.split_shard(result, np.arange(2000), 0.2, 5)
    tested = np.unique(np.concatenate([split.test for split in splits]))
    assert len(tested) == 1800
    y = data.y.copy()
    y[tested] = "the" in result.schema.columns[0].levels
    assert words.add_words(replace(data, y=y)).schema == result.schema


def test_a_text_without_common_words_is_not_needed(tmp_path):
    table = X.with_columns(pl.format("qa{} qb{} qc{}", *[pl.row_index()] * 3).alias("comment"))
    with pytest.warns(askwood.Notice, match="no word that 5 subjects used"):
        model = askwood.AutoClassifier().fit(table, Y).model_
    model.save(tmp_path / "model.askwood")
    assert len(askwood.load(tmp_path / "model.askwood").predict(X.drop("comment"))) == len(Y)


def test_a_file_with_an_unfolded_word_is_refused(tmp_path):
    make_word_model(["Re.*"]).save(tmp_path / "model.askwood")
    with pytest.raises(askwood.AskwoodError, match="invalid word in column 'c'"):
        askwood.load(tmp_path / "model.askwood")


def test_a_quiz_holds_no_words(booster):
    with pytest.raises(askwood.AskwoodError, match=r"never asks for free text.*'comment'"):
        askwood.to_quiz(booster, exact=True)
    page = askwood.to_quiz(booster, data=SURVEY)
    assert "rating" in page
    assert "refund" not in page.lower()
