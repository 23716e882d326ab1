"""Column importances, by split gain or by permutation on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from scipy.special import stdtrit

from askwood.data.dataset import Dataset, check_weights
from askwood.data.encoding import UnseenValues, encode_column
from askwood.data.frames import as_frame
from askwood.data.schema import Column, Kind, Schema
from askwood.data.sparse import SparseMatrix, check_dense_size
from askwood.data.target import check_observable_target, extract_target
from askwood.inspection.columns import get_source_columns
from askwood.inspection.gain import compute_gain_importances
from askwood.inspection.permutation import (
    MAX_BLOCK_VALUES,
    TRAVERSALS_PER_CALL,
    select_permutation_scorer,
)
from askwood.model.model import Model, as_model
from askwood.model.prediction.predictor import reindex_features
from askwood.utils.errors import AskwoodError, emit_warning, suggest_name
from askwood.utils.progress import track_progress
from askwood.utils.threads import parallel_map, split_row_range

MAX_PARALLEL_BLOCKS = 16  # more blocks are made only to limit memory


def importances(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    sample_weight: Any = None,
    n_repeats: int = 5,
    random_state: int = 0,
    n_jobs: int | None = None,
) -> pl.DataFrame:
    """Rank the columns by gain or, given held-out rows, by permutation importance.

    Gain importance is a column's fraction of the total split gain, and is biased towards columns
    of high cardinality. Permutation importance is the increase in mean squared error (for classes,
    the Brier score) when the column is shuffled.

    Parameters
    ----------
    model : Model or fitted estimator
        The model to explain.
    X : frame or array of shape (n_rows, n_columns), optional
        Held-out rows. Without them, importance is by gain and the other parameters are unused.
    y : array-like of shape (n_rows,), optional
        The true targets. By default, the target's column in `X`.
    sample_weight : array-like of shape (n_rows,), optional
        The weight of each row.
    n_repeats : int, default=5
        The number of permutations to average.
    random_state : int, default=0
        The seed of the permutations.
    n_jobs : int, optional
        The number of threads. By default, all cores.

    Returns
    -------
    polars.DataFrame
        `column` and `importance`, most important first. With `X`, `low` and `high` bound a 95%
        confidence interval.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeClassifier().fit([[0, 1], [1, 2], [0, 3], [1, 4]], [0, 0, 1, 1])
    >>> askwood.importances(tree).rows()
    [('x1', 1.0), ('x0', 0.0)]
    """
    model = as_model(model)
    if X is None:
        return _rank_columns(model.schema, importance=compute_gain_importances(model))
    check_observable_target(model.target, "Permutation importance")
    data = _encode_held_out_rows(model, X, y, sample_weight)
    losses = compute_permutation_losses(model, data, n_repeats, random_state, n_jobs)
    return pool_permutation_importances([losses])


@dataclass(frozen=True, eq=False)
class PermutationLosses:
    """The results on one model's held-out rows, kept per row so that folds can be pooled."""

    schema: Schema
    increases: np.ndarray  # (rows, source columns): the increase in loss, averaged over repeats
    weight: np.ndarray  # (rows,)
    columns: list[int] | None = None  # those of `increases`, if it omits columns that are unused


