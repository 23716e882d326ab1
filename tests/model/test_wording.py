from dataclasses import replace

import pytest

from askwood.data.schema import Column, Feature, Kind
from askwood.model.wording import (
    Condition,
    format_answers,
    format_condition,
    format_prompt,
    split_title,
)

SCALE = ("Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree")
BANDS = ("18-29", "30-44", "45-60", "> 60")
AGE = Column("age", Kind.INTEGER, low=18, high=90, resolution=1)
TOWN = Column("town", Kind.CATEGORY, tuple("abcdefghijklmnopqrst"))


@pytest.mark.parametrize(
    ("column", "condition", "words"),
    [
        (AGE, Condition(above=6.5), "7 or more"),
        (AGE, Condition(above=29.5) & Condition(up_to=45.5), "30 to 45"),
        (AGE, Condition(20180131.5, 20180132.5), "20180132"),
        (AGE, Condition(levels=frozenset()), "blank"),
        (Column("x", Kind.INTEGER, low=1, high=10), Condition(above=9.5), "10"),
        (AGE, Condition(includes_missing=False), "not blank"),
        (Column("x", Kind.INTEGER, missing_count=3), Condition(up_to=2.5), "2 or less, or blank"),
        (Column("x", Kind.NUMBER, resolution=1e-7), Condition(up_to=5e-8), "5e-08 or less"),
        (Column("x", Kind.NUMBER, resolution=1e-7), Condition(above=1.00000005), "over 1.00000005"),
        (Column("x", Kind.NUMBER, resolution=0.001), Condition(above=0.67050001025), "over 0.6705"),
        (Column("x", Kind.DATE), Condition(above=19_000.5), "2022-01-09 or later"),
        (Column("x", Kind.ORDINAL, SCALE), Condition(above=2.5), "Agree or Strongly agree"),
        (Column("x", Kind.ORDINAL, SCALE), Condition(up_to=2.5), "Strongly disagree to Neutral"),
        (Column("x", Kind.ORDINAL, BANDS), Condition(above=0.5), "30-44 or more"),
        (Column("x", Kind.ORDINAL, BANDS), Condition(up_to=1.5), "30-44 or less"),
        (Column("x", Kind.ORDINAL, BANDS), Condition(0.5, 2.5), "30-44 or 45-60"),
        (
            Column("x", Kind.CATEGORY, ("Yes, often", "No", "Maybe")),
            Condition(levels=frozenset((0, 1))),
            "“Yes, often” or “No”",
        ),
        (
            Column("x", Kind.ORDINAL, ("None", "School or college", "Degree", "Doctorate")),
            Condition(above=0.5),
            "“School or college” to “Doctorate”",
        ),
        (Column("x", Kind.BINARY, (False, True)), Condition(above=0.5), "yes"),
        (TOWN, Condition(levels=frozenset(range(2, 20))), "anything but a or b"),
        (
            replace(TOWN, missing_count=3),
            Condition(levels=frozenset(range(1, 20))),
            "blank, or anything but a",
        ),
        (TOWN, Condition(levels=frozenset(range(9))), "a, b, c, d, e or 4 others"),
    ],
)
def test_answers_in_words(column, condition, words):
    assert format_answers(Feature(column, 0), condition) == words


def test_a_clause_names_its_column():
    assert format_condition(Feature(AGE, 0), Condition(above=6.5)) == "age is 7 or more"


@pytest.mark.parametrize(
    ("title", "claim", "prompt"),
    [
        ("age", None, "age?"),
        ("Do you smoke?", None, "Do you smoke?"),
        ("I cry at films.", None, "I cry at films."),
        ("Which films? (Tick all)", None, "Which films? (Tick all)"),
        ("猫が好きですか？", None, "猫が好きですか？"),
        ("legs", "2 or less", "legs: 2 or less?"),
        ("What colour is it?", "red", "What colour is it? red?"),
    ],
)
def test_a_prompt_gets_one_question_mark(title, claim, prompt):
    assert format_prompt(Feature(Column(title, Kind.CATEGORY), 0), claim) == prompt


@pytest.mark.parametrize(
    ("title", "option", "parts"),
    [
        ("How do you like these? [Green tea ]", None, ("How do you like these?", "Green tea")),
        ("Seen any? Tick all. - Alien - 1979", None, ("Seen any? Tick all.", "Alien - 1979")),
        ("pets", "cat", ("pets", "cat")),
        ("weight [kg]", None, ("", "weight [kg]")),
        ("income - tax", None, ("", "income - tax")),
    ],
)
def test_a_row_of_a_grid_is_set_apart_from_its_question(title, option, parts):
    assert split_title(Feature(Column(title, Kind.BINARY), 0, option)) == parts


def test_an_option_follows_its_question_without_a_colon():
    option = Feature(Column("Which pets?", Kind.MULTI_SELECT, ("cat",)), 0, "cat")
    assert format_prompt(option) == "Which pets? cat"
