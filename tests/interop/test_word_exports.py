"""Exports find the words of a text exactly as `predict` does."""

import json

import pytest
from exports import FRAGMENTS, assert_agrees
from hypothesis import given, settings
from hypothesis import strategies as st
from texts import make_survey, make_word_model

import askwood
from askwood.data.tokenization import IGNORED, SEPARATORS, STANDALONE, split_words

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")

DATABASES = ("sqlite", "duckdb", "postgresql", "mysql", "snowflake", "bigquery")
TARGETS = (*DATABASES, "python", "javascript", "onnx")
WORDS = split_words("a i ss ß café don't ΟΔΟΣ да 東 😀 한 ệa 1 100 𝐚 ﬁ कि")
EDGES = [
    chr(code)
    for low, high in IGNORED + SEPARATORS + STANDALONE
    for code in (low - 1, low, high, high + 1)
    if code > 0 and not 0xD800 <= code <= 0xDFFF
]
PIECES = st.sampled_from([*WORDS, *map(str.upper, WORDS), *" " * 15, *FRAGMENTS, *"_%*?'"])


def assert_words_agree(run_export, target, texts):
    model = make_word_model(WORDS)
    expected = [model.predict({"c": text})[0] for text in texts]
    assert model.predict({"c": texts}).tolist() == expected
    assert run_export(target, model, {"c": texts})[0] == expected


@pytest.mark.parametrize("target", [*TARGETS, "spark"])
def test_the_edges_of_every_character_class_agree(run_export, target):
    texts = [None, "", " ", "N/A", "CAFE\u0301", "Don’t", "x" * 2000 + " 100", "東京a😀", "𝐚 한"]
    assert_words_agree(run_export, target, texts + [f"s{edge}s{edge}i" for edge in EDGES])


@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=3, deadline=None, derandomize=True, database=None)
@given(st.lists(st.lists(PIECES, max_size=8).map("".join), min_size=60, max_size=60))
def test_generated_texts_agree(run_export, target, texts):
    assert_words_agree(run_export, target, texts)


@pytest.mark.parametrize("target", TARGETS)
def test_a_fitted_booster_agrees(run_export, target):
    table = make_survey(120)
    X = table.drop("left")
    model = askwood.BoostClassifier(n_estimators=15).fit(X, table["left"]).model_
    assert "refund" in model.schema.columns[1].levels
    assert_agrees(run_export, target, model, X.to_dict(as_series=False), model.encode(X))


def test_json_has_the_words_and_their_rule():
    document = json.loads(askwood.to_json(make_word_model(["cafe"])))
    assert (document["format"], document["features"][0]["word"]) == (2, "cafe")
    assert document["word_rule"]["folded"]["É"] == "e"
