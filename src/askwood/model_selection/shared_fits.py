"""Grid points that one fit serves. Each gets exactly the predictions of a separate fit."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.rank_encoding import make_rank_encoding
from askwood.learners.boosting.binned import bin_dataset
from askwood.learners.boosting.fit import fit_booster
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.result import iterate_staged_scores
from askwood.learners.cart.forest import build_forest_model, grow_forest
from askwood.learners.cart.params import (
    ForestParams,
    TreeParams,
    resolve_min_samples_split,
)
from askwood.learners.cart.pruning import apply_leaf_mask, compute_leaf_masks, find_terminal_nodes
from askwood.learners.cart.tree import fit_tree
from askwood.model.model import Model
from askwood.utils.limits import MAX_ROWS


@dataclass(frozen=True, eq=False)
class TrainingCache:
    """Training rows, with the encodings that several fits can reuse."""

    data: Dataset
    _encodings: dict[tuple, Any] = field(default_factory=dict)

    def get_encoding[Encoding](self, encode: Callable[..., Encoding], *options: Any) -> Encoding:
        if (key := (encode, *options)) not in self._encodings:
            self._encodings[key] = encode(self.data, *options)
        return self._encodings[key]


@dataclass(frozen=True, eq=False)
class SharedFit[Member]:
    members: list[Member]
    missing: str = "learned"
    apply_class_weight: Callable[[Dataset], Dataset] | None = None  # depends on the fold's labels

    def predict(self, cache: TrainingCache, X: np.ndarray) -> np.ndarray:
        """Return predictions shaped (members, rows) or (members, rows, classes)."""
        if self.apply_class_weight:
            cache = TrainingCache(self.apply_class_weight(cache.data))
        model, scores = self._compute_raw_scores(cache, X)
        predicted = model.apply_inverse_link(scores.reshape(-1, scores.shape[2]))
        return predicted.reshape(*scores.shape[:2], *predicted.shape[1:])

    @classmethod
    def get_sharing_key(cls, member: Member) -> Any:
        """Return the parameters that must match to share a fit, or None."""
        return None

    def _compute_raw_scores(self, cache: TrainingCache, X: np.ndarray) -> tuple[Model, np.ndarray]:
        raise NotImplementedError


class SingleFit(SharedFit[Callable[[Dataset], Model]]):
    def _compute_raw_scores(self, cache: TrainingCache, X: np.ndarray) -> tuple[Model, np.ndarray]:
        model = self.members[0](cache.data)
        return model, model.compute_raw_scores(X, missing=self.missing)[None]


class TreePrunings(SharedFit[TreeParams]):
    """Grows the largest tree, and finds each row's leaf in every pruning of it."""

    @classmethod
    def get_sharing_key(cls, member: TreeParams) -> TreeParams | None:
        if member.max_leaf_nodes is not None or isinstance(member.ccp_alpha, str):
            return None
        return replace(member, max_depth=None, min_samples_split=2, min_gain=0.0, ccp_alpha=0.0)

    def _compute_raw_scores(self, cache: TrainingCache, X: np.ndarray) -> tuple[Model, np.ndarray]:
        members = self.members
        depths = [MAX_ROWS if member.max_depth is None else member.max_depth for member in members]
        sizes = [
            resolve_min_samples_split(member.min_samples_split, len(cache.data))
            for member in members
        ]
        largest = replace(
            members[0],
            max_depth=max(depths),
            min_samples_split=min(sizes),
            min_gain=0.0,
            ccp_alpha=0.0,
        )
        encoding = cache.get_encoding(
            make_rank_encoding, largest.max_bins, largest.seed, largest.n_jobs
        )
        tree = fit_tree(cache.data, largest, encoding)
        masks = compute_leaf_masks(
            tree,
            max_depth=depths,
            min_samples_split=sizes,
            min_gain=[member.min_gain for member in members],
            ccp_alpha=[member.ccp_alpha for member in members],
        )
        if self.missing == "blend":
            scores = [
                apply_leaf_mask(tree, mask).compute_raw_scores(X, missing="blend") for mask in masks
            ]
            return tree, np.array(scores)
        return tree, tree.trees.get_node_values()[find_terminal_nodes(tree, X, masks)]


class ForestPrefixes(SharedFit[ForestParams]):
    """A smaller forest is a prefix of a larger one."""

    @classmethod
    def get_sharing_key(cls, member: ForestParams) -> ForestParams:
        return replace(member, n_estimators=1)

    def _compute_raw_scores(self, cache: TrainingCache, X: np.ndarray) -> tuple[Model, np.ndarray]:
        sizes = [member.n_estimators for member in self.members]
        params = replace(self.members[0], n_estimators=1)
        unscaled = grow_forest(cache.data, params, range(max(sizes)))
        scores = []
        for size in sizes:
            trees = unscaled.slice_trees(0, size)
            model = build_forest_model(cache.data, trees._replace(value=trees.value / size))
            scores.append(model.compute_raw_scores(X, missing=self.missing, n_jobs=params.n_jobs))
        return model, np.array(scores)


class BoostingStages(SharedFit[BoostingParams]):
    """Boosts for the largest `n_estimators`, and records the staged scores."""

    @classmethod
    def get_sharing_key(cls, member: BoostingParams) -> BoostingParams | None:
        if member.n_estimators is None or member.early_stopping not in ("auto", False):
            return None
        # A key must be picklable, and the cached bins have no offsets.
        if callable(member.loss) or member.offset_column is not None:
            return None
        return replace(member, n_estimators=1)

    def _compute_raw_scores(self, cache: TrainingCache, X: np.ndarray) -> tuple[Model, np.ndarray]:
        round_counts = [member.n_estimators or 0 for member in self.members]
        longest = self.members[round_counts.index(max(round_counts))]
        binned = cache.get_encoding(bin_dataset, longest.max_bins, longest.seed, longest.n_jobs)
        model = fit_booster(binned, longest).model
        stages = sorted(set(round_counts))
        scores = iterate_staged_scores(
            replace(model, missing=self.missing), X, stages, longest.n_jobs
        )
        staged = dict(zip(stages, scores, strict=True))
        return model, np.array([staged[count] for count in round_counts])
