"""The blend of the `Auto*` estimators on a table of few rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from askwood.learners.boosting.fit import fit_booster
from askwood.learners.boosting.losses import get_loss
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.ensemble_extras import make_extras
from askwood.learners.monotonic import resolve_monotonic_constraints
from askwood.model.model import Model
from askwood.model.trees import LEAF
from askwood.model_selection.bayesian_additive import BayesianAdditive
from askwood.model_selection.boosters import (
    FoldBoosters,
    apply_config,
    configure_members,
    fit_fold_boosters,
    refit_booster,
)
from askwood.model_selection.config import SearchConfig
from askwood.model_selection.ensembling import (
    Blender,
    blend_boosters,
    get_mantissa_bits,
    sum_boosters,
)
from askwood.model_selection.inner_cv import FittedCandidate, InnerCV
from askwood.model_selection.linear_start import LinearStart, build_linear_start
from askwood.model_selection.small_table_members import RANDOMIZED
from askwood.utils.progress import track_progress

MAX_BAYESIAN_FEATURES = 1000
MAX_BAYESIAN_WORK = 200_000_000  # about two seconds for all folds
MAX_TERM_BINS = 48

# At so low a rate the residuals hardly change, so the trees are those of a forest. Unlike a
# forest, a booster follows offsets and monotonic constraints, and its scores are log odds.
EXTRA_TREES = replace(
    RANDOMIZED,
    n_estimators=200,
    early_stopping=False,
    learning_rate=0.0005,
    max_depth=3,
    max_features=0.3,
    l2_regularization=0.1,
)
EXTRA_TREES_SCALE = 25.0  # 2.5 times the trees' mean, because averaging random trees underfits
EXTRA_TREES_ROWS_PER_LEAF_ROW = 10

# The prior weights of the Bayesian model, the extra trees and the `BOOSTER_NAMES`, where the
# features explain little of the target and where they explain much of it.
BOOSTER_NAMES = ("shallow", "oblivious")
WEAK_SIGNAL_WEIGHTS = np.array([0.44, 0.48, 0.04, 0.04])
STRONG_SIGNAL_WEIGHTS = np.array([0.4, 0.0, 0.3, 0.3])
SIGNAL_RATIO_RANGE = (0.1, 1.1)  # of the base scores' loss over the members' loss, less one


class _Member(NamedTuple):
    raw_scores: np.ndarray  # out of fold
    refit: Callable[[], Model]


def fit_small_table_blend(
    inner_cv: InnerCV, config: SearchConfig, max_leaves: int
) -> FittedCandidate:
    """Blend members on the source columns: so few rows cannot tell which derived features help."""
    member_params = configure_members(inner_cv.data, config, max_leaves)
    bayesian = _prepare_bayesian_model(inner_cv, config)
    names = member_params if bayesian is None else BOOSTER_NAMES
    boosters = []
    with track_progress("Boosting", len(member_params)) as advance:
        for name in names:
            boosters.append(fit_fold_boosters(inner_cv, member_params[name]))
            advance(1)
        if bayesian is None:
            return blend_boosters(inner_cv, boosters, partial(_refit_booster, inner_cv), max_leaves)
        blender = Blender(inner_cv, boosters[0].boosters)
        reference = refit_booster(inner_cv, boosters[0])
        max_bins = max_leaves // (4 * inner_cv.data.X.shape[1] * inner_cv.data.target.output_count)
        fit_terms = partial(_fit_terms, inner_cv, config, bayesian, max_bins)
        members = [_fit_bayesian_member(inner_cv, fit_terms, boosters[0], blender, reference)]
        advance(1)
        members.append(_fit_extra_trees(inner_cv, config, blender, reference))
        advance(1)
    members.append(_Member(boosters[0].raw_scores, lambda: reference))
    members += [_Member(b.raw_scores, partial(refit_booster, inner_cv, b)) for b in boosters[1:]]
    scores = [member.raw_scores for member in members]
    prior = _choose_prior_weights(inner_cv, reference, blender.base, scores)
    weights, models, raw_scores, mantissa_bits = blender.select_members(
        scores, lambda index: members[index].refit(), max_leaves, prior
    )
    model = sum_boosters(list(models.values()), list(weights.values()), mantissa_bits)
    return FittedCandidate(model, model.apply_inverse_link(raw_scores))


def _refit_booster(inner_cv: InnerCV, member: FoldBoosters) -> Model:
    """Average stumps with their fold models. Most of the trees merge."""
    model = refit_booster(inner_cv, member)
    if member.params.max_depth != 1:
        return model
    models = [model, *(booster.model for booster in member.boosters)]
    bits = get_mantissa_bits(inner_cv, member.raw_scores)
    return sum_boosters(models, [1 / len(models)] * len(models), bits)


def _prepare_bayesian_model(inner_cv: InnerCV, config: SearchConfig) -> BayesianAdditive | None:
    """Return None for another loss, a monotonic constraint or too much work."""
    data = inner_cv.data
    schema, target = data.schema, data.target
    constraints = config.booster_params.get("monotonic_cst")
    features = [feature for feature in schema.search_order if feature != schema.offset_feature]
    if (
        get_loss(config.booster_params.get("loss"), target) is not get_loss(None, target)
        or resolve_monotonic_constraints(constraints, schema, target).any()
        or not 0 < len(features) <= MAX_BAYESIAN_FEATURES
    ):
        return None
    bayesian = BayesianAdditive(inner_cv.binned, features)
    return bayesian if 0 < bayesian.estimate_work() <= MAX_BAYESIAN_WORK else None


def _fit_terms(
    inner_cv: InnerCV,
    config: SearchConfig,
    bayesian: BayesianAdditive,
    max_bins: int,
    train: np.ndarray,
    base: np.ndarray,
) -> LinearStart:
    bin_scores = bayesian.fit_bin_scores(train, base)
    max_bins = min(max(max_bins, 2), MAX_TERM_BINS)
    return build_linear_start(inner_cv.binned, train, bin_scores, max_bins, config.min_child_rows)


def _fit_bayesian_member(
    inner_cv: InnerCV,
    fit_terms: Callable[[np.ndarray, np.ndarray], LinearStart],
    folds: FoldBoosters,
    blender: Blender,
    reference: Model,
) -> _Member:
    """Fit from the base scores of the `folds`, and refit from that of `reference`."""
    data = inner_cv.data

    def predict_fold(index: int) -> np.ndarray:
        train, test = inner_cv.splits[index]
        return fit_terms(train, folds.boosters[index].objective.base).scores[test]

    def refit() -> Model:
        """A feature's gain is the variance of its trees, which is their gain in squared error."""
        trees = fit_terms(np.arange(len(data)), reference.base).trees
        roots = trees.node_start[:-1]
        root_indices = roots.repeat(np.diff(trees.node_start))
        deviations = trees.value - trees.value[root_indices]
        deviations /= np.abs(deviations).max() or 1.0
        leaf_gains = np.where(trees.feature == LEAF, trees.weight * deviations**2, 0.0)
        gains = np.bincount(trees.feature[root_indices], leaf_gains, len(data.schema.features))
        extras = make_extras(data.schema, gains, data.weight is not None)
        return _match_total_gain(replace(reference, trees=trees, extras=extras), reference)

    return _Member(blender.base + np.concatenate(inner_cv.fit_folds(predict_fold)), refit)


