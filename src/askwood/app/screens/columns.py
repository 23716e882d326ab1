"""Screen 1: how the file and each of its columns are read."""

import json
from typing import Any

from askwood.app.project import Project, format_command
from askwood.app.reading import LAYOUT_OPTIONS, merge_reading_options
from askwood.app.screen import Screen
from askwood.io.read import find_column_name
from askwood.utils.errors import AskwoodError
from askwood.workflows.column_profiles import format_rows, profile_table

SCREEN = Screen("columns", "Columns", position=1)

LAYOUT_SECTIONS = ("columns", "target", "labels")
PREVIEW_ROW_COUNT = 10


@SCREEN.route("GET", "state")
def get_state(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    state = {
        "reading": project.get_section("reading", {}),
        "answered": project.get_section("answered", {}),
        "settings": project.get_section("columns", {}),
    }
    try:
        table, notices = project.load_table_with_notices()
        profile = project.get_cached("profile", project.table_key, lambda: profile_table(table))
    except AskwoodError as error:
        return state | {"problem": project.describe_message(error), "notices": []}
    command = format_command(
        "inspect", project.data_file, target=project.target, **project.read_keywords
    )
    return state | {
        **profile,
        "first_rows": format_rows(table.frame.head(PREVIEW_ROW_COUNT)),
        "notices": notices,
        "reproduction": project.describe_reproduction(command),
    }


@SCREEN.route("POST", "reading")
def set_reading_options(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    saved = {name: project.get_section(name, {}) for name in ("reading", "answered")}
    merged = merge_reading_options(saved, arguments)
    project.save_sections(**merged, **_switch_layout(project, saved["reading"], merged["reading"]))
    return get_state(project, {})


def _switch_layout(
    project: Project, previous: dict[str, Any], reading: dict[str, Any]
) -> dict[str, Any]:
    """Return the sections that keep one layout's work aside, and restore that of another."""
    old_key, new_key = (
        json.dumps([options.get(name) for name in LAYOUT_OPTIONS])
        for options in (previous, reading)
    )
    if old_key == new_key:
        return {}
    layouts = project.get_section("layouts", {}) | {
        old_key: {name: project.get_section(name) for name in LAYOUT_SECTIONS}
    }
    return layouts.pop(new_key, dict.fromkeys(LAYOUT_SECTIONS)) | {"layouts": layouts}


@SCREEN.route("POST", "use")
def set_column_use(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    """Include or exclude a column.

    `use = true` is written only if the column would otherwise be left out, because it also turns
    off the check for a copy of the target.
    """
    name, is_used = arguments["name"], arguments["use"]
    state = get_state(project, {})
    if "use" in state["settings"].get(name, {}):
        state = set_column_settings(project, {"name": name, "settings": {"use": None}})
    if (name not in project.load_table().include_text_columns().excluded_columns) != is_used:
        state = set_column_settings(project, {"name": name, "settings": {"use": is_used}})
    return state


@SCREEN.route("POST", "column")
def set_column_settings(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    """Merge `settings` into a column's entry of the wordings file, unless they cannot be read."""
    columns = project.get_section("columns", {})
    name = find_column_name(arguments["name"], project.load_table().column_options)
    merged = columns.get(name, {}) | arguments["settings"]
    columns = columns | {name: {key: value for key, value in merged.items() if value is not None}}
    with project.try_sections(columns={name: entry for name, entry in columns.items() if entry}):
        state = get_state(project, {})
        if problem := state.get("problem"):
            raise AskwoodError(problem["text"])
    return state
