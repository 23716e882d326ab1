"""The model that the Try it and Quiz screens use: the learned one, or the tree grown by hand."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from askwood.app.edited_tree import has_edited_tree, load_tree_editor
from askwood.app.learned import MODEL_PATH, get_current_result, get_learning_state
from askwood.app.messages import record_notices
from askwood.app.project import Project
from askwood.model.file import dump_model_bytes, load
from askwood.model.model import Model
from askwood.utils.errors import check_choice
from askwood.utils.files import write_bytes

TREE_PATH = "tree.askwood"


@dataclass(frozen=True)
class SelectedModel:
    key: str  # changes whenever the model does
    path: str  # relative to the project's directory
    model: Model
    publication_summary: str
    worded_columns: list[str]  # those that had the person's own wording when it was fitted


def describe_model_sources(project: Project) -> dict[str, Any]:
    """Return the `sources` that have a current model, and the selected `source` or None."""
    learning_state = get_learning_state(project)
    sources = ["learned"] * (learning_state == "current") + ["tree"] * has_edited_tree(project)
    preferred = project.get_section("model_source")
    source = preferred if preferred in sources else next(iter(sources), None)
    return {"sources": sources, "source": source, "learning_state": learning_state}


def select_model_source(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    check_choice("source", arguments["source"], ("learned", "tree"))
    project.save_sections(model_source=arguments["source"])
    return {}


def load_selected_model(project: Project) -> SelectedModel:
    if describe_model_sources(project)["source"] == "tree":
        return _load_edited_tree(project)
    result = get_current_result(project)
    model = project.get_cached("model", result["id"], lambda: load(project.directory / MODEL_PATH))
    return SelectedModel(
        result["id"], MODEL_PATH, model, result["publication"], result["worded_columns"]
    )


def _load_edited_tree(project: Project) -> SelectedModel:
    editor = load_tree_editor(project)
    is_exact = bool(project.get_section("quiz", {}).get("exact_tree"))
    state = json.dumps([project.table_key, editor.get_state()])
    key = hashlib.sha256(state.encode()).hexdigest()

    def publish_tree() -> SelectedModel:
        from askwood.model_selection.publication import METHOD_SUMMARIES

        with record_notices() as notices:
            write_bytes(
                project.directory / TREE_PATH, dump_model_bytes(editor.publish(exact=is_exact))
            )
        summary = " ".join(notice["text"] for notice in notices)
        summary = summary or METHOD_SUMMARIES["exact" if is_exact else "original"]
        return SelectedModel(key, TREE_PATH, load(project.directory / TREE_PATH), summary, [])

    return project.get_cached("model", (key, is_exact), publish_tree)
