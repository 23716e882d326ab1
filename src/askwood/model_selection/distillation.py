"""Distil fold models into a student that never sees a real row or a real label."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.derived_values import update_derived_features
from askwood.data.schema import Schema, Target
from askwood.data.splitting import Splitter
from askwood.learners.boosting.binned import bin_dataset
from askwood.learners.boosting.fit import fit_booster
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.cart.forest import fit_forest
from askwood.learners.cart.params import ForestParams, TreeParams
from askwood.learners.cart.tree import fit_tree
from askwood.model.model import Link, Model
from askwood.model.trees import concatenate_trees
from askwood.model_selection.ensembling import round_leaves
from askwood.model_selection.evaluation import predict_encoded
from askwood.model_selection.redaction import MIN_SUBJECTS, Redaction

SWAP_FRACTION = 0.4
MAX_COPIES = 40
MIN_COPIES = 4
# Fewer copies are made of a table whose copies would exceed either size.
MAX_SYNTHETIC_ROWS = 10_000
MAX_SYNTHETIC_CELLS = 1_000_000
SMALL_TABLE_SUBJECTS = 300
MAX_STUDENT_LEAVES = 40_000
STUDENT_ROUNDS = 350
STUDENT_RATE = 0.2
STUDENT_DEPTH = 4
STUDENT_FEATURES = 0.5
VALUE_BITS = 12
MAX_BOOSTED_CLASSES = 50  # With more, one booster per class is too slow and one tree is fitted.
MAX_TREE_VALUES = 400_000
PREDICTION_BATCH_ROWS = 2000


def fit_teacher(model: Model, data: Dataset, splitter: Splitter, n_jobs: int | None) -> Model:
    """Fit a regularised model of the same family as `model`, whose parameters are unknown."""
    subject_count = len(data) if splitter.groups is None else len(np.unique(splitter.groups))
    leaf_size = math.ceil(MIN_SUBJECTS * len(data) / subject_count)
    common: dict[str, Any] = {
        "min_samples_leaf": leaf_size,
        "seed": splitter.seed,
        "n_jobs": n_jobs,
    }
    if model.learner in ("tree", "optimal"):
        return fit_tree(data, TreeParams(max_leaf_nodes=max(2, model.n_leaves), **common))
    if model.learner == "forest":
        common["min_samples_leaf"] = max(leaf_size, len(data) // 2000)
        return fit_forest(data, ForestParams(max_features=1 / 3, **common))
    params = BoostingParams(loss="poisson" if model.link is Link.EXP else None, **common)
    if subject_count >= SMALL_TABLE_SUBJECTS:
        [(train, validation)] = splitter.split(data, 10, 1)
        return fit_booster(data.take(train), params, data.take(validation)).model
    # Too few subjects to stop early on: strong subsampling and shrinkage take its place.
    params = replace(
        params,
        n_estimators=350,
        learning_rate=0.046,
        max_depth=2,
        min_samples_leaf=1 + leaf_size // 2,
        subsample=0.3,
        l2_regularization=5.0 * len(data) / subject_count,
        random_thresholds=True,
        split_noise=0.0,
    )
    return fit_booster(data, params).model


def distil_teachers(
    data: Dataset,
    teachers: Sequence[tuple[Model, np.ndarray]],
    redaction: Redaction,
    seed: int,
    n_jobs: int | None,
) -> Model:
    """Fit a student to perturbed copies of the rows, labelled by `teachers`.

    Each teacher comes with the indices of the rows whose copies it labels. If it was not trained
    on them, the student is no more accurate on a row of `data` than on a new one.
    """
    rng = np.random.default_rng(seed)
    source_rows = np.unique(np.concatenate([rows for _, rows in teachers]))
    max_row_count = min(MAX_SYNTHETIC_ROWS, MAX_SYNTHETIC_CELLS // data.X.shape[1])
    copy_count = np.clip(max_row_count // len(source_rows), MIN_COPIES, MAX_COPIES)
    repeat_count = math.ceil(copy_count * len(source_rows) / sum(len(rows) for _, rows in teachers))
    link = _choose_link(data.target, teachers[0][0])
    is_boosted = len(data.target.classes) <= MAX_BOOSTED_CLASSES
    blocks = []
    scores = []
    for teacher, rows in teachers:
        X = _swap_cells(data, rows.repeat(repeat_count), source_rows, rng)
        if data.schema.derived:  # the inputs of one may come from different rows
            X = X.clip(redaction.low, redaction.high)
            update_derived_features(data.schema, X)
            X = redaction.mask_withheld_levels(X)
        blocks.append(X.clip(redaction.low, redaction.high))
        for batch in np.array_split(blocks[-1], math.ceil(len(X) / PREDICTION_BATCH_ROWS)):
            predictions = predict_encoded(teacher, batch, n_jobs)
            if is_boosted:
                scores.append(_apply_link(link, predictions, len(source_rows)))
            else:
                scores.append(_sample_classes(predictions, rng))
    X = np.concatenate(blocks)
    targets = np.concatenate(scores)
    X[:, find_unused_features(data.schema, [teacher for teacher, _ in teachers])] = np.nan
    leaf_size = MIN_SUBJECTS * int(copy_count)
    if not is_boosted:
        leaf_count = MAX_TREE_VALUES // len(data.target.classes)
        tree_params = TreeParams(
            max_leaf_nodes=leaf_count, min_samples_leaf=leaf_size, n_jobs=n_jobs
        )
        return fit_tree(Dataset(redaction.schema, data.target, X, targets), tree_params)
    synthetic = Dataset(redaction.schema, Target(data.target.name), X, targets[:, 0].copy())
    binned = bin_dataset(synthetic, seed=seed, n_jobs=n_jobs)
    params = _choose_student_params(len(source_rows), targets.shape[1], seed, n_jobs)
    params = replace(params, min_samples_leaf=leaf_size)
    students = [fit_booster(replace(binned, y=y.copy()), params).model for y in targets.T]
    trees = concatenate_trees(
        [s.trees._replace(output=s.trees.output + output) for output, s in enumerate(students)]
    )
    base = np.concatenate([student.base for student in students])
    student = Model(redaction.schema, data.target, trees, base, link, "boost")
    return round_leaves(student, VALUE_BITS)


def find_unused_features(schema: Schema, models: Sequence[Model]) -> list[bool]:
    """Return a mask of the features of unused columns, and of the unused derived features."""
    columns = set().union(*(model.used_columns for model in models))
    features = set().union(*(model.used_features for model in models))
    return [
        index not in features if feature.derived else feature.source not in columns
        for index, feature in enumerate(schema.features)
    ]


def _swap_cells(
    data: Dataset, rows: np.ndarray, source_rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Copy `rows`, taking `SWAP_FRACTION` of the cells from random `source_rows`."""
    shape = len(rows), len(data.schema.columns)
    origins = np.where(
        rng.random(shape) < SWAP_FRACTION, rng.choice(source_rows, shape), rows[:, None]
    )
    sources = [feature.source for feature in data.schema.features]
    return data.X[origins[:, sources], np.arange(len(sources))]


