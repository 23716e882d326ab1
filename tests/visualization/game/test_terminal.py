"""`askwood play`, through a pipe and in a real terminal."""

import io
import os
import pty
import re
import subprocess
import sys

import numpy as np
import pytest
from oracles import make_mixed_frame, make_random_model

from askwood import Player, TreeClassifier, TreeRegressor, identify, load, read_table
from askwood.visualization.game.tree_player import TreePlayer


@pytest.fixture
def play_replies(cli, monkeypatch, tmp_path):
    def run(model, replies):
        model.save(tmp_path / "model.askwood")
        monkeypatch.setattr(sys, "stdin", io.StringIO("".join(f"{r}\n" for r in replies.split())))
        return cli("play", tmp_path / "model.askwood")

    return run


def test_game_in_a_pseudoterminal(animals_directory):
    controller, terminal = pty.openpty()
    command = [sys.executable, "-m", "askwood", "play", animals_directory / "model.askwood"]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)

        def send_reply(text):
            os.write(controller, text.encode())
            screen = b""
            while not screen.endswith(b"quit] "):
                screen += os.read(controller, 4096)
            return screen.decode()

        try:
            assert "16 animals still possible\r\n1. water?" in send_reply("")
            assert "9 animals still possible" in send_reply("n\n")
            assert "1. water?" in send_reply("b\n")
            assert "not one of the answers" in send_reply("perhaps\n")
            screen = send_reply("?\n")
            assert "16 animals still possible" in screen
            while asked := re.search(r"\d\. (\w+)\?", screen):
                assert asked[1] != "water"
                screen = send_reply(
                    "Yes\n" if asked[1] in ("flies", "fur", "hunts", "legs") else "n\n"
                )
            assert "You are thinking of: Bat\r\n" in screen
            assert "Cat or Mouse, if “flies?” should be no" in send_reply("w\n")
            assert "1. water?" in send_reply("r\n")
            os.write(controller, b"q\n")
            assert process.wait(60) == 0
        finally:
            process.kill()
            os.close(controller)


def test_control_characters_in_names_are_escaped(play_replies):
    game = identify({"name": ["\x1b[2Jup", "down"], "high\x07": [True, False]}, "name")
    run = play_replies(game.model, "y")
    assert "You are thinking of: \\x1b[2Jup\n" in run.out
    assert not re.search("[\x1b\x07]", run.out + str(game))


def test_early_end_of_input_exits_cleanly(play_replies, animals_directory):
    run = play_replies(load(animals_directory), "y")
    assert (run.code, run.err) == (0, "")
    assert "7 animals still possible" in run.out
    assert "You are thinking" not in run.out


def test_dont_know_blends_a_single_tree(play_replies, examples):
    table = read_table(examples / "signups.csv")
    model = TreeClassifier().fit(table.drop("plan"), table["plan"]).model_
    assert (
        "plan: None\n(None 44%, Basic 38%, Premium 19%)" in play_replies(model, "y b ? ? ? ?").out
    )


def test_regression_tree_and_single_leaf(play_replies):
    model = TreeRegressor().fit({"age": [20, 30, 40, 50]}, [1, 1, 3, 3]).model_
    run = play_replies(model, "n")
    assert "1. age: 35 or less?\n   (no means 36 or more)" in run.out
    assert run.out.endswith("y: 3\n")
    assert play_replies(model, "?").out.endswith("y: 2\n")
    assert play_replies(TreeRegressor().fit([[1], [2]], [5, 5]).model_, "").out.endswith("y: 5\n")


def test_ensemble_error_suggests_the_quiz(play_replies):
    run = play_replies(make_random_model(make_mixed_frame()), "")
    assert run.code == 1
    assert "askwood quiz" in run.err


@pytest.mark.parametrize("seed", range(5))
def test_result_equals_blended_prediction(seed):
    frame, rng = make_mixed_frame(blanks=0, seed=seed), np.random.default_rng(seed)
    y = rng.integers(3, size=len(frame))
    model = TreeClassifier(max_depth=6).fit(frame, y).model_
    player = TreePlayer(model)
    for row in model.encode(frame)[:15]:
        row[rng.random(len(row)) < 0.3] = np.nan
        player.restart()
        while (node := player.node) is not None:
            x = row[model.trees.feature[node]]
            if model.schema.category_counts[model.trees.feature[node]]:
                left = x in model.trees.get_set_members(node)
            else:
                left = x <= model.trees.threshold[node]
            player.answer(None if np.isnan(x) else left)
        assert player.scores == pytest.approx(model.compute_raw_scores(row[None], missing="blend"))


def test_category_named_impossible_is_asked(play_replies):
    tree = TreeClassifier().fit([["easy"], ["impossible"]], ["won", "lost"])
    results = {play_replies(tree.model_, reply).out.splitlines()[-2] for reply in "yn"}
    assert {result.split()[-1] for result in results} == {"won", "lost"}


def test_large_result_uses_scientific_notation(play_replies):
    assert "1.5e+99" in play_replies(TreeRegressor().fit([[0]], [1.5e99]).model_, "").out


def test_long_category_list_is_not_truncated(play_replies):
    towns = [f"town{k}" for k in range(30)] * 5
    tree = TreeClassifier().fit({"Where?": towns}, [int(town[4:]) % 3 == 0 for town in towns])
    run = play_replies(tree.model_, "y")
    assert set(re.findall(r"town\d+", run.out)) == set(towns[:30:3])
    assert "y: True" in run.out


@pytest.mark.parametrize(("replies", "expected"), [("y y", "Cat"), ("y n", "Lion")])
def test_inseparable_pair_is_resolved_by_asking(play_replies, replies, expected):
    game = identify({"name": ["Cat", "Lion", "Eel"], "fur": [True, True, False]}, "name")
    run = play_replies(game.model, replies)
    assert "2. Is it Cat?" in run.out
    assert run.out.endswith(f"You are thinking of: {expected}\nFound in 2 questions.\n")


def test_corrections_after_a_guess_without_any_answer():
    game = identify({"name": ["Cat", "Lion", "Eel"], "fur": [True, True, False]}, "name")
    player = Player(game)
    player.answer(None)
    player.answer_guess(False)
    assert player.find_corrections() == []
    player.answer_guess(True)
    assert player.find_corrections() == [(["Eel"], [])]
