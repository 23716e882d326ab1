"""The Columns and What to predict screens, in a browser."""

import json
import shlex

import pytest
import xlsxwriter
from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)>"
ORDERS = f"joined,size,{MARKUP},paid\n" + "".join(
    f"0{1 + i % 9}/0{2 + i % 7}/2024,{('Tall', 'Grande', 'Venti')[i % 3]},"
    f"<b>{i % 2}x</b>,{i * 7 % 11}\n"
    for i in range(12)
)


@pytest.fixture
def inspect_by_command(cli, monkeypatch):
    """Run the command that the page shows, and return its columns by name."""

    def run_command(page):
        monkeypatch.chdir(page.locator(".reproduction code").text_content())
        run = cli(*shlex.split(page.locator(".reproduction pre").text_content())[1:], "--json")
        return {column["name"]: column for column in json.loads(run.out)["columns"]}

    return run_command


def test_columns_are_corrected_by_keyboard(visit, make_project, inspect_by_command):
    project = make_project(ORDERS)
    page = visit.open_screen(project, "columns")
    expect(page.get_by_role("heading", name="One question first")).to_be_visible()
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="1 February")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("rowheader", name=MARKUP)).to_be_visible()
    expect(page.get_by_role("button", name="1 February", pressed=True)).to_be_focused()
    assert page.locator("main img, main b").count() == 0
    visit.check_accessibility()

    page.get_by_role("button", name="Change size").press("Enter")
    page.keyboard.type("Which cup?")
    page.keyboard.press("Tab")
    page.keyboard.press("N")
    page.get_by_role("button", name="Save").press("Enter")
    expect(page.locator("dialog").get_by_role("alert")).to_contain_text("size")
    assert project.get_section("columns") is None
    page.get_by_label("Kind").select_option("ordered scale")
    page.get_by_role("button", name="Move Tall up").press("Enter")
    assert visit.violations() == []
    page.get_by_role("button", name="Save").press("Enter")
    expect(page.get_by_role("button", name="Change size")).to_be_focused()
    page.get_by_label("Use paid").press("Space")
    expect(page.get_by_text("Left out by you")).to_be_visible()

    columns = inspect_by_command(page)
    assert columns["size"]["levels"] == ["Tall", "Grande", "Venti"]
    assert columns["size"]["wording"] == "Which cup?"
    assert columns["joined"]["high"] == "2024-08-07"
    assert not columns["paid"]["used"]


def test_ticking_a_column_again_keeps_the_check_for_leaks(make_project, call_api):
    project = make_project(ORDERS, reading={"dates": "dmy"})
    fingerprint = project.fingerprint
    call_api(project, "columns/use", {"name": "size", "use": False})
    assert project.fingerprint != fingerprint
    call_api(project, "columns/use", {"name": "size", "use": True})
    assert (project.fingerprint, project.get_section("columns")) == (fingerprint, {})


def test_each_sheet_keeps_its_own_work(make_project, call_api, tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        book.add_worksheet("First").write_column(0, 0, ["a", "x", "y", "x", "y"])
        book.add_worksheet("Second").write_column(0, 0, ["b", "x", "y"])
    project = make_project(path, "a", columns={"a": {"wording": "A?"}})
    ambiguity = call_api(project, "columns/state")["notices"][0]["ambiguity"]
    body = {"options": {"sheet": "Second"}, "ambiguity": ambiguity}
    state = call_api(project, "columns/reading", body)
    assert (state["columns"][0]["name"], state["answered"]) == ("b", {"sheet": ambiguity})
    assert project.target is None
    state = call_api(project, "columns/reading", {"options": {"sheet": None}})
    assert (state["columns"][0]["wording"], project.target) == ("A?", "a")


def test_an_unreadable_file_is_named_without_its_directory(make_project, call_api):
    problem = call_api(make_project("%PDF-1.7"), "columns/state")["problem"]
    assert problem["text"].startswith("Cannot read t.csv: it is a PDF document.")


def test_a_wide_table_is_paged_and_searched(visit, make_project):
    rows = [
        [f"q{j}" for j in range(400)],
        *([str(i * j % 3) for j in range(400)] for i in range(5)),
    ]
    page = visit.open_screen(make_project("\n".join(map(",".join, rows))), "columns")
    page.get_by_role("button", name="More columns").press("Enter")
    expect(page.get_by_text("21 to 40 of 400")).to_be_visible()
    page.get_by_label("Find a column").fill("q399")
    expect(page.get_by_role("rowheader")).to_have_text(["q399"])


def test_a_target_is_chosen_or_labelled_by_keyboard(visit, make_project, inspect_by_command):
    project = make_project(ORDERS, reading={"dates": "dmy"})
    page = visit.open_screen(project, "learn")
    page.get_by_role("link", name="Choose what to predict").press("Enter")
    page.get_by_label("Column to predict").press("p")
    expect(page.get_by_label("Predict as")).to_have_value("number")
    expect(page.get_by_text("12 rows to learn from")).to_be_visible()

    page.get_by_text("Label the rows yourself").press("Enter")
    page.get_by_label("Name of the new column").fill("size")
    visit.check_accessibility()
    page.get_by_label("Name of the new column").press("Enter")
    expect(page.locator("#error")).to_contain_text("has a column 'size' already")
    page.get_by_label("Name of the new column").fill("Invite?")
    page.keyboard.press("Enter")
    expect(page.locator("#label-0")).to_be_focused()
    page.keyboard.type("1221")
    expect(page.get_by_role("heading", name="Row 5 of 12")).to_be_visible()
    page.get_by_role("button", name="Back").press("Enter")
    expect(page.locator("#label-0")).to_have_attribute("aria-pressed", "true")
    page.get_by_role("button", name="Clear this label").press("Enter")
    expect(page.get_by_text("3 rows labelled")).to_be_visible()

    visit.open_screen(project, "target")
    expect(page.get_by_role("heading", name="Row 4 of 12")).to_be_visible()
    expect(page.get_by_text("<b>1x</b>")).to_be_visible()
    visit.check_accessibility()
    assert project.load_table().frame["Invite?"][:4].to_list() == ["yes", "no", "no", None]
    column = inspect_by_command(page)["Invite?"]
    assert dict(zip(column["levels"], column["counts"], strict=True)) == {"yes": 1, "no": 2}
