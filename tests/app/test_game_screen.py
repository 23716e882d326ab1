"""The twenty-questions screen, through HTTP and in a browser."""

import contextlib
import csv
import shlex

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")

NAME = "=<img src=x onerror=alert(1)>"


def download_file(page, label):
    with page.expect_download() as download:
        page.get_by_role("link", name=label).press("Enter")
    return download.value.path()


def test_table_is_edited_played_and_downloaded_by_keyboard(visit, server, make_project, examples):
    project = make_project(examples / "animals.csv")
    page = visit.open_screen(project, "game")
    verdict = page.locator("#game-verdict")
    expect(verdict).to_contain_text("All 16 animals can be told apart")

    page.get_by_role("button", name="Remove legs").press("Enter")
    expect(verdict.get_by_role("listitem")).to_have_text(["Crocodile and Shark"])
    expect(page.locator(".game-inseparable")).to_have_count(2)
    visit.check_accessibility()

    page.get_by_label("New question", exact=True).fill("Does it bask?")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Dolphin: Does it bask?")).to_be_focused()
    page.get_by_label("Crocodile: Does it bask?").press("y")
    expect(verdict).to_contain_text("All 16 animals can be told apart")

    page.get_by_label("New item", exact=True).fill(NAME)
    page.keyboard.press("Enter")
    expect(page.get_by_label(f"{NAME}: water")).to_be_focused()
    expect(verdict).to_contain_text(NAME)  # with no answers, it fits every item
    for _ in range(8):  # without waiting for the responses
        page.keyboard.press("y")
        page.keyboard.press("Tab")
    expect(verdict).to_contain_text("All 17 animals can be told apart", timeout=30_000)
    expect(page.locator(f"select[aria-label^='{NAME}'].game-yes")).to_have_count(8, timeout=30_000)
    expect(page.get_by_role("button", name=f"Remove {NAME}")).to_be_focused()

    page.get_by_label("Shark: name").fill("Dolphin")
    page.keyboard.press("Enter")
    expect(page.locator("#error")).to_contain_text("already an item called 'Dolphin'")
    expect(page.get_by_label("Shark: name")).to_have_value("Shark")

    del server.store.open_projects[project.directory.name]  # as after a restart
    page = visit.open_screen(project, "game")
    game = page.frame_locator("#game-frame")
    expect(game.locator("#question")).to_contain_text("?")
    page.get_by_role("button", name="Play").press("Enter")
    for _ in range(8):
        if game.locator("#yes").is_visible():
            game.locator("#yes").press("Enter")
    expect(game.locator("#question")).to_contain_text(NAME)
    expect(page.locator("main img")).to_have_count(0)

    rows = list(csv.reader(download_file(page, "edited table").read_text().splitlines()))
    assert rows[0][-3:] == ["big", "animal", "Does it bask?"]
    assert rows[-1] == [*["yes"] * 7, f"'{NAME}", "yes"]
    assert "Does it bask?" in download_file(page, "Download the game").read_text()

    page.get_by_role("button", name="Undo").press("Enter")
    expect(page.get_by_label(f"{NAME}: Does it bask?")).to_have_value("")


def test_command_reproduces_the_downloaded_page(make_project, call_api, client, examples, cli):
    project = make_project(
        examples / "animals.csv",
        columns={"flies": {"wording": "Can it fly?"}, "fur": {"wording": "Is it furry?"}},
        texts={"title": "Guess"},
    )
    call_api(project, "game/edit", {"edit": {"method": "remove_question", "column": "fur"}})
    call_api(project, "game/edit", {"edit": {"method": "add_item", "cells": {"animal": "Worm"}}})
    view = call_api(project, "game/settings", {"name": "animal", "blanks": "none"})
    [command] = view["reproduction"]["commands"]
    with contextlib.chdir(project.directory):
        cli(*shlex.split(command)[1:])
    page = client.get(f"api/projects/{project.directory.name}/game/page?download=1").text
    assert page == (project.directory / "askwood-game" / "game.html").read_text()
    assert "Can it fly?" in page
    assert "furry" not in page


def test_large_table_is_paged_and_searched(make_project, call_api):
    lines = [f"item {i},{i % 7},{'yes' if i % 2 else 'no'}" for i in range(60)]
    project = make_project("\n".join(["thing,size,odd", *lines]))
    view = call_api(project, "game/view?page=9")
    assert [row["index"] for row in view["rows"]] == list(range(50, 60))
    assert view["game"]["group_count"] == 14
    view = call_api(project, "game/view?search=ITEM%205")
    assert [row["index"] for row in view["rows"]] == [5, *range(50, 60)]
    assert "`page`" in call_api(project, "game/view?page=-1", status=400)["error"]


def test_table_without_item_names_explains_itself(make_project, call_api):
    project = make_project("a,b\nyes,1\nyes,2\nno,3\n")
    view = call_api(project, "game/view")
    assert view["game"] is None
    assert "No column gives each row a name" in view["problem"]
    call_api(project, "game/settings", {"name": "c", "blanks": "none"}, status=400)
    view = call_api(project, "game/settings", {"name": "b", "blanks": "none"})
    assert view["game"]["groups"] == [{"names": ["1", "2"], "count": 2}]
