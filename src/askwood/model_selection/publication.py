"""The publication step: from a fitted model to the one that a quiz page may hold."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.splitting import Split, Splitter
from askwood.data.vocabulary import fold_label
from askwood.model.conformal import remove_calibration
from askwood.model.derived import align_with_dataset
from askwood.model.file import dump_model_bytes, load_model_bytes
from askwood.model.metrics import METRICS, compute_row_losses, format_score
from askwood.model.model import Link, Model
from askwood.model.words import find_text_columns
from askwood.model_selection.conformal import predict_held_out
from askwood.model_selection.evaluation import predict_baseline, predict_encoded
from askwood.model_selection.leaf_merging import (
    estimate_row_counts,
    remove_small_nodes,
    round_statistics,
)
from askwood.model_selection.membership import FoldModel, measure_fitted_risk
from askwood.model_selection.published_interval import attach_published_interval
from askwood.model_selection.publisher import Publisher, build_constant_model, find_withheld_leaves
from askwood.model_selection.redaction import (
    MIN_SUBJECTS,
    count_rows,
    count_subjects,
    find_publishable_labels,
    is_training_table,
    plan_redaction,
    remove_withheld_levels,
    select_classes,
)
from askwood.model_selection.wordless import remove_text
from askwood.utils.errors import AskwoodError

MAX_MEMBERSHIP_AUC = 0.54  # A model above this is distilled.
MIN_PUBLISHED_SUBJECTS = 2 * MIN_SUBJECTS  # Enough for both sides of one split.
# Keys of `Model.extras`.
PUBLISHED_KEY = "published"  # 1 if the model beat guessing, 0 if it does not, -1 if unknown.
QUIZ_MODEL_KEY = "quiz_model"  # The checksum of the trees, then the quiz's model file.
CHECKSUM_SIZE = 16

METHOD_SUMMARIES = {
    "exact": "The quiz holds the model exactly as it was fitted, as requested.",
    "original": "The quiz holds the model, without what describes fewer than five people.",
    "distilled": (
        "The model remembers its own rows, so the quiz holds a copy that was fitted to synthetic "
        "rows."
    ),
    "baseline": "No publishable model was shown to beat guessing, so the quiz asks nothing.",
}


@dataclass(frozen=True, eq=False)
class Publication:
    """The model that a quiz holds, and what was measured about it.

    Attributes
    ----------
    draft
        The published model, with withheld levels still in its schema at a count of 0.
    method
        "original", "distilled", "baseline" or "exact".
    membership_auc, original_membership_auc
        How well the loss of the published and of the fitted model separates training subjects
        from others: 0.5 is chance and 1 is certainty. None where it was not measured.
    subject_count
        The number of distinct subjects in the table.
    text_columns
        The free-text columns that the fitted model uses, and the published one does not.
    """

    draft: Model
    method: str
    membership_auc: float | None = None
    original_membership_auc: float | None = None
    subject_count: int = 0
    text_columns: tuple[str, ...] = ()

    @property
    def model(self) -> Model:
        """The model in the page. Its `evaluation` is its own held-out score."""
        return self.draft if self.method == "exact" else remove_withheld_levels(self.draft)

    @property
    def summary(self) -> str:
        """The method, the score and the membership risk in plain sentences."""
        sentences = [METHOD_SUMMARIES[self.method]]
        if self.method == "baseline" and self.subject_count < MIN_PUBLISHED_SUBJECTS:
            return (
                f"The quiz asks nothing: the table holds {self.subject_count} people or groups, "
                f"and a published model could reveal any of fewer than {MIN_PUBLISHED_SUBJECTS}. "
                "If they are not people, ask for an exact quiz."
            )
        if self.text_columns:
            names = ", ".join(map(repr, self.text_columns))
            sentences.insert(
                0, f"A quiz never asks for free text, so a model was fitted for it without {names}."
            )
        if (self.method == "distilled" or self.text_columns) and (
            evaluation := self.draft.evaluation
        ):
            title = METRICS[evaluation.metric].title
            score = format_score(evaluation.metric, evaluation.score)
            owner = "The copy's" if self.method == "distilled" else "Its"
            sentences.append(f"{owner} own {title} on new rows is {score}.")
        if self.method != "baseline" and get_beats_baseline(self.draft) is False:
            sentences.append("The page says that it did not clearly beat guessing.")
        if self.membership_auc is not None:
            sentences.append(
                "Membership risk: given the answers of one person who took part and one who did "
                f"not, the quiz's errors point to the right one {self.membership_auc:.0%} of the "
                "time, where 50% is a coin toss."
            )
            if self.method != "exact" and self.original_membership_auc is not None:
                sentences.append(f"For the fitted model it is {self.original_membership_auc:.0%}.")
        return " ".join(sentences)

    def to_dict(self) -> dict[str, Any]:
        """Return the measurements as JSON values."""
        return {
            "method": self.method,
            "score": self.draft.evaluation and self.draft.evaluation.score,
            "membership_auc": self.membership_auc,
            "original_membership_auc": self.original_membership_auc,
            "subjects": self.subject_count,
        }


def publish_model(
    model: Model,
    data: Dataset,
    *,
    folds: Sequence[FoldModel] = (),
    groups: np.ndarray | None = None,
    times: np.ndarray | None = None,
    beats_baseline: bool | None = None,
    exact: bool = False,
    seed: int = 0,
    n_jobs: int | None = None,
) -> Publication:
    """Choose and build the model that may be published in place of `model`.

    Parameters
    ----------
    model, data
        The fitted model, and its training rows or a sample of them.
    folds
        Cross-validation models of `data`. Without them, models of the same family are fitted.
    groups, times
        A subject code and a time rank for each row, where rows are dependent.
    beats_baseline
        The verdict on `model`, if there is one.
    exact
        Publish `model` unchanged, and only measure its risk.
    """
    # The fitted model's calibration describes its subjects, and another model's errors.
    model = replace(model, extras=remove_calibration(model.extras), deferred_calibration=None)
    (model, *fold_models), data = align_with_dataset([model, *(f.model for f in folds)], data)
    folds = [FoldModel(f.train, f.test, m) for f, m in zip(folds, fold_models, strict=True)]
    splitter = Splitter(groups, times, seed)
    data = replace(data, splitter=splitter)
    subject_count = len(data) if groups is None else len(np.unique(groups))
    if data.schema.has_words:
        text_columns = tuple(find_text_columns(model))
        risk = measure_fitted_risk(model, data, folds, groups) if folds else None
        model, data, folds, is_better = remove_text(model, data, folds, n_jobs)
        publication = publish_model(
            model,
            data,
            folds=folds,
            groups=groups,
            times=times,
            beats_baseline=is_better if text_columns else beats_baseline,
            exact=exact and not text_columns,
            seed=seed,
            n_jobs=n_jobs,
        )
        if not text_columns:
            return publication
        return replace(publication, text_columns=text_columns, original_membership_auc=risk)
    if exact:
        risk = measure_fitted_risk(model, data, folds, groups) if folds else None
        if folds and not data.target.classes:
            tested, predictions = predict_held_out(model, data, folds)
            model = attach_published_interval(model, tested, np.arange(len(tested)), predictions)
        return Publication(
            _mark_published(model, beats_baseline), "exact", risk, risk, subject_count
        )

    redaction = plan_redaction(data.schema, data.X, groups)
    is_named = np.ones(0, bool)
    if data.target.classes:
        counts = count_subjects(data.y, groups, len(data.target.classes))
        is_named = find_publishable_labels(counts)
    publisher = Publisher(model, data, splitter, redaction, is_named, n_jobs)

    def publish_baseline(original_risk: float | None) -> Publication:
        baseline = _mark_published(copy_wordings(model, publisher.build_baseline()), False)
        constants = np.full(len(data), baseline.base[0])
        baseline = attach_published_interval(baseline, data, np.arange(len(data)), constants)
        return Publication(baseline, "baseline", 0.5, original_risk, subject_count)

    has_outcomes = not data.target.classes or is_named.sum() > 1
    if not (has_outcomes and model.used_columns and subject_count >= MIN_PUBLISHED_SUBJECTS):
        return publish_baseline(None)

    if groups is not None and any(np.isin(groups[f.test], groups[f.train]).any() for f in folds):
        # Neither these models nor the verdict on them say anything of new subjects.
        folds = ()
        beats_baseline = None
    has_own_folds = bool(folds)
    folds = folds or publisher.fit_folds(splitter)
    original_risk = measure_fitted_risk(model, data, folds, groups)
    # On rows other than its training rows, any model would appear to memorise nothing.
    is_safe = original_risk <= MAX_MEMBERSHIP_AUC and (
        has_own_folds or is_training_table(model, data.X)
    )
    if not (is_safe or has_own_folds) and model.learner in ("tree", "optimal"):
        # A tree that overfits is a poor teacher, and a forest is the same learner averaged.
        publisher = replace(publisher, model=replace(model, learner="forest"))
        folds = publisher.fit_folds(splitter)
    if not (beats_baseline or _measure_gain(data, folds) > 0):
        return publish_baseline(original_risk)

    if is_safe:
        method = "original"
        draft = publisher.redact_model(model, np.arange(len(data)))
        results = publisher.test_folds(folds, lambda f: publisher.redact_model(f.model, f.train))
    else:
        method = "distilled"
        draft = publisher.distil(publisher.assign_teachers(folds))
        results = publisher.test_folds(folds, lambda f: publisher.distil([(f.model, f.train)]))
    if not draft.used_columns:
        return publish_baseline(original_risk)

    evaluation, is_better = publisher.evaluate(results)
    if method == "original" and (not has_own_folds or _has_same_splits(draft, model)):
        # Stand-ins say nothing of a model's score, and an unchanged model keeps its verdict.
        evaluation = model.evaluation
        is_better = beats_baseline
    is_better = False if beats_baseline is False else is_better
    draft = _mark_published(copy_wordings(model, replace(draft, evaluation=evaluation)), is_better)
    if has_own_folds or method == "distilled":  # Stand-ins do not have the original's errors.
        rows = np.concatenate([result.split.test for result in results])
        predictions = np.concatenate([result.predictions for result in results])
        draft = attach_published_interval(draft, data, rows, predictions)
    risk = publisher.measure_risk(draft, results)
    return Publication(draft, method, risk, original_risk, subject_count)


def publish_tree(model: Model) -> Publication:
    """Publish a single tree without its table, counting each training row as one subject."""
    if not is_single_tree(model):
        raise AskwoodError(
            "This model may reveal who is in its training table, so it is not published as it "
            "is. Pass that table as `data` to publish a safe copy of the model, or pass "
            "`exact=True` if the rows are not about people."
        )
    redaction = plan_redaction(model.schema)
    counts = estimate_row_counts(model)
    row_count = round(counts[0])
    counts = np.where(find_withheld_leaves(model, redaction), 0, counts)
    draft = remove_small_nodes(replace(model, schema=redaction.schema), counts)
    if model.target.classes:
        prior = model.apply_inverse_link(model.trees.get_node_values()[:1] + model.base)[0]
        is_named = find_publishable_labels(np.rint(prior * row_count))
        if is_named.sum() < 2:
            draft = build_constant_model(draft, prior, is_named)
        else:
            draft = select_classes(draft, is_named)
    evaluation = model.evaluation if _has_same_splits(draft, model) else None
    draft = copy_wordings(model, replace(round_statistics(draft), evaluation=evaluation))
    return Publication(_mark_published(draft, None), "original", subject_count=row_count)


def is_single_tree(model: Model) -> bool:
    """Return whether `model` is one tree whose schema counts its rows, as an import's does not."""
    is_tree = model.trees.n_trees == 1 and model.link is Link.IDENTITY
    return is_tree and count_rows(model.schema) > 0


