"""Which columns of a table identify repeated subjects or order its rows in time.

Headers and the form of the values set how much evidence is needed; `dependence` measures it.
"""

import functools
from dataclasses import dataclass

import numpy as np
import polars as pl

from askwood.data.calendar import list_recurring_cells
from askwood.data.dataset import Dataset
from askwood.data.vocabulary import get_word_set, tokenize_name
from askwood.data.words import group_repeated_texts
from askwood.io.read import Table
from askwood.model_selection.dependence import (
    MIN_COPY_EFFECT,
    MIN_DUPLICATE_FRACTION,
    MIN_LATENT_EFFECT,
    MIN_REPEATED_FRACTION,
    MIN_ROWS,
    MIN_SUPPORTED_EFFECT,
    DependenceTests,
)
from askwood.model_selection.groups import (
    MIN_GROUPS,
    count_groups,
    encode_groups,
    has_small_groups,
    is_splittable,
    merge_groups,
)

MIN_NAMED_GROUPS = 5
MIN_UNNAMED_GROUPS = 15
MIN_LOCAL_EFFECT = 0.65
MAX_SUBJECT_SIZE = 12  # mean rows per value, beyond which plain words are taken for a category
MIN_DRIFT_IF_SORTED = 0.05
MIN_DRIFT = 0.15
MAX_MISSING_TIMES = 0.2
PATTERN_SAMPLE_SIZE = 500

SUBJECT_WORDS = frozenset({
    "applicant", "athlete", "author", "borrower", "child", "client", "customer", "doctor", "donor",
    "driver", "employee", "guest", "household", "individual", "instructor", "interviewer",
    "learner", "member", "nurse", "participant", "passenger", "patient", "person", "player",
    "pupil", "rater", "respondent", "reviewer", "speaker", "student", "subject", "subscriber",
    "teacher", "therapist", "tutor", "user", "visitor", "volunteer", "voter", "worker",
})  # fmt: skip
# These name people only over full names: "agent" and "owner" also head ordinary categories.
ROLE_WORDS = SUBJECT_WORDS | {
    "adviser", "advisor", "agent", "assignee", "coach", "consultant", "manager", "operator",
    "owner", "physician", "rep", "representative", "salesperson", "supervisor", "technician", "who",
}  # fmt: skip
CATEGORY_WORDS = frozenset({
    "airline", "airport", "area", "article", "brand", "branch", "breed", "carrier", "category",
    "channel", "city", "colour", "color", "country", "county", "course", "department", "dest",
    "destination", "district", "genre", "industry", "item", "job", "language", "location", "make",
    "manufacturer", "market", "material", "model", "nationality", "neighborhood", "neighbourhood",
    "occupation", "origin", "plan", "postal", "postcode", "product", "profession", "province",
    "region", "role", "route", "sector", "segment", "shop", "sku", "species", "state", "store",
    "title", "town", "type", "variety", "zip", "zipcode", "zone",
})  # fmt: skip
TIME_WORDS = frozenset({
    "date", "day", "epoch", "hour", "month", "period", "quarter", "step", "t", "time", "timestamp",
    "week", "year",
})  # fmt: skip
CALENDAR_WORDS = frozenset({"date", "day", "period", "timestamp", "week"})
BIRTH_WORDS = frozenset(["birth", "birthdate", "birthday", "born", "dob"])
EMAIL_PATTERN = r"^[^@\s]+@[^@\s]+\.\w+$"
FULL_NAME_PATTERN = r"^\p{Lu}[\p{L}'.-]+,?(?: \p{Lu}[\p{L}'.-]*){1,2}$"
# A serial code such as P017, a hexadecimal id, or a full name.
CODE_PATTERN = r"^\D{0,12}\d+$|^[0-9a-fA-F-]{8,}$|^\p{Lu}\S+(?: \p{Lu}\S*){1,2}$"


