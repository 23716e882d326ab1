"""Training rows and their inner folds: the only data that tuning and selection may use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from askwood.data.cross_validation import (
    OutOfFoldPredictions,
    SplitResult,
    cross_validate_candidates,
    mask_unseen_categories,
)
from askwood.data.dataset import Dataset
from askwood.data.splitting import Split
from askwood.learners.boosting.binned import BinnedDataset, bin_dataset
from askwood.model.metrics import compute_loss
from askwood.model.model import Model
from askwood.model_selection.evaluation import predict_encoded


class FittedCandidate(NamedTuple):
    model: Model  # fitted to all rows of the `InnerCV`
    out_of_fold: np.ndarray  # predictions for `InnerCV.validation`


class InnerFold(NamedTuple):
    """A split with its index in the `InnerCV`, which keys the per-fold caches."""

    train: np.ndarray
    test: np.ndarray
    fold_index: int


@dataclass(frozen=True, eq=False)
class InnerCV:
    """Splits `data` by its own splitter, and caches what the candidates share."""

    data: Dataset
    fold_count: int
    split_count: int
    n_jobs: int | None = None

    @cached_property
    def splits(self) -> list[Split]:
        return self.data.splitter.split(self.data, self.fold_count, self.split_count)

    @cached_property
    def validation_rows(self) -> np.ndarray:
        return np.concatenate([split.test for split in self.splits])

    @cached_property
    def validation(self) -> Dataset:
        """The concatenated test rows of all folds."""
        return self.data.take(self.validation_rows)

    @cached_property
    def train_sets(self) -> list[Dataset]:
        return [self.data.take(split.train) for split in self.splits]

    @cached_property
    def test_sets(self) -> list[Dataset]:
        return [
            replace(
                self.data.take(test), X=mask_unseen_categories(self.data.X[test], self.data, train)
            )
            for train, test in self.splits
        ]

    @cached_property
    def binned(self) -> BinnedDataset:
        return bin_dataset(self.data, seed=self.data.splitter.seed, n_jobs=self.n_jobs)

    @cached_property
    def binned_folds(self) -> list[tuple[BinnedDataset, BinnedDataset]]:
        return [(self.binned.take(train), self.binned.take(test)) for train, test in self.splits]

    def fit_folds[Fitted](self, fit: Callable[[int], Fitted]) -> list[Fitted]:
        """Call `fit` with each fold's index, in parallel."""
        return self._cross_validate(lambda fold: SplitResult({}, fit(fold.fold_index))).fitted

    def predict_out_of_fold(self, fold_models: Sequence[Model]) -> np.ndarray:
        pairs = zip(fold_models, self.test_sets, strict=True)
        return np.concatenate([predict_encoded(model, test.X) for model, test in pairs])

    def fit_untuned(self, fit: Callable[[Dataset], Model]) -> FittedCandidate:
        """Cross-validate and refit a learner that has no hyperparameters to select."""
        train_sets = self.train_sets
        fold_models = self.fit_folds(lambda index: fit(train_sets[index]))
        return FittedCandidate(fit(self.data), self.predict_out_of_fold(fold_models))

    def compute_loss(self, out_of_fold: np.ndarray) -> float:
        return compute_loss(self.validation.y, out_of_fold, self.validation.weight)

    def _cross_validate(self, fit: Callable[[InnerFold], SplitResult]) -> OutOfFoldPredictions:
        folds = [InnerFold(*split, index) for index, split in enumerate(self.splits)]
        return cross_validate_candidates(fit, folds, n_jobs=self.n_jobs)
