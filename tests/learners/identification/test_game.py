"""Games from real tables, played as a person would play them."""

import json
import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest

import askwood
from askwood import AskwoodError, Notice, Player, identify, load, read_table, to_text
from askwood.learners.identification import problem
from askwood.model.file import dump_model_bytes
from askwood.model.validation import check_model

TABLES = {
    "zoo": "animal",
    "guess_who": "name",
    "pokemon": "name",
    "country_flags": "name",
    "elements": "name",
}


def answer_truthfully(question, row, blanks):
    """Answer from the question's words and the file's own cells. None if the cell is unknown."""
    trait, _, claim = question.removesuffix("?").partition(": ")
    cell = row[trait]
    if cell is None:
        return claim.endswith("none") if blanks == "none" else None
    if not claim:
        return cell in ("1", "true", "yes")
    if limit := re.fullmatch(r"(\S+) or less(, or none)?", claim):
        return float(cell) <= float(limit[1])
    return cell == claim


def play_game(player, row, blanks="unknown", missing_answer=None):
    player.restart()
    while player.question:
        answer = answer_truthfully(player.question, row, blanks)
        player.answer(missing_answer if answer is None else answer)
    return player.possible


def test_metrics_of_the_animals_example(animals, examples):
    assert (animals.average, animals.worst) == (65 / 16, 5)
    assert (animals.lower_bound, animals.proven) == (4, False)
    assert (animals.information_bound, animals.one_at_a_time) == (4, (135 / 16, 15))
    assert animals.openings[0][:3] == ("water?", 7, 9)
    assert animals.openings[-1][:3] == ("flies?", 3, 13)
    assert (sum(animals.questions.values()), animals.inseparable) == (65, [])
    assert "legs" not in animals.droppable
    for objective, best in {"average": 65 / 16, "worst": 5}.items():
        game = identify(examples / "animals.csv", "animal", optimal=True, objective=objective)
        assert (getattr(game, objective), game.lower_bound, game.proven) == (best, best, True)


@pytest.mark.filterwarnings("ignore::askwood.Notice")
def test_removing_a_column_merges_two_items(examples):
    game = identify(examples / "animals.csv", "animal", ignore=["legs"])
    assert game.inseparable == [["Crocodile", "Shark"]]
    table = askwood.read_table(examples / "animals.csv")
    assert list(game.model.predict(table)[:3]) == ["Dolphin", *["Crocodile or Shark"] * 2]


@pytest.mark.parametrize("blanks", ["unknown", "none"])
@pytest.mark.parametrize("table", TABLES)
def test_truthful_answers_reach_every_item(shared_data, table, blanks, tmp_path):
    path, name = shared_data / "identify" / f"{table}.csv", TABLES[table]
    game = identify(path, name, blanks=blanks, optimal=blanks == "none", time_limit=0.2)
    game.model.save(tmp_path / "game.askwood")
    model = load(tmp_path / "game.askwood")
    player = Player(model)
    merged = {item for group in game.inseparable for item in group}
    labels = model.predict(askwood.read_table(path))
    for row, label in zip(pl.read_csv(path, infer_schema=False).to_dicts(), labels, strict=True):
        is_fully_known = blanks == "none" or None not in row.values()
        remaining = play_game(player, row, blanks)
        assert row[name] in remaining
        assert row[name] in label
        if is_fully_known:
            assert (player.verdict, player.n_answers) == (label, game.questions[row[name]])
            assert len(remaining) == 1 or row[name] in merged
        else:
            assert all(
                row[name] in play_game(player, row, blanks, guess) for guess in (True, False)
            )


def test_known_results_of_public_tables(shared_data):
    def solve(table, **settings):
        path = shared_data / "identify" / f"{table}.csv"
        return identify(path, TABLES[table], optimal=True, **settings)

    zoo, faces = solve("zoo"), solve("guess_who")
    sizes = list(map(len, zoo.inseparable))
    assert (len(sizes), sum(sizes), sizes[0], zoo.proven) == (19, 61, 10, True)
    assert (faces.inseparable, faces.proven) == ([["Alex", "Max"]], True)
    assert {"Male", "Female"} <= set(faces.droppable)
    for table in ("pokemon", "country_flags", "elements"):
        assert solve(table, numbers="never", blanks="none", time_limit=math.inf).proven


def test_dont_know_skips_the_feature_and_back_undoes_it(animals):
    player = Player(animals)
    player.back()
    player.answer(None)
    assert (len(player.possible), player.n_answers) == (16, 1)
    asked = []
    while player.question:
        asked.append(player.question)
        player.answer(None)
    assert len(set(asked) - {"water?"}) == len(asked) == 7
    assert player.verdict.endswith(" or 5 others")
    with pytest.raises(AskwoodError, match="game is over"):
        player.answer(True)
    for _ in range(8):
        player.back()
    assert player.question == "water?"
    with pytest.raises(AskwoodError, match="not 'no'"):
        player.answer("no")


