"""The keyword arguments of `learn` that the Learn screen sets, and their valid values."""

from typing import Any

from askwood.app.project import Project
from askwood.model.metrics import list_applicable_metrics
from askwood.utils.errors import AskwoodError, check_choice
from askwood.workflows.column_profiles import format_cell

SETTINGS = (
    *("model", "effort", "max_depth", "min_leaf", "time_budget", "metric", "positive"),
    *("group", "time", "independent_rows", "exact_quiz"),
)
TARGET_SETTINGS = ("metric", "positive")  # valid only for the target that they were saved with


def get_learn_settings(project: Project) -> dict[str, Any]:
    settings, target = project.get_section("learn_settings", {}), project.get_section("target")
    if project.get_section("learn_settings_target", target) == target:
        return settings
    return {name: value for name, value in settings.items() if name not in TARGET_SETTINGS}


def save_learn_settings(project: Project, settings: dict[str, Any]) -> None:
    for name in settings:
        check_choice("the setting", name, SETTINGS)
    target = project.get_section("target")
    project.save_sections(learn_settings=settings, learn_settings_target=target)


def list_target_choices(project: Project) -> dict[str, Any]:
    """Return the `metrics` of the target and, if it is binary, its `classes`."""
    try:
        target = project.load_table().include_text_columns().to_dataset(project.task).target
    except AskwoodError:  # `learn` reports the same error when it is started
        return {"metrics": [], "classes": []}
    return {
        "metrics": [(metric.name, metric.title) for metric in list_applicable_metrics(target)],
        "classes": list(map(format_cell, target.classes)) if len(target.classes) == 2 else [],
    }
