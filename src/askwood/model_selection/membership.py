"""Membership inference: how well a model's loss separates its training subjects from others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from askwood.data.dataset import Dataset
from askwood.model.metrics import METRICS, compute_row_losses
from askwood.model.model import Model
from askwood.model_selection.evaluation import predict_encoded

MAX_SAMPLE_ROWS = 20_000  # Leaves are counted, and risk is measured, on at most this many rows.


class FoldModel(NamedTuple):
    """A model fitted to the rows `train` by the same procedure as the final model."""

    train: np.ndarray
    test: np.ndarray
    model: Model


def compute_membership_auc(member_losses: np.ndarray, other_losses: np.ndarray) -> float:
    """Return the probability that a member's loss is below a non-member's. 0.5 is no leak."""
    is_other = np.repeat([0, 1], [len(member_losses), len(other_losses)])
    losses = np.concatenate((member_losses, other_losses))
    return METRICS["auc"](is_other, np.column_stack((-losses, losses)))


def average_by_subject(values: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return the mean of `values` for each subject, since an attacker can use all of its rows."""
    if groups is None:
        return values
    subjects = np.unique(groups, return_inverse=True)[1]
    return np.bincount(subjects, values) / np.bincount(subjects)


def sample_rows(rows: np.ndarray, max_count: int) -> np.ndarray:
    if len(rows) <= max_count:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, max_count, replace=False))


def _compute_losses(
    model: Model, data: Dataset, rows: np.ndarray, groups: np.ndarray | None
) -> np.ndarray:
    rows = sample_rows(rows, MAX_SAMPLE_ROWS)
    losses = compute_row_losses(data.y[rows], predict_encoded(model, data.X[rows], n_jobs=1))
    return average_by_subject(losses, None if groups is None else groups[rows])


def measure_fitted_risk(
    model: Model, data: Dataset, folds: Sequence[FoldModel], groups: np.ndarray | None
) -> float:
    """Return the larger of two membership AUCs: the fold models' own, and that of `model`.

    `model` has no held-out rows, so the fold models' held-out losses stand in for them.
    """
    held_out = [_compute_losses(fold.model, data, fold.test, groups) for fold in folds]
    fold_risks = [
        compute_membership_auc(_compute_losses(fold.model, data, fold.train, groups), losses)
        for fold, losses in zip(folds, held_out, strict=True)
    ]
    members = _compute_losses(model, data, np.arange(len(data)), groups)
    return max(float(np.mean(fold_risks)), compute_membership_auc(members, np.hstack(held_out)))
