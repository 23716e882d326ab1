"""Opens a page in a real browser, and records its requests and errors."""

import contextlib
from dataclasses import dataclass, field

from axe_playwright_python.sync_playwright import Axe


@dataclass
class Visit:
    page: object  # Playwright's
    requests: list = field(default_factory=list)
    errors: list = field(default_factory=list)

    def violations(self):
        """Return the accessibility violations that axe-core reports. Takes most of a second."""
        violations = Axe().run(self.page).response["violations"]
        return [
            (violation["id"], [node["html"][:200] for node in violation["nodes"]])
            for violation in violations
        ]

    def overflow(self):
        """Return the number of pixels by which the page is wider than the viewport."""
        return self.page.evaluate("document.documentElement.scrollWidth - innerWidth")


@contextlib.contextmanager
def open_page(browser, path, width=1280, height=800, scheme="light", **options):
    """Open a file. Leaving the block fails if the page made a request or logged an error."""
    viewport = {"width": width, "height": height}
    options = {"color_scheme": scheme, "reduced_motion": "reduce", "offline": True} | options
    with browser.new_context(viewport=viewport, **options) as context:
        page, url = context.new_page(), path.resolve().as_uri()
        session = Visit(page)
        page.set_default_timeout(20_000)
        page.on(
            "request", lambda request: request.url == url or session.requests.append(request.url)
        )
        page.on(
            "console",
            lambda message: message.type == "error" and session.errors.append(message.text),
        )
        page.on("pageerror", lambda error: session.errors.append(error.stack or str(error)))
        page.goto(url)
        try:
            yield session
        except Exception as failure:
            failure.add_note(f"The page's errors: {session.errors}")
            raise
        assert not session.errors, session.errors
        assert not session.requests, session.requests
