"""The edits of a `TreeEditor`: as revisions, as saved state and as a script."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from askwood.learners.manual.tree import (
    Rules,
)
from askwood.workflows.tree_scores import Scores


class Revision(NamedTuple):
    edit: dict[str, Any]  # "method" and its keyword arguments; empty for the initial revision
    rules: Rules
    scores: Scores


@dataclass
class SavedState:
    criterion: str | None = None
    edits: tuple[dict[str, Any], ...] = ()
    position: int | None = None
    tested_trees: tuple[str, ...] = ()
    test_rows_digest: str | None = None
    was_resplit: bool = False


def format_script(
    source: str | None, target: str, options: Mapping[str, Any], edits: Iterable[Mapping[str, Any]]
) -> str:
    """Return Python that repeats `edits`. Without `source`, it reads the variable `table`."""
    lines = [
        "import askwood",
        "",
        f"editor = askwood.TreeEditor({repr(source) if source else 'table'}, "
        f"{_format_arguments([target], options)})",
    ]
    for edit in edits:
        arguments = dict(edit)
        method = arguments.pop("method")
        positional = [arguments.pop(name) for name in ("path", "feature") if name in arguments]
        lines.append(f"editor.{method}({_format_arguments(positional, arguments)})")
    return "\n".join([*lines, "model = editor.model", ""])


def _format_arguments(positional: list[Any], keywords: Mapping[str, Any]) -> str:
    values = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in keywords.items()}
    return ", ".join([*map(repr, positional), *(f"{k}={v!r}" for k, v in values.items())])
