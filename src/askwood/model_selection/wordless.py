"""The replacement that a quiz holds for a model that uses free text."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.splitting import DEFAULT_FOLD_COUNT, Split
from askwood.data.words import remove_words
from askwood.model.metrics import get_metric
from askwood.model.model import Model
from askwood.model.words import find_text_columns, move_to_columns
from askwood.model_selection.distillation import fit_teacher
from askwood.model_selection.evaluation import Evaluator, predict_baseline, predict_encoded
from askwood.model_selection.membership import FoldModel
from askwood.model_selection.trees import fit_constant
from askwood.utils.threads import parallel_map


def remove_text(
    model: Model, data: Dataset, folds: Sequence[FoldModel], n_jobs: int | None
) -> tuple[Model, Dataset, list[FoldModel], bool | None]:
    """Return the arguments without words. A model that uses any is replaced by a new booster.

    The last result is whether the replacement of `model` is significantly better than guessing.
    """
    data = remove_words(data)
    has_features = not np.isnan(data.X).all()

    def convert_model(original: Model, rows: np.ndarray) -> Model:
        if not find_text_columns(original):
            return move_to_columns(original, data.schema.columns)
        return fit_replacement(rows)

    def fit_replacement(rows: np.ndarray) -> Model:
        train = data.take(rows)
        fitted = fit_teacher(model, train, train.splitter, n_jobs) if has_features else None
        return replace(
            fitted or fit_constant(train),
            missing=model.missing,
            decision_threshold=model.decision_threshold,
            texts=model.texts,
        )

    if not find_text_columns(model):
        folds = [FoldModel(f.train, f.test, convert_model(f.model, f.train)) for f in folds]
        return move_to_columns(model, data.schema.columns), data, folds, None
    replacement = fit_replacement(np.arange(len(data)))
    if not replacement.used_columns:
        return replacement, data, [], False
    splits = [Split(fold.train, fold.test) for fold in folds[:DEFAULT_FOLD_COUNT]]
    splits = splits or data.splitter.split(data)
    folds = parallel_map(lambda s: FoldModel(*s, fit_replacement(s.train)), splits, n_jobs)
    metric = get_metric(data.target, model.evaluation.metric if model.evaluation else None)
    comparison = Evaluator(data, splits, metric, model.decision_threshold).compare_to_baseline(
        np.concatenate([predict_encoded(fold.model, data.X[fold.test]) for fold in folds]),
        np.concatenate([predict_baseline(data, split) for split in splits]),
    )
    replacement = replace(replacement, evaluation=comparison.evaluation)
    return replacement, data, folds, comparison.has_better_score