def compute_permutation_losses(
    model: Model, data: Dataset, n_repeats: int = 5, seed: int = 0, n_jobs: int | None = None
) -> PermutationLosses:
    """Permute one source column at a time, and measure the increase in each row's loss."""
    if n_repeats < 1:
        raise AskwoodError(f"`n_repeats` must be at least 1, not {n_repeats}.")
    row_count = len(data)
    if isinstance(data.X, SparseMatrix):
        columns = sorted(model.used_columns) or [0]
        if len(columns) < len(model.schema.columns):
            compact_model, compact_data = _select_columns(model, data, columns)
            losses = compute_permutation_losses(
                compact_model, compact_data, n_repeats, seed, n_jobs
            )
            return replace(losses, schema=model.schema, columns=columns)
        check_dense_size("Permutation importance", data.X.shape, "Pass a sample of the rows.")
    permutations = _draw_permutations(row_count, n_repeats, seed)
    scores = model.compute_raw_scores(data.X, n_jobs=n_jobs)
    used_columns = np.array(sorted(model.used_columns), np.int64)
    compute_changes = select_permutation_scorer(model, used_columns, row_count * n_repeats)
    increases = np.zeros((row_count, len(model.schema.columns)))

    def permute_block(block: slice) -> None:
        original_scores = scores[block, None, None]
        y = data.y[block, None, None]
        rows = np.ascontiguousarray(data.X[permutations[block]], np.float64)
        permuted_losses = _compute_squared_errors(model, original_scores + compute_changes(rows), y)
        original_losses = _compute_squared_errors(model, original_scores, y)
        increases[block, used_columns] = (permuted_losses - original_losses).mean(axis=1)
        advance(len(y))

    value_count = permutations.size * max(data.X.shape[1], len(used_columns) * len(model.base))
    traversal_count = permutations.size * model.trees.n_trees
    block_count = max(
        1 + value_count // MAX_BLOCK_VALUES,
        min(1 + traversal_count // TRAVERSALS_PER_CALL, MAX_PARALLEL_BLOCKS),
    )
    with track_progress("Shuffling columns", row_count) as advance:
        if len(used_columns) and row_count:
            blocks = split_row_range(row_count, min(block_count, row_count))
            parallel_map(permute_block, blocks, n_jobs)
    weight = np.ones(row_count) if data.weight is None else data.weight
    return PermutationLosses(model.schema, increases, weight)


def _select_columns(model: Model, data: Dataset, columns: list[int]) -> tuple[Model, Dataset]:
    """Restrict both to the ascending source `columns`, which include all that `model` uses."""
    features = np.flatnonzero(np.isin(get_source_columns(model), columns))
    schema = replace(model.schema, columns=tuple(model.schema.columns[index] for index in columns))
    return (
        replace(model, schema=schema, trees=reindex_features(model.trees, features)),
        replace(data, schema=schema, X=data.X[:, features]),
    )


def pool_permutation_importances(folds: Sequence[PermutationLosses]) -> pl.DataFrame:
    """Return the mean increase in loss over all folds' rows, with a 95% Student's t interval."""
    increases = np.concatenate([fold.increases for fold in folds])
    row_count = len(increases)
    if row_count < 2:
        raise AskwoodError("Shuffling needs at least two rows whose true outcome is known.")
    weights = np.concatenate([fold.weight for fold in folds])[:, None]
    weights = weights / weights.sum()
    mean = (weights * increases).sum(axis=0)
    norm = np.hypot.reduce(weights * (increases - mean))  # squares of squared errors can overflow
    degrees_of_freedom = row_count - 1
    margin = stdtrit(degrees_of_freedom, 0.975) * norm * np.sqrt(row_count / degrees_of_freedom)
    if (columns := folds[0].columns) is not None:
        statistics = np.zeros((2, len(folds[0].schema.columns)))
        statistics[:, columns] = mean, margin
        mean, margin = statistics
    return _rank_columns(folds[0].schema, importance=mean, low=mean - margin, high=mean + margin)


def _rank_columns(schema: Schema, **statistics: np.ndarray) -> pl.DataFrame:
    order = np.argsort(-statistics["importance"], kind="stable")  # polars would hang after a fork
    columns = {name: values[order] for name, values in statistics.items()}
    return pl.DataFrame({"column": [schema.names[index] for index in order], **columns})


def _draw_permutations(row_count: int, repeat_count: int, seed: int) -> np.ndarray:
    """Return row indices of shape (rows, 1 + repeats): the identity, then random derangements."""
    rng = np.random.default_rng(seed)
    permutations = np.repeat(np.arange(row_count)[:, None], 1 + repeat_count, axis=1)
    for repeat in range(1, 1 + repeat_count):
        cycle = rng.permutation(row_count)
        permutations[cycle, repeat] = np.roll(cycle, 1)
    return permutations


def _compute_squared_errors(model: Model, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Unlike log loss, squared error is not dominated by one confidently wrong leaf."""
    predictions = model.apply_inverse_link(scores.reshape(-1, scores.shape[-1]))
    predictions = predictions.reshape(*scores.shape[:-1], -1)
    if model.classes is None:
        return (predictions[..., 0] - y) ** 2
    if len(model.classes) == 2:
        return (predictions[..., 1] - y) ** 2
    one_hot = (y[..., None] == np.arange(len(model.classes))).astype(np.float64)
    return ((predictions - one_hot) ** 2).sum(axis=-1)


def _encode_held_out_rows(model: Model, X: Any, y: Any, sample_weight: Any) -> Dataset:
    name = model.target.name
    if y is None:
        if name not in (as_frame(X).names or ()):
            raise AskwoodError(f"Shuffling needs the true outcomes, and there is no {name!r}.")
        y = X[name]
    matrix = model.encode(X)
    targets = _encode_targets(model, y)
    if len(matrix) != len(targets):
        raise AskwoodError(f"X and y must be equally long, not {len(matrix)} and {len(targets)}.")
    weight = check_weights(1.0 if sample_weight is None else sample_weight, len(matrix))
    if missing_count := np.count_nonzero(np.isnan(targets)):
        emit_warning(f"Left out the rows where {name!r} is blank: {missing_count:,}.")
    rows = np.flatnonzero((weight > 0) & ~np.isnan(targets))
    targets = targets[rows].astype(np.float64 if model.classes is None else np.int32)
    return Dataset(model.schema, model.target, matrix[rows], targets, weight[rows])


def _encode_targets(model: Model, y: Any) -> np.ndarray:
    """Return numbers or class indices, with NaN for a missing value."""
    name = model.target.name
    classes = model.target.classes
    column = Column(name, Kind.CATEGORY if classes else Kind.NUMBER, classes)
    unseen: UnseenValues = []
    targets = encode_column(extract_target(y)[1], column, unseen)[0]
    if unseen:
        label = unseen[0][1]
        hint = suggest_name(str(label), map(str, classes))
        raise AskwoodError(f"The model has no class {label!r} in {name!r}. {hint}")
    return targets
