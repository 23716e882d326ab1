"""The two readable sums among the candidates of `learn`: an additive model and its scorecard."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import rel_entr

from askwood.learners.additive.fit import AdditiveResult, fit_additive, fit_additive_bags
from askwood.learners.additive.params import AdditiveParams
from askwood.learners.scorecard.fit import ScorecardFit, fit_scorecard
from askwood.learners.scorecard.params import ScorecardParams
from askwood.model.metrics import MIN_PROBABILITY, compute_loss
from askwood.model_selection.boosters import MAX_PAGE_LEAVES
from askwood.model_selection.config import SearchConfig
from askwood.model_selection.evaluation import predict_encoded
from askwood.model_selection.inner_cv import FittedCandidate, InnerCV

MAX_PAIRS = 10
MIN_ROWS_PER_PAIR = 100  # With fewer rows, a selected pair is mostly noise.
PAIR_BINS = 16


class AdditiveFitter:
    """Fits both candidates to the rows of an `InnerCV`, with one additive fit where possible."""

    def __init__(self, inner_cv: InnerCV, config: SearchConfig) -> None:
        self._inner_cv = inner_cv
        self._data = data = inner_cv.data
        self._threshold = config.threshold
        self._params = AdditiveParams(
            interactions=min(MAX_PAIRS, len(data) // MIN_ROWS_PER_PAIR),
            max_bins=int(np.clip(MAX_PAGE_LEAVES // (2 * data.X.shape[1]), 16, 255)),
            max_interaction_bins=PAIR_BINS,
            min_samples_leaf=config.min_samples_leaf,
            seed=config.seed,
            n_jobs=config.n_jobs,
        )

    def fit_additive(self) -> FittedCandidate:
        model = self.result.model
        return FittedCandidate(model, model.apply_inverse_link(self._out_of_fold_scores))

    def fit_scorecard(self) -> FittedCandidate:
        """This candidate has no out-of-fold predictions: see `estimate_scorecard_loss`."""
        return FittedCandidate(self.scorecard.model, np.empty(0))

    def estimate_scorecard_loss(self) -> float:
        """Return the additive model's out-of-fold loss plus the card's divergence from it.

        A card for each inner fold would be too slow. This only guides the inner selection: the
        reported scores come from cards that are refitted to each outer fold.
        """
        validation = self._inner_cv.validation
        loss = self._inner_cv.compute_loss(self.fit_additive().out_of_fold)
        full, card = (
            predict_encoded(model, validation.X)
            for model in (self.result.model, self.scorecard.model)
        )
        if not self._data.target.classes:
            return math.hypot(loss, compute_loss(full, card, validation.weight))
        divergences = rel_entr(full, np.maximum(card, MIN_PROBABILITY)).sum(axis=1)
        return loss + max(0.0, float(np.average(divergences, weights=validation.weight)))

    @cached_property
    def scorecard(self) -> ScorecardFit:
        model = replace(self.result.model, decision_threshold=self._threshold)
        data = self._data
        return fit_scorecard(model, ScorecardParams(), data.X, data.weight, self.result.terms)

    @cached_property
    def result(self) -> AdditiveResult:
        return fit_additive_bags(self._data, self._params)

    @cached_property
    def _out_of_fold_scores(self) -> np.ndarray:
        """The raw scores of `InnerCV.validation`, from the bags if they held out every row."""
        inner_cv = self._inner_cv
        result = self.result
        if len(result.held_out_rows) == len(self._data) and self._data.splitter.times is None:
            return result.held_out_scores[result.held_out_rows.argsort()[inner_cv.validation_rows]]
        train_sets = inner_cv.train_sets
        models = inner_cv.fit_folds(lambda index: fit_additive(train_sets[index], self._params))
        pairs = zip(models, inner_cv.test_sets, strict=True)
        return np.concatenate([model.compute_raw_scores(test.X) for model, test in pairs])