def _fit_extra_trees(
    inner_cv: InnerCV, config: SearchConfig, blender: Blender, reference: Model
) -> _Member:
    params: BoostingParams = apply_config(EXTRA_TREES, config)
    leaf_size = max(params.min_samples_leaf, len(inner_cv.data) // EXTRA_TREES_ROWS_PER_LEAF_ROW)
    params = replace(params, min_samples_leaf=leaf_size)
    contributions = fit_fold_boosters(inner_cv, params).raw_scores - blender.base

    def refit() -> Model:
        model = fit_booster(inner_cv.binned, params).model
        model = replace(model, trees=model.trees.scale_values(EXTRA_TREES_SCALE))
        return _match_total_gain(model, reference)

    return _Member(blender.base + EXTRA_TREES_SCALE * contributions, refit)


def _match_total_gain(model: Model, reference: Model) -> Model:
    """Scale the gains to those of `reference`, so that importances follow the blend's weights."""
    gains = model.extras["column_gain"]
    with np.errstate(over="ignore", invalid="ignore"):
        gains = gains / (gains.sum() or 1.0) * (reference.extras["column_gain"].sum() or 1.0)
    return replace(model, extras={**model.extras, "column_gain": np.nan_to_num(gains)})


def _choose_prior_weights(
    inner_cv: InnerCV, reference: Model, base: np.ndarray, raw_scores: list[np.ndarray]
) -> np.ndarray:
    """Interpolate between the two priors by the out-of-fold loss of the second one."""
    blend = np.einsum("m,mro->ro", STRONG_SIGNAL_WEIGHTS, raw_scores)
    base_loss, loss = (
        inner_cv.compute_loss(reference.apply_inverse_link(s)) for s in (base, blend)
    )
    ratio = min(base_loss / max(loss, 1e-300), 1e6)
    if not inner_cv.data.target.classes:  # the loss is the root of the squared error
        ratio **= 2
    fraction = np.interp(ratio - 1, SIGNAL_RATIO_RANGE, (0.0, 1.0))
    return WEAK_SIGNAL_WEIGHTS + fraction * (STRONG_SIGNAL_WEIGHTS - WEAK_SIGNAL_WEIGHTS)
