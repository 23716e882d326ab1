"""The start page's handlers: listing, adding and deleting projects."""

import tomllib
from datetime import datetime
from importlib import resources
from typing import Any

from askwood.app.guards import MAX_UPLOAD_BYTES
from askwood.app.project import STATE_FILE, Project, ProjectStore
from askwood.utils.errors import AskwoodError, check_choice

EXAMPLES = {
    "friends": {
        "title": "Will we get along?",
        "description": "A synthetic survey of 120 people, to turn into a quiz.",
        "target": "vibe",
    },
    "signups": {
        "title": "Who picks which plan?",
        "description": "Sixteen synthetic rows: few enough to follow a tree’s arithmetic by hand.",
        "target": "plan",
    },
    "animals": {
        "title": "Guess the animal",
        "description": "Sixteen animals and their traits, for a game of twenty questions.",
        "screen": "game",
    },
}


def describe_project(project: Project) -> dict[str, Any]:
    modified = datetime.fromtimestamp((project.directory / STATE_FILE).stat().st_mtime)
    return {
        "id": project.directory.name,
        "name": project.name,
        "target": project.target,
        "directory": str(project.directory),
        "modified": modified.astimezone().isoformat(),
    }


def list_projects(store: ProjectStore, arguments: dict[str, Any]) -> dict[str, Any]:
    return {
        "projects": list(map(describe_project, store.list_projects())),
        "examples": EXAMPLES,
        "directory": str(store.directory),
        "max_upload_bytes": MAX_UPLOAD_BYTES,
    }


def add_file(store: ProjectStore, arguments: dict[str, Any]) -> dict[str, Any]:
    if not arguments["content"]:
        raise AskwoodError("That file is empty. Choose another one.")
    return describe_project(store.open_file(arguments["name"], arguments["content"]))


def add_example(store: ProjectStore, arguments: dict[str, Any]) -> dict[str, Any]:
    check_choice("name", name := arguments["name"], EXAMPLES)
    examples = resources.files("askwood_examples")
    project = store.create_project(f"{name}.csv", (examples / f"{name}.csv").read_bytes())
    if (wordings := examples / f"{name}.toml").is_file():
        texts = tomllib.loads(wordings.read_text("utf-8"))
        project.save_sections(columns=texts.pop("columns", {}), texts=texts)
    if target := EXAMPLES[name].get("target"):
        project.save_sections(target={"name": target})
    return describe_project(project)


def delete_project(store: ProjectStore, arguments: dict[str, Any]) -> dict[str, Any]:
    store.delete_project(store.get_project(arguments["id"]))
    return {}
