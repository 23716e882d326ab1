"""The pipeline step that decides how to split a table's rows, and which columns would leak."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from askwood.data.calendar import find_useful_parts
from askwood.data.dataset import Dataset
from askwood.data.schema import Schema
from askwood.io.read import IGNORED, Table, find_column_name
from askwood.model.metrics import Metric, format_score, get_metric
from askwood.model_selection.groups import count_groups
from askwood.model_selection.leakage import DominantColumn, find_dominant_columns
from askwood.model_selection.subjects import (
    Dependence,
    encode_column_groups,
    find_dependence,
    get_subject_noun,
)
from askwood.model_selection.text_leakage import find_dominant_texts
from askwood.utils.errors import AskwoodError, emit_warning

SPLIT_KEY_REASON = "decides the splits"
SUBJECT_REASON = "identifies repeated subjects"
TARGET_COPY_REASON = "a near copy of the target"
MAX_LISTED_COLUMNS = 4


@dataclass(frozen=True, eq=False)
class ValidationPlan:
    """How to validate a model of a table, and what to tell the user about it."""

    table: Table  # with the leaking columns added to `excluded_columns`
    data: Dataset  # the same rows, without those columns
    groups: np.ndarray | None  # for the splitter, as is `times`
    times: np.ndarray | None
    subjects: np.ndarray | None  # for privacy limits, even if the splits are random
    key_columns: tuple[str, ...]  # equal within each group; empty if no columns define the groups
    time_column: str | None
    population: str  # what the score holds for, such as "new patients" or "later dates"
    verdict_notes: tuple[str, ...]  # sentences appended to the verdict
    warnings: tuple[str, ...]


def plan_validation(
    table: Table,
    data: Dataset,
    *,
    group: str | None = None,
    time: str | None = None,
    independent_rows: bool = False,
    metric: str | None = None,
) -> ValidationPlan:
    """Decide the splits of `data`, the encoded labelled rows of `table`, and emit the warnings.

    `group` or `time` names a column that replaces the detected one of its kind. With
    `independent_rows` the splits are random, but columns that name people are still left out.
    """
    if independent_rows and (group is not None or time is not None):
        raise AskwoodError("`independent_rows` cannot be combined with `group` or `time`.")
    detected = find_dependence(table, data)
    dependence = detected
    subjects = detected.groups
    excluded = dict.fromkeys(detected.identifier_columns, SUBJECT_REASON)
    if independent_rows or group is not None or time is not None:
        dependence = _apply_options(table, detected, group, time)
        if not (detected.subject and detected.subject.noun):
            excluded = {}
        if group is not None:
            excluded[find_column_name(group, table.column_options)] = SPLIT_KEY_REASON
        # A calendar pattern holds on later dates too, so its column stays a feature.
        if (name := dependence.time_column) and not find_useful_parts(data, name):
            excluded[name] = SPLIT_KEY_REASON
        if subjects is None:
            subjects = dependence.groups
    excluded = {
        name: reason for name, reason in excluded.items() if not table.column_options[name].use
    }
    data = _drop_columns(data, excluded)

    notes = _describe_alternatives(dependence, detected)
    warnings = []
    if dependence.duplicate_count:
        warnings.append(
            f"{dependence.duplicate_count:,} rows are exact or near copies of others. Each is "
            "tested together with its original, so that it cannot inflate the score. If new rows "
            "will repeat old ones as often, pass `independent_rows=True`."
        )
    scoring = get_metric(data.target, metric)
    dominant = [
        column
        for find_dominant in (find_dominant_columns, find_dominant_texts)
        for column in find_dominant(data, scoring, dependence.groups)
        if not table.column_options[column.name].use and column.name != dependence.time_column
    ]
    copies = [c for c in dominant if c.is_copy and not _is_lagged_target(c, data, dependence.times)]
    if len(copies) == len(data.schema.columns):  # nothing else could be learned from
        copies = []
    if copies:
        notes.append(_describe_copies(copies, data.target.name, scoring))
    warnings += [_describe_rule(c, data.target.name) for c in dominant if c not in copies]
    excluded |= {column.name: TARGET_COPY_REASON for column in copies}

    for name, reason in excluded.items():
        if name not in table.excluded_columns:
            emit_warning(
                f"Left out: {name!r} ({reason}). To learn from it anyway, name it in `use`."
            )
    for warning in warnings:
        emit_warning(warning)
    ignored = {name: reason for name, reason in table.excluded_columns.items() if reason == IGNORED}
    return ValidationPlan(
        table=replace(table, excluded_columns={**table.excluded_columns, **excluded, **ignored}),
        data=_drop_columns(data, excluded),
        groups=dependence.groups,
        times=dependence.times,
        subjects=subjects,
        key_columns=dependence.key_columns,
        time_column=dependence.time_column,
        population=_describe_population(dependence, table, group),
        verdict_notes=tuple(notes),
        warnings=tuple(warnings),
    )


def _apply_options(
    table: Table, detected: Dependence, group: str | None, time: str | None
) -> Dependence:
    """Return the dependence that the user declared. Duplicates stay together under `time`."""
    declared = Dependence()
    if group is not None:
        values = _read_split_key(table, "group", group)
        declared = Dependence(encode_column_groups(values), key_columns=(values.name,))
    if time is not None:
        values = _read_split_key(table, "time", time)
        if values.dtype in (pl.String, pl.Categorical):
            raise AskwoodError(
                f"{values.name!r} must hold dates or numbers to order the rows by time."
            )
        if group is None and detected.duplicate_count:
            declared = detected
        times = values.rank("dense").to_numpy().astype(np.int64) - 1
        declared = replace(declared, time_column=values.name, times=times)
    return declared


def _read_split_key(table: Table, parameter: str, requested: str) -> pl.Series:
    name = find_column_name(requested, table.column_options)
    if name == table.target:
        raise AskwoodError(f"{name!r} is the target, so it cannot decide the splits.")
    values = table.frame[name].filter(table.has_target)
    if values.has_nulls():
        raise AskwoodError(
            f"The `{parameter}` column {name!r} decides the splits, but is missing in "
            f"{values.null_count():,} rows. Fill them in, or leave those rows out."
        )
    return values


def _drop_columns(data: Dataset, reasons: dict[str, str]) -> Dataset:
    columns = tuple(column for column in data.schema.columns if column.name not in reasons)
    if len(columns) == len(data.schema.columns):
        return data
    if not columns:
        listed = "; ".join(f"{name!r} ({reason})" for name, reason in reasons.items())
        raise AskwoodError(
            f"No column is left to learn from. Left out: {listed}. To learn from one anyway, "
            "name it in `use`."
        )
    is_retained = [feature.column.name not in reasons for feature in data.schema.features]
    return replace(data, schema=Schema(columns, data.schema.named), X=data.X[:, is_retained])


def _is_lagged_target(column: DominantColumn, data: Dataset, times: np.ndarray | None) -> bool:
    """Whether a column is no closer to a drifting target than the previous row's target is."""
    if times is None or data.target.classes:
        return False
    feature = [f.column.name for f in data.schema.features].index(column.name)
    order = np.argsort(times, kind="stable")
    steps = np.diff([data.X[order, feature], data.y[order]])
    steps = steps[:, np.isfinite(steps[0])]
    return not np.ptp(steps, axis=1).all() or bool(np.corrcoef(steps)[0, 1] ** 2 < 0.8)


