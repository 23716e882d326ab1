"""One training set of the `Auto*` ensemble: the features selected on it, and its members' fits."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.derived import add_derived_features, convert_dataset, make_cross
from askwood.data.schema import DerivedFeature
from askwood.learners.boosting.fit import fit_booster
from askwood.learners.boosting.objective import make_objective
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.reduction import Reducer
from askwood.learners.boosting.result import BoostingResult
from askwood.learners.cart.forest import fit_forest
from askwood.learners.cart.params import ForestParams
from askwood.learners.monotonic import resolve_monotonic_constraints
from askwood.model.model import Link, Model, apply_inverse_link
from askwood.model.trees import concatenate_trees
from askwood.model_selection.config import SearchConfig
from askwood.model_selection.feature_search import select_arithmetic, select_crosses
from askwood.model_selection.feature_views import (
    FeatureView,
    ViewColumn,
    encode_categories,
    make_view,
    order_categories,
)
from askwood.model_selection.inner_cv import InnerCV
from askwood.model_selection.linear_start import LinearStart, fit_linear_start
from askwood.model_selection.recipes import SOURCE, FeatureSet, Start

MAX_VIEW_FEATURES = 100  # the most important ones, beside the derived features that it selects
MAX_LINEAR_TERMS = 800  # features times outputs
MAX_TERM_BINS = 64
ROWS_PER_BIN = 24
BIN_COUNT_RANGE = (48, 255)
MAX_SCREENING_ROWS = 40_000
MIN_CROSS_ROWS = 2  # combinations of one row would be most of a file, and gain little
MAX_CROSS_LEVELS = 8192
ORDERED_LEVEL_COUNTS = range(3, 33)
MAX_ORDERED_OUTPUTS = 3
MIN_ENCODED_LEVELS = 9  # beside crosses, a category with this many levels is also encoded


class EnsembleFold:
    """Reads the targets of the `train` rows only, except to stop early on the `test` rows."""

    def __init__(
        self,
        inner_cv: InnerCV,
        config: SearchConfig,
        train: np.ndarray,
        test: np.ndarray | None,
        seed: int,
        max_linear_leaves: int,
    ) -> None:
        self._inner_cv = inner_cv
        self._data = data = inner_cv.data
        self._config = config
        self._train = train
        self._test = test
        self._seed = seed
        self._max_linear_leaves = max_linear_leaves
        constraints = config.booster_params.get("monotonic_cst")
        self._directions = resolve_monotonic_constraints(constraints, data.schema, data.target)
        self._views = {SOURCE: FeatureView(data.schema, inner_cv.binned)}
        self._starts: dict[tuple[FeatureSet, Start], LinearStart] = {}
        self.feature_gains = np.zeros(len(data.schema.features))  # set from the first member

    def get_view(self, features: FeatureSet) -> FeatureView:
        """Return the view of `features`, which is that of `SOURCE` if none can be derived."""
        if features not in self._views:
            self._views[features] = self._make_view(features)
        return self._views[features]

    def has_own_view(self, features: FeatureSet) -> bool:
        return self.get_view(features) is not self._views[SOURCE]

    def fit_booster(
        self, params: BoostingParams, features: FeatureSet, start: Start
    ) -> tuple[BoostingResult, Model]:
        """Return the booster of the view, and its model of the real features with its start."""
        view = self.get_view(features)
        binned = view.binned
        params = replace(params, seed=(params.seed + self._seed) % 2**31)
        if params.monotonic_cst is not None and view.columns is not None:
            directions = np.zeros(len(view.schema.features), int)
            directions[: len(self._directions)] = self._directions
            params = replace(params, monotonic_cst=directions[view.features].tolist())
        linear = None if start is Start.CONSTANT else self._get_start(features, start)
        if linear is not None:
            binned = replace(binned, initial_scores=(self._base_scores + linear.scores).T)
        validation = None if self._test is None else binned.take(self._test)
        booster = fit_booster(binned.take(self._train), params, validation)
        model = booster.model
        if linear is not None:
            trees = concatenate_trees([linear.trees, model.trees])
            model = replace(model, trees=trees, base=self._base)
        model = view.convert_model(model)
        if model.schema.offset_column is not None:
            schema = replace(model.schema, offset_mean=booster.objective.offset_mean)
            model = replace(model, schema=schema)
        return booster, model

    def fit_forest(self, params: ForestParams, features: FeatureSet) -> Model:
        """Return a forest with a tree per output, of deviations from the mean of its roots."""
        data = convert_dataset(self._data.take(self._train), self.get_view(features).schema)
        forest = fit_forest(data, replace(params, seed=(params.seed + self._seed) % 2**31))
        outputs = []
        for output in range(data.target.output_count):
            trees = forest.trees.select_output(output)
            value = trees.value - trees.value[trees.node_start[:-1]].mean()
            outputs.append(trees._replace(value=value, output=np.full_like(trees.output, output)))
        return replace(forest, trees=concatenate_trees(outputs), base=self._base, link=self._link)

    @property
    def _link(self) -> Link:
        """The link of the default loss."""
        class_count = len(self._data.target.classes)
        return Link.SOFTMAX if class_count > 2 else Link.LOGISTIC if class_count else Link.IDENTITY

    @cached_property
    def _base(self) -> np.ndarray:
        """The base score of the default loss."""
        rows = self._inner_cv.binned.take(self._train)
        return make_objective(rows, BoostingParams(), Reducer(), None).base

    @property
    def _base_scores(self) -> np.ndarray:
        offsets = self._inner_cv.binned.offsets
        return self._base + (np.zeros(len(self._data)) if offsets is None else offsets)[:, None]

    @cached_property
    def _ranked_features(self) -> list[int]:
        """The features that a split may use, by decreasing importance."""
        schema = self._data.schema
        features = [feature for feature in schema.search_order if feature != schema.offset_feature]
        return sorted(features, key=lambda feature: -self.feature_gains[feature])

    def _get_start(self, features: FeatureSet, start: Start) -> LinearStart | None:
        """Fit the most important features that have no monotonic constraint, if there are any."""
        if (features, start) in self._starts:
            return self._starts[features, start]
        view = self.get_view(features)
        output_count = self._data.target.output_count
        max_count = min(MAX_VIEW_FEATURES, MAX_LINEAR_TERMS // output_count)
        ranked = [feature for feature in self._ranked_features if not self._directions[feature]]
        derived = range(len(self._directions), len(view.schema.features))
        # A category precedes its encodings.
        indices = {feature: index for index, feature in reversed(list(enumerate(view.features)))}
        columns = [indices[f] for f in [*ranked[:max_count], *derived[:max_count]] if f in indices]
        # A term of a constant feature would make prediction require its column.
        columns = [c for c in columns if np.ptp(view.binned.get_category_codes(c)[self._train])]
        if not columns:
            return None
        max_bins = min(self._max_linear_leaves // (len(columns) * output_count), MAX_TERM_BINS)
        self._starts[features, start] = fit_linear_start(
            view.binned,
            self._train,
            columns,
            self._base,
            is_smooth=start is Start.SMOOTH,
            max_bins=max(max_bins, 2),
            min_samples_leaf=self._config.min_child_rows,
        )
        return self._starts[features, start]

    def _sample_residuals(self, rng: np.random.Generator) -> tuple[Dataset, np.ndarray]:
        """Return shuffled rows, and what an additive model leaves of them: their interactions."""
        rows = rng.permutation(self._train)[:MAX_SCREENING_ROWS]
        sample = self._data.take(rows)
        scores = self._base_scores[rows]
        if (linear := self._get_start(SOURCE, Start.SMOOTH)) is not None:
            scores += linear.scores[rows]
        residuals = sample.y[:, None] - scores
        if class_count := len(sample.target.classes):
            probabilities = apply_inverse_link(self._link, scores, class_count)
            residuals = (np.eye(class_count)[sample.y] - probabilities)[:, -scores.shape[1] :]
        if sample.weight is not None:
            residuals *= sample.weight[:, None]
        return sample, residuals / (np.abs(residuals).max() or 1.0)

    def _order_categories(self) -> list[ViewColumn]:
        """Order each category of few levels by its effect, net of the other features'."""
        linear = self._get_start(SOURCE, Start.SMOOTH)
        return [
            order_categories(self._data, feature, level_scores)
            for feature, scores in (linear.bin_scores if linear else {}).items()
            if self._data.schema.category_counts[feature] in ORDERED_LEVEL_COUNTS
            for level_scores in scores.T[:MAX_ORDERED_OUTPUTS]
        ]

    def _make_view(self, features: FeatureSet) -> FeatureView:
        data = self._data
        schema = data.schema
        rng = np.random.default_rng([self._seed, *features])
        sample, residuals = self._sample_residuals(rng)
        sources = [
            schema.features[feature].source
            for feature in self._ranked_features
            if feature < schema.source_feature_count and not self._directions[feature]
        ]
        derived: list[DerivedFeature] = []
        if features.arithmetic_count:
            derived += select_arithmetic(sample, residuals, sources, features.arithmetic_count)
        retained = set(self._ranked_features[:MAX_VIEW_FEATURES])
        retained_features = [feature for feature in schema.search_order if feature in retained]
        encoded = []
        if features.cross_count:
            count = features.cross_count // min(data.target.output_count // 4 + 1, 3)
            min_rows = max(self._config.min_child_rows, MIN_CROSS_ROWS)
            for names in select_crosses(sample, residuals, sources, count):
                if cross := make_cross(data, names, min_rows, MAX_CROSS_LEVELS):
                    derived.append(cross)
            encoded = [
                feature
                for feature in retained_features
                if schema.category_counts[feature] >= MIN_ENCODED_LEVELS
            ]
        data = add_derived_features(data, derived)
        columns = list(map(ViewColumn, retained_features))
        for feature in range(len(schema.features), len(data.schema.features)):
            if data.schema.category_counts[feature]:
                encoded.append(feature)
            else:
                columns.append(ViewColumn(feature))
        columns += encode_categories(data, encoded, self._train, rng)
        if features.orders_categories:
            columns += self._order_categories()
        if len(columns) == len(retained_features):
            return self._views[SOURCE]
        # Folds with different bin edges average to a finer resolution than any of them has.
        max_bins = np.clip(len(data) // ROWS_PER_BIN, *BIN_COUNT_RANGE) * rng.uniform(0.7, 1.0)
        return make_view(data, columns, int(max_bins), self._config.n_jobs)
