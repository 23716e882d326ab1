"""A game, key by key."""

import polars as pl
import pytest

from askwood import identify
from askwood.visualization.game.page import render_game_page

CAT = {"fur?", "hunts?", "legs?"}


@pytest.fixture(scope="module")
def animals_page(examples):
    return render_game_page(identify(examples / "animals.csv", "animal").model)


@pytest.fixture
def game(tab, animals_page, tmp_path):
    (tmp_path / "game.html").write_text(animals_page, "utf-8")
    tab.open(tmp_path / "game.html")
    tab.wait_for_text("#question", "water?")
    return tab


def answer_questions(tab, true_questions, unknown_question=None):
    while tab.get_texts("#unsure"):
        (question,) = tab.get_texts("#question")
        tab.type("?" if question == unknown_question else "ny"[question in true_questions])


def test_a_double_tap_answers_once_and_back_undoes_it(game):
    game.double_tap("#no")
    assert game.get_texts("#story li") == ["water? No"]
    game.go_back()
    game.wait_for_text("#question", "water?")


def test_a_pair_is_settled_by_asking(game):
    answer_questions(game, CAT, "big?")
    assert game.get_texts("#question, #guess") == ["Cat or Lion", "Is it Lion?"]
    game.type("n")
    assert game.get_texts("#question, #guess, #yes") == ["Cat"]
    game.type("by")
    assert game.get_texts("#question") == ["Lion"]


def test_not_right_names_the_doubtful_answer(game):
    answer_questions(game, CAT | {"flies?"})
    assert game.get_texts("#question") == ["Bat"]
    game.activate("#wrong")
    options = game.get_texts("#corrections button")
    (index,) = [k for k, text in enumerate(options) if "Cat" in text]
    assert "“flies?” should be No, not Yes" in options[index]
    game.activate(f"#corrections button:nth-child({index + 1})")
    answer_questions(game, CAT)
    assert game.get_texts("#question") == ["Cat"]
    assert "flies? No" in game.get_texts("#story li")


def test_every_item_is_recovered_from_any_one_wrong_answer(game, examples):
    rows = pl.read_csv(examples / "animals.csv").to_dicts()
    failures = game.evaluate(f"""{rows}.flatMap((row) => [0, 1, 2].flatMap((wrongIndex) => {{
      const get = (id) => document.getElementById(id);
      history.pushState = () => {{}};  // browsers limit its rate
      const play = (index) => {{
        for (; !get("unsure").hidden; index++) {{
          const isYes = row[get("question").textContent.slice(0, -1)] === "yes";
          get(isYes === (index === wrongIndex) ? "no" : "yes").click();
        }}
      }};
      get("again").click();
      play(0);
      get("wrong").click();
      const buttons = [...get("corrections").children];
      buttons.find((button) => button.firstChild.textContent.includes(row.animal))?.click();
      play(100);
      return get("question").textContent === row.animal ? [] : [[row.animal, wrongIndex]];
    }}))""")
    assert failures == []
