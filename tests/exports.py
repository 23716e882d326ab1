"""Models and rows for comparing an export with askwood's own predictions."""

import math
import unicodedata
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
from oracles import find_reference_leaf

from askwood.data.derived_values import append_derived_features
from askwood.data.schema import Column, Kind, Schema, Target
from askwood.model.model import Link, Model
from askwood.model.trees import (
    CATEGORICAL_SPLIT,
    LEAF,
    THRESHOLD_SPLIT,
    concatenate_trees,
    make_trees,
)

FRAGMENTS = [
    *"aAiIİıßẞſéÉΣσςΐǰǅﬁﬃ™Ⅳ½²①ＡＢ𝐚한.…'’-–´\"\\%[［］？ \t\n\r\x1c\x85\xa0\u3000\ufeff\u200b東😀ệ",
    *("ss", "fi", "tm", "e\u0301", "ê\u0323", "\u0301", "\u0308", "1"),
]


def make_boundary_rows(model, frame):
    """Some rows, then the same at and beside a threshold on their own path, unseen, or missing."""
    rng, X = np.random.default_rng(0), np.array(model.encode(frame[:120]), np.float64)
    features, rows = model.schema.features, list(X)
    for row in X:
        tree = model.trees.slice_trees(
            tree_index := rng.integers(model.trees.n_trees), tree_index + 1
        )
        path = [find_reference_leaf(tree, row)]
        while path[-1]:
            path.append(np.flatnonzero(tree.left == path[-1] - 1 + path[-1] % 2)[0])
        node = rng.choice(path[1:] or path)
        f, threshold = max(tree.feature[node], 0), tree.threshold[node]
        if features[f].option is not None or features[f].derived:
            continue
        neighbours = [np.nextafter(threshold, -np.inf), threshold, np.nextafter(threshold, np.inf)]
        if features[f].kind is Kind.DATE:
            step = 86_400 if any(day % 1 for day in features[f].column.representative_values) else 1
            neighbours = [(math.floor(threshold * step) + k) / step for k in (-1, 0, 1)]
        elif features[f].levels:
            neighbours = [-1]
        elif tree.split_type[node] != THRESHOLD_SPLIT:
            neighbours = [-np.inf, np.inf]
        rows += [np.where(np.arange(len(row)) == f, x, row) for x in (*neighbours, np.nan)]
    X = np.array(rows)
    sources = [feature for feature in features if not feature.derived]
    columns = {feature.name: decode_feature(feature, X[:, f]) for f, feature in enumerate(sources)}
    X[:, list(model.schema.level_feature_indices)] = np.where(
        X[:, list(model.schema.level_feature_indices)] < 0,
        np.nan,
        X[:, list(model.schema.level_feature_indices)],
    )
    return columns, append_derived_features(model.schema, X[:, : len(sources)])


def decode_feature(feature, xs):
    levels = feature.levels if feature.option is None else (False, True)
    if levels:
        unseen = {str: "never seen", bool: None}.get(type(levels[0]), -77)
        return [None if x != x else (*levels, unseen)[int(x)] for x in xs]
    if feature.kind is not Kind.DATE:
        return [None if x != x else x for x in xs.tolist()]
    timestamps = [
        x == x and datetime(1970, 1, 1) + timedelta(seconds=round(x * 86_400)) for x in xs
    ]
    timed = any(day % 1 for day in feature.column.representative_values)
    return [
        (timestamp if timed else timestamp.date()) if timestamp else None
        for timestamp in timestamps
    ]


def assert_agrees(run_export, target, model, columns, X):
    predictions, probabilities = run_export(target, model, columns)
    scores = model.compute_raw_scores(X)
    if model.classes is None:
        in_order = model.link is Link.IDENTITY
        np.testing.assert_allclose(
            predictions, model.predict_labels(scores), rtol=0 if in_order else 1e-12
        )
        return
    assert predictions == model.predict_labels(scores).tolist()
    if not model.has_label_leaves:
        np.testing.assert_allclose(
            probabilities, model.apply_inverse_link(scores), atol=1e-13, rtol=0
        )


def make_leaf_probe(model):
    """The same trees with a random integer on each leaf: the sum tells which were reached."""
    value = np.random.default_rng(0).integers(2**40, size=len(model.trees.feature))
    arrays = model.trees._asdict() | {"value": value, "output": 0, "width": 1}
    del arrays["value_start"]
    changes = {"target": Target("y"), "base": np.zeros(1), "link": Link.IDENTITY}
    return replace(model, trees=make_trees(**arrays), **changes)


def make_lookup_model(levels):
    """Return a model that predicts the level's index plus one, or 0 for an unseen value."""
    stumps = [
        make_trees(
            feature=[0, LEAF, LEAF],
            split_type=[CATEGORICAL_SPLIT, 0, 0],
            threshold=[0, 0, 0],
            missing_go_left=[0, 0, 0],
            left=[1, 0, 0],
            weight=[2, 1, 1],
            value=[0, code + 1, 0],
            sets=[(0, 1)],
            members=[code],
        )
        for code in range(len(levels))
    ]
    schema = Schema((Column("c", Kind.CATEGORY, tuple(levels)),))
    return Model(
        schema, Target("y"), concatenate_trees(stumps), np.zeros(1), Link.IDENTITY, "boost"
    )


def make_variants(text):
    forms = [unicodedata.normalize(form, text) for form in ("NFC", "NFD", "NFKC", "NFKD")]
    cases = [text.upper(), text.lower(), text.title(), text.casefold()]
    spacings = [f" \u2003{text}\n", text.replace(" ", "\t "), text.replace(" ", "")]
    return [text, *forms, *cases, *spacings, text + ".", text + " .", text + "..", text[:-1]]
