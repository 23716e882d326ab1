"""The ASGI application, and the loopback server that runs it."""

import asyncio
import importlib
import os
import pkgutil
import secrets
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from askwood.app import library, screens
from askwood.app.activity import Activity
from askwood.app.guards import LOOPBACK_ADDRESS, RequestGuard
from askwood.app.jobs import describe_exception
from askwood.app.messages import record_notices, render_labels
from askwood.app.project import LOCK, Project, ProjectStore
from askwood.app.screen import Handler, Screen
from askwood.utils.errors import AskwoodError
from askwood.visualization.pages import render_page

STATIC_DIRECTORY = Path(__file__).with_name("static")
PAGE_STYLESHEET = Path(__file__).parents[1] / "visualization" / "page.css"

# Unlike a call in Starlette's thread pool, one in this is abandoned when the server stops.
_executor = ThreadPoolExecutor(1, thread_name_prefix="handler")
_activity = Activity()


class AppServer:
    """A server that is bound to a loopback port, and serves once `run` is called."""

    def __init__(self, store: ProjectStore, port: int = 0) -> None:
        try:
            self._socket = socket.create_server((LOOPBACK_ADDRESS, port))
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else error
            raise AskwoodError(f"Cannot use `port={port}`: {reason}. Omit `port`.") from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = self._socket.getsockname()[1]
        token, launch_token = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
        self.store = store
        self.url = f"http://{LOOPBACK_ADDRESS}:{port}/{token}/"
        self.launch_url = f"http://{LOOPBACK_ADDRESS}:{port}/{launch_token}"  # works only once
        application = Starlette(routes=[Mount(f"/{token}", routes=make_routes(store))])
        config = uvicorn.Config(
            RequestGuard(application, token, launch_token, port),
            lifespan="off",
            ws="none",
            proxy_headers=False,
            log_config=None,
            log_level="critical",
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Serve until `stop` or Ctrl-C, and then kill the jobs that are running."""
        try:
            self._server.run([self._socket])
        finally:
            self.store.cancel_jobs()

    def stop(self) -> None:
        self._server.should_exit = True


def discover_screens() -> list[Screen]:
    modules = pkgutil.iter_modules(screens.__path__, f"{screens.__name__}.")
    discovered = [importlib.import_module(module.name).SCREEN for module in modules]
    return sorted(discovered, key=lambda screen: screen.position)


def make_routes(store: ProjectStore) -> list[BaseRoute]:
    all_screens = discover_screens()
    stylesheets = sorted(path.name for path in STATIC_DIRECTORY.glob("screens/*.css"))
    index_page = render_page("app/index.html", screens=all_screens, stylesheets=stylesheets)

    def control_job(request: Request) -> Response:
        """Takes no lock, so that progress and cancellation never wait for a handler."""
        project = store.open_projects.get(request.path_params["project_id"])
        job = project and project.jobs.get(request.path_params["name"])
        if job and request.method == "POST":
            job.cancel()
        return JSONResponse(job.get_status() if job else {"state": "absent"})

    def make_project_route(method: str, path: str, handler: Handler) -> Route:
        def handle_request(arguments: dict[str, Any]) -> Any:
            project = store.get_project(arguments.pop("project_id"))
            for other in store.open_projects.values():
                if other is not project:
                    other.clear_cache()
            return handler(project, arguments)

        return _make_route(method, f"/api/projects/{{project_id}}/{path}", handle_request)

    return [
        Route("/", lambda request: HTMLResponse(index_page)),
        Route("/static/page.css", lambda request: FileResponse(PAGE_STYLESHEET)),
        Mount("/static", StaticFiles(directory=STATIC_DIRECTORY)),
        Route("/api/activity", lambda request: JSONResponse(_activity.get_status())),
        _make_route("GET", "/api/projects", partial(library.list_projects, store)),
        _make_route("POST", "/api/add-file", partial(library.add_file, store)),
        _make_route("POST", "/api/add-example", partial(library.add_example, store)),
        _make_route("POST", "/api/delete", partial(library.delete_project, store)),
        Route("/api/projects/{project_id}/jobs/{name}", control_job),
        Route("/api/projects/{project_id}/jobs/{name}/cancel", control_job, methods=["POST"]),
        make_project_route("GET", "summary", _summarize_project),
        *(
            make_project_route(method, f"{screen.name}/{action}", handler)
            for screen in all_screens
            for (method, action), handler in screen.handlers.items()
        ),
    ]


def _summarize_project(project: Project, arguments: dict[str, Any]) -> dict[str, Any]:
    return library.describe_project(project)


def _make_route(method: str, path: str, handler: Callable[[dict[str, Any]], Any]) -> Route:
    async def handle_request(request: Request) -> Response:
        call = partial(_call_handler, handler, request, await request.body())
        return await asyncio.wrap_future(_executor.submit(call))

    return Route(path, handle_request, methods=[method])


def _call_handler(
    handler: Callable[[dict[str, Any]], Any], request: Request, body: bytes
) -> Response:
    try:
        content: dict[str, Any] = {"content": body} if request.method == "POST" else {}
        if request.headers.get("content-type") == "application/json":
            content = msgspec.json.decode(body, type=dict[str, Any])
        with LOCK, _activity.record_progress(), record_notices() as notices:
            result = handler({**request.query_params, **content, **request.path_params})
        if isinstance(result, Response):
            return result
        return _make_json_response({"notices": notices} | result, 200)
    except (AskwoodError, msgspec.DecodeError) as error:
        return _make_json_response({"error": render_labels(str(error))}, 400)
    except Exception as error:
        return _make_json_response({"error": describe_exception(error)}, 500)


def _make_json_response(content: dict[str, Any], status_code: int) -> Response:
    """NaN and infinity become null, and NumPy values become their Python equivalents."""
    body = msgspec.json.encode(content, enc_hook=lambda value: value.tolist())
    return Response(body, status_code, media_type="application/json")