@dataclass(frozen=True, eq=False)
class SubjectColumn:
    """A column whose values repeat, with the evidence that they identify subjects."""

    name: str
    groups: np.ndarray
    effect: float
    noun: str | None  # the plural for its subjects, if the header or the values name people
    is_identifier: bool  # False for a measurement that happens to differ between subjects
    is_category: bool = False  # an ordinary category, which stays a feature


@dataclass(frozen=True, eq=False)
class Dependence:
    """What makes the labelled rows of a table dependent."""

    groups: np.ndarray | None = None  # subjects and duplicates together
    subject: SubjectColumn | None = None
    key_columns: tuple[str, ...] = ()  # the columns that are equal within each group
    identifier_columns: tuple[str, ...] = ()  # those that name subjects
    duplicate_count: int = 0  # the rows that repeat another, if no subject explains them
    # An ordinary category within which the target varies as little as within a subject.
    ambiguous_category: str | None = None
    time_column: str | None = None
    times: np.ndarray | None = None


def find_dependence(table: Table, data: Dataset) -> Dependence:
    """Find repeated subjects, duplicates and drift. `data` encodes the labelled rows of `table`."""
    tests = DependenceTests(data)
    frame = table.frame.drop(str(table.target))
    frame = frame if len(frame) == len(data) else frame.filter(table.has_target)
    examined = (_examine_column(values, table, data, tests) for values in frame)
    columns = sorted(filter(None, examined), key=lambda c: (not c.noun, -c.effect, c.name))
    category = next((column.name for column in columns if column.is_category), None)
    columns = [
        column
        for column in columns
        if column.is_identifier
        or not (column.is_category or _follows_category(column.groups, data))
    ]
    subject = _select_subject(columns)
    duplicates = tests.find_duplicates()
    latent = None
    if subject is None or not subject.is_identifier:
        latent = tests.find_latent_subjects()
        if latent and _follows_category(latent.groups, data):
            latent = None
        if latent and duplicates and latent.effect < 1:
            is_larger = latent.repeated_row_count > 1.25 * duplicates.repeated_row_count
            latent = latent if is_larger and duplicates.repeated_row_count < len(data) / 4 else None
        if any(g and g.repeated_row_count >= len(data) / 3 for g in (latent, duplicates)):
            subject = None  # these explain the measurement's effect with finer groups
    copied_texts = group_repeated_texts(data)
    groups = _combine_groupings(
        [g.groups for g in (subject, latent, duplicates) if g] + copied_texts
    )

    key_columns: tuple[str, ...] = (subject.name,) if subject else ()
    if not subject and (keyed := latent or duplicates):
        features = data.schema.features
        key_columns = tuple(dict.fromkeys(features[k].column.name for k in keyed.features))
    identifiers = [
        column.name
        for column in columns
        if column.noun
        or (subject and column.is_identifier and _is_equivalent(column.groups, subject.groups))
    ]
    identifiers = [name for name in identifiers if name not in data.texts]  # its words generalise
    duplicate_count = 0
    if copied_texts and not (subject or latent) and groups is not None:
        duplicate_count = len(groups) - count_groups(groups)
    elif duplicates and not subject and groups is not None:
        repeated_count = len(groups) - count_groups(groups)
        if duplicates.repeated_row_count >= 0.8 * repeated_count:
            duplicate_count = repeated_count
    time_column, times = _find_time_column(frame.drop(identifiers), table, data, tests, groups)
    return Dependence(
        groups=groups,
        subject=subject,
        key_columns=key_columns,
        identifier_columns=tuple(identifiers),
        duplicate_count=duplicate_count,
        ambiguous_category=category,
        time_column=time_column,
        times=times,
    )


def encode_column_groups(values: pl.Series) -> np.ndarray:
    """Return the dense rank of each value. Each missing value is a group of its own."""
    if values.dtype in (pl.Categorical, pl.Enum):
        values = values.cast(pl.String)
    ranks = values.rank("dense").cast(pl.Int64).fill_null(0).to_numpy() - 1
    is_missing = ranks < 0
    return np.where(is_missing, ranks.max() + is_missing.cumsum(), ranks)


