"""What the reports say so that a lay reader sees no contradiction."""

import html
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from pages import open_page

from askwood import BoostRegressor, draw, identify, learn
from askwood.data.schema import Column, Feature, Kind
from askwood.model.wording import Condition, format_answers
from askwood.visualization.game.report import render_game_report
from askwood.visualization.game.summary import explain_first_question
from askwood.visualization.report import to_report
from askwood.visualization.results_text import format_findings

CLIPPED = """() => [...document.querySelectorAll("main *:not(svg *, #icicle *, .track, .ticks)")]
    .filter((e) => getComputedStyle(e).overflowX !== "visible" && e.scrollWidth > e.clientWidth + 1)
    .filter((e) => !e.matches(".zoomed")).map((e) => e.outerHTML.slice(0, 80))"""


def get_text(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page[page.index("<main") :])).split())


@pytest.fixture(scope="module")
def findings():
    """Synthetic: low ratings of pranks give "Rare", in 7 rows of 60, of which 6 agree."""
    table = pl.DataFrame(
        {
            "pranks": [1] * 7 + [5, 6, 7, 8, 9, 10] * 8 + [10] * 5,
            "age": np.resize(["18-29", "30-44", "45-60", "> 60"], 60),
            "steak": ["Rare"] * 6 + ["Well"] * 54,
        }
    )
    options = {"model": "tree", "max_depth": 1, "metric": "log_loss", "use": ["pranks"]}
    return learn(table, "steak", **options).findings


def test_an_important_column_states_its_direction(findings):
    findings = replace(findings, beats_baseline=True)
    expected = "1 → more likely “Rare”"
    assert expected in get_text(to_report(findings))
    importances = tuple(replace(entry, interval=(0.01, 1)) for entry in findings.importances)
    assert expected in format_findings(replace(findings, importances=importances))


def test_a_smoothed_leaf_is_explained_with_its_own_counts(findings):
    assert "6 of 7 rows is shown as 76%" in get_text(to_report(findings))  # (6 + 0.1) / (7 + 1)


def test_the_chosen_row_explains_a_different_headline(findings):
    def render(score):
        scores = tuple(replace(candidate, score=score) for candidate in findings.scores)
        return get_text(to_report(replace(findings, scores=scores)))

    assert "as at the top?" in render(findings.evaluation.score + 0.1)
    assert "as at the top?" not in render(findings.evaluation.score)


def test_labels_do_not_collide_with_the_report_s_own_marks(findings):
    text = get_text(to_report(findings))
    assert "Rare few rows" in text
    assert "18-29 → 30-44 → 45-60 → > 60" in text


def test_the_report_is_marked_private(findings):
    page = to_report(findings)
    assert "<title>Private" in page
    assert '<meta name="robots" content="noindex' in page
    assert get_text(page).startswith("Private: do not upload")
    assert " ".join(findings.publication.summary.split()) in get_text(page)


def test_nothing_is_clipped_on_a_phone(browser, findings, examples, tmp_path):
    game = identify(examples / "animals.csv", "animal")
    for page in (to_report(findings), render_game_report(game)):
        (tmp_path / "report.html").write_text(page, "utf-8")
        with open_page(browser, tmp_path / "report.html", width=360) as session:
            assert session.page.evaluate(CLIPPED) == []


def test_a_game_s_binary_branches_read_no_and_yes():
    game = identify({"name": ["Al", "Bo"], "hat": [0, 1]}, "name")
    texts = re.findall(r"<text[^>]*>([^<]*)", draw(game.model).svg)
    assert texts[-5:] == ["hat?", "no", "Al", "yes", "Bo"]


def test_the_first_question_is_explained():
    # "even" splits 4 to 4, but then each half needs a chain of questions about one item.
    table = {"name": list("abcdefgh"), "even": [1, 1, 1, 1, 0, 0, 0, 0]}
    table |= {f"is {name}": [int(name == other) for other in "abcdefgh"] for name in "abcefg"}
    assert "“even?” because no other question" in explain_first_question(identify(table, "name"))
    costly = identify(table, "name", costs={"even": 9})
    assert explain_first_question(costly).endswith("rules out the most for its cost.")
    numeric = identify(table | {"even": range(10, 18)}, "name", use=["even"])
    assert explain_first_question(numeric).endswith("numbers and dates are kept for last.")


def test_an_optimal_game_explains_an_uneven_first_question():
    def solve(seed):
        features = np.random.default_rng(seed).random((6, 14)) < 0.3
        table = {"name": list("abcdefghijklmn"), **dict(zip("uvwxyz", features, strict=True))}
        return identify(table, "name", optimal=True)

    games = map(solve, range(100))
    game = next(game for game in games if game.openings[0] != game.first_opening)
    text = get_text(render_game_report(game))
    assert f"{game.first_opening.question} asked first" in text
    assert "more evenly, because it leads to the shortest whole game there is, on average" in text


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (Condition(above=0.5), "2 days or more, or Not sure"),
        (Condition(up_to=1.5), "2 days or less"),
        (Condition(up_to=2.5), "1 day to 3 days"),
        (Condition(above=1.5), "3 days or Not sure"),
    ],
)
def test_an_off_scale_answer_is_not_worded_as_a_step(condition, expected):
    column = Column("x", Kind.ORDINAL, ("1 day", "2 days", "3 days", "Not sure"), off_scale_count=1)
    assert format_answers(Feature(column, 0), condition) == expected


def test_a_column_that_the_final_model_ignores_is_given_no_direction(findings):
    importance = replace(findings.importances[0], column="age")
    text = get_text(to_report(replace(findings, importances=(importance,))))
    assert "the final model does not use it" in text


def test_a_picture_does_not_call_weights_rows():
    X, y = np.arange(40.0)[:, None], np.arange(40.0)
    booster = BoostRegressor(n_estimators=1, min_samples_leaf=5, early_stopping=False)
    svg = draw(booster.fit(X, y, sample_weight=[1000, 3000] * 20)).svg
    assert "of weight" in svg
    assert " rows" not in svg
