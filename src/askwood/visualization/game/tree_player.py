"""Interactive traversal of a single tree, where "don't know" follows both children."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from askwood.data.schema import Feature
from askwood.model.model import Model
from askwood.model.prediction.routing import compute_left_fraction
from askwood.model.trees import LEAF
from askwood.model.wording import Condition, get_branch_conditions, is_satisfiable


class AnswerState(NamedTuple):
    answers: Mapping[int, Condition]  # by feature index
    missing_columns: frozenset[frozenset[int]]  # the source columns answered with "don't know"


class TreePlayer:
    """The result equals the prediction with `missing="blend"` for a row that fits the answers."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._history = [AnswerState({}, frozenset())]

    @property
    def n_answers(self) -> int:
        return len(self._history) - 1

    @property
    def node(self) -> int | None:
        """The node of the next question, or None at the end."""
        return self._traverse()[0]

    @property
    def feature(self) -> Feature:
        """The feature of the next question."""
        return self.model.schema.features[self.model.trees.feature[self.node]]

    @property
    def conditions(self) -> list[Condition]:
        """The conditions of the next question's left and right children."""
        node = self.node
        assert node is not None
        return self._get_conditions(node)

    @property
    def scores(self) -> np.ndarray:
        """The raw scores, as one row, once no question is left."""
        return self._traverse()[1][None]

    def answer(self, is_left: bool | None) -> None:
        answers, missing_columns = self._history[-1]
        feature = int(self.model.trees.feature[self.node])
        if is_left is None:
            missing_columns |= {frozenset(self.model.schema.features[feature].sources)}
        else:
            answers = {**answers, feature: self.conditions[0 if is_left else 1]}
        self._history.append(AnswerState(answers, missing_columns))

    def back(self) -> None:
        del self._history[max(self.n_answers, 1) :]

    def restart(self) -> None:
        del self._history[1:]

    def _get_conditions(self, node: int) -> list[Condition]:
        """Return the children's conditions, intersected with the earlier answers."""
        schema = self.model.schema
        trees = self.model.trees
        known = self._history[-1].answers.get(int(trees.feature[node]), Condition())
        if not schema.features[trees.feature[node]].column.missing_count:
            known = replace(known, includes_missing=False)
        return [side & known for side in get_branch_conditions(schema, trees, node)]

    def _traverse(self) -> tuple[int | None, np.ndarray]:
        """Return the first node that needs an answer, or else None and the raw scores."""
        trees = self.model.trees
        scores = self.model.base.copy()
        outputs = slice(trees.output[0], trees.output[0] + trees.width[0])
        queue = [(0, 1.0)]
        for node, weight in queue:
            if trees.feature[node] == LEAF:
                scores[outputs] += weight * trees.get_node_values()[node]
                continue
            feature = self.model.schema.features[trees.feature[node]]
            left = int(trees.left[node])
            left_condition, right_condition = self._get_conditions(node)
            if not is_satisfiable(feature, left_condition):
                queue.append((left + 1, weight))
            elif not is_satisfiable(feature, right_condition):
                queue.append((left, weight))
            elif any(map(set(feature.sources).issuperset, self._history[-1].missing_columns)):
                fraction = compute_left_fraction(trees, left)
                queue += [(left, weight * fraction), (left + 1, weight * (1 - fraction))]
            else:
                return node, scores
        return None, scores
