"""The training, validation and final test scores of an edited tree."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.schema import Schema
from askwood.learners.manual.tree import (
    FittedTree,
    Rules,
)
from askwood.model.metrics import Metric
from askwood.model.model import Evaluation
from askwood.model_selection.evaluation import Evaluator
from askwood.workflows.three_way_split import ThreeWaySplit


class Scores(NamedTuple):
    """The size of a tree and its metric values. `validation` is None without a holdout."""

    leaf_count: int
    training: float
    validation: float | None


@dataclass(frozen=True)
class FinalScore:
    """A tree's score on the test rows.

    Attributes
    ----------
    evaluation : Evaluation
        The score, its 95% interval, and the score of a constant prediction.
    beats_baseline : bool
        Whether the score is significantly better than that of the constant.
    is_unbiased : bool
        True only for the first tree that was tested. A later one was chosen with knowledge of a
        test score, so its own may be too good. Always false if the edits were restored from an
        editor with other test rows, which may have shown some of the present ones.
    tested_tree_count : int
        The number of different trees that have been tested.
    """

    evaluation: Evaluation
    beats_baseline: bool
    is_unbiased: bool
    tested_tree_count: int


def compute_scores(tree: FittedTree, sets: ThreeWaySplit, metric: Metric) -> Scores:
    predictions = tree.node_predictions
    training = metric(sets.train.y, predictions.take(tree.leaves, axis=0))
    validation = None
    if len(sets.validation):
        leaves = tree.find_leaves(sets.validation.X)
        validation = metric(sets.validation.y, predictions.take(leaves, axis=0))
    return Scores(len(tree.rules) + 1, training, validation)


def evaluate_tree(tree: FittedTree, test: Dataset, metric: Metric) -> tuple[Evaluation, bool]:
    """Return the evaluation on `test`, and whether it is significantly better than the root's."""
    predictions = tree.node_predictions
    comparison = Evaluator.for_test_set(test, metric, 0.5).compare_to_baseline(
        predictions[tree.find_leaves(test.X)], predictions[np.zeros(len(test), np.intp)]
    )
    return comparison.evaluation, comparison.has_better_score


def compute_fingerprint(rules: Rules, schema: Schema) -> str:
    """Hash the splits by feature name, so that the result survives a change of columns."""
    features = schema.features
    splits = sorted((path, features[rule.feature].name, *rule[1:]) for path, rule in rules.items())
    return hashlib.sha256(repr(splits).encode()).hexdigest()[:16]
