"""Every learner's model of tables in tests/cases.py, played in a browser."""

import numpy as np
import pytest
from cases import SETTINGS, abridge_model, encode_frame, fit_case, make_probe_rows
from player import DONT_KNOW, decode_answers, play_quiz

QUIZ_CASES = (
    "close values",
    "dates as numbers",
    "a tiny value",
    "a first blank",
    "blankness decides",
    "awkward text",
)


@pytest.mark.parametrize("learner", SETTINGS)
def test_the_quiz_agrees_on_hard_cases(open_quiz, learner):
    for case in QUIZ_CASES:
        model = abridge_model(fit_case(learner, case))
        X = encode_frame(model, make_probe_rows(model, case))
        if case in ("a first blank", "blankness decides"):  # whose answers are buttons
            X = X[
                np.isnan(X[:, 0]) | np.isin(X[:, 0], model.schema.columns[0].representative_values)
            ]
        missing_answer = (
            None if model.schema.columns[0].missing_count else DONT_KNOW
        )  # as the page offers
        with open_quiz(model) as session:
            attempts = play_quiz(session.page, decode_answers(model, X, missing_answer))
        actual = [attempt["last"]["scores"] for attempt in attempts]
        expected = model.compute_raw_scores(X, missing="blend" if missing_answer else "learned")
        np.testing.assert_allclose(actual, expected, atol=1e-12, err_msg=case)
