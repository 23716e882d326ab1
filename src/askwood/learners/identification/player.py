"""Playing a game one answer at a time. visualization/game/player.js implements the same rules."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from askwood.learners.identification.greedy import find_greedy_split
from askwood.learners.identification.items import MAX_LISTED_NAMES, format_alternatives
from askwood.learners.identification.serialization import GameDefinition, decode_game
from askwood.learners.identification.tree import NO_SPLIT
from askwood.model.model import as_model
from askwood.utils.errors import AskwoodError

OFF_TREE = -1  # the node of a state whose split is chosen during play


class PlayState(NamedTuple):
    members: np.ndarray  # the indices of the remaining items
    weights: np.ndarray  # of `members`
    search_order: np.ndarray  # the features that have not been answered with "don't know"
    node: int
    feature: int  # of the next question, or NO_SPLIT
    split_code: int
    previous_answer: bool | None = None  # the yes or no to a split that led to this state
    rejected_guess: int | None = None  # the item whose rejection led to this state


class Correction(NamedTuple):
    """Items that would fit if some answers were reversed.

    Attributes
    ----------
    names : list of str
        The items.
    answers : list of (str, bool)
        Each question that they contradict, with the answer that was given.
    """

    names: list[str]
    answers: list[tuple[str, bool]]


class Player:
    """Play a game of twenty questions.

    After "don't know", or past the end of a capped tree, each question is the greedy choice.

    Parameters
    ----------
    game : Game or Model
        The result of `identify`, or its model.

    Examples
    --------
    >>> import askwood
    >>> player = askwood.Player(askwood.identify("examples/animals.csv", "animal"))
    >>> player.question
    'water?'
    >>> while player.question:
    ...     player.answer(player.question in ("flies?", "fur?", "hunts?", "legs?"))
    >>> player.verdict
    'Bat'
    """

    def __init__(self, game: Any) -> None:
        if not isinstance(game, GameDefinition):
            game = decode_game(as_model(game))
        self.items = game.items
        self.noun = game.noun
        self._tree = game.tree
        self._left = game.tree.left
        members = np.arange(len(self.items.names))
        search_order = self.items.features.search_order
        self._history = [self._make_state(members, self.items.weights, search_order, 0)]

    @property
    def state(self) -> PlayState:
        """The remaining items and the next split."""
        return self._history[-1]

    @property
    def n_answers(self) -> int:
        """The number of answers so far."""
        return len(self._history) - 1

    @property
    def question(self) -> str | None:
        """The next question, or None once no feature separates the remaining items."""
        if self.state.feature == NO_SPLIT:
            return None
        return self.items.format_question(self.state.feature, self.state.split_code)

    @property
    def possible(self) -> list[str]:
        """The names of the items that fit the answers so far."""
        return self.items.names[self.state.members].tolist()

    @property
    def verdict(self) -> str:
        """`possible` as text, such as "Crocodile or Shark"."""
        return format_alternatives(self.possible)

    @property
    def guess(self) -> str | None:
        """The most frequent of 2 to 12 remaining items once `question` is None, or else None."""
        state = self.state
        if state.feature != NO_SPLIT or not 2 <= len(state.members) <= MAX_LISTED_NAMES:
            return None
        return self.possible[state.weights.argmax()]

    def answer(self, yes: bool | None) -> None:
        """Answer `question`.

        Parameters
        ----------
        yes : bool or None
            The answer. None is "don't know", after which that feature is not asked about again.
        """
        state = self.state
        if state.feature == NO_SPLIT:
            raise AskwoodError("The game is over. Go back, or restart.")
        if not isinstance(yes, bool | np.bool_ | None):
            raise AskwoodError(f'Answer True, False, or None for "don\'t know", not {yes!r}.')
        if yes is None:
            order = state.search_order[state.search_order != state.feature]
            self._history.append(self._make_state(state.members, state.weights, order, OFF_TREE))
            return
        is_yes, is_no = self.items.compute_answers(state.feature, state.split_code, state.members)
        is_remaining = ~(is_no if yes else is_yes)
        weights = np.where(is_yes | is_no, state.weights, state.weights / 2)
        node = state.node
        if node != OFF_TREE:
            node = self._left[node] + (0 if yes == self.items.is_yes_left(state.feature) else 1)
        next_state = self._make_state(
            state.members[is_remaining], weights[is_remaining], state.search_order, node
        )
        self._history.append(next_state._replace(previous_answer=bool(yes)))

    def answer_guess(self, yes: bool) -> None:
        """Say whether `guess` is the item.

        Parameters
        ----------
        yes : bool
            True keeps only the guessed item, and False eliminates it.
        """
        if self.guess is None:
            raise AskwoodError("There is no guess to answer: `guess` is None.")
        if not isinstance(yes, bool | np.bool_):
            raise AskwoodError(f"Answer True or False, not {yes!r}.")
        state = self.state
        item = int(state.members[state.weights.argmax()])
        members = state.members[(state.members == item) == yes]
        weights = self.items.weights[members]
        next_state = self._make_state(members, weights, state.search_order, OFF_TREE)
        self._history.append(next_state._replace(rejected_guess=None if yes else item))

    def find_corrections(self) -> list[Correction]:
        """Find the eliminated items that contradict the fewest answers.

        Returns
        -------
        list of Correction
            The items, grouped by the answers that they contradict, most frequent group first.
            Rejected guesses are excluded.
        """
        rejected = {state.rejected_guess for state in self._history} - {None}
        eliminated = np.setdiff1d(
            np.arange(len(self.items.names)), [*self.state.members, *rejected]
        )
        if not len(eliminated):
            return []
        answers = [
            (state.feature, state.split_code, next_state.previous_answer)
            for state, next_state in itertools.pairwise(self._history)
            if next_state.previous_answer is not None
        ]
        conflicts = np.zeros((len(eliminated), len(answers)), bool)
        for index, (feature, split_code, yes) in enumerate(answers):
            is_yes, is_no = self.items.compute_answers(feature, split_code, eliminated)
            conflicts[:, index] = is_no if yes else is_yes
        conflict_counts = conflicts.sum(axis=1)
        is_nearest = conflict_counts == conflict_counts.min()
        patterns, groups = np.unique(conflicts[is_nearest], axis=0, return_inverse=True)
        nearest = eliminated[is_nearest]
        texts = [(self.items.format_question(feature, code), yes) for feature, code, yes in answers]
        return [
            Correction(
                self.items.names[nearest[groups == group]].tolist(),
                list(itertools.compress(texts, patterns[group])),
            )
            for group in np.argsort(-np.bincount(groups, self.items.weights[nearest]), stable=True)
        ]

    def back(self) -> None:
        """Undo the last answer, if there is one."""
        del self._history[max(self.n_answers, 1) :]

    def restart(self) -> None:
        """Undo all answers."""
        del self._history[1:]

    def _make_state(
        self, members: np.ndarray, weights: np.ndarray, search_order: np.ndarray, node: int
    ) -> PlayState:
        if node != OFF_TREE and self._tree.feature[node] != NO_SPLIT:
            split = self._tree.feature[node], self._tree.split_code[node]
            return PlayState(members, weights, search_order, node, *split)
        features = self.items.features._replace(search_order=search_order)
        split = find_greedy_split(features, members, weights)
        return PlayState(members, weights, search_order, OFF_TREE, *split)
