"""The candidates that `learn` compares, from the constant baseline to a blend."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.words import remove_words
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.cart.forest import compute_out_of_bag_scores, fit_forest
from askwood.learners.cart.params import ForestParams, TreeParams
from askwood.learners.cart.tree import fit_tree
from askwood.learners.optimal.work import estimate_work
from askwood.model.metrics import Metric, get_metric, select_class_indices
from askwood.model.terms import ADDITIVE_LEARNERS
from askwood.model.words import move_to_columns
from askwood.model_selection.additive import AdditiveFitter
from askwood.model_selection.boosters import (
    MAX_PAGE_LEAVES,
    SMALL_TABLE_ROWS,
    FoldBoosters,
    configure_members,
    fit_fold_boosters,
    refit_booster,
)
from askwood.model_selection.config import SearchConfig
from askwood.model_selection.ensembling import blend_boosters, get_mantissa_bits, round_leaves
from askwood.model_selection.inner_cv import FittedCandidate, InnerCV
from askwood.model_selection.trees import (
    MAX_OPTIMAL_WORK,
    PruningSearch,
    finalize_tree,
    fit_constant,
    grow_tree,
    search_optimal_tree,
    smooth_probabilities,
)
from askwood.utils.errors import AskwoodError

LOSS_TOLERANCE = 1.01
READABLE_DEPTH = 4
MIN_ROWS_PER_FEATURE = 10  # for an optimal tree of depth 3
MAX_WIDTH = 500  # above this, the slowest candidates are skipped
MAX_BOOSTED_CLASSES = 100  # a booster fits one tree per class per round
MAX_ADDITIVE_CLASSES = 10  # with more, a curve per class is not readable
MAX_FOREST_VALUES = 20_000_000  # a forest stores one value per class per node
MAX_ROWS_WITH_READABLE_TREE = 300  # up to this, the tuned tree is small enough to read

# The keys are public: they are the `chosen` and `model` values of the summary.
BASELINE = "guess"
TITLES = {
    BASELINE: "Always guessing",
    "question": "One question",
    "small_tree": "Small tree",
    "optimal": "Optimal small tree",
    "tree": "Tuned tree",
    "unpruned": "Unpruned tree",
    "scorecard": "Scorecard",
    "additive": "Additive model",
    "small_oblivious": "Ten oblivious trees",
    "forest": "Random forest",
    "boost": "Boosting",
    "oblivious": "Ordered oblivious boosting",
    "blend": "Blend of boosters",
}
SINGLE_TREES = ("question", "small_tree", "optimal", "tree")
# The leaves that these count as in `select_smallest`: more than a question, less than an ensemble.
READABLE_LEAF_RANGES = {"scorecard": (3, 30), "additive": (4, 31)}
BOOSTERS = ("small_oblivious", "boost", "oblivious", "blend")


@dataclass(frozen=True)
class CandidateSet:
    """The candidates for one table, which are the same in every split."""

    names: tuple[str, ...]
    selectable: tuple[str, ...]  # may become the saved model
    readable: tuple[str, ...]  # may become the tree that is drawn
    optimal_depth: int
    is_tree_tuned: bool = True

    @property
    def has_only_trees(self) -> bool:
        return set(self.selectable) <= {BASELINE, *SINGLE_TREES}

    def get_title(self, name: str) -> str:
        return "Single tree" if name == "tree" and not self.is_tree_tuned else TITLES[name]

    def restrict_to(self, names: Collection[str]) -> CandidateSet:
        def restrict(group: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(name for name in group if name in names)

        return replace(
            self,
            names=restrict(self.names),
            selectable=restrict(self.selectable),
            readable=restrict(self.readable),
        )


def get_width(data: Dataset) -> int:
    """Return features times outputs: the cost per row of one boosting round."""
    return data.X.shape[1] * data.target.output_count


def list_candidates(data: Dataset, config: SearchConfig, has_enough_rows: bool) -> CandidateSet:
    small_tree = "small_tree" if len(data) > MAX_ROWS_WITH_READABLE_TREE else "tree"
    width = get_width(data)
    data = remove_words(data)  # which only boosters use
    depth = _get_optimal_depth(data, config)
    has_one_total = data.target.output_count == 1
    if config.model == "scorecard" and not has_one_total:
        raise AskwoodError(
            f"A scorecard has one total, so it cannot predict the {data.target.output_count} "
            f"classes of {data.target.name!r}. Pass `model='additive'`."
        )
    if config.model != "auto":
        readable = config.model if config.model in ("tree", "optimal") else small_tree
        compared = {BASELINE, readable, config.model}
        if config.model in ADDITIVE_LEARNERS and has_one_total:
            compared.update(ADDITIVE_LEARNERS)
        names = tuple(name for name in TITLES if name in compared)
        is_tuned = has_enough_rows and not config.is_fixed_size_tree
        return CandidateSet(names, (config.model,), (readable,), depth, is_tuned)
    if not has_enough_rows:
        return CandidateSet((BASELINE, "tree", "unpruned"), ("tree",), ("tree",), 0, False)
    skipped = {"small_tree"} - {small_tree}
    if depth < 2:
        skipped.add("optimal")
    if width > MAX_WIDTH:  # it would take longer than all the others together
        skipped.add("oblivious")
    if data.target.output_count > MAX_BOOSTED_CLASSES:
        skipped.update(BOOSTERS)
    is_too_wide = get_width(data) > MAX_WIDTH or data.target.output_count > MAX_ADDITIVE_CLASSES
    if is_too_wide or config.list_tree_sizes():
        skipped.update(ADDITIVE_LEARNERS)
    if not has_one_total or config.min_leaf is not None:
        skipped.add("scorecard")
    names = tuple(name for name in TITLES if name not in skipped)
    return CandidateSet(
        names,
        selectable=tuple(name for name in names if name != "unpruned"),
        readable=tuple(name for name in names if name in ("question", small_tree, "optimal")),
        optimal_depth=depth,
    )


def _get_optimal_depth(data: Dataset, config: SearchConfig) -> int:
    """Return 0 if the optimal tree is not requested, or would take too long."""
    if config.model == "optimal" and config.max_depth is not None:
        return config.max_depth
    if config.model == "optimal":
        return 3 if estimate_work(data, 3) <= MAX_OPTIMAL_WORK else 2
    if config.model != "auto" or data.X.shape[1] > MAX_WIDTH:
        return 0
    # With few rows per feature, a search over depth 3 overfits.
    depths = (3, 2) if len(data) >= MIN_ROWS_PER_FEATURE * data.X.shape[1] else (2,)
    affordable = (depth for depth in depths if estimate_work(data, depth) <= MAX_OPTIMAL_WORK)
    return config.limit_depth(next(affordable, 0))


def convert_to_loss(metric: Metric, score: float) -> float:
    return 1 - score if metric.higher_is_better else score


def is_perfect_tree(name: str, y: np.ndarray, predicted: np.ndarray) -> bool:
    """A single tree with no errors counts as loss 0, even if others are more confident."""
    is_tree_classifier = name in SINGLE_TREES and predicted.ndim > 1
    return is_tree_classifier and bool((select_class_indices(predicted) == y).all())


def select_smallest(losses: Mapping[str, float], sizes: Mapping[str, float]) -> str:
    """Select the smallest candidate whose loss is within 1% of the best."""
    max_loss = min(losses.values()) * LOSS_TOLERANCE

    def get_size(name: str) -> float:
        return float(np.clip(sizes[name], *READABLE_LEAF_RANGES.get(name, (0, np.inf))))

    return min((name for name in losses if losses[name] <= max_loss), key=get_size)


class CandidateFitter:
    """Fits candidates to the rows of an `InnerCV` on first access, and selects among them."""

    def __init__(self, inner_cv: InnerCV, config: SearchConfig, candidates: CandidateSet) -> None:
        self._inner_cv = inner_cv
        self._data = inner_cv.data
        self._config = config
        self._candidates = candidates
        self._fitted: dict[str, FittedCandidate] = {}
        self._members: dict[str, FoldBoosters] = {}
        self._pruning_search = PruningSearch(inner_cv, config)
        self._wordless: CandidateFitter | None = None  # fits all but the boosters
        if self._data.schema.has_words:
            wordless_cv = replace(inner_cv, data=remove_words(self._data))
            self._wordless = CandidateFitter(wordless_cv, config, candidates)
        self.additive: AdditiveFitter = (
            self._wordless.additive if self._wordless else AdditiveFitter(inner_cv, config)
        )
        self._refit = cache(partial(refit_booster, inner_cv))

    def __getitem__(self, name: str) -> FittedCandidate:
        if name not in self._fitted and self._wordless and name not in BOOSTERS:
            model, out_of_fold = self._wordless[name]
            model = move_to_columns(model, self._data.schema.columns)
            self._fitted[name] = FittedCandidate(model, out_of_fold)
        if name not in self._fitted:
            fitters: dict[str, Callable[[], FittedCandidate]] = {
                BASELINE: partial(self._inner_cv.fit_untuned, fit_constant),
                "question": partial(self._fit_fixed_tree, self._config.limit_depth(1), True),
                "small_tree": partial(self._pruning_search.select_tree, READABLE_DEPTH),
                "optimal": self._fit_optimal_tree,
                "tree": self._fit_tree,
                "unpruned": self._fit_unpruned_tree,
                "scorecard": self.additive.fit_scorecard,
                "additive": self.additive.fit_additive,
                "small_oblivious": self._fit_small_oblivious,
                "forest": self._fit_forest,
                "boost": self._fit_best_member,
                "oblivious": self._fit_ordered_oblivious,
                "blend": self._fit_blend,
            }
            model, out_of_fold = fitters[name]()
            model = replace(model, decision_threshold=self._config.threshold)
            self._fitted[name] = FittedCandidate(model, out_of_fold)
        return self._fitted[name]

    def select_model(self, candidates: CandidateSet) -> str:
        if candidates.has_only_trees:
            return self.select_tree(candidates.selectable)
        losses = {name: self._estimate_loss(name) for name in candidates.selectable}
        return self._select_smallest(losses)

    def _estimate_loss(self, name: str) -> float:
        if name == "scorecard":
            return self.additive.estimate_scorecard_loss()
        out_of_fold = self[name].out_of_fold
        if is_perfect_tree(name, self._inner_cv.validation.y, out_of_fold):
            return 0.0
        return self._inner_cv.compute_loss(out_of_fold)

    def select_tree(self, names: tuple[str, ...]) -> str:
        """Select by the metric, because a tree's probabilities are too coarse for log loss."""
        y = self._inner_cv.validation.y
        metric = get_metric(self._data.target, self._config.metric)
        threshold = self._config.threshold
        return self._select_smallest(
            {
                name: convert_to_loss(metric, metric(y, self[name].out_of_fold, threshold))
                for name in names
            }
        )

    def _select_smallest(self, losses: Mapping[str, float]) -> str:
        return select_smallest(losses, {name: self[name].model.n_leaves for name in losses})

    def _fit_fixed_tree(self, depth: int | None, penalize_categories: bool) -> FittedCandidate:
        config = self._config
        return self._inner_cv.fit_untuned(
            lambda data: finalize_tree(grow_tree(data, config, depth, penalize_categories), config)
        )

    def _fit_tree(self) -> FittedCandidate:
        if self._candidates.is_tree_tuned:
            return self._pruning_search.select_tree()
        return self._fit_fixed_tree(self._config.max_depth, not self._config.is_fixed_size_tree)

    def _fit_unpruned_tree(self) -> FittedCandidate:
        """This candidate is never selected, so it needs no out-of-fold predictions."""
        model = fit_tree(self._data, TreeParams(n_jobs=self._config.n_jobs))
        return FittedCandidate(model, np.empty(0))

    def _fit_optimal_tree(self) -> FittedCandidate:
        config = self._config
        depth = self._candidates.optimal_depth
        return self._inner_cv.fit_untuned(
            lambda data: finalize_tree(search_optimal_tree(data, config, depth), config)
        )

    def _fit_forest(self) -> FittedCandidate:
        data = self._data
        config = self._config
        feature_count = data.X.shape[1]
        max_features = max(3, min(feature_count // 3, 32), math.isqrt(feature_count))
        leaf_size = config.min_leaf or max(config.min_samples_leaf, len(data) // 1000)
        tree_count = 200 if len(data) < 2000 else 100
        if data.target.output_count > MAX_BOOSTED_CLASSES:
            values_per_tree = (len(data) // leaf_size + 1) * data.target.output_count
            tree_count = min(tree_count, max(10, MAX_FOREST_VALUES // values_per_tree))
        params = ForestParams(
            n_estimators=config.trees or tree_count,
            max_depth=config.max_depth,
            min_samples_leaf=leaf_size,
            min_samples_split=config.min_node or 2,
            max_features=min(feature_count, max_features),
            seed=config.seed,
            n_jobs=config.n_jobs,
        )
        if not data.splitter.has_independent_rows or params.n_estimators < 50 or len(data) < 10:
            return self._inner_cv.fit_untuned(
                lambda rows: smooth_probabilities(fit_forest(rows, params))
            )
        model = smooth_probabilities(fit_forest(data, params))
        raw_scores = compute_out_of_bag_scores(model, data, params)[self._inner_cv.validation_rows]
        return FittedCandidate(model, model.apply_inverse_link(raw_scores))

    def _fit_small_oblivious(self) -> FittedCandidate:
        round_count = max(1, 10 // self._data.target.output_count)
        params = replace(
            self._member_params["oblivious"],
            n_estimators=min(round_count, self._config.trees or round_count),
            early_stopping=len(self._data) >= SMALL_TABLE_ROWS,
            max_depth=self._config.limit_depth(3),
            learning_rate=0.3 if len(self._data) < 1000 else 0.6,
            ordered=True,
            split_noise=0.0,
        )
        return self._refit_member(fit_fold_boosters(self._inner_cv, params))

    def _fit_best_member(self) -> FittedCandidate:
        """Select the tree shape with the lowest out-of-fold loss."""
        losses = {}
        sizes = {}
        for name in self._member_params:
            if name != "oblivious":
                member = self._get_member(name)
                model = member.boosters[0].model
                losses[name] = self._inner_cv.compute_loss(
                    model.apply_inverse_link(member.raw_scores)
                )
                sizes[name] = model.n_leaves
        return self._refit_member(self._get_member(select_smallest(losses, sizes)))

    def _fit_ordered_oblivious(self) -> FittedCandidate:
        params = replace(self._member_params["oblivious"], ordered=True)
        return self._refit_member(fit_fold_boosters(self._inner_cv, params))

    def _fit_blend(self) -> FittedCandidate:
        if self._config.effort == "high" and len(self._data) >= SMALL_TABLE_ROWS:
            from askwood.model_selection.ensemble_search import fit_candidate_ensemble

            return fit_candidate_ensemble(self._inner_cv, self._config)
        members = list(map(self._get_member, self._member_params))
        max_leaves = np.inf if self._config.trees else MAX_PAGE_LEAVES
        return blend_boosters(self._inner_cv, members, self._refit, max_leaves)

    def _refit_member(self, member: FoldBoosters) -> FittedCandidate:
        bits = get_mantissa_bits(self._inner_cv, member.raw_scores)
        model = round_leaves(self._refit(member), bits)
        return FittedCandidate(model, model.apply_inverse_link(member.raw_scores))

    def _get_member(self, name: str) -> FoldBoosters:
        if name not in self._members:
            self._members[name] = fit_fold_boosters(self._inner_cv, self._member_params[name])
        return self._members[name]

    @cached_property
    def _member_params(self) -> dict[str, BoostingParams]:
        return configure_members(self._data, self._config, MAX_PAGE_LEAVES)
