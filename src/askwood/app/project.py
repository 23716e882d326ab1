"""Saved projects. Each is a private directory with a copy of one table and the work on it."""

import contextlib
import hashlib
import json
import os
import re
import secrets
import shlex
import shutil
import threading
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any

import platformdirs

from askwood.app.jobs import Job
from askwood.app.messages import describe_message, record_notices
from askwood.data.schema import Task
from askwood.io.options import ReadOptions
from askwood.io.read import Table, load_table
from askwood.io.row_labels import write_labels
from askwood.io.wordings import format_wordings
from askwood.utils.errors import AskwoodError
from askwood.utils.files import write_text

STATE_FILE = "project.json"
COLUMNS_FILE = "columns.toml"
LABELS_FILE = "labels.csv"
FILE_OPTIONS = ("wordings", "labels")
DISPLAY_KEYS = ("wording", "ends")  # the column settings that do not affect a model

# Held by every request handler and job commit. There is one user, and `warnings` is global state.
LOCK = threading.RLock()


def get_default_directory() -> Path:
    return Path(os.environ.get("ASKWOOD_DATA_DIR") or platformdirs.user_data_dir("askwood"))


def sanitize_file_name(name: str) -> str:
    """Return a name that is valid on every platform, and is neither a path nor a glob."""
    stem, suffix = os.path.splitext(re.sub(r"[^\w.() -]", "_", name).strip(". "))
    return (stem[:50] or "table") + suffix[:10]


class Project:
    """One table and the work on it. `project.json` holds a JSON section for each kind of state.

    The sections "reading", "columns", "labels" and "target" determine the parsed table.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.jobs: dict[str, Job] = {}
        self._sections: dict[str, Any] = {}
        self._saved_text = ""
        self._cache: dict[str, tuple[Hashable, Any]] = {}

    def reload_state(self) -> None:
        """Read `project.json`, which another server may have changed."""
        if (text := (self.directory / STATE_FILE).read_text("utf-8")) != self._saved_text:
            self._sections, self._saved_text = json.loads(text), text
            self.clear_cache()

    def get_section(self, name: str, default: Any = None) -> Any:
        """Return a saved section. Do not modify it in place."""
        value = self._sections.get(name)
        return default if value is None else value

    def save_sections(self, **sections: Any) -> None:
        """Replace sections, atomically. None deletes one."""
        updated = self._sections | sections
        if "columns" in sections:
            write_text(self.directory / COLUMNS_FILE, format_wordings(sections["columns"] or {}))
        if labels := sections.get("labels"):
            labels_by_row = {int(row): label for row, label in labels["values"].items()}
            write_labels(self.directory / LABELS_FILE, labels["name"], labels_by_row)
        elif "labels" in sections:
            (self.directory / LABELS_FILE).unlink(missing_ok=True)
        write_text(self.directory / STATE_FILE, text := json.dumps(updated))
        self._sections, self._saved_text = updated, text

    @contextlib.contextmanager
    def try_sections(self, **sections: Any) -> Iterator[None]:
        """Save `sections`, and restore their previous values if the block raises."""
        previous = {name: self._sections.get(name) for name in sections}
        self.save_sections(**sections)
        try:
            yield
        except BaseException:
            self.save_sections(**previous)
            raise

    def get_cached[T](self, name: str, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, which is called again only when `key` differs from the last one."""
        if name not in self._cache or self._cache[name][0] != key:
            self._cache[name] = key, compute()
        return self._cache[name][1]

    def clear_cache(self) -> None:
        self._cache.clear()

    @property
    def name(self) -> str:
        return self._sections["source"]["name"]

    @property
    def data_file(self) -> str:
        """The table's path, relative to `directory`."""
        return f"data/{self.name}"

    @property
    def data_path(self) -> Path:
        return self.directory / self.data_file

    @property
    def target(self) -> str | None:
        return self.get_section("target", {}).get("name")

    @property
    def task(self) -> Task | None:
        task = self.get_section("target", {}).get("task")
        return Task(task) if task else None

    @property
    def read_keywords(self) -> dict[str, Any]:
        """The options of `read_table`, with paths relative to `directory`."""
        keywords = dict(self.get_section("reading", {}))
        if self.get_section("columns"):
            keywords["wordings"] = COLUMNS_FILE
        if self.get_section("labels"):
            keywords["labels"] = LABELS_FILE
        return keywords

    @property
    def read_options(self) -> ReadOptions:
        """`read_keywords`, with absolute paths."""
        keywords = self.read_keywords
        paths = {name: self.directory / keywords[name] for name in FILE_OPTIONS if name in keywords}
        return ReadOptions(**keywords | paths)

    @property
    def fingerprint(self) -> str:
        """A hash of every setting that can affect a model. A result saves it, to detect edits."""
        columns = {
            name: settings
            for name, entry in self.get_section("columns", {}).items()
            if (settings := {key: entry[key] for key in entry if key not in DISPLAY_KEYS})
        }
        labels = self.get_section("labels", {}).get("values")
        state = [self.get_section("reading", {}), columns, labels, self.target, self.task]
        return hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def table_key(self) -> str:
        """A cache key that changes with `fingerprint`, and also with a column's wording."""
        return self.fingerprint + json.dumps(self.get_section("columns", {}))

    def load_table(self) -> Table:
        """Return the parsed table, with its target if one is chosen. It is cached."""
        return self.load_table_with_notices()[0]

    def load_table_with_notices(self) -> tuple[Table, list[dict[str, Any]]]:
        def read_file() -> tuple[Table, list[dict[str, Any]]]:
            with record_notices() as notices:
                table = load_table(self.data_path, self.read_options, target=self.target)
            return table, notices

        return self.get_cached("table", self.table_key, read_file)

    def describe_message(self, message: Exception) -> dict[str, Any]:
        """Describe an error for the page, without the directories of the project's own files."""
        description = describe_message(message)
        pattern = rf"{re.escape(str(self.directory))}[/\\](?:\w+[/\\])*"
        return description | {"text": re.sub(pattern, "", description["text"])}

    def start_job(
        self,
        name: str,
        function: Callable[[Path], Any],
        commit: Callable[[Any, Path, list[dict[str, Any]]], None],
    ) -> None:
        """Start a `Job`, and cancel any earlier one of that `name`."""
        if name in self.jobs:
            self.jobs[name].cancel()

        def commit_to_latest_state(*arguments: Any) -> None:
            self.reload_state()
            commit(*arguments)

        self.jobs[name] = Job(function, commit_to_latest_state, self.directory, LOCK)

    def cancel_jobs(self) -> None:
        for job in list(self.jobs.values()):
            job.cancel()

    def describe_reproduction(self, *commands: str, python: str | None = None) -> dict[str, Any]:
        """Return the data of a "how to reproduce" box, whose code runs in `directory`."""
        return {"directory": str(self.directory), "commands": list(commands), "python": python}


