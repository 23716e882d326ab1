"""Mapping encoded features back to the source columns, in which explanations are given."""

import numpy as np

from askwood.data.schema import Operation
from askwood.inspection.marginal import find_dependent_features
from askwood.model.model import Model
from askwood.model.wording import format_clause, format_value

MAX_LISTED_WORDS = 4
NO_WORDS = "no word that the model uses"


def get_source_columns(model: Model) -> np.ndarray:
    """Return the index of each feature's source column, or of the first if it has several."""
    return np.array([feature.source for feature in model.schema.features], np.int64)


def group_features(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Group the features by the set of source columns that they read.

    Returns each feature's group, and a (combined groups, columns) matrix. Group `i` is the column
    `i` alone, and the later, combined groups have several columns. A row of the matrix gives each
    of them an equal fraction.
    """
    schema = model.schema
    groups = get_source_columns(model)
    combined: dict[frozenset[int], int] = {}
    for index in schema.derived_indices:
        sources = frozenset(schema.features[index].sources)
        if len(sources) > 1 and index in model.used_features:
            groups[index] = len(schema.columns) + combined.setdefault(sources, len(combined))
    fractions = np.zeros((len(combined), len(schema.columns)))
    for row, sources in zip(fractions, combined, strict=True):
        row[list(sources)] = 1 / len(sources)
    return groups, fractions


def distribute_groups(values: np.ndarray, fractions: np.ndarray, axis: int) -> np.ndarray:
    """Convert `axis` of `values` from the groups of `group_features` to source columns."""
    if not len(fractions):
        return values
    single, combined = np.split(np.moveaxis(values, axis, -1), [fractions.shape[1]], axis=-1)
    return np.moveaxis(single + np.einsum("...g,gc->...c", combined, fractions), -1, axis)


def format_row_values(
    model: Model, X: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> list[str]:
    """Return a clause such as "age is 39" for each pair of a row index and a column index."""
    clauses = np.empty(len(rows), object)
    for column in np.unique(columns).tolist():
        title = model.schema.columns[column].title
        selected = columns == column
        texts = format_column_values(model, column, X[rows[selected]])
        if model.schema.columns[column].has_words:
            clauses[selected] = [f"{title} {text}" for text in texts]
            continue
        for index in find_dependent_features(model, {column}):
            feature = model.schema.features[index]
            if feature.calendar_part is Operation.WEEKDAY:  # the one part that a date does not show
                texts = texts + [
                    "" if np.isnan(x) else f", a {format_value(feature, x)}"
                    for x in X[rows[selected], index].tolist()
                ]
        clauses[selected] = [format_clause(title, text) for text in texts]
    return clauses.tolist()


def _format_mentions(model: Model, start: int, is_mentioned: np.ndarray) -> np.ndarray:
    """List each row's words, from the feature `start`. Those with the largest effect come first."""
    trees = model.trees
    nodes = np.flatnonzero(
        (trees.feature >= start) & (trees.feature < start + is_mentioned.shape[1])
    )
    roots = trees.node_start[np.searchsorted(trees.node_start, nodes, "right") - 1]
    left = roots + trees.left[nodes]
    tree_indices = np.repeat(np.arange(trees.n_trees), np.diff(trees.node_start))
    offsets = np.arange(len(trees.feature)) - trees.node_start[tree_indices]
    values = trees.value[trees.value_start[tree_indices] + offsets * trees.width[tree_indices]]
    contrasts = np.abs(values[left + 1] - values[left]) * (
        trees.weight[left] + trees.weight[left + 1]
    )
    effects = np.bincount(trees.feature[nodes] - start, contrasts, is_mentioned.shape[1])
    order = np.argsort(-effects, kind="stable")[: np.count_nonzero(effects)]
    words = np.array([f"“{model.schema.features[start + k].word}”" for k in order], object)

    def format_row(row: np.ndarray) -> str:
        listed = words[row[order]]
        suffix = ", …" if len(listed) > MAX_LISTED_WORDS else ""
        return f"mentions {', '.join(listed[:MAX_LISTED_WORDS]) or NO_WORDS}{suffix}"

    return np.array(list(map(format_row, is_mentioned)), object)


def format_column_values(model: Model, column: int, X: np.ndarray) -> np.ndarray:
    """Decode one source column of the encoded matrix `X` to display text."""
    start, stop = model.schema.feature_offsets[column : column + 2]
    features = model.schema.features[start:stop]
    values = X[:, start:stop]
    if features[0].word:
        return _format_mentions(model, start, values == 1)
    if features[0].option is None:
        distinct, inverse = np.unique(values[:, 0], return_inverse=True)
        return np.array([format_value(features[0], x) for x in distinct.tolist()], object)[inverse]
    options = np.array([str(feature.option) for feature in features], object)
    texts = ["blank" if np.isnan(row).all() else ", ".join(options[row == 1]) for row in values]
    return np.array([text or "none" for text in texts], object)
