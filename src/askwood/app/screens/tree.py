"""Growing a tree by hand. Every route returns all that the screen draws for the selected node."""

import os
from typing import Any

from starlette.responses import Response

from askwood.app.edited_tree import (
    load_tree_editor,
    load_tree_editor_with_notices,
    save_tree_editor,
)
from askwood.app.messages import render_labels
from askwood.app.project import Project
from askwood.app.screen import Screen, make_download_response
from askwood.data.schema import Kind
from askwood.learners.cart.params import MAX_UNPENALIZED_CATEGORIES
from askwood.learners.manual.arithmetic import NodeStatistics, SplitReport
from askwood.model.file import dump_model_bytes
from askwood.model.metrics import METRICS, format_score
from askwood.utils.errors import check_choice
from askwood.utils.formatting import format_amount
from askwood.visualization.diagrams.palette import CLASSES, OTHER
from askwood.workflows.column_profiles import format_cell
from askwood.workflows.tree_editor import TreeEditor
from askwood.workflows.tree_scores import FinalScore

SCREEN = Screen("tree", "Grow a tree", position=4, needs_target=True)

MAX_UNCOLLAPSED_LEAVES = 16
COLLAPSED_LEAVES = 8  # drawn of a larger tree
MAX_CANDIDATES = 100
MAX_ROWS = 30
MAX_COLUMNS = 50
MAX_CHART_POINTS = 40
MIN_ROWS_PER_CATEGORY = 20  # with fewer, the page cautions that a subset's gain is inflated


