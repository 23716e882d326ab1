"""Export to a single SQL SELECT."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from askwood.data.derived_values import get_formula
from askwood.data.schema import Feature, Label, Schema
from askwood.interop.exporters.lowering import (
    Ranking,
    ScalarTree,
    convert_sets_to_rankings,
    iterate_scalar_trees,
    reject_blending,
)
from askwood.interop.exporters.minimization import minimize_model
from askwood.interop.exporters.output import emit_text
from askwood.interop.exporters.sql_dialects import DIALECTS, Dialect
from askwood.interop.exporters.sql_encoding import build_case, encode_feature, format_expression
from askwood.interop.exporters.word_matching import format_word_list, format_word_test
from askwood.interop.flat import find_input_features
from askwood.interop.importers.conversion import resolve_model
from askwood.model.model import Link, Model
from askwood.model.trees import CATEGORICAL_SPLIT, THRESHOLD_SPLIT, Trees
from askwood.utils.errors import AskwoodError, check_choice
from askwood.utils.files import PathLike
from askwood.utils.limits import MAX_MAGNITUDE, check_limit

MAX_SET_MEMBERS = 10_000_000
TERMS_PER_STEP = 100  # each term of a sum nests the expression, and databases limit the depth
LIMIT_HINT = "Export to Python, JavaScript or ONNX, or fit a smaller model."

type Step = dict[str, str | None]  # an expression for each column, or None to pass it through


def to_sql(
    model: Any,
    path: PathLike | None = None,
    *,
    dialect: str = "sqlite",
    table: str | Sequence[str] = "data",
    keep: str | Sequence[str] = (),
) -> str:
    """Export a model as a SELECT statement.

    Parameters
    ----------
    model : Model or fitted estimator
        The model to export.
    path : path-like, optional
        A file to which the query is also written.
    dialect : str, default="sqlite"
        The database that will run the query: "sqlite", "duckdb", "postgresql", "mysql" (also for
        MariaDB), "spark", "snowflake" or "bigquery".
    table : str or sequence of str, default="data"
        The table to score. Dots separate a schema from a table; give a list of parts if a name
        contains dots.
    keep : str or sequence of str, optional
        Columns to copy to the result.

    Returns
    -------
    str
        A query that gives the `keep` columns, `prediction` and any class probabilities. A
        multi-output model gives `prediction_NAME`, and any `probability_NAME`, for each output.

    Examples
    --------
    >>> import askwood
    >>> tree = askwood.TreeClassifier().fit([[1], [2], [3], [4]], ["a", "a", "b", "b"])
    >>> import sqlite3
    >>> database = sqlite3.connect(":memory:")
    >>> _ = database.execute("CREATE TABLE data AS SELECT 4 AS x0")
    >>> database.execute(askwood.to_sql(tree)).fetchall()
    [('b', 0.0, 1.0)]
    >>> database.close()
    """
    model = resolve_model(model)
    dialect = {"postgres": "postgresql"}.get(dialect.lower(), dialect.lower())
    check_choice("dialect", dialect, DIALECTS)
    reject_blending(model, "SQL")
    kept_columns = [keep] if isinstance(keep, str) else list(keep)
    table_path = table.split(".") if isinstance(table, str) else table
    query = _build_query(DIALECTS[dialect], minimize_model(model), table_path, kept_columns)
    if limit := DIALECTS[dialect].max_characters:
        check_limit(
            f"characters in a query for {DIALECTS[dialect].title}", len(query), limit, LIMIT_HINT
        )
    return emit_text(query, path)


def _build_query(
    dialect: Dialect, model: Model, table_path: Sequence[str], kept_columns: Sequence[str]
) -> str:
    title = dialect.title
    check_limit(f"leaves to write for {title}", model.n_leaves, dialect.max_leaves, LIMIT_HINT)
    *steps, result = *_build_scoring_steps(dialect, model), *_build_link_steps(dialect, model)
    column_count = len(kept_columns) + max(map(len, [*steps, result]))
    check_limit(f"columns in a query for {title}", column_count, dialect.max_columns, LIMIT_HINT)
    if dialect.max_steps:
        description = f"steps of up to {TERMS_PER_STEP} trees in a query for {title}"
        check_limit(description, len(steps), dialect.max_steps, LIMIT_HINT)
    kept_names = list(map(dialect.quote_name, kept_columns))
    result_names = set(map(dialect.normalize_name, result))
    for name in kept_columns:
        if dialect.normalize_name(name) in result_names:
            raise AskwoodError(f"The query makes its own column {name!r}, so cannot keep that one.")
    result = {
        name if name == "prediction" else dialect.quote_name(name): value
        for name, value in result.items()
    }
    kept: Step = {f"kept{index}": f"t.{name}" for index, name in enumerate(kept_names)}
    source = ".".join(map(dialect.quote_name, table_path)) + " AS t"
    definitions = []
    for index, step in enumerate(steps):
        select = _format_select((dict.fromkeys(kept) if index else kept) | step, source)
        source = f"askwood_step{index}"
        definitions.append(f"{source} AS {dialect.step_definition.format(select)}")
    select = _format_select({**dict(zip(kept_names, kept, strict=True)), **result}, source)
    select = select.replace("SELECT", f"SELECT{dialect.select_hint}", 1)
    return f"{dialect.preamble}WITH {',\n'.join(definitions)}\n{select}\n"


def _format_select(step: Step, source: str) -> str:
    lines = (name if value is None else f"{value} AS {name}" for name, value in step.items())
    return "SELECT\n  " + ",\n  ".join(lines) + f"\nFROM {source}"


def _build_scoring_steps(dialect: Dialect, model: Model) -> list[Step]:
    """Encode the columns, then add the trees, in order, to score0, score1 and so on."""
    features = model.schema.features
    trees, rankings = convert_sets_to_rankings(model)
    set_sizes = np.diff(trees.sets)[
        trees.threshold[trees.split_type == CATEGORICAL_SPLIT].astype(np.int64)
    ]
    check_limit("categories to list in SQL", int(set_sizes.sum()), MAX_SET_MEMBERS, LIMIT_HINT)
    used = find_input_features(model)
    dialect.check_distinct_names(features[index].input_name for index in used)
    aliases = [_make_alias(feature, index) for index, feature in enumerate(features)]
    ranks: Step = {
        f"rank{index}": _format_rank(aliases[ranking.feature], ranking)
        for index, ranking in enumerate(rankings)
    }
    aliases += ranks
    scores = _get_score_names(model)
    # A threshold outside [0, 1] shows that a numeric feature did not come from booleans.
    non_boolean = set(trees.feature[(trees.threshold < 0) | (trees.threshold > 1)].tolist())
    inputs: Step = {
        aliases[index]: encode_feature(dialect, features[index], index not in non_boolean)
        for index in used
        if not features[index].word
    }
    word_lists: Step = {
        f"words{source}": format_word_list(dialect, column.name, list(map(str, column.levels)))
        for source, column in enumerate(model.schema.columns)
        if column.has_words
    }
    base_scores = map(dialect.format_float, model.base.tolist())
    steps = [inputs | dict(zip(scores, base_scores, strict=True))]
    if word_lists:
        word_tests: Step = {
            aliases[index]: format_word_test(dialect, f"words{feature.source}", feature.word)
            for index, feature in enumerate(features)
            if feature.word
        }
        steps = [steps[0] | word_lists, dict.fromkeys(steps[0]) | word_tests]
    for computed in filter(None, (*_build_derived_steps(dialect, model.schema, aliases), ranks)):
        steps.append(dict.fromkeys(steps[-1]) | computed)
    terms: dict[str, list[str]] = {score: [] for score in scores}
    leaf_count = 0
    for scalar in iterate_scalar_trees(trees):
        leaf_count += 1 + int(np.count_nonzero(~scalar.is_constant))
        description = f"leaves or more to write for {dialect.title}"
        check_limit(description, leaf_count, dialect.max_leaves, LIMIT_HINT)
        terms[scores[scalar.output]].append(_format_tree(dialect, scalar, aliases))
    pass_through = dict.fromkeys(steps[-1])
    term_count = max(map(len, terms.values()))
    for start in range(0, term_count, TERMS_PER_STEP):
        stop = start + TERMS_PER_STEP
        sums: Step = {
            name: dialect.partial_sum.format(name, "\n  + ".join([name, *terms[name][start:stop]]))
            for name in scores
        }
        steps.append(pass_through | sums if stop < term_count else sums)
    if model.schema.offset_feature is not None:
        offset = aliases[model.schema.offset_feature]
        is_valid = f"ABS({offset}) <= {dialect.format_float(float(MAX_MAGNITUDE))}"
        steps[-1][offset] = None
        steps.append({"score0": f"CASE WHEN {is_valid} THEN score0 + {offset} END"})
    return steps


def _build_derived_steps(dialect: Dialect, schema: Schema, aliases: list[str]) -> tuple[Step, Step]:
    """Return a step that evaluates the expressions, and one that looks up the keys of crosses."""
    values: Step = {}
    levels: Step = {}
    for index in schema.derived_indices:
        formula = get_formula(schema, index)
        name = aliases[index] if formula.levels_by_key is None else f"key{index}"
        values[name] = format_expression(dialect, formula.expression, aliases)
        if formula.levels_by_key is not None:  # no key is negative, and a CASE needs a branch
            levels[aliases[index]] = build_case(name, (formula.levels_by_key or {-1: 0}).items())
    return values, levels


def _get_score_names(model: Model) -> list[str]:
    return [f"score{output}" for output in range(len(model.base))]


def _make_alias(feature: Feature, index: int) -> str:
    """Return a recognisable identifier that needs no quotes."""
    letters = "".join(c if c.isascii() and c.isalpha() else " " for c in feature.name[:30])
    return "_".join([*(letters.lower().split() or ["x"]), str(index)])


def _format_rank(alias: str, ranking: Ranking) -> str:
    ranks = ((level, rank) for rank, level in enumerate(ranking.levels.tolist()))
    return build_case(alias, ranks, f"{len(ranking.levels)} + 0 * {alias}")  # NULL stays NULL


def _format_tree(dialect: Dialect, scalar: ScalarTree, aliases: Sequence[str]) -> str:
    """Return a CASE that nests only the shallower child of each split, to limit its depth."""
    tree = scalar.tree
    left_children = tree.left.tolist()
    missing_left = tree.missing_go_left.tolist()
    is_constant = scalar.is_constant.tolist()
    values = scalar.value.tolist()
    nesting = [0] * len(values)
    for node in np.flatnonzero(~scalar.is_constant)[::-1].tolist():
        left_nesting, right_nesting = nesting[left_children[node] : left_children[node] + 2]
        nesting[node] = max(left_nesting, right_nesting) + (left_nesting == right_nesting)
    check_limit(f"nested CASEs for {dialect.title}", nesting[0], dialect.max_nesting, LIMIT_HINT)

    def iterate_fragments(node: int, indent: str) -> Iterator[str]:
        if is_constant[node]:
            yield dialect.format_float(values[node])
            return
        yield "CASE"
        while not is_constant[node]:
            left = left_children[node]
            # On a tie, the child without missing values has the shorter condition.
            nested = left + (nesting[left + 1] < nesting[left] + missing_left[node])
            alias = aliases[tree.feature[node]]
            condition = _format_condition(dialect, tree, node, alias, nested == left)
            yield f"\n{indent}WHEN {condition} THEN "
            yield from iterate_fragments(nested, indent + "  ")
            node = 2 * left + 1 - nested
        yield f"\n{indent}ELSE {dialect.format_float(values[node])} END"

    return "".join(iterate_fragments(0, "    "))


def _format_condition(dialect: Dialect, tree: Trees, node: int, alias: str, is_left: bool) -> str:
    if tree.split_type[node] == THRESHOLD_SPLIT:
        threshold = dialect.format_float(float(tree.threshold[node]))
        condition = f"{alias} {'<=' if is_left else '>'} {threshold}"
    elif tree.split_type[node] == CATEGORICAL_SPLIT:
        members = ", ".join(map(str, tree.get_set_members(node).tolist())) or "-1"
        condition = f"{alias} {'IN' if is_left else 'NOT IN'} ({members})"
    else:
        return f"{alias} IS NULL" if is_left else f"{alias} IS NOT NULL"
    return f"{condition} OR {alias} IS NULL" if tree.missing_go_left[node] == is_left else condition


def _build_link_steps(dialect: Dialect, model: Model) -> list[Step]:
    """Return the steps from raw scores to the result columns, which are the last step."""
    classes = model.target.classes
    scores = _get_score_names(model)
    prediction_names = _make_result_names(dialect, "prediction", model.target.output_names)
    if not classes:
        values = [_format_exp(x) if model.link is Link.EXP else x for x in scores]
        return [dict(zip(prediction_names or ["prediction"], values, strict=True))]
    has_mixed_types = len(set(map(type, classes))) > 1
    labels = [dialect.format_literal(str(label) if has_mixed_types else label) for label in classes]
    if model.has_label_leaves:
        return [{"prediction": build_case("score0", enumerate(labels))}]
    if model.target.is_multi_output:
        names = _make_result_names(dialect, "probability", model.target.output_names)
        columns = [_format_binary_label(dialect, model, score, labels) for score in scores]
        columns += [_format_positive_probability(model, score) for score in scores]
        return [dict(zip(prediction_names + names, columns, strict=True))]
    steps: list[Step] = []
    if len(classes) == 1:
        prediction = labels[0]
        probabilities = [dialect.format_float(1.0)]
    elif len(classes) == 2:
        prediction = _format_binary_label(dialect, model, "score0", labels)
        positive = _format_positive_probability(model, "score0")
        probabilities = [f"1 - {positive}", positive]
    else:
        maximum = _reduce_terms(scores, dialect.greatest_function, ", ")
        steps.append(dict.fromkeys(scores) | {"max_score": maximum})
        prediction = build_case("max_score", zip(scores, labels, strict=True))
        probabilities = list(map(_clip_probability, scores))
        if model.link is Link.SOFTMAX:
            odds: Step = {score: _format_exp(f"{score} - max_score") for score in scores}
            steps.append({"predicted_label": prediction, **odds})
            steps.append(dict.fromkeys(steps[-1]) | {"total": _reduce_terms(scores, "", " + ")})
            prediction = "predicted_label"
            probabilities = [f"{score} / total" for score in scores]
    names = _make_result_names(dialect, "probability", classes)
    return [*steps, {"prediction": prediction, **dict(zip(names, probabilities, strict=True))}]


def _format_binary_label(dialect: Dialect, model: Model, score: str, labels: Sequence[str]) -> str:
    """The label is NULL where the score is, for lack of an offset."""
    threshold = dialect.format_float(model.raw_decision_threshold)
    return (
        f"CASE WHEN {score} > {threshold} THEN {labels[1]} "
        f"WHEN {score} IS NOT NULL THEN {labels[0]} END"
    )


def _format_positive_probability(model: Model, score: str) -> str:
    if model.link is Link.LOGISTIC:
        return f"1 / (1 + {_format_exp(f'-{score}')})"
    return _clip_probability(score)


def _make_result_names(dialect: Dialect, prefix: str, labels: Sequence[Label]) -> list[str]:
    """Include the label's index if the database would confuse two names without it."""
    names = [dialect.make_valid_name(f"{prefix}_{label}") for label in labels]
    if len(set(map(dialect.normalize_name, names))) == len(names):
        return names
    return [dialect.make_valid_name(f"{prefix}_{index}_{x}") for index, x in enumerate(labels)]


def _clip_probability(probability: str) -> str:
    """A forest's sum can round to just over one."""
    return f"CASE WHEN {probability} > 1 THEN 1.0 ELSE {probability} END"


def _format_exp(exponent: str) -> str:
    """Clip the exponent, since some databases raise an error on overflow and underflow."""
    return (
        f"EXP(CASE WHEN {exponent} > 700 THEN 700 WHEN {exponent} < -700 THEN -700 "
        f"ELSE {exponent} END)"
    )


def _reduce_terms(terms: Sequence[str], function: str, separator: str) -> str:
    """Combine terms in batches, since databases limit the number of a function's arguments."""
    while len(terms) > 1:
        batches = itertools.batched(terms, TERMS_PER_STEP, strict=False)
        terms = [
            f"{function}({separator.join(batch)})" if batch[1:] else batch[0] for batch in batches
        ]
    return terms[0]