SHAPES = {"name": list("abcd"), "size": [1.5, 2.5, 3.5, 4.5], "red": [True, False, False, False]}


@pytest.mark.parametrize(
    ("numbers", "first", "groups"),
    [("last", "red?", []), ("always", "size: 3 or less?", []), ("never", "red?", [list("bcd")])],
)
def test_numbers_option_controls_numeric_splits(numbers, first, groups):
    game = identify(pd.DataFrame(SHAPES), "name", numbers=numbers)
    assert (Player(game).question, game.inseparable) == (first, groups)


def test_missing_value_goes_both_ways_at_half_weight():
    table = pl.DataFrame({"name": list("abc"), "x": [True, False, None], "y": [True, True, False]})
    game = identify(table, "name")
    assert list(game.model.trees.weight[:3]) == [3, 1.5, 1.5]
    assert game.questions == {"a": 2, "b": 2, "c": 2}
    assert identify(table, "name", optimal=True).questions == {"a": 2, "b": 2, "c": 1}


def test_ties_are_stable_and_selectable():
    bits = {f"bit{k}": [bool(n >> k & 1) for n in range(16)] for k in range(4)}
    table = pl.DataFrame({"name": [f"n{n}" for n in range(16)], **bits})

    def get_first_question(**settings):
        return Player(identify(table, "name", **settings)).question

    assert (
        get_first_question(),
        get_first_question(ties="last"),
        get_first_question(costs={"bit0": 2}),
    ) == ("bit0?", "bit3?", "bit1?")
    assert len({get_first_question(ties="random", random_state=seed) for seed in range(8)}) > 2
    one, other = (identify(table, "name", ties="random").model for _ in range(2))
    assert dump_model_bytes(one) == dump_model_bytes(other)


@pytest.mark.parametrize("ties", ["first", "last", "random"])
@pytest.mark.parametrize("optimal", [False, True])
def test_column_order_does_not_affect_the_game(examples, ties, optimal):
    def summarize_play(table):
        game = identify(table, "animal", ties=ties, optimal=optimal)
        player = Player(game)
        player.answer(None)
        return to_text(game), str(game), game.openings, player.question

    table = read_table(examples / "animals.csv")
    table = table.with_columns(swims="water", size=pl.int_range(16) % 3)
    assert summarize_play(table) == summarize_play(table.select(table.columns[::-1]))


def test_frequency_weights_items_and_zero_excludes_them():
    table = pl.DataFrame({"pet": list("abcde"), "kind": list("vwxyz"), "n": [1, 1, 0, 2, 4]})
    with pytest.warns(Notice, match="frequency of zero"):
        game = identify(table, "pet", frequency="n")
    assert game.questions == {"a": 3, "b": 3, "d": 2, "e": 1}
    assert (game.average, game.information_bound, game.proven) == (1.75, 1.75, True)


def test_infinite_and_close_numbers_are_separated():
    table = pl.DataFrame({"name": list("abcde"), "x": [-np.inf, 0, 1e-7, 20180131, np.inf]})
    game = identify(table, "name")
    check_model(game.model)
    assert list(game.model.predict(table)) == list("abcde")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("name,x\nCat,yes\nDog,no\nCat,no\n", [], "Items 1 and 3 are both called 'Cat'"),
        ("name,x\nCat,yes\n ,no\n", [], "Item 2 has no name in column 'name'"),
        ("name,x\nCat,yes\nDog,yes\n", [], "No trait tells any two items"),
        ("name,x\nCat,fur\nDog,\n", [], "--blanks none"),
        ("name\nCat\nDog\n", [], "No trait tells any two items"),
        ("name,x\nCat,2\nDog,5\n", ["--numbers", "never"], "excluded by --numbers never"),
        ("name,x\nCat,yes\n", [], "at least two items"),
        ("nam,x\nCat,yes\nDog,no\n", [], "Did you mean 'nam'?"),
        ("name,x,n\nCat,yes,1\nDog,no,-2\n", ["--frequency", "n"], "frequency of 'Dog'"),
        ("name,x,n\nCat,yes,\nDog,no,2\n", ["--frequency", "n"], "is blank"),
        ("name,x\nCat,yes\nDog,no\n", ["--cost", "x=0"], "above 0"),
        ("name,x\nCat,yes\nDog,no\n", ["--cost", "x"], "COLUMN=NUMBER"),
        ("name,x\nCat,yes\nDog,no\n", ["--cost", "y=2"], "no column 'y'"),
        (
            "name,x\nCat,yes\nDog,no\n",
            ["--time-limit", "0"],
            "--time-limit must be a number, above 0",
        ),
    ],
)
def test_invalid_input_gets_a_clear_error(cli, tmp_path, text, options, message):
    (tmp_path / "items.csv").write_text(text)
    run = cli(
        "identify", tmp_path / "items.csv", "--name", "name", "-o", tmp_path / "out", *options
    )
    assert (run.code, run.out) == (1, "")
    assert message in run.err
    assert not (tmp_path / "out").exists()


