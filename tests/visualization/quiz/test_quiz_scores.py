"""The page, played in a browser, against Python."""

import numpy as np
import polars as pl
import pytest
from oracles import compute_reference_scores, make_mixed_frame
from player import DONT_KNOW, decode_answers, play_quiz

import askwood
from askwood.model.model import Link


def mask_unasked_columns(model, X, attempts, stage):
    """Return `X` with NaN in the columns that were not asked before the result of `stage`."""
    known = [attempt["asked"][: attempt[stage]["n_asked"]] for attempt in attempts]
    asked = [[f.column.name in names for f in model.schema.features] for names in known]
    return np.where(asked, X, np.nan)


def check_against_python(page, model, X, tolerance=0.0):
    """Compare each row's results, with "don't know" for NaN. Return the early-stop count."""
    attempts = play_quiz(page, decode_answers(model, X, DONT_KNOW))
    full = model.compute_raw_scores(X, missing="blend")
    for stage in ("first", "certain", "last"):
        expected = model.compute_raw_scores(
            mask_unasked_columns(model, X, attempts, stage), missing="blend"
        )
        actual = np.array([attempt[stage]["scores"] for attempt in attempts])
        np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-12)
    np.testing.assert_allclose(actual, full, rtol=1e-12, atol=1e-12)
    if model.classes is None:
        early = model.predict_labels(
            np.array([attempt["certain"]["scores"] for attempt in attempts])
        )
        assert np.abs(early - model.predict_labels(full)).max() <= tolerance + 1e-9
    else:
        assert [attempt["certain"]["headline"] for attempt in attempts] == list(
            map(str, model.predict_labels(full))
        )
    return sum(attempt["certain"]["n_asked"] < attempt["last"]["n_asked"] for attempt in attempts)


@pytest.mark.parametrize(
    ("n_classes", "link", "changes", "tolerance"),
    [
        (2, Link.LOGISTIC, {"decision_threshold": 0.3}, None),
        (4, Link.SOFTMAX, {}, None),
        (0, Link.EXP, {}, 0.3),
    ],
)
def test_scores_equal_pythons_and_certainty_holds(
    open_quiz, survey, survey_model, n_classes, link, changes, tolerance
):
    model = survey_model(n_classes, link, **changes)
    with open_quiz(model, tolerance=tolerance, rare_answers=True) as session:
        assert check_against_python(session.page, model, survey[1][:50], tolerance) >= 10


@pytest.mark.parametrize("missing", ["learned", "blend"])
def test_does_not_apply_and_unlisted_answers_are_missing_values(
    open_quiz, survey, survey_model, missing
):
    model, X = survey_model(n_trees=30, missing=missing), survey[1][:50].copy()
    with open_quiz(model) as session:
        attempts = play_quiz(session.page, decode_answers(model, X))
    rare = np.isin(X[:, 3], np.flatnonzero(np.array(model.schema.columns[3].counts) < 5))
    assert rare.any()
    X[rare, 3] = np.nan
    expected = (
        compute_reference_scores(model, X) if missing == "learned" else model.compute_raw_scores(X)
    )
    np.testing.assert_allclose(
        [attempt["last"]["scores"] for attempt in attempts], expected, atol=1e-12
    )


def test_values_at_and_beside_a_threshold(open_quiz, stumps):
    model = stumps(pl.DataFrame({"x": [0.670, 0.671]}), [(0, 0.6705, -1, 1)])
    probes = [np.nextafter(0.6705, 0), 0.6705, np.nextafter(0.6705, 1), 1e30]
    with open_quiz(model) as session:
        attempts = play_quiz(session.page, [{"x": float(x)} for x in probes])
    assert [attempt["last"]["headline"] for attempt in attempts] == ["a", "a", "b", "b"]


def test_the_most_influential_question_comes_first_and_can_decide_the_result(open_quiz, stumps):
    frame = pl.DataFrame({name: list(range(1, 11)) * 5 for name in ("small", "large", "unused")})
    model = stumps(frame, [(0, 5.5, -1, 1), (1, 3.5, -3, 0), (1, 7.5, 0, 3)])
    answers = [{"small": 1, "large": large} for large in (1, 5, 10)]
    with open_quiz(model) as session:
        attempts = play_quiz(session.page, answers, answer_all=False)
    assert [attempt["asked"] for attempt in attempts] == [["large"], ["large", "small"], ["large"]]
    assert [attempt["certain"]["headline"] for attempt in attempts] == ["a", "a", "b"]


