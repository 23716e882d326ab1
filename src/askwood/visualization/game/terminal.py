"""Playing a game, or answering a single tree, in the terminal."""

import sys
from typing import NamedTuple

from askwood.learners.identification.items import format_alternatives
from askwood.learners.identification.player import Player
from askwood.model.model import Model
from askwood.model.wording import (
    format_answers,
    format_choices,
    format_prompt,
    format_titled_text,
    format_value,
)
from askwood.utils.errors import AskwoodError
from askwood.utils.formatting import format_count, format_number, format_percent
from askwood.visualization.game.page import get_game_title
from askwood.visualization.game.summary import format_list
from askwood.visualization.game.tree_player import TreePlayer
from askwood.visualization.quiz.author import get_outcome_texts
from askwood.visualization.text import CONTROL_CHARACTER_ESCAPES

MAX_LISTED = 30
DONT_KNOW_REPLIES = ("?", "d", "don't know", "dont know", "don’t know")
YES_NO_REPLIES = {"y": True, "yes": True, "n": False, "no": False}


class Prompt(NamedTuple):
    lines: list[str]
    yes_value: bool = True  # the argument of `answer` that a reply of yes stands for


def play_in_terminal(model: Model) -> None:
    """Read one line of standard input per answer, until the result or the end of input."""
    if model.trees.n_trees != 1:
        raise AskwoodError(
            f"This model has {model.trees.n_trees:,} trees, and the terminal asks the questions of "
            "only one. Answer it as a web page: askwood quiz MODEL -o quiz.html"
        )
    player = Player(model) if model.has_label_leaves else TreePlayer(model)
    _print_lines(*_format_introduction(model, player))
    while True:
        prompt = (
            _make_game_prompt(player) if isinstance(player, Player) else _make_tree_prompt(player)
        )
        if prompt is None:
            result = (
                _format_verdict(player)
                if isinstance(player, Player)
                else _format_prediction(player)
            )
            _print_lines("", *result)
            if not (_has_guess(player) or (sys.stdin.isatty() and player.n_answers)):
                return
        else:
            _print_lines("", *prompt.lines)
        if not _handle_reply(player, prompt):
            return


def _has_guess(player: Player | TreePlayer) -> bool:
    return isinstance(player, Player) and player.guess is not None


def _read_reply(key_help: str) -> str:
    try:
        reply = input(f"[{key_help}] ").strip().casefold()
    except EOFError:
        reply = "q"
    if not sys.stdin.isatty() or reply == "q":
        print()
    return reply


def _handle_reply(player: Player | TreePlayer, prompt: Prompt | None) -> bool:
    """Apply the next valid reply. Return False to stop."""
    finished_game = player if prompt is None and isinstance(player, Player) else None
    has_guess = _has_guess(player)
    if prompt:
        key_help = "y, n, ? don't know, b back, q quit"
    elif has_guess:
        key_help = "y, n, w wrong, b back, q quit"
    elif finished_game:
        key_help = "w wrong, b back, r restart, q quit"
    else:
        key_help = "b back, r restart, q quit"
    while True:
        reply = _read_reply(key_help)
        if prompt and reply in YES_NO_REPLIES:
            player.answer(YES_NO_REPLIES[reply] == prompt.yes_value)
        elif prompt and reply in DONT_KNOW_REPLIES:
            player.answer(None)
        elif finished_game and has_guess and reply in YES_NO_REPLIES:
            finished_game.answer_guess(YES_NO_REPLIES[reply])
        elif finished_game and reply in ("w", "wrong"):
            _print_lines(*_format_corrections(finished_game))
            continue
        elif reply in ("b", "back"):
            player.back()
        elif reply in ("r", "restart"):
            player.restart()
        elif reply in ("q", "quit") or not (prompt or has_guess or reply):
            return False
        else:
            _print_lines("That is not one of the answers.")
            continue
        return True


def _print_lines(*lines: str) -> None:
    print("\n".join(line.translate(CONTROL_CHARACTER_ESCAPES) for line in lines))


def _format_introduction(model: Model, player: Player | TreePlayer) -> list[str]:
    introduction = str(model.texts.get("introduction", "")).splitlines()
    if isinstance(player, TreePlayer):
        title = str(model.texts.get("title") or model.target.wording or model.target.name)
        return [title, *introduction]
    instruction = f"Think of one of these: {format_list(player.possible, MAX_LISTED)}."
    return [get_game_title(model), *introduction, instruction]


def _make_game_prompt(player: Player) -> Prompt | None:
    if player.question is None:
        return None
    status = f"{len(player.state.members):,} {player.noun} still possible"
    return Prompt([status, f"{player.n_answers + 1}. {player.question}"])


def _format_verdict(player: Player) -> list[str]:
    length = format_count(player.n_answers, "question")
    lines = [f"You are thinking of: {player.verdict}"]
    if len(player.state.members) == 1:
        return [*lines, f"Found in {length}."]
    lines.append(f"After {length}, nothing else that I know tells these apart.")
    if player.guess is not None:
        lines.append(f"{player.n_answers + 1}. Is it {player.guess}?")
    return lines


def _format_corrections(player: Player) -> list[str]:
    lines = []
    for names, answers in player.find_corrections()[:MAX_LISTED]:
        changes = [f"“{text}” should be {'no' if yes else 'yes'}" for text, yes in answers]
        condition = f", if {' and '.join(changes)}" if changes else ""
        lines.append(f"  {format_alternatives(names)}{condition}")
    return ["These come closest:", *lines] if lines else [f"There are no other {player.noun}."]


def _make_tree_prompt(player: TreePlayer) -> Prompt | None:
    if player.node is None:
        return None
    feature = player.feature
    conditions = player.conditions
    prefix = f"{player.n_answers + 1}. "
    texts = [format_answers(feature, condition) for condition in conditions]
    bare_texts = [text.removesuffix(", or blank").casefold() for text in texts]
    if set(bare_texts) == {"yes", "no"}:
        return Prompt([prefix + format_prompt(feature)], bare_texts[0] == "yes")
    sizes = [
        (len(condition.levels or ()), text.count(", "))
        for condition, text in zip(conditions, texts, strict=True)
    ]
    yes_side = sizes.index(min(sizes))  # the shorter list, and "blank" before "not blank"
    yes_text, no_text = texts[yes_side], texts[1 - yes_side]
    levels = conditions[yes_side].levels or ()
    if len(levels) > 3:  # `format_answers` truncates a long list
        names = [format_value(feature, level) for level in sorted(levels)]
        suffix = ", or blank" if conditions[yes_side].includes_missing else ""
        yes_text = format_choices(names, len(names)) + suffix
        no_text = "anything else"
    lines = [prefix + format_prompt(feature, yes_text), f"   (no means {no_text})"]
    return Prompt(lines, yes_side == 0)


def _format_prediction(player: TreePlayer) -> list[str]:
    model = player.model
    name = model.target.name
    labels = model.target.classes
    scores = player.scores
    prediction = model.apply_inverse_link(scores)[0]
    if not labels:
        return [format_titled_text(name, format_number(prediction, span=abs(prediction) / 1e4))]
    class_index = model.predict_class_indices(scores)[0]
    probabilities = ", ".join(
        f"{labels[index]} {format_percent(prediction[index])}"
        for index in (-prediction).argsort(kind="stable")[:5]
        if prediction[index] > 0
    )
    description = get_outcome_texts(model)[class_index].splitlines()
    return [format_titled_text(name, str(labels[class_index])), *description, f"({probabilities})"]
