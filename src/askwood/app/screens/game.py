"""Twenty questions. The section "game" holds the settings, and the edits by table digest."""

import os
import tempfile
from pathlib import Path
from typing import Any

import polars as pl
from starlette.responses import Response

from askwood.app.messages import record_notices, render_labels
from askwood.app.project import Project, format_command
from askwood.app.screen import Screen, make_download_response, make_page_response
from askwood.data.vocabulary import parse_yes_no
from askwood.io.wordings import format_wordings
from askwood.utils.errors import AskwoodError
from askwood.utils.files import write_text
from askwood.utils.validation import check_integer
from askwood.visualization.game.page import render_game_page
from askwood.visualization.game.summary import format_decimal
from askwood.workflows.identify import Game
from askwood.workflows.item_editor import ItemEditor

SCREEN = Screen("game", "Twenty questions", position=7)

ITEMS_FILE = "items.json"
WORDINGS_FILE = "items.toml"
ROWS_PER_PAGE = 25
COLUMNS_PER_PAGE = 30
MAX_SUGGESTIONS = 30
MAX_GROUPS = 12
MAX_NAMES_PER_GROUP = 12


@SCREEN.route("GET", "view")
def get_view(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    """Describe the game, and the part of the table at "page", "column_page" and "search"."""
    editor = _load_editor(project)
    table = editor.table
    game, problem, notices = _build_game(project)
    name = editor.name or table.columns[0]
    search = str(arguments.get("search", "")).strip().lower()
    matches = table[name].fill_null("").str.to_lowercase().str.contains(search, literal=True)
    rows, row_paging = _get_page(matches.arg_true().to_list(), arguments, "page", ROWS_PER_PAGE)
    questions = [column for column in table.columns if column != name]
    columns, column_paging = _get_page(questions, arguments, "column_page", COLUMNS_PER_PAGE)
    titles = {key: entry.get("wording") for key, entry in _get_column_settings(project).items()}
    inseparable = {item for group in game.inseparable for item in group} if game else set()
    options = editor.identify_options | {"wordings": WORDINGS_FILE}
    if "missing_codes" in options:
        options["missing_codes"] = ",".join(map(str, options["missing_codes"])) or "none"
    command = format_command("identify", ITEMS_FILE, **options)
    return {
        "notices": notices,
        "name": editor.name,
        "blanks": options["blanks"],
        "all_columns": table.columns,
        "item_count": len(table),
        "columns": [_describe_column(table[key], titles.get(key) or key, game) for key in columns],
        "removed": [
            {"name": key, "title": titles.get(key) or key} for key in editor.removed_questions
        ],
        "rows": [
            {
                "index": row,
                "name": table[row, name],
                "cells": [table[row, key] for key in columns],
                "is_inseparable": table[row, name] in inseparable,
            }
            for row in rows
        ],
        "row_paging": row_paging,
        "column_paging": column_paging,
        "can_undo": editor.can_undo,
        "problem": problem,
        "game": game and _describe_game(game),
        "reproduction": project.describe_reproduction(command),
    }


@SCREEN.route("POST", "edit")
def apply_edit(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    _load_editor(project).apply(arguments.get("edit", {}))
    _save_editor(project)
    return get_view(project, arguments)


@SCREEN.route("POST", "undo")
def undo_edit(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    _load_editor(project).undo()
    _save_editor(project)
    return get_view(project, arguments)


@SCREEN.route("POST", "settings")
def save_settings(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    settings = {key: arguments.get(key) for key in ("name", "blanks")}
    _open_editor(project, settings)  # raises before anything invalid is saved
    project.save_sections(game=project.get_section("game", {}) | {"settings": settings})
    return get_view(project, arguments)


@SCREEN.route("GET", "page")
def get_game_page(project: Project, arguments: dict[str, Any]) -> Response:
    page = render_game_page(_load_editor(project).game.model)
    if "download" in arguments:
        return make_download_response(page, _format_file_name(project, "game.html"))
    return make_page_response(page)


@SCREEN.route("GET", "table")
def download_table(project: Project, arguments: dict[str, Any]) -> Response:
    with tempfile.TemporaryDirectory(dir=project.directory) as directory:
        path = Path(directory) / "items.csv"
        _load_editor(project).to_csv(path)
        return make_download_response(path.read_bytes(), _format_file_name(project, "edited.csv"))


def _format_file_name(project: Project, suffix: str) -> str:
    return f"{os.path.splitext(project.name)[0]}-{suffix}"


def _get_column_settings(project: Project) -> dict[str, Any]:
    return project.get_section("columns", {})


def _get_cache_key(project: Project) -> str:
    settings = project.get_section("game", {}).get("settings")
    return repr((project.table_key, project.get_section("texts"), settings))


def _open_editor(project: Project, settings: dict[str, Any]) -> ItemEditor:
    options = project.get_section("reading", {}) | {"wordings": project.directory / WORDINGS_FILE}
    editor = ItemEditor(project.data_path, **settings, **options)
    if state := project.get_section("game", {}).get("states", {}).get(editor.digest):
        editor.set_state(state)
    return editor


def _load_editor(project: Project) -> ItemEditor:
    """Return the cached editor. The files that reproduce its game are always up to date."""

    def open_editor() -> ItemEditor:
        settings = project.get_section("game", {}).get("settings", {})
        try:
            editor = _open_editor(project, settings)
        except AskwoodError:  # the saved name column may be absent with other reading options
            editor = _open_editor(project, settings | {"name": None})
        names = {*editor.table.columns, *editor.removed_questions}
        columns = {k: entry for k, entry in _get_column_settings(project).items() if k in names}
        wordings = format_wordings(columns, project.get_section("texts"))
        write_text(project.directory / WORDINGS_FILE, wordings)
        write_text(project.directory / ITEMS_FILE, editor.to_json())
        return editor

    return project.get_cached("items", _get_cache_key(project), open_editor)


def _save_editor(project: Project) -> None:
    editor = _load_editor(project)
    section = project.get_section("game", {})
    states = section.get("states", {}) | {editor.digest: editor.get_state()}
    project.save_sections(game=section | {"states": states})
    write_text(project.directory / ITEMS_FILE, editor.to_json())


def _build_game(project: Project) -> tuple[Game | None, str | None, list[dict[str, Any]]]:
    """Return the game or else the reason that there is none, and the warnings."""
    editor = _load_editor(project)

    def build_game() -> tuple[Game | None, str | None, list[dict[str, Any]]]:
        try:
            with record_notices() as notices:
                game = editor.game
        except AskwoodError as error:
            return None, render_labels(str(error)), []
        return game, None, notices

    return project.get_cached("game", (editor, repr(editor.get_state())), build_game)


def _get_page[T](
    entries: list[T], arguments: dict[str, Any], key: str, size: int
) -> tuple[list[T], dict[str, int]]:
    """Return the page of `entries` with the index `arguments[key]`, or the last one."""
    requested = arguments.get(key, 0)
    requested = int(requested) if str(requested).isdecimal() else requested
    last_page = max(len(entries) - 1, 0) // size
    page = min(check_integer(key, requested, 0), last_page)
    paging = {"page": page, "last_page": last_page, "start": page * size, "count": len(entries)}
    return entries[page * size :][:size], paging


def _describe_column(cells: pl.Series, title: str, game: Game | None) -> dict[str, Any]:
    values = cells.drop_nulls().unique().sort().to_list()
    is_yes_no = len(values) == 2 and set(map(parse_yes_no, values)) == {True, False}
    if set(values) <= {"yes", "no"}:
        values, is_yes_no = ["no", "yes"], True
    return {
        "name": cells.name,
        "title": title,
        "choices": sorted(values, key=lambda value: not parse_yes_no(value)) if is_yes_no else None,
        "suggestions": values[:MAX_SUGGESTIONS],
        "is_droppable": bool(game and cells.name in (game.droppable or ())),
    }


def _describe_game(game: Game) -> dict[str, Any]:
    return {
        "noun": game.noun,
        "average": format_decimal(game.average),
        "worst": format_decimal(game.worst),
        "group_count": len(game.inseparable),
        "groups": [
            {"names": names[:MAX_NAMES_PER_GROUP], "count": len(names)}
            for names in game.inseparable[:MAX_GROUPS]
        ],
    }
