"""Ranking the candidate splits of the root, for teaching and for checking the splitter."""

import heapq
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from askwood.data.bin_edges import compute_midpoint
from askwood.data.dataset import Dataset, make_dataset
from askwood.data.rank_encoding import RankEncoding, make_rank_encoding
from askwood.data.schema import Schema, Task
from askwood.learners.cart.builder import TreeBuilder
from askwood.learners.cart.criterion import compute_impurities
from askwood.learners.cart.params import (
    CLASSIFICATION_CRITERIA,
    GrowthParams,
    resolve_criterion,
)
from askwood.model.trees import CATEGORICAL_SPLIT
from askwood.model.wording import Condition, format_condition
from askwood.utils.errors import check_choice
from askwood.utils.validation import check_integer

TASK_BY_CRITERION: dict[str | None, Task | None] = {
    None: None,
    **dict.fromkeys(CLASSIFICATION_CRITERIA, Task.CLASSIFICATION),
    "squared_error": Task.REGRESSION,
}


class _Candidate(NamedTuple):
    impurity: float  # the weighted mean over both children
    feature: int
    condition: Condition
    left_sums: np.ndarray
    right_sums: np.ndarray


def rank_questions(
    X: Any, y: Any, *, criterion: str | None = None, sample_weight: Any = None, top: int = 1000
) -> pl.DataFrame:
    """Rank the candidate splits of a tree's root by the impurity that they leave.

    The candidates are each threshold of a numeric feature, each single category, the best subset of
    a feature's categories, and whether a value is missing. Missing values join the better child.

    Parameters
    ----------
    X : DataFrame or array-like of shape (n_samples, n_features)
        The features.
    y : array-like of shape (n_samples,)
        The target.
    criterion : {"gini", "entropy", "log_loss", "squared_error"} or None, default=None
        The impurity. None infers the task from `y`, and uses "gini" or "squared_error".
    sample_weight : array-like of shape (n_samples,) or None, default=None
        The weight of each row.
    top : int, default=1000
        The maximum number of splits to return.

    Returns
    -------
    polars.DataFrame
        One row per split, best first. `column` and `question` describe it. `impurity` is the
        weighted mean over its children, and `gain` the decrease from the root. `n_yes` and `n_no`
        are the children's weights, and `yes` and `no` their weights by class, or their means.

    Examples
    --------
    >>> import askwood
    >>> table = askwood.read_table("examples/signups.csv")
    >>> ranked = askwood.rank_questions(table.drop("plan"), table["plan"], criterion="entropy")
    >>> ranked.select("question", "n_yes", "n_no").row(0)
    ('referrer is google', 5, 11)
    """
    check_choice("criterion", criterion, TASK_BY_CRITERION)
    top = check_integer("top", top, 1)
    data = make_dataset(X, y, TASK_BY_CRITERION[criterion], sample_weight)
    encoding = make_rank_encoding(data, None, 0, None)
    root_sums = build_histogram(data, np.zeros(len(data), np.intp), 1)
    root_impurity = compute_impurities(root_sums, resolve_criterion(data, criterion))[0]
    candidates = (
        candidate
        for feature in data.schema.search_order
        for candidate in _iterate_candidates(data, encoding, feature, criterion, top)
    )
    best = heapq.nsmallest(
        top, candidates, key=lambda candidate: round(candidate.impurity / (root_impurity or 1), 11)
    )
    features = data.schema.features
    names = [features[split.feature].name for split in best]
    questions = [format_condition(features[split.feature], split.condition) for split in best]
    impurity = np.array([split.impurity for split in best])
    shape = (-1, root_sums.shape[1])
    left_sums = np.reshape([split.left_sums for split in best], shape)
    right_sums = np.reshape([split.right_sums for split in best], shape)
    weight_dtype = np.int64 if data.weight is None else np.float64
    return pl.DataFrame(
        {
            "column": pl.Series(names, dtype=pl.String),
            "question": pl.Series(questions, dtype=pl.String),
            "impurity": impurity,
            "gain": np.maximum(root_impurity - impurity, 0),
            "n_yes": compute_weights(data, left_sums).astype(weight_dtype),
            "n_no": compute_weights(data, right_sums).astype(weight_dtype),
            "yes": _summarize_targets(data, left_sums, weight_dtype),
            "no": _summarize_targets(data, right_sums, weight_dtype),
        }
    )


