"""How a screen declares itself and its routes, and the responses that are not JSON."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from starlette.responses import Response

from askwood.app.project import Project

# A page from the library has its own policy in a meta element. This adds an opaque origin.
EMBEDDED_PAGE_POLICY = (
    "sandbox allow-scripts allow-forms allow-downloads; connect-src 'none'; frame-ancestors 'self'"
)

type Handler = Callable[[Project, dict[str, Any]], Any]


@dataclass
class Screen:
    """A tab of the app. Its front end is static/screens/NAME.js, with an optional NAME.css.

    A handler takes the project and the request's arguments: the query parameters, merged with the
    JSON body or, for an upload, with its bytes as "content". It returns a dict or a `Response`,
    and raises `AskwoodError` for invalid input. Handlers run one at a time on a worker thread.
    """

    name: str
    title: str
    position: int
    needs_target: bool = False
    handlers: dict[tuple[str, str], Handler] = field(default_factory=dict)

    def route(self, method: str, action: str) -> Callable[[Handler], Handler]:
        """Serve the decorated handler at api/projects/ID/NAME/ACTION."""

        def register_handler(handler: Handler) -> Handler:
            self.handlers[method, action] = handler
            return handler

        return register_handler


def make_page_response(content: str | bytes, media_type: str | None = "text/html") -> Response:
    """Return one of the library's self-contained pages or pictures, for an iframe or a tab."""
    return Response(content, 200, {"content-security-policy": EMBEDDED_PAGE_POLICY}, media_type)


def make_download_response(content: str | bytes, file_name: str) -> Response:
    disposition = f"attachment; filename*=utf-8''{quote(file_name)}"
    return Response(content, 200, {"content-disposition": disposition}, "application/octet-stream")
