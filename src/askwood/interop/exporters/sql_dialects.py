"""The syntax and limits of each supported database."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal

from askwood.data.schema import Label
from askwood.utils.errors import AskwoodError

BACKSLASH_ESCAPES = str.maketrans({"\\": "\\\\", "'": "\\'", "\n": "\\n", "\r": "\\r"})


def _delimit_text(text: str, delimiter: str) -> str:
    return delimiter + text.replace(delimiter, 2 * delimiter) + delimiter


@dataclass(frozen=True, kw_only=True)
class Dialect:
    title: str
    format_float: Callable[[float], str]  # a literal that is parsed as exactly this float64
    normalize_name: Callable[[str], object]  # identifiers with equal results are the same column
    format_string: Callable[[str], str] = lambda text: _delimit_text(text, "'")
    format_name: Callable[[str], str] = lambda name: _delimit_text(name, '"')
    make_valid_name: Callable[[str], str] = str  # for a result column that is named after a label
    # Templates that take a column. A missing value of any kind becomes NULL.
    number_cast: str
    boolean_or_number_cast: str = ""  # where `number_cast` rejects booleans
    days_cast: str
    text_cast: str  # compares by code point, whatever the column's collation
    # Concatenates `expression` over the characters of `text`, each bound to askwood_character.
    map_characters: str
    # Evaluates `text` once and applies `branches` to it.
    text_case: str = "CASE {text} {branches} END"
    contains_character: str = "STRPOS({}, askwood_character) > 0"
    contains_text: str = "STRPOS({}, {}) > 0"
    padded: str = "' ' || {} || ' '"
    code_point: str = "UNICODE(askwood_character)"
    greatest_function: str = "GREATEST"
    step_definition: str = "MATERIALIZED (\n{}\n)"  # is not inlined into the next step
    select_hint: str = ""
    partial_sum: str = "{1}"  # takes a score's name, and that score plus some trees
    max_leaves: int  # about as many as it can plan in 5 GB, or in a minute
    max_nesting: int
    max_columns: int
    max_steps: int | None = None
    max_characters: int | None = None
    preamble: str = ""

    def quote_name(self, name: str) -> str:
        if not name or "\0" in name:
            raise AskwoodError(f"{name!r} cannot be a name in SQL. Rename it.")
        return self.format_name(name)

    def format_literal(self, value: Label) -> str:
        if isinstance(value, str):
            if "\0" in value:
                raise AskwoodError(f"SQL cannot hold the NUL character in {value!r}. Remove it.")
            return self.format_string(value)
        return self.format_float(value) if isinstance(value, float) else str(value).upper()

    def check_distinct_names(self, names: Iterable[str]) -> None:
        seen: dict[object, str] = {}
        for name in names:
            if (other := seen.setdefault(self.normalize_name(name), name)) != name:
                raise AskwoodError(
                    f"{self.title} cannot tell the columns {other!r} and {name!r} apart. "
                    "Rename one and fit again."
                )


def _format_sqlite_float(x: float) -> str:
    """SQLite parses decimals slightly inexactly, so write more digits than a round trip needs."""
    return repr(x) if Decimal(repr(x)) == Decimal(x) else f"{x:#.18g}"


def _build_sqlite_cast(condition: str, value: str, expected: str) -> str:
    """SQLite would read "1,200" as 1. A query has no RAISE, but a bad JSON path is an error."""
    error = f"JSON_EXTRACT('[]', 'not {expected}: ' || {{0}})"
    return f"CASE WHEN {condition} THEN {value} WHEN {{0}} <> '' THEN {error} END"


def _format_with_exponent(x: float) -> str:
    """Without an exponent, a number would be a DECIMAL."""
    return repr(x) if "e" in repr(x) else f"{x!r}e0"


def _format_postgresql_string(text: str) -> str:
    """An ordinary string's backslashes depend on a server setting. An E string's do not."""
    literal = _delimit_text(text, "'")
    return "E" + literal.replace("\\", "\\\\") if "\\" in text else literal


def _format_mysql_string(text: str) -> str:
    """Return a literal that depends neither on NO_BACKSLASH_ESCAPES nor on the connection."""
    if "\\" in text or "\r" in text:
        return f"_utf8mb4 X'{text.encode().hex()}'"
    return ("" if text.isascii() else "_utf8mb4 ") + _delimit_text(text, "'")


def _format_mysql_error(expected: str) -> str:
    """MySQL reads "1,200" as 1 with only a warning. An overflow is an error that is quoted."""
    return f"EXP(1000 + LENGTH(CONCAT('not {expected}: ', {{0}})))"


def _format_escaped_string(text: str) -> str:
    return f"'{text.translate(BACKSLASH_ESCAPES)}'"


def _format_spark_name(name: str) -> str:
    if "${" in name:
        raise AskwoodError(f"Spark would read the name {name!r} as a variable. Rename it.")
    return _delimit_text(name, "`")


DIALECTS = {
    "sqlite": Dialect(
        title="SQLite",
        format_float=_format_sqlite_float,
        normalize_name=lambda name: name.encode().lower(),
        number_cast=_build_sqlite_cast(
            "CAST({0} AS NUMERIC) = {0}", "CAST({0} AS REAL)", "a number"
        ),
        days_cast=_build_sqlite_cast(
            "{0} GLOB '????-??-??*' AND JULIANDAY({0})",
            "ROUND((JULIANDAY({0}) - 2440587.5) * 86400000) / 86400000",
            "an ISO date",
        ),
        text_cast="(CAST({} AS TEXT) COLLATE BINARY)",
        map_characters=(
            "(WITH RECURSIVE askwood_scan(askwood_character, remainder, result) AS ("
            "SELECT ' ', {text}, '' UNION ALL "
            "SELECT SUBSTR(remainder, 1, 1), SUBSTR(remainder, 2), result || {expression} "
            "FROM askwood_scan WHERE askwood_character <> '') "
            "SELECT result FROM askwood_scan WHERE askwood_character = '')"
        ),
        contains_character="INSTR({}, askwood_character) > 0",
        contains_text="INSTR({}, {}) > 0",
        greatest_function="MAX",
        max_leaves=1_000_000,
        max_nesting=13,  # its parser's stack holds 100 symbols, and a CASE takes 6
        max_columns=2000,
    ),
    "duckdb": Dialect(
        title="DuckDB",
        format_float=_format_with_exponent,
        normalize_name=lambda name: name.encode().lower(),
        number_cast="NULLIF(CAST({} AS DOUBLE), CAST('NaN' AS DOUBLE))",
        days_cast="EPOCH_US({}) / 86400e6",
        text_cast='(CAST({} AS TEXT) COLLATE "binary")',
        map_characters=(
            "LIST_AGGREGATE([{expression} FOR askwood_character IN STRING_SPLIT({text}, '')], "
            "'string_agg', '')"
        ),
        # It would otherwise copy the subject into every branch.
        text_case="[CASE askwood_text {branches} END FOR askwood_text IN [{text}]][1]",
        # Outside a CASE, it compares every partial sum in a search for repeated expressions.
        partial_sum="CASE WHEN {0} IS NOT NULL THEN {1} END",
        max_leaves=250_000,
        max_nesting=100,
        max_columns=100_000,
    ),
    "postgresql": Dialect(
        title="PostgreSQL",
        format_float=lambda x: f"{x!r}::float8",
        normalize_name=lambda name: name.encode()[:63].decode(errors="ignore"),
        number_cast="NULLIF(CAST({} AS float8), 'NaN')",
        # Text is the only type that booleans and numbers can both be cast to without loss.
        boolean_or_number_cast=(
            "NULLIF(CASE WHEN {0}::text = 'true' THEN 1 WHEN {0}::text = 'false' THEN 0 "
            "WHEN PG_TYPEOF({0}) = 'real'::regtype THEN {0}::text::real::float8 "
            "ELSE {0}::text::float8 END, 'NaN')"
        ),
        days_cast="CAST(EXTRACT(EPOCH FROM {}) * 1000000 AS float8) / 86400000000",
        text_cast='(CAST({} AS TEXT) COLLATE "C")',
        map_characters=(
            "(SELECT STRING_AGG({expression}, '' ORDER BY askwood_index) "
            "FROM UNNEST(STRING_TO_ARRAY({text}, NULL)) "
            "WITH ORDINALITY AS askwood_scan(askwood_character, askwood_index))"
        ),
        code_point="ASCII(askwood_character)",
        max_leaves=1_000_000,
        max_nesting=100,
        max_columns=1600,
        format_string=_format_postgresql_string,
        preamble="-- Run SET jit = off first: compiling a long query is slower than running it.\n",
    ),
    "mysql": Dialect(
        title="MySQL",
        format_float=_format_with_exponent,
        normalize_name=str.lower,
        format_string=_format_mysql_string,
        format_name=lambda name: _delimit_text(name, "`"),
        make_valid_name=lambda name: re.sub(r"[^\x01-\uffff]|\s\Z", "_", name[:64]),
        number_cast=(
            "CASE WHEN CHARSET({0}) = 'binary' "  # which is true of every numeric type
            "OR {0} REGEXP '^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)? *$' "
            "THEN CAST({0} AS DOUBLE) "
            f"WHEN {{0}} <> '' THEN {_format_mysql_error('a number')} END"
        ),
        days_cast=(
            "COALESCE(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {0}) / 86400e6, "
            f"CASE WHEN LENGTH({{0}}) > 0 THEN {_format_mysql_error('a date')} END)"
        ),
        # Bytes are compared, since utf8mb4_bin ignores trailing spaces.
        text_cast="CAST(CONVERT({} USING utf8mb4) AS BINARY)",
        # The first table has a row for each position, and the second holds its character. RAND
        # disables MariaDB's subquery cache, whose keys are compared in the column's collation.
        map_characters=(
            "(SELECT GROUP_CONCAT(CAST({expression} AS BINARY) "
            "ORDER BY askwood_index SEPARATOR '') "
            "FROM JSON_TABLE(CONCAT('[0', REPEAT(',0', LENGTH({text})), ']'), '$[*]' "
            "COLUMNS (askwood_index FOR ORDINALITY)) AS askwood_scan, "
            "JSON_TABLE(JSON_ARRAY(SUBSTRING(CONVERT({text} USING utf8mb4), askwood_index, 1)), "
            "'$[*]' COLUMNS (askwood_character VARCHAR(1) CHARACTER SET utf8mb4 "
            "COLLATE utf8mb4_bin PATH '$')) AS askwood_characters "
            "WHERE LENGTH(askwood_character) > 0 AND RAND() >= 0)"
        ),
        contains_character="INSTR({}, CAST(askwood_character AS BINARY)) > 0",
        contains_text="INSTR(CAST({} AS BINARY), CAST({} AS BINARY)) > 0",
        padded="CONCAT(' ', {}, ' ')",
        code_point="ORD(CONVERT(askwood_character USING utf32))",
        step_definition="(\n{}\nLIMIT 9223372036854775807\n)",
        select_hint=" /*+ SET_VAR(group_concat_max_len = 1048576) */",
        max_leaves=250_000,
        max_nesting=30,
        max_columns=1000,
        max_steps=60,  # it nests at most 63 queries
        preamble="-- Run SET time_zone = '+00:00' first if the model reads a TIMESTAMP column.\n",
    ),
    "spark": Dialect(
        title="Spark",
        format_float=_format_with_exponent,
        normalize_name=str.lower,
        # It substitutes ${variable} in the text of a query, even between quotes.
        format_string=lambda text: _format_escaped_string(text).replace("${", "\\u0024{"),
        format_name=_format_spark_name,
        make_valid_name=lambda name: name.replace("${", "_{"),
        # Outside ANSI mode, an invalid cast is NULL.
        number_cast=(
            "NANVL(COALESCE(CAST({0} AS DOUBLE), CASE WHEN {0} IS NOT NULL "
            "THEN RAISE_ERROR(CONCAT('not a number: ', CAST({0} AS STRING))) END), NULL)"
        ),
        # A cast between types with and without a zone would use the session's time zone.
        days_cast=(
            "CASE WHEN TYPEOF({0}) = 'timestamp' THEN UNIX_MICROS(CAST({0} AS TIMESTAMP)) "
            "ELSE TIMESTAMPDIFF(MICROSECOND, CAST('1970-01-01' AS TIMESTAMP_NTZ), "
            "CAST({0} AS TIMESTAMP_NTZ)) END / 86400e6"
        ),
        text_cast="CAST(CAST(CAST({} AS STRING) AS BINARY) AS STRING)",
        map_characters=(
            "ARRAY_JOIN(TRANSFORM(REGEXP_EXTRACT_ALL({text}, '(?s).', 0), "
            "askwood_character -> {expression}), '')"
        ),
        # It would otherwise copy the subject into every branch.
        text_case="TRANSFORM(ARRAY({text}), askwood_text -> CASE askwood_text {branches} END)[0]",
        contains_character="INSTR({}, askwood_character) > 0",
        contains_text="INSTR({}, {}) > 0",
        code_point="ASCII(askwood_character)",
        step_definition="(\n{}\n)",
        max_leaves=100_000,
        max_nesting=30,
        max_columns=10_000,
    ),
    "snowflake": Dialect(
        title="Snowflake",
        format_float=lambda x: (
            f"'{x!r}'::DOUBLE"
        ),  # a numeric literal would be a fixed-point NUMBER
        normalize_name=str.upper,  # as under QUOTED_IDENTIFIERS_IGNORE_CASE
        format_string=_format_escaped_string,
        make_valid_name=lambda name: name[:255],
        number_cast="NULLIF(CAST({} AS DOUBLE), 'NaN'::DOUBLE)",
        boolean_or_number_cast="NULLIF(CAST(TO_VARIANT({}) AS DOUBLE), 'NaN'::DOUBLE)",
        # Adding hours converts a date to a timestamp without a zone, and keeps other types.
        days_cast=(
            "CAST(DATE_PART(EPOCH_MICROSECOND, DATEADD(HOUR, 0, {})) AS DOUBLE) / 86400000000"
        ),
        text_cast="COLLATE(CAST({} AS VARCHAR), '')",
        map_characters=(
            "ARRAY_TO_STRING(TRANSFORM(REGEXP_SUBSTR_ALL({text}, '.', 1, 1, 's'), "
            "askwood_character VARCHAR -> {expression}), '')"
        ),
        contains_character="CONTAINS({}, askwood_character)",
        contains_text="CONTAINS({}, {})",
        step_definition="(\n{}\n)",
        max_leaves=100_000,
        max_nesting=30,
        max_columns=10_000,
        preamble=(
            "-- If the table was created with unquoted names, first run\n"
            "-- ALTER SESSION SET QUOTED_IDENTIFIERS_IGNORE_CASE = TRUE\n"
        ),
    ),
    "bigquery": Dialect(
        title="BigQuery",
        format_float=_format_with_exponent,
        normalize_name=str.lower,
        format_string=_format_escaped_string,
        format_name=lambda name: f"`{name.translate(BACKSLASH_ESCAPES).replace('`', r'\`')}`",
        make_valid_name=lambda name: re.sub(r"[^\w &%=+:'<>#|-]", "_", name[:300]),
        number_cast="IF(IS_NAN(CAST({0} AS FLOAT64)), NULL, CAST({0} AS FLOAT64))",
        # Text is the only type that booleans and numbers can both be cast to without loss.
        boolean_or_number_cast=(
            "CASE LOWER(CAST({0} AS STRING)) WHEN 'true' THEN 1 WHEN 'false' THEN 0 "
            "WHEN 'nan' THEN NULL ELSE CAST(CAST({0} AS STRING) AS FLOAT64) END"
        ),
        days_cast="UNIX_MICROS(CAST({} AS TIMESTAMP)) / 86400e6",
        text_cast="COLLATE(CAST({} AS STRING), '')",
        map_characters=(
            "(SELECT STRING_AGG({expression}, '' ORDER BY askwood_index) "
            "FROM UNNEST(SPLIT({text}, '')) AS askwood_character WITH OFFSET AS askwood_index)"
        ),
        step_definition="(\n{}\n)",
        max_leaves=100_000,
        max_nesting=30,
        max_columns=10_000,
        max_characters=1_024_000,
    ),
}