def get_subject_noun(name: str) -> str | None:
    """Return the plural noun for the people that a header such as "patient_id" names."""
    suffixes = get_word_set("identifier") | get_word_set("numbering") | get_word_set("naming")
    tokens = _translate_header(name)
    stems = [token.removesuffix("id") if token[:-2] in SUBJECT_WORDS else token for token in tokens]
    nouns = [stem for stem in stems if stem in SUBJECT_WORDS]
    if nouns and set(stems) <= {*nouns, *suffixes, "full", "first", "last", "address"}:
        return {"person": "people", "child": "children"}.get(nouns[-1], f"{nouns[-1]}s")
    return None


@functools.cache
def _load_translations() -> dict[str, str]:
    entries = [entry.split("|") for entry in get_word_set("header_translations")]
    return {word: english for english, *words in entries for word in words}


def _translate_header(name: str) -> list[str]:
    """Return the tokens of a header, in English where the vocabulary has a translation."""
    translations = _load_translations()
    return [translations.get(token, token) for token in tokenize_name(name)]


def _examine_column(
    values: pl.Series, table: Table, data: Dataset, tests: DependenceTests
) -> SubjectColumn | None:
    """Return the evidence for a column that could identify subjects, or None if it does not."""
    is_text = values.dtype in (pl.String, pl.Categorical)
    if not (is_text or values.dtype.is_numeric()):
        return None
    present = values.drop_nulls()
    distinct_count = present.n_unique()
    repeated_fraction = (len(present) - distinct_count) / len(values)
    if distinct_count < MIN_NAMED_GROUPS or repeated_fraction < MIN_DUPLICATE_FRACTION:
        return None
    groups = encode_column_groups(values)
    if not is_splittable(groups, MIN_NAMED_GROUPS):
        return None
    name = values.name
    tokens = set(_translate_header(values.name))
    is_integer = not is_text and (present.dtype.is_integer() or (present % 1 == 0).all())
    # A translated noun alone may be a plural over counts, as "Mitarbeiter" is.
    may_be_count = len(tokens) == 1 and tokens != set(tokenize_name(name))
    noun = get_subject_noun(name) if is_text or (is_integer and not may_be_count) else None
    naming_words = get_word_set("naming")
    is_person_header = tokens & naming_words and tokens <= naming_words | get_word_set("person")
    has_full_names = is_text and _matches_pattern(present, FULL_NAME_PATTERN)
    is_role_header = not ROLE_WORDS.isdisjoint(_translate_header(name)[-1:])
    names_people = is_text and (
        is_person_header
        or (has_full_names and is_role_header)
        or _matches_pattern(present, EMAIL_PATTERN)
    )
    if names_people and not noun:
        noun = "people"
    has_identifier_header = bool(tokens & get_word_set("identifier")) and (is_text or is_integer)
    is_code = has_identifier_header or (is_text and _matches_pattern(present, CODE_PATTERN))
    is_frequent = repeated_fraction >= MIN_REPEATED_FRACTION
    if noun and (distinct_count >= MIN_GROUPS or is_code or names_people):
        effect = tests.measure_group_effect(groups)
        # A few equal names without an effect are namesakes, not repeated subjects.
        return SubjectColumn(name, groups, effect, noun, True) if effect or is_frequent else None
    # With about one level per class, the column is a rule for the target or a copy of it.
    if distinct_count < max(MIN_GROUPS, 2 * len(data.target.classes)):
        return None

    effect = tests.measure_group_effect(groups)
    if has_identifier_header and tokens <= get_word_set("identifier") and is_frequent:
        return SubjectColumn(name, groups, effect, None, is_identifier=True)
    has_many_values = distinct_count >= MIN_UNNAMED_GROUPS and has_small_groups(groups)
    has_few_rows = len(present) <= MAX_SUBJECT_SIZE * distinct_count
    is_category = bool(tokens & CATEGORY_WORDS or table.column_options[name].kind)
    is_declared = is_category or table.column_options[name].use
    if has_full_names and has_many_values and has_few_rows and is_frequent and not is_declared:
        # However small their effect is, a quiz must not list the names.
        return SubjectColumn(name, groups, effect, None, is_identifier=True)
    if effect < MIN_SUPPORTED_EFFECT / 2 or tokens & TIME_WORDS:
        return None
    attribute_count = tests.count_constant_features(groups) - (name in data.schema.names)
    is_measurement = not (is_text or is_code)
    if (
        is_measurement
        and is_integer
        and not tokens & get_word_set("measured")
        and _is_serial(present)
    ):
        effect_beyond_trend = tests.measure_group_effect(groups, is_ordered=True)
        is_code = attribute_count >= 2 or effect_beyond_trend >= MIN_SUPPORTED_EFFECT
        is_measurement = not is_code

    if is_measurement:  # it stands in for a subject only if it decides the target beyond any trend
        if is_category or not (has_many_values and repeated_fraction >= 2 * MIN_REPEATED_FRACTION):
            return None
        if tests.measure_group_effect(groups, is_ordered=True) < MIN_SUPPORTED_EFFECT / 2:
            return None
        effect = tests.measure_local_effect(groups)
        # With more constant attributes, `find_latent_subjects` has a stricter control.
        is_subject = effect >= (MIN_COPY_EFFECT if attribute_count else MIN_LOCAL_EFFECT)
        return SubjectColumn(name, groups, effect, None, False) if is_subject else None
    if table.column_options[name].use:
        return None
    has_subject_sizes = has_many_values and (has_few_rows or is_code)
    evidence = [
        is_code,
        attribute_count > 0,
        effect >= MIN_LATENT_EFFECT,
        effect >= 0.9,
        has_subject_sizes,
    ]
    min_effect = MIN_SUPPORTED_EFFECT / (2 if is_code and attribute_count >= 2 else 1)
    is_subject = effect >= min_effect and evidence.count(True) >= (2 if has_subject_sizes else 3)
    if is_subject and not is_category:
        return SubjectColumn(name, groups, effect, None, is_identifier=True)
    if has_many_values and effect >= MIN_LATENT_EFFECT:
        return SubjectColumn(name, groups, effect, None, is_identifier=False, is_category=True)
    return None