def _describe_population(dependence: Dependence, table: Table, group: str | None) -> str:
    subjects = ""
    if group is not None or (dependence.subject and dependence.subject.is_identifier):
        name = dependence.key_columns[0]
        noun = dependence.subject.noun if dependence.subject else get_subject_noun(name)
        subjects = f"new {noun}" if noun else f"new values of {name!r}"
    elif dependence.groups is not None and not dependence.duplicate_count:
        subjects = "new subjects"
    if dependence.time_column is None:
        return subjects or "new rows"
    period = (
        "later dates" if table.frame[dependence.time_column].dtype.is_temporal() else "later rows"
    )
    return f"{subjects} at {period.replace('rows', 'times')}" if subjects else period


def _describe_alternatives(dependence: Dependence, detected: Dependence) -> list[str]:
    """Return sentences that state what was assumed, and name the option for the other reading."""
    subject = detected.subject
    notes = []
    if dependence is not detected:
        if subject and subject.noun and dependence.groups is None:
            notes.append(
                f"The same {subject.noun} were learned from and tested on; for a score on new "
                f"ones, pass `group={subject.name!r}`."
            )
        return notes
    if detected.groups is not None and not detected.duplicate_count:
        names = _format_names(detected.key_columns)
        shared = f"with the same {names}" if names else "that are nearly equal"
        notes.append(
            f"Rows {shared} were taken to be one subject ({count_groups(detected.groups):,} in "
            "all), and never split between learning and testing. For a score on more rows of the "
            "same subjects, pass `independent_rows=True`."
        )
    if detected.time_column is not None:
        notes.append(
            f"The target drifts with {detected.time_column!r}, so each test used only earlier rows "
            "to learn from. For a score within the same period, pass `independent_rows=True`."
        )
    if (category := detected.ambiguous_category) and detected.groups is None:
        notes.append(
            f"This holds for the values of {category!r} in the table; for a score on new ones, "
            f"pass `group={category!r}`."
        )
    return notes


def _describe_copies(copies: list[DominantColumn], target: str, metric: Metric) -> str:
    best = (max if metric.higher_is_better else min)(copies, key=lambda column: column.score)
    others = [column.name for column in copies if column is not best]
    return (
        f"{best.name!r} was left out as a near copy of {target!r}: alone it would have scored "
        f"{format_score(metric.name, best.score)} ({metric.title}). If it is known in advance, "
        "keep it with `use`." + (f" The same goes for {_format_names(others)}." if others else "")
    )


def _format_names(names: Sequence[str]) -> str:
    unlisted_count = len(names) - MAX_LISTED_COLUMNS
    suffix = f" and {unlisted_count:,} more" if unlisted_count > 0 else ""
    return ", ".join(map(repr, names[:MAX_LISTED_COLUMNS])) + suffix


def _describe_rule(column: DominantColumn, target: str) -> str:
    return (
        f"{column.name!r} alone gives {target!r} almost exactly. If it is only known afterwards, "
        "leave it out with `ignore`; if it is known in advance, confirm it with `use`."
    )
