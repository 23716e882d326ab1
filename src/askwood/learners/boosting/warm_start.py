"""Continuing a booster on rows that its schema and bin edges do not describe.

On the original rows, a fit replays the existing trees, which reproduces an uninterrupted run. Other
rows can hold new ranges and categories, so they get their own bins, and the existing trees become a
frozen `initial_model` whose scores the new trees start from.
"""

from dataclasses import replace
from itertools import zip_longest

import numpy as np

from askwood.data.bin_edges import INTEGER_BIN_EDGES
from askwood.data.binning import MAX_BIN_EDGES, BinEdges, make_bin_edges
from askwood.data.schema import Column, Kind, Schema
from askwood.data.vocabulary import fold_label
from askwood.learners.boosting.losses import LossScaling, get_loss
from askwood.learners.boosting.objective import Objective
from askwood.learners.boosting.params import BoostingParams
from askwood.learners.boosting.result import BoostingResult
from askwood.learners.boosting.state import NODE
from askwood.model.model import Model
from askwood.model.trees import CATEGORICAL_SPLIT, LEAF, THRESHOLD_SPLIT


def wrap_initial_model(model: Model, params: BoostingParams) -> BoostingResult:
    """Return a booster with no rounds of its own after `model`, ready for `extend_layout`.

    `model` must be redacted, so that the new rows alone describe its unused columns. Its
    thresholds serve as bin edges wherever the new rows cannot supply any.
    """
    trees = model.trees
    edges = np.full((len(model.schema.features), 256), np.inf)
    is_threshold = (trees.feature != LEAF) & (trees.split_type == THRESHOLD_SPLIT)
    for feature in np.unique(trees.feature[trees.feature != LEAF]):
        if levels := model.schema.features[feature].levels:
            thresholds = INTEGER_BIN_EDGES[: min(len(levels) - 1, MAX_BIN_EDGES)]
        else:
            thresholds = np.unique(trees.threshold[is_threshold & (trees.feature == feature)])
            thresholds = thresholds[:: len(thresholds) // (MAX_BIN_EDGES + 1) + 1]
        edges[feature, : len(thresholds)] = thresholds
    objective = Objective(
        loss_name=params.loss or get_loss(None, model.target).name,
        base=model.base,
        scaling=LossScaling(),
        weight_unit=1.0,
        observation_weight=1.0,
        is_weighted=False,
        gradient_range=1.0,
    )
    return BoostingResult(
        schema=model.schema,
        target=model.target,
        settings=params,
        bin_edges=make_bin_edges(edges),
        statistics=(),
        objective=objective,
        nodes=np.zeros(0, NODE),
        sizes=np.zeros(0, np.int64),
        validation_curve=np.zeros(0),
        initial_model=model,
    )


def extend_layout(start: BoostingResult, schema: Schema, bin_edges: BinEdges) -> BoostingResult:
    """Return `start`, ready to continue on rows with this `schema` and these `bin_edges`.

    If they are not the rows that it was fitted to, all of its rounds move into `initial_model`.
    """
    columns = _match_columns(start.schema, schema)
    if columns is None:  # encoding the rows reports the mismatch
        return start
    used = map(start.schema.features.__getitem__, start.model.used_features)
    # New levels could renumber the steps of a scale that a derived feature computes with.
    operands = {s for f in used if f.other_sources and not f.levels for s in f.sources}
    merged_columns = (
        known
        if known.levels and index in operands
        else _merge_column(known, new, index in start.model.used_columns)
        for index, (known, new) in enumerate(zip(start.schema.columns, columns, strict=True))
    )
    merged = replace(start.schema, columns=tuple(merged_columns))
    extended = replace(
        start, schema=merged, bin_edges=_merge_bin_edges(merged, columns, schema, bin_edges, start)
    )
    if _can_replay(start, extended, columns):
        return extended
    return replace(
        extended,
        statistics=(),
        nodes=start.nodes[:0],
        sizes=start.sizes[:0],
        initial_model=_convert_model(start.model, merged),
    )


def _can_replay(start: BoostingResult, extended: BoostingResult, new_columns: list[Column]) -> bool:
    """Return whether all that the trees depend on is the same in the new rows."""
    model = start.model
    if len(extended.schema.features) != len(start.schema.features):
        return False
    if any(new_columns[index] != start.schema.columns[index] for index in model.used_columns):
        return False
    used = np.setdiff1d(model.trees.feature, LEAF)
    known_sizes = {
        statistic.feature: len(statistic.category_bins) - 1 for statistic in start.statistics
    }
    required_sizes = {
        feature: size
        for feature, size in enumerate(extended.schema.category_counts)
        if size > start.settings.max_one_hot
    }
    has_same_edges = np.array_equal(start.bin_edges.values[used], extended.bin_edges.values[used])
    return has_same_edges and known_sizes == required_sizes


def _match_columns(known: Schema, new: Schema) -> list[Column] | None:
    """Return the column of `new` for each of `known`, matched as prediction matches them."""
    if not (known.named and new.named):
        return list(new.columns) if len(new.columns) == len(known.columns) else None
    by_name = dict(zip(new.names, new.columns, strict=True))
    return [by_name[name] for name in known.names] if by_name.keys() >= {*known.names} else None


def _merge_column(known: Column, new: Column, is_used: bool) -> Column:
    """Extend `known` to the values of `new`. A category's existing codes stay valid."""
    # It was empty, or redacted. An imported model has no statistics even for the columns it uses.
    if known.low is None and not any(known.counts) and not is_used:
        return replace(new, name=known.name, wording=known.wording)
    if known.levels:
        return _merge_levels(known, new)
    if not _has_same_encoding(known, new):
        return known
    return replace(
        known,
        kind=known.kind if known.kind == new.kind else Kind.NUMBER,
        low=min(bound for bound in (known.low, new.low) if bound is not None),
        high=max(bound for bound in (known.high, new.high) if bound is not None),
    )


def _has_same_encoding(known: Column, new: Column) -> bool:
    """Return whether both columns hold numbers, or both hold dates."""
    if known.levels or new.low is None:
        return False
    return (known.kind == Kind.DATE) == (new.kind == Kind.DATE)


def _merge_levels(known: Column, new: Column) -> Column:
    if known.kind != Kind.MULTI_SELECT and new.kind == Kind.MULTI_SELECT:
        return known
    added = {
        level: count
        for level, count in zip(new.levels, new.counts, strict=False)
        if level not in known.codes and fold_label(level) not in known.folded_codes
    }
    if not added:
        return known
    counts = dict(zip_longest(known.levels, known.counts, fillvalue=0)) | added
    kind = Kind.MULTI_SELECT if known.kind == Kind.MULTI_SELECT else Kind.CATEGORY
    levels = tuple(counts)
    keeps_order = known.levels == tuple(level for level in new.levels if level in known.codes)
    if known.kind == new.kind == Kind.ORDINAL and keeps_order and counts.keys() == new.codes.keys():
        kind = Kind.ORDINAL
        levels = new.levels
    return replace(known, kind=kind, levels=levels, counts=tuple(counts[key] for key in levels))


def _merge_bin_edges(
    merged: Schema,
    new_columns: list[Column],
    new_schema: Schema,
    new_bin_edges: BinEdges,
    start: BoostingResult,
) -> BinEdges:
    """Take bin edges from the new rows where their codes agree with `merged`."""
    new_edges = {
        feature.derived or (feature.column.name, feature.option): edges
        for feature, edges in zip(new_schema.features, new_bin_edges.values, strict=True)
    }
    known_edges = {
        feature.derived or feature.source: edges
        for feature, edges in zip(start.schema.features, start.bin_edges.values, strict=True)
    }
    values = np.full((len(merged.features), 256), np.inf)
    for edges, feature in zip(values, merged.features, strict=True):
        new = new_columns[feature.source]
        if feature.derived and not feature.levels:
            edges[:] = new_edges.get(feature.derived, known_edges[feature.derived])
        elif feature.derived or (feature.levels and feature.column.levels != new.levels):
            edge_count = min(len(feature.levels) - 1, MAX_BIN_EDGES)
            edges[:edge_count] = INTEGER_BIN_EDGES[:edge_count]
        elif feature.levels or _has_same_encoding(feature.column, new):
            edges[:] = new_edges.get((new.name, feature.option), known_edges[feature.source])
        else:
            edges[:] = known_edges[feature.source]
    return make_bin_edges(values)


def _convert_model(model: Model, schema: Schema) -> Model:
    """Express `model` in `schema`, which extends its own."""
    trees = model.trees
    new_indices = {
        (f.source, f.option, f.derived): index for index, f in enumerate(schema.features)
    }
    features = trees.feature.copy()
    split_types = trees.split_type.copy()
    thresholds = trees.threshold.copy()
    sets = [trees.sets]
    members = [trees.members]
    for index in np.setdiff1d(trees.feature, LEAF):
        old = model.schema.features[index]
        nodes = trees.feature == index
        features[nodes] = new_index = new_indices[old.source, old.option, old.derived]
        new = schema.features[new_index]
        nodes &= trees.split_type == THRESHOLD_SPLIT
        if not old.levels or new.levels == old.levels or not nodes.any():
            continue
        last_codes = np.clip(thresholds[nodes], 0, len(old.levels) - 1).astype(np.intp)
        if new.kind == Kind.ORDINAL:
            new_codes = np.array([new.column.codes[level] for level in old.levels])
            thresholds[nodes] = new_codes[last_codes] + 0.5
        else:  # no longer ordered: a threshold becomes the set of the levels up to it
            codes = np.arange(len(old.levels), dtype=np.int32)
            split_types[nodes] = CATEGORICAL_SPLIT
            thresholds[nodes] = sum(map(len, sets)) + last_codes
            sets.append(sum(map(len, members)) + np.column_stack((0 * codes, codes + 1)))
            members.append(codes)
    converted = trees._replace(
        feature=features,
        split_type=split_types,
        threshold=thresholds,
        sets=np.concatenate(sets),
        members=np.concatenate(members),
    )
    return replace(model, schema=schema, trees=converted)