def test_item_names_are_not_parsed(cli, tmp_path):
    (tmp_path / "items.csv").write_text("name,x\nNone,a\nNA,b\n007,c\n7,d\n")
    run = cli("identify", tmp_path / "items.csv", "--name", "name", "--json", "-o", tmp_path)
    assert list(json.loads(run.out)["questions"]) == ["None", "NA", "007", "7"]


def test_command_prints_json_and_writes_files(cli, examples, tmp_path):
    arguments = ["identify", examples / "animals.csv", "--name", "animal", "-o", tmp_path]
    results = json.loads(cli(*arguments, "--optimal", "--json").out)
    expected = {"average": 4.0625, "worst": 5, "lower_bound": 4.0625, "proven": True}
    assert results.items() >= expected.items()
    assert results["inseparable"] == []
    assert {path.name for path in tmp_path.iterdir()} == {
        "model.askwood",
        "report.html",
        "game.html",
    }
    assert re.search(r"Guessing one at a time +8.44 +15\n", cli(*arguments).out)


def test_oversized_problem_falls_back_to_greedy(examples, monkeypatch):
    monkeypatch.setattr(problem, "MAX_PROBLEM_SIZE", 10)
    with pytest.warns(Notice, match="too large to search"):
        game = identify(examples / "animals.csv", "animal", optimal=True)
    assert (game.average, game.proven) == (65 / 16, False)


def test_corrupt_item_table_is_rejected(animals):
    extras = animals.model.extras
    corruptions = [{key: array for key, array in extras.items() if key != "codes"}]
    corruptions += [{**extras, key: array[..., :0]} for key, array in extras.items()]
    corruptions += [
        {**extras, key: array.astype(np.float32)}
        for key, array in extras.items()
        if key not in ("names", "noun")
    ]
    corruptions += [
        {**extras, key: extras[key] + 99} for key in ("codes", "n_codes", "order", "plan", "values")
    ]
    for corrupt_extras in corruptions:
        with pytest.raises(AskwoodError, match="damaged"):
            Player(replace(animals.model, extras=corrupt_extras))


def test_wordings_file_is_applied(examples):
    game = identify(examples / "animals.csv", "animal", wordings=examples / "animals.toml")
    assert Player(game).question == "Does it live in water?"


def test_check_marks_are_equivalent_to_yes_and_no(examples, tmp_path):
    text = (examples / "animals.csv").read_text().replace("yes,", "x,").replace("no,", ",")
    (tmp_path / "marks.csv").write_text(text)
    games = [
        identify(path, "animal") for path in (tmp_path / "marks.csv", examples / "animals.csv")
    ]
    assert games[0].questions == games[1].questions


def test_question_is_never_negated():
    powered = {"Spoon": "no", "Clock": "sometimes", "Toaster": "yes"}
    game = identify(pl.DataFrame({"thing": list(powered), "Electric": powered.values()}), "thing")
    for thing, answer in powered.items():
        player = Player(game)
        while player.question:
            assert player.question != "Electric: no?"
            player.answer(answer in player.question)
        assert player.possible == [thing]


def test_single_valued_column_with_missing_values_warns():
    frame = pl.DataFrame(
        {"name": ["a", "b", "c"], "big": [True, False, False], "fur": [1, None, 1]}
    )
    with pytest.warns(Notice, match="'fur' has one answer and blanks.*blanks='none'"):
        identify(frame, "name")


def test_binary_branches_print_as_no_and_yes():
    text = to_text(identify({"name": ["Al", "Bo"], "hat": [0, 1]}, "name")).casefold()
    assert re.search(r"\bno\b.*\bal\b", text)
    assert re.search(r"\byes\b.*\bbo\b", text)


def test_guesses_resolve_inseparable_items_by_descending_frequency():
    table = {"name": list("abcd"), "red": [True, True, True, False], "n": [1, 3, 2, 1]}
    player = Player(identify(table, "name", frequency="n"))
    with pytest.raises(AskwoodError, match="no guess"):
        player.answer_guess(True)
    player.answer(True)
    assert (player.question, player.guess) == (None, "b")
    player.answer_guess(False)
    assert (player.possible, player.guess) == (["a", "c"], "c")
    player.answer_guess(True)
    assert (player.possible, player.guess, player.n_answers) == (["c"], None, 3)
    assert player.find_corrections() == [(["a"], [])]
    player.back()
    assert player.guess == "c"


@pytest.mark.parametrize("item_count", [2, 5])
def test_expanded_label_leaves_predict_the_same(item_count):
    table = {"name": list("abcde")[:item_count], "size": [k + 0.5 for k in range(item_count)]}
    model = identify(table, "name").model
    expanded = model.expand_label_leaves()
    check_model(expanded)
    assert (model.has_probabilities, expanded.has_probabilities) == (False, True)
    assert np.array_equal(expanded.predict_proba(table), model.predict_proba(table))
    assert expanded.expand_label_leaves() is expanded
