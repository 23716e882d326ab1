"""SQL expressions that encode an input column or compute a derived feature."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

from askwood.data.formulas import Expression, evaluate_expression
from askwood.data.schema import Feature, Kind
from askwood.interop.exporters.lowering import is_large_integer
from askwood.interop.exporters.sql_dialects import Dialect
from askwood.interop.exporters.text_matching import get_character_map, get_match_keys

# Folding replaces fullwidth forms, so these occur in no match key and can serve as markers.
SPACE_START, SPACE_END, UNKNOWN_CHARACTER = "［", "］", "？"
BOOLEAN_TEXTS = {"false": 0, "true": 1, "0": 0, "1": 1, "0.0": 0, "1.0": 1}
# The primitives of `formulas.py`. `one` avoids an integer division of two level indices.
PRIMITIVE_TEMPLATES = {
    "add": "({0} + {1})",
    "subtract": "({0} - {1})",
    "multiply": "({0} * {1})",
    "divide": "({one} * {0} / NULLIF({1}, 0))",
    "floor": "FLOOR({0})",
    "modulo": "({0} - {1} * FLOOR({0} / {1}))",
    "within": "CASE WHEN {0} BETWEEN {1} AND {2} THEN {0} END",
    "flush": "CASE WHEN ABS({0}) < {1} THEN 0 ELSE {0} END",
}


def format_expression(dialect: Dialect, expression: Expression, aliases: Sequence[str]) -> str:
    """Return the SQL of a derived feature's expression, given the alias of each feature."""

    def format_primitive(template: str, *arguments: str | float) -> str:
        texts = (x if isinstance(x, str) else dialect.format_float(x) for x in arguments)
        return template.format(*texts, one=dialect.format_float(1.0))

    primitives = {
        name: partial(format_primitive, template) for name, template in PRIMITIVE_TEMPLATES.items()
    }
    return str(evaluate_expression(expression, aliases, primitives))


def build_case(subject: str, branches: Iterable[tuple[object, object]], default: str = "") -> str:
    return f"CASE {subject} {_format_branches(branches)}{default and ' ELSE '}{default} END"


def _format_branches(branches: Iterable[tuple[object, object]]) -> str:
    return " ".join(f"WHEN {value} THEN {result}" for value, result in branches)


def encode_feature(dialect: Dialect, feature: Feature, may_be_boolean: bool) -> str:
    """Return an expression that is NULL for a missing value or an unseen level."""
    # SQLite reads an unknown unqualified name as a string, so qualify it.
    column = f"t.{dialect.quote_name(feature.name)}"
    if feature.kind is Kind.DATE:
        return dialect.days_cast.format(column)
    if not feature.levels:
        cast = (may_be_boolean and dialect.boolean_or_number_cast) or dialect.number_cast
        expression = cast.format(column)
        for code in feature.column.missing_codes:
            expression = f"NULLIF({expression}, {dialect.format_float(float(code))})"
        return expression
    if feature.kind is Kind.BINARY or type(feature.levels[0]) not in (int, float):
        text = dialect.text_cast.format(column)
        # A checkbox column is empty for "no", as in the training file.
        if feature.column.checked_text:
            text = f"COALESCE(NULLIF(TRIM({text}), ''), 'false')"
        return _encode_text(dialect, feature, text)
    if any(map(is_large_integer, feature.levels)):
        subject = column
        literals = map(dialect.format_literal, feature.levels)
    else:
        subject = dialect.number_cast.format(column)
        literals = map(dialect.format_float, map(float, feature.levels))
    return build_case(subject, ((literal, code) for code, literal in enumerate(literals)))


def _encode_text(dialect: Dialect, feature: Feature, text: str) -> str:
    """Only a value that equals no level is folded, which is far slower."""

    def quote_keys(codes: Mapping[str, int]) -> Iterable[tuple[str, int]]:
        return ((dialect.format_literal(key), code) for key, code in codes.items())

    keys = get_match_keys(feature)
    exact_codes = {
        level if isinstance(level, str) else str(level).lower(): code
        for code, level in enumerate(feature.levels)
    }
    if feature.kind is Kind.BINARY:
        exact_codes = {
            literal: keys.get(literal, code) for literal, code in BOOLEAN_TEXTS.items()
        } | exact_codes
    folded_case = dialect.text_case.format(
        text=_fold_text(dialect, text, keys), branches=_format_branches(quote_keys(keys))
    )
    return build_case(text, quote_keys(exact_codes), f"\n    {folded_case}")


def _fold_text(dialect: Dialect, text: str, keys: Collection[str]) -> str:
    """Map the characters of `text`, then collapse and trim its spaces."""

    def test_membership(characters: str) -> str:
        return dialect.contains_character.format(dialect.format_literal(characters))

    space = SPACE_START + SPACE_END
    character_map = get_character_map(keys)
    # Line endings and control characters in a literal might not survive an editor.
    whitespace = ", ".join(str(ord(character)) for character in " " + character_map.pop(" "))
    branches = [
        (f"{dialect.code_point} IN ({whitespace})", dialect.format_literal(space)),
        (test_membership("".join(sorted(set().union(*keys)))), "askwood_character"),
        *(
            (test_membership(sources), dialect.format_literal(target.replace(" ", space)))
            for target, sources in character_map.items()
        ),
    ]
    unknown = dialect.format_literal(UNKNOWN_CHARACTER)
    expression = f"CASE {_format_branches(branches)} ELSE {unknown} END"
    mapped = dialect.map_characters.format(text=text, expression=expression)
    collapsed = f"REPLACE({mapped}, {dialect.format_literal(SPACE_END + SPACE_START)}, '')"
    return f"TRIM(REPLACE({collapsed}, {dialect.format_literal(space)}, ' '))"