def test_the_order_of_columns_changes_no_question(open_quiz):
    frame = pl.DataFrame({name: np.arange(80) >> k & 1 for k, name in enumerate("cab")})
    asked = []
    for X in (frame, frame.select("b", "a", "c")):
        forest = askwood.ForestRegressor(n_estimators=2, bootstrap=False).fit(X, X.sum_horizontal())
        with open_quiz(forest) as session:
            asked += [
                attempt["asked"] for attempt in play_quiz(session.page, [dict.fromkeys("abc", 1)])
            ]
    assert asked[0] == asked[1]


def test_a_likely_result_is_offered_and_going_on_can_overturn_it(open_quiz, stumps):
    uniform_columns = {name: list(range(1, 11)) * 100 for name in "pqr"}
    frame = pl.DataFrame({**uniform_columns, "seldom": [1] * 995 + [10] * 5})
    model = stumps(frame, [*((f, 5.5, -5, 5) for f in range(3)), (3, 5.5, 0, 16)])
    model.trees.weight[-2:] = 995, 5
    with open_quiz(model) as session:
        [attempt] = play_quiz(session.page, [{"p": 1, "q": 1, "r": 1, "seldom": 10}])
    assert (attempt["first"]["n_asked"], attempt["first"]["headline"]) == (3, "a")
    assert (attempt["certain"]["n_asked"], attempt["certain"]["headline"]) == (4, "b")


@pytest.mark.parametrize(("n_classes", "link"), [(1, Link.IDENTITY), (0, Link.IDENTITY)])
def test_a_single_leaf_still_plays(open_quiz, survey_model, n_classes, link):
    model = survey_model(n_classes, link, n_trees=1, depth=0)
    with open_quiz(model) as session:
        [attempt] = play_quiz(session.page, [{}])
        session.page.click("#start")
        assert "everyone gets the same result" in session.page.text_content(".verdict")
    assert attempt["asked"] == []
    assert attempt["last"]["scores"] == model.trees.value.tolist()


@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        ("TreeClassifier", {}),
        ("OptimalTreeClassifier", {"max_depth": 2}),
        ("ForestClassifier", {"n_estimators": 10}),
        ("BoostClassifier", {"n_estimators": 15}),
        ("ObliviousBoostClassifier", {"n_estimators": 15}),
        ("ForestRegressor", {"n_estimators": 10}),
        ("BoostRegressor", {"n_estimators": 15}),
    ],
)
def test_every_learner(open_quiz, learner, settings):
    frame = make_mixed_frame(200)
    y = frame.select(
        pl.col("rating").fill_null(0) + pl.col("height").fill_null(170) / 4
    ).to_series()
    is_regression = learner.endswith("Regressor")
    y = y.to_numpy() if is_regression else np.digitize(y, [46, 50])
    model = getattr(askwood, learner)(**settings).fit(frame, y).model_
    with open_quiz(model, tolerance=0.5 if is_regression else None, rare_answers=True) as session:
        check_against_python(session.page, model, model.encode(frame[:40]), 0.5)


def test_the_signups_tree_blends_as_in_the_worked_example(open_quiz, examples):
    table = askwood.read_table(examples / "signups.csv")
    model = askwood.TreeClassifier().fit(table.drop("plan"), table["plan"]).model_
    unknown = dict.fromkeys(table.columns, DONT_KNOW)
    with open_quiz(model) as session:
        nobody, searcher = play_quiz(session.page, [unknown, unknown | {"referrer": "google"}])
    assert nobody["asked"][0] == "referrer"
    assert nobody["last"]["scores"] == pytest.approx([6 / 16, 7 / 16, 3 / 16])
    assert searcher["last"]["scores"] == pytest.approx([0.2, 0.2, 0.6])


@pytest.mark.parametrize(("unit", "headline"), [(1e300, "3E300"), (1e-300, "3E-300")])
def test_extreme_numbers(open_quiz, stumps, unit, headline):
    frame = pl.DataFrame({name: list(range(1, 11)) * 4 for name in "pq"})
    model = stumps(frame, [(0, 5.5, -unit, unit), (1, 5.5, -unit, 2 * unit)], classes=())
    with open_quiz(model) as session:
        [attempt] = play_quiz(session.page, [{"p": 9, "q": 9}])
    assert attempt["last"]["headline"] == headline
