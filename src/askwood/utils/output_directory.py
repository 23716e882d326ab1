"""The output directory of `learn` and `identify`, which may also hold the user's own files."""

import contextlib
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from askwood.utils.errors import AskwoodError
from askwood.utils.files import PathLike, write_files_atomically

LEARN_OUTPUTS = ("model.askwood", "report.html", "quiz.html", "public/index.html")
ADDITIVE_OUTPUTS = ("terms.svg", "scorecard.html", "scorecard.csv")  # only for some models
IDENTIFY_OUTPUTS = ("model.askwood", "report.html", "game.html")

# The favicon's outline in visualization/page.html, which the pages of every release contain.
_PAGE_SIGNATURE = b"%3Cpath d='M16 30V17L8 9m8 8 8-8'"
_SIGNATURES = {
    ".html": _PAGE_SIGNATURE,
    ".svg": b'role="img" aria-label="Terms: ',
    ".csv": b"section,column,text,points,above,up_to,levels,takes_missing,",
}


def write_outputs(directory: PathLike, contents: Mapping[str, bytes]) -> list[Path]:
    """Write `contents`, keyed by file name, all or none, and return the paths.

    Outputs of an earlier run that `contents` does not replace are deleted, since they describe
    another model. Files that askwood did not write are never replaced or deleted.
    """
    check_replaceable(directory, contents)
    files = {Path(directory, name): content for name, content in contents.items()}
    write_files_atomically(files)
    for name in {*LEARN_OUTPUTS, *ADDITIVE_OUTPUTS, *IDENTIFY_OUTPUTS} - contents.keys():
        if _is_askwood_output(stale_path := Path(directory, name)):
            try:
                stale_path.unlink()
            except OSError as error:
                raise AskwoodError(
                    f"Cannot delete {stale_path}, which describes an earlier model: "
                    f"{error.strerror}. Delete it yourself."
                ) from error
    return list(files)


def check_replaceable(directory: PathLike, names: Iterable[str]) -> None:
    """Raise if one of `names` in `directory` is a file that askwood did not write."""
    for name in names:
        path = Path(directory, name)
        if path.is_file() and path.stat().st_size and not _is_askwood_output(path):
            raise AskwoodError(
                f"{path} exists and is not an output of askwood, so nothing was written. "
                "Move it, or choose another output directory."
            )


def _is_askwood_output(path: Path) -> bool:
    if not path.is_file():
        return False
    with contextlib.suppress(OSError, zipfile.BadZipFile), path.open("rb") as file:
        if path.suffix in _SIGNATURES:
            return _SIGNATURES[path.suffix] in file.read(1 << 16)
        return "header.json" in zipfile.ZipFile(file).namelist()
    return False
