"""Screen 2: choosing the target, or creating one by labelling rows."""

import json
from typing import Any

from askwood.app.project import Project, format_command
from askwood.app.screen import Screen
from askwood.data.schema import Task
from askwood.io.raw_table import RawTable
from askwood.io.read import get_column_options
from askwood.io.readers.sources import open_raw_table
from askwood.io.row_labels import check_label_name, get_row_numbers
from askwood.utils.errors import AskwoodError, check_choice
from askwood.utils.validation import Integer
from askwood.workflows.column_profiles import format_rows, profile_table
from askwood.workflows.labelling import count_labels, find_unlabelled_row, parse_class_names
from askwood.workflows.target_checks import check_learnable

SCREEN = Screen("target", "What to predict", position=2)


@SCREEN.route("GET", "state")
def get_state(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    table = project.load_table()
    profile = project.get_cached("profile", project.table_key, lambda: profile_table(table))
    labels = project.get_section("labels", {})
    state = {
        "choices": [(column["name"], column["wording"]) for column in profile["columns"]],
        "target": project.target,
        "declared_task": project.task,
        "label_name": labels.get("name"),
    }
    if project.target is None or project.target == labels.get("name"):
        return state
    command = format_command(
        "inspect", project.data_file, target=project.target, **project.read_keywords
    )
    state |= {
        "column": next(column for column in profile["columns"] if column["target"]),
        "is_numeric": table.frame[project.target].dtype.is_numeric(),
        "reproduction": project.describe_reproduction(command),
    }
    try:
        data = table.include_text_columns().to_dataset(project.task)
        check_learnable(data, project.task)
    except AskwoodError as error:
        return state | {"problem": project.describe_message(error)}
    return state | {"task": data.target.task, "row_count": len(data)}


@SCREEN.route("POST", "choose")
def choose_target(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    task = arguments.get("task") or None
    check_choice("task", task, (None, Task.CLASSIFICATION, Task.REGRESSION))
    target = {"name": arguments["name"], "task": task} if arguments["name"] else None
    with project.try_sections(target=target):
        return get_state(project, {})


@SCREEN.route("POST", "create-labels")
def create_labels(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    if project.get_section("labels"):
        raise AskwoodError("This table has labels already. Delete them first.")
    if not (name := arguments["name"].strip()):
        raise AskwoodError("Give the new column a name.")
    check_label_name(_load_raw_table(project), name)
    labels = {"name": name, "classes": parse_class_names(arguments["classes"]), "values": {}}
    with project.try_sections(labels=labels, target={"name": name}):
        return get_state(project, {})


@SCREEN.route("POST", "add-class")
def add_class(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    labels = _get_labels(project)
    classes = parse_class_names([*labels["classes"], arguments["label"]])
    project.save_sections(labels=labels | {"classes": classes})
    return get_row(project, arguments)


@SCREEN.route("POST", "delete-labels")
def delete_labels(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    name = _get_labels(project)["name"]
    columns = project.get_section("columns", {})
    project.save_sections(
        labels=None,
        columns={key: entry for key, entry in columns.items() if key != name},
        target=None if project.target == name else project.get_section("target"),
    )
    return get_state(project, {})


@SCREEN.route("GET", "row")
def get_row(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the row at `index` as the file has it. The default is the first unlabelled one."""
    raw_table, labels = _load_raw_table(project), _get_labels(project)
    row_numbers = get_row_numbers(raw_table)
    if "index" in arguments:
        index = _get_row_index(project, arguments)
    else:
        index = find_unlabelled_row(row_numbers, labels["values"], 0) or 0
    settings = project.get_section("columns", {})
    titles = [
        settings.get(name, {}).get("wording") or options.wording or name
        for name, options in get_column_options(raw_table).items()
    ]
    command = format_command(
        "inspect", project.data_file, target=labels["name"], **project.read_keywords
    )
    return {
        "index": index,
        "row_count": len(row_numbers),
        "cells": list(zip(titles, format_rows(raw_table.cells[index])[0], strict=True)),
        "label": labels["values"].get(str(row_numbers[index])),
        "counts": count_labels(labels["classes"], labels["values"]),
        "reproduction": project.describe_reproduction(command),
    }


@SCREEN.route("POST", "label")
def set_label(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    """Label the row at `index` and return the next unlabelled one. None clears it and stays."""
    labels, label = _get_labels(project), arguments["label"]
    check_choice("label", label, (None, *labels["classes"]))
    index = _get_row_index(project, arguments)
    row_numbers = get_row_numbers(_load_raw_table(project))
    values = labels["values"] | {str(row_numbers[index]): label}
    values = {row: value for row, value in values.items() if value is not None}
    project.save_sections(labels=labels | {"values": values})
    next_index = find_unlabelled_row(row_numbers, values, index)
    return get_row(project, {"index": index if next_index is None else next_index})


def _get_labels(project: Project) -> dict[str, Any]:
    if not (labels := project.get_section("labels")):
        raise AskwoodError("This table has no labels.")
    return labels


def _get_row_index(project: Project, arguments: dict[str, Any]) -> int:
    index = int(arguments["index"])
    Integer(0, len(_load_raw_table(project).cells) - 1).check("index", index)
    return index


def _load_raw_table(project: Project) -> RawTable:
    key = json.dumps(project.get_section("reading"))
    return project.get_cached(
        "raw_table", key, lambda: open_raw_table(project.data_path, project.read_options)
    )
