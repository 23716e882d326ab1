"""The guards, the saved state, jobs and the command, without a browser."""

import http.client
import importlib.util
import os
import signal
import subprocess
import sys
import time
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from askwood.app.guards import MAX_UPLOAD_BYTES
from askwood.app.project import ProjectStore

CSV = "a,b\n1,x\n2,y\n3,x\n4,y\n5,x\n"


def wait_until(get_result):
    deadline = time.monotonic() + 120
    while not (result := get_result()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "example.test"},
        {"host": "127.0.0.1:1"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
    ],
)
def test_another_host_or_origin_is_refused(client, server, headers):
    project_count = len(server.store.list_projects())
    response = client.post("api/add-example", json={"name": "signups"}, headers=headers)
    assert response.status_code == 403
    assert len(server.store.list_projects()) == project_count


@pytest.mark.parametrize("path", ["/", "/api/projects", "/static/shell.js", "/é" + "x" * 31 + "/"])
def test_a_request_without_the_token_is_refused(client, server, path):
    response = client.get(httpx.URL(server.url).join(path))
    assert response.status_code == 403
    assert urlsplit(server.url).path not in response.text


def test_the_launch_address_works_once(client, server):
    assert str(client.get(server.launch_url, follow_redirects=True).url) == server.url
    assert client.get(server.launch_url).status_code == 403


def test_the_page_can_load_only_its_own_files(client):
    policy = client.get("").headers["content-security-policy"]
    assert "default-src 'none'; script-src 'self';" in policy
    assert "unsafe" not in policy


def test_a_large_upload_is_refused_before_its_body_is_sent(server):
    url = urlsplit(server.url)
    connection = http.client.HTTPConnection(url.hostname, url.port, timeout=60)
    connection.putrequest("POST", f"{url.path}api/add-file?name=big.csv")
    connection.putheader("content-length", MAX_UPLOAD_BYTES + 1)
    connection.endheaders()
    response = connection.getresponse()
    assert response.status == 413
    assert b"200 MB" in response.read()


def test_names_in_requests_cannot_reach_other_files(client, server, make_project, call_api):
    added = client.post("api/add-file", params={"name": "../../*.csv"}, content=CSV).json()
    project = server.store.get_project(added["id"])
    assert project.data_path.resolve().parent == project.directory / "data"
    assert client.post("api/delete", json={"id": ".."}).status_code == 400
    assert client.get("static/%2e%2e/server.py").status_code == 404
    call_api(project, "columns/reading", {"options": {"wordings": "other.toml"}}, status=400)
    call_api(make_project(CSV, "b"), "learn/start", {"settings": {"test": "t.csv"}}, status=400)


def test_work_is_private_and_shared_with_a_later_server(server, make_project, call_api):
    project = make_project(CSV)
    call_api(project, "target/choose", {"name": "b"})
    assert server.store.directory.stat().st_mode & 0o077 == 0
    reopened = ProjectStore(server.store.directory.parent).get_project(project.directory.name)
    assert (reopened.target, reopened.fingerprint) == ("b", project.fingerprint)
    reopened.save_sections(target={"name": "a"})
    assert call_api(project, "summary")["target"] == "a"


def test_a_job_that_exits_fails_and_leaves_no_files(make_project, call_api):
    project = make_project(CSV)
    files = sorted(project.directory.iterdir())
    project.start_job("exit", sys.exit, lambda *_: pytest.fail("The job has no result."))
    wait_until(lambda: call_api(project, "jobs/exit")["state"] != "running")
    assert "stopped unexpectedly" in call_api(project, "jobs/exit")["error"]
    assert sorted(project.directory.iterdir()) == files


def test_the_command_opens_its_file_and_stops_with_its_jobs_on_ctrl_c(tmp_path, examples):
    with subprocess.Popen(
        [sys.executable, "-m", "askwood", "app", examples / "friends.csv", "--no-browser"],
        env=os.environ | {"ASKWOOD_DATA_DIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            url, fragment = process.stdout.readline().strip().split("#")
            base_url = f"{url}api/projects/{fragment.split('/')[0]}"
            with httpx.Client(base_url=base_url, trust_env=False, timeout=120) as client:
                assert (
                    client.post("target/choose", json={"name": "vibe"}).json()["row_count"] == 120
                )
                client.post("learn/start", json={"settings": {}}).raise_for_status()
            server = psutil.Process(process.pid)
            addresses = {c.laddr.ip for c in server.net_connections() if c.status == "LISTEN"}
            children = server.children(recursive=True)
            os.killpg(process.pid, signal.SIGINT)
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert addresses == {"127.0.0.1"}
    assert process.returncode == 0
    assert errors == f"Work is saved in {tmp_path / 'projects'}. Press Ctrl-C to stop.\n"
    assert children
    wait_until(lambda: not any(map(is_alive, children)))
    (project,) = ProjectStore(tmp_path).list_projects()
    assert project.target == "vibe"
    assert sorted(path.name for path in project.directory.iterdir()) == ["data", "project.json"]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_command_explains_a_missing_extra_and_a_busy_port(cli, server, monkeypatch, tmp_path):
    monkeypatch.setenv("ASKWOOD_DATA_DIR", str(tmp_path))
    port = urlsplit(server.url).port
    run = cli("app", "--port", port, "--no-browser")
    assert run.code == 1
    assert f"Cannot use --port {port}: Address already in use" in run.err
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "pip install 'askwood[app]'" in cli("app").err