def _sample_classes(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one class index from each row of `probabilities`."""
    cumulative = probabilities.cumsum(axis=1)
    draws = rng.random((len(cumulative), 1)) * cumulative[:, -1:]
    return (cumulative > draws).argmax(axis=1).astype(np.int32)


def _choose_link(target: Target, teacher: Model) -> Link:
    if not target.classes:
        return teacher.link
    return Link.LOGISTIC if len(target.classes) == 2 else Link.SOFTMAX


def _apply_link(link: Link, predictions: np.ndarray, row_count: int) -> np.ndarray:
    """Return the raw scores, as (rows, outputs), that `link` turns into `predictions`."""
    if predictions.ndim == 1:
        return (np.log(predictions) if link is Link.EXP else predictions)[:, None]
    # A pure leaf claims certainty, which `row_count` rows cannot support.
    logits = np.log(predictions + min(1 / row_count, 0.1 / predictions.shape[1]))
    return logits[:, 1:] - logits[:, :1] if link is Link.LOGISTIC else logits


def _choose_student_params(
    row_count: int, output_count: int, seed: int, n_jobs: int | None
) -> BoostingParams:
    """Use deeper trees for more rows, within a total of about `MAX_STUDENT_LEAVES` leaves."""
    depth = int(np.clip(round(math.log2(row_count / 16)), STUDENT_DEPTH, 7))
    leaves_per_output = MAX_STUDENT_LEAVES // output_count
    depth = min(depth, max(2, (leaves_per_output // 30).bit_length() - 1))
    round_count = int(np.clip(leaves_per_output >> depth, 10, STUDENT_ROUNDS))
    return BoostingParams(
        n_estimators=round_count,
        learning_rate=min(0.4, STUDENT_RATE * (STUDENT_ROUNDS / round_count) ** 0.5),
        max_depth=depth,
        max_features=STUDENT_FEATURES,
        split_noise=0.0,
        early_stopping=False,
        seed=seed,
        n_jobs=n_jobs,
    )
