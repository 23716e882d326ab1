"""Checks of output paths, made before a command does its work."""

import os
import tempfile
from pathlib import Path

from askwood.utils.errors import AskwoodError
from askwood.utils.files import PathLike

KNOWN_SUFFIXES = {
    *(".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet", ".arrow", ".feather", ".sav", ".dta"),
    *(".json", ".jsonl", ".toml", ".gz", ".zip", ".pdf", ".docx", ".png", ".svg", ".html"),
    *(".askwood", ".sql", ".py", ".js", ".mjs", ".onnx", ".dot"),
}


def check_writable(directory: Path) -> None:
    """Raise if `directory` is not writable. It is not created, in case the command fails."""
    existing_parent = next(
        path for path in (directory, *directory.absolute().parents) if os.path.lexists(path)
    )
    try:
        tempfile.TemporaryFile(dir=existing_parent).close()
    except OSError as error:
        raise AskwoodError(
            f"Cannot write in {directory}: {error.strerror}. Choose another folder with -o."
        ) from error


def check_suffix(output: Path | None, *suffixes: str) -> None:
    """Reject the suffix of another file type, so that a typo cannot overwrite such a file."""
    if output and output.suffix.lower() in KNOWN_SUFFIXES - set(suffixes):
        raise AskwoodError(
            f"The result is not a {output.suffix} file. Give -o {output.with_suffix(suffixes[0])}."
        )


def check_not_input(output: PathLike | None, *inputs: PathLike | None) -> None:
    """Raise if `output` is one of the command's `inputs`."""
    from askwood.model.file import resolve_model_path

    input_paths = {
        os.path.realpath(alias)
        for path in inputs
        if path
        for alias in (path, resolve_model_path(path))
    }
    if output is not None and os.path.realpath(output) in input_paths:
        raise AskwoodError(f"Writing to {output} would overwrite an input. Choose another file.")
