"""One server and one browser for all tests of the app. Each test has its own project."""

import json
import threading
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
from pages import Visit
from playwright.sync_api import expect

from askwood.app.project import ProjectStore
from askwood.app.server import AppServer


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    app_server = AppServer(ProjectStore(tmp_path_factory.mktemp("app")))
    thread = threading.Thread(target=app_server.run, daemon=True)
    thread.start()
    yield app_server
    app_server.stop()
    thread.join()


@pytest.fixture(scope="session")
def client(server):
    with httpx.Client(base_url=server.url, timeout=300, trust_env=False) as http_client:
        yield http_client


@pytest.fixture(scope="session")
def make_project(server):
    """Create a project from a path or from CSV text."""

    def create_project(source, target=None, **sections):
        is_path = isinstance(source, Path)
        name, content = (
            (source.name, source.read_bytes()) if is_path else ("t.csv", source.encode())
        )
        project = server.store.create_project(name, content)
        project.save_sections(target=target and {"name": target}, **sections)
        return project

    return create_project


@pytest.fixture(scope="session")
def call_api(client):
    """GET a project's "SCREEN/ACTION", or POST `body` to it, and return the JSON."""

    def send_request(project, path, body=None, status=200):
        url = f"api/projects/{project.directory.name}/{path}"
        response = client.get(url) if body is None else client.post(url, json=body)
        assert response.status_code == status, response.text
        return json.loads(response.content)

    return send_request


@dataclass
class AppVisit(Visit):
    url: str = ""

    def open_screen(self, project=None, screen=""):
        """Load a screen, or the start page, and wait until it is rendered."""
        self.page.goto("about:blank")
        self.page.goto(self.url + (f"#{project.directory.name}/{screen}" if project else ""))
        self.page.locator("main:not([aria-busy]) h1").wait_for()
        return self.page

    def check_accessibility(self):
        for width in (768, 1280):
            self.page.set_viewport_size({"width": width, "height": 800})
            assert self.violations() == []
            assert self.overflow() <= 0

    def check_frame_accessibility(self):
        """Run axe-core inside the visible frame, which a run on the page cannot enter."""
        frame = self.page.locator("iframe:visible").element_handle().content_frame()
        for width in (768, 1280):
            self.page.set_viewport_size({"width": width, "height": 800})
            assert Visit(frame).violations() == []
            assert Visit(frame).overflow() <= 0


@pytest.fixture
def visit(server, browser):
    """A browser tab. The test fails if it logs an error or requests another address."""
    with browser.new_context(reduced_motion="reduce") as context:
        session = AppVisit(context.new_page(), url=server.url)

        def record_request(request):
            if not request.url.startswith((server.url, "data:", "blob:")):
                session.requests.append(request.url)

        def record_console_error(message):
            if message.type == "error" and "status of 400" not in message.text:
                session.errors.append(message.text)

        session.page.set_default_timeout(120_000)  # a first use compiles kernels
        expect.set_options(timeout=60_000)
        session.page.on("request", record_request)
        session.page.on("console", record_console_error)
        session.page.on("pageerror", lambda error: session.errors.append(error.stack or str(error)))
        yield session
        expect.set_options(timeout=None)
    assert session.errors == []
    assert session.requests == []
