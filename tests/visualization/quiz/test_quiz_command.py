"""`askwood quiz`, and the author's wordings file."""

import polars as pl
import pytest
from pages import open_page

from askwood import load, to_quiz

GERMAN = """
title = "Passen wir zusammen?"
introduction = "Zwei Fragen."
[outcomes]
B = "Und wie!"
[words]
language = "de"
start = "Los"
chance = "Zu {percent}"
[columns.tea]
wording = "Magst du Tee?"
ends = ["Nie", "Immer"]
"""


@pytest.fixture(autouse=True)
def saved(stumps, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pl.DataFrame({name: list(range(1, 11)) * 5 for name in ("tea", "late_nights")})
    stumps(frame, [(0, 5.5, -2, 2), (1, 5.5, -1, 1)]).save("m.askwood")


def test_an_unedited_template_changes_nothing(cli, tmp_path):
    assert cli("quiz", "m.askwood", "--template", "w.toml").code == 0
    assert 'dont_know" = ' in (tmp_path / "w.toml").read_text("utf-8")
    run = cli("quiz", "m.askwood", "--wordings", "w.toml", "-o", "q.html", "--exact")
    assert (run.code, run.err) == (0, "")
    assert (tmp_path / "q.html").read_text("utf-8") == to_quiz(load("m.askwood"), exact=True)


def test_the_authors_words_reach_the_page(browser, tmp_path):
    (tmp_path / "w.toml").write_text(GERMAN)
    to_quiz(load("m.askwood"), "q.html", wordings="w.toml", exact=True)
    with open_page(browser, tmp_path / "q.html") as session:
        page = session.page
        assert page.get_attribute("html", "lang") == "de"
        assert page.locator("h1, .lead, #start").all_text_contents() == [
            "Passen wir zusammen?",
            "Zwei Fragen.",
            "Los",
        ]
        page.click("#start")
        assert page.text_content("#asked") == "Magst du Tee?"
        page.get_by_role("button", name="10, Immer").click()
        assert page.text_content(".chance") == "Zu 92\xa0%"
        assert page.text_content(".story") == "Und wie!"


@pytest.mark.parametrize(
    ("wordings", "arguments", "message"),
    [
        ("[words]\nstrat = 'Go'", (), "Did you mean 'start'?"),
        ("[words]\nchance = '{prozent}'", (), "Use {percent}."),
        ("[words]\nlanguage = 'de_DE'", (), "'pt-BR'"),
        ("[outcomes]\nc = 'Hm'", (), "no outcome 'c'"),
        ("", ("--tolerance", "1"), "predicts a number"),
        ("", ("--template", "w.toml"), "exists already"),
        ("", ("-o", "m.askwood"), "would overwrite an input"),
    ],
)
def test_errors_are_reported_and_nothing_is_lost(cli, tmp_path, wordings, arguments, message):
    (tmp_path / "w.toml").write_text(wordings)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    run = cli("quiz", "m.askwood", "--wordings", "w.toml", "-o", "q.html", "--exact", *arguments)
    assert run.code == 1
    assert message in run.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