def _is_serial(values: pl.Series) -> bool:
    """Whether integers look assigned: consecutive, or all with the same four or more digits."""
    low, high = values.to_numpy().min(), values.to_numpy().max()
    has_fixed_width = low >= 1000 and len(f"{low:.0f}") == len(f"{high:.0f}")
    return bool(high - low < 1.05 * values.n_unique() or has_fixed_width)


def _matches_pattern(values: pl.Series, pattern: str) -> bool:
    matches = values.head(PATTERN_SAMPLE_SIZE).cast(pl.String).str.contains(pattern)
    return bool(matches.sum() >= 0.9 * len(matches))


def _select_subject(columns: list[SubjectColumn]) -> SubjectColumn | None:
    """Select the strongest column or, of similar ones, the coarsest: a household over a person."""
    if not columns:
        return None
    columns = [column for column in columns if column.is_identifier] or columns
    min_effect = 0.9 * columns[0].effect
    similar = [c for c in columns if c.effect >= min_effect and (c.noun or not columns[0].noun)]
    return min(similar, key=lambda c: (count_groups(c.groups), c.noun == "people"))


def _is_equivalent(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two groupings are nearly the same partition of the rows."""
    joint_count = count_groups(encode_groups(first * count_groups(second) + second))
    return min(count_groups(first), count_groups(second)) >= 0.9 * joint_count


def _follows_category(groups: np.ndarray, data: Dataset) -> bool:
    """Whether an ordinary category decides `groups`, as a product decides its price."""
    for index, feature in enumerate(data.schema.features):
        if (
            data.schema.category_counts[index]
            or set(_translate_header(feature.name)) & CATEGORY_WORDS
        ):
            category_codes = encode_groups(data.X[:, index])
            distinct_count = count_groups(category_codes)
            joint_count = count_groups(encode_groups(groups * distinct_count + category_codes))
            if 0.9 * joint_count <= distinct_count <= 2 * count_groups(groups):
                return True
    return False


def _combine_groupings(groupings: list[np.ndarray]) -> np.ndarray | None:
    """Merge the groupings or, if that joins most of the rows, return the first."""
    if len(groupings) < 2:
        return groupings[0] if groupings else None
    merged = merge_groups(groupings)
    return merged if is_splittable(merged, MIN_NAMED_GROUPS) else groupings[0]


def _find_time_column(
    frame: pl.DataFrame,
    table: Table,
    data: Dataset,
    tests: DependenceTests,
    groups: np.ndarray | None,
) -> tuple[str | None, np.ndarray | None]:
    """Return the name and ranks of the time column along which the target drifts most."""
    best_drift = 0.0
    best_name = None
    best_times = None
    for values in frame if len(frame) >= MIN_ROWS else ():
        tokens = set(_translate_header(values.name))
        is_date = values.dtype in (pl.Date, pl.Datetime)
        if not (is_date or values.dtype.is_numeric()) or tokens & BIRTH_WORDS:
            continue
        if values.null_count() > MAX_MISSING_TIMES * len(values):
            continue
        steps = values.drop_nulls().to_physical().cast(pl.Float64).diff().drop_nulls().to_numpy()
        # A panel that is sorted by subject restarts the time with each subject.
        restart_count = 0 if groups is None else min(count_groups(groups), len(steps) // 3)
        is_sorted = int(min(np.sum(steps < 0), np.sum(steps > 0))) <= restart_count
        if not (is_date or _is_numeric_time(values, table, is_sorted)):
            continue
        # A row without a time is ranked first, so that it is never a test row.
        times = encode_groups(values.rank("dense").fill_null(0).to_numpy())
        if not is_splittable(times, MIN_NAMED_GROUPS):
            continue
        nested_groups = groups if _is_nested_in_time(groups, times) else None
        min_drift = MIN_DRIFT_IF_SORTED if is_sorted else MIN_DRIFT
        drift = tests.measure_drift(times, nested_groups)
        if drift >= min_drift and (cells := list_recurring_cells(data, values.name)):
            drift = tests.measure_drift(times, nested_groups, cells)
        if drift >= min_drift and drift > best_drift:
            best_drift = drift
            best_name = values.name
            best_times = times
    return best_name, best_times


def _is_numeric_time(values: pl.Series, table: Table, is_sorted: bool) -> bool:
    """Whether a numeric column counts time, by its header or by its values."""
    tokens = set(_translate_header(values.name))
    qualifiers = get_word_set("numbering") | get_word_set("identifier")
    if tokens & TIME_WORDS and tokens <= TIME_WORDS | qualifiers:
        # Unsorted, a weekday, a model year or a duration is an ordinary feature.
        return is_sorted or (bool(tokens & CALENDAR_WORDS) and values.n_unique() > 60)
    present = values.drop_nulls().to_numpy()
    low, high = float(present.min()), float(present.max())
    if any(9e8 * scale < low and high < 2.5e9 * scale for scale in (1, 1000)):  # Unix time
        return is_sorted
    # A row number also orders a file that is sorted by outcome.
    if values.name in table.excluded_columns:
        return False
    is_counter = values.dtype.is_integer() and is_sorted and not np.ptp(np.diff(present))
    is_compact_date = low >= 19_000_101 and high <= 21_001_231 and (present % 100 <= 31).all()
    is_compact_month = (
        low >= 190_001 and high <= 210_012 and np.isin(present % 100, range(1, 13)).all()
    )
    is_year = is_sorted and values.dtype.is_integer() and low >= 1900 and high <= 2100
    is_calendar = is_compact_date or is_compact_month or is_year
    return bool(is_calendar or (is_counter and not tokens & get_word_set("measured")))


def _is_nested_in_time(groups: np.ndarray | None, times: np.ndarray) -> bool:
    """Whether each group's rows are close in time, so that a group effect would look like drift."""
    if groups is None:
        return False
    group_means = np.bincount(groups, times) / np.bincount(groups)
    return bool(np.var(times - group_means[groups]) < 0.4 * np.var(times))
