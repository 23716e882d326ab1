"""The page as a person meets it."""

from dataclasses import replace

import polars as pl
import pytest
from oracles import make_random_model

from askwood.model.model import Evaluation, Link

FIND_OVERFLOWING = """() => [...document.querySelectorAll("main *:not(svg *)")]
    .filter((e) => e.clientWidth && e.scrollWidth > e.clientWidth + 1).map((e) => e.outerHTML)"""


@pytest.fixture
def ratings(stumps):
    frame = pl.DataFrame({name: list(range(1, 11)) * 5 for name in ("tea", "early_nights")})
    return lambda **changes: stumps(frame, [(0, 5.5, -1, 1), (1, 5.5, -1.5, 1.5)], **changes)


def answer_by_keyboard(page):
    """Give some answer, starting from the heading that each new screen focuses."""
    page.keyboard.press("Tab")
    typed = {"text": "170", "date": "03042020", "search": "town 1", "checkbox": " "}
    page.keyboard.type(typed.get(page.evaluate("document.activeElement.type"), ""))
    page.keyboard.press("Enter")
    if page.locator('[data-action="keep_answer"]').count():
        for key in ("Tab", "Tab", "Enter"):
            page.keyboard.press(key)


@pytest.mark.parametrize(("width", "scheme"), [(360, "dark"), (1280, "light")])
def test_every_control_by_keyboard_without_violations(open_quiz, survey_model, width, scheme):
    model = survey_model(3, Link.SOFTMAX, depth=5)
    with open_quiz(model, width, scheme) as session:
        page, asked = session.page, []
        page.wait_for_selector("#start:enabled")
        while True:
            assert not session.violations()
            assert session.overflow() <= 0
            assert not page.evaluate(FIND_OVERFLOWING)
            if page.locator(".verdict, .offer").count():
                continue_button = page.locator('[data-action="keep_going"]')
                if not continue_button.count():
                    break
                continue_button.press("Enter")
            else:
                asked += page.locator("#asked").all_text_contents()
                answer_by_keyboard(page)
            assert page.evaluate("document.activeElement.tagName") == "H2"
            assert len(asked) == len(set(asked))
    assert sorted(asked) == sorted(column.name for column in model.schema.columns)


def test_back_start_again_digits_and_double_clicks(open_quiz, stumps):
    frame = pl.DataFrame({name: list(range(1, 11)) * 5 for name in ("tea", "late_nights", "jam")})
    with open_quiz(stumps(frame, [(f, 5.5, -1 - f / 4, 1 + f / 4) for f in range(3)])) as session:
        page = session.page
        page.click("#start")
        page.keyboard.press("0")
        assert page.text_content("h2") == "Question 2 late nights"
        assert int(page.get_attribute("#progress", "aria-valuenow")) > 0
        page.click("text=Back")
        assert page.get_attribute('[aria-pressed="true"]', "aria-label") == "10, High"
        page.dblclick('[data-value="2"]')
        assert page.text_content("h2") == "Question 2 late nights"
        page.keyboard.press("1")
        assert page.locator(".answers b").all_text_contents() == ["2 / 10", "1 / 10"]
        page.click("text=Start again")
        page.click("#start")
        assert page.text_content("h2") == "Question 1 jam"
        assert not page.locator('[aria-pressed], [data-action="does_not_apply"]').count()


def test_the_result_gives_the_chance_the_reasons_and_the_record(open_quiz, ratings):
    evaluation = Evaluation("accuracy", 0.7417, (0.6, 0.8), 0.55, 120)
    model = ratings(evaluation=evaluation, texts={"outcomes": {"b": "Well done."}})
    with open_quiz(model) as session:
        page = session.page
        page.click("#start")
        page.keyboard.press("9")
        assert "No further answer could change" in page.text_content(".verdict")
        assert "Keep going" not in page.text_content(".verdict")
        page.click("text=Fine-tune the chances")
        page.keyboard.press("2")
        assert page.text_content(".chance") == "62% chance"  # the logistic of 1.5 - 1
        assert page.text_content(".story") == "Well done."
        assert page.locator(".trail li").all_text_contents() == [
            "tea2 / 10Points to “a”",  # 88% without it
            "early nights9 / 10Points to “b”",  # 44% without it
        ]
        assert "right 74% of the time" in page.text_content("main")


def test_a_number_states_its_tolerance(open_quiz, ratings):
    evaluation = Evaluation("rmse", 1.234, (1, 2), 2.5, 120)
    with open_quiz(ratings(classes=(), evaluation=evaluation), tolerance=1.5) as session:
        session.page.click("#start")
        session.page.keyboard.press("9")
        assert session.page.text_content("h2") == "2"
        assert "could move this by more than 1.5." in session.page.text_content(".verdict")
        assert "typically off by 1.2." in session.page.text_content("main")


def test_awkward_and_long_text_stays_literal_and_fits_a_phone(open_quiz):
    levels = [
        "O'Brien",
        "</script>",
        "=1+1",
        "<img src=x>",
        "{number} $&",
        "بطيخ",
        "長" * 60,
        "w" * 90,
    ]
    name = 'R&D <"m"> <!--<script> {{ 1 }} ' + "Do you agree with this long sentence? " * 6
    model = make_random_model(pl.DataFrame({name: levels * 5}), n_classes=2)
    target = replace(model.target, name="<meta data-policy>", classes=("<b>" * 30, "$& {percent}"))
    with open_quiz(replace(model, target=target), width=360) as session:
        page = session.page
        assert page.text_content("h1") == page.title() == "Can we guess “<meta data-policy>”?"
        page.click("#start")
        assert page.text_content("#asked").strip() == name.strip()
        assert set(page.locator(".choices button").all_text_contents()) == {
            *levels,
            "Something else",
        }
        assert not page.evaluate(FIND_OVERFLOWING)
        page.click("text=" + "w" * 90)
        page.click("summary")
        assert set(page.locator(".chances li > span").all_text_contents()) == set(target.classes)
        assert not page.evaluate(FIND_OVERFLOWING)
        assert session.overflow() <= 0


def test_a_grid_s_row_leads_and_a_scale_that_explains_itself_gets_no_labels(open_quiz, stumps):
    shared = "Rank these, with 1 for the best and 5 for the worst."
    frame = pl.DataFrame({f"{shared} - Tea": [*range(1, 6)] * 5, "teaTime": [*range(1, 6)] * 5})
    with open_quiz(stumps(frame, [(0, 3.5, -2, 2), (1, 3.5, -1.9, 2.1)])) as session:
        page, screens = session.page, {}
        page.click("#start")
        for _ in range(2):
            others = page.locator("h2 .shared, .ends span").all_text_contents()
            screens[page.text_content("h2 .own")] = others
            page.click('[data-action="dont_know"]')
    assert screens == {"Tea": [shared], "tea time": ["Low", "High"]}


def test_an_integer_with_a_wide_range_is_typed(open_quiz, stumps):
    with open_quiz(stumps(pl.DataFrame({"age": range(18, 90)}), [(0, 40.5, -1, 1)])) as session:
        session.page.click("#start")
        session.page.get_by_role("textbox").fill("41")
        session.page.click('[data-action="next"]')
        assert session.page.text_content(".verdict h2") == "b"


def test_a_count_is_not_shown_as_a_rating(open_quiz, stumps):
    with open_quiz(stumps(pl.DataFrame({"children": range(10)}), [(0, 1.5, -1, 1)])) as session:
        session.page.click("#start")
        assert not session.page.locator(".ends").count()
        session.page.keyboard.press("2")
        assert session.page.text_content(".trail b") == "2"