def attach_publication(model: Model, publication: Publication) -> Model:
    """Return `model` with the published model stored in it, so a quiz needs no table later."""
    content = _compute_checksum(model)
    if publication.method == "exact":
        model = replace(model, extras=publication.draft.extras)
    else:
        content += dump_model_bytes(publication.draft)
    return replace(model, extras={**model.extras, QUIZ_MODEL_KEY: np.frombuffer(content, np.uint8)})


def find_publication(model: Model) -> Publication | None:
    """Return the publication that `model` is or stores, unless its trees have changed since."""
    if QUIZ_MODEL_KEY not in model.extras:
        return Publication(model, "original") if PUBLISHED_KEY in model.extras else None
    content = model.extras[QUIZ_MODEL_KEY].tobytes()
    if content[:CHECKSUM_SIZE] != _compute_checksum(model):
        return None
    if len(content) == CHECKSUM_SIZE:
        return Publication(model, "exact")
    draft = load_model_bytes(content[CHECKSUM_SIZE:], "the quiz model stored in this model")
    return Publication(copy_wordings(model, draft), "original")


def get_beats_baseline(model: Model) -> bool | None:
    """Return whether a published model beat guessing, or None if that was not tested."""
    flag = model.extras.get(PUBLISHED_KEY, np.array([-1])).tolist()
    return {(0,): False, (1,): True}.get(tuple(flag))