def format_command(*arguments: str, **options: Any) -> str:
    """Format an `askwood` command. None and False omit an option, and a list repeats it."""
    words = ["askwood", *arguments]
    for name, values in options.items():
        flag = f"--{name.replace('_', '-')}"
        for value in values if isinstance(values, list) else [values]:
            if value is True:
                words.append(flag)
            elif value is not None and value is not False:
                words += [flag, str(value)]
    return shlex.join(words)


class ProjectStore:
    """The projects in a directory that only the user can read."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.absolute() / "projects"
        self.directory.mkdir(0o700, parents=True, exist_ok=True)
        self.directory.chmod(0o700)
        self.open_projects: dict[str, Project] = {}

    def list_projects(self) -> list[Project]:
        """Return the readable projects, the most recently changed first."""
        paths = self.directory.glob(f"[0-9a-f]*/{STATE_FILE}")
        projects = []
        for path in sorted(paths, key=os.path.getmtime, reverse=True):
            try:
                projects.append(self.get_project(path.parent.name))
            except AskwoodError:
                continue
        return projects

    def get_project(self, project_id: str) -> Project:
        directory = self.directory / project_id
        if not (re.fullmatch(r"[0-9a-f]{8}", project_id) and directory.is_dir()):
            raise AskwoodError("This table is not saved here any more.")
        project = self.open_projects.setdefault(project_id, Project(directory))
        try:
            project.reload_state()
        except (OSError, ValueError) as error:
            raise AskwoodError(f"Cannot read {directory / STATE_FILE}: {error}") from error
        return project

    def create_project(self, name: str, content: bytes) -> Project:
        name = sanitize_file_name(name)
        directory = self.directory / secrets.token_hex(4)
        (directory / "data").mkdir(parents=True)
        try:
            (directory / "data" / name).write_bytes(content)
            source = {"name": name, "digest": hashlib.sha256(content).hexdigest()}
            write_text(directory / STATE_FILE, json.dumps({"source": source}))
        except BaseException:
            shutil.rmtree(directory)
            raise
        return self.get_project(directory.name)

    def find_project(self, name: str, content: bytes) -> Project | None:
        """Return the latest project of a file with this name and content."""
        source = {"name": sanitize_file_name(name), "digest": hashlib.sha256(content).hexdigest()}
        return next((p for p in self.list_projects() if p.get_section("source") == source), None)

    def open_file(self, name: str, content: bytes) -> Project:
        """Return the saved project of this file, or else a new one."""
        return self.find_project(name, content) or self.create_project(name, content)

    def delete_project(self, project: Project) -> None:
        project.cancel_jobs()
        shutil.rmtree(project.directory)
        del self.open_projects[project.directory.name]

    def cancel_jobs(self) -> None:
        for project in list(self.open_projects.values()):
            project.cancel_jobs()
