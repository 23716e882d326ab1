"""A quiz, key by key."""

import functools
import itertools

import polars as pl
import pytest

from askwood import TreeClassifier, TreeRegressor, learn, to_quiz

KEEP, DONT_KNOW = '[data-action="keep_answer"]', '[data-action="dont_know"]'


@functools.cache
def fit_age_tree():
    ages = pl.DataFrame({"age": [age / 2 for age in range(1, 161)]})
    return TreeClassifier().fit(ages, pl.Series("group", ["child"] * 20 + ["adult"] * 140))


@functools.cache
def fit_rating_tree():
    """A tree that asks about a, b and c in that order, whatever the answers."""
    frame = pl.DataFrame(
        list(itertools.product(range(1, 6), repeat=3)) * 2, list("abc"), orient="row"
    )
    return TreeRegressor().fit(frame, (frame.to_numpy() > 3) @ [100.5, 10, 1])


@pytest.fixture
def start_quiz(tab, tmp_path):
    def start(model, **options):
        to_quiz(model, tmp_path / "quiz.html", **options)
        tab.open(tmp_path / "quiz.html")
        tab.wait_until("!document.getElementById('start').disabled")
        introduction = tab.get_texts("#welcome .lead")
        tab.activate("#start")
        return introduction

    return start


def test_typed_numbers_are_read_or_queried(tab, start_quiz):
    start_quiz(fit_age_tree())
    assert tab.evaluate("navigator.language") == "de-DE"
    assert tab.evaluate("document.querySelector('[type=range]').className") == "unset"
    tab.type("\t2,5")
    assert tab.evaluate("document.querySelector('[type=range]').className") == ""
    tab.type("\n")
    assert tab.get_texts(".verdict h2, .trail b") == ["child", "2.5"]
    assert not tab.get_texts(".verdict .note")

    tab.activate('[data-action="start_again"]')
    tab.activate("#start")
    tab.type("\t2,125\n")
    assert tab.get_texts("#prompt button") == ["2.125", "2125"]
    tab.type("\t\n")
    assert tab.get_texts(".verdict h2, .trail b") == ["child", "2.125"]

    tab.activate('[data-action="start_again"]')
    tab.activate("#start")
    tab.type("\t30 months\n")
    assert "not a number" in tab.get_texts("#prompt")[0]


@pytest.mark.parametrize("age", ["-30", "999"])
def test_an_outlier_is_confirmed_and_flagged(tab, start_quiz, age):
    start_quiz(fit_age_tree())
    tab.type(f"\t{age}\n\n")
    assert tab.get_texts("#prompt p") == [f"{age} is outside the usual range. Is it right?"]
    tab.activate(KEEP)
    assert f"Your answer of {age} to “age” is outside" in tab.get_texts(".verdict .note")[0]


def test_browser_back_and_forward_move_between_questions(tab, start_quiz):
    start_quiz(fit_rating_tree())
    tab.type("52")
    tab.wait_for_text("#asked", "c")
    tab.go_back()
    tab.wait_for_text("#asked", "b")
    assert tab.get_texts("[aria-pressed]") == ["2"]
    tab.go_forward()
    tab.wait_for_text("#asked", "c")
    tab.activate('[data-action="back"]')
    tab.go_back()
    tab.wait_for_text("#asked", "a")
    assert tab.evaluate("Object.keys(history.state)") == ["entryNumber"]
    tab.go_back()
    tab.wait_until("document.body.dataset.screen === 'welcome'")
    tab.go_back()
    tab.wait_for_file("start.html")


def test_a_double_tap_answers_one_question(tab, start_quiz):
    start_quiz(fit_rating_tree())
    tab.double_tap('[data-value="2"]')
    assert tab.get_texts("#asked") == ["b"]


def test_a_result_without_information_is_called_the_commonest(tab, start_quiz):
    start_quiz(fit_age_tree())
    tab.activate(DONT_KNOW)
    assert tab.get_texts(".verdict h2") == ["adult"]
    assert "only the commonest outcome" in tab.get_texts(".verdict .note")[0]

    (introduction,) = start_quiz(TreeClassifier().fit([[0]] * 30, ["a"] * 10 + ["b"] * 20))
    assert introduction.startswith("No question helped")
    assert "only the commonest outcome" in tab.get_texts(".verdict .note")[0]


@pytest.mark.parametrize(
    ("template", "typed", "expected"),
    [
        ("{}%", "15", ["low", "15%"]),
        ("{} kg", "45,5 KG", ["high", "45.5"]),
        ("1:{:02}", "1:15", ["low", "1:15"]),
    ],
)
def test_a_number_is_typed_in_its_column_s_unit(
    tab, start_quiz, tmp_path, template, typed, expected
):
    rows = [f"{template.format(x)},{'low' if x < 30 else 'high'}" for x in range(60)] * 2
    (tmp_path / "table.csv").write_text("\n".join(["amount,level", *rows]))
    start_quiz(learn(tmp_path / "table.csv", "level", model="tree", use=["amount"]).model)
    tab.type(f"\t{typed}\n")
    assert tab.get_texts(".verdict h2, .trail b") == expected


def test_an_outlier_is_confirmed_in_a_column_without_a_usual_range(tab, start_quiz):
    amounts = pl.DataFrame({"debt": [0.0, 0.5, 20.5]})
    start_quiz(TreeClassifier().fit(amounts, ["a", "a", "b"]), exact=True)
    tab.type("\t999\n")
    assert "outside the usual range" in tab.get_texts("#prompt p")[0]
