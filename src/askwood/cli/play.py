"""The `play` command."""

from pathlib import Path
from typing import Annotated

import typer


def play(
    model: Annotated[Path, typer.Argument(help="A game's or a single tree's model file.")],
) -> None:
    """Play twenty questions, or answer a single tree's questions, in the terminal."""
    from askwood.model.file import load
    from askwood.visualization.game import terminal

    terminal.play_in_terminal(load(model))
