"""A project's latest result of `learn`, which the later screens use while it is current."""

import secrets
import shutil
from functools import partial
from pathlib import Path
from typing import Any

from askwood.app.project import FILE_OPTIONS, Project
from askwood.model.file import MODEL_FILE
from askwood.utils.errors import AskwoodError

LEARNED_DIRECTORY = "learned"
MODEL_PATH = f"{LEARNED_DIRECTORY}/{MODEL_FILE}"


def get_learning_state(project: Project) -> str:
    """Return "absent", "outdated" or "current"."""
    if (result := project.get_section("learned")) is None:
        return "absent"
    return "current" if result["fingerprint"] == project.fingerprint else "outdated"


def get_current_result(project: Project) -> dict[str, Any]:
    if get_learning_state(project) != "current":
        raise AskwoodError("There is no model of the table as it is now. Go to Learn first.")
    return project.get_section("learned")


def start_learning(project: Project, settings: dict[str, Any]) -> None:
    """Run `learn` as a job, on the project as it is now. `settings` are its keyword arguments."""
    keywords: dict[str, Any] = {
        "target": project.target,
        "task": project.task and project.task.value,
    }
    keywords |= settings | project.read_keywords
    files = {
        name: (project.directory / keywords[name]).read_bytes()
        for name in FILE_OPTIONS
        if name in keywords
    }
    result = {
        "id": secrets.token_hex(4),
        "fingerprint": project.fingerprint,
        "keywords": {name: value for name, value in keywords.items() if value is not None},
        "worded_columns": [
            name for name, entry in project.get_section("columns", {}).items() if "wording" in entry
        ],
    }

    def commit_result(summary: dict[str, Any], directory: Path, notices: list[Any]) -> None:
        project.save_sections(learned=None)
        shutil.rmtree(project.directory / LEARNED_DIRECTORY, ignore_errors=True)
        (directory / LEARNED_DIRECTORY).rename(project.directory / LEARNED_DIRECTORY)
        project.save_sections(learned=result | summary | {"notices": notices}, model_source=None)

    project.start_job(
        "learn", partial(_run_learn, project.data_path, keywords, files), commit_result
    )


def _run_learn(
    data_path: Path, keywords: dict[str, Any], files: dict[str, bytes], directory: Path
) -> dict[str, Any]:
    from askwood.workflows.learn import learn

    for name, content in files.items():  # copies, so that later edits cannot reach this run
        keywords[name] = directory / keywords[name]
        keywords[name].write_bytes(content)
    learned = learn(data_path, **keywords)
    learned.save(directory / LEARNED_DIRECTORY)
    return {"summary": learned.summary(), "publication": learned.findings.publication.summary}
