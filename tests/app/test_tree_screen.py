"""The screen for growing a tree, through HTTP and in a browser."""

import contextlib

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

import askwood

pytestmark = pytest.mark.filterwarnings("ignore::askwood.Notice")

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def table_text():
    rng = np.random.default_rng(0)
    age = rng.integers(18, 80, 300)
    town = rng.choice(["Avon", "Bray", MARKUP], 300)
    score = (age - 50) / 12 + (town == "Avon") + rng.normal(size=300)
    columns = {
        "age": pl.Series(age).scatter(range(0, 300, 15), None),
        "town": town,
        "height": rng.normal(170, 9, 300).round(1),
        "bought": np.where(score > 0, "yes", "no"),
    }
    return pl.DataFrame(columns).write_csv()


def press_key(page, key, selector=None):
    """Press `key`, optionally on another element, and wait for the view that it requests."""
    if selector:
        page.locator(selector).focus()
    with page.expect_response(lambda response: "/tree/" in response.url) as response:
        page.keyboard.press(key)
    view = response.value.json()
    expect(page.locator(".tree-reproduction pre")).to_have_text(view["reproduction"]["python"])
    expect(page.locator(f"#tree-node-{view['path']}")).to_have_attribute("aria-selected", "true")
    return view


def test_tree_is_grown_scored_and_downloaded_by_keyboard(visit, server, make_project, table_text):
    project = make_project(table_text, "bought")
    expected = askwood.TreeEditor(project.data_path, "bought")
    page = visit.open_screen(project, "tree")

    def check_scores():
        scores = expected.scores
        expect(page.locator("#tree-training-score")).to_have_text(f"{scores.training:.1%}")
        expect(page.locator("#tree-validation-score")).to_have_text(f"{scores.validation:.1%}")

    best = expected.rank_splits()[0]
    expect(page.locator(".tree-arithmetic dd").last).to_contain_text(f"{best.gain:.4f}")
    press_key(page, "Enter", "#tree-take-best")
    expected.split("", "age")
    check_scores()
    expect(page.locator("#tree-node-")).to_be_focused()

    # Consecutive moves of the slider are one step to undo.
    for key in ("ArrowRight", "ArrowRight", "Home"):
        view = press_key(page, key, "#tree-threshold")
    expected.adjust("", threshold=expected.scan_thresholds()["threshold"][0])
    assert len(view["scores"]["history"]) == 3
    check_scores()
    press_key(page, "Control+z")
    expected.undo()
    check_scores()
    visit.check_accessibility()

    press_key(page, "ArrowDown", "#tree-node-")
    press_key(page, "ArrowRight")
    expect(page.locator("#tree-node-R")).to_be_focused()
    expect(page.locator(".tree-heading h2")).to_contain_text(f"{len(expected.get_rows('R'))} tr")
    press_key(page, "Enter", "[aria-label='Split: town']")
    expected.split("R", "town")
    categories = set(expected.get_node("R").split.arguments["categories"])
    label = min(categories if len(categories) == 2 else {"Avon", "Bray", MARKUP} - categories)
    page.get_by_role("checkbox", name=label).focus()
    press_key(page, "Space")
    expected.adjust("R", categories=categories ^ {label})
    check_scores()
    expect(page.get_by_role("checkbox", name=MARKUP)).to_be_visible()
    expect(page.locator("main img")).to_have_count(0)

    press_key(page, "Home", "#tree-node-R")
    press_key(page, "Enter", "#tree-grow-fully")
    expected.grow(depth=None, min_samples_leaf=1)
    check_scores()
    expect(page.locator(".tree-scores")).to_contain_text("A sign of overfitting")
    press_key(page, "Enter", "#tree-prune-automatically")
    expected.prune_by_validation()
    press_key(page, "Enter", "#tree-final")
    evaluation = expected.evaluate().evaluation
    expect(page.locator("#tree-final")).to_contain_text(f"likely {evaluation.interval[0]:.1%}")
    expect(page.locator("#tree-final")).to_be_focused()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the model").press("Enter")
    model = askwood.load(download.value.path())
    assert askwood.to_text(model) == askwood.to_text(expected.model)
    assert model.evaluation == evaluation

    # After a restart the edits are there, and so is the record of the test.
    del server.store.open_projects[project.directory.name]
    page = visit.open_screen(project, "tree")
    check_scores()
    press_key(page, "Enter", "#tree-undo")
    press_key(page, "Enter", "#tree-final")
    expect(page.locator("#tree-final")).to_contain_text("may be too good")
    visit.check_accessibility()

    page.get_by_role("button", name="Try a case").press("Enter")
    expect(page.locator("#steps [aria-current]")).to_have_attribute("data-screen", "predict")
    expect(page.get_by_label("age").first).to_be_visible(timeout=60_000)


