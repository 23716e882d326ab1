"""Screen 3: running `learn`, and its report."""

import itertools
import mimetypes
from typing import Any

from starlette.responses import Response

from askwood.app.learn_settings import get_learn_settings, list_target_choices, save_learn_settings
from askwood.app.learned import (
    LEARNED_DIRECTORY,
    MODEL_PATH,
    get_current_result,
    get_learning_state,
    start_learning,
)
from askwood.app.messages import render_labels
from askwood.app.project import Project, format_command
from askwood.app.screen import Screen, make_download_response, make_page_response
from askwood.model.file import MODEL_FILE
from askwood.utils.errors import AskwoodError, check_choice

SCREEN = Screen("learn", "Learn", position=3, needs_target=True)

REPORT_FILE = "report.html"


@SCREEN.route("GET", "state")
def get_state(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    from askwood.model_selection.config import MODELS

    state = {
        "state": get_learning_state(project),
        "settings": get_learn_settings(project),
        "models": MODELS,
        **project.get_cached("choices", project.table_key, lambda: list_target_choices(project)),
        "column_names": [
            name for name in project.load_table().frame.columns if name != project.target
        ],
    }
    if state["state"] != "current":
        return state
    result = get_current_result(project)
    keywords = result["keywords"]
    arguments_text = "".join(f", {name}={value!r}" for name, value in keywords.items())
    reproduction = project.describe_reproduction(
        format_command("learn", project.data_file, **keywords, output="askwood-output"),
        python="import askwood\n\n"
        f"learned = askwood.learn({project.data_file!r}{arguments_text})\n"
        "print(learned.verdict)",
    )
    return state | {
        "id": result["id"],
        "verdict": render_labels(result["summary"]["verdict"]),
        "views": _list_views(project),
        "notices": result["notices"],
        "reproduction": reproduction,
    }


@SCREEN.route("POST", "start")
def start_job(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    if project.target is None:
        raise AskwoodError("First choose the column to predict.")
    save_learn_settings(project, arguments["settings"])
    start_learning(project, arguments["settings"])
    return {}


@SCREEN.route("GET", "report")
def get_report(project: Project, arguments: dict[str, Any]) -> Response:
    get_current_result(project)
    page = (project.directory / LEARNED_DIRECTORY / REPORT_FILE).read_bytes()
    if "download" in arguments:
        return make_download_response(page, REPORT_FILE)
    return make_page_response(page)


@SCREEN.route("GET", "view")
def get_view(project: Project, arguments: dict[str, Any]) -> Response:
    """Return the file `name`, which `learn` wrote for an additive model or a scorecard."""
    get_current_result(project)
    check_choice("name", name := arguments["name"], _list_views(project))
    content = (project.directory / LEARNED_DIRECTORY / name).read_bytes()
    if "download" in arguments:
        return make_download_response(content, name)
    return make_page_response(content, mimetypes.guess_file_type(name)[0])


def _list_views(project: Project) -> list[str]:
    from askwood.workflows.learn import MODEL_VIEW_FILES

    names = itertools.chain.from_iterable(MODEL_VIEW_FILES.values())
    return [name for name in names if (project.directory / LEARNED_DIRECTORY / name).is_file()]


@SCREEN.route("GET", "model")
def download_model(project: Project, arguments: dict[str, Any]) -> Response:
    get_current_result(project)
    return make_download_response((project.directory / MODEL_PATH).read_bytes(), MODEL_FILE)
