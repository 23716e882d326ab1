"""The Learn, Try it and Quiz screens. Their results must equal those of the code that they show."""

import csv
import io
import json
import shlex
import time

import numpy as np
import pytest
from pages import open_page
from playwright.sync_api import expect

import askwood
from askwood.app.edited_tree import load_tree_editor, save_tree_editor
from askwood.app.learned import start_learning
from askwood.app.messages import record_notices
from askwood.app.project import Project


def make_members_csv(row_count=160):
    generator = np.random.default_rng(0)
    lines = ["age,town,pets,joined,renewed"]
    for index in range(row_count):
        age = generator.integers(18, 80)
        town = generator.choice(["York", "Hull", "=Ely"])
        pets = generator.choice(["cat", "dog", "cat;dog", "fish;dog", "fish"])
        is_renewed = (age > 60 or town == "York") != (index % 25 == 0)
        joined = f"2024-{generator.integers(1, 13):02}-15"
        lines.append(f"{age},{town},{pets},{joined},{'yes' if is_renewed else 'no'}")
    return "\n".join(lines)


def finish_learning(call_api, project):
    while (status := call_api(project, "jobs/learn"))["state"] == "running":
        time.sleep(0.1)
    return status


@pytest.fixture(scope="module")
def project(make_project, call_api):
    learned = make_project(make_members_csv(), "renewed", columns={"age": {"wording": "How old?"}})
    call_api(learned, "learn/start", {"settings": {"model": "tree", "max_depth": 2}})
    assert finish_learning(call_api, learned)["state"] == "done"
    return learned


@pytest.fixture
def run_command(project, cli, monkeypatch):
    monkeypatch.chdir(project.directory)

    def run_shown_command(page, *extra_arguments):
        command = page.locator("pre[data-language=sh]").text_content()
        run = cli(*shlex.split(command)[1:], *extra_arguments)
        assert run.code == 0, run.err
        return run.out

    return run_shown_command


@pytest.fixture
def inline_jobs(monkeypatch, tmp_path):
    """Run jobs in this process, which has already imported the library and loaded its kernels."""

    def run_job(project, name, function, commit):
        with record_notices():
            commit(function(tmp_path), tmp_path, [])

    monkeypatch.setattr(Project, "start_job", run_job)


def run_shown_python(page):
    namespace = {}
    exec(page.locator("pre[data-language=python]").text_content(), namespace)
    return namespace


def download_link(page, name):
    with page.expect_download() as download:
        page.get_by_role("link", name=name).press("Enter")
    return download.value.path().read_bytes()


