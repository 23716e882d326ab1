"""Statistical tests for dependent rows: repeated subjects, duplicates and drift over time.

Most tests compare the target in pairs of rows. An `effect` is the fraction by which related rows
disagree less than control pairs do: 0 for independent rows, 1 for a target that is constant within
each group. It is reported as 0 unless it is significant. docs/validation.md describes the method.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from askwood.data.calendar import remove_cell_effects
from askwood.data.dataset import Dataset
from askwood.data.sparse import SparseMatrix
from askwood.model_selection.groups import (
    Pairs,
    count_groups,
    encode_groups,
    find_components,
    has_small_groups,
    hash_rows,
    hash_values,
    is_splittable,
    merge_groups,
    pair_rows,
)
from askwood.model_selection.neighbors import BLOCK_SIZE, compute_squared_distances, link_neighbors

MIN_ROWS = 30
MIN_Z_SCORE = 4.0  # high, because every column of a table is tested
MIN_DUPLICATE_FRACTION = 0.03  # of the rows; fewer duplicates barely move a score
MIN_REPEATED_FRACTION = 0.15  # of the rows, not counting the first row of each group
MIN_LIFT = 5.0  # observed matches per match that chance explains
MIN_NUMERIC_LIFT = 1.3  # for numeric features, which rarely have a separate effect per value
MIN_LATENT_EFFECT = 0.5  # for groups that no single column names
MIN_COPY_EFFECT = 0.8  # copies share their target; rows that are equal by chance do not
MIN_SUPPORTED_EFFECT = 0.3  # for groups that other evidence also suggests are subjects
MIN_INFLATION = 0.12  # of the target's variance, explained by near duplicates alone
MAX_PAIRS = 4000
MAX_COLUMNS = 64
COLUMNS_PER_BLOCK = 256  # of a sparse matrix, that are dense at once
SEED_COLUMN_COUNT = 3
PROBE_BLOCK_COUNT = 3
HASH_TABLE_COUNT = 6
PERIOD_COUNT = 6


@dataclass(frozen=True, eq=False)
class Grouping:
    """Rows that must stay on one side of a split."""

    groups: np.ndarray  # a code from 0 for each row
    effect: float
    features: tuple[int, ...] = ()  # the features that are equal within each group

    @property
    def repeated_row_count(self) -> int:
        return len(self.groups) - count_groups(self.groups)


def find_duplicate_groups(data: Dataset) -> np.ndarray | None:
    """Return a group for each row that joins exact and near duplicates, or None without any."""
    duplicates = DependenceTests(data).find_duplicates()
    return None if duplicates is None else duplicates.groups


class DependenceTests:
    """The tests for one dataset. They are deterministic, and share their intermediate arrays."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        self._row_count = len(data)
        self._is_classification = bool(data.target.classes)
        self._shuffled_rows = np.random.default_rng(0).permutation(len(data))
        # Ranks keep a heavy tail from deciding a test.
        self._y = data.y if self._is_classification else _compute_quantiles(data.y)

    def measure_group_effect(self, groups: np.ndarray, *, is_ordered: bool = False) -> float:
        """Return how much better a row's own group predicts its target than another group does.

        With `is_ordered` the control is the next group, so a smooth trend has no effect.
        """
        pairs = self._sample_pairs(groups)
        effect = self._compare_pairs(pairs, self._random_pairs)
        if not (effect and is_ordered):
            return effect
        own_groups = groups[pairs[0]]
        next_groups = np.where(own_groups == groups.max(), own_groups - 1, own_groups + 1)
        controls = pairs[0], self._draw_rows(groups, next_groups)
        return min(effect, self._measure_explained_variance(pairs, controls))

    def measure_local_effect(self, groups: np.ndarray) -> float:
        """Return the effect of ordered `groups` among rows that are close in one more feature.

        Subjects who share one constant attribute, such as age, differ in a noisy one, such as
        weight. The control is the closest row in the next group.
        """
        effects = [0.0]
        for feature in self._data.schema.search_order[:MAX_COLUMNS]:
            keys = 2 * groups + _compute_quantiles(self._data.X[:, feature])
            rows = self._shuffled_rows[np.argsort(keys[self._shuffled_rows], kind="stable")]
            first, second = _subsample_pairs(pair_rows(groups, rows))
            offsets = np.where(groups[first] == groups.max(), -2, 2)
            upper = np.searchsorted(keys[rows], keys[first] + offsets).clip(1, len(rows) - 1)
            is_lower = keys[rows[upper]] + keys[rows[upper - 1]] > 2 * (keys[first] + offsets)
            controls = first, rows[np.where(is_lower, upper - 1, upper)]
            effects.append(self._measure_subject_effect((first, second), controls))
        return max(effects)

    def count_constant_features(self, groups: np.ndarray) -> int:
        """Count the features that vary between `groups` but hardly ever within one."""
        pairs = self._sample_pairs(groups)
        chance = self._measure_agreement(self._random_pairs)
        is_constant = 1 - self._measure_agreement(pairs) <= 0.03 * (1 - chance)
        return int(np.sum(is_constant & (chance < 0.8)))

    def find_duplicates(self) -> Grouping | None:
        """Find exact and near duplicates, if there are more than chance explains."""
        if self._row_count < MIN_ROWS or not self._data.X.shape[1]:
            return None
        exact = self._find_exact_duplicates()
        near = self._find_near_duplicates()
        if near is None:
            return exact
        return Grouping(near if exact is None else merge_groups([exact.groups, near]), 1.0)

    def find_latent_subjects(self) -> Grouping | None:
        """Find groups of rows that agree on several features, and on the target, beyond chance."""
        if self._row_count < MIN_ROWS:
            return None
        codes = {}
        for feature, column in enumerate(self._data.X.T):
            distinct_count = len(np.unique(column))
            if 1 < distinct_count <= (1 - MIN_REPEATED_FRACTION) * self._row_count:
                codes[feature] = encode_groups(column).astype(np.int32)
        disagreement = {
            feature: self._measure_disagreement(self._sample_pairs(groups)).mean()
            for feature, groups in codes.items()
        }
        ranked = sorted(codes, key=disagreement.__getitem__)[:MAX_COLUMNS]
        finest = sorted(ranked, key=lambda feature: -count_groups(codes[feature]))
        codes = {feature: codes[feature] for feature in ranked}
        candidates = []
        for seed in dict.fromkeys(ranked[:SEED_COLUMN_COUNT] + finest[:1]):
            for groups, features, lift in self._refine_groups(seed, codes):
                if effect := self._measure_latent_effect(groups, features, lift):
                    candidates.append(Grouping(groups, effect, features))
                    break
        return max(candidates, key=_count_explained_rows, default=None)

    def measure_drift(
        self,
        times: np.ndarray,
        groups: np.ndarray | None = None,
        calendar_cells: Sequence[np.ndarray] = (),
    ) -> float:
        """Return the fraction of the target's variance that depends on `times`.

        This is the largest of the autocorrelation of the target, that of its linear residual, and
        the change of the linear fit between periods. Of `groups`, one row each is used. The effects
        of `calendar_cells`, such as each row's weekday, recur and so are removed first.
        """
        rows = self._shuffled_rows
        if groups is not None:
            rows = rows[np.unique(groups[rows], return_index=True)[1]]
        rows = rows[np.argsort(times[rows], kind="stable")]
        rows = rows[:: -(-len(rows) // (5 * MAX_PAIRS))]
        if len(rows) < MIN_ROWS:
            return 0.0
        y = self._y[rows]
        if self._is_classification:
            y = y == np.bincount(y).argmax()
        cells = [row_cells[rows] for row_cells in calendar_cells]
        y = remove_cell_effects(y - y.mean(), cells)
        # A feature that restates the time would absorb the drift.
        X = _standardize_columns(self._embed_rows(rows))
        time_ranks = _standardize_columns(_compute_quantiles(times[rows])[:, None])[:, 0]
        X = X[:, np.abs(time_ranks @ X) < 0.9 * len(rows)]
        residual = y - X @ np.linalg.solve(X.T @ X + 10 * np.eye(X.shape[1]), X.T @ y)
        residual = remove_cell_effects(residual, cells)
        if np.abs(residual).max() < 1e-9:
            return 0.0
        return max(
            _measure_autocorrelation(y),
            _measure_autocorrelation(residual) * min(1, 2 * residual.var() / y.var()),
            _measure_coefficient_drift(residual, X, times[rows]) * residual.var() / y.var(),
        )

    @cached_property
    def _random_pairs(self) -> Pairs:
        first, second = np.random.default_rng(1).integers(self._row_count, size=(2, MAX_PAIRS))
        return first[first != second], second[first != second]

    @cached_property
    def _total_disagreement(self) -> float:
        return float(self._measure_disagreement(self._random_pairs).mean())

    def _sample_pairs(self, groups: np.ndarray) -> Pairs:
        """Return up to `MAX_PAIRS` random pairs of rows that share a group."""
        rows = self._shuffled_rows
        repeated_count = self._row_count - count_groups(groups)
        if count_groups(groups) <= MAX_PAIRS // 2:
            rows = rows[: 2 * MAX_PAIRS]
        elif (step := repeated_count // (2 * MAX_PAIRS)) > 1:  # sample whole groups
            step = min(step, count_groups(groups) // 500)
            rows = rows[(groups % step == 0)[rows]][: 20 * MAX_PAIRS]
        return _subsample_pairs(pair_rows(groups, rows))

    def _measure_disagreement(self, pairs: Pairs) -> np.ndarray:
        difference = self._y[pairs[0]] - self._y[pairs[1]]
        return (difference != 0).astype(np.float64) if self._is_classification else difference**2

    def _measure_agreement(self, pairs: Pairs) -> np.ndarray:
        """Return, for each feature, the fraction of `pairs` that have equal values."""
        first, second = (self._data.X[rows] for rows in pairs)
        agreement = np.empty(first.shape[1])
        for start in range(0, len(agreement), COLUMNS_PER_BLOCK):
            block = slice(start, start + COLUMNS_PER_BLOCK)
            a, b = np.asarray(first[:, block]), np.asarray(second[:, block])
            agreement[block] = ((a == b) | (np.isnan(a) & np.isnan(b))).mean(axis=0)
        return agreement

    def _compare_pairs(self, pairs: Pairs, controls: Pairs) -> float:
        """Return the effect of `pairs` relative to `controls`, or 0 if it is not significant."""
        if not len(pairs[0]):
            return 0.0
        related = self._measure_disagreement(pairs)
        control = self._measure_disagreement(controls)
        difference = control.mean() - related.mean()
        if difference <= MIN_Z_SCORE * control.std() / len(related) ** 0.5:
            return 0.0
        return float(difference / control.mean())

    def _measure_explained_variance(self, pairs: Pairs, controls: Pairs) -> float:
        """Return the effect of `pairs` as a fraction of the total variance, not the controls'."""
        if not (effect := self._compare_pairs(pairs, controls)):
            return 0.0
        return effect * self._measure_disagreement(controls).mean() / self._total_disagreement

    def _measure_subject_effect(
        self, pairs: Pairs, controls: Pairs, min_effect: float = MIN_LATENT_EFFECT
    ) -> float:
        """Return the effect of `pairs` if it reaches `min_effect` and is material, or else 0."""
        effect = self._compare_pairs(pairs, controls)
        is_material = self._measure_explained_variance(pairs, controls) >= 0.6 * min_effect
        return effect if is_material and effect >= min_effect else 0.0

    def _draw_rows(self, groups: np.ndarray, requested: np.ndarray) -> np.ndarray:
        """Return a random row of each group in `requested`."""
        sizes = np.bincount(groups)
        offsets = np.random.default_rng(2).integers(sizes[requested])
        return np.argsort(groups, kind="stable")[(sizes.cumsum() - sizes)[requested] + offsets]

    def _embed_rows(self, rows: np.ndarray, features: Sequence[int] | None = None) -> np.ndarray:
        """Return points whose Euclidean distances weigh each feature about equally."""
        X = self._data.X
        category_counts = self._data.schema.category_counts
        rng = np.random.default_rng(3)
        parts = []
        selected = self._data.schema.search_order if features is None else features
        for feature in selected[:: -(-len(selected) // (2 * MAX_COLUMNS))]:
            column = X[rows, feature].astype(np.float64)
            if category_count := category_counts[feature]:
                vectors = rng.standard_normal((category_count + 1, 4))
                vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
                parts.append(vectors[np.nan_to_num(column, nan=category_count).astype(np.intp)])
            elif (is_finite := np.isfinite(column)).any():
                low, high = np.quantile(column[is_finite], [0.01, 0.99])
                scores = np.full(len(rows), -2.0)
                clipped = column[is_finite].clip(low, high) / (max(abs(low), abs(high)) or 1)
                scores[is_finite] = _standardize_columns(clipped[:, None])[:, 0]
                parts.append(scores[:, None])
        return np.hstack(parts) if parts else np.zeros((len(rows), 1))

    @cached_property
    def _feature_hashes(self) -> np.ndarray:
        X = self._data.X
        if not isinstance(X, SparseMatrix):
            return hash_rows(X.T, self._row_count)
        zeros = np.zeros((X.shape[1], 1))
        hashes = hash_rows(zeros, 1).repeat(self._row_count)
        for feature, zero in enumerate(zeros):
            rows, values = X.get_stored_column(feature)
            hashes[rows] += hash_values(values, feature) - hash_values(zero, feature)
        return hashes

    def _find_exact_duplicates(self) -> Grouping | None:
        X = self._data.X
        row_count = self._row_count
        hashes = self._feature_hashes
        groups = encode_groups(hashes)
        # A large group is a common answer pattern, such as all zeros, which new rows repeat too.
        is_common = np.bincount(groups)[groups] > max(0.05 * row_count, 4)
        groups = encode_groups(np.where(is_common, row_count + np.arange(row_count), groups))
        duplicate_count = row_count - count_groups(groups)
        if duplicate_count < max(MIN_DUPLICATE_FRACTION * row_count, 3):
            return None
        disagreement = self._measure_disagreement(self._sample_pairs(groups)).mean()
        if disagreement > (1 - MIN_COPY_EFFECT) * self._total_disagreement:
            return None
        chance = self._measure_agreement(self._random_pairs)
        if MIN_LIFT * chance.prod() * row_count**2 / 2 > duplicate_count:
            return None
        # Correlated features repeat by chance too, but then rows also differ in just one feature.
        distinct = np.unique(hashes, return_index=True)[1]
        expected_count = 0.0
        for feature in np.argsort(-chance * (1 - chance))[:MAX_COLUMNS].tolist():
            partial_hashes = hashes[distinct] - hash_values(X[distinct, feature], feature)
            near_count = len(distinct) - len(np.unique(partial_hashes))
            expected_count += near_count * min(chance[feature], 0.5)
        if expected_count > duplicate_count / 3:
            return None
        return Grouping(groups, 1.0, tuple(range(X.shape[1])))

    def _find_near_duplicates(self) -> np.ndarray | None:
        """Join rows that are far closer to each other than to their next nearest neighbour."""
        _, distinct, inverse = np.unique(self._feature_hashes, True, True)
        if len(distinct) < MIN_ROWS:
            return None
        points = self._embed_rows(distinct)
        rng = np.random.default_rng(4)
        probe = link_neighbors(points, rng, PROBE_BLOCK_COUNT)
        if probe.linked_fraction < 2 * MIN_DUPLICATE_FRACTION:
            return None
        first, second, control = distinct[probe.nearest]
        pairs = (first, second)
        controls = (first, control)
        is_copy = self._compare_pairs(pairs, controls) >= MIN_COPY_EFFECT
        if not (is_copy or self._measure_subject_effect(pairs, controls)):
            return None
        # A few near duplicates whose neighbours predict them almost as well do not move a score.
        inflation = probe.linked_fraction * self._measure_explained_variance(pairs, controls)
        if probe.linked_fraction < 0.6 and inflation < MIN_INFLATION:
            return None
        # Rows on a coarse lattice have such gaps even when the features are independent.
        shuffled = np.hstack(
            [
                self._embed_rows(rng.permutation(distinct)[: 20 * BLOCK_SIZE], [feature])
                for feature in self._data.schema.search_order[: 2 * MAX_COLUMNS]
            ]
        )
        chance = link_neighbors(shuffled, rng, PROBE_BLOCK_COUNT).linked_fraction
        if MIN_LIFT * chance > probe.linked_fraction:
            return None
        table_count = HASH_TABLE_COUNT if len(points) >= 2 * BLOCK_SIZE else 0
        edges = [probe.edges, *(link_neighbors(points, rng).edges for _ in range(table_count))]
        groups = find_components(edges, len(distinct))[inverse]
        return groups if is_splittable(groups) else None

    def _refine_groups(
        self, seed: int, codes: dict[int, np.ndarray]
    ) -> Iterator[tuple[np.ndarray, tuple[int, ...], float]]:
        """Split the groups of the feature `seed` by whichever feature splits them least, in turn.

        Yield the groups, their features and their lift wherever they repeat beyond chance and no
        other feature is constant.
        """
        collision = {
            feature: float(np.sum((np.bincount(groups) / len(groups)) ** 2))
            for feature, groups in codes.items()
        }
        groups = codes[seed].astype(np.int64)
        features = [seed]
        chance_count = collision[seed] * self._row_count**2 / 2
        while count_groups(groups) <= (1 - MIN_REPEATED_FRACTION) * self._row_count:
            first, second = self._sample_pairs(groups)
            kappa = {  # Cohen's kappa: the agreement within groups, corrected for chance
                feature: (np.mean(values[first] == values[second]) - collision[feature])
                / (1 - collision[feature])
                for feature, values in codes.items()
                if feature not in features and collision[feature] < 0.9
            }
            best = max(kappa, key=kappa.__getitem__, default=None)
            if best is None or kappa[best] < 0.6:
                sizes = np.bincount(groups)
                has_category = any(self._data.schema.category_counts[k] > 2 for k in features)
                lift = float(sizes @ (sizes - 1)) / 2 / chance_count
                is_repeated = lift >= (MIN_LIFT if has_category else MIN_NUMERIC_LIFT)
                if is_repeated and is_splittable(groups) and has_small_groups(groups):
                    yield groups, tuple(sorted(features)), lift
            if best is None:
                return
            standard_error = (collision[best] / (1 - collision[best]) / len(first)) ** 0.5
            if kappa[best] < min(3 * standard_error, 0.03):
                return
            groups = encode_groups(groups * count_groups(codes[best]) + codes[best])
            features.append(best)
            chance_count *= collision[best]

    def _measure_latent_effect(
        self, groups: np.ndarray, features: Sequence[int], lift: float
    ) -> float:
        """Return the effect relative to the most similar other group, which discounts a trend."""
        # Groups of even size that chance cannot explain are subjects even with a weak effect.
        sizes = np.bincount(groups)
        is_supported = lift >= MIN_LIFT and sizes.std() < 0.7 * sizes.mean() and sizes.mean() >= 2
        min_effect = MIN_SUPPORTED_EFFECT / 2 if is_supported else MIN_LATENT_EFFECT
        if self.measure_group_effect(groups) < min_effect:
            return 0.0
        pairs = _subsample_pairs(self._sample_pairs(groups), BLOCK_SIZE)
        own_groups = groups[pairs[0]]
        # Unusually large groups are common answer patterns, such as skipping the same questions.
        if np.mean(sizes[own_groups] > 6 * np.median(sizes[sizes > 1])) > 0.25:
            return 0.0
        candidates = np.union1d(own_groups, groups[self._shuffled_rows[: 40 * BLOCK_SIZE]])
        points = self._embed_rows(self._draw_rows(groups, candidates), features)
        own_indices = np.searchsorted(candidates, own_groups)
        distances = compute_squared_distances(points[own_indices], points)
        distances[np.arange(len(own_indices)), own_indices] = np.inf
        controls = self._draw_rows(groups, candidates[distances.argmin(axis=1)])
        return self._measure_subject_effect(pairs, (pairs[0], controls), min_effect)


def _count_explained_rows(grouping: Grouping) -> float:
    return grouping.effect * grouping.repeated_row_count


def _compute_quantiles(values: np.ndarray) -> np.ndarray:
    """Return the mid-rank of each value as a fraction of the row count."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[inverse] / len(values)


def _standardize_columns(X: np.ndarray) -> np.ndarray:
    deviation = X.std(axis=0)
    return (X - X.mean(axis=0)) / np.where(deviation > 1e-12, deviation, np.inf)


def _subsample_pairs(pairs: Pairs, max_count: int = MAX_PAIRS) -> Pairs:
    step = max(-(-len(pairs[0]) // max_count), 1)
    return pairs[0][::step], pairs[1][::step]


def _measure_autocorrelation(centered: np.ndarray) -> float:
    correlation = float(centered[1:] @ centered[:-1] / (centered @ centered))
    return correlation if correlation * len(centered) ** 0.5 >= MIN_Z_SCORE else 0.0


def _measure_coefficient_drift(residual: np.ndarray, X: np.ndarray, times: np.ndarray) -> float:
    """Return the fraction of the variance of `residual` that a per-period coefficient explains.

    The intercept and each column of `X` are tried in turn. `times` is sorted.
    """
    periods = np.searchsorted(times, times) * PERIOD_COUNT // len(times)
    starts = np.unique(periods, return_index=True)[1]
    X = np.column_stack([np.ones(len(X)), X])
    scores = X * residual[:, None]
    squared_sums = np.add.reduceat(scores, starts) ** 2
    # A robust score test: chi-squared, at about p = 0.0005 after a Bonferroni correction.
    statistics = (squared_sums / (np.add.reduceat(scores**2, starts) + 1e-12)).sum(axis=0)
    gains = (squared_sums / (np.add.reduceat(X**2, starts) + 1e-12)).sum(axis=0)
    is_significant = statistics > 22 + 2 * np.log(X.shape[1])
    return float(gains[is_significant].max(initial=0) / (residual @ residual))
