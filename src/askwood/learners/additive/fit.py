"""Fitting an additive model: the main effects, and then the strongest pairs with them."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import NamedTuple

import numpy as np

from askwood.data.dataset import Dataset
from askwood.data.offsets import set_offset_column
from askwood.data.schema import Schema, Target
from askwood.data.sparse import SparseMatrix, check_dense_size
from askwood.data.splitting import Split, Splitter
from askwood.jit.octets import OCTET_LANES
from askwood.learners.additive.binning import BinnedTerm, bin_main_effect
from askwood.learners.additive.pairs import (
    FeaturePair,
    build_given_pairs,
    resolve_pairs,
    select_pairs,
    select_useful_pairs,
)
from askwood.learners.additive.params import AdditiveParams
from askwood.learners.additive.summary import merge_bins, summarize_bags
from askwood.learners.additive.training import Trainer
from askwood.learners.boosting.binned import BinnedDataset, bin_dataset
from askwood.learners.boosting.fit import MIN_EARLY_STOPPING_ROWS
from askwood.learners.boosting.losses import get_loss
from askwood.learners.boosting.objective import Objective, make_objective
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.reduction import Reducer
from askwood.learners.ensemble_extras import make_extras
from askwood.learners.monotonic import resolve_monotonic_constraints
from askwood.model.model import Link, Model
from askwood.model.term_operations import fill_unseen_missing_bins
from askwood.model.terms import DEVIATIONS_KEY, Term, build_term_trees

ROUNDS_WITHOUT_VALIDATION = 30
MERGE_TOLERANCE = 0.01  # as a fraction of the spread of the scores, or of the noise if that is less


@dataclass(frozen=True, eq=False)
class AdditiveResult:
    """The fitted terms, and raw scores from the bags that did not train on `held_out_rows`."""

    schema: Schema
    target: Target
    link: Link
    base: np.ndarray
    terms: list[Term]  # centred, in decreasing order of importance
    is_weighted: bool
    round_counts: tuple[int, int]  # for the main effects alone, and then with the pairs
    held_out_rows: np.ndarray  # empty if there were too few rows to hold any out
    held_out_scores: np.ndarray  # (rows, outputs)

    @cached_property
    def model(self) -> Model:
        trees, deviations = build_term_trees(self.terms, len(self.base))
        extras = make_extras(self.schema, None, self.is_weighted) | {DEVIATIONS_KEY: deviations}
        return Model(
            self.schema, self.target, trees, self.base, self.link, "additive", extras=extras
        )


@dataclass(frozen=True, eq=False)
class _Problem:
    data: BinnedDataset
    objective: Objective
    params: AdditiveParams
    main_terms: list[BinnedTerm]
    pairs: int | set[FeaturePair]  # a maximum count, or the user's pairs


class _Bags(NamedTuple):
    trainer: Trainer
    terms: list[tuple[BinnedTerm, np.ndarray]]  # each with its (outputs, cells, bags) tables
    round_counts: tuple[int, int]


def fit_additive(data: Dataset, params: AdditiveParams) -> Model:
    """Return the additive model of `data`."""
    return fit_additive_bags(data, params).model


def fit_additive_bags(data: Dataset, params: AdditiveParams) -> AdditiveResult:
    """Fit one bag per fold of `data.splitter`, and average them."""
    problem = _prepare_problem(data, params)
    splitter = replace(data.splitter, seed=params.seed)
    all_rows = np.arange(len(data))
    if len(data) < MIN_EARLY_STOPPING_ROWS and not splitter.has_explicit_cv:
        round_count = min(ROUNDS_WITHOUT_VALIDATION, params.max_rounds)
        pair_round_count = round_count if isinstance(problem.pairs, set) else 0
        bags = _fit_bags(problem, [Split(all_rows, all_rows)], (round_count, pair_round_count))
        return _build_result(problem, bags, all_rows[:0], np.empty((0, data.target.output_count)))
    splits = splitter.split(data, OCTET_LANES)[:OCTET_LANES]
    bags = _fit_bags(problem, splits)
    held_out = bags.trainer.collect_held_out_scores()
    if splitter.times is not None or splitter.predefined:
        # These splits may never train on some rows, so they only choose the numbers of rounds.
        splits = Splitter(seed=params.seed).split(data, OCTET_LANES)
        bags = _fit_bags(problem, splits, bags.round_counts)
    return _build_result(problem, bags, *held_out)


def _prepare_problem(data: Dataset, params: AdditiveParams) -> _Problem:
    schema = set_offset_column(data.schema, params.offset_column)
    directions = resolve_monotonic_constraints(params.monotonic_cst, schema, data.target)
    if isinstance(data.X, SparseMatrix):
        check_dense_size("An additive model", data.X.shape, "Pass fewer columns, or use a booster.")
    binned = bin_dataset(replace(data, schema=schema), params.max_bins, params.seed, params.n_jobs)
    loss_params = BoostingParams(
        loss=params.loss,
        quantile=params.quantile,
        huber_delta=params.huber_delta,
        tweedie_power=params.tweedie_power,
    )
    objective = make_objective(binned, loss_params, Reducer(), None)
    # A feature derived from a constrained column could break that column's monotonicity.
    constrained = {schema.features[index].source for index in np.flatnonzero(directions)}
    candidates = (
        bin_main_effect(binned, index, directions[index], params.min_samples_leaf)
        for index in schema.search_order
        if index != schema.offset_feature
        and (directions[index] or constrained.isdisjoint(schema.features[index].sources))
    )
    main_terms = [term for term in candidates if (term.cells != term.cells[0]).any()]
    if data.target.classes and not np.ptp(data.y):
        main_terms = []
    pairs: int | set[FeaturePair]
    if isinstance(params.interactions, Integral | int):
        pairs = int(params.interactions)
    else:
        pairs = resolve_pairs(params.interactions, schema, directions)
    return _Problem(binned, objective, params, main_terms, pairs)


def _fit_bags(
    problem: _Problem, splits: list[Split], round_counts: tuple[int, int] | None = None
) -> _Bags:
    """Boost for `round_counts` rounds, or with early stopping if that is None."""
    main_terms, pairs, params = problem.main_terms, problem.pairs, problem.params
    trainer = Trainer(problem.data, problem.objective, splits, params)
    if not main_terms:
        return _Bags(trainer, [], (0, 0))
    main_rounds, pair_rounds = round_counts or (None, None)
    main_rounds = trainer.boost(main_terms, main_rounds)
    pair_terms: list[BinnedTerm] = []
    if pairs and pair_rounds != 0:
        if isinstance(pairs, set):
            pair_terms, is_enabled = build_given_pairs(trainer, main_terms, pairs, params)
        else:
            pair_terms, is_enabled = select_pairs(trainer, main_terms, pairs, params)
    terms = main_terms + pair_terms
    pair_rounds = trainer.boost(terms, pair_rounds, is_enabled) if pair_terms else 0
    indices = list(range(len(terms)))
    if pair_terms and isinstance(pairs, int):
        indices[len(main_terms) :] = select_useful_pairs(trainer, terms, len(main_terms), pairs)
    tables = trainer.split_tables(terms)
    fitted_terms = [(terms[index], tables[index]) for index in indices]
    return _Bags(trainer, fitted_terms, (main_rounds, pair_rounds))


def _build_result(
    problem: _Problem, bags: _Bags, held_out_rows: np.ndarray, held_out_scores: np.ndarray
) -> AdditiveResult:
    """Average the bags, and keep the terms that have an effect, the most important first."""
    data, objective, trainer = problem.data, problem.objective, bags.trainer
    unit = trainer.unit
    tolerance = max(MERGE_TOLERANCE * trainer.estimate_resolution(), 1e-30)
    base = objective.base.copy()
    terms = []
    for binned, tables in bags.terms:
        term, mean = summarize_bags(binned, tables, data.weight, trainer.deviation_scale)
        base += mean * unit
        fill_unseen_missing_bins(term, data.schema)
        if np.abs(term.scores).max() < tolerance / 2:
            continue
        term = merge_bins(term, tolerance)
        if binned.direction:
            _remove_rounding_violations(term, binned.direction, data.schema)
        terms.append(replace(term, scores=term.scores * unit, deviations=term.deviations * unit))
    return AdditiveResult(
        schema=replace(data.schema, offset_mean=objective.offset_mean),
        target=data.target,
        link=get_loss(objective.loss_name, data.target).link,
        base=base,
        terms=sorted(terms, key=lambda term: -term.importance),
        is_weighted=objective.is_weighted,
        round_counts=bags.round_counts,
        held_out_rows=held_out_rows,
        held_out_scores=held_out_scores,
    )


def _remove_rounding_violations(term: Term, direction: int, schema: Schema) -> None:
    """Make a constrained term exactly monotonic, in place."""
    scores = term.scores[: term.axes[0].count_ordered_bins(schema)]
    scores[:] = direction * np.maximum.accumulate(direction * scores)
