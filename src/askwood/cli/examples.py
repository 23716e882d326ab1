"""`askwood examples`."""

import sys
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from askwood.utils.errors import AskwoodError
from askwood.utils.files import write_files_atomically


def examples(
    directory: Annotated[Path, typer.Argument(help="The folder to write to.")] = Path("examples"),
) -> None:
    """Write the example tables that the manual uses."""
    sources = [
        source for source in resources.files("askwood_examples").iterdir() if source.is_file()
    ]
    files = {directory / source.name: source.read_bytes() for source in sources}
    for path, content in files.items():
        if path.is_file() and path.read_bytes() != content:
            raise AskwoodError(f"{path} exists already, and differs. Name another folder.")
    write_files_atomically(files)
    print(f"Wrote {len(files)} files in {directory}", file=sys.stderr)
