"""A project's `TreeEditor`. The section "tree" holds one saved state for each target."""

from typing import Any

from askwood.app.learn_settings import get_learn_settings
from askwood.app.messages import record_notices
from askwood.app.project import Project
from askwood.utils.errors import AskwoodError
from askwood.workflows.tree_editor import TreeEditor

SHARED_SETTINGS = ("group", "time", "independent_rows", "metric")  # from the Learn screen


def has_edited_tree(project: Project) -> bool:
    """Return whether a tree with a split is saved for the current target, without loading it."""
    return project.get_section("tree", {}).get(project.target, {}).get("leaf_count", 1) > 1


def load_tree_editor(project: Project) -> TreeEditor:
    return load_tree_editor_with_notices(project)[0]


def load_tree_editor_with_notices(project: Project) -> tuple[TreeEditor, list[dict[str, Any]]]:
    """Return the cached editor, and the warnings from replaying its edits."""
    if (target := project.target) is None:
        raise AskwoodError("Choose the column to predict first.")
    saved_settings = get_learn_settings(project)
    settings = {name: saved_settings[name] for name in SHARED_SETTINGS if name in saved_settings}

    def replay_edits() -> tuple[TreeEditor, list[dict[str, Any]]]:
        task = project.task and project.task.value
        options = settings | vars(project.read_options)
        editor = TreeEditor(project.data_path, target, task=task, **options)
        with record_notices() as notices:
            saved = project.get_section("tree", {}).get(target, {})
            editor.set_state(saved.get("state", {}), strict=False)
        return editor, notices

    return project.get_cached("tree", (project.table_key, repr(settings)), replay_edits)


def save_tree_editor(project: Project) -> None:
    editor, notices = load_tree_editor_with_notices(project)
    saved = {"state": editor.get_state(), "leaf_count": editor.scores.leaf_count}
    project.save_sections(tree=project.get_section("tree", {}) | {project.target: saved})
    notices.clear()
