"""Screen 5: trying one case, and predicting the rows of a second file."""

import json
import pprint
import shutil
from pathlib import Path
from typing import Any

from starlette.responses import Response

from askwood.app.messages import record_notices
from askwood.app.models import describe_model_sources, load_selected_model, select_model_source
from askwood.app.project import Project, format_command, sanitize_file_name
from askwood.app.reading import merge_reading_options
from askwood.app.screen import Screen, make_download_response
from askwood.io.options import ReadOptions
from askwood.io.write import write_csv
from askwood.utils.errors import AskwoodError
from askwood.utils.files import write_bytes
from askwood.workflows.column_profiles import format_rows

SCREEN = Screen("predict", "Try it", position=5, needs_target=True)

SECOND_DIRECTORY = "second"
PREDICTIONS_FILE = "predictions.csv"
PREDICTIONS_PATH = f"{SECOND_DIRECTORY}/{PREDICTIONS_FILE}"
PREVIEW_SHAPE = (10, 8)

SCREEN.route("POST", "source")(select_model_source)


@SCREEN.route("GET", "state")
def get_state(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    if (state := describe_model_sources(project))["source"] is None:
        return state
    from askwood.workflows.cases import describe_inputs

    selected, saved = load_selected_model(project), project.get_section("case", {})
    inputs = describe_inputs(selected.model)
    case = {entry["name"]: entry["typical"] for entry in inputs}
    if saved.get("key") == selected.key:
        case = saved["values"]
    target = selected.model.target
    title = target.wording or f"Prediction for “{target.name}”"
    return state | {"inputs": inputs, "case": case, "target_title": title}


@SCREEN.route("POST", "case")
def try_case(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    from askwood.workflows.cases import REASON_COUNT, explain_case

    selected, case = load_selected_model(project), arguments["case"]
    explanation = explain_case(selected.model, case)
    project.save_sections(case={"key": selected.key, "values": case})
    shown_case = case or {selected.model.schema.names[0]: None}  # an empty dict has no rows
    python = (
        f"import askwood\n\nmodel = askwood.load({selected.path!r})\n"
        f"case = {pprint.pformat(shown_case, sort_dicts=False)}\n"
        f"print(model.predict(case))\nprint(askwood.reasons(model, case, top={REASON_COUNT}))"
    )
    return explanation | {"reproduction": project.describe_reproduction(python=python)}


@SCREEN.route("POST", "file")
def add_second_file(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    remove_second_file(project, {})
    path = f"{SECOND_DIRECTORY}/data/{sanitize_file_name(arguments['name'])}"
    write_bytes(project.directory / path, arguments["content"])
    project.save_sections(second={"path": path, "reading": {}, "answered": {}})
    return get_predictions(project, {})


@SCREEN.route("POST", "remove-file")
def remove_second_file(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    project.save_sections(second=None, predictions=None)
    shutil.rmtree(project.directory / SECOND_DIRECTORY, ignore_errors=True)
    return {}


@SCREEN.route("POST", "reading")
def set_reading_options(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    second = project.get_section("second")
    project.save_sections(second=second | merge_reading_options(second, arguments))
    return get_predictions(project, {})


@SCREEN.route("GET", "predictions")
def get_predictions(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    """Describe the second file's predictions, which are recomputed if the model has changed."""
    if (second := project.get_section("second")) is None:
        return {}
    selected = load_selected_model(project)
    key = json.dumps([selected.key, second["reading"]])
    state = second | {"name": Path(second["path"]).name, "notices": []}
    if project.get_section("predictions", {}).get("key") != key:
        project.save_sections(predictions=None)
        try:
            with record_notices() as notices:
                description = _write_predictions(project, second)
        except AskwoodError as error:
            return state | {"problem": project.describe_message(error)}
        project.save_sections(predictions=description | {"key": key, "notices": notices})
    predictions = project.get_section("predictions")
    command = format_command(
        "predict",
        selected.path,
        second["path"],
        output=PREDICTIONS_FILE,
        **second["reading"],
        keep=predictions["kept_names"],
    )
    return state | predictions | {"reproduction": project.describe_reproduction(command)}


def _write_predictions(project: Project, second: dict[str, Any]) -> dict[str, Any]:
    from askwood.workflows.cases import predict_table_with_inputs

    path, options = project.directory / second["path"], ReadOptions(**second["reading"])
    frame, kept_names = predict_table_with_inputs(load_selected_model(project).model, path, options)
    write_csv(frame, project.directory / PREDICTIONS_PATH)
    row_count, column_count = PREVIEW_SHAPE
    names = frame.columns[len(kept_names) :][:column_count]
    preview = frame.head(row_count)[[*names, *frame.columns[: len(kept_names)][:column_count]]]
    return {
        "row_count": len(frame),
        "kept_names": kept_names,
        "column_names": preview.columns,
        "first_rows": format_rows(preview, digits=4),
    }


@SCREEN.route("GET", "download")
def download_predictions(project: Project, arguments: dict[str, Any]) -> Response:
    if "row_count" not in get_predictions(project, {}):
        raise AskwoodError("There are no predictions. Choose a file to predict first.")
    content = (project.directory / PREDICTIONS_PATH).read_bytes()
    return make_download_response(content, PREDICTIONS_FILE)
