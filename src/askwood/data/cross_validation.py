"""The cross-validation engine under `learn`, `tune`, `Auto*`, early stopping and pruning.

A caller supplies one function that fits all of its candidates to a split, so that candidates can
share work: the prunings of one tree, or the rounds of one booster.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.sparse import SparseMatrix
from askwood.data.splitting import Split
from askwood.utils.threads import parallel_map

# Has the signature of `map`, and may run the function on other machines.
type Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


class SplitLike(Protocol):
    """A `Split`, or a record that extends one."""

    @property
    def train(self) -> np.ndarray: ...

    @property
    def test(self) -> np.ndarray: ...


class Fold(NamedTuple):
    train: Dataset
    test: Dataset


class SplitResult(NamedTuple):
    """Each candidate's predictions for one split's test rows, and whatever was fitted."""

    predictions: Mapping[Any, np.ndarray]
    fitted: Any = None


@dataclass(frozen=True, eq=False)
class OutOfFoldPredictions:
    """The results of all splits. Indexing by candidate concatenates its predictions."""

    splits: Sequence[SplitLike]
    results: Sequence[SplitResult]

    @cached_property
    def rows(self) -> np.ndarray:
        return np.concatenate([split.test for split in self.splits])

    @property
    def fitted(self) -> list[Any]:
        return [result.fitted for result in self.results]

    def __getitem__(self, candidate: Hashable) -> np.ndarray:
        return self.select([candidate] * len(self.results))

    def select(self, candidates: Sequence[Hashable]) -> np.ndarray:
        """Concatenate the predictions of one candidate per split, as nested CV requires."""
        pairs = zip(self.results, candidates, strict=True)
        return np.concatenate([result.predictions[candidate] for result, candidate in pairs])


def cross_validate_candidates[S: SplitLike](
    fit_predict: Callable[[S], SplitResult],
    splits: Sequence[S],
    *,
    n_jobs: int | None = None,
    mapper: Mapper | None = None,
) -> OutOfFoldPredictions:
    """Run `fit_predict` on every split, on threads or through `mapper`."""
    results = mapper(fit_predict, splits) if mapper else parallel_map(fit_predict, splits, n_jobs)
    return OutOfFoldPredictions(splits, list(results))


def cross_validate_losses(
    fit_losses: Callable[[Split], np.ndarray],
    splits: Sequence[Split],
    *,
    weights: Sequence[float] | None = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Average over splits the loss of each candidate in a sequence, such as boosting rounds.

    A split whose sequence ended early keeps its last loss.
    """
    results = cross_validate_candidates(
        lambda split: SplitResult({}, fit_losses(split)), splits, n_jobs=n_jobs
    )
    length = max(map(len, results.fitted))
    padded = [np.pad(losses, (0, length - len(losses)), "edge") for losses in results.fitted]
    return np.average(padded, axis=0, weights=weights)


def make_fold(data: Dataset, split: Split) -> Fold:
    """Materialise a split. As in a deployed model, categories unseen in training are missing."""
    train = data.take(split.train)
    test = data.take(split.test)
    return Fold(train, replace(test, X=mask_unseen_categories(test.X, train)))


def mask_unseen_categories(
    X: np.ndarray, train: Dataset, rows: np.ndarray | None = None
) -> np.ndarray:
    """Return `X` with NaN for every category absent from `train`, or from its given `rows`."""
    category_counts = np.array(train.schema.category_counts)
    features = np.flatnonzero(category_counts)
    if not len(features):
        return X
    # One flat table holds each feature's missing value, followed by its categories.
    offsets = np.cumsum(category_counts[features] + 1) - category_counts[features]

    def get_table_indices(matrix: np.ndarray) -> np.ndarray:
        return offsets + np.nan_to_num(np.asarray(matrix[:, features]), nan=-1).astype(np.intp)

    is_seen = np.zeros(offsets[-1] + category_counts[features[-1]], bool)
    is_seen[get_table_indices(train.X)[slice(None) if rows is None else rows]] = True
    if isinstance(X, SparseMatrix):
        feature_offsets = dict(zip(features.tolist(), offsets, strict=True))

        def mask_column(feature: int, codes: np.ndarray) -> np.ndarray:
            indices = feature_offsets[feature] + np.nan_to_num(codes, nan=-1).astype(np.intp)
            return np.where(is_seen[indices], codes, np.nan)

        return X.map_columns(feature_offsets, mask_column)
    masked = X.copy()
    masked[:, features] = np.where(is_seen[get_table_indices(X)], X[:, features], np.nan)
    return masked
