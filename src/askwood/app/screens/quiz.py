"""Screen 6: wording the quiz, with a preview, and downloading it."""

from typing import Any

from starlette.responses import Response

from askwood.app.models import describe_model_sources, load_selected_model, select_model_source
from askwood.app.project import DISPLAY_KEYS, Project, format_command
from askwood.app.screen import Screen, make_download_response, make_page_response
from askwood.io.wordings import format_wordings
from askwood.utils.files import write_text

SCREEN = Screen("quiz", "Quiz", position=6, needs_target=True)

WORDINGS_FILE = "quiz.toml"
QUIZ_FILE = "quiz.html"

SCREEN.route("POST", "source")(select_model_source)


@SCREEN.route("GET", "state")
def get_state(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    if (state := describe_model_sources(project))["source"] is None:
        return state
    from askwood.workflows.quiz_wording import describe_quiz_texts

    rare_answers = project.get_section("quiz", {}).get("rare_answers", False)
    selected = load_selected_model(project)
    return state | {
        "texts": project.get_section("texts", {}),
        "quiz": project.get_section("quiz", {}),
        "defaults": describe_quiz_texts(
            selected.model, _get_column_wordings(project), rare_answers
        ),
        "publication": selected.publication_summary,
    }


@SCREEN.route("POST", "save")
def save_wordings(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    """Save `texts` and `quiz`, unless the quiz cannot be made with them."""
    with project.try_sections(texts=arguments["texts"], quiz=arguments["quiz"]):
        _render_quiz(project)
    command = format_command(
        "quiz",
        load_selected_model(project).path,
        wordings=WORDINGS_FILE,
        rare_answers=bool(arguments["quiz"].get("rare_answers")),
        output=QUIZ_FILE,
    )
    return {"reproduction": project.describe_reproduction(command)}


@SCREEN.route("GET", "page")
def download_page(project: Project, arguments: dict[str, Any]) -> Response:
    return make_download_response(_render_quiz(project), QUIZ_FILE)


@SCREEN.route("GET", "preview")
def get_preview(project: Project, arguments: dict[str, Any]) -> Response:
    return make_page_response(_render_quiz(project, is_preview=True))


def _get_column_wordings(project: Project) -> dict[str, dict[str, Any]]:
    """Return the Columns screen's wordings as they are now, also those removed since learning."""
    columns = {name: {"wording": name} for name in load_selected_model(project).worded_columns}
    for name, entry in project.get_section("columns", {}).items():
        columns[name] = columns.get(name, {}) | {k: entry[k] for k in DISPLAY_KEYS if k in entry}
    return columns


def _render_quiz(project: Project, is_preview: bool = False) -> str:
    from askwood.visualization.quiz.page import render_quiz
    from askwood.workflows.quiz_wording import select_applicable_wordings

    model, quiz = load_selected_model(project).model, project.get_section("quiz", {})
    columns = _get_column_wordings(project)
    for name, entry in quiz.get("columns", {}).items():
        columns[name] = columns.get(name, {}) | entry
    wordings = select_applicable_wordings(model, columns, project.get_section("texts", {}))
    write_text(path := project.directory / WORDINGS_FILE, format_wordings(*wordings))
    rare_answers = bool(quiz.get("rare_answers"))
    return render_quiz(model, wordings=path, rare_answers=rare_answers, is_preview=is_preview)