@SCREEN.route("GET", "view")
def get_view(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    """Describe the tree around the node at "path", or at its nearest ancestor that exists."""
    editor, notices = load_tree_editor_with_notices(project)
    paths = editor.paths
    requested = str(arguments.get("path", ""))
    path = max(filter(requested.startswith, paths), key=len)
    node = editor.get_node(path)
    schema, target = editor.model.schema, editor.model.target
    high_cardinality = {
        feature.name
        for feature, category_count in zip(schema.features, schema.category_counts, strict=True)
        if category_count > MAX_UNPENALIZED_CATEGORIES
        and category_count * MIN_ROWS_PER_CATEGORY > node.statistics.row_count
    }
    rows = editor.get_rows(path, MAX_ROWS)
    candidates = editor.rank_splits(path)[:MAX_CANDIDATES]
    script = editor.to_script(project.data_file, **project.read_keywords)
    return {
        "notices": notices,
        "notes": list(map(render_labels, editor.notes)),
        "target": target.wording or target.name,
        "classes": [
            {"label": format_cell(label), "color": CLASSES[i] if i < len(CLASSES) else OTHER}
            for i, label in enumerate(target.classes)
        ],
        "criterion": editor.criterion,
        "row_counts": editor.row_counts,
        "population": editor.population,
        "can_undo": editor.can_undo,
        "can_redo": editor.can_redo,
        "path": path,
        "nodes": _describe_visible_nodes(editor, paths, path),
        "split": node.split and _describe_split(node.split) | _describe_controls(editor, path),
        "candidates": [
            _describe_split(split) | {"has_many_categories": split.feature in high_cardinality}
            for split in candidates
        ],
        "column_count": rows.width,
        "columns": rows.columns[:MAX_COLUMNS],
        "rows": [list(map(format_cell, row[:MAX_COLUMNS])) for row in rows.iter_rows()],
        "scores": _describe_scores(editor),
        "final": _describe_final_score(editor.final_score),
        "tested_tree_count": editor.tested_tree_count,
        "reproduction": project.describe_reproduction(python=script),
    }


@SCREEN.route("POST", "edit")
def apply_edit(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    edit = arguments.get("edit", {})
    load_tree_editor(project).apply(edit, amend=bool(arguments.get("amend")))
    save_tree_editor(project)
    return get_view(project, arguments)


@SCREEN.route("POST", "command")
def run_command(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    check_choice("name", name := arguments.get("name", ""), ("undo", "redo", "evaluate"))
    getattr(load_tree_editor(project), name)()
    save_tree_editor(project)
    return get_view(project, arguments)


@SCREEN.route("POST", "criterion")
def set_criterion(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    load_tree_editor(project).criterion = str(arguments.get("criterion"))
    save_tree_editor(project)
    return get_view(project, arguments)


@SCREEN.route("POST", "use")
def select_as_model(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    """Make the screens that try a case and word the quiz use this tree."""
    project.save_sections(model_source="tree")
    return {}


@SCREEN.route("GET", "model")
def download_model(project: Project, arguments: dict[str, Any]) -> Response:
    name = f"{os.path.splitext(project.name)[0]}-tree.askwood"
    return make_download_response(dump_model_bytes(load_tree_editor(project).model), name)


def _describe_visible_nodes(
    editor: TreeEditor, paths: list[str], selected: str
) -> list[dict[str, Any]]:
    """Expand `selected` and its ancestors, then the nodes nearest to it while leaves fit."""
    all_paths = set(paths)
    split_paths = [path for path in paths if path + "L" in all_paths]
    expanded = set(filter(selected.startswith, split_paths))
    is_small = len(split_paths) < MAX_UNCOLLAPSED_LEAVES

    def get_distance(path: str) -> int:
        shared_depth = sum(selected.startswith(path[: i + 1]) for i in range(len(path)))
        return len(path) + len(selected) - 2 * shared_depth

    for path in sorted(split_paths, key=get_distance):
        if not is_small and len(expanded) + 1 >= COLLAPSED_LEAVES:
            break
        expanded.add(path)
    visible = sorted({"", *(path + branch for path in expanded for branch in "LR")})
    nodes = {path: editor.get_node(path) for path in visible}
    descriptions = []
    for path, node in nodes.items():
        parent = nodes[path[:-1]].split if path else None
        is_collapsed = node.split and path not in expanded
        hidden_count = is_collapsed and sum(other.startswith(path) for other in split_paths)
        descriptions.append(
            {
                "path": path,
                "answer": parent and (parent.left_text if path[-1] == "L" else parent.right_text),
                "question": node.split and node.split.subject,
                "hidden_split_count": hidden_count or 0,
                **_describe_statistics(node.statistics),
            }
        )
    return descriptions


def _describe_statistics(statistics: NodeStatistics) -> dict[str, Any]:
    prediction = statistics.prediction
    is_mean = not statistics.class_counts
    return {
        "row_count": statistics.row_count,
        "class_counts": list(statistics.class_counts.values()),
        "mean": prediction if is_mean else None,
        "prediction": format_amount(prediction, statistics.impurity**0.5)
        if is_mean
        else format_cell(prediction),
        "is_pure": statistics.impurity == 0,
    }


def _describe_split(split: SplitReport) -> dict[str, Any]:
    return {
        "feature": split.feature,
        "subject": split.subject,
        "left": {"text": split.left_text, **_describe_statistics(split.left)},
        "right": {"text": split.right_text, **_describe_statistics(split.right)},
        "gain": split.gain,
        "gain_text": split.format_impurity(split.gain),
        "steps": [step._asdict() for step in split.steps],
        "arguments": _encode_labels(split.arguments),
    }


def _describe_controls(editor: TreeEditor, path: str) -> dict[str, Any]:
    """Describe the other values that the split at `path` could take."""
    split = editor.get_node(path).split
    assert split is not None
    feature = next(f for f in editor.model.schema.features if f.name == split.feature)
    controls: dict[str, Any] = {"has_blanks": feature.column.missing_count > 0}
    if "categories" in split.arguments:
        controls["categories"] = [
            {"label": str(label), "row_count": row_count}
            for label, row_count in editor.count_categories(path).items()
        ]
    elif "threshold" in split.arguments:
        controls["thresholds"] = editor.scan_thresholds(path).to_dicts()
        controls["is_number"] = feature.kind in (Kind.NUMBER, Kind.INTEGER)
    return controls


def _encode_labels(arguments: dict[str, Any]) -> dict[str, Any]:
    """Send category labels as text, since JavaScript would round a large integer."""
    if "categories" not in arguments:
        return arguments
    return arguments | {"categories": list(map(str, arguments["categories"]))}


def _describe_scores(editor: TreeEditor) -> dict[str, Any]:
    metric = METRICS[editor.metric]
    history = editor.history
    return {
        "metric": metric.name,
        "title": metric.title,
        "higher_is_better": metric.higher_is_better,
        "history": [
            {
                **scores._asdict(),
                "training_text": format_score(metric.name, scores.training),
                "validation_text": None
                if scores.validation is None
                else format_score(metric.name, scores.validation),
            }
            for scores in history[-MAX_CHART_POINTS:]
        ],
    }


def _describe_final_score(final: FinalScore | None) -> dict[str, Any] | None:
    if final is None:
        return None
    evaluation = final.evaluation
    values = (evaluation.score, *evaluation.interval, evaluation.baseline)
    texts = (format_score(evaluation.metric, value) for value in values)
    return {
        **dict(zip(("score", "low", "high", "baseline"), texts, strict=True)),
        "beats_baseline": final.beats_baseline,
        "is_unbiased": final.is_unbiased,
    }
