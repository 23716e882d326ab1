"""ASGI middleware that admits only requests from this launch's own page."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_ADDRESS = "127.0.0.1"
MAX_UPLOAD_BYTES = 200_000_000
SECURITY_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; frame-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class RequestGuard:
    """Check the Host, the Origin, the token and the body size, before any body is read.

    The token is the first segment of every path. It is not a cookie, because browsers send a
    host's cookies to all of its ports. `launch_token` redirects to it once: the address that opens
    the browser is in a command line, which other users of the computer can read.
    """

    def __init__(self, app: ASGIApp, token: str, launch_token: str, port: int) -> None:
        self.app = app
        self.prefix = f"/{token}/".encode()
        self.launch_path: bytes | None = f"/{launch_token}".encode()
        suffix = "" if port == 80 else f":{port}"
        self.hosts = {f"{LOOPBACK_ADDRESS}{suffix}", f"localhost{suffix}"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        app = self.app
        if refusal := self._find_refusal(scope):
            app = JSONResponse({"error": refusal[1]}, refusal[0], {"connection": "close"})
        elif self._is_launch(scope):
            self.launch_path = None
            app = RedirectResponse(self.prefix.decode())
        await app(scope, receive, send_with_headers)

    def _is_launch(self, scope: Scope) -> bool:
        path = scope["path"].encode()
        return self.launch_path is not None and secrets.compare_digest(path, self.launch_path)

    def _find_refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        host = headers.get("host")
        if host not in self.hosts:
            return 403, "The Host header is not this server's address."
        if headers.get("origin") not in (None, f"http://{host}"):
            return 403, "The Origin header is not this server's address."
        prefix = scope["path"].encode()[: len(self.prefix)]
        if not (secrets.compare_digest(prefix, self.prefix) or self._is_launch(scope)):
            return 403, "This address is out of date. Open the one that askwood app printed."
        if "transfer-encoding" in headers:
            return 411, "The request needs a Content-Length header."
        if int(headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
            return 413, f"The file is larger than the limit of {MAX_UPLOAD_BYTES // 10**6} MB."
        return None
