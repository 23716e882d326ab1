"""Choosing the pairs of features that get a term: the user's, or the best by residual gain."""

import itertools
from collections.abc import Sequence

import numpy as np

from askwood.data.offsets import find_column_index
from askwood.data.schema import Schema
from askwood.learners.additive.binning import BinnedTerm, coarsen_term, cross_terms
from askwood.learners.additive.params import AdditiveParams
from askwood.learners.additive.training import Trainer
from askwood.utils.errors import AskwoodError
from askwood.utils.threads import check_cancelled

type FeaturePair = frozenset[int]

MAX_SCREENED_FEATURES = 64
ROWS_PER_SCREENED_FEATURE = 8
SCREENING_BATCH_CELLS = 2**24  # rows times pairs
MAX_SCREENING_BATCH_PAIRS = 128


def resolve_pairs(
    interactions: Sequence[Sequence[str | int]], schema: Schema, directions: np.ndarray
) -> set[FeaturePair]:
    """Return the pairs of features in each of the user's pairs of columns."""
    pairs: set[FeaturePair] = set()
    for pair in interactions:
        if isinstance(pair, str) or np.shape(pair) != (2,):
            raise AskwoodError(
                f"`interactions` must be a count or a list of pairs of columns, but has {pair!r}."
            )
        sources = [find_column_index(schema, column, "interactions") for column in pair]
        if sources[0] == sources[1]:
            raise AskwoodError(f"`interactions` pairs {schema.names[sources[0]]!r} with itself.")
        sides = [
            [index for index, feature in enumerate(schema.features) if feature.sources == (source,)]
            for source in sources
        ]
        for feature in itertools.chain(*sides):
            if directions[feature] or feature == schema.offset_feature:
                name = "monotonic_cst" if directions[feature] else "offset_column"
                raise AskwoodError(
                    f"`interactions` cannot include {schema.features[feature].name!r}, which is "
                    f"in `{name}`."
                )
        pairs.update(map(frozenset, itertools.product(*sides)))
    return pairs


def build_given_pairs(
    trainer: Trainer, main_terms: list[BinnedTerm], pairs: set[FeaturePair], params: AdditiveParams
) -> tuple[list[BinnedTerm], np.ndarray]:
    """Return the terms of `pairs`, and an all-true (terms, bags) mask."""
    features = frozenset().union(*pairs)
    coarse_terms = [
        coarsen_term(term, table[-1].mean(axis=1), params.max_interaction_bins)
        for term, table in zip(main_terms, trainer.split_tables(main_terms), strict=True)
        if term.axes[0].feature in features
    ]
    terms = [
        cross_terms(first, second)
        for first, second in itertools.combinations(coarse_terms, 2)
        if {first.axes[0].feature, second.axes[0].feature} in pairs
    ]
    return terms, np.ones((len(terms), trainer.bag_count), bool)


def select_pairs(
    trainer: Trainer, main_terms: list[BinnedTerm], pair_count: int, params: AdditiveParams
) -> tuple[list[BinnedTerm], np.ndarray]:
    """Return every bag's best `pair_count` terms, and which bags chose each, as (terms, bags).

    A bag uses only pairs that its own training rows support. Otherwise its held-out rows would
    have helped to choose them, and early stopping would overfit.
    """
    coarse_terms = _list_screened_terms(trainer, main_terms, params)
    candidates = list(itertools.combinations(coarse_terms, 2))
    if not candidates:
        return [], np.zeros((0, trainer.bag_count), bool)
    row_count = len(main_terms[0].cells)
    batch_size = min(1 + SCREENING_BATCH_CELLS // row_count, MAX_SCREENING_BATCH_PAIRS)
    batches = []
    for batch in itertools.batched(candidates, batch_size, strict=False):
        check_cancelled()
        batches.append(trainer.measure_gains([cross_terms(*pair) for pair in batch]))
    gains = np.concatenate(batches)
    is_enabled = np.argsort(-gains, axis=0, kind="stable").argsort(axis=0) < pair_count
    selected = np.flatnonzero(is_enabled.any(axis=1))
    return [cross_terms(*candidates[index]) for index in selected], is_enabled[selected]


def select_useful_pairs(
    trainer: Trainer, terms: list[BinnedTerm], start: int, pair_count: int
) -> list[int]:
    """Return the indices of up to `pair_count` of `terms[start:]` that help held-out rows."""
    benefits = np.array(trainer.estimate_benefits(terms, start))
    order = np.argsort(-benefits, kind="stable")[:pair_count]
    return (start + order[benefits[order] > 0]).tolist()


def _list_screened_terms(
    trainer: Trainer, main_terms: list[BinnedTerm], params: AdditiveParams
) -> list[BinnedTerm]:
    """Coarsen the unconstrained features: in a wide table, those with the largest main effects."""
    row_count = len(main_terms[0].cells)
    tables = [table.mean(axis=2) for table in trainer.split_tables(main_terms)]
    indices = [index for index, term in enumerate(main_terms) if not term.direction]
    limit = min(max(row_count // ROWS_PER_SCREENED_FEATURE, 2), MAX_SCREENED_FEATURES)
    if len(indices) > limit:
        indices.sort(key=lambda index: -tables[index][:, main_terms[index].cells].var(axis=1).sum())
    return [
        coarsen_term(main_terms[index], tables[index][-1], params.max_interaction_bins)
        for index in sorted(indices[:limit])
    ]