def build_histogram(data: Dataset, codes: np.ndarray, code_count: int) -> np.ndarray:
    """Return the sums that `compute_impurities` takes, by code. Regression targets are centered."""
    weight = np.ones(len(data)) if data.weight is None else data.weight
    if class_count := len(data.target.classes):
        bins = codes * class_count + data.y
        return np.bincount(bins, weight, code_count * class_count).reshape(code_count, class_count)
    y = data.y - data.y.mean()
    moments = [np.bincount(codes, weight * y**power, code_count) for power in range(3)]
    return np.column_stack(moments)


def compute_weights(data: Dataset, sums: np.ndarray) -> np.ndarray:
    return sums.sum(axis=-1) if data.target.classes else sums[..., 0]


def compute_split_impurities(
    data: Dataset, children: np.ndarray, criterion: str | None
) -> np.ndarray:
    """Return the weighted mean impurity of `children`, the left and right sums: (2, ..., sums)."""
    weights = compute_weights(data, children)
    impurities = compute_impurities(children, resolve_criterion(data, criterion))
    return (weights * impurities).sum(axis=0) / weights.sum(axis=0)


def _iterate_candidates(
    data: Dataset, encoding: RankEncoding, feature: int, criterion: str | None, top: int
) -> Iterator[_Candidate]:
    """Yield the best `top` splits of `feature`."""
    code_count = int(encoding.codes.code_counts[feature])
    histogram = build_histogram(data, encoding.get_codes(feature), code_count + 1)
    root_sums = histogram.sum(axis=0)
    missing_sums = histogram[-1]
    present_codes = np.flatnonzero(histogram[:-1].any(axis=1)).tolist()
    category_sets: list[list[int]] = []
    if len(present_codes) < 2:
        matching_sums = histogram[:0]
    elif encoding.codes.is_categorical[feature]:
        singles = present_codes[:1] if len(present_codes) == 2 else present_codes
        category_sets = [[category] for category in singles]
        subset = _find_best_subset(data, feature, criterion)
        if 1 < len(subset) < len(present_codes) - 1:  # otherwise it repeats a single category
            category_sets.append(subset)
        matching_sums = np.array([histogram[members].sum(axis=0) for members in category_sets])
    else:
        matching_sums = histogram[:-2].cumsum(axis=0)
    # The shape is (splits, 2, sums): missing values go right, then left.
    left = np.stack((matching_sums, matching_sums + missing_sums), axis=1)
    if missing_sums.any() and present_codes:
        left = np.concatenate((left, [[missing_sums, missing_sums]]))
    right = root_sums - left
    children = np.stack((left, right))
    impurity = compute_split_impurities(data, children, criterion)
    for split in np.argsort(impurity.min(axis=1), kind="stable")[:top].tolist():
        direction = int(impurity[split].argmin())
        includes_missing = direction == 1
        if split == len(matching_sums):
            condition = Condition(levels=frozenset())
        elif category_sets:
            categories = frozenset(category_sets[split])
            condition = Condition(levels=categories, includes_missing=includes_missing)
        else:
            threshold = float(compute_midpoint(*encoding.get_values(feature)[split : split + 2]))
            condition = Condition(up_to=threshold, includes_missing=includes_missing)
        left_sums, right_sums = children[:, split, direction].copy()
        yield _Candidate(impurity[split, direction], feature, condition, left_sums, right_sums)


def _find_best_subset(data: Dataset, feature: int, criterion: str | None) -> list[int]:
    """Return the category set that the splitter selects for `feature`, or an empty list."""
    schema = Schema((data.schema.features[feature].column,))
    single_feature = replace(data, schema=schema, X=data.X[:, [feature]])
    params = GrowthParams(criterion=criterion, max_depth=1, category_penalty=0)
    stump = TreeBuilder(single_feature, params).grow_trees(range(1)).trees
    return stump.get_set_members(0).tolist() if stump.split_type[0] == CATEGORICAL_SPLIT else []


def _summarize_targets(data: Dataset, sums: np.ndarray, weight_dtype: type) -> Any:
    """Return each child's mean target, or a struct of its weight by class."""
    if not data.target.classes:
        return sums[:, 1] / sums[:, 0] + data.y.mean()
    class_names = list(map(str, data.target.classes))
    return pl.DataFrame(sums.astype(weight_dtype), class_names, orient="row").to_struct()
