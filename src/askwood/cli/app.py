"""`askwood app`."""

import contextlib
import importlib.util
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from askwood.utils.errors import AskwoodError


def app(
    data: Annotated[
        Path | None,
        typer.Argument(
            metavar="[DATA]", exists=True, dir_okay=False, help="A table file to start with."
        ),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=65535, help="The default is any free port."),
    ] = None,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Only print the address.")
    ] = False,
) -> None:
    """Go from a table to a quiz in your web browser. Nothing leaves this computer."""
    if not all(map(importlib.util.find_spec, ("starlette", "uvicorn"))):
        raise AskwoodError("The app needs Starlette and uvicorn: pip install 'askwood[app]'")
    import threading
    import webbrowser

    from askwood.app.project import LOCK, ProjectStore, get_default_directory
    from askwood.app.server import AppServer

    store = ProjectStore(get_default_directory())
    server = AppServer(store, port or 0)
    fragment = ""
    if data:
        content = data.read_bytes()
        project = store.open_file(data.name, content)
        fragment = f"#{project.directory.name}/columns"
    with contextlib.suppress(KeyboardInterrupt):
        print(server.url + fragment, flush=True)
        print(f"Work is saved in {store.directory}. Press Ctrl-C to stop.", file=sys.stderr)
        if not no_browser:
            url = server.launch_url + fragment
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        server.run()
    if not LOCK.acquire(blocking=False):
        # A handler is still computing, and Python would wait for its thread. Writes are atomic.
        os._exit(0)
    LOCK.release()
