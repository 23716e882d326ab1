"""Removing from a model the training values that an export of it does not need."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from askwood.data.schema import Column, Kind
from askwood.data.vocabulary import fold_label
from askwood.interop.flat import find_used_features
from askwood.model.derived import drop_unused_derived
from askwood.model.model import Model
from askwood.model.redaction import redact_schema
from askwood.model.trees import CATEGORICAL_SPLIT, LEAF, Trees
from askwood.model.words import drop_unused_words
from askwood.utils.errors import emit_warning

MIN_COMMON_COUNT = 5  # a level that fewer training rows have is rare


def minimize_model(model: Model) -> Model:
    """Return a model with equal predictions, and warn about the rare levels that it still names.

    It has no values of unused columns, no unused multi-select options, and no rare level that
    reaches the same leaves as an unseen one. It has no unused derived features or words, whose
    removal changes feature indices. Level indices may change too.
    """
    model = drop_unused_words(drop_unused_derived(model))
    schema = redact_schema(model.schema, model.used_columns)
    columns = list(schema.columns)
    used = {index: schema.features[index] for index in find_used_features(model).tolist()}
    used_options = {(feature.source, feature.option) for feature in used.values()}
    new_codes = {}
    rare_counts = defaultdict[str, int](int)
    derived = list(schema.derived)
    for offset, (index, cross) in enumerate(
        zip(schema.derived_indices, schema.derived, strict=True)
    ):
        if cross.combinations and (is_rare := np.array(cross.counts) < MIN_COMMON_COUNT).any():
            is_kept = ~is_rare | _find_distinguished_levels(model.trees, index, len(is_rare))
            is_kept |= model.missing == "blend"
            is_kept[np.argmax(cross.counts)] = True
            new_codes[index] = np.where(is_kept, np.cumsum(is_kept) - 1, -1)
            derived[offset] = cross.select_combinations(is_kept)
            if rare_count := int(np.count_nonzero(is_rare & is_kept)):
                rare_counts[schema.features[index].name] += rare_count
    crossed_levels = {
        pair
        for cross in derived
        for combination in cross.combinations
        for pair in zip(cross.inputs, combination, strict=True)
    }
    for index, feature in used.items():
        column = feature.column
        if (
            not (column.levels and column.counts)
            or model.has_label_leaves
            or feature.derived
            or feature.word
        ):
            continue
        is_rare = np.array(column.counts) < MIN_COMMON_COUNT
        if feature.option is not None:
            is_rare &= np.arange(len(is_rare)) == column.codes[feature.option]
        elif column.kind is Kind.CATEGORY and is_rare.any() and model.missing == "learned":
            is_kept = ~is_rare | _find_distinguished_levels(model.trees, index, len(is_rare))
            is_kept |= [(column.name, level) in crossed_levels for level in column.levels]
            is_kept[np.argmax(column.counts)] |= not is_kept.any()
            # A level that folds like a kept one would be matched to it, and not count as unseen.
            kept_spellings = {fold_label(column.levels[code]) for code in np.flatnonzero(is_kept)}
            is_kept = np.array([fold_label(level) in kept_spellings for level in column.levels])
            if not is_kept.all():
                new_codes[index] = np.where(is_kept, np.cumsum(is_kept) - 1, -1)
                columns[feature.source] = _select_levels(column, np.flatnonzero(is_kept))
            is_rare &= is_kept
        if column.kind is not Kind.BINARY and (count := np.array(column.counts)[is_rare]).any():
            rare_counts[column.name] += int(np.count_nonzero(count))
    for source, column in enumerate(columns):
        if column.kind is Kind.MULTI_SELECT:
            options = tuple(
                option if (source, option) in used_options else f"(unused {index})"
                for index, option in enumerate(column.levels)
            )
            columns[source] = replace(column, levels=options)
    if rare_counts:
        listed = ", ".join(f"{count:,} in {name!r}" for name, count in rare_counts.items())
        emit_warning(
            f"The export names categories that fewer than {MIN_COMMON_COUNT} training rows have, "
            f"because predictions depend on them: {listed}. If they are private, merge them or "
            "leave the column out, and fit again."
        )
    trees = _recode_sets(model.trees, new_codes) if new_codes else model.trees
    return replace(
        model, schema=replace(schema, columns=tuple(columns), derived=tuple(derived)), trees=trees
    )


def _select_levels(column: Column, codes: np.ndarray) -> Column:
    levels = tuple(column.levels[code] for code in codes)
    return replace(column, levels=levels, counts=tuple(column.counts[code] for code in codes))


def _find_distinguished_levels(trees: Trees, feature: int, level_count: int) -> np.ndarray:
    """Return a mask of the levels that can take another path than a missing value of `feature`."""
    roots = np.repeat(trees.node_start[:-1], np.diff(trees.node_start))
    splits = []
    nodes = trees.node_start[:-1]
    while len(nodes := nodes[trees.feature[nodes] != LEAF]):
        is_split = trees.feature[nodes] == feature
        splits.append(nodes[is_split])
        left = roots[nodes] + trees.left[nodes]
        missing_left = trees.missing_go_left[nodes]
        nodes = np.append(left[~is_split | missing_left], left[~is_split | ~missing_left] + 1)
    nodes = np.concatenate(splits)
    # A test for missing values separates every level.
    if (trees.split_type[nodes] != CATEGORICAL_SPLIT).any():
        return np.ones(level_count, bool)
    is_distinguished = np.zeros(level_count, bool)
    pairs = np.column_stack((trees.threshold[nodes].astype(np.int64), trees.missing_go_left[nodes]))
    for set_index, is_missing_left in np.unique(pairs, axis=0).tolist():
        goes_left = np.zeros(level_count, bool)
        goes_left[trees.members[slice(*trees.sets[set_index])]] = True
        is_distinguished |= goes_left != bool(is_missing_left)
    return is_distinguished


def _recode_sets(trees: Trees, new_codes: dict[int, np.ndarray]) -> Trees:
    """Rebuild the sets with each feature's `new_codes`, in which -1 removes a level."""
    nodes = np.flatnonzero(trees.split_type == CATEGORICAL_SPLIT)
    bounds = trees.sets[trees.threshold[nodes].astype(np.int64)]
    distinct, set_indices = np.unique(
        np.column_stack((trees.feature[nodes], bounds)), axis=0, return_inverse=True
    )
    stops_by_ordering = defaultdict(list)  # sets with one start are prefixes of one ordering
    for feature, start, stop in distinct.tolist():
        stops_by_ordering[feature, start].append(stop)
    sets = []
    members: list[int] = []
    for (feature, start), stops in stops_by_ordering.items():
        codes = trees.members[start : stops[-1]]
        codes = new_codes[feature][codes] if feature in new_codes else codes
        lengths = np.searchsorted(np.flatnonzero(codes >= 0), np.array(stops) - start)
        sets += [(len(members), len(members) + length) for length in lengths]
        members += codes[codes >= 0].tolist()
    threshold = trees.threshold.copy()
    threshold[nodes] = set_indices
    return trees._replace(
        threshold=threshold,
        sets=np.array(sets, np.int64).reshape(-1, 2),
        members=np.array(members, np.int32),
    )
