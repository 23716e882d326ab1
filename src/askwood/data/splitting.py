"""The train/test splitter: stratified, grouped, by time, hashed, or supplied by the user."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple, Protocol

import numpy as np

from askwood.data.frames import as_values
from askwood.data.schema import Target
from askwood.data.values import CodedValues
from askwood.jit.compiler import kernel
from askwood.jit.hashing import draw_uniform, hash_counter
from askwood.utils.errors import AskwoodError
from askwood.utils.validation import check_integer

DEFAULT_FOLD_COUNT = 5
MAX_STRATA = 10
FOLD_HASH_STREAM = -3  # Distinct from the streams of row sampling (-1), ordering (-2) and trees.


class Split(NamedTuple):
    """Row indices of one training set and its test set."""

    train: np.ndarray
    test: np.ndarray


class LabelledRows(Protocol):
    """What stratification needs of a `Dataset` or of binned rows."""

    @property
    def y(self) -> np.ndarray: ...

    @property
    def target(self) -> Target: ...


@dataclass(frozen=True, eq=False)
class Splitter:
    """Generates splits that respect the dependence between rows.

    Attributes
    ----------
    groups
        A non-negative integer per row. No group is on both sides of a split.
    times
        A non-negative rank per row. Test rows are later than all training rows.
    seed
        Seeds the assignment of rows to folds.
    fold_count
        The user's integer `cv`, which overrides the caller's default.
    predefined
        The user's own splits, which override everything else.
    is_reserved
        A mask of the rows that features were chosen on, which no split tests.
    """

    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    seed: int = 0
    fold_count: int | None = None
    predefined: tuple[Split, ...] = ()
    is_reserved: np.ndarray | None = None

    @property
    def has_independent_rows(self) -> bool:
        return self.groups is None and self.times is None and not self.predefined

    @property
    def has_explicit_cv(self) -> bool:
        return self.fold_count is not None or bool(self.predefined)

    def take(self, rows: np.ndarray) -> Splitter:
        """Return the splitter of a subset. A key that is constant in the subset is dropped."""
        is_reserved = None if self.is_reserved is None else self.is_reserved[rows]
        if self.has_independent_rows:
            return self if is_reserved is None else replace(self, is_reserved=is_reserved)
        groups, times = (
            key[rows] if key is not None and len(rows) and np.ptp(key[rows]) else None
            for key in (self.groups, self.times)
        )
        subset_splits = (
            Split(*(np.flatnonzero(np.isin(rows, side)) for side in split))
            for split in self.predefined
        )
        return replace(
            self,
            groups=groups,
            times=times,
            predefined=tuple(_drop_empty(subset_splits)),
            is_reserved=is_reserved,
        )

    def exclude_reserved(self, splits: list[Split]) -> list[Split]:
        """Remove the reserved rows from each test set, unless no split tests any others."""
        if self.is_reserved is None:
            return splits
        tests = [split.test[~self.is_reserved[split.test]] for split in splits]
        pairs = zip(splits, tests, strict=True)
        return [Split(split.train, test) for split, test in pairs if len(test)] or splits

    def split(
        self,
        data: LabelledRows,
        fold_count: int = DEFAULT_FOLD_COUNT,
        split_count: int | None = None,
    ) -> list[Split]:
        """Return up to `split_count` splits that each test about 1/`fold_count` of the rows.

        Beyond `fold_count` splits, the folds are reassigned (repeated k-fold). An explicit `cv`
        overrides both arguments.
        """
        if self.predefined:
            return self.exclude_reserved(list(self.predefined))
        if self.fold_count is not None:
            fold_count = split_count = self.fold_count
        split_count = split_count or fold_count
        rng = np.random.default_rng(self.seed)
        splits: list[Split] = []
        if self.times is not None:
            splits = _split_by_time(self.times, fold_count, split_count)
            if self.groups is not None:
                splits = _separate_groups(splits, self.groups, rng)
        elif len(data.y) > 1:
            while len(splits) < split_count:
                folds = self._assign_folds(data, fold_count, rng)
                splits += [_split_by_mask(folds == fold) for fold in np.unique(folds)]
        if not (splits := _drop_empty(splits)):
            unit = "times" if self.times is not None else "rows"
            unit = unit if self.groups is None else "groups"
            raise AskwoodError(f"There are too few {unit} to hold any out. Add more.")
        return self.exclude_reserved(splits[:split_count])

    def split_shard(
        self, data: LabelledRows, row_ids: np.ndarray, test_fraction: float, split_count: int
    ) -> list[Split]:
        """Return splits that each test about `test_fraction` of the rows, for early stopping.

        Independent rows are assigned by the hash of their global `row_ids`, so the result does not
        depend on sharding, and either side of a split may be empty on one shard. Dependent rows and
        an explicit `cv` go through `split`, which needs the whole table.
        """
        if not self.has_independent_rows or self.has_explicit_cv:
            return self.split(data, max(2, round(1 / test_fraction)), split_count)
        folds = draw_hashed_fractions(self.seed, row_ids) // test_fraction
        return self.exclude_reserved([_split_by_mask(folds == k) for k in range(split_count)])

    def _assign_folds(
        self, data: LabelledRows, fold_count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Assign rows or groups to folds round-robin, in the order of their mean target."""
        units = np.arange(len(data.y))
        if self.groups is not None:
            units = np.unique(self.groups, return_inverse=True)[1]
        first_output = data.y.reshape(len(units), -1)[:, 0]
        strata: np.ndarray = np.bincount(units, first_output) / np.bincount(units)
        unit_count = len(strata)
        if not data.target.classes or self.groups is not None:
            # Quantile bins, so that each repeat differs and still spans the target's range.
            stratum_count = min(MAX_STRATA, 1 + unit_count // 20)
            strata = np.searchsorted(np.sort(strata), strata) * stratum_count // unit_count
        folds = np.empty(unit_count, np.int64)
        folds[np.lexsort((rng.random(unit_count), strata))] = np.arange(unit_count) % fold_count
        return folds[units]


@kernel
def draw_hashed_fractions(seed: int, keys: np.ndarray) -> np.ndarray:
    """Return a uniform draw from [0, 1) per integer key. Equal keys get equal draws."""
    draws = np.empty(len(keys))
    stream = hash_counter(seed, FOLD_HASH_STREAM)
    for index in range(len(keys)):
        draws[index] = draw_uniform(stream, keys[index])
    return draws


def assign_periods(times: np.ndarray, period_count: int) -> np.ndarray:
    """Bin times into periods of about equal size. The earliest and latest never share one."""
    periods = np.searchsorted(np.sort(times), times) * period_count // len(times)
    return np.where((times == times.max()) & (times > times.min()), period_count - 1, periods)


def _split_by_mask(is_test: np.ndarray) -> Split:
    return Split(np.flatnonzero(~is_test), np.flatnonzero(is_test))


def _drop_empty(splits: Iterable[Split]) -> list[Split]:
    return [split for split in splits if len(split.train) and len(split.test)]


def _split_by_time(times: np.ndarray, fold_count: int, split_count: int) -> list[Split]:
    """Return expanding-window splits, latest first."""
    periods = assign_periods(times, fold_count + 1 if split_count > 1 else fold_count)
    return [
        Split(np.flatnonzero(periods < period), np.flatnonzero(periods == period))
        for period in np.unique(periods)[:0:-1][:split_count]
    ]


def _separate_groups(
    splits: Sequence[Split], groups: np.ndarray, rng: np.random.Generator
) -> list[Split]:
    """Purge each test set's groups from its training set.

    In panel data, where that would remove most training rows, only half of the groups are tested.
    """
    separated = []
    for train, test in splits:
        if np.isin(groups[train], groups[test]).mean() > 0.5:
            test_groups = rng.permutation(np.unique(groups[test]))
            test = test[np.isin(groups[test], test_groups[::2])]
        separated.append(Split(train[~np.isin(groups[train], groups[test])], test))
    return separated


def make_splitter(
    data: Any,
    cv: Any = None,
    groups: Any = None,
    times: Any = None,
    *,
    sample_weight: Any = None,
    seed: int = 0,
) -> Splitter:
    """Validate an estimator's `cv`, `groups` and `times`, and return the splitter for `data`.

    `data` is the `Dataset` built with `sample_weight`, and so lacks the rows of zero weight, which
    `groups`, `times` and index pairs still count. `cv` is None, a number of folds, a scikit-learn
    splitter, or an iterable of (train, test) index arrays.
    """
    if cv is None and groups is None and times is None:
        return Splitter(seed=seed)
    retained = np.ones(len(data.y), bool)
    if sample_weight is not None and len(weights := np.asarray(sample_weight, float).ravel()) > 1:
        retained = weights > 0
    group_codes = _encode_key("groups", groups, retained)
    splitter = Splitter(group_codes, _encode_key("times", times, retained), seed)
    if cv is None:
        return splitter
    if isinstance(cv, Integral | str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        return replace(splitter, fold_count=check_integer("cv", cv, 2))
    if hasattr(cv, "split"):
        cv = cv.split(data.X, data.y, group_codes)
        retained = np.ones(len(data.y), bool)
    splits = tuple(Split(*(_reindex_rows(side, retained) for side in pair)) for pair in cv)
    for index, (train, test) in enumerate(splits):
        if not (len(train) and len(test)) or np.isin(test, train).any():
            raise AskwoodError(
                f"Split {index} of `cv` needs rows to train on and other rows to test on."
            )
    if not splits:
        raise AskwoodError("`cv` gave no splits. If it is a generator, it may be exhausted.")
    return replace(splitter, predefined=splits)


def encode_groups(name: str, groups: Any, row_count: int) -> np.ndarray:
    """Return each row's group as an integer, in order of first appearance. Errors cite `name`."""
    if isinstance(groups, list | tuple):  # as objects, so that a tuple is one composite key
        groups = np.fromiter(groups, object)
    codes = _encode_key(name, groups, np.ones(row_count, bool))
    assert codes is not None
    return codes


def _encode_key(name: str, key: Any, retained: np.ndarray) -> np.ndarray | None:
    """Encode `times` as dense ranks, or `groups` as integers in order of first appearance."""
    if key is None:
        return None
    if isinstance(key, str) or np.shape(key) != retained.shape:
        raise AskwoodError(f"{name} needs one value for each of the {len(retained):,} rows.")
    values = as_values(key)
    if isinstance(values, CodedValues):
        is_missing = values.codes < 0
        codes = values.codes
        if name == "times" and not values.ordered:
            if any(isinstance(label, str) for label in values.labels):
                raise AskwoodError("times must hold dates or numbers, not text.")
            codes = values.expand_to_rows(np.argsort(np.argsort(values.labels)).tolist(), -1)
    else:
        is_missing = values != values
        codes = values
    if (is_missing := is_missing & retained).any():
        raise AskwoodError(
            f"{name} is blank in {is_missing.sum():,} rows, first at position "
            f"{is_missing.argmax()}. Fill them in, or leave those rows out."
        )
    _, first_rows, ranks = np.unique(codes[retained], return_index=True, return_inverse=True)
    # Dataframe libraries code the same labels differently; first appearance is common to all.
    return ranks if name == "times" else first_rows.argsort().argsort()[ranks]


def _reindex_rows(indices: Any, retained: np.ndarray) -> np.ndarray:
    """Map indices of the caller's rows to indices among the `retained` rows."""
    try:
        rows = np.arange(len(retained))[np.asarray(indices) if len(indices) else []]
    except IndexError as error:
        raise AskwoodError(
            f"`cv` must give positions of the {len(retained):,} rows: {error}"
        ) from error
    return (np.cumsum(retained) - 1)[rows[retained[rows]]]