def test_dragging_is_one_edit_and_a_refused_threshold_is_reverted(
    visit, make_project, call_api, table_text
):
    project = make_project(table_text, "height")
    edit = {"method": "split", "path": "", "feature": "age", "threshold": 30, "missing": "left"}
    call_api(project, "tree/edit", {"edit": edit})
    page = visit.open_screen(project, "tree")
    expect(page.locator(".tree-arithmetic")).to_contain_text("Variance before")
    last = call_api(project, "tree/view")["split"]["thresholds"][-1]["threshold"]
    page.locator("#tree-threshold").hover()
    page.mouse.down()
    page.mouse.move(1279, page.locator("#tree-threshold").bounding_box()["y"], steps=6)
    page.mouse.up()
    exact = page.get_by_label("Exact threshold")
    expect(exact).to_have_value(f"{last:g}")
    assert len(call_api(project, "tree/view")["scores"]["history"]) == 3
    exact.fill("500")
    exact.press("Enter")
    expect(page.locator("#error")).to_contain_text("Each side needs at least one")
    expect(exact).to_have_value(f"{last:g}")


def test_script_reproduces_the_tree_with_the_project_settings(
    make_project, call_api, client, table_text, tmp_path
):
    project = make_project(
        table_text,
        "bought",
        columns={"age": {"wording": "How old are you?"}},
        learn_settings={"group": "height", "metric": "auc"},
    )
    call_api(project, "tree/criterion", {"criterion": "entropy"})
    view = call_api(project, "tree/edit", {"edit": {"method": "grow", "depth": 2}})
    assert "height" not in view["columns"]
    assert view["nodes"][0]["question"] == "How old are you?"
    variables = {}
    with contextlib.chdir(view["reproduction"]["directory"]):
        exec(view["reproduction"]["python"], variables)
    response = client.get(f"api/projects/{project.directory.name}/tree/model")
    (tmp_path / "tree.askwood").write_bytes(response.content)
    model = askwood.load(tmp_path / "tree.askwood")
    assert askwood.to_text(variables["model"]) == askwood.to_text(model)
    assert variables["editor"].scores.validation == view["scores"]["history"][-1]["validation"]


def test_saved_edits_survive_changes_of_columns_and_target(make_project, call_api, table_text):
    project = make_project(table_text, "bought")
    for path, feature in (("", "age"), ("L", "town")):
        edit = {"method": "split", "path": path, "feature": feature}
        before = call_api(project, "tree/edit", {"edit": edit})
    project.save_sections(columns={"town": {"use": False}})
    view = call_api(project, "tree/view?path=LL")
    assert view["path"] == "L"
    assert "only 1 of the tree's 2 edits" in view["notices"][0]["text"]
    project.save_sections(columns={}, target={"name": "height"})
    call_api(project, "tree/edit", {"edit": {"method": "grow"}})
    project.save_sections(target={"name": "bought"})
    assert call_api(project, "tree/view")["nodes"] == before["nodes"]


def test_every_node_of_a_large_tree_can_be_opened(make_project, call_api, table_text):
    project = make_project(table_text, "bought")
    edit = {"method": "grow", "depth": None, "min_samples_leaf": 1}
    view = call_api(project, "tree/edit", {"edit": edit})
    leaf_count = view["scores"]["history"][-1]["leaf_count"]
    assert len(view["nodes"]) < leaf_count
    while collapsed := [
        node["path"]
        for node in view["nodes"]
        if node["hidden_split_count"] and node["path"].startswith(view["path"])
    ]:
        view = call_api(project, f"tree/view?path={collapsed[0]}")
        assert collapsed[0] + "L" in [node["path"] for node in view["nodes"]]
        ends = [
            node for node in view["nodes"] if node["hidden_split_count"] or not node["question"]
        ]
        assert sum(node["hidden_split_count"] + 1 for node in ends) == leaf_count


def test_sparse_categories_are_flagged(make_project, call_api):
    rng = np.random.default_rng(0)
    columns = {
        "town": [f"town {code}" for code in rng.integers(25, size=200)],
        "size": rng.normal(size=200),
        "bought": rng.choice(["yes", "no"], 200),
    }
    view = call_api(make_project(pl.DataFrame(columns).write_csv(), "bought"), "tree/view")
    flags = {split["feature"]: split["has_many_categories"] for split in view["candidates"]}
    assert flags == {"town": True, "size": False}
