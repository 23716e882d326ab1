"""A quiz asks source columns, and computes the derived features from the answers."""

from dataclasses import replace

import numpy as np
import pytest
from derived import make_derived_dataset, make_derived_model
from player import DONT_KNOW, decode_answers, play_quiz

from askwood.data.derived_values import append_derived_features
from askwood.learners.cart.params import TreeParams
from askwood.learners.cart.tree import fit_tree


def decode_source_answers(model, X, missing_answer=None):
    respondents = decode_answers(
        replace(model, schema=model.schema.source_schema),
        X[:, : model.schema.source_feature_count],
        missing_answer,
    )
    for answers in respondents:  # the field needs a time, even at midnight
        if len(str(answers["ordered"])) == len("2024-01-01") and answers["ordered"] != DONT_KNOW:
            answers["ordered"] += " 00:00:00"
    return respondents


@pytest.mark.parametrize("missing", ["learned", "blend"])
def test_complete_answers_equal_predict(open_quiz, missing):
    model, X = make_derived_model(missing=missing), make_derived_dataset().X[:30]
    with open_quiz(model) as session:
        attempts = play_quiz(session.page, decode_source_answers(model, X))
    assert {name for attempt in attempts for name in attempt["asked"]} == set(model.schema.names)
    scores = [attempt["last"]["scores"] for attempt in attempts]
    np.testing.assert_allclose(scores, model.compute_raw_scores(X), atol=1e-12)


def test_unknown_answers_blend_and_an_early_verdict_is_final(open_quiz):
    model = make_derived_model(12, classes=("no", "yes"), decay=0.7, missing="blend")
    X = make_derived_dataset().X[:30]
    with open_quiz(model) as session:
        attempts = play_quiz(session.page, decode_source_answers(model, X, DONT_KNOW))
    known = [attempt["asked"][: attempt["certain"]["n_asked"]] for attempt in attempts]
    is_known = [[name in names for name in model.schema.names] for names in known]
    partial = append_derived_features(model.schema, np.where(is_known, X[:, :9], np.nan))
    scores = [attempt["certain"]["scores"] for attempt in attempts]
    np.testing.assert_allclose(scores, model.compute_raw_scores(partial), atol=1e-12)
    expected = model.predict_labels(model.compute_raw_scores(X)).tolist()
    assert [attempt["certain"]["headline"] for attempt in attempts] == expected
    assert any(attempt["certain"]["n_asked"] < attempt["last"]["n_asked"] for attempt in attempts)


def test_a_ratio_asks_both_inputs_unless_the_first_is_unknown(open_quiz):
    data = make_derived_dataset()
    ratio = data.X[:, [f.name for f in data.schema.features].index("income per person")]
    model = fit_tree(replace(data, y=1.0 * (ratio > 20)), TreeParams(max_depth=1))
    answers = [{"income": 90.0, "person": 2}, {"income": DONT_KNOW, "person": 2}]
    with open_quiz(model) as session:
        known, unknown = play_quiz(session.page, answers)
    assert (known["asked"], known["last"]["scores"]) == (["income", "person"], [1.0])
    assert unknown["asked"] == ["income"]
