"""Atomic file writes: each either completes or leaves the previous file unchanged."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from askwood.utils.errors import AskwoodError

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def replace_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path`, with its permissions, if the block succeeds."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            yield Path(path)  # a pipe or a device cannot be replaced, only written
            return
        final_path = Path(path).resolve()
        final_path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = final_path.with_name(f".{secrets.token_hex(6)}{final_path.suffix}")
        try:
            if is_replacement := final_path.exists():
                temporary_path.touch(0o600)  # private until it has the permissions of `path`
            yield temporary_path
            if is_replacement:
                _copy_permissions(final_path, temporary_path)
            temporary_path.replace(final_path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        reason = error.strerror or error
        raise AskwoodError(f"Cannot write {path}: {reason}. Choose another path.") from error


def _copy_permissions(source: Path, destination: Path) -> None:
    if hasattr(os, "chown"):
        with contextlib.suppress(OSError):  # only a member of the group can assign it
            os.chown(destination, -1, source.stat().st_gid)
    with contextlib.suppress(OSError):  # some file systems have no modes
        shutil.copymode(source, destination)


def check_file_absent(path: PathLike) -> None:
    """Raise if `path` is a file. A template must never replace one that the user has edited."""
    if os.path.isfile(path):
        raise AskwoodError(f"{path} exists already, and may hold edits. Choose another name.")


def write_bytes(path: PathLike, content: bytes) -> None:
    write_files_atomically({path: content})


def write_text(path: PathLike, text: str) -> None:
    write_bytes(path, text.encode())


def write_files_atomically[P: PathLike](contents: Mapping[P, bytes]) -> None:
    """Write several files, replacing none of them until all are written."""
    with contextlib.ExitStack() as stack:
        for path, content in contents.items():
            stack.enter_context(replace_atomically(path)).write_bytes(content)
