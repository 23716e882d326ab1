"""Reference implementations of prediction, and random models for testing their consumers."""

import math

import numpy as np
import polars as pl

from askwood.data.schema import Target
from askwood.data.schema_inference import infer_schema
from askwood.model.model import Link, Model
from askwood.model.trees import (
    CATEGORICAL_SPLIT,
    LEAF,
    MISSING_SPLIT,
    THRESHOLD_SPLIT,
    concatenate_trees,
    make_trees,
)


def find_reference_leaf(tree, row):
    node = 0
    while tree.feature[node] != LEAF:
        x = float(row[tree.feature[node]])
        if math.isnan(x):
            goes_left = tree.missing_go_left[node]
        elif tree.split_type[node] == CATEGORICAL_SPLIT:
            goes_left = x in tree.get_set_members(node)
        else:
            goes_left = tree.split_type[node] == THRESHOLD_SPLIT and x <= tree.threshold[node]
        node = tree.left[node] + (0 if goes_left else 1)
    return node


def compute_reference_scores(model, X):
    scores = np.tile(model.base, (len(X), 1))
    for tree_index in range(model.trees.n_trees):
        tree = model.trees.slice_trees(tree_index, tree_index + 1)
        outputs = slice(tree.output[0], tree.output[0] + tree.width[0])
        scores[:, outputs] += tree.get_node_values()[[find_reference_leaf(tree, row) for row in X]]
    return scores


def make_mixed_frame(n_rows=200, seed=0, blanks=0.1):
    """A synthetic table with a column of each kind."""
    rng = np.random.default_rng(seed)
    scale = ["Disagree", "Neutral", "Agree", "Strongly agree"]
    frame = pl.DataFrame(
        {
            "height": rng.normal(170, 10, n_rows).round(1),
            "rating": rng.integers(1, 11, n_rows),
            "colour": rng.choice(["red", "green", "blue", "grey"], n_rows),
            "town": [f"town {k}" for k in rng.integers(0, 90, n_rows)],
            "opinion": pl.Series(rng.choice(scale, n_rows)).cast(pl.Enum(scale)),
            "smokes": rng.choice(["no", "yes"], n_rows),
            "joined": pl.Series(rng.integers(18_000, 19_000, n_rows)).cast(pl.Date),
        }
    )
    return frame.select(pl.when(pl.Series(rng.random(n_rows) >= blanks)).then(c) for c in frame)


def random_tree(rng, schema, X, depth, output, width):
    nodes, sets, members = [], [], []
    pending = [(0, float(len(X)))]
    for node_depth, weight in pending:
        if node_depth == depth or (node_depth and rng.random() < 0.2):
            nodes.append((LEAF, 0, 0.0, False, 0, weight))
            continue
        feature = rng.integers(X.shape[1])
        split_type = THRESHOLD_SPLIT
        threshold = np.nan_to_num(rng.choice(X[:, feature]))
        missing_go_left = rng.random() < 0.5
        if rng.random() < 0.1:
            split_type, threshold, missing_go_left = MISSING_SPLIT, 0.0, True
        elif category_count := schema.category_counts[feature]:
            split_type, threshold = CATEGORICAL_SPLIT, len(sets)
            sets.append((len(members), len(members) + rng.integers(1, category_count + 1)))
            members += list(rng.permutation(category_count))
        nodes.append((feature, split_type, threshold, missing_go_left, len(pending), weight))
        fraction = rng.uniform(0.1, 0.9)
        pending += [(node_depth + 1, weight * fraction), (node_depth + 1, weight * (1 - fraction))]
    names = ("feature", "split_type", "threshold", "missing_go_left", "left", "weight")
    return make_trees(
        **dict(zip(names, zip(*nodes, strict=True), strict=True)),
        value=rng.normal(size=len(nodes) * width),
        output=output,
        width=width,
        sets=sets,
        members=members,
    )


def make_random_model(data, n_trees=5, depth=4, n_classes=0, seed=0):
    """A booster-like model with every split type, and both single- and multi-output trees."""
    rng = np.random.default_rng(seed)
    schema, X = infer_schema(data)
    target = Target("y", tuple(f"class {k}" for k in range(n_classes)))
    output_count = target.output_count
    shapes = [
        (tree_index % output_count, 1) if tree_index % 2 else (0, output_count)
        for tree_index in range(n_trees)
    ]
    trees = concatenate_trees([random_tree(rng, schema, X, depth, *shape) for shape in shapes])
    link = {0: Link.IDENTITY, 2: Link.LOGISTIC}.get(n_classes, Link.SOFTMAX)
    return Model(schema, target, trees, rng.normal(size=output_count), link, "boost")


def compute_expected_score(model, row, known):
    """The model's score when columns outside `known` are averaged by training weight."""
    total = model.base.copy()
    for t in range(model.trees.n_trees):
        tree, pending = model.trees.slice_trees(t, t + 1), [(0, 1.0)]
        for node, weight_fraction in pending:
            if tree.feature[node] == LEAF:
                total[tree.output[0] :][: tree.width[0]] += (
                    weight_fraction * tree.get_node_values()[node]
                )
                continue
            x, left = row[tree.feature[node]], tree.left[node]
            unknown = model.schema.features[tree.feature[node]].source not in known
            if unknown or (math.isnan(x) and model.missing == "blend"):
                total_weight = tree.weight[left] + tree.weight[left + 1]
                fraction = tree.weight[left] / total_weight if total_weight else 0.5
            elif math.isnan(x):
                fraction = float(tree.missing_go_left[node])
            elif tree.split_type[node] == 1:
                fraction = float(x in tree.get_set_members(node))
            else:
                fraction = float(tree.split_type[node] == 0 and x <= tree.threshold[node])
            pending += [
                (left, weight_fraction * fraction),
                (left + 1, weight_fraction * (1 - fraction)),
            ]
    return total
