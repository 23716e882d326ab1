"""Behaviour across requests: slow ones, a second tab, a repeated upload and a change of target."""

import threading

from playwright.sync_api import expect

from askwood.app import library
from askwood.app.messages import COMPILING
from askwood.utils.progress import show_activity

CSV = "age,town,price,renewed\n" + "".join(
    f"{20 + i % 23},{['York', 'Hull', 'Ely'][i % 3]},{i % 23 * 30_000 + i * 37},"
    f"{'yes' if i % 23 > 11 or i % 10 == 0 else 'no'}\n"
    for i in range(120)
)


def test_a_slow_request_shows_the_compilation(visit, make_project, monkeypatch):
    project, is_released = make_project(CSV), threading.Event()
    describe_project = library.describe_project

    def compile_and_describe(project):
        with show_activity(COMPILING, "routine"):
            is_released.wait(120)
        return describe_project(project)

    monkeypatch.setattr(library, "describe_project", compile_and_describe)
    visit.page.goto(f"{visit.url}#{project.directory.name}/columns")
    try:
        expect(visit.page.locator("#activity")).to_contain_text("needed only once")
    finally:
        is_released.set()
    expect(visit.page.locator("h1")).to_have_text("Check the columns")
    expect(visit.page.locator("#activity")).to_be_empty()


def test_a_tab_is_refreshed_after_another_changes_its_project(visit, make_project):
    page = visit.open_screen(make_project(CSV, "renewed"), "target")
    other = page.context.new_page()
    other.goto(page.url)
    other.get_by_label("Column to predict").select_option("town")
    page.wait_for_function(
        """() => {
          dispatchEvent(new Event("focus"));  // headless tabs never lose the focus
          return document.getElementById("target")?.value === "town";
        }""",
        polling=100,
    )
    expect(page.get_by_label("Column to predict")).to_have_value("town")


def test_dropping_a_file_again_reopens_its_work(visit, server, tmp_path):
    (path := tmp_path / "dropped.csv").write_text(CSV)
    project = server.store.create_project(path.name, path.read_bytes())
    page = visit.open_screen()
    box = page.locator(".drop-zone").bounding_box()
    data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for event_type in ("dragEnter", "dragOver", "drop"):
        event = {"type": event_type, "x": box["x"] + 50, "y": box["y"] + 50, "data": data}
        session.send("Input.dispatchDragEvent", event)
    expect(page).to_have_url(f"{visit.url}#{project.directory.name}/columns")


def test_settings_of_one_target_do_not_apply_to_the_next(make_project, call_api):
    project = make_project(CSV, "renewed")
    settings = {"metric": "auc", "positive": "no", "independent_rows": True}
    call_api(project, "learn/start", {"settings": settings})
    call_api(project, "jobs/learn/cancel", {})
    state = call_api(project, "learn/state")
    assert (state["settings"], state["classes"]) == (settings, ["no", "yes"])

    call_api(project, "target/choose", {"name": "price"})
    state = call_api(project, "learn/state")
    assert (state["settings"], state["classes"]) == ({"independent_rows": True}, [])
    assert [name for name, _ in state["metrics"]] == ["rmse", "mae"]
    assert call_api(project, "tree/view")["criterion"] == "squared_error"


def test_a_target_with_too_few_rows_links_back_to_its_screen(visit, make_project):
    page = visit.open_screen(make_project("a,b\n1,yes\n2,no\n3,\n4,\n", "b"), "tree")
    page.get_by_role("link", name="Check what to predict").press("Enter")
    expect(page.get_by_label("Column to predict")).to_have_value("b")


def test_large_variances_are_shown_without_exponents(visit, make_project):
    page = visit.open_screen(make_project(CSV, "price"), "tree")
    expect(page.locator("main")).to_contain_text("Variance before")
    assert "e+" not in page.locator("main").inner_text()