def test_the_report_is_reproducible_and_survives_a_cancelled_run(visit, project, run_command):
    page = visit.open_screen(project, "learn")
    verdict = page.locator("#verdict").text_content()
    expect(page.frame_locator("iframe").locator("main")).to_contain_text("How old?")
    page.get_by_text("Settings", exact=True).press("Enter")
    visit.check_accessibility()
    visit.check_frame_accessibility()
    assert json.loads(run_command(page, "--json")) == project.get_section("learned")["summary"]
    assert run_shown_python(page)["learned"].verdict == verdict
    model_bytes = download_link(page, "Download the model")
    assert model_bytes == (project.directory / "askwood-output/model.askwood").read_bytes()

    page.get_by_label("Kind of model").select_option("")
    page.get_by_role("button", name="Learn again").press("Enter")
    expect(page.get_by_role("button", name="Cancel")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Learn again")).to_be_focused()
    assert project.jobs["learn"].state == "cancelled"
    expect(page.locator("#verdict")).to_have_text(verdict)
    assert download_link(page, "Download the model") == model_bytes


def test_a_failed_run_explains_itself_and_keeps_the_model(visit, project, call_api):
    run_id = project.get_section("learned")["id"]
    call_api(project, "learn/start", {"settings": {"metric": "rmse"}})
    assert finish_learning(call_api, project)["state"] == "failed"
    page = visit.open_screen(project, "learn")
    expect(page.locator("main").get_by_role("alert")).to_contain_text("rmse")
    assert call_api(project, "learn/state")["id"] == run_id


def test_an_edit_outdates_the_model_until_it_is_undone(visit, project, call_api):
    call_api(project, "columns/use", {"name": "town", "use": False})
    try:
        for screen in ("learn", "predict", "quiz"):
            page = visit.open_screen(project, screen)
            expect(page.locator("main")).to_contain_text("out of date")
            assert page.locator("iframe").count() == 0
        for path in ("learn/report", "learn/model", "quiz/page"):
            call_api(project, path, status=400)
    finally:
        call_api(project, "columns/use", {"name": "town", "use": True})
    assert call_api(project, "learn/state")["state"] == "current"


def test_a_case_and_a_second_file_are_predicted(visit, project, run_command):
    page = visit.open_screen(project, "predict")
    page.locator(".figure").wait_for()
    page.get_by_label("town").press("H")
    for key, prediction, age in (("Home", "no", 18), ("End", "yes", 79)):
        page.get_by_role("slider").press(key)
        expect(page.locator(".reasons")).to_contain_text(f"How old? {age}")
        expect(page.locator(".figure")).to_have_text(prediction)
    shown = run_shown_python(page)
    assert shown["case"] == {"age": 79, "town": "Hull"}
    reasons = askwood.reasons(shown["model"], shown["case"])["reason"].to_list()
    expect(page.locator(".reasons li > :first-child")).to_have_text(reasons)

    def upload_file(content):
        file = {"name": "new people.csv", "mimeType": "text/csv", "buffer": content}
        page.locator("input[type=file]").set_input_files(file)

    upload_file(b"name,town\nAda,York\nBo,Hull\n")
    expect(page.locator("main").get_by_role("alert")).to_contain_text("age")
    page.get_by_role("button", name="Use another file").press("Enter")
    upload_file(b"name,town,age\n=1+1,York,20\nBo,Hull,20\n")
    content = download_link(page, "Download the predictions")
    rows = [
        (row["name"], row["prediction"]) for row in csv.DictReader(io.StringIO(content.decode()))
    ]
    assert rows == [("'=1+1", "yes"), ("Bo", "no")]
    visit.check_accessibility()
    run_command(page)
    assert (project.directory / "predictions.csv").read_bytes() == content

    visit.open_screen(project, "predict")
    expect(page.get_by_role("spinbutton")).to_have_value("79")
    expect(page.get_by_role("heading", name="new people.csv: 2 rows")).to_be_visible()


def test_the_quiz_is_worded_previewed_and_downloaded(visit, project, run_command):
    page = visit.open_screen(project, "quiz")
    published = (project.directory / "learned/quiz.html").read_bytes()
    assert download_link(page, "Download the quiz") == published

    preview = page.frame_locator("iframe:visible")
    page.get_by_text("The 2 questions").press("Enter")
    page.get_by_label("town", exact=True).fill("Where is home?")
    page.get_by_label("Title", exact=True).press_sequentially("<i>Stay?")
    expect(preview.locator("h1")).to_have_text("<i>Stay?")
    visit.check_accessibility()
    preview.get_by_role("button", name="Start the quiz").press("Enter")
    expect(preview.get_by_text("Question 1")).to_be_visible()
    visit.check_frame_accessibility()
    preview.get_by_role("button", name="know").press("Enter")
    expect(preview.get_by_text("Question 2")).to_be_visible()
    page.get_by_label("Title", exact=True).fill("<i>Stay?!")
    expect(preview.locator("h1")).to_have_text("<i>Stay?!")
    expect(preview.get_by_text("Question 2")).to_be_visible()
    expect(page.get_by_label("Title", exact=True)).to_be_focused()
    preview.get_by_role("button", name="Back").press("Enter")
    expect(preview.get_by_text("Question 1")).to_be_visible()

    page.get_by_text("Buttons and messages").press("Enter")
    page.get_by_label("Start the quiz").fill("Go {now}")
    expect(page.locator("#error")).to_contain_text("{now}")
    content = download_link(page, "Download the quiz")
    assert b"Where is home?" in content
    assert b"{now}" not in content
    assert b"postMessage" not in content
    run_command(page)
    assert (project.directory / "quiz.html").read_bytes() == content
    visit.open_screen(project, "quiz")
    expect(page.get_by_label("Title", exact=True)).to_have_value("<i>Stay?!")


def test_a_download_waits_for_unsaved_wording(visit, project):
    page = visit.open_screen(project, "quiz")
    with page.expect_download() as download:
        page.get_by_label("Title", exact=True).evaluate(
            """(input) => {
              for (input.value of ["First draft", "Last draft"]) {
                input.dispatchEvent(new Event("input"));
              }
              document.querySelector("a[download]").click();
            }"""
        )
    assert b"Last draft" in download.value.path().read_bytes()


def test_free_text_is_predicted_as_it_is_typed(visit, make_project, inline_jobs):
    generator = np.random.default_rng(0)
    filler = ["the", "film", "plot", "actor", "was", "very", "story", "ending", "music", "scene"]
    lines = ["review,liked"]
    for word, label in [("great", "yes"), ("awful", "no")] * 100:
        lines.append(f"{' '.join(generator.choice(filler, 9))} {word},{label}")
    project = make_project("\n".join(lines), "liked")
    start_learning(project, {"model": "boost", "trees": 10})
    page = visit.open_screen(project, "columns")
    expect(page.get_by_role("row").filter(has_text="review")).to_contain_text("Free text")
    visit.open_screen(project, "predict")
    for text, prediction in (("An awful plot", "no"), ("A great plot", "yes")):
        page.get_by_label("review").fill(text)
        expect(page.locator(".figure")).to_have_text(prediction)


def test_a_tree_grown_by_hand_is_tried_and_published(
    make_project, call_api, client, cli, monkeypatch
):
    project = make_project(make_members_csv(), "renewed")
    assert call_api(project, "predict/state")["source"] is None
    editor = load_tree_editor(project)
    editor.grow(depth=2)
    save_tree_editor(project)
    state = call_api(project, "predict/state")
    assert state["source"] == "tree"
    case = state["case"] | {"town": "York"}
    prediction = call_api(project, "predict/case", {"case": case})["prediction"]
    assert prediction == editor.model.predict(case)[0] == "yes"

    saved = call_api(project, "quiz/save", {"texts": {"title": "By hand"}, "quiz": {}})
    monkeypatch.chdir(project.directory)
    assert cli(*shlex.split(saved["reproduction"]["commands"][0])[1:]).code == 0
    page = client.get(f"api/projects/{project.directory.name}/quiz/page").content
    assert page == (project.directory / "quiz.html").read_bytes()

    call_api(project, "tree/command", {"name": "undo"})
    call_api(project, "quiz/page", status=400)


def test_a_tree_of_few_rows_is_published_only_on_request(
    visit, make_project, examples, browser, tmp_path
):
    project = make_project(examples / "signups.csv", "plan")
    page = visit.open_screen(project, "tree")
    page.get_by_role("button", name="Split on it").press("Enter")
    expect(page.get_by_role("button", name="Undo")).to_be_enabled()
    page.get_by_text("Make a quiz").press("Enter")
    expect(page.get_by_text("This quiz has no questions")).to_be_visible()
    page.get_by_label("Rows are not about people").press("Space")
    expect(page.get_by_text("exactly as it was fitted")).to_be_visible()
    expect(page.get_by_text("The question", exact=True)).to_be_visible()
    expect(page.get_by_label("Rows are not about people")).to_be_focused()
    expect(page.frame_locator("iframe:visible").locator("#start")).to_have_text("Start the quiz")
    (path := tmp_path / "quiz.html").write_bytes(download_link(page, "Download the quiz"))
    with open_page(browser, path) as quiz:
        quiz.page.get_by_role("button", name="Start the quiz").press("Enter")
        expect(quiz.page.locator(".question")).to_have_attribute("data-column", "referrer")


@pytest.mark.parametrize(
    ("model", "link", "selector"),
    [
        ("scorecard", "Open the table of points", ".scorecard"),
        ("additive", "Open the chart", "svg"),
    ],
)
def test_a_model_opens_in_its_own_view(visit, make_project, inline_jobs, model, link, selector):
    project = make_project(make_members_csv(80), "renewed")
    page = visit.open_screen(project, "learn")
    page.get_by_text("Settings", exact=True).press("Enter")
    page.get_by_label("Kind of model").select_option(model)
    page.get_by_label("Answer of most interest").select_option("no")
    page.get_by_role("button", name="Learn").press("Enter")
    page.locator("#verdict").wait_for(timeout=600_000)
    assert askwood.load(project.directory / "learned/model.askwood").target.classes[-1] == "no"
    with page.context.expect_page() as opened:
        page.get_by_role("link", name=link).press("Enter")
    expect(opened.value.locator(selector).first).to_contain_text("town")
