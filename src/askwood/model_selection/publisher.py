"""Building and scoring the publishable form of a model: redacted, distilled or constant."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.schema import Kind
from askwood.data.splitting import Split, Splitter
from askwood.model.metrics import compute_row_losses, get_metric
from askwood.model.model import Evaluation, Link, Model
from askwood.model.trees import CATEGORICAL_SPLIT, LEAF, make_trees
from askwood.model_selection.distillation import distil_teachers, find_unused_features, fit_teacher
from askwood.model_selection.evaluation import Evaluator, predict_baseline, predict_encoded
from askwood.model_selection.leaf_merging import (
    estimate_row_counts,
    merge_small_leaves,
    remove_small_nodes,
    round_statistics,
)
from askwood.model_selection.membership import (
    MAX_SAMPLE_ROWS,
    FoldModel,
    average_by_subject,
    compute_membership_auc,
    sample_rows,
)
from askwood.model_selection.redaction import (
    Redaction,
    count_rows,
    select_classes,
)
from askwood.utils.threads import parallel_map

MIN_TEST_ROWS = 1000  # No further fold is scored once this many rows are.
MIN_COPIED_ROWS = 2000  # If the folds test fewer rows, and not all, new teachers are fitted.
FOLD_COUNT = 5
UNNAMED_CLASS = "Other"


class _FoldResult(NamedTuple):
    split: Split
    predictions: np.ndarray  # For `split.test`, over all the original classes.


@dataclass(frozen=True, eq=False)
class Publisher:
    """Applies one redaction to the final model and to each fold's, so that both are alike."""

    model: Model
    data: Dataset
    splitter: Splitter
    redaction: Redaction
    is_named: np.ndarray  # For each class.
    n_jobs: int | None

    def get_groups(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.splitter.groups is None else self.splitter.groups[rows]

    def mask_rows(self, rows: np.ndarray) -> Dataset:
        subset = self.data.take(rows)
        return replace(subset, X=self.redaction.mask_withheld_levels(subset.X))

    def build_baseline(self) -> Model:
        redacted = replace(self.model, schema=self.redaction.schema)
        prior = predict_baseline(self.data, Split(np.arange(len(self.data)), np.arange(1)))[0]
        constant = build_constant_model(redacted, prior, self.is_named)
        if not self.data.target.classes:
            resolution = 10 ** np.floor(np.log10(self.data.y.std() / 10 or 1e-12))
            return replace(constant, base=np.rint(constant.base / resolution) * resolution)
        return round_statistics(constant)

    def fit_folds(self, splitter: Splitter) -> list[FoldModel]:
        """Fit stand-ins for the model, on the columns that it uses."""
        is_unused = find_unused_features(self.data.schema, [self.model])

        def fit_fold(split: Split) -> FoldModel:
            train = self.mask_rows(split.train)
            train.X[:, is_unused] = np.nan
            teacher = fit_teacher(self.model, train, splitter.take(split.train), self.n_jobs)
            return FoldModel(*split, teacher)

        # On a long table, the test rows of one fold are enough to copy and to score.
        split_count = 1 if len(self.data) > FOLD_COUNT * MAX_SAMPLE_ROWS / 2 else FOLD_COUNT
        splits = splitter.split(self.data, FOLD_COUNT, split_count)
        return parallel_map(fit_fold, splits, self.n_jobs)

    def assign_teachers(self, folds: Sequence[FoldModel]) -> list[tuple[Model, np.ndarray]]:
        """Pair rows with models that did not see them. Time folds leave out too many rows."""
        tested_count = len(np.unique(np.concatenate([fold.test for fold in folds])))
        if tested_count < min(len(self.data), MIN_COPIED_ROWS):
            folds = self.fit_folds(replace(self.splitter, times=None))
        return [(fold.model, fold.test) for fold in folds]

    def distil(self, teachers: list[tuple[Model, np.ndarray]]) -> Model:
        seed = self.splitter.seed
        row_limit = MAX_SAMPLE_ROWS // len(teachers)
        teachers = [(self.drop_classes(m), sample_rows(rows, row_limit)) for m, rows in teachers]
        rows = np.unique(np.concatenate([rows for _, rows in teachers]))
        data = replace(self.mask_rows(rows), target=teachers[0][0].target)
        teachers = [(teacher, np.searchsorted(rows, indices)) for teacher, indices in teachers]
        student = distil_teachers(data, teachers, self.redaction, seed, self.n_jobs)
        student = merge_small_leaves(student, data.X, self.get_groups(rows))
        return round_statistics(self.copy_prediction_options(student))

    def redact_model(self, model: Model, rows: np.ndarray) -> Model:
        """Remove from `model` what describes fewer than `MIN_SUBJECTS` subjects of `rows`."""
        model = self.redaction.clip_thresholds(model)
        is_sample = max(len(rows), count_rows(self.model.schema)) > MAX_SAMPLE_ROWS
        if is_sample and self.splitter.groups is None:
            is_withheld = find_withheld_leaves(model, self.redaction)
            counts = estimate_row_counts(replace(model, schema=self.model.schema))
            model = remove_small_nodes(model, np.where(is_withheld, 0, counts))
        else:
            rows = sample_rows(rows, MAX_SAMPLE_ROWS)
            model = merge_small_leaves(model, self.mask_rows(rows).X, self.get_groups(rows))
        return round_statistics(self.copy_prediction_options(self.drop_classes(model)))

    def drop_classes(self, model: Model) -> Model:
        return select_classes(model, self.is_named)

    def copy_prediction_options(self, model: Model) -> Model:
        threshold = self.model.decision_threshold if len(self.is_named) == 2 else 0.5
        return replace(model, decision_threshold=threshold, missing=self.model.missing)

    def predict(self, published: Model, rows: np.ndarray) -> np.ndarray:
        """Predict as the page would. A withheld class has the probability of one row."""
        predictions = predict_encoded(published, self.mask_rows(rows).X, n_jobs=1)
        if self.is_named.all():
            return predictions
        expanded = np.full((len(rows), len(self.is_named)), 1 / len(self.data))
        expanded[:, self.is_named] = predictions
        return expanded / expanded.sum(axis=1, keepdims=True)

    def test_folds(
        self, folds: Sequence[FoldModel], publish_fold: Callable[[FoldModel], Model]
    ) -> list[_FoldResult]:
        """Publish each fold's model from its training rows alone, and predict its test rows."""
        tested_counts = np.cumsum([len(fold.test) for fold in folds[:FOLD_COUNT]])
        selected = folds[: min(FOLD_COUNT, 1 + int(tested_counts.searchsorted(MIN_TEST_ROWS)))]

        def test_fold(fold: FoldModel) -> _FoldResult:
            test = sample_rows(fold.test, MAX_SAMPLE_ROWS)
            return _FoldResult(Split(fold.train, test), self.predict(publish_fold(fold), test))

        return parallel_map(test_fold, selected, self.n_jobs)

    def evaluate(self, results: list[_FoldResult]) -> tuple[Evaluation | None, bool | None]:
        """Return the held-out score, and whether it is significantly better than guessing."""
        original = self.model.evaluation
        splits = [result.split for result in results]
        metric = get_metric(self.data.target, original.metric if original else None)
        comparison = Evaluator(
            self.data, splits, metric, self.model.decision_threshold
        ).compare_to_baseline(
            np.concatenate([result.predictions for result in results]),
            np.concatenate([predict_baseline(self.data, split) for split in splits]),
        )
        return comparison.evaluation, comparison.has_better_score

    def measure_risk(self, published: Model, results: list[_FoldResult]) -> float:
        """Compare the losses of `published` on its subjects with the folds' held-out losses."""

        def compute_losses(rows: np.ndarray, predictions: np.ndarray) -> np.ndarray:
            losses = compute_row_losses(self.data.y[rows], predictions)
            return average_by_subject(losses, self.get_groups(rows))

        members = sample_rows(np.arange(len(self.data)), MAX_SAMPLE_ROWS)
        held_out = [compute_losses(split.test, predictions) for split, predictions in results]
        member_losses = compute_losses(members, self.predict(published, members))
        return compute_membership_auc(member_losses, np.concatenate(held_out))


def find_withheld_leaves(model: Model, redaction: Redaction) -> np.ndarray:
    """Return a mask of the nodes that only withheld levels lead to."""
    trees = model.trees
    features = redaction.schema.features
    roots = np.repeat(trees.node_start[:-1], np.diff(trees.node_start))
    is_withheld = np.zeros(len(roots), bool)
    for node in np.flatnonzero(trees.feature != LEAF).tolist():
        feature = features[trees.feature[node]]
        left = roots[node] + trees.left[node]
        counts = feature.column.counts
        if is_withheld[node]:
            is_withheld[left : left + 2] = True
        elif feature.option is not None:
            is_withheld[left + 1] = not counts[feature.column.codes[feature.option]]
        elif feature.kind is Kind.CATEGORY and 0 in counts:
            members = (
                trees.get_set_members(node)
                if trees.split_type[node] == CATEGORICAL_SPLIT
                else trees.members[:0]
            )
            left_count = sum(counts[category] for category in members)
            # Withheld levels follow the missing values, so that side stays reachable.
            is_missing_left = bool(trees.missing_go_left[node])
            other_count = sum(counts) - left_count if is_missing_left else left_count
            is_withheld[left + 1 if is_missing_left else left] = not other_count
    return is_withheld


def build_constant_model(model: Model, prior: np.ndarray, is_named: np.ndarray) -> Model:
    """Return a single leaf that predicts the mean `prior`, or the named classes' fractions."""
    target = model.target
    value = np.zeros(1)
    base = np.reshape(prior, -1)
    if target.classes:
        classes = tuple(
            label for label, named in zip(target.classes, is_named, strict=True) if named
        )
        target = replace(target, classes=classes or (UNNAMED_CLASS,))
        fractions = prior[is_named] / prior[is_named].sum() if classes else np.ones(1)
        value = fractions[-target.output_count :]
        base = np.zeros(target.output_count)
    leaf = dict.fromkeys(("split_type", "threshold", "missing_go_left", "left"), (0,))
    trees = make_trees(**leaf, feature=[LEAF], weight=[1], value=value, width=len(value))
    return Model(model.schema, target, trees, base, Link.IDENTITY, "tree")
