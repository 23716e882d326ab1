"""The bytes of a file or of standard input."""

import contextlib
import mmap
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from askwood.utils.errors import AskwoodError

SMALL_BYTES = 1 << 20


class MappedFile(mmap.mmap):
    """A memory-mapped large file. Copying it would take half as long as parsing it."""

    path: Path


Content = bytes | MappedFile


def is_file(source: object) -> bool:
    """Whether `source` is a path, "-" or an open file rather than an in-memory table."""
    return isinstance(source, str | os.PathLike) or hasattr(type(source), "read")


def read_content(source: Any) -> Content:
    if source == "-":
        return sys.stdin.buffer.read()
    if hasattr(source, "read"):
        return content.encode() if isinstance(content := source.read(), str) else content
    path = Path(source).expanduser()
    with path.open("rb") as file:
        if not path.is_file() or path.stat().st_size <= SMALL_BYTES:
            return file.read()
        mapped = MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ)
    mapped.path = path
    return mapped


@contextlib.contextmanager
def translate_read_errors(source: Any) -> Iterator[None]:
    """Re-raise I/O and decoding errors as an `AskwoodError` that names `source`."""
    name = "standard input" if source == "-" else "the file" if hasattr(source, "read") else source
    try:
        yield
    except OSError as error:
        raise AskwoodError(f"Cannot read {name}: {error.strerror or error}.") from error
    except AskwoodError as error:
        raise AskwoodError(f"Cannot read {name}: {error}") from error
    except BaseException as error:  # each Rust extension has its own PanicException class
        if isinstance(error, pl.exceptions.PolarsError) or type(error).__name__ == "PanicException":
            reason = str(error).partition("\n")[0]
            raise AskwoodError(f"Cannot read {name}: it seems damaged ({reason}).") from error
        raise
