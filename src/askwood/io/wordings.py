"""The wordings file: per-column parsing options and the text of the quiz, in TOML."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from askwood.data.schema import Column, ColumnOptions, Kind, Schema, Target
from askwood.data.vocabulary import fold_label, fold_name
from askwood.io.options import parse_missing_codes
from askwood.utils.errors import AskwoodError, emit_warning, suggest_name
from askwood.utils.files import PathLike

_TEXT_KEY_TYPES = {"title": str, "introduction": str, "outcomes": dict, "words": dict}
_COLUMN_KEY_TYPES = {
    "wording": str,
    "ends": list,
    "kind": str,
    "order": list,
    "use": bool,
    "exact": bool,
    "missing_codes": list,
}
_TYPE_NAMES = {str: "text in quotes", dict: "a [section]", list: "a [list]", bool: "true or false"}
_KINDS = {kind.value: kind for kind in Kind} | {"scale": Kind.ORDINAL, "whole": Kind.INTEGER}


@dataclass(frozen=True)
class Wordings:
    columns: Mapping[str, ColumnOptions] = field(default_factory=dict)
    texts: Mapping[str, Any] = field(default_factory=dict)  # for `Model.texts`


def read_wordings(path: PathLike) -> Wordings:
    try:
        content = tomllib.loads(Path(path).read_text("utf-8-sig"))
        _check_types(content, _TEXT_KEY_TYPES | {"columns": dict}, "")
        columns = content.pop("columns", {})
        _check_types(columns, dict.fromkeys(columns, dict), " under [columns]")
        for section in ("outcomes", "words"):
            entries = content.get(section, {})
            _check_types(entries, dict.fromkeys(entries, str), f" under [{section}]")
            content[section] = {key: text for key, text in entries.items() if text}
        options_by_name = {
            name: _parse_column_options(name, entry) for name, entry in columns.items()
        }
    except OSError as error:
        raise AskwoodError(f"Cannot read {path}: {error.strerror or error}.") from error
    except UnicodeError as error:
        raise AskwoodError(f"Cannot read {path}. Save it as UTF-8 text.") from error
    except (tomllib.TOMLDecodeError, AskwoodError) as error:
        raise AskwoodError(f"Cannot use the wordings in {path}: {error}") from error
    return Wordings(options_by_name, {key: value for key, value in content.items() if value})


def _check_types(entries: Mapping[str, Any], types: Mapping[str, type], location: str) -> None:
    for key, value in entries.items():
        if key not in types:
            raise AskwoodError(f"{key!r}{location} is not a setting. {suggest_name(key, types)}")
        if not isinstance(value, types[key]):
            raise AskwoodError(f"{key!r}{location} must be {_TYPE_NAMES[types[key]]}.")


def _parse_column_options(name: str, entry: Mapping[str, Any]) -> ColumnOptions:
    location = f" for column {name!r}"
    _check_types(entry, _COLUMN_KEY_TYPES, location)
    if "kind" in entry and fold_label(entry["kind"]) not in _KINDS:
        raise AskwoodError(f"the kind{location} is unknown. {suggest_name(entry['kind'], Kind)}")
    kind = _KINDS.get(fold_label(entry.get("kind")))
    ends, order = (tuple(map(str, entry.get(key, ()))) for key in ("ends", "order"))
    if len(ends) not in (0, 2):
        raise AskwoodError(f"ends{location} must be two labels, for the low end and the high end.")
    if len(set(map(str if entry.get("exact") else fold_label, order))) < len(order):
        raise AskwoodError(f"the order{location} names an answer twice.")
    if order and kind not in (None, Kind.ORDINAL, Kind.BINARY):
        raise AskwoodError(
            f"an order{location} does not go with the kind {kind.value!r}. Remove one."
        )
    return ColumnOptions(
        wording=entry.get("wording") or None,
        endpoint_labels=(ends[0], ends[1]) if any(ends) else None,
        kind=kind or (Kind.ORDINAL if order else None),
        order=order or None,
        use=entry.get("use"),
        exact=entry.get("exact"),
        missing_codes=parse_missing_codes(entry["missing_codes"])
        if "missing_codes" in entry
        else None,
    )


def apply_column_wording(column: Column, column_options: ColumnOptions) -> Column:
    """Return `column` with the display text of `column_options`."""
    if not (
        column_options.wording or column_options.endpoint_labels or column_options.checked_text
    ):
        return column
    return replace(
        column,
        wording=column_options.wording or column.wording,
        endpoint_labels=column_options.endpoint_labels or column.endpoint_labels,
        checked_text=column_options.checked_text or column.checked_text,
    )


def apply_wordings(wordings: Wordings, schema: Schema, target: Target) -> tuple[Schema, Target]:
    """Apply the display text to a fitted model. Kinds and orders require refitting."""
    names = [*schema.names, target.name]
    names_by_key = {fold_name(name): name for name in names} | {name: name for name in names}
    options_by_name = {}
    for name, column_options in wordings.columns.items():
        if column_name := names_by_key.get(name, names_by_key.get(fold_name(name))):
            options_by_name[column_name] = column_options
        elif column_options.use is not False:
            emit_warning(f"The model has no column {name!r} to reword. {suggest_name(name, names)}")
    columns = []
    for column in schema.columns:
        column_options = options_by_name.get(column.name, ColumnOptions())
        is_reordered = column_options.order and list(map(fold_label, column_options.order)) != list(
            map(fold_label, column.levels)
        )
        is_unused = not column.levels and column.low is None and column.missing_count > 0
        if not is_unused and (is_reordered or column_options.kind not in (None, column.kind)):
            emit_warning(f"The kind and order of {column.name!r} change only when you learn again.")
        columns.append(apply_column_wording(column, column_options))
    wording = options_by_name.get(target.name, ColumnOptions()).wording or target.wording
    return replace(schema, columns=tuple(columns)), replace(target, wording=wording)


def format_wordings_template(
    schema: Schema, target: Target | None = None, texts: Mapping[str, Any] | None = None
) -> str:
    """Return a wordings file with the current settings, for the user to edit."""
    texts = texts or {}
    outcomes = dict.fromkeys(map(str, target.classes if target else ()), "")
    lines = ["# Edit this file, then pass it with --wordings. Anything in it may be left out."]
    lines += [f"{key} = {_format_toml(texts.get(key, ''))}" for key in ("title", "introduction")]
    for section, entries in (("outcomes", outcomes), ("words", {})):
        if entries := entries | dict(texts.get(section, {})):
            lines += [
                "",
                f"[{section}]",
                *(f"{_format_toml(key)} = {_format_toml(value)}" for key, value in entries.items()),
            ]
    if target:
        lines += ["", f"[columns.{_format_toml(target.name)}]"]
        lines.append(f"wording = {_format_toml(target.wording or target.name)}")
    for column in schema.columns:
        lines += [
            "",
            f"[columns.{_format_toml(column.name)}]",
            f"wording = {_format_toml(column.title)}",
        ]
        lines.append(f"# kind = {_format_toml(column.kind)}")
        if column.kind is Kind.ORDINAL:
            lines.append(f"# order = {_format_toml(list(map(str, column.levels)))}")
        if column.endpoint_labels or (
            column.kind is Kind.INTEGER and len(column.representative_values) <= 11
        ):
            lines.append(f"ends = {_format_toml(column.endpoint_labels or ('', ''))}")
    return "\n".join(lines) + "\n"


def format_wordings(
    columns: Mapping[str, Mapping[str, Any]], texts: Mapping[str, Any] | None = None
) -> str:
    """Return a wordings file with exactly these column settings and top-level `texts`."""
    texts = texts or {}
    sections = {"": {key: value for key, value in texts.items() if isinstance(value, str)}}
    sections |= {
        f"[{key}]\n": dict(value) for key, value in texts.items() if key not in sections[""]
    }
    sections |= {f"[columns.{_format_toml(name)}]\n": dict(columns[name]) for name in columns}
    return "\n".join(
        header + "".join(f"{_format_toml(k)} = {_format_toml(v)}\n" for k, v in entries.items())
        for header, entries in sections.items()
        if entries
    )


def _format_toml(value: Any) -> str:
    """Format a string or a list. JSON is valid TOML, except that DEL must be escaped."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