def copy_wordings(source: Model, published: Model) -> Model:
    """Give `published` the texts of `source`, except those of the classes that it withholds."""
    columns = tuple(
        replace(column, wording=worded.wording, endpoint_labels=worded.endpoint_labels)
        for column, worded in zip(published.schema.columns, source.schema.columns, strict=True)
    )
    withheld = {*map(fold_label, source.target.classes)} - {
        *map(fold_label, published.target.classes)
    }
    texts = dict(source.texts)
    if outcomes := texts.get("outcomes"):
        texts["outcomes"] = {
            k: text for k, text in outcomes.items() if fold_label(k) not in withheld
        }
    return replace(
        published,
        schema=replace(published.schema, columns=columns),
        target=replace(published.target, wording=source.target.wording),
        texts=texts,
    )


def _measure_gain(data: Dataset, folds: Sequence[FoldModel]) -> float:
    """Return the mean held-out loss that the fold models save relative to guessing."""
    gains = [
        compute_row_losses(data.y[test], predict_baseline(data, Split(train, test)))
        - compute_row_losses(
            data.y[test],
            _clip_probabilities(predict_encoded(model, data.X[test], n_jobs=1), len(train)),
        )
        for train, test, model in folds
    ]
    return float(np.concatenate(gains).mean())


def _clip_probabilities(predictions: np.ndarray, row_count: int) -> np.ndarray:
    """Keep one error of a pure leaf from deciding the log loss."""
    return predictions if predictions.ndim == 1 else np.maximum(predictions, 1 / row_count)


def _has_same_splits(published: Model, model: Model) -> bool:
    return published.n_leaves == model.n_leaves and published.target.classes == model.target.classes


def _mark_published(model: Model, beats_baseline: bool | None) -> Model:
    flag = np.array([-1 if beats_baseline is None else int(beats_baseline)], np.int8)
    return replace(model, extras={**model.extras, PUBLISHED_KEY: flag})


def _compute_checksum(model: Model) -> bytes:
    content = np.concatenate((model.base, model.trees.value, [model.decision_threshold])).astype(
        "<f8"
    )
    return hashlib.blake2b(content.tobytes(), digest_size=CHECKSUM_SIZE).digest()
