"""The `askwood` command. Each subcommand has its own module, which imports its work lazily."""

import gc
import importlib
import io
import sys
import warnings
from typing import Annotated, Any

import typer

from askwood import __version__
from askwood.cli.flags import register_options, render_flags
from askwood.utils.errors import AskwoodError, Notice

COMMANDS = (
    "learn",
    "inspect",
    "predict",
    "show",
    "quiz",
    "scorecard",
    "explain",
    "export",
    "identify",
    "play",
    "examples",
    "compile",
    "app",
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print("askwood", __version__)
        raise typer.Exit


def _start_command(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn a table into decision trees people can read, trust and answer."""
    group: Any = context.command
    register_options(group.commands[context.invoked_subcommand].params)


def make_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_start_command)
    for name in COMMANDS:
        app.command(name)(getattr(importlib.import_module(f"askwood.cli.{name}"), name))
    return app


def _print_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Note: {render_flags(str(message))}", file=sys.stderr)


def _exit_with_error(message: str) -> None:
    print("Error:", render_flags(message), file=sys.stderr)
    sys.exit(1)


def main(arguments: list[str] | None = None) -> None:
    from askwood.utils.progress import enable_progress

    gc.set_threshold(200_000)  # imports and fits create many objects and few cycles
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # trees use box-drawing characters
    with warnings.catch_warnings(), enable_progress():
        warnings.simplefilter("default", Notice)
        warnings.showwarning = _print_warning
        try:
            make_app()(arguments, prog_name="askwood")
        except (AskwoodError, OSError) as error:  # such as a full disk behind standard output
            _exit_with_error(" ".join(str(error).splitlines()))
        except MemoryError:
            _exit_with_error("There is not enough memory. Try fewer rows or columns.")
